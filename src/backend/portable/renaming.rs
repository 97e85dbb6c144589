//! Changing the types of a function's values.

use cranelift_codegen::entity::SecondaryMap;
use cranelift_codegen::ir::{DataFlowGraph, Function, Inst, Type, Value};
use cranelift_codegen::packed_option::PackedOption;

/// The new value for each old one. A value's type cannot change, so the value has to.
#[derive(Default)]
pub(super) struct Renaming(SecondaryMap<Value, PackedOption<Value>>);

impl Renaming {
    /// Retypes every signature and block parameter.
    pub fn with_new_boundaries(func: &mut Function, retype: fn(Type) -> Type) -> Self {
        func.dfg.resolve_all_aliases();
        let func = &mut func.stencil;
        for signature in func.dfg.signatures.values_mut().chain([&mut func.signature]) {
            for param in signature.params.iter_mut().chain(&mut signature.returns) {
                param.value_type = retype(param.value_type);
            }
        }

        let mut renaming = Self::default();
        for block in func.layout.blocks() {
            for position in 0..func.dfg.num_block_params(block) {
                let old = func.dfg.block_params(block)[position];
                let ty = func.dfg.value_type(old);
                if retype(ty) != ty {
                    renaming.0[old] = func.dfg.replace_block_param(old, retype(ty)).into();
                }
            }
        }
        renaming
    }

    pub fn retype_results(
        &mut self,
        dfg: &mut DataFlowGraph,
        inst: Inst,
        retype: fn(Type) -> Type,
    ) {
        for position in 0..dfg.inst_results(inst).len() {
            let old = dfg.inst_results(inst)[position];
            let ty = dfg.value_type(old);
            if retype(ty) != ty {
                self.0[old] = dfg.replace_result(old, retype(ty)).into();
            }
        }
    }

    /// Retypes an instruction whose operands have been renamed.
    pub fn retype_instruction(
        &mut self,
        dfg: &mut DataFlowGraph,
        inst: Inst,
        retype: fn(Type) -> Type,
    ) {
        dfg.map_inst_values(inst, |value| self.get(value));
        self.retype_results(dfg, inst, retype);
    }

    pub fn set(&mut self, old: Value, new: Value) {
        self.0[old] = new.into();
    }

    pub fn get(&self, value: Value) -> Value {
        self.0[value].expand().unwrap_or(value)
    }
}
