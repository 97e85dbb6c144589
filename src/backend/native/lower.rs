//! The walk that turns a legalized function into [`VCode`].
//!
//! It goes backward, so that when it reaches an instruction it knows whether any machine
//! instruction reads the result. One that a rule has covered is thus never emitted.

use super::constants::{Constants, tight_loop_preheaders};
use super::frame::Locals;
use super::isolate::isolate_loops;
use super::order::{Order, Origin, edges};
use super::outline::Helpers;
use super::uses::{self, Uses};
use super::vcode::{BlockData, InstData, VCode};
use super::virtuals::Virtuals;
use super::wide::{WideUse, mark_wide_blocks};
use super::{Convention, Inst, Place, Reg, Regs, Selector, Symbol, Test, beside_vectors};
use crate::backend::Request;
use crate::error::{Error, Result};
use crate::ir::flow::{Flow, block_of};
use crate::ir::{Def, Effect, Node, Op, VectorType, View};
use cranelift_codegen::entity::{EntitySet, SecondaryMap};
use cranelift_codegen::ir::{
    self, Block, BlockCall, Function, GlobalValueData, InstructionData, Opcode, SourceLoc,
    StackSlot, Value, ValueDef, types,
};
use regalloc2::{Operand, RegClass, VReg};
use smallvec::smallvec;

/// The state of lowering, and what rules may ask of it.
pub(crate) struct Lower<'a, S: Selector> {
    pub func: &'a Function,
    pub request: Request<'a>,
    pub selector: S,
    pub locals: Locals,
    /// The instruction being lowered.
    pub(super) current: ir::Inst,
    /// The register that points to the function's results in memory.
    pub(super) return_area: Option<Reg>,
    pub(super) helpers: Helpers,
    /// The number of the machine block being lowered, and that of each block.
    number: usize,
    numbers: SecondaryMap<Block, usize>,
    wide_uses: Vec<WideUse>,
    constants: Constants,
    source: SourceLoc,
    uses: Uses,
    slots: SecondaryMap<StackSlot, u32>,
    outside_loops: SecondaryMap<Block, Option<Block>>,
    /// The first register of each value that something reads. An `i128` has the next one too.
    wanted: SecondaryMap<Value, Option<Reg>>,
    /// Instructions that a later one has taken over.
    sunk: EntitySet<ir::Inst>,
    virtuals: Virtuals,
    /// The machine instructions of `current`, first to last.
    pending: Vec<InstData<S>>,
    /// Those of everything after it, last to first.
    finished: Vec<InstData<S>>,
    operands: Vec<Operand>,
}

/// Lowers `func`, and gives the helpers that its outlined instructions became.
pub(super) fn lower<S: Selector>(
    func: &Function,
    flow: &Flow,
    request: Request,
) -> Result<(VCode<S>, Vec<Function>)> {
    let Order { origins, mut blocks, numbers, outside_loops } = Order::new(func, flow);
    let (locals, slots) = Locals::new(func)?;
    let convention = Convention::of::<S>(&func.signature, request)?;
    let mut lower = Lower {
        func,
        request,
        selector: S::default(),
        locals,
        current: ir::Inst::from_u32(0),
        return_area: None,
        helpers: Helpers::default(),
        number: 0,
        numbers,
        wide_uses: Vec::new(),
        constants: Constants::default(),
        source: SourceLoc::default(),
        uses: Uses::new(func),
        slots,
        outside_loops,
        wanted: SecondaryMap::with_capacity(func.dfg.num_values()),
        sunk: EntitySet::new(),
        virtuals: Virtuals::new(),
        pending: Vec::new(),
        finished: Vec::with_capacity(func.dfg.num_insts() * 2 / 3),
        operands: Vec::with_capacity(func.dfg.num_insts()),
    };
    lower.return_area = convention.return_area.map(|_| lower.temp(RegClass::Int));

    let preheaders = tight_loop_preheaders(func, flow);
    for (number, (&origin, data)) in origins.iter().zip(&mut blocks).enumerate().rev() {
        let after = lower.finished.len();
        lower.number = number;
        lower.constants.enter(origin, preheaders[origin.source()]);
        match origin {
            Origin::Block(block) => lower.block(block, data, &convention)?,
            Origin::Edge { edge, .. } => lower.jump(edge, data),
        }
        lower.flush();
        // Counted from the end, until the length is known.
        data.insts = after..lower.finished.len();
        if lower.virtuals.is_exhausted() {
            return Err(Error::unsupported("the function has too many values"));
        }
    }
    let (mut vcode, helpers) = lower.finish(blocks);
    isolate_loops(&mut vcode, func, flow, &origins);
    Ok((vcode, helpers))
}

/// What rules use.
impl<S: Selector> Lower<'_, S> {
    /// A new virtual register.
    pub fn temp(&mut self, class: RegClass) -> Reg {
        self.virtuals.add(class)
    }

    /// The class of the registers that hold `ty`.
    pub fn class(&self, ty: ir::Type) -> RegClass {
        S::class(self.request.machine, ty)
    }

    /// The register that holds `value`, or the low half of an `i128`. This emits nothing.
    pub fn reg(&mut self, value: Value) -> Reg {
        let ty = self.func.dfg.value_type(value);
        if S::CLEARS_UPPER_PARTS && ty.is_scalable() {
            let block = match self.func.dfg.value_def(value) {
                ValueDef::Result(inst, _) => block_of(self.func, inst),
                def => def.unwrap_block(),
            };
            self.note_wide_use(self.numbers[block]);
        }
        if let Some(reg) = self.wanted[value] {
            return reg;
        }
        if S::REMAKES_CONSTANTS
            && ty.is_int()
            && let Some(bits) = self.func.dfg.constant(value)
        {
            let def = Def::new(ty, Node::Const { bits });
            return self.constants.reg(def, || self.virtuals.add(RegClass::Int));
        }
        let reg = self.temp(self.class(ty));
        if ty == types::I128 {
            self.temp(RegClass::Int);
        }
        self.wanted[value] = Some(reg);
        reg
    }

    /// Says that the current block uses more than 128 bits of some vector register.
    pub fn use_upper_parts(&mut self) {
        self.note_wide_use(self.number);
    }

    fn note_wide_use(&mut self, defined_in: usize) {
        let used_in = self.number;
        let covers = |last: &WideUse| last.used_in == used_in && last.defined_in <= defined_in;
        if !self.wide_uses.last().is_some_and(covers) {
            self.wide_uses.push(WideUse { defined_in, used_in });
        }
    }

    /// The registers that hold `value`.
    pub fn regs(&mut self, value: Value) -> Regs {
        let first = self.reg(value);
        match self.func.dfg.value_type(value) {
            types::I128 => smallvec![first, Reg(VReg::new(first.0.vreg() + 1, RegClass::Int))],
            _ => smallvec![first],
        }
    }

    /// Appends an instruction. The emitter gets the operands' registers in this order.
    pub fn emit(&mut self, inst: Inst<S>, operands: impl IntoIterator<Item = Operand>) {
        let start = self.operands.len() as u32;
        self.operands.extend(operands);
        let operands = start..self.operands.len() as u32;
        self.pending.push(InstData { inst, operands, source: self.source });
    }

    /// Traps if `test` holds.
    pub fn trap_if(&mut self, test: Test<S::Condition>, code: ir::TrapCode) {
        let operand = test.operand.map(|reg| reg.operand(Operand::reg_use));
        self.resume_source();
        self.emit(Inst::TrapIf(test.condition, code), operand);
    }

    /// Makes `reg` another name for `actual`, in place of defining it.
    pub fn alias(&mut self, reg: Reg, actual: Reg) {
        self.virtuals.alias(reg, actual);
    }

    /// The nearest block outside every loop that dominates the current instruction.
    pub fn block_outside_loops(&self) -> Block {
        let block = self.func.layout.inst_block(self.current);
        block.and_then(|block| self.outside_loops[block]).expect("only reachable code is lowered")
    }

    /// Whether the current instruction is in a loop.
    pub fn is_within_loop(&self) -> bool {
        self.func.layout.inst_block(self.current) != Some(self.block_outside_loops())
    }

    /// The place in the frame that `value` is the address of, if it is a `stack_addr`.
    pub fn stack_place(&self, value: Value) -> Option<Place> {
        match self.func.dfg.insts[self.func.dfg.sole_producer(value)?] {
            InstructionData::StackAddr { stack_slot, offset, .. } => {
                Some(Place::Slot(self.slots[stack_slot].wrapping_add_signed(offset.into())))
            }
            _ => None,
        }
    }

    /// The machine instruction that was emitted last, for the current one.
    pub fn last_emitted(&mut self) -> Option<&mut S::Inst> {
        match &mut self.pending.last_mut()?.inst {
            Inst::Machine(inst) => Some(inst),
            _ => None,
        }
    }

    /// Changes the operands of [`Self::last_emitted`], and may add some.
    pub fn amend_last_operands(&mut self, amend: impl FnOnce(&mut Vec<Operand>)) {
        let last = &mut self.pending.last_mut().expect("a rule has emitted it").operands;
        let mut operands = self.operands.split_off(last.start as usize);
        amend(&mut operands);
        self.operands.append(&mut operands);
        last.end = self.operands.len() as u32;
    }

    /// Whether `value` is computed in this block for the current instruction alone, so that
    /// covering it repeats no work.
    pub fn is_only_use(&self, value: Value) -> bool {
        // A later rule may have looked through the current instruction, and read its operands.
        self.uses.serves_only(self.func, value, self.current, |link| self.wanted[link].is_some())
    }

    /// Whether anything reads this result of the current instruction.
    pub fn is_result_wanted(&self, index: usize) -> bool {
        self.wanted[self.func.dfg.inst_results(self.current)[index]].is_some()
    }

    /// The plain load that gives `value`, if the current instruction may do it in its stead.
    pub fn sinkable_load(&self, value: Value) -> Option<Def> {
        let load = self.func.dfg.sole_producer(value)?;
        if self.func.dfg.effect(load) != Effect::Loads {
            return None;
        }
        if !self.is_only_use(value) {
            return None;
        }
        let def = self.func.dfg.def(load);
        // A load gives the same value, and traps in the same order, on either side of these. One
        // that cannot trap may rely on one that does, as on a null check.
        let dfg = &self.func.dfg;
        let commutes = |inst| {
            dfg.effect(inst) == Effect::Pure || (def.node.is_removable() && dfg.is_removable(inst))
        };
        let sinkable = matches!(def.node, Node::Load { .. })
            && !is_big_endian(&def)
            && uses::may_sink(self.func, load, self.current, commutes);
        sinkable.then_some(def)
    }

    /// The load or group that gives `value`, if the current instruction would find the same bytes
    /// by reading them again. It may have other users, and stays as it is.
    pub fn rereadable(&self, value: Value) -> Option<Def> {
        let dfg = &self.func.dfg;
        let load = dfg.value_def(value).inst().filter(|&it| dfg.effect(it) == Effect::Loads)?;
        let def = dfg.def(load);
        // What a trap has checked must not be fetched again, since another thread may change it.
        let may_pass = |inst| matches!(dfg.effect(inst), Effect::Pure | Effect::Loads);
        let is_rereadable = matches!(def.node, Node::Load { .. } | Node::LoadGroup { .. })
            && !is_big_endian(&def)
            && uses::may_sink(self.func, load, self.current, may_pass);
        is_rereadable.then_some(def)
    }

    /// Takes over a [`Self::sinkable_load`]. What is emitted next has its source location.
    pub fn sink_load(&mut self, value: Value) {
        let load = self.func.dfg.value_def(value).unwrap_inst();
        self.sunk.insert(load);
        if !self.func.dfg.is_removable(load) {
            self.source = self.func.srcloc(load);
        }
    }

    /// Gives what is emitted next the current instruction's own source location.
    pub(super) fn resume_source(&mut self) {
        self.source = self.func.srcloc(self.current);
    }

    /// Offers `reg`, where the current instruction has just computed the pure `value` again on
    /// behalf of its operand `reader`. If nothing earlier needs `value`, that is its definition.
    pub fn offer(&mut self, value: Value, reg: Reg, reader: Value) {
        let dfg = &self.func.dfg;
        let (Some(producer), Some(via)) = (dfg.sole_producer(value), dfg.sole_producer(reader))
        else {
            return;
        };
        let is_unneeded = |inst| inst == via || !dfg.inst_args(inst).contains(&value);
        if dfg.inst_args(self.current).iter().all(|&operand| operand != value)
            && self.is_only_use(reader)
            && !self.sunk.contains(producer)
            && uses::may_sink(self.func, producer, self.current, is_unneeded)
        {
            self.sunk.insert(producer);
            let own = self.reg(value);
            self.alias(own, reg);
        }
    }
}

/// The walk.
impl<S: Selector> Lower<'_, S> {
    fn block(&mut self, block: Block, data: &mut BlockData, convention: &Convention) -> Result<()> {
        let func = self.func;
        for inst in func.layout.block_insts(block).rev() {
            self.current = inst;
            self.source = func.srcloc(inst);
            if func.dfg.insts[inst].opcode().is_terminator() {
                self.terminator(block, data, convention)
            } else {
                self.instruction()
            }
            .map_err(|error| error.at(inst))?;
            if self.pending.iter().any(|data| matches!(data.inst, Inst::Call(_))) {
                S::open_block(self, block);
            }
            self.flush();
        }

        self.source = SourceLoc::default();
        if func.layout.entry_block() == Some(block) {
            self.parameters(block, convention);
        } else {
            for &param in func.dfg.block_params(block) {
                data.params.extend(self.regs(param).iter().map(|reg| reg.0));
            }
        }
        S::open_block(self, block);
        Ok(())
    }

    fn terminator(
        &mut self,
        block: Block,
        data: &mut BlockData,
        convention: &Convention,
    ) -> Result<()> {
        match self.func.dfg.insts[self.current] {
            InstructionData::Jump { .. } => self.jump(edges(self.func, block)[0], data),
            InstructionData::Brif { arg, .. } => {
                let test = S::test(self, arg);
                let operand = test.operand.map(|reg| reg.operand(Operand::reg_use));
                self.emit(Inst::Branch(test.condition), operand);
            }
            InstructionData::BranchTable { arg, .. } => {
                let mut operands = vec![self.reg(arg).operand(Operand::reg_use)];
                for _ in 0..S::TABLE_TEMPS {
                    operands.push(self.temp(RegClass::Int).operand(Operand::reg_temp));
                }
                self.emit(Inst::Table, operands);
            }
            InstructionData::Trap { code, .. } => self.emit(Inst::Trap(code), []),
            InstructionData::MultiAry { opcode: Opcode::Return, .. } => self.ret(convention),
            other => return Err(beside_vectors(format_args!("`{}`", other.opcode()))),
        }
        Ok(())
    }

    fn jump(&mut self, edge: BlockCall, data: &mut BlockData) {
        for argument in edge.args(&self.func.dfg.value_lists).filter_map(|arg| arg.as_value()) {
            if S::CLEARS_UPPER_PARTS && self.func.dfg.value_type(argument).is_scalable() {
                self.use_upper_parts();
            }
            data.arguments.extend(self.fresh_if_cheap(argument).iter().map(|reg| reg.0));
        }
        self.emit(Inst::Jump, []);
    }

    /// The registers of `value`, which is made anew if that is as cheap as the move that a
    /// jump or a call would need.
    pub(super) fn fresh_if_cheap(&mut self, value: Value) -> Regs {
        let dfg = &self.func.dfg;
        let is_cheap = |def: &Def| match def.node {
            Node::Const { bits } => def.ty.is_int() && bits <= u16::MAX.into(),
            Node::Unary { op: Op::Splat, a } => dfg.constant(a) == Some(0),
            _ => false,
        };
        let fresh = dfg
            .constant(value)
            .and_then(|_| dfg.value_def_of(value))
            .filter(is_cheap)
            .and_then(|def| S::select(self, &def));
        fresh.unwrap_or_else(|| self.regs(value))
    }

    fn instruction(&mut self) -> Result<()> {
        let dfg = &self.func.dfg;
        let results = dfg.inst_results(self.current);
        let is_wanted = results.iter().any(|&result| self.wanted[result].is_some());
        if self.sunk.contains(self.current) {
            if self.wanted[results[0]].is_some_and(|reg| !self.virtuals.is_alias(reg)) {
                return Err(Error::internal(
                    "one rule took this over and another reads its result",
                ));
            }
            return Ok(());
        }
        if !is_wanted && dfg.is_removable(self.current) {
            return Ok(());
        }

        let regs = match self.select(&dfg.def(self.current))? {
            Some(regs) => regs,
            None if dfg.vector_def(self.current).is_some() => {
                return Err(Error::internal("no rule lowers this operation"));
            }
            None => self.outline()?,
        };
        let mut regs = regs.into_iter();
        for &result in results {
            for own in self.regs(result) {
                self.alias(own, regs.next().expect("a rule gives a register for each result"));
            }
        }
        Ok(())
    }

    /// Lowers what is the same on every machine, and leaves the rest to the selector.
    fn select(&mut self, def: &Def) -> Result<Option<Regs>> {
        let Node::Other { opcode, inst } = def.node else {
            return Ok(if is_big_endian(def) { None } else { S::select(self, def) });
        };
        let dfg = &self.func.dfg;
        Ok(Some(match dfg.insts[inst] {
            InstructionData::Call { .. } | InstructionData::CallIndirect { .. } => self.call()?,
            InstructionData::CondTrap { arg, code, .. } => {
                let mut test = S::test(self, arg);
                if opcode == Opcode::Trapz {
                    test.condition = S::invert(test.condition);
                }
                self.trap_if(test, code);
                Regs::new()
            }
            InstructionData::StackAddr { .. } => {
                let place = self.stack_place(dfg.first_result(inst));
                place.map(|place| self.address(place)).into_iter().collect()
            }
            InstructionData::FuncAddr { func_ref, .. } => {
                let callee = &dfg.ext_funcs[func_ref];
                smallvec![self.symbol(&callee.name, 0, callee.colocated)]
            }
            InstructionData::UnaryGlobalValue { opcode: Opcode::SymbolValue, global_value } => {
                let GlobalValueData::Symbol { ref name, offset, colocated, .. } =
                    self.func.global_values[global_value]
                else {
                    return Err(Error::invalid(format!("{global_value} is not a symbol")));
                };
                smallvec![self.symbol(name, offset.bits(), colocated)]
            }
            InstructionData::Unary { opcode: Opcode::Isplit, arg } if def.ty == types::I64 => {
                self.regs(arg)
            }
            InstructionData::Binary { opcode: Opcode::Iconcat, args } if def.ty == types::I128 => {
                args.map(|half| self.reg(half)).into_iter().collect()
            }
            InstructionData::NullAry { opcode: Opcode::Nop | Opcode::SequencePoint } => Regs::new(),
            _ => {
                self.locals.needs_frame_pointer |=
                    matches!(opcode, Opcode::GetFramePointer | Opcode::GetReturnAddress);
                return Ok(S::select(self, def));
            }
        }))
    }

    /// Emits the address of a place in the frame.
    pub fn address(&mut self, place: Place) -> Reg {
        let reg = self.temp(RegClass::Int);
        self.emit(Inst::Address(place), [reg.operand(Operand::reg_def)]);
        reg
    }

    pub(super) fn symbol(&mut self, name: &ir::ExternalName, offset: i64, colocated: bool) -> Reg {
        let reg = self.temp(RegClass::Int);
        let symbol = Symbol { name: name.clone(), offset, colocated };
        self.emit(Inst::Symbol(Box::new(symbol)), [reg.operand(Operand::reg_def)]);
        reg
    }

    /// Ends an instruction. The constants that it reads go before it, where the flags are dead.
    fn flush(&mut self) {
        self.finished.extend(self.pending.drain(..).rev());
        while let Some((def, reg)) = self.constants.next_due() {
            let made = S::select(self, &def).expect("every integer constant has a rule");
            self.alias(reg, made[0]);
            self.finished.extend(self.pending.drain(..).rev());
        }
    }

    fn finish(mut self, mut blocks: Vec<BlockData>) -> (VCode<S>, Vec<Function>) {
        let numbering = self.virtuals.number();
        for operand in self.operands.iter_mut().filter(|op| op.as_fixed_nonallocatable().is_none())
        {
            let vreg = numbering.of(operand.vreg());
            *operand = Operand::new(vreg, operand.constraint(), operand.kind(), operand.pos());
        }
        let count = self.finished.len();
        for block in &mut blocks {
            block.insts = count - block.insts.end..count - block.insts.start;
            for vreg in block.params.iter_mut().chain(&mut block.arguments) {
                *vreg = numbering.of(*vreg);
            }
        }
        self.finished.reverse();
        let mut vcode = VCode {
            blocks,
            insts: self.finished,
            operands: self.operands,
            vregs: numbering.count,
            has_scalable: has_scalable(self.func),
            locals: self.locals,
        };
        mark_wide_blocks(&mut vcode, self.wide_uses);
        (vcode, self.helpers.functions)
    }
}

fn has_scalable(func: &Function) -> bool {
    let dfg = &func.dfg;
    func.layout.blocks().any(|block| {
        let results = func.layout.block_insts(block).flat_map(|inst| dfg.inst_results(inst));
        dfg.block_params(block)
            .iter()
            .chain(results)
            .any(|&value| dfg.value_type(value).is_scalable())
    })
}

/// Both machines are little-endian, so such an access is left to stock Cranelift.
fn is_big_endian(def: &Def) -> bool {
    let endianness = def.node.access().and_then(|access| access.flags.explicit_endianness());
    endianness == Some(ir::Endianness::Big)
}
