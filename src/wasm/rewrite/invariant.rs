//! Writes invariant expressions, such as the conditions of a trigger, as Wasm.

use super::added::Scratch;
use super::glue::Glue;
use crate::wasm::analysis::Site;
use crate::wasm::expr::{Expr, Field, Node, Variable};
use crate::wasm::operators::{self, value_type};
use cranelift_codegen::ir::types::{F32, I32, I64};
use rustc_hash::FxHashMap;
use wasm_encoder::{Ieee32, Ieee64, Instruction, MemArg, ValType};

/// Writes the invariants of a site. Each may use what those before it have computed.
pub(super) struct Writer<'a> {
    site: &'a Site,
    locals: &'a mut Scratch,
    uses: FxHashMap<Expr, u32>,
    /// The locals that hold the expressions which are used again.
    kept: FxHashMap<Expr, u32>,
}

impl<'a> Writer<'a> {
    /// `roots` has each expression as often as it will be written. The analysis keeps them small
    /// enough to recurse on.
    pub fn new(site: &'a Site, mut roots: Vec<Expr>, locals: &'a mut Scratch) -> Self {
        let mut uses = FxHashMap::default();
        while let Some(expr) = roots.pop() {
            if *uses.entry(expr).and_modify(|count| *count += 1).or_insert(1) == 1 {
                roots.extend(site.graph.node(expr).operands());
            }
        }
        Self { site, locals, uses, kept: FxHashMap::default() }
    }

    /// Puts a value on the stack, or leaves the glue's block if it needs a field that lies outside
    /// the memory.
    pub fn write(&mut self, expr: Expr, glue: &mut Glue) {
        let graph = &self.site.graph;
        let (node, ty) = (graph.node(expr), graph.ty(expr));
        let instruction = match node {
            _ if let Some(&local) = self.kept.get(&expr) => Instruction::LocalGet(local),
            Node::Input(Variable::Local(index)) => Instruction::LocalGet(index),
            Node::Input(Variable::Global(index)) => Instruction::GlobalGet(index),
            Node::Field(field) => {
                let load = self.guarded_load(field, glue);
                self.keep(expr, load, glue)
            }
            Node::Const(bits) => match ty {
                I32 => Instruction::I32Const(bits as i32),
                I64 => Instruction::I64Const(bits.cast_signed()),
                F32 => Instruction::F32Const(Ieee32::new(bits as u32)),
                _ => Instruction::F64Const(Ieee64::new(bits)),
            },
            Node::Select(condition, a, b) => {
                [a, b, condition].into_iter().for_each(|operand| self.write(operand, glue));
                self.keep(expr, Instruction::Select, glue)
            }
            Node::Unary(op, a) | Node::Binary(op, a, _) => {
                node.operands().for_each(|operand| self.write(operand, glue));
                let instruction = operators::instruction(op, graph.ty(a));
                self.keep(expr, instruction.expect("a trigger is made of Wasm's operations"), glue)
            }
            Node::Granted(_) | Node::Counter(_) | Node::Defined(_) | Node::Ternary(..) => {
                unreachable!("a trigger depends only on the inputs")
            }
        };
        glue.extend([instruction]);
    }

    /// Writes all but the load itself. If that would trap, it is for the loop to do so, if ever.
    fn guarded_load(&mut self, field: Field, glue: &mut Glue) -> Instruction<'static> {
        use Instruction::{I64Add, I64Const, I64ExtendI32U, I64GtU, I64Shl};
        use Instruction::{LocalGet, LocalTee, MemorySize};
        let Site { memory, page_size_log2, .. } = *self.site;
        let (Field { address, offset, layout }, reach) = (field, field.reach().cast_signed());
        let local = self.locals.take(ValType::I32);
        self.write(address, glue);
        glue.extend([LocalTee(local), I64ExtendI32U, I64Const(reach), I64Add]);
        glue.extend([MemorySize(memory), I64ExtendI32U, I64Const(page_size_log2.into()), I64Shl]);
        glue.extend([I64GtU]);
        glue.leave_if();
        glue.extend([LocalGet(local)]);
        let place = MemArg { offset: offset.into(), align: 0, memory_index: memory };
        operators::load_instruction(layout, place)
    }

    /// The last instruction of `expr`, given the one that computes it.
    fn keep(
        &mut self,
        expr: Expr,
        last: Instruction<'static>,
        glue: &mut Glue,
    ) -> Instruction<'static> {
        if self.uses[&expr] == 1 {
            return last;
        }
        glue.extend([last]);
        let local = self.locals.take(value_type(self.site.graph.ty(expr)));
        self.kept.insert(expr, local);
        Instruction::LocalTee(local)
    }
}
