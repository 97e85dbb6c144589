//! Expressions without effects, shared and simplified as they are made.
//!
//! No expression traps: whoever makes a division makes its divisor safe.

use super::operators::{Layout, Op};
use super::simd::Simd;
use crate::ir::{compare_bits, sign_extend};
use cranelift_codegen::entity::{PrimaryMap, entity_impl};
use cranelift_codegen::ir::condcodes::{CondCode, IntCC};
use cranelift_codegen::ir::types::{I32, I64};
use cranelift_codegen::ir::{Opcode, Type};
use rustc_hash::FxHashMap;
use std::collections::BinaryHeap;

/// An expression of a [`Graph`]. It sorts after its operands.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) struct Expr(u32);
entity_impl!(Expr, "expr");

/// A place in which the Wasm function keeps a number.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) enum Variable {
    Local(u32),
    Global(u32),
}

/// A number in memory, at an invariant address plus a static offset.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) struct Field {
    pub address: Expr,
    pub offset: u32,
    pub layout: Layout,
}

impl Field {
    /// Where it ends, from its address on.
    pub fn reach(self) -> u64 {
        u64::from(self.offset) + u64::from(self.layout.stored.bytes())
    }

    /// Whether the two are sure to share a byte.
    pub fn overlaps(self, other: Self) -> bool {
        self.address == other.address
            && u64::from(self.offset.max(other.offset)) < self.reach().min(other.reach())
    }
}

/// An `i64` that the entry gives to the body of a kernel, and over which the module has no say.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) enum Grant {
    /// The address of the memory.
    Base,
    /// Its length in bytes, at most 2^32.
    Size,
    /// How much fuel the call may spend without running out, at most [`super::kernel::BUDGET`].
    Budget,
}

/// How many loops of a kernel lie around one of its loops.
pub(super) type Depth = usize;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) enum Node {
    /// Bits, with zeros above the type's.
    Const(u64),
    /// What a variable holds when the kernel is called.
    Input(Variable),
    /// What a field holds then.
    Field(Field),
    Granted(Grant),
    /// How many iterations the enclosing loop of this depth has finished, as an `i64`.
    Counter(Depth),
    /// A value that a statement defines. It is equal to no other.
    Defined(Expr),
    Unary(Op, Expr),
    Binary(Op, Expr, Expr),
    Select(Expr, Expr, Expr),
    Ternary(Simd, Expr, Expr, Expr),
}

impl Node {
    #[inline]
    pub fn operands(self) -> impl Iterator<Item = Expr> {
        let (operands, count) = match self {
            Self::Unary(_, a) | Self::Field(Field { address: a, .. }) => ([a; 3], 1),
            Self::Binary(_, a, b) => ([a, b, b], 2),
            Self::Select(a, b, c) | Self::Ternary(_, a, b, c) => ([a, b, c], 3),
            _ => ([Expr(0); 3], 0),
        };
        operands.into_iter().take(count)
    }
}

/// The bit of [`Info::varies`] for a value that depends on what the loops load or carry.
const BY_DATA: u8 = 1 << 7;

#[derive(Clone)]
struct Info {
    node: Node,
    ty: Type,
    /// Bit `d` is set if the value may change from one iteration to the next at depth `d`.
    varies: u8,
    /// Whether it is an `i32` of 0 or 1.
    is_boolean: bool,
}

#[derive(Clone)]
pub(super) struct Graph {
    infos: PrimaryMap<Expr, Info>,
    known: FxHashMap<(Node, Type), Expr>,
}

/// The bits of `value` that an integer type keeps.
pub(super) fn truncate(ty: Type, value: u64) -> u64 {
    value & (u64::MAX >> (64 - ty.bits()))
}

/// Those bits as a signed number.
pub(super) fn signed(ty: Type, value: u64) -> i64 {
    sign_extend(value, ty.bits())
}

impl Graph {
    pub fn new() -> Self {
        const USUAL_SIZE: usize = 224;
        let known = FxHashMap::with_capacity_and_hasher(USUAL_SIZE, Default::default());
        Self { infos: PrimaryMap::with_capacity(USUAL_SIZE), known }
    }

    /// How many expressions have been made.
    pub fn size(&self) -> usize {
        self.infos.len()
    }

    pub fn node(&self, expr: Expr) -> Node {
        self.infos[expr].node
    }

    pub fn ty(&self, expr: Expr) -> Type {
        self.infos[expr].ty
    }

    /// Whether it keeps one value for a whole call of the kernel.
    pub fn is_invariant(&self, expr: Expr) -> bool {
        self.infos[expr].varies == 0
    }

    /// Whether it follows from invariants and the outermost counter, and so can be worked out for
    /// any iteration before the first has run.
    pub fn is_foreseeable(&self, expr: Expr) -> bool {
        self.infos[expr].varies <= 1
    }

    pub fn varies_at(&self, expr: Expr, depth: Depth) -> bool {
        self.infos[expr].varies >> depth & 1 != 0
    }

    pub fn is_boolean(&self, expr: Expr) -> bool {
        self.infos[expr].is_boolean
    }

    pub fn as_const(&self, expr: Expr) -> Option<u64> {
        if let Node::Const(bits) = self.node(expr) { Some(bits) } else { None }
    }

    pub fn is_true(&self, condition: Expr) -> bool {
        self.as_const(condition) == Some(1)
    }

    pub fn is_false(&self, condition: Expr) -> bool {
        self.as_const(condition) == Some(0)
    }

    pub fn as_binary(&self, opcode: Opcode, expr: Expr) -> Option<(Expr, Expr)> {
        match self.node(expr) {
            Node::Binary(op, a, b) if op == Op::Binary(opcode) => Some((a, b)),
            _ => None,
        }
    }

    /// The first operand and the second, if that is a constant.
    pub fn constant_operand(&self, opcode: Opcode, expr: Expr) -> Option<(Expr, u64)> {
        let (a, b) = self.as_binary(opcode, expr)?;
        Some((a, self.as_const(b)?))
    }

    /// The conditions that all hold just when `condition` does.
    pub fn conjuncts(&self, condition: Expr) -> Vec<Expr> {
        let (mut pending, mut found) = (BinaryHeap::from([condition]), Vec::new());
        while let Some(part) = pending.pop() {
            while pending.peek() == Some(&part) {
                pending.pop();
            }
            match self.as_binary(Opcode::Band, part) {
                Some((a, b)) if self.is_boolean(part) => pending.extend([a, b]),
                _ => found.push(part),
            }
        }
        found.reverse();
        found
    }

    /// What remains of `condition` with only the conjuncts that `is_kept` picks.
    pub fn weakened(&mut self, condition: Expr, is_kept: impl Fn(&Self, Expr) -> bool) -> Expr {
        if is_kept(self, condition) {
            return condition;
        }
        let mut kept = self.conjuncts(condition);
        kept.retain(|&part| is_kept(self, part));
        kept.into_iter().fold(self.bool(true), |all, part| self.and(all, part))
    }

    /// `roots` and all that they are made of, operands first, short of what `is_known` picks out.
    pub fn reachable(
        &self,
        roots: impl IntoIterator<Item = Expr>,
        is_known: impl Fn(Expr) -> bool,
    ) -> Vec<Expr> {
        let mut pending = BinaryHeap::from_iter(roots.into_iter().filter(|&it| !is_known(it)));
        let mut found = Vec::new();
        while let Some(expr) = pending.pop() {
            if found.last() != Some(&expr) {
                found.push(expr);
                pending.extend(self.node(expr).operands().filter(|&it| !is_known(it)));
            }
        }
        found.reverse();
        found
    }

    /// Makes `root` again, with `replace` given the last word on each of its parts.
    pub fn rewrite(
        &mut self,
        mut root: Expr,
        replace: impl FnMut(&mut Self, Expr) -> Expr,
    ) -> Expr {
        self.rewrite_all(&mut [&mut root], replace);
        root
    }

    /// `root` with `new` in place of `old`.
    pub fn substitute(&mut self, root: Expr, old: Expr, new: Expr) -> Expr {
        self.rewrite(root, |_, part| if part == old { new } else { part })
    }

    /// Rewrites several expressions in place, as [`Self::rewrite`] does one.
    pub fn rewrite_all(
        &mut self,
        roots: &mut [&mut Expr],
        mut replace: impl FnMut(&mut Self, Expr) -> Expr,
    ) {
        self.rebuild(roots, |graph, _, again| replace(graph, again));
    }

    /// Replaces the outermost parts that are keys of `new`.
    pub fn substitute_all(&mut self, roots: &mut [&mut Expr], new: &FxHashMap<Expr, Expr>) {
        self.rebuild(roots, |_, old, again| new.get(&old).copied().unwrap_or(again));
    }

    /// `replace` is given each part as it was, and as it is with its new operands.
    fn rebuild(
        &mut self,
        roots: &mut [&mut Expr],
        mut replace: impl FnMut(&mut Self, Expr, Expr) -> Expr,
    ) {
        let parts = self.reachable(roots.iter().map(|root| **root), |_| false);
        let place = |expr| parts.partition_point(|&part| part < expr);
        let mut made = Vec::with_capacity(parts.len());
        for &expr in &parts {
            let new = |operand| made[place(operand)];
            let again = match self.node(expr) {
                node if node.operands().all(|operand| new(operand) == operand) => expr,
                Node::Unary(op, a) => self.unary(op, new(a)),
                Node::Binary(op, a, b) => self.apply(op, new(a), new(b)),
                Node::Select(condition, a, b) => self.select(new(condition), new(a), new(b)),
                Node::Ternary(op, a, b, c) => {
                    self.make(self.ty(a), Node::Ternary(op, new(a), new(b), new(c)))
                }
                _ => expr,
            };
            made.push(replace(self, expr, again));
        }
        roots.iter_mut().for_each(|root| **root = made[place(**root)]);
    }

    /// The expression with this node, as it stands.
    pub fn make(&mut self, ty: Type, node: Node) -> Expr {
        let fresh = self.infos.next_key();
        let known = *self.known.entry((node, ty)).or_insert(fresh);
        if known != fresh {
            return known;
        }
        let varies = match node {
            Node::Counter(depth) => 1 << depth,
            _ => node.operands().fold(0, |all, operand| all | self.infos[operand].varies),
        };
        let is_boolean = match node {
            Node::Const(bits) => ty == I32 && bits <= 1,
            Node::Binary(Op::Icmp(_) | Op::Fcmp(_), ..) => true,
            Node::Binary(Op::Binary(Opcode::Band | Opcode::Bor | Opcode::Bxor), a, b) => {
                self.is_boolean(a) && self.is_boolean(b)
            }
            _ => false,
        };
        self.infos.push(Info { node, ty, varies, is_boolean })
    }

    /// A value for a statement to define, inside this many loops.
    pub fn define(&mut self, ty: Type, loops: usize) -> Expr {
        let node = Node::Defined(self.infos.next_key());
        let varies = if loops == 0 { 0 } else { BY_DATA | ((1 << loops) - 1) };
        self.infos.push(Info { node, ty, varies, is_boolean: false })
    }

    pub fn int(&mut self, ty: Type, value: u64) -> Expr {
        self.make(ty, Node::Const(truncate(ty, value)))
    }

    pub fn bool(&mut self, value: bool) -> Expr {
        self.int(I32, value.into())
    }

    pub fn granted(&mut self, grant: Grant) -> Expr {
        self.make(I64, Node::Granted(grant))
    }

    pub fn counter(&mut self, depth: Depth) -> Expr {
        self.make(I64, Node::Counter(depth))
    }

    pub fn unary(&mut self, op: Op, a: Expr) -> Expr {
        let from = self.ty(a);
        match (op, self.node(a)) {
            (Op::IsZero, _) => self.compare_with(IntCC::Equal, a, 0),
            (Op::Convert(Opcode::Uextend | Opcode::Ireduce, ty), Node::Const(bits)) => {
                self.int(ty, bits)
            }
            (Op::Convert(Opcode::Sextend, ty), Node::Const(bits)) => {
                self.int(ty, signed(from, bits).cast_unsigned())
            }
            (
                Op::Convert(Opcode::Ireduce, _),
                Node::Unary(Op::Convert(Opcode::Uextend | Opcode::Sextend, _), narrow),
            ) => narrow,
            _ => self.make(op.result_type(from), Node::Unary(op, a)),
        }
    }

    /// Truncates an integer, or extends it with zeros.
    pub fn resize(&mut self, ty: Type, a: Expr) -> Expr {
        match (self.ty(a), ty) {
            (I32, I64) => self.unary(Op::Convert(Opcode::Uextend, ty), a),
            (I64, I32) => self.unary(Op::Convert(Opcode::Ireduce, ty), a),
            _ => a,
        }
    }

    /// What a load with this narrow layout would give of the low part of `whole`.
    pub fn extend_low(&mut self, layout: Layout, whole: Expr) -> Expr {
        match layout.is_signed {
            true => self.unary(Op::ExtendLow(layout.stored), whole),
            false => self.with(Opcode::Band, whole, truncate(layout.stored, u64::MAX)),
        }
    }

    pub fn apply(&mut self, op: Op, a: Expr, b: Expr) -> Expr {
        match op {
            Op::Icmp(cc) => self.compare(cc, a, b),
            Op::Binary(opcode) if self.ty(a).is_int() => self.binary(opcode, a, b),
            _ => self.make(op.result_type(self.ty(a)), Node::Binary(op, a, b)),
        }
    }

    /// An operation on integers, with any constant on the right where the order is free.
    pub fn binary(&mut self, opcode: Opcode, a: Expr, b: Expr) -> Expr {
        use Opcode::{Band, Bor, Bxor, Iadd, Imul, Ishl, Isub, Udiv, Ushr};
        let ty = self.ty(a);
        let shift = |amount| amount % u64::from(ty.bits());
        match (opcode, self.as_const(a), self.as_const(b)) {
            (Iadd, Some(x), Some(y)) => self.int(ty, x.wrapping_add(y)),
            (Isub, Some(x), Some(y)) => self.int(ty, x.wrapping_sub(y)),
            (Imul, Some(x), Some(y)) => self.int(ty, x.wrapping_mul(y)),
            (Udiv, Some(x), Some(y @ 1..)) => self.int(ty, x / y),
            (Band, Some(x), Some(y)) => self.int(ty, x & y),
            (Bor, Some(x), Some(y)) => self.int(ty, x | y),
            (Bxor, Some(x), Some(y)) => self.int(ty, x ^ y),
            (Ishl, Some(x), Some(y)) => self.int(ty, x << shift(y)),
            (Ushr, Some(x), Some(y)) => self.int(ty, x >> shift(y)),
            (Iadd | Imul | Band | Bor | Bxor, Some(_), None) => self.binary(opcode, b, a),
            (Iadd | Isub | Bor | Bxor | Ishl | Ushr, _, Some(0)) | (Imul | Udiv, _, Some(1)) => a,
            (Imul | Band, _, Some(0)) => b,
            (Band, _, Some(1)) if self.is_boolean(a) => a,
            (Bor, _, Some(1)) if self.is_boolean(a) => b,
            (Band | Bor, ..) if a == b => a,
            (Udiv, _, Some(y)) if y.is_power_of_two() => self.with(Ushr, a, y.ilog2().into()),
            _ => self.make(ty, Node::Binary(Op::Binary(opcode), a, b)),
        }
    }

    /// The same with a constant as the second operand.
    pub fn with(&mut self, opcode: Opcode, a: Expr, b: u64) -> Expr {
        let b = self.int(self.ty(a), b);
        self.binary(opcode, a, b)
    }

    pub fn add(&mut self, a: Expr, b: Expr) -> Expr {
        self.binary(Opcode::Iadd, a, b)
    }

    pub fn sub(&mut self, a: Expr, b: Expr) -> Expr {
        self.binary(Opcode::Isub, a, b)
    }

    pub fn mul(&mut self, a: Expr, b: Expr) -> Expr {
        self.binary(Opcode::Imul, a, b)
    }

    pub fn and(&mut self, a: Expr, b: Expr) -> Expr {
        self.binary(Opcode::Band, a, b)
    }

    pub fn or(&mut self, a: Expr, b: Expr) -> Expr {
        self.binary(Opcode::Bor, a, b)
    }

    /// Whether `b` holds if `a` does.
    pub fn implies(&mut self, a: Expr, b: Expr) -> Expr {
        let is_excused = self.not(a);
        self.or(is_excused, b)
    }

    pub fn not(&mut self, a: Expr) -> Expr {
        self.compare_with(IntCC::Equal, a, 0)
    }

    pub fn is_non_zero(&mut self, a: Expr) -> Expr {
        self.compare_with(IntCC::NotEqual, a, 0)
    }

    pub fn compare(&mut self, cc: IntCC, a: Expr, b: Expr) -> Expr {
        match (cc, self.node(a), self.as_const(b)) {
            (_, Node::Const(x), Some(y)) => self.bool(compare_bits(cc, self.ty(a).bits(), x, y)),
            (IntCC::NotEqual, _, Some(0)) if self.is_boolean(a) => a,
            (IntCC::Equal, Node::Binary(Op::Icmp(inner), x, y), Some(0)) => {
                self.compare(inner.complement(), x, y)
            }
            _ => self.make(I32, Node::Binary(Op::Icmp(cc), a, b)),
        }
    }

    pub fn compare_with(&mut self, cc: IntCC, a: Expr, b: u64) -> Expr {
        let b = self.int(self.ty(a), b);
        self.compare(cc, a, b)
    }

    /// Whether two numbers have the same bits.
    pub fn is_same(&mut self, a: Expr, b: Expr) -> Expr {
        let ty = self.ty(a);
        let bits = Op::Convert(Opcode::Bitcast, ty.as_int());
        let [a, b] = [a, b].map(|it| if ty.is_int() { it } else { self.unary(bits, it) });
        self.compare(IntCC::Equal, a, b)
    }

    pub fn select(&mut self, condition: Expr, a: Expr, b: Expr) -> Expr {
        match self.as_const(condition) {
            Some(0) => b,
            Some(_) => a,
            None if a == b => a,
            None => self.make(self.ty(a), Node::Select(condition, a, b)),
        }
    }

    /// `a` if the condition holds, and otherwise zero.
    pub fn only_if(&mut self, condition: Expr, a: Expr) -> Expr {
        let zero = self.int(self.ty(a), 0);
        self.select(condition, a, zero)
    }

    /// The lesser of two unsigned integers.
    pub fn min(&mut self, a: Expr, b: Expr) -> Expr {
        let is_less = self.compare(IntCC::UnsignedLessThan, a, b);
        self.select(is_less, a, b)
    }

    /// The same with a constant.
    pub fn at_most(&mut self, a: Expr, most: u64) -> Expr {
        let most = self.int(self.ty(a), most);
        self.min(a, most)
    }
}
