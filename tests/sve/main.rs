//! The SVE back end against LLVM's tools: its assembler, its C compiler and its code generator.
#![cfg(feature = "cli")]

mod assembly;
mod code_size;
#[path = "../common/mod.rs"]
pub mod common;
mod far;
mod interop;

use common::{project_path, run};
use cranelift_codegen::ir::Function;
use cranelift_codegen::settings::{self, Configurable};
use cranelift_codegen::{Context, isa};
use cranelift_scalable::{CompiledFunction, Compiler, Options, Target};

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
