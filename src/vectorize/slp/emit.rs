//! Writes the chosen packs into a copy of the function.
//!
//! One walk in reverse postorder makes each pack at its place, removes the instructions that it
//! stands for, and gives each use that remains a scalar taken from its lane.

use super::cost::Selection;
use super::packs::{Kind, Operand, Pack, PackId, Packs, Source};
use super::seeds::reduction_of;
use crate::ir::{Access, Def, Node, Op, Picks, VectorType, View, low_bits, vector_constant};
use crate::vectorize::legality::PAGE;
use cranelift_codegen::cursor::{Cursor, FuncCursor};
use cranelift_codegen::entity::{EntitySet, SecondaryMap};
use cranelift_codegen::ir::condcodes::IntCC;
use cranelift_codegen::ir::types::I64;
use cranelift_codegen::ir::{
    Block, BlockArg, BlockCall, Function, Inst, InstBuilder, Opcode, Type, Value,
};
use rustc_hash::FxHashMap;

pub(super) fn emit(packs: &Packs, selection: &Selection) -> Function {
    let code = packs.code;
    let mut func = code.func.clone();
    func.dfg.resolve_all_aliases();
    let mut reachable = EntitySet::new();
    reachable.extend(code.blocks.iter().copied());
    for block in code.func.layout.blocks().filter(|&block| !reachable.contains(block)) {
        func.layout.remove_block_and_insts(block);
    }

    let mut emitter = Emitter {
        cursor: FuncCursor::new(&mut func),
        packs,
        vectors: SecondaryMap::new(),
        packed: FxHashMap::default(),
        extracted: FxHashMap::default(),
        parameters: SecondaryMap::new(),
        tested: Vec::new(),
    };
    let (mut at_position, mut gone) = (FxHashMap::default(), EntitySet::new());
    for id in selection.packs() {
        let pack = &packs.all[id];
        let is_gone = |inst: &&Inst| !selection.scalars.is_kept(**inst);
        gone.extend(pack.insts.iter().filter(is_gone).copied());
        for (lane, &value) in pack.lanes.iter().enumerate() {
            if pack.insts.get(lane).is_none_or(|inst| is_gone(&inst)) {
                emitter.packed.insert(value, (id, lane));
            }
        }
        if let Kind::Parameter(_) = pack.kind {
            let block = pack.place.block;
            emitter.vectors[id] = Some(emitter.cursor.func.dfg.append_block_param(block, pack.ty));
            emitter.parameters[block].push(id);
        } else {
            at_position.insert(pack.place.position, id);
        }
    }

    for &block in &code.blocks {
        emitter.extracted.clear();
        for inst in code.func.layout.block_insts(block) {
            emitter.cursor.goto_inst(inst);
            emitter.cursor.use_srcloc(inst);
            if let Some(&id) = at_position.get(&code.place(inst).position) {
                emitter.pack(id, inst);
            }
            if gone.contains(inst) {
                emitter.cursor.func.layout.remove_inst(inst);
            } else {
                emitter.remaining(inst);
            }
        }
    }
    emitter.finish();
    func
}

/// Vector stores that are exact only if they share a page.
struct Tested {
    pack: PackId,
    /// The first byte is at this offset from this address.
    start: (Value, i32),
    vectors: Vec<Value>,
    stores: Vec<Inst>,
}

struct Emitter<'a> {
    cursor: FuncCursor<'a>,
    packs: &'a Packs<'a>,
    vectors: SecondaryMap<PackId, Option<Value>>,
    /// The pack and lane of each scalar that is no longer computed.
    packed: FxHashMap<Value, (PackId, usize)>,
    /// The scalars that the current block has taken out of their lanes.
    extracted: FxHashMap<Value, Value>,
    /// The packs that have become parameters of each block, after its own.
    parameters: SecondaryMap<Block, Vec<PackId>>,
    tested: Vec<Tested>,
}

impl Emitter<'_> {
    fn value(&mut self, ty: Type, node: Node) -> Value {
        Def::new(ty, node).value(self.cursor.ins())
    }

    fn inferred(&mut self, node: Node) -> Value {
        Def::infer(&self.cursor.func.dfg, node).value(self.cursor.ins())
    }

    fn vector(&self, id: PackId) -> Value {
        self.vectors[id].expect("a pack is made before its users")
    }

    /// One of the values of type `ty` that `a` holds.
    fn lane(&mut self, ty: Type, a: Value, lane: usize) -> Value {
        let op = if ty.is_vector() { Op::ExtractSegment } else { Op::ExtractLane };
        let b = self.cursor.ins().iconst(I64, lane as i64);
        self.inferred(Node::Binary { op, a, b })
    }

    /// What was `value`.
    fn scalar(&mut self, value: Value) -> Value {
        let Some(&(id, lane)) = self.packed.get(&value) else { return value };
        if let Some(&known) = self.extracted.get(&value) {
            return known;
        }
        let scalar = self.lane(self.packs.code.ty(value), self.vector(id), lane);
        self.extracted.insert(value, scalar);
        scalar
    }

    fn operand(&mut self, operand: &Operand) -> Value {
        let (ty, dfg) = (operand.ty, &self.packs.code.func.dfg);
        match operand.source {
            Source::Pack(id) => self.vector(id),
            Source::Shuffle(a, b, picks) => {
                let [a, b] = [a, b].map(|id| {
                    let a = self.vector(id);
                    let is_short = self.packs.all[id].ty != ty;
                    if is_short { self.value(ty, Node::Unary { op: Op::Repeat, a }) } else { a }
                });
                self.value(ty, Node::Shuffle { a, b, picks })
            }
            Source::Constant => {
                let bits = operand.lanes.iter().filter_map(|&lane| dfg.constant(lane));
                let bits: Vec<_> = bits.map(|bits| bits & low_bits(ty.lane_bits())).collect();
                vector_constant(&mut self.cursor, ty, &bits).value(self.cursor.ins())
            }
            Source::Splat => self.splat(ty, operand.lanes[0]),
            Source::Inserts if dfg.value_type(operand.lanes[0]).is_vector() => {
                let [a, b] = [0, 1].map(|half| self.splat(ty, operand.lanes[half]));
                let count = ty.lane_count() as usize;
                let picks = Picks::from_fn(count, |i| if i < count / 2 { i } else { count + i });
                self.value(ty, Node::Shuffle { a, b, picks })
            }
            Source::Inserts => {
                let mut a = self.splat(ty, operand.lanes[0]);
                for (index, &lane) in (0..).zip(&operand.lanes) {
                    if lane != operand.lanes[0] {
                        let (b, c) = (self.scalar(lane), self.cursor.ins().iconst(I64, index));
                        a = self.value(ty, Node::Ternary { op: Op::InsertLane, a, b, c });
                    }
                }
                a
            }
        }
    }

    /// Only the amount of a shift may have another type than the lanes.
    fn splat(&mut self, ty: Type, value: Value) -> Value {
        let (mut a, from) = (self.scalar(value), self.packs.code.ty(value));
        if from.is_vector() {
            return self.value(ty, Node::Unary { op: Op::Repeat, a });
        }
        if from != ty.lane_type() {
            let op = if from.bits() < ty.lane_bits() { Op::Uextend } else { Op::Ireduce };
            a = self.value(ty.lane_type(), Node::Unary { op, a });
        }
        self.value(ty, Node::Unary { op: Op::Splat, a })
    }

    /// Makes a pack before `inst`, which is one of its members.
    fn pack(&mut self, id: PackId, inst: Inst) {
        let pack = &self.packs.all[id];
        let operands: Vec<_> = pack.operands.iter().map(|operand| self.operand(operand)).collect();
        match pack.kind {
            Kind::Operation { node, opposite } => {
                let mut next = operands.iter().copied();
                let node = match node.map_operands(|old| next.next().unwrap_or(old)) {
                    Node::Ternary { op: Op::Select, a, b, c } => {
                        Node::Ternary { op: Op::MaskSelect, a, b, c }
                    }
                    node => node,
                };
                let mut vector = self.value(pack.ty, node);
                if let Some((op, picks)) = opposite {
                    let b = self.inferred(Node::Binary { op, a: operands[0], b: operands[1] });
                    vector = self.inferred(Node::Shuffle { a: vector, b, picks });
                }
                self.vectors[id] = Some(vector);
            }
            Kind::Load { ref sites, at } => {
                let (access, (address, offset)) = self.start(sites, at);
                self.vectors[id] =
                    Some(self.value(pack.ty, Node::Load { access, address, offset }));
            }
            Kind::Store { ref sites, at } => self.store(id, sites, at, operands),
            Kind::Reduction { op, root, ref rest } => {
                let result = self.reduce(pack, op, &operands, rest);
                self.cursor.func.dfg.clear_results(inst);
                self.cursor.func.dfg.change_to_alias(root, result);
            }
            Kind::Parameter(_) => unreachable!("parameters are no instruction"),
        }
    }

    /// The access and the first address of `sites`, by way of the address that the site `at` has.
    fn start(&mut self, sites: &[usize], at: usize) -> (Access, (Value, i32)) {
        let all = &self.packs.memory.sites;
        let (Node::Load { address, offset, .. } | Node::Store { address, offset, .. }) =
            self.packs.code.func.dfg.def(all[at].inst).node
        else {
            unreachable!("a site is a load or a store")
        };
        let address = self.scalar(address);
        let offset = i64::from(offset) + (all[sites[0]].offset - all[at].offset);
        // The offsets of the later lanes must fit as well.
        let start = match i16::try_from(offset) {
            Ok(offset) => (address, offset.into()),
            Err(_) => (self.plus(address, offset), 0),
        };
        (all[at].access, start)
    }

    fn plus(&mut self, address: Value, offset: i64) -> Value {
        let offset = self.cursor.ins().iconst(I64, offset);
        self.cursor.ins().iadd(address, offset)
    }

    fn store(&mut self, id: PackId, sites: &[usize], at: usize, vectors: Vec<Value>) {
        let memory = self.packs.memory;
        let (access, start) = self.start(sites, at);
        let (address, mut offset) = start;
        // If the page faults, the first store would have.
        self.cursor.use_srcloc(memory.sites[*sites.iter().min().unwrap_or(&at)].inst);
        let mut stores = Vec::new();
        for &value in &vectors {
            let ty = self.cursor.func.dfg.value_type(value);
            let store = Def::new(ty, Node::Store { access, value, address, offset });
            stores.push(store.build(self.cursor.ins()).0);
            offset += (ty.lane_count() * access.memory.bytes()) as i32;
        }
        if memory.is_strict && memory.sites[at].may_trap() {
            self.tested.push(Tested { pack: id, start, vectors, stores });
        }
    }

    fn reduce(&mut self, pack: &Pack, op: Op, vectors: &[Value], rest: &[Value]) -> Value {
        let mut a = vectors[0];
        for &b in &vectors[1..] {
            a = self.inferred(Node::Binary { op, a, b });
        }
        let b = self.value(pack.ty.mask(), Node::Nullary { op: Op::MaskTrue });
        let across = reduction_of(op).expect("it was a seed");
        let mut result = self.inferred(Node::Binary { op: across, a, b });
        for &term in rest {
            let b = self.scalar(term);
            result = self.inferred(Node::Binary { op, a: result, b });
        }
        result
    }

    /// Gives an instruction that stays the operands that it now needs.
    fn remaining(&mut self, inst: Inst) {
        let opcode = self.cursor.func.dfg.insts[inst].opcode();
        if !matches!(opcode, Opcode::Jump | Opcode::Brif) {
            let old: Vec<_> = self.cursor.func.dfg.inst_values(inst).collect();
            let new: Vec<_> = old.into_iter().map(|value| self.scalar(value)).collect();
            self.cursor.func.dfg.overwrite_inst_values(inst, new.into_iter());
            return;
        }
        if opcode == Opcode::Brif {
            let condition = self.scalar(self.cursor.func.dfg.inst_args(inst)[0]);
            self.cursor.func.dfg.inst_args_mut(inst)[0] = condition;
        }
        for index in 0..if opcode == Opcode::Brif { 2 } else { 1 } {
            self.edge(inst, index, opcode == Opcode::Brif);
        }
    }

    fn edge(&mut self, branch: Inst, index: usize, is_conditional: bool) {
        let (packs, source) = (self.packs, &self.packs.code.func.dfg);
        let edge = crate::ir::flow::Edge { from: packs.code.place(branch).block, branch, index };
        let target = edge.call(source).block(&source.value_lists);
        let passed = source.block_params(target).iter().zip(edge.arguments(source).flatten());
        let stays = |(param, _): &(&Value, Value)| !self.packed.contains_key(param);
        let scalars: Vec<_> = passed.filter(stays).map(|(_, value)| value).collect();
        let extracts = scalars.iter().any(|value| self.packed.contains_key(value));
        if !extracts && self.parameters[target].is_empty() {
            return;
        }

        let mut vectors = Vec::new();
        for id in self.parameters[target].clone() {
            let Pack { kind: Kind::Parameter(edges), operands, .. } = &packs.all[id] else {
                continue;
            };
            let position = edges.iter().position(|it| (it.branch, it.index) == (branch, index));
            vectors.push(self.operand(&operands[position.expect("each edge has an operand")]));
        }
        // Lanes are taken out only on the way that needs them, which is often a loop's exit.
        let detour = (extracts && is_conditional).then(|| self.cursor.func.dfg.make_block());
        let known = self.extracted.clone();
        if let Some(detour) = detour {
            let block = self.cursor.current_block().expect("the cursor is at the branch");
            self.cursor.func.layout.insert_block_after(detour, block);
            self.cursor.goto_bottom(detour);
        }
        let scalars: Vec<_> = scalars.into_iter().map(|value| self.scalar(value)).collect();
        let arguments: Vec<_> = scalars.into_iter().chain(vectors).map(BlockArg::Value).collect();
        let call = match detour {
            Some(detour) => {
                self.cursor.ins().jump(target, &arguments);
                self.cursor.goto_inst(branch);
                self.extracted = known;
                BlockCall::new(detour, [], &mut self.cursor.func.dfg.value_lists)
            }
            None => BlockCall::new(target, arguments, &mut self.cursor.func.dfg.value_lists),
        };
        edge.set_call(&mut self.cursor.func.dfg, call);
    }

    fn finish(mut self) {
        let packs = self.packs;
        for &id in self.parameters.values().flatten() {
            packs.all[id].lanes.iter().for_each(|&it| self.cursor.func.dfg.remove_block_param(it));
        }
        // Splitting a block visits what follows the split, so going backward visits each part once.
        while let Some(tested) = self.tested.pop() {
            self.test_page(&tested);
        }
    }

    /// Stores that cross into another page are made one by one, in their old order.
    fn test_page(&mut self, tested: &Tested) {
        let Kind::Store { sites, .. } = &self.packs.all[tested.pack].kind else { return };
        let all = &self.packs.memory.sites;
        let (first, last) = (tested.stores[0], tested.stores[tested.stores.len() - 1]);
        let func = &mut *self.cursor.func;
        let [whole, apart, done] = [(); 3].map(|()| func.dfg.make_block());
        let before = func.layout.inst_block(first).expect("the stores are in the layout");
        let next = func.layout.next_inst(last).expect("a terminator follows");
        func.layout.split_block(done, next);
        func.layout.split_block(whole, first);
        func.layout.append_block(apart);
        func.layout.set_cold(apart);

        self.cursor.use_srcloc(first);
        self.cursor.goto_bottom(whole);
        self.cursor.ins().jump(done, &[]);
        self.cursor.goto_bottom(before);
        let ((address, offset), size) = (tested.start, all[sites[0]].size());
        let start = self.plus(address, offset.into());
        let [mask, room] = [PAGE - 1, PAGE - size * sites.len() as i64]
            .map(|constant| self.cursor.ins().iconst(I64, constant));
        let within = self.cursor.ins().band(start, mask);
        let fits = self.cursor.ins().icmp(IntCC::UnsignedLessThanOrEqual, within, room);
        self.cursor.ins().brif(fits, whole, &[], apart, &[]);

        self.cursor.goto_bottom(apart);
        let dfg = &self.cursor.func.dfg;
        let lanes = |&vector: &Value| {
            (0..(dfg.value_type(vector).bits() / all[sites[0]].ty.bits()) as usize)
                .map(move |lane| (vector, lane))
        };
        let mut stores: Vec<_> = sites.iter().zip(tested.vectors.iter().flat_map(lanes)).collect();
        stores.sort_by_key(|&(site, _)| site);
        for (&site, (vector, lane)) in stores {
            let (site, value) = (&all[site], self.lane(all[site].ty, vector, lane));
            let offset = offset + (site.offset - all[sites[0]].offset) as i32;
            self.cursor.use_srcloc(site.inst);
            let store = Node::Store { access: site.access, value, address, offset };
            Def::new(site.ty, store).build(self.cursor.ins());
        }
        self.cursor.ins().jump(done, &[]);
    }
}
