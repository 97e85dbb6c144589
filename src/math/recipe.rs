//! Straight-line formulas over one lane, and the notation in which they are written.
//!
//! A recipe is a list of steps, each of which uses only earlier ones. All the functions of one
//! float type share a list, and no step is in it twice. So where two functions have work in
//! common, as `sin` and `cos` do, they have the same steps.

use super::Op;
use core::cell::RefCell;
use core::ops::{Add, BitAnd, BitOr, BitXor, Div, Mul, Neg, Shl, Shr, Sub};
use cranelift_codegen::ir::condcodes::{FloatCC, IntCC};
use rustc_hash::FxHashMap;
use smallvec::SmallVec;

/// The position of a step in its recipe.
pub type Id = usize;

/// What a step gives. An integer is as wide as a float.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Kind {
    Float,
    Int,
    Flag,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Action {
    /// The function's operand of this number.
    Input(usize),
    Const(u64),
    Apply(Op),
    FloatCompare(FloatCC),
    IntCompare(IntCC),
    /// The second operand if the first holds, and otherwise the third.
    Select,
    /// The same, where the first seldom holds. Only then need the second be computed.
    Rarely,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Step {
    pub kind: Kind,
    pub action: Action,
    pub operands: SmallVec<[Id; 3]>,
}

/// Numbers for each float type.
pub struct Table {
    pub single: &'static [u64],
    pub double: &'static [u64],
}

/// Writes the steps for one float type.
pub struct Writer {
    /// The width of the type.
    pub bits: u32,
    steps: RefCell<(Vec<Step>, FxHashMap<Step, Id>)>,
}

/// Declares what stands for the result of a step.
macro_rules! terms {
    ($($name:ident)*) => {$(
        #[derive(Clone, Copy)]
        pub struct $name<'w> {
            pub writer: &'w Writer,
            pub id: Id,
        }

        impl<'w> Term<'w> for $name<'w> {
            fn of(writer: &'w Writer, action: Action, operands: &[Id]) -> Self {
                Self { writer, id: writer.add(Kind::$name, action, operands) }
            }

            fn id(self) -> Id {
                self.id
            }
        }

        impl<'w> Operand<'w, $name<'w>> for $name<'w> {
            fn term(self, _: &'w Writer) -> Self {
                self
            }
        }
    )*};
}

terms!(Float Int Flag);

pub trait Term<'w>: Copy {
    fn of(writer: &'w Writer, action: Action, operands: &[Id]) -> Self;
    fn id(self) -> Id;
}

/// A term of type `T`, or a number that stands for one.
pub trait Operand<'w, T> {
    fn term(self, writer: &'w Writer) -> T;
}

impl<'w> Operand<'w, Float<'w>> for f64 {
    fn term(self, writer: &'w Writer) -> Float<'w> {
        Float::of(writer, Action::Const(writer.encode(self)), &[])
    }
}

impl<'w> Operand<'w, Int<'w>> for u64 {
    fn term(self, writer: &'w Writer) -> Int<'w> {
        Int::of(writer, Action::Const(self & u64::MAX >> (64 - writer.bits)), &[])
    }
}

impl Writer {
    pub fn new(bits: u32) -> Self {
        Self { bits, steps: RefCell::default() }
    }

    pub fn finish(self) -> Vec<Step> {
        self.steps.into_inner().0
    }

    fn add(&self, kind: Kind, action: Action, operands: &[Id]) -> Id {
        let (steps, known) = &mut *self.steps.borrow_mut();
        *known.entry(Step { kind, action, operands: operands.into() }).or_insert_with_key(|step| {
            steps.push(step.clone());
            steps.len() - 1
        })
    }

    /// One thing for `f32`, and another for `f64`.
    pub fn choose<T>(&self, single: T, double: T) -> T {
        if self.bits == 32 { single } else { double }
    }

    pub fn fraction_bits(&self) -> u64 {
        self.choose(23, 52)
    }

    /// The greatest exponent, which is also what is added to each to encode it.
    pub fn bias(&self) -> u64 {
        self.choose(127, 1023)
    }

    pub fn sign_bit(&self) -> u64 {
        1 << (self.bits - 1)
    }

    pub fn encode(&self, number: f64) -> u64 {
        self.choose((number as f32).to_bits().into(), number.to_bits())
    }

    pub fn words(&self, table: &Table) -> &'static [u64] {
        self.choose(table.single, table.double)
    }

    pub fn numbers(&self, table: &Table) -> Vec<f64> {
        let decode = |&bits| self.choose(f32::from_bits(bits as u32).into(), f64::from_bits(bits));
        self.words(table).iter().map(decode).collect()
    }

    /// The first parts of a constant, which are the largest.
    pub fn parts<const N: usize>(&self, table: &Table) -> [f64; N] {
        let numbers = self.numbers(table);
        core::array::from_fn(|index| numbers[index])
    }

    /// Adding this rounds a float to an integer, which the low bits of the sum then hold.
    pub fn rounder(&self) -> f64 {
        1.5 * power_of_two(self.fraction_bits() as i64)
    }

    pub fn input(&self, number: usize) -> Float<'_> {
        Float::of(self, Action::Input(number), &[])
    }

    pub fn float(&self, number: f64) -> Float<'_> {
        number.term(self)
    }

    pub fn int(&self, number: u64) -> Int<'_> {
        number.term(self)
    }
}

/// For the exponent of a normal `f64`.
pub fn power_of_two(exponent: i64) -> f64 {
    f64::from_bits(((exponent + 1023) as u64) << 52)
}

/// Gives terms their operators.
macro_rules! operators {
    ($($name:ident: $($trait:ident $method:ident $op:ident),*;)*) => {$($(
        impl<'w, T: Operand<'w, Self>> $trait<T> for $name<'w> {
            type Output = Self;

            fn $method(self, other: T) -> Self {
                let operands = [self.id, other.term(self.writer).id];
                Self::of(self.writer, Action::Apply(Op::$op), &operands)
            }
        }
    )*)*};
}

operators! {
    Float: Add add Fadd, Sub sub Fsub, Mul mul Fmul, Div div Fdiv;
    Int: Add add Iadd, Sub sub Isub, Mul mul Imul, Shl shl Ishl, Shr shr Ushr;
    Int: BitAnd bitand Band, BitOr bitor Bor, BitXor bitxor Bxor;
    Flag: BitAnd bitand Band, BitOr bitor Bor, BitXor bitxor Bxor;
}

impl Neg for Float<'_> {
    type Output = Self;

    fn neg(self) -> Self {
        self.apply(Op::Fneg)
    }
}

impl<'w> Float<'w> {
    pub fn apply(self, op: Op) -> Self {
        Self::of(self.writer, Action::Apply(op), &[self.id])
    }

    pub fn abs(self) -> Self {
        self.apply(Op::Fabs)
    }

    /// `self * factor + addend`, rounded once.
    pub fn fma(self, factor: impl Operand<'w, Self>, addend: impl Operand<'w, Self>) -> Self {
        let operands = [self.id, factor.term(self.writer).id, addend.term(self.writer).id];
        Self::of(self.writer, Action::Apply(Op::Fma), &operands)
    }

    pub fn bits(self) -> Int<'w> {
        Int::of(self.writer, Action::Apply(Op::Bitcast), &[self.id])
    }

    /// The sign bit alone.
    pub fn sign(self) -> Int<'w> {
        self.bits() & self.writer.sign_bit()
    }

    /// Negated if `sign`, which has no other bit, is set.
    pub fn flip(self, sign: Int<'w>) -> Self {
        (self.bits() ^ sign).float()
    }

    pub fn is(self, cc: FloatCC, other: impl Operand<'w, Self>) -> Flag<'w> {
        Flag::of(self.writer, Action::FloatCompare(cc), &[self.id, other.term(self.writer).id])
    }

    pub fn lt(self, other: impl Operand<'w, Self>) -> Flag<'w> {
        self.is(FloatCC::LessThan, other)
    }

    pub fn gt(self, other: impl Operand<'w, Self>) -> Flag<'w> {
        self.is(FloatCC::GreaterThan, other)
    }

    pub fn eq(self, other: impl Operand<'w, Self>) -> Flag<'w> {
        self.is(FloatCC::Equal, other)
    }

    /// Holds for a NaN too.
    pub fn not_below(self, other: impl Operand<'w, Self>) -> Flag<'w> {
        self.is(FloatCC::UnorderedOrGreaterThanOrEqual, other)
    }

    /// The lesser of the two. A NaN stays.
    pub fn at_most(self, limit: f64) -> Self {
        let limit = self.writer.float(limit);
        limit.lt(self).select(limit, self)
    }

    /// The polynomial with these coefficients, lowest first.
    ///
    /// A long one is taken two terms at a time, which halves the chain of operations that wait for
    /// one another. Its lowest term is added last, because that rounding counts most.
    pub fn polynomial(self, coefficients: &[f64]) -> Self {
        let term = |coefficient: f64| self.writer.float(coefficient);
        let (&lowest, higher) = coefficients.split_first().expect("a polynomial has a term");
        if higher.is_empty() {
            return term(lowest);
        }
        if higher.len() < 6 {
            return self.polynomial(higher).fma(self, lowest);
        }
        let (square, pairs) = (self * self, higher.chunks(2).map(|pair| self.polynomial(pair)));
        let sum = pairs.rev().reduce(|sum, pair| sum.fma(square, pair));
        sum.expect("there are several pairs").fma(self, lowest)
    }

    /// The polynomial of a table.
    pub fn fitted(self, table: &Table) -> Self {
        self.polynomial(&self.writer.numbers(table))
    }
}

impl<'w> Int<'w> {
    /// The float that has these bits.
    pub fn float(self) -> Float<'w> {
        Float::of(self.writer, Action::Apply(Op::Bitcast), &[self.id])
    }

    pub fn signed_shift(self, amount: u64) -> Self {
        Self::of(self.writer, Action::Apply(Op::Sshr), &[self.id, self.writer.int(amount).id])
    }

    /// The nearest float to the signed integer.
    pub fn value(self) -> Float<'w> {
        Float::of(self.writer, Action::Apply(Op::FcvtFromSint), &[self.id])
    }

    /// The value of an integer that fits in the fraction of a float. Not every target converts
    /// 64-bit lanes.
    pub fn small_value(self) -> Float<'w> {
        let unit = power_of_two(self.writer.fraction_bits() as i64);
        (self | self.writer.encode(unit)).float() - unit
    }

    /// The high half of the unsigned product.
    pub fn mul_high(self, other: Self) -> Self {
        Self::of(self.writer, Action::Apply(Op::Umulhi), &[self.id, other.id])
    }

    pub fn is(self, cc: IntCC, other: impl Operand<'w, Self>) -> Flag<'w> {
        Flag::of(self.writer, Action::IntCompare(cc), &[self.id, other.term(self.writer).id])
    }

    pub fn is_negative(self) -> Flag<'w> {
        self.is(IntCC::SignedLessThan, 0)
    }

    /// Moves a bit to the place of the sign, and drops those above it.
    pub fn bit_to_top(self, bit: u64) -> Self {
        self << (u64::from(self.writer.bits) - 1 - bit)
    }
}

impl<'w> Flag<'w> {
    pub fn select<T: Term<'w>>(self, then: T, otherwise: impl Operand<'w, T>) -> T {
        T::of(self.writer, Action::Select, &[self.id, then.id(), otherwise.term(self.writer).id()])
    }

    /// Like `select`, for a flag that seldom holds. All the choices on one flag are made together,
    /// so none may depend on another.
    pub fn rarely<T: Term<'w>>(self, rare: T, usual: T) -> T {
        T::of(self.writer, Action::Rarely, &[self.id, rare.id(), usual.id()])
    }
}
