//! Stock opcodes that have no row in the opcode table. Our back ends outline most of them.

use super::Vectors;
use crate::scalars::Expressions;
use crate::types::{I64, Lane, Ty};
use crate::writer::{ADDRESS, BOOL, Generator, Value, emit, put};

const I128: Ty = Lane::Int(128).scalar();

impl Vectors {
    pub(super) fn overflowing(&mut self, ty: Ty, depth: u32) -> Value {
        let (a, b) = (self.value(ty, depth), self.value(ty, depth));
        if self.may_trap && ty.bits() >= 32 && self.one_in(3) {
            return emit!(self, ty, "uadd_overflow_trap {a}, {b}, user1");
        }
        let name = self.word("uadd sadd usub ssub umul smul");
        let results = self.define_all(&[ty, BOOL], &format!("{name}_overflow {a}, {b}"));
        let [result, overflows] = results[..] else { unreachable!("there are two types") };
        match self.below(4) {
            0 => result,
            1 => self.resize(overflows, ty.lane, false),
            2 => emit!(self, ty, "select_spectre_guard {overflows}, {a}, {result}"),
            _ => emit!(self, ty, "select {overflows}, {a}, {result}"),
        }
    }

    pub(super) fn through_i128(&mut self, ty: Ty, depth: u32) -> Value {
        let [a, b] = [(); 2].map(|()| {
            let (low, is_signed) = (self.value(ADDRESS, depth), self.one_in(2));
            match self.one_in(2) {
                true => emit!(self, I128, "iconcat {low}, {}", self.value(ADDRESS, 0)),
                false => self.resize(low, I128.lane, is_signed),
            }
        });
        let wide = match self.word("iadd isub imul band bxor ishl ushr sshr rotl select icmp") {
            "select" => emit!(self, I128, "select {}, {a}, {b}", self.condition(0)),
            "icmp" => {
                let flag = emit!(self, BOOL, "icmp {} {a}, {b}", self.word("eq slt uge"));
                return self.resize(flag, ty.lane, false);
            }
            opcode => self.binary(opcode, a, b),
        };
        if self.one_in(3) {
            return self.resize(wide, ty.lane, false);
        }
        let halves = self.define_all(&[ADDRESS; 2], &format!("isplit {wide}"));
        let both = self.binary("isub", halves[0], halves[1]);
        self.resize(both, ty.lane, false)
    }

    /// An operation on 128 bits of integers.
    pub(super) fn stock_simd(&mut self, ty: Ty, depth: u32) -> Value {
        let of_width = |bits| Ty { lane: Lane::Int(bits), lanes: 128 / bits, ..ty };
        let bits = ty.lane.bits();
        match self.below(5) {
            0 if bits > 8 => {
                let opcode = self.word("swiden_low swiden_high uwiden_low uwiden_high");
                emit!(self, ty, "{opcode} {}", self.value(of_width(bits / 2), depth))
            }
            1 if bits < 32 => {
                let [a, b] = [(); 2].map(|()| self.value(of_width(2 * bits), depth));
                emit!(self, ty, "{} {a}, {b}", self.word("snarrow unarrow"))
            }
            2 => {
                let [a, b] = [(); 2].map(|()| self.value(ty, depth));
                emit!(self, ty, "icmp {} {a}, {b}", self.word("eq ne slt sge ult uge"))
            }
            3 if bits == 8 => {
                let [a, b] = [(); 2].map(|()| self.value(ty, depth));
                let lanes = [(); 16].map(|()| self.below(32).to_string()).join(" ");
                match self.one_in(2) {
                    true => emit!(self, ty, "shuffle {a}, {b}, [{lanes}]"),
                    false => emit!(self, ty, "swizzle {a}, {b}"),
                }
            }
            _ => {
                let [low, high] = [(); 2].map(|()| self.writer.random.bits());
                emit!(self, ty, "vconst.{ty} 0x{high:016x}{low:016x}")
            }
        }
    }

    pub(super) fn atomic(&mut self) -> Vec<Value> {
        let ty = self.pick(&[Lane::Int(8), Lane::Int(32), I64]).scalar();
        let (value, slot) = (self.value(ty, 1), 1 + self.below(4) as i64);
        let address = self.pointer(0, -8 * slot, 8 * slot);
        match self.word("add sub xor xchg umin smax nand cas load store") {
            "cas" => {
                // A load has nothing above its bits, which stock Cranelift would compare.
                let other = self.pointer(0, -8, 8);
                let expected = emit!(self, ty, "load.{ty} {}", self.pick(&[address, other]));
                vec![emit!(self, ty, "atomic_cas {address}, {expected}, {value}")]
            }
            "load" => vec![emit!(self, ty, "atomic_load.{ty} {address}")],
            "store" => {
                put!(self, "atomic_store {value}, {address}");
                put!(self, "fence");
                Vec::new()
            }
            // On AArch64, stock Cranelift 0.135 compares the bits above a narrow operand too.
            "umin" if ty.bits() < 32 => Vec::new(),
            op => vec![emit!(self, ty, "atomic_rmw.{ty} {op} {address}, {value}")],
        }
    }

    pub(super) fn conditional_trap(&mut self) -> Vec<Value> {
        let (condition, code) = (self.condition(1), 1 + self.below(3));
        put!(self, "{} {condition}, user{code}", self.word("trapz trapnz"));
        Vec::new()
    }
}
