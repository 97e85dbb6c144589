//! What the user chooses.

use crate::{Target, Tuning, VectorizeOptions};

/// How functions are compiled.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Options {
    /// Which instructions vector code uses. It is the same for a whole module.
    pub target: Target,
    /// Whose costs guide the choice of instructions.
    pub tuning: Tuning,
    /// The shortest SVE vector, in bits, that the code will run with. Stating it keeps
    /// fixed-width gathers and scatters as SVE instructions.
    pub min_vector_bits: Option<u32>,
    /// Turns scalar loops into vector loops.
    ///
    /// Where an access that may trap does fault, it still reports its trap code, but the stores
    /// of that one vector may be only partly done. A runtime that catches faults and then looks
    /// at memory sets [`VectorizeOptions::strict_faults`].
    pub vectorize: Option<VectorizeOptions>,
    /// Whether a function without vector code goes to stock Cranelift. Turn it off to test.
    pub passthrough: bool,
    /// Whether vector code is folded and its invariants hoisted, whatever the ISA's `opt_level`.
    /// Turn it off to test: the code is slower, and computes the same.
    pub optimize: bool,
    /// Whether to keep a listing of each function.
    pub listing: bool,
}

impl Default for Options {
    fn default() -> Self {
        Self {
            target: Target::default(),
            tuning: Tuning::default(),
            min_vector_bits: None,
            vectorize: None,
            passthrough: true,
            optimize: true,
            listing: false,
        }
    }
}
