//! Lifts the inner loops of a nest, which run to their ends inside the kernel.
//!
//! Each needs an exit whose iteration can be counted. If that is its only one, and comes first or
//! last, the loop is just a count. Otherwise the count is a bound, and the loop leaves after the
//! iteration in which an exit is taken, with all that follows the exit turned off.

use super::flow::Block;
use super::iteration::{Exit, Path, State};
use super::lift::{Analyzed, Lifter};
use super::{Result, trip};
use crate::wasm::Reason;
use crate::wasm::expr::{Depth, Expr, Graph, Node};
use crate::wasm::kernel::MOST_LOOPS;
use crate::wasm::program::{Address, Carried, LiveOut, Loop, Statement};
use cranelift_codegen::ir::Opcode;
use cranelift_codegen::ir::types::I32;

/// The most exits of an inner loop, apart from its checks.
const MOST_EXITS: usize = 8;

/// An inner loop, with what follows from running it.
pub(super) struct InnerLoop {
    pub inner: Loop<Address>,
    /// The blocks that may come next, each with its condition given that the loop has run.
    pub exits: Vec<(Block, Path)>,
    /// What it cost in all.
    pub fuel: Expr,
}

impl Lifter<'_> {
    /// `reached` is foreseeable, and holds if the loop is reached.
    pub fn inner_loop(
        &mut self,
        header: Block,
        depth: Depth,
        reached: Expr,
        state: State,
    ) -> Result<InnerLoop> {
        let blocks = self.flow.members(header, usize::MAX).filter(|_| depth < MOST_LOOPS);
        let blocks = blocks.ok_or(Reason::IrregularNest)?;
        let mut analyzed = self.analyze(&blocks, depth, reached, state)?;
        let all = core::mem::take(&mut analyzed.iteration.exits);
        let has_several = all.len() > 1;
        let (checks, mut exits): (Vec<_>, Vec<_>) =
            all.into_iter().partition(|exit| has_several && self.flow.is_fatal(exit.to));
        if exits.len() > MOST_EXITS {
            return Err(Reason::IrregularNest);
        }
        let (counted, stays) = self.count_inner(&exits, depth, reached)?;
        exits.iter_mut().for_each(|exit| self.forget_dead(exit, depth));

        let mut lifted = match &exits[..] {
            [exit] if let Some(lifted) = self.only_counted(&analyzed, exit, depth, stays) => lifted,
            _ => self.with_exits(analyzed, exits, counted, depth, stays),
        };
        // At the top, a check would not be made in the iteration that leaves.
        if !checks.is_empty() && lifted.inner.count == stays {
            return Err(Reason::IrregularNest);
        }
        lifted.inner.body.extend(checks.iter().map(|check| Statement::StopIf(check.path.when)));
        let is_possible = self.graph.weakened(reached, Graph::is_invariant);
        lifted.inner.count = self.graph.only_if(is_possible, lifted.inner.count);
        Ok(lifted)
    }

    /// Picks an exit, and gives the number of iterations before that is taken.
    fn count_inner(
        &mut self,
        exits: &[Exit],
        depth: Depth,
        reached: Expr,
    ) -> Result<(usize, Expr)> {
        let mut counts = Vec::new();
        for (index, exit) in exits.iter().enumerate() {
            let stay = self.graph.not(exit.path.when);
            counts.extend(trip::count(self.graph, stay, depth).map(|trips| (index, trips)));
        }
        let best = counts.into_iter().max_by_key(|(_, it)| self.graph.is_invariant(it.stays));
        let (index, trips) = best.ok_or(Reason::IrregularNest)?;
        for premise in trips.premises.into_iter().chain([trips.is_exact]) {
            let mut when = reached;
            if self.graph.is_invariant(premise) {
                when = self.graph.weakened(reached, Graph::is_invariant);
            }
            let premise = self.graph.implies(when, premise);
            self.require(premise);
        }
        Ok((index, trips.stays))
    }

    fn forget_dead(&mut self, exit: &mut Exit, depth: Depth) {
        let slots = exit.path.state.slots.iter_mut();
        for (value, &(variable, ty)) in slots.zip(&self.region.variables) {
            if self.graph.varies_at(*value, depth) && !self.is_live(variable, exit.to) {
                *value = self.graph.make(ty, Node::Const(0));
            }
        }
    }

    /// The loop as a plain count of iterations, if its exit comes before or after all its effects.
    fn only_counted(
        &mut self,
        Analyzed { iteration, carried, .. }: &Analyzed,
        exit: &Exit,
        depth: Depth,
        stays: Expr,
    ) -> Option<InnerLoop> {
        let is_bottom_tested = !iteration.body[exit.position..].iter().any(has_effect);
        if !is_bottom_tested && exit.position > 0 {
            return None;
        }
        // In the iteration that leaves, the kernel runs all of the body or none of it. Wasm runs
        // just the part before the exit, so the charges that the two differ in must be known.
        let (before_exit, after_exit) = iteration.charges.split_at(exit.charged);
        let in_doubt = if is_bottom_tested { after_exit } else { before_exit };
        if !in_doubt.iter().all(|&charge| self.graph.is_invariant(charge)) {
            return None;
        }
        let mut carried = carried.clone();
        let varying_fuel = self.carry_fuel(iteration, &mut carried, depth);
        let whole_iterations = self.total_fuel(&iteration.charges, stays, varying_fuel);
        let last_iteration = self.invariant_fuel(before_exit);
        let fuel = self.graph.add(whole_iterations, last_iteration);

        let (mut state, mut results) = (exit.path.state.clone(), Vec::new());
        for value in state.slots.iter_mut().chain(&mut state.stack) {
            let at_exit = |it: &Carried| if is_bottom_tested { it.next } else { it.current };
            let last = |value| Some(carried.iter().find(|it| at_exit(it) == value)?.last);
            let closed = self.in_iteration(*value, depth, stays);
            *value = match closed.or_else(|| self.last_of(*value, depth, stays, last)) {
                Some(known) => known,
                None if is_bottom_tested => live_out(self.graph, &mut results, *value, depth),
                None => return None,
            };
        }
        let count = self.graph.with(Opcode::Iadd, stays, is_bottom_tested.into());
        let plain = Loop::new(self.graph, count, iteration.body.clone(), iteration.weight);
        let exits = vec![(exit.to, Path { when: self.graph.bool(true), state })];
        Some(InnerLoop { inner: Loop { carried, results, ..plain }, exits, fuel })
    }

    /// The loop with all its exits, of which the `counted` one is taken after `stays` iterations.
    fn with_exits(
        &mut self,
        Analyzed { mut iteration, mut carried, .. }: Analyzed,
        mut exits: Vec<Exit>,
        counted: usize,
        depth: Depth,
        stays: Expr,
    ) -> InnerLoop {
        let mut leaves = self.graph.bool(false);
        for (_, exit) in exits.iter().enumerate().filter(|&(index, _)| index != counted) {
            leaves = self.graph.or(leaves, exit.path.when);
        }
        iteration.heed_exits(self.graph, &mut exits);

        let mut results = Vec::new();
        let count = self.graph.with(Opcode::Iadd, stays, 1);
        let mut done = count;
        if !self.graph.is_false(leaves) && !self.costs.is_empty() {
            let counter = self.graph.counter(depth);
            let counter = self.graph.resize(I32, counter);
            let last = live_out(self.graph, &mut results, counter, depth);
            done = self.graph.with(Opcode::Iadd, last, 1);
        }
        let varying_fuel = self.carry_fuel(&iteration, &mut carried, depth);
        let fuel = self.total_fuel(&iteration.charges, done, varying_fuel);

        let graph = &mut *self.graph;
        let (last, mut is_left) = (exits.len() - 1, graph.bool(true));
        for (index, Exit { path, .. }) in exits.iter_mut().enumerate() {
            for value in path.state.slots.iter_mut().chain(&mut path.state.stack) {
                *value = live_out(graph, &mut results, *value, depth);
            }
            if index == last {
                path.when = is_left;
            } else {
                let taken = live_out(graph, &mut results, path.when, depth);
                let (is_taken, is_not) = (graph.is_non_zero(taken), graph.not(taken));
                (path.when, is_left) = (graph.and(is_left, is_taken), graph.and(is_left, is_not));
            }
        }
        let plain = Loop::new(graph, count, iteration.body, iteration.weight);
        let exits = exits.into_iter().map(|exit| (exit.to, exit.path)).collect();
        InnerLoop { inner: Loop { leaves, carried, results, ..plain }, exits, fuel }
    }
}

/// What `value` was in the last iteration of the loop at `depth`.
fn live_out(graph: &mut Graph, results: &mut Vec<LiveOut>, value: Expr, depth: Depth) -> Expr {
    if !graph.varies_at(value, depth) {
        return value;
    }
    if let Some(known) = results.iter().find(|known| known.value == value) {
        return known.last;
    }
    let last = graph.define(graph.ty(value), depth);
    results.push(LiveOut { value, last });
    last
}

fn has_effect(statement: &Statement<Address>) -> bool {
    matches!(statement, Statement::Store { .. } | Statement::Loop { .. })
}
