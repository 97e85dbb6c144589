//! The targets, and what passes may know about the one in use.

/// Which instructions vector code uses.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Target {
    /// The best target that this machine runs, or `Portable` when the module is for another.
    #[default]
    Native,
    /// Arm's Scalable Vector Extension. `vscale` is the hardware's, read at run time.
    Sve,
    /// SVE with the instructions of SVE2.
    Sve2,
    /// x86-64-v3. `vscale` is 2.
    Avx2,
    /// Whatever stock Cranelift makes of 128-bit vectors. `vscale` is 1.
    Portable,
}

/// The family of processors whose costs guide the choice of instructions.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Tuning {
    /// This machine's if the target is [`Target::Native`], and `Generic` otherwise.
    #[default]
    Auto,
    /// No family in particular.
    Generic,
    /// AMD Zen 1 to 3, whose gathers and masked stores are slow.
    Zen,
}

/// Which back end compiles vector code.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Backend {
    Sve,
    Avx2,
    Portable,
}

/// A target with nothing left to detect.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Machine {
    pub backend: Backend,
    pub architecture: target_lexicon::Architecture,
    pub has_sve2: bool,
    /// Never `Auto`.
    pub tuning: Tuning,
    /// The shortest SVE vector that the code will run with, if the user has said.
    pub min_vector_bits: Option<u32>,
}

impl Machine {
    /// `vscale`, where it is known at compile time.
    pub fn vscale(&self) -> Option<u32> {
        match self.backend {
            Backend::Sve => None,
            Backend::Avx2 => Some(2),
            Backend::Portable => Some(1),
        }
    }
}
