//! Scalable vector types and masks.
//!
//! `I32X4XN` has `4 * vscale` lanes of `i32`, and `I1X4XN` is the mask with as
//! many lanes. Each is an ordinary [`Type`], so it can be given to a variable,
//! a block parameter or a signature.
//!
//! Cranelift's `Type` is closed, so `T x N x vscale` travels as the fixed type
//! `T x 16N`, its size on the longest SVE machine, and a mask has `i128` lanes.
//! Fixed vectors therefore stop at 16 lanes. [`Type::bytes`] gives room enough
//! for a scalable vector on any machine.
//!
//! `cranelift_codegen::ir::types` has constants of the same names for Cranelift's own
//! dynamic types. They are other types, and cannot be mixed with these.

use core::fmt;
use cranelift_codegen::ir::Type;
use cranelift_codegen::ir::types::{F16, F32, F64, I8, I16, I32, I64, I128};

/// The largest `vscale` of any machine.
pub(crate) const MAX_VSCALE: u32 = 16;

/// The width of a vector register when `vscale` is 1.
pub(crate) const GRANULE_BITS: u32 = 128;

/// The lane type of masks.
pub(crate) const I1: Type = I128;

/// Every lane type.
pub(crate) const LANE_TYPES: [Type; 8] = [I8, I16, I32, I64, F16, F32, F64, I1];

/// Every lane count of a fixed vector, or of a scalable one when `vscale` is 1.
pub(crate) const LANE_COUNTS: [u32; 4] = [2, 4, 8, 16];

/// [`Type::by`], which is not a `const fn`.
const fn by(lane: Type, count: u32) -> Type {
    // SAFETY: `Type` is one `u16` with no invariant, and `transmute` checks that the sizes agree.
    // A test below compares the encoding with Cranelift's.
    unsafe {
        let bits = core::mem::transmute::<Type, u16>(lane) + 16 * count.ilog2() as u16;
        core::mem::transmute::<u16, Type>(bits)
    }
}

macro_rules! vector_types {
    ($($lane:ident * $scale:tt: $($name:ident)*;)*) => {
        $(vector_types!(@row $lane $scale $($name)*);)*
    };
    (@row $lane:ident $scale:tt $x2:ident $x4:ident $x8:ident $x16:ident) => {
        vector_types!(@each $lane $scale $x2 2 $x4 4 $x8 8 $x16 16);
    };
    (@each $lane:ident $scale:tt $($name:ident $count:literal)*) => {$(
        #[doc = concat!("`", $count, vector_types!(@doc $scale), "` lanes of `", stringify!($lane), "`.")]
        pub const $name: Type = by($lane, $count * $scale);
    )*};
    (@doc 1) => { "" };
    (@doc MAX_VSCALE) => { " * vscale" };
}

vector_types! {
    I8 * MAX_VSCALE: I8X2XN I8X4XN I8X8XN I8X16XN;
    I16 * MAX_VSCALE: I16X2XN I16X4XN I16X8XN I16X16XN;
    I32 * MAX_VSCALE: I32X2XN I32X4XN I32X8XN I32X16XN;
    I64 * MAX_VSCALE: I64X2XN I64X4XN I64X8XN I64X16XN;
    F16 * MAX_VSCALE: F16X2XN F16X4XN F16X8XN F16X16XN;
    F32 * MAX_VSCALE: F32X2XN F32X4XN F32X8XN F32X16XN;
    F64 * MAX_VSCALE: F64X2XN F64X4XN F64X8XN F64X16XN;
    I1 * MAX_VSCALE: I1X2XN I1X4XN I1X8XN I1X16XN;
    I1 * 1: I1X2 I1X4 I1X8 I1X16;
}

/// The type with `lanes * vscale` lanes of `lane`.
///
/// Gives `None` unless `lanes` is 2, 4, 8 or 16 and `lane` is an integer or a
/// float of at most 64 bits.
pub fn scalable(lane: Type, lanes: u32) -> Option<Type> {
    let valid = lane != I1 && LANE_TYPES.contains(&lane) && LANE_COUNTS.contains(&lanes);
    valid.then(|| by(lane, lanes * MAX_VSCALE))
}

/// The mask with as many lanes as `vector`, or `None` if that is no vector.
pub fn mask_for(vector: Type) -> Option<Type> {
    vector.is_known_vector().then(|| vector.mask())
}

/// How a vector type fills registers.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Packing {
    /// Less than one register: each lane lies in a wider container.
    Unpacked,
    /// Exactly one register, as every mask does.
    Packed,
    /// Several registers.
    Split,
}

/// What a [`Type`] means to this crate. Methods that give a type keep whether
/// it is scalable.
pub(crate) trait VectorType: Copy {
    /// Whether this is a vector or mask type of our IR.
    fn is_known_vector(self) -> bool;
    /// Whether this is a vector type that stock Cranelift cannot be given.
    fn is_carrier(self) -> bool;
    fn is_scalable(self) -> bool;
    fn is_mask(self) -> bool;
    fn has_int_lanes(self) -> bool;
    fn has_float_lanes(self) -> bool;
    /// The lane count when `vscale` is 1. A scalar has one lane.
    fn lanes(self) -> u32;
    /// The lane count on a machine with this `vscale`.
    fn lanes_at(self, vscale: u32) -> u32;
    /// The width in bits when `vscale` is 1.
    fn granule_bits(self) -> u32;
    fn packing(self) -> Packing;
    /// The integer vector that fills one register with this many lanes.
    fn container(self) -> Type;
    /// This many lanes of another lane type.
    fn with_lane(self, lane: Type) -> Type;
    /// Another number of these lanes.
    fn with_lanes(self, lanes: u32) -> Type;
    /// The mask with this many lanes.
    fn mask(self) -> Type;
    /// The fixed type that this is when `vscale` is 1.
    fn pinned(self) -> Type;
    /// The fixed vector of 128 bits with these lanes. Any type but a vector of data is itself.
    fn segment(self) -> Type;
    /// Shows the type as the text form spells it.
    fn name(self) -> TypeName;
}

impl VectorType for Type {
    fn is_known_vector(self) -> bool {
        self.is_vector() && LANE_TYPES.contains(&self.lane_type())
    }

    fn is_carrier(self) -> bool {
        self.is_vector() && self.bits() != GRANULE_BITS
    }

    fn is_scalable(self) -> bool {
        self.lane_count() > MAX_VSCALE
    }

    fn is_mask(self) -> bool {
        self.is_vector() && self.lane_type() == I1
    }

    fn has_int_lanes(self) -> bool {
        self.lane_type().is_int() && !self.is_mask()
    }

    fn has_float_lanes(self) -> bool {
        self.lane_type().is_float()
    }

    fn lanes(self) -> u32 {
        self.lanes_at(1)
    }

    fn lanes_at(self, vscale: u32) -> u32 {
        if self.is_scalable() { self.lane_count() / MAX_VSCALE * vscale } else { self.lane_count() }
    }

    fn granule_bits(self) -> u32 {
        self.lanes() * self.lane_bits()
    }

    fn packing(self) -> Packing {
        match self.granule_bits() {
            _ if self.is_mask() => Packing::Packed,
            ..GRANULE_BITS => Packing::Unpacked,
            GRANULE_BITS => Packing::Packed,
            _ => Packing::Split,
        }
    }

    fn container(self) -> Type {
        self.with_lane(match self.lanes() {
            16 => I8,
            8 => I16,
            4 => I32,
            _ => I64,
        })
    }

    fn with_lane(self, lane: Type) -> Type {
        lane.by(self.lane_count()).unwrap_or(lane)
    }

    fn with_lanes(self, lanes: u32) -> Type {
        debug_assert!(LANE_COUNTS.contains(&lanes));
        let scale = if self.is_scalable() { MAX_VSCALE } else { 1 };
        by(self.lane_type(), lanes * scale)
    }

    fn mask(self) -> Type {
        self.with_lane(I1)
    }

    fn pinned(self) -> Type {
        if self.is_scalable() { by(self.lane_type(), self.lanes()) } else { self }
    }

    fn segment(self) -> Type {
        if !self.is_known_vector() || self.is_mask() {
            return self;
        }
        by(self.lane_type(), GRANULE_BITS / self.lane_bits())
    }

    fn name(self) -> TypeName {
        TypeName(self)
    }
}

/// A type that displays as the text form spells it.
#[derive(Clone, Copy)]
pub(crate) struct TypeName(Type);

impl fmt::Display for TypeName {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let ty = self.0;
        if ty.is_invalid() {
            return f.write_str("an invalid type");
        }
        if !ty.is_known_vector() {
            return write!(f, "{ty}");
        }
        let suffix = if ty.is_scalable() { "xN" } else { "" };
        if ty.is_mask() {
            write!(f, "i1x{}{suffix}", ty.lanes())
        } else {
            write!(f, "{}x{}{suffix}", ty.lane_type(), ty.lanes())
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn constants_agree_with_cranelift() {
        for lane in LANE_TYPES {
            for count in [2, 4, 8, 16, 32, 64, 128, 256] {
                assert_eq!(Some(by(lane, count)), lane.by(count));
            }
        }
    }

    #[test]
    fn names_hide_the_carrier() {
        let names = [I64X16XN, F16X2XN, I1X4XN, I1X16, I8X2XN.pinned(), I128];
        assert_eq!(
            names.map(|ty| ty.name().to_string()),
            ["i64x16xN", "f16x2xN", "i1x4xN", "i1x16", "i8x2", "i128"]
        );
    }

    #[test]
    fn constructors_refuse_what_has_no_type() {
        assert_eq!(scalable(F32, 4), Some(F32X4XN));
        assert_eq!(scalable(I32, 32), None);
        assert_eq!(scalable(I128, 2), None);
        assert_eq!(mask_for(F64X8XN), Some(I1X8XN));
        assert_eq!(mask_for(I32), None);
    }
}
