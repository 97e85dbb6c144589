//! Decides when the Wasm code calls a kernel. Work is measured in Wasm operators.

use super::gain::Gain;
use super::lift::Length;
use crate::wasm::expr::{Expr, Graph, Node};
use crate::wasm::kernel::BUDGET;
use crate::wasm::operators::Op;
use crate::wasm::program::{Address, Loop, Weight};
use cranelift_codegen::ir::Opcode;
use cranelift_codegen::ir::condcodes::IntCC;
use cranelift_codegen::ir::types::I64;

/// The work from which vectors make up for a call, beyond that of one vector.
const WORTH_A_CALL: u64 = 400;

/// What each of the vectorizer's checks on entry adds to that.
const WORTH_A_CHECK: u64 = 16;

/// How many times as much it takes where vectors gain little, or the kernel is a nest.
const SLIGHT_GAIN_FACTOR: u64 = 3;

/// The work of an inner loop from which vectors make up for entering it, beyond that of one vector.
const WORTH_ENTERING: u64 = 320;

/// How many times as much a loop needs whose lanes each run inner loops.
const TILE_FACTOR: u64 = 5;

/// What it takes to start a vector loop.
#[derive(Clone, Copy)]
pub(super) struct Start {
    /// How many iterations fill a vector.
    pub per_vector: u64,
    pub checks: u64,
}

/// Conditions on the inputs, which must all hold for a call.
pub(in crate::wasm) struct Trigger {
    /// That the loop is long enough, the cheapest first. In a nest, no loop is if these fail.
    pub is_long: Vec<Expr>,
    /// That the kernel will run.
    pub can_run: Vec<Expr>,
    /// For a loop that may leave before its count, the work from which a call has paid.
    pub break_even: Option<u32>,
}

impl Trigger {
    pub fn conditions(&self) -> Vec<Expr> {
        [&self.is_long[..], &self.can_run].concat()
    }
}

/// How much a loop does.
pub(super) struct Workload {
    count: Expr,
    weight: Weight,
    inner: Vec<Self>,
}

impl Workload {
    pub fn of(graph: &mut Graph, root: &Loop<Address>) -> Self {
        let middle = graph.with(Opcode::Ushr, root.count, 1);
        Self::in_row(graph, root, middle)
    }

    fn in_row(graph: &mut Graph, it: &Loop<Address>, row: Expr) -> Self {
        let inner = it.inner_loops().map(|inner| Self::in_row(graph, inner, row)).collect();
        Self { count: it.count_in(graph, row), weight: it.weight, inner }
    }

    /// Calls where that pays. `starts` has an entry for each loop, in order, which is empty unless
    /// the loop is vectorized.
    pub fn trigger(
        &self,
        graph: &mut Graph,
        length: Length,
        gain: Gain,
        starts: &[Option<Start>],
    ) -> Trigger {
        let start = *starts.iter().flatten().next().expect("a loop is vectorized");
        let mut work = WORTH_A_CALL + WORTH_A_CHECK * start.checks;
        if gain == Gain::Slight || !self.inner.is_empty() {
            work *= SLIGHT_GAIN_FACTOR;
        }
        // The Wasm loop may skip all that stands under a branch.
        let least = work.div_ceil(self.weight.unconditional) + start.per_vector;
        let (mut is_long, mut can_run) = (Vec::new(), Vec::new());
        if self.inner.is_empty() {
            is_long
                .extend(limits(graph, self.count).into_iter().map(|it| at_least(graph, it, least)));
        } else {
            // The last iteration counts too, as the loops in it have kernels.
            let (each, all) = (self.work_of_each(graph), graph.with(Opcode::Iadd, self.count, 1));
            let total = graph.mul(all, each);
            let mut has_long_loop = graph.bool(false);
            for (position, it) in self.all_loops().into_iter().enumerate() {
                let Some(start) = starts[position] else { continue };
                let mut is_long = it.is_worth_entering(graph, start);
                // The two may have changed places, so that the lanes are the inner loop's.
                if let ([inner], Some(Some(_))) = (&it.inner[..], starts.get(position + 1)) {
                    let fills = at_least(graph, inner.count, start.per_vector);
                    is_long = graph.and(is_long, fills);
                }
                has_long_loop = graph.or(has_long_loop, is_long);
            }
            is_long.extend([has_long_loop, at_least(graph, total, work)]);
            can_run.push(graph.is_non_zero(self.count));
        }
        for conditions in [&mut is_long, &mut can_run] {
            conditions.retain(|&condition| !graph.is_true(condition));
        }
        let break_even = (least * self.weight.work).min(BUDGET) as u32;
        Trigger { is_long, can_run, break_even: (length != Length::Counted).then_some(break_even) }
    }

    /// Calls whenever the kernel might run an iteration.
    pub fn forced_trigger(&self, graph: &mut Graph) -> Trigger {
        let can_run = vec![graph.is_non_zero(self.count)];
        Trigger { is_long: Vec::new(), can_run, break_even: None }
    }

    fn work_of_each(&self, graph: &mut Graph) -> Expr {
        let own = graph.int(I64, self.weight.operators);
        self.inner.iter().fold(own, |sum, inner| {
            let each = inner.work_of_each(graph);
            let all = graph.mul(inner.count, each);
            graph.add(sum, all)
        })
    }

    /// For each innermost loop that is in no vector loop, the condition that it is long.
    pub fn long_scalar_loops(&self, graph: &mut Graph, starts: &[Option<Start>]) -> Vec<Expr> {
        let (mut conditions, mut covered) = (Vec::new(), 0);
        for (position, (it, start)) in self.all_loops().into_iter().zip(starts).enumerate() {
            if start.is_some() {
                covered = covered.max(position + it.all_loops().len());
            } else if position >= covered && it.inner.is_empty() {
                conditions.push(it.is_worth_entering(graph, Start { per_vector: 1, checks: 0 }));
            }
        }
        conditions
    }

    fn all_loops(&self) -> Vec<&Self> {
        [self].into_iter().chain(self.inner.iter().flat_map(Self::all_loops)).collect()
    }

    /// Whether vectors across this loop of a nest gain.
    fn is_worth_entering(&self, graph: &mut Graph, start: Start) -> Expr {
        let work = WORTH_ENTERING + WORTH_A_CHECK * start.checks;
        if self.inner.is_empty() {
            // With a constant count and no checks, there is nothing to set up.
            let is_free = is_constant_or_zero(graph, self.count) && start.checks == 0;
            let work = if is_free && start.per_vector > 1 { 0 } else { work };
            let least = work.div_ceil(self.weight.operators) + start.per_vector;
            return at_least(graph, self.count, least);
        }
        let each = self.work_of_each(graph);
        let all = graph.mul(self.count, each);
        let fills = at_least(graph, self.count, start.per_vector);
        let pays = at_least(graph, all, work * TILE_FACTOR);
        graph.and(fills, pays)
    }
}

/// Whether a loop has a constant count whenever it is reached.
fn is_constant_or_zero(graph: &Graph, count: Expr) -> bool {
    let count = graph.constant_operand(Opcode::Imul, count).map_or(count, |(rolled, _)| rolled);
    match graph.node(count) {
        Node::Select(_, a, b) => graph.as_const(a).is_some() && graph.as_const(b) == Some(0),
        _ => graph.as_const(count).is_some(),
    }
}

/// The counts of which `count` is the least. That of the loop's last exit comes first: it is the
/// one that is likely to be short, where the others are bounds checks.
fn limits(graph: &Graph, mut count: Expr) -> Vec<Expr> {
    let mut limits = Vec::new();
    while let Node::Select(is_less, a, b) = graph.node(count)
        && graph.node(is_less) == Node::Binary(Op::Icmp(IntCC::UnsignedLessThan), a, b)
    {
        limits.push(b);
        count = a;
    }
    limits.push(count);
    limits.reverse();
    limits
}

/// Whether `value` is at least `least`. This runs each time that a loop is entered, so the last
/// steps of a count are moved to the constant's side.
fn at_least(graph: &mut Graph, mut value: Expr, mut least: u64) -> Expr {
    const SMALL: u64 = 1 << 16;
    let mut holds = graph.bool(true);
    while (1..SMALL).contains(&least) {
        (value, least) = match graph.node(value) {
            Node::Unary(Op::Convert(Opcode::Uextend, _), narrow) => (narrow, least),
            Node::Select(condition, a, b) if graph.as_const(b) == Some(0) => {
                let condition = graph.is_non_zero(condition);
                holds = graph.and(holds, condition);
                (a, least)
            }
            // Only an `i64` is sure not to wrap.
            _ if let Some((rest, 1)) = graph.constant_operand(Opcode::Iadd, value)
                && graph.ty(value) == I64 =>
            {
                (rest, least - 1)
            }
            _ if let Some((rest, by @ ..16)) = graph.constant_operand(Opcode::Ushr, value) => {
                (rest, least << by)
            }
            _ => break,
        };
    }
    let is_enough = graph.compare_with(IntCC::UnsignedGreaterThanOrEqual, value, least);
    graph.and(holds, is_enough)
}
