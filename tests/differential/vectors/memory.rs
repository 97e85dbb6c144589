//! Loads and stores, which crowd around the ends of the buffers and so overlap.

use super::Vectors;
use crate::calls::Argument;
use crate::cases::{self, Access, Case, Immediate, Operand};
use crate::opcode_info::Effect;
use crate::opcodes::Op;
use crate::scalars::{Expressions, load_opcode, store_opcode};
use crate::table;
use crate::types::{I64, INTS, Lane, Ty};
use crate::writer::{ADDRESS, Generator, Value, emit, list, put};

/// The last buffer is an alias region of its own.
pub const BUFFERS: usize = 2;

/// The ends of the ranges of the machines' displacements.
const OFFSETS: [i64; 16] =
    [0, 0, 0, 0, 1, 8, -8, 127, 128, 255, -256, -257, 4088, 32760, 0x7fff_fff8, -0x8000_0000];

/// A contiguous access that was made.
#[derive(Clone, Copy)]
pub struct Place {
    buffer: usize,
    address: Value,
    /// The bytes for each lane, which a vector with as many lanes as `mask` may access.
    record: i64,
    mask: Value,
    /// Whether the lanes that are off may be accessed too.
    is_whole: bool,
}

impl Vectors {
    /// A parameter that lies `offset` bytes from the end of a buffer of at least `size` bytes.
    pub(super) fn pointer(&mut self, buffer: usize, offset: i64, size: i64) -> Value {
        for call in &mut self.writer.calls.0 {
            call.buffers[buffer].size = call.buffers[buffer].size.max(size);
        }
        self.param(ADDRESS, vec![Argument::Pointer { buffer, offset }; self.writer.calls.len()])
    }

    fn buffer(&mut self) -> usize {
        self.pick(&[0, 0, 0, BUFFERS - 1])
    }

    fn flags(&mut self, buffer: usize) -> String {
        let mut flags = self.pick(&["", " notrap"]).to_owned();
        if buffer == BUFFERS - 1 {
            let (preamble, region) = (&mut self.writer.body.preamble, "region0 = 7 \"own\"");
            if !preamble.iter().any(|line| line == region) {
                preamble.insert(0, region.into());
            }
            flags += " region0";
        }
        flags
    }

    /// A store or a group.
    pub(super) fn access(&mut self) -> Vec<Value> {
        let shape = self.shape;
        let has_shape = |case: &Case| case.ty == shape.with_lane(case.ty.lane);
        let case = table::choose(self, None, |_| true, has_shape).expect("the table has stores");
        self.memory_operation(case, 2)
    }

    pub(super) fn memory_operation(&mut self, case: &Case, depth: u32) -> Vec<Value> {
        let (text, is_loose) = self.memory_instruction(case, depth);
        let results = self.define_all(&case.results(), &text);
        results.into_iter().map(|value| value.loose_if(is_loose)).collect()
    }

    /// A load whose value is used after stores that may have changed it, and perhaps its twin.
    pub(super) fn around_stores(&mut self, nesting: u32) -> Vec<Value> {
        let ty = self.any_type();
        let is_load = |case: &Case| cases::is_memory(case.op);
        let (ty, (load, is_loose)) = match table::choose(self, Some(ty), is_load, |_| true) {
            Some(case) => (ty, self.apart(|this| this.memory_instruction(case, 0))),
            None => {
                let ty = self.scalar_type();
                let size = ty.lane.bytes();
                (ty, (format!("load.{ty} notrap {}", self.pointer(0, -size, size)), false))
            }
        };
        let (first, other) = (self.define(ty, &load).loose_if(is_loose), self.value(ty, 0));
        let mut results = self.apart(|this| match this.below(6) {
            0 => this.statements(1, nesting),
            1 => this.scalar_store(),
            _ => this.access(),
        });
        let second = if self.one_in(2) { self.define(ty, &load).loose_if(is_loose) } else { other };
        results.push(self.combine(second, first));
        results
    }

    /// Loads records, and stores some of their fields in another order.
    pub(super) fn copy_records(&mut self) -> Vec<Value> {
        let ty = self.shape.with_lane(self.writer.pick(&INTS));
        let [read, written] = [(); 2].map(|()| 2 + self.below(3));
        let mask_type = ty.with_lane(Lane::Mask);
        let [from, to] = [read, written]
            .map(|fields| self.whole_place(mask_type, fields as i64 * ty.lane.bytes(), 1));
        let all = self.constant(mask_type, 1);
        let (mask, flags) = (self.pick(&[all, all, from.mask]), self.flags(from.buffer));
        let load = format!("masked_load_group.{ty}{flags} {}, {mask}", from.address);
        let mut fields = self.define_all(&vec![ty; read], &load);
        fields.extend(self.maybe(2, |this| this.value(ty, 0)));
        let fields = list((0..written).map(|_| self.pick(&fields)));
        let (mask, flags) = (self.pick(&[mask, mask, to.mask]), self.flags(to.buffer));
        put!(self, "masked_store_group{flags} {fields}, {}, {mask}", to.address);
        Vec::new()
    }

    /// Gathers from one address, and scatters to it. It is unmapped if no lane is on.
    pub(super) fn one_address(&mut self, ty: Ty, mask: Value) -> Value {
        let (size, pointers) = (ty.lane.bytes(), ty.with_lane(I64));
        let [mapped, unmapped] = [-size, 0].map(|offset| self.pointer(0, offset, size));
        let count = emit!(self, ADDRESS, "mask_count {mask}");
        let address = emit!(self, ADDRESS, "select {count}, {mapped}, {unmapped}");
        let pointers = emit!(self, pointers, "splat.{pointers} {address}");
        let loaded = emit!(self, ty, "masked_gather.{ty} {pointers}, {mask}");
        put!(self, "masked_scatter {}, {pointers}, {mask}", self.value(ty, 1));
        loaded
    }

    /// The flags and the address of an access to `ty`, and its mask.
    pub(super) fn masked_place(&mut self, ty: Ty, depth: u32) -> (String, Value) {
        let Place { buffer, address, mask, .. } = self.place(ty, ty.lane.bytes(), false, depth);
        (format!("{} {address}", self.flags(buffer)), mask)
    }

    /// The text of an access, and whether its results are loose.
    fn memory_instruction(&mut self, case: &Case, depth: u32) -> (String, bool) {
        let Case { op, ty, immediate: Immediate::Access(access), .. } = *case else {
            unreachable!("a memory operation has an access");
        };
        let Access { memory, change, fields } = access;
        let is_address = |operand: &&Operand| !matches!(operand, Operand::Value(_));
        let (buffer, address, mask) = match *case.operands.iter().find(is_address).unwrap() {
            Operand::Address => {
                let is_plain = matches!(op, Op::Load | Op::Store);
                let place = self.place(ty, memory.bytes() * fields as i64, is_plain, depth);
                (place.buffer, place.address.to_string(), place.mask)
            }
            form => {
                let (buffer, mask) = (self.buffer(), self.value(ty.with_lane(Lane::Mask), depth));
                (buffer, self.addresses(buffer, form, memory, mask, depth), mask)
            }
        };

        let mut is_loose = false;
        let operands = case.operands.iter().map(|&operand| match operand {
            Operand::Value(other) if other == mask.ty => mask.to_string(),
            Operand::Value(_) => {
                let value = self.value(ty, depth);
                is_loose |= value.is_loose;
                if op.info().effect == Effect::Stores { self.exact(value) } else { value }
                    .to_string()
            }
            _ => address.clone(),
        });
        let operands = list(operands.collect::<Vec<_>>());
        let change = change.map(|word| format!(" {word}.{memory}")).unwrap_or_default();
        let text = format!("{}.{ty}{}{change} {operands}", op.info().name, self.flags(buffer));
        (text, is_loose)
    }

    /// Room for `record` bytes for each lane of `ty`, or unless `is_whole` for each active lane.
    fn place(&mut self, ty: Ty, record: i64, is_whole: bool, depth: u32) -> Place {
        let mask_type = ty.with_lane(Lane::Mask);
        let fits = |place: &&Place| {
            place.mask.ty == mask_type && place.record >= record && place.is_whole >= is_whole
        };
        let mut place = match self.places.iter().rev().find(fits).copied() {
            Some(place) if !self.one_in(3) => place,
            _ if is_whole || self.one_in(2) => self.whole_place(mask_type, record, depth),
            _ => self.tail_place(mask_type, record, depth),
        };
        if self.sometimes(3) {
            let other = self.value(mask_type, depth);
            place.mask =
                if place.is_whole { other } else { self.binary("band", place.mask, other) };
        }
        self.places.push(place);
        place
    }

    fn whole_place(&mut self, mask_type: Ty, record: i64, depth: u32) -> Place {
        let (buffer, bytes) = (self.buffer(), record * i64::from(mask_type.lanes));
        let (vectors, gap) = (self.pick(&[1, 1, 1, 2, 3]), self.pick(&[0, 0, 0, 1, record, 16]));
        let size = vectors * record * mask_type.most_lanes() as i64 + gap;
        let address = if self.one_in(4) {
            self.computed_address(buffer, size, record, 0, depth)
        } else {
            let end = self.pointer(buffer, -gap, size);
            let (opcode, bytes) = self.pick(&[("isub", bytes), ("iadd", -bytes)]);
            let mut distance = self.constant(ADDRESS, vectors * bytes);
            if mask_type.scalable {
                let vscale = emit!(self, ADDRESS, "vscale.i64");
                distance = self.binary("imul", vscale, distance);
            }
            self.binary(opcode, end, distance)
        };
        Place { buffer, address, record, mask: self.value(mask_type, depth), is_whole: true }
    }

    /// A place whose later lanes are off, and lie in the unmapped page.
    fn tail_place(&mut self, mask_type: Ty, record: i64, depth: u32) -> Place {
        let (buffer, most) = (self.buffer(), self.pick(&[1, 3, 7, 31]));
        let count = self.value(ADDRESS, depth.min(1));
        let count = self.with_constant("band", count, most);
        let end = self.pointer(buffer, 0, most * record);
        let distance = self.with_constant("imul", count, record);
        let address = self.binary("isub", end, distance);
        let zero = self.constant(ADDRESS, 0);
        let mask = emit!(self, mask_type, "lane_mask.{mask_type} {zero}, {count}");
        Place { buffer, address, record, mask, is_whole: false }
    }

    /// A small integer in each lane, and the least and greatest that it can be.
    fn index(&mut self, ty: Ty, is_signed: bool, depth: u32) -> (Value, i64, i64) {
        let bits = ty.lane.bits();
        let top = if is_signed || bits == 64 { -8 } else { (1 << bits) - 8 };
        match self.below(9) {
            6 | 7 if top < 0 && bits > 8 && depth > 0 => self.derived_index(ty, depth - 1),
            8 if bits == 8 && ty.is_vector() => {
                let size = ty.most_lanes() as i64;
                let index = emit!(self, ty, "load.{ty} {}", self.pointer(0, -size, size));
                if is_signed { (index, -128, 127) } else { (index, 0, 255) }
            }
            0 | 1 if bits > 8 => {
                let narrow = Lane::Int(self.pick(&[8, bits / 2]));
                let is_signed = (is_signed || bits == 64) && self.one_in(2);
                let (index, least, most) = self.index(ty.with_lane(narrow), is_signed, depth);
                (self.resize(index, ty.lane, is_signed), least, most)
            }
            2 if ty.is_vector() && bits > 8 => {
                let stride = self.pick(&[0, 1, 1, 2, 3, if top < 0 { -1 } else { 4 }]);
                let steps = emit!(self, ty, "step_vector.{ty}");
                let last = stride * (ty.most_lanes() as i64 - 1);
                (self.with_constant("imul", steps, stride), last.min(0), last.max(0))
            }
            3 => {
                let value = self.value(ty, depth);
                (self.with_constant("bor", value, -8), top, top + 7)
            }
            4 => {
                let (value, amount) = (self.value(ty, depth), self.below(4) as i64);
                let small = self.with_constant("band", value, 7);
                (self.with_constant("ishl", small, amount), 0, 7 << amount)
            }
            _ => {
                let value = self.value(ty, depth);
                (self.with_constant("ushr", value, i64::from(bits) - 4), 0, 15)
            }
        }
    }

    /// Like `index`, for signed arithmetic on other indices.
    fn derived_index(&mut self, ty: Ty, depth: u32) -> (Value, i64, i64) {
        let (index, least, most) = self.index(ty, true, depth);
        let constant = self.pick(&[1, -3, 8, 120]);
        let uniform = self.constant(ty, constant);
        match self.below(8) {
            0 => (self.binary("iadd", index, uniform), least + constant, most + constant),
            1 => (self.binary("isub", index, uniform), least - constant, most - constant),
            2 => (self.binary("isub", uniform, index), constant - most, constant - least),
            3 => {
                let (other, lower, upper) = self.index(ty, true, depth);
                match self.word("iadd isub") {
                    "iadd" => (self.binary("iadd", index, other), least + lower, most + upper),
                    _ => (self.binary("isub", index, other), least - upper, most - lower),
                }
            }
            4 if ty.is_vector() => (emit!(self, ty, "reverse {index}"), least, most),
            5 | 6 if ty.lane == I64 && least.abs().max(most.abs()) < 1 << 31 => {
                let is_signed = least < 0 || self.one_in(2);
                (self.low_bits(index, 32, is_signed), least, most)
            }
            _ => (emit!(self, ty, "ineg {index}"), -most, -least),
        }
    }

    /// A base plus a scaled index, such that `size` bytes lie at `offset` from the sum.
    fn computed_address(
        &mut self,
        buffer: usize,
        size: i64,
        element: i64,
        offset: i64,
        depth: u32,
    ) -> Value {
        let (mut sum, bytes) = self.scaled_index(ADDRESS, element, depth);
        let added = self.pick(&OFFSETS[..14]);
        let base = self.pointer(buffer, -bytes.1 - size - offset - added, bytes.1 - bytes.0 + size);
        let mut terms = vec![base];
        terms.extend((added != 0).then(|| self.constant(ADDRESS, added)));
        terms.rotate_left(usize::from(added != 0 && self.one_in(2)));
        for term in terms {
            let (a, b) = self.pick(&[(sum, term), (term, sum)]);
            sum = self.binary("iadd", a, b);
        }
        sum
    }

    /// Offsets in bytes, with the least and the greatest.
    fn scaled_index(&mut self, ty: Ty, element: i64, depth: u32) -> (Value, (i64, i64)) {
        let (index, least, most) = self.index(ty, true, depth);
        let scale = self.pick(&[element, element, element, 1, 2, 8, 12]);
        let scaled = match scale {
            1 => index,
            _ if scale.count_ones() > 1 || self.one_in(3) => {
                self.with_constant("imul", index, scale)
            }
            _ => self.with_constant("ishl", index, scale.ilog2().into()),
        };
        (scaled, (least * scale, most * scale))
    }

    /// Where a gather or scatter finds its lanes. Those that are off may point anywhere.
    fn addresses(
        &mut self,
        buffer: usize,
        form: Operand,
        memory: Lane,
        mask: Value,
        depth: u32,
    ) -> String {
        let size = memory.bytes();
        let scramble = |this: &mut Self, lanes: Value| match this.sometimes(3) {
            true => {
                emit!(this, lanes.ty, "mask_select {mask}, {lanes}, {}", this.input(lanes.ty, 2))
            }
            false => lanes,
        };
        if let Operand::Indexed { index, signed, scaled } = form {
            let (index, least, most) = self.index(index, signed, depth);
            let scale = if scaled { size } else { 1 };
            let base = self.pointer(buffer, -most * scale - size, (most - least) * scale + size);
            let un = |holds| if holds { "" } else { "un" };
            return format!("{base}[{}signed {}scaled {}]", un(signed), un(scaled), {
                scramble(self, index)
            });
        }
        let ty = mask.ty.with_lane(I64);
        let (offsets, (least, most)) = self.scaled_index(ty, size, depth);
        let added = self.pick(&[0, 0, size, 31 * size, 32 * size, -size, 1]);
        let base = self.pointer(buffer, -most - size - added, most - least + size);
        let bases = emit!(self, ty, "splat.{ty} {base}");
        let mut pointers = self.binary("iadd", bases, offsets);
        if added != 0 {
            pointers = self.with_constant("iadd", pointers, added);
        }
        scramble(self, pointers).to_string()
    }

    /// The type in memory of a scalar access, its flags, and its address.
    fn scalar_access(&mut self, ty: Ty, depth: u32) -> (Lane, String, String) {
        let narrow = self.pick(&INTS);
        let is_narrow = !ty.lane.is_float() && narrow.bits() < ty.bits() && self.one_in(2);
        let memory = if is_narrow { narrow } else { ty.lane };
        let (buffer, size, offset) = (self.buffer(), memory.bytes(), self.pick(&OFFSETS));
        if self.may_trap && self.sometimes(12) {
            return (memory, String::new(), self.pointer(0, 1 - size, size).to_string());
        }
        let earlier = self.places.last().filter(|place| place.is_whole && place.record >= size);
        let (buffer, address, offset) = match (earlier.copied(), self.below(4)) {
            (Some(place), 0) => (place.buffer, place.address, self.pick(&[0, size])),
            (_, 1) => (buffer, self.pointer(buffer, -size - offset, size), offset),
            _ => (buffer, self.computed_address(buffer, size, size, offset, depth), offset),
        };
        (memory, self.flags(buffer), format!("{address}{offset:+}"))
    }

    pub(super) fn scalar_load(&mut self, ty: Ty, depth: u32) -> Value {
        let (memory, flags, address) = self.scalar_access(ty, depth);
        emit!(self, ty, "{}{flags} {address}", load_opcode(ty, memory, self.one_in(2)))
    }

    /// A store, perhaps of a change to what was there.
    pub(super) fn scalar_store(&mut self) -> Vec<Value> {
        let ty = self.scalar_type();
        let (memory, flags, address) = self.scalar_access(ty, 1);
        let mut value = self.value(ty, 2);
        if !ty.lane.is_float() && self.sometimes(3) {
            let old = emit!(self, ty, "{}{flags} {address}", load_opcode(ty, memory, false));
            let opcode = self.word("iadd isub band bor bxor");
            value = self.binary(opcode, old, value);
        }
        put!(self, "{}{flags} {}, {address}", store_opcode(ty, memory), self.exact(value));
        Vec::new()
    }

    /// Writes a value to a stack slot, changes part of it, and reads it back.
    pub(super) fn through_slot(&mut self) -> Vec<Value> {
        let ty = self.any_type();
        let ty = if ty.lane == Lane::Mask { ty.with_lane(Lane::Int(16)) } else { ty };
        let offset = self.pick(&[0, 0, 0, 1, 16, 4096, 40_000]);
        let size = offset + ty.lane.bytes() * ty.most_lanes() as i64;
        let (align, preamble) = (self.pick(&[1, 8, 16]), &self.writer.body.preamble);
        let slot = format!("ss{}", preamble.iter().filter(|line| line.starts_with("ss")).count());
        self.writer.body.preamble.push(format!("{slot} = explicit_slot {size}, align = {align}"));

        let (value, byte) = (self.value(ty, 2), self.value(Lane::Int(8).scalar(), 1));
        let address = emit!(self, ADDRESS, "stack_addr.i64 {slot}+{offset}");
        put!(self, "store notrap {}, {address}", self.exact(value));
        put!(self, "store notrap {byte}, {address}+{}", self.below(ty.bits() as usize / 8));
        vec![emit!(self, ty, "load.{ty} notrap {address}")]
    }
}
