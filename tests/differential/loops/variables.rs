//! Values that a loop carries from one iteration to the next.

use super::{Loops, Sums};
use crate::scalars::Expressions;
use crate::table;
use crate::types::{Lane, Ty};
use crate::values::Range;
use crate::writer::{BOOL, Generator, Value, emit};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Kind {
    /// Combines its terms with an opcode.
    Reduction(&'static str),
    /// Keeps the least or greatest, by a comparison and a `select`.
    Extreme(&'static str),
    /// Keeps the last value that it is given.
    Last,
    /// Like `Last`, and the next iteration reads it.
    Recurrence,
    /// Moves by a fixed step.
    Induction,
    /// Is read, and depends on itself in any way.
    Tangled,
}

#[derive(Clone, Copy)]
pub struct Variable {
    pub ty: Ty,
    pub kind: Kind,
}

impl Variable {
    pub fn is_read(self) -> bool {
        matches!(self.kind, Kind::Recurrence | Kind::Induction | Kind::Tangled)
    }
}

impl Loops {
    /// Gives their first values.
    pub(super) fn choose_variables(&mut self) -> Vec<Value> {
        let is_needed = !self.arrays.iter().any(|array| array.is_written);
        let count = self.pick(&[0, 0, 1, 1, 2, 3]) + usize::from(is_needed);
        (0..count).filter_map(|_| self.part(Self::add_variable)).collect()
    }

    fn add_variable(&mut self) -> Value {
        let ty = if self.one_in(2) { self.usual.scalar() } else { self.scalar_type() };
        let (is_float, is_exact) = (ty.lane.is_float(), self.sums == Sums::Exact);
        let kind = match self.below(20) {
            0..=8 if is_float => Kind::Reduction(self.word("fadd fadd fadd fsub fmin fmax")),
            0..=8 => Kind::Reduction(
                self.word("iadd iadd iadd iadd isub imul band bor bxor smin smax umin umax"),
            ),
            9 | 10 if !is_float => Kind::Extreme(self.word("slt sle sgt sge ult ule ugt uge")),
            9 => Kind::Extreme(self.word("lt gt le ge")),
            14..=16 => Kind::Recurrence,
            17 | 18 if !is_float => Kind::Induction,
            19 if !(is_float && is_exact) => Kind::Tangled,
            _ => Kind::Last,
        };
        self.variables.push(Variable { ty, kind });
        match self.below(3) {
            _ if is_float && is_exact => self.any_constant(ty, Range::Tame),
            0 => self.constant(ty, 0),
            _ => self.input(ty, 2),
        }
    }

    pub(super) fn update(&mut self, index: usize) {
        let Variable { ty, kind } = self.variables[index];
        let old = self.state().variables[index];
        let new = match kind {
            Kind::Reduction(opcode) => self.reduce(opcode, old),
            Kind::Extreme(cc) => {
                let term = self.value(ty, 2);
                let compare = if ty.lane.is_float() { "fcmp" } else { "icmp" };
                let wins = emit!(self, BOOL, "{compare} {cc} {term}, {old}");
                // Another variable may note where the extreme is.
                let other = self.below(self.variables.len());
                if self.variables[other].kind == Kind::Last {
                    let (place, before) =
                        (self.value(self.variables[other].ty, 0), self.state().variables[other]);
                    self.state().variables[other] = self.select(wins, place, before);
                }
                self.select(wins, term, old)
            }
            Kind::Last | Kind::Recurrence => self.value(ty, 2),
            Kind::Induction => {
                let step = match self.one_in(3) {
                    true => self.input(ty, 2),
                    false => self.any_constant(ty, Range::Any),
                };
                let opcode = self.word("iadd iadd isub");
                self.binary(opcode, old, step)
            }
            Kind::Tangled => {
                let term = self.value(ty, 1);
                let opcode =
                    self.word(if ty.lane.is_float() { "fadd fmul" } else { "iadd isub bxor umax" });
                self.binary(opcode, term, old)
            }
        };
        let is_selected = matches!(kind, Kind::Reduction(_) | Kind::Last) && self.sometimes(3);
        self.state().variables[index] = match is_selected {
            true => {
                let (condition, (a, b)) = (self.condition(1), self.pick(&[(new, old), (old, new)]));
                self.select(condition, a, b)
            }
            false => new,
        };
    }

    fn select(&mut self, condition: Value, a: Value, b: Value) -> Value {
        emit!(self, a.ty, "select {condition}, {a}, {b}").loose_if(true)
    }

    fn reduce(&mut self, opcode: &str, old: Value) -> Value {
        let ty = old.ty;
        let mut term = match ty.lane {
            Lane::Int(16..) if self.one_in(4) => self.widened(ty, 0),
            _ => self.value(ty, 2),
        };
        if ty.lane.is_float() && self.sums == Sums::Exact {
            term = table::small_float(self, term, true);
        } else if opcode == "fadd" && self.one_in(5) {
            return emit!(self, ty, "fma {term}, {}, {old}", self.value(ty, 0)).loose_if(true);
        } else if opcode == "imul" {
            // An even factor would soon leave only zero.
            term = self.with_constant("bor", term, 1);
        }
        // A term that the old value is subtracted from makes no reduction, and must stay right.
        let is_swapped = self.one_in(if opcode.ends_with("sub") { 8 } else { 2 });
        let (a, b) = if is_swapped { (term, old) } else { (old, term) };
        self.binary(opcode, a, b)
    }
}
