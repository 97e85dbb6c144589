//! The order of blocks, with a block on each edge that may need moves.

use super::vcode::BlockData;
use crate::ir::flow::{Flow, terminator};
use core::cmp::Reverse;
use cranelift_codegen::entity::{EntitySet, SecondaryMap};
use cranelift_codegen::ir::{Block, BlockCall, Function, Opcode};
use cranelift_codegen::loop_analysis::LoopAnalysis;
use smallvec::SmallVec;

/// Where a machine block comes from.
#[derive(Clone, Copy)]
pub(super) enum Origin {
    Block(Block),
    /// An edge that leaves a block with several successors.
    Edge {
        from: Block,
        edge: BlockCall,
    },
}

impl Origin {
    /// The block itself, or the one that the edge leaves.
    pub fn source(self) -> Block {
        match self {
            Self::Block(block) | Self::Edge { from: block, .. } => block,
        }
    }
}

/// The machine blocks of a function, in reverse postorder with each loop in one piece.
pub(super) struct Order {
    pub origins: Vec<Origin>,
    /// Linked to each other, and otherwise empty.
    pub blocks: Vec<BlockData>,
    /// The number of each block's machine block.
    pub numbers: SecondaryMap<Block, usize>,
    /// For each block, the nearest one outside every loop that dominates it.
    pub outside_loops: SecondaryMap<Block, Option<Block>>,
}

/// The edges that leave `block`. Those of a `br_table` start with the default.
pub(super) fn edges(func: &Function, block: Block) -> &[BlockCall] {
    let dfg = &func.dfg;
    dfg.insts[terminator(func, block)].branch_destination(&dfg.jump_tables, &dfg.exception_tables)
}

impl Order {
    pub fn new(func: &Function, flow: &Flow) -> Self {
        let Flow { domtree, loops, .. } = flow;
        let target = |edge: &BlockCall| edge.block(&func.dfg.value_lists);

        let sequence = reverse_postorder(func, loops);
        let needs_block = |from: Block, edge: &BlockCall| {
            let has_moves = flow.edges_to(target(edge)).len() > 1
                || func.dfg.num_block_params(target(edge)) > 0;
            has_moves && func.dfg.insts[terminator(func, from)].opcode() != Opcode::Jump
        };

        let mut order = Self {
            origins: Vec::with_capacity(2 * sequence.len()),
            blocks: Vec::with_capacity(2 * sequence.len()),
            numbers: SecondaryMap::new(),
            outside_loops: SecondaryMap::with_capacity(func.dfg.num_blocks()),
        };
        let mut position = SecondaryMap::<Block, usize>::with_capacity(func.dfg.num_blocks());
        for &block in &sequence {
            position[block] = order.origins.len();
            let is_cold = func.layout.is_cold(block) && position[block] > 0;
            let is_loop_head = loops.is_loop_header(block).is_some();
            order.push(Origin::Block(block), is_cold, is_loop_head);
            for edge in edges(func, block).iter().filter(|edge| needs_block(block, edge)) {
                order.push(
                    Origin::Edge { from: block, edge: *edge },
                    is_cold || func.layout.is_cold(target(edge)),
                    false,
                );
            }
            order.outside_loops[block] = match (loops.innermost_loop(block), domtree.idom(block)) {
                (Some(_), Some(dominator)) => order.outside_loops[dominator],
                _ => Some(block),
            };
        }

        for &block in &sequence {
            let mut last_edge = position[block];
            for edge in edges(func, block) {
                let mut to = position[target(edge)];
                if needs_block(block, edge) {
                    last_edge += 1;
                    order.link(last_edge, to);
                    to = last_edge;
                }
                order.link(position[block], to);
            }
        }
        Self { numbers: position, ..order }
    }

    fn push(&mut self, origin: Origin, is_cold: bool, is_loop_head: bool) {
        self.origins.push(origin);
        self.blocks.push(BlockData { is_cold, is_loop_head, ..BlockData::default() });
    }

    fn link(&mut self, from: usize, to: usize) {
        self.blocks[from].successors.push(regalloc2::Block::new(to));
        self.blocks[to].predecessors.push(regalloc2::Block::new(from));
    }
}

/// A reverse postorder that stays in a loop before it leaves, and otherwise follows the layout.
fn reverse_postorder(func: &Function, loops: &LoopAnalysis) -> Vec<Block> {
    enum Step {
        Enter(Block),
        Leave(Block),
    }

    let mut layout_position = SecondaryMap::<Block, usize>::with_capacity(func.dfg.num_blocks());
    for (position, block) in func.layout.blocks().enumerate() {
        layout_position[block] = position;
    }

    let mut postorder = Vec::new();
    let mut seen = EntitySet::new();
    let mut stack = Vec::from_iter(func.layout.entry_block().map(Step::Enter));
    while let Some(step) = stack.pop() {
        match step {
            Step::Leave(block) => postorder.push(block),
            Step::Enter(block) if seen.insert(block) => {
                let mut successors: SmallVec<[Block; 2]> = edges(func, block)
                    .iter()
                    .map(|edge| edge.block(&func.dfg.value_lists))
                    .collect();
                // The first to be pushed is the last to be left, and so follows `block`.
                successors.sort_by_key(|&to| (Reverse(loops.loop_level(to)), layout_position[to]));
                stack.push(Step::Leave(block));
                stack.extend(successors.into_iter().map(Step::Enter));
            }
            Step::Enter(_) => {}
        }
    }
    postorder.reverse();
    postorder
}
