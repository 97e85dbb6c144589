//! Seeded random choices, for every test that generates its input.

use std::ops::Range;

/// The seeds to try: those in `SCLIF_SEEDS`, as in `100..200`, or else the first `count`.
pub fn seeds(count: u64) -> Range<u64> {
    let Ok(range) = std::env::var("SCLIF_SEEDS") else { return 0..count };
    let bounds = range.split_once("..");
    let seeds = bounds.and_then(|(first, end)| Some(first.parse().ok()?..end.parse().ok()?));
    seeds.filter(|seeds| !seeds.is_empty()).expect("SCLIF_SEEDS is FIRST..END")
}

/// SplitMix64, whose numbers depend on its seed alone.
#[derive(Clone, Copy)]
pub struct Random(pub u64);

impl Random {
    /// A generator whose seed is a text.
    pub fn named(name: &str) -> Self {
        name.bytes().fold(Self(0), |mut random, byte| Self(random.bits() ^ u64::from(byte)))
    }

    pub fn bits(&mut self) -> u64 {
        self.0 = self.0.wrapping_add(0x9e37_79b9_7f4a_7c15);
        let mixed = (self.0 ^ self.0 >> 30).wrapping_mul(0xbf58_476d_1ce4_e5b9);
        let mixed = (mixed ^ mixed >> 27).wrapping_mul(0x94d0_49bb_1331_11eb);
        mixed ^ mixed >> 31
    }

    /// A number from 0 up to `limit`, of the same type.
    pub fn below<T: TryInto<u64> + TryFrom<u64>>(&mut self, limit: T) -> T {
        let number = limit.try_into().ok().and_then(|limit| self.bits().checked_rem(limit));
        number.and_then(|number| number.try_into().ok()).expect("the limit is positive")
    }

    pub fn one_in(&mut self, chances: usize) -> bool {
        self.below(chances) == 0
    }

    pub fn pick<T: Copy>(&mut self, choices: &[T]) -> T {
        choices[self.below(choices.len())]
    }

    /// One of the words of a list.
    pub fn word(&mut self, words: &'static str) -> &'static str {
        self.pick(&words.split_whitespace().collect::<Vec<_>>())
    }

    /// Keeps at most `count` of `items`, in a random order.
    pub fn keep<T>(&mut self, items: &mut Vec<T>, count: usize) {
        for index in 0..count.min(items.len()) {
            let other = index + self.below(items.len() - index);
            items.swap(index, other);
        }
        items.truncate(count);
    }
}
