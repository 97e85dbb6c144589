//! The indices of AVX-512's permutes, which pick any lanes of two registers.

use super::constant::Constant;
use crate::ir::{Picks, Side};

/// Which lane of two registers each lane of a result takes.
///
/// Records of three fields take two permutes a register, since they span three.
#[derive(Clone, Copy)]
pub enum Permutation {
    Stride {
        start: u64,
        step: i64,
    },
    /// Lanes of each in turn, from this one on.
    Interleave {
        first: u64,
    },
    Picked {
        picks: Picks,
    },
    /// Keeps what the first two registers of records had of a field, and adds the third's.
    LastOfField {
        field: u64,
    },
    /// Puts the first two fields where they lie in this register of records.
    TwoFields {
        register: u64,
    },
    /// Keeps those, and adds the third field.
    ThirdField {
        register: u64,
    },
}

impl Permutation {
    /// The index for lane `i`, where a register has `n` lanes. The hardware takes it modulo `2n`.
    pub fn source(self, n: u64, i: u64) -> u64 {
        let record_and_field = |register| ((register * n + i) / 3, (register * n + i) % 3);
        match self {
            Self::Stride { start, step } => start.wrapping_add(i.wrapping_mul(step as u64)),
            Self::Interleave { first } => first + i / 2 + i % 2 * n,
            Self::Picked { picks } => match picks.side(i as usize) {
                Side::First => picks.lane(i as usize) as u64,
                Side::Second => picks.lane(i as usize) as u64 + n,
            },
            Self::LastOfField { field } if 3 * i + field < 2 * n => i,
            Self::LastOfField { field } => 3 * i + field - n,
            Self::TwoFields { register } => match record_and_field(register) {
                (record, 1) => n + record,
                (record, _) => record,
            },
            Self::ThirdField { register } => match record_and_field(register) {
                (record, 2) => n + record,
                _ => i,
            },
        }
    }
}

/// The indices of the words that hold the bytes which the even or odd of `bytes` name.
pub fn words_holding(Constant(bytes): Constant, parity: u64) -> Constant {
    Constant::from_lanes(2, |word| u64::from(bytes[(2 * word + parity) as usize] / 2))
}

/// The control of a `vpshufb` that takes those bytes from their words, and clears the others.
pub fn bytes_of_words(Constant(bytes): Constant, parity: u64) -> Constant {
    Constant::from_lanes(1, |at| match at % 2 == parity {
        true => (at - parity) % 16 + u64::from(bytes[at as usize] % 2),
        false => 0x80,
    })
}
