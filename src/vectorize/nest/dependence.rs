//! Makes sure that no two lanes meet in memory, and that none leaves the nest.
//!
//! A lane keeps the order of its own accesses, so only a store in one lane and an access in
//! another matter. Each such pair is checked before the nest to be one of these:
//!
//! - *apart*: they are to different arrays, whose spans over the whole nest are disjoint;
//! - *rows*: all that a lane touches lies before what the next does, as with `a[j * m + k]`;
//! - *columns*: inner loops move by whole rows, and the lanes fit in one, as with `a[k * m + j]`.

use super::Result;
use super::bounds::{Bounds, Span};
use super::form::{Access, LoopId, Nest, Statement};
use crate::ir::{Op, Signedness};
use crate::vectorize::Reason;
use crate::vectorize::graph::{Expr, Graph, Kind, Rewriter};
use crate::vectorize::legality::{Assumptions, Direction};
use cranelift_codegen::ir::Inst;
use cranelift_codegen::ir::condcodes::IntCC;
use cranelift_codegen::ir::types::I64;
use rustc_hash::FxHashMap;

const MOST_CHECKS: usize = 64;

/// The bytes that an access touches.
struct Footprint {
    access: Access,
    size: i64,
    /// Its addresses in the whole nest.
    whole: Option<Span>,
    /// Those of the first lane, and how far each lane is from the one before.
    by_lane: Option<(Span, Expr)>,
}

#[derive(Default)]
struct Survey {
    footprints: Vec<Footprint>,
    back_edges: Vec<(LoopId, Option<Expr>)>,
    row_loads: Vec<(LoopId, Inst)>,
}

/// Adds the checks that the nest needs, and makes the addresses affine that those show to be.
pub(super) fn check(graph: &mut Graph, nest: &mut Nest, assumed: &mut Assumptions) -> Result<()> {
    let mut bounds = Bounds::new(graph, assumed, nest);
    let mut found = Survey::default();
    survey(&mut bounds, nest, &nest.body, &mut found)?;
    let Survey { footprints, back_edges, row_loads } = found;
    for (position, x) in footprints.iter().enumerate() {
        if x.access.direction == Direction::Store && !bounds.graph.varies(x.access.address) {
            return Err(Reason::Dependence.at(x.access.inst));
        }
        for y in &footprints[..=position] {
            let has_store = [x, y].iter().any(|it| it.access.direction == Direction::Store);
            if has_store && !x.access.flags.is_independent_of(y.access.flags) {
                let is_safe = never_meet(&mut bounds, nest.count, x, y);
                if bounds.graph.is_false(is_safe) {
                    return Err(Reason::Dependence.at(x.access.inst));
                }
                bounds.assumed.require(bounds.graph, is_safe);
                if bounds.assumed.checks.len() > MOST_CHECKS {
                    return Err(Reason::TooManyChecks.at(x.access.inst));
                }
            }
        }
    }
    bounds.finish();
    for (id, load) in row_loads {
        nest.loops[id].row_loads.push(load);
    }
    for (id, last) in back_edges {
        nest.loops[id].back_edges = last;
    }

    let addresses: FxHashMap<Inst, Expr> =
        footprints.iter().map(|it| (it.access.inst, it.access.address)).collect();
    let inner = nest.loops.values_mut().flat_map(|inner| [&mut inner.head, &mut inner.tail]);
    for statements in inner.chain([&mut nest.body]) {
        statements.retain(|statement| !matches!(statement, Statement::Exit { .. }));
        for statement in statements {
            if let Statement::Access(access) = statement {
                access.address = addresses[&access.inst];
            }
        }
    }
    Ok(())
}

/// Finds the footprints of `statements`, and rules out their exits.
fn survey(
    bounds: &mut Bounds,
    nest: &Nest,
    statements: &[Statement],
    found: &mut Survey,
) -> Result<()> {
    for statement in statements {
        match *statement {
            Statement::Access(access) => found.footprints.push(footprint(bounds, access)),
            Statement::Exit { taken, inst } => {
                let stay = bounds.graph.not(taken);
                bounds.prove(stay).ok_or(Reason::SideExit.at(inst))?;
            }
            Statement::Loop(id) => {
                let inner = &nest.loops[id];
                let last = bounds.back_edges(inner);
                found.back_edges.push((id, last));
                bounds.set_last(inner, last);
                survey(bounds, nest, &inner.head, found)?;
                // The last iteration ends before its tail.
                let before_last = last.map(|last| {
                    let some = bounds.graph.with_const(Op::Umax, last, 1);
                    bounds.graph.with_const(Op::Isub, some, 1)
                });
                bounds.set_last(inner, before_last);
                survey(bounds, nest, &inner.tail, found)?;
                bounds.set_last(inner, last);
                if last.is_some() && bounds.is_regular(inner) {
                    let accesses =
                        inner.head.iter().chain(&inner.tail).filter_map(Statement::as_access);
                    let rows = accesses.filter(|access| walks_row(bounds, access, inner.counter));
                    found.row_loads.extend(rows.map(|load| (id, load.inst)));
                }
            }
        }
    }
    Ok(())
}

/// Whether each lane of a load takes the next element of a row of its own in each iteration.
fn walks_row(bounds: &mut Bounds, access: &Access, counter: Expr) -> bool {
    let size = i64::from(bounds.graph.ty(access.value).bytes());
    let Kind::Affine { start, step } = bounds.graph.kind(access.address) else { return false };
    access.direction == Direction::Load
        && bounds.graph.is_true(access.when)
        && !bounds.graph[step].is_local
        && bounds.graph.as_const(step) != Some(size)
        && bounds
            .fall(start, counter)
            .is_some_and(|fall| bounds.graph.as_const(fall) == Some(-size))
}

fn footprint(bounds: &mut Bounds, mut access: Access) -> Footprint {
    let size = bounds.graph.ty(access.value).bytes().into();
    let whole = bounds.span(access.address);
    if whole.is_some() {
        access.address = widened(bounds, access.address);
    }
    let by_lane = bounds.graph.as_affine(access.address).and_then(|(start, step)| {
        let is_known = whole.is_some() && !bounds.graph[step].is_local;
        Some((bounds.span(start).filter(|_| is_known)?, step))
    });
    Footprint { access, size, whole, by_lane }
}

/// Sees through the extension of each narrow index that is checked not to wrap.
fn widened(bounds: &mut Bounds, address: Expr) -> Expr {
    let is_narrow_index = |graph: &Graph, expr| {
        graph
            .as_extension(expr)
            .is_some_and(|(_, narrow)| graph.varies(narrow) && graph.is_affine(narrow))
    };
    let mut indices = bounds.graph.reachable([address], |info| info.varies());
    indices.retain(|&part| is_narrow_index(bounds.graph, part) && bounds.graph.ty(part) == I64);
    indices.retain(|&part| bounds.span(part).is_some_and(|span| span.strides.is_some()));
    let widen = |graph: &mut Graph, expr, _| {
        let (sign, narrow) = graph.as_extension(expr).filter(|_| indices.contains(&expr))?;
        let Kind::Affine { start, step } = graph.kind(narrow) else { return None };
        let (start, step) =
            (graph.resize(I64, sign, start), graph.resize(I64, Signedness::Signed, step));
        Some(graph.affine(start, step))
    };
    Rewriter::new(widen).apply(bounds.graph, address)
}

/// A condition under which no lane's `x` touches the bytes of another lane's `y`. If they are to
/// different arrays, then those of the same lane are apart too.
fn never_meet(bounds: &mut Bounds, count: Expr, x: &Footprint, y: &Footprint) -> Expr {
    let graph = &mut *bounds.graph;
    let mut is_safe = graph.bool(false);
    let (Some(a), Some(b)) = (&x.whole, &y.whole) else { return is_safe };
    if x.access.inst != y.access.inst {
        let [a_first, b_first] = [(a, x, b), (b, y, a)].map(|(from, own, to)| {
            let (gap, length) =
                (graph.sub(to.low, from.low), graph.with_const(Op::Iadd, from.width, own.size));
            match graph.as_const(gap) {
                Some(0) => graph.bool(false),
                _ => graph.icmp(IntCC::UnsignedGreaterThanOrEqual, gap, length),
            }
        });
        is_safe = graph.and(a_first, b_first);
    }
    if graph.array_of(x.access.address) == graph.array_of(y.access.address)
        && let (Some((a, step)), Some((b, other))) = (&x.by_lane, &y.by_lane)
        && step == other
    {
        let pitch = graph.unary(Op::Iabs, I64, *step);
        let lanes = [(a, x.size), (b, y.size)];
        let are_rows = are_rows(graph, lanes, pitch);
        is_safe = graph.or(is_safe, are_rows);
        if !graph.is_true(is_safe) {
            let are_columns = are_columns(graph, lanes, pitch, count);
            is_safe = graph.or(is_safe, are_columns);
        }
    }
    is_safe
}

/// The spans of two accesses in the first lane, with their sizes.
type FirstLanes<'a> = [(&'a Span, i64); 2];

/// Whether both end within `pitch` bytes of where either starts.
fn are_rows(graph: &mut Graph, [a, b]: FirstLanes, pitch: Expr) -> Expr {
    let [first, second] = [(a, b), (b, a)].map(|((from, _), (to, size))| {
        let lead = graph.sub(to.low, from.low);
        let length = graph.with_const(Op::Iadd, to.width, size);
        let end = graph.add(lead, length);
        graph.icmp(IntCC::SignedLessThanOrEqual, end, pitch)
    });
    graph.and(first, second)
}

/// Whether both stay in one column of rows that hold `count` lanes, `pitch` bytes apart.
fn are_columns(graph: &mut Graph, [a, b]: FirstLanes, pitch: Expr, count: Expr) -> Expr {
    let (Some(own), Some(other)) = (&a.0.strides, &b.0.strides) else { return graph.bool(false) };
    let lead = graph.sub(b.0.low, a.0.low);
    let Some(&row) = own.iter().chain(other).next() else { return graph.bool(false) };
    let lanes = graph.mul(count, pitch);
    let are_apart = graph.compare(IntCC::SignedGreaterThanOrEqual, pitch, a.1.max(b.1));
    let fit = graph.icmp(IntCC::SignedLessThanOrEqual, lanes, row);
    let mut holds = graph.and(are_apart, fit);
    let back = graph.unary(Op::Ineg, I64, row);
    for &distance in own.iter().chain(other).chain([&lead]) {
        if ![row, back].contains(&distance) && graph.as_const(distance) != Some(0) {
            let divisor = graph.with_const(Op::Smax, row, 1);
            let rest = graph.binary(Op::Srem, distance, divisor);
            let is_multiple = graph.compare(IntCC::Equal, rest, 0);
            holds = graph.and(holds, is_multiple);
        }
    }
    holds
}

/// Refuses a nest in which a fault could leave other memory, or have another code, than in the
/// scalar one. A lane runs far ahead of its turn, so no page can be known beforehand.
pub(super) fn check_faults(nest: &Nest) -> Result<()> {
    let Some(first) = nest.accesses().find(|access| access.flags.may_trap()) else { return Ok(()) };
    let is_alike = |access: &Access| {
        access.direction == Direction::Load && access.flags.trap_code() == first.flags.trap_code()
    };
    if nest.accesses().all(is_alike) { Ok(()) } else { Err(Reason::StrictFaults.at(first.inst)) }
}
