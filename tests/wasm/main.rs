//! Modules with kernels behave as they do in stock Wasmtime.

#[cfg(feature = "cli")]
mod command;
mod embedding;
mod generate;
mod limits;
mod loops;
mod pair;
mod programs;
mod random;
#[cfg(feature = "cli")]
mod smith;
