//! The sandbox: gives every access a host address inside the memory, and bounds the work.
//!
//! Nothing here trusts the analysis, whose expressions may have any value. If it were wrong, a
//! kernel would compute the wrong thing, but still inside the memory and within the budget:
//!
//! - Each loop runs on a counter of the kernel's own, below a count that is fixed here. In a triangle
//!   that count is linear in the outermost counter, and is checked as if it were always its greatest.
//! - A strided address is made of those counters and of invariants. Its extremes are computed from
//!   the same expressions, and the outermost count is cut to what fits. That may be zero.
//! - A packed address rises with a tally of the kernel's own, so it is checked as if it rose at
//!   every chance.
//! - An address in a bitmap moves by a word at most, so it is checked as if it always did.
//! - Any other address is clamped, and the kernel runs no iteration unless the clamp fits.
//! - A field is read on entry only if it is inside the memory.
//!
//! Accesses are also kept away from held fields. That only ever takes room away.
//!
//! A processor that mispredicts a branch may run a loop past its count, or past failed checks. The
//! module [`speculation`](super::speculation) says how such accesses are kept in Wasmtime's guards.
//!
//! None of this overflows an `i64`. Anchors, distances, offsets and the size are at most 2^32,
//! strides at most 2^31, and counts at most 2^7 times `BUDGET + 1`, in at most `MOST_LOOPS` loops.

use super::speculation::{Guarding, Limits};
use super::{BUDGET, MOST_LOOPS};
use crate::wasm::expr::{Expr, Field, Grant, Graph};
use crate::wasm::operators::{Layout, Op};
use crate::wasm::program::{
    Address, Bits, Carried, Home, Loop, Packed, Passed, Program, Route, Statement, Strided,
    Strides, Weight,
};
use cranelift_codegen::ir::condcodes::IntCC;
use cranelift_codegen::ir::types::{I32, I64};
use cranelift_codegen::ir::{Opcode, Type};
use smallvec::{SmallVec, smallvec};

/// A loop that is safe to run.
pub(super) struct Confined {
    pub root: Loop<Expr>,
    /// The most work that one of its iterations does.
    pub work: Expr,
    /// How many iterations the budget allows.
    pub affordable: Expr,
    /// The fields to read first, each after those that its address depends on.
    pub fields: Vec<FieldRead>,
    /// A loop to run before that, which touches no memory, and the name for how far it gets.
    pub trial: Option<(Loop<Expr>, Expr)>,
    /// An `i64` to define, without a branch, as all ones unless the count is zero.
    pub mask: Expr,
    /// These are inside the memory only if its count is not zero.
    pub held: Vec<Held>,
}

/// The read of a field, from a host address that is inside the memory only if it `fits`.
pub(super) struct FieldRead {
    pub value: Expr,
    pub layout: Layout,
    pub place: Expr,
    pub fits: Expr,
}

/// A held field at its host address.
pub(super) struct Held {
    pub place: Expr,
    pub after: Expr,
}

/// The counts of the inner loops around an access, the outermost first.
type Counts = SmallVec<[Expr; 2]>;

/// Strided accesses that share a check.
struct Span {
    key: (Expr, Strides, Counts),
    /// The lowest Wasm address operand and the end of the last byte, both from the anchor.
    low: i64,
    high: i64,
    /// The first byte, from the anchor.
    start: i64,
    /// The held field that it is, if any.
    field: Option<Field>,
}

/// Where spans lie as the loops start, in Wasm addresses. All are `i64`s, as in a [`Span`].
struct Extent {
    strides: Strides,
    counts: Counts,
    low: Expr,
    high: Expr,
    start: Expr,
    /// Whether `low` may be negative.
    may_wrap: bool,
    field: Option<Field>,
}

struct Confiner<'a> {
    graph: &'a mut Graph,
    guarding: Guarding,
    is_shared: bool,
    /// Those that are held.
    fields: Vec<Field>,
    spans: Vec<Span>,
    /// For the outermost loop to carry.
    tallies: Vec<(Vec<Expr>, Carried)>,
    /// The size that the memory must have for a clamped access to fit.
    least_size: u64,
    /// The most iterations of the outermost loop.
    rows: Expr,
    /// As many of those as leave no count in a triangle negative.
    rows_left: Vec<Expr>,
}

pub(super) fn confine(graph: &mut Graph, program: &Program<Route>, limits: Limits) -> Confined {
    let mut confiner = Confiner::new(graph, program, limits);
    let (mut root, work) = confiner.confine_root(program.root.clone());
    let held = program.held().map(|(field, passed)| confiner.held(field, passed)).collect();
    let Confiner { spans, least_size, fields: held_fields, guarding, rows_left, .. } = confiner;

    let size = graph.granted(Grant::Size);
    let budget =
        if limits.counts_fuel { graph.granted(Grant::Budget) } else { graph.int(I64, BUDGET) };
    let within_budget = graph.binary(Opcode::Udiv, budget, work);
    // If fuel is checked only at its head, an iteration that starts with any left runs to its end.
    let affordable = graph.with(Opcode::Iadd, within_budget, (!root.weight.checks_midway).into());
    let mut count = graph.min(root.count, affordable);
    count = rows_left.into_iter().fold(count, |count, most| graph.min(count, most));
    let mut may_run = graph.weakened(program.premise, Graph::is_invariant);
    let fields = field_reads(graph, program);
    for field in &fields {
        may_run = graph.and(may_run, field.fits);
    }
    if least_size > 0 {
        let fits = graph.compare_with(IntCC::UnsignedGreaterThanOrEqual, size, least_size);
        may_run = graph.and(may_run, fits);
    }
    // The sign bit of this is set if any access of the first iteration is outside the memory.
    let mut margins = graph.int(I64, 0);
    for extent in Extent::of(graph, spans, held_fields.is_empty()) {
        let (margin, most) = extent.check(graph, &held_fields, limits);
        margins = graph.or(margins, margin);
        count = most.map_or(count, |most| graph.min(count, most));
    }
    let fits = graph.compare_with(IntCC::SignedGreaterThanOrEqual, margins, 0);
    may_run = graph.and(may_run, fits);
    root.count = graph.only_if(may_run, count);
    let trial = trial(graph, program.premise, root.count);
    if let Some((_, passed)) = trial {
        root.count = graph.min(root.count, passed);
    }
    Confined { root, work, affordable, fields, trial, mask: guarding.mask, held }
}

/// A loop that stops at the first iteration whose premise fails, if that varies.
fn trial(graph: &mut Graph, premise: Expr, count: Expr) -> Option<(Loop<Expr>, Expr)> {
    assert!(graph.is_foreseeable(premise));
    if graph.is_invariant(premise) {
        return None;
    }
    let mut body = Vec::new();
    for condition in graph.conjuncts(premise) {
        if !graph.is_invariant(condition) {
            body.push(Statement::StopIf(graph.not(condition)));
        }
    }
    Some((Loop::new(graph, count, body, Weight::default()), graph.define(I64, 0)))
}

/// The loop that [`confine`] gives, with an unchecked count. It is to be looked at, and never run.
pub(super) fn sketch(graph: &mut Graph, program: &Program<Route>, limits: Limits) -> Confined {
    let mut confiner = Confiner::new(graph, program, limits);
    let (root, work) = confiner.confine_root(program.root.clone());
    let (mask, affordable) = (confiner.guarding.mask, graph.granted(Grant::Budget));
    let (root, fields) = (Loop { count: affordable, ..root }, field_reads(graph, program));
    Confined { root, work, affordable, fields, trial: None, mask, held: Vec::new() }
}

fn field_reads(graph: &mut Graph, program: &Program<Route>) -> Vec<FieldRead> {
    let (base, size) = (graph.granted(Grant::Base), graph.granted(Grant::Size));
    let mut reads = Vec::new();
    for passed in &program.variables {
        let (Home::Held(field) | Home::Guessed(field)) = passed.home else { continue };
        assert!(graph.is_invariant(field.address) && graph.ty(field.address) == I32);
        let address = graph.resize(I64, field.address);
        let [start, end] =
            [field.offset.into(), field.reach()].map(|it| graph.with(Opcode::Iadd, address, it));
        let (place, fits) =
            (graph.add(base, start), graph.compare(IntCC::UnsignedLessThanOrEqual, end, size));
        reads.push(FieldRead { value: passed.before, layout: field.layout, place, fits });
    }
    reads.sort_unstable_by_key(|read| read.value);
    reads
}

impl Extent {
    /// Spans that move alike are merged if they `may_merge`: only the outermost two limit the count.
    fn of(graph: &mut Graph, spans: Vec<Span>, may_merge: bool) -> Vec<Self> {
        let mut extents: Vec<Self> = Vec::new();
        for Span { key: (anchor, strides, counts), low, high, start, field } in spans {
            let (anchor, may_wrap) = (graph.resize(I64, anchor), low < 0);
            let [low, high, start] =
                [low, high, start].map(|it| graph.with(Opcode::Iadd, anchor, it.cast_unsigned()));
            match extents
                .iter_mut()
                .find(|it| may_merge && it.strides == strides && it.counts == counts)
            {
                Some(known) => {
                    known.low = graph.binary(Opcode::Smin, known.low, low);
                    known.high = graph.binary(Opcode::Smax, known.high, high);
                    known.may_wrap |= may_wrap;
                }
                None => extents.push(Self { strides, counts, low, high, start, may_wrap, field }),
            }
        }
        extents
    }

    /// A number that is negative unless the first outermost iteration stays in the memory, and how
    /// many iterations then do.
    fn check(self, graph: &mut Graph, held: &[Field], limits: Limits) -> (Expr, Option<Expr>) {
        let Self { strides, counts, mut low, mut high, start, .. } = self;
        let size = graph.granted(Grant::Size);
        for (&stride, count) in strides[1..].iter().zip(counts) {
            let (stride, falls) = direction(graph, stride);
            let first = graph.at_most(count, 1);
            let last = graph.sub(count, first);
            let travel = graph.mul(stride, last);
            let down = graph.only_if(falls, travel);
            let rises = graph.not(falls);
            let up = graph.only_if(rises, travel);
            (low, high) = (graph.add(low, down), graph.add(high, up));
        }
        let [margin_below, margin_above] = limits.margins(graph, &strides);
        let above = graph.sub(size, high);
        let (mut low, mut above) = (graph.sub(low, margin_below), graph.sub(above, margin_above));
        for &field in held.iter().filter(|&&field| Some(field) != self.field) {
            [low, above] = keep_clear(graph, field, [start, high], [low, above]);
        }
        let margin = if low == self.low && !self.may_wrap { above } else { graph.or(low, above) };
        if graph.as_const(strides[0]) == Some(0) {
            return (margin, None);
        }

        let (stride, falls) = direction(graph, strides[0]);
        let (backward, one) = (graph.with(Opcode::Imul, stride, u64::MAX), graph.int(I64, 1));
        let (room, speed) =
            (graph.select(falls, low, above), graph.select(falls, backward, stride));
        let moves = graph.is_non_zero(speed);
        let divisor = graph.select(moves, speed, one);
        let steps = graph.binary(Opcode::Udiv, room, divisor);
        let (most, any) = (graph.add(steps, one), graph.int(I64, BUDGET));
        (margin, Some(graph.select(moves, most, any)))
    }
}

/// The room below and above some bytes, cut to what lies short of a field. One is negative if the
/// bytes meet it.
fn keep_clear(graph: &mut Graph, field: Field, bytes: [Expr; 2], room: [Expr; 2]) -> [Expr; 2] {
    let ([start, end], [below, above]) = (bytes, room);
    let address = graph.resize(I64, field.address);
    let [first, last] =
        [field.offset.into(), field.reach()].map(|it| graph.with(Opcode::Iadd, address, it));
    let (down, up) = (graph.sub(start, last), graph.sub(first, end));
    let lies_below = graph.compare_with(IntCC::SignedGreaterThanOrEqual, down, 0);
    let (down, up) = (graph.select(lies_below, down, below), graph.select(lies_below, above, up));
    [graph.binary(Opcode::Smin, below, down), graph.binary(Opcode::Smin, above, up)]
}

/// `tally`, plus one for each condition that holds.
fn count_up(graph: &mut Graph, tally: Expr, conditions: &[Expr]) -> Expr {
    conditions.iter().fold(tally, |tally, &condition| {
        let more = graph.with(Opcode::Iadd, tally, 1);
        graph.select(condition, more, tally)
    })
}

/// A stride as an `i64`, and whether it is negative.
pub(super) fn direction(graph: &mut Graph, stride: Expr) -> (Expr, Expr) {
    let stride = graph.unary(Op::Convert(Opcode::Sextend, I64), stride);
    (stride, graph.compare_with(IntCC::SignedLessThan, stride, 0))
}

impl<'a> Confiner<'a> {
    fn new(graph: &'a mut Graph, program: &Program<Route>, limits: Limits) -> Self {
        let fields = program.held().map(|(field, _)| field).collect();
        let guarding = Guarding::new(graph, &program.root, limits);
        let rows = graph.at_most(program.root.count, BUDGET + 1);
        let (spans, tallies, rows_left) = Default::default();
        let is_shared = program.is_shared;
        assert!(!is_shared || (program.root.suits_shared_memory() && program.held().count() == 0));
        Self { graph, guarding, is_shared, fields, spans, tallies, least_size: 0, rows, rows_left }
    }

    fn confine_root(&mut self, root: Loop<Route>) -> (Loop<Expr>, Expr) {
        assert!(root.growth == 0 && self.graph.is_false(root.leaves));
        let (mut root, work) = self.confine_loop(root, &Counts::new());
        root.carried.extend(self.tallies.iter().map(|&(_, carried)| carried));
        (root, work)
    }

    /// Gives the loop, and the work for one iteration: at least 1, or over the budget.
    fn confine_loop(&mut self, mut source: Loop<Route>, counts: &Counts) -> (Loop<Expr>, Expr) {
        assert!(counts.len() < MOST_LOOPS);
        self.assert_invariant(source.count, I64);
        let (statements, carried) = (core::mem::take(&mut source.body), &source.carried);
        let mut work = self.graph.int(I64, source.weight.work.clamp(1, BUDGET + 1));
        let mut body = Vec::new();
        for statement in statements {
            match statement {
                Statement::Load { value, layout, place } => {
                    let place = self.place(place, layout, counts, &mut body);
                    body.push(Statement::Load { value, layout, place });
                }
                Statement::Store { mut value, layout, place, mut when } => {
                    // Blending is faster than masking, if no other thread sees this memory.
                    let may_blend = |it: &Strided| !self.keeps_running_value(it, value, carried);
                    let blends = !self.is_shared
                        && !self.graph.is_true(when)
                        && matches!(&place, Route::Strided(it) if may_blend(it));
                    let place = self.place(place, layout, counts, &mut body);
                    if blends {
                        let old = self.graph.define(layout.ty, counts.len() + 1);
                        let passed = body.iter().rev().take_while(|it| self.is_below(it, place));
                        let at = body.len() - passed.count();
                        body.insert(at, Statement::Load { value: old, layout, place });
                        (value, when) =
                            (self.graph.select(when, value, old), self.graph.bool(true));
                    }
                    body.push(Statement::Store { value, layout, place, when });
                }
                Statement::StopIf(condition) => body.push(Statement::StopIf(condition)),
                Statement::Loop { mut inner, when } => {
                    // A count that this cuts short is over the budget, so nothing will run.
                    inner.count = self.graph.at_most(inner.count, BUDGET + 1);
                    if inner.growth < 0 {
                        let loss = inner.growth.unsigned_abs().into();
                        let until_empty = self.graph.with(Opcode::Udiv, inner.count, loss);
                        self.rows_left.push(self.graph.with(Opcode::Iadd, until_empty, 1));
                    }
                    let longest = inner.longest(self.graph, self.rows);
                    let counts = counts.iter().copied().chain([longest]).collect();
                    let (inner, each) = self.confine_loop(inner, &counts);
                    let all = self.graph.mul(longest, each);
                    let sum = self.graph.add(work, all);
                    work = self.graph.at_most(sum, BUDGET + 1);
                    body.push(Statement::Loop { inner, when });
                }
            }
        }
        (source.with_body(body), work)
    }

    /// Whether a statement is a store that ends before `place`. A load from there then goes first,
    /// because the vectorizer rolls up the copies of a body that make all their loads first.
    fn is_below(&self, statement: &Statement<Expr>, place: Expr) -> bool {
        let &Statement::Store { place: other, layout, .. } = statement else { return false };
        let [ours, theirs] = [place, other]
            .map(|it| self.graph.constant_operand(Opcode::Iadd, it).unwrap_or((it, 0)));
        ours.0 == theirs.0 && ours.1.saturating_sub(theirs.1) >= layout.stored.bytes().into()
    }

    /// Whether a store puts a running value at one address. No lane has that value to blend.
    fn keeps_running_value(&self, place: &Strided, value: Expr, carried: &[Carried]) -> bool {
        place.strides.last().and_then(|&stride| self.graph.as_const(stride)) == Some(0) && {
            let parts = self.graph.reachable([value], |part| self.graph.is_invariant(part));
            carried.iter().any(|it| parts.contains(&it.current))
        }
    }

    /// The host address of an access. Adds to `body` any check that must come before it.
    fn place(
        &mut self,
        route: Route,
        layout: Layout,
        counts: &Counts,
        body: &mut Vec<Statement<Expr>>,
    ) -> Expr {
        let width = layout.stored.bytes();
        match route {
            Route::Strided(strided) => self.strided(strided, width, counts),
            Route::Packed(packed) if counts.is_empty() => self.packed(packed, width),
            Route::Bits(bits) if counts.is_empty() => self.bits(bits, width),
            Route::Packed(_) | Route::Bits(_) => unreachable!("a nest has no such route"),
            Route::Indexed(address) => {
                let (place, must_stop) = self.clamped(address, width);
                body.push(Statement::StopIf(must_stop));
                place
            }
        }
    }

    fn strided(&mut self, route: Strided, width: u32, counts: &Counts) -> Expr {
        let start = route.start();
        let Strided { anchor, distance, strides, .. } = route;
        assert_eq!(strides.len(), counts.len() + 1, "a stride for each loop");
        self.assert_invariant(anchor, I32);
        let (mut address, rest) = self.guarding.pointer(self.graph, anchor, start);
        for (depth, &stride) in strides.iter().enumerate() {
            self.assert_invariant(stride, I32);
            let stride = self.guarding.stride(self.graph, stride);
            let (stride, _) = direction(self.graph, stride);
            let counter = self.graph.counter(depth);
            let travel = self.graph.mul(counter, stride);
            address = self.graph.add(address, travel);
        }
        let key = (anchor, strides, counts.clone());
        let (low, high) = (distance.into(), start + i64::from(width));
        self.cover(Span { key, low, high, start, field: None });
        self.graph.with(Opcode::Iadd, address, rest)
    }

    fn packed(&mut self, route: Packed, width: u32) -> Expr {
        let Packed { anchor, stride, offset, conditions, passed } = route;
        let most = i32::try_from(conditions.len() * usize::from(stride));
        let most = most.expect("an iteration has few conditions").cast_unsigned();
        let start = self.rising(anchor, offset, most, width);
        let tally = self.tally(&conditions);
        let tally = count_up(self.graph, tally, &conditions[..passed]);
        let stride = self.guarding.pace(self.graph, stride.into(), most.into());
        let travel = self.graph.mul(tally, stride);
        self.graph.add(start, travel)
    }

    fn bits(&mut self, route: Bits, width: u32) -> Expr {
        let size = width * u8::BITS;
        assert!(route.distance < route.step && route.step <= size);
        let start = self.rising(route.anchor, route.offset, width, width);
        // This is below `size * (counter + 2)`.
        let position = route.position(self.graph, size);
        let words = self.graph.with(Opcode::Ushr, position, size.ilog2().into());
        let travel = self.graph.with(Opcode::Imul, words, width.into());
        self.graph.add(start, travel)
    }

    fn held(&mut self, field: Field, &Passed { ty, before, after, .. }: &Passed) -> Held {
        assert!(
            [before, after].map(|it| self.graph.ty(it)) == [ty; 2] && ty == field.layout.stored
        );
        let key = (field.address, smallvec![self.graph.int(I32, 0)], Counts::new());
        let (start, high) = (field.offset.into(), field.reach().cast_signed());
        self.cover(Span { key, low: 0, high, start, field: Some(field) });
        Held { place: self.host_address(field.address, field.offset), after }
    }

    /// A host address, to which an access may add up to `pace * (counter + 1)`.
    fn rising(&mut self, anchor: Expr, offset: u32, pace: u32, width: u32) -> Expr {
        let key = (anchor, smallvec![self.graph.int(I32, pace.into())], Counts::new());
        let high = i64::from(pace) + i64::from(offset) + i64::from(width);
        self.cover(Span { key, low: 0, high, start: offset.into(), field: None });
        self.host_address(anchor, offset)
    }

    /// A host address inside the memory, and whether Wasm's own access would trap or meet a held
    /// field.
    fn clamped(&mut self, Address { operand, offset, when }: Address, width: u32) -> (Expr, Expr) {
        let graph = &mut *self.graph;
        let reach = u64::from(offset) + u64::from(width);
        self.least_size = self.least_size.max(reach);
        let (size, zero) = (graph.granted(Grant::Size), graph.int(I32, 0));
        let highest = graph.with(Opcode::Isub, size, reach);
        let highest = graph.resize(I32, highest);
        let highest = self.guarding.guard(graph, highest);
        let mut must_stop = graph.compare(IntCC::UnsignedGreaterThan, operand, highest);
        for field in &self.fields {
            // How far the last byte is past the field's first.
            let apart = graph.sub(operand, field.address);
            let past =
                graph.with(Opcode::Iadd, apart, (reach - 1).wrapping_sub(field.offset.into()));
            let both = u64::from(width + field.layout.stored.bytes());
            let meets = graph.compare_with(IntCC::UnsignedLessThan, past, both - 1);
            must_stop = graph.or(must_stop, meets);
        }

        let clamped = graph.binary(Opcode::Umin, operand, highest);
        let clamped = graph.resize(I64, clamped);
        let (pointer, rest) = self.guarding.pointer(graph, zero, offset.into());
        let address = graph.add(pointer, clamped);
        (graph.with(Opcode::Iadd, address, rest), graph.and(when, must_stop))
    }

    fn host_address(&mut self, anchor: Expr, offset: u32) -> Expr {
        self.assert_invariant(anchor, I32);
        let (pointer, rest) = self.guarding.pointer(self.graph, anchor, offset.into());
        self.graph.with(Opcode::Iadd, pointer, rest)
    }

    /// How many of these conditions have held in the iterations before the current one.
    fn tally(&mut self, conditions: &[Expr]) -> Expr {
        if let Some((_, known)) = self.tallies.iter().find(|(known, _)| known == conditions) {
            return known.current;
        }
        let graph = &mut *self.graph;
        let (initial, current, last) =
            (graph.int(I64, 0), graph.define(I64, 1), graph.define(I64, 0));
        let next = count_up(graph, current, conditions);
        self.tallies.push((conditions.to_vec(), Carried { initial, current, next, last }));
        current
    }

    /// Has a span checked on entry, as part of a known one if it can be.
    fn cover(&mut self, span: Span) {
        // A held field may lie between two accesses that stand still.
        let may_share = self.fields.is_empty() || self.graph.as_const(span.key.1[0]) != Some(0);
        let shares = |known: &&mut Span| {
            known.key == span.key
                && known.field == span.field
                && (may_share || known.start == span.start)
        };
        match self.spans.iter_mut().find(shares) {
            Some(known) => {
                (known.low, known.high) = (known.low.min(span.low), known.high.max(span.high));
                known.start = known.start.min(span.start);
            }
            None => self.spans.push(span),
        }
    }

    /// What is checked up front must not change afterwards.
    fn assert_invariant(&self, expr: Expr, ty: Type) {
        assert!(self.graph.is_invariant(expr) && self.graph.ty(expr) == ty);
    }
}
