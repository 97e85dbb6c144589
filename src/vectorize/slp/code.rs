//! The order of a function's instructions, how often each runs, and what uses each value.

use super::Request;
use crate::ir::flow::Edge;
use crate::ir::{Def, VectorType, View};
use crate::vectorize::loops::{defining_block, edges};
use core::cell::OnceCell;
use cranelift_codegen::dominator_tree::DominatorTree;
use cranelift_codegen::entity::SecondaryMap;
use cranelift_codegen::flowgraph::ControlFlowGraph;
use cranelift_codegen::ir::types::{
    F32, F32X4, F64, F64X2, I8, I16, I16X8, I32, I32X4, I64, I64X2,
};
use cranelift_codegen::ir::{Block, Function, Inst, Opcode, Type, Value};
use cranelift_codegen::loop_analysis::LoopAnalysis;
use smallvec::SmallVec;

/// A loop is taken to run so many times.
const ITERATIONS: i64 = 16;
const DEEPEST_LOOP: u8 = 4;

/// A point in the function. The parameters of a block have a position before its instructions'.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct Place {
    pub block: Block,
    pub position: u32,
}

impl Place {
    /// Whether what is made here exists at `user`, given that this block dominates that one.
    pub fn precedes(self, user: Self) -> bool {
        self.block != user.block || self.position < user.position
    }
}

/// One operand of one instruction.
#[derive(Clone, Copy)]
pub(super) struct Use {
    pub inst: Inst,
    /// Where the value is needed. An argument of a `brif` is needed only on the way to its target.
    pub block: Block,
}

pub(super) struct Code<'a> {
    pub func: &'a Function,
    /// The blocks that can be reached, in reverse postorder.
    pub blocks: Vec<Block>,
    is_open: &'a dyn Fn(Block) -> bool,
    cfg: ControlFlowGraph,
    dominators: DominatorTree,
    starts: SecondaryMap<Block, u32>,
    positions: SecondaryMap<Inst, u32>,
    loops: OnceCell<LoopAnalysis>,
    uses: OnceCell<SecondaryMap<Value, SmallVec<[Use; 2]>>>,
}

/// Whether values of this type can be packed. Two vectors of 128 bits pack like two scalars, except
/// that no fixed vector has 32 bytes.
pub(super) fn is_lane_type(ty: Type) -> bool {
    matches!(ty, I8 | I16 | I32 | I64 | F32 | F64 | I16X8 | I32X4 | I64X2 | F32X4 | F64X2)
}

/// The vector that holds so many values of the type `lane`.
pub(super) fn vector_of(lane: Type, count: usize) -> Type {
    lane.with_lanes(lane.lane_count() * count as u32)
}

impl<'a> Code<'a> {
    pub fn new(request: &Request<'a>) -> Self {
        let Request { func, is_open, .. } = *request;
        let cfg = ControlFlowGraph::with_function(func);
        let dominators = DominatorTree::with_function(func, &cfg);
        let blocks: Vec<_> = dominators.cfg_rpo().copied().collect();
        let mut starts = SecondaryMap::with_capacity(func.dfg.num_blocks());
        let mut positions = SecondaryMap::with_capacity(func.dfg.num_insts());
        let mut position = 0;
        for &block in &blocks {
            starts[block] = position;
            for inst in func.layout.block_insts(block) {
                position += 1;
                positions[inst] = position;
            }
            position += 1;
        }
        let (loops, uses) = Default::default();
        Self { func, blocks, is_open, cfg, dominators, starts, positions, loops, uses }
    }

    pub fn is_open(&self, block: Block) -> bool {
        (self.is_open)(block) && !self.func.layout.is_cold(block)
    }

    pub fn open_blocks(&self) -> impl Iterator<Item = Block> {
        self.blocks.iter().copied().filter(|&block| self.is_open(block))
    }

    pub fn start(&self, block: Block) -> Place {
        Place { block, position: self.starts[block] }
    }

    pub fn place(&self, inst: Inst) -> Place {
        let block = self.func.layout.inst_block(inst).expect("the instruction is in the layout");
        Place { block, position: self.positions[inst] }
    }

    pub fn ty(&self, value: Value) -> Type {
        self.func.dfg.value_type(value)
    }

    /// The instruction whose only result is `value`, and what it does.
    pub fn producer(&self, value: Value) -> Option<(Inst, Def)> {
        let inst = self.func.dfg.sole_producer(value)?;
        Some((inst, self.func.dfg.def(inst)))
    }

    pub fn block_of(&self, value: Value) -> Block {
        defining_block(self.func, value).expect("a value in use has a block")
    }

    /// The edges into `block`, if its parameters can be changed.
    pub fn edges_to(&self, block: Block) -> Option<Vec<Edge>> {
        let dfg = &self.func.dfg;
        let mut found = Vec::new();
        for from in self.cfg.pred_iter(block).filter(|it| self.dominators.is_reachable(it.block)) {
            if !matches!(dfg.insts[from.inst].opcode(), Opcode::Jump | Opcode::Brif) {
                return None;
            }
            for (index, call) in edges(self.func, from.inst).iter().enumerate() {
                if call.block(&dfg.value_lists) == block {
                    found.push(Edge { from: from.block, branch: from.inst, index });
                }
            }
        }
        (self.func.layout.entry_block() != Some(block)).then_some(found)
    }

    /// Whether an edge into `header` closes a loop.
    pub fn is_back_edge(&self, edge: Edge, header: Block) -> bool {
        self.starts[header] <= self.starts[edge.from]
    }

    /// How often a block is taken to run, for each call of the function.
    pub fn weight(&self, block: Block) -> i64 {
        let loops = self.loops.get_or_init(|| {
            let mut loops = LoopAnalysis::new();
            loops.compute(self.func, &self.cfg, &self.dominators);
            loops
        });
        ITERATIONS.pow(loops.loop_level(block).level().min(DEEPEST_LOOP.into()) as u32)
    }

    pub fn uses(&self, value: Value) -> &[Use] {
        &self.uses.get_or_init(|| self.find_uses())[value]
    }

    fn find_uses(&self) -> SecondaryMap<Value, SmallVec<[Use; 2]>> {
        let dfg = &self.func.dfg;
        let mut uses = SecondaryMap::<_, SmallVec<_>>::with_capacity(dfg.num_values());
        for &block in &self.blocks {
            for inst in self.func.layout.block_insts(block) {
                let mut add = |value, block| {
                    uses[dfg.resolve_aliases(value)].push(Use { inst, block });
                };
                if dfg.insts[inst].opcode() != Opcode::Brif {
                    dfg.visit_values(inst, |value| add(value, block));
                    continue;
                }
                add(dfg.inst_args(inst)[0], block);
                for call in edges(self.func, inst) {
                    let values = call.args(&dfg.value_lists).filter_map(|arg| arg.as_value());
                    values.for_each(|value| add(value, call.block(&dfg.value_lists)));
                }
            }
        }
        uses
    }
}
