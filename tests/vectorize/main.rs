//! Vectorized loops give the results of scalar ones.

#![cfg(feature = "cli")]

mod c_loops;
mod calls;
mod limits;
