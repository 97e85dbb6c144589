//! Vector results that outnumber the return registers.
//!
//! Stock Cranelift refuses such a signature unless `enable_multi_ret_implicit_sret` is set. It
//! gains a last parameter instead, which points to 16 bytes for each vector that does not fit.

use cranelift_codegen::cursor::{Cursor, FuncCursor};
use cranelift_codegen::entity::SecondaryMap;
use cranelift_codegen::ir::types::I64;
use cranelift_codegen::ir::{
    AbiParam, BlockArg, Function, Inst, InstBuilder, InstructionData, MemFlagsData, Opcode,
    Signature, StackSlotData, StackSlotKind, Value,
};
use cranelift_codegen::isa::CallConv;
use target_lexicon::Architecture;

const VECTOR_BYTES: i32 = 16;

/// Where each result of a signature goes: its offset in memory, or `None` for a register.
/// Empty if all go in registers.
type Places = Vec<Option<i32>>;

pub(super) fn return_through_memory(func: &mut Function, architecture: Architecture) {
    let own = move_results(&mut func.signature, architecture);
    let mut callees = SecondaryMap::new();
    for (sig_ref, signature) in func.dfg.signatures.iter_mut() {
        callees[sig_ref] = move_results(signature, architecture);
    }
    if own.is_empty() && callees.values().all(Places::is_empty) {
        return;
    }

    let entry = func.layout.entry_block().filter(|_| !own.is_empty());
    let own_area = entry.map(|entry| func.dfg.append_block_param(entry, I64));
    for inst in super::instructions(func).collect::<Vec<_>>() {
        let opcode = func.dfg.insts[inst].opcode();
        let callee = func.dfg.call_signature(inst).map(|sig_ref| &callees[sig_ref]);
        match (own_area, callee.filter(|places| !places.is_empty())) {
            (Some(area), None) if opcode == Opcode::Return => store_results(func, inst, &own, area),
            (Some(area), Some(_)) if opcode.is_return() => append_argument(func, inst, area),
            (_, Some(places)) if opcode.is_branch() => load_on_normal_return(func, inst, places),
            (_, Some(places)) => load_results(func, inst, places),
            _ => {}
        }
    }
}

/// How many registers return floats and vectors.
fn return_registers(architecture: Architecture, call_conv: CallConv) -> usize {
    match (architecture, call_conv) {
        (Architecture::X86_64, CallConv::Tail) => 8,
        (Architecture::X86_64, CallConv::WindowsFastcall | CallConv::Winch) => 1,
        (Architecture::X86_64, _) => 2,
        (Architecture::Riscv64(_), _) => 0,
        _ => 8,
    }
}

fn move_results(signature: &mut Signature, architecture: Architecture) -> Places {
    let floats = signature.returns.iter().filter(|result| result.value_type.is_float()).count();
    let registers = return_registers(architecture, signature.call_conv).saturating_sub(floats);
    let mut vectors = 0usize;
    let place = |result: &AbiParam| {
        vectors += usize::from(result.value_type.is_vector());
        let index = vectors.checked_sub(registers + 1).filter(|_| result.value_type.is_vector())?;
        Some(index as i32 * VECTOR_BYTES)
    };
    let places: Places = signature.returns.iter().map(place).collect();
    if places.iter().all(Option::is_none) {
        return Places::new();
    }
    let mut in_register = places.iter().map(Option::is_none);
    signature.returns.retain(|_| in_register.next() == Some(true));
    signature.params.push(AbiParam::new(I64));
    places
}

fn append_argument(func: &mut Function, call: Inst, argument: Value) {
    let dfg = &mut func.dfg;
    if let InstructionData::Call { args, .. }
    | InstructionData::CallIndirect { args, .. }
    | InstructionData::TryCall { args, .. }
    | InstructionData::TryCallIndirect { args, .. } = &mut dfg.insts[call]
    {
        args.push(argument, &mut dfg.value_lists);
    }
}

fn store_results(func: &mut Function, ret: Inst, places: &Places, area: Value) {
    let results = func.dfg.inst_args(ret).to_vec();
    let mut cursor = FuncCursor::new(func).at_inst(ret);
    let mut in_registers = Vec::new();
    for (result, place) in results.into_iter().zip(places) {
        match *place {
            Some(offset) => _ = cursor.ins().store(MemFlagsData::trusted(), result, area, offset),
            None => in_registers.push(result),
        }
    }
    func.replace(ret).return_(&in_registers);
}

/// Gives a call room for its results.
fn pass_area(func: &mut Function, call: Inst, places: &Places) -> Value {
    let size = places.iter().flatten().count() as u32 * VECTOR_BYTES as u32;
    let slot =
        func.create_sized_stack_slot(StackSlotData::new(StackSlotKind::ExplicitSlot, size, 4));
    let area = FuncCursor::new(func).at_inst(call).ins().stack_addr(I64, slot, 0);
    append_argument(func, call, area);
    area
}

fn load_results(func: &mut Function, call: Inst, places: &Places) {
    let area = pass_area(func, call, places);
    let results = func.dfg.inst_results(call).to_vec();
    func.dfg.clear_results(call);
    let in_registers = results.iter().zip(places).filter(|(_, place)| place.is_none());
    func.dfg.make_inst_results_reusing(call, I64, in_registers.map(|(&result, _)| Some(result)));

    let mut cursor = FuncCursor::new(func).after_inst(call);
    for (result, place) in results.into_iter().zip(places) {
        if let Some(offset) = *place {
            let ty = cursor.func.dfg.value_type(result);
            cursor.ins().with_result(result).load(ty, MemFlagsData::trusted(), area, offset);
        }
    }
}

/// The results of a `try_call` are arguments of its destination, so a new block loads them.
fn load_on_normal_return(func: &mut Function, call: Inst, places: &Places) {
    let area = pass_area(func, call, places);
    let table = func.dfg.insts[call].exception_table().expect("a call that branches has a table");
    let normal = *func.dfg.exception_tables[table].normal_return();
    let destination = normal.block(&func.dfg.value_lists);
    let types = func.dfg.block_param_types(destination);
    let args: Vec<_> = normal.args(&func.dfg.value_lists).zip(types).collect();

    let landing = func.dfg.make_block();
    func.layout.append_block(landing);
    let mut cursor = FuncCursor::new(func).at_bottom(landing);
    let mut passed = Vec::new();
    let mut receive = |(arg, ty)| {
        let BlockArg::TryCallRet(index) = arg else { return arg };
        BlockArg::Value(match places[index as usize] {
            Some(offset) => cursor.ins().load(ty, MemFlagsData::trusted(), area, offset),
            None => {
                let moved = places[..index as usize].iter().flatten().count();
                passed.push(BlockArg::TryCallRet(index - moved as u32));
                cursor.func.dfg.append_block_param(landing, ty)
            }
        })
    };
    let args: Vec<_> = args.into_iter().map(&mut receive).collect();
    cursor.ins().jump(destination, &args);
    *func.dfg.exception_tables[table].normal_return_mut() = func.dfg.block_call(landing, &passed);
}
