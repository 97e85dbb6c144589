//! What the user chooses.

use crate::{MathOptions, Target, Tuning, VectorizeOptions};

/// How functions are compiled. Start from the default, and set the fields that you want:
///
/// ```
/// use cranelift_scalable::{Options, VectorizeOptions};
///
/// let mut options = Options::default();
/// options.vectorize = Some(VectorizeOptions::default());
/// ```
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Options {
    /// Which instructions vector code uses. It is the same for a whole module.
    pub target: Target,
    /// Whose costs guide the choice of instructions.
    pub tuning: Tuning,
    /// The shortest SVE vector, in bits, that the code will run with: a multiple of 128 up to
    /// 2048. Stating it keeps fixed-width gathers and scatters as SVE instructions. Other targets
    /// ignore it.
    pub min_vector_bits: Option<u32>,
    /// Whether x86 code may use `vpgather`, as it does by default. Turn it off for untrusted code:
    /// on some Intel processors that instruction leaks other programs' data ("Downfall").
    pub hardware_gathers: bool,
    /// Turns scalar loops into vector loops. It is off by default.
    pub vectorize: Option<VectorizeOptions>,
    /// Which calls of libm become inline operations, which loops can be vectorized with.
    pub math: MathOptions,
    /// Whether a function without vector code goes to stock Cranelift, as it does by default.
    /// Turn it off to test this crate's back ends on scalar code.
    pub passthrough: bool,
    /// Whether vector code is folded and its invariants hoisted, as it is by default whatever
    /// the ISA's `opt_level`. Turn it off to test: the code is slower, and computes the same.
    pub optimize: bool,
    /// Whether to keep each function's assembly in [`Record::listing`](crate::Record::listing).
    pub listing: bool,
}

impl Default for Options {
    fn default() -> Self {
        Self {
            target: Target::default(),
            tuning: Tuning::default(),
            min_vector_bits: None,
            hardware_gathers: true,
            vectorize: None,
            math: MathOptions::default(),
            passthrough: true,
            optimize: true,
            listing: false,
        }
    }
}
