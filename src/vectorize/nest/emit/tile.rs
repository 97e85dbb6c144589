//! Writes the statements of a nest for one tile of vectors.

use crate::ir::types::scalable;
use crate::ir::{Access as Memory, Addresses, Node, Op, Passthru, Scale, Signedness, VectorType};
use crate::vectorize::emit::writer::{Writer, operation};
use crate::vectorize::graph::{BOOL, Expr, Kind};
use crate::vectorize::legality::Direction;
use crate::vectorize::nest::form::{Access, InnerLoop, LoopId, Nest, Statement, reads_pairs};
use cranelift_codegen::ir::condcodes::IntCC;
use cranelift_codegen::ir::types::{I8, I64};
use cranelift_codegen::ir::{Inst, Type, Value};
use rustc_hash::FxHashMap;
use smallvec::{SmallVec, smallvec};

/// A value for each vector of the tile.
pub(super) type Vectors = SmallVec<[Value; 4]>;

/// The lanes that run, of which there is at least one, or `None` if all do.
pub(super) type Active = Option<Vectors>;

/// What has been computed on every path to the current block.
#[derive(Clone, Default)]
pub(super) struct Known {
    scalars: FxHashMap<Expr, Value>,
    pub vectors: FxHashMap<Expr, Vectors>,
}

pub(super) struct Tile<'a, 'w> {
    pub out: &'a mut Writer<'w>,
    nest: &'a Nest,
    /// The number of each vector's first lane.
    pub starts: Vectors,
    pub known: Known,
    /// What each iteration of a block has for a store that is made once the block ends.
    pub deferred: FxHashMap<Inst, Vec<Vectors>>,
}

impl<'a, 'w> Tile<'a, 'w> {
    pub fn new(out: &'a mut Writer<'w>, nest: &'a Nest, starts: Vectors) -> Self {
        Self { out, nest, starts, known: Known::default(), deferred: FxHashMap::default() }
    }

    pub fn vector_type(&self, lane: Type) -> Type {
        scalable(I8, self.out.width.lanes).expect("a plan has a valid lane count").with_lane(lane)
    }

    pub fn run(&mut self, statements: &[Statement], active: &Active) {
        for statement in statements {
            match *statement {
                // A load of a block has been made already.
                Statement::Access(load)
                    if load.direction == Direction::Load
                        && self.known.vectors.contains_key(&load.value) => {}
                Statement::Access(store) if self.deferred.contains_key(&store.inst) => {
                    let values = self.vectors(store.value);
                    self.deferred.entry(store.inst).or_default().push(values);
                }
                Statement::Access(access) => self.access(access, active),
                Statement::Loop(id) => self.inner_loop(id, active),
                Statement::Exit { .. } => unreachable!("the checks have ruled it out"),
            }
        }
    }

    /// Runs `then` with the lanes where `when` holds. That is skipped if there is no such lane,
    /// unless the lanes differ and it `is_masked` throughout. It gives the values of `locals`.
    fn guarded(
        &mut self,
        when: Expr,
        active: &Active,
        is_masked: bool,
        locals: &[Expr],
        then: impl FnOnce(&mut Self, &Active) -> Vec<Value>,
    ) {
        let graph = &*self.out.graph;
        let (is_certain, varies) = (graph.is_true(when), graph.varies(when));
        let active = if varies { Some(self.restrict(active, when)) } else { active.clone() };
        let values = if is_certain || (varies && is_masked) {
            then(self, &active)
        } else {
            let runs = match &active {
                Some(masks) if varies => self.any(masks),
                _ => self.scalar(when),
            };
            let zeros: Vec<_> = locals.iter().flat_map(|&local| self.zeros_like(local)).collect();
            let (known, join) = (self.known.clone(), self.out.block_like(&zeros));
            self.out.proceed_if(runs, (join, &zeros));
            let values = then(self, &active);
            self.out.jump((join, &values));
            self.known = known;
            self.out.switch_to(join)
        };
        self.bind(locals, &mut values.into_iter());
    }

    fn restrict(&mut self, active: &Active, when: Expr) -> Vectors {
        let mut masks = self.vectors(when);
        for (mask, &outer) in masks.iter_mut().zip(active.iter().flatten()) {
            *mask = self.out.op(Op::Band, [outer, *mask]);
        }
        masks
    }

    fn any(&mut self, masks: &[Value]) -> Value {
        let all = masks[1..].iter().fold(masks[0], |all, &mask| self.out.op(Op::Bor, [all, mask]));
        self.out.op(Op::MaskAny, [all])
    }

    /// The values of `expr` in the form that `local` has: one scalar, or a vector for each.
    fn values_for(&mut self, local: Expr, expr: Expr) -> Vectors {
        if self.out.graph.varies(local) { self.vectors(expr) } else { smallvec![self.scalar(expr)] }
    }

    fn zeros_like(&mut self, local: Expr) -> Vectors {
        let zero = self.out.graph.make(self.out.graph.ty(local), Kind::Const(0));
        self.values_for(local, zero)
    }

    fn bind(&mut self, locals: &[Expr], values: &mut impl Iterator<Item = Value>) {
        for &local in locals {
            if self.out.graph.varies(local) {
                self.known.vectors.insert(local, values.take(self.starts.len()).collect());
            } else {
                self.known.scalars.extend(values.next().map(|value| (local, value)));
            }
        }
    }

    fn inner_loop(&mut self, id: LoopId, active: &Active) {
        let inner = &self.nest.loops[id];
        let results: Vec<_> = inner.results.iter().map(|result| result.local).collect();
        self.guarded(inner.when, active, false, &results, |this, active| this.iterate(id, active));
    }

    /// Runs a loop that some lane enters, and gives its results.
    fn iterate(&mut self, id: LoopId, active: &Active) -> Vec<Value> {
        let inner = &self.nest.loops[id];
        let is_divergent = self.out.graph.varies(inner.stay);
        let mut first = vec![self.out.int(I64, 0)];
        for param in &inner.params {
            first.extend(self.values_for(param.local, param.initial));
        }
        let rows = self.nest.rows(self.out.graph, id, self.out.width.lanes);
        if let Some(count) = self.nest.plain_count(id)
            && (is_divergent || !rows.is_empty())
            && self.out.width.vscale.is_some()
        {
            let common = self.common_iterations(count, active);
            first = self.blocks(inner, &rows, common, first);
        }
        if is_divergent {
            // Such a loop also carries the lanes that are left, and the results of the others.
            let always = self.out.graph.bool(true);
            first.extend(active.clone().unwrap_or_else(|| self.vectors(always)));
            for result in &inner.results {
                first.extend(self.zeros_like(result.local));
            }
        }
        let (header, before) = (self.out.block_like(&first), self.known.clone());
        self.out.jump((header, &first));
        let mut values = self.out.switch_to(header).into_iter();
        self.enter_iteration(inner, &mut values);
        let mut active = active.clone();
        if is_divergent {
            active = Some(values.by_ref().take(self.starts.len()).collect());
        }

        self.run(&inner.head, &active);
        let mut latched = Vec::new();
        let stays = if is_divergent {
            for result in &inner.results {
                for (new, &mask) in
                    self.vectors(result.value).into_iter().zip(active.iter().flatten())
                {
                    latched.extend(values.next().map(|old| self.select(mask, new, old)));
                }
            }
            let masks = self.restrict(&active, inner.stay);
            let stays = self.any(&masks);
            active = Some(masks);
            stays
        } else {
            self.scalar(inner.stay)
        };

        let (done, mut at_exit) = (self.out.new_block([]), self.known.clone());
        if !inner.tail.is_empty() {
            self.out.proceed_if(stays, (done, &[]));
            self.run(&inner.tail, &active);
        }
        let mut next = self.next_iteration(inner);
        if is_divergent {
            next.extend(active.iter().flatten().chain(&latched));
        }
        if inner.tail.is_empty() {
            self.out.branch(stays, (header, &next), (done, &[]));
            at_exit = self.known.clone();
        } else {
            self.out.jump((header, &next));
        }

        self.out.switch_to(done);
        self.known = at_exit;
        if !is_divergent {
            latched =
                inner.results.iter().flat_map(|it| self.values_for(it.local, it.value)).collect();
        }
        self.known = before;
        latched
    }

    /// Gives a loop's counter and parameters their `values`.
    pub fn enter_iteration(&mut self, inner: &InnerLoop, values: &mut impl Iterator<Item = Value>) {
        let locals = [inner.counter].into_iter().chain(inner.params.iter().map(|it| it.local));
        self.bind(&locals.collect::<Vec<_>>(), values);
    }

    /// Their values in the next iteration.
    pub fn next_iteration(&mut self, inner: &InnerLoop) -> Vec<Value> {
        let counter = self.out.graph.with_const(Op::Iadd, inner.counter, 1);
        let mut next = vec![self.scalar(counter)];
        for param in &inner.params {
            next.extend(self.values_for(param.local, param.next));
        }
        next
    }

    /// A selection by a mask, between vectors or masks.
    fn select(&mut self, mask: Value, a: Value, b: Value) -> Value {
        if self.out.ty(a) != self.out.ty(mask) {
            return self.out.op(Op::MaskSelect, [mask, a, b]);
        }
        let differ = self.out.op(Op::Bxor, [a, b]);
        let flipped = self.out.op(Op::Band, [mask, differ]);
        self.out.op(Op::Bxor, [b, flipped])
    }

    fn access(&mut self, access: Access, active: &Active) {
        let graph = &*self.out.graph;
        let is_load = access.direction == Direction::Load;
        let (ty, is_uniform) = (graph.ty(access.value), !graph.varies(access.address));
        let memory = Memory::from(access.flags.to_stock()).of_vector(ty);
        let loaded = if is_load { &[access.value][..] } else { &[] };
        self.guarded(access.when, active, !is_uniform, loaded, |this, active| {
            if is_uniform {
                let address = this.scalar(access.address);
                this.out.locate(Some(access.inst));
                return vec![this.out.typed(ty, Node::Load { access: memory, address, offset: 0 })];
            }
            let stored = (!is_load).then(|| this.vectors(access.value));
            let mut results = Vec::new();
            for position in 0..this.starts.len() {
                let [value, mask] =
                    [&stored, active].map(|all| all.as_ref().map(|all| all[position]));
                let node = this.wide_access(memory, access, position, value, mask);
                this.out.locate(Some(access.inst));
                let inst = this.out.inst(this.vector_type(ty), node);
                results.extend(this.out.func.dfg.inst_results(inst));
            }
            results
        });
    }

    /// The load or the store for the vector at `position`.
    fn wide_access(
        &mut self,
        access: Memory,
        Access { address: place, inst, .. }: Access,
        position: usize,
        stored: Option<Value>,
        mask: Option<Value>,
    ) -> Node {
        let passthru = Passthru::Zero;
        let addresses = match self.out.graph.kind(place) {
            Kind::Affine { start, step } => {
                let address = self.first_lane(start, step, position);
                if self.out.graph.as_const(step) == Some(access.memory.bytes().into()) {
                    return match (stored, mask) {
                        (None, None) => Node::Load { access, address, offset: 0 },
                        (None, Some(mask)) => Node::MaskedLoad { access, address, mask, passthru },
                        (Some(value), None) => Node::Store { access, value, address, offset: 0 },
                        (Some(value), Some(mask)) => {
                            Node::MaskedStore { access, value, address, mask }
                        }
                    };
                }
                if stored.is_none()
                    && mask.is_none()
                    && reads_pairs(self.out.graph, place, access.memory)
                {
                    self.out.locate(Some(inst));
                    return self.every_other(access, address);
                }
                let index = self.ramp(step);
                Addresses::Indexed {
                    base: address,
                    index,
                    sign: Signedness::Signed,
                    scale: Scale::Bytes,
                }
            }
            _ => Addresses::Vector { pointers: self.vectors(place)[position] },
        };
        let always = self.out.graph.bool(true);
        let mask = mask.unwrap_or_else(|| self.vectors(always)[0]);
        match stored {
            Some(value) => Node::Scatter { access, value, addresses, mask },
            None => Node::Gather { access, addresses, mask, passthru },
        }
    }

    /// Every other element from `address` on. The second load ends with the last lane's.
    fn every_other(&mut self, access: Memory, address: Value) -> Node {
        let (ty, size) = (self.vector_type(access.memory), access.memory.bytes() as i32);
        let bytes = self.out.lanes_times(size.into());
        let operands = [address, self.out.invariant(bytes)];
        let further = self.out.op(Op::Iadd, operands);
        let a = self.out.typed(ty, Node::Load { access, address, offset: 0 });
        let b = self.out.typed(ty, Node::Load { access, address: further, offset: -size });
        let b = self.out.node(Node::Splice { a: b, b, offset: 1 });
        Node::Binary { op: Op::DeinterleaveEven, a, b }
    }

    /// An affine value in the first lane of the vector at `position`.
    pub fn first_lane(&mut self, start: Expr, step: Expr, position: usize) -> Value {
        let (ty, mut number) = (self.out.graph.ty(step), self.starts[position]);
        if ty != I64 {
            number = self.out.typed(ty, Node::Unary { op: Op::Ireduce, a: number });
        }
        let travel = match self.out.graph.as_const(step) {
            Some(step) => self.out.times(number, step),
            None => {
                let step = self.scalar(step);
                self.out.op(Op::Imul, [number, step])
            }
        };
        let start = self.scalar(start);
        self.out.op(Op::Iadd, [start, travel])
    }

    /// `lane * step` in each lane.
    pub fn ramp(&mut self, step: Expr) -> Value {
        let ty = self.vector_type(self.out.graph.ty(step));
        let operands =
            [self.out.typed(ty, Node::Nullary { op: Op::StepVector }), self.vectors(step)[0]];
        self.out.op(Op::Imul, operands)
    }

    fn splat(&mut self, scalar: Value) -> Value {
        let ty = self.vector_type(self.out.ty(scalar));
        self.out.typed(ty, Node::Unary { op: Op::Splat, a: scalar })
    }

    /// A value that is the same in every lane.
    pub fn scalar(&mut self, expr: Expr) -> Value {
        let info = self.out.graph[expr];
        if !info.is_local {
            return self.out.invariant(expr);
        }
        if let Some(&known) = self.known.scalars.get(&expr) {
            return known;
        }
        let operands: SmallVec<[Value; 3]> =
            info.kind.operands().into_iter().map(|it| self.scalar(it)).collect();
        self.out.locate(info.origin);
        let value = self.out.scalar(expr, &operands);
        self.known.scalars.insert(expr, value);
        value
    }

    pub fn vectors(&mut self, expr: Expr) -> Vectors {
        if let Some(known) = self.known.vectors.get(&expr) {
            return known.clone();
        }
        let vectors = if self.out.graph.varies(expr) {
            self.compute(expr)
        } else {
            smallvec![self.broadcast(expr); self.starts.len()]
        };
        self.known.vectors.insert(expr, vectors.clone());
        vectors
    }

    fn broadcast(&mut self, expr: Expr) -> Value {
        let mask = self.vector_type(BOOL);
        match self.out.graph.kind(expr) {
            _ if self.out.graph.ty(expr) != BOOL => {
                let scalar = self.scalar(expr);
                self.splat(scalar)
            }
            Kind::Const(0) => self.out.typed(mask, Node::Nullary { op: Op::MaskFalse }),
            Kind::Const(_) => self.out.typed(mask, Node::Nullary { op: Op::MaskTrue }),
            _ => {
                let lane = mask.container().lane_type();
                let operands = [self.out.graph.flag(lane, expr), self.out.graph.int(lane, 0)];
                let [flag, zero] = operands.map(|operand| self.vectors(operand)[0]);
                self.out.icmp(IntCC::NotEqual, flag, zero)
            }
        }
    }

    fn compute(&mut self, expr: Expr) -> Vectors {
        let info = self.out.graph[expr];
        let positions = 0..self.starts.len();
        if let Kind::Affine { start, step } = info.kind {
            let ramp = self.ramp(step);
            let lanes = |position| {
                let first = self.first_lane(start, step, position);
                let first = self.splat(first);
                self.out.op(Op::Iadd, [first, ramp])
            };
            return positions.map(lanes).collect();
        }
        let operands: SmallVec<[Vectors; 3]> =
            info.kind.operands().into_iter().map(|it| self.vectors(it)).collect();
        let kind = match info.kind {
            Kind::Ternary(Op::Select, c, a, b) => Kind::Ternary(Op::MaskSelect, c, a, b),
            other => other,
        };
        self.out.locate(info.origin);
        let lanes = |position| {
            let own: SmallVec<[Value; 3]> =
                operands.iter().map(|all: &Vectors| all[position]).collect();
            let node = operation(kind, &own).expect("a local is bound before its uses");
            self.out.typed(self.vector_type(info.ty), node)
        };
        positions.map(lanes).collect()
    }
}
