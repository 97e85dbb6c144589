//! Arithmetic on constants. Each is the zero-extended bits of an integer of `width` bits.

use super::{Op, sign_extend};

/// The result, with anything above the bits of its type.
pub(crate) fn unary(op: Op, width: u32, a: u64) -> Option<u64> {
    let signed = sign_extend(a, width);
    Some(match op {
        Op::Uextend | Op::Ireduce => a,
        Op::Sextend => signed as u64,
        Op::Ineg => a.wrapping_neg(),
        Op::Iabs => signed.unsigned_abs(),
        Op::Bnot => !a,
        Op::Popcnt => a.count_ones().into(),
        Op::Clz => (a.leading_zeros() - (64 - width)).into(),
        Op::Ctz => a.trailing_zeros().min(width).into(),
        Op::Bitrev => a.reverse_bits() >> (64 - width),
        _ => return None,
    })
}

/// The result, with anything above the bits of its type. An operation that may trap has none.
pub(crate) fn binary(op: Op, width: u32, a: u64, b: u64) -> Option<u64> {
    let (signed_a, signed_b) = (sign_extend(a, width), sign_extend(b, width));
    let amount = b % u64::from(width);
    Some(match op {
        Op::Iadd => a.wrapping_add(b),
        Op::Isub => a.wrapping_sub(b),
        Op::Imul => a.wrapping_mul(b),
        Op::Umulhi => ((u128::from(a) * u128::from(b)) >> width) as u64,
        Op::Smulhi => ((i128::from(signed_a) * i128::from(signed_b)) >> width) as u64,
        Op::Udiv => a.checked_div(b)?,
        Op::Urem => a.checked_rem(b)?,
        Op::Sdiv if signed_b != -1 => signed_a.checked_div(signed_b)? as u64,
        Op::Srem => signed_a.checked_rem(signed_b)? as u64,
        Op::Umin => a.min(b),
        Op::Umax => a.max(b),
        Op::Smin => signed_a.min(signed_b) as u64,
        Op::Smax => signed_a.max(signed_b) as u64,
        Op::Band => a & b,
        Op::Bor => a | b,
        Op::Bxor => a ^ b,
        Op::Ishl => a << amount,
        Op::Ushr => a >> amount,
        Op::Sshr => (signed_a >> amount) as u64,
        _ => return None,
    })
}
