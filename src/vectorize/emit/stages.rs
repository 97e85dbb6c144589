//! Lays out the checks, the vector loops, and the ways back to scalar code.
//!
//! ```text
//! checks ──> unmasked loop ──> folded loop ──> leave, as the scalar loop would have
//!    │             │                │
//!    └─────────────┴─ hand back ────┴────────> resume, at the scalar loop's header
//! ```

use super::Emitter;
use super::gate::Handover;
use super::memory::Bumped;
use super::vector::Vector;
use crate::ir::{Node, Op, View};
use crate::vectorize::Tail;
use crate::vectorize::graph::{BOOL, Expr, Input, Kind};
use crate::vectorize::legality::{Direction, Ending, Output, Step, Test};
use crate::vectorize::plan::{Plan, Stage, Update};
use cranelift_codegen::ir::condcodes::IntCC;
use cranelift_codegen::ir::types::I64;
use cranelift_codegen::ir::{Block, Value};

/// How far the vector loops have come.
pub(super) struct Progress {
    /// How many lanes have been run.
    pub index: Value,
    /// Each accumulator.
    pub state: Vec<Value>,
}

impl Progress {
    fn to_values(&self) -> Vec<Value> {
        [self.index].into_iter().chain(self.state.iter().copied()).collect()
    }

    fn from_values(mut state: Vec<Value>) -> Self {
        Self { index: state.remove(0), state }
    }
}

impl Emitter<'_> {
    pub(super) fn run(&mut self) {
        let (plan, exits, entry) = (self.plan, self.exits, self.out.block);
        let mut bypass = self.out.admit(plan, exits);
        plan.legal.checks.iter().for_each(|&check| self.out.check(check, &mut bypass));
        self.out.admit_strip(plan, exits, &bypass);
        for &load in &plan.legal.hoisted {
            self.out.invariant(load);
        }
        if plan.legal.paging.is_unlikely {
            // Nothing is hoisted from a cold block, so a search that ends early pays for none of it.
            self.out.set_cold_from(entry);
        }
        let start = self.out.new_block([]);
        self.out.switch_to(start);

        let graph = &mut *self.out.graph;
        let count = match plan.strip {
            Some(_) => graph.make(I64, Kind::Input(Input::StripCount)),
            None => plan.legal.count,
        };
        let done = graph.with_const(Op::Band, count, -i64::from(plan.stages.granule));
        let limit = graph.with_const(Op::Imul, done, plan.legal.copies.into());
        let limit = self.out.invariant(limit);
        let progress = Progress { index: self.out.int(I64, 0), state: self.initial_state() };
        let accumulators = progress.state.len();
        if plan.body.may_hand_back() || !self.repeat_checks().is_empty() {
            let handover = self.out.handover(exits.pages, Handover::ForGood);
            self.hand_back = Some(self.out.block_like(&[progress.to_values(), handover].concat()));
        }
        let progress = self.stages(progress, limit);
        let finished = self.out.invariant(done);
        self.write_back(finished, &progress.state);
        self.finish(done, &progress.state);

        if let Some(block) = self.hand_back {
            let Progress { index, mut state } = Progress::from_values(self.out.switch_to(block));
            let handover = state.split_off(accumulators);
            self.out.func.layout.set_cold(block);
            let done = self.iterations(index);
            if !plan.legal.promoted.is_empty() {
                let stored = self.out.new_block([]);
                self.out.proceed_if(done, (stored, &[]));
                self.write_back(done, &state);
                self.out.jump((stored, &[]));
                self.out.switch_to(stored);
            }
            self.resume(done, &state, handover);
        }
        self.out.close(bypass, exits.resume);
        self.out.ahead(|out| out.jump((start, &[])));
    }

    /// Resumes the scalar loop at the start of `vector`, if `condition` holds or there is none.
    pub(super) fn hand_back(&mut self, vector: &Vector, condition: Option<Value>, how: Handover) {
        let handover = self.out.handover(self.exits.pages, how);
        let values = [&[vector.index], &vector.state[..], &handover].concat();
        let edge = (self.hand_back.expect("it was made"), &values[..]);
        match condition {
            Some(condition) => self.out.branch_if(condition, edge),
            None => self.out.jump(edge),
        }
    }

    /// Whether an iteration that does not leave the loop has no effect but on its counters.
    fn only_searches(&self) -> bool {
        let Plan { body, legal, .. } = self.plan;
        body.accumulators.is_empty()
            && body.sparse.is_none()
            && legal.copies == 1
            && body.wide_accesses().all(|wide| wide.direction == Direction::Load)
    }

    /// Resumes the scalar loop at the first of the `lanes` that leave, if there `is_any`.
    fn hand_back_at_lane(&mut self, vector: &Vector, is_any: Value, lanes: Value) {
        let (found, next) = (self.out.new_block([]), self.out.new_block([]));
        self.out.branch(is_any, (found, &[]), (next, &[]));
        self.out.switch_to(found);
        self.out.func.layout.set_cold(found);
        let lanes = self.in_lane_order(lanes);
        let operands = [vector.index, self.out.op(Op::MaskFirst, [lanes])];
        let at = Vector::new(vector.stage, self.out.op(Op::Iadd, operands), Vec::new());
        self.hand_back(&at, None, Handover::ForGood);
        self.out.switch_to(next);
    }

    /// How many iterations of the loop as written this many lanes make.
    pub(super) fn iterations(&mut self, lanes: Value) -> Value {
        match self.plan.legal.copies {
            1 => lanes,
            copies if copies.is_power_of_two() => {
                self.out.with_const(Op::Ushr, lanes, copies.ilog2().into())
            }
            copies => self.out.with_const(Op::Udiv, lanes, copies.into()),
        }
    }

    /// Runs the vector loops up to `limit`, which lies ahead.
    fn stages(&mut self, mut progress: Progress, limit: Value) -> Progress {
        for (position, &stage) in self.plan.stages.all.iter().enumerate() {
            progress = match stage {
                Stage::Unmasked(vectors) => {
                    self.unmasked_loop(progress, limit, vectors, position == 0)
                }
                Stage::Folded => self.folded_loop(progress, limit, position == 0),
                Stage::Overlapped | Stage::Repeated => self.last_vector(progress, limit, stage),
            };
        }
        progress
    }

    /// Runs one vector, and gives the accumulators after it.
    fn vector(&mut self, mut vector: Vector) -> Vec<Value> {
        let (plan, mask) = (self.plan, vector.mask.map(|mask| self.in_lane_order(mask)));
        let is_repeated = vector.stage == Stage::Repeated;
        vector.mask = mask.filter(|_| !is_repeated);
        for (position, step) in plan.body.steps.iter().enumerate() {
            match *step {
                Step::Access(ref wide) => self.wide(&mut vector, wide),
                Step::HandBack(when) => {
                    let lanes = self.mask(&mut vector, when);
                    let lanes = self.or_all_lanes(lanes);
                    let has_conflict = self.out.op(Op::MaskAny, [lanes]);
                    if position + 1 == plan.body.steps.len() && self.only_searches() {
                        self.hand_back_at_lane(&vector, has_conflict, lanes);
                    } else {
                        self.hand_back(&vector, Some(has_conflict), Handover::ForGood);
                    }
                }
                Step::FirstTouch(touch) => self.first_touch(&mut vector, touch),
            }
        }
        if let Some(sparse) = &plan.body.sparse {
            self.sparse(&mut vector, sparse);
        }
        let mut state = Vec::new();
        for (slot, accumulator) in plan.body.accumulators.iter().enumerate() {
            vector.mask = mask.filter(|_| !(is_repeated && accumulator.update.is_idempotent()));
            state.push(self.update(&mut vector, slot));
        }
        state
    }

    /// Runs whole vectors, `vectors` at a time, while they end at or before `limit`.
    fn unmasked_loop(
        &mut self,
        from: Progress,
        limit: Value,
        vectors: u32,
        is_in_phase: bool,
    ) -> Progress {
        let accumulators = &self.plan.body.accumulators;
        let step = self.out.lanes_times(vectors.into());
        let step = self.out.invariant(step);
        let skipped = from.to_values();
        let after = self.out.block_like(&skipped);
        let [total, each] = [limit, step].map(|it| self.out.func.dfg.constant(it));
        let turns = total.zip(each).filter(|_| is_in_phase).map(|(total, each)| total / each);
        let always_fills =
            is_in_phase && self.plan.always_fills(vectors, self.out.width.known_lanes());
        if !always_fills && turns.is_none_or(|turns| turns == 0) {
            let left = self.out.op(Op::Isub, [limit, from.index]);
            let is_long = self.out.icmp(IntCC::UnsignedGreaterThanOrEqual, left, step);
            self.out.proceed_if(is_long, (after, &skipped));
        }
        let last = self.out.op(Op::Isub, [limit, step]);

        // Each vector after the first has partial results of its own, at the end of the state.
        let partial: Vec<_> =
            (0..accumulators.len()).filter(|&s| accumulators[s].update.is_partial()).collect();
        let own = |position: u32, nth: usize| match position.checked_sub(1) {
            None => partial[nth],
            Some(before) => accumulators.len() + before as usize * partial.len() + nth,
        };
        let empty = self.initial_state();
        let mut entry = skipped;
        entry.extend((1..vectors).flat_map(|_| partial.iter().map(|&slot| empty[slot])));
        let (preheader, header) = (self.out.block, self.out.block_like(&entry));
        self.bumped = Some(Bumped { header, pointers: Vec::new() });

        let Progress { index, mut state } = Progress::from_values(self.out.switch_to(header));
        for position in 0..vectors {
            let swap = |state: &mut [Value]| {
                partial
                    .iter()
                    .enumerate()
                    .for_each(|(nth, &slot)| state.swap(slot, own(position, nth)));
            };
            swap(&mut state);
            let before = state[..accumulators.len()].to_vec();
            let vector = Vector::new(Stage::Unmasked(vectors), index, before);
            let updated = self.vector(Vector { position, is_in_phase, ..vector });
            state[..accumulators.len()].copy_from_slice(&updated);
            swap(&mut state);
        }
        let bumped = self.enter_loop(preheader, entry, vectors);
        let mut next = Progress { index: self.out.op(Op::Iadd, [index, step]), state };
        if turns != Some(1) {
            let has_more = self.out.icmp(IntCC::UnsignedLessThanOrEqual, next.index, last);
            self.out.branch_if(has_more, (header, &[next.to_values(), bumped].concat()));
        }

        for (position, (nth, &slot)) in
            (1..vectors).flat_map(|p| partial.iter().enumerate().map(move |s| (p, s)))
        {
            let operands = [next.state[slot], next.state[own(position, nth)]];
            next.state[slot] = self.out.op(accumulators[slot].update.join(), operands);
        }
        next.state.truncate(accumulators.len());
        self.out.jump((after, &next.to_values()));
        Progress::from_values(self.out.switch_to(after))
    }

    /// Ends the block before an unmasked loop, now that its pointers are known, and gives those
    /// for its next turn. `entry` starts with the index.
    fn enter_loop(&mut self, preheader: Block, mut entry: Vec<Value>, vectors: u32) -> Vec<Value> {
        let Bumped { header, pointers } = self.bumped.take().expect("the loop has been begun");
        let latch = core::mem::replace(&mut self.out.block, preheader);
        for &(_, start, stride) in &pointers {
            entry.push(self.address_at(entry[0], start, stride));
        }
        self.out.jump((header, &entry));
        self.out.block = latch;

        let lanes = self.out.lanes_times(vectors.into());
        let bump = |(pointer, _, stride)| {
            let step = self.out.graph.mul(lanes, stride);
            let step = self.out.invariant(step);
            self.out.op(Op::Iadd, [pointer, step])
        };
        pointers.into_iter().map(bump).collect()
    }

    /// Runs the lanes up to `limit`. If this is the first loop, there is at least one.
    fn folded_loop(&mut self, from: Progress, limit: Value, is_first: bool) -> Progress {
        let mask_type = self.vector_type(BOOL);
        let short_step = self.plan.short_step.map(|lanes| self.out.int(I64, lanes.into()));
        let step = short_step.unwrap_or_else(|| self.out.lanes());
        let lanes_from = |emitter: &mut Self, index| {
            let mut end = limit;
            if short_step.is_some() {
                let next = emitter.out.op(Op::Iadd, [index, step]);
                end = emitter.out.op(Op::Umin, [next, limit]);
            }
            emitter.out.typed(mask_type, Node::Binary { op: Op::LaneMask, a: index, b: end })
        };
        let after = self.out.block_like(&from.state);
        if !is_first {
            let has_more = self.out.icmp(IntCC::UnsignedLessThan, from.index, limit);
            self.out.proceed_if(has_more, (after, &from.state));
        }
        let mut entry = from.to_values();
        entry.push(lanes_from(self, from.index));
        let header = self.out.block_like(&entry);
        self.out.jump((header, &entry));

        let mut params = self.out.switch_to(header);
        let mask = params.pop();
        let Progress { index, state } = Progress::from_values(params);
        let mut state = self.vector(Vector { mask, ..Vector::new(Stage::Folded, index, state) });
        if short_step.is_some() {
            state = self.settle(state, mask);
        }
        let next = Progress { index: self.out.op(Op::Iadd, [index, step]), state };
        let next_mask = lanes_from(self, next.index);
        let has_more = self.out.op(Op::MaskAny, [next_mask]);
        self.out.branch_if(has_more, (header, &[next.to_values(), vec![next_mask]].concat()));

        let state = self.settle(next.state, mask);
        self.out.jump((after, &state));
        Progress { index: limit, state: self.out.switch_to(after) }
    }

    /// Runs the lanes up to `limit`, which are fewer than a vector and follow at least one.
    fn last_vector(&mut self, from: Progress, limit: Value, stage: Stage) -> Progress {
        let after = self.out.block_like(&from.state);
        let has_more = self.out.icmp(IntCC::UnsignedLessThan, from.index, limit);
        self.out.proceed_if(has_more, (after, &from.state));
        for check in self.repeat_checks() {
            let (holds, back) = (self.out.invariant(check), self.hand_back.expect("it was made"));
            let handover = self.handover_at(from.index);
            self.out.proceed_if(holds, (back, &[from.to_values(), handover].concat()));
        }
        let lanes = self.out.lanes();
        let index = self.out.op(Op::Isub, [limit, lanes]);
        let done = Node::Binary { op: Op::LaneMask, a: index, b: from.index };
        let done = self.out.typed(self.vector_type(BOOL), done);
        let mask = Some(self.out.op(Op::Bnot, [done]));
        let state = self.vector(Vector { mask, ..Vector::new(stage, index, from.state) });
        self.out.jump((after, &state));
        Progress { index: limit, state: self.out.switch_to(after) }
    }

    /// What must hold for the last vector to run lanes again. Otherwise the scalar loop finishes.
    fn repeat_checks(&self) -> Vec<Expr> {
        let is_repeated = self.plan.stages.all.contains(&Stage::Repeated);
        self.plan.legal.repeatable.clone().filter(|_| is_repeated).unwrap_or_default()
    }

    /// A recurrence is read from its last lane, so under a mask its last active one moves there.
    fn settle(&mut self, mut state: Vec<Value>, mask: Option<Value>) -> Vec<Value> {
        for (accumulator, state) in self.plan.body.accumulators.iter().zip(&mut state) {
            if let (Update::Recurrence(_), Some(mask)) = (&accumulator.update, mask) {
                let unused = self.out.typed(accumulator.ty, Node::Const { bits: 0 });
                let last = self.out.op(Op::ExtractLastActive, [*state, mask, unused]);
                *state = self.splat(last);
            }
        }
        state
    }

    /// What the gate is told if the vectors end after this many lanes.
    fn handover_at(&mut self, index: Value) -> Vec<Value> {
        let handover = match self.plan.strip {
            Some(_) => {
                let next = self.out.graph.make(I64, Kind::Input(Input::StripNext));
                let operands = [self.out.invariant(next), self.iterations(index)];
                Handover::Budget(self.out.op(Op::Isub, operands))
            }
            None => Handover::ForGood,
        };
        self.out.handover(self.exits.pages, handover)
    }

    /// Goes on after `done` iterations of the loop as written.
    fn finish(&mut self, done: Expr, state: &[Value]) {
        let plan = self.plan;
        let index = self.out.graph.with_const(Op::Imul, done, plan.legal.copies.into());
        let [done, index] = [done, index].map(|expr| self.out.invariant(expr));
        let may_stop_short = plan.stages.tail == Tail::Scalar || plan.strip.is_some();
        if let (Ending::Leave { test, outputs, .. }, Some(leave)) =
            (&plan.legal.ending, self.exits.leave)
            && !(may_stop_short && *test == Test::Top)
        {
            let rest = may_stop_short.then(|| self.out.new_block([]));
            if let Some(rest) = rest {
                let count = self.out.invariant(plan.legal.count);
                let is_finished = self.out.icmp(IntCC::Equal, done, count);
                self.out.proceed_if(is_finished, (rest, &[]));
            }
            let output = |output: &Output| match *output {
                Output::Counted { last, .. } => self.out.invariant(last),
                Output::Final(id) => self.final_value(id, done, state),
            };
            let outputs: Vec<_> = outputs.iter().map(output).collect();
            self.out.jump((leave, &outputs));
            let Some(rest) = rest else { return };
            self.out.switch_to(rest);
        }
        let handover = self.handover_at(index);
        self.resume(done, state, handover);
    }

    fn resume(&mut self, done: Value, state: &[Value], handover: Vec<Value>) {
        let params = self.plan.legal.carried.keys().take(self.exits.params);
        let values: Vec<_> = params.map(|id| self.final_value(id, done, state)).collect();
        self.out.jump((self.exits.resume, &[values, handover].concat()));
    }
}
