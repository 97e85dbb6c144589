//! Shorthands for the instructions that scalarization makes.

use crate::ir::{Def, Node, Op};
use cranelift_codegen::cursor::FuncCursor;
use cranelift_codegen::ir::types::I64;
use cranelift_codegen::ir::{Type, Value};
use smallvec::SmallVec;

/// One vector for each field of a record. Only a group has several.
pub(super) type Fields = SmallVec<[Value; 4]>;

pub(super) trait Emit {
    /// Builds a node whose operands give its type.
    fn emit(&mut self, node: Node) -> Value;

    fn constant(&mut self, ty: Type, bits: u64) -> Value;

    fn binary(&mut self, op: Op, a: Value, b: Value) -> Value {
        self.emit(Node::Binary { op, a, b })
    }

    /// An operation whose second operand is a constant `i64`.
    fn with_constant(&mut self, op: Op, a: Value, constant: u64) -> Value {
        let b = self.constant(I64, constant);
        self.binary(op, a, b)
    }
}

impl Emit for FuncCursor<'_> {
    fn emit(&mut self, node: Node) -> Value {
        Def::infer(&self.func.dfg, node).value(self.ins())
    }

    fn constant(&mut self, ty: Type, bits: u64) -> Value {
        Def::new(ty, Node::Const { bits }).value(self.ins())
    }
}
