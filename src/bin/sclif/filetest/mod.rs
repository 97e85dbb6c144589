//! `sclif test`.

mod directives;
mod output;
mod precise;
mod running;

use crate::compile::Stage;
use crate::header::{Header, Purpose};
use crate::report::Report;
use crate::setup::{Setting, Setup};
use crate::source::Source;
use crate::{Result, files};
use cranelift_scalable::Target;
use output::{Check, Output, OutputTest};
use rayon::prelude::*;
use running::Oracle;
use std::path::{Path, PathBuf};

/// Cranelift's tests of its own analyses and passes, which the command cannot show.
const INSIDE_CRANELIFT: [&str; 7] =
    ["alias-analysis", "domtree", "inline", "legalizer", "print-cfg", "safepoint", "unwind"];

/// What the command line adds to every file's header.
pub struct Request {
    /// The only target to test.
    pub target: Option<Target>,
    pub settings: Vec<Setting>,
    pub bless: bool,
}

/// What the `test` lines of a file ask for.
#[derive(Default)]
struct Tests {
    outputs: Vec<OutputTest>,
    interpret: bool,
    run: Option<Oracle>,
}

impl Tests {
    fn parse(source: &Source, header: &Header, report: &mut Report) -> Result<Self> {
        let mut tests = Self::default();
        for (line, text) in &header.tests {
            let mut add = |output, check| tests.outputs.push(OutputTest { output, check });
            match (text.split_once(' ').unwrap_or((text, "")), shown_by(text)) {
                ((_, ""), Some(output)) => add(output, Check::Directives),
                ((_, "precise-output"), Some(output)) => add(output, Check::Precise),
                (("compile", "expect-fail"), Some(output)) => add(output, Check::Refused),
                (("verifier", ""), _) if header.names_no_target() => {
                    add(Output::VerdictOnAnyMachine, Check::Directives);
                }
                (("verifier", ""), _) => add(Output::Verdict, Check::Directives),
                (("interpret", ""), _) => tests.interpret = true,
                (("run", ""), _) if header.is_stock() => tests.run = Some(Oracle::WhereSilent),
                (("run", ""), _) => tests.run = Some(Oracle::Interpreter),
                (("run", "no-interpreter"), _) => tests.run = Some(Oracle::None),
                ((kind, _), _) if INSIDE_CRANELIFT.contains(&kind) => {
                    let note = format!("only verified: `test {kind}` looks inside Cranelift");
                    report.note(source.at(*line, note));
                    add(Output::Verdict, Check::Directives);
                }
                _ => return Err(source.at_part(*line, text, format!("unknown test `{text}`"))),
            }
        }
        Ok(tests)
    }
}

/// The text that a test looks at, given what follows `test`.
fn shown_by(test: &str) -> Option<Output> {
    Some(match test.split(' ').next()? {
        "compile" => Output::Compiled(Stage::Assembly),
        "plan" => Output::Compiled(Stage::Planned),
        "optimize" => Output::Compiled(Stage::Optimized),
        "legalize" => Output::Compiled(Stage::Legalized),
        "cat" => Output::Parsed,
        _ => return None,
    })
}

pub fn command(paths: &[PathBuf], request: &Request, report: &mut Report) -> Result<()> {
    let files = paths.iter().map(|path| files::find_tests(path)).collect::<Result<Vec<_>>>()?;
    let files = files.concat();
    let reports = files
        .par_iter()
        .map(|path| {
            let mut report = Report::default();
            let coverage =
                test_file(path, request, &mut report).map_err(|error| report.fail(error));
            (coverage, report)
        })
        .collect::<Vec<_>>();
    let (mut passed, mut failed, mut elsewhere) = (0, 0, 0);
    for (coverage, file) in reports {
        match coverage {
            Ok(Coverage::Tested) if file.is_success() => passed += 1,
            Ok(Coverage::OtherTargets) => elsewhere += 1,
            _ => failed += 1,
        }
        report.append(file);
    }
    report.write(format!("{passed} passed, {failed} failed"));
    report.write(match elsewhere {
        0 => "\n".into(),
        _ => format!(", {elsewhere} for other targets\n"),
    });
    Ok(())
}

enum Coverage {
    Tested,
    /// The file names no target that is to be tested.
    OtherTargets,
}

fn test_file(path: &Path, request: &Request, report: &mut Report) -> Result<Coverage> {
    let source = Source::read(path)?;
    let header = Header::parse(&source)?;
    let tests = Tests::parse(&source, &header, report)?;
    let has_counts = source.functions().iter().any(directives::has_counts);
    if header.tests.is_empty() && !has_counts {
        return Err(format!("{}: nothing to test: add a `test` line", path.display()));
    }

    let fallback = match request.target {
        Some(Target::Native) => request.target,
        _ if header.tests.is_empty() => request.target.or(Some(Target::Sve)),
        _ => None,
    };
    let setups = |purpose| -> Vec<Setup> {
        let mut setups = header.setups(purpose, fallback);
        setups.retain(|setup| request.target.is_none_or(|only| setup.options.target == only));
        setups.into_iter().map(|setup| setup.with(&request.settings)).collect()
    };
    let to_compile = setups(Purpose::Compile);
    let to_run = if tests.run.is_some() { setups(Purpose::Run) } else { Vec::new() };
    if to_compile.is_empty() && to_run.is_empty() && !tests.interpret {
        return Ok(Coverage::OtherTargets);
    }

    // A run test checks remarks itself, on what it runs.
    let has_remarks = tests.run.is_none() && source.functions().iter().any(directives::has_remarks);
    if !tests.outputs.is_empty() || has_counts || has_remarks {
        output::test(&source, &tests.outputs, &to_compile, request.bless, report)?;
    }
    if tests.interpret || tests.run.is_some() {
        let calls = running::Calls::parse(&source, report)?;
        // Some of Cranelift's run tests only show that their functions compile.
        if calls.is_empty() && report.is_success() && !header.is_stock() {
            return Err(format!("{}: nothing to run: add a `; run:` line", path.display()));
        }
        if tests.interpret {
            calls.test_interpreter(report);
        }
        if let Some(oracle) = tests.run {
            calls.test_targets(&to_run, oracle, report);
        }
    }
    Ok(Coverage::Tested)
}
