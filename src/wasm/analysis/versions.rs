//! Finds the loops that are to be written twice: with the stubs of the loops inside, and plain.
//!
//! A stub that makes no call still costs its test, and its call costs registers. That is a third of
//! the time where a small loop holds a short one, such as a loop over the channels of a pixel. The
//! plain version is the code that Wasmtime would have had.

use super::flow::{Block, Flow, Position};
use super::hints::Hints;
use super::{Function, LARGEST_TRIGGER, Site, Verdicts};
use crate::wasm::Reason;
use crate::wasm::expr::{Expr, Graph, Node, Variable};
use crate::wasm::operators::{self, Op};
use core::ops::Range;
use cranelift_codegen::ir::Opcode;
use cranelift_codegen::ir::condcodes::IntCC;
use wasmparser::{BlockType, Operator};
use wasmtime_environ::OperatorCostStrategy;

/// A larger loop hardly notices its stubs, and would take long to compile twice.
const MOST_OPERATORS: usize = 512;

/// The same for a loop that holds a search. The call in one version takes registers from the other,
/// which a larger loop misses, and searches are too often short to make up for that.
const MOST_OPERATORS_WITH_SEARCH: usize = 128;

/// A `loop` that is written twice. None is inside another.
pub(in crate::wasm) struct Versioned {
    /// From the `loop` to its `end`.
    pub operators: Range<Position>,
    pub choice: Choice,
}

/// How the version is chosen. One hands over to the other at the head of the loop, and never back.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(in crate::wasm) enum Choice {
    /// The plain one runs until a [`Predicate`] holds.
    Predicted,
    /// The one with stubs runs for as long as their calls pay for them.
    OnTrial,
}

/// Says, at the head of a versioned loop, that a loop in the coming iteration will be long.
pub(in crate::wasm) struct Predicate {
    /// They must all hold.
    pub conditions: Vec<Expr>,
    /// Whether it may differ between iterations, as in a triangular nest.
    pub drifts: bool,
}

struct Finder<'a> {
    function: &'a Function<'a>,
    flow: &'a Flow<'a>,
    verdicts: &'a mut Verdicts,
}

/// Gives the outermost loops that gain by it, in order, and gives sites their predicates.
pub(super) fn find(
    function: &Function,
    flow: &Flow,
    verdicts: &mut Verdicts,
    costs: Option<&OperatorCostStrategy>,
) -> Vec<Versioned> {
    // These come after the loop, where no refund can.
    if costs.is_some_and(|costs| costs.cost(&Operator::Else) + costs.cost(&Operator::End) > 0) {
        return Vec::new();
    }
    let headers = Vec::from_iter(verdicts.keys().copied());
    let mut finder = Finder { function, flow, verdicts };
    let (mut found, mut furthest_latch) = (Vec::<Versioned>::new(), None);
    for (index, &header) in headers.iter().enumerate() {
        let is_outermost = furthest_latch < Some(header);
        furthest_latch = furthest_latch.max(flow.last_latch(header));
        let operators = flow.construct(header);
        let is_covered = found.last().is_some_and(|last| last.operators.end > operators.start);
        if is_covered || operators.len() > MOST_OPERATORS || flow.has_handlers {
            continue;
        }
        let loops = &headers[index..];
        let loops = &loops[..loops.partition_point(|&it| flow.opener(it) < operators.end)];
        // A trial has a test of its own, which a loop around it would repeat.
        let choice = finder
            .choose(loops, costs.is_some())
            .filter(|&it| it != Choice::OnTrial || is_outermost);
        found.extend(choice.map(|choice| Versioned { operators, choice }));
    }
    found
}

/// Refuses the loops whose length changes with the data of a loop around them, unless that has a plain
/// version to fall back on. Most such loops are short, like the matches and copies of a compressor, so
/// their stubs would cost more than their kernels gain.
pub(super) fn refuse_erratic(
    function: &Function,
    flow: &Flow,
    verdicts: &mut Verdicts,
    versioned: &[Versioned],
) {
    let headers = Vec::from_iter(verdicts.keys().copied());
    let mut finder = Finder { function, flow, verdicts };
    // The loops that are still open, the innermost last.
    let mut around: Vec<Block> = Vec::new();
    for header in headers {
        while around.pop_if(|outer| flow.last_latch(*outer) < Some(header)).is_some() {}
        let at = flow.opener(header);
        let next = versioned.get(versioned.partition_point(|it| it.operators.end <= at));
        if let Some(&outer) = around.last()
            && finder.verdicts[&header].is_ok()
            && !next.is_some_and(|it| it.operators.contains(&at))
            && finder.verdicts[&outer].is_err()
            && finder.is_erratic(header, outer)
        {
            finder.verdicts.insert(header, Err(Reason::ErraticLength));
        }
        around.push(header);
    }
}

impl Finder<'_> {
    /// `loops` are a loop and then all those in its construct. Where fuel is counted, a choice takes a
    /// call to refund it, so it must be made once and not in each iteration.
    fn choose(&mut self, loops: &[Block], counts_fuel: bool) -> Option<Choice> {
        let (flow, outer) = (self.flow, loops[0]);
        let sites = Vec::from_iter(loops.iter().copied().filter(|it| self.verdicts[it].is_ok()));
        if sites.iter().all(|&site| site == outer) || !self.is_worth_a_copy(outer, &sites) {
            return None;
        }
        // A nest's trigger speaks for the loops inside it.
        let mut leaders = sites;
        leaders.dedup_by(|later, earlier| self.encloses(*earlier, *later));

        let predicates: Option<Vec<_>> =
            leaders.iter().map(|&site| self.predicate(site, outer)).collect();
        if let Some(predicates) = predicates {
            if predicates.iter().any(|predicate| {
                predicate.conditions.is_empty() || (counts_fuel && predicate.drifts)
            }) {
                return None;
            }
            self.give_predicates(loops, leaders.into_iter().zip(predicates));
            return Some(Choice::Predicted);
        }
        if counts_fuel {
            return None;
        }
        let has_search = leaders.iter().any(|&it| self.site(it).trigger.break_even.is_some());
        if has_search && flow.construct(outer).len() > MOST_OPERATORS_WITH_SEARCH {
            return None;
        }
        // A loop that grows would fail its trial before it got long.
        let drifts = |site| {
            let around = loops.iter().filter(|&&it| it < site && flow.last_latch(it) >= Some(site));
            around
                .max()
                .and_then(|&parent| self.predicate(site, parent))
                .is_some_and(|it| it.drifts)
        };
        (!leaders.into_iter().any(drifts)).then_some(Choice::OnTrial)
    }

    fn give_predicates(
        &mut self,
        loops: &[Block],
        predicates: impl Iterator<Item = (Block, Predicate)>,
    ) {
        for (site, predicate) in predicates {
            self.site(site).predicate = Some(predicate);
        }
        // Stubs now run only in long loops, and the outermost after its predicate has held.
        for (&header, verdict) in self.verdicts.range_mut(loops[0]..=loops[loops.len() - 1]) {
            let Ok(site) = verdict else { continue };
            site.live_through.clear();
            site.trigger.is_long.retain(|_| header != loops[0]);
        }
    }

    /// Whether a loop makes no call as it is, repeats all these sites, and can be copied.
    fn is_worth_a_copy(&self, header: Block, sites: &[Block]) -> bool {
        let flow = self.flow;
        let Some(members) = flow.members(header, MOST_OPERATORS) else { return false };
        let mut repeated = members.iter().flat_map(|&block| flow.operators_of(block));
        let construct = &flow.operators[flow.construct(header)];
        sites.iter().all(|site| members.binary_search(site).is_ok())
            && !repeated.any(operators::is_call)
            && !flow.construct(header).any(|at| flow.inlined.binary_search(&at).is_ok())
            && !matches!(construct[0], Operator::Loop { blockty: BlockType::FuncType(_) })
            && !construct.iter().any(branches_on_a_reference)
    }

    fn encloses(&self, outer: Block, inner: Block) -> bool {
        let members = self.flow.members(outer, MOST_OPERATORS);
        members.is_some_and(|members| members.binary_search(&inner).is_ok())
    }

    fn predicate(&mut self, header: Block, outer: Block) -> Option<Predicate> {
        let (flow, hints) = (self.flow, Hints::new(self.function, self.flow, header));
        let Site { graph, trigger, .. } = self.site(header);
        if header == outer {
            return Some(Predicate { conditions: trigger.is_long.clone(), drifts: false });
        }
        // No count tells how long a search is.
        if trigger.break_even.is_some() {
            return None;
        }
        let signed = |&condition: &Expr| as_signed(graph, condition, &mut { LARGEST_TRIGGER });
        let is_long = Vec::from_iter(trigger.is_long.iter().map(signed));
        let mut conditions = hints.predict(graph, &is_long, outer)?;
        conditions.retain(|&condition| !graph.is_true(condition));
        let parts = graph.reachable(conditions.iter().copied(), |_| false);
        let drifts = parts.iter().any(|&part| is_changed_in(flow, graph, part, outer));
        let reads_memory = parts.iter().any(|&part| matches!(graph.node(part), Node::Field(_)));
        (parts.len() <= LARGEST_TRIGGER && !reads_memory)
            .then_some(Predicate { conditions, drifts })
    }

    /// Whether a loop's length depends on the data that a loop around it goes through.
    fn is_erratic(&mut self, header: Block, outer: Block) -> bool {
        let (flow, hints) = (self.flow, Hints::new(self.function, self.flow, header));
        let Site { graph, trigger, .. } = self.site(header);
        if trigger.break_even.is_some() {
            return true;
        }
        let Some(conditions) = hints.predict(graph, &trigger.is_long, outer) else { return true };
        let parts = graph.reachable(conditions, |_| false).into_iter();
        let addresses = parts.filter_map(|part| match graph.node(part) {
            Node::Field(field) => Some(field.address),
            _ => None,
        });
        let parts = graph.reachable(addresses, |_| false);
        parts.into_iter().any(|part| is_changed_in(flow, graph, part, outer))
    }

    fn site(&mut self, header: Block) -> &mut Site {
        let verdict = self.verdicts.get_mut(&header).and_then(|verdict| verdict.as_mut().ok());
        verdict.expect("only sites are asked for")
    }
}

/// Whether an expression is a local that a loop writes.
fn is_changed_in(flow: &Flow, graph: &Graph, expr: Expr, header: Block) -> bool {
    matches!(graph.node(expr), Node::Input(Variable::Local(local))
        if flow.is_written_in(local, &flow.construct(header)))
}

/// Where a loop is skipped, its count may come out as a little less than zero. The count itself is
/// left alone: it may hold a comparison that keeps a division from trapping.
fn as_signed(graph: &mut Graph, condition: Expr, parts: &mut usize) -> Expr {
    *parts = parts.saturating_sub(1);
    match graph.node(condition) {
        _ if *parts == 0 => condition,
        Node::Binary(Op::Icmp(IntCC::UnsignedGreaterThanOrEqual), count, least) => {
            graph.compare(IntCC::SignedGreaterThanOrEqual, count, least)
        }
        Node::Binary(op @ Op::Binary(Opcode::Band | Opcode::Bor), a, b) => {
            let (a, b) = (as_signed(graph, a, parts), as_signed(graph, b, parts));
            graph.apply(op, a, b)
        }
        _ => condition,
    }
}

/// A copy has its labels renumbered only in `br`, `br_if` and `br_table`.
fn branches_on_a_reference(operator: &Operator) -> bool {
    matches!(
        operator,
        Operator::BrOnNull { .. }
            | Operator::BrOnNonNull { .. }
            | Operator::BrOnCast { .. }
            | Operator::BrOnCastFail { .. }
            | Operator::BrOnCastDescEq { .. }
            | Operator::BrOnCastDescEqFail { .. }
    )
}
