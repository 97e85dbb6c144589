//! The counter that ends a loop, and the values that it takes in each call.

use super::CALLS;
use crate::calls::Argument;
use crate::types::{Lane, Ty};
use crate::values::ones;
use crate::writer::{BOOL, Generator, Value, Writer, emit};
use cranelift_codegen::ir::condcodes::{CondCode, IntCC};

/// Around the lane counts of the targets, and their multiples.
pub const TRIPS: [&[i64]; 5] = [
    &[0, 0, 1, 2],
    &[3, 4, 5, 7, 8, 9],
    &[12, 15, 16, 17, 24, 25],
    &[31, 32, 33, 47, 48, 49],
    &[63, 64, 65, 70, 96, 129, 131, 259],
];

/// For the other calls, which try how the arrays may overlap.
const OVERLAPPING_TRIPS: &[i64] = &[4, 8, 9, 16, 17, 18, 19, 35, 41, 70];

/// A call that would iterate more often is dropped.
const MOST_ITERATIONS: usize = 600;

/// The call that may be much longer.
const LONG_CALL: usize = 10;

/// Where the loop tests its counter.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Test {
    Top,
    Bottom,
    /// At the bottom, and also before the loop.
    Guarded,
    /// At the bottom, on the value from before the step.
    BottomOld,
    /// Nowhere, because a search ends the loop first.
    Never,
}

pub struct Counter {
    pub ty: Ty,
    pub test: Test,
    /// The change from one copy of the body to the next.
    pub step: i64,
    /// How many copies of the body an iteration has.
    pub copies: i64,
    /// Whether the branch leaves when its condition holds.
    pub is_inverted: bool,
    is_swapped: bool,
    stays_while: IntCC,
    /// The first value and the limit in each call.
    bounds: Vec<[i64; 2]>,
    /// For each call, how many copies of the body the counter lets run.
    pub trips: [usize; CALLS],
}

/// The low bits of `value`, extended.
pub fn wrap(value: i64, bits: u32, is_signed: bool) -> i64 {
    if is_signed { value << (64 - bits) >> (64 - bits) } else { value & ones(bits) as i64 }
}

impl Counter {
    /// With `long_trips`, one call has about so many iterations.
    pub fn new(writer: &mut Writer, long_trips: Option<i64>) -> Self {
        use IntCC::*;
        let bits = writer.pick(&[64, 64, 64, 64, 32, 32, 32, 32, 16, 8]);
        let stride = writer.pick(&[1, 1, 1, 1, 1, 1, 2, 3, 4, 8]);
        let upward = [NotEqual, UnsignedLessThan, SignedLessThan];
        let inclusive = [UnsignedLessThanOrEqual, SignedLessThanOrEqual];
        let cc = writer.pick(&[&upward[..], &upward, &inclusive].concat());
        let goes_down = writer.sometimes(4);
        let copies = writer.pick(&[2, 2, 3, 4, 5]);
        let mut counter = Self {
            ty: Lane::Int(bits).scalar(),
            test: writer.pick(&[Test::Top, Test::Bottom, Test::Guarded, Test::BottomOld]),
            step: if goes_down { -stride } else { stride },
            copies: if writer.sometimes(6) { copies } else { 1 },
            is_inverted: writer.one_in(3),
            is_swapped: writer.one_in(4),
            stays_while: if goes_down { cc.swap_args() } else { cc },
            bounds: Vec::new(),
            trips: [0; CALLS],
        };
        let (anchor, fixed_trips) =
            (writer.below(3), writer.one_in(12).then(|| writer.below(TRIPS.len())));
        for call in 0..CALLS {
            let trips = TRIPS.get(call).copied().unwrap_or(OVERLAPPING_TRIPS);
            let long_trips = long_trips.filter(|_| call == LONG_CALL && fixed_trips.is_none());
            let most = MOST_ITERATIONS + long_trips.unwrap_or(0) as usize;
            let mut tries = (0..4).map(|_| {
                let trips = fixed_trips.map_or_else(|| writer.pick(trips), |row| TRIPS[row][2]);
                let bounds = counter.choose_bounds(writer, trips + long_trips.unwrap_or(0), anchor);
                (bounds, counter.follow(bounds, most))
            });
            let (bounds, trips) = tries.find(|(_, trips)| trips.is_some()).unwrap_or_default();
            writer.calls.0[call].is_dropped = trips.is_none();
            counter.bounds.push(bounds);
            counter.trips[call] = trips.unwrap_or(0);
        }
        counter
    }

    /// Bounds for about `trips` copies of the body. With `anchor` 0 and 1, the low end is fixed.
    fn choose_bounds(&self, writer: &mut Writer, trips: i64, anchor: usize) -> [i64; 2] {
        let stride = self.step.abs() * self.copies;
        let slack = match self.stays_while {
            IntCC::NotEqual => 0,
            _ => writer.below(stride as usize) as i64,
        };
        let length = (trips + self.copies - 1) / self.copies * stride - slack;
        // Where a signed or an unsigned counter wraps.
        let edge = writer.pick(&[0, 1i64 << (self.ty.bits() - 1)]);
        let low = match (anchor, writer.below(6)) {
            (0 | 1, _) => anchor as i64 * 8,
            (_, 0) => edge.wrapping_sub(length / 2),
            (_, 1) => edge.wrapping_sub(length + 1 + writer.pick(&[0, stride])),
            (_, 2) => edge.wrapping_add(writer.pick(&[0, stride])),
            _ => writer.below(50) as i64,
        };
        let high = low.wrapping_add(length);
        if self.step > 0 { [low, high] } else { [high, low] }
    }

    fn stays(&self, counter: i64, limit: i64) -> bool {
        use IntCC::*;
        let cc = self.stays_while;
        let number = |value| match (wrap(value, self.ty.bits(), cc != cc.unsigned()), cc.unsigned())
        {
            (value, unsigned) if unsigned == cc => i128::from(value as u64),
            (value, _) => i128::from(value),
        };
        let order = number(counter).cmp(&number(limit));
        match cc.unsigned() {
            UnsignedLessThan => order.is_lt(),
            UnsignedLessThanOrEqual => order.is_le(),
            UnsignedGreaterThan => order.is_gt(),
            UnsignedGreaterThanOrEqual => order.is_ge(),
            _ => order.is_ne(),
        }
    }

    /// How many copies of the body run, unless they are more than `most`.
    fn follow(&self, [mut counter, limit]: [i64; 2], most: usize) -> Option<usize> {
        let mut trips = 0;
        let mut goes_on =
            matches!(self.test, Test::Bottom | Test::BottomOld) || self.stays(counter, limit);
        while goes_on && trips <= most {
            let old = counter;
            trips += self.copies as usize;
            counter = counter.wrapping_add(self.step * self.copies);
            goes_on = self.stays(if self.test == Test::BottomOld { old } else { counter }, limit);
        }
        (!goes_on).then_some(trips)
    }

    /// What gives the counter in a call and a round.
    pub fn values(&self) -> impl Fn(usize, usize) -> i64 + use<> {
        let firsts: [i64; CALLS] = std::array::from_fn(|call| self.bounds[call][0]);
        let step = self.step;
        move |call, round| firsts[call].wrapping_add(round as i64 * step)
    }

    pub fn limit(&self, call: usize) -> i64 {
        self.bounds[call][1]
    }

    /// The first value and the limit. One that is the same in every call may be a constant.
    pub fn bounds(&self, writer: &mut Writer) -> (Value, Value) {
        let [first, limit] = [0, 1].map(|end| {
            let values: Vec<_> = self.bounds.iter().map(|bounds| bounds[end]).collect();
            if !writer.one_in(5) && values.iter().all(|&value| value == values[0]) {
                return writer.constant(self.ty, values[0]);
            }
            let arguments =
                values.iter().map(|&value| Argument::number(self.ty.lane, value as u64));
            writer.param(self.ty, arguments.collect())
        });
        (first, limit)
    }

    pub fn condition(&self, writer: &mut Writer, counter: Value, limit: Value) -> Value {
        let cc = if self.is_inverted { self.stays_while.complement() } else { self.stays_while };
        match self.is_swapped {
            true => emit!(writer, BOOL, "icmp {} {limit}, {counter}", cc.swap_args()),
            false => emit!(writer, BOOL, "icmp {cc} {counter}, {limit}"),
        }
    }

    pub fn advance(&self, writer: &mut Writer, counter: Value) -> Value {
        let change = self.step * self.copies;
        let (opcode, operand) =
            writer.pick(&[("iadd", change), ("iadd", change), ("isub", -change)]);
        writer.with_constant(opcode, counter, operand)
    }
}
