//! Constants that instructions read from a pool after the code.

use core::array;

/// The bytes of a zmm register. An instruction with a narrower operand reads the first ones.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Constant(pub [u8; 64]);

impl Constant {
    /// Lanes of `width` bytes, of which lane `i` is the low bits of `lane(i)`.
    pub fn from_lanes(width: u32, lane: impl Fn(u64) -> u64) -> Self {
        let width = width as usize;
        Self(array::from_fn(|byte| lane((byte / width) as u64).to_le_bytes()[byte % width]))
    }

    /// The same 128 bits in each quarter.
    pub fn from_half(half: u128) -> Self {
        Self(array::from_fn(|byte| half.to_le_bytes()[byte % 16]))
    }

    /// The control of a `vpshufb` that gives lane `i` of each half its lane `source(i)`, modulo
    /// the lanes that a half has.
    pub fn shuffle(width: u32, source: impl Fn(u64) -> u64) -> Self {
        let width = u64::from(width);
        let byte = |at: u64| source(at % 16 / width).wrapping_mul(width) % 16 + at % width;
        Self::from_lanes(1, byte)
    }

    /// Whether the constant is its first `length` bytes over and over.
    pub fn repeats(self, length: u8) -> bool {
        self.0.chunks(length.into()).all(|chunk| *chunk == self.0[..length.into()])
    }

    /// The constant with zeros after its first `length` bytes.
    pub fn truncated(mut self, length: u8) -> Self {
        self.0[length.into()..].fill(0);
        self
    }
}
