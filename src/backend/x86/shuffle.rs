//! Finds the controls of `vpshufb` for work that only moves bytes.

use super::constant::Constant;
use crate::ir::{Node, Op, View};
use cranelift_codegen::ir::{DataFlowGraph, Value};

/// The control byte that gives zero.
const ZERO: u8 = 0x80;

/// How far the search goes, which is enough for eight terms.
const DEEPEST: u32 = 5;

/// A vector whose lanes each hold bytes of the same lane of `source`, and zeros.
#[derive(Clone, Copy)]
struct Moved {
    source: Value,
    /// Where each byte of a lane comes from.
    bytes: [Option<u8>; 8],
}

/// The operand and the control of a shuffle that gives `a | b`.
pub fn union(dfg: &DataFlowGraph, a: Value, b: Value) -> Option<(Value, Constant)> {
    let width = dfg.value_type(a).lane_type().bytes() as u8;
    let Moved { source, bytes } = Moved::of(dfg, a, width, 0).or(Moved::of(dfg, b, width, 0))?;
    let control = |at: u64| {
        let (lane, byte) = (at as u8 % 16 / width, at as u8 % width);
        bytes[usize::from(byte)].map_or(ZERO, |from| lane * width + from).into()
    };
    Some((source, Constant::from_lanes(1, control)))
}

impl Moved {
    /// `value`, with lanes of `width` bytes, traced back as far as it only moves bytes.
    fn of(dfg: &DataFlowGraph, value: Value, width: u8, depth: u32) -> Self {
        let unmoved = Self::from_fn(value, width, Some);
        Self::traced(dfg, value, width, depth).unwrap_or(unmoved)
    }

    fn traced(dfg: &DataFlowGraph, value: Value, width: u8, depth: u32) -> Option<Self> {
        let def = dfg.value_def_of(value).filter(|_| depth < DEEPEST)?;
        let Node::Binary { op, a, b } = def.node else { return None };
        let trace = |operand| Self::of(dfg, operand, width, depth + 1);
        if op == Op::Bor {
            return trace(a).or(trace(b));
        }
        let constant = dfg.constant(b)?;
        let mask = &constant.to_le_bytes()[..width.into()];
        let shift = constant.is_multiple_of(8).then(|| (constant / 8 % u64::from(width)) as u8);
        Some(match op {
            Op::Band if mask.iter().all(|byte| matches!(byte, 0 | 0xff)) => {
                trace(a).picked(width, |at| Some(at).filter(|_| mask[usize::from(at)] != 0))
            }
            Op::Ishl => shift.map(|shift| trace(a).picked(width, |at| at.checked_sub(shift)))?,
            Op::Ushr => shift.map(|shift| trace(a).picked(width, |at| Some(at + shift)))?,
            _ => return None,
        })
    }

    fn from_fn(source: Value, width: u8, byte: impl Fn(u8) -> Option<u8>) -> Self {
        let bytes =
            core::array::from_fn(|at| Some(at as u8).filter(|&at| at < width).and_then(&byte));
        Self { source, bytes }
    }

    /// The vector whose byte `at` is this one's byte `from(at)`, or zero.
    fn picked(self, width: u8, from: impl Fn(u8) -> Option<u8>) -> Self {
        Self::from_fn(self.source, width, |at| *self.bytes.get(usize::from(from(at)?))?)
    }

    /// The bitwise or of two, if no byte is in both.
    fn or(mut self, other: Self) -> Option<Self> {
        for (own, added) in self.bytes.iter_mut().zip(other.bytes) {
            if own.is_some() && added.is_some() {
                return None;
            }
            *own = own.or(added);
        }
        Some(self).filter(|_| self.source == other.source)
    }
}

/// Records that are stored with fields of records that were loaded.
#[derive(Clone, Copy, Debug)]
pub struct Rearrangement {
    /// The bytes of a field.
    width: u8,
    /// The fields of a loaded record, and of a stored one.
    counts: (u8, u8),
    /// The loaded field that each stored one is.
    fields: [u8; 4],
}

impl Rearrangement {
    /// The one that stores `values`, if all are results of one instruction.
    pub fn of(dfg: &DataFlowGraph, values: &[Value]) -> Option<Self> {
        let loaded = dfg.inst_results(dfg.value_def(values[0]).inst()?);
        let mut fields = [0; 4];
        for (field, value) in fields.iter_mut().zip(values) {
            *field = loaded.iter().position(|result| result == value)? as u8;
        }
        let width = dfg.value_type(values[0]).lane_type().bytes() as u8;
        Some(Self { width, counts: (loaded.len() as u8, values.len() as u8), fields })
    }

    /// The control for every 16 bytes, if they hold as many whole records before as after.
    pub fn common_control(self) -> Option<Constant> {
        let (loaded, stored) = self.counts;
        (loaded == stored && 16 % (loaded * self.width) == 0).then(|| self.control(0, 0))?
    }

    /// The control that takes from the loaded 16 bytes numbered `from` what the stored ones
    /// numbered `to` have of them, if they have any.
    pub fn control(self, to: u64, from: u64) -> Option<Constant> {
        let [width, loaded, stored] = [self.width, self.counts.0, self.counts.1].map(u64::from);
        let source = |at: u64| {
            let (element, byte) = ((to * 16 + at) / width, at % width);
            let field = u64::from(self.fields[(element % stored) as usize]);
            let source = (element / stored * loaded + field) * width + byte;
            (source / 16 == from).then_some(source % 16)
        };
        let control = |at| source(at % 16).unwrap_or(ZERO.into());
        (0..16).any(|at| source(at).is_some()).then(|| Constant::from_lanes(1, control))
    }
}
