//! Lifts a nest with its two loops the other way round.
//!
//! ```text
//! for k { for j { c[j] += a[k] * b[k * m + j] } }        for j { for k { .. } }
//! ```
//!
//! The lanes stay across `j`, but `c[j]` can then be kept in a register. The inner loop's body is
//! lifted once, in place, with its counters as the lanes' own. The check that lanes never meet is
//! just what makes the interchange legal.

use super::{Edge, Frame, Lifter};
use crate::ir::Op;
use crate::vectorize::Reason;
use crate::vectorize::graph::Expr;
use crate::vectorize::legality::count_while;
use crate::vectorize::loops::edges;
use crate::vectorize::nest::Result;
use crate::vectorize::nest::form::Leave;
use cranelift_codegen::loop_analysis::Loop;

impl Lifter<'_> {
    pub(super) fn interchanged(&mut self) -> Result<()> {
        let (func, analysis, outer) = (self.loops.func, &self.loops.analysis, self.lane_loop);
        let mut ways_out = Vec::new();
        for &block in self.blocks.iter().filter(|&&it| analysis.innermost_loop(it) == Some(outer)) {
            let Some(branch) = func.layout.last_inst(block) else { continue };
            let mut targets =
                edges(func, branch).iter().map(|edge| edge.block(&self.dfg.value_lists));
            let edge = targets.position(|to| !analysis.is_in_loop(to, outer));
            ways_out.extend(
                edge.filter(|_| self.loops.is_likely_exit(branch)).map(|edge| (branch, edge)),
            );
        }
        let (&[(branch, edge)], false) = (&ways_out[..], self.loops.has_outputs(outer)) else {
            return Err(Reason::OuterLoop.into());
        };
        self.own_exit = Some(branch);

        let (initials, always) = (self.initials()?, self.graph.bool(true));
        self.frames.push(Frame::new(outer, None));
        let exits = self.inner_loop(outer, always, &initials)?;
        self.nest.body = self.frames.pop().expect("it was pushed").statements;
        let arguments = exits[0].arguments.to_vec();
        if !arguments.iter().all(|&argument| self.graph.is_fixed(argument)) {
            return Err(Reason::OuterLoop.into());
        }
        self.nest.leave = Some(Leave { branch, edge, arguments });
        Ok(())
    }

    /// Lifts the loop that has the lanes into the loop around it, and gives its exit.
    pub(super) fn dissolve(&mut self, source: Loop, when: Expr, initials: &[Expr]) -> Result<Edge> {
        let (params, id) =
            (self.dfg.block_params(self.loops.analysis.loop_header(source)), self.frame().id);
        let steps: Option<Vec<_>> = params.iter().map(|&param| self.step(source, param)).collect();
        let steps = steps.filter(|steps| steps.iter().all(|&step| self.graph.is_fixed(step)));
        let (Some(steps), true) =
            (steps, self.graph.is_fixed(when) && !self.loops.has_outputs(source))
        else {
            return Err(Reason::OuterLoop.into());
        };
        self.assumed.require(&self.graph, when);
        self.proceed_if(when);
        for ((&param, &initial), step) in params.iter().zip(initials).zip(steps) {
            self.values.insert(param, (self.graph.affine(initial, step), id));
        }

        let Frame { statements, pending, mut exits, split, .. } = self.body(source, id)?;
        let back = self.merge(&pending).ok_or(Reason::FewIterations)?;
        self.check_reloads(source, initials, &back.arguments)?;
        let (Some((position, stay)), Some(exit)) = (split, exits.pop()) else {
            return Err(Reason::Uncountable.into());
        };
        let count =
            count_while(&mut self.graph, stay, &mut self.assumed).ok_or(Reason::Uncountable)?;
        self.nest.count = match position {
            _ if position == statements.len() => self.graph.with_const(Op::Iadd, count, 1),
            0 => count,
            _ => return Err(Reason::OuterLoop.into()),
        };
        let known =
            self.assumed.checks.iter().chain([&self.nest.count]).all(|&it| self.graph.is_fixed(it));
        if !known || exit.arguments.iter().any(|&argument| self.graph.varies(argument)) {
            return Err(Reason::Uncountable.into());
        }
        self.frame().statements.extend(statements);
        self.reached = None;
        Ok(exit)
    }
}
