//! Which constants AArch64 can hold in an instruction, and their bits.

use super::form::Size;
use crate::ir::low_bits;

/// A multiple of `unit` whose quotient fits `width` bits.
pub(super) fn number(value: i64, signed: bool, width: u32, unit: i64) -> Option<u32> {
    let range = if signed { -(1 << (width - 1))..1 << (width - 1) } else { 0..1 << width };
    (value % unit == 0 && range.contains(&(value / unit))).then_some((value / unit) as u32)
}

/// The `sh:imm12` of an addition.
pub(super) fn imm12(value: u64) -> Option<u32> {
    let value = i64::try_from(value).ok()?;
    number(value, false, 12, 1).or_else(|| Some(1 << 12 | number(value, false, 12, 1 << 12)?))
}

/// One lane of this size, repeated to 64 bits.
pub(super) fn repeat(lane: u64, size: Size) -> u64 {
    let ones = low_bits(size.bits());
    (lane & ones).wrapping_mul(u64::MAX / ones)
}

/// The `N:immr:imms` of a logical immediate, which repeats one rotated run of ones.
pub(super) fn bitmask(value: u64) -> Option<u32> {
    if value == 0 || value == u64::MAX {
        return None;
    }
    let period =
        [2, 4, 8, 16, 32].into_iter().find(|&n| value.rotate_right(n) == value).unwrap_or(64);
    let run_starts = value & !value.rotate_left(1);
    if run_starts.count_ones() != 64 / period {
        return None;
    }
    let start = run_starts.trailing_zeros();
    let ones = value.rotate_right(start).trailing_ones();
    let imms = (!(2 * period - 1) & 0x3f) | (ones - 1);
    Some(u32::from(period == 64) << 12 | ((period - start) % period) << 6 | imms)
}

/// The value of an 8-bit float immediate: a sign, three bits of exponent and four of fraction.
pub(super) fn float_value(imm8: u8) -> f64 {
    let exponent = i32::from((imm8 >> 4 & 7) ^ 4) - 3;
    let magnitude = f64::from(16 + (imm8 & 15)) / 16.0 * 2f64.powi(exponent);
    if imm8 < 128 { magnitude } else { -magnitude }
}

/// The immediate for the bits of an `f32` or `f64`.
pub(super) fn float(bits: u64, size: Size) -> Option<u8> {
    let value = match size {
        Size::S => f64::from(f32::from_bits(bits as u32)),
        Size::D => f64::from_bits(bits),
        Size::B | Size::H => return None,
    };
    let imm8 = (value.to_bits() >> 56 & 0x80 | value.to_bits() >> 48 & 0x7f) as u8;
    (float_value(imm8) == value).then_some(imm8)
}

/// One step in building a constant, with its 16 bits and their position.
#[derive(Clone, Copy, Debug)]
pub(super) enum Move {
    Zeroing(u16, u32),
    Inverting(u16, u32),
    Keeping(u16, u32),
}

/// The fewest `movz`, `movn` and `movk` that build `value`.
pub(super) fn moves(value: u64) -> impl Iterator<Item = Move> {
    let parts = [0, 16, 32, 48].map(|shift| ((value >> shift) as u16, shift));
    let count = |fill: u16| parts.iter().filter(|part| part.0 == fill).count();
    let fill = if count(u16::MAX) > count(0) { u16::MAX } else { 0 };
    let mut needed = parts.into_iter().filter(move |part| part.0 != fill);
    let (bits, shift) = needed.next().unwrap_or((fill, 0));
    let first = if fill == 0 { Move::Zeroing(bits, shift) } else { Move::Inverting(!bits, shift) };
    [first].into_iter().chain(needed.map(|(bits, shift)| Move::Keeping(bits, shift)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_float_immediate_is_found() {
        for imm8 in 0..=u8::MAX {
            let value = float_value(imm8);
            assert_eq!(float(value.to_bits(), Size::D), Some(imm8));
            assert_eq!(float((value as f32).to_bits().into(), Size::S), Some(imm8));
        }
        for value in [0.0, -0.0, 0.1, 32.0, 0.0625, f64::NAN, f64::INFINITY] {
            assert_eq!(float(value.to_bits(), Size::D), None);
        }
    }

    #[test]
    fn only_single_runs_are_bitmasks() {
        let count = (0..=0xffff).filter(|&lane| bitmask(repeat(lane, Size::H)).is_some()).count();
        // A period of `n` bits has `n - 1` lengths at `n` rotations.
        assert_eq!(count, [2, 4, 8, 16].map(|n| n * (n - 1)).iter().sum::<usize>());
    }
}
