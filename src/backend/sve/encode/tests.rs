//! Has `llvm-mc` assemble the listing of every row, and compares its bytes with ours.

use super::super::form::{Bank, ROWS, Role};
use super::super::listing::Listed;
use super::*;
use std::fs;
use std::process::Command;

/// How many sets of operands each row gets at each size.
const ROUNDS: usize = 6;

fn allowed(row: &Row, which: Which) -> Vec<Size> {
    let prefix = format!("{which:?}=");
    let listed = row.sizes.split(' ').find_map(|rule| rule.strip_prefix(&prefix));
    let letters =
        if row.operands.contains(&Kind::Size(which)) { listed.unwrap_or("bhsd") } else { "d" };
    Size::ALL
        .into_iter()
        .zip("bhsd".chars())
        .filter(|(_, c)| letters.contains(*c))
        .map(|(size, _)| size)
        .collect()
}

/// Values for an operand: the ends of its range, and enough between to tell its bits apart.
fn samples(kind: Kind, position: usize, t: Size, u: Size) -> Vec<i64> {
    let bits = i64::from(t.bits());
    let flag = |allowed: bool| (0..=allowed.into()).collect();
    match kind {
        Kind::Size(Which::T) => vec![t as i64],
        Kind::Size(Which::U) => vec![u as i64],
        Kind::Register(register) => {
            let limit = match (register.role, register.bank) {
                (Role::Governing, _) => 8,
                (_, Bank::P) => 16,
                _ => 31,
            };
            let mut numbers = [0, 30, 21, 10, 7, 16].map(|n| (n + position as i64) % limit);
            if register.takes_sp {
                numbers[5] = 31;
            }
            numbers.to_vec()
        }
        Kind::Number { signed, width, unit } => {
            let (least, count) = (if signed { -1 << (width - 1) } else { 0 }, 1 << width);
            let unit = unit.unwrap_or(u.bytes().into());
            [0, count - 1, count / 3, count * 2 / 3, count / 2].map(|n| (least + n) * unit).to_vec()
        }
        Kind::Choice(options) => options.iter().map(|option| option.1.into()).collect(),
        Kind::S => flag(u < t),
        Kind::Su => flag(true),
        Kind::Scale | Kind::LslScale => flag(u > Size::B),
        Kind::Indexing => vec![4, 5, 6, 7, 12, 13],
        Kind::Count => vec![1, 2, 11, 16],
        Kind::Lane => vec![0, 1, 128 / bits - 1],
        Kind::Amount | Kind::Lsl | Kind::Left => vec![0, 1, bits / 3, bits - 1],
        Kind::Right => vec![1, bits / 3, bits - 1, bits],
        Kind::Float => vec![0x00, 0x70, 0xff, 0x55, 0xaa],
        Kind::Imm12 => vec![0, 0xfff, 0x555, 0x1000, 0xaaa000],
        Kind::Bitmask => {
            let masks = [
                (0x55, Size::B),
                (0x3c, Size::B),
                (0x8001, Size::H),
                (0xffff_fff0, Size::S),
                (0xff00, t),
            ];
            masks.map(|(lane, size)| immediates::repeat(lane, size) as i64).to_vec()
        }
    }
}

/// Each line of assembly with our encoding of it.
fn cases() -> Vec<(String, u32)> {
    let mut cases = Vec::new();
    for row in ROWS {
        let pairs = allowed(row, Which::T)
            .into_iter()
            .flat_map(|t| allowed(row, Which::U).into_iter().map(move |u| (t, u)));
        for (t, u) in pairs.filter(|(t, u)| u <= t || !row.sizes.contains("U<=T")) {
            let samples: Vec<_> =
                row.operands.iter().enumerate().map(|(i, &kind)| samples(kind, i, t, u)).collect();
            let rounds = samples.iter().map(Vec::len).fold(ROUNDS, usize::max);
            for round in 0..rounds {
                // Flags change at different rates, so that none can stand in for another.
                let pick = |(i, values): (usize, &Vec<i64>)| {
                    values
                        [if values.len() == 2 { round / (1 + i % 3) } else { round } % values.len()]
                };
                let values: Vec<_> = samples.iter().enumerate().map(pick).collect();
                let instruction = Instruction { row, values: &values };
                cases.push((
                    Listed { instruction, target: "elsewhere" }.to_string(),
                    instruction.encode(),
                ));
            }
        }
    }
    cases
}

fn run(command: &mut Command) {
    let output =
        command.output().unwrap_or_else(|error| panic!("{command:?}: {error}; run scripts/test"));
    assert!(output.status.success(), "{command:?}: {}", String::from_utf8_lossy(&output.stderr));
}

#[test]
fn llvm_assembles_every_row_to_our_bytes() {
    let cases = cases();
    // A `movprfx` must be followed by an instruction that it can prefix, and `brk` always is one.
    let source: String = cases.iter().map(|(line, _)| format!("{line}\nbrk #0\n")).collect();
    let folder = tempfile::tempdir().unwrap();
    let path = |name: &str| folder.path().join(name);
    fs::write(path("all.s"), source).unwrap();
    run(Command::new("llvm-mc-22")
        .args(["-triple=aarch64", "-mattr=+sve2,+bti,+pauth", "-filetype=obj", "-o"])
        .args([path("all.o"), path("all.s")]));
    run(Command::new("llvm-objcopy-22")
        .args(["-O", "binary", "-j", ".text"])
        .args([path("all.o"), path("all.bin")]));

    let bytes = fs::read(path("all.bin")).unwrap();
    assert_eq!(bytes.len(), 8 * cases.len());
    let theirs = bytes.chunks(8).map(|pair| u32::from_le_bytes(pair[..4].try_into().unwrap()));
    let wrong: Vec<_> = (cases.iter().zip(theirs))
        .filter(|((_, ours), theirs)| ours != theirs)
        .map(|((line, ours), theirs)| format!("{line}: ours {ours:032b}, LLVM's {theirs:032b}"))
        .collect();
    assert!(wrong.is_empty(), "{}", wrong.join("\n"));
}
