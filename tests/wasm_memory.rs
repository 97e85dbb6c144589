//! The code of kernels is freed with the last thing that can call it.
//!
//! This counts the executable memory of the process, so it shares that with no other test.

#![cfg(all(feature = "wasm", target_os = "linux"))]

use cranelift_scalable::wasm::{Options, Prepared};
use wasmtime::{Engine, Linker, Result, Store};

const GUEST: &str = "(module (memory 1) (start 0) (func (local $i i32) (loop
    (i32.store8 (local.get $i) (local.get $i))
    (local.set $i (i32.add (local.get $i) (i32.const 1)))
    (br_if 0 (i32.ne (local.get $i) (i32.const 9000))))))";

fn executable_bytes() -> u64 {
    let maps = std::fs::read_to_string("/proc/self/maps").unwrap();
    let ranges = maps.lines().filter_map(|line| line.split_once(" r-x")?.0.split_once('-'));
    let address = |text| u64::from_str_radix(text, 16).unwrap();
    ranges.map(|(start, end)| address(end) - address(start)).sum()
}

#[test]
fn code_is_freed_though_the_engine_and_the_linker_live_on() -> Result<()> {
    let engine = Engine::default();
    let (linker, mut store) = (Linker::new(&engine), Store::new(&engine, ()));
    let at_first = executable_bytes();

    let prepared = Prepared::new(&engine, GUEST, &Options::default())?;
    let guest = prepared.instantiate_pre(&linker)?;
    let without_kernel = executable_bytes();
    guest.instantiate(&mut store)?;
    let with_kernel = executable_bytes();
    assert!(with_kernel > without_kernel);

    drop((prepared, guest));
    assert_eq!(executable_bytes(), with_kernel, "the store can still call it");
    drop(store);
    assert_eq!(executable_bytes(), at_first);
    Ok(())
}
