//! Vectorized loops give the results of scalar ones.

#![cfg(feature = "cli")]

mod build;
mod c_loops;
mod program;
mod random;
