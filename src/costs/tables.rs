//! The costs of each target. A table that builds on another is the same target, tuned otherwise.

use super::Cost::{self, HalfLane, Register, Scalarized};
use super::{Costs, DIVISION, Dot, Indexed, Operand};
use crate::ir::Op::{self, *};
use crate::ir::Signedness;
use cranelift_codegen::ir::Type;

/// A branch on one lane of a mask, and the access.
const MASKED_LANE: Cost = Scalarized(3);

/// Arm's memory tagging colours this many bytes at a time.
const TAG_GRANULE: i64 = 16;
const PAGE: i64 = 4096;

pub(super) const SVE: Costs = Costs {
    registers: 32,
    has_predication: true,
    narrowest_masked_access: Some(8),
    duplicates_masked_code: false,
    protection_granule: TAG_GRANULE,
    interleaving_budget: 24,
    vector_weight: 100,
    arithmetic: sve_arithmetic,
    conversion: |_, _, _| Register(1),
    narrowing: 0,
    mask_widening: 2,
    dot: |dot| if dot.ways == 4 { 1 } else { expanded_dot(dot) },
    has_ordered_sum: true,
    record_shuffles: [1, 1, 1],
    masked_load: 1,
    masked_store: Register(1),
    masked_stores_stall: false,
    narrowest_indexed_access: 8,
    gather: Indexed { spaced: HalfLane(3), unmasked: HalfLane(3), masked: HalfLane(3) },
    scatter: Indexed { spaced: HalfLane(4), unmasked: HalfLane(4), masked: HalfLane(4) },
};

pub(super) const SVE2: Costs = Costs {
    arithmetic: |op, bits, operand| match op {
        AvgRound => Register(1),
        _ => sve_arithmetic(op, bits, operand),
    },
    dot: |dot| if dot.ways == 4 || dot.is_plain_sum { 1 } else { 2 },
    ..SVE
};

pub(super) const AVX2: Costs = Costs {
    registers: 16,
    has_predication: false,
    narrowest_masked_access: Some(32),
    duplicates_masked_code: false,
    protection_granule: PAGE,
    interleaving_budget: 40,
    vector_weight: 100,
    arithmetic: avx2_arithmetic,
    conversion: x86_conversion,
    narrowing: 1,
    // Each step crosses between the halves of a register, which is slow.
    mask_widening: 4,
    dot: x86_dot,
    has_ordered_sum: false,
    record_shuffles: [2, 4, 4],
    // Each checks its page first.
    masked_load: 5,
    masked_store: Register(2),
    masked_stores_stall: false,
    narrowest_indexed_access: 8,
    gather: Indexed { spaced: HalfLane(3), unmasked: HalfLane(4), masked: HalfLane(4) },
    scatter: Indexed { spaced: Scalarized(1), unmasked: HalfLane(7), masked: MASKED_LANE },
};

pub(super) const AVX2_WITHOUT_GATHERS: Costs = Costs {
    gather: Indexed { spaced: HalfLane(3), unmasked: HalfLane(7), masked: MASKED_LANE },
    ..AVX2
};

pub(super) const AVX2_ZEN5: Costs = Costs {
    masked_stores_stall: true,
    gather: Indexed { spaced: HalfLane(3), unmasked: HalfLane(7), masked: HalfLane(8) },
    ..AVX2
};

pub(super) const AVX2_ZEN: Costs =
    Costs { masked_store: HalfLane(8), masked_stores_stall: false, ..AVX2_ZEN5 };

pub(super) const AVX2_ZEN1: Costs = Costs { vector_weight: 200, ..AVX2_ZEN };

pub(super) const AVX512: Costs = Costs {
    registers: 32,
    has_predication: true,
    narrowest_masked_access: Some(8),
    arithmetic: |op, bits, operand| match (op, bits) {
        (Smin | Smax | Umin | Umax | Iabs, _) | (Ishl | Ushr | Sshr, 16..) => Register(1),
        (Rotl | Rotr | Clz, 32..) => Register(1),
        (Imul, 64) | (Cls, 32..) => Register(3),
        (Rotl | Rotr, 16) => Register(5),
        (Umulhi | Smulhi, 64) => Register(36),
        (Sdiv | Udiv | Srem | Urem, 64) if operand == Operand::Constant => Register(39),
        (Fmin | Fmax, _) => Register(5),
        _ => avx2_arithmetic(op, bits, operand),
    },
    conversion: |op, from, to| match op {
        FcvtFromSint if from.bits() <= to.bits() => Register(1),
        FcvtFromUint if from.bits() <= 32 => Register(1),
        _ if to.is_int() => Register(4),
        _ => x86_conversion(op, from, to),
    },
    mask_widening: 2,
    record_shuffles: [2, 3, 4],
    masked_load: 1,
    masked_store: Register(1),
    masked_stores_stall: true,
    narrowest_indexed_access: 32,
    scatter: Indexed { spaced: HalfLane(7), unmasked: HalfLane(7), masked: HalfLane(7) },
    ..AVX2
};

pub(super) const AVX512_WITHOUT_GATHERS: Costs = Costs {
    gather: Indexed { spaced: MASKED_LANE, unmasked: MASKED_LANE, masked: MASKED_LANE },
    ..AVX512
};

pub(super) const AVX512_ZEN: Costs = Costs {
    gather: Indexed { spaced: HalfLane(8), unmasked: HalfLane(8), masked: HalfLane(8) },
    scatter: Indexed { spaced: HalfLane(16), unmasked: HalfLane(16), masked: HalfLane(16) },
    ..AVX512
};

/// The portable target on x86-64.
pub(super) const SSE: Costs = Costs {
    registers: 16,
    has_predication: false,
    narrowest_masked_access: None,
    duplicates_masked_code: true,
    protection_granule: PAGE,
    interleaving_budget: 40,
    vector_weight: 100,
    arithmetic: |op, bits, operand| match (op, bits) {
        (Imul, 64) => Register(8),
        (Popcnt, 32 | 64) => Register(14),
        (Ishl | Ushr | Sshr | Rotl | Rotr, _) if operand == Operand::Varying => Scalarized(4),
        _ => avx2_arithmetic(op, bits, operand),
    },
    conversion: x86_conversion,
    narrowing: 1,
    mask_widening: 2,
    dot: x86_dot,
    has_ordered_sum: false,
    record_shuffles: [2, 4, 4],
    masked_load: 0,
    masked_store: MASKED_LANE,
    masked_stores_stall: false,
    narrowest_indexed_access: 8,
    gather: Indexed { spaced: Scalarized(1), unmasked: Scalarized(1), masked: MASKED_LANE },
    scatter: Indexed { spaced: Scalarized(1), unmasked: Scalarized(1), masked: MASKED_LANE },
};

/// The portable target on AArch64.
pub(super) const NEON: Costs = Costs {
    registers: 32,
    protection_granule: TAG_GRANULE,
    arithmetic: |op, bits, operand| match (op, bits) {
        (Fmin | Fmax, _) | (Popcnt, 8) | (Iabs, _) | (Imul, 8) => Register(1),
        (Ishl | Ushr | Sshr, _) if operand != Operand::Varying => Register(1),
        _ => (SSE.arithmetic)(op, bits, operand),
    },
    conversion: |op, from, to| {
        if from.bits() == to.bits() { Register(1) } else { x86_conversion(op, from, to) }
    },
    ..SSE
};

/// The portable target on any other architecture. Nothing is assumed of its memory protection.
pub(super) const ELSEWHERE: Costs = Costs { protection_granule: TAG_GRANULE, ..SSE };

fn sve_arithmetic(op: Op, _: u32, operand: Operand) -> Cost {
    match op {
        Sdiv | Udiv | Srem | Urem if operand == Operand::Constant => Register(4),
        Sdiv | Udiv | Srem | Urem => HalfLane(DIVISION),
        Fdiv | Sqrt => Register(DIVISION),
        Rotl | Rotr if operand == Operand::Varying => Register(6),
        Rotl | Rotr => Register(3),
        AvgRound => Register(4),
        _ => Register(1),
    }
}

fn avx2_arithmetic(op: Op, bits: u32, operand: Operand) -> Cost {
    Register(match (op, bits) {
        (Sdiv | Udiv | Srem | Urem, _) if operand != Operand::Constant => {
            return Scalarized(DIVISION);
        }
        (Sdiv | Udiv | Srem | Urem, 64) => 26,
        (Sdiv | Udiv | Srem | Urem, 8 | 32) => 8,
        (Sdiv | Udiv | Srem | Urem, _) => 4,
        (Fdiv | Sqrt, _) => DIVISION,
        (Umulhi | Smulhi, 64) => 22,
        (Smulhi, 8) => 12,
        (Umulhi | Smulhi, 8 | 32) | (Imul, 8 | 64) => 5,
        (Rotl | Rotr, 8) if operand == Operand::Varying => 32,
        (Rotl | Rotr, 16) | (Sshr, 8) if operand == Operand::Varying => 21,
        (Ishl | Ushr | Sshr, 8 | 16) if operand == Operand::Varying => 8,
        (Rotl | Rotr, _) | (Ishl | Ushr | Sshr, 8) | (Sshr, 64) => 3,
        (Smin | Smax | Umin | Umax | Iabs, 64) => 3,
        (UaddSat | UsubSat | AvgRound, 32 | 64) => 3,
        (SaddSat | SsubSat, 32 | 64) => 8,
        (Popcnt, 32) => 10,
        (Bitrev, 16..) => 16,
        (Fmin | Fmax | Popcnt | Bitrev, _) => 7,
        (Clz | Ctz | Cls, _) => 14,
        _ => 1,
    })
}

fn x86_conversion(op: Op, from: Type, to: Type) -> Cost {
    match (from.bits(), to.bits()) {
        (_, 64) if to.is_int() => Scalarized(4),
        (64, 32) if from.is_int() => Register(16),
        (64, _) if from.is_int() => Register(6),
        _ if op == FcvtFromSint => Register(1),
        _ => Register(4),
    }
}

fn x86_dot(dot: Dot) -> u32 {
    match (dot.ways, dot.bits, dot.sign) {
        (2, 16, Signedness::Signed) => 2,
        _ => expanded_dot(dot),
    }
}

/// A dot product by widening multiplications.
fn expanded_dot(dot: Dot) -> u32 {
    match (dot.ways, dot.bits, dot.sign) {
        (2, 32, Signedness::Unsigned) => 5,
        _ if dot.is_plain_sum => 5,
        (4, 16, _) => 20,
        _ => 8,
    }
}
