//! Instructions and data in the assembler's syntax, which is Intel's.

use super::encode::Instruction;
use super::form::{File, Kind};
use super::operand::{Address, Arg, Base, Cc, Masking, RCX};
use regalloc2::{PReg, RegClass};

impl Instruction<'_> {
    /// The instruction as a line of assembly. `target` names what `rip` counts to.
    pub fn text(self, target: &str) -> String {
        let mut mnemonic = self.evex().map_or(self.row.mnemonic, |evex| evex.mnemonic).to_owned();
        let mut operands = Vec::new();
        for (slot, &arg) in self.row.slots.iter().zip(self.args) {
            operands.push(match (slot.kind, arg) {
                (Kind::Fixed(RCX), _) => "cl".into(),
                (Kind::Fixed(_), _) => continue,
                (Kind::Condition, Arg::Number(cc)) => {
                    mnemonic = mnemonic.replace("cc", &Cc::ALL[cc as usize].suffix());
                    continue;
                }
                (_, Arg::Number(value @ -255..=255)) => value.to_string(),
                (_, Arg::Number(value @ ..0)) => format!("-{:#x}", value.unsigned_abs()),
                (_, Arg::Number(value)) => format!("{value:#x}"),
                (kind, Arg::Register(register)) => match kind.file() {
                    Some(File::General(width) | File::Vector(width)) => {
                        register_name(register, width.bytes(self.size))
                    }
                    Some(File::Mask) => register_name(register, 8),
                    None => unreachable!("{mnemonic} takes no register there"),
                },
                (kind, Arg::Memory(address)) => self.address_text(kind, address, target),
            });
        }
        if let Some(Masking { mask, zeroes }) = self.masking {
            operands[0] += &format!(" {{{}}}", register_name(mask, 8));
            operands[0] += if zeroes { " {z}" } else { "" };
        }
        format!("{mnemonic} {}", operands.join(", ")).trim_end().into()
    }

    fn address_text(self, kind: Kind, address: Address<PReg>, target: &str) -> String {
        let mut text = match address.base {
            Base::Register(base) => register_name(base, 8),
            _ => format!("rip + {target}"),
        };
        if let Some((index, shift)) = address.index {
            let bytes = if kind == Kind::Gathered { self.size as u8 } else { 8 };
            let scale = if shift == 0 { String::new() } else { format!("{}*", 1 << shift) };
            text += &format!(" + {scale}{}", register_name(index, bytes));
        }
        if address.offset != 0 {
            let sign = if address.offset < 0 { '-' } else { '+' };
            text += &format!(" {sign} {}", address.offset.unsigned_abs());
        }
        const EXTENTS: [&str; 7] =
            ["byte", "word", "dword", "qword", "xmmword", "ymmword", "zmmword"];
        let Some(bytes) = self.memory_bytes(kind) else { return format!("[{text}]") };
        let copies =
            if self.broadcasts { &format!("{{1to{}}}", self.size as u8 / bytes) } else { "" };
        format!("{} ptr [{text}]{copies}", EXTENTS[bytes.ilog2() as usize])
    }
}

/// The name of the low `bytes` of a register.
fn register_name(register: PReg, bytes: u8) -> String {
    const NAMES: [&str; 8] = ["ax", "cx", "dx", "bx", "sp", "bp", "si", "di"];
    let number = register.hw_enc();
    match (register.class(), NAMES.get(number), bytes) {
        (RegClass::Int, Some(name), 1) => format!("{}l", name.trim_end_matches('x')),
        (RegClass::Int, Some(name), 2) => name.to_string(),
        (RegClass::Int, Some(name), 4) => format!("e{name}"),
        (RegClass::Int, Some(name), _) => format!("r{name}"),
        (RegClass::Int, None, 1) => format!("r{number}b"),
        (RegClass::Int, None, 2) => format!("r{number}w"),
        (RegClass::Int, None, 4) => format!("r{number}d"),
        (RegClass::Int, None, _) => format!("r{number}"),
        (RegClass::Vector, ..) => format!("k{number}"),
        (_, _, 64) => format!("zmm{number}"),
        (_, _, 32) => format!("ymm{number}"),
        _ => format!("xmm{number}"),
    }
}

pub fn data_directive(bytes: &[u8]) -> String {
    let name = [".byte", ".short", ".long", ".quad"][bytes.len().min(8).ilog2() as usize];
    let number = |chunk: &[u8]| chunk.iter().rfold(0u64, |high, &low| high << 8 | u64::from(low));
    let numbers: Vec<_> = bytes.chunks(8).map(|chunk| format!("{:#x}", number(chunk))).collect();
    format!("{name} {}", numbers.join(", "))
}
