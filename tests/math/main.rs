//! The math functions are within 2 ULP of MPFR, and have C99's special cases.
//!
//! This takes a small seeded sample on this machine's best target. `tests/differential` and
//! `filetests/run/math.clif` show that the other targets give the same bits, and
//! `scripts/measure-math` takes a large sample.

#![cfg(feature = "cli")]

#[path = "../common/mod.rs"]
pub mod common;

use common::{project_path, run};
use std::fs;
use std::process::Command;

#[test]
fn a_sample_agrees_with_mpfr() {
    let folder = tempfile::tempdir().unwrap();
    let [source, object, program] =
        ["loops.clif", "loops.o", "sample"].map(|it| folder.path().join(it));
    fs::write(&source, run(Command::new("sh").arg(project_path("tests/math/loops.sh")))).unwrap();
    let mut sclif = Command::new(env!("CARGO_BIN_EXE_sclif"));
    run(sclif.args(["compile", "--vectorize", "--emit=obj", "-o"]).args([&object, &source]));

    let mut cc = Command::new("cc");
    cc.args(["-O1", "-o"]).args([&program, &project_path("tests/math/sample.c"), &object]);
    run(cc.args(["-lmpfr", "-lm"]));
    let errors = run(Command::new(&program).arg("9000"));
    assert_eq!(errors.lines().count(), 40, "{errors}");
}
