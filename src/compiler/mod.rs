//! The compiler's entry point, which chooses the way that each function takes.
//!
//! A function with nothing for us to do goes to stock Cranelift as it is. Any other is copied
//! and goes through the [`Pipeline`]. If vector loops then fail to compile, they move into
//! helpers, and failing that the loops stay scalar.

mod output;
pub(crate) mod stock;

pub use output::{CompiledFunction, Record, Relocation, Symbol};

use crate::backend::{HELPER_NAMESPACE, portable, sve};
use crate::error::{ErrorKind, Result};
use crate::ir::flow::Flow;
use crate::ir::{self, Stage};
use crate::pipeline::Pipeline;
use crate::target::{Backend, Machine};
use crate::vectorize::{Placement, Vectorized, survey, vectorize};
use crate::{Options, Remark, Target};
use core::{fmt, mem};
use cranelift_codegen::Context;
use cranelift_codegen::entity::EntitySet;
use cranelift_codegen::ir::{ExternalName, Function, Signature, UserFuncName};
use cranelift_codegen::isa::{OwnedTargetIsa, TargetIsa};

/// Compiles functions one by one, for an embedder that does its own linking.
///
/// With `cranelift-module`, use [`ScalableModule`](crate::ScalableModule) instead.
#[derive(Clone)]
pub struct Compiler {
    isa: OwnedTargetIsa,
    machine: Machine,
    options: Options,
    /// Without one, even 128-bit vectors are ours to compile and to pass.
    has_vector_unit: bool,
}

/// A function after the passes that come before legalization.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Optimized {
    /// The function itself.
    pub function: Function,
    /// Vector loops that became functions of their own, which `function` calls by name.
    pub helpers: Vec<Function>,
    /// What the vectorizer did with each loop.
    pub remarks: Vec<Remark>,
}

/// A function of which only the work of stock Cranelift remains.
pub(crate) struct Lowered {
    pub body: Body,
    pub helpers: Vec<CompiledFunction>,
    pub remarks: Vec<Remark>,
}

pub(crate) enum Body {
    /// The user's own function, which is plain CLIF.
    Untouched,
    /// Plain CLIF to compile in its place.
    Plain(Box<Function>),
    Native(Box<CompiledFunction>),
}

impl Compiler {
    /// Makes a compiler whose code can stand beside what Cranelift compiles with `isa`.
    ///
    /// # Errors
    ///
    /// Fails if the target does not fit the ISA, or an option is out of range.
    pub fn new(isa: OwnedTargetIsa, options: Options) -> Result<Self> {
        let has_vector_unit = portable::has_vector_unit(&*isa);
        Ok(Self { machine: Machine::new(&*isa, &options)?, isa, options, has_vector_unit })
    }

    /// Makes a compiler for the same ISA with other options. Functions that pass vectors to
    /// each other must have the same target.
    ///
    /// # Errors
    ///
    /// As for [`Compiler::new`].
    pub fn with_options(&self, options: Options) -> Result<Self> {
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

    /// Whether functions of this signature pass SVE registers. An ELF object must mark their
    /// symbols, imports included, with `STO_AARCH64_VARIANT_PCS`.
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
    pub fn compile(&self, context: &mut Context) -> Result<CompiledFunction> {
        self.drive(context, |context, lowered| self.finish(context, lowered))
    }

    /// Checks a function. Cranelift's own verifier knows nothing of our operations.
    ///
    /// # Errors
    ///
    /// Fails if the function is invalid.
    pub fn verify(&self, func: &Function) -> Result<()> {
        match self.import(func)? {
            Some(_) => Ok(()),
            None => stock::verify(func, self.isa()),
        }
    }

    /// Runs only the passes that come before legalization, to show what they do.
    ///
    /// # Errors
    ///
    /// Fails if the function is invalid.
    pub fn optimize(&self, func: &Function) -> Result<Optimized> {
        self.inspect(func, |pipeline, func, flow| pipeline.tidy(func, flow))
    }

    /// Says what the vectorizer would do with each loop, in a fraction of the time to compile them.
    ///
    /// # Errors
    ///
    /// Fails if the function is invalid.
    pub fn survey(&self, func: &Function) -> Result<Vec<Remark>> {
        let Some(options) = &self.options.vectorize else { return Ok(Vec::new()) };
        let imported = self.import(func)?;
        if imported.is_none() && self.isa.flags().enable_verifier() {
            stock::verify(func, self.isa())?;
        }
        Ok(survey(imported.as_ref().unwrap_or(func), self.isa(), &self.machine, options))
    }

    /// Like [`Compiler::optimize`], but legalizes too. The result has internal operations.
    #[doc(hidden)]
    pub fn legalize(&self, func: &Function) -> Result<Optimized> {
        self.inspect(func, |pipeline, func, flow| pipeline.legalize(func, flow))
    }

    /// Lowers the function in `context` and hands it to `finish`, which may be called again
    /// with another version if it fails.
    pub(crate) fn drive<T>(
        &self,
        context: &mut Context,
        mut finish: impl FnMut(&mut Context, Lowered) -> Result<T>,
    ) -> Result<T> {
        context.take_compiled_code();
        match self.attempt(context, &mut finish) {
            // Cranelift's verifier takes more operations on 128-bit vectors than its back ends.
            Err(error)
                if error.kind() == ErrorKind::Unsupported
                    && self.passes_through(&context.func)
                    && has_vectors(&context.func) =>
            {
                let options = Options { passthrough: false, ..self.options.clone() };
                self.with_options(options)?.attempt(context, &mut finish)
            }
            done => done,
        }
    }

    fn attempt<T>(
        &self,
        context: &mut Context,
        finish: &mut impl FnMut(&mut Context, Lowered) -> Result<T>,
    ) -> Result<T> {
        let imported = self.import(&context.func)?;
        let mut remarks: Vec<Remark> = Vec::new();
        for placement in [Placement::Anywhere, Placement::Helpers] {
            let source = imported.as_ref().unwrap_or(&context.func);
            let vectorized = self.vectorize(source, placement);
            let Some(function) = vectorized.function else {
                if remarks.is_empty() {
                    remarks = vectorized.remarks;
                }
                break;
            };
            remarks.clone_from(&vectorized.remarks);
            let lowered =
                self.lower_vectorized(source, function, vectorized.helpers, vectorized.remarks);
            match lowered.and_then(|lowered| finish(context, lowered)) {
                // Falling back would hide our own faults from our tests.
                Err(error) if cfg!(debug_assertions) && error.kind() == ErrorKind::Internal => {
                    return Err(error);
                }
                Err(error) => remarks.iter_mut().for_each(|remark| remark.abandon(&error)),
                done => return done,
            }
        }

        let lowered = match imported {
            Some(func) => self.lower(func, Vec::new(), remarks)?,
            None => Lowered { body: Body::Untouched, helpers: Vec::new(), remarks },
        };
        finish(context, lowered)
    }

    /// An imported copy of `func`, unless stock Cranelift is to take it as it is.
    fn import(&self, func: &Function) -> Result<Option<Function>> {
        // Cranelift would panic on a function without a body, which importing refuses.
        if self.passes_through(func) && func.layout.entry_block().is_some() {
            return Ok(None);
        }
        let mut copy = func.clone();
        match self.pipeline().import(&mut copy) {
            Ok(()) => Ok(Some(copy)),
            Err(_) if self.is_left_to_stock(func) => Ok(None),
            Err(error) => Err(error.in_function(&copy)),
        }
    }

    /// Whether a function that we refuse is good stock CLIF: `swiden_low` of a 64-bit vector is.
    fn is_left_to_stock(&self, func: &Function) -> bool {
        self.options.passthrough
            && func.layout.entry_block().is_some()
            && ir::is_stock_with_short_vectors(func)
            && stock::verify(func, self.isa()).is_ok()
    }

    fn passes_through(&self, func: &Function) -> bool {
        self.options.passthrough
            && !ir::needs_import(func)
            && (self.has_vector_unit || !has_vectors(func))
    }

    fn vectorize(&self, func: &Function, placement: Placement) -> Vectorized {
        // Whatever is wrong with a plain function is for stock Cranelift to report.
        let is_valid = || {
            !(self.isa.flags().enable_verifier() && self.passes_through(func))
                || stock::verify(func, self.isa()).is_ok()
        };
        match &self.options.vectorize {
            Some(options) if branches_backward(func) && is_valid() => {
                vectorize(func, self.isa(), &self.machine, options, placement)
            }
            _ => Vectorized::default(),
        }
    }

    /// Imports what the vectorizer made of `source`, unless it is plain CLIF. Says whether it did.
    fn import_vectorized(&self, source: &Function, func: &mut Function) -> Result<bool> {
        if self.passes_through(func) {
            return Ok(false);
        }
        // The vectorizer builds only our operations, but there may be stock ones beside them.
        let is_mixed = source.dfg.values().any(|value| !source.dfg.value_type(value).is_lane());
        let imported = if is_mixed { ir::import(func) } else { Ok(()) };
        imported
            .and_then(|()| self.pipeline().check("vectorization", func, Stage::Source))
            .map_err(|error| error.in_function(func))?;
        Ok(true)
    }

    fn lower_vectorized(
        &self,
        source: &Function,
        mut func: Function,
        helpers: Vec<Function>,
        remarks: Vec<Remark>,
    ) -> Result<Lowered> {
        let compile_helper = |helper| {
            let lowered = self.lower_vectorized(source, helper, Vec::new(), Vec::new())?;
            self.finish(&mut Context::new(), lowered)
        };
        let helpers = helpers.into_iter().map(compile_helper).collect::<Result<_>>()?;
        if self.import_vectorized(source, &mut func)? {
            self.lower(func, helpers, remarks)
        } else {
            Ok(Lowered { body: Body::Plain(Box::new(func)), helpers, remarks })
        }
    }

    /// Takes an imported function through the pipeline.
    fn lower(
        &self,
        mut func: Function,
        mut helpers: Vec<CompiledFunction>,
        remarks: Vec<Remark>,
    ) -> Result<Lowered> {
        let pipeline = self.pipeline();
        let code = pipeline
            .optimize(&mut func)
            .and_then(|mut flow| {
                pipeline.legalize(&mut func, &mut flow)?;
                pipeline.lower(&mut func, &flow, helpers.len())
            })
            .map_err(|error| error.in_function(&func))?;
        let Some(mut code) = code else {
            return Ok(Lowered { body: Body::Plain(Box::new(func)), helpers, remarks });
        };

        for mut helper in mem::take(&mut code.helpers) {
            helper.name = func.name.clone();
            let mut context = Context::for_function(helper);
            helpers.push(stock::compile(&mut context, self.isa(), self.options.listing)?);
        }
        let body = Body::Native(Box::new(CompiledFunction::native(code, &func)));
        Ok(Lowered { body, helpers, remarks })
    }

    fn pipeline(&self) -> Pipeline<'_> {
        Pipeline { isa: self.isa(), machine: &self.machine, options: &self.options }
    }

    fn finish(&self, context: &mut Context, lowered: Lowered) -> Result<CompiledFunction> {
        let compile = |context: &mut _| stock::compile(context, self.isa(), self.options.listing);
        let mut compiled = match lowered.body {
            Body::Untouched => compile(context)?,
            Body::Plain(func) => with_function(context, *func, compile)?,
            Body::Native(compiled) => *compiled,
        };
        compiled.helpers = lowered.helpers;
        compiled.record.remarks = lowered.remarks;
        Ok(compiled)
    }

    /// Optimizes `func` and its helpers, and then applies `last` to those with vector code.
    fn inspect(
        &self,
        func: &Function,
        last: fn(Pipeline, &mut Function, &mut Flow) -> Result<()>,
    ) -> Result<Optimized> {
        let source = self.import(func)?.unwrap_or_else(|| func.clone());
        let Vectorized { function, mut helpers, remarks } =
            self.vectorize(&source, Placement::Anywhere);
        let mut function = function.unwrap_or_else(|| source.clone());
        for func in [&mut function].into_iter().chain(&mut helpers) {
            if self.import_vectorized(&source, func)? {
                self.pipeline()
                    .optimize(func)
                    .and_then(|mut flow| last(self.pipeline(), func, &mut flow))
                    .map_err(|error| error.in_function(func))?;
            } else {
                stock::optimize(func, self.isa())?;
            }
        }
        name_helpers(&mut function, &mut helpers);
        Ok(Optimized { function, helpers, remarks })
    }
}

impl fmt::Debug for Compiler {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.debug_struct("Compiler")
            .field("triple", self.isa.triple())
            .field("target", &self.target())
            .field("options", &self.options)
            .finish()
    }
}

/// Runs `compile` with `func` in the context, and puts the old function back if that fails.
pub(crate) fn with_function<T, E>(
    context: &mut Context,
    func: Function,
    compile: impl FnOnce(&mut Context) -> core::result::Result<T, E>,
) -> core::result::Result<T, E> {
    // The verifier would hold the old function's analyses against the new one.
    let install = |context: &mut Context, func| {
        context.cfg.clear();
        context.domtree.clear();
        mem::replace(&mut context.func, func)
    };
    let original = install(context, func);
    compile(context).inspect_err(|_| drop(install(context, original)))
}

pub(crate) fn has_vectors(func: &Function) -> bool {
    func.dfg.values().any(|value| func.dfg.value_type(value).is_vector())
}

/// Whether some branch goes up the layout, as one of every loop must.
fn branches_backward(func: &Function) -> bool {
    let mut seen = EntitySet::new();
    func.layout.blocks().any(|block| {
        seen.insert(block);
        func.block_successors(block).any(|successor| seen.contains(successor))
    })
}

/// Names helpers after their function, so that several functions can share a text.
fn name_helpers(func: &mut Function, helpers: &mut [Function]) {
    let prefix = func.name.to_string().replace('%', "").replace(':', "_");
    let name = |index: usize| format!("{prefix}_helper{index}");
    for (index, helper) in helpers.iter_mut().enumerate() {
        helper.name = UserFuncName::testcase(name(index));
    }
    for callee in func.stencil.dfg.ext_funcs.values_mut() {
        if let ExternalName::User(user) = callee.name
            && let Some(user) = func.params.user_named_funcs().get(user)
            && user.namespace == HELPER_NAMESPACE
        {
            callee.name = ExternalName::testcase(name(user.index as usize));
        }
    }
}
