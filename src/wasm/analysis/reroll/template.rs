//! One copy of an unrolled body, and the proof that other code does the same in a later iteration.
//!
//! The two are compared operation by operation, down to their *indices*: the addresses and other
//! integers that are affine in the counter. Compilers compute those in many ways, so they are not
//! compared by form. That an index has moved on by its step becomes a premise.

use crate::wasm::analysis::hints::Hints;
use crate::wasm::analysis::polynomial::Polynomial;
use crate::wasm::expr::{Depth, Expr, Graph, Node, signed};
use crate::wasm::operators::{Layout, Op};
use crate::wasm::program::{Address, Carried, Statement};
use cranelift_codegen::ir::Opcode;
use cranelift_codegen::ir::condcodes::FloatCC;
use cranelift_codegen::ir::types::I32;
use rustc_hash::{FxHashMap, FxHashSet};

/// How many pairs of expressions are compared for one copy. It also bounds the recursion.
const MOST_COMPARISONS: u32 = 400;

pub(super) struct Template {
    /// Loads and stores.
    pub body: Vec<Statement<Address>>,
    /// Each `next` is the value after one copy.
    pub carried: Vec<Carried>,
    pub depth: Depth,
    /// How far each index moves from one copy to the next.
    pub steps: FxHashMap<Expr, Expr>,
}

/// Code that may be a copy.
pub(super) struct Candidate<'a> {
    pub body: &'a [Statement<Address>],
    /// How many of its stores belong to earlier copies.
    pub stores_before: usize,
    /// The condition under which all of it stands.
    pub when: Expr,
    /// Which iteration of the template it should be, as an `i64`.
    pub position: Expr,
    /// Its number, if it is a copy in the template's own loop. The steps are learnt from number 1.
    pub number: u32,
}

/// What a copy has for the template's expressions.
#[derive(Clone)]
pub(super) struct Found {
    pub values: FxHashMap<Expr, Expr>,
    pub indices: Vec<(Expr, Expr)>,
    pub steps: FxHashMap<Expr, Expr>,
    pub loads: FxHashSet<Expr>,
    pub premise: Expr,
}

pub(super) struct Matcher<'a, 'h> {
    graph: &'a mut Graph,
    hints: &'a mut Hints<'h>,
    template: &'a Template,
    candidate: &'a Candidate<'a>,
    pub found: Found,
    comparisons: u32,
}

/// The value, layout and address of each store.
pub(super) fn stores(
    body: &[Statement<Address>],
) -> impl Iterator<Item = (Expr, Layout, Address)> + Clone {
    body.iter().filter_map(|statement| match *statement {
        Statement::Store { value, layout, place, when } => {
            Some((value, layout, Address { when, ..place }))
        }
        _ => None,
    })
}

/// The load that defines a value, and how many stores come before it.
fn load_of(body: &[Statement<Address>], wanted: Expr) -> Option<(Layout, Address, usize)> {
    body.iter().enumerate().find_map(|(at, statement)| match *statement {
        Statement::Load { value, layout, place } if value == wanted => {
            Some((layout, place, stores(&body[..at]).count()))
        }
        _ => None,
    })
}

/// Whether only the payload of a NaN can depend on the order of the operands.
fn commutes(op: Op) -> bool {
    use Opcode::{Band, Bor, Bxor, Fadd, Fmul, Iadd, Imul};
    matches!(
        op,
        Op::Binary(Iadd | Imul | Band | Bor | Bxor | Fadd | Fmul)
            | Op::Fcmp(FloatCC::Equal | FloatCC::NotEqual)
    )
}

impl<'a, 'h> Matcher<'a, 'h> {
    pub fn new(
        graph: &'a mut Graph,
        hints: &'a mut Hints<'h>,
        template: &'a Template,
        candidate: &'a Candidate<'a>,
    ) -> Self {
        let (values, indices, loads) = Default::default();
        let (steps, premise) = (template.steps.clone(), graph.bool(true));
        let found = Found { values, indices, steps, loads, premise };
        Self { graph, hints, template, candidate, found, comparisons: MOST_COMPARISONS }
    }

    /// Matches the template's stores with the candidate's next ones.
    pub fn stores(&mut self) -> Option<()> {
        let mut theirs = stores(self.candidate.body).skip(self.candidate.stores_before);
        for (value, layout, place) in stores(&self.template.body) {
            let (other, _, their_place) = theirs.next().filter(|it| it.1 == layout)?;
            self.address(place, their_place)?;
            self.value(value, other)?;
        }
        Some(())
    }

    /// Matches two values, and leaves no trace if they differ.
    pub fn attempt(&mut self, pairs: &[(Expr, Expr)]) -> Option<()> {
        let before = self.found.clone();
        let outcome = pairs.iter().try_for_each(|&(ours, theirs)| self.value(ours, theirs));
        if outcome.is_none() {
            self.found = before;
        }
        outcome
    }

    fn value(&mut self, ours: Expr, theirs: Expr) -> Option<()> {
        self.comparisons = self.comparisons.checked_sub(1)?;
        let (ty, depth) = (self.graph.ty(ours), self.template.depth);
        if let Some(&known) = self.found.values.get(&ours) {
            return (known == theirs).then_some(());
        }
        if ty != self.graph.ty(theirs) {
            return None;
        }
        if ty.is_int() && Polynomial::of(self.graph, ours).split(self.graph, depth).is_some() {
            return self.index(ours, theirs);
        }
        match (self.graph.node(ours), self.graph.node(theirs)) {
            _ if !self.graph.varies_at(ours, depth) => (ours == theirs).then_some(())?,
            // The caller checks what a copy starts from.
            _ if self.template.carried.iter().any(|it| it.current == ours) => {}
            (Node::Defined(_), _) => self.load(ours, theirs)?,
            (Node::Unary(op, a), Node::Unary(other, x)) if op == other => self.value(a, x)?,
            (Node::Binary(op, a, b), Node::Binary(other, x, y)) if op == other => {
                if self.attempt(&[(a, x), (b, y)]).is_none() {
                    commutes(op).then(|| self.attempt(&[(a, y), (b, x)]))??;
                }
            }
            (Node::Select(a, b, c), Node::Select(x, y, z)) => {
                self.attempt(&[(a, x), (b, y), (c, z)])?;
            }
            _ => return None,
        }
        self.found.values.insert(ours, theirs);
        Some(())
    }

    fn load(&mut self, ours: Expr, theirs: Expr) -> Option<()> {
        let (layout, place, earlier) = load_of(&self.template.body, ours)?;
        let earlier = self.candidate.stores_before + earlier;
        // A compiler does not load what it has just stored.
        if let Some((value, other, their_place)) = stores(self.candidate.body).take(earlier).last()
            && (value, other, layout.stored) == (theirs, layout, layout.ty)
        {
            return self.address(place, their_place);
        }
        let (other, their_place, their_earlier) = load_of(self.candidate.body, theirs)?;
        if (other, their_earlier) != (layout, earlier) {
            return None;
        }
        self.found.loads.insert(theirs);
        self.address(place, their_place)
    }

    fn address(&mut self, ours: Address, theirs: Address) -> Option<()> {
        let when = match self.graph.as_binary(Opcode::Band, theirs.when) {
            _ if theirs.when == self.candidate.when => self.graph.bool(true),
            _ if self.graph.is_true(self.candidate.when) => theirs.when,
            Some((around, own)) if around == self.candidate.when => own,
            _ => return None,
        };
        self.value(ours.when, when)?;

        let lead = i64::from(theirs.offset) - i64::from(ours.offset);
        let operand = self.graph.with(Opcode::Iadd, theirs.operand, lead.cast_unsigned());
        Polynomial::of(self.graph, ours.operand).split(self.graph, self.template.depth)?;
        self.index(ours.operand, operand)?;

        // The kernel checks only that our operand does not fall below zero, so theirs may not be
        // less than it was in the first copy.
        let step = self.found.steps.get(&ours.operand).and_then(|&it| self.graph.as_const(it));
        let risen = step.map_or(0, |step| signed(I32, step)) * i64::from(self.candidate.number);
        (lead <= risen.max(0)).then_some(())
    }

    fn index(&mut self, ours: Expr, theirs: Expr) -> Option<()> {
        let (graph, depth) = (&mut *self.graph, self.template.depth);
        let mut expected = ours;
        if graph.varies_at(ours, depth) {
            if self.candidate.number == 1 && !self.found.steps.contains_key(&ours) {
                let step = Polynomial::of(graph, theirs).minus(&Polynomial::of(graph, ours));
                let step = step.is_invariant(graph).then(|| step.to_expr(graph))?;
                self.found.steps.insert(ours, step);
                // The template itself must move by as much.
                let position = graph.with(Opcode::Isub, self.candidate.position, 1);
                let own = in_position(graph, ours, step, position, depth);
                self.require_equal(own, ours)?;
            }
            let step = *self.found.steps.get(&ours)?;
            expected = in_position(self.graph, ours, step, self.candidate.position, depth);
            self.found.indices.push((ours, theirs));
        }
        self.require_equal(expected, theirs)
    }

    /// Fails unless the two are likely to be equal, and that can be tested before the nest starts.
    fn require_equal(&mut self, a: Expr, b: Expr) -> Option<()> {
        if a == b {
            return Some(());
        }
        let graph = &mut *self.graph;
        let difference = Polynomial::of(graph, a).minus(&Polynomial::of(graph, b));
        let excess = difference.to_expr(graph);
        let are_equal = difference.vanishes(graph, self.template.depth + 1);
        self.found.premise = graph.and(self.found.premise, are_equal);
        (graph.is_foreseeable(are_equal) && self.hints.sample(graph, excess) == 0).then_some(())
    }
}

/// What an index starts as in the loop at `depth`, plus `position` steps.
pub(super) fn in_position(
    graph: &mut Graph,
    index: Expr,
    step: Expr,
    position: Expr,
    depth: Depth,
) -> Expr {
    let (counter, zero) = (graph.counter(depth), graph.int(graph.ty(position), 0));
    let start = graph.substitute(index, counter, zero);
    let position = graph.resize(graph.ty(step), position);
    let travel = graph.mul(position, step);
    graph.add(start, travel)
}
