//! Writes the plans into a copy of the function.
//!
//! Each vector loop goes in front of its scalar loop, which stays as it is and runs whatever the
//! vector loop declines or hands back. Where nothing can get there any more, it is unreachable.

mod accumulate;
mod bitmap;
mod calls;
mod entry;
pub(super) mod gate;
mod helper;
mod memory;
mod segments;
mod serial;
mod sparse;
mod stages;
mod vector;
mod writeback;
pub(super) mod writer;

pub(crate) use helper::prefers_stock;

use super::Vectorization;
use super::graph::{Expr, Graph};
use super::legality::{Ending, Entry};
use super::loops::{Loop, Loops};
use super::nest;
use super::plan::Plan;
use super::unroll::Unrolling;
use crate::target::Machine;
use cranelift_codegen::ir::{Block, Function, Inst, InstructionData, Opcode, Value};
use gate::Gate;
use rustc_hash::FxHashMap;
use writer::{Inputs, Width, Writer, arguments};

/// What is to be written into a function.
#[derive(Default)]
pub(super) struct Changes<'a> {
    pub loops: Vec<Taken<'a>>,
    pub nests: Vec<(&'a Loop, nest::Plan)>,
    pub unrolled: Vec<(&'a Loop, Unrolling)>,
}

impl Changes<'_> {
    pub fn is_empty(&self) -> bool {
        self.loops.is_empty() && self.nests.is_empty() && self.unrolled.is_empty()
    }
}

/// A loop that is to be vectorized.
pub(super) struct Taken<'a> {
    pub inner: &'a Loop,
    /// They are tried in order.
    pub versions: Vec<Version>,
    pub entry: Entry,
}

impl Taken<'_> {
    pub fn summary(&self, outlined: bool) -> Vectorization {
        self.versions[0].plan.summary(self.versions.len(), outlined)
    }
}

/// The vector loop for one outcome of the invariant branches.
pub(super) struct Version {
    pub graph: Graph,
    pub plan: Plan,
    /// Invariants that the function has computed before the loop.
    pub available: Vec<(Expr, Value)>,
    pub has_unit_steps: bool,
}

/// Where control goes from the vector code.
#[derive(Clone, Copy)]
struct Exits {
    /// The scalar loop's header, or its gate.
    resume: Block,
    /// How many parameters the header has.
    params: usize,
    /// How many pages the gate remembers, if there is one.
    pages: Option<u32>,
    /// It takes the header's parameters, and tries the loop's next version.
    next: Option<Block>,
    /// It takes the loop's outputs, if the plan leaves the loop itself.
    leave: Option<Block>,
}

/// Writes the vector code of one loop.
struct Emitter<'a> {
    out: Writer<'a>,
    plan: &'a Plan,
    machine: &'a Machine,
    exits: Exits,
    /// The block that resumes the scalar loop at the start of a vector.
    hand_back: Option<Block>,
    /// The vector of each invariant, and the first one of each affine value.
    broadcasts: FxHashMap<Expr, Value>,
    /// `start + index * stride`, by those three.
    addresses: FxHashMap<(Value, Expr, Expr), Value>,
    bumped: Option<memory::Bumped>,
}

impl<'a> Emitter<'a> {
    fn new(mut out: Writer<'a>, plan: &'a Plan, machine: &'a Machine, exits: Exits) -> Self {
        out.contracts = plan.contracts;
        let (hand_back, broadcasts, addresses, bumped) = Default::default();
        Self { out, plan, machine, exits, hand_back, broadcasts, addresses, bumped }
    }

    /// Whether an operation can keep the old value of inactive lanes at no cost.
    fn has_predication(&self) -> bool {
        self.machine.costs().has_predication
    }
}

/// `func` with its vector loops, and their helpers if they are `outlined`. The loops were found in
/// `func` or in an imported copy of it.
pub(super) fn emit(
    func: &Function,
    loops: &Loops,
    Changes { loops: taken, nests, unrolled }: Changes,
    machine: &Machine,
    outlined: bool,
) -> (Function, Vec<Function>) {
    let mut func = func.clone();
    // One loop's exit may enter the next, so all are entered anew before any exit changes.
    let entries: Vec<_> = taken.iter().map(|taken| add_entry(&mut func, taken.inner)).collect();
    let outer: Vec<_> = nests.iter().map(|(outer, _)| add_entry(&mut func, outer)).collect();
    for (inner, unrolling) in unrolled {
        let entry = add_entry(&mut func, inner);
        unrolling.emit(&mut func, loops.func, [entry, inner.header]);
    }
    for ((found, plan), entry) in nests.into_iter().zip(outer) {
        nest::emit(&mut func, loops.func, plan, found, entry, machine);
    }
    let mut renamed = FxHashMap::default();
    let mut helpers = Vec::new();
    for (Taken { inner, versions, entry: mode }, mut entry) in taken.into_iter().zip(entries) {
        let branch = versions.iter().find_map(|version| match version.plan.legal.ending {
            Ending::Leave { branch, .. } => Some(branch),
            Ending::Resume => None,
        });
        let leave = branch.map(|branch| add_exit(&mut func, loops, inner, branch));
        if let Some(leave) = leave {
            let merged = func.dfg.block_params(leave).iter().map(|&merged| (merged, inner));
            renamed.extend(inner.outputs.iter().copied().zip(merged));
        }

        let params = func.dfg.num_block_params(inner.header);
        let mut exits = Exits { resume: inner.header, params, pages: None, next: None, leave };
        let mut memory = Vec::new();
        if mode == Entry::Repeatedly {
            let plans = || versions.iter().map(|version| &version.plan);
            let peeled = plans().map(|plan| plan.legal.paging.peeled).max().unwrap_or(0);
            let pages = plans().map(|plan| plan.body.known_pages()).max().unwrap_or(0);
            let gate = Gate::add(&mut func, inner, pages);
            gate.enter(&mut func, entry, peeled);
            (exits.resume, exits.pages) = (gate.block, Some(pages as u32));
            (entry, memory) = (gate.vectors, gate.memory);
        }

        let mut versions = versions.into_iter().peekable();
        while let Some(Version { mut graph, plan, available, .. }) = versions.next() {
            let next = versions.peek().map(|_| block_after(&mut func, entry));
            let leave = leave.filter(|_| matches!(plan.legal.ending, Ending::Leave { .. }));
            let exits = Exits { next, leave, ..exits };
            let inputs = Inputs::Local { entry, memory: memory.clone() };
            let width = Width { lanes: plan.body.lanes, vscale: machine.vscale() };
            let mut out = Writer::new(&mut func, &mut graph, loops.func, inputs, entry, width);
            out.invariants.extend(available);
            out.locate(loops.func.layout.first_inst(inner.header));
            if outlined {
                helpers.push(helper::outline(&mut out, &plan, machine, exits, helpers.len()));
            } else {
                Emitter::new(out, &plan, machine, exits).run();
            }
            entry = next.unwrap_or(entry);
        }
    }
    rename_outputs(&mut func, loops, &renamed);
    (func, helpers)
}

/// A new, empty block in front of `other`, with the same parameters.
fn block_before(func: &mut Function, other: Block) -> Block {
    let block = block_like(func, other);
    func.layout.insert_block(block, other);
    block
}

fn block_after(func: &mut Function, other: Block) -> Block {
    let block = block_like(func, other);
    func.layout.insert_block_after(block, other);
    block
}

fn block_like(func: &mut Function, other: Block) -> Block {
    let block = func.dfg.make_block();
    for ty in func.dfg.block_param_types(other).collect::<Vec<_>>() {
        func.dfg.append_block_param(block, ty);
    }
    block
}

/// Sends the branches that enter a loop to a new, empty block.
fn add_entry(func: &mut Function, inner: &Loop) -> Block {
    let entry = block_before(func, inner.header);
    for &branch in &inner.entries {
        func.rewrite_branch_destination(branch, inner.header, entry);
    }
    entry
}

/// Puts a block on a loop's only exit, whose parameters are the loop's outputs.
fn add_exit(func: &mut Function, loops: &Loops, inner: &Loop, branch: Inst) -> Block {
    let Function { stencil, .. } = func;
    let (dfg, layout) = (&mut stencil.dfg, &mut stencil.layout);
    let exit = dfg.make_block();
    layout.insert_block_after(exit, layout.inst_block(branch).expect("the branch is in the loop"));
    for &output in &inner.outputs {
        dfg.append_block_param(exit, dfg.value_type(output));
    }
    let mut destination = dfg.block_call(exit, &arguments(&inner.outputs));
    let edges =
        dfg.insts[branch].branch_destination_mut(&mut dfg.jump_tables, &mut dfg.exception_tables);
    let leaving = edges.iter_mut().find(|edge| !loops.holds(inner, edge.block(&dfg.value_lists)));
    core::mem::swap(leaving.expect("the branch leaves the loop"), &mut destination);
    let jump = dfg.make_inst(InstructionData::Jump { opcode: Opcode::Jump, destination });
    layout.append_inst(jump, exit);
    exit
}

/// Makes the code after each loop use the parameters of its new exit.
fn rename_outputs(func: &mut Function, loops: &Loops, renamed: &FxHashMap<Value, (Value, &Loop)>) {
    if renamed.is_empty() {
        return;
    }
    let Function { stencil, .. } = func;
    stencil.dfg.resolve_all_aliases();
    for block in stencil.layout.blocks() {
        for inst in stencil.layout.block_insts(block) {
            stencil.dfg.map_inst_values(inst, |value| match renamed.get(&value) {
                Some(&(merged, inner)) if !loops.holds(inner, block) => merged,
                _ => value,
            });
        }
    }
}
