//! A loop as a kernel runs it: counted, and with its branches turned into selections.
//!
//! `Place` says where an access goes. It is first an [`Address`], then a [`Route`], and once
//! `kernel::bounds` has checked that, a host address.

use super::expr::{Expr, Variable};
use super::operators::Layout;
use smallvec::SmallVec;

pub(super) struct Loop<Place> {
    /// How many iterations it runs, as an invariant `i64`.
    pub count: Expr,
    pub carried: Vec<Carried>,
    pub body: Vec<Statement<Place>>,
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

#[derive(Clone, Copy, Default)]
pub(super) struct Weight {
    pub operators: u64,
    /// The fuel that Wasmtime would charge if every branch ran.
    pub fuel: u64,
}

pub(super) enum Statement<Place> {
    /// Loads run whatever branch they stood in, since no place can fault.
    Load {
        value: Expr,
        layout: Layout,
        place: Place,
    },
    Store {
        value: Expr,
        layout: Layout,
        place: Place,
        when: Expr,
    },
    /// If this holds, the iteration is undone and left to the Wasm loop. Never in a nest.
    StopIf(Expr),
    /// An inner loop, which is skipped unless the condition holds.
    Loop {
        inner: Loop<Place>,
        when: Expr,
    },
}

impl<Place> Loop<Place> {
    pub fn stops(&self) -> usize {
        self.body.iter().filter(|statement| matches!(statement, Statement::StopIf(_))).count()
    }

    pub fn inner_loops(&self) -> impl Iterator<Item = &Self> {
        self.body.iter().filter_map(|statement| match statement {
            Statement::Loop { inner, .. } => Some(inner),
            _ => None,
        })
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

/// How far an address moves in an iteration of each loop around it, the outermost first.
pub(super) type Strides = SmallVec<[Expr; 3]>;

/// How the address of an access moves. All its expressions are `i32`s.
pub(super) enum Route {
    /// It is `anchor + distance + strides[0] * counter(0) + ...`, modulo 2^32.
    Strided {
        anchor: Expr,
        distance: i32,
        strides: Strides,
        offset: u32,
    },
    Packed(Packed),
    Indexed(Address),
}

/// The address `anchor + stride * tally`, where the tally counts the conditions that have held
/// so far in the call. Never in a nest.
pub(super) struct Packed {
    pub anchor: Expr,
    pub stride: u16,
    pub offset: u32,
    /// The conditions of one iteration.
    pub conditions: Vec<Expr>,
    /// How many of them come before the access.
    pub passed: usize,
}

/// Whole iterations of a Wasm loop, from its head to its head.
pub(super) struct Program<Place> {
    pub root: Loop<Place>,
    /// The variables that it reads.
    pub inputs: Vec<(Variable, Expr)>,
    /// The locals that it changes. `counter(0)` is the number of iterations that were run.
    pub outputs: Vec<(u32, Expr)>,
    /// An invariant condition without which it may run no iteration.
    pub premise: Expr,
}
