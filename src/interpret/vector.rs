//! Our operations, each written as the opcode table defines it.

use super::integer::{self, clamp_signed, clamp_unsigned, ones, signed_max};
use super::stock::{apply, lanewise};
use super::{Arg, Datum, State, Step, float, math};
use crate::ir::{Access, Addresses, Def, Extension, Node, Op, Scale, Signedness};
use cranelift_codegen::ir::{Opcode, Type, Value};

/// Executes `def`, and gives its results. `arg` looks up an operand.
pub(super) fn execute<'a>(
    state: &mut State,
    def: Def,
    arg: impl Fn(Value) -> Arg<'a>,
) -> Step<Vec<Datum>> {
    let (ty, count) = (def.ty, state.lane_count(def.ty));
    if let Some(access) = def.node.access() {
        return transfer(state, def, access, arg);
    }
    let result = match def.node {
        Node::MaskConst { bits } => each(ty, count, |i| (bits >> i).into()),
        Node::IntCompare { cc, a, b } => {
            let (a, b) = (arg(a), arg(b));
            each(ty, count, |i| integer::compare(cc, a.ty.lane_bits(), a.lane(i), b.lane(i)).into())
        }
        Node::FloatCompare { cc, a, b } => {
            let (a, b) = (arg(a), arg(b));
            each(ty, count, |i| float::compare(cc, a.ty.lane_type(), a.lane(i), b.lane(i)).into())
        }
        Node::Splice { a, b, offset } => {
            let first = offset.rem_euclid(count as i64) as usize;
            Datum::new(ty, arg(a).lanes().chain(arg(b).lanes()).skip(first).take(count))
        }
        Node::Shuffle { a, b, picks } => {
            let (a, b, picks) = (arg(a), arg(b), picks.as_slice());
            let n = picks.len();
            each(ty, count, |i| match usize::from(picks[i % n]) {
                pick if pick < n => a.lane(i / n * n + pick),
                pick => b.lane(i / n * n + pick - n),
            })
        }
        Node::Lookup { indices, tables } => {
            let bytes: Vec<_> = tables.iter().flat_map(|&table| arg(table).lanes()).collect();
            let entry = |index| bytes.get(usize::try_from(index).ok()?).copied();
            Datum::new(ty, arg(indices).lanes().map(|index| entry(index).unwrap_or(0)))
        }
        node => {
            let op = node.op().expect("every vector operation has a row");
            let args: Vec<_> = node.operands().into_iter().map(arg).collect();
            plain(state.vscale, op, ty, count, &args)?
        }
    };
    Ok(vec![result])
}

fn each(ty: Type, count: usize, lane: impl FnMut(usize) -> u128) -> Datum {
    Datum::new(ty, (0..count).map(lane))
}

/// An operation with nothing but operands. Its result has `count` lanes.
fn plain(vscale: u32, op: Op, ty: Type, count: usize, args: &[Arg]) -> Step<Datum> {
    let width = ty.lane_bits();
    let scalar = |bits: u128| Datum::new(ty, [bits]);
    let each = |lane: &dyn Fn(usize) -> u128| each(ty, count, lane);
    let joined = |i: usize| if i < count { args[0].lane(i) } else { args[1].lane(i - count) };
    let alternating = |i: usize| args[i % 2].lane(i / 2);

    if op.is_math() {
        let inputs = |i| Vec::from_iter(args.iter().map(|arg| arg.lane(i)));
        let lanes = (0..count).map(|i| math::evaluate(op, ty.lane_type(), &inputs(i)));
        return Ok(Datum::new(ty, lanes.collect::<Step<Vec<_>>>()?));
    }
    Ok(match (op, args) {
        (Op::MaskTrue, []) => each(&|_| 1),
        (Op::MaskFalse, []) => each(&|_| 0),
        (Op::LaneMask, [index, limit]) => {
            each(&|i| (index.scalar() + (i as u128) < limit.scalar()).into())
        }
        (Op::MaskSelect, [mask, a, b]) => each(&|i| if mask.is_on(i) { a } else { b }.lane(i)),
        (Op::MaskAny, [mask]) => scalar(mask.lanes().any(|lane| lane == 1).into()),
        (Op::MaskAll, [mask]) => scalar(mask.lanes().all(|lane| lane == 1).into()),
        (Op::MaskFirst, [mask]) => scalar(mask.lanes().take_while(|&on| on == 0).count() as u128),
        (Op::MaskCount, [mask]) => scalar(mask.lanes().sum()),
        (Op::MaskToInt, [mask]) => each(&|i| mask.lane(i).wrapping_neg()),
        (Op::MaskFromInt, [a]) => each(&|i| a.is_on(i).into()),
        (Op::MaskToBits, [mask, first]) => {
            let lanes = mask.lanes().skip(first.scalar() as usize).take(64);
            scalar(lanes.enumerate().map(|(k, on)| on << k).sum())
        }
        (Op::MaskFromBits, [bits, first]) => {
            each(&|i| match (i as u128).checked_sub(first.scalar()) {
                Some(k @ ..64) => bits.scalar() >> k,
                _ => 0,
            })
        }

        (Op::Vscale, []) => scalar(vscale.into()),
        (Op::StepVector, []) => each(&|i| i as u128),
        (Op::ExtractLane, [a, index]) => scalar(a.lane((index.scalar() as usize).min(a.len() - 1))),
        (Op::InsertLane, [a, new, index]) => {
            each(&|i| if i as u128 == index.scalar() { new } else { a }.lane(i))
        }
        (Op::ExtractLast, [a]) => scalar(a.lane(a.len() - 1)),
        (Op::ExtractLastActive, [a, mask, fallback]) => {
            scalar(active(*a, *mask).last().unwrap_or(fallback.scalar()))
        }
        (Op::Reverse, [a]) => Datum::new(ty, a.lanes().rev()),
        (Op::InterleaveLow, _) => each(&alternating),
        (Op::InterleaveHigh, _) => each(&|i| alternating(count + i)),
        (Op::DeinterleaveEven, _) => each(&|i| joined(2 * i)),
        (Op::DeinterleaveOdd, _) => each(&|i| joined(2 * i + 1)),
        (Op::Repeat, [segment]) => each(&|i| segment.lane(i % segment.len())),
        (Op::ExtractSegment, [a, index]) => {
            let first = index.scalar().min((a.len() / count - 1) as u128) as usize * count;
            each(&|i| a.lane(first + i))
        }
        (Op::SwizzleSegments, [a, indices]) => each(&|i| match indices.lane(i) {
            index @ ..16 => a.lane(i / 16 * 16 + index as usize),
            _ => 0,
        }),
        (Op::Permute, [a, indices]) => each(&|i| match indices.lane(i) {
            index if index < count as u128 => a.lane(index as usize),
            _ => 0,
        }),
        (Op::Compress, [a, mask]) => {
            Datum::new(ty, active(*a, *mask).chain(core::iter::repeat(0)).take(count))
        }

        (Op::Sdot | Op::Udot, [sum, a, b]) => {
            let n = a.len() / count;
            let product = |k| match op {
                Op::Sdot => (a.signed(k) * b.signed(k)) as u128,
                _ => a.lane(k) * b.lane(k),
            };
            each(&|i| (n * i..n * i + n).map(product).fold(sum.lane(i), u128::wrapping_add))
        }
        (Op::SnarrowSat, [a]) => each(&|i| clamp_signed(a.signed(i), width)),
        (Op::UnarrowSat, [a]) => each(&|i| clamp_unsigned(a.signed(i), width)),
        (Op::UunarrowSat, [a]) => each(&|i| a.lane(i).min(ones(width))),
        (Op::Bitcast, [a]) => Datum::from_bytes(ty, &a.bytes()),

        (Op::ReduceFaddOrdered, [sum, a, mask]) => {
            scalar(reduce(Opcode::Fadd, ty, sum.scalar(), active(*a, *mask))?)
        }
        _ => match (reduction(op, ty), op.stock()) {
            (Some((opcode, neutral)), _) => {
                scalar(reduce(opcode, ty, neutral, active(args[0], args[1]))?)
            }
            (_, Some(opcode)) => lanewise(opcode, ty, count, args)?,
            _ => unreachable!("the verifier refuses `{}`", op.info().name),
        },
    })
}

fn active(a: Arg, mask: Arg) -> impl Iterator<Item = u128> {
    (0..a.len()).filter(move |&i| mask.is_on(i)).map(move |i| a.lane(i))
}

/// The opcode that a reduction repeats, and its result when no lane is on.
fn reduction(op: Op, ty: Type) -> Option<(Opcode, u128)> {
    let width = ty.lane_bits();
    Some(match op {
        Op::ReduceAdd => (Opcode::Iadd, 0),
        Op::ReduceSmin => (Opcode::Smin, signed_max(width) as u128),
        Op::ReduceSmax => (Opcode::Smax, 1 << (width - 1)),
        Op::ReduceUmin => (Opcode::Umin, ones(width)),
        Op::ReduceUmax => (Opcode::Umax, 0),
        Op::ReduceAnd => (Opcode::Band, ones(width)),
        Op::ReduceOr => (Opcode::Bor, 0),
        Op::ReduceXor => (Opcode::Bxor, 0),
        Op::ReduceFmin => (Opcode::Fmin, float::encode(ty, f64::INFINITY)),
        Op::ReduceFmax => (Opcode::Fmax, float::encode(ty, f64::NEG_INFINITY)),
        Op::ReduceFadd => (Opcode::Fadd, 0),
        _ => return None,
    })
}

fn reduce(
    opcode: Opcode,
    ty: Type,
    start: u128,
    mut lanes: impl Iterator<Item = u128>,
) -> Step<u128> {
    lanes.try_fold(start, |total, lane| {
        Ok(apply(opcode, ty, ty, [total, lane, 0])? & ones(ty.bits()))
    })
}

/// Every memory operation moves the active lanes of one or more fields, lowest lane first.
fn transfer<'a>(
    state: &mut State,
    def: Def,
    access: Access,
    arg: impl Fn(Value) -> Arg<'a>,
) -> Step<Vec<Datum>> {
    let (place, mask, passthru, stored) = match def.node {
        Node::Load { address, offset, .. } => (Place::Array(address, offset), None, None, vec![]),
        Node::Store { value, address, offset, .. } => {
            (Place::Array(address, offset), None, None, vec![value])
        }
        Node::MaskedLoad { address, mask, passthru, .. } => {
            (Place::Array(address, 0), Some(mask), passthru.value(), vec![])
        }
        Node::MaskedStore { value, address, mask, .. } => {
            (Place::Array(address, 0), Some(mask), None, vec![value])
        }
        Node::Gather { addresses, mask, passthru, .. } => {
            (Place::Scattered(addresses), Some(mask), passthru.value(), vec![])
        }
        Node::Scatter { value, addresses, mask, .. } => {
            (Place::Scattered(addresses), Some(mask), None, vec![value])
        }
        Node::LoadGroup { address, mask, .. } => {
            (Place::Array(address, 0), Some(mask), None, vec![])
        }
        Node::StoreGroup { values, address, mask, .. } => {
            (Place::Array(address, 0), Some(mask), None, values.to_vec())
        }
        _ => unreachable!("only memory operations have an access"),
    };

    let Access { flags, memory, extension } = access;
    let mut loaded = vec![Vec::new(); def.result_count()];
    let fields = loaded.len().max(stored.len());
    for i in 0..state.lane_count(def.ty) {
        let is_on = mask.is_none_or(|mask| arg(mask).is_on(i));
        let address = |field| place.address(i, fields * i + field, memory, &arg);
        for (field, &value) in stored.iter().enumerate().filter(|_| is_on) {
            state.memory.write(flags, memory, address(field), arg(value).lane(i))?;
        }
        for (field, lanes) in loaded.iter_mut().enumerate() {
            lanes.push(match is_on.then(|| state.memory.read(flags, memory, address(field))) {
                Some(bits) if extension == Extension::Sign => {
                    integer::signed(bits?, memory.bits()) as u128
                }
                Some(bits) => bits?,
                None => passthru.map_or(0, |value| arg(value).lane(i)),
            });
        }
    }
    Ok(loaded.into_iter().map(|lanes| Datum::new(def.ty, lanes)).collect())
}

#[derive(Clone, Copy)]
enum Place {
    /// An address and an offset in bytes.
    Array(Value, i32),
    Scattered(Addresses),
}

impl Place {
    /// Where a lane lies, which is that `element` of an array.
    fn address<'a>(
        self,
        lane: usize,
        element: usize,
        memory: Type,
        arg: impl Fn(Value) -> Arg<'a>,
    ) -> u64 {
        let size = i128::from(memory.bytes());
        let address = match self {
            Self::Array(start, offset) => {
                arg(start).signed(0) + i128::from(offset) + element as i128 * size
            }
            Self::Scattered(Addresses::Vector { pointers }) => arg(pointers).signed(lane),
            Self::Scattered(Addresses::Indexed { base, index, sign, scale }) => {
                let index = match sign {
                    Signedness::Signed => arg(index).signed(lane),
                    Signedness::Unsigned => arg(index).lane(lane) as i128,
                };
                arg(base).signed(0) + if scale == Scale::Elements { index * size } else { index }
            }
        };
        address as u64
    }
}
