//! Finds the inner loops whose count changes with the outermost counter, as in `for k in 0..i`.
//!
//! Compilers leave such a count as a tangle of guards and masks, so it is not analyzed. Its slope
//! is guessed from samples, and that it follows this slope becomes a premise, which the kernel
//! tests for each row before it starts.

use super::Result;
use super::hints::Hints;
use crate::wasm::Reason;
use crate::wasm::expr::{Expr, Graph};
use crate::wasm::program::{Address, Loop, Statement};
use cranelift_codegen::ir::condcodes::IntCC;
use cranelift_codegen::ir::types::I64;

/// Gives every loop within `outer` an invariant count, and gives the premise on which that rests.
pub(super) fn settle_counts(
    graph: &mut Graph,
    hints: &mut Hints,
    outer: &mut Loop<Address>,
) -> Result<Expr> {
    let mut premise = graph.bool(true);
    for statement in &mut outer.body {
        let Statement::Loop { inner, when } = statement else { continue };
        if !graph.is_invariant(inner.count) {
            let is_reached = graph.weakened(*when, Graph::is_foreseeable);
            let count = graph.only_if(is_reached, inner.count);
            (inner.count, inner.growth) = line(graph, hints, count).ok_or(Reason::IrregularNest)?;
            let row = graph.counter(0);
            let expected = inner.count_in(graph, row);
            let is_right = graph.compare(IntCC::Equal, count, expected);
            premise = graph.and(premise, is_right);
        }
        let within = settle_counts(graph, hints, inner)?;
        premise = graph.and(premise, within);
    }
    Ok(premise)
}

/// The count in the first row, and what each row seems to add.
fn line(graph: &mut Graph, hints: &mut Hints, count: Expr) -> Option<(Expr, i8)> {
    if !graph.is_foreseeable(count) {
        return None;
    }
    let [first, near, next, far] = [0, 16, 17, 51].map(|row| {
        let (counter, row) = (graph.counter(0), graph.int(I64, row));
        graph.substitute(count, counter, row)
    });
    let [near, next, far] = [near, next, far].map(|it| hints.sample(graph, it).cast_signed());
    let growth = i8::try_from(next.wrapping_sub(near)).ok()?;
    (growth != 0 && far.wrapping_sub(next) == (51 - 17) * i64::from(growth))
        .then_some((first, growth))
}
