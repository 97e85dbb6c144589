//! What each target has, and what its operations cost.
//!
//! A cost is a number of simple instructions, of which a processor issues about four a cycle. The
//! figures are rough. They have to rank the ways to run a loop, and to tell when a target would
//! take vectors apart lane by lane. A test holds them against the legalizer's expansions.

mod tables;
#[cfg(all(test, feature = "text"))]
mod tests;

use crate::ir::{Op, Signedness};
use crate::target::{Backend, Machine, Tuning};
use cranelift_codegen::ir::Type;
use target_lexicon::Architecture;

/// A scalar division or square root.
pub(crate) const DIVISION: u32 = 12;

/// An operation on scalars.
pub(crate) fn scalar(op: Op) -> u32 {
    match op {
        Op::Sdiv | Op::Udiv | Op::Srem | Op::Urem | Op::Fdiv | Op::Sqrt => DIVISION,
        Op::Fmin | Op::Fmax | Op::Smin | Op::Smax | Op::Umin | Op::Umax => 2,
        Op::FcvtToSintSat | Op::FcvtToUintSat => 4,
        _ => 1,
    }
}

/// One target under one tuning.
pub(crate) struct Costs {
    /// How many vector registers there are.
    pub registers: u32,
    /// Whether any operation can leave its inactive lanes as they were, at no cost.
    pub has_predication: bool,
    /// The narrowest lanes, in bits, that have masked loads and stores.
    pub narrowest_masked_access: Option<u32>,
    /// Whether code under a mask is compiled twice, for a full mask and for any other.
    pub duplicates_masked_code: bool,
    /// The fewest bytes that can be protected on their own.
    pub protection_granule: i64,
    /// The most that the body of an interleaved loop should cost.
    pub interleaving_budget: u32,
    /// How long an instruction on a whole register takes, in hundredths of a scalar one.
    pub vector_weight: u32,

    /// An operation whose result has the type of its operands.
    pub arithmetic: fn(Op, u32, Operand) -> Cost,
    /// A conversion between integers and floats, without its change of width.
    pub conversion: fn(Op, Type, Type) -> Cost,
    /// What narrowing costs beyond its steps.
    pub narrowing: u32,
    /// Spreading a mask over one more register.
    pub mask_widening: u32,
    /// A dot product of so many ways, on lanes of so many bits.
    pub dot: fn(Dot) -> u32,
    /// Whether one instruction adds a vector's lanes in order.
    pub has_ordered_sum: bool,

    /// The shuffles for each register of records with 2, 3 and 4 fields.
    pub record_shuffles: [u32; 3],
    pub masked_load: u32,
    pub masked_store: Cost,
    /// Whether a load must wait long for a masked store to the same place.
    pub masked_stores_stall: bool,
    /// The fewest bits of an element to which `gather` and `scatter` apply. Narrower ones go by a
    /// loop over the mask.
    pub narrowest_indexed_access: u32,
    pub gather: Indexed,
    pub scatter: Indexed,
}

/// What a vector operation costs.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Cost {
    /// This for each register.
    Register(u32),
    /// This many halves for each lane.
    HalfLane(u32),
    /// This for each lane, which must be moved to a scalar register and back.
    Scalarized(u32),
}

impl Cost {
    pub fn of(self, registers: u32, lanes: u32) -> u32 {
        const MOVES: u32 = 3;
        match self {
            Self::Register(each) => each * registers,
            Self::HalfLane(halves) => lanes * halves / 2,
            Self::Scalarized(each) => lanes * (each + MOVES),
        }
    }
}

/// What is known of an operation's second operand.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Operand {
    Constant,
    /// It is the same in every lane, or there is none.
    Uniform,
    Varying,
}

#[derive(Clone, Copy)]
pub(crate) struct Dot {
    /// How many lanes share a sum: 2 or 4.
    pub ways: u32,
    pub bits: u32,
    pub sign: Signedness,
    /// Whether one factor is 1.
    pub is_plain_sum: bool,
}

/// A gather or a scatter.
#[derive(Clone, Copy)]
pub(crate) struct Indexed {
    /// With every lane on, and the lanes a constant apart.
    pub spaced: Cost,
    /// With every lane on.
    pub unmasked: Cost,
    /// Under a mask, where the lanes have masked accesses.
    pub masked: Cost,
}

impl Costs {
    pub fn has_masked_access(&self, ty: Type) -> bool {
        self.narrowest_masked_access.is_some_and(|bits| ty.bits() >= bits)
    }
}

impl Machine {
    pub(crate) fn costs(&self) -> &'static Costs {
        match (self.backend, self.tuning) {
            (Backend::Sve, _) if self.has_sve2 => &tables::SVE2,
            (Backend::Sve, _) => &tables::SVE,
            (Backend::Avx2, Tuning::Zen1) => &tables::AVX2_ZEN1,
            (Backend::Avx2, Tuning::Zen) => &tables::AVX2_ZEN,
            (Backend::Avx2, Tuning::Zen5) => &tables::AVX2_ZEN5,
            (Backend::Avx2, _) if !self.hardware_gathers => &tables::AVX2_WITHOUT_GATHERS,
            (Backend::Avx2, Tuning::Generic | Tuning::Auto) => &tables::AVX2,
            (Backend::Avx512, _) if !self.hardware_gathers => &tables::AVX512_WITHOUT_GATHERS,
            (Backend::Avx512, Tuning::Zen1 | Tuning::Zen | Tuning::Zen5) => &tables::AVX512_ZEN,
            (Backend::Avx512, Tuning::Generic | Tuning::Auto) => &tables::AVX512,
            (Backend::Portable, _) => match self.architecture {
                Architecture::X86_64 => &tables::SSE,
                Architecture::Aarch64(_) => &tables::NEON,
                _ => &tables::ELSEWHERE,
            },
        }
    }
}
