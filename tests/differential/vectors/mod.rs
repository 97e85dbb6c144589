//! Random functions on all types and operations.
//!
//! A function returns the values that it wants checked, and its buffers are checked too.

mod control;
mod expressions;
mod idioms;
mod memory;
mod stock;

use crate::calls::Buffer;
use crate::opcode_info::Class;
use crate::scalars::Expressions;
use crate::types::{I64, Ty};
use crate::writer::{Generator, Program, Recipe, Value, Writer};
use memory::{BUFFERS, Place};

const CALLS: usize = 2;

struct Vectors {
    writer: Writer,
    name: String,
    /// Most vectors have as many lanes as this, so that they can meet.
    shape: Ty,
    /// How many of eight values are scalars.
    scalar_share: usize,
    /// How many parameters there may be of each type.
    inputs: usize,
    may_trap: bool,
    /// Callees have no buffers, and call nothing.
    is_callee: bool,
    callees: Vec<String>,
    /// Where the accesses so far were, so that others may meet them.
    places: Vec<Place>,
}

impl Generator for Vectors {
    fn writer(&mut self) -> &mut Writer {
        &mut self.writer
    }
}

pub fn generate(recipe: &Recipe, name: &str) -> Program {
    let mut writer = Writer::new(recipe, CALLS);
    let random = &mut writer.random;
    let (lanes, scalable) = (random.pick(&[2, 4, 4, 8, 16]), random.below(3) > 0);
    let mut this = Vectors {
        name: name.into(),
        shape: Ty { lane: I64, lanes, scalable },
        scalar_share: random.pick(&[1, 1, 3, 8]),
        inputs: 2,
        may_trap: random.below(8) == 0,
        is_callee: false,
        callees: Vec::new(),
        places: Vec::new(),
        writer,
    };
    for call in &mut this.writer.calls.0 {
        call.buffers = vec![Buffer { element: I64, size: 0 }; BUFFERS];
        call.may_trap = this.may_trap;
    }
    let results = this.statements(4, 2);
    this.writer.finish(&this.callees.concat(), name, &results)
}

impl Vectors {
    fn any_type(&mut self) -> Ty {
        if self.below(8) < self.scalar_share {
            return self.scalar_type();
        }
        let ty = self.pick(&Ty::all(Class::Any));
        if self.one_in(6) { ty } else { self.shape.with_lane(ty.lane) }
    }

    /// Writes statements, and gives the values that they want checked.
    fn statements(&mut self, count: usize, nesting: u32) -> Vec<Value> {
        (0..count).filter_map(|_| self.part(|this| this.statement(nesting))).flatten().collect()
    }

    fn statement(&mut self, nesting: u32) -> Vec<Value> {
        let values = match self.below(if nesting > 0 { 20 } else { 14 }) {
            0..=2 if !self.is_callee => self.access(),
            3 if !self.is_callee => self.scalar_store(),
            4 => self.through_slot(),
            5 if self.may_trap => self.conditional_trap(),
            6 if !self.is_callee && self.one_in(2) => self.atomic(),
            7 | 8 if !self.is_callee => self.around_stores(nesting),
            9 if !self.is_callee && self.one_in(2) => self.copy_records(),
            10 if !self.is_callee && self.one_in(2) => self.under_test(),
            14 | 15 => self.branch(nesting - 1),
            16 => self.repeat(nesting - 1),
            17 if self.one_in(2) => self.switch(nesting - 1),
            18 if !self.is_callee => self.call(),
            19 if self.one_in(2) => self.crowd(nesting - 1),
            _ => {
                let ty = self.any_type();
                return vec![self.value(ty, 2 + nesting)];
            }
        };
        values.into_iter().map(|value| self.offer(value)).collect()
    }
}
