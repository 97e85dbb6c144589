//! The passes before legalization keep the meaning of random programs, as the interpreter sees it.
//!
//! `SCLIF_SEEDS=FIRST..END` tries other programs.

#[path = "../common/mod.rs"]
pub mod common;
mod division;
mod program;

use common::random::{Random, seeds};
use cranelift_codegen::ir::Function;
use cranelift_codegen::isa;
use cranelift_codegen::settings::{self, Configurable, Flags};
use cranelift_scalable::interpret::{Datum, Interpreter, Outcome};
use cranelift_scalable::{Compiler, Error, Options, Target, text};
use program::{Generator, SLOT_BYTES, SLOTS};

const BUFFER_BYTES: usize = 8192;

fn compiler(target: Target, opt_level: &str) -> Compiler {
    let mut flags = settings::builder();
    flags.set("opt_level", opt_level).unwrap();
    let is_sve = target == Target::Sve;
    let mut isa = isa::lookup_by_name(if is_sve { "aarch64" } else { "x86_64" }).unwrap();
    if !is_sve {
        isa.enable("x86-64-v3").unwrap();
        isa.enable("has_avx").unwrap();
    }
    let mut options = Options::default();
    options.target = target;
    options.passthrough = false;
    Compiler::new(isa.finish(Flags::new(flags)).unwrap(), options).unwrap()
}

/// How a call ended, and the buffers if it returned. A fault may leave a store half done.
fn run(func: &Function, vscale: u32, seed: u64) -> Result<(Outcome, Vec<u8>), Error> {
    let mut random = Random(seed);
    let mut interpreter = Interpreter::new(vscale)?;
    interpreter.add_function(func)?;
    let mut noise = || (0..BUFFER_BYTES / 8).flat_map(|_| random.bits().to_le_bytes()).collect();
    let contents: [Vec<u8>; 3] = [noise(), noise(), vec![0; SLOTS * SLOT_BYTES]];
    let [a, b, out] = contents.each_ref().map(|bytes| interpreter.allocate(bytes));
    let middle = BUFFER_BYTES as u64 / 2;
    let args = [a + middle, b + middle, out, seed % 7, random.bits()];
    let outcome = interpreter.call(&func.name, &args.map(|arg| Datum::Scalar(arg.into())))?;

    let mut memory = Vec::new();
    if let Outcome::Return(_) = outcome {
        for (address, bytes) in [a, b, out].into_iter().zip(contents) {
            memory.extend(interpreter.memory(address, bytes.len()).unwrap());
        }
    }
    Ok((outcome, memory))
}

fn agrees(target: Target) {
    let compilers = ["none", "speed"].map(|level| compiler(target, level));
    let (mut runs, mut returns) = (0, 0);
    for seed in seeds(300) {
        let seed = seed * 3 + target as u64 % 3;
        let source = Generator::program(seed, 5);
        let before = text::parse_functions(&source).unwrap_or_else(|e| panic!("{e}\n{source}"));
        let compiler = &compilers[seed as usize % 2];
        let after = compiler.optimize(&before[0]).unwrap_or_else(|e| panic!("{e}\n{source}"));
        for (data, vscale) in [(0, 1), (seed, 3), (seed + 1, 2)] {
            runs += 1;
            let vscale = compiler.vscale().unwrap_or(vscale);
            // A program whose `notrap` access faults has no meaning to keep.
            let Ok(expected) = run(&before[0], vscale, data) else { continue };
            returns += usize::from(matches!(expected.0, Outcome::Return(_)));
            let found = run(&after.function, vscale, data);
            assert!(
                found.as_ref().is_ok_and(|found| *found == expected),
                "seed {seed} differs on data {data} at vscale {vscale}: {:?}, then {:?}\n{source}\n{}",
                expected.0,
                found.map(|found| found.0),
                text::display(&after.function),
            );
        }
    }
    assert!(returns * 4 > runs * 3, "only {returns} of {runs} runs got to the end");
}

#[test]
fn sve() {
    agrees(Target::Sve);
}

#[test]
fn avx2() {
    agrees(Target::Avx2);
}

#[test]
fn portable() {
    agrees(Target::Portable);
}
