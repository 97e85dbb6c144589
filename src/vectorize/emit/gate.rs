//! Lets the scalar loop run some iterations and then go back to the vector code.
//!
//! A loop that is cut into strips gets a *gate* in front of its header, which gives the loop a
//! budget of iterations. Each time that runs out, the vector code is entered anew, checks and all.
//!
//! ```text
//! entry ──> gate ── a budget ──> scalar loop ──> exit
//!           ^ ^ │                     │
//!           │ └─│── budget spent ─────┘
//!           │   └── none ──> vector code ──> exit
//!           └───── new budget ────┘
//! ```

use super::vector::Vector;
use super::writer::{Writer, arguments};
use super::{Emitter, block_before, block_like};
use crate::ir::{Node, Op};
use crate::vectorize::graph::{BOOL, Input, Kind};
use crate::vectorize::legality::{FirstTouch, PAGE};
use crate::vectorize::loops::Loop;
use crate::vectorize::plan::ENDLESS;
use cranelift_codegen::cursor::{Cursor, FuncCursor};
use cranelift_codegen::ir::condcodes::IntCC;
use cranelift_codegen::ir::types::I64;
use cranelift_codegen::ir::{Block, Function, InstBuilder, Value};

/// No address lies in the page with this number.
const NO_PAGE: i64 = -1;

/// The gate's parameters are the header's, then the budget, then the values of
/// [`Input::ResumedMask`] and of each [`Input::KnownPage`]. A nest has [`Input::PrimedLane`] alone.
pub(in crate::vectorize) struct Gate {
    pub block: Block,
    /// Where it goes when the budget is spent. This has the header's parameters.
    pub vectors: Block,
    /// The parameters after the budget.
    pub memory: Vec<Value>,
}

impl Gate {
    /// Adds a gate that remembers so many `pages`, and sends the loop's back edges there.
    pub fn add(func: &mut Function, inner: &Loop, pages: usize) -> Self {
        let [block, vectors] = [(); 2].map(|()| block_before(func, inner.header));
        let latch = block_like(func, inner.header);
        let last = inner.latches.last().and_then(|&branch| func.layout.inst_block(branch));
        func.layout.insert_block_after(latch, last.expect("a loop has a back edge"));
        for &branch in &inner.latches {
            func.rewrite_branch_destination(branch, inner.header, latch);
        }
        let params = func.dfg.block_params(block).to_vec();
        let [budget, left] = [block, inner.header].map(|to| func.dfg.append_block_param(to, I64));
        let memory: Vec<_> = (0..=pages).map(|_| func.dfg.append_block_param(block, I64)).collect();
        let location = func.layout.first_inst(inner.header).map(|inst| func.srcloc(inst));
        let mut cursor = FuncCursor::new(func).with_srcloc(location.unwrap_or_default());

        cursor.goto_bottom(latch);
        let one = cursor.ins().iconst(I64, 1);
        let left = cursor.ins().isub(left, one);
        let next = [cursor.func.dfg.block_params(latch), &[left]].concat();
        let spent = cursor.func.dfg.make_block();
        cursor.ins().brif(left, inner.header, &arguments(&next), spent, &[]);
        cursor.func.layout.insert_block_after(spent, latch);
        cursor.func.layout.set_cold(spent);
        cursor.goto_bottom(spent);
        cursor.ins().jump(block, &arguments(&[&next[..], &memory].concat()));

        cursor.goto_bottom(block);
        let first = arguments(&[&params[..], &[budget]].concat());
        cursor.ins().brif(budget, inner.header, &first, vectors, &arguments(&params));
        Self { block, vectors, memory }
    }

    /// Ends `entry` with a jump to the gate, which has the scalar loop run `peeled` iterations.
    pub(super) fn enter(&self, func: &mut Function, entry: Block, peeled: u32) {
        let mut values = func.dfg.block_params(entry).to_vec();
        let location = func.layout.first_inst(self.block).map(|inst| func.srcloc(inst));
        let cursor = FuncCursor::new(func).with_srcloc(location.unwrap_or_default());
        let mut cursor = cursor.at_bottom(entry);
        let pages = self.memory[1..].iter().map(|_| NO_PAGE);
        let constants = [peeled.into(), 0].into_iter().chain(pages);
        values.extend(constants.map(|constant| cursor.ins().iconst(I64, constant)));
        cursor.ins().jump(self.block, &arguments(&values));
    }
}

/// What the gate is told when the scalar loop takes over.
#[derive(Clone, Copy)]
pub(super) enum Handover {
    /// It runs the rest of the loop.
    ForGood,
    /// It runs this many iterations.
    Budget(Value),
    /// The same, after which the page in this slot will be this one.
    Touch { budget: Value, slot: u32, page: Value },
}

impl Writer<'_> {
    /// The arguments for the gate that follow the header's. `pages` is `None` if there is no gate.
    pub(super) fn handover(&mut self, pages: Option<u32>, handover: Handover) -> Vec<Value> {
        let Some(pages) = pages else { return Vec::new() };
        let budget = match handover {
            Handover::ForGood => self.constant(ENDLESS),
            Handover::Budget(budget) | Handover::Touch { budget, .. } => budget,
        };
        let mut values = vec![budget, self.constant(-1)];
        for own in 0..pages {
            values.push(match handover {
                Handover::ForGood => self.constant(NO_PAGE),
                Handover::Touch { slot, page, .. } if slot == own => page,
                _ => {
                    let known = self.graph.make(I64, Kind::Input(Input::KnownPage(own)));
                    self.invariant(known)
                }
            });
        }
        values
    }

    fn constant(&mut self, value: i64) -> Value {
        let value = self.graph.int(I64, value);
        self.invariant(value)
    }
}

impl Emitter<'_> {
    /// Hands the vector back if an active lane lies outside the page that is known to be safe. The
    /// scalar loop then runs up to that lane, so its page is known from there on.
    pub(super) fn first_touch(&mut self, vector: &mut Vector, touch: FirstTouch) {
        let FirstTouch { when, stream, keep, slot } = touch;
        let graph = &mut *self.out.graph;
        let page = graph.with_const(Op::Ushr, stream.rear, stream.page_shift());
        let known = graph.make(I64, Kind::Input(Input::KnownPage(slot)));
        let is_known = graph.icmp(IntCC::Equal, page, known);
        let (room, none) = (stream.lanes_within(graph, PAGE), graph.int(I64, 0));
        let safe = graph.select(is_known, room, none);
        let (safe, lanes) = (self.out.invariant(safe), self.out.lanes());

        // Nearly every vector lies within that page, whichever of its lanes are on.
        let first = keep.map_or(vector.index, |keep| vector.state[self.slot_of(keep.cursor)]);
        let end = self.out.op(Op::Iadd, [first, lanes]);
        let is_inside = self.out.icmp(IntCC::UnsignedLessThanOrEqual, end, safe);
        let (outside, done) = (self.out.new_block([]), self.out.new_block([]));
        self.out.branch(is_inside, (done, &[]), (outside, &[]));

        self.out.switch_to(outside);
        let computed = vector.values.clone();
        let mask = self.mask(vector, when);
        let (position, end) = match keep {
            Some(keep) => {
                let stored = self.appended_lanes(vector, when, keep, mask);
                let count = self.out.op(Op::MaskCount, [stored]);
                self.out.proceed_if(count, (done, &[]));
                let end = self.out.op(Op::Iadd, [first, count]);
                let is_outside = self.out.icmp(IntCC::UnsignedGreaterThan, end, safe);
                self.out.proceed_if(is_outside, (done, &[]));
                (self.out.with_const(Op::Isub, end, 1), lanes)
            }
            None => {
                let mask = self.or_all_lanes(mask);
                let mask = self.in_lane_order(mask);
                let inside = Node::Binary { op: Op::LaneMask, a: first, b: safe };
                let inside = self.out.typed(self.vector_type(BOOL), inside);
                let outside = self.out.op(Op::Bnot, [inside]);
                let wanted = self.out.op(Op::Band, [mask, outside]);
                let is_wanted = self.out.op(Op::MaskAny, [wanted]);
                self.out.proceed_if(is_wanted, (done, &[]));
                let lane = self.out.op(Op::MaskFirst, [wanted]);
                (self.out.op(Op::Iadd, [first, lane]), self.out.with_const(Op::Iadd, lane, 1))
            }
        };
        vector.values = computed;
        self.out.func.layout.set_cold(self.out.block);

        let stride = self.out.graph.int(I64, stream.stride);
        let address = self.address_at(position, stream.rear, stride);
        let page = self.out.with_const(Op::Ushr, address, stream.page_shift());
        let budget = self.budget_for(vector.index, end);
        self.hand_back(vector, None, Handover::Touch { budget, slot, page });
        self.out.switch_to(done);
    }

    /// The scalar iterations that run `lanes` lanes from `index` on. Where the counted iterations
    /// end with those, the checks say nothing of what follows, so the scalar loop keeps it.
    fn budget_for(&mut self, index: Value, lanes: Value) -> Value {
        let legal = &self.plan.legal;
        let rounded = self.out.with_const(Op::Iadd, lanes, i64::from(legal.copies) - 1);
        let (done, budget) = (self.iterations(index), self.iterations(rounded));
        let (next, count) =
            (self.out.op(Op::Iadd, [done, budget]), self.out.invariant(legal.count));
        let has_more = self.out.icmp(IntCC::UnsignedLessThan, next, count);
        let endless = self.out.constant(ENDLESS);
        self.out.op(Op::Select, [has_more, budget, endless])
    }
}
