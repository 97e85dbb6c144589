//! What lowering asks of a back end.

use super::{Convention, Lower, Reg, Regs};
use crate::backend::Request;
use crate::error::Result;
use crate::ir::{Def, Signedness};
use crate::target::Machine;
use core::fmt::Debug;
use cranelift_codegen::ir::{Block, Signature, Type, Value};
use cranelift_codegen::isa::CallConv;
use regalloc2::{MachineEnv, RegClass};

/// A back end's choice of instructions. A value of this type is its state for one function.
pub(crate) trait Selector: Default + Sized {
    /// A machine instruction, without its registers.
    type Inst;
    /// What a branch or a trap tests.
    type Condition: Copy + Debug;

    /// How many integer registers `Emitter::table` needs besides the index.
    const TABLE_TEMPS: usize;
    /// Whether registers are too few to keep an integer constant in one, outside a tight loop.
    const REMAKES_CONSTANTS: bool = false;
    /// Whether the [upper parts](super::wide) of the vector registers need clearing after use.
    const CLEARS_UPPER_PARTS: bool = false;

    /// The registers that the allocator may use in a function of this convention.
    fn registers(call_conv: CallConv, request: Request) -> MachineEnv;

    /// The class of the registers that hold `ty`.
    fn class(machine: &Machine, ty: Type) -> RegClass;

    /// Where the values of `signature` travel, or why the back end cannot say. It has passed
    /// `check_signature`.
    fn convention(signature: &Signature, request: Request) -> Result<Convention>;

    /// Emits an operation and gives the registers of its results. Without a rule for it, this
    /// emits nothing and gives `None`, and a stock instruction is then outlined.
    fn select(lower: &mut Lower<Self>, def: &Def) -> Option<Regs>;

    /// Emits a test of whether a scalar integer is not zero.
    fn test(lower: &mut Lower<Self>, value: Value) -> Test<Self::Condition>;

    /// The condition that holds just when `condition` does not.
    fn invert(condition: Self::Condition) -> Self::Condition;

    /// Emits the extension of a scalar integer to 64 bits.
    fn extend(lower: &mut Lower<Self>, value: Value, sign: Signedness) -> Reg;

    /// Emits what later code has asked to find in `block`: at its start, or after a call in it,
    /// across which a register would have to be spilled.
    fn open_block(_lower: &mut Lower<Self>, _block: Block) {}
}

/// A condition on the flags that were just set, or on a register.
///
/// Only the allocator's moves come between a test and its use, and they keep the flags.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Test<C> {
    pub condition: C,
    pub operand: Option<Reg>,
}
