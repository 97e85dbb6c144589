//! Keeps in a register what an inner loop keeps in memory.
//!
//! ```text
//! for k { c[j] += a[k] * b[k * m + j] }      s = c[j]; for k { s += .. }; c[j] = s
//! ```
//!
//! A load from one place moves out of the loop in the same way. The loop's other accesses must be
//! to other arrays, which the checks have shown to be apart.

use super::form::{Access, LiveOut, LoopId, Nest, Param, Statement, as_local};
use crate::ir::Op;
use crate::vectorize::graph::{Expr, Graph, Kind};
use crate::vectorize::legality::Direction;
use core::iter::successors;
use cranelift_codegen::ir::condcodes::IntCC;
use cranelift_codegen::ir::types::I64;

pub(super) fn promote(graph: &mut Graph, nest: &mut Nest) {
    for id in nest.loops.keys().rev() {
        let inner = &nest.loops[id];
        let accesses = inner.head.iter().chain(&inner.tail).filter_map(Statement::as_access);
        let stores: Vec<_> =
            accesses.filter(|it| it.direction == Direction::Store).copied().collect();
        for store in stores {
            promote_store(graph, nest, id, store);
        }
        let inner = &nest.loops[id];
        let accesses = inner.head.iter().chain(&inner.tail).filter_map(Statement::as_access);
        let loads: Vec<_> =
            accesses.filter(|it| it.direction == Direction::Load).copied().collect();
        for load in loads {
            hoist_load(graph, nest, id, load);
        }
    }
}

fn promote_store(graph: &mut Graph, nest: &mut Nest, id: LoopId, store: Access) -> Option<()> {
    let inner = &nest.loops[id];
    if !graph.is_true(store.when)
        || graph.varies(inner.stay)
        || nest.owner(graph, store.address) == Some(id)
    {
        return None;
    }
    let is_in_tail =
        inner.tail.iter().filter_map(Statement::as_access).any(|it| it.inst == store.inst);
    let load = matching_load(graph, nest, id, &store, is_in_tail)?;
    let when = if is_in_tail { at_start(graph, nest, id, inner.stay)? } else { inner.when };

    // Without a load, only a store in the tail needs its value carried to the exit.
    let (ty, parent) = (graph.ty(store.value), inner.parent);
    let (mut before, mut last) = (None, store.value);
    if load.is_some() || is_in_tail {
        let mut initial = graph.make(ty, Kind::Const(0));
        let local = load.map_or_else(|| nest.new_local(graph, ty, Some(id), true), |it| it.value);
        if let Some(load) = load {
            initial = nest.new_local(graph, ty, parent, true);
            before = Some(Statement::Access(Access { value: initial, when, ..load }));
        }
        nest.loops[id].params.push(Param { local, initial, next: store.value });
        last = if is_in_tail { local } else { last };
    }
    let value = nest.new_local(graph, ty, parent, true);
    let after = Statement::Access(Access { value, when, ..store });

    let inner = &mut nest.loops[id];
    inner.results.push(LiveOut { local: value, value: last });
    for statements in [&mut inner.head, &mut inner.tail] {
        statements.retain(|it| it.as_access().is_none_or(|access| access.address != store.address));
    }
    surround(nest, id, before, Some(after));
    Some(())
}

/// Puts statements just before and after a loop.
fn surround(nest: &mut Nest, id: LoopId, before: Option<Statement>, after: Option<Statement>) {
    let around = match nest.loops[id].parent {
        Some(parent) => {
            let parent = &mut nest.loops[parent];
            vec![&mut parent.head, &mut parent.tail]
        }
        None => vec![&mut nest.body],
    };
    for statements in around {
        if let Some(at) =
            statements.iter().position(|it| matches!(*it, Statement::Loop(own) if own == id))
        {
            statements
                .splice(at..=at, before.into_iter().chain([Statement::Loop(id)]).chain(after));
        }
    }
}

/// Makes a load before its loop, if a lane that ever makes it does so in the first iteration, or
/// else in the second.
fn hoist_load(graph: &mut Graph, nest: &mut Nest, id: LoopId, load: Access) -> Option<()> {
    let inner = &nest.loops[id];
    let is_in_tail =
        inner.tail.iter().filter_map(Statement::as_access).any(|it| it.inst == load.inst);
    let is_certain =
        graph.is_true(load.when) || (!is_in_tail && graph.implies(inner.stay, load.when));
    let skips_one = !is_in_tail && fails_once(graph, nest, id, load.when);
    let may_change =
        |other: &Access| other.direction == Direction::Store && !other.is_apart_from(graph, &load);
    if !(is_certain || skips_one)
        || nest.owner(graph, load.address) == Some(id)
        || accesses_within(nest, id).any(may_change)
    {
        return None;
    }
    let mut made = if is_in_tail { inner.stay } else { load.when };
    if !is_certain {
        made = graph.or(made, inner.stay);
    }
    let when = at_start(graph, nest, id, made)?;
    let inner = &mut nest.loops[id];
    for statements in [&mut inner.head, &mut inner.tail] {
        statements.retain(|it| it.as_access().is_none_or(|access| access.inst != load.inst));
    }
    nest.owners[as_local(graph, load.value)?] = inner.parent;
    surround(nest, id, Some(Statement::Access(Access { when, ..load })), None);
    Some(())
}

/// Whether `condition` is false in one iteration of a loop at most, as `i != j` is.
fn fails_once(graph: &mut Graph, nest: &Nest, id: LoopId, condition: Expr) -> bool {
    let Kind::Icmp(IntCC::NotEqual, a, b) = graph.kind(condition) else { return false };
    let (distance, counter) = (graph.sub(a, b), nest.loops[id].counter);
    let further = graph.with_const(Op::Iadd, counter, 1);
    let next = graph.substitute(distance, counter, further);
    let step = graph.sub(next, distance);
    nest.follows_counters(graph, distance) && graph.as_const(step).is_some_and(|step| step != 0)
}

fn accesses_within(nest: &Nest, id: LoopId) -> impl Iterator<Item = &Access> {
    let is_within =
        move |own: LoopId| successors(Some(own), |&it| nest.loops[it].parent).any(|it| it == id);
    let within = nest.loops.iter().filter(move |&(own, _)| is_within(own));
    within
        .flat_map(|(_, inner)| inner.head.iter().chain(&inner.tail))
        .filter_map(Statement::as_access)
}

/// The load that comes before `store` and reads its place, if there is one. Gives `None` if
/// anything else in the loop may touch that place.
fn matching_load(
    graph: &Graph,
    nest: &Nest,
    id: LoopId,
    store: &Access,
    is_in_tail: bool,
) -> Option<Option<Access>> {
    let inner = &nest.loops[id];
    let own = if is_in_tail { &inner.tail } else { &inner.head };
    let earlier =
        own.iter().filter_map(Statement::as_access).take_while(|it| it.inst != store.inst);
    let load = earlier.copied().find(|load| {
        (load.direction, load.address, graph.ty(load.value))
            == (Direction::Load, store.address, graph.ty(store.value))
            && graph.is_true(load.when)
    });

    let is_harmless = |other: &Access| {
        other.inst == store.inst
            || Some(other.inst) == load.map(|load| load.inst)
            || other.is_apart_from(graph, store)
    };
    accesses_within(nest, id).all(is_harmless).then_some(load)
}

/// Whether a loop is entered and `condition` holds in its first iteration, if that can be told
/// before the loop.
fn at_start(graph: &mut Graph, nest: &Nest, id: LoopId, condition: Expr) -> Option<Expr> {
    let inner = &nest.loops[id];
    let zero = graph.int(I64, 0);
    let mut holds = graph.substitute(condition, inner.counter, zero);
    for param in &inner.params {
        holds = graph.substitute(holds, param.local, param.initial);
    }
    (nest.owner(graph, holds) != Some(id)).then(|| graph.and(inner.when, holds))
}
