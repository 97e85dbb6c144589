//! `sclif test`.

mod directives;
mod output;
mod precise;
mod running;

use crate::compile::Stage;
use crate::header::{Header, Purpose};
use crate::setup::{Setting, Setup};
use crate::source::{Report, Source};
use crate::{Result, parallel};
use cranelift_scalable::Target;
use output::{Output, OutputTest};
use std::path::{Path, PathBuf};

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
    run: Option<running::Oracle>,
}

impl Tests {
    fn parse(source: &Source, header: &Header) -> Result<Self> {
        let mut tests = Self::default();
        for (line, words) in &header.tests {
            let is_precise = words.last() == Some(&"precise-output");
            let mut add = |output| tests.outputs.push(OutputTest { output, is_precise });
            match words[..words.len() - usize::from(is_precise)] {
                ["compile"] => add(Output::Compiled(Stage::Assembly)),
                ["optimize"] => add(Output::Compiled(Stage::Optimized)),
                ["legalize"] => add(Output::Compiled(Stage::Legalized)),
                ["cat"] => add(Output::Parsed),
                ["verifier"] if !is_precise => add(Output::Verdict),
                ["interpret"] if !is_precise => tests.interpret = true,
                ["run"] if !is_precise => tests.run = Some(running::Oracle::Interpreter),
                ["run", "no-interpreter"] => tests.run = Some(running::Oracle::None),
                _ => return Err(source.at(*line, format!("unknown test `{}`", words.join(" ")))),
            }
        }
        Ok(tests)
    }
}

pub fn command(paths: &[PathBuf], request: &Request, report: &mut Report) -> Result<()> {
    let mut files = Vec::new();
    for path in paths {
        let known = files.len();
        find(path, &mut files).map_err(|e| format!("cannot read {}: {e}", path.display()))?;
        if files.len() == known {
            return Err(format!("{} has no `.clif` file", path.display()));
        }
    }
    let reports = parallel::map(&files, |path| {
        let mut report = Report::default();
        let coverage = test_file(path, request, &mut report).map_err(|error| report.fail(error));
        (coverage, report)
    });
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

fn find(path: &Path, files: &mut Vec<PathBuf>) -> std::io::Result<()> {
    if !path.is_dir() {
        files.push(path.into());
        return Ok(());
    }
    let entries = path.read_dir()?.map(|entry| Ok(entry?.path()));
    let mut paths = entries.collect::<std::io::Result<Vec<_>>>()?;
    paths.retain(|path| path.is_dir() || path.extension().is_some_and(|e| e == "clif"));
    paths.sort();
    paths.iter().try_for_each(|path| find(path, files))
}

enum Coverage {
    Tested,
    /// The file names no target that is to be tested.
    OtherTargets,
}

fn test_file(path: &Path, request: &Request, report: &mut Report) -> Result<Coverage> {
    let source = Source::read(path)?;
    let header = Header::parse(&source)?;
    let tests = Tests::parse(&source, &header)?;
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
        setups.retain(|setup| !setup.is_pulley());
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
        if tests.interpret {
            calls.test_interpreter(report);
        }
        if let Some(oracle) = tests.run {
            calls.test_targets(&to_run, oracle, report);
        }
    }
    Ok(Coverage::Tested)
}
