//! Modules with kernels behave as they do in stock Wasmtime.

mod backtraces;
mod calls;
#[cfg(feature = "cli")]
mod command;
#[path = "../common/mod.rs"]
pub mod common;
mod components;
mod embedding;
mod fields;
#[cfg(feature = "cli")]
mod filetests;
mod fuel;
mod generate;
mod hostile;
mod limits;
mod loops;
mod nests;
mod pair;
#[cfg(feature = "cli")]
mod plant;
mod programs;
mod regressions;
#[cfg(feature = "cli")]
mod shared;
#[cfg(feature = "cli")]
mod smith;
mod vectors;
mod versions;
