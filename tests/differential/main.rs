//! Generated programs give the same results on every target as in the interpreter.
//!
//! | Test | Programs |
//! |---|---|
//! | `operations` | Each operation alone, on each type that it takes. |
//! | `vector_functions` | All types and operations, with branches, calls and register pressure. |
//! | `integer_chains` | Long chains of integer operations that change width. |
//! | `scalar_loops` | Loops for the vectorizer, with their faults. Stock Cranelift runs them too. |
//! | `nested_loops` | The same with inner loops, over matrices. |
//! | `reassociated_sums`, `loops_without_faults` | The same for the options that promise less. |
//! | `straight_lines` | Scalar code whose lanes lie side by side, which stock Cranelift runs too. |
//! | `loops_of_segments` | Loops of 128-bit vectors, which are widened or packed. |
//! | `division` | Division by constants, once it is folded, against Rust's. |
//!
//! A run is the same each time, unless these variables change it:
//!
//! | Variable | Meaning |
//! |---|---|
//! | `SCLIF_SEEDS` | Which programs to run, as `FIRST..END`. |
//! | `SCLIF_TARGETS` | Which targets to run them on, such as `sve*,portable-aarch64`. |
//! | `SCLIF_COMMAND` | Another `sclif` to run them with, such as an optimized build. |
//! | `SCLIF_SHRINK` | How many failures to shrink. The rest are left as they are. |
//!
//! Each failure is left in a filetest. Keep it in `filetests/regressions` once it is mended.

#![cfg(feature = "cli")]

mod batch;
mod calls;
mod cases;
mod chains;
#[path = "../common/mod.rs"]
pub mod common;
mod division;
mod loops;
#[path = "../../src/ir/opcode_info.rs"]
#[expect(dead_code, reason = "the reference text is of no use here")]
mod opcode_info;
#[path = "../../src/ir/opcodes.rs"]
mod opcodes;
mod operations;
mod scalars;
mod segments;
mod shrink;
mod shuffles;
mod straight;
mod suite;
mod table;
mod types;
mod values;
mod vectors;
mod writer;

use loops::Style;
use std::collections::BTreeMap;
use std::fs;
use suite::Suite;

/// Stock Cranelift, which is given a scalar function as it stands.
const STOCK: &str = "portable passthrough opt_level=none";

const LOOPS: Suite = Suite {
    name: "loops",
    generate: |recipe, name| loops::generate(recipe, name, Style::Plain),
    settings: &[
        "force-vectorize",
        "force-vectorize fold-tail",
        "force-vectorize enable_nan_canonicalization",
        "vectorize",
    ],
    other_targets: &[("stock", STOCK)],
    is_lean: true,
    default_count: 96,
};

#[test]
fn vector_functions() {
    let suite = Suite {
        name: "vectors",
        generate: vectors::generate,
        settings: &[
            "",
            "enable_nan_canonicalization",
            "",
            "enable_pinned_reg preserve_frame_pointers",
        ],
        other_targets: &[],
        is_lean: false,
        default_count: 96,
    };
    suite.run();
}

#[test]
fn integer_chains() {
    let suite = Suite {
        name: "chains",
        generate: chains::generate,
        settings: &[""],
        // Code for all but the first is only compiled.
        other_targets: &[
            ("portable-sse2", "portable x86_64"),
            ("portable-s390x", "portable s390x"),
            ("portable-riscv64", "portable riscv64"),
            ("portable-riscv64v", "portable riscv64 has_v"),
        ],
        is_lean: false,
        default_count: 32,
    };
    suite.run();
}

#[test]
fn scalar_loops() {
    LOOPS.run();
}

#[test]
fn nested_loops() {
    let suite = Suite {
        name: "nests",
        generate: |recipe, name| loops::generate(recipe, name, Style::Nests),
        default_count: 16,
        ..LOOPS
    };
    suite.run();
}

#[test]
fn loops_without_faults() {
    let suite = Suite {
        name: "inexact",
        generate: |recipe, name| loops::generate(recipe, name, Style::NoFaults),
        settings: &[
            "force-vectorize no-strict-faults",
            "force-vectorize fold-tail no-strict-faults",
        ],
        default_count: 12,
        ..LOOPS
    };
    suite.run();
}

#[test]
fn reassociated_sums() {
    let suite = Suite {
        name: "sums",
        generate: |recipe, name| loops::generate(recipe, name, Style::ExactSums),
        settings: &["force-vectorize reassociate", "force-vectorize fold-tail reassociate"],
        default_count: 12,
        ..LOOPS
    };
    suite.run();
}

const STRAIGHT: Suite = Suite {
    name: "straight",
    generate: straight::generate,
    settings: &["force-vectorize", "force-vectorize", "vectorize"],
    other_targets: &[("stock", STOCK)],
    is_lean: true,
    default_count: 24,
};

#[test]
fn straight_lines() {
    STRAIGHT.run();
}

#[test]
fn loops_of_segments() {
    let suite = Suite {
        name: "segments",
        generate: segments::generate,
        settings: &[
            "force-vectorize",
            "force-vectorize passthrough",
            "vectorize passthrough",
            "force-vectorize fold-tail",
        ],
        ..STRAIGHT
    };
    suite.run();
}

#[test]
fn most_straight_lines_are_packed() {
    let path = batch::folder("differential/packs").join("straight.clif");
    let programs: String = STRAIGHT.seeds().map(|seed| STRAIGHT.program(seed)).collect();
    fs::write(&path, programs).unwrap();
    let mut command = batch::sclif();
    command.args(["compile", "--target=sve", "--emit=clif", "--force-vectorize", "--remarks"]);
    let remarks = String::from_utf8(command.arg(&path).output().unwrap().stderr).unwrap();
    let is_packed = |seed: &u64| remarks.contains(&format!("seed{seed}: vectorized straight-line"));
    let (packed, all) = (STRAIGHT.seeds().filter(is_packed).count(), STRAIGHT.seeds().count());
    println!("{packed} of {all} programs are packed");
    assert!(2 * packed > all, "{remarks}");
}

/// A loop that stays scalar tests nothing.
#[test]
fn most_loops_are_vectorized() {
    let path = batch::folder("differential/remarks").join("loops.clif");
    fs::write(&path, LOOPS.seeds().map(|seed| LOOPS.program(seed)).collect::<String>()).unwrap();
    let mut command = batch::sclif();
    command.args(["compile", "--target=sve", "--emit=clif", "--force-vectorize", "--remarks"]);
    let remarks = String::from_utf8(command.arg(&path).output().unwrap().stderr).unwrap();

    let mut refusals: BTreeMap<&str, usize> = BTreeMap::new();
    for (_, reason) in remarks.lines().filter_map(|line| line.split_once(": not vectorized: ")) {
        *refusals.entry(reason.rsplit(": ").next().unwrap_or(reason)).or_default() += 1;
    }
    refusals.iter().for_each(|(reason, count)| println!("{count:5} {reason}"));
    let (vectorized, all) = (remarks.matches(": vectorized").count(), LOOPS.seeds().count());
    println!("{vectorized} of {all} programs are vectorized");
    assert!(2 * vectorized > all, "{remarks}");
}
