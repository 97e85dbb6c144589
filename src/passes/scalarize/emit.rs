//! Shorthands for the instructions and blocks that scalarization makes.

use crate::ir::flow::block_of;
use crate::ir::{Def, Node, Op};
use cranelift_codegen::cursor::{Cursor, FuncCursor};
use cranelift_codegen::ir::types::I64;
use cranelift_codegen::ir::{Block, BlockArg, Function, Inst, InstBuilder, Type, Value};
use smallvec::SmallVec;

/// One vector for each field of a record. Only a group has several.
pub(super) type Fields = SmallVec<[Value; 4]>;

/// A new block is cold if the one that it comes from is.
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

    /// Moves `inst` and what follows it to a new block, with parameters like `values`, and gives
    /// that. Building goes on at the end of the old block, with the source location of `inst`.
    fn split_before(&mut self, inst: Inst, values: &[Value]) -> Block;

    /// A new block with parameters like `values`.
    fn join_after_current(&mut self, values: &[Value]) -> Block;

    fn block_after_current(&mut self) -> Block {
        self.join_after_current(&[])
    }

    /// Goes on in a new block if `condition` holds, and otherwise passes `values` to `other`.
    fn proceed_if(&mut self, condition: Value, other: Block, values: &[Value]);
}

impl Emit for FuncCursor<'_> {
    fn emit(&mut self, node: Node) -> Value {
        Def::infer(&self.func.dfg, node).value(self.ins())
    }

    fn constant(&mut self, ty: Type, bits: u64) -> Value {
        Def::new(ty, Node::Const { bits }).value(self.ins())
    }

    fn split_before(&mut self, inst: Inst, values: &[Value]) -> Block {
        let start = block_of(self.func, inst);
        let rest = make_block(self.func, start, values);
        self.func.layout.split_block(rest, inst);
        self.use_srcloc(inst);
        self.goto_bottom(start);
        rest
    }

    fn join_after_current(&mut self, values: &[Value]) -> Block {
        let current = self.current_block().expect("the cursor is at the end of a block");
        let block = make_block(self.func, current, values);
        self.func.layout.insert_block_after(block, current);
        block
    }

    fn proceed_if(&mut self, condition: Value, other: Block, values: &[Value]) {
        let then = self.block_after_current();
        self.ins().brif(condition, then, &[], other, &arguments(values));
        self.goto_bottom(then);
    }
}

fn make_block(func: &mut Function, origin: Block, values: &[Value]) -> Block {
    let block = func.dfg.make_block();
    for &value in values {
        let ty = func.dfg.value_type(value);
        func.dfg.append_block_param(block, ty);
    }
    if func.layout.is_cold(origin) {
        func.layout.set_cold(block);
    }
    block
}

pub(super) fn arguments(values: &[Value]) -> SmallVec<[BlockArg; 4]> {
    values.iter().copied().map(BlockArg::Value).collect()
}

/// Removes `insts`, and makes their results, in order, stand for `values`.
pub(super) fn replace(func: &mut Function, insts: &[Inst], values: &[Value]) {
    let mut values = values.iter();
    for &inst in insts {
        let results = Fields::from_slice(func.dfg.inst_results(inst));
        func.dfg.clear_results(inst);
        func.layout.remove_inst(inst);
        for (old, &new) in results.into_iter().zip(&mut values) {
            func.dfg.change_to_alias(old, new);
        }
    }
}
