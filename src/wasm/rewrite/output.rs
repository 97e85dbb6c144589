//! The rewritten binary as it is written, with the place in the original that each byte stands for.

use core::ops::Range;
use wasm_encoder::{Encode, Instruction};
use wasmtime::Result;

/// The bytes of the longest LEB128 form of a `u32`.
const SIZE_BYTES: usize = 5;

pub(super) struct Output<'a> {
    original: &'a [u8],
    bytes: Vec<u8>,
    origins: Origins,
}

/// Where the bytes of a rewritten binary come from. The spans are in order.
pub(in crate::wasm) struct Origins(Vec<Span>);

/// Bytes that were copied from `origin` on, or that were all inserted for what stands there.
struct Span {
    start: usize,
    origin: usize,
    is_copy: bool,
}

impl Origins {
    /// The offset in the original for one in the rewritten binary.
    pub fn of(&self, offset: usize) -> usize {
        let span = &self.0[self.0.partition_point(|span| span.start <= offset) - 1];
        if span.is_copy { span.origin + (offset - span.start) } else { span.origin }
    }
}

/// A place for the size of what follows it.
#[must_use]
pub(super) struct SizeField(usize);

impl<'a> Output<'a> {
    pub fn new(original: &'a [u8]) -> Self {
        Self { original, bytes: Vec::with_capacity(original.len()), origins: Origins(Vec::new()) }
    }

    pub fn original(&self, range: Range<usize>) -> &'a [u8] {
        &self.original[range]
    }

    pub fn len(&self) -> usize {
        self.bytes.len()
    }

    pub fn copy(&mut self, range: Range<usize>) {
        self.mark(range.start, true);
        self.bytes.extend(&self.original[range]);
    }

    pub fn insert(&mut self, origin: usize, bytes: &[u8]) {
        self.mark(origin, false);
        self.bytes.extend(bytes);
    }

    pub fn encode(&mut self, origin: usize, item: &impl Encode) {
        self.mark(origin, false);
        item.encode(&mut self.bytes);
    }

    pub fn instructions(&mut self, origin: usize, code: &[Instruction]) {
        self.mark(origin, false);
        code.iter().for_each(|instruction| instruction.encode(&mut self.bytes));
    }

    /// The field has its longest form, so that nothing moves once the size is known.
    pub fn open_sized(&mut self) -> SizeField {
        self.bytes.extend([0; SIZE_BYTES]);
        SizeField(self.bytes.len())
    }

    pub fn close_sized(&mut self, SizeField(start): SizeField) -> Result<()> {
        let size = u32::try_from(self.bytes.len() - start)?;
        for (index, byte) in self.bytes[start - SIZE_BYTES..start].iter_mut().enumerate() {
            let more = if index + 1 < SIZE_BYTES { 0x80 } else { 0 };
            *byte = (size >> (7 * index)) as u8 & 0x7f | more;
        }
        Ok(())
    }

    pub fn finish(self) -> (Vec<u8>, Origins) {
        (self.bytes, self.origins)
    }

    fn mark(&mut self, origin: usize, is_copy: bool) {
        self.origins.0.push(Span { start: self.bytes.len(), origin, is_copy });
    }
}
