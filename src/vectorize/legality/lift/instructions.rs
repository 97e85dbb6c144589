//! Turns each instruction of a loop into expressions and effects.

use super::{Lifter, MOST_ACCESSES, MOST_DEPTH, OUTER_DEPTH, is_lane_type};
use crate::ir::{Access, Def, Extension, Node, Op, Signedness, View};
use crate::vectorize::Reason;
use crate::vectorize::graph::{BOOL, Callee, Expr, Input, Kind, Load};
use crate::vectorize::legality::body::{Store, is_speculable};
use crate::vectorize::legality::{Result, total};
use cranelift_codegen::ir::condcodes::IntCC;
use cranelift_codegen::ir::types::{I8, I64};
use cranelift_codegen::ir::{Inst, InstructionData, Opcode, Type, Value};
use smallvec::{SmallVec, smallvec};

impl Lifter<'_> {
    pub(super) fn check_types(&self, inst: Inst) -> Result<()> {
        let values = self.dfg.inst_values(inst).chain(self.dfg.inst_results(inst).iter().copied());
        match values.map(|value| self.dfg.value_type(value)).find(|&ty| !is_lane_type(ty)) {
            Some(ty) if ty.is_vector() => Err(Reason::VectorCode.at(inst)),
            Some(_) => Err(Reason::Instruction.at(inst)),
            None if self.dfg.vector_def(inst).is_some() => Err(Reason::VectorCode.at(inst)),
            None => Ok(()),
        }
    }

    pub(super) fn check_size(&self, inst: Inst) -> Result<()> {
        let body = &self.lifted.body;
        let results = self.dfg.inst_results(inst).iter().filter_map(|value| self.values.get(value));
        let is_deep = results.into_iter().any(|&expr| self.graph[expr].depth > MOST_DEPTH);
        if is_deep || body.loads.len() + body.stores.len() > MOST_ACCESSES {
            return Err(Reason::TooLarge.into());
        }
        Ok(())
    }

    pub(super) fn instruction(&mut self, inst: Inst) -> Result<()> {
        let def = self.dfg.def(inst);
        let results: SmallVec<[Expr; 2]> = match def.node {
            Node::Load { access, address, offset } => {
                let place = self.place(inst, access, address, offset)?;
                let element = self.load(access.memory, place);
                smallvec![match access.extension {
                    Extension::None => element,
                    Extension::Sign => self.graph.resize(def.ty, Signedness::Signed, element),
                    _ => self.graph.resize(def.ty, Signedness::Unsigned, element),
                }]
            }
            Node::Store { access, value, address, offset } => {
                let value = self.value(value);
                let value = self.graph.unary(Op::Ireduce, access.memory, value);
                let place = self.place(inst, access, address, offset)?;
                self.store(inst, value, place);
                smallvec![]
            }
            Node::Other { opcode, .. } if opcode != Opcode::StackAddr => {
                self.other(inst, opcode, def.ty)?
            }
            _ => smallvec![self.pure(def, OUTER_DEPTH).ok_or(Reason::Instruction.at(inst))?],
        };
        self.values.extend(self.dfg.inst_results(inst).iter().copied().zip(results));
        Ok(())
    }

    /// Where and when an instruction accesses memory.
    fn place(&mut self, inst: Inst, access: Access, address: Value, offset: i32) -> Result<Load> {
        let (native, mut flags) = (self.request.endianness, access.flags);
        if self.dfg.value_type(address) != I64 || flags.endianness(native) != native {
            return Err(Reason::Instruction.at(inst));
        }
        let address = self.value(address);
        let address = self.graph.with_const(Op::Iadd, address, offset.into());
        if self.graph.as_slot(address).is_some() {
            flags = flags.with_notrap().with_can_move();
        }
        Ok(Load { address, when: self.when(), flags, epoch: self.lifted.body.epochs })
    }

    /// The position of the variable at `place`. Its first value is loaded where that is safe:
    /// in every iteration, or from a stack slot that is perhaps only stored to.
    fn variable(&mut self, ty: Type, place: Load) -> Option<usize> {
        let mut variables = self.variables.iter();
        let position = variables.position(|(v, _)| (v.address, v.ty) == (place.address, ty))?;
        let (initial, loads) = (self.variables[position].0.initial, &mut self.lifted.body.loads);
        let is_safe = self.graph.is_true(place.when) || self.graph.as_slot(place.address).is_some();
        if is_safe && !loads.contains(&initial) {
            loads.push(initial);
        }
        Some(position)
    }

    fn load(&mut self, ty: Type, mut place: Load) -> Expr {
        // A load from one address needs no condition if it cannot fault.
        let is_fixed = !self.graph.varies(place.address) && !self.graph[place.address].provisional;
        if is_fixed && !self.graph.is_true(place.when) {
            if self.lifted.touched.covers(self.graph, place.address, ty) {
                place.flags = place.flags.with_notrap().with_can_move();
            }
            if is_speculable(place.flags) {
                place.when = self.graph.bool(true);
            }
        }
        if let Some(position) = self.variable(ty, place) {
            return self.variables[position].1;
        }
        let element = self.graph.make(ty, Kind::Load(place));
        self.lifted.body.loads.push(element);
        self.lifted.effects += usize::from(self.graph.varies(element));
        element
    }

    fn store(&mut self, inst: Inst, value: Expr, place: Load) {
        let Load { address, when, flags, epoch } = place;
        self.lifted.effects += 1;
        if let Some(position) = self.variable(self.graph.ty(value), place) {
            let current = &mut self.variables[position].1;
            *current = self.graph.select(when, value, *current);
        } else {
            let store = Store { address, value, when, flags, epoch, inst, keep: None };
            self.lifted.body.stores.push(store);
            self.lifted.body.epochs += 1;
        }
    }

    /// A call to a function that the user has declared pure.
    fn call(&mut self, inst: Inst, ty: Type) -> Option<Expr> {
        let InstructionData::Call { func_ref, .. } = self.dfg.insts[inst] else { return None };
        let declared = self.request.options.pure_function(self.loops.func, func_ref)?;
        let (values, mut arguments) = (self.dfg.inst_args(inst), [None; 3]);
        if values.len() > arguments.len() || self.dfg.inst_results(inst).len() != 1 {
            return None;
        }
        for (argument, &value) in arguments.iter_mut().zip(values) {
            *argument = Some(self.value(value));
        }
        let callees = &mut self.graph.callees;
        let known = callees.keys().find(|&known| callees[known].func_ref == func_ref);
        let callee =
            known.unwrap_or_else(|| callees.push(Callee { func_ref, declared: declared.clone() }));
        Some(self.graph.make(ty, Kind::Call(callee, arguments)))
    }

    /// An operation that touches no memory. If it can trap, that becomes a hazard.
    pub(super) fn pure(&mut self, def: Def, depth: u32) -> Option<Expr> {
        let operands: SmallVec<[Expr; 3]> =
            def.node.operands().into_iter().map(|value| self.value_within(value, depth)).collect();
        let (graph, ty) = (&mut *self.graph, def.ty);
        let (value, traps) = match (def.node, &operands[..]) {
            (Node::Const { bits }, _) => return Some(graph.make(ty, Kind::Const(bits))),
            (Node::IntCompare { cc, .. }, &[a, b]) => {
                let holds = graph.icmp(cc, a, b);
                return Some(graph.flag(ty, holds));
            }
            (Node::FloatCompare { cc, .. }, &[a, b]) => {
                let holds = graph.make(BOOL, Kind::Fcmp(cc, a, b));
                return Some(graph.flag(ty, holds));
            }
            (Node::Ternary { op: Op::Select, .. }, &[condition, a, b]) => {
                let condition = graph.is_non_zero(condition);
                return Some(graph.select(condition, a, b));
            }
            (Node::Ternary { op, .. }, &[a, b, c]) => {
                return Some(graph.make(ty, Kind::Ternary(op, a, b, c)));
            }
            (Node::Other { inst, .. }, _) => {
                let InstructionData::StackAddr { stack_slot: slot, offset, .. } =
                    self.dfg.insts[inst]
                else {
                    return None;
                };
                let is_private = self.loops.is_private(slot);
                let start = graph.make(ty, Kind::Input(Input::Slot { slot, is_private }));
                return Some(graph.with_const(Op::Iadd, start, offset.into()));
            }
            (Node::Unary { op, .. }, &[a]) => total::unary(graph, op, ty, a),
            (Node::Binary { op, .. }, &[a, b]) => total::binary(graph, op, a, b),
            _ => return None,
        };
        if let Some(traps) = traps {
            let hazard = self.graph.and(self.when(), traps);
            if !self.graph.is_false(hazard) {
                self.lifted.body.hazards.push(hazard);
                self.lifted.effects += 1;
            }
        }
        Some(value)
    }

    /// An instruction that is no row of the opcode table.
    fn other(&mut self, inst: Inst, opcode: Opcode, ty: Type) -> Result<SmallVec<[Expr; 2]>> {
        let data = self.dfg.insts[inst];
        let args: SmallVec<[Expr; 2]> =
            self.dfg.inst_fixed_args(inst).iter().map(|&value| self.value(value)).collect();
        let graph = &mut *self.graph;
        Ok(match (opcode, &args[..]) {
            (Opcode::Nop, _) => smallvec![],
            (Opcode::Jump | Opcode::Brif | Opcode::BrTable, _) => {
                self.branch(inst, args.first().copied())?;
                smallvec![]
            }
            (Opcode::Trapz | Opcode::Trapnz, &[value]) => {
                let cc = if opcode == Opcode::Trapz { IntCC::Equal } else { IntCC::NotEqual };
                let traps = graph.compare(cc, value, 0);
                self.exit(inst, traps);
                smallvec![]
            }
            (Opcode::UaddOverflowTrap, &[a, b]) => {
                let sum = graph.add(a, b);
                let traps = graph.icmp(IntCC::UnsignedLessThan, sum, a);
                self.exit(inst, traps);
                smallvec![sum]
            }
            (Opcode::Bmask, &[value]) => {
                let is_set = graph.is_non_zero(value);
                let flag = graph.flag(ty, is_set);
                smallvec![graph.unary(Op::Ineg, ty, flag)]
            }
            (Opcode::SymbolValue | Opcode::FuncAddr | Opcode::GetPinnedReg, _) => {
                smallvec![graph.make(ty, Kind::Input(Input::Nullary(data)))]
            }
            _ if opcode.is_call() => smallvec![self.call(inst, ty).ok_or(Reason::Call.at(inst))?],
            _ => {
                let checked = total::overflowing(graph, opcode, &args);
                let (value, overflows) = checked.ok_or(Reason::Instruction.at(inst))?;
                smallvec![value, graph.flag(I8, overflows)]
            }
        })
    }
}
