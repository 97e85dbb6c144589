//! How our operations travel in a stock `Function`. No other code knows.
//!
//! Cranelift's `Opcode` is closed, so an operation is a `call` to a reserved name, which
//! `FunctionBuilder`, the verifier, the inliner and the optimizer all pass on and keep in order
//! with loads and stores. The name holds the opcode and immediates in hexadecimal:
//!
//! ```text
//! %__scalable_02_masked_load_200fd0
//! ```
//!
//! It holds no entity numbers, which the inliner would change.

use super::types::LANE_TYPES;
use super::{
    Access, Addresses, Def, Extension, Format, Node, Op, Picks, Scale, Signedness, Values,
};
use core::iter::from_fn;
use core::num::NonZeroU8;
use cranelift_codegen::ir::condcodes::{FloatCC, IntCC};
use cranelift_codegen::ir::{
    AbiParam, DataFlowGraph, Endianness, ExtFuncData, ExternalName, FuncRef, Inst, InstructionData,
    MemFlagsData, Opcode, Signature, TrapCode, Type, Value, ValueList, types,
};
use cranelift_codegen::isa::CallConv;
use smallvec::SmallVec;

const PREFIX: &[u8] = b"__scalable_";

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
    let mut name = Name(SmallVec::from_slice(PREFIX));
    name.put(2, op as u64);
    name.0.push(b'_');
    name.0.extend_from_slice(op.info().name.as_bytes());
    if op.info().format == Format::Special {
        name.0.push(b'_');
        pack_immediates(dfg, &def.node, &mut name);
    }

    let operands = def.node.operands();
    let params: SmallVec<[_; 6]> = operands.iter().map(|&v| dfg.value_type(v)).collect();
    let returns = &[def.ty; Values::CAPACITY + 1][..def.result_count().min(Values::CAPACITY + 1)];
    InstructionData::Call {
        opcode: Opcode::Call,
        func_ref: intern(dfg, &name.0, &params, returns),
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

/// The row of the operation that `callee` stands for.
pub(super) fn op(callee: &ExtFuncData) -> Option<Op> {
    Digits(suffix(callee)?).take_op()
}

/// The operation that a call to `callee` carries, if it is a well-formed one.
pub(super) fn decode(
    dfg: &DataFlowGraph,
    inst: Inst,
    callee: FuncRef,
    args: &[Value],
) -> Option<Def> {
    let mut digits = Digits(suffix(dfg.ext_funcs.get(callee)?)?);
    let op = digits.take_op()?;
    let info = op.info();
    let results = dfg.inst_results(inst);
    let typed = results.first().or(args.first());
    let ty = typed.map_or(types::INVALID, |&value| dfg.value_type(value));
    let resolve = |value| dfg.resolve_aliases(value);

    if info.format == Format::Special {
        let immediates = Digits(digits.0.get(info.name.len() + 2..)?);
        let node = unpack(dfg, op, immediates, args, results.len())?;
        let def = Def::new(ty, node.map_operands(resolve));
        (def.result_count() == results.len()).then_some(def)
    } else if args.len() == info.operands.len() && results.len() == 1 {
        Some(Def::new(ty, Node::plain_with(op, args, resolve)?))
    } else {
        None
    }
}

/// A name that is being written.
struct Name(SmallVec<[u8; 64]>);

impl Name {
    /// Appends a field of `count` digits.
    fn put(&mut self, count: u32, value: u64) {
        for position in (0..count).rev() {
            self.0.push(b"0123456789abcdef"[(value >> (4 * position)) as usize & 15]);
        }
    }

    /// Appends the last field, which needs no leading zeros.
    fn put_last(&mut self, value: u64) {
        self.put((u64::BITS - value.leading_zeros()).div_ceil(4), value);
    }

    /// Puts the position of `value` among at most 15 choices. Any other value is never decoded.
    fn put_choice<T: PartialEq>(&mut self, choices: &[T], value: T) {
        self.put(1, choices.iter().position(|c| *c == value).unwrap_or(15) as u64);
    }
}

/// The part of a name that has yet to be read.
struct Digits<'a>(&'a [u8]);

impl Digits<'_> {
    fn take(&mut self, count: usize) -> Option<u64> {
        let field = self.0.split_off(..count)?;
        field.iter().try_fold(0, |value, &digit| match digit {
            b'0'..=b'9' => Some(value << 4 | u64::from(digit - b'0')),
            b'a'..=b'f' => Some(value << 4 | u64::from(digit - b'a' + 10)),
            _ => None,
        })
    }

    fn take_op(&mut self) -> Option<Op> {
        Op::ALL.get(self.take(2)? as usize).copied()
    }

    fn take_last(&mut self) -> Option<u64> {
        self.take(self.0.len())
    }

    fn take_choice<T: Copy>(&mut self, choices: &[T]) -> Option<T> {
        choices.get(self.take(1)? as usize).copied()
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

fn pack_immediates(dfg: &DataFlowGraph, node: &Node, out: &mut Name) {
    if let Some(access) = node.access() {
        pack_access(dfg, access, out);
    }
    match *node {
        Node::MaskConst { bits } => out.put_last(bits),
        Node::IntCompare { cc, .. } => out.put_choice(IntCC::all(), cc),
        Node::FloatCompare { cc, .. } => out.put_choice(FloatCC::all(), cc),
        Node::Splice { offset, .. } => out.put_last(offset as u64),
        Node::Shuffle { picks, .. } => {
            picks.as_slice().iter().for_each(|&source| out.put(2, source.into()));
        }
        Node::Load { offset, .. } | Node::Store { offset, .. } => {
            out.put_last((offset as u32).into());
        }
        Node::Gather { addresses, .. } | Node::Scatter { addresses, .. } => {
            let indexing = match addresses {
                Addresses::Vector { .. } => None,
                Addresses::Indexed { sign, scale, .. } => Some((sign, scale)),
            };
            out.put_choice(&INDEXING, indexing);
        }
        _ => {}
    }
}

fn pack_access(dfg: &DataFlowGraph, access: Access, out: &mut Name) {
    let flags = access.flags;
    out.put_choice(&LANE_TYPES, access.memory);
    out.put_choice(&EXTENSIONS, access.extension);
    out.put_choice(&ENDIANNESS, flags.explicit_endianness());
    out.put(2, flags.trap_code().map_or(0, |code| code.as_raw().get().into()));
    let region = flags.alias_region();
    let switches = [flags.aligned(), flags.readonly(), flags.can_move(), region.is_some()];
    out.put(1, switches.into_iter().rfold(0, |bits, is_on| bits << 1 | u64::from(is_on)));
    match region {
        Some(region) if dfg.alias_regions.is_valid(region) => {
            out.put(8, dfg.alias_regions[region].user_id.into());
        }
        // A region of another function has no id here, and then fails to decode.
        Some(_) => out.0.push(b'_'),
        None => {}
    }
}

fn unpack_access(dfg: &DataFlowGraph, digits: &mut Digits) -> Option<Access> {
    let memory = digits.take_choice(&LANE_TYPES).unwrap_or(types::INVALID);
    let extension = digits.take_choice(&EXTENSIONS)?;
    let mut flags = MemFlagsData::new();
    if let Some(endianness) = digits.take_choice(&ENDIANNESS)? {
        flags.set_endianness(endianness);
    }
    flags = flags.with_trap_code(NonZeroU8::new(digits.take(2)? as u8).map(TrapCode::from_raw));
    let switches = digits.take(1)?;
    let [aligned, readonly, can_move, has_region] = [1, 2, 4, 8].map(|bit| switches & bit != 0);
    if aligned {
        flags.set_aligned();
    }
    if readonly {
        flags.set_readonly();
    }
    if can_move {
        flags.set_can_move();
    }
    if has_region {
        flags.set_alias_region(Some(dfg.alias_regions.get(digits.take(8)? as u32)?));
    }
    Some(Access::new(flags, memory, extension))
}

/// Takes the addresses of a gather or scatter off the front of `operands`.
fn unpack_addresses<'a>(
    digits: &mut Digits,
    operands: &'a [Value],
) -> Option<(Addresses, &'a [Value])> {
    match (digits.take_choice(&INDEXING)?, operands) {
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
    mut digits: Digits,
    operands: &[Value],
    results: usize,
) -> Option<Node> {
    match (op, operands) {
        (Op::MaskConst, []) => Some(Node::MaskConst { bits: digits.take_last()? }),
        (Op::MaskIcmp, &[a, b]) => Some(Node::IntCompare { cc: digits.take_choice(IntCC::all())?, a, b }),
        (Op::MaskFcmp, &[a, b]) => Some(Node::FloatCompare { cc: digits.take_choice(FloatCC::all())?, a, b }),
        (Op::Splice, &[a, b]) => Some(Node::Splice { a, b, offset: digits.take_last()? as i64 }),
        (Op::ShuffleLanes, &[a, b]) => {
            let sources: SmallVec<[u8; Picks::CAPACITY]> = from_fn(|| Some(digits.take(2)? as u8)).collect();
            Some(Node::Shuffle { a, b, picks: Picks::new(&sources) })
        }
        (Op::Lookup, &[indices, ref tables @ ..]) => Some(Node::Lookup { indices, tables: Values::new(tables)? }),
        _ => unpack_memory(op, unpack_access(dfg, &mut digits)?, digits, operands, results),
    }
}

#[rustfmt::skip]
fn unpack_memory(
    op: Op,
    access: Access,
    mut digits: Digits,
    operands: &[Value],
    results: usize,
) -> Option<Node> {
    Some(match (op, operands) {
        (Op::Load, &[address]) => Node::Load { access, address, offset: digits.take_last()? as i32 },
        (Op::Store, &[value, address]) => {
            Node::Store { access, value, address, offset: digits.take_last()? as i32 }
        }
        (Op::MaskedLoad, &[address, mask, ref passthru @ ..]) if passthru.len() <= 1 => {
            Node::MaskedLoad { access, address, mask, passthru: passthru.first().copied().into() }
        }
        (Op::MaskedStore, &[value, address, mask]) => {
            Node::MaskedStore { access, value, address, mask }
        }
        (Op::MaskedGather, _) => match unpack_addresses(&mut digits, operands)? {
            (addresses, &[mask, ref passthru @ ..]) if passthru.len() <= 1 => {
                Node::Gather { access, addresses, mask, passthru: passthru.first().copied().into() }
            }
            _ => return None,
        },
        (Op::MaskedScatter, &[value, ref rest @ ..]) => match unpack_addresses(&mut digits, rest)? {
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
