//! Counts the iterations before an exit is taken.

use super::polynomial::Polynomial;
use crate::wasm::expr::{Depth, Expr, Graph, Node, signed};
use crate::wasm::operators::Op;
use cranelift_codegen::ir::Opcode;
use cranelift_codegen::ir::condcodes::{CondCode, IntCC};
use cranelift_codegen::ir::types::I64;
use smallvec::SmallVec;

/// All of this is invariant.
pub(super) struct Trips {
    /// A number of iterations, as an `i64`, in all of which the loop stays.
    pub stays: Expr,
    /// Whether it leaves in the iteration after those, if they are within any budget.
    pub is_exact: Expr,
    /// What both rest on.
    pub premises: SmallVec<[Expr; 2]>,
}

/// A value that moves by a constant in each iteration.
struct Progression {
    start: Polynomial,
    step: i64,
}

impl Progression {
    fn of(graph: &mut Graph, expr: Expr, depth: Depth) -> Option<Self> {
        let (start, step) = Polynomial::of(graph, expr).split(graph, depth)?;
        let step = signed(graph.ty(expr), step.as_const()?);
        (start.is_invariant(graph) && i32::try_from(step).is_ok()).then_some(Self { start, step })
    }

    fn after(&self, graph: &mut Graph, iterations: Expr) -> Expr {
        let start = self.start.to_expr(graph);
        let travel = graph.with(Opcode::Imul, iterations, self.step.cast_unsigned());
        graph.add(start, travel)
    }
}

/// Counts the iterations of the loop at `depth` for which `stay` holds.
pub(super) fn count(graph: &mut Graph, stay: Expr, depth: Depth) -> Option<Trips> {
    let Node::Binary(Op::Icmp(cc), a, b) = graph.node(stay) else { return None };
    match cc {
        IntCC::Equal => None,
        IntCC::NotEqual => {
            let difference = graph.sub(a, b);
            until_zero(graph, difference, depth)
        }
        IntCC::SignedLessThan
        | IntCC::SignedLessThanOrEqual
        | IntCC::UnsignedLessThan
        | IntCC::UnsignedLessThanOrEqual => while_in_order(graph, cc, a, b, depth),
        _ => while_in_order(graph, cc.swap_args(), b, a, depth),
    }
}

fn until_zero(graph: &mut Graph, value: Expr, depth: Depth) -> Option<Trips> {
    let value = Progression::of(graph, value, depth).filter(|value| value.step != 0)?;
    let distance = if value.step < 0 { value.start.clone() } else { value.start.negated() };
    let distance = distance.to_expr(graph);
    let stays = graph.with(Opcode::Udiv, distance, value.step.unsigned_abs());
    let covered = graph.with(Opcode::Imul, stays, value.step.unsigned_abs());
    let is_exact = graph.compare(IntCC::Equal, covered, distance);
    Some(Trips { stays: widen(graph, stays), is_exact, premises: value.start.premises })
}

fn while_in_order(
    graph: &mut Graph,
    cc: IntCC,
    low: Expr,
    high: Expr,
    depth: Depth,
) -> Option<Trips> {
    let (low, high) = (Progression::of(graph, low, depth)?, Progression::of(graph, high, depth)?);
    let (first_low, first_high) = (low.start.to_expr(graph), high.start.to_expr(graph));
    let (distance, speed) = match (low.step, high.step) {
        (0, 0) => return None,
        // Neither side can wrap while they approach each other.
        (0.., ..=0) => {
            let is_strict = matches!(cc, IntCC::SignedLessThan | IntCC::UnsignedLessThan);
            let gap = graph.sub(first_high, first_low);
            (graph.with(Opcode::Isub, gap, is_strict.into()), low.step - high.step)
        }
        // An unsigned index that falls is in bounds until it passes zero.
        (..0, 0) if cc == cc.unsigned() => (first_low, -low.step),
        _ => return None,
    };
    let steps = graph.with(Opcode::Udiv, distance, speed.cast_unsigned());
    let stays = graph.with(Opcode::Iadd, steps, 1);
    let enters = graph.compare(cc, first_low, first_high);
    let stays = graph.only_if(enters, stays);

    let (last_low, last_high) = (low.after(graph, stays), high.after(graph, stays));
    let is_exact = graph.compare(cc.complement(), last_low, last_high);
    let premises = low.start.premises.into_iter().chain(high.start.premises).collect();
    Some(Trips { stays: widen(graph, stays), is_exact, premises })
}

/// A count as an `i64` to which one can be added.
fn widen(graph: &mut Graph, count: Expr) -> Expr {
    if graph.ty(count) == I64 {
        graph.at_most(count, u32::MAX.into())
    } else {
        graph.resize(I64, count)
    }
}
