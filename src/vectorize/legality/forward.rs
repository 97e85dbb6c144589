//! Carries in a register what one iteration stores and the next loads.
//!
//! ```text
//! for i { a[i + 1] = f(a[i]) }        x = a[0]; for i { x = f(x); a[i + 1] = x }
//! ```
//!
//! Left in memory, that dependence would allow only one lane. As a carried value it may be a
//! recurrence, a scan or part of a [chain](super::serial).

use super::Assumptions;
use super::body::{Carried, Open, Role};
use crate::ir::Op;
use crate::vectorize::graph::{CarriedSet, Graph, Kind, Load};
use cranelift_codegen::ir::Inst;
use cranelift_codegen::ir::condcodes::IntCC;

/// Gives one of the stores whose values are now carried.
pub(super) fn carry_stored_values(
    graph: &mut Graph,
    open: &mut Open,
    assumed: &mut Assumptions,
) -> Option<Inst> {
    if open.body.stores.iter().any(|store| store.keep.is_some()) {
        return None;
    }
    let mut found = None;
    for position in 0..open.body.loads.len() {
        if open.body.carried.len() < CarriedSet::CAPACITY {
            found = carry(graph, open, position, assumed).or(found);
        }
    }
    found
}

fn carry(
    graph: &mut Graph,
    open: &mut Open,
    position: usize,
    assumed: &mut Assumptions,
) -> Option<Inst> {
    let loaded = open.body.loads[position];
    let (ty, Kind::Load(load)) = (graph.ty(loaded), graph.kind(loaded)) else { return None };
    let Kind::Affine { start, step } = graph.kind(load.address) else { return None };
    let size = i64::from(ty.bytes());
    let steps_over = graph.as_const(step)?.unsigned_abs() >= size as u64;
    if !steps_over || !graph.is_true(load.when) || ty.is_vector() || open.body.stores.is_empty() {
        return None;
    }
    let next = graph.add(load.address, step);
    let at = open.body.stores.iter().rposition(|store| store.address == next)?;
    let store = open.body.stores[at];
    if graph.ty(store.value) != ty
        || !graph.is_true(store.when)
        || store.stores_before < load.stores_before
        || store.flags.is_independent_of(load.flags)
    {
        return None;
    }

    // The usual checks keep the next iteration's earlier stores away, but not this one's later ones.
    let mut checks = Vec::new();
    for later in
        open.body.stores[at + 1..].iter().filter(|it| !it.flags.is_independent_of(load.flags))
    {
        let own = i64::from(graph.ty(later.value).bytes());
        let distance = graph.sub(later.address, next);
        let last_byte = graph.with_const(Op::Iadd, distance, own - 1);
        let is_apart = graph.compare(IntCC::UnsignedGreaterThanOrEqual, last_byte, own + size - 1);
        checks.push((!graph.varies(is_apart) && !graph.is_false(is_apart)).then_some(is_apart)?);
    }
    let initial = graph.make(ty, Kind::Load(Load { address: start, ..load }));
    if !matches!(graph.kind(initial), Kind::Hoisted { .. }) {
        return None;
    }

    checks.into_iter().for_each(|check| assumed.require(graph, check));
    let id = open.body.carried.push(Carried { initial, role: Role::Unknown(store.value) });
    let current = graph.make(ty, Kind::Carried(id));
    for other in open.body.loads.iter_mut().chain(&mut open.body.late_loads) {
        if *other == loaded {
            *other = initial;
        }
    }
    open.rewrite(graph, |_, expr, _| (expr == loaded).then_some(current));
    Some(store.inst)
}
