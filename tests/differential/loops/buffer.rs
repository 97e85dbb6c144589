//! The memory that some arrays share in one call, as a `; run:` line writes it.

use crate::common::random::Random;
use crate::types::Lane;
use crate::values::{Range as Values, draw, literal, signalling_nan};
use std::collections::BTreeMap;
use std::ops::Range;

pub struct Buffer {
    pub element: Lane,
    /// Its bytes, counted from any origin.
    pub bytes: Range<i64>,
    /// The byte at which a page starts. Where that is at an end, the page beyond is unmapped.
    pub boundary: i64,
    /// Whether the bytes below the boundary are read-only, and whether those above it are.
    pub is_read_only: [bool; 2],
    /// The bytes that are not random.
    pub planted: BTreeMap<i64, u8>,
}

impl Buffer {
    pub fn text(&self, random: &mut Random) -> String {
        let Range { start, end } = self.bytes;
        let is_whole = |bytes: i64| bytes % self.element.bytes() == 0;
        let is_aligned = is_whole(self.boundary - start) && is_whole(end - self.boundary);
        let element = if is_aligned { self.element } else { Lane::Int(8) };
        let [low, high] =
            [(start..self.boundary, 0), (self.boundary..end, 1)].map(|(bytes, side)| {
                let access =
                    if self.is_read_only[side] && !bytes.is_empty() { "readonly " } else { "" };
                format!("{access}{}", self.lanes(element, bytes, random))
            });
        let bar = if high.is_empty() { "" } else { " | " };
        format!("{element}[{low}{bar}{high}]")
    }

    fn lanes(&self, element: Lane, bytes: Range<i64>, random: &mut Random) -> String {
        let size = element.bytes();
        let count = (bytes.end - bytes.start) / size;
        if self.planted.is_empty() {
            return random_lanes(element, count, random);
        }
        let lane = |index: i64| {
            let mut places = (0..size).map(|byte| bytes.start + index * size + byte);
            places.try_rfold(0, |bits, at| Some(bits << 8 | u64::from(*self.planted.get(&at)?)))
        };
        let lanes: Vec<_> = (0..count).map(lane).collect();
        let runs = lanes.chunk_by(PartialEq::eq).map(|run| {
            let word = run[0].map_or("?".into(), |bits| literal(element, bits));
            if run.len() == 1 { word } else { format!("{word}*{}", run.len()) }
        });
        runs.collect::<Vec<_>>().join(" ")
    }
}

/// Random lanes. Some are small, so that they repeat, and floats have an odd value among them.
fn random_lanes(element: Lane, count: i64, random: &mut Random) -> String {
    if count == 0 {
        return String::new();
    }
    let word = random.pick(&["?", "?", "?", "?", "?", "?2", "?40"]);
    if !element.is_float() || !random.one_in(3) {
        return format!("{word}*{count}");
    }
    let odd = match random.one_in(2) {
        true => signalling_nan(random, element),
        false => draw(random, element, Values::Any),
    };
    let before = random.below(count);
    format!("{word}*{before} {} {word}*{}", literal(element, odd), count - 1 - before)
}
