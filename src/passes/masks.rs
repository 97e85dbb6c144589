//! What a mask's definition says about its lanes.

use crate::ir::{Def, Node, Op, VectorType, View, low_bits};
use cranelift_codegen::ir::{DataFlowGraph, Value};

/// The lanes of a constant mask of fixed width, with lane `k` as bit `k`.
pub(super) fn constant_lanes(dfg: &DataFlowGraph, mask: Value) -> Option<u64> {
    let def = dfg.value_def_of(mask).filter(|def| !def.ty.is_scalable())?;
    match def.node {
        Node::Nullary { op: Op::MaskTrue } => Some(low_bits(def.ty.lanes())),
        Node::Nullary { op: Op::MaskFalse } => Some(0),
        Node::MaskConst { bits } => Some(bits),
        _ => None,
    }
}

/// How many lanes a `lane_mask` of constants turns on, if it has that many.
pub(super) fn first_lanes(dfg: &DataFlowGraph, def: &Def) -> Option<u64> {
    let Node::Binary { op: Op::LaneMask, a: index, b: limit } = def.node else { return None };
    Some(dfg.constant(limit)?.saturating_sub(dfg.constant(index)?))
}

/// The lane that is on, if the mask is a constant with exactly one.
pub(super) fn only_lane(dfg: &DataFlowGraph, mask: Value) -> Option<u32> {
    let def = dfg.value_def_of(mask)?;
    match def.node {
        Node::MaskConst { bits } => bits.is_power_of_two().then(|| bits.ilog2()),
        _ => (first_lanes(dfg, &def)? == 1).then_some(0),
    }
}
