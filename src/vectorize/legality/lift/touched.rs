//! Finds the bytes that the code just before a loop accesses. They exist, so the vector loop may
//! read them where the scalar loop would not.

use super::{Lifter, is_lane_type};
use crate::ir::{Node, Op, View};
use crate::vectorize::graph::{Expr, Graph};
use cranelift_codegen::ir::Type;
use cranelift_codegen::ir::types::I64;

/// The address and the type of each such access.
#[derive(Default)]
pub(super) struct Touched(Vec<(Expr, Type)>);

impl Touched {
    /// Whether one of them covers a value at an invariant address.
    pub fn covers(&self, graph: &mut Graph, address: Expr, ty: Type) -> bool {
        self.0.iter().any(|&(start, whole)| {
            let offset = graph.sub(address, start);
            let spare = i64::from(whole.bytes()) - i64::from(ty.bytes());
            graph.as_const(offset).is_some_and(|offset| (0..=spare).contains(&offset))
        })
    }
}

impl Lifter<'_> {
    pub(super) fn find_touched(&mut self) {
        for inst in self.loops.lead_in(self.inner) {
            let opcode = self.dfg.insts[inst].opcode();
            // A callee may free them, and so may a thread that this one has just signalled.
            if opcode.is_call() || opcode.other_side_effects() {
                break;
            }
            if let Node::Load { access, address, offset }
            | Node::Store { access, address, offset, .. } = self.dfg.def(inst).node
                && is_lane_type(access.memory)
                && self.dfg.value_type(address) == I64
            {
                let address = self.value(address);
                let address = self.graph.with_const(Op::Iadd, address, offset.into());
                self.touched.0.push((address, access.memory));
            }
        }
    }
}
