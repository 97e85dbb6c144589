//! What a frame must hold. Each back end arranges the parts.

use super::vcode::VCode;
use super::{Inst, Selector};
use crate::error::{Error, Result};
use cranelift_codegen::entity::SecondaryMap;
use cranelift_codegen::ir::{Function, StackSlot};
use cranelift_codegen::settings::Flags;
use regalloc2::{Allocation, Edit, Function as _, OperandKind, Output, PRegSet, RegClass};

/// Keeps every offset in the frame, spills included, well within 32 bits.
const MAX_SLOT_BYTES: u64 = 1 << 30;

/// Memory that the calling convention or the frame provides, as a byte offset.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Place {
    /// Among the function's stack slots.
    Slot(u32),
    /// Among its own stack arguments.
    Incoming(u32),
    /// From the stack pointer: the stack arguments of a call, then what they point to.
    Outgoing(u32),
    /// From the address in a register.
    Pointer(u32),
}

/// The part of the frame that is known before registers are allocated.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Locals {
    pub slot_bytes: u32,
    pub outgoing_bytes: u32,
    /// What the stack pointer and the start of the slots must be multiples of.
    pub alignment: u32,
    /// Whether the code reads the frame record or what lies above it.
    pub needs_frame_pointer: bool,
}

impl Locals {
    /// Lays out the stack slots of `func`, and gives the offset of each.
    pub(super) fn new(func: &Function) -> Result<(Self, SecondaryMap<StackSlot, u32>)> {
        let mut offsets = SecondaryMap::new();
        let (mut size, mut alignment) = (0u64, 16);
        for (slot, data) in &func.sized_stack_slots {
            // Like stock Cranelift, align every slot for a word, whatever it asks for.
            let align = 1u64 << data.align_shift.clamp(3, 31);
            let offset = size.next_multiple_of(align);
            size = offset + u64::from(data.size);
            if size.max(align) > MAX_SLOT_BYTES {
                return Err(Error::unsupported(format!("{slot} takes the stack slots past 1 GiB")));
            }
            offsets[slot] = offset as u32;
            alignment = alignment.max(align as u32);
        }
        Ok((Self { slot_bytes: size as u32, alignment, ..Self::default() }, offsets))
    }
}

/// A spill slot, counted among those of its class.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Spill {
    pub class: RegClass,
    pub index: u32,
}

/// Everything that decides a function's frame.
pub(crate) struct FrameNeeds {
    pub locals: Locals,
    /// The registers that the function's own instructions write.
    pub written: PRegSet,
    /// The registers that its callees may overwrite.
    pub clobbered: PRegSet,
    makes_calls: bool,
    /// Whether any value is a scalable vector or mask.
    pub has_scalable: bool,
    spill_counts: [u32; 3],
    /// By the allocator's slot number.
    spills: Vec<Option<Spill>>,
}

impl FrameNeeds {
    pub(super) fn new<S: Selector>(vcode: &VCode<S>, allocation: &Output) -> Self {
        let mut needs = Self {
            locals: vcode.locals,
            written: PRegSet::empty(),
            clobbered: PRegSet::empty(),
            makes_calls: false,
            has_scalable: vcode.has_scalable,
            spill_counts: [0; 3],
            spills: vec![None; allocation.num_spillslots],
        };
        for (index, data) in vcode.insts.iter().enumerate() {
            if let Inst::Call(call) = &data.inst {
                needs.makes_calls = true;
                needs.clobbered.union_from(call.clobbers);
            }
            let inst = regalloc2::Inst::new(index);
            for (operand, at) in vcode.inst_operands(inst).iter().zip(allocation.inst_allocs(inst))
            {
                if let (OperandKind::Def, Some(register)) = (operand.kind(), at.as_reg()) {
                    needs.written.add(register);
                }
            }
        }
        for &(_, Edit::Move { from, to }) in &allocation.edits {
            match (from.as_reg(), to.as_reg()) {
                (Some(_), Some(to)) => needs.written.add(to),
                (Some(from), None) => needs.assign(to, from.class()),
                (None, Some(to)) => {
                    needs.written.add(to);
                    needs.assign(from, to.class());
                }
                (None, None) => unreachable!("the allocator never moves from memory to memory"),
            }
        }
        needs
    }

    fn assign(&mut self, slot: Allocation, class: RegClass) {
        self.spills[slot.index()].get_or_insert_with(|| {
            let count = &mut self.spill_counts[class as usize];
            *count += 1;
            Spill { class, index: *count - 1 }
        });
    }

    /// Whether the function needs a frame record even if it has nothing else in its frame.
    pub fn needs_record(&self, flags: &Flags) -> bool {
        self.makes_calls || self.locals.needs_frame_pointer || flags.preserve_frame_pointers()
    }

    /// How many spill slots hold registers of `class`.
    pub fn spill_count(&self, class: RegClass) -> u32 {
        self.spill_counts[class as usize]
    }

    pub(super) fn spill(&self, slot: Allocation) -> Spill {
        self.spills[slot.index()].expect("every slot that is moved to or from has been assigned")
    }
}
