//! Chooses how many lanes a vector has.

use super::cost::{self, Masking, Model};
use super::{VectorBody, sparse};
use crate::ir::types::{GRANULE_BITS, LANE_COUNTS};
use crate::target::Machine;
use crate::vectorize::graph::{BOOL, Graph, Kind};
use crate::vectorize::legality::Legal;
use crate::vectorize::{Reason, Refusal, VectorizeOptions};
use core::ops::RangeInclusive;

/// The body at the width that costs least for each lane. `written` is the scalar loop's.
pub(super) fn best_body(
    graph: &mut Graph,
    legal: &Legal,
    written: &VectorBody,
    within_granule: Option<u32>,
    machine: &Machine,
    options: &VectorizeOptions,
) -> Result<VectorBody, Refusal> {
    let filling = filling_lanes(graph, written).ok_or(Reason::NoWork)?;
    let mut allowed = allowed_lanes(legal, written, machine);
    allowed.retain(|&lanes| within_granule.is_none_or(|most| lanes <= most));
    let (Some(&first), Some(&last)) = (allowed.first(), allowed.last()) else {
        return Err(Reason::Dependence.at(legal.most_lanes.and_then(|(_, inst)| inst)));
    };
    // A math function is one long chain. In two registers at once it hides its own latency.
    let registers =
        if has_math(graph, written) && !machine.costs().has_predication { 2 } else { 1 };
    let [fewest, most] =
        [filling.start(), filling.end()].map(|&lanes| (registers * lanes).clamp(first, last));

    let useful = allowed.iter().copied().filter(|lanes| (fewest..=most).contains(lanes));
    let mut candidates: Vec<_> = useful.map(|lanes| VectorBody::new(graph, legal, lanes)).collect();
    if let Some(vscale) = machine.vscale()
        && sparse::shared_condition(graph, &legal.steps).is_some()
    {
        // The loop over the active lanes ends in a misprediction, which enough lanes must share.
        const ENOUGH: u32 = 16;
        let lanes = allowed.into_iter().find(|&lanes| lanes >= most && lanes * vscale >= ENOUGH);
        let body = VectorBody::new(graph, legal, lanes.unwrap_or(last));
        candidates.extend(body.into_sparse(graph, &legal.steps));
    }

    let masking = if options.fold_tail { Masking::Folded } else { Masking::Unmasked };
    if candidates.len() > 1 {
        let per_lane = |body: &VectorBody| {
            let cost = Model { graph, machine, body }.vector(masking);
            (2 * cost + 1) * (GRANULE_BITS / body.lanes)
        };
        candidates.sort_by_cached_key(per_lane);
    }
    Ok(candidates.swap_remove(0))
}

fn has_math(graph: &Graph, written: &VectorBody) -> bool {
    cost::varying(graph, written.roots()).into_iter().any(|expr| match graph.kind(expr) {
        Kind::Unary(op, _) | Kind::Binary(op, ..) => op.is_math(),
        _ => false,
    })
}

/// The lane counts at which the widest and the narrowest value fill a register. Fewer or more
/// lanes gain nothing.
fn filling_lanes(graph: &Graph, written: &VectorBody) -> Option<RangeInclusive<u32>> {
    let values = cost::varying(graph, written.roots()).into_iter().map(|expr| graph.ty(expr));
    let stored = written.wide_accesses().map(|wide| wide.ty);
    let carried = written.accumulators.iter().map(|accumulator| accumulator.ty);
    let types = values.chain(stored).chain(carried).filter(|&ty| ty != BOOL);
    let variants =
        graph.callees.values().filter_map(|callee| Some(callee.declared.variant.as_ref()?.lanes));
    let filling: Vec<_> = types.map(|ty| GRANULE_BITS / ty.bits()).chain(variants).collect();
    Some(*filling.iter().min()?..=*filling.iter().max()?)
}

/// The lane counts that keep the loop's results, in rising order.
fn allowed_lanes(legal: &Legal, written: &VectorBody, machine: &Machine) -> Vec<u32> {
    let stated = machine.min_vector_bits.map(|bits| bits / GRANULE_BITS);
    let least_vscale = machine.vscale().or(stated).unwrap_or(1);
    let safe = legal.fewest_lanes..=legal.most_lanes.map_or(u32::MAX, |(lanes, _)| lanes);
    // The scalar loop can take over only between two of its own iterations.
    let may_hand_back = written.may_hand_back();
    let ends_iteration =
        |lanes: u32| (lanes * machine.vscale().unwrap_or(1)).is_multiple_of(legal.copies);
    let is_allowed = |&lanes: &u32| {
        safe.contains(&(lanes * least_vscale)) && (!may_hand_back || ends_iteration(lanes))
    };
    LANE_COUNTS.into_iter().filter(is_allowed).collect()
}
