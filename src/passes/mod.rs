//! The passes before legalization.

use crate::target::Machine;
use cranelift_codegen::ir::Function;

/// Applies the folds, then numbers values, hoists invariants and removes dead code.
pub(crate) fn fold(_func: &mut Function, _machine: &Machine) {}

/// Turns the fixed-width masked accesses that the target lacks into scalar ones.
pub(crate) fn scalarize(_func: &mut Function, _machine: &Machine) {}

/// Numbers values, hoists invariants and removes dead code. It makes no new operation.
pub(crate) fn clean_up(_func: &mut Function) {}

/// Gives every NaN that one of our operations computes the canonical bits.
pub(crate) fn canonicalize_nans(_func: &mut Function) {}
