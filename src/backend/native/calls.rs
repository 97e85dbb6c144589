//! Lowering of parameters, returns and calls, given their [`Convention`].

use super::beside_vectors;
use super::vcode::Call;
use super::{Callee, Convention, Inst, Location, Lower, Passing, Place, Reg, Regs, Selector};
use crate::error::Result;
use crate::ir::{Signedness, VectorType};
use cranelift_codegen::ir::{
    AbiParam, ArgumentExtension, ArgumentPurpose, Block, InstructionData, Type, Value, types,
};
use regalloc2::{Operand, PReg};
use smallvec::smallvec;

/// The type of each register of a value.
pub(super) fn part_type(ty: Type) -> Type {
    if ty == types::I128 { types::I64 } else { ty }
}

fn fixed_use(reg: Reg, register: PReg) -> Operand {
    Operand::reg_fixed_use(reg.vreg(), register)
}

fn fixed_def(reg: Reg, register: PReg) -> Operand {
    Operand::reg_fixed_def(reg.vreg(), register)
}

impl<S: Selector> Lower<'_, S> {
    /// Defines the entry block's parameters.
    pub(super) fn parameters(&mut self, entry: Block, convention: &Convention) {
        let mut in_registers = Vec::new();
        let mut in_memory = Vec::new();
        if let (Some(reg), Some((register, _))) = (self.return_area, convention.return_area) {
            in_registers.push(fixed_def(reg, register));
        }
        for (&param, &passing) in self.func.dfg.block_params(entry).iter().zip(&convention.params) {
            let mut regs = self.regs(param);
            let mut ty = self.func.dfg.value_type(param);
            let mut dereference = None;
            if let Passing::Reference(..) = passing {
                let pointer = self.temp(self.class(types::I64));
                dereference = Some((regs[0], ty, Place::Pointer(0), Some(pointer)));
                (regs, ty) = (smallvec![pointer], types::I64);
            }
            for (reg, location) in regs.into_iter().zip(passing.locations()) {
                match location {
                    Location::Register(register) => in_registers.push(fixed_def(reg, register)),
                    Location::Memory(offset) => {
                        self.locals.needs_frame_pointer = true;
                        in_memory.push((reg, part_type(ty), Place::Incoming(offset), None));
                    }
                }
            }
            in_memory.extend(dereference);
        }

        self.emit(Inst::Parameters, in_registers);
        for (reg, ty, place, base) in in_memory {
            let base = base.map(|base| base.operand(Operand::reg_use));
            self.emit(
                Inst::Load(ty, place),
                [reg.operand(Operand::reg_def)].into_iter().chain(base),
            );
        }
    }

    /// Lowers the current instruction, a `return`.
    pub(super) fn ret(&mut self, convention: &Convention) {
        let func = self.func;
        let mut operands = Vec::new();
        let results = func.dfg.inst_args(self.current).iter().zip(&func.signature.returns);
        for ((&value, abi), passing) in results.zip(&convention.results) {
            let (regs, ty) = self.outgoing(value, abi);
            for (reg, location) in regs.into_iter().zip(passing.locations()) {
                match location {
                    Location::Register(register) => operands.push(fixed_use(reg, register)),
                    Location::Memory(offset) => {
                        self.store(reg, ty, Place::Pointer(offset), self.return_area)
                    }
                }
            }
        }
        let struct_return = func.special_param(ArgumentPurpose::StructReturn);
        if let (Some(value), Some(register)) = (struct_return, convention.struct_return) {
            operands.push(fixed_use(self.reg(value), register));
        }
        self.emit(Inst::Return, operands);
    }

    /// Lowers the current instruction, a `call` or `call_indirect`.
    pub(super) fn call(&mut self) -> Result<Regs> {
        let dfg = &self.func.dfg;
        if dfg.user_stack_map_entries(self.current).is_some_and(|entries| !entries.is_empty()) {
            return Err(beside_vectors("a stack map"));
        }
        let signature = dfg.call_signature(self.current).expect("a call has a signature");
        let signature = &dfg.signatures[signature];
        let convention = Convention::of::<S>(signature, self.request)?;

        let (callee, address) = match dfg.insts[self.current] {
            InstructionData::Call { func_ref, .. } => match &dfg.ext_funcs[func_ref] {
                callee if callee.patchable => return Err(beside_vectors("a patchable call")),
                callee if callee.colocated => (Callee::Near(callee.name.clone()), None),
                callee => (Callee::Register, Some(self.symbol(&callee.name, 0, false))),
            },
            _ => (Callee::Register, Some(self.reg(dfg.inst_args(self.current)[0]))),
        };
        let mut operands = Vec::from_iter(address.map(|reg| reg.operand(Operand::reg_use)));

        // Copies of arguments and the return area lie above the stack arguments.
        let mut top = convention.stack_bytes;
        let mut reserve = |bytes: u32| {
            let offset = top.next_multiple_of(convention.stack_alignment);
            top = offset + bytes;
            offset
        };

        let arguments = dfg.inst_variable_args(self.current).iter().zip(&signature.params);
        for ((&value, abi), &passing) in arguments.zip(&convention.params) {
            let (mut regs, mut ty) = self.outgoing(value, abi);
            if let Passing::Reference(_, bytes) = passing {
                let copy = Place::Outgoing(reserve(bytes));
                self.store(regs[0], ty, copy, None);
                (regs, ty) = (smallvec![self.address(copy)], types::I64);
            }
            for (reg, location) in regs.into_iter().zip(passing.locations()) {
                match location {
                    Location::Register(register) => operands.push(fixed_use(reg, register)),
                    Location::Memory(offset) => self.store(reg, ty, Place::Outgoing(offset), None),
                }
            }
        }
        let mut return_area = 0;
        if let Some((register, bytes)) = convention.return_area {
            return_area = reserve(bytes);
            operands.push(fixed_use(self.address(Place::Outgoing(return_area)), register));
        }

        let mut results = Regs::new();
        let mut in_memory = Vec::new();
        for (abi, passing) in signature.returns.iter().zip(&convention.results) {
            for location in passing.locations() {
                let reg = self.temp(self.class(abi.value_type));
                results.push(reg);
                match location {
                    Location::Register(register) => operands.push(fixed_def(reg, register)),
                    Location::Memory(offset) => in_memory.push((reg, abi.value_type, offset)),
                }
            }
        }

        self.locals.alignment = self.locals.alignment.max(convention.stack_alignment);
        let passes_scalable = signature.params.iter().any(|abi| abi.value_type.is_scalable());
        let call = Call { callee, clobbers: convention.clobbers, passes_scalable };
        self.emit_call(call, top, operands);
        for (reg, ty, offset) in in_memory {
            let place = Place::Outgoing(return_area + offset);
            self.emit(Inst::Load(part_type(ty), place), [reg.operand(Operand::reg_def)]);
        }
        Ok(results)
    }

    /// Emits a call that uses `outgoing_bytes` above the stack pointer.
    pub(super) fn emit_call(&mut self, call: Call, outgoing_bytes: u32, operands: Vec<Operand>) {
        self.locals.outgoing_bytes = self.locals.outgoing_bytes.max(outgoing_bytes);
        self.resume_source();
        self.emit(Inst::Call(Box::new(call)), operands);
    }

    /// The registers of an argument or result, extended as `abi` asks, and the type of each.
    fn outgoing(&mut self, value: Value, abi: &AbiParam) -> (Regs, Type) {
        let sign = match abi.extension {
            ArgumentExtension::None => None,
            ArgumentExtension::Uext => Some(Signedness::Unsigned),
            ArgumentExtension::Sext => Some(Signedness::Signed),
        };
        match sign.filter(|_| abi.value_type.is_int() && abi.value_type.bits() < 64) {
            Some(sign) => (smallvec![S::extend(self, value, sign)], types::I64),
            None => (self.fresh_if_cheap(value), part_type(abi.value_type)),
        }
    }

    pub(super) fn store(&mut self, reg: Reg, ty: Type, place: Place, base: Option<Reg>) {
        let operands = [reg].into_iter().chain(base).map(|reg| reg.operand(Operand::reg_use));
        self.emit(Inst::Store(ty, place), operands);
    }
}
