//! Turns a Wasm loop, and those inside it, into a [`Program`].
//!
//! Each loop is run twice on expressions. The first time shows which variables move by an
//! invariant step. The second has those as `initial + step * counter`, so that exit tests and
//! addresses come out in terms of the counters.

use super::Result;
use super::fields::{self, Fields};
use super::flow::{Block, Flow, Position};
use super::iteration::{Exit, Iteration, State};
use super::polynomial::Polynomial;
use super::screen::Region;
use super::{narrow, trip};
use crate::wasm::Reason;
use crate::wasm::expr::{Depth, Expr, Field, Graph, Node, Variable};
use crate::wasm::kernel::BUDGET;
use crate::wasm::program::{Address, Carried, Home, Loop, Passed, Program, Statement};
use cranelift_codegen::ir::Opcode;
use cranelift_codegen::ir::types::I64;
use rustc_hash::FxHashMap;
use wasmparser::Operator;
use wasmtime::OperatorCost;

/// How many loops deep a kernel may be.
const MOST_LOOPS: usize = 3;

/// How long a chain of pointers may lead to a field.
const MOST_FIELDS_DEEP: usize = 3;

/// What is known about the length of a loop before it starts.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Length {
    /// It runs for its count, unless it traps.
    Counted,
    /// It may well leave sooner, as a search does.
    Open,
    /// It has no count but the budget's.
    Unbounded,
}

pub(super) struct Lifter<'a> {
    pub graph: &'a mut Graph,
    pub flow: &'a Flow<'a>,
    pub region: &'a Region,
    pub costs: &'a OperatorCost,
    pub fields: &'a Fields,
    /// The height of the operand stack under each construct that has been opened.
    pub heights: FxHashMap<Position, usize>,
    premise: Expr,
}

/// The iteration of a loop, with the role of each variable that it hands on.
struct Analyzed {
    iteration: Iteration,
    /// The slot of each such variable, with its value at the start of an iteration.
    changing: Vec<(usize, Expr)>,
    carried: Vec<Carried>,
}

pub(super) fn lift(
    graph: &mut Graph,
    flow: &Flow,
    region: &Region,
    costs: &OperatorCost,
) -> Result<(Program<Address>, Length)> {
    let attempt = |graph: &mut Graph, fields: &Fields| {
        let (heights, premise) = (FxHashMap::default(), graph.bool(true));
        Lifter { graph, flow, region, costs, fields, heights, premise }.root()
    };
    let mut known = Fields::default();
    let mut lifted = attempt(graph, &known)?;
    for _ in 0..MOST_FIELDS_DEEP {
        if !known.find(graph, &lifted.0.root, lifted.1) {
            break;
        }
        let Ok(better) = attempt(graph, &known) else { break };
        lifted = better;
    }
    Ok(lifted)
}

impl Lifter<'_> {
    fn root(mut self) -> Result<(Program<Address>, Length)> {
        let region = self.region;
        let mut state = State { slots: Vec::new(), stack: Vec::new() };
        for &(variable, ty) in &region.variables {
            let is_read = self.is_live(variable, region.blocks[0]);
            let node = if is_read { Node::Input(variable) } else { Node::Const(0) };
            state.slots.push(self.graph.make(ty, node));
        }
        let Fields { guessed, held } = self.fields;
        let mut read = |&field: &Field| self.graph.make(field.layout.ty, Node::Field(field));
        state.slots.extend(held.iter().map(&mut read));
        let guesses = Vec::from_iter(guessed.iter().map(read));
        let mut slots: Vec<_> =
            state.slots.iter().chain(&guesses).map(|&before| (before, before)).collect();

        let always = self.graph.bool(true);
        let Analyzed { mut iteration, changing, carried } =
            self.analyze(&region.blocks, 0, always, state)?;
        let (count, length) = self.count_root(&mut iteration);
        let done = self.graph.counter(0);
        for (slot, value) in changing {
            let last = |value| Some(carried.iter().find(|it| it.current == value)?.last);
            slots[slot].1 = self.last_of(value, 0, done, last).unwrap_or(value);
        }
        let passed = |(before, after)| {
            let home = match self.graph.node(before) {
                Node::Input(Variable::Local(local)) => Home::Local(local),
                Node::Field(field) if held.contains(&field) => Home::Held(field),
                Node::Input(Variable::Global(_)) | Node::Field(_) => Home::Nowhere,
                _ => return None,
            };
            Some(Passed { home, ty: self.graph.ty(before), before, after })
        };
        let variables = slots.into_iter().filter_map(passed).collect();
        let root = Loop { count, carried, body: iteration.body, weight: iteration.weight };
        Ok((Program { root, variables, premise: self.premise }, length))
    }

    /// Counts the exits that can be counted, and makes the kernel stop at the others.
    fn count_root(&mut self, iteration: &mut Iteration) -> (Expr, Length) {
        let (mut count, mut length) = (None, Length::Counted);
        for Exit { path, to, position } in iteration.exits.iter().rev() {
            let stay = self.graph.not(path.when);
            if self.graph.is_invariant(stay) {
                self.require(stay);
            } else if let Some(trips) = trip::count(self.graph, stay, 0) {
                trips.premises.iter().for_each(|&premise| self.require(premise));
                count = Some(count.map_or(trips.stays, |other| self.graph.min(other, trips.stays)));
            } else {
                iteration.body.insert(*position, Statement::StopIf(path.when));
                length = if self.flow.is_fatal(*to) { length } else { Length::Open };
            }
        }
        match count {
            Some(count) => (count, length),
            None => (self.graph.int(I64, BUDGET), Length::Unbounded),
        }
    }

    /// Lifts a loop that runs to its end inside the kernel. Gives the block and the state that
    /// follow it.
    pub fn inner_loop(
        &mut self,
        header: Block,
        depth: Depth,
        reached: Expr,
        state: State,
    ) -> Result<(Loop<Address>, Block, State)> {
        let blocks = self.flow.members(header, usize::MAX).filter(|_| depth < MOST_LOOPS);
        let blocks = blocks.ok_or(Reason::IrregularNest)?;
        let Analyzed { iteration, mut carried, .. } =
            self.analyze(&blocks, depth, reached, state)?;
        let Iteration { mut body, exits, weight, .. } = iteration;
        let has_several = exits.len() > 1;
        let (checks, exits): (Vec<_>, Vec<_>) =
            exits.into_iter().partition(|exit| has_several && self.flow.is_fatal(exit.to));
        let Ok([Exit { path, to, position }]) = <[_; 1]>::try_from(exits) else {
            return Err(Reason::IrregularNest);
        };

        let stay = self.graph.not(path.when);
        let trips = trip::count(self.graph, stay, depth).ok_or(Reason::IrregularNest)?;
        let is_skipped = self.graph.not(reached);
        for premise in trips.premises.into_iter().chain([trips.is_exact]) {
            let premise = self.graph.or(is_skipped, premise);
            self.require(premise);
        }
        let stays = trips.stays;
        let is_bottom_tested = !body[position..].iter().any(has_effect);
        if !is_bottom_tested && (position > 0 || has_several) {
            return Err(Reason::IrregularNest);
        }
        body.extend(checks.iter().map(|check| Statement::StopIf(check.path.when)));
        let count = self.graph.with(Opcode::Iadd, stays, is_bottom_tested.into());
        let count = self.graph.only_if(reached, count);

        let mut state = path.state;
        for (value, &(variable, ty)) in state.slots.iter_mut().zip(&self.region.variables) {
            if self.graph.varies_at(*value, depth) && !self.is_live(variable, to) {
                *value = self.graph.make(ty, Node::Const(0));
            }
        }
        for value in state.slots.iter_mut().chain(&mut state.stack) {
            let at_exit = |it: &Carried| if is_bottom_tested { it.next } else { it.current };
            let last = |value| Some(carried.iter().find(|it| at_exit(it) == value)?.last);
            let closed = self.in_iteration(*value, depth, stays);
            *value = match closed.or_else(|| self.last_of(*value, depth, stays, last)) {
                Some(known) => known,
                None if is_bottom_tested => self.carry_out(&mut carried, *value, depth),
                None => return Err(Reason::IrregularNest),
            };
        }
        Ok((Loop { count, carried, body, weight }, to, state))
    }

    /// What `value` is in the given iteration of the loop at `depth`, if that has a closed form.
    fn in_iteration(&mut self, value: Expr, depth: Depth, iteration: Expr) -> Option<Expr> {
        let graph = &mut *self.graph;
        let parts = graph.reachable([value], |part| !graph.varies_at(part, depth));
        if parts.iter().any(|&part| matches!(graph.node(part), Node::Defined(_))) {
            return None;
        }
        let counter = graph.counter(depth);
        Some(if parts.is_empty() { value } else { graph.substitute(value, counter, iteration) })
    }

    /// What `value` is once the loop at `depth` leaves in the given iteration, if `last` names it,
    /// or names the parts into which [`narrow`] has split it.
    fn last_of(
        &mut self,
        value: Expr,
        depth: Depth,
        iteration: Expr,
        last: impl Fn(Expr) -> Option<Expr>,
    ) -> Option<Expr> {
        last(value).or_else(|| {
            let Node::Select(flag, extended, initial) = self.graph.node(value) else { return None };
            let extended = last(extended).filter(|_| !self.graph.varies_at(initial, depth))?;
            let flag = last(flag).or_else(|| self.in_iteration(flag, depth, iteration))?;
            Some(self.graph.select(flag, extended, initial))
        })
    }

    /// A name, after a loop, for what `next` was in its last iteration.
    fn carry_out(&mut self, carried: &mut Vec<Carried>, next: Expr, depth: Depth) -> Expr {
        let initial = self.graph.make(self.graph.ty(next), Node::Const(0));
        let added = Carried { next, ..Carried::new(self.graph, initial, depth) };
        carried.push(added);
        added.last
    }

    fn analyze(
        &mut self,
        blocks: &[Block],
        depth: Depth,
        reached: Expr,
        mut state: State,
    ) -> Result<Analyzed> {
        let mut unknown = Vec::new();
        for slot in self.changing_slots(blocks) {
            let carried = Carried::new(self.graph, state.slots[slot], depth);
            state.slots[slot] = carried.current;
            unknown.push((slot, carried));
        }
        let premise = self.premise;
        let first = Iteration::of(self, blocks, depth, reached, state.clone())?;
        self.premise = premise;

        let (mut changing, mut others) = (Vec::new(), Vec::new());
        for (slot, carried) in unknown {
            let is_held = slot >= self.region.variables.len();
            if !is_held
                && let Some(field) = fields::refreshed(self.graph, &first, slot, carried.current)
            {
                let is_fresh = self.graph.is_same(carried.initial, field);
                self.require(is_fresh);
                state.slots[slot] = field;
                continue;
            }
            match self.as_induction(Carried { next: first.next[slot], ..carried }, depth) {
                Some(value) => state.slots[slot] = value,
                None => others.push((slot, carried)),
            }
            changing.push((slot, state.slots[slot]));
        }
        let mut iteration = Iteration::of(self, blocks, depth, reached, state)?;
        // An address that has only now become a held field's would have hidden a change to it.
        // The attempt without that field then stands.
        if iteration.held_accesses != first.held_accesses {
            return Err(Reason::Uncountable);
        }
        let complete =
            |(slot, carried): (usize, _)| Carried { next: iteration.next[slot], ..carried };
        let mut carried = others.into_iter().map(complete).collect();
        narrow::split_variables(self.graph, depth, &mut iteration, &mut carried, &mut changing);
        Ok(Analyzed { iteration, changing, carried })
    }

    /// A carried value as `initial + step * counter`, if it is one.
    fn as_induction(&mut self, carried: Carried, depth: Depth) -> Option<Expr> {
        let graph = &mut *self.graph;
        let ty = Some(graph.ty(carried.current)).filter(|ty| ty.is_int())?;
        let step = graph.sub(carried.next, carried.current);
        let step = Polynomial::of(graph, step);
        if step.varies_at(graph, depth) || !step.premises.is_empty() {
            return None;
        }
        let (step, counter) = (step.to_expr(graph), graph.counter(depth));
        let counter = graph.resize(ty, counter);
        let travel = graph.mul(counter, step);
        Some(graph.add(carried.initial, travel))
    }

    /// The variables that a loop writes and that are live at its header, and the held fields.
    fn changing_slots(&self, blocks: &[Block]) -> Vec<usize> {
        let mut slots =
            Vec::from_iter((self.region.variables.len()..).take(self.fields.held.len()));
        for operator in blocks.iter().flat_map(|&block| self.flow.operators_of(block)) {
            if let Operator::LocalSet { local_index } | Operator::LocalTee { local_index } =
                *operator
                && self.flow.is_live(local_index, blocks[0])
            {
                slots.push(self.region.slot(Variable::Local(local_index)));
            }
        }
        slots.sort_unstable();
        slots.dedup();
        slots
    }

    fn is_live(&self, variable: Variable, block: Block) -> bool {
        match variable {
            Variable::Local(local) => self.flow.is_live(local, block),
            Variable::Global(_) => true,
        }
    }

    fn require(&mut self, condition: Expr) {
        self.premise = self.graph.and(self.premise, condition);
    }
}

fn has_effect(statement: &Statement<Address>) -> bool {
    matches!(statement, Statement::Store { .. } | Statement::Loop { .. })
}
