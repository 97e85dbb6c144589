//! Finds where the upper parts of the vector registers are in use.
//!
//! An x86 function must clear them before it calls or returns, and that takes a dozen cycles on
//! some processors. So they are cleared where control leaves the vector code, and a path that
//! runs none pays nothing. The *wide* blocks are:
//!
//! - those in which a scalable value is live;
//! - those between two such, where that spares a clearing and no call is near;
//! - all of a loop that has a wide block and makes no call.

use super::vcode::{BlockData, VCode};
use super::{Inst, Selector};
use core::ops::RangeInclusive;

/// A use of a scalable value, as the numbers of two blocks.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct WideUse {
    pub defined_in: usize,
    pub used_in: usize,
}

/// Where a block clears the upper parts.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Clearing {
    AtStart,
    BeforeJump,
}

/// Sets each block's `is_wide` and `clearing`.
pub(super) fn mark_wide_blocks<S: Selector>(vcode: &mut VCode<S>, uses: Vec<WideUse>) {
    if uses.is_empty() {
        return;
    }
    let VCode { blocks, insts, .. } = vcode;
    let makes_call = |block: &BlockData| {
        !block.is_cold
            && insts[block.insts.clone()].iter().any(|it| matches!(it.inst, Inst::Call(_)))
    };
    let calls: Vec<_> = blocks.iter().map(makes_call).collect();
    let (calling, quiet) = cycles(blocks, &calls);

    mark_live(blocks, uses);
    let mut is_near_call = calls.clone();
    calling.into_iter().for_each(|cycle| is_near_call[cycle].fill(true));
    mark_between(blocks, &is_near_call);
    for cycle in quiet {
        if blocks[cycle.clone()].iter().any(|block| block.is_wide) {
            blocks[cycle].iter_mut().for_each(|block| block.is_wide = true);
        }
    }
    place_clearings(blocks, &calls);
}

/// Runs of blocks that a branch closes into a cycle.
type Cycles = Vec<RangeInclusive<usize>>;

/// The cycles that make a call, and those that make none. Those that overlap are joined.
fn cycles(blocks: &[BlockData], calls: &[bool]) -> (Cycles, Cycles) {
    let callers: Vec<_> = (0..blocks.len()).filter(|&index| calls[index]).collect();
    let (mut calling, mut quiet) = (Cycles::new(), Cycles::new());
    for (first, block) in blocks.iter().enumerate() {
        let latest = block.predecessors.iter().map(|from| from.index()).max();
        let Some(last) = latest.filter(|&last| last >= first) else { continue };
        let next_call = callers.get(callers.partition_point(|&index| index < first));
        let list = if next_call.is_some_and(|&it| it <= last) { &mut calling } else { &mut quiet };
        match list.last_mut() {
            Some(known) if known.contains(&first) => {
                *known = *known.start()..=last.max(*known.end())
            }
            _ => list.push(first..=last),
        }
    }
    (calling, quiet)
}

/// Walks back from each use to its definition. The definitions of all that is live into a block
/// dominate it, so the earliest of them leads through every block that the others would.
fn mark_live(blocks: &mut [BlockData], mut uses: Vec<WideUse>) {
    uses.sort_unstable();
    let mut is_live_in = vec![false; blocks.len()];
    let mut pending = Vec::new();
    for WideUse { defined_in, used_in } in uses {
        pending.push(used_in);
        while let Some(index) = pending.pop() {
            blocks[index].is_wide = true;
            if index != defined_in && !is_live_in[index] {
                is_live_in[index] = true;
                pending.extend(blocks[index].predecessors.iter().map(|from| from.index()));
            }
        }
    }
}

/// Marks the blocks on the forward paths from one wide block to another.
fn mark_between(blocks: &mut [BlockData], is_near_call: &[bool]) {
    let mut follows_wide = vec![false; blocks.len()];
    for (index, block) in blocks.iter().enumerate() {
        let follows = block.predecessors.iter().any(|from| follows_wide[from.index()]);
        follows_wide[index] = block.is_wide || (follows && !is_near_call[index]);
    }
    for index in (0..blocks.len()).rev().filter(|&index| follows_wide[index]) {
        let mut later = blocks[index].successors.iter().filter(|to| to.index() > index);
        blocks[index].is_wide |= later.any(|to| blocks[to.index()].is_wide);
    }
}

/// Clears as late as no other path has joined, and before any call.
fn place_clearings(blocks: &mut [BlockData], calls: &[bool]) {
    for index in 1..blocks.len() {
        let predecessors = &blocks[index].predecessors;
        if !calls[index] && predecessors.iter().all(|from| blocks[from.index()].is_wide) {
            blocks[index].is_wide = true;
        }
    }
    for index in 0..blocks.len() {
        let block = &blocks[index];
        let is_wide = |other: &regalloc2::Block| blocks[other.index()].is_wide;
        // An edge that is not its source's only one is its target's only one.
        blocks[index].clearing = match (&block.predecessors[..], &block.successors[..]) {
            ([from], _) if !block.is_wide && is_wide(from) => Some(Clearing::AtStart),
            (_, [to])
                if block.is_wide && !is_wide(to) && blocks[to.index()].predecessors.len() > 1 =>
            {
                Some(Clearing::BeforeJump)
            }
            _ => None,
        };
    }
}
