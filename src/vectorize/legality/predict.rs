//! Restates a loop for what nearly always holds, and leaves the other cases to the scalar loop.
//!
//! Each prediction is checked: on entry if it is about an invariant, and otherwise on each vector.

use super::body::{Body, Carried, Exit, Open, Role};
use super::lift::Decision;
use super::{Assumptions, Entry};
use crate::ir::Op;
use crate::vectorize::graph::{
    BOOL, CarriedId, CarriedSet, Expr, Graph, Info, Kind, Load, Order, as_extremum, is_int,
};
use cranelift_codegen::ir::condcodes::{CondCode, FloatCC, IntCC};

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
/// bound shares, as in `a[i * n]` for `i < n`, is the length of a row, and never is. Nor is one
/// that finds the start of another access, as in `a[i * n] + b[j * n + i]`.
pub(super) fn unknown_steps(graph: &mut Graph, open: &Open) -> Vec<(Expr, i64)> {
    let mut steps: Vec<(Expr, i64)> = Vec::new();
    let mut add = |graph: &Graph, expr, unit| {
        if let Kind::Affine { step, .. } = graph.kind(expr)
            && graph.as_const(step).is_none()
            && steps.iter().all(|&(known, _)| known != step)
        {
            steps.push((step, unit));
        }
    };
    let accessed = addresses(graph, &open.body);
    accessed.iter().for_each(|&(address, size)| add(graph, address, size));
    let is_counting =
        |info: &Info| info.varies() && !matches!(info.kind, Kind::Load(_) | Kind::Affine { .. });
    let stays = || open.exits.iter().map(|exit| exit.stay);
    let roots = stays().chain(accessed.iter().map(|&(address, _)| address));
    graph.reachable(roots, is_counting).into_iter().for_each(|part| add(graph, part, 1));

    let mut bounds = graph.reachable(stays(), is_counting);
    bounds.retain(|&part| !graph.varies(part));
    let mut bounds = graph.reachable(bounds, |_| true);
    let starts = accessed.iter().filter_map(|&(address, _)| match graph.kind(address) {
        Kind::Affine { start, step } if graph.as_const(step).is_some() => Some(start),
        _ => None,
    });
    bounds.extend(graph.reachable(starts, |_| true));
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
pub(super) fn unit_steps(graph: &mut Graph, open: &mut Open, steps: &[(Expr, i64)]) -> Decision {
    open.rewrite(graph, |graph, _, kind| {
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

/// Takes the loop to be away from its borders, where an index is clamped or an access left out, as
/// in `a[max(i, 1) - 1]` or `if i + 1 < n { a[i + 1] }`. The vector loop ends before the far border.
/// Gives the number of iterations to peel for the near one.
pub(super) fn borders(graph: &mut Graph, open: &mut Open, entry: Entry) -> u32 {
    let Some(&last) = open.exits.last() else { return 0 };
    let places = open.body.places(graph);
    let parts =
        graph.reachable(places, |info| info.varies() && !matches!(info.kind, Kind::Load(_)));
    let mut peeled = 0;
    for part in parts {
        let Some(Border { inside, stay, width }) = border(graph, part, last.stay) else { continue };
        let mut replacements = vec![(part, inside)];
        if graph.ty(part) == BOOL {
            replacements.push((graph.not(part), graph.not(inside)));
        }
        let replacement = |expr: Expr| Some(replacements.iter().find(|it| it.0 == expr)?.1);
        let exits = open.exits.clone();
        open.rewrite(graph, |_, expr, _| replacement(expr));
        // The test may be that of an exit, which must stay as it is.
        for (exit, before) in open.exits.iter_mut().zip(exits) {
            if replacement(before.stay).is_some() {
                exit.stay = before.stay;
            }
        }
        // Before the peeling, the first iteration fails the test for a near border.
        if width == 0 || entry == Entry::Repeatedly {
            open.exits.push(Exit { stay, ..last });
        }
        peeled = peeled.max(width);
    }
    peeled
}

struct Border {
    /// What the expression is away from the border.
    inside: Expr,
    /// It is that for as long as this has held.
    stay: Expr,
    /// How many iterations lie outside a near border, or 0 for a far one.
    width: u32,
}

/// Reads `expr` as a test or a clamp of a rising counter, near its start or near the bound that
/// `exit` gives it.
fn border(graph: &mut Graph, expr: Expr, exit: Expr) -> Option<Border> {
    const WIDEST: i64 = 8;
    let (counter, limit, cc, value) = match graph.kind(expr) {
        Kind::Icmp(cc, a, b) => (a, b, cc, None),
        Kind::Binary(op, a, b) => {
            let (sign, is_min) = as_extremum(op)?;
            let cc = Order { less: a, greater: b, sign, strict: false }.cc();
            (a, b, if is_min { cc } else { cc.swap_args() }, Some(a))
        }
        _ => return None,
    };
    let Kind::Affine { step, .. } = graph.kind(counter) else { return None };
    let is_hoisted = |part: &Expr| matches!(graph.kind(*part), Kind::Hoisted { .. });
    if graph.as_const(step) != Some(1)
        || graph.varies(limit)
        || graph.reachable([counter, limit], |_| true).iter().any(is_hoisted)
    {
        return None;
    }
    let near = graph.as_const(limit).filter(|limit| (0..=WIDEST).contains(limit));
    let holds_below =
        matches!(cc.unsigned(), IntCC::UnsignedLessThan | IntCC::UnsignedLessThanOrEqual);
    let holds_inside = match cc {
        IntCC::Equal | IntCC::NotEqual => cc == IntCC::NotEqual,
        _ => holds_below != near.is_some(),
    };
    if value.is_some() && !holds_inside {
        return None;
    }
    let test = graph.icmp(if holds_inside { cc } else { cc.complement() }, counter, limit);
    let inside = value.unwrap_or_else(|| graph.bool(holds_inside));
    let Some(near) = near else {
        let Kind::Icmp(_, _, bound) = graph.kind(exit) else { return None };
        let gap = (graph.ty(bound) == graph.ty(limit)).then(|| graph.sub(bound, limit))?;
        let is_far = graph.as_const(gap)?.unsigned_abs() <= WIDEST as u64;
        return is_far.then_some(Border { inside, stay: test, width: 0 });
    };

    // Past the border, and far from wrapping round to it.
    let ty = graph.ty(counter);
    let past = graph.with_const(Op::Isub, counter, near + 1);
    let stay =
        graph.compare(IntCC::UnsignedLessThan, past, (i64::MAX >> (64 - ty.bits())) - 2 * WIDEST);
    Some(Border { inside, stay, width: near as u32 + 1 })
}

/// Takes a flag such as `ok = ok && p` to stay as it starts. That makes `p` a side exit.
pub(super) fn latched_flags(graph: &mut Graph, open: &mut Open, assumed: &mut Assumptions) {
    for id in open.body.carried.keys() {
        let Carried { initial, role: Role::Unknown(next) } = open.body.carried[id] else {
            continue;
        };
        let (ty, Some(&last)) = (graph.ty(next), open.exits.last()) else { continue };
        if !is_int(ty) || graph[next].carried != CarriedSet::of(id) {
            continue;
        }
        // Only a flag that guards a load is beyond a reduction.
        let guards = |&load: &Expr| matches!(graph.kind(load), Kind::Load(it) if graph[it.when].carried.contains(id));
        if !open.body.loads.iter().any(guards) {
            continue;
        }
        let current = graph.make(ty, Kind::Carried(id));
        let [zero, one] = [0, 1].map(|value| graph.int(ty, value));
        let outcomes = [zero, one].map(|value| graph.substitute(next, current, value));
        let (start, outcome) = match outcomes {
            [latched, outcome] if latched == zero => (one, outcome),
            [outcome, latched] if latched == one => (zero, outcome),
            _ => continue,
        };
        let (starts_so, stay) =
            (graph.icmp(IntCC::Equal, initial, start), graph.icmp(IntCC::Equal, outcome, start));
        assumed.require(graph, starts_so);
        open.body.carried[id].role = Role::Induction(start);
        open.rewrite(graph, |_, expr, _| (expr == current).then_some(start));
        open.exits.push(Exit {
            stay,
            loads_before: open.body.loads.len(),
            effects_before: open.effects,
            ..last
        });
    }
}

/// Takes there to be no NaN in `m = m > x ? m : x`, which is then the search `if x >= m { m = x }`.
pub(super) fn ordered_floats(graph: &mut Graph, open: &mut Open, assumed: &mut Assumptions) {
    for id in open.body.carried.keys() {
        let Carried { initial, role: Role::Unknown(next) } = open.body.carried[id] else {
            continue;
        };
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
        open.rewrite(graph, |_, expr, _| (expr == keeps).then_some(loses));
        open.body.hazards.push(graph.make(BOOL, Kind::Fcmp(FloatCC::Unordered, key, key)));
    }
}

/// Carries the key that `if b[i] > b[best] { best = i }` loads again in each iteration.
pub(super) fn carry_best_key(graph: &mut Graph, open: &mut Open) {
    if !open.body.stores.is_empty() || !open.body.promoted.is_empty() {
        return;
    }
    for position in 0..open.body.loads.len() {
        if open.body.carried.len() < CarriedSet::CAPACITY {
            carry_key(graph, open, position);
        }
    }
}

fn carry_key(graph: &mut Graph, open: &mut Open, position: usize) -> Option<()> {
    let reloaded = open.body.loads[position];
    let Kind::Load(load) = graph.kind(reloaded) else { return None };
    let id = graph[load.address].carried.iter().next()?;
    let Carried { initial, role: Role::Unknown(next) } = open.body.carried[id] else { return None };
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
    let is_loaded = open.body.loads.contains(&key) && graph[key].carried.is_empty();
    if !is_loaded || !matches!(graph.kind(first), Kind::Hoisted { .. }) {
        return None;
    }

    let holder = CarriedId::from_u32(open.body.carried.len() as u32);
    let held = graph.make(ty, Kind::Carried(holder));
    open.body
        .carried
        .push(Carried { initial: first, role: Role::Unknown(graph.select(wins, key, held)) });
    for late in open.body.late_loads.iter_mut().filter(|late| **late == reloaded) {
        *late = first;
    }
    open.body.loads.iter_mut().filter(|it| **it == reloaded).for_each(|it| *it = first);
    open.rewrite(graph, |_, expr, _| (expr == reloaded).then_some(held));
    Some(())
}
