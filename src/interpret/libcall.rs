//! The routines of Cranelift's runtime library.

use super::{Arg, Datum, State, Step, stock};
use crate::error::Error;
use cranelift_codegen::ir::{LibCall, MemFlagsData, Opcode, Type};

/// Calls `libcall`, whose declaration gives it a result of type `result` or none.
pub(super) fn call(
    state: &mut State,
    libcall: LibCall,
    result: Option<Type>,
    args: &[Arg],
) -> Step<Vec<Datum>> {
    let bits = match (float_opcode(libcall), args) {
        (Some(opcode), [first, ..]) if args.iter().all(|arg| arg.ty.is_float()) => {
            let operands = [0, 1, 2].map(|k| args.get(k).map_or(0, |arg| arg.scalar()));
            Some(stock::apply(opcode, first.ty, first.ty, operands)?)
        }
        (_, [a, b, len]) => on_memory(state, libcall, [a, b, len].map(|arg| arg.scalar() as u64))?,
        _ => None,
    };
    let lacking = || Error::unsupported(format_args!("the interpreter lacks this %{libcall}"));
    let bits = bits.filter(|_| result.is_none_or(Type::is_lane)).ok_or_else(lacking)?;
    Ok(result.map(|ty| Datum::new(ty, [bits])).into_iter().collect())
}

fn float_opcode(libcall: LibCall) -> Option<Opcode> {
    Some(match libcall {
        LibCall::CeilF32 | LibCall::CeilF64 => Opcode::Ceil,
        LibCall::FloorF32 | LibCall::FloorF64 => Opcode::Floor,
        LibCall::TruncF32 | LibCall::TruncF64 => Opcode::Trunc,
        LibCall::NearestF32 | LibCall::NearestF64 => Opcode::Nearest,
        LibCall::FmaF32 | LibCall::FmaF64 => Opcode::Fma,
        _ => return None,
    })
}

fn on_memory(state: &mut State, libcall: LibCall, [a, b, len]: [u64; 3]) -> Step<Option<u128>> {
    state.charge(len);
    let (memory, flags, len) = (&mut state.memory, MemFlagsData::trusted(), len as usize);
    Ok(Some(match libcall {
        LibCall::Memcmp if len == 0 => 0,
        LibCall::Memcpy | LibCall::Memmove | LibCall::Memset if len == 0 => a.into(),
        LibCall::Memcmp => {
            let first = memory.readable(flags, a, len)?.to_vec();
            first[..].cmp(memory.readable(flags, b, len)?) as i128 as u128
        }
        LibCall::Memcpy | LibCall::Memmove => {
            let source = memory.readable(flags, b, len)?.to_vec();
            memory.writable(flags, a, len)?.copy_from_slice(&source);
            a.into()
        }
        LibCall::Memset => {
            memory.writable(flags, a, len)?.fill(b as u8);
            a.into()
        }
        _ => return Ok(None),
    }))
}
