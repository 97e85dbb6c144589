//! Keeps in a register what an inner loop keeps in memory.
//!
//! ```text
//! for k { c[j] += a[k] * b[k * m + j] }      s = c[j]; for k { s += .. }; c[j] = s
//! ```
//!
//! The loop's other accesses must be to other arrays, which the checks have shown to be apart.

use super::dependence::array_of;
use super::form::{Access, LiveOut, LoopId, Nest, Param, Statement, as_local};
use crate::vectorize::graph::{Expr, Graph, Kind};
use crate::vectorize::legality::Direction;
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
    let when = if is_in_tail { is_entered(graph, nest, id)? } else { inner.when };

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
    let around = match parent {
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
            statements.splice(at..=at, before.into_iter().chain([Statement::Loop(id), after]));
        }
    }
    Some(())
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

    let is_within = |own: LoopId| {
        core::iter::successors(Some(own), |&it| nest.loops[it].parent).any(|it| it == id)
    };
    let within = nest.loops.iter().filter(|&(own, _)| is_within(own));
    let statements = within.flat_map(|(_, inner)| inner.head.iter().chain(&inner.tail));
    let is_harmless = |other: &Access| {
        other.inst == store.inst
            || Some(other.inst) == load.map(|load| load.inst)
            || (other.address != store.address
                && (other.flags.is_independent_of(store.flags)
                    || array_of(graph, other.address) != array_of(graph, store.address)))
    };
    statements.filter_map(Statement::as_access).all(is_harmless).then_some(load)
}

/// The condition under which a loop gets to its tail, if that can be told before the loop.
fn is_entered(graph: &mut Graph, nest: &Nest, id: LoopId) -> Option<Expr> {
    let inner = &nest.loops[id];
    let zero = graph.int(I64, 0);
    let stays = graph.substitute(inner.stay, inner.counter, zero);
    let parts = graph.reachable([stays], |info| info.is_local).into_iter();
    let is_known =
        parts.filter_map(|part| as_local(graph, part)).all(|it| nest.owners[it] != Some(id));
    is_known.then(|| graph.and(inner.when, stays))
}
