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

/// A WASI 0.2 command that succeeds if it has an environment variable, after a loop with a kernel.
const COMPONENT: &str = r#"(component
    (import "wasi:cli/environment@0.2.0" (instance $environment
        (export "get-environment" (func (result (list (tuple string string)))))))
    (core module $heap (memory (export "memory") 1)
        (func (export "realloc") (param i32 i32 i32 i32) (result i32) (i32.const 30000)))
    (core instance $heap (instantiate $heap))
    (core func $get (canon lower (func $environment "get-environment")
        (memory (core memory $heap "memory")) (realloc (core func $heap "realloc"))))
    (core module $main
        (import "heap" "memory" (memory 1))
        (import "wasi" "get" (func $get (param i32)))
        (func $run (export "run") (result i32) (local $i i32)
            (loop (i32.store8 (local.get $i) (i32.const 1))
                (br_if 0 (i32.ne (local.tee $i (i32.add (local.get $i) (i32.const 1))) (i32.const 9000))))
            (call $get (i32.const 20000))
            (i32.ne (i32.load (i32.const 20004)) (i32.load8_u (i32.const 8000)))))
    (core instance $main (instantiate $main
        (with "heap" (instance $heap)) (with "wasi" (instance (export "get" (func $get))))))
    (func $run (result (result)) (canon lift (core func $main "run")))
    (instance $run (export "run" (func $run)))
    (export "wasi:cli/run@0.2.0" (instance $run)))"#;

#[test]
fn runs_a_component_with_its_environment() {
    let (status, _, stderr) = sclif(COMPONENT, "--remarks --env A=1");
    assert!(status == 0 && stderr.starts_with("run: vectorized the loop at "), "{stderr}");
    let binary = wat::parse_str(COMPONENT).unwrap();
    assert_eq!(sclif(&binary, "--env PATH").0, 0);
    assert_eq!(sclif(&binary, "--env NO_SUCH_VARIABLE"), (1, String::new(), String::new()));
    assert!(sclif(&binary, "--remarks --skip run").2.contains("the options skip its function"));
}

#[test]
fn runs_what_it_has_precompiled_only_if_allowed() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("guest.cwasm");
    for (source, arguments, output) in
        [(&*increment(1), "--invoke run -- 0 0 5000", "5000\n"), (COMPONENT, "--env A=1", "")]
    {
        assert_eq!(sclif(source, &format!("--precompile {}", path.display())).0, 0);
        let artifact = std::fs::read(&path).unwrap();
        assert!(sclif(&artifact, arguments).2.contains("pass --allow-precompiled"));
        let ran = sclif(&artifact, &format!("--allow-precompiled {arguments}"));
        assert_eq!(ran, (0, output.into(), String::new()));
    }
}

#[test]
fn gives_a_folder_another_name() {
    // It gives the length of the name of the first folder.
    let module = r#"(module
        (import "wasi_snapshot_preview1" "fd_prestat_get" (func $get (param i32 i32) (result i32)))
        (memory (export "memory") 1)
        (func (export "f") (result i32) (drop (call $get (i32.const 3) (i32.const 0))) (i32.load (i32.const 4))))"#;
    assert_eq!(sclif(module, "--dir . --invoke f").1, "1\n");
    assert_eq!(sclif(module, "--dir .::/data --invoke f").1, "5\n");
}

#[test]
fn profiles_the_guest() {
    let file = tempfile::NamedTempFile::new().unwrap();
    let arguments =
        format!("--profile guest,{},1ms --invoke run -- 0 0 5000", file.path().display());
    assert_eq!(sclif(increment(1), &arguments), (0, "5000\n".into(), String::new()));
    assert!(std::fs::read_to_string(&file).unwrap().contains("\"threads\""));
    assert!(sclif(increment(1), "--profile guest,out,often").2.contains("is no interval"));
}

#[cfg(target_os = "linux")]
#[test]
fn tells_perf_where_the_kernels_are() {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, increment(1)).unwrap();
    let mut command = Command::new(env!("CARGO_BIN_EXE_sclif"));
    command.arg("wasm").arg(file.path()).stdout(std::process::Stdio::null());
    let mut child =
        command.args("--profile perfmap --invoke run -- 0 0 9".split(' ')).spawn().unwrap();
    assert!(child.wait().unwrap().success());
    let path = format!("/tmp/perf-{}.map", child.id());
    let map = std::fs::read_to_string(&path).unwrap();
    std::fs::remove_file(path).unwrap();
    assert!(map.contains(" run\n") && map.contains("wasm[0]::function[1]"), "{map}");
}

#[test]
fn emits_kernels_that_compile_and_wasm_that_runs() {
    let (_, kernels, _) = sclif(increment(1), "--emit kernels");
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, kernels).unwrap();
    let mut compile = Command::new(env!("CARGO_BIN_EXE_sclif"));
    let output =
        compile.args(["compile", "--vectorize", "--remarks"]).arg(file.path()).output().unwrap();
    assert!(String::from_utf8_lossy(&output.stderr).contains(": vectorized"), "{output:?}");

    // Its placeholders stand in for kernels that do nothing.
    let (_, rewritten, _) = sclif(increment(1), "--emit wat");
    assert!(rewritten.contains("call 1"));
    assert_eq!(sclif(rewritten, "--no-vectorize --invoke run -- 0 0 5000").1, "5000\n");
}

/// QEMU faults on an off lane of `vmaskmov`, as AMD's manual allows a processor to.
#[cfg(all(target_arch = "x86_64", target_os = "linux"))]
#[test]
fn an_array_may_end_with_the_memory_on_any_processor() {
    let module = r#"(module (memory 1)
        (func (export "f") (param $p i32) (param $n i32) (result i32) (local $sum i32)
            (loop $next
                (i32.store (local.get $p) (i32.add (i32.load (local.get $p)) (i32.const 1)))
                (local.set $sum (i32.add (local.get $sum) (i32.load (local.get $p))))
                (local.set $p (i32.add (local.get $p) (i32.const 4)))
                (br_if $next (local.tee $n (i32.sub (local.get $n) (i32.const 1)))))
            (local.get $sum)))"#;
    let file = tempfile::NamedTempFile::new().unwrap();
    let options =
        format!("--triple x86_64 --target avx2 --remarks --precompile {}", file.path().display());
    assert!(sclif(module, &options).2.starts_with("f: vectorized"));
    let mut qemu = Command::new("qemu-x86_64");
    qemu.args(["-cpu", "max", env!("CARGO_BIN_EXE_sclif"), "wasm"]).arg(file.path());
    qemu.args("--allow-precompiled --invoke f -- 61524 1003".split(' '));
    assert_eq!(crate::common::run(&mut qemu), "1003\n");
}
