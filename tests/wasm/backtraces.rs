//! Backtraces are those of the original module. [`Pair::call`] compares them.

use crate::pair::{self, Pair};
use cranelift_scalable::wasm::Options;
use wasmtime::Trap;

#[test]
fn functions_keep_their_indices_and_offsets() {
    let source = r#"(module (memory (export "memory") 1)
        (func (param i32) (local i32)
            (loop (i32.store (local.get 1) (i32.add (i32.load (local.get 1)) (i32.const 1)))
                (br_if 0 (i32.ne (local.tee 1 (i32.add (local.get 1) (i32.const 4))) (local.get 0)))))
        (func (call 0 (i32.const 100000)))
        (func (export "f") (call 1)))"#;
    let mut pair = Pair::new(&pair::config(), source, &Options::default());
    assert_eq!(pair.call_kernel("f", &[]), Err(Trap::MemoryOutOfBounds));
    assert_eq!(Vec::from_iter(pair.ours.backtrace.iter().map(|it| &it[..1])), ["0", "1", "2"]);

    let mut config = pair::config();
    let mut pair = Pair::new(config.generate_address_map(false), source, &Options::default());
    assert_eq!(pair.call_kernel("f", &[]), Err(Trap::MemoryOutOfBounds));
}

// Only the command turns on Wasmtime's reading of DWARF.
#[cfg(feature = "cli")]
#[test]
fn frames_keep_their_source_lines() {
    let binary = crate::programs::clang("-O2", &["-g", "benches/kernels.c", "benches/driver.c"]);
    let mut config = pair::config();
    config.wasm_backtrace_details(wasmtime::WasmBacktraceDetails::Enable);
    let mut pair = Pair::new(&config, binary, &Options::default());
    let near_the_end = pair.ours.bytes().len() as u32 - 5000;
    assert_eq!(pair.call_kernel("sum_u16", &[near_the_end, 9000]), Err(Trap::MemoryOutOfBounds));
    assert!(
        pair.ours.backtrace[0].contains("kernels.c\"), line: Some("),
        "{:?}",
        pair.ours.backtrace
    );
    assert_eq!(pair.call("run", &[99, 9, 1]), Err(Trap::UnreachableCodeReached));
    assert!(
        pair.ours.backtrace[0].contains("driver.c\"), line: Some("),
        "{:?}",
        pair.ours.backtrace
    );
}
