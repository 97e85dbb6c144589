//! What the branches and traps above a point say about its masks.
//!
//! ```text
//! block0:  brif (icmp ult v0, v1), block1(v0), block2
//! block1(v2):
//!          v3 = lane_mask v2, v1      ; has a lane on: both edges test their argument
//!          brif (icmp ult v4, v1), block1(v4), block2
//! ```

use crate::ir::flow::{Edge, Flow};
use crate::ir::{Node, Op, View};
use cranelift_codegen::ir::condcodes::{CondCode, IntCC};
use cranelift_codegen::ir::{Block, DataFlowGraph, Inst, InstructionData, Opcode, Value, ValueDef};
use rustc_hash::FxHashMap;

/// How many definitions or block parameters a proof may look through.
const PROOF_DEPTH: u32 = 3;

/// The most edges into one block that a proof examines.
const MOST_EDGES: usize = 4;

/// An unsigned integer, whatever its width. Equal constants are one term.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Term {
    Constant(u64),
    Value(Value),
}

impl Term {
    const ZERO: Self = Self::Constant(0);

    fn of(dfg: &DataFlowGraph, value: Value) -> Self {
        match dfg.value_def_of(value).map(|def| def.node) {
            Some(Node::Const { bits }) => Self::Constant(bits),
            Some(Node::Unary { op: Op::Uextend, a }) => Self::Value(a),
            _ => Self::Value(dfg.resolve_aliases(value)),
        }
    }
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Fact {
    /// The first is less than the second, unsigned.
    Below(Term, Term),
    /// The mask has a lane on.
    AnyOn(Value),
}

impl Fact {
    /// What follows when `condition` is not zero, or when it is, as `holds` says.
    fn from_test(dfg: &DataFlowGraph, condition: Value, holds: bool) -> Option<Self> {
        match dfg.value_def_of(condition).map(|def| def.node) {
            Some(Node::IntCompare { cc, a, b }) => {
                let cc = if holds { cc } else { cc.complement() };
                let (a, b) = (Term::of(dfg, a), Term::of(dfg, b));
                Self::from_comparison(cc, a, b).or(Self::from_comparison(cc.swap_args(), b, a))
            }
            Some(Node::Unary { op: Op::MaskAny | Op::MaskAll, a }) => {
                holds.then_some(Self::AnyOn(a))
            }
            _ => holds.then_some(Self::Below(Term::ZERO, Term::of(dfg, condition))),
        }
    }

    fn from_comparison(cc: IntCC, a: Term, b: Term) -> Option<Self> {
        match (cc, a) {
            (IntCC::UnsignedLessThan, _)
            | (IntCC::NotEqual | IntCC::SignedLessThan, Term::ZERO) => Some(Self::Below(a, b)),
            (IntCC::UnsignedLessThanOrEqual, Term::Constant(least @ 1..)) => {
                Some(Self::Below(Term::Constant(least - 1), b))
            }
            _ => None,
        }
    }

    /// The fact, and the one thing that is taken to follow from it.
    fn consequences(self) -> [Self; 2] {
        match self {
            Self::Below(_, limit) => [self, Self::Below(Term::ZERO, limit)],
            Self::AnyOn(_) => [self; 2],
        }
    }

    fn from_edge(dfg: &DataFlowGraph, edge: Edge) -> Option<Self> {
        let InstructionData::Brif { arg, .. } = dfg.insts[edge.branch] else { return None };
        Self::from_test(dfg, arg, edge.index == 0)
    }

    /// The latest block with a parameter that the fact is about. Its other terms are older, so
    /// they mean the same on each edge to that block.
    fn parameter_block(self, dfg: &DataFlowGraph, flow: &Flow) -> Option<Block> {
        let terms = match self {
            Self::Below(a, b) => [a, b],
            Self::AnyOn(mask) => [Term::Value(mask); 2],
        };
        let blocks = terms.into_iter().filter_map(|term| match term {
            Term::Value(value) => match dfg.value_def(value) {
                ValueDef::Param(block, _) => Some(block),
                _ => None,
            },
            Term::Constant(_) => None,
        });
        blocks.max_by_key(|&block| flow.position(block))
    }

    /// The same fact about what `edge` passes to the parameters of `block`.
    fn before(self, dfg: &DataFlowGraph, edge: Edge, block: Block) -> Option<Self> {
        let passed = |value| match dfg.value_def(value) {
            ValueDef::Param(owner, index) if owner == block => edge.arguments(dfg).nth(index)?,
            _ => Some(value),
        };
        let term = |term| match term {
            Term::Value(value) => Some(Term::of(dfg, passed(value)?)),
            constant => Some(constant),
        };
        Some(match self {
            Self::Below(a, b) => Self::Below(term(a)?, term(b)?),
            Self::AnyOn(mask) => Self::AnyOn(passed(mask)?),
        })
    }
}

/// The facts that a walk in [`Flow::order`] has met, each with the block where it starts to hold.
#[derive(Default)]
pub(super) struct Facts(FxHashMap<Fact, Block>);

impl Facts {
    /// Moves to the start of `block`.
    pub fn enter(&mut self, dfg: &DataFlowGraph, flow: &Flow, block: Block) {
        // A test of values from outside a loop still holds when the loop comes round.
        let mut entries = flow.entries(block);
        if let (Some(edge), None) = (entries.next(), entries.next())
            && let Some(fact) = Fact::from_edge(dfg, edge)
        {
            self.learn(flow, block, fact);
        }
    }

    /// Moves past `inst`, in `block`.
    pub fn step(&mut self, dfg: &DataFlowGraph, flow: &Flow, block: Block, inst: Inst) {
        if let InstructionData::CondTrap { opcode, arg, .. } = dfg.insts[inst]
            && let Some(fact) = Fact::from_test(dfg, arg, opcode == Opcode::Trapz)
        {
            self.learn(flow, block, fact);
        }
    }

    /// Whether `mask` is sure to have a lane on at the point reached, which is in `block`.
    pub fn has_lane_on(&self, dfg: &DataFlowGraph, flow: &Flow, block: Block, mask: Value) -> bool {
        Proof { facts: self, dfg, flow, block, given: None }.shows(Fact::AnyOn(mask), PROOF_DEPTH)
    }

    fn learn(&mut self, flow: &Flow, block: Block, fact: Fact) {
        for fact in fact.consequences() {
            if !self.holds(flow, block, fact) {
                self.0.insert(fact, block);
            }
        }
    }

    fn holds(&self, flow: &Flow, block: Block, fact: Fact) -> bool {
        self.0.get(&fact).is_some_and(|&start| flow.dominates(start, block))
    }
}

/// A search for why a fact holds in a block, or on an edge that leaves it.
#[derive(Clone, Copy)]
struct Proof<'a> {
    facts: &'a Facts,
    dfg: &'a DataFlowGraph,
    flow: &'a Flow,
    block: Block,
    /// What taking the edge shows.
    given: Option<Fact>,
}

impl Proof<'_> {
    fn shows(self, fact: Fact, depth: u32) -> bool {
        if let Fact::Below(Term::Constant(a), Term::Constant(b)) = fact {
            return a < b;
        }
        self.given.is_some_and(|given| given.consequences().contains(&fact))
            || self.facts.holds(self.flow, self.block, fact)
            || self.by_definition(fact, depth)
            || depth > 0 && self.on_every_edge(fact, depth - 1)
    }

    fn by_definition(self, fact: Fact, depth: u32) -> bool {
        let Fact::AnyOn(mask) = fact else { return false };
        let any_on = |mask| depth > 0 && self.shows(Fact::AnyOn(mask), depth - 1);
        match self.dfg.value_def_of(mask).map(|def| def.node) {
            Some(Node::Nullary { op: Op::MaskTrue }) => true,
            Some(Node::MaskConst { bits }) => bits != 0,
            Some(Node::Binary { op: Op::LaneMask, a, b }) => {
                self.shows(Fact::Below(Term::of(self.dfg, a), Term::of(self.dfg, b)), depth)
            }
            Some(Node::Binary { op: Op::Bor, a, b }) => any_on(a) || any_on(b),
            Some(Node::Unary { op: Op::Reverse, a }) => any_on(a),
            _ => false,
        }
    }

    fn on_every_edge(self, fact: Fact, depth: u32) -> bool {
        let Some(block) = fact.parameter_block(self.dfg, self.flow) else { return false };
        let edges = self.flow.edges_to(block);
        (1..=MOST_EDGES).contains(&edges.len())
            && edges.iter().all(|&edge| {
                let on_edge =
                    Self { block: edge.from, given: Fact::from_edge(self.dfg, edge), ..self };
                fact.before(self.dfg, edge, block).is_some_and(|fact| on_edge.shows(fact, depth))
            })
    }
}
