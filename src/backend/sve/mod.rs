//! The SVE back end: AArch64 code that runs at every vector length.
//!
//! `isle/sve` holds the lowering rules and the instruction table. Integers live in X registers,
//! floats and vectors in Z registers, and masks in P registers. A fixed vector is the low 128
//! bits of its register, so lane-wise operations lower alike for both kinds.

mod abi;
mod assembler;
mod emit;
mod encode;
mod form;
mod frame;
mod immediates;
mod listing;
mod rules;
mod select;

pub(crate) use abi::is_variant_pcs;

use super::{MachineCode, Request, native};
use crate::error::Result;
use crate::ir::flow::Flow;
use cranelift_codegen::ir::Function;

/// Compiles a legalized function.
pub(crate) fn compile(func: &mut Function, flow: &Flow, request: Request) -> Result<MachineCode> {
    native::compile::<emit::SveEmitter>(func, flow, request)
}
