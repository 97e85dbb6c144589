//! C loops as clang compiles them to Wasm.

use crate::common::random::Random;
use crate::pair::{self, PAGE, Pair};
use cranelift_scalable::wasm::{FunctionId, Options};
use std::collections::BTreeSet;
use std::process::Command;

pub fn clang(level: &str, files: &[&str]) -> Vec<u8> {
    let mut clang = Command::new("clang-22");
    clang.current_dir(env!("CARGO_MANIFEST_DIR")).args(files);
    clang.args(["--target=wasm32", level, "-ffp-contract=off", "-fno-math-errno", "-nostdlib"]);
    clang.args(["-fuse-ld=lld", "-Wl,--no-entry,--export-all,--initial-memory=1048576", "-o-"]);
    let output = clang.output().expect("clang-22 is installed");
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    output.stdout
}

fn compile(level: &str, files: &[&str]) -> Pair {
    let pair = Pair::new(&pair::config(), clang(level, files), &Options::default());
    assert!(pair.failures().is_empty(), "{:#?}", pair.failures());
    pair
}

/// The functions that have a kernel.
fn taken(pair: &Pair) -> BTreeSet<String> {
    let remarks = pair.prepared.remarks().iter().filter(|remark| remark.outcome.is_ok());
    remarks.map(|remark| remark.function.to_string()).collect()
}

fn benchmark(level: &str) {
    const LOOPS: &str = "saxpy add_uniform cond_uniform cond_store widen_i8_i64 cond_widen sum_u16 \
        dot_i8 gather_sext scatter cond_gather_sum filter_sum max_i32 count_byte hash_u32 \
        add_sat_u8 rgb_to_gray complex_mul stencil3 poly_f64 reverse matmul";
    let binary = clang(level, &["benches/kernels.c", "benches/driver.c"]);
    // With no kernels in the driver, one that runs is the loop's own.
    let mut options = Options::default();
    options.skip.push(FunctionId::Name("run".into()));
    for has_fuel in [false, true] {
        let mut pair = Pair::new(pair::config().consume_fuel(has_fuel), &binary, &options);
        let taken = taken(&pair);
        // Scatters and gathers do not pay on every processor.
        assert!(taken.len() >= 16, "{:#?}", pair.prepared.remarks());
        for (kernel, name) in (0..).zip(LOOPS.split_whitespace()) {
            for n in [3, 64, 4096] {
                pair.call("run", &[kernel, n, 2]).unwrap();
            }
            let run = |pair: &mut Pair| _ = pair.call("run", &[kernel, 1021, 1]).unwrap();
            assert_eq!(pair.runs_a_kernel(run), taken.contains(name), "{name} at {level}");
        }
    }
}

#[test]
fn benchmark_agrees_unrolled() {
    benchmark("-O2");
}

#[test]
fn benchmark_agrees_small() {
    benchmark("-Os");
}

/// Each function of the file takes three arrays and a length, or is the `_inner` part of one that does.
/// Gives those in which a kernel ran.
fn cases(level: &str, file: &str) -> BTreeSet<String> {
    let mut pair = compile(level, &[file]);
    let (random, size) = (&mut Random(1), pair.stock.bytes().len() as u32);
    let floats = (0..PAGE).flat_map(|_| (random.bits() as i32 as f32 / 2e9).to_le_bytes());
    let contents: Vec<_> = floats.collect();
    let start = size - contents.len() as u32;
    let [a, b, c] = [0, 1, 2].map(|array| start + array * PAGE + 4096);
    let mut ran = taken(&pair);
    ran.retain(|name| {
        pair.runs_a_kernel(|pair| {
            for arguments in
                [[a, b, c, 1021], [a, a, c, 512], [a + 8, a, c, 600], [a, size - 900, c, 999]]
            {
                pair.write(start, &contents);
                _ = pair.call(name.trim_end_matches("_inner"), &arguments);
            }
        })
    });
    ran
}

#[test]
fn tricky_loops_agree() {
    for level in ["-O2", "-Os"] {
        assert!(cases(level, "tests/loops/cases.c").len() >= 5);
    }
}

#[test]
fn the_loops_of_front_ends_are_taken() {
    const KINDS: &str = "checked_index checked_add find_terminator selection_vector null_bitmap \
        invariant_branch accumulator_in_memory compare_strings either_selection both_selection \
        selection_count_in_memory sum_kept_in_memory low_bits_in_memory constant_or_column";
    for level in ["-O2", "-Os"] {
        let taken = cases(level, "tests/loops/front_ends.c");
        for kind in KINDS.split_whitespace() {
            assert!(taken.contains(kind), "{kind} at {level}");
        }
    }
}

#[test]
fn loops_with_their_variables_in_memory_are_taken() {
    for level in ["-O0", "-O2", "-Os"] {
        assert_eq!(cases(level, "tests/wasm/fields.c").len(), 7, "at {level}");
    }
}

#[test]
fn narrow_minima_and_maxima_are_taken() {
    for level in ["-O2", "-Os"] {
        assert_eq!(cases(level, "tests/wasm/narrow.c").len(), 10, "at {level}");
    }
}

/// Gives the functions with a nest whose lanes are across an outer loop.
fn nests(level: &str, file: &str, has_fuel: bool) -> BTreeSet<String> {
    let mut config = pair::config();
    let mut pair =
        Pair::new(config.consume_fuel(has_fuel), clang(level, &[file]), &Options::default());
    assert!(pair.failures().is_empty(), "{:#?}", pair.failures());
    let (random, size) = (&mut Random(1), pair.stock.bytes().len() as u32);
    // These are moderate as `f32`s, and in pairs as `f64`s.
    let floats = (0..PAGE).flat_map(|_| (random.bits() as i32 as f32 / 2e9).to_le_bytes());
    let contents: Vec<_> = floats.collect();
    let start = size - contents.len() as u32;
    let [a, b, c] = [0, 1, 2].map(|array| start + array * PAGE + 4096);
    let remarks = pair.prepared.remarks().iter();
    let across = remarks.filter(|remark| {
        ["each with its own", "interchanged"].iter().any(|words| remark.to_string().contains(words))
    });
    let across: BTreeSet<_> = across.map(|remark| remark.function.to_string()).collect();
    for name in taken(&pair) {
        pair.write(start, &contents);
        let has_run = pair.runs_a_kernel(|pair| _ = pair.call(&name, &[a, b, c, 32]));
        assert!(has_run || !across.contains(&name), "{name} at {level}");
        for arguments in [[a, b, c, 35], [a, a, c, 26], [a, b, size - 900, 25]] {
            pair.write(start, &contents);
            _ = pair.call(&name, &arguments);
        }
    }
    across
}

#[test]
fn nests_have_their_lanes_across_outer_loops() {
    const KINDS: &str = "product_by_dots product_in_memory product_by_rows matrix_times_vector \
        column_means down_the_columns lower_triangle fir_filter convolve pull_of_bodies escape_time";
    for has_fuel in [false, true] {
        let taken = nests("-O2", "tests/loops/nests.c", has_fuel);
        for kind in KINDS.split_whitespace() {
            assert!(taken.contains(kind), "{kind}, with fuel: {has_fuel}");
        }
    }
}

#[test]
fn everyday_loops_agree() {
    assert!(cases("-O3", "tests/loops/everyday.c").len() >= 50);
}
