//! The module wrapper.

mod definitions;
mod inline;
mod names;
#[cfg(feature = "object")]
mod object;

use crate::compiler::may_exceed_stock;
use crate::{Compiler, Error, Options, Record, Target};
use core::{any, fmt};
use cranelift_codegen::control::ControlPlane;
use cranelift_codegen::ir::{self, Function, Signature};
use cranelift_codegen::isa::{IsaBuilder, OwnedTargetIsa, TargetFrontendConfig, TargetIsa};
use cranelift_codegen::{CodegenError, Context};
use cranelift_module::{
    DataDescription, DataId, FuncId, FuncOrDataId, Linkage, Module, ModuleDeclarations,
    ModuleError, ModuleReloc, ModuleResult,
};
use definitions::Definitions;
use inline::Callees;
use target_lexicon::HOST;

/// Wraps a [`Module`], so that its functions may use scalable vectors and have their loops
/// vectorized.
///
/// A function with no vector code of this crate's and no loop to vectorize goes to the inner
/// module as it is. Any other that fails to compile gives a [`ModuleError::Backend`] that holds
/// an [`Error`], and leaves both the function and the module as usable as they were.
///
/// The [crate's documentation](crate) has an example.
pub struct ScalableModule<M> {
    compiler: Compiler,
    definitions: Definitions<M>,
    callees: Callees,
}

impl<M: Module> ScalableModule<M> {
    /// Wraps `module`.
    ///
    /// # Errors
    ///
    /// Fails if the target does not fit the module's ISA, or an option is out of range. A
    /// `JITModule` is also refused a target that this processor cannot run.
    pub fn new(module: M, options: Options) -> Result<Self, Error> {
        let compiler = Compiler::new(copy_isa(module.isa())?, options)?;
        let target = compiler.target();
        let runs_here = is_jit::<M>() && module.isa().triple().architecture == HOST.architecture;
        if runs_here && !target.runs_on_host() {
            return Err(Error::unsupported(format!(
                "this processor cannot run {target} code: the native target is the best that it can"
            )));
        }
        Ok(Self { compiler, definitions: Definitions::new(module), callees: Callees::default() })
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

    /// A compiler that knows which callees of `func` have libm's names here, if that matters.
    fn compiler_knowing_libm(&self, func: &Function) -> Result<Option<Compiler>, Error> {
        let symbol = |index| {
            let (declared, _) = self.declarations().get_functions().size_hint();
            let id = ((index as usize) < declared).then(|| FuncId::from_u32(index))?;
            self.declarations().get_function_decl(id).name.as_deref()
        };
        let named = self.options().math.named_in_module(func, symbol);
        if named.is_empty() {
            return Ok(None);
        }
        let mut options = self.options().clone();
        options.math.functions.extend(named);
        self.compiler.with_options(options).map(Some)
    }

    /// Compiles and defines a function. The outer error is ours, and the inner one the module's.
    fn define(
        &mut self,
        id: FuncId,
        context: &mut Context,
        control: &mut ControlPlane,
    ) -> Result<ModuleResult<()>, Error> {
        context.want_disasm |= self.options().listing;
        let informed = self.compiler_knowing_libm(&context.func)?;
        let compiler = informed.as_ref().unwrap_or(&self.compiler);
        let mut body = None;
        if self.options().vectorize.is_some() {
            self.callees.inline_into(context, compiler);
            let is_final = self.declarations().get_function_decl(id).linkage.is_final();
            body = self.callees.candidate(&context.func, compiler).filter(|_| is_final);
        }
        // Our errors go back to the compiler, which may have another way.
        let defined = compiler.drive(context, |context, lowered| {
            match self.definitions.define(id, lowered, context, control) {
                Err(ModuleError::Compilation(cause @ CodegenError::Unsupported(_)))
                    if may_exceed_stock(&context.func) =>
                {
                    Err(Error::from_codegen(&cause, &context.func))
                }
                Err(ModuleError::Backend(error)) => match error.downcast::<Error>() {
                    Ok(ours) => Err(ours),
                    Err(other) => Ok(Err(ModuleError::Backend(other))),
                },
                defined => Ok(defined),
            }
        })?;
        if let (Ok(()), Some(body)) = (&defined, body) {
            self.callees.insert(id, body);
        }
        Ok(defined)
    }
}

/// Whether `M` is Cranelift's JIT, or is made of it.
///
/// Neither `Module` nor an ISA tells code that will run here from an object for a like machine
/// with more features, and a dependency on `cranelift-jit` would burden those who write objects.
/// The name is enough for a diagnostic: a JIT that it misses merely goes unchecked.
fn is_jit<M>() -> bool {
    let name = any::type_name::<M>();
    name.contains("cranelift_jit::") && name.contains("JITModule")
}

/// A module only lends its ISA.
fn copy_isa(isa: &dyn TargetIsa) -> Result<OwnedTargetIsa, Error> {
    let builder = IsaBuilder::<()>::from_target_isa(isa);
    builder.finish(isa.flags().clone()).map_err(Error::unsupported)
}

impl<M> fmt::Debug for ScalableModule<M> {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.debug_struct("ScalableModule").field("compiler", &self.compiler).finish_non_exhaustive()
    }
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
        self.define(id, context, control).map_err(|error| {
            // Few users of a module give the function itself a name.
            let name = &self.declarations().get_function_decl(id).name;
            error.in_function_named(name.clone().unwrap_or_else(|| id.to_string()))
        })?
    }

    // All else is the inner module's, which may have its own versions of the provided methods.

    fn isa(&self) -> &dyn TargetIsa {
        self.inner().isa()
    }

    fn declarations(&self) -> &ModuleDeclarations {
        self.inner().declarations()
    }

    fn get_name(&self, name: &str) -> Option<FuncOrDataId> {
        self.inner().get_name(name)
    }

    fn target_config(&self) -> TargetFrontendConfig {
        self.inner().target_config()
    }

    fn make_context(&self) -> Context {
        self.inner().make_context()
    }

    fn clear_context(&self, context: &mut Context) {
        self.inner().clear_context(context);
    }

    fn make_signature(&self) -> Signature {
        self.inner().make_signature()
    }

    fn clear_signature(&self, signature: &mut Signature) {
        self.inner().clear_signature(signature);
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

    fn declare_func_in_data(&self, id: FuncId, data: &mut DataDescription) -> ir::FuncRef {
        self.inner().declare_func_in_data(id, data)
    }

    fn declare_data_in_data(&self, id: DataId, data: &mut DataDescription) -> ir::GlobalValue {
        self.inner().declare_data_in_data(id, data)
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
