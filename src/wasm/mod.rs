//! Speeds up the loops of unmodified Wasm modules in stock Wasmtime.
//!
//! [`Prepared::new`] stands in for `wasmtime::Module::new`. It gives each loop that can be
//! vectorized a native kernel, which the loop calls as an import before it starts. The loop itself
//! stays and finishes whatever the kernel did not do, so it is still the one that traps.
//!
//! ```
//! use cranelift_scalable::wasm::{Options, Prepared};
//! use wasmtime::{Engine, Linker, Store};
//!
//! let wat = r#"(module (memory 1) (data (i32.const 0) "\01\02\03")
//!     (func (export "sum") (param $n i32) (result i32) (local $sum i32)
//!         (loop $next
//!             (local.set $n (i32.sub (local.get $n) (i32.const 1)))
//!             (local.set $sum (i32.add (local.get $sum) (i32.load8_u (local.get $n))))
//!             (br_if $next (local.get $n)))
//!         (local.get $sum)))"#;
//! let engine = Engine::default();
//! let prepared = Prepared::new(&engine, wat, &Options::default())?;
//! let mut linker = Linker::new(&engine);
//! prepared.add_to_linker(&mut linker)?;
//!
//! let mut store = Store::new(&engine, ());
//! let instance = linker.instantiate(&mut store, prepared.module())?;
//! let sum = instance.get_typed_func::<u32, u32>(&mut store, "sum")?;
//! assert_eq!(sum.call(&mut store, 60_000)?, 6);
//! # Ok::<(), wasmtime::Error>(())
//! ```
//!
//! `docs/wasm.md` says which loops are taken, and why the sandbox holds. The types here are those of
//! Wasmtime 48. The names and types of the imports and exports that a module gains may change.

mod analysis;
mod expr;
mod import;
mod kernel;
mod operators;
mod program;
mod remark;
mod rewrite;
mod scan;

pub use remark::{Reason, Remark, Taken};

use crate::{Target, Tuning};
use core::fmt;
use import::Imports;
use kernel::{Backend, Widths};
use rewrite::Names;
use scan::{Changed, Outline};
use std::sync::Arc;
use wasmtime::{Engine, InstancePre, Linker, Module, OperatorCost, Result, format_err};

/// How a module is prepared. Fuel, epochs and NaN canonicalization follow the [`Engine`].
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Options {
    /// Which instructions the kernels use.
    pub target: Target,
    /// Whose costs guide the choice of instructions.
    pub tuning: Tuning,
    /// Calls a kernel wherever that is legal, however short the loop and whatever it costs.
    pub force: bool,
    /// What was given to `Config::operator_cost`, if anything. An engine does not tell.
    pub operator_cost: OperatorCost,
}

/// A Wasmtime module with the kernels of its loops.
///
/// It serves any number of instances and threads, and is cheap to clone. The kernels' code is
/// freed with the last clone, linker and store that has them.
#[derive(Clone)]
pub struct Prepared {
    module: Module,
    target: Target,
    imports: Arc<Imports>,
    remarks: Arc<[Remark]>,
}

impl Prepared {
    /// Compiles a module, given in its binary or text form.
    ///
    /// # Errors
    ///
    /// Fails with Wasmtime's own error wherever `Module::new` does, and if this processor cannot
    /// run the target's code.
    pub fn new(engine: &Engine, bytes: impl AsRef<[u8]>, options: &Options) -> Result<Self> {
        let binary = &*wat::parse_bytes(bytes.as_ref())?;
        let backend = Backend::new(engine, options)?;
        let target = backend.target();
        let untouched = |remarks: Vec<_>| {
            let module = Module::from_binary(engine, binary)?;
            Ok(Self { module, target, imports: Arc::default(), remarks: remarks.into() })
        };
        // What the rewrite adds could make an invalid index valid.
        if Module::validate(engine, binary).is_err() {
            return untouched(Vec::new());
        }

        let outline = Outline::read(binary)?;
        let (changed, mut remarks) = outline.judge(engine, &backend, options)?;
        if changed.is_empty() {
            return untouched(remarks);
        }
        match compile_with_kernels(engine, &outline, changed, &backend, options) {
            Ok((module, imports)) => {
                Ok(Self { module, target, imports: imports.into(), remarks: remarks.into() })
            }
            Err(reason) => {
                for remark in remarks.iter_mut().filter(|remark| remark.outcome.is_ok()) {
                    remark.outcome = Err(reason.clone());
                }
                untouched(remarks)
            }
        }
    }

    /// The module to instantiate. It imports the kernels after all that the original imports, and
    /// exports their memory after all that the original exports.
    pub fn module(&self) -> &Module {
        &self.module
    }

    /// Which instructions the kernels use. It is never [`Target::Native`].
    pub fn target(&self) -> Target {
        self.target
    }

    /// What became of each loop, in the order of the module.
    pub fn remarks(&self) -> &[Remark] {
        &self.remarks
    }

    /// Defines the kernels, in a namespace that no other prepared module has.
    ///
    /// # Errors
    ///
    /// Fails if the linker has them already and does not allow shadowing.
    pub fn add_to_linker<T: 'static>(&self, linker: &mut Linker<T>) -> Result<()> {
        self.imports.define(linker)
    }

    /// Like `Linker::instantiate_pre`, with the kernels added to a copy of the linker. A linker that
    /// outlives its modules then keeps none of their code alive.
    ///
    /// # Errors
    ///
    /// Fails if the linker lacks an import of the original module.
    pub fn instantiate_pre<T: 'static>(&self, linker: &Linker<T>) -> Result<InstancePre<T>> {
        let mut linker = linker.clone();
        self.add_to_linker(linker.allow_shadowing(true))?;
        linker.instantiate_pre(&self.module)
    }

    /// Generates the machine code of every kernel now. Otherwise each gets it on its first call.
    ///
    /// # Errors
    ///
    /// Fails if a kernel does not compile. The module still works: that loop runs as Wasm.
    pub fn compile_kernels(&self) -> Result<()> {
        let failures = self.imports.kernels().filter_map(|kernel| kernel.compile().err());
        failures
            .fold(None, |first, failure| first.or(Some(failure)))
            .map_or(Ok(()), |message| Err(format_err!("cannot compile a kernel: {message}")))
    }

    /// How many kernels have their machine code so far.
    pub fn compiled_kernel_count(&self) -> usize {
        self.imports.kernels().filter(|kernel| kernel.is_compiled()).count()
    }
}

impl fmt::Debug for Prepared {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let mut fields = f.debug_struct("Prepared");
        fields.field("module", &self.module).field("remarks", &self.remarks).finish_non_exhaustive()
    }
}

fn compile_with_kernels(
    engine: &Engine,
    outline: &Outline,
    changed: Vec<Changed>,
    backend: &Backend,
    options: &Options,
) -> core::result::Result<(Module, Imports), Reason> {
    if engine.get_debug_info() || engine.get_guest_debug() {
        return Err(Reason::Debugging);
    }
    let names = Names::fresh(outline);
    let widths = Widths::of(changed.iter().flat_map(Changed::sites).map(|site| &site.program));
    let costs = &options.operator_cost;
    let binary = rewrite::rewrite(outline, &changed, &names, &widths, engine, costs)?;
    let module = Module::from_binary(engine, &binary);
    let module = module.map_err(|error| Reason::failed(error.root_cause()))?;
    let imports = Imports::new(&module, names, changed, &widths, backend);
    Ok((module, imports))
}
