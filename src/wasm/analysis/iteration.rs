//! Runs one iteration of a loop on expressions instead of numbers.
//!
//! Blocks are visited in order, each under the condition that it runs, and where paths meet the
//! variables become selections. Exits count as not taken.

use super::flow::{Block, Edge};
use super::inner::InnerLoop;
use super::lift::Lifter;
use super::{Result, gain, total, vectors};
use crate::wasm::Reason;
use crate::wasm::expr::{Depth, Expr, Graph, Node, Variable};
use crate::wasm::operators::{self, Layout, Op};
use crate::wasm::program::{Address, Statement, Weight};
use crate::wasm::simd::{self, Meaning};
use cranelift_codegen::ir::Opcode;
use cranelift_codegen::ir::condcodes::IntCC;
use cranelift_codegen::ir::types::I32;
use std::collections::BTreeMap;
use wasmparser::{BlockType, MemArg, Operator};

/// Where paths meet, each variable may need a selection for each of them.
const MOST_EXPRESSIONS: usize = 1 << 14;

/// What the variables and the operand stack hold.
#[derive(Clone)]
pub(super) struct State {
    /// The region's variables, and then the fields that are held.
    pub slots: Vec<Expr>,
    pub stack: Vec<Expr>,
}

impl State {
    fn pop(&mut self) -> Expr {
        self.stack.pop().expect("the function is valid")
    }
}

/// A way through the iteration so far.
#[derive(Clone)]
pub(super) struct Path {
    pub when: Expr,
    pub state: State,
}

pub(super) struct Exit {
    pub path: Path,
    pub to: Block,
    /// How many statements come before it.
    pub position: usize,
    /// How many charges do.
    pub charged: usize,
}

#[derive(Default)]
pub(super) struct Iteration {
    pub body: Vec<Statement<Address>>,
    pub exits: Vec<Exit>,
    /// The variables at the start of the next iteration.
    pub next: Vec<Expr>,
    pub weight: Weight,
    /// The fuel for each block and inner loop in turn, as an `i32` that is zero unless that is run.
    pub charges: Vec<Expr>,
    /// How many loads and stores were of held fields, and so are not in the body.
    pub held_accesses: usize,
}

struct Walk<'a, 'b> {
    lifter: &'a mut Lifter<'b>,
    blocks: &'a [Block],
    depth: Depth,
    /// A foreseeable condition that holds if the loop is reached.
    reached: Expr,
    /// The paths that wait for each block. Those for the header have finished the iteration.
    waiting: BTreeMap<Block, Vec<Path>>,
    found: Iteration,
}

impl Iteration {
    pub fn of(
        lifter: &mut Lifter,
        blocks: &[Block],
        depth: Depth,
        reached: Expr,
        state: State,
    ) -> Result<Self> {
        let (header, height) = (blocks[0], state.stack.len());
        let start = Path { when: lifter.graph.bool(true), state };
        let waiting = BTreeMap::from([(header, vec![start])]);
        let mut walk = Walk { lifter, blocks, depth, reached, waiting, found: Self::default() };
        for &block in blocks {
            if walk.lifter.graph.size() > MOST_EXPRESSIONS {
                return Err(Reason::TooLarge);
            }
            // The blocks of an inner loop have been dealt with at its header.
            let Some(paths) = walk.waiting.remove(&block) else { continue };
            let mut path = merge(walk.lifter.graph, paths);
            if walk.waiting.is_empty() {
                path.when = walk.lifter.graph.bool(true);
            }
            if block != header && walk.lifter.flow.last_latch(block).is_some() {
                walk.inner_loop(block, path)?;
            } else {
                walk.block(block, path);
            }
        }
        let mut paths = walk.waiting.remove(&header).expect("a loop has a back edge");
        paths.iter_mut().for_each(|path| path.state.stack.truncate(height));
        Ok(Self { next: merge(walk.lifter.graph, paths).state.slots, ..walk.found })
    }

    /// Its expressions, without those of inner loops.
    pub fn moving_parts(&mut self) -> Vec<&mut Expr> {
        let mut parts = Vec::from_iter(self.body.iter_mut().flat_map(Statement::moving_parts));
        for Exit { path: Path { when, state }, .. } in &mut self.exits {
            parts.extend(state.slots.iter_mut().chain(&mut state.stack).chain([when]));
        }
        parts.extend(self.next.iter_mut().chain(&mut self.charges));
        parts
    }

    /// Puts all that follows one of `exits` under the condition that it was not taken.
    pub fn heed_exits(&mut self, graph: &mut Graph, exits: &mut [Exit]) {
        let mut stayed = graph.bool(true);
        for Exit { path, position, charged, .. } in exits {
            let stays = graph.not(path.when);
            for statement in &mut self.body[*position..] {
                if let Statement::Store { when, .. } | Statement::Loop { when, .. } = statement {
                    *when = graph.and(*when, stays);
                }
            }
            for charge in &mut self.charges[*charged..] {
                *charge = graph.only_if(stays, *charge);
            }
            path.when = graph.and(stayed, path.when);
            stayed = graph.and(stayed, stays);
        }
    }
}

impl Walk<'_, '_> {
    fn inner_loop(&mut self, header: Block, Path { when, state }: Path) -> Result<()> {
        let possible = self.lifter.graph.weakened(when, Graph::is_foreseeable);
        let reached = self.lifter.graph.and(self.reached, possible);
        let InnerLoop { inner, exits, fuel } =
            self.lifter.inner_loop(header, self.depth + 1, reached, state)?;
        self.charge(when, fuel);
        // A test at the top runs once more than the rest of its loop.
        self.found.weight.work += inner.weight.work;
        self.found.weight.checks_midway = true;
        self.found.body.push(Statement::Loop { inner, when });
        for (to, path) in exits {
            let when = self.lifter.graph.and(when, path.when);
            self.arrive(to, Path { when, ..path });
        }
        Ok(())
    }

    fn block(&mut self, block: Block, mut path: Path) {
        let operators = self.lifter.flow.operators_of(block);
        let positions = self.lifter.flow.blocks[block].operators.clone();
        let (mut selector, mut fuel) = (None, 0);
        for (position, operator) in positions.zip(operators) {
            let cost = self.lifter.costs.get(position).map_or(0, |&cost| u64::from(cost));
            self.found.weight.operators += 1;
            if self.lifter.graph.is_invariant(path.when) {
                self.found.weight.unconditional += 1;
            } else {
                let last = path.state.stack.last();
                let is_by_constant =
                    last.is_some_and(|&it| self.lifter.graph.as_const(it).is_some());
                self.found.weight.speculated += gain::slow_lane(operator, is_by_constant);
            }
            self.found.weight.work += cost.max(1);
            fuel += cost;
            if let Operator::If { .. } | Operator::BrIf { .. } | Operator::BrTable { .. } = operator
            {
                selector = Some(path.state.pop());
            }
            if self.lifter.flow.inlined.binary_search(&position).is_ok() {
                self.found.weight.checks_midway = true;
            }
            if let Operator::If { .. } | Operator::Block { .. } = operator {
                self.lifter.heights.insert(position, path.state.stack.len());
            }
            self.operator(operator, &mut path);
        }

        let fuel = self.lifter.graph.int(I32, fuel);
        self.charge(path.when, fuel);

        let edges = self.lifter.flow.blocks[block].edges.clone();
        let is_table = matches!(operators.last(), Some(Operator::BrTable { .. }));
        let staying = edges.iter().filter(|edge| self.holds(edge.to)).count();
        for (index, &edge) in edges.iter().enumerate() {
            let mut taken = Path { when: path.when, state: self.along(edge, path.state.clone()) };
            if let Some(selector) = selector.filter(|_| staying > 1 || !self.holds(edge.to)) {
                let (cc, value) = match (is_table, index + 1 == edges.len()) {
                    (false, false) => (IntCC::NotEqual, 0),
                    (false, true) => (IntCC::Equal, 0),
                    (true, false) => (IntCC::Equal, index),
                    (true, true) => (IntCC::UnsignedGreaterThanOrEqual, index),
                };
                let condition = self.lifter.graph.compare_with(cc, selector, value as u64);
                taken.when = self.lifter.graph.and(path.when, condition);
            }
            self.arrive(edge.to, taken);
        }
    }

    fn charge(&mut self, when: Expr, fuel: Expr) {
        self.found.charges.push(self.lifter.graph.only_if(when, fuel));
    }

    fn holds(&self, block: Block) -> bool {
        self.blocks.binary_search(&block).is_ok()
    }

    fn arrive(&mut self, to: Block, path: Path) {
        if self.holds(to) {
            self.waiting.entry(to).or_default().push(path);
        } else {
            let (position, charged) = (self.found.body.len(), self.found.charges.len());
            self.found.exits.push(Exit { path, to, position, charged });
        }
    }

    /// Drops the operands that a branch to the end of a construct leaves behind.
    fn along(&self, edge: Edge, mut state: State) -> State {
        if let Some(label) = edge.label
            && let Some(&height) = self.lifter.heights.get(&label)
            && let Operator::Block { blockty } | Operator::If { blockty } =
                self.lifter.flow.operators[label]
        {
            let results = usize::from(blockty != BlockType::Empty);
            state.stack.drain(height..state.stack.len() - results);
        }
        state
    }

    fn operator(&mut self, operator: &Operator, path: &mut Path) {
        let Lifter { graph, region, .. } = self.lifter;
        let (state, when, body) = (&mut path.state, path.when, &mut self.found.body);
        let local = |index| region.slot(Variable::Local(index));
        match *operator {
            Operator::LocalGet { local_index } => state.stack.push(state.slots[local(local_index)]),
            Operator::LocalSet { local_index } => state.slots[local(local_index)] = state.pop(),
            Operator::LocalTee { local_index } => {
                state.slots[local(local_index)] = state.stack[state.stack.len() - 1];
            }
            Operator::GlobalGet { global_index } => {
                state.stack.push(state.slots[region.slot(Variable::Global(global_index))]);
            }
            Operator::Drop => _ = state.pop(),
            Operator::Select | Operator::TypedSelect { .. } => {
                let (condition, b, a) = (state.pop(), state.pop(), state.pop());
                state.stack.push(graph.select(condition, a, b));
            }
            _ if let Some((ty, bits)) = operators::constant(operator) => {
                state.stack.push(graph.make(ty, Node::Const(bits)));
            }
            _ if let Some(op) = operators::operation(operator) => {
                let last = state.pop();
                let (value, traps) = match op.is_binary() {
                    true => total::binary(graph, op, state.pop(), last),
                    false => total::unary(graph, op, last),
                };
                let traps = graph.and(when, traps);
                if !graph.is_false(traps) {
                    body.push(Statement::StopIf(traps));
                }
                state.stack.push(value);
            }
            _ if let Some((layout, memarg)) = operators::load(operator) => {
                let value = self.load(layout, memarg, path);
                path.state.stack.push(value);
            }
            _ if let Some((layout, memarg)) = operators::store(operator) => {
                self.store(state.pop(), layout, memarg, path);
            }
            _ if let Some(meaning) = simd::meaning(operator) => self.vector_operator(meaning, path),
            // The screen lets nothing else through but control, which the edges stand for.
            _ => {}
        }
    }

    fn vector_operator(&mut self, meaning: Meaning, path: &mut Path) {
        let result = match meaning {
            Meaning::Load { layout, memarg, then, takes_vector } => {
                let others = takes_vector.then(|| path.state.pop());
                let loaded = self.load(layout, memarg, path);
                then.map_or(loaded, |op| vectors::fill(self.lifter.graph, op, loaded, others))
            }
            Meaning::Store { layout, memarg, first } => {
                let vector = path.state.pop();
                let value =
                    first.map_or(vector, |op| self.lifter.graph.unary(Op::Simd(op), vector));
                return self.store(value, layout, memarg, path);
            }
            _ => {
                let choices = self.lifter.region.relaxed;
                vectors::compute(self.lifter.graph, meaning, choices, || path.state.pop())
            }
        };
        path.state.stack.push(result);
    }

    /// Takes the address of an access off the stack. Gives the slot too, if it is a held field's.
    fn place(
        &mut self,
        layout: Layout,
        memarg: MemArg,
        path: &mut Path,
    ) -> (Address, Option<usize>) {
        // The offset into a 32-bit memory has been validated to fit.
        let place =
            Address { operand: path.state.pop(), offset: memarg.offset as u32, when: path.when };
        let held = self.lifter.fields.held.iter().position(|&it| it == place.field(layout));
        self.found.held_accesses += usize::from(held.is_some());
        (place, held.map(|position| self.lifter.region.variables.len() + position))
    }

    fn load(&mut self, layout: Layout, memarg: MemArg, path: &mut Path) -> Expr {
        let (place, held) = self.place(layout, memarg, path);
        if let Some(slot) = held {
            return path.state.slots[slot];
        }
        let (graph, body, field) =
            (&mut *self.lifter.graph, &mut self.found.body, place.field(layout));
        let value = graph.define(layout.ty, self.depth + 1);
        body.push(Statement::Load { value, layout, place });
        if !self.lifter.fields.guessed.contains(&field) {
            return value;
        }
        let guess = graph.make(layout.ty, Node::Field(field));
        let is_right = graph.is_same(value, guess);
        body.push(Statement::StopIf(graph.not(is_right)));
        guess
    }

    fn store(&mut self, value: Expr, layout: Layout, memarg: MemArg, path: &mut Path) {
        match self.place(layout, memarg, path) {
            (_, Some(slot)) => path.state.slots[slot] = value,
            (place, None) => {
                self.found.body.push(Statement::Store { value, layout, place, when: path.when })
            }
        }
    }
}

/// Joins paths that exclude each other, first those that parted at one branch.
fn merge(graph: &mut Graph, mut paths: Vec<Path>) -> Path {
    let mut merged = paths.pop().expect("a block is visited once a path leads to it");
    while !paths.is_empty() {
        let mut others = paths.iter().enumerate().rev();
        let fork = others.find_map(|(at, other)| Some((at, fork(graph, other.when, merged.when)?)));
        let other = paths.remove(fork.map_or(paths.len() - 1, |(at, _)| at));
        let (when, condition) = match fork {
            Some((_, fork)) => fork,
            None => (graph.or(other.when, merged.when), other.when),
        };
        let State { slots, stack } = &mut merged.state;
        let theirs = other.state.slots.iter().chain(&other.state.stack);
        for (ours, &theirs) in slots.iter_mut().chain(stack).zip(theirs) {
            *ours = graph.select(condition, theirs, *ours);
        }
        merged.when = when;
    }
    merged
}

/// If `a` is `p & c` and `b` is `p & !c`, gives `p` and `c`.
fn fork(graph: &mut Graph, a: Expr, b: Expr) -> Option<(Expr, Expr)> {
    if graph.not(a) == b {
        return Some((graph.bool(true), a));
    }
    let (before, condition) = graph.as_binary(Opcode::Band, a)?;
    let opposite = graph.not(condition);
    (graph.as_binary(Opcode::Band, b)? == (before, opposite)).then_some((before, condition))
}
