//! Computes the values of one vector.

use super::Emitter;
use super::writer::operation;
use crate::ir::types::scalable;
use crate::ir::{Node, Op, VectorType};
use crate::vectorize::graph::{BOOL, Expr, Kind};
use crate::vectorize::plan::Update;
use cranelift_codegen::ir::condcodes::IntCC;
use cranelift_codegen::ir::types::I8;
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
    /// Whether the other lanes have been run already, so that their memory exists.
    pub overlaps: bool,
    /// Each accumulator as the vector before left it.
    pub state: Vec<Value>,
    pub values: FxHashMap<Expr, Value>,
}

impl Vector {
    /// A whole vector that is not interleaved.
    pub fn new(index: Value, state: Vec<Value>) -> Self {
        Self {
            index,
            position: 0,
            mask: None,
            overlaps: false,
            state,
            values: FxHashMap::default(),
        }
    }
}

impl Emitter<'_> {
    /// The vector type with lanes of `lane`.
    pub(super) fn vector_type(&self, lane: Type) -> Type {
        let bytes = scalable(I8, self.plan.body.lanes).expect("a plan has a valid lane count");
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

    fn compute(&mut self, vector: &mut Vector, expr: Expr) -> Value {
        let info = self.out.graph[expr];
        match info.kind {
            Kind::Affine { start, step } => {
                let lead = self.lead(vector, step);
                let start = self.out.graph.add(start, lead);
                let (ramp, travel) = (self.ramp(start, step), self.travel(vector.index, step));
                let travel = self.splat(travel);
                self.out.op(Op::Iadd, [ramp, travel])
            }
            Kind::Carried(position) => {
                let slot = self.slot_of(position);
                let state = vector.state[slot];
                match self.plan.body.accumulators[slot].update {
                    Update::Recurrence(next) => {
                        let next = self.value(vector, next);
                        self.out.node(Node::Splice { a: state, b: next, offset: -1 })
                    }
                    _ => self.splat(state),
                }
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
                    Kind::Ternary(Op::Select, c, a, b) => Kind::Ternary(Op::MaskSelect, c, a, b),
                    other => other,
                };
                let node = operation(kind, &operands).expect("a load's step comes before its uses");
                self.out.locate(info.origin);
                self.out.typed(self.vector_type(info.ty), node)
            }
        }
    }
}
