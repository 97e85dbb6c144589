//! Scalarization of the fixed-width masked accesses that a target lacks.
//!
//! ```text
//! v3 = masked_load.i64x2 v0, v1, v2         v4 = mask_to_bits v1, 0
//!                                           if v4 == 0b11: v3 = load.i64x2 v0
//!                                           else: v3 = v2
//!                                                 if v4 & 1: v3[0] = load.i64 v0
//!                                                 if v4 & 2: v3[1] = load.i64 v0+8
//! ```
//!
//! Under a constant mask there is no branch, only the accesses of the lanes that are on.

mod emit;
mod full;
mod lanes;
mod transfer;

use super::dead;
use crate::ir::flow::Flow;
use crate::ir::{Def, Effect, Node, VectorType, View};
use crate::target::{Backend, Machine};
use cranelift_codegen::ir::{DataFlowGraph, Function, Inst};
use transfer::Transfer;

/// The pass, which knows the masked accesses of fixed width that a target has.
#[derive(Clone, Copy)]
pub(crate) struct Scalarizer {
    loads_and_stores: bool,
    gathers_and_scatters: bool,
}

impl Scalarizer {
    /// The pass for `machine`, unless that has every access of `func`.
    pub fn needed_by(func: &Function, machine: &Machine) -> Option<Self> {
        let this = Self::of(machine);
        let has_all = this.loads_and_stores && this.gathers_and_scatters;
        (!has_all && this.lacking(func).next().is_some()).then_some(this)
    }

    /// Gives the contiguous accesses a faster path, for when every lane is on.
    pub fn test_for_full_masks(self, func: &mut Function) {
        full::test_for_full_masks(func, self);
    }

    /// Turns the accesses that the target lacks into scalar ones, and gives the new control flow.
    pub fn expand(self, func: &mut Function) -> Flow {
        // Splitting a block visits what follows the split, so going backward visits each part once.
        for (inst, transfer) in Vec::from_iter(self.lacking(func)).into_iter().rev() {
            lanes::expand(func, inst, &transfer);
        }
        // A tail's own copy of its mask must not be merged with an original that nothing uses.
        let flow = Flow::of(func);
        dead::remove_dead_code(func, &flow);
        flow
    }

    fn of(machine: &Machine) -> Self {
        match machine.backend {
            Backend::Sve => Self {
                loads_and_stores: true,
                gathers_and_scatters: machine.min_vector_bits.is_some(),
            },
            // Its back end emulates those that the processor lacks.
            Backend::Avx2 | Backend::Avx512 => {
                Self { loads_and_stores: true, gathers_and_scatters: true }
            }
            Backend::Portable => Self { loads_and_stores: false, gathers_and_scatters: false },
        }
    }

    /// The legalizer makes a group of contiguous accesses, or for three fields of scattered ones.
    fn has_groups(self, fields: usize) -> bool {
        if fields == 3 { self.gathers_and_scatters } else { self.loads_and_stores }
    }

    /// What `inst` does, if it is to be scalarized.
    fn lacks(self, dfg: &DataFlowGraph, inst: Inst) -> Option<Transfer> {
        if dfg.effect(inst) == Effect::Pure {
            return None;
        }
        let def = dfg.vector_def(inst)?;
        let is_legal = match def.node {
            Node::MaskedLoad { .. } | Node::MaskedStore { .. } => self.loads_and_stores,
            Node::Gather { .. } | Node::Scatter { .. } => self.gathers_and_scatters,
            Node::LoadGroup { count, .. } => self.has_groups(count as usize),
            Node::StoreGroup { values, .. } => self.has_groups(values.len()),
            _ => true,
        };
        if is_legal || involves_scalable(dfg, &def) { None } else { Transfer::of(def) }
    }

    fn lacking(self, func: &Function) -> impl Iterator<Item = (Inst, Transfer)> {
        let insts = func.layout.blocks().flat_map(|block| func.layout.block_insts(block));
        insts.filter_map(move |inst| Some((inst, self.lacks(&func.dfg, inst)?)))
    }
}

/// Whether an operand or a result has a lane count that is unknown until run time.
fn involves_scalable(dfg: &DataFlowGraph, def: &Def) -> bool {
    let operands = def.node.operands().into_iter().map(|value| dfg.value_type(value));
    operands.chain([def.ty]).any(VectorType::is_scalable)
}
