//! Types as the text form spells them.

use crate::opcode_info::Class;
use std::fmt;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Lane {
    Mask,
    Int(u32),
    Float(u32),
}

pub const I64: Lane = Lane::Int(64);
pub const INTS: [Lane; 4] = [Lane::Int(8), Lane::Int(16), Lane::Int(32), I64];
pub const FLOATS: [Lane; 3] = [Lane::Float(16), Lane::Float(32), Lane::Float(64)];

impl Lane {
    pub fn bits(self) -> u32 {
        match self {
            Self::Mask => 1,
            Self::Int(bits) | Self::Float(bits) => bits,
        }
    }

    pub fn bytes(self) -> i64 {
        i64::from(self.bits() / 8)
    }

    pub fn is_float(self) -> bool {
        matches!(self, Self::Float(_))
    }

    pub const fn scalar(self) -> Ty {
        Ty { lane: self, lanes: 1, scalable: false }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Ty {
    pub lane: Lane,
    /// The lane count when `vscale` is 1. A scalar has one.
    pub lanes: u32,
    pub scalable: bool,
}

impl Ty {
    /// Every type of a class.
    pub fn all(class: Class) -> Vec<Ty> {
        let kinds = match class {
            Class::ScalarInt => return INTS.map(Lane::scalar).to_vec(),
            Class::Bytes => return [false, true].map(Self::bytes_of_segments).to_vec(),
            Class::Int => INTS.to_vec(),
            Class::WideInt => INTS[1..].to_vec(),
            Class::FixedPoint => INTS[1..3].to_vec(),
            Class::Float | Class::Real => FLOATS[1..].to_vec(),
            Class::AnyFloat => FLOATS.to_vec(),
            Class::Data => [&INTS[..], &FLOATS].concat(),
            Class::Mask => vec![Lane::Mask],
            Class::Any => [&INTS[..], &FLOATS, &[Lane::Mask]].concat(),
        };
        let shapes = [2, 4, 8, 16].into_iter().flat_map(|lanes| [(lanes, false), (lanes, true)]);
        let with_shape =
            |(lanes, scalable)| kinds.iter().map(move |&lane| Ty { lane, lanes, scalable });
        shapes.flat_map(with_shape).collect()
    }

    /// Sixteen bytes in each 128 bits.
    pub fn bytes_of_segments(scalable: bool) -> Ty {
        Ty { lane: Lane::Int(8), lanes: 16, scalable }
    }

    pub fn with_lane(self, lane: Lane) -> Ty {
        Ty { lane, ..self }
    }

    pub fn is_vector(self) -> bool {
        self.lanes > 1
    }

    pub fn bits(self) -> u32 {
        self.lanes * self.lane.bits()
    }

    /// The lane count on the longest machine.
    pub fn most_lanes(self) -> usize {
        self.lanes as usize * if self.scalable { 16 } else { 1 }
    }
}

impl fmt::Display for Lane {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{}{}", if self.is_float() { 'f' } else { 'i' }, self.bits())
    }
}

impl fmt::Display for Ty {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self.lanes {
            1 => write!(f, "{}", self.lane),
            lanes => write!(f, "{}x{lanes}{}", self.lane, if self.scalable { "xN" } else { "" }),
        }
    }
}
