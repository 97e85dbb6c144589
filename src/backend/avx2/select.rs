//! Instruction selection: the Rust half of the rules in `isle/avx2`.

use super::constant::Constant;
use super::emulate::{Direction, INDICES, LaneCopy, Pattern, SCRATCH_BYTES};
use super::form::{Form, Kind, Role, Size};
use super::operand::{Address, Base, Cc, RBP, RSP};
use super::{Machine, Plain, abi, operand};
use crate::Tuning;
use crate::backend::native::isle::{native_methods, traps::*};
use crate::backend::native::{self, Convention, Lower, Place, Reg, Regs, Selector, Test};
use crate::error::Result;
use crate::ir::isle::*;
use cranelift_codegen::ir::{Endianness, Signature};
use cranelift_codegen::settings::Flags;
use generated::{Lanes, Pair};
use regalloc2::{MachineEnv, Operand, RegClass};
use smallvec::{SmallVec, smallvec};

include_rules!("isle_avx2.rs");
include!(concat!(env!("OUT_DIR"), "/avx2_constructors.rs"));

type Mem = Address<Reg>;
type Operands = SmallVec<[Operand; 6]>;

const XMM: Type = cranelift_codegen::ir::types::I32X4;
const YMM: Type = crate::types::I32X4XN;

const FRAME_POINTER: Reg = Reg::reserved(RBP);
const STACK_POINTER: Reg = Reg::reserved(RSP);
const PINNED: Reg = Reg::reserved(operand::R15);

// The immediates of `vround`.
const TO_NEAREST: u64 = 8;
const DOWN: u64 = 9;
const UP: u64 = 10;
const TOWARD_ZERO: u64 = 11;

#[derive(Default)]
pub(super) struct Avx2 {
    /// Where scratch space lies among the stack slots, once something needs it.
    scratch: Option<u32>,
}

impl Selector for Avx2 {
    type Inst = Machine;
    type Condition = Cc;

    const TABLE_TEMPS: usize = 2;

    fn registers(flags: &Flags) -> MachineEnv {
        abi::registers(flags)
    }

    fn class(ty: Type) -> RegClass {
        abi::class(ty)
    }

    fn convention(signature: &Signature, flags: &Flags) -> Result<Convention> {
        abi::convention(signature, flags)
    }

    fn select(lower: &mut Lower<Self>, def: &Def) -> Option<Regs> {
        let def = &generated::constructor_commuted(lower, def);
        generated::constructor_lower_float(lower, def).or_else(|| {
            if def.is_vector(lower.dfg()) {
                generated::constructor_lower_vector(lower, def)
            } else {
                generated::constructor_lower_scalar(lower, def)
            }
        })
    }

    fn test(lower: &mut Lower<Self>, value: Value) -> Test<Cc> {
        Test { condition: generated::constructor_nonzero(lower, value), operand: None }
    }

    fn invert(condition: Cc) -> Cc {
        condition.invert()
    }

    fn extend(lower: &mut Lower<Self>, value: Value, sign: Signedness) -> Reg {
        generated::constructor_extend(lower, &sign, value)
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
enum Input {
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

fn size_of(ty: Type) -> Size {
    Size::within(abi::register_bytes(ty))
}

/// The bytes that each lane of a legal type has to itself.
fn container_bytes(ty: Type) -> u32 {
    if ty.is_vector() { 16 / ty.lanes() } else { ty.bytes() }
}

/// Moves the registers of `address` to the end of `operands`.
fn take_registers(address: Mem, operands: &mut Operands) -> Address<()> {
    address.map(|reg| operands.push(reg.operand(Operand::reg_use)))
}

impl Lower<'_, Avx2> {
    fn machine(&mut self, inst: Machine, operands: impl IntoIterator<Item = Operand>) {
        self.emit(native::Inst::Machine(inst), operands);
    }

    /// Emits a row of the table, with an input for each slot that it reads. Gives its results.
    fn form(&mut self, form: Form, ty: Type, inputs: &[Input]) -> Regs {
        let mut plain = Plain { form, size: size_of(ty), memory: None, number: 0 };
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
                    Input::Operand(generated::constructor_operand(self, value, bytes.into()))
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
        self.machine(Machine::Plain(plain), operands);
        results
    }

    fn idiom(&mut self, form: Form, size: Size) -> Reg {
        let result = self.temp(form.row().slots[0].kind.class());
        self.machine(Machine::Idiom(form, size), [result.operand(Operand::reg_def)]);
        result
    }

    fn scratch_space(&mut self) -> Place {
        let locals = &mut self.locals;
        Place::Slot(*self.selector.scratch.get_or_insert_with(|| {
            locals.alignment = locals.alignment.max(Size::Ymm as u32);
            let offset = locals.slot_bytes.next_multiple_of(Size::Ymm as u32);
            locals.slot_bytes = offset + SCRATCH_BYTES;
            offset
        }))
    }

    /// Emits a [`LaneCopy`] of `count` elements a lane. Gives its temporaries.
    fn copy_lanes(
        &mut self,
        (direction, pattern): (Direction, Pattern),
        (ty, access, count): (Type, &Access, u32),
        inputs: [Reg; 2],
    ) -> Regs {
        let copy = LaneCopy {
            direction,
            pattern,
            lanes: ty.lanes_at(2),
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
        self.machine(Machine::CopyLanes(copy), operands);
        temps
    }
}

impl generated::Context for Lower<'_, Avx2> {
    prelude_methods!();
    native_methods!();
    instruction_methods!();

    // Types and numbers.

    fn element(&mut self, ty: Type) -> (bool, u32) {
        (ty.is_vector(), if ty.is_mask() { container_bytes(ty) * 8 } else { ty.lane_bits() })
    }

    fn small(&mut self, ty: Type) -> Option<Type> {
        (ty.is_int() && ty != I128).then_some(ty)
    }

    fn computed(&mut self, ty: Type) -> Option<Type> {
        matches!(ty.lane_type(), F32 | F64).then_some(ty)
    }

    fn register_bytes(&mut self, ty: Type) -> u64 {
        abi::register_bytes(ty).into()
    }

    fn container_bytes(&mut self, ty: Type) -> u64 {
        container_bytes(ty).into()
    }

    fn lanes_in(&mut self, ty: Type) -> u64 {
        ty.lanes_at(2).into()
    }

    fn lanes_as(&mut self, ty: Type, lane: Type) -> Type {
        ty.with_lane(lane).with_lanes(128 / lane.bits())
    }

    fn xmm_type(&mut self, ty: Type) -> Type {
        ty.pinned()
    }

    fn low_ones(&mut self, count: u64) -> u64 {
        low_bits(count as u32)
    }

    fn u32_as_u64(&mut self, number: u32) -> u64 {
        number.into()
    }

    fn log2(&mut self, number: u64) -> u64 {
        number.ilog2().into()
    }

    fn immediate(&mut self, ty: Type, bits: u64) -> i64 {
        sign_extend(bits, ty.bits())
    }

    fn offset_by(&mut self, offset: i32, more: i64, shift: u64) -> Option<i32> {
        let total = more.checked_mul(1 << shift)?.checked_add(offset.into())?;
        (total.unsigned_abs() < 1 << 30).then_some(total as i32)
    }

    fn float_power(&mut self, ty: Type, exponent: u64) -> u64 {
        if ty.lane_type() == F32 { (127 + exponent) << 23 } else { (1023 + exponent) << 52 }
    }

    fn f32_bits(&mut self, integer: u64) -> u64 {
        (integer as f32).to_bits().into()
    }

    fn is_nonzero_number(&mut self, ty: Type, bits: u64) -> bool {
        let is_f32 = ty.lane_type() == F32;
        let number = if is_f32 { f32::from_bits(bits as u32).into() } else { f64::from_bits(bits) };
        number.abs() > 0.0
    }

    fn is_zen(&mut self) -> bool {
        self.request.machine.tuning == Tuning::Zen
    }

    // Conditions.

    fn cc_not(&mut self, cc: &Cc) -> Cc {
        cc.invert()
    }

    fn trap_when(&mut self, cc: &Cc, code: TrapCode) {
        self.trap_if(Test { condition: *cc, operand: None }, code);
    }

    // Memory.

    fn at(&mut self, base: Reg, offset: i32) -> Mem {
        Mem::at(base, offset)
    }

    fn indexed(&mut self, mem: Mem, index: Reg, shift: u64) -> Mem {
        mem.indexed(index, shift as u8)
    }

    fn plus(&mut self, mem: Mem, offset: u64) -> Mem {
        mem.plus(offset as i32)
    }

    fn trapping(&mut self, access: &Access, mem: Mem) -> Mem {
        mem.trapping(access.flags.trap_code())
    }

    fn cannot_trap(&mut self, access: &Access) -> bool {
        access.flags.notrap()
    }

    fn in_frame(&mut self, value: Value) -> Option<Mem> {
        self.stack_place(value).map(|place| Mem::new(Base::Frame(place), 0))
    }

    fn stock_access(&mut self, inst: Inst) -> Option<(Access, i32)> {
        let data = self.dfg().insts[inst];
        let flags = self.dfg().mem_flags[data.memflags()?];
        let is_little = flags.explicit_endianness() != Some(Endianness::Big);
        is_little.then_some((flags.into(), data.load_store_offset()?))
    }

    fn scratch(&mut self) -> Mem {
        Mem::new(Base::Frame(self.scratch_space()), 0)
    }

    fn scratch_indices(&mut self) -> Mem {
        self.scratch().plus(INDICES)
    }

    // Constants.

    fn pooled(&mut self, constant: Constant) -> Mem {
        Mem::new(Base::Constant(constant), 0)
    }

    fn each_lane(&mut self, ty: Type, bits: u64) -> Constant {
        Constant::from_lanes(container_bytes(ty), |_| bits)
    }

    fn each_half(&mut self, half: u128) -> Constant {
        Constant::from_half(half)
    }

    fn from_halves(&mut self, low: u64, high: u64) -> Constant {
        Constant::from_half(u128::from(high) << 64 | u128::from(low))
    }

    fn counting(&mut self, ty: Type, start: u64, step: i64) -> Constant {
        let lane = |index: u64| start.wrapping_add(index.wrapping_mul(step as u64));
        Constant::from_lanes(container_bytes(ty), lane)
    }

    fn lanes_on(&mut self, ty: Type, bits: u64) -> Constant {
        Constant::from_lanes(container_bytes(ty), |index| (bits >> index & 1).wrapping_neg())
    }

    fn lane_flags(&mut self, ty: Type) -> Constant {
        let width = container_bytes(ty);
        Constant::from_lanes(width, |index| 1 << (index % u64::from(8 * width)))
    }

    fn picking(&mut self, ty: Type, start: u64, step: i64) -> Constant {
        let source = |index: u64| start.wrapping_add(index.wrapping_mul(step as u64));
        Constant::shuffle(container_bytes(ty), source)
    }

    fn every_third(&mut self, ty: Type, offset: u64) -> Constant {
        let is_on = |index: u64| (index % u64::from(ty.lanes()) + offset).is_multiple_of(3);
        Constant::from_lanes(container_bytes(ty), |index| u64::from(is_on(index)).wrapping_neg())
    }

    fn active_lane_lists(&mut self) -> Constant {
        Constant::from_lanes(2, |bits| {
            let active = (0..4).filter(|lane| bits >> lane & 1 == 1);
            active.rfold(0, |list, lane| list << 4 | 8 | lane)
        })
    }

    fn dword_bits(&mut self, Constant(bytes): Constant) -> u64 {
        bytes.chunks(4).rfold(0, |bits, dword| bits << 1 | u64::from(dword[0] & 1))
    }

    fn flipping(&mut self, bits: u64) -> Constant {
        Constant::shuffle(1, |index| index ^ bits)
    }

    // Instructions that are no row of the table.

    fn zero_gpr(&mut self) -> Reg {
        self.idiom(Form::Xor, Size::Dword)
    }

    fn zeros(&mut self) -> Reg {
        self.idiom(Form::Vpxor, Size::Xmm)
    }

    fn ones(&mut self, ty: Type) -> Reg {
        self.idiom(Form::Vpcmpeqd, size_of(ty))
    }

    fn sum(&mut self, ty: Type, terms: Mem) -> Reg {
        let result = self.temp(RegClass::Int);
        let mut operands = smallvec![result.operand(Operand::reg_def)];
        let terms = take_registers(terms, &mut operands);
        self.machine(Machine::Sum(size_of(ty), terms), operands);
        result
    }

    fn move_if(&mut self, otherwise: Reg, chosen: Reg, cc: &Cc) -> Reg {
        let result = self.temp(chosen.vreg().class());
        let [otherwise, chosen] = [otherwise, chosen].map(|reg| reg.operand(Operand::reg_use));
        let operands = [Operand::reg_reuse_def(result.vreg(), 1), otherwise, chosen];
        self.machine(Machine::MoveIf(*cc), operands);
        result
    }

    fn set_pinned(&mut self, value: Reg) {
        let plain = Plain { form: Form::Mov, size: Size::Qword, memory: None, number: 0 };
        self.machine(Machine::Plain(plain), [PINNED, value].map(|it| it.operand(Operand::reg_use)));
    }

    fn hardware_gather(&mut self, ty: Type, access: &Access, lanes: &Lanes, mask: Reg) -> Reg {
        let form = if ty.lane_bits() == 32 { Form::Vpgatherdd } else { Form::Vpgatherqq };
        let (size, shift, trap) = (size_of(ty), lanes.shift as u8, access.flags.trap_code());
        // The result, the indices and the mask must be three registers.
        let temps = [(); 2].map(|()| self.temp(RegClass::Float));
        let inputs = [lanes.base, lanes.indices, mask].map(|reg| reg.operand(Operand::reg_use));
        let operands = temps.map(|reg| reg.operand(Operand::reg_temp)).into_iter().chain(inputs);
        self.machine(Machine::Gather { form, size, shift, trap }, operands);
        temps[0]
    }

    fn stage_load(&mut self, ty: Type, access: &Access, count: u32, from: Reg, bits: Reg) -> Reg {
        let how = (Direction::Load, Pattern::Contiguous);
        self.copy_lanes(how, (ty, access, count), [from, bits])[3]
    }

    fn finish_store(&mut self, ty: Type, access: &Access, count: u32, to: Reg, bits: Reg) {
        self.copy_lanes((Direction::Store, Pattern::Contiguous), (ty, access, count), [to, bits]);
    }

    fn copy_indexed(&mut self, way: &Direction, ty: Type, access: &Access, at: &Lanes, bits: Reg) {
        let (stride, sign, shift) = (container_bytes(ty), at.sign, at.shift as u8);
        let how = (*way, Pattern::Indexed { stride, sign, shift });
        self.copy_lanes(how, (ty, access, 1), [at.base, bits]);
    }

    fn field_count(&mut self, fields: Values) -> u32 {
        fields.len() as u32
    }

    fn is_wanted(&mut self, field: u64) -> bool {
        self.is_result_wanted(field as usize)
    }

    fn nothing(&mut self) {}

    fn output_three(&mut self, a: Reg, b: Reg, c: Reg) -> Regs {
        smallvec![a, b, c]
    }

    fn output_four(&mut self, a: Reg, b: Reg, c: Reg, d: Reg) -> Regs {
        smallvec![a, b, c, d]
    }
}
