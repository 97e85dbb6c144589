//! Masked accesses that go lane by lane, through scratch space in the frame.
//!
//! Lanes are visited lowest first, and one that is off touches nothing but scratch space.
//! A contiguous access is the plain one, aimed at scratch space unless every lane is on:
//!
//! ```text
//! load:   unless all are on, copy the active lanes over zeros in scratch space; then load
//! store:  store; then unless all are on, copy the active lanes out of scratch space
//! ```

use super::assembler::{Assembler, emit};
use super::form::{Form, Size};
use super::operand::{Address, Arg, Base, Cc};
use crate::backend::native::{Direction, Place};
use crate::ir::{Signedness, low_bits, sign_extend};
use cranelift_codegen::ir::TrapCode;
use regalloc2::PReg;

/// Room for the fields of a group on AVX2, or for lanes and then their indices.
pub const SCRATCH_BYTES: u32 = 128;

/// Where in scratch space the indices of a gather or scatter lie.
pub const INDICES: i32 = 64;

/// A copy of the active lanes between memory and scratch space.
///
/// Its registers are three temporaries, the base address and the mask with a bit for each lane.
/// A contiguous load also has the address that it aims, and a vector of zeros.
#[derive(Clone, Copy, Debug)]
pub struct LaneCopy {
    pub direction: Direction,
    pub pattern: Pattern,
    pub lanes: u32,
    /// The bytes of a lane in memory: an element, or a record of them.
    pub bytes: u32,
    pub scratch: Place,
    pub trap: Option<TrapCode>,
}

/// Where the lanes lie in memory.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Pattern {
    /// One after another, as they do in scratch space.
    Contiguous,
    /// At indices, which are shifted. In scratch space, lanes and indices are `stride` bytes wide.
    Indexed { stride: u32, sign: Signedness, shift: u8 },
}

/// The registers of a [`LaneCopy`].
#[derive(Clone, Copy)]
struct Registers {
    temps: [PReg; 3],
    base: PReg,
    mask: PReg,
}

impl LaneCopy {
    /// The instruction that inserts a lane, if a few of them fit in an xmm register.
    fn insertion(&self) -> Option<Form> {
        match self.bytes {
            _ if self.lanes > 8 || self.lanes * self.bytes > 16 => None,
            1 => Some(Form::Vpinsrb),
            2 => Some(Form::Vpinsrw),
            4 => Some(Form::Vpinsrd),
            _ => None,
        }
    }

    pub fn scratch(&self) -> Address<PReg> {
        Address::new(Base::Frame(self.scratch), 0)
    }
}

impl Assembler<'_, '_> {
    pub fn copy_lanes(&mut self, copy: LaneCopy, regs: &[PReg]) {
        let &[a, b, c, base, mask, ref rest @ ..] = regs else {
            unreachable!("a copy of lanes has at least five registers");
        };
        let regs = Registers { temps: [a, b, c], base, mask };
        let done = self.out.new_label();
        if let [aimed, _] = *rest {
            emit!(self, Mov, Size::Qword, aimed, base);
        }
        if copy.pattern == Pattern::Contiguous {
            let all = Arg::Number(sign_extend(low_bits(copy.lanes), 32));
            emit!(self, CmpImm, Size::Dword, mask, all);
            self.branch(Some(Cc::E), done);
        }
        if let [aimed, zeros] = *rest {
            let size = self.frame.vector_size;
            emit!(self, Lea, Size::Qword, aimed, copy.scratch());
            emit!(self, Vpxor, Size::Xmm, zeros, zeros, zeros);
            for offset in (0..copy.lanes * copy.bytes).step_by(size as usize) {
                emit!(self, VmovupsStore, size, copy.scratch().plus(offset as i32), zeros);
            }
        }
        emit!(self, Test, Size::Dword, mask, mask);
        self.branch(Some(Cc::E), done);
        match (rest, copy.insertion()) {
            (&[_, zeros], Some(insert)) => self.insert_every_lane(copy, regs, insert, zeros),
            _ => self.copy_active_lanes(copy, regs),
        }
        self.out.bind(done);
    }

    /// Copies the active lanes of a store out of scratch space, even if all are on.
    pub fn copy_any_lanes(&mut self, copy: LaneCopy, &[a, b, c, base, mask]: &[PReg; 5]) {
        let done = self.out.new_label();
        emit!(self, Test, Size::Dword, mask, mask);
        self.branch(Some(Cc::E), done);
        self.copy_active_lanes(copy, Registers { temps: [a, b, c], base, mask });
        self.out.bind(done);
    }

    /// Loads each lane without a branch, from the zeros in scratch space if it is off. The lanes
    /// collect in `vector`, since reading many small stores back as one vector would stall.
    fn insert_every_lane(&mut self, copy: LaneCopy, regs: Registers, insert: Form, vector: PReg) {
        let [scratch, aimed, _] = regs.temps;
        emit!(self, Lea, Size::Qword, scratch, copy.scratch());
        for lane in 0..copy.lanes {
            let element = Address::at(aimed, (lane * copy.bytes) as i32).trapping(copy.trap);
            emit!(self, Mov, Size::Qword, aimed, scratch);
            emit!(self, TestImm, Size::Byte, regs.mask, 1 << lane);
            emit!(self, Cmovcc, Size::Qword, aimed, regs.base, Cc::Ne);
            self.form(
                insert,
                Size::Xmm,
                &[vector.into(), vector.into(), element.into(), lane.into()],
            );
        }
        emit!(self, VmovupsStore, Size::Xmm, copy.scratch(), vector);
    }

    /// Loops over the set bits of a mask that has some.
    fn copy_active_lanes(&mut self, copy: LaneCopy, regs: Registers) {
        let [left, lane, data] = regs.temps;
        let again = self.out.new_label();
        emit!(self, Mov, Size::Dword, left, regs.mask);
        self.out.bind(again);
        emit!(self, Tzcnt, Size::Dword, lane, left);
        self.copy_lane(copy, regs.base, lane, data);
        emit!(self, Blsr, Size::Dword, left, left);
        self.branch(Some(Cc::Ne), again);
    }

    /// Copies the lane whose number is in `lane`, and overwrites that and `data`.
    fn copy_lane(&mut self, copy: LaneCopy, base: PReg, lane: PReg, data: PReg) {
        let scratch = copy.scratch();
        let memory = Address::at(base, 0).trapping(copy.trap);
        let Pattern::Indexed { stride, sign, shift } = copy.pattern else {
            let shift = copy.bytes.trailing_zeros().min(3) as u8;
            if let factor @ 2.. = copy.bytes >> shift {
                emit!(self, ImulImm, Size::Dword, lane, lane, factor);
            }
            let [memory, scratch] = [memory, scratch].map(|it| it.indexed(lane, shift));
            let (from, to) = copy.direction.pick((memory, scratch), (scratch, memory));
            let mut offset = 0;
            while offset < copy.bytes {
                let size = Size::within((copy.bytes - offset).min(8));
                self.load_integer(size, data, from.plus(offset as i32));
                emit!(self, MovStore, size, to.plus(offset as i32), data);
                offset += size as u32;
            }
            return;
        };

        let size = Size::within(copy.bytes);
        let scratch = scratch.indexed(lane, stride.ilog2() as u8);
        let load_index = |this: &mut Self, to: PReg| match (Size::within(stride), sign) {
            (Size::Dword, Signedness::Signed) => {
                emit!(this, Movsxd, Size::Qword, to, scratch.plus(INDICES))
            }
            (size, _) => this.load_integer(size, to, scratch.plus(INDICES)),
        };
        match copy.direction {
            Direction::Load => {
                load_index(self, data);
                self.load_integer(size, data, memory.indexed(data, shift));
                emit!(self, MovStore, size, scratch, data);
            }
            Direction::Store => {
                self.load_integer(size, data, scratch);
                load_index(self, lane);
                emit!(self, MovStore, size, memory.indexed(lane, shift), data);
            }
        }
    }

    /// Loads `to` with zeros above, so that it does not wait for what the register held.
    fn load_integer(&mut self, size: Size, to: PReg, from: Address<PReg>) {
        match size {
            Size::Byte => emit!(self, Movzx8, size, to, from),
            Size::Word => emit!(self, Movzx16, size, to, from),
            _ => emit!(self, Mov, size, to, from),
        }
    }
}
