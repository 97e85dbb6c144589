//! The host function through which a module calls a kernel.

use super::analysis::Site;
use super::kernel::Kernel;
use super::rewrite::Names;
use cranelift_codegen::ir::Type;
use cranelift_codegen::ir::types::{F32, I32, I64};
use std::mem::MaybeUninit;
use std::sync::Arc;
use wasmtime::{
    Caller, Extern, FuncType, Linker, Module, ModuleExport, Result, ValRaw, ValType, bail,
};

pub(super) struct Import {
    pub kernel: Kernel,
    namespace: String,
    number: usize,
    memory: ModuleExport,
    counts_fuel: bool,
}

impl Import {
    /// The import with this number in a rewritten module.
    pub fn new(module: &Module, names: &Names, number: usize, site: Site) -> Self {
        let memory = module.get_export_index(&names.memory(site.memory));
        Self {
            kernel: site.kernel,
            namespace: names.namespace.clone(),
            number,
            memory: memory.expect("the rewrite exports the memory"),
            counts_fuel: module.engine().get_consume_fuel(),
        }
    }

    pub fn define<T: 'static>(self: &Arc<Self>, linker: &mut Linker<T>) -> Result<()> {
        let Kernel { params, results, .. } = &self.kernel;
        let [params, results] = [params, results].map(|all| all.iter().copied().map(value_type));
        let ty = FuncType::new(linker.engine(), params, results);
        let import = Arc::clone(self);
        let call = move |mut caller: Caller<T>, values: &mut [MaybeUninit<ValRaw>]| {
            let Some(Extern::Memory(memory)) = caller.get_module_export(&import.memory) else {
                bail!("a kernel was called from outside the module that it was made for");
            };
            let fuel = if import.counts_fuel { caller.get_fuel()? } else { u64::MAX };
            // SAFETY: Wasmtime passes arguments of the function's type, which is the kernel's.
            unsafe { import.kernel.call(values, memory.data_mut(&mut caller), fuel) };
            Ok(())
        };
        // SAFETY: the kernel reads and writes `values` by this type, which has only numbers.
        unsafe { linker.func_new_unchecked(&self.namespace, &self.number.to_string(), ty, call)? };
        Ok(())
    }
}

fn value_type(ty: Type) -> ValType {
    match ty {
        I32 => ValType::I32,
        I64 => ValType::I64,
        F32 => ValType::F32,
        _ => ValType::F64,
    }
}
