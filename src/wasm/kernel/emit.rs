//! Writes a confined loop as scalar CLIF, for the vectorizer to take from there.

use super::bounds::{Confined, FieldRead, Held};
use super::vectors;
use crate::wasm::expr::{Depth, Expr, Grant, Graph, Node};
use crate::wasm::image::global_size;
use crate::wasm::operators::{Layout, Op};
use crate::wasm::program::{Carried, Loop, Passed, Program, Route, Statement, slot_count};
use crate::wasm::simd::{Simd, V128};
use cranelift_codegen::cursor::{Cursor, FuncCursor};
use cranelift_codegen::entity::SecondaryMap;
use cranelift_codegen::ir::condcodes::IntCC;
use cranelift_codegen::ir::immediates::{Ieee32, Ieee64};
use cranelift_codegen::ir::types::{F32, F64, I8, I16, I32, I64, I64X2};
use cranelift_codegen::ir::{
    AbiParam, Block, BlockArg, Endianness, Function, InstBuilder, InstructionData, MemFlagsData,
    Opcode, Signature, Type, Value, ValueDef,
};
use cranelift_codegen::isa::CallConv;

struct Emitter<'a> {
    graph: &'a Graph,
    cursor: FuncCursor<'a>,
    /// The expressions whose values are at hand, and the order in which they came to be.
    values: SecondaryMap<Expr, Option<Value>>,
    history: Vec<Expr>,
    /// The graph's counter of each depth.
    counters: &'a [Expr],
    may_stop: bool,
}

/// What it takes to leave a loop as it was at the start of the current iteration.
struct Retreat {
    /// Undoes the stores so far and then leaves the loop.
    block: Block,
    /// How many more statements may lead there.
    stops: usize,
}

/// That of a kernel's body: `fn(slots, base, size, budget) -> (report, fuel)`.
pub(super) fn signature() -> Signature {
    let (params, returns) = (vec![AbiParam::new(I64); 4], vec![AbiParam::new(I32); 2]);
    Signature { params, returns, call_conv: CallConv::SystemV }
}

pub(super) fn emit(
    graph: &mut Graph,
    confined: &Confined,
    program: &Program<Route>,
    report: Expr,
) -> Function {
    let Confined { root, fields, trial, mask, held, .. } = confined;
    let mut func = Function::new();
    func.signature = signature();
    let [base, size, budget] =
        [Grant::Base, Grant::Size, Grant::Budget].map(|it| graph.granted(it));
    let counters: Vec<_> = (0..depth_of(root)).map(|depth| graph.counter(depth)).collect();
    let may_stop = root.stops() > 0;
    let mut root = root.clone();
    spell_counts(graph, &mut root);
    let root = &root;
    let (cursor, values) = (FuncCursor::new(&mut func), SecondaryMap::with_capacity(graph.size()));
    let mut emitter =
        Emitter { graph, cursor, values, history: Vec::new(), counters: &counters, may_stop };

    let entry = emitter.block([I64; 4]);
    emitter.enter(entry);
    let params = emitter.params(entry);
    let slots = params[0];
    emitter.bind([base, size, budget], &params[1..]);
    for (slot, variable) in numbered_slots(program) {
        let value = emitter.read_slot(variable.ty, slots, slot);
        emitter.bind([variable.before], &[value]);
    }
    for &FieldRead { value, layout, place, fits } in fields {
        let (fits, place) = (emitter.condition(fits), emitter.value(place));
        let address = emitter.cursor.ins().select_spectre_guard(fits, place, slots);
        let loaded = emitter.load(layout, address);
        emitter.bind([value], &[loaded]);
    }
    if let Some((trial, passed)) = trial {
        let done = emitter.emit_loop(trial, 0, None);
        emitter.bind([*passed], &[done]);
    }
    let count = emitter.value(root.count);
    let [ones, zero] = [-1, 0].map(|bits| emitter.cursor.ins().iconst(I64, bits));
    let chosen = emitter.cursor.ins().select_spectre_guard(count, ones, zero);
    emitter.bind([*mask], &[chosen]);

    let done = emitter.emit_loop(root, 0, None);
    emitter.bind([counters[0]], &[done]);
    for (slot, variable) in numbered_slots(program) {
        if variable.after != variable.before {
            let value = emitter.value(variable.after);
            emitter.write_slot(value, slots, slot);
        }
    }
    emitter.write_back(held, done);
    let results = [report, program.fuel].map(|result| emitter.value(result));
    emitter.cursor.ins().return_(&results);
    func
}

/// The variables that travel in slots, each with its first.
fn numbered_slots(program: &Program<Route>) -> impl Iterator<Item = (usize, &Passed)> {
    program.slots().scan(0, |next, (_, variable)| {
        let first = *next;
        *next += slot_count(variable.ty);
        Some((first, variable))
    })
}

/// Makes the count of each loop in a triangle an expression of the outermost counter.
fn spell_counts(graph: &mut Graph, it: &mut Loop<Expr>) {
    let row = graph.counter(0);
    (it.count, it.growth) = (it.count_in(graph, row), 0);
    for statement in &mut it.body {
        if let Statement::Loop { inner, .. } = statement {
            spell_counts(graph, inner);
        }
    }
}

fn depth_of(it: &Loop<Expr>) -> usize {
    1 + it.inner_loops().map(depth_of).max().unwrap_or(0)
}

/// Wasm memories are little-endian, and so are the globals of the architectures that take kernels.
fn flags() -> MemFlagsData {
    MemFlagsData::new().with_notrap().with_endianness(Endianness::Little)
}

fn slot_offset(slot: usize) -> i32 {
    (slot * global_size()) as i32
}

fn arguments(values: impl IntoIterator<Item = Value>) -> Vec<BlockArg> {
    values.into_iter().map(BlockArg::Value).collect()
}

impl Emitter<'_> {
    /// Gives the number of iterations that were run.
    fn emit_loop(&mut self, it: &Loop<Expr>, depth: Depth, when: Option<Value>) -> Value {
        let graph = self.graph;
        let carried_type = |carried: &Carried| vectors::carried_type(graph, carried.next);
        let types = || [I64].into_iter().chain(it.carried.iter().map(carried_type));
        // Only after a stop does the counter say more than the count.
        let known = usize::from(it.stops() == 0);
        let result_types = || it.results.iter().map(|it| vectors::carried_type(graph, it.value));
        let (header, after) =
            (self.block(types()), self.block(types().skip(known).chain(result_types())));
        let (count, zero) = (self.value(it.count), self.cursor.ins().iconst(I64, 0));
        let initials: Vec<_> = it
            .carried
            .iter()
            .map(|carried| self.value_as(carried_type(carried), carried.initial))
            .collect();
        let initials = arguments([zero].into_iter().chain(initials));
        let mut skipped = initials[known..].to_vec();
        skipped.extend(arguments(result_types().map(|ty| self.zero(ty))));
        let mut enters = self.cursor.ins().icmp(IntCC::NotEqual, count, zero);
        if let Some(when) = when {
            let never = self.cursor.ins().iconst(I8, 0);
            enters = self.cursor.ins().select(when, enters, never);
        }
        // Loads that are hoisted out of the loop land behind this branch.
        let preheader = self.block([]);
        self.cursor.ins().brif(enters, preheader, &[], after, &skipped);
        self.enter(preheader);
        let outside = self.history.len();
        if depth == 0 && it.inner_loops().next().is_some() {
            self.hoist_pointers(it);
        }
        self.cursor.ins().jump(header, &initials);

        let mut retreat = Retreat { block: after, stops: it.stops() };
        self.enter(header);
        let current = self.params(header);
        self.bind([self.counters[depth]], &current);
        self.bind(it.carried.iter().map(|carried| carried.current), &current[1..]);
        if retreat.stops > 0 {
            retreat.block =
                self.aside(|this| _ = this.cursor.ins().jump(after, &arguments(current.clone())));
        }
        for statement in &it.body {
            self.statement(statement, depth, &mut retreat);
        }
        let nexts: Vec<_> = it
            .carried
            .iter()
            .map(|carried| self.value_as(carried_type(carried), carried.next))
            .collect();
        let one = self.cursor.ins().iconst(I64, 1);
        let done = self.cursor.ins().iadd(current[0], one);
        let mut stays = self.cursor.ins().icmp(IntCC::NotEqual, done, count);
        if !graph.is_false(it.leaves) {
            let (leaves, never) = (self.condition(it.leaves), self.zero(I8));
            stays = self.cursor.ins().select(leaves, never, stays);
        }
        let nexts = arguments([done].into_iter().chain(nexts));
        let results = result_types().zip(&it.results).map(|(ty, it)| self.value_as(ty, it.value));
        let lasts = [&nexts[known..], &arguments(results)].concat();
        self.cursor.ins().brif(stays, header, &nexts, after, &lasts);

        self.history.drain(outside..).for_each(|expr| self.values[expr] = None);
        self.enter(after);
        let lasts = [&[count][..known], &self.params(after)].concat();
        let names = it.carried.iter().map(|it| it.last).chain(it.results.iter().map(|it| it.last));
        self.bind(names, &lasts[1..]);
        lasts[0]
    }

    /// Computes the invariant parts of a nest's addresses. The vectorizer then meets the memory's
    /// base first, and so takes the accesses for ones that may be to one array.
    fn hoist_pointers(&mut self, root: &Loop<Expr>) {
        let places = root.all_loops().into_iter().flat_map(Loop::places).copied();
        for part in self.graph.reachable(places, |_| false) {
            if self.graph.is_invariant(part) {
                self.value(part);
            }
        }
    }

    fn statement(&mut self, statement: &Statement<Expr>, depth: Depth, retreat: &mut Retreat) {
        match *statement {
            Statement::Load { value, layout, place } => {
                let address = self.value(place);
                let loaded = self.load(layout, address);
                self.bind([value], &[loaded]);
            }
            Statement::Store { value, layout, place, when } => {
                let (value, address) = (self.value(value), self.value(place));
                if retreat.stops > 0 {
                    let (old, earlier) = (self.load(layout, address), retreat.block);
                    retreat.block = self.aside(|this| {
                        this.store(layout, old, address);
                        this.cursor.ins().jump(earlier, &[]);
                    });
                }
                if self.graph.is_true(when) {
                    return self.store(layout, value, address);
                }
                let (when, then, next) = (self.condition(when), self.block([]), self.block([]));
                self.cursor.ins().brif(when, then, &[], next, &[]);
                self.enter(then);
                self.store(layout, value, address);
                self.cursor.ins().jump(next, &[]);
                self.enter(next);
            }
            Statement::StopIf(condition) => {
                let (condition, next) = (self.condition(condition), self.block([]));
                self.cursor.ins().brif(condition, retreat.block, &[], next, &[]);
                self.enter(next);
                retreat.stops -= 1;
            }
            Statement::Loop { ref inner, when } => {
                let when = (!self.graph.is_true(when)).then(|| self.condition(when));
                self.emit_loop(inner, depth + 1, when);
            }
        }
    }

    /// Stores the held fields, if any iteration was `done`.
    fn write_back(&mut self, held: &[Held], done: Value) {
        if held.is_empty() {
            return;
        }
        let (then, next) = (self.block([]), self.block([]));
        self.cursor.ins().brif(done, then, &[], next, &[]);
        self.enter(then);
        for &Held { place, after, .. } in held {
            let (value, address) = (self.value(after), self.value(place));
            self.cursor.ins().store(flags(), value, address, 0);
        }
        self.cursor.ins().jump(next, &[]);
        self.enter(next);
    }

    fn load(&mut self, layout: Layout, address: Value) -> Value {
        let Layout { mut ty, stored, is_signed } = layout;
        let opcode = match (stored, is_signed) {
            _ if stored == ty => Opcode::Load,
            _ if ty == V128 => {
                // These instructions are typed by their address.
                ty = I64;
                vectors::widening_load(layout)
            }
            (I8, false) => Opcode::Uload8,
            (I8, true) => Opcode::Sload8,
            (I16, false) => Opcode::Uload16,
            (I16, true) => Opcode::Sload16,
            (_, false) => Opcode::Uload32,
            (_, true) => Opcode::Sload32,
        };
        // Every address is inside the memory, so a vector may be loaded before it is known to stop.
        let flags = if self.may_stop { flags().with_can_move() } else { flags() };
        let flags = self.cursor.func.dfg.mem_flags.insert_unchecked(flags);
        let (inst, dfg) = self.cursor.ins().Load(opcode, ty, flags, 0.into(), address);
        dfg.first_result(inst)
    }

    fn store(&mut self, Layout { ty, stored, .. }: Layout, value: Value, address: Value) {
        let value = if stored == ty { value } else { self.cursor.ins().ireduce(stored, value) };
        self.cursor.ins().store(flags(), value, address, 0);
    }

    fn read_slot(&mut self, ty: Type, slots: Value, slot: usize) -> Value {
        if ty != V128 {
            return self.cursor.ins().load(ty, flags(), slots, slot_offset(slot));
        }
        let [low, high] = [slot, slot + 1].map(|slot| self.read_slot(I64, slots, slot));
        let vector = self.cursor.ins().splat(I64X2, low);
        self.cursor.ins().insertlane(vector, high, 1)
    }

    /// Writes all 64 bits, so that the stub's load can take them straight from the store.
    fn write_slot(&mut self, value: Value, slots: Value, slot: usize) {
        let ty = self.cursor.func.dfg.value_type(value).as_int();
        if ty.is_vector() {
            let halves = vectors::cast(&mut self.cursor, I64X2, value);
            for half in 0..2 {
                let bits = self.cursor.ins().extractlane(halves, half);
                self.write_slot(bits, slots, slot + usize::from(half));
            }
            return;
        }
        let mut bits = self.reinterpret(ty, value);
        if ty == I32 {
            bits = self.cursor.ins().uextend(I64, bits);
        }
        self.cursor.ins().store(flags(), bits, slots, slot_offset(slot));
    }

    fn zero(&mut self, ty: Type) -> Value {
        if ty.is_vector() {
            let zero = vectors::constant(&mut self.cursor, 0);
            return vectors::cast(&mut self.cursor, ty, zero);
        }
        let bits = self.cursor.ins().iconst(ty.as_int(), 0);
        self.reinterpret(ty, bits)
    }

    fn reinterpret(&mut self, ty: Type, value: Value) -> Value {
        if self.cursor.func.dfg.value_type(value) == ty {
            return value;
        }
        self.cursor.ins().bitcast(ty, MemFlagsData::new(), value)
    }

    fn block(&mut self, params: impl IntoIterator<Item = Type>) -> Block {
        let dfg = &mut self.cursor.func.dfg;
        let block = dfg.make_block();
        params.into_iter().for_each(|ty| _ = dfg.append_block_param(block, ty));
        block
    }

    fn params(&self, block: Block) -> Vec<Value> {
        self.cursor.func.dfg.block_params(block).to_vec()
    }

    fn enter(&mut self, block: Block) {
        self.cursor.func.layout.append_block(block);
        self.cursor.goto_bottom(block);
    }

    /// Writes a cold block, and comes back.
    fn aside(&mut self, write: impl FnOnce(&mut Self)) -> Block {
        let (position, block) = (self.cursor.position(), self.block([]));
        self.enter(block);
        self.cursor.func.layout.set_cold(block);
        write(self);
        self.cursor.set_position(position);
        block
    }

    fn bind(&mut self, exprs: impl IntoIterator<Item = Expr>, values: &[Value]) {
        for (expr, &value) in exprs.into_iter().zip(values) {
            self.values[expr] = Some(value);
            self.history.push(expr);
        }
    }

    fn value(&mut self, expr: Expr) -> Value {
        for part in self.graph.reachable([expr], |part| self.values[part].is_some()) {
            let value = self.compute(part);
            self.bind([part], &[value]);
        }
        self.at_hand(expr)
    }

    /// The same, with these lanes if it is a vector.
    fn value_as(&mut self, ty: Type, expr: Expr) -> Value {
        let value = self.value(expr);
        vectors::cast(&mut self.cursor, ty, value)
    }

    fn at_hand(&self, expr: Expr) -> Value {
        self.values[expr].expect("operands come first")
    }

    /// A value that is zero just when `expr` is, without the extension of a comparison.
    fn condition(&mut self, expr: Expr) -> Value {
        let (value, dfg) = (self.value(expr), &self.cursor.func.dfg);
        match dfg.value_def(value) {
            ValueDef::Result(inst, _)
                if let InstructionData::Unary { opcode: Opcode::Uextend, arg } =
                    dfg.insts[inst] =>
            {
                arg
            }
            _ => value,
        }
    }

    fn compute(&mut self, expr: Expr) -> Value {
        let ty = self.graph.ty(expr);
        match self.graph.node(expr) {
            Node::Const(bits) => match ty {
                V128 => vectors::constant(&mut self.cursor, bits.into()),
                F32 => self.cursor.ins().f32const(Ieee32::with_bits(bits as u32)),
                F64 => self.cursor.ins().f64const(Ieee64::with_bits(bits)),
                _ => self.cursor.ins().iconst(ty, bits.cast_signed()),
            },
            Node::Binary(Op::Simd(Simd::Const), low, high) => {
                let [low, high] =
                    [low, high].map(|it| self.graph.as_const(it).map_or(0, u128::from));
                vectors::constant(&mut self.cursor, high << 64 | low)
            }
            Node::Ternary(op, a, b, c) => {
                let operands = [a, b, c].map(|operand| self.at_hand(operand));
                vectors::ternary(&mut self.cursor, op, operands)
            }
            Node::Unary(op, a) => self.unary(op, ty, self.at_hand(a)),
            Node::Binary(op, a, b) => self.binary(op, ty, self.at_hand(a), self.at_hand(b)),
            Node::Select(condition, a, b) => {
                let (condition, a, b) =
                    (self.condition(condition), self.at_hand(a), self.at_hand(b));
                let lanes = self.cursor.func.dfg.value_type(a);
                let b = vectors::cast(&mut self.cursor, lanes, b);
                self.cursor.ins().select(condition, a, b)
            }
            node => unreachable!("{node:?} is used outside its scope"),
        }
    }

    fn unary(&mut self, op: Op, ty: Type, a: Value) -> Value {
        match op {
            Op::Simd(op) => vectors::unary(&mut self.cursor, op, a),
            Op::Convert(Opcode::Bitcast, _) => self.reinterpret(ty, a),
            Op::Unary(opcode) | Op::Convert(opcode, _) => {
                let (inst, dfg) = self.cursor.ins().Unary(opcode, ty, a);
                dfg.first_result(inst)
            }
            Op::ExtendLow(part) => {
                let low = self.cursor.ins().ireduce(part, a);
                self.cursor.ins().sextend(ty, low)
            }
            _ => unreachable!("{op:?} is no unary expression"),
        }
    }

    fn binary(&mut self, op: Op, ty: Type, a: Value, b: Value) -> Value {
        let holds = match op {
            Op::Simd(op) => return vectors::binary(&mut self.cursor, op, a, b),
            Op::Icmp(cc) => self.cursor.ins().icmp(cc, a, b),
            Op::Fcmp(cc) => self.cursor.ins().fcmp(cc, a, b),
            Op::Binary(opcode) => {
                let (inst, dfg) = self.cursor.ins().Binary(opcode, ty, a, b);
                return dfg.first_result(inst);
            }
            _ => unreachable!("{op:?} is no binary expression"),
        };
        self.cursor.ins().uextend(I32, holds)
    }
}
