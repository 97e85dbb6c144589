//! Makes arithmetic expressions in their simplest form, with constants on the right.

use super::{BOOL, Expr, Graph, Interval, Kind, is_int};
use crate::ir::{Op, Signedness, evaluate, low_bits};
use cranelift_codegen::ir::Type;
use cranelift_codegen::ir::types::{F32, I32, I64};

impl Graph {
    pub fn add(&mut self, a: Expr, b: Expr) -> Expr {
        self.binary(Op::Iadd, a, b)
    }

    pub fn sub(&mut self, a: Expr, b: Expr) -> Expr {
        self.binary(Op::Isub, a, b)
    }

    pub fn mul(&mut self, a: Expr, b: Expr) -> Expr {
        self.binary(Op::Imul, a, b)
    }

    /// `op` with a constant on the right.
    pub fn with_const(&mut self, op: Op, a: Expr, constant: i64) -> Expr {
        let constant = self.int(self.ty(a), constant);
        self.binary(op, a, constant)
    }

    /// Extends or truncates an integer.
    pub fn resize(&mut self, ty: Type, sign: Signedness, a: Expr) -> Expr {
        let op = match sign {
            _ if ty.bits() <= self.ty(a).bits() => Op::Ireduce,
            Signedness::Signed => Op::Sextend,
            Signedness::Unsigned => Op::Uextend,
        };
        self.unary(op, ty, a)
    }

    /// The sign and the operand of an extension.
    pub fn as_extension(&self, expr: Expr) -> Option<(Signedness, Expr)> {
        match self.kind(expr) {
            Kind::Unary(Op::Sextend, a) => Some((Signedness::Signed, a)),
            Kind::Unary(Op::Uextend, a) => Some((Signedness::Unsigned, a)),
            _ => None,
        }
    }

    pub fn unary(&mut self, op: Op, ty: Type, a: Expr) -> Expr {
        let simpler = match op {
            Op::Bnot if ty == BOOL => Some(self.not(a)),
            Op::Ireduce | Op::Sextend | Op::Uextend | Op::Bitcast if ty == self.ty(a) => Some(a),
            _ if !is_int(ty) || !is_int(self.ty(a)) => None,
            _ if let Kind::Const(bits) = self.kind(a) => {
                evaluate::unary(op, self.ty(a).bits(), bits).map(|bits| self.int(ty, bits as i64))
            }
            _ => self.on_choices(a, |graph, arm| graph.unary(op, ty, arm)).or_else(|| match op {
                Op::Ireduce => self.truncation(ty, a),
                Op::Sextend => self.extension(ty, Signedness::Signed, a),
                Op::Uextend => self.extension(ty, Signedness::Unsigned, a),
                Op::Ineg | Op::Bnot => {
                    let from = self.int(ty, if op == Op::Ineg { 0 } else { -1 });
                    self.affine_sum(from, a, -1)
                }
                _ => None,
            }),
        };
        simpler.unwrap_or_else(|| self.intern(ty, Kind::Unary(op, a)))
    }

    fn truncation(&mut self, ty: Type, a: Expr) -> Option<Expr> {
        if let Some((sign, inner)) = self.as_extension(a) {
            return Some(self.resize(ty, sign, inner));
        }
        let reduce = |graph: &mut Self, expr| graph.unary(Op::Ireduce, ty, expr);
        match self.kind(a) {
            Kind::Unary(Op::Ireduce, inner) => Some(reduce(self, inner)),
            Kind::Ternary(Op::Select, condition, x, y)
                if self.as_extension(x).and(self.as_extension(y)).is_some() =>
            {
                let (x, y) = (reduce(self, x), reduce(self, y));
                Some(self.select(condition, x, y))
            }
            Kind::Cycle(cycle) => {
                let cycle = cycle.map(|value| reduce(self, value));
                Some(self.intern(ty, Kind::Cycle(cycle)))
            }
            Kind::Affine { start, step } => {
                let (start, step) = (reduce(self, start), reduce(self, step));
                Some(self.affine(start, step))
            }
            Kind::Binary(op @ (Op::Iadd | Op::Imul), x, y)
                if !self.varies(a) && (self.as_const(y).is_some() || self[a].is_local) =>
            {
                let (x, y) = (reduce(self, x), reduce(self, y));
                Some(self.binary(op, x, y))
            }
            _ => None,
        }
    }

    fn extension(&mut self, ty: Type, sign: Signedness, a: Expr) -> Option<Expr> {
        let bits = self.ty(a).bits();
        match self.kind(a) {
            Kind::Unary(Op::Uextend, inner) => Some(self.unary(Op::Uextend, ty, inner)),
            Kind::Unary(Op::Sextend, inner) if sign == Signedness::Signed => {
                Some(self.unary(Op::Sextend, ty, inner))
            }
            Kind::Unary(Op::Ireduce, inner) if self.fits(inner, bits, sign) => {
                Some(self.resize(ty, sign, inner))
            }
            _ if sign == Signedness::Signed && self.is_non_negative(a) => {
                Some(self.unary(Op::Uextend, ty, a))
            }
            _ if self.varies(a) => None,
            _ => {
                let (rest, offset) = self.constant_operand(Op::Iadd, a)?;
                let sum = self.bounds(rest, sign).plus(Interval::new(offset.into(), offset.into()));
                sum.fits(bits, sign).then(|| {
                    let rest = self.resize(ty, sign, rest);
                    self.with_const(Op::Iadd, rest, offset)
                })
            }
        }
    }

    /// A division must not be one that can trap.
    pub fn binary(&mut self, op: Op, mut a: Expr, mut b: Expr) -> Expr {
        let ty = self.ty(a);
        if ty == BOOL {
            return self.connective(op, a, b);
        }
        if !is_int(ty) {
            return self.intern(ty, Kind::Binary(op, a, b));
        }
        if is_commutative(op) && self.rank(a) > self.rank(b) {
            (a, b) = (b, a);
        }
        if matches!(op, Op::Ishl | Op::Ushr | Op::Sshr | Op::Rotl | Op::Rotr) {
            b = match self.as_const(b) {
                Some(amount) => self.int(ty, amount & i64::from(ty.bits() - 1)),
                None => self.resize(ty, Signedness::Unsigned, b),
            };
        }
        let simpler = match self.as_const(b) {
            Some(constant) => self.with_known_operand(op, a, b, constant),
            None => None,
        };
        simpler
            .or_else(|| self.with_any_operands(op, a, b))
            .unwrap_or_else(|| self.intern(ty, Kind::Binary(op, a, b)))
    }

    /// The order of the operands of a commutative operation.
    pub(super) fn rank(&self, expr: Expr) -> impl Ord + use<> {
        (self.as_const(expr).is_some(), !self.varies(expr), expr)
    }

    fn with_any_operands(&mut self, op: Op, a: Expr, b: Expr) -> Option<Expr> {
        match op {
            Op::Iadd => self.affine_sum(a, b, 1),
            Op::Isub => self.affine_sum(a, b, -1),
            Op::Imul => self.affine_product(a, b),
            Op::Ishl if self.varies(a) && self.is_affine(a) && !self.varies(b) => {
                let one = self.int(self.ty(a), 1);
                let factor = self.binary(Op::Ishl, one, b);
                self.affine_product(a, factor)
            }
            Op::Band | Op::Bor | Op::Bxor => {
                let (x, y) = (self.as_flag(a)?, self.as_flag(b)?);
                let both = self.connective(op, x, y);
                Some(self.flag(self.ty(a), both))
            }
            Op::Sshr if self.is_non_negative(a) => Some(self.binary(Op::Ushr, a, b)),
            Op::Sdiv | Op::Srem if self.is_non_negative(a) && self.is_non_negative(b) => {
                Some(self.binary(if op == Op::Sdiv { Op::Udiv } else { Op::Urem }, a, b))
            }
            _ => {
                let (sign, is_min) = as_extremum(op)?;
                let (x, y) = (self.bounds(a, sign), self.bounds(b, sign));
                let a_is_less = x.high <= y.low || a == b;
                (a_is_less || y.high <= x.low).then_some(if a_is_less == is_min { a } else { b })
            }
        }
    }

    fn with_known_operand(&mut self, op: Op, a: Expr, b: Expr, constant: i64) -> Option<Expr> {
        let ty = self.ty(a);
        let bits = constant as u64 & low_bits(ty.bits());
        if let Kind::Const(left) = self.kind(a)
            && let Some(value) = evaluate::binary(op, ty.bits(), left, bits)
        {
            return Some(self.int(ty, value as i64));
        }
        if let Some(choice) = self.on_choices(a, |graph, arm| graph.binary(op, arm, b)) {
            return Some(choice);
        }
        let below = |zeros: u32| bits <= low_bits(zeros);
        let is_low_mask = bits & bits.wrapping_add(1) == 0;
        Some(match (op, constant) {
            (Op::Iadd | Op::Bor | Op::Bxor | Op::Ishl | Op::Ushr | Op::Sshr, 0) => a,
            (Op::Imul | Op::Udiv | Op::Sdiv, 1) => a,
            (Op::Imul, 0) => b,
            (Op::Isub, _) => self.with_const(Op::Iadd, a, constant.wrapping_neg()),
            (Op::Bxor, -1) => self.unary(Op::Bnot, ty, a),
            (Op::Bxor, ..0)
                if self.is_affine(a) && !constant as u64 <= low_bits(self.low_zeros(a)) =>
            {
                let flipped = self.with_const(Op::Bxor, a, !constant);
                self.unary(Op::Bnot, ty, flipped)
            }
            (Op::Ishl, _) if self.is_affine(a) => self.with_const(Op::Imul, a, 1 << constant),
            (Op::Udiv, _) if bits.is_power_of_two() => {
                self.with_const(Op::Ushr, a, bits.ilog2().into())
            }
            (Op::Urem, _) if bits.is_power_of_two() => {
                self.with_const(Op::Band, a, constant.wrapping_sub(1))
            }
            (Op::Band, _) if below(self.low_zeros(a)) => self.int(ty, 0),
            (Op::Band, _)
                if is_low_mask && self.fits(a, bits.count_ones(), Signedness::Unsigned) =>
            {
                a
            }
            (Op::Bor | Op::Bxor, _) if self.is_affine(a) && below(self.low_zeros(a)) => {
                self.add(a, b)
            }
            (Op::Bor | Op::Bxor, _) => {
                // Low bits that the step never changes are those of the start.
                let Kind::Affine { start, step } = self.kind(a) else { return None };
                let start = below(self.low_zeros(step)).then(|| self.binary(op, start, b))?;
                self.affine(start, step)
            }
            // Optimizers spell the extension of a 32-bit counter with masks and shifts.
            (Op::Band, 0xffff_ffff) if ty == I64 => self.low_half(Signedness::Unsigned, a),
            (Op::Sshr, 1..=32)
                if ty == I64
                    && self.low_zeros(a) >= 32
                    && self.is_affine(a)
                    && !self.is_fixed(a) =>
            {
                let counter = self.without_low_zeros(a, 32);
                let counter = self.low_half(Signedness::Signed, counter);
                self.with_const(Op::Ishl, counter, 32 - constant)
            }
            _ => return None,
        })
    }

    /// The value that `op` leaves any other unchanged with.
    pub fn identity(&mut self, op: Op, ty: Type) -> Expr {
        if ty.is_vector() {
            let lane = self.identity(op, ty.lane_type());
            return self.splat(ty, lane);
        }
        if is_int(ty) {
            let limit = as_extremum(op).map(|(sign, is_min)| {
                let Interval { low, high } = Interval::of_width(ty.bits(), sign);
                (if is_min { high } else { low }) as i64
            });
            let neutral = if op == Op::Band { -1 } else { i64::from(op == Op::Imul) };
            return self.int(ty, limit.unwrap_or(neutral));
        }
        let value = match op {
            Op::Fmul => 1.0,
            Op::Fmin => f64::INFINITY,
            Op::Fmax => f64::NEG_INFINITY,
            _ => -0.0,
        };
        self.float(ty, value)
    }

    /// The float constant that is nearest to `value`.
    pub fn float(&mut self, ty: Type, value: f64) -> Expr {
        let bits = if ty == F32 { (value as f32).to_bits().into() } else { value.to_bits() };
        self.intern(ty, Kind::Const(bits))
    }

    pub fn may_be_nan(&self, expr: Expr) -> bool {
        match self.kind(expr) {
            _ if !self.ty(expr).is_float() => false,
            Kind::Const(bits) if self.ty(expr) == F32 => f32::from_bits(bits as u32).is_nan(),
            Kind::Const(bits) => f64::from_bits(bits).is_nan(),
            _ => true,
        }
    }

    fn low_half(&mut self, sign: Signedness, a: Expr) -> Expr {
        let half = self.unary(Op::Ireduce, I32, a);
        self.resize(I64, sign, half)
    }
}

fn is_commutative(op: Op) -> bool {
    matches!(op, Op::Iadd | Op::Imul | Op::Band | Op::Bor | Op::Bxor) || as_extremum(op).is_some()
}

/// The sign of an integer minimum or maximum, and whether it is the minimum.
pub(crate) fn as_extremum(op: Op) -> Option<(Signedness, bool)> {
    match op {
        Op::Smin => Some((Signedness::Signed, true)),
        Op::Smax => Some((Signedness::Signed, false)),
        Op::Umin => Some((Signedness::Unsigned, true)),
        Op::Umax => Some((Signedness::Unsigned, false)),
        _ => None,
    }
}

/// The inverse of [`as_extremum`].
pub(crate) fn extremum(sign: Signedness, is_min: bool) -> Op {
    match (sign, is_min) {
        (Signedness::Signed, true) => Op::Smin,
        (Signedness::Signed, false) => Op::Smax,
        (Signedness::Unsigned, true) => Op::Umin,
        (Signedness::Unsigned, false) => Op::Umax,
    }
}

/// The operation that combines the lanes of a vector as `op` combines two values.
pub(crate) fn reduction_of(op: Op) -> Option<Op> {
    Some(match op {
        Op::Iadd => Op::ReduceAdd,
        Op::Band => Op::ReduceAnd,
        Op::Bor => Op::ReduceOr,
        Op::Bxor => Op::ReduceXor,
        Op::Smin => Op::ReduceSmin,
        Op::Smax => Op::ReduceSmax,
        Op::Umin => Op::ReduceUmin,
        Op::Umax => Op::ReduceUmax,
        Op::Fadd => Op::ReduceFadd,
        Op::Fmin => Op::ReduceFmin,
        Op::Fmax => Op::ReduceFmax,
        _ => return None,
    })
}
