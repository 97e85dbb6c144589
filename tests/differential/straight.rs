//! Random scalar code whose lanes lie side by side, for straight-line vectorization.
//!
//! A *row* is one expression, written once for each lane from the same random stream. A second
//! stream makes the lanes differ, and merges their instructions in some order.

use crate::calls::{Argument, Buffer};
use crate::common::random::Random;
use crate::scalars::{load_opcode, store_opcode};
use crate::types::{INTS, Lane, Ty};
use crate::values::Range;
use crate::writer::{ADDRESS, BOOL, Generator, Program, Recipe, Value, Writer};
use crate::writer::{emit, put, types_of};
use std::mem;

const CALLS: usize = 8;
const ARRAYS: usize = 3;
/// The bytes that the code may reach from the start of an array.
const SPAN: i64 = 512;
const PAGE: i64 = 4096;
const LANES: [Lane; 8] = [
    INTS[0],
    INTS[1],
    INTS[2],
    INTS[2],
    INTS[3],
    Lane::Float(32),
    Lane::Float(32),
    Lane::Float(64),
];

#[derive(Clone, Copy)]
struct Array {
    start: Value,
    flags: &'static str,
}

struct Straight {
    writer: Writer,
    /// The stream in which lanes differ.
    own: Random,
    usual: Ty,
    lanes: usize,
    lane: usize,
    arrays: Vec<Array>,
    /// The rows so far.
    rows: Vec<Vec<Value>>,
    /// Values from within the rows, which the function returns.
    escaped: Vec<Value>,
}

impl Generator for Straight {
    fn writer(&mut self) -> &mut Writer {
        &mut self.writer
    }
}

pub fn generate(recipe: &Recipe, name: &str) -> Program {
    let mut writer = Writer::new(recipe, CALLS);
    let mut this = Straight {
        own: Random(writer.random.bits()),
        usual: writer.pick(&LANES).scalar(),
        lanes: writer.pick(&[2, 4, 4, 4, 5, 8, 8, 12, 16]),
        lane: 0,
        arrays: Vec::new(),
        rows: Vec::new(),
        escaped: Vec::new(),
        writer,
    };
    this.declare_arrays();
    this.statements();
    this.maybe(2, Straight::repeat);
    this.statements();
    // More would not pass in registers everywhere.
    this.own.keep(&mut this.escaped, 4);
    this.writer.finish("", name, &this.escaped)
}

impl Straight {
    /// Arrays may overlap, cross a page, or end too soon if their accesses may trap.
    fn declare_arrays(&mut self) {
        let usual = self.pick(&[" notrap", " notrap", ""]);
        for call in &mut self.writer.calls.0 {
            call.buffers = vec![Buffer { element: INTS[0], size: PAGE + 2 * SPAN }; ARRAYS];
            call.may_trap = true;
        }
        for number in 0..ARRAYS {
            let flags =
                if self.sometimes(5) { self.pick(&[" notrap", "", " user1"]) } else { usual };
            let size = self.usual.lane.bytes();
            let pointer = |_| {
                let near = size * self.own.below(24);
                let offset = match self.own.below(8) {
                    0 | 1 if flags != " notrap" => -near,
                    2 => -PAGE - near,
                    _ => -SPAN - near % 32,
                };
                Argument::Pointer { buffer: if self.own.one_in(3) { 0 } else { number }, offset }
            };
            let pointers = (0..CALLS).map(pointer).collect();
            let start = self.param(ADDRESS, pointers);
            self.arrays.push(Array { start, flags });
        }
    }

    fn statements(&mut self) {
        for _ in 0..1 + self.below(2) {
            self.part(|this| match this.below(5) {
                0 => this.reduction(),
                _ => this.stores(),
            });
        }
    }

    /// A loop that carries a row, and steps through the arrays.
    fn repeat(&mut self) {
        let ty = self.ty();
        let first = self.row(|this| this.value(ty, 1));
        let (zero, header, exit) = (self.constant(ADDRESS, 0), self.block(), self.block());
        put!(self, "jump {}", header.with(&[&first[..], &[zero]].concat()));
        let mut carried = self.start(header, &[&types_of(&first)[..], &[ADDRESS]].concat());
        let index = carried.pop().expect("the index comes last");
        self.rows.push(carried.clone());
        let arrays = self.arrays.clone();
        for (number, array) in arrays.iter().enumerate() {
            self.arrays[number].start = self.binary("iadd", array.start, index);
        }

        self.maybe(2, Self::statements);
        let next = self.row(|this| {
            let (before, term) = (carried[this.lane], this.value(ty, 2));
            let mixed = this.arithmetic(before, term);
            if this.one_in(2) { this.arithmetic(mixed, before) } else { mixed }
        });
        let index = self.with_constant("iadd", index, 32);
        let more = emit!(self, BOOL, "icmp ult {index}, {}", self.constant(ADDRESS, 96));
        let passed = if self.one_in(2) { &next[..] } else { &[] };
        put!(
            self,
            "brif {more}, {}, {}",
            header.with(&[&next[..], &[index]].concat()),
            exit.with(passed)
        );
        let params = self.start(exit, &types_of(passed));
        let last = if params.is_empty() { next } else { params };
        self.arrays = arrays;
        self.rows.push(last.clone());
        self.reduce(&last);
    }

    fn stores(&mut self) {
        let (ty, depth) = (self.ty(), 1 + self.below(3) as u32);
        let values = self.row(|this| {
            let value = this.value(ty, depth);
            let exact = this.exact(value);
            let memory = this.in_memory(ty);
            let (flags, address) = this.element(memory, true);
            put!(this, "{}{flags} {exact}, {address}", store_opcode(ty, memory));
            value
        });
        self.rows.push(values);
    }

    fn reduction(&mut self) {
        let ty = self.ty();
        let terms = self.row(|this| this.value(ty, 2));
        self.reduce(&terms);
    }

    fn reduce(&mut self, terms: &[Value]) {
        let is_float = terms[0].ty.lane.is_float();
        let opcode = if is_float { "fadd" } else { self.word("iadd iadd bxor band umax smin") };
        let total = terms[1..].iter().fold(terms[0], |a, &b| self.binary(opcode, a, b));
        self.escaped.push(total);
    }

    /// Writes each lane from one stream, and merges them.
    fn row(&mut self, write: impl Fn(&mut Self) -> Value) -> Vec<Value> {
        let (stream, before) = (Random(self.writer.random.bits()), self.writer.random);
        let mut lines = mem::take(&mut self.writer.body.lines);
        let (mut values, mut lanes) = (Vec::new(), Vec::new());
        for lane in 0..self.lanes {
            (self.lane, self.writer.random) = (lane, stream);
            values.push(write(self));
            lanes.push(mem::take(&mut self.writer.body.lines));
        }
        self.writer.random = before;

        if self.one_in(3) {
            self.own.keep(&mut lanes, usize::MAX);
        }
        // Lane after lane, but for their last instructions, or else in step.
        let (held_back, is_in_step) = (self.pick(&[0, 1, 1, 1]), self.one_in(4));
        let mut order = Vec::new();
        for (lane, own) in lanes.iter().enumerate() {
            for (step, line) in own.iter().enumerate() {
                let is_last = step + held_back >= own.len();
                order.push(((is_last, if is_in_step { step } else { 0 }, lane, step), line));
            }
        }
        order.sort();
        lines.extend(order.into_iter().map(|(_, line)| line.clone()));
        self.writer.body.lines = lines;
        values
    }

    fn ty(&mut self) -> Ty {
        if self.one_in(4) { self.pick(&LANES).scalar() } else { self.usual }
    }

    fn in_memory(&mut self, ty: Ty) -> Lane {
        let narrow = self.pick(&INTS);
        let is_narrow = self.one_in(4) && !ty.lane.is_float() && narrow.bits() < ty.bits();
        if is_narrow { narrow } else { ty.lane }
    }

    /// Which of a row's lanes this lane takes.
    fn other_lane(&mut self) -> usize {
        let (lane, lanes) = (self.lane, self.lanes);
        match self.below(16) {
            0 => lanes - 1 - lane,
            1 => (lane ^ 1) % lanes,
            2 => lane / 4 * 4,
            3 => lane % 4,
            4 => (lane + 1) % lanes,
            5 => 0,
            _ => lane,
        }
    }

    /// The flags and the address of this lane's element.
    fn element(&mut self, memory: Lane, is_stored: bool) -> (&'static str, String) {
        let number = self.below(ARRAYS);
        let Array { start, flags } = self.arrays[number];
        let (first, stride) =
            (self.pick(&[0, 0, 0, 1, 4, 16]), if self.one_in(10) { 2 } else { 1 });
        let lane = if is_stored && !self.one_in(4) { self.lane } else { self.other_lane() };
        let offset = (first + stride * lane as i64) * memory.bytes();
        if self.one_in(2) {
            return (flags, format!("{start}+{offset}"));
        }
        (flags, self.with_constant("iadd", start, offset).to_string())
    }

    fn value(&mut self, ty: Ty, depth: u32) -> Value {
        let value = self.apart(|this| {
            let written = this.part(|this| this.operation(ty, depth));
            written.unwrap_or_else(|| this.input(ty, 2))
        });
        if self.own.one_in(60) {
            self.escaped.push(value);
        }
        // A use that may come before the last lane is computed.
        if self.own.one_in(80) {
            let used = self.binary(if ty.lane.is_float() { "fmul" } else { "imul" }, value, value);
            self.escaped.push(used);
        }
        value
    }

    fn operation(&mut self, ty: Ty, depth: u32) -> Value {
        let Some(depth) = depth.checked_sub(1) else { return self.leaf(ty) };
        let is_float = ty.lane.is_float();
        match self.below(12) {
            0 => self.leaf(ty),
            1 => self.conversion(ty, depth),
            2 => {
                let opcodes =
                    if is_float { "fneg fabs sqrt floor" } else { "ineg bnot iabs popcnt" };
                let (opcode, a) = (self.word(opcodes), self.value(ty, depth));
                emit!(self, ty, "{opcode} {a}").loose_if(true)
            }
            3 => {
                let other = self.ty();
                let [a, b, x, y] = [other, other, ty, ty].map(|ty| self.value(ty, depth / 2));
                let test = match other.lane.is_float() {
                    true => format!("fcmp {}", self.word("lt ge eq ne")),
                    false => format!("icmp {}", self.word("slt ugt eq sge")),
                };
                let holds = emit!(self, BOOL, "{test} {a}, {b}");
                if self.own.one_in(30) {
                    self.escaped.push(holds);
                }
                emit!(self, ty, "select {holds}, {x}, {y}").loose_if(true)
            }
            4 if !is_float => {
                let amounts = if self.one_in(2) { ty } else { self.pick(&INTS).scalar() };
                let (a, amount) = (self.value(ty, depth), self.leaf(amounts));
                let opcode = self.word("ishl ushr sshr rotl rotr");
                self.binary(opcode, a, amount)
            }
            _ => {
                let (a, b) = (self.value(ty, depth), self.value(ty, depth));
                self.arithmetic(a, b)
            }
        }
    }

    fn arithmetic(&mut self, a: Value, b: Value) -> Value {
        let mut opcode = match a.ty.lane.is_float() {
            true => self.word("fadd fadd fmul fmul fsub fdiv fmin"),
            false => self.word("iadd iadd imul isub band bor bxor smax umin"),
        };
        if self.one_in(4) && self.lane % 2 == 1 {
            opcode = match opcode {
                "fadd" => "fsub",
                "isub" => "iadd",
                _ => opcode,
            };
        }
        if self.one_in(4) && self.own.one_in(2) {
            self.binary(opcode, b, a)
        } else {
            self.binary(opcode, a, b)
        }
    }

    fn conversion(&mut self, ty: Ty, depth: u32) -> Value {
        let (from, sign) = (self.pick(&LANES).scalar(), self.word("s u"));
        let a = self.value(from, depth);
        match (from.lane.is_float(), ty.lane.is_float()) {
            _ if from == ty => a,
            (false, false) => self.resize(a, ty.lane, sign == "s"),
            _ if from.bits() == ty.bits() && self.one_in(3) => {
                emit!(self, ty, "bitcast.{ty} {}", self.exact(a))
            }
            (false, true) => emit!(self, ty, "fcvt_from_{sign}int.{ty} {a}"),
            (true, false) => {
                let wide = Lane::Int(ty.bits().max(32)).scalar();
                let whole = emit!(self, wide, "fcvt_to_{sign}int_sat.{wide} {a}");
                self.resize(whole, ty.lane, false)
            }
            (true, true) => {
                let opcode = if from.bits() < ty.bits() { "fpromote" } else { "fdemote" };
                emit!(self, ty, "{opcode}.{ty} {a}").loose_if(true)
            }
        }
    }

    fn leaf(&mut self, ty: Ty) -> Value {
        let earlier: Vec<_> = self.rows.iter().filter(|row| row[0].ty == ty).cloned().collect();
        match self.below(10) {
            0 => self.input(ty, 2),
            1 => self.any_constant(ty, Range::Any),
            2 => {
                let bits = crate::values::draw(&mut self.own, ty.lane, Range::Any);
                self.constant(ty, bits as i64)
            }
            3 | 4 if !earlier.is_empty() => earlier[self.below(earlier.len())][self.other_lane()],
            _ => {
                let (memory, is_signed) = (self.in_memory(ty), self.one_in(2));
                let (flags, address) = self.element(memory, false);
                emit!(self, ty, "{}{flags} {address}", load_opcode(ty, memory, is_signed))
            }
        }
    }
}
