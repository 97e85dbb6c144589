//! Finds the scalar functions that our x86 back ends compile much better than stock Cranelift.
//!
//! A call overwrites every float register there. If a float that a loop carries also outlives a
//! call somewhere else, stock Cranelift keeps it in memory, and each iteration waits for a store
//! and a load. Our back ends give the loop its own live ranges.

use crate::ir::flow::targets;
use cranelift_codegen::entity::{EntitySet, SecondaryMap};
use cranelift_codegen::ir::{Block, BlockArg, Function, Value};
use smallvec::SmallVec;

/// Whether a loop without calls carries a float that outlives a call. It goes by the layout alone,
/// since a wrong guess costs only speed.
pub(super) fn stock_spills_in_loop(func: &Function) -> bool {
    let dfg = &func.dfg;
    let is_float = |value: Value| dfg.value_type(value).is_float();
    // How many calls come before each block and each definition.
    let mut calls = 0;
    let mut before_block = SecondaryMap::<Block, Option<u32>>::new();
    let mut before_value = SecondaryMap::<Value, u32>::new();
    let mut outlives_call = EntitySet::<Value>::new();
    // A parameter shares its place with its arguments.
    let mut partners = SecondaryMap::<Value, SmallVec<[Value; 2]>>::new();
    let mut carried = Vec::new();

    for block in func.layout.blocks() {
        before_block[block] = Some(calls);
        dfg.block_params(block).iter().for_each(|&param| before_value[param] = calls);
        for inst in func.layout.block_insts(block) {
            let used = dfg.inst_values(inst).map(|value| dfg.resolve_aliases(value));
            outlives_call.extend(used.filter(|&value| before_value[value] < calls));
            calls += u32::from(dfg.insts[inst].opcode().is_call());
            dfg.inst_results(inst).iter().for_each(|&result| before_value[result] = calls);

            for target in targets(dfg, inst) {
                let to = target.block(&dfg.value_lists);
                for (&param, arg) in dfg.block_params(to).iter().zip(target.args(&dfg.value_lists))
                {
                    let (BlockArg::Value(arg), true) = (arg, is_float(param)) else { continue };
                    let arg = dfg.resolve_aliases(arg);
                    partners[param].push(arg);
                    partners[arg].push(param);
                    if before_block[to] == Some(calls) {
                        carried.push(param);
                    }
                }
            }
        }
    }

    let mut seen = EntitySet::new();
    while let Some(value) = carried.pop() {
        if outlives_call.contains(value) {
            return true;
        }
        if seen.insert(value) {
            carried.extend(&partners[value]);
        }
    }
    false
}

/// Whether `func` has calls and float variables at all. It may be invalid.
pub(super) fn may_spill(func: &Function) -> bool {
    let blocks = func.layout.blocks().skip(1);
    let mut params = blocks.flat_map(|block| func.dfg.block_param_types(block));
    !func.dfg.signatures.is_empty() && params.any(|ty| ty.is_float())
}
