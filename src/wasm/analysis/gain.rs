//! Judges what irregular accesses leave of a kernel's gain.
//!
//! The vectorizer compares with the scalar kernel, which checks and clamps each index. Wasmtime's
//! guard pages do that for nothing, so a loop that does little else may be faster as it is.

use crate::Target;
use crate::wasm::expr::Graph;
use crate::wasm::program::{Loop, Route, Statement};

// The operators that a loop needs for each such access.
const GATHER: u64 = 12;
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
        let needs = it.body.iter().filter_map(|statement| {
            let (layout, cheap) = match *statement {
                Statement::Load { layout, place: Route::Indexed(_), .. } => (layout, Some(GATHER)),
                Statement::Store { layout, place: Route::Indexed(_), .. } => (layout, None),
                // Most of the gain is in the branch that goes away.
                Statement::Store { layout, place: Route::Packed(_), when, .. } => {
                    let has_branch = !graph.is_true(when);
                    (layout, (has_branch && layout.stored.bytes() == 4).then_some(COMPRESS))
                }
                _ => return None,
            };
            Some(match (target, cheap) {
                (Target::Sve | Target::Sve2, _) => 0,
                (Target::Avx2, Some(cheap)) if layout.stored.bytes() <= 4 => cheap,
                _ => LANE_BY_LANE,
            })
        });
        match needs.reduce(|a, b| a + b) {
            None => Some(Self::Full),
            Some(needed) => (needed <= it.weight.operators).then_some(Self::Slight),
        }
    }
}
