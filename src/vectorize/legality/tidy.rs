//! Simplifies the loads and stores of one iteration.

use super::body::{Body, Open, Store};
use crate::ir::Op;
use crate::vectorize::graph::{
    Expr, Graph, Info, Kind, Load, Order, Variance, extremum, is_int, reduction_of,
};
use cranelift_codegen::ir::Type;
use smallvec::{SmallVec, smallvec};

/// Whether a store may touch the bytes of another access in the same iteration.
fn may_touch(graph: &mut Graph, store: &Store, ty: Type, other: Load) -> bool {
    if store.flags.is_independent_of(other.flags) || graph.excludes(store.when, other.when) {
        return false;
    }
    let distance = graph.sub(other.address, store.address);
    let reach = 1 - i64::from(ty.bytes())..i64::from(graph.ty(store.value).bytes());
    graph.as_const(distance).is_none_or(|distance| reach.contains(&distance))
}

fn loads_of(graph: &Graph, body: &Body) -> Vec<(Type, Load)> {
    let as_load = |expr| match graph[expr] {
        Info { ty, kind: Kind::Load(load), .. } => Some((ty, load)),
        _ => None,
    };
    body.live(graph).into_iter().filter_map(as_load).collect()
}

/// Gives a conditional load the value of an earlier one, and splits an access whose address is
/// one of several regular ones into an access for each.
pub(super) fn share_and_split(graph: &mut Graph, open: &mut Open) {
    let mut earlier: Vec<(Load, Expr)> = Vec::new();
    open.rewrite(graph, |graph, expr, kind| {
        let Kind::Load(load) = kind else { return None };
        let ty = graph.ty(expr);
        let covers = |&&(other, value): &&(Load, Expr)| {
            Load { when: load.when, ..other } == load
                && graph.ty(value) == ty
                && graph.implies(load.when, other.when)
        };
        if let Some(&(_, value)) = earlier.iter().find(covers) {
            return Some(value);
        }
        let mut value = None;
        for (choice, address) in choices(graph, load.address) {
            let when = graph.and(load.when, choice);
            // The source does not compute this address unless it chooses it.
            let flags =
                if graph.is_true(choice) { load.flags } else { load.flags.not_speculable() };
            let arm = graph.make(ty, Kind::Load(Load { address, when, flags, ..load }));
            value = Some(value.map_or(arm, |other| graph.select(choice, arm, other)));
        }
        earlier.extend(value.map(|value| (load, value)));
        value
    });
    for store in core::mem::take(&mut open.body.stores) {
        for (choice, address) in choices(graph, store.address) {
            open.body.stores.push(Store { address, when: graph.and(store.when, choice), ..store });
        }
    }
}

/// The regular addresses that `address` selects among, each with its condition, or else itself.
fn choices(graph: &mut Graph, address: Expr) -> SmallVec<[(Expr, Expr); 4]> {
    const MOST: usize = 4;
    let whole = smallvec![(graph.bool(true), address)];
    let mut pending: SmallVec<[(Expr, Expr); 4]> = SmallVec::clone(&whole);
    let mut found = SmallVec::new();
    while let Some((when, address)) = pending.pop() {
        let Some((fork, (condition, a, b))) = find_fork(graph, address) else {
            if graph[address].variance == Variance::Data {
                return whole;
            }
            found.push((when, address));
            continue;
        };
        if found.len() + pending.len() + 2 > MOST {
            return whole;
        }
        for (arm, taken) in [(a, condition), (b, graph.not(condition))] {
            pending.push((graph.and(when, taken), graph.substitute(address, fork, arm)));
        }
    }
    found
}

/// A varying selection that `address` is a linear function of.
fn find_fork(graph: &Graph, address: Expr) -> Option<(Expr, (Expr, Expr, Expr))> {
    if graph.is_affine(address) {
        return None;
    }
    let is_linear = |info: &Info| {
        matches!(
            info.kind,
            Kind::Unary(Op::Uextend | Op::Sextend, _)
                | Kind::Binary(Op::Iadd | Op::Imul | Op::Ishl, ..)
        )
    };
    let parts = graph.reachable([address], is_linear).into_iter();
    parts.filter(|&part| graph.varies(part)).find_map(|part| Some((part, graph.as_select(part)?)))
}

/// Simplifies the accesses to one place. Where a store appends, the addresses are not the real ones.
pub(super) fn combine_accesses(graph: &mut Graph, body: &mut Body) {
    if body.stores.iter().all(|store| store.keep.is_none()) {
        forward_stores(graph, body);
        merge_loads(graph, body);
        merge_stores(graph, body);
        unmask_loads(graph, body);
        accumulate_in_place(graph, body);
    }
}

/// Gives a load the value that the same iteration has stored there.
fn forward_stores(graph: &mut Graph, body: &mut Body) {
    if loads_of(graph, body).iter().all(|(_, load)| load.stores_before == 0) {
        return;
    }
    // A forwarded value may hold a load that has been forwarded to, so go a store at a time.
    for position in 0..body.stores.len() {
        let stores = body.stores[position..].to_vec();
        let source = stores[0];
        let is_forwarded = |graph: &mut Graph, ty: Type, load: Load| {
            let mut between =
                stores[1..].iter().take_while(|store| store.stores_before < load.stores_before);
            source.stores_before < load.stores_before
                && (source.address, graph.ty(source.value)) == (load.address, ty)
                && graph.implies(load.when, source.when)
                && !between.any(|store| may_touch(graph, store, ty, load))
        };
        let is_candidate = |load: Expr| match graph.kind(load) {
            Kind::Load(load) => {
                load.address == source.address && load.stores_before > source.stores_before
            }
            _ => false,
        };
        // A recurrence must not come to depend on itself.
        let closes_cycle = || {
            let nexts = body.carried.values().filter_map(|carried| carried.role.handed_on());
            !graph[source.value].carried.is_empty()
                && graph.reachable(nexts, |_| true).into_iter().any(is_candidate)
        };
        if body.loads.iter().copied().any(is_candidate) && !closes_cycle() {
            body.rewrite(graph, |graph, expr, kind| match kind {
                Kind::Load(load) if is_forwarded(graph, graph.ty(expr), load) => Some(source.value),
                _ => None,
            });
        }
    }
}

/// Merges each store into a later one to the same place, as those in the arms of a branch.
fn merge_stores(graph: &mut Graph, body: &mut Body) {
    if body.stores.len() < 2 {
        return;
    }
    let loads = loads_of(graph, body);
    for position in (0..body.stores.len()).rev() {
        let early = body.stores[position];
        let target = |store: &Store| (store.address, graph.ty(store.value), store.flags);
        let later = &body.stores[position + 1..];
        let Some(gap) = later.iter().position(|store| target(store) == target(&early)) else {
            continue;
        };
        let late = later[gap];
        let stored = later[..gap].iter().map(|store| (graph.ty(store.value), store.footprint()));
        let loaded = loads.iter().filter(|(_, l)| {
            early.stores_before < l.stores_before && l.stores_before <= late.stores_before
        });
        let between: Vec<_> = stored.chain(loaded.copied()).collect();
        // Nothing else will be allowed to access an invariant address that is stored to.
        if graph.varies(early.address)
            && between.into_iter().any(|(ty, other)| may_touch(graph, &early, ty, other))
        {
            continue;
        }
        let value = if graph.excludes(early.when, late.when) {
            graph.select(early.when, early.value, late.value)
        } else {
            graph.select(late.when, late.value, early.value)
        };
        let when = either(graph, early.when, late.when);
        body.stores[position + 1 + gap] = Store { value, when, ..late };
        body.stores.remove(position);
    }
}

/// `a || b`, which is seen to be true if the two cover all the arms of some branches.
fn either(graph: &mut Graph, a: Expr, b: Expr) -> Expr {
    let (either, always) = (graph.or(a, b), graph.bool(true));
    if graph.entails(always, either) { always } else { either }
}

/// Makes one load of those that several arms make from one place.
fn merge_loads(graph: &mut Graph, body: &mut Body) {
    const MOST_MERGES: usize = 12;
    if !body.uncounted_exits(graph).is_empty() {
        return;
    }
    for _ in 0..MOST_MERGES {
        let Some(pair) = find_twin_loads(graph, body) else { return };
        let [early, late] = pair.map(|(_, load)| load);
        let when = either(graph, early.when, late.when);
        graph.origin = graph[pair[0].0].origin;
        let merged = graph.make(graph.ty(pair[0].0), Kind::Load(Load { when, ..early }));
        body.rewrite(graph, |_, expr, _| pair.iter().any(|it| it.0 == expr).then_some(merged));
    }
}

/// Two conditional loads from one regular place, of which the second could be made with the first.
fn find_twin_loads(graph: &mut Graph, body: &Body) -> Option<[(Expr, Load); 2]> {
    let as_conditional = |expr| match graph.kind(expr) {
        Kind::Load(load) if graph.varies(load.when) && graph[load.when].carried.is_empty() => {
            matches!(graph.kind(load.address), Kind::Affine { .. }).then_some((expr, load))
        }
        _ => None,
    };
    let mut loads: Vec<_> = body.live(graph).into_iter().filter_map(as_conditional).collect();
    loads.sort_by_key(|(_, load)| load.stores_before);
    for (position, &(second, late)) in loads.iter().enumerate() {
        let ty = graph.ty(second);
        for &(first, early) in &loads[..position] {
            if (graph.ty(first), early.address, early.flags) != (ty, late.address, late.flags) {
                continue;
            }
            let is_too_late = |input: &Expr| match graph.kind(*input) {
                Kind::Load(load) => load.stores_before > early.stores_before,
                _ => false,
            };
            let inputs = graph.reachable([early.when, late.when], Info::varies);
            if inputs.contains(&first) || inputs.contains(&second) || inputs.iter().any(is_too_late)
            {
                continue;
            }
            let span = early.stores_before..late.stores_before;
            let mut between = body.stores.iter().filter(|it| span.contains(&it.stores_before));
            if between.all(|store| graph.excludes(store.when, late.when)) {
                return Some([(first, early), (second, late)]);
            }
        }
    }
    None
}

/// Drops the condition of a load from a place that every iteration accesses anyway, or that its
/// flags say is safe to read.
fn unmask_loads(graph: &mut Graph, body: &mut Body) {
    let (mut certain, conditional): (Vec<_>, Vec<_>) =
        loads_of(graph, body).into_iter().partition(|(_, load)| graph.is_true(load.when));
    if conditional.is_empty() {
        return;
    }
    if body.uncounted_exits(graph).is_empty() {
        let stores = body.stores.iter().filter(|store| graph.is_true(store.when));
        certain.extend(stores.map(|store| (graph.ty(store.value), store.footprint())));
    } else {
        let early = body.early_loads(graph);
        certain.retain(|&(_, load)| early.iter().any(|&it| graph.kind(it) == Kind::Load(load)));
    }
    body.rewrite(graph, |graph, expr, kind| {
        let (ty, Kind::Load(load)) = (graph.ty(expr), kind) else { return None };
        let is_regular = matches!(graph.kind(load.address), Kind::Affine { .. });
        let is_certain = certain.iter().any(|(size, other)| {
            (*size, other.address, other.flags.trap_code())
                == (ty, load.address, load.flags.trap_code())
        });
        let when = graph.bool(true);
        (is_regular && (is_certain || load.flags.is_speculable()))
            .then(|| graph.make(ty, Kind::Load(Load { when, ..load })))
    });
}

/// Makes `if c { *sum += x }` add a whole vector's terms at once, and `if c && x > *most { *most =
/// x }` find their greatest. Neither can move to a register, because it may not exist unless some
/// iteration asks for it.
fn accumulate_in_place(graph: &mut Graph, body: &mut Body) {
    for position in 0..body.stores.len() {
        let store = body.stores[position];
        let ty = graph.ty(store.value);
        if graph.varies(store.address) || !is_int(ty) {
            continue;
        }
        let found = as_combination(graph, &store).or_else(|| as_improvement(graph, &store));
        let Some(Accumulation { op, old, term, when }) = found else { continue };
        let Some(reduce) = reduction_of(op) else { continue };

        let mut others = body.clone();
        others.stores[position] = Store { value: term, when, ..store };
        others.loads.retain(|&load| load != old);
        if !others.live(graph).contains(&old) {
            let terms = graph.make(ty, Kind::Across { op: reduce, value: term, when: store.when });
            body.stores[position].value = graph.binary(op, old, terms);
        }
    }
}

/// A store that leaves `op(old, term)` in place of `old`, when a condition holds.
struct Accumulation {
    op: Op,
    old: Expr,
    term: Expr,
    when: Expr,
}

/// Whether `expr` loads what a store replaces.
fn is_replaced(graph: &Graph, expr: Expr, store: &Store) -> bool {
    let Kind::Load(load) = graph.kind(expr) else { return false };
    load.address == store.address && graph.implies(store.when, load.when)
}

fn as_combination(graph: &Graph, store: &Store) -> Option<Accumulation> {
    let Kind::Binary(op, a, b) = graph.kind(store.value) else { return None };
    let (old, term) = if is_replaced(graph, a, store) { (a, b) } else { (b, a) };
    is_replaced(graph, old, store).then_some(Accumulation { op, old, term, when: store.when })
}

fn as_improvement(graph: &mut Graph, store: &Store) -> Option<Accumulation> {
    let (parts, term) = (graph.conjuncts(store.when), store.value);
    let (comparison, op, old) = parts.iter().find_map(|&part| {
        let Order { less, greater, sign, .. } = graph.as_order(part)?;
        let old = if less == term { greater } else { less };
        let is_such = [less, greater].contains(&term) && is_replaced(graph, old, store);
        is_such.then(|| (part, extremum(sign, less == term), old))
    })?;
    let others = parts.into_iter().filter(|&part| part != comparison);
    let when = others.fold(graph.bool(true), |all, part| graph.and(all, part));
    Some(Accumulation { op, old, term, when })
}

/// Whether `stored` is what [`accumulate_in_place`] makes of the load `old`.
pub(super) fn accumulates(graph: &Graph, old: Expr, stored: Expr) -> bool {
    let operands = graph.kind(stored).operands();
    operands.contains(&old)
        && operands.iter().any(|&e| matches!(graph.kind(e), Kind::Across { .. }))
}
