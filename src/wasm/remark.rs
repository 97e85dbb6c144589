//! What is said about each loop of a Wasm module.

use crate::Vectorization;
use core::fmt;
use std::sync::Arc;

/// What became of one loop. It displays as `FUNCTION: vectorized ...` or
/// `FUNCTION: not vectorized: REASON`.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Remark {
    /// The function's name in the name section, or else as an export, or else `func[INDEX]`.
    pub function: Arc<str>,
    /// Where the `loop` instruction is in the binary form of the original module or component.
    pub offset: usize,
    /// What was done, or why nothing was.
    pub outcome: Result<Taken, Reason>,
}

/// How a kernel runs a loop.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Taken {
    /// How the loop, or one inside it, is vectorized.
    pub vectorization: Vectorization,
    /// How many loops inside it the kernel runs too.
    pub inner_loops: usize,
}

/// Why a loop is left as it was.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Reason {
    /// It makes a call.
    Call,
    /// It has an operator that kernels do not model.
    #[non_exhaustive]
    Operator {
        /// Its name, as in `memory_grow`. The spelling is for people, and may change.
        name: &'static str,
    },
    /// It uses a variable of a reference type.
    VariableType,
    /// It has a block with parameters or with several results.
    MultiValue,
    /// It accesses a shared memory, and gathers, scatters or may stop after a store.
    SharedMemory,
    /// It accesses a 64-bit memory.
    Memory64,
    /// It accesses more than one memory.
    SeveralMemories,
    /// It accesses no memory.
    NoAccess,
    /// It has too many operators, branches, accesses or variables.
    TooLarge,
    /// The module already has as many kernels as one may.
    TooManyKernels,
    /// No exit compares a counter with an invariant, and it stores at another pace than it loads.
    Uncountable,
    /// It is too short to make up for a call.
    FewIterations,
    /// Its length changes with the data of a large loop around it, and is likely to be short.
    ErraticLength,
    /// It does little but gather, scatter or compress, which vectors do no faster on this target.
    IrregularAccesses,
    /// It divides under a branch, which vectors would do in every iteration.
    CostlyBranch,
    /// It holds a loop that is not vectorized.
    InnerLoop,
    /// It holds loops whose work or accesses cannot be checked before it starts. They may still
    /// have kernels of their own.
    IrregularNest,
    /// The vectorizer does not take it.
    Vectorizer(crate::Reason),
    /// [`Options::skip`](super::Options::skip) names its function.
    Skipped,
    /// The engine is set up for debugging or recording, which needs the code as it is.
    Debugging,
    /// The engine does not compile with Cranelift for x86-64 or AArch64.
    Compiler,
    /// The engine inlines calls within a module, and so might never call a kernel.
    Inlining,
    /// The kernel or the rewritten module is beyond some limit of Cranelift's or Wasmtime's, or
    /// Wasmtime's artifact is not as expected.
    #[non_exhaustive]
    Failed {
        /// Which one. The wording may change.
        message: String,
    },
}

impl Reason {
    pub(super) fn failed(cause: impl fmt::Display) -> Self {
        Self::Failed { message: cause.to_string() }
    }
}

impl fmt::Display for Remark {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let (function, offset) = (self.function.escape_debug(), self.offset);
        match &self.outcome {
            Ok(Taken { vectorization, inner_loops: 0 }) => {
                write!(f, "{function}: vectorized the loop at {offset:#x}: {vectorization}")
            }
            Ok(Taken { vectorization, inner_loops }) => {
                let loops = inner_loops + 1;
                write!(
                    f,
                    "{function}: vectorized the nest of {loops} loops at {offset:#x}: {vectorization}"
                )
            }
            Err(reason) => {
                write!(f, "{function}: not vectorized: the loop at {offset:#x}: {reason}")
            }
        }
    }
}

impl fmt::Display for Reason {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(match self {
            Self::Call => "it makes a call",
            Self::Operator { name } => return write!(f, "kernels do not model `{name}`"),
            Self::VariableType => "it uses a reference",
            Self::MultiValue => "it has a block with parameters or several results",
            Self::SharedMemory => {
                "it accesses a shared memory, and gathers, scatters or may stop after a store"
            }
            Self::Memory64 => "it accesses a 64-bit memory",
            Self::SeveralMemories => "it accesses more than one memory",
            Self::NoAccess => "it accesses no memory",
            Self::TooLarge => "it is too large",
            Self::TooManyKernels => "the module has too many kernels",
            Self::Uncountable => "its iterations cannot be counted before it starts",
            Self::FewIterations => "it is too short to make up for a call",
            Self::ErraticLength => {
                "its length depends on the data of the loop around it, and is likely to be short"
            }
            Self::IrregularAccesses => "its irregular accesses would be slower on this target",
            Self::CostlyBranch => {
                "it divides under a branch, which vectors would do in every iteration"
            }
            Self::InnerLoop => "it holds a loop that is not vectorized",
            Self::IrregularNest => "the loops inside it cannot be checked before it starts",
            // Its advice is about flags and options that a module does not have.
            Self::Vectorizer(reason) => reason.cause(),
            Self::Debugging => "the engine is set up for debugging",
            Self::Skipped => "the options skip its function",
            Self::Compiler => "the engine does not use Cranelift for x86-64 or AArch64",
            Self::Inlining => "the engine inlines calls within a module",
            Self::Failed { message } => {
                return write!(f, "it could not be given a kernel: {message}");
            }
        })
    }
}
