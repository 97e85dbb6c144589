//! Writes the carried values that belong in memory.

use super::Emitter;
use super::stages::Progress;
use crate::ir::{Access, Node, Op};
use crate::vectorize::legality::{Total, Written};
use cranelift_codegen::ir::Value;
use cranelift_codegen::ir::condcodes::IntCC;

impl Emitter<'_> {
    /// Writes the eager totals after a vector that began at `before`, or else the others.
    pub(super) fn store_totals(&mut self, before: Option<&Progress>, done: Value, state: &[Value]) {
        let legal = &self.plan.legal;
        for total in legal.totals.iter().filter(|total| total.is_eager == before.is_some()) {
            let Total { ty, carried, .. } = *total;
            let value = self.final_value(carried, done, state);
            let address = self.out.invariant(total.address);
            let access = Access::from(total.flags).of_vector(ty);
            self.out.locate(Some(total.inst));

            let initial = |id| legal.carried[id].initial;
            let change = match (total.written, before) {
                (Written::Always, _) => None,
                (Written::IfDiffersFromMemory, _) => {
                    Some([self.out.typed(ty, Node::Load { access, address, offset: 0 }), value])
                }
                (Written::IfDiffersFromLast, None) => {
                    Some([self.out.invariant(initial(carried)), value])
                }
                (Written::IfDiffersFromLast, Some(before)) => {
                    let done = self.iterations(before.index);
                    Some([self.final_value(carried, done, &before.state), value])
                }
                (Written::IfLeftInitial(id), _) => {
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
