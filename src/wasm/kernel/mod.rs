//! A kernel: native code that runs whole iterations of a Wasm loop.
//!
//! It takes the loop's variables in an array of slots, changes them in place, and writes a
//! [`Report`] after them. It may run any number of iterations, none included, and never the one that
//! leaves the loop or traps.

mod bounds;
mod emit;
mod native;

pub(super) use native::Backend;

use super::Reason;
use super::expr::Graph;
use super::program::{Program, Route};
use crate::Vectorization;
use cranelift_codegen::ir::Function;
use cranelift_codegen::ir::condcodes::IntCC;
use cranelift_codegen::ir::types::I32;
use native::Code;
use std::cmp::Reverse;
use std::mem::MaybeUninit;
use std::sync::OnceLock;
use wasmtime::ValRaw;

/// The most fuel that one call spends, whether or not the engine counts it.
pub(super) const BUDGET: u64 = 1 << 21;

/// A call that was cut short is made again only if it has spent this much. Near the edge of the
/// memory, there might otherwise be one for each iteration.
const WORTH_REPEATING: u64 = 1 << 12;

/// How many slots of 32 bits a call has for variables.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Width(usize);

impl Width {
    pub fn slots(self) -> usize {
        self.0
    }
}

/// The widths of a module's kernels, in order. Wasmtime compiles a trampoline for each type of
/// import, so kernels with about as many variables share one.
pub(super) struct Widths(Vec<Width>);

impl Widths {
    pub fn of<'a>(programs: impl Iterator<Item = &'a Program<Route>>) -> Self {
        // This many floats are passed in registers.
        const FREE: usize = 8;
        let mut widths = Vec::from_iter(programs.map(|it| Width(it.slots())));
        widths.sort_unstable_by_key(|&width| Reverse(width));
        widths.dedup_by_key(|width| width.0.next_power_of_two().max(FREE));
        widths.reverse();
        Self(widths)
    }

    pub fn all(&self) -> &[Width] {
        &self.0
    }

    /// The width for one of the programs, and its index.
    pub fn find(&self, program: &Program<Route>) -> (usize, Width) {
        let index = self.0.partition_point(|width| width.0 < program.slots());
        (index, self.0[index])
    }
}

/// The `i32`s that follow the slots after a call, in order.
#[derive(Clone, Copy)]
pub(super) enum Report {
    /// What the iterations that were run cost.
    Fuel,
    /// Whether another call might run more.
    HasMore,
}

impl Report {
    pub const COUNT: usize = 2;
}

/// What the vectorizer will make of the kernel for `program`. It is shown the loops without the
/// checks before them, which are most of the code and have no bearing on its verdict.
pub(super) fn survey(
    graph: &mut Graph,
    program: &Program<Route>,
    backend: &Backend,
) -> Result<Vectorization, Reason> {
    let sketch = bounds::sketch(graph, program);
    backend.survey(&emit::emit(graph, &sketch, &program.variables, &[], backend.convention()))
}

pub(super) struct Kernel {
    pub width: Width,
    graph: Graph,
    program: Program<Route>,
    backend: Backend,
    code: OnceLock<Result<Code, String>>,
}

impl Kernel {
    pub fn new(graph: Graph, program: Program<Route>, widths: &Widths, backend: &Backend) -> Self {
        let (_, width) = widths.find(&program);
        Self { width, graph, program, backend: backend.clone(), code: OnceLock::new() }
    }

    fn function(&self) -> Function {
        let graph = &mut self.graph.clone();
        let (variables, wanted) = (&self.program.variables, self.program.root.count);
        let confined = bounds::confine(graph, &self.program);

        let done = graph.counter(0);
        let spent = graph.mul(done, confined.fuel);
        let ran = graph.compare_with(IntCC::UnsignedGreaterThanOrEqual, spent, WORTH_REPEATING);
        let did_not_stop = graph.compare(IntCC::Equal, done, confined.root.count);
        let fell_short = graph.compare(IntCC::NotEqual, done, wanted);
        let ran_all = graph.and(ran, did_not_stop);
        let (spent, has_more) = (graph.resize(I32, spent), graph.and(ran_all, fell_short));
        let report = [(Report::Fuel, spent), (Report::HasMore, has_more)];
        let report = report.map(|(field, value)| (self.width.slots() + field as usize, value));
        emit::emit(graph, &confined, variables, &report, self.backend.convention())
    }

    /// Generates the machine code, unless that has been done.
    #[inline]
    pub fn compile(&self) -> Result<&Code, &String> {
        self.code.get_or_init(|| self.backend.compile(|| self.function())).as_ref()
    }

    pub fn is_compiled(&self) -> bool {
        matches!(self.code.get(), Some(Ok(_)))
    }

    /// Runs iterations for at most this much fuel. Nothing in the slots takes the kernel outside
    /// `memory`. One that does not compile runs no iteration.
    ///
    /// # Safety
    ///
    /// `values` must start with an `f32` for each slot.
    #[inline]
    pub unsafe fn call(&self, values: &mut [MaybeUninit<ValRaw>], memory: &mut [u8], fuel: u64) {
        let report = &mut values[self.width.slots()..][..Report::COUNT];
        let Ok(code) = self.compile() else { return report.fill(MaybeUninit::new(ValRaw::i32(0))) };
        let size = (memory.len() as u64).min(1 << 32);
        // SAFETY: the code reads the slots, and writes them and the report, for which there is room.
        // Otherwise, as `bounds` shows, it touches only the first `size` bytes of the memory, which
        // are borrowed exclusively. It has no instruction that can trap.
        unsafe { (code.entry)(values.as_mut_ptr(), memory.as_mut_ptr(), size, fuel.min(BUDGET)) }
    }
}
