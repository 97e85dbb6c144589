//! Counts the iterations before an exit is taken.

use super::polynomial::Polynomial;
use crate::wasm::expr::{Depth, Expr, Graph, Node, signed};
use crate::wasm::operators::Op;
use cranelift_codegen::ir::Opcode;
use cranelift_codegen::ir::condcodes::{CondCode, IntCC};
use cranelift_codegen::ir::types::I64;
use smallvec::SmallVec;

/// None of this changes in the loop. For the outermost loop, it is invariant.
pub(super) struct Trips {
    /// A number of iterations, as an `i64`, in all of which the loop stays.
    pub stays: Expr,
    /// Whether it leaves in the iteration after those, if they are within any budget.
    pub is_exact: Expr,
    /// What both rest on.
    pub premises: SmallVec<[Expr; 2]>,
}

/// A value that moves by the same step in each iteration.
struct Progression {
    start: Polynomial,
    /// The size of the step, without its sign.
    speed: Expr,
    /// The sign of the step. One that is no constant is taken to rise.
    direction: i64,
}

impl Progression {
    fn of(graph: &mut Graph, expr: Expr, depth: Depth) -> Option<Self> {
        let ty = graph.ty(expr);
        let (start, step) = Polynomial::of(graph, expr).split(graph, depth)?;
        let Some(constant) = step.as_const() else {
            // Dividing by it would make the stub of a single loop slow.
            let speed = step.to_expr(graph);
            return (depth > 0).then_some(Self { start, speed, direction: 1 });
        };
        let step = i32::try_from(signed(ty, constant)).ok()?;
        let speed = graph.int(ty, step.unsigned_abs().into());
        Some(Self { start, speed, direction: step.signum().into() })
    }

    fn after(&self, graph: &mut Graph, iterations: Expr) -> Expr {
        let (start, travel) = (self.start.to_expr(graph), graph.mul(iterations, self.speed));
        if self.direction < 0 { graph.sub(start, travel) } else { graph.add(start, travel) }
    }
}

/// How many whole steps fit in a distance. At a speed of zero, any number does.
fn steps_in(graph: &mut Graph, distance: Expr, speed: Expr) -> Expr {
    let one = graph.int(graph.ty(speed), 1);
    let moves = graph.is_non_zero(speed);
    let divisor = graph.select(moves, speed, one);
    graph.binary(Opcode::Udiv, distance, divisor)
}

/// Counts the iterations of the loop at `depth` for which `stay` holds.
pub(super) fn count(graph: &mut Graph, stay: Expr, depth: Depth) -> Option<Trips> {
    let Node::Binary(Op::Icmp(cc), a, b) = graph.node(stay) else { return None };
    match cc {
        IntCC::Equal => None,
        IntCC::NotEqual => {
            let difference = graph.sub(a, b);
            until_zero(graph, difference, depth)
        }
        IntCC::SignedLessThan
        | IntCC::SignedLessThanOrEqual
        | IntCC::UnsignedLessThan
        | IntCC::UnsignedLessThanOrEqual => while_in_order(graph, cc, a, b, depth),
        _ => while_in_order(graph, cc.swap_args(), b, a, depth),
    }
}

fn until_zero(graph: &mut Graph, value: Expr, depth: Depth) -> Option<Trips> {
    let value = Progression::of(graph, value, depth).filter(|value| value.direction != 0)?;
    let distance = if value.direction < 0 { value.start.clone() } else { value.start.negated() };
    let distance = distance.to_expr(graph);
    let stays = steps_in(graph, distance, value.speed);
    let covered = graph.mul(stays, value.speed);
    let is_exact = graph.compare(IntCC::Equal, covered, distance);
    Some(Trips { stays: widen(graph, stays), is_exact, premises: value.start.premises })
}

fn while_in_order(
    graph: &mut Graph,
    cc: IntCC,
    low: Expr,
    high: Expr,
    depth: Depth,
) -> Option<Trips> {
    let (low, high) = (Progression::of(graph, low, depth)?, Progression::of(graph, high, depth)?);
    let (first_low, first_high) = (low.start.to_expr(graph), high.start.to_expr(graph));
    let (distance, speed) = match (low.direction, high.direction) {
        (0, 0) => return None,
        // Neither side can wrap while they approach each other.
        (0.., ..=0) if high.direction == 0 || graph.as_const(low.speed).is_some() => {
            let is_strict = matches!(cc, IntCC::SignedLessThan | IntCC::UnsignedLessThan);
            let gap = graph.sub(first_high, first_low);
            (graph.with(Opcode::Isub, gap, is_strict.into()), graph.add(low.speed, high.speed))
        }
        // An unsigned index that falls is in bounds until it passes zero.
        (..0, 0) if cc == cc.unsigned() => (first_low, low.speed),
        _ => return None,
    };
    let steps = steps_in(graph, distance, speed);
    let stays = graph.with(Opcode::Iadd, steps, 1);
    let enters = graph.compare(cc, first_low, first_high);
    let stays = graph.only_if(enters, stays);

    let (last_low, last_high) = (low.after(graph, stays), high.after(graph, stays));
    let is_exact = graph.compare(cc.complement(), last_low, last_high);
    let premises = low.start.premises.into_iter().chain(high.start.premises).collect();
    Some(Trips { stays: widen(graph, stays), is_exact, premises })
}

/// A count as an `i64` to which one can be added.
fn widen(graph: &mut Graph, count: Expr) -> Expr {
    if graph.ty(count) == I64 {
        graph.at_most(count, u32::MAX.into())
    } else {
        graph.resize(I64, count)
    }
}
