//! What the code before a loop suggests about the variables that enter it.
//!
//! A kernel may be called with anything, so nothing rests on a hint: it only says that a loop is
//! not worth a kernel, or which check is likely to pass.

use super::flow::{Block, Flow, Position};
use super::{Function, total, vectors};
use crate::wasm::expr::{Expr, Field, Graph, Node, Variable};
use crate::wasm::operators::{self, Op, variable_type};
use crate::wasm::simd::Simd;
use cranelift_codegen::entity::EntityRef;
use cranelift_codegen::ir::Opcode;
use rustc_hash::FxHashMap;
use wasmparser::Operator;

/// How many operators and blocks are looked at for one variable.
const MOST_STEPS: u32 = 64;

/// A mask up to this is taken to give the iterations that an unrolled loop left over.
const LARGEST_REMAINDER: u64 = 15;

pub(super) struct Hints<'a> {
    function: &'a Function<'a>,
    flow: &'a Flow<'a>,
    header: Block,
    /// The head of a loop around this one, at which the search ends.
    horizon: Option<Block>,
    /// What the locals that have been asked about hold on entry.
    entering: FxHashMap<u32, Option<Expr>>,
    /// Names for values that are not known, by their local and the place that last changed it.
    names: FxHashMap<(u32, Option<Position>), Expr>,
    steps: u32,
}

impl<'a> Hints<'a> {
    pub fn new(function: &'a Function<'a>, flow: &'a Flow<'a>, header: Block) -> Self {
        let (entering, names) = Default::default();
        Self { function, flow, header, horizon: None, entering, names, steps: 0 }
    }

    /// Invariants in terms of what the variables hold at the head of a loop around this one, if
    /// they follow from that and from fields. No operation in the results can trap.
    pub fn predict(mut self, graph: &mut Graph, exprs: &[Expr], outer: Block) -> Option<Vec<Expr>> {
        self.horizon = Some(outer);
        let predicted = Vec::from_iter(exprs.iter().map(|&expr| self.expand(graph, expr)));
        let parts = graph.reachable(predicted.iter().copied(), |_| false);
        let is_unknown = |&part: &Expr| matches!(graph.node(part), Node::Defined(_));
        (!parts.iter().any(is_unknown)).then_some(predicted)
    }

    /// An invariant in terms of what came before the loop.
    pub fn expand(&mut self, graph: &mut Graph, expr: Expr) -> Expr {
        graph.rewrite(expr, |graph, part| match graph.node(part) {
            Node::Input(Variable::Local(local)) => self.on_entry(graph, local).unwrap_or(part),
            Node::Unary(Op::Simd(Simd::Extract(ty, lane, Opcode::Uextend)), vector) => {
                vectors::extract(graph, vector, ty, lane.into())
            }
            _ => part,
        })
    }

    /// Whether a condition on a loop's length seems never to hold.
    pub fn rules_out(&mut self, graph: &mut Graph, condition: Expr) -> bool {
        let expanded = self.expand(graph, condition);
        let longest =
            graph.rewrite(expanded, |graph, part| match graph.as_binary(Opcode::Band, part) {
                Some((_, mask)) if matches!(graph.as_const(mask), Some(..=LARGEST_REMAINDER)) => {
                    mask
                }
                _ => part,
            });
        graph.is_false(longest)
    }

    /// What an integer comes to on entry if all that is unknown has some value of moderate size.
    /// Each unknown keeps its value from one call to the next.
    pub fn sample(&mut self, graph: &mut Graph, expr: Expr) -> u64 {
        let expanded = self.expand(graph, expr);
        let sample = graph.rewrite(expanded, |graph, part| match graph.node(part) {
            Node::Const(_) => part,
            Node::Counter(depth) => graph.int(graph.ty(part), 5 + 2 * depth as u64),
            _ if graph.ty(part).is_int() => {
                graph.int(graph.ty(part), 1000 + 37 * part.index() as u64)
            }
            _ => part,
        });
        graph.as_const(sample).expect("every integer has become a constant")
    }

    fn on_entry(&mut self, graph: &mut Graph, local: u32) -> Option<Expr> {
        if let Some(&known) = self.entering.get(&local) {
            return known;
        }
        self.steps = MOST_STEPS;
        let before = self.flow.blocks[self.header].dominator?;
        let value = self.local(graph, local, self.flow.opener(self.header), before);
        *self.entering.entry(local).or_insert(value)
    }

    /// What a local holds at a position in `block`.
    fn local(
        &mut self,
        graph: &mut Graph,
        local: u32,
        position: Position,
        mut block: Block,
    ) -> Option<Expr> {
        let flow = self.flow;
        let ty = variable_type(self.function.type_of(Variable::Local(local)))?;
        if self.horizon.is_some_and(|outer| !flow.is_written_in(local, &flow.construct(outer))) {
            return Some(graph.make(ty, Node::Input(Variable::Local(local))));
        }
        let writes = flow.writes(local);
        let (earlier, later) = writes.split_at(writes.partition_point(|&(at, _)| at < position));
        let mut changed = earlier.last().map(|&(at, _)| at);
        while self.steps > 0 {
            self.steps -= 1;
            if let Some(&(at, written_in)) = earlier.last().filter(|write| write.1 >= block) {
                let known = (written_in == block).then(|| self.operand(graph, at, block));
                if let Some((value, _)) = known.flatten() {
                    return Some(value);
                }
                break;
            }
            if self.horizon >= Some(block) {
                return Some(graph.make(ty, Node::Input(Variable::Local(local))));
            }
            // A loop around the position may write it again.
            if later.first().is_some_and(|&(_, next)| flow.last_latch(block) >= Some(next)) {
                changed = Some(flow.opener(block));
                break;
            }
            let Some(dominator) = flow.blocks[block].dominator else { break };
            block = dominator;
        }
        Some(*self.names.entry((local, changed)).or_insert_with(|| graph.define(ty, 0)))
    }

    /// The value on top of the stack at `end`, and the position at which its operators start.
    fn operand(
        &mut self,
        graph: &mut Graph,
        end: Position,
        block: Block,
    ) -> Option<(Expr, Position)> {
        self.steps = self.steps.checked_sub(1)?;
        let at = end.checked_sub(1)?;
        match &self.flow.operators[at] {
            &Operator::LocalGet { local_index } => {
                Some((self.local(graph, local_index, at, block)?, at))
            }
            Operator::LocalTee { .. } => self.operand(graph, at, block),
            Operator::V128Const { value } if self.horizon.is_none() => {
                Some((vectors::constant(graph, value.i128().cast_unsigned()), at))
            }
            operator if let Some((ty, bits)) = operators::constant(operator) => {
                Some((graph.make(ty, Node::Const(bits)), at))
            }
            operator if let Some((layout, memarg)) = operators::load(operator) => {
                // Only a prediction has a use for what is in memory.
                self.horizon?;
                let (address, start) = self.operand(graph, at, block)?;
                let field = Field { address, offset: memarg.offset as u32, layout };
                Some((graph.make(layout.ty, Node::Field(field)), start))
            }
            operator => {
                let op = operators::operation(operator)?;
                let (last, start) = self.operand(graph, at, block)?;
                let ((value, traps), start) = if op.is_binary() {
                    let (first, start) = self.operand(graph, start, block)?;
                    (total::binary(graph, op, first, last), start)
                } else {
                    (total::unary(graph, op, last), start)
                };
                graph.is_false(traps).then_some((value, start))
            }
        }
    }
}
