//! The scalar instructions that Cranelift's verifier takes, but its back ends do not have.
//!
//! For some of them it gives an error, but for others it panics or emits those of another type.
//! So each stock instruction that a back end leaves to Cranelift is checked here first.

use crate::error::{Error, Result};
use cranelift_codegen::ir::types::{F16, F128, I8, I16, I128};
use cranelift_codegen::ir::{DataFlowGraph, Inst, Opcode};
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
