//! The control-flow graph of a Wasm function, with its loops.
//!
//! A loop here is the blocks that can reach the head of a Wasm `loop` again. Compilers also put
//! the code after a loop inside that construct. Blocks are numbered in the order of the text, so
//! only the edges that repeat a loop lead backward.

use super::Function;
use super::liveness::Liveness;
use crate::wasm::operators::is_call;
use core::cell::OnceCell;
use core::ops::Range;
use cranelift_codegen::entity::{PrimaryMap, entity_impl};
use rustc_hash::{FxHashMap, FxHashSet};
use smallvec::SmallVec;
use wasmparser::Operator;

/// How far up the tree of dominators two blocks are followed.
const MOST_DOMINATORS: usize = 256;

/// The index of an operator in its function.
pub(in crate::wasm) type Position = usize;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) struct Block(u32);
entity_impl!(Block, "block");

#[derive(Clone, Copy)]
pub(super) struct Edge {
    pub to: Block,
    /// The `block`, `loop` or `if` whose label a branch names.
    pub label: Option<Position>,
}

#[derive(Default)]
pub(super) struct BlockData {
    pub operators: Range<Position>,
    /// A conditional branch lists the edge for a true condition first, and a table its default last.
    pub edges: SmallVec<[Edge; 2]>,
    /// The blocks that can be reached and that lead here, in order.
    pub predecessors: SmallVec<[Block; 2]>,
    /// A block that all paths to this one pass. It is the nearest, unless that is hard to find.
    pub dominator: Option<Block>,
    /// For the head of a `loop`, the position of its `end`.
    closer: Position,
}

/// A construct that has been opened and not yet closed.
#[derive(Default)]
struct Frame {
    opener: Option<Position>,
    /// The head of a `loop`.
    header: Option<Block>,
    /// The edges that lead to its end, each as its block and its place there.
    waiting: Vec<(Block, usize)>,
    /// The edge that an `if` takes on a false condition.
    otherwise: Option<(Block, usize)>,
}

pub(super) struct Flow<'a> {
    pub operators: &'a [Operator<'a>],
    pub blocks: PrimaryMap<Block, BlockData>,
    /// Whether exceptions or continuations add edges that the graph lacks.
    pub has_handlers: bool,
    pub has_calls: bool,
    /// The positions of the blocks that stand for calls, in order.
    pub inlined: &'a [Position],
    writes: FxHashMap<u32, Vec<(Position, Block)>>,
    locals: u32,
    liveness: OnceCell<Option<Liveness>>,
}

impl<'a> Flow<'a> {
    pub fn new(function: &Function<'a>, inlined: &'a [Position]) -> Self {
        let (operators, locals) = (function.operators, function.local_count());
        let (blocks, has_handlers, writes, liveness) = Default::default();
        let has_calls = !inlined.is_empty() || operators.iter().any(is_call);
        let mut flow =
            Self { operators, blocks, has_handlers, has_calls, inlined, writes, locals, liveness };
        flow.blocks.push(BlockData::default());
        let mut frames = vec![Frame::default()];
        for (position, operator) in operators.iter().enumerate() {
            flow.read(position, operator, &mut frames);
        }
        flow.link();
        flow
    }

    fn read(&mut self, position: Position, operator: &Operator, frames: &mut Vec<Frame>) {
        let next = self.blocks.next_key();
        let current = Block(next.0 - 1);
        let onward = Edge { to: next, label: None };
        let opened = || Frame { opener: Some(position), ..Frame::default() };
        let mut edges = SmallVec::new();
        let mut branch = |edges: &mut SmallVec<_>, depth: u32| {
            let frame = frames.iter_mut().nth_back(depth as usize).expect("labels are valid");
            if frame.header.is_none() {
                frame.waiting.push((current, edges.len()));
            }
            edges.push(Edge { to: frame.header.unwrap_or(next), label: frame.opener });
        };

        let mut arrivals = Vec::new();
        match *operator {
            Operator::LocalSet { local_index } | Operator::LocalTee { local_index } => {
                return self.writes.entry(local_index).or_default().push((position, current));
            }
            Operator::Block { .. } => return frames.push(opened()),
            Operator::Try { .. } | Operator::TryTable { .. } => {
                self.has_handlers = true;
                return frames.push(opened());
            }
            Operator::Resume { .. }
            | Operator::ResumeThrow { .. }
            | Operator::ResumeThrowRef { .. } => {
                self.has_handlers = true;
                return;
            }
            Operator::Loop { .. } => {
                edges.push(onward);
                frames.push(Frame { header: Some(next), ..opened() });
            }
            Operator::If { .. } => {
                edges.extend([onward; 2]);
                frames.push(Frame { otherwise: Some((current, 1)), ..opened() });
            }
            Operator::Else => {
                branch(&mut edges, 0);
                arrivals.extend(frames.last_mut().and_then(|frame| frame.otherwise.take()));
            }
            Operator::End | Operator::Delegate { .. } => {
                let frame = frames.pop().expect("constructs are balanced");
                if let Some(header) = frame.header {
                    self.blocks[header].closer = position;
                }
                arrivals = frame.waiting;
                arrivals.extend(frame.otherwise);
                if arrivals.is_empty() && !frames.is_empty() {
                    return;
                }
                edges.push(onward);
            }
            Operator::Br { relative_depth } => branch(&mut edges, relative_depth),
            Operator::BrIf { relative_depth }
            | Operator::BrOnNull { relative_depth }
            | Operator::BrOnNonNull { relative_depth }
            | Operator::BrOnCast { relative_depth, .. }
            | Operator::BrOnCastFail { relative_depth, .. }
            | Operator::BrOnCastDescEq { relative_depth, .. }
            | Operator::BrOnCastDescEqFail { relative_depth, .. } => {
                branch(&mut edges, relative_depth);
                edges.push(onward);
            }
            Operator::BrTable { ref targets } => {
                for depth in targets.targets().flatten().chain([targets.default()]) {
                    branch(&mut edges, depth);
                }
            }
            Operator::Unreachable
            | Operator::Return
            | Operator::ReturnCall { .. }
            | Operator::ReturnCallIndirect { .. }
            | Operator::ReturnCallRef { .. }
            | Operator::Throw { .. }
            | Operator::ThrowRef => {}
            _ => return,
        }

        self.blocks[current].operators.end = position + 1;
        self.blocks[current].edges = edges;
        self.blocks
            .push(BlockData { operators: position + 1..position + 1, ..BlockData::default() });
        for (from, place) in arrivals {
            self.blocks[from].edges[place].to = next;
        }
    }

    /// Finds predecessors and dominators. Back edges change neither reachability nor dominance.
    fn link(&mut self) {
        for from in self.blocks.keys() {
            let Some(latest) = self.blocks[from].predecessors.last().copied() else {
                if from.0 == 0 {
                    self.link_successors(from);
                }
                continue;
            };
            let others = self.blocks[from].predecessors.iter().rev();
            let dominator = others.fold(latest, |a, &b| self.common_dominator(a, b));
            self.blocks[from].dominator = Some(dominator);
            self.link_successors(from);
        }
    }

    fn link_successors(&mut self, from: Block) {
        for edge in self.blocks[from].edges.clone() {
            let predecessors = &mut self.blocks[edge.to].predecessors;
            if predecessors.last() != Some(&from) {
                predecessors.push(from);
            }
        }
    }

    fn common_dominator(&self, mut a: Block, mut b: Block) -> Block {
        for _ in 0..MOST_DOMINATORS {
            if a == b {
                return a;
            }
            let later = if a > b { &mut a } else { &mut b };
            *later = self.blocks[*later].dominator.expect("only the entry has no dominator");
        }
        Block(0)
    }

    /// The last block that leads back to `block`, if it heads a loop.
    pub fn last_latch(&self, block: Block) -> Option<Block> {
        self.blocks[block].predecessors.last().copied().filter(|&latch| latch >= block)
    }

    pub fn reaches_its_end(&self) -> bool {
        self.blocks.last().is_some_and(|(_, after)| !after.predecessors.is_empty())
    }

    /// The heads of the loops, in order.
    pub fn headers(&self) -> impl DoubleEndedIterator<Item = Block> {
        self.blocks.keys().filter(|&block| self.last_latch(block).is_some())
    }

    /// The position of the `loop` that opens a header.
    pub fn opener(&self, header: Block) -> Position {
        self.blocks[header].operators.start - 1
    }

    /// The positions from that `loop` to its `end`.
    pub fn construct(&self, header: Block) -> Range<Position> {
        self.opener(header)..self.blocks[header].closer + 1
    }

    pub fn operators_of(&self, block: Block) -> &'a [Operator<'a>] {
        &self.operators[self.blocks[block].operators.clone()]
    }

    /// The blocks of a loop in order, unless they have more than `most` operators.
    pub fn members(&self, header: Block, mut most: usize) -> Option<Vec<Block>> {
        let mut members = FxHashSet::default();
        let mut pending = vec![header];
        while let Some(block) = pending.pop() {
            if block >= header && members.insert(block) {
                most = most.checked_sub(self.blocks[block].operators.len())?;
                pending.extend(&self.blocks[block].predecessors);
            }
        }
        let mut members = Vec::from_iter(members);
        members.sort_unstable();
        Some(members)
    }

    /// Where a local is written, in order.
    pub fn writes(&self, local: u32) -> &[(Position, Block)] {
        self.writes.get(&local).map_or(&[], Vec::as_slice)
    }

    pub fn is_written_in(&self, local: u32, positions: &Range<Position>) -> bool {
        let writes = self.writes(local);
        let first = writes.get(writes.partition_point(|&(at, _)| at < positions.start));
        first.is_some_and(|(at, _)| positions.contains(at))
    }

    pub fn liveness(&self) -> Option<&Liveness> {
        self.liveness.get_or_init(|| Liveness::of(self, self.locals)).as_ref()
    }

    /// Whether what a local holds at the start of a block may still be read.
    pub fn is_live(&self, local: u32, block: Block) -> bool {
        self.liveness().is_none_or(|liveness| liveness.is_live(local, block))
    }

    /// Whether a block leads straight to `unreachable`, as a failed bounds check does.
    pub fn is_fatal(&self, mut block: Block) -> bool {
        const MOST_BLOCKS: usize = 4;
        for _ in 0..MOST_BLOCKS {
            match self.blocks[block].edges[..] {
                [only] => block = only.to,
                _ => break,
            }
        }
        matches!(self.operators_of(block).last(), Some(Operator::Unreachable))
    }
}
