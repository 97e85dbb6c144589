//! `exp` and the functions that are built on it.
//!
//! Each writes its argument as `n ln 2 + r`, for an integer `n` and a small `r`. A polynomial
//! gives the function of `r`, and `2^n` is made in the bits of an exponent.

use super::coefficients::*;
use super::recipe::{Float, Int, power_of_two};

/// An integer, as a float and in the low bits of an integer.
#[derive(Clone, Copy)]
pub struct Rounded<'w> {
    pub value: Float<'w>,
    pub bits: Int<'w>,
}

impl<'w> Rounded<'w> {
    /// The integer nearest to `x * factor`, which must be well below `2^fraction_bits`.
    pub fn product(x: Float<'w>, factor: f64) -> Self {
        let rounder = x.writer.rounder();
        let sum = if factor == 1.0 { x + rounder } else { x.fma(factor, rounder) };
        Self { value: sum - rounder, bits: sum.bits() }
    }

    /// What to add to the bits of a float to multiply it by `2^self`.
    pub fn exponent(self) -> Int<'w> {
        self.bits << self.bits.writer.fraction_bits()
    }

    /// `x * 2^self`, where that is normal.
    pub fn scale(self, x: Float<'w>) -> Float<'w> {
        (x.bits() + self.exponent()).float()
    }

    /// `x * 2^self` for an `x` near 1, which may overflow or underflow. An integer that is too
    /// large to have been found exactly, or infinite, does too.
    pub fn scale_far(self, x: Float<'w>) -> Float<'w> {
        let writer = x.writer;
        let half_range = writer.bias() as i64 / 2;
        let [up, down] = [half_range, -half_range].map(|k| writer.float(power_of_two(k)));
        let first = self.value.gt(0.0).select(up, down);
        let rest =
            (self.exponent() - first.bits() + writer.encode(1.0) + writer.encode(1.0)).float();
        let is_beyond = self.value.abs().gt(2.8 * half_range as f64);
        is_beyond.select(first * first * first, x * rest * first)
    }
}

/// Below this magnitude, `exp(x)` and `exp(-x) / 2` are normal, with room to spare.
pub fn usual_limit(x: Float) -> f64 {
    x.writer.choose(86.0, 707.0)
}

/// `n`, and the `r` from before the second part of `ln 2` was taken off, and `r`.
fn reduce(x: Float) -> (Rounded, Float, Float) {
    let ([log2_e], [high, low]) = (x.writer.parts(&LOG2_E), x.writer.parts(&LN_2));
    let n = Rounded::product(x, log2_e);
    let rough = n.value.fma(-high, x);
    (n, rough, n.value.fma(-low, rough))
}

pub fn exp_of_reduced(r: Float) -> Float {
    r.fitted(&EXP).fma(r, 1.0).fma(r, 1.0)
}

pub fn exp(x: Float) -> Float {
    let (n, _, r) = reduce(x);
    let near = exp_of_reduced(r);
    x.abs().not_below(usual_limit(x)).rarely(n.scale_far(near), n.scale(near))
}

fn reduce_exp2(x: Float) -> (Rounded, Float) {
    let n = Rounded::product(x, 1.0);
    let r = x - n.value;
    (n, r.fitted(&EXP2).fma(r, 1.0))
}

pub fn exp2(x: Float) -> Float {
    let (n, near) = reduce_exp2(x);
    let limit = x.writer.bias() as f64 - 2.0;
    x.abs().not_below(limit).rarely(n.scale_far(near), n.scale(near))
}

/// `2^n (1 + r + rest) - 1`. Where the subtraction cancels, the rounding of `r` would show, so
/// `rest` holds that too.
pub fn expm1(x: Float) -> Float {
    let ((n, rough, r), [_, low]) = (reduce(x), x.writer.parts(&LN_2));
    let rest = (r * r).fma(r.fitted(&EXPM1), n.value.fma(-low, rough - r));
    let power = n.scale(x.writer.float(1.0));
    let usual = power.fma(rest, power.fma(r, power - 1.0));
    let far = n.scale_far(r + rest + 1.0) - 1.0;
    // Only a zero needs the sign.
    x.abs().not_below(usual_limit(x)).rarely(far, (usual.bits() | x.sign()).float())
}

/// `sinh(|x|)` and `cosh(x)`, by the formulas for a sum.
fn hyperbolic(x: Float) -> [Float; 2] {
    let (a, half) = (x.abs(), x.writer.float(0.5));
    let (n, _, r) = reduce(a);
    let (up, down) = (n.scale(half), (half.bits() - n.exponent()).float());
    let (sinh_n, cosh_n) = (up - down, up + down);
    let square = r * r;
    let (sinh_rest, cosh_rest) = (square * r * square.fitted(&SINH), square * square.fitted(&COSH));
    let far = n.scale_far((sinh_rest + cosh_rest + r).fma(0.5, 0.5));
    let is_far = a.not_below(usual_limit(x));
    [(sinh_n, cosh_n), (cosh_n, sinh_n)].map(|(same, other)| {
        is_far.rarely(far, same + other.fma(r, other.fma(sinh_rest, same * cosh_rest)))
    })
}

pub fn sinh(x: Float) -> Float {
    hyperbolic(x)[0].flip(x.sign())
}

pub fn cosh(x: Float) -> Float {
    hyperbolic(x)[1]
}

/// A polynomial near zero, and elsewhere `1 - 2 / (exp(2x) + 1)`.
pub fn tanh(x: Float) -> Float {
    let a = x.abs();
    let square = a * a;
    let small = (square * a).fma(square.fitted(&TANH), a);
    // The quotient damps the error of the power, so a short reduction will do.
    let ([log2_e], [ln_2], b) = (x.writer.parts(&LOG2_E), x.writer.parts(&LN_2), a.at_most(20.0));
    let n = Rounded::product(b + b, log2_e);
    let near = exp_of_reduced(n.value.fma(-ln_2, b + b));
    let large = x.writer.float(1.0) - x.writer.float(2.0) / (n.scale(near) + 1.0);
    a.gt(0.625).select(large, small).flip(x.sign())
}

/// A polynomial near zero, and elsewhere 1 less 2 to the power of one.
pub fn erf(x: Float) -> Float {
    let a = x.abs();
    let small = (a * a).fitted(&ERF).fma(a, a);
    let (n, near) = reduce_exp2((a.at_most(x.writer.choose(4.0, 6.0)) - 1.0).fitted(&ERFC));
    let large = x.writer.float(1.0) - n.scale(near);
    a.gt(1.0).select(large, small).flip(x.sign())
}
