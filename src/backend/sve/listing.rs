//! Instructions in the assembler's syntax.

use super::encode::Instruction;
use super::form::{Bank, Kind, Piece, Register, Size, Which};
use super::immediates;
use core::fmt;

const LANES: [char; 4] = ['b', 'h', 's', 'd'];

/// An instruction that displays as assembly.
pub(super) struct Listed<'a> {
    pub instruction: Instruction<'a>,
    /// The label or symbol that it names, if any.
    pub target: &'a str,
}

impl fmt::Display for Listed<'_> {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let mut text = String::new();
        self.write(&mut text)?;
        // What the assembler assumes is left out.
        let offsets = [", #0, mul vl]", ", #0]"];
        if let Some(address) = offsets.iter().find_map(|zero| text.strip_suffix(zero)) {
            return write!(f, "{address}]");
        }
        let suffixes = [", lsl #0", ", mul #1", ", all"];
        f.write_str(suffixes.iter().fold(&*text, |text, suffix| text.trim_end_matches(suffix)))
    }
}

impl Listed<'_> {
    fn write(&self, f: &mut impl fmt::Write) -> fmt::Result {
        let lane = self.instruction.size(Which::T) as usize;
        let element = self.instruction.size(Which::U) as usize;
        for piece in self.instruction.row.syntax {
            match *piece {
                Piece::Text(text) => f.write_str(text),
                Piece::Operand(index) => self.operand(f, index),
                Piece::Lane(power) => f.write_char(LANES[lane.wrapping_add_signed(power)]),
                Piece::Arrangement => write!(f, "{}{}", 16 >> lane, LANES[lane]),
                Piece::Element => f.write_str(["b", "h", "w", "d"][element]),
                Piece::ScalarElement => f.write_str(["b", "h", "", ""][element]),
                Piece::ElementShift if element == 0 => Ok(()),
                Piece::ElementShift => write!(f, ", lsl #{element}"),
                Piece::Target => f.write_str(self.target),
            }?;
        }
        Ok(())
    }

    fn operand(&self, f: &mut impl fmt::Write, index: usize) -> fmt::Result {
        let value = self.instruction.values[index];
        let shift = self.instruction.size(Which::U) as u32;
        match self.instruction.row.operands[index] {
            Kind::Register(register) => self.register(f, register, index),
            Kind::Choice(options) => {
                let option = options.iter().find(|option| i64::from(option.1) == value);
                f.write_str(option.ok_or(fmt::Error)?.0)
            }
            Kind::S | Kind::Scale | Kind::LslScale if value == 0 => Ok(()),
            Kind::S | Kind::Su => f.write_char(if value == 0 { 'u' } else { 's' }),
            Kind::Scale => write!(f, " #{shift}"),
            Kind::LslScale => write!(f, ", lsl #{shift}"),
            Kind::Indexing => {
                let is_scaled = value & 1 == 1;
                f.write_str(match value >> 1 {
                    0b010 => ", uxtw",
                    0b110 => ", sxtw",
                    _ if is_scaled => ", lsl",
                    _ => "",
                })?;
                if is_scaled { write!(f, " #{shift}") } else { Ok(()) }
            }
            Kind::Float => write!(f, "{:?}", immediates::float_value(value as u8)),
            Kind::Imm12 if value >= 1 << 12 => write!(f, "{}, lsl #12", value >> 12),
            Kind::Bitmask if self.instruction.size(Which::T) == Size::S => {
                write!(f, "{:#x}", value as u32)
            }
            Kind::Bitmask => write!(f, "{value:#x}"),
            _ => write!(f, "{value}"),
        }
    }

    fn register(&self, f: &mut impl fmt::Write, register: Register, index: usize) -> fmt::Result {
        let number = self.instruction.values[index];
        if register.count > 1 {
            let lane = LANES[self.instruction.size(Which::U) as usize];
            let names: Vec<_> = (0..register.count.into())
                .map(|k| format!("z{}.{lane}", (number + k) % 32))
                .collect();
            return f.write_str(&names.join(", "));
        }

        let size = self.instruction.size(register.size);
        let letter = match register.bank {
            Bank::X => 'x',
            Bank::R if size == Size::D => 'x',
            // The indexing follows the index.
            Bank::E if self.instruction.values[index + 1] >> 1 == 0b011 => 'x',
            Bank::W | Bank::R | Bank::E => 'w',
            Bank::F => LANES[size as usize],
            Bank::Z => 'z',
            Bank::V => 'v',
            Bank::Q => 'q',
            Bank::D => 'd',
            Bank::S => 's',
            Bank::P => 'p',
        };
        match (letter, number) {
            ('x', 31) if register.takes_sp => f.write_str("sp"),
            ('w', 31) if register.takes_sp => f.write_str("wsp"),
            ('x' | 'w', 31) => write!(f, "{letter}zr"),
            _ => write!(f, "{letter}{number}"),
        }
    }
}
