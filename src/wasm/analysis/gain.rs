//! Judges what irregular accesses leave of a kernel's gain.
//!
//! The vectorizer compares with the scalar kernel, which checks and clamps each index. Wasmtime's
//! guard pages do that for nothing, so a loop that does little else may be faster as it is.

use crate::Target;
use crate::wasm::expr::Graph;
use crate::wasm::program::{Address, Loop, Route, Statement};
use wasmparser::Operator;

// The operators that a loop needs for each such access.
const GATHER: u64 = 15;
const COMPRESS: u64 = 24;
const LANE_BY_LANE: u64 = 48;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Gain {
    /// It takes a longer loop to make up for the call.
    Slight,
    Full,
}

impl Gain {
    /// Gives nothing if a kernel would be no faster.
    pub fn of(graph: &Graph, it: &Loop<Route>, target: Target) -> Option<Self> {
        let is_filter = is_filter(graph, it);
        let needs = it.body.iter().filter_map(|statement| {
            let (layout, cheap) = match *statement {
                // A vector gathers every lane, also where the loop's branch would skip most.
                Statement::Load { layout, place: Route::Indexed(Address { when, .. }), .. } => {
                    (layout, graph.is_invariant(when).then_some(GATHER))
                }
                Statement::Store { layout, place: Route::Indexed(_), .. } => (layout, None),
                Statement::Store { place: Route::Packed(_), .. } if is_filter => return Some(0),
                Statement::Store { layout, place: Route::Packed(_), when, .. } => {
                    let has_branch = !graph.is_true(when);
                    (layout, (has_branch && layout.stored.bytes() == 4).then_some(COMPRESS))
                }
                _ => return None,
            };
            Some(match (target, cheap) {
                (Target::Sve | Target::Sve2, _) => 0,
                // Bytes have so many lanes that their indices fill several registers.
                (Target::Avx2, Some(cheap)) if matches!(layout.stored.bytes(), 2 | 4) => cheap,
                _ => LANE_BY_LANE,
            })
        });
        match needs.reduce(|a, b| a + b) {
            None => Some(Self::Full),
            Some(needed) => (needed <= it.weight.operators).then_some(Self::Slight),
        }
    }
}

/// What one lane of an operator costs, in scalar operators, if vectors do it slowly. A vector runs
/// both arms of a branch, so it pays this even where the Wasm loop hardly ever would.
pub(super) fn slow_lane(operator: &Operator, is_by_constant: bool) -> u64 {
    use Operator::{F32Div, F32Sqrt, F64Div, F64Sqrt, I32DivS, I32DivU, I32RemS, I32RemU};
    use Operator::{I64DivS, I64DivU, I64RemS, I64RemU};
    match operator {
        F32Div | F32Sqrt => 3,
        F64Div | F64Sqrt => 8,
        I32DivS | I32DivU | I32RemS | I32RemU if !is_by_constant => 12,
        I64DivS | I64DivU | I64RemS | I64RemU if !is_by_constant => LANE_BY_LANE,
        _ => 0,
    }
}

/// Whether all the stores append under the branches of one tally. Vectors then find the lanes that
/// store, which spares those branches on any target.
fn is_filter(graph: &Graph, it: &Loop<Route>) -> bool {
    let mut tally = None;
    it.body.iter().all(|statement| match statement {
        Statement::Store { place: Route::Packed(packed), when, .. } if !graph.is_true(*when) => {
            *tally.get_or_insert(&packed.conditions) == &packed.conditions
        }
        Statement::Store { .. } => false,
        _ => true,
    })
}
