//! Recognizes the address in `if (keep) out[count++] = x`, whose loop may have been unrolled.

use super::checks::Check;
use super::polynomial::Polynomial;
use crate::wasm::expr::{Expr, Graph, Node, truncate};
use crate::wasm::operators::Op;
use crate::wasm::program::{Address, Carried, Loop, Packed, Route, Statement};
use cranelift_codegen::ir::Opcode;
use cranelift_codegen::ir::condcodes::IntCC;
use cranelift_codegen::ir::types::{I32, I64};

const MOST_STEPS: usize = 16;

/// The most selections and values that one step is spread over.
const MOST_PARTS: u32 = 32;

/// A carried value that moves on by `step` for each of some conditions that holds. Only its low
/// 32 bits matter to an address.
pub(super) struct Tally {
    initial: Expr,
    step: u64,
    conditions: Vec<Expr>,
    /// Its value before each condition, and after the last.
    values: Vec<Expr>,
}

impl Tally {
    pub fn of(graph: &mut Graph, carried: &Carried) -> Option<Self> {
        let (mut value, mut step) = (carried.next, None);
        let (mut conditions, mut values) = (Vec::new(), vec![value]);
        while value != carried.current {
            let Step { earlier, condition, by } = conditional_step(graph, value)?;
            if *step.get_or_insert(by) != by || conditions.len() == MOST_STEPS {
                return None;
            }
            value = earlier;
            conditions.insert(0, condition);
            values.insert(0, value);
        }
        Some(Self {
            step: step.map(|it| truncate(I32, it)).filter(|&it| it > 0)?,
            initial: graph.resize(I32, carried.initial),
            conditions,
            values: values.into_iter().map(|value| graph.resize(I32, value)).collect(),
        })
    }

    /// The route of an address that rises with this tally and with nothing else.
    pub fn route(&self, graph: &mut Graph, address: Address) -> Option<Packed> {
        let operand = Polynomial::of(graph, address.operand);
        let (passed, (operand, scale)) =
            self.values.iter().enumerate().find_map(|(at, &value)| {
                let value = Polynomial::of(graph, value);
                Some((at, operand.in_terms_of(graph, value)?))
            })?;
        let stride = u16::try_from(scale.wrapping_mul(self.step) as u32).ok()?;
        let (rest, start) = (operand.to_expr(graph), graph.with(Opcode::Imul, self.initial, scale));
        let (anchor, conditions) = (graph.add(rest, start), self.conditions.clone());
        Some(Packed { anchor, stride, offset: address.offset, conditions, passed })
    }

    /// Replaces each check of this tally against a length by a count in which it cannot get there.
    pub fn count_bounds_checks(&self, graph: &mut Graph, it: &mut Loop<Route>) {
        it.body.retain(|statement| {
            let &Statement::StopIf(condition) = statement else { return true };
            let check = Check::of(graph, condition).filter(|it| self.values.contains(&it.index));
            let Some(Check { length, .. }) = check else { return true };
            let has_room = graph.compare(IntCC::UnsignedLessThan, self.initial, length);
            let room = graph.sub(length, self.initial);
            let room = graph.only_if(has_room, room);
            let room = graph.resize(I64, room);
            // A check after the last step of an iteration sees one step more.
            let safe = graph.with(Opcode::Udiv, room, self.step * self.conditions.len() as u64);
            let last = graph.at_most(safe, 1);
            let safe = graph.sub(safe, last);
            it.count = graph.min(it.count, safe);
            false
        });
    }
}

/// The value `earlier + (condition ? by : 0)`.
#[derive(Clone, Copy)]
struct Step {
    earlier: Expr,
    condition: Expr,
    by: u64,
}

fn conditional_step(graph: &mut Graph, value: Expr) -> Option<Step> {
    // An expression is numbered after its operands, so the greater arm leads to the sum.
    let mut sum = value;
    while let Node::Select(_, a, b) = graph.node(sum) {
        sum = a.max(b);
    }
    let step = as_sum(graph, sum)?;
    Some(Step { condition: when_taken(graph, value, step, &mut { MOST_PARTS })?, ..step })
}

/// The addition of a constant, or of a condition.
fn as_sum(graph: &mut Graph, sum: Expr) -> Option<Step> {
    let (a, b) = graph.as_binary(Opcode::Iadd, sum)?;
    if let Some(by) = graph.as_const(b) {
        return Some(Step { earlier: a, condition: graph.bool(true), by });
    }
    [(b, a), (a, b)].into_iter().find_map(|(earlier, term)| {
        let condition = match graph.node(term) {
            Node::Unary(Op::Convert(Opcode::Uextend, _), narrow) => narrow,
            _ => term,
        };
        graph.is_boolean(condition).then_some(Step { earlier, condition, by: 1 })
    })
}

/// The condition under which `value` has taken a step like `step`, if it is otherwise the earlier
/// value.
fn when_taken(graph: &mut Graph, value: Expr, step: Step, parts: &mut u32) -> Option<Expr> {
    *parts = parts.checked_sub(1)?;
    if value == step.earlier {
        return Some(graph.bool(false));
    }
    let Node::Select(condition, a, b) = graph.node(value) else {
        let Step { earlier, condition, by } = as_sum(graph, value)?;
        return ((earlier, by) == (step.earlier, step.by)).then_some(condition);
    };
    let arms = [(graph.is_non_zero(condition), a), (graph.not(condition), b)];
    let [a, b] = arms.map(|(is_chosen, arm)| {
        let is_taken = when_taken(graph, arm, step, parts)?;
        Some(graph.and(is_chosen, is_taken))
    });
    Some(graph.or(a?, b?))
}
