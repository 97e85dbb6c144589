//! Combinations that rules look for, and that chance would seldom put together.
//!
//! Each is often only nearly the idiom, which a rule must then leave alone.

use super::Vectors;
use crate::cases::{self, Case};
use crate::scalars::Expressions;
use crate::table;
use crate::types::{INTS, Lane, Ty};
use crate::values::ones;
use crate::writer::{ADDRESS, Generator, Value, emit};

impl Vectors {
    /// A vector or a mask.
    pub(super) fn idiom(&mut self, ty: Ty, depth: u32) -> Value {
        match (self.below(8), ty.lane) {
            (0, _) => self.shuffled_back(ty, depth),
            (1..5, Lane::Mask) => self.through_integers(ty, depth),
            (_, Lane::Mask) => self.first_lanes(ty),
            (1, _) => self.cast_back(ty, depth),
            (2, _) if !self.is_callee => self.selected_load(ty, depth),
            (3, Lane::Int(_)) => self.clamped_conversion(ty, depth),
            (4, Lane::Int(16..)) => self.rearranged_bytes(ty, depth),
            (5, Lane::Int(16..)) => self.sum_of_halves(ty, depth),
            (6.., Lane::Int(16..)) => self.extended_in_place(ty, depth),
            _ => self.extreme(ty, depth),
        }
    }

    /// `value`, or now and then another of its type.
    fn mostly(&mut self, value: Value) -> Value {
        if self.one_in(6) { self.value(value.ty, 0) } else { value }
    }

    fn shuffled_back(&mut self, ty: Ty, depth: u32) -> Value {
        let (a, b) = (self.value(ty, depth), self.value(ty, 0));
        let low = emit!(self, ty, "interleave_low {a}, {b}");
        let high = emit!(self, ty, "interleave_high {}, {b}", self.mostly(a));
        emit!(self, ty, "deinterleave_{} {low}, {high}", self.word("even odd")).loose_if(true)
    }

    fn cast_back(&mut self, ty: Ty, depth: u32) -> Value {
        let lane = self.pick(&INTS);
        let other = Ty { lane, lanes: ty.bits() / lane.bits(), ..ty };
        let value = self.value(ty, depth);
        if !(2..=16).contains(&other.lanes) {
            return value;
        }
        let cast = emit!(self, other, "bitcast.{other} little {}", self.exact(value));
        emit!(self, ty, "bitcast.{ty} little {cast}")
    }

    fn through_integers(&mut self, ty: Ty, depth: u32) -> Value {
        let ints = ty.with_lane(self.pick(&INTS));
        let lanes = emit!(self, ints, "mask_to_int.{ints} {}", self.value(ty, depth));
        let bits = self.pick(&[0, 0, 0, -1]);
        match self.word("eq ne slt from_int") {
            "from_int" => emit!(self, ty, "mask_from_int {lanes}"),
            cc => emit!(self, ty, "mask_icmp {cc} {lanes}, {}", self.constant(ints, bits)),
        }
    }

    /// A `lane_mask` that ends about where the vector does.
    fn first_lanes(&mut self, ty: Ty) -> Value {
        let (counter, start) = (self.pick(&INTS).scalar(), self.pick(&[0, 0, 1]));
        let (start, limit) = (self.constant(counter, start), self.vscale_arithmetic(counter, 1));
        emit!(self, ty, "lane_mask.{ty} {start}, {limit}")
    }

    /// A scalar that is a multiple of `vscale`, or nearly one.
    pub(super) fn vscale_arithmetic(&mut self, ty: Ty, depth: u32) -> Value {
        let Some(depth) = depth.checked_sub(1) else { return emit!(self, ty, "vscale.{ty}") };
        if self.one_in(6) {
            let (other, is_signed) = (self.pick(&INTS).scalar(), self.one_in(2));
            let value = self.vscale_arithmetic(other, depth);
            return self.resize(value, ty.lane, is_signed);
        }
        let a = self.vscale_arithmetic(ty, depth);
        let (opcode, b) = match self.word("imul imul imul ishl ushr iadd isub") {
            "imul" => {
                let factor = self.pick(&[2, 4, 4, 8, 16, 3, 24, -16, 512]);
                ("imul", self.constant(ty, factor))
            }
            shift @ ("ishl" | "ushr") => {
                let amount = self.pick(&[1, 2, 5]);
                (shift, self.constant(ty, amount))
            }
            sum => (sum, self.vscale_arithmetic(ty, depth)),
        };
        self.binary(opcode, a, b)
    }

    /// A masked load, and then a select on its mask.
    fn selected_load(&mut self, ty: Ty, depth: u32) -> Value {
        let (address, mask) = self.masked_place(ty, depth);
        let (passthru, other) = (self.value(ty, 0), self.value(ty, 0));
        let rest = if self.one_in(2) { format!(", {passthru}") } else { String::new() };
        let loaded = emit!(self, ty, "masked_load.{ty}{address}, {mask}{rest}");
        if self.sometimes(3) {
            self.access();
        }
        let (other, mask) = (self.pick(&[passthru, other]), self.mostly(mask));
        emit!(self, ty, "mask_select {mask}, {loaded}, {other}").loose_if(true)
    }

    /// The lesser or greater of two, by a comparison.
    fn extreme(&mut self, ty: Ty, depth: u32) -> Value {
        let (a, b) = (self.value(ty, depth), self.value(ty, 0));
        let compare = match ty.lane {
            Lane::Float(16) => return a,
            Lane::Float(_) => format!("mask_fcmp {}", self.word("lt gt le ge ult")),
            _ => format!("mask_icmp {}", self.word("slt sgt ule uge")),
        };
        let mask = emit!(self, ty.with_lane(Lane::Mask), "{compare} {a}, {b}");
        let (a, b) = self.pick(&[(a, b), (b, a)]);
        emit!(self, ty, "mask_select {mask}, {a}, {b}").loose_if(true)
    }

    /// Floats that are bounded before they become integers.
    fn clamped_conversion(&mut self, ty: Ty, depth: u32) -> Value {
        let floats = ty.with_lane(Lane::Float(32));
        let mut value = self.value(floats, depth);
        for _ in 0..=self.below(2) {
            let bound: f32 = self.pick(&[0.0, -128.0, 255.0, 2147483520.0, 2147483648.0, -3e9]);
            let opcode = self.word("fmin fmin fmax");
            value = self.with_constant(opcode, value, bound.to_bits().into());
        }
        emit!(self, ty, "fcvt_to_{}_sat.{ty} {value}", self.word("sint uint"))
    }

    /// The extension of the low bits of a load, of an extension or of any value.
    fn extended_in_place(&mut self, ty: Ty, depth: u32) -> Value {
        let narrow = Lane::Int(self.pick(&[8, 16, 32]).min(ty.lane.bits() / 2));
        let is_load = |case: &Case| cases::is_memory(case.op);
        let reads_narrow = |case: &Case| case.memory() == Some(narrow);
        let value = match self.below(3) {
            0 if !self.is_callee => {
                let load = table::choose(self, Some(ty), is_load, reads_narrow);
                self.memory_operation(load.expect("each vector has loads"), depth)[0]
            }
            1 => {
                let (value, is_signed) = (self.value(ty.with_lane(narrow), depth), self.one_in(2));
                self.resize(value, ty.lane, is_signed)
            }
            _ => self.value(ty, depth),
        };
        let (kept, is_signed) = (narrow.bits() - u32::from(self.one_in(8)), self.one_in(2));
        self.low_bits(value, kept, is_signed)
    }

    /// The extension of so many low bits of each lane.
    pub(super) fn low_bits(&mut self, value: Value, kept: u32, is_signed: bool) -> Value {
        if !is_signed && !self.one_in(3) {
            return self.with_constant("band", value, ones(kept) as i64);
        }
        let spare = i64::from(value.ty.lane.bits() - kept);
        let raised = self.with_constant("ishl", value, spare);
        self.with_constant(if is_signed { "sshr" } else { "ushr" }, raised, spare)
    }

    /// A sum of the halves of lanes, or of their products.
    fn sum_of_halves(&mut self, ty: Ty, depth: u32) -> Value {
        let (sum, a, b) = (self.value(ty, depth), self.value(ty, 0), self.value(ty, 0));
        let (half, is_signed, multiplies) = (ty.lane.bits() / 2, self.one_in(2), self.one_in(2));
        let [low, high] = [false, true].map(|is_high| {
            let [a, b] = [a, b].map(|value| match is_signed != self.one_in(10) {
                is_signed if !is_high => self.low_bits(value, half, is_signed),
                true => self.with_constant("sshr", value, half.into()),
                false => self.with_constant("ushr", value, half.into()),
            });
            if multiplies { self.binary("imul", a, b) } else { a }
        });
        let (first, second, last) = self.pick(&[(sum, low, high), (low, high, sum)]);
        let partial = self.binary("iadd", first, second);
        let (a, b) = self.pick(&[(partial, last), (last, partial)]);
        self.binary("iadd", a, b)
    }

    /// A mask, and a condition that may show whether it has a lane on.
    pub(super) fn tested_mask(&mut self) -> (Value, Value) {
        let (ty, flag) = (self.shape.with_lane(Lane::Mask), Lane::Int(8).scalar());
        if self.one_in(3) {
            let mask = self.value(ty, 1);
            return (mask, emit!(self, flag, "{} {mask}", self.word("mask_any mask_all")));
        }
        let [index, limit] = [(); 2].map(|()| {
            let (value, bits) = (self.value(ADDRESS, 0), self.pick(&[0, 1, 3, i64::MIN + 1]));
            self.with_constant("band", value, bits)
        });
        let mask = emit!(self, ty, "lane_mask.{ty} {index}, {limit}");
        let (a, b) = self.pick(&[(index, limit), (limit, index)]);
        (mask, emit!(self, flag, "icmp {} {a}, {b}", self.word("ult ult ugt ugt uge ule ne slt")))
    }
}
