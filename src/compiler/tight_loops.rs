//! Finds the scalar functions that our x86 back ends compile better than stock Cranelift.
//!
//! Those are the ones with a loop that counts and makes no call. Our back ends align such a loop,
//! close it with one branch, and give it live ranges of its own. Stock Cranelift often takes two
//! branches a turn, and keeps a value in memory throughout if that outlives a call elsewhere.

use crate::ir::flow::targets;
use cranelift_codegen::entity::SecondaryMap;
use cranelift_codegen::ir::{Block, BlockCall, DataFlowGraph, Function, Opcode};

/// Goes by the layout alone, since a wrong guess costs only speed.
pub(super) fn has_tight_loop(func: &Function) -> bool {
    let dfg = &func.dfg;
    let mut calls = 0;
    let mut calls_before = SecondaryMap::<Block, Option<u32>>::new();
    for block in func.layout.blocks().filter(|&block| !func.layout.is_cold(block)) {
        calls_before[block] = Some(calls);
        for inst in func.layout.block_insts(block) {
            calls += u32::from(dfg.insts[inst].opcode().is_call());
            let closes_loop =
                |edge: &&BlockCall| calls_before[edge.block(&dfg.value_lists)] == Some(calls);
            if targets(dfg, inst).iter().filter(closes_loop).any(|&edge| passes_a_sum(dfg, edge)) {
                return true;
            }
        }
    }
    false
}

fn passes_a_sum(dfg: &DataFlowGraph, edge: BlockCall) -> bool {
    let values = edge.args(&dfg.value_lists).filter_map(|arg| arg.as_value());
    let mut producers = values.filter_map(|value| dfg.value_def(dfg.resolve_aliases(value)).inst());
    producers.any(|inst| matches!(dfg.insts[inst].opcode(), Opcode::Iadd | Opcode::Isub))
}
