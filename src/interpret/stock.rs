//! Stock instructions that neither branch nor call: scalars, and the rarer 128-bit vectors.

use super::integer::{self, clamp_signed, clamp_unsigned, ones};
use super::{Arg, Datum, State, Step, Stop, float, lacks};
use cranelift_codegen::ir::types::{F32, F64, I8, I16, I32, INVALID};
use cranelift_codegen::ir::{
    DataFlowGraph, Endianness, Inst, InstructionData, MemFlagsData, Opcode, TrapCode, Type,
};

/// Applies an opcode to one lane. Its first operand is a `from`, and its result a `to`.
pub(super) fn apply(opcode: Opcode, from: Type, to: Type, operands: [u128; 3]) -> Step<u128> {
    match integer::apply(opcode, from.bits(), operands)? {
        Some(bits) => Ok(bits),
        None => float::apply(opcode, from, to, operands),
    }
}

fn operands(args: &[Arg], lane: usize) -> [u128; 3] {
    [0, 1, 2].map(|k| args.get(k).map_or(0, |arg| arg.lane(lane)))
}

/// Applies an opcode to each of `count` lanes. Any other trap comes before an overflow.
pub(super) fn lanewise(opcode: Opcode, ty: Type, count: usize, args: &[Arg]) -> Step<Datum> {
    let mut lanes = Vec::with_capacity(count);
    for i in 0..count {
        match apply(opcode, args[0].ty.lane_type(), ty.lane_type(), operands(args, i)) {
            Err(Stop::Trap(TrapCode::INTEGER_OVERFLOW)) => {}
            lane => lanes.push(lane?),
        }
    }
    match lanes.len() == count {
        true => Ok(Datum::new(ty, lanes)),
        false => Err(Stop::Trap(TrapCode::INTEGER_OVERFLOW)),
    }
}

/// Executes `inst`, and gives its results.
pub(super) fn execute(
    state: &mut State,
    dfg: &DataFlowGraph,
    inst: Inst,
    args: &[Arg],
) -> Step<Vec<Datum>> {
    let data = dfg.insts[inst];
    let opcode = data.opcode();
    let ty = dfg.inst_results(inst).first().map_or(INVALID, |&result| dfg.value_type(result));
    let scalar = |bits: u128| Datum::new(ty, [bits]);
    let count = ty.lane_count() as usize;

    if let Some(flags) = data.memflags().filter(|_| opcode != Opcode::Bitcast) {
        return access(state, data, dfg.mem_flags[flags], ty, args);
    }
    if let [first, _, ..] = args
        && let Some((bits, overflows)) =
            integer::overflowing(opcode, first.ty.lane_bits(), operands(args, 0))
    {
        return match data.trap_code() {
            Some(code) if overflows => Err(Stop::Trap(code)),
            _ => Ok(vec![scalar(bits), Datum::Scalar(overflows.into())]),
        };
    }

    let result = match (data, args) {
        (InstructionData::UnaryImm { imm, .. }, _) => scalar(imm.bits() as u128),
        (InstructionData::UnaryIeee16 { imm, .. }, _) => scalar(imm.bits().into()),
        (InstructionData::UnaryIeee32 { imm, .. }, _) => scalar(imm.bits().into()),
        (InstructionData::UnaryIeee64 { imm, .. }, _) => scalar(imm.bits().into()),
        (InstructionData::UnaryConst { constant_handle, .. }, _) => {
            Datum::from_bytes(ty, dfg.constants.get(constant_handle).as_slice())
        }
        (InstructionData::IntCompare { cond, .. }, [a, b]) => {
            scalar(integer::compare(cond, a.ty.bits(), a.scalar(), b.scalar()).into())
        }
        (InstructionData::FloatCompare { cond, .. }, [a, b]) if !ty.is_vector() => {
            scalar(float::compare(cond, a.ty, a.scalar(), b.scalar()).into())
        }
        (InstructionData::LoadNoOffset { flags, .. }, [a]) => bitcast(dfg.mem_flags[flags], ty, *a),
        (InstructionData::Shuffle { imm, .. }, [a, b]) => {
            let bytes = [a.bytes(), b.bytes()].concat();
            Datum::new(ty, dfg.immediates[imm].iter().map(|&k| bytes[usize::from(k)].into()))
        }
        (InstructionData::NullAry { opcode: Opcode::GetPinnedReg }, _) => {
            scalar(state.pinned_register)
        }
        (InstructionData::Unary { opcode: Opcode::SetPinnedReg, .. }, [a]) => {
            state.pinned_register = a.scalar();
            return Ok(vec![]);
        }
        (InstructionData::Unary { opcode: Opcode::Isplit, .. }, [a]) if !ty.is_vector() => {
            return Ok(vec![scalar(a.scalar()), scalar(a.scalar() >> ty.bits())]);
        }
        (
            InstructionData::NullAry {
                opcode: Opcode::Nop | Opcode::Fence | Opcode::SequencePoint,
            },
            _,
        ) => {
            return Ok(vec![]);
        }
        (
            InstructionData::Unary { .. }
            | InstructionData::Binary { .. }
            | InstructionData::Ternary { .. },
            _,
        ) if !ty.is_invalid() => match across_lanes(opcode, ty, args)? {
            Some(result) => result,
            None if args.iter().all(|arg| arg.len() == 1 || arg.len() == count) => {
                lanewise(opcode, ty, count, args)?
            }
            None => return Err(lacks(opcode, ty)),
        },
        _ => return Err(lacks(opcode, ty)),
    };
    Ok(vec![result])
}

fn bitcast(flags: MemFlagsData, ty: Type, a: Arg) -> Datum {
    let mut bytes = a.bytes();
    if flags.explicit_endianness() == Some(Endianness::Big) {
        for lane in [a.ty.lane_type(), ty.lane_type()] {
            bytes.chunks_mut(lane.bytes() as usize).for_each(<[u8]>::reverse);
        }
    }
    Datum::from_bytes(ty, &bytes)
}

/// The SIMD opcodes whose result's lane `i` comes from other lanes.
fn across_lanes(opcode: Opcode, ty: Type, args: &[Arg]) -> Step<Option<Datum>> {
    let (a, b) = (args[0], args[args.len() - 1]);
    let (count, width) = (ty.lane_count() as usize, ty.lane_bits());
    let joined = |i: usize| if i < a.len() { (a, i) } else { (b, i - a.len()) };
    let signed = |i: usize| joined(i).0.signed(joined(i).1);
    let unsigned = |i: usize| joined(i).0.lane(joined(i).1);

    let mut lanes = Vec::new();
    for i in 0..count {
        lanes.push(match opcode {
            Opcode::Swizzle if b.lane(i) < 16 => a.lane(b.lane(i) as usize),
            Opcode::X86Pshufb if b.lane(i) < 128 => a.lane(b.lane(i) as usize % 16),
            Opcode::Swizzle | Opcode::X86Pshufb => 0,
            Opcode::Snarrow => clamp_signed(signed(i), width),
            Opcode::Unarrow => clamp_unsigned(signed(i), width),
            Opcode::Uunarrow => unsigned(i).min(ones(width)),
            Opcode::SwidenLow => signed(i) as u128,
            Opcode::SwidenHigh => signed(count + i) as u128,
            Opcode::UwidenLow => unsigned(i),
            Opcode::UwidenHigh => unsigned(count + i),
            Opcode::IaddPairwise => unsigned(2 * i) + unsigned(2 * i + 1),
            Opcode::X86Pmaddubsw => {
                let product = |k: usize| a.signed(k) * b.lane(k) as i128;
                clamp_signed(product(2 * i) + product(2 * i + 1), width)
            }
            Opcode::FvpromoteLow => float::apply(Opcode::Fpromote, F32, F64, [a.lane(i), 0, 0])?,
            Opcode::Fvdemote if i < 2 => {
                float::apply(Opcode::Fdemote, F64, F32, [a.lane(i), 0, 0])?
            }
            Opcode::Fvdemote => 0,
            _ => return Ok(None),
        });
    }
    Ok(Some(Datum::new(ty, lanes)))
}

/// The type in memory that an opcode's name gives, and whether it is sign-extended.
fn narrow_element(opcode: Opcode) -> Option<(Type, bool)> {
    Some(match opcode {
        Opcode::Uload8 | Opcode::Uload8x8 | Opcode::Istore8 => (I8, false),
        Opcode::Uload16 | Opcode::Uload16x4 | Opcode::Istore16 => (I16, false),
        Opcode::Uload32 | Opcode::Uload32x2 | Opcode::Istore32 => (I32, false),
        Opcode::Sload8 | Opcode::Sload8x8 => (I8, true),
        Opcode::Sload16 | Opcode::Sload16x4 => (I16, true),
        Opcode::Sload32 | Opcode::Sload32x2 => (I32, true),
        _ => return None,
    })
}

/// Loads, stores and atomics, which need no care in a machine with one thread.
fn access(
    state: &mut State,
    data: InstructionData,
    flags: MemFlagsData,
    ty: Type,
    args: &[Arg],
) -> Step<Vec<Datum>> {
    let stored = ty.is_invalid().then(|| args[0]);
    let lane_type = stored.map_or(ty, |value| value.ty).lane_type();
    let (element, is_signed) = narrow_element(data.opcode()).unwrap_or((lane_type, false));
    let base = args[usize::from(stored.is_some())].scalar() as u64;
    let start = base.wrapping_add_signed(data.load_store_offset().unwrap_or(0).into());
    let address = |lane: usize| start.wrapping_add(lane as u64 * u64::from(element.bytes()));
    let memory = &mut state.memory;

    if let Some(value) = stored {
        for (i, lane) in value.lanes().enumerate() {
            memory.write(flags, element, address(i), lane)?;
        }
        return Ok(vec![]);
    }
    let mut lanes = Vec::new();
    for i in 0..ty.lane_count() as usize {
        let bits = memory.read(flags, element, address(i))?;
        lanes.push(if is_signed { integer::signed(bits, element.bits()) as u128 } else { bits });
    }
    match data {
        InstructionData::AtomicRmw { op, .. } => {
            let new = integer::modify(op, ty.bits(), lanes[0], args[1].scalar());
            memory.write(flags, ty, start, new)?;
        }
        InstructionData::AtomicCas { .. } if lanes[0] == args[1].scalar() => {
            memory.write(flags, ty, start, args[2].scalar())?;
        }
        _ => {}
    }
    Ok(vec![Datum::new(ty, lanes)])
}
