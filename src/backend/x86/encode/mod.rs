//! The bytes of one instruction, derived from its row.

use super::form::{Bit, Evex, Field, File, Kind, Map, Prefix, Row, Size, Width};
use super::operand::{Address, Arg, Base, Masking, RBP, RSP};
use regalloc2::PReg;
use smallvec::SmallVec;

/// An instruction whose addresses all start at a register or at `rip`.
#[derive(Clone, Copy)]
pub struct Instruction<'a> {
    pub row: &'a Row,
    pub size: Size,
    /// One for each slot of the row.
    pub args: &'a [Arg],
    pub masking: Option<Masking<PReg>>,
    /// Whether the memory operand is one element for all lanes.
    pub broadcasts: bool,
}

#[derive(Default)]
pub struct Encoding {
    pub bytes: SmallVec<[u8; 16]>,
    /// Where the 32 bits that count from `rip` start.
    pub rip_relative: Option<usize>,
}

/// The operands of an instruction, sorted into the fields of its encoding.
#[derive(Default)]
struct Fields {
    opcode: u8,
    reg: u8,
    vvvv: u8,
    rm: Option<Arg>,
    /// The fourth bits of ModRM.reg, the index and the base, as REX holds them.
    rxb: u8,
    /// Whether the index of a gather or scatter is one of the upper 16 registers.
    has_high_index: bool,
    /// Whether a byte register exists only with a REX prefix.
    needs_rex: bool,
    /// The value and its length in bytes.
    immediate: (i64, usize),
}

fn number(register: PReg) -> u8 {
    register.hw_enc() as u8
}

impl<'a> Instruction<'a> {
    pub fn new(row: &'a Row, size: Size, args: &'a [Arg]) -> Self {
        Self { row, size, args, masking: None, broadcasts: false }
    }

    /// The EVEX form, if the instruction needs it.
    pub fn evex(self) -> Option<Evex> {
        let is_high = |arg: &Arg| matches!(*arg, Arg::Register(register) if number(register) >= 16);
        let is_beyond_vex = self.size == Size::Zmm
            || self.masking.is_some()
            || self.broadcasts
            || self.args.iter().any(is_high);
        assert!(
            !is_beyond_vex || self.row.evex.is_some(),
            "{} has no EVEX form",
            self.row.mnemonic
        );
        self.row.evex.filter(|evex| evex.is_only_form || is_beyond_vex)
    }

    /// The bytes of the memory operand, or of each of its elements if it is scattered or broadcast.
    pub fn memory_bytes(self, kind: Kind) -> Option<u8> {
        match self.row.evex {
            Some(evex) if self.broadcasts || kind == Kind::Gathered => Some(evex.element_bytes()),
            _ => kind.memory_bytes(self.size),
        }
    }

    pub fn encode(self) -> Encoding {
        let (fields, evex) = (self.fields(), self.evex());
        let mut out = Encoding::default();
        // The `L` bits count from 16 bytes.
        let length = self.row.opcode.length.map(|it| it.bytes(self.size) / 32);
        match (length, evex) {
            (Some(length), Some(evex)) => self.evex_prefix(&fields, length, evex, &mut out),
            (Some(length), None) => self.vex_prefix(&fields, length, &mut out),
            (None, _) => self.legacy_prefixes(&fields, &mut out),
        }
        out.bytes.push(fields.opcode);

        let reg = (fields.reg & 7) << 3;
        match fields.rm {
            Some(Arg::Register(rm)) => out.bytes.push(0xc0 | reg | number(rm) & 7),
            Some(Arg::Memory(address)) => {
                // EVEX counts a short displacement in units of the memory operand.
                let mut sizes =
                    self.row.slots.iter().filter_map(|slot| self.memory_bytes(slot.kind));
                out.address(reg, address, evex.and_then(|_| sizes.next()).unwrap_or(1));
            }
            _ => {}
        }
        let (immediate, length) = fields.immediate;
        out.put(&immediate.to_le_bytes()[..length]);
        out
    }

    fn fields(self) -> Fields {
        let Self { row, size, args, .. } = self;
        debug_assert_eq!(row.slots.len(), args.len(), "{}", row.mnemonic);
        let opcode = row.opcode.byte & !u8::from(row.opcode.has_byte_form && size == Size::Byte);
        let mut fields = Fields { opcode, reg: row.opcode.digit, ..Fields::default() };
        for (slot, &arg) in row.slots.iter().zip(args) {
            match arg {
                Arg::Register(register) => {
                    let is_byte =
                        matches!(slot.kind.file(), Some(File::General(it)) if it.bytes(size) == 1);
                    fields.needs_rex |= is_byte && number(register) >= 4;
                    fields.register(slot.field, register);
                }
                Arg::Memory(address) => {
                    fields.rm = Some(arg);
                    if let Base::Register(base) = address.base {
                        fields.rxb |= number(base) >> 3;
                    }
                    if let Some((index, _)) = address.index {
                        fields.rxb |= (number(index) >> 3 & 1) << 1;
                        fields.has_high_index = number(index) >= 16;
                    }
                }
                Arg::Number(value) => fields.number(slot.kind, size, value),
            }
        }
        fields
    }

    fn w(self, bit: Bit) -> u8 {
        u8::from(bit == Bit::Set || (bit == Bit::Sized && self.size == Size::Qword))
    }

    fn evex_prefix(self, fields: &Fields, length: u8, evex: Evex, out: &mut Encoding) {
        let opcode = self.row.opcode;
        let high_reg = fields.reg >> 4;
        let high_vvvv = fields.vvvv >> 4 | u8::from(fields.has_high_index);
        let (mask, zeroes) = self.masking.map_or((0, false), |it| (number(it.mask), it.zeroes));
        let (zeroes, broadcasts) = (u8::from(zeroes), u8::from(self.broadcasts));
        out.put(&[
            0x62,
            !(fields.rxb << 1 | high_reg) << 4 | opcode.map as u8,
            self.w(evex.w) << 7 | (!fields.vvvv & 15) << 3 | 1 << 2 | opcode.prefix as u8,
            zeroes << 7 | length << 5 | broadcasts << 4 | (high_vvvv ^ 1) << 3 | mask,
        ]);
    }

    fn vex_prefix(self, fields: &Fields, l: u8, out: &mut Encoding) {
        let opcode = self.row.opcode;
        let w = self.w(opcode.w);
        let last = (!fields.vvvv & 15) << 3 | l << 2 | opcode.prefix as u8;
        let inverted = !fields.rxb << 5;
        if w == 0 && opcode.map == Map::X0F && fields.rxb & 3 == 0 {
            out.put(&[0xc5, inverted & 0x80 | last]);
        } else {
            out.put(&[0xc4, inverted | opcode.map as u8, w << 7 | last]);
        }
    }

    fn legacy_prefixes(self, fields: &Fields, out: &mut Encoding) {
        let opcode = self.row.opcode;
        let size = self.row.is_sized().then_some(self.size);
        if size == Some(Size::Word) {
            out.bytes.push(0x66);
        }
        out.put(match opcode.prefix {
            Prefix::None => &[],
            Prefix::X66 => &[0x66],
            Prefix::XF3 => &[0xf3],
            Prefix::XF2 => &[0xf2],
        });
        let rex = u8::from(opcode.w == Bit::Set || size == Some(Size::Qword)) << 3 | fields.rxb;
        if rex != 0 || fields.needs_rex {
            out.bytes.push(0x40 | rex);
        }
        out.put(match opcode.map {
            Map::Primary => &[],
            Map::X0F => &[0x0f],
            Map::X0F38 => &[0x0f, 0x38],
            Map::X0F3A => &[0x0f, 0x3a],
        });
    }
}

impl Fields {
    fn register(&mut self, field: Field, register: PReg) {
        let number = number(register);
        match field {
            Field::Reg => {
                self.reg = number;
                self.rxb |= (number >> 3 & 1) << 2;
            }
            Field::Rm => {
                self.rm = Some(register.into());
                // A fifth bit takes the place of the index's.
                self.rxb |= number >> 3;
            }
            Field::Opcode => {
                self.opcode += number & 7;
                self.rxb |= number >> 3;
            }
            Field::Vvvv => self.vvvv = number,
            Field::Immediate => self.immediate = (i64::from(number) << 4, 1),
            Field::Implied => {}
        }
    }

    fn number(&mut self, kind: Kind, size: Size, value: i64) {
        let sized = (size as usize).min(4);
        self.immediate = match kind {
            Kind::Condition => {
                self.opcode += value as u8;
                return;
            }
            Kind::ShortImmediate if size != Size::Byte && i8::try_from(value).is_ok() => {
                self.opcode |= 2;
                (value, 1)
            }
            Kind::Immediate(Width::Bytes(bytes)) => (value, bytes.into()),
            _ => (value, sized),
        };
    }
}

impl Encoding {
    /// For so few bytes a loop is much faster than a copy.
    fn put(&mut self, bytes: &[u8]) {
        bytes.iter().for_each(|&byte| self.bytes.push(byte));
    }

    /// Appends ModRM, whose `reg` bits are given, then the SIB byte and the displacement,
    /// which counts `unit`s if it is short.
    fn address(&mut self, reg: u8, address: Address<PReg>, unit: u8) {
        // The numbers of these two registers are escapes.
        let (has_sib, no_base) = (number(RSP), number(RBP));
        let displacement = address.offset.to_le_bytes();
        let Base::Register(base) = address.base else {
            self.bytes.push(reg | no_base);
            self.rip_relative = Some(self.bytes.len());
            self.put(&displacement);
            return;
        };

        let base = number(base) & 7;
        let unit = i32::from(unit);
        let (mode, displacement, length) = match (address.offset / unit, address.offset % unit) {
            (0, 0) if base != no_base => (0x00, displacement, 0),
            (units @ -128..=127, 0) => (0x40, units.to_le_bytes(), 1),
            _ => (0x80, displacement, 4),
        };
        match address.index.or((base == has_sib).then_some((RSP, 0))) {
            Some((index, shift)) => {
                let sib = shift << 6 | (number(index) & 7) << 3 | base;
                self.put(&[mode | reg | has_sib, sib]);
            }
            None => self.bytes.push(mode | reg | base),
        }
        self.put(&displacement[..length]);
    }
}

#[cfg(test)]
mod tests;
