//! Keeps constants from crowding the registers of a loop.
//!
//! Hoisting gives each vector constant a register for the whole loop. A polynomial has more of
//! them than x86 has registers, and the allocator would then spill whatever it met first, values
//! on the critical path included. So in such a loop only the most used constants keep a register.
//! Each other one is made anew just before its use, where a rule can read it from memory.

use crate::ir::flow::Flow;
use crate::ir::{Constraint, View};
use core::cmp::Reverse;
use cranelift_codegen::cursor::{Cursor, FuncCursor};
use cranelift_codegen::entity::SecondaryMap;
use cranelift_codegen::ir::{Block, DataFlowGraph, Function, Inst, Value};
use cranelift_codegen::loop_analysis::Loop;
use rustc_hash::FxHashMap;
use smallvec::SmallVec;

/// Rematerializes the constants of each loop that has too many for so many `registers`.
pub(crate) fn rematerialize_constants(func: &mut Function, flow: &Flow, registers: usize) {
    let mut loops = SecondaryMap::<Loop, Vec<Block>>::new();
    for &block in &flow.order {
        if let Some(lp) = flow.loops.innermost_loop(block) {
            loops[lp].push(block);
        }
    }
    for blocks in loops.values() {
        let mut uses = FxHashMap::<Value, usize>::default();
        for &block in blocks.iter().filter(|&&block| !func.layout.is_cold(block)) {
            for inst in func.layout.block_insts(block) {
                constants(&func.dfg, inst)
                    .into_iter()
                    .for_each(|it| *uses.entry(it).or_default() += 1);
            }
        }
        if uses.len() > registers * 5 / 8 {
            let mut kept: Vec<_> = uses.keys().copied().collect();
            kept.sort_by_key(|constant| (Reverse(uses[constant]), *constant));
            kept.truncate(registers / 4);
            blocks.iter().for_each(|&block| rematerialize(func, block, &kept));
        }
    }
}

/// The constant vectors among the operands of `inst` that need a register.
fn constants(dfg: &DataFlowGraph, inst: Inst) -> SmallVec<[Value; 3]> {
    let is_constant =
        |&value: &Value| dfg.value_type(value).is_vector() && dfg.constant(value).is_some();
    let mut operands = dfg.inst_args(inst);
    if !operands.iter().any(is_constant) {
        return SmallVec::new();
    }
    // The amount of a shift becomes an immediate.
    let op = dfg.vector_op(inst);
    if op.is_some_and(|op| matches!(op.info().operands, [_, (_, Constraint::Amount)])) {
        operands = &operands[..1];
    }
    operands.iter().copied().filter(is_constant).collect()
}

fn rematerialize(func: &mut Function, block: Block, kept: &[Value]) {
    let mut cursor = FuncCursor::new(func).at_top(block);
    while let Some(inst) = cursor.next_inst() {
        for constant in constants(&cursor.func.dfg, inst) {
            if kept.contains(&constant) {
                continue;
            }
            let copy = copy_of(&mut cursor, constant);
            let operands = cursor.func.dfg.inst_args_mut(inst).iter_mut();
            operands.filter(|operand| **operand == constant).for_each(|operand| *operand = copy);
        }
    }
}

fn copy_of(cursor: &mut FuncCursor, constant: Value) -> Value {
    let dfg = &mut cursor.func.dfg;
    let copy = dfg.clone_inst(dfg.value_def(constant).unwrap_inst());
    cursor.insert_inst(copy);
    cursor.func.dfg.first_result(copy)
}
