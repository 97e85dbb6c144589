//! Finds the loops of a Wasm function that a kernel should run.
//!
//! Each loop passes four steps, of rising cost, and any may refuse it: the screen, lifting, the
//! hints on its length, and the vectorizer's own judgement.

mod flow;
mod hints;
mod iteration;
mod lift;
mod polynomial;
mod routes;
mod screen;
mod tally;
mod total;
mod trigger;
mod trip;

pub(super) use flow::Position;
pub(super) use trigger::Trigger;

use super::expr::{Graph, Variable};
use super::kernel::{Backend, Kernel};
use super::program::{Loop, Route, Statement};
use super::{Options, Reason, Taken};
use crate::Vectorization;
use flow::{Block, Flow};
use hints::Hints;
use rustc_hash::FxHashMap;
use screen::Region;
use trigger::Workload;
use wasmparser::types::TypesRef;
use wasmparser::{Operator, ValType};

type Result<T> = core::result::Result<T, Reason>;

/// The most expressions in a trigger's condition.
const LARGEST_CONDITION: usize = 256;

/// The operators that a loop needs for each gather or scatter to gain in spite of it.
const WORTH_AN_INDEX: u64 = 48;

/// A valid function.
pub(super) struct Function<'a> {
    pub types: TypesRef<'a>,
    /// Runs of locals, the parameters first, each as its type and the index after its last.
    pub locals: &'a [(ValType, u32)],
    pub operators: &'a [Operator<'a>],
}

impl Function<'_> {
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
    pub kernel: Kernel,
    pub memory: u32,
    pub taken: Taken,
}

/// Judges each loop of a function. Gives the position of its `loop` and the verdict, in order.
pub(super) fn judge_loops(
    function: &Function,
    backend: &Backend,
    options: &Options,
) -> Vec<(Position, Result<Site>)> {
    let flow = Flow::new(function.operators);
    let mut judge =
        Judge { function, flow: &flow, backend, options, verdicts: FxHashMap::default() };
    // Inner loops come first this way.
    for header in flow.blocks.keys().rev().filter(|&block| flow.last_latch(block).is_some()) {
        let verdict = judge.judge(header);
        judge.verdicts.insert(header, verdict);
    }
    let verdicts =
        judge.verdicts.into_iter().map(|(header, verdict)| (flow.opener(header), verdict));
    let mut verdicts: Vec<_> = verdicts.collect();
    verdicts.sort_unstable_by_key(|&(position, _)| position);
    verdicts
}

struct Judge<'a> {
    function: &'a Function<'a>,
    flow: &'a Flow<'a>,
    backend: &'a Backend,
    options: &'a Options,
    verdicts: FxHashMap<Block, Result<Site>>,
}

impl Judge<'_> {
    fn judge(&self, header: Block) -> Result<Site> {
        let Self { function, flow, backend, options, .. } = *self;
        let region = Region::screen(function, flow, header)?;
        let (inner_loops, inherited) = self.inner_verdicts(&region)?;

        let mut graph = Graph::default();
        let (program, length) = lift::lift(&mut graph, flow, &region, &options.operator_cost)?;
        let workload = Workload::of(&program.root);
        let trigger = |graph: &mut Graph, hints: &mut Hints, per_vector| {
            let trigger = match options.force {
                true => workload.forced_trigger(graph, length),
                false => workload.trigger(graph, length, per_vector),
            };
            for &condition in &trigger.conditions {
                if graph.reachable(condition, |_| false).len() > LARGEST_CONDITION {
                    return Err(Reason::TooLarge);
                }
                if !options.force && hints.rules_out(graph, condition) {
                    return Err(Reason::FewIterations);
                }
            }
            Ok(trigger)
        };
        // Most short loops show before the length of a vector is known.
        let mut hints = Hints::new(function, flow, header);
        trigger(&mut graph, &mut hints, 1)?;

        let program = routes::route(&mut graph, &mut hints, program)?;
        if !options.force && !backend.has_fast_gathers() && is_mostly_indexed(&program.root) {
            return Err(Reason::Indexed);
        }
        let kernel = Kernel::new(&mut graph, program, backend);
        let vectorization = inherited.map_or_else(|| kernel.survey(), Ok)?;
        let trigger =
            trigger(&mut graph, &mut hints, backend.iterations_per_vector(&vectorization))?;
        let taken = Taken { vectorization, inner_loops };
        Ok(Site { graph, trigger, kernel, memory: region.memory, taken })
    }

    /// Counts the loops inside a region, and gives the way in which one of them is vectorized.
    /// One that is only too short for a call of its own may still gain in a nest.
    fn inner_verdicts(&self, region: &Region) -> Result<(usize, Option<Vectorization>)> {
        let (mut count, mut vectorization) = (0, None);
        for verdict in region.blocks.iter().filter_map(|block| self.verdicts.get(block)) {
            count += 1;
            match verdict {
                Ok(site) => {
                    _ = vectorization.get_or_insert_with(|| site.taken.vectorization.clone())
                }
                Err(Reason::FewIterations) => {}
                Err(Reason::IrregularNest) => return Err(Reason::IrregularNest),
                Err(_) => return Err(Reason::InnerLoop),
            }
        }
        Ok((count, vectorization))
    }
}

/// The vectorizer compares with the scalar kernel, which checks and clamps each index. Wasmtime's
/// guard pages do that for nothing, so a loop that does little else is faster as it is.
fn is_mostly_indexed(root: &Loop<Route>) -> bool {
    let indexed = root.body.iter().filter(|statement| match statement {
        Statement::Load { place, .. } | Statement::Store { place, .. } => {
            matches!(place, Route::Indexed(_))
        }
        _ => false,
    });
    root.weight.operators < WORTH_AN_INDEX * indexed.count() as u64
}
