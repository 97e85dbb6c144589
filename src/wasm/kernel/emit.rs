//! Writes a confined loop as scalar CLIF, for the vectorizer to take from there.
//!
//! The function is `fn(values, base, size, budget)`. Its variables are in the first `ValRaw`s at
//! `values`, 32 bits in each. Each value of its report comes with the index to write it at.

use super::bounds::{Confined, Held};
use crate::wasm::expr::{Depth, Expr, Grant, Graph, Node};
use crate::wasm::operators::{Layout, Op};
use crate::wasm::program::{Loop, Passed, Statement};
use core::mem::replace;
use cranelift_codegen::cursor::{Cursor, FuncCursor};
use cranelift_codegen::entity::SecondaryMap;
use cranelift_codegen::ir::condcodes::IntCC;
use cranelift_codegen::ir::immediates::{Ieee32, Ieee64};
use cranelift_codegen::ir::types::{F32, F64, I8, I16, I32, I64};
use cranelift_codegen::ir::{
    AbiParam, Block, BlockArg, Endianness, Function, InstBuilder, InstructionData, MemFlagsData,
    Opcode, Type, Value, ValueDef,
};
use cranelift_codegen::isa::CallConv;
use wasmtime::ValRaw;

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

pub(super) fn emit(
    graph: &mut Graph,
    Confined { root, held, .. }: &Confined,
    variables: &[Passed],
    report: &[(usize, Expr)],
    convention: CallConv,
) -> Function {
    let mut func = Function::new();
    func.signature.call_conv = convention;
    func.signature.params = vec![AbiParam::new(I64); 4];
    let [base, size, budget] =
        [Grant::Base, Grant::Size, Grant::Budget].map(|it| graph.granted(it));
    let counters: Vec<_> = (0..depth_of(root)).map(|depth| graph.counter(depth)).collect();
    let may_stop = root.stops() > 0;
    let (cursor, values) = (FuncCursor::new(&mut func), SecondaryMap::with_capacity(graph.size()));
    let mut emitter =
        Emitter { graph, cursor, values, history: Vec::new(), counters: &counters, may_stop };

    let entry = emitter.block([I64; 4]);
    emitter.enter(entry);
    let params = emitter.params(entry);
    emitter.bind([size, budget], &params[2..]);
    let placed = variables.iter().scan(0, |next, it| Some((replace(next, *next + it.slots()), it)));
    for (slot, variable) in placed.clone() {
        let value = emitter.read_slots(variable.ty, params[0], slot);
        emitter.bind([variable.before], &[value]);
    }
    // Past a failed check, even a mispredicted branch has no address near the memory.
    let (count, null) = (emitter.value(root.count), emitter.cursor.ins().iconst(I64, 0));
    let guarded = emitter.cursor.ins().select_spectre_guard(count, params[1], null);
    emitter.bind([base], &[guarded]);

    let is_current = emitter.are_current(held, count, params[0]);
    let done = emitter.emit_loop(root, 0, is_current);
    emitter.bind([counters[0]], &[done]);
    let changes = placed.filter(|(_, it)| it.after != it.before).map(|(slot, it)| (slot, it.after));
    for (slot, result) in changes.chain(report.iter().copied()) {
        let value = emitter.value(result);
        emitter.write_slots(value, params[0], slot);
    }
    emitter.write_back(held, done);
    emitter.cursor.ins().return_(&[]);
    func
}

fn depth_of(it: &Loop<Expr>) -> usize {
    1 + it.inner_loops().map(depth_of).max().unwrap_or(0)
}

/// Wasm memories and `ValRaw`s are little-endian on every host.
fn flags() -> MemFlagsData {
    MemFlagsData::new().with_notrap().with_endianness(Endianness::Little)
}

fn slot_offset(slot: usize) -> i32 {
    (slot * size_of::<ValRaw>()) as i32
}

fn arguments(values: impl IntoIterator<Item = Value>) -> Vec<BlockArg> {
    values.into_iter().map(BlockArg::Value).collect()
}

impl Emitter<'_> {
    /// Gives the number of iterations that were run.
    fn emit_loop(&mut self, it: &Loop<Expr>, depth: Depth, when: Option<Value>) -> Value {
        let graph = self.graph;
        let types = || [I64].into_iter().chain(it.carried.iter().map(|c| graph.ty(c.initial)));
        let (header, after) = (self.block(types()), self.block(types()));
        let (count, zero) = (self.value(it.count), self.cursor.ins().iconst(I64, 0));
        let initials: Vec<_> =
            it.carried.iter().map(|carried| self.value(carried.initial)).collect();
        let initials = arguments([zero].into_iter().chain(initials));
        let mut enters = self.cursor.ins().icmp(IntCC::NotEqual, count, zero);
        if let Some(when) = when {
            let never = self.cursor.ins().iconst(I8, 0);
            enters = self.cursor.ins().select(when, enters, never);
        }
        // Loads that are hoisted out of the loop land behind this branch.
        let preheader = self.block([]);
        self.cursor.ins().brif(enters, preheader, &[], after, &initials);
        self.enter(preheader);
        self.cursor.ins().jump(header, &initials);

        let outside = self.history.len();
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
        let nexts: Vec<_> = it.carried.iter().map(|carried| self.value(carried.next)).collect();
        let one = self.cursor.ins().iconst(I64, 1);
        let done = self.cursor.ins().iadd(current[0], one);
        let stays = self.cursor.ins().icmp(IntCC::NotEqual, done, count);
        let nexts = arguments([done].into_iter().chain(nexts));
        self.cursor.ins().brif(stays, header, &nexts, after, &nexts);

        self.history.drain(outside..).for_each(|expr| self.values[expr] = None);
        self.enter(after);
        let lasts = self.params(after);
        self.bind(it.carried.iter().map(|carried| carried.last), &lasts[1..]);
        lasts[0]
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

    /// Whether the held fields are still as they were passed. An epoch's callback may have changed
    /// them. Unless there is a `count`, the address `harmless` is read in their place.
    fn are_current(&mut self, held: &[Held], count: Value, harmless: Value) -> Option<Value> {
        held.iter().fold(None, |others, &Held { place, before, .. }| {
            let (ty, place, before) =
                (self.graph.ty(before).as_int(), self.value(place), self.value(before));
            let address = self.cursor.ins().select_spectre_guard(count, place, harmless);
            let found = self.cursor.ins().load(ty, flags(), address, 0);
            let passed = self.reinterpret(ty, before);
            let is_same = self.cursor.ins().icmp(IntCC::Equal, found, passed);
            Some(others.map_or(is_same, |others| self.cursor.ins().band(others, is_same)))
        })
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

    fn load(&mut self, Layout { ty, stored, is_signed }: Layout, address: Value) -> Value {
        let opcode = match (stored, is_signed) {
            _ if stored == ty => Opcode::Load,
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

    fn read_slots(&mut self, ty: Type, slots: Value, first: usize) -> Value {
        if ty.bits() == 32 {
            return self.cursor.ins().load(ty, flags(), slots, slot_offset(first));
        }
        let [low, high] = [first, first + 1]
            .map(|slot| self.cursor.ins().uload32(flags(), slots, slot_offset(slot)));
        let half = self.cursor.ins().iconst(I64, 32);
        let high = self.cursor.ins().ishl(high, half);
        let bits = self.cursor.ins().bor(low, high);
        self.reinterpret(ty, bits)
    }

    fn write_slots(&mut self, value: Value, slots: Value, first: usize) {
        if self.cursor.func.dfg.value_type(value).bits() == 32 {
            self.cursor.ins().store(flags(), value, slots, slot_offset(first));
            return;
        }
        let (bits, half) = (self.reinterpret(I64, value), self.cursor.ins().iconst(I64, 32));
        let high = self.cursor.ins().ushr(bits, half);
        for (part, slot) in [bits, high].into_iter().zip(first..) {
            self.cursor.ins().istore32(flags(), part, slots, slot_offset(slot));
        }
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
                F32 => self.cursor.ins().f32const(Ieee32::with_bits(bits as u32)),
                F64 => self.cursor.ins().f64const(Ieee64::with_bits(bits)),
                _ => self.cursor.ins().iconst(ty, bits.cast_signed()),
            },
            Node::Unary(op, a) => self.unary(op, ty, self.at_hand(a)),
            Node::Binary(op, a, b) => self.binary(op, ty, self.at_hand(a), self.at_hand(b)),
            Node::Select(condition, a, b) => {
                let (condition, a, b) =
                    (self.condition(condition), self.at_hand(a), self.at_hand(b));
                self.cursor.ins().select(condition, a, b)
            }
            node => unreachable!("{node:?} is used outside its scope"),
        }
    }

    fn unary(&mut self, op: Op, ty: Type, a: Value) -> Value {
        match op {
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
