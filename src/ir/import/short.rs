//! The stock instructions on vectors of at most 64 bits that take several of our operations.

use super::Importer;
use crate::error::Result;
use crate::ir::{Def, Node, Op, VectorType};
use cranelift_codegen::ir::{DataFlowGraph, Inst, InstBuilder, MemFlagsData, Opcode, Type, Value};

/// Whether `inst` is one of them.
pub(super) fn is_expanded(dfg: &DataFlowGraph, inst: Inst) -> bool {
    let type_of = |&value: &Value| dfg.value_is_valid(value).then(|| dfg.value_type(value));
    let (operands, results) = (dfg.inst_args(inst), dfg.inst_results(inst));
    let (Some(from), Some(to)) =
        (operands.first().and_then(type_of), results.first().and_then(type_of))
    else {
        return false;
    };
    // The verifier reports operands that differ.
    let are_alike = operands.iter().all(|operand| type_of(operand) == Some(from));
    let is_short = are_alike && from.bits() == to.bits() && from.bits() <= 64;
    match dfg.insts[inst].opcode() {
        Opcode::Bitcast => is_short && from.is_vector() != to.is_vector(),
        Opcode::IaddPairwise
        | Opcode::SwidenLow
        | Opcode::SwidenHigh
        | Opcode::UwidenLow
        | Opcode::UwidenHigh
        | Opcode::Snarrow
        | Opcode::Unarrow
        | Opcode::Uunarrow => is_short && from.is_vector() && to.is_vector(),
        _ => false,
    }
}

impl Importer<'_, '_> {
    /// Like [`Importer::convert`], for an instruction that [`is_expanded`] and gives a `ty`.
    pub(super) fn expand(
        &mut self,
        opcode: Opcode,
        ty: Type,
        args: &[Value],
    ) -> Result<Option<Def>> {
        let (a, b) = (args[0], args[args.len() - 1]);
        let node = match opcode {
            Opcode::Bitcast if ty.is_vector() => return self.scalar_to_lanes(ty, a).map(Some),
            Opcode::Bitcast => return self.lanes_to_scalar(ty, a),
            Opcode::SwidenLow => self.widen(ty, a, Op::InterleaveLow, Op::Sshr)?,
            Opcode::SwidenHigh => self.widen(ty, a, Op::InterleaveHigh, Op::Sshr)?,
            Opcode::UwidenLow => self.widen(ty, a, Op::InterleaveLow, Op::Ushr)?,
            Opcode::UwidenHigh => self.widen(ty, a, Op::InterleaveHigh, Op::Ushr)?,
            Opcode::IaddPairwise => Node::Binary {
                op: Op::Iadd,
                a: self.binary(Op::DeinterleaveEven, a, b)?,
                b: self.binary(Op::DeinterleaveOdd, a, b)?,
            },
            _ => Node::Binary {
                op: Op::DeinterleaveEven,
                a: self.saturate(opcode, ty, a)?,
                b: self.saturate(opcode, ty, b)?,
            },
        };
        Ok(Some(Def::new(ty, node)))
    }

    fn unary(&mut self, op: Op, ty: Type, a: Value) -> Result<Value> {
        self.insert(Def::new(ty, Node::Unary { op, a }))
    }

    fn binary(&mut self, op: Op, a: Value, b: Value) -> Result<Value> {
        self.insert_inferred(Node::Binary { op, a, b })
    }

    fn uniform(&mut self, ty: Type, lane: i64) -> Result<Value> {
        let splat = self.splat(ty, lane as u64 & u64::MAX >> (64 - ty.lane_bits()));
        self.insert(splat)
    }

    /// Doubles each lane of one half of `a`, and shifts the upper copy down.
    fn widen(&mut self, ty: Type, a: Value, interleave: Op, shift: Op) -> Result<Node> {
        let doubled = self.binary(interleave, a, a)?;
        let a = self.unary(Op::Bitcast, ty, doubled)?;
        Ok(Node::Binary { op: shift, a, b: self.uniform(ty, (ty.lane_bits() / 2).into())? })
    }

    /// The lanes of `a`, narrowed as `opcode` does, as the even lanes of a `ty`.
    fn saturate(&mut self, opcode: Opcode, ty: Type, a: Value) -> Result<Value> {
        let ones = (1i64 << ty.lane_bits()) - 1;
        let bounds: &[_] = match opcode {
            Opcode::Snarrow => &[(Op::Smin, ones / 2), (Op::Smax, !(ones / 2))],
            Opcode::Unarrow => &[(Op::Smin, ones), (Op::Smax, 0)],
            _ => &[(Op::Umin, ones)],
        };
        let clamped = bounds.iter().try_fold(a, |value, &(op, bound)| {
            let bound = self.uniform(self.type_of(a), bound)?;
            self.binary(op, value, bound)
        })?;
        self.unary(Op::Bitcast, ty, clamped)
    }

    /// Where each lane of a `vector` starts in a scalar, in lanes as wide as that scalar.
    fn bit_positions(&mut self, vector: Type) -> Result<Value> {
        let whole = Type::int(vector.bits() as u16).expect("a short vector has 16, 32 or 64 bits");
        let ty = vector.with_lane(whole);
        let steps = self.insert(Def::new(ty, Node::Nullary { op: Op::StepVector }))?;
        let width = self.uniform(ty, vector.lane_bits().into())?;
        self.binary(Op::Imul, steps, width)
    }

    fn scalar_to_lanes(&mut self, ty: Type, mut scalar: Value) -> Result<Def> {
        let from = self.type_of(scalar);
        if from.is_float() {
            scalar = self.cursor.ins().bitcast(from.as_int(), MemFlagsData::new(), scalar);
        }
        let positions = self.bit_positions(ty)?;
        let copies = self.unary(Op::Splat, self.type_of(positions), scalar)?;
        let shifted = self.binary(Op::Ushr, copies, positions)?;
        let ints = Def::new(ty.as_int(), Node::Unary { op: Op::Ireduce, a: shifted });
        if !ty.has_float_lanes() {
            return Ok(ints);
        }
        Ok(Def::new(ty, Node::Unary { op: Op::Bitcast, a: self.insert(ints)? }))
    }

    /// If the result is a float, this ends in a stock instruction.
    fn lanes_to_scalar(&mut self, ty: Type, vector: Value) -> Result<Option<Def>> {
        let ints = self.as_ints(vector)?;
        let positions = self.bit_positions(self.type_of(vector))?;
        let wide = self.type_of(positions);
        let extended = self.unary(Op::Uextend, wide, ints)?;
        let a = self.binary(Op::Ishl, extended, positions)?;
        let all = self.insert(Def::new(wide.mask(), Node::Nullary { op: Op::MaskTrue }))?;
        let bits = Def::new(ty.as_int(), Node::Binary { op: Op::ReduceOr, a, b: all });
        if ty.is_int() {
            return Ok(Some(bits));
        }
        let bits = self.insert(bits)?;
        self.cursor.func.replace(self.inst).bitcast(ty, MemFlagsData::new(), bits);
        Ok(None)
    }
}
