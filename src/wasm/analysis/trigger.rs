//! Decides when the Wasm code calls a kernel. Work is measured in Wasm operators.

use super::gain::Gain;
use super::lift::Length;
use crate::wasm::expr::{Expr, Graph, Node};
use crate::wasm::operators::Op;
use crate::wasm::program::{Address, Loop};
use cranelift_codegen::ir::Opcode;
use cranelift_codegen::ir::condcodes::IntCC;
use cranelift_codegen::ir::types::I64;

/// The work from which vectors make up for a host call.
const WORTH_A_CALL: u64 = 3000;

/// The same where they gain little.
const WORTH_A_SLIGHT_GAIN: u64 = 3 * WORTH_A_CALL;

/// The work of an inner loop from which they make up for the checks on entering it.
const WORTH_ENTERING: u64 = 200;

pub(in crate::wasm) struct Trigger {
    /// Conditions on the inputs that must all hold, the cheapest first.
    pub conditions: Vec<Expr>,
    /// For a loop that may leave before its count, the iterations from which a call has paid.
    pub break_even: Option<u32>,
}

/// How much a loop does.
pub(super) struct Workload {
    count: Expr,
    /// The operators of one iteration, without those of inner loops.
    operators: u64,
    inner: Vec<Self>,
}

impl Workload {
    pub fn of(it: &Loop<Address>) -> Self {
        let inner = it.inner_loops().map(Self::of).collect();
        Self { count: it.count, operators: it.weight.operators, inner }
    }

    /// Calls where that pays, if it takes this many innermost iterations to fill a vector.
    pub fn trigger(
        &self,
        graph: &mut Graph,
        length: Length,
        gain: Gain,
        per_vector: u64,
    ) -> Trigger {
        let work = if gain == Gain::Full { WORTH_A_CALL } else { WORTH_A_SLIGHT_GAIN };
        let mut conditions = if self.inner.is_empty() {
            let least = work.div_ceil(self.operators).max(2 * per_vector);
            limits(graph, self.count).into_iter().map(|it| at_least(graph, it, least)).collect()
        } else {
            let (runs, total) = (graph.is_non_zero(self.count), self.work(graph));
            vec![runs, self.has_long_leaf(graph, per_vector), at_least(graph, total, work)]
        };
        conditions.retain(|&condition| !graph.is_true(condition));
        let break_even = (work / self.operators).max(2 * per_vector);
        Trigger { conditions, break_even: (length != Length::Counted).then_some(break_even as u32) }
    }

    /// Calls whenever the kernel might run an iteration.
    pub fn forced_trigger(&self, graph: &mut Graph) -> Trigger {
        let conditions = vec![graph.is_non_zero(self.count)];
        Trigger { conditions, break_even: None }
    }

    fn work(&self, graph: &mut Graph) -> Expr {
        let own = graph.int(I64, self.operators);
        let each = self.inner.iter().fold(own, |sum, inner| {
            let work = inner.work(graph);
            graph.add(sum, work)
        });
        graph.mul(self.count, each)
    }

    fn has_long_leaf(&self, graph: &mut Graph, per_vector: u64) -> Expr {
        let leaves: Vec<_> =
            self.inner.iter().map(|it| it.has_long_leaf(graph, per_vector)).collect();
        let any = leaves.into_iter().reduce(|a, b| graph.or(a, b));
        let least = WORTH_ENTERING.div_ceil(self.operators).max(per_vector);
        any.unwrap_or_else(|| at_least(graph, self.count, least))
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
fn at_least(graph: &mut Graph, value: Expr, least: u64) -> Expr {
    const SMALL: u64 = 1 << 16;
    let simpler = match graph.node(value) {
        _ if !(1..SMALL).contains(&least) => None,
        Node::Unary(Op::Convert(Opcode::Uextend, _), narrow) => Some((narrow, least)),
        // Only an `i64` is sure not to wrap.
        _ if let Some((rest, more @ 1)) = graph.constant_operand(Opcode::Iadd, value)
            && graph.ty(value) == I64 =>
        {
            least.checked_sub(more).map(|least| (rest, least))
        }
        _ if let Some((rest, by @ ..16)) = graph.constant_operand(Opcode::Ushr, value) => {
            Some((rest, least << by))
        }
        _ => None,
    };
    match simpler {
        Some((value, least)) => at_least(graph, value, least),
        None => graph.compare_with(IntCC::UnsignedGreaterThanOrEqual, value, least),
    }
}
