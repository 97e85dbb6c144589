//! The immediate of `shuffle_lanes`.

use core::fmt;

/// Where each lane of a group comes from. With `n` lanes in a group, the numbers below `n` are
/// the lanes of that group in the first operand, and the next `n` are those in the second.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Picks {
    len: u8,
    sources: [u8; Self::CAPACITY],
}

/// One of the two operands of a shuffle.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Side {
    First,
    Second,
}

impl Picks {
    pub const CAPACITY: usize = 16;

    /// Too long a list gives an empty group, which the verifier refuses.
    pub fn new(sources: &[u8]) -> Self {
        let len = if sources.len() <= Self::CAPACITY { sources.len() } else { 0 };
        Self::from_fn(len, |lane| sources[lane].into())
    }

    pub fn from_fn(group: usize, source: impl Fn(usize) -> usize) -> Self {
        let sources = core::array::from_fn(|i| if i < group { source(i) as u8 } else { 0 });
        Self { len: group as u8, sources }
    }

    /// The picks of a group in which lane `i` is the lane `source(i).1` of the side `source(i).0`.
    pub fn from_sides(group: usize, source: impl Fn(usize) -> (Side, usize)) -> Self {
        Self::from_fn(group, |i| match source(i) {
            (Side::First, lane) => lane,
            (Side::Second, lane) => group + lane,
        })
    }

    pub fn as_slice(&self) -> &[u8] {
        &self.sources[..self.group()]
    }

    /// How many lanes a group has.
    pub fn group(self) -> usize {
        self.len.into()
    }

    /// The operand that gives lane `i` of the whole result.
    pub fn side(self, i: usize) -> Side {
        if self.sources[i % self.group()] < self.len { Side::First } else { Side::Second }
    }

    /// The lane of that operand, counted from the start of the whole vector.
    pub fn lane(self, i: usize) -> usize {
        let group = self.group();
        i - i % group + usize::from(self.sources[i % group]) % group
    }

    pub fn uses(self, side: Side) -> bool {
        (0..self.group()).any(|i| self.side(i) == side)
    }

    /// Whether each lane stays where it is, in one operand or the other.
    pub fn is_blend(self) -> bool {
        (0..self.group()).all(|i| self.lane(i) == i)
    }

    /// The same lanes, all of the first operand.
    pub fn of_first(self) -> Self {
        Self::from_fn(self.group(), |i| self.lane(i))
    }

    /// The shuffle of one operand that puts in place the lanes which come from `side`.
    pub fn part(self, side: Side) -> Self {
        Self::from_fn(self.group(), |i| if self.side(i) == side { self.lane(i) } else { i })
    }

    /// The same shuffle in groups of half the size, if it has such a form.
    pub fn in_smaller_groups(self) -> Option<Self> {
        let half = self.group() / 2;
        if half < 2 {
            return None;
        }
        let smaller = Self::from_sides(half, |i| (self.side(i), self.lane(i) % half));
        let agrees = |i| (smaller.side(i), smaller.lane(i)) == (self.side(i), self.lane(i));
        (0..self.group()).all(agrees).then_some(smaller)
    }

    /// The same shuffle on lanes of twice the width, if it keeps each pair of lanes together.
    pub fn in_wider_lanes(self) -> Option<Self> {
        let is_pair = |pair: &[u8]| pair[0].is_multiple_of(2) && pair[1] == pair[0] + 1;
        let keeps_pairs = self.group() > 2 && self.as_slice().chunks(2).all(is_pair);
        keeps_pairs.then(|| Self::from_fn(self.group() / 2, |i| (self.sources[2 * i] / 2).into()))
    }

    /// The byte of its operand that gives byte `at` of the result, for lanes of `width` bytes.
    pub fn byte(self, width: usize, at: usize) -> usize {
        self.lane(at / width) * width + at % width
    }
}

impl fmt::Display for Picks {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let sources: Vec<_> = self.as_slice().iter().map(u8::to_string).collect();
        write!(f, "[{}]", sources.join(" "))
    }
}
