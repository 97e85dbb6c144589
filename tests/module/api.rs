//! What callers may rely on besides the code that they get.

use crate::{SCALAR_SUM, VECTOR_SUM, X86_64, isa, isa_for, options, parse, vectorizing};
use cranelift_codegen::Context;
use cranelift_jit::JITModule;
use cranelift_object::ObjectModule;
use cranelift_scalable::interpret::Interpreter;
use cranelift_scalable::{
    CompiledFunction, Compiler, Error, Optimized, Options, ScalableModule, Target, Tuning, text,
    wasm,
};
use std::fmt::Debug;

/// A private field can take an auto trait away unnoticed, which would break users.
const _: () = {
    const fn is_send<T: Send + Debug>() {}
    const fn is_shared<T: Send + Sync + Debug>() {}
    is_send::<ScalableModule<JITModule>>();
    is_send::<ScalableModule<ObjectModule>>();
    is_shared::<(Compiler, Options, CompiledFunction, Optimized, Error)>();
    is_shared::<(Interpreter, text::File, wasm::Prepared, wasm::Options)>();
};

#[test]
fn targets_and_tunings_parse_as_they_display() {
    for name in ["native", "sve", "sve2", "avx2", "avx512", "portable"] {
        assert_eq!(name.parse::<Target>().unwrap().to_string(), name);
    }
    for name in ["auto", "generic", "zen1", "zen", "zen5"] {
        assert_eq!(name.parse::<Tuning>().unwrap().to_string(), name);
    }
    assert!("neon".parse::<Target>().unwrap_err().to_string().contains("sve, sve2, avx2"));
}

#[test]
fn every_view_of_a_loop_gives_the_same_remark() {
    for target in [Target::Sve, Target::Avx2, Target::Portable] {
        let compiler = Compiler::new(isa_for(target, &[]), vectorizing(target)).unwrap();
        let func = parse(SCALAR_SUM);
        let compiled = compiler.compile(&mut Context::for_function(func.clone())).unwrap();
        let optimized = compiler.optimize(&func).unwrap();
        compiler.verify(&optimized.function).unwrap();
        let legalized = compiler.legalize(&func).unwrap();
        for remarks in [compiler.survey(&func).unwrap(), optimized.remarks, legalized.remarks] {
            assert!(remarks[0].outcome.is_ok());
            assert_eq!(remarks[0].outcome, compiled.record.remarks[0].outcome);
        }
    }
}

#[test]
fn stock_code_that_compiles_can_be_shown() {
    let func = parse(
        "function %widen(i64) {
        block0(v0: i64):
            v1 = load.i16x4 v0
            v2 = swiden_low v1
            store v2, v0
            return
        }",
    );
    let compiler = Compiler::new(isa_for(Target::Sve, &[]), options(Target::Sve)).unwrap();
    compiler.compile(&mut Context::for_function(func.clone())).unwrap();
    let shown = compiler.optimize(&func).unwrap().function;
    assert!(text::display(&shown).to_string().contains("swiden_low"));
}

#[test]
fn one_context_serves_functions_of_every_kind() {
    let compiler = Compiler::new(isa(X86_64, &["haswell"]), options(Target::Avx2)).unwrap();
    let mut reused = Context::new();
    for source in [SCALAR_SUM, VECTOR_SUM, SCALAR_SUM, VECTOR_SUM] {
        reused.clear();
        reused.func = parse(source);
        let fresh = compiler.compile(&mut Context::for_function(parse(source))).unwrap();
        assert_eq!(compiler.compile(&mut reused).unwrap().bytes, fresh.bytes);
        assert_eq!(reused.compiled_code().is_some(), source == SCALAR_SUM);
    }
}
