//! Finds a function's loops, and the values that flow into and out of them.

use crate::ir::{Node, View};
use core::cell::OnceCell;
use core::iter::successors;
use cranelift_codegen::dominator_tree::DominatorTree;
use cranelift_codegen::entity::{EntitySet, SecondaryMap};
use cranelift_codegen::flowgraph::ControlFlowGraph;
use cranelift_codegen::ir::{
    Block, BlockCall, Function, Inst, InstructionData, StackSlot, Value, ValueDef,
};
use cranelift_codegen::loop_analysis::{self, LoopAnalysis};
use rustc_hash::FxHashSet;
use smallvec::SmallVec;

pub(super) struct Loop {
    pub header: Block,
    pub nesting: Nesting,
    /// Its blocks in reverse postorder, if it may be vectorized.
    pub blocks: Vec<Block>,
    /// The branches that enter it.
    pub entries: SmallVec<[Inst; 2]>,
    /// Those that go round again, in reverse postorder.
    pub latches: SmallVec<[Inst; 2]>,
    /// The values that it defines and that are used after it.
    pub outputs: Vec<Value>,
}

/// The most levels of a nest, from the loop that has the lanes inward.
const MOST_LEVELS: usize = 5;

/// The most iterations of a loop that is unrolled so that the one around it can be vectorized.
pub(super) const SHORT: usize = 16;

#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(super) enum Nesting {
    #[default]
    Innermost,
    /// It holds only innermost loops that look short, which count as part of its body.
    AroundShort,
    /// It is one of those.
    Short,
    Outer,
}

/// The loops of a function.
pub(super) struct Loops<'a> {
    pub func: &'a Function,
    pub all: Vec<Loop>,
    pub analysis: LoopAnalysis,
    cfg: ControlFlowGraph,
    dominators: DominatorTree,
    /// Each block's position in reverse postorder.
    positions: SecondaryMap<Block, usize>,
    /// The loops that define a value which is used after them, other than by their exits' edges.
    with_outputs: OnceCell<FxHashSet<loop_analysis::Loop>>,
    /// The header of the short loop that holds each block.
    short_headers: SecondaryMap<Block, Option<Block>>,
    /// The position in `all` of the loop that lists each block.
    owners: SecondaryMap<Block, Option<usize>>,
    /// The stack slots whose address is used other than to load or store.
    escaped: OnceCell<FxHashSet<StackSlot>>,
}

/// The edges that leave the block which `branch` ends.
pub(super) fn edges(func: &Function, branch: Inst) -> &[BlockCall] {
    let dfg = &func.dfg;
    dfg.insts[branch].branch_destination(&dfg.jump_tables, &dfg.exception_tables)
}

impl<'a> Loops<'a> {
    /// The loops with the headers in `outer` are not to be unrolled into.
    pub fn find(func: &'a Function, outer: &FxHashSet<Block>) -> Self {
        let cfg = ControlFlowGraph::with_function(func);
        let dominators = DominatorTree::with_function(func, &cfg);
        let mut analysis = LoopAnalysis::new();
        analysis.compute(func, &cfg, &dominators);

        let mut nestings = SecondaryMap::<_, Nesting>::new();
        let headers = dominators.cfg_postorder().iter();
        for id in headers.filter_map(|&block| analysis.is_loop_header(block)) {
            let Some(parent) = analysis.loop_parent(id) else { continue };
            let may_unroll = nestings[id] == Nesting::Innermost
                && nestings[parent] != Nesting::Outer
                && !outer.contains(&analysis.loop_header(parent))
                && looks_short(func, &cfg, analysis.loop_header(id));
            nestings[parent] = if may_unroll { Nesting::AroundShort } else { Nesting::Outer };
        }
        let mut all = Vec::new();
        let (mut owners, mut short_headers) = (SecondaryMap::new(), SecondaryMap::new());
        for &block in dominators.cfg_rpo() {
            let Some(id) = analysis.innermost_loop(block) else { continue };
            let header = analysis.loop_header(id);
            let around =
                analysis.loop_parent(id).filter(|&up| nestings[up] == Nesting::AroundShort);
            if block == header {
                let nesting = if around.is_some() { Nesting::Short } else { nestings[id] };
                owners[block] = (nesting != Nesting::Outer).then_some(all.len());
                let (blocks, entries, latches, outputs) = Default::default();
                all.push(Loop { header, nesting, blocks, entries, latches, outputs });
            }
            owners[block] = owners[analysis.loop_header(around.unwrap_or(id))];
            short_headers[block] = around.map(|_| header);
            if let Some(owner) = owners[block] {
                all[owner].blocks.push(block);
            }
        }

        let mut positions = SecondaryMap::new();
        for (position, &block) in dominators.cfg_rpo().enumerate() {
            positions[block] = position;
        }
        let (escaped, with_outputs) = Default::default();
        let mut loops = Self {
            func,
            all,
            analysis,
            cfg,
            dominators,
            positions,
            with_outputs,
            short_headers,
            owners,
            escaped,
        };
        loops.find_entries_and_outputs();
        loops
    }

    fn find_entries_and_outputs(&mut self) {
        let Function { stencil, .. } = self.func;
        let (dfg, layout) = (&stencil.dfg, &stencil.layout);
        for &block in self.dominators.cfg_postorder() {
            let mut note_use = |value: Value, user: Block| {
                let value = dfg.resolve_aliases(value);
                let owner = defining_block(self.func, value).and_then(|at| self.owners[at]);
                if let Some(owner) = owner.filter(|&owner| self.owners[user] != Some(owner)) {
                    self.all[owner].outputs.push(value);
                }
            };
            for inst in layout.block_insts(block) {
                dfg.inst_values(inst).for_each(|value| note_use(value, block));
            }
            let Some(branch) = layout.last_inst(block) else { continue };
            for edge in edges(self.func, branch) {
                let values = edge.args(&dfg.value_lists).filter_map(|arg| arg.as_value());
                values.for_each(|value| note_use(value, edge.block(&dfg.value_lists)));
            }
        }
        for found in &mut self.all {
            found.outputs.sort_unstable();
            found.outputs.dedup();
            let mut branches: SmallVec<[_; 4]> = self.cfg.pred_iter(found.header).collect();
            branches.sort_by_key(|from| self.positions[from.block]);
            for from in branches {
                if self.dominators.block_dominates(found.header, from.block) {
                    found.latches.push(from.inst);
                } else {
                    found.entries.push(from.inst);
                }
            }
        }
    }

    /// The loop at `header` and its blocks in reverse postorder, unless it has over `most`
    /// instructions or is too deep a nest.
    pub fn nest_at(&self, header: Block, most: usize) -> Option<(loop_analysis::Loop, Vec<Block>)> {
        let id = self.analysis.is_loop_header(header)?;
        let deepest = self.analysis.loop_level(header).level() + MOST_LEVELS;
        let (mut blocks, mut seen) = (vec![header], FxHashSet::from_iter([header]));
        let (mut visited, mut size) = (0, 0);
        while let Some(&block) = blocks.get(visited) {
            visited += 1;
            size += self.func.layout.block_insts(block).take(most).count();
            let branch = self.func.layout.last_inst(block)?;
            size += edges(self.func, branch).len();
            if size > most || self.analysis.loop_level(block).level() >= deepest {
                return None;
            }
            let within =
                self.func.block_successors(block).filter(|&to| self.analysis.is_in_loop(to, id));
            blocks.extend(within.filter(|&to| seen.insert(to)));
        }
        blocks.sort_unstable_by_key(|&block| self.positions[block]);
        Some((id, blocks))
    }

    /// What a parameter of `header` starts as, if every way into the loop gives it one value.
    pub fn first_value(&self, header: Block, param: Value) -> Option<Value> {
        let branches = self.cfg.pred_iter(header);
        let entries = branches.filter(|from| !self.dominators.block_dominates(header, from.block));
        let values = self.arguments(entries.map(|from| from.inst), param)?;
        values.first().copied().filter(|first| values.iter().all(|value| value == first))
    }

    /// What the back edges of a loop pass to a parameter of its header.
    pub fn next_values(
        &self,
        id: loop_analysis::Loop,
        param: Value,
    ) -> Option<SmallVec<[Value; 2]>> {
        let branches = self.cfg.pred_iter(self.analysis.loop_header(id));
        let latches = branches.filter(|from| self.analysis.is_in_loop(from.block, id));
        self.arguments(latches.map(|from| from.inst), param)
    }

    /// Whether code after a nest uses a value that the nest defines.
    pub fn has_outputs(&self, id: loop_analysis::Loop) -> bool {
        let find = || {
            let (layout, analysis, mut found) =
                (&self.func.layout, &self.analysis, FxHashSet::default());
            for block in layout.blocks() {
                for value in
                    layout.block_insts(block).flat_map(|inst| self.func.dfg.inst_values(inst))
                {
                    let defined = defining_block(self.func, self.func.dfg.resolve_aliases(value));
                    let innermost = defined
                        .filter(|&at| at != block)
                        .and_then(|at| analysis.innermost_loop(at));
                    let around = successors(innermost, |&inner| analysis.loop_parent(inner));
                    found.extend(
                        around.take(MOST_LEVELS).take_while(|&it| !analysis.is_in_loop(block, it)),
                    );
                }
            }
            found
        };
        self.with_outputs.get_or_init(find).contains(&id)
    }

    /// Whether `block` is in the innermost loop `inner`.
    pub fn holds(&self, inner: &Loop, block: Block) -> bool {
        self.owners[block] == self.owners[inner.header]
    }

    /// Whether an innermost loop defines `value`. Only the outputs of such a loop survive its
    /// vectorization, so no other loop may look behind them.
    pub fn is_from_inner_loop(&self, value: Value) -> bool {
        defining_block(self.func, value).is_some_and(|block| self.owners[block].is_some())
    }

    /// What `branches` pass to the block parameter `param`.
    pub fn arguments(
        &self,
        branches: impl IntoIterator<Item = Inst>,
        param: Value,
    ) -> Option<SmallVec<[Value; 2]>> {
        let dfg = &self.func.dfg;
        let ValueDef::Param(block, position) = dfg.value_def(param) else { return None };
        let edges = branches.into_iter().flat_map(|branch| edges(self.func, branch));
        edges
            .filter(|edge| edge.block(&dfg.value_lists) == block)
            .map(|edge| edge.args(&dfg.value_lists).nth(position)?.as_value())
            .map(|value| Some(dfg.resolve_aliases(value?)))
            .collect()
    }

    /// The one value that reaches `value` through block parameters, or else `value` itself.
    pub fn source(&self, value: Value) -> Value {
        const MOST_PARAMS: usize = 12;
        let mut params = SmallVec::<[Value; MOST_PARAMS]>::new();
        let mut pending = SmallVec::<[Value; 4]>::from_slice(&[value]);
        let mut source = None;
        while let Some(next) = pending.pop() {
            if params.contains(&next) {
                continue;
            }
            let branches = defining_block(self.func, next).map(|block| self.cfg.pred_iter(block));
            let branches = branches.into_iter().flatten().map(|from| from.inst);
            match self.arguments(branches, next).filter(|arguments| !arguments.is_empty()) {
                Some(_) if params.len() == MOST_PARAMS => return value,
                Some(arguments) => {
                    params.push(next);
                    pending.extend(arguments);
                }
                None if *source.get_or_insert(next) != next => return value,
                None => {}
            }
        }
        source.filter(|&source| !self.is_from_inner_loop(source)).unwrap_or(value)
    }

    /// The nearest branch conditions that decide whether `inner` is entered, and what they were.
    pub fn guards(&self, inner: &Loop) -> SmallVec<[(Value, bool); 4]> {
        const MOST_BLOCKS: usize = 4;
        let dfg = &self.func.dfg;
        let mut guards = SmallVec::new();
        let (mut block, mut entries) = (inner.header, inner.entries.clone());
        for _ in 0..MOST_BLOCKS {
            if let [branch] = entries[..]
                && let InstructionData::Brif { arg, blocks, .. } = dfg.insts[branch]
            {
                let [taken, not_taken] = blocks.map(|edge| edge.block(&dfg.value_lists) == block);
                if taken != not_taken {
                    guards.push((dfg.resolve_aliases(arg), taken));
                }
            }
            let Some(dominator) = self.dominators.idom(block) else { break };
            block = dominator;
            entries = self.cfg.pred_iter(block).take(2).map(|from| from.inst).collect();
        }
        guards
    }

    /// The last instructions that run before `inner` however it is reached, the last one first.
    pub fn lead_in(&self, inner: &Loop) -> impl Iterator<Item = Inst> {
        const MOST_INSTRUCTIONS: usize = 48;
        let layout = &self.func.layout;
        let only_way_into = |block| {
            let mut branches = self.cfg.pred_iter(block);
            branches.next().filter(|_| branches.next().is_none()).map(|from| from.inst)
        };
        let before = move |&inst: &Inst| {
            layout.prev_inst(inst).or_else(|| only_way_into(layout.inst_block(inst)?))
        };
        let entry = inner.entries.first().copied().filter(|_| inner.entries.len() == 1);
        let is_outside_loops =
            |&inst: &Inst| layout.inst_block(inst).is_some_and(|it| self.owners[it].is_none());
        successors(entry, before).take_while(is_outside_loops).take(MOST_INSTRUCTIONS)
    }

    /// Whether `inst` is a branch that may well be taken either way, unlike a check for an error.
    pub fn is_likely_exit(&self, inst: Inst) -> bool {
        let (dfg, layout) = (&self.func.dfg, &self.func.layout);
        let is_error = |edge: &BlockCall| {
            let block = edge.block(&dfg.value_lists);
            let traps =
                layout.last_inst(block).is_some_and(|last| dfg.insts[last].trap_code().is_some());
            traps || layout.is_cold(block)
        };
        dfg.insts[inst].opcode().is_branch() && !edges(self.func, inst).iter().any(is_error)
    }

    /// Whether only direct loads and stores can reach `slot`.
    pub fn is_private(&self, slot: StackSlot) -> bool {
        let (dfg, layout) = (&self.func.dfg, &self.func.layout);
        let leaked_by = |inst: Inst| {
            let operands = match dfg.insts[inst] {
                InstructionData::Load { .. } => 0,
                InstructionData::Store { .. } => 1,
                _ => usize::MAX,
            };
            let values = dfg.inst_values(inst).take(operands);
            values.filter_map(|value| dfg.insts[dfg.value_def(value).inst()?].stack_slot())
        };
        let escaped = self.escaped.get_or_init(|| {
            layout
                .blocks()
                .flat_map(|block| layout.block_insts(block))
                .flat_map(leaked_by)
                .collect()
        });
        !escaped.contains(&slot)
    }

    /// The header of the short loop that holds `block`.
    pub fn short_header(&self, block: Block) -> Option<Block> {
        self.short_headers[block]
    }
}

/// Whether a loop's header or one of its latches compares with a small constant. That is only a
/// hint, which saves trying to unroll most other loops.
fn looks_short(func: &Function, cfg: &ControlFlowGraph, header: Block) -> bool {
    /// Room for a counter that steps in bytes.
    const SMALL: u64 = 8 * SHORT as u64;
    let dfg = &func.dfg;
    let is_small = |value: Value| dfg.constant(value).is_some_and(|bits| bits <= SMALL);
    let tests_constant = |branch: Inst| match dfg.insts[branch] {
        InstructionData::Brif { arg, .. } => match dfg.value_def_of(arg).map(|def| def.node) {
            Some(Node::IntCompare { a, b, .. }) => is_small(a) || is_small(b),
            _ => true,
        },
        _ => false,
    };
    let branches = || cfg.pred_iter(header).map(|from| from.inst);
    branches().any(|branch| dfg.inst_values(branch).any(is_small))
        && branches().chain(func.layout.last_inst(header)).any(tests_constant)
}

pub(super) fn defining_block(func: &Function, value: Value) -> Option<Block> {
    match func.dfg.value_def(value) {
        ValueDef::Result(inst, _) => func.layout.inst_block(inst),
        ValueDef::Param(block, _) => Some(block),
        ValueDef::Union(..) => None,
    }
}

/// Whether some branch goes up the layout, as one of every loop must.
pub(super) fn branches_backward(func: &Function) -> bool {
    let mut seen = EntitySet::with_capacity(func.dfg.num_blocks());
    func.layout.blocks().any(|block| {
        seen.insert(block);
        func.block_successors(block).any(|successor| seen.contains(successor))
    })
}
