//! The compiled lowering rules, and the Rust half of their external terms.

use super::abi;
use super::constant::Constant;
use super::emulate::{INDICES, Pattern};
use super::form::{Form, Size, instruction_methods};
use super::operand::{Base, Cc, Masking, R15, RBP, RSP};
use super::permutation::{self, Permutation};
use super::picks;
use super::select::{MachineInst, Mem, Plain, RegMem, X86, among_first_16, take_registers};
use super::shuffle::{self, Rearrangement};
use crate::backend::native::isle::{native_methods, traps::*};
use crate::backend::native::{Direction, Lower, Reg, Regs, Test};
use crate::ir::isle::*;
use cranelift_codegen::ir::Endianness;
use generated::{Lanes, Pair, Shuffle};
use regalloc2::{Operand, RegClass};
use smallvec::smallvec;

pub(super) use generated::{
    constructor_extend as extend, constructor_nonzero as nonzero, constructor_operand as operand,
};

include_rules!("isle_x86.rs");

const XMM: Type = cranelift_codegen::ir::types::I32X4;
const YMM: Type = crate::types::I32X4XN;
const ZMM: Type = crate::types::I32X4XN;
const HALF_ZMM: Type = cranelift_codegen::ir::types::I32X8;

const FRAME_POINTER: Reg = Reg::reserved(RBP);
const STACK_POINTER: Reg = Reg::reserved(RSP);
const PINNED: Reg = Reg::reserved(R15);

// The immediates of `vround`.
const TO_NEAREST: u64 = 8;
const DOWN: u64 = 9;
const UP: u64 = 10;
const TOWARD_ZERO: u64 = 11;

pub(super) fn lower(lower: &mut Lower<X86>, def: &Def) -> Option<Regs> {
    let def = &generated::constructor_commuted(lower, def);
    generated::constructor_lower_float(lower, def).or_else(|| {
        if def.is_vector(lower.dfg()) {
            let own = match lower.targets_avx512() {
                true => generated::constructor_lower_avx512(lower, def),
                false => generated::constructor_lower_avx2(lower, def),
            };
            own.or_else(|| generated::constructor_lower_vector(lower, def))
        } else {
            generated::constructor_lower_scalar(lower, def)
        }
    })
}

/// The bytes that each lane of a legal type has to itself.
fn container_bytes(ty: Type) -> u32 {
    if ty.is_vector() { 16 / ty.lanes() } else { ty.bytes() }
}

impl Lower<'_, X86> {
    /// Emits a hardware gather or scatter, which clears its mask and so is given a copy.
    fn indexed_access(
        &mut self,
        (form, ty, access): (Form, Type, &Access),
        data: Operand,
        lanes: &Lanes,
        mask: Reg,
    ) {
        let (size, shift, trap) = (self.size_of(ty), lanes.shift as u8, access.flags.trap_code());
        let pending = self.temp(mask.vreg().class()).operand(Operand::reg_temp);
        let [base, indices, mask] =
            [lanes.base, lanes.indices, mask].map(|reg| reg.operand(Operand::reg_use));
        // Bochs ignores the fifth bit of the indices' register.
        let indices = if self.targets_avx512() { among_first_16(indices) } else { indices };
        let operands = [data, pending, base, indices, mask];
        self.machine(MachineInst::Gather { form, size, shift, trap }, operands);
    }
}

impl generated::Context for Lower<'_, X86> {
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
        abi::register_bytes(self.request.machine, ty).into()
    }

    fn container_bytes(&mut self, ty: Type) -> u64 {
        container_bytes(ty).into()
    }

    fn lanes_in(&mut self, ty: Type) -> u64 {
        self.lanes_on_target(ty).into()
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

    fn reciprocal(&mut self, divisor: u64) -> Option<u64> {
        (divisor != 0).then(|| (1u64 << 32).div_ceil(divisor))
    }

    fn offset_by(&mut self, offset: i32, more: i64, shift: u64) -> Option<i32> {
        let total = more.checked_mul(1 << shift)?.checked_add(offset.into())?;
        (total.unsigned_abs() < 1 << 30).then_some(total as i32)
    }

    fn f32_bits(&mut self, integer: u64) -> u64 {
        (integer as f32).to_bits().into()
    }

    fn is_nonzero_number(&mut self, ty: Type, bits: u64) -> bool {
        let is_f32 = ty.lane_type() == F32;
        let number = if is_f32 { f32::from_bits(bits as u32).into() } else { f64::from_bits(bits) };
        number.abs() > 0.0
    }

    fn is_in_loop(&mut self) -> bool {
        self.is_within_loop()
    }

    fn is_avx512(&mut self) -> bool {
        self.targets_avx512()
    }

    fn avx512(&mut self, ty: Type) -> Option<Type> {
        self.targets_avx512().then_some(ty)
    }

    fn has_vbmi(&mut self) -> bool {
        self.request.machine.avx512.has_vbmi
    }

    fn has_vpopcnt(&mut self) -> bool {
        self.request.machine.avx512.has_vpopcnt
    }

    fn has_vnni(&mut self) -> bool {
        self.request.machine.avx512.has_vnni
    }

    fn is_zen(&mut self) -> bool {
        self.request.machine.tuning.is_any_zen()
    }

    fn may_gather_in_hardware(&mut self) -> bool {
        self.request.machine.hardware_gathers
    }

    fn has_slow_masked_stores(&mut self) -> bool {
        self.request.machine.tuning.has_slow_masked_stores()
    }

    // Conditions.

    fn cc_not(&mut self, cc: &Cc) -> Cc {
        cc.invert()
    }

    fn trap_when(&mut self, cc: &Cc, code: TrapCode) {
        self.trap_if(Test { condition: *cc, operand: None }, code);
    }

    // Mask registers.

    fn zeroing(&mut self, mask: Reg, result: Reg) -> Reg {
        self.mask_last(Masking { mask, zeroes: true }, None);
        result
    }

    fn merging(&mut self, mask: Reg, other: Reg, result: Reg) -> Reg {
        self.mask_last(Masking { mask, zeroes: false }, Some(other));
        result
    }

    fn masked(&mut self, mask: Reg, result: Reg) -> Reg {
        self.masked_write(mask, ());
        result
    }

    fn masked_write(&mut self, mask: Reg, (): Unit) {
        self.mask_last(Masking { mask, zeroes: false }, None);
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
        bytes.chunks(4).take(8).rfold(0, |bits, dword| bits << 1 | u64::from(dword[0] & 1))
    }

    fn flipping(&mut self, bits: u64) -> Constant {
        Constant::shuffle(1, |index| index ^ bits)
    }

    fn crosses_halves(&mut self, ty: Type, picks: Picks) -> bool {
        picks::crosses_halves(container_bytes(ty) as usize, picks)
    }

    fn takes_even_lanes(&mut self, ty: Type, picks: Picks) -> bool {
        picks == Picks::from_fn(ty.lanes() as usize, |lane| 2 * lane)
    }

    fn lanes_of_first(&mut self, ty: Type, picks: Picks) -> Constant {
        let is_first = |lane: u64| picks.side(lane as usize) == Side::First;
        Constant::from_lanes(container_bytes(ty), |lane| u64::from(is_first(lane)).wrapping_neg())
    }

    fn lane_sources(&mut self, ty: Type, picks: Picks) -> Constant {
        Constant::from_lanes(container_bytes(ty), |lane| picks.lane(lane as usize) as u64)
    }

    fn bytes_within_halves(&mut self, ty: Type, picks: Picks) -> Constant {
        picks::byte_control(container_bytes(ty) as usize, picks, false)
    }

    fn bytes_across_halves(&mut self, ty: Type, picks: Picks) -> Constant {
        picks::byte_control(container_bytes(ty) as usize, picks, true)
    }

    fn pshufd_control(&mut self, ty: Type, picks: Picks) -> Option<u64> {
        picks::pshufd(container_bytes(ty) as usize, picks)
    }

    fn shufps_control(&mut self, picks: Picks) -> Option<u64> {
        picks::shufps(picks)
    }

    fn permq_control(&mut self, picks: Picks) -> u64 {
        picks::immediate(|lane| picks.lane(lane))
    }

    fn lane_indices(&mut self, ty: Type, how: &Permutation) -> Constant {
        let lanes = self.lanes_on_target(ty).into();
        Constant::from_lanes(container_bytes(ty), |lane| how.source(lanes, lane))
    }

    fn words_holding(&mut self, bytes: Constant, parity: u64) -> Constant {
        permutation::words_holding(bytes, parity)
    }

    fn bytes_of_words(&mut self, bytes: Constant, parity: u64) -> Constant {
        permutation::bytes_of_words(bytes, parity)
    }

    fn as_shuffle(&mut self, a: Value, b: Value) -> Option<Shuffle> {
        shuffle::union(self.dfg(), a, b).map(|(source, control)| Shuffle { source, control })
    }

    fn as_rearrangement(&mut self, fields: Values) -> Option<Rearrangement> {
        Rearrangement::of(self.dfg(), &fields)
    }

    fn rearranging(&mut self, how: Rearrangement, to: u64, from: u64) -> Option<Constant> {
        how.control(to, from)
    }

    fn rearranging_alike(&mut self, how: Rearrangement) -> Option<Constant> {
        how.common_control()
    }

    fn rereadable_load(&mut self, value: Value) -> Option<Def> {
        self.rereadable(value)
    }

    fn first_field(&mut self, fields: Values) -> Value {
        fields[0]
    }

    // Instructions that are no row of the table.

    fn zero_gpr(&mut self) -> Reg {
        self.idiom(Form::Xor, Size::Dword)
    }

    fn zeros(&mut self) -> Reg {
        self.idiom(Form::Vpxor, Size::Xmm)
    }

    fn ones(&mut self, ty: Type) -> Reg {
        let form = if self.targets_avx512() { Form::Vpternlogd } else { Form::Vpcmpeqd };
        self.idiom(form, self.size_of(ty))
    }

    fn sum(&mut self, ty: Type, terms: Mem) -> Reg {
        let result = self.temp(RegClass::Int);
        let mut operands = smallvec![result.operand(Operand::reg_def)];
        let terms = take_registers(terms, &mut operands);
        self.machine(MachineInst::Sum(self.size_of(ty), terms), operands);
        result
    }

    fn move_if(&mut self, otherwise: Reg, chosen: Reg, cc: &Cc) -> Reg {
        let result = self.temp(chosen.vreg().class());
        let [otherwise, chosen] = [otherwise, chosen].map(|reg| reg.operand(Operand::reg_use));
        let operands = [Operand::reg_reuse_def(result.vreg(), 1), otherwise, chosen];
        self.machine(MachineInst::MoveIf(*cc), operands);
        result
    }

    fn set_pinned(&mut self, value: Reg) {
        let plain = Plain::new(Form::Mov, Size::Qword);
        self.machine(
            MachineInst::Plain(plain),
            [PINNED, value].map(|it| it.operand(Operand::reg_use)),
        );
    }

    fn hardware_gather(&mut self, ty: Type, access: &Access, lanes: &Lanes, mask: Reg) -> Reg {
        let form = match (self.targets_avx512(), ty.lane_bits(), access.memory.bits()) {
            (false, 32, _) => Form::Vpgatherdd,
            (false, ..) => Form::Vpgatherqq,
            (true, 32, _) => Form::VpgatherddK,
            (true, _, 32) => Form::VpgatherqdK,
            (true, ..) => Form::VpgatherqqK,
        };
        // The result, the indices and the mask must be three registers.
        let result = self.temp(RegClass::Float);
        self.indexed_access((form, ty, access), result.operand(Operand::reg_temp), lanes, mask);
        result
    }

    fn hardware_scatter(&mut self, ty: Type, access: &Access, lanes: &Lanes, mask: Reg, data: Reg) {
        let form = match (ty.lane_bits(), access.memory.bits()) {
            (32, _) => Form::Vpscatterdd,
            (_, 32) => Form::Vpscatterqd,
            _ => Form::Vpscatterqq,
        };
        self.indexed_access((form, ty, access), data.operand(Operand::reg_use), lanes, mask);
    }

    fn load_masked(&mut self, ty: Type, mem: Mem, mask: Reg) -> Reg {
        self.mask_move(ty, mem, mask, None)
    }

    fn store_masked(&mut self, ty: Type, mem: Mem, mask: Reg, value: Reg) {
        self.mask_move(ty, mem, mask, Some(value));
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

    fn output_three(&mut self, a: Reg, b: Reg, c: Reg) -> Regs {
        smallvec![a, b, c]
    }

    fn output_four(&mut self, a: Reg, b: Reg, c: Reg, d: Reg) -> Regs {
        smallvec![a, b, c, d]
    }
}
