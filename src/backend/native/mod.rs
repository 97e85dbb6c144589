//! What the SVE and x86 back ends share: everything but the instructions.
//!
//! ```text
//! legal function ─ schedule ─ lower ─ VCode ─ isolate ─ regalloc2 ─ arrange ─ emit ─ MachineCode
//! ```
//!
//! A back end selects instructions as a [`Selector`] and encodes them as an [`Emitter`]. Control
//! flow, calls, the frame's contents and the outlining of rare opcodes are handled here.

mod arrange;
mod calls;
mod constants;
mod convention;
mod emit;
mod frame;
pub(super) mod isle;
mod isolate;
mod lower;
mod order;
mod outline;
mod schedule;
mod selector;
mod sink;
mod uses;
mod vcode;
mod virtuals;
mod wide;

pub(crate) use convention::check_signature;
pub(super) use convention::{Convention, Location, Passing};
pub(super) use emit::{Copied, Direction, Emitter, Opening};
pub(super) use frame::{FrameNeeds, Place, Spill};
pub(super) use lower::Lower;
pub(super) use selector::{Selector, Test};
pub(super) use sink::{Label, Sink};
pub(super) use vcode::{Call, Callee, Inst, Reg, Regs, Symbol};

use super::{MachineCode, Request, helper_name};
use crate::error::{Error, Result};
use crate::ir::flow::Flow;
use core::cell::RefCell;
use core::fmt::Display;
use cranelift_codegen::ir::{ExternalName, Function};
use regalloc2::checker::Checker;
use regalloc2::{Algorithm, Ctx, RegallocOptions};

thread_local! {
    /// The allocator's tables, whose memory the next function reuses.
    static ALLOCATOR: RefCell<Ctx> = RefCell::default();
}

/// Compiles a legalized function, in which no operand is an alias.
pub(super) fn compile<E: Emitter>(
    func: &mut Function,
    flow: &Flow,
    request: Request,
) -> Result<MachineCode> {
    if func.stack_limit.is_some() {
        return Err(beside_vectors("a stack limit"));
    }
    schedule::delay_steps(func, flow);
    let (vcode, helpers) = lower::lower::<E::Selector>(func, flow, request)?;

    let helper_names: Vec<_> = (request.helpers..request.helpers + helpers.len())
        .map(|index| ExternalName::User(func.declare_imported_user_function(helper_name(index))))
        .collect();

    let flags = request.isa.flags();
    let registers = E::Selector::registers(func.signature.call_conv, request);
    let options = RegallocOptions {
        verbose_log: false,
        validate_ssa: cfg!(debug_assertions),
        // The single-pass allocator ignores `OperandConstraint::Limit`.
        algorithm: Algorithm::Ion,
    };
    ALLOCATOR.with_borrow_mut(|allocator| {
        let allocation = regalloc2::run_with_ctx(&vcode, &registers, &options, allocator)
            .map_err(|error| Error::internal(format!("register allocation failed: {error}")))?;
        if flags.regalloc_checker() {
            let mut checker = Checker::new(&vcode, &registers);
            checker.prepare(allocation);
            checker.run().map_err(|errors| Error::internal(format!("{errors:?}")))?;
        }
        let code = emit::emit::<E>(func, &vcode, allocation, &helper_names, request)?;
        Ok(MachineCode { helpers, ..code })
    })
}

/// The error for something of stock Cranelift's that can be neither lowered nor outlined.
fn beside_vectors(what: impl Display) -> Error {
    Error::unsupported(format!(
        "{what} cannot share a function with vector code on this target; \
         move the vector code into a function of its own"
    ))
}
