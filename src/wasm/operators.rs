//! The Wasm operators that kernels model, each with its meaning in CLIF.
//!
//! CLIF was made for Wasm, so the two agree on shift amounts, minima, maxima and rounding.

use super::simd::{Simd, V128};
use cranelift_codegen::ir::condcodes::{FloatCC, IntCC};
use cranelift_codegen::ir::types::{F32, F64, I8, I16, I32, I64};
use cranelift_codegen::ir::{Opcode, Type};
use wasm_encoder::Instruction;
use wasmparser::{MemArg, Operator, ValType};

/// An operation on numbers. Comparisons give an `i32` of 0 or 1.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) enum Op {
    Unary(Opcode),
    Binary(Opcode),
    /// A conversion to this type.
    Convert(Opcode, Type),
    /// The sign extension of the low part that has this type.
    ExtendLow(Type),
    IsZero,
    Icmp(IntCC),
    Fcmp(FloatCC),
    Simd(Simd),
}

impl Op {
    pub fn is_binary(self) -> bool {
        matches!(self, Self::Binary(_) | Self::Icmp(_) | Self::Fcmp(_))
    }

    pub fn result_type(self, operand: Type) -> Type {
        match self {
            Self::Unary(_) | Self::Binary(_) | Self::ExtendLow(_) => operand,
            Self::Convert(_, ty) => ty,
            Self::IsZero | Self::Icmp(_) | Self::Fcmp(_) => I32,
            Self::Simd(op) => op.result_type(),
        }
    }
}

/// Whether it calls a function that comes back.
pub(super) fn is_call(operator: &Operator) -> bool {
    use Operator::{Call, CallIndirect, CallRef};
    matches!(operator, Call { .. } | CallIndirect { .. } | CallRef { .. })
}

macro_rules! operators {
    ($($kind:ident $(($($argument:path),*))?: $($name:ident $ty:ident),*;)*) => {
        /// What an operator computes from the top of the stack, if that is all it does.
        pub(super) fn operation(operator: &Operator) -> Option<Op> {
            match operator {
                $($(Operator::$name)|* => Some(Op::$kind $(($($argument),*))?),)*
                _ => None,
            }
        }

        /// The instruction that applies `op` to operands of this type.
        pub(super) fn instruction(op: Op, operand: Type) -> Option<Instruction<'static>> {
            match op {
                $(Op::$kind $(($($argument),*))? => match operand {
                    $($ty => Some(Instruction::$name),)*
                    _ => None,
                },)*
                _ => None,
            }
        }
    };
}

operators! {
    Unary(Opcode::Clz): I32Clz I32, I64Clz I64;
    Unary(Opcode::Ctz): I32Ctz I32, I64Ctz I64;
    Unary(Opcode::Popcnt): I32Popcnt I32, I64Popcnt I64;
    Unary(Opcode::Fabs): F32Abs F32, F64Abs F64;
    Unary(Opcode::Fneg): F32Neg F32, F64Neg F64;
    Unary(Opcode::Ceil): F32Ceil F32, F64Ceil F64;
    Unary(Opcode::Floor): F32Floor F32, F64Floor F64;
    Unary(Opcode::Trunc): F32Trunc F32, F64Trunc F64;
    Unary(Opcode::Nearest): F32Nearest F32, F64Nearest F64;
    Unary(Opcode::Sqrt): F32Sqrt F32, F64Sqrt F64;

    Binary(Opcode::Iadd): I32Add I32, I64Add I64;
    Binary(Opcode::Isub): I32Sub I32, I64Sub I64;
    Binary(Opcode::Imul): I32Mul I32, I64Mul I64;
    Binary(Opcode::Sdiv): I32DivS I32, I64DivS I64;
    Binary(Opcode::Udiv): I32DivU I32, I64DivU I64;
    Binary(Opcode::Srem): I32RemS I32, I64RemS I64;
    Binary(Opcode::Urem): I32RemU I32, I64RemU I64;
    Binary(Opcode::Band): I32And I32, I64And I64;
    Binary(Opcode::Bor): I32Or I32, I64Or I64;
    Binary(Opcode::Bxor): I32Xor I32, I64Xor I64;
    Binary(Opcode::Ishl): I32Shl I32, I64Shl I64;
    Binary(Opcode::Sshr): I32ShrS I32, I64ShrS I64;
    Binary(Opcode::Ushr): I32ShrU I32, I64ShrU I64;
    Binary(Opcode::Rotl): I32Rotl I32, I64Rotl I64;
    Binary(Opcode::Rotr): I32Rotr I32, I64Rotr I64;
    Binary(Opcode::Fadd): F32Add F32, F64Add F64;
    Binary(Opcode::Fsub): F32Sub F32, F64Sub F64;
    Binary(Opcode::Fmul): F32Mul F32, F64Mul F64;
    Binary(Opcode::Fdiv): F32Div F32, F64Div F64;
    Binary(Opcode::Fmin): F32Min F32, F64Min F64;
    Binary(Opcode::Fmax): F32Max F32, F64Max F64;
    Binary(Opcode::Fcopysign): F32Copysign F32, F64Copysign F64;

    Convert(Opcode::Ireduce, I32): I32WrapI64 I64;
    Convert(Opcode::Sextend, I64): I64ExtendI32S I32;
    Convert(Opcode::Uextend, I64): I64ExtendI32U I32;
    Convert(Opcode::Fdemote, F32): F32DemoteF64 F64;
    Convert(Opcode::Fpromote, F64): F64PromoteF32 F32;
    Convert(Opcode::FcvtToSint, I32): I32TruncF32S F32, I32TruncF64S F64;
    Convert(Opcode::FcvtToUint, I32): I32TruncF32U F32, I32TruncF64U F64;
    Convert(Opcode::FcvtToSint, I64): I64TruncF32S F32, I64TruncF64S F64;
    Convert(Opcode::FcvtToUint, I64): I64TruncF32U F32, I64TruncF64U F64;
    Convert(Opcode::FcvtToSintSat, I32): I32TruncSatF32S F32, I32TruncSatF64S F64;
    Convert(Opcode::FcvtToUintSat, I32): I32TruncSatF32U F32, I32TruncSatF64U F64;
    Convert(Opcode::FcvtToSintSat, I64): I64TruncSatF32S F32, I64TruncSatF64S F64;
    Convert(Opcode::FcvtToUintSat, I64): I64TruncSatF32U F32, I64TruncSatF64U F64;
    Convert(Opcode::FcvtFromSint, F32): F32ConvertI32S I32, F32ConvertI64S I64;
    Convert(Opcode::FcvtFromUint, F32): F32ConvertI32U I32, F32ConvertI64U I64;
    Convert(Opcode::FcvtFromSint, F64): F64ConvertI32S I32, F64ConvertI64S I64;
    Convert(Opcode::FcvtFromUint, F64): F64ConvertI32U I32, F64ConvertI64U I64;
    Convert(Opcode::Bitcast, I32): I32ReinterpretF32 F32;
    Convert(Opcode::Bitcast, I64): I64ReinterpretF64 F64;
    Convert(Opcode::Bitcast, F32): F32ReinterpretI32 I32;
    Convert(Opcode::Bitcast, F64): F64ReinterpretI64 I64;

    ExtendLow(I8): I32Extend8S I32, I64Extend8S I64;
    ExtendLow(I16): I32Extend16S I32, I64Extend16S I64;
    ExtendLow(I32): I64Extend32S I64;

    IsZero: I32Eqz I32, I64Eqz I64;
    Icmp(IntCC::Equal): I32Eq I32, I64Eq I64;
    Icmp(IntCC::NotEqual): I32Ne I32, I64Ne I64;
    Icmp(IntCC::SignedLessThan): I32LtS I32, I64LtS I64;
    Icmp(IntCC::SignedLessThanOrEqual): I32LeS I32, I64LeS I64;
    Icmp(IntCC::SignedGreaterThan): I32GtS I32, I64GtS I64;
    Icmp(IntCC::SignedGreaterThanOrEqual): I32GeS I32, I64GeS I64;
    Icmp(IntCC::UnsignedLessThan): I32LtU I32, I64LtU I64;
    Icmp(IntCC::UnsignedLessThanOrEqual): I32LeU I32, I64LeU I64;
    Icmp(IntCC::UnsignedGreaterThan): I32GtU I32, I64GtU I64;
    Icmp(IntCC::UnsignedGreaterThanOrEqual): I32GeU I32, I64GeU I64;
    Fcmp(FloatCC::Equal): F32Eq F32, F64Eq F64;
    Fcmp(FloatCC::NotEqual): F32Ne F32, F64Ne F64;
    Fcmp(FloatCC::LessThan): F32Lt F32, F64Lt F64;
    Fcmp(FloatCC::LessThanOrEqual): F32Le F32, F64Le F64;
    Fcmp(FloatCC::GreaterThan): F32Gt F32, F64Gt F64;
    Fcmp(FloatCC::GreaterThanOrEqual): F32Ge F32, F64Ge F64;
}

/// How a value lies in memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) struct Layout {
    /// The type of the value.
    pub ty: Type,
    /// The type in memory, which may be narrower.
    pub stored: Type,
    /// Whether a narrower load extends the sign.
    pub is_signed: bool,
}

macro_rules! accesses {
    ($function:ident: $($name:ident $ty:ident $stored:ident $is_signed:literal,)*) => {
        pub(super) fn $function(operator: &Operator) -> Option<(Layout, MemArg)> {
            match *operator {
                $(Operator::$name { memarg } => {
                    Some((Layout { ty: $ty, stored: $stored, is_signed: $is_signed }, memarg))
                })*
                _ => None,
            }
        }
    };
}

macro_rules! loads {
    ($($name:ident $ty:ident $stored:ident $is_signed:literal,)*) => {
        accesses! { load: $($name $ty $stored $is_signed,)* }

        /// The instruction of a layout that [`load`] has given.
        pub(super) fn load_instruction(
            layout: Layout,
            place: wasm_encoder::MemArg,
        ) -> Instruction<'static> {
            match layout {
                $(Layout { ty: $ty, stored: $stored, is_signed: $is_signed } => {
                    Instruction::$name(place)
                })*
                _ => unreachable!("no load has {layout:?}"),
            }
        }
    };
}

loads! {
    I32Load I32 I32 false, I64Load I64 I64 false, F32Load F32 F32 false, F64Load F64 F64 false,
    I32Load8U I32 I8 false, I32Load16U I32 I16 false,
    I32Load8S I32 I8 true, I32Load16S I32 I16 true,
    I64Load8U I64 I8 false, I64Load16U I64 I16 false, I64Load32U I64 I32 false,
    I64Load8S I64 I8 true, I64Load16S I64 I16 true, I64Load32S I64 I32 true,
}

accesses! {
    store:
    I32Store I32 I32 false, I64Store I64 I64 false, F32Store F32 F32 false, F64Store F64 F64 false,
    I32Store8 I32 I8 false, I32Store16 I32 I16 false,
    I64Store8 I64 I8 false, I64Store16 I64 I16 false, I64Store32 I64 I32 false,
}

/// The type and the bits of a constant.
pub(super) fn constant(operator: &Operator) -> Option<(Type, u64)> {
    match *operator {
        Operator::I32Const { value } => Some((I32, value.cast_unsigned().into())),
        Operator::I64Const { value } => Some((I64, value.cast_unsigned())),
        Operator::F32Const { value } => Some((F32, value.bits().into())),
        Operator::F64Const { value } => Some((F64, value.bits())),
        _ => None,
    }
}

/// The CLIF type of a number.
pub(super) fn number_type(ty: ValType) -> Option<Type> {
    match ty {
        ValType::I32 => Some(I32),
        ValType::I64 => Some(I64),
        ValType::F32 => Some(F32),
        ValType::F64 => Some(F64),
        ValType::V128 | ValType::Ref(_) => None,
    }
}

/// The CLIF type of a number or a vector.
pub(super) fn variable_type(ty: ValType) -> Option<Type> {
    if ty == ValType::V128 { Some(V128) } else { number_type(ty) }
}

/// The Wasm type of a number.
pub(super) fn value_type(ty: Type) -> wasm_encoder::ValType {
    match ty {
        I32 => wasm_encoder::ValType::I32,
        I64 => wasm_encoder::ValType::I64,
        F32 => wasm_encoder::ValType::F32,
        _ => wasm_encoder::ValType::F64,
    }
}

macro_rules! operator_names {
    ($(@$proposal:ident $name:ident $({ $($field:tt)* })? => $visit:ident ($($arity:tt)*))*) => {
        /// The name of an operator, as in `memory_grow`.
        pub(super) fn name(operator: &Operator) -> &'static str {
            match operator {
                $(Operator::$name { .. } => stringify!($visit).trim_start_matches("visit_"),)*
                _ => "unknown",
            }
        }
    };
}

wasmparser::for_each_operator!(operator_names);
