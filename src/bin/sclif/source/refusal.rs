//! Failures that concern one function.

use crate::panics;
use cranelift_scalable::text::ParsedFunction;
use cranelift_scalable::{Error, Position};

/// Why a function was refused.
#[derive(Clone)]
pub struct Refusal {
    /// Where the instruction to blame is, if there is one.
    pub position: Option<Position>,
    pub message: String,
}

impl Refusal {
    pub fn new(parsed: &ParsedFunction, error: &Error) -> Self {
        let position = error.inst().and_then(|inst| parsed.position(inst));
        Self { position, message: error.to_string() }
    }

    /// A refusal that blames no instruction.
    pub fn of_function(parsed: &ParsedFunction, cause: impl std::fmt::Display) -> Self {
        Self { position: None, message: format!("in function {}: {cause}", parsed.func.name) }
    }
}

/// Does some work on one function. Even a panic then concerns that function alone.
pub fn attempt<T>(
    parsed: &ParsedFunction,
    work: impl FnOnce() -> Result<T, Error>,
) -> Result<T, Refusal> {
    let result = panics::catch(work).map_err(|cause| Refusal::of_function(parsed, cause))?;
    result.map_err(|error| Refusal::new(parsed, &error))
}
