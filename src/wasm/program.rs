//! A loop as a kernel runs it: counted, and with its branches turned into selections.
//!
//! The type parameter says where an access goes. It is first an [`Address`], then a [`Route`], and once
//! `kernel::bounds` has checked that, a host address.

use super::expr::{Depth, Expr, Field, Graph, Variable};
use super::operators::Layout;
use cranelift_codegen::ir::types::{I32, I64};
use cranelift_codegen::ir::{Opcode, Type};
use smallvec::SmallVec;

#[derive(Clone)]
pub(super) struct Loop<P> {
    /// How many iterations it runs, as an invariant `i64`.
    pub count: Expr,
    /// In a triangle, what each iteration of the outermost loop adds to that count.
    pub growth: i8,
    /// An inner loop ends sooner, after an iteration in which this holds.
    pub leaves: Expr,
    pub carried: Vec<Carried>,
    pub results: Vec<LiveOut>,
    pub body: Vec<Statement<P>>,
    /// What the operators of one iteration come to, without those of inner loops.
    pub weight: Weight,
}

/// A value that one iteration hands to the next, and that is no induction.
#[derive(Clone, Copy)]
pub(super) struct Carried {
    pub initial: Expr,
    /// Its name inside the loop.
    pub current: Expr,
    pub next: Expr,
    /// Its name after the loop.
    pub last: Expr,
}

impl Carried {
    /// One of the loop at `depth`, whose next value is not known yet.
    pub fn new(graph: &mut Graph, initial: Expr, depth: Depth) -> Self {
        let ty = graph.ty(initial);
        let (current, last) = (graph.define(ty, depth + 1), graph.define(ty, depth));
        Self { initial, current, next: current, last }
    }
}

/// A name, after an inner loop, for what `value` was in its last iteration.
#[derive(Clone, Copy)]
pub(super) struct LiveOut {
    pub value: Expr,
    pub last: Expr,
}

#[derive(Clone, Copy, Default)]
pub(super) struct Weight {
    pub operators: u64,
    /// Those that do not stand under a branch on the data.
    pub unconditional: u64,
    /// What the divisions and roots under such branches cost a vector for each lane, in operators.
    pub speculated: u64,
    /// The operators, each counted as its fuel where that is more than one. No iteration costs more.
    pub work: u64,
    /// Whether Wasmtime looks at the fuel in mid-iteration, as it does in an inner loop or a callee.
    pub checks_midway: bool,
}

#[derive(Clone)]
pub(super) enum Statement<P> {
    /// Loads run whatever branch they stood in, since no place can fault.
    Load {
        value: Expr,
        layout: Layout,
        place: P,
    },
    Store {
        value: Expr,
        layout: Layout,
        place: P,
        when: Expr,
    },
    /// If this holds, the iteration is undone and left to the Wasm loop. In a nest, it is gone once
    /// the accesses have their routes.
    StopIf(Expr),
    /// An inner loop, which is skipped unless the condition holds.
    Loop {
        inner: Loop<P>,
        when: Expr,
    },
}

impl<P> Loop<P> {
    /// One that runs for just this count, and carries nothing.
    pub fn new(graph: &mut Graph, count: Expr, body: Vec<Statement<P>>, weight: Weight) -> Self {
        let (carried, results) = Default::default();
        Self { count, growth: 0, leaves: graph.bool(false), carried, results, body, weight }
    }

    /// The same loop with other statements.
    pub fn with_body<Q>(self, body: Vec<Statement<Q>>) -> Loop<Q> {
        let Self { count, growth, leaves, carried, results, weight, .. } = self;
        Loop { count, growth, leaves, carried, results, body, weight }
    }

    /// Its count in the given iteration of the outermost loop.
    pub fn count_in(&self, graph: &mut Graph, row: Expr) -> Expr {
        let more = graph.with(Opcode::Imul, row, i64::from(self.growth).cast_unsigned());
        graph.add(self.count, more)
    }

    /// A bound on its count in that many iterations of the outermost loop.
    pub fn longest(&self, graph: &mut Graph, rows: Expr) -> Expr {
        if self.growth > 0 { self.count_in(graph, rows) } else { self.count }
    }

    /// This loop and all those in it, each before those that it holds.
    pub fn all_loops(&self) -> Vec<&Self> {
        [self].into_iter().chain(self.inner_loops().flat_map(Self::all_loops)).collect()
    }

    pub fn stops(&self) -> usize {
        self.body.iter().filter(|statement| matches!(statement, Statement::StopIf(_))).count()
    }

    /// Where its accesses go, without those of inner loops.
    pub fn places(&self) -> impl Iterator<Item = &P> {
        self.body.iter().filter_map(Statement::place)
    }

    pub fn inner_loops(&self) -> impl Iterator<Item = &Self> {
        self.body.iter().filter_map(|statement| match statement {
            Statement::Loop { inner, .. } => Some(inner),
            _ => None,
        })
    }
}

impl<P: Place> Loop<P> {
    /// Rewrites what an iteration computes, as [`Graph::rewrite`] does. Inner loops are left out.
    pub fn rewrite(&mut self, graph: &mut Graph, replace: impl FnMut(&mut Graph, Expr) -> Expr) {
        let mut roots: Vec<_> = self.carried.iter_mut().map(|it| &mut it.next).collect();
        roots.extend(self.body.iter_mut().flat_map(Statement::moving_parts));
        graph.rewrite_all(&mut roots, replace);
    }

    /// What an iteration computes from the statement at `first` on, with all of its inner loops.
    pub fn parts_from(&mut self, first: usize) -> Vec<&mut Expr> {
        let mut parts = vec![&mut self.leaves];
        parts.extend(self.carried.iter_mut().flat_map(|it| [&mut it.initial, &mut it.next]));
        parts.extend(self.results.iter_mut().map(|it| &mut it.value));
        for statement in &mut self.body[first..] {
            match statement {
                Statement::Loop { inner, when } => {
                    parts.extend(inner.parts_from(0).into_iter().chain([when]));
                }
                _ => parts.extend(statement.moving_parts()),
            }
        }
        parts
    }
}

impl<P> Statement<P> {
    pub fn place(&self) -> Option<&P> {
        match self {
            Self::Load { place, .. } | Self::Store { place, .. } => Some(place),
            Self::StopIf(_) | Self::Loop { .. } => None,
        }
    }
}

impl<P: Place> Statement<P> {
    /// Its expressions that may differ between iterations, without those of an inner loop.
    pub fn moving_parts(&mut self) -> Vec<&mut Expr> {
        match self {
            Self::Load { place, .. } => place.moving_parts(),
            Self::Store { value, place, when, .. } => {
                place.moving_parts().into_iter().chain([value, when]).collect()
            }
            Self::StopIf(when) | Self::Loop { when, .. } => vec![when],
        }
    }
}

impl Loop<Route> {
    /// Whether it stores nothing, or all its accesses move in step. In any other loop with no end in
    /// sight, the stores would seem to overlap everything.
    pub fn keeps_its_distances(&self) -> bool {
        let mut stores = self.body.iter().filter(|it| matches!(it, Statement::Store { .. }));
        let stored = stores.next().and_then(Statement::place);
        let is_in_step = |place: &Route| match (place, stored) {
            (Route::Strided(a), Some(Route::Strided(b))) => a.strides == b.strides,
            _ => stored.is_none(),
        };
        self.inner_loops().next().is_none() && self.places().all(is_in_step)
    }

    /// Whether it never has a store to undo, and no address comes from what another thread may change.
    pub fn suits_shared_memory(&self) -> bool {
        let is_store = |it: &Statement<Route>| matches!(it, Statement::Store { .. });
        let mut after_store = self.body.iter().skip_while(|it| !is_store(it));
        self.indexed().next().is_none() && !after_store.any(|it| matches!(it, Statement::StopIf(_)))
    }

    /// The addresses of its gathers and scatters.
    pub fn indexed(&self) -> impl Iterator<Item = Address> {
        self.places().filter_map(|place| match *place {
            Route::Indexed(address) => Some(address),
            _ => None,
        })
    }
}

impl Strided {
    /// How far its first byte is from the anchor.
    pub fn start(&self) -> i64 {
        i64::from(self.distance) + i64::from(self.offset)
    }
}

pub(super) trait Place {
    /// Its expressions that may differ between iterations.
    fn moving_parts(&mut self) -> Vec<&mut Expr>;
}

impl Place for Address {
    fn moving_parts(&mut self) -> Vec<&mut Expr> {
        vec![&mut self.operand, &mut self.when]
    }
}

impl Place for Route {
    fn moving_parts(&mut self) -> Vec<&mut Expr> {
        match self {
            Self::Strided(_) | Self::Bits(_) => Vec::new(),
            Self::Packed(packed) => packed.conditions.iter_mut().collect(),
            Self::Indexed(address) => address.moving_parts(),
        }
    }
}

/// The address operand of a Wasm access, with its static offset.
#[derive(Clone, Copy)]
pub(super) struct Address {
    pub operand: Expr,
    pub offset: u32,
    /// The condition under which the Wasm loop makes the access.
    pub when: Expr,
}

impl Address {
    /// What an access with this layout reaches, if the operand is invariant.
    pub fn field(self, layout: Layout) -> Field {
        Field { address: self.operand, offset: self.offset, layout }
    }
}

/// How far an address moves in an iteration of each loop around it, the outermost first.
pub(super) type Strides = SmallVec<[Expr; 3]>;

/// How the address of an access moves. All its expressions are `i32`s.
#[derive(Clone)]
pub(super) enum Route {
    Strided(Strided),
    Packed(Packed),
    Bits(Bits),
    Indexed(Address),
}

/// The address `anchor + distance + strides[0] * counter(0) + ...`, modulo 2^32.
#[derive(Clone)]
pub(super) struct Strided {
    pub anchor: Expr,
    pub distance: i32,
    pub strides: Strides,
    pub offset: u32,
}

/// The address `anchor + stride * tally`, where the tally counts the conditions that have held
/// so far in the call. Never in a nest.
#[derive(Clone)]
pub(super) struct Packed {
    pub anchor: Expr,
    pub stride: u16,
    pub offset: u32,
    /// The conditions of one iteration.
    pub conditions: Vec<Expr>,
    /// How many of them come before the access.
    pub passed: usize,
}

/// The address of the word that holds bit `first + distance + step * counter(0)` of an array. Never
/// in a nest.
#[derive(Clone, Copy)]
pub(super) struct Bits {
    /// The address of the word that holds bit `first`.
    pub anchor: Expr,
    pub offset: u32,
    pub first: Expr,
    pub step: u32,
    pub distance: u32,
}

impl Bits {
    /// The number of the bit from the anchor on, as an `i64`, if a word has `size` of them.
    pub fn position(self, graph: &mut Graph, size: u32) -> Expr {
        assert!(graph.is_invariant(self.first) && graph.ty(self.first) == I32);
        let phase = graph.with(Opcode::Band, self.first, u64::from(size - 1));
        let (phase, counter) = (graph.resize(I64, phase), graph.counter(0));
        let start = graph.with(Opcode::Iadd, phase, self.distance.into());
        let travel = graph.with(Opcode::Imul, counter, self.step.into());
        graph.add(start, travel)
    }
}

/// A variable or a field that a kernel reads before its loop.
#[derive(Clone)]
pub(super) struct Passed {
    pub home: Home,
    pub ty: Type,
    pub before: Expr,
    /// In this, `counter(0)` is the number of iterations that were run.
    pub after: Expr,
}

/// How many slots a variable of this type takes. A vector has one for each half.
pub(super) fn slot_count(ty: Type) -> usize {
    ty.bytes().div_ceil(I64.bytes()) as usize
}

/// Where a [`Passed`] comes from, and where its last value goes.
#[derive(Clone, Copy)]
pub(super) enum Home {
    /// The stub puts it in a slot, and takes a local back from there.
    Slot(Variable),
    /// The kernel stores it after its loop, in which no access may touch the field.
    Held(Field),
    /// The loop stops if it finds that the field has changed.
    Guessed(Field),
}

/// Whole iterations of a Wasm loop, from its head to its head.
#[derive(Clone)]
pub(super) struct Program<P> {
    pub root: Loop<P>,
    pub variables: Vec<Passed>,
    /// A condition without which it may not run an iteration. It is invariant, or in a nest
    /// foreseeable.
    pub premise: Expr,
    /// The fuel that Wasmtime would have charged, as an `i32`, or zero if it counts none. In this,
    /// `counter(0)` is the number of iterations that were run.
    pub fuel: Expr,
    /// Whether other threads may see the memory.
    pub is_shared: bool,
}

impl<P> Program<P> {
    pub fn held(&self) -> impl Iterator<Item = (Field, &Passed)> {
        self.variables.iter().filter_map(|passed| match passed.home {
            Home::Held(field) => Some((field, passed)),
            Home::Slot(_) | Home::Guessed(_) => None,
        })
    }

    /// The variables that travel in slots, in the order of those.
    pub fn slots(&self) -> impl Iterator<Item = (Variable, &Passed)> {
        self.variables.iter().filter_map(|passed| match passed.home {
            Home::Slot(variable) => Some((variable, passed)),
            Home::Held(_) | Home::Guessed(_) => None,
        })
    }
}
