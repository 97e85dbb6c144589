//! Random chains of operations agree with the interpreter on every target.
//!
//! The per-operation test gives each operation unknown operands. Here they come from other
//! operations, so that the legalizer relies on what it knows of them: which lanes are extended
//! already, which masks come in parts, and which values are constants.
//!
//! `LEGALIZE_SEEDS=FIRST..END` tries other programs, and `LEGALIZE_TARGET` one target.

mod program;

use std::ops::Range;
use std::path::Path;
use std::process::Command;
use std::{env, fs};

/// Code for the last three is only compiled.
const TARGETS: [&str; 9] = [
    "portable",
    "portable aarch64",
    "avx2",
    "sve vl=128,384",
    "sve2 vl=2048",
    "portable x86_64",
    "portable s390x",
    "portable riscv64",
    "portable riscv64 has_v",
];

fn seeds() -> Range<u64> {
    let Ok(range) = env::var("LEGALIZE_SEEDS") else { return 0..32 };
    let (first, end) = range.split_once("..").expect("LEGALIZE_SEEDS is FIRST..END");
    first.parse().unwrap()..end.parse().unwrap()
}

#[test]
fn random_programs_agree_with_the_interpreter() {
    let targets = env::var("LEGALIZE_TARGET")
        .map_or_else(|_| TARGETS.map(String::from).to_vec(), |target| vec![target]);
    let mut text = String::from("test run\n");
    text.extend(targets.iter().map(|target| format!("target {target}\n")));
    text.extend(seeds().map(program::generate));

    let path = Path::new(env!("CARGO_TARGET_TMPDIR")).join("legalize.clif");
    fs::write(&path, text).unwrap();
    let output = Command::new(env!("CARGO_BIN_EXE_sclif")).arg("test").arg(&path).output().unwrap();
    let report = String::from_utf8_lossy(&[output.stderr, output.stdout].concat()).into_owned();
    assert!(output.status.success(), "{report}");
}
