//! Joins a rerolled loop with the iterations that unrolling left over.
//!
//! Those come before or after it, as a loop of their own or as one copy under a condition. Either
//! way the two are *runs* of the template, of which the second takes up where the first ends.

use super::template::{Candidate, Found, Matcher, Template, stores};
use super::{Roller, is_access, is_plain, is_same_operation, loads};
use crate::wasm::expr::{Expr, Graph, Node};
use crate::wasm::program::{Address, Loop, Statement};
use core::ops::Range;
use cranelift_codegen::ir::Opcode;
use cranelift_codegen::ir::types::I64;
use rustc_hash::FxHashMap;

/// Some iterations of the template.
struct Run {
    /// Its place in the body of the loop around it.
    statements: Range<usize>,
    /// Whether it is reached, given the [`Guard`], and how many iterations it then has or zero.
    when: Expr,
    count: Expr,
    /// Each carried value before and after it.
    initials: Vec<Expr>,
    lasts: Vec<Expr>,
}

/// The part of a condition that cannot be foreseen, under which both runs stand.
#[derive(Clone, Copy)]
struct Guard(Expr);

impl Guard {
    fn of(graph: &mut Graph, mut when: Expr) -> Self {
        while !graph.is_foreseeable(when) {
            match graph.as_binary(Opcode::Band, when) {
                Some((before, last)) if graph.is_foreseeable(last) => when = before,
                _ => return Self(when),
            }
        }
        Self(graph.bool(true))
    }

    fn given(self, graph: &mut Graph, holds: bool, expr: Expr) -> Expr {
        let value = graph.bool(holds);
        graph.substitute(expr, self.0, value)
    }

    /// What a condition comes to under the guard, if it implies the guard.
    fn strip(self, graph: &mut Graph, when: Expr) -> Option<Expr> {
        let otherwise = self.given(graph, false, when);
        (graph.is_true(self.0) || graph.is_false(otherwise)).then(|| self.given(graph, true, when))
    }
}

impl Roller<'_, '_> {
    /// The loop at `at` has been rerolled. Gives its new place, if it takes in a remainder.
    pub(super) fn absorb_remainder(
        &mut self,
        outer: &mut Loop<Address>,
        at: usize,
        template: &Template,
        reached: Expr,
    ) -> Option<usize> {
        let is_loop = |at| matches!(outer.body.get(at), Some(Statement::Loop { .. }));
        let length = |at| if is_loop(at) { 1 } else { template.body.len() };
        let after = at + 1..at + 1 + length(at + 1);
        let before = at.saturating_sub(length(at.wrapping_sub(1)))..at;
        [after, before]
            .into_iter()
            .find_map(|place| self.absorb(outer, at, place, template, reached))
    }

    fn absorb(
        &mut self,
        outer: &mut Loop<Address>,
        at: usize,
        place: Range<usize>,
        template: &Template,
        reached: Expr,
    ) -> Option<usize> {
        let Statement::Loop { inner: mut joined, when } = outer.body[at].clone() else {
            return None;
        };
        let guard = Guard::of(self.graph, when);
        let when = guard.strip(self.graph, when)?;
        let main = Run {
            statements: at..at + 1,
            when,
            count: self.graph.only_if(when, joined.count),
            initials: joined.carried.iter().map(|it| it.initial).collect(),
            lasts: joined.carried.iter().map(|it| it.last).collect(),
        };
        let (rest, found) = self.remainder(outer, place.clone(), template, &main, guard)?;
        if let [Statement::Loop { inner, .. }] = &outer.body[place.clone()] {
            joined.weight.work = joined.weight.work.max(inner.weight.work);
        }
        let (first, second) = if place.start < at { (&rest, &main) } else { (&main, &rest) };
        if place.start < at {
            self.write(&mut joined, template, found.indices.iter().copied());
        }
        let graph = &mut *self.graph;
        joined.count = graph.add(first.count, second.count);

        let mut holds = graph.bool(true);
        for (position, carried) in joined.carried.iter_mut().enumerate() {
            carried.initial = first.initials[position];
            let start = guard.given(graph, true, second.initials[position]);
            let continues = is_left_by(graph, first, position, start);
            holds = graph.and(holds, continues);
        }

        // Later code gets the joined loop's results in place of those of either run.
        let end = second.statements.end;
        let mut uses = Vec::from_iter(outer.parts_from(end).into_iter().map(|part| *part));
        let stand_ins = main.lasts.iter().map(|&last| graph.define(graph.ty(last), template.depth));
        let stand_ins = Vec::from_iter(stand_ins);
        let replace = |graph: &mut Graph, uses: &mut [Expr], run: &Run| {
            let new = run.lasts.iter().copied().zip(stand_ins.iter().copied()).collect();
            graph.substitute_all(&mut Vec::from_iter(uses), &new);
        };
        replace(graph, &mut uses, second);
        let needs_first = when_needed(graph, guard, &uses, &first.lasts);
        let skips_first = graph.not(needs_first);
        holds = graph.and(holds, skips_first);
        replace(graph, &mut uses, first);
        joined.carried.iter_mut().zip(&stand_ins).for_each(|(it, &last)| it.last = last);

        let roots = uses.iter().chain(&first.initials).copied();
        let used = graph.reachable(roots, |part| graph.is_invariant(part));
        let holds = graph.implies(second.when, holds);
        let matters = if place.start < at { graph.or(main.when, rest.when) } else { rest.when };
        let is_aligned = graph.implies(matters, found.premise);
        let premise = graph.and(holds, is_aligned);
        if used.iter().any(|part| found.loads.contains(part))
            || !graph.is_foreseeable(premise)
            || !graph.is_foreseeable(joined.count)
            || self.hints.sample(graph, holds) == 0
        {
            return None;
        }

        self.require(reached, premise);
        outer.parts_from(end).into_iter().zip(uses).for_each(|(part, new)| *part = new);
        let start = first.statements.start;
        outer.body.splice(start..end, [Statement::Loop { inner: joined, when: guard.0 }]);
        Some(start)
    }

    /// The statements at `place` as a run that comes just before or after `main`.
    fn remainder(
        &mut self,
        outer: &mut Loop<Address>,
        place: Range<usize>,
        template: &Template,
        main: &Run,
        guard: Guard,
    ) -> Option<(Run, Found)> {
        let graph = &mut *self.graph;
        outer.body.get(place.clone())?;
        let uses = Vec::from_iter(outer.parts_from(place.end).into_iter().map(|part| *part));
        let (own_loop, body, when) = match &outer.body[place.clone()] {
            [Statement::Loop { inner, when }] if is_plain(graph, inner) => {
                (Some(inner), &inner.body[..], *when)
            }
            all @ [Statement::Load { place, .. } | Statement::Store { place, .. }, ..]
                if all.iter().all(is_access) =>
            {
                (None, all, place.when)
            }
            _ => return None,
        };
        let runs = guard.strip(graph, when)?;
        // These are the values that it may hand on.
        let (count, number, when, outputs) = match own_loop {
            Some(it) => {
                let nexts = it.carried.iter().map(|carried| carried.next).collect();
                (it.count, graph.counter(template.depth), graph.bool(true), nexts)
            }
            None => (graph.int(I64, 1), graph.int(I64, 0), when, made_from(graph, body, uses)),
        };
        let count = graph.only_if(runs, count);
        let is_before = place.start < main.statements.start;
        let position =
            if is_before { graph.sub(number, count) } else { graph.add(main.count, number) };

        let mut pairs = Vec::new();
        for ours in &template.carried {
            let alike = outputs.iter().filter(|&&it| is_same_operation(graph, it, ours.next));
            pairs.push(Vec::from_iter(alike.map(|&theirs| (ours.next, theirs))));
        }
        let candidate = Candidate { body, stores_before: 0, when, position, number: 0 };
        let mut matcher = Matcher::new(graph, self.hints, template, &candidate);
        matcher.stores()?;
        let mut lasts = Vec::new();
        for choices in pairs {
            lasts.push(choices.into_iter().find(|&pair| matcher.attempt(&[pair]).is_some())?.1);
        }
        let found = matcher.found;
        if stores(body).count() != stores(&template.body).count()
            || !loads(body).all(|load| found.loads.contains(&load))
        {
            return None;
        }

        let initials = template.carried.iter().map(|it| found.values.get(&it.current).copied());
        let mut initials: Vec<_> = initials.collect::<Option<_>>()?;
        if let Some(it) = own_loop {
            for (initial, last) in initials.iter_mut().zip(&mut lasts) {
                let own =
                    it.carried.iter().find(|it| (it.current, it.next) == (*initial, *last))?;
                (*initial, *last) = (own.initial, own.last);
            }
            if !it.carried.iter().all(|own| lasts.contains(&own.last)) {
                return None;
            }
        }
        Some((Run { statements: place, when: runs, count, initials, lasts }, found))
    }
}

/// The parts of `uses` that depend on a load in `body`, and so are used only where that has run.
fn made_from(graph: &Graph, body: &[Statement<Address>], uses: Vec<Expr>) -> Vec<Expr> {
    let Some(first) = loads(body).min() else { return Vec::new() };
    let mut made = Vec::new();
    for part in graph.reachable(uses, |part| part < first) {
        let is_made = |operand| made.binary_search(&operand).is_ok();
        if loads(body).any(|load| load == part) || graph.node(part).operands().any(is_made) {
            made.push(part);
        }
    }
    made
}

/// A condition under which `value` is what a run leaves in the carried value at `position`.
fn is_left_by(graph: &mut Graph, run: &Run, position: usize, value: Expr) -> Expr {
    let (initial, last) = (run.initials[position], run.lasts[position]);
    let (never, is_empty) = (graph.bool(false), graph.not(run.count));
    let mut holds = FxHashMap::from_iter([(initial, is_empty), (last, graph.bool(true))]);
    for part in graph.reachable([value], |part| part == initial || part == last) {
        if let Node::Select(condition, a, b) = graph.node(part) {
            let [a, b] = [a, b].map(|arm| holds.get(&arm).copied().unwrap_or(never));
            holds.insert(part, choose(graph, condition, a, b));
        }
    }
    holds.get(&value).copied().unwrap_or(never)
}

/// A condition that holds under the guard whenever one of `uses` depends on one of `values`.
fn when_needed(graph: &mut Graph, guard: Guard, uses: &[Expr], values: &[Expr]) -> Expr {
    let (never, always) = (graph.bool(false), graph.bool(true));
    let Some(&first) = values.iter().min() else { return never };
    let mut needs = FxHashMap::from_iter(values.iter().map(|&value| (value, always)));
    for part in graph.reachable(uses.iter().copied(), |part| part < first || values.contains(&part))
    {
        let of = |operand| needs.get(&operand).copied().unwrap_or(never);
        let node = graph.node(part);
        let mut need = node.operands().fold(never, |any, operand| graph.or(any, of(operand)));
        if let Node::Select(condition, a, b) = node
            && need != never
            && let condition = guard.given(graph, true, condition)
            && graph.is_foreseeable(condition)
        {
            need = choose(graph, condition, of(a), of(b));
        }
        needs.insert(part, need);
    }
    uses.iter().fold(never, |any, root| graph.or(any, needs.get(root).copied().unwrap_or(never)))
}

/// A selection between two conditions, as a condition.
fn choose(graph: &mut Graph, condition: Expr, a: Expr, b: Expr) -> Expr {
    let (is_first, is_second) = (graph.is_non_zero(condition), graph.not(condition));
    let (a, b) = (graph.and(is_first, a), graph.and(is_second, b));
    graph.or(a, b)
}
