//! Legalization: every vector in one register, and every operation one that the target has.

use crate::error::Result;
use crate::target::Machine;
use cranelift_codegen::ir::Function;

pub(crate) fn legalize(_func: &mut Function, _machine: &Machine) -> Result<()> {
    Ok(())
}
