//! Instruction selection: the state that the rules work on, and how a row becomes an instruction.

use super::emulate::{LaneCopy, Pattern, SCRATCH_BYTES};
use super::form::{File, Form, Kind, Role, Size};
use super::maskmov::MaskMove;
use super::operand::{Address, Cc, Masking};
use super::{abi, rules};
use crate::backend::Request;
use crate::backend::native::{
    Convention, Direction, Inst, Lower, Place, Reg, Regs, Selector, Test,
};
use crate::error::Result;
use crate::ir::{Access, Def, Signedness, VectorType};
use crate::target::{Backend, Machine};
use cranelift_codegen::ir::{Signature, TrapCode, Type, Value};
use cranelift_codegen::isa::CallConv;
use regalloc2::{MachineEnv, Operand, OperandConstraint, RegClass};
use smallvec::SmallVec;

pub(super) type Mem = Address<Reg>;
pub(super) type Operands = SmallVec<[Operand; 6]>;

/// An instruction without its registers, which lie beside it.
pub(super) enum MachineInst {
    Plain(Plain),
    /// A form with its result in every slot, which gives the same whatever that held.
    Idiom(Form, Size),
    /// The sum of an address's terms. The flags hold anything after it.
    Sum(Size, Address<()>),
    /// Its second register, or by way of a branch its third if the condition holds.
    MoveIf(Cc),
    /// A hardware gather over zeros, or a scatter: the data, a temporary for the mask, the base, the
    /// indices and the mask.
    Gather {
        form: Form,
        size: Size,
        shift: u8,
        trap: Option<TrapCode>,
    },
    CopyLanes(LaneCopy),
    MaskMove(MaskMove),
}

impl MachineInst {
    /// Whether it reads or writes more than 128 bits of a vector register.
    fn is_wide(&self) -> bool {
        match *self {
            Self::Plain(Plain { form, size, .. })
            | Self::Idiom(form, size)
            | Self::Gather { form, size, .. } => {
                let is_wide = |file| matches!(file, File::Vector(width) if width.bytes(size) > 16);
                form.row().slots.iter().filter_map(|slot| slot.kind.file()).any(is_wide)
            }
            Self::MaskMove(access) => access.size != Size::Xmm,
            Self::Sum(..) | Self::MoveIf(_) | Self::CopyLanes(_) => false,
        }
    }
}

/// One row of the table. A slot that is read and written has two registers, the result first.
/// A mask follows the slots' registers.
pub(super) struct Plain {
    pub form: Form,
    pub size: Size,
    pub memory: Option<Address<()>>,
    /// The immediate or the condition.
    pub number: i64,
    pub masking: Option<Masking<()>>,
}

impl Plain {
    pub fn new(form: Form, size: Size) -> Self {
        Self { form, size, memory: None, number: 0, masking: None }
    }
}

#[derive(Default)]
pub(super) struct X86 {
    /// Where scratch space lies among the stack slots, once something needs it.
    scratch: Option<u32>,
}

impl Selector for X86 {
    type Inst = MachineInst;
    type Condition = Cc;

    const TABLE_TEMPS: usize = 2;
    const REMAKES_CONSTANTS: bool = true;
    const CLEARS_UPPER_PARTS: bool = true;

    fn registers(call_conv: CallConv, request: Request) -> MachineEnv {
        abi::registers(call_conv, request)
    }

    fn class(machine: &Machine, ty: Type) -> RegClass {
        abi::class(machine, ty)
    }

    fn convention(signature: &Signature, request: Request) -> Result<Convention> {
        Ok(abi::convention(signature, request))
    }

    fn select(lower: &mut Lower<Self>, def: &Def) -> Option<Regs> {
        rules::lower(lower, def)
    }

    fn test(lower: &mut Lower<Self>, value: Value) -> Test<Cc> {
        Test { condition: rules::nonzero(lower, value), operand: None }
    }

    fn invert(condition: Cc) -> Cc {
        condition.invert()
    }

    fn extend(lower: &mut Lower<Self>, value: Value, sign: Signedness) -> Reg {
        rules::extend(lower, &sign, value)
    }
}

/// An operand that may be in memory.
#[derive(Clone, Copy)]
pub enum RegMem {
    Reg {
        reg: Reg,
    },
    Mem {
        mem: Mem,
    },
    /// In memory if the instruction would read just the bytes that hold it.
    Value {
        value: Value,
    },
}

/// What a constructor is given for a slot.
#[derive(Clone, Copy)]
pub(super) enum Input {
    Operand(RegMem),
    Number(i64),
}

macro_rules! inputs {
    ($($name:ident: $ty:ty => $input:expr;)*) => {$(
        impl From<$ty> for Input {
            fn from($name: $ty) -> Self {
                $input
            }
        }
    )*};
}

inputs! {
    reg: Reg => Input::Operand(RegMem::Reg { reg });
    mem: Mem => Input::Operand(RegMem::Mem { mem });
    operand: &RegMem => Input::Operand(*operand);
    number: i64 => Input::Number(number);
    bits: u64 => Input::Number(bits as i64);
    cc: &Cc => Input::Number(*cc as i64);
}

pub(super) fn among_first_16(operand: Operand) -> Operand {
    Operand::new(operand.vreg(), OperandConstraint::Limit(16), operand.kind(), operand.pos())
}

/// Moves the registers of `address` to the end of `operands`.
pub(super) fn take_registers(address: Mem, operands: &mut Operands) -> Address<()> {
    address.map(|reg| operands.push(reg.operand(Operand::reg_use)))
}

impl Lower<'_, X86> {
    pub(super) fn targets_avx512(&self) -> bool {
        self.request.machine.backend == Backend::Avx512
    }

    pub(super) fn size_of(&self, ty: Type) -> Size {
        Size::within(abi::register_bytes(self.request.machine, ty))
    }

    pub(super) fn lanes_on_target(&self, ty: Type) -> u32 {
        ty.lanes_at(abi::vscale(self.request.machine))
    }

    pub(super) fn machine(
        &mut self,
        inst: MachineInst,
        operands: impl IntoIterator<Item = Operand>,
    ) {
        if inst.is_wide() {
            self.use_upper_parts();
        }
        self.emit(Inst::Machine(inst), operands);
    }

    /// Emits a row of the table, with an input for each slot that it reads. Gives its results.
    pub(super) fn emit_form(&mut self, form: Form, ty: Type, inputs: &[Input]) -> Regs {
        let mut plain = Plain::new(form, self.size_of(ty));
        let (mut results, mut operands) = (Regs::new(), Operands::new());
        let mut inputs = inputs.iter().copied();
        for slot in form.row().slots {
            if slot.role != Role::Read {
                let result = self.temp(slot.kind.class());
                results.push(result);
                operands.push(match (slot.role, slot.kind) {
                    (Role::Modify, _) => Operand::reg_reuse_def(result.vreg(), operands.len() + 1),
                    (_, Kind::Fixed(register)) => Operand::reg_fixed_def(result.vreg(), register),
                    _ => Operand::reg_def(result.vreg()),
                });
            }
            if slot.role == Role::Write {
                continue;
            }
            let input = match inputs.next().expect("a constructor has an input for each slot") {
                Input::Operand(RegMem::Value { value }) => {
                    let bytes = slot.kind.memory_bytes(plain.size).unwrap_or(0);
                    Input::Operand(rules::operand(self, value, bytes.into()))
                }
                input => input,
            };
            match (input, slot.kind) {
                (Input::Number(number), _) => plain.number = number,
                (Input::Operand(RegMem::Mem { mem }), _) => {
                    plain.memory = Some(take_registers(mem, &mut operands));
                }
                (Input::Operand(RegMem::Reg { reg }), Kind::Fixed(register)) => {
                    operands.push(Operand::reg_fixed_use(reg.vreg(), register));
                }
                (Input::Operand(RegMem::Reg { reg }), _) => {
                    operands.push(reg.operand(Operand::reg_use));
                }
                (Input::Operand(RegMem::Value { .. }), _) => unreachable!("it has been placed"),
            }
        }
        // Only EVEX reaches the upper 16 vector registers.
        if self.targets_avx512() && form.row().evex.is_none() {
            for operand in operands.iter_mut().filter(|it| it.class() == RegClass::Float) {
                *operand = among_first_16(*operand);
            }
        }
        self.machine(MachineInst::Plain(plain), operands);
        results
    }

    /// Puts the row that was emitted last under a mask. With `other`, its result overwrites that.
    pub(super) fn mask_last(&mut self, Masking { mask, zeroes }: Masking<Reg>, other: Option<Reg>) {
        let Some(MachineInst::Plain(plain)) = self.last_emitted() else {
            unreachable!("only a row of the table is masked");
        };
        plain.masking = Some(Masking { mask: (), zeroes });
        self.amend_last_operands(|operands| {
            operands.push(mask.operand(Operand::reg_use));
            if let Some(other) = other {
                operands[0] = Operand::reg_reuse_def(operands[0].vreg(), operands.len());
                operands.push(other.operand(Operand::reg_use));
            }
        });
    }

    pub(super) fn idiom(&mut self, form: Form, size: Size) -> Reg {
        let result = self.temp(form.row().slots[0].kind.class());
        self.machine(MachineInst::Idiom(form, size), [result.operand(Operand::reg_def)]);
        result
    }

    pub(super) fn scratch_space(&mut self) -> Place {
        let alignment = 16 * abi::vscale(self.request.machine);
        let locals = &mut self.locals;
        Place::Slot(*self.selector.scratch.get_or_insert_with(|| {
            locals.alignment = locals.alignment.max(alignment);
            let offset = locals.slot_bytes.next_multiple_of(alignment);
            locals.slot_bytes = offset + SCRATCH_BYTES;
            offset
        }))
    }

    /// Emits a [`MaskMove`] that stores `value`, or without one loads. Gives the data.
    pub(super) fn mask_move(&mut self, ty: Type, mem: Mem, mask: Reg, value: Option<Reg>) -> Reg {
        let (size, lane_bytes) = (self.size_of(ty), ty.lane_type().bytes());
        let store = value.map(|_| LaneCopy {
            direction: Direction::Store,
            pattern: Pattern::Contiguous,
            lanes: self.lanes_on_target(ty),
            bytes: lane_bytes,
            scratch: self.scratch_space(),
            trap: mem.trap,
        });
        let data = value.unwrap_or_else(|| self.temp(RegClass::Float));
        let mut operands = Operands::from_slice(&[
            self.temp(RegClass::Int).operand(Operand::reg_temp),
            data.operand(if value.is_some() { Operand::reg_use } else { Operand::reg_temp }),
            mask.operand(Operand::reg_use),
        ]);
        for &class in MaskMove::temporaries(value.is_some()) {
            operands.push(self.temp(class).operand(Operand::reg_temp));
        }
        let address = take_registers(mem, &mut operands);
        self.machine(
            MachineInst::MaskMove(MaskMove { size, lane_bytes, address, store }),
            operands,
        );
        data
    }

    /// Emits a [`LaneCopy`] of `count` elements a lane. Gives its temporaries.
    pub(super) fn copy_lanes(
        &mut self,
        (direction, pattern): (Direction, Pattern),
        (ty, access, count): (Type, &Access, u32),
        inputs: [Reg; 2],
    ) -> Regs {
        let copy = LaneCopy {
            direction,
            pattern,
            lanes: self.lanes_on_target(ty),
            bytes: access.memory.bytes() * count,
            scratch: self.scratch_space(),
            trap: access.flags.trap_code(),
        };
        let mut temps: Regs = (0..3).map(|_| self.temp(RegClass::Int)).collect();
        if (direction, pattern) == (Direction::Load, Pattern::Contiguous) {
            temps.extend([RegClass::Int, RegClass::Float].map(|class| self.temp(class)));
        }
        let mut operands: Operands = temps.iter().map(|it| it.operand(Operand::reg_temp)).collect();
        operands.insert_many(3, inputs.map(|reg| reg.operand(Operand::reg_use)));
        self.machine(MachineInst::CopyLanes(copy), operands);
        temps
    }
}
