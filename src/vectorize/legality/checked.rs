//! Takes sums that leave the loop when they overflow.
//!
//! No lane has the running value that such an exit tests. But a sum cannot overflow if it starts
//! in half of its range and no term exceeds its share of the other half. So the exit becomes a test
//! of its own term, and a large term hands the loop back to scalar code, which decides exactly.

use super::body::{Body, Combine, Exit, Role, Term};
use super::carried::Splitter;
use crate::ir::{Op, Signedness};
use crate::vectorize::graph::{CarriedId, Expr, Graph, Kind, Order};
use cranelift_codegen::ir::condcodes::IntCC;
use cranelift_codegen::ir::types::I64;

/// A test of whether adding a term to a running value overflows.
struct Overflow {
    sign: Signedness,
    before: Expr,
    term: Term,
}

/// Restates the exits of each checked sum, in a loop that repeats at most `back_edges` times.
pub(super) fn bound_terms(graph: &mut Graph, body: &mut Body, back_edges: Expr) {
    for id in body.carried.keys() {
        let Role::Reduction(Combine::Unordered(Op::Iadd), terms) = &body.carried[id].role else {
            continue;
        };
        let Some((sign, exits)) = checks_of(graph, &body.side_exits, id, terms) else {
            continue;
        };
        let initial = body.carried[id].initial;
        let ty = graph.ty(initial);
        let half = (1 << (ty.bits() - 2)) - 1;
        let repeats = graph.with_const(Op::Umin, back_edges, half);
        let iterations = graph.with_const(Op::Iadd, repeats, 1);
        let room = graph.int(I64, half / terms.len() as i64);
        let share = graph.binary(Op::Udiv, room, iterations);
        let (share, half) = (graph.unary(Op::Ireduce, ty, share), graph.int(ty, half));

        body.hazards.push(exceeds(graph, initial, half, sign));
        for (index, Term { when, value }) in exits {
            let is_large = exceeds(graph, value, share, sign);
            let (old, new) = (graph.not(body.side_exits[index].stay), graph.and(when, is_large));
            body.hazards.retain(|&hazard| hazard != old);
            body.hazards.push(new);
            body.side_exits[index].stay = graph.not(new);
        }
    }
}

/// The index of each exit that depends on a sum, with the term that it checks, if they check
/// all of its terms and do nothing else.
fn checks_of(
    graph: &mut Graph,
    exits: &[Exit],
    id: CarriedId,
    terms: &[Term],
) -> Option<(Signedness, Vec<(usize, Term)>)> {
    let (mut sign, mut checks) = (None, Vec::new());
    for (index, exit) in exits.iter().enumerate() {
        if !graph[exit.stay].carried.contains(id) {
            continue;
        }
        let leaves = graph.not(exit.stay);
        let overflow = as_overflow(graph, leaves, id)?;
        let earlier = Splitter::new(graph, id, Some(Op::Iadd)).terms(overflow.before)?;
        let own = terms.get(checks.len())?;
        let is_next = earlier == terms[..checks.len()]
            && own.value == overflow.term.value
            && graph.implies(own.when, overflow.term.when)
            && *sign.get_or_insert(overflow.sign) == overflow.sign;
        checks.push(is_next.then_some((index, overflow.term))?);
    }
    Some((sign?, checks)).filter(|(_, checks)| checks.len() == terms.len())
}

/// Reads `leaves` as an overflow of the carried value `id`, under other conditions.
fn as_overflow(graph: &mut Graph, leaves: Expr, id: CarriedId) -> Option<Overflow> {
    let depends = |graph: &Graph, expr: Expr| graph[expr].carried.contains(id);
    let (tests, others): (Vec<_>, Vec<_>) =
        graph.conjuncts(leaves).into_iter().partition(|&part| depends(graph, part));
    let [test] = tests[..] else { return None };
    let when = others.into_iter().fold(graph.bool(true), |all, part| graph.and(all, part));

    // The test holds the sum, so look for the one whose spelling it is.
    let sums = graph.reachable([test], |info| !info.carried.is_empty());
    sums.into_iter().rev().find_map(|sum| {
        let (op, before, operand) = match graph.kind(sum) {
            _ if graph.ty(sum).is_vector() => return None,
            Kind::Binary(op @ (Op::Iadd | Op::Isub), a, b) if !depends(graph, b) => (op, a, b),
            Kind::Binary(Op::Iadd, a, b) if !depends(graph, a) => (Op::Iadd, b, a),
            _ => return None,
        };
        let spelled = spellings(graph, op, [before, operand, sum]);
        let (sign, _) = spelled.into_iter().find(|&(_, spelling)| spelling == test)?;
        let value =
            if op == Op::Iadd { operand } else { graph.unary(Op::Ineg, graph.ty(sum), operand) };
        Some(Overflow { sign, before, term: Term { when, value } })
    })
}

/// The usual ways to test whether `sum`, which is `a op b`, has overflowed.
fn spellings(graph: &mut Graph, op: Op, [a, b, sum]: [Expr; 3]) -> Vec<(Signedness, Expr)> {
    use Signedness::{Signed, Unsigned};
    let zero = graph.int(graph.ty(sum), 0);
    let mut below = |sign, less, greater| {
        let order = Order { less, greater, sign, strict: true };
        graph.icmp(order.cc(), less, greater)
    };
    let (fell, rose) = (below(Signed, sum, a), below(Signed, a, sum));
    let (is_negative, is_positive) = (below(Signed, b, zero), below(Signed, zero, b));
    let (mut found, disagreements) = match op {
        Op::Iadd => {
            let wrapped = [a, b].map(|operand| (Unsigned, below(Unsigned, sum, operand)));
            (wrapped.to_vec(), [(fell, is_negative), (rose, is_positive)])
        }
        _ => (Vec::new(), [(rose, is_negative), (fell, is_positive)]),
    };
    found.extend(disagreements.map(|(moved, sign)| (Signed, graph.binary(Op::Bxor, moved, sign))));

    // The sum's sign differs from that of both operands, taking a subtrahend as negated.
    let changed = graph.binary(Op::Bxor, a, sum);
    let opposed = graph.binary(Op::Bxor, b, if op == Op::Iadd { sum } else { a });
    let both = graph.binary(Op::Band, changed, opposed);
    found.push((Signed, graph.icmp(IntCC::SignedLessThan, both, zero)));
    found
}

/// Whether the magnitude of `value` may be above `most`.
fn exceeds(graph: &mut Graph, value: Expr, most: Expr, sign: Signedness) -> Expr {
    let (ty, bounds) = (graph.ty(value), graph.bounds(value, sign));
    // A narrow term is tested once, at its greatest.
    if bounds.fits(ty.bits() / 2, sign) {
        let greatest = bounds.high.max(-bounds.low) as i64;
        return graph.compare(IntCC::UnsignedLessThan, most, greatest);
    }
    let [value, most] = match sign {
        Signedness::Unsigned => [value, most],
        Signedness::Signed => [value, most].map(|expr| graph.add(expr, most)),
    };
    graph.icmp(IntCC::UnsignedGreaterThan, value, most)
}
