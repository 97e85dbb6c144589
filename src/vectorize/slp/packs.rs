//! Packs, and how they grow from a seed toward its operands.
//!
//! A scalar is in at most one pack. A pack of operations is made where its last member was, by
//! when all their operands exist.

use super::code::{Code, Place, is_lane_type, vector_of};
use super::memory::{Memory, Motion};
use crate::ir::flow::Edge;
use crate::ir::types::GRANULE_BITS;
use crate::ir::{Def, Effect, Format, Node, Op, Picks, Side, VectorType, View};
use cranelift_codegen::entity::{PrimaryMap, entity_impl};
use cranelift_codegen::ir::{Inst, Type, Value, ValueDef};
use rustc_hash::{FxHashMap, FxHashSet};
use smallvec::SmallVec;

/// How far two operands are compared, to tell whether they belong in one vector.
const LOOK_AHEAD: u32 = 2;

#[derive(Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub(super) struct PackId(u32);
entity_impl!(PackId);

/// A scalar for each lane.
pub(super) type Lanes = SmallVec<[Value; 8]>;

/// One vector instruction, or one vector parameter of a block.
pub(super) struct Pack {
    pub kind: Kind,
    /// The type of the vector that it gives, stores or reduces.
    pub ty: Type,
    pub place: Place,
    /// The scalars that its lanes hold, if it gives a vector.
    pub lanes: Lanes,
    /// The instructions that it stands for.
    pub insts: Vec<Inst>,
    pub operands: Vec<Operand>,
}

pub(super) enum Kind {
    /// What the first lane does. Some may do the opposite, as subtracting is to adding.
    Operation { node: Node, opposite: Option<(Op, Picks)> },
    /// These sites, lane by lane, made where the site `at` was.
    Load { sites: Vec<usize>, at: usize },
    /// The same for stores, with an operand for each vector of them.
    Store { sites: Vec<usize>, at: usize },
    /// Parameters, with an operand for each of these edges.
    Parameter(Vec<Edge>),
    /// `op` on the lanes of all operands and on the `rest`, in place of the tree at `root`.
    Reduction { op: Op, root: Value, rest: Vec<Value> },
}

/// A vector that a pack needs.
pub(super) struct Operand {
    pub ty: Type,
    pub lanes: Lanes,
    /// The instruction that uses each lane's scalar.
    pub users: SmallVec<[Inst; 8]>,
    pub source: Source,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Source {
    Pack(PackId),
    /// A pack of fewer lanes is repeated first.
    Shuffle(PackId, PackId, Picks),
    Constant,
    Splat,
    /// The scalars are put in their lanes one by one.
    Inserts,
}

impl Source {
    pub fn packs(self) -> impl Iterator<Item = PackId> {
        match self {
            Self::Pack(only) => [Some(only), None],
            Self::Shuffle(a, b, _) => [Some(a), Some(b)],
            _ => [None; 2],
        }
        .into_iter()
        .flatten()
    }
}

impl Operand {
    pub fn new(lane: Type, lanes: Lanes, users: impl IntoIterator<Item = Inst>) -> Self {
        let ty = vector_of(lane, lanes.len());
        Self { ty, lanes, users: users.into_iter().collect(), source: Source::Inserts }
    }
}

pub(super) struct Packs<'a> {
    pub code: &'a Code<'a>,
    pub memory: &'a Memory,
    pub all: PrimaryMap<PackId, Pack>,
    /// The most bits that a seed may have.
    pub bits: u32,
    pub motion: Motion,
    /// The pack and lane of each scalar that is in one.
    owners: FxHashMap<Value, (PackId, usize)>,
    /// The instructions that some pack stands for.
    taken: FxHashSet<Inst>,
    /// The packs before this one know where their operands come from.
    grown: usize,
}

fn is_commutative(op: Op) -> bool {
    use Op::*;
    matches!(op, Iadd | Imul | Band | Bor | Bxor | Smin | Smax | Umin | Umax | Fadd | Fmul | Fma)
}

fn opposite(op: Op) -> Option<Op> {
    match op {
        Op::Iadd => Some(Op::Isub),
        Op::Isub => Some(Op::Iadd),
        Op::Fadd => Some(Op::Fsub),
        Op::Fsub => Some(Op::Fadd),
        _ => None,
    }
}

fn are_equal<T: PartialEq>(mut items: impl Iterator<Item = T>) -> bool {
    items.next().is_none_or(|first| items.all(|item| item == first))
}

impl<'a> Packs<'a> {
    pub fn new(code: &'a Code<'a>, memory: &'a Memory, bits: u32) -> Self {
        let (all, owners, taken) = Default::default();
        Self { code, memory, all, bits, motion: Motion::new(memory), owners, taken, grown: 0 }
    }

    pub fn owner(&self, value: Value) -> Option<(PackId, usize)> {
        self.owners.get(&value).copied()
    }

    pub fn is_taken(&self, inst: Inst) -> bool {
        self.taken.contains(&inst)
    }

    pub fn add(&mut self, pack: Pack) -> PackId {
        let id = self.all.next_key();
        self.owners.extend(pack.lanes.iter().enumerate().map(|(lane, &value)| (value, (id, lane))));
        self.taken.extend(&pack.insts);
        self.all.push(pack)
    }

    /// Finds the operands of each new pack, which may add more.
    pub fn grow(&mut self) {
        while self.grown < self.all.len() {
            let id = PackId::from_u32(self.grown as u32);
            self.grown += 1;
            for index in 0..self.all[id].operands.len() {
                let Operand { ty, ref lanes, ref users, .. } = self.all[id].operands[index];
                let place = match self.all[id].kind {
                    Kind::Parameter(_) => self.code.place(users[0]),
                    _ => self.all[id].place,
                };
                self.all[id].operands[index].source = self.source(ty, &lanes.clone(), place);
            }
        }
    }

    /// The best way to have these scalars as a `ty` at the place of their `user`.
    fn source(&mut self, ty: Type, lanes: &[Value], user: Place) -> Source {
        if let Some(known) = self.existing(ty, lanes, user) {
            return known;
        }
        let is_scalar = !self.code.ty(lanes[0]).is_vector();
        if is_scalar && lanes.iter().all(|&lane| self.code.func.dfg.constant(lane).is_some()) {
            return Source::Constant;
        }
        if are_equal(lanes.iter()) || self.are_one_splat(lanes) || self.load_one_element(lanes) {
            return Source::Splat;
        }
        if self.pack(lanes).is_none() {
            self.load_around(lanes);
        }
        self.existing(ty, lanes, user).unwrap_or(Source::Inserts)
    }

    /// The lanes, from at most two packs that hold them all.
    fn existing(&self, ty: Type, lanes: &[Value], user: Place) -> Option<Source> {
        let owners: SmallVec<[_; 8]> =
            lanes.iter().map(|&lane| self.owner(lane)).collect::<Option<_>>()?;
        let a = owners[0].0;
        if self.all[a].ty == ty && self.all[a].lanes[..] == *lanes {
            return Some(Source::Pack(a));
        }
        let b = owners.iter().map(|&(pack, _)| pack).find(|&pack| pack != a).unwrap_or(a);
        let fits = |id: PackId| {
            let Pack { ty: own, place, .. } = self.all[id];
            let is_segment = own.lane_type() == ty.lane_type() && own.bits() == GRANULE_BITS;
            (own == ty || is_segment && ty.bits() > GRANULE_BITS) && place.precedes(user)
        };
        if ty.is_mask() || !fits(a) || !fits(b) || owners.iter().any(|it| it.0 != a && it.0 != b) {
            return None;
        }
        let width = ty.lane_count() as usize / lanes.len();
        let picks = Picks::from_sides(lanes.len() * width, |i| {
            let (pack, lane) = owners[i / width];
            // Of a repeated pack, the nearest copy.
            let start = i - i % self.all[pack].ty.lane_count() as usize;
            (if pack == a { Side::First } else { Side::Second }, start + lane * width + i % width)
        });
        Some(Source::Shuffle(a, b, picks))
    }

    /// Makes a pack of just these lanes, if they are alike.
    pub fn pack(&mut self, lanes: &[Value]) -> Option<PackId> {
        let code = self.code;
        let block = code.block_of(lanes[0]);
        if !self.are_free(lanes) || !code.is_open(block) || !is_lane_type(code.ty(lanes[0])) {
            return None;
        }
        match code.func.dfg.value_def(lanes[0]) {
            ValueDef::Param(..) => self.parameters(lanes),
            _ if self.memory.load_of(lanes[0]).is_some() => {
                let sites = lanes.iter().map(|&lane| self.memory.load_of(lane));
                self.loads(sites.collect::<Option<_>>()?)
            }
            _ => self.operations(lanes),
        }
    }

    /// Whether these are different values of one block and type, none of them in a pack.
    fn are_free(&self, lanes: &[Value]) -> bool {
        let is_free = |(i, &lane): (usize, &Value)| {
            let inst = self.code.func.dfg.value_def(lane).inst();
            !lanes[..i].contains(&lane)
                && self.owner(lane).is_none()
                && !inst.is_some_and(|inst| self.is_taken(inst))
        };
        lanes.iter().enumerate().all(is_free)
            && are_equal(lanes.iter().map(|&lane| (self.code.block_of(lane), self.code.ty(lane))))
    }

    fn parameters(&mut self, lanes: &[Value]) -> Option<PackId> {
        let (code, dfg) = (self.code, &self.code.func.dfg);
        let position = |&lane: &Value| match dfg.value_def(lane) {
            ValueDef::Param(_, position) => Some(position),
            _ => None,
        };
        let positions: Vec<_> = lanes.iter().map(position).collect::<Option<_>>()?;
        let (block, lane) = (code.block_of(lanes[0]), code.ty(lanes[0]));
        let edges = code.edges_to(block)?;
        let mut operands = Vec::new();
        for edge in &edges {
            let arguments: Vec<_> = edge.arguments(dfg).collect::<Option<_>>()?;
            let passed = positions.iter().map(|&position| arguments[position]).collect();
            operands.push(Operand::new(lane, passed, lanes.iter().map(|_| edge.branch)));
        }
        Some(self.add(Pack {
            kind: Kind::Parameter(edges),
            ty: vector_of(lane, lanes.len()),
            place: code.start(block),
            lanes: lanes.into(),
            insts: Vec::new(),
            operands,
        }))
    }

    fn loads(&mut self, sites: Vec<usize>) -> Option<PackId> {
        let all = &self.memory.sites;
        if !sites.windows(2).all(|pair| all[pair[0]].is_followed_by(&all[pair[1]])) {
            return None;
        }
        let at = self.motion.gather(self.memory, &sites)?;
        Some(self.add(Pack {
            ty: vector_of(all[at].ty, sites.len()),
            place: self.code.place(all[at].inst),
            lanes: sites.iter().map(|&site| all[site].value).collect(),
            insts: sites.iter().map(|&site| all[site].inst).collect(),
            operands: Vec::new(),
            kind: Kind::Load { sites, at },
        }))
    }

    /// Whether all lanes are splats of one scalar, or of one constant.
    fn are_one_splat(&self, lanes: &[Value]) -> bool {
        let scalar = |&lane: &Value| match self.code.producer(lane)?.1.node {
            Node::Unary { op: Op::Splat, a } => Some(self.code.func.dfg.constant(a).ok_or(a)),
            _ => None,
        };
        scalar(&lanes[0]).is_some() && are_equal(lanes.iter().map(scalar))
    }

    /// Whether all lanes load one element, with no store between them.
    fn load_one_element(&self, lanes: &[Value]) -> bool {
        let all = &self.memory.sites;
        let sites = lanes.iter().map(|&lane| self.memory.load_of(lane));
        let Some(mut sites) = sites.collect::<Option<Vec<_>>>() else { return false };
        sites.sort_unstable();
        let (first, last) = (sites[0], sites[sites.len() - 1]);
        sites.iter().all(|&it| all[it].is_like(&all[first]) && all[it].offset == all[first].offset)
            && !all[first..last].iter().any(|site| site.is_store)
    }

    /// Packs the loads next to those of `lanes`, if two vectors of them would hold all the lanes.
    fn load_around(&mut self, lanes: &[Value]) -> Option<()> {
        let (memory, all) = (self.memory, &self.memory.sites);
        let sites = lanes.iter().map(|&lane| memory.load_of(lane));
        let mut wanted: Vec<_> = sites.collect::<Option<_>>()?;
        wanted.sort_by_key(|&site| all[site].offset);
        wanted.dedup();

        let mut vectors: Vec<Vec<usize>> = Vec::new();
        let bits = all[wanted[0]].ty.bits() * wanted.len() as u32;
        let is_run = wanted.windows(2).all(|pair| all[pair[0]].is_followed_by(&all[pair[1]]));
        if is_run && (wanted.len() == lanes.len() || bits == GRANULE_BITS) {
            vectors.push(wanted);
        } else {
            for site in wanted.into_iter().filter(|&site| self.owner(all[site].value).is_none()) {
                if !vectors.iter().flatten().any(|&covered| covered == site) {
                    let run = self.free_run(site);
                    vectors
                        .push(run.chunks_exact(lanes.len()).find(|it| it.contains(&site))?.into());
                }
            }
        }
        if vectors.len() > 2 {
            return None;
        }
        for sites in vectors {
            if sites.iter().all(|&site| !self.is_taken(all[site].inst)) {
                self.loads(sites)?;
            }
        }
        Some(())
    }

    /// The longest row of adjacent loads that has this one in it, and none that is packed.
    fn free_run(&self, site: usize) -> Vec<usize> {
        let all = &self.memory.sites;
        let is_candidate = |&other: &usize| {
            let is_twin = other != site && all[other].offset == all[site].offset;
            all[other].is_like(&all[site]) && !is_twin && !self.is_taken(all[other].inst)
        };
        let mut like: Vec<_> = all[site].region.clone().filter(is_candidate).collect();
        like.sort_by_key(|&other| all[other].offset);
        like.dedup_by_key(|other| all[*other].offset);
        let mut runs = like.chunk_by(|&a, &b| all[a].is_followed_by(&all[b]));
        runs.find(|run| run.contains(&site)).unwrap_or_default().into()
    }

    fn operations(&mut self, lanes: &[Value]) -> Option<PackId> {
        let code = self.code;
        let members: Vec<_> =
            lanes.iter().map(|&lane| code.producer(lane)).collect::<Option<_>>()?;
        let Def { ty: lane, node } = members[0].1;
        let (op, ty) = (node.op()?, vector_of(lane, lanes.len()));
        let info = op.info();
        let is_select = op == Op::Select && !lane.is_vector();
        let is_lanewise = info.format == Format::Lanewise || op == Op::Bitcast || is_select;
        if !is_lanewise || info.effect != Effect::Pure || !info.class.contains(ty) {
            return None;
        }
        let ops: Vec<_> = members.iter().map(|(_, def)| def.node.op()).collect();
        let other = ops.iter().copied().find(|&other| other != Some(op));
        let opposite = match other {
            None => None,
            Some(other) if other.is_some() && other == opposite(op) && !lane.is_vector() => {
                let side = |i: usize| if ops[i] == other { Side::Second } else { Side::First };
                Some((other?, Picks::from_sides(lanes.len(), |i| (side(i), i))))
            }
            Some(_) => return None,
        };
        if ops.iter().any(|&own| own != Some(op) && own != opposite.map(|(op, _)| op)) {
            return None;
        }

        let mut operands = self.operands(&members)?;
        if matches!(op, Op::Ishl | Op::Ushr | Op::Sshr | Op::Rotl | Op::Rotr) {
            // An amount may have another type, which is changed where that takes no vector.
            let amounts = &mut operands[1];
            let is_constant = amounts.lanes.iter().all(|&it| code.func.dfg.constant(it).is_some());
            if amounts.ty != ty && !is_constant && !are_equal(amounts.lanes.iter()) {
                return None;
            }
            amounts.ty = ty;
        }
        if op == Op::Select {
            operands[0].ty = ty.mask();
            self.conditions(&operands[0], code.place(members[0].0))?;
        }
        Some(self.add_operations(Kind::Operation { node, opposite }, ty, lanes, &members, operands))
    }

    /// Packs the comparisons that a `select` near `user` takes, unless that is done.
    fn conditions(&mut self, mask: &Operand, user: Place) -> Option<()> {
        if self.code.block_of(mask.lanes[0]) != user.block {
            return None;
        }
        if self.existing(mask.ty, &mask.lanes, user).is_some() {
            return Some(());
        }
        let members = mask.lanes.iter().map(|&lane| self.code.producer(lane));
        let members: Vec<_> = members.collect::<Option<_>>()?;
        let node = members[0].1.node;
        let is_like = |(_, def): &(Inst, Def)| match (node, def.node) {
            (Node::IntCompare { cc, .. }, Node::IntCompare { cc: other, .. }) => cc == other,
            (Node::FloatCompare { cc, .. }, Node::FloatCompare { cc: other, .. }) => cc == other,
            _ => false,
        };
        if !self.are_free(&mask.lanes) || !members.iter().all(is_like) {
            return None;
        }
        let operands = self.operands(&members)?;
        let kind = Kind::Operation { node, opposite: None };
        self.add_operations(kind, mask.ty, &mask.lanes, &members, operands);
        Some(())
    }

    fn add_operations(
        &mut self,
        kind: Kind,
        ty: Type,
        lanes: &[Value],
        members: &[(Inst, Def)],
        operands: Vec<Operand>,
    ) -> PackId {
        let insts: Vec<_> = members.iter().map(|&(inst, _)| inst).collect();
        let places = insts.iter().map(|&inst| self.code.place(inst));
        let place = places.max_by_key(|place| place.position).expect("a pack has lanes");
        self.add(Pack { kind, ty, place, lanes: lanes.into(), insts, operands })
    }

    /// The operands of like operations, each lane's in the order that best follows the lane before.
    fn operands(&self, members: &[(Inst, Def)]) -> Option<Vec<Operand>> {
        let mut rows: Vec<_> = members.iter().map(|(_, def)| def.node.operands()).collect();
        for lane in 1..rows.len() {
            if members[lane].1.node.op().is_some_and(is_commutative) {
                let (before, own) = (&rows[lane - 1], &rows[lane]);
                let fit = |a, b| self.affinity(before[a], own[b], LOOK_AHEAD);
                if fit(0, 1) + fit(1, 0) > fit(0, 0) + fit(1, 1) {
                    rows[lane].swap(0, 1);
                }
            }
        }
        let column = |index: usize| {
            let lanes: Lanes = rows.iter().map(|row| row[index]).collect();
            let ty = self.code.ty(lanes[0]);
            let is_vector = is_lane_type(ty) && lanes.iter().all(|&it| self.code.ty(it) == ty);
            is_vector.then(|| Operand::new(ty, lanes, members.iter().map(|&(inst, _)| inst)))
        };
        (0..rows[0].len()).map(column).collect()
    }

    /// How well `next` would do in the lane after `value`.
    fn affinity(&self, value: Value, next: Value, depth: u32) -> u32 {
        if value == next {
            return 4;
        }
        if let Some((a, b)) = self.memory.load_of(value).zip(self.memory.load_of(next)) {
            let (a, b) = (&self.memory.sites[a], &self.memory.sites[b]);
            return if a.is_followed_by(b) { 5 } else { 1 + 2 * u32::from(a.is_like(b)) };
        }
        let node = |value| self.code.producer(value).map(|(_, def)| def.node);
        match (node(value), node(next)) {
            (None, None) => 1 + u32::from(self.code.block_of(value) == self.code.block_of(next)),
            (Some(Node::Const { .. }), Some(Node::Const { .. })) => 3,
            (Some(a), Some(b)) if a.op().is_some() && a.op() == b.op() => {
                let Some(depth) = depth.checked_sub(1) else { return 2 };
                let (ours, theirs) = (a.operands(), b.operands());
                let best = |&own| theirs.iter().map(|&it| self.affinity(own, it, depth)).max();
                2 + ours.iter().filter_map(best).sum::<u32>()
            }
            _ => 0,
        }
    }
}
