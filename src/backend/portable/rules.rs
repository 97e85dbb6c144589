//! The Rust half of the rules in `isle/portable/`.

use super::Lowerer;
use super::constants::{Pattern, Sequence};
use crate::ir::isle::*;
use crate::ir::types::GRANULE_BITS;
use cranelift_codegen::ir::types::I8X16;
use cranelift_codegen::ir::{Endianness, InstBuilder};
use target_lexicon::Architecture;

include_rules!("isle_portable.rs");
pub(super) use generated::constructor_lower as lower;

type Stock = Value;
type Simd = Opcode;

impl Lowerer<'_> {
    /// The controlling type of a stock instruction.
    fn controlling(&self, ty: Type, opcode: Opcode, operand: Value) -> Type {
        let by_operand = opcode.constraints().use_typevar_operand();
        if by_operand { self.dfg().value_type(operand) } else { ty }
    }
}

/// The flags of a stock access. Ours promise the alignment of a lane, not of 16 bytes.
fn stock_flags(flags: MemFlagsData, endianness: Option<Endianness>) -> MemFlagsData {
    let mut stock = MemFlagsData::new()
        .with_trap_code(flags.trap_code())
        .with_alias_region(flags.alias_region());
    if flags.readonly() {
        stock.set_readonly();
    }
    if flags.can_move() {
        stock.set_can_move();
    }
    endianness.map_or(stock, |endianness| stock.with_endianness(endianness))
}

fn access_flags(ty: Type, access: &Access) -> MemFlagsData {
    let endianness =
        if ty.is_vector() { access.flags.explicit_endianness() } else { Some(Endianness::Little) };
    stock_flags(access.flags, endianness)
}

impl generated::Context for Lowerer<'_> {
    prelude_methods!();

    fn lowered(&mut self, value: Value) -> Stock {
        self.renaming.get(value)
    }

    fn output(&mut self, value: Stock) -> Values {
        [value].into()
    }

    fn stock_type(&mut self, ty: Type) -> Type {
        super::stock_type(ty)
    }

    fn type_in(&mut self, value: Stock) -> Type {
        self.dfg().value_type(value)
    }

    fn vector_of(&mut self, lane: Type) -> Type {
        lane.with_lanes(GRANULE_BITS / lane.bits())
    }

    fn is_x86(&mut self) -> bool {
        self.isa.triple().architecture == Architecture::X86_64
    }

    fn lacks_avx(&mut self) -> bool {
        self.lacks_avx
    }

    fn has_swizzle(&mut self) -> bool {
        self.shuffles_bytes && !super::lacks(self.isa, "has_v")
    }

    fn is_big_endian(&mut self, flags: MemFlagsData) -> bool {
        flags.endianness(self.isa.endianness()) == Endianness::Big
    }

    fn namesake(&mut self, op: &Op) -> Option<Simd> {
        op.stock()
    }

    fn op1(&mut self, ty: Type, &opcode: &Simd, a: Stock) -> Stock {
        let controlling = self.controlling(ty, opcode, a);
        let (inst, dfg) = self.cursor.ins().Unary(opcode, controlling, a);
        dfg.first_result(inst)
    }

    fn op2(&mut self, ty: Type, &opcode: &Simd, a: Stock, b: Stock) -> Stock {
        let controlling = self.controlling(ty, opcode, a);
        let (inst, dfg) = self.cursor.ins().Binary(opcode, controlling, a, b);
        dfg.first_result(inst)
    }

    fn op3(&mut self, ty: Type, &opcode: &Simd, a: Stock, b: Stock, c: Stock) -> Stock {
        let (inst, dfg) = self.cursor.ins().Ternary(opcode, ty, a, b, c);
        dfg.first_result(inst)
    }

    fn stock_icmp(&mut self, cc: &IntCC, a: Stock, b: Stock) -> Stock {
        self.cursor.ins().icmp(*cc, a, b)
    }

    fn stock_fcmp(&mut self, cc: &FloatCC, a: Stock, b: Stock) -> Stock {
        self.cursor.ins().fcmp(*cc, a, b)
    }

    fn extractlane(&mut self, a: Stock, index: u64) -> Stock {
        self.cursor.ins().extractlane(a, index as u8)
    }

    fn insertlane(&mut self, a: Stock, scalar: Stock, index: u64) -> Stock {
        self.cursor.ins().insertlane(a, scalar, index as u8)
    }

    fn cast(&mut self, ty: Type, a: Stock) -> Stock {
        let from = self.type_in(a);
        if from == ty {
            return a;
        }
        // Cranelift's patterns look through a bitcast only if it has no byte order.
        let order = (from.lane_count() != ty.lane_count()).then_some(Endianness::Little);
        self.cursor.ins().bitcast(ty, stock_flags(MemFlagsData::new(), order), a)
    }

    fn iconst(&mut self, ty: Type, bits: u64) -> Stock {
        self.cursor.ins().iconst(ty, bits as i64)
    }

    fn vconst(&mut self, ty: Type, sequence: &Sequence) -> Stock {
        let bytes = sequence.bytes(ty.lanes() as usize);
        let constant = self.cursor.func.dfg.constants.insert(bytes.into());
        self.cursor.ins().vconst(ty, constant)
    }

    fn shuffle(&mut self, ty: Type, pattern: &Pattern, a: Stock, b: Stock) -> Stock {
        let lanes = u64::from(ty.lanes());
        let sources = pattern.sources(lanes).map(|lane| if a == b { lane % lanes } else { lane });
        let in_sse2 = lanes == 2 || lanes == 4 && a == b;
        let interleaves = matches!(pattern, Pattern::Interleave { .. });

        if !(in_sse2 || interleaves || self.shuffles_bytes) {
            let operands = [self.cast(ty, a), self.cast(ty, b)];
            return sources.zip(0..).fold(operands[0], |vector, (source, index)| {
                let scalar = self.extractlane(operands[(source / lanes) as usize], source % lanes);
                self.insertlane(vector, scalar, index)
            });
        }

        // Cranelift knows an interleave, and a rotation, only by lanes of both operands.
        let is_known =
            interleaves || lanes > 4 && matches!(pattern, Pattern::Stride { step: 1 | 2, .. });
        let width = 16 / lanes;
        let bytes = |lane: u64| (lane * width..(lane + 1) * width).map(|byte| byte as u8);
        let mask: Vec<u8> = if is_known {
            pattern.sources(lanes).flat_map(bytes).collect()
        } else {
            sources.flat_map(bytes).collect()
        };
        let mask = self.cursor.func.dfg.immediates.push(mask.into());
        let first = self.cast(I8X16, a);
        let second = if a == b { first } else { self.cast(I8X16, b) };
        let shuffled = self.cursor.ins().shuffle(first, second, mask);
        self.cast(ty, shuffled)
    }

    fn stock_load(&mut self, ty: Type, access: &Access, address: Stock, offset: i32) -> Stock {
        let flags = access_flags(ty, access);
        let ins = self.cursor.ins();
        match (access.memory, access.extension) {
            (memory, _) if memory.bits() == ty.lane_bits() => ins.load(ty, flags, address, offset),
            (I16, _) if !ty.is_vector() => ins.uload16(ty, flags, address, offset),
            (I8, Extension::Sign) => ins.sload8x8(flags, address, offset),
            (I16, Extension::Sign) => ins.sload16x4(flags, address, offset),
            (_, Extension::Sign) => ins.sload32x2(flags, address, offset),
            (I8, _) => ins.uload8x8(flags, address, offset),
            (I16, _) => ins.uload16x4(flags, address, offset),
            (_, _) => ins.uload32x2(flags, address, offset),
        }
    }

    fn stock_store(
        &mut self,
        access: &Access,
        value: Stock,
        address: Stock,
        offset: i32,
    ) -> Values {
        let flags = access_flags(self.type_in(value), access);
        self.cursor.ins().store(flags, value, address, offset);
        [].into()
    }
}
