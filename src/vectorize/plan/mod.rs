//! Chooses how a legal loop is run: its width, its interleaving and its tail.

mod body;
pub(super) mod cost;
mod idioms;
mod narrow;
mod print;
mod segments;
mod sparse;
mod stages;
mod strip;
mod width;

pub(super) use body::{Accumulator, Dot, Outcome, Update, VectorBody};

pub(super) use cost::{is_worth_a_branch, reads_within_page};
pub(super) use segments::{SEGMENT_LANES, is_contiguous, moves_as_segment, scattered_type};
pub(super) use sparse::{LaneAccess, LaneStore, Sparse};
pub(super) use stages::Stage;
pub(super) use strip::{ENDLESS, Strip};

use super::graph::{Graph, Kind};
use super::legality::{Direction, Legal, Pattern, WideAccess};
use super::{Reason, Refusal, Vectorization, VectorizeOptions};
use crate::target::Machine;
use cost::Model;
use cranelift_codegen::ir::condcodes::IntCC;
use cranelift_codegen::ir::types::I64;
use stages::{Chooser, Stages};

pub(super) struct Plan {
    pub legal: Legal,
    pub body: VectorBody,
    pub stages: Stages,
    pub strip: Option<Strip>,
    /// The lanes that each vector moves on by, where that may be fewer than it has.
    pub short_step: Option<u32>,
    /// Whether products fuse with the sums that use them.
    pub contracts: bool,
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
        let granule = machine.costs().protection_granule;
        let within_granule = strip::most_lanes(&legal, granule)?;
        let body = if segments::has_segments(graph, &legal, &written) {
            segments::body(graph, &legal, machine)?
        } else {
            width::best_body(graph, &legal, &written, within_granule, machine, options)?
        };
        let short_step = within_granule.filter(|_| machine.vscale().is_none()).map(|_| body.lanes);
        let step = short_step.or(machine.vscale().map(|vscale| vscale * body.lanes));
        let strip = Strip::new(graph, &mut legal, granule, step);
        if let Some((most, _)) = legal.most_lanes.filter(|_| machine.vscale().is_none()) {
            let lanes = graph.make(I64, Kind::Lanes);
            let is_safe = graph.compare(IntCC::UnsignedLessThanOrEqual, lanes, most.into());
            legal.checks.extend(Some(is_safe).filter(|&check| !graph.is_true(check)));
        }
        let has =
            |is_such: fn(&Update) -> bool| body.accumulators.iter().any(|it| is_such(&it.update));
        let finds_last =
            body.accumulators.iter().any(|it| matches!(it.outcome, Outcome::LastOf(_)));
        if finds_last || has(|it| matches!(it, Update::Position(..))) {
            let most = i64::from(i32::MAX) / i64::from(legal.copies);
            let is_short = graph.compare(IntCC::UnsignedLessThan, legal.count, most);
            legal.checks.extend(Some(is_short).filter(|&check| !graph.is_true(check)));
        }
        // These are written out for a known number of lanes.
        let expands = |wide: &WideAccess| {
            wide.direction == Direction::Load && matches!(wide.pattern, Pattern::Packed { .. })
        };
        let scans = has(|it| matches!(it, Update::Carry(..))) || body.wide_accesses().any(expands);
        if machine.vscale().is_none() && scans {
            return Err(Reason::PartialResult.into());
        }
        if machine.vscale().is_none() && has(|it| matches!(it, Update::Polynomial(..))) {
            return Err(Reason::Recurrence.into());
        }
        let model = Model { graph, machine, body: &body };
        let stages = match Chooser::new(model, &legal, options, scalar).stages() {
            Err(Reason::Unprofitable) if has(|it| matches!(it, Update::OrderedSum(_))) => {
                Err(Reason::FloatOrder)
            }
            stages => stages,
        }?;
        let contracts = options.contract && machine.has_fma;
        Ok(Self { legal, body, stages, strip, short_step, contracts })
    }

    /// Whether every loop that is entered has this many whole vectors of `lanes`.
    pub fn always_fills(&self, vectors: u32, lanes: Option<u32>) -> bool {
        let Stages { least_count, granule, .. } = self.stages;
        let fewest = (least_count - least_count % granule) * self.legal.copies;
        lanes.is_some_and(|lanes| fewest >= vectors * lanes)
    }

    /// What an iteration costs in a loop of ordinary length, in hundredths of an instruction.
    pub fn cost_per_iteration(&self, graph: &Graph, machine: &Machine) -> u32 {
        const TRIPS: u32 = 64;
        let (prices, lanes) =
            (self.stages.prices, Model { graph, machine, body: &self.body }.lanes());
        let each = 100 * (prices.unmasked + 1) * self.legal.copies / lanes;
        each + 100 * (prices.entry + prices.folded) / TRIPS
    }

    pub fn summary(&self, versions: usize, outlined: bool) -> Vectorization {
        Vectorization {
            lanes: self.body.lanes,
            interleave: if let Stage::Unmasked(vectors) = self.stages.all[0] { vectors } else { 0 },
            tail: self.stages.tail,
            rerolled: self.legal.copies,
            entry_checks: self.legal.premises.len() + self.legal.checks.len(),
            vector_checks: self.body.steps.iter().filter(|step| step.is_check()).count(),
            has_strips: self.legal.paging.follows_pages(),
            inner_loops: 0,
            is_interchanged: false,
            versions,
            outlined,
            is_sparse: self.body.sparse.is_some(),
            is_packed: false,
        }
    }
}
