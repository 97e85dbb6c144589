//! The logarithms, and the powers that start from the same reduction.
//!
//! Each writes its argument as `2^k (1 + f)`, for an integer `k` and a small `f`. With
//! `s = f / (2 + f)`, `log(1 + f)` is `2 atanh(s)`, whose series is short.

use super::Op;
use super::coefficients::*;
use super::exponential::{Rounded, exp_of_reduced, usual_limit};
use super::recipe::{Flag, Float, Table, power_of_two};
use core::f64::consts::FRAC_1_SQRT_2;
use cranelift_codegen::ir::condcodes::{FloatCC, IntCC};

/// `k` and `1 + f` of a positive normal number, so that `1 + f` is from `least` to twice that.
fn split(x: Float, least: f64) -> [Float; 2] {
    let writer = x.writer;
    let (fraction_bits, least) = (writer.fraction_bits(), writer.encode(least));
    let fraction = (1 << fraction_bits) - 1;
    if writer.bits == 32 {
        let moved = x.bits() - least;
        return [moved.signed_shift(fraction_bits).value(), ((moved & fraction) + least).float()];
    }
    // AVX2 neither shifts 64-bit lanes with their sign nor converts them, so the bias stays for now.
    let (moved, unit) =
        (x.bits() + (writer.encode(1.0) - least), power_of_two(fraction_bits as i64));
    let k = (moved >> fraction_bits | writer.encode(unit)).float() - (unit + writer.bias() as f64);
    [k, ((moved & fraction) + least).float()]
}

/// Whether `x` is anything but a positive normal number.
fn is_unusual(x: Float) -> Flag {
    // The sum takes infinities and NaNs round to the negative integers, and `-Inf` to zero.
    let least_normal = 1 << x.writer.fraction_bits();
    (x.bits() + least_normal).is(IntCC::SignedLessThan, 2 * least_normal)
}

/// `k` and `1 + f` of any number. Where the logarithm is not finite, `k` is that logarithm.
fn split_any(x: Float) -> [Float; 2] {
    let (writer, shift) = (x.writer, x.writer.fraction_bits() as i64 + 1);
    let [k, m] = split(x, FRAC_1_SQRT_2);
    let [tiny_k, tiny_m] = split(x * power_of_two(shift), FRAC_1_SQRT_2);
    // The square root keeps infinity, and is a NaN for whatever has no logarithm.
    let special = x.eq(0.0).select(writer.float(f64::NEG_INFINITY), x.apply(Op::Sqrt));
    let rare_k = (x.gt(0.0) & x.lt(1.0)).select(tiny_k - shift as f64, special);
    [is_unusual(x).rarely(rare_k, k), is_unusual(x).rarely(tiny_m, m)]
}

/// Two factors whose product is `log(1 + f) - f`.
fn rest<'w>(f: Float<'w>, series: &Table) -> [Float<'w>; 2] {
    // Both are negated, which takes no operation in these places.
    let s = f / (f.writer.float(-2.0) - f);
    let coefficients: Vec<_> = f.writer.numbers(series).into_iter().map(|it| -it).collect();
    let square = s * s;
    [s, square.fma(square.polynomial(&coefficients), f)]
}

fn natural<'w>(k: Float<'w>, f: Float<'w>, series: &Table) -> Float<'w> {
    let ([a, b], [ln_2]) = (rest(f, series), f.writer.parts(&LN_2));
    k.fma(ln_2, a.fma(b, f))
}

pub fn log(x: Float) -> Float {
    let [k, m] = split_any(x);
    natural(k, m - 1.0, &LOG)
}

pub fn log2(x: Float) -> Float {
    let ([k, m], [high, low]) = (split_any(x), x.writer.parts(&LOG2_E));
    let f = m - 1.0;
    let [a, b] = rest(f, &LOG);
    k + f.fma(high, (a * high).fma(b, f * low))
}

pub fn log10(x: Float) -> Float {
    let ([k, m], [high, low]) = (split_any(x), x.writer.parts(&LOG10_E));
    let (f, [k_high, k_low]) = (m - 1.0, x.writer.parts(&LOG10_2));
    let [a, b] = rest(f, &LOG);
    k.fma(k_high, f.fma(high, (a * high).fma(b, f.fma(low, k * k_low))))
}

/// `1 + x` is rounded, so it gives only `k`. Then `f = 2^-k x + (2^-k - 1)` is exact.
pub fn log1p(x: Float) -> Float {
    let (writer, sum) = (x.writer, x + 1.0);
    let [k, m] = split(sum, 0.75);
    let inverse = (m.bits() - sum.bits() + writer.encode(1.0)).float();
    let f = x.fma(inverse, inverse - 1.0);

    let is_rare = sum.not_below(power_of_two(writer.fraction_bits() as i64))
        | sum.is(FloatCC::LessThanOrEqual, 0.0);
    let [rare_k, rare_m] = split_any(sum);
    let result = natural(is_rare.rarely(rare_k, k), is_rare.rarely(rare_m - 1.0, f), &LOG1P);
    // Only a zero needs the sign.
    (result.bits() | x.sign()).float()
}

/// `log(x)` as a sum of two floats, with as many more bits as an exponent has.
fn long_log(x: Float) -> [Float; 2] {
    let ([k, m], writer) = (split_any(x), x.writer);
    let ([ln_2, ln_2_low], [twelfth, twelfth_low]) =
        (writer.parts(&SHORT_LN_2), writer.parts(&TWELFTH));
    // Here `s` is `2f / (2 + f)`, and the series is `s + s^3 / 12 + ...`.
    let f = m - 1.0;
    let inverse = writer.float(1.0) / f.fma(0.5, 1.0);
    let s = f * inverse;
    let s_low = s.fma(f * -0.5, f - s) * inverse;
    let square = s * s;
    let cube = square * s;
    let cube_low = s.fma(s, -square).fma(s, square.fma(s, -cube));
    let second = cube * twelfth;
    let second_low = cube_low.fma(twelfth, cube.fma(twelfth, -second));

    // Each sum is of a larger and a smaller term, so what it loses can be found exactly.
    let whole = k * ln_2;
    let partial = whole + s;
    let high = partial + second;
    let lost = (whole - partial + s) + (partial - high + second);
    let slope = square.polynomial(&[1.0, 0.25, 0.0625]);
    let small = s_low.fma(slope, k.fma(ln_2_low, second_low)) + lost;
    [high, cube.fma(square.fma(square.fitted(&LONG_LOG), twelfth_low), small)]
}

/// `exp(y log |x|)`, and then C's special cases.
pub fn pow<'w>(x: Float<'w>, y: Float<'w>) -> Float<'w> {
    let (writer, base) = (x.writer, x.abs());
    let ([high, low], [ln_2, ln_2_low]) = (long_log(base), writer.parts(&SHORT_LN_2));
    let (estimate, [log2_e]) = (y * (high + low), writer.parts(&LOG2_E));
    let n = Rounded::product(estimate, log2_e);
    let near = exp_of_reduced(y.fma(high, n.value * -ln_2) + y.fma(low, n.value * -ln_2_low));

    let [one, infinity, nan] = [1.0, f64::INFINITY, f64::NAN].map(|it| writer.float(it));
    // A base of zero or infinity has made the estimate a NaN.
    let extreme = (base.gt(1.0) ^ y.gt(0.0)).select(writer.float(0.0), infinity);
    let magnitude = estimate.abs().lt(infinity).select(n.scale_far(near), extreme);
    let magnitude = base.eq(1.0).select(one, magnitude);
    let has_fraction = |number: Float<'w>| number.apply(Op::Trunc).is(FloatCC::NotEqual, number);
    let is_odd = has_fraction(y * 0.5) & y.apply(Op::Trunc).eq(y);
    let signed = is_odd.select(magnitude.flip(x.sign()), magnitude);
    let is_undefined =
        x.is(FloatCC::Unordered, y) | has_fraction(y) & x.lt(0.0) & base.lt(infinity);
    let special = (y.eq(0.0) | x.eq(1.0)).select(one, is_undefined.select(nan, signed));

    let is_rare = estimate.abs().not_below(usual_limit(x)) | x.lt(0.0);
    is_rare.rarely(special, n.scale(near))
}

/// With `k = 3q + j`, a rough root of `2^j (1 + f)` takes one step of Halley's method.
pub fn cbrt(x: Float) -> Float {
    let [k, m] = split_any(x.abs());
    let q = Rounded::product(k, 1.0 / 3.0);
    let j = q.value.fma(-3.0, k);
    let reduced = Rounded::product(j, 1.0).scale(m);
    // The parabola through the cube roots of 1/2, 1 and 2.
    let [low, high] = x.writer.parts(&CBRT_2);
    let root_of_power = j.polynomial(&[1.0, (high - low) / 2.0, (high + low) / 2.0 - 1.0]);
    let f = m - 1.0;
    let rough = f.fitted(&CBRT).fma(f, 1.0) * root_of_power;
    let excess = (rough * rough).fma(rough, -reduced);
    let root = rough.fma(excess / excess.fma(-2.0, reduced * -3.0), rough);
    k.abs().lt(f64::INFINITY).select(q.scale(root).flip(x.sign()), x + x)
}
