//! The tests that make calls: `interpret` and `run`.

use super::directives::Checks;
use crate::Result;
use crate::report::Report;
use crate::run::call::{self, Call};
use crate::run::judge::Observed;
use crate::run::platform::Platform;
use crate::run::program::Program;
use crate::run::reference::{Reference, depends_on_vscale, interpret};
use crate::setup::{GRANULE_BITS, Setting, Setup};
use crate::source::{Source, attempt};
use cranelift_codegen::Context;
use cranelift_scalable::text::ParsedFunction;
use cranelift_scalable::{Compiler, ErrorKind, Target};
use rayon::prelude::*;
use std::collections::BTreeMap;
use std::sync::OnceLock;

/// The shortest and longest vectors, the common ones, and one that is no power of two.
const VSCALES: [u32; 5] = [1, 2, 3, 4, 16];

/// What judges a call, beside its own line.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Oracle {
    Interpreter,
    /// The interpreter, for a `; run:` line that expects nothing. Cranelift's lines never do.
    WhereSilent,
    None,
}

impl Oracle {
    fn judges(self, call: &Call) -> bool {
        match self {
            Self::Interpreter => true,
            Self::WhereSilent => !call.has_expectation() && !call.is_print,
            Self::None => false,
        }
    }
}

/// The calls of a file, and what the interpreter makes of them.
pub struct Calls<'a> {
    source: &'a Source,
    calls: Vec<Call<'a>>,
    depends_on_vscale: bool,
    /// By `vscale`, from 1. Targets share them.
    references: [OnceLock<Vec<Option<Reference>>>; 16],
}

/// The first failure of each call, and the vector lengths at which it fails.
type Failures = BTreeMap<usize, (String, Vec<u32>)>;

impl<'a> Calls<'a> {
    pub fn parse(source: &'a Source, report: &mut Report) -> Result<Self> {
        let calls = call::parse(source, report)?;
        let depends_on_vscale = depends_on_vscale(source, &calls);
        Ok(Self { source, calls, depends_on_vscale, references: Default::default() })
    }

    pub fn is_empty(&self) -> bool {
        self.calls.is_empty()
    }

    fn references(&self, vscale: u32) -> &[Option<Reference>] {
        let vscale = if self.depends_on_vscale { vscale } else { 1 };
        let cell = &self.references[vscale as usize - 1];
        cell.get_or_init(|| interpret(self.source, &self.calls, vscale))
    }

    /// The usual values of `vscale`, and any other that a line names.
    fn vscales(&self) -> Vec<u32> {
        let is_named = |vscale| self.calls.iter().any(|call| call.vscale == Some(vscale));
        (1..=16).filter(|&vscale| VSCALES.contains(&vscale) || is_named(vscale)).collect()
    }

    pub fn test_interpreter(&self, report: &mut Report) {
        let mut failures = Failures::new();
        let vscales = self.vscales();
        let references =
            vscales.par_iter().map(|&vscale| self.references(vscale)).collect::<Vec<_>>();
        for (&vscale, references) in vscales.iter().zip(references) {
            let verdicts = self.calls.iter().zip(references).map(|(call, reference)| {
                // A line that names targets is not about the interpreter.
                Some(match reference.as_ref().filter(|_| call.directive.targets.is_empty())? {
                    Reference::Observed(observed) => self.judge(call, observed, None),
                    Reference::Unsupported(error) | Reference::Failed(error) => Err(error.clone()),
                })
            });
            note(&mut failures, vscale, verdicts);
        }
        self.report(failures, "the interpreter", report);
    }

    pub fn test_targets(&self, setups: &[Setup], oracle: Oracle, report: &mut Report) {
        let reports = setups
            .par_iter()
            .map(|setup| {
                let mut report = Report::default();
                if let Err(error) = self.test_target(setup, oracle, &mut report) {
                    report.fail(self.source.on(setup, error));
                }
                report
            })
            .collect::<Vec<_>>();
        reports.into_iter().for_each(|target| report.append(target));
    }

    fn test_target(&self, setup: &Setup, oracle: Oracle, report: &mut Report) -> Result<()> {
        let compiler = match setup.compiler() {
            Err(reason) if setup.is_lenient => {
                report.note(self.source.on(setup, format!("left out: {reason}")));
                return Ok(());
            }
            compiler => compiler?,
        };
        let fallback = setup.clone().with([&Setting::Passthrough(true)]).compiler()?;
        let compile = |parsed: &ParsedFunction| {
            let context = || Context::for_function(parsed.func.clone());
            let outcome = attempt(parsed, || match compiler.compile(&mut context()) {
                Err(error) if setup.is_lenient && error.kind() != ErrorKind::Internal => {
                    fallback.compile(&mut context())
                }
                compiled => compiled,
            });
            let checks = Checks::new(self.source, parsed, compiler.target(), &setup.label);
            let compiled = checks.outcome(outcome, report)?;
            checks.remarks(&compiled.record.remarks).unwrap_or_else(|error| report.fail(error));
            Some(compiled)
        };
        let compiled: Vec<_> = self.source.functions().iter().map(compile).collect();
        let platform = match Platform::of(&compiler) {
            Err(reason) if compiler.target() == Target::Portable || setup.is_lenient => {
                report.note(self.source.on(setup, format!("only compiled: {reason}")));
                return Ok(());
            }
            platform => platform?,
        };

        let program = Program::link(self.source, &compiler, platform, &compiled, &self.calls)?;
        let mut failures = Failures::new();
        for vscale in self.vscales_of(setup, &compiler) {
            let observed = program.run(&self.calls, vscale)?;
            let verdicts = observed.into_iter().enumerate().map(|(index, observed)| {
                let reference = || self.references(vscale)[index].as_ref();
                Some(observed?.and_then(|observed| {
                    let call = &self.calls[index];
                    self.judge(call, &observed, oracle.judges(call).then(reference).flatten())
                }))
            });
            note(&mut failures, vscale, verdicts);
        }
        self.report(failures, &setup.label, report);
        Ok(())
    }

    fn vscales_of(&self, setup: &Setup, compiler: &Compiler) -> Vec<u32> {
        if let Some(vscale) = compiler.vscale() {
            return vec![vscale];
        }
        let shortest = setup.options.min_vector_bits.map_or(1, |bits| bits / GRANULE_BITS);
        let mut vscales = match &setup.lengths {
            Some(lengths) => lengths.iter().map(|bits| bits / GRANULE_BITS).collect(),
            None => self.vscales(),
        };
        vscales.retain(|&vscale| vscale >= shortest);
        vscales
    }

    fn judge(&self, call: &Call, observed: &Observed, reference: Option<&Reference>) -> Result<()> {
        let signature = &self.source.functions()[call.function].func.signature;
        observed.check(call, signature)?;
        match reference {
            None => Ok(()),
            Some(Reference::Observed(reference)) => observed.compare(reference, call, signature),
            Some(Reference::Unsupported(_)) if call.has_expectation() => Ok(()),
            Some(Reference::Unsupported(error) | Reference::Failed(error)) => {
                Err(format!("the interpreter fails: {error}"))
            }
        }
    }

    fn report(&self, failures: Failures, label: &str, report: &mut Report) {
        for (index, (error, lengths)) in failures {
            let Call { directive, invocation, .. } = &self.calls[index];
            let lengths: Vec<_> = lengths.iter().map(u32::to_string).collect();
            let text = format!("{invocation} on {label} at {} bits: {error}", lengths.join(", "));
            report.fail(self.source.at(directive.line, text));
        }
    }
}

fn note(failures: &mut Failures, vscale: u32, verdicts: impl Iterator<Item = Option<Result<()>>>) {
    for (index, verdict) in verdicts.enumerate() {
        if let Some(Err(error)) = verdict {
            failures.entry(index).or_insert((error, Vec::new())).1.push(vscale * GRANULE_BITS);
        }
    }
}
