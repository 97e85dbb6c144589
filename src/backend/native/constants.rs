//! Integer constants that are made where they are used.
//!
//! Value numbering and hoisting leave one copy of each constant, far from its uses. It would take
//! a register all the way there, or be spilled. So each instruction gets its own, and only a tight
//! loop shares one, which is made just before it.

use super::Reg;
use super::order::Origin;
use crate::ir::Def;
use crate::ir::flow::Flow;
use cranelift_codegen::entity::SecondaryMap;
use cranelift_codegen::ir::{Block, Function};
use rustc_hash::FxHashMap;

/// The constants that have a register and no definition yet, in a walk that goes backward.
#[derive(Default)]
pub(super) struct Constants {
    /// Those that go before the current instruction.
    due: Vec<(Def, Reg)>,
    /// Those that go before the terminator of a block.
    shared: FxHashMap<Block, Vec<(Def, Reg)>>,
    /// The block before the tight loop that the walk is in.
    preheader: Option<Block>,
}

impl Constants {
    /// Moves to the end of a machine block.
    pub fn enter(&mut self, origin: Origin, preheader: Option<Block>) {
        self.preheader = None;
        if let Origin::Block(block) = origin {
            self.preheader = preheader;
            self.due.extend(self.shared.remove(&block).into_iter().flatten());
        }
    }

    /// The register in which the current instruction finds `constant`.
    pub fn reg(&mut self, constant: Def, new: impl FnOnce() -> Reg) -> Reg {
        // The most that are searched, which keeps lowering linear.
        const RECENT: usize = 16;
        let list = match self.preheader {
            Some(block) => self.shared.entry(block).or_default(),
            None => &mut self.due,
        };
        if let Some(&(_, reg)) = list.iter().rev().take(RECENT).find(|it| it.0 == constant) {
            return reg;
        }
        let reg = new();
        list.push((constant, reg));
        reg
    }

    pub fn next_due(&mut self) -> Option<(Def, Reg)> {
        self.due.pop()
    }
}

/// For each hot block of an innermost loop without calls, the nearest block that dominates the loop.
pub(super) fn tight_loop_preheaders(
    func: &Function,
    flow: &Flow,
) -> SecondaryMap<Block, Option<Block>> {
    let loops = &flow.loops;
    let mut is_loose = flow.calling_loops(func);
    for outer in loops.loops().filter_map(|inner| loops.loop_parent(inner)) {
        is_loose[outer] = true;
    }
    let hot = flow.order.iter().filter(|&&block| !func.layout.is_cold(block));
    let in_loops = hot.filter_map(|&block| Some((block, loops.innermost_loop(block)?)));
    let mut preheaders = SecondaryMap::with_capacity(func.dfg.num_blocks());
    for (block, around) in in_loops.filter(|&(_, around)| !is_loose[around]) {
        preheaders[block] = flow.domtree.idom(loops.loop_header(around));
    }
    preheaders
}
