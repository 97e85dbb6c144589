//! Writes a loop that already uses 128-bit vectors, with an iteration in each segment.

use super::Emitter;
use super::vector::Vector;
use super::writer::{Writer, operation};
use crate::ir::types::{GRANULE_BITS, I8X2XN};
use crate::ir::{
    Access, Addresses, Node, Op, Passthru, Picks, Scale, Signedness, VectorType, low_bits,
};
use crate::vectorize::graph::{Expr, Half, Kind, SegmentOp};
use crate::vectorize::legality::{Direction, Pattern, Term, WideAccess};
use crate::vectorize::plan::{
    SEGMENT_LANES, Update, is_contiguous, moves_as_segment, scattered_type,
};
use cranelift_codegen::ir::types::I64;
use cranelift_codegen::ir::{Type, Value};
use smallvec::SmallVec;

/// The type that holds an iteration's `ty` for each `vscale`.
fn widened(ty: Type) -> Type {
    let lanes = if ty.is_vector() { ty.lane_count() } else { GRANULE_BITS / ty.bits() };
    I8X2XN.with_lane(ty.lane_type()).with_lanes(lanes)
}

impl Writer<'_> {
    fn unary(&mut self, op: Op, ty: Type, a: Value) -> Value {
        if op == Op::Bitcast && self.ty(a) == ty {
            a
        } else {
            self.typed(ty, Node::Unary { op, a })
        }
    }

    fn uniform(&mut self, ty: Type, value: i64) -> Value {
        let a = self.int(ty.lane_type(), value);
        self.unary(Op::Splat, ty, a)
    }

    fn shuffle(&mut self, a: Value, b: Value, source: impl Fn(usize) -> usize) -> Value {
        let picks = Picks::from_fn(self.ty(a).lanes() as usize, source);
        self.node(Node::Shuffle { a, b, picks })
    }

    /// `op` on one segment or on several, giving a `ty`.
    pub(super) fn on_segments(&mut self, op: SegmentOp, ty: Type, a: Value, b: Value) -> Value {
        let from = self.ty(a);
        let count = from.lanes() as usize;
        match op {
            SegmentOp::Icmp(cc) => self.icmp(cc, a, b),
            SegmentOp::Fcmp(cc) => self.node(Node::FloatCompare { cc, a, b }),
            SegmentOp::Shuffle(picks) => self.node(Node::Shuffle { a, b, picks }),
            SegmentOp::Extract(lane) if ty.is_vector() => self.shuffle(a, a, |_| lane.into()),
            SegmentOp::Extract(lane) => {
                let lane = self.int(I64, lane.into());
                self.op(Op::ExtractLane, [a, lane])
            }
            SegmentOp::Widen(sign, half) => {
                let first = if half == Half::Low { 0 } else { count / 2 };
                let upper = if sign == Signedness::Signed { a } else { self.uniform(from, 0) };
                let pairs = self.shuffle(a, upper, |i| first + i / 2 + i % 2 * count);
                let wide = self.unary(Op::Bitcast, ty, pairs);
                if sign == Signedness::Unsigned {
                    return wide;
                }
                let amount = self.uniform(ty, from.lane_bits().into());
                self.op(Op::Sshr, [wide, amount])
            }
            SegmentOp::Narrow(saturation) => {
                let ones = low_bits(ty.lane_bits()) as i64;
                let bounds: &[_] = match saturation {
                    Op::SnarrowSat => &[(Op::Smax, !(ones / 2)), (Op::Smin, ones / 2)],
                    Op::UnarrowSat => &[(Op::Smax, 0), (Op::Smin, ones)],
                    _ => &[(Op::Umin, ones)],
                };
                let [a, b] = [a, b].map(|mut value| {
                    for &(op, bound) in bounds {
                        let bound = self.uniform(from, bound);
                        value = self.op(op, [value, bound]);
                    }
                    self.unary(Op::Bitcast, ty, value)
                });
                self.shuffle(a, b, |i| 2 * i)
            }
        }
    }

    /// Takes each segment of these vectors into `total` by `op`, in the order of the iterations.
    pub(super) fn fold_segments(&mut self, op: Op, total: Value, vectors: &[Value]) -> Value {
        let step = |out: &mut Self, index: Value, total: Value| {
            vectors.iter().fold(total, |total, &vector| {
                let segment = out.op(Op::ExtractSegment, [vector, index]);
                out.op(op, [total, segment])
            })
        };
        let Some(count) = self.width.vscale else {
            let count = self.lanes();
            return self.fold_range((0, count, 1), total, step);
        };
        (0..count).fold(total, |total, index| {
            let index = self.int(I64, index.into());
            step(self, index, total)
        })
    }

    /// The lanes of a `ty` that belong to its first `iterations`.
    fn first_segments(&mut self, ty: Type, iterations: Value) -> Value {
        let (a, b) = (self.int(I64, 0), self.times(iterations, ty.lanes().into()));
        self.typed(ty.mask(), Node::Binary { op: Op::LaneMask, a, b })
    }
}

impl Emitter<'_> {
    pub(super) fn has_segments(&self) -> bool {
        self.plan.body.lanes == SEGMENT_LANES
    }

    /// An invariant in every segment.
    pub(super) fn repeated(&mut self, expr: Expr) -> Value {
        let ty = self.out.graph.ty(expr);
        let (op, expr) = match self.out.graph.kind(expr) {
            Kind::Unary(Op::Splat, scalar) => (Op::Splat, scalar),
            _ => (if ty.is_vector() { Op::Repeat } else { Op::Splat }, expr),
        };
        let a = self.out.invariant(expr);
        self.out.ahead(|out| out.unary(op, widened(ty), a))
    }

    pub(super) fn compute_segments(&mut self, vector: &mut Vector, expr: Expr) -> Value {
        let info = self.out.graph[expr];
        let ty = widened(info.ty);
        let operand = |(position, operand)| match info.kind {
            Kind::Ternary(Op::Select, ..) if position == 0 => self.out.invariant(operand),
            _ => self.value(vector, operand),
        };
        let operands: SmallVec<[_; 3]> =
            info.kind.operands().into_iter().enumerate().map(operand).collect();
        self.out.locate(info.origin);
        match info.kind {
            Kind::Unary(Op::Splat, _) => operands[0],
            Kind::Segment(op, ..) => self.out.on_segments(op, ty, operands[0], operands[1]),
            kind => self.out.typed(ty, operation(kind, &operands).expect("it has been planned")),
        }
    }

    /// The lanes of a `ty` that the loop has not run past, unless that is all of them.
    fn segment_mask(&mut self, vector: &Vector, ty: Type) -> Option<Value> {
        // The loop's own mask has a lane for each iteration, and more lanes than there are segments.
        let iterations = self.out.op(Op::MaskCount, [vector.mask?]);
        Some(self.out.first_segments(ty, iterations))
    }

    pub(super) fn update_segments(&mut self, vector: &mut Vector, slot: usize) -> Value {
        let accumulator = &self.plan.body.accumulators[slot];
        let is_ordered = matches!(accumulator.update, Update::OrderedSum(_));
        let op = if is_ordered { Op::Fadd } else { accumulator.update.join() };
        let mut terms = Vec::new();
        for Term { value, .. } in accumulator.update.terms() {
            let mut value = self.value(vector, value);
            if let Some(mask) = self.segment_mask(vector, widened(accumulator.ty)) {
                let identity = self.out.graph.identity(op, accumulator.ty);
                let identity = self.broadcast(identity);
                value = self.out.op(Op::MaskSelect, [mask, value, identity]);
            }
            terms.push(value);
        }
        if is_ordered {
            return self.out.fold_segments(op, vector.state[slot], &terms);
        }
        terms.into_iter().fold(vector.state[slot], |state, term| self.out.op(op, [state, term]))
    }

    pub(super) fn access_segments(&mut self, vector: &mut Vector, wide: &WideAccess) {
        let size = i64::from(wide.ty.bytes());
        let (start, stride) = match wide.pattern {
            Pattern::Records { start, descending } => {
                let span = size * wide.fields.len() as i64;
                (start, self.out.graph.int(I64, if descending { -span } else { span }))
            }
            Pattern::Strided { start, stride } => (start, stride),
            _ => unreachable!("the plan takes no other access"),
        };
        for (field, &expr) in (0..).zip(&wide.fields) {
            let Some(expr) = expr else { continue };
            let stored = (wide.direction == Direction::Store).then(|| self.value(vector, expr));
            let start = self.out.graph.with_const(Op::Iadd, start, field * size);
            self.out.locate(wide.inst);
            let loaded = match self.out.width.vscale {
                _ if is_contiguous(wide) => {
                    self.whole_register(vector, wide, (start, stride), stored)
                }
                Some(count) if vector.mask.is_none() && moves_as_segment(wide.ty) => {
                    self.segment_by_segment(vector, wide, (start, stride), stored, count)
                }
                _ => self.scattered_segments(vector, wide, (start, stride), stored),
            };
            vector.values.extend(loaded.map(|value| (expr, value)));
        }
    }

    fn whole_register(
        &mut self,
        vector: &Vector,
        wide: &WideAccess,
        (start, stride): (Expr, Expr),
        stored: Option<Value>,
    ) -> Option<Value> {
        let ty = widened(wide.ty);
        let access = Access::from(wide.flags.to_stock()).of_vector(ty);
        let (address, offset) = self.address(vector, start, stride);
        let node = match (self.segment_mask(vector, ty), stored) {
            (None, None) => Node::Load { access, address, offset },
            (None, Some(value)) => Node::Store { access, value, address, offset },
            (Some(mask), stored) => {
                let address = self.offset((address, offset));
                match stored {
                    None => Node::MaskedLoad { access, address, mask, passthru: Passthru::Zero },
                    Some(value) => Node::MaskedStore { access, value, address, mask },
                }
            }
        };
        self.result_of(ty, node)
    }

    fn result_of(&mut self, ty: Type, node: Node) -> Option<Value> {
        let inst = self.out.inst(ty, node);
        self.out.func.dfg.inst_results(inst).first().copied()
    }

    /// Makes each of `count` iterations' own access.
    fn segment_by_segment(
        &mut self,
        vector: &Vector,
        wide: &WideAccess,
        (mut start, stride): (Expr, Expr),
        stored: Option<Value>,
        count: u32,
    ) -> Option<Value> {
        let (ty, access) =
            (widened(wide.ty), Access::from(wide.flags.to_stock()).of_vector(wide.ty));
        let mut loaded = None;
        for number in 0..count.into() {
            let (address, offset) = self.address(vector, start, stride);
            start = self.out.graph.add(start, stride);
            let out = &mut self.out;
            if let Some(stored) = stored {
                let (op, index) = match wide.ty.is_vector() {
                    true => (Op::ExtractSegment, out.int(I64, number)),
                    false => (Op::ExtractLane, out.int(I64, number * i64::from(ty.lanes()))),
                };
                let value = out.op(op, [stored, index]);
                out.inst(wide.ty, Node::Store { access, value, address, offset });
                continue;
            }
            let own = out.typed(wide.ty, Node::Load { access, address, offset });
            let own = out.unary(if wide.ty.is_vector() { Op::Repeat } else { Op::Splat }, ty, own);
            loaded = Some(loaded.map_or(own, |earlier| {
                let number = out.int(I64, number);
                let is_earlier = out.first_segments(ty, number);
                out.op(Op::MaskSelect, [is_earlier, earlier, own])
            }));
        }
        loaded
    }

    /// A gather or a scatter. All the lanes of a scalar have one address.
    fn scattered_segments(
        &mut self,
        vector: &Vector,
        wide: &WideAccess,
        (start, stride): (Expr, Expr),
        stored: Option<Value>,
    ) -> Option<Value> {
        let ty = widened(scattered_type(wide.ty));
        let within = if wide.ty.is_vector() { ty.lane_type().bytes() } else { 0 };
        let distance = self.out.invariant(stride);
        let index = self.out.ahead(|out| {
            let words = ty.with_lane(I64);
            let lanes = out.typed(words, Node::Nullary { op: Op::StepVector });
            let [shift, low, within] = [ty.lanes().ilog2(), ty.lanes() - 1, within]
                .map(|constant| out.uniform(words, constant.into()));
            let (iteration, lane) =
                (out.op(Op::Ushr, [lanes, shift]), out.op(Op::Band, [lanes, low]));
            let distance = out.unary(Op::Splat, words, distance);
            let parts = [out.op(Op::Imul, [iteration, distance]), out.op(Op::Imul, [lane, within])];
            out.op(Op::Iadd, parts)
        });
        let base = self.address(vector, start, stride);
        let (base, sign, scale) = (self.offset(base), Signedness::Signed, Scale::Bytes);
        let addresses = Addresses::Indexed { base, index, sign, scale };
        let access = Access::from(wide.flags.to_stock()).of_vector(ty);
        let mask = self.segment_mask(vector, ty);
        let mask =
            mask.unwrap_or_else(|| self.out.typed(ty.mask(), Node::Nullary { op: Op::MaskTrue }));
        let node = match stored.map(|value| self.out.unary(Op::Bitcast, ty, value)) {
            Some(value) => Node::Scatter { access, value, addresses, mask },
            None => Node::Gather { access, addresses, mask, passthru: Passthru::Zero },
        };
        let loaded = self.result_of(ty, node)?;
        Some(self.out.unary(Op::Bitcast, widened(wide.ty), loaded))
    }
}
