//! The tests that look at text: `compile`, `optimize`, `legalize`, `cat` and `verifier`.

use super::directives::{COUNTS, Checks};
use super::precise::{self, Expectation};
use crate::Result;
use crate::compile::{Shown, Stage, listing_compiler, show};
use crate::report::Report;
use crate::setup::Setup;
use crate::source::{Refusal, Source, attempt};
use cranelift_codegen::verify_function;
use cranelift_scalable::Compiler;
use cranelift_scalable::text::{self, ParsedFunction};
use rayon::prelude::*;

/// What a test looks at.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Output {
    Parsed,
    /// Only whether the function verifies.
    Verdict,
    /// The same in a file that names no target, whose plain CLIF may have addresses of any width.
    VerdictOnAnyMachine,
    Compiled(Stage),
}

pub struct OutputTest {
    pub output: Output,
    pub check: Check,
}

/// What must hold of a test's output.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Check {
    Directives,
    /// The directives, and a comment that holds all of it.
    Precise,
    /// There is none, because the function is refused.
    Refused,
}

impl Output {
    fn produce(
        self,
        compiler: &Compiler,
        parsed: &ParsedFunction,
    ) -> std::result::Result<Shown, Refusal> {
        let text = match self {
            Self::Compiled(stage) => return show(compiler, parsed, stage),
            Self::VerdictOnAnyMachine if is_valid_without_isa(compiler, parsed) => String::new(),
            Self::Verdict | Self::VerdictOnAnyMachine => {
                attempt(parsed, || compiler.verify(&parsed.func)).map(|()| String::new())?
            }
            Self::Parsed => print(parsed)?,
        };
        Ok(Shown { text, remarks: Vec::new() })
    }

    /// The line above its precise output.
    fn heading(self, setup: &Setup) -> String {
        match self {
            Self::Parsed | Self::Verdict | Self::VerdictOnAnyMachine => "parsed".into(),
            Self::Compiled(Stage::Planned) => format!("{setup}, planned"),
            Self::Compiled(Stage::Optimized) => format!("{setup}, optimized"),
            Self::Compiled(Stage::Legalized) => format!("{setup}, legalized"),
            Self::Compiled(Stage::Assembly) => setup.to_string(),
        }
    }
}

/// Whether a function is all Cranelift's, and passes its verifier as on no machine in particular.
fn is_valid_without_isa(compiler: &Compiler, parsed: &ParsedFunction) -> bool {
    let func = &parsed.func;
    let is_valid = || {
        func.layout.entry_block().is_some()
            && func.dfg.values().all(|value| func.dfg.value_type(value).bits() <= 128)
            && text::display(func).to_string() == func.to_string()
            && verify_function(func, compiler.isa().flags()).is_ok()
    };
    attempt(parsed, || Ok(is_valid())).unwrap_or(false)
}

/// The text of a function, which must parse back unless it is all Cranelift's.
fn print(parsed: &ParsedFunction) -> std::result::Result<String, Refusal> {
    let text = attempt(parsed, || Ok(text::display(&parsed.func).to_string()))?;
    if text != parsed.func.to_string() {
        let again = attempt(parsed, || text::parse_functions(&text))?;
        let again: String = again.iter().map(|func| text::display(func).to_string()).collect();
        if again != text {
            let cause = format!("this text:\n{text}parses back as:\n{again}");
            return Err(Refusal::of_function(parsed, cause));
        }
    }
    Ok(text)
}

pub fn test(
    source: &Source,
    tests: &[OutputTest],
    setups: &[Setup],
    bless: bool,
    report: &mut Report,
) -> Result<()> {
    let mut expectations = Vec::new();
    let numbered: Vec<_> = source.functions().iter().enumerate().collect();
    for (number, setup) in setups.iter().enumerate() {
        let compiler = listing_compiler(setup).map_err(|error| source.on(setup, error))?;
        // Parsing and verifying are the same on every target.
        let is_wanted =
            |test: &&OutputTest| number == 0 || matches!(test.output, Output::Compiled(_));
        let tests: Vec<_> = tests.iter().filter(is_wanted).collect();
        let results = numbered
            .par_iter()
            .map(|&(function, parsed)| {
                let mut report = Report::default();
                let checks = Checks::new(source, parsed, compiler.target(), &setup.label);
                let precise = test_function(&compiler, parsed, &tests, &checks, &mut report);
                let expectation = |(output, text): (Output, _)| Expectation {
                    function,
                    output,
                    heading: output.heading(setup),
                    text,
                };
                (report, precise.into_iter().map(expectation).collect::<Vec<_>>())
            })
            .collect::<Vec<_>>();
        for (failures, precise) in results {
            report.append(failures);
            expectations.extend(precise);
        }
    }
    expectations.retain(|expectation| !precise::check_stock(source, expectation, report));
    if bless {
        return precise::bless(source, &expectations);
    }
    precise::check(source, &expectations, report);
    Ok(())
}

/// Checks the directives of a function, and gives the outputs that must match precisely.
fn test_function(
    compiler: &Compiler,
    parsed: &ParsedFunction,
    tests: &[&OutputTest],
    checks: &Checks,
    report: &mut Report,
) -> Vec<(Output, String)> {
    let mut outputs: Vec<_> = tests.iter().map(|test| test.output).collect();
    let counted = COUNTS.iter().filter(|(keyword, _)| checks.has(keyword));
    for output in counted.map(|&(_, stage)| Output::Compiled(stage)) {
        if !outputs.contains(&output) {
            outputs.push(output);
        }
    }
    if checks.has("remark:") && !outputs.iter().any(|output| matches!(output, Output::Compiled(_)))
    {
        outputs.push(Output::Compiled(Stage::Optimized));
    }

    let mut precise = Vec::new();
    for output in outputs {
        let test = tests.iter().find(|test| test.output == output);
        let produced = output.produce(compiler, parsed);
        if test.is_some_and(|test| test.check == Check::Refused) {
            if produced.is_ok() {
                report.fail(checks.message(parsed.line, "expected an error, but there is none"));
            }
            continue;
        }
        let Some(shown) = checks.outcome(produced, report) else { continue };
        let keyword = COUNTS.iter().find(|&&(_, stage)| Output::Compiled(stage) == output);
        let verdicts = [
            test.filter(|_| matches!(output, Output::Parsed | Output::Compiled(_)))
                .map(|_| checks.filecheck(&shown.text)),
            keyword.map(|(keyword, _)| checks.counts(keyword, &shown.text)),
            matches!(output, Output::Compiled(_)).then(|| checks.remarks(&shown.remarks)),
        ];
        verdicts.into_iter().filter_map(|verdict| verdict?.err()).for_each(|e| report.fail(e));
        if test.is_some_and(|test| test.check == Check::Precise) {
            precise.push((output, shown.text));
        }
    }
    precise
}
