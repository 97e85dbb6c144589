//! Chooses how a legal loop is run: its width, its interleaving and its tail.

mod body;
mod cost;
mod idioms;
mod narrow;
mod sparse;

pub(super) use body::{Accumulator, Dot, Update, VectorBody};
pub(super) use cost::{Masking, reads_within_page};
pub(super) use sparse::{LaneAccess, Sparse};

use super::graph::{BOOL, Graph, Kind};
use super::legality::{Direction, Legal, Pattern};
use super::{Reason, Refusal, Tail, Vectorization, VectorizeOptions};
use crate::ir::Signedness;
use crate::ir::types::{GRANULE_BITS, LANE_COUNTS};
use crate::target::{Backend, Machine};
use cost::Model;
use cranelift_codegen::ir::condcodes::IntCC;
use cranelift_codegen::ir::types::I64;

pub(super) struct Plan {
    pub legal: Legal,
    pub body: VectorBody,
    /// The vector loops, which run one after another.
    pub stages: Vec<Stage>,
    pub tail: Tail,
    /// The fewest iterations, of the loop as written, for which they are entered.
    pub least_count: u32,
    /// They run a multiple of this power of two of those iterations.
    pub granule: u32,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Stage {
    /// A loop over this many whole vectors at a time.
    Unmasked(u32),
    /// A loop over all that is left, under a lane mask.
    Folded,
    /// One vector that ends with the loop. Its whole accesses may go over the lanes before it.
    Overlapped,
    /// The same, but it runs those lanes again, which [`Legal::repeatable`] allows.
    Repeated,
}

impl Plan {
    pub fn new(
        graph: &mut Graph,
        mut legal: Legal,
        machine: &Machine,
        options: &VectorizeOptions,
    ) -> Result<Self, Refusal> {
        let written = VectorBody::scalar(graph, &legal);
        let scalar = cost::scalar(graph, &legal, &written, machine);
        let body = best_body(graph, &legal, &written, machine, options)?;
        if let Some((most, _)) = legal.most_lanes.filter(|_| machine.vscale().is_none()) {
            let lanes = graph.make(I64, Kind::Lanes);
            let is_safe = graph.compare(IntCC::UnsignedLessThanOrEqual, lanes, most.into());
            legal.checks.extend(Some(is_safe).filter(|&check| !graph.is_true(check)));
        }

        let model = Model { graph, machine, body: &body };
        let (unmasked, folded) = (model.vector(Masking::Unmasked), model.vector(Masking::Folded));
        let is_sve = machine.backend == Backend::Sve;
        let (tail, tail_cost) = match options.fold_tail || is_sve || !legal.paged.is_empty() {
            true => (Tail::Folded, folded),
            false => cheapest_tail(&model, &legal, scalar, (unmasked, folded)),
        };
        let interleave = interleave(&model, &legal, unmasked);
        let mut stages = Vec::new();
        if !options.fold_tail && (!is_sve || interleave > 1) {
            stages.push(Stage::Unmasked(interleave));
            if interleave > 1 && (tail != Tail::Folded || folded > 2 * unmasked) {
                stages.push(Stage::Unmasked(1));
            }
        }
        let (last, granule, mut least_count) = match tail {
            Tail::Folded => (Some(Stage::Folded), 1, 1),
            Tail::Overlapped => {
                let stage =
                    if repeats(&model, &legal) { Stage::Repeated } else { Stage::Overlapped };
                (Some(stage), 1, model.lanes().div_ceil(legal.copies))
            }
            Tail::Scalar => {
                let granule = (model.lanes() >> legal.copies.trailing_zeros()).max(1);
                (None, granule, granule)
            }
        };
        stages.extend(last);

        if !options.force {
            let vector = if options.fold_tail { folded } else { unmasked };
            let vector = vector * interleave + cost::LOOP;
            let scalars = scalar * model.lanes() * interleave;
            if vector * 10 > scalars * 9 {
                return Err(Reason::Unprofitable.into());
            }
            let (entry, saving) = match tail {
                Tail::Folded => (tail_cost, scalar),
                _ => (0, scalar - vector * scalar / scalars),
            };
            let break_even = (entry + entry_cost(&legal, &body)).div_ceil(saving * legal.copies);
            let most = graph.bounds(legal.count, Signedness::Unsigned).high;
            let fills_a_vector = most * i128::from(legal.copies) >= model.lanes().into();
            if most < break_even.max(least_count).into() || !fills_a_vector {
                return Err(Reason::FewIterations.into());
            }
            if !is_sve && !options.fold_tail {
                least_count = least_count.max(break_even);
            }
        }
        Ok(Self { legal, body, stages, tail, least_count, granule })
    }

    /// Whether every loop that is entered has this many whole vectors of `lanes`.
    pub fn always_fills(&self, vectors: u32, lanes: Option<u32>) -> bool {
        let fewest = (self.least_count - self.least_count % self.granule) * self.legal.copies;
        lanes.is_some_and(|lanes| fewest >= vectors * lanes)
    }

    pub fn summary(&self, versions: usize, outlined: bool) -> Vectorization {
        Vectorization {
            lanes: self.body.lanes,
            interleave: if let Stage::Unmasked(vectors) = self.stages[0] { vectors } else { 0 },
            tail: self.tail,
            rerolled: self.legal.copies,
            entry_checks: self.legal.premises.len() + self.legal.checks.len(),
            vector_checks: self.body.hand_backs().count(),
            versions,
            outlined,
            is_sparse: self.body.sparse.is_some(),
        }
    }
}

/// The body at the width that costs least for each lane.
fn best_body(
    graph: &mut Graph,
    legal: &Legal,
    written: &VectorBody,
    machine: &Machine,
    options: &VectorizeOptions,
) -> Result<VectorBody, Refusal> {
    // Lanes that are wider or narrower than every value gain nothing.
    let values = cost::varying(graph, written.roots()).into_iter().map(|expr| graph.ty(expr));
    let stored = written.transfers().map(|transfer| transfer.ty);
    let carried = written.accumulators.iter().map(|accumulator| accumulator.ty);
    let types = values.chain(stored).chain(carried).filter(|&ty| ty != BOOL);
    let variants =
        graph.callees.iter().filter_map(|(_, callee)| Some(callee.variant.as_ref()?.lanes));
    let filling: Vec<_> = types.map(|ty| GRANULE_BITS / ty.bits()).chain(variants).collect();
    let (Some(&fewest), Some(&most)) = (filling.iter().min(), filling.iter().max()) else {
        return Err(Reason::NoWork.into());
    };

    let vscale = machine.vscale().or(machine.min_vector_bits.map(|bits| bits / GRANULE_BITS));
    let safe = legal.most_lanes.map_or(u32::MAX, |(lanes, _)| lanes / vscale.unwrap_or(1));
    // The scalar loop can take over only between two of its own iterations.
    let may_hand_back = written.hand_backs().next().is_some();
    let ends_iteration =
        |lanes: u32| (lanes * machine.vscale().unwrap_or(1)).is_multiple_of(legal.copies);
    let is_allowed = |&lanes: &u32| {
        (lanes <= safe && lanes * vscale.unwrap_or(1) >= legal.fewest_lanes)
            && (!may_hand_back || ends_iteration(lanes))
    };
    let allowed: Vec<_> = LANE_COUNTS.into_iter().filter(is_allowed).collect();
    let (Some(&first), Some(&last)) = (allowed.first(), allowed.last()) else {
        return Err(Reason::Dependence.at(legal.most_lanes.and_then(|(_, inst)| inst)));
    };
    let useful = fewest.clamp(first, last)..=most.clamp(first, last);

    let widths = allowed.iter().copied().filter(|lanes| useful.contains(lanes));
    let mut candidates: Vec<_> = widths.map(|lanes| VectorBody::new(graph, legal, lanes)).collect();
    if let Some(vscale) = machine.vscale()
        && sparse::shared_condition(graph, &legal.steps).is_some()
    {
        // The loop over the active lanes ends in a misprediction, which enough lanes must share.
        const ENOUGH: u32 = 16;
        let lanes = allowed.into_iter().find(|&lanes| lanes >= most && lanes * vscale >= ENOUGH);
        let body = VectorBody::new(graph, legal, lanes.unwrap_or(last));
        candidates.extend(body.into_sparse(graph, &legal.steps));
    }
    let masking = if options.fold_tail { Masking::Folded } else { Masking::Unmasked };
    if candidates.len() > 1 {
        let per_lane = |body: &VectorBody| {
            let cost = Model { graph, machine, body }.vector(masking);
            (2 * cost + 1) * (GRANULE_BITS / body.lanes)
        };
        candidates.sort_by_cached_key(per_lane);
    }
    Ok(candidates.swap_remove(0))
}

/// The cheapest way to run the iterations that fill no vector, which are half of one on average.
fn cheapest_tail(
    model: &Model,
    legal: &Legal,
    scalar: u32,
    (unmasked, folded): (u32, u32),
) -> (Tail, u32) {
    /// Its loads wait for the stores that they overlap.
    const STALL: u32 = 12;
    let body = model.body;
    let needs_first_lanes = body.hand_backs().next().is_some()
        || legal.totals.iter().any(|total| total.is_eager)
        || body.transfers().any(|transfer| matches!(transfer.pattern, Pattern::Bits { .. }))
        || body.accumulators.iter().any(|found| matches!(found.update, Update::Recurrence(_)));
    // What is updated in place tends to be updated again soon, and then each wait is for the last.
    let of = |direction| body.transfers().filter(move |transfer| transfer.direction == direction);
    let is_loaded = |pattern| of(Direction::Load).any(|load| load.pattern == pattern);
    let is_in_place = of(Direction::Store).any(|store| is_loaded(store.pattern));
    let stall = match (repeats(model, legal), is_in_place) {
        (true, _) => cost::LOOP,
        (false, true) => 4 * STALL,
        (false, false) => STALL,
    };
    let overlapped = (!needs_first_lanes).then_some((Tail::Overlapped, unmasked * 3 / 2 + stall));
    let others = [(Tail::Folded, folded + cost::LOOP)].into_iter().chain(overlapped);
    others.fold((Tail::Scalar, scalar * model.lanes() / 2), |a, b| if b.1 <= a.1 { b } else { a })
}

/// Whether the last vector may run lanes again. Where that takes a check, the scalar loop must be
/// able to take over.
fn repeats(model: &Model, legal: &Legal) -> bool {
    let ends_iteration = model.lanes().is_multiple_of(legal.copies);
    legal.repeatable.as_ref().is_some_and(|checks| checks.is_empty() || ends_iteration)
}

/// How many vectors the main loop takes at a time: enough to hide its own instructions and the
/// latency of its accumulators, while those stay in registers.
fn interleave(model: &Model, legal: &Legal, cost: u32) -> u32 {
    let body = model.body;
    let is_serial = |accumulator: &Accumulator| {
        matches!(
            accumulator.update,
            Update::OrderedSum(_) | Update::LastMatch(_) | Update::Best(..)
        )
    };
    if body.hand_backs().next().is_some()
        || body.sparse.is_some()
        || body.accumulators.iter().any(is_serial)
        || body.transfers().any(|transfer| matches!(transfer.pattern, Pattern::Uniform { .. }))
        || legal.totals.iter().any(|total| total.is_eager)
    {
        return 1;
    }
    let registers = |accumulator: &Accumulator| match accumulator.update {
        Update::Lanewise(..) => model.registers(accumulator.ty),
        Update::Dot(dot) => model.registers(accumulator.ty).div_ceil(dot.ways),
        _ => 0,
    };
    let held: u32 = body.accumulators.iter().map(registers).sum();
    let most =
        model.graph.bounds(legal.count, Signedness::Unsigned).high * i128::from(legal.copies);
    let budget = if model.machine.backend == Backend::Sve { 24 } else { 40 };
    let suits = |&vectors: &u32| {
        cost * vectors <= budget && held * vectors <= 8 && most >= (vectors * model.lanes()).into()
    };
    // Three vectors hold whole cycles of three, so that each has the same lanes every time.
    let is_triple = |&expr: &_| matches!(model.graph.kind(expr), Kind::Cycle(c) if c.len() == 3);
    if legal.copies == 3 && cost::varying(model.graph, body.roots()).iter().any(is_triple) {
        return 3;
    }
    [4, 2].into_iter().find(suits).unwrap_or(1)
}

/// What it costs to get into the vector loop and out again.
fn entry_cost(legal: &Legal, body: &VectorBody) -> u32 {
    const SET_UP: u32 = 6;
    const CHECK: u32 = 3;
    let checks = (legal.premises.len() + legal.checks.len()) as u32;
    SET_UP + CHECK * checks + cost::REDUCTION * body.accumulators.len() as u32
}
