//! The text form: CLIF, with our types and operations.
//!
//! ```text
//! function %first(i64, i64) -> i32x4xN {
//! block0(v0: i64, v1: i64):
//!     v2 = iconst.i64 0
//!     v3 = lane_mask.i1x4xN v2, v1
//!     v4 = masked_load.i32x4xN notrap sext.i8 v0, v3
//!     return v4
//! }
//! ```
//!
//! `docs/ir.md` gives the grammar. Reading needs the `text` feature.

#[cfg(feature = "text")]
mod parse;
mod print;
mod spelling;

#[cfg(feature = "text")]
pub use parse::{Comment, File, Line, ParsedFunction, parse, parse_functions};
pub use print::display;

use crate::Error;
use cranelift_codegen::ir::Function;

impl Error {
    /// Names `func`, and shows the instruction of it that is blamed.
    pub(crate) fn in_function(mut self, func: &Function) -> Self {
        if self.0.function.is_none() {
            self.0.function = Some(func.name.to_string());
            self.0.inst_text = self.0.inst.and_then(|inst| print::instruction(func, inst));
        }
        self
    }
}
