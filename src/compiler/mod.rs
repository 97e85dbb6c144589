//! The compiler's entry point.

mod drive;
mod inspect;
mod output;
pub(crate) mod stock;
mod tight_loops;

pub(crate) use drive::{Body, Lowered, may_exceed_stock};
pub use inspect::Optimized;
pub use output::{CompiledFunction, Record, Relocation, Symbol};

use crate::backend::{portable, sve};
use crate::pipeline::Pipeline;
use crate::target::{Backend, Machine};
use crate::{Error, Options, Target};
use core::fmt;
use cranelift_codegen::Context;
use cranelift_codegen::ir::Signature;
use cranelift_codegen::isa::{OwnedTargetIsa, TargetIsa};

/// Compiles functions one by one, for an embedder that does its own linking. Threads may share it.
///
/// With `cranelift-module`, use [`ScalableModule`](crate::ScalableModule) instead.
#[derive(Clone)]
pub struct Compiler {
    isa: OwnedTargetIsa,
    machine: Machine,
    options: Options,
    /// Without one, even 128-bit vectors are ours to compile and to pass.
    has_vector_unit: bool,
    /// Whether an internal error in a vector loop is an error of the function. Otherwise the loop
    /// stays scalar, which would hide our own faults from our tests.
    reports_internal_errors: bool,
}

impl Compiler {
    /// Makes a compiler whose code can stand beside what Cranelift compiles with `isa`.
    ///
    /// The code may be for another machine. Before you run it on this one, ask
    /// [`Target::runs_on_host`].
    ///
    /// # Errors
    ///
    /// Fails if the target does not fit the ISA, or an option is out of range.
    pub fn new(isa: OwnedTargetIsa, options: Options) -> Result<Self, Error> {
        let machine = Machine::new(&*isa, &options)?;
        let has_vector_unit = portable::has_vector_unit(&*isa);
        let reports_internal_errors = cfg!(debug_assertions);
        Ok(Self { isa, machine, options, has_vector_unit, reports_internal_errors })
    }

    /// Makes a compiler for the same ISA with other options. Functions that pass vectors to
    /// each other must have the same target.
    ///
    /// # Errors
    ///
    /// As for [`Compiler::new`].
    pub fn with_options(&self, options: Options) -> Result<Self, Error> {
        Self::new(self.isa.clone(), options)
    }

    /// The ISA that compiles plain CLIF.
    pub fn isa(&self) -> &dyn TargetIsa {
        &*self.isa
    }

    /// The options as they were given.
    pub fn options(&self) -> &Options {
        &self.options
    }

    /// The target in use, which is never [`Target::Native`].
    pub fn target(&self) -> Target {
        self.machine.target()
    }

    /// `vscale`, unless the code reads it at run time, as it does on SVE.
    pub fn vscale(&self) -> Option<u32> {
        self.machine.vscale()
    }

    /// Whether functions of this signature pass SVE registers.
    ///
    /// Whoever writes an ELF object must mark their symbols, imports included, with
    /// `STO_AARCH64_VARIANT_PCS`, or a dynamic linker may overwrite their arguments.
    pub fn is_variant_pcs(&self, signature: &Signature) -> bool {
        self.machine.backend == Backend::Sve && sve::is_variant_pcs(signature)
    }

    /// Compiles the function in `context`.
    ///
    /// Where stock Cranelift compiles the body, the context is left as [`Context::compile`]
    /// leaves it. Otherwise it has no compiled code.
    ///
    /// # Errors
    ///
    /// Fails if the function is invalid or needs something that the target lacks. A function
    /// with vector code is then left as it was.
    pub fn compile(&self, context: &mut Context) -> Result<CompiledFunction, Error> {
        self.drive(context, |context, lowered| self.finish(context, lowered))
    }

    fn pipeline(&self) -> Pipeline<'_> {
        Pipeline { isa: self.isa(), machine: &self.machine, options: &self.options }
    }
}

impl fmt::Debug for Compiler {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.debug_struct("Compiler")
            .field("triple", self.isa.triple())
            .field("target", &self.target())
            .field("options", &self.options)
            .finish_non_exhaustive()
    }
}
