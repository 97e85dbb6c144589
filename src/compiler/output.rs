//! What compiling a function gives, whichever back end did it.

use crate::Remark;
use crate::backend::{HELPER_NAMESPACE, MachineCode};
use core::ops::Range;
use cranelift_codegen::MachTrap;
use cranelift_codegen::binemit::{Addend, CodeOffset, Reloc};
use cranelift_codegen::ir::{
    ExternalName, Function, KnownSymbol, LibCall, Signature, SourceLoc, TrapCode, UserFuncName,
};
use cranelift_codegen::isa::TargetIsa;
use cranelift_codegen::isa::unwind::systemv;
use gimli::write::{Address, CallFrameInstruction, FrameDescriptionEntry};
use target_lexicon::OperatingSystem;

/// The machine code of a function, not yet linked, as [`Compiler::compile`] gives it.
///
/// [`Compiler::compile`]: crate::Compiler::compile
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct CompiledFunction {
    /// The signature of the code, with vectors split as the target passes them.
    pub(crate) signature: Signature,
    /// The instructions and their constants.
    pub bytes: Vec<u8>,
    /// The alignment, in bytes, that the code needs.
    pub alignment: u32,
    /// The places in the code that refer to symbols.
    pub relocations: Vec<Relocation>,
    /// What is known about the code.
    pub record: Record,
    /// Parts of the function that became functions of their own. See [`Symbol::Helper`].
    pub helpers: Vec<CompiledFunction>,
}

impl CompiledFunction {
    /// Takes what one of our back ends made of `func`, leaving out the helpers.
    pub(super) fn native(code: MachineCode, func: &Function, isa: &dyn TargetIsa) -> Self {
        let relocations = code.relocations.iter().map(|reloc| Relocation {
            offset: reloc.offset,
            kind: reloc.kind,
            symbol: Symbol::new(&reloc.name, func),
            addend: reloc.addend,
        });
        let mut traps = code.traps;
        traps.sort_by_key(|trap| trap.offset);
        let unwind =
            if isa.flags().unwind_info() { Unwind::Native(code.unwind) } else { Unwind::None };
        let is_windows = isa.triple().operating_system == OperatingSystem::Windows;
        let windows_unwind =
            code.windows_unwind.filter(|_| is_windows && isa.flags().unwind_info());
        Self {
            record: Record {
                size: code.bytes.len() as u32,
                frame_size: code.frame_size,
                traps,
                source_locations: code.source_locations,
                listing: code.listing,
                remarks: Vec::new(),
                unwind,
                windows_unwind,
            },
            relocations: relocations.collect(),
            signature: func.signature.clone(),
            bytes: code.bytes,
            alignment: code.alignment,
            helpers: Vec::new(),
        }
    }
}

/// A place in the code that refers to a symbol.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Relocation {
    /// Where the reference is.
    pub offset: CodeOffset,
    /// How it is encoded.
    pub kind: Reloc,
    /// What it refers to.
    pub symbol: Symbol,
    /// What to add to the symbol's address.
    pub addend: Addend,
}

/// What a [`Relocation`] refers to.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Symbol {
    /// A function or data object, as the CLIF names it.
    Named(UserFuncName),
    /// A routine of the run-time library.
    LibCall(LibCall),
    /// A symbol that the linker provides.
    Known(KnownSymbol),
    /// The element of [`CompiledFunction::helpers`] with this index.
    Helper(usize),
    /// A place in the same function.
    Offset(CodeOffset),
}

impl Symbol {
    pub(super) fn new(name: &ExternalName, func: &Function) -> Self {
        match name {
            ExternalName::User(name) => match &func.params.user_named_funcs()[*name] {
                name if name.namespace == HELPER_NAMESPACE => Self::Helper(name.index as usize),
                name => Self::Named(UserFuncName::User(name.clone())),
            },
            ExternalName::TestCase(name) => Self::Named(UserFuncName::Testcase(name.clone())),
            ExternalName::LibCall(libcall) => Self::LibCall(*libcall),
            ExternalName::KnownSymbol(symbol) => Self::Known(*symbol),
        }
    }
}

/// What a runtime, a debugger or a curious user wants to know about a compiled function.
///
/// Offsets count bytes from the start of the function.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Record {
    /// The size of the code in bytes.
    pub size: CodeOffset,
    /// The most bytes of stack that a call takes, without those of its callees and helpers.
    pub frame_size: u32,
    /// The instructions that may trap, in order.
    pub traps: Vec<MachTrap>,
    /// The source location of each stretch of code that has one, in order.
    pub source_locations: Vec<(Range<CodeOffset>, SourceLoc)>,
    /// The assembly, if [`Options::listing`](crate::Options::listing) asked for it.
    pub listing: Option<String>,
    /// What the vectorizer did with each loop.
    pub remarks: Vec<Remark>,
    pub(super) unwind: Unwind,
    pub(super) windows_unwind: Option<Vec<u8>>,
}

#[derive(Clone, Debug)]
pub(super) enum Unwind {
    None,
    Stock(systemv::UnwindInfo),
    Native(Vec<(CodeOffset, CallFrameInstruction)>),
}

impl Record {
    /// Why the instruction at `offset` traps, if it is one that may.
    pub fn trap_at(&self, offset: CodeOffset) -> Option<TrapCode> {
        let index = self.traps.binary_search_by_key(&offset, |trap| trap.offset).ok()?;
        Some(self.traps[index].code)
    }

    /// The source location of the instruction at `offset`.
    pub fn source_location_at(&self, offset: CodeOffset) -> Option<SourceLoc> {
        let index = self.source_locations.partition_point(|(range, _)| range.end <= offset);
        let (range, location) = self.source_locations.get(index)?;
        (range.contains(&offset) && !location.is_default()).then_some(*location)
    }

    /// How to unwind the function on Windows for x86-64: the bytes of its `UNWIND_INFO`, which
    /// must lie at a multiple of 4.
    ///
    /// There is none for another system, if the ISA's `unwind_info` flag is off, or for a function
    /// without a frame, which Windows unwinds by itself.
    pub fn windows_unwind_info(&self) -> Option<&[u8]> {
        self.windows_unwind.as_deref()
    }

    /// How to unwind the function when it lies at `address`, as DWARF. The entry belongs under
    /// the CIE that the ISA's `create_systemv_cie` gives. The types are those of
    /// [`cranelift_codegen::gimli`].
    ///
    /// There is none if the ISA's `unwind_info` flag is off, nor for what Cranelift compiles for
    /// Windows.
    pub fn frame_description(&self, address: Address) -> Option<FrameDescriptionEntry> {
        match &self.unwind {
            Unwind::None => None,
            Unwind::Stock(info) => Some(info.to_fde(address)),
            Unwind::Native(instructions) => {
                let mut entry = FrameDescriptionEntry::new(address, self.size);
                for (offset, instruction) in instructions {
                    entry.add_instruction(*offset, instruction.clone());
                }
                Some(entry)
            }
        }
    }
}
