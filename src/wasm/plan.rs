//! The steps from a binary to an artifact with kernels.
//!
//! ```text
//! scan ─ judge each loop ─ compile the kernels ─ rewrite ─ Wasmtime compiles ─ link the kernels in
//! ```

use super::analysis::{self, Callees, Judgement, Position, Site, Versioned};
use super::image::{Image, Settings};
use super::kernel::{Backend, Kernel, Source};
use super::scan::{self, Outline};
use super::{Inspection, Options, Reason, Remark, rewrite};
use crate::Target;
use cranelift_codegen::ir::UserFuncName;
use rayon::prelude::*;
use rustc_hash::FxHashMap;
use wasmparser::Operator;
use wasmtime::{Engine, Result};

/// How many loops of a module may have a kernel, which takes far longer to compile than its loop.
const MOST_SITES: usize = 4096;

/// How many functions are judged before the loops beyond that limit are dropped.
const BATCH: usize = 1024;

/// What is to become of a valid module or component.
pub(super) struct Plan<'a> {
    binary: &'a [u8],
    /// An error if the engine takes no kernels.
    backend: Result<Backend, Reason>,
    /// The core modules, in the order of the binary.
    modules: Vec<ModulePlan<'a>>,
    pub remarks: Vec<Remark>,
}

pub(super) struct ModulePlan<'a> {
    pub outline: Outline<'a>,
    pub changed: Vec<Changed>,
    pub kernels: Vec<Kernel>,
}

/// A function with loops that get a kernel.
pub(super) struct Changed {
    /// Its index among the functions that have a body.
    pub body: usize,
    /// How many locals it has, with its parameters.
    pub locals: u32,
    /// Those loops, in order.
    pub loops: Vec<Caller>,
    pub versioned: Vec<Versioned>,
}

/// A loop that calls a kernel.
pub(super) struct Caller {
    /// The position of its `loop`.
    pub position: Position,
    pub site: Site,
    /// Which of the module's kernels it calls. Loops that are alike share one.
    pub kernel: usize,
    remark: usize,
}

/// A function with loops.
struct Judged {
    locals: u32,
    judgement: Judgement,
    /// Where each operator is in the binary.
    offsets: Vec<usize>,
}

/// Maps items on several threads just when Wasmtime compiles on several.
pub(super) fn map_all<T: Send, U: Send>(
    engine: &Engine,
    items: Vec<T>,
    map: impl Fn(T) -> U + Send + Sync,
) -> Vec<U> {
    if engine.get_parallel_compilation() && items.len() > 1 {
        items.into_par_iter().map(map).collect()
    } else {
        items.into_iter().map(map).collect()
    }
}

impl<'a> Plan<'a> {
    /// Fails if the binary is invalid, or the target does not fit the engine.
    pub fn new(engine: &Engine, binary: &'a [u8], options: &Options) -> Result<Self> {
        let backend = match Settings::of(engine) {
            Ok(settings) => Ok(Backend::new(settings, options)?),
            Err(reason) => Err(reason),
        };
        let mut plan = Self { binary, backend, modules: Vec::new(), remarks: Vec::new() };
        for outline in scan::read(engine, binary)? {
            let mut changed = plan.judge(engine, &outline, options)?;
            let kernels = plan.compile_kernels(engine, &mut changed);
            plan.modules.push(ModulePlan { outline, changed, kernels });
        }
        for remark in &plan.remarks {
            log::debug!("{remark}");
        }
        Ok(plan)
    }

    pub fn target(&self) -> Target {
        self.backend.as_ref().map_or(Target::Portable, Backend::target)
    }

    /// Gives the artifact, unless no loop has a kernel.
    pub fn link(&self, engine: &Engine) -> Result<Option<Vec<u8>>> {
        let Ok(backend) = &self.backend else { return Ok(None) };
        if self.modules.iter().all(|module| module.kernels.is_empty()) {
            return Ok(None);
        }
        let rewritten = rewrite::rewrite(self.binary, &self.modules, backend.settings())?;
        log::debug!("rewrote {} bytes as {}", self.binary.len(), rewritten.binary.len());
        let mut image = Image::compile(engine, &rewritten.binary)?;
        for (index, (module, added)) in self.modules.iter().zip(&rewritten.additions).enumerate() {
            if let Some(added) = added {
                backend.install(&mut image, index, added, &module.kernels)?;
            }
        }
        image.finish(self.modules.len(), |offset| rewritten.origins.of(offset)).map(Some)
    }

    /// Has the remarks say that no loop got its kernel after all.
    pub fn abandon(&mut self, reason: &Reason) {
        log::warn!("the binary is compiled as it was: {reason}");
        for remark in self.remarks.iter_mut().filter(|remark| remark.outcome.is_ok()) {
            remark.outcome = Err(reason.clone());
        }
    }

    pub fn inspect(&self) -> Result<Inspection> {
        let rewritten = match &self.backend {
            Ok(backend) => rewrite::rewrite(self.binary, &self.modules, backend.settings())?.binary,
            Err(_) => self.binary.to_vec(),
        };
        let mut kernels = Vec::new();
        for module in &self.modules {
            let first = kernels.len();
            for caller in module.changed.iter().flat_map(|function| &function.loops) {
                if first + caller.kernel == kernels.len() {
                    let mut function = module.kernels[caller.kernel].source.function.clone();
                    let offset = self.remarks[caller.remark].offset;
                    function.name = UserFuncName::testcase(format!("loop_{offset:x}"));
                    kernels.push(function);
                }
            }
        }
        Ok(Inspection { kernels, rewritten })
    }

    /// Gives the functions with loops that should get kernels, and adds a remark on every loop.
    fn judge(
        &mut self,
        engine: &Engine,
        outline: &Outline,
        options: &Options,
    ) -> Result<Vec<Changed>> {
        let costs =
            self.backend.as_ref().ok().and_then(|backend| backend.settings().costs.as_ref());
        let callees = Callees::new(outline.types(), &outline.bodies, costs);
        let skipped = outline.find_bodies(&options.skip);
        let judge = |body| {
            let backend = match &self.backend {
                _ if skipped.contains(&body) => Err(&Reason::Skipped),
                backend => backend.as_ref(),
            };
            judge_function(outline, body, &callees, backend, options)
        };

        let (mut changed, mut sites) = (Vec::new(), 0);
        for bodies in Vec::from_iter(0..outline.bodies.len()).chunks(BATCH) {
            for (&body, judged) in bodies.iter().zip(map_all(engine, bodies.to_vec(), judge)) {
                let Some(Judged { locals, judgement, offsets }) = judged? else { continue };
                let (function, mut loops) = (outline.name(body), Vec::new());
                for (position, verdict) in judgement.verdicts {
                    let outcome = match verdict {
                        Ok(_) if sites == MOST_SITES => Err(Reason::TooManyKernels),
                        Ok(site) => {
                            sites += 1;
                            let (taken, remark) = (site.taken.clone(), self.remarks.len());
                            loops.push(Caller { position, site, kernel: 0, remark });
                            Ok(taken)
                        }
                        Err(reason) => Err(reason),
                    };
                    let (function, offset) = (function.clone(), offsets[position]);
                    self.remarks.push(Remark { function, offset, outcome });
                }
                if !loops.is_empty() {
                    changed.push(Changed { body, locals, loops, versioned: judgement.versioned });
                }
            }
        }
        Ok(changed)
    }

    /// Compiles each distinct kernel once, and drops the loops whose kernel fails.
    fn compile_kernels(&mut self, engine: &Engine, changed: &mut Vec<Changed>) -> Vec<Kernel> {
        let Ok(backend) = &self.backend else { return Vec::new() };
        let mut callers = Vec::from_iter(changed.iter_mut().flat_map(|it| &mut it.loops));
        let sites = callers.iter().map(|caller| &caller.site).collect();
        let sources = map_all(engine, sites, |site| Source::new(site, backend));

        let mut numbers = FxHashMap::default();
        let mut is_first = Vec::new();
        for (caller, source) in callers.iter_mut().zip(&sources) {
            let fresh = numbers.len();
            caller.kernel = *numbers.entry(source).or_insert(fresh);
            is_first.push(caller.kernel == fresh);
        }
        let distinct = sources.into_iter().zip(is_first).filter(|&(_, is_first)| is_first);
        let compiled = map_all(engine, distinct.collect(), |(source, _)| backend.compile(source));

        let (mut kernels, mut outcomes) = (Vec::new(), Vec::new());
        for outcome in compiled {
            outcomes.push(outcome.map(|kernel| {
                kernels.push(kernel);
                kernels.len() - 1
            }));
        }
        for function in changed.iter_mut() {
            function.loops.retain_mut(|caller| {
                let outcome = &outcomes[caller.kernel];
                match outcome {
                    Ok(number) => caller.kernel = *number,
                    Err(reason) => self.remarks[caller.remark].outcome = Err(reason.clone()),
                }
                outcome.is_ok()
            });
        }
        changed.retain(|function| !function.loops.is_empty());
        kernels
    }
}

/// Gives nothing for a function without loops. With no `backend`, each is refused for that reason.
fn judge_function(
    outline: &Outline,
    body: usize,
    callees: &Callees,
    backend: Result<&Backend, &Reason>,
    options: &Options,
) -> Result<Option<Judged>> {
    let (operators, offsets) = scan::operators(&outline.bodies[body])?;
    if !operators.iter().any(|operator| matches!(operator, Operator::Loop { .. })) {
        return Ok(None);
    }
    let (locals, fuel) = (outline.locals(body)?, callees.fuel_of(&operators));
    let function = analysis::Function {
        types: outline.types(),
        locals: &locals,
        operators: &operators,
        fuel: &fuel,
    };
    let judgement = match backend {
        Ok(backend) => analysis::judge_loops(&function, callees, backend, options),
        Err(reason) => analysis::refuse_loops(&function, reason),
    };
    Ok(Some(Judged { locals: function.local_count(), judgement, offsets }))
}
