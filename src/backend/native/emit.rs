//! The walk that turns allocated [`VCode`] into bytes.

use super::arrange::{Arrangement, Entry, Exit, Onward, arrange};
use super::sink::SlowPath;
use super::vcode::VCode;
use super::wide::Clearing;
use super::{Call, Callee, FrameNeeds, Inst, Label, Place, Selector, Sink, Spill, Symbol};
use crate::backend::{MachineCode, Request};
use crate::error::Result;
use cranelift_codegen::VCodeInst;
use cranelift_codegen::ir::{ExternalName, Function, SourceLoc, TrapCode, Type};
use regalloc2::{Block, Edit, Function as _, InstOrEdit, OperandConstraint, Output, PReg};
use smallvec::SmallVec;

type Machine<E> = <<E as Emitter>::Selector as Selector>::Inst;
type Condition<E> = <<E as Emitter>::Selector as Selector>::Condition;
type Out<'a, 'f, E> = &'a mut Sink<'f, <E as Emitter>::Stock>;

/// Where the operand that an instruction overwrites has yet to be copied from.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Copied {
    pub from: PReg,
    pub to: PReg,
}

/// Whether a register comes from memory or goes to it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Direction {
    Load,
    Store,
}

impl Direction {
    pub fn pick<T>(self, load: T, store: T) -> T {
        if self == Direction::Load { load } else { store }
    }
}

/// What is known of a block as it starts.
#[derive(Clone, Copy)]
pub(crate) struct Opening {
    /// Whether a loop branches back to here.
    pub starts_loop: bool,
    /// Whether the upper parts of the vector registers may be in use in the block.
    pub is_wide: bool,
}

/// A back end's encoder. A value of this type is its state for one function: the frame, mostly.
///
/// `regs` are the registers of an instruction's operands, in the order that they were given.
/// Copies, spills and reloads must keep the flags.
pub(crate) trait Emitter: Sized {
    type Selector: Selector;
    /// Stock Cranelift's instruction type for the architecture, which knows its label fix-ups.
    type Stock: VCodeInst;

    /// Lays out the frame.
    fn new(func: &Function, needs: &FrameNeeds, request: Request) -> Result<Self>;
    /// Whether there is a frame to take down before returning.
    fn has_frame(&self) -> bool;
    /// The most bytes that a call takes from the stack, with its return address.
    fn frame_size(&self) -> u32;
    fn prologue(&mut self, out: Out<Self>);
    fn ret(&mut self, out: Out<Self>);
    /// Comes before the label of each block.
    fn open_block(&mut self, _out: Out<Self>, _opening: Opening) {}
    /// Comes after the label of a block that a table leads to.
    fn landing_pad(&mut self, _out: Out<Self>) {}
    /// Comes where control leaves the wide blocks.
    fn leave_wide_code(&mut self, _out: Out<Self>) {}
    /// Completes the code.
    fn finish(self, out: Sink<Self::Stock>) -> MachineCode;

    fn instruction(&mut self, out: Out<Self>, inst: &Machine<Self>, regs: &[PReg]);
    /// Emits an instruction along with the copy into the operand that it overwrites.
    fn copying_instruction(
        &mut self,
        out: Out<Self>,
        copy: Copied,
        inst: &Machine<Self>,
        regs: &[PReg],
    ) {
        self.copy(out, copy.to, copy.from);
        self.instruction(out, inst, regs);
    }
    /// Emits the body of the slow path that an instruction has asked for.
    fn slow_path(&mut self, _out: Out<Self>, _inst: &Machine<Self>, _regs: &[PReg]) {}
    fn copy(&mut self, out: Out<Self>, to: PReg, from: PReg);
    /// Reloads or spills a register.
    fn transfer_spill(&mut self, out: Out<Self>, direction: Direction, reg: PReg, spill: Spill);
    /// Loads or stores `regs[0]`. A `Place::Pointer` counts from `regs[1]`.
    fn transfer(
        &mut self,
        out: Out<Self>,
        direction: Direction,
        ty: Type,
        place: Place,
        regs: &[PReg],
    );
    fn address(&mut self, out: Out<Self>, to: PReg, place: Place);
    fn symbol(&mut self, out: Out<Self>, to: PReg, symbol: &Symbol);
    /// Calls a colocated function, or without one the address in `regs[0]`.
    fn call(&mut self, out: Out<Self>, call: &Call, callee: Option<&ExternalName>, regs: &[PReg]);
    fn trap(&mut self, out: Out<Self>, code: TrapCode);
    fn jump(&mut self, out: Out<Self>, to: Label);
    fn branch(&mut self, out: Out<Self>, condition: Condition<Self>, regs: &[PReg], to: Label);
    /// Goes to the target that the `i32` in `regs[0]` counts. The other registers are free.
    ///
    /// The default is best made a last entry that a conditional move picks. No misprediction then
    /// reads past the table, and no short branch has to cross it.
    fn table(&mut self, out: Out<Self>, regs: &[PReg], default: Label, targets: &[Label]);
}

struct Walk<'a, E: Emitter> {
    emitter: E,
    out: Sink<'a, E::Stock>,
    vcode: &'a VCode<E::Selector>,
    allocation: &'a Output,
    needs: FrameNeeds,
    helper_names: &'a [ExternalName],
    /// By block number.
    labels: Vec<Option<Label>>,
    /// Conditional traps, which come after the code.
    traps: Vec<(Label, TrapCode, SourceLoc)>,
    slow_paths: Vec<(SlowPath, regalloc2::Inst)>,
}

pub(super) fn emit<E: Emitter>(
    func: &Function,
    vcode: &VCode<E::Selector>,
    allocation: &Output,
    helper_names: &[ExternalName],
    request: Request,
) -> Result<MachineCode> {
    let needs = FrameNeeds::new(vcode, allocation);
    let emitter = E::new(func, &needs, request)?;
    let Arrangement { sequence, entries } = arrange(vcode, allocation, !emitter.has_frame());
    let mut out = Sink::new(func, request.listing);
    let mut labels = vec![None; entries.len()];
    for (block, _) in sequence.iter().filter(|(block, _)| entries[block.index()].is_target) {
        labels[block.index()] = Some(out.new_label());
    }

    let (traps, slow_paths) = Default::default();
    let mut walk =
        Walk { emitter, out, vcode, allocation, needs, helper_names, labels, traps, slow_paths };
    walk.emitter.prologue(&mut walk.out);
    for (block, exit) in &sequence {
        walk.block(*block, entries[block.index()], exit);
    }
    walk.flush_slow_paths();
    walk.flush_traps();

    let frame_size = walk.emitter.frame_size();
    let mut code = MachineCode { frame_size, ..walk.emitter.finish(walk.out) };
    let least = 1 << request.isa.flags().log2_min_function_alignment().min(16);
    code.alignment = code.alignment.max(least);
    Ok(code)
}

impl<E: Emitter> Walk<'_, E> {
    fn label(&self, block: Block) -> Label {
        self.labels[block.index()].expect("each block that is branched to has a label")
    }

    fn block(&mut self, block: Block, entry: Entry, exit: &Exit) {
        let data = &self.vcode.blocks[block.index()];
        let opening = Opening { starts_loop: entry.starts_loop, is_wide: data.is_wide };
        self.emitter.open_block(&mut self.out, opening);
        if let Some(label) = self.labels[block.index()] {
            self.out.bind(label);
        }
        if entry.from_table {
            self.emitter.landing_pad(&mut self.out);
        }
        if data.clearing == Some(Clearing::AtStart) {
            self.emitter.leave_wide_code(&mut self.out);
        }

        let table_bytes = 4 * self.vcode.block_succs(block).len() as u32;
        let mut items = self.allocation.block_insts_and_edits(self.vcode, block).peekable();
        while let Some(item) = items.next() {
            self.make_room(if items.peek().is_none() { table_bytes } else { 0 });
            if items.peek().is_none() && data.clearing == Some(Clearing::BeforeJump) {
                self.emitter.leave_wide_code(&mut self.out);
            }
            match (item, items.peek()) {
                (InstOrEdit::Edit(edit), Some(&InstOrEdit::Inst(inst)))
                    if let Some(copy) = self.copy_for(edit, inst) =>
                {
                    items.next();
                    self.instruction(inst, Some(copy), exit);
                }
                (InstOrEdit::Edit(edit), _) => self.edit(edit),
                (InstOrEdit::Inst(inst), _) => self.instruction(inst, None, exit),
            }
        }
    }

    /// Emits the veneers that far branches need, if the next instruction and `data_bytes` more
    /// might take them out of range.
    fn make_room(&mut self, data_bytes: u32) {
        const LONGEST_SEQUENCE: u32 = 1024;
        let distance = LONGEST_SEQUENCE + data_bytes;
        if self.out.buffer.island_needed(distance) {
            let after = self.out.new_label();
            self.emitter.jump(&mut self.out, after);
            self.out.buffer.emit_island(distance, &mut Default::default());
            self.out.bind(after);
        }
    }

    /// The copy that `edit` is, if it fills the register that `inst` overwrites.
    fn copy_for(&self, &Edit::Move { from, to }: &Edit, inst: regalloc2::Inst) -> Option<Copied> {
        let mut operands =
            self.vcode.inst_operands(inst).iter().zip(self.allocation.inst_allocs(inst));
        let (_, &reused) =
            operands.find(|(op, _)| matches!(op.constraint(), OperandConstraint::Reuse(_)))?;
        (reused == to).then_some(Copied { from: from.as_reg()?, to: to.as_reg()? })
    }

    fn edit(&mut self, &Edit::Move { from, to }: &Edit) {
        let out = &mut self.out;
        match (to.as_reg(), from.as_reg()) {
            (Some(to), Some(from)) => self.emitter.copy(out, to, from),
            (Some(to), None) => {
                self.emitter.transfer_spill(out, Direction::Load, to, self.needs.spill(from))
            }
            (None, Some(from)) => {
                self.emitter.transfer_spill(out, Direction::Store, from, self.needs.spill(to))
            }
            (None, None) => unreachable!("the allocator never moves from memory to memory"),
        }
    }

    fn registers(&self, inst: regalloc2::Inst) -> SmallVec<[PReg; 8]> {
        let mut regs = SmallVec::new();
        for at in self.allocation.inst_allocs(inst) {
            regs.push(at.as_reg().expect("every operand asks for a register"));
        }
        regs
    }

    fn instruction(&mut self, inst: regalloc2::Inst, copy: Option<Copied>, exit: &Exit) {
        let data = &self.vcode.insts[inst.index()];
        let regs = self.registers(inst);
        let start = self.out.offset();
        let (emitter, out) = (&mut self.emitter, &mut self.out);
        match &data.inst {
            Inst::Machine(inst) => match copy {
                Some(copy) => emitter.copying_instruction(out, copy, inst, &regs),
                None => emitter.instruction(out, inst, &regs),
            },
            Inst::Parameters => {}
            Inst::Copy => emitter.copy(out, regs[0], regs[1]),
            Inst::Load(ty, place) => emitter.transfer(out, Direction::Load, *ty, *place, &regs),
            Inst::Store(ty, place) => emitter.transfer(out, Direction::Store, *ty, *place, &regs),
            Inst::Address(place) => emitter.address(out, regs[0], *place),
            Inst::Symbol(symbol) => emitter.symbol(out, regs[0], symbol),
            Inst::Call(call) => {
                let callee = match &call.callee {
                    Callee::Near(name) => Some(name),
                    Callee::Helper(index) => Some(&self.helper_names[*index]),
                    Callee::Register => None,
                };
                emitter.call(out, call, callee, &regs);
            }
            Inst::TrapIf(condition, code) => {
                let label = out.new_label();
                emitter.branch(out, *condition, &regs, label);
                self.traps.push((label, *code, data.source));
            }
            Inst::Trap(code) => emitter.trap(out, *code),
            Inst::Return => emitter.ret(out),
            terminator @ (Inst::Jump | Inst::Branch(_) | Inst::Table) => {
                self.leave(terminator, &regs, exit);
            }
        }
        self.out.attribute(start, data.source);
        self.slow_paths.extend(self.out.slow_path.take().map(|path| (path, inst)));
    }

    fn leave(&mut self, terminator: &Inst<E::Selector>, regs: &[PReg], exit: &Exit) {
        match (exit, terminator) {
            (&Exit::Always(onward), _) => self.go(onward),
            (&Exit::Branch { to, is_inverted, otherwise }, &Inst::Branch(condition)) => {
                let condition =
                    if is_inverted { E::Selector::invert(condition) } else { condition };
                let label = self.label(to);
                self.emitter.branch(&mut self.out, condition, regs, label);
                self.go(otherwise);
            }
            (Exit::Table(blocks), _) => {
                let labels: Vec<_> = blocks.iter().map(|&to| self.label(to)).collect();
                self.emitter.table(&mut self.out, regs, labels[0], &labels[1..]);
            }
            (Exit::Branch { .. } | Exit::Final, _) => unreachable!("the exit fits the terminator"),
        }
    }

    fn go(&mut self, onward: Onward) {
        match onward {
            Onward::Next => {}
            Onward::Jump(to) => {
                let label = self.label(to);
                self.emitter.jump(&mut self.out, label);
            }
            Onward::Return => self.emitter.ret(&mut self.out),
        }
    }

    fn flush_slow_paths(&mut self) {
        for (path, inst) in core::mem::take(&mut self.slow_paths) {
            let (data, regs) = (&self.vcode.insts[inst.index()], self.registers(inst));
            let Inst::Machine(inst) = &data.inst else { unreachable!("only a back end asks") };
            self.make_room(0);
            self.out.bind(path.start);
            let start = self.out.offset();
            self.emitter.slow_path(&mut self.out, inst, &regs);
            self.emitter.jump(&mut self.out, path.resume);
            self.out.attribute(start, data.source);
        }
    }

    fn flush_traps(&mut self) {
        for (label, code, source) in core::mem::take(&mut self.traps) {
            self.make_room(0);
            self.out.bind(label);
            let start = self.out.offset();
            self.emitter.trap(&mut self.out, code);
            self.out.attribute(start, source);
        }
    }
}
