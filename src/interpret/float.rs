//! Float arithmetic on one scalar or lane.
//!
//! Narrow floats are computed as `f64` and then rounded. For everything but `fma` and conversions
//! from integers, `f64` has bits enough for that to equal rounding once.

use super::integer::{clamp_signed, clamp_unsigned, ones, signed, signed_max};
use super::{Step, Stop, lacks};
use core::cmp::Ordering;
use cranelift_codegen::ir::condcodes::FloatCC;
use cranelift_codegen::ir::types::{F16, F32, F64, F128};
use cranelift_codegen::ir::{Opcode, TrapCode, Type};

/// The value of an `f16`, `f32` or `f64`.
fn decode(ty: Type, bits: u128) -> f64 {
    match ty {
        F16 => decode_half(bits as u16),
        F32 => f32::from_bits(bits as u32).into(),
        _ => f64::from_bits(bits as u64),
    }
}

/// The nearest `f16`, `f32` or `f64`. A NaN is quiet, which Rust's arithmetic does not promise.
pub(super) fn encode(ty: Type, value: f64) -> u128 {
    let value = if value.is_nan() { f64::from_bits(value.to_bits() | 1 << 51) } else { value };
    match ty {
        F16 => encode_half(value).into(),
        F32 => (value as f32).to_bits().into(),
        _ => value.to_bits().into(),
    }
}

const HALF_SIGN: u16 = 0x8000;
const HALF_INFINITY: u16 = 0x7c00;
const HALF_NAN: u16 = 0x7e00;

/// The distance between neighbouring `f16`s that have this exponent field.
fn half_spacing(exponent: u16) -> f64 {
    f64::from(1u32 << exponent.max(1)) / f64::from(1 << 25)
}

fn decode_half(bits: u16) -> f64 {
    let (exponent, fraction) = (bits >> 10 & 31, f64::from(bits & 1023));
    let magnitude = match bits & !HALF_SIGN {
        HALF_INFINITY => f64::INFINITY,
        above if above > HALF_INFINITY => f64::NAN,
        _ if exponent == 0 => fraction * half_spacing(0),
        _ => (1024.0 + fraction) * half_spacing(exponent),
    };
    if bits & HALF_SIGN == 0 { magnitude } else { -magnitude }
}

fn encode_half(value: f64) -> u16 {
    let sign = if value.is_sign_negative() { HALF_SIGN } else { 0 };
    let exponent = (1..31).find(|&exponent| value.abs() < 2048.0 * half_spacing(exponent));
    sign | match exponent {
        // Rounding up to 2048 steps carries into the exponent, as it should.
        Some(exponent) => {
            let steps = (value.abs() / half_spacing(exponent)).round_ties_even();
            ((exponent - 1) << 10) + steps as u16
        }
        None if value.is_nan() => HALF_NAN,
        None => HALF_INFINITY,
    }
}

const QUAD_INFINITY: u128 = 0x7fff << 112;
const QUAD_NAN: u128 = QUAD_INFINITY | 1 << 111;

/// The order of two floats, unless one is a NaN.
fn order(ty: Type, a: u128, b: u128) -> Option<Ordering> {
    if ty != F128 {
        return decode(ty, a).partial_cmp(&decode(ty, b));
    }
    let rank = |bits: u128| {
        let magnitude = Some(bits << 1 >> 1).filter(|&bits| bits <= QUAD_INFINITY)? as i128;
        Some(if bits >> 127 == 0 { magnitude } else { -magnitude })
    };
    Some(rank(a)?.cmp(&rank(b)?))
}

/// `fmin` or `fmax` of `f128`s, which no `f64` holds.
fn quad_extreme(opcode: Opcode, a: u128, b: u128) -> u128 {
    let is_min = opcode == Opcode::Fmin;
    match order(F128, a, b) {
        None => QUAD_NAN,
        // Only the sign of a zero can differ.
        Some(Ordering::Equal) if is_min => a | b,
        Some(Ordering::Equal) => a & b,
        Some(order) if order.is_lt() == is_min => a,
        Some(_) => b,
    }
}

pub(super) fn compare(cc: FloatCC, ty: Type, a: u128, b: u128) -> bool {
    use Ordering::{Equal, Greater, Less};
    let order = order(ty, a, b);
    match cc {
        FloatCC::Ordered => order.is_some(),
        FloatCC::Unordered => order.is_none(),
        FloatCC::Equal => order == Some(Equal),
        FloatCC::NotEqual => order != Some(Equal),
        FloatCC::OrderedNotEqual => matches!(order, Some(Less | Greater)),
        FloatCC::UnorderedOrEqual => matches!(order, None | Some(Equal)),
        FloatCC::LessThan => order == Some(Less),
        FloatCC::LessThanOrEqual => matches!(order, Some(Less | Equal)),
        FloatCC::GreaterThan => order == Some(Greater),
        FloatCC::GreaterThanOrEqual => matches!(order, Some(Greater | Equal)),
        FloatCC::UnorderedOrLessThan => matches!(order, None | Some(Less)),
        FloatCC::UnorderedOrLessThanOrEqual => order != Some(Greater),
        FloatCC::UnorderedOrGreaterThan => matches!(order, None | Some(Greater)),
        FloatCC::UnorderedOrGreaterThanOrEqual => order != Some(Less),
    }
}

/// Applies an opcode that takes operands of type `from` and gives a `to`, one of them a float.
pub(super) fn apply(opcode: Opcode, from: Type, to: Type, [a, b, c]: [u128; 3]) -> Step<u128> {
    let sign = 1 << (from.bits() - 1);
    let (x, y, z) = (decode(from, a), decode(from, b), decode(from, c));
    let value = match opcode {
        Opcode::Fneg => return Ok(a ^ sign),
        Opcode::Fabs => return Ok(a & !sign),
        Opcode::Fcopysign => return Ok(a & !sign | b & sign),
        Opcode::Fmin | Opcode::Fmax if from == F128 => return Ok(quad_extreme(opcode, a, b)),
        _ if from == F128 || to == F128 => return Err(lacks(opcode, F128)),

        Opcode::Fadd => x + y,
        Opcode::Fsub => x - y,
        Opcode::Fmul => x * y,
        Opcode::Fdiv => x / y,
        Opcode::Fma if to == F32 => (x as f32).mul_add(y as f32, z as f32).into(),
        Opcode::Fma if to == F64 => x.mul_add(y, z),
        Opcode::Fmin | Opcode::Fmax if x.is_nan() || y.is_nan() => x + y,
        Opcode::Fmin => core::cmp::min_by(x, y, f64::total_cmp),
        Opcode::Fmax => core::cmp::max_by(x, y, f64::total_cmp),
        Opcode::Sqrt => x.sqrt(),
        Opcode::Ceil => x.ceil(),
        Opcode::Floor => x.floor(),
        Opcode::Trunc => x.trunc(),
        Opcode::Nearest => x.round_ties_even(),

        Opcode::Fpromote | Opcode::Fdemote => x,
        Opcode::FcvtFromSint if to == F32 => (signed(a, from.bits()) as f32).into(),
        Opcode::FcvtFromSint => signed(a, from.bits()) as f64,
        Opcode::FcvtFromUint if to == F32 => (a as f32).into(),
        Opcode::FcvtFromUint => a as f64,
        _ => return to_integer(opcode, x.trunc(), to),
    };
    Ok(encode(to, value))
}

fn to_integer(opcode: Opcode, whole: f64, to: Type) -> Step<u128> {
    let width = to.bits();
    // A power of two, so exact.
    let half_range = (1u128 << (width - 1)) as f64;
    let fits_signed = (-half_range..half_range).contains(&whole);
    let fits_unsigned = (0.0..2.0 * half_range).contains(&whole);
    Ok(match opcode {
        Opcode::FcvtToSintSat => clamp_signed(whole as i128, width),
        Opcode::FcvtToUintSat if width == 128 => whole as u128,
        Opcode::FcvtToUintSat => clamp_unsigned(whole as i128, width),
        Opcode::FcvtToSint | Opcode::X86Cvtt2dq if fits_signed => whole as i128 as u128,
        Opcode::FcvtToUint if fits_unsigned => whole as u128,
        Opcode::X86Cvtt2dq => !signed_max(width) as u128 & ones(width),
        Opcode::FcvtToSint | Opcode::FcvtToUint => {
            return Err(Stop::Trap(match whole.is_nan() {
                true => TrapCode::BAD_CONVERSION_TO_INTEGER,
                false => TrapCode::INTEGER_OVERFLOW,
            }));
        }
        _ => return Err(lacks(opcode, to)),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn halves_round_to_nearest_even() {
        for bits in 0..HALF_INFINITY - 1 {
            let (low, high) = (decode_half(bits), decode_half(bits + 1));
            let middle = (low + high) / 2.0;
            let rounded = [low, middle.next_down(), middle, middle.next_up()].map(encode_half);
            assert_eq!(rounded, [bits, bits, bits + bits % 2, bits + 1]);
        }
        assert_eq!(
            [1.0, -2.0, 65519.0, 65520.0].map(encode_half),
            [0x3c00, 0xc000, 0x7bff, 0x7c00]
        );
    }
}
