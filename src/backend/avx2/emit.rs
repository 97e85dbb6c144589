//! Turns allocated instructions into code.

use super::abi;
use super::assembler::{Assembler, Out, Pool, emit};
use super::constant::Constant;
use super::form::{Form, Kind, Role, Size};
use super::frame::Frame;
use super::operand::{Address, Arg, Base, Cc};
use super::select::Avx2;
use super::{Machine, Plain};
use crate::backend::Request;
use crate::backend::native::{Call, Emitter, FrameNeeds, Label, Place, Spill, Symbol};
use crate::error::Result;
use crate::ir::VectorType;
use cranelift_codegen::binemit::Reloc;
use cranelift_codegen::ir::{ExternalName, Function, TrapCode, Type};
use cranelift_codegen::isa::x64;
use regalloc2::{PReg, RegClass};
use smallvec::SmallVec;

/// Processors fetch and cache decoded instructions in blocks of this many bytes, or twice as many.
const LOOP_ALIGNMENT: u32 = 32;

pub(super) struct Encoder {
    frame: Frame,
    pool: Pool,
    alignment: u32,
    is_pic: bool,
    returns_ymm: bool,
}

impl Encoder {
    fn assembler<'a, 'f>(&'a mut self, out: &'a mut Out<'f>) -> Assembler<'a, 'f> {
        Assembler { out, frame: &self.frame, pool: &mut self.pool }
    }

    /// Clears the upper halves of the ymm registers, whose use slows down SSE code.
    fn leave_ymm(&mut self, out: &mut Out) {
        if self.frame.vector_size == Size::Ymm {
            emit!(self.assembler(out), Vzeroupper, Size::Xmm);
        }
    }

    /// How much of `register` a spill takes.
    fn whole(&self, register: PReg) -> Size {
        if register.class() == RegClass::Int { Size::Qword } else { self.frame.vector_size }
    }
}

/// Whether any value of `func` needs a ymm register.
fn uses_ymm(func: &Function) -> bool {
    let dfg = &func.dfg;
    func.layout.blocks().any(|block| {
        let results = func.layout.block_insts(block).flat_map(|inst| dfg.inst_results(inst));
        dfg.block_params(block).iter().chain(results).any(|&it| dfg.value_type(it).is_scalable())
    })
}

fn place_address(place: Place, regs: &[PReg]) -> Address<PReg> {
    match place {
        Place::Pointer(offset) => Address::at(regs[1], offset as i32),
        _ => Address::new(Base::Frame(place), 0),
    }
}

impl Emitter for Encoder {
    type Selector = Avx2;
    type Stock = x64::Inst;

    fn new(func: &Function, needs: &FrameNeeds, request: Request) -> Result<Self> {
        let flags = request.isa.flags();
        let vector_size = if uses_ymm(func) { Size::Ymm } else { Size::Xmm };
        Ok(Self {
            frame: Frame::new(needs, vector_size, flags)?,
            pool: Pool::default(),
            alignment: 16,
            is_pic: flags.is_pic(),
            returns_ymm: func.signature.returns.iter().any(|it| it.value_type.is_scalable()),
        })
    }

    fn alignment(&self) -> u32 {
        self.alignment
    }

    fn prologue(&mut self, out: &mut Out) {
        out.list(".intel_syntax noprefix");
        self.assembler(out).open_frame();
    }

    fn ret(&mut self, out: &mut Out, _: &[PReg]) {
        if !self.returns_ymm {
            self.leave_ymm(out);
        }
        self.assembler(out).close_frame_and_return();
    }

    fn align_loop(&mut self, out: &mut Out) {
        self.alignment = self.alignment.max(LOOP_ALIGNMENT);
        self.assembler(out).align(LOOP_ALIGNMENT);
    }

    fn finish(&mut self, out: &mut Out) {
        let longest = self.assembler(out).flush_pool();
        self.alignment = self.alignment.max(longest.unwrap_or(0));
    }

    fn instruction(&mut self, out: &mut Out, inst: &Machine, regs: &[PReg]) {
        let mut asm = self.assembler(out);
        match *inst {
            Machine::Plain(ref plain) => asm.plain(plain, regs),
            Machine::Idiom(form, size) => {
                asm.form(form, size, &[regs[0].into(); 3][..form.row().slots.len()]);
            }
            Machine::Sum(size, terms) => {
                let mut sources = regs[1..].iter().copied();
                asm.sum(size, regs[0], terms.map(|()| sources.next().unwrap_or(regs[0])));
            }
            Machine::MoveIf(cc) => {
                let skip = asm.out.new_label();
                asm.branch(Some(cc.invert()), skip);
                asm.copy(regs[0], regs[2]);
                asm.out.bind(skip);
            }
            Machine::Gather { form, size, shift, trap } => {
                let &[result, pending, base, index, mask] = regs else {
                    unreachable!("a gather has five registers");
                };
                let address = Address::at(base, 0).indexed(index, shift).trapping(trap);
                emit!(asm, Vpxor, Size::Xmm, result, result, result);
                emit!(asm, Vmovaps, size, pending, mask);
                asm.form(form, size, &[result.into(), address.into(), pending.into()]);
            }
            Machine::CopyLanes(copy) => asm.copy_lanes(copy, regs),
        }
    }

    fn copy(&mut self, out: &mut Out, to: PReg, from: PReg) {
        self.assembler(out).copy(to, from);
    }

    fn spill(&mut self, out: &mut Out, to: Spill, from: PReg) {
        let (size, address) = (self.whole(from), self.frame.spill(to));
        self.assembler(out).store(size, address, from);
    }

    fn reload(&mut self, out: &mut Out, to: PReg, from: Spill) {
        let (size, address) = (self.whole(to), self.frame.spill(from));
        self.assembler(out).load(size, to, address);
    }

    // Each place has room for four bytes at least.

    fn load(&mut self, out: &mut Out, ty: Type, place: Place, regs: &[PReg]) {
        let size = Size::within(abi::register_bytes(ty).max(4));
        self.assembler(out).load(size, regs[0], place_address(place, regs));
    }

    fn store(&mut self, out: &mut Out, ty: Type, place: Place, regs: &[PReg]) {
        let size = Size::within(abi::register_bytes(ty).max(4));
        self.assembler(out).store(size, place_address(place, regs), regs[0]);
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
            self.leave_ymm(out);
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
        self.form(plain.form, plain.size, &args);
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

    fn copy(&mut self, to: PReg, from: PReg) {
        match to.class() {
            _ if to == from => {}
            RegClass::Int => emit!(self, Mov, Size::Qword, to, from),
            _ => emit!(self, Vmovaps, self.frame.vector_size, to, from),
        }
    }

    fn load(&mut self, size: Size, to: PReg, from: Address<PReg>) {
        match (to.class(), size) {
            (RegClass::Int, _) => emit!(self, Mov, size, to, from),
            (_, Size::Dword) => emit!(self, VmovssLoad, size, to, from),
            (_, Size::Qword) => emit!(self, VmovsdLoad, size, to, from),
            _ => emit!(self, Vmovups, size, to, from),
        }
    }

    fn store(&mut self, size: Size, to: Address<PReg>, from: PReg) {
        match (from.class(), size) {
            (RegClass::Int, _) => emit!(self, MovStore, size, to, from),
            (_, Size::Dword) => emit!(self, VmovssStore, size, to, from),
            (_, Size::Qword) => emit!(self, VmovsdStore, size, to, from),
            _ => emit!(self, VmovupsStore, size, to, from),
        }
    }
}
