//! Splits a loop where an index wraps round, so that each piece has plain accesses.
//!
//! ```text
//! a[(at + i) & mask]        a[(at + i) % n]        a[j]; j = j + 1 == n ? 0 : j + 1
//! ```
//!
//! Each is taken to just go on rising. Vectors stop before the iteration in which that is false,
//! and are entered again after it. The same serves for one iteration that differs, as in `i != k`.

use super::body::{Open, Role};
use super::{Assumptions, carried, count_while};
use crate::ir::{Op, Signedness};
use crate::vectorize::graph::{CarriedSet, Expr, Graph, Kind, extremum, is_int};
use cranelift_codegen::ir::condcodes::IntCC;

/// An index that wraps sooner would spend its time on entering the vector loop.
const SHORTEST_PERIOD: i64 = 64;

/// An expression as it is between wraps.
struct Straight {
    value: Expr,
    /// It is that for as long as all these have held.
    stays: Vec<Expr>,
    premises: Vec<Expr>,
}

/// Gives how many iterations it is until each wrap.
pub(super) fn straighten(
    graph: &mut Graph,
    open: &mut Open,
    assumed: &mut Assumptions,
) -> Vec<Expr> {
    let mut splits = Vec::new();
    let indices = open.body.places(graph).into_iter().map(|place| graph[place].carried);
    for id in indices.fold(CarriedSet::default(), CarriedSet::union).iter() {
        let (initial, &Role::Unknown(next)) =
            (open.body.carried[id].initial, &open.body.carried[id].role)
        else {
            continue;
        };
        let current = graph.make(graph.ty(initial), Kind::Carried(id));
        let Some(straight) = wrapping_counter(graph, current, initial, next) else { continue };
        if straight.accept(graph, assumed, &mut splits).is_some() {
            open.body.carried[id].role = Role::Induction(straight.value);
            open.rewrite(graph, |_, expr, _| (expr == current).then_some(straight.value));
            carried::find_inductions(graph, open);
        }
    }

    let places = open.body.places(graph);
    for part in graph.reachable(places, |info| info.varies() && !matches!(info.kind, Kind::Load(_)))
    {
        let opposite = matches!(graph.kind(part), Kind::Icmp(..)).then(|| graph.not(part));
        let is_exit =
            open.exits.iter().any(|exit| exit.stay == part || Some(exit.stay) == opposite);
        let Some(straight) = wrapping_index(graph, part).filter(|_| !is_exit) else { continue };
        if straight.accept(graph, assumed, &mut splits).is_some() {
            open.rewrite(graph, |_, expr, _| (expr == part).then_some(straight.value));
        }
    }
    splits
}

impl Straight {
    fn accept(
        &self,
        graph: &mut Graph,
        assumed: &mut Assumptions,
        splits: &mut Vec<Expr>,
    ) -> Option<()> {
        let inputs = graph.reachable(self.stays.iter().chain(&self.premises).copied(), |_| true);
        if inputs.iter().any(|&input| matches!(graph.kind(input), Kind::Hoisted { .. }))
            || self.premises.iter().any(|&premise| graph.is_false(premise))
        {
            return None;
        }
        let mut all = assumed.clone();
        self.premises.iter().for_each(|&premise| all.require(graph, premise));
        let counts = self.stays.iter().map(|&stay| count_while(graph, stay, &mut all));
        for count in counts.collect::<Option<Vec<_>>>()? {
            if !splits.contains(&count) {
                splits.push(count);
            }
        }
        *assumed = all;
        Some(())
    }
}

/// A carried value that counts up by one, and goes back to where it began at some limit.
fn wrapping_counter(
    graph: &mut Graph,
    current: Expr,
    initial: Expr,
    next: Expr,
) -> Option<Straight> {
    let ty = Some(graph.ty(current)).filter(|&ty| is_int(ty))?;
    let one = graph.int(ty, 1);
    let value = graph.affine(initial, one);
    let (further, next) = (graph.add(value, one), graph.substitute(next, current, value));
    if let Some((condition, a, b)) = graph.as_select(next) {
        let (stay, reset) = if a == further { (condition, b) } else { (graph.not(condition), a) };
        let Kind::Icmp(_, x, y) = graph.kind(stay) else { return None };
        let limit = if graph.varies(x) { y } else { x };
        if ![a, b].contains(&further) || graph.varies(reset) || graph.varies(limit) {
            return None;
        }
        let period = graph.sub(limit, reset);
        return Some(Straight { value, stays: vec![stay], premises: vec![is_long(graph, period)] });
    }
    let Kind::Binary(op, index, limit) = graph.kind(next) else { return None };
    let (period, mut premises) = period(graph, op, limit).filter(|_| index == further)?;
    premises.push(graph.icmp(IntCC::UnsignedLessThan, initial, period));
    Some(Straight { value, stays: vec![graph.icmp(IntCC::NotEqual, further, period)], premises })
}

/// A counter that is masked or reduced, or a test for one of its values.
fn wrapping_index(graph: &mut Graph, expr: Expr) -> Option<Straight> {
    let (Kind::Binary(_, counter, limit) | Kind::Icmp(_, counter, limit)) = graph.kind(expr) else {
        return None;
    };
    let Kind::Affine { start, step } = graph.kind(counter) else { return None };
    if graph.as_const(step) != Some(1) || graph.varies(limit) {
        return None;
    }
    let op = match graph.kind(expr) {
        Kind::Binary(op, ..) => op,
        Kind::Icmp(cc @ (IntCC::Equal | IntCC::NotEqual), ..) => {
            let (value, premises) = (graph.bool(cc == IntCC::NotEqual), Vec::new());
            let stays = vec![graph.icmp(IntCC::NotEqual, counter, limit)];
            return Some(Straight { value, stays, premises });
        }
        _ => return None,
    };
    let (period, mut premises) = period(graph, op, limit)?;
    let first = graph.binary(op, start, limit);
    let value = graph.affine(first, step);
    let mut stays = vec![graph.icmp(IntCC::NotEqual, value, period)];
    if op != Op::Band {
        // A remainder also jumps where the counter itself wraps.
        let sign = if op == Op::Srem { Signedness::Signed } else { Signedness::Unsigned };
        let greatest = graph.identity(extremum(sign, true), graph.ty(expr));
        stays.push(graph.icmp(IntCC::NotEqual, counter, greatest));
        premises.push(graph.icmp(IntCC::UnsignedLessThanOrEqual, start, greatest));
    }
    Some(Straight { value, stays, premises })
}

/// After how many steps `op(counter, limit)` starts again, and what must hold for that.
fn period(graph: &mut Graph, op: Op, limit: Expr) -> Option<(Expr, Vec<Expr>)> {
    // So wide a mask only keeps a counter to its type.
    if graph.varies(limit) || graph.as_const(limit).is_some_and(|it| it >= i32::MAX.into()) {
        return None;
    }
    match op {
        Op::Band => {
            let period = graph.with_const(Op::Iadd, limit, 1);
            let both = graph.binary(Op::Band, period, limit);
            Some((period, vec![graph.compare(IntCC::Equal, both, 0), is_long(graph, period)]))
        }
        Op::Urem | Op::Srem => Some((limit, vec![is_long(graph, limit)])),
        _ => None,
    }
}

fn is_long(graph: &mut Graph, period: Expr) -> Expr {
    graph.compare(IntCC::SignedGreaterThanOrEqual, period, SHORTEST_PERIOD)
}
