//! Where buffers lie in a test process.
//!
//! Each buffer lies against a page boundary: below it, above it or on both sides. A side that
//! holds no elements is unmapped, and the far end of a side that does has a canary.

use super::call::Side;
use super::process::{Access, Memory, PAGE, Script};
use std::collections::HashMap;
use std::ops::Range;

/// The first boundary, and how far apart boundaries are. Nothing else is mapped between them.
const FIRST_BOUNDARY: u64 = 0x10_0000_0000;
const SPACING: u64 = 128 << 20;

/// Bytes beside a buffer, which no call may change.
const CANARY: &[u8] = &[0xa5; 64];

/// The pages of buffers. Calls share them, because mapping costs more than most calls do.
#[derive(Default)]
pub struct Buffers {
    /// What is mapped around each boundary.
    mapped: HashMap<u64, Range<u64>>,
}

/// A buffer during one call.
pub struct Placed {
    /// The addresses of the buffer and its canaries.
    span: Range<u64>,
    canaries: [&'static [u8]; 2],
    /// Where the span is copied from, and back to.
    copy: u64,
    read_only: Vec<Range<u64>>,
}

impl Buffers {
    /// Adds the steps that set up the buffer `index` of a call.
    pub fn place(
        &mut self,
        index: usize,
        [low, high]: [Side; 2],
        bytes: &[u8],
        script: &mut Script,
    ) -> Placed {
        // Each shape has boundaries of its own, so that no page has to be unmapped again.
        let (shape, canaries): (u64, [&[u8]; 2]) = match (low.size, high.size) {
            (_, 0) => (0, [CANARY, &[]]),
            (0, _) => (1, [&[], CANARY]),
            _ => (2, [CANARY, CANARY]),
        };
        let boundary = FIRST_BOUNDARY + (3 * index as u64 + shape) * SPACING;
        let (below, above) = (canaries[0].len() + low.size, high.size + canaries[1].len());
        let span = boundary - below as u64..boundary + above as u64;
        let whole_pages = |size: usize| size.next_multiple_of(PAGE) as u64;
        let pages = boundary - whole_pages(below)..boundary + whole_pages(above);

        let mapped = self.mapped.entry(boundary).or_insert(boundary..boundary);
        if pages.start < mapped.start || pages.end > mapped.end {
            *mapped = pages.start.min(mapped.start)..pages.end.max(mapped.end);
            script.map(mapped.start, mapped.end - mapped.start);
        }
        let copy = script.bytes(&[canaries[0], bytes, canaries[1]].concat());
        script.copy(span.start, copy, below + above);

        let mut read_only = Vec::new();
        for (side, pages) in [(low, pages.start..boundary), (high, boundary..pages.end)] {
            if side.is_read_only {
                script.protect(&pages, Access::Read);
                read_only.push(pages);
            }
        }
        Placed { span, canaries, copy, read_only }
    }
}

impl Placed {
    pub fn address(&self) -> u64 {
        self.span.start + self.canaries[0].len() as u64
    }

    fn length(&self) -> usize {
        (self.span.end - self.span.start) as usize
    }

    /// Adds the steps that keep what the call has left, and free the pages for the next.
    pub fn save(&self, script: &mut Script) {
        script.copy(self.copy, self.span.start, self.length());
        self.read_only.iter().for_each(|pages| script.protect(pages, Access::ReadWrite));
    }

    /// What was saved, or where the call has changed a canary.
    pub fn contents<'m>(&self, memory: &'m Memory) -> Result<&'m [u8], &'static str> {
        let bytes = memory.bytes(self.copy, self.length());
        let bytes = bytes.strip_prefix(self.canaries[0]).ok_or("before the start")?;
        bytes.strip_suffix(self.canaries[1]).ok_or("past the end")
    }
}
