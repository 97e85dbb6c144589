//! Builds vector constants whose lanes differ.

use super::types::MAX_VSCALE;
use super::{Def, Node, Op, Packing, Picks, Side, VectorType};
use cranelift_codegen::cursor::FuncCursor;
use cranelift_codegen::ir::types::I64;
use cranelift_codegen::ir::{InstBuilder, Type, Value};

/// The last operation that makes a `ty` with the bits of `lanes`, which are those when `vscale`
/// is 1. The operations before it are inserted. A scalable constant must [repeat](repeats).
pub(crate) fn vector_constant(cursor: &mut FuncCursor, ty: Type, lanes: &[u64]) -> Def {
    debug_assert!(lanes.len() == ty.lanes() as usize && lanes.len() <= MAX_VSCALE as usize);
    let scalar =
        |cursor: &mut FuncCursor, ty, bits| Def::new(ty, Node::Const { bits }).value(cursor.ins());
    let is_uniform = lanes.iter().all(|&lane| lane == lanes[0]);
    if is_uniform || ty.packing() == Packing::Unpacked {
        let a = scalar(cursor, ty.lane_type(), lanes[0]);
        let mut def = Def::new(ty, Node::Unary { op: Op::Splat, a });
        for (index, &lane) in (0..).zip(lanes).filter(|(_, lane)| **lane != lanes[0]) {
            let a = def.value(cursor.ins());
            let (b, c) = (scalar(cursor, ty.lane_type(), lane), scalar(cursor, I64, index));
            def = Def::new(ty, Node::Ternary { op: Op::InsertLane, a, b, c });
        }
        return def;
    }

    let count = segment_lanes(ty);
    let repeated = |cursor: &mut FuncCursor, lanes| {
        Def::new(ty, Node::Unary { op: Op::Repeat, a: segment(cursor, ty.lane_type(), lanes) })
    };
    let mut def = repeated(cursor, &lanes[..count]);
    for (number, own) in lanes.chunks(count).enumerate().filter(|(_, own)| **own != lanes[..count])
    {
        let a = def.value(cursor.ins());
        let b = repeated(cursor, own).value(cursor.ins());
        let side = |i| if i / count == number { Side::Second } else { Side::First };
        let picks = Picks::from_sides(lanes.len(), |i| (side(i), i));
        def = Def::new(ty, Node::Shuffle { a, b, picks });
    }
    def
}

/// Whether these lanes of a scalable `ty` mean the same at every vector length.
pub(super) fn repeats(ty: Type, lanes: &[u64]) -> bool {
    let period = if ty.packing() == Packing::Unpacked { 1 } else { segment_lanes(ty) };
    lanes.iter().zip(&lanes[period..]).all(|(earlier, later)| earlier == later)
}

/// How many lanes of `ty` make 128 bits.
pub(crate) fn segment_lanes(ty: Type) -> usize {
    ty.segment().lane_count() as usize
}

/// A stock constant of 128 bits.
pub(crate) fn segment(cursor: &mut FuncCursor, lane: Type, lanes: &[u64]) -> Value {
    let bytes = |bits: &u64| bits.to_le_bytes().into_iter().take(lane.bytes() as usize);
    let data: Vec<u8> = lanes.iter().flat_map(bytes).collect();
    let constant = cursor.func.dfg.constants.insert(data.into());
    cursor.ins().vconst(lane.with_lanes(lanes.len() as u32), constant)
}
