//! The passes that follow the vectorizer, in order.

use crate::backend::{self, MachineCode, Request};
use crate::compiler::stock;
use crate::error::Result;
use crate::ir::flow::Flow;
use crate::ir::{self, Stage};
use crate::target::{Backend, Machine};
use crate::{Options, legalize, math, passes};
use cranelift_codegen::ir::Function;
use cranelift_codegen::isa::TargetIsa;

/// The stages of compiling one function. Each takes what the one before it leaves.
#[derive(Clone, Copy)]
pub(crate) struct Pipeline<'a> {
    pub isa: &'a dyn TargetIsa,
    pub machine: &'a Machine,
    pub options: &'a Options,
}

impl Pipeline<'_> {
    /// Brings a function as the user built it into the form that passes expect, or says what is
    /// wrong with it.
    pub fn import(self, func: &mut Function) -> Result<()> {
        ir::import(func)?;
        ir::verify(func, Stage::Source, Some(self.isa))
    }

    /// Runs the passes before legalization, and gives the function's control flow.
    pub fn optimize(self, func: &mut Function) -> Result<Flow> {
        if self.machine.backend == Backend::Portable {
            backend::portable::pin(func);
        }
        let (cfg, domtree) = stock::optimize(func, self.isa)?;
        let mut flow = Flow::with_dominators(func, cfg, domtree);
        if self.isa.flags().enable_nan_canonicalization() {
            passes::canonicalize_nans(func);
        }
        if math::has_math(func) {
            // Once a function has become branches, it can be neither hoisted nor merged.
            self.clean_up(func, &mut flow);
            math::expand(func);
            flow = Flow::of(func);
            self.check("expanding math", func, Stage::Source)?;
        }
        self.fold(func, &mut flow)?;
        if let Some(scalarizer) = passes::Scalarizer::needed_by(func, self.machine) {
            if self.options.optimize {
                // Once an access has become branches, it can be neither hoisted nor merged.
                self.clean_up(func, &mut flow);
                scalarizer.test_for_full_masks(func);
            }
            flow = scalarizer.expand(func);
            self.check("scalarization", func, Stage::Source)?;
            // Masks that are now constant fold away, as do the lanes of many an index.
            self.fold(func, &mut flow)?;
        }
        Ok(flow)
    }

    /// Makes plain CLIF of a function whose only operations of ours are math on scalars.
    pub fn expand_scalar_math(self, func: &mut Function) {
        if self.isa.flags().enable_nan_canonicalization() {
            passes::canonicalize_nans(func);
        }
        math::expand(func);
    }

    fn fold(self, func: &mut Function, flow: &mut Flow) -> Result<()> {
        if !self.options.optimize {
            return Ok(());
        }
        passes::fold(func, flow, self.machine);
        self.check("folding", func, Stage::Source)
    }

    /// Even with the passes off, what follows expects no dead code and no aliases.
    fn clean_up(self, func: &mut Function, flow: &mut Flow) {
        if self.options.optimize {
            passes::clean_up(func, flow);
        } else {
            passes::remove_dead_code(func, flow);
        }
        func.dfg.resolve_all_aliases();
    }

    /// Cleans up an optimized function that is to be shown. One that is compiled can wait until
    /// it is legal.
    pub fn tidy(self, func: &mut Function, flow: &mut Flow) -> Result<()> {
        self.clean_up(func, flow);
        self.check("cleaning up", func, Stage::Source)
    }

    /// Leaves only the types and operations that the target has.
    pub fn legalize(self, func: &mut Function, flow: &mut Flow) -> Result<()> {
        match self.machine.backend {
            Backend::Avx2 => backend::x86::prepare(func),
            Backend::Portable => backend::portable::convert_halves_in_lanes(func),
            Backend::Sve | Backend::Avx512 => {}
        }
        legalize::legalize(func, flow, self.machine)?;
        self.clean_up(func, flow);
        if self.machine.backend == Backend::Avx2 && self.options.optimize {
            passes::rematerialize_constants(func, flow, self.machine.costs().registers as usize);
        }
        self.check("legalization", func, Stage::Legalized)
    }

    /// Lowers a function that has so many `helpers` already to machine code, or else in place to
    /// plain CLIF.
    pub fn lower(
        self,
        func: &mut Function,
        flow: &Flow,
        helpers: usize,
    ) -> Result<Option<MachineCode>> {
        let Self { isa, machine, options } = self;
        let request = Request { isa, machine, listing: options.listing, helpers };
        match machine.backend {
            Backend::Sve => backend::sve::compile(func, flow, request).map(Some),
            Backend::Avx2 | Backend::Avx512 => backend::x86::compile(func, flow, request).map(Some),
            Backend::Portable => backend::portable::lower(func, isa, machine).map(|()| None),
        }
    }

    /// Logs the work of a pass, and in debug builds verifies it.
    pub fn check(self, pass: &str, func: &Function, stage: Stage) -> Result<()> {
        log::trace!("after {pass}:\n{}", crate::text::display(func));
        if !cfg!(debug_assertions) {
            return Ok(());
        }
        ir::verify(func, stage, Some(self.isa)).map_err(|error| error.after(pass))
    }
}
