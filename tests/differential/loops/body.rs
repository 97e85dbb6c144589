//! The statements and expressions inside a loop.

use super::variables::Filter;
use super::{Loops, Style};
use crate::cases::{Case, Operand};
use crate::opcode_info::Effect;
use crate::opcodes::Op;
use crate::scalars::Expressions;
use crate::table;
use crate::types::{Lane, Ty};
use crate::values::Range;
use crate::writer::{BOOL, Block, Generator, Value, emit, put};
use cranelift_codegen::ir::condcodes::IntCC;

impl Expressions for Loops {
    fn value(&mut self, ty: Ty, depth: u32) -> Value {
        if let Some(value) = self.unused.pop() {
            return self.apart(|this| this.combined(value, ty, depth));
        }
        self.value_part(ty, |this| match this.recall(ty) {
            Some(value) if this.one_in(4) => value,
            _ if depth == 0 || this.one_in(4) => this.leaf(ty),
            _ => this.operation(ty, depth - 1),
        })
    }

    fn scalar_type(&mut self) -> Ty {
        let lanes = [8, 16, 32, 32, 64].map(Lane::Int);
        let other =
            if self.one_in(4) { Lane::Float(self.pick(&[32, 64])) } else { self.pick(&lanes) };
        if self.one_in(3) { self.usual } else { other }.scalar()
    }
}

impl Loops {
    /// Writes one copy of the body, and gives values to check if it is the last to run.
    pub(super) fn body(&mut self) -> Vec<Value> {
        let written = (0..self.data_arrays).filter(|&array| self.arrays[array].is_written);
        let mut tasks: Vec<_> = written.map(Task::Store).collect();
        let updated = (0..self.variables.len()).filter(|&index| self.variables[index].is_updated());
        tasks.extend(updated.map(Task::Update));
        let nested =
            (self.style == Style::Nests && !tasks.is_empty()).then(|| self.below(tasks.len()));
        if let Some(index) = nested {
            tasks[index] = Task::Nested(Box::new(tasks[index].clone()));
        }
        if !tasks.is_empty() && self.one_in(3) {
            tasks.push(tasks[self.below(tasks.len())].clone());
        }
        tasks.extend(self.filter.map(Task::Append));
        let leaves = self.one_in(4) || self.stop.is_none();
        tasks.extend(self.side_exit.filter(|_| leaves).map(Task::Leave));
        tasks.extend((self.has_traps && self.one_in(3)).then_some(Task::Trap));
        self.writer.random.keep(&mut tasks, usize::MAX);

        // The arrays end where a stop says, so the shrinker cannot cut it here.
        let anywhere = self.below(tasks.len() + 1);
        let stop_at = if self.stop.is_some_and(|stop| stop.is_rotated()) { 0 } else { anywhere };
        for position in 0..=tasks.len() {
            let stop = self.stop.filter(|_| position == stop_at);
            self.apart(|this| stop.map(|stop| this.stop_here(stop)));
            if let Some(task) = tasks.get(position) {
                self.part(|this| this.statement(task));
            }
        }
        self.apart(Self::load_next_mark);
        self.unused.clear();
        let ty = self.scalar_type();
        if self.sometimes(4) { vec![self.value(ty, 1)] } else { Vec::new() }
    }

    /// Does `task`, perhaps under a condition or in a short loop.
    pub(super) fn statement(&mut self, task: &Task) {
        let rarity = match *task {
            // The size of a filter's output rests on there being one store for each round.
            Task::Append(_) => return self.plain_statement(task),
            Task::Update(index) if self.variables[index].is_read() => 12,
            Task::Nested(_) => 8,
            _ if self.guard.is_some() && self.nesting == 0 && self.one_in(2) => {
                return self.branch(task);
            }
            _ => 4,
        };
        let may_repeat = matches!(task, Task::Store(_) | Task::Update(_)) && self.inner.is_none();
        if self.nesting < 2 && self.sometimes(rarity) {
            self.branch(task);
        } else if may_repeat && self.sometimes(20) {
            self.inner_loop(task);
        } else {
            self.plain_statement(task);
        }
    }

    pub(super) fn plain_statement(&mut self, task: &Task) {
        match *task {
            Task::Update(index) => self.update(index),
            Task::Store(array) => {
                self.always_stores |= self.nesting == 0 && self.arrays[array].moves();
                if self.fields(array) > 1 && self.one_in(2) {
                    self.map_record(array);
                } else {
                    self.stores(array);
                }
            }
            Task::Nested(ref task) => self.inner_loop(task),
            Task::Append(filter) => self.append(filter),
            Task::Leave(exit) => {
                let condition = match self.filter.filter(|_| !self.one_in(3)) {
                    Some(filter) => self.is_full(filter),
                    None => self.rare_condition(),
                };
                let next = self.block();
                put!(self, "brif {condition}, {}, {next}", exit.with(&self.state().kept()));
                self.start(next, &[]);
            }
            Task::Trap => put!(self, "trapnz {}, user1", self.rare_condition()),
        }
    }

    /// A condition that holds in about one iteration of 32.
    fn rare_condition(&mut self) -> Value {
        let value = self.value(BOOL, 0);
        let low = self.with_constant("band", value, 31);
        emit!(self, BOOL, "icmp eq {low}, {}", self.constant(BOOL, 5))
    }

    /// Stores one element, or most fields of a record.
    fn stores(&mut self, array: usize) {
        let mut fields: Vec<_> = (0..self.fields(array)).collect();
        let count = fields.len() - usize::from(self.one_in(4));
        self.writer.random.keep(&mut fields, count);
        if fields.len() < 2 || self.one_in(4) {
            fields = vec![self.any_field(array)];
        }
        let (ty, depth) = (self.register_type(array), if fields.len() > 1 { 1 } else { 3 });
        for field in fields {
            let mut value = self.value(ty, depth);
            if self.sometimes(4) {
                let old = self.load(array, field, ty);
                value = self.binary(if ty.lane.is_float() { "fadd" } else { "iadd" }, old, value);
            }
            self.apart(|this| this.store(array, field, value));
        }
    }

    /// Computes each field of a record alike from a field of another, as code on pixels does.
    fn map_record(&mut self, array: usize) {
        let (source, count) = (self.below(self.data_arrays), self.fields(array));
        let (ty, loaded) = (self.register_type(array), self.register_type(source));
        let mut order: Vec<_> = (0..count).map(|field| field % self.fields(source)).collect();
        if self.sometimes(3) {
            self.writer.random.keep(&mut order, usize::MAX);
        }
        let opcode =
            self.word(if ty.lane.is_float() { "fadd fmul" } else { "iadd imul bxor umin" });
        let (shared, kind) = (self.value(ty, 0), self.below(5));
        let operands: Vec<_> = (0..count)
            .map(|_| match kind {
                0 | 1 => None,
                2 => Some(shared),
                3 => Some(self.any_constant(ty, Range::Any)),
                _ => Some(self.input(ty, 4)),
            })
            .collect();

        // Each field takes the same choices. Either all are loaded first, or each in its turn.
        let (at_once, choices) = (self.pick(&[1, count as usize]), self.writer.random);
        let fields: Vec<_> = (0..count).zip(order.into_iter().zip(operands)).collect();
        for fields in fields.chunks(at_once) {
            let mut values = Vec::new();
            for &(field, (from, operand)) in fields {
                self.writer.random = choices;
                let value = self.load(source, from, loaded);
                let value = self.convert(value, ty);
                values.push((field, operand.map_or(value, |b| self.binary(opcode, value, b))));
            }
            for (field, value) in values {
                self.writer.random = choices;
                self.store(array, field, value);
            }
        }
    }

    fn branch(&mut self, task: &Task) {
        let arms = self.apart(Self::fork);
        let (ty, has_else, yields) = (self.scalar_type(), self.sometimes(2), self.sometimes(3));
        self.join(arms, |this, arm| {
            this.part(|this| (arm == 0 || has_else).then(|| this.statement(task)));
            yields.then(|| this.value(ty, 1))
        });
    }

    /// A value of type `ty` that depends on `value`.
    fn combined(&mut self, value: Value, ty: Ty, depth: u32) -> Value {
        let value = self.convert(value, ty);
        if self.unused.is_empty() && self.one_in(2) {
            return value;
        }
        let other = self.value(ty, depth.min(1));
        self.binary(if ty.lane.is_float() { "fadd" } else { "iadd" }, value, other)
    }

    fn leaf(&mut self, ty: Ty) -> Value {
        let read = (0..self.variables.len()).filter(|&index| self.variables[index].is_read());
        let read: Vec<_> = read.collect();
        let value = match self.below(12) {
            0 | 1 => return self.any_constant(ty, Range::Any),
            2 => return self.input(ty, 2),
            3 => match self.inner.filter(|_| self.one_in(2)) {
                Some(inner) => inner.index,
                _ => self.current_counter(),
            },
            4..=6 if !read.is_empty() => {
                let index = self.pick(&read);
                self.read(index)
            }
            8..=10 if let Some((array, field)) = self.loaded_early.filter(|_| self.nesting > 0) => {
                self.load(array, field, self.arrays[array].element.scalar())
            }
            7 | 8 if let Some(bitmap) = self.bitmap => self.load_bit(bitmap),
            _ => {
                // An array that is only read is the likelier.
                let tries = [(); 2].map(|()| self.below(self.data_arrays));
                let array = tries[usize::from(self.arrays[tries[0]].is_written)];
                let (field, loaded) = (self.any_field(array), self.register_type(array));
                self.load(array, field, loaded)
            }
        };
        self.convert(value, ty)
    }

    fn convert(&mut self, value: Value, ty: Ty) -> Value {
        let sign = self.pick(&['s', 'u']);
        match (value.ty.lane, ty.lane) {
            (from, to) if from == to => value,
            (Lane::Int(_), Lane::Int(_)) => self.resize(value, ty.lane, sign == 's'),
            (Lane::Int(_), _) => emit!(self, ty, "fcvt_from_{sign}int.{ty} {value}"),
            (_, Lane::Int(bits)) => {
                let whole = Lane::Int(bits.max(32)).scalar();
                let whole = emit!(self, whole, "fcvt_to_{sign}int_sat.{whole} {value}");
                self.resize(whole, ty.lane, false)
            }
            (_, Lane::Float(64)) => emit!(self, ty, "fpromote.{ty} {value}").loose_if(true),
            _ => emit!(self, ty, "fdemote.{ty} {value}").loose_if(true),
        }
    }

    fn operation(&mut self, ty: Ty, depth: u32) -> Value {
        match self.below(16) {
            0..=2 if !ty.lane.is_float() => return self.widened(ty, 0),
            3 | 4 => return self.conditional(ty, depth.min(1)),
            5 if self.one_in(3) => return self.reinterpreted(ty, depth),
            6 if !ty.lane.is_float() => return self.division(ty, depth),
            7 if !ty.lane.is_float() && self.one_in(2) => return self.rearranged_bytes(ty, 0),
            8 if !ty.lane.is_float() && self.one_in(2) => return self.near_clamp(ty, depth),
            _ => {}
        }
        let is_scalar = |case: &Case| !case.ty.is_vector() && case.op != Op::Vscale;
        let case = table::choose(self, Some(ty), is_scalar, |_| true).expect("scalars have rows");
        let operand = |operand: &Operand| match *operand {
            Operand::Value(ty) => self.value(ty, depth),
            _ => unreachable!("scalar rows take only values"),
        };
        let mut operands: Vec<_> = case.operands.iter().map(operand).collect();
        if case.op.info().effect == Effect::Traps && !self.has_traps {
            table::disarm(self, case, &mut operands);
        }
        table::apply(self, case, &operands)
    }

    /// A minimum or a maximum with a constant, give or take one.
    fn near_clamp(&mut self, ty: Ty, depth: u32) -> Value {
        let (value, limit) = (self.value(ty, depth), self.pick(&[0, 1, 100, 127, -1]));
        let (cc, error) = (self.pick(IntCC::all()), self.pick(&[-1, 0, 1]));
        let test = emit!(self, BOOL, "icmp {cc} {value}, {}", self.constant(ty, limit + error));
        let limit = self.constant(ty, limit);
        let (a, b) = self.pick(&[(value, limit), (limit, value)]);
        emit!(self, ty, "select {test}, {a}, {b}")
    }

    /// A division that a branch keeps from its zero divisors.
    fn division(&mut self, ty: Ty, depth: u32) -> Value {
        let (dividend, divisor) = (self.value(ty, depth), self.value(ty, 0));
        let divisor = self.with_constant("band", divisor, 31);
        let opcode = self.word("sdiv udiv srem urem");
        if self.has_traps {
            return self.binary(opcode, dividend, divisor);
        }
        let [divides, join] = [(); 2].map(|()| self.block());
        put!(self, "brif {divisor}, {divides}, {}", join.with(&[dividend]));
        self.start(divides, &[]);
        put!(self, "jump {}", join.with(&[self.binary(opcode, dividend, divisor)]));
        self.start(join, &[ty])[0]
    }
}

/// What a statement does.
#[derive(Clone)]
pub enum Task {
    Store(usize),
    Update(usize),
    /// Another task, with an inner loop around it or before it.
    Nested(Box<Task>),
    Append(Filter),
    Leave(Block),
    Trap,
}
