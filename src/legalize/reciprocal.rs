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

#[cfg(test)]
mod tests {
    use super::*;

    /// The quotient, with the multiplier at its full length.
    fn quotient(dividend: i128, divisor: u64, width: u32, sign: Signedness) -> i128 {
        let Reciprocal { multiplier, shift, wraps } = Reciprocal::new(divisor, width, sign);
        let carried = wraps && sign == Signedness::Unsigned;
        let multiplier = i128::from(multiplier) + (i128::from(carried) << width);
        ((dividend * multiplier) >> (u64::from(width) + shift)) + i128::from(dividend < 0)
    }

    /// A reciprocal errs first beside the last multiples of the divisor.
    #[test]
    fn the_extreme_dividends_give_exact_quotients() {
        let divisors = (3..1 << 16).chain((1 << 31) - 500..(1 << 31) + 500);
        for divisor in divisors.filter(|divisor: &u64| !divisor.is_power_of_two()) {
            for width in [8, 16, 32] {
                let ranges = [
                    (Signedness::Unsigned, 0, (1 << width) - 1),
                    (Signedness::Signed, -1 << (width - 1), (1 << (width - 1)) - 1),
                ];
                let d = i128::from(divisor);
                for (sign, least, greatest) in ranges.into_iter().filter(|range| d <= range.2) {
                    let (low, high) = (least / d * d, greatest / d * d);
                    for n in [least, low, low + 1, high - 1, high, greatest] {
                        assert_eq!(quotient(n, divisor, width, sign), n / d, "{n} / {d}");
                    }
                }
            }
        }
    }
}
