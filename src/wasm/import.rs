//! The host functions through which a module calls its kernels.

use super::analysis::Site;
use super::kernel::{Backend, Kernel, Report, Width, Widths};
use super::rewrite::Names;
use super::scan::Changed;
use std::collections::BTreeSet;
use std::iter::repeat_n;
use std::mem::MaybeUninit;
use std::sync::Arc;
use wasmtime::{
    Caller, Extern, FuncType, Linker, Module, ModuleExport, Result, ValRaw, ValType, bail,
};

/// The kernels of a rewritten module.
#[derive(Default)]
pub(super) struct Imports {
    namespace: String,
    /// Each kernel, by its number, with the export of its memory.
    kernels: Vec<(Kernel, ModuleExport)>,
    counts_fuel: bool,
}

impl Imports {
    pub fn new(
        module: &Module,
        names: Names,
        changed: Vec<Changed>,
        widths: &Widths,
        backend: &Backend,
    ) -> Self {
        let with_memory = |(_, site): (_, Site)| {
            let memory = module.get_export_index(&names.memory(site.memory));
            let kernel = Kernel::new(site.graph, site.program, widths, backend);
            (kernel, memory.expect("the rewrite exports the memory"))
        };
        Self {
            kernels: changed.into_iter().flat_map(|it| it.sites).map(with_memory).collect(),
            namespace: names.namespace,
            counts_fuel: module.engine().get_consume_fuel(),
        }
    }

    pub fn kernels(&self) -> impl Iterator<Item = &Kernel> {
        self.kernels.iter().map(|(kernel, _)| kernel)
    }

    pub fn define<T: 'static>(self: &Arc<Self>, linker: &mut Linker<T>) -> Result<()> {
        for width in BTreeSet::from_iter(self.kernels().map(|kernel| kernel.width)) {
            let slots_and =
                |more| repeat_n(ValType::F32, width.slots()).chain(repeat_n(ValType::I32, more));
            let ty = FuncType::new(linker.engine(), slots_and(1), slots_and(Report::COUNT));
            let imports = Arc::clone(self);
            let call = move |caller: Caller<T>, values: &mut [MaybeUninit<ValRaw>]| {
                // SAFETY: Wasmtime passes arguments of the function's type.
                unsafe { imports.call(caller, width, values) }
            };
            // SAFETY: `call` reads and writes `values` by this type, which has only numbers.
            unsafe { linker.func_new_unchecked(&self.namespace, &Names::import(width), ty, call)? };
        }
        Ok(())
    }

    /// # Safety
    ///
    /// `values` must start with an `f32` for each slot, and then an `i32` that numbers the kernel.
    unsafe fn call<T>(
        &self,
        mut caller: Caller<T>,
        width: Width,
        values: &mut [MaybeUninit<ValRaw>],
    ) -> Result<()> {
        // SAFETY: the caller has promised this value.
        let number = unsafe { values[width.slots()].assume_init_ref() }.get_u32();
        let found = self.kernels.get(number as usize).filter(|(kernel, _)| kernel.width == width);
        let Some((kernel, memory)) = found else { bail!("this import has no kernel {number}") };
        let Some(Extern::Memory(memory)) = caller.get_module_export(memory) else {
            bail!("a kernel was called from outside the module that it was made for");
        };
        let fuel = if self.counts_fuel { caller.get_fuel()? } else { u64::MAX };
        // SAFETY: the caller has promised the slots, and the kernel has as many.
        unsafe { kernel.call(values, memory.data_mut(&mut caller), fuel) };
        Ok(())
    }
}
