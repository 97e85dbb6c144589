//! The Rust half of `isle/prelude.isle`.
//!
//! A module that includes generated rules imports everything from here, and its context
//! implements the prelude with [`prelude_methods`], given a method `dfg(&self)`.

pub(crate) use super::types::I1;
pub(crate) use super::{
    Access, Addresses, Def, Effect, Extension, Format, Node, Op, Packing, Passthru, Picks, Scale,
    Side, Signedness, Values, VectorType, View, low_bits, sign_extend,
};
pub(crate) use cranelift_codegen::ir::condcodes::{CondCode, FloatCC, IntCC};
pub(crate) use cranelift_codegen::ir::types::{F16, F32, F64, F128, I8, I16, I32, I64, I128};
pub(crate) use cranelift_codegen::ir::{Inst, MemFlagsData, Opcode, TrapCode, Type, Value};

pub(crate) type Unit = ();

/// `None` is the type of an instruction with no result.
pub(crate) enum Shape {
    Scalar,
    Data,
    Mask,
    None,
}

/// Masks have `None`.
pub(crate) enum LaneKind {
    Int,
    Float,
    None,
}

/// Scalars have `None`.
pub(crate) enum Extent {
    Fixed,
    Scalable,
    None,
}

/// Declares the module `generated`, which holds the compiled rules of one pass.
macro_rules! include_rules {
    ($file:literal) => {
        #[allow(warnings, clippy::all, reason = "the ISLE compiler writes this code")]
        mod generated {
            extern crate alloc;
            include!(concat!(env!("OUT_DIR"), "/", $file));
        }
    };
}

/// The external terms of the prelude.
macro_rules! prelude_methods {
    () => {
        fn defined_by(&mut self, value: Value) -> Option<Def> {
            self.dfg().value_def_of(value)
        }

        fn has_type(&mut self, value: Value) -> Type {
            self.dfg().value_type(value)
        }

        fn type_of(&mut self, value: Value) -> Type {
            self.dfg().value_type(value)
        }

        fn uconst(&mut self, value: Value) -> Option<u64> {
            self.dfg().constant(value)
        }

        fn sconst(&mut self, value: Value) -> Option<i64> {
            let width = self.dfg().value_type(value).lane_bits();
            Some(sign_extend(self.dfg().constant(value)?, width))
        }

        fn make_values0(&mut self) -> Values {
            Values::from([])
        }

        fn values0(&mut self, values: Values) -> Option<()> {
            values.is_empty().then_some(())
        }

        fn make_values1(&mut self, a: Value) -> Values {
            Values::from([a])
        }

        fn values1(&mut self, values: Values) -> Option<Value> {
            let &[a] = &*values else { return None };
            Some(a)
        }

        fn make_values2(&mut self, a: Value, b: Value) -> Values {
            Values::from([a, b])
        }

        fn values2(&mut self, values: Values) -> Option<(Value, Value)> {
            let &[a, b] = &*values else { return None };
            Some((a, b))
        }

        fn make_values3(&mut self, a: Value, b: Value, c: Value) -> Values {
            Values::from([a, b, c])
        }

        fn values3(&mut self, values: Values) -> Option<(Value, Value, Value)> {
            let &[a, b, c] = &*values else { return None };
            Some((a, b, c))
        }

        fn make_values4(&mut self, a: Value, b: Value, c: Value, d: Value) -> Values {
            Values::from([a, b, c, d])
        }

        fn values4(&mut self, values: Values) -> Option<(Value, Value, Value, Value)> {
            let &[a, b, c, d] = &*values else { return None };
            Some((a, b, c, d))
        }

        fn lanewise(&mut self, op: &Op) -> Option<()> {
            (op.info().format == Format::Lanewise).then_some(())
        }

        fn never_traps(&mut self, op: &Op) -> Option<()> {
            (op.info().effect == Effect::Pure).then_some(())
        }

        fn picks_group(&mut self, picks: Picks) -> u64 {
            picks.group() as u64
        }

        fn picks_use(&mut self, picks: Picks, side: &Side) -> bool {
            picks.uses(*side)
        }

        fn picks_part(&mut self, picks: Picks, side: &Side) -> Picks {
            picks.part(*side)
        }

        fn blending(&mut self, picks: Picks) -> Option<()> {
            picks.is_blend().then_some(())
        }

        fn window_start(&mut self, ty: Type, picks: Picks) -> Option<u64> {
            let start = picks.lane(0);
            (picks == Picks::from_fn(ty.lanes() as usize, |i| start + i)).then_some(start as u64)
        }

        fn zip_start(&mut self, ty: Type, picks: Picks) -> Option<u64> {
            let (start, lanes) = (picks.lane(0), ty.lanes() as usize);
            let zip = Picks::from_fn(lanes, |i| start + i / 2 + i % 2 * lanes);
            (picks == zip && start.is_multiple_of(lanes / 2)).then_some(start as u64)
        }

        fn shape(&mut self, ty: Type) -> Shape {
            match ty {
                _ if ty.is_lane() => Shape::Scalar,
                _ if ty.is_mask() => Shape::Mask,
                _ if ty.is_vector() => Shape::Data,
                _ => Shape::None,
            }
        }

        fn lane_kind(&mut self, ty: Type) -> LaneKind {
            match ty {
                _ if ty.has_int_lanes() => LaneKind::Int,
                _ if ty.has_float_lanes() => LaneKind::Float,
                _ => LaneKind::None,
            }
        }

        fn extent(&mut self, ty: Type) -> Extent {
            match ty {
                _ if ty.is_scalable() => Extent::Scalable,
                _ if ty.is_vector() => Extent::Fixed,
                _ => Extent::None,
            }
        }

        fn packing(&mut self, ty: Type) -> Option<Packing> {
            ty.is_vector().then(|| ty.packing())
        }

        fn vector(&mut self, ty: Type) -> Option<Type> {
            ty.is_vector().then_some(ty)
        }

        fn lanes_of(&mut self, ty: Type) -> (Type, u32) {
            (ty.lane_type(), ty.lanes())
        }

        fn lane_type(&mut self, ty: Type) -> Type {
            ty.lane_type()
        }

        fn lane_bits(&mut self, ty: Type) -> u64 {
            ty.lane_bits().into()
        }

        fn lane_bytes(&mut self, ty: Type) -> u64 {
            (ty.lane_bits() / 8).into()
        }

        fn lane_count(&mut self, ty: Type) -> u64 {
            ty.lanes().into()
        }

        fn mask_type(&mut self, ty: Type) -> Type {
            ty.mask()
        }

        fn int_type(&mut self, ty: Type) -> Type {
            ty.as_int()
        }

        fn container_type(&mut self, ty: Type) -> Type {
            ty.container()
        }

        fn half_type(&mut self, ty: Type) -> Type {
            ty.with_lanes(ty.lanes() / 2)
        }

        fn lane_ones(&mut self, ty: Type) -> u64 {
            low_bits(ty.lane_bits())
        }

        fn lane_sign_bit(&mut self, ty: Type) -> u64 {
            1 << (ty.lane_bits() - 1)
        }

        fn with_lane(&mut self, ty: Type, lane: Type) -> Type {
            ty.with_lane(lane)
        }

        fn intcc_swap(&mut self, cc: &IntCC) -> IntCC {
            cc.swap_args()
        }

        fn intcc_not(&mut self, cc: &IntCC) -> IntCC {
            cc.complement()
        }

        fn floatcc_swap(&mut self, cc: &FloatCC) -> FloatCC {
            cc.swap_args()
        }

        fn floatcc_not(&mut self, cc: &FloatCC) -> FloatCC {
            cc.complement()
        }

        fn signed_cc(&mut self, cc: &IntCC) -> Option<()> {
            (cc.unsigned() != *cc).then_some(())
        }

        fn u64_add(&mut self, a: u64, b: u64) -> u64 {
            a.wrapping_add(b)
        }

        fn u64_sub(&mut self, a: u64, b: u64) -> u64 {
            a.wrapping_sub(b)
        }

        fn u64_mul(&mut self, a: u64, b: u64) -> u64 {
            a.wrapping_mul(b)
        }

        fn u64_and(&mut self, a: u64, b: u64) -> u64 {
            a & b
        }

        fn u64_or(&mut self, a: u64, b: u64) -> u64 {
            a | b
        }

        fn u64_xor(&mut self, a: u64, b: u64) -> u64 {
            a ^ b
        }

        fn u64_shl(&mut self, a: u64, b: u64) -> u64 {
            a.wrapping_shl(b as u32)
        }

        fn u64_shr(&mut self, a: u64, b: u64) -> u64 {
            a.wrapping_shr(b as u32)
        }

        fn u64_eq(&mut self, a: u64, b: u64) -> bool {
            a == b
        }

        fn u64_lt(&mut self, a: u64, b: u64) -> bool {
            a < b
        }

        fn i64_add(&mut self, a: i64, b: i64) -> i64 {
            a.wrapping_add(b)
        }

        fn i64_mul(&mut self, a: i64, b: i64) -> i64 {
            a.wrapping_mul(b)
        }

        fn i64_neg(&mut self, a: i64) -> i64 {
            a.wrapping_neg()
        }

        fn i64_lt(&mut self, a: i64, b: i64) -> bool {
            a < b
        }

        fn as_u64(&mut self, a: i64) -> u64 {
            a as u64
        }

        fn as_i64(&mut self, a: u64) -> i64 {
            a as i64
        }

        fn i32_as_i64(&mut self, a: i32) -> i64 {
            a.into()
        }

        fn power_of_two(&mut self, a: u64) -> Option<u64> {
            a.is_power_of_two().then(|| a.ilog2().into())
        }

        fn fits_i32(&mut self, a: i64) -> Option<i32> {
            a.try_into().ok()
        }
    };
}

pub(crate) use {include_rules, prelude_methods};
