//! Which write a load sees.
//!
//! A walk in [`Flow::order`] keeps a [`Version`] of each alias region. Two loads that see one
//! version, where the first dominates the second, have no write to their region between them.

use crate::ir::flow::Flow;
use crate::ir::{Effect, Node, View};
use cranelift_codegen::entity::{EntityRef, SecondaryMap};
use cranelift_codegen::ir::{AliasRegion, Block, Function, Inst, MemFlagsData};
use cranelift_codegen::loop_analysis::Loop;

/// Regions share at most this many slots, which bounds the work for each block. Slot 0 is for the
/// loads that name no region, which every write may change.
const SLOTS: usize = 16;

/// The last point at which some memory may have changed. It dominates the loads that see it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) enum Version {
    /// The start of a block: the entry, or one where paths with different writes meet.
    Start(Block),
    Write(Inst),
}

/// A set of slots.
#[derive(Clone, Copy, Default)]
struct Slots(u16);

impl Slots {
    const ALL: Self = Self(u16::MAX);

    fn written_by(node: &Node) -> Self {
        match node {
            Node::Other { opcode, .. } if opcode.is_terminator() && !opcode.is_call() => Self(0),
            _ if node.effect() != Effect::Stores => Self(0),
            _ => match node.access().and_then(|access| access.flags.alias_region()) {
                Some(region) => Self(1 | 1 << slot(region)),
                None => Self::ALL,
            },
        }
    }

    fn contains(self, slot: usize) -> bool {
        self.0 >> slot & 1 == 1
    }
}

fn slot(region: AliasRegion) -> usize {
    1 + region.index() % (SLOTS - 1)
}

/// The versions of memory at the point that a walk has reached.
pub(super) struct Memory {
    entry: Block,
    /// The version of each slot that the function has a use for.
    state: Vec<Version>,
    /// The state at the end of each block so far, in order.
    at_exit: Vec<Version>,
    written_in: SecondaryMap<Loop, Slots>,
}

impl Memory {
    pub fn new(func: &Function, flow: &Flow) -> Self {
        let mut written_in = SecondaryMap::<Loop, Slots>::new();
        // Backward, a header comes after the rest of its loop.
        for &block in flow.order.iter().rev() {
            let Some(innermost) = flow.loops.innermost_loop(block) else { continue };
            let writes = |&inst: &Inst| func.dfg.effect(inst) == Effect::Stores;
            for inst in func.layout.block_insts(block).filter(writes) {
                written_in[innermost].0 |= Slots::written_by(&func.dfg.def(inst).node).0;
            }
            if let Some(parent) = flow.loops.loop_parent(innermost)
                && flow.loops.loop_header(innermost) == block
            {
                written_in[parent].0 |= written_in[innermost].0;
            }
        }
        let entry = flow.order[0];
        let state = vec![Version::Start(entry); SLOTS.min(1 + func.dfg.alias_regions.len())];
        Self {
            entry,
            at_exit: Vec::with_capacity(flow.order.len() * state.len()),
            state,
            written_in,
        }
    }

    /// Moves to the start of the next block in [`Flow::order`].
    pub fn enter(&mut self, func: &Function, flow: &Flow, block: Block) {
        if block != self.entry {
            self.at_exit.extend_from_slice(&self.state);
        }
        let fresh = Version::Start(block);
        for (nth, edge) in flow.entries(block).enumerate() {
            // An edge from a block not yet seen closes a cycle that has no single header.
            let mut exits = self.at_exit.chunks(self.state.len());
            let incoming = exits.nth(flow.position(edge.from) as usize);
            let calls = func.dfg.insts[edge.branch].opcode().is_call();
            let Some(incoming) = incoming.filter(|_| !calls) else {
                self.state.fill(fresh);
                break;
            };
            for (version, &other) in self.state.iter_mut().zip(incoming) {
                *version = if nth == 0 || *version == other { other } else { fresh };
            }
        }
        if let Some(headed) = flow.loops.is_loop_header(block) {
            self.set(self.written_in[headed], fresh);
        }
    }

    /// Moves past `inst`, which does `node`.
    pub fn step(&mut self, inst: Inst, node: &Node) {
        self.set(Slots::written_by(node), Version::Write(inst));
    }

    /// What a load with these flags would see here.
    pub fn version(&self, flags: MemFlagsData) -> Version {
        if flags.readonly() {
            Version::Start(self.entry)
        } else {
            self.state[flags.alias_region().map_or(0, slot)]
        }
    }

    fn set(&mut self, slots: Slots, version: Version) {
        for (slot, old) in self.state.iter_mut().enumerate() {
            if slots.contains(slot) {
                *old = version;
            }
        }
    }
}
