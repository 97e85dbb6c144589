//! Restates a loop's `i128` sums as `i64` sums, which vectors can hold.
//!
//! A carry from one half into the other would make each iteration wait for the one before. So the
//! loop keeps three sums that have none: of the terms' `low` 64 bits, wrapping; of the `middle`,
//! which is the upper half of those; and of their `high` 64 bits. The middle cannot overflow within
//! a *round* of iterations, and the low sum tells what it leaves out:
//!
//! ```text
//! sum = total + (high << 64) + (middle << 32) + (low - (middle << 32))
//! ```
//!
//! A new outer loop adds each round to the total.

use super::loops::{Loop, Loops, edges};
use crate::ir::flow::Edge;
use cranelift_codegen::cursor::{Cursor, FuncCursor};
use cranelift_codegen::ir::condcodes::IntCC;
use cranelift_codegen::ir::types::{I64, I128};
use cranelift_codegen::ir::{
    Block, BlockArg, BlockCall, Endianness, Function, Inst, InstBuilder, InstructionData, Opcode,
    Value,
};
use rustc_hash::FxHashMap;

/// The iterations in a round, and the most terms that each adds. Their product is below 2^31.
const ROUND: i64 = 1 << 16;
const MOST_TERMS: usize = 64;

/// A loop whose only `i128` parameters are sums.
pub(super) struct WideLoop<'a> {
    pub inner: &'a Loop,
    back: Edge,
    sums: Vec<Sum>,
}

struct Sum {
    param: Value,
    /// The additions and subtractions in order, each with what gives its term.
    steps: Vec<(Inst, Inst)>,
}

/// The low, middle and high sums.
type Parts = [Value; 3];

impl<'a> WideLoop<'a> {
    pub fn find(loops: &Loops, inner: &'a Loop, endianness: Endianness) -> Option<Self> {
        let (func, dfg) = (loops.func, &loops.func.dfg);
        if !dfg.block_param_types(inner.header).any(|ty| ty == I128) {
            return None;
        }
        let mut back_edges = Vec::new();
        for &from in &inner.blocks {
            let branch = func.layout.last_inst(from)?;
            for (index, call) in edges(func, branch).iter().enumerate() {
                if call.block(&dfg.value_lists) == inner.header {
                    back_edges.push(Edge { from, branch, index });
                }
            }
        }
        let [back] = back_edges[..] else { return None };

        let is_term = |value: Value| {
            let inst = dfg.value_def(value).inst()?;
            let is_split = match dfg.insts[inst] {
                InstructionData::Load { opcode: Opcode::Load, flags, offset, .. } => {
                    dfg.mem_flags[flags].endianness(endianness) == Endianness::Little
                        && offset.try_add_i64(8).is_some()
                }
                data => {
                    matches!(data.opcode(), Opcode::Sextend | Opcode::Uextend | Opcode::Iconcat)
                }
            };
            (is_split && loops.holds(inner, func.layout.inst_block(inst)?)).then_some(inst)
        };
        let mut sums = Vec::new();
        for (&param, next) in dfg.block_params(inner.header).iter().zip(back.arguments(dfg)) {
            if dfg.value_type(param) != I128 {
                continue;
            }
            let (mut running, mut steps) = (next?, Vec::new());
            while running != param {
                let step = dfg.value_def(running).inst().filter(|_| steps.len() < MOST_TERMS)?;
                let InstructionData::Binary { opcode, args } = dfg.insts[step] else { return None };
                let [a, b] = args.map(|arg| dfg.resolve_aliases(arg));
                let (before, term) = match (opcode, is_term(a), is_term(b)) {
                    (Opcode::Iadd | Opcode::Isub, _, Some(term)) => (a, term),
                    (Opcode::Iadd, Some(term), _) => (b, term),
                    _ => return None,
                };
                steps.push((step, term));
                running = before;
            }
            steps.reverse();
            sums.push(Sum { param, steps });
        }
        Some(Self { inner, back, sums })
    }
}

/// A copy of the function, in which these loops have `i64` sums. Their headers are the same blocks.
pub(super) fn split(func: &Function, loops: &[WideLoop]) -> Function {
    let mut func = func.clone();
    func.dfg.resolve_all_aliases();
    let mut splitter =
        Splitter { cursor: FuncCursor::new(&mut func), running: FxHashMap::default() };
    // One loop's exit may enter the next, so all are entered anew before any branch changes.
    let outers: Vec<_> = loops.iter().map(|wide| splitter.add_outer_header(wide.inner)).collect();
    for (wide, outer) in loops.iter().zip(outers) {
        splitter.split(wide, outer);
    }
    splitter.join_for_other_uses();
    let terms = loops.iter().flat_map(|wide| &wide.sums).flat_map(|sum| &sum.steps);
    remove_unused(&mut func, terms.map(|&(_, term)| term).collect());
    func
}

struct Splitter<'f> {
    cursor: FuncCursor<'f>,
    /// What each `i128` sum that is gone consists of: the earlier rounds' total, and this round's.
    running: FxHashMap<Value, (Value, Parts)>,
}

impl Splitter<'_> {
    fn add_outer_header(&mut self, inner: &Loop) -> Block {
        let func = &mut *self.cursor.func;
        let outer = func.dfg.make_block();
        for ty in func.dfg.block_param_types(inner.header).collect::<Vec<_>>() {
            func.dfg.append_block_param(outer, ty);
        }
        func.layout.insert_block(outer, inner.header);
        for &branch in &inner.entries {
            func.rewrite_branch_destination(branch, inner.header, outer);
        }
        outer
    }

    fn split(&mut self, wide: &WideLoop, outer: Block) {
        let (header, dfg) = (wide.inner.header, &mut self.cursor.func.dfg);
        let (params, totals) =
            (dfg.block_params(header).to_vec(), dfg.block_params(outer).to_vec());
        let is_narrow: Vec<_> = params.iter().map(|&it| dfg.value_type(it) != I128).collect();
        let narrow = |values: &[Value]| -> Vec<_> {
            values.iter().zip(&is_narrow).filter(|(_, is)| **is).map(|(&value, _)| value).collect()
        };
        let mut next = narrow(&Vec::from_iter(wide.back.arguments(dfg).flatten()));
        let wide_totals = totals.iter().zip(&is_narrow).filter(|(_, is)| !**is);
        for (sum, (&total, _)) in wide.sums.iter().zip(wide_totals) {
            let dfg = &mut self.cursor.func.dfg;
            dfg.remove_block_param(sum.param);
            let mut parts = [(); 3].map(|()| dfg.append_block_param(header, I64));
            self.running.insert(sum.param, (total, parts));
            for &(step, term) in &sum.steps {
                parts = self.step(parts, step, term);
                self.running.insert(self.cursor.func.dfg.first_result(step), (total, parts));
            }
            next.extend(parts);
        }

        let count = self.cursor.func.dfg.append_block_param(header, I64);
        self.cursor.goto_inst(wide.back.branch);
        let one = self.cursor.ins().iconst(I64, 1);
        next.push(self.cursor.ins().iadd(count, one));
        let call = BlockCall::new(header, arguments(&next), &mut self.cursor.func.dfg.value_lists);
        wide.back.set_call(&mut self.cursor.func.dfg, call);

        self.cursor.goto_bottom(outer);
        let mut first = narrow(&totals);
        first.resize(next.len(), self.cursor.ins().iconst(I64, 0));
        self.cursor.ins().jump(header, &arguments(&first));

        let (body, layout) = (self.cursor.func.dfg.make_block(), &mut self.cursor.func.layout);
        layout.split_block(body, layout.first_inst(header).expect("a block has a terminator"));
        self.cursor.goto_bottom(header);
        let round = self.cursor.ins().iconst(I64, ROUND);
        let goes_on = self.cursor.ins().icmp(IntCC::UnsignedLessThan, count, round);
        self.cursor.ins().brif(goes_on, body, &[], outer, &arguments(&params));
    }

    /// Replaces the addition or subtraction `step` by one for each part.
    fn step(&mut self, parts: Parts, step: Inst, term: Inst) -> Parts {
        let opcode = self.cursor.func.dfg.insts[step].opcode();
        let (low, high) = self.halves(term);
        self.cursor.goto_inst(step);
        self.cursor.use_srcloc(step);
        let amount = self.cursor.ins().iconst(I64, 32);
        let middle = match self.cursor.func.dfg.insts[term].opcode() {
            Opcode::Sextend => self.cursor.ins().sshr(low, amount),
            _ => self.cursor.ins().ushr(low, amount),
        };
        let mut next = parts;
        for (part, term) in next.iter_mut().zip([Some(low), Some(middle), high]) {
            if let Some(term) = term {
                let (inst, dfg) = self.cursor.ins().Binary(opcode, I64, *part, term);
                *part = dfg.first_result(inst);
            }
        }
        self.cursor.remove_inst();
        next
    }

    /// The low 64 bits of a term, and the high ones unless those only extend them.
    fn halves(&mut self, term: Inst) -> (Value, Option<Value>) {
        self.cursor.goto_inst(term);
        self.cursor.use_srcloc(term);
        match self.cursor.func.dfg.insts[term] {
            InstructionData::Binary { args: [low, high], .. } => (low, Some(high)),
            InstructionData::Load { arg, flags, offset, .. } => {
                let flags = self.cursor.func.dfg.mem_flags[flags];
                let [low, high] = [0, 8]
                    .map(|half| self.cursor.ins().load(I64, flags, arg, i32::from(offset) + half));
                self.cursor.func.replace(term).iconcat(low, high);
                (low, Some(high))
            }
            InstructionData::Unary { arg, .. } if self.cursor.func.dfg.value_type(arg) == I64 => {
                (arg, None)
            }
            InstructionData::Unary { opcode, arg } => {
                let (inst, dfg) = self.cursor.ins().Unary(opcode, I64, arg);
                (dfg.first_result(inst), None)
            }
            _ => unreachable!("a term is an extension, a load or an `iconcat`"),
        }
    }

    /// Computes an `i128` sum wherever something still uses it.
    fn join_for_other_uses(&mut self) {
        let layout = &self.cursor.func.layout;
        let insts: Vec<_> = layout.blocks().flat_map(|block| layout.block_insts(block)).collect();
        for mut inst in insts {
            let func = &*self.cursor.func;
            if !func.dfg.inst_values(inst).any(|value| self.running.contains_key(&value)) {
                continue;
            }
            self.cursor.use_srcloc(inst);
            if self.cursor.func.dfg.insts[inst].opcode() != Opcode::Brif {
                self.join_operands(inst);
                continue;
            }
            // On its way out of the loop, not in each iteration.
            let branch = inst;
            for index in 0..2 {
                let from = self.cursor.func.layout.inst_block(branch).expect("it is in the layout");
                let (edge, dfg) = (Edge { from, branch, index }, &mut self.cursor.func.dfg);
                let passed = Vec::from_iter(edge.arguments(dfg).flatten());
                if passed.iter().any(|value| self.running.contains_key(value)) {
                    let (target, detour) =
                        (edge.call(dfg).block(&dfg.value_lists), dfg.make_block());
                    let call = BlockCall::new(detour, [], &mut dfg.value_lists);
                    edge.set_call(dfg, call);
                    self.cursor.func.layout.insert_block_after(detour, from);
                    self.cursor.goto_bottom(detour);
                    inst = self.cursor.ins().jump(target, &arguments(&passed));
                    self.join_operands(inst);
                }
            }
            self.join_operands(branch);
        }
    }

    fn join_operands(&mut self, inst: Inst) {
        self.cursor.goto_inst(inst);
        let old: Vec<_> = self.cursor.func.dfg.inst_values(inst).collect();
        let new: Vec<_> = old.into_iter().map(|value| self.joined(value)).collect();
        self.cursor.func.dfg.overwrite_inst_values(inst, new.into_iter());
    }

    fn joined(&mut self, value: Value) -> Value {
        let Some(&(total, [low, middle, high])) = self.running.get(&value) else { return value };
        let cursor = &mut self.cursor;
        let amount = cursor.ins().iconst(I64, 32);
        let (below, above) = (cursor.ins().ishl(middle, amount), cursor.ins().sshr(middle, amount));
        let (rest, above) = (cursor.ins().isub(low, below), cursor.ins().iadd(above, high));
        let (most, rest) = (cursor.ins().iconcat(below, above), cursor.ins().sextend(I128, rest));
        let round = cursor.ins().iadd(most, rest);
        cursor.ins().iadd(total, round)
    }
}

fn arguments(values: &[Value]) -> Vec<BlockArg> {
    values.iter().copied().map(BlockArg::Value).collect()
}

/// Removes those of these pure instructions whose results nothing uses.
fn remove_unused(func: &mut Function, insts: Vec<Inst>) {
    let mut unused: FxHashMap<_, _> =
        insts.iter().map(|&it| (func.dfg.first_result(it), it)).collect();
    for inst in func.layout.blocks().flat_map(|block| func.layout.block_insts(block)) {
        func.dfg.inst_values(inst).for_each(|value| _ = unused.remove(&value));
    }
    unused.into_values().for_each(|inst| func.layout.remove_inst(inst));
}
