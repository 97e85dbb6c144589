//! The stack frame.
//!
//! ```text
//!         stack arguments
//!         return address
//! rbp ->  the caller's rbp
//!         saved registers
//!         padding, as much as alignment takes at run time
//!         spilled integers and masks
//!         vector spills
//!         stack slots
//! rsp ->  arguments of calls
//! ```
//!
//! A function that needs none of this has no frame, unless frame pointers are to be preserved.
//!
//! Registers are pushed, unless Windows may have to unwind the frame. Its unwind data can only
//! describe saves that follow the setting of `rbp` if they are moves into room made before that.

use super::abi;
use super::assembler::{Assembler, emit};
use super::form::{Form, Size};
use super::operand::{Address, Arg, Cc, R11, RBP, RBX, RDI, RSI, RSP};
use super::windows::{self, Step};
use crate::backend::Request;
use crate::backend::native::{Direction, FrameNeeds, Place, Spill};
use crate::error::{Error, Result};
use cranelift_codegen::isa::CallConv;
use gimli::X86_64;
use gimli::write::CallFrameInstruction as Change;
use regalloc2::{PReg, RegClass};
use target_lexicon::OperatingSystem;

/// The return address and the caller's `rbp`.
const RECORD_BYTES: i32 = 16;

pub struct Frame {
    /// How much of a vector register is in use, and is spilled.
    pub vector_size: Size,
    /// Whether there is any: a leaf that needs no memory has none.
    pub exists: bool,
    /// Each with how far below `rbp` it lies.
    saved: Vec<(PReg, u32)>,
    saved_bytes: u32,
    saves_by_moves: bool,
    /// Offsets from `rsp`.
    slots: u32,
    vector_spills: u32,
    integer_spills: u32,
    mask_spills: u32,
    /// The bytes below the saved registers.
    size: u32,
    alignment: u32,
    /// The distance between stack probes, if they are wanted.
    guard_bytes: Option<u32>,
}

impl Frame {
    pub fn new(call_conv: CallConv, needs: &FrameNeeds, request: Request) -> Result<Self> {
        let (flags, locals) = (request.isa.flags(), needs.locals);
        let vscale = if needs.has_scalable { abi::vscale(request.machine) } else { 1 };
        let vector_size = Size::within(16 * vscale);
        let is_windows = request.isa.triple().operating_system == OperatingSystem::Windows;
        let saves_by_moves = is_windows || call_conv == CallConv::WindowsFastcall;

        // Only a callee that follows System V may overwrite `rsi`, and the rest that Windows keeps.
        let mut changed = needs.written;
        if needs.clobbered.contains(RSI) {
            abi::kept_on_windows().for_each(|register| changed.add(register));
        }
        let (mut saved, mut saved_bytes) = (Vec::new(), 0u32);
        for register in abi::callee_saved(call_conv, request).filter(|&it| changed.contains(it)) {
            let bytes = saved_size(register) as u32;
            saved_bytes = saved_bytes.next_multiple_of(bytes) + bytes;
            saved.push((register, saved_bytes));
        }
        if saves_by_moves {
            saved_bytes = saved_bytes.next_multiple_of(16);
        }

        let vector_bytes = u64::from(needs.spill_count(RegClass::Float)) * vector_size as u64;
        let alignment =
            locals.alignment.max(if vector_bytes > 0 { vector_size as u32 } else { 16 });

        let slots = u64::from(locals.outgoing_bytes).next_multiple_of(alignment.into());
        let vector_spills =
            (slots + u64::from(locals.slot_bytes)).next_multiple_of(vector_size as u64);
        let integer_spills = vector_spills + vector_bytes;
        let mask_spills = integer_spills + u64::from(needs.spill_count(RegClass::Int)) * 8;
        let used = mask_spills + u64::from(needs.spill_count(RegClass::Vector)) * 8;
        let pushed = u64::from(saved_bytes);
        let size = (used + pushed).next_multiple_of(16) - pushed;
        if size + pushed + u64::from(alignment) > i32::MAX as u64 {
            return Err(Error::unsupported("the stack frame is larger than 2 GiB"));
        }

        Ok(Self {
            vector_size,
            exists: size + pushed > 0 || needs.needs_record(flags),
            saved,
            saved_bytes,
            saves_by_moves,
            slots: slots as u32,
            vector_spills: vector_spills as u32,
            integer_spills: integer_spills as u32,
            mask_spills: mask_spills as u32,
            size: size as u32,
            alignment,
            // Windows grows a stack by one page at a time.
            guard_bytes: match is_windows {
                true => Some(1 << flags.probestack_size_log2().min(12)),
                false => {
                    flags.enable_probestack().then(|| 1 << flags.probestack_size_log2().min(30))
                }
            },
        })
    }

    /// Its size with all the padding that alignment may take.
    pub fn largest_size(&self) -> u32 {
        RECORD_BYTES as u32 + self.saved_bytes + self.size + self.alignment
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
            RegClass::Vector => self.mask_spills + index * 8,
            RegClass::Float => self.vector_spills + index * self.vector_size as u32,
        };
        Address::at(RSP, offset as i32)
    }
}

fn saved_size(register: PReg) -> Size {
    if register.class() == RegClass::Int { Size::Qword } else { Size::Xmm }
}

fn below_rbp(depth: u32) -> Address<PReg> {
    Address::at(RBP, -(depth as i32))
}

fn dwarf_number(register: PReg) -> gimli::Register {
    match register {
        RBX => X86_64::RBX,
        RSI => X86_64::RSI,
        RDI => X86_64::RDI,
        // DWARF numbers r8 and those after it as the hardware does.
        _ if register.class() == RegClass::Int => gimli::Register(register.hw_enc() as u16),
        _ => gimli::Register(X86_64::XMM0.0 + register.hw_enc() as u16),
    }
}

impl Assembler<'_, '_> {
    /// Emits the prologue. Gives Windows' unwind data for it, if it has the shape for that.
    pub fn open_frame(&mut self) -> Option<Vec<u8>> {
        let frame = self.frame;
        if !frame.exists {
            return None;
        }
        emit!(self, Push, Size::Qword, RBP);
        self.out.describe_frame(Change::CfaOffset(RECORD_BYTES));
        self.out.describe_frame(Change::Offset(X86_64::RBP, -RECORD_BYTES));
        let mut steps = vec![(self.out.offset(), Step::PushFramePointer)];
        if frame.saves_by_moves && frame.saved_bytes > 0 {
            emit!(self, SubImm, Size::Qword, RSP, frame.saved_bytes);
            self.out.describe_frame(Change::CfaOffset(RECORD_BYTES + frame.saved_bytes as i32));
            steps.push((self.out.offset(), Step::Allocate(frame.saved_bytes)));
            emit!(self, Lea, Size::Qword, RBP, Address::at(RSP, frame.saved_bytes as i32));
            self.out.describe_frame(Change::Cfa(X86_64::RBP, RECORD_BYTES));
        } else {
            emit!(self, Mov, Size::Qword, RBP, RSP);
            self.out.describe_frame(Change::CfaRegister(X86_64::RBP));
        }
        steps.push((self.out.offset(), Step::SetFramePointer));
        for &(register, depth) in &frame.saved {
            if frame.saves_by_moves {
                self.transfer(Direction::Store, saved_size(register), register, below_rbp(depth));
                steps.push((self.out.offset(), Step::Save(register, frame.saved_bytes - depth)));
            } else {
                emit!(self, Push, Size::Qword, register);
            }
            let offset = -RECORD_BYTES - depth as i32;
            self.out.describe_frame(Change::Offset(dwarf_number(register), offset));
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
        frame.saves_by_moves.then(|| windows::unwind_info(&steps, frame.saved_bytes))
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
        if frame.saves_by_moves {
            for &(register, depth) in &frame.saved {
                self.transfer(Direction::Load, saved_size(register), register, below_rbp(depth));
            }
            emit!(self, Lea, Size::Qword, RSP, below_rbp(0));
        } else {
            if frame.size > 0 || frame.alignment > 16 {
                emit!(self, Lea, Size::Qword, RSP, below_rbp(frame.saved_bytes));
            }
            for &(register, _) in frame.saved.iter().rev() {
                emit!(self, Pop, Size::Qword, register);
            }
        }
        emit!(self, Pop, Size::Qword, RBP);
        self.out.describe_frame(Change::RememberState);
        self.out.describe_frame(Change::Cfa(X86_64::RSP, 8));
        self.out.describe_frame(Change::Restore(X86_64::RBP));
        emit!(self, Ret, Size::Qword);
        self.out.describe_frame(Change::RestoreState);
    }
}
