//! Undoes the unrolling of a nest's innermost loops, and takes their remainders back in.
//!
//! ```text
//! for k in (0..n & !1).step_by(2) { s += a[k]; s += a[k + 1] }      for k in 0..n { s += a[k] }
//! if n & 1 != 0 { s += a[n - 1] }
//! ```
//!
//! Lanes across an outer loop need the loop as it was written: to read rows in blocks, to keep an
//! element in a register, or to change places with it. And a remainder that does not run would
//! still seem to reach past its array. Fuel has been counted before, from the code as it is.

mod remainder;
mod template;

use super::hints::Hints;
use crate::wasm::expr::{Depth, Expr, Graph, Node};
use crate::wasm::program::{Address, Carried, Loop, Statement, Weight};
use core::mem::discriminant;
use cranelift_codegen::ir::Opcode;
use rustc_hash::{FxHashMap, FxHashSet};
use template::{Candidate, Matcher, Template, in_position, stores};

const MOST_COPIES: u32 = 8;

/// Compilers unroll only small loops.
const MOST_STATEMENTS: usize = 64;
const MOST_CARRIED: usize = 8;

struct Roller<'a, 'h> {
    graph: &'a mut Graph,
    hints: &'a mut Hints<'h>,
    premise: Expr,
}

/// Rerolls the loops within `root`, and gives the premise on which that rests.
pub(super) fn reroll(graph: &mut Graph, hints: &mut Hints, root: &mut Loop<Address>) -> Expr {
    let always = graph.bool(true);
    let mut roller = Roller { graph, hints, premise: always };
    roller.within(root, 1, always);
    roller.premise
}

impl Roller<'_, '_> {
    /// The loops that `outer` holds are at `depth`, and `reached` holds if it runs.
    fn within(&mut self, outer: &mut Loop<Address>, depth: Depth, reached: Expr) {
        let mut at = 0;
        while let Some(statement) = outer.body.get_mut(at) {
            if let Statement::Loop { inner, .. } = statement {
                let runs = self.graph.is_non_zero(inner.count);
                let runs = self.graph.weakened(runs, Graph::is_invariant);
                let runs = self.graph.and(reached, runs);
                if inner.inner_loops().next().is_some() {
                    self.within(inner, depth + 1, runs);
                } else if let Some((template, premise)) = self.roll(inner, depth) {
                    self.require(runs, premise);
                    at = self.absorb_remainder(outer, at, &template, reached).unwrap_or(at);
                }
            }
            at += 1;
        }
    }

    fn require(&mut self, when: Expr, condition: Expr) {
        let condition = self.graph.implies(when, condition);
        self.premise = self.graph.and(self.premise, condition);
    }

    /// Replaces a loop by one copy of its body. Gives that copy as it was, and a premise.
    fn roll(&mut self, it: &mut Loop<Address>, depth: Depth) -> Option<(Template, Expr)> {
        if !is_plain(self.graph, it) {
            return None;
        }
        let chains = Vec::from_iter(it.carried.iter().map(|carried| chain(self.graph, carried)));
        let (copies, (template, premise)) = (2..=MOST_COPIES)
            .rev()
            .find_map(|copies| Some((copies, self.as_copies(it, &chains, copies, depth)?)))?;

        let Weight { operators, unconditional, speculated, work, checks_midway } = it.weight;
        let [operators, unconditional, speculated, work] =
            [operators, unconditional, speculated, work].map(|all| all.div_ceil(copies.into()));
        it.weight = Weight { operators, unconditional, speculated, work, checks_midway };
        it.count = self.graph.with(Opcode::Imul, it.count, copies.into());
        self.write(it, &template, template.steps.keys().map(|&index| (index, index)));
        Some((template, premise))
    }

    /// Gives a loop the template's code. Each index starts as its partner in `starts` does.
    fn write(
        &mut self,
        it: &mut Loop<Address>,
        template: &Template,
        starts: impl Iterator<Item = (Expr, Expr)>,
    ) {
        let (graph, depth) = (&mut *self.graph, template.depth);
        let mut indices = FxHashMap::default();
        for (index, start) in starts {
            let (step, counter) = (template.steps[&index], graph.counter(depth));
            indices.insert(index, in_position(graph, start, step, counter, depth));
        }
        (it.body, it.carried) = (template.body.clone(), template.carried.clone());
        graph.substitute_all(&mut it.parts_from(0), &indices);
    }

    fn as_copies(
        &mut self,
        it: &Loop<Address>,
        chains: &[Vec<Expr>],
        copies: u32,
        depth: Depth,
    ) -> Option<(Template, Expr)> {
        let share = |all: usize| all.is_multiple_of(copies as usize).then(|| all / copies as usize);
        let stores_each = share(stores(&it.body).count())?;
        // What each carried value is after each copy.
        let mut states = Vec::new();
        for chain in chains {
            let each = share(chain.len()).filter(|&each| each > 0)?;
            states.push(Vec::from_iter(chain.iter().copied().skip(each - 1).step_by(each)));
        }
        let after_one =
            |(&carried, state): (&Carried, &Vec<_>)| Carried { next: state[0], ..carried };
        let carried = Vec::from_iter(it.carried.iter().zip(&states).map(after_one));
        let body = first_copy(self.graph, &it.body, stores_each, &carried)?;
        let mut template = Template { body, carried, depth, steps: FxHashMap::default() };

        let (always, counter) = (self.graph.bool(true), self.graph.counter(depth));
        let first = self.graph.with(Opcode::Imul, counter, copies.into());
        let (mut premise, mut matched) = (always, FxHashSet::from_iter(loads(&template.body)));
        for number in 1..copies {
            let candidate = Candidate {
                body: &it.body,
                stores_before: number as usize * stores_each,
                when: always,
                position: self.graph.with(Opcode::Iadd, first, number.into()),
                number,
            };
            let mut matcher = Matcher::new(self.graph, self.hints, &template, &candidate);
            let pairs = || template.carried.iter().zip(&states);
            let before = pairs().map(|(ours, state)| (ours.current, state[number as usize - 1]));
            matcher.found.values.extend(before);
            matcher.stores()?;
            let after = pairs().map(|(ours, state)| (ours.next, state[number as usize]));
            matcher.attempt(&Vec::from_iter(after))?;

            let found = matcher.found;
            template.steps = found.steps;
            matched.extend(found.loads);
            premise = self.graph.and(premise, found.premise);
        }
        // A load that nothing uses may still trap.
        loads(&it.body).all(|load| matched.contains(&load)).then_some((template, premise))
    }
}

/// Whether a loop is small, runs for just its count, and only loads and stores.
fn is_plain(graph: &Graph, it: &Loop<Address>) -> bool {
    it.body.len() <= MOST_STATEMENTS
        && it.carried.len() <= MOST_CARRIED
        && it.results.is_empty()
        && graph.is_false(it.leaves)
        && it.body.iter().all(is_access)
}

fn is_access(statement: &Statement<Address>) -> bool {
    matches!(statement, Statement::Load { .. } | Statement::Store { .. })
}

fn loads(body: &[Statement<Address>]) -> impl Iterator<Item = Expr> {
    body.iter().filter_map(|statement| match *statement {
        Statement::Load { value, .. } => Some(value),
        _ => None,
    })
}

fn is_same_operation(graph: &Graph, a: Expr, b: Expr) -> bool {
    graph.ty(a) == graph.ty(b)
        && match (graph.node(a), graph.node(b)) {
            (Node::Binary(ours, ..), Node::Binary(theirs, ..)) => ours == theirs,
            (ours, theirs) => discriminant(&ours) == discriminant(&theirs),
        }
}

/// The values on the way from a carried value to its next that are made as that is, in order. Each
/// copy has as many of them, and ends with one.
fn chain(graph: &Graph, carried: &Carried) -> Vec<Expr> {
    let mut dependent = vec![carried.current];
    for part in graph.reachable([carried.next], |part| part <= carried.current) {
        if graph.node(part).operands().any(|it| dependent.binary_search(&it).is_ok()) {
            dependent.push(part);
        }
    }
    dependent.remove(0);
    dependent.retain(|&part| is_same_operation(graph, part, carried.next));
    dependent
}

/// The first `count` stores, with the loads that they and `carried` need.
fn first_copy(
    graph: &Graph,
    body: &[Statement<Address>],
    count: usize,
    carried: &[Carried],
) -> Option<Vec<Statement<Address>>> {
    let stored = stores(body).take(count).flat_map(|(value, _, place)| [value, place.when]);
    let roots = stored.chain(carried.iter().map(|it| it.next));
    let needed = graph.reachable(roots, |part| graph.is_invariant(part));
    let (mut copy, mut stores_before) = (Vec::new(), 0);
    for statement in body {
        match statement {
            Statement::Load { value, .. } if needed.binary_search(value).is_err() => continue,
            Statement::Load { .. } if stores_before > count => return None,
            Statement::Load { .. } => {}
            _ => stores_before += 1,
        }
        if stores_before <= count {
            copy.push(statement.clone());
        }
    }
    Some(copy)
}
