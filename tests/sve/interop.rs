//! Our objects call, and are called by, C that clang compiles.

use crate::{project_path, run};
use std::process::Command;

fn check(settings: &[&str]) {
    let folder = tempfile::tempdir().unwrap();
    let path = |name: &str| folder.path().join(name);
    run(Command::new(env!("CARGO_BIN_EXE_sclif"))
        .arg("compile")
        .arg(project_path("tests/sve/interop.clif"))
        .args(["--target", "sve", "--no-passthrough", "--emit", "obj", "-o"])
        .arg(path("ours.o"))
        .args(settings.iter().flat_map(|setting| ["--set", setting])));
    // Clang's vector loops assume that the vector length is a power of two.
    run(Command::new("clang-22")
        .args(["-fno-vectorize", "-fno-slp-vectorize"])
        .args([
            "--target=aarch64-linux-gnu",
            "-march=armv8-a+sve",
            "-O2",
            "-funwind-tables",
            "-c",
            "-o",
        ])
        .args([path("theirs.o"), project_path("tests/sve/interop.c")]));
    run(Command::new("aarch64-linux-gnu-gcc").args(["-static", "-o"]).args([
        path("both"),
        path("theirs.o"),
        path("ours.o"),
    ]));

    for bytes in [16, 32, 48, 64, 256] {
        let cpu = format!("max,sve-default-vector-length={bytes}");
        let output = run(Command::new("qemu-aarch64").args(["-cpu", &cpu]).arg(path("both")));
        assert_eq!(output, format!("all agree at {bytes} bytes\n"));
    }
}

#[test]
fn c_and_our_code_call_each_other() {
    check(&[]);
}

#[test]
fn they_do_with_signed_returns_and_landing_pads() {
    check(&["sign_return_address", "sign_return_address_all", "use_bti", "opt_level=none"]);
}
