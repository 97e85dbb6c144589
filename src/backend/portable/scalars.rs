//! Stock vector instructions as scalar ones, for a machine with no vector unit.
//!
//! A vector lives in an `i128`, which is how it crosses between blocks and to and from memory.
//! An instruction that works on lanes also notes them, so a chain of those never packs or
//! unpacks: what it leaves unused, Cranelift does not emit.

use super::Renaming;
use crate::error::{Error, Result};
use crate::ir::{Def, Format, Node, Op, Signedness as Sign, low_bits};
use cranelift_codegen::cursor::{Cursor, FuncCursor};
use cranelift_codegen::ir::types::{F32, F64, I8, I64, I128};
use cranelift_codegen::ir::{
    Function, Inst, InstBuilder, InstructionData, MemFlagsData, Opcode, Type, Value,
};
use rustc_hash::FxHashMap;

type Lanes = Vec<Value>;

pub(super) fn remove_vectors(func: &mut Function) -> Result<()> {
    let blocks = super::reverse_postorder(func);
    let renaming = Renaming::with_new_boundaries(func, scalar_type);
    let mut pass =
        Scalarizer { cursor: FuncCursor::new(func), renaming, lanes: FxHashMap::default() };
    for block in blocks {
        pass.cursor.goto_top(block);
        while let Some(inst) = pass.cursor.next_inst() {
            pass.visit(inst).map_err(|error| error.at(inst))?;
        }
    }
    Ok(())
}

fn scalar_type(ty: Type) -> Type {
    if ty.is_vector() { I128 } else { ty }
}

struct Scalarizer<'a> {
    cursor: FuncCursor<'a>,
    renaming: Renaming,
    lanes: FxHashMap<Value, Lanes>,
}

impl Scalarizer<'_> {
    fn type_of(&self, value: Value) -> Type {
        self.cursor.func.dfg.value_type(value)
    }

    fn visit(&mut self, inst: Inst) -> Result<()> {
        let dfg = &mut self.cursor.func.dfg;
        let opcode = dfg.insts[inst].opcode();
        let mut values = dfg.inst_args(inst).iter().chain(dfg.inst_results(inst));
        let moves_whole = matches!(opcode, Opcode::Load | Opcode::Store | Opcode::Select)
            || opcode.is_call()
            || opcode.is_terminator();
        if moves_whole || !values.any(|&value| dfg.value_type(value).is_vector()) {
            self.renaming.retype_instruction(dfg, inst, scalar_type);
            self.bring_offset_in_range(inst);
            return Ok(());
        }

        let (args, old) = (dfg.inst_args(inst).to_vec(), dfg.first_result(inst));
        let ty = self.type_of(old);
        self.cursor.set_srcloc(self.cursor.func.srcloc(inst));
        let new = match opcode {
            Opcode::Bitcast => self.cast(scalar_type(ty), self.renaming.get(args[0])),
            _ if !ty.is_vector() => self.summary(inst, ty, args[0])?,
            _ => {
                let lanes = self.compute(inst, ty, &args)?;
                let whole = self.pack(&lanes);
                self.lanes.insert(old, lanes);
                whole
            }
        };
        self.renaming.set(old, new);
        self.cursor.remove_inst_and_step_back();
        Ok(())
    }

    /// Cranelift adds 8 to the offset of an `i128` access, and panics if that overflows.
    fn bring_offset_in_range(&mut self, inst: Inst) {
        let (InstructionData::Load { offset, .. } | InstructionData::Store { offset, .. }) =
            &mut self.cursor.func.dfg.insts[inst]
        else {
            return;
        };
        if offset.try_add_i64(8).is_none() {
            let distance = core::mem::replace(offset, 0.into()).into();
            let last = self.cursor.func.dfg.inst_args(inst).len() - 1;
            let address = self.cursor.func.dfg.inst_args(inst)[last];
            let address = self.with_constant(Opcode::Iadd, address, distance);
            self.cursor.func.dfg.inst_args_mut(inst)[last] = address;
        }
    }

    /// The scalar result of an instruction on a vector.
    fn summary(&mut self, inst: Inst, ty: Type, vector: Value) -> Result<Value> {
        let data = self.cursor.func.dfg.insts[inst];
        let lanes = self.lanes_of(vector);
        if let InstructionData::BinaryImm8 { imm, .. } = data {
            return Ok(lanes[usize::from(imm)]);
        }
        let mut result = self.cursor.ins().iconst(ty, i64::from(data.opcode() == Opcode::VallTrue));
        for (index, lane) in (0..).zip(lanes) {
            let bits = self.type_of(lane).bits();
            let lane = self.cast(self.type_of(lane).as_int(), lane);
            let (combine, part) = match data.opcode() {
                Opcode::VanyTrue => (Opcode::Bor, self.flag(lane)),
                Opcode::VallTrue => (Opcode::Band, self.flag(lane)),
                Opcode::VhighBits => {
                    let sign = self.with_constant(Opcode::Ushr, lane, i64::from(bits) - 1);
                    let sign = self.resize(ty, Sign::Unsigned, sign);
                    (Opcode::Bor, self.with_constant(Opcode::Ishl, sign, index))
                }
                opcode => return Err(unsupported(opcode)),
            };
            result = self.apply(combine, ty, &[result, part]);
        }
        Ok(result)
    }

    /// The lanes of an instruction's vector result.
    fn compute(&mut self, inst: Inst, ty: Type, args: &[Value]) -> Result<Lanes> {
        let dfg = &self.cursor.func.dfg;
        let (data, lane, count) = (dfg.insts[inst], ty.lane_type(), ty.lane_count() as usize);
        Ok(match data {
            InstructionData::UnaryConst { constant_handle, .. } => {
                let bytes = dfg.constants.get(constant_handle).as_slice().to_vec();
                let number = |bytes: &[u8]| bytes.iter().rfold(0, |n, &b| n << 8 | i64::from(b));
                bytes
                    .chunks(lane.bytes() as usize)
                    .map(|b| self.constant(lane, number(b)))
                    .collect()
            }
            InstructionData::Shuffle { imm, .. } => {
                let picks = dfg.immediates[imm].as_slice().to_vec();
                let sources = self.all_lanes(args);
                picks.into_iter().map(|pick| sources[usize::from(pick)]).collect()
            }
            InstructionData::TernaryImm8 { imm, .. } => {
                let mut lanes = self.lanes_of(args[0]);
                lanes[usize::from(imm)] = self.renaming.get(args[1]);
                lanes
            }
            InstructionData::Load { opcode, flags, offset, .. } => {
                let flags = dfg.mem_flags[flags];
                let word = self.cursor.ins().load(I64, flags, self.renaming.get(args[0]), offset);
                let is_signed =
                    matches!(opcode, Opcode::Sload8x8 | Opcode::Sload16x4 | Opcode::Sload32x2);
                let sign = if is_signed { Sign::Signed } else { Sign::Unsigned };
                let narrow = self.fields(word, lane.half_width().unwrap_or(lane));
                narrow.into_iter().map(|field| self.resize(lane, sign, field)).collect()
            }
            _ => match self.move_lanes(data.opcode(), lane, count, args) {
                Some(lanes) => lanes,
                None => self.lane_by_lane(data, lane, count, args)?,
            },
        })
    }

    /// The instructions in which a lane depends on lanes in other places.
    fn move_lanes(
        &mut self,
        opcode: Opcode,
        lane: Type,
        count: usize,
        args: &[Value],
    ) -> Option<Lanes> {
        let widen = |this: &mut Self, sign, first| {
            let narrow = this.lanes_of(args[0]).into_iter().skip(first).take(count);
            narrow.map(|a| this.resize(lane, sign, a)).collect()
        };
        let narrow = |this: &mut Self, sign| {
            this.all_lanes(args).into_iter().map(|a| this.saturate(lane, sign, a)).collect()
        };
        let mut lanes: Lanes = match opcode {
            Opcode::Splat => vec![self.renaming.get(args[0]); count],
            Opcode::ScalarToVector => vec![self.renaming.get(args[0])],
            Opcode::SwidenLow => widen(self, Sign::Signed, 0),
            Opcode::SwidenHigh => widen(self, Sign::Signed, count),
            Opcode::UwidenLow => widen(self, Sign::Unsigned, 0),
            Opcode::UwidenHigh => widen(self, Sign::Unsigned, count),
            Opcode::Snarrow => narrow(self, Sign::Signed),
            Opcode::Unarrow => narrow(self, Sign::Unsigned),
            Opcode::IaddPairwise => {
                let lanes = self.all_lanes(args);
                lanes.chunks(2).map(|pair| self.apply(Opcode::Iadd, lane, pair)).collect()
            }
            Opcode::FvpromoteLow => {
                let lanes = self.lanes_of(args[0]);
                lanes[..count].iter().map(|&a| self.cursor.ins().fpromote(F64, a)).collect()
            }
            Opcode::Fvdemote => {
                let lanes = self.lanes_of(args[0]);
                lanes.into_iter().map(|a| self.cursor.ins().fdemote(F32, a)).collect()
            }
            _ => return None,
        };
        lanes.resize_with(count, || self.constant(lane, 0));
        Some(lanes)
    }

    fn lane_by_lane(
        &mut self,
        data: InstructionData,
        lane: Type,
        count: usize,
        args: &[Value],
    ) -> Result<Lanes> {
        let operands: Vec<_> = args.iter().map(|&arg| self.lanes_of(arg)).collect();
        let one = |index: usize| {
            // A shift's amount is the same scalar for every lane.
            let args: Lanes = operands.iter().map(|lanes| lanes[index % lanes.len()]).collect();
            self.one_lane(data, lane, &args).ok_or_else(|| unsupported(data.opcode()))
        };
        (0..count).map(one).collect()
    }

    fn one_lane(&mut self, data: InstructionData, lane: Type, args: &[Value]) -> Option<Value> {
        let holds = match data {
            InstructionData::IntCompare { cond, .. } => {
                self.cursor.ins().icmp(cond, args[0], args[1])
            }
            InstructionData::FloatCompare { cond, .. } => {
                self.cursor.ins().fcmp(cond, args[0], args[1])
            }
            _ => return self.arithmetic(data.opcode(), lane, args),
        };
        Some(self.cursor.ins().bmask(lane, holds))
    }

    /// Those that have no scalar form are done in 64 bits, and then saturated.
    fn arithmetic(&mut self, opcode: Opcode, lane: Type, args: &[Value]) -> Option<Value> {
        let (sign, operation, shift) = match opcode {
            Opcode::SaddSat => (Sign::Signed, Opcode::Iadd, 0),
            Opcode::UaddSat => (Sign::Unsigned, Opcode::Iadd, 0),
            Opcode::SsubSat => (Sign::Signed, Opcode::Isub, 0),
            Opcode::UsubSat => (Sign::Unsigned, Opcode::Isub, 0),
            Opcode::AvgRound => (Sign::Unsigned, Opcode::Iadd, 1),
            Opcode::SqmulRoundSat => (Sign::Signed, Opcode::Imul, i64::from(lane.bits()) - 1),
            Opcode::Band | Opcode::Bor | Opcode::Bxor | Opcode::Bnot | Opcode::Bitselect => {
                let args: Lanes = args.iter().map(|&arg| self.cast(lane.as_int(), arg)).collect();
                let bits = self.apply(opcode, lane.as_int(), &args);
                return Some(self.cast(lane, bits));
            }
            _ => {
                let is_lanewise = Op::from_stock(opcode)?.info().format == Format::Lanewise;
                return is_lanewise.then(|| self.apply(opcode, lane, args));
            }
        };
        let wide: Lanes = args.iter().map(|&arg| self.resize(I64, sign, arg)).collect();
        let exact = self.apply(operation, I64, &wide);
        let rounded = self.with_constant(Opcode::Iadd, exact, 1 << shift >> 1);
        let scaled = self.with_constant(Opcode::Sshr, rounded, shift);
        Some(self.saturate(lane, sign, scaled))
    }

    fn lanes_of(&mut self, value: Value) -> Lanes {
        let (ty, whole) = (self.type_of(value), self.renaming.get(value));
        if !ty.is_vector() {
            return vec![whole];
        }
        self.lanes.get(&value).cloned().unwrap_or_else(|| {
            let (low, high) = self.cursor.ins().isplit(whole);
            [low, high].into_iter().flat_map(|word| self.fields(word, ty.lane_type())).collect()
        })
    }

    fn all_lanes(&mut self, vectors: &[Value]) -> Lanes {
        vectors.iter().flat_map(|&vector| self.lanes_of(vector)).collect()
    }

    /// The lanes that a word holds.
    fn fields(&mut self, word: Value, lane: Type) -> Lanes {
        let field = |start| {
            let shifted = self.with_constant(Opcode::Ushr, word, start);
            let bits = self.resize(lane.as_int(), Sign::Unsigned, shifted);
            self.cast(lane, bits)
        };
        (0..64).step_by(lane.bits() as usize).map(field).collect()
    }

    fn pack(&mut self, lanes: &[Value]) -> Value {
        let ty = self.type_of(lanes[0]).as_int();
        let (low, high) = lanes.split_at(lanes.len() / 2);
        let [low, high] = [low, high].map(|half| {
            let mut word = self.constant(I64, 0);
            for (start, &lane) in (0..).step_by(ty.bits() as usize).zip(half) {
                let bits = self.cast(ty, lane);
                let bits = self.resize(I64, Sign::Unsigned, bits);
                let placed = self.with_constant(Opcode::Ishl, bits, start);
                word = self.cursor.ins().bor(word, placed);
            }
            word
        });
        self.cursor.ins().iconcat(low, high)
    }

    /// Clamps a signed integer to the range of a narrower type.
    fn saturate(&mut self, ty: Type, sign: Sign, a: Value) -> Value {
        let (least, greatest) = match sign {
            Sign::Signed => (-1 << (ty.bits() - 1), low_bits(ty.bits() - 1)),
            Sign::Unsigned => (0, low_bits(ty.bits())),
        };
        let raised = self.with_constant(Opcode::Smax, a, least);
        let clamped = self.with_constant(Opcode::Smin, raised, greatest as i64);
        self.resize(ty, sign, clamped)
    }

    fn resize(&mut self, ty: Type, sign: Sign, a: Value) -> Value {
        match (self.type_of(a), sign) {
            (from, _) if from == ty => a,
            (from, _) if from.bits() > ty.bits() => self.cursor.ins().ireduce(ty, a),
            (_, Sign::Signed) => self.cursor.ins().sextend(ty, a),
            (_, Sign::Unsigned) => self.cursor.ins().uextend(ty, a),
        }
    }

    /// 1 if the integer is not zero, and 0 otherwise.
    fn flag(&mut self, a: Value) -> Value {
        let all = self.cursor.ins().bmask(I8, a);
        self.cursor.ins().ineg(all)
    }

    fn cast(&mut self, ty: Type, a: Value) -> Value {
        if self.type_of(a) == ty {
            a
        } else {
            self.cursor.ins().bitcast(ty, MemFlagsData::new(), a)
        }
    }

    fn constant(&mut self, ty: Type, bits: i64) -> Value {
        Def::new(ty, Node::Const { bits: bits as u64 }).value(self.cursor.ins())
    }

    fn with_constant(&mut self, opcode: Opcode, a: Value, bits: i64) -> Value {
        let ty = self.type_of(a);
        let constant = self.constant(ty, bits);
        self.apply(opcode, ty, &[a, constant])
    }

    /// The scalar form of one of our operations.
    fn apply(&mut self, opcode: Opcode, ty: Type, args: &[Value]) -> Value {
        let node = Op::from_stock(opcode).and_then(|op| Node::plain(op, args));
        Def::new(ty, node.expect("the opcode is lane-wise")).value(self.cursor.ins())
    }
}

fn unsupported(opcode: Opcode) -> Error {
    Error::unsupported(format!("`{opcode}` on vectors needs the ISA flag `has_v`"))
}
