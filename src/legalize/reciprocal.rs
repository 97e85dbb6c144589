//! Division by a constant, as multiplication by its reciprocal in fixed point.

use crate::ir::{Signedness, low_bits};

/// The quotient is the high half of the product with `multiplier`, shifted right by `shift`.
#[derive(Clone, Copy, Debug)]
pub(super) struct Reciprocal {
    pub multiplier: u64,
    pub shift: u64,
    /// Whether the multiplier is too great for a lane, and so stands for `2^width` more.
    pub wraps: bool,
}

impl Reciprocal {
    /// For `width`-bit dividends and a positive `divisor` that is no power of two.
    ///
    /// Rounding `2^p / divisor` up adds `excess / divisor`, which no dividend of `n` bits can
    /// turn into a wrong quotient while `excess <= 2^(p - n)`. That always holds for a
    /// multiplier of `n + 1` bits, and often for one of `n`.
    pub fn new(divisor: u64, width: u32, sign: Signedness) -> Self {
        let magnitude_bits = width - u32::from(sign == Signedness::Signed);
        let log = divisor.ilog2();
        let power = magnitude_bits + log;
        let divisor = u128::from(divisor);
        let (floor, remainder) = ((1 << power) / divisor, (1 << power) % divisor);

        let wraps = divisor - remainder > 1 << log;
        let floor = if wraps { 2 * floor + 2 * remainder / divisor } else { floor };
        Self {
            multiplier: (floor + 1) as u64 & low_bits(width),
            shift: (power + u32::from(wraps) - width).into(),
            wraps,
        }
    }
}
