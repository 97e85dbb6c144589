//! `sclif compile`.

use crate::report::Report;
use crate::setup::Setup;
use crate::source::{Refusal, Source, attempt, symbol};
use crate::{Result, files, object};
use clap::ValueEnum;
use cranelift_codegen::Context;
use cranelift_scalable::text::{self, ParsedFunction};
use cranelift_scalable::{CompiledFunction, Compiler, Optimized, Remark};
use rayon::prelude::*;
use std::io::IsTerminal;
use std::path::Path;

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
pub enum Emit {
    /// Assembly
    Asm,
    /// CLIF after the passes and before legalization
    Clif,
    /// What the vectorizer finds in each loop, and what it would do
    Plan,
    /// An object file
    Obj,
    #[value(hide = true)]
    Legal,
}

/// How far a function is compiled before it is shown.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Stage {
    Planned,
    Optimized,
    Legalized,
    Assembly,
}

/// A function as text.
pub struct Shown {
    pub text: String,
    pub remarks: Vec<Remark>,
}

pub fn command(
    source: &Source,
    setup: &Setup,
    emit: Emit,
    output: Option<&Path>,
    remarks: bool,
    report: &mut Report,
) -> Result<()> {
    let output = output.filter(|&path| path != "-");
    if let Some(path) = output.filter(|path| files::are_same(path, &source.path)) {
        return Err(format!("{} is both the input and the output", path.display()));
    }
    let mut as_text = |stage| write_text(source, setup, stage, remarks, report);
    let bytes = match emit {
        Emit::Asm => as_text(Stage::Assembly)?,
        Emit::Clif => as_text(Stage::Optimized)?,
        Emit::Plan if setup.options.vectorize.is_none() => {
            return Err("only the vectorizer has a plan: add `--vectorize`".into());
        }
        Emit::Plan => as_text(Stage::Planned)?,
        Emit::Legal => as_text(Stage::Legalized)?,
        Emit::Obj if output.is_none() && std::io::stdout().is_terminal() => {
            return Err("an object is not for the terminal: name a file with `-o`".into());
        }
        Emit::Obj => object::write(source, setup, remarks, report)?,
    };
    match output {
        None => report.write(bytes),
        Some(path) if report.is_success() => files::replace(path, &bytes)?,
        Some(_) => {}
    }
    Ok(())
}

/// A compiler that keeps the listings which [`show`] needs.
pub fn listing_compiler(setup: &Setup) -> Result<Compiler> {
    let mut setup = setup.clone();
    setup.options.listing = true;
    setup.compiler()
}

pub fn compile(
    compiler: &Compiler,
    parsed: &ParsedFunction,
) -> std::result::Result<CompiledFunction, Refusal> {
    attempt(parsed, || compiler.compile(&mut Context::for_function(parsed.func.clone())))
}

/// Shows a function and its helpers. Assembly comes without the function's own label.
pub fn show(
    compiler: &Compiler,
    parsed: &ParsedFunction,
    stage: Stage,
) -> std::result::Result<Shown, Refusal> {
    let Optimized { function, helpers, remarks, .. } = match stage {
        Stage::Optimized => attempt(parsed, || compiler.optimize(&parsed.func))?,
        Stage::Legalized => attempt(parsed, || compiler.legalize(&parsed.func))?,
        Stage::Planned => {
            let text = attempt(parsed, || compiler.plan(&parsed.func))?;
            return Ok(Shown { text, remarks: attempt(parsed, || compiler.survey(&parsed.func))? });
        }
        Stage::Assembly => {
            let compiled = compile(compiler, parsed)?;
            let text = listing(&symbol(&parsed.func.name), &compiled);
            return Ok(Shown { text, remarks: compiled.record.remarks });
        }
    };
    let functions = [&function].into_iter().chain(&helpers);
    let texts: Vec<_> = functions.map(|func| text::display(func).to_string()).collect();
    Ok(Shown { text: texts.join("\n"), remarks })
}

fn listing(name: &str, compiled: &CompiledFunction) -> String {
    let mut text = compiled.record.listing.clone().unwrap_or_default();
    for (index, helper) in compiled.helpers.iter().enumerate() {
        let name = format!("{name}.helper{index}");
        text += &format!("{name}:\n{}", listing(&name, helper));
    }
    text
}

fn write_text(
    source: &Source,
    setup: &Setup,
    stage: Stage,
    remarks: bool,
    report: &mut Report,
) -> Result<Vec<u8>> {
    let compiler = listing_compiler(setup)?;
    let shown = source
        .functions()
        .par_iter()
        .map(|parsed| show(&compiler, parsed, stage))
        .collect::<Vec<_>>();
    let mut texts = Vec::new();
    for (parsed, shown) in source.functions().iter().zip(shown) {
        let name = &parsed.func.name;
        match shown {
            Ok(shown) => {
                if remarks {
                    report.remarks(name, &shown.remarks);
                }
                texts.push(match stage {
                    Stage::Assembly | Stage::Planned => {
                        format!("{}:\n{}", symbol(name), shown.text)
                    }
                    _ => shown.text,
                });
            }
            Err(refusal) => report.fail(source.describe(parsed, &refusal)),
        }
    }
    Ok(texts.join("\n").into_bytes())
}
