//! Loop-invariant code motion.
//!
//! An instruction moves to just before the outermost loop that defines none of its inputs, where
//! the version of memory counts as an input of a load. Nothing that may trap moves, and nothing
//! leaves a cold block. A call would spill a vector, so one leaves a loop with calls only from the
//! loop's header, which every iteration runs.

use super::memory::{Memory, Version};
use crate::ir::flow::{Edge, Flow, block_of, terminator};
use crate::ir::{Effect, Node, View};
use cranelift_codegen::cursor::{Cursor, FuncCursor};
use cranelift_codegen::entity::SecondaryMap;
use cranelift_codegen::ir::{Block, BlockCall, Function, Inst, InstBuilder, Opcode, ValueDef};
use cranelift_codegen::loop_analysis::Loop;
use std::iter::successors;

/// Whether hoisting changed the control flow.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Blocks {
    Unchanged,
    Added,
}

/// Moves invariant instructions out of loops.
pub(super) fn hoist(func: &mut Function, flow: &Flow) -> Blocks {
    let mut blocks = Blocks::Unchanged;
    if flow.loops.loops().next().is_none() {
        return blocks;
    }
    for (lp, insts) in Planner::plan(func, flow).iter().filter(|(_, insts)| !insts.is_empty()) {
        let header = flow.loops.loop_header(lp);
        let before = match sole_entry(func, flow, header) {
            Some(edge) if func.dfg.insts[edge.branch].opcode() == Opcode::Jump => edge.branch,
            Some(edge) => {
                blocks = Blocks::Added;
                split_edge(func, edge, header)
            }
            None => terminator(func, flow.domtree.idom(header).expect("no loop holds the entry")),
        };
        for &inst in insts {
            func.layout.remove_inst(inst);
            func.layout.insert_inst(inst, before);
        }
    }
    blocks
}

/// The one edge that enters a loop, if code can be put on it.
fn sole_entry(func: &Function, flow: &Flow, header: Block) -> Option<Edge> {
    let mut entries = flow.entries(header);
    let edge = entries.next()?;
    let is_plain = matches!(func.dfg.insts[edge.branch].opcode(), Opcode::Jump | Opcode::Brif);
    (is_plain && entries.next().is_none()).then_some(edge)
}

/// Puts a block on an edge to `header`, and gives its jump.
fn split_edge(func: &mut Function, edge: Edge, header: Block) -> Inst {
    let preheader = func.dfg.make_block();
    func.layout.insert_block(preheader, header);
    if func.layout.is_cold(header) {
        func.layout.set_cold(preheader);
    }
    let arguments: Vec<_> = edge.call(&func.dfg).args(&func.dfg.value_lists).collect();
    let call = BlockCall::new(preheader, [], &mut func.dfg.value_lists);
    edge.set_call(&mut func.dfg, call);
    let location = func.srcloc(edge.branch);
    FuncCursor::new(func).with_srcloc(location).at_bottom(preheader).ins().jump(header, &arguments)
}

/// A place in [`Flow::order`]. Each block has one, and so has the gap before it.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
struct Place(u32);

struct Planner<'a> {
    func: &'a Function,
    flow: &'a Flow,
    memory: Memory,
    moved_to: SecondaryMap<Inst, Option<Place>>,
    makes_call: SecondaryMap<Loop, bool>,
}

impl<'a> Planner<'a> {
    /// The instructions to put before each loop, in order.
    fn plan(func: &'a Function, flow: &'a Flow) -> SecondaryMap<Loop, Vec<Inst>> {
        let memory = Memory::new(func, flow);
        let moved_to = SecondaryMap::with_capacity(func.dfg.num_insts());
        let mut planner =
            Self { func, flow, memory, moved_to, makes_call: flow.calling_loops(func) };
        let mut plan = SecondaryMap::<Loop, Vec<Inst>>::new();
        for &block in &flow.order {
            planner.memory.enter(func, flow, block);
            let mut runs_first = flow.loops.is_loop_header(block).is_some()
                && sole_entry(func, flow, block).is_some();
            let is_in_loop = flow.loops.innermost_loop(block).is_some();
            for inst in func.layout.block_insts(block) {
                let effect = func.dfg.effect(inst);
                if !is_in_loop && effect != Effect::Stores {
                    continue;
                }
                // Nothing more need be known of a pure instruction.
                let node = (effect != Effect::Pure).then(|| func.dfg.def(inst).node);
                if let Some(lp) = planner.destination(block, inst, node.as_ref(), runs_first) {
                    planner.moved_to[inst] = Some(planner.before(lp));
                    plan[lp].push(inst);
                }
                if let Some(node) = node {
                    planner.memory.step(inst, &node);
                    runs_first &= !may_leave(&node);
                }
            }
        }
        plan
    }

    /// The outermost loop that `inst` can leave. It has no `node` if it is pure. `runs_first` says
    /// that entering the innermost loop is sure to reach it.
    fn destination(
        &self,
        block: Block,
        inst: Inst,
        node: Option<&Node>,
        runs_first: bool,
    ) -> Option<Loop> {
        let loops = &self.flow.loops;
        let innermost = loops.innermost_loop(block).filter(|_| !self.func.layout.is_cold(block))?;
        let (version, most_levels) = match node.map(|node| (node.effect(), node.access())) {
            None => (Place::default(), usize::MAX),
            Some((Effect::Loads, Some(access))) if access.flags.notrap() => {
                let version = self.place_of_version(self.memory.version(access.flags));
                // Without `can_move`, a load may rely on any test that comes before it.
                (version, if access.flags.can_move() { usize::MAX } else { runs_first.into() })
            }
            _ => return None,
        };
        let dfg = &self.func.dfg;
        let operands = dfg.inst_args(inst).iter().map(|&value| self.place_of(dfg.value_def(value)));
        let ready = operands.fold(version, Place::max);
        let is_vector = || dfg.inst_results(inst).iter().any(|&it| dfg.value_type(it).is_vector());
        // An input dominates the instruction, so it is outside a loop if it precedes the header.
        successors(Some(innermost), |&lp| loops.loop_parent(lp))
            .take(most_levels)
            .take_while(|&lp| ready <= self.before(lp))
            .take_while(|&lp| {
                loops.loop_header(lp) == block || !(self.makes_call[lp] && is_vector())
            })
            .last()
    }

    fn before(&self, lp: Loop) -> Place {
        Place(2 * self.flow.position(self.flow.loops.loop_header(lp)))
    }

    fn inside(&self, block: Block) -> Place {
        Place(2 * self.flow.position(block) + 1)
    }

    fn place_of(&self, def: ValueDef) -> Place {
        match def {
            ValueDef::Result(inst, _) => {
                self.moved_to[inst].unwrap_or_else(|| self.inside(block_of(self.func, inst)))
            }
            _ => self.inside(def.unwrap_block()),
        }
    }

    fn place_of_version(&self, version: Version) -> Place {
        self.inside(match version {
            Version::Start(block) => block,
            Version::Write(inst) => block_of(self.func, inst),
        })
    }
}

/// Whether the instruction after this one may not run.
fn may_leave(node: &Node) -> bool {
    node.effect() != Effect::Pure && !node.access().is_some_and(|access| access.flags.notrap())
}
