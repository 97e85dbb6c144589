//! The module wrapper.

mod names;
#[cfg(feature = "object")]
mod object;

use crate::compiler::{Body, Lowered, has_vectors, stock, with_function};
use crate::{CompiledFunction, Compiler, Error, Options, Record, Target};
use cranelift_codegen::control::ControlPlane;
use cranelift_codegen::entity::SecondaryMap;
use cranelift_codegen::ir::{self, Function, Signature};
use cranelift_codegen::isa::{IsaBuilder, OwnedTargetIsa, TargetIsa};
use cranelift_codegen::{CodegenError, Context};
use cranelift_module::{
    DataDescription, DataId, FuncId, Linkage, Module, ModuleDeclarations, ModuleError, ModuleReloc,
    ModuleResult,
};
use names::{bind_helpers, check_names, module_reloc};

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
