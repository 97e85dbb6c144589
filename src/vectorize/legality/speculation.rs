//! Keeps loads from faulting in lanes that the scalar loop would not reach.
//!
//! ```text
//! while a[i] != 0 { if b[i] == x { break }  i += 1 }
//! ```
//!
//! To see whether some lane leaves or traps, a vector has to load all its lanes, and those past
//! the first that leaves may not exist. No flag promises that they do. So each load waits for the
//! exits before it: here `b` is loaded only once no lane of `a` is zero. Its first active lane is
//! then one that the scalar loop reaches, and the rest *read ahead* within that lane's page.

use super::Result;
use super::access::{Direction, WideAccess};
use super::body::{Body, Exit};
use super::faults::needs_its_iteration;
use super::stream::Stream;
use crate::vectorize::Reason;
use crate::vectorize::graph::{Expr, Graph, Kind};
use rustc_hash::FxHashMap;

/// Whether some load is made before the last of the hazards has been checked.
pub(super) fn reads_ahead(graph: &Graph, body: &Body, wide_accesses: &[WideAccess]) -> bool {
    let mut levels = Levels::new(body);
    let last = body.hazards.iter().map(|&hazard| levels.of(graph, hazard)).max();
    let mut loads = wide_accesses.iter().filter(|wide| needs_its_iteration(wide));
    loads.any(|load| Some(levels.of_access(graph, load)) <= last)
}

/// An order in which each load's first active lane is reached, and the loads that read ahead of
/// that lane. No wide access may be a group of several accesses.
pub(super) fn restrain<'a>(
    graph: &mut Graph,
    body: &'a Body,
    wide_accesses: &[WideAccess],
) -> Result<(Levels<'a>, Vec<Stream>)> {
    let exits = body.uncounted_exits(graph);
    if body.is_rerolled {
        return Err(Reason::SideExit.at(exits.first().map(|exit| exit.inst)));
    }
    let mut levels = Levels::after_exits(graph, body, &exits)?;
    let mut streams = Vec::new();
    for load in wide_accesses.iter().filter(|wide| needs_its_iteration(wide)) {
        let level = levels.of_access(graph, load);
        for exit in &exits {
            if levels.of(graph, exit.stay) < level {
                continue;
            }
            // No lane before the load's first active one may leave.
            let leaves = graph.not(exit.stay);
            let stream = Stream::of(graph, load).filter(|_| graph.implies(leaves, load.when));
            let stream = stream.ok_or(Reason::SideExit.at(exit.inst))?;
            if stream.stride != 0 && !streams.contains(&stream) {
                streams.push(stream);
            }
        }
    }
    Ok((levels, streams))
}

/// The length of the longest chain of loads that leads to each expression.
#[derive(Clone)]
pub(super) struct Levels<'a> {
    body: &'a Body,
    known: FxHashMap<Expr, u32>,
    /// The least level of each load that waits for exits.
    floors: FxHashMap<Expr, u32>,
}

impl<'a> Levels<'a> {
    pub fn new(body: &'a Body) -> Self {
        Self { body, known: FxHashMap::default(), floors: FxHashMap::default() }
    }

    /// Levels in which each load also waits for the `exits` that come before it.
    fn after_exits(graph: &Graph, body: &'a Body, exits: &[Exit]) -> Result<Self> {
        let mut levels = Self::new(body);
        let mut exits = exits.iter().peekable();
        let mut earliest = 0;
        for (position, &root) in body.loads.iter().enumerate() {
            while let Some(exit) = exits.next_if(|exit| exit.loads_before <= position) {
                // A recurrence could lead back from the exit to a load that waits for it.
                if !graph[exit.stay].carried.is_empty() {
                    return Err(Reason::SideExit.at(exit.inst));
                }
                earliest = earliest.max(levels.of(graph, exit.stay) + 1);
            }
            // Its level has to wait, since a recurrence may lead from it to a later load.
            for load in graph.reachable([root], |_| true) {
                if matches!(graph.kind(load), Kind::Load(_)) && !levels.known.contains_key(&load) {
                    levels.floors.entry(load).or_insert(earliest);
                }
            }
        }
        Ok(levels)
    }

    pub fn of(&mut self, graph: &Graph, root: Expr) -> u32 {
        // Recurrences chain one expression to the next, so this has no bound on its depth.
        let mut pending = vec![root];
        while let Some(&expr) = pending.last() {
            if !graph.varies(expr) || self.known.contains_key(&expr) {
                pending.pop();
                continue;
            }
            let kind = graph.kind(expr);
            let mut inputs = kind.operands();
            inputs.extend(handed_on(self.body, kind));
            inputs.retain(|input| graph.varies(*input));
            match inputs.iter().find(|input| !self.known.contains_key(input)) {
                Some(&input) => pending.push(input),
                None => {
                    let level = inputs.iter().map(|input| self.known[input]).max().unwrap_or(0);
                    let level = level + u32::from(matches!(kind, Kind::Load(_)));
                    self.known
                        .insert(expr, level.max(self.floors.get(&expr).copied().unwrap_or(0)));
                }
            }
        }
        self.known.get(&root).copied().unwrap_or(0)
    }

    /// Stores come after everything.
    pub fn of_access(&mut self, graph: &Graph, wide: &WideAccess) -> u32 {
        match (wide.direction, wide.values().next()) {
            (Direction::Load, Some(load)) => self.of(graph, load),
            _ => u32::MAX,
        }
    }
}

/// What a recurrence takes its lanes from.
pub(super) fn handed_on(body: &Body, kind: Kind) -> Option<Expr> {
    let Kind::Carried(id) = kind else { return None };
    body.carried[id].role.handed_on()
}
