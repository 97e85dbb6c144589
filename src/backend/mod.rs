//! The back ends, and what they hand to a module.

mod native;
pub(crate) mod portable;
mod refusals;
pub(crate) mod sve;
pub(crate) mod x86;

pub(crate) use native::check_signature;

use cranelift_codegen::MachTrap;
use cranelift_codegen::binemit::{Addend, CodeOffset, Reloc};
use cranelift_codegen::ir::{ExternalName, Function, SourceLoc, UserExternalName};
use gimli::write::CallFrameInstruction;
use std::ops::Range;

/// The namespace in which a function names its helpers.
pub(crate) const HELPER_NAMESPACE: u32 = u32::from_be_bytes(*b"help");

/// The name under which a function calls its helper number `index`.
pub(crate) fn helper_name(index: usize) -> UserExternalName {
    UserExternalName::new(HELPER_NAMESPACE, index as u32)
}

/// What a back end is asked to compile with.
#[derive(Clone, Copy)]
pub(crate) struct Request<'a> {
    pub isa: &'a dyn cranelift_codegen::isa::TargetIsa,
    pub machine: &'a crate::target::Machine,
    pub listing: bool,
    /// How many helpers the function has already.
    pub helpers: usize,
}

/// A function compiled by one of our own back ends.
pub(crate) struct MachineCode {
    pub bytes: Vec<u8>,
    pub alignment: u32,
    /// See [`Emitter::frame_size`](native::Emitter::frame_size).
    pub frame_size: u32,
    pub relocations: Vec<Relocation>,
    pub traps: Vec<MachTrap>,
    pub source_locations: Vec<(Range<CodeOffset>, SourceLoc)>,
    /// DWARF call frame instructions, for the CIE of the ISA's `create_systemv_cie`.
    pub unwind: Vec<(CodeOffset, CallFrameInstruction)>,
    /// Windows' `UNWIND_INFO`, if the code is for Windows and has a frame.
    pub windows_unwind: Option<Vec<u8>>,
    /// Assembly that `llvm-mc` accepts, if it was asked for.
    pub listing: Option<String>,
    /// Plain CLIF for stock Cranelift to compile, numbered from [`Request::helpers`].
    pub helpers: Vec<Function>,
}

impl MachineCode {
    /// Makes all that points into the bytes follow them to where they have `moved`.
    fn move_offsets(&mut self, moved: impl Fn(CodeOffset) -> CodeOffset) {
        let relocations = self.relocations.iter_mut().map(|it| &mut it.offset);
        let traps = self.traps.iter_mut().map(|it| &mut it.offset);
        let unwind = self.unwind.iter_mut().map(|(offset, _)| offset);
        let sources =
            self.source_locations.iter_mut().flat_map(|(it, _)| [&mut it.start, &mut it.end]);
        for offset in relocations.chain(traps).chain(unwind).chain(sources) {
            *offset = moved(*offset);
        }
    }
}

/// A place in the code that refers to a symbol.
pub(crate) struct Relocation {
    pub offset: CodeOffset,
    pub kind: Reloc,
    /// A user name is resolved by the parameters of the compiled function.
    pub name: ExternalName,
    pub addend: Addend,
}
