//! Brings a function as a user built it into the form that passes expect.
//!
//! A stock opcode on vectors becomes the operation of the same name, or a few operations:
//!
//! ```text
//! v2 = icmp slt v0, v1     becomes     v3 = mask_icmp slt v0, v1
//!                                      v2 = mask_to_int.i32x4 v3
//! ```
//!
//! On 128-bit vectors, whatever has no such form stays for stock Cranelift. On our other types
//! it is an error, found here because stock passes may panic on them.

mod scan;
mod short;

#[cfg(feature = "text")]
pub(crate) use scan::{exceeds_stock, is_only_ours};
pub(crate) use scan::{is_stock_with_short_vectors, needs_import};

use super::constants::{repeats, vector_constant};
use super::verify::{check_def, check_stock, check_values, no_such_form, value_types};
use super::{Access, Class, Def, Extension, Node, Op, Picks, Stage, VectorType, View};
use crate::error::{Error, Result};
use cranelift_codegen::cursor::{Cursor, FuncCursor};
use cranelift_codegen::ir::condcodes::IntCC;
use cranelift_codegen::ir::types::{I8, I8X16, I16, I32, I64, I128};
use cranelift_codegen::ir::{
    Constant, DataFlowGraph, Endianness, Function, Inst, InstBuilder, InstructionData,
    MemFlagsData, Opcode, Type, Value,
};
use scan::is_shift;

/// The stock loads that widen 64 bits of memory to a 128-bit vector.
const WIDENING_LOADS: [(Opcode, Type, Extension); 6] = [
    (Opcode::Uload8x8, I8, Extension::Zero),
    (Opcode::Sload8x8, I8, Extension::Sign),
    (Opcode::Uload16x4, I16, Extension::Zero),
    (Opcode::Sload16x4, I16, Extension::Sign),
    (Opcode::Uload32x2, I32, Extension::Zero),
    (Opcode::Sload32x2, I32, Extension::Sign),
];

/// Turns stock opcodes on vectors into our operations, and scalar shift amounts into splats.
pub(crate) fn import(func: &mut Function) -> Result<()> {
    check_values(func)?;
    let mut cursor = FuncCursor::new(func);
    while cursor.next_block().is_some() {
        while let Some(inst) = cursor.next_inst() {
            if value_types(&cursor.func.dfg, inst).any(Type::is_vector) {
                cursor.use_srcloc(inst);
                Importer { cursor: &mut cursor, inst }.run().map_err(|error| error.at(inst))?;
            }
        }
    }
    Ok(())
}

/// Converts one instruction, which the cursor is at.
struct Importer<'c, 'f> {
    cursor: &'c mut FuncCursor<'f>,
    inst: Inst,
}

impl Importer<'_, '_> {
    fn dfg(&self) -> &DataFlowGraph {
        &self.cursor.func.dfg
    }

    fn type_of(&self, value: Value) -> Type {
        self.dfg().value_type(value)
    }

    fn run(&mut self) -> Result<()> {
        if let Some(def) = self.dfg().vector_def(self.inst) {
            let node = self.adapt_scalars(def.node);
            return if node == def.node { Ok(()) } else { self.replace(Def { node, ..def }) };
        }
        let converted = match self.convert() {
            Ok(None) => return check_stock(self.dfg(), self.inst),
            Ok(Some(def)) => self.replace(def),
            Err(error) => Err(error),
        };
        // What we refuse on 128-bit vectors may still be good stock CLIF.
        converted.or_else(|ours| check_stock(self.dfg(), self.inst).map_err(|_| ours))
    }

    fn replace(&mut self, def: Def) -> Result<()> {
        check_def(self.dfg(), def, Stage::Source)?;
        def.build_vector(self.cursor.func.replace(self.inst));
        Ok(())
    }

    /// Inserts an operation before the instruction.
    fn insert(&mut self, def: Def) -> Result<Value> {
        check_def(self.dfg(), def, Stage::Source)?;
        Ok(def.value(self.cursor.ins()))
    }

    fn insert_inferred(&mut self, node: Node) -> Result<Value> {
        self.insert(Def::infer(self.dfg(), node))
    }

    fn scalar(&mut self, ty: Type, bits: u64) -> Value {
        Def::new(ty, Node::Const { bits }).value(self.cursor.ins())
    }

    fn splat(&mut self, ty: Type, bits: u64) -> Def {
        Def::new(ty, Node::Unary { op: Op::Splat, a: self.scalar(ty.lane_type(), bits) })
    }

    fn zeros(&mut self, ty: Type) -> Result<Value> {
        if ty.is_mask() || !ty.is_vector() {
            return Err(no_such_form(self.dfg().insts[self.inst].opcode(), ty));
        }
        let zeros = self.splat(ty, 0);
        self.insert(zeros)
    }

    /// The operation that takes the place of a stock instruction, if there is one.
    fn convert(&mut self) -> Result<Option<Def>> {
        let data = self.dfg().insts[self.inst];
        let opcode = data.opcode();
        let args = self.dfg().inst_args(self.inst).to_vec();
        let Some(&typed) = self.dfg().inst_results(self.inst).first().or(args.first()) else {
            return Ok(None);
        };
        let ty = self.type_of(typed);

        let node = match data {
            InstructionData::Load { flags, arg: address, offset, .. } => {
                let flags = self.memory_flags(ty, self.dfg().mem_flags[flags])?;
                let access = match WIDENING_LOADS.iter().find(|row| row.0 == opcode) {
                    Some(&(_, memory, extension)) => Access::new(flags, memory, extension),
                    None if opcode == Opcode::Load => Access::from(flags).of_vector(ty),
                    None => return Ok(None),
                };
                Node::Load { access, address, offset: offset.into() }
            }
            InstructionData::Store { opcode: Opcode::Store, flags, args, offset } => {
                let flags = self.memory_flags(ty, self.dfg().mem_flags[flags])?;
                let (access, [value, address]) = (Access::from(flags).of_vector(ty), args);
                Node::Store { access, value, address, offset: offset.into() }
            }
            InstructionData::LoadNoOffset { opcode: Opcode::Bitcast, flags, arg }
                if self.dfg().mem_flags[flags].explicit_endianness() == Some(Endianness::Big)
                    && self.type_of(arg).lane_count() != ty.lane_count() =>
            {
                return Err(Error::unsupported("a `bitcast` of vectors cannot be big-endian"));
            }
            _ if short::is_expanded(self.dfg(), self.inst) => {
                return self.expand(opcode, ty, &args);
            }
            InstructionData::LoadNoOffset { opcode: Opcode::Bitcast, arg, .. } => {
                Node::Unary { op: Op::Bitcast, a: arg }
            }
            InstructionData::IntCompare { cond: cc, args: [a, b], .. } => {
                let mask = self.insert_inferred(Node::IntCompare { cc, a, b })?;
                Node::Unary { op: Op::MaskToInt, a: mask }
            }
            InstructionData::FloatCompare { cond: cc, args: [a, b], .. } => {
                let mask = self.insert_inferred(Node::FloatCompare { cc, a, b })?;
                Node::Unary { op: Op::MaskToInt, a: mask }
            }
            InstructionData::Shuffle { args: [a, b], imm, .. } => {
                let advice = "`shuffle_lanes`, which shuffles each group of lanes alike";
                self.require_stock_bytes(opcode, &args, advice)?;
                let Some(sources) = self.dfg().immediates.get(imm) else { return Ok(None) };
                Node::Shuffle { a, b, picks: Picks::new(sources.as_slice()) }
            }
            InstructionData::Binary { opcode: Opcode::Swizzle, args: [a, b] } => {
                let advice = "`lookup` for a table of bytes, `swizzle_segments` for a table in each \
                              128 bits, or `permute` for the lanes of a whole vector";
                self.require_stock_bytes(opcode, &args, advice)?;
                Node::Binary { op: Op::SwizzleSegments, a, b }
            }
            InstructionData::UnaryConst { opcode: Opcode::Vconst, constant_handle } => {
                return self.constant(ty, constant_handle);
            }
            InstructionData::BinaryImm8 { opcode: Opcode::Extractlane, arg, imm } => {
                Node::Binary { op: Op::ExtractLane, a: arg, b: self.lane_index(arg, imm)? }
            }
            InstructionData::TernaryImm8 { opcode: Opcode::Insertlane, args: [a, b], imm } => {
                Node::Ternary { op: Op::InsertLane, a, b, c: self.lane_index(a, imm)? }
            }
            InstructionData::Unary { opcode: Opcode::ScalarToVector, arg } => {
                let (zeros, first) = (self.zeros(ty)?, self.scalar(I64, 0));
                Node::Ternary { op: Op::InsertLane, a: zeros, b: arg, c: first }
            }
            InstructionData::Unary { opcode: Opcode::VanyTrue, arg } => {
                Node::Unary { op: Op::MaskAny, a: self.nonzero_lanes(arg)? }
            }
            InstructionData::Unary { opcode: Opcode::VallTrue, arg } => {
                Node::Unary { op: Op::MaskAll, a: self.nonzero_lanes(arg)? }
            }
            InstructionData::Unary { opcode: Opcode::VhighBits, arg } => {
                return self.high_bits(ty, arg);
            }
            _ => match Op::from_stock(opcode).and_then(|op| Node::plain(op, &args)) {
                Some(node) => self.adapt_scalars(node),
                None => return Ok(None),
            },
        };
        Ok(Some(Def::new(ty, node)))
    }

    /// Refuses an instruction that Cranelift has only for `i8x16`, and names what to use instead.
    fn require_stock_bytes(&self, opcode: Opcode, args: &[Value], advice: &str) -> Result<()> {
        match args.iter().map(|&arg| self.type_of(arg)).find(|&ty| ty != I8X16) {
            Some(ty) => Err(Error::invalid(format_args!(
                "`{opcode}` works only on i8x16, not {}: use {advice}",
                ty.name()
            ))),
            None => Ok(()),
        }
    }

    /// Refuses a stock access of a type whose carrier has another size than the type itself.
    fn memory_flags(&self, ty: Type, flags: MemFlagsData) -> Result<MemFlagsData> {
        if !ty.is_scalable() && !ty.is_mask() {
            return Ok(flags);
        }
        let (name, opcode) = (ty.name(), self.dfg().insts[self.inst].opcode());
        let advice = match ty.is_mask() {
            true => "convert it to or from integer lanes".to_owned(),
            false => format!("use `ins().vector().{opcode}(..)`"),
        };
        Err(Error::invalid(format_args!(
            "a stock `{opcode}` cannot access {name}, which Cranelift sees as {ty}: {advice}. \
             Fixed vectors have at most 16 lanes, of at most 64 bits"
        )))
    }

    /// Makes a vector of a scalar shift amount, and narrows an `i128` condition.
    fn adapt_scalars(&mut self, node: Node) -> Node {
        match node {
            Node::Binary { op, a, b }
                if is_shift(op)
                    && Class::Int.contains(self.type_of(a))
                    && self.type_of(b).is_int() =>
            {
                let ty = self.type_of(a);
                let amount = self.resize(b, ty.lane_type());
                let splat = Def::new(ty, Node::Unary { op: Op::Splat, a: amount });
                Node::Binary { op, a, b: splat.value(self.cursor.ins()) }
            }
            Node::Ternary { op: Op::Select, a, b, c } if self.type_of(a) == I128 => {
                Node::Ternary { op: Op::Select, a: self.cursor.ins().bmask(I8, a), b, c }
            }
            _ => node,
        }
    }

    /// Zero-extends or truncates a scalar integer.
    fn resize(&mut self, value: Value, ty: Type) -> Value {
        let from = self.type_of(value);
        match self.dfg().value_def_of(value).map(|def| def.node) {
            _ if from == ty => value,
            Some(Node::Const { bits }) => self.scalar(ty, bits),
            _ if from.bits() < ty.bits() => self.cursor.ins().uextend(ty, value),
            _ => self.cursor.ins().ireduce(ty, value),
        }
    }

    fn lane_index(&mut self, vector: Value, index: u8) -> Result<Value> {
        let ty = self.type_of(vector);
        if u32::from(index) >= ty.lanes() {
            return Err(Error::invalid(format_args!("{} may have no lane {index}", ty.name())));
        }
        Ok(self.scalar(I64, index.into()))
    }

    fn constant(&mut self, ty: Type, handle: Constant) -> Result<Option<Def>> {
        let bytes = self.dfg().constants.get(handle).as_slice();
        if bytes.len() != ty.bytes() as usize {
            return Err(Error::invalid(format_args!("{handle} is no constant of {}", ty.name())));
        }
        if ty.is_mask() {
            let none = Def::new(ty, Node::Nullary { op: Op::MaskFalse });
            return Ok(bytes.iter().all(|&byte| byte == 0).then_some(none));
        }

        let bits = |lane: &[u8]| lane.iter().rfold(0, |bits, &byte| bits << 8 | u64::from(byte));
        let lanes: Vec<u64> = bytes.chunks(ty.lane_type().bytes() as usize).map(bits).collect();
        if ty.is_scalable() && !repeats(ty, &lanes) {
            return Err(Error::invalid(
                "a scalable `vconst` must mean the same at every length: use `repeat` of a 128-bit \
                 `vconst` for a pattern, or `step_vector` for lanes that count",
            ));
        }
        if !ty.is_carrier() && lanes.iter().any(|&lane| lane != lanes[0]) {
            return Ok(None);
        }
        Ok(Some(vector_constant(self.cursor, ty, &lanes[..ty.lanes() as usize])))
    }

    /// The bits of each lane, as an integer.
    fn as_ints(&mut self, vector: Value) -> Result<Value> {
        let ty = self.type_of(vector);
        if !ty.has_float_lanes() {
            return Ok(vector);
        }
        self.insert(Def::new(ty.as_int(), Node::Unary { op: Op::Bitcast, a: vector }))
    }

    fn nonzero_lanes(&mut self, vector: Value) -> Result<Value> {
        if self.type_of(vector).is_mask() {
            return Ok(vector);
        }
        let ints = self.as_ints(vector)?;
        self.insert_inferred(Node::Unary { op: Op::MaskFromInt, a: ints })
    }

    /// Rewrites `vhigh_bits`. Unless the result is an `i64`, that ends in a stock instruction.
    fn high_bits(&mut self, ty: Type, vector: Value) -> Result<Option<Def>> {
        if self.type_of(vector).is_scalable() || !Class::ScalarInt.contains(ty) {
            return Ok(None);
        }
        let ints = self.as_ints(vector)?;
        let zeros = self.zeros(self.type_of(ints))?;
        let negative = Node::IntCompare { cc: IntCC::SignedLessThan, a: ints, b: zeros };
        let (mask, first) = (self.insert_inferred(negative)?, self.scalar(I64, 0));
        let bits = Def::new(I64, Node::Binary { op: Op::MaskToBits, a: mask, b: first });
        if ty == I64 {
            return Ok(Some(bits));
        }
        let bits = self.insert(bits)?;
        self.cursor.func.replace(self.inst).ireduce(ty, bits);
        Ok(None)
    }
}
