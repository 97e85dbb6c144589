//! Random programs that are rich in the patterns that the passes look for.
//!
//! Each is `%f(a, b, out, small, large)`. It reads and writes around the middles of the buffers `a`
//! and `b`, and writes the values that it wants checked to `out`.

use crate::common::random::Random;
use std::fmt::{self, Write};

/// Each value written to `out` has this much room.
pub const SLOT_BYTES: usize = 2048;
pub const SLOTS: usize = 8;

const WIDTHS: [u32; 4] = [8, 16, 32, 64];

/// What a value is good for. Integers have a width.
#[derive(Clone, Copy, PartialEq)]
enum Kind {
    Scalar(u32),
    Vector(u32),
    Mask,
}

#[derive(Clone, Copy)]
struct Value(usize);

impl fmt::Display for Value {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "v{}", self.0)
    }
}

const OUT: Value = Value(2);
const SMALL: Value = Value(3);
const LARGE: Value = Value(4);

/// Appends an instruction with one result, and gives that.
macro_rules! emit {
    ($self:ident, $($text:tt)*) => {{
        let text = format!($($text)*);
        $self.define(&text)
    }};
}

/// Appends a line.
macro_rules! line {
    ($self:ident, $($text:tt)*) => {{
        let text = format!($($text)*);
        writeln!($self.text, "{text}").unwrap();
    }};
}

/// A contiguous access that was made, so that another may repeat it.
#[derive(Clone, Copy)]
struct Place {
    buffer: usize,
    address: Value,
    width: u32,
    mask: Value,
}

pub struct Generator {
    random: Random,
    text: String,
    lanes: u32,
    scalable: bool,
    values: usize,
    blocks: usize,
    slots: usize,
    /// What dominates the end of the text.
    pool: Vec<(Kind, Value)>,
    places: Vec<Place>,
}

impl Generator {
    pub fn program(seed: u64, statements: usize) -> String {
        let mut random = Random(seed);
        let mut generator = Self {
            lanes: random.pick(&[2, 4, 4, 8, 16]),
            scalable: random.one_in(2),
            random,
            text: String::new(),
            values: 5,
            blocks: 1,
            slots: 0,
            pool: vec![(Kind::Scalar(64), SMALL), (Kind::Scalar(64), LARGE)],
            places: Vec::new(),
        };
        line!(generator, "function %f(i64, i64, i64, i64, i64) {{");
        for region in 0..3 {
            line!(generator, "    region{region} = {region} \"buffer{region}\"");
        }
        line!(generator, "block0(v0: i64, v1: i64, v2: i64, v3: i64, v4: i64):");
        for _ in 0..statements {
            generator.statement(2);
        }
        generator.text + "    return\n}\n"
    }

    // Statements.

    fn statement(&mut self, nesting: u32) {
        match self.random.below(if nesting > 0 { 11 } else { 9 }) {
            0..=4 => self.observe(),
            5..=7 => self.store(),
            8 => self.group(),
            9 => self.branch(nesting - 1),
            _ => self.repeat(nesting - 1),
        }
    }

    fn observe(&mut self) {
        let width = self.width();
        let value = match self.random.below(6) {
            0 => self.scalar(width, 3),
            1 => emit!(self, "mask_to_int.{} {}", self.ty(8), self.mask(3)),
            _ => self.vector(width, 4),
        };
        self.check(value);
    }

    fn check(&mut self, value: Value) {
        self.slots += 1;
        line!(self, "    store notrap region2 {value}, {OUT}+{}", self.slots % SLOTS * SLOT_BYTES);
    }

    fn store(&mut self) {
        let Place { buffer, address, width: memory, mask } = self.place(2);
        let width = self.at_least(memory);
        let value = self.vector(width, 3);
        let mut flags = self.flags(buffer);
        if width > memory {
            flags += &format!(" trunc.i{memory}");
        }
        match self.random.below(5) {
            0 => line!(self, "    store {flags} {value}, {address}"),
            1 | 2 => line!(self, "    masked_store {flags} {value}, {address}, {mask}"),
            _ => {
                let addresses = self.addresses(address, memory);
                line!(self, "    masked_scatter {flags} {value}, {addresses}, {mask}");
            }
        }
    }

    fn group(&mut self) {
        let Place { buffer, address, width, mask } = self.place(2);
        let (count, flags, ty) = (2 + self.random.below(3), self.flags(buffer), self.ty(width));
        let list = |fields: &[Value]| fields.iter().map(Value::to_string).collect::<Vec<_>>();
        if self.random.one_in(2) {
            let fields: Vec<_> = (0..count).map(|_| self.vector(width, 1)).collect();
            let fields = list(&fields).join(", ");
            line!(self, "    masked_store_group {flags} {fields}, {address}, {mask}");
        } else {
            let fields: Vec<_> = (0..count).map(|_| self.fresh()).collect();
            let results = list(&fields).join(", ");
            line!(self, "    {results} = masked_load_group.{ty} {flags} {address}, {mask}");
            fields.into_iter().for_each(|field| self.check(field));
        }
    }

    /// Both arms have a `lane_mask` of the values that the branch compares.
    fn branch(&mut self, nesting: u32) {
        let (index, limit) = (self.count(), self.count());
        let cc = self.random.word("ult ult ugt uge ule eq ne slt sge");
        let condition = match self.random.below(4) {
            0 => emit!(self, "mask_any {}", self.mask(1)),
            1 => emit!(self, "icmp {cc} {}, {limit}", self.count()),
            _ => emit!(self, "icmp {cc} {index}, {limit}"),
        };
        let (width, [then, otherwise, join]) = (self.width(), self.new_blocks());
        line!(self, "    brif {condition}, block{then}, block{otherwise}");
        for arm in [then, otherwise] {
            line!(self, "block{arm}:");
            let result = self.body(nesting, index, limit, width);
            line!(self, "    jump block{join}({result})");
        }
        let result = self.fresh();
        line!(self, "block{join}({result}: {}):", self.ty(width));
        self.pool.push((Kind::Vector(width), result));
    }

    /// A loop that tests at the bottom, and sometimes at the top too.
    fn repeat(&mut self, nesting: u32) {
        let (width, [header, exit]) = (self.width(), self.new_blocks());
        let (zero, first) = (self.constant(64, 0), self.vector(width, 1));
        if self.random.one_in(3) {
            line!(self, "    jump block{header}({zero}, {first})");
        } else {
            line!(self, "    brif {SMALL}, block{header}({zero}, {first}), block{exit}({first})");
        }
        let (index, carried, ty) = (self.fresh(), self.fresh(), self.ty(width));
        line!(self, "block{header}({index}: i64, {carried}: {ty}):");
        let outer = self.pool.len();
        self.pool.extend([(Kind::Scalar(64), index), (Kind::Vector(width), carried)]);
        let result = self.body(nesting, index, SMALL, width);
        self.pool.truncate(outer);
        let next = emit!(self, "iadd {index}, {}", self.constant(64, 3));
        let more = emit!(self, "icmp ult {next}, {SMALL}");
        line!(self, "    brif {more}, block{header}({next}, {result}), block{exit}({result})");
        let last = self.fresh();
        line!(self, "block{exit}({last}: {ty}):");
        self.check(last);
    }

    fn body(&mut self, nesting: u32, index: Value, limit: Value, width: u32) -> Value {
        let (pool, places) = (self.pool.len(), self.places.len());
        let mask = emit!(self, "lane_mask.{} {index}, {limit}", self.ty(1));
        self.pool.push((Kind::Mask, mask));
        for _ in 0..self.random.below(3) {
            self.statement(nesting);
        }
        let result = self.vector(width, 3);
        self.pool.truncate(pool);
        self.places.truncate(places);
        result
    }

    // Memory.

    fn place(&mut self, depth: u32) -> Place {
        if !self.places.is_empty() && self.random.one_in(2) {
            let recent = self.places.len().saturating_sub(2);
            return self.random.pick(&self.places[recent..]);
        }
        let (buffer, offset) = (self.random.below(2), self.random.pick(&[0, 0, 4, -8]));
        let address = emit!(self, "iadd v{buffer}, {}", self.constant(64, offset));
        let place = Place { buffer, address, width: self.width(), mask: self.mask(depth) };
        self.places.push(place);
        place
    }

    fn flags(&mut self, buffer: usize) -> String {
        let trap = self.random.pick(&["", "", "notrap", "notrap", "user1"]);
        if self.random.one_in(3) { trap.to_owned() } else { format!("{trap} region{buffer}") }
    }

    fn load(&mut self, width: u32, depth: u32) -> Value {
        let Place { buffer, address, width: memory, mask } = self.place(depth);
        let (memory, ty, mut flags) = (memory.min(width), self.ty(width), self.flags(buffer));
        if memory < width {
            flags += &format!(" {}.i{memory}", self.random.word("sext uext"));
        }
        let mut rest = mask.to_string();
        if self.random.one_in(2) {
            rest += &format!(", {}", self.vector(width, depth.min(1)));
        }
        let loaded = match self.random.below(5) {
            0 => emit!(self, "load.{ty} {flags} {address}"),
            1 | 2 => emit!(self, "masked_load.{ty} {flags} {address}, {rest}"),
            _ => emit!(
                self,
                "masked_gather.{ty} {flags} {}, {rest}",
                self.addresses(address, memory)
            ),
        };
        if !self.random.one_in(4) {
            return loaded;
        }
        if self.random.one_in(3) {
            self.store();
        }
        emit!(self, "mask_select {mask}, {loaded}, {}", self.vector(width, depth))
    }

    fn addresses(&mut self, base: Value, memory: u32) -> String {
        if self.random.one_in(4) {
            let (width, scale) = (self.width(), self.random.word("scaled unscaled"));
            let sign = if width == 8 { self.random.word("signed unsigned") } else { "signed" };
            return format!("{base}[{sign} {scale} {}]", self.index(width, memory, 2));
        }
        let pointers = emit!(self, "splat.{} {base}", self.ty(64));
        let combine = match self.random.below(6) {
            0 => return pointers.to_string(),
            1 => "isub",
            _ => "iadd",
        };
        emit!(self, "{combine} {pointers}, {}", self.index(64, memory, 3)).to_string()
    }

    /// A vector of small numbers, though not always small enough for 8 bits.
    fn index(&mut self, width: u32, memory: u32, depth: u32) -> Value {
        let ty = self.ty(width);
        if depth == 0 || self.random.one_in(8) {
            return match self.random.below(6) {
                0 => emit!(self, "sshr {}, {}", self.vector(width, 0), self.splat(width, -5)),
                1 => emit!(self, "splat.{ty} {}", self.resized(SMALL, 64, width)),
                2 if !self.scalable => {
                    let (start, stride) = (self.random.below(4), self.random.pick(&[1, 1, 2, 4]));
                    let uneven = self.random.below(3 * self.lanes as usize);
                    let lane =
                        |k: usize| (start + k * stride + usize::from(k == uneven)).to_string();
                    let lanes: Vec<_> = (0..self.lanes as usize).map(lane).collect();
                    emit!(self, "vconst.{ty} [{}]", lanes.join(" "))
                }
                _ => emit!(self, "step_vector.{ty}"),
            };
        }
        let (size, narrow) = (i64::from(memory / 8), self.at_most(width));
        if narrow < width && self.random.one_in(2) {
            let extend = if narrow == 8 { self.random.word("sextend uextend") } else { "sextend" };
            return emit!(self, "{extend}.{ty} {}", self.index(narrow, memory, depth - 1));
        }
        let index = self.index(width, memory, depth - 1);
        let constant = self.random.pick(&[1, -3, 8, 120]);
        match self.random.below(9) {
            0 => emit!(self, "ishl {index}, {}", self.splat(width, size.ilog2().into())),
            1 => emit!(self, "imul {}, {index}", self.splat(width, size)),
            2 => emit!(self, "imul {index}, {}", self.splat(width, -size)),
            3 => emit!(self, "iadd {index}, {}", self.splat(width, constant)),
            4 => emit!(self, "isub {}, {index}", self.splat(width, constant)),
            5 => emit!(self, "iadd {index}, {}", self.index(width, memory, 0)),
            6 if self.random.one_in(4) => self.low_bits(index, width, width / 2),
            7 => self.shift_pair(index, width, (width / 2).max(8), "sshr"),
            8 => emit!(self, "reverse {index}"),
            _ => index,
        }
    }

    // Expressions.

    fn vector(&mut self, width: u32, depth: u32) -> Value {
        self.pooled(Kind::Vector(width), depth, |this| this.new_vector(width, depth))
    }

    fn new_vector(&mut self, width: u32, depth: u32) -> Value {
        let ty = self.ty(width);
        let Some(depth) = depth.checked_sub(1) else {
            let (buffer, offset) = (self.random.below(2), self.random.below(64));
            return match self.random.below(6) {
                0 => emit!(self, "step_vector.{ty}"),
                1 | 2 => emit!(self, "splat.{ty} {}", self.scalar(width, 0)),
                _ => emit!(self, "load.{ty} {} v{buffer}+{offset}", self.flags(buffer)),
            };
        };
        let (other, narrow) = (self.width(), self.at_most(width));
        match self.random.below(8) {
            0 | 1 => self.load(width, depth),
            2 | 3 if other != width => {
                let convert = self.conversion(other, width);
                emit!(self, "{convert}.{ty} {}", self.vector(other, depth))
            }
            4 if narrow < width => {
                let (value, shift) = (self.vector(width, depth), self.random.word("sshr ushr"));
                match self.random.below(2) {
                    0 => self.low_bits(value, width, narrow),
                    _ => self.shift_pair(value, width, narrow, shift),
                }
            }
            5 => self.lane_operation(width, depth),
            _ => self.arithmetic(Kind::Vector(width), width, depth),
        }
    }

    fn lane_operation(&mut self, width: u32, depth: u32) -> Value {
        let (ty, a) = (self.ty(width), self.vector(width, depth));
        match self.random.below(9) {
            0 => emit!(self, "reverse {a}"),
            1 => emit!(self, "compress {a}, {}", self.mask(depth)),
            2 => emit!(self, "mask_to_int.{ty} {}", self.mask(depth)),
            3 => emit!(self, "splat.{ty} {}", self.scalar(width, depth)),
            4 => emit!(self, "insert_lane {a}, {}, {}", self.scalar(width, 0), self.count()),
            5 => emit!(self, "select {}, {a}, {}", self.count(), self.vector(width, 0)),
            6 => {
                let op = self.random.word("interleave_low deinterleave_odd");
                emit!(self, "{op} {a}, {}", self.vector(width, 0))
            }
            _ => {
                emit!(self, "mask_select {}, {a}, {}", self.mask(depth), self.vector(width, depth))
            }
        }
    }

    fn arithmetic(&mut self, kind: Kind, width: u32, depth: u32) -> Value {
        let operand = |this: &mut Self| match kind {
            Kind::Vector(_) => this.vector(width, depth),
            _ => this.scalar(width, depth),
        };
        let (a, number) = (operand(self), self.number(width));
        let constant = match kind {
            Kind::Vector(_) => self.splat(width, number),
            _ => self.constant(width, number),
        };
        let op = self.random.word(
            "iadd iadd isub imul imul band bor bxor ishl ishl ushr sshr rotl umin smax umulhi smulhi",
        );
        match self.random.below(8) {
            0 => {
                emit!(self, "{} {a}", self.random.word("ineg bnot iabs popcnt clz ctz bitrev cls"))
            }
            1 if number != 0 || self.random.one_in(8) => {
                emit!(self, "{} {a}, {constant}", self.random.word("sdiv udiv srem urem"))
            }
            2 => emit!(self, "{op} {constant}, {a}"),
            3..=5 => emit!(self, "{op} {a}, {constant}"),
            _ => emit!(self, "{op} {a}, {}", operand(self)),
        }
    }

    fn scalar(&mut self, width: u32, depth: u32) -> Value {
        self.pooled(Kind::Scalar(width), depth, |this| this.new_scalar(width, depth))
    }

    fn new_scalar(&mut self, width: u32, depth: u32) -> Value {
        let Some(depth) = depth.checked_sub(1) else {
            let number = self.number(width);
            return match self.random.below(4) {
                0 => emit!(self, "vscale.i{width}"),
                1 => self.resized(LARGE, 64, width),
                _ => self.constant(width, number),
            };
        };
        let (value, from) = match self.random.below(10) {
            0 => {
                (emit!(self, "extract_lane {}, {}", self.vector(width, depth), self.count()), width)
            }
            1 => {
                let (vector, mask) = (self.vector(width, depth), self.mask(depth));
                let fallback = self.scalar(width, 0);
                (emit!(self, "extract_last_active {vector}, {mask}, {fallback}"), width)
            }
            2 => (emit!(self, "{} {}", self.random.word("mask_any mask_all"), self.mask(depth)), 8),
            3 => {
                let query = self.random.word("mask_count mask_first");
                (emit!(self, "{query} {}", self.mask(depth)), 64)
            }
            4 => (emit!(self, "mask_to_bits {}, {}", self.mask(depth), self.count()), 64),
            _ => {
                let from = if self.random.one_in(3) { self.width() } else { width };
                (self.arithmetic(Kind::Scalar(from), from, depth), from)
            }
        };
        self.resized(value, from, width)
    }

    fn mask(&mut self, depth: u32) -> Value {
        self.pooled(Kind::Mask, depth, |this| this.new_mask(depth))
    }

    fn new_mask(&mut self, depth: u32) -> Value {
        let (ty, width, below) = (self.ty(1), self.width(), depth.saturating_sub(1));
        let bits = self.random.bits() % (1 << self.lanes);
        match self.random.below(if depth == 0 { 8 } else { 15 }) {
            0 => emit!(self, "{}.{ty}", self.random.word("mask_true mask_true mask_false")),
            1 if !self.scalable => emit!(self, "mask_const.{ty} {bits:#x}"),
            2 if !self.scalable => emit!(self, "mask_const.{ty} {:#x}", bits & bits.wrapping_neg()),
            3 => emit!(self, "mask_from_bits.{ty} {}, {}", self.scalar(64, 0), self.count()),
            1..=5 => emit!(self, "lane_mask.{ty} {}, {}", self.count(), self.count()),
            6..=8 => {
                let cc = self.random.word("eq ne slt sge ult ugt");
                let (a, b) = (self.vector(width, below), self.vector(width, 0));
                emit!(self, "mask_icmp {cc} {a}, {b}")
            }
            9 => emit!(self, "mask_from_int {}", self.vector(width, below)),
            10 | 11 => {
                emit!(self, "{} {}", self.random.word("bnot bnot reverse"), self.mask(below))
            }
            12 => {
                emit!(self, "mask_select {}, {}, {}", self.mask(below), self.mask(0), self.mask(0))
            }
            _ => {
                let op = self.random.word("band bor bxor");
                emit!(self, "{op} {}, {}", self.mask(below), self.mask(below))
            }
        }
    }

    /// A small `i64`.
    fn count(&mut self) -> Value {
        let number = self.random.pick(&[0, 0, 0, 1, 1, 2, 3, 4, 8, 16, 300]);
        let constant = self.constant(64, number);
        match self.random.below(6) {
            0 | 1 => SMALL,
            2 => emit!(self, "imul {}, {constant}", emit!(self, "vscale.i64")),
            _ => constant,
        }
    }

    fn low_bits(&mut self, value: Value, width: u32, kept: u32) -> Value {
        emit!(self, "band {value}, {}", self.splat(width, (1 << kept) - 1))
    }

    fn shift_pair(&mut self, value: Value, width: u32, kept: u32, right: &str) -> Value {
        let amount = self.constant(32, (width - kept).into());
        emit!(self, "{right} {}, {amount}", emit!(self, "ishl {value}, {amount}"))
    }

    fn resized(&mut self, scalar: Value, from: u32, to: u32) -> Value {
        if from == to {
            scalar
        } else {
            emit!(self, "{}.i{to} {scalar}", self.conversion(from, to))
        }
    }

    fn conversion(&mut self, from: u32, to: u32) -> &'static str {
        if from > to { "ireduce" } else { self.random.word("sextend uextend") }
    }

    fn splat(&mut self, width: u32, number: i64) -> Value {
        emit!(self, "splat.{} {}", self.ty(width), self.constant(width, number))
    }

    fn constant(&mut self, width: u32, number: i64) -> Value {
        emit!(self, "iconst.i{width} {}", number << (64 - width) >> (64 - width))
    }

    fn number(&mut self, width: u32) -> i64 {
        let (power, any) = (1 << self.random.below(width as usize), self.random.bits() as i64);
        self.random.pick(&[0, 1, -1, 2, 3, 7, 10, -7, power, power, !power, any, any >> 48])
    }

    // Bookkeeping.

    /// A recent value of this kind, or a new one.
    fn pooled(&mut self, kind: Kind, depth: u32, new: impl FnOnce(&mut Self) -> Value) -> Value {
        let matching = self.pool.iter().rev().take(32).filter(|entry| entry.0 == kind);
        let recent: Vec<_> = matching.take(3).collect();
        if !recent.is_empty() && self.random.one_in(if depth == 0 { 2 } else { 4 }) {
            return self.random.pick(&recent).1;
        }
        let value = new(self);
        self.pool.push((kind, value));
        value
    }

    fn width(&mut self) -> u32 {
        self.random.pick(&WIDTHS)
    }

    fn at_least(&mut self, width: u32) -> u32 {
        self.width().max(width)
    }

    fn at_most(&mut self, width: u32) -> u32 {
        self.width().min(width)
    }

    fn ty(&self, width: u32) -> String {
        format!("i{width}x{}{}", self.lanes, if self.scalable { "xN" } else { "" })
    }

    fn define(&mut self, text: &str) -> Value {
        let value = self.fresh();
        line!(self, "    {value} = {text}");
        value
    }

    fn fresh(&mut self) -> Value {
        self.values += 1;
        Value(self.values - 1)
    }

    fn new_blocks<const N: usize>(&mut self) -> [usize; N] {
        self.blocks += N;
        std::array::from_fn(|index| self.blocks - N + index)
    }
}
