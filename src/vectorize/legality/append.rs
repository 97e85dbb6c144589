//! Finds stores that append to an array, as in `if keep { out[count++] = x }`.
//!
//! Such a store is given the address that it would have if every element were kept. That is
//! affine, so it can be widened, rerolled and bounded as any other.

use super::body::{Body, Keep, Role, Term};
use super::carried::Splitter;
use crate::ir::{Op, Signedness};
use crate::vectorize::graph::{CarriedId, Expr, Graph, Info, Kind, Rewriter, Variance, is_int};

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

/// Restates the exits that test a conditional count, as the bounds check of `out[count]` does.
///
/// The count only takes values that it would have taken by now if it always moved on. So the test
/// passes while it has passed for all of those, and that can be counted.
pub(super) fn bound_counts(graph: &mut Graph, body: &mut Body) {
    // The vector loop would take a loop's only exit itself.
    if body.exits.len() < 2 {
        return;
    }
    for (id, carried) in &body.carried {
        let Role::Unknown(next) = carried.role else { continue };
        for exit in &mut body.exits {
            if is_int(graph.ty(next))
                && graph[exit.stay].carried.contains(id)
                && let Some(terms) = Splitter::new(graph, id, Some(Op::Iadd)).terms(next)
                && let Some([step]) = as_steps(graph, &terms).as_deref()
            {
                let (count, moving) =
                    (Kind::Carried(id), graph.affine(carried.initial, step.value));
                let mut substitute =
                    Rewriter::new(|_: &mut Graph, _, kind| (kind == count).then_some(moving));
                let leaves = graph.not(exit.stay);
                let tests_count_alone = |&part: &Expr| {
                    let mut inputs = graph.reachable([part], Info::varies).into_iter();
                    graph[part].carried.contains(id)
                        && !inputs.any(|e| is_other_source(&graph[e], id))
                };
                if let Some(test) = graph.conjuncts(leaves).into_iter().find(tests_count_alone) {
                    let fails = substitute.apply(graph, test);
                    exit.stay = graph.not(fails);
                }
            }
        }
    }
}

/// Whether an expression varies for some reason besides its operands and the carried value `id`.
fn is_other_source(info: &Info, id: CarriedId) -> bool {
    match info.kind {
        Kind::Carried(other) => other != id,
        Kind::Affine { .. } | Kind::Load(_) => true,
        _ => false,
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
