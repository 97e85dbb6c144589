//! `sclif compile`.

use crate::setup::{Setting, Setup};
use crate::source::{Refusal, Report, Source, attempt, symbol};
use crate::{Result, parallel};
use clap::ValueEnum;
use cranelift_codegen::Context;
use cranelift_codegen::ir::{ExternalName, Function, GlobalValueData, UserFuncName};
use cranelift_module::{Linkage, Module, ModuleError, default_libcall_names};
use cranelift_object::{ObjectBuilder, ObjectModule};
use cranelift_scalable::text::{self, ParsedFunction};
use cranelift_scalable::{CompiledFunction, Compiler, Optimized, Remark, ScalableModule};
use std::io::IsTerminal;
use std::path::Path;

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
pub enum Emit {
    /// Assembly
    Asm,
    /// CLIF after the passes and before legalization
    Clif,
    /// An object file
    Obj,
    #[value(hide = true)]
    Legal,
}

/// How far a function is compiled before it is shown.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Stage {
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
    let mut as_text = |stage| write_text(source, setup, stage, remarks, report);
    let bytes = match emit {
        Emit::Asm => as_text(Stage::Assembly)?,
        Emit::Clif => as_text(Stage::Optimized)?,
        Emit::Legal => as_text(Stage::Legalized)?,
        Emit::Obj if output.is_none() && std::io::stdout().is_terminal() => {
            return Err("an object is not for the terminal: name a file with `-o`".into());
        }
        Emit::Obj => write_object(source, setup, remarks, report)?,
    };
    match output {
        None => report.write(bytes),
        Some(path) if report.is_success() => std::fs::write(path, bytes)
            .map_err(|error| format!("cannot write {}: {error}", path.display()))?,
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
    let shown = parallel::map(source.functions(), |parsed| show(&compiler, parsed, stage));
    let mut texts = Vec::new();
    for (parsed, shown) in source.functions().iter().zip(shown) {
        let name = &parsed.func.name;
        match shown {
            Ok(shown) => {
                if remarks {
                    report.remarks(name, &shown.remarks);
                }
                texts.push(match stage {
                    Stage::Assembly => format!("{}:\n{}", symbol(name), shown.text),
                    _ => shown.text,
                });
            }
            Err(refusal) => report.fail(source.describe(parsed, &refusal)),
        }
    }
    Ok(texts.join("\n").into_bytes())
}

fn write_object(
    source: &Source,
    setup: &Setup,
    remarks: bool,
    report: &mut Report,
) -> Result<Vec<u8>> {
    source.index()?;
    let isa = setup.clone().with([&Setting::Flag("is_pic".into(), None)]).isa()?;
    let name = source.path.file_name().unwrap_or_default().as_encoded_bytes();
    let builder = ObjectBuilder::new(isa, name, default_libcall_names());
    let inner = ObjectModule::new(builder.map_err(|error| error.to_string())?);
    let mut module =
        ScalableModule::new(inner, setup.options.clone()).map_err(|error| error.to_string())?;

    let declare = |parsed: &ParsedFunction| {
        let Function { name, stencil, .. } = &parsed.func;
        let id = module.declare_function(&symbol(name), Linkage::Export, &stencil.signature);
        id.map_err(|error| source.at(parsed.line, error))
    };
    let ids = source.functions().iter().map(declare).collect::<Result<Vec<_>>>()?;
    for (parsed, id) in source.functions().iter().zip(ids) {
        let mut context = Context::for_function(parsed.func.clone());
        spell_out_names(&mut context.func);
        let defined = attempt(parsed, || {
            let declared = module.declare_names_in_func(&mut context.func);
            Ok(declared.and_then(|()| module.define_function(id, &mut context)))
        });
        if let Err(refusal) = defined.and_then(|done| done.map_err(|e| refusal(parsed, e))) {
            report.fail(source.describe(parsed, &refusal));
        } else if let Some(record) = module.record(id).filter(|_| remarks) {
            report.remarks(&parsed.func.name, &record.remarks);
        }
    }
    if !report.is_success() {
        return Ok(Vec::new());
    }
    module.finish().map_err(|error| error.to_string())?.emit().map_err(|error| error.to_string())
}

fn refusal(parsed: &ParsedFunction, error: ModuleError) -> Refusal {
    let ours = match &error {
        ModuleError::Backend(error) => error.downcast_ref().cloned(),
        ModuleError::Compilation(cause) => {
            Some(cranelift_scalable::Error::from_codegen(cause, &parsed.func))
        }
        _ => None,
    };
    ours.map_or_else(
        || Refusal {
            position: None,
            message: format!("in function {}: {error}", parsed.func.name),
        },
        |error| Refusal::new(parsed, &error),
    )
}

/// Turns `u0:1` into `%u0_1`: in a module, such numbers would mean its own declarations.
fn spell_out_names(func: &mut Function) {
    let Function { stencil, params, .. } = func;
    let callees = stencil.dfg.ext_funcs.values_mut().map(|callee| &mut callee.name);
    let data = stencil.global_values.values_mut().filter_map(|value| match value {
        GlobalValueData::Symbol { name, .. } => Some(name),
        _ => None,
    });
    for name in callees.chain(data) {
        if let ExternalName::User(reference) = *name
            && let Some(user) = params.user_named_funcs().get(reference)
        {
            *name = ExternalName::testcase(symbol(&UserFuncName::User(user.clone())));
        }
    }
}
