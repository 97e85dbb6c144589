//! Integer arithmetic on one scalar or lane.
//!
//! Operands are zero-extended. A result may have any bits above its width.

use super::{Step, Stop};
use cranelift_codegen::ir::condcodes::IntCC;
use cranelift_codegen::ir::{AtomicRmwOp, Opcode, TrapCode};

pub(super) fn ones(width: u32) -> u128 {
    u128::MAX >> (128 - width)
}

pub(super) fn signed(bits: u128, width: u32) -> i128 {
    (bits << (128 - width)) as i128 >> (128 - width)
}

pub(super) fn signed_max(width: u32) -> i128 {
    (ones(width) >> 1) as i128
}

pub(super) fn clamp_signed(value: i128, width: u32) -> u128 {
    value.clamp(!signed_max(width), signed_max(width)) as u128
}

pub(super) fn clamp_unsigned(value: i128, width: u32) -> u128 {
    (value.max(0) as u128).min(ones(width))
}

pub(super) fn compare(cc: IntCC, width: u32, a: u128, b: u128) -> bool {
    let (sa, sb) = (signed(a, width), signed(b, width));
    match cc {
        IntCC::Equal => a == b,
        IntCC::NotEqual => a != b,
        IntCC::SignedLessThan => sa < sb,
        IntCC::SignedLessThanOrEqual => sa <= sb,
        IntCC::SignedGreaterThan => sa > sb,
        IntCC::SignedGreaterThanOrEqual => sa >= sb,
        IntCC::UnsignedLessThan => a < b,
        IntCC::UnsignedLessThanOrEqual => a <= b,
        IntCC::UnsignedGreaterThan => a > b,
        IntCC::UnsignedGreaterThanOrEqual => a >= b,
    }
}

/// Applies an opcode whose first operand has `width` bits, if it is one on integers or bits.
pub(super) fn apply(opcode: Opcode, width: u32, [a, b, c]: [u128; 3]) -> Step<Option<u128>> {
    let (sa, sb) = (signed(a, width), signed(b, width));
    let amount = (b % u128::from(width)) as u32;
    let unused = 128 - width;
    let rotate_left = |by: u32| a << by | a.unbounded_shr(width - by);
    Ok(Some(match opcode {
        Opcode::Iadd => a.wrapping_add(b),
        Opcode::Isub => a.wrapping_sub(b),
        Opcode::Imul => a.wrapping_mul(b),
        Opcode::Ineg => a.wrapping_neg(),
        Opcode::Iabs => sa.unsigned_abs(),
        Opcode::Smin => sa.min(sb) as u128,
        Opcode::Smax => sa.max(sb) as u128,
        Opcode::Umin => a.min(b),
        Opcode::Umax => a.max(b),
        Opcode::SaddSat => clamp_signed(sa.saturating_add(sb), width),
        Opcode::SsubSat => clamp_signed(sa.saturating_sub(sb), width),
        Opcode::UaddSat => a.saturating_add(b).min(ones(width)),
        Opcode::UsubSat => a.saturating_sub(b),
        Opcode::AvgRound => (a + b).div_ceil(2),
        Opcode::Umulhi if width < 128 => (a * b) >> width,
        Opcode::Smulhi if width < 128 => ((sa * sb) >> width) as u128,
        Opcode::Umulhi => a.carrying_mul(b, 0).1,
        Opcode::Smulhi => {
            let correction = |negative: i128, other: u128| if negative < 0 { other } else { 0 };
            let high = a.carrying_mul(b, 0).1;
            high.wrapping_sub(correction(sa, b)).wrapping_sub(correction(sb, a))
        }
        Opcode::SqmulRoundSat => clamp_signed((sa * sb + (1 << (width - 2))) >> (width - 1), width),
        Opcode::X86Pmulhrsw => ((sa * sb + (1 << (width - 2))) >> (width - 1)) as u128,

        Opcode::Sdiv | Opcode::Udiv | Opcode::Srem | Opcode::Urem if b == 0 => {
            return Err(Stop::Trap(TrapCode::INTEGER_DIVISION_BY_ZERO));
        }
        Opcode::Sdiv if sa == !signed_max(width) && sb == -1 => {
            return Err(Stop::Trap(TrapCode::INTEGER_OVERFLOW));
        }
        Opcode::Sdiv => (sa / sb) as u128,
        Opcode::Udiv => a / b,
        Opcode::Srem => sa.wrapping_rem(sb) as u128,
        Opcode::Urem => a % b,

        Opcode::Band => a & b,
        Opcode::Bor => a | b,
        Opcode::Bxor => a ^ b,
        Opcode::Bnot => !a,
        Opcode::Bitselect => a & b | !a & c,
        Opcode::Select | Opcode::SelectSpectreGuard => [b, c][usize::from(a == 0)],
        Opcode::Blendv => [b, c][usize::from(sa >= 0)],
        Opcode::Bmask => u128::from(a != 0).wrapping_neg(),
        Opcode::Ishl => a << amount,
        Opcode::Ushr => a >> amount,
        Opcode::Sshr => (sa >> amount) as u128,
        Opcode::Rotl => rotate_left(amount),
        Opcode::Rotr => rotate_left((width - amount) % width),
        Opcode::Clz => (a.leading_zeros() - unused).into(),
        Opcode::Cls => ((if sa < 0 { !sa } else { sa }).leading_zeros() - unused - 1).into(),
        Opcode::Ctz => a.trailing_zeros().min(width).into(),
        Opcode::Popcnt => a.count_ones().into(),
        Opcode::Bitrev => a.reverse_bits() >> unused,
        Opcode::Bswap => a.swap_bytes() >> unused,

        Opcode::Sextend => sa as u128,
        Opcode::Uextend | Opcode::Ireduce | Opcode::Splat => a,
        Opcode::Iconcat => a | b << width,
        _ => return Ok(None),
    }))
}

/// The result and the overflow flag, for an opcode that gives both.
pub(super) fn overflowing(
    opcode: Opcode,
    width: u32,
    [a, b, c]: [u128; 3],
) -> Option<(u128, bool)> {
    let (sa, sb, carry) = (signed(a, width), signed(b, width), c != 0);
    let unsigned_result = |(bits, wrapped): (u128, bool)| (bits, wrapped || bits > ones(width));
    let signed_result = |(value, wrapped): (i128, bool)| {
        (value as u128, wrapped || value != signed(value as u128, width))
    };
    // Adding the carry may undo an overflow.
    let then = |(value, wrapped): (i128, bool), carry: i128| {
        let (value, again) = value.overflowing_add(carry);
        signed_result((value, wrapped != again))
    };
    Some(match opcode {
        Opcode::UaddOverflow | Opcode::UaddOverflowCin | Opcode::UaddOverflowTrap => {
            unsigned_result(a.carrying_add(b, carry))
        }
        Opcode::UsubOverflow | Opcode::UsubOverflowBin => a.borrowing_sub(b, carry),
        Opcode::UmulOverflow => unsigned_result(a.overflowing_mul(b)),
        Opcode::SaddOverflow | Opcode::SaddOverflowCin => {
            then(sa.overflowing_add(sb), carry.into())
        }
        Opcode::SsubOverflow | Opcode::SsubOverflowBin => {
            then(sa.overflowing_sub(sb), -i128::from(carry))
        }
        Opcode::SmulOverflow => signed_result(sa.overflowing_mul(sb)),
        _ => return None,
    })
}

/// What `atomic_rmw` leaves in memory.
pub(super) fn modify(op: AtomicRmwOp, width: u32, old: u128, operand: u128) -> u128 {
    let (signed_old, signed_operand) = (signed(old, width), signed(operand, width));
    match op {
        AtomicRmwOp::Add => old.wrapping_add(operand),
        AtomicRmwOp::Sub => old.wrapping_sub(operand),
        AtomicRmwOp::And => old & operand,
        AtomicRmwOp::Nand => !(old & operand),
        AtomicRmwOp::Or => old | operand,
        AtomicRmwOp::Xor => old ^ operand,
        AtomicRmwOp::Xchg => operand,
        AtomicRmwOp::Umin => old.min(operand),
        AtomicRmwOp::Umax => old.max(operand),
        AtomicRmwOp::Smin => signed_old.min(signed_operand) as u128,
        AtomicRmwOp::Smax => signed_old.max(signed_operand) as u128,
    }
}
