//! The statements and expressions inside a loop.

use super::variables::Kind;
use super::{Hazard, Known, Loops};
use crate::cases::{Case, Operand};
use crate::opcode_info::Effect;
use crate::opcodes::Op;
use crate::scalars::Expressions;
use crate::table;
use crate::types::{Lane, Ty};
use crate::values::Range;
use crate::writer::{BOOL, Block, Generator, Value, emit, put, types_of};
use std::mem;

impl Expressions for Loops {
    fn value(&mut self, ty: Ty, depth: u32) -> Value {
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
        let written = (0..self.arrays.len()).filter(|&array| self.arrays[array].is_written);
        let mut tasks: Vec<_> = written.map(Task::Store).collect();
        tasks.extend((0..self.variables.len()).map(Task::Update));
        if !tasks.is_empty() && self.one_in(3) {
            tasks.push(self.pick(&tasks));
        }
        tasks.extend(self.side_exit.map(Task::Leave));
        tasks.extend((self.hazard == Hazard::Arithmetic && self.one_in(4)).then_some(Task::Trap));
        self.writer.random.keep(&mut tasks, usize::MAX);
        for task in tasks {
            self.part(|this| this.statement(task, 2));
        }
        let ty = self.scalar_type();
        if self.sometimes(4) { vec![self.value(ty, 1)] } else { Vec::new() }
    }

    fn statement(&mut self, task: Task, nesting: u32) {
        let kind =
            if let Task::Update(index) = task { Some(self.variables[index].kind) } else { None };
        let rarity = if matches!(kind, Some(Kind::Induction | Kind::Recurrence)) { 12 } else { 4 };
        if nesting > 0 && self.sometimes(rarity) {
            return self.branch(task, nesting - 1);
        }
        match task {
            Task::Update(index) => self.update(index),
            Task::Store(array) if self.fields(array) > 1 && self.one_in(2) => {
                self.map_record(array)
            }
            Task::Store(array) => self.stores(array),
            Task::Leave(exit) => {
                let (condition, next) = (self.rare_condition(), self.block());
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
        let (source, count) = (self.below(self.arrays.len()), self.fields(array));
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

    fn branch(&mut self, task: Task, nesting: u32) {
        let mut reach = self.reach.clone();
        let condition = match self.guard.filter(|_| !self.one_in(4)) {
            // The arrays behind this guard end with the last iteration that passes it.
            Some(Known { value: bound, numbers }) => {
                reach =
                    reach.iter().zip(numbers).map(|(&old, new)| old.min(new as usize)).collect();
                let round = self.state().round;
                emit!(self, BOOL, "icmp ult {}, {bound}", self.plus(round, self.copy))
            }
            None => self.apart(|this| this.condition(1)),
        };
        let [then, otherwise, join] = [(); 3].map(|()| self.block());
        put!(self, "brif {condition}, {then}, {otherwise}");

        // Each arm leaves room for its jump, whose arguments depend on both.
        let (before, ty) = (self.state().variables.clone(), self.scalar_type());
        let (has_else, yields) = (self.sometimes(2), self.sometimes(3));
        let arms = [(then, true, reach), (otherwise, has_else, self.reach.clone())];
        let arms = arms.map(|(block, does_task, reach)| {
            let outer = mem::replace(&mut self.reach, reach);
            self.start(block, &[]);
            let extra = self.scoped(|this| {
                this.part(|this| does_task.then(|| this.statement(task, nesting)));
                yields.then(|| this.value(ty, 1))
            });
            self.reach = outer;
            put!(self, "jump ");
            let after = mem::replace(&mut self.state().variables, before.clone());
            (self.writer.body.lines.len() - 1, after, extra)
        });
        let is_changed = |&index: &usize| arms.iter().any(|arm| arm.1[index] != before[index]);
        let changed: Vec<_> = (0..before.len()).filter(is_changed).collect();
        let mut passed = Vec::new();
        for (line, after, extra) in arms {
            passed = changed.iter().map(|&index| after[index]).chain(extra).collect();
            self.writer.body.lines[line] += &join.with(&passed);
        }
        let params = self.start(join, &types_of(&passed));
        for (&index, &param) in changed.iter().zip(&params) {
            self.state().variables[index] = param;
        }
        if let Some(&extra) = params.get(changed.len()) {
            self.offer(extra);
        }
    }

    fn leaf(&mut self, ty: Ty) -> Value {
        let read = (0..self.variables.len()).filter(|&index| self.variables[index].is_read());
        let read: Vec<_> = read.collect();
        let value = match self.below(12) {
            0 | 1 => return self.any_constant(ty, Range::Any),
            2 => return self.input(ty, 2),
            3 => self.current_counter(),
            4..=6 if !read.is_empty() => {
                let index = self.pick(&read);
                self.state().variables[index]
            }
            _ => {
                // An array that is only read is the likelier.
                let tries = [(); 2].map(|()| self.below(self.arrays.len()));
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
            _ => {}
        }
        let is_scalar = |case: &Case| !case.ty.is_vector() && case.op != Op::Vscale;
        let case = table::choose(self, Some(ty), is_scalar, |_| true).expect("scalars have rows");
        let operand = |operand: &Operand| match *operand {
            Operand::Value(ty) => self.value(ty, depth),
            _ => unreachable!("scalar rows take only values"),
        };
        let mut operands: Vec<_> = case.operands.iter().map(operand).collect();
        if case.op.info().effect == Effect::Traps && self.hazard != Hazard::Arithmetic {
            table::disarm(self, case, &mut operands);
        }
        table::apply(self, case, &operands)
    }

    /// A division that a branch keeps from its zero divisors.
    fn division(&mut self, ty: Ty, depth: u32) -> Value {
        let (dividend, divisor) = (self.value(ty, depth), self.value(ty, 0));
        let divisor = self.with_constant("band", divisor, 31);
        let opcode = self.word("sdiv udiv srem urem");
        if self.hazard == Hazard::Arithmetic {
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
#[derive(Clone, Copy)]
enum Task {
    Store(usize),
    Update(usize),
    Leave(Block),
    Trap,
}
