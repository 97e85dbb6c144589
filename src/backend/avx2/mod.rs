//! The back end for x86-64-v3, where `vscale` is 2.
//!
//! A scalable vector fills a ymm register and a fixed one an xmm register. A mask is a vector
//! whose containers are all ones or all zeros, so a compare feeds a blend as it is.
//!
//! The rules in `isle/avx2` choose among the rows of `isle/avx2/instructions.txt`, from which
//! operand constraints, bytes and listings all derive.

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
mod picks;
mod prepare;
mod rules;
mod select;
mod shuffle;

pub(crate) use prepare::prepare;

use super::{MachineCode, Request, native};
use crate::error::Result;
use crate::ir::flow::Flow;
use cranelift_codegen::ir::Function;

/// Compiles a legalized function.
pub(crate) fn compile(func: &mut Function, flow: &Flow, request: Request) -> Result<MachineCode> {
    native::compile::<emit::Avx2Emitter>(func, flow, request)
}
