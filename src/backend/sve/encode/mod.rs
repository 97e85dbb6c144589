//! The bits of one instruction, derived from its row.

use super::form::{Kind, Row, Size, Source, Which};
use super::immediates;
use crate::ir::low_bits;

/// A row with a value for each operand, a register's being its number.
#[derive(Clone, Copy)]
pub(super) struct Instruction<'a> {
    pub row: &'static Row,
    pub values: &'a [i64],
}

impl Instruction<'_> {
    /// A size, which is `D` if the row lacks it.
    pub fn size(self, which: Which) -> Size {
        let position = self.row.operands.iter().take(2).position(|&kind| kind == Kind::Size(which));
        position.map_or(Size::D, |position| Size::ALL[self.values[position] as usize])
    }

    pub fn encode(self) -> u32 {
        debug_assert_eq!(self.values.len(), self.row.operands.len());
        self.row.fields.iter().fold(self.row.fixed, |word, field| {
            let bits = self.source(&field.source) >> field.low;
            let bits = if field.inverted { !bits } else { bits };
            word | (bits & low_bits(field.width) as u32) << field.at
        })
    }

    fn source(self, source: &Source) -> u32 {
        match *source {
            Source::Operand(index) => self.operand(index),
            Source::IsDouble(which) => (self.size(which) == Size::D).into(),
            Source::FloatType(which) => self.size(which) as u32 ^ 0b10,
            Source::SizeBit => self.size(Which::T).bytes(),
            Source::LoadType(which, sign) => {
                self.size(which) as u32 ^ (3 * self.values[sign] as u32)
            }
        }
    }

    fn operand(self, index: usize) -> u32 {
        let value = self.values[index];
        let small = value as u32;
        let lane = || self.size(Which::T);
        match self.row.operands[index] {
            Kind::Number { signed, width, unit } => {
                let unit = unit.unwrap_or_else(|| self.size(Which::U).bytes().into());
                immediates::number(value, signed, width, unit).expect("the offset was checked")
            }
            Kind::Count => small - 1,
            Kind::Lane => (2 * small + 1) * lane().bytes(),
            Kind::Lsl => (small.wrapping_neg() % lane().bits()) << 6 | (lane().bits() - 1 - small),
            Kind::Left => lane().bits() + small,
            Kind::Right => 2 * lane().bits() - small,
            Kind::Imm12 => immediates::imm12(value as u64).expect("the immediate was checked"),
            Kind::Bitmask => immediates::bitmask(value as u64).expect("the mask was checked"),
            _ => small,
        }
    }
}

#[cfg(test)]
mod tests;
