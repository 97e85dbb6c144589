//! Judges what irregular accesses leave of a kernel's gain.
//!
//! The vectorizer compares with the scalar kernel, which checks and clamps each index. Wasmtime's
//! guard pages do that for nothing, so a loop that does little else may be faster as it is.

use crate::Target;
use crate::wasm::program::{Loop, Route, Statement};

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Gain {
    None,
    /// It takes a longer loop to make up for the call.
    Slight,
    Full,
}

impl Gain {
    pub fn of(it: &Loop<Route>, target: Target) -> Self {
        // The operators that a loop needs for each gather, and for each scatter.
        let (for_gather, for_scatter) = match target {
            Target::Sve | Target::Sve2 => (0, 0),
            Target::Avx2 => (12, 48),
            _ => (48, 48),
        };
        let needs = it.body.iter().filter_map(|statement| match statement {
            Statement::Load { place: Route::Indexed(_), .. } => Some(for_gather),
            Statement::Store { place: Route::Indexed(_), .. } => Some(for_scatter),
            Statement::Store { place: Route::Packed(_), .. } => Some(0),
            _ => None,
        });
        match needs.reduce(|a, b| a + b) {
            None => Self::Full,
            Some(needed) if needed <= it.weight.operators => Self::Slight,
            Some(_) => Self::None,
        }
    }
}
