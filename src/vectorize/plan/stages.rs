//! Chooses the vector loops that a body runs in, and says when they pay.

use super::cost::{self, ByData, Masking, Model};
use super::{Accumulator, SEGMENT_LANES, Update};
use crate::ir::{Op, Signedness};
use crate::vectorize::graph::{Expr, Kind};
use crate::vectorize::legality::{Direction, Legal, PAGE, Pattern, WideAccess};
use crate::vectorize::{Reason, Tail, VectorizeOptions};

/// The wait of a load for a store that cannot be forwarded to it.
const STALL: u32 = 12;

/// What is updated in place tends to be updated again soon, and then each wait is for the last.
const REPEATED_STALL: u32 = 4 * STALL;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Stage {
    /// A loop over this many whole vectors at a time.
    Unmasked(u32),
    /// A loop over all that is left, under a lane mask.
    Folded,
    /// One vector that ends with the loop. Its whole accesses may go over the lanes before it.
    Overlapped,
    /// The same, but it runs those lanes again, which [`Legal::repeatable`] allows.
    Repeated,
}

/// The vector loops, and the iterations that they take.
pub(crate) struct Stages {
    /// They run one after another.
    pub all: Vec<Stage>,
    pub tail: Tail,
    /// The fewest iterations, of the loop as written, for which they are entered.
    pub least_count: u32,
    /// They run a multiple of this power of two of those iterations.
    pub granule: u32,
    pub prices: Prices,
}

/// What the choice rests on.
#[derive(Clone, Copy)]
pub(crate) struct Prices {
    /// One lane in the scalar loop.
    pub scalar: u32,
    /// A whole vector.
    pub unmasked: u32,
    /// One under a lane mask.
    pub folded: u32,
    /// Getting into the vector loop and out again.
    pub entry: u32,
}

pub(super) struct Chooser<'a> {
    model: Model<'a>,
    legal: &'a Legal,
    options: &'a VectorizeOptions,
    /// The cost of one lane in the scalar loop.
    scalar: u32,
    /// The same, for each kind of data.
    by_data: ByData,
    /// The cost of a whole vector.
    unmasked: u32,
    /// The cost of one under a lane mask.
    folded: u32,
}

impl<'a> Chooser<'a> {
    pub fn new(
        model: Model<'a>,
        legal: &'a Legal,
        options: &'a VectorizeOptions,
        by_data: ByData,
    ) -> Self {
        let (unmasked, folded) = (model.vector(Masking::Unmasked), model.vector(Masking::Folded));
        Self { model, legal, options, scalar: by_data.typical, by_data, unmasked, folded }
    }

    pub fn stages(&self) -> Result<Stages, Reason> {
        let has_predication = self.model.costs().has_predication;
        let is_polynomial = |it: &Accumulator| matches!(it.update, Update::Polynomial(..));
        let needs_whole_vectors = self.model.body.accumulators.iter().any(is_polynomial);
        let prefers_masks = (self.options.fold_tail || has_predication) && !needs_whole_vectors;
        let tail = match prefers_masks {
            true => Tail::Folded,
            false if needs_whole_vectors => Tail::Scalar,
            false => self.cheapest_tail(),
        };
        let interleave = self.interleave();

        let mut all = Vec::new();
        if !prefers_masks || (!self.options.fold_tail && interleave > 1) {
            all.push(Stage::Unmasked(interleave));
            if interleave > 1 && (tail != Tail::Folded || self.folded > 2 * self.unmasked) {
                all.push(Stage::Unmasked(1));
            }
        }
        let (lanes, copies) = (self.model.lanes(), self.legal.copies);
        let (last, granule, mut least_count) = match tail {
            Tail::Folded => (Some(Stage::Folded), 1, 1),
            Tail::Overlapped => {
                let stage = if self.repeats() { Stage::Repeated } else { Stage::Overlapped };
                (Some(stage), 1, lanes.div_ceil(copies))
            }
            Tail::Scalar => {
                let granule = (lanes >> copies.trailing_zeros()).max(1);
                (None, granule, granule)
            }
        };
        all.extend(last);
        if let (Some(total), Stage::Unmasked(vectors)) = (self.known_lanes(), all[0])
            && total >= u64::from(vectors * lanes)
        {
            // The later stages that will have nothing to do are left out.
            let rest = (total % u64::from(vectors * lanes)) as u32;
            all.retain(|&stage| match stage {
                Stage::Unmasked(own) => own == vectors || rest >= lanes,
                Stage::Folded => rest > 0,
                Stage::Overlapped | Stage::Repeated => !rest.is_multiple_of(lanes),
            });
        }

        if !self.options.force {
            let break_even = self.break_even(tail, interleave)?.max(least_count);
            let peeled = self.legal.paging.peeled * copies;
            if self.most_lanes() < (peeled + (break_even * copies).max(lanes)).into() {
                return Err(Reason::FewIterations);
            }
            if !prefers_masks {
                least_count = break_even;
            }
        }
        let Self { scalar, unmasked, folded, .. } = *self;
        let prices = Prices { scalar, unmasked, folded, entry: self.entry() };
        Ok(Stages { all, tail, least_count, granule, prices })
    }

    /// The lanes of the whole loop, if they and those of a vector are constants.
    fn known_lanes(&self) -> Option<u64> {
        self.model.machine.vscale().filter(|_| !self.legal.paging.is_needed())?;
        let count = u32::try_from(self.model.graph.as_const(self.legal.count)?).ok()?;
        Some(u64::from(count) * u64::from(self.legal.copies))
    }

    /// The most lanes that the whole loop can have.
    fn most_lanes(&self) -> i128 {
        let count = self.model.graph.bounds(self.legal.count, Signedness::Unsigned);
        count.high * i128::from(self.legal.copies)
    }

    /// The cheapest way to run the iterations that fill no vector, which are half of one on average.
    fn cheapest_tail(&self) -> Tail {
        let mut tails = Vec::from_iter(self.overlapped().map(|cost| (Tail::Overlapped, cost)));
        let costs = self.model.costs();
        if !(costs.duplicates_masked_code && self.repeats() && !tails.is_empty()) {
            let stalls = costs.masked_stores_stall && self.updates_in_place();
            let stall = if stalls { REPEATED_STALL } else { 0 };
            tails.push((Tail::Folded, self.folded + cost::LOOP + stall));
        }
        tails.push((Tail::Scalar, self.scalar * self.model.lanes() / 2));
        tails.into_iter().min_by_key(|&(_, cost)| cost).map_or(Tail::Scalar, |(tail, _)| tail)
    }

    /// The cost of a last vector that overlaps the one before, if the body allows that.
    fn overlapped(&self) -> Option<u32> {
        let body = self.model.body;
        let needs_first_lanes = body.may_hand_back()
            || body.lanes == SEGMENT_LANES
            || body.wide_accesses().any(|wide| matches!(wide.pattern, Pattern::Bits { .. }))
            || body.accumulators.iter().any(|found| matches!(found.update, Update::Recurrence(_)));
        let stall = match self.updates_in_place() {
            _ if self.repeats() => cost::LOOP,
            true => REPEATED_STALL,
            false => STALL,
        };
        (!needs_first_lanes).then_some(self.unmasked * 3 / 2 + stall)
    }

    fn updates_in_place(&self) -> bool {
        let of =
            |direction| self.model.body.wide_accesses().filter(move |it| it.direction == direction);
        let is_loaded = |pattern| of(Direction::Load).any(|load| load.pattern == pattern);
        of(Direction::Store).any(|store| is_loaded(store.pattern))
    }

    /// Whether the last vector may run lanes again. Where that takes a check, the scalar loop must
    /// be able to take over.
    fn repeats(&self) -> bool {
        let ends_iteration = self.model.lanes().is_multiple_of(self.legal.copies);
        self.legal.repeatable.as_ref().is_some_and(|checks| checks.is_empty() || ends_iteration)
    }

    /// How many vectors the main loop takes at a time: enough to hide its own instructions and the
    /// latency of its accumulators, while those stay in registers.
    fn interleave(&self) -> u32 {
        let Model { graph, machine, body } = self.model;
        if self.is_serial() {
            return 1;
        }
        // Three vectors hold whole cycles of three, so that each has the same lanes every time.
        let is_triple = |&expr: &Expr| matches!(graph.kind(expr), Kind::Cycle(c) if c.len() == 3);
        if self.legal.copies == 3 && cost::varying(graph, body.roots()).iter().any(is_triple) {
            return 3;
        }
        let registers = |accumulator: &Accumulator| match accumulator.update {
            Update::Lanewise(..) => self.model.registers(accumulator.ty),
            Update::Dot(dot) => self.model.registers(accumulator.ty).div_ceil(dot.ways),
            _ => 0,
        };
        let held: u32 = body.accumulators.iter().map(registers).sum();
        let budget = machine.costs().interleaving_budget;
        let suits = |&vectors: &u32| {
            self.unmasked * vectors <= budget
                && held * vectors <= machine.costs().registers / 2
                && self.most_lanes() >= (vectors * self.model.lanes()).into()
        };
        [4, 2].into_iter().find(suits).unwrap_or(1)
    }

    /// Whether each vector branches, or waits for the one before.
    fn is_serial(&self) -> bool {
        let body = self.model.body;
        let waits = |accumulator: &Accumulator| {
            matches!(
                accumulator.update,
                Update::OrderedSum(_)
                    | Update::LastMatch(_)
                    | Update::Argmin(..)
                    | Update::Polynomial(..)
            )
        };
        body.may_hand_back()
            || !self.model.graph.chain.nexts.is_empty()
            || body.sparse.is_some()
            || body.accumulators.iter().any(waits)
            || body.wide_accesses().any(|wide| matches!(wide.pattern, Pattern::Uniform { .. }))
    }

    /// The fewest iterations of the loop as written that pay for entering the vector loops.
    fn break_even(&self, tail: Tail, interleave: u32) -> Result<u32, Reason> {
        let masking = if self.options.fold_tail { Masking::Folded } else { Masking::Unmasked };
        let (time, lanes) = (self.model.time(self.legal, masking), self.model.lanes() * interleave);
        log::trace!("a scalar takes {:?}, and {} lanes {time:?}", self.by_data, self.model.lanes());
        let round = |vector: u32| {
            (vector * interleave + cost::LOOP + self.strips(lanes)).max(self.stall(lanes))
        };
        let vectors = round(time.typical);
        // The prices of gathers and scatters are the least sure.
        let is_indexed = |wide: &WideAccess| matches!(wide.pattern, Pattern::Indexed(_));
        let is_unsure =
            self.model.body.wide_accesses().any(is_indexed) && !self.model.costs().has_predication;
        if vectors * 10 > self.scalar * lanes * if is_unsure { 8 } else { 9 }
            || round(time.dense) * 10 > self.by_data.dense * lanes * 11
            || round(time.idle) * 10 > self.by_data.idle * lanes * 11
        {
            return Err(Reason::Unprofitable);
        }
        let (entry, saving) = match tail {
            Tail::Folded => (self.entry() + self.folded, self.scalar),
            _ => (self.entry(), self.scalar - vectors / lanes),
        };
        Ok(entry.div_ceil(saving * self.legal.copies))
    }

    /// How long this many lanes take if their loads wait for the stores of earlier vectors.
    fn stall(&self, lanes: u32) -> u32 {
        const FORWARDED: u32 = 40;
        const COMMITTED: u32 = 96;
        let Some(distance) = self.legal.flow_distance else { return 0 };
        let wait = if distance.is_multiple_of(self.model.lanes()) { FORWARDED } else { COMMITTED };
        wait * lanes / distance
    }

    /// The share of this many lanes in going from one strip to the next.
    fn strips(&self, lanes: u32) -> u32 {
        let paging = &self.legal.paging;
        let streams = paging.streams.iter().chain(&paging.read_ahead);
        let bytes: i64 = streams.map(|it| (it.stride.abs() / it.units(1)).min(PAGE)).sum();
        let each = self.entry() + self.folded.min(self.scalar * self.model.lanes() / 2);
        (i64::from(each) * i64::from(lanes) * bytes / PAGE) as u32
    }

    /// What it costs to get into the vector loop and out again.
    fn entry(&self) -> u32 {
        const SET_UP: u32 = 6;
        const CHECK: u32 = 3;
        const STREAM: u32 = 5;
        let finish = |accumulator: &Accumulator| match accumulator.update {
            Update::Position(..) => 3 * cost::REDUCTION,
            Update::Carry(..) => 0,
            Update::Lanewise(Op::Imul | Op::Fmul, _) => cost::REDUCTION * self.model.lanes(),
            _ => cost::REDUCTION,
        };
        let checks = (self.legal.premises.len() + self.legal.checks.len()) as u32;
        let paging = &self.legal.paging;
        let streams =
            paging.streams.len() + paging.read_ahead.len() + self.model.body.known_pages();
        let tests = CHECK * checks + STREAM * streams as u32;
        // Such a loop comes here twice before its first vector.
        SET_UP
            + if paging.is_primed_after_checks { 2 * tests } else { tests }
            + self.model.body.accumulators.iter().map(finish).sum::<u32>()
    }
}
