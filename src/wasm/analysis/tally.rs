//! Recognizes the address in `if (keep) out[count++] = x`, whose loop may have been unrolled.

use super::checks::Check;
use super::polynomial::Polynomial;
use crate::wasm::expr::{Expr, Graph, Node};
use crate::wasm::program::{Address, Carried, Loop, Packed, Route, Statement};
use cranelift_codegen::ir::Opcode;
use cranelift_codegen::ir::condcodes::IntCC;
use cranelift_codegen::ir::types::{I32, I64};

const MOST_STEPS: usize = 16;

/// A carried `i32` that moves on by `step` for each of some conditions that holds.
pub(super) struct Tally {
    initial: Expr,
    step: u64,
    conditions: Vec<Expr>,
    /// Its value before each condition, and after the last.
    values: Vec<Expr>,
}

impl Tally {
    pub fn of(graph: &mut Graph, carried: &Carried) -> Option<Self> {
        let (mut value, mut step) = (Some(carried.next).filter(|&it| graph.ty(it) == I32)?, None);
        let (mut conditions, mut values) = (Vec::new(), vec![value]);
        while value != carried.current {
            let (earlier, condition, by) = conditional_step(graph, value)?;
            if *step.get_or_insert(by) != by || conditions.len() == MOST_STEPS {
                return None;
            }
            value = earlier;
            conditions.insert(0, condition);
            values.insert(0, value);
        }
        Some(Self {
            initial: carried.initial,
            step: step.filter(|&it| it > 0)?,
            conditions,
            values,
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

/// If `value` is `earlier + (condition ? step : 0)`, gives those three.
fn conditional_step(graph: &mut Graph, value: Expr) -> Option<(Expr, Expr, u64)> {
    if let Some((a, b)) = graph.as_binary(Opcode::Iadd, value) {
        let (earlier, flag) = if graph.is_boolean(a) { (b, a) } else { (a, b) };
        return graph.is_boolean(flag).then_some((earlier, flag, 1));
    }
    let Node::Select(condition, a, b) = graph.node(value) else { return None };
    let step_from = |earlier, later| {
        let (from, step) = graph.as_binary(Opcode::Iadd, later)?;
        graph.as_const(step).filter(|_| from == earlier)
    };
    match (step_from(b, a), step_from(a, b)) {
        (Some(step), _) => Some((b, condition, step)),
        (_, Some(step)) => Some((a, graph.not(condition), step)),
        _ => None,
    }
}
