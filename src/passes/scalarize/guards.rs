//! The branches that decide which lanes are accessed.

use super::emit::{Emit, Fields};
use super::transfer::{Location, Transfer};
use crate::ir::{Node, Op, VectorType, View, low_bits};
use crate::passes::flags;
use crate::passes::flow::block_of;
use crate::passes::masks::constant_lanes;
use cranelift_codegen::cursor::{Cursor, FuncCursor};
use cranelift_codegen::ir::condcodes::IntCC;
use cranelift_codegen::ir::types::I64;
use cranelift_codegen::ir::{Block, BlockArg, Function, Inst, InstBuilder, Value};
use smallvec::SmallVec;

/// From this many lanes on, one test for an empty mask is worth the tests that it may save.
const LANES_WORTH_SKIPPING: u32 = 8;

/// Replaces `inst`, which does `transfer`.
pub(super) fn expand(func: &mut Function, inst: Inst, transfer: &Transfer) {
    let mut cursor = FuncCursor::new(func).at_inst(inst);
    cursor.use_srcloc(inst);
    let results = match constant_lanes(&cursor.func.dfg, transfer.mask) {
        Some(on) => without_branches(&mut cursor, transfer, on),
        None => Guards::around(cursor, inst, transfer).emit(),
    };
    let replaced = Fields::from_slice(func.dfg.inst_results(inst));
    func.dfg.clear_results(inst);
    func.layout.remove_inst(inst);
    for (old, new) in replaced.into_iter().zip(results) {
        func.dfg.change_to_alias(old, new);
    }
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

/// Builds blocks between the two parts of the block that held a masked access.
struct Guards<'f> {
    cursor: FuncCursor<'f>,
    transfer: Transfer,
    /// The second part, whose parameters are the results.
    done: Block,
}

impl<'f> Guards<'f> {
    fn around(mut cursor: FuncCursor<'f>, inst: Inst, transfer: &Transfer) -> Self {
        let func = &mut *cursor.func;
        let (start, done) = (block_of(func, inst), func.dfg.make_block());
        func.layout.split_block(done, inst);
        for _ in 0..func.dfg.inst_results(inst).len() {
            func.dfg.append_block_param(done, transfer.ty);
        }
        if func.layout.is_cold(start) {
            func.layout.set_cold(done);
        }
        cursor.goto_bottom(start);
        let mut transfer = transfer.clone();
        transfer.access = flags::guarded(transfer.access);
        Self { cursor, transfer, done }
    }

    /// Gives the results of the access.
    fn emit(mut self) -> Fields {
        if let Location::Contiguous(address) = self.transfer.location {
            self.try_all_lanes(address);
        }
        let bits = self.mask_bits();
        let mut results = self.transfer.no_lanes(&mut self.cursor);
        let lanes = self.transfer.ty.lanes();
        if lanes >= LANES_WORTH_SKIPPING {
            self.proceed_if(bits, self.done, &results);
        }
        for lane in 0..lanes {
            let next = if lane + 1 < lanes { self.join_block() } else { self.done };
            let is_on = self.cursor.with_constant(Op::Band, bits, 1 << lane);
            self.proceed_if(is_on, next, &results);
            let updated = self.transfer.one_lane(&mut self.cursor, lane, results);
            self.cursor.ins().jump(next, &arguments(&updated));
            self.cursor.goto_bottom(next);
            results = Fields::from_slice(self.cursor.func.dfg.block_params(next));
        }
        results
    }

    /// Takes the plain access if every lane is on, and goes on in a block for the other case.
    fn try_all_lanes(&mut self, address: Value) {
        let mask = self.cursor.func.dfg.value_def_of(self.transfer.mask);
        let (is_full, tail_mask) = match mask.map(|def| def.node) {
            Some(Node::Binary { op: Op::LaneMask, a, b }) => (self.has_room(a, b), mask),
            _ => {
                let a = self.mask_bits();
                let b = self.cursor.constant(I64, low_bits(self.transfer.ty.lanes()));
                (self.cursor.ins().icmp(IntCC::Equal, a, b), None)
            }
        };
        let partial = self.block_after_current();
        self.proceed_if(is_full, partial, &[]);
        let results = self.transfer.all_lanes(&mut self.cursor, address);
        self.cursor.ins().jump(self.done, &arguments(&results));
        self.cursor.goto_bottom(partial);
        // A `lane_mask` is partial once in a loop, and need not be computed until then.
        if let Some(mask) = tail_mask {
            self.cursor.func.layout.set_cold(partial);
            self.transfer.mask = mask.value(self.cursor.ins());
        }
    }

    /// Whether a whole vector fits between `index` and `limit`. In a loop, all but the last
    /// comparison is invariant.
    fn has_room(&mut self, index: Value, limit: Value) -> Value {
        let ty = self.cursor.func.dfg.value_type(limit);
        let last_lane = self.cursor.constant(ty, (self.transfer.ty.lanes() - 1).into());
        let clamped = self.cursor.binary(Op::Umax, limit, last_lane);
        let bound = self.cursor.binary(Op::Isub, clamped, last_lane);
        self.cursor.ins().icmp(IntCC::UnsignedLessThan, index, bound)
    }

    fn mask_bits(&mut self) -> Value {
        self.cursor.with_constant(Op::MaskToBits, self.transfer.mask, 0)
    }

    /// Goes on in a new block if `condition` holds, and otherwise passes `values` to `other`.
    fn proceed_if(&mut self, condition: Value, other: Block, values: &[Value]) {
        let then = self.block_after_current();
        self.cursor.ins().brif(condition, then, &[], other, &arguments(values));
        self.cursor.goto_bottom(then);
    }

    /// A block that takes the results so far.
    fn join_block(&mut self) -> Block {
        let block = self.block_after_current();
        let dfg = &mut self.cursor.func.dfg;
        for _ in 0..dfg.num_block_params(self.done) {
            dfg.append_block_param(block, self.transfer.ty);
        }
        block
    }

    /// A new block, which is cold if the current one is.
    fn block_after_current(&mut self) -> Block {
        let current = self.cursor.current_block().expect("the cursor is at the end of a block");
        let func = &mut *self.cursor.func;
        let block = func.dfg.make_block();
        func.layout.insert_block_after(block, current);
        if func.layout.is_cold(current) {
            func.layout.set_cold(block);
        }
        block
    }
}

fn arguments(values: &[Value]) -> SmallVec<[BlockArg; 4]> {
    values.iter().copied().map(BlockArg::Value).collect()
}
