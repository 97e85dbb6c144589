//! The tests that decide whether a vector loop runs.

use super::Exits;
use super::gate::Handover;
use super::writer::{Edge, Writer};
use crate::vectorize::graph::{Expr, Input, Kind};
use crate::vectorize::legality::{Ending, Output, Test};
use crate::vectorize::plan::{ENDLESS, Plan};
use cranelift_codegen::ir::condcodes::IntCC;
use cranelift_codegen::ir::types::I64;
use cranelift_codegen::ir::{Block, Value};

/// The way past a vector loop that has done nothing. Every failed check shares it.
pub(super) struct Bypass {
    block: Block,
    /// The header's parameters before the first iteration.
    initial: Vec<Value>,
    /// Those, and what tells a gate that the scalar loop keeps the rest.
    for_good: Vec<Value>,
    is_used: bool,
}

impl Writer<'_> {
    /// Goes on if this is the version of the loop to run, and the loop is long enough.
    pub(super) fn admit(&mut self, plan: &Plan, exits: Exits) -> Bypass {
        let legal = &plan.legal;
        let params = legal.carried.values().take(exits.params);
        let initial: Vec<_> = params.map(|carried| self.invariant(carried.initial)).collect();
        let for_good = [initial.clone(), self.handover(exits.pages, Handover::ForGood)].concat();
        let mut bypass = Bypass { block: self.new_block([]), initial, for_good, is_used: false };
        let decide = |out: &mut Self, is_early: bool, bypass: &Bypass| {
            for decision in legal.decisions.iter().filter(|decision| decision.is_early == is_early)
            {
                match exits.next {
                    Some(next) => out.require(decision.holds, (next, &bypass.initial)),
                    None => out.require(decision.holds, (exits.resume, &bypass.for_good)),
                }
            }
        };

        decide(self, true, &bypass);
        legal.premises.iter().for_each(|&premise| self.check(premise, &mut bypass));
        let least = plan.stages.least_count.into();
        let is_long = self.graph.compare(IntCC::UnsignedGreaterThanOrEqual, legal.count, least);
        match (&legal.ending, exits.leave) {
            _ if least == 1 && legal.is_entered => {}
            (Ending::Leave { test: Test::Top, outputs, .. }, Some(leave)) if least == 1 => {
                let output = |output: &Output| match *output {
                    Output::Counted { first, .. } => self.invariant(first),
                    Output::Final(id) => self.invariant(legal.carried[id].initial),
                };
                let outputs: Vec<_> = outputs.iter().map(output).collect();
                self.require(is_long, (leave, &outputs));
            }
            _ => {
                // Short loops are common, so this way out is not a cold one.
                self.require(is_long, (exits.resume, &bypass.for_good));
            }
        }
        decide(self, false, &bypass);
        bypass
    }

    /// Goes on if the strip is long enough, and otherwise has the scalar loop run up to the next.
    pub(super) fn admit_strip(&mut self, plan: &Plan, exits: Exits, bypass: &Bypass) {
        let Some(strip) = plan.strip else { return };
        let whole = [plan.legal.count, self.graph.int(I64, ENDLESS)].map(|it| self.invariant(it));
        let admitted = self.block_like(&whole);
        if let Some(is_last) = strip.is_last {
            let is_last = self.invariant(is_last);
            self.branch_if(is_last, (admitted, &whole));
            self.setup = self.block;
        }

        // What is computed from here on is not there on the other path.
        let computed = self.invariants.clone();
        let least = plan.stages.least_count.into();
        let is_long = self.graph.compare(IntCC::UnsignedGreaterThanOrEqual, strip.count, least);
        let [count, next] = [strip.count, strip.next].map(|expr| self.invariant(expr));
        let handover = self.handover(exits.pages, Handover::Budget(next));
        self.require(is_long, (exits.resume, &[bypass.initial.clone(), handover].concat()));
        self.jump((admitted, &[count, next]));

        self.invariants = computed;
        let params = self.switch_to(admitted);
        self.setup = admitted;
        for (part, value) in [Input::StripCount, Input::StripNext].into_iter().zip(params) {
            let part = self.graph.make(I64, Kind::Input(part));
            self.invariants.insert(part, value);
        }
    }

    /// Goes on if `condition` holds, and otherwise leaves the whole loop to the scalar code.
    pub(super) fn check(&mut self, condition: Expr, bypass: &mut Bypass) {
        bypass.is_used |= !self.graph.is_true(condition);
        self.require(condition, (bypass.block, &[]));
    }

    pub(in crate::vectorize) fn require(&mut self, condition: Expr, otherwise: Edge) {
        if !self.graph.is_true(condition) {
            let holds = self.invariant(condition);
            self.proceed_if(holds, otherwise);
            self.setup = self.block;
        }
    }

    /// Writes the bypass, out of line, once the current block is finished.
    pub(super) fn close(&mut self, bypass: Bypass, resume: Block) {
        if bypass.is_used {
            self.switch_to(bypass.block);
            self.func.layout.set_cold(bypass.block);
            self.jump((resume, &bypass.for_good));
        }
    }
}
