//! The back end for x86-64-v3, where `vscale` is 2.
//!
//! A scalable vector fills a ymm register and a fixed one an xmm register. A mask is a vector
//! whose containers are all ones or all zeros, so a compare feeds a blend as it is.
//!
//! The rules in `isle/avx2` choose among the rows of `isle/avx2/instructions.txt`, from which
//! operand constraints, bytes and listings all derive.

mod abi;
mod assembler;
mod constant;
mod emit;
mod emulate;
mod encode;
mod form;
mod frame;
mod operand;
mod prepare;
mod select;

pub(crate) use prepare::prepare;

use super::{MachineCode, Request, native};
use crate::error::Result;
use crate::ir::flow::Flow;
use cranelift_codegen::ir::{Function, TrapCode};
use emulate::LaneCopy;
use form::{Form, Size};
use operand::{Address, Cc};

/// Compiles a legalized function.
pub(crate) fn compile(func: &mut Function, flow: &Flow, request: Request) -> Result<MachineCode> {
    native::compile::<emit::Encoder>(func, flow, request)
}

/// An instruction without its registers, which lie beside it.
enum Machine {
    Plain(Plain),
    /// A form with its result in every slot, which gives the same whatever that held.
    Idiom(Form, Size),
    /// The sum of an address's terms. The flags hold anything after it.
    Sum(Size, Address<()>),
    /// Its second register, or by way of a branch its third if the condition holds.
    MoveIf(Cc),
    /// A hardware gather over zeros: the result, a temporary, the base, the indices and the mask.
    Gather {
        form: Form,
        size: Size,
        shift: u8,
        trap: Option<TrapCode>,
    },
    CopyLanes(LaneCopy),
}

/// One row of the table. A slot that is read and written has two registers, the result first.
struct Plain {
    form: Form,
    size: Size,
    memory: Option<Address<()>>,
    /// The immediate or the condition.
    number: i64,
}
