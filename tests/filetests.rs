//! Runs `sclif test` on `filetests/`. With `SCLIF_BLESS=1` it rewrites the
//! expected text of `precise-output` tests.

#![cfg(feature = "cli")]

use std::process::Command;

#[test]
fn filetests() {
    let mut command = Command::new(env!("CARGO_BIN_EXE_sclif"));
    command.current_dir(env!("CARGO_MANIFEST_DIR")).args(["test", "filetests"]);
    if std::env::var_os("SCLIF_BLESS").is_some_and(|value| value != "0") {
        command.arg("--bless");
    }
    let output = command.output().unwrap();
    let [said, errors] =
        [&output.stdout, &output.stderr].map(|bytes| String::from_utf8_lossy(bytes));
    assert!(output.status.success(), "{errors}{said}");
}
