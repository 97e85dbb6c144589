//! Values that cross between blocks and between functions.
//!
//! A split value crosses as one value for each register, low lanes first, and an unpacked
//! integer crosses as its container.

use super::{Legalizer, is_legal, is_split};
use crate::ir::types::GRANULE_BITS;
use crate::ir::{Def, Node, Op, VectorType, View, is_carrier};
use core::{iter, mem};
use cranelift_codegen::entity::EntitySet;
use cranelift_codegen::ir::{
    AbiParam, Block, BlockArg, BlockCall, Function, Inst, InstructionData, SigRef, Signature, Type,
    Value, ValueList,
};
use rustc_hash::FxHashMap;

/// What each signature returned before legalization, where that has changed.
pub(super) type Returns = FxHashMap<SigRef, Vec<Type>>;

/// The types that a value of type `ty` crosses as.
fn part_types(ty: Type) -> impl ExactSizeIterator<Item = Type> {
    if is_split(ty) {
        let count = ty.granule_bits() / GRANULE_BITS;
        iter::repeat_n(ty.with_lanes(ty.lanes() / count), count as usize)
    } else {
        iter::repeat_n(if is_legal(ty) { ty } else { ty.container() }, 1)
    }
}

/// Legalizes the signatures of the function and of all that it calls.
pub(super) fn legalize_signatures(func: &mut Function) -> Returns {
    legalize_signature(&mut func.signature);

    let mut operations = EntitySet::new();
    for callee in func.dfg.ext_funcs.values().filter(|callee| is_carrier(callee)) {
        operations.insert(callee.signature);
    }
    let mut returns = Returns::default();
    for (sig_ref, signature) in func.dfg.signatures.iter_mut() {
        if operations.contains(sig_ref) {
            continue;
        }
        let types = signature.returns.iter().map(|param| param.value_type);
        if !types.clone().all(is_legal) {
            returns.insert(sig_ref, types.collect());
        }
        legalize_signature(signature);
    }
    returns
}

fn legalize_signature(signature: &mut Signature) {
    let parts = |param: AbiParam| {
        part_types(param.value_type).map(move |value_type| AbiParam { value_type, ..param })
    };
    for params in [&mut signature.params, &mut signature.returns] {
        if !params.iter().all(|param| is_legal(param.value_type)) {
            *params = mem::take(params).into_iter().flat_map(parts).collect();
        }
    }
}

impl Legalizer<'_> {
    pub(super) fn legalize_block_params(&mut self, block: Block) {
        let dfg = &mut self.cursor.func.dfg;
        if dfg.block_param_types(block).all(is_legal) {
            return;
        }
        let params = dfg.block_params(block).to_vec();
        dfg.detach_block_params(block);
        for param in params {
            let dfg = &mut self.cursor.func.dfg;
            let ty = dfg.value_type(param);
            if is_legal(ty) {
                dfg.attach_block_param(block, param);
            } else {
                let parts: Vec<_> =
                    part_types(ty).map(|part| dfg.append_block_param(block, part)).collect();
                self.assemble(param, &parts);
            }
        }
    }

    /// Legalizes what a branch, call or return passes and receives.
    pub(super) fn legalize_boundary(&mut self, inst: Inst) {
        let opcode = self.dfg().insts[inst].opcode();
        if opcode.is_call() || opcode.is_return() {
            self.legalize_arguments(inst);
        }
        let returns = self.dfg().call_signature(inst).and_then(|sig| self.returns.get(&sig));
        let returns = returns.cloned();
        if opcode.is_branch() {
            self.legalize_destinations(inst, returns.as_deref());
        } else if returns.is_some() && !opcode.is_return() {
            self.legalize_results(inst);
        }
    }

    fn legalize_arguments(&mut self, inst: Inst) {
        let dfg = self.dfg();
        if dfg.inst_args(inst).iter().all(|&arg| is_legal(dfg.value_type(arg))) {
            return;
        }
        let args: Vec<_> = dfg.inst_args(inst).iter().flat_map(|&arg| self.parts(arg)).collect();
        let dfg = &mut self.cursor.func.dfg;
        if let InstructionData::Call { args: list, .. }
        | InstructionData::CallIndirect { args: list, .. }
        | InstructionData::TryCall { args: list, .. }
        | InstructionData::TryCallIndirect { args: list, .. }
        | InstructionData::MultiAry { args: list, .. } = &mut dfg.insts[inst]
        {
            *list = ValueList::from_slice(&args, &mut dfg.value_lists);
        }
    }

    fn legalize_results(&mut self, inst: Inst) {
        let dfg = &mut self.cursor.func.dfg;
        let old = dfg.inst_results(inst).to_vec();
        dfg.clear_results(inst);
        dfg.make_inst_results(inst, Type::default());
        let new = dfg.inst_results(inst).to_vec();

        let mut rest = &new[..];
        for value in old {
            let parts;
            (parts, rest) = rest.split_at(part_types(self.dfg().value_type(value)).len());
            self.assemble(value, parts);
        }
    }

    /// `returns` is what a `try_call` returned, if that has changed.
    fn legalize_destinations(&mut self, inst: Inst, returns: Option<&[Type]>) {
        let dfg = self.dfg();
        if returns.is_none() && dfg.inst_values(inst).all(|value| is_legal(dfg.value_type(value))) {
            return;
        }
        let calls = dfg.insts[inst].branch_destination(&dfg.jump_tables, &dfg.exception_tables);
        let legal_args = |call: &BlockCall| -> Vec<BlockArg> {
            call.args(&dfg.value_lists).flat_map(|arg| self.block_args(arg, returns)).collect()
        };
        let args: Vec<_> = calls.iter().map(legal_args).collect();

        let dfg = &mut self.cursor.func.dfg;
        let calls =
            dfg.insts[inst].branch_destination_mut(&mut dfg.jump_tables, &mut dfg.exception_tables);
        for (call, args) in calls.iter_mut().zip(args) {
            *call = BlockCall::new(call.block(&dfg.value_lists), args, &mut dfg.value_lists);
        }
    }

    fn block_args(&self, arg: BlockArg, returns: Option<&[Type]>) -> Vec<BlockArg> {
        match (arg, returns) {
            (BlockArg::Value(value), _) => self.parts(value).into_iter().map(Into::into).collect(),
            (BlockArg::TryCallRet(index), Some(returns)) => {
                let count = |&ty: &Type| part_types(ty).len() as u32;
                let first: u32 = returns[..index as usize].iter().map(count).sum();
                (first..first + count(&returns[index as usize])).map(BlockArg::TryCallRet).collect()
            }
            _ => vec![arg],
        }
    }

    /// The legal values that a value stands for.
    fn parts(&self, value: Value) -> Vec<Value> {
        if is_legal(self.dfg().value_type(value)) {
            return vec![value];
        }
        let stand_in = self.dfg().value_def_of(value).expect("its definition has been visited");
        stand_in.node.operands().into_iter().flat_map(|part| self.parts(part)).collect()
    }

    /// Makes a detached value stand for its parts.
    fn assemble(&mut self, value: Value, parts: &[Value]) {
        let whole = self.joined(self.dfg().value_type(value), parts);
        self.cursor.func.dfg.change_to_alias(value, whole);
    }

    fn joined(&mut self, ty: Type, parts: &[Value]) -> Value {
        let node = match *parts {
            [part] if is_legal(ty) => return part,
            [container] => Node::Unary { op: Op::Ireduce, a: container },
            _ => {
                let half = ty.with_lanes(ty.lanes() / 2);
                let (low, high) = parts.split_at(parts.len() / 2);
                Node::Binary {
                    op: Op::Concat,
                    a: self.joined(half, low),
                    b: self.joined(half, high),
                }
            }
        };
        self.stand_ins(Def::new(ty, node))[0]
    }
}
