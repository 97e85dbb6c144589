//! The arrays of a loop, and its accesses to them.

use super::counter::wrap;
use super::{CALLS, Hazard, Known, Loops};
use crate::calls::Argument;
use crate::scalars::{Expressions, load_opcode, store_opcode};
use crate::types::{I64, INTS, Lane, Ty};
use crate::writer::{ADDRESS, Generator, Value, Writer, emit, put};
use std::ops::Range;

/// A call whose accesses span more, as when a wide index wraps, is dropped.
pub const MOST_BYTES: i64 = 40_000;

/// How an access finds its element.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Walk {
    /// A pointer moves by `stride` elements.
    Bumped,
    /// The index is `stride` times the counter.
    Counted { is_signed: bool, scaling: Scaling },
    /// The index is the counter's low bits.
    Ring,
    /// The index is any small value.
    Indexed,
    /// The address is always the same.
    Uniform,
}

/// Which arithmetic is done in the counter's own type, where it may wrap.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Scaling {
    None,
    Elements,
    Bytes,
}

pub struct Array {
    pub base: Value,
    /// The position of its parameter.
    pub param: usize,
    /// The array whose base and bytes it shares, which is mostly itself.
    pub owner: usize,
    pub element: Lane,
    walk: Walk,
    stride: i64,
    /// A parameter that multiplies the stride.
    factor: Option<Known>,
    /// A parameter that is added to the index.
    origin: Option<Known>,
    /// Whether accesses reach into other iterations' elements.
    has_neighbours: bool,
    pub is_written: bool,
    flags: String,
    /// For each call, the bytes from the base that may be touched.
    pub extents: Vec<Option<Range<i64>>>,
    /// For each call, the first of those to be touched.
    pub starts: Vec<Option<i64>>,
}

impl Array {
    pub fn is_bumped(&self) -> bool {
        self.walk == Walk::Bumped
    }

    /// `pointer` after so many copies of the body.
    pub fn bump(&self, writer: &mut Writer, pointer: Value, copies: i64) -> Value {
        let mut bytes = writer.constant(ADDRESS, copies * self.stride * self.element.bytes());
        if let Some(factor) = self.factor {
            bytes = writer.binary("imul", factor.value, bytes);
        }
        writer.binary("iadd", pointer, bytes)
    }

    /// How far an outer loop moves the base.
    pub fn row_bytes(&self) -> i64 {
        (self.param as i64 % 3) * 5 * self.element.bytes()
    }

    pub fn has_region(&self) -> bool {
        self.flags.contains("region") || self.flags.contains("readonly")
    }
}

impl Loops {
    pub(super) fn choose_arrays(&mut self) {
        let is_trusted = self.hazard != Hazard::Fault && self.one_in(2);
        let (has_regions, can_move) = (self.one_in(6), self.one_in(2) && self.guard.is_none());
        for number in 0..self.pick(&[1, 2, 2, 2, 2, 3, 3, 4]) {
            let is_written = if number == 0 { !self.one_in(5) } else { self.one_in(4) };
            let mut flags = if is_trusted { " notrap" } else { "" }.to_owned();
            if has_regions {
                self.writer.body.preamble.push(format!("region{number} = {number} \"m{number}\""));
                flags += &format!(" region{number}");
            } else if !is_written && !can_move && self.one_in(10) {
                flags += " readonly";
            }
            self.apart(|this| this.add_array(is_written, flags));
            // Only an address that changes keeps such a load from moving out of the loop.
            let array = &mut self.arrays[number];
            let moves = matches!(array.walk, Walk::Bumped | Walk::Counted { .. });
            if is_trusted && can_move && moves && !is_written && array.owner == number {
                array.flags += " can_move";
            }
        }
    }

    fn add_array(&mut self, is_written: bool, flags: String) {
        let scaling = self.pick(&[Scaling::None, Scaling::None, Scaling::Elements, Scaling::Bytes]);
        let counted = Walk::Counted { is_signed: self.one_in(2), scaling };
        let rare = [Walk::Indexed, Walk::Indexed, Walk::Uniform, Walk::Uniform, Walk::Ring];
        let (rare, common) =
            (self.pick(&rare), if self.one_in(3) { Walk::Bumped } else { counted });
        let walk = if self.sometimes(5) { rare } else { common };
        let stride = self.pick(&[-1, -1, 2, 2, 3, 3, 4, 4, 5, -2, -3]);
        let other = self.scalar_type().lane;

        let is_view = self.sometimes(5) && self.arrays.first().is_some_and(|a| a.is_written);
        let (owner, param, base, flags) = match self.arrays.first().filter(|_| is_view) {
            Some(first) => (0, first.param, first.base, first.flags.clone()),
            None => {
                let param = self.writer.body.params.len();
                let base = self.param(ADDRESS, vec![Argument::number(I64, 0); CALLS]);
                (self.arrays.len(), param, base, flags)
            }
        };
        let ty = if walk == Walk::Bumped { ADDRESS } else { self.counter.ty };
        let array = Array {
            element: if self.sometimes(3) { other } else { self.usual },
            stride: if self.sometimes(3) { stride } else { self.usual_stride },
            factor: self.maybe(8, |this| this.known(ty, &[1, 1, 1, 2, 3, 0, -1, 7])),
            origin: self.maybe(5, |this| this.known(ty, &[0, 1, 2, 5, 16, 100, -1, -9])),
            has_neighbours: self.sometimes(4) || is_view,
            extents: vec![None; CALLS],
            starts: vec![None; CALLS],
            base,
            owner,
            param,
            walk,
            is_written,
            flags,
        };
        self.arrays.push(array);
    }

    /// How many fields a record of the array has.
    pub(super) fn fields(&self, array: usize) -> i64 {
        let Array { walk, stride, .. } = self.arrays[array];
        let step = if matches!(walk, Walk::Counted { .. }) { self.counter.step } else { 1 };
        (stride * step).abs().min(5)
    }

    /// Some element near that of this iteration.
    pub(super) fn any_field(&mut self, array: usize) -> i64 {
        let distance = self.pick(&[0, 0, 0, 1, 1, -1, -1, 2, -2, 3, 4, -4, 5, -7, 8, 16, -17]);
        let field = self.below(self.fields(array) as usize) as i64;
        field + if self.arrays[array].has_neighbours { distance } else { 0 }
    }

    /// Notes that an access is at `bytes(call, round, counter)` from the base, or `spread` more.
    fn touch(&mut self, array: usize, spread: i64, bytes: impl Fn(usize, i64, i64) -> i64) {
        let Array { owner, element, .. } = self.arrays[array];
        let array = &mut self.arrays[owner];
        let size = spread + element.bytes() + (self.rows - 1) * array.row_bytes();
        for (call, values) in self.counter.values.iter().enumerate() {
            for (round, &counter) in (0..).zip(values).take(self.reach[call]) {
                let start = bytes(call, round, counter);
                let first = *array.starts[call].get_or_insert(start);
                let distance = start.wrapping_sub(first).clamp(-MOST_BYTES, MOST_BYTES);
                let extent = array.extents[call].get_or_insert(0..0);
                *extent = extent.start.min(distance)..extent.end.max(distance + size);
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

    /// The flags and the address of an access to `field`.
    fn address(&mut self, array: usize, field: i64) -> String {
        let Array { base, element, walk, stride, factor, origin, .. } = self.arrays[array];
        let times = |call: usize| factor.map_or(1, |factor| factor.numbers[call]);
        let (size, bits) = (element.bytes(), self.counter.ty.bits());
        let mut offset = field * size;
        let distance = match walk {
            Walk::Bumped => {
                self.touch(array, 0, |call, round, _| round * times(call) * stride * size + offset);
                let position = self.arrays[..array].iter().filter(|a| a.is_bumped()).count();
                let mut pointer = self.state().pointers[position];
                match factor {
                    Some(_) => {
                        pointer = self.arrays[array].bump(&mut self.writer, pointer, self.copy)
                    }
                    None => offset += self.copy * stride * size,
                }
                return format!("{} {pointer}{offset:+}", self.arrays[array].flags);
            }
            Walk::Uniform => {
                self.touch(array, 0, |_, _, _| offset);
                return format!("{} {base}{offset:+}", self.arrays[array].flags);
            }
            Walk::Counted { is_signed, scaling } => {
                let inner = match scaling {
                    Scaling::None => 1,
                    Scaling::Elements => stride,
                    Scaling::Bytes => stride * size,
                };
                let outer = stride * size / inner;
                let unit = if scaling == Scaling::Bytes { size } else { 1 };
                // The field may be part of the narrow index, too.
                let is_inside = offset % outer == 0 && self.one_in(2);
                let added = if is_inside { std::mem::take(&mut offset) / outer } else { 0 };
                self.touch(array, 0, |call, _, counter| {
                    let added = added + origin.map_or(0, |origin| origin.numbers[call] * unit);
                    let index = counter.wrapping_mul(inner * times(call)).wrapping_add(added);
                    wrap(index, bits, is_signed).wrapping_mul(outer).wrapping_add(offset)
                });
                let counter = self.current_counter();
                let mut index = self.scale(counter, inner);
                if let Some(factor) = factor {
                    index = self.binary("imul", index, factor.value);
                }
                if let Some(origin) = origin {
                    let origin = self.scale(origin.value, unit);
                    index = self.binary("iadd", origin, index);
                }
                let index = self.plus(index, added);
                let index = self.resize(index, I64, is_signed);
                self.scale(index, outer)
            }
            Walk::Ring => {
                self.touch(array, 0, |_, _, counter| (counter & 31) * size + offset);
                let counter = self.current_counter();
                let index = self.with_constant("band", counter, 31);
                let index = self.resize(index, I64, false);
                self.scale(index, size)
            }
            Walk::Indexed => {
                let (most, is_negative) = (self.pick(&[3, 15, 127]), self.one_in(4));
                let least = if is_negative { !most } else { 0 };
                self.touch(array, most * size, |_, _, _| least * size + offset);
                let ty = self.pick(&INTS).scalar();
                let value = self.value(ty, 0);
                let (opcode, bits) = if is_negative { ("bor", least) } else { ("band", most) };
                let index = self.with_constant(opcode, value, bits);
                let index = self.resize(index, I64, is_negative);
                self.scale(index, size)
            }
        };
        let (a, b) = self.pick(&[(base, distance), (base, distance), (distance, base)]);
        let address = self.binary("iadd", a, b);
        format!("{} {address}{offset:+}", self.arrays[array].flags)
    }

    /// A type that holds an element of the array.
    pub(super) fn register_type(&mut self, array: usize) -> Ty {
        let (element, wide) = (self.arrays[array].element, self.pick(&INTS));
        let widens = !element.is_float() && wide.bits() > element.bits() && self.one_in(2);
        if widens { wide } else { element }.scalar()
    }

    pub(super) fn load(&mut self, array: usize, field: i64, ty: Ty) -> Value {
        let opcode = load_opcode(ty, self.arrays[array].element, self.one_in(2));
        emit!(self, ty, "{opcode}{}", self.address(array, field))
    }

    pub(super) fn store(&mut self, array: usize, field: i64, value: Value) {
        let (value, address) = (self.exact(value), self.address(array, field));
        let (flags, address) = address.rsplit_once(' ').expect("the address follows the flags");
        put!(
            self,
            "{}{flags} {value}, {address}",
            store_opcode(value.ty, self.arrays[array].element)
        );
    }
}
