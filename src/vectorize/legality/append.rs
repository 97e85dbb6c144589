//! Finds stores that append to an array, as in `if keep { out[count++] = x }`.
//!
//! Such a store is given the address that it would have if every element were kept. That is
//! affine, so it can be widened, rerolled and bounded as any other.

use super::body::{Body, Keep, Role, Term};
use super::carried::Splitter;
use crate::ir::{Op, Signedness};
use crate::vectorize::graph::{CarriedId, Expr, Graph, Rewriter, Variance, is_int};

/// The terms of a sum as conditions under which it moves on by one constant.
pub(super) fn as_steps(graph: &mut Graph, terms: &[Term]) -> Option<Vec<Term>> {
    let as_step = |&term: &Term| match term.without_zero(graph) {
        term if graph.as_const(term.value).is_some() => Some(term),
        Term { when, value } => graph.fits(value, 1, Signedness::Unsigned).then(|| {
            let is_one = graph.is_non_zero(value);
            Term { when: graph.and(when, is_one), value: graph.int(graph.ty(value), 1) }
        }),
    };
    let steps: Vec<_> = terms.iter().map(as_step).collect::<Option<_>>()?;
    let step = steps.first()?.value;
    steps.iter().all(|term| term.value == step).then_some(steps)
}

pub(super) fn find_cursors(graph: &mut Graph, body: &mut Body) {
    for (cursor, carried) in &body.carried {
        let Role::Unknown(next) = carried.role else { continue };
        for store in &mut body.stores {
            if is_int(graph.ty(next))
                && graph[store.address].carried.contains(cursor)
                && let Some((address, when)) =
                    if_all_kept(graph, store.address, cursor, carried.initial, next)
                && graph[address].variance == Variance::Counted
                && graph.implies(when, store.when)
            {
                (store.address, store.keep) = (address, Some(Keep { cursor, when }));
            }
        }
    }
}

/// An address that depends on a cursor as it would be if the cursor always moved on, and the
/// condition under which it does so next.
fn if_all_kept(
    graph: &mut Graph,
    address: Expr,
    cursor: CarriedId,
    initial: Expr,
    next: Expr,
) -> Option<(Expr, Expr)> {
    let terms = Splitter::new(graph, cursor, Some(Op::Iadd)).terms(next)?;
    let steps = as_steps(graph, &terms)?;

    // The outermost part of the address that is the cursor after some of its steps.
    let mut part = address;
    let taken = loop {
        let before = Splitter::new(graph, cursor, Some(Op::Iadd)).terms(part);
        if let Some(before) = before.filter(|before| terms.starts_with(before)) {
            break before.len();
        }
        let mut operands = graph.kind(part).operands();
        operands.retain(|operand| graph[*operand].carried.contains(cursor));
        [part] = operands[..].try_into().ok()?;
    };
    let Term { when, value } = *steps.get(taken)?;
    let [lead, step] =
        [taken, steps.len()].map(|times| graph.with_const(Op::Imul, value, times as i64));
    let start = graph.add(initial, lead);
    let moving = graph.affine(start, step);
    let mut substitute = Rewriter::new(|_: &mut Graph, expr, _| (expr == part).then_some(moving));
    Some((substitute.apply(graph, address), when))
}
