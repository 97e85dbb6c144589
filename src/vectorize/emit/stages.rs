//! Lays out the checks, the vector loops, and the ways back to scalar code.
//!
//! ```text
//! checks ──> unmasked loop ──> folded loop ──> leave, as the scalar loop would have
//!    │             │                │
//!    └─────────────┴─ hand back ────┴────────> resume, at the scalar loop's header
//! ```

use super::vector::Vector;
use super::writer::Edge;
use super::{Emitter, Exits};
use crate::ir::{Access, Node, Op};
use crate::vectorize::Tail;
use crate::vectorize::graph::{BOOL, Expr, Kind};
use crate::vectorize::legality::{Ending, Output, Step, Test};
use crate::vectorize::plan::{Stage, Update};
use cranelift_codegen::ir::condcodes::IntCC;
use cranelift_codegen::ir::types::I64;
use cranelift_codegen::ir::{Block, Value};
use rustc_hash::FxHashMap;

/// How far the vector loops have come.
struct Progress {
    /// How many lanes have been run.
    index: Value,
    /// Each accumulator.
    state: Vec<Value>,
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
    pub(super) fn run(&mut self, exits: Exits) {
        let plan = self.plan;
        self.checks(exits);
        let start = self.out.new_block([]);
        self.out.switch_to(start);

        let graph = &mut *self.out.graph;
        let done = graph.with_const(Op::Band, plan.legal.count, -i64::from(plan.granule));
        let limit = graph.with_const(Op::Imul, done, plan.legal.copies.into());
        let limit = self.out.invariant(limit);
        let mut progress = Progress { index: self.out.int(I64, 0), state: self.initial_state() };
        let may_hand_back = plan.body.hand_backs().next().is_some();
        self.hand_back = may_hand_back.then(|| self.out.block_like(&progress.to_values()));
        for (position, &stage) in plan.stages.iter().enumerate() {
            progress = match stage {
                Stage::Unmasked(vectors) => self.unmasked_loop(progress, limit, vectors),
                Stage::Folded => self.folded_loop(progress, limit, position == 0),
            };
        }
        if !plan.legal.totals_are_seen {
            self.store_totals(&progress.state);
        }
        self.finish(done, &progress.state, exits);

        if let Some(block) = self.hand_back {
            let Progress { index, state } = Progress::from_values(self.out.switch_to(block));
            self.out.func.layout.set_cold(block);
            let shift = self.out.int(I64, plan.legal.copies.ilog2().into());
            let done = self.out.op(Op::Ushr, [index, shift]);
            self.resume(done, &state, exits.resume);
        }
        self.out.ahead(|out| out.jump((start, &[])));
    }

    /// Sends the whole loop to the scalar code unless it is long enough and every check passes.
    fn checks(&mut self, exits: Exits) {
        let (plan, legal) = (self.plan, &self.plan.legal);
        let params = &legal.carried[..self.out.func.dfg.num_block_params(exits.resume)];
        let initial: Vec<_> =
            params.iter().map(|carried| self.out.invariant(carried.initial)).collect();
        let scalar = (exits.resume, &initial[..]);

        legal.premises.iter().for_each(|&premise| self.require(premise, scalar));
        let least = plan.least_count.into();
        let is_long = self.out.graph.compare(IntCC::UnsignedGreaterThanOrEqual, legal.count, least);
        match (&legal.ending, exits.leave) {
            _ if least == 1 && legal.is_entered => {}
            (Ending::Leave { test: Test::Top, outputs, .. }, Some(leave)) if least == 1 => {
                let output = |output: &Output| match *output {
                    Output::Invariant(expr) => self.out.invariant(expr),
                    Output::Final(position) => initial[position],
                };
                let outputs: Vec<_> = outputs.iter().map(output).collect();
                self.require(is_long, (leave, &outputs));
            }
            _ => self.require(is_long, scalar),
        }
        legal.checks.iter().for_each(|&check| self.require(check, scalar));
        for &load in &legal.hoisted {
            self.out.invariant(load);
        }
    }

    fn require(&mut self, condition: Expr, otherwise: Edge) {
        if !self.out.graph.is_true(condition) {
            let holds = self.out.invariant(condition);
            self.out.proceed_if(holds, otherwise);
            self.out.setup = self.out.block;
        }
    }

    /// Runs one vector, and gives the accumulators after it.
    fn vector(&mut self, mut vector: Vector) -> Vec<Value> {
        let plan = self.plan;
        for step in &plan.body.steps {
            match *step {
                Step::Transfer(ref transfer) => self.transfer(&mut vector, transfer),
                Step::HandBack(when) => {
                    let lanes = self.mask(&mut vector, when);
                    let lanes = self.or_all_lanes(lanes);
                    let has_conflict = self.out.op(Op::MaskAny, [lanes]);
                    let before = Progress { index: vector.index, state: vector.state.clone() };
                    let (back, next) =
                        (self.hand_back.expect("it was made"), self.out.new_block([]));
                    self.out.branch(has_conflict, (back, &before.to_values()), (next, &[]));
                    self.out.switch_to(next);
                }
            }
        }
        let state: Vec<_> =
            (0..vector.state.len()).map(|slot| self.update(&mut vector, slot)).collect();
        if plan.legal.totals_are_seen {
            self.store_totals(&state);
        }
        state
    }

    /// Runs whole vectors, `vectors` at a time, while they end at or before `limit`.
    fn unmasked_loop(&mut self, from: Progress, limit: Value, vectors: u32) -> Progress {
        let accumulators = &self.plan.body.accumulators;
        let step = self.out.lanes_times(vectors.into());
        let step = self.out.invariant(step);
        let skipped = from.to_values();
        let after = self.out.block_like(&skipped);
        let left = self.out.op(Op::Isub, [limit, from.index]);
        let is_long = self.out.icmp(IntCC::UnsignedGreaterThanOrEqual, left, step);
        self.out.proceed_if(is_long, (after, &skipped));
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
        let header = self.out.block_like(&entry);
        self.out.jump((header, &entry));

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
            let values = FxHashMap::default();
            let updated =
                self.vector(Vector { index, position, mask: None, state: before, values });
            state[..accumulators.len()].copy_from_slice(&updated);
            swap(&mut state);
        }
        let mut next = Progress { index: self.out.op(Op::Iadd, [index, step]), state };
        let has_more = self.out.icmp(IntCC::UnsignedLessThanOrEqual, next.index, last);
        self.repeat_if(has_more, (header, &next.to_values()));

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

    fn repeat_if(&mut self, condition: Value, back_edge: Edge) {
        let next = self.out.new_block([]);
        self.out.branch(condition, back_edge, (next, &[]));
        self.out.switch_to(next);
    }

    /// Runs the lanes up to `limit`. If this is the first loop, there is at least one.
    fn folded_loop(&mut self, from: Progress, limit: Value, is_first: bool) -> Progress {
        let mask_type = self.vector_type(BOOL);
        let lanes_from = |emitter: &mut Self, index| {
            emitter.out.typed(mask_type, Node::Binary { op: Op::LaneMask, a: index, b: limit })
        };
        let step = self.out.lanes_times(1);
        let step = self.out.invariant(step);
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
        let state =
            self.vector(Vector { index, position: 0, mask, state, values: FxHashMap::default() });
        let mut next = Progress { index: self.out.op(Op::Iadd, [index, step]), state };
        let next_mask = lanes_from(self, next.index);
        let has_more = self.out.op(Op::MaskAny, [next_mask]);
        self.repeat_if(has_more, (header, &[next.to_values(), vec![next_mask]].concat()));

        // A recurrence is read from its last lane, which may lie past the end of the loop.
        for (accumulator, state) in self.plan.body.accumulators.iter().zip(&mut next.state) {
            if let (Update::Recurrence(_), Some(mask)) = (&accumulator.update, mask) {
                let unused = self.out.typed(accumulator.ty, Node::Const { bits: 0 });
                let last = self.out.op(Op::ExtractLastActive, [*state, mask, unused]);
                *state = self.splat(last);
            }
        }
        self.out.jump((after, &next.state));
        Progress { index: limit, state: self.out.switch_to(after) }
    }

    fn store_totals(&mut self, state: &[Value]) {
        for total in &self.plan.legal.totals {
            let (ty, Kind::Carried(position)) =
                (self.out.graph.ty(total.value), self.out.graph.kind(total.value))
            else {
                unreachable!("a total is a carried value");
            };
            let (value, address) =
                (self.result(position, state), self.out.invariant(total.address));
            let access = Access::from(total.flags).of_vector(ty);
            self.out.locate(Some(total.inst));
            self.out.inst(ty, Node::Store { access, value, address, offset: 0 });
        }
    }

    /// Goes on after `done` iterations of the loop as written.
    fn finish(&mut self, done: Expr, state: &[Value], exits: Exits) {
        let legal = &self.plan.legal;
        let done = self.out.invariant(done);
        let (Ending::Leave { test, outputs, .. }, Some(leave)) = (&legal.ending, exits.leave)
        else {
            return self.resume(done, state, exits.resume);
        };
        let rest = (self.plan.tail() == Tail::Scalar).then(|| self.out.new_block([]));
        match rest {
            Some(_) if *test == Test::Top => return self.resume(done, state, exits.resume),
            Some(rest) => {
                let count = self.out.invariant(legal.count);
                let is_finished = self.out.icmp(IntCC::Equal, done, count);
                self.out.proceed_if(is_finished, (rest, &[]));
            }
            None => {}
        }
        let output = |output: &Output| match *output {
            Output::Invariant(expr) => self.out.invariant(expr),
            Output::Final(position) => self.result(position, state),
        };
        let outputs: Vec<_> = outputs.iter().map(output).collect();
        self.out.jump((leave, &outputs));
        if let Some(rest) = rest {
            self.out.switch_to(rest);
            self.resume(done, state, exits.resume);
        }
    }

    fn resume(&mut self, done: Value, state: &[Value], header: Block) {
        let positions = 0..self.out.func.dfg.num_block_params(header);
        let values: Vec<_> =
            positions.map(|position| self.final_value(position, done, state)).collect();
        self.out.jump((header, &values));
    }
}
