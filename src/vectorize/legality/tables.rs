//! Moves small tables of bytes into registers.
//!
//! A load of `table[x & 15]` would be a gather. The whole table is loaded once instead, and each
//! vector looks its lanes up in it. That reads entries which the scalar loop may never read, so a
//! check on entry makes sure that the table lies within one page. Every iteration reads some entry,
//! and so touches that page.

use super::Assumptions;
use super::access::split_base;
use super::body::Body;
use super::stream::PAGE;
use crate::ir::{Op, Signedness};
use crate::vectorize::graph::{Expr, Graph, Interval, Kind, Load, MOST_TABLES};
use cranelift_codegen::ir::condcodes::IntCC;
use cranelift_codegen::ir::types::{I8, I8X16};

/// The bytes of a table that one register holds.
const PART: i64 = 16;

pub(super) fn find_lookups(graph: &mut Graph, body: &mut Body, assumed: &mut Assumptions) {
    let is_candidate = |graph: &Graph, expr: Expr| match graph.kind(expr) {
        Kind::Load(load) => {
            graph.ty(expr) == I8 && graph.is_true(load.when) && !graph.is_affine(load.address)
        }
        _ => false,
    };
    if !body.loads.iter().any(|&load| is_candidate(graph, load)) {
        return;
    }
    let mut parts = Vec::new();
    body.rewrite(graph, |graph, expr, kind| match kind {
        Kind::Load(load) if is_candidate(graph, expr) => lookup(graph, load, assumed, &mut parts),
        _ => None,
    });
    // If anything may come between the loop's start and a load, an iteration is peeled to show that
    // the table exists.
    if !body.late_loads.is_empty() {
        body.late_loads.extend(&parts);
    }
    body.loads.extend(parts);
}

fn lookup(
    graph: &mut Graph,
    load: Load,
    assumed: &mut Assumptions,
    parts: &mut Vec<Expr>,
) -> Option<Expr> {
    let (base, offset) = split_base(graph, load.address);
    let Interval { low, high } = graph.bounds(offset, Signedness::Signed);
    let count = i64::try_from((high - low) / i128::from(PART) + 1).ok()?;
    if count > MOST_TABLES as i64 || graph[base].provisional || !graph.varies(offset) {
        return None;
    }
    let start = graph.with_const(Op::Iadd, base, low as i64);
    let within = graph.with_const(Op::Band, start, PAGE - 1);
    let fits = graph.compare(IntCC::UnsignedLessThanOrEqual, within, PAGE - count * PART);
    if graph.is_false(fits) {
        return None;
    }
    assumed.require(graph, fits);

    let mut tables = [None; MOST_TABLES];
    for (table, number) in tables.iter_mut().zip(0..count) {
        let address = graph.with_const(Op::Iadd, start, number * PART);
        let part = Load { address, flags: load.flags.not_speculable(), stores_before: 0, ..load };
        let part = *table.insert(graph.make(I8X16, Kind::Load(part)));
        if !parts.contains(&part) {
            parts.push(part);
        }
    }
    let index = graph.with_const(Op::Isub, offset, low as i64);
    let index = graph.unary(Op::Ireduce, I8, index);
    Some(graph.make(I8, Kind::Lookup(index, tables)))
}
