//! Scalable vectors, masks and a loop vectorizer for stock Cranelift.

#![warn(missing_docs)]

mod backend;
mod error;
pub mod interpret;
mod ir;
mod legalize;
mod options;
mod passes;
mod pipeline;
mod target;
pub mod text;
mod vectorize;

pub use error::{Error, ErrorKind, Position};
pub use ir::{Access, Addresses, Scale, Signedness, VectorBuilder, VectorInstBuilder, types};
pub use options::Options;
pub use target::{Target, Tuning};
pub use vectorize::{Remark, VectorizeOptions};
