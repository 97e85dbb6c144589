//! Moves variables from memory into carried values.
//!
//! A variable is an invariant address that the loop both stores to and loads from, or a private
//! stack slot that it stores to. It is loaded before the vector loop and written back after it,
//! and the dependence checks keep every other access away from it.

use super::body::{Body, Carried, Promoted, Role, Store, Written};
use crate::vectorize::graph::{Expr, Flags, Graph, Kind, Load};
use cranelift_codegen::ir::{Inst, Type};

#[derive(Clone, Copy)]
pub(super) struct Variable {
    pub address: Expr,
    pub ty: Type,
    /// The load of its value before the loop.
    pub initial: Expr,
    flags: Flags,
    /// A store to it.
    inst: Inst,
    written: Written,
}

/// What a load from a variable shows, from the least to the most.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum Read {
    /// Only some iterations make it, and without those the variable may not exist.
    Sometimes,
    /// It cannot fault, though perhaps no iteration makes it.
    Safely,
    Always,
}

impl Variable {
    /// Adds it to a body in which an iteration leaves it as `next`, and stores it if `stored`.
    pub fn carry(&self, graph: &mut Graph, next: Expr, stored: Expr, body: &mut Body) {
        let Self { address, ty, flags, inst, initial, written } = *self;
        let carried = body.carried.push(Carried { initial, role: Role::Unknown(next) });
        let first_stored = body.while_initial(graph, carried, stored);
        body.promoted.push(Promoted { address, ty, flags, inst, carried, written, first_stored });
    }
}

/// Adds the variables of `body` to `known`, and says whether there were any. An address that only
/// seems invariant, because it depends on one of those, has to wait for the next lifting.
pub(super) fn find(graph: &mut Graph, body: &Body, known: &mut Vec<Variable>) -> bool {
    let fixed: Vec<&Store> =
        body.stores.iter().filter(|store| !graph.varies(store.address)).collect();
    let before = known.len();
    for &&Store { address, value, flags, stores_before, inst, .. } in &fixed {
        let ty = graph.ty(value);
        let is_stored = |input: Expr| match graph.kind(input) {
            Kind::Hoisted { address, .. } => fixed.iter().any(|store| store.address == address),
            _ => false,
        };
        let is_settled = !graph.reachable([address], |_| true).into_iter().any(is_stored);
        if !is_settled || graph[address].provisional || known.iter().any(|v| v.address == address) {
            continue;
        }

        let load = |&load: &Expr| match graph.kind(load) {
            Kind::Hoisted { address: from, flags } if from == address => {
                Some(if flags.is_speculable() { Read::Safely } else { Read::Always })
            }
            Kind::Load(load) if load.address == address => Some(Read::Sometimes),
            _ => None,
        };
        let loads = body.loads.iter().filter(|&&load| graph.ty(load) == ty);
        let is_certain = |store: &&Store| {
            (store.address, graph.ty(store.value)) == (address, ty) && graph.is_true(store.when)
        };
        let written = match (graph.as_slot(address), loads.filter_map(load).max()) {
            (Some((_, true)), _) | (Some(_), Some(_)) => Written::Always,
            (_, Some(Read::Always)) => Written::IfDiffersFromMemory,
            (_, Some(_)) if fixed.iter().any(is_certain) => Written::IfDiffersFromMemory,
            (_, Some(Read::Safely)) => Written::IfDiffersFromLast,
            (_, Some(Read::Sometimes) | None) => continue,
        };
        let when = graph.bool(true);
        let initial = graph.make(ty, Kind::Load(Load { address, when, flags, stores_before }));
        known.push(Variable { address, ty, initial, flags, inst, written });
    }
    known.len() > before
}
