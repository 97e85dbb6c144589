//! The order in which allocated blocks are emitted, and how each is left.
//!
//! The aim is to take few branches: one for each turn of a loop, and none to pass an early exit.

use super::vcode::VCode;
use super::{Inst, Selector};
use regalloc2::{Block, Function as _, InstOrEdit, Output};
use smallvec::SmallVec;

/// The blocks to emit.
pub(super) struct Arrangement {
    pub sequence: Vec<(Block, Exit)>,
    /// By block number.
    pub entries: Vec<Entry>,
}

/// How a block is reached.
#[derive(Clone, Copy, Default)]
pub(super) struct Entry {
    /// Whether a branch or a table names it.
    pub is_target: bool,
    pub from_table: bool,
    /// Whether a loop branches back to here.
    pub starts_loop: bool,
    is_fallen_into: bool,
}

/// What stands for a block's terminator.
pub(super) enum Exit {
    /// A return or a trap, as it is.
    Final,
    /// The default, and then the targets.
    Table(Vec<Block>),
    Always(Onward),
    /// Goes to `to` if the condition holds, or with `is_inverted` if it does not.
    Branch {
        to: Block,
        is_inverted: bool,
        otherwise: Onward,
    },
}

/// A way on that has no condition.
#[derive(Clone, Copy)]
pub(super) enum Onward {
    Next,
    Jump(Block),
    /// In place of a jump to a block that does nothing but return.
    Return,
}

/// Arranges the blocks. With `repeats_return`, a return is no longer than a jump to one.
pub(super) fn arrange<S: Selector>(
    vcode: &VCode<S>,
    allocation: &Output,
    repeats_return: bool,
) -> Arrangement {
    let mut arranger = Arranger {
        vcode,
        allocation,
        repeats_return,
        forwards: (0..vcode.blocks.len()).map(Block::new).collect(),
        entries: vec![Entry::default(); vcode.blocks.len()],
    };
    arranger.forward_empty_blocks();
    let order = arranger.with_latches_first();
    let mut order = arranger.with_detours_aside(&order);
    order.sort_by_key(|&block| vcode.is_block_cold(block));

    let with_exit = |(position, &block): (usize, &Block)| {
        (block, arranger.exit(block, order.get(position + 1).copied()))
    };
    let mut sequence: Vec<_> = order.iter().enumerate().map(with_exit).collect();
    let entries = arranger.entries;
    sequence.retain(|&(block, _)| {
        let entry = entries[block.index()];
        block == vcode.entry_block() || entry.is_target || entry.is_fallen_into
    });
    Arrangement { sequence, entries }
}

struct Arranger<'a, S: Selector> {
    vcode: &'a VCode<S>,
    allocation: &'a Output,
    repeats_return: bool,
    /// For each block, where control goes on to if the block is nothing but a jump.
    forwards: Vec<Block>,
    entries: Vec<Entry>,
}

impl<S: Selector> Arranger<'_, S> {
    /// The first instruction of `block`, unless a move or a clearing comes before it.
    fn opening(&self, block: Block) -> Option<&Inst<S>> {
        if self.vcode.blocks[block.index()].clearing.is_some() {
            return None;
        }
        match self.allocation.block_insts_and_edits(self.vcode, block).next()? {
            InstOrEdit::Inst(inst) => Some(&self.vcode.insts[inst.index()].inst),
            InstOrEdit::Edit(_) => None,
        }
    }

    fn terminator(&self, block: Block) -> &Inst<S> {
        &self.vcode.insts[self.vcode.block_insns(block).last().index()].inst
    }

    fn successors(&self, block: Block) -> SmallVec<[Block; 2]> {
        self.vcode.block_succs(block).iter().map(|to| self.forwards[to.index()]).collect()
    }

    fn is_repeated_return(&self, block: Block) -> bool {
        self.repeats_return && matches!(self.opening(block), Some(Inst::Return))
    }

    /// Sees through the blocks that allocation left with nothing but a jump.
    fn forward_empty_blocks(&mut self) {
        // Every cycle has a block that a later one jumps to. Keeping those keeps empty loops.
        for (index, data) in self.vcode.blocks.iter().enumerate().skip(1).rev() {
            let is_jumped_back_to = data.predecessors.iter().any(|from| from.index() >= index);
            if !is_jumped_back_to && matches!(self.opening(Block::new(index)), Some(Inst::Jump)) {
                self.forwards[index] = self.forwards[data.successors[0].index()];
            }
        }
    }

    /// The blocks that are not forwarded, with the moves of a back edge just before the loop's head.
    fn with_latches_first(&mut self) -> Vec<Block> {
        let vcode = self.vcode;
        let is_kept = |block: &Block| self.forwards[block.index()] == *block;
        let mut order = Vec::with_capacity(vcode.blocks.len());
        let mut is_placed = vec![false; vcode.blocks.len()];
        for block in (0..vcode.blocks.len()).map(Block::new).filter(is_kept) {
            if vcode.blocks[block.index()].is_loop_head {
                let is_latch = |from: &Block| {
                    from.index() > block.index()
                        && is_kept(from)
                        && vcode.block_succs(*from) == [block]
                        && vcode.block_insns(*from).len() == 1
                        && vcode.is_block_cold(*from) == vcode.is_block_cold(block)
                };
                let latch = vcode.block_preds(block).iter().copied().rfind(is_latch);
                self.entries[latch.unwrap_or(block).index()].starts_loop = true;
                if let Some(latch) = latch {
                    is_placed[latch.index()] = true;
                    order.push(latch);
                }
            }
            if !is_placed[block.index()] {
                order.push(block);
            }
        }
        order
    }

    /// Moves each block that a branch would only skip over, if it has a better place: before
    /// its successor where nothing falls into that, or last if it returns.
    fn with_detours_aside(&self, order: &[Block]) -> Vec<Block> {
        let count = self.vcode.blocks.len();
        let mut is_fallen_into = vec![false; count];
        for pair in order.windows(2) {
            is_fallen_into[pair[1].index()] = self.successors(pair[0]).contains(&pair[1]);
        }

        let (mut is_moved, mut before, mut last) = (vec![false; count], vec![None; count], vec![]);
        for &[from, detour, after] in order.array_windows() {
            let Some(to) = self.detour_target(from, detour, after) else { continue };
            if is_fallen_into[after.index()] {
                continue;
            } else if self.is_repeated_return(to) {
                last.push(detour);
            } else if !is_fallen_into[to.index()] && !is_moved[to.index()] {
                before[to.index()] = Some(detour);
                is_fallen_into[to.index()] = true;
            } else {
                continue;
            }
            is_moved[detour.index()] = true;
            is_fallen_into[after.index()] = true;
        }

        let kept = |block: &Block| (!is_moved[block.index()]).then_some(*block);
        let arranged = order.iter().flat_map(|block| [before[block.index()], kept(block)]);
        arranged.flatten().chain(last).collect()
    }

    /// Where `detour` jumps, if `from` chooses between it and `after`.
    fn detour_target(&self, from: Block, detour: Block, after: Block) -> Option<Block> {
        let (&[a, b], &[to]) = (&self.successors(from)[..], &self.successors(detour)[..]) else {
            return None;
        };
        let is_skipped = [a, b] == [detour, after] || [a, b] == [after, detour];
        (is_skipped && to != detour && !self.entries[detour.index()].starts_loop).then_some(to)
    }

    /// Decides how `block` is left, and records how that reaches its successors.
    fn exit(&mut self, block: Block, next: Option<Block>) -> Exit {
        let successors = self.successors(block);
        match (self.terminator(block), &successors[..]) {
            (_, []) => Exit::Final,
            (Inst::Table, _) => {
                for to in &successors {
                    let entry = &mut self.entries[to.index()];
                    (entry.is_target, entry.from_table) = (true, true);
                }
                Exit::Table(successors.into_vec())
            }
            (_, &[taken, other]) if taken != other => {
                // Branch to the successor that does not follow, or else to the innermost loop.
                let depth =
                    |to: Block| self.entries[to.index()].starts_loop.then_some((to <= block, to));
                let is_inverted =
                    Some(taken) == next || (Some(other) != next && depth(other) > depth(taken));
                let (to, other) = if is_inverted { (other, taken) } else { (taken, other) };
                self.entries[to.index()].is_target = true;
                Exit::Branch { to, is_inverted, otherwise: self.onward(other, next) }
            }
            (_, &[to, ..]) => Exit::Always(self.onward(to, next)),
        }
    }

    fn onward(&mut self, to: Block, next: Option<Block>) -> Onward {
        let falls = Some(to) == next;
        if self.is_repeated_return(to) && !falls {
            Onward::Return
        } else if falls {
            self.entries[to.index()].is_fallen_into = true;
            Onward::Next
        } else {
            self.entries[to.index()].is_target = true;
            Onward::Jump(to)
        }
    }
}
