//! Rolls a body that a compiler has unrolled back into one copy.
//!
//! With every step divided by the number of copies, copy `j + 1` must be copy `j` one iteration
//! later: each start moves on by its step, and each access by the stores of one copy. Equal
//! expressions are one `Expr`, so making the later copy and comparing is the whole proof, and it
//! covers the order of the accesses too.
//!
//! The fields of a record count as copies where they differ only in invariants, or where all are
//! loaded before the first is stored.

use super::body::{Body, Combine, Role, Store, Term};
use super::carried::MOST_TERMS;
use crate::ir::Op;
use crate::vectorize::graph::{BOOL, CarriedId, Cycle, Expr, Graph, Kind, Load, Rewriter, is_int};
use rustc_hash::FxHashMap;
use smallvec::SmallVec;

/// What each copy has in one place.
type Copies = SmallVec<[Expr; Cycle::LONGEST]>;

/// The single copy of an unrolled body, and how many there were.
pub(super) fn reroll(graph: &mut Graph, body: &Body) -> Option<(Body, u32)> {
    let mut body = body.clone();
    let effects = [body.stores.len(), body.store_count as usize, body.hazards.len()];
    let mut common = effects.into_iter().fold(0, |common, count| gcd(common, count as u64));
    for (id, carried) in &mut body.carried {
        match &mut carried.role {
            Role::Reduction(Combine::Polynomial(_), _) => return None,
            Role::Recurrence(next) if matches!(graph.kind(*next), Kind::Scan { .. }) => {
                return None;
            }
            Role::Reduction(combine, terms) => {
                *terms = flatten(graph, *combine, terms)?;
                let varying = terms.iter().filter(|&&term| !is_constant(graph, *combine, term));
                common = gcd(common, varying.count() as u64);
            }
            Role::Unknown(next) => common = gcd(common, chain(graph, id, *next).len() as u64),
            Role::Argmin(..) => return None,
            _ => {}
        }
    }
    if common < 2 {
        return None;
    }
    for expr in body.live(graph) {
        if let Kind::Affine { step, .. } = graph.kind(expr) {
            let factor = graph.as_const(step).unwrap_or(graph.split_factor(step).1);
            common = gcd(common, factor.unsigned_abs());
        }
    }
    let mut candidates =
        (2..=common as u32).rev().filter(|&copies| common % u64::from(copies) == 0);
    candidates.find_map(|copies| {
        let first = first_copy(graph, &body, copies).or_else(|| {
            let alike = with_cycles(graph, &body, copies)?;
            first_copy(graph, &alike, copies)
        });
        Some((first?, copies))
    })
}

/// A body with one store for each copy, in which the invariants that set the stored values apart
/// have become cycles. Those count single copies, so this has no meaning until it is rerolled.
fn with_cycles(graph: &mut Graph, body: &Body, copies: u32) -> Option<Body> {
    if body.stores.len() != copies as usize || body.stores.len() > Cycle::LONGEST {
        return None;
    }
    let values: Copies = body.stores.iter().map(|store| store.value).collect();
    let alike = make_alike(graph, &values, &mut FxHashMap::default())?;
    (alike != values).then(|| {
        let mut body = body.clone();
        body.stores.iter_mut().zip(alike).for_each(|(store, value)| store.value = value);
        body
    })
}

fn make_alike(
    graph: &mut Graph,
    copies: &Copies,
    done: &mut FxHashMap<Copies, Copies>,
) -> Option<Copies> {
    let (ty, first) = (graph.ty(copies[0]), graph.kind(copies[0]));
    let are_equal = |copies: &Copies| copies.iter().all(|&expr| expr == copies[0]);
    if are_equal(copies) || matches!(first, Kind::Load(_) | Kind::Affine { .. }) {
        return Some(copies.clone());
    }
    if let Some(alike) = done.get(copies) {
        return Some(alike.clone());
    }
    copies.iter().all(|&expr| graph.ty(expr) == ty).then_some(())?;
    if copies.iter().all(|&expr| !graph.varies(expr)) {
        let turn = |copy| graph.make(ty, Kind::Cycle(Cycle::new(copies).advanced(copy)));
        return (ty != BOOL).then(|| (0..copies.len() as i64).map(turn).collect());
    }

    // With every operand blanked, only the operation is left to compare.
    let shape = |kind: Kind| kind.map(|_| copies[0]);
    copies.iter().all(|&expr| shape(graph.kind(expr)) == shape(first)).then_some(())?;
    let mut operands = Vec::new();
    for position in 0..first.operands().len() {
        let column = copies.iter().map(|&expr| graph.kind(expr).operands()[position]).collect();
        if position == 1 && gains_from_one_operand(first) && !are_equal(&column) {
            return None;
        }
        operands.push(make_alike(graph, &column, done)?);
    }
    let remake = |copy: usize| {
        let mut own = operands.iter().map(|column| column[copy]);
        graph.origin = graph[copies[copy]].origin;
        graph.make(ty, first.map(|old| own.next().unwrap_or(old)))
    };
    let alike: Copies = (0..copies.len()).map(remake).collect();
    done.insert(copies.clone(), alike.clone());
    Some(alike)
}

/// Whether an operation is far slower if its second operand differs from lane to lane.
fn gains_from_one_operand(kind: Kind) -> bool {
    use Op::*;
    matches!(kind, Kind::Binary(Sdiv | Udiv | Srem | Urem | Ishl | Ushr | Sshr | Rotl | Rotr, ..))
}

fn gcd(a: u64, b: u64) -> u64 {
    if b == 0 { a } else { gcd(b, a % b) }
}

/// The longest chain of values that leads back from `next` to the carried value `id`.
fn chain(graph: &Graph, id: CarriedId, next: Expr) -> Vec<Expr> {
    let before = |&expr: &Expr| {
        let operands = graph.kind(expr).operands().into_iter();
        let links = operands.filter(|&e| graph.ty(e) != BOOL && graph[e].carried.contains(id));
        links.max_by_key(|&link| graph[link].depth).filter(|&link| graph[link].depth > 0)
    };
    core::iter::successors(Some(next), before).collect()
}

/// Whether a term is a constant, which a compiler will have summed over the copies.
fn is_constant(graph: &Graph, combine: Combine, term: Term) -> bool {
    combine == Combine::Unordered(Op::Iadd)
        && graph.is_true(term.when)
        && graph.as_const(term.value).is_some()
}

/// Undoes any grouping of a reduction's terms.
fn flatten(graph: &Graph, combine: Combine, terms: &[Term]) -> Option<Vec<Term>> {
    let mut pending: Vec<_> = terms.iter().rev().copied().collect();
    let mut flat = Vec::new();
    while let Some(term) = pending.pop() {
        let parts = match combine {
            Combine::Unordered(op) if graph.varies(term.value) && is_int(graph.ty(term.value)) => {
                graph
                    .as_binary(op, term.value)
                    .map(|(a, b)| [b, a].map(|value| Term { value, ..term }))
            }
            Combine::Mark => graph
                .as_binary(Op::Bor, term.when)
                .map(|(a, b)| [b, a].map(|when| Term { when, ..term })),
            _ => None,
        };
        match parts {
            Some(parts) => pending.extend(parts),
            None if flat.len() == MOST_TERMS => return None,
            None => flat.push(term),
        }
    }
    Some(flat)
}

/// The rule that moves an expression on by some copies, and its loads by `store_count` for each.
fn shift(by: i32, store_count: i32) -> impl Fn(&mut Graph, Expr, Kind) -> Option<Expr> {
    move |graph, expr, kind| match kind {
        Kind::Affine { start, step } => {
            let distance = graph.with_const(Op::Imul, step, by.into());
            let start = graph.add(start, distance);
            Some(graph.affine(start, step))
        }
        Kind::Cycle(cycle) => {
            Some(graph.make(graph.ty(expr), Kind::Cycle(cycle.advanced(by.into()))))
        }
        Kind::Load(load) => {
            let load = Load { stores_before: load.stores_before + by * store_count, ..load };
            Some(graph.make(graph.ty(expr), Kind::Load(load)))
        }
        _ => None,
    }
}

fn first_copy(graph: &mut Graph, unrolled: &Body, copies: u32) -> Option<Body> {
    let mut body = unrolled.clone();
    body.rewrite(graph, |graph, _, kind| {
        let Kind::Affine { start, step } = kind else { return None };
        let step = match (graph.as_const(step), graph.split_factor(step)) {
            (Some(step), _) => graph.int(graph.ty(start), step / i64::from(copies)),
            (_, (rest, factor)) => graph.with_const(Op::Imul, rest, factor / i64::from(copies)),
        };
        Some(graph.affine(start, step))
    });
    let loads = varying_loads(graph, &body);
    let store_count = body.store_count / copies as i32;
    let loads_first = store_count > 0 && makes_loads_first(graph, &body, &loads);
    let load_shift = if loads_first { 0 } else { store_count };

    // In the second copy, a carried value is what the first copy would hand on.
    let mut back = Rewriter::new(shift(1 - copies as i32, load_shift));
    let mut handed_on = FxHashMap::default();
    let mut ends = Vec::new();
    for (id, carried) in &mut body.carried {
        let (next, first) = match &mut carried.role {
            Role::Recurrence(next) => {
                graph[*next].carried.is_empty().then_some(())?;
                let first = back.apply(graph, *next);
                (next, first)
            }
            Role::Unknown(next) => {
                let links = chain(graph, id, *next);
                (next, links[links.len() - links.len() / copies as usize])
            }
            _ => continue,
        };
        ends.push((first, core::mem::replace(next, first)));
        handed_on.insert(id, first);
    }
    let forward = shift(1, load_shift);
    let mut later = Rewriter::new(|graph: &mut Graph, expr, kind| match kind {
        Kind::Carried(id) => handed_on.get(&id).copied(),
        _ => forward(graph, expr, kind),
    });

    for (first, last) in ends {
        ((1..copies).fold(first, |expr, _| later.apply(graph, expr)) == last).then_some(())?;
    }
    let count = copies as usize;
    keep_first_of_sequence(&mut body.stores, count, |store, actual| Store {
        stores_before: store.stores_before + store_count,
        inst: actual.inst,
        ..store.map(|expr| later.apply(graph, expr))
    })?;
    keep_first_of_set(&mut body.hazards, count, |hazard| later.apply(graph, hazard))?;
    for carried in body.carried.values_mut() {
        let Role::Reduction(combine, terms) = &mut carried.role else { continue };
        let constants: Vec<_> =
            terms.extract_if(.., |t| is_constant(graph, *combine, *t)).collect();
        let mut next = |term: Term| term.map(|expr| later.apply(graph, expr));
        match combine {
            Combine::Unordered(_) | Combine::Mark => keep_first_of_set(terms, count, next)?,
            _ => keep_first_of_sequence(terms, count, |term, _| next(term))?,
        }
        if let Some(&Term { when, value }) = constants.first() {
            let values = constants.iter().filter_map(|term| graph.as_const(term.value));
            let sum = values.fold(0, i64::wrapping_add);
            (sum % i64::from(copies) == 0).then_some(())?;
            terms.push(Term { when, value: graph.int(graph.ty(value), sum / i64::from(copies)) });
        }
    }

    // The copy's loads must stand for all those of the source and for no others.
    body.loads.retain(|&load| !graph.varies(load));
    let mut covered = Vec::new();
    for mut load in varying_loads(graph, &body) {
        matches!(graph.kind(load), Kind::Load(load) if (0..=store_count).contains(&load.stores_before))
            .then_some(())?;
        body.loads.push(load);
        covered.push(load);
        for _ in 1..copies {
            load = later.apply(graph, load);
            covered.push(load);
        }
    }
    (body.store_count, body.is_rerolled) = (store_count, true);
    body.fewest_lanes = if loads_first { copies } else { 0 };
    covered.sort_unstable();
    covered.dedup();
    (covered == loads).then_some(body)
}

/// Whether all of `loads` come before all the stores, which are regular. Rerolling then moves
/// loads past stores. The checks of a vector that holds all the copies show that they do not meet.
fn makes_loads_first(graph: &Graph, body: &Body, loads: &[Expr]) -> bool {
    let is_first =
        |&load: &Expr| matches!(graph.kind(load), Kind::Load(Load { stores_before: 0, .. }));
    let is_regular = |store: &Store| {
        store.keep.is_none() && matches!(graph.kind(store.address), Kind::Affine { .. })
    };
    !loads.is_empty() && loads.iter().all(is_first) && body.stores.iter().all(is_regular)
}

fn varying_loads(graph: &Graph, body: &Body) -> Vec<Expr> {
    body.live(graph).into_iter().filter(|&e| matches!(graph.kind(e), Kind::Load(_))).collect()
}

/// Keeps the first of `copies` runs of `items`, if each run is the one before, moved on by `next`.
/// That function is also shown the item that its result will be compared with.
fn keep_first_of_sequence<T: Copy + PartialEq>(
    items: &mut Vec<T>,
    copies: usize,
    mut next: impl FnMut(T, T) -> T,
) -> Option<()> {
    let run = items.len() / copies;
    let mut pairs = items.iter().zip(&items[run..]);
    let repeats = run * copies == items.len() && pairs.all(|(&a, &b)| next(a, b) == b);
    repeats.then(|| items.truncate(run))
}

/// The same for items in any order.
fn keep_first_of_set<T: Copy + PartialEq>(
    items: &mut Vec<T>,
    copies: usize,
    mut next: impl FnMut(T) -> T,
) -> Option<()> {
    let mut left = core::mem::take(items);
    while !left.is_empty() {
        let (first, rest) = left.iter().find_map(|&first| {
            let (mut item, mut rest) = (first, left.clone());
            for _ in 0..copies {
                rest.remove(rest.iter().position(|&other| other == item)?);
                item = next(item);
            }
            Some((first, rest))
        })?;
        items.push(first);
        left = rest;
    }
    Some(())
}
