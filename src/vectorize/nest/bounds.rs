//! Bounds the values that an integer takes in a whole nest, in terms of what is known before it.
//!
//! With `k` below `n` and `j` below `m`, `b + 4 * (k * m + j)` lies in the [`Span`] that starts at
//! `b` and has the width `4 * ((n - 1) * m + m - 1)`. Such arithmetic is right only while nothing
//! overflows, so each count and factor is checked to be small before the nest starts.

use super::form::{Count, InnerLoop, Nest, as_local};
use crate::ir::{Op, Signedness};
use crate::vectorize::graph::{BOOL, Expr, Graph, Interval, Kind, LocalId, Order, is_int};
use crate::vectorize::legality::Assumptions;
use cranelift_codegen::ir::condcodes::IntCC;
use cranelift_codegen::ir::types::I64;
use rustc_hash::FxHashMap;
use smallvec::{SmallVec, smallvec};

/// A product of two numbers of this many bits leaves room for many sums.
const SMALL_BITS: u32 = 28;

/// The values from `low` to `low + width`.
#[derive(Clone)]
pub(super) struct Span {
    /// It has the type of the value, and wraps as that does.
    pub low: Expr,
    /// A non-negative `i64`.
    pub width: Expr,
    /// If known, each value is `low` plus multiples of these.
    pub strides: Option<SmallVec<[Expr; 2]>>,
}

/// A loop's test, as a distance that falls by a step in each iteration.
struct Countdown {
    distance: Expr,
    /// The distance in the first iteration.
    first: Expr,
    step: Expr,
    /// Without one, the test is for inequality.
    order: Option<Order>,
}

pub(super) struct Bounds<'a> {
    pub graph: &'a mut Graph,
    pub assumed: &'a mut Assumptions,
    nest: &'a Nest,
    /// The last value of each counter, and of the lanes' own, at the current statement.
    last: FxHashMap<LocalId, Expr>,
    last_lane: Expr,
    known: FxHashMap<Expr, Option<Span>>,
    /// Values that must lie below `2^SMALL_BITS`, which one check covers.
    small: Vec<Expr>,
}

impl<'a> Bounds<'a> {
    pub fn new(graph: &'a mut Graph, assumed: &'a mut Assumptions, nest: &'a Nest) -> Self {
        let last_lane = graph.with_const(Op::Isub, nest.count, 1);
        let (last, known, small) = Default::default();
        let mut bounds = Self { graph, assumed, nest, last, last_lane, known, small };
        bounds.require_small(nest.count);
        bounds
    }

    /// Adds the check that the results so far rest on.
    pub fn finish(self) {
        let all = self.small.into_iter().reduce(|a, b| self.graph.binary(Op::Bor, a, b));
        if let Some(all) = all {
            let is_small = self.graph.compare(IntCC::UnsignedLessThan, all, 1 << SMALL_BITS);
            self.assumed.require(self.graph, is_small);
        }
    }

    pub fn require_small(&mut self, value: Expr) {
        if !self.graph.fits(value, SMALL_BITS, Signedness::Unsigned) && !self.small.contains(&value)
        {
            self.small.push(value);
        }
    }

    /// Says how far a loop's counter gets at the statements that follow, if that is known.
    pub fn set_last(&mut self, inner: &InnerLoop, last: Option<Expr>) {
        let id = as_local(self.graph, inner.counter).expect("a counter is a local");
        match last {
            Some(last) => self.last.insert(id, last),
            None => self.last.remove(&id),
        };
        self.known.clear();
    }

    /// Runs `attempt`, and takes back its checks if it fails.
    pub fn tentatively<T>(&mut self, attempt: impl FnOnce(&mut Self) -> Option<T>) -> Option<T> {
        let (checks, small) = (self.assumed.checks.len(), self.small.len());
        let result = attempt(self);
        if result.is_none() {
            self.assumed.checks.truncate(checks);
            self.small.truncate(small);
            self.known.clear();
        }
        result
    }

    pub fn span(&mut self, expr: Expr) -> Option<Span> {
        if self.graph.is_fixed(expr) {
            return Some(Span {
                low: expr,
                width: self.graph.int(I64, 0),
                strides: Some(smallvec![]),
            });
        }
        if let Some(known) = self.known.get(&expr) {
            return known.clone();
        }
        let span = self.tentatively(|this| this.by_operands(expr)).or_else(|| self.by_type(expr));
        self.known.insert(expr, span.clone());
        span
    }

    fn by_operands(&mut self, expr: Expr) -> Option<Span> {
        let ty = Some(self.graph.ty(expr)).filter(|&ty| is_int(ty))?;
        if let Some(id) = as_local(self.graph, expr) {
            if let Some(&last) = self.last.get(&id) {
                return Some(self.counter(last));
            }
            let mut results = self.nest.loops.values().flat_map(|inner| &inner.results);
            return self.span(results.find(|result| result.local == expr)?.value);
        }
        match self.graph.kind(expr) {
            Kind::Affine { start, step } => {
                let mut lanes = self.counter(self.last_lane);
                lanes.low = self.graph.int(ty, 0);
                let (start, travel) = (self.span(start)?, self.times(lanes, step)?);
                Some(self.sum(start, travel))
            }
            Kind::Binary(Op::Iadd, a, b) => {
                // Sums of such values are not gathered into terms, so each could double a width.
                let may_double = self.graph.varies(a) && self.graph.varies(b);
                let (a, b) = (self.span(a)?, self.span(b)?);
                if may_double {
                    self.require_small(a.width);
                    self.require_small(b.width);
                }
                Some(self.sum(a, b))
            }
            Kind::Binary(Op::Imul | Op::Ishl, a, b) => {
                let (a, b) = match self.graph.split_factor(expr) {
                    (rest, factor) if rest != expr => (rest, self.graph.int(ty, factor)),
                    _ if self.graph.as_binary(Op::Ishl, expr).is_some() => return None,
                    _ if !self.graph.is_fixed(b) => (b, a),
                    _ => (a, b),
                };
                let a = self.span(a)?;
                self.times(a, b)
            }
            Kind::Unary(Op::Ireduce, a) => {
                let span = self.span(a)?;
                Some(Span { low: self.graph.unary(Op::Ireduce, ty, span.low), ..span })
            }
            Kind::Unary(Op::Sextend | Op::Uextend, _) => {
                let (sign, narrow) = self.graph.as_extension(expr)?;
                let span = self.unwrapped(narrow, sign)?;
                Some(Span { low: self.graph.unary(Op::Ireduce, ty, span.low), ..span })
            }
            Kind::Ternary(Op::Select, _, a, b) => {
                let (a, b) = (self.span(a)?, self.span(b)?);
                Some(self.hull(a, b))
            }
            _ => None,
        }
    }

    /// The span of a value with few possibilities, such as a byte.
    fn by_type(&mut self, expr: Expr) -> Option<Span> {
        let ty = Some(self.graph.ty(expr)).filter(|&ty| is_int(ty))?;
        let Interval { low, high } = self.graph.bounds(expr, Signedness::Signed);
        let width = i64::from(u16::try_from(high - low).ok()?);
        Some(Span {
            low: self.graph.int(ty, low as i64),
            width: self.graph.int(I64, width),
            strides: None,
        })
    }

    fn counter(&mut self, last: Expr) -> Span {
        let [low, one] = [0, 1].map(|value| self.graph.int(I64, value));
        Span { low, width: last, strides: Some(smallvec![one]) }
    }

    fn sum(&mut self, a: Span, b: Span) -> Span {
        let strides = a.strides.zip(b.strides).map(|(a, b)| a.into_iter().chain(b).collect());
        Span { low: self.graph.add(a.low, b.low), width: self.graph.add(a.width, b.width), strides }
    }

    /// A factor that is no constant must not be negative, unless it has a negative constant part.
    fn times(&mut self, mut span: Span, factor: Expr) -> Option<Span> {
        if !self.graph.is_fixed(factor) {
            return None;
        }
        let ty = self.graph.ty(factor);
        let is_negative =
            self.graph.as_const(factor).unwrap_or(self.graph.split_factor(factor).1) < 0;
        let mut magnitude = factor;
        if is_negative {
            let width = self.graph.unary(Op::Ireduce, ty, span.width);
            span.low = self.graph.add(span.low, width);
            magnitude = self.graph.unary(Op::Ineg, ty, factor);
        }
        let magnitude = self.graph.resize(I64, Signedness::Signed, magnitude);
        self.require_small(magnitude);
        self.require_small(span.width);
        for stride in span.strides.iter_mut().flatten() {
            *stride = self.graph.mul(*stride, magnitude);
        }
        let (low, width) =
            (self.graph.mul(span.low, factor), self.graph.mul(span.width, magnitude));
        Some(Span { low, width, ..span })
    }

    fn hull(&mut self, a: Span, b: Span) -> Span {
        let lead = self.graph.sub(b.low, a.low);
        let lead = self.graph.resize(I64, Signedness::Signed, lead);
        let shifted = self.graph.with_const(Op::Iadd, lead, 1 << (SMALL_BITS - 1));
        self.require_small(shifted);
        let graph = &mut *self.graph;
        let (back, end) = (graph.with_const(Op::Smin, lead, 0), graph.add(lead, b.width));
        let end = graph.binary(Op::Smax, a.width, end);
        let narrow = graph.unary(Op::Ireduce, graph.ty(a.low), back);
        Span { low: graph.add(a.low, narrow), width: graph.sub(end, back), strides: None }
    }

    /// The span as `i64`s, behind a check that no value wraps if it is read with this sign.
    fn unwrapped(&mut self, expr: Expr, sign: Signedness) -> Option<Span> {
        let span = self.span(expr)?;
        let low = self.graph.resize(I64, sign, span.low);
        // Half of a 64-bit range is plenty, and leaves differences room.
        let all = Interval::of_width(self.graph.ty(expr).bits().min(62), sign);
        let graph = &mut *self.graph;
        let above_least = graph.with_const(Op::Isub, low, all.low as i64);
        let top = graph.add(above_least, span.width);
        let both = graph.binary(Op::Bor, above_least, top);
        let fits = graph.compare(IntCC::UnsignedLessThanOrEqual, both, (all.high - all.low) as i64);
        self.assumed.require(graph, fits);
        Some(Span { low, ..span })
    }

    /// The span of `greater - less`, as `i64`s that do not wrap.
    fn margin(&mut self, order: Order, difference: Expr) -> Option<Span> {
        let ends =
            [self.unwrapped(order.less, order.sign)?, self.unwrapped(order.greater, order.sign)?];
        // Operands that start near each other are as far apart as their difference says.
        let gap = self.graph.sub(ends[1].low, ends[0].low);
        let span = self.span(difference)?;
        if self.graph.ty(difference) != I64 {
            let shifted = self.graph.with_const(Op::Iadd, gap, 1 << (SMALL_BITS - 1));
            for value in [shifted, ends[0].width, ends[1].width, span.width] {
                self.require_small(value);
            }
            if self.graph.ty(difference).bits() <= SMALL_BITS + 2 {
                return None;
            }
        }
        Some(Span { low: self.graph.resize(I64, Signedness::Signed, span.low), ..span })
    }

    /// Requires what makes `condition` hold throughout the nest.
    pub fn prove(&mut self, condition: Expr) -> Option<()> {
        let mut parts = SmallVec::<[Expr; 4]>::new();
        for part in self.graph.conjuncts(condition) {
            let opposite = self.graph.not(part);
            match self.graph.as_binary(Op::Bor, opposite) {
                Some((a, b)) => parts.extend([a, b].map(|either| self.graph.not(either))),
                None => parts.push(part),
            }
        }
        for part in parts {
            let holds = if self.graph.is_fixed(part) { part } else { self.enough_for(part)? };
            self.assumed.require(self.graph, holds);
        }
        Some(())
    }

    /// A condition on what is known before the nest, under which `part` always holds.
    fn enough_for(&mut self, part: Expr) -> Option<Expr> {
        // It takes only one of these to be false, as when a divisor is not -1.
        let opposite = self.graph.not(part);
        let mut parts = self.graph.conjuncts(opposite).into_iter();
        if let Some(fixed) = parts.find(|&it| self.graph.is_fixed(it)) {
            return Some(self.graph.not(fixed));
        }
        let order = self.graph.as_order(part)?;
        let difference = self.graph.sub(order.greater, order.less);
        let least = self.margin(order, difference)?.low;
        Some(self.graph.compare(IntCC::SignedGreaterThanOrEqual, least, order.strict.into()))
    }

    /// Whether a loop's only test is of its counter against a bound that is known before the nest.
    pub fn is_regular(&mut self, inner: &InnerLoop) -> bool {
        let Kind::Icmp(_, a, b) = self.graph.kind(inner.stay) else { return false };
        let (distance, zero) = (self.graph.sub(a, b), self.graph.int(I64, 0));
        let first = self.graph.substitute(distance, inner.counter, zero);
        self.graph.is_fixed(first)
    }

    /// The most back edges that an inner loop takes, in any lane and at any time.
    pub fn back_edges(&mut self, inner: &InnerLoop) -> Option<Expr> {
        // A loop that is never entered may have any count.
        let mut is_entered = self.graph.bool(true);
        for part in self.graph.conjuncts(inner.when) {
            if self.graph.is_fixed(part) {
                is_entered = self.graph.and(is_entered, part);
            }
        }
        let tests = self.graph.conjuncts(inner.stay).into_iter();
        let mut counts = tests
            .filter_map(|test| self.tentatively(|this| this.until_false(inner, test, is_entered)));
        counts.next()
    }

    /// The count of a loop whose [back edges](Self::back_edges) are bounded, if its only test is
    /// of its counter, against a bound that it does not change.
    pub fn count(&mut self, inner: &InnerLoop) -> Option<Count> {
        let Countdown { first, step, order, .. } = self.countdown(inner, inner.stay)?;
        let step = self.graph.as_const(step)?;
        // The distances of a tile's lanes must not wrap.
        let has_room = match self.graph.ty(first).bits() {
            32 => step <= 8,
            bits => bits == 64,
        };
        let rounding = order.map_or(0, |order| step - i64::from(order.strict));
        (has_room && self.graph.is_affine(first) && !self.moves_with(inner, first))
            .then_some(Count { distance: first, rounding, step })
    }

    fn moves_with(&self, inner: &InnerLoop, expr: Expr) -> bool {
        self.nest.owner(self.graph, expr) == self.nest.owner(self.graph, inner.counter)
    }

    fn countdown(&mut self, inner: &InnerLoop, test: Expr) -> Option<Countdown> {
        let Kind::Icmp(cc, a, b) = self.graph.kind(test) else { return None };
        let order = Order::new(cc, a, b);
        if order.is_none() && cc != IntCC::NotEqual {
            return None;
        }
        let (less, greater) = order.map_or((a, b), |order| (order.less, order.greater));
        let mut distance = self.graph.sub(greater, less);
        let mut step = self.fall(distance, inner.counter)?;
        if order.is_none() && self.graph.as_const(step)? < 0 {
            let ty = self.graph.ty(step);
            [distance, step] = [distance, step].map(|it| self.graph.unary(Op::Ineg, ty, it));
        }
        let zero = self.graph.int(I64, 0);
        let first = self.graph.substitute(distance, inner.counter, zero);
        Some(Countdown { distance, first, step, order })
    }

    fn until_false(&mut self, inner: &InnerLoop, test: Expr, is_entered: Expr) -> Option<Expr> {
        if let Kind::Icmp(IntCC::Equal, a, b) = self.graph.kind(test) {
            // Optimizers spell a loop of two iterations so.
            let distance = self.graph.sub(a, b);
            let (fall, zero) = (self.fall(distance, inner.counter)?, self.graph.int(I64, 0));
            let first = self.graph.substitute(distance, inner.counter, zero);
            let is_twice =
                self.graph.as_const(fall).is_some() && self.graph.as_const(first) == Some(0);
            return is_twice.then(|| self.graph.int(I64, 1));
        }
        let Countdown { distance, first, step, order } = self.countdown(inner, test)?;
        if order.is_none() && self.moves_with(inner, first) {
            // The counter could step over a bound that moves.
            return None;
        }
        let zero = self.graph.int(I64, 0);
        let wide_step = self.graph.resize(I64, Signedness::Unsigned, step);
        let below_step = self.graph.with_const(Op::Isub, wide_step, 1);
        self.require_small(below_step);
        let divisor = self.graph.with_const(Op::Umax, wide_step, 1);

        let span = self.span(first)?;
        let low = self.graph.resize(I64, Signedness::Signed, span.low);
        let mut most = self.graph.add(low, span.width);
        match order {
            Some(order) if order.strict => most = self.graph.add(most, below_step),
            Some(_) => most = self.graph.add(most, wide_step),
            None => self.require_landing(inner, (first, low), step, is_entered)?,
        }
        let most = self.graph.with_const(Op::Smax, most, 0);
        let count = self.graph.binary(Op::Udiv, most, divisor);
        let count = self.graph.select(is_entered, count, zero);
        self.require_small(count);
        if let Some(order) = order {
            // The operands must get there without wrapping.
            self.set_last(inner, Some(count));
            self.margin(order, distance)?;
        }
        Some(count)
    }

    /// Requires that `distance`, whose least value is `low`, falls to exactly zero.
    fn require_landing(
        &mut self,
        inner: &InnerLoop,
        (distance, low): (Expr, Expr),
        step: Expr,
        is_entered: Expr,
    ) -> Option<()> {
        let graph = &mut *self.graph;
        let size = graph.as_const(step).filter(|&size| size > 0)?;
        let mut lands = graph.bool(true);
        if !(size.unsigned_abs().is_power_of_two() && graph.low_zeros(distance) >= size.ilog2()) {
            if !graph.is_fixed(distance) {
                return None;
            }
            let rest = graph.binary(Op::Urem, distance, step);
            lands = graph.compare(IntCC::Equal, rest, 0);
        }
        // The guard of a triangular loop keeps out the rows that have no iteration.
        let trips = graph.add(distance, step);
        let excludes_none = |graph: &mut Graph, part: Expr| match graph.kind(part) {
            Kind::Icmp(cc, a, b)
                if cc == IntCC::NotEqual || Order::new(cc, a, b).is_some_and(|it| it.strict) =>
            {
                [graph.sub(a, b), graph.sub(b, a)].contains(&trips)
            }
            _ => false,
        };
        let is_guarded =
            graph.conjuncts(inner.when).into_iter().any(|part| excludes_none(graph, part));
        let is_ahead =
            graph.compare(IntCC::SignedGreaterThanOrEqual, low, if is_guarded { -size } else { 0 });
        let (is_skipped, is_sound) = (graph.not(is_entered), graph.and(lands, is_ahead));
        let check = graph.or(is_skipped, is_sound);
        self.assumed.require(graph, check);
        Some(())
    }

    /// How much `expr` falls with each step of `counter`, if that is known before the nest.
    pub fn fall(&mut self, expr: Expr, counter: Expr) -> Option<Expr> {
        let graph = &mut *self.graph;
        let is_linear = |part: &Expr| match graph.kind(*part) {
            Kind::Binary(Op::Imul, a, b) => !(graph[a].is_local && graph[b].is_local),
            Kind::Affine { .. } | Kind::Binary(Op::Iadd, ..) | Kind::Unary(Op::Ireduce, _) => true,
            _ => {
                !graph.reachable([*part], |info| info.is_local)[..].contains(&counter)
                    || *part == counter
            }
        };
        if graph.ty(expr) == BOOL
            || !graph.reachable([expr], |info| info.is_local).iter().all(is_linear)
        {
            return None;
        }
        let [first, second] = [0, 1].map(|number| {
            let number = graph.int(I64, number);
            graph.substitute(expr, counter, number)
        });
        let fall = graph.sub(first, second);
        (graph.is_fixed(fall) && graph.as_const(fall) != Some(0)).then_some(fall)
    }
}
