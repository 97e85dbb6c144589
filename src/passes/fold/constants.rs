//! The constants that turn a division into a multiplication.

/// `2^(width + shift) / divisor`, rounded up. See `isle/fold/division.isle`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Reciprocal {
    Short { multiplier: u64, shift: u64 },
    Long { multiplier: u64, shift: u64 },
}

impl Reciprocal {
    /// The one with the least shift that is exact for dividends of `precision` bits: `width` if
    /// they are unsigned, and one less if signed.
    pub fn of(divisor: u64, width: u32, precision: u32) -> Option<Self> {
        if divisor == 0 || divisor.is_power_of_two() {
            return None;
        }
        (0..=divisor.ilog2() + 1).find_map(|shift| {
            let below_power = u128::MAX >> (128 - width - shift);
            let rounded_up = below_power / u128::from(divisor) + 1;
            let excess = u128::from(divisor) - 1 - below_power % u128::from(divisor);
            // Times the largest dividend, the excess must not reach the bits of the quotient.
            let is_exact = excess <= 1 << (shift + width - precision);
            let (multiplier, shift) = (rounded_up as u64, shift.into());
            is_exact.then_some(match rounded_up >> precision {
                0 => Self::Short { multiplier, shift },
                _ => Self::Long { multiplier, shift },
            })
        })
    }
}
