//! Counts a loop's iterations, and decides what follows the vector loop.

use super::body::{Body, Carried, Exit, Nexts, Open, Role};
use super::carried::partial_results;
use super::widen::Widened;
use super::{Assumptions, Decision, Result};
use crate::ir::{Op, Signedness};
use crate::vectorize::Reason;
use crate::vectorize::graph::{CarriedId, Expr, Graph, Interval, Kind, Order, Rewriter, extremum};
use cranelift_codegen::ir::Inst;
use cranelift_codegen::ir::condcodes::IntCC;
use cranelift_codegen::ir::types::I64;

/// What happens once the vector loop has run all its iterations.
#[derive(Clone)]
pub(crate) enum Ending {
    /// The scalar loop runs the iteration that leaves.
    Resume,
    /// Control takes the loop's only exit, with a value for each of the loop's outputs.
    Leave { branch: Inst, test: Test, outputs: Vec<Output> },
}

/// Where an iteration tests whether to leave.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Test {
    /// Before it does anything, so there may be no iteration.
    Top,
    /// After it has done everything.
    Bottom,
}

/// The value of one of the loop's outputs.
#[derive(Clone, Copy)]
pub(crate) enum Output {
    /// It is affine or invariant. The last value may need loads that only a whole iteration makes.
    Counted { first: Expr, last: Expr },
    /// What a carried value ends as.
    Final(CarriedId),
}

impl Output {
    /// An affine or invariant value, which leaves the loop in the iteration numbered `last`.
    fn counted(graph: &mut Graph, expr: Expr, last: Expr) -> Self {
        let first = graph.int(I64, 0);
        let [first, last] = [first, last].map(|number| graph.in_iteration(expr, number));
        Self::Counted { first, last }
    }
}

/// The number of iterations, as an `i64`, before one takes an exit that can be counted. Any other
/// exit becomes a hazard.
pub(super) fn back_edges(
    graph: &mut Graph,
    open: &mut Open,
    decisions: &[Decision],
    widened: &Widened,
    assumed: &mut Assumptions,
) -> Result<Expr> {
    let mut least = None;
    for exit in &open.exits {
        graph.origin = Some(exit.inst);
        for stay in graph.conjuncts(exit.stay) {
            // A bound that is loaded after another exit exists only if the first iteration gets
            // there, and by the way that this version of the loop takes.
            let is_late = needs_load_after(graph, &open.body, &open.exits[0], stay);
            let mut is_known = !is_late
                || (open.body.side_exits.is_empty() && decisions.iter().all(|d| d.is_early));
            // A step may even be loaded after this exit, which the first iteration must then pass.
            if is_known && needs_load_after(graph, &open.body, exit, stay) {
                let passes = in_first_iteration(graph, exit.stay);
                is_known = open.exits.len() == 1
                    && !graph.varies(passes)
                    && !needs_load_after(graph, &open.body, exit, passes);
                if is_known {
                    assumed.require(graph, passes);
                }
            }
            if let Some(least) = least.filter(|_| is_late && is_known) {
                widened.require_at_start(graph, least, assumed);
                let gets_there = graph.is_non_zero(least);
                assumed.require(graph, gets_there);
            }
            if is_known && !graph.varies(stay) {
                assumed.require(graph, stay);
            } else if is_known && let Some(count) = count_while(graph, stay, assumed) {
                least = Some(least.map_or(count, |other| graph.binary(Op::Umin, other, count)));
            } else {
                open.body.hazards.push(graph.not(stay));
                open.body.side_exits.push(Exit { stay, ..*exit });
            }
        }
    }
    // A search goes on for long enough, and no counter of 32 bits has to wrap for that.
    const SEARCH_LIMIT: i64 = 1 << 30;
    let least = least.or((!open.body.side_exits.is_empty()).then(|| graph.int(I64, SEARCH_LIMIT)));
    least.ok_or(Reason::Uncountable.at(open.exits.first().map(|exit| exit.inst)))
}

/// Whether `expr` needs an invariant that is loaded after `exit`, and might fault before it.
fn needs_load_after(graph: &Graph, body: &Body, exit: &Exit, expr: Expr) -> bool {
    let before = &body.loads[..exit.loads_before];
    graph.reachable([expr], |_| true).into_iter().any(|input| match graph.kind(input) {
        Kind::Hoisted { flags, .. } => !before.contains(&input) && !flags.is_speculable(),
        _ => false,
    })
}

/// `expr` with every counter at its start.
fn in_first_iteration(graph: &mut Graph, expr: Expr) -> Expr {
    let at_start = |_: &mut Graph, _, kind| match kind {
        Kind::Affine { start, .. } => Some(start),
        _ => None,
    };
    Rewriter::new(at_start).apply(graph, expr)
}

/// The number of the first iteration in which `stay` is false.
pub(in crate::vectorize) fn count_while(
    graph: &mut Graph,
    stay: Expr,
    assumed: &mut Assumptions,
) -> Option<Expr> {
    match graph.kind(stay) {
        Kind::Icmp(IntCC::NotEqual, a, b) => {
            let difference = graph.sub(a, b);
            count_to_zero(graph, difference, assumed)
        }
        // Optimizers spell a loop of two iterations so.
        Kind::Icmp(IntCC::Equal, a, b) => {
            let difference = graph.sub(a, b);
            let Kind::Affine { start, step } = graph.kind(difference) else { return None };
            graph.as_const(step)?;
            let goes_on = graph.compare(IntCC::Equal, start, 0);
            Some(graph.flag(I64, goes_on))
        }
        _ => count_in_order(graph, graph.as_order(stay)?, assumed),
    }
}

fn count_to_zero(graph: &mut Graph, value: Expr, assumed: &mut Assumptions) -> Option<Expr> {
    let Kind::Affine { start, step } = graph.kind(value) else { return None };
    let ty = graph.ty(value);
    let (distance, step) = match graph.as_const(step)? {
        ..0 => (start, graph.unary(Op::Ineg, ty, step)),
        _ => (graph.unary(Op::Ineg, ty, start), step),
    };
    let rest = graph.binary(Op::Urem, distance, step);
    let lands_on_zero = graph.compare(IntCC::Equal, rest, 0);
    assumed.require(graph, lands_on_zero);
    let count = graph.binary(Op::Udiv, distance, step);
    Some(graph.resize(I64, Signedness::Unsigned, count))
}

fn count_in_order(graph: &mut Graph, order: Order, assumed: &mut Assumptions) -> Option<Expr> {
    let Order { less, greater, sign, strict } = order;
    let ty = graph.ty(less);
    let ((low, rise), (high, fall)) = (graph.as_affine(less)?, graph.as_affine(greater)?);
    let fall = graph.unary(Op::Ineg, ty, fall);
    let all = Interval::of_width(ty.bits(), sign);
    let (zero, one) = (graph.int(ty, 0), graph.int(ty, 1));

    // An unsigned counter that falls through zero, as in `for (i = n - 1; i < n; i--)`.
    if sign == Signedness::Unsigned && strict && fall == zero && graph.as_const(rise) == Some(-1) {
        let enters = graph.icmp(order.cc(), low, high);
        let count = graph.add(low, one);
        let count = graph.select(enters, count, zero);
        return Some(graph.resize(I64, Signedness::Unsigned, count));
    }

    // Each side must move toward the other, and pass it without wrapping.
    let closing = graph.add(rise, fall);
    for (speed, other, edge, cc) in [
        (rise, high, all.high, Order { strict: false, ..order }.cc()),
        (fall, low, all.low, Order { strict: false, ..order }.cc()),
    ] {
        if speed == zero {
            continue;
        }
        let approaches = graph.compare(IntCC::SignedGreaterThan, speed, 0);
        if graph.is_false(approaches) {
            return None;
        }
        assumed.require(graph, approaches);
        let overshoot = graph.with_const(Op::Isub, speed, strict.into());
        let limit = graph.int(ty, edge as i64);
        let has_room = if edge == all.high {
            let limit = graph.sub(limit, overshoot);
            graph.icmp(cc, other, limit)
        } else {
            let limit = graph.add(limit, overshoot);
            graph.icmp(cc, limit, other)
        };
        assumed.require(graph, has_room);
    }

    // The distance to the first pair of values that are out of order.
    let (low, high) = match (strict, rise == zero) {
        (true, _) => (low, high),
        (false, true) => (graph.sub(low, one), high),
        (false, false) => (low, graph.add(high, one)),
    };
    let high = graph.binary(extremum(sign, false), low, high);
    let distance = graph.sub(high, low);
    let closing = graph.binary(Op::Umax, closing, one);
    let [distance, closing] =
        [distance, closing].map(|e| graph.resize(I64, Signedness::Unsigned, e));
    let slack = graph.with_const(Op::Isub, closing, 1);
    let distance = graph.add(distance, slack);
    Some(graph.binary(Op::Udiv, distance, closing))
}

/// What [`ending`] needs to know about the loop as it was lifted.
pub(super) struct Shape {
    /// The branch that is its only exit, and whether that is a test at the top and at the bottom.
    branch: Option<(Inst, bool, bool)>,
    /// The exit's condition and the outputs, before anything was assumed about them.
    exact: Vec<Expr>,
}

impl Shape {
    pub fn of(open: &Open, is_branch: impl Fn(Inst) -> bool) -> Self {
        let only = open.exits.first().filter(|exit| open.exits.len() == 1 && is_branch(exit.inst));
        let is_last = |exit: &Exit| {
            (exit.effects_before, exit.loads_before) == (open.effects, open.body.loads.len())
        };
        let branch = only.map(|exit| (exit.inst, exit.effects_before == 0, is_last(exit)));
        Self { branch, exact: at_exit(open) }
    }
}

fn at_exit(open: &Open) -> Vec<Expr> {
    open.exits.iter().map(|exit| exit.stay).chain(open.outputs.iter().copied()).collect()
}

/// How many iterations the vector loop runs, and what follows. `nexts` holds each carried value
/// of the next iteration.
pub(super) fn ending(
    graph: &mut Graph,
    body: &mut Body,
    open: &Open,
    shape: &Shape,
    nexts: &Nexts,
    back_edges: Expr,
) -> (Expr, Ending) {
    let Some((branch, is_top, is_bottom)) = shape.branch.filter(|_| body.side_exits.is_empty())
    else {
        return (back_edges, Ending::Resume);
    };
    if is_bottom
        && let Some(outputs) = outputs_at_bottom(graph, body, &open.outputs, nexts, back_edges)
    {
        let count = graph.with_const(Op::Iadd, back_edges, 1);
        return (count, Ending::Leave { branch, test: Test::Bottom, outputs });
    }
    // What is assumed holds only in the iterations that the vector loop runs.
    if is_top && at_exit(open) == shape.exact {
        let output = |&expr: &Expr| match graph.kind(expr) {
            Kind::Carried(id) => Some(Output::Final(id)),
            _ if graph.is_affine(expr) => Some(Output::counted(graph, expr, back_edges)),
            _ => None,
        };
        if let Some(outputs) = open.outputs.iter().map(output).collect() {
            return (back_edges, Ending::Leave { branch, test: Test::Top, outputs });
        }
    }
    (back_edges, Ending::Resume)
}

fn outputs_at_bottom(
    graph: &mut Graph,
    body: &mut Body,
    used: &[Expr],
    nexts: &Nexts,
    last: Expr,
) -> Option<Vec<Output>> {
    let mut carried = body.carried.clone();
    let mut outputs = Vec::new();
    for &expr in used {
        outputs.push(if graph.is_affine(expr) {
            Output::counted(graph, expr, last)
        } else if let Some((id, _)) = nexts.iter().find(|(_, next)| **next == Some(expr)) {
            Output::Final(id)
        } else if partial_results(graph, body, expr).next().is_none() {
            let initial = graph.make(graph.ty(expr), Kind::Const(0));
            Output::Final(carried.push(Carried { initial, role: Role::Recurrence(expr) }))
        } else {
            return None;
        });
    }
    body.carried = carried;
    Some(outputs)
}
