//! The back ends for x86-64-v3, where `vscale` is 2, and x86-64-v4, where it is 4.
//!
//! A scalable vector fills a ymm or zmm register, and a fixed one an xmm register. On AVX2 a mask
//! is a vector whose containers are all ones or all zeros, so a compare feeds a blend as it is. On
//! AVX-512 it lies in a mask register.
//!
//! The rules in `isle/x86`, `isle/avx2` and `isle/avx512` choose among the rows of
//! `isle/x86/instructions.txt`, from which operand constraints, bytes and listings all derive.

mod abi;
mod assembler;
mod compact;
mod constant;
mod emit;
mod emulate;
mod encode;
mod form;
mod frame;
mod listing;
mod maskmov;
mod operand;
mod permutation;
mod picks;
mod prepare;
mod rules;
mod select;
mod shuffle;
mod windows;

pub(crate) use prepare::prepare;

use super::{MachineCode, Request, native};
use crate::error::Result;
use crate::ir::flow::Flow;
use cranelift_codegen::ir::Function;

/// Compiles a legalized function.
pub(crate) fn compile(func: &mut Function, flow: &Flow, request: Request) -> Result<MachineCode> {
    native::compile::<emit::X86Emitter>(func, flow, request)
}
