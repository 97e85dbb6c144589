//! Every operation on every type that it takes, compared with the interpreter on every target.
//!
//! Cases come from the opcode table. A run takes a sample of each operation's cases, the same
//! each time, which these variables change:
//!
//! | Variable | Meaning |
//! |---|---|
//! | `SCLIF_TARGETS` | Some of `portable,portable-aarch64,avx2,avx2-zen,avx512,avx512-icelake,sve,sve2`. |
//! | `SCLIF_OPS` | Operations, such as `iadd,reduce_*`. |
//! | `SCLIF_TYPES` | Controlling types, such as `i32x4xN,f16*`. |
//! | `SCLIF_CASES` | How many cases of each operation to take, or `all`. |
//! | `SCLIF_SEED` | A number that picks another sample and other values. |
//!
//! Each failing function is left in a filetest of its own.

mod filetest;

use crate::batch::{self, is_selected};
use crate::cases::{self, Case};
use crate::common::random::Random;
use crate::opcode_info::Origin;
use crate::opcodes::Op;
use std::collections::BTreeMap;
use std::{env, fs};

/// Each target's name here, and in a filetest.
const TARGETS: [(&str, &str); 8] = [
    ("portable", "portable"),
    ("portable-aarch64", "portable aarch64"),
    ("avx2", "avx2"),
    ("avx2-zen", "avx2 tune=zen"),
    ("avx512", "avx512"),
    ("avx512-icelake", "avx512 icelake-client has_avx512vnni"),
    ("sve", "sve"),
    ("sve2", "sve2"),
];

/// The size of the sample for each operation: by default, and where operations are named.
const DEFAULT_CASES: usize = 20;
const FOCUSED_CASES: usize = 100;

const FUNCTIONS_PER_FILE: usize = 200;
const FAILURES_SHOWN: usize = 3;

fn sample_size(op: Op) -> usize {
    match env::var("SCLIF_CASES").as_deref() {
        Ok("all") => usize::MAX,
        Ok(count) => count.parse().expect("SCLIF_CASES is a number or `all`"),
        Err(_) if env::var_os("SCLIF_OPS").is_some() => FOCUSED_CASES,
        // Memory operations have many more forms than the rest.
        Err(_) if cases::is_memory(op) => 6 * DEFAULT_CASES,
        // The math functions are long, and made of operations that have cases of their own.
        Err(_) if op.is_math() => 1,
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
    let mut random = Random::named(&format!("{seed} {target} {}", op.info().name));
    let mut cases: Vec<(usize, Case)> = cases::of(op).into_iter().enumerate().collect();
    assert!(!cases.is_empty(), "`{}` has no cases", op.info().name);
    if env::var_os("SCLIF_TYPES").is_some() {
        cases.retain(|(_, case)| is_selected("SCLIF_TYPES", &case.ty.to_string()));
    }
    random.keep(&mut cases, sample_size(op));

    let test = |(number, case): (usize, Case)| {
        let name = format!("{}_{}_{number}", op.info().name, case.ty);
        let text = filetest::write(&name, &case, &mut Random::named(&format!("{seed} {name}")));
        Test { name, op, text }
    };
    cases.into_iter().map(test).collect()
}

fn header(target: &str) -> String {
    format!("test run\ntarget {target}\n\n")
}

/// Tests one target, and gives the number of functions and of failures.
fn test_target(name: &str, target: &str) -> (usize, usize) {
    let folder = batch::folder(&format!("operations/{name}"));
    let ops = Op::ALL.iter().filter(|op| op.info().origin != Origin::Internal);
    let ops = ops.filter(|op| is_selected("SCLIF_OPS", op.info().name));
    // Tuning changes nothing but accesses.
    let ops = ops.filter(|&&op| !target.contains("tune=") || cases::is_memory(op));
    let tests: Vec<_> = ops.flat_map(|&op| sample(op, name)).collect();

    let mut failures: BTreeMap<&str, usize> = BTreeMap::new();
    let failing = tests.chunks(FUNCTIONS_PER_FILE).flat_map(|tests| {
        let texts: Vec<_> = tests.iter().map(|test| &test.text).collect();
        let failures = batch::run(&header(target), &texts, &folder.join("batch.clif"));
        failures.into_iter().map(move |(index, message)| (&tests[index], message))
    });
    for (test, message) in failing {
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
fn agree_with_the_interpreter() {
    let targets = TARGETS.iter().filter(|(name, _)| is_selected("SCLIF_TARGETS", name));
    let (counts, failures): (Vec<_>, Vec<_>) =
        targets.map(|(name, target)| test_target(name, target)).unzip();
    assert_ne!(counts.iter().sum::<usize>(), 0, "the variables select nothing");
    assert_eq!(failures.iter().sum::<usize>(), 0, "some functions fail");
}
