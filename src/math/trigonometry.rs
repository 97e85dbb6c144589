//! The circular functions and their inverses.

use super::Op;
use super::coefficients::*;
use super::exponential::Rounded;
use super::recipe::{Flag, Float, Int, power_of_two};
use core::f64::consts::FRAC_2_PI;
use cranelift_codegen::ir::condcodes::IntCC;

/// An angle as `quadrant * pi / 2 + high + low`. Only two bits of the quadrant count.
struct Reduced<'w> {
    quadrant: Int<'w>,
    high: Float<'w>,
    low: Float<'w>,
}

/// Whether three parts of `pi / 2` are too few to reduce this magnitude.
fn is_large(a: Float) -> Flag {
    a.not_below(power_of_two(a.writer.choose(15, 30)))
}

/// Payne and Hanek's reduction: multiplies the significand by just those bits of `2 / pi` that
/// give the quadrant and what lies below it.
fn reduce_large(a: Float) -> Reduced {
    let writer = a.writer;
    let (width, fraction_bits) = (u64::from(writer.bits), writer.fraction_bits());
    let significand = a.bits() & ((1 << fraction_bits) - 1) | 1 << fraction_bits;
    let exponent = (a.bits() >> fraction_bits) - writer.bias();

    // Shifts the table left by the exponent: by words, a power of two at a time, and then by bits.
    let mut words: Vec<_> = writer.words(&TWO_OVER_PI).iter().map(|&it| writer.int(it)).collect();
    while words.len() > 4 {
        let count = (words.len() - 3) / 2;
        let shifts = exponent.bit_to_top((count as u64 * width).ilog2().into()).is_negative();
        words = words.iter().zip(&words[count..]).map(|(&a, &b)| shifts.select(b, a)).collect();
    }
    // Shifts take their amounts modulo the width.
    let window = |k: usize| words[k] << exponent | words[k + 1] >> 1 >> (exponent ^ (width - 1));
    let middle = significand * window(1);
    let bottom = middle + significand.mul_high(window(2));
    let carry = bottom.is(IntCC::UnsignedLessThan, middle).select(writer.int(1), 0);
    // An eighth of a turn more rounds the quadrant to the nearest.
    let top =
        significand * window(0) + significand.mul_high(window(1)) + carry + (1 << (width - 3));

    // The fraction of a quadrant, in three pieces that floats hold exactly.
    let (spare, mask) = (width - 2 - fraction_bits, (1 << fraction_bits) - 1);
    let from_bottom = fraction_bits - spare;
    let weight = |piece: i64| power_of_two(-piece * fraction_bits as i64);
    let first = (top >> spare & mask).small_value().fma(weight(1), -0.5);
    let second = (top << from_bottom & mask | bottom >> (width - from_bottom)).small_value();
    let third = (bottom << from_bottom >> (width - fraction_bits)).small_value();
    let sum = second.fma(weight(2), first);
    let rest = third.fma(weight(3), second.fma(weight(2), first - sum));

    let [half_pi, half_pi_low] = writer.parts(&HALF_PI);
    let product = sum * half_pi;
    let low = rest.fma(half_pi, sum.fma(half_pi_low, sum.fma(half_pi, -product)));
    // The last term is a NaN for an infinity or a NaN.
    let high = a.fma(0.0, product + low);
    Reduced { quadrant: top >> (width - 2), high, low: product - high + low }
}

/// The sine and the cosine of what is left of `|x|`, and its quadrant.
fn within_quadrant(x: Float) -> (Float, Float, Int) {
    let (a, [first, second, third]) = (x.abs(), x.writer.parts(&HALF_PI));
    let (n, large) = (Rounded::product(a, FRAC_2_PI), reduce_large(a));
    let r = n.value.fma(-third, n.value.fma(-second, n.value.fma(-first, a)));
    let r = is_large(a).rarely(large.high, r);
    let square = r * r;
    let sine = (square * r).fma(square.fitted(&SIN), r);
    (sine, square.fitted(&COS).fma(square, 1.0), is_large(a).rarely(large.quadrant, n.bits))
}

pub fn sin(x: Float) -> Float {
    let (sine, cosine, quadrant) = within_quadrant(x);
    let sign = (quadrant.bit_to_top(1) ^ x.bits()) & x.writer.sign_bit();
    quadrant.bit_to_top(0).is_negative().select(cosine, sine).flip(sign)
}

pub fn cos(x: Float) -> Float {
    let (sine, cosine, quadrant) = within_quadrant(x);
    let sign = (quadrant.bit_to_top(1) ^ quadrant.bit_to_top(0)) & x.writer.sign_bit();
    quadrant.bit_to_top(0).is_negative().select(sine, cosine).flip(sign)
}

/// The tangent magnifies the rounding of the reduced angle, so that is kept in two parts.
pub fn tan(x: Float) -> Float {
    let (a, [first, second, third]) = (x.abs(), x.writer.parts(&HALF_PI));
    let (n, large) = (Rounded::product(a, FRAC_2_PI), reduce_large(a));
    let (rough, correction) = (n.value.fma(-first, a), n.value * -second);
    let high = rough + correction;
    let low = n.value.fma(-third, n.value.fma(-second, -correction) + (rough - high + correction));
    let (high, low) = (is_large(a).rarely(large.high, high), is_large(a).rarely(large.low, low));

    let square = high * high;
    let tangent = high + (square * high).fma(square.fitted(&TAN), low.fma(square, low));
    let is_odd = is_large(a).rarely(large.quadrant, n.bits).bit_to_top(0).is_negative();
    is_odd.select(x.writer.float(-1.0) / tangent, tangent).flip(x.sign())
}

/// `turns * unit * pi / 2 + u + u z p`. The first part of the constant is a little short, so that
/// the first sum is exact, or at least no coarser than the result.
fn offset_series<'w>(
    turns: Float<'w>,
    unit: f64,
    u: Float<'w>,
    z: Float<'w>,
    p: Float<'w>,
) -> Float<'w> {
    let [high, low] = u.writer.parts(&SHORT_HALF_PI);
    turns.fma(high * unit, u) + (u * z).fma(p, turns * (low * unit))
}

/// Above 1/2, `asin(a)` is `pi / 2 - 2 asin(sqrt(z))`. Gives whether `a` is there, `z` or else the
/// square of `a`, and that root.
fn reflect(a: Float) -> (Flag, Float, Float) {
    let (is_outer, z) = (a.gt(0.5), a.fma(-0.5, 0.5));
    (is_outer, is_outer.select(z, a * a), z.apply(Op::Sqrt))
}

pub fn asin(x: Float) -> Float {
    let (is_outer, z, root) = reflect(x.abs());
    let turns = is_outer.select(x.writer.float(1.0), 0.0);
    let u = is_outer.select(root * -2.0, x.abs());
    offset_series(turns, 1.0, u, z, z.fitted(&ASIN)).flip(x.sign())
}

pub fn acos(x: Float) -> Float {
    let (is_outer, z, root) = reflect(x.abs());
    // 0 quarter turns near 1, and 2 near -1.
    let one = x.writer.float(1.0);
    let turns = one - is_outer.select(one.flip(x.sign()), 0.0);
    let u = is_outer.select((root + root).flip(x.sign()), -x);
    offset_series(turns, 1.0, u, z, z.fitted(&ASIN))
}

/// The angle of a point that has no negative coordinate, as eighths of a turn and a tangent of at
/// most 1/2. The point is turned back by one eighth or by two, whichever brings it near the axis.
fn octant<'w>(y: Float<'w>, x: Float<'w>) -> [Float<'w>; 2] {
    let (one, is_above) = (x.writer.float(1.0), (y + y).gt(x));
    let is_below = (x + x).not_below(y);
    let numerator = is_below.select(y, 0.0) - is_above.select(x, 0.0);
    let denominator = is_above.select(y, 0.0) + is_below.select(x, 0.0);
    let eighths = is_above.select(one, 0.0) + is_below.select(x.writer.float(0.0), one);
    [eighths, numerator / denominator]
}

fn angle<'w>(eighths: Float<'w>, tangent: Float<'w>) -> Float<'w> {
    let square = tangent * tangent;
    offset_series(eighths, 0.5, tangent, square, square.fitted(&ATAN))
}

pub fn atan(x: Float) -> Float {
    let [eighths, tangent] = octant(x.abs(), x.writer.float(1.0));
    angle(eighths, tangent).flip(x.sign())
}

pub fn atan2<'w>(y: Float<'w>, x: Float<'w>) -> Float<'w> {
    let (writer, height, width) = (x.writer, y.abs(), x.abs());
    // Zeros and infinities have no quotient, and the sum of huge numbers overflows.
    let (one, sum) = (writer.float(1.0), height + width);
    let is_rare = sum.not_below(f64::INFINITY) | sum.eq(0.0);
    let is_endless = height.eq(f64::INFINITY) | width.eq(f64::INFINITY);
    let scale = is_endless.select(writer.float(0.0), 0.25);
    let shrunk = |length: Float<'w>| length.eq(f64::INFINITY).select(one, length * scale);
    let height = is_rare.rarely(shrunk(height), height);
    let width = is_rare.rarely(sum.eq(0.0).select(one, shrunk(width)), width);

    let [eighths, tangent] = octant(height, width);
    // Left of the axis, the angle is `pi` less that.
    let eighths = writer.float(2.0) + (eighths - 2.0).flip(x.sign());
    angle(eighths, tangent.flip(x.sign())).flip(y.sign())
}
