//! Writes a nest's checks and its loop over tiles, in front of the scalar nest.
//!
//! Where masks are not free, the last tile has no lane off. Its vectors overlap instead: with 11
//! lanes left, two vectors of 8 start at lanes 0 and 3. Every statement is made for all the
//! vectors before the next is for any, so a lane that is run twice stores the same value twice.

mod rows;
mod tile;

use super::Plan;
use super::faults::Strips;
use super::form::{Carried, Nest};
use super::plan::Tiling;
use crate::ir::{Node, Op};
use crate::target::Machine;
use crate::vectorize::emit::gate::Gate;
use crate::vectorize::emit::writer::{Inputs, Width, Writer};
use crate::vectorize::graph::{BOOL, Expr, Input, Kind, reduction_of};
use crate::vectorize::loops::{Loop, edges};
use crate::vectorize::plan::ENDLESS;
use core::ops::Range;
use cranelift_codegen::ir::condcodes::IntCC;
use cranelift_codegen::ir::types::I64;
use cranelift_codegen::ir::{Block, Function, Value};
use tile::{Tile, Vectors};

/// Fills `entry`, a new block with the parameters of the lane loop's header.
pub(in crate::vectorize) fn emit(
    func: &mut Function,
    source: &Function,
    plan: Plan,
    outer: &Loop,
    entry: Block,
    machine: &Machine,
) {
    let Plan { mut graph, nest, checks, tiling, border, strips, .. } = plan;
    let mut params = func.dfg.block_params(entry).to_vec();
    let width = Width { lanes: tiling.lanes, vscale: machine.vscale() };
    let location = source.layout.first_inst(outer.header);
    let gate = (border.is_some() || strips.is_some()).then(|| Gate::add(func, outer, 0));

    let inputs = Inputs::Local { entry, memory: Vec::new() };
    let mut out = Writer::new(func, &mut graph, source, inputs, entry, width);
    out.locate(location);
    let scalar = Scalar { header: outer.header, gate: gate.as_ref().map(|gate| gate.block) };
    let (target, unchanged) = scalar.for_good(&mut out, params.clone());
    for &premise in &nest.premises {
        out.require(premise, (target, &unchanged));
    }
    // Even a field that nothing uses may fault.
    for field in nest.fields.iter().filter(|field| field.flags.may_trap()) {
        out.invariant(field.value);
    }
    let primed = i64::from(strips.is_some());
    let least = i64::from(tiling.least_count) + primed;
    let is_long = out.graph.compare(IntCC::UnsignedGreaterThanOrEqual, nest.count, least);
    for check in [is_long].into_iter().chain(checks) {
        out.require(check, (target, &unchanged));
    }

    if let Some(gate) = &gate {
        // The scalar nest runs the border, and the lane that first touches the pages.
        let border = border.unwrap_or_else(|| out.graph.int(I64, 0));
        let budget = out.graph.with_const(Op::Iadd, border, primed);
        let handover = [out.invariant(budget), out.int(I64, 0)];
        out.jump((gate.block, &[&params[..], &handover].concat()));

        let inputs = Inputs::Local { entry, memory: gate.memory.clone() };
        params = func.dfg.block_params(gate.vectors).to_vec();
        out = Writer::new(func, &mut graph, source, inputs, gate.vectors, width);
        out.locate(location);
    }
    let sums = match gate.as_ref().zip(strips) {
        Some((gate, strips)) => strip(&mut out, &nest, tiling, &strips, gate),
        None => {
            let [zero, count] = [out.int(I64, 0), out.invariant(nest.count)];
            tiles(&mut out, &nest, tiling, zero..count, &params)
        }
    };
    finish(&mut out, &nest, scalar, &sums);
}

/// The way into the scalar nest.
#[derive(Clone, Copy)]
struct Scalar {
    header: Block,
    gate: Option<Block>,
}

impl Scalar {
    /// Where to go, and with what, for it to run all that is left from these parameters.
    fn for_good(self, out: &mut Writer, mut params: Vec<Value>) -> (Block, Vec<Value>) {
        if self.gate.is_some() {
            params.extend([ENDLESS, 0].map(|value| out.int(I64, value)));
        }
        (self.gate.unwrap_or(self.header), params)
    }
}

/// Runs the lanes that stay within the pages of the one that the scalar nest has just run. Goes on
/// only if they are the last, and then gives the result of each reduction.
fn strip(
    out: &mut Writer,
    nest: &Nest,
    tiling: Tiling,
    strips: &Strips,
    gate: &Gate,
) -> Vec<Value> {
    let params = out.func.dfg.block_params(gate.vectors).to_vec();
    let graph = &mut *out.graph;
    let primed = graph.make(I64, Kind::Input(Input::PrimedLane));
    let first = graph.with_const(Op::Iadd, primed, 1);
    let left = graph.sub(nest.count, first);
    let length = graph.binary(Op::Umin, strips.room, left);
    let end = graph.add(first, length);
    let has_more = graph.icmp(IntCC::UnsignedLessThan, end, nest.count);

    // The scalar nest runs too short a strip, and with it the lane that enters a page.
    let is_long =
        graph.compare(IntCC::UnsignedGreaterThanOrEqual, length, tiling.least_count.into());
    let (with_next, endless) = (graph.with_const(Op::Iadd, length, 1), graph.int(I64, ENDLESS));
    let budget = graph.select(has_more, with_next, endless);
    let handover = [budget, end].map(|expr| out.invariant(expr));
    out.require(is_long, (gate.block, &[&params[..], &handover].concat()));

    let lanes = out.invariant(first)..out.invariant(end);
    let has_more = out.invariant(has_more);
    let sums = tiles(out, nest, tiling, lanes.clone(), &params);
    let mut next = params_at(out, nest, end, &sums);
    next.extend([out.int(I64, 1), lanes.end]);
    out.branch_if(has_more, (gate.block, &next));
    sums
}

/// Leaves the nest once the vectors have run all their lanes, or lets the scalar nest end it.
fn finish(out: &mut Writer, nest: &Nest, scalar: Scalar, sums: &[Value]) {
    if let Some(leave) = &nest.leave {
        let last = out.graph.with_const(Op::Isub, nest.count, 1);
        let values: Vec<_> =
            leave.arguments.iter().map(|&it| in_iteration(out, it, last)).collect();
        let target = edges(out.func, leave.branch)[leave.edge].block(&out.func.dfg.value_lists);
        out.jump((target, &values));
    } else {
        let params = params_at(out, nest, nest.count, sums);
        let (target, values) = scalar.for_good(out, params);
        out.jump((target, &values));
    }
    // No more invariants are needed, so their block can end.
    let start = out.func.layout.next_block(out.setup).expect("the tiles follow it");
    out.ahead(|out| out.jump((start, &[])));
}

/// The parameters of the lane loop's header in the iteration with this number.
fn params_at(out: &mut Writer, nest: &Nest, number: Expr, sums: &[Value]) -> Vec<Value> {
    let mut sums = sums.iter().copied();
    let param = |carried: &Carried| match *carried {
        Carried::Induction(closed) => in_iteration(out, closed, number),
        Carried::Reduction { .. } => sums.next().expect("each reduction has a result"),
    };
    nest.carried.iter().map(param).collect()
}

fn in_iteration(out: &mut Writer, expr: Expr, number: Expr) -> Value {
    let value = out.graph.in_iteration(expr, number);
    out.invariant(value)
}

/// Runs `lanes`, before which the lane loop has `params`, and gives the result of each reduction.
/// The block of invariants is left open.
fn tiles(
    out: &mut Writer,
    nest: &Nest,
    tiling: Tiling,
    lanes: Range<Value>,
    params: &[Value],
) -> Vec<Value> {
    let start = out.new_block([]);
    out.switch_to(start);
    let (mut first, mut reductions) = (vec![lanes.start], Vec::new());
    for (carried, &param) in nest.carried.iter().zip(params) {
        if let Carried::Reduction { op, term } = *carried {
            first.push(param);
            reductions.push((op, term));
        }
    }
    let header = out.block_like(&first);
    out.jump((header, &first));
    let mut state = out.switch_to(header);

    let (index, count) = (state[0], lanes.end);
    let mut ahead = |vectors: u32| {
        let lanes = out.lanes_times(vectors.into());
        let lanes = out.invariant(lanes);
        out.op(Op::Iadd, [index, lanes])
    };
    let unclamped: Vectors = (0..tiling.vectors).map(&mut ahead).collect();
    let mut end = ahead(tiling.vectors);
    let mut starts = unclamped.clone();
    if !tiling.is_masked {
        // Unless this tile is the last, it leaves at least a vector for the next.
        let lanes = out.lanes();
        let (is_last, latest) = (
            out.icmp(IntCC::UnsignedLessThanOrEqual, count, end),
            out.op(Op::Isub, [count, lanes]),
        );
        let early = out.op(Op::Umin, [end, latest]);
        end = out.op(Op::Select, [is_last, count, early]);
        let last = out.op(Op::Isub, [end, lanes]);
        starts[1..].iter_mut().for_each(|start| *start = out.op(Op::Umin, [*start, last]));
    }

    let mut tile = Tile::new(out, nest, starts.clone());
    let mask_type = tile.vector_type(BOOL);
    let lanes_below =
        |out: &mut Writer, a, b| out.typed(mask_type, Node::Binary { op: Op::LaneMask, a, b });
    let masks = tiling
        .is_masked
        .then(|| starts.iter().map(|&start| lanes_below(tile.out, start, count)).collect());
    tile.run(&nest.body, &masks);

    for (sum, (op, term)) in state[1..].iter_mut().zip(reductions) {
        for (position, terms) in tile.vectors(term).into_iter().enumerate() {
            let out = &mut *tile.out;
            let fresh = match &masks {
                Some(masks) => masks[position],
                None => {
                    let repeated = lanes_below(out, starts[position], unclamped[position]);
                    out.op(Op::Bnot, [repeated])
                }
            };
            *sum = match reduction_of(op).filter(|_| op != Op::Fadd) {
                Some(reduce) => {
                    let reduced = out.op(reduce, [terms, fresh]);
                    out.op(op, [*sum, reduced])
                }
                None => out.op(Op::ReduceFaddOrdered, [*sum, terms, fresh]),
            };
        }
    }
    state[0] = end;
    let has_more = out.icmp(IntCC::UnsignedLessThan, end, count);
    out.branch_if(has_more, (header, &state));
    state.split_off(1)
}
