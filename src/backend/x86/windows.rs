//! Windows' `UNWIND_INFO`, which describes a prologue step by step.

use super::operand::RBP;
use cranelift_codegen::binemit::CodeOffset;
use regalloc2::{PReg, RegClass};

/// What an instruction of a prologue does.
#[derive(Clone, Copy)]
pub enum Step {
    PushFramePointer,
    Allocate(u32),
    SetFramePointer,
    /// Stores a register so far above the stack pointer.
    Save(PReg, u32),
}

/// Encodes the steps, each with the offset of its end. `rbp` lies `saved_bytes` above the stack
/// pointer, which is at most 240.
pub fn unwind_info(steps: &[(CodeOffset, Step)], saved_bytes: u32) -> Vec<u8> {
    const VERSION: u8 = 1;
    const PUSH_NONVOL: u8 = 0;
    const ALLOC_LARGE: u8 = 1;
    const ALLOC_SMALL: u8 = 2;
    const SET_FPREG: u8 = 3;
    const SAVE_NONVOL: u8 = 4;
    const SAVE_XMM128: u8 = 8;

    let number = |register: PReg| register.hw_enc() as u8;
    let mut codes = Vec::new();
    for &(end, step) in steps.iter().rev() {
        let (operation, info, operand) = match step {
            Step::PushFramePointer => (PUSH_NONVOL, number(RBP), None),
            Step::Allocate(bytes @ ..=128) => (ALLOC_SMALL, (bytes / 8 - 1) as u8, None),
            Step::Allocate(bytes) => (ALLOC_LARGE, 0, Some(bytes / 8)),
            Step::SetFramePointer => (SET_FPREG, 0, None),
            Step::Save(register, offset) if register.class() == RegClass::Int => {
                (SAVE_NONVOL, number(register), Some(offset / 8))
            }
            Step::Save(register, offset) => (SAVE_XMM128, number(register), Some(offset / 16)),
        };
        codes.extend([end as u8, info << 4 | operation]);
        if let Some(operand) = operand {
            codes.extend((operand as u16).to_le_bytes());
        }
    }

    let prologue_bytes = steps.last().map_or(0, |&(end, _)| end as u8);
    let frame = ((saved_bytes / 16) as u8) << 4 | number(RBP);
    let mut info = vec![VERSION, prologue_bytes, (codes.len() / 2) as u8, frame];
    info.extend(codes);
    info.resize(info.len().next_multiple_of(4), 0);
    info
}
