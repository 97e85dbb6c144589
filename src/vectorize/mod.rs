//! The loop vectorizer.
//!
//! Each innermost loop goes through three steps, of which only the last touches the function:
//!
//! 1. [`legality`] restates one iteration as an expression [`graph`], and finds the order and
//!    the checks under which iterations may run side by side;
//! 2. [`plan`] picks the width, the interleaving and the tail, or finds vectors slower;
//! 3. [`emit`] writes the vector loop in front of the scalar one.

mod emit;
mod graph;
mod legality;
mod loops;
mod plan;
mod remark;

pub use remark::{Reason, Refusal, Remark, Tail, Vectorization};

use crate::target::{Backend, Machine};
use cranelift_codegen::ir::Function;
use cranelift_codegen::isa::TargetIsa;
use emit::Taken;
use graph::Graph;
use legality::Counted;
use loops::{Loop, Loops};
use plan::Plan;

/// How loops are vectorized.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct VectorizeOptions {
    /// Vectorize every loop where that is legal, whatever it costs.
    pub force: bool,
    /// Emit a single loop under a lane mask, with no unmasked main loop.
    pub fold_tail: bool,
    /// Let float sums be added in another order.
    pub reassociate: bool,
    /// Leave memory at a fault exactly as the scalar loop would.
    pub strict_faults: bool,
}

/// Where vector loops go.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Placement {
    /// Into the function, unless it holds something that only stock Cranelift compiles well.
    Anywhere,
    /// Into helpers, which leaves the function itself plain CLIF.
    Helpers,
}

/// What the vectorizer did to a function.
#[derive(Default)]
pub(crate) struct Vectorized {
    /// The function with its vector loops, or `None` if no loop was taken.
    pub function: Option<Function>,
    /// Vector loops in functions of their own. Helper `i` is called as `backend::helper_name(i)`.
    pub helpers: Vec<Function>,
    pub remarks: Vec<Remark>,
}

pub(crate) fn vectorize(
    func: &Function,
    isa: &dyn TargetIsa,
    machine: &Machine,
    options: &VectorizeOptions,
    placement: Placement,
) -> Vectorized {
    let loops = Loops::find(func);
    let plans: Vec<_> =
        loops.all.iter().map(|inner| take(&loops, inner, isa, machine, options)).collect();
    let outlined = machine.backend != Backend::Portable
        && plans.iter().any(Result::is_ok)
        && (placement == Placement::Helpers || emit::prefers_stock(func));

    let mut vectorized = Vectorized::default();
    let mut taken = Vec::new();
    for (inner, plan) in loops.all.iter().zip(plans) {
        let outcome = plan.map(|found| {
            let summary = found.plan.summary(outlined);
            taken.push(found);
            summary
        });
        vectorized.remarks.push(Remark::new(func, inner.header, outcome));
    }
    if !taken.is_empty() {
        let (function, helpers) = emit::emit(&loops, taken, machine, outlined);
        (vectorized.function, vectorized.helpers) = (Some(function), helpers);
    }
    vectorized
}

/// What [`vectorize`] would say about each loop, were it to go into the function.
pub(crate) fn survey(
    func: &Function,
    isa: &dyn TargetIsa,
    machine: &Machine,
    options: &VectorizeOptions,
) -> Vec<Remark> {
    let loops = Loops::find(func);
    let remark = |inner: &Loop| {
        let taken = take(&loops, inner, isa, machine, options);
        Remark::new(func, inner.header, taken.map(|taken| taken.plan.summary(false)))
    };
    loops.all.iter().map(remark).collect()
}

/// Plans one loop.
fn take<'a>(
    loops: &Loops,
    inner: &'a Loop,
    isa: &dyn TargetIsa,
    machine: &Machine,
    options: &VectorizeOptions,
) -> Result<Taken<'a>, Refusal> {
    if inner.blocks.is_empty() {
        return Err(Reason::OuterLoop.into());
    }
    let mut graph = Graph::default();
    let counted = Counted::analyze(&mut graph, loops, inner, isa.endianness(), options)?;
    let rerolled = counted.rerolled(&mut graph, options);
    let plan = match rerolled.map(|legal| Plan::new(&mut graph, legal?, machine, options)) {
        Some(Ok(plan)) => plan,
        _ => {
            let legal = counted.as_written(&mut graph, options)?;
            Plan::new(&mut graph, legal, machine, options)?
        }
    };
    Ok(Taken { inner, graph, plan, available: counted.available })
}
