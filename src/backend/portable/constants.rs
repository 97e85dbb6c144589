//! The lanes of constants, and the lanes that shuffles pick.

use crate::ir::{Picks, Side};

/// What each lane of a constant holds.
#[derive(Clone, Copy, Debug)]
pub(super) enum Sequence {
    /// The same bits.
    Repeat { bits: u64 },
    /// Its index.
    Count,
    /// Its bit in a byte of a bitmap.
    Weights,
    /// All ones if its bit of the bitmap is set.
    Flags { bits: u64 },
}

impl Sequence {
    /// The lanes in little-endian order.
    pub fn bytes(self, lanes: usize) -> Vec<u8> {
        let lane = |i: usize| match self {
            Self::Repeat { bits } => bits,
            Self::Count => i as u64,
            Self::Weights => 1 << (i % 8),
            Self::Flags { bits } => (bits >> i & 1).wrapping_neg(),
        };
        (0..lanes).flat_map(|i| lane(i).to_le_bytes().into_iter().take(16 / lanes)).collect()
    }
}

/// Which lane each lane of a shuffle is, counting the first operand's and then the second's.
#[derive(Clone, Copy, Debug)]
pub(super) enum Pattern {
    /// Those from `first` on, of each operand in turn.
    Interleave { first: u64 },
    /// Every `step`th from `first` on.
    Stride { first: u64, step: u64 },
    /// Each that many times.
    Stretch { times: u64 },
    /// Each group of that many in reverse.
    Mirror { group: u64 },
    /// As in `shuffle_lanes`.
    Picked { picks: Picks },
}

impl Pattern {
    pub fn sources(self, lanes: u64) -> impl Iterator<Item = u64> + Clone {
        (0..lanes).map(move |i| match self {
            Self::Interleave { first } => first + i / 2 + i % 2 * lanes,
            Self::Stride { first, step } => (first + i * step) % (2 * lanes),
            Self::Stretch { times } => i / times,
            Self::Mirror { group } => i ^ (group - 1),
            Self::Picked { picks } => match picks.side(i as usize) {
                Side::First => picks.lane(i as usize) as u64,
                Side::Second => picks.lane(i as usize) as u64 + lanes,
            },
        })
    }
}
