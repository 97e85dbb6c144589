//! Writes a nest's checks and its loop over tiles, in front of the scalar nest.
//!
//! Where masks are not free, the last tile has no lane off. Its vectors overlap instead: with 11
//! lanes left, two vectors of 8 start at lanes 0 and 3. Every statement is made for all the
//! vectors before the next is for any, so a lane that is run twice stores the same value twice.

mod rows;
mod tile;

use super::Plan;
use super::form::{Carried, Nest};
use super::plan::Tiling;
use crate::ir::{Node, Op};
use crate::target::Machine;
use crate::vectorize::emit::writer::{Inputs, Width, Writer};
use crate::vectorize::graph::{BOOL, Expr, reduction_of};
use crate::vectorize::loops::edges;
use cranelift_codegen::ir::condcodes::IntCC;
use cranelift_codegen::ir::types::I64;
use cranelift_codegen::ir::{Block, Function, Value};
use tile::{Tile, Vectors};

/// Fills `entry`, a new block with the parameters of the lane loop's `header`.
pub(in crate::vectorize) fn emit(
    func: &mut Function,
    source: &Function,
    plan: Plan,
    [entry, header]: [Block; 2],
    machine: &Machine,
) {
    let Plan { mut graph, nest, checks, tiling, .. } = plan;
    let params = func.dfg.block_params(entry).to_vec();
    let inputs = Inputs::Local { entry, memory: Vec::new() };
    let width = Width { lanes: tiling.lanes, vscale: machine.vscale() };
    let mut out = Writer::new(func, &mut graph, source, inputs, entry, width);
    out.locate(source.layout.first_inst(header));

    let least = tiling.least_count.into();
    let is_long = out.graph.compare(IntCC::UnsignedGreaterThanOrEqual, nest.count, least);
    for check in [is_long].into_iter().chain(checks) {
        out.require(check, (header, &params));
    }
    let start = out.new_block([]);
    out.switch_to(start);
    let mut sums = tiles(&mut out, &nest, tiling).into_iter();

    if let Some(leave) = &nest.leave {
        let last = out.graph.with_const(Op::Isub, nest.count, 1);
        let values: Vec<_> =
            leave.arguments.iter().map(|&it| in_iteration(&mut out, it, last)).collect();
        let target = edges(out.func, leave.branch)[leave.edge].block(&out.func.dfg.value_lists);
        out.jump((target, &values));
    } else {
        let next = |carried: &Carried| match *carried {
            Carried::Induction(closed) => in_iteration(&mut out, closed, nest.count),
            Carried::Reduction { .. } => sums.next().expect("each reduction has a result"),
        };
        let values: Vec<_> = nest.carried.iter().map(next).collect();
        out.jump((header, &values));
    }
    out.ahead(|out| out.jump((start, &[])));
}

fn in_iteration(out: &mut Writer, expr: Expr, number: Expr) -> Value {
    let value = out.graph.in_iteration(expr, number);
    out.invariant(value)
}

/// Runs all the lanes, and gives the result of each reduction.
fn tiles(out: &mut Writer, nest: &Nest, tiling: Tiling) -> Vec<Value> {
    let reductions = nest.carried.iter().filter_map(|carried| match *carried {
        Carried::Reduction { initial, op, term } => Some((initial, op, term)),
        Carried::Induction(_) => None,
    });
    let mut first = vec![out.int(I64, 0)];
    first.extend(reductions.clone().map(|(initial, ..)| out.invariant(initial)));
    let header = out.block_like(&first);
    out.jump((header, &first));
    let mut state = out.switch_to(header);

    let (index, count) = (state[0], out.invariant(nest.count));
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

    for (sum, (_, op, term)) in state[1..].iter_mut().zip(reductions) {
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
