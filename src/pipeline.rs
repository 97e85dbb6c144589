//! The passes, in order.

use crate::backend::{self, MachineCode, Request};
use crate::error::{Error, Result};
use crate::ir::{self, Stage};
use crate::legalize::legalize;
use crate::passes;
use crate::target::{Backend, Machine};
use cranelift_codegen::Context;
use cranelift_codegen::ir::Function;
use cranelift_codegen::isa::TargetIsa;

/// What a back end makes of a function.
pub(crate) enum Body {
    /// The function is now plain CLIF, for stock Cranelift.
    Plain,
    Native(MachineCode),
}

/// Runs the passes before legalization on an imported, verified and vectorized function.
pub(crate) fn optimize(
    context: &mut Context,
    isa: &dyn TargetIsa,
    machine: &Machine,
) -> Result<()> {
    if machine.backend == Backend::Portable {
        backend::portable::pin(&mut context.func);
    }
    context.optimize(isa, &mut Default::default()).map_err(Error::internal)?;

    let func = &mut context.func;
    if isa.flags().enable_nan_canonicalization() {
        passes::canonicalize_nans(func);
    }
    passes::fold(func, machine);
    check(func, Stage::Source)?;
    passes::scalarize(func, machine);
    check(func, Stage::Source)
}

/// Legalizes and lowers an optimized function.
pub(crate) fn lower(func: &mut Function, request: Request) -> Result<Body> {
    let machine = request.machine;
    if machine.backend == Backend::Avx2 {
        backend::avx2::prepare(func);
    }
    legalize(func, machine)?;
    passes::clean_up(func);
    check(func, Stage::Legalized)?;

    Ok(match machine.backend {
        Backend::Sve => Body::Native(backend::sve::compile(func, request)?),
        Backend::Avx2 => Body::Native(backend::avx2::compile(func, request)?),
        Backend::Portable => {
            backend::portable::lower(func, request.isa, machine)?;
            Body::Plain
        }
    })
}

/// Verifies the work of a pass, in debug builds.
fn check(func: &Function, stage: Stage) -> Result<()> {
    if cfg!(debug_assertions) { ir::verify(func, stage) } else { Ok(()) }
}
