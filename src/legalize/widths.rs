//! How many low bits of each integer lane are known to determine the rest.
//!
//! The rules use this to leave out extensions, and to choose cheaper expansions. Each value's
//! width comes from those of its operands, so nothing is known of block parameters.

use crate::ir::{Def, Extension, Node, Op, Passthru, VectorType, View, sign_extend};
use cranelift_codegen::entity::SecondaryMap;
use cranelift_codegen::ir::{DataFlowGraph, Value};

/// Each lane is the sign extension of its low `signed` bits, and the zero extension of its low
/// `unsigned` bits.
#[derive(Clone, Copy)]
struct Width {
    signed: u32,
    unsigned: u32,
}

impl Width {
    const UNKNOWN: Self = Self { signed: 64, unsigned: 64 };

    fn signed(bits: u32) -> Self {
        Self { signed: bits, ..Self::UNKNOWN }
    }

    fn unsigned(bits: u32) -> Self {
        Self { signed: bits + 1, unsigned: bits }
    }

    fn of_constant(bits: u64, lane_bits: u32) -> Self {
        let number = sign_extend(bits, lane_bits);
        let signed = 65 - (number ^ number >> 63).leading_zeros();
        Self { signed, unsigned: 64 - bits.leading_zeros() }
    }

    /// What holds of a lane that may come from either.
    fn either(self, other: Self) -> Self {
        Self { signed: self.signed.max(other.signed), unsigned: self.unsigned.max(other.unsigned) }
    }

    fn within(self, lane_bits: u32) -> Self {
        let unsigned = self.unsigned.min(lane_bits);
        Self { signed: self.signed.min(unsigned + 1).min(lane_bits), unsigned }
    }
}

#[derive(Default)]
pub(super) struct Widths(SecondaryMap<Value, Option<Width>>);

impl Widths {
    /// Whether each lane is the extension of its low `bits` bits.
    pub fn fits(&self, dfg: &DataFlowGraph, value: Value, extension: Extension, bits: u32) -> bool {
        let width = self.of(dfg, value);
        match extension {
            Extension::Sign => width.signed <= bits,
            Extension::Zero => width.unsigned <= bits,
            Extension::None | Extension::Any => true,
        }
    }

    /// Notes the width of a vector, whose operands have been noted.
    pub fn learn(&mut self, dfg: &DataFlowGraph, value: Value, def: Def) {
        if def.ty.is_vector() && def.ty.has_int_lanes() {
            self.0[value] = Some(self.infer(dfg, def));
        }
    }

    fn of(&self, dfg: &DataFlowGraph, value: Value) -> Width {
        self.0[value].unwrap_or(Width::UNKNOWN).within(dfg.value_type(value).lane_bits())
    }

    fn infer(&self, dfg: &DataFlowGraph, def: Def) -> Width {
        let of = |value| self.of(dfg, value);
        match def.node {
            Node::Nullary { op: Op::StepVector } => Width::unsigned(8),
            Node::Unary { op: Op::Splat, a } => scalar_width(dfg, a),
            Node::Unary { op: Op::MaskToInt, .. } => Width::signed(1),
            Node::Unary { op: Op::Ireduce | Op::Reverse, a } => of(a),
            Node::Unary { op: Op::UunpackLow | Op::UunpackHigh, a } => {
                Width::unsigned(of(a).unsigned)
            }
            Node::Unary { op: Op::SunpackLow | Op::SunpackHigh, a } => match of(a) {
                positive if positive.unsigned < def.ty.lane_bits() / 2 => positive,
                width => Width::signed(width.signed),
            },
            Node::Binary { op: op @ (Op::Ishl | Op::Ushr | Op::Sshr), a, b } => {
                let amount = dfg.constant(b).map(|n| n as u32 % def.ty.lane_bits());
                shifted_width(op, of(a), amount)
            }
            Node::Binary { op, a, b } => combined_width(op, of(a), of(b)),
            Node::Ternary { op: Op::MaskSelect | Op::Select, b, c, .. } => of(b).either(of(c)),
            Node::Load { .. } => loaded_width(def),
            Node::MaskedLoad { passthru, .. } | Node::Gather { passthru, .. } => match passthru {
                Passthru::Zero => loaded_width(def),
                Passthru::Lanes { value } => loaded_width(def).either(of(value)),
            },
            _ => Width::UNKNOWN,
        }
    }
}

fn scalar_width(dfg: &DataFlowGraph, value: Value) -> Width {
    let bits = |value| dfg.value_type(value).bits();
    match dfg.value_def_of(value).map(|def| def.node) {
        Some(Node::Const { bits: constant }) => Width::of_constant(constant, bits(value)),
        Some(Node::Unary { op: Op::Sextend, a }) => Width::signed(bits(a)),
        Some(Node::Unary { op: Op::Uextend, a }) => Width::unsigned(bits(a)),
        Some(Node::Binary { op: Op::Band, b, .. }) => match dfg.constant(b) {
            Some(mask) => Width::unsigned(64 - mask.leading_zeros()),
            None => Width::UNKNOWN,
        },
        _ => Width::UNKNOWN,
    }
}

fn loaded_width(def: Def) -> Width {
    match def.node.access().map(|access| (access.extension, access.memory.bits())) {
        Some((Extension::Sign, bits)) => Width::signed(bits),
        Some((Extension::Zero, bits)) => Width::unsigned(bits),
        _ => Width::UNKNOWN,
    }
}

fn shifted_width(op: Op, a: Width, amount: Option<u32>) -> Width {
    let least = amount.unwrap_or(0);
    match (op, amount) {
        (Op::Ushr, _) => Width::unsigned(a.unsigned.saturating_sub(least)),
        (Op::Sshr, _) => Width { signed: a.signed.saturating_sub(least).max(1), ..a },
        (_, Some(n)) => Width { signed: a.signed + n, unsigned: a.unsigned + n },
        (_, None) => Width::UNKNOWN,
    }
}

fn combined_width(op: Op, a: Width, b: Width) -> Width {
    let either = a.either(b);
    match op {
        Op::Band | Op::Umin => Width { unsigned: a.unsigned.min(b.unsigned), ..either },
        Op::Bor | Op::Bxor | Op::Umax | Op::Smin | Op::Smax | Op::Concat | Op::Pack => either,
        Op::Iadd => Width { signed: either.signed + 1, unsigned: either.unsigned + 1 },
        Op::Isub => Width::signed(either.signed + 1),
        Op::Imul => Width { signed: a.signed + b.signed, unsigned: a.unsigned + b.unsigned },
        _ => Width::UNKNOWN,
    }
}
