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
use super::expr::{Graph, Variable};
use super::program::{Program, Route};
use crate::Vectorization;
use bounds::Confined;
use cranelift_codegen::ir::condcodes::IntCC;
use cranelift_codegen::ir::{Function, Type};
use native::Code;
use std::mem::MaybeUninit;
use std::sync::OnceLock;
use wasmtime::ValRaw;

/// The most fuel that one call spends, whether or not the engine counts it.
pub(super) const BUDGET: u64 = 1 << 21;

/// A call that was cut short is made again only if it has spent this much. Near the edge of the
/// memory, there might otherwise be one for each iteration.
const WORTH_REPEATING: u64 = 1 << 12;

/// How many slots of 64 bits a call has for variables. Wasmtime compiles a trampoline for each type
/// of import, so kernels share a few widths.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Width(usize);

impl Width {
    fn for_variables(count: usize) -> Self {
        // This many floats are passed in registers.
        const NARROWEST: usize = 8;
        Self(count.next_power_of_two().max(NARROWEST))
    }

    pub fn slots(self) -> usize {
        self.0
    }
}

/// The `i32`s that follow the slots after a call, in order.
#[derive(Clone, Copy)]
pub(super) enum Report {
    /// How many iterations were run.
    Iterations,
    /// What they cost.
    Fuel,
    /// Whether another call might run more.
    HasMore,
}

impl Report {
    pub const COUNT: usize = 3;
}

pub(super) struct Kernel {
    /// What its first slots hold.
    pub variables: Vec<(Variable, Type)>,
    pub width: Width,
    func: Function,
    backend: Backend,
    code: OnceLock<Result<Code, String>>,
}

impl Kernel {
    pub fn new(graph: &mut Graph, program: Program<Route>, backend: &Backend) -> Self {
        let Program { root, variables, premise } = program;
        let width = Width::for_variables(variables.len());
        let wanted = root.count;
        let Confined { root, fuel } = bounds::confine(graph, root, premise);

        let done = graph.counter(0);
        let spent = graph.mul(done, fuel);
        let ran = graph.compare_with(IntCC::UnsignedGreaterThanOrEqual, spent, WORTH_REPEATING);
        let did_not_stop = graph.compare(IntCC::Equal, done, root.count);
        let fell_short = graph.compare(IntCC::NotEqual, done, wanted);
        let ran_all = graph.and(ran, did_not_stop);
        let report = [
            (Report::Iterations, done),
            (Report::Fuel, spent),
            (Report::HasMore, graph.and(ran_all, fell_short)),
        ];
        let changed = variables.iter().enumerate().filter(|(_, it)| it.after != it.before);
        let results = changed.map(|(slot, it)| (slot, it.after));
        let report = report.map(|(field, value)| (width.slots() + field as usize, value));
        let results: Vec<_> = results.chain(report).collect();

        let inputs: Vec<_> = variables.iter().map(|it| it.before).collect();
        Self {
            func: emit::emit(graph, &root, &inputs, &results, backend.convention()),
            variables: variables.iter().map(|it| (it.variable, graph.ty(it.before))).collect(),
            width,
            backend: backend.clone(),
            code: OnceLock::new(),
        }
    }

    /// What the vectorizer will make of it.
    pub fn survey(&self) -> Result<Vectorization, Reason> {
        self.backend.survey(&self.func)
    }

    /// Generates the machine code, unless that has been done.
    #[inline]
    pub fn compile(&self) -> Result<&Code, &String> {
        self.code.get_or_init(|| self.backend.compile(&self.func)).as_ref()
    }

    pub fn is_compiled(&self) -> bool {
        matches!(self.code.get(), Some(Ok(_)))
    }

    /// Runs iterations for at most this much fuel. Nothing in the slots takes the kernel outside
    /// `memory`. One that does not compile runs no iteration.
    ///
    /// # Safety
    ///
    /// `values` must start with an `f64` for each slot.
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
