//! Turns the blocks of a loop into a [`Open`] body without control flow.
//!
//! Each block gets the condition under which it runs, which its loads and stores keep, and each
//! block parameter becomes a selection. Exits count as not taken: the vector loop only ever runs
//! iterations in which that is so.

mod instructions;
mod segments;
mod touched;
mod unroll;

use super::body::{Carried, Exit, Open, Role};
use super::variables::Variable;
use super::{Entry, Request, Result};
use crate::ir::{Def, Node, Op, View};
use crate::vectorize::Reason;
use crate::vectorize::graph::{CarriedId, CarriedSet, Expr, Graph, Input, Kind, is_int};
use crate::vectorize::loops::{Loop, Loops, edges};
use cranelift_codegen::entity::EntityRef;
use cranelift_codegen::ir::condcodes::IntCC;
use cranelift_codegen::ir::types::{F16, F32, F64, I8, I16, I32, I64};
use cranelift_codegen::ir::{Block, BlockCall, DataFlowGraph, Inst, Opcode, TrapCode, Type, Value};
use rustc_hash::{FxHashMap, FxHashSet};
use smallvec::{SmallVec, smallvec};
use touched::Touched;
use unroll::{Layout, Target};

// Limits that keep the time for one loop, and the depth of recursion, bounded.
const MOST_EDGES: usize = 256;
const MOST_INSTRUCTIONS: usize = 4096;
const MOST_ACCESSES: usize = 256;
pub(super) const MOST_DEPTH: u32 = 256;

/// The most instructions that the versions of an unswitched loop may have together.
const UNSWITCHING_BUDGET: usize = 600;
const MOST_VERSIONS: usize = 4;

/// How far arithmetic before the loop is followed, to relate one invariant to another.
const OUTER_DEPTH: u32 = 6;

#[derive(Default)]
pub(super) struct Lifted {
    pub open: Open,
    /// Conditions that hold whenever the loop is entered.
    pub facts: Vec<Expr>,
    /// Invariants that the function has computed before the loop.
    pub available: Vec<(Expr, Value)>,
    pub decisions: Vec<Decision>,
}

/// An invariant condition that one version of a loop takes for granted.
#[derive(Clone, Copy)]
pub(crate) struct Decision {
    pub holds: Expr,
    /// Whether its branch comes before every exit, so that it may be evaluated before the count.
    pub is_early: bool,
}

/// Which way a version of a loop takes each invariant branch.
#[derive(Default)]
pub(crate) struct Arms {
    /// In the order in which the conditions are met. Lifting adds `true` for each further one.
    pub taken: Vec<bool>,
    /// Whether to decide any. Otherwise lifting only notes that it could have.
    pub(super) is_deciding: bool,
    pub(super) has_choice: bool,
}

impl Arms {
    pub fn new(taken: Vec<bool>) -> Self {
        Self { taken, ..Self::default() }
    }
}

/// An edge within an iteration.
#[derive(Clone, Copy)]
struct Edge {
    /// Whether it is taken, given that its block runs.
    when: Expr,
    /// The position of its target. The back edges lead one past the last block.
    to: usize,
    call: BlockCall,
}

/// A variable in memory, at some point of the iteration.
struct VariableState {
    variable: Variable,
    value: Expr,
    /// The condition under which it has been stored to.
    stored: Expr,
}

struct Lifter<'a> {
    graph: &'a mut Graph,
    loops: &'a Loops<'a>,
    inner: &'a Loop,
    dfg: &'a DataFlowGraph,
    request: &'a Request<'a>,
    arms: &'a mut Arms,
    most_decisions: usize,
    /// The variables in memory that are treated as carried values.
    variables: Vec<VariableState>,
    values: FxHashMap<Value, Expr>,
    /// The values that exist only on some paths through an iteration. Cranelift would not move a
    /// load above them, so `can_move` promises nothing about the other paths.
    pinned: FxHashSet<Value>,
    touched: Touched,
    /// Whether the iteration has stored anything so far, and the traps that it has risked.
    has_stored: bool,
    trap_codes: SmallVec<[TrapCode; 2]>,
    layout: &'a Layout<'a>,
    /// The position of each lifted block's immediate dominator.
    dominators: Vec<usize>,
    /// The edges out of each block that has been lifted.
    edges: Vec<SmallVec<[Edge; 2]>>,
    /// The condition under which each of those blocks runs, and then the current one.
    conditions: Vec<Expr>,
    lifted: Lifted,
}

pub(super) fn lift(
    graph: &mut Graph,
    request: &Request,
    variables: &[Variable],
    arms: &mut Arms,
) -> Result<Lifted> {
    let Request { loops, inner, .. } = *request;
    let params = loops.func.dfg.num_block_params(inner.header);
    let (dfg, layout) = (&loops.func.dfg, &loops.func.layout);
    let size = inner.blocks.iter().flat_map(|&block| layout.block_insts(block)).count();
    let branches = inner.blocks.iter().filter_map(|&block| layout.last_inst(block));
    if branches.map(|branch| edges(loops.func, branch).len()).sum::<usize>() > MOST_EDGES
        || size > MOST_INSTRUCTIONS
        || params + variables.len() > CarriedSet::CAPACITY
    {
        return Err(Reason::TooLarge.into());
    }
    let carried = |(variable, position): (&Variable, usize)| {
        let value = graph.make(variable.ty, Kind::Carried(CarriedId::new(position)));
        VariableState { variable: *variable, value, stored: graph.bool(false) }
    };
    let variables = variables.iter().zip(params..).map(carried).collect();
    let lifter = Lifter {
        graph,
        loops,
        inner,
        dfg,
        request,
        arms,
        most_decisions: (UNSWITCHING_BUDGET / size).clamp(1, MOST_VERSIONS).ilog2() as usize,
        variables,
        values: FxHashMap::with_capacity_and_hasher(2 * size, Default::default()),
        pinned: FxHashSet::default(),
        touched: Touched::default(),
        has_stored: false,
        trap_codes: SmallVec::new(),
        layout: &Layout::new(loops, inner),
        dominators: Vec::new(),
        edges: Vec::new(),
        conditions: Vec::new(),
        lifted: Lifted::default(),
    };
    lifter.run()
}

pub(in crate::vectorize) fn is_lane_type(ty: Type) -> bool {
    matches!(ty, I8 | I16 | I32 | I64 | F16 | F32 | F64)
}

/// Whether a definition from before the loop is worth restating, to relate one invariant to
/// another. Only one without operands is, unless those `may_follow`.
pub(in crate::vectorize) fn is_transparent(
    dfg: &DataFlowGraph,
    def: &Def,
    may_follow: bool,
) -> bool {
    match def.node {
        _ if !is_lane_type(def.ty) || def.is_vector(dfg) => false,
        Node::Const { .. } => true,
        Node::Other { opcode: Opcode::StackAddr | Opcode::SymbolValue, .. } => true,
        _ if !may_follow => false,
        Node::IntCompare { .. } => true,
        Node::Unary { op, .. } => matches!(op, Op::Uextend | Op::Sextend | Op::Ireduce),
        Node::Binary { op, .. } => {
            is_int(def.ty) && matches!(op, Op::Iadd | Op::Isub | Op::Imul | Op::Ishl | Op::Band)
        }
        _ => false,
    }
}

impl Lifter<'_> {
    fn run(mut self) -> Result<Lifted> {
        let (inner, layout) = (self.inner, &self.loops.func.layout);
        self.find_touched();
        let params = self.dfg.block_params(inner.header);
        let initials: Vec<_> =
            params.iter().enumerate().map(|(i, &p)| self.initial(i, p)).collect();
        for (position, &param) in params.iter().enumerate() {
            let value = match self.loops.source(param) == param {
                true => self
                    .graph
                    .make(self.dfg.value_type(param), Kind::Carried(CarriedId::new(position))),
                false => initials[position],
            };
            self.values.insert(param, value);
        }

        let (joins, end) =
            (self.layout.joins().ok_or(Reason::OuterLoop)?, self.layout.blocks.len());
        for (position, &(block, _)) in self.layout.blocks.iter().enumerate() {
            if !self.enter(position, block, &joins) {
                self.skip(position, block);
                continue;
            }
            for inst in layout.block_insts(block) {
                self.graph.origin = Some(inst);
                if !self.graph.is_true(self.when()) {
                    self.lifted.open.body.branched.insert(inst);
                }

                self.instruction(inst)?;
                self.check_size(inst)?;
            }
        }
        if self.dominator(end).is_none() {
            return Err(Reason::FewIterations.into());
        }

        for (position, initial) in initials.into_iter().enumerate() {
            let role = Role::Unknown(self.parameter(0, end, position));
            self.lifted.open.body.carried.push(Carried { initial, role });
        }
        for &VariableState { variable, value, stored } in &self.variables {
            variable.carry(self.graph, value, stored, &mut self.lifted.open.body);
        }
        self.lifted.open.outputs = inner.outputs.iter().map(|&value| self.value(value)).collect();
        self.graph.origin = None;
        for (condition, holds) in self.loops.guards(inner) {
            if is_lane_type(self.dfg.value_type(condition)) {
                let condition = self.condition(condition);
                self.lifted.facts.push(if holds { condition } else { self.graph.not(condition) });
            }
        }
        Ok(self.lifted)
    }

    /// The immediate dominator of the block at `position`, unless no edge leads there.
    fn dominator(&self, position: usize) -> Option<usize> {
        let leads_there = |&from: &usize| self.edges[from].iter().any(|edge| edge.to == position);
        (0..position).filter(leads_there).reduce(|mut a, mut b| {
            while a != b {
                let later = if a > b { &mut a } else { &mut b };
                *later = self.dominators[*later];
            }
            a
        })
    }

    /// Passes over a block that this version of the loop never runs. Its exits still exist.
    fn skip(&mut self, position: usize, block: Block) {
        let never = self.graph.bool(false);
        self.conditions.push(never);
        self.dominators.push(0);
        if let Some(branch) = self.loops.func.layout.last_inst(block)
            && self.layout.edges(position).any(|(_, target)| target == Target::Exit)
        {
            self.exit(branch, never);
        }
        self.edges.push(SmallVec::new());
    }

    /// Finds the condition and the parameters of a block, unless it never runs.
    fn enter(&mut self, position: usize, block: Block, joins: &[usize]) -> bool {
        if position == 0 {
            self.conditions.push(self.graph.bool(true));
            self.dominators.push(0);
            return true;
        }
        let Some(dominator) = self.dominator(position) else { return false };
        self.dominators.push(dominator);
        let mut condition = self.conditions[dominator];
        if joins[dominator] != position {
            condition = self.graph.bool(false);
            for from in dominator..position {
                for edge in self.edges[from].iter().filter(|edge| edge.to == position) {
                    let taken = self.graph.and(self.conditions[from], edge.when);
                    condition = self.graph.or(condition, taken);
                }
            }
        }
        self.conditions.push(condition);
        let params = self.dfg.block_params(block);
        let values: Vec<_> =
            (0..params.len()).map(|i| self.parameter(dominator, position, i)).collect();
        self.values.extend(params.iter().copied().zip(values));
        self.pinned.extend(params);
        true
    }

    /// A parameter of the block at `position`, as selections that nest as the branches do.
    fn parameter(&mut self, dominator: usize, position: usize, index: usize) -> Expr {
        // What it is on the paths from each block, where any lead to it.
        let mut from: SmallVec<[Option<Expr>; 8]> = smallvec![None; position - dominator];
        for block in (dominator..position).rev() {
            for edge in self.edges[block].clone() {
                let value = if edge.to == position {
                    let argument = edge.call.args(&self.dfg.value_lists).nth(index);
                    argument.and_then(|arg| arg.as_value()).map(|value| self.value(value))
                } else {
                    from.get(edge.to - dominator).copied().flatten()
                };
                let known = &mut from[block - dominator];
                *known = match (value, *known) {
                    (Some(value), Some(other)) => Some(self.graph.select(edge.when, value, other)),
                    (value, other) => value.or(other),
                };
            }
        }
        from[0].expect("a dominator has a path to its block")
    }

    fn initial(&mut self, position: usize, param: Value) -> Expr {
        let is_fixed = self.request.entry == Entry::Once || self.loops.source(param) != param;
        match self.loops.arguments(self.inner.entries.iter().copied(), param).as_deref() {
            Some([first, rest @ ..]) if is_fixed && rest.iter().all(|other| other == first) => {
                self.value(*first)
            }
            _ => {
                let initial = Input::Initial(CarriedId::new(position));
                self.graph.make(self.dfg.value_type(param), Kind::Input(initial))
            }
        }
    }

    fn value(&mut self, value: Value) -> Expr {
        self.value_within(value, OUTER_DEPTH)
    }

    /// A value that has been lifted, or one from before the loop, followed to at most `depth`.
    fn value_within(&mut self, value: Value, depth: u32) -> Expr {
        let value = self.dfg.resolve_aliases(value);
        if let Some(&known) = self.values.get(&value) {
            return known;
        }
        let source = self.loops.source(value);
        let may_follow = depth > 0 && !self.loops.is_from_inner_loop(source);
        let def = self.dfg.value_def_of(source);
        let def = def.filter(|def| is_transparent(self.dfg, def, may_follow));
        let expr =
            def.and_then(|def| self.pure(def, depth.saturating_sub(1))).unwrap_or_else(|| {
                self.graph.make(self.dfg.value_type(value), Kind::Input(Input::Outer(source)))
            });
        if !matches!(self.graph.kind(expr), Kind::Const(_)) {
            self.lifted.available.push((expr, source));
        }
        self.values.insert(value, expr);
        expr
    }

    fn condition(&mut self, value: Value) -> Expr {
        let value = self.value(value);
        self.graph.is_non_zero(value)
    }

    /// The condition under which the current block runs.
    fn when(&self) -> Expr {
        self.conditions[self.edges.len()]
    }

    fn exit(&mut self, inst: Inst, taken: Expr) {
        let leaves = self.graph.and(self.when(), taken);
        let open = &mut self.lifted.open;
        open.exits.push(Exit {
            stay: self.graph.not(leaves),
            inst,
            loads_before: open.body.loads.len(),
            effects_before: open.effects,
        });
    }

    /// The condition of a branch within the loop, or a constant if this version decides it.
    fn unswitch(&mut self, selector: Expr) -> Expr {
        let condition = self.graph.is_non_zero(selector);
        if self.graph.varies(condition) || matches!(self.graph.kind(condition), Kind::Const(_)) {
            return selector;
        }
        self.arms.has_choice |= self.most_decisions > 0;
        let (opposite, decisions) = (self.graph.not(condition), &mut self.lifted.decisions);
        let known = decisions.iter().find(|known| [condition, opposite].contains(&known.holds));
        let holds = match known {
            Some(known) => known.holds,
            None if self.arms.is_deciding && decisions.len() < self.most_decisions => {
                if self.arms.taken.len() == decisions.len() {
                    self.arms.taken.push(true);
                }
                let holds = if self.arms.taken[decisions.len()] { condition } else { opposite };
                decisions.push(Decision { holds, is_early: self.lifted.open.exits.is_empty() });
                holds
            }
            None => return selector,
        };
        self.graph.int(I8, (holds == condition).into())
    }

    fn branch(&mut self, inst: Inst, mut selector: Option<Expr>) -> Result<()> {
        let position = self.edges.len();
        let calls: SmallVec<[_; 2]> = self.layout.edges(position).collect();
        let is_table = self.dfg.insts[inst].opcode() == Opcode::BrTable;
        let is_plain = |&(_, target): &(BlockCall, Target)| matches!(target, Target::Within(to) if !self.layout.ends_short_loop(position, to));
        if !is_table && calls.iter().all(is_plain) {
            selector = selector.map(|selector| self.unswitch(selector));
        }
        let mut within = SmallVec::<[Edge; 2]>::new();
        for (index, &(call, target)) in (0..).zip(&calls) {
            // A table lists its default first.
            let (cc, constant) = match (is_table, index) {
                (false, 0) => (IntCC::NotEqual, 0),
                (false, _) => (IntCC::Equal, 0),
                (true, 0) => (IntCC::UnsignedGreaterThanOrEqual, calls.len() as i64 - 1),
                (true, _) => (IntCC::Equal, index - 1),
            };
            let when = match selector {
                Some(selector) => self.graph.compare(cc, selector, constant),
                None => self.graph.bool(true),
            };
            // The values of a short loop are those of its last copy, so that must be the only one
            // that ends it.
            let is_certain = || self.graph.is_true(when) && self.is_every_iteration(position);
            match target {
                Target::Exit => self.exit(inst, when),
                _ if self.graph.is_false(when) => {}
                Target::Within(to)
                    if !self.layout.ends_short_loop(position, to) || is_certain() =>
                {
                    within.push(Edge { when, to, call });
                }
                _ => return Err(Reason::OuterLoop.into()),
            }
        }
        if let [only] = &mut within[..] {
            only.when = self.graph.bool(true);
        }
        self.edges.push(within);
        Ok(())
    }

    /// Whether the block at `position` runs whenever its copy of a short loop does.
    fn is_every_iteration(&self, position: usize) -> bool {
        let (block, copy) = self.layout.blocks[position];
        let header = self.loops.short_header(block).map(|header| (header, copy));
        let start =
            self.layout.blocks[..=position].iter().rposition(|&found| Some(found) == header);
        start.is_some_and(|start| self.conditions[start] == self.conditions[position])
    }
}
