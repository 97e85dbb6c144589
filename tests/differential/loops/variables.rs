//! Values that a loop carries from one iteration to the next.

use super::arrays::Array;
use super::arrays::Walk;
use super::{CALLS, Loops, Slot, Style};
use crate::calls::Argument;
use crate::scalars::Expressions;
use crate::table;
use crate::types::{Lane, Ty};
use crate::values::{Range, draw, signalling_nan};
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
    /// Counts what a filter has appended.
    Cursor,
    /// Holds what a rotated search tests next.
    Mark,
}

/// Where a variable is between its uses.
#[derive(Clone, Copy)]
enum Home {
    Register,
    Slot(Slot),
    /// The only element of an array.
    Field(usize),
    /// A register, and each new value is also stored to such an element.
    Mirrored(usize),
}

/// Appends some values to an array, or takes them from one.
#[derive(Clone, Copy)]
pub struct Filter {
    output: usize,
    cursor: usize,
    input: Option<usize>,
}

#[derive(Clone, Copy)]
pub struct Variable {
    pub ty: Ty,
    pub kind: Kind,
    home: Home,
}

impl Variable {
    pub fn is_read(self) -> bool {
        matches!(self.kind, Kind::Recurrence | Kind::Induction | Kind::Tangled)
    }

    /// Whether it has a statement of its own.
    pub fn is_updated(self) -> bool {
        !matches!(self.kind, Kind::Cursor | Kind::Mark)
    }
}

impl Loops {
    /// Gives their first values.
    pub(super) fn choose_variables(&mut self) -> Vec<Value> {
        let is_needed = !self.arrays.iter().any(|array| array.is_written);
        let count = self.pick(&[0, 0, 1, 1, 2, 3]) + usize::from(is_needed);
        let mut firsts: Vec<_> = (0..count).filter_map(|_| self.part(Self::add_variable)).collect();
        firsts.extend(self.maybe(6, Self::add_filter));
        for (index, &first) in firsts.iter().enumerate() {
            self.maybe(4, |this| this.move_to_memory(index, first));
        }
        firsts
    }

    pub(super) fn declare_variable(&mut self, ty: Ty, kind: Kind) {
        self.variables.push(Variable { ty, kind, home: Home::Register });
    }

    fn add_filter(&mut self) -> Value {
        let element = if self.one_in(3) { self.scalar_type().lane } else { self.usual };
        let (output, cursor) = (self.add_output_array(element), self.variables.len());
        let input = self.one_in(2).then(|| self.add_input_array(element));
        self.filter = Some(Filter { output, cursor, input });
        let ty = Lane::Int(self.pick(&[32, 64])).scalar();
        self.declare_variable(ty, Kind::Cursor);
        self.constant(ty, 0)
    }

    fn move_to_memory(&mut self, index: usize, first: Value) {
        let Variable { ty, kind, .. } = self.variables[index];
        self.variables[index].home = match self.below(4) {
            0 => {
                let slot = self.slot(ty);
                self.store_slot(slot, first);
                Home::Slot(slot)
            }
            1 => Home::Mirrored(self.add_output_array(ty.lane)),
            // Nothing else may change a cursor, and exact sums must start from a small number.
            _ if kind == Kind::Cursor || self.style == Style::ExactSums => {
                let field = self.add_special_array(ty.lane, Walk::Uniform, true);
                (0..CALLS).for_each(|call| _ = self.arrays[field].plant(call, 0, 0));
                Home::Field(field)
            }
            _ => Home::Field(self.add_output_array(ty.lane)),
        };
    }

    /// Writes some fields just before the loop.
    pub(super) fn start_variables(&mut self) {
        for index in 0..self.variables.len() {
            if let Home::Field(_) = self.variables[index].home
                && self.one_in(2)
            {
                let first = self.state().variables[index];
                self.write(index, first);
            }
        }
    }

    pub(super) fn variables_in_slots(&mut self) -> Vec<Value> {
        let mut values = Vec::new();
        for index in 0..self.variables.len() {
            if let Home::Slot(slot) = self.variables[index].home {
                values.push(self.load_slot(slot));
            }
        }
        values
    }

    pub(super) fn read(&mut self, index: usize) -> Value {
        let Variable { ty, home, .. } = self.variables[index];
        match home {
            Home::Register | Home::Mirrored(_) => self.state().variables[index],
            Home::Slot(slot) => self.load_slot(slot),
            Home::Field(array) => self.load(array, 0, ty).loose_if(true),
        }
    }

    fn write(&mut self, index: usize, value: Value) {
        match self.variables[index].home {
            Home::Register => self.state().variables[index] = value,
            Home::Slot(slot) => self.store_slot(slot, value),
            Home::Field(array) => self.store(array, 0, value),
            Home::Mirrored(array) => {
                self.state().variables[index] = value;
                self.store(array, 0, value);
            }
        }
    }

    /// Adds a variable in a register, and gives its first value.
    pub(super) fn add_variable(&mut self) -> Value {
        let ty = if self.one_in(2) { self.usual.scalar() } else { self.scalar_type() };
        let (is_float, is_exact) = (ty.lane.is_float(), self.style == Style::ExactSums);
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
        self.declare_variable(ty, kind);
        match self.below(3) {
            _ if is_float && is_exact => self.any_constant(ty, Range::Tame),
            0 => self.constant(ty, 0),
            1 if is_float => self.often_signalling(ty),
            _ => self.input(ty, 2),
        }
    }

    /// A parameter that is a signalling NaN in half of the calls.
    fn often_signalling(&mut self, ty: Ty) -> Value {
        let random = &mut self.writer.random;
        let arguments = (0..CALLS).map(|_| match random.one_in(2) {
            true => Argument::number(ty.lane, signalling_nan(random, ty.lane)),
            false => Argument::number(ty.lane, draw(random, ty.lane, Range::Tame)),
        });
        let arguments = arguments.collect();
        self.param(ty, arguments)
    }

    pub(super) fn update(&mut self, index: usize) {
        let Variable { ty, kind, .. } = self.variables[index];
        let old = self.read(index);
        let new = match kind {
            Kind::Reduction(opcode) => self.reduce(opcode, old),
            Kind::Extreme(cc) => return self.keep_extreme(index, cc, old),
            Kind::Cursor | Kind::Mark => unreachable!("other statements change these"),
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
        let new = match is_selected {
            true => {
                let (condition, (a, b)) = (self.condition(1), self.pick(&[(new, old), (old, new)]));
                self.select(condition, a, b)
            }
            false => new,
        };
        self.write(index, new);
    }

    fn keep_extreme(&mut self, index: usize, cc: &str, old: Value) {
        let term = self.value(old.ty, 2);
        let compare = if old.ty.lane.is_float() { "fcmp" } else { "icmp" };
        let wins = emit!(self, BOOL, "{compare} {cc} {term}, {old}");
        let mut changes = vec![(index, term)];
        // Another variable may note where the extreme is.
        let other = self.below(self.variables.len());
        if self.variables[other].kind == Kind::Last {
            changes.push((other, self.value(self.variables[other].ty, 0)));
        }
        if self.one_in(2) {
            let arms = self.fork_on(wins).into();
            return self.only_if(arms, |this| {
                changes.iter().for_each(|&(index, value)| this.write(index, value));
            });
        }
        for (changed, value) in changes {
            let before = if changed == index { old } else { self.read(changed) };
            let after = self.select(wins, value, before);
            self.write(changed, after);
        }
    }

    /// `if (p) out[count++] = x`, or `out[count] = x; count += p`. With an input, `x` is
    /// `in[count]`, and may go to `data[i]` instead.
    pub(super) fn append(&mut self, Filter { output, cursor, input }: Filter) {
        let (ty, count) = (self.register_type(output), self.variables[cursor].ty);
        let append = |this: &mut Self, step: Value| {
            let old = this.read(cursor);
            let value = match input {
                Some(input) => this.load_at_cursor(input, old, ty),
                None => this.value(ty, 1),
            };
            let element = this.arrays[output].element;
            let takes_it = |array: &Array| array.is_written && array.element == element;
            let data = this.arrays[..this.data_arrays].iter().position(takes_it);
            match data.filter(|_| input.is_some()) {
                Some(data) => this.store(data, 0, value),
                None => this.store_at_cursor(output, old, value),
            }
            let new = this.binary("iadd", old, step);
            this.write(cursor, new);
        };
        if self.one_in(3) {
            let keeps = self.compare(0);
            let step = self.resize(keeps, count.lane, false);
            append(self, step);
        } else {
            let (step, arms) = (self.constant(count, 1), self.apart(Self::fork));
            self.only_if(arms, |this| append(this, step));
        }
    }

    /// Whether a filter has appended enough.
    pub(super) fn is_full(&mut self, filter: Filter) -> Value {
        let (count, limit) = (self.read(filter.cursor), self.pick(&[1, 9, 40]));
        let limit = self.constant(count.ty, limit);
        emit!(self, BOOL, "icmp {} {count}, {limit}", self.word("eq ugt"))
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
        if ty.lane.is_float() && self.style == Style::ExactSums {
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
