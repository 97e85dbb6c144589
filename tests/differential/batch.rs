//! Runs many generated tests in one filetest, and tells which of them fail.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

/// Whether a variable that lists names, which may end in `*`, selects `name`.
pub fn is_selected(variable: &str, name: &str) -> bool {
    let matches = |pattern: &str| match pattern.strip_suffix('*') {
        Some(prefix) => name.starts_with(prefix),
        None => name == pattern,
    };
    env::var(variable).map_or(true, |list| list.split(',').any(matches))
}

/// The command under test.
pub fn sclif() -> Command {
    Command::new(env::var_os("SCLIF_COMMAND").unwrap_or(env!("CARGO_BIN_EXE_sclif").into()))
}

/// An empty folder for a test's files.
pub fn folder(name: &str) -> PathBuf {
    let folder = Path::new(env!("CARGO_TARGET_TMPDIR")).join(name);
    if folder.exists() {
        fs::remove_dir_all(&folder).unwrap();
    }
    fs::create_dir_all(&folder).unwrap();
    folder
}

/// Runs `tests` under `header` in the file `path`. Gives the first complaint about each that
/// fails, by its index.
pub fn run(header: &str, tests: &[impl AsRef<str>], path: &Path) -> BTreeMap<usize, String> {
    let mut text = header.to_owned();
    let mut first_lines = Vec::new();
    let mut line = 1 + text.lines().count();
    for test in tests {
        first_lines.push(line);
        line += test.as_ref().lines().count();
        text += test.as_ref();
    }
    fs::write(path, text).unwrap();

    let output = sclif().arg("test").arg(path).output().unwrap();
    let mut blamed = BTreeMap::new();
    if output.status.success() {
        return blamed;
    }
    let report = String::from_utf8_lossy(&[output.stderr, output.stdout].concat()).into_owned();

    for message in report.split(&format!("error: {}:", path.display())).skip(1) {
        let line = message.split(':').next().and_then(|line| line.parse::<usize>().ok());
        let passed = first_lines.partition_point(|&first| Some(first) <= line);
        if let Some(index) = passed.checked_sub(1) {
            blamed.entry(index).or_insert(message.split_once(' ').map_or(message, |m| m.1).into());
        }
    }
    if output.status.code() == Some(1) && !blamed.is_empty() {
        return blamed;
    }
    if tests.len() == 1 {
        return BTreeMap::from([(0, report)]);
    }
    // A crash names no function, and must not hide the others.
    let size = tests.len().div_ceil(4);
    let failures = |(number, part): (usize, &[_])| {
        run(header, part, path).into_iter().map(move |(index, text)| (number * size + index, text))
    };
    tests.chunks(size).enumerate().flat_map(failures).collect()
}
