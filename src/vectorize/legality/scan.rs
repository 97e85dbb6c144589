//! Takes the integer recurrences that are more than reductions: running values and polynomials.

use super::body::{Body, Combine, Role, Term};
use crate::ir::Op;
use crate::vectorize::graph::{CarriedId, Expr, Graph, Kind, is_int};

/// Gives a value in each lane to the reductions whose running value is used, as a prefix sum's is.
///
/// Such a value is a recurrence: each lane takes it from the lane before in the vector's scan.
pub(super) fn find_scans(graph: &mut Graph, body: &mut Body) {
    let effects = body.effects(graph);
    for id in body.carried.keys() {
        let Role::Reduction(Combine::Unordered(op), terms) = &body.carried[id].role else {
            continue;
        };
        let (op, terms, ty) = (*op, terms.clone(), graph.ty(body.carried[id].initial));
        let is_plain =
            |term: &Term| graph[term.when].carried.union(graph[term.value].carried).is_empty();
        let is_used = effects.iter().any(|&effect| graph[effect].carried.contains(id));
        if !is_int(ty) || !is_used || !terms.iter().all(is_plain) {
            continue;
        }
        let identity = graph.identity(op, ty);
        let mut all = None;
        for term in terms {
            let value = graph.select(term.when, term.value, identity);
            all = Some(all.map_or(value, |all| graph.binary(op, all, value)));
        }
        let Some(value) = all else { continue };
        let scan = graph.make(ty, Kind::Scan { op, value, id });
        let current = graph.make(ty, Kind::Carried(id));
        let next = graph.binary(op, current, value);
        body.carried[id].role = Role::Recurrence(scan);
        body.rewrite(graph, |_, expr, _| (expr == next).then_some(scan));
    }
}

/// The role of a hash such as `h = h * 31 + x`.
pub(super) fn as_polynomial(graph: &mut Graph, id: CarriedId, next: Expr) -> Option<Role> {
    const MOST_OPERATIONS: u32 = 64;
    let (factor, value) = linear(graph, id, next, &mut { MOST_OPERATIONS })?;
    let term = Term { when: graph.bool(true), value };
    graph[value]
        .carried
        .is_empty()
        .then(|| Role::Reduction(Combine::Polynomial(factor), vec![term]))
}

/// An integer as a constant times the carried value `id`, plus the rest.
fn linear(graph: &mut Graph, id: CarriedId, expr: Expr, budget: &mut u32) -> Option<(i64, Expr)> {
    let ty = Some(graph.ty(expr)).filter(|&ty| is_int(ty))?;
    *budget = budget.checked_sub(1)?;
    if !graph[expr].carried.contains(id) {
        return Some((0, expr));
    }
    match graph.kind(expr) {
        Kind::Carried(_) => Some((1, graph.int(ty, 0))),
        Kind::Binary(op @ (Op::Iadd | Op::Isub), a, b) => {
            let ((x, a), (y, b)) = (linear(graph, id, a, budget)?, linear(graph, id, b, budget)?);
            let factor = if op == Op::Iadd { x.wrapping_add(y) } else { x.wrapping_sub(y) };
            Some((factor, graph.binary(op, a, b)))
        }
        _ => {
            let (inner, by) = Some(graph.split_factor(expr)).filter(|&(inner, _)| inner != expr)?;
            let (factor, rest) = linear(graph, id, inner, budget)?;
            Some((factor.wrapping_mul(by), graph.with_const(Op::Imul, rest, by)))
        }
    }
}
