//! Keeps loads from faulting in lanes that the scalar loop would not reach.
//!
//! To see whether some lane takes a side exit, a vector has to load all its lanes. That is safe
//! if the flags say so. Otherwise each load waits for the exits before it, so that its first
//! active lane is one that the scalar loop reaches, and no vector crosses a page boundary.

use super::Result;
use super::access::{Access, Direction, Pattern, Transfer};
use super::body::{Body, is_speculable};
use crate::vectorize::Reason;
use crate::vectorize::graph::{Expr, Graph, Kind};
use rustc_hash::FxHashMap;

/// Loads of this many bytes that must stay within the page of their first lane.
pub(crate) type Paged = (Pattern, i64);

/// The order of a body's loads, and those that must stay within pages, if their flags are not
/// enough. Such a loop must not have been rerolled.
pub(super) fn restrain<'a>(
    graph: &mut Graph,
    body: &'a Body,
    accesses: &[Access],
) -> Result<(Levels<'a>, Option<Vec<Paged>>)> {
    let mut levels = Levels::new(body);
    let Some(first) = body.side_exits.first() else { return Ok((levels, None)) };
    let may_fault =
        |load: &&Access| load.direction == Direction::Load && !is_speculable(load.flags);
    let last = body.hazards.iter().map(|&hazard| levels.of(graph, hazard)).max();
    if accesses.iter().filter(may_fault).all(|load| Some(levels.of(graph, load.value)) > last) {
        return Ok((levels, None));
    }
    if body.is_rerolled {
        return Err(Reason::SideExit.at(first.inst));
    }

    let mut levels = Levels::after_exits(graph, body)?;
    let mut paged = Vec::new();
    for load in accesses.iter().filter(may_fault).filter(|load| !load.is_apart) {
        for exit in &body.side_exits {
            if levels.of(graph, exit.stay) < levels.of(graph, load.value) {
                continue;
            }
            // No lane before the load's first active one may leave.
            let leaves = graph.not(exit.stay);
            let is_reached = graph.implies(leaves, load.when);
            let is_regular = match load.pattern {
                Pattern::Uniform { .. } if is_reached => continue,
                Pattern::Strided { stride, .. } => graph.as_const(stride).is_some(),
                pattern => matches!(pattern, Pattern::Bits { .. }),
            };
            if !is_reached || !is_regular {
                return Err(Reason::SideExit.at(exit.inst));
            }
            if !paged.contains(&(load.pattern, load.size())) {
                paged.push((load.pattern, load.size()));
            }
        }
    }
    Ok((levels, Some(paged)))
}

/// The length of the longest chain of loads that leads to each expression.
pub(super) struct Levels<'a> {
    body: &'a Body,
    known: FxHashMap<Expr, u32>,
}

impl<'a> Levels<'a> {
    pub fn new(body: &'a Body) -> Self {
        Self { body, known: FxHashMap::default() }
    }

    /// Levels in which each load also waits for the side exits that come before it.
    fn after_exits(graph: &Graph, body: &'a Body) -> Result<Self> {
        let mut levels = Self::new(body);
        let mut exits = body.side_exits.iter().peekable();
        let mut passed = None;
        for (position, &root) in body.loads.iter().enumerate() {
            while let Some(exit) = exits.next_if(|exit| exit.loads_before <= position) {
                // A recurrence could lead back from the exit to a load that waits for it.
                if !graph[exit.stay].carried.is_empty() {
                    return Err(Reason::SideExit.at(exit.inst));
                }
                passed = passed.max(Some((levels.of(graph, exit.stay), exit.inst)));
            }
            for load in graph.reachable([root], |_| true) {
                match (graph.kind(load), passed) {
                    (Kind::Hoisted { flags, .. }, Some((_, exit)))
                        if !is_speculable(flags) && !body.is_early(load) =>
                    {
                        return Err(Reason::SideExit.at(exit));
                    }
                    (Kind::Load(_), _) if !levels.known.contains_key(&load) => {
                        let level =
                            levels.of(graph, load).max(passed.map_or(0, |(level, _)| level + 1));
                        levels.known.insert(load, level);
                    }
                    _ => {}
                }
            }
        }
        Ok(levels)
    }

    pub fn of(&mut self, graph: &Graph, expr: Expr) -> u32 {
        if !graph.varies(expr) {
            return 0;
        }
        if let Some(&level) = self.known.get(&expr) {
            return level;
        }
        let kind = graph.kind(expr);
        let inputs = kind.operands().into_iter().chain(handed_on(self.body, kind));
        let level = inputs.map(|input| self.of(graph, input)).max().unwrap_or(0)
            + u32::from(matches!(kind, Kind::Load(_)));
        self.known.insert(expr, level);
        level
    }

    /// Stores come after everything.
    pub fn of_transfer(&mut self, graph: &Graph, transfer: &Transfer) -> u32 {
        match (transfer.direction, transfer.fields.iter().flatten().next()) {
            (Direction::Load, Some(&load)) => self.of(graph, load),
            _ => u32::MAX,
        }
    }
}

/// What a recurrence takes its lanes from.
pub(super) fn handed_on(body: &Body, kind: Kind) -> Option<Expr> {
    let Kind::Carried(id) = kind else { return None };
    body.carried[id].role.handed_on()
}
