//! Loads whole words again where a compiler loads a part of each, as it does for `a[i] & 1`.
//!
//! A vector of words takes one load. Their low bytes take four, and shuffles.

use crate::wasm::expr::{Graph, signed};
use crate::wasm::operators::Layout;
use crate::wasm::program::{Loop, Route, Statement, Strided};
use cranelift_codegen::ir::types::I32;

const WORD: i64 = 4;

/// The loop must hold no other. The bytes that are added are checked like any others.
pub(super) fn widen_loads(graph: &mut Graph, it: &mut Loop<Route>) {
    let mut parts = Vec::new();
    for position in 0..it.body.len() {
        if let Statement::Load { value, layout, place: Route::Strided(place) } = &it.body[position]
            && layout.ty == I32
            && layout.stored != I32
            && reads_each_word(graph, it, place)
        {
            let (word, place) = (graph.define(I32, 1), Route::Strided(place.clone()));
            parts.push((*value, graph.extend_low(*layout, word)));
            let layout = Layout { ty: I32, stored: I32, is_signed: false };
            it.body[position] = Statement::Load { value: word, layout, place };
        }
    }
    if !parts.is_empty() {
        it.rewrite(graph, |_, expr| {
            parts.iter().find(|&&(narrow, _)| narrow == expr).map_or(expr, |&(_, part)| part)
        });
    }
}

/// Whether a loop only reads the array that `place` is in, from the same byte of every word.
fn reads_each_word(graph: &Graph, it: &Loop<Route>, place: &Strided) -> bool {
    let stride = graph.as_const(place.strides[0]).map(|stride| signed(I32, stride).abs());
    let Some(stride) = stride.filter(|&stride| stride > 0 && stride % WORD == 0) else {
        return false;
    };
    let is_beside =
        |other: &Strided| (other.anchor, &other.strides) == (place.anchor, &place.strides);
    let mut starts = Vec::new();
    for statement in &it.body {
        match statement {
            Statement::Load { place: Route::Strided(other), .. } if is_beside(other) => {
                starts.push((other.start() - place.start()).rem_euclid(stride));
            }
            Statement::Store { place: Route::Strided(other), .. } if is_beside(other) => {
                return false;
            }
            _ => {}
        }
    }
    starts.sort_unstable();
    starts.dedup();
    starts.into_iter().eq((0..stride).step_by(WORD as usize))
}
