//! Speeds up the loops of unmodified Wasm modules and components in stock Wasmtime.
//!
//! [`Prepared::new`] stands in for `wasmtime::Module::new`. Each loop that can be vectorized gets a
//! *kernel*: a new function of the module, with native vector code, which the loop calls before it
//! starts. The loop itself stays and finishes whatever the kernel did not do, so it is still the one
//! that traps.
//!
//! ```
//! use cranelift_scalable::wasm::{Options, Prepared};
//! use wasmtime::{Engine, Instance, Store};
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
//!
//! let mut store = Store::new(&engine, ());
//! let instance = Instance::new(&mut store, prepared.module(), &[])?;
//! let sum = instance.get_typed_func::<u32, u32>(&mut store, "sum")?;
//! assert_eq!(sum.call(&mut store, 60_000)?, 6);
//! # Ok::<(), wasmtime::Error>(())
//! ```
//!
//! `docs/wasm.md` says which loops are taken, and why the sandbox holds. The types here are those of
//! Wasmtime 48.

mod analysis;
mod expr;
mod image;
mod kernel;
mod operators;
mod plan;
mod program;
mod remark;
mod rewrite;
mod scan;
mod simd;

pub use remark::{Reason, Remark, Taken};

use crate::{Target, Tuning};
use cranelift_codegen::ir::Function;
use plan::Plan;
use std::sync::Arc;
use wasmtime::component::Component;
use wasmtime::{Engine, Module, Result, ensure};

/// How a module or a component is prepared. Fuel with its costs, epochs, NaN canonicalization and the
/// processor's features follow the [`Engine`].
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Options {
    /// Which instructions the kernels use.
    pub target: Target,
    /// Whose costs guide the choice of instructions.
    pub tuning: Tuning,
    /// Calls a kernel wherever that is legal, however short the loop and whatever it costs.
    pub force: bool,
    /// The functions whose loops are to be left as they are.
    pub skip: Vec<FunctionId>,
}

/// A function of a module. In a component, it stands for such a function of each core module.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum FunctionId {
    /// Its name in the name section, or one under which it is exported.
    Name(String),
    /// Its index, counting the imported functions.
    Index(u32),
}

/// What Wasmtime would have compiled, with kernels in it, and what became of each loop.
///
/// `T` is a [`Module`], a [`Component`], or the bytes of a precompiled one. It has the imports,
/// exports and function indices of the original, and needs nothing more from this crate.
#[derive(Clone, Debug)]
pub struct Prepared<T = Module> {
    compiled: T,
    target: Target,
    remarks: Arc<[Remark]>,
}

impl Prepared<Module> {
    /// Compiles a module, given in its binary or text form.
    ///
    /// # Errors
    ///
    /// Fails with Wasmtime's own error wherever `Module::new` does, and if this processor or the
    /// engine's settings rule out the target.
    pub fn new(engine: &Engine, bytes: impl AsRef<[u8]>, options: &Options) -> Result<Self> {
        check_host(options)?;
        // SAFETY: this engine has just compiled the artifact, and `image` says why it is still sound.
        let load = |artifact| unsafe { Module::deserialize(engine, artifact) };
        Self::build(engine, bytes.as_ref(), options, load, Module::from_binary)
    }

    /// The module to instantiate or to serialize.
    pub fn module(&self) -> &Module {
        &self.compiled
    }
}

impl Prepared<Component> {
    /// Compiles a component, given in its binary or text form, with kernels in all its core modules.
    ///
    /// # Errors
    ///
    /// Fails with Wasmtime's own error wherever `Component::new` does, and if this processor or the
    /// engine's settings rule out the target.
    pub fn new_component(
        engine: &Engine,
        bytes: impl AsRef<[u8]>,
        options: &Options,
    ) -> Result<Self> {
        check_host(options)?;
        // SAFETY: this engine has just compiled the artifact, and `image` says why it is still sound.
        let load = |artifact| unsafe { Component::deserialize(engine, artifact) };
        Self::build(engine, bytes.as_ref(), options, load, Component::from_binary)
    }

    /// The component to instantiate or to serialize.
    pub fn component(&self) -> &Component {
        &self.compiled
    }
}

impl Prepared<Vec<u8>> {
    /// Compiles a module or a component without loading it, so the engine may be one for another
    /// machine.
    ///
    /// # Errors
    ///
    /// Fails with Wasmtime's own error wherever `Engine::precompile_module` or `precompile_component`
    /// does, and if the engine's settings rule out the target.
    pub fn precompile(engine: &Engine, bytes: impl AsRef<[u8]>, options: &Options) -> Result<Self> {
        Self::build(engine, bytes.as_ref(), options, Ok, image::precompile)
    }

    /// What `Module::deserialize` or `Component::deserialize` takes.
    pub fn artifact(&self) -> &[u8] {
        &self.compiled
    }
}

impl Prepared<Inspection> {
    /// Shows what would be compiled for a module or a component.
    ///
    /// # Errors
    ///
    /// Fails if the input is invalid, and if the engine's settings rule out the target.
    pub fn inspect(engine: &Engine, bytes: impl AsRef<[u8]>, options: &Options) -> Result<Self> {
        let binary = wat::parse_bytes(bytes.as_ref())?;
        let plan = Plan::new(engine, &binary, options)?;
        let compiled = plan.inspect()?;
        Ok(Self { compiled, target: plan.target(), remarks: plan.remarks.into() })
    }

    /// The kernels and the rewritten binary.
    pub fn inspection(&self) -> &Inspection {
        &self.compiled
    }
}

/// The intermediate forms of a module or a component. They are to be read, and may change.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Inspection {
    /// Each kernel as the vectorizer is given it, named after the offset of its first loop.
    pub kernels: Vec<Function>,
    /// The binary that Wasmtime is given, with a placeholder for each kernel.
    pub rewritten: Vec<u8>,
}

impl<T> Prepared<T> {
    /// Which instructions the kernels use. It is never [`Target::Native`].
    pub fn target(&self) -> Target {
        self.target
    }

    /// What became of each loop, in the order of the binary.
    pub fn remarks(&self) -> &[Remark] {
        &self.remarks
    }

    /// `load` takes an artifact with kernels. If there is none, `compile` takes the original.
    fn build(
        engine: &Engine,
        bytes: &[u8],
        options: &Options,
        load: impl FnOnce(Vec<u8>) -> Result<T>,
        compile: impl FnOnce(&Engine, &[u8]) -> Result<T>,
    ) -> Result<Self> {
        let binary = &*wat::parse_bytes(bytes)?;
        let mut plan = match Plan::new(engine, binary, options) {
            Ok(plan) => plan,
            // Wasmtime has the first word on what is wrong with a binary.
            Err(ours) => return Err(compile(engine, binary).err().unwrap_or(ours)),
        };
        let linked = plan.link(engine).and_then(|artifact| artifact.map(load).transpose());
        let compiled = match linked {
            Ok(Some(compiled)) => compiled,
            Ok(None) => compile(engine, binary)?,
            Err(error) => {
                plan.abandon(&Reason::failed(error.root_cause()));
                compile(engine, binary)?
            }
        };
        Ok(Self { compiled, target: plan.target(), remarks: plan.remarks.into() })
    }
}

fn check_host(options: &Options) -> Result<()> {
    ensure!(options.target.runs_on_host(), "this processor cannot run {} code", options.target);
    Ok(())
}
