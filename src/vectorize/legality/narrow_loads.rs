//! Finds the widening loads that 128-bit code has no instruction for.
//!
//! To load four bytes as an `i32x4`, it puts an `i32` into lane 0 and widens the low half twice.
//! As a load of an `i8x4`, those of several iterations become one.

use super::body::Body;
use crate::ir::{Op, Side, Signedness};
use crate::vectorize::graph::{Expr, Graph, Half, Kind, SegmentOp};
use cranelift_codegen::ir::Type;

pub(super) fn find_widening_loads(graph: &mut Graph, body: &mut Body) {
    let is_widening =
        |&expr: &Expr| matches!(graph.kind(expr), Kind::Segment(SegmentOp::Widen(..), ..));
    if !body.live(graph).iter().any(is_widening) {
        return;
    }
    let (mut changed, mut retyped) = (body.clone(), Vec::new());
    changed.rewrite(graph, |graph, expr, kind| {
        let Kind::Segment(SegmentOp::Widen(sign, Half::Low), mut source, _) = kind else {
            return None;
        };
        while let Kind::Segment(op, inner, _) = graph.kind(source)
            && op == SegmentOp::Widen(sign, Half::Low)
        {
            source = inner;
        }
        let ty = graph.ty(expr);
        let stored = graph.ty(source).lane_type().by(ty.lane_count())?;
        let scalar = first_bytes(graph, source, stored).filter(|&it| is_consecutive(graph, it))?;
        let vector = graph.make(stored, graph.kind(scalar));
        retyped.push((scalar, vector));
        let op = if sign == Signedness::Signed { Op::Sextend } else { Op::Uextend };
        Some(graph.make(ty, Kind::Unary(op, vector)))
    });
    if retyped.is_empty() {
        return;
    }
    let vector_of = |load: Expr| retyped.iter().find(|it| it.0 == load).map_or(load, |it| it.1);
    for load in changed.loads.iter_mut().chain(&mut changed.late_loads) {
        *load = vector_of(*load);
    }
    // Each load keeps its place among the others, so it can have just one type.
    let live = changed.live(graph);
    if retyped.iter().all(|&(old, new)| vector_of(old) == new && !live.contains(&old)) {
        *body = changed;
    }
}

/// The scalar that is the first bytes of `vector`, as many as a `ty` has.
fn first_bytes(graph: &Graph, vector: Expr, ty: Type) -> Option<Expr> {
    let has_lanes = |expr| graph.ty(expr).lane_bits() == ty.bits();
    match graph.kind(vector) {
        Kind::Unary(Op::Bitcast, inner) => first_bytes(graph, inner, ty),
        Kind::Unary(Op::Splat, scalar) if has_lanes(vector) => Some(scalar),
        Kind::Segment(SegmentOp::Shuffle(picks), a, b)
            if has_lanes(vector) && picks.lane(0) == 0 =>
        {
            first_bytes(graph, if picks.side(0) == Side::First { a } else { b }, ty)
        }
        _ => None,
    }
}

/// Whether it loads a scalar in every iteration, from just after that of the one before.
fn is_consecutive(graph: &mut Graph, expr: Expr) -> bool {
    let (Kind::Load(load), ty) = (graph.kind(expr), graph.ty(expr)) else { return false };
    let step = graph.as_affine(load.address).and_then(|(_, step)| graph.as_const(step));
    !ty.is_vector() && graph.is_true(load.when) && step == Some(ty.bytes().into())
}
