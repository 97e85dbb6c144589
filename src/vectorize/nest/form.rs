//! A nest as statements over the expression graph.
//!
//! In the graph, "affine" and "varying" are about the lane loop. What an inner loop changes is a
//! *local*: its counter, its parameters, and what is loaded. A local that is the same in every lane
//! is an input, so `b[k * m + j]` is the affine value `{b + 4 * k * m, +, 4}`, whose start has a
//! term for each inner loop.

use crate::ir::Op;
use crate::ir::types::GRANULE_BITS;
use crate::vectorize::graph::{Expr, Flags, Graph, Info, Input, Kind, LocalId};
use crate::vectorize::legality::Direction;
use cranelift_codegen::entity::{PrimaryMap, entity_impl};
use cranelift_codegen::ir::{Block, Inst, Type};

#[derive(Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub(super) struct LoopId(u32);
entity_impl!(LoopId, "loop");

#[derive(Clone)]
pub(super) struct Nest {
    /// How many iterations of the lane loop vectors may run.
    pub count: Expr,
    /// One of those iterations.
    pub body: Vec<Statement>,
    /// An inner loop comes before those that it holds.
    pub loops: PrimaryMap<LoopId, InnerLoop>,
    /// The innermost loop in which each local changes.
    pub owners: PrimaryMap<LocalId, Option<LoopId>>,
    /// One for each parameter of the lane loop's header.
    pub carried: Vec<Carried>,
    /// The only way out, if that follows all else in an iteration.
    pub leave: Option<Leave>,
    /// The loads that are made once, before it starts.
    pub fields: Vec<Access>,
    /// What must hold, in this order, for those to be safe.
    pub premises: Vec<Expr>,
}

#[derive(Clone, Copy)]
pub(super) enum Carried {
    /// It is this affine or invariant value.
    Induction(Expr),
    /// Each iteration combines it with the term, in order.
    Reduction { op: Op, term: Expr },
}

#[derive(Clone)]
pub(super) struct Leave {
    pub branch: Inst,
    /// Which of the branch's edges leaves.
    pub edge: usize,
    /// Its arguments, which are affine or invariant.
    pub arguments: Vec<Expr>,
}

#[derive(Clone, Copy)]
pub(super) enum Statement {
    Access(Access),
    Loop(LoopId),
    /// A way out of the nest, or a trap, which the checks must rule out.
    Exit {
        taken: Expr,
        inst: Inst,
    },
}

#[derive(Clone, Copy)]
pub(super) struct Access {
    pub direction: Direction,
    /// The local that is loaded, or the value that is stored.
    pub value: Expr,
    pub address: Expr,
    /// Its condition, given that the statements around it run.
    pub when: Expr,
    pub flags: Flags,
    pub inst: Inst,
}

/// `if when { loop { head; if !stay { break }; tail } }`
#[derive(Clone)]
pub(super) struct InnerLoop {
    pub header: Block,
    pub parent: Option<LoopId>,
    pub when: Expr,
    /// The `i64` number of the iteration.
    pub counter: Expr,
    /// The carried values that are no function of the counter.
    pub params: Vec<Param>,
    pub head: Vec<Statement>,
    /// If this varies, each lane leaves on its own, and the loop runs until all have.
    pub stay: Expr,
    pub tail: Vec<Statement>,
    pub results: Vec<LiveOut>,
    /// The most back edges that it takes, once that has been found.
    pub back_edges: Option<Expr>,
    /// How many it takes in each lane, if that is known when it starts.
    pub count: Option<Count>,
    /// If so, the accesses that move on by one element in each iteration.
    pub rows: Vec<Inst>,
}

/// A loop takes `max(distance + rounding, 0) / step` back edges.
#[derive(Clone, Copy)]
pub(super) struct Count {
    /// A signed integer, which is affine or the same in every lane.
    pub distance: Expr,
    pub rounding: i64,
    pub step: i64,
}

#[derive(Clone, Copy)]
pub(super) struct Param {
    pub local: Expr,
    pub initial: Expr,
    pub next: Expr,
}

/// A local that is what `value` was when the lane left the loop.
#[derive(Clone, Copy)]
pub(super) struct LiveOut {
    pub local: Expr,
    pub value: Expr,
}

pub(super) fn as_local(graph: &Graph, expr: Expr) -> Option<LocalId> {
    match graph.kind(expr) {
        Kind::Local(id) | Kind::Input(Input::Local(id)) => Some(id),
        _ => None,
    }
}

/// Whether the lanes of `address` are every other element of the type `ty`.
pub(super) fn reads_pairs(graph: &Graph, address: Expr, ty: Type) -> bool {
    let Kind::Affine { step, .. } = graph.kind(address) else { return false };
    graph.as_const(step) == Some(2 * i64::from(ty.bytes()))
}

impl Nest {
    pub fn new_local(
        &mut self,
        graph: &mut Graph,
        ty: Type,
        owner: Option<LoopId>,
        varies: bool,
    ) -> Expr {
        let id = self.owners.push(owner);
        graph.make(ty, if varies { Kind::Local(id) } else { Kind::Input(Input::Local(id)) })
    }

    /// The innermost loop in which `expr` changes.
    pub fn owner(&self, graph: &Graph, expr: Expr) -> Option<LoopId> {
        if !graph[expr].is_local {
            return None;
        }
        let parts = graph.reachable([expr], |info: &Info| info.is_local).into_iter();
        parts.filter_map(|part| self.owners[as_local(graph, part)?]).max()
    }

    /// Whether `expr` depends on nothing that changes but counters.
    pub fn follows_counters(&self, graph: &Graph, expr: Expr) -> bool {
        let is_counter = |part| self.loops.values().any(|inner| inner.counter == part);
        let parts = graph.reachable([expr], |info| info.is_local);
        parts.into_iter().all(|part| as_local(graph, part).is_none() || is_counter(part))
    }

    /// Every access with the innermost loop that holds it, in no particular order.
    pub fn placed_accesses(&self) -> impl Iterator<Item = (&Access, Option<LoopId>)> {
        let inner = self.loops.iter().flat_map(|(id, inner)| {
            inner.head.iter().chain(&inner.tail).map(move |statement| (statement, Some(id)))
        });
        let statements = self.body.iter().map(|statement| (statement, None)).chain(inner);
        statements.filter_map(|(statement, owner)| Some((statement.as_access()?, owner)))
    }

    pub fn accesses(&self) -> impl Iterator<Item = &Access> {
        self.placed_accesses().map(|(access, _)| access)
    }

    /// The count of an innermost loop. As long as no lane has left, it can run without a mask.
    pub fn plain_count(&self, id: LoopId) -> Option<Count> {
        let is_innermost = self.loops.values().all(|inner| inner.parent != Some(id));
        self.loops[id].count.filter(|_| is_innermost)
    }

    /// The accesses of such a loop that can be made a block at a time, with `lanes` in 128 bits.
    pub fn rows(&self, graph: &Graph, id: LoopId, lanes: u32) -> Vec<Access> {
        let inner = &self.loops[id];
        if self.plain_count(id).is_none() {
            return Vec::new();
        }
        let statements = inner.head.iter().chain(&inner.tail);
        let accesses: Vec<_> = statements.filter_map(Statement::as_access).collect();
        // A block is loaded before its iterations and stored after them.
        let may_cross = |early: &Access, late: &Access| {
            let is_update =
                (early.address, graph.ty(early.value)) == (late.address, graph.ty(late.value));
            match (early.direction, late.direction) {
                (Direction::Load, Direction::Load) => true,
                (Direction::Load, Direction::Store) if is_update => true,
                _ => early.is_apart_from(graph, late),
            }
        };
        let is_row = |&(position, access): &(usize, &&Access)| {
            let bits = graph.ty(access.value).bits();
            inner.rows.contains(&access.inst)
                && bits >= 32
                && bits * lanes == GRANULE_BITS
                && accesses[..position].iter().all(|early| may_cross(early, access))
                && accesses[position + 1..].iter().all(|late| may_cross(access, late))
        };
        accesses.iter().enumerate().filter(is_row).map(|(_, &&access)| access).collect()
    }

    /// The values that statements and loops need in each lane.
    pub fn roots(&self, graph: &Graph) -> Vec<Expr> {
        let mut roots = Vec::new();
        for access in self.accesses() {
            roots.extend([access.value, access.when]);
            if !graph.is_affine(access.address) {
                roots.push(access.address);
            }
        }
        for inner in self.loops.values() {
            roots.extend([inner.when, inner.stay]);
            roots.extend(inner.params.iter().flat_map(|param| [param.initial, param.next]));
            roots.extend(inner.results.iter().map(|result| result.value));
        }
        roots.extend(self.carried.iter().filter_map(|carried| match *carried {
            Carried::Reduction { term, .. } => Some(term),
            Carried::Induction(_) => None,
        }));
        roots
    }
}

impl Access {
    /// Whether the checks show that it never meets a store, or this store another access, even
    /// within a lane.
    pub fn is_apart_from(&self, graph: &Graph, other: &Self) -> bool {
        self.address != other.address
            && (self.flags.is_independent_of(other.flags)
                || graph.array_of(self.address) != graph.array_of(other.address))
    }
}

impl Statement {
    pub fn as_access(&self) -> Option<&Access> {
        if let Self::Access(access) = self { Some(access) } else { None }
    }
}
