//! Where the arrays lie in each call: apart, or overlapping at small distances.

use super::arrays::MOST_BYTES;
use super::counter::TRIPS;
use super::{CALLS, Hazard, Loops};
use crate::calls::{Argument, Buffer};
use crate::types::Lane;
use crate::writer::Generator;
use std::ops::Range;

/// Distances in elements, around the lane counts.
const DISTANCES: [i64; 18] = [0, 0, 1, 1, 2, 3, 3, 3, 4, 5, 7, 7, 8, 11, 15, 15, 16, 31];

/// A buffer, with its bytes counted from the first access of its first array.
struct Space {
    element: Lane,
    bytes: Range<i64>,
    arrays: usize,
}

impl Loops {
    /// Makes the buffers of each call, once all accesses are known.
    pub(super) fn lay_out_arrays(&mut self) {
        (0..CALLS).for_each(|call| self.apart(|this| this.lay_out(call)));
    }

    fn lay_out(&mut self, call: usize) {
        let overlaps = call >= TRIPS.len() || self.one_in(4);
        let mut spaces: Vec<Space> = Vec::new();
        let mut shared = None;
        let mut places = Vec::new();
        for index in 0..self.arrays.len() {
            let joins = overlaps && !self.one_in(6) && !self.arrays[index].has_region();
            let array = &self.arrays[index];
            let (element, extent) = (array.element, array.extents[call].clone().unwrap_or(0..0));
            self.writer.calls.0[call].is_dropped |= extent.end - extent.start >= MOST_BYTES;
            if array.owner != index {
                spaces[0].arrays += 1;
                spaces[0].element = Lane::Int(8);
                continue;
            }

            let (buffer, distance) = match shared.filter(|_| joins) {
                Some(buffer) => (buffer, self.distance(&spaces[buffer], &extent, element)),
                None => {
                    spaces.push(Space { element, bytes: extent.clone(), arrays: 0 });
                    (spaces.len() - 1, 0)
                }
            };
            shared = shared.or(joins.then_some(buffer));
            let Space { element: other, bytes, arrays } = &mut spaces[buffer];
            *bytes = bytes.start.min(extent.start + distance)..bytes.end.max(extent.end + distance);
            *other = if *other == element { element } else { Lane::Int(8) };
            *arrays += 1;
            places.push((index, buffer, distance));
        }

        // QEMU 7.2 aborts on a contiguous load with a record that is only partly mapped.
        let (index, buffer, _) = self.pick(&places);
        let has_records = self.fields(index) > 1 || self.counter.copies > 1;
        let is_plain = !has_records && spaces[buffer].arrays == 1;
        if self.hazard == Hazard::Fault && call.is_multiple_of(2) && is_plain {
            let Space { element, bytes, .. } = &mut spaces[buffer];
            bytes.end = bytes.start.max(bytes.end - element.bytes() * self.pick(&[1, 2, 5, 19]));
        }

        let written = &mut self.writer.calls.0[call];
        for (index, buffer, distance) in places {
            let array = &self.arrays[index];
            let start = array.starts[call].unwrap_or(0);
            let offset = (distance - spaces[buffer].bytes.end).wrapping_sub(start);
            written.arguments[array.param] = Argument::Pointer { buffer, offset };
        }
        let buffer =
            |Space { element, bytes, .. }| Buffer { element, size: bytes.end - bytes.start };
        written.buffers = spaces.into_iter().map(buffer).collect();
    }

    /// Where an array starts in a buffer that has others: near their start, or just reaching them.
    fn distance(&mut self, space: &Space, extent: &Range<i64>, element: Lane) -> i64 {
        let bytes = self.pick(&DISTANCES) * element.bytes() + i64::from(self.one_in(10));
        let overlap = self.pick(&[1, element.bytes()]);
        match self.below(8) {
            0 => space.bytes.end - extent.start - overlap,
            1 => space.bytes.start - extent.end + overlap,
            2..5 => bytes,
            _ => -bytes,
        }
    }
}
