//! The compiled lowering rules, and the Rust half of `isle/sve/prelude.isle`.

use super::abi::{FRAME_POINTER, PINNED, REGISTER_31};
use super::form::*;
use super::immediates::{self, Move};
use super::select::{Condition, Sve, isa_flags};
use crate::backend::native::isle::native_methods;
use crate::backend::native::isle::traps::*;
use crate::backend::native::{self, Lower, Reg, Regs};
use crate::ir::isle::*;
use regalloc2::Operand;

pub(super) use generated::{
    constructor_extend as extend, constructor_lower as lower, constructor_test as test,
};

include_rules!("isle_sve.rs");

type XReg = Reg;
type ZReg = Reg;
type PReg = Reg;
type Test = native::Test<Condition>;

const ZR: XReg = Reg::reserved(REGISTER_31);
const SP: XReg = Reg::reserved(REGISTER_31);
const FP: XReg = Reg::reserved(FRAME_POINTER);
const PINNED_REG: XReg = Reg::reserved(PINNED);

impl Lower<'_, Sve> {
    /// The constant that `vscale` is multiplied by to give `value`.
    fn vscale_factor(&self, value: Value, depth: u32) -> Option<i64> {
        let (def, depth) = (self.dfg().value_def_of(value)?, depth.checked_sub(1)?);
        self.def_vscale_factor(&def, depth)
    }

    fn def_vscale_factor(&self, def: &Def, depth: u32) -> Option<i64> {
        let width = def.ty.lane_bits();
        let constant = |value| self.dfg().constant(value);
        let factor = match def.node {
            Node::Nullary { op: Op::Vscale } => 1,
            Node::Unary { op: Op::Ineg, a } => self.vscale_factor(a, depth)?.wrapping_neg(),
            Node::Binary { op: Op::Imul, a, b } => {
                (constant(b)? as i64).wrapping_mul(self.vscale_factor(a, depth)?)
            }
            Node::Binary { op: Op::Ishl, a, b } => {
                let shift = constant(b)? % u64::from(width);
                self.vscale_factor(a, depth)? << shift
            }
            _ => return None,
        };
        Some(sign_extend(factor as u64, width))
    }
}

macro_rules! casts {
    ($($name:ident),*) => {
        $(fn $name(&mut self, reg: Reg) -> Reg {
            reg
        })*
    };
}

/// How many operations may lie between `vscale` and a multiple of it.
const VSCALE_DEPTH: u32 = 4;

impl generated::Context for Lower<'_, Sve> {
    prelude_methods!();
    native_methods!();
    instruction_methods!();

    casts!(to_x, to_z, to_p, from_x, from_z, from_p);

    fn group_regs(&mut self, values: Values) -> Regs {
        values.iter().map(|&value| self.reg(value)).collect()
    }

    fn write_reserved(&mut self, to: XReg, from: XReg) {
        let operands = [to.operand(Operand::reg_def), from.operand(Operand::reg_use)];
        self.emit(native::Inst::Copy, operands);
    }

    fn has_sve2(&mut self) -> bool {
        self.request.machine.has_sve2
    }

    fn signs_return_address(&mut self) -> bool {
        isa_flags(self.request)("sign_return_address")
    }

    fn size(&mut self, ty: Type) -> Size {
        Size::of(if ty.is_mask() { ty.container() } else { ty })
    }

    fn size_bytes(&mut self, size: &Size) -> u64 {
        size.bytes().into()
    }

    fn trusted(&mut self) -> MemFlagsData {
        MemFlagsData::trusted()
    }

    fn ptrue_once(&mut self, size: &Size, pattern: &Pattern) -> PReg {
        self.shared_ptrue(*size, *pattern)
    }

    fn merging(
        &mut self,
        form: &Form,
        size: &Size,
        merge: ZReg,
        governing: PReg,
        source: ZReg,
    ) -> ZReg {
        let args: [Arg; 4] = [size.into(), merge.into(), governing.into(), source.into()];
        self.emit_form(*form, &args, None)[0]
    }

    fn two_registers(&mut self, form: &Form, size: &Size, a: Reg, b: Reg) -> Reg {
        self.emit_form(*form, &[size.into(), a.into(), b.into()], None)[0]
    }

    fn zeroing(&mut self, result: ZReg) -> ZReg {
        self.last_emitted().expect("the operand was just emitted").zeroes_inactive_lanes = true;
        result
    }

    fn constant(&mut self, value: u64) -> XReg {
        if immediates::moves(value).count() > 1 && immediates::bitmask(value).is_some() {
            return self.emit_orr_imm(&Size::D, ZR, value);
        }
        immediates::moves(value).fold(ZR, |so_far, step| match step {
            Move::Zeroing(bits, shift) => self.emit_movz(bits.into(), shift.into()),
            Move::Inverting(bits, shift) => self.emit_movn(bits.into(), shift.into()),
            Move::Keeping(bits, shift) => self.emit_movk(so_far, bits.into(), shift.into()),
        })
    }

    fn cheapest(&mut self, ty: Type, bits: u64) -> u64 {
        let extensions = [bits, sign_extend(bits, ty.lane_bits()) as u64];
        extensions.into_iter().min_by_key(|&value| immediates::moves(value).count()).unwrap_or(bits)
    }

    fn in_range(&mut self, value: i64, least: i64, most: i64) -> Option<i64> {
        (least..=most).contains(&value).then_some(value)
    }

    fn quotient(&mut self, value: i64, unit: u64) -> Option<i64> {
        (value % unit as i64 == 0).then(|| value / unit as i64)
    }

    fn imm12(&mut self, value: u64) -> Option<u64> {
        immediates::imm12(value).map(|_| value)
    }

    fn negated_imm12(&mut self, value: i64) -> Option<u64> {
        self.imm12(value.checked_neg()?.try_into().ok()?)
    }

    fn bitmask(&mut self, size: &Size, lane: u64) -> Option<u64> {
        let value = immediates::repeat(lane, *size);
        immediates::bitmask(value).map(|_| value)
    }

    fn float_imm(&mut self, size: &Size, bits: u64) -> Option<u64> {
        immediates::float(bits, *size).map(u64::from)
    }

    fn shift_amount(&mut self, ty: Type, amount: u64) -> u64 {
        amount % u64::from(ty.lane_bits())
    }

    fn shifted_left(&mut self, value: Value) -> Option<(Value, u64)> {
        let Def { ty, node: Node::Binary { op, a, b } } = self.dfg().value_def_of(value)? else {
            return None;
        };
        match (op, self.dfg().constant(b)?) {
            (Op::Ishl, amount) => Some((a, self.shift_amount(ty, amount))),
            (Op::Imul, factor) => Some((a, self.power_of_two(factor)?)),
            _ => None,
        }
    }

    fn vscale_times(&mut self, value: Value) -> Option<i64> {
        self.vscale_factor(value, VSCALE_DEPTH)
    }

    fn is_vscale_times(&mut self, def: &Def) -> Option<i64> {
        self.def_vscale_factor(def, VSCALE_DEPTH)
    }

    fn mask_lanes(&mut self, ty: Type, bits: u64, half: u64) -> u64 {
        let (per_half, width) = (ty.lanes() / 2, ty.container().lane_bits());
        let bits = bits >> (half as u32 * per_half);
        (0..per_half).map(|lane| (bits >> lane & 1) << (lane * width)).sum()
    }

    fn wide_indexing(&mut self, scale: &Scale) -> Indexing {
        Indexing::new(None, *scale)
    }

    fn word_indexing(&mut self, sign: &Signedness, scale: &Scale) -> Indexing {
        Indexing::new(Some(*sign), *scale)
    }

    fn after(&mut self, (): Unit, cond: &Cond) -> Cond {
        *cond
    }

    fn cond_not(&mut self, cond: &Cond) -> Cond {
        cond.invert()
    }

    fn on_flags(&mut self, cond: &Cond) -> Test {
        Test { condition: Condition::Flags(*cond), operand: None }
    }

    fn on_zero(&mut self, size: &Size, reg: XReg) -> Test {
        Test { condition: Condition::Zero(*size), operand: Some(reg) }
    }

    fn on_not_zero(&mut self, size: &Size, reg: XReg) -> Test {
        Test { condition: Condition::NotZero(*size), operand: Some(reg) }
    }

    fn trap_when(&mut self, test: Test, code: TrapCode) {
        self.trap_if(test, code);
    }
}
