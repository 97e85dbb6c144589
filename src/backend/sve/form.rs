//! What a row of `isle/sve/instructions.txt` says.

use crate::backend::native::{Reg, Regs};
use crate::ir::{Scale, Signedness};
use cranelift_codegen::ir::Type;

include!(concat!(env!("OUT_DIR"), "/sve_instructions.rs"));

/// The most operands that a row has, sizes included.
pub(super) const MAX_OPERANDS: usize = 9;

/// The width of a lane, a scalar or an element in memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) enum Size {
    B,
    H,
    S,
    D,
}

impl Size {
    pub const ALL: [Size; 4] = [Size::B, Size::H, Size::S, Size::D];

    /// The size of a lane type of at most 64 bits.
    pub fn of(ty: Type) -> Size {
        Self::ALL[ty.log2_lane_bits() as usize - 3]
    }

    pub fn bytes(self) -> u32 {
        1 << self as u32
    }

    pub fn bits(self) -> u32 {
        8 * self.bytes()
    }
}

/// How a scalar access extends and scales its index: the manual's `option` and `S` fields.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Indexing(pub(super) u8);

impl Indexing {
    /// With no sign, the index has 64 bits.
    pub fn new(sign: Option<Signedness>, scale: Scale) -> Self {
        let option = match sign {
            Some(Signedness::Unsigned) => 0b010,
            None => 0b011,
            Some(Signedness::Signed) => 0b110,
        };
        Self(option << 1 | u8::from(scale == Scale::Elements))
    }
}

/// What a constructor or the emitter gives for one operand.
#[derive(Clone, Debug)]
pub(super) enum Arg {
    Register(Reg),
    Group(Regs),
    Value(i64),
}

macro_rules! args_from {
    ($($name:ident: $ty:ty => $arg:expr,)*) => {
        $(impl From<$ty> for Arg {
            fn from($name: $ty) -> Arg {
                $arg
            }
        })*
    };
}

args_from! {
    reg: Reg => Arg::Register(reg),
    regs: Regs => Arg::Group(regs),
    value: i64 => Arg::Value(value),
    value: u64 => Arg::Value(value as i64),
    size: &Size => Arg::Value(*size as i64),
    sign: &Signedness => Arg::Value((*sign == Signedness::Signed).into()),
    scale: &Scale => Arg::Value((*scale == Scale::Elements).into()),
    indexing: Indexing => Arg::Value(indexing.0.into()),
}

/// One of a row's two sizes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Which {
    T,
    U,
}

/// The letter that a register starts with in the table.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[rustfmt::skip]
pub(super) enum Bank { X, W, R, E, Z, V, F, Q, D, S, P }

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Role {
    Read,
    /// Read, and one of p0-p7.
    Governing,
    Written,
    Overwritten,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Register {
    pub bank: Bank,
    pub role: Role,
    /// What sizes a register of the banks `R` and `F`.
    pub size: Which,
    /// How many consecutive registers it stands for.
    pub count: u8,
    /// Whether number 31 is the stack pointer, rather than zero.
    pub takes_sp: bool,
}

/// What an operand's value means.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Kind {
    Size(Which),
    Register(Register),
    /// A multiple of `unit`, or else of the bytes of U.
    Number {
        signed: bool,
        width: u32,
        unit: Option<i64>,
    },
    Choice(&'static [(&'static str, u32)]),
    /// A sign that is spelled `s` or not at all.
    S,
    /// A sign that is spelled `s` or `u`.
    Su,
    /// Whether an extended index is scaled by U.
    Scale,
    /// Whether a 64-bit index is.
    LslScale,
    Indexing,
    /// 1 to 16.
    Count,
    /// A lane among the low 128 bits.
    Lane,
    /// A scalar's shift.
    Amount,
    /// The same, as the bit field that a left shift moves.
    Lsl,
    /// A lane's shift, encoded with its size.
    Left,
    Right,
    /// The eight bits of a float immediate.
    Float,
    /// Twelve bits, shifted by 0 or 12.
    Imm12,
    /// A logical immediate, repeated to 64 bits.
    Bitmask,
}

/// A part of the syntax.
pub(super) enum Piece {
    Text(&'static str),
    Operand(usize),
    /// T, times two to this power.
    Lane(isize),
    Arrangement,
    Element,
    ScalarElement,
    ElementShift,
    /// A label or a symbol.
    Target,
}

/// Where the bits of a field come from.
pub(super) enum Source {
    Operand(usize),
    IsDouble(Which),
    FloatType(Which),
    SizeBit,
    /// A size, complemented if this operand is signed.
    LoadType(Which, usize),
}

/// The `width` bits of a source from `low` up, placed `at` a bit of the instruction.
pub(super) struct Field {
    pub at: u32,
    pub width: u32,
    pub low: u32,
    pub inverted: bool,
    pub source: Source,
}

pub(super) struct Row {
    pub fixed: u32,
    pub fields: &'static [Field],
    pub operands: &'static [Kind],
    pub syntax: &'static [Piece],
    #[cfg(test)]
    pub sizes: &'static str,
}
