//! What a mask's definition says about its lanes.

use crate::ir::{Node, Op, VectorType, View, low_bits};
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
