//! Random loops over 128-bit vectors, in stock opcodes, as a JIT or a Wasm module has them.

use crate::calls::{Argument, Buffer};
use crate::common::random::Random;
use crate::types::{INTS, Lane, Ty};
use crate::values::Range;
use crate::writer::{ADDRESS, BOOL, Generator, Program, Recipe, Value, Writer};
use crate::writer::{emit, put, types_of};

const COUNTS: [i64; 8] = [1, 2, 3, 5, 8, 17, 33, 40];
const ARRAYS: usize = 3;
const PAGE: i64 = 4096;
const LANES: [Lane; 7] =
    [INTS[0], INTS[1], INTS[2], INTS[3], Lane::Float(32), Lane::Float(32), Lane::Float(64)];

fn segment(lane: Lane) -> Ty {
    Ty { lane, lanes: 128 / lane.bits(), scalable: false }
}

#[derive(Clone, Copy)]
struct Array {
    start: Value,
    flags: &'static str,
    /// How many bytes each copy of the body has to itself.
    share: i64,
}

struct Segments {
    writer: Writer,
    usual: Ty,
    arrays: Vec<Array>,
    copies: i64,
    copy: i64,
}

impl Generator for Segments {
    fn writer(&mut self) -> &mut Writer {
        &mut self.writer
    }
}

pub fn generate(recipe: &Recipe, name: &str) -> Program {
    let mut writer = Writer::new(recipe, COUNTS.len());
    let (usual, copies) = (segment(writer.pick(&LANES)), writer.pick(&[1, 1, 1, 2, 2, 4]));
    let mut this = Segments { writer, usual, arrays: Vec::new(), copies, copy: 0 };
    this.declare_arrays();
    let results = this.repeat();
    this.writer.finish("", name, &results)
}

impl Segments {
    /// Arrays may overlap, cross a page, or end too soon if their accesses may trap.
    fn declare_arrays(&mut self) {
        for call in &mut self.writer.calls.0 {
            call.buffers = vec![Buffer { element: INTS[0], size: 3 * PAGE }; ARRAYS];
            call.may_trap = true;
        }
        let flags = self.pick(&[" notrap", ""]);
        for number in 0..ARRAYS {
            let share = self.pick(&[16, 16, 16, 16, 16, 8, 32, 48]);
            let pointers = COUNTS.map(|count| {
                let needed = (count * self.copies - 1) * share + share.max(16);
                let offset = match self.below(12) {
                    // How much a store writes before it faults halfway depends on the processor.
                    0 if flags.is_empty() && share >= 16 => {
                        -16 * self.below(needed as usize / 16) as i64
                    }
                    1 => -needed - PAGE + 4 * self.below(40) as i64,
                    2 | 3 => -needed - 8 * self.below(8) as i64,
                    _ => -needed,
                };
                Argument::Pointer { buffer: if self.one_in(8) { 0 } else { number }, offset }
            });
            let start = self.param(ADDRESS, pointers.into());
            self.arrays.push(Array { start, flags, share });
        }
    }

    fn repeat(&mut self) -> Vec<Value> {
        let counts = COUNTS.map(|count| Argument::number(ADDRESS.lane, count as u64));
        let count = self.param(ADDRESS, counts.into());
        let sums = self.pick(&[0, 0, 1, self.copies as usize]);
        let ty = self.ty();
        let mut first: Vec<_> = (0..sums).map(|_| self.input(ty, 2)).collect();
        first.push(self.constant(ADDRESS, 0));
        let (header, exit) = (self.block(), self.block());
        put!(self, "jump {}", header.with(&first));

        let mut sums = self.start(header, &types_of(&first));
        let index = sums.pop().expect("the index comes last");
        for number in 0..ARRAYS {
            let Array { start, share, .. } = self.arrays[number];
            let travel = self.with_constant("imul", index, share * self.copies);
            self.arrays[number].start = self.binary("iadd", start, travel);
        }
        let (stream, stores_last) = (Random(self.writer.random.bits()), self.one_in(2));
        let mut stores = Vec::new();
        for copy in 0..self.copies {
            (self.copy, self.writer.random) = (copy, stream);
            if let Some(position) = (copy as usize).checked_rem(sums.len()) {
                let opcodes = if ty.lane.is_float() { "fadd fadd fmax" } else { "iadd bxor umin" };
                let (opcode, term) = (self.word(opcodes), self.value(ty, 2));
                sums[position] = self.binary(opcode, sums[position], term);
            }
            if sums.is_empty() || self.one_in(3) {
                stores.extend(self.part(Self::store));
            }
            if !stores_last || copy + 1 == self.copies {
                for store in stores.drain(..) {
                    put!(self, "{store}");
                }
            }
        }
        let index = self.with_constant("iadd", index, 1);
        let more = emit!(self, BOOL, "icmp ult {index}, {count}");
        put!(self, "brif {more}, {}, {exit}", header.with(&[&sums[..], &[index]].concat()));
        self.start(exit, &[]);
        sums
    }

    /// A store, of a vector or of one lane, that has yet to be written.
    fn store(&mut self) -> String {
        let (ty, depth) = (self.ty(), 1 + self.below(3) as u32);
        let value = self.value(ty, depth);
        let mut value = self.exact(value);
        if self.sometimes(10) {
            value = emit!(
                self,
                ty.lane.scalar(),
                "extractlane {value}, {}",
                self.below(ty.lanes as usize)
            );
        }
        let (flags, address) = self.place(0);
        format!("store{flags} {value}, {address}")
    }

    fn place(&mut self, array: usize) -> (&'static str, String) {
        let Array { start, flags, share } = self.arrays[array];
        let field = 16 * self.below((share as usize).div_ceil(16)) as i64;
        (flags, format!("{start}+{}", self.copy * share + field))
    }

    fn ty(&mut self) -> Ty {
        if self.one_in(4) { segment(self.pick(&LANES)) } else { self.usual }
    }

    fn value(&mut self, ty: Ty, depth: u32) -> Value {
        let written = self.part(|this| match depth.checked_sub(1) {
            None => this.leaf(ty),
            Some(depth) if this.one_in(3) => this.movement(ty, depth),
            Some(depth) => this.arithmetic(ty, depth),
        });
        written.unwrap_or_else(|| self.apart(|this| this.input(ty, 2)))
    }

    fn leaf(&mut self, ty: Ty) -> Value {
        let array = if self.one_in(6) { 0 } else { 1 + self.below(ARRAYS - 1) };
        let (flags, address) = self.place(array);
        match self.below(14) {
            0 => self.input(ty, 2),
            1 => self.any_constant(ty, Range::Any),
            2 => {
                let [low, high] = [(); 2].map(|()| self.writer.random.bits());
                emit!(self, ty, "vconst.{ty} 0x{high:016x}{low:016x}")
            }
            3 => {
                let scalar = emit!(self, ty.lane.scalar(), "load.{}{flags} {address}", ty.lane);
                if self.one_in(2) {
                    return emit!(self, ty, "splat.{ty} {scalar}");
                }
                let (others, lane) = (self.value(ty, 0), self.below(ty.lanes as usize));
                emit!(self, ty, "insertlane {others}, {scalar}, {lane}")
            }
            4 if !ty.lane.is_float() && ty.lanes < 16 => {
                let (sign, bits) = (self.word("s u"), ty.lane.bits() / 2);
                emit!(self, ty, "{sign}load{bits}x{}{flags} {address}", ty.lanes)
            }
            _ => emit!(self, ty, "load.{ty}{flags} {address}"),
        }
    }

    fn arithmetic(&mut self, ty: Ty, depth: u32) -> Value {
        let (a, is_float) = (self.value(ty, depth), ty.lane.is_float());
        match self.below(8) {
            0 => {
                let opcode = self.word(if is_float { "fneg fabs sqrt" } else { "ineg bnot iabs" });
                emit!(self, ty, "{opcode} {a}").loose_if(true)
            }
            1 if !is_float => {
                let amount = match self.one_in(2) {
                    true => self.input(INTS[2].scalar(), 1),
                    false => self.any_constant(INTS[2].scalar(), Range::Any),
                };
                emit!(self, ty, "{} {a}, {amount}", self.word("ishl ushr sshr"))
            }
            2 if !is_float => {
                let [b, c] = [(); 2].map(|()| self.value(ty, depth));
                let bits = emit!(self, ty, "icmp {} {a}, {b}", self.word("eq slt sge"));
                emit!(self, ty, "bitselect {bits}, {b}, {c}")
            }
            _ => {
                let opcode = self.word(match ty.lane {
                    Lane::Float(_) => "fadd fadd fmul fmul fsub fdiv fmin",
                    Lane::Int(8) => "iadd isub band bxor uadd_sat ssub_sat avg_round umin",
                    _ => "iadd isub imul band bor bxor smax",
                });
                let b = self.value(ty, depth);
                self.binary(opcode, a, b)
            }
        }
    }

    /// An operation whose lanes move or change their width.
    fn movement(&mut self, ty: Ty, depth: u32) -> Value {
        let (bits, sign) = (ty.lane.bits(), self.word("s u"));
        let half = segment(Lane::Int(8.max(bits / 2)));
        match (self.below(7), ty.lane) {
            (0, Lane::Int(16..)) => {
                let a = self.value(half, depth);
                emit!(self, ty, "{sign}widen_{} {a}", self.word("low high"))
            }
            (1, Lane::Int(..=16)) => {
                let [a, b] = [(); 2].map(|()| self.value(segment(Lane::Int(2 * bits)), depth));
                emit!(self, ty, "{sign}narrow {a}, {b}")
            }
            (2, Lane::Int(16 | 32)) => {
                let [a, b] = [(); 2].map(|()| self.value(half, depth));
                let is_product = self.one_in(2);
                let [low, high] = ["low", "high"].map(|part| {
                    let [a, b] = [a, b].map(|it| emit!(self, ty, "{sign}widen_{part} {it}"));
                    if is_product { self.binary("imul", a, b) } else { a }
                });
                let (a, b) = if self.one_in(4) { (high, low) } else { (low, high) };
                self.binary("iadd_pairwise", a, b)
            }
            (3, _) => {
                let (a, lane) = (self.value(ty, depth), self.below(ty.lanes as usize));
                let scalar = emit!(self, ty.lane.scalar(), "extractlane {a}, {lane}");
                emit!(self, ty, "splat.{ty} {scalar}").loose_if(true)
            }
            (4, Lane::Float(32)) => {
                let a = self.value(segment(INTS[2]), depth);
                emit!(self, ty, "fcvt_from_{sign}int.{ty} {a}")
            }
            _ => self.shuffled_bytes(ty, depth),
        }
    }

    fn shuffled_bytes(&mut self, ty: Ty, depth: u32) -> Value {
        let bytes = segment(INTS[0]);
        let [a, b] = [(); 2].map(|()| {
            let from = self.ty();
            let value = self.value(from, depth);
            emit!(self, bytes, "bitcast.{bytes} little {}", self.exact(value))
        });
        let moved = if self.one_in(3) {
            let indices = self.with_constant("band", b, 0x97);
            self.binary("swizzle", a, indices)
        } else {
            let picks = crate::shuffles::picks(&mut self.writer.random, 16);
            emit!(self, bytes, "shuffle {a}, {b}, {picks}")
        };
        emit!(self, ty, "bitcast.{ty} little {moved}")
    }
}
