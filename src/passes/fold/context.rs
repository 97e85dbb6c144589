//! The external terms of the rules in `isle/fold`.

use super::constants::Reciprocal;
use super::progression::{Progression, constant_lane};
use super::{Folder, Sweep};
use crate::ir::compare_bits;
use crate::ir::evaluate;
use crate::ir::isle::*;
use crate::ir::types::MAX_VSCALE;
use crate::passes::memory::Version;
use crate::passes::{flags, masks, number};
use cranelift_codegen::ir::{DataFlowGraph, ValueDef};

include_rules!("isle_fold.rs");

/// The rules have no priorities, and matching stops at the first that applies.
const MAX_ISLE_RETURNS: usize = 1;

type ConstructorVec<T> = Vec<T>;

/// How many operations deep a passthru is computed again, to have it before its load.
const COPY_DEPTH: u32 = 3;

pub(super) fn simplify(folder: &mut Folder, def: &Def) -> Option<Values> {
    let mut results = Vec::new();
    generated::constructor_simplify(folder, def, &mut results);
    results.pop()
}

pub(super) fn fuse(folder: &mut Folder, def: &Def) -> Option<Values> {
    let mut results = Vec::new();
    generated::constructor_fuse(folder, def, &mut results);
    results.pop()
}

impl Folder<'_> {
    fn dfg(&self) -> &DataFlowGraph {
        &self.func.dfg
    }

    fn is_defined_before(&self, value: Value, inst: Inst) -> bool {
        let (domtree, layout) = (&self.flow.domtree, &self.func.layout);
        match self.dfg().value_def(value) {
            ValueDef::Result(producer, _) => domtree.dominates(producer, inst, layout),
            param => domtree.dominates(param.unwrap_block(), inst, layout),
        }
    }

    fn can_be_had_before(&self, value: Value, inst: Inst, depth: u32) -> bool {
        let can_be_copied = |def: Def| {
            let mut operands = def.node.operands().into_iter();
            def.node.effect() == Effect::Pure
                && !matches!(def.node, Node::Other { .. })
                && operands.all(|operand| self.can_be_had_before(operand, inst, depth - 1))
        };
        self.is_defined_before(value, inst)
            || depth > 0 && self.dfg().value_def_of(value).is_some_and(can_be_copied)
    }
}

/// The integer type of a width that a lane can be extended from.
fn narrow_int(bits: u64) -> Option<Type> {
    [I8, I16, I32].into_iter().find(|ty| u64::from(ty.bits()) == bits)
}

/// The width of a lane. ISLE may evaluate a guard before it has ruled out a mask type.
fn width(ty: Type) -> u32 {
    ty.lane_bits().min(64)
}

impl generated::Context for Folder<'_> {
    prelude_methods!();

    // Building.

    fn results_of(&mut self, def: &Def) -> Values {
        self.build(*def)
    }

    fn defined(&mut self, def: &Def) -> Value {
        self.build(*def)[0]
    }

    fn take_place_of(&mut self, value: Value) {
        self.displaced = self.dfg().sole_producer(value);
    }

    fn resume(&mut self, value: Value) -> Value {
        if let Some(load) = self.displaced.take() {
            self.remove(load);
        }
        value
    }

    fn bring_here(&mut self, value: Value) -> Value {
        match self.dfg().value_def_of(value) {
            Some(def) if !self.is_defined_before(value, self.insertion_point()) => {
                let node = def.node.map_operands(|operand| self.bring_here(operand));
                self.defined(&Def { node, ..def })
            }
            _ => value,
        }
    }

    // What the sweep knows.

    fn sole(&mut self, value: Value) -> Option<Def> {
        let Sweep::Fuse(uses) = &self.sweep else { return None };
        uses.is_sole(value).then(|| self.dfg().value_def_of(value))?
    }

    fn can_precede(&mut self, value: Value, other: Value) -> bool {
        let producer = self.dfg().sole_producer(other);
        producer.is_some_and(|inst| self.can_be_had_before(value, inst, COPY_DEPTH))
    }

    fn has_lane_on(&mut self, mask: Value) -> bool {
        let Sweep::Simplify(numbering, facts) = &self.sweep else { return false };
        facts.has_lane_on(self.dfg(), self.flow, numbering.block, mask)
    }

    fn last_write(&mut self, ty: Type, access: &Access) -> Option<Def> {
        let Sweep::Simplify(numbering, _) = &self.sweep else { return None };
        let Version::Write(inst) = numbering.memory.version(access.flags) else { return None };
        let write = self.dfg().def(inst);
        let layout = |ty: Type, access: Access| {
            (ty.lane_count(), access.memory, access.flags.explicit_endianness())
        };
        (layout(write.ty, write.node.access()?) == layout(ty, *access)).then_some(write)
    }

    // The target.

    fn known_vscale(&mut self) -> Option<u64> {
        self.machine.vscale().map(u64::from)
    }

    fn most_lanes(&mut self, ty: Type) -> u64 {
        ty.lanes_at(self.machine.vscale().unwrap_or(MAX_VSCALE)).into()
    }

    fn has_scalar_form(&mut self, op: &Op, result: Type, operand: Type) -> bool {
        use Op::*;
        let types = [result.lane_type(), operand.lane_type()];
        match op {
            _ if types.contains(&F16) => false,
            SaddSat | UaddSat | SsubSat | UsubSat | AvgRound | SqmulRoundSat => false,
            Band | Bor | Bxor | Bnot | Bitselect => result.has_int_lanes(),
            FcvtToSint | FcvtToUint | FcvtToSintSat | FcvtToUintSat => result.lane_bits() >= 32,
            FcvtFromSint | FcvtFromUint => operand.lane_bits() >= 32,
            _ => op.stock().is_some(),
        }
    }

    // Kinds of operation.

    fn commutative(&mut self, op: &Op) -> Option<()> {
        number::commutes(*op).then_some(())
    }

    fn associative(&mut self, op: &Op) -> Option<()> {
        matches!(op, Op::Iadd | Op::Imul | Op::Band | Op::Bor | Op::Bxor).then_some(())
    }

    fn shifting(&mut self, op: &Op) -> Option<()> {
        matches!(op, Op::Ishl | Op::Ushr | Op::Sshr | Op::Rotl | Op::Rotr).then_some(())
    }

    fn extension(&mut self, op: &Op) -> Option<Signedness> {
        match op {
            Op::Sextend => Some(Signedness::Signed),
            Op::Uextend => Some(Signedness::Unsigned),
            _ => None,
        }
    }

    fn condition(&mut self, inst: Inst) -> Option<Value> {
        self.dfg().inst_args(inst).first().map(|&value| self.dfg().resolve_aliases(value))
    }

    // Memory.

    fn masked_read(&mut self, def: &Def) -> Option<(Value, Passthru)> {
        match def.node {
            Node::MaskedLoad { mask, passthru, .. } | Node::Gather { mask, passthru, .. } => {
                Some((mask, passthru))
            }
            _ => None,
        }
    }

    fn read(&mut self, def: &Def) -> Option<(Type, Extension)> {
        match def.node {
            Node::Load { access, .. }
            | Node::MaskedLoad { access, .. }
            | Node::Gather { access, .. }
                if def.ty.is_vector() && def.ty.has_int_lanes() =>
            {
                Some((access.memory, access.extension))
            }
            _ => None,
        }
    }

    fn write(&mut self, def: &Def) -> Option<(Access, Value)> {
        match def.node {
            Node::Store { access, value, .. }
            | Node::MaskedStore { access, value, .. }
            | Node::Scatter { access, value, .. } => Some((access, value)),
            _ => None,
        }
    }

    fn with_extension(&mut self, def: &Def, ty: Type, extension: &Extension) -> Def {
        let mut node = def.node;
        if let Node::Load { access, .. }
        | Node::MaskedLoad { access, .. }
        | Node::Gather { access, .. } = &mut node
        {
            let widens = access.memory != ty.lane_type();
            access.extension = if widens { *extension } else { Extension::None };
        }
        Def::new(ty, node)
    }

    fn guarded(&mut self, access: &Access) -> Access {
        flags::guarded(*access)
    }

    fn unaligned(&mut self, access: &Access) -> Access {
        flags::unaligned(*access)
    }

    fn progression(&mut self, index: Value, sign: &Signedness) -> Option<Progression> {
        let lanes = self.most_lanes(self.dfg().value_type(index));
        Progression::of(self.dfg(), index, *sign, lanes as u32)
    }

    fn constant_lane(&mut self, vector: Value, lane: u64) -> Option<u64> {
        constant_lane(self.dfg(), vector, lane as usize)
    }

    // Kinds of value.

    fn uniform(&mut self, value: Value) -> Option<()> {
        let op = self.dfg().value_def_of(value)?.node.op()?;
        matches!(op, Op::Splat | Op::MaskTrue | Op::MaskFalse).then_some(())
    }

    fn constant_mask(&mut self, mask: Value) -> Option<u64> {
        masks::constant_lanes(self.dfg(), mask)
    }

    fn first_lanes(&mut self, def: &Def) -> Option<u64> {
        masks::first_lanes(self.dfg(), def)
    }

    fn only_lane(&mut self, mask: Value) -> Option<u64> {
        masks::only_lane(self.dfg(), mask).map(u64::from)
    }

    fn low_mask(&mut self, value: Value) -> Option<Type> {
        let bits = self.dfg().constant(value)?;
        narrow_int(bits.count_ones().into()).filter(|ty| low_bits(ty.bits()) == bits)
    }

    fn all_but(&mut self, amount: Value) -> Option<Type> {
        let width = u64::from(self.dfg().value_type(amount).lane_bits());
        narrow_int(width.checked_sub(self.dfg().constant(amount).filter(|&k| k > 0)?)?)
    }

    fn vscale_times(&mut self, value: Value) -> Option<u64> {
        let node = |value| Some(self.dfg().value_def_of(value)?.node);
        let vscale = Node::Nullary { op: Op::Vscale };
        match node(value)? {
            Node::Binary { op: Op::Imul, a, b } if node(a)? == vscale => self.dfg().constant(b),
            other => (other == vscale).then_some(1),
        }
    }

    // Numbers.

    fn evaluate_unary(&mut self, op: &Op, ty: Type, a: u64) -> Option<u64> {
        evaluate::unary(*op, width(ty), a)
    }

    fn evaluate_binary(&mut self, op: &Op, ty: Type, a: u64, b: u64) -> Option<u64> {
        Some(evaluate::binary(*op, width(ty), a, b)? & low_bits(ty.lane_bits()))
    }

    fn evaluate_compare(&mut self, cc: &IntCC, ty: Type, a: u64, b: u64) -> bool {
        compare_bits(*cc, width(ty), a, b)
    }

    fn unsigned_reciprocal(&mut self, ty: Type, divisor: u64) -> Option<Reciprocal> {
        Reciprocal::of(divisor, width(ty), width(ty))
    }

    fn signed_reciprocal(&mut self, ty: Type, divisor: u64) -> Option<Reciprocal> {
        Reciprocal::of(divisor, width(ty), width(ty) - 1)
    }

    fn magnitude(&mut self, divisor: i64) -> Option<u64> {
        (divisor != 0 && divisor != -1).then_some(divisor.unsigned_abs())
    }

    fn is_exact_multiple(&mut self, ty: Type, factor: u64) -> bool {
        factor <= low_bits(ty.lane_bits() - 1) / u64::from(MAX_VSCALE)
    }

    fn exact_quotient(&mut self, a: i64, b: u64) -> Option<i64> {
        (a.checked_rem(b as i64)? == 0).then(|| a / b as i64)
    }

    fn first_bits(&mut self, count: u64) -> u64 {
        low_bits(count.min(64) as u32)
    }

    fn highest_bit(&mut self, bits: u64) -> Option<u64> {
        bits.checked_ilog2().map(u64::from)
    }

    fn deeper(&mut self, depth: u64) -> Option<u64> {
        depth.checked_sub(1)
    }
}
