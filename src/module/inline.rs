//! Inlines small functions that the module has defined, where that lets a loop be vectorized.
//!
//! Nothing can tell that such a call is gone. The callee's definition is final, and it neither
//! traps nor calls, so no backtrace would have had its frame.

use crate::Compiler;
use crate::ir::{Effect, View, needs_import};
use cranelift_codegen::Context;
use cranelift_codegen::entity::SecondaryMap;
use cranelift_codegen::inline::{Inline, InlineCommand};
use cranelift_codegen::ir::{
    ExternalName, FuncRef, Function, Inst, InstructionData, Opcode, Value,
};
use cranelift_module::FuncId;
use std::borrow::Cow;

const MOST_INSTRUCTIONS: usize = 64;

/// The most calls that are inlined into one function, which bounds its growth.
const MOST_CALLS: usize = 32;

/// The bodies that may be inlined.
#[derive(Default)]
pub(super) struct Callees(SecondaryMap<FuncId, Option<Box<Function>>>);

impl Callees {
    /// A copy of `func` with its own calls inlined, if that may be inlined in turn.
    pub fn candidate(&self, func: &Function, compiler: &Compiler) -> Option<Box<Function>> {
        let is_small = func.dfg.num_insts() <= MOST_INSTRUCTIONS;
        if !is_small || !func.dfg.ext_funcs.keys().all(|callee| self.body(func, callee).is_some()) {
            return None;
        }
        let mut context = Context::for_function(func.clone());
        if !func.dfg.ext_funcs.is_empty() {
            context.verify(compiler.isa()).ok()?;
            let calls = func.layout.blocks().flat_map(|block| func.layout.block_insts(block));
            context.inline(Inliner { callees: self, calls: calls.collect() }).ok()?;
        }
        Self::is_invisible(&context.func).then(|| Box::new(context.func))
    }

    fn is_invisible(func: &Function) -> bool {
        let dfg = &func.dfg;
        let is_invisible = |inst: Inst| {
            let opcode = dfg.insts[inst].opcode();
            match dfg.def(inst).node.access() {
                Some(access) => access.flags.notrap(),
                None if opcode.is_call() || opcode == Opcode::FuncAddr => false,
                None => {
                    opcode.is_branch()
                        || opcode == Opcode::Return
                        || dfg.effect(inst) == Effect::Pure
                }
            }
        };
        let mut insts = func.layout.blocks().flat_map(|block| func.layout.block_insts(block));
        let is_plain = dfg.num_insts() <= 2 * MOST_INSTRUCTIONS
            && func.layout.entry_block().is_some()
            && func.stack_limit.is_none()
            && func.global_values.is_empty()
            && func.sized_stack_slots.is_empty()
            && !needs_import(func);
        is_plain && insts.all(is_invisible)
    }

    pub fn insert(&mut self, id: FuncId, body: Box<Function>) {
        self.0[id] = Some(body);
    }

    /// Inlines into the function of `context` the calls that keep loops scalar, if that helps.
    pub fn inline_into(&self, context: &mut Context, compiler: &Compiler) {
        let func = &context.func;
        if !func.dfg.ext_funcs.keys().any(|callee| self.body(func, callee).is_some()) {
            return;
        }
        // Whatever is wrong with the function is reported when it is compiled.
        let Ok(before) = compiler.survey(func) else { return };
        let blocked = before.iter().filter_map(|remark| remark.outcome.as_ref().err()?.inst);
        let is_known = |inst: Inst| match func.dfg.insts[inst] {
            InstructionData::Call { func_ref, .. } => self.body(func, func_ref).is_some(),
            _ => false,
        };
        if !blocked.into_iter().any(is_known) {
            return;
        }

        let mut inlined = Context::for_function(func.clone());
        inlined.flowgraph();
        inlined.compute_loop_analysis();
        let in_loops =
            func.layout.blocks().filter(|&it| inlined.loop_analysis.innermost_loop(it).is_some());
        let calls = in_loops
            .flat_map(|block| func.layout.block_insts(block))
            .filter(|&inst| is_known(inst));
        let inliner = Inliner { callees: self, calls: calls.take(MOST_CALLS).collect() };
        let taken =
            |remarks: &[crate::Remark]| remarks.iter().filter(|it| it.outcome.is_ok()).count();
        if inlined.inline(inliner).is_ok()
            && compiler.survey(&inlined.func).is_ok_and(|after| taken(&after) > taken(&before))
        {
            context.func = inlined.func;
        }
    }

    fn body(&self, caller: &Function, callee: FuncRef) -> Option<&Function> {
        let data = &caller.dfg.ext_funcs[callee];
        let ExternalName::User(name) = data.name else { return None };
        let name = caller.params.user_named_funcs().get(name).filter(|name| name.namespace == 0)?;
        let body = self.0.get(FuncId::from_u32(name.index))?.as_deref()?;
        (!data.patchable && caller.dfg.signatures.get(data.signature) == Some(&body.signature))
            .then_some(body)
    }
}

struct Inliner<'a> {
    callees: &'a Callees,
    calls: Vec<Inst>,
}

impl Inline for Inliner<'_> {
    fn inline(
        &mut self,
        caller: &Function,
        inst: Inst,
        opcode: Opcode,
        callee: FuncRef,
        _: &[Value],
    ) -> InlineCommand<'_> {
        match self.callees.body(caller, callee) {
            Some(body) if opcode == Opcode::Call && self.calls.contains(&inst) => {
                InlineCommand::Inline { callee: Cow::Borrowed(body), visit_callee: false }
            }
            _ => InlineCommand::KeepCall,
        }
    }
}
