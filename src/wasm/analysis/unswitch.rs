//! Specializes a loop for one outcome of an invariant condition, as in `flag ? a[b[i]] : a[i]`.
//!
//! The vectorizer does this too, but by then an address that may be irregular has its clamp.

use super::hints::Hints;
use super::{Result, choice, routes};
use crate::wasm::expr::{Expr, Graph, Node};
use crate::wasm::program::{Address, Program, Route, Statement};

/// Finds the routes of the accesses, with as few gathers, scatters and unknown strides as can be.
/// If an assumption leaves no gather or scatter, makes it and gives it too.
pub(super) fn route(
    graph: &mut Graph,
    hints: &mut Hints,
    mut program: Program<Address>,
) -> Result<(Program<Route>, Option<Expr>)> {
    let general = routes::route(graph, hints, program.clone())?;
    let is_regular = |place: &Route| match place {
        Route::Strided(strided) => graph.as_const(strided.strides[0]).is_some(),
        route => !matches!(route, Route::Indexed(_)),
    };
    if general.root.inner_loops().next().is_some() || general.root.places().all(is_regular) {
        return Ok((general, None));
    }
    choice::split(graph, &mut program.root);
    let general = routes::route(graph, hints, program.clone())?;
    for assumption in assumptions(graph, &general) {
        let special = assume(graph, program.clone(), assumption);
        let special = routes::route(graph, hints, special)?;
        if special.root.indexed().next().is_none() {
            return Ok((special, Some(assumption)));
        }
    }
    Ok((general, None))
}

/// The assumptions under which the first irregular access might become regular, or go away.
fn assumptions(graph: &mut Graph, program: &Program<Route>) -> Vec<Expr> {
    let Some(Address { operand, when, .. }) = program.root.indexed().next() else {
        return Vec::new();
    };
    let parts = graph.reachable([operand, when], |part| graph.is_invariant(part));
    let choices = parts.into_iter().filter_map(|part| match graph.node(part) {
        Node::Select(condition, ..) => Some(condition),
        _ => None,
    });
    let mut conditions = [when].into_iter().chain(choices);
    let flag = conditions.find(|&it| graph.is_invariant(it) && graph.as_const(it).is_none());
    flag.map_or_else(Vec::new, |flag| vec![graph.not(flag), graph.is_non_zero(flag)])
}

/// The same loop, which is to run only if `assumption` holds. It must hold no other loop.
fn assume(graph: &mut Graph, mut program: Program<Address>, assumption: Expr) -> Program<Address> {
    let opposite = graph.not(assumption);
    program.root.rewrite(graph, |graph, expr| match graph.node(expr) {
        _ if expr == assumption || expr == opposite => graph.bool(expr == assumption),
        Node::Select(condition, a, _) if graph.is_non_zero(condition) == assumption => a,
        Node::Select(condition, _, b) if graph.is_non_zero(condition) == opposite => b,
        _ => expr,
    });

    let mut unmade = Vec::new();
    program.root.body.retain(|statement| match *statement {
        Statement::Load { value, place, .. } if graph.is_false(place.when) => {
            unmade.push(value);
            false
        }
        Statement::Store { when, .. } | Statement::StopIf(when) => !graph.is_false(when),
        _ => true,
    });
    program.root.rewrite(graph, |graph, expr| match unmade.contains(&expr) {
        true => graph.make(graph.ty(expr), Node::Const(0)),
        false => expr,
    });
    program.premise = graph.and(program.premise, assumption);
    program
}
