//! The math functions. A recipe is their definition, so the interpreter takes its steps.

use super::stock::apply;
use super::{Step, float, integer};
use crate::ir::Op;
use crate::math::{Action, Id, Kind, Recipes};
use cranelift_codegen::ir::types::I8;
use cranelift_codegen::ir::{Opcode, Type};
use rustc_hash::FxHashMap;

/// Applies `op` to floats of type `ty`.
pub(super) fn evaluate(op: Op, ty: Type, inputs: &[u128]) -> Step<u128> {
    let recipes = Recipes::of(ty.bits());
    Lane { recipes, ty, inputs, known: FxHashMap::default() }.value(recipes.result(op))
}

struct Lane<'a> {
    recipes: &'a Recipes,
    ty: Type,
    inputs: &'a [u128],
    known: FxHashMap<Id, u128>,
}

impl Lane<'_> {
    fn value(&mut self, id: Id) -> Step<u128> {
        if let Some(&bits) = self.known.get(&id) {
            return Ok(bits);
        }
        let step = &self.recipes.steps[id];
        let mut operand = |k: usize| step.operands.get(k).map_or(Ok(0), |&id| self.value(id));
        let bits = match step.action {
            Action::Input(number) => self.inputs[number],
            Action::Const(bits) => bits.into(),
            Action::Select | Action::Rarely => {
                let chosen = if operand(0)? != 0 { 1 } else { 2 };
                operand(chosen)?
            }
            Action::FloatCompare(cc) => {
                let (a, b) = (operand(0)?, operand(1)?);
                float::compare(cc, self.ty, a, b).into()
            }
            Action::IntCompare(cc) => {
                let (a, b) = (operand(0)?, operand(1)?);
                integer::compare(cc, self.ty.bits(), a, b).into()
            }
            Action::Apply(Op::Bitcast) => operand(0)?,
            Action::Apply(Op::FcvtFromSint) => {
                let integer = operand(0)?;
                float::apply(Opcode::FcvtFromSint, self.ty.as_int(), self.ty, [integer, 0, 0])?
            }
            Action::Apply(op) => {
                let operands = [operand(0)?, operand(1)?, operand(2)?];
                let ty = match step.kind {
                    Kind::Float => self.ty,
                    Kind::Int => self.ty.as_int(),
                    Kind::Flag => I8,
                };
                let opcode = op.stock().expect("recipes are made of stock operations");
                apply(opcode, ty, ty, operands)? & integer::ones(ty.bits())
            }
        };
        self.known.insert(id, bits);
        Ok(bits)
    }
}
