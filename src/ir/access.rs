//! How a memory operation reaches memory.

use cranelift_codegen::ir::{MemFlagsData, Type, Value, types};

/// The flags of a vector load or store, and the type of its lanes in memory.
///
/// [`MemFlagsData`] converts to an access whose lanes are the same in memory as in the vector.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Access {
    pub(crate) flags: MemFlagsData,
    /// The type of one element in memory.
    pub(crate) memory: Type,
    /// Always `None` in a store, which truncates if `memory` is narrower than its lanes.
    pub(crate) extension: Extension,
}

impl Access {
    /// A load that sign-extends each element from the integer type `memory`.
    pub fn sign_extend(flags: MemFlagsData, memory: Type) -> Self {
        Self::new(flags, memory, Extension::Sign)
    }

    /// A load that zero-extends each element from the integer type `memory`.
    pub fn zero_extend(flags: MemFlagsData, memory: Type) -> Self {
        Self::new(flags, memory, Extension::Zero)
    }

    /// A store that truncates each lane to the integer type `memory`.
    pub fn truncate(flags: MemFlagsData, memory: Type) -> Self {
        Self::new(flags, memory, Extension::None)
    }

    pub(crate) fn new(flags: MemFlagsData, memory: Type, extension: Extension) -> Self {
        Self { flags, memory, extension }
    }

    /// Gives an access made from flags alone the lane type of its vector.
    pub(crate) fn of_vector(mut self, ty: Type) -> Self {
        if self.memory.is_invalid() {
            self.memory = ty.lane_type();
        }
        self
    }
}

impl From<MemFlagsData> for Access {
    fn from(flags: MemFlagsData) -> Self {
        Self::new(flags, types::INVALID, Extension::None)
    }
}

/// How a load widens an element to a lane.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Extension {
    /// They have one type.
    None,
    Sign,
    Zero,
    /// The upper bits hold anything. This exists only inside legalization.
    Any,
}

/// Where each lane of a gather or scatter lies.
///
/// A vector of `i64` addresses converts to this.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Addresses {
    /// Lane `i` lies at `pointers[i]`.
    Vector {
        /// A vector of `i64`.
        pointers: Value,
    },
    /// Lane `i` lies at `base + index[i]`, extended to 64 bits and then scaled.
    Indexed {
        /// An `i64`.
        base: Value,
        /// A vector of any integer type.
        index: Value,
        /// How an index is extended.
        sign: Signedness,
        /// What an index counts.
        scale: Scale,
    },
}

impl From<Value> for Addresses {
    fn from(pointers: Value) -> Self {
        Self::Vector { pointers }
    }
}

/// How an integer is extended.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Signedness {
    /// With copies of its top bit.
    Signed,
    /// With zeros.
    Unsigned,
}

/// What the index of a gather or scatter counts.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Scale {
    /// Bytes.
    Bytes,
    /// Elements of the access's type in memory.
    Elements,
}

/// What a masked load or gather gives the lanes that are off.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Passthru {
    Zero,
    /// The lanes of a vector of the result's type.
    Lanes {
        value: Value,
    },
}

impl Passthru {
    pub fn value(self) -> Option<Value> {
        match self {
            Self::Zero => None,
            Self::Lanes { value } => Some(value),
        }
    }
}

impl From<Option<Value>> for Passthru {
    fn from(value: Option<Value>) -> Self {
        value.map_or(Self::Zero, |value| Self::Lanes { value })
    }
}
