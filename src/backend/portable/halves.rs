//! Scalar conversions between `f16` and `f32`, which most of Cranelift's back ends lack.

use crate::ir::{Def, Node, Op, View};
use cranelift_codegen::cursor::{Cursor, FuncCursor};
use cranelift_codegen::ir::types::{F16, F32, I64};
use cranelift_codegen::ir::{Function, Type};

/// Does each in a vector, for which the legalizer has an expansion.
pub(crate) fn convert_halves_in_lanes(func: &mut Function) {
    let vector = |lane: Type| lane.by(4).expect("floats come in fours");
    let mut cursor = FuncCursor::new(func);
    while cursor.next_block().is_some() {
        while let Some(inst) = cursor.next_inst() {
            let Def { ty, node: Node::Unary { op: op @ (Op::Fpromote | Op::Fdemote), a } } =
                cursor.func.dfg.def(inst)
            else {
                continue;
            };
            let from = cursor.func.dfg.value_type(a);
            if !matches!((from, ty), (F16, F32) | (F32, F16)) {
                continue;
            }
            cursor.use_srcloc(inst);
            let a = Def::new(vector(from), Node::Unary { op: Op::Splat, a }).value(cursor.ins());
            let a = Def::new(vector(ty), Node::Unary { op, a }).value(cursor.ins());
            let b = Def::new(I64, Node::Const { bits: 0 }).value(cursor.ins());
            let lane = Def::new(ty, Node::Binary { op: Op::ExtractLane, a, b });
            lane.build(cursor.func.replace(inst));
        }
    }
}
