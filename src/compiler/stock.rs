//! The calls into stock Cranelift's compiler.

use super::output::{CompiledFunction, Record, Relocation, Symbol, Unwind};
use crate::error::{Error, Result};
use core::mem;
use cranelift_codegen::control::ControlPlane;
use cranelift_codegen::dominator_tree::DominatorTree;
use cranelift_codegen::flowgraph::ControlFlowGraph;
use cranelift_codegen::ir::Function;
use cranelift_codegen::ir::entities::AnyEntity;
use cranelift_codegen::isa::TargetIsa;
use cranelift_codegen::isa::unwind::UnwindInfo;
use cranelift_codegen::{
    CodegenError, CompiledCode, Context, FinalizedRelocTarget, verify_function,
};

pub(crate) fn verify(func: &Function, isa: &dyn TargetIsa) -> Result<()> {
    verify_function(func, isa).map_err(|errors| Error::from_codegen(&errors.into(), func))
}

/// Runs Cranelift's optimizer, to which our operations are opaque calls. Gives the analyses
/// that it leaves.
pub(crate) fn optimize(
    func: &mut Function,
    isa: &dyn TargetIsa,
) -> Result<(ControlFlowGraph, DominatorTree)> {
    let mut context = Context::for_function(mem::replace(func, Function::new()));
    let result = context.optimize(isa, &mut ControlPlane::default());
    *func = context.func;
    result.map_err(|cause| Error::from_codegen(&cause, func))?;
    Ok((context.cfg, context.domtree))
}

/// Compiles plain CLIF.
pub(crate) fn compile(
    context: &mut Context,
    isa: &dyn TargetIsa,
    listing: bool,
) -> Result<CompiledFunction> {
    context.want_disasm |= listing;
    context
        .compile(isa, &mut ControlPlane::default())
        .map_err(|error| Error::from_codegen(&error.inner, error.func))?;
    let code = context.compiled_code().expect("compiling leaves its result in the context");
    let relocations = code.buffer.relocs().iter().map(|reloc| Relocation {
        offset: reloc.offset,
        kind: reloc.kind,
        symbol: match &reloc.target {
            FinalizedRelocTarget::ExternalName(name) => Symbol::new(name, &context.func),
            FinalizedRelocTarget::Func(offset) => Symbol::Offset(*offset),
        },
        addend: reloc.addend,
    });
    Ok(CompiledFunction {
        signature: context.func.signature.clone(),
        bytes: code.code_buffer().to_vec(),
        alignment: code.buffer.alignment,
        relocations: relocations.collect(),
        record: record(code, isa),
        helpers: Vec::new(),
    })
}

/// Runs `compile` with `func` in the context, and puts the old function back if that fails.
pub(crate) fn with_function<T, E>(
    context: &mut Context,
    func: Function,
    compile: impl FnOnce(&mut Context) -> Result<T, E>,
) -> Result<T, E> {
    // The verifier would hold the old function's analyses against the new one.
    let install = |context: &mut Context, func| {
        context.cfg.clear();
        context.domtree.clear();
        mem::replace(&mut context.func, func)
    };
    let original = install(context, func);
    compile(context).inspect_err(|_| drop(install(context, original)))
}

/// The record of what Cranelift compiled, as yet without remarks.
pub(crate) fn record(code: &CompiledCode, isa: &dyn TargetIsa) -> Record {
    let locations = code.buffer.get_srclocs_sorted().iter();
    let unwind = isa.flags().unwind_info().then(|| code.create_unwind_info(isa));
    // The return address and the frame pointer lie above what the layout counts.
    const FRAME_RECORD: u32 = 16;
    let below_record = code.buffer.frame_layout().map_or(0, |layout| layout.frame_to_fp_offset);
    Record {
        size: code.buffer.total_size(),
        frame_size: FRAME_RECORD + below_record,
        traps: code.buffer.traps().to_vec(),
        source_locations: locations.map(|range| (range.start..range.end, range.loc)).collect(),
        listing: code.vcode.as_deref().map(without_unwind_notes),
        remarks: Vec::new(),
        windows_unwind: match &unwind {
            Some(Ok(Some(UnwindInfo::WindowsX64(info)))) => {
                let mut bytes = vec![0; info.emit_size()];
                info.emit(&mut bytes);
                Some(bytes)
            }
            _ => None,
        },
        unwind: match unwind {
            Some(Ok(Some(UnwindInfo::SystemV(info)))) => Unwind::Stock(info),
            _ => Unwind::None,
        },
    }
}

fn without_unwind_notes(listing: &str) -> String {
    listing.split_inclusive('\n').filter(|line| !line.trim_start().starts_with("unwind ")).collect()
}

impl Error {
    /// Explains an error that stock Cranelift found in `func`, naming
    /// the instruction where there is one.
    pub(crate) fn from_codegen(cause: &CodegenError, func: &Function) -> Error {
        let error = match cause {
            CodegenError::Verifier(errors) => match errors.0.first() {
                Some(first) => match first.location {
                    AnyEntity::Inst(inst) => Error::invalid(&first.message).at(inst),
                    entity => Error::invalid(format!("{entity}: {}", first.message)),
                },
                None => Error::invalid(cause),
            },
            CodegenError::Unsupported(what) => {
                Error::unsupported(format!("Cranelift refuses: {what}"))
            }
            CodegenError::ImplLimitExceeded | CodegenError::CodeTooLarge => {
                Error::unsupported(cause)
            }
            _ => Error::internal(cause),
        };
        error.in_function(func)
    }
}
