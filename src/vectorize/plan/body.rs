//! The work of one vector at one width, which is both priced and emitted.

use super::idioms::Product;
use super::narrow::{Narrower, int_type};
use super::sparse::Sparse;
use crate::ir::types::GRANULE_BITS;
use crate::ir::{Op, Signedness};
use crate::vectorize::graph::{CarriedId, Expr, Graph, Kind, as_extremum, extremum, is_int};
use crate::vectorize::legality::{
    Argmin, Carried, Combine, Direction, FirstTouch, Index, Keep, Legal, Pattern, Role, Step, Term,
    WideAccess,
};
use cranelift_codegen::ir::Type;
use cranelift_codegen::ir::types::{I32, I64};

pub(crate) struct VectorBody {
    /// Each value has this many lanes, times `vscale`.
    pub lanes: u32,
    pub steps: Vec<Step>,
    /// What follows the steps, if the stores are not among them.
    pub sparse: Option<Sparse>,
    pub accumulators: Vec<Accumulator>,
    /// Whether the last iteration is in the first lane, as it is in memory that the loop goes down.
    pub is_mirrored: bool,
}

/// What the vector loop carries in place of a scalar, or of some of a sum's terms.
pub(crate) struct Accumulator {
    pub carried: CarriedId,
    /// The scalar's type, or a narrower one that holds every term.
    pub ty: Type,
    pub update: Update,
    pub outcome: Outcome,
}

/// What the lanes of an accumulator stand for, once they are reduced to one.
#[derive(Clone, Copy)]
pub(crate) enum Outcome {
    /// What is to be combined with the scalar.
    Itself,
    /// The same, after an extension and by this operation.
    Widened(Signedness, Op),
    /// The number, from 1, of the last iteration that has set the scalar to this affine value.
    LastOf(Expr),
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
    /// In each lane, what this value was when the lane had its best key.
    Argmin(Argmin, Expr),
    /// The same for the number of the iteration, which is this value and starts at 1.
    Position(Argmin, Expr),
    /// The running value of a scan, in every lane.
    Carry(Op, Expr),
    /// A polynomial in each lane, of the terms that the lane has had.
    Polynomial(i64, Expr),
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
            Self::Argmin(argmin, value) | Self::Position(argmin, value) => {
                vec![Term { when: argmin.wins, value }]
            }
            Self::Recurrence(_) | Self::Carry(..) | Self::Polynomial(..) => Vec::new(),
        }
    }

    /// Whether taking in a lane twice is as good as once.
    pub fn is_idempotent(&self) -> bool {
        match *self {
            Self::Lanewise(op, _) => matches!(op, Op::Band | Op::Bor) || as_extremum(op).is_some(),
            Self::AnyMatch(_) => true,
            _ => false,
        }
    }

    /// Whether each of the vectors that are interleaved may have an accumulator of its own.
    pub fn is_partial(&self) -> bool {
        matches!(self, Self::Lanewise(..) | Self::Dot(_) | Self::AnyMatch(_))
    }
}

impl WideAccess {
    /// The values that it needs in each lane.
    pub fn roots(&self) -> impl Iterator<Item = Expr> {
        let index = match self.pattern {
            Pattern::Indexed(index) => Some(index.index),
            Pattern::Packed { keep, .. } => Some(keep.when),
            _ => None,
        };
        let stored = self.values().filter(|_| self.direction == Direction::Store);
        stored.chain([self.when]).chain(index)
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
                Step::FirstTouch(FirstTouch { when, keep, .. }) => {
                    for when in keep.iter_mut().map(|keep| &mut keep.when).chain([when]) {
                        *when = narrower.whole(*when);
                    }
                }
                Step::Access(wide) => {
                    if let Pattern::Indexed(Index { index: value, .. })
                    | Pattern::Packed { keep: Keep { when: value, .. }, .. } = &mut wide.pattern
                    {
                        *value = narrower.whole(*value);
                    }
                    for value in wide.fields.iter_mut().flatten().chain([&mut wide.when]) {
                        *value = narrower.whole(*value);
                    }
                }
            }
        }
        let may_hand_back = steps.iter().any(Step::is_check);
        let mut accumulators = Vec::new();
        for (carried, found) in &legal.carried {
            let narrow = narrow_reduction(&mut narrower, carried, found, may_hand_back);
            if let Some(narrow) = narrow.or_else(|| last_position(&mut narrower, carried, found)) {
                accumulators.push(narrow);
                continue;
            }
            let ty = narrower.graph.ty(found.initial);
            for update in updates(&mut narrower, carried, &found.role) {
                let ty = if let Update::Position(_, number) = update {
                    narrower.graph.ty(number)
                } else {
                    ty
                };
                accumulators.push(Accumulator { carried, ty, update, outcome: Outcome::Itself });
            }
        }
        let is_mirrored = is_better_mirrored(&steps, &accumulators);
        Self { lanes, steps, sparse: None, accumulators, is_mirrored }
    }

    /// A body that does nothing, to price single operations with.
    pub fn empty(lanes: u32) -> Self {
        Self {
            lanes,
            steps: Vec::new(),
            sparse: None,
            accumulators: Vec::new(),
            is_mirrored: false,
        }
    }

    /// The body as the scalar loop has it, with nothing narrowed.
    pub(super) fn scalar(graph: &mut Graph, legal: &Legal) -> Self {
        Self::new(graph, legal, 1)
    }

    pub fn wide_accesses(&self) -> impl Iterator<Item = &WideAccess> {
        self.steps.iter().filter_map(Step::as_access)
    }

    /// Whether the scalar loop may take over at the start of any vector.
    pub fn may_hand_back(&self) -> bool {
        self.steps.iter().any(Step::is_check)
    }

    /// The conditions that each vector is checked for.
    fn conditions(&self) -> impl Iterator<Item = Expr> {
        self.steps.iter().filter_map(|step| match *step {
            Step::HandBack(when) | Step::FirstTouch(FirstTouch { when, .. }) => Some(when),
            Step::Access(_) => None,
        })
    }

    /// The values that the accumulators need in each lane.
    pub(super) fn update_roots(&self) -> impl Iterator<Item = Expr> {
        self.accumulators.iter().flat_map(|Accumulator { update, .. }| {
            let other = match *update {
                Update::Dot(dot) => Some(dot.product.b),
                Update::Argmin(argmin, _) => Some(argmin.key),
                Update::Recurrence(next) | Update::Carry(_, next) | Update::Polynomial(_, next) => {
                    Some(next)
                }
                _ => None,
            };
            update.terms().into_iter().flat_map(|term| [term.when, term.value]).chain(other)
        })
    }

    pub(super) fn roots(&self) -> impl Iterator<Item = Expr> {
        self.wide_accesses()
            .flat_map(WideAccess::roots)
            .chain(self.conditions())
            .chain(self.sparse.iter().map(|sparse| sparse.when))
            .chain(self.update_roots())
    }
}

/// Whether every array is gone through downward, and nothing depends on the order of the lanes.
fn is_better_mirrored(steps: &[Step], accumulators: &[Accumulator]) -> bool {
    let is_uniform_load = |wide: &&WideAccess| {
        wide.direction == Direction::Load && matches!(wide.pattern, Pattern::Uniform { .. })
    };
    let mut arrays =
        steps.iter().filter_map(Step::as_access).filter(|t| !is_uniform_load(t)).peekable();
    arrays.peek().is_some()
        && arrays.all(|array| matches!(array.pattern, Pattern::Records { descending: true, .. }))
        && accumulators.iter().all(|accumulator| accumulator.update.is_partial())
}

/// A minimum, maximum or bitwise reduction of narrow terms, in their own width.
fn narrow_reduction(
    narrower: &mut Narrower,
    id: CarriedId,
    carried: &Carried,
    may_hand_back: bool,
) -> Option<Accumulator> {
    let Role::Reduction(Combine::Unordered(wide_op), ref terms) = carried.role else { return None };
    let wide = Some(narrower.graph.ty(carried.initial)).filter(|&ty| is_int(ty))?;
    let values: Vec<_> = terms.iter().map(|term| term.value).collect();
    values.first()?;
    let (op, (bits, sign)) = match (wide_op, as_extremum(wide_op)) {
        (_, Some((read, is_min))) => {
            let (bits, sign) = narrower.narrowest(&values, read);
            (extremum(sign, is_min), (bits, sign))
        }
        (Op::Band | Op::Bor | Op::Bxor, _) => {
            (wide_op, narrower.narrowest(&values, Signedness::Signed))
        }
        _ => return None,
    };
    let ty = Some(int_type(bits)).filter(|&ty| ty != wide)?;

    // Unless some lane has a term, the result is the narrow identity, which may not be the wide one.
    let graph = &mut *narrower.graph;
    let identity = graph.identity(op, ty);
    let identity = graph.resize(wide, sign, identity);
    let has_term = !may_hand_back && terms.iter().any(|term| graph.is_true(term.when));
    if !has_term && graph.binary(wide_op, carried.initial, identity) != carried.initial {
        return None;
    }
    let narrow = |term: &Term| Term {
        when: narrower.whole(term.when),
        value: narrower.low(term.value, bits),
    };
    let update = Update::Lanewise(op, terms.iter().map(narrow).collect());
    Some(Accumulator { carried: id, ty, update, outcome: Outcome::Widened(sign, wide_op) })
}

/// The last match of a counter, as the greatest number of an iteration that has matched.
fn last_position(narrower: &mut Narrower, id: CarriedId, carried: &Carried) -> Option<Accumulator> {
    let Role::Reduction(Combine::Replace, ref terms) = carried.role else { return None };
    let &[Term { when, value }] = &terms[..] else { return None };
    let graph = &mut *narrower.graph;
    if !graph.varies(when) || !matches!(graph.kind(value), Kind::Affine { .. }) {
        return None;
    }
    let one = graph.int(I32, 1);
    let term = Term { value: graph.affine(one, one), when: narrower.whole(when) };
    let update = Update::Lanewise(Op::Umax, vec![term]);
    Some(Accumulator { carried: id, ty: I32, update, outcome: Outcome::LastOf(value) })
}

/// The type in which an argmin counts iterations.
pub(super) fn position_type(key: Type) -> Type {
    if key.bits() == 64 { I64 } else { I32 }
}

fn updates(narrower: &mut Narrower, id: CarriedId, role: &Role) -> Vec<Update> {
    let (combine, terms) = match role {
        Role::Induction(_) | Role::Unknown(_) => return Vec::new(),
        Role::Recurrence(next) => {
            let next = narrower.whole(*next);
            return match narrower.graph.kind(next) {
                Kind::Scan { op, value, id: own } if own == id => {
                    vec![Update::Recurrence(next), Update::Carry(op, value)]
                }
                _ => vec![Update::Recurrence(next)],
            };
        }
        // A function of the iteration's number is found from the winner's position.
        Role::Argmin(argmin, value) if id != argmin.holder && narrower.graph.is_affine(*value) => {
            return Vec::new();
        }
        Role::Argmin(argmin, value) => {
            let [key, wins, value] = [argmin.key, argmin.wins, *value].map(|e| narrower.whole(e));
            let (graph, argmin) = (&mut *narrower.graph, Argmin { key, wins, ..*argmin });
            let one = graph.int(position_type(graph.ty(key)), 1);
            let position = Update::Position(argmin, graph.affine(one, one));
            return [Update::Argmin(argmin, value)]
                .into_iter()
                .chain((id == argmin.holder).then_some(position))
                .collect();
        }
        Role::Reduction(combine, terms) => (*combine, terms),
    };

    let mut updates = Vec::new();
    let mut rest = Vec::new();
    for &term in terms {
        let is_sum =
            combine == Combine::Unordered(Op::Iadd) && is_int(narrower.graph.ty(term.value));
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
        Combine::Polynomial(factor) => Some(Update::Polynomial(factor, rest[0].value)),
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
