//! The sve back end.

use super::{MachineCode, Request};
use crate::error::{Error, Result};
use cranelift_codegen::ir::Function;

/// Compiles a legalized function.
pub(crate) fn compile(_func: &mut Function, _request: Request) -> Result<MachineCode> {
    Err(Error::unsupported("the sve back end is missing"))
}

/// Whether a function of this signature follows the SVE variant of AAPCS64.
pub(crate) fn is_variant_pcs(signature: &cranelift_codegen::ir::Signature) -> bool {
    use crate::ir::VectorType;
    let mut types = signature.params.iter().chain(&signature.returns).map(|p| p.value_type);
    types.any(|ty| ty.is_scalable() || ty.is_mask())
}
