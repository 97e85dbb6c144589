//! Loads consecutive bits as a mask, reading only the bytes that hold them.

use super::Emitter;
use super::vector::Vector;
use crate::ir::types::{I1X16XN, I8X16XN, I64X2XN, MAX_VSCALE};
use crate::ir::{Access, Node, Op, Passthru};
use crate::vectorize::graph::{BOOL, Expr};
use cranelift_codegen::ir::types::{I8, I64};
use cranelift_codegen::ir::{MemFlagsData, Type, Value};

impl Emitter<'_> {
    /// The bits of the array at `base` for this vector. The loop's first is numbered `first`.
    pub(super) fn bits(
        &mut self,
        vector: &Vector,
        flags: MemFlagsData,
        base: Expr,
        first: Expr,
    ) -> Value {
        let (mask, plan) = (self.vector_type(BOOL), self.plan);
        let out = &mut self.out;
        let is_aligned = out.graph.low_zeros(first) >= 3 && plan.legal.paged.is_empty();
        let lead = out.lanes_times(vector.position.into());
        let [base, first, lead] = [base, first, lead].map(|expr| out.invariant(expr));
        let (lanes, zero) = (out.lanes(), out.int(I64, 0));
        let lane = out.op(Op::Iadd, [vector.index, lead]);
        let bit = out.op(Op::Iadd, [lane, first]);
        let byte = out.with_const(Op::Ushr, bit, 3);
        let address = out.op(Op::Iadd, [base, byte]);
        let from_bits = |bits, first| Node::Binary { op: Op::MaskFromBits, a: bits, b: first };
        let load = |memory, address| Node::Load {
            access: Access::zero_extend(flags, memory),
            address,
            offset: 0,
        };

        let known = out.width.1.map(|vscale| vscale * plan.body.lanes);
        let whole_bytes = known.and_then(|lanes| Type::int(lanes as u16));
        if let Some(memory) = whole_bytes.filter(|_| is_aligned && vector.mask.is_none()) {
            let word = out.typed(I64, load(memory, address));
            return out.typed(mask, from_bits(word, zero));
        }

        // The bits run from `shift` to `end` in the bytes at `address`.
        let shift = out.with_const(Op::Band, bit, 7);
        let active = vector.mask.map_or(lanes, |mask| out.op(Op::MaskCount, [mask]));
        let end = out.op(Op::Iadd, [shift, active]);
        let last = out.with_const(Op::Iadd, end, -1);
        let last = out.with_const(Op::Ushr, last, 3);
        if let Some(lanes) = known {
            let mut word = out.typed(I64, load(I8, address));
            for next in 1..=i64::from(lanes.div_ceil(8)) {
                let offset = out.with_const(Op::Umin, last, next);
                let address = out.op(Op::Iadd, [address, offset]);
                let byte = out.typed(I64, load(I8, address));
                let byte = out.with_const(Op::Ishl, byte, 8 * next);
                word = out.op(Op::Bor, [word, byte]);
            }
            let word = out.op(Op::Ushr, [word, shift]);
            return out.typed(mask, from_bits(word, zero));
        }

        let count = out.with_const(Op::Iadd, last, 1);
        let wanted = out.typed(I1X16XN, Node::Binary { op: Op::LaneMask, a: zero, b: count });
        let (access, passthru) = (Access::from(flags).of_vector(I8), Passthru::Zero);
        let bytes =
            out.typed(I8X16XN, Node::MaskedLoad { access, address, mask: wanted, passthru });
        let words = out.typed(I64X2XN, Node::Unary { op: Op::Bitcast, a: bytes });
        let word = out.op(Op::ExtractLane, [words, zero]);
        let word = out.op(Op::Ushr, [word, shift]);
        let lowest = out.typed(mask, from_bits(word, zero));
        if plan.body.lanes * MAX_VSCALE + 7 <= 64 {
            return lowest;
        }
        out.fold_range((64, end, 64), lowest, |out, bit, lower| {
            let position = out.with_const(Op::Ushr, bit, 6);
            let (word, lane) =
                (out.op(Op::ExtractLane, [words, position]), out.op(Op::Isub, [bit, shift]));
            let higher = out.typed(mask, from_bits(word, lane));
            out.op(Op::Bor, [lower, higher])
        })
    }
}
