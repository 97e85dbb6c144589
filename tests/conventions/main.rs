//! Random signatures, both ways, against stock Cranelift, gcc and clang.
//!
//! Each case is a chain of three calls: the peer calls ours, which calls the peer, which calls C
//! that overwrites all it may. Every argument, every result and every value kept across a call is
//! loaded from its own cell of `sent` and must arrive in the same cell of `seen`.
#![cfg(all(feature = "cli", target_arch = "x86_64", target_os = "linux"))]

mod chain;
#[path = "../common/mod.rs"]
pub mod common;

use chain::{Chain, Kind, Kind::*};
use common::random::{Random, seeds};
use common::{project_path, run};
use std::fs;
use std::process::Command;

const SCALARS: &[Kind] = &[I8, I16, I32, I64, I64, I64, I128, F32, F64, F64, Fixed];

struct Machine {
    target: &'static str,
    triple: &'static str,
    gcc: &'static str,
    c_flags: &'static [&'static str],
    /// The types that C has and stock Cranelift lacks.
    vectors: &'static [Kind],
    runner: &'static [&'static str],
}

const AVX2: Machine = Machine {
    target: "avx2",
    triple: "x86_64-linux-gnu",
    gcc: "gcc",
    c_flags: &["-march=x86-64-v3"],
    vectors: &[Scalable],
    runner: &["env"],
};

const SVE: Machine = Machine {
    target: "sve",
    triple: "aarch64-linux-gnu",
    gcc: "aarch64-linux-gnu-gcc",
    c_flags: &["-march=armv8-a+sve"],
    vectors: &[Scalable, Mask],
    runner: &["qemu-aarch64", "-cpu", "max,sve-default-vector-length=32"],
};

#[derive(Clone, Copy, PartialEq)]
enum Peer {
    Stock,
    Gcc,
    Clang,
}

/// Up to `most` values. They are often nearly all of one kind, so that registers run out.
fn draw(random: &mut Random, kinds: &[Kind], most: usize) -> Vec<Kind> {
    let (favourite, odds) = (random.pick(kinds), random.pick(&[1, 2, 5]));
    let count = random.below(most + 1);
    (0..count).map(|_| if random.one_in(odds) { random.pick(kinds) } else { favourite }).collect()
}

fn signature(seed: u64, machine: &Machine, peer: Peer) -> (Vec<Kind>, Vec<Kind>) {
    let mut random = Random(seed);
    let vectors = if peer == Peer::Stock { &[] } else { machine.vectors };
    let kinds = [SCALARS, vectors, vectors].concat();
    let mut params = match seed % 4 {
        // An `i128` that finds one register left, on either machine.
        0 => [vec![I64; 5 + seed as usize / 4 % 2 * 2], vec![I128, I64]].concat(),
        // Every vector register taken.
        1 => vec![F64; 8],
        _ => Vec::new(),
    };
    params.extend(draw(&mut random, &kinds, 12));
    // Where stock Cranelift and C differ, a signature that stock can pass follows stock.
    if peer != Peer::Stock && params.contains(&I128) {
        params.push(Scalable);
    }
    let results = draw(&mut random, &kinds, if peer == Peer::Stock { 12 } else { 1 });
    (params, results)
}

fn check(machine: &Machine, peer: Peer, conventions: &[&str]) {
    let (mut ours, mut stock, mut c) = (String::new(), String::new(), String::new());
    let mut cases = String::new();
    for seed in seeds(24) {
        let (mut params, mut results) = signature(seed, machine, peer);
        // For Windows, stock Cranelift splits an `i128` where clang passes it by reference.
        if peer != Peer::Stock && conventions.contains(&"windows_fastcall") {
            params.retain(|&kind| kind != I128);
            results.retain(|&kind| kind != I128);
        }
        let mut random = Random(!seed);
        let our_kinds = [&[I64, F64, Fixed], machine.vectors].concat();
        let peer_kinds = if peer == Peer::Stock { &our_kinds[..3] } else { &our_kinds };
        let kept = [peer_kinds, &our_kinds].map(|kinds| kinds.repeat(random.below(12)));
        let chain = Chain::new(seed, random.pick(conventions), &params, &results, &kept);
        let [first, middle, last] = &chain.links;
        ours += &middle.clif();
        for link in [first, last] {
            match peer {
                Peer::Stock => stock += &link.clif(),
                Peer::Gcc | Peer::Clang => c += &link.c(),
            }
        }
        c += &format!("void {}(void);\n", first.name);
        cases += &format!("{{{seed}, {}, \"{}\"}},\n", first.name, chain.cells);
    }

    let folder = tempfile::tempdir().unwrap();
    let path = |name: &str| folder.path().join(name);
    let mut link = Command::new(machine.gcc);
    link.args(["-static", "-Wl,-z,noexecstack", "-o"]).args([path("program"), path("peer.o")]);
    let our_way = ["--target", machine.target, "--no-passthrough", "--set=regalloc_checker"];
    let stock_way = ["--target", "portable", "--triple", machine.triple];
    for (name, source, way) in [("ours", ours, our_way), ("stock", stock, stock_way)] {
        let (file, object) = (path(name), path(name).with_extension("o"));
        fs::write(&file, source).unwrap();
        let mut sclif = Command::new(env!("CARGO_BIN_EXE_sclif"));
        run(sclif.arg("compile").arg(file).args(way).args(["--emit", "obj", "-o"]).arg(&object));
        link.arg(object);
    }

    let source =
        format!("#include \"harness.h\"\n{c}const struct test tests[] = {{{cases}{{0}}}};");
    fs::write(path("peer.c"), source).unwrap();
    let mut compile = Command::new(if peer == Peer::Clang { "clang-22" } else { machine.gcc });
    if peer == Peer::Clang {
        compile.arg(format!("--target={}", machine.triple));
    }
    compile.args(machine.c_flags).args(["-O1", "-fno-strict-aliasing", "-c", "-I"]);
    run(compile
        .arg(project_path("tests/conventions"))
        .arg(path("peer.c"))
        .arg("-o")
        .arg(path("peer.o")));
    run(&mut link);
    let said = run(Command::new(machine.runner[0]).args(&machine.runner[1..]).arg(path("program")));
    assert_eq!(said, format!("{} cases\n", seeds(24).count()));
}

#[test]
fn avx2_agrees_with_stock() {
    check(&AVX2, Peer::Stock, &["system_v", "fast"]);
    check(&AVX2, Peer::Stock, &["windows_fastcall"]);
}

#[test]
fn avx2_agrees_with_c() {
    check(&AVX2, Peer::Gcc, &["system_v"]);
    check(&AVX2, Peer::Clang, &["system_v"]);
}

/// Clang returns `__m256` in a register, as Microsoft's compiler does. gcc does not.
#[test]
fn avx2_agrees_with_c_for_windows() {
    check(&AVX2, Peer::Clang, &["windows_fastcall"]);
}

#[test]
fn sve_agrees_with_stock() {
    check(&SVE, Peer::Stock, &["system_v", "fast"]);
}

#[test]
fn sve_agrees_with_c() {
    check(&SVE, Peer::Gcc, &["system_v"]);
    check(&SVE, Peer::Clang, &["system_v"]);
}
