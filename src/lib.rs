//! Scalable vectors, masks and a loop vectorizer for stock Cranelift.

#![warn(missing_docs)]

mod backend;
mod compiler;
mod error;
pub mod interpret;
mod ir;
mod legalize;
mod module;
mod options;
mod passes;
mod pipeline;
mod target;
pub mod text;
mod vectorize;

pub use compiler::{CompiledFunction, Compiler, Optimized, Record, Relocation, Symbol};
pub use error::{Error, ErrorKind, Position};
pub use ir::{Access, Addresses, Scale, Signedness, VectorBuilder, VectorInstBuilder, types};
pub use module::ScalableModule;
pub use options::Options;
pub use target::{Target, Tuning};
pub use vectorize::{Remark, VectorizeOptions};
