//! From the names that a function uses to the declarations of a module.

use super::ScalableModule;
use crate::backend::HELPER_NAMESPACE;
use crate::ir::is_carrier;
use crate::{Error, Relocation, Symbol};
use core::fmt::Display;
use cranelift_codegen::ir::{
    ExternalName, Function, GlobalValueData, InstructionData, Signature, UserExternalName,
    UserFuncName,
};
use cranelift_module::{
    FuncId, FuncOrDataId, Linkage, Module, ModuleReloc, ModuleRelocTarget, ModuleResult,
};

impl<M: Module> ScalableModule<M> {
    /// Declares each `%name` that a parsed function refers to, as an import unless the module
    /// knows the name already, and makes the function refer to those declarations.
    ///
    /// A function that was built with `declare_func_in_func` has no need of this.
    ///
    /// # Errors
    ///
    /// Fails if the inner module refuses a name.
    pub fn declare_names_in_func(&mut self, func: &mut Function) -> ModuleResult<()> {
        let Function { stencil, params, .. } = func;
        let mut bind = |name: &mut ExternalName, signature: Option<&Signature>, is_tls| {
            let ExternalName::TestCase(text) = &name else { return Ok(()) };
            let text = String::from_utf8_lossy(text.raw());
            let id = match (self.get_name(&text), signature) {
                (Some(id), _) => id,
                (None, Some(signature)) => {
                    FuncOrDataId::Func(self.declare_function(&text, Linkage::Import, signature)?)
                }
                (None, None) => {
                    FuncOrDataId::Data(self.declare_data(&text, Linkage::Import, true, is_tls)?)
                }
            };
            *name = ExternalName::user(params.ensure_user_func_name(user_name(id)));
            ModuleResult::Ok(())
        };
        for callee in stencil.dfg.ext_funcs.values_mut().filter(|callee| !is_carrier(callee)) {
            // The parser fills gaps in the numbering with callees that have no signature.
            if let Some(signature) = stencil.dfg.signatures.get(callee.signature) {
                bind(&mut callee.name, Some(signature), false)?;
            }
        }
        stencil.global_values.values_mut().try_for_each(|value| match value {
            GlobalValueData::Symbol { name, tls, .. } => bind(name, None, *tls),
            _ => Ok(()),
        })
    }
}

/// The name by which CLIF refers to a declaration.
fn user_name(id: FuncOrDataId) -> UserExternalName {
    match id {
        FuncOrDataId::Func(id) => UserExternalName::new(0, id.as_u32()),
        FuncOrDataId::Data(id) => UserExternalName::new(1, id.as_u32()),
    }
}

/// Refuses a reference by `%name`, on which a module would panic.
pub(super) fn check_names(func: &Function) -> Result<(), Error> {
    for inst in func.layout.blocks().flat_map(|block| func.layout.block_insts(block)) {
        let name = match func.dfg.insts[inst] {
            InstructionData::Call { func_ref, .. }
            | InstructionData::TryCall { func_ref, .. }
            | InstructionData::FuncAddr { func_ref, .. } => &func.dfg.ext_funcs[func_ref].name,
            InstructionData::UnaryGlobalValue { global_value, .. } => {
                let GlobalValueData::Symbol { name, .. } = &func.global_values[global_value] else {
                    continue;
                };
                name
            }
            _ => continue,
        };
        if let ExternalName::TestCase(name) = name {
            return Err(undeclared(name).at(inst).in_function(func));
        }
    }
    Ok(())
}

fn undeclared(name: impl Display) -> Error {
    Error::invalid(format!("{name} is not declared in the module"))
}

/// Makes `func` call its helpers by the names that the module gave them.
pub(super) fn bind_helpers(func: &mut Function, helpers: &[FuncId]) {
    for reference in func.params.user_named_funcs().keys() {
        let name = &func.params.user_named_funcs()[reference];
        if name.namespace == HELPER_NAMESPACE
            && let Some(id) = helpers.get(name.index as usize)
        {
            func.params.reset_user_func_name(reference, user_name(FuncOrDataId::Func(*id)));
        }
    }
}

/// A relocation of the function `id`, in the module's terms.
pub(super) fn module_reloc(
    reloc: &Relocation,
    id: FuncId,
    helpers: &[FuncId],
) -> Result<ModuleReloc, Error> {
    let name = match &reloc.symbol {
        Symbol::Named(UserFuncName::User(name)) => {
            ModuleRelocTarget::user(name.namespace, name.index)
        }
        Symbol::Named(name) => return Err(undeclared(name)),
        Symbol::LibCall(libcall) => ModuleRelocTarget::LibCall(*libcall),
        Symbol::Known(symbol) => ModuleRelocTarget::KnownSymbol(*symbol),
        Symbol::Offset(offset) => ModuleRelocTarget::FunctionOffset(id, *offset),
        Symbol::Helper(index) => match helpers.get(*index) {
            Some(&helper) => helper.into(),
            None => return Err(Error::invalid(format!("u{HELPER_NAMESPACE}:{index} is reserved"))),
        },
    };
    Ok(ModuleReloc { offset: reloc.offset, kind: reloc.kind, name, addend: reloc.addend })
}
