//! Hands lowered functions to the inner module, and keeps their records.

use super::names::{bind_helpers, check_names, module_reloc};
use crate::compiler::{Body, Lowered, stock};
use crate::{CompiledFunction, Error, Record};
use core::mem;
use cranelift_codegen::Context;
use cranelift_codegen::control::ControlPlane;
use cranelift_codegen::entity::SecondaryMap;
use cranelift_module::{FuncId, Module, ModuleError, ModuleResult};

/// The inner module, and what we know of the functions in it.
pub(super) struct Definitions<M> {
    pub module: M,
    pub functions: SecondaryMap<FuncId, Option<Definition>>,
}

#[derive(Clone)]
pub(super) struct Definition {
    pub record: Record,
    pub helpers: Vec<FuncId>,
    /// Whether the inner module did the compiling, and so knows more than the bytes.
    #[cfg_attr(not(feature = "object"), expect(dead_code, reason = "only objects care"))]
    pub is_inner: bool,
}

impl<M: Module> Definitions<M> {
    pub fn new(module: M) -> Self {
        Self { module, functions: SecondaryMap::new() }
    }

    /// Defines `id` as what the compiler made of the function in `context`.
    pub fn define(
        &mut self,
        id: FuncId,
        lowered: Lowered,
        context: &mut Context,
        control: &mut ControlPlane,
    ) -> ModuleResult<()> {
        let helpers = self.define_helpers(lowered.helpers)?;
        let is_inner = !matches!(lowered.body, Body::Native(_));
        let record = match lowered.body {
            Body::Untouched => self.define_plain(id, context, control)?,
            Body::Plain(mut func) => {
                check_names(&func)?;
                bind_helpers(&mut func, &helpers);
                stock::with_function(context, *func, |context| {
                    // Cranelift's error would be about a function that the user never sees.
                    self.define_plain(id, context, control).map_err(|error| match error {
                        ModuleError::Compilation(cause) => {
                            Error::from_codegen(&cause, &context.func).into()
                        }
                        other => other,
                    })
                })?
            }
            Body::Native(compiled) => Some(self.define_bytes(id, *compiled, &helpers)?),
        };
        self.functions[id] = record.map(|mut record| {
            record.remarks = lowered.remarks;
            Definition { record, helpers, is_inner }
        });
        Ok(())
    }

    /// Has the inner module compile. There is no record if it leaves no code in the context.
    fn define_plain(
        &mut self,
        id: FuncId,
        context: &mut Context,
        control: &mut ControlPlane,
    ) -> ModuleResult<Option<Record>> {
        self.module.define_function_with_control_plane(id, context, control)?;
        Ok(context.compiled_code().map(|code| stock::record(code, self.module.isa())))
    }

    /// Helpers are declared only once compiled, so that an error leaves none undefined.
    fn define_helpers(&mut self, helpers: Vec<CompiledFunction>) -> ModuleResult<Vec<FuncId>> {
        let define = |mut helper: CompiledFunction| {
            let helpers = self.define_helpers(mem::take(&mut helper.helpers))?;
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
        let relocations = compiled.relocations.iter().map(|reloc| module_reloc(reloc, id, helpers));
        let relocations = relocations.collect::<Result<Vec<_>, _>>()?;
        let alignment = compiled.alignment.into();
        self.module.define_function_bytes(id, alignment, &compiled.bytes, &relocations)?;
        Ok(compiled.record)
    }
}
