//! Gives each loop that makes no call its own live ranges.
//!
//! The allocator splits a value that is live across a call. After the second split it gives up,
//! keeps the value in memory, and reloads it at every use, even in a loop far from any call. So
//! such a value is copied on the way into the loop and on the way out:
//!
//! ```text
//!     call f                          call f
//!     jump loop(s0)                   k1 = k; s3 = s0; jump loop(s3)
//! loop(s1):                       loop(s1):
//!     s2 = s1 + k           =>        s2 = s1 + k1
//!     brif loop(s2), exit             brif loop(s2), exit
//! exit:                           exit:
//!     call g; use k, s2               s4 = s2; call g; use k, s4
//! ```
//!
//! The allocator never merges the two sides of a copy, so the loop's side meets no call.

use super::order::Origin;
use super::vcode::{InstData, VCode};
use super::{Inst, Selector};
use crate::ir::flow::Flow;
use core::mem;
use cranelift_codegen::entity::SecondaryMap;
use cranelift_codegen::ir::{Block, Function};
use cranelift_codegen::loop_analysis::Loop;
use regalloc2::{Operand, OperandConstraint, OperandKind, VReg};
use rustc_hash::FxHashMap;

/// How many of a loop's exits may get copies, which keeps the pass linear.
const MOST_EXITS: usize = 16;

pub(super) fn isolate_loops<S: Selector>(
    vcode: &mut VCode<S>,
    func: &Function,
    flow: &Flow,
    origins: &[Origin],
) {
    let is_call = |data: &InstData<S>| matches!(data.inst, Inst::Call(_));
    let calls: Vec<_> = (0..vcode.insts.len()).filter(|&at| is_call(&vcode.insts[at])).collect();
    if calls.is_empty() || flow.loops.loops().next().is_none() {
        return;
    }
    let loops = Loops::new(vcode, func, flow, origins, &calls);
    let mut ranges = Ranges::new(vcode, &loops);
    let mut copier = Copier {
        flow,
        origins,
        crosses_call: ranges.crossing(&calls),
        defined_in: ranges.defined_in,
        loops,
        known: FxHashMap::default(),
        copies: vec![Copies::default(); vcode.blocks.len()],
    };
    copier.rename(vcode);
    insert(vcode, &copier.copies);
}

/// The loops, in terms of machine blocks.
struct Loops {
    /// By block: the outermost loop around it that makes no call, or only in cold blocks.
    region: Vec<Option<Loop>>,
    /// By block: the innermost loop around it.
    innermost: Vec<Option<Loop>>,
    data: SecondaryMap<Loop, LoopData>,
}

#[derive(Clone, Default)]
struct LoopData {
    parent: Option<Loop>,
    /// The first and last of its instructions.
    span: Option<(usize, usize)>,
    /// The nearest block that dominates it.
    preheader: usize,
    /// The blocks that its edges lead out to, each of which has no other predecessor.
    exits: Vec<usize>,
}

impl Loops {
    fn new<S: Selector>(
        vcode: &VCode<S>,
        func: &Function,
        flow: &Flow,
        origins: &[Origin],
        calls: &[usize],
    ) -> Self {
        let analysis = &flow.loops;
        let mut position = SecondaryMap::<Block, usize>::new();
        let mut innermost: Vec<Option<Loop>> = Vec::with_capacity(origins.len());
        for (index, origin) in origins.iter().enumerate() {
            innermost.push(match *origin {
                Origin::Block(block) => {
                    position[block] = index;
                    analysis.innermost_loop(block)
                }
                // An edge lies in the loops that hold both of its ends.
                Origin::Edge { edge, .. } => {
                    let to = edge.block(&func.dfg.value_lists);
                    let mut around = innermost[vcode.blocks[index].predecessors[0].index()];
                    while let Some(left) = around.filter(|&it| !analysis.is_in_loop(to, it)) {
                        around = analysis.loop_parent(left);
                    }
                    around
                }
            });
        }

        let mut data = SecondaryMap::<Loop, LoopData>::new();
        let mut makes_call = SecondaryMap::<Loop, bool>::new();
        for (block, &around) in vcode.blocks.iter().zip(&innermost) {
            let Some(around) = around else { continue };
            let span = (block.insts.start, block.insts.end - 1);
            data[around].span = Some(join(data[around].span, span));
            makes_call[around] |= !block.is_cold && has_call_within(calls, span);
        }
        // Loops are numbered in the order of their headers, so each comes after its parent.
        for inner in analysis.loops().rev() {
            data[inner].parent = analysis.loop_parent(inner);
            if let (Some(outer), Some(span)) = (data[inner].parent, data[inner].span) {
                data[outer].span = Some(join(data[outer].span, span));
                makes_call[outer] |= makes_call[inner];
            }
        }
        let mut region_of = SecondaryMap::<Loop, Option<Loop>>::new();
        for inner in analysis.loops().filter(|&it| !makes_call[it]) {
            region_of[inner] =
                data[inner].parent.and_then(|outer| region_of[outer]).or(Some(inner));
        }
        let region: Vec<_> = innermost.iter().map(|it| it.and_then(|it| region_of[it])).collect();

        for (index, block) in vcode.blocks.iter().enumerate() {
            let Some(own) = region[index] else { continue };
            let outside = |other: &regalloc2::Block| region[other.index()] != Some(own);
            let exits = block.successors.iter().copied().filter(outside);
            data[own].exits.extend(exits.map(regalloc2::Block::index));

            let header = analysis.loop_header(own);
            if position[header] == index {
                let mut entries = block.predecessors.iter().copied().filter(outside);
                data[own].preheader = match (entries.next(), entries.next()) {
                    (Some(only), None) => only.index(),
                    _ => position[flow.domtree.idom(header).expect("no loop holds the entry")],
                };
            }
        }
        Self { region, innermost, data }
    }
}

fn join(known: Option<(usize, usize)>, (first, last): (usize, usize)) -> (usize, usize) {
    known.map_or((first, last), |known| (known.0.min(first), known.1.max(last)))
}

fn has_call_within(calls: &[usize], (first, last): (usize, usize)) -> bool {
    calls.get(calls.partition_point(|&call| call < first)).is_some_and(|&call| call <= last)
}

/// An estimate of what is live where: one span of instructions for each set of registers that the
/// allocator tries to merge. A wrong estimate costs a copy or a reload, and nothing else.
struct Ranges {
    /// A union-find forest of the sets.
    parents: Vec<usize>,
    spans: Vec<Option<(usize, usize)>>,
    /// The block that defines each register.
    defined_in: Vec<usize>,
}

impl Ranges {
    fn new<S: Selector>(vcode: &VCode<S>, loops: &Loops) -> Self {
        let mut ranges = Self {
            parents: (0..vcode.vregs).collect(),
            spans: vec![None; vcode.vregs],
            defined_in: vec![0; vcode.vregs],
        };
        for (index, block) in vcode.blocks.iter().enumerate() {
            for &param in &block.params {
                ranges.define(param, index, block.insts.start);
            }
            for at in block.insts.clone() {
                let operands = vcode.operands_of(at);
                for operand in operands.iter().filter(|it| it.as_fixed_nonallocatable().is_none()) {
                    match operand.kind() {
                        OperandKind::Def => ranges.define(operand.vreg(), index, at + 1),
                        OperandKind::Use => ranges.read(operand.vreg(), index, at, loops),
                    }
                    if let OperandConstraint::Reuse(input) = operand.constraint() {
                        ranges.merge(operand.vreg(), operands[input].vreg());
                    }
                }
            }
            for (nth, &argument) in block.arguments.iter().enumerate() {
                ranges.read(argument, index, block.insts.end - 1, loops);
                ranges.merge(argument, vcode.blocks[block.successors[0].index()].params[nth]);
            }
        }
        ranges
    }

    fn define(&mut self, reg: VReg, block: usize, at: usize) {
        self.defined_in[reg.vreg()] = block;
        self.spans[reg.vreg()] = Some((at, at));
    }

    /// A register that a loop reads but does not define is live all through the loop.
    fn read(&mut self, reg: VReg, block: usize, at: usize, loops: &Loops) {
        let Some((first, last)) = &mut self.spans[reg.vreg()] else { return };
        if at <= *last {
            return;
        }
        *last = at;
        let mut around = loops.innermost[block];
        while let Some(data) = around.map(|it| &loops.data[it])
            && let Some((_, end)) = data.span.filter(|&(start, _)| *first <= start)
        {
            *last = end.max(*last);
            around = data.parent;
        }
    }

    fn root(&mut self, mut reg: usize) -> usize {
        while self.parents[reg] != reg {
            self.parents[reg] = self.parents[self.parents[reg]];
            reg = self.parents[reg];
        }
        reg
    }

    fn merge(&mut self, a: VReg, b: VReg) {
        let (a, b) = (self.root(a.vreg()), self.root(b.vreg()));
        self.parents[a] = b;
    }

    /// For each register, whether one of its set is an operand of a call or is live across one.
    fn crossing(&mut self, calls: &[usize]) -> Vec<bool> {
        let count = self.parents.len();
        let mut set_crosses = vec![false; count];
        for reg in 0..count {
            let root = self.root(reg);
            set_crosses[root] |= self.spans[reg].is_some_and(|span| has_call_within(calls, span));
        }
        (0..count).map(|reg| set_crosses[self.root(reg)]).collect()
    }
}

/// The copies to put in a block, each with its destination first.
#[derive(Clone, Default)]
struct Copies {
    at_start: Vec<[VReg; 2]>,
    before_terminator: Vec<[VReg; 2]>,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Crossing {
    Into(Loop),
    /// Out of a loop, to this block.
    Out(usize),
}

struct Copier<'a> {
    flow: &'a Flow,
    origins: &'a [Origin],
    loops: Loops,
    crosses_call: Vec<bool>,
    defined_in: Vec<usize>,
    /// The copy that each register has at each border.
    known: FxHashMap<(VReg, Crossing), VReg>,
    /// By block.
    copies: Vec<Copies>,
}

impl Copier<'_> {
    /// Makes each use read the copy that is nearest to it.
    fn rename<S: Selector>(&mut self, vcode: &mut VCode<S>) {
        let VCode { blocks, insts, operands, vregs, .. } = vcode;
        for (index, block) in blocks.iter_mut().enumerate() {
            for data in &insts[block.insts.clone()] {
                let range = data.operands.start as usize..data.operands.end as usize;
                for it in &mut operands[range] {
                    if it.kind() == OperandKind::Use && it.as_fixed_nonallocatable().is_none() {
                        let reg = self.nearest(it.vreg(), index, vregs);
                        *it = Operand::new(reg, it.constraint(), it.kind(), it.pos());
                    }
                }
            }

            let target = block.successors.first().and_then(|to| self.loops.region[to.index()]);
            let enters_loop = target.is_some() && target != self.loops.region[index];
            for argument in &mut block.arguments {
                let mut reg = self.nearest(*argument, index, vregs);
                if enters_loop && self.crosses_call[argument.vreg()] {
                    reg = add_copy(&mut self.copies[index].before_terminator, reg, vregs);
                }
                *argument = reg;
            }
        }
    }

    /// The register from which `block` is to read `reg`.
    fn nearest(&mut self, reg: VReg, block: usize, vregs: &mut usize) -> VReg {
        let from = self.loops.region[self.defined_in[reg.vreg()]];
        let to = self.loops.region[block];
        if from == to || !self.crosses_call[reg.vreg()] {
            return reg;
        }
        let preheader = to.map(|to| self.loops.data[to].preheader);
        let mut copy = reg;
        if let Some(exit) = from.and_then(|from| self.exit_above(from, preheader.unwrap_or(block)))
        {
            let list = &mut self.copies[exit].at_start;
            let known = self.known.entry((reg, Crossing::Out(exit)));
            copy = *known.or_insert_with(|| add_copy(list, copy, vregs));
        }
        if let Some((to, preheader)) = to.zip(preheader) {
            let list = &mut self.copies[preheader].before_terminator;
            let known = self.known.entry((reg, Crossing::Into(to)));
            copy = *known.or_insert_with(|| add_copy(list, copy, vregs));
        }
        copy
    }

    /// An exit of `left` that dominates `block`.
    fn exit_above(&self, left: Loop, block: usize) -> Option<usize> {
        let source = self.origins[block].source();
        let dominates = |&exit: &usize| match self.origins[exit] {
            Origin::Block(exit) => self.flow.dominates(exit, source),
            Origin::Edge { .. } => exit == block,
        };
        self.loops.data[left].exits.iter().copied().take(MOST_EXITS).find(dominates)
    }
}

fn add_copy(list: &mut Vec<[VReg; 2]>, from: VReg, vregs: &mut usize) -> VReg {
    if *vregs + 1 >= VReg::MAX {
        return from;
    }
    let to = VReg::new(*vregs, from.class());
    *vregs += 1;
    list.push([to, from]);
    to
}

fn insert<S: Selector>(vcode: &mut VCode<S>, copies: &[Copies]) {
    let VCode { blocks, insts, operands, .. } = vcode;
    let mut old = mem::take(insts).into_iter();
    let mut copy = |&[to, from]: &[VReg; 2]| {
        let start = operands.len() as u32;
        operands.extend([Operand::reg_def(to), Operand::reg_use(from)]);
        InstData { inst: Inst::Copy, operands: start..start + 2, source: Default::default() }
    };
    for (block, copies) in blocks.iter_mut().zip(copies) {
        let start = insts.len();
        insts.extend(copies.at_start.iter().map(&mut copy));
        insts.extend(old.by_ref().take(block.insts.len() - 1));
        insts.extend(copies.before_terminator.iter().map(&mut copy));
        insts.extend(old.next());
        block.insts = start..insts.len();
    }
}
