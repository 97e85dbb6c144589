//! The stack frame.
//!
//! ```text
//!         stack arguments
//!         return address
//! rbp ->  the caller's rbp
//!         saved registers
//!         padding, as much as alignment takes at run time
//!         integer spills
//!         vector spills
//!         stack slots
//! rsp ->  arguments of calls
//! ```
//!
//! A function that needs none of this has no frame, unless frame pointers are to be preserved.

use super::abi;
use super::assembler::{Assembler, emit};
use super::form::{Form, Size};
use super::operand::{Address, Arg, Cc, R11, RBP, RBX, RSP};
use crate::backend::native::{FrameNeeds, Place, Spill};
use crate::error::{Error, Result};
use cranelift_codegen::settings::Flags;
use gimli::X86_64;
use gimli::write::CallFrameInstruction as Change;
use regalloc2::{PReg, RegClass};

/// The return address and the caller's `rbp`.
const RECORD_BYTES: i32 = 16;

pub struct Frame {
    /// How much of a vector register is in use, and is spilled.
    pub vector_size: Size,
    /// Whether there is any: a leaf that needs no memory has none.
    pub exists: bool,
    saved: Vec<PReg>,
    /// Offsets from `rsp`.
    slots: u32,
    vector_spills: u32,
    integer_spills: u32,
    /// The bytes below the saved registers.
    size: u32,
    alignment: u32,
    /// The distance between stack probes, if they are wanted.
    guard_bytes: Option<u32>,
}

impl Frame {
    pub fn new(needs: &FrameNeeds, flags: &Flags) -> Result<Self> {
        let vector_size = if needs.has_scalable { Size::Ymm } else { Size::Xmm };
        let locals = needs.locals;
        let saved: Vec<_> =
            abi::callee_saved(flags).filter(|&it| needs.written.contains(it)).collect();
        let vector_bytes = u64::from(needs.spill_count(RegClass::Float)) * vector_size as u64;
        let alignment =
            locals.alignment.max(if vector_bytes > 0 { vector_size as u32 } else { 16 });

        let slots = u64::from(locals.outgoing_bytes).next_multiple_of(alignment.into());
        let vector_spills =
            (slots + u64::from(locals.slot_bytes)).next_multiple_of(vector_size as u64);
        let integer_spills = vector_spills + vector_bytes;
        let used = integer_spills + u64::from(needs.spill_count(RegClass::Int)) * 8;
        let pushed = 8 * saved.len() as u64;
        let size = (used + pushed).next_multiple_of(16) - pushed;
        if size + pushed + u64::from(alignment) > i32::MAX as u64 {
            return Err(Error::unsupported("the stack frame is larger than 2 GiB"));
        }

        Ok(Self {
            vector_size,
            exists: size + pushed > 0 || needs.needs_record(flags),
            saved,
            slots: slots as u32,
            vector_spills: vector_spills as u32,
            integer_spills: integer_spills as u32,
            size: size as u32,
            alignment,
            guard_bytes: flags
                .enable_probestack()
                .then(|| 1 << flags.probestack_size_log2().min(30)),
        })
    }

    /// Its size with all the padding that alignment may take.
    pub fn largest_size(&self) -> u32 {
        RECORD_BYTES as u32 + 8 * self.saved.len() as u32 + self.size + self.alignment
    }

    /// The register and offset of a place. That of a `Place::Pointer` is not the frame's to know.
    pub fn locate(&self, place: Place) -> (PReg, i32) {
        match place {
            Place::Slot(offset) => (RSP, self.slots.wrapping_add(offset) as i32),
            Place::Outgoing(offset) => (RSP, offset as i32),
            Place::Incoming(offset) => (RBP, RECORD_BYTES + offset as i32),
            Place::Pointer(_) => unreachable!("{place:?} is outside the frame"),
        }
    }

    pub fn spill(&self, Spill { class, index }: Spill) -> Address<PReg> {
        let offset = match class {
            RegClass::Int => self.integer_spills + index * 8,
            _ => self.vector_spills + index * self.vector_size as u32,
        };
        Address::at(RSP, offset as i32)
    }

    /// The lowest of the saved registers.
    fn saved_registers(&self) -> Address<PReg> {
        Address::at(RBP, -8 * self.saved.len() as i32)
    }
}

impl Assembler<'_, '_> {
    pub fn open_frame(&mut self) {
        let frame = self.frame;
        if !frame.exists {
            return;
        }
        emit!(self, Push, Size::Qword, RBP);
        self.out.describe_frame(Change::CfaOffset(RECORD_BYTES));
        self.out.describe_frame(Change::Offset(X86_64::RBP, -RECORD_BYTES));
        emit!(self, Mov, Size::Qword, RBP, RSP);
        self.out.describe_frame(Change::CfaRegister(X86_64::RBP));
        for (count, &register) in (1..).zip(&frame.saved) {
            emit!(self, Push, Size::Qword, register);
            // DWARF numbers r8 and those after it as the hardware does.
            let dwarf = gimli::Register(register.hw_enc() as u16);
            let dwarf = if register == RBX { X86_64::RBX } else { dwarf };
            self.out.describe_frame(Change::Offset(dwarf, -RECORD_BYTES - 8 * count));
        }

        let deepest = frame.size + frame.alignment;
        if let Some(guard) = frame.guard_bytes.filter(|&guard| deepest >= guard) {
            self.probe(deepest / guard, guard);
        }
        if frame.size > 0 {
            emit!(self, SubImm, Size::Qword, RSP, frame.size);
        }
        if frame.alignment > 16 {
            let mask = Arg::Number(-i64::from(frame.alignment));
            emit!(self, AndImm, Size::Qword, RSP, mask);
        }
    }

    /// Touches the stack at each of `count` steps, so that the frame cannot skip a guard page.
    fn probe(&mut self, count: u32, step: u32) {
        let again = self.out.new_label();
        emit!(self, MovImm32, Size::Dword, R11, count);
        self.out.bind(again);
        emit!(self, SubImm, Size::Qword, RSP, step);
        emit!(self, MovStoreImm, Size::Dword, Address::at(RSP, 0), 0);
        emit!(self, SubImm, Size::Dword, R11, 1);
        self.branch(Some(Cc::Ne), again);
        emit!(self, AddImm, Size::Qword, RSP, count * step);
    }

    pub fn close_frame_and_return(&mut self) {
        let frame = self.frame;
        if !frame.exists {
            return emit!(self, Ret, Size::Qword);
        }
        if frame.size > 0 || frame.alignment > 16 {
            emit!(self, Lea, Size::Qword, RSP, frame.saved_registers());
        }
        for &register in frame.saved.iter().rev().chain(&[RBP]) {
            emit!(self, Pop, Size::Qword, register);
        }
        self.out.describe_frame(Change::RememberState);
        self.out.describe_frame(Change::Cfa(X86_64::RSP, 8));
        self.out.describe_frame(Change::Restore(X86_64::RBP));
        emit!(self, Ret, Size::Qword);
        self.out.describe_frame(Change::RestoreState);
    }
}
