//! Each file in `filetests/wasm` starts with `;; sclif wasm OPTION...`, and ends with what that
//! prints, as comments. `SCLIF_BLESS=1` rewrites those.

use crate::common::project_path;
use std::process::Command;
use std::{env, fs};

const MARK: &str = "\n;; Output:\n";

/// The same for every machine that runs the tests.
const TARGET: &str = "--triple x86_64 --target avx2 --tune generic";

#[test]
fn listings_are_as_recorded() {
    let files = fs::read_dir(project_path("filetests/wasm")).unwrap();
    let paths = Vec::from_iter(files.map(|file| file.unwrap().path()));
    assert!(!paths.is_empty());
    for path in paths {
        let text = fs::read_to_string(&path).unwrap();
        let options = text.lines().next().and_then(|line| line.strip_prefix(";; sclif wasm "));
        let options =
            options.expect("the first line is a command").split(' ').chain(TARGET.split(' '));
        let mut command = Command::new(env!("CARGO_BIN_EXE_sclif"));
        let output = command.arg("wasm").arg(&path).args(options).output().unwrap();
        let printed = String::from_utf8([output.stderr, output.stdout].concat()).unwrap();
        assert!(output.status.success(), "{}: {printed}", path.display());

        let mut current = text.split(MARK).next().unwrap().to_owned() + MARK;
        // The body of a placeholder is long, and says nothing.
        let is_filler =
            |line: &&str| line.contains("convert_i64_u") || line.contains("trunc_sat_f64_u");
        for line in printed.lines().filter(|line| !is_filler(line)) {
            current += format!(";; {line}").trim_end();
            current += "\n";
        }
        if env::var_os("SCLIF_BLESS").is_some_and(|value| value != "0") {
            fs::write(&path, current).unwrap();
        } else {
            assert!(text == current, "{} now gives:\n{printed}", path.display());
        }
    }
}
