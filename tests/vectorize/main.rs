//! Vectorized loops give the results of scalar ones.

#![cfg(feature = "cli")]

mod advice;
mod c_loops;
mod calls;
mod limits;
