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
mod guards;
mod transfer;

use crate::ir::{Def, Node, VectorType, View};
use crate::target::{Backend, Machine};
use cranelift_codegen::ir::{DataFlowGraph, Function};
use transfer::Transfer;

/// Which masked accesses of fixed width a target has.
#[derive(Clone, Copy)]
struct Support {
    loads_and_stores: bool,
    gathers_and_scatters: bool,
    groups: bool,
}

impl Support {
    fn of(machine: &Machine) -> Self {
        match machine.backend {
            Backend::Sve => Self {
                loads_and_stores: true,
                gathers_and_scatters: machine.min_vector_bits.is_some(),
                groups: false,
            },
            // Its back end emulates those that the processor lacks.
            Backend::Avx2 => {
                Self { loads_and_stores: true, gathers_and_scatters: true, groups: true }
            }
            Backend::Portable => {
                Self { loads_and_stores: false, gathers_and_scatters: false, groups: false }
            }
        }
    }

    fn allows(self, node: &Node) -> bool {
        match node {
            Node::MaskedLoad { .. } | Node::MaskedStore { .. } => self.loads_and_stores,
            Node::Gather { .. } | Node::Scatter { .. } => self.gathers_and_scatters,
            Node::LoadGroup { .. } | Node::StoreGroup { .. } => self.groups,
            _ => true,
        }
    }
}

/// Turns the fixed-width masked accesses that the target lacks into scalar ones.
pub(crate) fn scalarize(func: &mut Function, machine: &Machine) {
    let support = Support::of(machine);
    let insts = func.layout.blocks().flat_map(|block| func.layout.block_insts(block));
    let illegal: Vec<_> = insts
        .filter_map(|inst| Some((inst, func.dfg.vector_def(inst)?)))
        .filter(|(_, def)| !support.allows(&def.node) && !involves_scalable(&func.dfg, def))
        .filter_map(|(inst, def)| Some((inst, Transfer::of(def)?)))
        .collect();
    if illegal.is_empty() {
        return;
    }
    let has_indices = illegal.iter().any(|(_, transfer)| transfer.is_scattered());
    // Splitting a block visits what follows the split, so going backward visits each part once.
    for (inst, transfer) in illegal.into_iter().rev() {
        guards::expand(func, inst, &transfer);
    }
    if has_indices {
        // Many an index is a splat or a constant stride, whose lanes fold away.
        super::fold(func, machine);
    } else {
        super::clean_up(func);
    }
}

/// Whether an operand or a result has a lane count that is unknown until run time.
fn involves_scalable(dfg: &DataFlowGraph, def: &Def) -> bool {
    let operands = def.node.operands().into_iter().map(|value| dfg.value_type(value));
    operands.chain([def.ty]).any(VectorType::is_scalable)
}
