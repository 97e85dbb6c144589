//! A kernel: native code that runs whole iterations of a Wasm loop.
//!
//! It takes the loop's variables, and gives those that changed, whether it has more to do, and the
//! fuel that it spent. It may run any number of iterations, none included, and never the one that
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
use cranelift_codegen::ir::types::I32;
use cranelift_codegen::ir::{Function, Type};
use native::Code;
use std::mem::MaybeUninit;
use std::sync::OnceLock;
use wasmtime::ValRaw;

/// The most fuel that one call spends, whether or not the engine counts it.
pub(super) const BUDGET: u64 = 1 << 21;

pub(super) struct Kernel {
    /// Where its arguments come from.
    pub inputs: Vec<Variable>,
    /// The locals to which its first results go.
    pub outputs: Vec<u32>,
    pub params: Vec<Type>,
    pub results: Vec<Type>,
    func: Function,
    backend: Backend,
    code: OnceLock<Result<Code, String>>,
}

impl Kernel {
    pub fn new(graph: &mut Graph, program: Program<Route>, backend: &Backend) -> Self {
        let (inputs, params): (Vec<_>, Vec<_>) = program.inputs.into_iter().unzip();
        let (outputs, mut results): (Vec<_>, Vec<_>) = program.outputs.into_iter().unzip();
        let wanted = program.root.count;
        let Confined { root, fuel } = bounds::confine(graph, program.root, program.premise);

        let done = graph.counter(0);
        let ran = graph.is_non_zero(done);
        let did_not_stop = graph.compare(IntCC::Equal, done, root.count);
        let fell_short = graph.compare(IntCC::NotEqual, done, wanted);
        let has_more = graph.and(ran, did_not_stop);
        let spent = graph.mul(done, fuel);
        results.extend([graph.and(has_more, fell_short), graph.resize(I32, spent)]);

        let func = emit::emit(graph, &root, &params, &results, backend.convention());
        let [params, results] =
            [params, results].map(|all| all.iter().map(|&e| graph.ty(e)).collect());
        Self {
            inputs,
            outputs,
            params,
            results,
            func,
            backend: backend.clone(),
            code: OnceLock::new(),
        }
    }

    /// What the vectorizer will make of it.
    pub fn survey(&self) -> Result<Vectorization, Reason> {
        self.backend.survey(&self.func)
    }

    /// Generates the machine code, unless that has been done.
    pub fn compile(&self) -> Result<&Code, &String> {
        self.code.get_or_init(|| self.backend.compile(&self.func)).as_ref()
    }

    pub fn is_compiled(&self) -> bool {
        matches!(self.code.get(), Some(Ok(_)))
    }

    /// Runs iterations for at most this much fuel. `values` holds the arguments, and then the
    /// results. No value of the arguments takes the kernel outside `memory`.
    ///
    /// # Safety
    ///
    /// `values` must start with a value of each type in `params`.
    pub unsafe fn call(&self, values: &mut [MaybeUninit<ValRaw>], memory: &mut [u8], fuel: u64) {
        assert!(values.len() >= self.params.len().max(self.results.len()));
        let Ok(code) = self.compile() else { return self.run_nothing(values) };
        let size = (memory.len() as u64).min(1 << 32);
        // SAFETY: the code reads the arguments and writes the results, for which there is room.
        // Otherwise, as `bounds` shows, it touches only the first `size` bytes of the memory, which
        // are borrowed exclusively. It has no instruction that can trap.
        unsafe { (code.entry)(values.as_mut_ptr(), memory.as_mut_ptr(), size, fuel.min(BUDGET)) }
    }

    /// Gives the results of a call that runs no iteration.
    fn run_nothing(&self, values: &mut [MaybeUninit<ValRaw>]) {
        // The outputs are among the inputs, and in the same order.
        for (to, &local) in self.outputs.iter().enumerate() {
            let from = self.inputs.iter().position(|&input| input == Variable::Local(local));
            values[to] = values[from.expect("an output is live at the header")];
        }
        values[self.outputs.len()..self.results.len()].fill(MaybeUninit::new(ValRaw::i32(0)));
    }
}
