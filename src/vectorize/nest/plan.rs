//! Chooses the tile of lanes that a nest takes at a time, and says whether it pays.
//!
//! A tile is several vectors. Their accumulators do not wait for one another, and a value that is
//! the same in every lane is loaded once for them all.

use super::faults::Strips;
use super::form::{Access, LoopId, Nest, Statement, as_local, reads_pairs};
use super::{Plan, Request, Result};
use crate::ir::types::{GRANULE_BITS, LANE_COUNTS};
use crate::ir::{Scale, Signedness};
use crate::target::Machine;
use crate::vectorize::graph::{Expr, Graph, Info, Kind};
use crate::vectorize::legality::{Direction, Index, PAGE, Pattern, WideAccess};
use crate::vectorize::plan::VectorBody;
use crate::vectorize::plan::cost::{self, Masking, Model};
use crate::vectorize::{Reason, Tail, Vectorization, VectorizeOptions};
use cranelift_codegen::entity::SecondaryMap;
use cranelift_codegen::ir::condcodes::IntCC;
use smallvec::smallvec;

/// How many iterations an inner loop is taken to have, where that is not known.
const TRIPS: u64 = 64;

/// The model is rough, so a nest must be expected to run this much faster, in hundredths.
const LEAST_GAIN: u64 = 130;

#[derive(Clone, Copy)]
pub(super) struct Tiling {
    /// A vector has this many lanes, times `vscale`.
    pub lanes: u32,
    pub vectors: u32,
    /// Whether the lanes past the end are masked off. Otherwise the last vectors overlap.
    pub is_masked: bool,
    /// The fewest iterations of the lane loop for which vectors are used.
    pub least_count: u32,
    /// The cost of an iteration of the lane loop without this plan, and that of a tile.
    pub prices: [u64; 2],
    /// How many times faster the nest should run, in hundredths.
    pub gain: u64,
}

impl Plan {
    pub fn summary(&self) -> Vectorization {
        let Tiling { lanes, vectors, is_masked, .. } = self.tiling;
        let tail = if is_masked { Tail::Folded } else { Tail::Overlapped };
        Vectorization {
            lanes,
            interleave: vectors,
            tail,
            rerolled: 1,
            entry_checks: self.checks.len(),
            vector_checks: 0,
            versions: 1,
            inner_loops: self.nest.loops.len(),
            is_interchanged: self.is_interchanged,
            has_strips: self.strips.is_some(),
            outlined: false,
            is_sparse: false,
            is_packed: false,
        }
    }
}

/// A tile that is being priced.
#[derive(Clone, Copy)]
struct Shape<'a> {
    model: Model<'a>,
    vectors: u32,
    has_tail_mask: bool,
}

/// What one iteration of a loop does, apart from the loops within it.
#[derive(Clone, Default)]
struct Work {
    expressions: Vec<Expr>,
    accesses: Vec<(Access, bool)>,
}

struct Pricer<'a> {
    graph: &'a Graph,
    nest: &'a Nest,
    request: &'a Request<'a>,
    lane_loop: Work,
    inner: SecondaryMap<LoopId, Work>,
}

impl Tiling {
    pub fn choose(
        graph: &Graph,
        nest: &Nest,
        checks: usize,
        request: &Request,
        machine: &Machine,
    ) -> Result<Self> {
        let pricer = Pricer::new(graph, nest, request);
        let scalar = pricer.scalar(None);
        let types = nest.accesses().map(|access| graph.ty(access.value));
        let params = nest.loops.values().flat_map(|inner| &inner.params);
        let filling: Vec<_> = types
            .chain(params.map(|it| graph.ty(it.local)))
            .map(|ty| GRANULE_BITS / ty.bits())
            .collect();
        let most = graph.bounds(nest.count, Signedness::Unsigned).high;
        let is_masked = machine.costs().has_predication || request.options.fold_tail;

        let mut best: Option<Self> = None;
        for lanes in LANE_COUNTS.into_iter().filter(|lanes| filling.contains(lanes)) {
            let body = VectorBody::empty(lanes);
            let model = Model { graph, machine, body: &body };
            // Overlapping takes two vectors, so that the last tile never overlaps the one before.
            for vectors in if is_masked { 1..=4 } else { 2..=4 } {
                let tile = pricer.tile(None, Shape { model, vectors, has_tail_mask: is_masked });
                let filled = i128::from(vectors * model.lanes()).min(most) as u64;
                let gain = 100 * scalar * filled / tile.max(1);
                let entry = 16 + 6 * checks as u64;
                let break_even = (tile + entry).div_ceil(scalar.max(1)).min(u32::MAX.into()) as u32;
                let fewest = if is_masked { 1 } else { model.lanes() };
                let least_count =
                    if request.options.force { fewest } else { break_even.max(fewest) };
                let tiling =
                    Self { lanes, vectors, is_masked, least_count, prices: [scalar, tile], gain };
                // A larger tile must earn its code and the lanes that it wastes.
                if most >= least_count.into()
                    && best.is_none_or(|best| gain * 100 > best.gain * 105)
                {
                    best = Some(tiling);
                }
            }
        }
        let best = best.ok_or(Reason::FewIterations)?;
        if best.gain < LEAST_GAIN && !request.options.force {
            return Err(Reason::Unprofitable.into());
        }
        Ok(best)
    }

    /// Charges for the lanes that the scalar nest runs between strips, and adds `checks` that
    /// strips are long enough to be worth looking for.
    pub fn allow_for(
        &mut self,
        graph: &mut Graph,
        strips: &Strips,
        checks: &mut Vec<Expr>,
        options: &VectorizeOptions,
    ) -> Result<()> {
        /// What a step that is no constant is taken to be: a row of 32 floats.
        const ROW: i64 = 128;
        let mut bytes = 0;
        for &step in &strips.steps {
            let longest = PAGE / i64::from(self.least_count + 1);
            let has_room = graph.compare(IntCC::UnsignedLessThanOrEqual, step, longest);
            if graph.is_false(has_room) {
                return Err(Reason::StrictFaults.into());
            }
            if !graph.is_true(has_room) {
                checks.push(has_room);
            }
            bytes += graph.as_const(step).unwrap_or(ROW);
        }
        // Each strip has one scalar lane, and too short a strip has only those.
        let lanes = (PAGE / bytes.max(1)).clamp(1, TRIPS as i64) as u64;
        let scalar_lanes = 1 + u64::from(self.least_count).pow(2) / (2 * lanes);
        self.gain = self.gain * lanes * 100 / (100 * lanes + self.gain * scalar_lanes);
        if self.gain < LEAST_GAIN && !options.force {
            return Err(Reason::StrictFaults.into());
        }
        Ok(())
    }
}

impl<'a> Pricer<'a> {
    fn new(graph: &'a Graph, nest: &'a Nest, request: &'a Request<'a>) -> Self {
        let mut pricer =
            Self { graph, nest, request, lane_loop: Work::default(), inner: SecondaryMap::new() };
        // An address in a register costs about an addition, which its access is charged with.
        let is_computed = |info: &Info| !info.is_fixed();
        let mut owners = SecondaryMap::<Expr, Option<LoopId>>::new();
        for expr in graph.reachable(nest.roots(graph), is_computed) {
            owners[expr] = match as_local(graph, expr) {
                Some(id) => nest.owners[id],
                None => graph.kind(expr).operands().iter().map(|&it| owners[it]).max().flatten(),
            };
            if is_computed(&graph[expr]) && !graph.kind(expr).operands().is_empty() {
                pricer.work_mut(owners[expr]).expressions.push(expr);
            }
        }
        pricer.collect(None, &nest.body, false);
        pricer
    }

    fn collect(&mut self, owner: Option<LoopId>, statements: &[Statement], is_masked: bool) {
        for statement in statements {
            match *statement {
                Statement::Access(access) => {
                    self.work_mut(owner).accesses.push((access, is_masked))
                }
                Statement::Loop(id) => {
                    let inner = &self.nest.loops[id];
                    let is_masked =
                        is_masked || self.graph.varies(inner.when) || self.graph.varies(inner.stay);
                    self.collect(Some(id), &inner.head, is_masked);
                    self.collect(Some(id), &inner.tail, is_masked);
                }
                Statement::Exit { .. } => {}
            }
        }
    }

    fn work_mut(&mut self, owner: Option<LoopId>) -> &mut Work {
        owner.map_or(&mut self.lane_loop, |id| &mut self.inner[id])
    }

    fn work(&self, owner: Option<LoopId>) -> &Work {
        owner.map_or(&self.lane_loop, |id| &self.inner[id])
    }

    fn children(&self, owner: Option<LoopId>) -> impl Iterator<Item = LoopId> {
        self.nest.loops.keys().filter(move |&id| self.nest.loops[id].parent == owner)
    }

    fn trips(&self, id: LoopId) -> u64 {
        let inner = &self.nest.loops[id];
        let most =
            inner.back_edges.map(|count| self.graph.bounds(count, Signedness::Unsigned).high);
        most.map_or(TRIPS, |most| {
            (most + i128::from(inner.tail.is_empty())).clamp(1, TRIPS.into()) as u64
        })
    }

    /// The wait of each iteration of a loop for the one before.
    fn latency(&self, owner: Option<LoopId>) -> u64 {
        let Some(id) = owner else { return 0 };
        let is_float = |expr| self.graph.ty(expr).is_float();
        let has_float = self.nest.loops[id].params.iter().any(|param| is_float(param.local));
        if has_float && self.children(owner).next().is_none() {
            cost::FLOAT_LATENCY.into()
        } else {
            0
        }
    }

    /// One iteration of a loop as it would run otherwise, with its inner loops.
    fn scalar(&self, owner: Option<LoopId>) -> u64 {
        let Work { expressions, accesses } = self.work(owner);
        let operations: u32 =
            expressions.iter().map(|&it| cost::scalar_operation(self.graph, it)).sum();
        let own = u64::from(operations + cost::LOOP) + 3 * accesses.len() as u64 / 2;
        let inner = self.children(owner).map(|id| {
            let whole = self.trips(id) * self.scalar(Some(id));
            let header = self.request.interchanged.unwrap_or(self.nest.loops[id].header);
            let vectorized = (self.request.inner_cost)(header);
            vectorized.map_or(whole, |each| whole.min(self.trips(id) * u64::from(each) / 100))
        });
        own.max(self.latency(owner)) + inner.sum::<u64>()
    }

    /// One iteration of the lane loop, or the whole of an inner one, for a tile.
    fn tile(&self, owner: Option<LoopId>, tile: Shape) -> u64 {
        let inner = self.children(owner).map(|id| self.tile(Some(id), tile)).sum::<u64>();
        let as_written = self.iteration(owner, tile, None) + inner;
        let Some(id) = owner else { return as_written };
        let (model, trips) = (tile.model, self.trips(id));
        let is_divergent = self.graph.varies(self.nest.loops[id].stay);
        let rows = self.nest.rows(self.graph, id, model.body.lanes);
        let has_blocks = self.nest.plain_count(id).is_some() && model.machine.vscale().is_some();
        match (has_blocks, is_divergent) {
            // The rows of a triangle differ by as many iterations as the tile has lanes.
            (true, true) => {
                let ragged = u64::from(tile.vectors * model.lanes());
                trips * self.iteration(owner, tile, Some(&rows)) + ragged * as_written
            }
            (true, false) if !rows.is_empty() => trips * self.iteration(owner, tile, Some(&rows)),
            (_, true) => trips * as_written * 3 / 2,
            _ => trips * as_written,
        }
    }

    /// One iteration of a loop for a tile, without the loops within it. If `rows` are given, it is
    /// one that all the lanes have in common.
    fn iteration(&self, owner: Option<LoopId>, tile: Shape, rows: Option<&[Access]>) -> u64 {
        let (graph, Shape { model, vectors, has_tail_mask }) = (self.graph, tile);
        let Work { expressions, accesses } = self.work(owner);
        let inner = owner.map(|id| &self.nest.loops[id]);
        let test = cost::varying(graph, inner.filter(|_| rows.is_some()).map(|inner| inner.stay));
        let (mut each, mut once) = (0, cost::LOOP);
        for &expr in expressions.iter().filter(|expr| !test.contains(expr)) {
            match graph.varies(expr) {
                true => each += model.operation(expr),
                false => once += cost::scalar_operation(graph, expr),
            }
        }
        for &(access, is_masked) in accesses {
            let is_masked = rows.is_none() && (is_masked || has_tail_mask);
            let masking = if is_masked { Masking::Folded } else { Masking::Unmasked };
            once += 1;
            if rows.is_some_and(|rows| rows.iter().any(|row| row.inst == access.inst)) {
                // Each 128 bits take an address, an access and a move between halves.
                each += 3 * model.lanes() / model.body.lanes + model.body.lanes.ilog2();
            } else if access.direction == Direction::Load
                && !is_masked
                && graph.is_true(access.when)
                && reads_pairs(graph, access.address, graph.ty(access.value))
            {
                each += 6 * model.registers(graph.ty(access.value));
            } else if graph.varies(access.address) {
                // A stride that is no constant makes an index of 64 bits.
                each += model.lanes() * u32::from(!is_regular(graph, access.address));
                each += model.wide(&wide_access(graph, access), masking);
            } else {
                once += 1;
            }
        }

        if let Some(inner) = inner {
            let registers =
                |expr| if graph.varies(expr) { model.registers(graph.ty(expr)) } else { 0 };
            let mut held: u32 = inner.params.iter().map(|param| registers(param.local)).sum();
            held += rows.map_or(0, |rows| rows.len() as u32) * model.body.lanes;
            if graph.varies(inner.stay) && rows.is_none() {
                let latched: u32 = inner.results.iter().map(|result| registers(result.local)).sum();
                (held, each) = (held + latched + 1, each + latched + 2);
            }
            // What does not fit is stored and loaded again in each iteration.
            const TEMPORARIES: u32 = 4;
            once += 3 * (held * vectors + TEMPORARIES).saturating_sub(model.costs().registers);
        }
        u64::from(each * vectors + once).max(self.latency(owner))
    }
}

fn is_regular(graph: &Graph, address: Expr) -> bool {
    matches!(graph.kind(address), Kind::Affine { step, .. } if graph.as_const(step).is_some())
}

fn wide_access(graph: &Graph, access: Access) -> WideAccess {
    let Access { direction, value, address, when, flags, inst } = access;
    let ty = graph.ty(value);

    let pattern = match graph.kind(address) {
        Kind::Affine { start, step } if graph.as_const(step) == Some(ty.bytes().into()) => {
            Pattern::Records { start, descending: false }
        }
        Kind::Affine { start, step } => Pattern::Strided { start, stride: step },
        _ => Pattern::Indexed(Index {
            base: address,
            index: address,
            sign: Signedness::Signed,
            scale: Scale::Bytes,
        }),
    };
    WideAccess {
        direction,
        pattern,
        ty,
        when,
        flags,
        fields: smallvec![Some(value)],
        inst: Some(inst),
    }
}
