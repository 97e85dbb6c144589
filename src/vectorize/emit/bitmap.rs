//! Loads consecutive bits as a mask, reading only the bytes from the first active lane's to the
//! last one's.

use super::Emitter;
use super::vector::Vector;
use super::writer::Writer;
use crate::ir::types::{I1X16XN, I8X16XN, I64X2XN, MAX_VSCALE};
use crate::ir::{Access, Node, Op, Passthru};
use crate::vectorize::graph::{BOOL, Expr};
use crate::vectorize::legality::WideAccess;
use cranelift_codegen::ir::types::{I8, I64};
use cranelift_codegen::ir::{MemFlagsData, Type, Value};

/// The bits of one vector.
#[derive(Clone, Copy)]
struct Bits {
    /// The type of the mask that they make.
    ty: Type,
    flags: MemFlagsData,
    /// The byte that holds the first lane's bit.
    address: Value,
    /// The position of that bit in the byte.
    shift: Value,
}

/// The lanes whose bits are wanted, of which there is at least one.
#[derive(Clone, Copy)]
struct Lanes {
    /// The first, unless that is lane 0.
    start: Option<Value>,
    /// The one after the last.
    end: Value,
}

impl Emitter<'_> {
    /// The bits of the array at `base` for this vector. The loop's first is numbered `first`.
    pub(super) fn bits(
        &mut self,
        vector: &Vector,
        wide: &WideAccess,
        (base, first): (Expr, Expr),
        mask: Option<Value>,
    ) -> Value {
        let ty = self.vector_type(BOOL);
        let is_conditional = !self.out.graph.is_true(wide.when);
        let none = is_conditional.then(|| self.zeros(BOOL));
        let out = &mut self.out;
        let is_aligned = out.graph.low_zeros(first) >= 3;
        let lead = out.lanes_times(vector.position.into());
        let [base, first, lead] = [base, first, lead].map(|expr| out.invariant(expr));
        let lane = out.op(Op::Iadd, [vector.index, lead]);
        let bit = out.op(Op::Iadd, [lane, first]);
        let byte = out.with_const(Op::Ushr, bit, 3);
        let address = out.op(Op::Iadd, [base, byte]);
        let shift = out.with_const(Op::Band, bit, 7);
        let (bits, lanes) =
            (Bits { ty, flags: wide.flags.to_stock(), address, shift }, out.lanes());

        match (mask, none) {
            (Some(mask), Some(none)) => {
                let is_wanted = out.op(Op::MaskAny, [mask]);
                let load = |out: &mut Writer| {
                    let reversed = out.op(Op::Reverse, [mask]);
                    let [start, after] = [mask, reversed].map(|on| out.op(Op::MaskFirst, [on]));
                    let end = out.op(Op::Isub, [lanes, after]);
                    vec![bits.load(out, Lanes { start: Some(start), end })]
                };
                out.only_if(is_wanted, &[none], load)[0]
            }
            (Some(mask), None) => {
                let end = out.op(Op::MaskCount, [mask]);
                bits.load(out, Lanes { start: None, end })
            }
            (None, _) => match out.width.known_lanes().and_then(|lanes| Type::int(lanes as u16)) {
                Some(whole_bytes) if is_aligned => {
                    let word = bits.word(out, whole_bytes, address);
                    bits.mask_of(out, word)
                }
                _ => bits.load(out, Lanes { start: None, end: lanes }),
            },
        }
    }
}

impl Bits {
    fn load(self, out: &mut Writer, wanted: Lanes) -> Value {
        let byte_of = |out: &mut Writer, lane: Value| {
            let bit = out.op(Op::Iadd, [self.shift, lane]);
            out.with_const(Op::Ushr, bit, 3)
        };
        let first = wanted.start.map(|start| byte_of(out, start));
        let last_lane = out.with_const(Op::Iadd, wanted.end, -1);
        let last = byte_of(out, last_lane);
        match out.width.known_lanes() {
            Some(lanes) => self.load_as_scalars(out, (first, last), lanes),
            None => self.load_as_vector(out, (first, last), wanted.end),
        }
    }

    /// Reads the bytes from `first` to `last`. One outside them is read from the nearer end.
    fn load_as_scalars(
        self,
        out: &mut Writer,
        (first, last): (Option<Value>, Value),
        lanes: u32,
    ) -> Value {
        let byte_at = |out: &mut Writer, position: i64| {
            let mut offset = out.with_const(Op::Umin, last, position);
            if let Some(first) = first {
                offset = out.op(Op::Umax, [offset, first]);
            }
            let address = out.op(Op::Iadd, [self.address, offset]);
            self.word(out, I8, address)
        };
        // Sixty-four lanes span nine bytes, so the first is shifted on its own.
        let (lowest, mut rest) = (byte_at(out, 0), byte_at(out, 1));
        for position in 1..i64::from(lanes.div_ceil(8)) {
            let byte = byte_at(out, position + 1);
            let byte = out.with_const(Op::Ishl, byte, 8 * position);
            rest = out.op(Op::Bor, [rest, byte]);
        }
        let eight = out.int(I64, 8);
        let kept = out.op(Op::Isub, [eight, self.shift]);
        let parts = [out.op(Op::Ushr, [lowest, self.shift]), out.op(Op::Ishl, [rest, kept])];
        let word = out.op(Op::Bor, parts);
        self.mask_of(out, word)
    }

    /// Reads the bytes from `first` to `last`, which hold the lanes before `end`.
    fn load_as_vector(
        self,
        out: &mut Writer,
        (first, last): (Option<Value>, Value),
        end: Value,
    ) -> Value {
        let (zero, count) = (out.int(I64, 0), out.with_const(Op::Iadd, last, 1));
        let below =
            |out: &mut Writer, b| out.typed(I1X16XN, Node::Binary { op: Op::LaneMask, a: zero, b });
        let mut mask = below(out, count);
        if let Some(first) = first {
            let before = below(out, first);
            mask = out.op(Op::Bxor, [mask, before]);
        }
        let (access, address) = (Access::from(self.flags).of_vector(I8), self.address);
        let bytes = out
            .typed(I8X16XN, Node::MaskedLoad { access, address, mask, passthru: Passthru::Zero });
        let words = out.typed(I64X2XN, Node::Unary { op: Op::Bitcast, a: bytes });
        let word = out.op(Op::ExtractLane, [words, zero]);
        let word = out.op(Op::Ushr, [word, self.shift]);
        let lowest = self.mask_of(out, word);
        if out.width.lanes * MAX_VSCALE + 7 <= 64 {
            return lowest;
        }
        let end = out.op(Op::Iadd, [self.shift, end]);
        out.fold_range((64, end, 64), lowest, |out, bit, lower| {
            let position = out.with_const(Op::Ushr, bit, 6);
            let a = out.op(Op::ExtractLane, [words, position]);
            let b = out.op(Op::Isub, [bit, self.shift]);
            let higher = out.typed(self.ty, Node::Binary { op: Op::MaskFromBits, a, b });
            out.op(Op::Bor, [lower, higher])
        })
    }

    /// Loads an integer of the type `memory` as an `i64`.
    fn word(self, out: &mut Writer, memory: Type, address: Value) -> Value {
        let access = Access::zero_extend(self.flags, memory);
        out.typed(I64, Node::Load { access, address, offset: 0 })
    }

    /// The mask whose first lanes are the bits of `word`.
    fn mask_of(self, out: &mut Writer, word: Value) -> Value {
        let b = out.int(I64, 0);
        out.typed(self.ty, Node::Binary { op: Op::MaskFromBits, a: word, b })
    }
}
