//! The Wasm code that calls a kernel.
//!
//! ```text
//! block
//!   CONDITION  i32.eqz  br_if 0      ;; for each condition of the trigger
//!   loop
//!     INPUTS  call $kernel
//!     call $burn                     ;; or `drop`, if the engine counts no fuel
//!     local.set $more  local.set OUTPUTS
//!     local.get $more  br_if 0
//!   end
//! end
//! ```
//!
//! Its `loop` is where Wasmtime looks at the fuel and the epoch between calls.

use crate::wasm::analysis::Site;
use crate::wasm::expr::{Expr, Graph, Node, Variable};
use crate::wasm::operators::{self, value_type};
use cranelift_codegen::ir::types::{F32, I32, I64};
use rustc_hash::FxHashMap;
use wasm_encoder::{BlockType, Ieee32, Ieee64, Instruction, ValType};

/// The instructions to put on either side of a `loop` instruction.
#[derive(Default)]
pub(super) struct Stub {
    pub before: Vec<Instruction<'static>>,
    pub after: Vec<Instruction<'static>>,
}

/// The locals that stubs add to a function.
pub(super) struct Locals {
    pub first: u32,
    pub types: Vec<ValType>,
}

impl Locals {
    fn add(&mut self, ty: ValType) -> u32 {
        self.types.push(ty);
        self.first + self.types.len() as u32 - 1
    }
}

impl Stub {
    /// `kernel` and `burn` are function indices.
    pub fn new(site: &Site, kernel: u32, burn: Option<u32>, locals: &mut Locals) -> Self {
        use Instruction::{Block, BrIf, Call, Drop, End, I32Const, I32Eqz, I32Sub, Loop};
        use Instruction::{LocalGet, LocalSet, LocalTee};

        let mut stub = Self::default();
        let mut code = vec![Block(BlockType::Empty)];
        if let Some(delay) = site.trigger.delay {
            let left = locals.add(ValType::I32);
            stub.before = vec![I32Const(delay.cast_signed()), LocalSet(left)];
            code.extend([LocalGet(left), I32Const(1), I32Sub, LocalTee(left), BrIf(0)]);
        }
        let mut writer = Writer::new(&site.graph, &site.trigger.conditions, locals, code);
        for &condition in &site.trigger.conditions {
            writer.write(condition);
            writer.code.extend([I32Eqz, BrIf(0)]);
        }

        let (mut code, more) = (writer.code, locals.add(ValType::I32));
        code.push(Loop(BlockType::Empty));
        code.extend(site.kernel.inputs.iter().copied().map(read));
        code.extend([Call(kernel), burn.map_or(Drop, Call), LocalSet(more)]);
        code.extend(site.kernel.outputs.iter().rev().copied().map(LocalSet));
        code.extend([LocalGet(more), BrIf(0), End, End]);
        *(if site.trigger.delay.is_some() { &mut stub.after } else { &mut stub.before }) = code;
        stub
    }
}

fn read(variable: Variable) -> Instruction<'static> {
    match variable {
        Variable::Local(index) => Instruction::LocalGet(index),
        Variable::Global(index) => Instruction::GlobalGet(index),
    }
}

/// Writes invariant expressions as Wasm.
struct Writer<'a> {
    graph: &'a Graph,
    locals: &'a mut Locals,
    code: Vec<Instruction<'static>>,
    uses: FxHashMap<Expr, u32>,
    /// The locals that hold the expressions which are used again.
    kept: FxHashMap<Expr, u32>,
}

impl<'a> Writer<'a> {
    fn new(
        graph: &'a Graph,
        roots: &[Expr],
        locals: &'a mut Locals,
        code: Vec<Instruction<'static>>,
    ) -> Self {
        let (mut uses, mut pending) = (FxHashMap::default(), roots.to_vec());
        while let Some(expr) = pending.pop() {
            if *uses.entry(expr).and_modify(|count| *count += 1).or_insert(1) == 1 {
                pending.extend(graph.node(expr).operands());
            }
        }
        Self { graph, locals, code, uses, kept: FxHashMap::default() }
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
