//! Values as lanes of bits: their text, and their bytes in memory.

use cranelift_codegen::ir::immediates::{Ieee16, Ieee32, Ieee64, Ieee128};
use cranelift_codegen::ir::{Type, types};
use cranelift_scalable::types::{mask_for, scalable};

/// The bits of each lane. A scalar has one lane.
pub type Lanes = Vec<u128>;

/// What one lane holds.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Lane {
    /// A mask's 0 or 1.
    Flag,
    Scalar(Type),
}

/// The make-up of a parameter's type.
#[derive(Clone, Copy)]
pub struct Shape {
    pub lane: Lane,
    /// The number of lanes when `vscale` is 1.
    pub count: u32,
    pub is_scalable: bool,
    /// The type in which the value crosses memory: itself, or integers for a mask.
    pub stored: Type,
}

impl Shape {
    pub fn of(ty: Type) -> Self {
        let counts = [2, 4, 8, 16].into_iter();
        let mut scalable_counts =
            counts.filter(|&count| scalable(types::I8, count).and_then(mask_for) == mask_for(ty));
        let scalable_count = scalable_counts.next();
        let count = scalable_count.unwrap_or(ty.lane_count());
        let container = Type::int((128 / count) as u16).and_then(|int| int.by(ty.lane_count()));
        let (lane, stored) = match container {
            Some(container) if mask_for(ty) == Some(ty) => (Lane::Flag, container),
            _ => (Lane::Scalar(ty.lane_type()), ty),
        };
        Self { lane, count, is_scalable: scalable_count.is_some(), stored }
    }

    pub fn is_vector(self) -> bool {
        self.count > 1
    }

    pub fn lanes(self, vscale: u32) -> usize {
        (if self.is_scalable { self.count * vscale } else { self.count }) as usize
    }
}

impl Lane {
    fn bits(self) -> u32 {
        match self {
            Self::Flag => 1,
            Self::Scalar(ty) => ty.bits(),
        }
    }

    pub fn truncate(self, bits: u128) -> u128 {
        bits & u128::MAX >> (128 - self.bits())
    }

    pub fn is_float(self) -> bool {
        matches!(self, Self::Scalar(ty) if ty.is_float())
    }

    fn fraction_bits(self) -> Option<u32> {
        match self {
            Self::Scalar(types::F16) => Some(10),
            Self::Scalar(types::F32) => Some(23),
            Self::Scalar(types::F64) => Some(52),
            Self::Scalar(types::F128) => Some(112),
            _ => None,
        }
    }

    pub fn is_nan(self, bits: u128) -> bool {
        let Some(fraction_bits) = self.fraction_bits() else { return false };
        let magnitude = self.truncate(u128::MAX) >> 1;
        bits & magnitude > magnitude >> fraction_bits << fraction_bits
    }

    pub fn is_quiet_nan(self, bits: u128) -> bool {
        self.is_nan(bits) && self.fraction_bits().is_some_and(|count| bits >> (count - 1) & 1 == 1)
    }

    /// Reads a number in Cranelift's syntax, or a float in decimal.
    pub fn parse(self, text: &str) -> Option<u128> {
        match self {
            Self::Flag => parse_integer(text).filter(|&bits| bits <= 1),
            Self::Scalar(ty) if ty.is_float() => parse_hex_float(ty, text).or_else(|| match ty {
                types::F32 => text.parse::<f32>().ok().map(|value| value.to_bits().into()),
                _ => from_f64(ty, text.parse().ok()?),
            }),
            Self::Scalar(_) => {
                let bits = parse_integer(text)?;
                let fits = bits == self.truncate(bits) || bits as i128 == self.signed(bits);
                fits.then(|| self.truncate(bits))
            }
        }
    }

    /// The bits of a whole number, unless it is one that an `f16` does not hold.
    pub fn integer(self, number: i128) -> Option<u128> {
        if self.is_float() { self.parse(&format!("{number}.0")) } else { Some(number as u128) }
    }

    fn signed(self, bits: u128) -> i128 {
        let unused = 128 - self.bits();
        (bits << unused) as i128 >> unused
    }

    pub fn show(self, bits: u128) -> String {
        match self {
            Self::Flag => bits.to_string(),
            Self::Scalar(types::F16) => Ieee16::with_bits(bits as u16).to_string(),
            Self::Scalar(types::F32) if self.is_nan(bits) => {
                Ieee32::with_bits(bits as u32).to_string()
            }
            Self::Scalar(types::F64) if self.is_nan(bits) => {
                Ieee64::with_bits(bits as u64).to_string()
            }
            Self::Scalar(types::F32) => format!("{:?}", f32::from_bits(bits as u32)),
            Self::Scalar(types::F64) => format!("{:?}", f64::from_bits(bits as u64)),
            Self::Scalar(types::F128) => Ieee128::with_bits(bits).to_string(),
            Self::Scalar(_) => self.signed(bits).to_string(),
        }
    }

    /// A value that depends on `seed` alone. A quarter of the integers lie at an edge.
    pub fn random(self, seed: u64, below: Option<u64>) -> u128 {
        let bits = mix(seed);
        let top = 1 << (self.bits() - 1);
        match (self, below) {
            (Self::Scalar(ty), _) if ty.is_float() => {
                let eighths = (bits % 1024) as f64 - 512.0;
                from_f64(ty, below.map_or(eighths / 8.0, |n| (bits % n) as f64)).unwrap_or(0)
            }
            (_, Some(below)) => (bits % below).into(),
            (Self::Scalar(_), None) if bits.is_multiple_of(4) => {
                [0, 1, u128::MAX, top, top - 1][(bits >> 2) as usize % 5]
            }
            (_, None) => u128::from(mix(!bits)) << 64 | u128::from(mix(bits)),
        }
    }
}

/// The finalizer of SplitMix64.
pub fn mix(seed: u64) -> u64 {
    let bits = seed.wrapping_add(0x9e37_79b9_7f4a_7c15);
    let bits = (bits ^ bits >> 30).wrapping_mul(0xbf58_476d_1ce4_e5b9);
    let bits = (bits ^ bits >> 27).wrapping_mul(0x94d0_49bb_1331_11eb);
    bits ^ bits >> 31
}

/// Reads a decimal or hexadecimal integer, in two's complement.
pub fn parse_integer(text: &str) -> Option<u128> {
    let digits = text.strip_prefix(['-', '+']).unwrap_or(text).replace('_', "");
    let magnitude = match digits.strip_prefix("0x") {
        Some(digits) => u128::from_str_radix(digits, 16).ok()?,
        None => digits.parse().ok()?,
    };
    Some(if text.starts_with('-') { magnitude.wrapping_neg() } else { magnitude })
}

fn parse_hex_float(ty: Type, text: &str) -> Option<u128> {
    Some(match ty {
        types::F16 => text.parse::<Ieee16>().ok()?.bits().into(),
        types::F32 => text.parse::<Ieee32>().ok()?.bits().into(),
        types::F64 => text.parse::<Ieee64>().ok()?.bits().into(),
        _ => text.parse::<Ieee128>().ok()?.bits(),
    })
}

/// The bits of `value` as a float of type `ty`, if that holds it exactly.
fn from_f64(ty: Type, value: f64) -> Option<u128> {
    match ty {
        types::F64 => Some(value.to_bits().into()),
        types::F32 if f64::from(value as f32) == value => Some((value as f32).to_bits().into()),
        _ => parse_hex_float(ty, &Ieee64::with_float(value).to_string()),
    }
}

/// Lays lanes of type `ty` out as the machines that we run on do, low byte first.
pub fn to_bytes(lanes: &[u128], ty: Type) -> Vec<u8> {
    let width = ty.lane_type().bytes() as usize;
    let mut bytes = Vec::with_capacity(lanes.len() * width);
    lanes.iter().for_each(|lane| bytes.extend_from_slice(&lane.to_le_bytes()[..width]));
    bytes
}

pub fn from_bytes(bytes: &[u8], ty: Type) -> Lanes {
    let lane = |chunk: &[u8]| {
        let mut wide = [0; 16];
        wide[..chunk.len()].copy_from_slice(chunk);
        u128::from_le_bytes(wide)
    };
    bytes.chunks_exact(ty.lane_type().bytes() as usize).map(lane).collect()
}
