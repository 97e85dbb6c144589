//! Plans a loop that already uses 128-bit vectors.
//!
//! Its vector body has one lane, times `vscale`: each register holds the segments of `vscale`
//! iterations. A scalar that varies fills its iteration's segment. Masks for one iteration in each
//! segment do not exist, so nothing in the loop may be conditional.

use super::cost::{self, Masking, Model};
use super::{Update, VectorBody};
use crate::ir::types::GRANULE_BITS;
use crate::ir::{Op, Signedness, VectorType};
use crate::target::Machine;
use crate::vectorize::graph::{Expr, Graph, Kind, SegmentOp};
use crate::vectorize::legality::{Direction, Legal, Pattern, WideAccess};
use crate::vectorize::{Reason, Refusal};
use cranelift_codegen::ir::Type;
use cranelift_codegen::ir::types::I64X2;

/// The lanes of such a body.
pub(crate) const SEGMENT_LANES: u32 = 1;

/// Moving one segment into its place in a register, or out of it.
const SEGMENT_MOVE: u32 = 1;
/// The same by way of memory, where the number of segments is not known.
const SEGMENT_SPILL: u32 = 6;

/// Whether a loop varies a vector. `written` is its scalar body.
pub(super) fn has_segments(graph: &Graph, legal: &Legal, written: &VectorBody) -> bool {
    let values = cost::varying(graph, written.roots()).into_iter().map(|expr| graph.ty(expr));
    let accessed = written.wide_accesses().map(|wide| wide.ty);
    let carried = written.accumulators.iter().map(|accumulator| accumulator.ty);
    let promoted = legal.promoted.iter().map(|place| place.ty);
    values.chain(accessed).chain(carried).chain(promoted).any(Type::is_vector)
}

/// The widened body, if all that the loop does can be done to several segments at once.
pub(super) fn body(
    graph: &mut Graph,
    legal: &Legal,
    machine: &Machine,
) -> Result<VectorBody, Refusal> {
    let body = VectorBody::new(graph, legal, SEGMENT_LANES);
    let refuse = |inst| Err(Reason::VectorCode.at(inst));
    if machine.vscale() == Some(1) || body.may_hand_back() {
        return refuse(None);
    }
    if let Some(place) = legal.promoted.first() {
        return refuse(Some(place.inst));
    }
    let is_regular = |wide: &&WideAccess| {
        graph.is_true(wide.when)
            && matches!(wide.pattern, Pattern::Records { .. } | Pattern::Strided { .. })
    };
    if let Some(wide) = body.wide_accesses().find(|wide| !is_regular(wide)) {
        return refuse(wide.inst);
    }
    for accumulator in &body.accumulators {
        let is_sum = matches!(accumulator.update, Update::Lanewise(..) | Update::OrderedSum(_));
        let terms = accumulator.update.terms();
        if !is_sum
            || !fills_segment(accumulator.ty)
            || terms.iter().any(|it| !graph.is_true(it.when))
        {
            return refuse(terms.first().and_then(|term| graph[term.value].origin));
        }
    }
    if let Some(expr) =
        cost::varying(graph, body.roots()).into_iter().find(|&it| !widens(graph, it))
    {
        return refuse(graph[expr].origin);
    }

    let stated = machine.min_vector_bits.map(|bits| bits / GRANULE_BITS);
    let least_vscale = machine.vscale().or(stated).unwrap_or(1);
    let (most, limiting) = legal.most_lanes.unwrap_or((u32::MAX, None));
    if !(legal.fewest_lanes..=most).contains(&least_vscale) {
        return Err(Reason::Dependence.at(limiting));
    }
    Ok(body)
}

fn fills_segment(ty: Type) -> bool {
    ty.is_vector() && !ty.is_mask() && ty.bits() == GRANULE_BITS
}

/// Whether a varying expression has a widened form, given that its varying operands have.
fn widens(graph: &Graph, expr: Expr) -> bool {
    let can_broadcast = |&operand: &Expr| {
        graph.varies(operand) || !graph.ty(operand).is_vector() || fills_segment(graph.ty(operand))
    };
    let kind = graph.kind(expr);
    match kind {
        Kind::Load(_) => true,
        _ if !kind.operands().iter().all(can_broadcast) => false,
        Kind::Segment(..) => true,
        Kind::Unary(..) | Kind::Binary(..) | Kind::Ternary(..) => graph.ty(expr).is_vector(),
        _ => false,
    }
}

/// Whether the iterations' elements lie one after another, as the lanes of a register do.
pub(crate) fn is_contiguous(wide: &WideAccess) -> bool {
    wide.ty.is_vector()
        && wide.fields.len() == 1
        && matches!(wide.pattern, Pattern::Records { descending: false, .. })
}

impl Model<'_> {
    /// One register's worth of iterations, without the loop's own instructions.
    pub(super) fn segments(&self, masking: Masking) -> u32 {
        let live = cost::varying(self.graph, self.body.roots());
        let operation = |&expr: &Expr| match self.graph.kind(expr) {
            Kind::Segment(SegmentOp::Widen(Signedness::Signed, _), ..) => 2,
            _ => cost::scalar_operation(self.graph, expr),
        };
        let accesses = self.body.wide_accesses().map(|wide| self.segment_access(wide, masking));
        let updates = self.body.accumulators.iter().map(|accumulator| {
            let each = match (&accumulator.update, self.machine.vscale()) {
                (Update::OrderedSum(_), Some(vscale)) => vscale * (1 + SEGMENT_MOVE),
                (Update::OrderedSum(_), None) => self.lanes() * (1 + SEGMENT_SPILL),
                (Update::Lanewise(Op::Fmin | Op::Fmax, _), _) => 2,
                _ => 1,
            };
            each * accumulator.update.terms().len() as u32
        });
        let total: u32 = live.iter().map(operation).chain(accesses).chain(updates).sum();
        // Many cores have fewer units for wide vectors than for 128 bits, or take them in halves.
        total + total / 2
    }

    fn segment_access(&self, wide: &WideAccess, masking: Masking) -> u32 {
        let (costs, is_masked) = (self.costs(), masking == Masking::Folded);
        if is_contiguous(wide) {
            let lanes = self.lanes() * wide.ty.lane_count();
            return match wide.direction {
                _ if !is_masked => 1,
                _ if !costs.has_masked_access(wide.ty.lane_type()) => 4 * lanes,
                Direction::Load => costs.masked_load,
                Direction::Store => costs.masked_store.of(1, lanes),
            };
        }
        let each = match self.machine.vscale().filter(|_| !is_masked && moves_as_segment(wide.ty)) {
            Some(vscale) => vscale + (vscale - 1) * SEGMENT_MOVE,
            None => {
                let table =
                    if wide.direction == Direction::Load { costs.gather } else { costs.scatter };
                let lanes = self.lanes() * scattered_type(wide.ty).lane_count();
                table.masked.of(1, lanes)
            }
        };
        each * wide.values().count() as u32
    }
}

/// Whether an element is a scalar or a whole segment, and not the 64 bits of a widening load.
pub(crate) fn moves_as_segment(element: Type) -> bool {
    !element.is_vector() || element.bits() == GRANULE_BITS
}

/// The lanes in which one iteration's element is gathered or scattered. A scalar fills a segment.
pub(crate) fn scattered_type(element: Type) -> Type {
    match element.is_vector() {
        true if element.bits() == GRANULE_BITS => I64X2,
        true => element,
        false => element.with_lanes(GRANULE_BITS / element.bits()),
    }
}
