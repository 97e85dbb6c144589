//! Branches around the statements of a loop.

use super::Loops;
use super::known::Rounds;
use crate::scalars::Expressions;
use crate::writer::{Block, Generator, Value, WORD, put, types_of};
use std::mem;

/// Where a branch may lead, and the rounds in which it can.
pub type Arm = (Block, Rounds);

impl Loops {
    /// Branches on something. The first arm is the one that a statement belongs in.
    pub(super) fn fork(&mut self) -> Vec<Arm> {
        if let Some(guard) = self.guard.clone().filter(|_| !self.one_in(4)) {
            let condition = self.guard_condition(&guard);
            let [then, otherwise] = self.fork_on(condition);
            let holds = |call, round| guard.holds.has(call, round);
            let fails = otherwise.1.filter(|call, round| !holds(call, round));
            return vec![(then.0, then.1.filter(holds)), (otherwise.0, fails)];
        }
        if self.sometimes(6) {
            return self.switch();
        }
        // The conditions of `a || b || c`, each with a branch of its own.
        let then = self.block();
        for _ in 0..self.pick(&[1, 1, 1, 1, 1, 2, 3]) {
            let (condition, next) = (self.scoped(|this| this.condition(1)), self.block());
            put!(self, "brif {condition}, {then}, {next}");
            self.start(next, &[]);
        }
        let otherwise = self.block();
        put!(self, "jump {otherwise}");
        vec![(then, self.reach.clone()), (otherwise, self.reach.clone())]
    }

    pub(super) fn fork_on(&mut self, condition: Value) -> [Arm; 2] {
        let blocks = [(); 2].map(|()| self.block());
        put!(self, "brif {condition}, {}, {}", blocks[0], blocks[1]);
        blocks.map(|block| (block, self.reach.clone()))
    }

    fn switch(&mut self) -> Vec<Arm> {
        let selector = self.value(WORD, 1);
        let selector = self.with_constant("band", selector, 3);
        let blocks @ [a, b, c] = [(); 3].map(|()| self.block());
        put!(self, "br_table {selector}, {a}, [{b}, {c}]");
        blocks.map(|block| (block, self.reach.clone())).into()
    }

    /// Has `write` fill each arm, given its number, and joins them. What it gives is offered after.
    pub(super) fn join(
        &mut self,
        arms: Vec<Arm>,
        mut write: impl FnMut(&mut Self, usize) -> Option<Value>,
    ) {
        let (before, join) = (self.state().variables.clone(), self.block());
        // Each arm leaves room for its jump, whose arguments depend on all.
        let mut ends = Vec::new();
        self.nesting += 1;
        for (number, (block, reach)) in arms.into_iter().enumerate() {
            let outer = mem::replace(&mut self.reach, reach);
            self.start(block, &[]);
            let extra = self.scoped(|this| write(this, number));
            self.reach = outer;
            put!(self, "jump ");
            let after = mem::replace(&mut self.state().variables, before.clone());
            ends.push((self.writer.body.lines.len() - 1, after, extra));
        }
        self.nesting -= 1;

        let is_changed = |&index: &usize| ends.iter().any(|end| end.1[index] != before[index]);
        let changed: Vec<_> = (0..before.len()).filter(is_changed).collect();
        let mut passed = Vec::new();
        for (line, after, extra) in ends {
            passed = changed.iter().map(|&index| after[index]).chain(extra).collect();
            self.writer.body.lines[line] += &join.with(&passed);
        }
        let params = self.start(join, &types_of(&passed));
        for (&index, &param) in changed.iter().zip(&params) {
            self.state().variables[index] = param;
        }
        if let Some(&extra) = params.get(changed.len()) {
            self.offer(extra);
        }
    }

    /// Writes `work` for the first arm alone.
    pub(super) fn only_if(&mut self, arms: Vec<Arm>, mut work: impl FnMut(&mut Self)) {
        self.join(arms, |this, number| {
            if number == 0 {
                work(this);
            }
            None
        });
    }
}
