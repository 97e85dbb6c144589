//! `vpmaskmov`, kept to pages in which some lane is on.
//!
//! AMD leaves it to each processor whether a lane that is off may fault. So the instruction only
//! ever sees a vector within one page, which is the stack's if no lane is on:
//!
//! ```text
//! lea     end, [address + 32]
//! test    end, 0xfe0              ; near the end of a page, take the slow path
//! je      slow
//! vtestps mask, mask
//! cmove   end, rsp                ; a branch here would depend on the data
//! vmaskmovps result, mask, [end - 32]
//! ```
//!
//! The slow path goes lane by lane.

use super::assembler::{Assembler, emit};
use super::emulate::LaneCopy;
use super::form::{Form, Size};
use super::operand::{Address, Arg, Cc, RSP};
use crate::ir::low_bits;
use cranelift_codegen::ir::TrapCode;
use regalloc2::{PReg, RegClass};

const PAGE_BYTES: u32 = 4096;

/// A masked load or store of 32- or 64-bit lanes.
///
/// Its registers are a temporary for the address, the data, the mask, the slow path's
/// temporaries, and last those of the address.
#[derive(Clone, Copy)]
pub struct MaskMove {
    pub size: Size,
    pub lane_bytes: u32,
    pub address: Address<()>,
    /// For a store, how its slow path copies the lanes.
    pub store: Option<LaneCopy>,
}

impl MaskMove {
    /// The classes of the slow path's temporaries.
    pub fn temporaries(is_store: bool) -> &'static [RegClass] {
        if is_store { &[RegClass::Int; 4] } else { &[RegClass::Int, RegClass::Float] }
    }

    fn by_lane(&self, dwords: Form, qwords: Form) -> Form {
        if self.lane_bytes == 4 { dwords } else { qwords }
    }

    fn trap(&self) -> Option<TrapCode> {
        self.address.trap
    }
}

impl Assembler<'_, '_> {
    pub fn mask_move(&mut self, access: MaskMove, regs: &[PReg]) {
        let &[end, data, mask, ref rest @ ..] = regs else { unreachable!("it has three or more") };
        let mut terms = rest[MaskMove::temporaries(access.store.is_some()).len()..].iter().copied();
        let address = access.address.map(|()| terms.next().expect("each term has a register"));
        let (size, bytes) = (access.size, access.size as i32);
        let slow = self.out.new_slow_path();

        emit!(self, Lea, Size::Qword, end, address.plus(bytes).trapping(None));
        emit!(self, TestImm, Size::Dword, end, PAGE_BYTES - size as u32);
        self.branch(Some(Cc::E), slow.start);
        emit!(self, Vtestps, size, mask, mask);
        emit!(self, Cmovcc, Size::Qword, end, RSP, Cc::E);
        let memory = Arg::from(Address::at(end, -bytes).trapping(access.trap()));
        if access.store.is_some() {
            let form = access.by_lane(Form::VpmaskmovdStore, Form::VpmaskmovqStore);
            self.form(form, size, &[memory, mask.into(), data.into()]);
        } else {
            // Zen 1 has the integer forms of the load in microcode.
            let form = access.by_lane(Form::Vmaskmovps, Form::Vmaskmovpd);
            self.form(form, size, &[data.into(), mask.into(), memory]);
        }
        self.out.bind(slow.resume);
    }

    pub fn mask_move_across_pages(&mut self, access: MaskMove, regs: &[PReg]) {
        let (size, bytes) = (access.size, access.size as i32);
        let to_bits = access.by_lane(Form::Vmovmskps, Form::Vmovmskpd);
        match (access.store, regs) {
            (Some(copy), &[start, data, mask, bits, a, b, c, ..]) => {
                self.form(to_bits, size, &[bits.into(), mask.into()]);
                emit!(self, VmovupsStore, size, copy.scratch(), data);
                emit!(self, SubImm, Size::Qword, start, bytes as u32);
                self.copy_any_lanes(copy, &[a, b, c, start, bits]);
            }
            // Without scratch space, so that a function which only loads needs no frame.
            (None, &[end, data, mask, bits, element, ..]) => {
                self.form(to_bits, size, &[bits.into(), mask.into()]);
                emit!(self, Vpxor, Size::Xmm, data, data, data);
                let broadcast = access.by_lane(Form::Vpbroadcastd, Form::Vpbroadcastq);
                let dwords = access.lane_bytes / 4;
                for lane in 0..size as u32 / access.lane_bytes {
                    let offset = (lane * access.lane_bytes) as i32 - bytes;
                    let memory = Address::at(end, offset).trapping(access.trap());
                    let place = (low_bits(dwords) as u32) << (lane * dwords);
                    let next = self.out.new_label();
                    emit!(self, TestImm, Size::Dword, bits, 1 << lane);
                    self.branch(Some(Cc::E), next);
                    self.form(broadcast, size, &[element.into(), memory.into()]);
                    emit!(self, Vpblendd, size, data, data, element, place);
                    self.out.bind(next);
                }
            }
            _ => unreachable!("selection gives the slow path its temporaries"),
        }
    }
}
