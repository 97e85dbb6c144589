//! Chains of operations.

use super::Vectors;
use crate::cases::{self, Case, Operand};
use crate::opcode_info::{Effect, Format};
use crate::opcodes::Op;
use crate::scalars::Expressions;
use crate::table;
use crate::types::{Lane, Ty};
use crate::values::Range;
use crate::writer::{Generator, Value, emit};

impl Expressions for Vectors {
    fn value(&mut self, ty: Ty, depth: u32) -> Value {
        self.value_part(ty, |this| {
            let earlier = this.recall(ty);
            match earlier {
                Some(value) if this.one_in(if depth == 0 { 2 } else { 4 }) => value,
                _ if this.one_in(if depth == 0 { 3 } else { 7 }) => {
                    this.any_constant(ty, Range::Any)
                }
                _ if depth == 0 || this.one_in(8) => this.input(ty, this.inputs),
                _ => this.operation(ty, depth - 1),
            }
        })
    }
}

impl Vectors {
    fn operation(&mut self, ty: Ty, depth: u32) -> Value {
        let is_int = matches!(ty.lane, Lane::Int(_));
        match self.below(24) {
            0 | 1 if is_int => self.widened(ty, depth),
            2..=4 if !ty.is_vector() && ty.lane != Lane::Float(16) => self.conditional(ty, depth),
            5..=7 if !ty.is_vector() && !self.is_callee => self.scalar_load(ty, depth),
            8 if !ty.is_vector() => self.reinterpreted(ty, depth),
            9 if !ty.is_vector() && is_int => self.overflowing(ty, depth),
            10 if !ty.is_vector() && is_int => self.through_i128(ty, depth),
            9 | 10 if is_int && ty.is_vector() && !ty.scalable && ty.bits() == 128 => {
                self.stock_simd(ty, depth)
            }
            11..=13 if ty.is_vector() => self.idiom(ty, depth),
            11 if is_int => self.vscale_arithmetic(ty, depth + 1),
            _ => self.row(ty, depth),
        }
    }

    /// An operation of the opcode table.
    fn row(&mut self, ty: Ty, depth: u32) -> Value {
        let (shape, is_callee) = (self.shape, self.is_callee);
        let keeps_to_scalars = self.scalar_share == 8 && !ty.is_vector();
        let is_wanted = |case: &Case| {
            !(is_callee && cases::is_memory(case.op) || keeps_to_scalars && case.ty.is_vector())
        };
        let has_shape = |case: &Case| case.ty == shape.with_lane(case.ty.lane);
        let Some(case) = table::choose(self, Some(ty), is_wanted, has_shape) else {
            return self.input(ty, self.inputs);
        };
        if cases::is_memory(case.op) {
            return self.memory_operation(case, depth)[0];
        }

        let operand = |&operand| self.operand(case, operand, depth);
        let mut operands: Vec<_> = case.operands.iter().map(operand).collect();
        if case.op.info().effect == Effect::Traps && !(self.may_trap && self.one_in(3)) {
            table::disarm(self, case, &mut operands);
        }
        if case.op == Op::ReduceFadd {
            // The order of the sum is free, and so is the sign of an empty one.
            operands[0] = table::small_float(self, operands[0], true);
            let sum = table::apply(self, case, &operands);
            return self.with_constant("fadd", sum, 0);
        }
        let result = table::apply(self, case, &operands);
        if ty.is_vector() && case.op.info().format == Format::Lanewise && self.sometimes(5) {
            return self.predicated(result, &operands);
        }
        result
    }

    fn operand(&mut self, case: &Case, operand: Operand, depth: u32) -> Value {
        match operand {
            Operand::Index(ty) => self.lane_index(ty, case.ty.lanes, depth),
            Operand::Value(ty) if case.op == Op::LaneMask => {
                self.lane_index(ty, case.ty.lanes, depth)
            }
            Operand::Value(ty) if case.op == Op::Select && !ty.is_vector() && self.one_in(2) => {
                self.condition(depth)
            }
            Operand::Value(ty) => self.value(ty, depth),
            _ => unreachable!("only memory operations take addresses"),
        }
    }

    /// An integer that is likely to lie near the ends of a vector.
    fn lane_index(&mut self, ty: Ty, lanes: u32, depth: u32) -> Value {
        match self.below(6) {
            0 => self.value(ty, depth),
            1 => self.constant(ty, 0),
            2 | 3 => self.any_constant(ty, Range::Index(lanes)),
            _ => {
                let (value, factor) = (self.value(ty, depth), self.pick(&[1, 2, 8]));
                self.with_constant("band", value, i64::from(factor * lanes) - 1)
            }
        }
    }

    /// `result` in some lanes, and in the others an operand or zero.
    fn predicated(&mut self, result: Value, operands: &[Value]) -> Value {
        let ty = result.ty;
        let others: Vec<_> = operands.iter().copied().filter(|value| value.ty == ty).collect();
        let other = match others.is_empty() || self.one_in(3) {
            true => self.constant(ty, 0),
            false => self.pick(&others),
        };
        let mask = self.value(ty.with_lane(Lane::Mask), 1);
        let (a, b) = if self.one_in(4) { (other, result) } else { (result, other) };
        emit!(self, ty, "mask_select {mask}, {a}, {b}").loose_if(a.is_loose || b.is_loose)
    }
}
