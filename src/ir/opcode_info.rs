//! What a row of the opcode table says.
//!
//! The build script reads this file too, so it depends on nothing.

/// One row of the opcode table.
pub(crate) struct OpInfo {
    pub name: &'static str,
    /// The lines of its documentation.
    #[allow(dead_code, reason = "only the build script reads it")]
    pub doc: &'static [&'static str],
    pub format: Format,
    /// What the controlling type may be.
    pub class: Class,
    pub operands: &'static [(&'static str, Constraint)],
    pub result: Constraint,
    pub effect: Effect,
    pub origin: Origin,
}

impl OpInfo {
    /// The operand that gives the controlling type. Without one, the
    /// controlling type is the result's, and is written after the opcode.
    pub fn controlling_operand(&self) -> Option<usize> {
        let is_same = |(_, constraint): &(&str, Constraint)| *constraint == Constraint::Same;
        self.operands.iter().position(is_same)
    }
}

/// Which variant of `Node` holds an operation.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Format {
    /// Up to three operands, where lane `i` of the result depends only on lane
    /// `i` of each vector among them.
    Lanewise,
    /// Up to three operands, with no such promise.
    Plain,
    /// A variant of its own, with immediates or a varying number of operands.
    Special,
}

/// A set of controlling types.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Class {
    /// Vectors of `i8` to `i64`.
    Int,
    /// Vectors of `i16` to `i64`.
    WideInt,
    /// Vectors of `i16` or `i32`.
    FixedPoint,
    /// `i8x16` and `i8x16xN`.
    Bytes,
    /// Vectors of `f32` or `f64`.
    Float,
    /// `f32` and `f64`, and vectors of them.
    Real,
    /// Vectors of `f16`, `f32` or `f64`.
    AnyFloat,
    /// Every vector but masks.
    Data,
    Mask,
    /// Every vector and mask.
    Any,
    /// `i8` to `i64`.
    ScalarInt,
}

/// The type of an operand or result, given the controlling type.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Constraint {
    /// The controlling type.
    Same,
    /// Its lane type.
    Lane,
    /// The mask with as many lanes.
    Mask,
    /// As many lanes of any integer type.
    Ints,
    /// As many lanes of `f32` or `f64`.
    Floats,
    /// As many lanes of a narrower type of the same kind. `f16` pairs only with `f32`.
    Narrower,
    /// As many lanes of a wider type of the same kind. `f16` pairs only with `f32`.
    Wider,
    /// Another vector with as many bits.
    SameBits,
    /// As many bits, in two or four times as many integer lanes.
    Subdivided,
    /// As many integer lanes of the same width.
    Indices,
    /// The fixed vector of 128 bits with its lane type. It has at least as many.
    Segment,
    /// One to four values of `i8x16`.
    Tables,
    /// The controlling type, or any scalar integer.
    Amount,
    /// `i8` to `i64`.
    ScalarInt,
    /// The type of the operand before it.
    Previous,
    I8,
    I64,
    /// Where a gather or scatter finds its lanes: see `Addresses`.
    Addresses,
    /// The controlling type, where the operand is given at all.
    Passthru,
    /// Two to four values of the controlling type.
    Group,
    /// Whatever the pass that makes the operation needs.
    Unchecked,
    /// No result.
    Nothing,
}

/// What an operation does besides giving its result.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Effect {
    Pure,
    /// Traps on some operands.
    Traps,
    /// Reads memory, and traps unless its flags say `notrap`.
    Loads,
    /// Writes memory, and traps unless its flags say `notrap`.
    Stores,
}

/// Who may use an operation.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Origin {
    /// It extends the stock opcode of this name, which it stands for on scalars.
    Stock,
    /// It is new in this crate.
    New,
    /// It exists only during and after legalization.
    Internal,
}
