//! NaN canonicalization of our operations, which the stock pass does not see.

use crate::ir::{Def, Node, Op, VectorType, View};
use cranelift_codegen::cursor::{Cursor, FuncCursor};
use cranelift_codegen::ir::condcodes::FloatCC;
use cranelift_codegen::ir::immediates::{Ieee16, Ieee32, Ieee64};
use cranelift_codegen::ir::types::{F16, F32, F64, I8};
use cranelift_codegen::ir::{Function, Inst, InstBuilder, Type, Value};

/// Gives every NaN that one of our operations computes the canonical bits.
pub(crate) fn canonicalize_nans(func: &mut Function) {
    let insts = func.layout.blocks().flat_map(|block| func.layout.block_insts(block));
    let computing: Vec<_> = insts
        .filter_map(|inst| Some((inst, func.dfg.vector_def(inst)?)))
        .filter(|(_, def)| def.node.op().is_some_and(may_make_nan))
        .collect();
    for (inst, def) in computing {
        canonicalize(func, inst, def);
    }
}

/// The operations that only touch the sign bit keep a NaN's payload, and are not among these.
fn may_make_nan(op: Op) -> bool {
    use Op::*;
    matches!(op, Fadd | Fsub | Fmul | Fdiv | Fma | Fmin | Fmax | Sqrt | Fpromote | Fdemote)
        || matches!(op, Ceil | Floor | Trunc | Nearest)
        || matches!(op, ReduceFadd | ReduceFaddOrdered | ReduceFmin | ReduceFmax)
        || op.is_math()
}

/// Moves the operation to a new instruction, and makes `inst` choose between that and the NaN.
fn canonicalize(func: &mut Function, inst: Inst, def: Def) {
    let mut cursor = FuncCursor::new(func).at_inst(inst);
    cursor.use_srcloc(inst);
    let raw = def.value(cursor.ins());
    // `f16` has no comparison, but a conversion gives a NaN only from a NaN.
    let tested = match def.node {
        Node::Unary { op: Op::Fdemote, a } if def.ty.lane_type() == F16 => a,
        _ => raw,
    };
    let unordered = Node::FloatCompare { cc: FloatCC::Unordered, a: tested, b: tested };
    let mut is_nan = Def::infer(&cursor.func.dfg, unordered).value(cursor.ins());
    // With no lane on, an ordered sum computes nothing, and gives its first operand as it is.
    if let Node::Ternary { op: Op::ReduceFaddOrdered, c: mask, .. } = def.node {
        let has_added = Def::new(I8, Node::Unary { op: Op::MaskAny, a: mask }).value(cursor.ins());
        is_nan = cursor.ins().band(is_nan, has_added);
    }
    let nan = canonical_nan(&mut cursor, def.ty);
    let op = if def.ty.is_known_vector() { Op::MaskSelect } else { Op::Select };
    Def::new(def.ty, Node::Ternary { op, a: is_nan, b: nan, c: raw }).build(func.replace(inst));
}

fn canonical_nan(cursor: &mut FuncCursor, ty: Type) -> Value {
    let bits = match ty.lane_type() {
        F64 => Ieee64::NAN.bits(),
        F32 => Ieee32::NAN.bits().into(),
        _ => Ieee16::NAN.bits().into(),
    };
    let nan = Def::new(ty.lane_type(), Node::Const { bits }).value(cursor.ins());
    if ty.is_vector() {
        Def::new(ty, Node::Unary { op: Op::Splat, a: nan }).value(cursor.ins())
    } else {
        nan
    }
}
