//! `sclif wasm`.

use crate::limits::increment;
use std::process::Command;

/// Runs the command on a module, and gives its status, standard output and standard error.
fn sclif(module: impl AsRef<[u8]>, arguments: &str) -> (i32, String, String) {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, module).unwrap();
    let mut command = Command::new(env!("CARGO_BIN_EXE_sclif"));
    let output =
        command.arg("wasm").arg(file.path()).args(arguments.split_whitespace()).output().unwrap();
    let [stdout, stderr] =
        [output.stdout, output.stderr].map(|bytes| String::from_utf8(bytes).unwrap());
    (output.status.code().unwrap(), stdout, stderr)
}

#[test]
fn invokes_an_export_with_remarks() {
    let binary = wat::parse_str(increment(1)).unwrap();
    let (status, stdout, stderr) = sclif(&binary, "--remarks --invoke run -- 0 0 5000");
    assert_eq!((status, &*stdout), (0, "5000\n"));
    assert!(stderr.starts_with("run: vectorized the loop at ") && stderr.lines().count() == 1);
    let plain = sclif(&binary, "--remarks --no-vectorize --invoke run -- 0 0 5000");
    assert_eq!(plain, (0, "5000\n".into(), String::new()));
}

#[test]
fn prints_each_result_on_a_line() {
    let module = r#"(module (func (export "id") (param i32 i64 f64) (result i32 i64 f64)
        (local.get 0) (local.get 1) (local.get 2)))"#;
    assert_eq!(sclif(module, "--invoke id -- 0xffffffff -5 1.5").1, "-1\n-5\n1.5\n");
}

#[test]
fn runs_a_wasi_command() {
    // It writes its last argument, and exits with status 7.
    let module = r#"(module
        (import "wasi_snapshot_preview1" "args_get" (func $args (param i32 i32) (result i32)))
        (import "wasi_snapshot_preview1" "fd_write" (func $write (param i32 i32 i32 i32) (result i32)))
        (import "wasi_snapshot_preview1" "proc_exit" (func $exit (param i32)))
        (memory (export "memory") 1)
        (func (export "_start")
            (drop (call $args (i32.const 0) (i32.const 100)))
            (i32.store (i32.const 8) (i32.const 5))
            (drop (call $write (i32.const 1) (i32.const 4) (i32.const 1) (i32.const 12)))
            (call $exit (i32.const 7))))"#;
    assert_eq!(sclif(module, "-- hello"), (7, "hello".into(), String::new()));
}

#[test]
fn says_what_went_wrong() {
    for (module, arguments, message) in [
        (increment(1), "", "exports no `_start`"),
        (increment(1), "--invoke walk", "exports no function `walk`"),
        (increment(1), "--invoke run -- 1", "takes 3 arguments"),
        (increment(1), "--invoke run -- 0 0 4294967296", "`4294967296` is not an i32"),
        (increment(1), "--invoke run -- 0 0 70000", "out of bounds memory access"),
        (increment(1), "--fuel 9000 --invoke run -- 0 0 60000", "all fuel consumed"),
        ("(module (func (result i32)))".into(), "", "type mismatch"),
        ("(module (funk))".into(), "", ":1:10"),
    ] {
        let (status, _, stderr) = sclif(module, arguments);
        assert!(status == 1 && stderr.contains(message), "{arguments}: {stderr}");
    }
}
