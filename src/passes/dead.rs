//! Removal of instructions and block parameters that nothing needs.

use crate::ir::View;
use crate::ir::flow::Flow;
use cranelift_codegen::entity::{EntitySet, SecondaryMap};
use cranelift_codegen::ir::{Block, BlockCall, DataFlowGraph, Function, Inst, Value, ValueDef};
use smallvec::SmallVec;

/// Removes whatever has no effect and feeds none, including cycles through block parameters.
pub(crate) fn remove_dead_code(func: &mut Function, flow: &Flow) {
    let live = Liveness::of(func, flow);
    for &block in &flow.order {
        let mut next = func.layout.first_inst(block);
        while let Some(inst) = next {
            next = func.layout.next_inst(inst);
            if !live.insts.contains(inst) {
                func.layout.remove_inst(inst);
            }
        }
    }
    for block in merges(&func.dfg, flow) {
        let params = func.dfg.block_params(block).iter();
        let keep: Choices = params.map(|&param| live.params.contains(param)).collect();
        retain_params(&mut func.dfg, flow, block, &keep);
    }
}

/// Replaces each block parameter that receives only one value, besides itself, by that value.
pub(super) fn remove_redundant_params(func: &mut Function, flow: &Flow) {
    let dfg = &mut func.dfg;
    for block in merges(dfg, flow) {
        let params = SmallVec::<[Value; 8]>::from_slice(dfg.block_params(block));
        let received = Received::by(dfg, flow, block);
        let sources: SmallVec<[_; 8]> =
            params.iter().enumerate().map(|(index, &param)| received.only(index, param)).collect();
        let keep: Choices = sources.iter().map(Option::is_none).collect();
        retain_params(dfg, flow, block, &keep);
        for (param, source) in params.into_iter().zip(sources) {
            if let Some(source) = source {
                dfg.change_to_alias(param, source);
            }
        }
    }
}

/// The blocks that take parameters from branches.
fn merges(dfg: &DataFlowGraph, flow: &Flow) -> SmallVec<[Block; 16]> {
    flow.order[1..].iter().copied().filter(|&block| dfg.num_block_params(block) > 0).collect()
}

/// The arguments of all the edges to a block, which Cranelift gives only in sequence.
#[derive(Clone)]
struct Received {
    params: usize,
    arguments: Vec<Option<Value>>,
}

impl Received {
    fn by(dfg: &DataFlowGraph, flow: &Flow, block: Block) -> Self {
        let (params, edges) = (dfg.num_block_params(block), flow.edges_to(block));
        let mut arguments = Vec::with_capacity(params * edges.len());
        edges.iter().for_each(|edge| arguments.extend(edge.arguments(dfg)));
        Self { params, arguments }
    }

    fn at(&self, index: usize) -> impl Iterator<Item = Option<Value>> {
        self.arguments.iter().skip(index).step_by(self.params).copied()
    }

    /// The one value, other than itself, that a parameter receives.
    fn only(&self, index: usize, param: Value) -> Option<Value> {
        let mut others = self.at(index).filter(|&argument| argument != Some(param));
        let first = others.next()?;
        first.filter(|_| others.all(|other| other == first))
    }
}

type Choices = SmallVec<[bool; 16]>;

/// Keeps the chosen parameters of `block`, and the arguments that its predecessors give them.
fn retain_params(dfg: &mut DataFlowGraph, flow: &Flow, block: Block, keep: &[bool]) {
    fn chosen<T>(items: impl Iterator<Item = T>, keep: &[bool]) -> Vec<T> {
        items.zip(keep).filter_map(|(item, keep)| keep.then_some(item)).collect()
    }

    if !keep.contains(&false) {
        return;
    }
    for edge in flow.edges_to(block) {
        let call = edge.call(dfg);
        // Branches that share a jump table share their arguments.
        if call.len(&dfg.value_lists) == keep.len() {
            let arguments = chosen(call.args(&dfg.value_lists), keep);
            let call = BlockCall::new(block, arguments, &mut dfg.value_lists);
            edge.set_call(dfg, call);
        }
    }
    let params = chosen(dfg.block_params(block).iter().copied(), keep);
    dfg.detach_block_params(block);
    for param in params {
        dfg.attach_block_param(block, param);
    }
}

/// What the instructions with an effect depend on.
struct Liveness {
    insts: EntitySet<Inst>,
    params: EntitySet<Value>,
    pending: Vec<Value>,
    received: SecondaryMap<Block, Option<Received>>,
}

impl Liveness {
    fn of(func: &Function, flow: &Flow) -> Self {
        let dfg = &func.dfg;
        let mut live = Self {
            insts: EntitySet::with_capacity(dfg.num_insts()),
            params: EntitySet::with_capacity(dfg.num_values()),
            pending: Vec::new(),
            received: SecondaryMap::with_capacity(dfg.num_blocks()),
        };
        for &block in flow.order.iter().rev() {
            for inst in func.layout.block_insts(block).rev() {
                if !live.insts.contains(inst) && !dfg.is_removable(inst) {
                    live.mark(dfg, inst);
                    live.propagate(dfg, flow);
                }
            }
        }
        live
    }

    fn propagate(&mut self, dfg: &DataFlowGraph, flow: &Flow) {
        while let Some(value) = self.pending.pop() {
            match dfg.value_def(value) {
                ValueDef::Result(inst, _) => self.mark(dfg, inst),
                ValueDef::Param(block, index) if self.params.insert(dfg.resolve_aliases(value)) => {
                    let received = &mut self.received[block];
                    let received = received.get_or_insert_with(|| Received::by(dfg, flow, block));
                    self.pending.extend(received.at(index).flatten());
                }
                _ => {}
            }
        }
    }

    fn mark(&mut self, dfg: &DataFlowGraph, inst: Inst) {
        if !self.insts.insert(inst) {
            return;
        }
        // An exception table holds values besides the arguments of its edges.
        if dfg.insts[inst].exception_table().is_some() {
            self.pending.extend(dfg.inst_values(inst));
        } else {
            self.pending.extend(dfg.inst_args(inst));
        }
    }
}
