//! Seeded choices.

use std::ops::Range;

pub struct Random(pub u64);

/// The seeds to try: those in `SCLIF_SEEDS`, as in `100..200`, or else the first `count`.
pub fn seeds(count: u64) -> Range<u64> {
    let Ok(range) = std::env::var("SCLIF_SEEDS") else { return 0..count };
    let (first, end) = range.split_once("..").expect("SCLIF_SEEDS is a range");
    first.parse().unwrap()..end.parse().unwrap()
}

impl Random {
    pub fn below(&mut self, limit: u32) -> u32 {
        // The high half of a 64-bit linear congruential generator, with Knuth's constants.
        self.0 = self.0.wrapping_mul(6364136223846793005).wrapping_add(1442695040888963407);
        (((self.0 >> 32) * u64::from(limit)) >> 32) as u32
    }

    pub fn word(&mut self) -> u32 {
        self.below(1 << 16) << 16 | self.below(1 << 16)
    }

    pub fn one_in(&mut self, n: u32) -> bool {
        self.below(n) == 0
    }

    pub fn pick<T: Copy>(&mut self, choices: &[T]) -> T {
        choices[self.below(choices.len() as u32) as usize]
    }

    /// One of the words of a list.
    pub fn name(&mut self, list: &'static str) -> &'static str {
        self.pick(&Vec::from_iter(list.split_whitespace()))
    }
}
