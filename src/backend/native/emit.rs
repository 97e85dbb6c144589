//! The walk that turns allocated [`VCode`] into bytes.

use super::vcode::VCode;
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
    /// What the function's address must be a multiple of.
    fn alignment(&self) -> u32;
    fn prologue(&mut self, out: Out<Self>);
    /// Leaves the function, whose results are in `regs`.
    fn ret(&mut self, out: Out<Self>, regs: &[PReg]);
    /// Comes before the label of a loop's first block.
    fn align_loop(&mut self, _out: Out<Self>) {}
    /// Comes after the label of a block that a table leads to.
    fn landing_pad(&mut self, _out: Out<Self>) {}
    /// Comes after all the code.
    fn finish(&mut self, _out: Out<Self>) {}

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
    fn copy(&mut self, out: Out<Self>, to: PReg, from: PReg);
    fn spill(&mut self, out: Out<Self>, to: Spill, from: PReg);
    fn reload(&mut self, out: Out<Self>, to: PReg, from: Spill);
    /// Loads `regs[0]`. A `Place::Pointer` counts from `regs[1]`.
    fn load(&mut self, out: Out<Self>, ty: Type, place: Place, regs: &[PReg]);
    /// Stores `regs[0]`. A `Place::Pointer` counts from `regs[1]`.
    fn store(&mut self, out: Out<Self>, ty: Type, place: Place, regs: &[PReg]);
    fn address(&mut self, out: Out<Self>, to: PReg, place: Place);
    fn symbol(&mut self, out: Out<Self>, to: PReg, symbol: &Symbol);
    /// Calls a colocated function, or without one the address in `regs[0]`.
    fn call(&mut self, out: Out<Self>, call: &Call, callee: Option<&ExternalName>, regs: &[PReg]);
    fn trap(&mut self, out: Out<Self>, code: TrapCode);
    fn jump(&mut self, out: Out<Self>, to: Label);
    fn branch(&mut self, out: Out<Self>, condition: Condition<Self>, regs: &[PReg], to: Label);
    /// Goes to the target that the `i32` in `regs[0]` counts. The other registers are free.
    fn table(&mut self, out: Out<Self>, regs: &[PReg], default: Label, targets: &[Label]);
}

/// How a block is reached.
#[derive(Clone, Copy, Default)]
struct Entry {
    /// Its label, if something may branch to it.
    label: Option<Label>,
    from_table: bool,
    /// Whether a loop branches back to here.
    starts_loop: bool,
}

struct Walk<'a, E: Emitter> {
    emitter: E,
    out: Sink<'a, E::Stock>,
    vcode: &'a VCode<E::Selector>,
    allocation: &'a Output,
    needs: FrameNeeds,
    helper_names: &'a [ExternalName],
    /// For each block, where control goes on to if the block is nothing but a jump.
    forwards: Vec<Block>,
    entries: Vec<Entry>,
    /// Conditional traps, which come after the code.
    traps: Vec<(Label, TrapCode, SourceLoc)>,
}

pub(super) fn emit<E: Emitter>(
    func: &Function,
    vcode: &VCode<E::Selector>,
    allocation: &Output,
    helper_names: &[ExternalName],
    request: Request,
) -> Result<MachineCode> {
    let needs = FrameNeeds::new(vcode, allocation);
    let mut walk = Walk {
        emitter: E::new(func, &needs, request)?,
        out: Sink::new(func, request.listing),
        vcode,
        allocation,
        needs,
        helper_names,
        forwards: forwards(vcode, allocation),
        entries: vec![Entry::default(); vcode.blocks.len()],
        traps: Vec::new(),
    };

    let sequence = walk.arrange();
    let with_next =
        || sequence.iter().enumerate().map(|(i, &block)| (block, sequence.get(i + 1).copied()));
    for (block, next) in with_next() {
        walk.label_successors(block, next);
    }

    walk.emitter.prologue(&mut walk.out);
    for (block, next) in with_next() {
        walk.block(block, next);
    }
    walk.flush_traps();
    walk.emitter.finish(&mut walk.out);

    let least = 1 << request.isa.flags().log2_min_function_alignment().min(16);
    Ok(walk.out.finish(walk.emitter.alignment().max(least)))
}

/// Sees through the blocks that allocation left with nothing but a jump.
fn forwards<S: Selector>(vcode: &VCode<S>, allocation: &Output) -> Vec<Block> {
    let mut forwards: Vec<_> = (0..vcode.blocks.len()).map(Block::new).collect();
    let is_empty = |block: Block| {
        let first = allocation.block_insts_and_edits(vcode, block).next();
        matches!(first, Some(InstOrEdit::Inst(inst)) if matches!(vcode.insts[inst.index()].inst, Inst::Jump))
    };
    // Every cycle has a block that a later one jumps to. Keeping those keeps empty loops.
    for (index, data) in vcode.blocks.iter().enumerate().skip(1).rev() {
        let is_jumped_back_to = data.predecessors.iter().any(|from| from.index() >= index);
        if !is_jumped_back_to && is_empty(Block::new(index)) {
            forwards[index] = forwards[data.successors[0].index()];
        }
    }
    forwards
}

impl<E: Emitter> Walk<'_, E> {
    /// The blocks to emit, in order. Cold ones come last, and the moves on a loop's back edge go
    /// just before its head, so that each turn takes one branch.
    fn arrange(&mut self) -> Vec<Block> {
        let vcode = self.vcode;
        let is_kept = |block: &Block| self.forwards[block.index()] == *block;
        let mut sequence = Vec::with_capacity(vcode.blocks.len());
        let mut is_placed = vec![false; vcode.blocks.len()];
        for block in (0..vcode.blocks.len()).map(Block::new).filter(is_kept) {
            if vcode.blocks[block.index()].is_loop_head {
                let is_latch = |from: &Block| {
                    from.index() > block.index()
                        && is_kept(from)
                        && vcode.block_succs(*from) == [block]
                        && vcode.block_insns(*from).len() == 1
                        && vcode.is_block_cold(*from) == vcode.is_block_cold(block)
                };
                let latch = vcode.block_preds(block).iter().copied().rfind(is_latch);
                self.entries[latch.unwrap_or(block).index()].starts_loop = true;
                if let Some(latch) = latch {
                    is_placed[latch.index()] = true;
                    sequence.push(latch);
                }
            }
            if !is_placed[block.index()] {
                sequence.push(block);
            }
        }
        sequence.sort_by_key(|&block| vcode.is_block_cold(block));
        sequence
    }

    fn successors(&self, block: Block) -> SmallVec<[Block; 2]> {
        self.vcode.block_succs(block).iter().map(|to| self.forwards[to.index()]).collect()
    }

    /// Gives a label to each successor that `block` does not fall into.
    fn label_successors(&mut self, block: Block, next: Option<Block>) {
        let terminator = self.vcode.block_insns(block).last();
        let from_table = matches!(self.vcode.insts[terminator.index()].inst, Inst::Table);
        for to in self.successors(block).into_iter().filter(|&to| from_table || Some(to) != next) {
            let entry = &mut self.entries[to.index()];
            entry.label.get_or_insert_with(|| self.out.new_label());
            entry.from_table |= from_table;
        }
    }

    fn label(&self, block: Block) -> Label {
        self.entries[block.index()].label.expect("each block that is branched to has a label")
    }

    fn block(&mut self, block: Block, next: Option<Block>) {
        let entry = self.entries[block.index()];
        if entry.starts_loop {
            self.emitter.align_loop(&mut self.out);
        }
        if let Some(label) = entry.label {
            self.out.bind(label);
        }
        if entry.from_table {
            self.emitter.landing_pad(&mut self.out);
        }

        let mut items = self.allocation.block_insts_and_edits(self.vcode, block).peekable();
        while let Some(item) = items.next() {
            self.make_room(block);
            match (item, items.peek()) {
                (InstOrEdit::Edit(edit), Some(&InstOrEdit::Inst(inst)))
                    if let Some(copy) = self.copy_for(edit, inst) =>
                {
                    items.next();
                    self.instruction(block, next, inst, Some(copy));
                }
                (InstOrEdit::Edit(edit), _) => self.edit(edit),
                (InstOrEdit::Inst(inst), _) => self.instruction(block, next, inst, None),
            }
        }
    }

    /// Emits the veneers that far branches need before they go out of range.
    fn make_room(&mut self, block: Block) {
        const LONGEST_SEQUENCE: usize = 1024;
        let table_bytes = 4 * self.vcode.block_succs(block).len();
        let distance = (LONGEST_SEQUENCE + table_bytes) as u32;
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
            (Some(to), None) => self.emitter.reload(out, to, self.needs.spill(from)),
            (None, Some(from)) => self.emitter.spill(out, self.needs.spill(to), from),
            (None, None) => unreachable!("the allocator never moves from memory to memory"),
        }
    }

    fn instruction(
        &mut self,
        block: Block,
        next: Option<Block>,
        inst: regalloc2::Inst,
        copy: Option<Copied>,
    ) {
        let data = &self.vcode.insts[inst.index()];
        let regs: SmallVec<[PReg; 8]> = (self.allocation.inst_allocs(inst).iter())
            .map(|at| at.as_reg().expect("every operand asks for a register"))
            .collect();
        let start = self.out.offset();
        let (emitter, out) = (&mut self.emitter, &mut self.out);
        match &data.inst {
            Inst::Machine(inst) => match copy {
                Some(copy) => emitter.copying_instruction(out, copy, inst, &regs),
                None => emitter.instruction(out, inst, &regs),
            },
            Inst::Parameters => {}
            Inst::Copy => emitter.copy(out, regs[0], regs[1]),
            Inst::Load(ty, place) => emitter.load(out, *ty, *place, &regs),
            Inst::Store(ty, place) => emitter.store(out, *ty, *place, &regs),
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
            Inst::Return => emitter.ret(out, &regs),
            Inst::Jump => self.jump(self.successors(block)[0], next),
            Inst::Branch(condition) => self.branch(*condition, &regs, block, next),
            Inst::Table => {
                let labels: Vec<_> =
                    self.successors(block).iter().map(|&to| self.label(to)).collect();
                self.emitter.table(&mut self.out, &regs, labels[0], &labels[1..]);
            }
        }
        self.out.attribute(start, data.source);
    }

    fn jump(&mut self, to: Block, next: Option<Block>) {
        if Some(to) != next {
            let label = self.label(to);
            self.emitter.jump(&mut self.out, label);
        }
    }

    fn branch(
        &mut self,
        mut condition: Condition<E>,
        regs: &[PReg],
        block: Block,
        next: Option<Block>,
    ) {
        let mut successors = self.successors(block);
        // Branch to the successor that does not follow, or else to the one that loops.
        let loops = |to: Block| self.entries[to.index()].starts_loop;
        if Some(successors[0]) == next || (Some(successors[1]) != next && loops(successors[1])) {
            successors.reverse();
            condition = E::Selector::invert(condition);
        }
        if successors[0] != successors[1] {
            let label = self.label(successors[0]);
            self.emitter.branch(&mut self.out, condition, regs, label);
        }
        self.jump(successors[1], next);
    }

    fn flush_traps(&mut self) {
        for (label, code, source) in core::mem::take(&mut self.traps) {
            self.make_room(Block::new(0));
            self.out.bind(label);
            let start = self.out.offset();
            self.emitter.trap(&mut self.out, code);
            self.out.attribute(start, source);
        }
    }
}
