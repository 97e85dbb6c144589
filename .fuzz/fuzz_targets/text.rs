//! Any text is refused with a place, or it prints, verifies, runs and compiles without a panic.

#![no_main]

use cranelift_codegen::ir::{AbiParam, Function};
use cranelift_codegen::settings::{self, Configurable};
use cranelift_codegen::{Context, isa};
use cranelift_scalable::interpret::{Datum, Interpreter};
use cranelift_scalable::{Compiler, ErrorKind, Options, Target, text};
use std::sync::LazyLock;

/// Past this many values or blocks a function is only parsed, as the rest would take the time of
/// thousands of others.
const MOST_ENTITIES: usize = 2000;

const FUEL: u64 = 200;

static COMPILERS: LazyLock<[Compiler; 3]> = LazyLock::new(|| {
    [
        compiler(Target::Sve2, "aarch64", &[]),
        compiler(Target::Avx2, "x86_64", &["haswell"]),
        compiler(Target::Portable, "x86_64", &["haswell"]),
    ]
});

libfuzzer_sys::fuzz_target!(|source: &str| {
    let functions = match text::parse_functions(source) {
        Ok(functions) => functions,
        Err(error) => return assert!(error.position().is_some(), "{error}"),
    };
    let compiler = &COMPILERS[source.len() % COMPILERS.len()];
    let is_small =
        |func: &&Function| func.dfg.num_values().max(func.dfg.num_blocks()) < MOST_ENTITIES;
    for func in functions.iter().filter(is_small) {
        let printed = text::display(func).to_string();
        let again = text::parse_functions(&printed);
        if compiler.verify(func).is_ok() {
            let again = again.unwrap_or_else(|error| panic!("{error} in:\n{printed}"));
            compiler.verify(&again[0]).unwrap_or_else(|error| panic!("{error} in:\n{printed}"));
            interpret(func);
            compile(compiler, func);
        }
    }
});

/// Nothing passes through, so every function meets our own checks before Cranelift's.
fn compiler(target: Target, machine: &str, features: &[&str]) -> Compiler {
    let mut flags = settings::builder();
    flags.enable("enable_llvm_abi_extensions").unwrap();
    flags.enable("enable_multi_ret_implicit_sret").unwrap();
    flags.enable("preserve_frame_pointers").unwrap();
    let mut isa = isa::lookup_by_name(machine).unwrap();
    features.iter().for_each(|feature| isa.enable(feature).unwrap());

    let mut options = Options::default();
    options.target = target;
    options.passthrough = false;
    options.vectorize.get_or_insert_default().force = true;
    Compiler::new(isa.finish(settings::Flags::new(flags)).unwrap(), options).unwrap()
}

fn interpret(func: &Function) {
    let mut interpreter = Interpreter::new(1).unwrap();
    interpreter.set_fuel(FUEL);
    let address = interpreter.allocate(&[1; 256]);
    let argument = |param: &AbiParam| match param.value_type.lane_count() as usize {
        1 => Datum::Scalar(address.into()),
        // A scalable type has the lanes of the longest machine.
        lanes @ 32.. => Datum::Lanes(vec![1; lanes / 16]),
        lanes => Datum::Lanes(vec![1; lanes]),
    };
    let arguments: Vec<_> = func.signature.params.iter().map(argument).collect();
    if interpreter.add_function(func).is_ok() {
        // Whatever comes of the call is right, but for a panic.
        let _ = interpreter.call(&func.name, &arguments);
    }
}

fn compile(compiler: &Compiler, func: &Function) {
    if let Err(error) = compiler.compile(&mut Context::for_function(func.clone())) {
        assert_ne!(error.kind(), ErrorKind::Internal, "{error}");
    }
}
