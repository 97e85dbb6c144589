//! Puts the vector loop's loads, checks and stores in an order that is safe.
//!
//! The scalar loop's order is tried first, since it lets the most through. A vector that may be
//! handed back must have stored nothing by then, and a recurrence or a store that appends may
//! need loads that come after it, so those loops make all their loads first.

use super::access::{self, Access, Direction, Transfer};
use super::body::{Body, Role};
use super::dependence::{self, Safeguards};
use super::speculation::{self, Paged, handed_on};
use super::{Assumptions, Result};
use crate::vectorize::Reason;
use crate::vectorize::graph::{Expr, Graph};
use cranelift_codegen::ir::Inst;

/// Something that the vector loop does for its effect. Values are computed when a step needs them.
#[derive(Clone)]
pub(crate) enum Step {
    Transfer(Transfer),
    /// If this holds in any lane, the scalar loop resumes at the vector's first iteration.
    HandBack(Expr),
}

impl Step {
    pub fn as_transfer(&self) -> Option<&Transfer> {
        match self {
            Self::Transfer(transfer) => Some(transfer),
            Self::HandBack(_) => None,
        }
    }
}

pub(super) struct Schedule {
    pub steps: Vec<Step>,
    pub assumed: Assumptions,
    pub paged: Vec<Paged>,
    /// The most lanes that a vector may have, with the access that limits them.
    pub most_lanes: Option<(u32, Option<Inst>)>,
    pub repeatable: Option<Vec<Expr>>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Order {
    AsWritten,
    LoadsFirst,
}

/// Schedules `accesses`, which are made `count` times.
pub(super) fn schedule(
    graph: &mut Graph,
    body: &Body,
    accesses: &[Access],
    count: Expr,
) -> Result<Schedule> {
    let is_recurrence = |id| matches!(body.carried[id].role, Role::Recurrence(_));
    let uses_recurrence = |&root: &Expr| graph[root].carried.iter().any(is_recurrence);
    let needs_loads_first = body.hazards.iter().any(|&hazard| graph.varies(hazard))
        || body.stores.iter().any(|store| store.keep.is_some_and(|keep| keep.when != store.when))
        || body.effects(graph).iter().any(uses_recurrence)
        || accesses.iter().any(|access| uses_recurrence(&access.value));

    let mut refusal = None;
    for may_group in [true, false] {
        for order in [Order::AsWritten, Order::LoadsFirst] {
            if order == Order::AsWritten && needs_loads_first {
                continue;
            }
            match attempt(graph, body, accesses, count, order, may_group) {
                Ok(Some(schedule)) => return Ok(schedule),
                Ok(None) => {}
                Err(why) => refusal = refusal.or(Some(why)),
            }
        }
    }
    Err(refusal.expect("making the loads first either works or gives a reason"))
}

/// Gives `None` if the vector may be handed back, which this order does not allow.
fn attempt(
    graph: &mut Graph,
    body: &Body,
    accesses: &[Access],
    count: Expr,
    order: Order,
    may_group: bool,
) -> Result<Option<Schedule>> {
    let (mut levels, paged) = speculation::restrain(graph, body, accesses)?;
    let may_group = may_group && paged.is_none();
    let mut transfers = access::transfers(graph, accesses, may_group);
    if order == Order::LoadsFirst {
        transfers.sort_by_cached_key(|(transfer, _)| levels.of_transfer(graph, transfer));
    }
    let apart = accesses.iter().filter(|access| access.is_apart);
    let members = transfers.iter().flat_map(|(_, members)| members).map(|&at| &accesses[at]);
    let ordered: Vec<_> = apart.chain(members).copied().collect();
    let Safeguards { mut assumed, conflicts, most_lanes, repeatable } =
        dependence::check(graph, &ordered, count)?;
    if order == Order::AsWritten && !conflicts.is_empty() {
        return Ok(None);
    }

    // A check follows the load that it vouches for, so that the two are in one block.
    let mut checks = Vec::new();
    for conflict in &conflicts {
        let inputs = conflict.load.into_iter().chain([conflict.when]);
        let level = inputs.map(|input| levels.of(graph, input)).max().unwrap_or(0);
        checks.push((level, conflict.when));
        let Some(stale) = conflict.load else { continue };
        let loads = ordered.iter().filter(|a| a.direction == Direction::Load && !a.is_apart);
        for load in loads {
            let inputs = [load.address, load.when, count];
            if levels.of(graph, load.value) <= level && depends_on(graph, body, inputs, stale) {
                return Err(Reason::StaleAddress.at(load.inst));
            }
        }
    }

    // Conditions that wait for the same loads share a branch.
    let mut guards: Vec<(u32, Expr)> = Vec::new();
    checks.extend(body.hazards.iter().map(|&hazard| (levels.of(graph, hazard), hazard)));
    for (level, when) in checks {
        if !graph.varies(when) {
            let is_safe = graph.not(when);
            assumed.require(graph, is_safe);
        } else if let Some((_, known)) = guards.iter_mut().find(|(known, _)| *known == level) {
            *known = graph.or(*known, when);
        } else {
            guards.push((level, when));
        }
    }
    guards.sort_unstable();

    let mut steps = Vec::new();
    let mut guards = guards.into_iter().peekable();
    for (transfer, _) in transfers {
        while let Some((_, when)) =
            guards.next_if(|&(level, _)| level < levels.of_transfer(graph, &transfer))
        {
            steps.push(Step::HandBack(when));
        }
        steps.push(Step::Transfer(transfer));
    }
    steps.extend(guards.map(|(_, when)| Step::HandBack(when)));
    let most_lanes = most_lanes.map(|(lanes, access)| (lanes, access.inst));
    Ok(Some(Schedule { steps, assumed, paged: paged.unwrap_or_default(), most_lanes, repeatable }))
}

fn depends_on(graph: &Graph, body: &Body, roots: [Expr; 3], input: Expr) -> bool {
    let mut reached = graph.reachable(roots, |_| true);
    loop {
        let nexts = reached.iter().filter_map(|&expr| handed_on(body, graph.kind(expr)));
        let further: Vec<_> = nexts.filter(|next| reached.binary_search(next).is_err()).collect();
        if further.is_empty() {
            return reached.binary_search(&input).is_ok();
        }
        reached = graph.reachable(reached.into_iter().chain(further), |_| true);
    }
}
