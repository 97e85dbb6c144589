//! The expressions of one loop iteration, as a graph with no control flow.
//!
//! Legality and planning work on this private graph, so the function itself is not touched until
//! a plan is emitted. Expressions are simplified as they are made and then interned: two that
//! compute the same thing in the same way are one [`Expr`].

mod arithmetic;
mod chain;
mod cycle;
mod flags;
mod logic;
mod print;
mod range;
mod segment;
mod sum;
mod truth;

pub(super) use arithmetic::{as_extremum, extremum, reduction_of};
pub(super) use chain::{Chain, MOST_CHAIN_INPUTS};
pub(super) use cycle::Cycle;
pub(super) use flags::Flags;
pub(super) use logic::Order;
pub(super) use print::Printer;
pub(super) use range::Interval;
pub(super) use segment::{Half, SegmentOp};

use crate::ir::{Op, sign_extend};
use crate::vectorize::PureFunction;
use core::mem;
use core::ops::Index;
use cranelift_codegen::entity::{EntityRef, PrimaryMap, SecondaryMap, entity_impl};
use cranelift_codegen::ir::condcodes::{FloatCC, IntCC};
use cranelift_codegen::ir::{FuncRef, Inst, InstructionData, StackSlot, Type, Value};
use range::Range;
use rustc_hash::{FxBuildHasher, FxHashMap};
use smallvec::SmallVec;

/// The type of a condition: a mask lane in vector code, and 0 or 1 in scalar code.
pub(super) const BOOL: Type = crate::ir::types::I1;

/// The most tables that one look-up has.
pub(super) const MOST_TABLES: usize = crate::ir::Values::CAPACITY;

/// A value that each iteration computes. Operands have lower numbers than their users.
#[derive(Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub(crate) struct Expr(u32);
entity_impl!(Expr, "e");

/// A value that one iteration hands to the next. The header's parameters come first, in order.
#[derive(Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub(crate) struct CarriedId(u32);
entity_impl!(CarriedId, "c");

/// A value that the inner loops of a nest change or load.
#[derive(Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub(crate) struct LocalId(u32);
entity_impl!(LocalId, "l");

/// A pure function that the loop calls.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) struct CalleeId(u32);
entity_impl!(CalleeId, "callee");

pub(super) struct Callee {
    pub func_ref: FuncRef,
    pub declared: PureFunction,
}

/// What an expression computes. Only loads can trap.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) enum Kind {
    /// Its zero-extended bits.
    Const(u64),
    Input(Input),
    /// The number of lanes in a vector, which the plan will choose.
    Lanes,
    /// `start + k * step` in iteration `k`, wrapping. Both are invariant.
    Affine {
        start: Expr,
        step: Expr,
    },
    /// Each of two to four invariants in turn, from one iteration to the next.
    Cycle(Cycle),
    /// What the iteration before has handed on.
    Carried(CarriedId),
    /// A local of a nest that differs from lane to lane.
    Local(LocalId),
    Unary(Op, Expr),
    Binary(Op, Expr, Expr),
    Ternary(Op, Expr, Expr, Expr),
    Icmp(IntCC, Expr, Expr),
    Fcmp(FloatCC, Expr, Expr),
    Load(Load),
    /// A load that every iteration makes from one address. It counts as invariant, and the
    /// dependence checks make that true.
    Hoisted {
        address: Expr,
        flags: Flags,
    },
    Call(CalleeId, [Option<Expr>; 3]),
    /// The reduction `op` of `value` over the lanes of one vector where `when` holds.
    Across {
        op: Op,
        value: Expr,
        when: Expr,
    },
    /// The carried value `id` once it has taken in `value` by `op`, in this lane and all before.
    Scan {
        op: Op,
        value: Expr,
        id: CarriedId,
    },
    /// The address of a load that moves on with the carried value `cursor`, as `in[count++]` does.
    /// The operand is the address that it would have if the cursor always moved on.
    AtCursor(CarriedId, Expr),
    /// What the graph's [`Chain`] hands on for a carried value, given these inputs.
    Serial(CarriedId, [Option<Expr>; MOST_CHAIN_INPUTS]),
    /// `value` in the lane before. The first lane of a vector has zero.
    LaneBefore(Expr),
    /// The byte at an index in the invariant tables, which have 16 bytes each.
    Lookup(Expr, [Option<Expr>; MOST_TABLES]),
    Segment(SegmentOp, Expr, Expr),
}

/// A value that is known before the loop starts.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) enum Input {
    Outer(Value),
    /// What a parameter of the header starts as.
    Initial(CarriedId),
    /// A local of a nest that is the same in every lane. This alone changes as the loop runs.
    Local(LocalId),
    /// The address of a stack slot, which is private if only loads and stores ever use it.
    Slot {
        slot: StackSlot,
        is_private: bool,
    },
    /// All ones if the vector code has been entered before, and has left the scalar loop to run
    /// the iterations since. Otherwise zero.
    ResumedMask,
    /// The number of the page that the scalar loop has last touched for a conditional access.
    KnownPage(u32),
    /// The number of the iteration of a nest that the scalar code has just run.
    PrimedLane,
    /// How many iterations the strip has, and the one at which the next starts, once the code on
    /// entry has found them.
    StripCount,
    StripNext,
    /// The result of an instruction without operands, such as `symbol_value`.
    Nullary(InstructionData),
}

/// A load, which has the type of its element in memory. One of type [`BOOL`] reads a bitmap: its
/// address is `base + (bit >> 3)`, with an affine `bit`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) struct Load {
    pub address: Expr,
    /// The condition in the source, which never includes the mask of a folded tail.
    pub when: Expr,
    pub flags: Flags,
    /// How many stores come before it in the iteration.
    pub stores_before: i32,
}

impl Kind {
    #[inline]
    pub fn map(self, mut f: impl FnMut(Expr) -> Expr) -> Self {
        match self {
            Self::Const(_) | Self::Input(_) | Self::Lanes | Self::Carried(_) | Self::Local(_) => {
                self
            }
            Self::Affine { start, step } => Self::Affine { start: f(start), step: f(step) },
            Self::Cycle(cycle) => Self::Cycle(cycle.map(f)),
            Self::Unary(op, a) => Self::Unary(op, f(a)),
            Self::Binary(op, a, b) => Self::Binary(op, f(a), f(b)),
            Self::Ternary(op, a, b, c) => Self::Ternary(op, f(a), f(b), f(c)),
            Self::Icmp(cc, a, b) => Self::Icmp(cc, f(a), f(b)),
            Self::Fcmp(cc, a, b) => Self::Fcmp(cc, f(a), f(b)),
            Self::Load(load) => {
                Self::Load(Load { address: f(load.address), when: f(load.when), ..load })
            }
            Self::Hoisted { address, flags } => Self::Hoisted { address: f(address), flags },
            Self::Call(callee, arguments) => Self::Call(callee, arguments.map(|a| a.map(&mut f))),
            Self::Across { op, value, when } => Self::Across { op, value: f(value), when: f(when) },
            Self::Scan { op, value, id } => Self::Scan { op, value: f(value), id },
            Self::AtCursor(cursor, address) => Self::AtCursor(cursor, f(address)),
            Self::Serial(id, inputs) => Self::Serial(id, inputs.map(|input| input.map(&mut f))),
            Self::LaneBefore(value) => Self::LaneBefore(f(value)),
            Self::Lookup(index, tables) => Self::Lookup(f(index), tables.map(|t| t.map(&mut f))),
            Self::Segment(op, a, b) => Self::Segment(op, f(a), f(b)),
        }
    }

    fn visit(self, mut f: impl FnMut(Expr)) {
        self.map(|operand| {
            f(operand);
            operand
        });
    }

    pub fn operands(self) -> SmallVec<[Expr; 3]> {
        let mut operands = SmallVec::new();
        self.visit(|operand| operands.push(operand));
        operands
    }
}

/// How an expression changes from one iteration to the next.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Variance {
    Invariant,
    /// It is a function of the iteration's number.
    Counted,
    /// It depends on memory or on earlier iterations.
    Data,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) struct CarriedSet(u128);

impl CarriedSet {
    pub const CAPACITY: usize = 128;

    pub fn of(id: CarriedId) -> Self {
        Self(1 << id.0)
    }

    pub fn is_empty(self) -> bool {
        self.0 == 0
    }

    pub fn contains(self, id: CarriedId) -> bool {
        self.0.checked_shr(id.0).is_some_and(|rest| rest & 1 == 1)
    }

    pub fn union(self, other: Self) -> Self {
        Self(self.0 | other.0)
    }

    pub fn iter(self) -> impl Iterator<Item = CarriedId> {
        (0..u128::BITS - self.0.leading_zeros()).map(CarriedId).filter(move |&id| self.contains(id))
    }
}

/// An expression, and what is known about it.
#[derive(Clone, Copy)]
pub(super) struct Info {
    pub ty: Type,
    pub kind: Kind,
    pub variance: Variance,
    /// The carried values that it depends on.
    pub carried: CarriedSet,
    /// The length of the longest chain of operands.
    pub depth: u32,
    /// Whether it may be wrong until the run-time checks have passed, so that no load through it
    /// may be hoisted among them.
    pub provisional: bool,
    /// Whether it depends on a local of a nest.
    pub is_local: bool,
    range: Range,
    /// The instruction that it came from.
    pub origin: Option<Inst>,
}

impl Info {
    pub fn varies(&self) -> bool {
        self.variance != Variance::Invariant
    }

    /// Whether it is known before the loop, or before the whole of a nest.
    pub fn is_fixed(&self) -> bool {
        !self.varies() && !self.is_local
    }
}

/// Room for the expressions of an ordinary loop.
const CAPACITY: usize = 224;

pub(super) struct Graph {
    infos: PrimaryMap<Expr, Info>,
    interned: FxHashMap<(Type, Kind), Expr>,
    /// The instruction that new expressions come from.
    pub origin: Option<Inst>,
    pub callees: PrimaryMap<CalleeId, Callee>,
    pub chain: Chain,
}

impl Default for Graph {
    fn default() -> Self {
        let interned = FxHashMap::with_capacity_and_hasher(CAPACITY, FxBuildHasher);
        Self {
            infos: PrimaryMap::with_capacity(CAPACITY),
            interned,
            origin: None,
            callees: PrimaryMap::new(),
            chain: Chain::default(),
        }
    }
}

impl Index<Expr> for Graph {
    type Output = Info;

    fn index(&self, expr: Expr) -> &Info {
        &self.infos[expr]
    }
}

impl Graph {
    /// The simplest expression that computes `kind`.
    pub fn make(&mut self, ty: Type, kind: Kind) -> Expr {
        match kind {
            Kind::Affine { start, step } => self.affine(start, step),
            Kind::Unary(op, a) => self.unary(op, ty, a),
            Kind::Binary(op, a, b) => self.binary(op, a, b),
            Kind::Ternary(Op::Select, condition, a, b) => self.select(condition, a, b),
            Kind::Icmp(cc, a, b) => self.icmp(cc, a, b),
            Kind::Fcmp(cc, a, b) => self.fcmp(cc, a, b),
            Kind::Load(load) => self.load(ty, load),
            _ => self.intern(ty, kind),
        }
    }

    fn intern(&mut self, ty: Type, kind: Kind) -> Expr {
        let fresh = self.infos.next_key();
        let expr = *self.interned.entry((ty, kind)).or_insert(fresh);
        if expr == fresh {
            self.infos.push(self.describe(ty, kind));
        }
        expr
    }

    fn describe(&self, ty: Type, kind: Kind) -> Info {
        let mut info = Info {
            ty,
            kind,
            variance: Variance::Invariant,
            carried: CarriedSet::default(),
            depth: 0,
            provisional: false,
            is_local: matches!(kind, Kind::Local(_) | Kind::Input(Input::Local(_))),
            range: self.range_of(ty, kind),
            origin: self.origin,
        };
        match kind {
            Kind::Affine { .. } | Kind::Cycle(_) => info.variance = Variance::Counted,
            Kind::Load(_)
            | Kind::Local(_)
            | Kind::Across { .. }
            | Kind::Scan { .. }
            | Kind::AtCursor(..)
            | Kind::LaneBefore(_) => {
                info.variance = Variance::Data;
            }
            Kind::Carried(id) | Kind::Serial(id, _) => {
                info.variance = Variance::Data;
                info.carried = CarriedSet::of(id);
            }
            // These stand in for operations that the scalar loop may trap on.
            Kind::Binary(Op::Sdiv | Op::Udiv | Op::Srem | Op::Urem, _, divisor) => {
                info.provisional = self.as_const(divisor).is_none();
            }
            Kind::Unary(Op::FcvtToSintSat | Op::FcvtToUintSat, _) => info.provisional = true,
            _ => {}
        }
        kind.visit(|operand| {
            let operand = &self[operand];
            info.variance = info.variance.max(operand.variance);
            info.carried = info.carried.union(operand.carried);
            info.depth = info.depth.max(operand.depth + 1);
            info.provisional |= operand.provisional;
            info.is_local |= operand.is_local;
        });
        info
    }

    fn load(&mut self, ty: Type, load: Load) -> Expr {
        let Load { address, when, flags, stores_before } = load;
        if self.varies(address) || self[address].provisional || !self.is_true(when) {
            return self.intern(ty, Kind::Load(load));
        }
        let fresh = self.infos.next_key();
        let expr = self.intern(ty, Kind::Hoisted { address, flags });
        if expr == fresh {
            self.infos[expr].provisional = stores_before > 0 && !flags.is_readonly();
        }
        expr
    }

    pub fn ty(&self, expr: Expr) -> Type {
        self[expr].ty
    }

    pub fn kind(&self, expr: Expr) -> Kind {
        self[expr].kind
    }

    pub fn varies(&self, expr: Expr) -> bool {
        self[expr].varies()
    }

    pub fn is_fixed(&self, expr: Expr) -> bool {
        self[expr].is_fixed()
    }

    /// Whether any expression, in use or not, is of such a kind.
    pub fn has(&self, is_such: impl Fn(Kind) -> bool) -> bool {
        self.infos.values().any(|info| is_such(info.kind))
    }

    /// The value of an integer constant, as a signed number.
    pub fn as_const(&self, expr: Expr) -> Option<i64> {
        match self[expr] {
            Info { kind: Kind::Const(bits), ty, .. } if is_int(ty) => {
                Some(sign_extend(bits, ty.bits()))
            }
            _ => None,
        }
    }

    /// The stack slot that `address` is a fixed place in, and whether that is private.
    pub fn as_slot(&self, address: Expr) -> Option<(StackSlot, bool)> {
        let base = self.constant_operand(Op::Iadd, address).map_or(address, |(base, _)| base);
        match self.kind(base) {
            Kind::Input(Input::Slot { slot, is_private }) => Some((slot, is_private)),
            _ => None,
        }
    }

    /// Whether `address` is in a stack slot that only the function's own loads and stores reach.
    pub fn is_private(&self, address: Expr) -> bool {
        self.as_slot(address).is_some_and(|(_, is_private)| is_private)
    }

    /// The pointer that an address is an offset from, as far as its spelling tells.
    pub fn array_of(&self, mut address: Expr) -> Expr {
        while let Kind::Affine { start: rest, .. } | Kind::Binary(Op::Iadd, rest, _) =
            self.kind(address)
        {
            address = rest;
        }
        address
    }

    /// The length of the longest chain of operands.
    pub fn depth(&self) -> u32 {
        self.infos.values().map(|info| info.depth).max().unwrap_or(0)
    }

    /// Whether any of the `conditions` holds. Halving them keeps the expression shallow.
    pub fn any(&mut self, conditions: &[Expr]) -> Expr {
        match *conditions {
            [] => self.bool(false),
            [only] => only,
            _ => {
                let (front, back) = conditions.split_at(conditions.len().div_ceil(2));
                let (front, back) = (self.any(front), self.any(back));
                self.or(front, back)
            }
        }
    }

    /// `root` with `new` in place of `old`, which varies or is local.
    pub fn substitute(&mut self, root: Expr, old: Expr, new: Expr) -> Expr {
        Rewriter::new(|_: &mut Self, expr, _| (expr == old).then_some(new)).apply(self, root)
    }

    /// The operands of `expr`, if it is the binary operation `op`.
    pub fn as_binary(&self, op: Op, expr: Expr) -> Option<(Expr, Expr)> {
        match self.kind(expr) {
            Kind::Binary(found, a, b) if found == op => Some((a, b)),
            _ => None,
        }
    }

    /// What `roots` depend on and themselves, operands first. The search goes on to the operands
    /// of the expressions that `enter` accepts.
    pub fn reachable(
        &self,
        roots: impl IntoIterator<Item = Expr>,
        enter: impl Fn(&Info) -> bool,
    ) -> Vec<Expr> {
        let mut found = Vec::with_capacity(CAPACITY / 4);
        let mut seen = vec![false; self.infos.len()];
        let mut is_new = |expr: Expr| !mem::replace(&mut seen[expr.index()], true);
        found.extend(roots.into_iter().filter(|&root| is_new(root)));
        let mut visited = 0;
        while let Some(info) = found.get(visited).map(|&expr| &self[expr]) {
            visited += 1;
            if enter(info) {
                info.kind.visit(|operand| found.extend(is_new(operand).then_some(operand)));
            }
        }
        found.sort_unstable();
        found
    }
}

/// Whether `ty` is an integer type rather than a float or a condition.
pub(super) fn is_int(ty: Type) -> bool {
    ty.is_int() && ty != BOOL
}

/// Rewrites the varying and the local parts of expressions, from the leaves up.
///
/// The rule sees an expression and its kind with the operands already rewritten. Where it gives
/// nothing, that kind is made.
pub(super) struct Rewriter<Rule> {
    rule: Rule,
    done: SecondaryMap<Expr, Option<Expr>>,
}

impl<Rule: FnMut(&mut Graph, Expr, Kind) -> Option<Expr>> Rewriter<Rule> {
    pub fn new(rule: Rule) -> Self {
        Self { rule, done: SecondaryMap::new() }
    }

    pub fn apply(&mut self, graph: &mut Graph, expr: Expr) -> Expr {
        if graph.is_fixed(expr) {
            return expr;
        }
        if let Some(done) = self.done[expr] {
            return done;
        }
        if self.done.is_empty() {
            self.done.resize(graph.infos.len());
        }
        let Info { ty, kind: before, origin, .. } = graph[expr];
        let kind = before.map(|operand| self.apply(graph, operand));
        graph.origin = origin;
        let result = match (self.rule)(graph, expr, kind) {
            Some(result) => result,
            None if kind == before => expr,
            None => graph.make(ty, kind),
        };
        self.done[expr] = Some(result);
        result
    }
}
