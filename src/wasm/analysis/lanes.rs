//! Takes a loop over `v128` apart into its lanes, so that it is an unrolled scalar loop.
//!
//! Where 128-bit code lacks an instruction, a compiler moves lanes about instead: it stores them one
//! by one under branches, gathers them, or widens bytes to words and narrows them again. Wider
//! registers would only repeat those moves. The scalar loop has none, and the vectorizer can roll
//! its copies into one and choose its own instructions.

use super::vectors;
use crate::wasm::expr::{Expr, Graph, Node};
use crate::wasm::operators::{Layout, Op};
use crate::wasm::program::{Address, Carried, Program, Statement};
use crate::wasm::simd::{Simd, V128, scalar_layout};
use cranelift_codegen::ir::types::{I8X16, I16X8, I32, I32X4, I64X2};
use cranelift_codegen::ir::{Opcode, Type};
use rustc_hash::FxHashMap;
use std::collections::BTreeMap;

/// How many lanes of expressions are worked out for one loop, and how deep each may be.
const MOST_LANES: usize = 2048;
const MOST_DEPTH: u32 = 48;

/// A vector, the shape in which it is read, and one of those lanes.
type Lane = (Expr, Type, u32);

struct Splitter<'a> {
    graph: &'a mut Graph,
    /// A lane of 8 or 16 bits is the low part of an `i32`, whose other bits mean nothing.
    known: FxHashMap<Lane, Expr>,
    /// For each vector that is loaded whole, the scalar loads that replace it, by their offsets.
    loads: FxHashMap<Expr, BTreeMap<u32, (Expr, Layout)>>,
    /// The vectors that count, each with its shape and its step.
    inductions: Vec<(Carried, Type, Expr)>,
    depth: u32,
}

/// Gives nothing unless the loop moves lanes, holds no other, and can do without any vector.
pub(super) fn split(graph: &mut Graph, program: &Program<Address>) -> Option<Program<Address>> {
    if program.root.inner_loops().next().is_some() {
        return None;
    }
    let mut program = program.clone();
    let root = &mut program.root;
    let roots = Vec::from_iter(root.parts_from(0).into_iter().map(|part| *part));
    let parts = graph.reachable(roots, |part| graph.is_invariant(part));
    if !parts.iter().any(|&part| moves_lanes(graph.node(part))) {
        return None;
    }
    let (known, loads, inductions) = Default::default();
    let mut splitter = Splitter { graph, known, loads, inductions, depth: 0 };
    for carried in root
        .carried
        .extract_if(.., |it| splitter.graph.ty(it.current).is_vector())
        .collect::<Vec<_>>()
    {
        let last = splitter.add_induction(carried)?;
        for passed in &mut program.variables {
            passed.after = splitter.graph.substitute(passed.after, carried.last, last);
        }
    }
    for statement in &root.body {
        if let Statement::Load { value, layout: Layout { stored: V128, .. }, .. } = *statement {
            splitter.loads.insert(value, BTreeMap::new());
        }
    }

    root.body = splitter.stores(&root.body)?;
    let mut extracted = FxHashMap::default();
    for &part in &parts {
        if let Node::Unary(Op::Simd(Simd::Extract(ty, lane, opcode)), vector) =
            splitter.graph.node(part)
        {
            let lane = splitter.lane(vector, ty, lane.into())?;
            extracted.insert(part, splitter.extended(lane, ty, opcode == Opcode::Sextend));
        }
    }
    root.body = splitter.split_loads(&root.body)?;
    graph.substitute_all(&mut root.parts_from(0), &extracted);

    // A lane that was put into a vector may itself have come out of one.
    let roots = Vec::from_iter(root.parts_from(0).into_iter().map(|part| *part));
    let parts = graph.reachable(roots, |part| graph.is_invariant(part));
    parts.iter().all(|&part| !graph.ty(part).is_vector()).then_some(program)
}

fn moves_lanes(node: Node) -> bool {
    use Opcode::{Snarrow, Unarrow};
    matches!(
        node,
        Node::Unary(Op::Simd(Simd::Extract(..)), _)
            | Node::Binary(Op::Simd(Simd::Replace(..) | Simd::Binary(Snarrow | Unarrow, _)), ..)
    )
}

/// The shape in which a vector is computed, unless its operation suits any.
fn own_shape(graph: &Graph, vector: Expr) -> Option<Type> {
    use Opcode::{Band, Bnot, Bor, Bxor};
    match graph.node(vector) {
        Node::Unary(Op::Simd(Simd::Unary(Bnot, _)), a)
        | Node::Binary(Op::Simd(Simd::Binary(Band | Bor | Bxor, _)), a, _)
        | Node::Ternary(Simd::Bitselect, a, ..) => match graph.node(a) {
            Node::Unary(Op::Simd(op), _) | Node::Binary(Op::Simd(op), ..) => {
                Some(op.natural_type().as_int())
            }
            _ => None,
        },
        Node::Unary(Op::Simd(op), _) | Node::Binary(Op::Simd(op), ..) => Some(op.natural_type()),
        _ => None,
    }
}

impl Splitter<'_> {
    /// Notes a carried vector that moves by an invariant step, and gives its last value.
    fn add_induction(&mut self, carried: Carried) -> Option<Expr> {
        let graph = &mut *self.graph;
        let Node::Binary(Op::Simd(add @ Simd::Binary(Opcode::Iadd, ty @ (I32X4 | I64X2))), a, b) =
            graph.node(carried.next)
        else {
            return None;
        };
        let step = if a == carried.current { b } else { a };
        if !graph.is_invariant(step) || ![a, b].contains(&carried.current) {
            return None;
        }
        self.inductions.push((carried, ty, step));
        let done = graph.counter(0);
        let done = graph.resize(ty.lane_type(), done);
        let done = graph.unary(Op::Simd(Simd::Splat(ty)), done);
        let travel = graph.apply(Op::Simd(Simd::Binary(Opcode::Imul, ty)), done, step);
        Some(graph.apply(Op::Simd(add), carried.initial, travel))
    }

    /// The statements, with each store of a vector as one for each lane.
    fn stores(&mut self, source: &[Statement<Address>]) -> Option<Vec<Statement<Address>>> {
        let mut body = Vec::new();
        for statement in source {
            let Statement::Store { value, layout: Layout { ty: V128, .. }, place, when } =
                *statement
            else {
                body.push(statement.clone());
                continue;
            };
            let ty = own_shape(self.graph, value).unwrap_or(V128);
            for lane in 0..ty.lane_count() {
                let (value, layout) = (self.lane(value, ty, lane)?, scalar_layout(ty));
                let offset = place.offset.checked_add(lane * layout.stored.bytes())?;
                body.push(Statement::Store {
                    value,
                    layout,
                    place: Address { offset, ..place },
                    when,
                });
            }
        }
        Some(body)
    }

    /// The statements, with each load of a vector as those of its lanes that are used.
    fn split_loads(&self, source: &[Statement<Address>]) -> Option<Vec<Statement<Address>>> {
        let mut body = Vec::new();
        for statement in source {
            let Statement::Load { value, layout: Layout { ty: V128, .. }, place } = *statement
            else {
                body.push(statement.clone());
                continue;
            };
            // The loads must trap just when the vector's would.
            let lanes = self.loads.get(&value)?;
            let (last, (_, layout)) = lanes.last_key_value()?;
            if last + layout.stored.bytes() != V128.bytes() {
                return None;
            }
            for (&distance, &(value, layout)) in lanes {
                let place = Address { offset: place.offset.checked_add(distance)?, ..place };
                body.push(Statement::Load { value, layout, place });
            }
        }
        Some(body)
    }

    fn lane(&mut self, vector: Expr, ty: Type, lane: u32) -> Option<Expr> {
        if let Some(&known) = self.known.get(&(vector, ty, lane)) {
            return Some(known);
        }
        if self.known.len() > MOST_LANES || self.depth == MOST_DEPTH {
            return None;
        }
        self.depth += 1;
        let value = self.compute(vector, ty, lane)?;
        self.depth -= 1;
        self.known.insert((vector, ty, lane), value);
        Some(value)
    }

    fn compute(&mut self, vector: Expr, ty: Type, lane: u32) -> Option<Expr> {
        use Opcode::{Band, Bnot, Bor, Bxor};
        let layout = scalar_layout(ty);
        let width = layout.stored.bytes();
        if let Some(lanes) = self.loads.get_mut(&vector) {
            let fresh = || (self.graph.define(layout.ty, 1), layout);
            let &mut (value, known) = lanes.entry(lane * width).or_insert_with(fresh);
            return (known == layout).then_some(value);
        }
        match self.graph.node(vector) {
            Node::Unary(Op::Simd(op @ Simd::Splat(own)), a) if own == ty => self.unary(op, a, lane),
            _ if self.graph.is_invariant(vector) => {
                Some(vectors::extract(self.graph, vector, ty, lane))
            }
            Node::Binary(Op::Simd(Simd::Shuffle(picks)), a, b) => {
                let picks = &picks[(lane * width) as usize..][..width as usize];
                let first = u32::from(picks[0]);
                if first % width != 0
                    || !picks.iter().zip(first..).all(|(&it, at)| u32::from(it) == at)
                {
                    return None;
                }
                self.lane(
                    if first < V128.bytes() { a } else { b },
                    ty,
                    first % V128.bytes() / width,
                )
            }
            Node::Unary(Op::Simd(Simd::Unary(Bnot, _)), a) if ty.lane_type().is_int() => {
                let a = self.lane(a, ty, lane)?;
                Some(self.graph.with(Bxor, a, u64::MAX))
            }
            Node::Binary(Op::Simd(Simd::Binary(opcode @ (Band | Bor | Bxor), _)), a, b)
                if ty.lane_type().is_int() =>
            {
                let (a, b) = (self.lane(a, ty, lane)?, self.lane(b, ty, lane)?);
                Some(self.graph.binary(opcode, a, b))
            }
            Node::Unary(Op::Simd(op), a) if op.natural_type() == ty => self.unary(op, a, lane),
            Node::Binary(Op::Simd(op), a, b) if op.natural_type() == ty => {
                self.binary(op, [a, b], lane)
            }
            Node::Ternary(Simd::Bitselect, bits, a, b) => {
                let bits = self.lane(bits, ty.as_int(), lane)?;
                let condition = self.as_condition(bits)?;
                let (a, b) = (self.lane(a, ty, lane)?, self.lane(b, ty, lane)?);
                Some(self.graph.select(condition, a, b))
            }
            _ => {
                let is_it = |it: &&(Carried, Type, Expr)| (it.0.current, it.1) == (vector, ty);
                let &(Carried { initial, .. }, _, step) = self.inductions.iter().find(is_it)?;
                let (initial, step) = (self.lane(initial, ty, lane)?, self.lane(step, ty, lane)?);
                let counter = self.graph.counter(0);
                let counter = self.graph.resize(layout.ty, counter);
                let travel = self.graph.mul(counter, step);
                Some(self.graph.add(initial, travel))
            }
        }
    }

    fn unary(&mut self, op: Simd, a: Expr, lane: u32) -> Option<Expr> {
        use Opcode::{Ineg, Popcnt, SwidenHigh, SwidenLow, UwidenHigh, UwidenLow};
        Some(match op {
            Simd::Splat(_) => a,
            Simd::Unary(widen @ (SwidenLow | SwidenHigh | UwidenLow | UwidenHigh), ty) => {
                let is_high = matches!(widen, SwidenHigh | UwidenHigh);
                let is_signed = matches!(widen, SwidenLow | SwidenHigh);
                let a = self.lane(a, ty, lane + u32::from(is_high) * ty.lane_count() / 2)?;
                let extension = if is_signed { Opcode::Sextend } else { Opcode::Uextend };
                match ty {
                    I32X4 => self.graph.unary(Op::Convert(extension, I64X2.lane_type()), a),
                    _ => self.extended(a, ty, is_signed),
                }
            }
            Simd::Unary(Ineg, ty) => {
                let a = self.lane(a, ty, lane)?;
                self.graph.with(Opcode::Imul, a, u64::MAX)
            }
            Simd::Unary(opcode, ty) if ty.lane_type().is_float() || opcode == Popcnt => {
                let a = self.lane(a, ty, lane)?;
                let a = self.extended(a, ty, false);
                self.graph.unary(Op::Unary(opcode), a)
            }
            Simd::Convert(opcode, from, to) => {
                let a = self.lane(a, from, lane)?;
                self.graph.unary(Op::Convert(opcode, to.lane_type()), a)
            }
            _ => return None,
        })
    }

    fn binary(&mut self, op: Simd, [a, b]: [Expr; 2], lane: u32) -> Option<Expr> {
        use Opcode::{Iadd, Imul, Ishl, Isub, Smax, Smin, Snarrow, Sshr, Umax, Umin, Unarrow};
        let mut both = |ty, is_signed| {
            let [a, b] = [self.lane(a, ty, lane)?, self.lane(b, ty, lane)?];
            Some([a, b].map(|it| self.extended(it, ty, is_signed)))
        };
        Some(match op {
            Simd::Replace(_, index) if u32::from(index) == lane => b,
            Simd::Replace(ty, _) => self.lane(a, ty, lane)?,
            Simd::Binary(opcode @ (Snarrow | Unarrow), ty) => {
                let source = if lane < ty.lane_count() { a } else { b };
                let wide = self.lane(source, ty, lane % ty.lane_count())?;
                let (wide, range) = (self.extended(wide, ty, true), 1_i64 << (ty.lane_bits() / 2));
                let least = if opcode == Snarrow { -range / 2 } else { 0 };
                let raised = self.graph.with(Smax, wide, least.cast_unsigned());
                self.graph.with(Smin, raised, (least + range - 1).cast_unsigned())
            }
            Simd::Binary(opcode @ (Smin | Smax | Umin | Umax), ty) => {
                let [a, b] = both(ty, matches!(opcode, Smin | Smax))?;
                self.graph.binary(opcode, a, b)
            }
            Simd::Binary(opcode, ty)
                if ty.lane_type().is_float() || matches!(opcode, Iadd | Isub | Imul) =>
            {
                let (a, b) = (self.lane(a, ty, lane)?, self.lane(b, ty, lane)?);
                self.graph.apply(Op::Binary(opcode), a, b)
            }
            Simd::Shift(opcode, ty) => {
                let a = self.lane(a, ty, lane)?;
                let a = if opcode == Ishl { a } else { self.extended(a, ty, opcode == Sshr) };
                let amount = self.graph.with(Opcode::Band, b, (ty.lane_bits() - 1).into());
                let amount = self.graph.resize(self.graph.ty(a), amount);
                self.graph.binary(opcode, a, amount)
            }
            Simd::Icmp(cc, ty) => {
                let [a, b] = both(ty, cc != cc.unsigned())?;
                self.mask(Op::Icmp(cc), ty, a, b)
            }
            Simd::Fcmp(cc, ty) => {
                let [a, b] = both(ty, false)?;
                self.mask(Op::Fcmp(cc), ty, a, b)
            }
            Simd::Prefer(cc, ty) => {
                let [a, b] = both(ty, false)?;
                let is_preferred = self.graph.apply(Op::Fcmp(cc), b, a);
                self.graph.select(is_preferred, b, a)
            }
            _ => return None,
        })
    }

    /// A lane whose bits are all set if a comparison holds.
    fn mask(&mut self, comparison: Op, ty: Type, a: Expr, b: Expr) -> Expr {
        let holds = self.graph.apply(comparison, a, b);
        let ones = self.graph.int(scalar_layout(ty.as_int()).ty, u64::MAX);
        self.graph.only_if(holds, ones)
    }

    /// The condition of such a lane.
    fn as_condition(&mut self, bits: Expr) -> Option<Expr> {
        let Node::Select(condition, a, b) = self.graph.node(bits) else { return None };
        let ty = self.graph.ty(bits);
        ([a, b] == [u64::MAX, 0].map(|it| self.graph.int(ty, it))).then_some(condition)
    }

    /// A lane with its other bits made meaningful.
    fn extended(&mut self, lane: Expr, ty: Type, is_signed: bool) -> Expr {
        if !matches!(ty, I8X16 | I16X8) {
            return lane;
        }
        self.graph.extend_low(Layout { ty: I32, stored: ty.lane_type(), is_signed }, lane)
    }
}
