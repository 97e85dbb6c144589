//! Generates code from the sve instruction table.

use crate::{Out, Result};
use std::path::PathBuf;

/// Writes the table as Rust, and gives the ISLE file that declares its constructors.
pub fn generate(out: &Out) -> Result<PathBuf> {
    out.write("sve_instructions.isle", "")
}
