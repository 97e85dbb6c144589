//! Stock scalar instructions as nodes, and back.

use super::{Access, Def, Extension, Node, Op, VectorType};
use cranelift_codegen::ir::condcodes::IntCC;
use cranelift_codegen::ir::immediates::{Ieee16, Ieee32, Ieee64};
use cranelift_codegen::ir::types::{F16, F32, F64, I8, I16, I32, I64, INVALID};
use cranelift_codegen::ir::{DataFlowGraph, Inst, InstructionData, MemFlagsData, Opcode, Type};

/// The stock loads and stores whose type in memory is in their name.
const NARROW_LOADS: [(Opcode, Type, Extension); 6] = [
    (Opcode::Uload8, I8, Extension::Zero),
    (Opcode::Sload8, I8, Extension::Sign),
    (Opcode::Uload16, I16, Extension::Zero),
    (Opcode::Sload16, I16, Extension::Sign),
    (Opcode::Uload32, I32, Extension::Zero),
    (Opcode::Sload32, I32, Extension::Sign),
];
const NARROW_STORES: [(Opcode, Type); 3] =
    [(Opcode::Istore8, I8), (Opcode::Istore16, I16), (Opcode::Istore32, I32)];

/// The low `bits` bits.
pub(crate) fn low_bits(bits: u32) -> u64 {
    u64::MAX.checked_shr(64 - bits.min(64)).unwrap_or(0)
}

/// The value of the low `width` bits of `bits` as a signed number.
pub(crate) fn sign_extend(bits: u64, width: u32) -> i64 {
    (bits << (64 - width)) as i64 >> (64 - width)
}

/// Whether `cc` holds between the zero-extended bits of two integers of `width` bits.
pub(crate) fn compare_bits(cc: IntCC, width: u32, a: u64, b: u64) -> bool {
    let order = if cc == cc.unsigned() {
        a.cmp(&b)
    } else {
        sign_extend(a, width).cmp(&sign_extend(b, width))
    };
    match cc {
        IntCC::Equal => order.is_eq(),
        IntCC::NotEqual => order.is_ne(),
        IntCC::SignedLessThan | IntCC::UnsignedLessThan => order.is_lt(),
        IntCC::SignedLessThanOrEqual | IntCC::UnsignedLessThanOrEqual => order.is_le(),
        IntCC::SignedGreaterThan | IntCC::UnsignedGreaterThan => order.is_gt(),
        IntCC::SignedGreaterThanOrEqual | IntCC::UnsignedGreaterThanOrEqual => order.is_ge(),
    }
}

/// The zero-extended bits of a constant of type `ty`, if `data` is one of at most 64 bits.
pub(super) fn constant_bits(data: &InstructionData, ty: Type) -> Option<u64> {
    match *data {
        InstructionData::UnaryImm { imm, .. } => Some(imm.bits() as u64 & low_bits(ty.bits())),
        InstructionData::UnaryIeee16 { imm, .. } => Some(imm.bits().into()),
        InstructionData::UnaryIeee32 { imm, .. } => Some(imm.bits().into()),
        InstructionData::UnaryIeee64 { imm, .. } => Some(imm.bits()),
        _ => None,
    }
}

/// The node of a stock instruction whose types are all scalars of at most 64 bits.
pub(super) fn decode(dfg: &DataFlowGraph, inst: Inst) -> Option<Def> {
    let small_type = |value| {
        let ty = dfg.value_type(value);
        matches!(ty, I8 | I16 | I32 | I64 | F16 | F32 | F64).then_some(ty)
    };
    let arg = |value| small_type(value).map(|_| dfg.resolve_aliases(value));
    let data = &dfg.insts[inst];
    let ty = small_type(match *data {
        InstructionData::Store { args: [value, _], .. } => value,
        _ => *dfg.inst_results(inst).first()?,
    })?;

    let node = match *data {
        InstructionData::IntCompare { cond, args: [a, b], .. } => {
            Node::IntCompare { cc: cond, a: arg(a)?, b: arg(b)? }
        }
        InstructionData::FloatCompare { cond, args: [a, b], .. } => {
            Node::FloatCompare { cc: cond, a: arg(a)?, b: arg(b)? }
        }
        InstructionData::Unary { opcode, arg: a }
        | InstructionData::LoadNoOffset { opcode, arg: a, .. } => {
            Node::Unary { op: Op::from_stock(opcode)?, a: arg(a)? }
        }
        InstructionData::Binary { opcode, args: [a, b] } => {
            Node::Binary { op: Op::from_stock(opcode)?, a: arg(a)?, b: arg(b)? }
        }
        InstructionData::Ternary { opcode, args: [a, b, c] } => {
            Node::Ternary { op: Op::from_stock(opcode)?, a: arg(a)?, b: arg(b)?, c: arg(c)? }
        }
        InstructionData::Load { opcode, flags, arg: address, offset } => {
            let narrow = NARROW_LOADS.iter().find(|row| row.0 == opcode);
            let (_, memory, extension) = narrow.copied().unwrap_or((opcode, ty, Extension::None));
            let access = Access::new(dfg.mem_flags[flags], memory, extension);
            Node::Load { access, address: arg(address)?, offset: offset.into() }
        }
        InstructionData::Store { opcode, flags, args: [value, address], offset } => {
            let narrow = NARROW_STORES.iter().find(|row| row.0 == opcode);
            let access = Access::truncate(dfg.mem_flags[flags], narrow.map_or(ty, |row| row.1));
            Node::Store {
                access,
                value: arg(value)?,
                address: arg(address)?,
                offset: offset.into(),
            }
        }
        _ => Node::Const { bits: constant_bits(data, ty)? },
    };
    Some(Def::new(ty, node))
}

/// The stock instruction for a node on scalars, and its controlling type.
pub(super) fn encode(dfg: &mut DataFlowGraph, def: Def) -> (InstructionData, Type) {
    let stock = |op: Op| op.stock().expect("only stock operations exist on scalars");
    let data = match def.node {
        Node::Const { bits } => constant(def.ty, bits),
        Node::IntCompare { cc, a, b } => {
            InstructionData::IntCompare { opcode: Opcode::Icmp, cond: cc, args: [a, b] }
        }
        Node::FloatCompare { cc, a, b } => {
            InstructionData::FloatCompare { opcode: Opcode::Fcmp, cond: cc, args: [a, b] }
        }
        Node::Unary { op: Op::Bitcast, a } => InstructionData::LoadNoOffset {
            opcode: Opcode::Bitcast,
            flags: dfg.mem_flags.insert_unchecked(MemFlagsData::new()),
            arg: a,
        },
        Node::Unary { op, a } => InstructionData::Unary { opcode: stock(op), arg: a },
        Node::Binary { op, a, b } => InstructionData::Binary { opcode: stock(op), args: [a, b] },
        Node::Ternary { op, a, b, c } => {
            InstructionData::Ternary { opcode: stock(op), args: [a, b, c] }
        }
        Node::Load { access, address, offset } => {
            let extension = match access.extension {
                Extension::Any => Extension::Zero,
                exact => exact,
            };
            let narrow =
                NARROW_LOADS.iter().find(|row| (row.1, row.2) == (access.memory, extension));
            InstructionData::Load {
                opcode: narrow.map_or(Opcode::Load, |row| row.0),
                flags: dfg.mem_flags.insert_unchecked(access.flags),
                arg: address,
                offset: offset.into(),
            }
        }
        Node::Store { access, value, address, offset } => {
            let narrow = NARROW_STORES.iter().find(|row| row.1 == access.memory && row.1 != def.ty);
            InstructionData::Store {
                opcode: narrow.map_or(Opcode::Store, |row| row.0),
                flags: dfg.mem_flags.insert_unchecked(access.flags),
                args: [value, address],
                offset: offset.into(),
            }
        }
        _ => unreachable!("{def:?} has no scalar form"),
    };
    let constraints = data.opcode().constraints();
    let controlling = match data.typevar_operand(&dfg.value_lists) {
        _ if !constraints.is_polymorphic() => INVALID,
        Some(operand) if constraints.use_typevar_operand() => dfg.value_type(operand),
        _ => def.ty,
    };
    (data, controlling)
}

fn constant(ty: Type, bits: u64) -> InstructionData {
    debug_assert!(!ty.is_known_vector());
    match ty {
        F16 => InstructionData::UnaryIeee16 {
            opcode: Opcode::F16const,
            imm: Ieee16::with_bits(bits as u16),
        },
        F32 => InstructionData::UnaryIeee32 {
            opcode: Opcode::F32const,
            imm: Ieee32::with_bits(bits as u32),
        },
        F64 => {
            InstructionData::UnaryIeee64 { opcode: Opcode::F64const, imm: Ieee64::with_bits(bits) }
        }
        _ => InstructionData::UnaryImm {
            opcode: Opcode::Iconst,
            imm: ((bits & low_bits(ty.bits())) as i64).into(),
        },
    }
}
