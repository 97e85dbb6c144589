//! Spots the loops whose stores would keep the vectorizer's checks from passing.
//!
//! Such a kernel would be correct, but would run its scalar loop, which is no faster than Wasmtime's.

use crate::wasm::expr::{Expr, Graph, signed};
use crate::wasm::program::{Loop, Route, Statement, Strided};
use cranelift_codegen::ir::Opcode;
use cranelift_codegen::ir::condcodes::IntCC;
use cranelift_codegen::ir::types::I32;

/// The bytes of the shortest vector.
const VECTOR: u64 = 16;

/// How many pairs of arrays are compared.
const MOST_PAIRS: usize = 4;

/// The places that the statements of a loop load, and those that they store.
fn places(it: &Loop<Route>) -> [Vec<&Route>; 2] {
    let (mut loads, mut stores) = (Vec::new(), Vec::new());
    for statement in &it.body {
        match statement {
            Statement::Load { place, .. } => loads.push(place),
            Statement::Store { place, .. } => stores.push(place),
            Statement::StopIf(_) | Statement::Loop { .. } => {}
        }
    }
    [loads, stores]
}

/// Whether a loop stores nothing, or all its accesses move in step. In any other loop with no end in
/// sight, the stores would seem to overlap everything.
pub(super) fn keeps_its_distances(it: &Loop<Route>) -> bool {
    let [loads, stores] = places(it);
    let is_in_step = |place: &&Route| match (place, stores[0]) {
        (Route::Strided(a), Route::Strided(b)) => a.strides == b.strides,
        _ => false,
    };
    it.inner_loops().next().is_none()
        && (stores.is_empty() || loads.iter().chain(&stores).all(is_in_step))
}

/// A condition that fails if a load follows a store by less than a vector, as when a decompressor
/// repeats the last few bytes.
pub(super) fn loads_keep_back(graph: &mut Graph, it: &Loop<Route>) -> Expr {
    let [loads, stores] = places(it).map(|places| {
        let mut arrays: Vec<&Strided> = Vec::new();
        for place in places {
            if let Route::Strided(new) = place
                && arrays.iter().all(|known| known.anchor != new.anchor)
            {
                arrays.push(new);
            }
        }
        arrays
    });
    let pairs = stores.iter().flat_map(|store| loads.iter().map(move |load| [store, load]));
    let pairs = pairs.filter(|[a, b]| a.anchor != b.anchor && a.strides == b.strides);
    let mut all = graph.bool(true);
    for pair in pairs.take(MOST_PAIRS) {
        let Some(stride @ 1..) = graph.as_const(pair[0].strides[0]) else { continue };
        let [store, load] = pair.map(|it| {
            graph.with(Opcode::Iadd, it.anchor, it.offset.wrapping_add_signed(it.distance).into())
        });
        let rises = signed(I32, stride) > 0;
        let lead = if rises { graph.sub(store, load) } else { graph.sub(load, store) };
        // A lead of zero is an update in place, which is fine.
        let lead = graph.with(Opcode::Isub, lead, 1);
        let is_far = graph.compare_with(IntCC::UnsignedGreaterThanOrEqual, lead, VECTOR - 1);
        all = graph.and(all, is_far);
    }
    all
}
