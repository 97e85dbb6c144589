//! Writes the carried values that belong in memory.

use super::Emitter;

use crate::ir::{Access, Node, Op};
use crate::vectorize::legality::{Promoted, Written};
use cranelift_codegen::ir::Value;
use cranelift_codegen::ir::condcodes::IntCC;

impl Emitter<'_> {
    /// Writes the promoted values after `done` iterations, of which there has been at least one.
    pub(super) fn write_back(&mut self, done: Value, state: &[Value]) {
        let legal = &self.plan.legal;
        for place in &legal.promoted {
            let Promoted { ty, carried, .. } = *place;
            let value = self.final_value(carried, done, state);
            let address = self.out.invariant(place.address);
            let access = Access::from(place.flags.to_stock()).of_vector(ty);
            self.out.locate(Some(place.inst));

            let initial = |id| legal.carried[id].initial;
            let change = match place.written {
                Written::Always => None,
                Written::IfDiffersFromMemory => {
                    Some([self.out.typed(ty, Node::Load { access, address, offset: 0 }), value])
                }
                Written::IfDiffersFromLast => Some([self.out.invariant(initial(carried)), value]),
                Written::IfLeftInitial(id) => {
                    let now = if id == carried { value } else { self.final_value(id, done, state) };
                    Some([self.out.invariant(initial(id)), now])
                }
            };
            let value = match self.out.ty(value) == ty {
                true => value,
                false => self.out.typed(ty, Node::Unary { op: Op::Ireduce, a: value }),
            };
            let store = Node::Store { access, value, address, offset: 0 };
            let Some(change) = change else {
                self.out.inst(ty, store);
                continue;
            };
            let has_changed = self.bits_differ(change);
            self.out.only_if(has_changed, &[], |out| {
                out.inst(ty, store);
                Vec::new()
            });
        }
    }

    fn bits_differ(&mut self, values: [Value; 2]) -> Value {
        let [a, b] = values.map(|a| match self.out.ty(a) {
            ty if ty.is_float() => self.out.typed(ty.as_int(), Node::Unary { op: Op::Bitcast, a }),
            _ => a,
        });
        self.out.icmp(IntCC::NotEqual, a, b)
    }
}
