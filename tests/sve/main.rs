//! The SVE back end against LLVM's tools: its assembler, its C compiler and its code generator.
#![cfg(feature = "cli")]

mod assembly;
mod code_size;
mod interop;

use cranelift_codegen::ir::Function;
use cranelift_codegen::settings::{self, Configurable};
use cranelift_codegen::{Context, isa};
use cranelift_scalable::{CompiledFunction, Compiler, Options, Target};
use std::path::{Path, PathBuf};
use std::process::Command;

fn project_path(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join(path)
}

/// Runs a command that must succeed, and gives its output.
fn run(command: &mut Command) -> String {
    let output = command
        .output()
        .unwrap_or_else(|error| panic!("{command:?}: {error}; see scripts/install-tools"));
    let text = |bytes| String::from_utf8_lossy(bytes).into_owned();
    assert!(
        output.status.success(),
        "{command:?}:\n{}{}",
        text(&output.stdout),
        text(&output.stderr)
    );
    text(&output.stdout)
}

/// A compiler that sends every function through our back end and keeps its listing.
fn compiler(target: Target) -> Compiler {
    let mut flags = settings::builder();
    flags.set("opt_level", "speed").unwrap();
    flags.enable("regalloc_checker").unwrap();
    let isa = isa::lookup_by_name("aarch64-unknown-linux-gnu").unwrap();
    let mut options = Options::default();
    options.target = target;
    options.passthrough = false;
    options.listing = true;
    Compiler::new(isa.finish(settings::Flags::new(flags)).unwrap(), options).unwrap()
}

fn compile(compiler: &Compiler, func: Function) -> CompiledFunction {
    compiler.compile(&mut Context::for_function(func)).unwrap_or_else(|error| panic!("{error}"))
}
