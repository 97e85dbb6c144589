//! Makes conditions and selections in their simplest form.

use super::arithmetic::{as_extremum, extremum};
use super::{BOOL, Expr, Graph, Kind, is_int};
use crate::ir::{Op, Signedness};
use cranelift_codegen::ir::Type;
use cranelift_codegen::ir::condcodes::{CondCode, FloatCC, IntCC};
use smallvec::SmallVec;

/// An ordering of two integers: `less < greater`, or `less <= greater` if it is not strict.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct Order {
    pub less: Expr,
    pub greater: Expr,
    pub sign: Signedness,
    pub strict: bool,
}

impl Order {
    pub fn new(cc: IntCC, a: Expr, b: Expr) -> Option<Self> {
        let sign = if cc.unsigned() == cc { Signedness::Unsigned } else { Signedness::Signed };
        let (less, greater, strict) = match cc.unsigned() {
            IntCC::UnsignedLessThan => (a, b, true),
            IntCC::UnsignedLessThanOrEqual => (a, b, false),
            IntCC::UnsignedGreaterThan => (b, a, true),
            IntCC::UnsignedGreaterThanOrEqual => (b, a, false),
            _ => return None,
        };
        Some(Self { less, greater, sign, strict })
    }

    /// The ordering that holds when this one does not.
    pub fn negated(self) -> Self {
        Self { less: self.greater, greater: self.less, strict: !self.strict, ..self }
    }

    pub fn cc(self) -> IntCC {
        let cc = if self.strict { IntCC::SignedLessThan } else { IntCC::SignedLessThanOrEqual };
        if self.sign == Signedness::Signed { cc } else { cc.unsigned() }
    }
}

impl Graph {
    pub fn bool(&mut self, value: bool) -> Expr {
        self.intern(BOOL, Kind::Const(value.into()))
    }

    pub fn is_true(&self, condition: Expr) -> bool {
        self.kind(condition) == Kind::Const(1)
    }

    pub fn is_false(&self, condition: Expr) -> bool {
        self.kind(condition) == Kind::Const(0)
    }

    /// The integer that is 1 where `condition` holds and 0 elsewhere.
    pub fn flag(&mut self, ty: Type, condition: Expr) -> Expr {
        let (one, zero) = (self.int(ty, 1), self.int(ty, 0));
        self.select(condition, one, zero)
    }

    /// The inverse of [`Self::flag`].
    pub(super) fn as_flag(&mut self, expr: Expr) -> Option<Expr> {
        let is_choice = self.as_const(expr).is_some() || self.as_choices(expr).is_some();
        (is_choice && self.fits(expr, 1, Signedness::Unsigned)).then(|| self.is_non_zero(expr))
    }

    pub fn is_non_zero(&mut self, value: Expr) -> Expr {
        self.compare(IntCC::NotEqual, value, 0)
    }

    pub fn as_select(&self, expr: Expr) -> Option<(Expr, Expr, Expr)> {
        match self.kind(expr) {
            Kind::Ternary(Op::Select, condition, a, b) => Some((condition, a, b)),
            _ => None,
        }
    }

    fn as_choices(&self, expr: Expr) -> Option<(Expr, Expr, Expr)> {
        self.as_select(expr).filter(|&(_, a, b)| self.as_const(a).and(self.as_const(b)).is_some())
    }

    /// Applies `f` to both arms of a selection between constants.
    pub(super) fn on_choices(
        &mut self,
        expr: Expr,
        mut f: impl FnMut(&mut Self, Expr) -> Expr,
    ) -> Option<Expr> {
        let (condition, a, b) = self.as_choices(expr)?;
        let (a, b) = (f(self, a), f(self, b));
        Some(self.select(condition, a, b))
    }

    pub fn as_order(&self, condition: Expr) -> Option<Order> {
        match self.kind(condition) {
            Kind::Icmp(cc, a, b) => Order::new(cc, a, b),
            _ => None,
        }
    }

    pub fn not(&mut self, condition: Expr) -> Expr {
        match self.kind(condition) {
            Kind::Const(bits) => self.bool(bits == 0),
            Kind::Unary(Op::Bnot, inner) => inner,
            Kind::Icmp(cc, a, b) => self.intern(BOOL, Kind::Icmp(cc.complement(), a, b)),
            _ => self.intern(BOOL, Kind::Unary(Op::Bnot, condition)),
        }
    }

    pub fn and(&mut self, a: Expr, b: Expr) -> Expr {
        self.connective(Op::Band, a, b)
    }

    pub fn or(&mut self, a: Expr, b: Expr) -> Expr {
        self.connective(Op::Bor, a, b)
    }

    pub(super) fn are_opposite(&self, a: Expr, b: Expr) -> bool {
        match (self.kind(a), self.kind(b)) {
            (Kind::Unary(Op::Bnot, inner), _) => inner == b,
            (_, Kind::Unary(Op::Bnot, inner)) => inner == a,
            (Kind::Icmp(cc, x, y), other) => other == Kind::Icmp(cc.complement(), x, y),
            _ => false,
        }
    }

    /// Conditions that all hold just when `condition` does. A long list is left partly unsplit.
    pub fn conjuncts(&self, condition: Expr) -> SmallVec<[Expr; 4]> {
        const MOST: usize = 16;
        let mut parts = SmallVec::from_slice(&[condition]);
        let mut next = 0;
        while next < parts.len() && parts.len() < MOST {
            match self.as_binary(Op::Band, parts[next]) {
                Some((a, b)) => {
                    parts[next] = a;
                    parts.push(b);
                }
                None => next += 1,
            }
        }
        parts.retain(|part| !self.is_true(*part));
        parts
    }

    /// Whether `b` is known to hold wherever `a` does.
    pub fn implies(&self, a: Expr, b: Expr) -> bool {
        let known = self.conjuncts(a);
        self.conjuncts(b).iter().all(|part| known.contains(part))
    }

    /// Whether `a` and `b` are known never to hold together.
    pub fn excludes(&self, a: Expr, b: Expr) -> bool {
        let others = self.conjuncts(b);
        self.conjuncts(a).iter().any(|&x| others.iter().any(|&y| self.are_opposite(x, y)))
    }

    pub(super) fn connective(&mut self, op: Op, a: Expr, b: Expr) -> Expr {
        let is_const = |expr| matches!(self.kind(expr), Kind::Const(_));
        let (a, b) = if (is_const(a), a) > (is_const(b), b) { (b, a) } else { (a, b) };
        match (op, self.kind(b)) {
            (Op::Band, Kind::Const(1)) | (Op::Bor | Op::Bxor, Kind::Const(0)) => return a,
            (Op::Bxor, Kind::Const(_)) => return self.not(a),
            (_, Kind::Const(_)) => return b,
            (Op::Band | Op::Bor, _) if a == b => return a,
            _ if self.are_opposite(a, b) => return self.bool(op != Op::Band),
            _ => {}
        }
        // (p & c) | (p & !c) = p
        if op == Op::Bor
            && let (Some((w, x)), Some((y, z))) =
                (self.as_binary(Op::Band, a), self.as_binary(Op::Band, b))
        {
            for (p, c, q, d) in [(w, x, y, z), (w, x, z, y), (x, w, y, z), (x, w, z, y)] {
                if p == q && self.are_opposite(c, d) {
                    return p;
                }
            }
        }
        self.intern(BOOL, Kind::Binary(op, a, b))
    }

    /// Compares with a constant.
    pub fn compare(&mut self, cc: IntCC, a: Expr, constant: i64) -> Expr {
        let constant = self.int(self.ty(a), constant);
        self.icmp(cc, a, constant)
    }

    pub fn icmp(&mut self, cc: IntCC, a: Expr, b: Expr) -> Expr {
        if self.rank(a) > self.rank(b) {
            return self.icmp(cc.swap_args(), b, a);
        }
        if let Some(known) = self.decide(cc, a, b) {
            return self.bool(known);
        }
        if self.as_const(b).is_some()
            && let Some(choice) = self.on_choices(a, |graph, arm| graph.icmp(cc, arm, b))
        {
            return choice;
        }
        match (cc, self.as_const(b)) {
            (IntCC::UnsignedGreaterThanOrEqual, Some(1))
            | (IntCC::UnsignedGreaterThan, Some(0)) => self.is_non_zero(a),
            (IntCC::UnsignedLessThan, Some(1)) => self.compare(IntCC::Equal, a, 0),
            _ => self.intern(BOOL, Kind::Icmp(cc, a, b)),
        }
    }

    /// A comparison that holds of NaNs becomes the negation of one that does not.
    pub(super) fn fcmp(&mut self, cc: FloatCC, a: Expr, b: Expr) -> Expr {
        use FloatCC::*;
        let is_negation = matches!(
            cc,
            UnorderedOrLessThan
                | UnorderedOrLessThanOrEqual
                | UnorderedOrGreaterThan
                | UnorderedOrGreaterThanOrEqual
        );
        let compared =
            self.intern(BOOL, Kind::Fcmp(if is_negation { cc.complement() } else { cc }, a, b));
        if is_negation { self.not(compared) } else { compared }
    }

    /// The result of a comparison that the operands' bounds settle.
    fn decide(&self, cc: IntCC, a: Expr, b: Expr) -> Option<bool> {
        let holds = |order: Order| {
            let less = self.bounds(order.less, order.sign).high;
            let greater = self.bounds(order.greater, order.sign).low;
            less < greater || (!order.strict && (less == greater || a == b))
        };
        if let Some(order) = Order::new(cc, a, b) {
            return holds(order).then_some(true).or(holds(order.negated()).then_some(false));
        }
        let differ = [Signedness::Signed, Signedness::Unsigned].into_iter().any(|sign| {
            [(a, b), (b, a)]
                .into_iter()
                .any(|(less, greater)| holds(Order { less, greater, sign, strict: true }))
        });
        (differ || a == b).then_some(differ == (cc == IntCC::NotEqual))
    }

    pub fn select(&mut self, condition: Expr, a: Expr, b: Expr) -> Expr {
        let ty = self.ty(a);
        match self.kind(condition) {
            _ if a == b => return a,
            Kind::Const(bits) => return if bits == 0 { b } else { a },
            Kind::Unary(Op::Bnot, inner) => return self.select(inner, b, a),
            _ => {}
        }
        if let Some((inner, other, _)) = self.as_select(b)
            && self.are_opposite(condition, inner)
        {
            return self.select(condition, a, other);
        }
        if let Some((inner, _, other)) = self.as_select(b).filter(|found| found.0 == condition) {
            return self.select(inner, a, other);
        }
        if ty == BOOL {
            let otherwise = self.not(condition);
            let taken = if self.is_true(b) { a } else { self.and(condition, a) };
            let other = if self.is_true(a) { b } else { self.and(otherwise, b) };
            return self.or(taken, other);
        }
        if is_int(ty) {
            if (self.as_const(a).is_none() || self.as_const(b).is_none())
                && let (Some(x), Some(y)) = (self.as_flag(a), self.as_flag(b))
            {
                let either = self.select(condition, x, y);
                return self.flag(ty, either);
            }
            let orders = self.as_order(condition).map(|o| [(o, a, b), (o.negated(), b, a)]);
            for (order, a, b) in orders.into_iter().flatten() {
                let found =
                    self.as_min_or_max(order, a, b).or_else(|| self.as_distance(order, a, b));
                if let Some(found) = found {
                    return found;
                }
            }
        }
        self.intern(ty, Kind::Ternary(Op::Select, condition, a, b))
    }

    /// `if order { a } else { b }` as a magnitude, or as a difference that stops at zero.
    fn as_distance(&mut self, order: Order, a: Expr, b: Expr) -> Option<Expr> {
        let Order { less, greater, sign, strict } = order;
        let ty = self.ty(a);
        let is_negative = matches!(
            (self.as_const(greater), strict),
            (Some(0), _) | (Some(1), true) | (Some(-1), false)
        );
        let negates = self.kind(a) == Kind::Unary(Op::Ineg, b)
            || self
                .as_binary(Op::Isub, a)
                .is_some_and(|(x, y)| self.as_const(x) == Some(0) && y == b);
        if sign == Signedness::Signed && is_negative && less == b && negates {
            return Some(self.unary(Op::Iabs, ty, b));
        }
        if self.as_binary(Op::Isub, a) != Some((greater, less)) {
            return None;
        }
        if self.as_const(b) == Some(0) {
            let larger = self.binary(extremum(sign, false), greater, less);
            return Some(self.sub(larger, less));
        }
        let is_small = |x| self.fits(x, ty.bits() - 1, sign);
        (self.as_binary(Op::Isub, b) == Some((less, greater))
            && is_small(less)
            && is_small(greater))
        .then(|| self.unary(Op::Iabs, ty, a))
    }

    /// `if order { a } else { b }` as a minimum, a maximum or a clamp.
    fn as_min_or_max(&mut self, order: Order, a: Expr, b: Expr) -> Option<Expr> {
        let Order { less, greater, sign, strict } = order;
        if (a, b) == (less, greater) || (a, b) == (greater, less) {
            return Some(self.binary(extremum(sign, a == less), a, b));
        }
        // Extending both sides alike keeps their order.
        if let (Some((extension, x)), Some((other, y))) =
            (self.as_extension(less), self.as_extension(greater))
            && extension == other
            && [(x, y), (y, x)].contains(&(a, b))
        {
            let sign = if extension == Signedness::Signed { sign } else { extension };
            return Some(self.binary(extremum(sign, a == x), a, b));
        }

        // What is left is `if x > k { limit } else { x }`, where `k` may be one off the limit.
        self.as_const(a).filter(|_| self.ty(a) == self.ty(less))?;
        let is_min = self.as_const(less).is_some();
        let (x, k) = if is_min { (greater, less) } else { (less, greater) };
        self.as_const(k)?;
        let value = |expr| self.bounds(expr, sign).low;
        let beyond = if is_min { value(a) - value(k) } else { value(k) - value(a) };
        if beyond != 0 && beyond != if strict { 1 } else { -1 } {
            return None;
        }
        // `x` may have been limited on its other side already.
        let is_clamped = |op, other| {
            let apart = if is_min { value(other) <= value(a) } else { value(a) <= value(other) };
            as_extremum(op) == Some((sign, !is_min)) && self.as_const(other).is_some() && apart
        };
        let matches = b == x
            || matches!(self.kind(b), Kind::Binary(op, y, other) if y == x && is_clamped(op, other));
        matches.then(|| self.binary(extremum(sign, is_min), b, a))
    }
}
