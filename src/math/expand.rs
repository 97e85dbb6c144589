//! Replaces each math function by the operations of its recipe.
//!
//! What only rare arguments need goes in a cold block, which runs if some lane has one:
//!
//! ```text
//!     v2 = exp v1    becomes        ...                      ; v3 is right unless v4 is on
//!                                   v5 = mask_any v4
//!                                   brif v5, block1, block2(v3)
//!                               block1 cold:
//!                                   ...
//!                                   v7 = mask_select v4, v6, v3
//!                                   jump block2(v7)
//!                               block2(v2):
//! ```

use super::{Action, Id, Kind, Recipes, Step};
use crate::ir::{Def, Node, Op, VectorType, View};
use cranelift_codegen::cursor::{Cursor, FuncCursor};
use cranelift_codegen::ir::types::I8;
use cranelift_codegen::ir::{BlockArg, Function, Inst, InstBuilder, Type, Value};
use rustc_hash::FxHashMap;
use smallvec::SmallVec;

/// The values of the steps that have been taken for some arguments.
type Taken = FxHashMap<Id, Value>;

fn math_def(func: &Function, inst: Inst) -> Option<(Op, Def)> {
    let op = func.dfg.vector_op(inst).filter(|op| op.is_math())?;
    Some((op, func.dfg.vector_def(inst)?))
}

pub(crate) fn has_math(func: &Function) -> bool {
    let mut insts = func.layout.blocks().flat_map(|block| func.layout.block_insts(block));
    insts.any(|inst| math_def(func, inst).is_some())
}

pub(crate) fn expand(func: &mut Function) {
    for block in func.layout.blocks().collect::<Vec<_>>() {
        // Functions of the same arguments share their steps, as far as the block reached at first.
        let mut shared = FxHashMap::<_, Taken>::default();
        for inst in func.layout.block_insts(block).collect::<Vec<_>>() {
            let Some((op, Def { ty, node })) = math_def(func, inst) else { continue };
            let (inputs, recipes) = (node.operands(), Recipes::of(ty.lane_bits()));
            let mut cursor = FuncCursor::new(func).at_inst(inst);
            cursor.use_srcloc(inst);
            let taken = shared.entry(inputs.clone()).or_default();
            let usual = Some(recipes.usual(op));
            let mut expander =
                Expander { cursor, steps: &recipes.steps, usual, ty, inputs: &inputs, taken };
            let value = expander.value(recipes.result(op));

            let result = func.dfg.first_result(inst);
            func.dfg.clear_results(inst);
            func.dfg.change_to_alias(result, value);
            func.layout.remove_inst(inst);
        }
    }
    func.dfg.resolve_all_aliases();
}

struct Expander<'a> {
    cursor: FuncCursor<'a>,
    steps: &'a [Step],
    /// The steps of the function's usual path, unless the cursor is in a cold block.
    usual: Option<&'a [Id]>,
    ty: Type,
    inputs: &'a [Value],
    taken: &'a mut Taken,
}

impl Expander<'_> {
    /// The value of a step. The recursion is as deep as a recipe, whatever the input.
    fn value(&mut self, id: Id) -> Value {
        if let Some(&value) = self.taken.get(&id) {
            return value;
        }
        let step = &self.steps[id];
        if let (Action::Rarely, Some(usual)) = (step.action, self.usual) {
            self.branch(step.operands[0], usual);
            return self.taken[&id];
        }
        let operands: SmallVec<[_; 3]> = step.operands.iter().map(|&id| self.value(id)).collect();
        let value = self.take(step, &operands);
        self.taken.insert(id, value);
        value
    }

    fn take(&mut self, step: &Step, operands: &[Value]) -> Value {
        let is_vector = self.ty.is_vector();
        let ty = match step.kind {
            Kind::Float => self.ty,
            Kind::Int => self.ty.as_int(),
            Kind::Flag if is_vector => self.ty.mask(),
            Kind::Flag => I8,
        };
        let plain = |op| Node::plain(op, operands).expect("a step has at most three operands");
        let node = match step.action {
            Action::Input(number) => return self.inputs[number],
            Action::Const(bits) if is_vector => {
                Node::Unary { op: Op::Splat, a: self.insert(ty.lane_type(), Node::Const { bits }) }
            }
            Action::Const(bits) => Node::Const { bits },
            Action::Apply(op) => plain(op),
            Action::FloatCompare(cc) => Node::FloatCompare { cc, a: operands[0], b: operands[1] },
            Action::IntCompare(cc) => Node::IntCompare { cc, a: operands[0], b: operands[1] },
            Action::Select | Action::Rarely if is_vector => plain(Op::MaskSelect),
            Action::Select | Action::Rarely => plain(Op::Select),
        };
        self.insert(ty, node)
    }

    fn insert(&mut self, ty: Type, node: Node) -> Value {
        Def::new(ty, node).value(self.cursor.ins())
    }

    /// Takes all those of the `usual` steps that choose by the rare `flag`.
    fn branch(&mut self, flag: Id, usual: &[Id]) {
        let steps = self.steps;
        let is_choice = |id: &Id| {
            let Step { action, ref operands, .. } = steps[*id];
            action == Action::Rarely && operands[0] == flag && !self.taken.contains_key(id)
        };
        let choices: Vec<_> = usual.iter().copied().filter(is_choice).collect();
        let defaults: Vec<_> =
            choices.iter().map(|&id| self.value(steps[id].operands[2])).collect();
        let mut condition = self.value(flag);
        if self.ty.is_vector() {
            condition = self.insert(I8, Node::Unary { op: Op::MaskAny, a: condition });
        }

        let inst = self.cursor.current_inst().expect("the cursor is at the function");
        let block = self.cursor.current_block().expect("that is in a block");
        let [cold, join] = [(); 2].map(|()| self.cursor.func.dfg.make_block());
        let layout = &mut self.cursor.func.layout;
        layout.split_block(join, inst);
        layout.insert_block(cold, join);
        layout.set_cold(cold);
        if layout.is_cold(block) {
            layout.set_cold(join);
        }
        let arguments =
            |values: &[Value]| Vec::from_iter(values.iter().copied().map(BlockArg::Value));
        self.cursor.goto_bottom(block);
        self.cursor.ins().brif(condition, cold, &[], join, &arguments(&defaults));

        // What the cold block computes is of no use after it.
        let before = self.taken.clone();
        self.cursor.goto_bottom(cold);
        let outer = self.usual.take();
        let chosen: Vec<_> = choices.iter().map(|&id| self.value(id)).collect();
        self.cursor.ins().jump(join, &arguments(&chosen));
        (*self.taken, self.usual) = (before, outer);

        self.cursor.goto_inst(inst);
        let dfg = &mut self.cursor.func.dfg;
        for (id, default) in choices.into_iter().zip(defaults) {
            self.taken.insert(id, dfg.append_block_param(join, dfg.value_type(default)));
        }
    }
}
