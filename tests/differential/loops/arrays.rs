//! The arrays of a loop, their flags, and which of their bytes each call needs.

use super::{CALLS, Known, Loops, Style};
use crate::calls::Argument;
use crate::scalars::Expressions;
use crate::types::{I64, Lane};
use crate::writer::{ADDRESS, Generator, Value, Writer};
use std::collections::BTreeMap;
use std::fmt;
use std::ops::Range;

/// A call whose accesses span more, as when a wide index wraps, is dropped.
pub const MOST_BYTES: i64 = 40_000;

/// How an access finds its element.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Walk {
    /// A pointer moves by `stride` elements.
    Bumped,
    /// The index is `stride` times the counter.
    Counted { is_signed: bool, scaling: Scaling },
    /// The index is what is left of the counter, by a mask if the period is a power of two.
    Ring { period: u64 },
    /// The index is any small value.
    Indexed,
    /// The address is always the same.
    Uniform,
}

/// Which arithmetic is done in the counter's own type, where it may wrap.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Scaling {
    None,
    Elements,
    Bytes,
}

/// What most arrays of one program have in common.
pub struct Habits {
    /// How many elements they have for each iteration.
    stride: i64,
    /// What the flags may say about traps. The empty word is Cranelift's default.
    traps: &'static [&'static str],
    has_regions: bool,
    has_movable_loads: bool,
}

impl Habits {
    pub fn new(writer: &mut Writer) -> Self {
        let traps: [&[_]; 6] = [
            &[""],
            &[""],
            &["", "user2", "user3", "user4"],
            &["", "user2", "notrap", "notrap"],
            &["", "notrap"],
            &["notrap"],
        ];
        Self {
            stride: writer.pick(&[1, 1, 1, 1, 1, 1, 1, -1, -1, 2, 3, 4]),
            traps: writer.pick(&traps),
            has_regions: writer.one_in(4),
            has_movable_loads: writer.one_in(2),
        }
    }
}

/// The flags of each access to an array.
#[derive(Clone, Copy)]
pub struct Flags {
    trap: &'static str,
    region: Option<usize>,
    is_read_only: bool,
    pub can_move: bool,
    pub is_aligned: bool,
}

impl Flags {
    pub fn may_trap(self) -> bool {
        self.trap != "notrap"
    }

    pub fn trap_with(&mut self, code: &'static str) {
        (self.trap, self.can_move) = (code, false);
    }
}

impl fmt::Display for Flags {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let words = [
            (!self.trap.is_empty(), self.trap),
            (self.is_aligned, "aligned"),
            (self.is_read_only, "readonly"),
            (self.can_move, "can_move"),
        ];
        for (_, word) in words.iter().filter(|(is_set, _)| *is_set) {
            write!(f, " {word}")?;
        }
        self.region.map_or(Ok(()), |number| write!(f, " region{number}"))
    }
}

/// What one call needs of an array.
#[derive(Clone, Default)]
pub struct Use {
    /// The offset from the base of the first access, which an index may put anywhere.
    pub first: Option<i64>,
    /// The bytes that may be touched, counted from the first access.
    pub extent: Range<i64>,
    /// The bytes whose values the generator relies on, counted likewise.
    pub planted: BTreeMap<i64, u8>,
    /// The offset from the base of an access that must fault.
    pub missing: Option<i64>,
}

impl Use {
    /// How far an offset from the base is from the first access.
    pub fn distance(&self, offset: i64) -> i64 {
        offset.wrapping_sub(self.first.unwrap_or(offset)).clamp(-MOST_BYTES, MOST_BYTES)
    }

    /// Notes that these bytes around `offset` may be touched.
    pub fn cover(&mut self, offset: i64, bytes: Range<i64>) {
        self.first.get_or_insert(offset);
        let (distance, Range { start, end }) = (self.distance(offset), self.extent.clone());
        self.extent = start.min(distance + bytes.start)..end.max(distance + bytes.end);
    }
}

#[derive(Clone)]
pub struct Array {
    pub base: Value,
    /// The position of its parameter.
    pub param: usize,
    /// The array whose base and bytes it shares, which is mostly itself.
    pub owner: usize,
    pub is_view: bool,
    pub element: Lane,
    pub walk: Walk,
    pub stride: i64,
    /// A parameter that multiplies the stride.
    pub factor: Option<Known>,
    /// A parameter that is added to the index.
    pub origin: Option<Known>,
    /// How many elements an iteration of an inner loop moves on by.
    pub pitch: Option<Known>,
    /// How far an outer loop moves the base.
    pub row_bytes: i64,
    /// Whether accesses reach into other iterations' elements.
    pub has_neighbours: bool,
    pub is_written: bool,
    /// Whether no other array may overlap it.
    pub is_apart: bool,
    /// Whether the loop is skipped if the base is null.
    pub is_tested: bool,
    pub flags: Flags,
    pub uses: [Use; CALLS],
}

impl Array {
    pub fn is_bumped(&self) -> bool {
        self.walk == Walk::Bumped
    }

    pub fn moves(&self) -> bool {
        matches!(self.walk, Walk::Bumped | Walk::Counted { .. })
    }

    /// `pointer` after so many copies of the body.
    pub fn bump(&self, writer: &mut Writer, pointer: Value, copies: i64) -> Value {
        let mut bytes = writer.constant(ADDRESS, copies * self.stride * self.element.bytes());
        if let Some(factor) = self.factor {
            bytes = writer.binary("imul", factor.value, bytes);
        }
        writer.binary("iadd", pointer, bytes)
    }

    /// Gives an element its first value, and says whether it had no other.
    pub fn plant(&mut self, call: usize, offset: i64, value: i64) -> bool {
        let used = &mut self.uses[call];
        let mut bytes = (used.distance(offset)..).zip(value.to_le_bytes());
        let mut bytes = bytes.by_ref().take(self.element.bytes() as usize);
        bytes.all(|(at, byte)| *used.planted.entry(at).or_insert(byte) == byte)
    }
}

impl Loops {
    pub(super) fn choose_arrays(&mut self) {
        for number in 0..self.pick(&[1, 2, 2, 2, 2, 3, 3, 4]) {
            let is_written = if number == 0 { !self.one_in(5) } else { self.one_in(4) };
            self.apart(|this| this.add_data_array(is_written));
        }
        // A field behind a pointer, which tempts a compiler to load it before the loops.
        self.maybe(if self.rows > 1 { 2 } else { 12 }, |this| {
            let mut array = this.new_array(this.usual, Walk::Uniform, false);
            if this.one_in(2) {
                (array.flags.is_read_only, array.is_apart) = (true, true);
            }
            this.arrays.push(array);
        });
        self.data_arrays = self.arrays.len();
        self.bitmap =
            self.maybe(8, |this| this.add_special_array(Lane::Int(8), Walk::Uniform, false));
    }

    pub(super) fn moving_walk(&mut self) -> Walk {
        let scaling = self.pick(&[Scaling::None, Scaling::None, Scaling::Elements, Scaling::Bytes]);
        let counted = Walk::Counted { is_signed: self.one_in(2), scaling };
        if self.one_in(3) { Walk::Bumped } else { counted }
    }

    fn choose_flags(&mut self, is_written: bool) -> Flags {
        let trap = self.pick(self.habits.traps);
        let owners = self.arrays.iter().filter(|array| !array.is_view).count();
        let region = self.habits.has_regions.then_some(owners);
        if let Some(number) = region {
            self.writer.body.preamble.push(format!("region{number} = {number} \"m{number}\""));
        }
        let can_move = trap == "notrap" && !is_written && self.habits.has_movable_loads;
        let is_read_only = self.one_in(if can_move { 2 } else { 8 }) && !is_written;
        Flags { trap, region, is_read_only, can_move, is_aligned: self.one_in(8) }
    }

    /// An array with a parameter of its own, whose elements follow one another.
    fn new_array(&mut self, element: Lane, walk: Walk, is_written: bool) -> Array {
        let flags = self.choose_flags(is_written);
        Array {
            param: self.writer.body.params.len(),
            base: self.param(ADDRESS, vec![Argument::number(I64, 0); CALLS]),
            owner: self.arrays.len(),
            is_view: false,
            element,
            walk,
            stride: 1,
            factor: None,
            origin: None,
            pitch: None,
            row_bytes: 0,
            has_neighbours: false,
            is_written,
            is_apart: flags.region.is_some() || flags.is_read_only || flags.is_aligned,
            is_tested: false,
            flags,
            uses: Default::default(),
        }
    }

    /// Adds an array that has one purpose, and that nothing else overlaps.
    pub(super) fn add_special_array(
        &mut self,
        element: Lane,
        walk: Walk,
        is_written: bool,
    ) -> usize {
        let array = self.new_array(element, walk, is_written);
        let stride = if self.sometimes(4) { self.habits.stride } else { 1 };
        self.arrays.push(Array { is_apart: true, stride, ..array });
        self.arrays.len() - 1
    }

    /// Adds a written array that has one purpose, but may meet others where its integers do no harm.
    pub(super) fn add_output_array(&mut self, element: Lane) -> usize {
        let array = self.new_array(element, Walk::Uniform, true);
        self.arrays.push(Array { is_apart: array.is_apart || element.is_float(), ..array });
        self.arrays.len() - 1
    }

    /// Adds an array that is read at a cursor.
    pub(super) fn add_input_array(&mut self, element: Lane) -> usize {
        let mut array = self.new_array(element, Walk::Uniform, false);
        // A cursor may turn out never to move, and its load could then leave an empty loop.
        array.flags.can_move = false;
        self.arrays.push(Array { is_apart: array.is_apart || element.is_float(), ..array });
        self.arrays.len() - 1
    }

    fn add_data_array(&mut self, is_written: bool) {
        let ring = Walk::Ring { period: self.pick(&[32, 64, 64, 70]) };
        let rare = [Walk::Indexed, Walk::Indexed, Walk::Uniform, Walk::Uniform, ring, ring];
        let (rare, common) = (self.pick(&rare), self.moving_walk());
        let walk = if self.sometimes(5) { rare } else { common };
        let stride = self.pick(&[-1, -1, 2, 2, 3, 3, 4, 4, 5, -2, -3]);
        let other = self.scalar_type().lane;
        let element = if self.sometimes(3) { other } else { self.usual };

        let first = self.arrays.first().filter(|first| first.is_written && !first.flags.is_aligned);
        let mut array = match first.cloned().filter(|_| self.sometimes(5)) {
            Some(first) => Array { is_view: true, element, walk, is_written, ..first },
            None => self.apart(|this| this.new_array(element, walk, is_written)),
        };
        let ty = if walk == Walk::Bumped { ADDRESS } else { self.counter.ty };
        array.stride = if self.sometimes(3) { stride } else { self.habits.stride };
        array.factor = self.maybe(8, |this| this.known(ty, &[1, 1, 1, 2, 3, 0, -1, 7]));
        array.origin = self.maybe(5, |this| this.known(ty, &[0, 1, 2, 5, 16, 100, -1, -9]));
        array.has_neighbours = self.sometimes(4) || array.is_view;
        array.row_bytes = self.pick(&[0, 5, 10]) * element.bytes();
        array.pitch = None;
        if self.style == Style::Nests || self.sometimes(3) {
            self.apart(|this| this.make_matrix(&mut array));
        }
        self.arrays.push(array);
    }

    /// Chooses how an inner loop walks the array.
    fn make_matrix(&mut self, array: &mut Array) {
        let is_nest = self.style == Style::Nests;
        let ty = if array.is_bumped() { ADDRESS } else { self.counter.ty };
        let unit = Known { value: self.constant(ADDRESS, 1), numbers: [1; CALLS] };
        array.pitch = match self.below(if is_nest { 12 } else { 3 }) {
            // A window that slides, as in a filter.
            0 | 1 => Some(unit),
            2 => Some(self.known(ADDRESS, &[0, 1, 2, 3, 8, -1, -5])),
            // One element for each iteration of the outer loop.
            3 | 4 => None,
            // One for each iteration of the inner loop.
            5 if !array.is_written => {
                array.walk = Walk::Uniform;
                Some(unit)
            }
            // The inner loop walks a row.
            6 => {
                array.factor = Some(self.known(ty, &[12, 13, 17, 20]));
                Some(unit)
            }
            // It walks a column, and the rows have a little room between them, or overlap.
            _ => {
                let step = if array.is_bumped() { 1 } else { self.counter.step.abs() };
                let widths = self.counter.trips.map(|trips| {
                    trips as i64 * step * array.stride.abs() + self.pick(&[0, 0, 0, 1, 3, -1])
                });
                Some(self.known_param(ADDRESS, widths))
            }
        };
    }

    /// How many elements one round moves on by, if no parameter multiplies that.
    pub(super) fn elements_per_round(&self, array: usize) -> i64 {
        let Array { walk, stride, .. } = self.arrays[array];
        stride * if matches!(walk, Walk::Counted { .. }) { self.counter.step } else { 1 }
    }

    /// How many fields a record of the array has.
    pub(super) fn fields(&self, array: usize) -> i64 {
        self.elements_per_round(array).abs().min(5)
    }

    /// Some element near that of this iteration.
    pub(super) fn any_field(&mut self, array: usize) -> i64 {
        let distance = self.pick(&[0, 0, 0, 1, 1, -1, -1, 2, -2, 3, 4, -4, 5, -7, 8, 16, -17]);
        let field = self.below(self.fields(array) as usize) as i64;
        field + if self.arrays[array].has_neighbours { distance } else { 0 }
    }
}
