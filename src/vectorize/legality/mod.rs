//! Decides whether a loop's iterations may run side by side, and under which conditions.
//!
//! Each phase has a type, which the next one is made from:
//!
//! 1. [`Lifted`] is one iteration as the source has it, without control flow.
//! 2. [`Restated`] has closed forms for its inductions, and rests on predictions.
//! 3. [`Counted`] knows its iterations, the roles of its carried values and how it ends.
//! 4. [`Legal`] has its accesses in a safe order, with the checks that this takes.
//!
//! Nothing here depends on the number of lanes, and of the target only how it protects memory.

mod access;
mod append;
mod bitmap;
mod body;
mod carried;
mod checked;
mod dependence;
mod faults;
mod forward;
mod lift;
mod narrow_loads;
mod predict;
mod reroll;
mod rotation;
mod scan;
mod schedule;
mod serial;
mod speculation;
mod stream;
mod tables;
mod tidy;
mod trapping;
mod trip;
mod variables;
mod widen;
mod wraps;
mod writeback;

pub(super) use access::{Direction, Index, Pattern, WideAccess};
pub(super) use body::{Argmin, Carried, Combine, Keep, Promoted, Role, Term, Written};
pub(super) use faults::{FirstTouch, Paging};
pub(super) use lift::{Arms, Decision, is_lane_type, is_transparent};
pub(super) use schedule::Step;
pub(super) use stream::{PAGE, Stream};
pub(super) use trapping::{translate, translate_other};
pub(super) use trip::{Ending, Output, Test, count_while};

use super::graph::{BOOL, CarriedId, Expr, Graph, Kind};
use super::loops::{Loop, Loops};
use super::{Reason, Refusal, VectorizeOptions};
use crate::ir::Op;
use access::Access;
use body::{Body, Exit, Open};
use cranelift_codegen::entity::PrimaryMap;
use cranelift_codegen::ir::condcodes::{FloatCC, IntCC};
use cranelift_codegen::ir::types::I64;
use cranelift_codegen::ir::{Endianness, Inst, Value};
use lift::Lifted;
use rustc_hash::FxHashSet;
use widen::Widened;

type Result<T> = core::result::Result<T, Refusal>;

/// Most searches end at once, so one takes vectors only when it has lasted this many iterations.
const SEARCH_TRIAL: u32 = 16;

/// The loop to analyze.
#[derive(Clone, Copy)]
pub(super) struct Request<'a> {
    pub loops: &'a Loops<'a>,
    pub inner: &'a Loop,
    pub endianness: Endianness,
    /// The fewest bytes that the machine protects on their own.
    pub granule: i64,
    /// Whether small tables are to be kept in registers.
    pub has_lookups: bool,
    pub entry: Entry,
    /// Whether to take the steps that are no constants to be 1.
    pub has_unit_steps: bool,
    /// Whether to split the loop where an index wraps round.
    pub splits_at_wraps: bool,
    pub options: &'a VectorizeOptions,
}

/// Where the vector code takes over from.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Entry {
    /// From the code before the loop, whose values the first iteration starts with.
    Once,
    /// From any iteration of the scalar loop.
    Repeatedly,
}

/// A loop whose iterations are counted.
pub(super) struct Counted {
    body: Body,
    /// Why its carried values have no roles. Those of a single copy of the body may yet have.
    unclassified: Option<Refusal>,
    count: Expr,
    /// How many iterations the scalar loop must have run for the analysis to hold.
    peeled: u32,
    /// How many iterations it is until each index wraps round.
    pub wraps: Vec<Expr>,
    /// A store whose value is carried to the next iteration's load.
    pub forwarded: Option<Inst>,
    is_search: bool,
    ending: Ending,
    /// What the count rests on.
    premises: Assumptions,
    assumed: Assumptions,
    facts: Vec<Expr>,
    decisions: Vec<Decision>,
    /// Invariants that the function has computed before the loop.
    pub available: Vec<(Expr, Value)>,
    /// Whether there may be a better version for steps of 1.
    pub has_unknown_steps: bool,
}

/// A way to run a loop with vectors that gives the scalar loop's results.
pub(super) struct Legal {
    /// How many iterations of the loop as written the vector loop may run.
    pub count: Expr,
    /// How many lanes one of those iterations takes, which is 1 unless the body was rerolled.
    pub copies: u32,
    /// What makes this the version of the loop to run.
    pub decisions: Vec<Decision>,
    /// Conditions that must hold for `count` to be right.
    pub premises: Vec<Expr>,
    /// Whether `count` is known not to be zero.
    pub is_entered: bool,
    /// Conditions that must hold too, which may be evaluated once `count` is not zero.
    pub checks: Vec<Expr>,
    /// The loads that are made once, before the vector loop.
    pub hoisted: Vec<Expr>,
    pub steps: Vec<Step>,
    pub carried: PrimaryMap<CarriedId, Carried>,
    pub promoted: Vec<Promoted>,
    pub paging: Paging,
    /// The instructions that the scalar loop may branch round.
    pub branched: FxHashSet<Inst>,
    /// The fewest lanes from a store to a load that reads it.
    pub flow_distance: Option<u32>,
    /// The most lanes that a vector may have, with the access that limits them.
    pub most_lanes: Option<(u32, Option<Inst>)>,
    pub fewest_lanes: u32,
    /// Conditions under which running a vector's lanes a second time changes no memory, if there
    /// are any that would do.
    pub repeatable: Option<Vec<Expr>>,
    pub ending: Ending,
}

/// Invariant conditions that the vector loop needs.
#[derive(Clone, Default)]
pub(super) struct Assumptions {
    pub checks: Vec<Expr>,
    /// The longest stride that has been multiplied by the number of iterations.
    longest_stride: u64,
}

impl Assumptions {
    pub fn require(&mut self, graph: &Graph, condition: Expr) {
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

/// A loop in the form that is best for vectors, and what must hold for it to be the same loop.
struct Restated {
    open: Open,
    shape: trip::Shape,
    widened: Widened,
    premises: Assumptions,
    assumed: Assumptions,
    /// How many iterations the scalar loop must have run first.
    peeled: u32,
    wraps: Vec<Expr>,
    forwarded: Option<Inst>,
    has_unknown_steps: bool,
}

impl Restated {
    fn new(
        graph: &mut Graph,
        request: &Request,
        mut open: Open,
        decisions: &mut Vec<Decision>,
    ) -> Self {
        let (mut premises, mut assumed) = (Assumptions::default(), Assumptions::default());
        carried::find_inductions(graph, &mut open);
        let steps = predict::unknown_steps(graph, &open);
        if request.has_unit_steps {
            decisions.push(predict::unit_steps(graph, &mut open, &steps));
        }
        let lagging = carried::find_lagging_indices(graph, &mut open);
        if request.entry == Entry::Repeatedly {
            lagging.iter().for_each(|&is_peeled| premises.require(graph, is_peeled));
        }
        if !request.options.addresses_are_valid {
            rotation::reload_carried(graph, &mut open, &mut assumed);
        }
        predict::latched_flags(graph, &mut open, &mut assumed);
        let peeled = predict::borders(graph, &mut open, request.entry).max(lagging.len() as u32);
        let mut wraps = Vec::new();
        if request.splits_at_wraps {
            wraps = wraps::straighten(graph, &mut open, &mut assumed);
        }
        predict::carry_best_key(graph, &mut open);
        predict::ordered_floats(graph, &mut open, &mut assumed);
        append::bound_counts(graph, &mut open);

        // The shape must count the exits that have been added, and precede what is assumed below.
        let shape =
            trip::Shape::of(&open, |inst| request.loops.func.dfg.insts[inst].opcode().is_branch());
        append::find_cursors(graph, &mut open);
        tidy::share_and_split(graph, &mut open);
        let widened = widen::widen(graph, &mut open);
        let forwarded = forward::carry_stored_values(graph, &mut open, &mut assumed);
        Self {
            open,
            shape,
            widened,
            premises,
            assumed,
            peeled,
            wraps,
            forwarded,
            has_unknown_steps: !steps.is_empty(),
        }
    }
}

/// The body with a role for each carried value, in a loop that repeats at most `back_edges` times.
fn classify(
    graph: &mut Graph,
    mut body: Body,
    back_edges: Expr,
    options: &VectorizeOptions,
) -> Result<Body> {
    carried::classify(graph, &mut body, options)?;
    checked::bound_terms(graph, &mut body, back_edges);
    scan::find_scans(graph, &mut body);
    carried::check_partial_results(graph, &body)?;
    Ok(body)
}

impl Counted {
    pub fn analyze(graph: &mut Graph, request: &Request, arms: &mut Arms) -> Result<Self> {
        let Request { loops, options, .. } = *request;
        let Lifted { open, facts, available, mut decisions } = lift_fully(graph, request, arms)?;
        let Restated {
            mut open,
            shape,
            widened,
            mut premises,
            mut assumed,
            peeled,
            wraps,
            forwarded,
            has_unknown_steps,
        } = Restated::new(graph, request, open, &mut decisions);

        let back_edges = trip::back_edges(graph, &mut open, &decisions, &widened, &mut premises)?;
        let mut written = core::mem::take(&mut open.body);
        if let Some(exit) = written.side_exits.first() {
            written.late_loads.extend(&written.loads[exit.loads_before..]);
        }
        let ends_search =
            |exit: &Exit| graph[exit.stay].carried.is_empty() && loops.is_likely_exit(exit.inst);
        let is_search = !options.force
            && !options.addresses_are_valid
            && written.side_exits.iter().any(ends_search);

        let nexts = written.nexts();
        let (mut body, unclassified) = match classify(graph, written.clone(), back_edges, options) {
            Ok(classified) => (classified, None),
            Err(why) => (written, Some(why)),
        };
        let (count, ending) = trip::ending(graph, &mut body, &open, &shape, &nexts, back_edges);
        widened.require(graph, count, &mut assumed);
        Ok(Self {
            body,
            unclassified,
            count,
            peeled,
            wraps,
            forwarded,
            is_search,
            has_unknown_steps,
            ending,
            premises,
            assumed,
            facts,
            decisions,
            available,
        })
    }

    /// The loop with its body rolled back into one copy, if it was unrolled.
    pub fn rerolled(&self, graph: &mut Graph, request: &Request) -> Option<Result<Legal>> {
        let (mut body, copies) = reroll::reroll(graph, &self.body)?;
        if self.unclassified.is_some() {
            carried::classify(graph, &mut body, request.options).ok()?;
            carried::check_partial_results(graph, &body).ok()?;
        }
        Some(self.legalize(graph, request, body, copies))
    }

    pub fn as_written(&self, graph: &mut Graph, request: &Request) -> Result<Legal> {
        match &self.unclassified {
            Some(refusal) => Err(refusal.clone()),
            None => self.legalize(graph, request, self.body.clone(), 1),
        }
    }

    /// The loop with its recurrences run lane by lane, if those are what keeps it scalar.
    pub fn with_chain(&self, graph: &mut Graph, request: &Request) -> Option<Legal> {
        let mut body = self.unclassified.as_ref().map(|_| self.body.clone())?;
        serial::split(graph, &mut body, request.options)?;
        carried::classify(graph, &mut body, request.options).ok()?;
        carried::check_partial_results(graph, &body).ok()?;
        self.legalize(graph, request, body, 1).ok()
    }

    fn legalize(
        &self,
        graph: &mut Graph,
        request: &Request,
        mut body: Body,
        copies: u32,
    ) -> Result<Legal> {
        let lanes = graph.with_const(Op::Imul, self.count, copies.into());
        let mut assumed = self.assumed.clone();
        if request.endianness == Endianness::Little {
            let counters = bitmap::find_bit_tests(graph, &mut body, &mut assumed);
            counters.require(graph, lanes, &mut assumed);
            narrow_loads::find_widening_loads(graph, &mut body);
        }
        widen::narrow_conversions(graph, &mut body, lanes, &mut assumed);
        tidy::combine_accesses(graph, &mut body);
        if request.options.strict_faults {
            faults::check_write_backs(graph, &body)?;
        }
        if request.has_lookups {
            tables::find_lookups(graph, &mut body, &mut assumed);
        }
        let accesses = access::accesses(graph, &body)?;
        let mut schedule = schedule::schedule(graph, request, &body, &accesses, lanes)?;
        if graph.depth() > 2 * lift::MOST_DEPTH {
            return Err(Reason::TooLarge.into());
        }
        let decisions = Vec::from_iter(self.decisions.iter().map(|decision| decision.holds));
        let paging = &mut schedule.paging;
        // The iteration before a wrap says nothing of the pages after it.
        if paging.is_primed && !self.wraps.is_empty() {
            return Err(Reason::StrictFaults.into());
        }
        for &iterations in &self.wraps {
            let iterations = graph.with_const(Op::Umin, iterations, 1 << 32);
            paging.splits.push(graph.with_const(Op::Imul, iterations, copies.into()));
        }
        paging.peeled = self.peeled;
        paging.peel(graph, &body, &decisions, request.options.addresses_are_valid)?;
        if self.is_search {
            (paging.peeled, paging.is_unlikely) = (paging.peeled.max(SEARCH_TRIAL), true);
        }
        let may_hand_back = schedule.steps.iter().any(Step::is_check);
        require_numbers(graph, &body, may_hand_back, &mut assumed);

        let stride = schedule.assumed.longest_stride.max(assumed.longest_stride);
        let stride = stride.saturating_mul(copies.into());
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
        if steps.iter().any(|step| matches!(step, Step::Access(load) if load.overrun() > 0)) {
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
            decisions: self.decisions.clone(),
            paging: schedule.paging,
            branched: body.branched,
            flow_distance: schedule.flow_distance,
            steps,
            carried: body.carried,
            promoted: body.promoted,
            most_lanes: schedule.most_lanes,
            fewest_lanes: body.fewest_lanes,
            repeatable: schedule.repeatable,
            ending,
        })
    }
}

/// Lifts a loop until its variables in memory are all found, then decides its invariant branches.
fn lift_fully(graph: &mut Graph, request: &Request, arms: &mut Arms) -> Result<Lifted> {
    const MOST_ROUNDS: usize = 3;
    let mut variables = Vec::new();
    let mut lifted = lift::lift(graph, request, &variables, arms);
    for _ in 0..MOST_ROUNDS {
        if !lifted
            .as_ref()
            .is_ok_and(|lifted| variables::find(graph, &lifted.open.body, &mut variables))
        {
            break;
        }
        arms.has_choice = false;
        lifted = lift::lift(graph, request, &variables, arms);
    }
    arms.is_deciding = arms.has_choice;
    if arms.is_deciding { lift::lift(graph, request, &variables, arms) } else { lifted }
}

/// Requires that no float reduction which may take in no term starts as a NaN. Vectors take in
/// the identity where the scalar loop does nothing, and that changes the bits of no other value.
fn require_numbers(graph: &mut Graph, body: &Body, may_hand_back: bool, assumed: &mut Assumptions) {
    for &Carried { initial, ref role } in body.carried.values() {
        let Role::Reduction(Combine::OrderedSum | Combine::Unordered(_), terms) = role else {
            continue;
        };
        let is_touched = !may_hand_back && terms.iter().any(|term| graph.is_true(term.when));
        if graph.may_be_nan(initial) && !is_touched {
            let is_number = graph.make(BOOL, Kind::Fcmp(FloatCC::Ordered, initial, initial));
            assumed.require(graph, is_number);
        }
    }
}
