//! Scalar conversions between `f16` and `f32`, which most of Cranelift's back ends lack.

use crate::ir::{Def, Node, Op, View};
use cranelift_codegen::cursor::{Cursor, FuncCursor};
use cranelift_codegen::ir::types::{F16, F32, I64};
use cranelift_codegen::ir::{DataFlowGraph, Function, Inst, Type, Value};

/// The operation, the operand and the result's type of `inst`, if it is such a conversion.
fn conversion(dfg: &DataFlowGraph, inst: Inst) -> Option<(Op, Value, Type)> {
    let Def { ty, node: Node::Unary { op: op @ (Op::Fpromote | Op::Fdemote), a } } = dfg.def(inst)
    else {
        return None;
    };
    matches!((dfg.value_type(a), ty), (F16, F32) | (F32, F16)).then_some((op, a, ty))
}

pub(crate) fn converts_halves(func: &Function) -> bool {
    let mut insts = func.layout.blocks().flat_map(|block| func.layout.block_insts(block));
    insts.any(|inst| conversion(&func.dfg, inst).is_some())
}

/// Does each in a vector, for which the legalizer has an expansion.
pub(crate) fn convert_halves_in_lanes(func: &mut Function) {
    let vector = |lane: Type| lane.by(4).expect("floats come in fours");
    let mut cursor = FuncCursor::new(func);
    while cursor.next_block().is_some() {
        while let Some(inst) = cursor.next_inst() {
            let Some((op, a, ty)) = conversion(&cursor.func.dfg, inst) else { continue };
            let from = cursor.func.dfg.value_type(a);
            cursor.use_srcloc(inst);
            let a = Def::new(vector(from), Node::Unary { op: Op::Splat, a }).value(cursor.ins());
            let a = Def::new(vector(ty), Node::Unary { op, a }).value(cursor.ins());
            let b = Def::new(I64, Node::Const { bits: 0 }).value(cursor.ins());
            let lane = Def::new(ty, Node::Binary { op: Op::ExtractLane, a, b });
            lane.build(cursor.func.replace(inst));
        }
    }
}
