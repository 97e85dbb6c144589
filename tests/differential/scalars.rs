//! Expressions that both generators write, beyond the rows of the opcode table.

use crate::types::{FLOATS, INTS, Lane, Ty};
use crate::writer::{BOOL, Generator, Value, emit};
use cranelift_codegen::ir::condcodes::{FloatCC, IntCC};

/// A generator of expressions.
pub trait Expressions: Generator {
    /// A value of type `ty`, from at most `depth` levels of operations.
    fn value(&mut self, ty: Ty, depth: u32) -> Value;

    fn scalar_type(&mut self) -> Ty {
        if self.one_in(4) { self.pick(&FLOATS[1..]) } else { self.pick(&INTS) }.scalar()
    }

    fn compare(&mut self, depth: u32) -> Value {
        let ty = self.scalar_type();
        let (a, b) = (self.value(ty, depth), self.value(ty, depth));
        match ty.lane {
            Lane::Float(_) => emit!(self, BOOL, "fcmp {} {a}, {b}", self.pick(FloatCC::all())),
            _ => emit!(self, BOOL, "icmp {} {a}, {b}", self.pick(IntCC::all())),
        }
    }

    /// An integer to branch or select on.
    fn condition(&mut self, depth: u32) -> Value {
        let ty = self.pick(&INTS).scalar();
        match self.below(10) {
            0 => self.value(ty, depth),
            1 | 2 => {
                let (value, bit) = (self.value(ty, depth), self.below(ty.bits() as usize));
                self.with_constant("band", value, 1 << bit)
            }
            3 => {
                let (opcode, a) = (self.word("band bor bxor"), self.compare(depth));
                let b = self.compare(depth);
                self.binary(opcode, a, b)
            }
            4 => {
                let flag = self.compare(depth);
                self.resize(flag, ty.lane, false)
            }
            _ => self.compare(depth),
        }
    }

    /// A scalar that depends on a comparison.
    fn conditional(&mut self, ty: Ty, depth: u32) -> Value {
        let (a, b) = (self.value(ty, depth), self.value(ty, depth));
        let condition = match (self.below(6), ty.lane) {
            (0, Lane::Int(_)) => return emit!(self, ty, "bmask.{ty} {}", self.condition(depth)),
            (1, Lane::Int(_)) => {
                let flag = self.compare(depth);
                return self.resize(flag, ty.lane, false);
            }
            (2, Lane::Int(_)) => emit!(self, BOOL, "icmp {} {a}, {b}", self.pick(IntCC::all())),
            (2, _) => emit!(self, BOOL, "fcmp {} {a}, {b}", self.pick(FloatCC::all())),
            _ => self.condition(depth),
        };
        emit!(self, ty, "select {condition}, {a}, {b}").loose_if(a.is_loose || b.is_loose)
    }

    /// The bits of a scalar of the other kind.
    fn reinterpreted(&mut self, ty: Ty, depth: u32) -> Value {
        let other = match ty.lane {
            Lane::Int(bits @ 32..) => Lane::Float(bits),
            Lane::Float(bits) => Lane::Int(bits),
            _ => return self.value(ty, depth),
        };
        let value = self.value(other.scalar(), depth);
        emit!(self, ty, "bitcast.{ty} {}", self.exact(value))
    }

    /// The bytes of each lane in another order, by shifts and masks. Some are dropped or overlap.
    fn rearranged_bytes(&mut self, ty: Ty, depth: u32) -> Value {
        let (source, bytes) = (self.value(ty, depth), ty.lane.bytes() as usize);
        let mut result = self.constant(ty, 0);
        for _ in 0..bytes.min(4) {
            let [from, to] = [(); 2].map(|()| 8 * self.below(bytes) as i64);
            let (opcode, field) = (
                if to > from { "ishl" } else { "ushr" },
                self.pick(&[0xff, 0xff, 0xff, 0xffff, 0x7f]),
            );
            let term = if self.one_in(2) {
                let moved = self.with_constant(opcode, source, (to - from).abs());
                self.with_constant("band", moved, field << to)
            } else {
                let kept = self.with_constant("band", source, field << from);
                self.with_constant(opcode, kept, (to - from).abs())
            };
            result = self.binary("bor", result, term);
        }
        result
    }

    /// Arithmetic on integers that were widened, as in the idioms for saturating, averaging,
    /// high halves and differences. Most results only nearly are one of those.
    fn widened(&mut self, ty: Ty, depth: u32) -> Value {
        let narrow = if self.one_in(2) { ty.lane } else { self.pick(&INTS[..3]) };
        let (bits, is_signed) = (narrow.bits().min(32), self.one_in(2));
        let wide = Lane::Int(self.pick(&[2 * bits, 2 * bits, 64, 32.max(2 * bits)]));
        let [a, b] = [(); 2].map(|()| {
            let value = self.value(ty.with_lane(Lane::Int(bits)), depth);
            let is_signed = is_signed != self.one_in(8);
            self.resize(value, wide, is_signed)
        });
        let (sign, edge) = (if is_signed { 's' } else { 'u' }, i64::from(self.one_in(6)));
        let (least, most) = match is_signed != self.one_in(6) {
            true => (-1 << (bits - 1), (1 << (bits - 1)) - 1),
            false => (0, (1 << bits) - 1),
        };
        let opcode = self.word("iadd iadd isub isub imul imul smax umin bxor");
        let mut value = self.binary(opcode, a, b);
        match self.below(6) {
            0 => value = emit!(self, a.ty, "iabs {value}"),
            1 | 2 => {
                let usual = if opcode == "imul" { bits } else { 1 };
                let amount = self.pick(&[usual, usual, usual, bits - 1, 2]);
                if self.one_in(2) {
                    value = self.with_constant("iadd", value, (1 << (amount - 1)) + edge);
                }
                value = self.with_constant(&format!("{sign}shr"), value, amount.into());
            }
            _ => {}
        }
        let mut clamps = [("smax", least), (self.word("smin smin umin"), most + edge)];
        clamps.rotate_left(self.below(2));
        for (opcode, limit) in &clamps[..self.pick(&[0, 0, 1, 2, 2])] {
            value = self.with_constant(opcode, value, *limit);
        }
        self.resize(value, ty.lane, is_signed)
    }
}

/// The opcode that loads `memory` into a scalar of type `ty`.
pub fn load_opcode(ty: Ty, memory: Lane, is_signed: bool) -> String {
    match memory.bits() {
        _ if memory == ty.lane => format!("load.{ty}"),
        32 => format!("{}load32", if is_signed { 's' } else { 'u' }),
        bits => format!("{}load{bits}.{ty}", if is_signed { 's' } else { 'u' }),
    }
}

/// The opcode that stores a scalar of type `ty` as `memory`.
pub fn store_opcode(ty: Ty, memory: Lane) -> String {
    if memory == ty.lane { "store".into() } else { format!("istore{}", memory.bits()) }
}
