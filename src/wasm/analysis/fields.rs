//! Finds the bounds, pointers and counters that a loop keeps in memory.
//!
//! A compiler must load `v->n` anew after each store that might change it. Such a *field* is read
//! once before the kernel is called, and is then an invariant like any other. The loads stay, and
//! stop the kernel if they find another value, so nothing rests on the guess. The vectorizer turns
//! that test into one check for overlap.
//!
//! A field that the loop also writes, as in `out[v->count++] = x`, is *held*: it becomes a variable
//! that is stored after the loop, and `kernel::bounds` keeps other accesses away from it.
//!
//! A compiler may also keep a copy of a field in a local, and load it again after each such store.
//! That copy is *refreshed*: the kernel runs only if it starts out equal to the field.

use super::iteration::Iteration;
use super::lift::Length;
use crate::wasm::expr::{Expr, Field, Graph, Node};
use crate::wasm::program::{Address, Loop, Statement};

const MOST_FIELDS: usize = 12;

/// The most expressions in the address of one.
const LARGEST_ADDRESS: usize = 16;

/// The most values looked at among those from which a refreshed copy is selected.
const MOST_ALTERNATIVES: usize = 64;

enum Role {
    Guessed,
    Held,
}

#[derive(Default)]
pub(super) struct Fields {
    pub guessed: Vec<Field>,
    pub held: Vec<Field>,
}

impl Fields {
    /// Adds the fields that the count and the addresses of a loop may depend on, and says whether
    /// there were any. Other invariant accesses are the vectorizer's business.
    pub fn find(&mut self, graph: &Graph, it: &Loop<Address>, length: Length) -> bool {
        let (mut loads, mut stores, mut roots) = (Vec::new(), Vec::new(), Vec::new());
        for statement in &it.body {
            let (accesses, value, layout, place) = match *statement {
                Statement::Load { value, layout, place } => (&mut loads, value, layout, place),
                Statement::Store { value, layout, place, .. } => {
                    (&mut stores, value, layout, place)
                }
                Statement::StopIf(condition) => {
                    roots.push(condition);
                    continue;
                }
                // A nest cannot stop, and its accesses are not checked against fields.
                Statement::Loop { .. } => return false,
            };
            match graph.is_invariant(place.operand) {
                true => accesses.push((place.field(layout), value)),
                false => roots.push(place.operand),
            }
        }
        if loads.is_empty() && stores.is_empty() {
            return false;
        }
        let parts = |roots| graph.reachable(roots, |part| graph.is_invariant(part));
        let steering = parts(roots);
        let carried = parts(it.carried.iter().map(|carried| carried.next).collect());
        let is_stored = |field: Field| stores.iter().any(|&(other, _)| field.overlaps(other));
        let is_whole = |field: Field| {
            let mut others = loads.iter().chain(&stores).filter(|other| field.overlaps(other.0));
            field.layout.stored == field.layout.ty && others.all(|other| other.0 == field)
        };

        let before = self.len();
        for &(field, value) in &loads {
            let steers = steering.contains(&value);
            match is_stored(field) {
                false if steers || carried.contains(&value) => {
                    self.add(graph, field, Role::Guessed)
                }
                true if steers && is_whole(field) => self.add(graph, field, Role::Held),
                _ => {}
            }
        }
        // With no end in sight, every array would seem to reach them.
        for &(field, _) in stores.iter().filter(|it| length == Length::Unbounded && is_whole(it.0))
        {
            self.add(graph, field, Role::Held);
        }
        self.len() > before
    }

    fn add(&mut self, graph: &Graph, field: Field, role: Role) {
        if self.len() < MOST_FIELDS
            && !field.layout.ty.is_vector()
            && !self.guessed.iter().chain(&self.held).any(|&known| known == field)
            && graph.reachable([field.address], |_| false).len() <= LARGEST_ADDRESS
        {
            match role {
                Role::Guessed => self.guessed.push(field),
                Role::Held => self.held.push(field),
            }
        }
    }

    fn len(&self) -> usize {
        self.guessed.len() + self.held.len()
    }
}

/// What the variable in `slot` is a refreshed copy of: an expression of fields, to which each
/// iteration sets it, if at all. It starts an iteration as `current`, and must be used there.
pub(super) fn refreshed(graph: &Graph, it: &Iteration, slot: usize, current: Expr) -> Option<Expr> {
    if graph.ty(current).is_vector() {
        return None;
    }
    let (mut values, mut visited, mut fresh) = (vec![it.next[slot]], 0, None);
    while let Some(&value) = values.get(visited) {
        visited += 1;
        match graph.node(value) {
            _ if value == current => {}
            _ if graph.is_invariant(value) && *fresh.get_or_insert(value) == value => {}
            Node::Select(_, a, b) if visited < MOST_ALTERNATIVES => values.extend([a, b]),
            _ => return None,
        }
    }
    let is_field = |&part: &Expr| matches!(graph.node(part), Node::Field(_));
    let fresh = fresh.filter(|&it| graph.reachable([it], |_| false).iter().any(is_field))?;

    let mut uses = Vec::from_iter(it.exits.iter().map(|exit| exit.path.when));
    uses.extend(it.next[..slot].iter().chain(&it.next[slot + 1..]));
    for statement in &it.body {
        match *statement {
            Statement::Load { place, .. } => uses.push(place.operand),
            Statement::Store { value, place, when, .. } => {
                uses.extend([value, place.operand, when])
            }
            Statement::StopIf(when) | Statement::Loop { when, .. } => uses.push(when),
        }
    }
    graph.reachable(uses, |part| part < current).contains(&current).then_some(fresh)
}
