//! The loop vectorizer.

use crate::target::Machine;
use core::fmt;
use cranelift_codegen::ir::Function;
use cranelift_codegen::isa::TargetIsa;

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

/// What became of one loop. It displays as `vectorized ...` or `not vectorized: REASON`.
#[derive(Clone, Debug)]
pub struct Remark {}

impl fmt::Display for Remark {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("not vectorized")
    }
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
    _func: &Function,
    _isa: &dyn TargetIsa,
    _machine: &Machine,
    _options: &VectorizeOptions,
    _placement: Placement,
) -> Vectorized {
    Vectorized::default()
}
