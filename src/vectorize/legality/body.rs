//! What one iteration does, in terms of the expression graph.

use crate::ir::Op;
use crate::vectorize::graph::{CarriedId, Expr, Flags, Graph, Kind, Load, Rewriter};
use cranelift_codegen::entity::PrimaryMap;
use cranelift_codegen::ir::{Inst, Type};
use rustc_hash::FxHashSet;

/// The next iteration's value of each carried value whose role is not yet known.
pub(super) type Nexts = PrimaryMap<CarriedId, Option<Expr>>;

#[derive(Clone, Default)]
pub(crate) struct Body {
    /// Every load, in order. A load is made even if nothing uses it, unless it cannot trap.
    pub loads: Vec<Expr>,
    /// The loads that must not be made before what precedes them in the first iteration.
    pub late_loads: Vec<Expr>,
    pub stores: Vec<Store>,
    pub promoted: Vec<Promoted>,
    /// How many stores the source has.
    pub store_count: i32,
    /// Whether it is one copy of an unrolled body, which `side_exits` do not describe.
    pub is_rerolled: bool,
    /// The fewest lanes that a vector may have.
    pub fewest_lanes: u32,
    /// Conditions under which the scalar loop must run the iteration, because it would trap or
    /// leave.
    pub hazards: Vec<Expr>,
    /// The exits that could not be counted, which are among the hazards too.
    pub side_exits: Vec<Exit>,
    /// The divisions and conversions that may trap, which are the rest of the hazards.
    pub traps: Vec<Exit>,
    /// The instructions that the scalar loop may branch round.
    pub branched: FxHashSet<Inst>,
    /// One for each parameter of the header, then for each variable in memory, then some that
    /// only give results or promoted values.
    pub carried: PrimaryMap<CarriedId, Carried>,
}

/// A body whose iterations have not been counted yet.
#[derive(Default)]
pub(crate) struct Open {
    pub body: Body,
    /// The ways out of the loop.
    pub exits: Vec<Exit>,
    /// The values that are used after the loop.
    pub outputs: Vec<Expr>,
    /// How many varying loads, stores and hazards it has.
    pub effects: usize,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct Store {
    pub address: Expr,
    /// It has the type of the element in memory.
    pub value: Expr,
    pub when: Expr,
    pub flags: Flags,
    /// How many stores come before it in the iteration.
    pub stores_before: i32,
    pub inst: Inst,
    /// If it appends to an array, `address` is what it would be were every element kept.
    pub keep: Option<Keep>,
}

/// How an access moves on, as in `out[count] = x; count += keep`.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct Keep {
    /// The carried value that counts the elements.
    pub cursor: CarriedId,
    pub when: Expr,
}

/// A place in memory that the scalar loop keeps a carried value in.
#[derive(Clone, Copy)]
pub(crate) struct Promoted {
    pub address: Expr,
    /// It may hold just the low bits.
    pub ty: Type,
    pub flags: Flags,
    pub inst: Inst,
    pub carried: CarriedId,
    pub written: Written,
    /// The condition under which an iteration stores there, given that none before it has.
    pub first_stored: Expr,
}

/// When a promoted value is written, which must not be unless the scalar loop has stored there.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Written {
    Always,
    /// If it differs from what is in memory.
    IfDiffersFromMemory,
    /// If it differs from what the vector loop last left there. Where no iteration touches the
    /// place, another thread may have changed it.
    IfDiffersFromLast,
    /// If this carried value has left its initial value, to which it never returns.
    IfLeftInitial(CarriedId),
}

/// A branch out of the loop, or a conditional trap.
#[derive(Clone, Copy)]
pub(crate) struct Exit {
    /// The condition under which the iteration goes on.
    pub stay: Expr,
    pub inst: Inst,
    /// How many of [`Body::loads`] come before it.
    pub loads_before: usize,
    /// How many varying loads, stores and hazards come before it.
    pub effects_before: usize,
}

/// A value that one iteration hands to the next.
#[derive(Clone)]
pub(crate) struct Carried {
    pub initial: Expr,
    pub role: Role,
}

#[derive(Clone)]
pub(crate) enum Role {
    /// Nothing is known yet but the next iteration's value.
    Unknown(Expr),
    /// It is this affine or invariant expression, in the iterations of the loop as written.
    Induction(Expr),
    /// It is what this expression was one iteration ago.
    Recurrence(Expr),
    /// Each term is combined with it, in order.
    Reduction(Combine, Vec<Term>),
    /// It is `value` as of the iteration that has had the best key.
    Argmin(Argmin, Expr),
}

/// How a reduction takes in a term.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Combine {
    /// By an operation whose order does not matter, or may be changed.
    Unordered(Op),
    /// By float additions, which keep their order.
    OrderedSum,
    /// By adding it, where it is a constant and the running value says where to load or store.
    Cursor,
    /// By adding it to the carried value times this constant.
    Polynomial(i64),
    /// By becoming it.
    Replace,
    /// By becoming it, where every term has one invariant value, so that order does not matter.
    Mark,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Term {
    pub when: Expr,
    pub value: Expr,
}

/// A search for the least or greatest key, as in `if key < least { least = key; at = i }`.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct Argmin {
    /// The carried value that holds the best key so far.
    pub holder: CarriedId,
    pub key: Expr,
    /// Whether the key beats the holder's.
    pub wins: Expr,
    /// The minimum or maximum that gives the better of two keys.
    pub better: Op,
    /// Whether the first of several equal keys wins, rather than the last.
    pub first_wins: bool,
}

impl Store {
    /// Where and when it accesses memory, in the terms of a load.
    pub fn footprint(&self) -> Load {
        Load {
            address: self.address,
            when: self.when,
            flags: self.flags,
            stores_before: self.stores_before,
        }
    }

    pub fn map(self, mut f: impl FnMut(Expr) -> Expr) -> Self {
        let keep = self.keep.map(|keep| Keep { when: f(keep.when), ..keep });
        Self { address: f(self.address), value: f(self.value), when: f(self.when), keep, ..self }
    }
}

impl Promoted {
    /// Whether the carried value also starts as what is in that place.
    pub fn is_variable(&self, graph: &Graph, carried: &PrimaryMap<CarriedId, Carried>) -> bool {
        let initial = graph.kind(carried[self.carried].initial);
        matches!(initial, Kind::Hoisted { address, .. } if address == self.address)
    }
}

impl Term {
    /// Moves a choice between a value and zero into the condition of a sum's term.
    pub fn without_zero(self, graph: &mut Graph) -> Self {
        let (condition, value) = match graph.as_select(self.value) {
            Some((condition, a, b)) if graph.as_const(b) == Some(0) => (condition, a),
            Some((condition, a, b)) if graph.as_const(a) == Some(0) => (graph.not(condition), b),
            _ => return self,
        };
        Self { when: graph.and(self.when, condition), value }
    }

    pub fn map(self, mut f: impl FnMut(Expr) -> Expr) -> Self {
        Self { when: f(self.when), value: f(self.value) }
    }
}

impl Role {
    /// What a recurrence takes its lanes from.
    pub fn handed_on(&self) -> Option<Expr> {
        if let Self::Recurrence(next) = *self { Some(next) } else { None }
    }

    /// Replaces what the role computes in each iteration.
    pub fn map(&mut self, mut f: impl FnMut(Expr) -> Expr) {
        match self {
            Self::Induction(_) => {}
            Self::Unknown(next) | Self::Recurrence(next) => *next = f(*next),
            Self::Reduction(_, terms) => terms.iter_mut().for_each(|term| *term = term.map(&mut f)),
            Self::Argmin(Argmin { key, wins, .. }, value) => {
                [key, wins, value].into_iter().for_each(|expr| *expr = f(*expr));
            }
        }
    }

    /// What the role computes in each iteration.
    pub fn roots(&self) -> Vec<Expr> {
        match self {
            Self::Induction(_) => Vec::new(),
            Self::Unknown(next) | Self::Recurrence(next) => vec![*next],
            Self::Reduction(_, terms) => terms.iter().flat_map(|t| [t.when, t.value]).collect(),
            Self::Argmin(argmin, value) => vec![argmin.key, argmin.wins, *value],
        }
    }
}

impl Open {
    /// Rewrites every expression: see [`Rewriter`].
    pub fn rewrite(
        &mut self,
        graph: &mut Graph,
        rule: impl FnMut(&mut Graph, Expr, Kind) -> Option<Expr>,
    ) {
        let mut rewriter = Rewriter::new(rule);
        self.body.map(|expr| rewriter.apply(graph, expr));
        for expr in self.exits.iter_mut().map(|exit| &mut exit.stay).chain(&mut self.outputs) {
            *expr = rewriter.apply(graph, *expr);
        }
    }
}

impl Body {
    /// Rewrites every expression: see [`Rewriter`].
    pub fn rewrite(
        &mut self,
        graph: &mut Graph,
        rule: impl FnMut(&mut Graph, Expr, Kind) -> Option<Expr>,
    ) {
        let mut rewriter = Rewriter::new(rule);
        self.map(|expr| rewriter.apply(graph, expr));
    }

    fn map(&mut self, mut apply: impl FnMut(Expr) -> Expr) {
        let stays = self.side_exits.iter_mut().chain(&mut self.traps).map(|exit| &mut exit.stay);
        for expr in self.loads.iter_mut().chain(&mut self.hazards).chain(stays) {
            *expr = apply(*expr);
        }
        for store in &mut self.stores {
            *store = store.map(&mut apply);
        }
        for carried in self.carried.values_mut() {
            carried.role.map(&mut apply);
        }
        let first_stores = self.promoted.iter_mut().map(|place| &mut place.first_stored);
        for expr in self.late_loads.iter_mut().chain(first_stores) {
            *expr = apply(*expr);
        }
    }

    /// The ways in which any one iteration may end the loop, in order.
    pub fn uncounted_exits(&self, graph: &Graph) -> Vec<Exit> {
        let mut exits = [&self.side_exits[..], &self.traps].concat();
        exits.retain(|exit| graph.varies(exit.stay));
        exits.sort_by_key(|exit| exit.loads_before);
        exits
    }

    /// The loads that every iteration reaches once it has begun.
    pub fn early_loads(&self, graph: &Graph) -> &[Expr] {
        match self.uncounted_exits(graph).first() {
            None => &self.loads,
            Some(_) if self.is_rerolled => &[],
            Some(exit) => &self.loads[..exit.loads_before],
        }
    }

    /// What `expr` is in the iterations before the carried value `id` first changes.
    pub fn while_initial(&self, graph: &mut Graph, id: CarriedId, expr: Expr) -> Expr {
        if !graph[expr].carried.contains(id) {
            return expr;
        }
        let initial = self.carried[id].initial;
        let current = graph.make(graph.ty(initial), Kind::Carried(id));
        graph.substitute(expr, current, initial)
    }

    pub fn nexts(&self) -> Nexts {
        let next = |carried: &Carried| match carried.role {
            Role::Unknown(next) => Some(next),
            _ => None,
        };
        self.carried.values().map(next).collect()
    }

    /// The address and the condition of each access that is made in the loop.
    pub fn places(&self, graph: &Graph) -> Vec<Expr> {
        let loads = self.loads.iter().filter_map(|&load| match graph.kind(load) {
            Kind::Load(load) => Some(load),
            _ => None,
        });
        let accesses = loads.chain(self.stores.iter().map(Store::footprint));
        accesses.flat_map(|access| [access.address, access.when]).collect()
    }

    /// What the iteration computes for the sake of memory and traps.
    pub fn effects(&self, graph: &Graph) -> Vec<Expr> {
        let is_needed = |&&load: &&Expr| match graph.kind(load) {
            Kind::Load(Load { flags, .. }) | Kind::Hoisted { flags, .. } => flags.may_trap(),
            _ => true,
        };
        let stores = self.stores.iter().flat_map(|store| [store.address, store.value, store.when]);
        let promoted = self.promoted.iter().map(|place| place.address);
        let loads = self.loads.iter().filter(is_needed);
        loads.chain(&self.hazards).copied().chain(stores).chain(promoted).collect()
    }

    /// Everything that the iteration computes, operands first.
    pub fn live(&self, graph: &Graph) -> Vec<Expr> {
        let roles = self.carried.values().flat_map(|carried| carried.role.roots());
        graph.reachable(self.effects(graph).into_iter().chain(roles), |_| true)
    }
}
