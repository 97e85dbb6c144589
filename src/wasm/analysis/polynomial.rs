//! Integer expressions as polynomials, modulo 2^32 or 2^64 as Wasm computes them.
//!
//! This normal form finds inductions, trip counts and strides. Whatever is not a sum or a product
//! is a factor in its own right, so every expression has a polynomial.

use crate::wasm::expr::{Depth, Expr, Graph, Node, truncate};
use crate::wasm::operators::Op;
use crate::wasm::program::Strides;
use cranelift_codegen::ir::types::I32;
use cranelift_codegen::ir::{Opcode, Type};
use smallvec::{SmallVec, smallvec};

/// How many expressions are looked into for one polynomial, and how many terms a product may have.
const MOST_PARTS: u32 = 96;
const MOST_TERMS: usize = 32;

type Factors = SmallVec<[Expr; 3]>;

#[derive(Clone)]
pub(super) struct Polynomial {
    ty: Type,
    /// Sorted factors with their coefficient, which is not zero, in the order of the factors.
    terms: SmallVec<[(Factors, u64); 4]>,
    /// Invariant conditions without which it may differ from its expression.
    pub premises: SmallVec<[Expr; 2]>,
}

/// `start + strides[0] * counter(0) + strides[1] * counter(1) + ...`, all else being invariant.
pub(super) struct Affine {
    pub start: Polynomial,
    pub strides: Strides,
}

impl Polynomial {
    pub fn of(graph: &mut Graph, expr: Expr) -> Self {
        Self::expand(graph, expr, 0, &mut { MOST_PARTS })
    }

    /// A polynomial that agrees with `expr` in all but the top `spare` bits.
    fn expand(graph: &mut Graph, expr: Expr, spare: u32, parts: &mut u32) -> Self {
        let ty = graph.ty(expr);
        if let Some(value) = graph.as_const(expr) {
            return Self::constant(ty, value);
        }
        Self::look_into(graph, expr, spare, parts).unwrap_or_else(|| Self {
            terms: smallvec![(smallvec![expr], 1)],
            ..Self::constant(ty, 0)
        })
    }

    fn look_into(graph: &mut Graph, expr: Expr, spare: u32, parts: &mut u32) -> Option<Self> {
        *parts = parts.checked_sub(1)?;
        let (ty, varies) = (graph.ty(expr), !graph.is_invariant(expr));
        let mut part = |graph: &mut Graph, part, spare| Self::expand(graph, part, spare, parts);
        match graph.node(expr) {
            Node::Binary(Op::Binary(opcode), a, b) => match (opcode, graph.as_const(b)) {
                (Opcode::Iadd, _) => Some(part(graph, a, spare).plus(&part(graph, b, spare))),
                (Opcode::Isub, _) => Some(part(graph, a, spare).minus(&part(graph, b, spare))),
                (Opcode::Imul, Some(factor)) => {
                    Some(part(graph, a, spare + factor.trailing_zeros()).scaled(factor))
                }
                (Opcode::Imul, None) => part(graph, a, spare).times(&part(graph, b, spare)),
                (Opcode::Ishl, Some(amount)) => {
                    let amount = (amount % u64::from(ty.bits())) as u32;
                    Some(part(graph, a, spare + amount).scaled(1 << amount))
                }
                (Opcode::Ishl, None) if varies && graph.is_invariant(b) => {
                    let one = graph.int(ty, 1);
                    let factor = graph.binary(opcode, one, b);
                    part(graph, a, spare).times(&part(graph, factor, spare))
                }
                (Opcode::Bor | Opcode::Bxor, Some(bits)) if varies => {
                    part(graph, a, spare).with_bits(graph, opcode, bits, spare)
                }
                _ => None,
            },
            Node::Unary(Op::Convert(Opcode::Ireduce, _), wide) if varies => {
                let Node::Binary(Op::Binary(opcode), a, b) = graph.node(wide) else { return None };
                let keeps_low_bits = matches!(opcode, Opcode::Iadd | Opcode::Isub | Opcode::Imul)
                    || (opcode == Opcode::Ishl && matches!(graph.as_const(b), Some(..32)));
                keeps_low_bits.then(|| {
                    let [a, b] = [a, b].map(|operand| graph.resize(ty, operand));
                    let narrow = graph.binary(opcode, a, b);
                    part(graph, narrow, spare)
                })
            }
            // `c ? a : b` is `b + c * (a - b)`.
            Node::Select(condition, a, b)
                if varies && ty == I32 && is_steadier(graph, condition, expr) =>
            {
                let condition = graph.is_non_zero(condition);
                let [condition, a, b] = [condition, a, b].map(|expr| part(graph, expr, spare));
                Some(condition.times(&a.minus(&b))?.plus(&b))
            }
            _ => None,
        }
    }

    /// In an unrolled loop, compilers write `i + 1` as `i | 1` and `-2 - i` as `i ^ -2`. They know
    /// that the low bits of `i` are zero. Here that becomes a premise.
    fn with_bits(
        mut self,
        graph: &mut Graph,
        opcode: Opcode,
        bits: u64,
        spare: u32,
    ) -> Option<Self> {
        let seen = truncate(self.ty, u64::MAX).checked_shr(spare)?;
        let complements = opcode == Opcode::Bxor && !bits & seen < bits & seen;
        let must_be_zero = if complements { !bits & seen } else { bits & seen };

        let mut start = self.clone();
        let moving = start.take_terms(|factors| !all_invariant(graph, factors)).terms;
        let low_bits = u64::BITS - must_be_zero.leading_zeros();
        if moving.iter().any(|(_, coefficient)| coefficient.trailing_zeros() < low_bits) {
            return None;
        }
        let start = start.to_expr(graph);
        let clash = graph.with(Opcode::Band, start, must_be_zero);
        let premise = graph.not(clash);
        if graph.is_false(premise) {
            return None;
        }
        self.premises.push(premise);
        let bits = Self::constant(self.ty, bits);
        Some(if complements { bits.minus(&self) } else { bits.plus(&self) })
    }

    fn constant(ty: Type, value: u64) -> Self {
        let value = truncate(ty, value);
        let terms = if value == 0 { smallvec![] } else { smallvec![(smallvec![], value)] };
        Self { ty, terms, premises: smallvec![] }
    }

    fn tidied(mut self) -> Self {
        self.terms.sort_unstable();
        self.terms.dedup_by(|(factors, extra), (kept, coefficient)| {
            if factors == kept {
                *coefficient = coefficient.wrapping_add(*extra);
            }
            factors == kept
        });
        self.terms.retain(|(_, coefficient)| {
            *coefficient = truncate(self.ty, *coefficient);
            *coefficient != 0
        });
        self
    }

    fn scaled(mut self, factor: u64) -> Self {
        for (_, coefficient) in &mut self.terms {
            *coefficient = coefficient.wrapping_mul(factor);
        }
        self.tidied()
    }

    fn plus(mut self, other: &Self) -> Self {
        self.terms.extend(other.terms.iter().cloned());
        self.premises.extend_from_slice(&other.premises);
        self.tidied()
    }

    pub fn minus(self, other: &Self) -> Self {
        self.plus(&other.negated())
    }

    pub fn negated(&self) -> Self {
        self.clone().scaled(u64::MAX)
    }

    fn times(mut self, other: &Self) -> Option<Self> {
        if self.terms.len() * other.terms.len() > MOST_TERMS {
            return None;
        }
        for (left, x) in core::mem::take(&mut self.terms) {
            for (right, y) in &other.terms {
                let mut factors: Factors = left.iter().chain(right).copied().collect();
                factors.sort_unstable();
                self.terms.push((factors, x.wrapping_mul(*y)));
            }
        }
        self.premises.extend_from_slice(&other.premises);
        Some(self.tidied())
    }

    /// Takes out the terms whose factors `is_taken` picks.
    fn take_terms(&mut self, is_taken: impl Fn(&Factors) -> bool) -> Self {
        let mut taken = Self::constant(self.ty, 0);
        self.terms.retain(|(factors, by)| {
            let goes = is_taken(factors);
            if goes {
                taken.terms.push((core::mem::take(factors), *by));
            }
            !goes
        });
        taken
    }

    /// Takes out the constant term.
    pub fn take_constant(&mut self) -> u64 {
        self.take_terms(Factors::is_empty).terms.first().map_or(0, |&(_, value)| value)
    }

    pub fn as_const(&self) -> Option<u64> {
        match &self.terms[..] {
            [] => Some(0),
            [(factors, value)] if factors.is_empty() => Some(*value),
            _ => None,
        }
    }

    pub fn varies_at(&self, graph: &Graph, depth: Depth) -> bool {
        let mut factors = self.terms.iter().flat_map(|(factors, _)| factors);
        factors.any(|&factor| graph.varies_at(factor, depth))
    }

    pub fn is_invariant(&self, graph: &Graph) -> bool {
        self.terms.iter().all(|(factors, _)| all_invariant(graph, factors))
    }

    /// Splits it into `start + step * counter(depth)`, if neither of those varies at that depth.
    pub fn split(mut self, graph: &mut Graph, depth: Depth) -> Option<(Self, Self)> {
        let counter = graph.counter(depth);
        let counter = graph.resize(self.ty, counter);
        let mut step = self.take_terms(|factors| factors.contains(&counter));
        for (factors, _) in &mut step.terms {
            factors.remove(factors.iter().position(|&factor| factor == counter)?);
        }
        let is_linear = !self.varies_at(graph, depth) && !step.varies_at(graph, depth);
        is_linear.then(|| (self, step.tidied()))
    }

    /// Splits it into `rest + scale * other`, with `rest` invariant and with no premises.
    pub fn in_terms_of(&self, graph: &Graph, other: Self) -> Option<(Self, u64)> {
        let is_unit = |(factors, by): &&(Factors, u64)| *by == 1 && !all_invariant(graph, factors);
        let (unit, _) = other.terms.iter().find(is_unit)?;
        let &(_, scale) = self.terms.iter().find(|(factors, _)| factors == unit)?;
        let rest = self.clone().minus(&other.scaled(scale));
        (rest.is_invariant(graph) && rest.premises.is_empty()).then_some((rest, scale))
    }

    /// Splits it into `rest + scale * factor`, with `rest` invariant and with no premises.
    pub fn split_term(mut self, graph: &Graph) -> Option<(Self, u64, Expr)> {
        let moving = self.take_terms(|factors| !all_invariant(graph, factors));
        let [(factors, scale)] = &moving.terms[..] else { return None };
        let &[factor] = &factors[..] else { return None };
        self.premises.is_empty().then_some((self, *scale, factor))
    }

    /// Its start and its strides in the outermost `loops` loops.
    pub fn affine(mut self, graph: &mut Graph, loops: usize) -> Option<Affine> {
        let mut strides = SmallVec::new();
        for depth in 0..loops {
            let (start, stride) = self.split(graph, depth)?;
            strides.push(stride.is_invariant(graph).then(|| stride.to_expr(graph))?);
            self = start;
        }
        self.is_invariant(graph).then_some(Affine { start: self, strides })
    }

    /// A condition under which it is zero in every iteration of the outermost `loops` loops. That
    /// is invariant if it is affine.
    pub fn vanishes(mut self, graph: &mut Graph, loops: usize) -> Expr {
        let mut coefficients = Vec::new();
        for depth in (0..loops).rev() {
            let Some((rest, stride)) = self.clone().split(graph, depth) else { break };
            coefficients.push(stride);
            self = rest;
        }
        let mut all = self.premises.iter().fold(graph.bool(true), |all, &it| graph.and(all, it));
        for coefficient in coefficients.iter().chain([&self]) {
            let value = coefficient.to_expr(graph);
            let is_zero = graph.not(value);
            all = graph.and(all, is_zero);
        }
        all
    }

    pub fn to_expr(&self, graph: &mut Graph) -> Expr {
        let minus_one = truncate(self.ty, u64::MAX);
        let is_subtracted =
            |(factors, by): &&(Factors, u64)| *by == minus_one && !factors.is_empty();
        let product = |graph: &mut Graph, factors: &Factors, by| {
            let by = graph.int(self.ty, by);
            factors.iter().fold(by, |product, &factor| graph.mul(product, factor))
        };
        let mut sum = graph.int(self.ty, 0);
        for (factors, by) in self.terms.iter().rev().filter(|term| !is_subtracted(term)) {
            let term = product(graph, factors, *by);
            sum = graph.add(sum, term);
        }
        for (factors, _) in self.terms.iter().filter(is_subtracted) {
            let term = product(graph, factors, 1);
            sum = graph.sub(sum, term);
        }
        sum
    }
}

/// Whether a condition is invariant, or changes only with the rows of a triangle around `expr`.
fn is_steadier(graph: &Graph, condition: Expr, expr: Expr) -> bool {
    graph.is_invariant(condition) || (graph.is_foreseeable(condition) && graph.varies_at(expr, 1))
}

fn all_invariant(graph: &Graph, factors: &Factors) -> bool {
    factors.iter().all(|&factor| graph.is_invariant(factor))
}
