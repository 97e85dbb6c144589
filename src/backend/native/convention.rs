//! Where a signature's values travel.

use super::{Selector, beside_vectors};
use crate::backend::Request;
use crate::error::{Error, Result};
use crate::target::{Backend, Machine};
use cranelift_codegen::ir::{ArgumentPurpose, Signature};
use cranelift_codegen::isa::CallConv;
use regalloc2::{PReg, PRegSet};

/// A register, or memory at an offset: among the stack arguments for a parameter, and in the
/// return area for a result.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Location {
    Register(PReg),
    Memory(u32),
}

/// How one parameter or result travels.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Passing {
    Direct(Location),
    /// The low and high halves of an `i128`.
    Pair(Location, Location),
    /// The caller makes a copy of this many bytes and passes its address.
    Reference(Location, u32),
}

impl Passing {
    /// The location of each register of the value, or that of its address.
    pub(super) fn locations(self) -> impl Iterator<Item = Location> {
        let (first, second) = match self {
            Passing::Direct(only) | Passing::Reference(only, _) => (only, None),
            Passing::Pair(low, high) => (low, Some(high)),
        };
        [first].into_iter().chain(second)
    }
}

/// A signature under its calling convention.
#[derive(Clone, Debug, Default)]
pub(crate) struct Convention {
    pub params: Vec<Passing>,
    pub results: Vec<Passing>,
    pub stack_bytes: u32,
    /// What the stack pointer is a multiple of at the call.
    pub stack_alignment: u32,
    /// The register that points to the results in memory, and their size.
    pub return_area: Option<(PReg, u32)>,
    /// The register in which the callee gives back its `sret` parameter.
    pub struct_return: Option<PReg>,
    /// The registers that the callee may overwrite, wholly or in part.
    pub clobbers: PRegSet,
}

impl Convention {
    /// Where the values of `signature` travel, or why that is not supported.
    pub(super) fn of<S: Selector>(signature: &Signature, request: Request) -> Result<Self> {
        check_signature(signature, request.machine)?;
        S::convention(signature, request)
    }
}

/// Refuses a signature that our own back ends can neither define nor call.
pub(crate) fn check_signature(signature: &Signature, machine: &Machine) -> Result<()> {
    let is_x86 = machine.backend != Backend::Sve;
    let is_known = match signature.call_conv {
        CallConv::SystemV | CallConv::Fast => true,
        CallConv::WindowsFastcall => is_x86,
        _ => false,
    };
    if !is_known {
        let names =
            if is_x86 { "windows_fastcall, system_v and fast" } else { "system_v and fast" };
        return Err(Error::unsupported(format!(
            "vector code on this target has the calling conventions {names}, but not {}",
            signature.call_conv
        )));
    }
    let mut purposes = signature.params.iter().map(|param| param.purpose);
    if purposes.any(|purpose| matches!(purpose, ArgumentPurpose::StructArgument(_))) {
        return Err(beside_vectors("an `sarg` parameter"));
    }
    Ok(())
}
