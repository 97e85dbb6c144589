//! Says how long each strip of a loop is, where one is [cut into strips](crate::vectorize::legality::Paging).

use super::VectorBody;
use crate::ir::Op;
use crate::vectorize::graph::{Expr, Graph, Input, Kind};
use crate::vectorize::legality::{Legal, PAGE, Step, Stream};
use crate::vectorize::{Reason, Refusal};
use cranelift_codegen::ir::condcodes::IntCC;
use cranelift_codegen::ir::types::I64;

/// As an unsigned number, more iterations than any loop has, with room to add one. As a signed
/// one it fits in an instruction, and so takes no register.
pub(crate) const ENDLESS: i64 = -2;

/// The iterations from where the vector code is entered.
#[derive(Clone, Copy)]
pub(crate) struct Strip {
    /// How many of them vectors may run.
    pub count: Expr,
    /// The one at which the scalar loop enters the vector code again, or [`ENDLESS`].
    pub next: Expr,
    /// A quick test that the rest of the loop is one strip, as most short loops are.
    pub is_last: Option<Expr>,
}

/// The most lanes that keep each vector that reads ahead within a `granule` of memory protection.
pub(super) fn most_lanes(legal: &Legal, granule: i64) -> Result<Option<u32>, Refusal> {
    let streams = &legal.paging.read_ahead;
    if granule == PAGE || streams.is_empty() {
        return Ok(None);
    }
    // A strip would end with each granule, unless its vectors are aligned. Priming undoes that.
    if legal.paging.is_primed {
        return Err(Reason::StrictFaults.into());
    }
    let lanes = |stream: &Stream| stream.units(granule) / stream.stride.abs();
    let lanes = streams.iter().map(lanes).min().filter(|&lanes| lanes >= 2);
    match lanes {
        Some(lanes) if streams.iter().all(can_be_aligned) => Ok(Some(lanes as u32)),
        _ => Err(Reason::SideExit.into()),
    }
}

fn can_be_aligned(stream: &Stream) -> bool {
    stream.stride.unsigned_abs().is_power_of_two() && stream.span <= stream.stride.abs()
}

impl Strip {
    /// `step` is the number of lanes that each vector moves on by, if that is known.
    pub(super) fn new(
        graph: &mut Graph,
        legal: &mut Legal,
        granule: i64,
        step: Option<u32>,
    ) -> Option<Self> {
        let paging = legal.paging.clone();
        if !paging.has_strips() {
            return None;
        }
        let mut lanes = least_room(graph, &paging.streams, PAGE);
        let mut ahead = least_room(graph, &paging.read_ahead, granule);
        if let Some(step) = step.filter(|_| !paging.is_primed) {
            lanes = unless_aligned(graph, &paging.streams, step, lanes);
            ahead = unless_aligned(graph, &paging.read_ahead, step, ahead);
            if granule < PAGE {
                require_one_phase(graph, &paging.read_ahead, step, &mut legal.checks);
            }
        }
        let lanes =
            paging.splits.iter().fold(lanes, |lanes, &split| least(graph, lanes, Some(split)));
        let lanes = least(graph, lanes, ahead).unwrap_or_else(|| graph.int(I64, ENDLESS));
        let mut room = graph.with_const(Op::Udiv, lanes, legal.copies.into());

        let (next, last) = if paging.is_primed {
            if paging.is_primed_after_checks {
                let is_resumed = graph.make(I64, Kind::Input(Input::ResumedMask));
                room = graph.binary(Op::Band, room, is_resumed);
            }
            let next = graph.with_const(Op::Iadd, room, 1);
            (next, next)
        } else {
            (graph.with_const(Op::Umax, room, 1), room)
        };
        // The checks cover only the iterations that have been counted.
        let has_more = graph.icmp(IntCC::UnsignedLessThan, last, legal.count);
        let endless = graph.int(I64, ENDLESS);
        let count = graph.binary(Op::Umin, room, legal.count);
        let is_quick = !paging.is_primed_after_checks
            && paging.read_ahead.is_empty()
            && paging.splits.is_empty();
        let is_last = is_quick.then(|| stays_in_pages(graph, legal));
        Some(Self { count, next: graph.select(has_more, next, endless), is_last })
    }
}

/// Whether each stream ends in the page that it starts in.
fn stays_in_pages(graph: &mut Graph, legal: &Legal) -> Expr {
    let lanes = graph.with_const(Op::Imul, legal.count, legal.copies.into());
    // The count is among these so that a product which wraps is no matter.
    let mut changed = legal.count;
    for stream in &legal.paging.streams {
        let past_last = stream.stride.signum() * (stream.span - 1) - stream.stride;
        let travel = graph.with_const(Op::Imul, lanes, stream.stride);
        let travel = graph.with_const(Op::Iadd, travel, past_last);
        let front = graph.add(stream.rear, travel);
        let own = graph.binary(Op::Bxor, stream.rear, front);
        let own = graph.with_const(Op::Ushr, own, stream.units(1).ilog2().into());
        changed = graph.binary(Op::Bor, changed, own);
    }
    graph.compare(IntCC::UnsignedLessThan, changed, PAGE)
}

fn least(graph: &mut Graph, a: Option<Expr>, b: Option<Expr>) -> Option<Expr> {
    match (a, b) {
        (Some(a), Some(b)) => Some(graph.binary(Op::Umin, a, b)),
        _ => a.or(b),
    }
}

/// How many lanes it is until some stream leaves its aligned block of `bytes`.
fn least_room(graph: &mut Graph, streams: &[Stream], bytes: i64) -> Option<Expr> {
    streams.iter().fold(None, |room, stream| {
        let own = stream.lanes_within(graph, bytes);
        least(graph, room, Some(own))
    })
}

/// How far a stream is from the start of an aligned vector of `step` lanes.
fn misalignment(graph: &mut Graph, stream: &Stream, step: u32) -> Expr {
    let vector = graph.int(I64, stream.stride.abs() * i64::from(step));
    stream.offset_in(graph, vector)
}

/// No aligned vector crosses into another page, so each is as good as the first of a strip.
fn unless_aligned(
    graph: &mut Graph,
    streams: &[Stream],
    step: u32,
    room: Option<Expr>,
) -> Option<Expr> {
    let fits = |stream: &Stream| stream.stride.abs() * i64::from(step) <= PAGE;
    if !streams.iter().all(|stream| can_be_aligned(stream) && fits(stream)) {
        return room;
    }
    let mut excess = graph.int(I64, 0);
    for stream in streams {
        // The bytes between two lanes may come before the rear or after the front.
        let offset = misalignment(graph, stream, step);
        let slack = stream.stride.abs() - stream.span + 1;
        let own = graph.with_const(Op::Band, offset, -(1 << slack.ilog2()));
        excess = graph.binary(Op::Bor, excess, own);
    }
    let is_aligned = graph.compare(IntCC::Equal, excess, 0);
    let endless = graph.int(I64, ENDLESS);
    Some(graph.select(is_aligned, endless, room?))
}

/// Requires that the streams all become aligned in one lane. Otherwise every strip would be short.
fn require_one_phase(graph: &mut Graph, streams: &[Stream], step: u32, checks: &mut Vec<Expr>) {
    let mut phases = Vec::new();
    for stream in streams {
        let offset = misalignment(graph, stream, step);
        let within_lane = graph.with_const(Op::Band, offset, stream.stride.abs() - 1);
        let slack = stream.stride.abs() - stream.span + 1;
        checks.push(graph.compare(IntCC::UnsignedLessThan, within_lane, 1 << slack.ilog2()));
        phases.push(graph.with_const(Op::Udiv, offset, stream.stride.abs()));
    }
    for pair in phases.windows(2) {
        checks.push(graph.icmp(IntCC::Equal, pair[0], pair[1]));
    }
    checks.retain(|&check| !graph.is_true(check));
}

impl VectorBody {
    /// How many pages the loop remembers for its conditional accesses.
    pub fn known_pages(&self) -> usize {
        self.steps.iter().filter(|step| matches!(step, Step::FirstTouch(_))).count()
    }
}
