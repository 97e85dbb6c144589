//! Splits off the recurrences that no vector can compute, so that they do not hold back the rest.
//!
//! ```text
//! for i { level = 0.9 * level + sqrt(a[i]); b[i] = a[i] / level }
//! ```
//!
//! The square roots and the quotients are vectors. Between them the [`Chain`] runs as scalar code
//! for one lane after another, so every operation keeps its order. To the rest of the loop, each of
//! its values is a recurrence like any other.

use super::body::{Body, Nexts, Role};
use super::carried::{feeds_itself, reduction};
use crate::vectorize::VectorizeOptions;
use crate::vectorize::graph::{
    BOOL, CarriedId, CarriedSet, Chain, Expr, Graph, Kind, MOST_CHAIN_INPUTS,
};
use cranelift_codegen::ir::types::{F16, I32};

/// Each lane gets a copy of the chain.
const MOST_PARTS: usize = 32;

/// Gives a role to the carried values that only a chain can compute, if there may be one.
pub(super) fn split(graph: &mut Graph, body: &mut Body, options: &VectorizeOptions) -> Option<()> {
    if body.stores.iter().any(|store| store.keep.is_some()) {
        return None;
    }
    let nexts = body.nexts();
    let members = members(graph, body, &nexts, options);
    let chain = chain(graph, &nexts, members)?;

    graph.origin = None;
    let mut operands = [None; MOST_CHAIN_INPUTS];
    for (operand, &input) in operands.iter_mut().zip(&chain.inputs) {
        // No lane can be taken out of a mask.
        *operand = Some(if graph.ty(input) == BOOL { graph.flag(I32, input) } else { input });
    }
    let mut replacements = Vec::new();
    for &(id, next) in &chain.nexts {
        let serial = graph.make(graph.ty(next), Kind::Serial(id, operands));
        body.carried[id].role = Role::Recurrence(serial);
        if !graph.kind(next).operands().is_empty() && chain.parts.contains(&next) {
            replacements.push((next, serial));
        }
    }
    graph.chain = chain;
    body.rewrite(graph, |_, expr, _| replacements.iter().find(|it| it.0 == expr).map(|it| it.1));
    Some(())
}

/// The carried values that depend on themselves and are no mere reductions, with all that they need.
fn members(
    graph: &mut Graph,
    body: &Body,
    nexts: &Nexts,
    options: &VectorizeOptions,
) -> CarriedSet {
    let unknown = || nexts.iter().filter_map(|(id, next)| Some((id, (*next)?)));
    let effects = body.effects(graph);
    let mut members = CarriedSet::default();
    for (id, next) in unknown() {
        let others = unknown().filter(|&(other, _)| other != id).map(|(_, next)| next);
        let is_used =
            others.chain(effects.iter().copied()).any(|it| graph[it].carried.contains(id));
        if feeds_itself(graph, nexts, id)
            && (is_used || !matches!(reduction(graph, id, next, options), Ok(Some(_))))
        {
            members = members.union(CarriedSet::of(id));
        }
    }
    loop {
        let needed = members.iter().filter_map(|id| Some(graph[nexts[id]?].carried));
        let all = needed.fold(members, CarriedSet::union);
        if all == members {
            return members;
        }
        members = all;
    }
}

fn chain(graph: &Graph, nexts: &Nexts, members: CarriedSet) -> Option<Chain> {
    let nexts: Vec<(CarriedId, Expr)> =
        members.iter().map(|id| Some((id, nexts[id]?))).collect::<Option<_>>()?;
    let roots = nexts.iter().map(|&(_, next)| next);
    let mut reached = graph.reachable(roots, |info| !info.carried.is_empty());
    reached.retain(|&expr| graph.varies(expr));
    let is_scalar = |&expr: &Expr| !graph.ty(expr).is_vector() && graph.ty(expr) != F16;
    if nexts.is_empty() || !reached.iter().all(is_scalar) {
        return None;
    }
    let (inputs, parts): (Vec<_>, Vec<_>) =
        reached.into_iter().partition(|&expr| graph[expr].carried.is_empty());
    let is_arithmetic = |&part: &Expr| match graph.kind(part) {
        Kind::Unary(op, _) | Kind::Binary(op, ..) => !op.is_math(),
        Kind::Carried(_) | Kind::Ternary(..) | Kind::Icmp(..) | Kind::Fcmp(..) => true,
        _ => false,
    };
    let fits = inputs.len() <= MOST_CHAIN_INPUTS && parts.len() <= MOST_PARTS;
    (fits && parts.iter().all(is_arithmetic)).then_some(Chain { inputs, parts, nexts })
}
