//! What the vectorizer says about each loop.

use crate::Error;
use crate::ir::View;
use core::fmt;
use cranelift_codegen::ir::{Block, Function, Inst, SourceLoc};

/// What became of one loop, or of the straight-line code in one block. It displays as `vectorized ...` or `not vectorized: REASON`.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Remark {
    /// The block where each iteration starts, or which holds the straight-line code.
    pub header: Block,
    /// Whether it is about straight-line code, which has a remark only if some is packed.
    pub is_straight_line: bool,
    /// Whether a loop that stays scalar has been unrolled.
    pub is_unrolled: bool,
    /// The source location of that block's first instruction.
    pub location: SourceLoc,
    /// What was done, or why nothing was.
    pub outcome: Result<Vectorization, Refusal>,
}

/// How a loop was vectorized.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Vectorization {
    /// A vector has this many lanes, times `vscale`. In straight-line code it is the most lanes of
    /// any of the fixed vectors, and the other fields do not apply.
    pub lanes: u32,
    /// How many vectors the unmasked main loop takes at a time, or 0 if there is no such loop.
    pub interleave: u32,
    /// What runs the iterations that do not fill a vector.
    pub tail: Tail,
    /// How many copies of its body the scalar loop held, which were rolled into one.
    pub rerolled: u32,
    /// How many checks must pass before the vector loop starts.
    pub(crate) entry_checks: usize,
    /// How many checks on each vector may hand the rest back to the scalar loop.
    pub(super) vector_checks: usize,
    /// How many vector loops there are, for different outcomes of invariant branches. The other
    /// fields describe the first.
    pub(super) versions: usize,
    /// How many loops it holds, which each lane runs on its own.
    pub(super) inner_loops: usize,
    /// Whether the lanes are those of its inner loop, with which it has changed places.
    pub(super) is_interchanged: bool,
    /// Whether the loop is cut into strips that stay within pages.
    pub(super) has_strips: bool,
    /// Whether the vector loop is in a function of its own.
    pub(super) outlined: bool,
    /// Whether a conditional store is made by scalar code, in each lane where its condition holds.
    pub(super) is_sparse: bool,
    /// Whether it describes straight-line code.
    pub(crate) is_packed: bool,
}

/// What runs the iterations that do not fill a vector.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Tail {
    /// A vector loop under a lane mask.
    Folded,
    /// One more whole vector that ends with the loop, in which the lanes already run are off.
    Overlapped,
    /// The scalar loop, on a target where masks would be slower.
    #[default]
    Scalar,
}

/// Why a loop stays scalar.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Refusal {
    /// What stood in the way.
    pub reason: Reason,
    /// The instruction that did, if it was one.
    pub inst: Option<Inst>,
    /// That instruction's text, or the message of an error.
    detail: Option<String>,
}

macro_rules! reasons {
    ($($name:ident: $cause:literal, $advice:literal;)*) => {
        /// What keeps a loop scalar. It displays as the cause, then what can be done about it.
        ///
        /// A later release may take the loop, give another reason, or word this one differently.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
        #[non_exhaustive]
        pub enum Reason {
            $(#[doc = concat!("The remark says: ", $cause, ".")] $name,)*
        }

        impl Reason {
            /// The cause alone, for users who do not write the CLIF.
            pub fn cause(self) -> &'static str {
                match self {
                    $(Self::$name => $cause,)*
                }
            }

            fn advice(self) -> &'static str {
                match self {
                    $(Self::$name => $advice,)*
                }
            }
        }
    };
}

reasons! {
    OuterLoop: "it holds another loop, and lanes across it are not possible or would gain less",
        "see the remarks on the other loops of the nest";
    Unrolled: "it was unrolled into the vectorized loop around it", "nothing needs changing";
    TooLarge: "its body is too large", "split it into several loops";
    VectorCode: "it holds vector code already, which cannot be widened",
        "write it with scalars or with scalable vectors";
    Call: "it makes a call", "inline the callee, or list it in `pure_functions`";
    Instruction: "this has no vector form", "move it out of the loop";
    Uncountable: "its iterations cannot be counted before it starts",
        "leave it only by comparing a counter with an invariant bound";
    SideExit: "this leaves the loop or traps depending on data, and loads past it could fault",
        "test for that in a loop of its own, which finds the count for this one";
    Recurrence: "a value depends on itself in a way that is no induction or reduction",
        "compute it from the counter or in a loop of its own";
    PartialResult: "a reduction's running value is used in the loop", "use it only after the loop";
    FloatOrder: "a float reduction would change its order", "allow that with `reassociate`";
    Dependence: "an iteration depends on memory that a nearby one accesses",
        "write the results to another array";
    StaleAddress: "a store may change what decides where or whether this loads",
        "give the accesses different alias regions, or mark the loads `readonly`";
    TooManyChecks: "too many of its accesses might overlap",
        "give the accesses different alias regions, or mark the loads `readonly`";
    StrictFaults: "this may fault, and vectors could not leave memory as the scalar loop would",
        "mark the accesses `notrap`, or turn off `strict_faults` if a fault is fatal anyway";
    NeverEntered: "a check before the vector loop could never pass",
        "keep counters from wrapping and arrays from overlapping";
    NoWork: "it only counts", "compute its result directly";
    FewIterations: "it runs too few iterations", "`force` takes it anyway";
    Unprofitable: "vectors would be slower on this target", "`force` takes it anyway";
    Abandoned: "the vector code did not compile", "please report this";
}

impl Reason {
    /// Blames an instruction.
    pub(super) fn at(self, inst: impl Into<Option<Inst>>) -> Refusal {
        Refusal { reason: self, inst: inst.into(), detail: None }
    }
}

impl fmt::Display for Reason {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{}; {}", self.cause(), self.advice())
    }
}

impl From<Reason> for Refusal {
    fn from(reason: Reason) -> Self {
        reason.at(None)
    }
}

impl Remark {
    pub(super) fn new(
        func: &Function,
        header: Block,
        mut outcome: Result<Vectorization, Refusal>,
    ) -> Self {
        if let Err(Refusal { inst: Some(inst), detail, .. }) = &mut outcome {
            *detail = Some(match func.dfg.vector_def(*inst).and_then(|def| def.node.op()) {
                Some(op) => format!("`{}`", op.info().name),
                None => {
                    let text = func.dfg.display_inst(*inst).to_string();
                    format!("`{}`", text.split(';').next().unwrap_or_default().trim_end())
                }
            });
        }
        let first = func.layout.first_inst(header);
        let location = first.map(|inst| func.srcloc(inst)).unwrap_or_default();
        Self { header, is_straight_line: false, is_unrolled: false, location, outcome }
    }

    /// Says that scalars of `block` were packed into vectors of up to so many lanes.
    pub(super) fn packed(func: &Function, block: Block, lanes: u32) -> Self {
        let how = Vectorization { lanes, rerolled: 1, is_packed: true, ..Vectorization::default() };
        Self { is_straight_line: true, ..Self::new(func, block, Ok(how)) }
    }

    /// Takes back a claim that the loop was vectorized.
    pub(crate) fn abandon(&mut self, cause: &Error) {
        self.is_unrolled = false;
        if self.outcome.is_ok() {
            let detail = Some(cause.to_string());
            self.outcome = Err(Refusal { detail, ..Reason::Abandoned.into() });
        }
    }
}

impl fmt::Display for Remark {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let subject = if self.is_straight_line { "straight-line code in" } else { "the loop at" };
        match &self.outcome {
            Ok(how) => write!(f, "vectorized {subject} {}: {how}", self.header),
            Err(why) => {
                write!(f, "not vectorized: {subject} {}: {why}", self.header)?;
                if self.is_unrolled {
                    write!(f, " (unrolled {} times)", super::unroll::COPIES)?;
                }
                Ok(())
            }
        }
    }
}

impl fmt::Display for Vectorization {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        if self.is_packed {
            return write!(f, "{} lanes side by side", self.lanes);
        }
        write!(f, "{} x vscale lanes", self.lanes)?;
        match self.inner_loops {
            0 => {}
            _ if self.is_interchanged => f.write_str(" of its inner loop, interchanged with it")?,
            1 => f.write_str(", each with its own inner loop")?,
            count => write!(f, ", each with its own {count} inner loops")?,
        }
        if self.has_strips {
            f.write_str(", page by page")?;
        }
        if self.rerolled > 1 {
            write!(f, ", rerolled from {} copies", self.rerolled)?;
        }
        if self.versions > 1 {
            write!(f, ", unswitched into {} loops", self.versions)?;
        }
        if self.inner_loops > 0 {
            write!(f, ", {} at a time", self.interleave)?;
        } else if self.interleave > 0 {
            write!(f, ", unmasked {} at a time", self.interleave)?;
        }
        f.write_str(match self.tail {
            Tail::Folded => ", folded tail",
            Tail::Overlapped => ", overlapped tail",
            Tail::Scalar => ", scalar tail",
        })?;

        if self.is_sparse {
            f.write_str(", conditional stores lane by lane")?;
        }
        for (count, when) in [(self.entry_checks, "on entry"), (self.vector_checks, "a vector")] {
            match count {
                0 => {}
                1 => write!(f, ", 1 check {when}")?,
                _ => write!(f, ", {count} checks {when}")?,
            }
        }
        if self.outlined { f.write_str(", in a helper function") } else { Ok(()) }
    }
}

impl fmt::Display for Refusal {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        if let Some(detail) = &self.detail {
            write!(f, "{detail}: ")?;
        }
        self.reason.fmt(f)
    }
}
