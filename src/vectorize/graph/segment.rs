//! The operations of a loop that already uses 128-bit vectors.
//!
//! Such a vector is a *segment*. An expression of a vector type is one iteration's segment, and
//! the widened loop holds those of several iterations side by side in one register. An operation
//! whose lanes are independent is an ordinary [`Kind`]. The rest are here.

use super::{Expr, Graph, Kind};
use crate::ir::{Op, Picks, Signedness};
use core::fmt;
use cranelift_codegen::ir::Type;
use cranelift_codegen::ir::condcodes::{FloatCC, IntCC};

/// An operation on two segments. One that takes a single segment has it twice.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum SegmentOp {
    Icmp(IntCC),
    Fcmp(FloatCC),
    Shuffle(Picks),
    /// This lane, as a scalar.
    Extract(u8),
    /// Half of the lanes, at twice their width.
    Widen(Signedness, Half),
    /// The lanes of both at half their width, clamped as `snarrow_sat` or one of its kin does.
    Narrow(Op),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Half {
    Low,
    High,
}

impl Graph {
    pub fn segment(&mut self, ty: Type, op: SegmentOp, a: Expr, b: Expr) -> Expr {
        self.intern(ty, Kind::Segment(op, a, b))
    }

    pub fn splat(&mut self, ty: Type, scalar: Expr) -> Expr {
        self.intern(ty, Kind::Unary(Op::Splat, scalar))
    }

    /// The sum of each pair of lanes of `a` and then of `b`.
    pub fn pairwise_sum(&mut self, a: Expr, b: Expr) -> Expr {
        let ty = self.ty(a);
        if let Some((sign, x, y)) = self.as_dot(a, b) {
            let zero = self.int(ty.lane_type(), 0);
            let op = if sign == Signedness::Signed { Op::Sdot } else { Op::Udot };
            let zeros = self.splat(ty, zero);
            return self.intern(ty, Kind::Ternary(op, zeros, x, y));
        }
        let [even, odd] = [0, 1].map(|first| {
            let picks = Picks::from_fn(ty.lane_count() as usize, |i| 2 * i + first);
            self.segment(ty, SegmentOp::Shuffle(picks), a, b)
        });
        self.binary(Op::Iadd, even, odd)
    }

    /// The factors, if `low` and `high` are the halves of a widened product. One may be all ones.
    fn as_dot(&mut self, low: Expr, high: Expr) -> Option<(Signedness, Expr, Expr)> {
        if let Some((sign, x)) = self.as_widened(low, high) {
            let one = self.int(self.ty(x).lane_type(), 1);
            return Some((sign, x, self.splat(self.ty(x), one)));
        }
        let (low, high) = (self.as_binary(Op::Imul, low)?, self.as_binary(Op::Imul, high)?);
        let ((sign, x), (other, y)) =
            (self.as_widened(low.0, high.0)?, self.as_widened(low.1, high.1)?);
        (sign == other).then_some((sign, x, y))
    }

    fn as_widened(&self, low: Expr, high: Expr) -> Option<(Signedness, Expr)> {
        let Kind::Segment(SegmentOp::Widen(sign, Half::Low), x, _) = self.kind(low) else {
            return None;
        };
        let other = Kind::Segment(SegmentOp::Widen(sign, Half::High), x, x);
        (self.kind(high) == other).then_some((sign, x))
    }
}

impl fmt::Display for SegmentOp {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Icmp(cc) => write!(f, "icmp {cc}"),
            Self::Fcmp(cc) => write!(f, "fcmp {cc}"),
            Self::Shuffle(picks) => write!(f, "shuffle {picks}"),
            Self::Extract(lane) => write!(f, "lane {lane} of"),
            Self::Widen(sign, half) => write!(f, "widen {sign:?} {half:?}"),
            Self::Narrow(op) => f.write_str(op.info().name),
        }
    }
}
