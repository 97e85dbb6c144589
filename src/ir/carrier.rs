//! How our operations travel in a stock `Function`. No other code knows.
//!
//! Cranelift's `Opcode` is closed, so an operation is a `call` to a reserved name, which
//! `FunctionBuilder`, the verifier, the inliner and the optimizer all pass on and keep in order
//! with loads and stores. The name holds the opcode and immediates in hexadecimal:
//!
//! ```text
//! %__scalable_02_masked_load_0000000000028000
//! ```
//!
//! It holds no entity numbers, which the inliner would change.

use super::types::LANE_TYPES;
use super::{Access, Addresses, Def, Extension, Format, Node, Op, Scale, Signedness, Values};
use core::num::NonZeroU8;
use cranelift_codegen::ir::condcodes::{FloatCC, IntCC};
use cranelift_codegen::ir::{
    AbiParam, DataFlowGraph, Endianness, ExtFuncData, ExternalName, FuncRef, Inst, InstructionData,
    MemFlagsData, Opcode, Signature, TrapCode, Type, Value, ValueList, types,
};
use cranelift_codegen::isa::CallConv;
use smallvec::SmallVec;

const PREFIX: &[u8] = b"__scalable_";

type Name = SmallVec<[u8; 64]>;

/// Whether `callee` stands for one of our operations.
pub(crate) fn is_carrier(callee: &ExtFuncData) -> bool {
    suffix(callee).is_some()
}

fn suffix(callee: &ExtFuncData) -> Option<&[u8]> {
    match &callee.name {
        ExternalName::TestCase(name) => name.raw().strip_prefix(PREFIX),
        _ => None,
    }
}

/// The call that carries `def`.
pub(super) fn encode(dfg: &mut DataFlowGraph, op: Op, def: Def) -> InstructionData {
    let mut name = Name::from_slice(PREFIX);
    push_hex(&mut name, op as u128, 2);
    name.push(b'_');
    name.extend_from_slice(op.info().name.as_bytes());
    if op.info().format == Format::Special {
        let immediates = pack_immediates(dfg, &def.node);
        name.push(b'_');
        push_hex(&mut name, immediates.bits, immediates.len.div_ceil(4));
    }

    let operands = def.node.operands();
    let params: SmallVec<[_; 6]> = operands.iter().map(|&v| dfg.value_type(v)).collect();
    let returns = &[def.ty; Values::CAPACITY + 1][..def.result_count().min(Values::CAPACITY + 1)];
    InstructionData::Call {
        opcode: Opcode::Call,
        func_ref: intern(dfg, &name, &params, returns),
        args: ValueList::from_slice(&operands, &mut dfg.value_lists),
    }
}

/// Finds or declares a callee.
///
/// Only recent ones are searched, which keeps building linear. A duplicate is harmless.
fn intern(dfg: &mut DataFlowGraph, name: &[u8], params: &[Type], returns: &[Type]) -> FuncRef {
    const RECENT: usize = 32;
    let has_types =
        |abi: &[AbiParam], types: &[Type]| abi.iter().map(|param| &param.value_type).eq(types);
    let known = dfg.ext_funcs.iter().rev().take(RECENT).find(|(_, callee)| {
        let signature = || &dfg.signatures[callee.signature];
        matches!(&callee.name, ExternalName::TestCase(known) if known.raw() == name)
            && has_types(&signature().returns, returns)
            && has_types(&signature().params, params)
    });
    if let Some((func_ref, _)) = known {
        return func_ref;
    }

    let abi = |types: &[Type]| types.iter().copied().map(AbiParam::new).collect();
    let signature = dfg.signatures.push(Signature {
        params: abi(params),
        returns: abi(returns),
        call_conv: CallConv::Fast,
    });
    dfg.ext_funcs.push(ExtFuncData {
        name: ExternalName::testcase(name),
        signature,
        colocated: true,
        patchable: false,
    })
}

/// The operation that a call to `callee` carries, if it is a well-formed one.
pub(super) fn decode(dfg: &DataFlowGraph, inst: Inst, callee: FuncRef) -> Option<Def> {
    let name = suffix(dfg.ext_funcs.get(callee)?)?;
    let op = *Op::ALL.get(parse_hex(name.get(..2)?)? as usize)?;
    let operands: SmallVec<[_; 6]> =
        dfg.inst_args(inst).iter().map(|&v| dfg.resolve_aliases(v)).collect();
    let results = dfg.inst_results(inst);

    let node = if op.info().format == Format::Special {
        let bits = parse_hex(name.get(op.info().name.len() + 4..)?)?;
        unpack(dfg, op, Bits { bits, len: 0 }, &operands, results.len())?
    } else if operands.len() == op.info().operands.len() {
        Node::plain(op, &operands)?
    } else {
        return None;
    };
    let typed = results.first().or(operands.first());
    let def = Def::new(typed.map_or(types::INVALID, |&v| dfg.value_type(v)), node);
    (def.result_count() == results.len()).then_some(def)
}

fn push_hex(name: &mut Name, value: u128, digits: u32) {
    let digit = |i| b"0123456789abcdef"[(value >> (4 * i)) as usize & 15];
    name.extend((0..digits).rev().map(digit));
}

fn parse_hex(digits: &[u8]) -> Option<u128> {
    digits
        .iter()
        .try_fold(0, |value, &digit| Some(value << 4 | u128::from(char::from(digit).to_digit(16)?)))
}

/// A queue of bit fields.
#[derive(Default)]
struct Bits {
    bits: u128,
    len: u32,
}

impl Bits {
    fn put(&mut self, width: u32, value: impl Into<u128>) {
        self.bits |= value.into() << self.len;
        self.len += width;
    }

    fn take(&mut self, width: u32) -> u64 {
        let value = self.bits & ((1 << width) - 1);
        self.bits >>= width;
        value as u64
    }

    /// Puts the position of `value` among at most 15 choices. Any other value is never decoded.
    fn put_choice<T: PartialEq>(&mut self, choices: &[T], value: T) {
        self.put(4, choices.iter().position(|c| *c == value).unwrap_or(15) as u8);
    }

    fn take_choice<T: Copy>(&mut self, choices: &[T]) -> Option<T> {
        choices.get(self.take(4) as usize).copied()
    }
}

const ENDIANNESS: [Option<Endianness>; 3] = [None, Some(Endianness::Little), Some(Endianness::Big)];
const EXTENSIONS: [Extension; 4] =
    [Extension::None, Extension::Sign, Extension::Zero, Extension::Any];
const INDEXING: [Option<(Signedness, Scale)>; 5] = [
    None,
    Some((Signedness::Signed, Scale::Bytes)),
    Some((Signedness::Signed, Scale::Elements)),
    Some((Signedness::Unsigned, Scale::Bytes)),
    Some((Signedness::Unsigned, Scale::Elements)),
];

fn pack_immediates(dfg: &DataFlowGraph, node: &Node) -> Bits {
    let mut out = Bits::default();
    if let Some(access) = node.access() {
        pack_access(dfg, access, &mut out);
    }
    match *node {
        Node::MaskConst { bits } => out.put(64, bits),
        Node::IntCompare { cc, .. } => out.put_choice(IntCC::all(), cc),
        Node::FloatCompare { cc, .. } => out.put_choice(FloatCC::all(), cc),
        Node::Splice { offset, .. } => out.put(64, offset as u64),
        Node::Load { offset, .. } | Node::Store { offset, .. } => out.put(32, offset as u32),
        Node::Gather { addresses, .. } | Node::Scatter { addresses, .. } => {
            let indexing = match addresses {
                Addresses::Vector { .. } => None,
                Addresses::Indexed { sign, scale, .. } => Some((sign, scale)),
            };
            out.put_choice(&INDEXING, indexing);
        }
        _ => {}
    }
    out
}

fn pack_access(dfg: &DataFlowGraph, access: Access, out: &mut Bits) {
    let flags = access.flags;
    out.put_choice(&LANE_TYPES, access.memory);
    out.put_choice(&EXTENSIONS, access.extension);
    out.put_choice(&ENDIANNESS, flags.explicit_endianness());
    out.put(8, flags.trap_code().map_or(0, |code| code.as_raw().get()));
    out.put(1, flags.aligned());
    out.put(1, flags.readonly());
    out.put(1, flags.can_move());
    out.put(1, flags.alias_region().is_some());
    if let Some(region) = flags.alias_region() {
        // A region of another function has no id here, and then fails to decode.
        let known = dfg.alias_regions.is_valid(region);
        out.put(1, known);
        out.put(32, if known { dfg.alias_regions[region].user_id } else { 0 });
    }
}

fn unpack_access(dfg: &DataFlowGraph, bits: &mut Bits) -> Option<Access> {
    let memory = bits.take_choice(&LANE_TYPES).unwrap_or(types::INVALID);
    let extension = bits.take_choice(&EXTENSIONS)?;
    let mut flags = MemFlagsData::new();
    if let Some(endianness) = bits.take_choice(&ENDIANNESS)? {
        flags.set_endianness(endianness);
    }
    flags = flags.with_trap_code(NonZeroU8::new(bits.take(8) as u8).map(TrapCode::from_raw));
    for set in [MemFlagsData::set_aligned, MemFlagsData::set_readonly, MemFlagsData::set_can_move] {
        if bits.take(1) == 1 {
            set(&mut flags);
        }
    }
    if bits.take(1) == 1 {
        let user_id = (bits.take(1) == 1).then(|| bits.take(32) as u32)?;
        flags.set_alias_region(Some(dfg.alias_regions.get(user_id)?));
    }
    Some(Access::new(flags, memory, extension))
}

/// Takes the addresses of a gather or scatter off the front of `operands`.
fn unpack_addresses<'a>(
    bits: &mut Bits,
    operands: &'a [Value],
) -> Option<(Addresses, &'a [Value])> {
    match (bits.take_choice(&INDEXING)?, operands) {
        (None, &[pointers, ref rest @ ..]) => Some((Addresses::Vector { pointers }, rest)),
        (Some((sign, scale)), &[base, index, ref rest @ ..]) => {
            Some((Addresses::Indexed { base, index, sign, scale }, rest))
        }
        _ => None,
    }
}

#[rustfmt::skip]
fn unpack(
    dfg: &DataFlowGraph,
    op: Op,
    mut bits: Bits,
    operands: &[Value],
    results: usize,
) -> Option<Node> {
    match (op, operands) {
        (Op::MaskConst, []) => Some(Node::MaskConst { bits: bits.take(64) }),
        (Op::MaskIcmp, &[a, b]) => Some(Node::IntCompare { cc: bits.take_choice(IntCC::all())?, a, b }),
        (Op::MaskFcmp, &[a, b]) => Some(Node::FloatCompare { cc: bits.take_choice(FloatCC::all())?, a, b }),
        (Op::Splice, &[a, b]) => Some(Node::Splice { a, b, offset: bits.take(64) as i64 }),
        _ => unpack_memory(op, unpack_access(dfg, &mut bits)?, bits, operands, results),
    }
}

#[rustfmt::skip]
fn unpack_memory(
    op: Op,
    access: Access,
    mut bits: Bits,
    operands: &[Value],
    results: usize,
) -> Option<Node> {
    Some(match (op, operands) {
        (Op::Load, &[address]) => Node::Load { access, address, offset: bits.take(32) as i32 },
        (Op::Store, &[value, address]) => {
            Node::Store { access, value, address, offset: bits.take(32) as i32 }
        }
        (Op::MaskedLoad, &[address, mask, ref passthru @ ..]) if passthru.len() <= 1 => {
            Node::MaskedLoad { access, address, mask, passthru: passthru.first().copied().into() }
        }
        (Op::MaskedStore, &[value, address, mask]) => {
            Node::MaskedStore { access, value, address, mask }
        }
        (Op::MaskedGather, _) => match unpack_addresses(&mut bits, operands)? {
            (addresses, &[mask, ref passthru @ ..]) if passthru.len() <= 1 => {
                Node::Gather { access, addresses, mask, passthru: passthru.first().copied().into() }
            }
            _ => return None,
        },
        (Op::MaskedScatter, &[value, ref rest @ ..]) => match unpack_addresses(&mut bits, rest)? {
            (addresses, &[mask]) => Node::Scatter { access, value, addresses, mask },
            _ => return None,
        },
        (Op::MaskedLoadGroup, &[address, mask]) => {
            Node::LoadGroup { access, count: results as u32, address, mask }
        }
        (Op::MaskedStoreGroup, &[ref values @ .., address, mask]) => {
            Node::StoreGroup { access, values: Values::new(values)?, address, mask }
        }
        _ => return None,
    })
}
