//! The IR: vector types and operations inside a stock [`Function`].
//!
//! [`Function`]: cranelift_codegen::ir::Function

mod access;
mod builder;
mod carrier;
mod constants;
pub(crate) mod evaluate;
pub(crate) mod flow;
mod import;
pub(crate) mod isle;
mod node;
mod opcode_info;
mod opcodes;
mod picks;
mod scalar;
pub mod types;
mod verify;
mod view;

pub use access::{Access, Addresses, Scale, Signedness};
pub use builder::{VectorBuilder, VectorInstBuilder};

pub(crate) use access::{Extension, Passthru};
pub(crate) use carrier::is_carrier;
pub(crate) use constants::{segment, segment_lanes, vector_constant};
pub(crate) use import::{import, is_stock_with_short_vectors, needs_import};
pub(crate) use node::{Def, Node, Values};
pub(crate) use opcode_info::{Class, Constraint, Effect, Format, Origin};
pub(crate) use opcodes::Op;
pub(crate) use picks::{Picks, Side};
pub(crate) use scalar::{compare_bits, low_bits, sign_extend};
pub(crate) use types::{Packing, VectorType};
pub(crate) use verify::{Stage, respell_types, verify};
pub(crate) use view::View;
#[cfg(feature = "text")]
pub(crate) use {import::exceeds_stock, import::is_only_ours, verify::result_type};

// `Op::stock` and `Op::from_stock`.
include!(concat!(env!("OUT_DIR"), "/stock.rs"));
