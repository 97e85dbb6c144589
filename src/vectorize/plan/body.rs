//! The work of one vector at one width, which is both priced and emitted.

use super::idioms::Product;
use super::narrow::Narrower;
use crate::ir::Op;
use crate::ir::types::GRANULE_BITS;
use crate::vectorize::graph::{Expr, Graph};
use crate::vectorize::legality::{
    Combine, Contest, Direction, Index, Keep, Legal, Pattern, Role, Step, Term, Transfer,
};
use cranelift_codegen::ir::Type;

pub(crate) struct VectorBody {
    /// Each value has this many lanes, times `vscale`.
    pub lanes: u32,
    pub steps: Vec<Step>,
    pub accumulators: Vec<Accumulator>,
}

/// What the vector loop carries in place of a scalar, or of some of a sum's terms.
pub(crate) struct Accumulator {
    /// The scalar's position among the carried values.
    pub carried: usize,
    /// The scalar's type.
    pub ty: Type,
    pub update: Update,
}

/// What an accumulator holds, and how each vector changes it.
pub(crate) enum Update {
    /// A partial result in each lane, which the operation takes the terms into.
    Lanewise(Op, Vec<Term>),
    /// A partial sum for every few lanes.
    Dot(Dot),
    /// The scalar, which the terms are added to lane by lane.
    OrderedSum(Vec<Term>),
    /// How many lanes the term's condition has held in, as an `i64`. Its value is a constant.
    Count(Term),
    /// A mask of the lanes where the term's condition has held. Its value is invariant.
    AnyMatch(Term),
    /// The scalar, which becomes the last lane where the term's condition holds.
    LastMatch(Term),
    /// The scalar, which becomes this value's lane that wins the contest.
    Best(Contest, Expr),
    /// This value, from the vector before.
    Recurrence(Expr),
}

#[derive(Clone, Copy)]
pub(crate) struct Dot {
    pub when: Expr,
    pub product: Product,
    /// How many lanes share a sum.
    pub ways: u32,
}

impl Update {
    /// What it takes in.
    pub fn terms(&self) -> Vec<Term> {
        match *self {
            Self::Lanewise(_, ref terms) | Self::OrderedSum(ref terms) => terms.clone(),
            Self::Dot(Dot { when, product, .. }) => vec![Term { when, value: product.a }],
            Self::Count(term) | Self::AnyMatch(term) | Self::LastMatch(term) => vec![term],
            Self::Best(contest, value) => vec![Term { when: contest.wins, value }],
            Self::Recurrence(_) => Vec::new(),
        }
    }

    /// Whether each of the vectors that are interleaved may have an accumulator of its own.
    pub fn is_partial(&self) -> bool {
        matches!(self, Self::Lanewise(..) | Self::Dot(_) | Self::AnyMatch(_))
    }
}

impl Transfer {
    /// The values that it needs in each lane.
    pub fn roots(&self) -> impl Iterator<Item = Expr> {
        let index = match self.pattern {
            Pattern::Indexed(index) => Some(index.index),
            Pattern::Appended { keep, .. } => Some(keep.when),
            _ => None,
        };
        let stored = self.fields.iter().flatten().filter(|_| self.direction == Direction::Store);
        stored.copied().chain([self.when]).chain(index)
    }
}

impl VectorBody {
    /// The body with `lanes * vscale` lanes.
    pub(super) fn new(graph: &mut Graph, legal: &Legal, lanes: u32) -> Self {
        let mut narrower = Narrower::new(graph, GRANULE_BITS / lanes);
        let mut steps = legal.steps.clone();
        for step in &mut steps {
            match step {
                Step::HandBack(when) => *when = narrower.whole(*when),
                Step::Transfer(transfer) => {
                    if let Pattern::Indexed(Index { index: value, .. })
                    | Pattern::Appended { keep: Keep { when: value, .. }, .. } =
                        &mut transfer.pattern
                    {
                        *value = narrower.whole(*value);
                    }
                    for value in transfer.fields.iter_mut().flatten().chain([&mut transfer.when]) {
                        *value = narrower.whole(*value);
                    }
                }
            }
        }
        let mut accumulators = Vec::new();
        for (carried, found) in legal.carried.iter().enumerate() {
            let ty = narrower.graph.ty(found.initial);
            let updates = updates(&mut narrower, &found.role).into_iter();
            accumulators.extend(updates.map(|update| Accumulator { carried, ty, update }));
        }
        Self { lanes, steps, accumulators }
    }

    /// The body as the scalar loop has it, with nothing narrowed.
    pub(super) fn scalar(graph: &mut Graph, legal: &Legal) -> Self {
        Self::new(graph, legal, 1)
    }

    pub fn transfers(&self) -> impl Iterator<Item = &Transfer> {
        self.steps.iter().filter_map(|step| match step {
            Step::Transfer(transfer) => Some(transfer),
            Step::HandBack(_) => None,
        })
    }

    pub fn hand_backs(&self) -> impl Iterator<Item = Expr> {
        self.steps.iter().filter_map(|step| match *step {
            Step::HandBack(when) => Some(when),
            Step::Transfer(_) => None,
        })
    }

    /// The values that the accumulators need in each lane.
    pub(super) fn update_roots(&self) -> impl Iterator<Item = Expr> {
        self.accumulators.iter().flat_map(|Accumulator { update, .. }| {
            let other = match *update {
                Update::Dot(dot) => Some(dot.product.b),
                Update::Best(contest, _) => Some(contest.key),
                Update::Recurrence(next) => Some(next),
                _ => None,
            };
            update.terms().into_iter().flat_map(|term| [term.when, term.value]).chain(other)
        })
    }

    pub(super) fn roots(&self) -> impl Iterator<Item = Expr> {
        self.transfers()
            .flat_map(Transfer::roots)
            .chain(self.hand_backs())
            .chain(self.update_roots())
    }
}

fn updates(narrower: &mut Narrower, role: &Role) -> Vec<Update> {
    let (combine, terms) = match role {
        Role::Induction(_) | Role::Unknown(_) => return Vec::new(),
        Role::Recurrence(next) => return vec![Update::Recurrence(narrower.whole(*next))],
        Role::Best(contest, value) => {
            let [key, wins, value] = [contest.key, contest.wins, *value].map(|e| narrower.whole(e));
            return vec![Update::Best(Contest { key, wins, ..*contest }, value)];
        }
        Role::Reduction(combine, terms) => (*combine, terms),
    };

    let mut updates = Vec::new();
    let mut rest = Vec::new();
    for &term in terms {
        let is_sum = combine == Combine::Unordered(Op::Iadd);
        let term = if is_sum { term.without_zero(narrower.graph) } else { term };
        match is_sum.then(|| narrower.product(term.value)).flatten() {
            Some(product) => {
                let ways = narrower.graph.ty(term.value).bits() / narrower.container;
                updates.push(Update::Dot(Dot { when: narrower.whole(term.when), product, ways }));
            }
            None => rest.push(term.map(|expr| narrower.whole(expr))),
        }
    }
    let graph = &mut *narrower.graph;
    updates.extend(match combine {
        _ if rest.is_empty() => None,
        Combine::Unordered(op) => Some(Update::Lanewise(op, rest)),
        Combine::Cursor => Some(Update::Count(rest[0])),
        Combine::OrderedSum => Some(Update::OrderedSum(rest)),
        Combine::Replace | Combine::Mark => {
            let last = rest.into_iter().reduce(|early, late| Term {
                when: graph.or(early.when, late.when),
                value: graph.select(late.when, late.value, early.value),
            });
            last.map(if combine == Combine::Mark { Update::AnyMatch } else { Update::LastMatch })
        }
    });
    updates
}
