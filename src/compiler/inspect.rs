//! What can be learnt about a function short of compiling it.

use super::{Compiler, stock};
use crate::backend::HELPER_NAMESPACE;
use crate::vectorize::{Placement, Vectorized, describe, survey};
use crate::{Error, Remark};
use cranelift_codegen::ir::{ExternalName, Function, UserFuncName};

/// A function after some of the passes, for [`text::display`](crate::text::display) to show.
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

/// How far a function goes through the pipeline.
#[derive(Clone, Copy)]
enum Until {
    Optimized,
    Legalized,
}

impl Compiler {
    /// Checks a function. Cranelift's own verifier knows nothing of this crate's operations.
    ///
    /// # Errors
    ///
    /// Fails if the function is invalid.
    pub fn verify(&self, func: &Function) -> Result<(), Error> {
        match self.import(func)? {
            Some(_) => Ok(()),
            None => stock::verify(func, self.isa()),
        }
    }

    /// Says what the vectorizer would do with each loop, in a fraction of the time to compile
    /// them. There are no remarks unless [`Options::vectorize`](crate::Options::vectorize) is set.
    ///
    /// # Errors
    ///
    /// Fails if the function is invalid.
    pub fn survey(&self, func: &Function) -> Result<Vec<Remark>, Error> {
        let Some(options) = &self.options.vectorize else { return Ok(Vec::new()) };
        let imported = self.import(func)?;
        if imported.is_none() && self.isa.flags().enable_verifier() {
            stock::verify(func, self.isa())?;
        }
        Ok(survey(imported.as_ref().unwrap_or(func), self.isa(), &self.machine, options))
    }

    /// Shows what the vectorizer finds in each loop, how it would run it, and at what prices.
    ///
    /// The text is only to be read, and may differ in the next release. It is empty unless
    /// [`Options::vectorize`](crate::Options::vectorize) is set.
    ///
    /// # Errors
    ///
    /// Fails if the function is invalid.
    pub fn plan(&self, func: &Function) -> Result<String, Error> {
        let Some(options) = &self.options.vectorize else { return Ok(String::new()) };
        self.verify(func)?;
        let imported = self.import(func)?;
        Ok(describe(imported.as_ref().unwrap_or(func), self.isa(), &self.machine, options))
    }

    /// Runs the vectorizer and the other passes that come before legalization, to show what they
    /// do. The result is valid input for the same target.
    ///
    /// # Errors
    ///
    /// Fails if the function is invalid.
    pub fn optimize(&self, func: &Function) -> Result<Optimized, Error> {
        self.inspect(func, Until::Optimized)
    }

    /// Like [`Compiler::optimize`], but goes on to the types and operations that the target has.
    ///
    /// The result is only to be read. It holds internal operations, which are refused as input
    /// and may differ in the next release.
    ///
    /// # Errors
    ///
    /// Fails if the function is invalid or needs something that the target lacks.
    pub fn legalize(&self, func: &Function) -> Result<Optimized, Error> {
        self.inspect(func, Until::Legalized)
    }

    fn inspect(&self, func: &Function, until: Until) -> Result<Optimized, Error> {
        let imported = self.import(func)?;
        let source = imported.as_ref().unwrap_or(func);
        let Vectorized { function, mut helpers, remarks } =
            self.vectorize(source, Placement::Anywhere).unwrap_or_default();
        let Some(mut function) = function else {
            let mut function = source.clone();
            self.run_passes(&mut function, imported.is_some(), until)?;
            return Ok(Optimized { function, helpers, remarks });
        };

        for func in [&mut function].into_iter().chain(&mut helpers) {
            let is_imported = self.import_vectorized(source, func)?;
            self.run_passes(func, is_imported, until)?;
        }
        name_helpers(&mut function, &mut helpers);
        Ok(Optimized { function, helpers, remarks })
    }

    /// Runs our passes on an imported function, and only Cranelift's on a plain one.
    fn run_passes(
        &self,
        func: &mut Function,
        is_imported: bool,
        until: Until,
    ) -> Result<(), Error> {
        if !is_imported {
            return stock::optimize(func, self.isa()).map(drop);
        }
        let pipeline = self.pipeline();
        let done = pipeline.optimize(func).and_then(|mut flow| match until {
            Until::Optimized => pipeline.tidy(func, &mut flow),
            Until::Legalized => pipeline.legalize(func, &mut flow),
        });
        done.map_err(|error| error.in_function(func))
    }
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
