//! The avx2 back end.

use super::{MachineCode, Request};
use crate::error::{Error, Result};
use cranelift_codegen::ir::Function;

/// Compiles a legalized function.
pub(crate) fn compile(_func: &mut Function, _request: Request) -> Result<MachineCode> {
    Err(Error::unsupported("the avx2 back end is missing"))
}

/// Gives fixed vectors of 256 bits or more the scalable types that hold them.
pub(crate) fn prepare(_func: &mut Function) {}
