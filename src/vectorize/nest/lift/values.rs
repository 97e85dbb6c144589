//! Turns the instructions of a nest into expressions and accesses.

use super::{Lifter, MOST_DEPTH};
use crate::ir::{Access as Memory, Def, Extension, Node, Op, Signedness, View};
use crate::vectorize::Reason;
use crate::vectorize::graph::{Expr, Flags, Input, Kind, is_int};
use crate::vectorize::legality::{
    Direction, is_lane_type, is_transparent, translate, translate_other,
};
use crate::vectorize::loops::defining_block;
use crate::vectorize::nest::Result;
use crate::vectorize::nest::form::{Access, Statement};
use cranelift_codegen::ir::types::{F16, I64};
use cranelift_codegen::ir::{Inst, Opcode, Type, Value};
use cranelift_codegen::loop_analysis::Loop;
use smallvec::SmallVec;

/// How far arithmetic that has not been lifted is followed.
const DEPTH: u32 = 8;

impl Lifter<'_> {
    pub(super) fn value(&mut self, value: Value) -> Result<Expr> {
        let found = self.value_within(value, DEPTH);
        found.ok_or(Reason::Instruction.at(self.graph.origin))
    }

    /// Gives `None` for a value of the nest that cannot be computed at this point.
    fn value_within(&mut self, value: Value, depth: u32) -> Option<Expr> {
        let value = self.dfg.resolve_aliases(value);
        if let Some(&(mut expr, mut owner)) = self.values.get(&value) {
            while let Some(id) = owner.filter(|_| self.frames.iter().all(|open| open.id != owner)) {
                (expr, owner) = (self.live_out(id, expr), self.nest.loops[id].parent);
            }
            return Some(expr);
        }
        let ty = Some(self.dfg.value_type(value)).filter(|&ty| is_lane_type(ty))?;
        let block = defining_block(self.loops.func, value)?;
        let is_inside = self.loops.analysis.is_in_loop(block, self.lane_loop);
        let source = if is_inside { value } else { self.loops.source(value) };
        let may_follow = depth > 0 && (is_inside || !self.loops.is_from_inner_loop(source));
        let def =
            self.dfg.value_def_of(source).filter(|def| is_transparent(self.dfg, def, may_follow));
        match def.and_then(|def| self.pure(def, depth.saturating_sub(1))) {
            Some((expr, _)) if is_inside => Some(expr),
            None if is_inside => None,
            found => {
                let outer = Kind::Input(Input::Outer(source));
                let expr = found.map_or_else(|| self.graph.make(ty, outer), |(expr, _)| expr);
                self.values.insert(value, (expr, None));
                Some(expr)
            }
        }
    }

    /// An operation that touches no memory, and the condition under which it traps.
    fn pure(&mut self, def: Def, depth: u32) -> Option<(Expr, Option<Expr>)> {
        let operands = def.node.operands().into_iter().map(|it| self.value_within(it, depth));
        let operands: SmallVec<[Expr; 3]> = operands.collect::<Option<_>>()?;
        translate(&mut self.graph, self.loops, def, &operands)
    }

    /// What every back edge adds to a parameter of a loop's header, if the loop does not change
    /// that. The loop must not have been lifted yet.
    pub(super) fn step(&mut self, source: Loop, param: Value) -> Option<Expr> {
        let ty = Some(self.dfg.value_type(param)).filter(|&ty| is_lane_type(ty) && is_int(ty))?;
        if self.is_reloaded(source, param) {
            return Some(self.graph.int(ty, 0));
        }
        let mut steps = SmallVec::<[Expr; 2]>::new();
        for mut next in self.loops.next_values(source, param)? {
            let mut step = self.graph.int(ty, 0);
            for _ in 0..DEPTH {
                let Some(Node::Binary { op: op @ (Op::Iadd | Op::Isub), a, b }) =
                    self.dfg.value_def_of(next).map(|def| def.node)
                else {
                    break;
                };
                let (rest, part) = match self.value_within(b, DEPTH) {
                    Some(part) => (a, part),
                    None if op == Op::Iadd => (b, self.value_within(a, DEPTH)?),
                    None => return None,
                };
                (next, step) = (self.dfg.resolve_aliases(rest), self.graph.binary(op, step, part));
            }
            if next != param {
                return None;
            }
            steps.push(step);
        }
        steps.first().copied().filter(|first| steps.iter().all(|step| step == first))
    }

    pub(super) fn instruction(&mut self, inst: Inst) -> Result<()> {
        let values = self.dfg.inst_values(inst).chain(self.dfg.inst_results(inst).iter().copied());
        if !values.map(|value| self.dfg.value_type(value)).all(|ty| is_lane_type(ty) && ty != F16) {
            return Err(Reason::Instruction.at(inst));
        }
        let def = self.dfg.def(inst);
        let result = match def.node {
            Node::Load { access, address, offset } => {
                let address = self.address(inst, access, address, offset)?;
                let element = self.load(inst, access, address);
                match access.extension {
                    Extension::None => element,
                    Extension::Sign => self.graph.resize(def.ty, Signedness::Signed, element),
                    _ => self.graph.resize(def.ty, Signedness::Unsigned, element),
                }
            }
            Node::Store { access, value, address, offset } => {
                let (value, address) =
                    (self.value(value)?, self.address(inst, access, address, offset)?);
                let value = self.graph.unary(Op::Ireduce, access.memory, value);
                self.access(inst, Direction::Store, access, address, value);
                return Ok(());
            }
            Node::Other { opcode, .. } if opcode.is_call() => return Err(Reason::Call.at(inst)),
            Node::Other { opcode, .. } if opcode != Opcode::StackAddr => {
                return self.other(inst, def.ty);
            }
            _ => {
                let (value, traps) = self.pure(def, DEPTH).ok_or(Reason::Instruction.at(inst))?;
                if let Some(traps) = traps {
                    self.exit(inst, traps, None);
                }
                value
            }
        };
        self.define(inst, &[result])
    }

    /// An instruction that is no row of the opcode table.
    fn other(&mut self, inst: Inst, ty: Type) -> Result<()> {
        let args = self.dfg.inst_args(inst).iter().map(|&value| self.value(value));
        let args: SmallVec<[Expr; 2]> = args.collect::<Result<_>>()?;
        let found = translate_other(&mut self.graph, self.dfg.insts[inst], ty, &args);
        let (results, traps) = found.ok_or(Reason::Instruction.at(inst))?;
        if let Some(traps) = traps {
            self.exit(inst, traps, None);
        }
        self.define(inst, &results)
    }

    fn define(&mut self, inst: Inst, results: &[Expr]) -> Result<()> {
        let owner = self.frame().id;
        for (&value, &result) in self.dfg.inst_results(inst).iter().zip(results) {
            if self.graph[result].depth > MOST_DEPTH {
                return Err(Reason::TooLarge.into());
            }
            self.values.insert(value, (result, owner));
        }
        Ok(())
    }

    fn load(&mut self, inst: Inst, access: Memory, address: Expr) -> Expr {
        if let Some(value) = self.field(inst, access, address) {
            self.earlier.push((Direction::Load, Flags::new(access.flags)));
            return value;
        }
        let (owner, varies) = (self.frame().id, self.graph.varies(address));
        let element = self.nest.new_local(&mut self.graph, access.memory, owner, varies);
        self.access(inst, Direction::Load, access, address, element);
        element
    }

    fn address(&mut self, inst: Inst, access: Memory, base: Value, offset: i32) -> Result<Expr> {
        let native = self.request.endianness;
        if self.dfg.value_type(base) != I64 || access.flags.endianness(native) != native {
            return Err(Reason::Instruction.at(inst));
        }
        let base = self.value(base)?;
        Ok(self.graph.with_const(Op::Iadd, base, offset.into()))
    }

    fn access(
        &mut self,
        inst: Inst,
        direction: Direction,
        access: Memory,
        address: Expr,
        value: Expr,
    ) {
        let (when, flags) = (self.when, Flags::new(access.flags));
        let access = Access { direction, value, address, when, flags, inst };
        self.frame().statements.push(Statement::Access(access));
        self.earlier.push((direction, flags));
    }
}
