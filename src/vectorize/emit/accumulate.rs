//! Starts, updates and finishes what the vector loop carries in place of each scalar.

use super::Emitter;
use super::vector::Vector;
use super::writer::Writer;
use crate::ir::{Node, Op, Signedness, VectorType};
use crate::vectorize::graph::{BOOL, CarriedId, Expr, Kind, reduction_of};
use crate::vectorize::legality::{Argmin, Role, Term};
use crate::vectorize::plan::{Accumulator, Dot, Outcome, Update};
use cranelift_codegen::ir::condcodes::{FloatCC, IntCC};
use cranelift_codegen::ir::types::{I32, I64};
use cranelift_codegen::ir::{Type, Value};

impl Update {
    /// The operation that joins two partial results.
    pub(super) fn join(&self) -> Op {
        match *self {
            Self::Lanewise(op, _) => op,
            Self::AnyMatch(_) => Op::Bor,
            _ => Op::Iadd,
        }
    }
}

impl Emitter<'_> {
    /// The first accumulator of a carried value.
    pub(super) fn slot_of(&self, carried: CarriedId) -> usize {
        let mut accumulators = self.plan.body.accumulators.iter();
        accumulators.position(|found| found.carried == carried).expect("only an induction has none")
    }

    /// Each accumulator before the first vector.
    pub(super) fn initial_state(&mut self) -> Vec<Value> {
        let plan = self.plan;
        let start = |accumulator: &Accumulator| {
            let initial = plan.legal.carried[accumulator.carried].initial;
            match accumulator.update {
                Update::Lanewise(op, _) => {
                    let identity = self.out.graph.identity(op, accumulator.ty);
                    self.broadcast(identity)
                }
                Update::Dot(dot) => self.sparse_splat(accumulator.ty, dot.ways, 0),
                Update::Count(_) => self.out.ahead(|out| out.int(I64, 0)),
                Update::AnyMatch(_) => self.zeros(BOOL),
                Update::Recurrence(_) | Update::Argmin(..) | Update::Carry(..) => {
                    self.broadcast(initial)
                }
                Update::Position(..) => self.zeros(accumulator.ty),
                Update::Polynomial(..) => {
                    // The last lane is the one whose polynomial counts once.
                    let (a, b) = (self.zeros(accumulator.ty), self.broadcast(initial));
                    self.out.ahead(|out| out.node(Node::Splice { a, b, offset: 1 }))
                }
                _ => self.out.invariant(initial),
            }
        };
        plan.body.accumulators.iter().map(start).collect()
    }

    /// A constant in lanes of this type, one for every `ways` lanes of the loop.
    fn sparse_splat(&mut self, lane: Type, ways: u32, value: i64) -> Value {
        let ty = self.vector_type(lane).with_lanes(self.plan.body.lanes / ways);
        self.out.ahead(|out| {
            let a = out.int(lane, value);
            out.typed(ty, Node::Unary { op: Op::Splat, a })
        })
    }

    /// The accumulator in `slot` after this vector.
    pub(super) fn update(&mut self, vector: &mut Vector, slot: usize) -> Value {
        let Accumulator { ty, ref update, .. } = self.plan.body.accumulators[slot];
        let state = vector.state[slot];
        match *update {
            _ if self.has_segments() => self.update_segments(vector, slot),
            Update::Lanewise(op, ref terms) => {
                terms.iter().fold(state, |state, &term| self.take_in(vector, op, state, term))
            }
            Update::Dot(dot) => self.dot(vector, state, dot),
            Update::OrderedSum(ref terms) => self.ordered_sum(vector, ty, state, terms),
            Update::LastMatch(Term { when, value }) => {
                let (value, mask) = (self.value(vector, value), self.mask(vector, when));
                let mask = self.or_all_lanes(mask);
                let extract =
                    |out: &mut Writer| out.op(Op::ExtractLastActive, [value, mask, state]);
                if self.has_predication() {
                    return extract(&mut self.out);
                }
                let has_match = self.out.op(Op::MaskAny, [mask]);
                self.out.only_if(has_match, &[state], |out| vec![extract(out)])[0]
            }
            Update::Count(term) => {
                let mask = self.mask(vector, term.when);
                let mask = self.or_all_lanes(mask);
                let count = self.out.op(Op::MaskCount, [mask]);
                self.out.op(Op::Iadd, [state, count])
            }
            Update::AnyMatch(term) => {
                let mask = self.mask(vector, term.when);
                let mask = self.or_all_lanes(mask);
                self.out.op(Op::Bor, [state, mask])
            }
            Update::Argmin(argmin, value) | Update::Position(argmin, value) => {
                let (wins, value) = (self.mask(vector, argmin.wins), self.value(vector, value));
                let wins = self.or_all_lanes(wins);
                self.out.op(Op::MaskSelect, [wins, value, state])
            }
            Update::Carry(op, value) => {
                // This keeps the shuffles off the path from one vector to the next.
                let scanned = self.scan(vector, op, value);
                let last = self.out.op(Op::ExtractLast, [scanned]);
                let last = self.splat(last);
                self.out.op(op, [state, last])
            }
            Update::Polynomial(factor, value) => {
                let lanes = self.out.width.known_lanes().expect("the plan has checked");
                let power = self.out.graph.int(ty, factor.wrapping_pow(lanes));
                let operands = [state, self.broadcast(power)];
                let operands = [self.out.op(Op::Imul, operands), self.value(vector, value)];
                self.out.op(Op::Iadd, operands)
            }
            Update::Recurrence(next) => self.value(vector, next),
        }
    }

    fn take_in(&mut self, vector: &mut Vector, op: Op, state: Value, term: Term) -> Value {
        let value = self.arm(vector, term.when, term.value);
        let Some(mask) = self.mask(vector, term.when) else {
            return self.out.op(op, [state, value]);
        };
        if self.has_predication() {
            let updated = self.out.op(op, [state, value]);
            return self.out.op(Op::MaskSelect, [mask, updated, state]);
        }
        // This keeps the selection off the path from one vector to the next.
        let identity = self.out.graph.identity(op, self.out.graph.ty(term.value));
        let identity = self.broadcast(identity);
        let value = self.out.op(Op::MaskSelect, [mask, value, identity]);
        self.out.op(op, [state, value])
    }

    fn dot(&mut self, vector: &mut Vector, state: Value, dot: Dot) -> Value {
        let [mut a, b] = [dot.product.a, dot.product.b].map(|factor| self.value(vector, factor));
        let narrow = self.out.graph.ty(dot.product.a);
        if let Some(mask) = self.mask(vector, dot.when) {
            let zeros = self.zeros(narrow);
            a = self.out.op(Op::MaskSelect, [mask, a, zeros]);
        }
        let op = if dot.product.sign == Signedness::Signed { Op::Sdot } else { Op::Udot };
        if dot.ways <= 4 {
            return self.out.op(op, [state, a, b]);
        }
        let [zeros, ones] = [0, 1].map(|value| self.sparse_splat(I32, 4, value));
        let sums = self.out.op(op, [zeros, a, b]);
        self.out.op(op, [state, sums, ones])
    }

    fn ordered_sum(&mut self, vector: &mut Vector, ty: Type, sum: Value, terms: &[Term]) -> Value {
        let mut parts = Vec::new();
        for term in terms {
            let mask = self.mask(vector, term.when);
            parts.push([self.value(vector, term.value), self.or_all_lanes(mask)]);
        }
        // Perfect shuffles put all the terms of one lane before those of the next.
        if !parts.len().is_power_of_two() {
            let padding = [self.zeros(ty), self.zeros(BOOL)];
            parts.resize(parts.len().next_power_of_two(), padding);
        }
        for _ in 0..parts.len().ilog2() {
            let (front, back) = parts.split_at(parts.len() / 2);
            let pairs = front.iter().zip(back);
            let halves =
                pairs.flat_map(|pair| [Op::InterleaveLow, Op::InterleaveHigh].map(|op| (op, pair)));
            parts =
                halves.map(|(op, (a, b))| [0, 1].map(|i| self.out.op(op, [a[i], b[i]]))).collect();
        }
        let add =
            |sum, [value, mask]: [Value; 2]| self.out.op(Op::ReduceFaddOrdered, [sum, value, mask]);
        parts.into_iter().fold(sum, add)
    }

    /// The mask of the lane that the scalar loop would have kept, unless it kept none, and that
    /// iteration's number from 1, or else zero.
    fn winner(&mut self, argmin: Argmin, state: &[Value]) -> (Value, Value) {
        let slot = self.slot_of(argmin.holder);
        let (keys, positions) = (state[slot], state[slot + 1]);
        let none = self.zeros(self.plan.body.accumulators[slot + 1].ty);
        let has_won = self.out.icmp(IntCC::NotEqual, positions, none);
        let reduce = reduction_of(argmin.better).expect("a minimum or maximum has a reduction");
        let best = self.out.op(reduce, [keys, has_won]);
        let best = self.splat(best);
        let is_best = match self.out.ty(keys).has_int_lanes() {
            true => self.out.icmp(IntCC::Equal, keys, best),
            false => self.out.node(Node::FloatCompare { cc: FloatCC::Equal, a: keys, b: best }),
        };
        let tied = self.out.op(Op::Band, [has_won, is_best]);
        let position = self
            .out
            .op(if argmin.first_wins { Op::ReduceUmin } else { Op::ReduceUmax }, [positions, tied]);
        let (is_any, zero) =
            (self.out.op(Op::MaskAny, [tied]), self.out.int(self.out.ty(position), 0));
        let wanted = self.splat(position);
        let is_winner = self.out.icmp(IntCC::Equal, positions, wanted);
        (
            self.out.op(Op::Band, [tied, is_winner]),
            self.out.op(Op::Select, [is_any, position, zero]),
        )
    }

    /// What `value` was in the iteration with the best key, or else the carried value's first.
    fn at_winner(&mut self, id: CarriedId, argmin: Argmin, value: Expr, state: &[Value]) -> Value {
        let (winner, position) = self.winner(argmin, state);
        let initial = self.out.invariant(self.plan.legal.carried[id].initial);
        if id == argmin.holder || !self.out.graph.is_affine(value) {
            return self.out.op(Op::ExtractLastActive, [state[self.slot_of(id)], winner, initial]);
        }
        self.at_position(value, position, initial)
    }

    /// An affine `value` in the iteration with this number from 1, or `initial` if that is zero.
    fn at_position(&mut self, value: Expr, position: Value, initial: Value) -> Value {
        let (start, step) = self.out.graph.as_affine(value).expect("it is affine");
        let number = match self.out.ty(position) {
            I64 => position,
            _ => self.out.typed(I64, Node::Unary { op: Op::Uextend, a: position }),
        };
        let mut found = self.out.invariant(start);
        if self.out.graph.varies(value) {
            let before = self.out.graph.sub(start, step);
            let operands = [self.out.invariant(before), self.travel(number, step)];
            found = self.out.op(Op::Iadd, operands);
        }
        self.out.op(Op::Select, [position, found, initial])
    }

    /// Horner's rule over the lanes.
    fn evaluate_lanes(&mut self, ty: Type, factor: i64, lanes: Value) -> Value {
        let (count, zero) = (self.out.lanes(), self.out.int(ty, 0));
        self.out.fold_range((0, count, 1), zero, |out, position, sum| {
            let operands =
                [out.with_const(Op::Imul, sum, factor), out.op(Op::ExtractLane, [lanes, position])];
            out.op(Op::Iadd, operands)
        })
    }

    /// A carried value after `done` iterations of the loop as written, which left `state`.
    pub(super) fn final_value(&mut self, id: CarriedId, done: Value, state: &[Value]) -> Value {
        let plan = self.plan;
        let carried = &plan.legal.carried[id];
        if let Role::Induction(closed) = carried.role {
            let Kind::Affine { start, step } = self.out.graph.kind(closed) else {
                return self.out.invariant(closed);
            };
            let operands = [self.out.invariant(start), self.travel(done, step)];
            return self.out.op(Op::Iadd, operands);
        }
        if let Role::Argmin(argmin, value) = carried.role {
            return self.at_winner(id, argmin, value, state);
        }
        let mut result = self.out.invariant(carried.initial);
        let slots = plan.body.accumulators.iter().zip(state);
        for (accumulator, &state) in slots.filter(|(found, _)| found.carried == id) {
            result = match &accumulator.update {
                Update::Lanewise(..) | Update::Dot(_) => self.reduce(accumulator, result, state),
                Update::AnyMatch(term) => {
                    let (has_match, value) =
                        (self.out.op(Op::MaskAny, [state]), self.out.invariant(term.value));
                    self.out.op(Op::Select, [has_match, value, result])
                }
                Update::Count(term) => {
                    let travel = self.travel(state, term.value);
                    self.out.op(Op::Iadd, [result, travel])
                }
                Update::Recurrence(_) => self.out.op(Op::ExtractLast, [state]),
                Update::Carry(..) => result,
                &Update::Polynomial(factor, _) => {
                    self.evaluate_lanes(accumulator.ty, factor, state)
                }
                _ => state,
            };
        }
        result
    }

    /// Combines `scalar` with all of `lanes`.
    fn reduce(&mut self, accumulator: &Accumulator, scalar: Value, lanes: Value) -> Value {
        let (out, op) = (&mut self.out, accumulator.update.join());
        if accumulator.ty.is_vector() {
            return out.fold_segments(op, scalar, &[lanes]);
        }
        if let Some(reduce) = reduction_of(op) {
            let all = out.typed(out.ty(lanes).mask(), Node::Nullary { op: Op::MaskTrue });
            let reduced = out.op(reduce, [lanes, all]);
            let (sign, wide_op) = match accumulator.outcome {
                Outcome::Itself => return out.op(op, [scalar, reduced]),
                Outcome::LastOf(value) => return self.at_position(value, reduced, scalar),
                Outcome::Widened(sign, wide_op) => (sign, wide_op),
            };
            let extend = if sign == Signedness::Signed { Op::Sextend } else { Op::Uextend };
            let extended = out.typed(out.ty(scalar), Node::Unary { op: extend, a: reduced });
            return out.op(wide_op, [scalar, extended]);
        }
        // No target multiplies across lanes.
        let count = out.lanes();
        out.fold_range((0, count, 1), scalar, |out, position, product| {
            let lane = out.op(Op::ExtractLane, [lanes, position]);
            out.op(op, [product, lane])
        })
    }
}
