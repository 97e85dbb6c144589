//! Emits rows of the instruction table on physical registers.

use super::abi::{self, P, X};
use super::encode::Instruction;
use super::form::{Cond, Form, Size};
use super::immediates::{self, Move};
use super::listing::Listed;
use crate::backend::native::{Direction, Label, Sink};
use cranelift_codegen::binemit::Reloc;
use cranelift_codegen::ir::{ExternalName, Type};
use cranelift_codegen::isa::aarch64::inst::{Inst, LabelUse};
use regalloc2::PReg;

pub(super) type Out<'f> = Sink<'f, Inst>;

/// Registers by number, as the encoder takes them.
pub(super) const SCRATCH: i64 = 16;
pub(super) const SECOND_SCRATCH: i64 = 17;
pub(super) const FP: i64 = 29;
pub(super) const SP: i64 = 31;
pub(super) const ZERO: i64 = 31;

pub(super) const WORD: i64 = Size::S as i64;
pub(super) const DOUBLE: i64 = Size::D as i64;

pub(super) fn number(register: PReg) -> i64 {
    register.hw_enc() as i64
}

/// None of these change the flags. Those that say so overwrite the scratch registers.
impl Out<'_> {
    pub(super) fn put(&mut self, form: Form, values: &[i64]) {
        self.put_naming(form, values, |_| String::new());
    }

    fn put_naming(&mut self, form: Form, values: &[i64], target: impl FnOnce(&Self) -> String) {
        let instruction = Instruction { row: form.row(), values };
        self.buffer.put4(instruction.encode());
        if self.is_listing() {
            let target = &target(self);
            self.list(Listed { instruction, target });
        }
    }

    pub(super) fn put_to_label(&mut self, form: Form, values: &[i64], label: Label) {
        let kind = match form {
            Form::B => LabelUse::Branch26,
            Form::Adr => LabelUse::Adr21,
            Form::LdrLiteral => LabelUse::Ldr19,
            _ => LabelUse::Branch19,
        };
        self.refer(self.offset(), label, kind);
        self.put_naming(form, values, |out| out.label_text(label));
    }

    pub(super) fn branch_if(&mut self, cond: Cond, label: Label) {
        self.put_to_label(Form::BCond, &[cond as i64], label);
    }

    pub(super) fn put_to_symbol(
        &mut self,
        form: Form,
        values: &[i64],
        kind: Reloc,
        name: &ExternalName,
    ) {
        self.relocate(self.offset(), kind, name, 0);
        self.put_naming(form, values, |out| out.symbol_text(name));
    }

    pub(super) fn load_constant(&mut self, to: i64, value: i64) {
        for step in immediates::moves(value as u64) {
            let (form, bits, shift) = match step {
                Move::Zeroing(bits, shift) => (Form::Movz, bits, shift),
                Move::Inverting(bits, shift) => (Form::Movn, bits, shift),
                Move::Keeping(bits, shift) => (Form::Movk, bits, shift),
            };
            self.put(form, &[to, bits.into(), shift.into()]);
        }
    }

    /// Either register may be the stack pointer. May overwrite the second scratch register.
    pub(super) fn add_bytes(&mut self, to: i64, from: i64, bytes: i64) {
        let form = if bytes < 0 { Form::SubImm } else { Form::AddImm };
        match immediates::imm12(bytes.unsigned_abs()) {
            Some(0) if to == from => {}
            Some(_) => self.put(form, &[DOUBLE, to, from, bytes.abs()]),
            None => {
                self.load_constant(SECOND_SCRATCH, bytes);
                self.put(Form::AddSp, &[to, from, SECOND_SCRATCH]);
            }
        }
    }

    /// Adds a number of vector lengths.
    pub(super) fn add_vectors(&mut self, to: i64, mut from: i64, mut count: i64) {
        while count != 0 || from != to {
            let step = count.clamp(-32, 31);
            self.put(Form::Addvl, &[to, from, step]);
            (from, count) = (to, count - step);
        }
    }

    /// Moves a whole Z or P register, `index` of its own lengths from `base`. May overwrite the
    /// scratch register.
    pub(super) fn transfer_whole(
        &mut self,
        direction: Direction,
        register: PReg,
        mut base: i64,
        mut index: i64,
    ) {
        let (form, per_vector) = match register.class() {
            P => (direction.pick(Form::LdrP, Form::StrP), 8),
            _ => (direction.pick(Form::LdrZ, Form::StrZ), 1),
        };
        let excess = (index - index.clamp(-256, 255)).div_euclid(per_vector);
        if excess != 0 {
            self.add_vectors(SCRATCH, base, excess);
            (base, index) = (SCRATCH, index - excess * per_vector);
        }
        self.put(form, &[number(register), base, index]);
    }

    /// Moves a value of type `ty`, `offset` bytes from `base`. May overwrite both scratch registers.
    pub(super) fn transfer(
        &mut self,
        direction: Direction,
        ty: Type,
        register: PReg,
        mut base: i64,
        mut offset: i64,
    ) {
        let bytes = if ty.is_vector() { 16 } else { ty.bytes() };
        let is_whole = abi::is_sizeless(ty);
        let fits = if is_whole {
            offset == 0
        } else {
            immediates::number(offset, false, 12, bytes.into()).is_some()
        };
        if !fits {
            self.add_bytes(SCRATCH, base, offset);
            (base, offset) = (SCRATCH, 0);
        }
        if is_whole {
            self.transfer_whole(direction, register, base, 0);
        } else if bytes == 16 {
            self.put(direction.pick(Form::LdrQ, Form::StrQ), &[number(register), base, offset]);
        } else {
            let form = match register.class() {
                X => direction.pick(Form::Ldr, Form::Str),
                _ => direction.pick(Form::LdrF, Form::StrF),
            };
            self.put(form, &[Size::of(ty) as i64, number(register), base, offset]);
        }
    }
}
