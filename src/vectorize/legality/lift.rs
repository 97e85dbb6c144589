//! Turns the blocks of a loop into a [`Body`] without control flow.
//!
//! Each block gets the condition under which it runs, which its loads and stores keep, and each
//! block parameter becomes a selection. Exits count as not taken: the vector loop only ever runs
//! iterations in which that is so.

use super::body::{Body, Carried, Exit, Role, Store};
use super::{Result, total};
use crate::ir::{Access, Def, Extension, Node, Op, Signedness, View};
use crate::vectorize::Reason;
use crate::vectorize::graph::{BOOL, CarriedSet, Expr, Graph, Input, Kind, Load, is_int};
use crate::vectorize::loops::{Loop, Loops, edges};
use cranelift_codegen::ir::condcodes::IntCC;
use cranelift_codegen::ir::types::{F32, F64, I8, I16, I32, I64};
use cranelift_codegen::ir::{
    Block, BlockCall, DataFlowGraph, Endianness, Inst, MemFlagsData, Opcode, Type, Value,
};
use rustc_hash::FxHashMap;
use smallvec::{SmallVec, smallvec};

// Limits that keep the time for one loop, and the depth of recursion, bounded.
const MOST_EDGES: usize = 256;
const MOST_INSTRUCTIONS: usize = 4096;
const MOST_ACCESSES: usize = 256;
const MOST_DEPTH: u32 = 256;

/// How far arithmetic before the loop is followed, to relate one invariant to another.
const OUTER_DEPTH: u32 = 6;

pub(super) struct Lifted {
    pub body: Body,
    /// Conditions that hold whenever the loop is entered.
    pub facts: Vec<Expr>,
    /// Invariants that the function has computed before the loop.
    pub available: Vec<(Expr, Value)>,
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

struct Lifter<'a> {
    graph: &'a mut Graph,
    loops: &'a Loops<'a>,
    inner: &'a Loop,
    dfg: &'a DataFlowGraph,
    endianness: Endianness,
    values: FxHashMap<Value, Expr>,
    positions: FxHashMap<Block, usize>,
    /// The edges out of each block that has been lifted.
    edges: Vec<SmallVec<[Edge; 2]>>,
    /// The condition under which each of those blocks runs, and then the current one.
    conditions: Vec<Expr>,
    lifted: Lifted,
}

pub(super) fn lift(
    graph: &mut Graph,
    loops: &Loops,
    inner: &Loop,
    endianness: Endianness,
) -> Result<Lifted> {
    let (dfg, layout) = (&loops.func.dfg, &loops.func.layout);
    let size = inner.blocks.iter().flat_map(|&block| layout.block_insts(block)).count();
    let branches = inner.blocks.iter().filter_map(|&block| layout.last_inst(block));
    if branches.map(|branch| edges(loops.func, branch).len()).sum::<usize>() > MOST_EDGES
        || size > MOST_INSTRUCTIONS
        || dfg.num_block_params(inner.header) + inner.outputs.len() > CarriedSet::CAPACITY
    {
        return Err(Reason::TooLarge.into());
    }
    let lifter = Lifter {
        graph,
        loops,
        inner,
        dfg,
        endianness,
        values: FxHashMap::default(),
        positions: inner.blocks.iter().copied().zip(0..).collect(),
        edges: Vec::new(),
        conditions: Vec::new(),
        lifted: Lifted { body: Body::default(), facts: Vec::new(), available: Vec::new() },
    };
    lifter.run()
}

fn is_lane_type(ty: Type) -> bool {
    matches!(ty, I8 | I16 | I32 | I64 | F32 | F64)
}

impl Lifter<'_> {
    fn run(mut self) -> Result<Lifted> {
        let (inner, layout) = (self.inner, &self.loops.func.layout);
        let params = self.dfg.block_params(inner.header);
        let initials: Vec<_> =
            params.iter().enumerate().map(|(i, &p)| self.initial(i, p)).collect();
        for (position, &param) in params.iter().enumerate() {
            let carried = self.graph.make(self.dfg.value_type(param), Kind::Carried(position));
            self.values.insert(param, carried);
        }

        let joins = self.joins()?;
        for (position, &block) in inner.blocks.iter().enumerate() {
            self.enter(position, block, &joins);
            for inst in layout.block_insts(block) {
                self.graph.origin = Some(inst);
                self.check_types(inst)?;
                self.instruction(inst)?;
                self.check_size(inst)?;
            }
        }

        for (position, initial) in initials.into_iter().enumerate() {
            let role = Role::Unknown(self.parameter(0, inner.blocks.len(), position));
            self.lifted.body.carried.push(Carried { initial, role });
        }
        self.lifted.body.outputs = inner.outputs.iter().map(|&value| self.value(value)).collect();
        self.graph.origin = None;
        for (condition, holds) in self.loops.guards(inner) {
            if is_lane_type(self.dfg.value_type(condition)) {
                let condition = self.condition(condition);
                self.lifted.facts.push(if holds { condition } else { self.graph.not(condition) });
            }
        }
        Ok(self.lifted)
    }

    /// The position of an edge's target, unless it leaves the loop.
    fn target(&self, call: &BlockCall) -> Option<usize> {
        let position = *self.positions.get(&call.block(&self.dfg.value_lists))?;
        Some(if position == 0 { self.inner.blocks.len() } else { position })
    }

    /// For each block, the first one that all paths from it reach.
    fn joins(&self) -> Result<Vec<usize>> {
        let func = self.loops.func;
        let mut joins = vec![0; self.inner.blocks.len()];
        for (position, &block) in self.inner.blocks.iter().enumerate().rev() {
            let calls = func.layout.last_inst(block).map_or(&[][..], |branch| edges(func, branch));
            let mut join = None;
            for mut other in calls.iter().filter_map(|call| self.target(call)) {
                if other <= position {
                    // A cycle with several ways in, which loop analysis does not report.
                    return Err(Reason::OuterLoop.into());
                }
                let join = join.get_or_insert(other);
                while *join != other {
                    let earlier = if *join < other { &mut *join } else { &mut other };
                    *earlier = joins[*earlier];
                }
            }
            joins[position] = join.unwrap_or(self.inner.blocks.len());
        }
        Ok(joins)
    }

    /// Finds the condition and the parameters of a block.
    fn enter(&mut self, position: usize, block: Block, joins: &[usize]) {
        if position == 0 {
            return self.conditions.push(self.graph.bool(true));
        }
        let dominator = self.loops.dominator(block).map_or(0, |block| self.positions[&block]);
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
        for (index, &param) in self.dfg.block_params(block).iter().enumerate() {
            let value = self.parameter(dominator, position, index);
            self.values.insert(param, value);
        }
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
        match self.loops.arguments(self.inner.entries.iter().copied(), param).as_deref() {
            Some([first, rest @ ..]) if rest.iter().all(|other| other == first) => {
                self.value(*first)
            }
            _ => self.graph.make(self.dfg.value_type(param), Kind::Input(Input::Initial(position))),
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
        let is_transparent = |def: &Def| match def.node {
            _ if !is_lane_type(def.ty) || def.is_vector(self.dfg) => false,
            Node::Const { .. } => true,
            _ if depth == 0 || self.loops.is_from_inner_loop(source) => false,
            Node::IntCompare { .. } => true,
            Node::Unary { op, .. } => matches!(op, Op::Uextend | Op::Sextend | Op::Ireduce),
            Node::Binary { op, .. } => {
                is_int(def.ty) && matches!(op, Op::Iadd | Op::Isub | Op::Imul | Op::Ishl | Op::Band)
            }
            _ => false,
        };
        let def = self.dfg.value_def_of(source).filter(is_transparent);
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

    fn check_types(&self, inst: Inst) -> Result<()> {
        let values = self.dfg.inst_values(inst).chain(self.dfg.inst_results(inst).iter().copied());
        match values.map(|value| self.dfg.value_type(value)).find(|&ty| !is_lane_type(ty)) {
            Some(ty) if ty.is_vector() => Err(Reason::VectorCode.at(inst)),
            Some(_) => Err(Reason::Instruction.at(inst)),
            None if self.dfg.vector_def(inst).is_some() => Err(Reason::VectorCode.at(inst)),
            None => Ok(()),
        }
    }

    fn check_size(&self, inst: Inst) -> Result<()> {
        let body = &self.lifted.body;
        let results = self.dfg.inst_results(inst).iter().filter_map(|value| self.values.get(value));
        let is_deep = results.into_iter().any(|&expr| self.graph[expr].depth > MOST_DEPTH);
        if is_deep || body.loads.len() + body.stores.len() > MOST_ACCESSES {
            return Err(Reason::TooLarge.into());
        }
        Ok(())
    }

    fn instruction(&mut self, inst: Inst) -> Result<()> {
        let def = self.dfg.def(inst);
        let results: SmallVec<[Expr; 2]> = match def.node {
            Node::Load { access, address, offset } => {
                let load = Load {
                    address: self.address(inst, address, offset)?,
                    when: self.when(),
                    flags: self.flags(inst, access)?,
                    epoch: self.lifted.body.epochs,
                };
                let element = self.graph.make(access.memory, Kind::Load(load));
                self.lifted.body.loads.push(element);
                smallvec![match access.extension {
                    Extension::None => element,
                    Extension::Sign => self.graph.resize(def.ty, Signedness::Signed, element),
                    _ => self.graph.resize(def.ty, Signedness::Unsigned, element),
                }]
            }
            Node::Store { access, value, address, offset } => {
                let value = self.value(value);
                let store = Store {
                    address: self.address(inst, address, offset)?,
                    value: self.graph.unary(Op::Ireduce, access.memory, value),
                    when: self.when(),
                    flags: self.flags(inst, access)?,
                    epoch: self.lifted.body.epochs,
                    inst,
                };
                self.lifted.body.stores.push(store);
                self.lifted.body.epochs += 1;
                smallvec![]
            }
            Node::Other { opcode, .. } => self.other(inst, opcode, def.ty)?,
            _ => smallvec![self.pure(def, OUTER_DEPTH).ok_or(Reason::Instruction.at(inst))?],
        };
        self.values.extend(self.dfg.inst_results(inst).iter().copied().zip(results));
        Ok(())
    }

    fn address(&mut self, inst: Inst, address: Value, offset: i32) -> Result<Expr> {
        if self.dfg.value_type(address) != I64 {
            return Err(Reason::Instruction.at(inst));
        }
        let address = self.value(address);
        Ok(self.graph.with_const(Op::Iadd, address, offset.into()))
    }

    fn flags(&self, inst: Inst, access: Access) -> Result<MemFlagsData> {
        let is_native = access.flags.endianness(self.endianness) == self.endianness;
        is_native.then_some(access.flags).ok_or(Reason::Instruction.at(inst))
    }

    /// An operation that touches no memory. If it can trap, that becomes a hazard.
    fn pure(&mut self, def: Def, depth: u32) -> Option<Expr> {
        let operands: SmallVec<[Expr; 3]> =
            def.node.operands().into_iter().map(|value| self.value_within(value, depth)).collect();
        let (graph, ty) = (&mut *self.graph, def.ty);
        let (value, traps) = match (def.node, &operands[..]) {
            (Node::Const { bits }, _) => return Some(graph.make(ty, Kind::Const(bits))),
            (Node::IntCompare { cc, .. }, &[a, b]) => {
                let holds = graph.icmp(cc, a, b);
                return Some(graph.flag(ty, holds));
            }
            (Node::FloatCompare { cc, .. }, &[a, b]) => {
                let holds = graph.make(BOOL, Kind::Fcmp(cc, a, b));
                return Some(graph.flag(ty, holds));
            }
            (Node::Ternary { op: Op::Select, .. }, &[condition, a, b]) => {
                let condition = graph.is_non_zero(condition);
                return Some(graph.select(condition, a, b));
            }
            (Node::Ternary { op, .. }, &[a, b, c]) => {
                return Some(graph.make(ty, Kind::Ternary(op, a, b, c)));
            }
            (Node::Unary { op, .. }, &[a]) => total::unary(graph, op, ty, a),
            (Node::Binary { op, .. }, &[a, b]) => total::binary(graph, op, a, b),
            _ => return None,
        };
        if let Some(traps) = traps {
            let hazard = self.graph.and(self.when(), traps);
            if !self.graph.is_false(hazard) {
                self.lifted.body.hazards.push(hazard);
            }
        }
        Some(value)
    }

    /// An instruction that is no row of the opcode table.
    fn other(&mut self, inst: Inst, opcode: Opcode, ty: Type) -> Result<SmallVec<[Expr; 2]>> {
        let data = self.dfg.insts[inst];
        let args: SmallVec<[Expr; 2]> =
            self.dfg.inst_fixed_args(inst).iter().map(|&value| self.value(value)).collect();
        let graph = &mut *self.graph;
        Ok(match (opcode, &args[..]) {
            (Opcode::Nop, _) => smallvec![],
            (Opcode::Jump | Opcode::Brif | Opcode::BrTable, _) => {
                self.branch(inst, args.first().copied());
                smallvec![]
            }
            (Opcode::Trapz | Opcode::Trapnz, &[value]) => {
                let cc = if opcode == Opcode::Trapz { IntCC::Equal } else { IntCC::NotEqual };
                let traps = graph.compare(cc, value, 0);
                self.exit(inst, traps);
                smallvec![]
            }
            (Opcode::UaddOverflowTrap, &[a, b]) => {
                let sum = graph.add(a, b);
                let traps = graph.icmp(IntCC::UnsignedLessThan, sum, a);
                self.exit(inst, traps);
                smallvec![sum]
            }
            (Opcode::Bmask, &[value]) => {
                let is_set = graph.is_non_zero(value);
                let flag = graph.flag(ty, is_set);
                smallvec![graph.unary(Op::Ineg, ty, flag)]
            }
            (
                Opcode::StackAddr | Opcode::SymbolValue | Opcode::FuncAddr | Opcode::GetPinnedReg,
                _,
            ) => {
                smallvec![graph.make(ty, Kind::Input(Input::Nullary(data)))]
            }
            _ if opcode.is_call() => return Err(Reason::Call.at(inst)),
            _ => {
                let checked = total::overflowing(graph, opcode, &args);
                let (value, overflows) = checked.ok_or(Reason::Instruction.at(inst))?;
                smallvec![value, graph.flag(I8, overflows)]
            }
        })
    }

    fn exit(&mut self, inst: Inst, taken: Expr) {
        let leaves = self.graph.and(self.when(), taken);
        let body = &mut self.lifted.body;
        body.exits.push(Exit {
            stay: self.graph.not(leaves),
            inst,
            loads_before: body.loads.len(),
            effects_before: body.loads.len() + body.stores.len() + body.hazards.len(),
        });
    }

    fn branch(&mut self, inst: Inst, selector: Option<Expr>) {
        let calls = edges(self.loops.func, inst);
        let is_table = self.dfg.insts[inst].opcode() == Opcode::BrTable;
        let mut within = SmallVec::<[Edge; 2]>::new();
        for (index, &call) in (0..).zip(calls) {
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
            match self.target(&call) {
                Some(to) => within.push(Edge { when, to, call }),
                None => self.exit(inst, when),
            }
        }
        if let [only] = &mut within[..] {
            only.when = self.graph.bool(true);
        }
        self.edges.push(within);
    }
}
