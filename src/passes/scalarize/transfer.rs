//! The unmasked accesses that stand for a masked one: of one lane, or of all lanes at once.

use super::emit::{Emit, Fields};
use crate::ir::{Access, Addresses, Def, Node, Op, Passthru, Scale, Signedness, VectorType};
use crate::passes::flags;
use cranelift_codegen::cursor::FuncCursor;
use cranelift_codegen::ir::types::I64;
use cranelift_codegen::ir::{InstBuilder, Type, Value};
use smallvec::smallvec;

/// Any masked access: records of one or more fields, moved between vectors and memory.
pub(super) struct Transfer {
    pub ty: Type,
    pub mask: Value,
    pub location: Location,
    access: Access,
    direction: Direction,
}

#[derive(Clone, Copy)]
pub(super) enum Location {
    Contiguous(Value),
    Scattered(Addresses),
}

enum Direction {
    Load { fields: usize, passthru: Passthru },
    Store(Fields),
}

impl Transfer {
    pub fn of(def: Def) -> Option<Self> {
        use Location::{Contiguous, Scattered};
        let load = |fields, passthru| Direction::Load { fields, passthru };
        let (location, mask, direction) = match def.node {
            Node::MaskedLoad { address, mask, passthru, .. } => {
                (Contiguous(address), mask, load(1, passthru))
            }
            Node::Gather { addresses, mask, passthru, .. } => {
                (Scattered(addresses), mask, load(1, passthru))
            }
            Node::LoadGroup { count, address, mask, .. } => {
                (Contiguous(address), mask, load(count as usize, Passthru::Zero))
            }
            Node::MaskedStore { value, address, mask, .. } => {
                (Contiguous(address), mask, Direction::Store(smallvec![value]))
            }
            Node::Scatter { value, addresses, mask, .. } => {
                (Scattered(addresses), mask, Direction::Store(smallvec![value]))
            }
            Node::StoreGroup { values, address, mask, .. } => {
                (Contiguous(address), mask, Direction::Store(Fields::from_slice(&values)))
            }
            _ => return None,
        };
        // Even a constant mask may be one that a branch has just tested.
        let access = flags::guarded(def.node.access()?);
        Some(Self { ty: def.ty, access, mask, location, direction })
    }

    /// The results if no lane is on. A store has none.
    pub fn no_lanes(&self, cursor: &mut FuncCursor) -> Fields {
        let Direction::Load { fields, passthru } = self.direction else { return Fields::new() };
        let inactive = passthru.value().unwrap_or_else(|| {
            let a = cursor.constant(self.ty.lane_type(), 0);
            Def::new(self.ty, Node::Unary { op: Op::Splat, a }).value(cursor.ins())
        });
        smallvec![inactive; fields]
    }

    /// Accesses one lane's record, and gives `results` with what it loaded.
    pub fn one_lane(&self, cursor: &mut FuncCursor, lane: u32, mut results: Fields) -> Fields {
        let (access, ty, size) = (self.access, self.ty.lane_type(), self.access.memory.bytes());
        let index = cursor.constant(I64, lane.into());
        let (address, first) = match self.location {
            Location::Contiguous(address) => (address, lane * self.fields() as u32),
            Location::Scattered(addresses) => (lane_address(cursor, addresses, size, index), 0),
        };
        let offsets = (first..).map(|element| (element * size) as i32);
        if let Direction::Store(fields) = &self.direction {
            for (&field, offset) in fields.iter().zip(offsets) {
                let value = cursor.binary(Op::ExtractLane, field, index);
                Def::new(ty, Node::Store { access, value, address, offset }).build(cursor.ins());
            }
        } else {
            for (field, offset) in results.iter_mut().zip(offsets) {
                let b = Def::new(ty, Node::Load { access, address, offset }).value(cursor.ins());
                *field = cursor.emit(Node::Ternary { op: Op::InsertLane, a: *field, b, c: index });
            }
        }
        results
    }

    /// Accesses every record of the array at `address`, with whole vectors.
    pub fn all_lanes(&self, cursor: &mut FuncCursor, address: Value) -> Fields {
        let (access, ty) = (flags::unaligned(self.access), self.ty);
        let offsets = (0..self.fields() as u32).map(|k| k * ty.lanes() * access.memory.bytes());
        let offsets = offsets.map(|offset| offset as i32);
        if let Direction::Store(fields) = &self.direction {
            for (value, offset) in to_records(cursor, ty, fields).into_iter().zip(offsets) {
                Def::new(ty, Node::Store { access, value, address, offset }).build(cursor.ins());
            }
            Fields::new()
        } else {
            let load = |offset| Def::new(ty, Node::Load { access, address, offset });
            let records: Fields = offsets.map(|offset| load(offset).value(cursor.ins())).collect();
            to_fields(cursor, ty, &records)
        }
    }

    fn fields(&self) -> usize {
        match &self.direction {
            Direction::Load { fields, .. } => *fields,
            Direction::Store(fields) => fields.len(),
        }
    }
}

fn lane_address(cursor: &mut FuncCursor, addresses: Addresses, size: u32, lane: Value) -> Value {
    match addresses {
        Addresses::Vector { pointers } => cursor.binary(Op::ExtractLane, pointers, lane),
        Addresses::Indexed { base, index, sign, scale } => {
            let mut offset = cursor.binary(Op::ExtractLane, index, lane);
            if cursor.func.dfg.value_type(offset) != I64 {
                offset = match sign {
                    Signedness::Signed => cursor.ins().sextend(I64, offset),
                    Signedness::Unsigned => cursor.ins().uextend(I64, offset),
                };
            }
            if scale == Scale::Elements && size > 1 {
                offset = cursor.with_constant(Op::Ishl, offset, size.ilog2().into());
            }
            cursor.binary(Op::Iadd, offset, base)
        }
    }
}

const INTERLEAVE: [Op; 2] = [Op::InterleaveLow, Op::InterleaveHigh];
const DEINTERLEAVE: [Op; 2] = [Op::DeinterleaveEven, Op::DeinterleaveOdd];

fn both(cursor: &mut FuncCursor, ops: [Op; 2], a: Value, b: Value) -> [Value; 2] {
    ops.map(|op| cursor.binary(op, a, b))
}

/// The second half of `a`, then the first half of `b`.
fn straddle(cursor: &mut FuncCursor, ty: Type, a: Value, b: Value) -> Value {
    cursor.emit(Node::Splice { a, b, offset: (ty.lanes() / 2).into() })
}

/// Sorts vectors of consecutive records into one vector for each field.
fn to_fields(cursor: &mut FuncCursor, ty: Type, records: &[Value]) -> Fields {
    match *records {
        [a, b] => Fields::from_slice(&both(cursor, DEINTERLEAVE, a, b)),
        // Interleaving the halves of `3n` elements doubles each position, modulo `3n - 1`.
        // After `log2 n` rounds, position `3i + k` has become `3ni + nk`, which is `i + nk`.
        [mut a, mut b, mut c] => {
            for _ in 0..ty.lanes().ilog2() {
                let (middle, end) = (straddle(cursor, ty, b, c), straddle(cursor, ty, c, c));
                c = cursor.binary(Op::InterleaveLow, b, end);
                [a, b] = both(cursor, INTERLEAVE, a, middle);
            }
            smallvec![a, b, c]
        }
        [a, b, c, d] => {
            let [even_low, odd_low] = both(cursor, DEINTERLEAVE, a, b);
            let [even_high, odd_high] = both(cursor, DEINTERLEAVE, c, d);
            let [first, third] = both(cursor, DEINTERLEAVE, even_low, even_high);
            let [second, fourth] = both(cursor, DEINTERLEAVE, odd_low, odd_high);
            smallvec![first, second, third, fourth]
        }
        _ => Fields::from_slice(records),
    }
}

/// Undoes [`to_fields`], step by step.
fn to_records(cursor: &mut FuncCursor, ty: Type, fields: &[Value]) -> Fields {
    match *fields {
        [a, b] => Fields::from_slice(&both(cursor, INTERLEAVE, a, b)),
        [mut a, mut b, mut c] => {
            for _ in 0..ty.lanes().ilog2() {
                let [even, odd] = both(cursor, DEINTERLEAVE, a, b);
                let [last_even, last_odd] = both(cursor, DEINTERLEAVE, c, c);
                a = even;
                b = straddle(cursor, ty, last_even, odd);
                c = straddle(cursor, ty, odd, last_odd);
            }
            smallvec![a, b, c]
        }
        [first, second, third, fourth] => {
            let [even_low, even_high] = both(cursor, INTERLEAVE, first, third);
            let [odd_low, odd_high] = both(cursor, INTERLEAVE, second, fourth);
            let [a, b] = both(cursor, INTERLEAVE, even_low, odd_low);
            let [c, d] = both(cursor, INTERLEAVE, even_high, odd_high);
            smallvec![a, b, c, d]
        }
        _ => Fields::from_slice(fields),
    }
}
