//! Turns the blocks of a nest into a [`Nest`].
//!
//! Within each loop, branches become conditions and selections, as in a single loop. An inner loop
//! stays a loop. Its parameters are taken to be the same in every lane until one turns out not to
//! be, and then the nest is lifted again.

mod fields;
mod interchange;
mod values;

pub(super) use fields::Fields;

use super::form::{Carried, InnerLoop, Leave, LiveOut, LoopId, Nest, Param, Statement};
use super::{Request, Result};
use crate::ir::Op;
use crate::vectorize::Reason;
use crate::vectorize::graph::{CarriedId, Expr, Flags, Graph, Input, Kind, as_extremum, is_int};
use crate::vectorize::legality::{Assumptions, Direction, count_while};
use crate::vectorize::loops::{Loops, edges};
use cranelift_codegen::entity::{EntityRef, PrimaryMap};
use cranelift_codegen::ir::types::I64;
use cranelift_codegen::ir::{Block, DataFlowGraph, Inst, Opcode, Value};
use cranelift_codegen::loop_analysis::Loop;
use rustc_hash::{FxHashMap, FxHashSet};
use smallvec::SmallVec;

// Limits that keep the time for one nest, and the depth of recursion, bounded.
const MOST_INSTRUCTIONS: usize = 1024;
const MOST_PARAMS: usize = 32;
const MOST_DEPTH: u32 = 96;
const MOST_LIFTINGS: usize = 4;

type Arguments = SmallVec<[Expr; 4]>;

#[derive(Clone)]
struct Edge {
    /// Whether it is taken, in an iteration of the loop that is being lifted.
    when: Expr,
    to: Block,
    arguments: Arguments,
}

/// A loop that is being lifted.
struct Frame {
    source: Loop,
    /// `None` for the lane loop.
    id: Option<LoopId>,
    statements: Vec<Statement>,
    /// The edges to blocks that are still to come, the header of the next iteration among them.
    pending: Vec<Edge>,
    /// The edges out of the loop that stay in the nest.
    exits: Vec<Edge>,
    /// If it has one exit, which every iteration tests: the statements before that, and the test.
    split: Option<(usize, Expr)>,
}

impl Frame {
    fn new(source: Loop, id: Option<LoopId>) -> Self {
        let (statements, pending, exits) = Default::default();
        Self { source, id, statements, pending, exits, split: None }
    }
}

/// An exit of the lane loop whose iteration is known beforehand.
struct CountedExit {
    back_edges: Expr,
    statements_before: usize,
    leave: Option<Leave>,
}

struct Lifter<'a> {
    request: &'a Request<'a>,
    loops: &'a Loops<'a>,
    dfg: &'a DataFlowGraph,
    lane_loop: Loop,
    /// The nest's blocks in reverse postorder.
    blocks: &'a [Block],
    /// The parameters of inner loops that are known to differ from lane to lane.
    varying: &'a mut FxHashSet<Value>,
    fields: &'a mut Fields,
    /// Whether the [first pass](fields) comes to the current loop's next statement, if that is known.
    reached: Option<Expr>,
    /// The accesses that have been lifted.
    earlier: Vec<(Direction, Flags)>,
    graph: Graph,
    nest: Nest,
    assumed: Assumptions,
    /// Each value, and the inner loop that defines it.
    values: FxHashMap<Value, (Expr, Option<LoopId>)>,
    /// The loops around the current block, the innermost last.
    frames: Vec<Frame>,
    /// The condition under which that block runs.
    when: Expr,
    counted: Vec<CountedExit>,
    /// In an interchanged nest, the branch that ends what has become the inner loop.
    own_exit: Option<Inst>,
}

pub(super) fn lift(request: &Request, fields: &mut Fields) -> Result<(Graph, Nest, Assumptions)> {
    let loops = request.loops;
    let (lane_loop, blocks) =
        loops.nest_at(request.header, MOST_INSTRUCTIONS).ok_or(Reason::TooLarge)?;
    let (dfg, mut varying) = (&loops.func.dfg, FxHashSet::default());
    for _ in 0..MOST_LIFTINGS {
        let known = varying.len();
        let mut graph = Graph::default();
        let (count, when) = (graph.int(I64, 0), graph.bool(true));
        let (body, carried, leave) = (Vec::new(), Vec::new(), None);
        let nest = Nest {
            count,
            body,
            loops: PrimaryMap::new(),
            owners: PrimaryMap::new(),
            carried,
            leave,
            fields: Vec::new(),
            premises: Vec::new(),
        };
        let mut lifter = Lifter {
            request,
            loops,
            dfg,
            lane_loop,
            blocks: &blocks,
            varying: &mut varying,
            fields,
            reached: Some(when),
            earlier: Vec::new(),
            graph,
            nest,
            assumed: Assumptions::default(),
            values: FxHashMap::default(),
            frames: Vec::new(),
            when,
            counted: Vec::new(),
            own_exit: None,
        };
        match request.interchanged {
            Some(_) => lifter.interchanged()?,
            None => lifter.lane_loop()?,
        }
        let Lifter { graph, nest, assumed, .. } = lifter;
        if varying.len() == known {
            return Ok((graph, nest, assumed));
        }
    }
    Err(Reason::TooLarge.into())
}

impl Lifter<'_> {
    /// What the parameters of the outermost header start as.
    fn initials(&mut self) -> Result<Vec<Expr>> {
        let params = self.dfg.block_params(self.request.header);
        if params.len() > MOST_PARAMS {
            return Err(Reason::TooLarge.into());
        }
        let mut initials = Vec::new();
        for (position, &param) in params.iter().enumerate() {
            let (ty, id) = (self.dfg.value_type(param), CarriedId::new(position));
            let initial = match self.loops.first_value(self.request.header, param) {
                Some(value) => self.value(value)?,
                None => self.graph.make(ty, Kind::Input(Input::Initial(id))),
            };
            initials.push(initial);
        }
        Ok(initials)
    }

    fn lane_loop(&mut self) -> Result<()> {
        let (params, initials) = (self.dfg.block_params(self.request.header), self.initials()?);
        let steps: Vec<_> = params.iter().map(|&param| self.step(self.lane_loop, param)).collect();
        for (position, &param) in params.iter().enumerate() {
            let value = match steps[position] {
                Some(step) => self.graph.affine(initials[position], step),
                None => {
                    let carried = Kind::Carried(CarriedId::new(position));
                    self.graph.make(self.dfg.value_type(param), carried)
                }
            };
            self.values.insert(param, (value, None));
        }

        let frame = self.body(self.lane_loop, None)?;
        let nexts = self.merge(&frame.pending).ok_or(Reason::FewIterations)?.arguments;
        self.check_reloads(self.lane_loop, &initials, &nexts)?;
        for (position, param) in params.iter().enumerate() {
            let current = self.values[param].0;
            let carried = match steps[position] {
                Some(_) => Carried::Induction(current),
                None => self.reduction(current, nexts[position])?,
            };
            self.nest.carried.push(carried);
        }
        self.nest.body = frame.statements;
        self.count()?;

        let mut used = self.nest.roots(&self.graph);
        used.extend(self.nest.accesses().map(|access| access.address));
        match used.into_iter().find(|&expr| !self.graph[expr].carried.is_empty()) {
            Some(expr) => Err(Reason::PartialResult.at(self.graph[expr].origin)),
            None => Ok(()),
        }
    }

    fn reduction(&self, current: Expr, next: Expr) -> Result<Carried> {
        let is_int = is_int(self.graph.ty(next));
        if let Kind::Binary(op, a, b) = self.graph.kind(next)
            && [a, b].contains(&current)
            && (op == Op::Fadd
                || as_extremum(op).is_some()
                || (is_int && matches!(op, Op::Iadd | Op::Band | Op::Bor | Op::Bxor)))
        {
            return Ok(Carried::Reduction { op, term: if a == current { b } else { a } });
        }
        Err(Reason::Recurrence.at(self.graph[next].origin))
    }

    /// Settles how many iterations vectors run, and whether they end the loop.
    fn count(&mut self) -> Result<()> {
        let counts = self.counted.iter().map(|exit| exit.back_edges);
        let least = counts.reduce(|a, b| self.graph.binary(Op::Umin, a, b));
        self.nest.count = least.ok_or(Reason::Uncountable)?;
        if let [exit] = &mut self.counted[..]
            && exit.statements_before == self.nest.body.len()
            && exit.leave.is_some()
            && !self.loops.has_outputs(self.lane_loop)
        {
            self.nest.leave = exit.leave.take();
            self.nest.count = self.graph.with_const(Op::Iadd, self.nest.count, 1);
        }
        Ok(())
    }

    /// Lifts one iteration of a loop whose header's parameters have their values. What is left
    /// pending are its back edges.
    fn body(&mut self, source: Loop, id: Option<LoopId>) -> Result<Frame> {
        let (analysis, always) = (&self.loops.analysis, self.graph.bool(true));
        let header = analysis.loop_header(source);
        self.frames.push(Frame::new(source, id));
        self.block(header, always)?;

        for &block in self.blocks.iter().filter(|&&block| block != header) {
            let pending = &mut self.frame().pending;
            let entries: Vec<_> = pending.extract_if(.., |edge| edge.to == block).collect();
            let Some(Edge { when, arguments, .. }) = self.merge(&entries) else { continue };
            if let Some(inner) = analysis.is_loop_header(block) {
                let exits = match self.request.interchanged {
                    Some(_) => vec![self.dissolve(inner, when, &arguments)?],
                    None => self.inner_loop(inner, when, &arguments)?,
                };
                for exit in exits {
                    let when = self.graph.and(when, exit.when);
                    self.route(Edge { when, ..exit });
                }
            } else {
                for (&param, argument) in self.dfg.block_params(block).iter().zip(arguments) {
                    self.values.insert(param, (argument, id));
                }
                self.block(block, when)?;
            }
        }
        let frame = self.frames.pop().expect("it was pushed");
        if frame.pending.iter().any(|edge| edge.to != header) {
            // The control flow is irreducible.
            return Err(Reason::OuterLoop.into());
        }
        Ok(frame)
    }

    /// Adds an inner loop, and gives its exits. Their conditions hold given that it has run.
    fn inner_loop(&mut self, source: Loop, when: Expr, initials: &[Expr]) -> Result<Vec<Edge>> {
        let (header, parent) = (self.loops.analysis.loop_header(source), self.frame().id);
        let id = self.nest.loops.next_key();
        let counter = self.nest.new_local(&mut self.graph, I64, Some(id), false);
        let (params, head, tail, results) = Default::default();
        self.nest.loops.push(InnerLoop {
            header,
            parent,
            when,
            counter,
            params,
            head,
            stay: when,
            tail,
            results,
            back_edges: None,
            count: None,
            rows: Vec::new(),
        });
        self.frame().statements.push(Statement::Loop(id));
        let reached = self.reached;
        self.proceed_if(when);

        let params = self.dfg.block_params(header);
        let steps: Vec<_> = params.iter().map(|&param| self.step(source, param)).collect();
        for ((&param, &initial), step) in params.iter().zip(initials).zip(&steps) {
            let ty = self.graph.ty(initial);
            let value = match *step {
                Some(step) => {
                    let number = self.graph.unary(Op::Ireduce, ty, counter);
                    let travel = self.graph.mul(number, step);
                    self.graph.add(initial, travel)
                }
                None => {
                    // Floats that are the same in every lane are rare, and not worth a lifting.
                    let varies = self.graph.varies(initial)
                        || ty.is_float()
                        || self.varying.contains(&param);
                    self.nest.new_local(&mut self.graph, ty, Some(id), varies)
                }
            };
            self.values.insert(param, (value, Some(id)));
        }

        let Frame { mut statements, pending, mut exits, split, .. } =
            self.body(source, Some(id))?;
        let back = self.merge(&pending).ok_or(Reason::FewIterations)?;
        self.check_reloads(source, initials, &back.arguments)?;
        for (position, &param) in params.iter().enumerate().filter(|&(at, _)| steps[at].is_none()) {
            let (local, next) = (self.values[&param].0, back.arguments[position]);
            if self.graph.varies(next) && !self.graph.varies(local) {
                self.varying.insert(param);
            }
            self.nest.loops[id].params.push(Param { local, initial: initials[position], next });
        }
        let (position, stay) = split.unwrap_or((statements.len(), back.when));
        let inner = &mut self.nest.loops[id];
        inner.tail = statements.split_off(position);
        (inner.head, inner.stay) = (statements, stay);
        self.pass_loop(id, reached);

        // Exits to one block need only one set of results.
        if exits.iter().all(|exit| exit.to == exits[0].to) {
            exits = Vec::from_iter(self.merge(&exits));
        }
        let (last, mut is_other) = (exits.len().checked_sub(1), self.graph.bool(false));
        let last = last.ok_or(Reason::Uncountable)?;
        for (position, exit) in exits.iter_mut().enumerate() {
            exit.when = if position == last {
                self.graph.not(is_other)
            } else {
                self.live_out(id, exit.when)
            };
            is_other = self.graph.or(is_other, exit.when);
            for argument in &mut exit.arguments {
                *argument = self.live_out(id, *argument);
            }
        }
        Ok(exits)
    }

    /// What `value` is after the loop `id`.
    fn live_out(&mut self, id: LoopId, value: Expr) -> Expr {
        if self.nest.owner(&self.graph, value) != Some(id) {
            return value;
        }
        let inner = &self.nest.loops[id];
        let (parent, is_divergent) = (inner.parent, self.graph.varies(inner.stay));
        if let Some(known) = inner.results.iter().find(|result| result.value == value) {
            return known.local;
        }
        if let Kind::Affine { start, step } = self.graph.kind(value)
            && !is_divergent
        {
            let [start, step] = [start, step].map(|part| self.live_out(id, part));
            return self.graph.affine(start, step);
        }
        let (ty, varies) = (self.graph.ty(value), is_divergent || self.graph.varies(value));
        let local = self.nest.new_local(&mut self.graph, ty, parent, varies);
        self.nest.loops[id].results.push(LiveOut { local, value });
        local
    }

    fn frame(&mut self) -> &mut Frame {
        self.frames.last_mut().expect("a loop is being lifted")
    }

    /// One edge that stands for several to the same block.
    fn merge(&mut self, edges: &[Edge]) -> Option<Edge> {
        let (last, others) = edges.split_last()?;
        let mut merged = last.clone();
        for edge in others.iter().rev() {
            merged.when = self.graph.or(edge.when, merged.when);
            for (argument, &own) in merged.arguments.iter_mut().zip(&edge.arguments) {
                *argument = self.graph.select(edge.when, own, *argument);
            }
        }
        let always = self.graph.bool(true);
        if !others.is_empty() && self.graph.entails(always, merged.when) {
            merged.when = always;
        }
        Some(merged)
    }

    fn block(&mut self, block: Block, when: Expr) -> Result<()> {
        self.when = when;
        for inst in self.loops.func.layout.block_insts(block) {
            self.graph.origin = Some(inst);
            match self.dfg.insts[inst].opcode() {
                Opcode::Jump | Opcode::Brif => self.branch(inst)?,
                _ => self.instruction(inst)?,
            }
        }
        Ok(())
    }

    fn branch(&mut self, inst: Inst) -> Result<()> {
        let (analysis, always) = (&self.loops.analysis, self.graph.bool(true));
        let mut conditions = [always; 2];
        if let Some(&selector) = self.dfg.inst_fixed_args(inst).first() {
            let selector = self.value(selector)?;
            conditions[0] = self.graph.is_non_zero(selector);
            conditions[1] = self.graph.not(conditions[0]);
        }
        let mut found = SmallVec::<[Edge; 2]>::new();
        for (call, when) in edges(self.loops.func, inst).iter().zip(conditions) {
            let values = call.args(&self.dfg.value_lists).filter_map(|arg| arg.as_value());
            let arguments = values.map(|value| self.value(value)).collect::<Result<_>>()?;
            found.push(Edge { when, to: call.block(&self.dfg.value_lists), arguments });
        }

        // What follows a test that no lane may fail needs no condition for it.
        let source = self.frame().source;
        let leaves = |edge: &Edge, from| !analysis.is_in_loop(edge.to, from);
        if let Some(position) = found.iter().position(|edge| leaves(edge, self.lane_loop))
            && self.own_exit != Some(inst)
        {
            let Edge { when, arguments, .. } = found.remove(position);
            let is_known =
                arguments.iter().all(|&it| self.graph.is_affine(it) && !self.graph[it].is_local);
            let leave = Leave { branch: inst, edge: position, arguments: arguments.to_vec() };
            self.exit(inst, when, is_known.then_some(leave));
            found.iter_mut().for_each(|edge| edge.when = always);
        } else if let Some(position) = found.iter().position(|edge| leaves(edge, source))
            && self.graph.is_true(self.when)
            && (self.own_exit == Some(inst) || self.exit_count(source) == 1)
        {
            let stay = self.graph.not(found[position].when);
            self.proceed_if(stay);
            let frame = self.frame();
            frame.split = Some((frame.statements.len(), stay));
            found.iter_mut().for_each(|edge| edge.when = always);
        }
        for edge in found {
            let when = self.graph.and(self.when, edge.when);
            self.route(Edge { when, ..edge });
        }
        Ok(())
    }

    /// How many edges leave a loop and stay in the nest.
    fn exit_count(&self, source: Loop) -> usize {
        let (func, analysis) = (self.loops.func, &self.loops.analysis);
        let inside = self.blocks.iter().filter(|&&block| analysis.is_in_loop(block, source));
        let targets = inside.flat_map(|&block| func.block_successors(block));
        targets
            .filter(|&to| {
                !analysis.is_in_loop(to, source) && analysis.is_in_loop(to, self.lane_loop)
            })
            .count()
    }

    fn route(&mut self, edge: Edge) {
        if self.graph.is_false(edge.when) {
            return;
        }
        let loops = self.loops;
        let frame = self.frame();
        if loops.analysis.is_in_loop(edge.to, frame.source) {
            frame.pending.push(edge);
        } else {
            frame.exits.push(edge);
        }
    }

    /// Notes that the nest is left, or traps, if `taken` holds in the current block.
    fn exit(&mut self, inst: Inst, taken: Expr, leave: Option<Leave>) {
        let stay = self.graph.not(taken);
        self.proceed_if(stay);
        let is_every_iteration = self.frames.len() == 1 && self.graph.is_true(self.when);
        if is_every_iteration && !self.graph[taken].is_local {
            let mut assumed = self.assumed.clone();
            if self.graph.varies(stay)
                && let Some(back_edges) = count_while(&mut self.graph, stay, &mut assumed)
            {
                let statements_before = self.frame().statements.len();
                self.counted.push(CountedExit { back_edges, statements_before, leave });
                self.assumed = assumed;
                return;
            }
        }
        if !self.graph.is_false(taken) {
            self.frame().statements.push(Statement::Exit { taken, inst });
        }
    }
}
