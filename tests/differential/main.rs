//! Generated programs give the same results on every target as in the interpreter.
//!
//! | Test | Programs |
//! |---|---|
//! | `operations` | Each operation alone, on each type that it takes. |
//! | `vector_functions` | All types and operations, with branches, calls and register pressure. |
//! | `integer_chains` | Long chains of integer operations that change width. |
//! | `scalar_loops`, `reassociated_sums` | Loops for the vectorizer, which stock Cranelift runs too. |
//! | `division` | Division by constants, once it is folded, against Rust's. |
//!
//! A run is the same each time, unless these variables change it:
//!
//! | Variable | Meaning |
//! |---|---|
//! | `SCLIF_SEEDS` | Which programs to run, as `FIRST..END`. |
//! | `SCLIF_TARGETS` | Which targets to run them on, such as `sve*,portable-aarch64`. |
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
mod shrink;
mod shuffles;
mod suite;
mod table;
mod types;
mod values;
mod vectors;
mod writer;

use std::collections::BTreeMap;
use std::fs;
use std::process::Command;
use suite::Suite;

/// Stock Cranelift, which is given a scalar function as it stands.
const STOCK: &str = "portable passthrough opt_level=none";

const LOOPS: Suite = Suite {
    name: "loops",
    generate: |recipe, name| loops::generate(recipe, name, loops::Sums::Ordered),
    settings: &[
        "force-vectorize",
        "force-vectorize fold-tail",
        "force-vectorize strict-faults",
        "vectorize",
    ],
    other_targets: &[("stock", STOCK)],
    default_count: 64,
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
        default_count: 32,
    };
    suite.run();
}

#[test]
fn scalar_loops() {
    LOOPS.run();
}

#[test]
fn reassociated_sums() {
    let suite = Suite {
        name: "sums",
        generate: |recipe, name| loops::generate(recipe, name, loops::Sums::Exact),
        settings: &["force-vectorize reassociate", "force-vectorize fold-tail reassociate"],
        default_count: 12,
        ..LOOPS
    };
    suite.run();
}

/// A loop that stays scalar tests nothing.
#[test]
fn most_loops_are_vectorized() {
    let path = batch::folder("differential/remarks").join("loops.clif");
    fs::write(&path, LOOPS.seeds().map(|seed| LOOPS.program(seed)).collect::<String>()).unwrap();
    let mut command = Command::new(env!("CARGO_BIN_EXE_sclif"));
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
