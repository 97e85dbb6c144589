//! Turns each instruction of a loop into expressions and effects.

use super::segments::is_segment_type;
use super::{Lifter, MOST_ACCESSES, MOST_DEPTH, OUTER_DEPTH, is_lane_type};
use crate::ir::{Access, Def, Effect, Extension, Node, Op, Signedness, VectorType, View};
use crate::vectorize::Reason;
use crate::vectorize::graph::{Callee, Expr, Flags, Kind, Load};
use crate::vectorize::legality::body::{Exit, Open, Store};
use crate::vectorize::legality::{Result, trapping};
use cranelift_codegen::ir::types::{F16, F32, I64};
use cranelift_codegen::ir::{Inst, InstructionData, Opcode, Type, Value};
use smallvec::{SmallVec, smallvec};

impl Lifter<'_> {
    /// Refuses the types that no loop may have, and says whether `inst` has a vector.
    fn check_types(&self, inst: Inst) -> Result<bool> {
        let values = self.dfg.inst_values(inst).chain(self.dfg.inst_results(inst).iter().copied());
        let is_vector_code = |def: Def| !def.node.op().is_some_and(Op::is_math);
        let mut has_vector = self.dfg.vector_def(inst).is_some_and(is_vector_code);
        for ty in values.map(|value| self.dfg.value_type(value)) {
            if ty.is_vector() {
                let is_passed_mask = ty.is_mask() && self.dfg.insts[inst].opcode().is_branch();
                if !is_segment_type(ty) || is_passed_mask {
                    return Err(Reason::VectorCode.at(inst));
                }
                has_vector = true;
            } else if !is_lane_type(ty) || (ty == F16 && !self.takes_halves(inst)) {
                return Err(Reason::Instruction.at(inst));
            }
        }
        Ok(has_vector)
    }

    /// Vectors of `f16` are only moved, and converted to and from `f32`.
    fn takes_halves(&self, inst: Inst) -> bool {
        let Def { ty, node } = self.dfg.def(inst);
        match node {
            Node::Unary { op: Op::Fpromote, .. } => ty == F32,
            Node::Unary { op: Op::Fdemote, a } => self.dfg.value_type(a) == F32,
            Node::Unary { op: Op::Bitcast, .. } | Node::Ternary { op: Op::Select, .. } => true,
            Node::Load { .. } | Node::Store { .. } | Node::Const { .. } => true,
            Node::Other { opcode, .. } => opcode.is_branch(),
            _ => false,
        }
    }

    pub(super) fn check_size(&self, inst: Inst) -> Result<()> {
        let body = &self.lifted.open.body;
        let results = self.dfg.inst_results(inst).iter().filter_map(|value| self.values.get(value));
        let is_deep = results.into_iter().any(|&expr| self.graph[expr].depth > MOST_DEPTH);
        if is_deep || body.loads.len() + body.stores.len() > MOST_ACCESSES {
            return Err(Reason::TooLarge.into());
        }
        Ok(())
    }

    pub(super) fn instruction(&mut self, inst: Inst) -> Result<()> {
        let (def, has_vector) = (self.dfg.def(inst), self.check_types(inst)?);
        // In memory a vector is one element.
        let whole = |access: Access| Access { memory: def.ty.with_lane(access.memory), ..access };
        let is_conditional = def.node.effect() != Effect::Pure && !self.graph.is_true(self.when());
        let results: SmallVec<[Expr; 2]> = match def.node {
            Node::Load { access, address, offset } => {
                let access = whole(access);
                let place = self.place(inst, access, address, offset)?;
                let element = self.load(access.memory, place);
                smallvec![match access.extension {
                    Extension::None => element,
                    Extension::Sign => self.graph.resize(def.ty, Signedness::Signed, element),
                    _ => self.graph.resize(def.ty, Signedness::Unsigned, element),
                }]
            }
            Node::Store { access, value, address, offset } => {
                let (access, value) = (whole(access), self.value(value));
                let value = self.graph.unary(Op::Ireduce, access.memory, value);
                let place = self.place(inst, access, address, offset)?;
                self.store(inst, value, place);
                smallvec![]
            }
            Node::Other { opcode, .. } if opcode.is_branch() => self.other(inst, opcode, def.ty)?,
            _ if has_vector => smallvec![self.on_segments(def).ok_or(Reason::VectorCode.at(inst))?],
            Node::Other { opcode, .. } if opcode != Opcode::StackAddr => {
                self.other(inst, opcode, def.ty)?
            }
            _ => smallvec![self.pure(def, OUTER_DEPTH).ok_or(Reason::Instruction.at(inst))?],
        };
        self.values.extend(self.dfg.inst_results(inst).iter().copied().zip(results));

        if is_conditional || self.dfg.inst_args(inst).iter().any(|&value| self.is_pinned(value)) {
            self.pinned.extend(self.dfg.inst_results(inst));
        }
        Ok(())
    }

    fn is_pinned(&self, value: Value) -> bool {
        self.pinned.contains(&self.dfg.resolve_aliases(value))
    }

    /// Where and when an instruction accesses memory.
    fn place(&mut self, inst: Inst, access: Access, pointer: Value, offset: i32) -> Result<Load> {
        let native = self.request.endianness;
        if self.dfg.value_type(pointer) != I64 || access.flags.endianness(native) != native {
            return Err(Reason::Instruction.at(inst));
        }
        let address = self.value(pointer);
        let address = self.graph.with_const(Op::Iadd, address, offset.into());
        let can_move = access.flags.notrap() && access.flags.can_move() && !self.is_pinned(pointer);
        let mut flags = Flags::new(access.flags);
        if can_move || self.is_in_slot(address, access.memory) {
            flags = flags.speculable();
        }
        Ok(Load {
            address,
            when: self.when(),
            flags,
            stores_before: self.lifted.open.body.store_count,
        })
    }

    fn is_in_slot(&mut self, address: Expr, ty: Type) -> bool {
        let Some((slot, _)) = self.graph.as_slot(address) else { return false };
        let size = i64::from(self.loops.func.sized_stack_slots[slot].size);
        (0..=size - i64::from(ty.bytes())).contains(&self.graph.split_offset(address).1)
    }

    /// The position of the variable at `place`. Its first value is loaded where that is safe.
    fn variable(&mut self, ty: Type, place: Load) -> Option<usize> {
        let mut variables = self.variables.iter().map(|state| state.variable);
        let position = variables.position(|it| (it.address, it.ty) == (place.address, ty))?;
        let initial = self.variables[position].variable.initial;
        let is_safe = self.graph.is_true(place.when) || place.flags.is_speculable();
        if is_safe && !self.lifted.open.body.loads.contains(&initial) {
            self.add_load(initial, place.flags);
        }
        Some(position)
    }

    /// Adds a load that the source makes with these `flags`.
    fn add_load(&mut self, load: Expr, flags: Flags) {
        let (options, body) = (self.request.options, &mut self.lifted.open.body);
        body.loads.push(load);
        // Made first, it could fault before a store, or in place of another trap.
        let follows_other_trap = self.trap_codes.iter().any(|&it| Some(it) != flags.trap_code());
        let is_out_of_turn = follows_other_trap || (flags.may_trap() && self.has_stored);
        let is_late = !body.traps.is_empty() || (options.strict_faults && is_out_of_turn);
        if is_late && !flags.is_speculable() {
            body.late_loads.push(load);
        }
    }

    fn risk(&mut self, flags: Flags) {
        if let Some(code) = flags.trap_code().filter(|code| !self.trap_codes.contains(code)) {
            self.trap_codes.push(code);
        }
    }

    fn load(&mut self, ty: Type, mut place: Load) -> Expr {
        // A load from one address needs no condition if it cannot fault.
        let is_fixed = !self.graph.varies(place.address) && !self.graph[place.address].provisional;
        if is_fixed && !self.graph.is_true(place.when) {
            if self.touched.covers(self.graph, place.address, ty) {
                place.flags = place.flags.speculable();
            }
            if place.flags.is_speculable() {
                place.when = self.graph.bool(true);
            }
        }
        let element = match self.variable(ty, place) {
            Some(position) => self.variables[position].value,
            None => {
                let element = self.graph.make(ty, Kind::Load(place));
                self.add_load(element, place.flags);
                self.lifted.open.effects += usize::from(self.graph.varies(element));
                element
            }
        };
        self.risk(place.flags);
        element
    }

    fn store(&mut self, inst: Inst, value: Expr, place: Load) {
        let Load { address, when, flags, stores_before } = place;
        self.lifted.open.effects += 1;
        if let Some(position) = self.variable(self.graph.ty(value), place) {
            let state = &mut self.variables[position];
            state.value = self.graph.select(when, value, state.value);
            state.stored = self.graph.or(state.stored, when);
        } else {
            let store = Store { address, value, when, flags, stores_before, inst, keep: None };
            self.lifted.open.body.stores.push(store);
            self.lifted.open.body.store_count += 1;
        }
        self.has_stored |= !self.graph.is_private(address);
        self.risk(flags);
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
        let (value, traps) = trapping::translate(self.graph, self.loops, def, &operands)?;
        if let Some(traps) = traps {
            let hazard = self.graph.and(self.when(), traps);
            if !self.graph.is_false(hazard) {
                let Open { body, effects, .. } = &mut self.lifted.open;
                body.hazards.push(hazard);
                body.traps.push(Exit {
                    stay: self.graph.not(hazard),
                    inst: self.graph.origin.expect("only the loop's own instructions may trap"),
                    loads_before: body.loads.len(),
                    effects_before: *effects,
                });
                *effects += 1;
            }
        }
        Some(value)
    }

    /// An instruction that is no row of the opcode table.
    fn other(&mut self, inst: Inst, opcode: Opcode, ty: Type) -> Result<SmallVec<[Expr; 2]>> {
        let data = self.dfg.insts[inst];
        let args: SmallVec<[Expr; 2]> =
            self.dfg.inst_fixed_args(inst).iter().map(|&value| self.value(value)).collect();
        if matches!(opcode, Opcode::Jump | Opcode::Brif | Opcode::BrTable) {
            self.branch(inst, args.first().copied())?;
            return Ok(smallvec![]);
        }
        if opcode.is_call() {
            return Ok(smallvec![self.call(inst, ty).ok_or(Reason::Call.at(inst))?]);
        }
        let found = trapping::translate_other(self.graph, data, ty, &args);
        let (results, traps) = found.ok_or(Reason::Instruction.at(inst))?;
        if let Some(traps) = traps {
            self.exit(inst, traps);
        }
        Ok(results)
    }
}
