//! Splits an access to one of two arrays, which compilers make of `c[i] ? a[i] : b[i]`, and
//! one whose stride depends on a flag, as in `a[is_constant ? 0 : i]`.

use super::polynomial::Polynomial;
use crate::wasm::expr::{Expr, Graph, Node};
use crate::wasm::program::{Address, Loop, Statement};

/// How many selections in an address are tried.
const MOST_CHOICES: usize = 4;

/// Gives each array a strided access of its own, in a loop that holds no other.
pub(super) fn split(graph: &mut Graph, it: &mut Loop<Address>) {
    let mut chosen = Vec::new();
    for statement in core::mem::take(&mut it.body) {
        match statement {
            Statement::Load { value, layout, place } if let Some(arms) = arms(graph, place) => {
                let [a, b] = arms.map(|(_, place)| {
                    let value = graph.define(layout.ty, 1);
                    it.body.push(Statement::Load { value, layout, place });
                    value
                });
                chosen.push((value, graph.select(arms[0].0, a, b)));
            }
            Statement::Store { value, layout, place, .. }
                if let Some(arms) = arms(graph, place) =>
            {
                let store = |(_, place): (_, Address)| Statement::Store {
                    value,
                    layout,
                    place,
                    when: place.when,
                };
                it.body.extend(arms.map(store));
            }
            _ => it.body.push(statement),
        }
    }
    // The condition of one choice may use an earlier one.
    for (value, choice) in chosen.into_iter().rev() {
        it.rewrite(graph, |_, expr| if expr == value { choice } else { expr });
    }
}

/// The two strided addresses between which one is chosen, each with its condition.
fn arms(graph: &mut Graph, address: Address) -> Option<[(Expr, Address); 2]> {
    let parts = graph.reachable([address.operand], |part| graph.is_invariant(part));
    let choices = parts.into_iter().rev().filter_map(|it| match graph.node(it) {
        Node::Select(condition, a, b) if !graph.is_invariant(it) => Some((it, condition, a, b)),
        _ => None,
    });
    let choices = Vec::from_iter(choices.take(MOST_CHOICES));
    choices.into_iter().find_map(|(choice, condition, a, b)| {
        let [a, b] =
            [(graph.is_non_zero(condition), a), (graph.not(condition), b)].map(|(holds, arm)| {
                let operand = graph.substitute(address.operand, choice, arm);
                let strides = Polynomial::of(graph, operand).affine(graph, 1)?.strides;
                let when = graph.and(address.when, holds);
                Some((strides, (holds, Address { operand, when, ..address })))
            });
        let [(a_strides, a), (b_strides, b)] = [a?, b?];
        (a_strides != b_strides || !graph.is_invariant(condition)).then_some([a, b])
    })
}
