//! Whether a function needs importing, or stock Cranelift can take it as it is.

use super::short;
use crate::ir::verify::check_values;
use crate::ir::{Constraint, Op, VectorType, is_carrier};
use cranelift_codegen::ir::types::F16X8;
use cranelift_codegen::ir::{DataFlowGraph, Function, Type, Value, ValueDef};

/// Whether `func` has a type or an operation that stock Cranelift cannot take.
pub(crate) fn needs_import(func: &Function) -> bool {
    exceeds(func, Type::is_carrier) && !is_faster_in_stock(func)
}

/// Whether `func` has 64-bit vectors and nothing else of ours, and an instruction on them that is
/// one to Cranelift but several to us.
fn is_faster_in_stock(func: &Function) -> bool {
    let mut insts = func.layout.blocks().flat_map(|block| func.layout.block_insts(block));
    !exceeds(func, is_only_ours) && insts.any(|inst| short::is_expanded(&func.dfg, inst))
}

/// Whether stock Cranelift may take `func`, although it has 64-bit vectors. We pass those in
/// another way than it does, so they must not cross a call.
pub(crate) fn is_stock_with_short_vectors(func: &Function) -> bool {
    check_values(func).is_ok() && needs_import(func) && !exceeds(func, is_only_ours)
}

/// Whether `ty` is a vector of a size that no stock back end is made for.
pub(crate) fn is_only_ours(ty: Type) -> bool {
    ty.is_carrier() && ty.bits() != 64
}

/// Whether `func` has an operation of ours, passes one of our types, or has one that `is_ours`.
fn exceeds(func: &Function, is_ours: impl Fn(Type) -> bool + Copy) -> bool {
    let dfg = &func.dfg;
    let signatures = dfg.signatures.values().chain([&func.signature]);
    let mut params = signatures.flat_map(|sig| sig.params.iter().chain(&sig.returns));
    dfg.ext_funcs.values().any(is_carrier)
        || params.any(|param| param.value_type.is_carrier())
        || placed_values(func).any(|value| is_beyond_stock(dfg, value, is_ours))
}

/// The values that the blocks of `func` define. Its table may hold many more, unused.
fn placed_values(func: &Function) -> impl Iterator<Item = Value> {
    func.layout.blocks().flat_map(|block| {
        let results = func.layout.block_insts(block).flat_map(|inst| func.dfg.inst_results(inst));
        func.dfg.block_params(block).iter().chain(results).copied()
    })
}

fn is_beyond_stock(dfg: &DataFlowGraph, value: Value, is_ours: impl Fn(Type) -> bool) -> bool {
    let ty = dfg.value_type(value);
    if !ty.is_vector() || is_ours(ty) {
        return ty.is_vector();
    }
    let ValueDef::Result(inst, _) = dfg.value_def(value) else { return false };
    let second = dfg.inst_args(inst).get(1).filter(|&&arg| dfg.value_is_valid(arg));
    Op::from_stock(dfg.insts[inst].opcode())
        .is_some_and(|op| exceeds_stock(op, ty, second.map(|&arg| dfg.value_type(arg))))
}

/// Whether we allow an operation on the stock type `ty` that stock Cranelift must not see.
/// `second` is the type of its second operand.
pub(crate) fn exceeds_stock(op: Op, ty: Type, second: Option<Type>) -> bool {
    let allowed = op.stock().and_then(|opcode| opcode.constraints().ctrl_typeset());
    let fails_verifier = allowed.is_some_and(|allowed| !allowed.contains(ty))
        || is_shift(op) && second.is_some_and(Type::is_vector);
    // Folding `x ^ x`, it finds no zero of this type.
    let panics_optimizer = op == Op::Bxor && ty == F16X8;
    op.info().class.contains(ty) && (fails_verifier || panics_optimizer)
}

pub(super) fn is_shift(op: Op) -> bool {
    matches!(op.info().operands, [_, (_, Constraint::Amount)])
}
