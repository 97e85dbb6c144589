//! Decides whether a loop's iterations may run side by side, and under which conditions.
//!
//! Nothing here depends on the target or on the number of lanes.

mod access;
mod body;
mod carried;
mod dependence;
mod lift;
mod reroll;
mod schedule;
mod tidy;
mod total;
mod trip;
mod widen;

pub(super) use access::{Direction, Index, Pattern, Transfer};
pub(super) use body::{Carried, Combine, Contest, Role, Store, Term};
pub(super) use schedule::Step;
pub(super) use trip::{Ending, Output, Test};

use super::graph::{Expr, Graph};
use super::loops::{Loop, Loops};
use super::{Reason, Refusal, VectorizeOptions};
use crate::ir::Op;
use access::Access;
use body::Body;
use cranelift_codegen::ir::condcodes::IntCC;
use cranelift_codegen::ir::types::I64;
use cranelift_codegen::ir::{Endianness, Inst, Value};

type Result<T> = core::result::Result<T, Refusal>;

/// A loop whose iterations are counted and whose carried values are understood.
pub(super) struct Counted {
    body: Body,
    count: Expr,
    ending: Ending,
    /// What the count rests on.
    premises: Assumptions,
    assumed: Assumptions,
    facts: Vec<Expr>,
    /// Invariants that the function has computed before the loop.
    pub available: Vec<(Expr, Value)>,
}

/// A way to run a loop with vectors that gives the scalar loop's results.
pub(super) struct Legal {
    /// How many iterations of the loop as written the vector loop may run.
    pub count: Expr,
    /// How many lanes one of those iterations takes, which is 1 unless the body was rerolled.
    pub copies: u32,
    /// Conditions that must hold for `count` to be right.
    pub premises: Vec<Expr>,
    /// Whether `count` is known not to be zero.
    pub is_entered: bool,
    /// Conditions that must hold too, which may be evaluated once `count` is not zero.
    pub checks: Vec<Expr>,
    /// The loads that are made once, before the vector loop.
    pub hoisted: Vec<Expr>,
    pub steps: Vec<Step>,
    pub carried: Vec<Carried>,
    /// Stores of a reduction's value.
    pub totals: Vec<Store>,
    /// Whether a fault or a hand-back may show those stores before the loop ends.
    pub totals_are_seen: bool,
    /// The most lanes that a vector may have, with the access that limits them.
    pub most_lanes: Option<(u32, Option<Inst>)>,
    pub ending: Ending,
}

/// Invariant conditions that the vector loop needs.
#[derive(Clone, Default)]
struct Assumptions {
    checks: Vec<Expr>,
    /// The longest stride that has been multiplied by the number of iterations.
    longest_stride: u64,
}

impl Assumptions {
    fn require(&mut self, graph: &Graph, condition: Expr) {
        if !graph.is_true(condition) && !self.checks.contains(&condition) {
            self.checks.push(condition);
        }
    }

    /// Makes sure that `stride` times the number of iterations does not overflow.
    fn bound_stride(&mut self, graph: &mut Graph, stride: Expr) {
        const LONGEST_UNKNOWN: i64 = 1 << 31;
        let length = graph.as_const(stride).unwrap_or_else(|| {
            let shifted = graph.with_const(Op::Iadd, stride, LONGEST_UNKNOWN);
            let is_short = graph.compare(IntCC::UnsignedLessThan, shifted, 2 * LONGEST_UNKNOWN);
            self.require(graph, is_short);
            LONGEST_UNKNOWN
        });
        self.longest_stride = self.longest_stride.max(length.unsigned_abs());
    }

    /// How far below and above its start a value gets, if it moves `travel` in steps of `stride`.
    fn split_travel(&mut self, graph: &mut Graph, stride: Expr, travel: Expr) -> (Expr, Expr) {
        self.bound_stride(graph, stride);
        let zero = graph.int(I64, 0);
        match graph.as_const(stride) {
            Some(0..) => (zero, travel),
            Some(_) => (travel, zero),
            None => (graph.binary(Op::Smin, travel, zero), graph.binary(Op::Smax, travel, zero)),
        }
    }
}

impl Counted {
    pub fn analyze(
        graph: &mut Graph,
        loops: &Loops,
        inner: &Loop,
        endianness: Endianness,
        options: &VectorizeOptions,
    ) -> Result<Self> {
        let lift::Lifted { mut body, facts, available } =
            lift::lift(graph, loops, inner, endianness)?;
        carried::find_inductions(graph, &mut body);
        let is_branch = |inst| loops.func.dfg.insts[inst].opcode().is_branch();
        let shape = trip::Shape::of(graph, &body, is_branch);
        tidy::share_and_split(graph, &mut body);
        let widened = widen::widen(graph, &mut body);

        let mut premises = Assumptions::default();
        let back_edges = trip::back_edges(graph, &mut body, &mut premises)?;
        let nexts = body.nexts();
        carried::classify(graph, &mut body, options)?;
        let (count, ending) = trip::ending(graph, &mut body, &shape, &nexts, back_edges);
        body.exits.clear();
        body.outputs.clear();

        let mut assumed = Assumptions::default();
        widened.require(graph, count, &mut assumed);
        Ok(Self { body, count, ending, premises, assumed, facts, available })
    }

    /// The loop with its body rolled back into one copy, if it was unrolled.
    pub fn rerolled(&self, graph: &mut Graph, options: &VectorizeOptions) -> Option<Result<Legal>> {
        let (body, copies) = reroll::reroll(graph, &self.body)?;
        Some(self.legalize(graph, body, copies, options))
    }

    pub fn as_written(&self, graph: &mut Graph, options: &VectorizeOptions) -> Result<Legal> {
        self.legalize(graph, self.body.clone(), 1, options)
    }

    fn legalize(
        &self,
        graph: &mut Graph,
        mut body: Body,
        copies: u32,
        options: &VectorizeOptions,
    ) -> Result<Legal> {
        tidy::forward_stores(graph, &mut body);
        tidy::merge_stores(graph, &mut body);
        tidy::unmask_loads(graph, &mut body);
        let accesses = access::accesses(graph, &body);
        if options.strict_faults {
            check_faults(&body, &accesses)?;
        }
        let lanes = graph.with_const(Op::Imul, self.count, copies.into());
        let schedule = schedule::schedule(graph, &body, &accesses, lanes)?;

        let mut assumed = self.assumed.clone();
        let stride = schedule.assumed.longest_stride.saturating_mul(copies.into());
        let stride = stride.max(assumed.longest_stride);
        let most = (1u64 << 62).checked_div(stride).unwrap_or(u64::MAX / u64::from(copies));
        let is_short = graph.compare(IntCC::UnsignedLessThanOrEqual, self.count, most as i64);
        for check in [is_short].into_iter().chain(schedule.assumed.checks) {
            assumed.require(graph, check);
        }
        let unproven = |checks: &[Expr]| -> Vec<_> {
            checks.iter().copied().filter(|check| !self.facts.contains(check)).collect()
        };
        let (premises, checks) = (unproven(&self.premises.checks), unproven(&assumed.checks));
        if premises.iter().chain(&checks).any(|&check| graph.is_false(check)) {
            return Err(Reason::NeverEntered.into());
        }

        // Bytes past the last field are known to exist only if another iteration follows.
        let (mut count, mut ending) = (self.count, self.ending.clone());
        let steps = schedule.steps;
        if steps.iter().any(|step| matches!(step, Step::Transfer(load) if load.overruns())) {
            let at_least_one = graph.with_const(Op::Umax, count, 1);
            (count, ending) = (graph.with_const(Op::Isub, at_least_one, 1), Ending::Resume);
        }
        let is_entered = graph.is_non_zero(count);
        let is_hoisted = |access: &&Access| access.is_apart && access.direction == Direction::Load;
        Ok(Legal {
            count,
            copies,
            premises,
            is_entered: graph.is_true(is_entered) || self.facts.contains(&is_entered),
            checks,
            hoisted: accesses.iter().filter(is_hoisted).map(|access| access.value).collect(),
            totals_are_seen: accesses.iter().any(|access| !access.flags.notrap())
                || steps.iter().any(|step| matches!(step, Step::HandBack(_))),
            steps,
            carried: body.carried,
            totals: body.totals,
            most_lanes: schedule.most_lanes,
            ending,
        })
    }
}

/// Refuses a loop in which a fault could leave other memory, or give another trap code, than in
/// the scalar loop.
fn check_faults(body: &Body, accesses: &[Access]) -> Result<()> {
    let Some(first) = accesses.iter().find(|access| !access.flags.notrap()) else { return Ok(()) };
    let is_alike = |access: &Access| {
        access.direction == Direction::Load
            && (access.flags.notrap() || access.flags.trap_code() == first.flags.trap_code())
    };
    if body.hazards.is_empty() && accesses.iter().all(is_alike) {
        Ok(())
    } else {
        Err(Reason::StrictFaults.at(first.inst))
    }
}
