//! Scalable vectors, masks and a loop vectorizer for stock Cranelift.
//!
//! - [`ScalableModule`] wraps a JIT or object module. [`Compiler`] does without one.
//! - [`VectorInstBuilder`] adds our operations to Cranelift's builders, and [`types`] has the
//!   scalable types and masks.
//! - [`Options::vectorize`] turns existing scalar loops into vector loops.
//! - [`text`] parses and prints functions, and [`interpret`] runs them at any vector length.
//!
//! `docs/embedding.md` shows each in use.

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
#[cfg(feature = "wasm")]
pub mod wasm;

pub use compiler::{CompiledFunction, Compiler, Optimized, Record, Relocation, Symbol};
pub use error::{Error, ErrorKind, Position};
pub use ir::{Access, Addresses, Scale, Signedness, VectorBuilder, VectorInstBuilder, types};
pub use module::ScalableModule;
pub use options::Options;
pub use target::{Target, Tuning};
pub use vectorize::{PureFunction, Reason, Refusal, Remark, Tail, Vectorization, VectorizeOptions};

#[cfg(all(doctest, feature = "object", feature = "text"))]
#[doc = include_str!("../docs/embedding.md")]
mod embedding {}

#[cfg(doctest)]
#[doc = include_str!("../README.md")]
mod readme {}

#[cfg(doctest)]
#[doc = include_str!("../docs/vectorizer.md")]
mod vectorizer {}
