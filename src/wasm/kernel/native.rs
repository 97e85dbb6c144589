//! Turns kernels into machine code for this processor.

use crate::wasm::{Options, Reason};
use crate::{Compiler, ScalableModule, Target, Vectorization};
use cranelift_codegen::Context;
use cranelift_codegen::ir::Function;
use cranelift_codegen::isa::{CallConv, OwnedTargetIsa};
use cranelift_codegen::settings::{self, Configurable};
use cranelift_jit::{JITBuilder, JITModule};
use cranelift_module::{Module, default_libcall_names};
use std::mem::{self, MaybeUninit};
use std::sync::{Arc, Mutex};
use std::thread;
use wasmtime::{Engine, ValRaw, ensure};

/// The stack on which a kernel is compiled.
const COMPILER_STACK: usize = 8 << 20;

#[derive(Clone)]
pub(in crate::wasm) struct Backend {
    isa: OwnedTargetIsa,
    compiler: Arc<Compiler>,
}

type Entry = unsafe extern "C" fn(*mut MaybeUninit<ValRaw>, *mut u8, u64, u64);

/// The machine code of a kernel, which is freed with this.
pub(in crate::wasm) struct Code {
    pub(super) entry: Entry,
    /// The lock is never taken. It lets threads share a module that is only `Send`.
    _memory: Mutex<Jit>,
}

/// A JIT module that frees its code, which `JITModule` does not do by itself.
struct Jit(Option<ScalableModule<JITModule>>);

impl Drop for Jit {
    fn drop(&mut self) {
        if let Some(module) = self.0.take() {
            // SAFETY: the only pointer into it is `Code::entry`, and a call borrows the `Code`.
            unsafe { module.into_inner().free_memory() }
        }
    }
}

impl Backend {
    pub fn new(engine: &Engine, chosen: &Options) -> wasmtime::Result<Self> {
        ensure!(chosen.target.runs_on_host(), "this processor cannot run {} code", chosen.target);
        let canonicalizes = engine.get_cranelift_nan_canonicalization() == Some(true);
        let mut flags = settings::builder();
        flags.set("opt_level", "speed")?;
        flags.set("enable_nan_canonicalization", &canonicalizes.to_string())?;
        // A kernel runs on the guest's stack, and must not step over its guard page.
        flags.set("enable_probestack", "true")?;
        flags.set("probestack_strategy", "inline")?;
        flags.set("enable_verifier", &cfg!(debug_assertions).to_string())?;
        let isa = cranelift_native::builder().map_err(wasmtime::Error::msg)?;
        let isa = isa.finish(settings::Flags::new(flags))?;

        let mut options = crate::Options::default();
        (options.target, options.tuning) = (chosen.target, chosen.tuning);
        let vectorize = options.vectorize.get_or_insert_default();
        vectorize.force = chosen.force;
        vectorize.addresses_are_valid = true;
        Ok(Self { compiler: Arc::new(Compiler::new(isa.clone(), options)?), isa })
    }

    pub fn target(&self) -> Target {
        self.compiler.target()
    }

    pub fn convention(&self) -> CallConv {
        self.isa.default_call_conv()
    }

    /// How many iterations of a loop as it was written fill a vector, the shortest on SVE.
    pub fn iterations_per_vector(&self, how: &Vectorization) -> u64 {
        (how.lanes * self.compiler.vscale().unwrap_or(1)).div_ceil(how.rerolled.max(1)).into()
    }

    /// How one of the loops of `func` will be vectorized, or why the innermost will not be.
    pub(super) fn survey(&self, func: &Function) -> Result<Vectorization, Reason> {
        let remarks = self.compiler.survey(func).map_err(Reason::failed)?;
        let mut refusal = Reason::FewIterations;
        for remark in remarks {
            match remark.outcome {
                Ok(vectorization) => return Ok(vectorization),
                Err(why) => refusal = Reason::Vectorizer(why.reason),
            }
        }
        Err(refusal)
    }

    /// Compiles on a thread of its own, as the caller may be deep in the stack of a guest.
    pub(super) fn compile(&self, write: impl FnOnce() -> Function + Send) -> Result<Code, String> {
        thread::scope(|scope| {
            let compile = || self.define(write()).map_err(|error| format!("{error:#}"));
            let thread =
                thread::Builder::new().stack_size(COMPILER_STACK).spawn_scoped(scope, compile);
            let result = thread.map_err(|error| format!("cannot start a thread: {error}"))?.join();
            result.unwrap_or_else(|_| Err("the compiler panicked".into()))
        })
    }

    fn define(&self, func: Function) -> wasmtime::Result<Code> {
        let inner = JITModule::new(JITBuilder::with_isa(self.isa.clone(), default_libcall_names()));
        let mut jit = Jit(None);
        let module = jit.0.insert(ScalableModule::new(inner, self.compiler.options().clone())?);
        let id = module.declare_anonymous_function(&func.signature)?;
        module.define_function(id, &mut Context::for_function(func))?;
        module.inner_mut().finalize_definitions()?;
        let address = module.inner().get_finalized_function(id);
        // SAFETY: `emit` gives every kernel this signature, in the host's C convention.
        let entry = unsafe { mem::transmute::<*const u8, Entry>(address) };
        Ok(Code { entry, _memory: Mutex::new(jit) })
    }
}
