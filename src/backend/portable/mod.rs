//! The portable back end, which rewrites vector code to plain CLIF.

use crate::error::{Error, Result};
use crate::target::Machine;
use cranelift_codegen::ir::Function;
use cranelift_codegen::isa::TargetIsa;

/// Makes `vscale` 1, which turns each scalable type into a fixed one.
pub(crate) fn pin(_func: &mut Function) {}

/// Rewrites a legalized function so that stock Cranelift compiles it.
pub(crate) fn lower(_func: &mut Function, _isa: &dyn TargetIsa, _machine: &Machine) -> Result<()> {
    Err(Error::unsupported("the portable back end is missing"))
}
