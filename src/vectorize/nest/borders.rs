//! Leaves the borders of a stencil to the scalar nest.
//!
//! ```text
//! for x in 0..w { for u in -r..=r { if 0 <= x + u && x + u < w { s += a[x + u] } } }
//! ```
//!
//! For `x` from `r` to `w - r` those tests hold, and a clamp of `x + u` changes nothing. So the
//! vectors take just that *interior*, with plain loads. Its ends are only a guess here. The tests
//! become exits, which are ruled out before the nest starts like any other.

use super::bounds::Bounds;
use super::form::{Carried, Nest, Statement};
use crate::ir::{Op, Signedness};
use crate::vectorize::graph::{Expr, Graph, Kind, Order, Rewriter, as_extremum};
use crate::vectorize::legality::{Assumptions, Direction};
use cranelift_codegen::ir::Inst;
use cranelift_codegen::ir::types::I64;
use rustc_hash::FxHashMap;

/// A comparison that holds in the interior, with the access that it matters to.
type Test = (Order, Inst);

/// Cuts `nest` down to its interior, if it has borders. Gives how many lanes come before that.
pub(super) fn cut(graph: &mut Graph, nest: &mut Nest) -> Option<Expr> {
    let (tests, replacements) = find(graph, nest);
    let is_across = |(order, _): &Test| graph.varies(order.less) || graph.varies(order.greater);
    if !tests.iter().any(is_across) {
        return None;
    }
    let (first, end) = guess_interior(graph, nest, &tests)?;

    let mut interior = nest.clone();
    let mut assume = Rewriter::new(|_: &mut Graph, expr, _| replacements.get(&expr).copied());
    interior.map(|expr| assume.apply(graph, expr));
    for (order, inst) in tests {
        let holds = graph.icmp(order.cc(), order.less, order.greater);
        let exit = Statement::Exit { taken: graph.not(holds), inst };
        match interior.owner(graph, holds) {
            Some(id) => interior.loops[id].head.insert(0, exit),
            None => interior.body.insert(0, exit),
        }
    }
    let mut shift = Rewriter::new(|graph: &mut Graph, expr, kind| {
        let Kind::Affine { step, .. } = kind else { return None };
        let start = graph.in_iteration(expr, first);
        Some(graph.affine(start, step))
    });
    interior.map(|expr| shift.apply(graph, expr));
    let length = graph.sub(end, first);
    (interior.count, interior.leave) = (graph.with_const(Op::Smax, length, 0), None);

    // What is loaded has been taken to differ from lane to lane just if its address does.
    let has_changed = interior.accesses().any(|it| {
        it.direction == Direction::Load && graph.varies(it.address) != graph.varies(it.value)
    });
    if has_changed {
        return None;
    }
    *nest = interior;
    Some(first)
}

/// The tests on counters that guard an access or clamp its address, and what the expressions that
/// they decide are in the interior.
fn find(graph: &mut Graph, nest: &Nest) -> (Vec<Test>, FxHashMap<Expr, Expr>) {
    let (mut tests, mut replacements) = (Vec::<Test>::new(), FxHashMap::default());
    for access in nest.accesses() {
        let mut add = |order: Order| {
            if tests.iter().all(|(known, _)| *known != order) {
                tests.push((order, access.inst));
            }
        };
        for part in graph.conjuncts(access.when) {
            let Some(order) = graph.as_order(part) else { continue };
            let operands = [order.less, order.greater];
            if operands.iter().all(|&operand| is_counted(graph, nest, operand))
                && operands.iter().any(|&operand| !graph.is_fixed(operand))
            {
                add(order);
                replacements.insert(part, graph.bool(true));
                replacements.insert(graph.not(part), graph.bool(false));
            }
        }
        let unclamp = |graph: &mut Graph, expr, kind| {
            let Kind::Binary(op, a, b) = kind else { return None };
            let (sign, is_min) = as_extremum(op)?;
            let (index, limit) = if graph.is_fixed(a) { (b, a) } else { (a, b) };
            if graph.is_fixed(index) || !graph.is_fixed(limit) || !is_counted(graph, nest, index) {
                return None;
            }
            let (less, greater) = if is_min { (index, limit) } else { (limit, index) };
            add(Order { less, greater, sign, strict: false });
            replacements.insert(expr, index);
            Some(index)
        };
        Rewriter::new(unclamp).apply(graph, access.address);
    }
    (tests, replacements)
}

fn is_counted(graph: &Graph, nest: &Nest, expr: Expr) -> bool {
    graph.is_affine(expr) && nest.follows_counters(graph, expr)
}

/// The first lane in which the tests should all hold, and the first after it in which one may not.
fn guess_interior(graph: &mut Graph, nest: &Nest, tests: &[Test]) -> Option<(Expr, Expr)> {
    // Whatever the guess rests on is checked again when the exits are ruled out.
    let mut unchecked = Assumptions::default();
    let mut bounds = Bounds::new(graph, &mut unchecked, nest);
    for inner in nest.loops.values() {
        let last = bounds.back_edges(inner);
        bounds.set_last(inner, last);
    }
    let mut first = bounds.graph.int(I64, 0);
    // The scalar nest must have an iteration left to leave by.
    let mut end = bounds.graph.with_const(Op::Isub, nest.count, nest.leave.is_some().into());
    for &(Order { less, greater, sign, strict }, _) in tests {
        let mut margins = vec![(bounds.graph.sub(greater, less), strict)];
        if sign == Signedness::Unsigned {
            margins.push((less, false));
        }
        for (margin, strict) in margins {
            let (start, step) = bounds.graph.as_affine(margin)?;
            let (low, step) = (bounds.span(start)?.low, bounds.graph.as_const(step)?);
            let graph = &mut *bounds.graph;
            let low = graph.resize(I64, Signedness::Signed, low);
            let least = graph.with_const(Op::Isub, low, strict.into());
            let lanes = |graph: &mut Graph, distance| {
                let distance = graph.with_const(Op::Smax, distance, 0);
                graph.with_const(Op::Udiv, distance, step.wrapping_abs())
            };
            if step > 0 {
                let rounding = graph.int(I64, step - 1);
                let lack = graph.sub(rounding, least);
                let own = lanes(graph, lack);
                first = graph.binary(Op::Smax, first, own);
            } else if step < 0 {
                let room = graph.with_const(Op::Isub, least, step);
                let own = lanes(graph, room);
                end = graph.binary(Op::Umin, end, own);
            }
        }
    }
    Some((first, end))
}

impl Nest {
    /// Replaces each expression that an iteration computes.
    fn map(&mut self, mut f: impl FnMut(Expr) -> Expr) {
        let mut places = Vec::new();
        let mut statements = Vec::from_iter(&mut self.body);
        for inner in self.loops.values_mut() {
            places.extend([&mut inner.when, &mut inner.stay]);
            places.extend(inner.params.iter_mut().flat_map(|it| [&mut it.initial, &mut it.next]));
            places.extend(inner.results.iter_mut().map(|result| &mut result.value));
            statements.extend(inner.head.iter_mut().chain(&mut inner.tail));
        }
        for statement in statements {
            match statement {
                Statement::Access(it) => {
                    places.extend([&mut it.value, &mut it.address, &mut it.when])
                }
                Statement::Exit { taken, .. } => places.push(taken),
                Statement::Loop(_) => {}
            }
        }
        for Carried::Induction(expr) | Carried::Reduction { term: expr, .. } in &mut self.carried {
            places.push(expr);
        }
        places.into_iter().for_each(|place| *place = f(*place));
    }
}
