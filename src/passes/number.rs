//! Value numbering: an instruction that repeats one that dominates it is removed.
//!
//! That holds for one that may trap too, since the first would have trapped already, and for a
//! load that sees the same version of memory.

use super::memory::{Memory, Version};
use crate::ir::flow::Flow;
use crate::ir::{Def, Effect, Node, Op, View};
use cranelift_codegen::ir::{Block, Function, Inst, InstructionData, Type};
use rustc_hash::{FxBuildHasher, FxHashMap};
use std::collections::hash_map::Entry;

/// Instructions with equal keys give equal results.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) enum Key {
    Operation(Def),
    Load(Def, Version),
    Stock(InstructionData, Type),
}

/// What is known at the point that a walk in [`Flow::order`] has reached.
pub(super) struct Numbering<'a> {
    pub flow: &'a Flow,
    pub memory: Memory,
    pub block: Block,
    /// An entry that does not dominate this block dominates no later one, so it is overwritten.
    table: FxHashMap<Key, (Inst, Block)>,
}

impl<'a> Numbering<'a> {
    pub fn new(func: &Function, flow: &'a Flow) -> Self {
        let memory = Memory::new(func, flow);
        let table = FxHashMap::with_capacity_and_hasher(func.dfg.num_insts() / 2, FxBuildHasher);
        Self { flow, memory, block: flow.order[0], table }
    }

    /// Moves to the start of the next block.
    pub fn enter(&mut self, func: &Function, block: Block) {
        self.block = block;
        self.memory.enter(func, self.flow, block);
    }

    /// Moves past `inst`, which does `def`, and removes it if it is redundant.
    pub fn visit(&mut self, func: &mut Function, inst: Inst, def: Def) {
        let Some(key) = self.key(func, def) else { return self.memory.step(inst, &def.node) };
        match self.table.entry(key) {
            Entry::Occupied(known) if self.flow.dominates(known.get().1, self.block) => {
                func.dfg.replace_with_aliases(inst, known.get().0);
                func.layout.remove_inst(inst);
            }
            entry => drop(entry.insert_entry((inst, self.block))),
        }
    }

    /// Moves past `inst`, which is not redundant.
    pub fn record(&mut self, inst: Inst, def: Def, key: Option<Key>) {
        self.memory.step(inst, &def.node);
        if let Some(key) = key {
            self.table.insert(key, (inst, self.block));
        }
    }

    /// An instruction with this key that dominates the current point.
    pub fn find(&self, key: &Key) -> Option<Inst> {
        let &(inst, block) = self.table.get(key)?;
        self.flow.dominates(block, self.block).then_some(inst)
    }

    /// The key of `def` at the current point, unless it must run each time.
    pub fn key(&self, func: &mut Function, def: Def) -> Option<Key> {
        match (def.node, def.node.effect()) {
            (_, Effect::Stores) => None,
            (node, Effect::Loads) => {
                Some(Key::Load(def, self.memory.version(node.access()?.flags)))
            }
            (Node::Other { inst, .. }, _) => {
                let dfg = &mut func.dfg;
                for index in 0..dfg.inst_args(inst).len() {
                    dfg.inst_args_mut(inst)[index] =
                        dfg.resolve_aliases(dfg.inst_args(inst)[index]);
                }
                Some(Key::Stock(dfg.insts[inst], def.ty))
            }
            (Node::Binary { op, a, b }, _) if commutes(op) && b < a => {
                Some(Key::Operation(Def::new(def.ty, Node::Binary { op, a: b, b: a })))
            }
            _ => Some(Key::Operation(def)),
        }
    }
}

/// Removes every redundant instruction.
pub(super) fn number_values(func: &mut Function, flow: &Flow) {
    let mut numbering = Numbering::new(func, flow);
    for &block in &flow.order {
        numbering.enter(func, block);
        let mut next = func.layout.first_inst(block);
        while let Some(inst) = next {
            next = func.layout.next_inst(inst);
            numbering.visit(func, inst, func.dfg.def(inst));
        }
    }
}

/// Whether swapping the two operands changes nothing but the payload of a NaN.
pub(super) fn commutes(op: Op) -> bool {
    use Op::*;
    matches!(op, Iadd | Imul | Smulhi | Umulhi | Smin | Smax | Umin | Umax | Band | Bor | Bxor)
        || matches!(op, SaddSat | UaddSat | AvgRound | SqmulRoundSat | Fadd | Fmul | Fmin | Fmax)
}
