//! What a loop costs, in the simple instructions of [`crate::costs`].

use super::sparse::{self, LaneAccess, Sparse};
use super::{Accumulator, Dot, SEGMENT_LANES, Update, VectorBody};
use crate::costs::{self, Cost, Costs, DIVISION, Operand};
use crate::ir::Op;
use crate::math::Recipes;
use crate::target::Machine;
use crate::vectorize::graph::{BOOL, Expr, Graph, Kind, is_int};
use crate::vectorize::legality::{
    Direction, Legal, PAGE, Pattern, Promoted, Step, Term, WideAccess,
};
use cranelift_codegen::ir::Type;
use rustc_hash::FxHashMap;

/// Stepping the counter, comparing it and branching.
pub(in crate::vectorize) const LOOP: u32 = 2;
/// A branch on data, with its share of mispredictions.
const BRANCH: u32 = 2;
/// A call to a pure function, which is taken to be a short one.
const CALL: u32 = 24;

const DIVISION_BY_CONSTANT: u32 = 4;
/// Gathering the lanes of one register into a scalar.
pub(in crate::vectorize) const REDUCTION: u32 = 8;
/// What could have run during the latency of a float addition.
pub(in crate::vectorize) const FLOAT_LATENCY: u32 = 12;
/// The same for loading a float that has just been stored.
const RELOAD_LATENCY: u32 = 20;

/// A math function, on a scalar or on one register.
fn math(op: Op, ty: Type) -> u32 {
    Recipes::of(ty.bits()).cost(op, DIVISION)
}

/// One operation of scalar code. Accesses are counted apart.
pub(in crate::vectorize) fn scalar_operation(graph: &Graph, expr: Expr) -> u32 {
    match graph.kind(expr) {
        Kind::Load(_) | Kind::Carried(_) | Kind::Cycle(_) => 0,
        Kind::Unary(Op::Ireduce, _) => 0,
        Kind::Unary(Op::Bitcast | Op::MaskToInt | Op::Splat, _) if graph.ty(expr).is_vector() => 0,
        Kind::Call(..) => CALL,
        Kind::Serial(id, _) => {
            graph.chain.operations(graph, id).map(|part| scalar_operation(graph, part)).sum()
        }
        Kind::Unary(op, _) | Kind::Binary(op, ..) if op.is_math() => math(op, graph.ty(expr)),
        Kind::Unary(Op::Uextend | Op::Sextend, a) if matches!(graph.kind(a), Kind::Load(_)) => 0,
        Kind::Binary(Op::Sdiv | Op::Udiv | Op::Srem | Op::Urem, _, by) => {
            if graph.as_const(by).is_some() { DIVISION_BY_CONSTANT } else { DIVISION }
        }
        Kind::Unary(op, _) | Kind::Binary(op, ..) => crate::costs::scalar(op),
        _ => 1,
    }
}

/// Whether the source may branch round `expr`, and it costs enough for vectors to do so too.
pub(crate) fn is_worth_a_branch(graph: &Graph, legal: &Legal, expr: Expr) -> bool {
    is_branched(graph, legal, expr)
        && graph.varies(expr)
        && scalar_operation(graph, expr) >= DIVISION
}

fn is_branched(graph: &Graph, legal: &Legal, expr: Expr) -> bool {
    graph[expr].origin.is_some_and(|inst| legal.branched.contains(&inst))
}

/// What a loop costs, by where its data sends its branches.
#[derive(Clone, Copy, Debug)]
pub(super) struct ByData {
    /// They go either way, and some are mispredicted.
    pub typical: u32,
    /// Nearly every arm is taken, as is predicted.
    pub dense: u32,
    /// No arm is taken.
    pub idle: u32,
}

/// One iteration of the scalar loop that `body` stands for.
pub(super) fn scalar(graph: &Graph, legal: &Legal, body: &VectorBody, machine: &Machine) -> ByData {
    let is_branch = |when| !graph.is_true(when);
    // One access that chooses its array has become a wide access for each, and takes no branch.
    let is_choice = |wide: &WideAccess| {
        let is_other_arm =
            |other: &WideAccess| other.inst == wide.inst && graph.excludes(other.when, wide.when);
        is_branch(wide.when) && body.wide_accesses().any(is_other_arm)
    };
    let (mut work, mut skipped, mut branches) = (LOOP, 0, 0);
    for wide in body.wide_accesses() {
        let extra = if matches!(wide.pattern, Pattern::Bits { .. }) { 4 } else { 0 };
        let own = wide.values().count() as u32 + extra;
        work += own;
        if wide.inst.is_some_and(|inst| legal.branched.contains(&inst)) {
            skipped += own;
        }
        if is_branch(wide.when) && !is_choice(wide) {
            // A filter's branch is hard to predict.
            branches += if matches!(wide.pattern, Pattern::Packed { .. }) { 2 } else { 1 };
        }
    }
    for term in body.accumulators.iter().flat_map(|accumulator| accumulator.update.terms()) {
        work += 1;
        branches += u32::from(is_branch(term.when));
    }
    let mut logic = 0;
    for expr in
        varying(graph, body.wide_accesses().flat_map(WideAccess::roots).chain(body.update_roots()))
    {
        let own = scalar_operation(graph, expr);
        // Conditions that are negated and combined stand for mere branches.
        if graph.ty(expr) == BOOL && matches!(graph.kind(expr), Kind::Unary(..) | Kind::Binary(..))
        {
            logic += own;
            continue;
        }
        work += own;
        if is_branched(graph, legal, expr) {
            skipped += own;
        }
    }

    let is_reloaded = |place: &Promoted| {
        let initial = legal.carried[place.carried].initial;
        graph.ty(initial).is_float() && place.is_variable(graph, &legal.carried)
    };
    let reload = if legal.promoted.iter().any(is_reloaded) { RELOAD_LATENCY } else { 0 };
    let wait = latency(graph, body, machine, |_| true) + reload;
    let idle_wait = latency(graph, body, machine, |term| !is_branch(term.when));
    // A branch round an arm is a taken one, and ends the fetch of a cycle.
    let idle = if skipped > 0 { work - skipped + BRANCH } else { work };
    ByData {
        typical: (work + logic + BRANCH * branches).max(wait),
        dense: work.max(wait),
        idle: idle.max(if idle_wait > 0 { idle_wait + reload } else { 0 }),
    }
}

/// Whether a conditional load of `ty` reads all its lanes when they share a page with one that is
/// on.
pub(crate) fn reads_within_page(machine: &Machine, ty: Type) -> bool {
    let costs = machine.costs();
    costs.protection_granule == PAGE && !costs.has_masked_access(ty)
}

/// The least cost of a lane, which a chain of ordered additions sets. A target that has them as
/// one instruction is priced by instructions alone, in scalar code too.
fn latency(
    graph: &Graph,
    body: &VectorBody,
    machine: &Machine,
    is_added: impl Fn(&Term) -> bool,
) -> u32 {
    let chain = |accumulator: &Accumulator| match &accumulator.update {
        Update::OrderedSum(terms) if !machine.costs().has_ordered_sum => {
            terms.iter().filter(|term| is_added(term)).count() as u32
        }
        _ => 0,
    };
    let additions = body.accumulators.iter().map(chain).max().unwrap_or(0);
    (additions * FLOAT_LATENCY).max(chain_latency(graph))
}

/// The longest path through the part of the loop that runs lane by lane.
fn chain_latency(graph: &Graph) -> u32 {
    let mut ready = FxHashMap::default();
    for &part in &graph.chain.parts {
        let kind = graph.kind(part);
        let own = match kind {
            Kind::Carried(_) => 0,
            Kind::Binary(Op::Imul, ..) => FLOAT_LATENCY,
            _ if graph.ty(part).is_float() => {
                FLOAT_LATENCY * scalar_operation(graph, part).div_ceil(4)
            }
            _ => FLOAT_LATENCY / 3 * scalar_operation(graph, part),
        };
        let operands = kind.operands().into_iter().filter_map(|it| ready.get(&it).copied());
        let start = operands.max().unwrap_or(0);
        ready.insert(part, start + own);
    }
    ready.into_values().max().unwrap_or(0)
}

/// What the loop computes for `roots`. A load's operands belong to its step.
pub(in crate::vectorize) fn varying(
    graph: &Graph,
    roots: impl IntoIterator<Item = Expr>,
) -> Vec<Expr> {
    let mut found =
        graph.reachable(roots, |info| info.varies() && !matches!(info.kind, Kind::Load(_)));
    found.retain(|&expr| graph.varies(expr));
    found
}

/// Prices a vector body on one target.
#[derive(Clone, Copy)]
pub(in crate::vectorize) struct Model<'a> {
    pub graph: &'a Graph,
    pub machine: &'a Machine,
    pub body: &'a VectorBody,
}

/// Whether a vector runs under the mask of a folded tail.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(in crate::vectorize) enum Masking {
    Unmasked,
    Folded,
}

impl Model<'_> {
    pub fn costs(&self) -> &'static Costs {
        self.machine.costs()
    }

    /// The lanes of one vector. A machine of unknown length is taken to have 256 bits.
    pub fn lanes(&self) -> u32 {
        let stated = self.machine.min_vector_bits.map_or(2, |bits| (bits / 128).max(2));
        self.body.lanes * self.machine.vscale().unwrap_or(stated)
    }

    pub fn registers(&self, ty: Type) -> u32 {
        if ty == BOOL { 1 } else { (ty.bits() * self.body.lanes).div_ceil(128) }
    }

    /// One vector, without the loop's own instructions.
    pub fn vector(&self, masking: Masking) -> u32 {
        self.work(masking).max(self.waiting())
    }

    fn waiting(&self) -> u32 {
        latency(self.graph, self.body, self.machine, |_| true) * self.lanes()
    }

    fn work(&self, masking: Masking) -> u32 {
        if self.body.lanes == SEGMENT_LANES {
            return self.segments(masking);
        }
        let live = varying(self.graph, self.body.roots());
        let steps = self.body.steps.iter().map(|step| match step {
            Step::Access(wide) => self.wide(wide, masking),
            Step::HandBack(_) => BRANCH,
            Step::FirstTouch(_) => 1,
        });
        let updates = self.body.accumulators.iter().map(|a| self.update(a, masking));
        let sparse = self.body.sparse.iter().map(|sparse| self.sparse(sparse));
        let operations = live.iter().map(|&expr| self.operation(expr));
        let work: u32 = operations.chain(steps).chain(sparse).chain(updates).sum();

        // Values in more than four registers each soon have to be spilled.
        let widest = live.iter().map(|&expr| self.registers(self.graph.ty(expr))).max();
        if widest > Some(4) { work + work / 4 } else { work }
    }

    /// How long a vector takes, in the terms of [`scalar`].
    pub(super) fn time(&self, legal: &Legal, masking: Masking) -> ByData {
        let (graph, weight) = (self.graph, self.costs().vector_weight);
        let is_in_registers = |wide: &&WideAccess| {
            matches!(wide.pattern, Pattern::Records { .. })
                && (wide.direction == Direction::Load || graph.is_true(wide.when))
        };
        let sparse = self.body.sparse.as_ref().map_or(0, |sparse| self.sparse(sparse));
        let others = self.body.wide_accesses().filter(|wide| !is_in_registers(wide));
        let operations = varying(graph, self.body.roots()).into_iter();
        let operations: Vec<_> = operations.map(|expr| (expr, self.operation(expr))).collect();
        let is_scalarized = |cost: u32| cost >= self.lanes() * DIVISION;
        let scalarized = operations.iter().map(|&(_, cost)| cost).filter(|&it| is_scalarized(it));
        let by_lane =
            sparse + others.map(|it| self.wide(it, masking)).chain(scalarized).sum::<u32>();
        let work = by_lane + self.work(masking).saturating_sub(by_lane) * weight / 100;

        // An operation that is done lane by lane is not skipped, since one lane that wants it
        // costs as much as all.
        let is_skipped = |&&(expr, cost): &&(Expr, u32)| {
            is_worth_a_branch(graph, legal, expr) && !is_scalarized(cost)
        };
        let arms: u32 = operations.iter().filter(is_skipped).map(|&(_, cost)| cost).sum();
        let skipped = arms * weight / 100 + sparse.saturating_sub(2 * BRANCH);

        // Taking the lanes apart for a chain of additions is not wholly hidden by it.
        let with_wait = |work: u32| work.max(self.waiting()) + work.min(self.waiting()) / 4;
        ByData {
            typical: with_wait(work),
            dense: with_wait(work + sparse / 2),
            idle: with_wait(work.saturating_sub(skipped)),
        }
    }

    /// The loop over the lanes that are on, which are taken to be half of them.
    fn sparse(&self, sparse: &Sparse) -> u32 {
        /// Finding the next lane, clearing its bit and branching.
        const NEXT_LANE: u32 = 4;
        let is_address = |expr| {
            sparse.each.iter().any(|&access| match access {
                LaneAccess::Load(load) => {
                    matches!(self.graph.kind(load), Kind::Load(l) if l.address == expr)
                }
                LaneAccess::Store(store) => store.address == expr,
            })
        };
        let computed = sparse::in_lane(self.graph, &sparse.each).into_iter();
        let operations: u32 =
            computed.filter(|&e| !is_address(e)).map(|e| scalar_operation(self.graph, e)).sum();
        let each = NEXT_LANE + sparse.each.len() as u32 + operations;
        4 * BRANCH + self.lanes() * each / 2
    }

    /// Taking operands out of their lanes, and putting the results in.
    fn lane_by_lane(&self, each: u32) -> u32 {
        Cost::Scalarized(each).of(1, self.lanes())
    }

    /// Giving each lane the result of all the lanes up to it.
    fn scan(&self, registers: u32) -> u32 {
        3 * self.lanes().ilog2() * registers
    }

    /// Moving between two widths, which takes a step for each register on the way.
    fn resize(&self, a: Type, b: Type) -> u32 {
        let (a, b) = (self.registers(a), self.registers(b));
        2 * a.abs_diff(b)
    }

    /// How many registers a condition has, which is as many as what it compares.
    fn mask_registers(&self, condition: Expr, depth: u32) -> u32 {
        const DEEPEST: u32 = 3;
        match self.graph.kind(condition) {
            Kind::Icmp(_, a, _) | Kind::Fcmp(_, a, _) => self.registers(self.graph.ty(a)),
            Kind::Unary(_, a) => self.mask_registers(a, depth),
            Kind::Binary(_, a, b) if depth < DEEPEST => {
                self.mask_registers(a, depth + 1).min(self.mask_registers(b, depth + 1))
            }
            _ => 1,
        }
    }

    /// Bringing a condition to the width of a value in so many registers.
    fn fit_mask(&self, condition: Expr, registers: u32) -> u32 {
        let own = self.mask_registers(condition, 0);
        match registers.checked_sub(own) {
            _ if !self.graph.varies(condition) => 0,
            Some(0) => 0,
            Some(more) => self.costs().mask_widening * more,
            None => own - registers,
        }
    }

    pub fn operation(&self, expr: Expr) -> u32 {
        let graph = self.graph;
        let ty = graph.ty(expr);
        let registers = self.registers(ty);
        match graph.kind(expr) {
            Kind::Load(_) | Kind::Cycle(_) => 0,
            Kind::Affine { .. } => 2 + registers,
            Kind::Carried(_) | Kind::LaneBefore(_) => 2 * registers,
            Kind::Call(callee, _) => match &graph.callees[callee].declared.variant {
                Some(variant) if variant.lanes == self.body.lanes => CALL * registers,
                _ => self.lane_by_lane(CALL + 2 * LOOP),
            },
            Kind::Lookup(_, tables) => registers * (4 * tables.iter().flatten().count() as u32 - 2),
            Kind::Across { .. } => REDUCTION + registers,
            Kind::Serial(id, _) => {
                let is_charged = graph.chain.operations(graph, id).next().is_some();
                let moves = 1 + if is_charged { graph.chain.inputs.len() as u32 } else { 0 };
                self.lanes() * (scalar_operation(graph, expr) + 2 * moves)
            }
            Kind::Scan { .. } => self.scan(registers) + 4 * registers,
            _ if ty == BOOL => self.mask_registers(expr, 0),
            Kind::Ternary(Op::Select, mask, ..) => registers + self.fit_mask(mask, registers),
            Kind::Unary(Op::Uextend | Op::Sextend, a) if matches!(graph.kind(a), Kind::Load(_)) => {
                self.resize(ty, graph.ty(a)) * 3 / 4
            }
            Kind::Unary(Op::Ireduce | Op::SnarrowSat | Op::UnarrowSat | Op::UunarrowSat, a) => {
                self.resize(ty, graph.ty(a)) / 2 + self.costs().narrowing
            }
            Kind::Unary(op, a) if graph.ty(a) != ty => {
                let from = graph.ty(a);
                let is_conversion = is_int(from) != is_int(ty) && op != Op::Bitcast;
                let widest = registers.max(self.registers(from));
                let conversion = (self.costs().conversion)(op, from, ty).of(widest, self.lanes());
                self.resize(ty, from) + if is_conversion { conversion } else { 1 }
            }
            Kind::Unary(op, _) | Kind::Ternary(op, ..) => self.arithmetic(op, ty, None),
            Kind::Binary(op, _, b) => self.arithmetic(op, ty, Some(b)),
            _ => registers,
        }
    }

    fn arithmetic(&self, op: Op, ty: Type, right: Option<Expr>) -> u32 {
        if op.is_math() {
            return math(op, ty) * self.registers(ty);
        }
        let operand = match right {
            Some(b) if self.graph.as_const(b).is_some() => Operand::Constant,
            Some(b) if self.graph.varies(b) => Operand::Varying,
            _ => Operand::Uniform,
        };
        (self.costs().arithmetic)(op, ty.bits(), operand).of(self.registers(ty), self.lanes())
    }

    pub fn wide(&self, wide: &WideAccess, masking: Masking) -> u32 {
        let WideAccess { direction, pattern, ty, when, ref fields, .. } = *wide;
        let is_conditional = !self.graph.is_true(when);
        let is_masked = is_conditional || masking == Masking::Folded;
        let registers = self.registers(ty);
        match pattern {
            Pattern::Uniform { .. } => {
                let extraction = if direction == Direction::Store { 3 } else { 1 };
                1 + extraction + if is_conditional { BRANCH } else { 0 }
            }
            Pattern::Records { descending, .. } => {
                let count = fields.len() as u32;
                let is_unpacked = ty.bits() * self.body.lanes < 128;
                let shuffles = match fields.len() {
                    1 => 0,
                    count => self.costs().record_shuffles[count - 2],
                };
                let is_paged = (direction, masking) == (Direction::Load, Masking::Unmasked)
                    && is_conditional
                    && reads_within_page(self.machine, ty);
                let access = self.contiguous(direction, ty, is_masked && !is_paged);
                let each = access + shuffles + u32::from(descending && !self.body.is_mirrored);
                let mask = match direction {
                    Direction::Load if is_paged => 3 * BRANCH,
                    Direction::Load => 0,
                    Direction::Store => self.fit_mask(when, registers),
                };
                mask + count * registers * each * if is_unpacked && count > 1 { 2 } else { 1 }
            }
            Pattern::Bits { .. } => 10 + self.lanes() / 4 + if is_conditional { 12 } else { 0 },
            Pattern::Packed { .. } if direction == Direction::Load => {
                let permute =
                    if ty.bits() >= 32 { 2 * registers * registers } else { 2 * self.lanes() };
                4 + self.scan(registers)
                    + permute
                    + registers * self.contiguous(direction, ty, true)
            }
            Pattern::Packed { .. } => {
                let compress =
                    if ty.bits() >= 32 { 6 * registers * registers } else { 2 * self.lanes() };
                4 + compress + registers * self.contiguous(direction, ty, true)
            }
            Pattern::Strided { .. } | Pattern::Indexed(_) => {
                let costs = self.costs();
                let table = if direction == Direction::Load { costs.gather } else { costs.scatter };
                let is_spaced = match pattern {
                    Pattern::Strided { stride, .. } => self.graph.as_const(stride).is_some(),
                    _ => false,
                };
                let cost = match (is_masked, is_spaced) {
                    _ if ty.bits() < costs.narrowest_indexed_access => Cost::Scalarized(1 + BRANCH),
                    (true, _) if costs.has_masked_access(ty) => table.masked,
                    (true, _) => Cost::Scalarized(1 + BRANCH),
                    (false, true) => table.spaced,
                    (false, false) => table.unmasked,
                };
                cost.of(registers, self.lanes())
            }
        }
    }

    /// Loading or storing one register.
    fn contiguous(&self, direction: Direction, ty: Type, is_masked: bool) -> u32 {
        let (costs, lanes) = (self.costs(), self.lanes() / self.registers(ty));
        match direction {
            _ if !is_masked => 1,
            _ if !costs.has_masked_access(ty) => Cost::Scalarized(BRANCH).of(1, lanes),
            Direction::Load => costs.masked_load,
            Direction::Store => costs.masked_store.of(1, lanes),
        }
    }

    fn update(&self, accumulator: &Accumulator, masking: Masking) -> u32 {
        let Accumulator { ty, ref update, .. } = *accumulator;
        let registers = self.registers(ty);
        let is_masked = |when| masking == Masking::Folded || !self.graph.is_true(when);
        let term = |when| match *update {
            Update::Lanewise(op, _) => {
                let select = if self.costs().has_predication { 0 } else { registers };
                let select = select + self.fit_mask(when, registers);
                self.arithmetic(op, ty, None) + if is_masked(when) { select } else { 0 }
            }
            Update::Dot(dot) => self.dot(&dot) + u32::from(is_masked(when)),
            Update::OrderedSum(_) => {
                self.lanes() * if self.costs().has_ordered_sum { 1 } else { 3 }
            }
            Update::LastMatch(_) if self.costs().has_predication => 2 * registers,
            Update::LastMatch(_) => 2 * BRANCH + registers,
            Update::AnyMatch(_) | Update::Count(_) => 1,
            Update::Argmin(..) | Update::Position(..) => registers + self.fit_mask(when, registers),
            Update::Recurrence(_) | Update::Carry(..) | Update::Polynomial(..) => 0,
        };
        if let Update::Polynomial(..) = update {
            return (self.arithmetic(Op::Imul, ty, None) + registers).max(2 * FLOAT_LATENCY);
        }
        update.terms().iter().map(|found| term(found.when)).sum()
    }

    fn dot(&self, dot: &Dot) -> u32 {
        let multiply = (self.costs().dot)(costs::Dot {
            ways: dot.ways.min(4),
            bits: self.graph.ty(dot.product.a).bits(),
            sign: dot.product.sign,
            is_plain_sum: self.graph.as_const(dot.product.b) == Some(1),
        });
        multiply + if dot.ways > 4 { 3 } else { 0 }
    }
}
