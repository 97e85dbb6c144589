//! Replaces a masked access with those of the lanes that are on.

use super::emit::{Emit, Fields, arguments, replace};
use super::transfer::{Location, Transfer};
use crate::ir::{Op, VectorType, low_bits};
use crate::passes::masks::constant_lanes;
use cranelift_codegen::cursor::{Cursor, FuncCursor};
use cranelift_codegen::ir::{Function, Inst, InstBuilder};

/// From this many lanes on, one test for an empty mask is worth the tests that it may save.
const LANES_WORTH_SKIPPING: u32 = 8;

/// Replaces `inst`, which does `transfer`.
pub(super) fn expand(func: &mut Function, inst: Inst, transfer: &Transfer) {
    let mut cursor = FuncCursor::new(func).at_inst(inst);
    cursor.use_srcloc(inst);
    let results = match constant_lanes(&cursor.func.dfg, transfer.mask) {
        Some(on) => without_branches(&mut cursor, transfer, on),
        None => with_branches(&mut cursor, transfer, inst),
    };
    replace(func, &[inst], &results);
}

fn without_branches(cursor: &mut FuncCursor, transfer: &Transfer, on: u64) -> Fields {
    let lanes = transfer.ty.lanes();
    match transfer.location {
        Location::Contiguous(address) if on == low_bits(lanes) => {
            transfer.all_lanes(cursor, address)
        }
        _ => (0..lanes)
            .filter(|lane| on >> lane & 1 == 1)
            .fold(transfer.no_lanes(cursor), |results, lane| {
                transfer.one_lane(cursor, lane, results)
            }),
    }
}

fn with_branches(cursor: &mut FuncCursor, transfer: &Transfer, inst: Inst) -> Fields {
    let replaced = Fields::from_slice(cursor.func.dfg.inst_results(inst));
    let done = cursor.split_before(inst, &replaced);
    let bits = cursor.with_constant(Op::MaskToBits, transfer.mask, 0);
    let mut results = transfer.no_lanes(cursor);
    let lanes = transfer.ty.lanes();
    if lanes >= LANES_WORTH_SKIPPING {
        cursor.proceed_if(bits, done, &results);
    }
    for lane in 0..lanes {
        let next = if lane + 1 < lanes { cursor.join_after_current(&results) } else { done };
        let is_on = cursor.with_constant(Op::Band, bits, 1 << lane);
        cursor.proceed_if(is_on, next, &results);
        let updated = transfer.one_lane(cursor, lane, results);
        cursor.ins().jump(next, &arguments(&updated));
        cursor.goto_bottom(next);
        results = Fields::from_slice(cursor.func.dfg.block_params(next));
    }
    results
}
