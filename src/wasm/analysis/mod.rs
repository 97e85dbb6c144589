//! Finds the loops of a Wasm function that a kernel should run.
//!
//! Each loop passes these steps, of rising cost, and any may refuse it: the screen, lifting, the
//! hints on its length, the routes of its accesses, and the vectorizer's own judgement.

mod bitmap;
mod checks;
mod choice;
mod fields;
mod flow;
mod gain;
mod hints;
mod inline;
mod inner;
mod iteration;
mod lanes;
mod lift;
mod liveness;
mod narrow;
mod polynomial;
mod reroll;
mod routes;
mod screen;
mod tally;
mod total;
mod triangle;
mod trigger;
mod trip;
mod unswitch;
mod vectors;
mod versions;
mod words;

pub(super) use flow::Position;
pub(super) use inline::Callees;
pub(super) use trigger::Trigger;
pub(super) use versions::{Choice, Predicate, Versioned};

use super::expr::{Expr, Graph, Node, Variable};
use super::kernel::{self, Backend};
use super::operators::{instruction, number_type};
use super::program::{Address, Program, Route};
use super::{Options, Reason, Taken};
use crate::Vectorization;
use cranelift_codegen::ir::Type;
use flow::{Block, Flow};
use gain::Gain;
use hints::Hints;
use inline::Inlined;
use lift::Length;
use screen::Region;
use std::collections::BTreeMap;
use trigger::{Start, Workload};
use wasmparser::types::TypesRef;
use wasmparser::{Operator, ValType};

type Result<T> = core::result::Result<T, Reason>;

/// The operators of a loop that make up for passing one `v128` to its kernel and back.
const PASSING_A_VECTOR: u64 = 200;

/// The most expressions in a trigger.
const LARGEST_TRIGGER: usize = 256;

/// The most locals that a stub keeps out of the way of its call.
const MOST_LIVE_THROUGH: usize = 64;

/// The most blocks of a function in which it does. Each such local is then written in one more place,
/// and may become a parameter of every later block.
const MOST_BLOCKS_TO_SPILL: usize = 256;

/// A valid function.
pub(super) struct Function<'a> {
    pub types: TypesRef<'a>,
    /// Runs of locals, the parameters first, each as its type and the index after its last.
    pub locals: &'a [(ValType, u32)],
    pub operators: &'a [Operator<'a>],
    /// What each operator costs. It is empty if the engine counts no fuel.
    pub fuel: &'a [u16],
}

impl Function<'_> {
    pub fn local_count(&self) -> u32 {
        self.locals.last().map_or(0, |&(_, end)| end)
    }

    fn type_of(&self, variable: Variable) -> ValType {
        match variable {
            Variable::Local(index) => {
                self.locals[self.locals.partition_point(|run| run.1 <= index)].0
            }
            Variable::Global(index) => self.types.global_at(index).content_type,
        }
    }
}

/// A loop that gets a kernel.
pub(super) struct Site {
    pub graph: Graph,
    pub trigger: Trigger,
    /// What tells a [`Versioned`] loop, around this one or this one itself, to run its stubs.
    pub predicate: Option<Predicate>,
    pub program: Program<Route>,
    /// Live locals that the kernel does not change. The stub keeps them in slots during its call.
    pub live_through: Vec<(u32, Type)>,
    pub memory: u32,
    pub page_size_log2: u32,
    pub taken: Taken,
}

/// What is to become of the loops of a function. Both lists are in order.
pub(super) struct Judgement {
    /// The position of each `loop`, with its verdict.
    pub verdicts: Vec<(Position, Result<Site>)>,
    pub versioned: Vec<Versioned>,
}

impl Judgement {
    fn moved(mut self, origin: impl Fn(Position) -> Position) -> Self {
        self.verdicts.iter_mut().for_each(|(at, _)| *at = origin(*at));
        for Versioned { operators, .. } in &mut self.versioned {
            *operators = origin(operators.start)..origin(operators.end - 1) + 1;
        }
        self
    }
}

type Verdicts = BTreeMap<Block, Result<Site>>;

pub(super) fn judge_loops(
    function: &Function,
    callees: &Callees,
    backend: &Backend,
    options: &Options,
) -> Judgement {
    let flow = Flow::new(function, &[]);
    if let Some(Inlined { locals, operators, fuel, calls, origins }) =
        Inlined::of(function, &flow, callees)
    {
        let function =
            Function { locals: &locals, operators: &operators, fuel: &fuel, ..*function };
        let flow = Flow::new(&function, &calls);
        // Otherwise the callees' locals would seem to be live.
        if flow.liveness().is_some() {
            return judge_all(&function, &flow, backend, options).moved(|at| origins[at]);
        }
    }
    judge_all(function, &flow, backend, options)
}

/// Refuses every loop, for a reason that is not its own.
pub(super) fn refuse_loops(function: &Function, reason: &Reason) -> Judgement {
    let flow = Flow::new(function, &[]);
    let verdicts = flow.headers().map(|header| (flow.opener(header), Err(reason.clone())));
    Judgement { verdicts: verdicts.collect(), versioned: Vec::new() }
}

fn judge_all(function: &Function, flow: &Flow, backend: &Backend, options: &Options) -> Judgement {
    let mut judge = Judge { function, flow, backend, options, verdicts: Verdicts::new() };
    // Inner loops come first this way.
    for header in flow.headers().rev() {
        let verdict = judge.judge(header);
        judge.verdicts.insert(header, verdict);
    }
    let mut verdicts = judge.verdicts;
    let mut versioned = Vec::new();
    if !options.force {
        versioned =
            versions::find(function, flow, &mut verdicts, backend.settings().costs.as_ref());
        versions::refuse_erratic(function, flow, &mut verdicts, &versioned);
    }
    let verdicts = verdicts.into_iter().map(|(header, verdict)| (flow.opener(header), verdict));
    Judgement { verdicts: verdicts.collect(), versioned }
}

struct Judge<'a> {
    function: &'a Function<'a>,
    flow: &'a Flow<'a>,
    backend: &'a Backend,
    options: &'a Options,
    verdicts: Verdicts,
}

impl Judge<'_> {
    fn judge(&self, header: Block) -> Result<Site> {
        let Self { function, flow, backend, .. } = *self;
        let region = Region::screen(function, flow, header, backend.settings().relaxed)?;
        if self.inner_verdicts(&region).any(|verdict| matches!(verdict, Err(Reason::IrregularNest)))
        {
            return Err(Reason::IrregularNest);
        }

        let mut graph = Graph::new();
        let (program, length) = lift::lift(&mut graph, flow, &region, function.fuel)?;
        if region.has_vectors
            && let Some(scalar) = lanes::split(&mut graph, &program)
            && let Ok(site) = self.site(&region, graph.clone(), scalar, length)
            && site.taken.vectorization.rerolled > 1
        {
            return Ok(site);
        }
        self.site(&region, graph, program, length)
    }

    fn inner_verdicts(&self, region: &Region) -> impl Iterator<Item = &Result<Site>> {
        region.blocks.iter().filter_map(|block| self.verdicts.get(block))
    }

    /// Takes a lifted loop through the other steps.
    fn site(
        &self,
        region: &Region,
        mut graph: Graph,
        mut program: Program<Address>,
        length: Length,
    ) -> Result<Site> {
        let Self { function, flow, backend, options, .. } = *self;
        let header = region.blocks[0];
        let mut hints = Hints::new(function, flow, header);
        settle_inner_loops(&mut graph, &mut hints, &mut program)?;
        let workload = Workload::of(&mut graph, &program.root);
        let trigger = |graph: &mut Graph, hints: &mut Hints, gain, starts: &[_]| {
            if options.force {
                return Ok(workload.forced_trigger(graph));
            }
            let trigger = workload.trigger(graph, length, gain, starts);
            let is_short = trigger.conditions().into_iter().any(|it| hints.rules_out(graph, it));
            if is_short { Err(Reason::FewIterations) } else { Ok(trigger) }
        };
        // Most short loops show before the length of a vector is known.
        let at_best =
            vec![Some(Start { per_vector: 1, checks: 0 }); program.root.all_loops().len()];
        trigger(&mut graph, &mut hints, Gain::Full, &at_best)?;

        let (program, assumption) = unswitch::route(&mut graph, &mut hints, program)?;
        if program.is_shared && !program.root.suits_shared_memory() {
            return Err(Reason::SharedMemory);
        }
        let gain = self.weigh(&graph, &program, length)?;
        let outcomes = kernel::survey(&mut graph, &program, backend)?;
        let vectorization = outcomes.iter().flatten().next().expect("one is vectorized").clone();

        let gain = if vectorization.is_packed { Gain::Slight } else { gain };
        let vectors = program.slots().filter(|(_, passed)| passed.ty.is_vector()).count() as u64;
        let passing = (vectors * PASSING_A_VECTOR).div_ceil(program.root.weight.operators);
        let start = |how: &Vectorization| Start {
            per_vector: backend.iterations_per_vector(how) + passing,
            checks: how.entry_checks as u64,
        };
        let starts = Vec::from_iter(outcomes.iter().map(|how| how.as_ref().map(start)));
        // A loop that stays scalar is better left to Wasmtime, unless it is short.
        let scalar = workload.long_scalar_loops(&mut graph, &starts);
        if !scalar.into_iter().all(|is_long| hints.rules_out(&mut graph, is_long)) {
            return Err(Reason::InnerLoop);
        }
        let mut trigger = trigger(&mut graph, &mut hints, gain, &starts)?;
        trigger.can_run.extend(assumption);
        let parts = graph.reachable(trigger.conditions(), |_| false);
        if parts.len() > LARGEST_TRIGGER {
            return Err(Reason::TooLarge);
        }
        // A stub computes with Wasm's operators on numbers alone.
        let is_writable = |&part: &Expr| match graph.node(part) {
            Node::Unary(op, a) | Node::Binary(op, a, _) => instruction(op, graph.ty(a)).is_some(),
            _ => !graph.ty(part).is_vector(),
        };
        if !parts.iter().all(is_writable) {
            return Err(Reason::Uncountable);
        }
        let (predicate, taken) =
            (None, Taken { vectorization, inner_loops: self.inner_verdicts(region).count() });
        let (live_through, memory) = (self.live_through(header, &program), region.memory);
        let page_size_log2 = function.types.memory_at(memory).page_size_log2();
        Ok(Site { graph, trigger, predicate, program, live_through, memory, page_size_log2, taken })
    }

    /// Judges a loop by its accesses and its branches.
    fn weigh(&self, graph: &Graph, program: &Program<Route>, length: Length) -> Result<Gain> {
        if length == Length::Unbounded && !program.root.keeps_its_distances() {
            return Err(Reason::Uncountable);
        }
        if self.options.force {
            return Ok(Gain::Full);
        }
        if program.root.all_loops().iter().any(|it| it.weight.speculated > it.weight.unconditional)
        {
            return Err(Reason::CostlyBranch);
        }
        Gain::of(graph, &program.root, self.backend.target()).ok_or(Reason::IrregularAccesses)
    }

    fn live_through(&self, header: Block, program: &Program<Route>) -> Vec<(u32, Type)> {
        // Beside other calls, more code is all that they would bring.
        if self.flow.has_calls || self.flow.blocks.len() > MOST_BLOCKS_TO_SPILL {
            return Vec::new();
        }
        let is_changed = |local| {
            program
                .slots()
                .any(|(variable, it)| variable == Variable::Local(local) && it.after != it.before)
        };
        let live = self.flow.liveness().into_iter().flat_map(|it| it.locals(header));
        let others = live.filter(|&local| !is_changed(local));
        let typed =
            |local| Some((local, number_type(self.function.type_of(Variable::Local(local)))?));
        others.take(MOST_LIVE_THROUGH).filter_map(typed).collect()
    }
}

/// Restores the inner loops of a nest to what they were written as, with counts that are known
/// before it starts.
fn settle_inner_loops(
    graph: &mut Graph,
    hints: &mut Hints,
    Program { root, premise, .. }: &mut Program<Address>,
) -> Result<()> {
    let rerolled = reroll::reroll(graph, hints, root);
    let counted = triangle::settle_counts(graph, hints, root)?;
    *premise = [rerolled, counted].into_iter().fold(*premise, |all, it| graph.and(all, it));
    if graph.is_foreseeable(*premise) { Ok(()) } else { Err(Reason::IrregularNest) }
}
