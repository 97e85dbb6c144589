//! The AVX2 back end against LLVM's tools: its C compiler and its assembler.
#![cfg(all(feature = "cli", target_arch = "x86_64", target_os = "linux"))]

#[path = "../common/mod.rs"]
pub mod common;

use common::{project_path, run};
use std::fs;
use std::path::Path;
use std::process::Command;
use tempfile::TempDir;

fn sclif_compile(file: &Path) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_sclif"));
    command.arg("compile").arg(file).args(["--target", "avx2", "--no-passthrough"]);
    command.args(["--set", "regalloc_checker"]);
    command
}

/// Links `ours` with the C half of the test, and gives what the program prints.
fn run_with_c(folder: &TempDir, ours: &Path, linking: &str) -> String {
    let program = folder.path().join("both");
    run(Command::new("clang-22")
        .args(["-O2", "-march=x86-64-v3", "-fwrapv", "-Wl,-z,noexecstack", linking, "-o"])
        .args([&program, ours, &project_path("tests/avx2/interop.c")]));
    run(&mut Command::new(program))
}

fn check_object(settings: &[&str], linking: &str) {
    let folder = tempfile::tempdir().unwrap();
    let object = folder.path().join("ours.o");
    run(sclif_compile(&project_path("tests/avx2/interop.clif"))
        .args(settings.iter().flat_map(|setting| ["--set", setting]))
        .args(["--emit", "obj", "-o"])
        .arg(&object));
    assert_eq!(run_with_c(&folder, &object, linking), "all agree, and 1 frame unwinds\n");
}

#[test]
fn c_and_our_code_call_each_other() {
    check_object(&[], "-pie");
}

#[test]
fn they_do_with_absolute_addresses_and_stack_probes() {
    check_object(&["is_pic=false", "enable_probestack", "opt_level=none"], "-no-pie");
}

/// A listing has no unwind data, and is otherwise the same program.
#[test]
fn they_do_by_way_of_the_listing() {
    let folder = tempfile::tempdir().unwrap();
    let listing = run(&mut sclif_compile(&project_path("tests/avx2/interop.clif")));
    let names = listing.lines().filter(|line| line.starts_with("ours_"));
    let exports: String = names.map(|name| format!(".globl {}\n", name.replace(':', ""))).collect();
    let source = folder.path().join("ours.s");
    fs::write(&source, exports + &listing).unwrap();
    assert_eq!(run_with_c(&folder, &source, "-no-pie"), "all agree, and 0 frame unwinds\n");
}

/// The assembler is told of nothing beyond x86-64-v3.
#[test]
fn listings_assemble() {
    let folder = tempfile::tempdir().unwrap();
    let source = folder.path().join("listing.s");
    let files: Vec<_> = fs::read_dir(project_path("filetests/avx2")).unwrap().collect();
    assert!(!files.is_empty());
    for file in files.into_iter().map(|file| file.unwrap().path()) {
        if fs::read_to_string(&file).unwrap().contains("test run") {
            run(sclif_compile(&file)
                .args(["--set=enable_pinned_reg", "--set=preserve_frame_pointers"])
                .args(["--tune=zen", "-o"])
                .arg(&source));
            run(Command::new("llvm-mc-22")
                .args(["-triple=x86_64", "-mcpu=x86-64-v3", "-filetype=null"])
                .arg(&source));
        }
    }
}

/// A loop of `stores` three-byte instructions, which a branch skips. A trap and a constant follow.
fn loop_of(stores: usize) -> String {
    let body = "store v3, v0\n".repeat(stores);
    format!(
        "function %stores_{stores}(i64, i64) -> f64 {{
        block0(v0: i64, v1: i64):
            brif v1, block1(v1), block2
        block1(v2: i64):
            v3 = load.i64 v0+8
            {body}
            v4 = iconst.i64 1
            v5 = isub v2, v4
            brif v5, block1(v5), block2
        block2:
            v6 = load.f64 v0
            v7 = f64const 0x1.8p0
            v8 = fadd v6, v7
            return v8
        }}
        ; run: %stores_{stores}(f64[0x1.0p0 0x2.0p0], 0) == 0x2.8p0
        ; run: %stores_{stores}(f64[0x1.0p0 0x2.0p0], 3) == 0x3.8p0
        ; run: %stores_{stores}(a=f64[0x1.0p0]+8, 0) traps heap_oob
        "
    )
}

/// The lengths lie on either side of a short branch's reach, and of each kind of padding.
#[test]
fn branches_and_offsets_survive_compaction() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("loops.clif");
    let functions: String = (1..=48).map(loop_of).collect();
    fs::write(&path, format!("test run\ntarget avx2 opt_level=none\n{functions}")).unwrap();
    let said = run(Command::new(env!("CARGO_BIN_EXE_sclif")).arg("test").arg(path));
    assert_eq!(said, "1 passed, 0 failed\n");
}

/// QEMU lets a lane of `vpmaskmov` fault although it is off, as AMD's manual allows.
#[test]
fn lanes_that_are_off_never_reach_another_page() {
    let folder = tempfile::tempdir().unwrap();
    let [object, program] = ["pages.o", "pages"].map(|name| folder.path().join(name));
    let pages = project_path("filetests/avx2/pages.clif");
    run(sclif_compile(&pages).args(["--emit", "obj", "-o"]).arg(&object));
    run(Command::new("cc").args(["-O1", "-mavx2", "-static", "-Wl,-z,noexecstack", "-o"]).args([
        &program,
        &object,
        &project_path("tests/avx2/pages.c"),
    ]));
    assert_eq!(run(Command::new("qemu-x86_64").args(["-cpu", "max"]).arg(program)), "0 wrong\n");
}

/// LLVM reads from a COFF object the prologue that the listing shows.
#[test]
fn windows_can_unwind_our_frames_and_stocks() {
    let folder = tempfile::tempdir().unwrap();
    let [source, object] = ["windows.clif", "windows.obj"].map(|name| folder.path().join(name));
    let functions = "
        function %ours(i64) windows_fastcall {
            fn0 = %plain() system_v
            ss0 = explicit_slot 10000
        block0(v0: i64):
            v1 = load.i32x4xN v0
            call fn0()
            v2 = stack_addr.i64 ss0
            store v1, v2
            return
        }
        function %plain() system_v {
        block0:
            return
        }";
    fs::write(&source, functions).unwrap();
    let compile = || {
        let mut command = Command::new(env!("CARGO_BIN_EXE_sclif"));
        command.arg("compile").arg(&source);
        command.args(["--target", "avx2", "--triple", "x86_64-pc-windows-msvc"]);
        command
    };
    let listing = run(&mut compile());
    for line in ["sub rsp, 176", "lea rbp, [rsp + 176]", "[rbp - 8], rsi", "[rbp - 176], xmm15"] {
        assert!(listing.contains(line), "no `{line}` in {listing}");
    }
    assert!(listing.contains("sub rsp, 0x1000"), "the stack is not probed: {listing}");

    run(compile().args(["--emit", "obj", "-o"]).arg(&object));
    let said = run(Command::new("llvm-readobj-22").arg("--unwind").arg(&object));
    let mut rest = &said[..];
    for part in [
        "StartAddress: ours",
        "FrameRegister: RBP",
        "FrameOffset: 0xB",
        "SAVE_XMM128 reg=XMM15, offset=0x0",
        "SAVE_XMM128 reg=XMM6, offset=0x90",
        "SAVE_NONVOL reg=RDI, offset=0xA0",
        "SAVE_NONVOL reg=RSI, offset=0xA8",
        "0x10: SET_FPREG reg=RBP, offset=0xB0",
        "0x08: ALLOC_LARGE size=176",
        "0x01: PUSH_NONVOL reg=RBP",
        "StartAddress: plain",
        "PUSH_NONVOL reg=RBP",
    ] {
        rest = rest.split_once(part).unwrap_or_else(|| panic!("no `{part}` in {said}")).1;
    }
}
