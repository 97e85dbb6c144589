//! Where the arrays lie in each call: apart or overlapping, against which pages, and with how
//! many of their bytes missing or read-only.

use super::Loops;
use super::arrays::{Array, MOST_BYTES, Use};
use super::buffer::Buffer;
use super::counter::TRIPS;
use crate::calls::Argument;
use crate::types::Lane;
use crate::writer::Generator;
use std::ops::Range;

/// Distances in elements, around the lane counts.
const DISTANCES: [i64; 18] = [0, 0, 1, 1, 2, 3, 3, 3, 4, 5, 7, 7, 8, 11, 15, 15, 16, 31];

/// QEMU 7.2 aborts on a contiguous SVE load with an element or a record that is partly mapped.
const WITHOUT_SVE: &str = "[portable avx2 avx512] ";

/// Arrays that share a buffer, whose bytes are counted from the first access of the first.
struct Space {
    buffer: Buffer,
    /// Each array, and where its first access is.
    arrays: Vec<(usize, i64)>,
}

impl Loops {
    /// Makes the buffers of a call, once all accesses are known. Gives the targets that the call is
    /// limited to, as a directive starts.
    pub(super) fn lay_out(&mut self, call: usize) -> &'static str {
        let mut spaces = self.spaces(call);
        let mut targets = "";
        let is_faulty = self.has_faults && (call.is_multiple_of(2) || self.one_in(4));
        let victim = self.below(spaces.len().max(1));
        for (number, space) in spaces.iter_mut().enumerate() {
            let is_cut = self.apart(|this| {
                let is_victim = is_faulty && (number == victim || this.one_in(4));
                this.place_boundary(space, call, is_victim)
            });
            if is_cut && !self.always_stores && self.may_split_a_load(space) {
                targets = WITHOUT_SVE;
            }
        }

        for (number, Space { buffer, arrays }) in spaces.iter().enumerate() {
            // The arrays are in the order of their parameters, so the first declares the buffer.
            let mut declaration = format!("={}", buffer.text(&mut self.writer.random));
            for &(index, distance) in arrays {
                let Array { param, ref uses, .. } = self.arrays[index];
                let first = uses[call].first.or(uses[call].missing).unwrap_or(0);
                let offset = (distance - buffer.bytes.start).wrapping_sub(first);
                let pointer = format!("m{number}{}{offset:+}", std::mem::take(&mut declaration));
                self.writer.calls.0[call].arguments[param] = Argument::Literal(pointer);
            }
        }
        targets
    }

    /// The buffers of a call. An array that is in none keeps its null pointer.
    fn spaces(&mut self, call: usize) -> Vec<Space> {
        let overlaps = self.one_in(if call < TRIPS.len() { 8 } else { 2 });
        let mut spaces: Vec<Space> = Vec::new();
        let mut shared: Option<usize> = None;
        for index in 0..self.arrays.len() {
            let (may_join, may_be_null) = (overlaps && !self.one_in(6), !self.one_in(4));
            let Array { element, is_view, is_apart, is_tested, ref uses, .. } = self.arrays[index];
            let Use { first, extent, planted, missing } = uses[call].clone();
            let is_unused = first.is_none() && missing.is_none();
            let is_null = if is_tested { !self.is_entered[call] } else { is_unused && may_be_null };
            if is_view || is_null {
                continue;
            }
            if extent.end - extent.start >= MOST_BYTES {
                self.drop_call(call);
                return Vec::new();
            }

            let joins = may_join && !is_apart;
            let Some(space) = shared.filter(|_| joins) else {
                shared = shared.or(joins.then_some(spaces.len()));
                let (boundary, is_read_only) = (extent.end, [false; 2]);
                let buffer = Buffer { element, bytes: extent, boundary, is_read_only, planted };
                spaces.push(Space { buffer, arrays: vec![(index, 0)] });
                continue;
            };
            let Space { buffer, arrays } = &mut spaces[space];
            let distance = self.distance(&buffer.bytes, &extent, element);
            let Range { start, end } = buffer.bytes;
            buffer.bytes = start.min(extent.start + distance)..end.max(extent.end + distance);
            if buffer.element != element {
                buffer.element = Lane::Int(8);
            }
            arrays.push((index, distance));
        }
        spaces
    }

    /// Where an array starts in a buffer that has others: near their start, or just reaching them.
    fn distance(&mut self, others: &Range<i64>, extent: &Range<i64>, element: Lane) -> i64 {
        let bytes = self.pick(&DISTANCES) * element.bytes() + i64::from(self.one_in(10));
        let overlap = self.pick(&[1, element.bytes()]);
        match self.below(8) {
            0 => others.end - extent.start - overlap,
            1 => others.start - extent.end + overlap,
            2..5 => bytes,
            _ => -bytes,
        }
    }

    /// The arrays of a space, with their views.
    fn members(&self, space: &Space) -> Vec<usize> {
        let is_member =
            |&index: &usize| space.arrays.iter().any(|it| it.0 == self.arrays[index].owner);
        (0..self.arrays.len()).filter(is_member).collect()
    }

    /// Chooses where a page starts, and what a victim loses there. Says whether a load may fault.
    fn place_boundary(&mut self, space: &mut Space, call: usize, is_victim: bool) -> bool {
        let members = self.members(space);
        let arrays = || members.iter().map(|&index| &self.arrays[index]);
        let is_written = arrays().any(|array| array.is_written);
        let may_lose_bytes = arrays().all(|array| array.flags.may_trap());
        let may_refuse_stores = arrays().all(|array| array.flags.may_trap() || !array.is_written);
        // Floats that only arithmetic sees must be compared as floats, and not as bytes.
        let has_loose_floats = members[0] >= self.data_arrays && space.buffer.element.is_float();
        let stays_aligned = has_loose_floats || arrays().any(|array| array.flags.is_aligned);
        let used = &self.arrays[members[0]].uses[call];
        let missing = used.missing.map(|offset| used.distance(offset));

        let buffer = &mut space.buffer;
        let (Range { start, end }, size) = (buffer.bytes.clone(), buffer.element.bytes());
        if let Some(missing) = missing {
            buffer.boundary = if missing < start { start } else { end };
            if (start - size + 1..end).contains(&missing) && start < end
                || missing.abs() > 4000 + end - start
            {
                self.drop_call(call);
            }
            return true;
        }
        let descends = (-start > end) != self.one_in(8);
        buffer.boundary = if descends { start } else { end };
        buffer.is_read_only = [!is_written && self.one_in(4); 2];
        if start == end {
            return false;
        }

        // A byte near the end of the walk, or anywhere.
        let (count, near) = ((end - start + size - 1) / size, self.pick(&[1, 1, 2, 5, 19]));
        let elements =
            if self.one_in(2) { near.min(count) } else { 1 + self.below(count as usize) as i64 };
        let skew =
            if !stays_aligned && self.one_in(6) { self.below(size as usize) as i64 } else { 0 };
        let depth = (elements * size - skew).min(end - start);
        let inside =
            if descends { (start + depth).min(end - size).max(start) } else { end - depth };

        if is_victim && is_written && may_refuse_stores && self.one_in(2) {
            buffer.boundary = inside;
            buffer.is_read_only = [descends, !descends];
        } else if is_victim && may_lose_bytes {
            buffer.boundary = inside;
            buffer.bytes = if descends { inside..end } else { start..inside };
            return true;
        } else if self.one_in(3) {
            buffer.boundary = inside;
        }
        false
    }

    /// Whether an element or a record of a load may lie across the boundary.
    fn may_split_a_load(&self, space: &Space) -> bool {
        let (members, Buffer { boundary, element, .. }) = (self.members(space), &space.buffer);
        let has_records = self.fields(members[0]) > 1 || self.counter.copies > 1;
        has_records || members.len() > 1 || boundary % element.bytes() != 0
    }
}
