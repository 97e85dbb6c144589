//! Makes the loads and stores of one vector.

use super::Emitter;
use super::vector::Vector;
use super::writer::Writer;
use crate::ir::{Access, Addresses, Node, Op, Passthru, Scale, Signedness, Values, VectorType};
use crate::vectorize::graph::{BOOL, Expr, Kind};
use crate::vectorize::legality::{Direction, Index, Keep, PAGE, Pattern, WideAccess};
use crate::vectorize::plan::{Stage, reads_within_page};
use cranelift_codegen::ir::condcodes::IntCC;
use cranelift_codegen::ir::types::{I32, I64};
use cranelift_codegen::ir::{Block, Value};
use smallvec::{SmallVec, smallvec};

type Fields = SmallVec<[Value; 4]>;

/// The addresses that an unmasked loop carries, because no addressing mode has their stride.
pub(super) struct Bumped {
    pub header: Block,
    /// A parameter of the header, with its start and stride.
    pub pointers: Vec<(Value, Expr, Expr)>,
}

/// A wide access with its operands computed.
struct Operands {
    access: Access,
    /// `None` if every lane is on.
    mask: Option<Value>,
    /// What is stored, or nothing for a load.
    stored: Fields,
}

impl Emitter<'_> {
    pub(super) fn wide(&mut self, vector: &mut Vector, wide: &WideAccess) {
        if self.has_segments() {
            return self.access_segments(vector, wide);
        }
        let stored = wide.values().filter(|_| wide.direction == Direction::Store);
        let operands = Operands {
            access: Access::from(wide.flags.to_stock()).of_vector(wide.ty),
            stored: stored.map(|value| self.arm(vector, wide.when, value)).collect(),
            mask: self.mask(vector, wide.when),
        };
        let loaded = match wide.pattern {
            Pattern::Uniform { address } => self.uniform(wide, address, operands),
            Pattern::Records { start, descending }
                if vector.stage == Stage::Overlapped && self.out.graph.is_true(wide.when) =>
            {
                let whole = |stored| Operands { stored, mask: None, ..operands };
                let old = self.records(vector, wide, start, descending, whole(Fields::new()));
                let mask = self.or_all_lanes(operands.mask);
                let blend = |(&new, &old)| self.out.op(Op::MaskSelect, [mask, new, old]);
                let stored = operands.stored.iter().zip(&old).map(blend).collect();
                match wide.direction {
                    Direction::Load => old,
                    Direction::Store => {
                        self.records(vector, wide, start, descending, whole(stored))
                    }
                }
            }
            Pattern::Records { start, descending } => {
                self.records(vector, wide, start, descending, operands)
            }
            Pattern::Strided { start, stride } => {
                let addresses = self.strided(vector, start, stride, wide.ty.bytes().into());
                self.scattered(wide, addresses, operands)
            }
            Pattern::Bits { base, first } => {
                self.out.locate(wide.inst);
                smallvec![self.bits(vector, wide, (base, first), operands.mask)]
            }
            Pattern::Packed { start, keep } => match wide.direction {
                Direction::Load => self.expand(vector, wide, start, keep, operands),
                Direction::Store => self.append(vector, wide, start, keep, operands),
            },
            Pattern::Indexed(Index { base, index, sign, scale }) => {
                let is_pointers = self.out.graph.as_const(base) == Some(0)
                    && (self.out.graph.ty(index), scale) == (I64, Scale::Bytes);
                let index = self.value(vector, index);
                let addresses = match is_pointers {
                    true => Addresses::Vector { pointers: index },
                    false => {
                        Addresses::Indexed { base: self.out.invariant(base), index, sign, scale }
                    }
                };
                self.scattered(wide, addresses, operands)
            }
        };
        for (field, value) in wide.fields.iter().zip(loaded) {
            vector.values.extend(field.map(|load| (load, value)));
        }
    }

    /// One scalar access. The tail's mask always has a lane on, so only a condition of the source
    /// needs a branch.
    fn uniform(&mut self, wide: &WideAccess, address: Expr, operands: Operands) -> Fields {
        let Operands { access, mask, stored } = operands;
        let (ty, address) = (wide.ty, self.out.invariant(address));
        let zero = self.out.graph.make(ty, Kind::Const(0));
        let zero = self.out.invariant(zero);
        self.out.locate(wide.inst);
        let write = |out: &mut Writer| match (stored.first(), mask) {
            (None, _) => vec![out.typed(ty, Node::Load { access, address, offset: 0 })],
            (Some(&lanes), mask) => {
                let value = match mask {
                    Some(mask) => out.op(Op::ExtractLastActive, [lanes, mask, zero]),
                    None => out.op(Op::ExtractLast, [lanes]),
                };
                out.inst(ty, Node::Store { access, value, address, offset: 0 });
                Vec::new()
            }
        };
        let loaded = match mask.filter(|_| !self.out.graph.is_true(wide.when)) {
            Some(mask) => {
                let is_wanted = self.out.op(Op::MaskAny, [mask]);
                self.out.only_if(is_wanted, &[zero][stored.len()..], write)
            }
            None => write(&mut self.out),
        };
        loaded.into_iter().map(|scalar| self.splat(scalar)).collect()
    }

    /// `start + lane * stride` for this vector's first lane, and a constant still to be added.
    pub(super) fn address(
        &mut self,
        vector: &Vector,
        mut start: Expr,
        stride: Expr,
    ) -> (Value, i32) {
        let mut lead = self.lead(vector, stride);
        if self.out.width.vscale.is_some() {
            // Where a constant costs nothing in an address, neighbours share a register.
            let (base, offset) = self.out.graph.split_offset(start);
            if i16::try_from(offset).is_ok() {
                (start, lead) = (base, self.out.graph.with_const(Op::Iadd, lead, offset));
            }
        }
        let key = (vector.index, start, stride);
        let address = self.addresses.get(&key).copied().unwrap_or_else(|| {
            let is_scale = matches!(self.out.graph.as_const(stride), Some(1 | 2 | 4 | 8));
            match &mut self.bumped {
                Some(bumped) if !is_scale => {
                    let pointer = self.out.func.dfg.append_block_param(bumped.header, I64);
                    bumped.pointers.push((pointer, start, stride));
                    pointer
                }
                _ => self.address_at(vector.index, start, stride),
            }
        });
        self.addresses.insert(key, address);
        match self.out.graph.as_const(lead).and_then(|lead| i32::try_from(lead).ok()) {
            Some(offset) => (address, offset),
            None => {
                let lead = self.out.invariant(lead);
                (self.out.op(Op::Iadd, [address, lead]), 0)
            }
        }
    }

    /// `start + index * stride`
    pub(super) fn address_at(&mut self, index: Value, start: Expr, stride: Expr) -> Value {
        let (op, stride) = match self.out.graph.as_const(stride) {
            Some(..0) => (Op::Isub, self.out.graph.unary(Op::Ineg, I64, stride)),
            _ => (Op::Iadd, stride),
        };
        let operands = [self.out.invariant(start), self.travel(index, stride)];
        self.out.op(op, operands)
    }

    pub(super) fn offset(&mut self, (address, offset): (Value, i32)) -> Value {
        if offset == 0 {
            return address;
        }
        let offset = self.out.int(I64, offset.into());
        self.out.op(Op::Iadd, [address, offset])
    }

    fn records(
        &mut self,
        vector: &Vector,
        wide: &WideAccess,
        mut start: Expr,
        descending: bool,
        operands: Operands,
    ) -> Fields {
        let Operands { access, mut mask, mut stored } = operands;
        let count = wide.fields.len() as u32;
        let mut stride = i64::from(count * wide.ty.bytes());
        if descending {
            // Memory holds the last lane first.
            let below = self.out.lanes_times(-stride);
            let below = self.out.graph.with_const(Op::Iadd, below, stride);
            (start, stride) = (self.out.graph.add(start, below), -stride);
        }
        let is_reversed = descending && !self.plan.body.is_mirrored;
        if is_reversed {
            mask.iter_mut().chain(&mut stored).for_each(|v| *v = self.out.op(Op::Reverse, [*v]));
        }
        let stride = self.out.graph.int(I64, stride);
        let place = self.address(vector, start, stride);

        let is_paged = stored.is_empty()
            && !self.out.graph.is_true(wide.when)
            && vector.stage != Stage::Folded
            && reads_within_page(self.machine, wide.ty);
        let mut loaded = match mask {
            Some(mask) if is_paged => self.within_page(wide, place, access, mask),
            _ => self.contiguous(wide, place, Operands { access, mask, stored }),
        };
        if is_reversed {
            loaded.iter_mut().for_each(|value| *value = self.out.op(Op::Reverse, [*value]));
        }
        loaded
    }

    fn contiguous(&mut self, wide: &WideAccess, place: (Value, i32), operands: Operands) -> Fields {
        let (Operands { access, mask, stored }, (address, offset)) = (operands, place);
        let count = wide.fields.len() as u32;
        let node = match (count, mask, &stored[..]) {
            (1, None, []) => Node::Load { access, address, offset },
            (1, None, &[value]) => Node::Store { access, value, address, offset },
            _ => {
                let (address, mask) = (self.offset(place), self.or_all_lanes(mask));
                match (count, &stored[..]) {
                    (1, []) => Node::MaskedLoad { access, address, mask, passthru: Passthru::Zero },
                    (1, &[value]) => Node::MaskedStore { access, value, address, mask },
                    (_, []) => Node::LoadGroup { access, count, address, mask },
                    (_, values) => {
                        let values = Values::new(values).expect("a record has at most four fields");
                        Node::StoreGroup { access, values, address, mask }
                    }
                }
            }
        };
        self.access(wide, node)
    }

    /// Loads every lane if they share a page with one that is on, and otherwise only those that are.
    fn within_page(
        &mut self,
        wide: &WideAccess,
        place: (Value, i32),
        access: Access,
        mask: Value,
    ) -> Fields {
        let zeros: Fields = smallvec![self.zeros(wide.ty); wide.fields.len()];
        let record = wide.ty.bytes() * wide.fields.len() as u32;
        let bytes = self.out.lanes_times(record.into());
        let page = self.out.graph.int(I64, PAGE);
        let last = self.out.graph.sub(page, bytes);
        let (last, address) = (self.out.invariant(last), self.offset(place));

        let (crosses, done) = (self.out.new_block([]), self.out.block_like(&zeros));
        let is_wanted = self.out.op(Op::MaskAny, [mask]);
        self.out.proceed_if(is_wanted, (done, &zeros));
        let start = self.out.with_const(Op::Band, address, PAGE - 1);
        let fits = self.out.icmp(IntCC::UnsignedLessThanOrEqual, start, last);
        self.out.proceed_if(fits, (crosses, &[]));
        let load = |this: &mut Self, mask| {
            let operands = Operands { access, mask, stored: Fields::new() };
            let loaded = this.contiguous(wide, place, operands);
            this.out.jump((done, &loaded));
        };
        load(self, None);
        self.out.switch_to(crosses);
        self.out.func.layout.set_cold(crosses);
        load(self, Some(mask));
        self.out.switch_to(done).into()
    }

    /// The lanes that a store which appends leaves in memory. `mask` is that of `when`.
    pub(super) fn appended_lanes(
        &mut self,
        vector: &mut Vector,
        when: Expr,
        keep: Keep,
        mask: Option<Value>,
    ) -> Value {
        let kept = self.mask(vector, keep.when);
        let kept = self.or_all_lanes(kept);
        if self.out.graph.implies(when, keep.when) {
            return kept;
        }
        // A lane that is stored and not kept is overwritten by the next, unless it is the last.
        let stored = self.or_all_lanes(mask);
        let lane = self.vector_type(BOOL).container().lane_type();
        let [zero, one] = [0, 1].map(|value| self.out.graph.int(lane, value));
        let (numbers, zero) = (self.ramp(zero, one), self.out.invariant(zero));
        let last = self.out.op(Op::ExtractLastActive, [numbers, stored, zero]);
        let last = self.splat(last);
        let is_last = self.out.icmp(IntCC::Equal, numbers, last);
        let is_last = self.out.op(Op::Band, [is_last, stored]);
        self.out.op(Op::Bor, [kept, is_last])
    }

    /// Packs the lanes that are kept, and stores just those at the cursor.
    fn append(
        &mut self,
        vector: &mut Vector,
        wide: &WideAccess,
        start: Expr,
        keep: Keep,
        operands: Operands,
    ) -> Fields {
        let kept = self.appended_lanes(vector, wide.when, keep, operands.mask);
        let value = self.out.op(Op::Compress, [operands.stored[0], kept]);
        let (address, mask) = self.at_cursor(vector, wide, start, keep, kept);
        self.access(wide, Node::MaskedStore { access: operands.access, value, address, mask })
    }

    /// Loads an element at the cursor for each lane that is on, and moves each to its lane.
    fn expand(
        &mut self,
        vector: &Vector,
        wide: &WideAccess,
        start: Expr,
        keep: Keep,
        operands: Operands,
    ) -> Fields {
        let (access, kept) = (operands.access, self.or_all_lanes(operands.mask));
        let (address, mask) = self.at_cursor(vector, wide, start, keep, kept);
        let packed =
            self.access(wide, Node::MaskedLoad { access, address, mask, passthru: Passthru::Zero });
        // A lane that is on counts as -1, so the complement of the sum is the number before it.
        let lane = wide.ty.as_int();
        let counts = Node::Unary { op: Op::MaskToInt, a: kept };
        let counts = self.out.typed(self.vector_type(lane), counts);
        let sums = self.scan_lanes(Op::Iadd, lane, counts);
        let indices = self.out.op(Op::Bnot, [sums]);
        smallvec![self.out.op(Op::Permute, [packed[0], indices])]
    }

    /// The address at the cursor, and a mask of as many leading lanes as are `kept`.
    fn at_cursor(
        &mut self,
        vector: &Vector,
        wide: &WideAccess,
        start: Expr,
        keep: Keep,
        kept: Value,
    ) -> (Value, Value) {
        let (a, b) = (self.out.int(I64, 0), self.out.op(Op::MaskCount, [kept]));
        let mask = self.out.typed(self.vector_type(BOOL), Node::Binary { op: Op::LaneMask, a, b });
        let offset =
            self.out.times(vector.state[self.slot_of(keep.cursor)], wide.ty.bytes().into());
        let start = self.out.invariant(start);
        (self.out.op(Op::Iadd, [start, offset]), mask)
    }

    /// Lanes at fixed distances from a scalar address.
    fn strided(&mut self, vector: &Vector, start: Expr, stride: Expr, size: i64) -> Addresses {
        /// Times the most lanes of any machine, this still fits a 32-bit index.
        const LONGEST: u64 = 1 << 22;
        let base = self.address(vector, start, stride);
        let base = self.offset(base);
        let graph = &mut *self.out.graph;
        let (step, scale) = match graph.as_const(stride).filter(|s| s.unsigned_abs() <= LONGEST) {
            Some(bytes) if bytes % size == 0 => (graph.int(I32, bytes / size), Scale::Elements),
            Some(bytes) => (graph.int(I32, bytes), Scale::Bytes),
            None => (stride, Scale::Bytes),
        };
        let zero = graph.int(graph.ty(step), 0);
        Addresses::Indexed { base, index: self.ramp(zero, step), sign: Signedness::Signed, scale }
    }

    fn scattered(&mut self, wide: &WideAccess, addresses: Addresses, operands: Operands) -> Fields {
        let (access, mask) = (operands.access, self.or_all_lanes(operands.mask));
        let node = match operands.stored.first() {
            Some(&value) => Node::Scatter { access, value, addresses, mask },
            None => Node::Gather { access, addresses, mask, passthru: Passthru::Zero },
        };
        self.access(wide, node)
    }

    fn access(&mut self, wide: &WideAccess, node: Node) -> Fields {
        self.out.locate(wide.inst);
        let inst = self.out.inst(self.vector_type(wide.ty), node);
        self.out.func.dfg.inst_results(inst).into()
    }
}
