//! Finds the role of each value that one iteration hands to the next.

use super::append::{as_steps, is_cursor};
use super::body::{Argmin, Body, Combine, Nexts, Open, Role, Term};
use super::{Result, scan, writeback};
use crate::ir::{Op, Signedness};
use crate::vectorize::graph::{
    CarriedId, CarriedSet, Expr, Graph, Kind, as_extremum, extremum, is_int,
};
use crate::vectorize::{Reason, VectorizeOptions};
use cranelift_codegen::ir::condcodes::{CondCode, FloatCC, IntCC};
use rustc_hash::FxHashMap;

pub(super) const MOST_TERMS: usize = 256;

/// Replaces inductions and redundant parameters by their closed forms. One may reveal another.
pub(super) fn find_inductions(graph: &mut Graph, open: &mut Open) {
    loop {
        let mut found = FxHashMap::default();
        for (id, carried) in &mut open.body.carried {
            if let Role::Unknown(next) = carried.role
                && let Some(closed) = closed_form(graph, id, carried.initial, next)
            {
                carried.role = Role::Induction(closed);
                found.insert(id, closed);
            }
        }
        if found.is_empty() {
            return;
        }
        open.rewrite(graph, |_, _, kind| match kind {
            Kind::Carried(id) => found.get(&id).copied(),
            _ => None,
        });
    }
}

/// Makes inductions of the indices that lag behind one, as `j` does in `b[i] = a[j]; j = i`. That
/// is wrong in the first iteration, which must be peeled. Gives conditions that say it has been.
pub(super) fn find_lagging_indices(graph: &mut Graph, open: &mut Open) -> Vec<Expr> {
    let mut conditions = Vec::new();
    loop {
        let loaded = open.body.loads.iter().filter_map(|&load| match graph.kind(load) {
            Kind::Load(load) => Some(load.address),
            _ => None,
        });
        let addresses = loaded.chain(open.body.stores.iter().map(|store| store.address));
        let indices = addresses.map(|address| graph[address].carried);
        let indices = indices.fold(CarriedSet::default(), CarriedSet::union);
        let lags = |id: CarriedId| match open.body.carried[id].role {
            Role::Unknown(next) if graph.is_affine(next) && is_int(graph.ty(next)) => {
                Some((id, next))
            }
            _ => None,
        };
        let Some((id, next)) = indices.iter().find_map(lags) else { return conditions };
        let Some((start, step)) = graph.as_affine(next) else { return conditions };
        let first = graph.sub(start, step);
        let closed = graph.affine(first, step);
        conditions.push(graph.icmp(IntCC::Equal, open.body.carried[id].initial, first));
        open.body.carried[id].role = Role::Induction(closed);
        open.rewrite(graph, |_, _, kind| (kind == Kind::Carried(id)).then_some(closed));
        find_inductions(graph, open);
    }
}

fn closed_form(graph: &mut Graph, id: CarriedId, initial: Expr, next: Expr) -> Option<Expr> {
    if next == initial || graph.kind(next) == Kind::Carried(id) {
        return Some(initial);
    }
    let ty = Some(graph.ty(next)).filter(|&ty| is_int(ty))?;
    if let Kind::Affine { start, step } = graph.kind(next) {
        // It trails another induction.
        return (graph.sub(start, step) == initial).then(|| graph.affine(initial, step));
    }
    let zero = graph.int(ty, 0);
    let mut step = zero;
    for Term { when, value } in Splitter::new(graph, id, Some(Op::Iadd)).terms(next)? {
        if graph.varies(when) || graph.varies(value) {
            return None;
        }
        let part = graph.select(when, value, zero);
        step = graph.add(step, part);
    }
    Some(graph.affine(initial, step))
}

/// Gives a role to each carried value that is no induction.
pub(super) fn classify(
    graph: &mut Graph,
    body: &mut Body,
    options: &VectorizeOptions,
) -> Result<()> {
    let nexts = body.nexts();
    let unknown = || nexts.iter().filter_map(|(id, next)| Some((id, (*next)?)));

    for (id, next) in unknown() {
        if !feeds_itself(graph, &nexts, id) {
            body.carried[id].role = Role::Recurrence(next);
        } else if let Some(role) = reduction(graph, id, next, options)? {
            body.carried[id].role = match role {
                Role::Reduction(_, terms) if is_cursor(graph, body, id) => {
                    let steps = as_steps(graph, &terms)
                        .ok_or(Reason::PartialResult.at(graph[next].origin))?;
                    Role::Reduction(Combine::Cursor, steps)
                }
                role => role,
            };
        }
    }
    for (id, next) in unknown() {
        let role = &body.carried[id].role;
        let is_unknown = matches!(role, Role::Unknown(_));
        if is_unknown || matches!(role, Role::Reduction(Combine::Replace | Combine::Mark, _)) {
            let Term { when, value } = as_update(graph, id, next);
            if let Some(argmin) = argmin(graph, &nexts, when) {
                body.carried[argmin.holder].role = Role::Argmin(argmin, argmin.key);
                body.carried[id].role = Role::Argmin(argmin, value);
            } else if is_unknown {
                let role = scan::as_polynomial(graph, id, next);
                body.carried[id].role = role.ok_or(Reason::Recurrence.at(graph[next].origin))?;
            }
        }
    }
    writeback::promote_stores(graph, body, &nexts);
    // A key has one winner, so what goes with it must agree on how ties are settled.
    for carried in body.carried.values() {
        if let Role::Argmin(own, value) = carried.role
            && !matches!(body.carried[own.holder].role, Role::Argmin(held, _) if held == own)
        {
            return Err(Reason::PartialResult.at(graph[value].origin));
        }
    }
    Ok(())
}

pub(super) fn feeds_itself(graph: &Graph, nexts: &Nexts, id: CarriedId) -> bool {
    let inputs = |of: CarriedId| nexts[of].map(|next| graph[next].carried).unwrap_or_default();
    let mut reached = inputs(id);
    loop {
        let further = reached.iter().map(inputs).fold(reached, CarriedSet::union);
        if further == reached {
            return reached.contains(id);
        }
        reached = further;
    }
}

pub(super) fn reduction(
    graph: &mut Graph,
    id: CarriedId,
    next: Expr,
    options: &VectorizeOptions,
) -> Result<Option<Role>> {
    if !graph[next].carried.contains(id) {
        return Ok(None);
    }
    let op = chain_operation(graph, id, next);
    let Some(terms) = Splitter::new(graph, id, op).terms(next) else { return Ok(None) };
    let combine = match op {
        None if terms.iter().all(|t| t.value == terms[0].value && !graph.varies(t.value)) => {
            Combine::Mark
        }
        None => Combine::Replace,
        Some(Op::Fadd) if !options.reassociate => Combine::OrderedSum,
        Some(Op::Fmul | Op::Fma) if !options.reassociate => {
            return Err(Reason::FloatOrder.at(graph[next].origin));
        }
        Some(Op::Fma) => Combine::Unordered(Op::Fadd),
        Some(op @ (Op::Fadd | Op::Fmul | Op::Fmin | Op::Fmax)) => Combine::Unordered(op),
        Some(op @ (Op::Iadd | Op::Imul | Op::Band | Op::Bor | Op::Bxor))
            if is_int(graph.ty(next).lane_type()) =>
        {
            Combine::Unordered(op)
        }
        Some(op) if as_extremum(op).is_some() => Combine::Unordered(op),
        Some(_) => return Ok(None),
    };
    Ok(Some(Role::Reduction(combine, terms)))
}

/// The operation that leads from a carried value to `next`, or `None` if only selections do.
pub(super) fn chain_operation(graph: &mut Graph, id: CarriedId, next: Expr) -> Option<Op> {
    let mut pending = vec![next];
    let mut found = None;
    for _ in 0..MOST_TERMS {
        let Some(expr) = pending.pop() else { break };
        if !graph[expr].carried.contains(id) {
            continue;
        }
        let expr = expose(graph, id, expr);
        match graph.kind(expr) {
            Kind::Ternary(Op::Select, _, a, b) => pending.extend([a, b]),
            Kind::Ternary(Op::Fma, ..) => return Some(Op::Fma),
            Kind::Binary(op, a, b) if *found.get_or_insert(without_negation(op)) == Op::Fadd => {
                pending.extend([a, b]);
            }
            _ => {}
        }
    }
    found
}

fn without_negation(op: Op) -> Op {
    match op {
        Op::Isub => Op::Iadd,
        Op::Fsub => Op::Fadd,
        _ => op,
    }
}

/// Restates `expr` so that its last step on the carried value `id` is at the top.
pub(super) fn expose(graph: &mut Graph, id: CarriedId, expr: Expr) -> Expr {
    let ty = graph.ty(expr);
    match graph.kind(expr) {
        // The chain was computed in a wider type.
        Kind::Unary(Op::Ireduce, wide) => match graph.kind(wide) {
            Kind::Binary(op, a, b) if let Some(op) = truncated(graph, op, [a, b], ty.bits()) => {
                let [a, b] = [a, b].map(|operand| graph.unary(Op::Ireduce, ty, operand));
                graph.binary(op, a, b)
            }
            Kind::Ternary(Op::Select, condition, a, b) => {
                let [a, b] = [a, b].map(|operand| graph.unary(Op::Ireduce, ty, operand));
                graph.select(condition, a, b)
            }
            _ => expr,
        },
        // `if p && x > max { x } else { max }`
        Kind::Ternary(Op::Select, condition, a, b) => {
            let depends = |expr: Expr| graph[expr].carried.contains(id);
            match graph.as_binary(Op::Band, condition) {
                Some((x, y)) if depends(x) != depends(y) => {
                    let (inner, outer) = if depends(x) { (x, y) } else { (y, x) };
                    let a = graph.select(inner, a, b);
                    graph.select(outer, a, b)
                }
                _ => expr,
            }
        }
        _ => expr,
    }
}

/// The operation on the low bits of `operands` that gives the low bits of `op`.
fn truncated(graph: &Graph, op: Op, operands: [Expr; 2], bits: u32) -> Option<Op> {
    let Some((sign, is_min)) = as_extremum(op) else {
        let carries_upward = [Op::Iadd, Op::Isub, Op::Imul, Op::Band, Op::Bor, Op::Bxor];
        return carries_upward.contains(&op).then_some(op);
    };
    let fit = |sign| operands.iter().all(|&operand| graph.fits(operand, bits, sign));
    if fit(sign) {
        return Some(op);
    }
    // Extended with the other sign, they are in the unsigned order of their low bits.
    let is_extended = fit(Signedness::Signed) || fit(Signedness::Unsigned);
    is_extended.then(|| extremum(Signedness::Unsigned, is_min))
}

/// Splits the next value of a carried value into terms that do not depend on it.
pub(super) struct Splitter<'a> {
    graph: &'a mut Graph,
    id: CarriedId,
    /// What takes in a term. Without an operation, a term replaces the value.
    op: Option<Op>,
    done: FxHashMap<Expr, Vec<Term>>,
}

impl<'a> Splitter<'a> {
    pub fn new(graph: &'a mut Graph, id: CarriedId, op: Option<Op>) -> Self {
        Self { graph, id, op, done: FxHashMap::default() }
    }

    fn depends(&self, expr: Expr) -> bool {
        self.graph[expr].carried.contains(self.id)
    }

    pub fn terms(&mut self, expr: Expr) -> Option<Vec<Term>> {
        if let Some(done) = self.done.get(&expr) {
            return Some(done.clone());
        }
        let exposed = expose(self.graph, self.id, expr);
        self.graph.origin = self.graph[expr].origin;
        let ty = self.graph.ty(expr);
        let chain = self.op.map(|op| if op == Op::Fma { Op::Fadd } else { op });
        let always = self.graph.bool(true);
        let terms = match self.graph.kind(exposed) {
            Kind::Carried(id) if id == self.id => Vec::new(),
            Kind::Binary(op, a, b) if Some(without_negation(op)) == chain => match op {
                Op::Isub | Op::Fsub => {
                    let negate = if op == Op::Isub { Op::Ineg } else { Op::Fneg };
                    let value = self.graph.unary(negate, ty, b);
                    self.then(a, always, value)?
                }
                _ if self.depends(a) => self.then(a, always, b)?,
                _ => self.then(b, always, a)?,
            },
            Kind::Ternary(Op::Fma, a, b, sum) if self.op == Some(Op::Fma) => {
                let product = self.graph.binary(Op::Fmul, a, b);
                self.then(sum, always, product)?
            }
            Kind::Ternary(Op::Select, condition, a, b) if !self.depends(condition) => {
                self.either(condition, a, b)?
            }
            _ => return None,
        };
        self.done.insert(expr, terms.clone());
        Some(terms).filter(|terms| terms.len() <= MOST_TERMS)
    }

    /// The terms of `before`, then one more.
    fn then(&mut self, before: Expr, when: Expr, value: Expr) -> Option<Vec<Term>> {
        if self.depends(value) || !self.depends(before) {
            return None;
        }
        let mut terms = self.terms(before)?;
        terms.push(Term { when, value });
        Some(terms)
    }

    fn either(&mut self, condition: Expr, a: Expr, b: Expr) -> Option<Vec<Term>> {
        let otherwise = self.graph.not(condition);
        if self.op.is_none() && !self.depends(a) {
            return self.then(b, condition, a);
        }
        if self.op.is_none() && !self.depends(b) {
            return self.then(a, otherwise, b);
        }
        let (a, b) = (self.terms(a)?, self.terms(b)?);
        let shared = a.iter().zip(&b).take_while(|(a, b)| a == b).count();
        let mut terms = a[..shared].to_vec();
        if let ([a], [b]) = (&a[shared..], &b[shared..]) {
            let when = self.graph.select(condition, a.when, b.when);
            terms.push(Term { when, value: self.graph.select(condition, a.value, b.value) });
            return Some(terms);
        }
        for (arm, taken) in [(a, condition), (b, otherwise)] {
            for &term in &arm[shared..] {
                terms.push(Term { when: self.graph.and(taken, term.when), ..term });
            }
        }
        Some(terms)
    }
}

/// `next` as a value that replaces the carried one at `id` when a condition holds.
fn as_update(graph: &mut Graph, id: CarriedId, next: Expr) -> Term {
    let mut update = Term { when: graph.bool(true), value: next };
    while let Some((condition, a, b)) = graph.as_select(update.value) {
        let (condition, value) = match (graph.kind(a), graph.kind(b)) {
            (_, kept) if kept == Kind::Carried(id) => (condition, a),
            (kept, _) if kept == Kind::Carried(id) => (graph.not(condition), b),
            _ => break,
        };
        update = Term { when: graph.and(update.when, condition), value };
    }
    update
}

/// The search in which a key is the best so far just when a condition holds.
pub(super) fn argmin(graph: &mut Graph, nexts: &Nexts, wins: Expr) -> Option<Argmin> {
    let parts = graph.conjuncts(wins);
    let (comparison, argmin) = parts.iter().find_map(|&part| {
        let argmin = as_argmin(graph, part, wins)?;
        graph[nexts[argmin.holder]?].carried.contains(argmin.holder).then_some((part, argmin))
    })?;
    let Argmin { holder, key, better, .. } = argmin;

    let mut eligible = graph.bool(true);
    for part in parts.into_iter().filter(|&part| part != comparison) {
        eligible = graph.and(eligible, part);
    }
    let held = graph.make(graph.ty(key), Kind::Carried(holder));
    let update = as_update(graph, holder, nexts[holder]?);
    let expected = match update.value {
        value if value == key => wins,
        value if is_int(graph.ty(key)) && value == graph.binary(better, key, held) => eligible,
        _ => return None,
    };
    let agrees = graph.implies(update.when, expected) && graph.implies(expected, update.when);
    (agrees && !graph[eligible].carried.contains(holder)).then_some(argmin)
}

/// Reads `comparison` as a key beating a carried value. A NaN must never win.
pub(super) fn as_argmin(graph: &Graph, comparison: Expr, wins: Expr) -> Option<Argmin> {
    let (less, greater, first_wins, [min, max]) = match graph.kind(comparison) {
        Kind::Fcmp(cc, a, b) => {
            let is_less = matches!(cc, FloatCC::LessThan | FloatCC::LessThanOrEqual);
            let (cc, a, b) = if is_less { (cc, a, b) } else { (cc.swap_args(), b, a) };
            matches!(cc, FloatCC::LessThan | FloatCC::LessThanOrEqual).then_some((
                a,
                b,
                cc == FloatCC::LessThan,
                [Op::Fmin, Op::Fmax],
            ))?
        }
        _ => {
            let order = graph.as_order(comparison)?;
            let ops = [true, false].map(|is_min| extremum(order.sign, is_min));
            (order.less, order.greater, order.strict, ops)
        }
    };
    let (holder, key, better) = match (graph.kind(less), graph.kind(greater)) {
        (_, Kind::Carried(holder)) => (holder, less, min),
        (Kind::Carried(holder), _) => (holder, greater, max),
        _ => return None,
    };
    Some(Argmin { holder, key, wins, better, first_wins })
}

/// The carried values that `expr` needs and that have no value in each lane.
pub(super) fn partial_results(
    graph: &Graph,
    body: &Body,
    expr: Expr,
) -> impl Iterator<Item = CarriedId> {
    let is_partial = |&id: &CarriedId| !matches!(body.carried[id].role, Role::Recurrence(_));
    graph[expr].carried.iter().filter(is_partial)
}

/// Refuses a loop that uses a running value which no lane has.
pub(super) fn check_partial_results(graph: &Graph, body: &Body) -> Result<()> {
    let check = |expr: Expr, allowed: Option<CarriedId>| match partial_results(graph, body, expr)
        .find(|&id| Some(id) != allowed)
    {
        Some(_) => Err(Reason::PartialResult.at(graph[expr].origin)),
        None => Ok(()),
    };
    body.effects(graph).into_iter().try_for_each(|expr| check(expr, None))?;
    for carried in body.carried.values() {
        for root in carried.role.roots() {
            match carried.role {
                Role::Argmin(argmin, _) if root == argmin.wins => check(root, Some(argmin.holder))?,
                _ => check(root, None)?,
            }
        }
    }
    Ok(())
}
