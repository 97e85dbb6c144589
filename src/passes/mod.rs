//! The passes before legalization.

mod constants;
mod dead;
mod flags;
mod fold;
mod hoist;
mod masks;
mod memory;
mod nans;
mod number;
mod scalarize;

pub(crate) use constants::rematerialize_constants;
pub(crate) use dead::remove_dead_code;
pub(crate) use fold::fold;
pub(crate) use nans::canonicalize_nans;
pub(crate) use scalarize::Scalarizer;

use crate::ir::flow::Flow;
use cranelift_codegen::ir::Function;

/// Numbers values, hoists invariants and removes dead code. It makes no new operation.
pub(crate) fn clean_up(func: &mut Function, flow: &mut Flow) {
    dead::remove_redundant_params(func, flow);
    dead::remove_dead_code(func, flow);
    // Hoisting goes first, so that copies from the arms of a branch meet and are merged.
    if hoist::hoist(func, flow) == hoist::Blocks::Added {
        *flow = Flow::of(func);
    }
    number::number_values(func, flow);
}
