//! What a row of `isle/x86/instructions.txt` says.

use super::operand::{RAX, RCX, RDX};
use regalloc2::{PReg, RegClass};

include!(concat!(env!("OUT_DIR"), "/x86_instructions.rs"));

/// One form of an instruction.
pub struct Row {
    /// A final `cc` stands for a condition.
    pub mnemonic: &'static str,
    /// The operands, in Intel's order.
    pub slots: &'static [Slot],
    pub opcode: Opcode,
    pub evex: Option<Evex>,
}

/// What differs in a row's EVEX form.
#[derive(Clone, Copy)]
pub struct Evex {
    pub mnemonic: &'static str,
    pub w: Bit,
    /// Whether its memory operand may be one element for all lanes.
    pub broadcasts: bool,
    /// Whether the row has no VEX form.
    pub is_only_form: bool,
}

impl Evex {
    /// The bytes of an element that is broadcast, gathered or scattered.
    pub fn element_bytes(self) -> u8 {
        if self.w == Bit::Set { 8 } else { 4 }
    }
}

/// What one operand may be, and where it is encoded.
#[derive(Clone, Copy)]
pub struct Slot {
    pub role: Role,
    pub field: Field,
    pub kind: Kind,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Role {
    Read,
    Write,
    Modify,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Field {
    Reg,
    Rm,
    Vvvv,
    /// Added to the opcode.
    Opcode,
    /// After everything else. A register lies in the upper four bits of a byte.
    Immediate,
    Implied,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Kind {
    Register(File),
    Memory(Width),
    Either(File, Width),
    Fixed(PReg),
    /// Memory that is not accessed.
    Address,
    /// Memory whose index is a vector.
    Gathered,
    Immediate(Width),
    /// An immediate that shrinks to a byte where it can.
    ShortImmediate,
    Condition,
}

/// A set of registers, and how much of one is used.
#[derive(Clone, Copy, PartialEq)]
pub enum File {
    General(Width),
    Vector(Width),
    Mask,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Width {
    Bytes(u8),
    /// The instruction's [`Size`], divided by this.
    Sized(u8),
}

/// The size of an instruction's operands, in bytes.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Size {
    Byte = 1,
    Word = 2,
    Dword = 4,
    Qword = 8,
    Xmm = 16,
    Ymm = 32,
    Zmm = 64,
}

/// All of an encoding but its operands.
#[derive(Clone, Copy)]
pub struct Opcode {
    /// The vector length, if the instruction has a VEX or EVEX prefix.
    pub length: Option<Width>,
    pub prefix: Prefix,
    pub map: Map,
    pub w: Bit,
    pub byte: u8,
    /// What ModRM.reg holds if no operand does.
    pub digit: u8,
    /// Whether clearing the low bit makes the operands bytes.
    pub has_byte_form: bool,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Bit {
    Clear,
    Set,
    /// Set for the larger of two sizes.
    Sized,
}

/// A mandatory prefix, numbered as in VEX.
#[derive(Clone, Copy, PartialEq)]
pub enum Prefix {
    None,
    X66,
    XF3,
    XF2,
}

/// An opcode map, numbered as in VEX.
#[derive(Clone, Copy, PartialEq)]
pub enum Map {
    Primary,
    X0F,
    X0F38,
    X0F3A,
}

impl Opcode {
    const PLAIN: Self = Self {
        length: None,
        prefix: Prefix::None,
        map: Map::Primary,
        w: Bit::Clear,
        byte: 0,
        digit: 0,
        has_byte_form: false,
    };
}

impl Row {
    /// Whether some operand's width follows the [`Size`].
    pub fn is_sized(&self) -> bool {
        self.slots.iter().any(|slot| {
            matches!(slot.kind, Kind::Memory(Width::Sized(_)))
                || matches!(
                    slot.kind.file(),
                    Some(File::General(Width::Sized(_)) | File::Vector(Width::Sized(_)))
                )
        })
    }
}

impl Kind {
    /// The registers that the allocator may choose from.
    pub fn file(self) -> Option<File> {
        match self {
            Kind::Register(file) | Kind::Either(file, _) => Some(file),
            _ => None,
        }
    }

    /// How many bytes a memory operand reaches.
    pub fn memory_bytes(self, size: Size) -> Option<u8> {
        match self {
            Kind::Memory(width) | Kind::Either(_, width) => Some(width.bytes(size)),
            _ => None,
        }
    }

    pub fn class(self) -> RegClass {
        match self.file() {
            Some(File::Vector(_)) => RegClass::Float,
            Some(File::Mask) => RegClass::Vector,
            _ => RegClass::Int,
        }
    }
}

impl Width {
    pub fn bytes(self, size: Size) -> u8 {
        match self {
            Width::Bytes(bytes) => bytes,
            Width::Sized(divisor) => size as u8 / divisor,
        }
    }
}

impl Size {
    /// The largest size of at most `bytes`.
    pub fn within(bytes: u32) -> Self {
        match bytes {
            ..2 => Size::Byte,
            2..4 => Size::Word,
            4..8 => Size::Dword,
            8..16 => Size::Qword,
            16..32 => Size::Xmm,
            32..64 => Size::Ymm,
            64.. => Size::Zmm,
        }
    }
}
