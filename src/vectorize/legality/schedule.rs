//! Puts the vector loop's loads, checks and stores in an order that is safe.
//!
//! The scalar loop's order is tried first, since it lets the most through. A vector that may be
//! handed back must have stored nothing by then, and a recurrence or a store that appends may
//! need loads that come after it, so those loops make all their loads first.

use super::access::{self, Access, Direction, Grouping, Members, Pattern, WideAccess};
use super::body::{Body, Role};
use super::dependence::{self, Conflict, Policy, Safeguards};
use super::faults::{self, FirstTouch, Paging, Primed, Remedy};
use super::speculation::{self, Levels, handed_on};
use super::stream::PAGE;
use super::{Assumptions, Request, Result};
use crate::vectorize::Reason;
use crate::vectorize::graph::{Expr, Graph};
use cranelift_codegen::ir::Inst;
use std::collections::BTreeMap;

/// Something that the vector loop does for its effect. Values are computed when a step needs them.
#[derive(Clone)]
pub(crate) enum Step {
    Access(WideAccess),
    /// If this holds in any lane, the scalar loop resumes at the vector's first iteration.
    HandBack(Expr),
    FirstTouch(FirstTouch),
}

impl Step {
    pub fn as_access(&self) -> Option<&WideAccess> {
        match self {
            Self::Access(wide) => Some(wide),
            Self::HandBack(_) | Self::FirstTouch(_) => None,
        }
    }

    /// Whether the scalar loop may take over here.
    pub fn is_check(&self) -> bool {
        self.as_access().is_none()
    }
}

pub(super) struct Schedule {
    pub steps: Vec<Step>,
    pub assumed: Assumptions,
    pub paging: Paging,
    pub flow_distance: Option<u32>,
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
    request: &Request,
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
    let goes_on = request.options.addresses_are_valid || body.uncounted_exits(graph).is_empty();
    let widest = if goes_on { Grouping::Overrunning } else { Grouping::WithinRecords };
    for grouping in [widest, Grouping::None] {
        let draft = match Draft::new(graph, request, body, accesses, grouping) {
            Ok(draft) => draft,
            Err(why) => return Err(refusal.unwrap_or(why)),
        };
        for order in [Order::AsWritten, Order::LoadsFirst] {
            if order == Order::AsWritten && (needs_loads_first || !draft.first_touches.is_empty()) {
                continue;
            }
            match draft.clone().ordered(graph, request, body, accesses, count, order) {
                Ok(Some(schedule)) => return Ok(schedule),
                Ok(None) => {}
                Err(why) if why.reason == Reason::TooManyChecks => return Err(why),
                Err(why) => refusal = refusal.or(Some(why)),
            }
        }
    }
    Err(refusal.expect("making the loads first either works or gives a reason"))
}

/// The wide accesses of a vector, and what keeps them from faulting out of turn.
#[derive(Clone)]
struct Draft<'a> {
    wide_accesses: Vec<WideAccess>,
    members: Vec<Members>,
    levels: Levels<'a>,
    paging: Paging,
    first_touches: Vec<FirstTouch>,
}

impl<'a> Draft<'a> {
    fn new(
        graph: &mut Graph,
        request: &Request,
        body: &'a Body,
        accesses: &[Access],
        grouping: Grouping,
    ) -> Result<Self> {
        let (wide_accesses, members) = access::wide_accesses(graph, accesses, grouping);
        let (levels, paging, first_touches) = (Levels::new(body), Paging::default(), Vec::new());
        let mut draft = Self { wide_accesses, members, levels, paging, first_touches };

        // Where the loads cannot wait for the exits, priming shows that their pages exist.
        let mut unrestrained = None;
        if !request.options.addresses_are_valid
            && speculation::reads_ahead(graph, body, &draft.wide_accesses)
        {
            let (wide_accesses, members) = access::wide_accesses(graph, accesses, Grouping::None);
            match speculation::restrain(graph, body, &wide_accesses) {
                Ok((levels, read_ahead)) => {
                    draft = Self { wide_accesses, members, levels, ..draft };
                    draft.paging.read_ahead = read_ahead;
                }
                Err(why) if request.granule < PAGE => return Err(why),
                Err(why) => unrestrained = Some(why),
            }
        }

        let Self { wide_accesses, levels, paging, .. } = &mut draft;
        let remedy = match request.options.strict_faults {
            true => faults::remedy(graph, body, wide_accesses),
            false => Remedy::None,
        };
        if remedy == Remedy::Priming || unrestrained.is_some() {
            let mut primed = Primed::default();
            if remedy != Remedy::None {
                primed.cover_traps(graph, body, wide_accesses)?;
            }
            let hazards = if unrestrained.is_some() { &body.hazards[..] } else { &[] };
            primed
                .cover_loads_ahead(graph, wide_accesses, levels, hazards)
                .map_err(|inst| unrestrained.unwrap_or(Reason::StrictFaults.at(inst)))?;
            (paging.is_primed, paging.streams) = (true, primed.streams());
            draft.first_touches = primed.first_touches;
        } else if remedy == Remedy::FirstLane {
            paging.streams = faults::first_lane_streams(graph, body, wide_accesses)?;
        }
        Ok(draft)
    }

    /// Gives `None` if the vector may be handed back, which this order does not allow.
    fn ordered(
        self,
        graph: &mut Graph,
        request: &Request,
        body: &Body,
        accesses: &[Access],
        count: Expr,
        order: Order,
    ) -> Result<Option<Schedule>> {
        let Self { wide_accesses, members, mut levels, mut paging, first_touches } = self;
        let mut wide_accesses: Vec<_> = wide_accesses.into_iter().zip(members).collect();
        if order == Order::LoadsFirst {
            wide_accesses.sort_by_cached_key(|(wide, _)| levels.of_access(graph, wide));
        }
        let apart = accesses.iter().filter(|access| access.is_apart);
        let members =
            wide_accesses.iter().flat_map(|(_, members)| members).map(|&at| &accesses[at]);
        let ordered: Vec<_> = apart.chain(members).copied().collect();
        let policy = Policy { may_split: !paging.is_primed, avoids_stalls: !request.options.force };
        let Safeguards { mut assumed, conflicts, most_lanes, flow_distance, splits, repeatable } =
            dependence::check(graph, &ordered, count, policy)?;
        paging.splits = splits;
        if !conflicts.is_empty() {
            if order == Order::AsWritten {
                return Ok(None);
            }
            // The scalar iterations between strips are not checked, and such a store could move
            // a stream away from the pages that have been touched.
            let is_scatter = |access: &&Access| {
                access.direction == Direction::Store
                    && matches!(access.pattern, Pattern::Indexed(_))
            };
            if let Some(store) = ordered.iter().find(is_scatter).filter(|_| paging.is_primed) {
                return Err(Reason::StrictFaults.at(store.inst));
            }
        }

        // Conditions that wait for the same loads share a branch.
        let mut conditions = BTreeMap::<u32, Vec<Expr>>::new();
        let mut add = |graph: &mut Graph, level, when| {
            if graph.varies(when) {
                conditions.entry(level).or_default().push(when);
            } else {
                let is_safe = graph.not(when);
                assumed.require(graph, is_safe);
            }
        };
        for conflict in &conflicts {
            let level = conflict_level(graph, body, &mut levels, &ordered, count, conflict)?;
            add(graph, level, conflict.when);
        }
        for &hazard in &body.hazards {
            let level = levels.of(graph, hazard);
            add(graph, level, hazard);
        }

        // A first touch is sure to happen only if no hazard has made its condition meaningless.
        let mut steps = Vec::new();
        for (level, conditions) in conditions {
            steps.push((level, Step::HandBack(graph.any(&conditions))));
        }
        for touch in first_touches {
            steps.push((touch.level(graph, &mut levels), Step::FirstTouch(touch)));
        }
        steps.sort_by_key(|&(level, _)| level);
        let mut checks = core::mem::take(&mut steps).into_iter().peekable();
        for (wide, _) in wide_accesses {
            let level = levels.of_access(graph, &wide);
            while let Some(check) = checks.next_if(|&(due, _)| due < level) {
                steps.push(check);
            }
            steps.push((level, Step::Access(wide)));
        }
        let steps = steps.into_iter().chain(checks).map(|(_, step)| step).collect();
        let most_lanes = most_lanes.map(|(lanes, access)| (lanes, access.inst));
        Ok(Some(Schedule { steps, assumed, paging, flow_distance, most_lanes, repeatable }))
    }
}

/// When a conflict is checked: right after the load that it vouches for. No load that comes before
/// the check may depend on that one.
fn conflict_level(
    graph: &Graph,
    body: &Body,
    levels: &mut Levels,
    accesses: &[Access],
    count: Expr,
    conflict: &Conflict,
) -> Result<u32> {
    let level = levels.of(graph, conflict.when);
    let Some(stale) = conflict.load else { return Ok(level) };
    let level = level.max(levels.of(graph, stale));
    for load in accesses.iter().filter(|it| it.direction == Direction::Load && !it.is_apart) {
        let inputs = [load.address, load.when, count];
        if levels.of(graph, load.value) <= level && depends_on(graph, body, inputs, stale) {
            return Err(Reason::StaleAddress.at(load.inst));
        }
    }
    Ok(level)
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
