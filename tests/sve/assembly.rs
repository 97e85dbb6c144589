//! Whole listings, assembled by `llvm-mc`, are the bytes that we emit. It also rejects a bad
//! `movprfx` pair, which QEMU would run.

use crate::{compile, compiler, project_path, run};
use cranelift_codegen::ir::UserFuncName;
use cranelift_scalable::{Target, text};
use std::fs;
use std::process::Command;

fn check(target: Target, features: &str, folders: &[&str]) {
    let compiler = compiler(target);
    let files = folders.iter().flat_map(|folder| fs::read_dir(project_path(folder)).unwrap());
    let sources = files.map(|file| fs::read_to_string(file.unwrap().path()).unwrap());
    // A file that names its targets is for those alone.
    let is_for_sve =
        |source: &str| source.contains("\ntarget sve") || !source.contains("\ntarget ");
    let runnable = sources.filter(|source| source.contains("test run") && is_for_sve(source));

    let (mut assembly, mut ours) = (String::new(), Vec::new());
    for (index, mut func) in
        runnable.flat_map(|source| text::parse_functions(&source).unwrap()).enumerate()
    {
        // Labels are named after their function, and files reuse names.
        let name = func.name.to_string();
        func.name = UserFuncName::user(0, index as u32);
        let compiled = compile(&compiler, func);
        assembly += &compiled.record.listing.unwrap();
        ours.push((name, compiled.bytes));
    }
    assert!(ours.len() > 10 && assembly.contains("movprfx"));

    let folder = tempfile::tempdir().unwrap();
    let path = |name: &str| folder.path().join(name);
    fs::write(path("all.s"), assembly).unwrap();
    run(Command::new("llvm-mc-22")
        .args(["-triple=aarch64", features, "-filetype=obj", "-o"])
        .args([path("all.o"), path("all.s")]));
    run(Command::new("llvm-objcopy-22")
        .args(["-O", "binary", "-j", ".text"])
        .args([path("all.o"), path("all.bin")]));

    let theirs = fs::read(path("all.bin")).unwrap();
    let mut theirs = &theirs[..];
    for (name, bytes) in ours {
        assert_eq!(theirs.split_off(..bytes.len()), Some(&bytes[..]), "{name}");
    }
    assert!(theirs.is_empty());
}

/// The assembler is told of nothing but SVE, so it also finds any instruction of SVE2.
#[test]
fn sve_listings_assemble_to_our_bytes() {
    check(Target::Sve, "-mattr=+sve", &["filetests/run", "filetests/sve"]);
}

#[test]
fn sve2_listings_assemble_to_our_bytes() {
    check(Target::Sve2, "-mattr=+sve2", &["filetests/sve"]);
}
