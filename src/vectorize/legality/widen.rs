//! Sees through the extension of a narrow counter, by assuming that it does not wrap.
//!
//! `base + uextend(i) * 4` is a stride only while `i` does not pass zero. Such an extension in an
//! address or an exit test becomes a 64-bit affine value, and a check before the vector loop
//! makes sure that it stays in the narrow type's range. Likewise, a counter that becomes a float
//! is taken to stay small.

use super::Assumptions;
use super::body::{Body, Open};
use crate::ir::{Op, Signedness, sign_extend};
use crate::vectorize::graph::{BOOL, Expr, Graph, Info, Interval, Kind};
use cranelift_codegen::ir::Type;
use cranelift_codegen::ir::condcodes::IntCC;
use cranelift_codegen::ir::types::{I32, I64};

/// Counters that move together, a constant apart. They are measured from one of them, so that
/// their distances stay known, and need one check.
struct Family {
    /// What their starts share, with their step and sign.
    key: (Expr, Expr, Signedness),
    ty: Type,
    /// The constant in the first member's start.
    offset: i64,
    /// That start, extended.
    anchor: Expr,
    /// How far the members lie from it.
    spread: Interval,
}

/// The counters that have been assumed not to wrap.
#[derive(Default)]
pub(super) struct Widened(Vec<Family>);

pub(super) fn widen(graph: &mut Graph, open: &mut Open) -> Widened {
    let stays = || open.exits.iter().map(|exit| exit.stay);
    let loads = graph.reachable(open.body.loads.iter().copied(), |_| true);
    let loaded = loads.into_iter().filter_map(|expr| match graph.kind(expr) {
        Kind::Load(load) => Some(load.address),
        _ => None,
    });
    let roots = loaded.chain(open.body.stores.iter().map(|store| store.address)).chain(stays());
    let wanted = graph.reachable(roots, is_linear);

    // An index narrower than the loop's counter is meant to wrap.
    let counters = graph.reachable(stays(), is_linear).into_iter();
    let counters = counters.filter(|&expr| matches!(graph.kind(expr), Kind::Affine { .. }));
    let least_bits = counters.map(|expr| graph.ty(expr).bits()).fold(32, u32::min);

    let mut widened = Widened::default();
    if wanted.iter().any(|&expr| graph.varies(expr) && graph.as_extension(expr).is_some()) {
        open.rewrite(graph, |graph, expr, kind| {
            let (sign, _) = graph.as_extension(expr)?;
            let Kind::Unary(_, narrow) = kind else { return None };
            wanted.binary_search(&expr).ok().filter(|_| graph.ty(narrow).bits() >= least_bits)?;
            let wide = widened.extend(graph, narrow, sign)?;
            Some(graph.unary(Op::Ireduce, graph.ty(expr), wide))
        });
    }
    widened
}

/// Converts counters to floats from signed 32 bits, the one form that every target has, given
/// that `count` iterations keep them in that range.
pub(super) fn narrow_conversions(
    graph: &mut Graph,
    body: &mut Body,
    count: Expr,
    assumed: &mut Assumptions,
) {
    /// A loop that is longer than its counter allows stays scalar, so that must be rare.
    const LONG_ENOUGH: i64 = 1 << 28;
    if !graph.has(|kind| matches!(kind, Kind::Unary(Op::FcvtFromSint | Op::FcvtFromUint, _))) {
        return;
    }
    body.rewrite(graph, |graph, expr, kind| {
        let Kind::Unary(Op::FcvtFromSint | Op::FcvtFromUint, counter) = kind else { return None };
        let Kind::Affine { start, step } = graph.kind(counter) else { return None };
        let (start @ 0.., step @ 1..) = (graph.as_const(start)?, graph.as_const(step)?) else {
            return None;
        };
        let most = (i64::from(i32::MAX) - start) / step + 1;
        let stays_small = graph.compare(IntCC::UnsignedLessThanOrEqual, count, most);
        if most < LONG_ENOUGH || graph.ty(counter).bits() < 32 || graph.is_false(stays_small) {
            return None;
        }
        let narrow = graph.unary(Op::Ireduce, I32, counter);
        let converted = graph.unary(Op::FcvtFromSint, graph.ty(expr), narrow);
        if converted != expr {
            assumed.require(graph, stays_small);
        }
        Some(converted)
    });
}

/// Whether an expression is affine if its operands are, or is an exit's test of such values.
fn is_linear(info: &Info) -> bool {
    matches!(
        info.kind,
        Kind::Icmp(..)
            | Kind::AtCursor(..)
            | Kind::Unary(Op::Uextend | Op::Sextend | Op::Ireduce | Op::Ineg | Op::Bnot, _)
            | Kind::Binary(Op::Iadd | Op::Isub | Op::Imul | Op::Ishl | Op::Bor, ..)
    ) || (matches!(info.kind, Kind::Binary(Op::Band, ..)) && info.ty == BOOL)
}

impl Widened {
    /// An affine value as an `i64`, assuming that it does not wrap.
    pub fn extend(&mut self, graph: &mut Graph, narrow: Expr, sign: Signedness) -> Option<Expr> {
        let Kind::Affine { start, step } = graph.kind(narrow) else { return None };
        let ty = graph.ty(narrow);
        let step = graph.resize(I64, Signedness::Signed, step);
        let (shared, mut offset) = graph.split_offset(start);
        let is_known = graph.as_const(start).is_some();
        if is_known {
            // As in `if i > 0 { a[i - 1] }`, the wrap may be in an iteration that does not count.
            offset = graph.bounds(start, sign).low as i64;
            let second = i128::from(offset) + i128::from(graph.as_const(step).unwrap_or(0));
            Interval::new(second, second).fits(ty.bits(), sign).then_some(())?;
        }

        let key = (shared, step, sign);
        let position = self.0.iter().position(|family| family.key == key).unwrap_or_else(|| {
            let anchor = graph.resize(I64, sign, start);
            self.0.push(Family { key, ty, offset, anchor, spread: Interval::new(0, 0) });
            self.0.len() - 1
        });
        let family = &mut self.0[position];
        let distance = offset - family.offset;
        let distance = if is_known { distance } else { sign_extend(distance as u64, ty.bits()) };
        family.spread = family.spread.hull(Interval::new(distance.into(), distance.into()));
        let start = graph.with_const(Op::Iadd, family.anchor, distance);
        Some(graph.affine(start, step))
    }

    /// Requires that nothing wraps in the first `count` iterations, of which there is at least one.
    pub fn require(&self, graph: &mut Graph, count: Expr, assumed: &mut Assumptions) {
        let last = graph.with_const(Op::Isub, count, 1);
        self.0.iter().for_each(|family| family.require(graph, last, assumed));
    }

    /// Requires that the counters which `expr` was derived from have not wrapped at the start.
    pub fn require_at_start(&self, graph: &mut Graph, expr: Expr, assumed: &mut Assumptions) {
        let (inputs, first) = (graph.reachable([expr], |_| true), graph.int(I64, 0));
        for family in self.0.iter().filter(|family| family.spread != Interval::new(0, 0)) {
            if inputs.contains(&family.anchor) || graph.as_const(family.anchor).is_some() {
                family.require(graph, first, assumed);
            }
        }
    }
}

impl Family {
    /// Requires that no member wraps up to the iteration `last`.
    fn require(&self, graph: &mut Graph, last: Expr, assumed: &mut Assumptions) {
        let &Family { key: (_, step, sign), ty, anchor, spread, .. } = self;
        // A quarter of the range of an `i64` leaves room to see it overflow.
        let all = Interval::of_width(ty.bits().min(62), sign);
        let travel = graph.mul(step, last);
        let (back, forth) = assumed.split_travel(graph, step, travel);
        let [lowest, highest] = [back, forth].map(|travel| graph.add(anchor, travel));
        let least = (all.low - spread.low) as i64;
        let most = (all.high - spread.high) as i64;
        let checks = [
            graph.compare(IntCC::SignedGreaterThanOrEqual, lowest, least),
            graph.compare(IntCC::SignedLessThanOrEqual, highest, most),
        ];
        checks.into_iter().for_each(|check| assumed.require(graph, check));
    }
}
