//! The test for a full mask, which lets a contiguous access use whole vectors.
//!
//! One test serves all the nearby users of a mask. They are copied into two blocks, and in the
//! first the mask is `mask_true`, so the body of a masked loop becomes unmasked code:
//!
//! ```text
//! v2 = masked_load v0, v1                 if v1 is full: v3 = iadd v9, (masked_load v0, mask_true)
//! v3 = iadd v9, v2                                       masked_store v3, v0, mask_true
//! masked_store v3, v0, v1                 else:          v3 = iadd v9, (masked_load v0, v1)
//!                                                        masked_store v3, v0, v1
//! ```

use super::Scalarizer;
use super::emit::{Emit, arguments, replace};
use super::transfer::Location;
use crate::ir::{Def, Effect, Node, Op, VectorType, View, low_bits};
use crate::passes::flags;
use crate::passes::masks::constant_lanes;
use cranelift_codegen::cursor::{Cursor, FuncCursor};
use cranelift_codegen::entity::EntitySet;
use cranelift_codegen::ir::condcodes::IntCC;
use cranelift_codegen::ir::types::I64;
use cranelift_codegen::ir::{Block, DataFlowGraph, Function, Inst, InstBuilder, Value};
use rustc_hash::{FxHashMap, FxHashSet};
use std::ops::Range;

/// How many instructions before and after an access may share its test.
const REACH: usize = 64;

/// Puts a test for a full mask before each illegal contiguous access whose mask is not constant.
pub(super) fn test_for_full_masks(func: &mut Function, scalarizer: Scalarizer) {
    let mut tester = Tester { func, scalarizer, settled: EntitySet::new() };
    // The copies may hold accesses under other masks. Each of those gets a test of its own, since
    // copying again would double the code for every mask.
    for reach in [REACH, 0] {
        for block in Vec::from_iter(tester.func.layout.blocks()) {
            let insts = Vec::from_iter(tester.func.layout.block_insts(block));
            for (span, mask) in tester.spans(&insts, reach).into_iter().rev() {
                tester.duplicate(&insts[span], mask);
            }
        }
    }
}

struct Tester<'a> {
    func: &'a mut Function,
    scalarizer: Scalarizer,
    /// The instructions for which no test is worth making.
    settled: EntitySet<Inst>,
}

impl Tester<'_> {
    /// The runs of a block's instructions that share a test, and the mask of each.
    fn spans(&self, insts: &[Inst], reach: usize) -> Vec<(Range<usize>, Value)> {
        let dfg = &self.func.dfg;
        let mut spans = Vec::new();
        let mut free = 0;
        for (index, &inst) in insts.iter().enumerate() {
            let Some(mask) = self.mask_to_test(inst).filter(|_| index >= free) else { continue };
            let before = insts[free..index].iter().rev().take(reach);
            let after = insts[index + 1..].iter().take(reach);
            free = index + 1 + through_last_user(dfg, after, mask);
            spans.push((index - through_last_user(dfg, before, mask)..free, mask));
        }
        spans
    }

    fn mask_to_test(&self, inst: Inst) -> Option<Value> {
        let transfer = self.scalarizer.lacks(&self.func.dfg, inst)?;
        let needs_test = matches!(transfer.location, Location::Contiguous(_))
            && constant_lanes(&self.func.dfg, transfer.mask).is_none()
            && !self.settled.contains(inst);
        needs_test.then_some(transfer.mask)
    }

    /// Replaces `span` with a test of `mask`, and a copy for each outcome.
    fn duplicate(&mut self, span: &[Inst], mask: Value) {
        let insts = dependents(self.func, span, mask);
        let dfg = &self.func.dfg;
        let results: Vec<_> =
            insts.iter().flat_map(|&inst| dfg.inst_results(inst)).copied().collect();
        let mask_type = dfg.value_type(mask);
        let lane_mask = dfg.value_def_of(mask).filter(|def| def.node.op() == Some(Op::LaneMask));

        let mut cursor = FuncCursor::new(self.func);
        let done = cursor.split_before(insts[0], &results);
        let is_full = match lane_mask.map(|def| def.node) {
            Some(Node::Binary { a, b, .. }) => has_room(&mut cursor, mask_type.lanes(), a, b),
            _ => has_every_bit(&mut cursor, mask_type.lanes(), mask),
        };
        let partial = cursor.block_after_current();
        cursor.proceed_if(is_full, partial, &[]);
        let all = Def::new(mask_type, Node::Nullary { op: Op::MaskTrue }).value(cursor.ins());
        copy(&mut cursor, &insts, (mask, all), &results, done);

        // A `lane_mask` is partial once in a loop, and need not be computed until then.
        cursor.goto_bottom(partial);
        let some = lane_mask.map_or(mask, |def| def.value(cursor.ins()));
        copy(&mut cursor, &insts, (mask, some), &results, done);
        if lane_mask.is_some() {
            self.func.layout.set_cold(partial);
        }
        for inst in self.func.layout.block_insts(partial) {
            if lane_mask.is_some() || uses(&self.func.dfg, inst, mask) {
                self.settled.insert(inst);
            }
        }

        let params = self.func.dfg.block_params(done).to_vec();
        replace(self.func, &insts, &params);
    }
}

fn uses(dfg: &DataFlowGraph, inst: Inst, value: Value) -> bool {
    dfg.inst_args(inst).iter().any(|&arg| dfg.resolve_aliases(arg) == value)
}

/// How many of `insts` to take so as to have each user of `mask`, short of any call or branch.
fn through_last_user<'a>(
    dfg: &DataFlowGraph,
    insts: impl Iterator<Item = &'a Inst>,
    mask: Value,
) -> usize {
    let can_be_copied = |inst| match dfg.def(inst).node {
        node @ Node::Other { .. } => node.effect() != Effect::Stores,
        _ => true,
    };
    let counted = insts.copied().take_while(|&inst| can_be_copied(inst)).zip(1..);
    counted.filter(|&(inst, _)| uses(dfg, inst, mask)).last().map_or(0, |(_, count)| count)
}

/// Those of `span` that have an effect or depend on `mask` or on one that does. The others, such
/// as constants and addresses, move up to stay in one piece. The first uses the mask.
fn dependents(func: &mut Function, span: &[Inst], mask: Value) -> Vec<Inst> {
    let mut varying = FxHashSet::from_iter([mask]);
    let mut insts = Vec::new();
    for &inst in span {
        let dfg = &func.dfg;
        let mut args = dfg.inst_args(inst).iter().map(|&arg| dfg.resolve_aliases(arg));
        if args.any(|arg| varying.contains(&arg)) || dfg.def(inst).node.effect() != Effect::Pure {
            varying.extend(dfg.inst_results(inst));
            insts.push(inst);
        } else {
            func.layout.remove_inst(inst);
            func.layout.insert_inst(inst, span[0]);
        }
    }
    insts
}

/// Copies `insts` with one value in place of another, and passes the new `results` to `done`.
fn copy(
    cursor: &mut FuncCursor,
    insts: &[Inst],
    substitution: (Value, Value),
    results: &[Value],
    done: Block,
) {
    let mut copies = FxHashMap::from_iter([substitution]);
    for &inst in insts {
        let dfg = &mut cursor.func.dfg;
        let clone = dfg.clone_inst(inst);
        for index in 0..dfg.inst_args(clone).len() {
            let arg = dfg.resolve_aliases(dfg.inst_args(clone)[index]);
            dfg.inst_args_mut(clone)[index] = copies.get(&arg).copied().unwrap_or(arg);
        }
        copies.extend(
            dfg.inst_results(inst).iter().zip(dfg.inst_results(clone)).map(|(&a, &b)| (a, b)),
        );
        cursor.insert_inst(clone);
        // An access that was safe for the mask that it depended on is now safe only here.
        flags::guard(cursor.func, clone);
        let location = cursor.func.srcloc(inst);
        if !location.is_default() {
            cursor.func.set_srcloc(clone, location);
        }
    }
    let results: Vec<_> = results.iter().map(|result| copies[result]).collect();
    cursor.ins().jump(done, &arguments(&results));
}

/// Whether a whole vector fits between `index` and `limit`. In a loop, all but the last
/// comparison is invariant.
fn has_room(cursor: &mut FuncCursor, lanes: u32, index: Value, limit: Value) -> Value {
    let last_lane = cursor.constant(cursor.func.dfg.value_type(limit), (lanes - 1).into());
    let clamped = cursor.binary(Op::Umax, limit, last_lane);
    let bound = cursor.binary(Op::Isub, clamped, last_lane);
    cursor.ins().icmp(IntCC::UnsignedLessThan, index, bound)
}

fn has_every_bit(cursor: &mut FuncCursor, lanes: u32, mask: Value) -> Value {
    let bits = cursor.with_constant(Op::MaskToBits, mask, 0);
    let all = cursor.constant(I64, low_bits(lanes));
    cursor.ins().icmp(IntCC::Equal, bits, all)
}
