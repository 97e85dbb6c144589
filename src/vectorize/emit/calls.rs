//! Calls the functions that the user has declared pure.

use super::Emitter;
use super::writer::Writer;
use crate::ir::Op;
use crate::vectorize::graph::{Callee, CalleeId};
use cranelift_codegen::ir::{
    AbiParam, ExtFuncData, ExternalName, InstBuilder, Signature, Type, UserFuncName, Value,
};

impl Writer<'_> {
    /// Calls a callee of the graph on scalars.
    pub(super) fn call(&mut self, callee: CalleeId, arguments: &[Value]) -> Value {
        let Callee { func_ref, declared } = &self.graph.callees[callee];
        let data = &self.source.dfg.ext_funcs[*func_ref];
        let signature = self.source.dfg.signatures[data.signature].clone();
        self.call_by_name(declared.name().clone(), signature, data.colocated, arguments)
    }

    /// The callee is declared anew, because this may be a helper.
    fn call_by_name(
        &mut self,
        name: UserFuncName,
        signature: Signature,
        colocated: bool,
        arguments: &[Value],
    ) -> Value {
        let name = match name {
            UserFuncName::User(name) => {
                ExternalName::user(self.func.declare_imported_user_function(name))
            }
            UserFuncName::Testcase(name) => ExternalName::TestCase(name),
        };
        let signature = self.func.import_signature(signature);
        let callee =
            self.func.import_function(ExtFuncData { name, signature, colocated, patchable: false });
        let call = self.cursor().ins().call(callee, arguments);
        self.func.dfg.first_result(call)
    }
}

impl Emitter<'_> {
    /// Calls a callee of the graph on vectors: its variant if that fits, or else lane by lane.
    pub(super) fn call(&mut self, callee: CalleeId, result: Type, arguments: &[Value]) -> Value {
        let Callee { func_ref, declared } = &self.out.graph.callees[callee];
        if let Some(variant) = declared.variant.clone().filter(|v| v.lanes == self.plan.body.lanes)
        {
            let dfg = &self.out.source.dfg;
            let signature = Signature {
                params: arguments.iter().map(|&value| AbiParam::new(self.out.ty(value))).collect(),
                returns: vec![AbiParam::new(self.vector_type(result))],
                call_conv: dfg.signatures[dfg.ext_funcs[*func_ref].signature].call_conv,
            };
            return self.out.call_by_name(variant.name, signature, false, arguments);
        }
        let (results, lanes) = (self.zeros(result), self.out.lanes());
        self.out.fold_range((0, lanes, 1), results, |out, lane, results| {
            let scalars: Vec<_> =
                arguments.iter().map(|&all| out.op(Op::ExtractLane, [all, lane])).collect();
            let result = out.call(callee, &scalars);
            out.op(Op::InsertLane, [results, result, lane])
        })
    }
}
