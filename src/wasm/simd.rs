//! The `v128` operators that kernels model, each with its meaning in CLIF.
//!
//! Wasm has one vector type, and each operator names its lanes. So every such expression has the
//! type [`V128`], and the kernel casts where CLIF needs it to.

use super::operators::Layout;
use cranelift_codegen::ir::condcodes::{FloatCC, IntCC};
use cranelift_codegen::ir::types::*;
use cranelift_codegen::ir::{Opcode, Type};
use wasmparser::{MemArg, Operator};

pub(super) const V128: Type = I32X4;

/// An operation on vectors. Each type is that of the vector operands.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) enum Simd {
    /// The vector of two `i64` constants.
    Const,
    Unary(Opcode, Type),
    Binary(Opcode, Type),
    /// A conversion from the first type to the second.
    Convert(Opcode, Type, Type),
    /// The second operand is an `i32`.
    Shift(Opcode, Type),
    Icmp(IntCC, Type),
    Fcmp(FloatCC, Type),
    /// The second operand where it compares so with the first, and otherwise the first.
    Prefer(FloatCC, Type),
    /// Each bit is the second's where the first has it set, and otherwise the third's.
    Bitselect,
    Fma(Type),
    Shuffle([u8; 16]),
    /// Here the type is the result's.
    Splat(Type),
    /// A lane narrower than an `i32` is extended by this opcode.
    Extract(Type, u8, Opcode),
    Replace(Type, u8),
}

impl Simd {
    /// The lanes in which CLIF gives the result, or the type of a scalar one.
    pub fn natural_type(self) -> Type {
        use Opcode::*;
        match self {
            Self::Const | Self::Bitselect => V128,
            Self::Unary(SwidenLow | SwidenHigh | UwidenLow | UwidenHigh, ty) => {
                ty.merge_lanes().unwrap_or(ty)
            }
            Self::Binary(Snarrow | Unarrow, ty) => ty.split_lanes().unwrap_or(ty),
            Self::Unary(_, ty) | Self::Binary(_, ty) | Self::Convert(_, _, ty) => ty,
            Self::Shift(_, ty) | Self::Icmp(_, ty) | Self::Prefer(_, ty) => ty,
            Self::Splat(ty) | Self::Replace(ty, _) | Self::Fma(ty) => ty,
            Self::Fcmp(_, ty) => ty.as_int(),
            Self::Shuffle(_) => I8X16,
            Self::Extract(ty, ..) => scalar_layout(ty).ty,
        }
    }

    pub fn result_type(self) -> Type {
        if self.natural_type().is_vector() { V128 } else { self.natural_type() }
    }
}

/// What an operator does.
#[derive(Clone, Copy)]
pub(super) enum Meaning {
    Const(u128),
    Unary(Simd),
    Binary(Simd),
    AndNot,
    Bitselect,
    /// The product of two vectors of this type, each widened by the opcode.
    WideProduct(Opcode, Type),
    /// The sums of neighbours in a vector of this type, whose halves these opcodes widen.
    PairSums([Opcode; 2], Type),
    Dot,
    Relaxed(Relaxed),
    /// A load, and what then puts a scalar into a vector. A lane goes into zeros unless the
    /// operator takes a vector.
    Load {
        layout: Layout,
        memarg: MemArg,
        then: Option<Simd>,
        takes_vector: bool,
    },
    /// A store, and what first takes a scalar out of the vector.
    Store {
        layout: Layout,
        memarg: MemArg,
        first: Option<Simd>,
    },
}

/// An operator whose result the engine may choose, as [`Choices`] says that it does.
#[derive(Clone, Copy)]
pub(super) enum Relaxed {
    MultiplyAdd {
        ty: Type,
        is_negated: bool,
    },
    /// `fmin` or `fmax`, or else the [`Simd::Prefer`] with this condition.
    Extremum(Opcode, FloatCC, Type),
    Swizzle,
    LaneSelect(Type),
    Truncate,
    FractionProduct,
    /// The sums of two products of bytes, or of four and a third operand.
    Dot {
        accumulates: bool,
    },
}

/// What an engine's relaxed operators give.
#[derive(Clone, Copy)]
pub(super) struct Choices {
    /// Whether a product and a sum are rounded once.
    pub fuses: bool,
    /// Whether the others give what x86's instructions do, and not the deterministic results.
    pub is_x86: bool,
    /// Whether it has all those instructions. An older processor mixes the two kinds of results.
    pub has_all: bool,
}

impl Choices {
    /// No kernel would be as fast as x86's own dot product.
    pub fn is_modelled(self, op: Relaxed) -> bool {
        !self.is_x86 || (self.has_all && !matches!(op, Relaxed::Dot { .. }))
    }
}

impl Meaning {
    pub fn memarg(self) -> Option<MemArg> {
        match self {
            Self::Load { memarg, .. } | Self::Store { memarg, .. } => Some(memarg),
            _ => None,
        }
    }
}

/// One lane of a `ty`, as Wasm holds it and as memory does.
pub(super) fn scalar_layout(ty: Type) -> Layout {
    let stored = ty.lane_type();
    Layout { ty: if stored.bits() < 32 { I32 } else { stored }, stored, is_signed: false }
}

pub(super) const SIGNED_HALVES: [Opcode; 2] = [Opcode::SwidenLow, Opcode::SwidenHigh];
const UNSIGNED_HALVES: [Opcode; 2] = [Opcode::UwidenLow, Opcode::UwidenHigh];

pub(super) fn meaning(operator: &Operator) -> Option<Meaning> {
    let exact = arithmetic(operator).or_else(|| lanes(operator)).or_else(|| access(operator));
    exact.or_else(|| relaxed(operator).map(Meaning::Relaxed))
}

fn relaxed(operator: &Operator) -> Option<Relaxed> {
    use Operator::*;
    use Relaxed::{Extremum, LaneSelect, MultiplyAdd};
    Some(match operator {
        F32x4RelaxedMadd => MultiplyAdd { ty: F32X4, is_negated: false },
        F64x2RelaxedMadd => MultiplyAdd { ty: F64X2, is_negated: false },
        F32x4RelaxedNmadd => MultiplyAdd { ty: F32X4, is_negated: true },
        F64x2RelaxedNmadd => MultiplyAdd { ty: F64X2, is_negated: true },
        F32x4RelaxedMin => Extremum(Opcode::Fmin, FloatCC::LessThan, F32X4),
        F64x2RelaxedMin => Extremum(Opcode::Fmin, FloatCC::LessThan, F64X2),
        F32x4RelaxedMax => Extremum(Opcode::Fmax, FloatCC::GreaterThan, F32X4),
        F64x2RelaxedMax => Extremum(Opcode::Fmax, FloatCC::GreaterThan, F64X2),
        I8x16RelaxedSwizzle => Relaxed::Swizzle,
        I8x16RelaxedLaneselect => LaneSelect(I8X16),
        I16x8RelaxedLaneselect => LaneSelect(I16X8),
        I32x4RelaxedLaneselect => LaneSelect(I32X4),
        I64x2RelaxedLaneselect => LaneSelect(I64X2),
        I32x4RelaxedTruncF32x4S => Relaxed::Truncate,
        I16x8RelaxedQ15mulrS => Relaxed::FractionProduct,
        I16x8RelaxedDotI8x16I7x16S => Relaxed::Dot { accumulates: false },
        I32x4RelaxedDotI8x16I7x16AddS => Relaxed::Dot { accumulates: true },
        _ => return None,
    })
}

macro_rules! arithmetic {
    ($($meaning:ident $kind:ident($argument:path): $($name:ident $ty:ident),*;)*) => {
        fn arithmetic(operator: &Operator) -> Option<Meaning> {
            match operator {
                $($(Operator::$name => Some(Meaning::$meaning(Simd::$kind($argument, $ty))),)*)*
                _ => None,
            }
        }
    };
}

arithmetic! {
    Unary Unary(Opcode::Bnot): V128Not V128;
    Unary Unary(Opcode::Iabs): I8x16Abs I8X16, I16x8Abs I16X8, I32x4Abs I32X4, I64x2Abs I64X2;
    Unary Unary(Opcode::Ineg): I8x16Neg I8X16, I16x8Neg I16X8, I32x4Neg I32X4, I64x2Neg I64X2;
    Unary Unary(Opcode::Popcnt): I8x16Popcnt I8X16;
    Unary Unary(Opcode::Fabs): F32x4Abs F32X4, F64x2Abs F64X2;
    Unary Unary(Opcode::Fneg): F32x4Neg F32X4, F64x2Neg F64X2;
    Unary Unary(Opcode::Sqrt): F32x4Sqrt F32X4, F64x2Sqrt F64X2;
    Unary Unary(Opcode::Ceil): F32x4Ceil F32X4, F64x2Ceil F64X2;
    Unary Unary(Opcode::Floor): F32x4Floor F32X4, F64x2Floor F64X2;
    Unary Unary(Opcode::Trunc): F32x4Trunc F32X4, F64x2Trunc F64X2;
    Unary Unary(Opcode::Nearest): F32x4Nearest F32X4, F64x2Nearest F64X2;
    Unary Unary(Opcode::SwidenLow):
        I16x8ExtendLowI8x16S I8X16, I32x4ExtendLowI16x8S I16X8, I64x2ExtendLowI32x4S I32X4;
    Unary Unary(Opcode::SwidenHigh):
        I16x8ExtendHighI8x16S I8X16, I32x4ExtendHighI16x8S I16X8, I64x2ExtendHighI32x4S I32X4;
    Unary Unary(Opcode::UwidenLow):
        I16x8ExtendLowI8x16U I8X16, I32x4ExtendLowI16x8U I16X8, I64x2ExtendLowI32x4U I32X4;
    Unary Unary(Opcode::UwidenHigh):
        I16x8ExtendHighI8x16U I8X16, I32x4ExtendHighI16x8U I16X8, I64x2ExtendHighI32x4U I32X4;

    Binary Binary(Opcode::Band): V128And V128;
    Binary Binary(Opcode::Bor): V128Or V128;
    Binary Binary(Opcode::Bxor): V128Xor V128;
    Binary Binary(Opcode::Iadd): I8x16Add I8X16, I16x8Add I16X8, I32x4Add I32X4, I64x2Add I64X2;
    Binary Binary(Opcode::Isub): I8x16Sub I8X16, I16x8Sub I16X8, I32x4Sub I32X4, I64x2Sub I64X2;
    Binary Binary(Opcode::Imul): I16x8Mul I16X8, I32x4Mul I32X4, I64x2Mul I64X2;
    Binary Binary(Opcode::SaddSat): I8x16AddSatS I8X16, I16x8AddSatS I16X8;
    Binary Binary(Opcode::UaddSat): I8x16AddSatU I8X16, I16x8AddSatU I16X8;
    Binary Binary(Opcode::SsubSat): I8x16SubSatS I8X16, I16x8SubSatS I16X8;
    Binary Binary(Opcode::UsubSat): I8x16SubSatU I8X16, I16x8SubSatU I16X8;
    Binary Binary(Opcode::Smin): I8x16MinS I8X16, I16x8MinS I16X8, I32x4MinS I32X4;
    Binary Binary(Opcode::Umin): I8x16MinU I8X16, I16x8MinU I16X8, I32x4MinU I32X4;
    Binary Binary(Opcode::Smax): I8x16MaxS I8X16, I16x8MaxS I16X8, I32x4MaxS I32X4;
    Binary Binary(Opcode::Umax): I8x16MaxU I8X16, I16x8MaxU I16X8, I32x4MaxU I32X4;
    Binary Binary(Opcode::AvgRound): I8x16AvgrU I8X16, I16x8AvgrU I16X8;
    Binary Binary(Opcode::SqmulRoundSat): I16x8Q15MulrSatS I16X8;
    Binary Binary(Opcode::Snarrow): I8x16NarrowI16x8S I16X8, I16x8NarrowI32x4S I32X4;
    Binary Binary(Opcode::Unarrow): I8x16NarrowI16x8U I16X8, I16x8NarrowI32x4U I32X4;
    Binary Binary(Opcode::Swizzle): I8x16Swizzle I8X16;
    Binary Binary(Opcode::Fadd): F32x4Add F32X4, F64x2Add F64X2;
    Binary Binary(Opcode::Fsub): F32x4Sub F32X4, F64x2Sub F64X2;
    Binary Binary(Opcode::Fmul): F32x4Mul F32X4, F64x2Mul F64X2;
    Binary Binary(Opcode::Fdiv): F32x4Div F32X4, F64x2Div F64X2;
    Binary Binary(Opcode::Fmin): F32x4Min F32X4, F64x2Min F64X2;
    Binary Binary(Opcode::Fmax): F32x4Max F32X4, F64x2Max F64X2;
    Binary Prefer(FloatCC::LessThan): F32x4PMin F32X4, F64x2PMin F64X2;
    Binary Prefer(FloatCC::GreaterThan): F32x4PMax F32X4, F64x2PMax F64X2;

    Binary Shift(Opcode::Ishl): I8x16Shl I8X16, I16x8Shl I16X8, I32x4Shl I32X4, I64x2Shl I64X2;
    Binary Shift(Opcode::Sshr): I8x16ShrS I8X16, I16x8ShrS I16X8, I32x4ShrS I32X4, I64x2ShrS I64X2;
    Binary Shift(Opcode::Ushr): I8x16ShrU I8X16, I16x8ShrU I16X8, I32x4ShrU I32X4, I64x2ShrU I64X2;

    Binary Icmp(IntCC::Equal): I8x16Eq I8X16, I16x8Eq I16X8, I32x4Eq I32X4, I64x2Eq I64X2;
    Binary Icmp(IntCC::NotEqual): I8x16Ne I8X16, I16x8Ne I16X8, I32x4Ne I32X4, I64x2Ne I64X2;
    Binary Icmp(IntCC::SignedLessThan):
        I8x16LtS I8X16, I16x8LtS I16X8, I32x4LtS I32X4, I64x2LtS I64X2;
    Binary Icmp(IntCC::SignedLessThanOrEqual):
        I8x16LeS I8X16, I16x8LeS I16X8, I32x4LeS I32X4, I64x2LeS I64X2;
    Binary Icmp(IntCC::SignedGreaterThan):
        I8x16GtS I8X16, I16x8GtS I16X8, I32x4GtS I32X4, I64x2GtS I64X2;
    Binary Icmp(IntCC::SignedGreaterThanOrEqual):
        I8x16GeS I8X16, I16x8GeS I16X8, I32x4GeS I32X4, I64x2GeS I64X2;
    Binary Icmp(IntCC::UnsignedLessThan): I8x16LtU I8X16, I16x8LtU I16X8, I32x4LtU I32X4;
    Binary Icmp(IntCC::UnsignedLessThanOrEqual): I8x16LeU I8X16, I16x8LeU I16X8, I32x4LeU I32X4;
    Binary Icmp(IntCC::UnsignedGreaterThan): I8x16GtU I8X16, I16x8GtU I16X8, I32x4GtU I32X4;
    Binary Icmp(IntCC::UnsignedGreaterThanOrEqual): I8x16GeU I8X16, I16x8GeU I16X8, I32x4GeU I32X4;
    Binary Fcmp(FloatCC::Equal): F32x4Eq F32X4, F64x2Eq F64X2;
    Binary Fcmp(FloatCC::NotEqual): F32x4Ne F32X4, F64x2Ne F64X2;
    Binary Fcmp(FloatCC::LessThan): F32x4Lt F32X4, F64x2Lt F64X2;
    Binary Fcmp(FloatCC::LessThanOrEqual): F32x4Le F32X4, F64x2Le F64X2;
    Binary Fcmp(FloatCC::GreaterThan): F32x4Gt F32X4, F64x2Gt F64X2;
    Binary Fcmp(FloatCC::GreaterThanOrEqual): F32x4Ge F32X4, F64x2Ge F64X2;
}

/// The operators that move lanes or change their type.
fn lanes(operator: &Operator) -> Option<Meaning> {
    use Meaning::{Binary, PairSums, Unary, WideProduct};
    use Opcode::{Sextend, SwidenHigh, SwidenLow, Uextend, UwidenHigh, UwidenLow};
    use Operator::*;
    use Simd::{Convert, Extract, Replace, Splat};
    Some(match *operator {
        V128Const { value } => Meaning::Const(value.i128().cast_unsigned()),
        V128AndNot => Meaning::AndNot,
        V128Bitselect => Meaning::Bitselect,
        I8x16Shuffle { lanes } => Binary(Simd::Shuffle(lanes)),

        I8x16Splat => Unary(Splat(I8X16)),
        I16x8Splat => Unary(Splat(I16X8)),
        I32x4Splat => Unary(Splat(I32X4)),
        I64x2Splat => Unary(Splat(I64X2)),
        F32x4Splat => Unary(Splat(F32X4)),
        F64x2Splat => Unary(Splat(F64X2)),
        I8x16ExtractLaneS { lane } => Unary(Extract(I8X16, lane, Sextend)),
        I8x16ExtractLaneU { lane } => Unary(Extract(I8X16, lane, Uextend)),
        I16x8ExtractLaneS { lane } => Unary(Extract(I16X8, lane, Sextend)),
        I16x8ExtractLaneU { lane } => Unary(Extract(I16X8, lane, Uextend)),
        I32x4ExtractLane { lane } => Unary(Extract(I32X4, lane, Uextend)),
        I64x2ExtractLane { lane } => Unary(Extract(I64X2, lane, Uextend)),
        F32x4ExtractLane { lane } => Unary(Extract(F32X4, lane, Uextend)),
        F64x2ExtractLane { lane } => Unary(Extract(F64X2, lane, Uextend)),
        I8x16ReplaceLane { lane } => Binary(Replace(I8X16, lane)),
        I16x8ReplaceLane { lane } => Binary(Replace(I16X8, lane)),
        I32x4ReplaceLane { lane } => Binary(Replace(I32X4, lane)),
        I64x2ReplaceLane { lane } => Binary(Replace(I64X2, lane)),
        F32x4ReplaceLane { lane } => Binary(Replace(F32X4, lane)),
        F64x2ReplaceLane { lane } => Binary(Replace(F64X2, lane)),

        F32x4ConvertI32x4S => Unary(Convert(Opcode::FcvtFromSint, I32X4, F32X4)),
        F32x4ConvertI32x4U => Unary(Convert(Opcode::FcvtFromUint, I32X4, F32X4)),
        I32x4TruncSatF32x4S => Unary(Convert(Opcode::FcvtToSintSat, F32X4, I32X4)),
        I32x4TruncSatF32x4U | I32x4RelaxedTruncF32x4U => {
            Unary(Convert(Opcode::FcvtToUintSat, F32X4, I32X4))
        }

        I16x8ExtMulLowI8x16S => WideProduct(SwidenLow, I8X16),
        I16x8ExtMulHighI8x16S => WideProduct(SwidenHigh, I8X16),
        I16x8ExtMulLowI8x16U => WideProduct(UwidenLow, I8X16),
        I16x8ExtMulHighI8x16U => WideProduct(UwidenHigh, I8X16),
        I32x4ExtMulLowI16x8S => WideProduct(SwidenLow, I16X8),
        I32x4ExtMulHighI16x8S => WideProduct(SwidenHigh, I16X8),
        I32x4ExtMulLowI16x8U => WideProduct(UwidenLow, I16X8),
        I32x4ExtMulHighI16x8U => WideProduct(UwidenHigh, I16X8),
        I64x2ExtMulLowI32x4S => WideProduct(SwidenLow, I32X4),
        I64x2ExtMulHighI32x4S => WideProduct(SwidenHigh, I32X4),
        I64x2ExtMulLowI32x4U => WideProduct(UwidenLow, I32X4),
        I64x2ExtMulHighI32x4U => WideProduct(UwidenHigh, I32X4),
        I16x8ExtAddPairwiseI8x16S => PairSums(SIGNED_HALVES, I8X16),
        I16x8ExtAddPairwiseI8x16U => PairSums(UNSIGNED_HALVES, I8X16),
        I32x4ExtAddPairwiseI16x8S => PairSums(SIGNED_HALVES, I16X8),
        I32x4ExtAddPairwiseI16x8U => PairSums(UNSIGNED_HALVES, I16X8),
        I32x4DotI16x8S => Meaning::Dot,
        _ => return None,
    })
}

fn access(operator: &Operator) -> Option<Meaning> {
    use Operator::*;
    let vector = |stored, is_signed, memarg| {
        let layout = Layout { ty: V128, stored, is_signed };
        Meaning::Load { layout, memarg, then: None, takes_vector: false }
    };
    let scalar = |then: Simd, takes_vector, memarg| {
        let layout = scalar_layout(then.natural_type());
        Meaning::Load { layout, memarg, then: Some(then), takes_vector }
    };
    let lane = |ty, lane, memarg| {
        let first = Some(Simd::Extract(ty, lane, Opcode::Uextend));
        Meaning::Store { layout: scalar_layout(ty), memarg, first }
    };
    Some(match *operator {
        V128Load { memarg } => vector(V128, false, memarg),
        V128Load8x8S { memarg } => vector(I8X8, true, memarg),
        V128Load8x8U { memarg } => vector(I8X8, false, memarg),
        V128Load16x4S { memarg } => vector(I16X4, true, memarg),
        V128Load16x4U { memarg } => vector(I16X4, false, memarg),
        V128Load32x2S { memarg } => vector(I32X2, true, memarg),
        V128Load32x2U { memarg } => vector(I32X2, false, memarg),
        V128Load8Splat { memarg } => scalar(Simd::Splat(I8X16), false, memarg),
        V128Load16Splat { memarg } => scalar(Simd::Splat(I16X8), false, memarg),
        V128Load32Splat { memarg } => scalar(Simd::Splat(I32X4), false, memarg),
        V128Load64Splat { memarg } => scalar(Simd::Splat(I64X2), false, memarg),
        V128Load32Zero { memarg } => scalar(Simd::Replace(I32X4, 0), false, memarg),
        V128Load64Zero { memarg } => scalar(Simd::Replace(I64X2, 0), false, memarg),
        V128Load8Lane { memarg, lane } => scalar(Simd::Replace(I8X16, lane), true, memarg),
        V128Load16Lane { memarg, lane } => scalar(Simd::Replace(I16X8, lane), true, memarg),
        V128Load32Lane { memarg, lane } => scalar(Simd::Replace(I32X4, lane), true, memarg),
        V128Load64Lane { memarg, lane } => scalar(Simd::Replace(I64X2, lane), true, memarg),
        V128Store { memarg } => {
            let layout = Layout { ty: V128, stored: V128, is_signed: false };
            Meaning::Store { layout, memarg, first: None }
        }
        V128Store8Lane { memarg, lane: index } => lane(I8X16, index, memarg),
        V128Store16Lane { memarg, lane: index } => lane(I16X8, index, memarg),
        V128Store32Lane { memarg, lane: index } => lane(I32X4, index, memarg),
        V128Store64Lane { memarg, lane: index } => lane(I64X2, index, memarg),
        _ => return None,
    })
}
