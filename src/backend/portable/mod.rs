//! The portable back end, which rewrites vector code to plain CLIF.
//!
//! [`pin`] runs first in the pipeline, so that every pass sees fixed types. After legalization,
//! [`lower`] turns each operation into stock instructions by the rules in `isle/portable/`.

mod constants;
mod halves;
mod renaming;
mod returns;
mod rules;
mod scalars;

pub(crate) use halves::{convert_halves_in_lanes, converts_halves};

use super::refusals::{check_stock_frame, check_stock_has};
use crate::error::{Error, Result};
use crate::ir::{Def, Node, Op, VectorType, View, is_carrier};
use crate::target::Machine;
use cranelift_codegen::cursor::{Cursor, FuncCursor};
use cranelift_codegen::dominator_tree::DominatorTree;
use cranelift_codegen::entity::SecondaryMap;
use cranelift_codegen::flowgraph::ControlFlowGraph;
use cranelift_codegen::ir::types::F16;
use cranelift_codegen::ir::{Block, DataFlowGraph, Function, Inst, InstructionData, Type};
use cranelift_codegen::isa::TargetIsa;
use cranelift_codegen::packed_option::PackedOption;
use renaming::Renaming;

/// Makes `vscale` 1, which turns each scalable type into a fixed one.
pub(crate) fn pin(func: &mut Function) {
    let mut renaming = Renaming::with_new_boundaries(func, Type::pinned);
    let insts: Vec<_> = instructions(func).collect();
    for &inst in &insts {
        if let Some(Def { ty, node: Node::Nullary { op: Op::Vscale } }) = func.dfg.vector_def(inst)
        {
            Def::new(ty, Node::Const { bits: 1 }).build(func.replace(inst));
        }
        renaming.retype_results(&mut func.dfg, inst, Type::pinned);
    }
    for inst in insts {
        func.dfg.map_inst_values(inst, |value| renaming.get(value));
    }
}

/// Rewrites a legalized function so that stock Cranelift compiles it.
pub(crate) fn lower(func: &mut Function, isa: &dyn TargetIsa, machine: &Machine) -> Result<()> {
    check_stock_frame(func, isa)?;
    let blocks = reverse_postorder(func);
    let renaming = Renaming::with_new_boundaries(func, stock_type);
    let shuffles_bytes = !lacks(isa, "has_ssse3");
    let (cursor, lacks_avx) = (FuncCursor::new(func), lacks(isa, "has_avx"));
    let mut lowerer = Lowerer { cursor, isa, shuffles_bytes, lacks_avx, renaming };
    for block in blocks {
        lowerer.cursor.goto_top(block);
        while let Some(inst) = lowerer.cursor.next_inst() {
            lowerer.visit(inst).map_err(|error| error.at(inst))?;
        }
    }
    purge_carriers(func);
    if !isa.flags().enable_multi_ret_implicit_sret() {
        returns::return_through_memory(func, machine.architecture);
    }
    if has_vector_unit(isa) { Ok(()) } else { scalars::remove_vectors(func) }
}

/// Whether stock Cranelift has any vector instructions for `isa`.
pub(crate) fn has_vector_unit(isa: &dyn TargetIsa) -> bool {
    !lacks(isa, "has_v")
}

/// Whether the architecture has such a flag, and it is off.
fn lacks(isa: &dyn TargetIsa, feature: &str) -> bool {
    isa.isa_flags().iter().any(|flag| flag.name == feature && flag.as_bool() == Some(false))
}

/// The stock type that holds a legal one.
fn stock_type(ty: Type) -> Type {
    let is_foreign = ty.is_carrier() || ty.lane_type() == F16;
    if ty.is_known_vector() && is_foreign { ty.container() } else { ty }
}

fn reverse_postorder(func: &Function) -> Vec<Block> {
    let domtree = DominatorTree::with_function(func, &ControlFlowGraph::with_function(func));
    domtree.cfg_rpo().copied().collect()
}

fn instructions(func: &Function) -> impl Iterator<Item = Inst> {
    func.layout.blocks().flat_map(|block| func.layout.block_insts(block))
}

struct Lowerer<'a> {
    /// At the instruction being lowered.
    cursor: FuncCursor<'a>,
    isa: &'a dyn TargetIsa,
    /// Without SSSE3, Cranelift makes a library call of any shuffle that it has no rule for.
    shuffles_bytes: bool,
    lacks_avx: bool,
    renaming: Renaming,
}

impl Lowerer<'_> {
    fn dfg(&self) -> &DataFlowGraph {
        &self.cursor.func.dfg
    }

    /// A lowered operation leaves the layout but keeps its operands, for later rules to match.
    fn visit(&mut self, inst: Inst) -> Result<()> {
        let Some(def) = self.dfg().vector_def(inst) else {
            check_stock_has(self.dfg(), inst, self.isa.triple().architecture)?;
            self.renaming.retype_instruction(&mut self.cursor.func.dfg, inst, stock_type);
            return Ok(());
        };
        self.cursor.set_srcloc(self.cursor.func.srcloc(inst));
        let new = rules::lower(self, &def).ok_or_else(|| Error::internal("no rule lowers this"))?;
        for (&old, &new) in self.cursor.func.dfg.inst_results(inst).iter().zip(new.iter()) {
            self.renaming.set(old, new);
        }
        self.cursor.remove_inst_and_step_back();
        Ok(())
    }
}

/// Removes the callees that carried our operations, and empties their signatures. Stock
/// Cranelift lays out the arguments of every signature, whether or not anything uses it.
fn purge_carriers(func: &mut Function) {
    let func = &mut func.stencil;
    let mut renumbered = SecondaryMap::<_, PackedOption<_>>::new();
    for (old, callee) in core::mem::take(&mut func.dfg.ext_funcs) {
        if is_carrier(&callee) {
            let signature = &mut func.dfg.signatures[callee.signature];
            signature.clear(signature.call_conv);
        } else {
            renumbered[old] = func.dfg.ext_funcs.push(callee).into();
        }
    }
    for inst in func.layout.blocks().flat_map(|block| func.layout.block_insts(block)) {
        if let InstructionData::Call { func_ref, .. }
        | InstructionData::TryCall { func_ref, .. }
        | InstructionData::FuncAddr { func_ref, .. } = &mut func.dfg.insts[inst]
        {
            *func_ref = renumbered[*func_ref].expect("no operation is left");
        }
    }
}
