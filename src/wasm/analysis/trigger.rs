//! Decides when the Wasm code calls a kernel. Work is measured in Wasm operators.

use super::lift::Length;
use crate::wasm::expr::{Expr, Graph};
use crate::wasm::program::{Address, Loop};
use cranelift_codegen::ir::condcodes::IntCC;
use cranelift_codegen::ir::types::I64;

/// The work from which vectors make up for a host call.
const WORTH_A_CALL: u64 = 1500;

/// The work of an inner loop from which they make up for the checks on entering it.
const WORTH_ENTERING: u64 = 250;

/// The work that a loop of unknown length has done when it is taken to be a long one.
const WARM_UP: u64 = 4 * WORTH_A_CALL;

pub(in crate::wasm) struct Trigger {
    /// Conditions on the inputs that must all hold, the cheapest first.
    pub conditions: Vec<Expr>,
    /// The iteration of the Wasm loop before which the call is made, if not the first.
    pub delay: Option<u32>,
}

impl Trigger {
    pub(super) fn new(
        graph: &mut Graph,
        root: &Loop<Address>,
        length: Length,
        force: bool,
    ) -> Self {
        let is_nest = root.inner_loops().next().is_some();
        let mut conditions = Vec::new();
        if force || is_nest {
            conditions.push(graph.is_non_zero(root.count));
        }
        if !force {
            if is_nest {
                conditions.push(has_long_leaf(graph, root));
            }
            conditions.push(does_work(graph, root, WORTH_A_CALL));
        }
        conditions.retain(|&condition| !graph.is_true(condition));

        let warm_up = if force { 0 } else { WARM_UP / root.weight.operators };
        Self { conditions, delay: (length == Length::Open).then_some(warm_up as u32 + 2) }
    }
}

fn does_work(graph: &mut Graph, it: &Loop<Address>, least: u64) -> Expr {
    let each = work_of_iteration(graph, it);
    let (measure, least) = match graph.as_const(each) {
        Some(each) => (it.count, least.div_ceil(each.max(1))),
        None => (graph.mul(it.count, each), least),
    };
    graph.compare_with(IntCC::UnsignedGreaterThanOrEqual, measure, least)
}

fn work_of_iteration(graph: &mut Graph, it: &Loop<Address>) -> Expr {
    let own = graph.int(I64, it.weight.operators);
    it.inner_loops().fold(own, |sum, inner| {
        let each = work_of_iteration(graph, inner);
        let all = graph.mul(inner.count, each);
        graph.add(sum, all)
    })
}

fn has_long_leaf(graph: &mut Graph, it: &Loop<Address>) -> Expr {
    let leaves: Vec<_> = it.inner_loops().map(|inner| has_long_leaf(graph, inner)).collect();
    let any = leaves.into_iter().reduce(|a, b| graph.or(a, b));
    any.unwrap_or_else(|| does_work(graph, it, WORTH_ENTERING))
}
