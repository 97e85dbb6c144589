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
use cranelift_codegen::ir::types::{I32, I64};
use rustc_hash::FxHashMap;
use wasmparser::Operator;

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
    /// What each operator costs, if the engine counts fuel.
    pub costs: &'a [u16],
    pub fields: &'a Fields,
    /// The height of the operand stack under each construct that has been opened.
    pub heights: FxHashMap<Position, usize>,
    premise: Expr,
}

/// The iteration of a loop, with the role of each variable that it hands on.
pub(super) struct Analyzed {
    pub iteration: Iteration,
    /// The slot of each such variable, with its value at the start of an iteration.
    changing: Vec<(usize, Expr)>,
    pub carried: Vec<Carried>,
}

pub(super) fn lift(
    graph: &mut Graph,
    flow: &Flow,
    region: &Region,
    costs: &[u16],
) -> Result<(Program<Address>, Length)> {
    let attempt = |graph: &mut Graph, fields: &Fields| {
        let (heights, premise) = (FxHashMap::default(), graph.bool(true));
        Lifter { graph, flow, region, costs, fields, heights, premise }.root()
    };
    let mut known = Fields::default();
    let mut lifted = attempt(graph, &known)?;
    for _ in 0..MOST_FIELDS_DEEP {
        if !known.find(graph, &lifted.0.root, lifted.1)
            || (region.is_shared && !known.held.is_empty())
        {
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
        let Analyzed { mut iteration, changing, mut carried } =
            self.analyze(&region.blocks, 0, always, state)?;
        let varying_fuel = self.carry_fuel(&iteration, &mut carried, 0);
        let (count, length) = self.count_root(&mut iteration);
        let done = self.graph.counter(0);
        for (slot, value) in changing {
            let last = |value| Some(carried.iter().find(|it| it.current == value)?.last);
            slots[slot].1 = self.last_of(value, 0, done, last).unwrap_or(value);
        }
        let passed = |(before, after)| {
            let home = match self.graph.node(before) {
                Node::Input(variable) => Home::Slot(variable),
                Node::Field(field) if held.contains(&field) => Home::Held(field),
                Node::Field(field) => Home::Guessed(field),
                _ => return None,
            };
            Some(Passed { home, ty: self.graph.ty(before), before, after })
        };
        let variables = slots.into_iter().filter_map(passed).collect();
        let fuel = self.total_fuel(&iteration.charges, done, varying_fuel);
        let root =
            Loop { carried, ..Loop::new(self.graph, count, iteration.body, iteration.weight) };
        Ok((
            Program { root, variables, premise: self.premise, fuel, is_shared: region.is_shared },
            length,
        ))
    }

    /// Counts the exits that can be counted, and makes the kernel stop at the others.
    fn count_root(&mut self, iteration: &mut Iteration) -> (Expr, Length) {
        let (mut count, mut length) = (None, Length::Counted);
        for Exit { path, to, position, .. } in iteration.exits.iter().rev() {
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

    /// The sum of those charges that are the same in every iteration.
    pub fn invariant_fuel(&mut self, charges: &[Expr]) -> Expr {
        let mut sum = self.graph.int(I32, 0);
        for &charge in charges {
            if self.graph.is_invariant(charge) {
                sum = self.graph.add(sum, charge);
            }
        }
        sum
    }

    /// The fuel for a number of iterations, given what their varying charges came to.
    pub fn total_fuel(&mut self, charges: &[Expr], iterations: Expr, varying: Expr) -> Expr {
        let (each, iterations) = (self.invariant_fuel(charges), self.graph.resize(I32, iterations));
        let invariant = self.graph.mul(iterations, each);
        self.graph.add(invariant, varying)
    }

    /// Has a loop sum the charges that vary, if there are any. Gives the sum after the loop.
    pub fn carry_fuel(&mut self, it: &Iteration, carried: &mut Vec<Carried>, depth: Depth) -> Expr {
        let (graph, charges) = (&mut *self.graph, &it.charges);
        let zero = graph.int(I32, 0);
        let varying = Vec::from_iter(charges.iter().copied().filter(|&it| !graph.is_invariant(it)));
        if varying.is_empty() {
            return zero;
        }
        let sum = Carried::new(graph, zero, depth);
        let all = varying.into_iter().fold(zero, |all, charge| graph.add(all, charge));
        let next = graph.add(sum.current, all);
        carried.push(Carried { next, ..sum });
        sum.last
    }

    /// What `value` is in the given iteration of the loop at `depth`, if that has a closed form.
    pub fn in_iteration(&mut self, value: Expr, depth: Depth, iteration: Expr) -> Option<Expr> {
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
    pub fn last_of(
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

    pub fn analyze(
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

    pub fn is_live(&self, variable: Variable, block: Block) -> bool {
        match variable {
            Variable::Local(local) => self.flow.is_live(local, block),
            Variable::Global(_) => true,
        }
    }

    pub fn require(&mut self, condition: Expr) {
        self.premise = self.graph.and(self.premise, condition);
    }
}
