//! Gives fixed vectors of 256 bits or more the scalable types that hold them.
//!
//! With `vscale` 2, `f32x8` has the lanes of `f32x4xN`. Under that name it stays in one ymm
//! register, where the legalizer would have split it in two. An operation with such a wide type
//! becomes scalable as a whole, and `retype` joins it to narrower vectors, which stay fixed:
//!
//! ```text
//! v1 = sextend.i32x8 v0      =>      v2 = retype.i16x4xN v0
//!                                    v1 = sextend.i32x4xN v2
//! ```

use crate::ir::types::{GRANULE_BITS, I8X2XN};
use crate::ir::{Def, Node, Op, VectorType, View, is_carrier};
use cranelift_codegen::cursor::{Cursor, FuncCursor};
use cranelift_codegen::entity::{EntitySet, SecondaryMap};
use cranelift_codegen::ir::{
    BlockArg, DataFlowGraph, Function, Inst, InstBuilder, Signature, Type, Value, types,
};

pub(crate) fn prepare(func: &mut Function) {
    widen_signatures(func);
    let blocks: Vec<_> = func.layout.blocks().collect();
    let insts: Vec<_> = blocks.iter().flat_map(|&block| func.layout.block_insts(block)).collect();
    let dfg = &func.dfg;
    let params = blocks.iter().flat_map(|&block| dfg.block_params(block));
    let values = params.clone().chain(insts.iter().flat_map(|&inst| dfg.inst_results(inst)));
    let wide = values.clone().map(|&value| dfg.value_type(value)).filter(|&ty| is_wide(ty));
    let wide_counts = wide.fold(0, |counts, ty| counts | ty.lanes());
    if wide_counts == 0 {
        return;
    }
    // Masks are kept at the width of their widest users.
    let is_wide_mask =
        |ty: Type| ty.is_mask() && !ty.is_scalable() && ty.lanes() & wide_counts != 0;

    let defs: Vec<_> = insts.iter().map(|&inst| dfg.vector_def(inst)).collect();
    let moves = |def: &Def| {
        let operands = def.node.operands();
        let types = operands.iter().map(|&value| dfg.value_type(value)).chain([def.ty]);
        let mut vectors = types.filter(|ty| ty.is_vector()).peekable();
        vectors.clone().any(is_wide) || (vectors.peek().is_some() && vectors.all(is_wide_mask))
    };
    let moved: Vec<_> = defs.iter().map(|def| def.as_ref().is_some_and(moves)).collect();

    func.dfg.resolve_all_aliases();
    let mut renamed = SecondaryMap::<Value, Option<Value>>::new();
    for (index, &block) in blocks.iter().enumerate() {
        for param in func.dfg.block_params(block).to_vec() {
            let ty = func.dfg.value_type(param);
            if is_wide(ty) || (index > 0 && is_wide_mask(ty)) {
                renamed[param] = Some(func.dfg.replace_block_param(param, scalable(ty)));
            }
        }
    }
    for ((&inst, def), &is_moved) in insts.iter().zip(&defs).zip(&moved) {
        for result in func.dfg.inst_results(inst).to_vec() {
            let ty = func.dfg.value_type(result);
            if is_wide(ty) || (is_moved && ty.is_vector() && !def.is_some_and(gives_segment)) {
                renamed[result] = Some(func.dfg.replace_result(result, scalable(ty)));
            }
        }
    }

    let mut rewriter = Rewriter { cursor: FuncCursor::new(func), renamed };
    for ((inst, def), is_moved) in insts.into_iter().zip(defs).zip(moved) {
        rewriter.cursor.goto_inst(inst);
        rewriter.cursor.use_srcloc(inst);
        match def {
            Some(def) => rewriter.operation(inst, def, is_moved),
            None => rewriter.stock(inst),
        }
    }
}

fn gives_segment(def: Def) -> bool {
    def.node.op() == Some(Op::ExtractSegment)
}

fn is_wide(ty: Type) -> bool {
    ty.is_known_vector() && !ty.is_scalable() && !ty.is_mask() && ty.bits() > GRANULE_BITS
}

/// The scalable type with the lanes of a fixed vector. Any other type is itself.
fn scalable(ty: Type) -> Type {
    if ty.is_vector() && !ty.is_scalable() {
        I8X2XN.with_lane(ty.lane_type()).with_lanes(ty.lanes() / 2)
    } else {
        ty
    }
}

/// The type that a value has in a signature.
fn at_boundary(ty: Type) -> Type {
    if is_wide(ty) { scalable(ty) } else { ty }
}

fn widen_signatures(func: &mut Function) {
    let widen = |signature: &mut Signature| {
        for param in signature.params.iter_mut().chain(&mut signature.returns) {
            param.value_type = at_boundary(param.value_type);
        }
    };
    widen(&mut func.signature);
    let DataFlowGraph { ext_funcs, signatures, .. } = &mut func.dfg;
    let mut operations = EntitySet::new();
    for callee in ext_funcs.values().filter(|callee| is_carrier(callee)) {
        operations.insert(callee.signature);
    }
    for (_, signature) in signatures.iter_mut().filter(|&(key, _)| !operations.contains(key)) {
        widen(signature);
    }
}

struct Rewriter<'f> {
    cursor: FuncCursor<'f>,
    /// The scalable values that have taken the place of fixed ones.
    renamed: SecondaryMap<Value, Option<Value>>,
}

impl Rewriter<'_> {
    fn type_of(&self, value: Value) -> Type {
        self.cursor.func.dfg.value_type(value)
    }

    /// What was `value`, as a value of type `ty`.
    fn operand(&mut self, value: Value, ty: Type) -> Value {
        let a = self.renamed[value].unwrap_or(value);
        if self.type_of(a) == ty {
            return a;
        }
        Def::new(ty, Node::Unary { op: Op::Retype, a }).value(self.cursor.ins())
    }

    fn operation(&mut self, inst: Inst, def: Def, is_moved: bool) {
        let retyped = |ty| if is_moved { scalable(ty) } else { ty };
        let mut operand = |value| {
            let ty = self.type_of(value);
            // A segment or a table has 128 bits at any length.
            let is_segment = match def.node {
                Node::Unary { op: Op::Repeat, .. } => true,
                Node::Lookup { indices, .. } => value != indices,
                _ => false,
            };
            self.operand(value, if is_segment { ty } else { retyped(ty) })
        };
        let node = match def.node.map_operands(&mut operand) {
            Node::MaskConst { bits } if is_moved => {
                let [a, b] = [bits, 0].map(|it| self.cursor.ins().iconst(types::I64, it as i64));
                Node::Binary { op: Op::MaskFromBits, a, b }
            }
            // An offset stays within the lane count in the type's name: count from the nearer end.
            Node::Splice { a, b, offset } if is_moved => {
                let lanes = i64::from(def.ty.lanes());
                Node::Splice { a, b, offset: (offset + lanes / 2).rem_euclid(lanes) - lanes / 2 }
            }
            node => node,
        };
        let new = Def::new(if gives_segment(def) { def.ty } else { retyped(def.ty) }, node);
        if new != def {
            new.build(self.cursor.func.replace(inst));
        }
    }

    fn stock(&mut self, inst: Inst) {
        let dfg = &self.cursor.func.dfg;
        let mut wanted: Vec<_> = dfg
            .inst_args(inst)
            .iter()
            .map(|&arg| (arg, at_boundary(dfg.value_type(arg))))
            .collect();
        for edge in dfg.insts[inst].branch_destination(&dfg.jump_tables, &dfg.exception_tables) {
            let types = dfg.block_param_types(edge.block(&dfg.value_lists));
            let passed = |(arg, ty): (BlockArg, Type)| Some((arg.as_value()?, ty));
            wanted.extend(edge.args(&dfg.value_lists).zip(types).filter_map(passed));
        }
        let values: Vec<_> = wanted.into_iter().map(|(old, ty)| self.operand(old, ty)).collect();
        self.cursor.func.dfg.overwrite_inst_values(inst, values.into_iter());
    }
}
