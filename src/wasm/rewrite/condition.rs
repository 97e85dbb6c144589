//! Writes the conditions of a trigger as Wasm.

use crate::wasm::expr::{Expr, Graph, Node, Variable};
use crate::wasm::operators::{self, value_type};
use cranelift_codegen::ir::types::{F32, I32, I64};
use rustc_hash::FxHashMap;
use wasm_encoder::{Ieee32, Ieee64, Instruction, ValType};

/// Locals or globals that are added after those that exist.
pub(super) struct Added {
    first: u32,
    pub types: Vec<ValType>,
}

impl Added {
    pub fn after(existing: u32) -> Self {
        Self { first: existing, types: Vec::new() }
    }

    /// Gives the index of a new one.
    pub fn add(&mut self, ty: ValType) -> u32 {
        self.types.push(ty);
        self.first + self.types.len() as u32 - 1
    }
}

/// Code that leaves the innermost block unless all the conditions hold.
pub(super) fn require(
    graph: &Graph,
    conditions: &[Expr],
    locals: &mut Added,
) -> Vec<Instruction<'static>> {
    let mut writer = Writer::new(graph, conditions, locals);
    for &condition in conditions {
        writer.write(condition);
        writer.code.extend([Instruction::I32Eqz, Instruction::BrIf(0)]);
    }
    writer.code
}

pub(super) fn read(variable: Variable) -> Instruction<'static> {
    match variable {
        Variable::Local(index) => Instruction::LocalGet(index),
        Variable::Global(index) => Instruction::GlobalGet(index),
    }
}

struct Writer<'a> {
    graph: &'a Graph,
    locals: &'a mut Added,
    code: Vec<Instruction<'static>>,
    uses: FxHashMap<Expr, u32>,
    /// The locals that hold the expressions which are used again.
    kept: FxHashMap<Expr, u32>,
}

impl<'a> Writer<'a> {
    fn new(graph: &'a Graph, roots: &[Expr], locals: &'a mut Added) -> Self {
        let (mut uses, mut pending) = (FxHashMap::default(), roots.to_vec());
        while let Some(expr) = pending.pop() {
            if *uses.entry(expr).and_modify(|count| *count += 1).or_insert(1) == 1 {
                pending.extend(graph.node(expr).operands());
            }
        }
        Self { graph, locals, code: Vec::new(), uses, kept: FxHashMap::default() }
    }

    fn write(&mut self, expr: Expr) {
        let (node, ty) = (self.graph.node(expr), self.graph.ty(expr));
        let instruction = match node {
            _ if let Some(&local) = self.kept.get(&expr) => Instruction::LocalGet(local),
            Node::Input(variable) => read(variable),
            Node::Const(bits) => match ty {
                I32 => Instruction::I32Const(bits as i32),
                I64 => Instruction::I64Const(bits.cast_signed()),
                F32 => Instruction::F32Const(Ieee32::new(bits as u32)),
                _ => Instruction::F64Const(Ieee64::new(bits)),
            },
            Node::Select(condition, a, b) => {
                [a, b, condition].into_iter().for_each(|operand| self.write(operand));
                self.keep(expr, Instruction::Select)
            }
            Node::Unary(op, a) | Node::Binary(op, a, _) => {
                node.operands().into_iter().for_each(|operand| self.write(operand));
                let instruction = operators::instruction(op, self.graph.ty(a));
                self.keep(expr, instruction.expect("a trigger is made of Wasm's operations"))
            }
            Node::Granted(_) | Node::Counter(_) | Node::Defined(_) => {
                unreachable!("a trigger depends only on the inputs")
            }
        };
        self.code.push(instruction);
    }

    /// The last instruction of `expr`, given the one that computes it.
    fn keep(&mut self, expr: Expr, instruction: Instruction<'static>) -> Instruction<'static> {
        if self.uses[&expr] == 1 {
            return instruction;
        }
        self.code.push(instruction);
        let local = self.locals.add(value_type(self.graph.ty(expr)));
        self.kept.insert(expr, local);
        Instruction::LocalTee(local)
    }
}
