//! The controls of the instructions that do a `shuffle_lanes`, on lanes of `width` bytes.

use super::constant::Constant;
use crate::ir::{Picks, Side};

/// The control byte of `vpshufb` that gives zero.
const ZERO: u64 = 0x80;

pub fn crosses_halves(width: usize, picks: Picks) -> bool {
    (0..picks.group() * width).any(|at| picks.byte(width, at) / 16 != at / 16)
}

/// For `vpshufb`: the bytes of the first operand that cross to the other half, or else the rest.
pub fn byte_control(width: usize, picks: Picks, crossing: bool) -> Constant {
    Constant::from_lanes(1, |at| {
        let (at, from) = (at as usize, picks.byte(width, at as usize));
        let is_taken = picks.side(at / width) == Side::First && (from / 16 != at / 16) == crossing;
        if is_taken { from as u64 % 16 } else { ZERO }
    })
}

/// Four fields of two bits.
pub fn immediate(source: impl Fn(usize) -> usize) -> u64 {
    (0..4).map(|i| (source(i) as u64) << (2 * i)).sum()
}

pub fn pshufd(width: usize, picks: Picks) -> Option<u64> {
    let fits = width >= 4 && picks.group() * width <= 16;
    fits.then(|| immediate(|i| picks.byte(width, 4 * i) / 4))
}

/// `vshufps` takes two lanes of its first operand and then two of its second.
pub fn shufps(picks: Picks) -> Option<u64> {
    let sides = [Side::First, Side::First, Side::Second, Side::Second];
    let fits = picks.group() == 4 && (0..4).all(|i| picks.side(i) == sides[i]);
    fits.then(|| immediate(|i| picks.lane(i)))
}
