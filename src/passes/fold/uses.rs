//! How often each value is used.

use crate::ir::View;
use cranelift_codegen::entity::SecondaryMap;
use cranelift_codegen::ir::{DataFlowGraph, Function, Inst, Value};

/// Counts that are never too low. An instruction counts until it is removed, even if it is dead.
pub(super) struct Uses(SecondaryMap<Value, u32>);

impl Uses {
    pub fn count(func: &Function) -> Self {
        let mut uses = Self(SecondaryMap::new());
        uses.0.resize(func.dfg.num_values());
        for inst in func.layout.blocks().flat_map(|block| func.layout.block_insts(block)) {
            uses.add(&func.dfg, inst);
        }
        uses
    }

    pub fn add(&mut self, dfg: &DataFlowGraph, inst: Inst) {
        dfg.visit_values(inst, |value| self.0[dfg.resolve_aliases(value)] += 1);
    }

    pub fn remove(&mut self, dfg: &DataFlowGraph, inst: Inst) {
        dfg.visit_values(inst, |value| self.0[dfg.resolve_aliases(value)] -= 1);
    }

    /// Gives the users of `old` to `new`.
    pub fn redirect(&mut self, old: Value, new: Value) {
        self.0[new] += self.0[old];
    }

    pub fn is_sole(&self, value: Value) -> bool {
        self.0[value] == 1
    }
}
