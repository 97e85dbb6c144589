//! Every operation on every type that it takes, compared with the interpreter on every target.
//!
//! Cases come from the opcode table. A run takes a sample of each operation's cases, the same
//! each time, which these variables change:
//!
//! | Variable | Meaning |
//! |---|---|
//! | `SCLIF_TARGETS` | Some of `portable,portable-aarch64,avx2,avx2-zen,sve,sve2`. |
//! | `SCLIF_OPS` | Operations, such as `iadd,reduce_*`. |
//! | `SCLIF_TYPES` | Controlling types, such as `i32x4xN,f16*`. |
//! | `SCLIF_CASES` | How many cases of each operation to take, or `all`. |
//! | `SCLIF_SEED` | A number that picks another sample and other values. |
//!
//! Each failing function is left in a filetest of its own.

#![cfg(feature = "cli")]

mod cases;
mod filetest;
#[path = "../../src/ir/opcode_info.rs"]
#[expect(dead_code, reason = "the reference text is of no use here")]
mod opcode_info;
#[path = "../../src/ir/opcodes.rs"]
mod opcodes;
mod types;
mod values;

use cases::Case;
use opcode_info::Origin;
use opcodes::Op;
use std::collections::BTreeMap;
use std::path::Path;
use std::process::Command;
use std::{env, fs};
use values::Random;

/// Each target's name here, and in a filetest.
const TARGETS: [(&str, &str); 6] = [
    ("portable", "portable"),
    ("portable-aarch64", "portable aarch64"),
    ("avx2", "avx2"),
    ("avx2-zen", "avx2 tune=zen"),
    ("sve", "sve"),
    ("sve2", "sve2"),
];

/// The size of the sample for each operation: by default, and where operations are named.
const DEFAULT_CASES: usize = 20;
const FOCUSED_CASES: usize = 100;

const FUNCTIONS_PER_FILE: usize = 200;
const FAILURES_SHOWN: usize = 3;

/// Whether a variable that lists names, which may end in `*`, selects `name`.
fn is_selected(variable: &str, name: &str) -> bool {
    let matches = |pattern: &str| match pattern.strip_suffix('*') {
        Some(prefix) => name.starts_with(prefix),
        None => name == pattern,
    };
    env::var(variable).map_or(true, |list| list.split(',').any(matches))
}

fn sample_size(op: Op) -> usize {
    match env::var("SCLIF_CASES").as_deref() {
        Ok("all") => usize::MAX,
        Ok(count) => count.parse().expect("SCLIF_CASES is a number or `all`"),
        Err(_) if env::var_os("SCLIF_OPS").is_some() => FOCUSED_CASES,
        // Memory operations have many more forms than the rest.
        Err(_) if cases::is_memory(op) => 6 * DEFAULT_CASES,
        Err(_) => DEFAULT_CASES,
    }
}

/// A function with its `; run:` lines.
struct Test {
    name: String,
    op: Op,
    text: String,
}

fn sample(op: Op, target: &str) -> Vec<Test> {
    let seed = env::var("SCLIF_SEED").unwrap_or_default();
    let mut random = Random::new(&format!("{seed} {target} {}", op.info().name));
    let mut cases: Vec<(usize, Case)> = cases::of(op).into_iter().enumerate().collect();
    assert!(!cases.is_empty(), "`{}` has no cases", op.info().name);
    if env::var_os("SCLIF_TYPES").is_some() {
        cases.retain(|(_, case)| is_selected("SCLIF_TYPES", &case.ty.to_string()));
    }
    random.keep(&mut cases, sample_size(op));

    let test = |(number, case): (usize, Case)| {
        let name = format!("{}_{}_{number}", op.info().name, case.ty);
        let text = filetest::write(&name, &case, &mut Random::new(&format!("{seed} {name}")));
        Test { name, op, text }
    };
    cases.into_iter().map(test).collect()
}

fn header(target: &str) -> String {
    format!("test run\ntarget {target}\n\n")
}

/// Runs `tests` in one file, and gives those that fail with what was said of each.
fn run<'a>(tests: &'a [Test], target: &str, path: &Path) -> Vec<(&'a Test, String)> {
    let mut text = header(target);
    let mut first_lines = Vec::new();
    let mut line = 1 + text.lines().count();
    for test in tests {
        first_lines.push(line);
        line += test.text.lines().count();
        text += &test.text;
    }
    fs::write(path, text).unwrap();

    let output = Command::new(env!("CARGO_BIN_EXE_sclif")).arg("test").arg(path).output().unwrap();
    if output.status.success() {
        return Vec::new();
    }
    let report = String::from_utf8_lossy(&[output.stderr, output.stdout].concat()).into_owned();

    let mut blamed = BTreeMap::new();
    for message in report.split(&format!("error: {}:", path.display())).skip(1) {
        let line = message.split(':').next().and_then(|line| line.parse::<usize>().ok());
        let passed = first_lines.partition_point(|&first| Some(first) <= line);
        if let Some(index) = passed.checked_sub(1) {
            blamed.entry(index).or_insert(message.split_once(' ').map_or(message, |m| m.1));
        }
    }
    match tests {
        _ if output.status.code() == Some(1) && !blamed.is_empty() => {
            blamed.into_iter().map(|(index, message)| (&tests[index], message.into())).collect()
        }
        [test] => vec![(test, report)],
        // A crash names no function, and must not hide the others.
        _ => {
            tests.chunks(tests.len().div_ceil(4)).flat_map(|part| run(part, target, path)).collect()
        }
    }
}

/// Tests one target, and gives the number of functions and of failures.
fn test_target(name: &str, target: &str) -> (usize, usize) {
    let folder = Path::new(env!("CARGO_TARGET_TMPDIR")).join("operations").join(name);
    if folder.exists() {
        fs::remove_dir_all(&folder).unwrap();
    }
    fs::create_dir_all(&folder).unwrap();

    let ops = Op::ALL.iter().filter(|op| op.info().origin != Origin::Internal);
    let ops = ops.filter(|op| is_selected("SCLIF_OPS", op.info().name));
    // Tuning changes nothing but accesses.
    let ops = ops.filter(|&&op| !target.contains("tune=") || cases::is_memory(op));
    let tests: Vec<_> = ops.flat_map(|&op| sample(op, name)).collect();

    let mut failures: BTreeMap<&str, usize> = BTreeMap::new();
    let batches = tests.chunks(FUNCTIONS_PER_FILE);
    for (test, message) in batches.flat_map(|batch| run(batch, target, &folder.join("batch.clif")))
    {
        let path = folder.join(format!("{}.clif", test.name));
        let filetest = header(target) + &test.text;
        fs::write(&path, &filetest).unwrap();

        let is_shown = failures.values().sum::<usize>() < FAILURES_SHOWN;
        *failures.entry(test.op.info().name).or_default() += 1;
        let message: String =
            message.trim().chars().take(if is_shown { 2000 } else { 200 }).collect();
        println!("FAIL {}: {message}", path.display());
        if is_shown {
            println!("{filetest}");
        }
    }
    let failed = failures.values().sum();
    println!("{name}: {failed} of {} functions fail {failures:?}", tests.len());
    (tests.len(), failed)
}

#[test]
fn operations_agree_with_the_interpreter() {
    let targets = TARGETS.iter().filter(|(name, _)| is_selected("SCLIF_TARGETS", name));
    let (counts, failures): (Vec<_>, Vec<_>) =
        targets.map(|(name, target)| test_target(name, target)).unzip();
    assert_ne!(counts.iter().sum::<usize>(), 0, "the variables select nothing");
    assert_eq!(failures.iter().sum::<usize>(), 0, "some functions fail");
}
