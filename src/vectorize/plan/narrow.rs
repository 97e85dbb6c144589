//! Computes each integer in the narrowest lanes that give the bits that matter.
//!
//! An operation may be narrowed because its result is small, or because only the low bits of it
//! are used. It is never made narrower than the plan's lane container, which would save nothing,
//! nor than the values that it starts from, which would cost a conversion for each of them.

use crate::ir::{Op, Signedness};
use crate::vectorize::graph::{Expr, Graph, Interval, Kind, Order, as_extremum, extremum, is_int};
use cranelift_codegen::ir::Type;
use cranelift_codegen::ir::condcodes::IntCC;
use rustc_hash::FxHashMap;

pub(super) const SIGNS: [Signedness; 2] = [Signedness::Unsigned, Signedness::Signed];

/// A width, and how its values are extended.
pub(super) type Width = (u32, Signedness);

/// A value that stands for a wider one. It is extended with this sign where more bits are needed.
pub(super) type Narrowed = (Expr, Signedness);

pub(super) struct Narrower<'a> {
    pub graph: &'a mut Graph,
    /// The width of a lane's container.
    pub container: u32,
    done: FxHashMap<(Expr, u32), Expr>,
    sources: FxHashMap<Expr, u32>,
}

pub(super) fn int_type(bits: u32) -> Type {
    Type::int(bits as u16).expect("a lane is 8, 16, 32 or 64 bits wide")
}

/// The lane widths from `least` to `most`.
pub(super) fn widths(least: u32, most: u32) -> impl Iterator<Item = u32> {
    [8, 16, 32, 64].into_iter().filter(move |bits| (least..=most).contains(bits))
}

impl<'a> Narrower<'a> {
    pub fn new(graph: &'a mut Graph, container: u32) -> Self {
        Self { graph, container, done: FxHashMap::default(), sources: FxHashMap::default() }
    }

    /// An expression with the same value. Loads and carried values stay as they are.
    pub fn whole(&mut self, expr: Expr) -> Expr {
        self.low(expr, self.graph.ty(expr).bits())
    }

    /// The low `bits` bits of an integer, or the whole of any other value.
    pub fn low(&mut self, expr: Expr, bits: u32) -> Expr {
        if let Some(&done) = self.done.get(&(expr, bits)) {
            return done;
        }
        let result = if is_int(self.graph.ty(expr)) {
            let (value, sign) = self.integer(expr, bits);
            self.graph.resize(int_type(bits), sign, value)
        } else if let Kind::Icmp(cc, a, b) = self.graph.kind(expr)
            && self.graph.varies(expr)
        {
            self.comparison(cc, a, b)
        } else {
            self.same_width(expr)
        };
        self.done.insert((expr, bits), result);
        result
    }

    fn same_width(&mut self, expr: Expr) -> Expr {
        let info = self.graph[expr];
        if self.graph.is_affine(expr) || matches!(info.kind, Kind::Load(_) | Kind::Cycle(_)) {
            return expr;
        }
        let kind = info.kind.map(|operand| self.whole(operand));
        self.graph.origin = info.origin;
        if kind == info.kind { expr } else { self.graph.make(info.ty, kind) }
    }

    /// The width of the widest value that an integer is computed from.
    fn source(&mut self, expr: Expr) -> u32 {
        if self.graph.is_affine(expr) {
            return 0;
        }
        if let Some(&known) = self.sources.get(&expr) {
            return known;
        }
        let bits = self.graph.ty(expr).bits();
        let source = match self.graph.kind(expr) {
            Kind::Cycle(_) => 0,
            Kind::Unary(_, a) if is_int(self.graph.ty(a)) => self.source(a),
            Kind::Binary(_, a, b) | Kind::Ternary(Op::Select, _, a, b) => {
                self.source(a).max(self.source(b))
            }
            _ => bits,
        };
        self.sources.insert(expr, source.min(bits));
        source.min(bits)
    }

    /// The least width that an integer may be computed in.
    pub fn least(&mut self, expr: Expr) -> u32 {
        self.source(expr).max(self.container).min(self.graph.ty(expr).bits())
    }

    /// The narrowest width that holds `values`, which are read with the sign `read`.
    pub fn narrowest(&mut self, values: &[Expr], read: Signedness) -> Width {
        let bits = self.graph.ty(values[0]).bits();
        let least = values.iter().map(|&value| self.least(value)).max().unwrap_or(bits);
        let bounds = values.iter().map(|&value| self.graph.bounds(value, read));
        let bounds = bounds.reduce(Interval::hull).expect("there is a value");
        let choices =
            widths(least, bits).flat_map(|bits| [(bits, read), (bits, Signedness::Unsigned)]);
        choices.into_iter().find(|&(bits, sign)| bounds.fits(bits, sign)).unwrap_or((bits, read))
    }

    fn comparison(&mut self, cc: IntCC, a: Expr, b: Expr) -> Expr {
        let (cc, a, b, bits) = match Order::new(cc, a, b) {
            Some(order) => {
                let (bits, sign) = self.narrowest(&[a, b], order.sign);
                (Order { sign, ..order }.cc(), order.less, order.greater, bits)
            }
            None => (cc, a, b, self.narrowest(&[a, b], Signedness::Signed).0),
        };
        let (a, b) = (self.low(a, bits), self.low(b, bits));
        self.graph.icmp(cc, a, b)
    }

    /// An integer of which only the low `wanted` bits are used.
    fn integer(&mut self, expr: Expr, wanted: u32) -> Narrowed {
        let bits = self.graph.ty(expr).bits();
        if self.graph.is_affine(expr) {
            return (expr, Signedness::Unsigned);
        }
        if let Some((sign, inner)) = self.graph.as_extension(expr) {
            return (self.low(inner, wanted.min(self.graph.ty(inner).bits())), sign);
        }
        // The bits that an idiom keeps may all be invariant, and scalar code has no such operation.
        if let Some(idiom) = self.idiom(expr, wanted).filter(|idiom| self.graph.varies(idiom.0)) {
            return idiom;
        }

        // Operations whose low bits depend only on the low bits of their operands.
        let (exact, sign) = self.narrowest(&[expr], Signedness::Signed);
        let work = wanted.min(exact).max(self.least(expr));
        let kind = match self.graph.kind(expr) {
            Kind::Unary(Op::Ireduce, a) => return (self.low(a, wanted), sign),
            Kind::Ternary(Op::Select, condition, a, b) => Kind::Ternary(
                Op::Select,
                self.whole(condition),
                self.low(a, work),
                self.low(b, work),
            ),
            kind @ (Kind::Unary(Op::Ineg | Op::Bnot, _)
            | Kind::Binary(
                Op::Iadd | Op::Isub | Op::Imul | Op::Band | Op::Bor | Op::Bxor,
                ..,
            )) => kind.map(|operand| self.low(operand, work)),
            kind @ Kind::Binary(Op::Ishl, _, amount) if self.is_below(amount, work) => {
                kind.map(|operand| self.low(operand, work))
            }
            _ => return self.by_value(expr, wanted, bits),
        };
        self.graph.origin = self.graph[expr].origin;
        (self.graph.make(int_type(work), kind), sign)
    }

    fn is_below(&self, amount: Expr, bits: u32) -> bool {
        self.graph.bounds(amount, Signedness::Unsigned).high < bits.into()
    }

    /// An operation that needs the whole of its operands, unless it is a right shift.
    fn by_value(&mut self, expr: Expr, wanted: u32, bits: u32) -> Narrowed {
        use Signedness::{Signed, Unsigned};
        let kind = self.graph.kind(expr);
        let narrowed = match kind {
            Kind::Binary(op @ (Op::Ushr | Op::Sshr), a, amount) => {
                let (exact, sign) =
                    self.narrowest(&[a], if op == Op::Sshr { Signed } else { Unsigned });
                let most = self.graph.bounds(amount, Unsigned).high.min(bits.into()) as u32;
                let needed = exact.min(wanted + most).max(most + 1);
                let work = widths(needed.max(self.least(expr)), bits).next().unwrap_or(bits);
                let op = if work == bits {
                    op
                } else if sign == Signed {
                    Op::Sshr
                } else {
                    Op::Ushr
                };
                Some((op, work, sign))
            }
            Kind::Binary(op @ (Op::Udiv | Op::Urem), a, b) => {
                Some((op, self.narrowest(&[a, b], Unsigned).0, Unsigned))
            }
            // Only dividing by -1 can overflow the narrower lanes.
            Kind::Binary(op @ (Op::Sdiv | Op::Srem), a, b) if self.graph.is_non_negative(b) => {
                let (work, sign) = self.narrowest(&[a, b], Signed);
                (sign == Signed).then_some((op, work, sign))
            }
            Kind::Binary(op, a, b) => as_extremum(op).map(|(read, is_min)| {
                let (work, sign) = self.narrowest(&[a, b], read);
                (extremum(sign, is_min), work, sign)
            }),
            Kind::Unary(Op::Iabs, a) => match self.narrowest(&[a], Signed) {
                (work, Signed) => Some((Op::Iabs, work, Unsigned)),
                _ => return (self.low(a, wanted), Unsigned),
            },
            Kind::Unary(Op::Popcnt, a) => {
                Some((Op::Popcnt, self.narrowest(&[a], Unsigned).0, Unsigned))
            }
            _ => None,
        };
        let Some((op, work, sign)) = narrowed else { return (self.same_width(expr), Unsigned) };
        let kind = match kind.map(|operand| self.low(operand, work)) {
            Kind::Binary(_, a, b) => Kind::Binary(op, a, b),
            unary => unary,
        };
        self.graph.origin = self.graph[expr].origin;
        (self.graph.make(int_type(work), kind), sign)
    }
}
