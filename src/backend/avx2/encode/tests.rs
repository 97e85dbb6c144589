//! `llvm-mc` assembles the text of every row, with varied operands, to our bytes.

use super::super::form::{Bit, ROWS, Slot};
use super::super::operand::{Cc, gpr, xmm};
use super::*;
use std::io::Write;
use std::process::Command;

/// Enough for each slot to see every register, and each address every kind of base.
const VARIANTS: usize = 96;

fn sizes(row: &Row) -> &'static [Size] {
    // `vpabsd` and its kin only look like instructions on one float.
    let float = row.mnemonic.rsplit_once('s').filter(|_| !row.mnemonic.starts_with("vp"));
    match row.opcode {
        _ if !row.is_sized() => &[Size::Dword],
        opcode if opcode.vex == Some(Bit::Sized) => match float {
            Some((_, "d")) => &[Size::Qword],
            Some((stem, "")) if stem.ends_with('s') => &[Size::Dword],
            _ => &[Size::Xmm, Size::Ymm],
        },
        opcode if opcode.has_byte_form => &[Size::Byte, Size::Word, Size::Dword, Size::Qword],
        opcode if opcode.vex.is_some() || row.mnemonic == "bswap" => &[Size::Dword, Size::Qword],
        _ => &[Size::Word, Size::Dword, Size::Qword],
    }
}

fn address(variant: usize) -> Address<PReg> {
    let plain = Address::at(gpr(variant % 16), [0, 8, -128, 128, -0x1234_5678][variant % 5]);
    match gpr(variant * 7 / 3 % 16) {
        _ if variant.is_multiple_of(19) => Address::new(Base::Rip, plain.offset),
        index if index == RSP || variant.is_multiple_of(3) => plain,
        index => plain.indexed(index, (variant / 7 % 4) as u8),
    }
}

fn argument(slot: Slot, position: usize, size: Size, variant: usize) -> Arg {
    // The registers of one instruction differ, as those of a gather must.
    let number = (variant + position * (1 + 2 * (variant / 16))) % 16;
    let signed = |bytes: usize| {
        let samples = [2, -3, 127, -128, 128, 0x7654, -0x7654, 0x7654_3210, -0x8000_0000];
        let fits = |it: &&i64| (-1 << (8 * bytes - 1)..1 << (8 * bytes - 1)).contains(*it);
        *samples.iter().filter(fits).cycle().nth(variant).unwrap()
    };
    match slot.kind {
        Kind::Fixed(register) => register.into(),
        Kind::Condition => Cc::ALL[variant / 2 % 16].into(),
        Kind::Immediate(Width::Bytes(bytes)) => {
            Arg::Number((0x1234_5678_9abc_def2 >> (64 - 8 * bytes)) + variant as i64 * 2)
        }
        Kind::Immediate(_) | Kind::ShortImmediate => Arg::Number(signed((size as usize).min(4))),
        Kind::Gathered => Address::at(gpr(variant % 16), 0).indexed(xmm(number), 2).into(),
        Kind::Memory(_) | Kind::Address => address(variant).into(),
        Kind::Either(..) if variant % 5 < 3 => address(variant).into(),
        kind => PReg::new(number, kind.class()).into(),
    }
}

/// The lines that `llvm-mc` makes of `input`, without directives.
fn llvm_mc(arguments: &[&str], input: &str) -> Vec<String> {
    let mut file = tempfile::NamedTempFile::new().unwrap();
    file.write_all(input.as_bytes()).unwrap();
    let output = Command::new("llvm-mc-22")
        .args(["-triple=x86_64", "-mcpu=x86-64-v3", "-x86-asm-syntax=intel"])
        .args(arguments)
        .arg(file.path())
        .output()
        .expect("llvm-mc-22 runs; see scripts/install-tools");
    assert_eq!(String::from_utf8_lossy(&output.stderr), "");
    let text = String::from_utf8(output.stdout).unwrap();
    let is_instruction = |line: &&str| line.starts_with('\t') && !line.starts_with("\t.");
    text.lines().filter(is_instruction).map(String::from).collect()
}

#[test]
fn every_row_agrees_with_llvm() {
    let (mut texts, mut ours) = (Vec::new(), Vec::new());
    for row in ROWS {
        for (&size, variant) in sizes(row).iter().flat_map(|it| (0..VARIANTS).map(move |n| (it, n)))
        {
            let argument = |(position, &slot)| argument(slot, position, size, variant);
            let args: Vec<_> = row.slots.iter().enumerate().map(argument).collect();
            let instruction = Instruction { row, size, args: &args };
            let bytes = instruction.encode().bytes;
            // Left to itself, LLVM would swap operands to reach the shorter prefix.
            let prefix = if bytes[0] == 0xc4 { "{vex3} " } else { "" };
            texts.push(format!("{prefix}{}", instruction.text("0")));
            ours.push(
                bytes.iter().map(|byte| format!("{byte:#04x}")).collect::<Vec<_>>().join(","),
            );
        }
    }

    let assembled = llvm_mc(&["-show-encoding"], &texts.join("\n"));
    let encoding =
        |line: &String| line.rsplit('[').next().unwrap().trim_end_matches(']').to_owned();
    let theirs: Vec<_> = assembled.iter().map(encoding).collect();
    assert_eq!(theirs.len(), ours.len());

    // Some instructions have two encodings: either register of a pair can be in ModRM.r/m, and
    // `rax` has short forms. Where LLVM picks the other one, both must read back alike.
    let others: Vec<_> = (0..ours.len()).filter(|&index| ours[index] != theirs[index]).collect();
    let [read_ours, read_theirs] = [&ours, &theirs].map(|all| {
        let lines: Vec<_> = others.iter().map(|&index| format!("[{}]", all[index])).collect();
        llvm_mc(&["-disassemble"], &lines.join("\n"))
    });
    assert_eq!([read_ours.len(), read_theirs.len()], [others.len(); 2]);
    for ((index, a), b) in others.iter().zip(read_ours).zip(read_theirs) {
        assert_eq!(a, b, "`{}` is not {}", texts[*index], ours[*index]);
    }
    assert!(others.len() * 20 < ours.len(), "{} of {} differ", others.len(), ours.len());
}
