//! Settles the bounds checks of a safe language before a kernel starts.

use super::polynomial::{Affine, Polynomial};
use crate::wasm::expr::{Expr, Graph, Node};
use crate::wasm::kernel::BUDGET;
use crate::wasm::operators::Op;
use cranelift_codegen::ir::Opcode;
use cranelift_codegen::ir::condcodes::{CondCode, IntCC};
use cranelift_codegen::ir::types::{I32, I64};

/// A check that cannot fail while `index` is below `length`, which is invariant. Both are `i32`s.
pub(super) struct Check {
    pub index: Expr,
    pub length: Expr,
}

impl Check {
    /// The check that fails if `condition` holds.
    pub fn of(graph: &Graph, condition: Expr) -> Option<Self> {
        // What comes first is the path to the check.
        let test = match graph.as_binary(Opcode::Band, condition) {
            Some((_, test)) => test,
            None => condition,
        };
        let Node::Binary(Op::Icmp(cc), a, b) = graph.node(test) else { return None };
        let (cc, index, length) =
            if graph.is_invariant(b) { (cc, a, b) } else { (cc.swap_args(), b, a) };
        let is_bound = matches!(
            cc,
            IntCC::Equal | IntCC::UnsignedGreaterThanOrEqual | IntCC::UnsignedGreaterThan
        );
        let may_pass = graph.is_invariant(length) && graph.as_const(length) != Some(0);
        (is_bound && may_pass && graph.ty(index) == I32).then_some(Self { index, length })
    }

    /// An invariant under which it always passes, inside loops with these counts.
    pub fn premise(&self, graph: &mut Graph, counts: &[Expr]) -> Option<Expr> {
        let Affine { start, strides } =
            Polynomial::of(graph, self.index).affine(graph, counts.len())?;
        let first = start.to_expr(graph);
        let mut greatest = graph.resize(I64, first);
        for (&stride, &count) in strides.iter().zip(counts) {
            // No call runs a loop for longer, so this cannot overflow. An index that falls has a
            // huge stride here, and so fails.
            let count = graph.at_most(count, BUDGET + 1);
            let one = graph.at_most(count, 1);
            let (last, stride) = (graph.sub(count, one), graph.resize(I64, stride));
            let travel = graph.mul(last, stride);
            greatest = graph.add(greatest, travel);
        }
        let length = graph.resize(I64, self.length);
        let passes = graph.compare(IntCC::UnsignedLessThan, greatest, length);
        Some(start.premises.into_iter().fold(passes, |all, premise| graph.and(all, premise)))
    }
}
