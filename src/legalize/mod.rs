//! Legalization: every vector in one register, and every operation one that the target has.
//!
//! One walk in reverse postorder hands each operation to the rules in `isle/legalize/`, and
//! whatever a rule builds is legalized before the rule sees it. A split value becomes one
//! value for each register, and an unpacked integer becomes its container:
//!
//! ```text
//! v2 = masked_load.i16x4xN v0, v1        v4 = masked_load.i32x4xN sextend i16 v0, v1
//! v3 = sextend.i64x4xN v2           =>   v5 = sunpack_low.i64x2xN v4
//! return v3                              v6 = sunpack_high.i64x2xN v4
//!                                        return v5, v6
//! ```
//!
//! The pass leaves unused values behind, for dead-code removal.

mod boundaries;
mod rules;
mod widths;

use crate::error::{Error, Result};
use crate::ir::flow::Flow;
use crate::ir::{Def, Effect, Op, Packing, Values, VectorType, View};
use crate::target::Machine;
use cranelift_codegen::cursor::{Cursor, FuncCursor};
use cranelift_codegen::ir::{
    Block, DataFlowGraph, Function, Inst, InstBuilderBase, InstructionData, StackSlot, Type, Value,
};
use rustc_hash::FxHashMap;
use smallvec::SmallVec;
use widths::Widths;

/// No chain of rules is this long unless it is a cycle.
const MAX_DEPTH: u32 = 64;

/// Legalizes `func`, and leaves its control flow as it is.
pub(crate) fn legalize(func: &mut Function, flow: &Flow, machine: &Machine) -> Result<()> {
    let returns = boundaries::legalize_signatures(func);
    let mut legalizer = Legalizer {
        cursor: FuncCursor::new(func),
        machine,
        returns,
        known: FxHashMap::default(),
        widths: Widths::default(),
        scratch: None,
        depth: 0,
        failure: None,
    };
    flow.domtree.cfg_rpo().try_for_each(|&block| legalizer.visit_block(block))
}

fn is_split(ty: Type) -> bool {
    ty.is_known_vector() && ty.packing() == Packing::Split
}

fn is_unpacked(ty: Type) -> bool {
    ty.is_known_vector() && ty.packing() == Packing::Unpacked
}

/// Whether a back end takes values of this type.
fn is_legal(ty: Type) -> bool {
    !(is_split(ty) || is_unpacked(ty) && ty.has_int_lanes())
}

struct Legalizer<'a> {
    /// At the instruction being legalized.
    cursor: FuncCursor<'a>,
    machine: &'a Machine,
    returns: boundaries::Returns,
    /// The value of each pure operation that this block has legalized so far.
    known: FxHashMap<Def, Value>,
    widths: Widths,
    scratch: Option<StackSlot>,
    depth: u32,
    /// Rules cannot fail, so they go on with stand-ins once this is set.
    failure: Option<Error>,
}

impl Legalizer<'_> {
    fn dfg(&self) -> &DataFlowGraph {
        &self.cursor.func.dfg
    }

    fn visit_block(&mut self, block: Block) -> Result<()> {
        self.known = FxHashMap::default();
        self.legalize_block_params(block);
        self.cursor.goto_top(block);
        while let Some(inst) = self.cursor.next_inst() {
            self.cursor.set_srcloc(self.cursor.func.srcloc(inst));
            match self.dfg().vector_def(inst) {
                Some(def) => self.visit_operation(inst, def),
                None => self.legalize_boundary(inst),
            }
            if let Some(error) = self.failure.take() {
                return Err(error.at(inst));
            }
        }
        Ok(())
    }

    fn visit_operation(&mut self, inst: Inst, def: Def) {
        let Some(new) = self.rewrite(def) else {
            self.remember(def, self.inst_results(inst));
            return;
        };
        let old = self.inst_results(inst);
        self.cursor.func.dfg.clear_results(inst);
        for (&old, &new) in old.iter().zip(new.iter()) {
            self.cursor.func.dfg.change_to_alias(old, new);
        }
        self.cursor.remove_inst_and_step_back();
    }

    /// The legal results of an operation that is not in the function.
    fn build(&mut self, def: Def) -> Values {
        self.rewrite(def).unwrap_or_else(|| {
            let (inst, _) = def.build(self.cursor.ins());
            let results = self.inst_results(inst);
            self.remember(def, results);
            results
        })
    }

    /// The values to use in place of an operation's, or `None` if it is to stay as it is.
    fn rewrite(&mut self, def: Def) -> Option<Values> {
        if let Some(&value) = self.known.get(&def) {
            return Some([value].into());
        }
        if self.depth == MAX_DEPTH || self.failure.is_some() {
            return Some(self.fail(def, "the rules do not finish with"));
        }
        self.depth += 1;
        let results = self.apply_rules(def);
        self.depth -= 1;
        if let Some(&[value]) = results.as_deref() {
            self.number(def, value);
        }
        results
    }

    /// The stages, in order.
    fn apply_rules(&mut self, def: Def) -> Option<Values> {
        if let Some(results) = rules::simplify(self, &def) {
            return Some(results);
        }
        let op = def.node.op().filter(|_| def.is_vector(self.dfg()))?;

        let mut types = SmallVec::<[Type; 8]>::from_elem(def.ty, 1);
        types.extend(def.node.operands().iter().map(|&value| self.dfg().value_type(value)));
        let retyped = if types.iter().copied().any(is_split) {
            rules::divide(self, &def)
        } else if types.iter().copied().any(is_unpacked) {
            rules::promote(self, &def)
        } else {
            None
        };
        if retyped.is_some() {
            return retyped;
        }

        if op == Op::Retype || types.iter().copied().all(is_legal) {
            let backend = self.machine.backend;
            if let Some(results) = rules::custom(self, &backend, &def) {
                return Some(results);
            }
            let controlling = def.controlling_type(self.dfg());
            if rules::has(self, &backend, &op, controlling, &def) {
                return None;
            }
        }
        rules::expand(self, &def).or_else(|| Some(self.fail(def, "no rule legalizes")))
    }

    fn remember(&mut self, def: Def, results: Values) {
        if let [value] = *results {
            self.widths.learn(&self.cursor.func.dfg, value, def);
            self.number(def, value);
        }
    }

    fn number(&mut self, def: Def, value: Value) {
        if def.node.effect() == Effect::Pure {
            self.known.insert(def, value);
        }
    }

    /// The results of an operation that stays out of the layout, for rules to look through.
    fn stand_ins(&mut self, def: Def) -> Values {
        let (inst, _) = def.build(Detached(&mut self.cursor.func.dfg));
        let results = self.inst_results(inst);
        self.remember(def, results);
        results
    }

    fn inst_results(&self, inst: Inst) -> Values {
        Values::new(self.dfg().inst_results(inst)).expect("a group is the most results there are")
    }

    fn fail(&mut self, def: Def, problem: &str) -> Values {
        let name = def.node.op().map_or("a constant", |op| op.info().name);
        let ty = def.controlling_type(self.dfg()).name();
        self.failure.get_or_insert_with(|| Error::internal(format!("{problem} `{name}` of {ty}")));
        self.stand_ins(def)
    }
}

/// Builds an instruction and puts it nowhere.
struct Detached<'f>(&'f mut DataFlowGraph);

impl<'f> InstBuilderBase<'f> for Detached<'f> {
    fn data_flow_graph(&self) -> &DataFlowGraph {
        self.0
    }

    fn data_flow_graph_mut(&mut self) -> &mut DataFlowGraph {
        self.0
    }

    fn build(mut self, data: InstructionData, controlling: Type) -> (Inst, &'f mut DataFlowGraph) {
        (self.build_aux_inst(data, controlling), self.0)
    }

    fn build_aux_inst(&mut self, data: InstructionData, controlling: Type) -> Inst {
        let inst = self.0.make_inst(data);
        self.0.make_inst_results(inst, controlling);
        inst
    }
}
