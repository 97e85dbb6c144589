//! Makes sure that no two lanes meet in memory, and that none leaves the nest.
//!
//! A lane keeps the order of its own accesses, so only a store in one lane and an access in
//! another matter. Each such pair is checked before the nest to be one of these:
//!
//! - *apart*: they are to different arrays, whose spans over the whole nest are disjoint;
//! - *rows*: all that a lane touches lies before what the next does, as with `a[j * m + k]`;
//! - *columns*: inner loops move by whole rows, and the lanes fit in one, as with `a[k * m + j]`;
//! - a *corner*: a row and a column meet in the first lane alone, as in a symmetric matrix.

use super::Result;
use super::bounds::{Bounds, Span};
use super::form::{Access, Count, LoopId, Nest, Statement};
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
pub(super) struct Footprint {
    pub access: Access,
    pub size: i64,
    /// The inner loops that hold it, the outermost first.
    pub around: Vec<Level>,
    /// Its addresses in the whole nest.
    whole: Option<Span>,
    /// Those of the first lane, and how far each lane is from the one before.
    by_lane: Option<(Span, Expr)>,
}

/// Bytes that lie side by side.
#[derive(Clone, Copy, PartialEq, Eq)]
struct Extent {
    start: Expr,
    length: Expr,
}

impl Footprint {
    fn extent(&self, graph: &mut Graph) -> Option<Extent> {
        let Span { low, width, .. } = *self.whole.as_ref()?;
        Some(Extent { start: low, length: graph.with_const(Op::Iadd, width, self.size) })
    }

    /// Whether the checks show its address to be a sum of multiples of counters, which never wraps.
    pub fn is_linear(&self) -> bool {
        self.by_lane.is_some() && self.whole.as_ref().is_some_and(|span| span.strides.is_some())
    }
}

/// An inner loop around an access.
#[derive(Clone, Copy)]
pub(super) struct Level {
    pub id: LoopId,
    /// The last iteration that comes to the access, if that is always the same.
    pub last: Option<Expr>,
}

#[derive(Default)]
struct Survey {
    around: Vec<Level>,
    footprints: Vec<Footprint>,
    counts: Vec<(LoopId, Option<Expr>, Option<Count>)>,
}

/// Adds the checks that the nest needs, and makes the addresses affine that those show to be.
pub(super) fn check(
    graph: &mut Graph,
    nest: &mut Nest,
    assumed: &mut Assumptions,
) -> Result<Vec<Footprint>> {
    let mut bounds = Bounds::new(graph, assumed, nest);
    let mut found = Survey::default();
    for &field in &nest.fields {
        // No store may change one, not even in the first lane.
        let whole = footprint(&mut bounds, nest, field, Vec::new());
        found.footprints.push(Footprint { by_lane: None, ..whole });
    }
    survey(&mut bounds, nest, &nest.body, &mut found)?;
    let Survey { footprints, counts, .. } = found;
    let arrays = arrays(bounds.graph, &footprints);
    for (position, x) in footprints.iter().enumerate() {
        if x.access.direction == Direction::Store && !bounds.graph.varies(x.access.address) {
            return Err(Reason::Dependence.at(x.access.inst));
        }
        for (y, &array) in footprints[..=position].iter().zip(&arrays) {
            let has_store = [x, y].iter().any(|it| it.access.direction == Direction::Store);
            if has_store && !x.access.flags.is_independent_of(y.access.flags) {
                // Neighbours in one array share their checks against the others.
                let mut extents = [arrays[position], array];
                if arrays[position] == array {
                    extents = [x, y].map(|own| own.extent(bounds.graph));
                }
                let is_safe = never_meet(bounds.graph, nest.count, [x, y], extents);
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
    let mut rows = Vec::new();
    for Footprint { access, around, .. } in &footprints {
        let innermost = around.last().map(|level| level.id);
        let id = innermost.filter(|&id| walks_row(&mut bounds, access, nest.loops[id].counter));
        rows.extend(id.map(|id| (id, access.inst)));
    }
    bounds.finish();
    for (id, inst) in rows {
        nest.loops[id].rows.push(inst);
    }
    for (id, back_edges, count) in counts {
        (nest.loops[id].back_edges, nest.loops[id].count) = (back_edges, count);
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
    Ok(footprints)
}

/// The extent of each access, together with the others that go along with it a few bytes away.
fn arrays(graph: &mut Graph, footprints: &[Footprint]) -> Vec<Option<Extent>> {
    const NEIGHBOURHOOD: i64 = 256;
    let places: Vec<_> = footprints
        .iter()
        .map(|own| own.whole.as_ref().map(|span| (graph.split_offset(span.low), span.width)))
        .collect();
    let extent = |own: &Option<((Expr, i64), Expr)>| {
        let ((base, offset), width) = (*own)?;
        let (mut low, mut high) = (0, 0);
        for (place, footprint) in places.iter().zip(footprints) {
            let Some(((other, at), length)) = *place else { continue };
            let distance = at.wrapping_sub(offset);
            if (other, length) == (base, width)
                && (-NEIGHBOURHOOD..=NEIGHBOURHOOD).contains(&distance)
            {
                (low, high) = (low.min(distance), high.max(distance + footprint.size));
            }
        }
        let start = graph.with_const(Op::Iadd, base, offset.wrapping_add(low));
        Some(Extent { start, length: graph.with_const(Op::Iadd, width, high - low) })
    };
    places.iter().map(extent).collect()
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
            Statement::Access(access) => {
                found.footprints.push(footprint(bounds, nest, access, found.around.clone()))
            }
            Statement::Exit { taken, inst } => {
                let stay = bounds.graph.not(taken);
                bounds.prove(stay).ok_or(Reason::SideExit.at(inst))?;
            }
            Statement::Loop(id) => {
                let inner = &nest.loops[id];
                let last = bounds.back_edges(inner);
                found.counts.push((id, last, last.and_then(|_| bounds.count(inner))));
                let is_regular = last.is_some() && bounds.is_regular(inner);
                // The last iteration ends before its tail.
                let before_last = last.map(|last| {
                    let some = bounds.graph.with_const(Op::Umax, last, 1);
                    bounds.graph.with_const(Op::Isub, some, 1)
                });
                for (statements, last) in [(&inner.head, last), (&inner.tail, before_last)] {
                    bounds.set_last(inner, last);
                    found.around.push(Level { id, last: last.filter(|_| is_regular) });
                    survey(bounds, nest, statements, found)?;
                    found.around.pop();
                }
                bounds.set_last(inner, last);
            }
        }
    }
    Ok(())
}

/// Whether each lane of an access takes the next element of a row of its own in each iteration.
fn walks_row(bounds: &mut Bounds, access: &Access, counter: Expr) -> bool {
    let size = i64::from(bounds.graph.ty(access.value).bytes());
    let Kind::Affine { start, step } = bounds.graph.kind(access.address) else { return false };
    bounds.graph.is_true(access.when)
        && !bounds.graph[step].is_local
        && bounds.graph.as_const(step) != Some(size)
        && bounds
            .fall(start, counter)
            .is_some_and(|fall| bounds.graph.as_const(fall) == Some(-size))
}

fn footprint(
    bounds: &mut Bounds,
    nest: &Nest,
    mut access: Access,
    around: Vec<Level>,
) -> Footprint {
    let size = bounds.graph.ty(access.value).bytes().into();
    let whole = bounds.span(access.address);
    if whole.is_some() {
        let counters: Vec<_> = around.iter().map(|level| nest.loops[level.id].counter).collect();
        access.address = widened(bounds, access.address, &counters);
    }
    let by_lane = bounds.graph.as_affine(access.address).and_then(|(start, step)| {
        let is_known = whole.is_some() && !bounds.graph[step].is_local;
        Some((bounds.span(start).filter(|_| is_known)?, step))
    });
    Footprint { access, size, around, whole, by_lane }
}

/// Sees through the extension of each narrow index that is checked not to wrap, so that the lanes
/// and the `counters` each have a term of their own.
fn widened(bounds: &mut Bounds, address: Expr, counters: &[Expr]) -> Expr {
    let mut wide = FxHashMap::default();
    for index in bounds.graph.reachable([address], |info| !info.is_fixed()) {
        let Some((sign, narrow)) = bounds.graph.as_extension(index) else { continue };
        if bounds.graph.ty(index) != I64 || !bounds.graph.is_affine(narrow) {
            continue;
        }
        let Some(Span { width, strides: Some(_), .. }) = bounds.span(index) else { continue };
        let Some((mut start, step)) = bounds.graph.as_affine(narrow) else { continue };
        let zero = bounds.graph.int(I64, 0);
        let mut travel = zero;
        // The index moves by less than half its range, so a stride's sign is that of its bits.
        let is_wide_enough = bounds.graph.ty(narrow).bits() == 32;
        for &counter in counters.iter().filter(|_| is_wide_enough) {
            let Some(fall) = bounds.fall(start, counter) else { continue };
            bounds.require_small(width);
            let graph = &mut *bounds.graph;
            // A negative constant stays outside, where spans can see it.
            let sign = if graph.split_factor(fall).1 < 0 { -1 } else { 1 };
            let magnitude = graph.with_const(Op::Imul, fall, sign);
            let magnitude = graph.resize(I64, Signedness::Signed, magnitude);
            let stride = graph.with_const(Op::Imul, magnitude, -sign);
            let own = graph.mul(counter, stride);
            (start, travel) = (graph.substitute(start, counter, zero), graph.add(travel, own));
        }
        let graph = &mut *bounds.graph;
        let (start, step) =
            (graph.resize(I64, sign, start), graph.resize(I64, Signedness::Signed, step));
        let start = graph.add(start, travel);
        wide.insert(index, graph.affine(start, step));
    }
    Rewriter::new(|_: &mut Graph, expr, _| wide.get(&expr).copied()).apply(bounds.graph, address)
}

/// A condition under which no lane's `x` touches the bytes of another lane's `y`. If they are to
/// different arrays, then those of the same lane are apart too.
fn never_meet(
    graph: &mut Graph,
    count: Expr,
    [x, y]: [&Footprint; 2],
    extents: [Option<Extent>; 2],
) -> Expr {
    let mut is_safe = graph.bool(false);
    let [Some(a), Some(b)] = extents else { return is_safe };
    if x.access.inst != y.access.inst {
        let [a_first, b_first] = [(a, b), (b, a)].map(|(from, to)| {
            let gap = graph.sub(to.start, from.start);
            match graph.as_const(gap) {
                Some(0) => graph.bool(false),
                _ => graph.icmp(IntCC::UnsignedGreaterThanOrEqual, gap, from.length),
            }
        });
        is_safe = graph.and(a_first, b_first);
    }
    if graph.array_of(x.access.address) == graph.array_of(y.access.address)
        && let (Some((a, step)), Some((b, other))) = (&x.by_lane, &y.by_lane)
    {
        if step != other {
            let [across, down] = [(x, y), (y, x)].map(|(x, y)| is_corner(graph, x, y));
            return graph.any(&[is_safe, across, down]);
        }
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

/// Whether `row` and `column` meet in the first lane alone.
fn is_corner(graph: &mut Graph, row: &Footprint, column: &Footprint) -> Expr {
    let (Some(whole), Some((first, along)), Some((top, down))) =
        (&row.whole, &row.by_lane, &column.by_lane)
    else {
        return graph.bool(false);
    };
    // From its second lane on, each lies past the other: the whole row, or the column's top.
    let [a, b] = [(top, *down, whole, row.size), (first, *along, top, column.size)].map(
        |(own, step, other, size)| {
            let (second, end) = (graph.add(own.low, step), graph.add(other.low, other.width));
            let lead = graph.sub(second, end);
            let is_past = graph.compare(IntCC::SignedGreaterThanOrEqual, lead, size);
            let rises = graph.compare(IntCC::SignedGreaterThanOrEqual, step, 0);
            graph.and(is_past, rises)
        },
    );
    graph.and(a, b)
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
