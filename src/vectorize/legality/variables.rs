//! Moves variables from memory into carried values.
//!
//! A variable is an invariant address that the loop both stores to and loads from, or a private
//! stack slot that it stores to. It is loaded before the vector loop and written back after it,
//! and the dependence checks keep every other access away from it.

use super::body::{Body, Carried, Role, Store, Total};
use crate::vectorize::graph::{Expr, Graph, Kind, Load};
use cranelift_codegen::ir::{Inst, MemFlagsData, Type};

#[derive(Clone, Copy)]
pub(super) struct Variable {
    pub address: Expr,
    pub ty: Type,
    /// The load of its value before the loop.
    pub initial: Expr,
    flags: MemFlagsData,
    /// A store to it.
    inst: Inst,
    /// Whether it lies outside the frame, where only a change may be written back.
    is_optional: bool,
}

impl Variable {
    /// Adds it to a body in which an iteration leaves it as `next`.
    pub fn carry(&self, next: Expr, body: &mut Body) {
        let Self { address, flags, inst, initial, is_optional, .. } = *self;
        let carried = body.carried.push(Carried { initial, role: Role::Unknown(next) });
        body.totals.push(Total { address, flags, inst, carried, is_optional, is_eager: false });
    }
}

/// Adds the variables of `body` to `known`, and says whether there were any. An address that only
/// seems invariant, because it depends on one of those, has to wait for the next lifting.
pub(super) fn find(graph: &mut Graph, body: &Body, known: &mut Vec<Variable>) -> bool {
    let fixed: Vec<&Store> =
        body.stores.iter().filter(|store| !graph.varies(store.address)).collect();
    let before = known.len();
    for &&Store { address, value, flags, epoch, inst, .. } in &fixed {
        let ty = graph.ty(value);
        let is_stored = |input: Expr| match graph.kind(input) {
            Kind::Hoisted { address, .. } => fixed.iter().any(|store| store.address == address),
            _ => false,
        };
        let is_settled = !graph.reachable([address], |_| true).into_iter().any(is_stored);
        if !is_settled || graph[address].provisional || known.iter().any(|v| v.address == address) {
            continue;
        }

        // For each access, whether every iteration makes it.
        let load = |&load: &Expr| match graph.kind(load) {
            Kind::Hoisted { address: from, .. } => (from == address).then_some(true),
            Kind::Load(load) => (load.address == address).then_some(false),
            _ => None,
        };
        let loads: Vec<_> =
            body.loads.iter().filter(|&&l| graph.ty(l) == ty).filter_map(load).collect();
        let is_certain = |store: &&Store| {
            (store.address, graph.ty(store.value)) == (address, ty) && graph.is_true(store.when)
        };
        let is_variable = match graph.as_slot(address) {
            Some((_, is_private)) => is_private || !loads.is_empty(),
            None => loads.contains(&true) || (!loads.is_empty() && fixed.iter().any(is_certain)),
        };
        if is_variable {
            let when = graph.bool(true);
            let initial = graph.make(ty, Kind::Load(Load { address, when, flags, epoch }));
            let is_optional = graph.as_slot(address).is_none();
            known.push(Variable { address, ty, initial, flags, inst, is_optional });
        }
    }
    known.len() > before
}
