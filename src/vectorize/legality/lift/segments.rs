//! Lifts the instructions on fixed vectors. Each must work on one iteration's lanes alone.

use super::Lifter;
use crate::ir::types::GRANULE_BITS;
use crate::ir::{Def, Effect, Format, Node, Op, Picks, Side, Signedness, VectorType, View};
use crate::vectorize::graph::{Expr, Half, Input, Kind, SegmentOp};
use cranelift_codegen::ir::{Opcode, Type};
use smallvec::SmallVec;

/// Whether a loop may have values of this type: 128 bits, or a mask for them.
pub(super) fn is_segment_type(ty: Type) -> bool {
    ty.is_known_vector() && !ty.is_scalable() && (ty.is_mask() || ty.bits() == GRANULE_BITS)
}

impl Lifter<'_> {
    /// An instruction that takes or gives a vector, and is no access or branch.
    pub(super) fn on_segments(&mut self, def: Def) -> Option<Expr> {
        let values = match def.node {
            Node::Other { inst, .. } => self.dfg.inst_args(inst).into(),
            node => node.operands(),
        };
        let operands: SmallVec<[Expr; 3]> = values.iter().map(|&it| self.value(it)).collect();
        let lane = |position: usize, of: Type| {
            self.dfg.constant(values[position]).filter(|&lane| lane < of.lane_count().into())
        };
        let (graph, ty) = (&mut *self.graph, def.ty);
        let (op, a, b) = match (def.node, &operands[..]) {
            (Node::IntCompare { cc, .. }, &[a, b]) => (SegmentOp::Icmp(cc), a, b),
            (Node::FloatCompare { cc, .. }, &[a, b]) => (SegmentOp::Fcmp(cc), a, b),
            (Node::Shuffle { picks, .. }, &[a, b]) => (SegmentOp::Shuffle(picks), a, b),
            (Node::Binary { op: Op::ExtractLane, .. }, &[a, _]) => {
                (SegmentOp::Extract(lane(1, graph.ty(a))? as u8), a, a)
            }
            (Node::Ternary { op: Op::InsertLane, .. }, &[a, scalar, _]) => {
                let lane = lane(2, ty)? as usize;
                let side = |i| if i == lane { Side::Second } else { Side::First };
                let picks = Picks::from_sides(ty.lane_count() as usize, |i| (side(i), i));
                (SegmentOp::Shuffle(picks), a, graph.splat(ty, scalar))
            }
            (Node::Ternary { op: Op::Select, .. }, &[condition, a, b]) => {
                let condition = graph.is_non_zero(condition);
                return Some(graph.select(condition, a, b));
            }
            (Node::Other { opcode: Opcode::Vconst, inst }, []) => {
                return Some(graph.make(ty, Kind::Input(Input::Nullary(self.dfg.insts[inst]))));
            }
            (Node::Other { opcode: Opcode::IaddPairwise, .. }, &[a, b]) => {
                return Some(graph.pairwise_sum(a, b));
            }
            (Node::Other { opcode, .. }, &[a, ref b @ ..]) => {
                (change_of_width(opcode)?, a, *b.first().unwrap_or(&a))
            }
            (node, operands) => {
                let op = node.op().filter(|&op| stays_in_segment(op))?;
                let kind = match *operands {
                    [a] => Kind::Unary(op, a),
                    [a, b] => Kind::Binary(op, a, b),
                    [a, b, c] => Kind::Ternary(op, a, b, c),
                    _ => return None,
                };
                return Some(graph.make(ty, kind));
            }
        };
        Some(graph.segment(ty, op, a, b))
    }
}

/// Whether `op` on a scalable vector does to each segment what it does to a fixed one.
fn stays_in_segment(op: Op) -> bool {
    let is_lanewise = op.info().format == Format::Lanewise && op.info().effect == Effect::Pure;
    is_lanewise || matches!(op, Op::Splat | Op::Bitcast | Op::Sdot | Op::Udot | Op::SwizzleSegments)
}

fn change_of_width(opcode: Opcode) -> Option<SegmentOp> {
    Some(match opcode {
        Opcode::SwidenLow => SegmentOp::Widen(Signedness::Signed, Half::Low),
        Opcode::SwidenHigh => SegmentOp::Widen(Signedness::Signed, Half::High),
        Opcode::UwidenLow => SegmentOp::Widen(Signedness::Unsigned, Half::Low),
        Opcode::UwidenHigh => SegmentOp::Widen(Signedness::Unsigned, Half::High),
        Opcode::Snarrow => SegmentOp::Narrow(Op::SnarrowSat),
        Opcode::Unarrow => SegmentOp::Narrow(Op::UnarrowSat),
        Opcode::Uunarrow => SegmentOp::Narrow(Op::UunarrowSat),
        _ => return None,
    })
}
