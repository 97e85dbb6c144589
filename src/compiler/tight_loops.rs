//! Finds the scalar functions that our x86 back ends compile better than stock Cranelift.
//!
//! Those are the ones with a loop that makes no call. Our back ends align such a loop, close it
//! with one branch, and give it live ranges of its own. Stock Cranelift often takes two branches a
//! turn, and keeps a value in memory throughout if that outlives a call elsewhere.

use crate::ir::flow::targets;
use cranelift_codegen::entity::SecondaryMap;
use cranelift_codegen::ir::{Block, Function};

/// Goes by the layout alone, since a wrong guess costs only speed.
pub(super) fn has_tight_loop(func: &Function) -> bool {
    let dfg = &func.dfg;
    let mut calls = 0;
    let mut calls_before = SecondaryMap::<Block, Option<u32>>::new();
    for block in func.layout.blocks().filter(|&block| !func.layout.is_cold(block)) {
        calls_before[block] = Some(calls);
        for inst in func.layout.block_insts(block) {
            calls += u32::from(dfg.insts[inst].opcode().is_call());
            let mut successors = targets(dfg, inst).iter().map(|it| it.block(&dfg.value_lists));
            if successors.any(|to| calls_before[to] == Some(calls)) {
                return true;
            }
        }
    }
    false
}
