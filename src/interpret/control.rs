//! Frames, branches and calls.

use super::memory::{Mark, Memory};
use super::{Arg, Datum, Program, Routine, State, Step, Stop, libcall, stock, vector};
use crate::error::Error;
use cranelift_codegen::entity::{EntityRef, PrimaryMap};
use cranelift_codegen::ir::instructions::CallInfo;
use cranelift_codegen::ir::{
    AbiParam, Block, BlockArg, BlockCall, ExternalName, FuncRef, Inst, InstructionData, LibCall,
    Opcode, StackSlot, TrapCode, UserFuncName, Value,
};

/// How many bytes of values and stack slots all frames together may hold.
const STACK_BYTES: u64 = 256 << 20;

/// The addresses of the first libcall and the first function. No allocation is near them.
const LIBCALLS_START: u128 = 0x800;
const CODE_START: u128 = 0x1000;

struct Frame<'p> {
    routine: &'p Routine,
    /// The instruction to execute, or the call in progress.
    inst: Inst,
    values: Vec<Datum>,
    slots: PrimaryMap<StackSlot, u64>,
    /// Memory as it was before the slots.
    mark: Mark,
    /// The size of this frame and those of its callers.
    stack_bytes: u64,
}

/// What comes after an instruction.
enum Next<'p> {
    /// The instruction has ended, with these results.
    Results(Vec<Datum>),
    Jump(BlockCall),
    Call(&'p Routine, Vec<Datum>),
    Return(Vec<Datum>),
}

/// Runs `routine` to its end. Calls take no room on the host's stack.
pub(super) fn run(
    program: &Program,
    state: &mut State,
    routine: &Routine,
    args: Vec<Datum>,
) -> Step<Vec<Datum>> {
    let fuel = state.fuel;
    let mut frame = Frame::enter(state, routine, args, 0)?;
    let mut callers: Vec<Frame> = Vec::new();
    while state.fuel > 0 {
        state.fuel -= 1;
        match frame.execute(program, state).map_err(|stop| frame.blame(stop))? {
            Next::Results(results) => frame.resume(state, results),
            Next::Jump(target) => frame.jump(state, target, &[]),
            Next::Call(callee, args) if frame.data().opcode().is_return() => {
                state.memory.release(frame.mark);
                let below = callers.last().map_or(0, |caller| caller.stack_bytes);
                frame = Frame::enter(state, callee, args, below)?;
            }
            Next::Call(callee, args) => {
                let entered = Frame::enter(state, callee, args, frame.stack_bytes)?;
                callers.push(core::mem::replace(&mut frame, entered));
            }
            Next::Return(results) => {
                state.memory.release(frame.mark);
                let Some(caller) = callers.pop() else { return Ok(results) };
                frame = caller;
                state.charge_for(&results);
                frame.resume(state, results);
            }
        }
    }
    let cause = format_args!("the interpreter ran out of fuel after {fuel} instructions");
    Err(frame.blame(Error::unsupported(cause).into()))
}

impl<'p> Frame<'p> {
    fn enter(state: &mut State, routine: &'p Routine, args: Vec<Datum>, below: u64) -> Step<Self> {
        let func = &routine.func;
        let stack_bytes = below + size_of::<Self>() as u64 + routine.frame_bytes;
        if stack_bytes > STACK_BYTES {
            return Err(Stop::Trap(TrapCode::STACK_OVERFLOW));
        }
        state.charge(routine.frame_bytes);

        let mark = state.memory.mark();
        let sizes = func.sized_stack_slots.values().map(|slot| slot.size as usize);
        let allocate =
            if routine.has_short_addresses { Memory::allocate_low } else { Memory::allocate_slot };
        let slots = sizes.map(|size| allocate(&mut state.memory, size)).collect();
        let values = vec![Datum::Scalar(0); func.dfg.num_values()];
        let mut frame = Self { routine, inst: Inst::new(0), values, slots, mark, stack_bytes };
        frame.enter_block(func.layout.entry_block().expect("a verified function has a body"), args);
        Ok(frame)
    }

    fn data(&self) -> InstructionData {
        self.routine.func.dfg.insts[self.inst]
    }

    fn blame(&self, stop: Stop) -> Stop {
        match stop {
            Stop::Error(error) => error.at(self.inst).in_function(&self.routine.func).into(),
            trap => trap,
        }
    }

    fn arg(&self, value: Value) -> Arg<'_> {
        let dfg = &self.routine.func.dfg;
        Arg { ty: dfg.value_type(value), datum: &self.values[dfg.resolve_aliases(value).index()] }
    }

    fn define(&mut self, values: &[Value], data: Vec<Datum>) {
        for (value, datum) in values.iter().zip(data) {
            self.values[value.index()] = datum;
        }
    }

    fn enter_block(&mut self, block: Block, args: Vec<Datum>) {
        let func = &self.routine.func;
        self.define(func.dfg.block_params(block), args);
        self.inst = func.layout.first_inst(block).expect("a verified block is not empty");
    }

    /// `returned` is what the callee of a `try_call` gave.
    fn jump(&mut self, state: &mut State, target: BlockCall, returned: &[Datum]) {
        let lists = &self.routine.func.dfg.value_lists;
        let args = target.args(lists).map(|arg| match arg {
            BlockArg::Value(value) => self.arg(value).datum.clone(),
            BlockArg::TryCallRet(index) => returned[index as usize].clone(),
            BlockArg::TryCallExn(_) => unreachable!("nothing throws"),
        });
        let args: Vec<_> = args.collect();
        state.charge_for(&args);
        self.enter_block(target.block(lists), args);
    }

    /// Goes on after the current instruction, which gave `results`.
    fn resume(&mut self, state: &mut State, results: Vec<Datum>) {
        let func = &self.routine.func;
        if let Some(table) = self.data().exception_table() {
            return self.jump(state, *func.dfg.exception_tables[table].normal_return(), &results);
        }
        self.define(func.dfg.inst_results(self.inst), results);
        self.inst = func.layout.next_inst(self.inst).expect("a verified block has a terminator");
    }

    fn execute(&self, program: &'p Program, state: &mut State) -> Step<Next<'p>> {
        if let Some(def) = self.routine.operations[self.inst] {
            return vector::execute(state, def, |value| self.arg(value)).map(Next::Results);
        }
        let dfg = &self.routine.func.dfg;
        let args: Vec<_> = dfg.inst_args(self.inst).iter().map(|&value| self.arg(value)).collect();
        let address = |address: u128| Next::Results(vec![Datum::Scalar(address)]);
        Ok(match self.data() {
            InstructionData::Jump { destination, .. } => Next::Jump(destination),
            InstructionData::Brif { blocks, .. } => {
                Next::Jump(blocks[usize::from(!args[0].is_on(0))])
            }
            InstructionData::BranchTable { table, .. } => {
                let table = &dfg.jump_tables[table];
                let entry = table.as_slice().get(args[0].scalar() as usize);
                Next::Jump(entry.copied().unwrap_or(table.default_block()))
            }
            InstructionData::MultiAry { opcode: Opcode::Return, .. } => Next::Return(owned(&args)),
            InstructionData::Trap { code, .. } => return Err(Stop::Trap(code)),
            InstructionData::CondTrap { opcode, code, .. } => {
                if args[0].is_on(0) == (opcode == Opcode::Trapnz) {
                    return Err(Stop::Trap(code));
                }
                Next::Results(vec![])
            }
            InstructionData::StackAddr { stack_slot, offset, .. } => {
                address(self.slots[stack_slot].wrapping_add_signed(offset.into()).into())
            }
            InstructionData::FuncAddr { func_ref, .. } => {
                address(self.address_of(program, func_ref)?)
            }
            data if data.opcode().is_call() && data.opcode() != Opcode::StackSwitch => {
                self.call(program, state, &args)?
            }
            _ => Next::Results(stock::execute(state, dfg, self.inst, &args)?),
        })
    }

    fn address_of(&self, program: &Program, callee: FuncRef) -> Step<u128> {
        if let ExternalName::LibCall(libcall) = self.routine.func.dfg.ext_funcs[callee].name
            && let Some(index) = LibCall::all_libcalls().iter().position(|&it| it == libcall)
        {
            return Ok(LIBCALLS_START + index as u128);
        }
        Ok(CODE_START + self.resolve(program, callee)? as u128)
    }

    /// The index of the routine that `callee` names.
    fn resolve(&self, program: &Program, callee: FuncRef) -> Step<usize> {
        let func = &self.routine.func;
        let name = &func.dfg.ext_funcs[callee].name;
        let known = match name {
            ExternalName::TestCase(name) => Some(UserFuncName::Testcase(name.clone())),
            ExternalName::User(name) => {
                func.params.user_named_funcs().get(*name).cloned().map(UserFuncName::User)
            }
            ExternalName::LibCall(_) | ExternalName::KnownSymbol(_) => None,
        };
        known.as_ref().and_then(|name| program.by_name.get(name).copied()).ok_or_else(|| {
            let name =
                known.map_or_else(|| name.display(None).to_string(), |name| name.to_string());
            Error::unsupported(format_args!("the interpreter has no function {name}")).into()
        })
    }

    fn call(&self, program: &'p Program, state: &mut State, args: &[Arg]) -> Step<Next<'p>> {
        let dfg = &self.routine.func.dfg;
        let declared = &dfg.signatures[dfg.call_signature(self.inst).expect("this is a call")];
        let (address, args) =
            match self.data().analyze_call(&dfg.value_lists, &dfg.exception_tables) {
                CallInfo::Direct(callee, _) | CallInfo::DirectWithSig(callee, ..) => {
                    (self.address_of(program, callee)?, args)
                }
                _ => (args[0].scalar(), &args[1..]),
            };
        let index_from = |start| address.wrapping_sub(start) as usize;
        if let Some(&libcall) = LibCall::all_libcalls().get(index_from(LIBCALLS_START)) {
            if declared.returns.len() > 1 {
                let cause = format_args!("the interpreter lacks this %{libcall}");
                return Err(Error::unsupported(cause).into());
            }
            let result = declared.returns.first().map(|param| param.value_type);
            let results = libcall::call(state, libcall, result, args)?;
            let is_tail = self.data().opcode().is_return();
            return Ok(if is_tail { Next::Return(results) } else { Next::Results(results) });
        }

        let callee = program.routines.get(index_from(CODE_START));
        let callee = callee.ok_or_else(|| Error::invalid("no function has this address"))?;
        let (name, actual) = (&callee.func.name, &callee.func.signature);
        let agree = |a: &[AbiParam], b: &[AbiParam]| {
            a.iter().map(|param| param.value_type).eq(b.iter().map(|param| param.value_type))
        };
        if !agree(&declared.params, &actual.params) || !agree(&declared.returns, &actual.returns) {
            return Err(Error::invalid(format_args!("{name} has another signature")).into());
        }
        Ok(Next::Call(callee, owned(args)))
    }
}

fn owned(args: &[Arg]) -> Vec<Datum> {
    args.iter().map(|arg| arg.datum.clone()).collect()
}
