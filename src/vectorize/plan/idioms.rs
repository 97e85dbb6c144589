//! Recognizes the vector operations that scalar code spells with wider arithmetic.

use super::narrow::{Narrowed, Narrower, SIGNS, Width, int_type, widths};
use crate::ir::{Op, Signedness};
use crate::vectorize::graph::{Expr, Interval, Kind, as_extremum, extremum};
use smallvec::SmallVec;

/// A term of a sum as the product of two values that fill their containers.
#[derive(Clone, Copy)]
pub(crate) struct Product {
    pub sign: Signedness,
    pub a: Expr,
    pub b: Expr,
}

impl Narrower<'_> {
    /// `expr` as one narrow operation, if only its low `wanted` bits are used.
    pub(super) fn idiom(&mut self, expr: Expr, wanted: u32) -> Option<Narrowed> {
        self.graph.origin = self.graph[expr].origin;
        match self.graph.kind(expr) {
            Kind::Binary(Op::Ushr | Op::Sshr, ..) => {
                self.average(expr).or_else(|| self.high_product(expr, wanted))
            }
            Kind::Binary(Op::Isub, larger, b) => self.floored_difference(larger, b),
            Kind::Binary(..) => self.saturation(expr, wanted),
            Kind::Unary(Op::Iabs, difference) => self.absolute_difference(difference),
            Kind::Ternary(Op::Select, condition, a, b) => self.capped_sum(condition, a, b),
            _ => None,
        }
    }

    /// The width that holds both operands, if it is narrower than their type.
    fn narrower(&mut self, operands: [Expr; 2], read: Signedness) -> Option<Width> {
        Some(self.narrowest(&operands, read))
            .filter(|&(bits, _)| bits < self.graph.ty(operands[0]).bits())
    }

    fn apply(&mut self, op: Op, operands: [Expr; 2], bits: u32) -> Expr {
        let [a, b] = operands.map(|operand| self.low(operand, bits));
        self.graph.binary(op, a, b)
    }

    /// `(a + b + 1) >> 1`
    fn average(&mut self, expr: Expr) -> Option<Narrowed> {
        let (sum, 1) = self.graph.constant_operand(Op::Ushr, expr)? else { return None };
        let (x, y) = self.graph.as_binary(Op::Iadd, sum)?;
        let mut parts: SmallVec<[Expr; 4]> = [x, y]
            .into_iter()
            .flat_map(|part| match self.graph.as_binary(Op::Iadd, part) {
                Some((a, b)) => [Some(a), Some(b)],
                None => [Some(part), None],
            })
            .flatten()
            .collect();
        parts.remove(parts.iter().position(|&part| self.graph.as_const(part) == Some(1))?);
        let operands = parts[..].try_into().ok()?;
        let (bits, sign) = self.narrower(operands, Signedness::Unsigned)?;
        Some((self.apply(Op::AvgRound, operands, bits), sign))
    }

    /// `(a * b) >> n`, where `n` is at least the width of `a` and `b`.
    fn high_product(&mut self, expr: Expr, wanted: u32) -> Option<Narrowed> {
        let Kind::Binary(shift, product, amount) = self.graph.kind(expr) else { return None };
        let (operands, amount) =
            (self.graph.as_binary(Op::Imul, product)?.into(), self.graph.as_const(amount)?);
        let (bits, sign) = self.narrower(operands, Signedness::Signed)?;
        let rest = u32::try_from(amount).ok()?.checked_sub(bits).filter(|&rest| rest < bits)?;
        let (multiply, own_shift) = match sign {
            Signedness::Signed => (Op::Smulhi, Op::Sshr),
            Signedness::Unsigned => (Op::Umulhi, Op::Ushr),
        };
        let fill_is_unused = wanted + bits + rest <= self.graph.ty(expr).bits();
        (bits > 8 && (shift == own_shift || fill_is_unused)).then(|| {
            let high = self.apply(multiply, operands, bits);
            (self.graph.with_const(own_shift, high, rest.into()), sign)
        })
    }

    /// `abs(a - b)`
    fn absolute_difference(&mut self, difference: Expr) -> Option<Narrowed> {
        let operands = self.graph.as_binary(Op::Isub, difference)?.into();
        let (bits, sign) = self.narrower(operands, Signedness::Signed)?;
        let [larger, smaller] =
            [false, true].map(|min| self.apply(extremum(sign, min), operands, bits));
        Some((self.graph.sub(larger, smaller), Signedness::Unsigned))
    }

    /// `max(a, b) - b`
    fn floored_difference(&mut self, larger: Expr, b: Expr) -> Option<Narrowed> {
        let Kind::Binary(op, x, y) = self.graph.kind(larger) else { return None };
        let (read, false) = as_extremum(op)? else { return None };
        let a = if y == b { x } else { Some(y).filter(|_| x == b)? };
        let (bits, sign) = self.narrowest(&[a, b], read);
        (sign == Signedness::Unsigned).then(|| (self.apply(Op::UsubSat, [a, b], bits), sign))
    }

    /// `if a + b < a { -1 } else { a + b }`, unsigned.
    fn capped_sum(&mut self, condition: Expr, x: Expr, y: Expr) -> Option<Narrowed> {
        let order = self.graph.as_order(condition)?;
        let (order, cap, sum) = if order.strict { (order, x, y) } else { (order.negated(), y, x) };
        let (a, b) = self.graph.as_binary(Op::Iadd, sum)?;
        let wraps = order.sign == Signedness::Unsigned
            && order.less == sum
            && [a, b].contains(&order.greater);
        let bits = self.graph.ty(sum).bits();
        (wraps && self.graph.as_const(cap) == Some(-1))
            .then(|| (self.apply(Op::UaddSat, [a, b], bits), Signedness::Unsigned))
    }

    /// A signed value and the limits that `expr` clamps it to.
    fn as_clamp(&self, expr: Expr) -> (Expr, Interval) {
        let (mut value, mut limits) = (expr, Interval::new(i128::MIN, i128::MAX));
        while let Kind::Binary(op, inner, limit) = self.graph.kind(value)
            && let (Some((sign, is_min)), Some(limit)) =
                (as_extremum(op), self.graph.as_const(limit))
            && (sign == Signedness::Signed || (limit >= 0 && self.graph.is_non_negative(inner)))
            && (limits.low..=limits.high).contains(&limit.into())
        {
            *(if is_min { &mut limits.high } else { &mut limits.low }) = limit.into();
            value = inner;
        }
        (value, limits)
    }

    /// A clamp to the range of a narrower type.
    fn saturation(&mut self, expr: Expr, wanted: u32) -> Option<Narrowed> {
        let (value, limits) = self.as_clamp(expr);
        if value == expr {
            return None;
        }
        let bounds = self.graph.bounds(value, Signedness::Signed);
        let widths = widths(self.container, self.graph.ty(expr).bits() / 2);
        let (bits, sign) =
            widths.flat_map(|bits| SIGNS.map(|sign| (bits, sign))).find(|&(bits, sign)| {
                let all = Interval::of_width(bits, sign);
                (limits.low == all.low || bounds.low >= limits.low.max(all.low))
                    && (limits.high == all.high || bounds.high <= limits.high.min(all.high))
            })?;

        if let Kind::Binary(op @ (Op::Iadd | Op::Isub), a, b) = self.graph.kind(value)
            && self.least(value) <= bits
            && [a, b].iter().all(|&x| self.graph.bounds(x, Signedness::Signed).fits(bits, sign))
        {
            let op = match (op, sign) {
                (Op::Iadd, Signedness::Signed) => Op::SaddSat,
                (Op::Iadd, Signedness::Unsigned) => Op::UaddSat,
                (_, Signedness::Signed) => Op::SsubSat,
                (_, Signedness::Unsigned) => Op::UsubSat,
            };
            return Some((self.apply(op, [a, b], bits), sign));
        }
        let (from, read) = self.narrowest(&[value], Signedness::Signed);
        let op = match (read, sign) {
            _ if wanted > bits || from <= bits => return None,
            (Signedness::Signed, Signedness::Signed) => Op::SnarrowSat,
            (Signedness::Signed, Signedness::Unsigned) => Op::UnarrowSat,
            (Signedness::Unsigned, Signedness::Unsigned) => Op::UunarrowSat,
            (Signedness::Unsigned, Signedness::Signed) => return None,
        };
        let value = self.low(value, from);
        Some((self.graph.make(int_type(bits), Kind::Unary(op, value)), sign))
    }

    /// A term of a sum as a product of narrower values, one of which may be 1.
    pub(super) fn product(&mut self, term: Expr) -> Option<Product> {
        let (ty, bits) = (self.graph.ty(term), self.container);
        if bits >= ty.bits() || self.least(term) > bits {
            return None;
        }
        let (extension, inner) =
            self.graph.as_extension(term).map_or((None, term), |(s, x)| (Some(s), x));
        let factors = self.graph.as_binary(Op::Imul, inner).map(|(a, b)| ([a, b], extension));
        let one = self.graph.int(ty, 1);
        for (factors, extension) in factors.into_iter().chain([([term, one], None)]) {
            let signed = |factor| self.graph.bounds(factor, Signedness::Signed);
            let [a, b] = factors.map(signed);
            let product = self.graph.product_bounds(factors[0], factors[1], signed);
            let own_bits = self.graph.ty(factors[0]).bits();
            let is_exact =
                own_bits >= bits && extension.is_none_or(|sign| product.fits(own_bits, sign));
            let signs = [Signedness::Signed, Signedness::Unsigned];
            if is_exact
                && let Some(sign) = signs.into_iter().find(|&sign| a.hull(b).fits(bits, sign))
            {
                let [a, b] = factors.map(|factor| self.low(factor, bits));
                return Some(Product { sign, a, b });
            }
        }
        None
    }
}
