//! The values that `; run:` lines write, before they have a length or addresses.

use super::value::{Lane, Lanes};
use std::ops::Range;

/// One lane of a literal.
#[derive(Clone, Copy)]
pub enum Atom {
    Bits(u128),
    Random {
        seed: u64,
        below: Option<u64>,
    },
    Address {
        buffer: usize,
        offset: i64,
    },
    /// An expected NaN of any sign and payload.
    AnyNan,
    /// An expected lane that is not checked.
    Any,
}

impl Atom {
    /// The bits that it puts in lane `index`, given the address of each buffer.
    pub fn bits(self, lane: Lane, index: usize, buffers: &[u64]) -> u128 {
        lane.truncate(match self {
            Self::Bits(bits) => bits,
            Self::Random { seed, below } => lane.random(seed.wrapping_add(index as u64), below),
            Self::Address { buffer, offset } => buffers[buffer].wrapping_add_signed(offset).into(),
            Self::AnyNan => lane.parse("NaN").unwrap_or(0),
            Self::Any => 0,
        })
    }
}

/// Lanes that one word writes.
#[derive(Clone)]
pub enum Run {
    Same { atom: Atom, count: usize },
    Counting(Range<i128>),
}

impl Run {
    pub fn len(&self) -> usize {
        match self {
            Self::Same { count, .. } => *count,
            Self::Counting(range) => range.size_hint().0,
        }
    }

    fn atom(&self, lane: Lane, index: usize) -> Atom {
        match self {
            Self::Same { atom, .. } => *atom,
            Self::Counting(range) => {
                lane.integer(range.start + index as i128).map_or(Atom::Any, Atom::Bits)
            }
        }
    }
}

/// A scalar, a vector or the contents of a buffer. Only a buffer may have no lanes.
#[derive(Clone)]
pub struct Literal {
    pub lane: Lane,
    pub runs: Vec<Run>,
    /// Whether, as an expected value, it goes on past its last lane.
    pub repeats: bool,
}

impl Literal {
    pub fn of(lane: Lane, atoms: impl IntoIterator<Item = Atom>) -> Self {
        let runs = atoms.into_iter().map(|atom| Run::Same { atom, count: 1 }).collect();
        Self { lane, runs, repeats: false }
    }

    /// How many lanes are written.
    pub fn len(&self) -> usize {
        self.runs.iter().map(Run::len).sum()
    }

    pub fn has_addresses(&self) -> bool {
        self.runs.iter().any(|run| matches!(run, Run::Same { atom: Atom::Address { .. }, .. }))
    }

    /// Repeats the lanes, or cuts them short, to give `count`.
    pub fn fill(&self, count: usize, buffers: &[u64]) -> Lanes {
        let atoms = self.atoms().take(count).enumerate();
        atoms.map(|(index, atom)| atom.bits(self.lane, index, buffers)).collect()
    }

    /// The first of `actual` that is not as expected, and what it should be.
    pub fn mismatch(&self, actual: &[u128], buffers: &[u64]) -> Option<(usize, u128)> {
        let count = if self.repeats { actual.len() } else { self.len() };
        let pairs = self.atoms().take(count).zip(actual);
        pairs.enumerate().find_map(|(index, (atom, &actual))| {
            let expected = atom.bits(self.lane, index, buffers);
            let matches = match atom {
                Atom::Any => true,
                Atom::AnyNan => self.lane.is_nan(actual),
                _ => actual == expected,
            };
            (!matches).then_some((index, expected))
        })
    }

    /// The lanes, over and over.
    fn atoms(&self) -> impl Iterator<Item = Atom> {
        let lane = self.lane;
        let runs = self.runs.iter();
        runs.flat_map(move |run| (0..run.len()).map(move |index| run.atom(lane, index))).cycle()
    }
}
