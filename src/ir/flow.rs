//! The control flow of a function, in the forms that passes and back ends ask for.

use super::View;
use cranelift_codegen::dominator_tree::DominatorTree;
use cranelift_codegen::entity::SecondaryMap;
use cranelift_codegen::flowgraph::ControlFlowGraph;
use cranelift_codegen::ir::{Block, BlockCall, DataFlowGraph, Function, Inst, Value};
use cranelift_codegen::loop_analysis::{Loop, LoopAnalysis};
use smallvec::SmallVec;

/// Dominators, loops and edges. It stays valid until a block or a branch target changes.
pub(crate) struct Flow {
    pub domtree: DominatorTree,
    pub loops: LoopAnalysis,
    /// A preorder of the dominator tree in which only the edges that close a cycle go backward.
    pub order: Vec<Block>,
    positions: SecondaryMap<Block, u32>,
    incoming: SecondaryMap<Block, SmallVec<[Edge; 2]>>,
}

/// One target of one branch.
#[derive(Clone, Copy)]
pub(crate) struct Edge {
    pub from: Block,
    pub branch: Inst,
    /// Which of the branch's targets this is.
    pub index: usize,
}

impl Flow {
    /// Analyses `func`, and removes the blocks that nothing reaches.
    pub fn of(func: &mut Function) -> Self {
        let cfg = ControlFlowGraph::with_function(func);
        let domtree = DominatorTree::with_function(func, &cfg);
        Self::with_dominators(func, cfg, domtree)
    }

    /// Like [`Self::of`], given the analyses that it starts with.
    pub fn with_dominators(
        func: &mut Function,
        mut cfg: ControlFlowGraph,
        domtree: DominatorTree,
    ) -> Self {
        let unreachable: Vec<_> =
            func.layout.blocks().filter(|&block| !domtree.is_reachable(block)).collect();
        if !unreachable.is_empty() {
            for block in unreachable {
                func.layout.remove_block_and_insts(block);
            }
            cfg.compute(func);
        }
        let mut loops = LoopAnalysis::new();
        loops.compute(func, &cfg, &domtree);

        let mut flow = Self {
            order: preorder(func, &domtree),
            domtree,
            loops,
            positions: SecondaryMap::new(),
            incoming: SecondaryMap::new(),
        };
        flow.positions.resize(func.dfg.num_blocks());
        flow.incoming.resize(func.dfg.num_blocks());
        for (position, &from) in flow.order.iter().enumerate() {
            flow.positions[from] = position as u32;
            let branch = terminator(func, from);
            for (index, target) in targets(&func.dfg, branch).iter().enumerate() {
                let to = target.block(&func.dfg.value_lists);
                flow.incoming[to].push(Edge { from, branch, index });
            }
        }
        flow
    }

    /// The index of `block` in [`Self::order`].
    pub fn position(&self, block: Block) -> u32 {
        self.positions[block]
    }

    pub fn edges_to(&self, block: Block) -> &[Edge] {
        &self.incoming[block]
    }

    /// The edges to `block` that do not come from a loop that it heads.
    pub fn entries(&self, block: Block) -> impl Iterator<Item = Edge> {
        self.edges_to(block).iter().copied().filter(move |edge| !self.dominates(block, edge.from))
    }

    /// Which loops make a call, in a block that is not cold.
    pub fn calling_loops(&self, func: &Function) -> SecondaryMap<Loop, bool> {
        let mut makes_call = SecondaryMap::<Loop, bool>::new();
        for &block in self.order.iter().filter(|&&block| !func.layout.is_cold(block)) {
            let mut around = self.loops.innermost_loop(block);
            if around.is_some() && func.layout.block_insts(block).any(|inst| func.dfg.is_call(inst))
            {
                while let Some(lp) = around.filter(|&lp| !makes_call[lp]) {
                    makes_call[lp] = true;
                    around = self.loops.loop_parent(lp);
                }
            }
        }
        makes_call
    }

    pub fn dominates(&self, a: Block, b: Block) -> bool {
        self.domtree.block_dominates(a, b)
    }
}

impl Edge {
    pub fn call(self, dfg: &DataFlowGraph) -> BlockCall {
        targets(dfg, self.branch)[self.index]
    }

    pub fn set_call(self, dfg: &mut DataFlowGraph, call: BlockCall) {
        let branch = &mut dfg.insts[self.branch];
        branch.branch_destination_mut(&mut dfg.jump_tables, &mut dfg.exception_tables)
            [self.index] = call;
    }

    /// What the edge passes to each parameter, unless that is a result of a `try_call`.
    pub fn arguments(self, dfg: &DataFlowGraph) -> impl Iterator<Item = Option<Value>> {
        let arguments = self.call(dfg).args(&dfg.value_lists);
        arguments.map(|argument| Some(dfg.resolve_aliases(argument.as_value()?)))
    }
}

pub(crate) fn terminator(func: &Function, block: Block) -> Inst {
    func.layout.last_inst(block).expect("a verified block has a terminator")
}

/// The block of an instruction that is in the layout.
pub(crate) fn block_of(func: &Function, inst: Inst) -> Block {
    func.layout.inst_block(inst).expect("the instruction is in the layout")
}

/// Where an instruction may branch to.
pub(crate) fn targets(dfg: &DataFlowGraph, branch: Inst) -> &[BlockCall] {
    dfg.insts[branch].branch_destination(&dfg.jump_tables, &dfg.exception_tables)
}

/// Children come in reverse postorder, which puts a join after the arms that lead to it.
fn preorder(func: &Function, domtree: &DominatorTree) -> Vec<Block> {
    let mut order = Vec::with_capacity(domtree.cfg_postorder().len());
    let mut stack = Vec::from_iter(func.layout.entry_block());
    while let Some(block) = stack.pop() {
        order.push(block);
        let siblings = stack.len();
        stack.extend(domtree.children(block));
        stack[siblings..].reverse();
    }
    order
}
