//! A `; run:` line that asks for too much, or for what cannot be, is refused.

#![cfg(feature = "cli")]

use std::fs;
use std::process::Command;

#[track_caller]
fn assert_refused(lines: &str, cause: &str) {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("lines.clif");
    fs::write(&path, format!("function %f(i64) {{\nblock0(v0: i64):\n    return\n}}\n{lines}"))
        .unwrap();
    let output = Command::new(env!("CARGO_BIN_EXE_sclif")).arg("run").arg(&path).output().unwrap();
    let said = String::from_utf8_lossy(&output.stderr);
    assert!(output.status.code() == Some(1) && said.contains(cause), "{}: {said}", output.status);
}

#[test]
fn sizes_are_limited() {
    assert_refused("; run: %f(i8[0..0x100_0000_0000_0000_0000])", "at most 4194304 lanes");
    assert_refused(&"; run: %f(i64[0*4000000])\n".repeat(5), "at most 128 MiB");
    assert_refused(&format!("; run: %f({})", "i64[".repeat(10_000)), "at most 16 deep");
}

#[test]
fn numbers_must_fit() {
    assert_refused("; run: vscale=17 %f(0)", "from 1 to 16");
    assert_refused("; run: %f(f16[2040..2051])", "cannot hold 2049");
}
