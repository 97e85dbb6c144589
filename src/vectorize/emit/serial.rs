//! Runs a loop's [`Chain`](crate::vectorize::graph::Chain) for each lane of a vector in turn.

use super::Emitter;
use super::vector::Vector;
use crate::ir::{Node, Op};
use crate::vectorize::graph::{BOOL, Expr, Kind, MOST_CHAIN_INPUTS};
use cranelift_codegen::ir::Value;
use cranelift_codegen::ir::types::{I8, I64};
use rustc_hash::FxHashMap;

impl Emitter<'_> {
    /// Computes every [`Kind::Serial`] with these `operands`.
    pub(super) fn run_chain(
        &mut self,
        vector: &mut Vector,
        operands: [Option<Expr>; MOST_CHAIN_INPUTS],
    ) {
        let chain = self.out.graph.chain.clone();
        let inputs: Vec<_> = operands.iter().flatten().map(|&it| self.value(vector, it)).collect();
        let (mut state, mut results) = (FxHashMap::default(), Vec::new());
        for &(id, next) in &chain.nexts {
            let before = vector.state[self.slot_of(id)];
            state.insert(id, self.out.op(Op::ExtractLast, [before]));
            results.push(self.zeros(self.out.graph.ty(next)));
        }

        for lane in 0..self.out.width.known_lanes().expect("the plan has checked") {
            let lane = self.out.int(I64, lane.into());
            let mut scalars = FxHashMap::<Expr, Value>::default();
            for (&input, &lanes) in chain.inputs.iter().zip(&inputs) {
                let mut a = self.out.op(Op::ExtractLane, [lanes, lane]);
                if self.out.graph.ty(input) == BOOL {
                    a = self.out.typed(I8, Node::Unary { op: Op::Ireduce, a });
                }
                scalars.insert(input, a);
            }
            for &part in &chain.parts {
                let value = match self.out.graph.kind(part) {
                    Kind::Carried(id) => state[&id],
                    kind => {
                        let operands = kind.operands().into_iter();
                        let operands = Vec::from_iter(operands.map(|it| self.known(&scalars, it)));
                        self.out.locate(self.out.graph[part].origin);
                        self.out.scalar(part, &operands)
                    }
                };
                scalars.insert(part, value);
            }
            for (&(id, next), lanes) in chain.nexts.iter().zip(&mut results) {
                let value = self.known(&scalars, next);
                state.insert(id, value);
                *lanes = self.out.op(Op::InsertLane, [*lanes, value, lane]);
            }
        }

        for (&(id, next), lanes) in chain.nexts.iter().zip(results) {
            let graph = &mut *self.out.graph;
            vector.values.insert(graph.make(graph.ty(next), Kind::Serial(id, operands)), lanes);
        }
    }

    /// One of `scalars`, or else an invariant.
    fn known(&mut self, scalars: &FxHashMap<Expr, Value>, expr: Expr) -> Value {
        scalars.get(&expr).copied().unwrap_or_else(|| self.out.invariant(expr))
    }
}
