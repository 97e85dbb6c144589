//! Carries a minimum or maximum of bytes or halfwords in its extended form.
//!
//! Compilers leave the high bits of such a variable unspecified, and extend it before each
//! comparison. That hides the reduction. The high bits are still visible to the module, but they
//! are odd only until the first write. So the variable is split in two: its extension, and a flag
//! for whether it has been written.

use super::iteration::Iteration;
use crate::wasm::expr::{Depth, Expr, Graph, Node, truncate};
use crate::wasm::operators::{Layout, Op};
use crate::wasm::program::{Carried, Statement};
use cranelift_codegen::ir::Opcode;
use cranelift_codegen::ir::types::{I8, I16, I32};
use rustc_hash::FxHashMap;

// Each of these takes a pass over the loop.
const MOST_VARIABLES: usize = 8;
const MOST_WRITES: usize = 32;

/// The extension that an `i32` expression makes, as the load that would make it, and its operand.
fn as_extension(graph: &Graph, expr: Expr) -> Option<(Layout, Expr)> {
    if let Node::Unary(Op::ExtendLow(stored), whole) = graph.node(expr) {
        return Some((Layout { ty: I32, stored, is_signed: true }, whole));
    }
    let (whole, mask) = graph.constant_operand(Opcode::Band, expr)?;
    let stored = [I8, I16].into_iter().find(|&part| mask == truncate(part, u64::MAX))?;
    Some((Layout { ty: I32, stored, is_signed: false }, whole))
}

/// Whether an extension leaves the results of another as they are.
fn covers(extension: Layout, other: Layout) -> bool {
    let is_wider = extension.ty == other.ty && extension.stored.bits() > other.stored.bits();
    extension == other || (is_wider && (extension.is_signed || !other.is_signed))
}

fn keeps(Layout { ty, stored, is_signed }: Layout, constant: u64) -> bool {
    let bias = u64::from(is_signed) << (stored.bits() - 1);
    truncate(ty, constant + bias) >> stored.bits() == 0
}

/// A value that is `extended` if `is_written`, and otherwise the variable's initial one. Either way
/// its extension is `extended`.
#[derive(Clone, Copy)]
struct Parts {
    extended: Expr,
    is_written: Expr,
}

/// The splitting of one variable.
struct Split {
    variable: Carried,
    extension: Layout,
    extended: Carried,
    is_written: Carried,
    /// The values that have parts, as they are after the split.
    parts: FxHashMap<Expr, Parts>,
    writes: usize,
}

/// Splits the variables of a loop that need it. `others` is rewritten along with the iteration.
pub(super) fn split_variables(
    graph: &mut Graph,
    depth: Depth,
    iteration: &mut Iteration,
    carried: &mut Vec<Carried>,
    others: &mut [(usize, Expr)],
) {
    if iteration.body.iter().any(|statement| matches!(statement, Statement::Loop { .. })) {
        return;
    }
    let is_chosen =
        |it: &Carried| graph.ty(it.next) == I32 && matches!(graph.node(it.next), Node::Select(..));
    let candidates = Vec::from_iter((0..carried.len()).filter(|&at| is_chosen(&carried[at])));
    for position in candidates.into_iter().take(MOST_VARIABLES) {
        let Some(mut split) = Split::new(graph, depth, carried[position]) else { continue };
        split.add_loads(graph, iteration);

        let roots = expressions(iteration, carried, others);
        let mut rewritten = Vec::from_iter(roots.iter().map(|root| **root));
        graph
            .rewrite_all(&mut Vec::from_iter(&mut rewritten), |graph, it| split.restate(graph, it));
        let Some(&next) = split.parts.get(&rewritten[position]) else { continue };

        roots.into_iter().zip(rewritten).for_each(|(root, new)| *root = new);
        split.narrow_stores(iteration);
        carried[position] = Carried { next: next.extended, ..split.extended };
        let flag = Carried { next: next.is_written, ..split.is_written };
        if graph.is_true(flag.next) {
            // Every iteration writes, so the counter tells, and the loop need not carry a flag.
            let counter = graph.counter(depth);
            let has_run = graph.is_non_zero(counter);
            let mut roots = expressions(iteration, carried, others);
            graph.rewrite_all(&mut roots, |_, it| if it == flag.current { has_run } else { it });
        } else {
            carried.push(flag);
        }
    }
}

/// All that may use a variable, starting with the next value of each one.
fn expressions<'a>(
    iteration: &'a mut Iteration,
    carried: &'a mut [Carried],
    others: &'a mut [(usize, Expr)],
) -> Vec<&'a mut Expr> {
    let nexts = carried.iter_mut().map(|it| &mut it.next);
    nexts.chain(iteration.moving_parts()).chain(others.iter_mut().map(|(_, it)| it)).collect()
}

impl Split {
    /// Gives nothing unless the variable's next value depends on an extension of it.
    fn new(graph: &mut Graph, depth: Depth, variable: Carried) -> Option<Self> {
        let inputs = graph.reachable([variable.next], |input| input < variable.current);
        let mut extensions = inputs.into_iter().filter_map(|input| as_extension(graph, input));
        let (extension, _) = extensions.find(|&(_, whole)| whole == variable.current)?;
        let initials = [graph.extend_low(extension, variable.initial), graph.bool(false)];
        let [extended, is_written] = initials.map(|initial| Carried::new(graph, initial, depth));
        Some(Self { variable, extension, extended, is_written, parts: <_>::default(), writes: 0 })
    }

    fn add_loads(&mut self, graph: &mut Graph, iteration: &Iteration) {
        for statement in &iteration.body {
            if let Statement::Load { value, layout, .. } = *statement
                && covers(self.extension, layout)
            {
                self.add_extended(graph, value);
            }
        }
    }

    /// Takes note of a value that is its own extension.
    fn add_extended(&mut self, graph: &mut Graph, extended: Expr) -> Expr {
        let is_written = graph.bool(true);
        self.join(graph, Parts { extended, is_written })
    }

    fn join(&mut self, graph: &mut Graph, parts: Parts) -> Expr {
        let whole = graph.select(parts.is_written, parts.extended, self.variable.initial);
        self.parts.insert(whole, parts);
        whole
    }

    /// An expression in terms of the two parts, given that its operands are.
    fn restate(&mut self, graph: &mut Graph, expr: Expr) -> Expr {
        if graph.ty(expr) != I32 || self.parts.contains_key(&expr) {
            return expr;
        }
        if expr == self.variable.current {
            let (extended, is_written) = (self.extended.current, self.is_written.current);
            return self.join(graph, Parts { extended, is_written });
        }
        match (graph.node(expr), as_extension(graph, expr)) {
            (Node::Const(bits), _) if keeps(self.extension, bits) => self.add_extended(graph, expr),
            (_, Some((extension, whole))) if covers(self.extension, extension) => {
                let known = self.parts.get(&whole).filter(|_| extension == self.extension);
                self.add_extended(graph, known.map_or(expr, |parts| parts.extended))
            }
            (Node::Select(condition, a, b), _)
                if let (Some(&a), Some(&b)) = (self.parts.get(&a), self.parts.get(&b)) =>
            {
                let extended = graph.select(condition, a.extended, b.extended);
                let decisive = self.while_unwritten(graph, condition, [a, b]);
                let is_written = graph.select(decisive, a.is_written, b.is_written);
                self.join(graph, Parts { extended, is_written })
            }
            _ => expr,
        }
    }

    /// A choice between a new value and the old one matters to the flag only if the old one is
    /// still the initial one. Its condition then needs no running value, which a lane has not.
    fn while_unwritten(&mut self, graph: &mut Graph, condition: Expr, arms: [Parts; 2]) -> Expr {
        let old = match arms.map(|arm| graph.is_true(arm.is_written)) {
            _ if self.writes == MOST_WRITES => return condition,
            [true, false] => arms[1].extended,
            [false, true] => arms[0].extended,
            _ => return condition,
        };
        self.writes += 1;
        graph.substitute(condition, old, self.extended.initial)
    }

    /// A store of the low part does not need the flag.
    fn narrow_stores(&self, iteration: &mut Iteration) {
        for statement in &mut iteration.body {
            if let Statement::Store { value, layout, .. } = statement
                && layout.stored.bits() <= self.extension.stored.bits()
                && let Some(parts) = self.parts.get(value)
            {
                *value = parts.extended;
            }
        }
    }
}
