//! Keeps the lanes of a nest within pages that the scalar nest has touched, so that none faults.
//!
//! The scalar nest runs one iteration of the lane loop. Say that it has read `b[k * m + j]` for
//! every `k`. If `m` elements are at most a page, it has touched every page from its first address
//! to its last. The lanes after it read the same places, each a step further on, so they are safe
//! until the foremost address leaves its page. That is where the *strip* of tiles ends, and the
//! scalar nest runs another iteration.
//!
//! Rows of a page or more leave no room for a strip. No other order would do for them: the store
//! that ends one row must be made before the next row can fault.

use super::Result;
use super::dependence::{Footprint, Level};
use super::form::{Access, Nest};
use crate::ir::Op;
use crate::vectorize::Reason;
use crate::vectorize::graph::{Expr, Graph, Input, Kind};
use crate::vectorize::legality::{Assumptions, Direction, PAGE};
use cranelift_codegen::ir::condcodes::IntCC;
use cranelift_codegen::ir::types::I64;

/// What limits the strips of a nest.
pub(super) struct Strips {
    /// How many lanes after [`Input::PrimedLane`] stay within its pages.
    pub room: Expr,
    /// How far each access that may fault moves from one lane to the next.
    pub steps: Vec<Expr>,
}

/// Gives `None` if the nest faults just as the scalar one would, whichever lane comes first.
pub(super) fn strips(
    graph: &mut Graph,
    nest: &Nest,
    footprints: &[Footprint],
    assumed: &mut Assumptions,
) -> Result<Option<Strips>> {
    let Some(code) = nest.accesses().find_map(|access| access.flags.trap_code()) else {
        return Ok(None);
    };
    if nest
        .accesses()
        .all(|it| it.direction == Direction::Load && it.flags.trap_code() == Some(code))
    {
        return Ok(None);
    }
    // Cranelift's optimizer may drop a store that puts back what was loaded, and with it a fault.
    for store in
        nest.accesses().filter(|it| it.direction == Direction::Store && it.flags.may_trap())
    {
        let is_source = |load: &Access| {
            (load.direction, load.address, load.value)
                == (Direction::Load, store.address, store.value)
        };
        if nest.accesses().any(is_source) {
            return Err(Reason::StrictFaults.at(store.inst));
        }
    }
    let mut strips = Strips { room: nest.count, steps: Vec::new() };
    for (access, owner) in nest.placed_accesses().filter(|(it, _)| it.flags.may_trap()) {
        let footprint = footprints.iter().find(|it| it.access.inst == access.inst);
        let footprint = footprint.expect("each access has a footprint");
        // It may have been moved out of its innermost loops since.
        let depth = footprint.around.iter().position(|level| Some(level.id) == owner);
        let around = &footprint.around[..depth.map_or(0, |position| position + 1)];
        let placed = Placed { access, around, is_linear: footprint.is_linear() };
        cover(graph, nest, placed, &mut strips, assumed)
            .ok_or(Reason::StrictFaults.at(access.inst))?;
    }
    Ok(Some(strips))
}

struct Placed<'a> {
    access: &'a Access,
    around: &'a [Level],
    is_linear: bool,
}

fn cover(
    graph: &mut Graph,
    nest: &Nest,
    Placed { access, around, is_linear }: Placed,
    strips: &mut Strips,
    assumed: &mut Assumptions,
) -> Option<()> {
    let loops = || around.iter().map(|level| &nest.loops[level.id]);
    let conditions = || loops().map(|inner| inner.when).chain([access.when]);
    if conditions().chain(loops().map(|inner| inner.stay)).any(|it| graph.varies(it)) {
        return None;
    }
    if !graph.varies(access.address) {
        // Every lane makes just the accesses that the scalar one has made.
        return Some(());
    }

    // The corners of the footprint must be touched, and not merely bound it.
    let Kind::Affine { start, step } = graph.kind(access.address) else { return None };
    if !is_linear || conditions().any(|it| graph[it].is_local) {
        return None;
    }
    let [lowest, highest] = corners(graph, nest, start, around, assumed)?;

    let lane = graph.make(I64, Kind::Input(Input::PrimedLane));
    let travel = graph.mul(lane, step);
    let [lowest, highest] = [lowest, highest].map(|address| graph.add(address, travel));
    let size = i64::from(graph.ty(access.value).bytes());
    let last_byte = graph.with_const(Op::Iadd, highest, size - 1);
    let upward = graph.unary(Op::Bnot, I64, last_byte);
    let descends = graph.compare(IntCC::SignedLessThan, step, 0);
    let ahead = graph.select(descends, lowest, upward);
    let bytes = graph.with_const(Op::Band, ahead, PAGE - 1);

    let pitch = graph.unary(Op::Iabs, I64, step);
    let divisor = graph.with_const(Op::Umax, pitch, 1);
    let room = graph.binary(Op::Udiv, bytes, divisor);
    strips.room = graph.binary(Op::Umin, strips.room, room);
    if !strips.steps.contains(&pitch) {
        strips.steps.push(pitch);
    }
    Some(())
}

/// The least and the greatest that `address` is in the loops `around` it, behind checks that it
/// skips no page on the way.
fn corners(
    graph: &mut Graph,
    nest: &Nest,
    address: Expr,
    around: &[Level],
    assumed: &mut Assumptions,
) -> Option<[Expr; 2]> {
    // The address with one loop's counter at a number, and all the others at zero.
    let at = |graph: &mut Graph, moved: Option<(&Level, Expr)>| {
        let zero = graph.int(I64, 0);
        around.iter().fold(address, |address, level| {
            let own = moved.filter(|(other, _)| other.id == level.id);
            let number = own.map_or(zero, |(_, number)| number);
            graph.substitute(address, nest.loops[level.id].counter, number)
        })
    };
    let first = at(graph, None);
    if graph[first].is_local {
        return None;
    }
    let (mut lowest, mut highest) = (first, first);
    for level in around {
        let (one, last) = (graph.int(I64, 1), level.last?);
        let second = at(graph, Some((level, one)));
        let stride = graph.sub(second, first);
        let shifted = graph.with_const(Op::Iadd, stride, PAGE);
        let skips_none = graph.compare(IntCC::UnsignedLessThanOrEqual, shifted, 2 * PAGE);
        if graph.is_false(skips_none) {
            return None;
        }
        assumed.require(graph, skips_none);
        let [back, forth] = [Op::Smin, Op::Smax].map(|op| graph.with_const(op, stride, 0));
        let [back, forth] = [back, forth].map(|stride| graph.mul(stride, last));
        (lowest, highest) = (graph.add(lowest, back), graph.add(highest, forth));
    }
    Some([lowest, highest])
}
