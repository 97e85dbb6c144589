//! Computes the values of one vector.

use super::Emitter;
use super::writer::operation;
use crate::ir::types::scalable;
use crate::ir::{Node, Op, Values, VectorType};
use crate::vectorize::graph::{BOOL, Cycle, Expr, Kind};
use crate::vectorize::plan::{Stage, Update, is_worth_a_branch};
use cranelift_codegen::ir::condcodes::IntCC;
use cranelift_codegen::ir::types::{I8, I64};
use cranelift_codegen::ir::{Type, Value};
use rustc_hash::FxHashMap;
use smallvec::SmallVec;

/// The vector that is being emitted.
pub(super) struct Vector {
    /// The number of the first lane of the vectors that are interleaved with this one.
    pub index: Value,
    /// Its position among those.
    pub position: u32,
    /// The lanes of a tail that are still to be run. There is at least one.
    pub mask: Option<Value>,
    /// The stage that it belongs to.
    pub stage: Stage,
    /// Whether `index` is a multiple of the lanes that the stage takes at a time.
    pub is_in_phase: bool,
    /// Each accumulator as the vector before left it.
    pub state: Vec<Value>,
    pub values: FxHashMap<Expr, Value>,
    /// Whether the current block is one that is skipped if no lane needs it.
    pub is_in_arm: bool,
}

impl Vector {
    /// A whole vector that is not interleaved.
    pub fn new(stage: Stage, index: Value, state: Vec<Value>) -> Self {
        let values = FxHashMap::default();
        Self {
            index,
            position: 0,
            mask: None,
            stage,
            is_in_phase: false,
            state,
            values,
            is_in_arm: false,
        }
    }
}

impl Emitter<'_> {
    /// The vector type with lanes of `lane`.
    pub(super) fn vector_type(&self, lane: Type) -> Type {
        let bytes =
            scalable(I8, self.plan.body.lanes.max(2)).expect("a plan has a valid lane count");
        bytes.with_lane(lane)
    }

    pub(super) fn splat(&mut self, scalar: Value) -> Value {
        let ty = self.vector_type(self.out.ty(scalar));
        self.out.typed(ty, Node::Unary { op: Op::Splat, a: scalar })
    }

    /// An invariant in every lane.
    pub(super) fn broadcast(&mut self, expr: Expr) -> Value {
        if let Some(&known) = self.broadcasts.get(&expr) {
            return known;
        }
        let (ty, mask) = (self.out.graph.ty(expr), self.vector_type(BOOL));
        let value = match self.out.graph.kind(expr) {
            _ if self.has_segments() => self.repeated(expr),
            Kind::Const(bits) if ty == BOOL => {
                let op = if bits == 0 { Op::MaskFalse } else { Op::MaskTrue };
                self.out.ahead(|out| out.typed(mask, Node::Nullary { op }))
            }
            _ if ty == BOOL => {
                let flag = self.out.graph.flag(mask.container().lane_type(), expr);
                let zero = self.out.graph.int(mask.container().lane_type(), 0);
                let [flag, zero] = [flag, zero].map(|operand| self.broadcast(operand));
                self.out.ahead(|out| out.icmp(IntCC::NotEqual, flag, zero))
            }
            _ => {
                let (a, ty) = (self.out.invariant(expr), self.vector_type(ty));
                self.out.ahead(|out| out.typed(ty, Node::Unary { op: Op::Splat, a }))
            }
        };
        self.broadcasts.insert(expr, value);
        value
    }

    pub(super) fn zeros(&mut self, lane: Type) -> Value {
        let zero = self.out.graph.make(lane, Kind::Const(0));
        self.broadcast(zero)
    }

    /// The lanes where a condition of the source holds and the loop has not ended, or `None` if
    /// that is all of them.
    pub(super) fn mask(&mut self, vector: &mut Vector, when: Expr) -> Option<Value> {
        if self.out.graph.is_true(when) {
            return vector.mask;
        }
        let condition = self.value(vector, when);
        Some(vector.mask.map_or(condition, |mask| self.out.op(Op::Band, [mask, condition])))
    }

    pub(super) fn or_all_lanes(&mut self, mask: Option<Value>) -> Value {
        mask.unwrap_or_else(|| {
            let always = self.out.graph.bool(true);
            self.broadcast(always)
        })
    }

    /// `start + lane * step` in each lane of the first vector.
    pub(super) fn ramp(&mut self, start: Expr, step: Expr) -> Value {
        let key = self.out.graph.affine(start, step);
        if let Some(&known) = self.broadcasts.get(&key) {
            return known;
        }
        let ty = self.vector_type(self.out.graph.ty(start));
        let mut ramp = self.out.ahead(|out| out.typed(ty, Node::Nullary { op: Op::StepVector }));
        for (op, operand, neutral) in [(Op::Imul, step, 1), (Op::Iadd, start, 0)] {
            if self.out.graph.as_const(operand) != Some(neutral) {
                let operand = self.broadcast(operand);
                ramp = self.out.ahead(|out| out.op(op, [ramp, operand]));
            }
        }
        self.broadcasts.insert(key, ramp);
        ramp
    }

    /// `number * step`, in the type of `step`. The number is an `i64`.
    pub(super) fn travel(&mut self, mut number: Value, step: Expr) -> Value {
        let ty = self.out.graph.ty(step);
        if ty != self.out.ty(number) {
            number = self.out.typed(ty, Node::Unary { op: Op::Ireduce, a: number });
        }
        match self.out.graph.as_const(step) {
            Some(step) => self.out.times(number, step),
            None => {
                let step = self.out.invariant(step);
                self.out.op(Op::Imul, [number, step])
            }
        }
    }

    /// How far a value with this step moves from the first interleaved vector to this one.
    pub(super) fn lead(&mut self, vector: &Vector, step: Expr) -> Expr {
        let lanes = self.out.lanes_times(vector.position.into());
        let lanes = self.out.graph.unary(Op::Ireduce, self.out.graph.ty(step), lanes);
        self.out.graph.mul(lanes, step)
    }

    /// A vector or mask that is in the order of the iterations, in that of the loop's lanes.
    pub(super) fn in_lane_order(&mut self, lanes: Value) -> Value {
        if self.plan.body.is_mirrored { self.out.op(Op::Reverse, [lanes]) } else { lanes }
    }

    /// The lanes of a cycle in this vector, which starts it anew if it holds whole cycles.
    fn cycle(&mut self, vector: &Vector, cycle: Cycle) -> Value {
        let length = cycle.len() as u32;
        let width = self.out.width;
        if width.known_lanes().unwrap_or(width.lanes).is_multiple_of(length) {
            return self.cycle_from_start(cycle);
        }
        let one = self.out.graph.int(I64, 1);
        let lead = self.lead(vector, one);
        if let Some(lead) = self.out.graph.as_const(lead)
            && (vector.is_in_phase && vector.stage == Stage::Unmasked(length))
        {
            return self.cycle_from_start(cycle.advanced(lead));
        }
        let lead = self.out.invariant(lead);
        let first = self.out.op(Op::Iadd, [vector.index, lead]);
        let phase = self.out.with_const(Op::Urem, first, length.into());
        let mut lanes = self.cycle_from_start(cycle);
        for turn in 1..length.into() {
            let (turned, turn) =
                (self.cycle_from_start(cycle.advanced(turn)), self.out.int(I64, turn));
            let is_turn = self.out.icmp(IntCC::Equal, phase, turn);
            lanes = self.out.op(Op::Select, [is_turn, turned, lanes]);
        }
        lanes
    }

    fn cycle_from_start(&mut self, cycle: Cycle) -> Value {
        let graph = &mut *self.out.graph;
        let key = graph.make(graph.ty(cycle[0]), Kind::Cycle(cycle));
        if let Some(&known) = self.broadcasts.get(&key) {
            return known;
        }
        // Even the narrowest lanes hold the number of every lane.
        let number = self.vector_type(BOOL).container().lane_type();
        let [zero, one, length] = [0, 1, cycle.len()].map(|n| self.out.graph.int(number, n as i64));
        let (numbers, length) = (self.ramp(zero, one), self.broadcast(length));
        let phases = self.out.ahead(|out| out.op(Op::Urem, [numbers, length]));
        let mut lanes = self.broadcast(cycle[0]);
        for (phase, &value) in (1..).zip(&cycle[1..]) {
            let phase = self.out.graph.int(number, phase);
            let [phase, value] = [phase, value].map(|invariant| self.broadcast(invariant));
            lanes = self.out.ahead(|out| {
                let is_turn = out.icmp(IntCC::Equal, phases, phase);
                out.op(Op::MaskSelect, [is_turn, value, lanes])
            });
        }
        self.broadcasts.insert(key, lanes);
        lanes
    }

    pub(super) fn value(&mut self, vector: &mut Vector, expr: Expr) -> Value {
        if !self.out.graph.varies(expr) {
            return self.broadcast(expr);
        }
        if let Some(&known) = vector.values.get(&expr) {
            return known;
        }
        let value = self.compute(vector, expr);
        vector.values.insert(expr, value);
        value
    }

    /// A value that only the lanes where `when` holds need. If it is costly and there is no such
    /// lane, it is not computed.
    pub(super) fn arm(&mut self, vector: &mut Vector, when: Expr, expr: Expr) -> Value {
        let (graph, legal) = (&*self.out.graph, &self.plan.legal);
        if legal.branched.is_empty() || !graph.varies(when) || vector.values.contains_key(&expr) {
            return self.value(vector, expr);
        }
        let parts =
            graph.reachable([expr], |info| info.varies() && !matches!(info.kind, Kind::Load(_)));
        let is_pending = |&part: &Expr| {
            !vector.values.contains_key(&part) && is_worth_a_branch(graph, legal, part)
        };
        if vector.is_in_arm || !parts.iter().any(is_pending) {
            return self.value(vector, expr);
        }
        let (mask, unused) = (self.value(vector, when), self.zeros(self.out.graph.ty(expr)));
        let (is_wanted, join) = (self.out.op(Op::MaskAny, [mask]), self.out.block_like(&[unused]));
        self.out.proceed_if(is_wanted, (join, &[unused]));
        let computed = vector.values.clone();
        vector.is_in_arm = true;
        let value = self.value(vector, expr);
        (vector.values, vector.is_in_arm) = (computed, false);
        self.out.jump((join, &[value]));
        self.out.switch_to(join)[0]
    }

    /// In each lane, `value` in that lane and in all before it, combined by `op`.
    pub(super) fn scan(&mut self, vector: &mut Vector, op: Op, value: Expr) -> Value {
        let lanes = self.value(vector, value);
        self.scan_lanes(op, self.out.graph.ty(value), lanes)
    }

    pub(super) fn scan_lanes(&mut self, op: Op, lane: Type, mut scanned: Value) -> Value {
        let identity = self.out.graph.identity(op, lane);
        let identity = self.broadcast(identity);
        let width = self.out.width;
        for round in 0..width.known_lanes().expect("the plan has checked").ilog2() {
            // One splice moves by at most the lanes of the shortest vector.
            let (mut moved, step) = (scanned, width.lanes.min(1 << round));
            for _ in 0..(1 << round) / step {
                moved =
                    self.out.node(Node::Splice { a: identity, b: moved, offset: -i64::from(step) });
            }
            scanned = self.out.op(op, [scanned, moved]);
        }
        scanned
    }

    fn compute(&mut self, vector: &mut Vector, expr: Expr) -> Value {
        let info = self.out.graph[expr];
        match info.kind {
            _ if self.has_segments() => self.compute_segments(vector, expr),
            Kind::Lookup(index, tables) => {
                let indices = self.value(vector, index);
                let tables =
                    Vec::from_iter(tables.iter().flatten().map(|&t| self.out.invariant(t)));
                let tables = Values::new(&tables).expect("there are no more than fit");
                self.out.node(Node::Lookup { indices, tables })
            }
            Kind::Affine { start, step } => {
                let lead = self.lead(vector, step);
                let start = self.out.graph.add(start, lead);
                let (ramp, travel) = (self.ramp(start, step), self.travel(vector.index, step));
                let operands = [self.in_lane_order(ramp), self.splat(travel)];
                self.out.op(Op::Iadd, operands)
            }
            Kind::Cycle(cycle) => {
                let lanes = self.cycle(vector, cycle);
                self.in_lane_order(lanes)
            }
            Kind::Carried(id) => {
                let slot = self.slot_of(id);
                let state = vector.state[slot];
                match self.plan.body.accumulators[slot].update {
                    Update::Recurrence(next) => {
                        let next = self.value(vector, next);
                        self.out.node(Node::Splice { a: state, b: next, offset: -1 })
                    }
                    Update::Argmin(..) => state,
                    _ => self.splat(state),
                }
            }
            Kind::Serial(_, operands) => {
                self.run_chain(vector, operands);
                vector.values[&expr]
            }
            Kind::Scan { op, value, id } => {
                let operands = [vector.state[self.slot_of(id) + 1], self.scan(vector, op, value)];
                self.out.op(op, operands)
            }
            Kind::Ternary(Op::Select, condition, a, b) => {
                let otherwise = self.out.graph.not(condition);
                let operands = [
                    self.value(vector, condition),
                    self.arm(vector, condition, a),
                    self.arm(vector, otherwise, b),
                ];
                self.out.locate(info.origin);
                self.out.op(Op::MaskSelect, operands)
            }
            Kind::LaneBefore(value) => {
                let (a, b) = (self.zeros(info.ty), self.value(vector, value));
                self.out.node(Node::Splice { a, b, offset: -1 })
            }
            Kind::Across { op, value, when } => {
                let (value, mask) = (self.value(vector, value), self.mask(vector, when));
                let mask = self.or_all_lanes(mask);
                let result = self.out.op(op, [value, mask]);
                self.splat(result)
            }
            kind => {
                let operands: SmallVec<[Value; 3]> = kind
                    .operands()
                    .into_iter()
                    .map(|operand| self.value(vector, operand))
                    .collect();
                let kind = match kind {
                    Kind::Call(callee, _) => {
                        self.out.locate(info.origin);
                        return self.call(callee, info.ty, &operands);
                    }

                    other => other,
                };
                let node = operation(kind, &operands).expect("a load's step comes before its uses");
                self.out.locate(info.origin);
                self.out.typed(self.vector_type(info.ty), node)
            }
        }
    }
}
