//! Makes sure that running a vector's iterations side by side reorders no two accesses that meet.
//!
//! The vector loop makes an access `x` in all lanes before it makes a later one `y` in any. That
//! is wrong if `y` in some lane touches the bytes of `x` in a higher lane, or in the same lane if
//! the scalar loop made `y` first. Each pair with a store is settled in the cheapest way: by its
//! flags, by a known distance, by a check before the loop, or by a check on each vector.

use super::access::{Access, Direction, Index, Pattern};
use super::tidy::accumulates;
use super::{Assumptions, Result};
use crate::ir::{Op, Scale, Signedness};
use crate::vectorize::Reason;
use crate::vectorize::graph::{Expr, Graph, Interval, Kind};
use cranelift_codegen::ir::condcodes::IntCC;
use cranelift_codegen::ir::types::I64;

/// Accesses at most this many bytes apart are taken to be to one array, and share their checks.
const NEIGHBOURHOOD: u64 = 256;

/// An index with at most this many values is taken to cover its table, which is checked up front.
const SMALL_TABLE: i128 = 256;

/// Pairs grow with the square of the arrays, so the checks before the loop are held in proportion
/// to the accesses. Those on each vector have a fixed limit.
const CHECKS_PER_ACCESS: usize = 4;
const MOST_CONFLICTS: usize = 32;

/// A load of what a vector has just stored waits for that store, for as long as the scalar loop
/// takes over about this many iterations.
const STALL_LANES: i64 = 24;

#[derive(Clone, Copy)]
pub(super) struct Policy {
    /// Whether the loop may stop at an iteration that changes one of its invariants.
    pub may_split: bool,
    /// Whether a distance that is safe but slow is left to the scalar loop.
    pub avoids_stalls: bool,
}

/// What it takes to keep the accesses in order.
pub(super) struct Safeguards {
    pub assumed: Assumptions,
    pub conflicts: Vec<Conflict>,
    /// The most lanes that a vector may have, with the access that limits them.
    pub most_lanes: Option<(u32, Access)>,
    /// The fewest lanes from a store to a load that reads it, where that is known.
    pub flow_distance: Option<u32>,
    /// How many lanes it is until each store that changes an invariant.
    pub splits: Vec<Expr>,
    /// Conditions under which no store changes what a load of the same vector has read.
    pub repeatable: Option<Vec<Expr>>,
}

/// A condition in some lane under which the vector must be handed back.
pub(super) struct Conflict {
    pub when: Expr,
    /// The load whose value may be out of date until that has been checked.
    pub load: Option<Expr>,
}

/// The bytes from `start` on that an access touches in the whole loop.
#[derive(Clone, Copy)]
struct Extent {
    start: Expr,
    length: Expr,
}

/// Offsets from an invariant that are dealt with as one. `pace` is a stride.
struct Cluster {
    base: Expr,
    pace: Expr,
    first: i64,
    span: Interval,
}

#[derive(Default)]
struct Clusters(Vec<Cluster>);

impl Clusters {
    /// Adds offsets to the cluster that they are near, and gives its position.
    fn add(&mut self, base: Expr, pace: Expr, span: Interval) -> usize {
        let first = span.low as i64;
        let is_near = |known: &Cluster| {
            (known.base, known.pace) == (base, pace) && known.first.abs_diff(first) <= NEIGHBOURHOOD
        };
        let position = self.0.iter().position(is_near).unwrap_or_else(|| {
            self.0.push(Cluster { base, pace, first, span });
            self.0.len() - 1
        });
        self.0[position].span = self.0[position].span.hull(span);
        position
    }
}

struct Checker<'a> {
    graph: &'a mut Graph,
    /// How many times each access is made.
    count: Expr,
    /// The bytes that the regular accesses touch in the first iteration.
    arrays: Clusters,
    /// The distances between accesses that are unsafe if a vector has only one lane. Each further
    /// lane adds a stride to their upper ends.
    distances: Clusters,
    /// Those of them at which a load would read what a store has just written.
    flows: Vec<usize>,
    policy: Policy,
    found: Safeguards,
}

/// Checks `accesses`, which the vector loop makes in this order `count` times.
pub(super) fn check(
    graph: &mut Graph,
    accesses: &[Access],
    count: Expr,
    policy: Policy,
) -> Result<Safeguards> {
    // Such an access depends on the lanes before it, and not only on its own.
    let is_running = |access: &Access| match access.pattern {
        Pattern::Uniform { .. } => access.direction == Direction::Store && !access.is_apart,
        Pattern::Packed { .. } => true,
        _ => false,
    };
    let found = Safeguards {
        assumed: Assumptions::default(),
        conflicts: Vec::new(),
        most_lanes: None,
        flow_distance: None,
        splits: Vec::new(),
        repeatable: (!accesses.iter().any(is_running)).then(Vec::new),
    };
    let (arrays, distances, flows) = Default::default();
    let mut checker = Checker { graph, count, arrays, distances, flows, policy, found };
    let arrays: Vec<_> = accesses.iter().map(|access| checker.array(access)).collect();
    // A pointer that is read once and never changes adds nothing to the loop.
    let size = accesses.iter().filter(|it| !(it.is_apart && it.flags.is_readonly())).count();
    for (position, y) in accesses.iter().enumerate() {
        for (x, &array) in accesses[..position].iter().zip(&arrays) {
            let has_store = x.direction == Direction::Store || y.direction == Direction::Store;
            if has_store && !x.flags.is_independent_of(y.flags) && !are_apart(checker.graph, x, y) {
                checker.graph.origin = y.inst;
                checker.pair(x, y, [array, arrays[position]])?;
                if checker.has_too_many_checks(size) {
                    return Err(Reason::TooManyChecks.at(y.inst));
                }
            }
        }
    }
    checker.require_distances();
    Ok(checker.found)
}

/// Whether two accesses are a variable's own load and store, or cannot be to one stack slot.
fn are_apart(graph: &Graph, x: &Access, y: &Access) -> bool {
    let is_variable =
        (x.is_apart && y.is_apart && x.value == y.value) || accumulates(graph, x.value, y.value);
    (is_variable && x.address == y.address && x.direction != y.direction)
        || match (graph.as_slot(x.address), graph.as_slot(y.address)) {
            (Some((a, _)), Some((b, _))) => a != b,
            (a, b) => a.or(b).is_some_and(|(_, is_private)| is_private),
        }
}

impl Checker<'_> {
    fn has_too_many_checks(&self, accesses: usize) -> bool {
        self.found.assumed.checks.len() + self.distances.0.len() + self.found.splits.len()
            > CHECKS_PER_ACCESS * accesses
            || self.found.conflicts.len() > MOST_CONFLICTS
    }

    /// The cluster of a regular access.
    fn array(&mut self, access: &Access) -> Option<usize> {
        let (start, stride) = self.graph.as_affine(access.address)?;
        let (base, offset) = self.graph.split_offset(start);
        let offset = i128::from(offset);
        Some(self.arrays.add(
            base,
            stride,
            Interval::new(offset, offset + i128::from(access.size())),
        ))
    }

    fn pair(&mut self, x: &Access, y: &Access, arrays: [Option<usize>; 2]) -> Result<()> {
        let refusal =
            || Reason::Dependence.at(if y.direction == Direction::Store { y.inst } else { x.inst });
        // Whether the two also change places within one iteration.
        let swapped = y.order() < x.order() && !self.graph.excludes(x.when, y.when);
        let distance = match self.graph.is_affine(x.address) && self.graph.is_affine(y.address) {
            true => Some(self.graph.sub(y.address, x.address)),
            false => None,
        };
        if let (Pattern::Strided { stride, .. }, Some(distance)) = (x.pattern, distance)
            && !self.graph.varies(distance)
            && (matches!(y.pattern, Pattern::Strided { .. })
                || (x.direction == Direction::Load && x.ty == y.ty && x.order() < y.order()))
        {
            if x.direction != y.direction && self.graph.as_const(distance).is_some() {
                self.found.repeatable = None;
            }
            if let Pattern::Packed { .. } = y.pattern {
                return self.trails(x, distance).ok_or_else(refusal);
            }
            match (self.graph.as_const(stride), self.graph.as_const(distance)) {
                (Some(stride @ -0xffff_ffff..=0xffff_ffff), _) => {
                    return self.in_step(x, y, stride, distance, swapped).ok_or_else(refusal);
                }
                (_, Some(distance)) if distance.unsigned_abs() <= NEIGHBOURHOOD => {
                    return self.in_one_record(x, y, stride, distance, swapped).ok_or_else(refusal);
                }
                _ => {}
            }
        }

        if self.policy.may_split && self.split(x, y).is_some() {
            return Ok(());
        }

        // Two fields of one structure are in one cluster, which overlaps itself.
        let [array_x, array_y] = if arrays[0] == arrays[1] { [None; 2] } else { arrays };
        let extents = [self.extent(x, array_x), self.extent(y, array_y)];
        if let [Some(a), Some(b)] = extents
            && self.require_apart(a, b)
        {
            return Ok(());
        }
        let when = match (x.pattern, y.pattern, extents) {
            (Pattern::Indexed(_), Pattern::Indexed(_), _) if x.address == y.address => {
                (!swapped).then(|| self.may_repeat(x, y)).ok_or_else(refusal)?
            }
            (Pattern::Indexed(_), Pattern::Indexed(_), _) => self.may_meet(x, y),
            (Pattern::Indexed(index), _, [_, Some(extent)]) => self.falls_in(x, index, extent),
            (_, Pattern::Indexed(index), [Some(extent), _]) => self.falls_in(y, index, extent),
            _ => return Err(refusal()),
        };
        let load = [x, y].into_iter().find(|access| access.direction == Direction::Load);
        self.found.repeatable = None;
        self.found.conflicts.push(Conflict { when, load: load.map(|load| load.value) });
        Ok(())
    }

    /// Two accesses with one known stride, where `y` is `distance` bytes above `x`.
    ///
    /// For a positive stride, `x` meets the `y` of `m` lanes before if
    /// `stride * m - size(y) < distance < stride * m + size(x)`.
    fn in_step(
        &mut self,
        x: &Access,
        y: &Access,
        stride: i64,
        distance: Expr,
        swapped: bool,
    ) -> Option<()> {
        let (distance, below, above) = match stride {
            0.. => (distance, y.size(), x.size()),
            _ => (self.graph.unary(Op::Ineg, I64, distance), x.size(), y.size()),
        };
        let [stride, below, above] = [stride.abs(), below, above].map(i128::from);
        let nearest = i128::from(!swapped);
        let is_flow = (x.direction, y.direction) == (Direction::Load, Direction::Store);
        let (unknown, known) = self.graph.split_offset(distance);
        let known = i128::from(known);
        if self.graph.as_const(unknown).is_none() {
            let pace = self.graph.int(I64, stride as i64);
            let span = Interval::new(stride * nearest - below + 1 - known, above - known);
            let cluster = self.distances.add(unknown, pace, span);
            self.flows.extend(is_flow.then_some(cluster));
            return Some(());
        }
        let lanes = ((known - above).div_euclid(stride) + 1).max(nearest);
        if stride * lanes - below < known {
            let lanes = u32::try_from(lanes).unwrap_or(u32::MAX);
            if is_flow {
                self.found.flow_distance =
                    Some(self.found.flow_distance.map_or(lanes, |it| it.min(lanes)));
            }
            if self.found.most_lanes.is_none_or(|(most, _)| lanes < most) {
                self.found.most_lanes = Some((lanes, *y));
            }
            return (lanes >= 2).then_some(());
        }
        Some(())
    }

    /// Stops before the iteration in which a store reaches an element of its own array that the
    /// loop takes for invariant, as `a[k]` is in `a[j] -= a[k] * b[j]`.
    fn split(&mut self, load: &Access, store: &Access) -> Option<()> {
        let graph = &mut *self.graph;
        let Pattern::Strided { start, stride } = store.pattern else { return None };
        let stride = graph.as_const(stride).filter(|&stride| (1..1 << 31).contains(&stride))?;
        if !load.is_apart
            || load.direction != Direction::Load
            || graph.array_of(load.address) != graph.array_of(start)
        {
            return None;
        }
        let ahead = graph.sub(load.address, start);
        let is_behind = graph.compare(IntCC::SignedLessThanOrEqual, ahead, -load.size());
        if !graph.is_true(is_behind) {
            let room = graph.with_const(Op::Iadd, ahead, stride - store.size());
            let room = graph.with_const(Op::Smax, room, 0);
            let (lanes, all) = (graph.with_const(Op::Udiv, room, stride), graph.int(I64, 1 << 62));
            self.found.splits.push(graph.select(is_behind, all, lanes));
        }
        Some(())
    }

    /// A store that appends `distance` bytes above where an earlier load starts. It never gets
    /// ahead of the load, so it may start at or below it, as in a filter in place.
    fn trails(&mut self, load: &Access, distance: Expr) -> Option<()> {
        let length = self.extent(load, None)?.length;
        let [distance, length] = [distance, length].map(|e| self.graph.with_const(Op::Isub, e, 1));
        let is_safe = self.graph.icmp(IntCC::UnsignedGreaterThanOrEqual, distance, length);
        self.found.assumed.require(self.graph, is_safe);
        Some(())
    }

    fn require_distances(&mut self) {
        let graph = &mut *self.graph;
        for (position, &Cluster { base, pace, span, .. }) in self.distances.0.iter().enumerate() {
            let mut lanes = graph.make(I64, Kind::Lanes);
            if self.policy.avoids_stalls && self.flows.contains(&position) {
                lanes = graph.with_const(Op::Umax, lanes, STALL_LANES);
            }
            let further = graph.with_const(Op::Isub, lanes, 1);
            let reach = graph.mul(further, pace);
            let length = graph.with_const(Op::Iadd, reach, (span.high - span.low) as i64);
            let into = graph.with_const(Op::Isub, base, span.low as i64);
            let is_safe = graph.icmp(IntCC::UnsignedGreaterThanOrEqual, into, length);
            self.found.assumed.require(graph, is_safe);

            // The same, reaching a whole vector in the other direction too.
            if let Some(repeatable) = &mut self.found.repeatable {
                let back = graph.add(reach, pace);
                let [into, length] = [into, length].map(|bytes| graph.add(bytes, back));
                repeatable.push(graph.icmp(IntCC::UnsignedGreaterThanOrEqual, into, length));
            }
        }
    }

    /// Two accesses with one unknown stride, which is safe if it steps over them both.
    fn in_one_record(
        &mut self,
        x: &Access,
        y: &Access,
        stride: Expr,
        distance: i64,
        swapped: bool,
    ) -> Option<()> {
        let overlap = -y.size() < distance && distance < x.size();
        let span = x.size().max(distance + y.size()) - distance.min(0);
        let magnitude = self.graph.unary(Op::Iabs, I64, stride);
        let steps_over = self.graph.compare(IntCC::SignedGreaterThanOrEqual, magnitude, span);
        self.found.assumed.require(self.graph, steps_over);
        self.found.assumed.bound_stride(self.graph, stride);
        (!(overlap && swapped)).then_some(())
    }

    fn extent(&mut self, access: &Access, array: Option<usize>) -> Option<Extent> {
        let graph = &mut *self.graph;
        if let Pattern::Indexed(Index { base, index, sign, scale }) = access.pattern {
            let Interval { low, high } = graph.bounds(index, sign);
            let unit = if scale == Scale::Elements { access.size() } else { 1 };
            let is_small =
                (high - low) * i128::from(unit) < SMALL_TABLE * i128::from(access.size());
            return is_small.then(|| Extent {
                start: graph.with_const(Op::Iadd, base, (low as i64).wrapping_mul(unit)),
                length: graph.int(I64, (high - low) as i64 * unit + access.size()),
            });
        }
        if let Pattern::Bits { base, first } = access.pattern {
            let end = graph.add(first, self.count);
            let end = graph.with_const(Op::Iadd, end, 7);
            let [first, end] = [first, end].map(|bit| graph.with_const(Op::Ushr, bit, 3));
            return Some(Extent { start: graph.add(base, first), length: graph.sub(end, first) });
        }
        let (start, stride) = graph.as_affine(access.address)?;
        let (start, width) = match array.map(|position| &self.arrays.0[position]) {
            Some(&Cluster { base, span, .. }) => {
                (graph.with_const(Op::Iadd, base, span.low as i64), (span.high - span.low) as i64)
            }
            None => (start, access.size()),
        };
        let last = graph.with_const(Op::Isub, self.count, 1);
        let travel = graph.mul(stride, last);
        let (back, forth) = self.found.assumed.split_travel(graph, stride, travel);
        let length = graph.sub(forth, back);
        Some(Extent {
            start: graph.add(start, back),
            length: graph.with_const(Op::Iadd, length, width),
        })
    }

    /// Requires that two extents are disjoint, unless they never are.
    fn require_apart(&mut self, a: Extent, b: Extent) -> bool {
        let graph = &mut *self.graph;
        let checks = [(a, b), (b, a)].map(|(from, to)| {
            let gap = graph.sub(to.start, from.start);
            match graph.as_const(gap) {
                Some(0) => graph.bool(false),
                _ => graph.icmp(IntCC::UnsignedGreaterThanOrEqual, gap, from.length),
            }
        });
        let is_possible = !checks.iter().any(|&check| graph.is_false(check));
        if is_possible {
            checks.into_iter().for_each(|check| self.found.assumed.require(graph, check));
        }
        is_possible
    }

    /// Whether an indexed access touches an extent. The test is on the index, in its own width.
    fn falls_in(&mut self, access: &Access, index: Index, extent: Extent) -> Expr {
        let graph = &mut *self.graph;
        let Index { base, mut index, scale, .. } = index;
        let ty = graph.ty(index);
        let mut unit = if scale == Scale::Elements { access.size() } else { 1 };
        if ty == I64 {
            // Scaling drops the top bits of such an index.
            index =
                graph.with_const(Op::Ishl, index, core::mem::replace(&mut unit, 1).ilog2().into());
        }
        let start = graph.sub(extent.start, base);
        let end = graph.add(start, extent.length);
        let [first, last] =
            [(start, unit - access.size()), (end, -1)].map(|(offset, adjustment)| {
                let offset = graph.with_const(Op::Iadd, offset, adjustment);
                graph.with_const(Op::Sshr, offset, unit.ilog2().into())
            });
        let span = graph.sub(last, first);
        let most = Interval::of_width(ty.bits(), Signedness::Unsigned).high as i64;
        let span = graph.with_const(Op::Umin, span, most);
        let [first, span] = [first, span].map(|value| graph.unary(Op::Ireduce, ty, value));
        let offset = graph.sub(index, first);
        let is_inside = graph.icmp(IntCC::UnsignedLessThanOrEqual, offset, span);
        graph.and(access.when, is_inside)
    }

    /// Whether `x` lies among the addresses that `y` has in this vector.
    fn may_meet(&mut self, x: &Access, y: &Access) -> Expr {
        let graph = &mut *self.graph;
        let [lowest, highest] = [Op::ReduceUmin, Op::ReduceUmax]
            .map(|op| graph.make(I64, Kind::Across { op, value: y.address, when: y.when }));
        let x_end = graph.with_const(Op::Iadd, x.address, x.size());
        let y_end = graph.with_const(Op::Iadd, highest, y.size());
        let above = graph.icmp(IntCC::UnsignedGreaterThan, x_end, lowest);
        let below = graph.icmp(IntCC::UnsignedLessThan, x.address, y_end);
        let between = graph.and(above, below);
        graph.and(x.when, between)
    }

    /// Whether the address that `x` and `y` share fails to rise past the lane before.
    fn may_repeat(&mut self, x: &Access, y: &Access) -> Expr {
        let graph = &mut *self.graph;
        let before = graph.make(I64, Kind::LaneBefore(x.address));
        let falls = graph.icmp(IntCC::UnsignedLessThan, x.address, before);
        let rise = graph.sub(x.address, before);
        let overlaps = graph.compare(IntCC::UnsignedLessThan, rise, x.size().max(y.size()));
        graph.or(falls, overlaps)
    }
}
