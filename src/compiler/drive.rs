//! The way that each function takes.
//!
//! A function with nothing for us to do goes to stock Cranelift as it is. Any other is copied
//! and goes through the [pipeline](crate::pipeline). If vector loops then fail to compile, they
//! move into helpers, and failing that the loops stay scalar.

use super::{CompiledFunction, Compiler, stock, tight_loops};
use crate::backend::portable;
use crate::error::{Error, ErrorKind, Result};
use crate::ir::{self, Op, Stage, View};
use crate::target::Backend;
use crate::vectorize::{Placement, Vectorized, has_candidates, prefers_stock, vectorize};
use crate::{Options, Remark};
use core::mem;
use cranelift_codegen::Context;
use cranelift_codegen::ir::{Function, types};
use target_lexicon::Architecture;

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
    /// The code of one of our back ends.
    Native(Box<CompiledFunction>),
}

impl Compiler {
    /// Lowers the function in `context` and hands it to `finish`, which may be called again
    /// with another version if it fails.
    pub(crate) fn drive<T>(
        &self,
        context: &mut Context,
        mut finish: impl FnMut(&mut Context, Lowered) -> Result<T>,
    ) -> Result<T> {
        context.take_compiled_code();
        match self.attempt(context, &mut finish) {
            Err(error)
                if error.kind() == ErrorKind::Unsupported
                    && self.passes_through(&context.func)
                    && may_exceed_stock(&context.func) =>
            {
                self.without_passthrough()?.attempt(context, &mut finish)
            }
            done => done,
        }
    }

    fn without_passthrough(&self) -> Result<Self> {
        self.with_options(Options { passthrough: false, ..self.options.clone() })
    }

    /// Tries vector loops in the function, then in helpers, then none.
    fn attempt<T>(
        &self,
        context: &mut Context,
        finish: &mut impl FnMut(&mut Context, Lowered) -> Result<T>,
    ) -> Result<T> {
        let mut finish = |context: &mut Context, lowered| {
            let lowered = self.take_tight_loops(&context.func, lowered)?;
            finish(context, lowered)
        };
        let imported = self.import(&context.func)?;
        let mut remarks = Vec::new();
        for placement in [Placement::Anywhere, Placement::Helpers] {
            let source = imported.as_ref().unwrap_or(&context.func);
            let Some(vectorized) = self.vectorize(source, placement) else { break };
            let Some(function) = vectorized.function else {
                // The remarks of a failed attempt say more.
                if remarks.is_empty() {
                    remarks = vectorized.remarks;
                }
                break;
            };
            remarks = vectorized.remarks;
            let lowered = self.lower_vectorized(source, function, vectorized.helpers);
            let remarked = lowered.map(|lowered| Lowered { remarks: remarks.clone(), ..lowered });
            match remarked.and_then(|lowered| finish(context, lowered)) {
                Err(error) if self.is_reported(&error) => return Err(error),
                Err(error) => remarks.iter_mut().for_each(|remark| remark.abandon(&error)),
                done => return done,
            }
        }

        let lowered = match imported {
            Some(func) => self.lower(func, Vec::new())?,
            None => Lowered::new(Body::Untouched, Vec::new()),
        };
        finish(context, Lowered { remarks, ..lowered })
    }

    /// Takes a plain function from stock Cranelift for the sake of its [loops](tight_loops).
    fn take_tight_loops(&self, source: &Function, lowered: Lowered) -> Result<Lowered> {
        let func = match &lowered.body {
            Body::Untouched => source,
            Body::Plain(func) => func,
            Body::Native(_) => return Ok(lowered),
        };
        let pays = self.options.vectorize.is_some()
            && matches!(self.machine.backend, Backend::Avx2 | Backend::Avx512)
            && lowered.helpers.is_empty()
            && !lowered.remarks.is_empty()
            && (!self.isa.flags().enable_verifier() || stock::verify(func, self.isa()).is_ok())
            && tight_loops::has_tight_loop(func)
            && !prefers_stock(func, &self.machine);
        if !pays {
            return Ok(lowered);
        }
        let own = self.without_passthrough()?;
        let lower = |func| own.lower(func, Vec::new());
        match own.import(func).and_then(|func| func.map(lower).transpose()) {
            Ok(Some(native)) => Ok(Lowered { remarks: lowered.remarks, ..native }),
            Err(error) if self.is_reported(&error) => Err(error),
            _ => Ok(lowered),
        }
    }

    /// Whether an error in code that we chose to write is an error of the function.
    fn is_reported(&self, error: &Error) -> bool {
        self.reports_internal_errors && error.kind() == ErrorKind::Internal
    }

    /// An imported copy of `func`, unless stock Cranelift is to take it as it is.
    pub(super) fn import(&self, func: &Function) -> Result<Option<Function>> {
        // Cranelift would panic on a function without a body, which importing refuses.
        let has_body = func.layout.entry_block().is_some();
        let known = self.options.math.calls(func).map_err(|error| error.in_function(func))?;
        if has_body && self.passes_through(func) && known.is_empty() {
            return Ok(None);
        }
        let mut copy = func.clone();
        match self.pipeline().import(&mut copy) {
            Ok(()) => {
                known.replace(&mut copy);
                Ok(Some(copy))
            }
            Err(_) if has_body && self.is_left_to_stock(func) => Ok(None),
            Err(error) => Err(error.in_function(&copy)),
        }
    }

    /// Whether `func` has nothing of ours in it.
    fn passes_through(&self, func: &Function) -> bool {
        self.options.passthrough
            && !ir::needs_import(func)
            && (self.has_vector_unit || !has_vectors(func))
            && !self.panics_stock(func)
    }

    /// On other machines Cranelift refuses a conversion of `f16`, and we then take over.
    fn panics_stock(&self, func: &Function) -> bool {
        self.machine.architecture == Architecture::S390x
            && may_exceed_stock(func)
            && stock::verify(func, self.isa()).is_ok()
            && portable::converts_halves(func)
    }

    /// Whether a function that we refuse is good stock CLIF: `swiden_low` of a 64-bit vector is.
    fn is_left_to_stock(&self, func: &Function) -> bool {
        self.options.passthrough
            && ir::is_stock_with_short_vectors(func)
            && stock::verify(func, self.isa()).is_ok()
    }

    /// What the vectorizer makes of a plain or imported function, if it has anything to look at.
    pub(super) fn vectorize(&self, func: &Function, placement: Placement) -> Option<Vectorized> {
        let options = self.options.vectorize.as_ref().filter(|_| has_candidates(func))?;
        // Whatever is wrong with a plain function is for stock Cranelift to report.
        let is_invalid = self.isa.flags().enable_verifier()
            && self.passes_through(func)
            && stock::verify(func, self.isa()).is_err();
        (!is_invalid).then(|| vectorize(func, self.isa(), &self.machine, options, placement))
    }

    /// Imports what the vectorizer made of `source`, unless it is plain CLIF. Says whether it did.
    pub(super) fn import_vectorized(&self, source: &Function, func: &mut Function) -> Result<bool> {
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

    /// Lowers what the vectorizer made of `source`, and compiles its helpers.
    fn lower_vectorized(
        &self,
        source: &Function,
        mut func: Function,
        helpers: Vec<Function>,
    ) -> Result<Lowered> {
        let compile_helper = |helper| {
            let lowered = self.lower_vectorized(source, helper, Vec::new())?;
            self.finish(&mut Context::new(), lowered)
        };
        let helpers = helpers.into_iter().map(compile_helper).collect::<Result<_>>()?;
        if self.import_vectorized(source, &mut func)? {
            self.lower(func, helpers)
        } else {
            Ok(Lowered::new(Body::Plain(Box::new(func)), helpers))
        }
    }

    /// Takes an imported function through the pipeline, and adds to its helpers those that a
    /// back end asks for.
    fn lower(&self, mut func: Function, mut helpers: Vec<CompiledFunction>) -> Result<Lowered> {
        let pipeline = self.pipeline();
        if self.options.passthrough && is_plain_but_for_math(&func) {
            pipeline.expand_scalar_math(&mut func);
            return Ok(Lowered::new(Body::Plain(Box::new(func)), helpers));
        }
        let code = pipeline.optimize(&mut func).and_then(|mut flow| {
            pipeline.legalize(&mut func, &mut flow)?;
            pipeline.lower(&mut func, &flow, helpers.len())
        });
        let Some(mut code) = code.map_err(|error| error.in_function(&func))? else {
            return Ok(Lowered::new(Body::Plain(Box::new(func)), helpers));
        };

        for mut helper in mem::take(&mut code.helpers) {
            // An error should name a function that the user knows.
            helper.name = func.name.clone();
            let mut context = Context::for_function(helper);
            helpers.push(stock::compile(&mut context, self.isa(), self.options.listing)?);
        }
        let compiled = CompiledFunction::native(code, &func, self.isa());
        Ok(Lowered::new(Body::Native(Box::new(compiled)), helpers))
    }

    /// Has stock Cranelift do what remains.
    pub(super) fn finish(
        &self,
        context: &mut Context,
        lowered: Lowered,
    ) -> Result<CompiledFunction> {
        let compile = |context: &mut _| stock::compile(context, self.isa(), self.options.listing);
        let mut compiled = match lowered.body {
            Body::Untouched => compile(context)?,
            Body::Plain(func) => stock::with_function(context, *func, compile)?,
            Body::Native(compiled) => *compiled,
        };
        compiled.helpers = lowered.helpers;
        compiled.record.remarks = lowered.remarks;
        Ok(compiled)
    }
}

impl Lowered {
    fn new(body: Body, helpers: Vec<CompiledFunction>) -> Self {
        Self { body, helpers, remarks: Vec::new() }
    }
}

/// Whether `func` has a type on which Cranelift's verifier takes more operations than its back
/// ends, and ours may have the rest: a vector, or `f16`.
pub(crate) fn may_exceed_stock(func: &Function) -> bool {
    has_vectors(func) || func.dfg.values().any(|value| func.dfg.value_type(value) == types::F16)
}

/// Whether stock Cranelift can take `func` once its math functions are expanded.
fn is_plain_but_for_math(func: &Function) -> bool {
    let insts = func.layout.blocks().flat_map(|block| func.layout.block_insts(block));
    let mut ours = insts.filter_map(|inst| func.dfg.vector_def(inst)?.node.op());
    let mut params = func.signature.params.iter().chain(&func.signature.returns);
    !may_exceed_stock(func)
        && !params.any(|param| param.value_type.is_vector())
        && ours.all(Op::is_math)
}

fn has_vectors(func: &Function) -> bool {
    func.dfg.values().any(|value| func.dfg.value_type(value).is_vector())
}

#[cfg(all(test, feature = "text"))]
mod tests {
    use super::*;
    use crate::{Target, VectorizeOptions, text};
    use cranelift_codegen::{isa, settings};

    const NEGATE: &str = "
        function %negate(i64, i64) system_v {
        block0(v0: i64, v1: i64):
            jump block1(v0)
        block1(v2: i64):
            v3 = load.i8 notrap v2
            v4 = ineg v3
            store notrap v4, v2
            v5 = iconst.i64 1
            v6 = iadd v2, v5
            v7 = icmp ult v6, v1
            brif v7, block1(v6), block2
        block2:
            return
        }";

    fn context() -> Context {
        Context::for_function(text::parse_functions(NEGATE).unwrap().remove(0))
    }

    fn compiler(reports_internal_errors: bool) -> Compiler {
        let flags = settings::Flags::new(settings::builder());
        let isa = isa::lookup_by_name("aarch64").unwrap().finish(flags).unwrap();
        let vectorize = Some(VectorizeOptions { force: true, ..VectorizeOptions::default() });
        let options = Options { target: Target::Sve, vectorize, ..Options::default() };
        Compiler { reports_internal_errors, ..Compiler::new(isa, options).unwrap() }
    }

    /// Compiles the loop, with an internal error in each of the first so many attempts.
    fn compile_failing(compiler: &Compiler, mut failures: u32) -> Result<CompiledFunction> {
        compiler.drive(&mut context(), |context, lowered| {
            if failures == 0 {
                return compiler.finish(context, lowered);
            }
            failures -= 1;
            Err(Error::internal("a planted fault"))
        })
    }

    #[test]
    fn after_one_internal_error_the_loop_moves_into_a_helper() {
        let compiler = compiler(false);
        assert!(compile_failing(&compiler, 0).unwrap().helpers.is_empty());
        let compiled = compile_failing(&compiler, 1).unwrap();
        assert_eq!(compiled.helpers.len(), 1);
        assert!(compiled.record.remarks[0].outcome.is_ok());
    }

    #[test]
    fn after_two_the_code_is_stock_and_the_remark_says_why() {
        let compiler = compiler(false);
        let compiled = compile_failing(&compiler, 2).unwrap();
        let stock = stock::compile(&mut context(), compiler.isa(), false).unwrap();
        assert_eq!(compiled.bytes, stock.bytes);
        assert!(compiled.helpers.is_empty());
        let remark = compiled.record.remarks[0].to_string();
        assert!(remark.starts_with("not vectorized") && remark.contains("a planted fault"));
    }

    #[test]
    fn with_debug_assertions_the_error_is_reported() {
        assert_eq!(compile_failing(&compiler(true), 1).unwrap_err().kind(), ErrorKind::Internal);
    }
}
