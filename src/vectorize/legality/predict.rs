//! Restates a loop for what nearly always holds, and leaves the other cases to the scalar loop.
//!
//! Each prediction is checked: on entry if it is about an invariant, and otherwise on each vector.

use super::Assumptions;
use super::body::{Body, Carried, Exit, Role};
use super::lift::Decision;
use crate::vectorize::graph::{BOOL, CarriedId, CarriedSet, Expr, Graph, Info, Kind, Load, is_int};
use cranelift_codegen::ir::condcodes::{FloatCC, IntCC};

/// The addresses of a body's accesses, with the size of each.
fn addresses(graph: &Graph, body: &Body) -> Vec<(Expr, i64)> {
    let size = |value| i64::from(graph.ty(value).bytes());
    let loads = body.loads.iter().filter_map(|&value| match graph.kind(value) {
        Kind::Load(load) => Some((load.address, size(value))),
        _ => None,
    });
    loads.chain(body.stores.iter().map(|store| (store.address, size(store.value)))).collect()
}

/// The steps that are not constants, each with the one that would make its accesses consecutive.
///
/// A step that only the caller knows, as in `a[i * p]`, is nearly always 1. One that the loop's
/// bound shares, as in `a[i * n]` for `i < n`, is the length of a row, and never is.
pub(super) fn unknown_steps(graph: &mut Graph, body: &Body) -> Vec<(Expr, i64)> {
    let mut steps: Vec<(Expr, i64)> = Vec::new();
    let mut add = |graph: &Graph, expr, unit| {
        if let Kind::Affine { step, .. } = graph.kind(expr)
            && graph.as_const(step).is_none()
            && steps.iter().all(|&(known, _)| known != step)
        {
            steps.push((step, unit));
        }
    };
    let accessed = addresses(graph, body);
    accessed.iter().for_each(|&(address, size)| add(graph, address, size));
    let is_counting =
        |info: &Info| info.varies() && !matches!(info.kind, Kind::Load(_) | Kind::Affine { .. });
    let stays = || body.exits.iter().map(|exit| exit.stay);
    let roots = stays().chain(accessed.iter().map(|&(address, _)| address));
    graph.reachable(roots, is_counting).into_iter().for_each(|part| add(graph, part, 1));

    let mut bounds = graph.reachable(stays(), is_counting);
    bounds.retain(|&part| !graph.varies(part));
    let bounds = graph.reachable(bounds, |_| true);
    let is_unfit = |part: &Expr| match graph.kind(*part) {
        Kind::Hoisted { .. } => true,
        Kind::Input(_) => bounds.contains(part),
        _ => false,
    };
    if graph.reachable(steps.iter().map(|&(step, _)| step), |_| true).iter().any(is_unfit) {
        steps.clear();
    }
    steps
}

/// Takes each of the [`unknown_steps`] to be its unit, and gives the decision that says so.
pub(super) fn unit_steps(graph: &mut Graph, body: &mut Body, steps: &[(Expr, i64)]) -> Decision {
    body.rewrite(graph, |graph, _, kind| {
        let Kind::Affine { start, step } = kind else { return None };
        let &(_, unit) = steps.iter().find(|&&(unknown, _)| unknown == step)?;
        let unit = graph.int(graph.ty(step), unit);
        Some(graph.affine(start, unit))
    });
    let mut holds = graph.bool(true);
    for &(step, unit) in steps {
        let is_unit = graph.compare(IntCC::Equal, step, unit);
        holds = graph.and(holds, is_unit);
    }
    Decision { holds, is_early: true }
}

/// Takes a flag such as `ok = ok && p` to stay as it starts. That makes `p` a side exit.
pub(super) fn latched_flags(
    graph: &mut Graph,
    body: &mut Body,
    effects: usize,
    assumed: &mut Assumptions,
) {
    for id in body.carried.keys() {
        let Carried { initial, role: Role::Unknown(next) } = body.carried[id] else { continue };
        let (ty, Some(&last)) = (graph.ty(next), body.exits.last()) else { continue };
        if !is_int(ty) || graph[next].carried != CarriedSet::of(id) {
            continue;
        }
        // Only a flag that guards a load is beyond a reduction.
        let guards = |&load: &Expr| matches!(graph.kind(load), Kind::Load(it) if graph[it.when].carried.contains(id));
        if !body.loads.iter().any(guards) {
            continue;
        }
        let current = graph.make(ty, Kind::Carried(id));
        let [zero, one] = [0, 1].map(|value| graph.int(ty, value));
        let outcomes = [zero, one].map(|value| graph.substitute(next, current, value));
        let (open, outcome) = match outcomes {
            [latched, outcome] if latched == zero => (one, outcome),
            [outcome, latched] if latched == one => (zero, outcome),
            _ => continue,
        };
        let (starts_open, stay) =
            (graph.icmp(IntCC::Equal, initial, open), graph.icmp(IntCC::Equal, outcome, open));
        assumed.require(graph, starts_open);
        body.carried[id].role = Role::Induction(open);
        body.rewrite(graph, |_, expr, _| (expr == current).then_some(open));
        body.exits.push(Exit {
            stay,
            loads_before: body.loads.len(),
            effects_before: effects,
            ..last
        });
    }
}

/// Takes there to be no NaN in `m = m > x ? m : x`, which is then the search `if x >= m { m = x }`.
pub(super) fn ordered_floats(graph: &mut Graph, body: &mut Body, assumed: &mut Assumptions) {
    for id in body.carried.keys() {
        let Carried { initial, role: Role::Unknown(next) } = body.carried[id] else { continue };
        let Some((keeps, held, key)) = graph.as_select(next) else { continue };
        let Kind::Fcmp(cc, a, b) = graph.kind(keeps) else { continue };
        let opposite = match cc {
            FloatCC::LessThan => FloatCC::GreaterThanOrEqual,
            FloatCC::LessThanOrEqual => FloatCC::GreaterThan,
            FloatCC::GreaterThan => FloatCC::LessThanOrEqual,
            FloatCC::GreaterThanOrEqual => FloatCC::LessThan,
            _ => continue,
        };
        let compares = [a, b] == [held, key] || [a, b] == [key, held];
        if graph.kind(held) != Kind::Carried(id) || !compares || !graph[key].carried.is_empty() {
            continue;
        }
        let starts_ordered = graph.make(BOOL, Kind::Fcmp(FloatCC::Ordered, initial, initial));
        if graph.may_be_nan(initial) {
            assumed.require(graph, starts_ordered);
        }
        let wins = graph.make(BOOL, Kind::Fcmp(opposite, a, b));
        let loses = graph.not(wins);
        body.rewrite(graph, |_, expr, _| (expr == keeps).then_some(loses));
        body.hazards.push(graph.make(BOOL, Kind::Fcmp(FloatCC::Unordered, key, key)));
    }
}

/// Carries the key that `if b[i] > b[best] { best = i }` loads again in each iteration.
pub(super) fn carry_best_key(graph: &mut Graph, body: &mut Body) {
    if !body.stores.is_empty() || !body.promoted.is_empty() {
        return;
    }
    for position in 0..body.loads.len() {
        if body.carried.len() < CarriedSet::CAPACITY {
            carry_key(graph, body, position);
        }
    }
}

fn carry_key(graph: &mut Graph, body: &mut Body, position: usize) -> Option<()> {
    let reloaded = body.loads[position];
    let Kind::Load(load) = graph.kind(reloaded) else { return None };
    let id = graph[load.address].carried.iter().next()?;
    let Carried { initial, role: Role::Unknown(next) } = body.carried[id] else { return None };
    let current = graph.make(graph.ty(next), Kind::Carried(id));
    let (wins, new) = match graph.as_select(next)? {
        (wins, new, old) if old == current => (wins, new),
        (loses, old, new) if old == current => (graph.not(loses), new),
        _ => return None,
    };
    let ty = graph.ty(reloaded);
    let [first, key] = [initial, new].map(|index| {
        let address = graph.substitute(load.address, current, index);
        graph.make(ty, Kind::Load(Load { address, ..load }))
    });
    let is_loaded = body.loads.contains(&key) && graph[key].carried.is_empty();
    if !is_loaded || !matches!(graph.kind(first), Kind::Hoisted { .. }) {
        return None;
    }

    let holder = CarriedId::from_u32(body.carried.len() as u32);
    let held = graph.make(ty, Kind::Carried(holder));
    body.carried
        .push(Carried { initial: first, role: Role::Unknown(graph.select(wins, key, held)) });
    for late in body.late_loads.iter_mut().filter(|late| **late == reloaded) {
        *late = first;
    }
    body.loads.iter_mut().filter(|it| **it == reloaded).for_each(|it| *it = first);
    body.rewrite(graph, |_, expr, _| (expr == reloaded).then_some(held));
    Some(())
}
