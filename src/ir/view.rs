//! Reading instructions as [`Def`]s, and making instructions from them.

use super::node::stock_effect;
use super::{Def, Effect, Node, Op, carrier, scalar};
use cranelift_codegen::ir::{
    DataFlowGraph, Inst, InstBuilderBase, InstructionData, Opcode, Type, Value, ValueDef, types,
};

/// The typed view of a function's instructions. Operands come with aliases resolved.
pub(crate) trait View {
    /// What `inst` does.
    fn def(&self, inst: Inst) -> Def;

    /// What `inst` does, if it is one of our operations.
    fn vector_def(&self, inst: Inst) -> Option<Def>;

    /// The row of `inst`, if it is one of our operations, without the work of decoding it.
    fn vector_op(&self, inst: Inst) -> Option<Op>;

    /// Whether `inst` calls a function.
    fn is_call(&self, inst: Inst) -> bool;

    /// [`Node::effect`] of a valid instruction, without the work of decoding it.
    fn effect(&self, inst: Inst) -> Effect;

    /// [`Node::is_removable`] of a valid instruction.
    fn is_removable(&self, inst: Inst) -> bool {
        match self.effect(inst) {
            Effect::Loads => self.def(inst).node.is_removable(),
            effect => effect == Effect::Pure,
        }
    }

    /// Visits what `inst_values` gives, which is slow to find that there are no edges.
    fn visit_values(&self, inst: Inst, visit: impl FnMut(Value));

    /// The instruction whose only result is `value`.
    fn sole_producer(&self, value: Value) -> Option<Inst>;

    /// What gives `value`, if that is an instruction with no other result.
    fn value_def_of(&self, value: Value) -> Option<Def> {
        self.sole_producer(value).map(|inst| self.def(inst))
    }

    /// The zero-extended bits of a scalar constant, or of each lane of a splat of one.
    fn constant(&self, value: Value) -> Option<u64>;
}

impl View for DataFlowGraph {
    fn def(&self, inst: Inst) -> Def {
        let known = self.vector_def(inst).or_else(|| scalar::decode(self, inst));
        known.unwrap_or_else(|| {
            let result = self.inst_results(inst).first();
            let ty = result.map_or(types::INVALID, |&value| self.value_type(value));
            Def::new(ty, Node::Other { opcode: self.insts[inst].opcode(), inst })
        })
    }

    fn vector_def(&self, inst: Inst) -> Option<Def> {
        match self.insts[inst] {
            InstructionData::Call { opcode: Opcode::Call, func_ref, args } => {
                carrier::decode(self, inst, func_ref, args.as_slice(&self.value_lists))
            }
            _ => None,
        }
    }

    fn vector_op(&self, inst: Inst) -> Option<Op> {
        vector_op(self, &self.insts[inst])
    }

    fn is_call(&self, inst: Inst) -> bool {
        self.insts[inst].opcode().is_call() && self.vector_op(inst).is_none()
    }

    fn effect(&self, inst: Inst) -> Effect {
        let data = &self.insts[inst];
        vector_op(self, data).map_or_else(|| stock_effect(data.opcode()), |op| op.info().effect)
    }

    fn visit_values(&self, inst: Inst, visit: impl FnMut(Value)) {
        if self.insts[inst].opcode().is_branch() {
            self.inst_values(inst).for_each(visit);
        } else {
            self.inst_args(inst).iter().copied().for_each(visit);
        }
    }

    fn sole_producer(&self, value: Value) -> Option<Inst> {
        match self.value_def(value) {
            ValueDef::Result(inst, 0) if self.inst_results(inst).len() == 1 => Some(inst),
            _ => None,
        }
    }

    fn constant(&self, value: Value) -> Option<u64> {
        let inst = self.value_def(value).inst()?;
        let data = &self.insts[inst];
        match vector_op(self, data) {
            Some(Op::Splat) => self.constant(*self.inst_args(inst).first()?),
            _ => scalar::constant_bits(data, self.value_type(value)),
        }
    }
}

fn vector_op(dfg: &DataFlowGraph, data: &InstructionData) -> Option<Op> {
    let InstructionData::Call { opcode: Opcode::Call, func_ref, .. } = *data else { return None };
    carrier::op(dfg.ext_funcs.get(func_ref)?)
}

impl Def {
    /// Builds the instruction, with any of Cranelift's builders: `cursor.ins()` inserts it and
    /// `func.replace(inst)` overwrites another. A node on scalars becomes a stock instruction.
    pub fn build<'f>(self, mut builder: impl InstBuilderBase<'f>) -> (Inst, &'f mut DataFlowGraph) {
        let (data, controlling) = self.encode(builder.data_flow_graph_mut());
        builder.build(data, controlling)
    }

    /// Builds an instruction that has one result, and gives that.
    pub fn value<'f>(self, builder: impl InstBuilderBase<'f>) -> Value {
        let (inst, dfg) = self.build(builder);
        dfg.first_result(inst)
    }

    /// Builds the operation as one of ours even on scalars, for the verifier to judge.
    pub fn build_vector<'f>(
        self,
        mut builder: impl InstBuilderBase<'f>,
    ) -> (Inst, &'f mut DataFlowGraph) {
        let op = self.node.op().expect("every vector operation has a row");
        let data = carrier::encode(builder.data_flow_graph_mut(), op, self);
        builder.build(data, types::INVALID)
    }

    fn encode(self, dfg: &mut DataFlowGraph) -> (InstructionData, Type) {
        match self.node.op() {
            Some(op) if self.is_vector(dfg) => (carrier::encode(dfg, op, self), types::INVALID),
            _ => scalar::encode(dfg, self),
        }
    }
}
