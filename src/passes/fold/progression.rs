//! Vectors whose lanes are evenly spaced constants.

use crate::ir::{Node, Op, Signedness, VectorType, View, low_bits, sign_extend};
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
            Node::Ternary { op: Op::InsertLane, .. } | Node::Other { .. } => {
                Progression::through(&self.listed_lanes(value)?, def.ty.lane_bits())
            }
            _ => None,
        }
    }

    /// The lanes of a fixed vector that is a `vconst`, or constants inserted into a splat of one.
    fn listed_lanes(&self, mut value: Value) -> Option<Vec<u64>> {
        let ty = Some(self.dfg.value_type(value)).filter(|ty| !ty.is_scalable())?;
        let mut lanes = vec![None; ty.lanes() as usize];
        for _ in 0..lanes.len() {
            let Node::Ternary { op: Op::InsertLane, a, b, c } = self.dfg.value_def_of(value)?.node
            else {
                break;
            };
            lanes.get_mut(self.dfg.constant(c)? as usize)?.get_or_insert(self.dfg.constant(b)?);
            value = a;
        }
        let beneath = |lane: usize| match self.dfg.insts[self.dfg.sole_producer(value)?] {
            InstructionData::UnaryConst { constant_handle, .. } => {
                let bytes = self.dfg.constants.get(constant_handle).as_slice();
                let bytes = bytes.chunks(ty.lane_type().bytes() as usize).nth(lane)?;
                Some(bytes.iter().rfold(0, |bits, &byte| bits << 8 | u64::from(byte)))
            }
            _ => self.dfg.constant(value),
        };
        lanes.into_iter().enumerate().map(|(lane, bits)| bits.or_else(|| beneath(lane))).collect()
    }
}
