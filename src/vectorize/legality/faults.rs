//! Makes a vector loop fault just where the scalar loop would, with the same memory.
//!
//! Memory is protected by pages, so only the first access to a page can fault. The loop is
//! therefore cut into *strips*, in which no access enters a new page. The scalar loop runs what
//! lies between them. There are two ways to make the first access to each page exact.
//!
//! - In a loop with one store at its end, such as `c[i] = a[i] + b[i]`, a strip's *first lane* may
//!   be the one. If the vector faults then so does that lane, and neither has stored anything.
//! - Any other loop is *primed*. The scalar loop runs the iteration that enters a page, and the
//!   strip after it stays within the pages that this iteration has touched, so it never faults.
//!   A conditional access has no such page at first. A [`FirstTouch`] check hands the first lane
//!   that wants one to the scalar loop, and remembers the page for the strips that follow.
//!
//! A loop that stores nothing and has one trap code needs neither: whichever lane faults first,
//! the result is the same.

use super::Result;
use super::access::{Direction, Pattern, WideAccess};
use super::body::{Body, Keep, Promoted};
use super::carried::partial_results;
use super::speculation::Levels;
use super::stream::Stream;
use crate::vectorize::Reason;
use crate::vectorize::graph::{Expr, Graph, Kind};
use cranelift_codegen::ir::Inst;

/// The most conditional accesses whose pages are remembered. Each takes a register.
const MOST_FIRST_TOUCHES: usize = 16;

/// Streams at most this far apart share the pages that the one in front has touched.
const NEIGHBOURHOOD: i64 = 256;

/// What limits the strips of a loop.
#[derive(Clone, Default)]
pub(crate) struct Paging {
    /// How many iterations the scalar loop must run before any vector code, checks included.
    pub peeled: u32,
    /// Whether the loop will probably have ended by then.
    pub is_unlikely: bool,
    /// Whether it must run the iteration before each strip.
    pub is_primed: bool,
    /// Whether it takes the loop's checks to show where that iteration's accesses were. A peeled
    /// iteration then primes nothing.
    pub is_primed_after_checks: bool,
    /// A strip ends where one of these leaves the page of its rear.
    pub streams: Vec<Stream>,
    /// The loads of lanes that the scalar loop may never reach. Each vector of one must lie within
    /// a single unit of memory protection.
    pub read_ahead: Vec<Stream>,
    /// How many lanes it is until each store that changes an invariant, and each wrap of an index.
    pub splits: Vec<Expr>,
}

impl Paging {
    /// Whether the vector loop cannot simply run from the first iteration to the last.
    pub fn is_needed(&self) -> bool {
        self.peeled > 0 || self.has_strips()
    }

    pub fn has_strips(&self) -> bool {
        self.follows_pages() || !self.splits.is_empty()
    }

    pub fn follows_pages(&self) -> bool {
        self.is_primed || !self.streams.is_empty() || !self.read_ahead.is_empty()
    }
}

/// A check that a conditional access stays within the page that the scalar loop has last touched
/// for it.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct FirstTouch {
    pub when: Expr,
    pub stream: Stream,
    pub keep: Option<Keep>,
    /// Which of the remembered pages is this one's.
    pub slot: u32,
}

impl FirstTouch {
    /// How many loads its conditions wait for, one after another.
    pub(super) fn level(&self, graph: &Graph, levels: &mut Levels) -> u32 {
        let kept = self.keep.map_or(0, |keep| levels.of(graph, keep.when));
        levels.of(graph, self.when).max(kept)
    }
}

/// What it takes to make a loop's faults exact.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Remedy {
    None,
    FirstLane,
    Priming,
}

/// Whether a load may fault in a lane that the scalar loop never reaches.
pub(super) fn needs_its_iteration(load: &WideAccess) -> bool {
    let is_uniform = matches!(load.pattern, Pattern::Uniform { .. });
    load.direction == Direction::Load && !(is_uniform && load.flags.is_speculable())
}

/// Refuses a store that may fault and only puts back what was loaded. Cranelift's optimizer drops
/// such a store where it sees one, which might be in vector code and not in the scalar loop.
pub(super) fn check_write_backs(graph: &Graph, body: &Body) -> Result<()> {
    for store in body.stores.iter().filter(|store| store.flags.may_trap()) {
        if matches!(graph.kind(store.value), Kind::Load(load) if load.address == store.address) {
            return Err(Reason::StrictFaults.at(store.inst));
        }
    }
    Ok(())
}

pub(super) fn remedy(graph: &mut Graph, body: &Body, wide_accesses: &[WideAccess]) -> Remedy {
    let flags =
        wide_accesses.iter().map(|it| it.flags).chain(body.promoted.iter().map(|it| it.flags));
    let codes: Vec<_> = flags.filter_map(|flags| flags.trap_code()).collect();
    let Some(code) = codes.first() else { return Remedy::None };
    let (loads, stores): (Vec<_>, Vec<_>) =
        wide_accesses.iter().partition(|wide| wide.direction == Direction::Load);

    // A load that cannot trap may rely on an earlier one that does, as on a null check.
    let relies_on_traps = |load: &&WideAccess| !load.flags.may_trap() && needs_its_iteration(load);
    let outlives_trap = |place: &Promoted| !graph.is_private(place.address);
    if codes.iter().any(|other| other != code)
        || loads.iter().any(relies_on_traps)
        || body.promoted.iter().any(outlives_trap)
    {
        return Remedy::Priming;
    }
    if stores.is_empty() {
        return Remedy::None;
    }

    // The first lane says nothing of the pages that a cursor will come to.
    let has_cursor = |wide: &&WideAccess| matches!(wide.pattern, Pattern::Packed { .. });
    // No store may come before a fault: not in its own lane, and not in a lane where it is off.
    let precedes_stores = |load: &&WideAccess| {
        let is_first =
            |value| matches!(graph.kind(value), Kind::Load(load) if load.stores_before == 0);
        load.values().all(is_first)
            && !has_cursor(load)
            && load.overrun() == 0
            && stores.iter().all(|store| graph.implies(store.when, load.when))
    };
    let is_last =
        |store: &&WideAccess| !store.flags.may_trap() || (stores.len() == 1 && !has_cursor(store));
    let mut trapping_loads = loads.into_iter().filter(|load| load.flags.may_trap());
    if stores.iter().all(is_last) && trapping_loads.all(|load| precedes_stores(&load)) {
        Remedy::FirstLane
    } else {
        Remedy::Priming
    }
}

/// The streams that keep each strip within the pages of its first lane.
pub(super) fn first_lane_streams(
    graph: &mut Graph,
    body: &Body,
    wide_accesses: &[WideAccess],
) -> Result<Vec<Stream>> {
    let mut fronts = Fronts::default();
    let mut whole = Vec::new();
    for wide in wide_accesses.iter().filter(|wide| wide.flags.may_trap()) {
        let stream = Stream::of(graph, wide).ok_or(Reason::StrictFaults.at(wide.inst))?;
        if stream.stride == 0 {
            continue;
        }
        let is_certain = graph.is_true(wide.when) && body.hazards.is_empty();
        if is_certain && wide.direction == Direction::Load {
            // The first lane touches the pages of both its ends.
            let front = stream.shortened(graph, stream.span - 1);
            fronts.add(graph, front, Direction::Load);
        } else if !whole.contains(&stream) {
            whole.push(stream);
        }
    }
    // In `a[i] += x`, the store's limit is the load's too.
    let mut streams = whole.clone();
    for (front, _) in fronts.0 {
        let mut is_inside = |other: &Stream| {
            front.lead_over(graph, *other).is_some_and(|lead| (0..other.span).contains(&lead))
        };
        if !whole.iter().any(&mut is_inside) {
            streams.push(front);
        }
    }
    Ok(streams)
}

/// What keeps a primed strip within the pages that the scalar loop has touched.
#[derive(Default)]
pub(super) struct Primed {
    fronts: Fronts,
    pub first_touches: Vec<FirstTouch>,
}

impl Primed {
    /// Covers every access that may trap, and each that reads toward an iteration which may.
    pub fn cover_traps(
        &mut self,
        graph: &mut Graph,
        body: &Body,
        wide_accesses: &[WideAccess],
    ) -> Result<()> {
        for wide in wide_accesses.iter().filter(|it| it.flags.may_trap() || it.overrun() > 0) {
            self.cover(graph, wide).ok_or(Reason::StrictFaults.at(wide.inst))?;
        }
        for place in body.promoted.iter().filter(|place| place.flags.may_trap()) {
            self.cover_promoted(graph, body, place).ok_or(Reason::StrictFaults.at(place.inst))?;
        }
        Ok(())
    }

    /// Covers the loads that are made before it is known whether their lanes are reached. That is
    /// known once the `hazards` and the first touches have been checked.
    pub fn cover_loads_ahead(
        &mut self,
        graph: &mut Graph,
        wide_accesses: &[WideAccess],
        levels: &mut Levels,
        hazards: &[Expr],
    ) -> core::result::Result<(), Option<Inst>> {
        let last_touch = self.first_touches.iter().map(|touch| touch.level(graph, levels)).max();
        let last = hazards.iter().map(|&hazard| levels.of(graph, hazard)).max().max(last_touch);
        for load in wide_accesses.iter().filter(|wide| needs_its_iteration(wide)) {
            if Some(levels.of_access(graph, load)) <= last {
                self.cover(graph, load).ok_or(load.inst)?;
            }
        }
        Ok(())
    }

    pub fn streams(&self) -> Vec<Stream> {
        self.fronts.0.iter().map(|&(stream, _)| stream).collect()
    }

    fn cover(&mut self, graph: &mut Graph, wide: &WideAccess) -> Option<()> {
        let stream = Stream::of(graph, wide)?;
        if let Pattern::Packed { keep, .. } = wide.pattern {
            return self.add_first_touch(wide.when, stream, Some(keep));
        }
        if !graph.is_true(wide.when) {
            return self.add_first_touch(wide.when, stream, None);
        }
        if stream.stride != 0 {
            // From the foremost byte that the iteration before has touched, to this lane's front.
            let touched = stream.span - 1 - wide.overrun();
            let stream = stream.shortened(graph, touched - stream.stride.abs());
            self.fronts.add(graph, stream, wide.direction);
        }
        Some(())
    }

    fn cover_promoted(&mut self, graph: &mut Graph, body: &Body, place: &Promoted) -> Option<()> {
        let when = place.first_stored;
        if graph.is_true(when) {
            return Some(());
        }
        let live = body.live(graph);
        let is_missing = |expr: &Expr| {
            matches!(graph.kind(*expr), Kind::Load(_)) && live.binary_search(expr).is_err()
        };
        if body.is_rerolled
            || partial_results(graph, body, when).next().is_some()
            || graph.reachable([when], |_| true).iter().any(is_missing)
        {
            return None;
        }
        self.add_first_touch(when, Stream::uniform(place.address, place.ty.bytes().into()), None)
    }

    fn add_first_touch(&mut self, when: Expr, stream: Stream, keep: Option<Keep>) -> Option<()> {
        let slot = self.first_touches.len();
        self.first_touches.push(FirstTouch { when, stream, keep, slot: slot as u32 });
        (slot < MOST_FIRST_TOUCHES).then_some(())
    }
}

/// Streams whose rear is a byte that the scalar loop touches, less those that follow another.
#[derive(Default)]
struct Fronts(Vec<(Stream, Direction)>);

impl Fronts {
    fn add(&mut self, graph: &mut Graph, stream: Stream, direction: Direction) {
        // What can be written can be read, but not the other way round.
        let mut follows = |(a, a_way): (Stream, Direction), (b, b_way): (Stream, Direction)| {
            let lead = b.lead_over(graph, a);
            a_way <= b_way
                && a.span <= b.span
                && lead.is_some_and(|lead| (0..=NEIGHBOURHOOD).contains(&lead))
        };
        let new = (stream, direction);
        if !self.0.iter().any(|&known| follows(new, known)) {
            self.0.retain(|&known| !follows(known, new));
            self.0.push(new);
        }
    }
}

impl Paging {
    /// Peels an iteration if a load that is made once, before the vector loop, could fault out of
    /// turn, or if that primes the first strip.
    ///
    /// The peeled iteration makes such a load in its proper place. That shows that it is safe,
    /// unless the iteration has also changed which load is made.
    pub(super) fn peel(
        &mut self,
        graph: &Graph,
        body: &Body,
        decisions: &[Expr],
        addresses_are_valid: bool,
    ) -> Result<()> {
        let stores = body.stores.iter().map(|it| it.flags);
        let stores = stores.chain(body.promoted.iter().map(|it| it.flags));
        let may_change = |&expr: &Expr| match graph.kind(expr) {
            Kind::Hoisted { flags, .. } => stores.clone().any(|it| !it.is_independent_of(flags)),
            _ => false,
        };
        let inputs = |root| graph.reachable(decisions.iter().copied().chain([root]), |_| true);
        // An iteration that is peeled for being unlike the rest shows nothing of their pages.
        let starts_otherwise = self.peeled > 0;
        for &load in body.late_loads.iter().filter(|_| !addresses_are_valid) {
            if let Kind::Hoisted { address, flags } = graph.kind(load)
                && !flags.is_speculable()
            {
                if inputs(address).iter().any(may_change) {
                    return Err(Reason::StaleAddress.at(graph[load].origin));
                }
                self.peeled = self.peeled.max(1);
            }
        }

        if self.is_primed {
            let may_wrap = |expr: &Expr| graph.as_extension(*expr).is_some();
            let may_jump = |root| inputs(root).iter().any(|it| may_change(it) || may_wrap(it));
            let uniform = body.stores.iter().map(|it| it.address);
            let uniform = uniform.chain(body.promoted.iter().map(|it| it.address));
            let loaded = body.loads.iter().filter_map(|&load| match graph.kind(load) {
                Kind::Load(load) => Some(load.address),
                _ => None,
            });
            let uniform = uniform.chain(loaded).filter(|&address| !graph.varies(address));
            let mut addresses = self.streams.iter().map(|stream| stream.rear).chain(uniform);
            self.is_primed_after_checks = starts_otherwise
                || addresses.any(may_jump)
                || graph.reachable(decisions.to_vec(), |_| true).iter().any(may_change);
            self.peeled = self.peeled.max((!self.is_primed_after_checks).into());
        }
        Ok(())
    }
}
