//! The scalar code that Cranelift's verifier takes, but its back ends do not have.
//!
//! For some of it Cranelift gives an error, but for others it panics or emits those of another type.
//! So each stock instruction that a back end leaves to Cranelift is checked here first.

use crate::error::{Error, Result};
use cranelift_codegen::ir::types::{F16, F128, I8, I16, I128};
use cranelift_codegen::ir::{DataFlowGraph, Function, GlobalValueData, Inst, Opcode};
use cranelift_codegen::isa::TargetIsa;
use target_lexicon::Architecture;

/// Refuses `inst` if stock Cranelift is known to lack it.
pub(super) fn check_stock_has(
    dfg: &DataFlowGraph,
    inst: Inst,
    architecture: Architecture,
) -> Result<()> {
    use Opcode::*;

    let opcode = dfg.insts[inst].opcode();
    let is_x86 = architecture == Architecture::X86_64;
    let rare_floats = if architecture == Architecture::S390x { &[F16][..] } else { &[F16, F128] };
    let to_integer = matches!(opcode, FcvtToSint | FcvtToUint | FcvtToSintSat | FcvtToUintSat);
    let is_lacking = |ty| match opcode {
        Fadd | Fsub | Fmul | Fdiv | Fma | Fmin | Fmax | Fneg | Fabs | Fcopysign | Sqrt | Ceil
        | Floor | Trunc | Nearest | Fcmp | Fpromote | Fdemote | FcvtFromSint | FcvtFromUint => {
            rare_floats.contains(&ty)
        }
        _ if to_integer => {
            rare_floats.contains(&ty) || ty == I128 || (is_x86 && matches!(ty, I8 | I16))
        }
        Band | Bor => is_x86 && rare_floats.contains(&ty),
        Smin | Smax | Umin | Umax => matches!(architecture, Architecture::Aarch64(_)) && ty == I128,
        _ => false,
    };

    let values = dfg.inst_args(inst).iter().chain(dfg.inst_results(inst));
    match values.map(|&value| dfg.value_type(value)).find(|&ty| is_lacking(ty)) {
        Some(ty) => Err(Error::unsupported(format!(
            "Cranelift has no scalar `{opcode}` with {ty} on {architecture}"
        ))),
        None => Ok(()),
    }
}

/// Refuses a function whose frame stock Cranelift cannot set up or leave.
pub(super) fn check_stock_frame(func: &Function, isa: &dyn TargetIsa) -> Result<()> {
    let base_of = |&value: &_| match func.global_values[value] {
        GlobalValueData::Load { base, .. } => Some(base),
        _ => None,
    };
    let chain = core::iter::successors(func.stack_limit, base_of).take(func.global_values.len());
    if let Some(root) = chain.last()
        && !matches!(func.global_values[root], GlobalValueData::VMContext)
    {
        let cause =
            format!("a stack limit is `vmctx` or is loaded through it, which {root} is not");
        return Err(Error::unsupported(cause));
    }

    if isa.triple().architecture == Architecture::X86_64 && !isa.flags().preserve_frame_pointers() {
        let mut ends = func.layout.blocks().filter_map(|block| func.layout.last_inst(block));
        let opcode = |inst| func.dfg.insts[inst].opcode();
        if let Some(call) = ends.find(|&inst| opcode(inst).is_call() && opcode(inst).is_return()) {
            let cause = "on x86-64 Cranelift makes tail calls only with `preserve_frame_pointers`";
            return Err(Error::unsupported(cause).at(call));
        }
    }
    Ok(())
}
