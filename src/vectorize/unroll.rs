//! Unrolls the small loops that stay scalar.
//!
//! A loop of a few instructions spends much of its time on counting and branching. So a loop with
//! several copies of the body and no tests between them goes in front of it:
//!
//! ```text
//! for (left = back_edges; left >= 4; left -= 4, i += 4) { a[c[i]] += 1; .. a[c[i + 3]] += 1 }
//! do { a[c[i]] += 1 } while ++i != n
//! ```
//!
//! Every operation keeps its place, so no check of memory is needed and faults stay exact. The loop
//! as written runs the last iterations, and is the only way out.

use super::emit::writer::{Inputs, Width, Writer};
use super::graph::{CarriedId, Expr, Graph, Input, Kind, is_int};
use super::legality::{Assumptions, count_while, is_lane_type, translate};
use super::loops::{Loop, Loops, Nesting};
use crate::ir::{Node, Op, Signedness, View};
use cranelift_codegen::cursor::Cursor;
use cranelift_codegen::entity::EntityRef;
use cranelift_codegen::ir::condcodes::IntCC;
use cranelift_codegen::ir::{Block, BlockCall, Function, Inst, InstructionData, Opcode, Value};
use rustc_hash::FxHashMap;
use smallvec::SmallVec;

pub(super) const COPIES: u32 = 4;

/// The most operations of a body, beside its counters and addresses. A larger one gains too little.
const MOST_WORK: usize = 8;
const MOST_INSTRUCTIONS: usize = 40;

/// Unrolling multiplies the stride that each instruction has, and the prefetcher loses a long one.
const LONGEST_STEP: u64 = 64;

/// A loop that is to be unrolled.
pub(super) struct Unrolling {
    graph: Graph,
    /// One iteration, without its branches.
    body: Vec<Inst>,
    /// How much each value that counts grows from one iteration to the next.
    steps: FxHashMap<Value, i64>,
    back_edges: Expr,
    /// What that count rests on.
    premises: Vec<Expr>,
}

struct Analysis<'a> {
    loops: &'a Loops<'a>,
    graph: Graph,
    /// The values of the loop. One that is `None` depends on memory.
    values: FxHashMap<Value, Option<Expr>>,
}

impl Unrolling {
    /// Gives `None` unless the loop is counted, small and straight, and carries only counters. Any
    /// other waits for its own results or its branches, and not for its counting.
    pub fn new(loops: &Loops, inner: &Loop) -> Option<Self> {
        let (dfg, layout) = (&loops.func.dfg, &loops.func.layout);
        let insts = inner.blocks.iter().flat_map(|&block| layout.block_insts(block));
        let insts: Vec<_> = insts.take(MOST_INSTRUCTIONS + 1).collect();
        if inner.nesting != Nesting::Innermost
            || insts.len() > MOST_INSTRUCTIONS
            || layout.is_cold(inner.header)
            || inner.blocks[1..].iter().any(|&block| dfg.num_block_params(block) > 0)
        {
            return None;
        }

        let mut analysis =
            Analysis { loops, graph: Graph::default(), values: FxHashMap::default() };
        for (position, &param) in dfg.block_params(inner.header).iter().enumerate() {
            let counter = analysis.counter(inner, position, param)?;
            analysis.values.insert(param, Some(counter));
        }
        let (mut body, mut stays) = (Vec::new(), Vec::new());
        for inst in insts {
            match dfg.insts[inst] {
                InstructionData::Jump { .. } => {}
                InstructionData::Brif { arg, blocks, .. } => {
                    stays.push(analysis.stay(inner, arg, blocks)?);
                }
                _ => {
                    analysis.instruction(inst)?;
                    body.push(inst);
                }
            }
        }
        let (&[stay], true) = (&stays[..], analysis.gains(&body)) else { return None };

        let Analysis { mut graph, values, .. } = analysis;
        let mut assumed = Assumptions::default();
        let back_edges = count_while(&mut graph, stay, &mut assumed)?;
        let is_long = graph.bounds(back_edges, Signedness::Unsigned).high >= (8 * COPIES).into();
        let step = |(value, expr): (Value, Option<Expr>)| Some((value, step_of(&graph, expr?)?));
        let steps = values.into_iter().filter_map(step).collect();
        is_long.then_some(Self { graph, body, steps, back_edges, premises: assumed.checks })
    }

    /// Fills `entry`, a new block with the parameters of the loop's `header`.
    pub fn emit(self, func: &mut Function, source: &Function, [entry, header]: [Block; 2]) {
        let Self { mut graph, body, steps, back_edges, premises } = self;
        let initial = func.dfg.block_params(entry).to_vec();
        let inputs = Inputs::Local { entry, memory: Vec::new() };
        let width = Width { lanes: 1, vscale: Some(1) };
        let mut out = Writer::new(func, &mut graph, source, inputs, entry, width);
        out.locate(source.layout.first_inst(header));
        let fills = out.graph.compare(IntCC::UnsignedGreaterThanOrEqual, back_edges, COPIES.into());
        for check in premises.into_iter().chain([fills]) {
            out.require(check, (header, &initial));
        }
        let rounds = out.graph.with_const(Op::Udiv, back_edges, COPIES.into());
        let first = [&initial[..], &[out.invariant(rounds)]].concat();
        let unrolled = out.block_like(&first);
        out.jump((unrolled, &first));

        let state = out.switch_to(unrolled);
        let params = source.dfg.block_params(header);
        let mut copier =
            Copier { out, steps, first: FxHashMap::default(), own: Default::default() };
        copier.own.extend(params.iter().copied().zip(state.iter().copied()));
        body.iter().for_each(|&inst| copier.copy(inst, 0));
        copier.first = copier.own.clone();
        for number in 1..COPIES.into() {
            copier.own.clear();
            body.iter().for_each(|&inst| copier.copy(inst, number));
        }

        copier.own.clear();
        let next: Vec<_> = params.iter().map(|&param| copier.value(param, COPIES.into())).collect();
        let left = copier.out.with_const(Op::Iadd, state[params.len()], -1);
        copier.out.branch(left, (unrolled, &[&next[..], &[left]].concat()), (header, &next));
    }
}

/// The step of a counter, or of an integer that the loop does not change.
fn step_of(graph: &Graph, expr: Expr) -> Option<i64> {
    match graph.kind(expr) {
        Kind::Affine { step, .. } => graph.as_const(step),
        _ => (!graph.varies(expr) && is_int(graph.ty(expr))).then_some(0),
    }
}

impl Analysis<'_> {
    /// A parameter of the header, if the back edge adds a constant to it.
    fn counter(&mut self, inner: &Loop, position: usize, param: Value) -> Option<Expr> {
        let dfg = &self.loops.func.dfg;
        let ty = Some(dfg.value_type(param)).filter(|&ty| is_lane_type(ty) && is_int(ty))?;
        let &[next] = &self.loops.arguments(inner.latches.iter().copied(), param)?[..] else {
            return None;
        };
        let step = match dfg.value_def_of(next).map(|def| def.node) {
            _ if next == param => 0,
            Some(Node::Binary { op, a, b }) if dfg.resolve_aliases(a) == param => match op {
                Op::Iadd => dfg.constant(b)? as i64,
                Op::Isub => (dfg.constant(b)? as i64).wrapping_neg(),
                _ => return None,
            },
            _ => return None,
        };
        let start = match self.loops.first_value(inner.header, param) {
            Some(value) => self.value(value)?,
            None => self.graph.make(ty, Kind::Input(Input::Initial(CarriedId::new(position)))),
        };
        let step = self.graph.int(ty, step);
        Some(self.graph.affine(start, step))
    }

    /// The condition under which a branch stays in the loop, if its other edge leaves.
    fn stay(&mut self, inner: &Loop, condition: Value, edges: [BlockCall; 2]) -> Option<Expr> {
        let lists = &self.loops.func.dfg.value_lists;
        let condition = self.value(condition)?;
        let holds = self.graph.is_non_zero(condition);
        match edges.map(|edge| self.loops.holds(inner, edge.block(lists))) {
            [true, false] => Some(holds),
            [false, true] => Some(self.graph.not(holds)),
            _ => None,
        }
    }

    fn value(&mut self, value: Value) -> Option<Expr> {
        let dfg = &self.loops.func.dfg;
        let value = dfg.resolve_aliases(value);
        if let Some(&known) = self.values.get(&value) {
            return known;
        }
        let kind = dfg.constant(value).map_or(Kind::Input(Input::Outer(value)), Kind::Const);
        Some(self.graph.make(dfg.value_type(value), kind))
    }

    /// Gives `None` for an instruction that is not worth copying.
    fn instruction(&mut self, inst: Inst) -> Option<()> {
        let dfg = &self.loops.func.dfg;
        let (def, results) = (dfg.def(inst), dfg.inst_results(inst));
        let mut values = dfg.inst_values(inst).chain(results.iter().copied());
        let is_simple = match def.node {
            Node::Other { opcode, .. } => {
                matches!(
                    opcode,
                    Opcode::Trapz | Opcode::Trapnz | Opcode::SymbolValue | Opcode::StackAddr
                )
            }
            Node::Unary { op, .. } | Node::Binary { op, .. } => {
                !op.is_math() && crate::costs::scalar(op) < crate::costs::DIVISION
            }
            _ => !dfg.insts[inst].opcode().is_call(),
        };
        if !is_simple || !values.all(|value| is_lane_type(dfg.value_type(value))) {
            return None;
        }
        if let &[result] = results {
            let operands = def.node.operands().into_iter().map(|it| self.value(it));
            let operands: Option<SmallVec<[Expr; 3]>> = operands.collect();
            let pure = operands.and_then(|it| translate(&mut self.graph, self.loops, def, &it));
            // What may trap must be made in every copy.
            let expr = pure.filter(|(_, traps)| traps.is_none()).map(|(expr, _)| expr);
            self.values.insert(result, expr);
        }
        Some(())
    }

    /// Whether the body is small, and has one store at most, for which no load is known to wait.
    fn gains(&mut self, body: &[Inst]) -> bool {
        let dfg = &self.loops.func.dfg;
        let (mut loads, mut stores, mut work) = (Vec::new(), Vec::new(), 0);
        for &inst in body {
            let mut place = |address, offset: i32| {
                let base = self.value(address)?;
                Some(self.graph.with_const(Op::Iadd, base, offset.into()))
            };
            match dfg.def(inst).node {
                Node::Load { address, offset, .. } => loads.extend(place(address, offset)),
                Node::Store { address, offset, .. } => stores.push(place(address, offset)),
                _ => {}
            }
            let result = dfg.inst_results(inst).first().and_then(|result| self.values[result]);
            work += usize::from(result.is_none());
        }
        let graph = &mut self.graph;
        let leaps = |&address: &Expr| {
            matches!(graph.kind(address), Kind::Affine { .. })
                && step_of(graph, address).is_none_or(|step| step.unsigned_abs() > LONGEST_STEP)
        };
        if loads.iter().chain(stores.iter().flatten()).any(leaps) {
            return false;
        }
        let waits = |store: Expr| {
            let is_near = |&load: &Expr| {
                let distance = graph.sub(store, load);
                graph.as_const(distance).is_some_and(|it| it != 0 || !graph.varies(store))
            };
            loads.iter().any(is_near)
        };
        work <= MOST_WORK && stores.len() <= 1 && !stores.into_iter().flatten().any(waits)
    }
}

/// Writes the copies of a body.
struct Copier<'a> {
    out: Writer<'a>,
    steps: FxHashMap<Value, i64>,
    /// What the values of the loop are in the first copy, and in the current one.
    first: FxHashMap<Value, Value>,
    own: FxHashMap<Value, Value>,
}

impl Copier<'_> {
    /// What `value` is in the copy with this number. A counter is measured from the first copy's.
    fn value(&mut self, value: Value, number: i64) -> Value {
        let value = self.out.source.dfg.resolve_aliases(value);
        if let Some(&own) = self.own.get(&value) {
            return own;
        }
        match self.steps.get(&value) {
            None => value,
            Some(0) => self.first[&value],
            Some(step) => {
                let own =
                    self.out.with_const(Op::Iadd, self.first[&value], step.wrapping_mul(number));
                self.own.insert(value, own);
                own
            }
        }
    }

    fn copy(&mut self, inst: Inst, number: i64) {
        let source = &self.out.source.dfg;
        let result = source.inst_results(inst).first().copied();
        if number > 0 && result.is_some_and(|result| self.steps.contains_key(&result)) {
            return;
        }
        self.out.locate(Some(inst));
        let mut operands: SmallVec<[Value; 3]> = source.inst_args(inst).into();
        let copy = self.out.func.dfg.clone_inst(inst);

        // An address that counts moves on in the offset, which costs nothing.
        let mut address = None;
        if let InstructionData::Load { offset, .. } | InstructionData::Store { offset, .. } =
            &mut self.out.func.dfg.insts[copy]
            && let Some(base) = operands.last().map(|&base| source.resolve_aliases(base))
            && let Some(step) = self.steps.get(&base).filter(|_| number > 0)
            && let Some(further) = offset.try_add_i64(step.wrapping_mul(number))
        {
            (*offset, address) = (further, Some(self.first[&base]));
            operands.pop();
        }
        operands.iter_mut().for_each(|operand| *operand = self.value(*operand, number));
        operands.extend(address);

        self.out.func.dfg.inst_args_mut(copy).copy_from_slice(&operands);
        self.out.cursor().insert_inst(copy);
        self.out.func.set_srcloc(copy, self.out.source.srcloc(inst));
        self.own.extend(result.zip(self.out.func.dfg.inst_results(copy).first().copied()));
    }
}
