//! Registers, addresses and conditions.

use super::constant::Constant;
use crate::backend::native::Place;
use cranelift_codegen::ir::TrapCode;
use regalloc2::{PReg, RegClass};

pub const fn gpr(number: usize) -> PReg {
    PReg::new(number, RegClass::Int)
}

pub const fn xmm(number: usize) -> PReg {
    PReg::new(number, RegClass::Float)
}

/// A mask register.
pub const fn k(number: usize) -> PReg {
    PReg::new(number, RegClass::Vector)
}

pub const RAX: PReg = gpr(0);
pub const RCX: PReg = gpr(1);
pub const RDX: PReg = gpr(2);
pub const RBX: PReg = gpr(3);
pub const RSP: PReg = gpr(4);
pub const RBP: PReg = gpr(5);
pub const RSI: PReg = gpr(6);
pub const RDI: PReg = gpr(7);
/// Free on entry to a function.
pub const R11: PReg = gpr(11);
/// The pinned register, where there is one.
pub const R15: PReg = gpr(15);

/// A condition on the flags, numbered as it is encoded.
#[derive(Clone, Copy, Debug, PartialEq)]
#[rustfmt::skip]
pub enum Cc { O, No, B, Ae, E, Ne, Be, A, S, Ns, P, Np, L, Ge, Le, G }

impl Cc {
    #[rustfmt::skip]
    pub const ALL: [Cc; 16] = {
        use Cc::*;
        [O, No, B, Ae, E, Ne, Be, A, S, Ns, P, Np, L, Ge, Le, G]
    };

    pub fn invert(self) -> Self {
        Self::ALL[self as usize ^ 1]
    }

    /// The condition as it ends a mnemonic.
    pub fn suffix(self) -> String {
        format!("{self:?}").to_lowercase()
    }
}

/// The memory at `base + (index << shift) + offset`, with registers of type `R`.
#[derive(Clone, Copy, Debug)]
pub struct Address<R> {
    pub base: Base<R>,
    pub index: Option<(R, u8)>,
    pub offset: i32,
    /// What a fault here means.
    pub trap: Option<TrapCode>,
}

#[derive(Clone, Copy, Debug)]
pub enum Base<R> {
    Register(R),
    /// The emitter makes this a register and an offset.
    Frame(Place),
    /// The emitter makes this `Rip`. It takes no index.
    Constant(Constant),
    /// The end of the instruction.
    Rip,
}

impl<R> Address<R> {
    pub fn new(base: Base<R>, offset: i32) -> Self {
        Self { base, index: None, offset, trap: None }
    }

    pub fn at(base: R, offset: i32) -> Self {
        Self::new(Base::Register(base), offset)
    }

    pub fn indexed(self, index: R, shift: u8) -> Self {
        Self { index: Some((index, shift)), ..self }
    }

    pub fn plus(self, offset: i32) -> Self {
        Self { offset: self.offset.wrapping_add(offset), ..self }
    }

    pub fn trapping(self, trap: Option<TrapCode>) -> Self {
        Self { trap, ..self }
    }

    /// Replaces the base register and then the index.
    pub fn map<T>(self, mut replace: impl FnMut(R) -> T) -> Address<T> {
        let base = match self.base {
            Base::Register(base) => Base::Register(replace(base)),
            Base::Frame(place) => Base::Frame(place),
            Base::Constant(constant) => Base::Constant(constant),
            Base::Rip => Base::Rip,
        };
        let index = self.index.map(|(index, shift)| (replace(index), shift));
        Address { base, index, offset: self.offset, trap: self.trap }
    }
}

/// The mask of an EVEX instruction, in a register of type `R`.
#[derive(Clone, Copy, Debug)]
pub struct Masking<R> {
    pub mask: R,
    /// Whether the lanes that are off become zero. Otherwise they are left as they are.
    pub zeroes: bool,
}

/// An operand once registers are allocated.
#[derive(Clone, Copy, Debug)]
pub enum Arg {
    Register(PReg),
    Memory(Address<PReg>),
    /// An immediate, or the number of a condition.
    Number(i64),
}

impl From<PReg> for Arg {
    fn from(register: PReg) -> Self {
        Self::Register(register)
    }
}

impl From<Address<PReg>> for Arg {
    fn from(address: Address<PReg>) -> Self {
        Self::Memory(address)
    }
}

impl From<u32> for Arg {
    fn from(number: u32) -> Self {
        Self::Number(number.into())
    }
}

impl From<Cc> for Arg {
    fn from(cc: Cc) -> Self {
        Self::Number(cc as i64)
    }
}
