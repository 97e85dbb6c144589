//! The module wrapper.

#[cfg(feature = "object")]
mod object;

use crate::backend::HELPER_NAMESPACE;
use crate::compiler::{Body, Lowered, has_vectors, stock, with_function};
use crate::ir::is_carrier;
use crate::{CompiledFunction, Compiler, Error, Options, Record, Relocation, Symbol, Target};
use core::fmt::Display;
use cranelift_codegen::control::ControlPlane;
use cranelift_codegen::entity::SecondaryMap;
use cranelift_codegen::ir::{
    self, ExternalName, Function, GlobalValueData, InstructionData, Signature, UserExternalName,
    UserFuncName,
};
use cranelift_codegen::isa::{IsaBuilder, OwnedTargetIsa, TargetIsa};
use cranelift_codegen::{CodegenError, Context};
use cranelift_module::{
    DataDescription, DataId, FuncId, FuncOrDataId, Linkage, Module, ModuleDeclarations,
    ModuleError, ModuleReloc, ModuleRelocTarget, ModuleResult,
};

/// Wraps a [`Module`], so that its functions may use scalable vectors and have their loops
/// vectorized.
///
/// A function with nothing of ours to do goes to the inner module as it is. Any other that
/// fails to compile gives a [`ModuleError::Backend`] that holds an [`Error`], and leaves both
/// the function and the module as usable as they were.
pub struct ScalableModule<M> {
    compiler: Compiler,
    definitions: Definitions<M>,
}

/// The inner module, and what we know of the functions in it.
struct Definitions<M> {
    module: M,
    functions: SecondaryMap<FuncId, Option<Definition>>,
}

#[derive(Clone)]
struct Definition {
    record: Record,
    helpers: Vec<FuncId>,
    /// Whether the inner module did the compiling, and so knows more than the bytes.
    #[cfg_attr(not(feature = "object"), expect(dead_code, reason = "only objects care"))]
    is_inner: bool,
}

impl<M: Module> ScalableModule<M> {
    /// Wraps `module`.
    ///
    /// # Errors
    ///
    /// Fails if the target does not fit the module's ISA, or an option is out of range.
    pub fn new(module: M, options: Options) -> Result<Self, Error> {
        let compiler = Compiler::new(copy_isa(module.isa())?, options)?;
        Ok(Self { compiler, definitions: Definitions { module, functions: SecondaryMap::new() } })
    }

    /// The target in use, which is never [`Target::Native`].
    pub fn target(&self) -> Target {
        self.compiler.target()
    }

    /// The options with which the next function will be compiled.
    pub fn options(&self) -> &Options {
        self.compiler.options()
    }

    /// Changes the options for the functions that are defined from now on.
    ///
    /// # Errors
    ///
    /// Fails if an option is out of range or the target is another one: all the functions of a
    /// module share one `vscale` and one way of passing vectors.
    pub fn set_options(&mut self, options: Options) -> Result<(), Error> {
        let compiler = self.compiler.with_options(options)?;
        let (old, new) = (self.target(), compiler.target());
        if new != old {
            let cause = format!("the module's target is {old} and cannot change to {new}");
            return Err(Error::unsupported(cause));
        }
        self.compiler = compiler;
        Ok(())
    }

    /// Declares each `%name` that a parsed function refers to, as an import unless the module
    /// knows the name already, and makes the function refer to those declarations.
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

    /// The record of a function or helper that this wrapper compiled.
    pub fn record(&self, id: FuncId) -> Option<&Record> {
        self.definitions.functions[id].as_ref().map(|definition| &definition.record)
    }

    /// The record of every function and helper that this wrapper compiled.
    pub fn records(&self) -> impl Iterator<Item = (FuncId, &Record)> {
        self.definitions.functions.keys().filter_map(|id| Some((id, self.record(id)?)))
    }

    /// The anonymous functions into which parts of a function were moved. Each has a record,
    /// and may have helpers of its own.
    pub fn helpers(&self, id: FuncId) -> &[FuncId] {
        self.definitions.functions[id].as_ref().map_or(&[], |definition| &definition.helpers)
    }

    /// The inner module, as for `get_finalized_function`.
    pub fn inner(&self) -> &M {
        &self.definitions.module
    }

    /// The inner module, as for `finalize_definitions`.
    pub fn inner_mut(&mut self) -> &mut M {
        &mut self.definitions.module
    }

    /// Unwraps the inner module, as for `free_memory`.
    pub fn into_inner(self) -> M {
        self.definitions.module
    }
}

/// A module only lends its ISA.
fn copy_isa(isa: &dyn TargetIsa) -> Result<OwnedTargetIsa, Error> {
    let builder = IsaBuilder::<()>::from_target_isa(isa);
    builder.finish(isa.flags().clone()).map_err(Error::unsupported)
}

impl<M: Module> Definitions<M> {
    fn define(
        &mut self,
        id: FuncId,
        lowered: Lowered,
        context: &mut Context,
        control: &mut ControlPlane,
    ) -> ModuleResult<()> {
        let helpers = self.define_helpers(lowered.helpers)?;
        let mut compile = |context: &mut Context| {
            self.module.define_function_with_control_plane(id, context, control)?;
            Ok(context.compiled_code().map(|code| stock::record(code, self.module.isa())))
        };
        let is_inner = !matches!(lowered.body, Body::Native(_));
        let record = match lowered.body {
            Body::Untouched => compile(context),
            Body::Plain(mut func) => {
                check_names(&func)?;
                bind_helpers(&mut func, &helpers);
                with_function(context, *func, |context| match compile(context) {
                    Err(ModuleError::Compilation(cause)) => {
                        Err(Error::from_codegen(&cause, &context.func).into())
                    }
                    compiled => compiled,
                })
            }
            Body::Native(compiled) => self.define_bytes(id, *compiled, &helpers).map(Some),
        };
        self.functions[id] = record?.map(|mut record| {
            record.remarks = lowered.remarks;
            Definition { record, helpers, is_inner }
        });
        Ok(())
    }

    /// Helpers are declared only once compiled, so that an error leaves none undefined.
    fn define_helpers(&mut self, helpers: Vec<CompiledFunction>) -> ModuleResult<Vec<FuncId>> {
        let define = |mut helper: CompiledFunction| {
            let helpers = self.define_helpers(core::mem::take(&mut helper.helpers))?;
            let id = self.module.declare_anonymous_function(&helper.signature)?;
            let record = self.define_bytes(id, helper, &helpers)?;
            self.functions[id] = Some(Definition { record, helpers, is_inner: false });
            Ok(id)
        };
        helpers.into_iter().map(define).collect()
    }

    fn define_bytes(
        &mut self,
        id: FuncId,
        compiled: CompiledFunction,
        helpers: &[FuncId],
    ) -> ModuleResult<Record> {
        let relocations = compiled.relocations.iter().map(|r| module_reloc(r, id, helpers));
        let relocations = relocations.collect::<Result<Vec<_>, _>>()?;
        let alignment = compiled.alignment.into();
        self.module.define_function_bytes(id, alignment, &compiled.bytes, &relocations)?;
        Ok(compiled.record)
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
fn check_names(func: &Function) -> Result<(), Error> {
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
fn bind_helpers(func: &mut Function, helpers: &[FuncId]) {
    for reference in func.params.user_named_funcs().keys() {
        let name = &func.params.user_named_funcs()[reference];
        if name.namespace == HELPER_NAMESPACE
            && let Some(id) = helpers.get(name.index as usize)
        {
            func.params.reset_user_func_name(reference, user_name(FuncOrDataId::Func(*id)));
        }
    }
}

fn module_reloc(reloc: &Relocation, id: FuncId, helpers: &[FuncId]) -> Result<ModuleReloc, Error> {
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

impl From<Error> for ModuleError {
    fn from(error: Error) -> Self {
        Self::Backend(error.into())
    }
}

impl<M: Module> Module for ScalableModule<M> {
    fn define_function_with_control_plane(
        &mut self,
        id: FuncId,
        context: &mut Context,
        control: &mut ControlPlane,
    ) -> ModuleResult<()> {
        context.want_disasm |= self.options().listing;
        let defined = self.compiler.drive(context, |context, lowered| {
            match self.definitions.define(id, lowered, context, control) {
                // These errors go back to the compiler, which may have another way.
                Err(ModuleError::Compilation(cause @ CodegenError::Unsupported(_)))
                    if has_vectors(&context.func) =>
                {
                    Err(Error::from_codegen(&cause, &context.func))
                }
                Err(ModuleError::Backend(error)) => match error.downcast::<Error>() {
                    Ok(ours) => Err(ours),
                    Err(other) => Ok(Err(ModuleError::Backend(other))),
                },
                defined => Ok(defined),
            }
        });
        defined.map_err(|mut error| {
            // Few users of a module give the function itself a name.
            let name = self.declarations().get_function_decl(id).name.clone();
            error.0.function = name.or(Some(id.to_string()));
            error
        })?
    }

    fn isa(&self) -> &dyn TargetIsa {
        self.inner().isa()
    }

    fn declarations(&self) -> &ModuleDeclarations {
        self.inner().declarations()
    }

    fn declare_function(
        &mut self,
        name: &str,
        linkage: Linkage,
        signature: &Signature,
    ) -> ModuleResult<FuncId> {
        self.inner_mut().declare_function(name, linkage, signature)
    }

    fn declare_anonymous_function(&mut self, signature: &Signature) -> ModuleResult<FuncId> {
        self.inner_mut().declare_anonymous_function(signature)
    }

    fn declare_data(
        &mut self,
        name: &str,
        linkage: Linkage,
        writable: bool,
        tls: bool,
    ) -> ModuleResult<DataId> {
        self.inner_mut().declare_data(name, linkage, writable, tls)
    }

    fn declare_anonymous_data(&mut self, writable: bool, tls: bool) -> ModuleResult<DataId> {
        self.inner_mut().declare_anonymous_data(writable, tls)
    }

    fn declare_func_in_func(&mut self, id: FuncId, func: &mut Function) -> ir::FuncRef {
        self.inner_mut().declare_func_in_func(id, func)
    }

    fn declare_data_in_func(&self, id: DataId, func: &mut Function) -> ir::GlobalValue {
        self.inner().declare_data_in_func(id, func)
    }

    fn define_function_bytes(
        &mut self,
        id: FuncId,
        alignment: u64,
        bytes: &[u8],
        relocations: &[ModuleReloc],
    ) -> ModuleResult<()> {
        self.inner_mut().define_function_bytes(id, alignment, bytes, relocations)
    }

    fn define_data(&mut self, id: DataId, data: &DataDescription) -> ModuleResult<()> {
        self.inner_mut().define_data(id, data)
    }
}
