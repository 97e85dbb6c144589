//! A kernel: native code that runs whole iterations of a Wasm loop.
//!
//! To Wasm it is a function without parameters. It finds the loop's variables in *slots*, which are
//! `i64` globals, and changes them in place. It may run any number of iterations, none included, and
//! never the one that leaves the loop or traps. Its result is the *report*: the work that it did,
//! shifted left by one, and in the lowest bit whether another call might do more.
//!
//! The code has two parts. The [`entry`] deals with Wasmtime, and calls the *body*, which is
//! `fn(slots, base, size, budget) -> (report, fuel)`: [`bounds`] confines the loop to the memory,
//! [`emit`] writes it as scalar CLIF, and the vectorizer takes it from there.

mod backend;
mod bounds;
mod emit;
mod entry;
mod link;
mod speculation;
mod vectors;

pub(super) use backend::Backend;

use super::Reason;
use super::analysis::Site;
use super::expr::Graph;
use super::program::{Program, Route};
use crate::{CompiledFunction, Vectorization};
use core::hash::{Hash, Hasher};
use cranelift_codegen::ir::condcodes::IntCC;
use cranelift_codegen::ir::types::I32;
use cranelift_codegen::ir::{Function, Opcode};

/// The most work that one call does. A unit is an operator, or its fuel where that is more.
pub(super) const BUDGET: u64 = 1 << 21;

/// How many loops deep a kernel may be.
pub(super) const MOST_LOOPS: usize = 4;

/// A call that the edge of the memory cut short is made again only if it has done this much work.
/// There might otherwise be one for each iteration.
const WORTH_REPEATING: u64 = 1 << 12;

/// The most bytes of code in an entry.
pub(super) const ENTRY_SIZE: usize = 256;

/// How each loop of the kernel for `program` will be vectorized, if any is. The vectorizer is shown
/// them without the checks before them, which are most of the code and have no bearing on that.
pub(super) fn survey(
    graph: &mut Graph,
    program: &Program<Route>,
    backend: &Backend,
) -> Result<Vec<Option<Vectorization>>, Reason> {
    let sketch = bounds::sketch(graph, program, backend.limits());
    let report = graph.int(I32, 0);
    let remarks = backend.survey(&emit::emit(graph, &sketch, program, report))?;
    let first = backend::verdict(&remarks);
    if program.root.inner_loops().next().is_none() {
        return Ok(vec![Some(first?)]);
    }
    let loops = remarks.into_iter().filter(|remark| !remark.is_straight_line);
    let outcomes = Vec::from_iter(loops.map(|remark| remark.outcome.ok()));
    if outcomes.iter().all(Option::is_none) { Err(Reason::InnerLoop) } else { Ok(outcomes) }
}

/// The body of a kernel before it is compiled.
pub(super) struct Source {
    pub function: Function,
    memory: u32,
}

impl Source {
    pub fn new(site: &Site, backend: &Backend) -> Self {
        const AT_LEAST: IntCC = IntCC::UnsignedGreaterThanOrEqual;
        let (graph, program) = (&mut site.graph.clone(), &site.program);
        let confined = bounds::confine(graph, program, backend.limits());

        let done = graph.counter(0);
        let work = graph.mul(done, confined.work);
        let mut may_repeat = match graph.as_const(confined.work) {
            Some(each) => graph.compare_with(AT_LEAST, done, WORTH_REPEATING.div_ceil(each)),
            None => graph.compare_with(AT_LEAST, work, WORTH_REPEATING),
        };
        if backend.limits().counts_fuel {
            // Once the guest has been refuelled, there is more to do however little was done.
            let (has_run, spent_all) =
                (graph.is_non_zero(done), graph.compare(IntCC::Equal, done, confined.affordable));
            let ran_dry = graph.and(has_run, spent_all);
            may_repeat = graph.or(may_repeat, ran_dry);
        }
        let mut was_cut_short = graph.compare(IntCC::NotEqual, done, program.root.count);
        if confined.root.stops() > 0 {
            let did_not_stop = graph.compare(IntCC::Equal, done, confined.root.count);
            was_cut_short = graph.and(was_cut_short, did_not_stop);
        }
        let (work, has_more) = (graph.resize(I32, work), graph.and(was_cut_short, may_repeat));
        let shifted = graph.with(Opcode::Ishl, work, 1);
        let report = graph.or(shifted, has_more);
        Self { function: emit::emit(graph, &confined, program, report), memory: site.memory }
    }
}

impl PartialEq for Source {
    fn eq(&self, other: &Self) -> bool {
        self.memory == other.memory && self.function.stencil == other.function.stencil
    }
}

impl Eq for Source {}

impl Hash for Source {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.function.stencil.hash(state);
    }
}

pub(super) struct Kernel {
    pub source: Source,
    body: CompiledFunction,
}

impl Kernel {
    /// The body and then its helpers.
    fn parts(&self) -> impl Iterator<Item = &CompiledFunction> {
        [&self.body].into_iter().chain(&self.body.helpers)
    }

    /// How many bytes its placeholder must have, wherever that lies.
    pub fn size(&self) -> usize {
        ENTRY_SIZE + self.parts().map(|it| it.bytes.len() + it.alignment as usize).sum::<usize>()
    }

    /// The most bytes of stack that a call of the body takes.
    fn stack_size(&self) -> u64 {
        self.parts().map(|part| u64::from(part.record.frame_size)).sum()
    }
}
