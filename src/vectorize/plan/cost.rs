//! What a loop costs, in the simple instructions of [`crate::costs`].

use super::sparse::{self, LaneAccess, Sparse};
use super::{Accumulator, Dot, SEGMENT_LANES, Update, VectorBody};
use crate::costs::{self, Cost, Costs, DIVISION, Operand};
use crate::ir::Op;
use crate::math::Recipes;
use crate::target::Machine;
use crate::vectorize::graph::{BOOL, Expr, Graph, Kind, is_int};
use crate::vectorize::legality::{Direction, Legal, PAGE, Pattern, Promoted, Step, WideAccess};
use cranelift_codegen::ir::Type;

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

/// One iteration of the scalar loop that `body` stands for: with its arms, and with none.
pub(in crate::vectorize) fn scalar(
    graph: &Graph,
    legal: &Legal,
    body: &VectorBody,
    machine: &Machine,
) -> [u32; 2] {
    let branch = |when| if graph.is_true(when) { 0 } else { BRANCH };
    // One access that chooses its array has become a wide access for each, and takes no branch.
    let is_choice = |wide: &WideAccess| {
        let is_other_arm =
            |other: &WideAccess| other.inst == wide.inst && graph.excludes(other.when, wide.when);
        !graph.is_true(wide.when) && body.wide_accesses().any(is_other_arm)
    };
    let access = |wide: &WideAccess| {
        let extra = match wide.pattern {
            Pattern::Bits { .. } => 4,
            // A filter's branch is hard to predict.
            Pattern::Appended { .. } => branch(wide.when),
            _ => 0,
        };
        let branch = if is_choice(wide) { 0 } else { branch(wide.when) };
        wide.values().count() as u32 + branch + extra
    };
    let updates =
        body.accumulators.iter().flat_map(|a| a.update.terms()).map(|t| 1 + branch(t.when));
    let roots = body.wide_accesses().flat_map(WideAccess::roots).chain(body.update_roots());
    let roots = varying(graph, roots);
    let operations = roots.iter().map(|&expr| scalar_operation(graph, expr));
    let arms = roots.iter().filter(|&&expr| is_branched(graph, legal, expr));
    let is_skipped =
        |wide: &&WideAccess| wide.inst.is_some_and(|inst| legal.branched.contains(&inst));
    // One branch of those that the accesses are charged with remains.
    let skipped =
        body.wide_accesses().filter(is_skipped).map(&access).sum::<u32>().saturating_sub(BRANCH);
    let skipped = skipped + arms.map(|&expr| scalar_operation(graph, expr)).sum::<u32>();
    let work: u32 = operations.chain(body.wide_accesses().map(access)).chain(updates).sum();
    let is_reloaded = |place: &Promoted| {
        let initial = legal.carried[place.carried].initial;
        graph.ty(initial).is_float() && place.is_variable(graph, &legal.carried)
    };
    let reload = if legal.promoted.iter().any(is_reloaded) { RELOAD_LATENCY } else { 0 };
    [work, work - skipped].map(|work| (work + LOOP).max(latency(body, machine) + reload))
}

/// Whether a conditional load of `ty` reads all its lanes when they share a page with one that is
/// on.
pub(crate) fn reads_within_page(machine: &Machine, ty: Type) -> bool {
    let costs = machine.costs();
    costs.protection_granule == PAGE && !costs.has_masked_access(ty)
}

/// The least cost of a lane, which a chain of ordered additions sets. A target that has them as
/// one instruction is priced by instructions alone, in scalar code too.
fn latency(body: &VectorBody, machine: &Machine) -> u32 {
    let chain = |accumulator: &Accumulator| match &accumulator.update {
        Update::OrderedSum(terms) if !machine.costs().has_ordered_sum => terms.len() as u32,
        _ => 0,
    };
    body.accumulators.iter().map(chain).max().unwrap_or(0) * FLOAT_LATENCY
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
        if self.body.lanes == SEGMENT_LANES {
            return self.segments(masking).max(latency(self.body, self.machine) * self.lanes());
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
        let work = if widest > Some(4) { work + work / 4 } else { work };
        work.max(latency(self.body, self.machine) * self.lanes())
    }

    /// The time of a vector that costs `work`. Waiting for a chain of additions takes no longer.
    pub fn weighted(&self, work: u32) -> u32 {
        let waiting = latency(self.body, self.machine) * self.lanes();
        if work <= waiting { work } else { work * self.costs().vector_weight / 100 }
    }

    /// What a vector saves if no lane takes an arm. An operation that is done lane by lane does
    /// not count, since one lane that wants it costs as much as all.
    pub fn skippable(&self, legal: &Legal) -> u32 {
        let mut arms = varying(self.graph, self.body.roots());
        arms.retain(|&expr| is_worth_a_branch(self.graph, legal, expr));
        let costs = arms.into_iter().map(|expr| self.operation(expr));
        let lanes = self.body.sparse.as_ref().map_or(0, |sparse| self.sparse(sparse) - 2 * BRANCH);
        costs.filter(|&cost| cost < self.lanes() * DIVISION).sum::<u32>() + lanes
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
            Kind::Scan { .. } => (3 * self.lanes().ilog2() + 4) * registers,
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
            Pattern::Appended { .. } => {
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
