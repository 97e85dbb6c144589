//! Loads again what a rotated search hands to its next iteration.
//!
//! ```text
//! x = a[0]
//! do { if x != b[i] { break }  x = a[++i] } while x != 0
//! ```
//!
//! The load of `a[i + 1]` must wait for the first exit, which must wait for `x`, whose lanes come
//! from that load. With `a[i]` in place of `x`, nothing waits for itself.

use super::Assumptions;
use super::body::{Open, Role};

use crate::vectorize::graph::{CarriedId, Expr, Graph, Kind, Load, is_int};
use cranelift_codegen::ir::condcodes::IntCC;

pub(super) fn reload_carried(graph: &mut Graph, open: &mut Open, assumed: &mut Assumptions) {
    for id in open.body.carried.keys() {
        let Role::Unknown(next) = open.body.carried[id].role else { continue };
        let extension = graph.as_extension(next);
        let element = extension.map_or(next, |(_, narrow)| narrow);
        let Some(load) = late_load(graph, open, id, element) else { continue };
        let Kind::Affine { start, step } = graph.kind(load.address) else { continue };
        let (first, ty) = (graph.sub(start, step), graph.ty(element));
        if !is_int(ty) {
            continue;
        }

        let load = Load { flags: load.flags.not_speculable(), ..load };
        let [at_first, at_current] = [first, graph.affine(first, step)]
            .map(|address| graph.make(ty, Kind::Load(Load { address, stores_before: 0, ..load })));
        let [expected, current] = [at_first, at_current].map(|element| match extension {
            Some((sign, _)) => graph.resize(graph.ty(next), sign, element),
            None => element,
        });
        let starts_so = graph.icmp(IntCC::Equal, open.body.carried[id].initial, expected);
        assumed.require(graph, starts_so);
        open.rewrite(graph, |_, _, kind| (kind == Kind::Carried(id)).then_some(current));
        open.body.loads.insert(0, at_current);
        // This element is known to exist once an iteration has loaded it.
        open.body.late_loads.push(at_first);
        for exit in open.exits.iter_mut().chain(&mut open.body.traps) {
            exit.loads_before += 1;
        }
    }
}

/// `element` as a load that every iteration makes after all its stores, and that has to wait for
/// an exit which depends on the carried value `id`.
fn late_load(graph: &Graph, open: &Open, id: CarriedId, element: Expr) -> Option<Load> {
    let Kind::Load(load) = graph.kind(element) else { return None };
    let position = open.body.loads.iter().position(|&other| other == element)?;
    let mut exits_before = open.exits.iter().filter(|exit| exit.loads_before <= position);
    let waits = exits_before.any(|it| graph[it.stay].carried.contains(id));
    (waits && graph.is_true(load.when) && load.stores_before == open.body.store_count)
        .then_some(load)
}
