//! Instruction selection: the state that the rules work on, and how a row becomes an instruction.

use super::abi::{self, P, X, Z};
use super::form::{Arg, Bank, Cond, Form, Kind, Pattern, Register, Role, Size};
use super::rules;
use crate::backend::Request;
use crate::backend::native::{Convention, Inst, Lower, Reg, Regs, Selector, Test};
use crate::error::Result;
use crate::ir::{Def, Signedness};
use crate::target::Machine;
use cranelift_codegen::ir::{Block, Signature, TrapCode, Type, Value};
use cranelift_codegen::isa::CallConv;
use regalloc2::{MachineEnv, Operand, OperandConstraint, OperandKind, OperandPos, PReg, RegClass};
use rustc_hash::FxHashMap;
use smallvec::SmallVec;

/// A row of the instruction table, with all of its operands but the registers.
pub(super) struct MachineInst {
    pub form: Form,
    pub immediates: SmallVec<[i64; 5]>,
    /// The code of a fault in its access to memory.
    pub trap: Option<TrapCode>,
    /// Whether a `movprfx` is to make this merging instruction a zeroing one.
    pub zeroes_inactive_lanes: bool,
}

#[derive(Clone, Copy, Debug)]
pub(super) enum Condition {
    Flags(Cond),
    Zero(Size),
    NotZero(Size),
}

type Ptrue = (Size, Pattern, Reg);

#[derive(Default)]
pub(super) struct Sve {
    /// The `ptrue`s that have been asked for, by the block that is to define them.
    ptrues: FxHashMap<Block, SmallVec<[Ptrue; 4]>>,
    /// How many groups of consecutive registers have been handed out.
    groups: usize,
}

/// Tells whether the ISA has a flag on.
pub(super) fn isa_flags(request: Request) -> impl Fn(&str) -> bool + use<> {
    let flags = request.isa.isa_flags();
    move |name| flags.iter().any(|flag| flag.name == name && flag.as_bool() == Some(true))
}

impl Cond {
    pub fn invert(self) -> Self {
        use Cond::*;
        const PAIRS: [(Cond, Cond); 7] =
            [(Eq, Ne), (Hs, Lo), (Mi, Pl), (Vs, Vc), (Hi, Ls), (Ge, Lt), (Gt, Le)];
        let (even, odd) = PAIRS[self as usize / 2];
        if self == even { odd } else { even }
    }
}

impl Selector for Sve {
    type Inst = MachineInst;
    type Condition = Condition;

    const TABLE_TEMPS: usize = 0;

    fn registers(_: CallConv, request: Request) -> MachineEnv {
        abi::registers(request.isa.flags())
    }

    fn class(_: &Machine, ty: Type) -> RegClass {
        abi::class(ty)
    }

    fn convention(signature: &Signature, _: Request) -> Result<Convention> {
        abi::convention(signature)
    }

    fn select(lower: &mut Lower<Self>, def: &Def) -> Option<Regs> {
        rules::lower(lower, def)
    }

    fn test(lower: &mut Lower<Self>, value: Value) -> Test<Condition> {
        rules::test(lower, value)
    }

    fn invert(condition: Condition) -> Condition {
        match condition {
            Condition::Flags(cond) => Condition::Flags(cond.invert()),
            Condition::Zero(size) => Condition::NotZero(size),
            Condition::NotZero(size) => Condition::Zero(size),
        }
    }

    fn extend(lower: &mut Lower<Self>, value: Value, sign: Signedness) -> Reg {
        rules::extend(lower, &sign, value)
    }

    fn open_block(lower: &mut Lower<Self>, block: Block) {
        for (size, pattern, reg) in lower.selector.ptrues.remove(&block).unwrap_or_default() {
            let defined = lower.emit_form(Form::Ptrue, &[(&size).into(), (&pattern).into()], None);
            lower.alias(reg, defined[0]);
        }
    }
}

impl Lower<'_, Sve> {
    /// A `ptrue` that is shared with the code nearby and defined outside every loop.
    pub(super) fn shared_ptrue(&mut self, size: Size, pattern: Pattern) -> Reg {
        let block = self.block_outside_loops();
        let mut known = self.selector.ptrues.get(&block).into_iter().flatten();
        if let Some(&(.., reg)) = known.find(|known| (known.0, known.1) == (size, pattern)) {
            return reg;
        }
        let reg = self.temp(P);
        self.selector.ptrues.entry(block).or_default().push((size, pattern, reg));
        reg
    }

    /// Emits a row, given every operand that it reads, and gives the registers that it writes.
    pub(super) fn emit_form(&mut self, form: Form, args: &[Arg], trap: Option<TrapCode>) -> Regs {
        let mut inst =
            MachineInst { form, immediates: SmallVec::new(), trap, zeroes_inactive_lanes: false };
        let mut operands = SmallVec::<[Operand; 8]>::new();
        let mut args = args.iter();
        for &kind in form.row().operands {
            let arg = match kind {
                Kind::Register(register) if register.role == Role::Written => {
                    self.define(register, &mut operands);
                    continue;
                }
                _ => args.next().expect("a constructor gives each operand that is read"),
            };
            match (kind, arg) {
                (Kind::Register(register), &Arg::Register(reg)) => {
                    self.read(register, reg, &mut operands)
                }
                (_, Arg::Group(regs)) => {
                    let group = regs.iter().zip(self.next_group());
                    operands.extend(
                        group.map(|(reg, fixed)| Operand::reg_fixed_use(reg.vreg(), fixed)),
                    );
                }
                (_, &Arg::Value(value)) => inst.immediates.push(value),
                (_, Arg::Register(_)) => unreachable!("{form:?} takes no register here"),
            }
        }
        let written = operands.iter().filter(|operand| operand.kind() == OperandKind::Def);
        let results = written.map(|operand| Reg::from(operand.vreg())).collect();
        self.emit(Inst::Machine(inst), operands);
        results
    }

    fn define(&mut self, register: Register, operands: &mut SmallVec<[Operand; 8]>) {
        if register.count == 1 {
            operands.push(Operand::reg_def(self.temp(class(register.bank)).vreg()));
            return;
        }
        for fixed in self.next_group().take(register.count.into()) {
            operands.push(Operand::reg_fixed_def(self.temp(Z).vreg(), fixed));
        }
    }

    fn read(&mut self, register: Register, reg: Reg, operands: &mut SmallVec<[Operand; 8]>) {
        if register.role == Role::Overwritten {
            let result = self.temp(class(register.bank));
            operands.push(Operand::reg_reuse_def(result.vreg(), operands.len() + 1));
        }
        let constraint = match register.role {
            Role::Governing => OperandConstraint::Limit(8),
            _ => OperandConstraint::Reg,
        };
        operands.push(
            reg.operand(|vreg| Operand::new(vreg, constraint, OperandKind::Use, OperandPos::Early)),
        );
    }

    /// The allocator knows no tuples, so groups take turns at fixed registers that need no saving.
    fn next_group(&mut self) -> impl Iterator<Item = PReg> + use<> {
        const STARTS: [usize; 4] = [24, 28, 4, 0];
        self.selector.groups += 1;
        let start = STARTS[(self.selector.groups - 1) % STARTS.len()];
        (start..start + 4).map(|number| PReg::new(number, Z))
    }
}

fn class(bank: Bank) -> RegClass {
    match bank {
        Bank::X | Bank::W | Bank::R | Bank::E => X,
        Bank::Z | Bank::V | Bank::F | Bank::Q | Bank::D | Bank::S => Z,
        Bank::P => P,
    }
}
