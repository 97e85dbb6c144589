//! Turns kernels into machine code for an engine, and puts that into its image.

use super::link::{self, Piece};
use super::speculation::Limits;
use super::{Kernel, Source, entry};
use crate::target::isa_flag;
use crate::wasm::image::{Image, Settings};
use crate::wasm::rewrite::Additions;
use crate::wasm::{Options, Reason};
use crate::{Compiler, Remark, Symbol, Target, Vectorization};
use cranelift_codegen::Context;
use cranelift_codegen::ir::Function;
use rustc_hash::FxHashMap;
use std::collections::hash_map::Entry;
use target_lexicon::OperatingSystem;
use wasmtime::{Result, ensure};

/// The stack that an entry asks for is rounded up to a multiple of this, so that few entries differ.
const STACK_GRANULE: u64 = 512;

/// The largest `vscale` of any SVE machine.
const LONGEST_VSCALE: u32 = 16;

pub(in crate::wasm) struct Backend {
    settings: Settings,
    compiler: Compiler,
}

impl Backend {
    /// Fails if the target does not fit the engine.
    pub fn new(settings: Settings, chosen: &Options) -> Result<Self> {
        let mut options = crate::Options::default();
        (options.target, options.tuning) = (chosen.target, chosen.tuning);
        // An artifact may be loaded on any processor that has its instructions.
        options.hardware_gathers = false;
        let vectorize = options.vectorize.get_or_insert_default();
        vectorize.force = chosen.force;
        vectorize.addresses_are_valid = true;
        let mut compiler = Compiler::new(settings.isa.clone(), options.clone())?;

        let system = settings.isa.triple().operating_system;
        let is_sve = matches!(compiler.target(), Target::Sve | Target::Sve2);
        if is_sve && system != OperatingSystem::Linux {
            ensure!(chosen.target == Target::Native, "only on Linux can a kernel test for SVE");
            compiler =
                compiler.with_options(crate::Options { target: Target::Portable, ..options })?;
        } else if (chosen.target, compiler.target()) == (Target::Native, Target::Portable)
            && system != OperatingSystem::Windows
            && isa_flag(&*settings.isa, "has_avx") == Some(true)
            && let Ok(avx2) =
                compiler.with_options(crate::Options { target: Target::Avx2, ..options })
        {
            // The engine is for another machine, and says that it has AVX2.
            compiler = avx2;
        }
        Ok(Self { settings, compiler })
    }

    pub fn settings(&self) -> &Settings {
        &self.settings
    }

    pub fn target(&self) -> Target {
        self.compiler.target()
    }

    pub(super) fn limits(&self) -> Limits {
        let vscale = self.compiler.vscale().unwrap_or(LONGEST_VSCALE);
        Limits {
            guards: self.settings.guards,
            most_lanes: u64::from(16 * vscale),
            counts_fuel: self.settings.costs.is_some(),
        }
    }

    /// How many iterations of a loop as it was written fill a vector, the shortest on SVE.
    pub fn iterations_per_vector(&self, how: &Vectorization) -> u64 {
        (how.lanes * self.compiler.vscale().unwrap_or(1)).div_ceil(how.rerolled.max(1)).into()
    }

    /// What the vectorizer will say of the loops of `func`, each before those that it holds.
    pub(super) fn survey(&self, func: &Function) -> Result<Vec<Remark>, Reason> {
        self.compiler.survey(func).map_err(Reason::failed)
    }

    pub fn compile(&self, source: Source) -> Result<Kernel, Reason> {
        log::trace!("compiling a kernel:\n{}", source.function);
        let mut context = Context::for_function(source.function.clone());
        let body = self.compiler.compile(&mut context).map_err(Reason::failed)?;
        verdict(&body.record.remarks)?;
        let calls_out = body.relocations.iter().any(|it| !matches!(it.symbol, Symbol::Helper(_)))
            || body.helpers.iter().any(|helper| !helper.relocations.is_empty());
        if calls_out {
            return Err(Reason::failed("the processor lacks an instruction that it needs"));
        }
        Ok(Kernel { source, body })
    }

    /// Writes the kernels of a module over their placeholders.
    pub fn install(
        &self,
        image: &mut Image,
        module: usize,
        added: &Additions,
        kernels: &[Kernel],
    ) -> Result<()> {
        let compile = |function| self.compiler.compile(&mut Context::for_function(function));
        let mut entries = FxHashMap::default();
        for (kernel, &placeholder) in kernels.iter().zip(&added.kernels) {
            let memory = kernel.source.memory;
            let stack_size = kernel.stack_size().next_multiple_of(STACK_GRANULE);
            let entry = match entries.entry((memory, stack_size)) {
                Entry::Occupied(known) => known.into_mut(),
                Entry::Vacant(unknown) => {
                    let offsets = image.offsets(module, memory, added.first_global)?;
                    unknown.insert(compile(entry::entry(self, &offsets, stack_size))?)
                }
            };
            let mut pieces =
                vec![Piece::of(entry), Piece::raw(entry::feature_probe(self.target()))];
            pieces.extend(kernel.parts().map(Piece::of));
            let find = |symbol: &Symbol| match symbol {
                Symbol::Helper(index) => Some(3 + index),
                _ if *symbol == entry::Callee::Body.symbol() => Some(2),
                _ if *symbol == entry::Callee::FeatureProbe.symbol() => Some(1),
                _ => None,
            };
            image.replace(module, placeholder, |start| link::link(&pieces, start, find))?;
        }
        if let Some(placeholder) = added.refund {
            let offsets = image.offsets(module, kernels[0].source.memory, added.first_global)?;
            let refund = compile(entry::refund(&offsets))?;
            image.replace(module, placeholder, |at| {
                link::link(&[Piece::of(&refund)], at, |_| None)
            })?;
        }
        Ok(())
    }
}

/// How the first vectorized loop was vectorized, or why the last was not.
pub(super) fn verdict(remarks: &[Remark]) -> Result<Vectorization, Reason> {
    const DEPENDENCE: Reason = Reason::Vectorizer(crate::Reason::Dependence);
    let mut refusal = Reason::FewIterations;
    for remark in remarks {
        match &remark.outcome {
            // Packed loads would wait for the stores of the iterations just before.
            Ok(_) if remark.is_straight_line && refusal == DEPENDENCE => break,
            Ok(vectorization) => return Ok(vectorization.clone()),
            Err(why) => refusal = Reason::Vectorizer(why.reason),
        }
    }
    Err(refusal)
}
