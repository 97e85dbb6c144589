//! Finds accesses at a cursor: stores that append, as in `if keep { out[count++] = x }`, and loads
//! that expand, as in `if keep { x = in[count++] }`.
//!
//! Such an access is given the address that it would have if every element were kept. That is
//! affine, so it can be widened, rerolled and bounded as any other.

use super::body::{Body, Carried, Exit, Keep, Open, Role, Term};
use super::carried::Splitter;
use crate::ir::{Op, Signedness};
use crate::vectorize::graph::{CarriedId, Expr, Graph, Info, Kind, Load, Variance, is_int};

/// The terms of a sum as conditions under which it moves on by one constant.
pub(super) fn as_steps(graph: &mut Graph, terms: &[Term]) -> Option<Vec<Term>> {
    let as_step = |&term: &Term| match term.without_zero(graph) {
        term if graph.as_const(term.value).is_some() => Some(term),
        Term { when, value } => graph.fits(value, 1, Signedness::Unsigned).then(|| {
            let is_one = graph.is_non_zero(value);
            Term { when: graph.and(when, is_one), value: graph.int(graph.ty(value), 1) }
        }),
    };
    let steps: Vec<_> = terms.iter().map(as_step).collect::<Option<_>>()?;
    let step = steps.first()?.value;
    steps.iter().all(|term| term.value == step).then_some(steps)
}

pub(super) fn find_cursors(graph: &mut Graph, open: &mut Open) {
    find_expanding_loads(graph, open);
    find_appending_stores(graph, &mut open.body);
}

/// Whether an access moves on with the carried value `id`.
pub(super) fn is_cursor(graph: &Graph, body: &Body, id: CarriedId) -> bool {
    let reads_there = |&load: &Expr| match graph.kind(load) {
        Kind::Load(load) => matches!(graph.kind(load.address), Kind::AtCursor(own, _) if own == id),
        _ => false,
    };
    body.stores.iter().any(|store| store.keep.is_some_and(|keep| keep.cursor == id))
        || body.loads.iter().any(reads_there)
}

fn find_expanding_loads(graph: &mut Graph, open: &mut Open) {
    for cursor in open.body.carried.keys() {
        let Carried { initial, role: Role::Unknown(next) } = open.body.carried[cursor] else {
            continue;
        };
        let may_expand = |graph: &Graph, load: Load| {
            graph[load.address].carried.contains(cursor)
                && !graph[load.when].carried.contains(cursor)
                && graph.varies(load.when)
        };
        let is_candidate =
            |&load: &Expr| matches!(graph.kind(load), Kind::Load(load) if may_expand(graph, load));
        if !is_int(graph.ty(next)) || !open.body.loads.iter().any(is_candidate) {
            continue;
        }
        open.rewrite(graph, |graph, expr, kind| {
            if let Kind::Load(load) = kind
                && may_expand(graph, load)
                && let Some((address, when)) =
                    if_all_kept(graph, load.address, cursor, initial, next)
                && graph[address].variance == Variance::Counted
                && graph.are_equivalent(when, load.when)
            {
                let address = graph.make(graph.ty(address), Kind::AtCursor(cursor, address));
                return Some(graph.make(graph.ty(expr), Kind::Load(Load { address, ..load })));
            }
            None
        });
    }
}

fn find_appending_stores(graph: &mut Graph, body: &mut Body) {
    for (cursor, carried) in &body.carried {
        let Role::Unknown(next) = carried.role else { continue };
        for store in &mut body.stores {
            if is_int(graph.ty(next))
                && graph[store.address].carried.contains(cursor)
                && let Some((address, when)) =
                    if_all_kept(graph, store.address, cursor, carried.initial, next)
                && graph[address].variance == Variance::Counted
                && graph.entails(when, store.when)
            {
                let when = if graph.entails(store.when, when) { store.when } else { when };
                (store.address, store.keep) = (address, Some(Keep { cursor, when }));
            }
        }
    }
}

/// Restates the exits that test a conditional count, as the bounds check of `out[count]` does.
///
/// The count only takes values that it would have taken by now if it always moved on. So the test
/// passes while it has passed for all of those, and that can be counted.
pub(super) fn bound_counts(graph: &mut Graph, open: &mut Open) {
    for (id, carried) in &open.body.carried {
        let Role::Unknown(next) = carried.role else { continue };
        let is_tested = |exit: &Exit| graph[exit.stay].carried.contains(id);
        if is_int(graph.ty(next))
            && open.exits.iter().any(is_tested)
            && let Some(terms) = Splitter::new(graph, id, Some(Op::Iadd)).terms(next)
            && let Some([step]) = as_steps(graph, &terms).as_deref()
        {
            let count = Count { id, next, initial: carried.initial, step: step.value };
            let mut exits = Vec::new();
            for exit in &open.exits {
                let (mut rest, mut bounds) = (graph.bool(true), Vec::new());
                for stay in graph.conjuncts(exit.stay) {
                    match count.bound(graph, stay) {
                        Some(stay) => bounds.push(Exit { stay, ..*exit }),
                        None => rest = graph.and(rest, stay),
                    }
                }
                // The rest stays as an exit even if it is never taken. A loop with just one would
                // leave at its bound, where the scalar loop may have to go on.
                exits.push(if bounds.is_empty() { *exit } else { Exit { stay: rest, ..*exit } });
                exits.append(&mut bounds);
            }
            open.exits = exits;
        }
    }
}

/// A carried value that each iteration may move on by one step, to `next`.
struct Count {
    id: CarriedId,
    next: Expr,
    initial: Expr,
    step: Expr,
}

impl Count {
    /// A condition on the iteration alone. While that has held, so has `stay`.
    fn bound(&self, graph: &mut Graph, stay: Expr) -> Option<Expr> {
        let (id, leaves) = (self.id, graph.not(stay));
        let current = graph.make(graph.ty(self.next), Kind::Carried(id));
        let moving = graph.affine(self.initial, self.step);
        // A test after the step sees either value.
        let [a, b] = [current, graph.add(current, self.step)].map(|outcome| {
            let leaves = graph.substitute(leaves, self.next, outcome);
            let tests_count_alone = |&part: &Expr| {
                let mut inputs = graph.reachable([part], Info::varies).into_iter();
                graph[part].carried.contains(id) && !inputs.any(|e| is_other_source(&graph[e], id))
            };
            let test = graph.conjuncts(leaves).into_iter().find(tests_count_alone)?;
            let fails = graph.substitute(test, current, moving);
            Some(graph.not(fails))
        });
        Some(graph.and(a?, b?))
    }
}

/// Whether an expression varies for some reason besides its operands and the carried value `id`.
fn is_other_source(info: &Info, id: CarriedId) -> bool {
    match info.kind {
        Kind::Carried(other) => other != id,
        Kind::Affine { .. } | Kind::Load(_) => true,
        _ => false,
    }
}

/// An address that depends on a cursor as it would be if the cursor always moved on, and the
/// condition under which it does so next.
fn if_all_kept(
    graph: &mut Graph,
    address: Expr,
    cursor: CarriedId,
    initial: Expr,
    next: Expr,
) -> Option<(Expr, Expr)> {
    let terms = Splitter::new(graph, cursor, Some(Op::Iadd)).terms(next)?;
    let steps = as_steps(graph, &terms)?;

    // The outermost part of the address that is the cursor after some of its steps.
    let mut part = address;
    let taken = loop {
        let before = Splitter::new(graph, cursor, Some(Op::Iadd)).terms(part);
        if let Some(before) = before.filter(|before| terms.starts_with(before)) {
            break before.len();
        }
        let mut operands = graph.kind(part).operands();
        operands.retain(|operand| graph[*operand].carried.contains(cursor));
        [part] = operands[..].try_into().ok()?;
    };
    let Term { when, value } = *steps.get(taken)?;
    let [lead, step] =
        [taken, steps.len()].map(|times| graph.with_const(Op::Imul, value, times as i64));
    let start = graph.add(initial, lead);
    let moving = graph.affine(start, step);
    Some((graph.substitute(address, part, moving), when))
}
