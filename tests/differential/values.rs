//! The values that operands take.

use crate::common::random::Random;
use crate::types::Lane;
use cranelift_codegen::ir::immediates::{Ieee16, Ieee32, Ieee64};

/// Which values of its type an operand takes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Range {
    /// Edges and random bits.
    Any,
    /// Numbers that no division or conversion traps on, and whose float sums are exact.
    Tame,
    /// Integers around the ends of a vector with this many lanes, and of the type.
    Index(u32),
    /// Integers that are mostly below this.
    Below(u32),
}

/// The bits of a value.
pub fn draw(random: &mut Random, lane: Lane, range: Range) -> u64 {
    let bits = match (lane, range) {
        (Lane::Mask, _) => random.bits(),
        (Lane::Int(_), Range::Any) => integer(random, lane.bits()),
        (Lane::Int(bits), Range::Tame) => match integer(random, bits) & ones(bits) {
            trapping if trapping == 0 || trapping == ones(bits) => 3,
            tame => tame,
        },
        (Lane::Int(bits), Range::Below(_)) if random.one_in(5) => integer(random, bits),
        (Lane::Int(_), Range::Below(limit)) => random.below(limit).into(),
        (Lane::Int(bits), Range::Index(lanes)) => {
            let lanes = u64::from(lanes);
            let far =
                [0, 0, 0, lanes, lanes, 3 * lanes, 16 * lanes, 64, 256, 1 << 32, 1 << (bits - 1)];
            random.pick(&far).wrapping_add(random.below(7)).wrapping_sub(3)
        }
        (Lane::Float(_), Range::Tame) => from_f64(lane, (1 + random.below(1000)) as f64 / 8.0),
        (Lane::Float(_), _) => float(random, lane),
    };
    bits & ones(lane.bits())
}

pub fn ones(width: u32) -> u64 {
    u64::MAX >> (64 - width)
}

fn integer(random: &mut Random, width: u32) -> u64 {
    let power = 1u64 << random.below(width);
    let sign = 1 << (width - 1);
    match random.below(8) {
        0 | 1 => random.pick(&[0, 1, u64::MAX, sign, sign - 1, sign + 1, width.into()]),
        2 => random.below(36u64).wrapping_sub(18),
        // Around the limits of narrower lanes, and of immediates.
        3 => {
            let limit: u64 = 1 << random.pick(&[7, 8, 15, 16, 31, 32]);
            random
                .pick(&[limit, limit.wrapping_neg()])
                .wrapping_add(random.below(3))
                .wrapping_sub(1)
        }
        4 => random.pick(&[power, power - 1, power.wrapping_neg(), !power]),
        5 => random.bits() & (power - 1),
        _ => random.bits(),
    }
}

fn float(random: &mut Random, lane: Lane) -> u64 {
    let fraction_bits = match lane.bits() {
        16 => 10,
        32 => 23,
        _ => 52,
    };
    let infinity = ones(lane.bits() - 1) & !ones(fraction_bits);
    let quiet_nan = infinity | 1 << (fraction_bits - 1);
    let magnitude = match random.below(8) {
        0 => random.pick(&[0, 0, infinity, quiet_nan]),
        1 => random.pick(&[1, ones(fraction_bits), 1 << fraction_bits, infinity - 1, infinity + 1]),
        _ if lane.bits() == 16 => random.bits(),
        2 | 3 => from_f64(lane, random.pick(&[0.5, 1.0, 1.5, 2.0, 2.5, 3.5, 0.125, 31.0])),
        // Around the limits of integers and of narrower floats.
        4 => {
            let exponent =
                random.pick(&[-149, -126, -25, -24, -14, 7, 8, 15, 16, 23, 31, 32, 52, 63, 64]);
            (from_f64(lane, 2f64.powi(exponent)) + random.below(3)).saturating_sub(1)
        }
        // Halfway between two narrower floats, or nearly.
        5 => {
            let dropped = if lane.bits() == 32 { 13 } else { 29 };
            let near = from_f64(lane, random.below(70_000) as f64 / 3.0) & !ones(dropped);
            (near | 1 << (dropped - 1)) + random.below(3) - 1
        }
        6 => from_f64(lane, random.below(1 << 20) as f64 / 1000.0),
        _ => random.bits(),
    };
    magnitude ^ random.below(2) << (lane.bits() - 1)
}

pub fn signalling_nan(random: &mut Random, lane: Lane) -> u64 {
    let sign = random.below(2) << (lane.bits() - 1);
    sign | from_f64(lane, f64::INFINITY) | (1 + random.below(0xffff))
}

fn from_f64(lane: Lane, value: f64) -> u64 {
    match lane.bits() {
        32 => (value as f32).to_bits().into(),
        _ => value.to_bits(),
    }
}

/// A value as both a constant instruction and a `; run:` line spell it.
pub fn literal(lane: Lane, bits: u64) -> String {
    match lane {
        Lane::Float(16) => Ieee16::with_bits(bits as u16).to_string(),
        Lane::Float(32) => Ieee32::with_bits(bits as u32).to_string(),
        Lane::Float(_) => Ieee64::with_bits(bits).to_string(),
        _ if bits < 1000 => bits.to_string(),
        _ => format!("{bits:#x}"),
    }
}
