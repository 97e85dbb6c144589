//! Writes a random function as text.
//!
//! A function is a tree of parts, and each part draws from a random stream of its own. So the
//! shrinker can cut any part, and the rest stays as it was, and stays valid.

use crate::calls::{Argument, Calls};
use crate::common::random::Random;
use crate::types::{I64, Lane, Ty};
use crate::values::{Range, draw, literal, ones};
use std::collections::BTreeSet;
use std::fmt::{self, Display};
use std::mem;

pub const BOOL: Ty = Lane::Int(8).scalar();
pub const WORD: Ty = Lane::Int(32).scalar();
pub const ADDRESS: Ty = I64.scalar();

/// Names a part by the seed of its stream.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Part(u64);

/// Which program to write.
#[derive(Clone)]
pub struct Recipe {
    pub seed: u64,
    pub cuts: BTreeSet<Part>,
}

impl Recipe {
    pub fn whole(seed: u64) -> Self {
        Self { seed, cuts: BTreeSet::new() }
    }
}

/// Functions with their `; run:` lines.
pub struct Program {
    pub text: String,
    /// What could still be cut, outermost first.
    pub parts: Vec<Part>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Value {
    number: usize,
    pub ty: Ty,
    /// Whether a lane may be a NaN whose sign and payload depend on the target.
    pub is_loose: bool,
}

impl Value {
    pub fn loose_if(self, is_loose: bool) -> Self {
        Self { is_loose: is_loose && self.ty.lane.is_float(), ..self }
    }
}

impl Display for Value {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "v{}", self.number)
    }
}

#[derive(Clone, Copy)]
pub struct Block(usize);

impl Block {
    /// The block as the target of a branch.
    pub fn with(self, arguments: &[Value]) -> String {
        if arguments.is_empty() { self.to_string() } else { format!("{self}({})", list(arguments)) }
    }
}

impl Display for Block {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "block{}", self.0)
    }
}

pub fn list(items: impl IntoIterator<Item = impl Display>) -> String {
    items.into_iter().map(|item| item.to_string()).collect::<Vec<_>>().join(", ")
}

pub fn types_of(values: &[Value]) -> Vec<Ty> {
    values.iter().map(|value| value.ty).collect()
}

pub fn signature(params: &[Ty], results: &[Ty]) -> String {
    let arrow = if results.is_empty() { "" } else { " -> " };
    format!("({}){arrow}{}", list(params), list(results))
}

fn declare(values: &[Value]) -> String {
    list(values.iter().map(|value| format!("{value}: {}", value.ty)))
}

/// Appends an instruction with one result of the given type, and gives that.
macro_rules! emit {
    ($generator:expr, $ty:expr, $($text:tt)*) => {{
        let text = format!($($text)*);
        $generator.define($ty, &text)
    }};
}

/// Appends an instruction as it is written.
macro_rules! put {
    ($generator:expr, $($text:tt)*) => {{
        let text = format!($($text)*);
        $generator.writer().body.lines.push(format!("    {text}"));
    }};
}

pub(crate) use {emit, put};

/// One function, as far as it has been written.
#[derive(Default)]
pub struct Body {
    pub preamble: Vec<String>,
    pub lines: Vec<String>,
    pub params: Vec<Value>,
    /// What dominates the end of the text, each with a key that cuts leave alone.
    pub pool: Vec<(u64, Value)>,
    /// The parameters that may be any value, each with a number to find it by.
    inputs: Vec<(u64, Value)>,
    values: usize,
    blocks: usize,
}

impl Body {
    pub fn text(&self, name: &str, results: &[Value]) -> String {
        let signature = signature(&types_of(&self.params), &types_of(results));
        let mut lines = vec![format!("function %{name}{signature} {{")];
        lines.extend(self.preamble.iter().map(|line| format!("    {line}")));
        lines.push(format!("block0({}):", declare(&self.params)));
        lines.extend(self.lines.iter().cloned());
        lines.push(format!("    return {}", list(results)).trim_end().into());
        lines.join("\n") + "\n}\n"
    }
}

pub struct Writer {
    recipe: Recipe,
    parts: Vec<Part>,
    /// Makes complications so many times rarer.
    pub calm: usize,
    pub random: Random,
    pub body: Body,
    pub calls: Calls,
}

impl Writer {
    pub fn new(recipe: &Recipe, calls: usize) -> Self {
        Self {
            recipe: recipe.clone(),
            parts: Vec::new(),
            calm: 1,
            random: Random(Random(recipe.seed).bits()),
            body: Body::default(),
            calls: Calls::new(calls),
        }
    }

    /// The program whose last function is the body, after `callees`.
    pub fn finish(self, callees: &str, name: &str, results: &[Value]) -> Program {
        let text = [callees, &self.body.text(name, results), &self.calls.text(name), "\n"].concat();
        Program { text, parts: self.parts }
    }
}

impl Generator for Writer {
    fn writer(&mut self) -> &mut Writer {
        self
    }
}

/// What every generator can do.
pub trait Generator: Sized {
    fn writer(&mut self) -> &mut Writer;

    // Choices.

    fn below(&mut self, limit: usize) -> usize {
        self.writer().random.below(limit)
    }

    fn one_in(&mut self, count: usize) -> bool {
        self.below(count) == 0
    }

    fn pick<T: Copy>(&mut self, choices: &[T]) -> T {
        self.writer().random.pick(choices)
    }

    fn word(&mut self, words: &'static str) -> &'static str {
        self.writer().random.word(words)
    }

    /// Does `work` with a stream of its own, so that later choices do not depend on it.
    fn apart<T>(&mut self, work: impl FnOnce(&mut Self) -> T) -> T {
        let stream = Random(self.writer().random.bits());
        let outer = mem::replace(&mut self.writer().random, stream);
        let result = work(self);
        self.writer().random = outer;
        result
    }

    /// Writes a part, unless it is cut.
    fn part<T>(&mut self, write: impl FnOnce(&mut Self) -> T) -> Option<T> {
        self.apart(|this| {
            let writer = this.writer();
            let part = Part(writer.random.0);
            if writer.recipe.cuts.contains(&part) {
                return None;
            }
            writer.parts.push(part);
            Some(write(this))
        })
    }

    /// Writes a value as a part. A parameter stands for it if that is cut.
    fn value_part(&mut self, ty: Ty, write: impl FnOnce(&mut Self) -> Value) -> Value {
        let value = self.apart(|this| this.part(write).unwrap_or_else(|| this.input(ty, 2)));
        self.offer(value)
    }

    /// Like `one_in`, for a complication that the shrinker may take away.
    fn sometimes(&mut self, count: usize) -> bool {
        self.maybe(count, |_| ()).is_some()
    }

    /// What `write` gives, sometimes.
    fn maybe<T>(&mut self, count: usize, write: impl FnOnce(&mut Self) -> T) -> Option<T> {
        let count = count * self.writer().calm;
        self.apart(|this| this.one_in(count).then(|| this.part(write)).flatten())
    }

    // Values.

    fn fresh(&mut self, ty: Ty) -> Value {
        let body = &mut self.writer().body;
        body.values += 1;
        Value { number: body.values - 1, ty, is_loose: false }
    }

    fn define(&mut self, ty: Ty, text: &str) -> Value {
        let value = self.fresh(ty);
        put!(self, "{value} = {text}");
        value
    }

    fn define_all(&mut self, types: &[Ty], text: &str) -> Vec<Value> {
        let values: Vec<_> = types.iter().map(|&ty| self.fresh(ty)).collect();
        let equals = if values.is_empty() { "" } else { " = " };
        put!(self, "{}{equals}{text}", list(&values));
        values
    }

    /// A parameter that takes one of `arguments` in each call.
    fn param(&mut self, ty: Ty, arguments: Vec<Argument>) -> Value {
        let value = self.fresh(ty);
        self.writer().body.params.push(value);
        self.writer().calls.push(arguments);
        value
    }

    /// One of `count` parameters of this type, which take any value.
    fn input(&mut self, ty: Ty, count: usize) -> Value {
        let number = self.below(count) as u64;
        let writer = self.writer();
        let mut known = writer.body.inputs.iter();
        if let Some(&(_, value)) = known.find(|(other, value)| *other == number && value.ty == ty) {
            return value;
        }
        let random = &mut Random::named(&format!("{} {ty} {number}", writer.recipe.seed));
        let arguments = (0..writer.calls.len()).map(|_| Argument::any(random, ty)).collect();
        let value = self.param(ty, arguments);
        self.writer().body.inputs.push((number, value));
        value
    }

    /// Lets later instructions use `value`.
    fn offer(&mut self, value: Value) -> Value {
        let writer = self.writer();
        writer.body.pool.push((writer.random.bits(), value));
        value
    }

    /// An earlier value, most likely a recent one.
    fn recall(&mut self, ty: Ty) -> Option<Value> {
        let writer = self.writer();
        let salt = writer.random.bits();
        let mut fitting = writer.body.pool.iter().rev().filter(|(_, value)| value.ty == ty);
        fitting.find(|(key, _)| Random(key ^ salt).below(5) < 2).map(|&(_, value)| value)
    }

    /// Writes code that does not dominate what follows.
    fn scoped<T>(&mut self, write: impl FnOnce(&mut Self) -> T) -> T {
        let known = self.writer().body.pool.len();
        let result = self.apart(write);
        self.writer().body.pool.truncate(known);
        result
    }

    /// A constant with these bits in each lane.
    fn constant(&mut self, ty: Ty, bits: i64) -> Value {
        let (lane, bits) = (ty.lane, bits as u64 & ones(ty.lane.bits()));
        let scalar = match lane {
            Lane::Mask => return emit!(self, ty, "mask_{}.{ty}", bits != 0),
            Lane::Int(_) => emit!(self, lane.scalar(), "iconst.{lane} {}", literal(lane, bits)),
            Lane::Float(_) => emit!(self, lane.scalar(), "{lane}const {}", literal(lane, bits)),
        };
        if ty.is_vector() { emit!(self, ty, "splat.{ty} {scalar}") } else { scalar }
    }

    fn any_constant(&mut self, ty: Ty, range: Range) -> Value {
        let bits = draw(&mut self.writer().random, ty.lane, range);
        self.constant(ty, bits as i64)
    }

    fn binary(&mut self, opcode: &str, a: Value, b: Value) -> Value {
        let is_loose = opcode.starts_with('f');
        emit!(self, a.ty, "{opcode} {a}, {b}").loose_if(is_loose)
    }

    fn with_constant(&mut self, opcode: &str, a: Value, bits: i64) -> Value {
        let b = self.constant(a.ty, bits);
        self.binary(opcode, a, b)
    }

    /// Extends or truncates integers.
    fn resize(&mut self, value: Value, lane: Lane, is_signed: bool) -> Value {
        let ty = value.ty.with_lane(lane);
        let opcode = match value.ty.lane.bits() {
            _ if value.ty == ty => return value,
            bits if bits > lane.bits() => "ireduce",
            _ if is_signed => "sextend",
            _ => "uextend",
        };
        emit!(self, ty, "{opcode}.{ty} {value}")
    }

    /// `value` with the same bits on every target, as it must be before integers see them.
    fn exact(&mut self, value: Value) -> Value {
        let Value { ty, is_loose: true, .. } = value else { return value };
        let (prefix, flag) = match ty.is_vector() {
            true => ("mask_", ty.with_lane(Lane::Mask)),
            false => ("", BOOL),
        };
        let is_nan = if ty.lane == Lane::Float(16) {
            let ints = ty.with_lane(Lane::Int(16));
            let bits = emit!(self, ints, "bitcast.{ints} {value}");
            let magnitude = self.with_constant("band", bits, 0x7fff);
            emit!(self, flag, "{prefix}icmp ugt {magnitude}, {}", self.constant(ints, 0x7c00))
        } else {
            emit!(self, flag, "{prefix}fcmp uno {value}, {value}")
        };
        emit!(self, ty, "{prefix}select {is_nan}, {}, {value}", self.constant(ty, -1))
    }

    // Blocks.

    fn block(&mut self) -> Block {
        let body = &mut self.writer().body;
        body.blocks += 1;
        Block(body.blocks)
    }

    /// Starts a block, and gives its parameters.
    fn start(&mut self, block: Block, types: &[Ty]) -> Vec<Value> {
        let params: Vec<_> = types.iter().map(|&ty| self.fresh(ty).loose_if(true)).collect();
        let list =
            if params.is_empty() { String::new() } else { format!("({})", declare(&params)) };
        self.writer().body.lines.push(format!("{block}{list}:"));
        params
    }
}
