//! Scalable vectors, masks and a loop vectorizer for stock Cranelift.
//!
//! Wrap a module, and go on defining functions in it. They may now hold vector code of any
//! length, and their scalar loops can become vector loops:
//!
//! ```
//! use cranelift_jit::{JITBuilder, JITModule};
//! use cranelift_module::default_libcall_names;
//! use cranelift_scalable::{Options, ScalableModule, VectorizeOptions};
//!
//! let mut options = Options::default();
//! options.vectorize = Some(VectorizeOptions::default());
//! let jit = JITModule::new(JITBuilder::new(default_libcall_names())?);
//! let module = ScalableModule::new(jit, options)?;
//! println!("compiling for {}", module.target());
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```
//!
//! | To | See |
//! |---|---|
//! | Compile into a JIT or an object | [`ScalableModule`], or [`Compiler`] to do without a module |
//! | Write vector code | [`VectorInstBuilder`], [`VectorBuilder`] and [`types`] |
//! | Vectorize scalar loops | [`Options::vectorize`], and [`Remark`] for what became of each |
//! | Use `exp`, `sin` and their kin | [`VectorBuilder::exp`], or [`Options::math`] for calls of libm |
//! | Handle traps and unwind | [`Record`] |
//! | Parse, print and interpret | [`text`] and [`interpret`] |
//!
//! | Feature | Adds |
//! |---|---|
//! | `text` | The parser of the text form. |
//! | `object` | `finish` for a wrapped `ObjectModule`. |
//! | `wasm` | The `wasm` module, which speeds up unmodified modules in Wasmtime. |
//! | `cli` (default) | All three, and the `sclif` command. A library turns it off. |
//!
//! The manual is in the package's `docs` folder. Start with `embedding.md`, which also says what
//! stays the same from one release to the next.

#![warn(missing_docs)]

mod backend;
mod compiler;
mod costs;
mod error;
pub mod interpret;
mod ir;
mod legalize;
mod math;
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
pub use math::{KnownFunction, MathOptions};
pub use module::ScalableModule;
pub use options::Options;
pub use target::{Target, Tuning};
pub use vectorize::{PureFunction, Reason, Refusal, Remark, Tail, Vectorization, VectorizeOptions};

/// The pages that have Rust in them, as tests.
#[cfg(doctest)]
mod manual {
    #[doc = include_str!("../README.md")]
    mod readme {}

    #[cfg(all(feature = "object", feature = "text"))]
    #[doc = include_str!("../docs/embedding.md")]
    mod embedding {}

    #[doc = include_str!("../docs/math.md")]
    mod math {}

    #[doc = include_str!("../docs/vectorizer.md")]
    mod vectorizer {}

    #[cfg(feature = "wasm")]
    #[doc = include_str!("../docs/wasm.md")]
    mod wasm {}
}
