//! Puts a vector loop into a function of its own, so that its caller stays plain CLIF.
//!
//! The helper takes the loop's inputs, writes the values that it goes on with to a buffer in the
//! caller's frame, and returns whether they are for the loop's exit rather than its header.

use super::writer::{Inputs, Writer};
use super::{Emitter, Exits};
use crate::backend::{check_signature, helper_name};
use crate::ir::{Node, Op, VectorType, View};
use crate::target::Machine;
use crate::vectorize::graph::Expr;
use crate::vectorize::plan::Plan;
use cranelift_codegen::ir::types::{F128, I8, I64, I128};
use cranelift_codegen::ir::{
    AbiParam, Block, ExtFuncData, ExternalName, Function, Inst, InstBuilder, MemFlagsData, Opcode,
    Signature, StackSlotData, StackSlotKind, Type, UserFuncName,
};
use cranelift_codegen::isa::CallConv;

/// The room for each value in the buffer.
const SLOT_BYTES: u32 = 16;

/// Whether `func` holds something that our back ends refuse, or compile only slowly.
pub(crate) fn prefers_stock(func: &Function, machine: &Machine) -> bool {
    let is_foreign = |signature: &Signature| check_signature(signature, machine).is_err();
    let dfg = &func.dfg;
    let is_rare = |inst: Inst| {
        use Opcode::*;
        let opcode = dfg.insts[inst].opcode();
        let types =
            || dfg.inst_args(inst).iter().chain(dfg.inst_results(inst)).map(|&v| dfg.value_type(v));
        let is_rare_simd = || {
            types().any(|ty| ty.is_known_vector())
                && matches!(dfg.def(inst).node, Node::Other { .. })
                && Op::from_stock(opcode).is_none()
                && !(opcode.is_terminator() || opcode.is_call() || opcode == Vconst)
        };
        matches!(opcode, TryCall | TryCallIndirect | ReturnCall | ReturnCallIndirect | StackSwitch)
            || matches!(opcode, AtomicRmw | AtomicCas | AtomicLoad | AtomicStore | Fence | TlsValue)
            || dfg.user_stack_map_entries(inst).is_some()
            || types().any(|ty| matches!(ty, I128 | F128))
            || is_rare_simd()
    };
    is_foreign(&func.signature)
        || dfg.signatures.values().any(is_foreign)
        || func.stack_limit.is_some()
        || !func.debug_tags.is_empty()
        || func.layout.blocks().flat_map(|block| func.layout.block_insts(block)).any(is_rare)
}

/// Writes the call to helper number `index`, and gives that helper.
pub(super) fn outline(
    caller: &mut Writer,
    plan: &Plan,
    machine: &Machine,
    exits: Exits,
    index: usize,
) -> Function {
    let types_of = |block: Block| caller.func.dfg.block_param_types(block).collect::<Vec<_>>();
    let (resumed, left) = (types_of(exits.resume), exits.leave.map(types_of));
    let (mut helper, inputs) = build(caller, plan, machine, exits, &resumed, left.as_deref());
    helper.name = UserFuncName::User(helper_name(index));

    // A short loop is not worth the call.
    let bypass = caller.admit(plan, exits);

    let bytes = resumed.len().max(left.as_ref().map_or(0, Vec::len)) as u32 * SLOT_BYTES;
    let slot = StackSlotData::new(StackSlotKind::ExplicitSlot, bytes, SLOT_BYTES.ilog2() as u8);
    let slot = caller.func.create_sized_stack_slot(slot);
    let name = ExternalName::user(caller.func.declare_imported_user_function(helper_name(index)));
    let signature = caller.func.import_signature(helper.signature.clone());
    let callee = ExtFuncData { name, signature, colocated: true, patchable: false };
    let callee = caller.func.import_function(callee);

    let buffer = caller.cursor().ins().stack_addr(I64, slot, 0);
    let inputs = inputs.into_iter().map(|input| caller.invariant(input));
    let arguments: Vec<_> = [buffer].into_iter().chain(inputs).collect();
    let call = caller.cursor().ins().call(callee, &arguments);
    let has_left = caller.func.dfg.first_result(call);

    let go_on = |caller: &mut Writer, target: Block, types: &[Type]| {
        let load =
            |(&ty, offset)| caller.cursor().ins().load(ty, MemFlagsData::trusted(), buffer, offset);
        let values: Vec<_> = types.iter().zip(offsets()).map(load).collect();
        caller.jump((target, &values));
    };
    if let Some((leave, types)) = exits.leave.zip(left) {
        let resumes = caller.new_block([]);
        caller.proceed_if(has_left, (resumes, &[]));
        go_on(caller, leave, &types);
        caller.switch_to(resumes);
    }
    go_on(caller, exits.resume, &resumed);
    caller.close(bypass, exits.resume);
    helper
}

fn offsets() -> impl Iterator<Item = i32> {
    (0..).step_by(SLOT_BYTES as usize)
}

/// The helper, and the inputs that it takes after the buffer's address.
fn build(
    caller: &mut Writer,
    plan: &Plan,
    machine: &Machine,
    exits: Exits,
    resumed: &[Type],
    left: Option<&[Type]>,
) -> (Function, Vec<Expr>) {
    let (source, mut helper) = (caller.source, Function::new());
    helper.signature = Signature {
        params: vec![AbiParam::new(I64)],
        returns: vec![AbiParam::new(I8)],
        call_conv: CallConv::Fast,
    };
    helper.dfg.alias_regions = source.dfg.alias_regions.clone();
    let entry = helper.dfg.make_block();
    helper.layout.append_block(entry);
    let buffer = helper.dfg.append_block_param(entry, I64);

    let inputs = Inputs::Parameters(Vec::new());
    let mut out = Writer::new(&mut helper, caller.graph, source, inputs, entry, caller.width);
    let resume = out.new_block(resumed.iter().copied());
    let leave = left.map(|types| out.new_block(types.iter().copied()));
    let mut emitter =
        Emitter::new(out, plan, machine, Exits { resume, next: None, leave, ..exits });
    emitter.run();

    let mut out = emitter.out;
    for (has_left, block) in (0..).zip([resume].into_iter().chain(leave)) {
        for (value, offset) in out.switch_to(block).into_iter().zip(offsets()) {
            out.cursor().ins().store(MemFlagsData::trusted(), value, buffer, offset);
        }
        let has_left = out.int(I8, has_left);
        out.cursor().ins().return_(&[has_left]);
    }
    let Inputs::Parameters(inputs) = out.inputs else {
        unreachable!("it was made with parameters")
    };
    (helper, inputs)
}
