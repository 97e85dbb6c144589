//! Long chains of integer operations, on vectors of one lane count and every width.
//!
//! Operands come from recent operations, so that the legalizer relies on what it knows of them:
//! which lanes are extended already, which masks come in parts, and which values are constants.

use crate::calls::{Argument, Buffer};
use crate::types::{I64, INTS, Lane, Ty};
use crate::values::Range;
use crate::writer::{ADDRESS, Generator, Program, Recipe, Value, Writer, emit, put};

const CALLS: usize = 2;
const STEPS: usize = 24;

/// The last value of each stretch of so many steps is checked.
const STEPS_PER_RESULT: usize = 4;

/// Room for the longest vector, at any of the offsets of a load.
const BUFFER_BYTES: i64 = 2048 + 512;

const UNARY: &str = "ineg iabs bnot popcnt clz ctz cls reverse";
const BINARY: &str = "iadd isub imul band bor bxor smin smax umin umax ishl ushr sshr rotl \
    smulhi umulhi sadd_sat usub_sat avg_round interleave_high deinterleave_odd";
const WITH_CONSTANT: &str = "iadd imul band bor umin smax ishl ushr sshr rotr sdiv udiv srem urem";

struct Chains {
    writer: Writer,
    shape: Ty,
    /// The address of random bytes.
    memory: Value,
    /// A number near the lane count.
    count: Value,
    vectors: Vec<Value>,
    masks: Vec<Value>,
}

impl Generator for Chains {
    fn writer(&mut self) -> &mut Writer {
        &mut self.writer
    }
}

pub fn generate(recipe: &Recipe, name: &str) -> Program {
    let mut writer = Writer::new(recipe, CALLS);
    let shape = Ty { lane: I64, lanes: writer.pick(&[2, 4, 8, 16]), scalable: writer.one_in(2) };
    for call in &mut writer.calls.0 {
        call.buffers = vec![Buffer { element: I64, size: BUFFER_BYTES }];
    }
    let start = Argument::Pointer { buffer: 0, offset: -BUFFER_BYTES };
    let memory = writer.param(ADDRESS, vec![start; CALLS]);
    let counts = (0..CALLS).map(|_| Argument::number(I64, writer.random.below(20))).collect();
    let count = writer.param(ADDRESS, counts);
    let (mask, zero) = (shape.with_lane(Lane::Mask), writer.constant(ADDRESS, 0));
    let masks = vec![emit!(writer, mask, "lane_mask.{mask} {zero}, {count}")];

    let mut this = Chains { writer, shape, memory, count, vectors: Vec::new(), masks };
    let results: Vec<_> =
        (0..STEPS / STEPS_PER_RESULT).filter_map(|_| this.part(Chains::stretch)?).collect();
    this.writer.finish("", name, &results)
}

impl Chains {
    fn stretch(&mut self) -> Option<Value> {
        for _ in 0..STEPS_PER_RESULT {
            let value = self.part(Self::step);
            self.vectors.extend(value);
        }
        self.vectors.last().copied()
    }

    fn any_type(&mut self) -> Ty {
        self.shape.with_lane(self.writer.pick(&INTS))
    }

    fn step(&mut self) -> Value {
        let ty = self.any_type();
        let a = self.operand(ty);
        let (opcode, b) = match self.below(18) {
            0 => return self.load(ty),
            1 => return self.through_block(a),
            2 => return emit!(self, ty, "{} {a}", self.word(UNARY)),
            3 => return self.any_constant(ty, Range::Any),
            4 => return self.through_floats(ty),
            5 | 6 => {
                return emit!(self, ty, "mask_select {}, {a}, {}", self.mask(), self.operand(ty));
            }
            7..10 => (self.word(BINARY), self.operand(ty)),
            10..14 => (self.word(WITH_CONSTANT), self.any_constant(ty, Range::Tame)),
            14 => (self.word("sdiv udiv srem urem"), self.divisor(ty)),
            15 => (self.word(BINARY), self.splat(a)),
            16 => (self.word(BINARY), emit!(self, ty, "step_vector.{ty}")),
            _ => (self.word(BINARY), emit!(self, ty, "mask_to_int.{ty} {}", self.mask())),
        };
        let is_division = opcode.ends_with("div") || opcode.ends_with("rem");
        let (a, b) = if !is_division && self.one_in(4) { (b, a) } else { (a, b) };
        self.binary(opcode, a, b)
    }

    /// One of the latest vectors, brought to a width.
    fn operand(&mut self, ty: Ty) -> Value {
        let age = self.below(5);
        let Some(&value) = self.vectors.iter().rev().nth(age) else { return self.load(ty) };
        if value.ty.bits() > ty.bits() && self.one_in(2) {
            return emit!(
                self,
                ty,
                "{}.{ty} {value}",
                self.word("snarrow_sat unarrow_sat uunarrow_sat")
            );
        }
        let is_signed = self.one_in(2);
        self.resize(value, ty.lane, is_signed)
    }

    fn load(&mut self, ty: Ty) -> Value {
        let (memory, offset) = (self.memory, 8 * self.below(64));
        if self.vectors.is_empty() || !self.one_in(3) {
            return emit!(self, ty, "load.{ty} notrap {memory}+{offset}");
        }
        let mask = self.writer.pick(&self.masks);
        emit!(self, ty, "masked_load.{ty} notrap {memory}, {mask}, {}", self.operand(ty))
    }

    fn mask(&mut self) -> Value {
        let (ty, condition) = (self.any_type(), self.word("eq ne slt sle sgt sge ult ule ugt uge"));
        let a = self.operand(ty);
        let b = if self.one_in(3) { self.any_constant(ty, Range::Any) } else { self.operand(ty) };
        let mut mask = emit!(self, ty.with_lane(Lane::Mask), "mask_icmp {condition} {a}, {b}");
        if self.sometimes(2) {
            let (opcode, other) = (self.word("band bor bxor"), self.writer.pick(&self.masks));
            mask = self.binary(opcode, other, mask);
        }
        if self.sometimes(4) {
            mask = emit!(self, mask.ty, "bnot {mask}");
        }
        self.masks.push(mask);
        mask
    }

    /// A scalar in every lane: one from memory, or a reduction of `vector`.
    fn splat(&mut self, vector: Value) -> Value {
        let (ty, lane, memory) = (vector.ty, vector.ty.lane, self.memory);
        let scalar = if self.one_in(2) {
            emit!(self, lane.scalar(), "load.{lane} notrap {memory}+{}", self.below(256))
        } else {
            let kind = self.word("add smin smax umin xor");
            emit!(self, lane.scalar(), "reduce_{kind} {vector}, {}", self.mask())
        };
        emit!(self, ty, "splat.{ty} {scalar}")
    }

    /// A vector with no lane of 0 or -1.
    fn divisor(&mut self, ty: Ty) -> Value {
        let value = self.operand(ty);
        let odd = self.with_constant("bor", value, 1);
        self.with_constant("ishl", odd, 1)
    }

    fn through_floats(&mut self, ty: Ty) -> Value {
        let (source, floats) = (self.any_type(), ty.with_lane(Lane::Float(self.pick(&[32, 64]))));
        let source = self.operand(source);
        let float = emit!(self, floats, "fcvt_from_{}.{floats} {source}", self.word("sint uint"));
        emit!(self, ty, "fcvt_to_{}_sat.{ty} {float}", self.word("sint uint"))
    }

    /// A block parameter, of which the legalizer knows less.
    fn through_block(&mut self, value: Value) -> Value {
        let (join, count, other) =
            (self.block(), self.count, emit!(self, value.ty, "bnot {value}"));
        put!(self, "brif {count}, {}, {}", join.with(&[value]), join.with(&[other]));
        self.start(join, &[value.ty])[0]
    }
}
