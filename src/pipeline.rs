//! The passes that follow the vectorizer, in order.

use crate::backend::{self, MachineCode, Request};
use crate::error::{Error, ErrorKind, Result};
use crate::ir::flow::Flow;
use crate::ir::{self, Stage};
use crate::passes;
use crate::target::Backend;
use cranelift_codegen::ir::Function;
use cranelift_codegen::isa::TargetIsa;

/// Brings a function as the user built it into the form that passes expect, or says what is
/// wrong with it.
pub(crate) fn import(func: &mut Function, isa: &dyn TargetIsa) -> Result<()> {
    ir::import(func)?;
    ir::verify(func, Stage::Source, Some(isa))
}

/// Runs the passes before legalization on an imported function, and gives its control flow.
pub(crate) fn optimize(func: &mut Function, request: Request) -> Result<Flow> {
    let Request { isa, machine, .. } = request;
    if machine.backend == Backend::Portable {
        backend::portable::pin(func);
    }
    let (cfg, domtree) = crate::compiler::stock::optimize(func, isa)?;
    let mut flow = Flow::with_dominators(func, cfg, domtree);
    if isa.flags().enable_nan_canonicalization() {
        passes::canonicalize_nans(func);
    }
    passes::fold(func, &mut flow, machine);
    check("folding", func, Stage::Source, isa)?;
    passes::scalarize(func, &mut flow, machine);
    check("scalarization", func, Stage::Source, isa)?;
    Ok(flow)
}

/// Cleans up an optimized function that is to be shown. One that is compiled can wait until
/// it is legal.
pub(crate) fn tidy(func: &mut Function, flow: &mut Flow, request: Request) -> Result<()> {
    passes::clean_up(func, flow);
    check("cleaning up", func, Stage::Source, request.isa)
}

/// Leaves an optimized function with only the types and operations that the target has.
pub(crate) fn legalize(func: &mut Function, flow: &mut Flow, request: Request) -> Result<()> {
    let Request { isa, machine, .. } = request;
    if machine.backend == Backend::Avx2 {
        backend::avx2::prepare(func);
    }
    crate::legalize::legalize(func, flow, machine)?;
    passes::clean_up(func, flow);
    check("legalization", func, Stage::Legalized, isa)
}

/// Lowers a legalized function to machine code, or else in place to plain CLIF.
pub(crate) fn lower(
    func: &mut Function,
    flow: &Flow,
    request: Request,
) -> Result<Option<MachineCode>> {
    let Request { isa, machine, .. } = request;
    match machine.backend {
        Backend::Sve => backend::sve::compile(func, flow, request).map(Some),
        Backend::Avx2 => backend::avx2::compile(func, flow, request).map(Some),
        Backend::Portable => backend::portable::lower(func, isa, machine).map(|()| None),
    }
}

/// Verifies the work of a pass, in debug builds.
pub(crate) fn check(pass: &str, func: &Function, stage: Stage, isa: &dyn TargetIsa) -> Result<()> {
    if !cfg!(debug_assertions) {
        return Ok(());
    }
    ir::verify(func, stage, Some(isa)).map_err(|mut error: Error| {
        error.0.kind = ErrorKind::Internal;
        error.0.cause = format!("after {pass}: {}", error.0.cause);
        error
    })
}
