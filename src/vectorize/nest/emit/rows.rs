//! Runs the iterations that all the lanes have in common, without masks or gathers.
//!
//! In `s += b[j * m + k] * x[k]` the lanes are a row apart, so each `k` would take a gather. But
//! 128 bits of a row hold what its lane needs in several iterations. So a loop comes first that
//! loads such blocks and transposes them, and stores likewise. In a triangle, where some rows are
//! longer, that loop also spares the masks. The loop as written then finishes the rows.

use super::tile::{Active, Tile, Vectors};
use crate::ir::types::GRANULE_BITS;
use crate::ir::{Access as Memory, Node, Op, Picks};
use crate::vectorize::graph::Kind;
use crate::vectorize::legality::Direction;
use crate::vectorize::nest::form::{Access, Count, InnerLoop};
use cranelift_codegen::ir::condcodes::IntCC;
use cranelift_codegen::ir::types::I64;
use cranelift_codegen::ir::{Type, Value};

impl Tile<'_, '_> {
    /// How many back edges every lane takes. That is none if some lane is off.
    pub(super) fn common_iterations(&mut self, count: Count, active: &Active) -> Value {
        let mut least = match self.out.graph.kind(count.distance) {
            Kind::Affine { start, step } => {
                let lanes = self.out.width.known_lanes().expect("the length is known");
                let across = self.out.graph.with_const(Op::Imul, step, i64::from(lanes) - 1);
                let further = self.out.graph.add(start, across);
                let first = self.first_lane(start, step, 0);
                let last = self.first_lane(further, step, self.starts.len() - 1);
                self.out.op(Op::Smin, [first, last])
            }
            _ => self.scalar(count.distance),
        };
        let out = &mut *self.out;
        if out.ty(least) != I64 {
            least = out.typed(I64, Node::Unary { op: Op::Sextend, a: least });
        }
        least = out.with_const(Op::Iadd, least, count.rounding);
        least = out.with_const(Op::Smax, least, 0);
        let common = out.with_const(Op::Udiv, least, count.step);
        let Some(masks) = active else { return common };
        let all = masks[1..].iter().fold(masks[0], |all, &mask| out.op(Op::Band, [all, mask]));
        let (are_on, none) = (out.op(Op::MaskAll, [all]), out.int(I64, 0));
        out.op(Op::Select, [are_on, common, none])
    }

    /// Runs those of the `common` iterations that fill blocks. `state` is the counter and the
    /// parameters.
    pub(super) fn blocks(
        &mut self,
        inner: &InnerLoop,
        rows: &[Access],
        common: Value,
        state: Vec<Value>,
    ) -> Vec<Value> {
        let length = if rows.is_empty() { 1 } else { self.out.width.lanes };
        let before = self.known.clone();
        let header = self.out.block_like(&state);
        self.out.jump((header, &state));
        let mut state = self.out.switch_to(header);
        let end = self.out.with_const(Op::Iadd, state[0], length.into());
        let (is_whole, done) = (
            self.out.icmp(IntCC::UnsignedLessThanOrEqual, end, common),
            self.out.block_like(&state),
        );
        self.out.proceed_if(is_whole, (done, &state));

        self.enter_iteration(inner, &mut state.iter().copied());
        let (loads, stores): (Vec<&Access>, Vec<&Access>) =
            rows.iter().partition(|access| access.direction == Direction::Load);
        let columns: Vec<_> = loads.iter().map(|load| self.load_block(load)).collect();
        self.deferred.extend(stores.iter().map(|store| (store.inst, Vec::new())));
        let at_start = self.known.clone();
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
        self.known = at_start;
        stores.iter().for_each(|store| self.store_block(store));
        self.out.jump((header, &state));
        self.known = before;
        self.out.switch_to(done)
    }

    /// What a load gives in this iteration and in each of the rest of its block.
    fn load_block(&mut self, load: &Access) -> Vec<Vectors> {
        let length = self.out.width.lanes;
        let mut columns = vec![Vectors::new(); length as usize];
        for position in 0..self.starts.len() {
            let rows = (0..length).map(|row| self.load_rows(load, position, row)).collect();
            let vectors = self.transposed(rows);
            columns.iter_mut().zip(vectors).for_each(|(column, vector)| column.push(vector));
        }
        columns
    }

    /// Stores what the iterations of a block have deferred.
    fn store_block(&mut self, store: &Access) {
        let columns = self.deferred.remove(&store.inst).expect("it was deferred");
        let (access, ty) = self.block_type(store);
        for position in 0..self.starts.len() {
            let rows = self.transposed(columns.iter().map(|column| column[position]).collect());
            for segment in 0..self.segments() {
                for (row, &vector) in (0..).zip(&rows) {
                    let address = self.row(store, position, segment * self.out.width.lanes + row);
                    let index = self.out.int(I64, segment.into());
                    let value = self.out.op(Op::ExtractSegment, [vector, index]);
                    self.out.inst(ty, Node::Store { access, value, address, offset: 0 });
                }
            }
        }
    }

    /// Transposes the square in each 128 bits.
    fn transposed(&mut self, mut vectors: Vec<Value>) -> Vec<Value> {
        let length = vectors.len();
        // Each round of perfect shuffles moves one bit of the row's number into the lane's.
        for _ in 0..length.ilog2() {
            let (front, back) = vectors.split_at(length / 2);
            let pairs = front.iter().zip(back).flat_map(|(&a, &b)| [(a, b, 0), (a, b, length / 2)]);
            let interleave = |(a, b, first)| {
                let picks = Picks::from_fn(length, |lane| first + lane / 2 + lane % 2 * length);
                self.out.node(Node::Shuffle { a, b, picks })
            };
            vectors = pairs.map(interleave).collect();
        }
        vectors
    }

    /// In each 128 bits, a block of the row that the lane numbered `row` within them walks.
    fn load_rows(&mut self, load: &Access, position: usize, row: u32) -> Value {
        let (ty, (access, block)) = (self.out.graph.ty(load.value), self.block_type(load));
        let mut all = None;
        for segment in 0..self.segments() {
            let first = segment * self.out.width.lanes;
            let address = self.row(load, position, first + row);
            let a = self.out.typed(block, Node::Load { access, address, offset: 0 });
            let own = self.out.typed(self.vector_type(ty), Node::Unary { op: Op::Repeat, a });
            all = Some(all.map_or(own, |lower| {
                let [one, first] = [1, first].map(|it| self.out.graph.int(ty.as_int(), it.into()));
                let (numbers, first) = (self.ramp(one), self.vectors(first)[0]);
                let is_here = self.out.icmp(IntCC::SignedGreaterThanOrEqual, numbers, first);
                self.out.op(Op::MaskSelect, [is_here, own, lower])
            }));
        }
        all.expect("a vector has a segment")
    }

    /// The address of an access in one lane of the vector at `position`.
    fn row(&mut self, access: &Access, position: usize, lane: u32) -> Value {
        let Kind::Affine { start, step } = self.out.graph.kind(access.address) else {
            unreachable!("rows are evenly spaced")
        };
        let ahead = self.out.graph.with_const(Op::Imul, step, lane.into());
        let operands = [self.scalar(start), self.first_lane(ahead, step, position)];
        self.out.locate(Some(access.inst));
        self.out.op(Op::Iadd, operands)
    }

    /// How 128 bits of a row are accessed.
    fn block_type(&self, access: &Access) -> (Memory, Type) {
        let ty = self.out.graph.ty(access.value);
        let block = ty.by(GRANULE_BITS / ty.bits()).expect("a lane type has a vector of 128 bits");
        (Memory::from(access.flags.to_stock()).of_vector(ty), block)
    }

    fn segments(&self) -> u32 {
        self.out.width.vscale.expect("rows are transposed at a known length")
    }
}
