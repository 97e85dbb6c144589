//! Follows a regular access through the pages of memory.

use super::access::{Direction, Pattern, WideAccess};
use crate::ir::Op;
use crate::vectorize::graph::{Expr, Graph};
use cranelift_codegen::ir::condcodes::IntCC;
use cranelift_codegen::ir::types::I64;

/// No target has smaller pages.
pub(crate) const PAGE: i64 = 4096;

/// Bytes that move on by a constant from each lane to the next. A bitmap is measured in bits.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct Stream {
    /// The first lane's rearmost byte: its lowest, or its highest if the stream descends.
    pub rear: Expr,
    /// How many bytes a lane has.
    pub span: i64,
    pub stride: i64,
    is_bitmap: bool,
}

impl Stream {
    /// The bytes of a wide access, unless its addresses depend on data or its stride is unknown. An
    /// access at a cursor moves on with each element that is kept, not with each lane.
    pub(super) fn of(graph: &mut Graph, wide: &WideAccess) -> Option<Self> {
        const LONGEST_STRIDE: u64 = 1 << 31;
        let span = i64::from(wide.ty.bytes()) * wide.fields.len() as i64;
        let (start, stride) = match wide.pattern {
            Pattern::Uniform { address } => (address, 0),
            Pattern::Records { start, descending } => {
                (start, if descending { -span } else { span })
            }
            Pattern::Strided { start, stride } => (start, graph.as_const(stride)?),
            Pattern::Packed { start, .. } => (start, span),
            Pattern::Bits { base, first } => {
                let base = graph.with_const(Op::Imul, base, 8);
                return Some(Self {
                    rear: graph.add(base, first),
                    span: 1,
                    stride: 1,
                    is_bitmap: true,
                });
            }
            Pattern::Indexed(_) => return None,
        };
        if stride.unsigned_abs() > LONGEST_STRIDE {
            return None;
        }
        let rear = if stride < 0 { graph.with_const(Op::Iadd, start, span - 1) } else { start };
        Some(Self { rear, span, stride, is_bitmap: false })
    }

    pub(super) fn uniform(address: Expr, span: i64) -> Self {
        Self { rear: address, span, stride: 0, is_bitmap: false }
    }

    /// The stream with its rear moved on by `bytes`, and its front where it was.
    pub(super) fn shortened(self, graph: &mut Graph, bytes: i64) -> Self {
        let offset = if self.stride < 0 { -bytes } else { bytes };
        Self {
            rear: graph.with_const(Op::Iadd, self.rear, offset),
            span: self.span - bytes,
            ..self
        }
    }

    /// How far this stream's rear is ahead of that of `other`, if the two move together.
    pub(super) fn lead_over(self, graph: &mut Graph, other: Self) -> Option<i64> {
        if (self.stride, self.is_bitmap) != (other.stride, other.is_bitmap) {
            return None;
        }
        let distance = graph.sub(self.rear, other.rear);
        graph.as_const(distance)?.checked_mul(if self.stride < 0 { -1 } else { 1 })
    }

    /// A number of bytes in the stream's own unit.
    pub fn units(self, bytes: i64) -> i64 {
        if self.is_bitmap { 8 * bytes } else { bytes }
    }

    /// How far an address is shifted to give the number of its page.
    pub fn page_shift(self) -> i64 {
        self.units(PAGE).ilog2().into()
    }

    /// How far the rear has come into its aligned block of `size` units, a power of two.
    pub fn offset_in(self, graph: &mut Graph, size: Expr) -> Expr {
        let forward =
            if self.stride < 0 { graph.unary(Op::Bnot, I64, self.rear) } else { self.rear };
        let mask = graph.with_const(Op::Isub, size, 1);
        graph.binary(Op::Band, forward, mask)
    }

    /// How many lanes, from the first, lie wholly within the aligned block of `bytes` that holds
    /// the rear.
    pub fn lanes_within(self, graph: &mut Graph, bytes: i64) -> Expr {
        let (size, step) = (self.units(bytes), self.stride.abs());
        let block = graph.int(I64, size);
        let offset = self.offset_in(graph, block);
        if step == 0 {
            let fits = graph.compare(IntCC::SignedLessThanOrEqual, offset, size - self.span);
            let [all, none] = [i64::MAX, 0].map(|lanes| graph.int(I64, lanes));
            return graph.select(fits, all, none);
        }
        let end = graph.int(I64, size - self.span + step);
        let mut room = graph.sub(end, offset);
        if self.span > step + 1 {
            room = graph.with_const(Op::Smax, room, 0);
        }
        graph.with_const(Op::Udiv, room, step)
    }
}

impl WideAccess {
    /// How many bytes at the front of each record it reads and the scalar loop does not.
    pub(super) fn overrun(&self) -> i64 {
        let is_unused = |field: &&Option<Expr>| field.is_none();
        let unused = match self.pattern {
            _ if self.direction == Direction::Store => 0,
            Pattern::Records { descending: true, .. } => {
                self.fields.iter().take_while(is_unused).count()
            }
            _ => self.fields.iter().rev().take_while(is_unused).count(),
        };
        unused as i64 * i64::from(self.ty.bytes())
    }
}
