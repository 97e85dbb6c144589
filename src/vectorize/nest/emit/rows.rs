//! Loads blocks and transposes them, where each lane walks along a row of its own.
//!
//! In `s += b[j * m + k] * x[k]` the lanes are a row apart, so each `k` would take a gather. But
//! 128 bits of a row hold what its lane needs in several iterations. So a loop over such blocks
//! comes first, and the loop as written finishes the rows.

use super::tile::{Tile, Vectors};
use crate::ir::types::GRANULE_BITS;
use crate::ir::{Access as Memory, Node, Op, Picks};
use crate::vectorize::graph::Kind;
use crate::vectorize::nest::form::{Access, InnerLoop};
use cranelift_codegen::ir::Value;
use cranelift_codegen::ir::condcodes::IntCC;

impl Tile<'_, '_> {
    /// Runs the iterations that fill blocks. `state` is the counter and the parameters.
    pub(super) fn blocks(
        &mut self,
        inner: &InnerLoop,
        loads: &[Access],
        state: Vec<Value>,
    ) -> Vec<Value> {
        let (length, before) = (self.out.width.lanes, self.known.clone());
        let back_edges = self.scalar(inner.back_edges.expect("rows have a known length"));
        let header = self.out.block_like(&state);
        self.out.jump((header, &state));
        let mut state = self.out.switch_to(header);
        let end = self.out.with_const(Op::Iadd, state[0], length.into());
        let (is_whole, done) = (
            self.out.icmp(IntCC::UnsignedLessThanOrEqual, end, back_edges),
            self.out.block_like(&state),
        );
        self.out.proceed_if(is_whole, (done, &state));

        self.enter_iteration(inner, &mut state.iter().copied());
        let columns: Vec<_> = loads.iter().map(|load| self.columns(load)).collect();
        for iteration in 0..length as usize {
            self.known = before.clone();
            self.enter_iteration(inner, &mut state.iter().copied());
            for (load, columns) in loads.iter().zip(&columns) {
                self.known.vectors.insert(load.value, columns[iteration].clone());
            }
            self.run(&inner.head, &None);
            self.run(&inner.tail, &None);
            state = self.next_iteration(inner);
        }
        self.out.jump((header, &state));
        self.known = before;
        self.out.switch_to(done)
    }

    /// What a load gives in this iteration and in each of the rest of its block.
    fn columns(&mut self, load: &Access) -> Vec<Vectors> {
        let length = self.out.width.lanes as usize;
        let mut columns = vec![Vectors::new(); length];
        for position in 0..self.starts.len() {
            let mut vectors: Vec<_> =
                (0..length).map(|row| self.rows(load, position, row)).collect();
            // Each round of perfect shuffles moves one bit of the row's number into the lane's.
            for _ in 0..length.ilog2() {
                let (front, back) = vectors.split_at(length / 2);
                let pairs =
                    front.iter().zip(back).flat_map(|(&a, &b)| [(a, b, 0), (a, b, length / 2)]);
                let interleave = |(a, b, first)| {
                    let picks = Picks::from_fn(length, |lane| first + lane / 2 + lane % 2 * length);
                    self.out.node(Node::Shuffle { a, b, picks })
                };
                vectors = pairs.map(interleave).collect();
            }
            columns.iter_mut().zip(vectors).for_each(|(column, vector)| column.push(vector));
        }
        columns
    }

    /// In each 128 bits, a block of the row that the lane numbered `row` within them walks.
    fn rows(&mut self, load: &Access, position: usize, row: usize) -> Value {
        let (ty, width) = (self.out.graph.ty(load.value), self.out.width);
        let Kind::Affine { start, step } = self.out.graph.kind(load.address) else {
            unreachable!("rows are a constant apart")
        };
        let access = Memory::from(load.flags.to_stock()).of_vector(ty);
        let block = ty.by(GRANULE_BITS / ty.bits()).expect("a lane type has a vector of 128 bits");
        let mut all = None;
        for segment in 0..width.vscale.expect("rows are transposed at a known length") {
            let first = i64::from(segment * width.lanes);
            let ahead = self.out.graph.with_const(Op::Imul, step, first + row as i64);
            let offset = self.first_lane(ahead, step, position);
            let start = self.scalar(start);
            let address = self.out.op(Op::Iadd, [start, offset]);
            self.out.locate(Some(load.inst));
            let a = self.out.typed(block, Node::Load { access, address, offset: 0 });
            let own = self.out.typed(self.vector_type(ty), Node::Unary { op: Op::Repeat, a });
            all = Some(all.map_or(own, |lower| {
                let [one, first] = [1, first].map(|value| self.out.graph.int(ty.as_int(), value));
                let (numbers, first) = (self.ramp(one), self.vectors(first)[0]);
                let is_here = self.out.icmp(IntCC::SignedGreaterThanOrEqual, numbers, first);
                self.out.op(Op::MaskSelect, [is_here, own, lower])
            }));
        }
        all.expect("a vector has a segment")
    }
}
