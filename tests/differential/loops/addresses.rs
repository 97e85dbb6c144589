//! Loads and stores, and the bytes that they touch.

use super::arrays::{Array, Scaling, Walk};
use super::counter::wrap;
use super::{CALLS, Loops};
use crate::scalars::{Expressions, load_opcode, store_opcode};
use crate::types::{I64, INTS, Ty};
use crate::writer::{Generator, Value, emit, put};

/// The address of an access.
pub struct Place {
    /// As an instruction writes it.
    pub address: String,
    /// Its offset from the array's base, given the call and the round.
    offset: Box<dyn Fn(usize, usize) -> i64>,
    /// For each call, the least and the most that data and inner loops add to that.
    spread: [[i64; 2]; CALLS],
}

impl Place {
    fn new(pointer: Value, immediate: i64, offset: impl Fn(usize, usize) -> i64 + 'static) -> Self {
        let address = format!("{pointer}{immediate:+}");
        Self { address, offset: Box::new(offset), spread: [[0; 2]; CALLS] }
    }

    pub fn offset(&self, call: usize, round: usize) -> i64 {
        (self.offset)(call, round)
    }
}

impl Loops {
    /// Notes that the code being written accesses `place`.
    pub(super) fn touch(&mut self, array: usize, place: &Place) {
        let Array { owner, element, flags, .. } = self.arrays[array];
        // Such a load may run wherever its address is known, whatever the branches before it say.
        let computed = flags.can_move.then(|| self.rounds_computed());
        let rounds = computed.as_ref().unwrap_or(&self.reach);
        let array = &mut self.arrays[owner];
        let size = element.bytes() + (self.rows - 1) * array.row_bytes;
        for (call, [least, most]) in place.spread.into_iter().enumerate() {
            for round in rounds.of(call) {
                array.uses[call].cover(place.offset(call, round), least..most + size);
            }
        }
    }

    fn scale(&mut self, index: Value, factor: i64) -> Value {
        match factor {
            1 => index,
            2.. if factor.count_ones() == 1 && !self.one_in(3) => {
                self.with_constant("ishl", index, factor.ilog2().into())
            }
            _ => self.with_constant("imul", index, factor),
        }
    }

    pub(super) fn plus(&mut self, value: Value, amount: i64) -> Value {
        if amount == 0 { value } else { self.with_constant("iadd", value, amount) }
    }

    /// The counter of this copy of the body.
    pub(super) fn current_counter(&mut self) -> Value {
        let counter = self.state().counter;
        self.plus(counter, self.copy * self.counter.step)
    }

    /// `base` plus `index` times `size`.
    fn indexed(&mut self, base: Value, index: Value, is_signed: bool, size: i64) -> Value {
        let index = self.resize(index, I64, is_signed);
        let distance = self.scale(index, size);
        let (a, b) = self.pick(&[(base, distance), (base, distance), (distance, base)]);
        self.binary("iadd", a, b)
    }

    /// Where `field` is, in this round and this iteration of an inner loop.
    pub(super) fn place(&mut self, array: usize, field: i64) -> Place {
        let Array { mut base, element, walk, pitch, has_neighbours, flags, .. } =
            self.arrays[array];
        if walk == Walk::Bumped {
            let position = self.arrays[..array].iter().filter(|a| a.is_bumped()).count();
            base = self.state().pointers[position];
        }
        let (Some(inner), Some(pitch)) = (self.inner, pitch) else {
            return self.place_in_row(array, base, field);
        };
        let shift = if has_neighbours { self.pick(&[0, 0, -1, 1]) } else { 0 };
        let row = self.plus(inner.index, shift);
        let row = self.binary("imul", row, pitch.value);
        let base = self.indexed(base, row, true, element.bytes());
        let mut place = self.place_in_row(array, base, field);
        for (call, spread) in place.spread.iter_mut().enumerate() {
            let last = if flags.can_move { inner.trips[call] } else { inner.trips[call] - 1 };
            let [a, b] = [0, last].map(|row| (row + shift) * pitch.numbers[call] * element.bytes());
            *spread = [spread[0] + a.min(b), spread[1] + a.max(b)];
        }
        place
    }

    fn place_in_row(&mut self, array: usize, base: Value, field: i64) -> Place {
        let Array { element, walk, stride, factor, .. } = self.arrays[array];
        let (size, counter_at) = (element.bytes(), self.counter.values());
        let offset = field * size;
        match walk {
            Walk::Uniform => Place::new(base, offset, move |_, _| offset),
            Walk::Bumped => {
                let (pointer, immediate) = match factor {
                    Some(_) => (self.arrays[array].bump(&mut self.writer, base, self.copy), offset),
                    None => (base, offset + self.copy * stride * size),
                };
                let times = factor.map_or([1; CALLS], |factor| factor.numbers);
                Place::new(pointer, immediate, move |call, round| {
                    round as i64 * times[call] * stride * size + offset
                })
            }
            Walk::Counted { is_signed, scaling } => {
                self.counted_place(array, base, offset, is_signed, scaling)
            }
            Walk::Ring { period } => {
                let counter = self.current_counter();
                let index = match period.is_power_of_two() {
                    true => self.with_constant("band", counter, period as i64 - 1),
                    false => self.with_constant("urem", counter, period as i64),
                };
                let bits = u64::MAX >> (64 - counter.ty.bits());
                Place::new(self.indexed(base, index, false, size), offset, move |call, round| {
                    ((counter_at(call, round) as u64 & bits) % period) as i64 * size + offset
                })
            }
            Walk::Indexed => {
                let (most, is_negative) = (self.pick(&[3, 15, 127]), self.one_in(4));
                let least = if is_negative { !most } else { 0 };
                let ty = self.pick(&INTS).scalar();
                let value = self.value(ty, 0);
                let (opcode, bits) = if is_negative { ("bor", least) } else { ("band", most) };
                // A parameter hides the bounds of the index.
                let bits = match self.one_in(3) {
                    true => self.known_param(ty, [bits; CALLS]).value,
                    false => self.constant(ty, bits),
                };
                let index = self.binary(opcode, value, bits);
                let pointer = self.indexed(base, index, is_negative, size);
                let place = Place::new(pointer, offset, move |_, _| least * size + offset);
                Place { spread: [[0, most * size]; CALLS], ..place }
            }
        }
    }

    fn counted_place(
        &mut self,
        array: usize,
        base: Value,
        mut offset: i64,
        is_signed: bool,
        scaling: Scaling,
    ) -> Place {
        let Array { element, stride, factor, origin, .. } = self.arrays[array];
        let (size, bits, counter_at) =
            (element.bytes(), self.counter.ty.bits(), self.counter.values());
        let narrow = match scaling {
            Scaling::None => 1,
            Scaling::Elements => stride,
            Scaling::Bytes => stride * size,
        };
        let wide = stride * size / narrow;
        let unit = if scaling == Scaling::Bytes { size } else { 1 };
        // The field may be part of the narrow index, too.
        let is_inside = offset % wide == 0 && self.one_in(2);
        let added = if is_inside { std::mem::take(&mut offset) / wide } else { 0 };

        let counter = self.current_counter();
        let mut index = self.scale(counter, narrow);
        if let Some(factor) = factor {
            index = self.binary("imul", index, factor.value);
        }
        if let Some(origin) = origin {
            let origin = self.scale(origin.value, unit);
            index = self.binary("iadd", origin, index);
        }
        let index = self.plus(index, added);
        Place::new(self.indexed(base, index, is_signed, wide), offset, move |call, round| {
            let times = factor.map_or(1, |factor| factor.numbers[call]);
            let added = added + origin.map_or(0, |origin| origin.numbers[call] * unit);
            let index = counter_at(call, round).wrapping_mul(narrow * times).wrapping_add(added);
            wrap(index, bits, is_signed).wrapping_mul(wide).wrapping_add(offset)
        })
    }

    /// A type that holds an element of the array.
    pub(super) fn register_type(&mut self, array: usize) -> Ty {
        let (element, wide) = (self.arrays[array].element, self.pick(&INTS));
        let widens = !element.is_float() && wide.bits() > element.bits() && self.one_in(2);
        if widens { wide } else { element }.scalar()
    }

    pub(super) fn load(&mut self, array: usize, field: i64, ty: Ty) -> Value {
        let opcode = load_opcode(ty, self.arrays[array].element, self.one_in(2));
        let place = self.place(array, field);
        self.touch(array, &place);
        emit!(self, ty, "{opcode}{} {}", self.arrays[array].flags, place.address)
    }

    pub(super) fn store(&mut self, array: usize, field: i64, value: Value) {
        // Integers may see the bits of a NaN in a data array.
        let value = if array < self.data_arrays { self.exact(value) } else { value };
        let place = self.place(array, field);
        self.store_at(array, &place, value);
    }

    fn store_at(&mut self, array: usize, place: &Place, value: Value) {
        self.touch(array, place);
        let Array { element, flags, .. } = self.arrays[array];
        put!(self, "{}{flags} {value}, {}", store_opcode(value.ty, element), place.address);
    }

    pub(super) fn store_at_cursor(&mut self, array: usize, cursor: Value, value: Value) {
        let place = self.at_cursor(array, cursor);
        self.store_at(array, &place, value);
    }

    pub(super) fn load_at_cursor(&mut self, array: usize, cursor: Value, ty: Ty) -> Value {
        let opcode = load_opcode(ty, self.arrays[array].element, self.one_in(2));
        let place = self.at_cursor(array, cursor);
        self.touch(array, &place);
        emit!(self, ty, "{opcode}{} {}", self.arrays[array].flags, place.address)
    }

    /// The element at `cursor`, which has counted at most the earlier rounds that come here.
    fn at_cursor(&mut self, array: usize, cursor: Value) -> Place {
        let (size, is_signed) = (self.arrays[array].element.bytes(), self.one_in(2));
        let pointer = self.indexed(self.arrays[array].base, cursor, is_signed, size);
        let count = |call| self.reach.of(call).count() as i64 * self.rows;
        let spread = std::array::from_fn(|call| [0, (count(call) - 1) * size]);
        Place { spread, ..Place::new(pointer, 0, |_, _| 0) }
    }

    /// Loads the bit of a packed array that the counter, or a number near it, selects.
    pub(super) fn load_bit(&mut self, array: usize) -> Value {
        let (added, bits) = (self.pick(&[0, 0, 4, -1]), self.counter.ty.bits());
        let (counter, counter_at) = (self.current_counter(), self.counter.values());
        let bit = self.plus(counter, added);
        let index = self.with_constant("ushr", bit, 3);
        let pointer = self.indexed(self.arrays[array].base, index, false, 1);
        let place = Place::new(pointer, 0, move |call, round| {
            (wrap(counter_at(call, round).wrapping_add(added), bits, false) as u64 >> 3) as i64
        });
        self.touch(array, &place);
        let byte = emit!(self, INTS[0].scalar(), "load.i8{} {pointer}", self.arrays[array].flags);
        let shifted = self.binary("ushr", byte, bit);
        self.with_constant("band", shifted, 1)
    }
}
