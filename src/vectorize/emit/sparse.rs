//! Makes a vector's conditional stores in scalar code, one active lane after another.

use super::Emitter;
use super::vector::Vector;
use crate::ir::{Access, Node, Op};
use crate::vectorize::graph::{Expr, Kind};
use crate::vectorize::plan::{LaneAccess, LaneStore, Sparse};
use cranelift_codegen::ir::Value;
use cranelift_codegen::ir::types::I64;
use rustc_hash::FxHashMap;
use smallvec::SmallVec;

/// The lane that is being emitted.
struct Lane {
    /// The number of its vector's first lane.
    first: Value,
    /// Its position in the vector.
    position: Value,
    /// How many lanes have been appended before it.
    count: Value,
    values: FxHashMap<Expr, Value>,
}

impl Emitter<'_> {
    pub(super) fn sparse(&mut self, vector: &mut Vector, sparse: &Sparse) {
        let mask = self.mask(vector, sparse.when);
        let (mask, first) = (self.or_all_lanes(mask), self.out.int(I64, 0));
        let bits = self.out.op(Op::MaskToBits, [mask, first]);
        let count = sparse.cursor.map_or(first, |cursor| vector.state[self.slot_of(cursor)]);
        let entry = [bits, count];
        let (header, done) = (self.out.block_like(&entry), self.out.new_block([]));
        self.out.proceed_if(bits, (done, &[]));

        // A tail has lanes that are off.
        if vector.mask.is_none() {
            let is_dense = self.out.op(Op::MaskAll, [mask]);
            self.out.proceed_if(is_dense, (header, &entry));
            // What is computed here is not there on the other path.
            let known = (vector.values.clone(), self.addresses.clone());
            sparse.dense.iter().for_each(|wide| self.wide(vector, wide));
            (vector.values, self.addresses) = known;
            self.out.jump((done, &[]));
        } else {
            self.out.jump((header, &entry));
        }

        let params = self.out.switch_to(header);
        let (left, count) = (params[0], params[1]);
        let position = self.out.op(Op::Ctz, [left]);
        let mut lane = Lane { first: vector.index, position, count, values: FxHashMap::default() };
        sparse.each.iter().for_each(|&access| self.lane_access(&mut lane, access));
        let count = sparse.cursor.map_or(count, |_| self.out.with_const(Op::Iadd, count, 1));
        let below = self.out.with_const(Op::Isub, left, 1);
        let left = self.out.op(Op::Band, [left, below]);
        self.out.branch(left, (header, &[left, count]), (done, &[]));
        self.out.switch_to(done);
    }

    fn lane_access(&mut self, lane: &mut Lane, access: LaneAccess) {
        let [mut address, value] = access.roots().map(|root| self.in_lane(lane, root));
        if let LaneAccess::Store(LaneStore { appends, flags, inst, .. }) = access {
            let ty = self.out.ty(value);
            if appends {
                let offset = self.out.times(lane.count, ty.bytes().into());
                address = self.out.op(Op::Iadd, [address, offset]);
            }
            let access = Access::from(flags.to_stock()).of_vector(ty);
            self.out.locate(inst);
            self.out.inst(ty, Node::Store { access, value, address, offset: 0 });
        }
    }

    fn in_lane(&mut self, lane: &mut Lane, expr: Expr) -> Value {
        if !self.out.graph.varies(expr) {
            return self.out.invariant(expr);
        }
        if let Some(&known) = lane.values.get(&expr) {
            return known;
        }
        let info = self.out.graph[expr];
        let value = if let Kind::Affine { start, step } = info.kind {
            // The first sum is the same in every lane.
            let operands = [self.out.invariant(start), self.travel(lane.first, step)];
            let operands = [self.out.op(Op::Iadd, operands), self.travel(lane.position, step)];
            self.out.op(Op::Iadd, operands)
        } else {
            let operands = match info.kind {
                Kind::Load(load) => SmallVec::from_slice(&[load.address]),
                kind => kind.operands(),
            };
            let operands: SmallVec<[Value; 3]> =
                operands.into_iter().map(|operand| self.in_lane(lane, operand)).collect();
            self.out.locate(info.origin);
            self.out.scalar(expr, &operands)
        };
        lane.values.insert(expr, value);
        value
    }
}
