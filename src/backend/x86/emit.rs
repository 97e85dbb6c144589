//! Turns allocated instructions into code.

use super::abi;
use super::assembler::{Assembler, Out, Pool, emit};
use super::compact::Gaps;
use super::constant::Constant;
use super::form::{Form, Kind, Role, Size};
use super::frame::Frame;
use super::operand::{Address, Arg, Base, Cc, Masking};
use super::select::{MachineInst, Plain, X86};
use crate::backend::native::{
    Call, Direction, Emitter, FrameNeeds, Label, Opening, Place, Spill, Symbol,
};
use crate::backend::{MachineCode, Request};
use crate::error::Result;
use crate::ir::VectorType;
use crate::target::Machine;
use cranelift_codegen::binemit::Reloc;
use cranelift_codegen::ir::{ExternalName, Function, TrapCode, Type};
use cranelift_codegen::isa::x64;
use regalloc2::{PReg, RegClass};
use smallvec::SmallVec;

/// The least alignment of a function. Its loops and constants may ask for more.
const FUNCTION_ALIGNMENT: u32 = 16;

pub(super) struct X86Emitter {
    frame: Frame,
    pool: Pool,
    gaps: Gaps,
    /// How much of the vector registers may be in use in the current block.
    in_use: Size,
    is_pic: bool,
    returns_scalable: bool,
    machine: Machine,
    windows_unwind: Option<Vec<u8>>,
}

impl X86Emitter {
    fn assembler<'a, 'f>(&'a mut self, out: &'a mut Out<'f>) -> Assembler<'a, 'f> {
        Assembler { out, frame: &self.frame, pool: &mut self.pool, gaps: &mut self.gaps }
    }

    /// Clears the upper parts of the vector registers, whose use slows down SSE code.
    fn clear_upper_parts(&mut self, out: &mut Out) {
        if self.in_use != Size::Xmm {
            emit!(self.assembler(out), Vzeroupper, Size::Xmm);
        }
    }
}

impl Emitter for X86Emitter {
    type Selector = X86;
    type Stock = x64::Inst;

    fn new(func: &Function, needs: &FrameNeeds, request: Request) -> Result<Self> {
        let flags = request.isa.flags();
        Ok(Self {
            frame: Frame::new(func.signature.call_conv, needs, request)?,
            machine: *request.machine,
            windows_unwind: None,
            pool: Pool::default(),
            gaps: Gaps::default(),
            in_use: Size::Xmm,
            is_pic: flags.is_pic(),
            returns_scalable: func.signature.returns.iter().any(|it| it.value_type.is_scalable()),
        })
    }

    fn has_frame(&self) -> bool {
        self.frame.exists
    }

    fn frame_size(&self) -> u32 {
        self.frame.largest_size()
    }

    fn prologue(&mut self, out: &mut Out) {
        out.list(".intel_syntax noprefix");
        self.windows_unwind = self.assembler(out).open_frame();
    }

    fn ret(&mut self, out: &mut Out) {
        if !self.returns_scalable {
            self.clear_upper_parts(out);
        }
        self.assembler(out).close_frame_and_return();
    }

    fn open_block(&mut self, out: &mut Out, opening: Opening) {
        self.in_use = if opening.is_wide { self.frame.vector_size } else { Size::Xmm };
        if opening.starts_loop {
            self.assembler(out).align_loop();
        }
    }

    fn leave_wide_code(&mut self, out: &mut Out) {
        emit!(self.assembler(out), Vzeroupper, Size::Xmm);
        self.in_use = Size::Xmm;
    }

    fn finish(mut self, mut out: Out) -> MachineCode {
        self.assembler(&mut out).flush_pool();
        let places = out.take_places();
        let mut code = out.finish(FUNCTION_ALIGNMENT);
        self.gaps.close(&mut code, places);
        MachineCode { windows_unwind: self.windows_unwind, ..code }
    }

    fn instruction(&mut self, out: &mut Out, inst: &MachineInst, regs: &[PReg]) {
        let in_use = self.in_use;
        let mut asm = self.assembler(out);
        match *inst {
            MachineInst::Plain(ref plain) => asm.plain(plain, regs),
            MachineInst::Idiom(form, size) => {
                let (own, all_ones) = (regs[0].into(), Arg::Number(0xff));
                asm.form(form, size, &[own, own, own, all_ones][..form.row().slots.len()]);
            }
            MachineInst::Sum(size, terms) => {
                let mut sources = regs[1..].iter().copied();
                asm.sum(size, regs[0], terms.map(|()| sources.next().unwrap_or(regs[0])));
            }
            MachineInst::MoveIf(cc) => {
                let skip = asm.out.new_label();
                asm.branch(Some(cc.invert()), skip);
                asm.copy(in_use, regs[0], regs[2]);
                asm.out.bind(skip);
            }
            MachineInst::Gather { form, size, shift, trap } => {
                let &[data, pending, base, index, mask] = regs else {
                    unreachable!("a gather has five registers");
                };
                let address = Address::at(base, 0).indexed(index, shift).trapping(trap).into();
                let is_scatter = form.row().slots[0].kind == Kind::Gathered;
                if !is_scatter {
                    emit!(asm, Vpxor, Size::Xmm, data, data, data);
                }
                asm.copy(size, pending, mask);
                let masking = Some(Masking { mask: pending, zeroes: false });
                match mask.class() {
                    RegClass::Float => {
                        asm.form(form, size, &[data.into(), address, pending.into()])
                    }
                    _ if is_scatter => {
                        asm.masked_form(form, size, &[address, data.into()], masking)
                    }
                    _ => asm.masked_form(form, size, &[data.into(), address], masking),
                }
            }
            MachineInst::CopyLanes(copy) => asm.copy_lanes(copy, regs),
            MachineInst::MaskMove(access) => asm.mask_move(access, regs),
        }
    }

    fn slow_path(&mut self, out: &mut Out, inst: &MachineInst, regs: &[PReg]) {
        let MachineInst::MaskMove(access) = *inst else { unreachable!("no other has one") };
        self.assembler(out).mask_move_across_pages(access, regs);
    }

    fn copy(&mut self, out: &mut Out, to: PReg, from: PReg) {
        let in_use = self.in_use;
        self.assembler(out).copy(in_use, to, from);
    }

    fn transfer_spill(&mut self, out: &mut Out, direction: Direction, reg: PReg, spill: Spill) {
        // A store fills the slot, since a wider load of it would stall.
        let vector_size = direction.pick(self.in_use, self.frame.vector_size);
        let size = if reg.class() == RegClass::Float { vector_size } else { Size::Qword };
        let address = self.frame.spill(spill);
        self.assembler(out).transfer(direction, size, reg, address);
    }

    fn transfer(
        &mut self,
        out: &mut Out,
        direction: Direction,
        ty: Type,
        place: Place,
        regs: &[PReg],
    ) {
        let address = match place {
            Place::Pointer(offset) => Address::at(regs[1], offset as i32),
            _ => Address::new(Base::Frame(place), 0),
        };
        // Each place has room for four bytes at least.
        let size = Size::within(abi::register_bytes(&self.machine, ty).max(4));
        self.assembler(out).transfer(direction, size, regs[0], address);
    }

    fn address(&mut self, out: &mut Out, to: PReg, place: Place) {
        emit!(self.assembler(out), Lea, Size::Qword, to, Address::new(Base::Frame(place), 0));
    }

    fn symbol(&mut self, out: &mut Out, to: PReg, symbol: &Symbol) {
        let is_near = symbol.colocated && i32::try_from(symbol.offset).is_ok();
        let (kind, offset) = match (self.is_pic, is_near) {
            (true, _) => (Reloc::X86GOTPCRel4, 0),
            (false, true) => (Reloc::X86CallPCRel4, symbol.offset),
            (false, false) => (Reloc::Abs8, symbol.offset),
        };
        let mut asm = self.assembler(out);
        asm.symbol(to, kind, &symbol.name, offset);
        if offset != symbol.offset {
            let offset = Constant::from_lanes(8, |_| symbol.offset as u64);
            emit!(asm, Add, Size::Qword, to, Address::new(Base::Constant(offset), 0));
        }
    }

    fn call(&mut self, out: &mut Out, call: &Call, callee: Option<&ExternalName>, regs: &[PReg]) {
        if !call.passes_scalable {
            self.clear_upper_parts(out);
        }
        let mut asm = self.assembler(out);
        match callee {
            Some(name) => asm.call(name),
            None => emit!(asm, CallIndirect, Size::Qword, regs[0]),
        }
    }

    fn trap(&mut self, out: &mut Out, code: TrapCode) {
        let mut asm = self.assembler(out);
        asm.may_trap(Some(code));
        emit!(asm, Ud2, Size::Dword);
    }

    fn jump(&mut self, out: &mut Out, to: Label) {
        self.assembler(out).branch(None, to);
    }

    fn branch(&mut self, out: &mut Out, condition: Cc, _: &[PReg], to: Label) {
        self.assembler(out).branch(Some(condition), to);
    }

    /// The default is the table's last entry, and a `cmov` picks it, so that no misprediction
    /// reads past the table.
    fn table(&mut self, out: &mut Out, regs: &[PReg], default: Label, targets: &[Label]) {
        let &[index, entry, start] = regs else { unreachable!("a table has two temporaries") };
        let table = out.new_label();
        let mut asm = self.assembler(out);
        emit!(asm, MovImm32, Size::Dword, entry, targets.len() as u32);
        emit!(asm, Cmp, Size::Dword, index, entry);
        emit!(asm, Cmovcc, Size::Dword, entry, index, Cc::B);
        asm.label_address(start, table);
        emit!(asm, Movsxd, Size::Qword, entry, Address::at(start, 0).indexed(entry, 2));
        emit!(asm, Add, Size::Qword, entry, start);
        emit!(asm, JmpIndirect, Size::Qword, entry);
        asm.jump_table(table, &[targets, &[default]].concat());
    }
}

impl Assembler<'_, '_> {
    /// Gives each slot of the row its registers, in the order that selection listed them.
    fn plain(&mut self, plain: &Plain, regs: &[PReg]) {
        let mut regs = regs.iter().copied();
        let mut next = || regs.next().expect("selection gives a register to each slot");
        let mut args = SmallVec::<[Arg; 5]>::new();
        for slot in plain.form.row().slots {
            args.push(match (slot.kind, plain.memory) {
                (Kind::Immediate(_) | Kind::ShortImmediate | Kind::Condition, _) => {
                    Arg::Number(plain.number)
                }
                (Kind::Register(_) | Kind::Fixed(_), _) | (_, None) => next().into(),
                (_, Some(address)) => address.map(|()| next()).into(),
            });
            if slot.role == Role::Modify {
                next();
            }
        }
        let masking = plain.masking.map(|Masking { zeroes, .. }| Masking { mask: next(), zeroes });
        self.masked_form(plain.form, plain.size, &args, masking);
    }

    /// Adds in place if `to` is one of two terms, since more ports run `add` than `lea`.
    fn sum(&mut self, size: Size, to: PReg, terms: Address<PReg>) {
        match (terms.base, terms.index, terms.offset) {
            (Base::Register(a), None, b) if a == to => {
                emit!(self, AddImm, size, to, Arg::Number(b.into()))
            }
            (Base::Register(a), Some((b, 0)), 0) if a == to => emit!(self, Add, size, to, b),
            (Base::Register(a), Some((b, 0)), 0) if b == to => emit!(self, Add, size, to, a),
            _ => emit!(self, Lea, size, to, terms),
        }
    }

    fn copy(&mut self, vector_size: Size, to: PReg, from: PReg) {
        match to.class() {
            _ if to == from => {}
            RegClass::Int => emit!(self, Mov, Size::Qword, to, from),
            RegClass::Float => emit!(self, Vmovaps, vector_size, to, from),
            RegClass::Vector => emit!(self, Kmovq, Size::Qword, to, from),
        }
    }

    pub fn transfer(
        &mut self,
        direction: Direction,
        size: Size,
        reg: PReg,
        address: Address<PReg>,
    ) {
        let size = if reg.class() == RegClass::Vector { Size::Qword } else { size };
        let (load, store) = match (reg.class(), size) {
            (RegClass::Int, _) => (Form::Mov, Form::MovStore),
            (RegClass::Vector, _) => (Form::Kmovq, Form::KmovqStore),
            (_, Size::Dword) => (Form::VmovssLoad, Form::VmovssStore),
            (_, Size::Qword) => (Form::VmovsdLoad, Form::VmovsdStore),
            _ => (Form::Vmovups, Form::VmovupsStore),
        };
        match direction {
            Direction::Load => self.form(load, size, &[reg.into(), address.into()]),
            Direction::Store => self.form(store, size, &[address.into(), reg.into()]),
        }
    }
}
