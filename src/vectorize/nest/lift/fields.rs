//! Reads once the pointers, bounds and strides that a nest loads again and again.
//!
//! ```text
//! for j in 0..b.cols { for k in 0..a.cols { s += a.data[k] * b.data[k * b.cols + j] } .. }
//! ```
//!
//! Such a *field* must be known before the nest, or nothing can be checked. It may be read there if
//! the nest's *first pass*, in which every counter is zero, is sure to read it too. That becomes a
//! premise. That no store changes it is checked like any other overlap.

use super::{Lifter, MOST_DEPTH};
use crate::ir::{Access as Memory, Node, View};
use crate::vectorize::Reason;
use crate::vectorize::graph::{Expr, Flags, Graph, Kind, Rewriter, is_int};
use crate::vectorize::legality::Direction;
use crate::vectorize::nest::Result;
use crate::vectorize::nest::form::{Access, LoopId, Statement};
use cranelift_codegen::ir::condcodes::IntCC;
use cranelift_codegen::ir::types::I64;
use cranelift_codegen::ir::{Inst, Value};
use cranelift_codegen::loop_analysis::Loop;

/// What a lifting does about fields. Their premises may fail, so it is first tried without them.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(in crate::vectorize::nest) enum Fields {
    Unseen,
    Seen,
    Hoisted,
}

impl Lifter<'_> {
    /// The value of a load, if it is a field.
    pub(super) fn field(&mut self, inst: Inst, memory: Memory, address: Expr) -> Option<Expr> {
        if !is_int(memory.memory) || !self.graph.is_fixed(address) {
            return None;
        }
        if *self.fields != Fields::Hoisted {
            *self.fields = Fields::Seen;
            return None;
        }
        let flags = Flags::new(memory.flags);
        let value = self.graph.make(memory.memory, Kind::Hoisted { address, flags });
        if self.nest.fields.iter().any(|field| field.value == value) {
            return Some(value);
        }

        let always = self.graph.bool(true);
        let can_move = memory.flags.notrap() && memory.flags.readonly() && memory.flags.can_move();
        let premise = if can_move { always } else { self.in_first_pass(self.when)? };
        if self.may_be_stale([address, premise]) || self.would_fault_early(flags) {
            return None;
        }
        if !self.graph.is_true(premise) && !self.nest.premises.contains(&premise) {
            self.nest.premises.push(premise);
        }
        let direction = Direction::Load;
        self.nest.fields.push(Access { direction, value, address, when: always, flags, inst });
        Some(value)
    }

    /// Whether a parameter is taken to be a field, which each iteration loads for the next.
    pub(super) fn is_reloaded(&self, source: Loop, param: Value) -> bool {
        let is_load = |&next: &Value| {
            self.dfg.value_def_of(next).is_some_and(|def| matches!(def.node, Node::Load { .. }))
        };
        *self.fields == Fields::Hoisted
            && self.loops.next_values(source, param).is_some_and(|nexts| nexts.iter().all(is_load))
    }

    /// Requires that those of a loop's parameters keep their first values.
    pub(super) fn check_reloads(
        &mut self,
        source: Loop,
        initials: &[Expr],
        nexts: &[Expr],
    ) -> Result<()> {
        let params = self.dfg.block_params(self.loops.analysis.loop_header(source));
        for ((&param, &initial), &next) in params.iter().zip(initials).zip(nexts) {
            if is_int(self.graph.ty(next)) && self.is_reloaded(source, param) {
                let is_same = self.graph.icmp(IntCC::Equal, initial, next);
                if !self.graph.is_fixed(is_same) {
                    return Err(Reason::Recurrence.at(self.graph[next].origin));
                }
                self.assumed.require(&self.graph, is_same);
            }
        }
        Ok(())
    }

    /// Notes that what follows in the current loop runs only if `condition` holds.
    pub(super) fn proceed_if(&mut self, condition: Expr) {
        self.reached = self.in_first_pass(condition);
    }

    /// Notes that an inner loop has ended. `before` is what was `reached` when it began.
    pub(super) fn pass_loop(&mut self, id: LoopId, before: Option<Expr>) {
        let tests = self.graph.conjuncts(self.nest.loops[id].stay);
        let ends = tests.into_iter().any(|test| self.nest.follows_counters(&self.graph, test));
        let is_exit = |statement: &Statement| matches!(statement, Statement::Exit { .. });
        // The loops within it have come after it.
        let mut loops = self.nest.loops.iter().filter(|&(other, _)| other >= id);
        let may_leave = loops.any(|(_, inner)| inner.head.iter().chain(&inner.tail).any(is_exit));
        self.reached = before.filter(|_| ends && !may_leave);
    }

    /// Whether the first pass gets here with `condition` true, if that may be and can be told.
    fn in_first_pass(&mut self, condition: Expr) -> Option<Expr> {
        let reached = self.reached.filter(|_| *self.fields == Fields::Hoisted)?;
        let loops = &self.nest.loops;
        let at_zero = |graph: &mut Graph, expr, kind| match kind {
            Kind::Affine { start, .. } => Some(start),
            _ => loops.values().any(|inner| inner.counter == expr).then(|| graph.int(I64, 0)),
        };
        let first = Rewriter::new(at_zero).apply(&mut self.graph, condition);
        let holds = self.graph.and(reached, first);
        let is_known = self.graph.is_fixed(holds) && self.graph[holds].depth <= MOST_DEPTH;
        (is_known && !self.graph.is_false(holds)).then_some(holds)
    }

    /// Whether `inputs` might be other before the nest than here.
    fn may_be_stale(&self, inputs: [Expr; 2]) -> bool {
        let is_writable = |part: Expr| match self.graph.kind(part) {
            Kind::Hoisted { flags, .. } => !flags.is_readonly(),
            _ => false,
        };
        let has_stored = self.earlier.iter().any(|&(direction, _)| direction == Direction::Store);
        inputs.iter().any(|&input| self.graph[input].provisional)
            || (has_stored && self.graph.reachable(inputs, |_| true).into_iter().any(is_writable))
    }

    /// Whether a load that came first could fault before a store, or in place of another trap.
    fn would_fault_early(&self, flags: Flags) -> bool {
        let is_passed = |&(direction, other): &(Direction, Flags)| {
            direction == Direction::Store
                || (other.may_trap() && other.trap_code() != flags.trap_code())
        };
        flags.may_trap() && self.request.options.strict_faults && self.earlier.iter().any(is_passed)
    }
}
