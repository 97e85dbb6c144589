//! The normal form of invariant and affine arithmetic.
//!
//! An invariant sum is kept as `t1 * c1 + t2 * c2 + ... + c`, with its terms in order, and an
//! affine value as a start and a step that are such sums. So the distance between two addresses
//! is found by subtracting them.

use super::{Expr, Graph, Kind};
use crate::ir::{Op, low_bits, sign_extend};
use cranelift_codegen::ir::Type;
use smallvec::SmallVec;

#[derive(Default)]
struct Sum {
    terms: SmallVec<[(Expr, i64); 4]>,
    constant: i64,
}

impl Graph {
    /// The integer constant with the low bits of `value`.
    pub fn int(&mut self, ty: Type, value: i64) -> Expr {
        self.intern(ty, Kind::Const(value as u64 & low_bits(ty.bits())))
    }

    pub fn affine(&mut self, start: Expr, step: Expr) -> Expr {
        match self.as_const(step) {
            Some(0) => start,
            _ => self.intern(self.ty(start), Kind::Affine { start, step }),
        }
    }

    /// The start and step of an integer that is affine or invariant.
    pub fn as_affine(&mut self, expr: Expr) -> Option<(Expr, Expr)> {
        match self.kind(expr) {
            Kind::Affine { start, step } => Some((start, step)),
            _ if self.varies(expr) => None,
            _ => Some((expr, self.int(self.ty(expr), 0))),
        }
    }

    pub fn is_affine(&self, expr: Expr) -> bool {
        !self.varies(expr) || matches!(self.kind(expr), Kind::Affine { .. })
    }

    /// An affine or invariant value in the iteration with this `i64` number.
    pub fn in_iteration(&mut self, expr: Expr, number: Expr) -> Expr {
        let Kind::Affine { start, step } = self.kind(expr) else { return expr };
        let number = self.unary(Op::Ireduce, self.ty(expr), number);
        let distance = self.mul(step, number);
        self.add(start, distance)
    }

    /// Splits an integer into the rest and a constant that is added to it.
    pub fn split_offset(&mut self, expr: Expr) -> (Expr, i64) {
        if let Some(constant) = self.as_const(expr) {
            return (self.int(self.ty(expr), 0), constant);
        }
        self.constant_operand(Op::Iadd, expr).unwrap_or((expr, 0))
    }

    /// Splits an integer into the rest and a constant that multiplies it.
    pub fn split_factor(&self, expr: Expr) -> (Expr, i64) {
        let shifted = self.constant_operand(Op::Ishl, expr).map(|(a, amount)| (a, 1 << amount));
        shifted.or_else(|| self.constant_operand(Op::Imul, expr)).unwrap_or((expr, 1))
    }

    /// The operands of `expr`, if it is `op` with a constant on the right.
    pub fn constant_operand(&self, op: Op, expr: Expr) -> Option<(Expr, i64)> {
        let (a, b) = self.as_binary(op, expr)?;
        Some((a, self.as_const(b)?))
    }

    /// An affine or invariant value without so many low bits, which are zeros. The bits that are
    /// shifted in may be anything.
    pub(super) fn without_low_zeros(&mut self, expr: Expr, zeros: u32) -> Expr {
        if let Kind::Affine { start, step } = self.kind(expr) {
            let [start, step] = [start, step].map(|part| self.without_low_zeros(part, zeros));
            return self.affine(start, step);
        }
        let mut sum = Sum::default();
        self.collect(&mut sum, expr, 1);
        let factors = || sum.terms.iter().map(|&(_, factor)| factor).chain([sum.constant]);
        if factors().any(|factor| factor.trailing_zeros() < zeros) {
            let amount = self.int(self.ty(expr), zeros.into());
            return self.intern(self.ty(expr), Kind::Binary(Op::Sshr, expr, amount));
        }
        sum.terms.iter_mut().for_each(|(_, factor)| *factor >>= zeros);
        sum.constant >>= zeros;
        self.total(self.ty(expr), sum)
    }

    /// `a + b * factor`, if both are affine.
    pub(super) fn affine_sum(&mut self, a: Expr, b: Expr, factor: i64) -> Option<Expr> {
        if !self.varies(a) && !self.varies(b) {
            return Some(self.invariant_sum(a, b, factor));
        }
        let ((start_a, step_a), (start_b, step_b)) = (self.as_affine(a)?, self.as_affine(b)?);
        let start = self.invariant_sum(start_a, start_b, factor);
        let step = self.invariant_sum(step_a, step_b, factor);
        Some(self.affine(start, step))
    }

    /// `a * b`, if one is affine and the other invariant.
    pub(super) fn affine_product(&mut self, a: Expr, b: Expr) -> Option<Expr> {
        let (a, b) = if self.varies(b) { (b, a) } else { (a, b) };
        match self.kind(a) {
            _ if self.varies(b) => None,
            Kind::Affine { start, step } => {
                let start = self.invariant_product(start, b);
                let step = self.invariant_product(step, b);
                Some(self.affine(start, step))
            }
            _ if self.varies(a) => None,
            _ => Some(self.invariant_product(a, b)),
        }
    }

    fn invariant_sum(&mut self, a: Expr, b: Expr, factor: i64) -> Expr {
        let mut sum = Sum::default();
        self.collect(&mut sum, a, 1);
        self.collect(&mut sum, b, factor);
        self.total(self.ty(a), sum)
    }

    /// Multiplies out the constants, so that `(i + 1) * n` and `i * n` are seen to differ by `n`.
    fn invariant_product(&mut self, a: Expr, b: Expr) -> Expr {
        let ty = self.ty(a);
        let ((a, offset_a), (b, offset_b)) = (self.split_offset(a), self.split_offset(b));
        let mut sum = Sum { constant: offset_a.wrapping_mul(offset_b), ..Sum::default() };
        self.collect(&mut sum, a, offset_b);
        self.collect(&mut sum, b, offset_a);
        if self.as_const(a).is_none() && self.as_const(b).is_none() {
            let ((a, factor_a), (b, factor_b)) = (self.split_factor(a), self.split_factor(b));
            let product = self.intern(ty, Kind::Binary(Op::Imul, a.min(b), a.max(b)));
            self.collect(&mut sum, product, factor_a.wrapping_mul(factor_b));
        }
        self.total(ty, sum)
    }

    /// Adds `expr * factor` to `sum`.
    fn collect(&self, sum: &mut Sum, mut expr: Expr, factor: i64) {
        while let Some((rest, last)) = self.as_binary(Op::Iadd, expr) {
            self.collect(sum, last, factor);
            expr = rest;
        }
        if let Some(constant) = self.as_const(expr) {
            sum.constant = sum.constant.wrapping_add(constant.wrapping_mul(factor));
            return;
        }
        let (term, own) = self.split_factor(expr);
        let factor = factor.wrapping_mul(own);
        match sum.terms.iter_mut().find(|(known, _)| *known == term) {
            Some((_, known)) => *known = known.wrapping_add(factor),
            None => sum.terms.push((term, factor)),
        }
    }

    fn total(&mut self, ty: Type, mut sum: Sum) -> Expr {
        let wrap = |value: i64| sign_extend(value as u64, ty.bits());
        sum.terms.sort_unstable_by_key(|&(term, factor)| (wrap(factor) != 1, term));
        let mut parts = SmallVec::<[Expr; 4]>::new();
        for (term, factor) in sum.terms {
            match wrap(factor) {
                0 => {}
                1 => parts.push(term),
                factor => {
                    let factor = self.int(ty, factor);
                    parts.push(self.intern(ty, Kind::Binary(Op::Imul, term, factor)));
                }
            }
        }
        if wrap(sum.constant) != 0 || parts.is_empty() {
            parts.push(self.int(ty, sum.constant));
        }
        parts[1..].iter().fold(parts[0], |a, &b| self.intern(ty, Kind::Binary(Op::Iadd, a, b)))
    }
}
