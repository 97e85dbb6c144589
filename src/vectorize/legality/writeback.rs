//! Sets aside the stores that keep a running value in memory, which no lane has.
//!
//! Of the stores to one address only the last counts, because nothing else in the loop will be
//! allowed to access it. So they become a [`Promoted`] value, which is written after the vector loop.
//! No expression reads the carried values that are added here, so there may be any number.

use super::body::{Body, Carried, Combine, Nexts, Promoted, Role, Store, Term, Written};
use super::carried::{Splitter, argmin, as_argmin, chain_operation, expose};
use crate::ir::Op;
use crate::vectorize::graph::{CarriedId, Expr, Graph, Kind, is_int};
use cranelift_codegen::ir::types::I8;

pub(super) fn promote_stores(graph: &mut Graph, body: &mut Body, nexts: &Nexts) {
    let mut addresses = Vec::from_iter(body.stores.iter().map(|store| store.address));
    addresses.retain(|&address| !graph.varies(address));
    addresses.sort_unstable();
    addresses.dedup();
    for address in addresses {
        let stores = Vec::from_iter(body.stores.iter().filter(|it| it.address == address).copied());
        let Store { value, flags, inst, .. } = stores[stores.len() - 1];
        let ty = graph.ty(value);
        if stores.iter().any(|store| graph.ty(store.value) != ty) {
            continue;
        }
        let mut known = nexts.iter().filter_map(|(id, next)| Some((id, (*next)?)));
        let found = known
            .find_map(|(id, next)| Some((id, as_running(graph, body, &stores, id, next)?)))
            .or_else(|| as_winner(graph, body, nexts, &stores));
        if let Some((carried, written)) = found {
            body.stores.retain(|store| store.address != address);
            let mut first_stored = graph.any(&Vec::from_iter(stores.iter().map(|it| it.when)));
            if let Written::IfLeftInitial(id) = written {
                first_stored = body.while_initial(graph, id, first_stored);
            }
            body.promoted.push(Promoted {
                address,
                ty,
                flags,
                inst,
                carried,
                written,
                first_stored,
            });
        }
    }
}

/// When to write the carried value `id`, if that is what the last of `stores` to be made leaves.
fn as_running(
    graph: &mut Graph,
    body: &mut Body,
    stores: &[Store],
    id: CarriedId,
    next: Expr,
) -> Option<Written> {
    let (last, role) = (stores.last()?, &body.carried[id].role);
    let is_reduction = matches!(role, Role::Reduction(..));
    if graph.is_true(last.when) {
        (is_reduction && last.value == as_stored(graph, next, last)).then_some(Written::Always)
    } else if let ([only], Role::Reduction(..) | Role::Argmin(..)) = (stores, role)
        && improves(graph, only, id, next)
    {
        Some(Written::IfLeftInitial(id))
    } else if is_reduction && follow_each_term(graph, stores, id, next) {
        let [initial, value] = [0, 1].map(|flag| graph.int(I8, flag));
        let terms = stores.iter().map(|store| Term { when: store.when, value }).collect();
        let has_stored = Carried { initial, role: Role::Reduction(Combine::Mark, terms) };
        Some(Written::IfLeftInitial(body.carried.push(has_stored)))
    } else {
        None
    }
}

/// As much of a value as a store has room for.
fn as_stored(graph: &mut Graph, value: Expr, store: &Store) -> Expr {
    let (whole, part) = (graph.ty(value), graph.ty(store.value));
    let is_cut = is_int(whole) && is_int(part) && part.bits() < whole.bits();
    if is_cut { graph.unary(Op::Ireduce, part, value) } else { value }
}

/// Whether a store is made just when the carried value `id` becomes a strictly better key, as in
/// `if x > most { most = x; *result = x }`.
fn improves(graph: &mut Graph, store: &Store, id: CarriedId, next: Expr) -> bool {
    let is_strict = |&part: &Expr| {
        as_argmin(graph, part, store.when).is_some_and(|found| {
            (found.holder, found.key, found.first_wins) == (id, store.value, true)
        })
    };
    graph.conjuncts(store.when).iter().any(is_strict) && {
        let held = graph.make(graph.ty(next), Kind::Carried(id));
        let updated = graph.select(store.when, store.value, held);
        [updated, expose(graph, id, updated)].contains(&next)
    }
}

/// Whether a reduction is stored just when it takes in a term, as in `if c { sum += x; *result =
/// sum }`. Compilers leave that where they may not store on the other path.
fn follow_each_term(graph: &mut Graph, stores: &[Store], id: CarriedId, next: Expr) -> bool {
    let is_running = |store: &Store| {
        graph.ty(store.value) == graph.ty(next) && graph[store.value].carried.contains(id)
    };
    if !stores.iter().all(is_running) {
        return false;
    }
    let op = chain_operation(graph, id, next);
    let Some(terms) = Splitter::new(graph, id, op).terms(next) else { return false };
    let follows = |(position, (store, term)): (usize, (&Store, &Term))| {
        let own = Term { when: graph.bool(true), ..*term };
        let expected = [&terms[..position], &[own]].concat();
        Splitter::new(graph, id, op).terms(store.value) == Some(expected)
            && graph.are_equivalent(store.when, term.when)
    };
    terms.len() == stores.len() && stores.iter().zip(&terms).enumerate().all(follows)
}

/// Carries what is stored along with each strictly better key, as in `if x > most { most = x; *at =
/// i }`.
fn as_winner(
    graph: &mut Graph,
    body: &mut Body,
    nexts: &Nexts,
    stores: &[Store],
) -> Option<(CarriedId, Written)> {
    let &[Store { when, value, .. }] = stores else { return None };
    let argmin = argmin(graph, nexts, when).filter(|argmin| argmin.first_wins)?;
    body.carried[argmin.holder].role = Role::Argmin(argmin, argmin.key);
    let initial = graph.make(graph.ty(value), Kind::Const(0));
    let winner = body.carried.push(Carried { initial, role: Role::Argmin(argmin, value) });
    Some((winner, Written::IfLeftInitial(argmin.holder)))
}
