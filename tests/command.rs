//! The `sclif` command: what it prints, its exit status, and that its tests fail when they should.

#![cfg(feature = "cli")]

use std::fs;
use std::process::Command;
use tempfile::TempDir;

const DOUBLE: &str = "\
function %double(i32x4xN) -> i32x4xN {
block0(v0: i32x4xN):
    v1 = iadd v0, v0
    return v1
}
";

const WRONG_MASK: &str = "\
function %wrong(i64, i1x8xN) -> i32x4xN {
block0(v0: i64, v1: i1x8xN):
    v2 = masked_load.i32x4xN v0, v1
    return v2
}
";

/// Sets `len` integers, at least one, to their squares, and gives the last.
const SQUARE: &str = "\
function %square(i64, i64) -> i32 {
block0(v0: i64, v1: i64):
    v2 = iconst.i64 0
    jump block1(v2)
block1(v3: i64):
    v4 = iconst.i64 4
    v5 = imul v3, v4
    v6 = iadd v0, v5
    v7 = load.i32 v6
    v8 = imul v7, v7
    store v8, v6
    v9 = iconst.i64 1
    v10 = iadd v3, v9
    v11 = icmp ult v10, v1
    brif v11, block1(v10), block2
block2:
    return v8
}
";

/// A folder with the file `a.clif`.
struct Folder(TempDir);

#[derive(Debug)]
struct Outcome {
    status: i32,
    stdout: String,
    stderr: String,
}

impl Folder {
    fn new(parts: &[&str]) -> Self {
        let folder = Self(tempfile::tempdir().unwrap());
        folder.write("a.clif", parts.concat());
        folder
    }

    fn write(&self, name: &str, text: impl AsRef<[u8]>) {
        fs::write(self.0.path().join(name), text).unwrap();
    }

    fn read(&self, name: &str) -> String {
        fs::read_to_string(self.0.path().join(name)).unwrap()
    }

    fn command(&self, arguments: &str) -> Command {
        let mut command = Command::new(env!("CARGO_BIN_EXE_sclif"));
        command.env_remove("RUST_BACKTRACE");
        command.current_dir(self.0.path()).args(arguments.split_whitespace());
        command
    }

    fn sclif(&self, arguments: &str) -> Outcome {
        Outcome::of(&mut self.command(arguments))
    }
}

impl Outcome {
    fn of(command: &mut Command) -> Self {
        let output = command.output().unwrap();
        let [stdout, stderr] =
            [output.stdout, output.stderr].map(|bytes| String::from_utf8(bytes).unwrap());
        Self { status: output.status.code().unwrap(), stdout, stderr }
    }

    #[track_caller]
    fn succeeds(self) -> Self {
        assert_eq!(self.status, 0, "{}", self.stderr);
        self
    }

    /// Expects exactly these errors, in order, each given by some of its text.
    #[track_caller]
    fn fails(self, parts: &[&str]) -> Self {
        let errors: Vec<_> = self.stderr.split("error: a.clif").skip(1).collect();
        let errors = if errors.is_empty() { vec![self.stderr.as_str()] } else { errors };
        assert_eq!((self.status, errors.len()), (1, parts.len()), "{}", self.stderr);
        for (error, part) in errors.iter().zip(parts) {
            assert!(error.contains(part), "no `{part}` in: {error}");
        }
        assert!(!self.stderr.contains("panicked"), "{}", self.stderr);
        self
    }
}

#[test]
fn bad_usage_has_status_2() {
    let folder = Folder::new(&[DOUBLE]);
    for arguments in [
        "",
        "frobnicate",
        "compile",
        "compile a.clif --target neon",
        "compile a.clif --emit exe",
        "compile a.clif --min-vl 100",
        "compile a.clif --triple z80",
        "run a.clif --vl 4096",
        "test",
    ] {
        assert_eq!(folder.sclif(arguments).status, 2, "sclif {arguments}");
    }
}

#[test]
fn bad_input_has_status_1_and_a_place() {
    let unknown = Folder::new(&[&DOUBLE.replace("v0: i32x4xN", "v0: i32x3xN")]);
    unknown.sclif("compile a.clif").fails(&[":2:12: "]);
    unknown.sclif("compile missing.clif").fails(&["cannot read missing.clif"]);

    Folder::new(&["function %f() {}"]).sclif("compile a.clif").fails(&[":1:1: in function %f"]);

    let folder = Folder::new(&[DOUBLE]);
    folder.sclif("compile a.clif --set no_such_flag").fails(&["cannot set `no_such_flag`"]);
    folder.sclif("run a.clif --set log2_min_function_alignment=31").fails(&["at most 16"]);
    folder.sclif("compile a.clif --target sve --triple s390x").fails(&["needs an ISA for aarch64"]);
    folder.sclif("run a.clif --target portable --vl 256").fails(&["cannot run at 256 bits"]);
    folder.sclif("run a.clif --triple riscv64").fails(&["cannot run code for riscv64"]);
    Folder::new(&[DOUBLE, DOUBLE])
        .sclif("run a.clif")
        .fails(&[":6: function %double is defined twice"]);
}

#[test]
fn an_error_hides_no_other_function() {
    let folder = Folder::new(&[WRONG_MASK, DOUBLE, &WRONG_MASK.replace("%wrong", "%also")]);
    let errors = [":3:10: in function %wrong: `v2 = masked_load", ":13:10: in function %also"];
    assert!(folder.sclif("compile a.clif --target sve").fails(&errors).stdout.contains("double:"));
}

#[test]
fn a_panic_in_cranelift_is_an_error_of_that_function() {
    let by_value = "function %f(i64 sarg(64)) {\nblock0(v0: i64):\n    return\n}\n";
    let outcome = Folder::new(&[by_value, DOUBLE]).sclif("compile a.clif --target sve");
    let outcome = outcome.fails(&[":1:1: in function %f: stock Cranelift cannot take this"]);
    assert!(outcome.stdout.contains("double:"));
}

#[test]
fn a_failure_leaves_the_output_as_it_was() {
    let folder = Folder::new(&[DOUBLE, WRONG_MASK]);
    folder.write("out", "precious");
    for emit in ["asm", "clif", "obj"] {
        folder.sclif(&format!("compile a.clif --emit {emit} -o out")).fails(&[":8:10: "]);
        assert_eq!(folder.read("out"), "precious");
    }
}

#[test]
fn the_input_is_not_overwritten() {
    let folder = Folder::new(&[DOUBLE]);
    folder.sclif("compile a.clif -o ./a.clif").fails(&["both the input and the output"]);
    assert_eq!(folder.read("a.clif"), DOUBLE);
}

#[cfg(target_os = "linux")]
#[test]
fn an_output_is_replaced_whole_or_not_at_all() {
    use std::os::unix::fs::{PermissionsExt, symlink};

    let folder = Folder::new(&[DOUBLE]);
    let (out, link) = (folder.0.path().join("out"), folder.0.path().join("link"));
    folder.write("out", "precious");
    fs::set_permissions(&out, fs::Permissions::from_mode(0o640)).unwrap();
    symlink("out", &link).unwrap();

    // No file may grow, as on a full disk.
    let script = r#"trap '' XFSZ; ulimit -f 0; exec "$0" compile a.clif -o link"#;
    let mut shell = Command::new("sh");
    shell.current_dir(folder.0.path()).args(["-c", script, env!("CARGO_BIN_EXE_sclif")]);
    Outcome::of(&mut shell).fails(&["cannot write link"]);
    assert_eq!(folder.read("out"), "precious");
    assert_eq!(folder.0.path().read_dir().unwrap().count(), 3);

    folder.sclif("compile a.clif -o link").succeeds();
    assert!(folder.read("out").starts_with("double:") && link.is_symlink());
    assert_eq!(out.metadata().unwrap().permissions().mode() & 0o777, 0o640);
}

#[test]
fn encodings_and_line_ends_make_no_difference() {
    let header = "test compile precise-output\nset\topt_level = none\ntarget sve ; größer\n";
    let folder = Folder::new(&[header, DOUBLE]);
    folder.sclif("test a.clif --bless").succeeds();
    let clean = folder.read("a.clif");
    let utf16 = format!("\u{feff}{clean}").encode_utf16().flat_map(u16::to_le_bytes).collect();
    let latin1 = clean.chars().map(|c| c as u8).collect();
    let ends = ["\r\n", "\r"].map(|end| clean.replace('\n', end).into_bytes());
    for bytes in [utf16, latin1].into_iter().chain(ends) {
        folder.write("a.clif", bytes);
        assert_eq!(folder.sclif("test a.clif").succeeds().stdout, "1 passed, 0 failed\n");
    }

    let unblessed = [header, DOUBLE].concat();
    folder.write("a.clif", unblessed.replace('\n', "\r\n"));
    folder.sclif("test a.clif --bless").succeeds();
    assert_eq!(folder.read("a.clif"), clean.replace('\n', "\r\n"));
    folder.write("a.clif", Vec::from_iter(unblessed.chars().map(|c| c as u8)));
    folder.sclif("test a.clif --bless").fails(&["it is not UTF-8"]);
}

#[test]
fn a_bad_header_has_a_place() {
    for (header, error) in [
        ("\n  set  opt_level=fast\n", ":2:8: cannot set `opt_level`"),
        ("target x86_64 has_avx has_axv\n", ":1:23: cannot set `has_axv`"),
        ("target neon\n", ":1:8: unknown target"),
        ("set pure=%f,%g,3\n", ":1:5: a variant has 2, 4, 8 or 16 lanes"),
    ] {
        Folder::new(&[header, DOUBLE]).sclif("compile a.clif").fails(&[error]);
    }
}

#[test]
fn a_stock_file_for_another_machine_is_compiled_for_it() {
    let folder = Folder::new(&["target s390x\n", SQUARE]);
    let listing = |arguments: &str| folder.sclif(arguments).succeeds().stdout;
    assert_eq!(listing("compile a.clif"), listing("compile a.clif --triple s390x"));
    assert_ne!(listing("compile a.clif"), listing("compile a.clif --target native"));
}

#[test]
fn a_stock_precise_output_is_checked_and_never_blessed() {
    let stock = include_str!("../filetests/stock/listing.clif");
    for (old, new, error) in [(";   ret", ";   nop", ":24: "), ("; v1 = 0", "", ":17: ")] {
        let folder = Folder::new(&[&stock.replacen(old, new, 1)]);
        folder.sclif("test a.clif --bless").fails(&[error]);
    }
}

#[test]
fn an_object_imports_the_variant_of_a_pure_function() {
    let calling = SQUARE
        .replace("block0(", "fn0 = %cube(i32) -> i32\nblock0(")
        .replace("imul v7, v7", "call fn0(v7)");
    let folder = Folder::new(&[&calling]);
    let compile = "compile a.clif --target sve --force-vectorize --emit obj -o a.o";
    folder.sclif(&format!("{compile} --pure cube,cube_vector,4")).succeeds();
    let object = fs::read(folder.0.path().join("a.o")).unwrap();
    assert!(String::from_utf8_lossy(&object).contains("cube_vector"));
}

#[test]
fn emitted_clif_compiles_again() {
    let folder = Folder::new(&[DOUBLE, SQUARE]);
    for target in ["sve", "avx2", "portable"] {
        let compile = format!("compile --target {target}");
        folder
            .sclif(&format!("{compile} a.clif --force-vectorize --emit clif -o b.clif"))
            .succeeds();
        let stdin = fs::File::open(folder.0.path().join("b.clif")).unwrap();
        let listing = Outcome::of(folder.command(&format!("{compile} -")).stdin(stdin)).succeeds();
        assert!(listing.stdout.starts_with("double:\n") && listing.stdout.contains("\nsquare:\n"));
    }
}

#[test]
fn remarks_go_to_standard_error() {
    let folder = Folder::new(&[DOUBLE, SQUARE, "; run: %square(i32[3], 1) == 9\n"]);
    for command in ["compile", "compile --emit clif", "compile --emit obj -o a.o", "run"] {
        let arguments = format!("{command} a.clif --target sve --vectorize");
        let remarks = folder.sclif(&format!("{arguments} --remarks")).succeeds().stderr;
        assert!(
            remarks.starts_with("square: vectorized") && remarks.lines().count() == 1,
            "{remarks}"
        );
        assert_eq!(folder.sclif(&arguments).succeeds().stderr, "");
    }
}

#[test]
fn run_prints_at_the_chosen_length() {
    let lines = "; print: %double([1 2 3])\n; print: %square(a=i32[1..4], 2)\n";
    let folder = Folder::new(&[DOUBLE, SQUARE, lines]);
    for (arguments, lanes) in [
        ("--target portable", "2 4 6 2"),
        ("--target sve", "2 4 6 2"),
        ("--target sve2 --vl 384", "2 4 6 2 4 6 2 4 6 2 4 6"),
    ] {
        assert_eq!(
            folder.sclif(&format!("run a.clif {arguments}")).succeeds().stdout,
            format!("%double([1 2 3]) -> [{lanes}]\n%square(a=i32[1..4], 2) -> 4, a == [1 4 3]\n")
        );
    }
}

#[test]
fn each_wrong_call_fails_alone() {
    let cases = [
        ("%square(i32[3], 1) == 8", "got 9, but expected 8"),
        ("%square(i32[3], 1) != 9", "expected anything else"),
        ("%square(a=i32[2 3], 2), a == [4 8]", "a[1] is 9, but expected 8"),
        ("%square(i32[3], 2)", "got trap heap_oob"),
        ("%square(i32[3], 2) traps int_divz", "expected trap int_divz"),
        ("%square(i32[3], 1) traps", "expected a trap"),
        ("%square(i32[3]-4, 1)", "wrote before the start"),
        ("%double([1 2]) == [2 4 2 5]", "expected 5 in lane 3"),
        ("%double([1 2]) == [2 4 2 ...]", "expected 2 in lane 3"),
        ("%wild(0)", "segmentation fault at %wild+"),
        ("%stray()", "calling %nowhere, which is undefined"),
    ];
    let functions = "
        function %wild(i64) -> i8 {
        block0(v0: i64):
            v1 = load.i8 notrap v0
            return v1
        }
        function %stray() {
            fn0 = %nowhere()
        block0:
            call fn0()
            return
        }\n";
    let lines = cases.map(|(call, _)| format!("; run: {call}\n; run: %square(i32[3], 1) == 9\n"));
    let folder = Folder::new(&[DOUBLE, SQUARE, functions, &lines.concat()]);
    for target in ["portable", "sve"] {
        folder
            .sclif(&format!("run a.clif --target {target}"))
            .fails(&cases.map(|(_, error)| error));
    }
}

#[test]
fn a_bad_line_says_what_is_wrong() {
    let cases = [
        ("%square(1)", "expected `,`, found `)` (the signature has 2 here)"),
        ("%square(i8[256], 1)", "expected a value of type i8, found `256],`"),
        ("%square(u8[1], 1)", "no buffer has `u8` elements"),
        ("%square(b+4, 1)", "no buffer is named `b`"),
        ("%square(a=i32[1], 1), a == [1 2]", "only 1 elements"),
        ("%square(i32[0*99999999999], 1)", "at most"),
        ("%square(i32[1], 1) traps badly", "unknown trap code `badly`"),
        ("%double([])", "a vector needs a lane"),
        ("%double([1]) = [2]", "expected the end of the line"),
    ];
    let lines = cases.map(|(call, _)| format!("; run: {call}\n")).concat();
    Folder::new(&[DOUBLE, SQUARE, &lines])
        .sclif("run a.clif")
        .fails(&cases.map(|(_, error)| error));
}

#[test]
fn a_missing_emulator_fails_the_test() {
    let folder = Folder::new(&["test run\ntarget sve vl=384\n", DOUBLE, "; run: %double([1])\n"]);
    folder.sclif("test a.clif").succeeds();
    Outcome::of(folder.command("test a.clif").env("PATH", "")).fails(&["install the `qemu-user`"]);
}

#[test]
fn a_run_test_compares_with_the_interpreter() {
    // The interpreter's buffers lie elsewhere, so a shifted address differs.
    let shift = "
        function %shift(i64) -> i64 {
        block0(v0: i64):
            v1 = iconst.i64 8
            v2 = ushr v0, v1
            return v2
        }
        ; run: %shift(i8[0])";
    let test = |header| Folder::new(&[header, "\ntarget portable\n", shift]).sclif("test a.clif");
    test("test run").fails(&["but the interpreter gives"]);
    test("test run no-interpreter").succeeds();
}

#[test]
fn each_wrong_directive_fails() {
    for (test, directive, error) in [
        ("compile", "check: sub", "filecheck failed"),
        ("compile", "expect: ret=2", "expected ret=2, but counted 1"),
        ("compile", "expect: most=1", "expected most=1, but counted 2"),
        ("compile", "expect-clif: return=0", "expected return=0, but counted 1"),
        ("compile", "[sve] remark: vectorized", "expected the remark"),
        ("optimize", "not: return", "filecheck failed"),
        ("verifier", "error: mask", "expected an error"),
        ("interpret", "run: vscale=3 %double([1]) == [3]", "on the interpreter at 384 bits"),
        ("run", "nothing", "nothing to run"),
        ("compile expect-fail", "nothing", "expected an error"),
        ("compiler", "check: add", "1:6: unknown test `compiler`"),
    ] {
        let file = format!("test {test}\ntarget sve\n{DOUBLE}; {directive}\n; [avx2] check: no\n");
        let outcome = Folder::new(&[&file]).sclif("test .");
        assert!(outcome.status == 1 && outcome.stderr.contains(error), "{directive}: {outcome:?}");
        assert_eq!(outcome.stdout, "0 passed, 1 failed\n");
    }

    let verify = |line: &str| {
        let annotated = WRONG_MASK.replace(line, &format!("{line} ; error: i1x8xN"));
        Folder::new(&["test verifier\n", &annotated]).sclif("test a.clif")
    };
    verify("v0, v1").succeeds();
    verify("return v2").fails(&["the error is not here"]);
}

#[test]
fn blessing_writes_what_the_test_then_expects() {
    let header = "test compile precise-output\ntarget sve\ntarget sve2\n";
    let folder = Folder::new(&[header, DOUBLE, "; expect: ret=1\n\n; A loop.\n", SQUARE]);
    folder.sclif("test a.clif").fails(&["differs"; 4]);
    folder.sclif("test a.clif --bless").succeeds();
    folder.sclif("test a.clif").succeeds();

    let blessed = folder.read("a.clif");
    assert!(blessed.contains("; expect: ret=1\n\n; sve:\n;   "), "{blessed}");
    assert!(blessed.contains(";   ret\n\n; A loop.\nfunction %square"), "{blessed}");
    folder.write("a.clif", blessed.replacen(";   ret\n", ";   ret\n;   nop\n", 1));
    folder.sclif("test a.clif").fails(&["%double differs"]);
    folder.sclif("test a.clif --bless").succeeds();
    assert_eq!(folder.read("a.clif"), blessed);
}
