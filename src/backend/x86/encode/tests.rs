//! `llvm-mc` assembles the text of every row, with varied operands, to our bytes.

use super::super::form::{ROWS, Slot};
use super::super::operand::{Cc, gpr, k, xmm};
use super::*;
use regalloc2::RegClass;
use std::io::Write;
use std::process::Command;

/// Enough for each slot to see every register, and each address every kind of base.
const VARIANTS: usize = 96;

fn sizes(row: &Row) -> &'static [Size] {
    // `vpabsd` and its kin only look like instructions on one float.
    let float = row.mnemonic.rsplit_once('s').filter(|_| !row.mnemonic.starts_with("vp"));
    match row.opcode {
        _ if !row.is_sized() => &[Size::Dword],
        opcode if opcode.length == Some(Width::Sized(1)) => match float {
            Some((_, "d")) => &[Size::Qword],
            Some((stem, "")) if stem.ends_with('s') => &[Size::Dword],
            _ if row.evex.is_some() => &[Size::Xmm, Size::Ymm, Size::Zmm],
            _ => &[Size::Xmm, Size::Ymm],
        },
        opcode if opcode.has_byte_form => &[Size::Byte, Size::Word, Size::Dword, Size::Qword],
        opcode if opcode.length.is_some() || row.mnemonic == "bswap" => &[Size::Dword, Size::Qword],
        _ => &[Size::Word, Size::Dword, Size::Qword],
    }
}

fn address(variant: usize) -> Address<PReg> {
    let plain =
        Address::at(gpr(variant % 16), [0, 8, -128, 128, -0x1234_5678, 4096, 66][variant % 7]);
    match gpr(variant * 7 / 3 % 16) {
        _ if variant.is_multiple_of(19) => Address::new(Base::Rip, plain.offset),
        index if index == RSP || variant.is_multiple_of(3) => plain,
        index => plain.indexed(index, (variant / 7 % 4) as u8),
    }
}

fn argument(row: &Row, slot: Slot, position: usize, size: Size, variant: usize) -> Arg {
    // The registers of one instruction differ, as those of a gather must.
    let number = (variant + position * (1 + 2 * (variant / 16))) % 16;
    let is_high = row.evex.is_some() && variant >> (position + 1) & 1 == 1;
    let vector = xmm(number + 16 * usize::from(is_high));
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
        Kind::Gathered => Address::at(gpr(variant % 16), 32).indexed(vector, 2).into(),
        Kind::Memory(_) | Kind::Address => address(variant).into(),
        Kind::Either(..) if variant % 5 < 3 => address(variant).into(),
        kind => match kind.class() {
            RegClass::Int => gpr(number).into(),
            RegClass::Float => vector.into(),
            RegClass::Vector => k(number % 8).into(),
        },
    }
}

/// The instruction with a mask and a broadcast in some variants, if its row takes them.
fn decorated(mut instruction: Instruction, variant: usize) -> Instruction {
    let Instruction { row, args, .. } = instruction;
    let Some(evex) = row.evex else { return instruction };
    let has_memory = args.iter().any(|arg| matches!(arg, Arg::Memory(_)));
    instruction.broadcasts = evex.broadcasts && has_memory && variant.is_multiple_of(4);
    let needs_mask = row.slots.iter().any(|slot| slot.kind == Kind::Gathered);
    if needs_mask || (evex.broadcasts && variant.is_multiple_of(3)) {
        let zeroes = !needs_mask && row.slots[0].kind.class() == RegClass::Float && variant > 40;
        instruction.masking = Some(Masking { mask: k(1 + variant % 7), zeroes });
    }
    instruction
}

/// The lines that `llvm-mc` makes of `input`, without directives.
fn llvm_mc(arguments: &[&str], input: &str) -> Vec<String> {
    let mut file = tempfile::NamedTempFile::new().unwrap();
    file.write_all(input.as_bytes()).unwrap();
    let output = Command::new("llvm-mc-22")
        .args(["-triple=x86_64", "-mcpu=icelake-client", "-x86-asm-syntax=intel"])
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
            let argument = |(position, &slot)| argument(row, slot, position, size, variant);
            let args: Vec<_> = row.slots.iter().enumerate().map(argument).collect();
            let instruction = decorated(Instruction::new(row, size, &args), variant);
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
