//! The packs that others grow from.

use super::code::is_lane_type;
use super::memory::Base;
use super::packs::{Kind, Lanes, Operand, Pack, Packs};
use crate::ir::{Node, Op, View};
use crate::vectorize::VectorizeOptions;
use core::hash::BuildHasher;
use cranelift_codegen::ir::{Block, Inst, Type, Value};
use rustc_hash::{FxBuildHasher, FxHashSet};

/// A reduction with fewer terms never pays.
pub(super) const FEWEST_TERMS: usize = 4;
/// The fewest bits that a seed may have.
const FEWEST_BITS: u32 = 32;
const MOST_LANES: usize = 16;
/// The most bytes of stores that one test of their page covers. More would often cross a page.
const LONGEST_TESTED_RUN: i64 = 128;
/// How far the computation of a value is followed, to tell which others are like it.
const OUTLINE_DEPTH: u32 = 5;

/// The reduction that repeats `op`, where packing has one.
pub(super) fn reduction_of(op: Op) -> Option<Op> {
    crate::vectorize::graph::reduction_of(op).filter(|_| !matches!(op, Op::Fmin | Op::Fmax))
}

/// Finds every seed, and grows it. Stores come first, because memory settles their lanes' order.
pub(super) fn plant(packs: &mut Packs, options: &VectorizeOptions) {
    let (code, memory, sites) = (packs.code, packs.memory, &packs.memory.sites);
    let mut start = 0;
    while let Some(site) = sites.get(start) {
        let is_seed = |&at: &usize| sites[at].is_store && !memory.is_write_back(&sites[at]);
        stores(packs, site.region.clone().filter(is_seed).collect());
        start = site.region.end;
    }
    for block in code.open_blocks() {
        carried_values(packs, block);
    }
    let mut seen = FxHashSet::default();
    let blocks: Vec<_> = sites.iter().map(|site| code.place(site.inst).block).collect();
    for accesses in blocks.chunk_by(|a, b| a == b).filter(|it| it.len() >= FEWEST_TERMS) {
        for inst in code.func.layout.block_insts(accesses[0]).rev() {
            if !seen.contains(&inst) && !packs.is_taken(inst) {
                reduction(packs, inst, &mut seen, options);
            }
        }
    }
}

/// Cuts `items` into the longest runs that make a vector of `lane`. Any left over are dropped.
fn vectors<T>(mut items: &[T], lane: Type, bits: u32) -> Vec<&[T]> {
    let mut found = Vec::new();
    while items.len() >= 2 {
        let most = (MOST_LANES / lane.lane_count() as usize).min((bits / lane.bits()) as usize);
        let count = if lane.is_vector() { most.min(2) } else { most.min(1 << items.len().ilog2()) };
        if count < 2 || count as u32 * lane.bits() < FEWEST_BITS {
            break;
        }
        found.push(&items[..count]);
        items = &items[count..];
    }
    found
}

/// The stores of one region.
fn stores(packs: &mut Packs, mut found: Vec<usize>) {
    let sites = &packs.memory.sites;
    found.sort_by_key(|&site| (sites[site].base, sites[site].offset));
    for run in found.chunk_by(|&a, &b| sites[a].is_followed_by(&sites[b])) {
        let first = &sites[run[0]];
        let is_tested = packs.memory.is_strict && first.may_trap();
        for part in run.chunks((LONGEST_TESTED_RUN / first.size()) as usize) {
            let vectors = vectors(part, first.element(), packs.bits);
            // Several vectors share a test, and then their stores may come in any order.
            if is_tested && vectors.len() > 1 && store(packs, &vectors).is_some() {
                continue;
            }
            for vector in vectors {
                store(packs, &[vector]);
            }
        }
    }
}

fn store(packs: &mut Packs, vectors: &[&[usize]]) -> Option<()> {
    let (all, sites) = (&packs.memory.sites, vectors.concat());
    let at = packs.motion.gather(packs.memory, &sites)?;
    let operand = |vector: &&[usize]| {
        let lanes = vector.iter().map(|&site| all[site].value).collect();
        Operand::new(all[at].ty, lanes, vector.iter().map(|&site| all[site].inst))
    };
    let operands: Vec<_> = vectors.iter().map(operand).collect();
    packs.add(Pack {
        ty: operands[0].ty,
        place: packs.code.place(all[at].inst),
        lanes: Lanes::new(),
        insts: sites.iter().map(|&site| all[site].inst).collect(),
        operands,
        kind: Kind::Store { sites, at },
    });
    packs.grow();
    Some(())
}

/// The parameters of a loop's header that change in the same way.
fn carried_values(packs: &mut Packs, header: Block) {
    let (code, dfg) = (packs.code, &packs.code.func.dfg);
    if dfg.num_block_params(header) < 2 {
        return;
    }
    let edges = code.edges_to(header).unwrap_or_default();
    let Some(back) = edges.into_iter().find(|&edge| code.is_back_edge(edge, header)) else {
        return;
    };
    let mut candidates = Vec::new();
    for (&param, next) in dfg.block_params(header).iter().zip(back.arguments(dfg)) {
        let Some(next) = next.filter(|_| packs.owner(param).is_none()) else { continue };
        let is_counter = match dfg.value_def_of(next).map(|def| def.node) {
            Some(Node::Binary { op: Op::Iadd | Op::Isub, b, .. }) => dfg.constant(b).is_some(),
            _ => false,
        };
        if is_lane_type(code.ty(param)) && next != param && !is_counter {
            candidates.push((Outline::of(packs, next, OUTLINE_DEPTH), param));
        }
    }
    for group in alike(candidates) {
        for lanes in vectors(&group, code.ty(group[0]), packs.bits) {
            packs.pack(lanes);
            packs.grow();
        }
    }
}

/// The terms of a tree of one associative operation, whose root is `inst`.
fn reduction(
    packs: &mut Packs,
    inst: Inst,
    seen: &mut FxHashSet<Inst>,
    options: &VectorizeOptions,
) {
    let (code, def) = (packs.code, packs.code.func.dfg.def(inst));
    let Node::Binary { op, a, b } = def.node else { return };
    let is_scalar = is_lane_type(def.ty) && !def.ty.is_vector();
    if reduction_of(op).is_none() || def.ty.is_float() != (op == Op::Fadd) || !is_scalar {
        return;
    }
    let place = code.place(inst);
    let (mut insts, mut terms) = (vec![inst], Vec::new());
    let mut pending = vec![(b, inst), (a, inst)];
    while let Some((value, user)) = pending.pop() {
        match code.producer(value).map(|(inner, def)| (inner, def.node)) {
            Some((inner, Node::Binary { op: own, a, b }))
                if own == op
                    && code.place(inner).block == place.block
                    && !packs.is_taken(inner)
                    && code.uses(value).len() == 1 =>
            {
                insts.push(inner);
                pending.extend([(b, inner), (a, inner)]);
            }
            _ => terms.push((value, user)),
        }
    }
    seen.extend(&insts);
    if terms.len() < FEWEST_TERMS {
        return;
    }

    let outlined = terms.iter().map(|&term| (Outline::of(packs, term.0, OUTLINE_DEPTH), term));
    let groups = alike(outlined.collect());
    let longest = groups.iter().map(Vec::len).max().unwrap_or(0);
    let count = MOST_LANES.min((packs.bits / def.ty.bits()) as usize).min(1 << longest.ilog2());
    if count < 2 || longest < FEWEST_TERMS {
        return;
    }
    let (mut operands, mut rest) = (Vec::new(), Vec::new());
    for group in &groups {
        let vectors = group.chunks_exact(count);
        rest.extend(vectors.remainder().iter().map(|&(value, _)| value));
        operands.extend(vectors.map(|vector| {
            let lanes = vector.iter().map(|&(value, _)| value).collect();
            Operand::new(def.ty, lanes, vector.iter().map(|&(_, user)| user))
        }));
    }

    if op == Op::Fadd && !options.reassociate {
        // The additions stay as they are, and take their terms out of vectors.
        for operand in &operands {
            packs.pack(&operand.lanes);
        }
    } else {
        let kind = Kind::Reduction { op, root: code.func.dfg.first_result(inst), rest };
        packs.add(Pack { kind, ty: operands[0].ty, place, lanes: Lanes::new(), insts, operands });
    }
    packs.grow();
}

/// What values that belong in one vector have in common, and what orders them in it.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Outline {
    /// A hash of its type.
    ty: u64,
    /// A hash of the operations that compute it.
    shape: u64,
    /// The first address that those load from.
    anchor: Option<(Base, i64)>,
}

impl Outline {
    fn of(packs: &Packs, value: Value, depth: u32) -> Self {
        let ty = FxBuildHasher.hash_one(packs.code.ty(value));
        if let Some(site) = packs.memory.load_of(value) {
            let site = &packs.memory.sites[site];
            let shape = FxBuildHasher.hash_one((site.base, site.access));
            return Self { ty, shape, anchor: Some((site.base, site.offset)) };
        }
        let mut outline = Self { ty, shape: 0, anchor: None };
        let Some((_, def)) = packs.code.producer(value).filter(|_| depth > 0) else {
            return outline;
        };
        for operand in def.node.operands() {
            let own = Self::of(packs, operand, depth - 1);
            // A sum, so that the order of the operands does not matter.
            outline.shape = outline.shape.wrapping_add(own.shape);
            outline.anchor = outline.anchor.into_iter().chain(own.anchor).min();
        }
        Self { shape: FxBuildHasher.hash_one((def.node.op(), outline.shape)), ..outline }
    }
}

/// The groups of items with like outlines, each in the order of their loads.
fn alike<T: Copy>(mut items: Vec<(Outline, T)>) -> Vec<Vec<T>> {
    items.sort_by_key(|&(outline, _)| outline);
    let groups = items.chunk_by(|(a, _), (b, _)| (a.ty, a.shape) == (b.ty, b.shape));
    groups.map(|group| group.iter().map(|&(_, item)| item).collect()).collect()
}
