//! Stock instructions that no rule lowers become calls to helpers that Cranelift compiles.
//!
//! A helper takes one pointer, to a buffer with a 16-byte cell for each operand. It loads them,
//! runs the instruction and stores the results in the same cells. Memory spares it the rules
//! that conventions have for `i128`, `f128` and several results.

use super::beside_vectors;
use super::calls::part_type;
use super::{Call, Callee, Inst, Location, Lower, Passing, Place, Regs, Selector};
use crate::backend::refusals::check_stock_has;
use crate::error::{Error, Result};
use cranelift_codegen::cursor::{Cursor, FuncCursor};
use cranelift_codegen::ir::{
    self, AbiParam, ExternalName, Function, GlobalValueData, InstBuilder, InstBuilderBase,
    InstructionData, MemFlagsData, Opcode, Signature, UserFuncName, types,
};
use cranelift_codegen::isa::CallConv;
use regalloc2::Operand;

const CELL_BYTES: u32 = 16;

/// The helpers of one function.
#[derive(Default)]
pub(super) struct Helpers {
    pub functions: Vec<Function>,
}

impl Helpers {
    /// Numbers `helper`, sharing it with a recent one that is the same.
    fn add(&mut self, helper: Function) -> usize {
        const RECENT: usize = 32;
        let mut recent = self.functions.iter().enumerate().rev().take(RECENT);
        recent.find(|(_, known)| **known == helper).map(|(index, _)| index).unwrap_or_else(|| {
            self.functions.push(helper);
            self.functions.len() - 1
        })
    }
}

impl<S: Selector> Lower<'_, S> {
    /// Lowers the current instruction as a call to a helper.
    pub(super) fn outline(&mut self) -> Result<Regs> {
        let dfg = &self.func.dfg;
        check_stock_has(dfg, self.current, self.request.machine.architecture)?;
        let helper = helper(self.func, self.current)?;
        let convention = S::convention(&helper.signature, self.request)?;
        let [Passing::Direct(Location::Register(pointer))] = convention.params[..] else {
            return Err(Error::internal("a helper's parameter is not in a register"));
        };
        let place =
            |cell: usize, part: usize| Place::Outgoing(cell as u32 * CELL_BYTES + part as u32 * 8);

        let (operands, results) = (dfg.inst_args(self.current), dfg.inst_results(self.current));
        for (cell, &operand) in operands.iter().enumerate() {
            for (part, reg) in self.regs(operand).into_iter().enumerate() {
                self.store(reg, part_type(dfg.value_type(operand)), place(cell, part), None);
            }
        }

        let buffer = Operand::reg_fixed_use(self.address(place(0, 0)).vreg(), pointer);
        let bytes = operands.len().max(results.len()) as u32 * CELL_BYTES;
        let callee = Callee::Helper(self.helpers.add(helper));
        let call = Call { callee, clobbers: convention.clobbers, passes_scalable: false };
        self.emit_call(call, bytes, vec![buffer]);

        let mut regs = Regs::new();
        for (cell, &result) in results.iter().enumerate() {
            let ty = dfg.value_type(result);
            for part in 0..(ty.bits() / part_type(ty).bits()) as usize {
                let reg = self.temp(self.class(ty));
                self.emit(
                    Inst::Load(part_type(ty), place(cell, part)),
                    [reg.operand(Operand::reg_def)],
                );
                regs.push(reg);
            }
        }
        Ok(regs)
    }
}

/// A function that does what `inst` does.
fn helper(func: &Function, inst: ir::Inst) -> Result<Function> {
    let mut signature = Signature::new(CallConv::SystemV);
    signature.params.push(AbiParam::new(types::I64));
    let mut helper = Function::with_name_signature(UserFuncName::default(), signature);
    let mut data = copy_entities(func, inst, &mut helper)?;

    let block = helper.dfg.make_block();
    let buffer = helper.dfg.append_block_param(block, types::I64);
    let mut cursor = FuncCursor::new(&mut helper);
    cursor.insert_block(block);
    let opcode = data.opcode();
    if opcode.can_trap() || opcode.can_load() || opcode.can_store() {
        cursor.set_srcloc(func.srcloc(inst));
    }

    let flags = MemFlagsData::trusted();
    let offset = |cell: usize| cell as i32 * CELL_BYTES as i32;
    let mut no_lists = ir::ValueListPool::new();
    for (cell, operand) in data.arguments_mut(&mut no_lists).iter_mut().enumerate() {
        *operand = cursor.ins().load(func.dfg.value_type(*operand), flags, buffer, offset(cell));
    }
    let (copy, dfg) = cursor.ins().build(data, func.dfg.ctrl_typevar(inst));
    for (cell, result) in dfg.inst_results(copy).to_vec().into_iter().enumerate() {
        cursor.ins().store(flags, result, buffer, offset(cell));
    }
    cursor.ins().return_(&[]);
    Ok(helper)
}

/// The data of `inst`, with whatever it names besides values declared in `helper`.
fn copy_entities(
    func: &Function,
    inst: ir::Inst,
    helper: &mut Function,
) -> Result<InstructionData> {
    let mut data = func.dfg.insts[inst];
    let opcode = data.opcode();
    if let Some(flags) = data.memflags_mut() {
        let plain = func.dfg.mem_flags[*flags].with_alias_region(None);
        *flags = helper.dfg.mem_flags.insert_unchecked(plain);
    }
    match &mut data {
        InstructionData::UnaryConst { constant_handle, .. } => {
            *constant_handle =
                helper.dfg.constants.insert(func.dfg.constants.get(*constant_handle).clone());
        }
        InstructionData::Shuffle { imm, .. } => {
            *imm = helper.dfg.immediates.push(func.dfg.immediates[*imm].clone());
        }
        InstructionData::UnaryGlobalValue { global_value, .. } => {
            let mut value = func.global_values[*global_value].clone();
            if let GlobalValueData::Symbol { name: ExternalName::User(name), .. } = &mut value {
                *name = helper
                    .declare_imported_user_function(func.params.user_named_funcs()[*name].clone());
            }
            *global_value = helper.create_global_value(value);
        }
        InstructionData::DynamicStackAddr { .. }
        | InstructionData::ExceptionHandlerAddress { .. } => {
            return Err(beside_vectors(format_args!("`{opcode}`")));
        }
        // These mean something else in another frame, or under other flags.
        _ if matches!(
            opcode,
            Opcode::StackSwitch
                | Opcode::GetReturnAddress
                | Opcode::GetPinnedReg
                | Opcode::SetPinnedReg
        ) =>
        {
            return Err(beside_vectors(format_args!("`{opcode}`")));
        }
        _ => {}
    }
    Ok(data)
}
