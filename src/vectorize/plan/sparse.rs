//! Makes conditional stores in scalar code, one active lane after another.
//!
//! Where masked stores are slow, vectors still find the lanes that store, which spares the scalar
//! loop's branch on each element:
//!
//! ```text
//! if c[i] { d[i] = a[i] + 1 }        on = c[i..]
//!                                    if every lane is on { d[i..] = a[i..] + 1 }
//!                                    else { for k in on { d[i + k] = a[i + k] + 1 } }
//! ```
//!
//! That takes the accesses lane by lane where the vector loop would take them step by step. The
//! two orders differ only in pairs that the dependence checks have shown not to meet. For the same
//! reason, a lane may read again what the vector has loaded before its first store.

use super::VectorBody;
use crate::ir::{Op, Scale};
use crate::vectorize::graph::{BOOL, CarriedId, Expr, Flags, Graph, Kind};
use crate::vectorize::legality::{Direction, Index, Pattern, Step, WideAccess};
use cranelift_codegen::ir::Inst;
use cranelift_codegen::ir::types::I64;

/// The end of a vector's work, all of which is under one condition.
pub(crate) struct Sparse {
    pub when: Expr,
    /// What is done if the condition holds in every lane.
    pub dense: Vec<WideAccess>,
    /// What is done otherwise, in each lane where it holds.
    pub each: Vec<LaneAccess>,
    /// The count of the lanes so far, if stores append.
    pub cursor: Option<CarriedId>,
}

#[derive(Clone, Copy)]
pub(crate) enum LaneAccess {
    Load(Expr),
    Store(LaneStore),
}

#[derive(Clone, Copy)]
pub(crate) struct LaneStore {
    pub address: Expr,
    /// Whether it moves on from that address by an element for each lane so far.
    pub appends: bool,
    pub value: Expr,
    pub flags: Flags,
    pub inst: Option<Inst>,
}

impl LaneAccess {
    /// The value that it loads, or those that it needs.
    pub fn roots(self) -> [Expr; 2] {
        match self {
            Self::Load(load) => [load; 2],
            Self::Store(LaneStore { address, value, .. }) => [address, value],
        }
    }
}

impl VectorBody {
    /// The body with its stores made lane by lane, if they share a condition. `written` has its
    /// steps with nothing narrowed, which scalar code has no use for.
    pub(super) fn into_sparse(mut self, graph: &mut Graph, written: &[Step]) -> Option<Self> {
        let (first, when) = shared_condition(graph, written)?;
        let mut guarded = self.steps.split_off(first);
        let mut guarded_as_written = written[first..].to_vec();
        let vector_when = guarded[0].as_access()?.when;

        // A load under the same condition goes with the stores, unless vector code needs it.
        let mut needed = graph.reachable(self.roots().chain([vector_when]), |_| true);
        needed.retain(|&expr| matches!(graph.kind(expr), Kind::Load(_)));
        let is_needed = |load: &WideAccess| load.values().any(|field| needed.contains(&field));
        for position in (0..first).rev() {
            if written[position].as_access().is_some_and(|t| t.when == when && !is_needed(t)) {
                guarded.insert(0, self.steps.remove(position));
                guarded_as_written.insert(0, written[position].clone());
            }
        }
        let wide_accesses = || guarded_as_written.iter().filter_map(Step::as_access);
        if wide_accesses().any(|wide| wide.direction == Direction::Load && is_needed(wide)) {
            return None;
        }

        let mut each = Vec::new();
        for wide in wide_accesses() {
            each.extend(lane_accesses(graph, wide)?);
        }
        // Scalar code has no look-ups.
        if in_lane(graph, &each).into_iter().any(|it| matches!(graph.kind(it), Kind::Lookup(..))) {
            return None;
        }
        let reloads = reloads(graph, &each, when)?;
        let always = graph.bool(true);
        let mut dense: Vec<_> = guarded.iter().filter_map(Step::as_access).cloned().collect();
        let mut cursor = None;
        for wide in &mut dense {
            wide.when = always;
            if let Pattern::Packed { keep, .. } = &mut wide.pattern {
                keep.when = always;
                (*cursor.get_or_insert(keep.cursor) == keep.cursor).then_some(())?;
            }
        }
        let each = [reloads, each].concat();
        self.is_mirrored = false;
        self.sparse = Some(Sparse { when: vector_when, dense, each, cursor });
        Some(self)
    }
}

/// The position of the first store, and its condition, if all that follows it has that too.
pub(super) fn shared_condition(graph: &Graph, steps: &[Step]) -> Option<(usize, Expr)> {
    let is_store = |step: &Step| step.as_access().is_some_and(|t| t.direction == Direction::Store);
    let first = steps.iter().position(is_store)?;
    let when = steps[first].as_access()?.when;
    let shares = |step: &Step| step.as_access().is_some_and(|wide| wide.when == when);
    (graph.varies(when) && steps[first..].iter().all(shares)).then_some((first, when))
}

/// What a wide access does in one lane.
fn lane_accesses(graph: &mut Graph, wide: &WideAccess) -> Option<Vec<LaneAccess>> {
    let &WideAccess { direction, pattern, ty, flags, inst, ref fields, .. } = wide;
    if direction == Direction::Load {
        return Some(wide.values().map(LaneAccess::Load).collect());
    }
    let size = i64::from(ty.bytes());
    let record = match pattern {
        Pattern::Records { start, descending } => {
            let stride = size * fields.len() as i64;
            let stride = graph.int(I64, if descending { -stride } else { stride });
            graph.affine(start, stride)
        }
        Pattern::Strided { start, stride } => graph.affine(start, stride),
        Pattern::Indexed(Index { base, index, sign, scale }) => {
            let index = graph.resize(I64, sign, index);
            let unit = if scale == Scale::Elements { size } else { 1 };
            let offset = graph.with_const(Op::Imul, index, unit);
            graph.add(base, offset)
        }
        Pattern::Packed { start, keep } if keep.when == wide.when => start,
        Pattern::Uniform { .. } | Pattern::Packed { .. } | Pattern::Bits { .. } => return None,
    };
    let appends = matches!(pattern, Pattern::Packed { .. });
    let store = |(value, field): (Expr, i64)| {
        let address = graph.with_const(Op::Iadd, record, field * size);
        LaneAccess::Store(LaneStore { address, appends, value, flags, inst })
    };
    Some(wide.values().zip(0..).map(store).collect())
}

/// The loads that `accesses` need and do not make, if a lane can compute all else that they need.
fn reloads(graph: &Graph, accesses: &[LaneAccess], when: Expr) -> Option<Vec<LaneAccess>> {
    let is_made =
        |expr| accesses.iter().any(|made| matches!(*made, LaneAccess::Load(e) if e == expr));
    let mut reloads = Vec::new();
    for expr in in_lane(graph, accesses) {
        match graph.kind(expr) {
            Kind::Load(load) if graph.ty(expr) != BOOL && graph.implies(when, load.when) => {
                reloads.extend((!is_made(expr)).then_some(LaneAccess::Load(expr)));
            }
            Kind::Affine { .. }
            | Kind::Unary(..)
            | Kind::Binary(..)
            | Kind::Ternary(..)
            | Kind::Icmp(..)
            | Kind::Fcmp(..) => {}
            _ => return None,
        }
    }
    Some(reloads)
}

/// What a lane computes for `accesses`, operands first. It knows that their conditions hold.
pub(super) fn in_lane(graph: &Graph, accesses: &[LaneAccess]) -> Vec<Expr> {
    let mut pending: Vec<_> = accesses.iter().flat_map(|access| access.roots()).collect();
    let mut found = Vec::new();
    while let Some(expr) = pending.pop() {
        if let (true, Err(position)) = (graph.varies(expr), found.binary_search(&expr)) {
            found.insert(position, expr);
            match graph.kind(expr) {
                Kind::Load(load) => pending.push(load.address),
                kind => pending.extend(kind.operands()),
            }
        }
    }
    found
}
