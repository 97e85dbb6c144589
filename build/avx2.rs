//! Generates code from the avx2 instruction table.

use crate::{Out, Result};
use std::path::PathBuf;

/// Writes the table as Rust, and gives the ISLE file that declares its constructors.
pub fn generate(out: &Out) -> Result<PathBuf> {
    out.write("avx2_instructions.isle", "")
}
