//! Decides which packs pay.
//!
//! Packs that feed one another form a *component*, which is kept or dropped as a whole. Its price
//! includes putting scalars into lanes and taking them out again, each where that would be done.

use super::Request;
use super::code::Code;
use super::packs::{Kind, Lanes, Operand, Pack, PackId, Packs, Source};
use super::scalars::Scalars;
use crate::costs::{self, Costs, DIVISION};
use crate::ir::types::GRANULE_BITS;
use crate::ir::{Node, Op, Picks, Side, VectorType, View};
use cranelift_codegen::entity::SecondaryMap;
use cranelift_codegen::ir::{Block, Inst, Type, Value};
use rustc_hash::FxHashSet;

/// Moving a scalar into a lane or out of one.
const LANE_MOVE: u32 = 2;
/// Testing that stores share a page.
const PAGE_TEST: u32 = 3;
/// Waiting for scalar stores to reach memory, before a vector can load what they wrote.
const FORWARDING_STALL: u32 = 48;
/// How many simple instructions a processor issues in a cycle.
const ISSUE_WIDTH: u32 = 4;
/// A component must save this much, and a fifth of what its scalars cost.
const LEAST_GAIN: i64 = 4;
const LEAST_SHARE: i64 = 5;
/// A plain function stays with stock Cranelift unless packs save a tenth of all its instructions.
const LEAST_SHARE_OF_FUNCTION: i64 = 10;

/// The packs that are to be made.
pub(super) struct Selection {
    chosen: Vec<PackId>,
    pub scalars: Scalars,
    /// The simple instructions that they save in a call.
    pub gain: i64,
}

impl Selection {
    pub fn packs(&self) -> impl Iterator<Item = PackId> {
        self.chosen.iter().copied()
    }
}

pub(super) fn select(packs: &Packs, request: &Request) -> Option<Selection> {
    let is_forced = request.options.force;
    // Most seeds come to nothing, and are dropped before uses are counted.
    let is_promising = |members: &Vec<PackId>| {
        let count = members.iter().map(|&id| packs.all[id].insts.len() as i64 - 1).sum::<i64>();
        count > 0 && (is_forced || count > 2)
    };
    let components: Vec<_> = components(packs).into_iter().filter(is_promising).collect();
    if components.is_empty() {
        return None;
    }

    let scalars = Scalars::of(packs);
    let (mut chosen, mut gain) = (Vec::new(), 0);
    for members in components {
        let model =
            Model { packs, code: packs.code, scalars: &scalars, costs: request.machine.costs() };
        let (before, after) = (model.scalar(&members), model.vector(&members));
        let saved = before - after;
        let pays = saved >= LEAST_GAIN && saved * LEAST_SHARE >= before;
        if is_forced || (pays && !model.lengthens_recurrence(&members)) {
            chosen.extend(members);
            gain += saved;
        }
    }
    let is_slight = || request.is_plain && gain * LEAST_SHARE_OF_FUNCTION < whole(packs.code);
    if chosen.is_empty() || (!is_forced && is_slight()) {
        return None;
    }
    Some(Selection { chosen, scalars, gain })
}

/// What the function costs as it is.
fn whole(code: &Code) -> i64 {
    let block = |&block: &Block| {
        let insts = code.func.layout.block_insts(block);
        code.weight(block) * insts.map(|inst| i64::from(scalar_cost(code, inst))).sum::<i64>()
    };
    code.blocks.iter().filter(|&&block| !code.func.layout.is_cold(block)).map(block).sum()
}

fn components(packs: &Packs) -> Vec<Vec<PackId>> {
    let mut neighbours = SecondaryMap::<PackId, Vec<PackId>>::new();
    for (id, pack) in &packs.all {
        for other in pack.operands.iter().flat_map(|operand| operand.source.packs()) {
            neighbours[id].push(other);
            neighbours[other].push(id);
        }
    }
    let (mut found, mut seen) = (Vec::new(), FxHashSet::default());
    for id in packs.all.keys() {
        if !seen.insert(id) {
            continue;
        }
        let (mut members, mut visited) = (vec![id], 0);
        while let Some(&member) = members.get(visited) {
            members.extend(neighbours[member].iter().filter(|&&other| seen.insert(other)));
            visited += 1;
        }
        members.sort_by_key(|&member| packs.all[member].place.position);
        found.push(members);
    }
    found
}

fn scalar_cost(code: &Code, inst: Inst) -> u32 {
    let is_load =
        |value| matches!(code.producer(value), Some((_, def)) if def.node.access().is_some());
    match code.func.dfg.def(inst).node {
        Node::Const { .. } | Node::Unary { op: Op::Ireduce, .. } => 0,
        Node::Unary { op: Op::Uextend | Op::Sextend, a } if is_load(a) => 0,
        node => node.op().map_or(1, costs::scalar),
    }
}

/// The cycles until the result of an operation that costs so much is ready.
fn latency(op: Op, ty: Type, cost: u32) -> u32 {
    match op {
        // Some processors take two turns at a product of vectors.
        Op::Imul if ty.is_vector() => 6 + cost,
        Op::Imul => 3,
        _ if ty.has_float_lanes() && cost < DIVISION => 3 + cost,
        _ => cost,
    }
}

struct Model<'a> {
    packs: &'a Packs<'a>,
    code: &'a Code<'a>,
    scalars: &'a Scalars,
    costs: &'static Costs,
}

impl Model<'_> {
    fn registers(&self, ty: Type) -> u32 {
        if ty.is_mask() { 1 } else { ty.bits().div_ceil(self.packs.bits) }
    }

    /// The scalar instructions that go.
    fn scalar(&self, members: &[PackId]) -> i64 {
        let saved = |pack: &Pack| {
            let gone = pack.insts.iter().filter(|&&inst| !self.scalars.is_kept(inst));
            let cost: u32 = gone.map(|&inst| scalar_cost(self.code, inst)).sum();
            self.code.weight(pack.place.block) * i64::from(cost)
        };
        members.iter().map(|&id| saved(&self.packs.all[id])).sum()
    }

    /// All that comes in their place.
    fn vector(&self, members: &[PackId]) -> i64 {
        let mut made = FxHashSet::<(&Lanes, Block)>::default();
        let mut total = 0;
        for pack in members.iter().map(|&id| &self.packs.all[id]) {
            let weight = self.code.weight(pack.place.block);
            total += weight * i64::from(self.instruction(pack));
            total += pack.lanes.iter().map(|&lane| self.extraction(pack, lane)).sum::<i64>();
            for operand in &pack.operands {
                let block = self.code.place(operand.users[0]).block;
                if made.insert((&operand.lanes, block)) {
                    total += self.operand_weight(operand, block) * i64::from(self.operand(operand));
                }
            }
        }
        total
    }

    /// How often an operand is made for a user in `block`. An invariant one leaves its loops.
    fn operand_weight(&self, operand: &Operand, block: Block) -> i64 {
        let varying = operand.lanes.iter().filter(|&&it| self.code.func.dfg.constant(it).is_none());
        let weights = varying.map(|&lane| self.code.weight(self.code.block_of(lane)));
        weights.max().unwrap_or(1).min(self.code.weight(block))
    }

    fn operand(&self, operand: &Operand) -> u32 {
        let registers = self.registers(operand.ty);
        match operand.source {
            Source::Pack(_) => 0,
            Source::Shuffle(a, b, picks) => {
                // A repeated load is as cheap as a plain one.
                let repeats = |id: PackId| {
                    let pack = &self.packs.all[id];
                    u32::from(pack.ty != operand.ty && !matches!(pack.kind, Kind::Load { .. }))
                };
                repeats(a).max(repeats(b)) + registers * registers * shuffle(operand.ty, picks)
            }
            Source::Constant => registers,
            Source::Splat if self.packs.memory.load_of(operand.lanes[0]).is_some() => 1,
            // A vector that is a splat already costs no more at twice the width.
            Source::Splat if self.is_splat(operand.lanes[0]) => 0,
            Source::Splat => LANE_MOVE,
            Source::Inserts => (LANE_MOVE + registers - 1) * operand.lanes.len() as u32,
        }
    }

    fn extraction(&self, pack: &Pack, value: Value) -> i64 {
        let inst = self.code.func.dfg.value_def(value).inst();
        if inst.is_some_and(|inst| self.scalars.is_kept(inst)) {
            return 0;
        }
        let mut blocks: Vec<_> =
            self.scalars.remaining_uses(self.packs, value).iter().map(|it| it.block).collect();
        blocks.dedup();
        let own = self.code.weight(pack.place.block);
        let times: i64 = blocks.iter().map(|&block| self.code.weight(block).min(own)).sum();
        let is_low_float = pack.ty.has_float_lanes() && pack.ty.bits() <= GRANULE_BITS;
        times
            * i64::from(if is_low_float || self.code.ty(value).is_vector() { 1 } else { LANE_MOVE })
    }

    fn instruction(&self, pack: &Pack) -> u32 {
        let (memory, registers) = (self.packs.memory, self.registers(pack.ty));
        // Lanes that do not fill a register, or that are narrower in memory, are spread or squeezed.
        let access = |ty: Type, site: usize| {
            let is_whole = memory.sites[site].access.memory == ty.lane_type();
            self.registers(ty) * if is_whole && ty.bits() >= GRANULE_BITS { 1 } else { 3 }
        };
        match pack.kind {
            Kind::Parameter(_) => 0,
            Kind::Load { ref sites, at } => access(pack.ty, at) + self.forwarding(sites),
            Kind::Store { at, .. } => {
                let is_tested = memory.is_strict && memory.sites[at].may_trap();
                let stores: u32 = pack.operands.iter().map(|it| access(it.ty, at)).sum();
                stores + if is_tested { PAGE_TEST } else { 0 }
            }
            Kind::Reduction { op, ref rest, .. } => {
                let step = self.arithmetic(op, pack.ty, costs::Operand::Varying);
                let across = pack.ty.lane_count().ilog2() * (step + 1) + LANE_MOVE;
                step * (pack.operands.len() as u32 - 1) + across + rest.len() as u32
            }
            Kind::Operation { opposite: Some(_), .. } => 3 * registers,
            Kind::Operation { node, .. } => self.operation(pack, node),
        }
    }

    fn operation(&self, pack: &Pack, node: Node) -> u32 {
        let (from, registers) = (pack.operands[0].ty, self.registers(pack.ty));
        let widest = registers.max(self.registers(from));
        let resize = if from.bits() == pack.ty.bits() { 0 } else { 2 * widest - 1 };
        match node {
            Node::IntCompare { .. } => 2 * widest,
            Node::FloatCompare { .. } => widest,
            Node::Ternary { op: Op::Select, .. } => 2 * registers,
            Node::Unary { op: Op::Bitcast, .. } => 0,
            Node::Unary { op, .. } if from.has_int_lanes() != pack.ty.has_int_lanes() => {
                let cost = (self.costs.conversion)(op, from.lane_type(), pack.ty.lane_type());
                resize + cost.of(widest, from.lane_count())
            }
            Node::Unary { .. } if from != pack.ty => resize,
            _ => {
                let second = match pack.operands.get(1) {
                    Some(it) if it.source == Source::Splat => costs::Operand::Uniform,
                    Some(it) if !self.is_one_constant(it) => costs::Operand::Varying,
                    Some(_) => costs::Operand::Constant,
                    None => costs::Operand::Uniform,
                };
                node.op().map_or(0, |op| self.arithmetic(op, pack.ty, second))
            }
        }
    }

    fn is_splat(&self, value: Value) -> bool {
        self.code.producer(value).is_some_and(|(_, def)| def.node.op() == Some(Op::Splat))
    }

    fn is_one_constant(&self, operand: &Operand) -> bool {
        let bits = |&lane: &Value| self.code.func.dfg.constant(lane);
        operand.source == Source::Constant
            && operand.lanes.iter().all(|lane| bits(lane) == bits(&operand.lanes[0]))
    }

    fn arithmetic(&self, op: Op, ty: Type, second: costs::Operand) -> u32 {
        (self.costs.arithmetic)(op, ty.lane_bits(), second).of(self.registers(ty), ty.lane_count())
    }

    /// The wait of a vector load for a scalar store to its bytes, in this iteration or the last.
    fn forwarding(&self, loads: &[usize]) -> u32 {
        let sites = &self.packs.memory.sites;
        let first = &sites[loads[0]];
        let is_in_loop = self.code.weight(self.code.place(first.inst).block) > 1;
        let end = if is_in_loop { first.region.end } else { loads[0] };
        let stalls = sites[first.region.start..end].iter().any(|store| {
            store.is_store
                && !self.packs.is_taken(store.inst)
                && loads.iter().any(|&load| sites[load].overlaps(store))
        });
        if stalls { FORWARDING_STALL } else { 0 }
    }

    /// Whether an iteration would wait longer for the one before than it takes with scalars, which
    /// run their chains side by side.
    fn lengthens_recurrence(&self, members: &[PackId]) -> bool {
        // How long after the start of an iteration each pack is ready, as scalars and as a vector.
        let mut ready = SecondaryMap::<PackId, Option<(u32, u32)>>::new();
        let latest = |ready: &SecondaryMap<PackId, Option<(u32, u32)>>, pack: &Pack| {
            let times = pack.operands.iter().flat_map(|operand| {
                // A scalar that is put in a lane may have been taken out of another.
                let (moves, shuffles) = match operand.source {
                    Source::Pack(_) | Source::Constant => (0, 0),
                    Source::Shuffle(..) => (0, self.operand(operand)),
                    Source::Splat | Source::Inserts => (3 * LANE_MOVE, self.operand(operand)),
                };
                let owners = operand.lanes.iter().filter_map(|&lane| self.packs.owner(lane));
                let times = owners.filter_map(|(owner, _)| ready[owner]);
                times.map(move |(scalar, vector)| (scalar, vector + moves + shuffles))
            });
            times.reduce(|a, b| (a.0.max(b.0), a.1.max(b.1)))
        };
        for &id in members {
            let pack = &self.packs.all[id];
            ready[id] = match pack.kind {
                Kind::Parameter(_) => Some((0, 0)),
                Kind::Operation { node, .. } => {
                    latest(&ready, pack).zip(node.op()).map(|(at, op)| {
                        let scalar = latency(op, self.code.ty(pack.lanes[0]), costs::scalar(op));
                        let each = self.instruction(pack).div_ceil(self.registers(pack.ty));
                        (at.0 + scalar, at.1 + latency(op, pack.ty, each))
                    })
                }
                _ => None,
            };
        }
        let is_parameter = |pack: &&Pack| matches!(pack.kind, Kind::Parameter(_));
        members.iter().map(|&id| &self.packs.all[id]).filter(is_parameter).any(|pack| {
            let weight = self.code.weight(pack.place.block);
            let busy = (self.scalar(members) / weight) as u32 / ISSUE_WIDTH;
            weight > 1 && latest(&ready, pack).is_some_and(|(scalar, it)| it > scalar.max(busy))
        })
    }
}

/// One register of a `shuffle_lanes`.
fn shuffle(ty: Type, picks: Picks) -> u32 {
    let one = |side| {
        let part = picks.part(side);
        let segment = |lane: usize| lane * ty.lane_bits() as usize / GRANULE_BITS as usize;
        let crosses = (0..picks.group()).any(|i| segment(part.lane(i)) != segment(i));
        if crosses { 2 } else { u32::from(!part.is_blend()) }
    };
    one(Side::First) + one(Side::Second) + u32::from(picks.uses(Side::Second))
}
