//! Turns allocated instructions into bytes.

use super::abi::{P, X, Z};
use super::assembler::{DOUBLE, Out, SCRATCH, SECOND_SCRATCH, WORD, number};
use super::encode::Instruction;
use super::form::{Bank, Cond, Form, Kind, MAX_OPERANDS, Register, Role, Which};
use super::frame::Frame;
use super::select::{Condition, MachineInst, Sve, isa_flags};
use crate::backend::native::{
    Call, Copied, Direction, Emitter, FrameNeeds, Label, Place, Spill, Symbol,
};
use crate::backend::{MachineCode, Request};
use crate::error::{Error, Result};
use cranelift_codegen::binemit::Reloc;
use cranelift_codegen::ir::{ExternalName, Function, TrapCode, Type};
use cranelift_codegen::isa::aarch64::inst::{Inst, LabelUse};
use gimli::write::CallFrameInstruction;
use regalloc2::PReg;
use smallvec::SmallVec;

const FUNCTION_ALIGNMENT: u32 = 32;

type OperandValues = SmallVec<[i64; MAX_OPERANDS]>;

pub(super) struct SveEmitter {
    frame: Frame,
    is_pic: bool,
    uses_bti: bool,
    uses_csdb: bool,
    signs_return_address: bool,
}

/// The value of each operand of `inst`, given the registers in the order of `emit_form`.
fn operand_values(inst: &MachineInst, mut regs: &[PReg]) -> OperandValues {
    let mut immediates = inst.immediates.iter();
    let value = |kind: &Kind| match *kind {
        Kind::Register(Register { role, count, .. }) => {
            let taken = if role == Role::Overwritten { 2 } else { count.into() };
            number(regs.split_off(..taken).expect("each register is an operand")[0])
        }
        _ => *immediates.next().expect("each immediate was given"),
    };
    inst.form.row().operands.iter().map(value).collect()
}

/// The positions of the register operands that `wanted` picks.
fn positions(form: Form, wanted: impl Fn(Register) -> bool) -> impl Iterator<Item = usize> {
    let is_wanted =
        move |kind: &Kind| matches!(*kind, Kind::Register(register) if wanted(register));
    form.row()
        .operands
        .iter()
        .enumerate()
        .filter(move |(_, kind)| is_wanted(kind))
        .map(|(position, _)| position)
}

fn vector_sources(form: Form) -> impl Iterator<Item = usize> {
    positions(form, |register| register.bank == Bank::Z && register.role == Role::Read)
}

impl SveEmitter {
    fn put(out: &mut Out, inst: &MachineInst, values: &[i64]) {
        if let Some(code) = inst.trap {
            out.buffer.add_trap(code);
        }
        out.put(inst.form, values);
    }

    /// Emits a predicated instruction whose first operand is in `source`, zeroing inactive lanes.
    fn put_zeroing(out: &mut Out, inst: &MachineInst, values: &[i64], source: Option<i64>) {
        let find = |role| {
            let position = positions(inst.form, |register| register.role == role).next();
            values[position.expect("only merging instructions are made to zero")]
        };
        let (to, governing) = (find(Role::Overwritten), find(Role::Governing));
        let size = Instruction { row: inst.form.row(), values }.size(Which::T) as i64;
        out.put(Form::MovprfxZeroing, &[size, to, governing, source.unwrap_or(to)]);
        if vector_sources(inst.form).any(|position| values[position] == to) {
            // A prefixed instruction may not read its destination twice, so prefix a no-op.
            out.put(Form::LslMi, &[size, to, governing, 0]);
        }
        Self::put(out, inst, values);
    }
}

impl Emitter for SveEmitter {
    type Selector = Sve;
    type Stock = Inst;

    fn new(func: &Function, needs: &FrameNeeds, request: Request) -> Result<Self> {
        let is_set = isa_flags(request);
        let frame = Frame::new(&func.signature, needs, request.isa.flags());
        let signs_return_address =
            is_set("sign_return_address") && (frame.exists || is_set("sign_return_address_all"));
        if signs_return_address && is_set("sign_return_address_with_bkey") {
            return Err(Error::unsupported("SVE code signs return addresses with the A key only"));
        }
        Ok(Self {
            frame,
            is_pic: request.isa.flags().is_pic(),
            uses_bti: is_set("use_bti"),
            uses_csdb: is_set("use_csdb"),
            signs_return_address,
        })
    }

    fn has_frame(&self) -> bool {
        self.frame.exists
    }

    fn frame_size(&self) -> u32 {
        self.frame.largest_size()
    }

    fn finish(self, out: Out) -> MachineCode {
        out.finish(FUNCTION_ALIGNMENT)
    }

    fn prologue(&mut self, out: &mut Out) {
        // Signing is a landing pad too.
        if self.signs_return_address {
            out.put(Form::Paciasp, &[]);
            out.describe_frame(CallFrameInstruction::NegateRaState);
        } else if self.uses_bti {
            out.put(Form::BtiC, &[]);
        }
        if self.frame.exists {
            self.frame.enter(out);
        }
    }

    fn ret(&mut self, out: &mut Out) {
        if self.frame.exists {
            self.frame.leave(out);
        }
        if self.signs_return_address {
            out.put(Form::Autiasp, &[]);
        }
        out.put(Form::Ret, &[]);
    }

    fn landing_pad(&mut self, out: &mut Out) {
        if self.uses_bti {
            out.put(Form::BtiJ, &[]);
        }
    }

    fn instruction(&mut self, out: &mut Out, inst: &MachineInst, regs: &[PReg]) {
        let values = operand_values(inst, regs);
        match inst.form {
            Form::Csdb if !self.uses_csdb => {}
            _ if inst.zeroes_inactive_lanes => Self::put_zeroing(out, inst, &values, None),
            _ => Self::put(out, inst, &values),
        }
    }

    fn copying_instruction(
        &mut self,
        out: &mut Out,
        copy: Copied,
        inst: &MachineInst,
        regs: &[PReg],
    ) {
        let overwrites_vector =
            |register: Register| register.bank == Bank::Z && register.role == Role::Overwritten;
        if positions(inst.form, overwrites_vector).next().is_none() {
            self.copy(out, copy.to, copy.from);
            return self.instruction(out, inst, regs);
        }

        // A prefixed instruction may not read its destination twice, but the original is equal.
        let (to, from) = (number(copy.to), number(copy.from));
        let mut values = operand_values(inst, regs);
        for position in vector_sources(inst.form) {
            if values[position] == to {
                values[position] = from;
            }
        }
        if inst.zeroes_inactive_lanes {
            Self::put_zeroing(out, inst, &values, Some(from));
        } else {
            out.put(Form::Movprfx, &[to, from]);
            Self::put(out, inst, &values);
        }
    }

    fn copy(&mut self, out: &mut Out, to: PReg, from: PReg) {
        let registers = [number(to), number(from)];
        match to.class() {
            X => out.put(Form::Mov, &[DOUBLE, number(to), number(from)]),
            Z => out.put(Form::MovZ, &registers),
            P => out.put(Form::MovP, &registers),
        }
    }

    fn transfer_spill(&mut self, out: &mut Out, direction: Direction, reg: PReg, spill: Spill) {
        self.frame.transfer_spill(out, direction, reg, spill);
    }

    fn transfer(
        &mut self,
        out: &mut Out,
        direction: Direction,
        ty: Type,
        place: Place,
        regs: &[PReg],
    ) {
        let (base, offset) = self.frame.locate(place, regs.get(1));
        out.transfer(direction, ty, regs[0], base, offset);
    }

    fn address(&mut self, out: &mut Out, to: PReg, place: Place) {
        let (base, offset) = self.frame.locate(place, None);
        out.add_bytes(number(to), base, offset);
    }

    fn symbol(&mut self, out: &mut Out, to: PReg, symbol: &Symbol) {
        let (to, name) = (number(to), &symbol.name);
        if self.is_pic {
            out.put_to_symbol(Form::AdrpGot, &[to], Reloc::Aarch64AdrGotPage21, name);
            out.put_to_symbol(Form::LdrGot, &[to, to], Reloc::Aarch64Ld64GotLo12Nc, name);
        } else if symbol.colocated {
            out.put_to_symbol(Form::Adrp, &[to], Reloc::Aarch64AdrPrelPgHi21, name);
            out.put_to_symbol(Form::AddLow, &[to, to], Reloc::Aarch64AddAbsLo12Nc, name);
        } else {
            let (literal, after) = (out.new_label(), out.new_label());
            out.put_to_label(Form::LdrLiteral, &[to], literal);
            self.jump(out, after);
            out.bind(literal);
            out.relocate(out.offset(), Reloc::Abs8, name, 0);
            out.buffer.put8(0);
            out.list(format_args!(".quad {}", out.symbol_text(name)));
            out.bind(after);
        }
        out.add_bytes(to, to, symbol.offset);
    }

    fn call(&mut self, out: &mut Out, _: &Call, callee: Option<&ExternalName>, regs: &[PReg]) {
        match callee {
            Some(name) => out.put_to_symbol(Form::Bl, &[], Reloc::Arm64Call, name),
            None => out.put(Form::Blr, &[number(regs[0])]),
        }
    }

    fn trap(&mut self, out: &mut Out, code: TrapCode) {
        out.buffer.add_trap(code);
        out.put(Form::Udf, &[]);
    }

    fn jump(&mut self, out: &mut Out, to: Label) {
        out.put_to_label(Form::B, &[], to);
    }

    fn branch(&mut self, out: &mut Out, condition: Condition, regs: &[PReg], to: Label) {
        match condition {
            Condition::Flags(cond) => out.branch_if(cond, to),
            Condition::Zero(size) => {
                out.put_to_label(Form::Cbz, &[size as i64, number(regs[0])], to)
            }
            Condition::NotZero(size) => {
                out.put_to_label(Form::Cbnz, &[size as i64, number(regs[0])], to)
            }
        }
    }

    fn table(&mut self, out: &mut Out, regs: &[PReg], default: Label, targets: &[Label]) {
        let (index, table) = (number(regs[0]), out.new_label());
        out.load_constant(SCRATCH, targets.len() as i64);
        out.put(Form::Cmp, &[WORD, index, SCRATCH]);
        out.put(Form::Csel, &[WORD, SECOND_SCRATCH, index, SCRATCH, Cond::Lo as i64]);
        if self.uses_csdb {
            out.put(Form::Csdb, &[]);
        }
        out.put_to_label(Form::Adr, &[SCRATCH], table);
        out.put(Form::AddExtended, &[SCRATCH, SCRATCH, SECOND_SCRATCH, 0, 2]);
        out.put(Form::Ldrs, &[WORD, SECOND_SCRATCH, SCRATCH, 0]);
        out.put(Form::Add, &[DOUBLE, SCRATCH, SCRATCH, SECOND_SCRATCH]);
        out.put(Form::Br, &[SCRATCH]);

        // Each entry is the distance from itself to its target.
        out.bind(table);
        for &target in targets.iter().chain([&default]) {
            out.refer(out.offset(), target, LabelUse::PCRel32);
            out.buffer.put4(0);
            if out.is_listing() {
                out.list(format_args!(".word {} - .", out.label_text(target)));
            }
        }
    }
}
