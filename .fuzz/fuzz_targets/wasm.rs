//! A module is prepared exactly if Wasmtime loads it, its rewritten form is valid, and its kernels
//! compile.
//!
//! An input that starts as a module does is one. From any other, `wasm-smith` makes one.

#![no_main]

#[path = "../../tests/wasm/plant.rs"]
mod plant;

use cranelift_scalable::wasm::{Options, Prepared, Reason};
use libfuzzer_sys::arbitrary::Unstructured;
use std::sync::LazyLock;
use wasmtime::{Config, Engine, Module, OptLevel};

/// Without and with metering, which the rewrite must keep.
static ENGINES: LazyLock<[Engine; 2]> = LazyLock::new(|| {
    [false, true].map(|is_metered| {
        let mut config = Config::new();
        config.cranelift_opt_level(OptLevel::None).shared_memory(true);
        config.wasm_gc(true).wasm_function_references(true).wasm_exceptions(true);
        Engine::new(config.consume_fuel(is_metered).epoch_interruption(is_metered)).unwrap()
    })
});

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let engine = &ENGINES[bytes.len() % 2];
    let mut options = Options::default();
    options.force = bytes.len() % 4 < 2;
    if bytes.starts_with(b"\0asm") {
        check(engine, bytes, &options);
    } else if let Some(binary) = generate(Unstructured::new(bytes)) {
        check(engine, &binary, &options);
    }
});

fn generate(mut entropy: Unstructured) -> Option<Vec<u8>> {
    let config = wasm_smith::Config {
        generate_custom_sections: true,
        max_funcs: 4,
        max_memories: 2,
        max_types: 8,
        min_funcs: 2,
        min_memories: 1,
        min_types: 1,
        ..Default::default()
    };
    let mut choices: u32 = entropy.arbitrary().ok()?;
    let binary = wasm_smith::Module::new(config, &mut entropy).ok()?.to_bytes();
    Some(plant::with_loops(&binary, |count| {
        choices = choices.rotate_right(3);
        choices % count
    }))
}

fn check(engine: &Engine, binary: &[u8], options: &Options) {
    let prepared = match Prepared::new(engine, binary, options) {
        Ok(prepared) => prepared,
        Err(error) => return assert!(Module::from_binary(engine, binary).is_err(), "{error:?}"),
    };
    Module::validate(engine, binary).unwrap();
    // This is what becomes of the loops when a kernel or the rewritten module does not compile.
    for remark in prepared.remarks() {
        assert!(!matches!(remark.outcome, Err(Reason::Failed { .. })), "{remark}");
    }
}
