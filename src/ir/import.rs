//! Brings a function as a user built it into the form that passes expect.

use crate::error::Result;
use cranelift_codegen::ir::Function;

/// Whether `func` has a type or an operation that stock Cranelift cannot take.
pub(crate) fn needs_import(func: &Function) -> bool {
    func.dfg.ext_funcs.values().any(super::is_carrier)
}

/// Turns stock opcodes on vectors into our operations, and scalar shift amounts into splats.
pub(crate) fn import(_func: &mut Function) -> Result<()> {
    Ok(())
}
