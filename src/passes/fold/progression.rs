//! Vectors whose lanes are evenly spaced constants.

use crate::ir::{Node, Op, Side, Signedness, VectorType, View, low_bits, sign_extend};
use cranelift_codegen::ir::{DataFlowGraph, InstructionData, Value};

/// How many operations deep the analysis looks.
const MAX_DEPTH: u32 = 6;

/// Lane `i` is `start + i * stride`, wrapping.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Progression {
    pub start: i64,
    pub stride: i64,
}

impl Progression {
    /// What `index`, of at most `lanes` lanes, is once extended to 64 bits.
    pub fn of(dfg: &DataFlowGraph, index: Value, sign: Signedness, lanes: u32) -> Option<Self> {
        Analysis { dfg, lanes }.extended(index, sign, MAX_DEPTH)
    }

    /// The one that gives these lanes of `width` bits, if they are evenly spaced.
    fn through(lanes: &[u64], width: u32) -> Option<Self> {
        let mut gaps = lanes.windows(2).map(|pair| pair[1].wrapping_sub(pair[0]) & low_bits(width));
        let stride = gaps.next()?;
        gaps.all(|gap| gap == stride)
            .then_some(Self { start: lanes[0] as i64, stride: stride as i64 })
    }

    fn times(self, factor: i64) -> Self {
        Self { start: self.start.wrapping_mul(factor), stride: self.stride.wrapping_mul(factor) }
    }

    fn plus(self, other: Self) -> Self {
        Self {
            start: self.start.wrapping_add(other.start),
            stride: self.stride.wrapping_add(other.stride),
        }
    }
}

struct Analysis<'a> {
    dfg: &'a DataFlowGraph,
    lanes: u32,
}

impl Analysis<'_> {
    /// An extension keeps the spacing only if no lane has wrapped.
    fn extended(&self, value: Value, sign: Signedness, depth: u32) -> Option<Progression> {
        let wrapping = self.wrapping(value, depth)?;
        let width = self.dfg.value_type(value).lane_bits();
        if width == 64 {
            return Some(wrapping);
        }
        let extend = |bits: i64| match sign {
            Signedness::Signed => sign_extend(bits as u64, width),
            Signedness::Unsigned => bits & low_bits(width) as i64,
        };
        let (start, stride) = (extend(wrapping.start), sign_extend(wrapping.stride as u64, width));
        let last = start + stride * i64::from(self.lanes - 1);
        (extend(last) == last).then_some(Progression { start, stride })
    }

    /// Only as many low bits of the answer count as a lane of `value` has.
    fn wrapping(&self, value: Value, depth: u32) -> Option<Progression> {
        if let Some(bits) = self.dfg.constant(value) {
            return Some(Progression { start: bits as i64, stride: 0 });
        }
        let (def, depth) = (self.dfg.value_def_of(value)?, depth.checked_sub(1)?);
        let of = |operand| self.wrapping(operand, depth);
        match def.node {
            Node::Nullary { op: Op::StepVector } => Some(Progression { start: 0, stride: 1 }),
            Node::Unary { op: Op::Ineg, a } => Some(of(a)?.times(-1)),
            Node::Unary { op: Op::Ireduce, a } => of(a),
            Node::Unary { op: Op::Sextend, a } => self.extended(a, Signedness::Signed, depth),
            Node::Unary { op: Op::Uextend, a } => self.extended(a, Signedness::Unsigned, depth),
            Node::Binary { op: Op::Iadd, a, b } => Some(of(a)?.plus(of(b)?)),
            Node::Binary { op: Op::Isub, a, b } => Some(of(a)?.plus(of(b)?.times(-1))),
            Node::Binary { op: Op::Imul, a, b } => Some(of(a)?.times(self.dfg.constant(b)? as i64)),
            Node::Binary { op: Op::Ishl, a, b } => {
                let amount = self.dfg.constant(b)? % u64::from(def.ty.lane_bits());
                Some(of(a)?.times(1 << amount))
            }
            _ if def.ty.is_scalable() => None,
            _ => {
                let lanes =
                    (0..def.ty.lanes() as usize).map(|lane| constant_lane(self.dfg, value, lane));
                Progression::through(&lanes.collect::<Option<Vec<_>>>()?, def.ty.lane_bits())
            }
        }
    }
}

/// One lane of a fixed vector that is built from constants.
pub(super) fn constant_lane(dfg: &DataFlowGraph, mut value: Value, mut lane: usize) -> Option<u64> {
    let ty = dfg.value_type(value);
    // Building a constant takes about one operation for each lane, at most.
    for _ in 0..=ty.lanes() {
        if let Some(bits) = dfg.constant(value) {
            return Some(bits);
        }
        if let InstructionData::UnaryConst { constant_handle, .. } =
            dfg.insts[dfg.sole_producer(value)?]
        {
            let bytes = dfg.constants.get(constant_handle).as_slice();
            let bytes = bytes.chunks(ty.lane_type().bytes() as usize).nth(lane)?;
            return Some(bytes.iter().rfold(0, |bits, &byte| bits << 8 | u64::from(byte)));
        }
        (value, lane) = match dfg.value_def_of(value)?.node {
            Node::Ternary { op: Op::InsertLane, a, b, c } => {
                if dfg.constant(c)? == lane as u64 {
                    return dfg.constant(b);
                }
                (a, lane)
            }
            Node::Unary { op: Op::Repeat, a } => (a, lane % ty.segment().lane_count() as usize),
            Node::Shuffle { a, b, picks } => match picks.side(lane) {
                Side::First => (a, picks.lane(lane)),
                Side::Second => (b, picks.lane(lane)),
            },
            _ => return None,
        };
    }
    None
}
