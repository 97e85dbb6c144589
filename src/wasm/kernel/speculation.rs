//! Keeps the accesses that a processor makes after a mispredicted branch away from the host's data.
//!
//! Wasmtime's own code can then reach the memory and the empty address space around it. A kernel's
//! addresses are 64-bit sums with no check of their own, so two things need care:
//!
//! - **A loop may seem to go on.** It gets only as far as the processor runs ahead. Where the guards
//!   are shorter than the distance that an address then moves, the difference becomes a margin that
//!   the kernel keeps from the ends of the memory.
//! - **The checks on entry may seem to pass.** So if they fail, a conditional move clears a mask, which sets each pointer to
//!   a harmless place, and each long or unknown stride to zero. That place is the start of the memory
//!   where the guards are long enough, and otherwise null, as it is for Wasmtime's own checks.

use super::MOST_LOOPS;
use super::bounds::direction;
use crate::wasm::expr::{Expr, Grant, Graph, signed};
use crate::wasm::image::Guards;
use crate::wasm::program::{Loop, Route, Statement, Strided};
use cranelift_codegen::ir::Opcode;
use cranelift_codegen::ir::types::{I32, I64};
use rustc_hash::FxHashMap;

/// How many turns of a loop a processor may run ahead. That is 1,024 instructions of a loop with only
/// a load, an addition, a comparison and a branch, which is more than any reorder buffer holds.
const TURNS_AHEAD: u64 = 256;

/// The longest constant stride that is not set to zero. The vectorizer needs to see such strides.
const SHORT_STRIDE: u64 = 256;

/// How far apart the accesses through one pointer may be, if that may be set to null.
const NEAR_NULL: u64 = 1 << 20;

/// Accesses that start less than this apart are taken to be to one element.
const LARGEST_RECORD: i64 = 64;

/// What an engine and a target allow a kernel.
#[derive(Clone, Copy)]
pub(super) struct Limits {
    pub guards: Guards,
    /// The most iterations in a vector.
    pub most_lanes: u64,
    pub counts_fuel: bool,
}

impl Limits {
    /// How far an address with these strides must keep from the start and from the end of the memory.
    pub fn margins(self, graph: &mut Graph, strides: &[Expr]) -> [Expr; 2] {
        let zero = graph.int(I64, 0);
        let (mut fall, mut rise) = (zero, zero);
        for &stride in strides {
            let (stride, falls) = direction(graph, stride);
            let travel = graph.with(Opcode::Imul, stride, TURNS_AHEAD * self.most_lanes);
            let (down, up) = (graph.select(falls, travel, zero), graph.select(falls, zero, travel));
            (fall, rise) = (graph.sub(fall, down), graph.add(rise, up));
        }

        let Guards { before, reservation, after } = self.guards;
        let (size, reservation) = (graph.granted(Grant::Size), graph.int(I64, reservation));
        let unused = graph.sub(reservation, size);
        let unused = graph.binary(Opcode::Smax, unused, zero);
        [(fall, before, zero), (rise, after, unused)].map(|(travel, guard, spare)| {
            if graph.as_const(travel).is_some_and(|travel| travel <= guard) {
                return zero;
            }
            let room = graph.with(Opcode::Iadd, spare, guard);
            let excess = graph.sub(travel, room);
            graph.binary(Opcode::Smax, excess, zero)
        })
    }

    /// How far the short strides of a nest, and the width of an access, may take it from its pointer.
    /// Only one of the loops around it has lanes.
    fn short_travel(self) -> u64 {
        SHORT_STRIDE * TURNS_AHEAD * (self.most_lanes + MOST_LOOPS as u64)
    }
}

/// Makes the pointers and strides that become harmless if the checks on entry fail.
pub(super) struct Guarding {
    /// An `i64` that is all ones if the kernel is to run any iteration, and otherwise zero.
    pub mask: Expr,
    /// Whether the harmless place is the start of the memory.
    has_long_guards: bool,
    /// How far past a pointer its accesses may start.
    spread: u64,
    /// Where the first of the strided accesses from each anchor starts.
    lowest: FxHashMap<Expr, i64>,
    /// The same for the accesses, by their anchors and starts, to the elements that a nest updates.
    accumulators: FxHashMap<(Expr, i64), i64>,
}

impl Guarding {
    pub fn new(graph: &mut Graph, root: &Loop<Route>, limits: Limits) -> Self {
        let (Guards { before, reservation, after }, travel) =
            (limits.guards, limits.short_travel());
        let has_long_guards = before >= travel && reservation + after >= travel + NEAR_NULL;
        let spread = if has_long_guards { reservation + after - travel } else { NEAR_NULL };

        let (mut places, mut updated) = (Vec::new(), Vec::new());
        for statement in root.all_loops().into_iter().flat_map(|it| &it.body) {
            if let Some(Route::Strided(strided)) = statement.place() {
                places.push((strided.anchor, strided.start()));
                if matches!(statement, Statement::Store { .. }) && is_repeated(graph, strided) {
                    updated.push((strided.anchor, strided.start()));
                }
            }
        }
        places.sort_unstable();
        let (mut lowest, mut accumulators) = (FxHashMap::default(), FxHashMap::default());
        let is_near = |a: &(Expr, i64), b: &(Expr, i64)| a.0 == b.0 && b.1 - a.1 < LARGEST_RECORD;
        for record in places.chunk_by(is_near) {
            let (anchor, first) = record[0];
            lowest.entry(anchor).or_insert(first);
            if record.iter().any(|place| updated.contains(place)) {
                accumulators.extend(record.iter().map(|&place| (place, first)));
            }
        }
        Self { mask: graph.define(I64, 0), has_long_guards, spread, lowest, accumulators }
    }

    /// The host address of `anchor + start`, as a guarded pointer and a constant to add. Accesses
    /// share a pointer where they can, so that the vectorizer knows how far apart they are.
    pub fn pointer(&self, graph: &mut Graph, anchor: Expr, start: i64) -> (Expr, u64) {
        let accumulator = self.accumulators.get(&(anchor, start));
        let lowest = accumulator.or(self.lowest.get(&anchor)).map_or(start, |&it| it.min(start));
        let rest = start.abs_diff(lowest) % self.spread;
        let (base, anchor) = (graph.granted(Grant::Base), graph.resize(I64, anchor));
        let origin = graph.with(Opcode::Iadd, anchor, start.cast_unsigned().wrapping_sub(rest));
        let base = if self.has_long_guards { base } else { self.guard(graph, base) };
        let origin = self.guard(graph, origin);
        let pointer = graph.add(base, origin);
        if accumulator.is_none() {
            return (pointer, rest);
        }
        // The vectorizer keeps an element in a register only if it seems to be of an array of its
        // own, and then checks that. This changes no address, but hides the base that all share.
        (graph.binary(Opcode::Umax, pointer, base), rest)
    }

    /// The stride to use in an address, as an `i32`.
    pub fn stride(&self, graph: &mut Graph, stride: Expr) -> Expr {
        match graph.as_const(stride) {
            Some(bits) if signed(I32, bits).unsigned_abs() <= SHORT_STRIDE => stride,
            _ => self.guard(graph, stride),
        }
    }

    /// A step as an `i64`, for an address that such steps move by at most `most` in an iteration.
    pub fn pace(&self, graph: &mut Graph, step: u64, most: u64) -> Expr {
        let step = graph.int(I64, step);
        if most <= SHORT_STRIDE { step } else { self.guard(graph, step) }
    }

    /// An integer, or zero if the kernel is to run no iteration.
    pub fn guard(&self, graph: &mut Graph, value: Expr) -> Expr {
        let mask = graph.resize(graph.ty(value), self.mask);
        graph.and(value, mask)
    }
}

/// Whether an access is in a nest, and its loop or the next around it does not move it.
fn is_repeated(graph: &Graph, Strided { strides, .. }: &Strided) -> bool {
    strides.len() > 1 && strides.iter().rev().take(2).any(|&it| graph.as_const(it) == Some(0))
}
