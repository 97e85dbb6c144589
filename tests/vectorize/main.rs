//! Vectorized loops give the results of scalar ones.

#![cfg(feature = "cli")]

mod build;
mod c_loops;
mod calls;
mod limits;
mod program;
#[path = "../common/random.rs"]
pub mod random;
mod random_loops;
