//! What is known about the value of an integer: its bounds and its low zero bits.

use super::{Expr, Graph, Kind, is_int};
use crate::ir::{Op, Signedness, sign_extend};
use cranelift_codegen::ir::Type;

/// The whole numbers from `low` to `high`, both included.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Interval {
    pub low: i128,
    pub high: i128,
}

impl Interval {
    pub fn new(low: i128, high: i128) -> Self {
        Self { low, high }
    }

    /// Every value of an integer with this many bits.
    pub fn of_width(bits: u32, sign: Signedness) -> Self {
        match sign {
            Signedness::Signed => Self::new(-(1 << (bits - 1)), (1 << (bits - 1)) - 1),
            Signedness::Unsigned => Self::new(0, (1 << bits) - 1),
        }
    }

    pub fn fits(self, bits: u32, sign: Signedness) -> bool {
        let all = Self::of_width(bits, sign);
        all.low <= self.low && self.high <= all.high
    }

    pub fn hull(self, other: Self) -> Self {
        Self::new(self.low.min(other.low), self.high.max(other.high))
    }

    pub fn plus(self, other: Self) -> Self {
        Self::new(self.low + other.low, self.high + other.high)
    }

    pub fn negated(self) -> Self {
        Self::new(-self.high, -self.low)
    }

    /// Bounds too large for any type are clamped to ones that are still too large.
    pub fn times(self, other: Self) -> Self {
        const HUGE: i128 = 1 << 100;
        let point = |a: i128, b: i128| {
            let product = a.saturating_mul(b);
            let spread = if product.unsigned_abs() > HUGE as u128 { HUGE } else { 0 };
            let product = product.clamp(-HUGE, HUGE);
            Self::new(product - spread, product + spread)
        };
        let by = |a: i128| point(a, other.low).hull(point(a, other.high));
        by(self.low).hull(by(self.high))
    }

    /// The values that these numbers wrap to in an integer of this many bits.
    fn wrapped(self, bits: u32, sign: Signedness) -> Self {
        let all = Self::of_width(bits, sign);
        let turns = (self.low - all.low) >> bits << bits;
        let moved = Self::new(self.low - turns, self.high - turns);
        if moved.high <= all.high { moved } else { all }
    }
}

#[derive(Clone, Copy)]
pub(super) struct Range {
    /// The value equals one of these numbers, modulo the size of its type.
    values: Interval,
    zeros: u32,
}

impl Graph {
    /// The bounds of an integer that is read with this sign.
    pub fn bounds(&self, expr: Expr, sign: Signedness) -> Interval {
        self[expr].range.values.wrapped(self.ty(expr).bits(), sign)
    }

    /// Whether an integer is its own low `bits` bits, extended with this sign.
    pub fn fits(&self, expr: Expr, bits: u32, sign: Signedness) -> bool {
        self.bounds(expr, sign).fits(bits, sign)
    }

    pub fn is_non_negative(&self, expr: Expr) -> bool {
        self.bounds(expr, Signedness::Signed).low >= 0
    }

    /// How many of an integer's low bits are known to be zero.
    pub fn low_zeros(&self, expr: Expr) -> u32 {
        self[expr].range.zeros
    }

    /// The bounds of a product that does not wrap, where `read` gives those of a factor.
    pub fn product_bounds(&self, a: Expr, b: Expr, read: impl Fn(Expr) -> Interval) -> Interval {
        let product = read(a).times(read(b));
        if a == b { Interval::new(product.low.max(0), product.high) } else { product }
    }

    pub(super) fn range_of(&self, ty: Type, kind: Kind) -> Range {
        if !is_int(ty) {
            return Range { values: Interval::new(0, 1), zeros: 0 };
        }
        let bits = ty.bits();
        let all = Interval::of_width(bits, Signedness::Signed);
        let values = self.values_of(bits, kind).map_or(all, |values| {
            let unsigned = values.wrapped(bits, Signedness::Unsigned);
            let signed = values.wrapped(bits, Signedness::Signed);
            if signed == all { unsigned } else { signed }
        });
        Range { values, zeros: self.zeros_of(kind).min(bits) }
    }

    fn values_of(&self, bits: u32, kind: Kind) -> Option<Interval> {
        let any = |expr: Expr| self[expr].range.values;
        let signed = |expr| self.bounds(expr, Signedness::Signed);
        let unsigned = |expr| self.bounds(expr, Signedness::Unsigned);
        let point = |value: i128| Interval::new(value, value);
        let ends = |a: Interval, b: Interval, f: fn(i128, i128) -> i128| {
            Interval::new(f(a.low, b.low), f(a.high, b.high))
        };
        Some(match kind {
            Kind::Const(value) => point(sign_extend(value, bits).into()),
            Kind::Lanes => Interval::new(2, 256),
            Kind::Cycle(cycle) => cycle.iter().copied().map(any).reduce(Interval::hull)?,
            Kind::Unary(Op::Uextend, a) => unsigned(a),
            Kind::Unary(Op::Sextend, a) => signed(a),
            Kind::Unary(Op::Ireduce, a) => any(a),
            Kind::Unary(Op::Ineg, a) => any(a).negated(),
            Kind::Unary(Op::Bnot, a) => any(a).negated().plus(point(-1)),
            Kind::Unary(Op::Iabs, a) => Interval::new(0, signed(a).high.max(-signed(a).low)),
            Kind::Unary(Op::Popcnt | Op::Clz | Op::Ctz | Op::Cls, _) => {
                Interval::new(0, bits.into())
            }
            Kind::Ternary(Op::Select, _, a, b) => any(a).hull(any(b)),
            Kind::Binary(op, a, b) => match (op, self.as_const(b)) {
                (Op::Iadd, _) => any(a).plus(any(b)),
                (Op::Isub, _) => any(a).plus(any(b).negated()),
                (Op::Imul, _) => self.product_bounds(a, b, any),
                (Op::Ishl, Some(amount)) => any(a).times(point(1 << amount)),
                (Op::Ushr, Some(amount)) => ends(unsigned(a), point(amount.into()), |a, b| a >> b),
                (Op::Sshr, Some(amount)) => ends(signed(a), point(amount.into()), |a, b| a >> b),
                (Op::Udiv, _) => Interval::new(0, unsigned(a).high / unsigned(b).low.max(1)),
                (Op::Sdiv, Some(by @ 1..)) => ends(signed(a), point(by.into()), |a, b| a / b),
                (Op::Ushr, _) => Interval::new(0, unsigned(a).high),
                (Op::Urem, _) => Interval::new(0, (unsigned(b).high - 1).max(0)),
                (Op::Band, _) => Interval::new(0, unsigned(a).high.min(unsigned(b).high)),
                (Op::Bor | Op::Bxor, _) => {
                    let either = unsigned(a).high | unsigned(b).high;
                    Interval::new(0, (1 << (i128::BITS - either.leading_zeros())) - 1)
                }
                (Op::Umin, _) => ends(unsigned(a), unsigned(b), i128::min),
                (Op::Umax, _) => ends(unsigned(a), unsigned(b), i128::max),
                (Op::Smin, _) => ends(signed(a), signed(b), i128::min),
                (Op::Smax, _) => ends(signed(a), signed(b), i128::max),
                _ => return None,
            },
            _ => return None,
        })
    }

    fn zeros_of(&self, kind: Kind) -> u32 {
        let zeros = |expr| self.low_zeros(expr);
        match kind {
            Kind::Const(bits) => bits.trailing_zeros(),
            Kind::Unary(Op::Uextend | Op::Sextend | Op::Ireduce | Op::Ineg, a) => zeros(a),
            Kind::Affine { start: a, step: b }
            | Kind::Binary(Op::Iadd | Op::Isub | Op::Bor | Op::Bxor, a, b)
            | Kind::Ternary(Op::Select, _, a, b) => zeros(a).min(zeros(b)),
            Kind::Binary(Op::Band, a, b) => zeros(a).max(zeros(b)),
            Kind::Binary(Op::Imul, a, b) => zeros(a) + zeros(b),
            Kind::Binary(Op::Ishl, a, b) => zeros(a) + self.as_const(b).unwrap_or(0) as u32,
            _ => 0,
        }
    }
}
