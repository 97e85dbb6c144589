//! The frame, whose middle scales with the vector length.
//!
//! ```text
//!          stack arguments
//!          saved x19-x28, and d8-d15 in a plain function
//! x29 ->   saved x29 and x30
//!          saved p4-p15, spilled predicates    \ counted in vector lengths,
//!          saved z8-z23, spilled vectors       / down from x29
//!          stack slots
//!          spilled integers
//! sp ->    outgoing arguments
//! ```
//!
//! Each part is thus a constant away from one base, in bytes or in lengths but never in both.

use super::abi::{self, MAX_VECTOR_BYTES, P, X, Z};
use super::assembler::{DOUBLE, FP, Out, SCRATCH, SP, ZERO, number};
use super::form::{Cond, Form};
use crate::backend::native::{Direction, FrameNeeds, Place, Spill};
use cranelift_codegen::ir::{Signature, types};
use cranelift_codegen::settings::Flags;
use gimli::write::{CallFrameInstruction, Expression};
use gimli::{AArch64, Register};
use regalloc2::{PReg, PRegSet, RegClass};

pub(super) struct Frame {
    /// Whether there is any: a leaf that needs no memory has none.
    pub exists: bool,
    /// The registers of which 64 bits are saved, above the frame record.
    saved_words: Vec<PReg>,
    saved_predicates: Vec<PReg>,
    saved_vectors: Vec<PReg>,
    /// The bytes from x29 up to the stack arguments.
    upper_bytes: i64,
    /// The vector lengths that the predicates take, and that all of the scalable part does.
    predicate_lengths: i64,
    lengths: i64,
    /// Offsets from the stack pointer.
    integer_spills: i64,
    slots: i64,
    lower_bytes: i64,
    alignment: i64,
    /// The size of the guard region, which growing the stack must not step over.
    guard_bytes: i64,
}

impl Frame {
    pub fn new(signature: &Signature, needs: &FrameNeeds, flags: &Flags) -> Self {
        let among = |mut used: PRegSet, saved: PRegSet| {
            used.intersect_from(saved);
            Vec::from_iter(used)
        };
        let mut words = abi::set(X, 19..29);
        let (mut saved_predicates, mut saved_vectors) = (Vec::new(), Vec::new());
        // Compilers have differed on whether a vector that goes by reference makes a call
        // variant-PCS. Keeping the larger set suits every caller.
        if abi::has_sizeless(signature) {
            saved_predicates = among(needs.written | needs.clobbered, abi::set(P, 4..16));
            saved_vectors = among(needs.written | needs.clobbered, abi::set(Z, 8..24));
        } else {
            // Callees keep as much of these as this function must.
            words.union_from(abi::set(Z, 8..16));
        }
        if flags.enable_pinned_reg() {
            words.remove(abi::PINNED);
        }
        let saved_words = among(needs.written, words);

        let count = |saved: &[PReg], class| saved.len() as u32 + needs.spill_count(class);
        let predicate_lengths = count(&saved_predicates, P).div_ceil(8);
        let lengths = predicate_lengths + count(&saved_vectors, Z);
        let locals = needs.locals;
        let integer_spills = locals.outgoing_bytes.next_multiple_of(8);
        let slots = (integer_spills + 8 * needs.spill_count(X)).next_multiple_of(locals.alignment);
        let lower_bytes = (slots + locals.slot_bytes).next_multiple_of(16);
        Self {
            exists: needs.needs_record(flags)
                || !saved_words.is_empty()
                || lengths + lower_bytes > 0,
            upper_bytes: 16 + 8 * saved_words.len().next_multiple_of(2) as i64,
            saved_words,
            saved_predicates,
            saved_vectors,
            predicate_lengths: predicate_lengths.into(),
            lengths: lengths.into(),
            integer_spills: integer_spills.into(),
            slots: slots.into(),
            lower_bytes: lower_bytes.into(),
            alignment: locals.alignment.into(),
            guard_bytes: 1 << flags.probestack_size_log2().clamp(8, 12),
        }
    }

    /// Its size with the longest vectors, and all the padding that alignment may take.
    pub fn largest_size(&self) -> u32 {
        let scalable_bytes = self.lengths * i64::from(MAX_VECTOR_BYTES);
        let size = self.upper_bytes + scalable_bytes + self.lower_bytes + self.alignment;
        u32::try_from(size).unwrap_or(u32::MAX)
    }

    /// The base register and offset of a place. `pointer` is the base of `Place::Pointer`.
    pub fn locate(&self, place: Place, pointer: Option<&PReg>) -> (i64, i64) {
        // An offset from a stack slot may be negative.
        let signed = |offset: u32| i64::from(offset as i32);
        match place {
            Place::Slot(offset) => (SP, self.slots + signed(offset)),
            Place::Outgoing(offset) => (SP, signed(offset)),
            Place::Incoming(offset) => (FP, self.upper_bytes + signed(offset)),
            Place::Pointer(offset) => {
                (number(*pointer.expect("a pointer is an operand")), signed(offset))
            }
        }
    }

    pub fn transfer_spill(
        &self,
        out: &mut Out,
        direction: Direction,
        register: PReg,
        spill: Spill,
    ) {
        let index = spill.index as usize;
        let position = match spill.class {
            X => {
                return out.transfer(
                    direction,
                    types::I64,
                    register,
                    SP,
                    self.integer_spills + 8 * index as i64,
                );
            }
            P => self.saved_predicates.len() + index,
            Z => self.saved_vectors.len() + index,
        };
        out.transfer_whole(direction, register, FP, self.scalable_index(spill.class, position));
    }

    /// How many of its own lengths the register at `position` of its class lies from x29.
    fn scalable_index(&self, class: RegClass, position: usize) -> i64 {
        let skipped = if class == P { 0 } else { self.predicate_lengths };
        -(skipped + position as i64 + 1)
    }

    pub fn enter(&self, out: &mut Out) {
        out.put(Form::PushRecord, &[-self.upper_bytes]);
        let size = self.upper_bytes as i32;
        out.describe_frame(CallFrameInstruction::CfaOffset(size));
        out.describe_frame(CallFrameInstruction::Offset(AArch64::X29, -size));
        out.describe_frame(CallFrameInstruction::Offset(AArch64::X30, 8 - size));
        out.add_bytes(FP, SP, 0);
        out.describe_frame(CallFrameInstruction::CfaRegister(AArch64::X29));

        self.transfer_words(out, Direction::Store);
        self.allocate(out);
        self.transfer_scalable(out, Direction::Store);
        self.describe_saves(out);
    }

    pub fn leave(&self, out: &mut Out) {
        self.transfer_scalable(out, Direction::Load);
        if self.lengths + self.lower_bytes > 0 {
            out.add_bytes(SP, FP, 0);
        }
        self.transfer_words(out, Direction::Load);
        out.put(Form::PopRecord, &[self.upper_bytes]);
    }

    fn allocate(&self, out: &mut Out) {
        let realigns = self.alignment > 16 && self.lower_bytes > 0;
        let most = self.lengths * i64::from(MAX_VECTOR_BYTES) + self.lower_bytes + self.alignment;
        let probes = most > self.guard_bytes;
        let bottom = if realigns || probes { SCRATCH } else { SP };

        let mut from = SP;
        if self.lengths > 0 {
            out.add_vectors(bottom, from, -self.lengths);
            from = bottom;
        }
        out.add_bytes(bottom, from, -self.lower_bytes);
        if realigns {
            out.put(Form::AndImm, &[DOUBLE, bottom, bottom, -self.alignment]);
        }
        if probes {
            self.probe_down_to_scratch(out);
        } else {
            out.add_bytes(SP, bottom, 0);
        }
    }

    /// Touches each page on the way down, since the frame's size is known only at run time.
    fn probe_down_to_scratch(&self, out: &mut Out) {
        let (step, done) = (out.new_label(), out.new_label());
        out.bind(step);
        out.add_bytes(SP, SP, -self.guard_bytes);
        out.put(Form::CmpSp, &[SP, SCRATCH]);
        out.branch_if(Cond::Ls, done);
        out.put(Form::Str, &[DOUBLE, ZERO, SP, 0]);
        out.put_to_label(Form::B, &[], step);
        out.bind(done);
        out.add_bytes(SP, SCRATCH, 0);
        out.put(Form::Ldr, &[DOUBLE, ZERO, SP, 0]);
    }

    fn transfer_words(&self, out: &mut Out, direction: Direction) {
        let mut offset = 16;
        let classes = self.saved_words.chunk_by(|a, b| a.class() == b.class());
        for registers in classes.flat_map(|class| class.chunks(2)) {
            let is_integer = registers[0].class() == X;
            if let &[first, second] = registers {
                let form = if is_integer {
                    direction.pick(Form::Ldp, Form::Stp)
                } else {
                    direction.pick(Form::LdpF, Form::StpF)
                };
                out.put(form, &[number(first), number(second), FP, offset]);
            } else {
                out.transfer(direction, types::I64, registers[0], FP, offset);
            }
            offset += 8 * registers.len() as i64;
        }
    }

    fn transfer_scalable(&self, out: &mut Out, direction: Direction) {
        for saved in [&self.saved_predicates, &self.saved_vectors] {
            for (position, &register) in saved.iter().enumerate() {
                out.transfer_whole(
                    direction,
                    register,
                    FP,
                    self.scalable_index(register.class(), position),
                );
            }
        }
    }

    /// An unwinder restores only what a plain function keeps: of the vectors, d8-d15.
    fn describe_saves(&self, out: &mut Out) {
        let dwarf = |register: PReg| {
            let first = if register.class() == X { AArch64::X0 } else { AArch64::V0 };
            Register(first.0 + register.hw_enc() as u16)
        };
        for (position, &register) in self.saved_words.iter().enumerate() {
            let offset = 16 + 8 * position as i64 - self.upper_bytes;
            out.describe_frame(CallFrameInstruction::Offset(dwarf(register), offset as i32));
        }
        let vectors = self.saved_vectors.iter().enumerate();
        for (position, &register) in vectors.filter(|(_, register)| register.hw_enc() < 16) {
            // From the CFA, which is on the stack already. VG counts the vector length in words.
            let mut address = Expression::new();
            address.op_consts(-self.upper_bytes);
            address.op(gimli::DW_OP_plus);
            address.op_consts(8 * self.scalable_index(Z, position));
            address.op_breg(AArch64::VG, 0);
            address.op(gimli::DW_OP_mul);
            address.op(gimli::DW_OP_plus);
            out.describe_frame(CallFrameInstruction::Expression(dwarf(register), address));
        }
    }
}
