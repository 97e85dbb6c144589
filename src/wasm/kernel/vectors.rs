//! Writes `v128` operations as CLIF on 128-bit vectors.
//!
//! A value keeps the lanes that its instruction gave it, and each user casts it to those it needs.

use crate::wasm::expr::{Expr, Graph, Node};
use crate::wasm::operators::{Layout, Op};
use crate::wasm::simd::{Simd, V128};
use cranelift_codegen::cursor::FuncCursor;
use cranelift_codegen::ir::types::{I8X8, I8X16, I16X4, I32};
use cranelift_codegen::ir::{Endianness, InstBuilder, MemFlagsData, Opcode, Type, Value};

/// The type of a block parameter that carries `next`. With the lanes of its last operation, the
/// vectorizer sees a sum as one.
pub(super) fn carried_type(graph: &Graph, next: Expr) -> Type {
    match graph.node(next) {
        Node::Unary(Op::Simd(op), _) | Node::Binary(Op::Simd(op), ..) => op.natural_type(),
        Node::Ternary(op, ..) => op.natural_type(),
        _ => graph.ty(next),
    }
}

/// A vector with other lanes. A scalar stays as it is.
pub(super) fn cast(cursor: &mut FuncCursor, ty: Type, value: Value) -> Value {
    let from = cursor.func.dfg.value_type(value);
    if from == ty || !from.is_vector() {
        return value;
    }
    let flags = MemFlagsData::new();
    let is_regrouped = from.lane_count() != ty.lane_count();
    let flags = if is_regrouped { flags.with_endianness(Endianness::Little) } else { flags };
    cursor.ins().bitcast(ty, flags, value)
}

pub(super) fn constant(cursor: &mut FuncCursor, bits: u128) -> Value {
    let constant = cursor.func.dfg.constants.insert(bits.to_le_bytes()[..].into());
    cursor.ins().vconst(V128, constant)
}

/// The load of a vector that is narrower in memory.
pub(super) fn widening_load(Layout { stored, is_signed, .. }: Layout) -> Opcode {
    match (stored, is_signed) {
        (I8X8, false) => Opcode::Uload8x8,
        (I8X8, true) => Opcode::Sload8x8,
        (I16X4, false) => Opcode::Uload16x4,
        (I16X4, true) => Opcode::Sload16x4,
        (_, false) => Opcode::Uload32x2,
        (_, true) => Opcode::Sload32x2,
    }
}

pub(super) fn ternary(cursor: &mut FuncCursor, op: Simd, operands: [Value; 3]) -> Value {
    if let Simd::Fma(ty) = op {
        let [a, b, c] = operands.map(|value| cast(cursor, ty, value));
        return cursor.ins().fma(a, b, c);
    }
    let ty = cursor.func.dfg.value_type(operands[0]);
    let [bits, a, b] = operands.map(|value| cast(cursor, ty, value));
    cursor.ins().bitselect(bits, a, b)
}

pub(super) fn unary(cursor: &mut FuncCursor, op: Simd, a: Value) -> Value {
    let (opcode, from, controlling) = match op {
        Simd::Unary(opcode, ty) => (opcode, ty, ty),
        Simd::Convert(opcode, from, to) => (opcode, from, to),
        Simd::Splat(ty) => {
            let lane = as_lane(cursor, ty, a);
            return cursor.ins().splat(ty, lane);
        }
        Simd::Extract(ty, lane, extension) => {
            let a = cast(cursor, ty, a);
            let lane = cursor.ins().extractlane(a, lane);
            return if ty.lane_bits() < 32 { apply(cursor, extension, I32, lane) } else { lane };
        }
        _ => unreachable!("{op:?} is no unary expression"),
    };
    let a = cast(cursor, from, a);
    apply(cursor, opcode, controlling, a)
}

fn apply(cursor: &mut FuncCursor, opcode: Opcode, controlling: Type, a: Value) -> Value {
    let (inst, dfg) = cursor.ins().Unary(opcode, controlling, a);
    dfg.first_result(inst)
}

fn as_lane(cursor: &mut FuncCursor, ty: Type, scalar: Value) -> Value {
    if ty.lane_bits() < 32 { cursor.ins().ireduce(ty.lane_type(), scalar) } else { scalar }
}

pub(super) fn binary(cursor: &mut FuncCursor, op: Simd, a: Value, b: Value) -> Value {
    let ty = match op {
        Simd::Binary(_, ty) | Simd::Fcmp(_, ty) => ty,
        _ => op.natural_type(),
    };
    let [a, b] = [a, b].map(|value| cast(cursor, ty, value));
    match op {
        Simd::Binary(opcode, _) | Simd::Shift(opcode, _) => {
            let controlling = if opcode == Opcode::Swizzle { Type::default() } else { ty };
            let (inst, dfg) = cursor.ins().Binary(opcode, controlling, a, b);
            dfg.first_result(inst)
        }
        Simd::Icmp(cc, _) => cursor.ins().icmp(cc, a, b),
        Simd::Fcmp(cc, _) => cursor.ins().fcmp(cc, a, b),
        Simd::Prefer(cc, _) => {
            let bits = cursor.ins().fcmp(cc, b, a);
            let bits = cast(cursor, ty, bits);
            cursor.ins().bitselect(bits, b, a)
        }
        Simd::Shuffle(lanes) => {
            debug_assert_eq!(ty, I8X16);
            let lanes = cursor.func.dfg.immediates.push(lanes[..].into());
            cursor.ins().shuffle(a, b, lanes)
        }
        Simd::Replace(_, index) => {
            let lane = as_lane(cursor, ty, b);
            cursor.ins().insertlane(a, lane, index)
        }
        _ => unreachable!("{op:?} is no binary expression"),
    }
}
