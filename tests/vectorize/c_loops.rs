//! Links vectorized CLIF with C programs that compare it with what gcc makes of the same loops.
//!
//! The CLIF is clang's scalar code for the same C, by way of `scripts/c2clif`.

use std::path::{Path, PathBuf};
use std::process::Command;
use tempfile::TempDir;

const TARGETS: [&str; 4] = ["sve", "sve2", "avx2", "portable"];
const VECTOR_BITS: [u32; 5] = [128, 256, 384, 512, 2048];
const BY_COST: &[&str] = &["--vectorize"];
const FORCED: &[&str] = &["--force-vectorize"];
const FOLDED: &[&str] = &["--force-vectorize", "--fold-tail"];
const UNOPTIMIZED: &[&str] = &["--force-vectorize", "--set", "opt_level=none"];

/// Keeps the cubic nests quick under an emulator.
const SMALL_SQUARES: &str = "-DSIDE=(n<34?n:n%5*9)";

/// Runs a command in the project's folder, and gives its output and its error output.
fn run(command: &mut Command) -> (String, String) {
    let output = command.current_dir(env!("CARGO_MANIFEST_DIR")).output();
    let output = output.unwrap_or_else(|error| panic!("{command:?}: {error}"));
    let [said, errors] =
        [output.stdout, output.stderr].map(|bytes| String::from_utf8(bytes).unwrap());
    assert!(output.status.success(), "{command:?}: {}\n{said}{errors}", output.status);
    (said, errors)
}

/// A C program that lacks the loops under test.
struct Program {
    folder: TempDir,
    sources: &'static [&'static str],
}

impl Program {
    fn new(sources: &'static [&'static str]) -> Self {
        Self { folder: TempDir::new().unwrap(), sources }
    }

    /// The CLIF for `tests/loops/NAME.c`, compiled with these further flags.
    fn translate(&self, name: &str, flags: &[&str]) -> PathBuf {
        let c2clif = concat!(env!("CARGO_MANIFEST_DIR"), "/scripts/c2clif");
        let (clif, _) = run(Command::new(c2clif).arg(format!("tests/loops/{name}.c")).args(flags));
        let path = self.folder.path().join(format!("{name}{}.clif", flags.concat()));
        std::fs::write(&path, clif).unwrap();
        path
    }

    fn gcc(target: &str) -> Command {
        let prefix = if target.starts_with("sve") {
            "aarch64"
        } else if target == "avx2" {
            "x86_64"
        } else {
            std::env::consts::ARCH
        };
        let mut command = Command::new(format!("{prefix}-linux-gnu-gcc"));
        command.args(["-static", "-O1", "-fwrapv", "-fno-strict-aliasing", "-ffp-contract=off"]);
        command
    }

    /// Links the program with `loops`. Its own part is compiled once for each architecture.
    fn link(&self, target: &str, loops: &Path) -> PathBuf {
        let own = self.folder.path().join(Self::gcc(target).get_program()).with_extension("o");
        if !own.exists() {
            run(Self::gcc(target).args(["-r", "-nostdlib", "-o"]).arg(&own).args(self.sources));
        }
        let program = self.folder.path().join("program");
        run(Self::gcc(target).arg(own).arg(loops).args(["-lm", "-o"]).arg(&program));
        program
    }

    /// Gives the remarks on `clif`, and what the program prints with it at each vector length.
    fn run(
        &self,
        clif: &Path,
        target: &str,
        flags: &[&str],
        bits: &[u32],
    ) -> (String, Vec<String>) {
        let object = self.folder.path().join("loops.o");
        let mut sclif = Command::new(env!("CARGO_BIN_EXE_sclif"));
        sclif.arg("compile").arg(clif).args(["--target", target, "--remarks", "--emit", "obj"]);
        let (_, remarks) = run(sclif.args(flags).arg("-o").arg(&object));
        assert!(!remarks.contains("did not compile"), "{target} {flags:?}:\n{remarks}");

        println!("running {} for {target} with {flags:?}", clif.display());
        let program = self.link(target, &object);
        let emulate = |bits: &u32| {
            let cpu = format!("max,sve-default-vector-length={}", bits / 8);
            run(Command::new("qemu-aarch64").args(["-cpu", &cpu]).arg(&program)).0
        };
        match target.starts_with("sve") {
            true => (remarks, bits.iter().map(emulate).collect()),
            false => (remarks, vec![run(&mut Command::new(&program)).0]),
        }
    }
}

/// The functions of which no loop was vectorized.
fn left_scalar(remarks: &str) -> Vec<&str> {
    let names = remarks.lines().filter_map(|line| Some(line.split_once(": ")?.0));
    let is_taken =
        |name| remarks.lines().any(|line| line.starts_with(&format!("{name}: vectorized")));
    let mut names: Vec<_> = names.filter(|name| !is_taken(*name)).collect();
    names.dedup();
    names
}

/// Every one of `lengths` for `sve`, and one for `sve2`, which shares nearly all its code.
fn lengths_for<'a>(target: &str, lengths: &'a [u32]) -> &'a [u32] {
    if target == "sve2" { &lengths[..1] } else { lengths }
}

#[test]
fn tricky_loops_agree() {
    let program = Program::new(&["-DCASES=\"cases.c\"", "tests/loops/harness.c"]);
    let clif = program.translate("cases", &[]);
    for target in TARGETS {
        for flags in [BY_COST, FORCED, FOLDED] {
            let lengths = lengths_for(target, &VECTOR_BITS);
            let (remarks, outputs) = program.run(&clif, target, flags, lengths);
            assert!(outputs.iter().all(|output| output == "17 of 17 loops agree\n"));
            assert!(flags == BY_COST || left_scalar(&remarks).is_empty(), "{remarks}");
        }
    }
}

#[test]
fn loops_of_real_front_ends_agree() {
    let program = Program::new(&["-DCASES=\"front_ends.c\"", "tests/loops/harness.c"]);
    let clif = program.translate("front_ends", &[]);
    for (target, flags) in [
        ("sve", FOLDED),
        ("sve2", BY_COST),
        ("avx2", FORCED),
        ("avx2", BY_COST),
        ("portable", UNOPTIMIZED),
    ] {
        let lengths = lengths_for(target, &[128, 384, 2048]);
        let (remarks, outputs) = program.run(&clif, target, flags, lengths);
        assert!(outputs.iter().all(|output| output == "41 of 41 loops agree\n"));
        assert!(flags == BY_COST || !remarks.contains("not vectorized"), "{remarks}");
    }
}

#[test]
fn everyday_loops_agree() {
    let program = Program::new(&["-DCASES=\"everyday.c\"", "tests/loops/harness.c"]);
    let [plain, unrolled] =
        [&[][..], &["-O2", "-funroll-loops"]].map(|flags| program.translate("everyday", flags));
    for (clif, target, flags, lengths) in [
        (&plain, "sve2", FORCED, &[384][..]),
        (&plain, "avx2", FORCED, &[]),
        (&plain, "portable", UNOPTIMIZED, &[]),
        (&unrolled, "sve", FOLDED, &[256]),
        (&unrolled, "avx2", BY_COST, &[]),
    ] {
        let (remarks, outputs) = program.run(clif, target, flags, lengths);
        assert!(outputs.iter().all(|output| output == "87 of 87 loops agree\n"));
        assert!(flags == BY_COST || left_scalar(&remarks).is_empty(), "{remarks}");
        assert!(clif != &unrolled || remarks.matches("rerolled").count() > 60, "{remarks}");
    }
}

#[test]
fn loops_with_plans_of_their_own_agree() {
    let program = Program::new(&["-DCASES=\"plans.c\"", "tests/loops/harness.c"]);
    let clif = program.translate("plans", &[]);
    for (target, flags, lane_by_lane) in [
        ("sve", BY_COST, 0),
        ("avx2", FORCED, 6),
        ("avx2", FOLDED, 5),
        ("portable", UNOPTIMIZED, 6),
    ] {
        let (remarks, outputs) = program.run(&clif, target, flags, &[128, 384]);
        assert!(outputs.iter().all(|output| output == "32 of 32 loops agree\n"));
        assert!(left_scalar(&remarks).is_empty(), "{remarks}");
        assert_eq!(remarks.matches("rerolled").count(), 5, "{remarks}");
        assert!(remarks.matches("lane by lane").count() >= lane_by_lane, "{remarks}");
    }
}

/// Checks the loops of one file with `notrap` and without, and gives the remarks for AVX2.
fn agree_everywhere(program: &Program, name: &str, count: usize) -> String {
    let clif = program.translate(name, &[SMALL_SQUARES, "-fno-inline-functions"]);
    let may_trap = clif.with_extension("trap");
    std::fs::write(&may_trap, std::fs::read_to_string(&clif).unwrap().replace(" notrap", ""))
        .unwrap();
    let mut remarks = String::new();
    for (clif, target, flags) in [
        (&clif, "sve2", FORCED),
        (&clif, "portable", FORCED),
        (&may_trap, "avx2", FORCED),
        (&clif, "avx2", BY_COST),
    ] {
        let outputs;
        (remarks, outputs) = program.run(clif, target, flags, &[384]);
        assert_eq!(outputs, [format!("{count} of {count} loops agree\n")]);
    }
    remarks
}

/// The functions whose remark has this text in it.
fn saying<'a>(remarks: &'a str, text: &str) -> Vec<&'a str> {
    remarks
        .lines()
        .filter(|line| line.contains(text))
        .filter_map(|line| line.split(':').next())
        .collect()
}

#[test]
fn loops_that_vectors_could_slow_agree_and_those_stay_scalar() {
    let program = Program::new(&["-DCASES=\"no_slower.c\"", "tests/loops/harness.c"]);
    let remarks = agree_everywhere(&program, "no_slower", 21);
    let scalar = left_scalar(&remarks);
    for name in ["five_behind", "unfilter_rgb16", "rare_remainder", "starts_with"] {
        assert!(scalar.contains(&name), "{remarks}");
    }
    for name in
        ["rising_place", "best_by_index", "best_by_pointer", "all_below", "keep_unless_greater"]
    {
        assert!(!scalar.contains(&name), "{remarks}");
    }
}

#[test]
fn loops_among_other_code_agree() {
    let program = Program::new(&["-DCASES=\"in_context.c\"", "tests/loops/harness.c"]);
    let remarks = agree_everywhere(&program, "in_context", 19);
    let scalar = left_scalar(&remarks);
    let indices =
        ["blas_axpy", "step_from_caller", "ring_average", "clamped_edges", "fill_from_first"];
    for name in
        indices.iter().chain(&["through_helper", "through_setter", "prefix_sum", "polynomial_hash"])
    {
        assert!(!scalar.contains(name), "{remarks}");
    }
    assert_eq!(saying(&remarks, "`reassociate`"), ["total_then_report", "dot_then_report"]);
}

#[test]
fn nests_agree() {
    let program = Program::new(&["-DCASES=\"nests.c\"", SMALL_SQUARES, "tests/loops/harness.c"]);
    let remarks = agree_everywhere(&program, "nests", 15);
    assert_eq!(saying(&remarks, "each with its own").len(), 12, "{remarks}");
    assert_eq!(saying(&remarks, "interchanged"), ["product_by_rows"]);
}

#[test]
fn loops_that_are_split_agree() {
    let program = Program::new(&["-DCASES=\"splits.c\"", "tests/loops/harness.c"]);
    let remarks = agree_everywhere(&program, "splits", 22);
    assert!(saying(&remarks, "vectorized the loop").len() >= 16, "{remarks}");
}

#[test]
fn nests_of_every_shape_agree() {
    let program =
        Program::new(&["-DCASES=\"nest_shapes.c\"", SMALL_SQUARES, "tests/loops/harness.c"]);
    let remarks = agree_everywhere(&program, "nest_shapes", 32);
    let taken = saying(&remarks, "inner loop");
    assert!(taken.len() >= 19, "{remarks}");
    let kinds = "int_stencil padded_stencil clamped_filter causal_filter symmetric \
        product_of_records walking_pointers pooling all_other_bodies rounded_means";
    for name in kinds.split(' ') {
        assert!(taken.contains(&name), "{remarks}");
    }
}

#[test]
fn benchmark_kernels_agree_with_and_without_notrap() {
    let program = Program::new(&["tests/loops/checksums.c", "benches/driver.c"]);
    let (wanted, _) =
        run(&mut Command::new(program.link("portable", "benches/kernels.c".as_ref())));
    let may_trap = program.folder.path().join("may_trap.clif");
    std::fs::write(&may_trap, include_str!("../../benches/kernels.clif").replace(" notrap", ""))
        .unwrap();
    for (clif, target) in TARGETS
        .map(|target| ("benches/kernels.clif".as_ref(), target))
        .into_iter()
        .chain([(may_trap.as_path(), "sve"), (may_trap.as_path(), "avx2")])
    {
        let (remarks, outputs) =
            program.run(clif, target, BY_COST, lengths_for(target, &[384, 128]));
        assert!(outputs.iter().all(|output| *output == wanted));
        // A gather or a scatter that may fault cannot be exact in a loop that stores.
        let inexact = if clif == may_trap { 2 } else { 0 };
        assert!(!target.starts_with("sve") || left_scalar(&remarks).len() == inexact, "{remarks}");
    }
}
