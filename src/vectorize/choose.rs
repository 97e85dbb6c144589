//! Decides how each loop of a function is vectorized, if at all.

use super::emit::{Taken, Version};
use super::graph::Graph;
use super::legality::{self, Arms, Counted, Entry, Pattern, Request};
use super::loops::{Loop, Loops, Nesting, SHORT};
use super::plan::Plan;
use super::{Reason, Refusal, Remark, VectorizeOptions, nest};
use crate::target::Machine;
use core::cmp::Reverse;
use core::iter::successors;
use cranelift_codegen::ir::Function;
use cranelift_codegen::isa::TargetIsa;
use rustc_hash::{FxHashMap, FxHashSet};

/// How a loop is to be vectorized.
pub(super) enum Choice<'a> {
    Loop(Taken<'a>),
    Nest(Box<nest::Plan>),
}

pub(super) fn remark(
    func: &Function,
    found: &Loop,
    choice: &Result<Choice, Refusal>,
    outlined: bool,
) -> Remark {
    let outcome = match choice {
        Ok(Choice::Loop(taken)) => Ok(taken.summary(outlined)),
        Ok(Choice::Nest(plan)) => Ok(plan.summary()),
        Err(why) => Err(why.clone()),
    };
    Remark::new(func, found.header, outcome)
}

/// Plans each loop on its own, and then gives the lanes of each nest to the level that gains most.
pub(super) fn choose<'a>(
    loops: &'a Loops,
    isa: &dyn TargetIsa,
    machine: &Machine,
    options: &VectorizeOptions,
    may_take_nests: &dyn Fn() -> bool,
) -> Vec<Result<Choice<'a>, Refusal>> {
    let take = |inner| take(loops, inner, isa, machine, options).map(Choice::Loop);
    let mut choices: Vec<_> = loops.all.iter().map(take).collect();
    if loops.all.iter().all(|found| found.nesting != Nesting::Outer) || !may_take_nests() {
        return choices;
    }
    let mut costs = FxHashMap::default();
    for (found, choice) in loops.all.iter().zip(&choices) {
        // A version for steps of 1 says nothing of a loop that goes down the columns.
        if let Ok(Choice::Loop(Taken { versions, .. })) = choice
            && let Some(general) = versions.iter().find(|it| !it.has_unit_steps)
        {
            costs.insert(found.header, general.plan.cost_per_iteration(&general.graph, machine));
        }
    }

    let (inner_cost, endianness) = (&|header| costs.get(&header).copied(), isa.endianness());
    let mut children = FxHashMap::<_, Vec<_>>::default();
    for id in loops.analysis.loops() {
        if let Some(parent) = loops.analysis.loop_parent(id) {
            let [parent, own] = [parent, id].map(|id| loops.analysis.loop_header(id));
            children.entry(parent).or_default().push(own);
        }
    }
    let mut plans = Vec::new();
    for (position, found) in loops.all.iter().enumerate() {
        if found.nesting != Nesting::Outer {
            continue;
        }
        let only_inner = children.get(&found.header).filter(|all| all.len() == 1).map(|all| all[0]);
        let only_inner =
            only_inner.filter(|inner| costs.contains_key(inner) && !children.contains_key(inner));
        for interchanged in [None].into_iter().chain(only_inner.map(Some)) {
            let header = found.header;
            let request =
                nest::Request { loops, header, interchanged, endianness, options, inner_cost };
            match nest::Plan::new(&request, machine) {
                Ok(plan) => plans.push((position, plan)),
                Err(why) if why.reason == Reason::StrictFaults => choices[position] = Err(why),
                Err(why) => log::trace!("no lanes across {header}: {why}"),
            }
        }
    }
    plans.sort_by_key(|(_, plan)| Reverse(plan.gain()));
    let (mut chosen, mut around_chosen) = (FxHashSet::default(), FxHashSet::default());
    for (position, plan) in plans {
        let own = loops.analysis.is_loop_header(loops.all[position].header);
        let outward = || successors(own, |&inner| loops.analysis.loop_parent(inner));
        if !own.is_some_and(|id| around_chosen.contains(&id))
            && !outward().any(|id| chosen.contains(&id))
        {
            chosen.extend(own);
            around_chosen.extend(outward());
            choices[position] = Ok(Choice::Nest(Box::new(plan)));
        }
    }
    choices
}

/// The loops of `func`. Short ones count as part of the loop around them only if that is taken.
pub(super) fn find_loops<'a>(
    func: &'a Function,
    isa: &dyn TargetIsa,
    machine: &Machine,
    options: &VectorizeOptions,
) -> Loops<'a> {
    let loops = Loops::find(func, &FxHashSet::default());
    let nests = loops.all.iter().filter(|found| found.nesting == Nesting::AroundShort);
    let refused = nests.filter(|nest| match take(&loops, nest, isa, machine, options) {
        Ok(taken) => !options.force && scatters_short_loop(&taken.versions[0].plan),
        Err(_) => true,
    });
    let refused: FxHashSet<_> = refused.map(|nest| nest.header).collect();
    if refused.is_empty() { loops } else { Loops::find(func, &refused) }
}

/// Whether unrolling has made a gather of each element that a short loop reads in a row. Lanes
/// along that loop then load them all at once.
fn scatters_short_loop(plan: &Plan) -> bool {
    let accesses = plan.body.wide_accesses();
    accesses.filter(|access| matches!(access.pattern, Pattern::Strided { .. })).count() >= SHORT
}

/// Plans one loop, in a version for each way through its invariant branches.
pub(super) fn take<'a>(
    loops: &Loops,
    inner: &'a Loop,
    isa: &dyn TargetIsa,
    machine: &Machine,
    options: &VectorizeOptions,
) -> Result<Taken<'a>, Refusal> {
    match inner.nesting {
        Nesting::Outer => return Err(Reason::OuterLoop.into()),
        Nesting::Short => return Err(Reason::Unrolled.into()),
        Nesting::Innermost | Nesting::AroundShort => {}
    }
    let (endianness, granule) = (isa.endianness(), machine.costs().protection_granule);
    // Where memory is protected more finely than by pages, no whole table is known to exist.
    let has_lookups = granule == legality::PAGE && machine.has_byte_shuffle;
    let request = Request {
        loops,
        inner,
        endianness,
        granule,
        has_lookups,
        entry: Entry::Once,
        has_unit_steps: false,
        splits_at_wraps: true,
        options,
    };
    let first = versions(&request, machine).map_err(|why| true_cause(why, &request, machine))?;
    let taken = Taken { inner, versions: first, entry: Entry::Once };
    if !taken.versions.iter().any(|version| version.plan.legal.paging.is_needed()) {
        return Ok(taken);
    }
    // What the first iteration starts with has shown whether vectors pay, but does not hold for
    // the later ones.
    let entry = Entry::Repeatedly;
    Ok(Taken { inner, versions: versions(&Request { entry, ..request }, machine)?, entry })
}

/// Blames exact faults only if the loop would be taken without them.
fn true_cause(why: Refusal, request: &Request, machine: &Machine) -> Refusal {
    if why.reason != Reason::StrictFaults {
        return why;
    }
    let options = &VectorizeOptions { strict_faults: false, ..request.options.clone() };
    versions(&Request { options, ..*request }, machine).err().unwrap_or(why)
}

fn versions(request: &Request, machine: &Machine) -> Result<Vec<Version>, Refusal> {
    let (mut versions, mut refusal) = (Vec::new(), None);
    let mut pending = vec![Vec::new()];
    while let Some(given) = pending.pop() {
        let (known, mut arms) = (given.len(), Arms::new(given));
        let mut has_unknown_steps = false;
        let general = version(request, &mut arms, machine, &mut has_unknown_steps);
        if has_unknown_steps {
            let (unit, mut arms) =
                (Request { has_unit_steps: true, ..*request }, Arms::new(arms.taken.clone()));
            versions.extend(version(&unit, &mut arms, machine, &mut has_unknown_steps).ok());
        }
        match general {
            Ok(version) => versions.push(version),
            // The other versions are those that skip the inner loop.
            Err(why) if why.reason == Reason::OuterLoop => return Err(why),
            Err(why) => refusal = refusal.or(Some(why)),
        }
        for new in known..arms.taken.len() {
            pending.push([&arms.taken[..new], &[false]].concat());
        }
    }
    match refusal {
        Some(why) if versions.is_empty() => Err(why),
        _ => Ok(versions),
    }
}

fn version(
    request: &Request,
    arms: &mut Arms,
    machine: &Machine,
    has_unknown_steps: &mut bool,
) -> Result<Version, Refusal> {
    let mut graph = Graph::default();
    let counted = Counted::analyze(&mut graph, request, arms)?;
    *has_unknown_steps = counted.has_unknown_steps;
    let plan = match plan(&mut graph, &counted, request, machine) {
        Err(_) if !counted.wraps.is_empty() => {
            let whole = Request { splits_at_wraps: false, ..*request };
            return version(&whole, arms, machine, has_unknown_steps);
        }
        // In the source, that recurrence is one through memory.
        Err(why) if counted.forwarded.is_some() && is_about_recurrence(&why) => {
            return Err(Reason::Dependence.at(counted.forwarded));
        }
        plan => plan?,
    };
    log::trace!("a plan for {}:\n{}", request.inner.header, plan.describe(&graph));
    Ok(Version {
        graph,
        plan,
        available: counted.available,
        has_unit_steps: request.has_unit_steps,
    })
}

fn is_about_recurrence(why: &Refusal) -> bool {
    matches!(why.reason, Reason::Recurrence | Reason::PartialResult | Reason::FloatOrder)
}

fn plan(
    graph: &mut Graph,
    counted: &Counted,
    request: &Request,
    machine: &Machine,
) -> Result<Plan, Refusal> {
    let options = request.options;
    if let Some(Ok(legal)) = counted.rerolled(graph, request)
        && let Ok(plan) = Plan::new(graph, legal, machine, options)
    {
        return Ok(plan);
    }
    match counted.as_written(graph, request) {
        Ok(legal) => Plan::new(graph, legal, machine, options),
        // A chain is written out for a known number of lanes.
        Err(why) => machine
            .vscale()
            .and_then(|_| counted.with_chain(graph, request))
            .and_then(|legal| Plan::new(graph, legal, machine, options).ok())
            .ok_or(why),
    }
}
