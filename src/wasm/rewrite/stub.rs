//! The Wasm code that stands before a loop and calls its kernel.
//!
//! ```text
//! block
//!   CONDITION  i32.eqz  br_if 0      ;; for each condition of the trigger
//!   loop
//!     local.get  global.set          ;; for each variable
//!     call $kernel
//!     global.get  local.set          ;; for each that has changed, or has waited
//!     HAS MORE  br_if 0
//!   end
//! end
//! ```
//!
//! The `loop` is where Wasmtime looks at the fuel and the epoch. Nothing is kept in a slot across
//! its head, so the kernel sees whatever a callback has changed, and the callback may run this code.
//!
//! Wasmtime's register allocator does not know that the call is rare. For a value that outlives it,
//! or must be in a certain register for it, it would spill in the loops nearby. So variables travel
//! in globals, and in a small function with no other call every live local waits in one.

use super::added::{Added, Scratch};
use super::glue::{Code, Glue, Meter};
use super::invariant::Writer;
use super::version::Credit;
use crate::wasm::analysis::Site;
use crate::wasm::expr::Variable;
use crate::wasm::plan::{Caller, ModulePlan};
use crate::wasm::program::slot_count;
use crate::wasm::simd::V128;
use cranelift_codegen::ir::Type;
use cranelift_codegen::ir::types::{F32, F64, I32};
use wasm_encoder::{Instruction, ValType};
use wasmtime_environ::OperatorCostStrategy;

/// The most times in a row that a search is entered without a call. It is one below a power of two.
const LONGEST_PAUSE: i32 = 1023;

/// Writes the stubs of one module.
pub(super) struct Stubs<'a> {
    pub globals: Added,
    first_slot: u32,
    /// The function indices of the first kernel, and of the refund.
    first_kernel: u32,
    refund: u32,
    costs: Option<&'a OperatorCostStrategy>,
}

impl<'a> Stubs<'a> {
    pub fn new(plan: &ModulePlan, costs: Option<&'a OperatorCostStrategy>) -> Self {
        let types = plan.outline.types();
        let mut globals = Added::after(types.global_count());
        // The first global is the kernels' own, and a kernel may read the first slot in any case.
        let first_slot = globals.add(ValType::I64) + 1;
        let callers = plan.changed.iter().flat_map(|function| &function.loops);
        for _ in 0..callers
            .map(|caller| slots(&caller.site).iter().map(|slot| slot_count(slot.ty)).sum())
            .fold(1, usize::max)
        {
            globals.add(ValType::I64);
        }
        let first_kernel = types.function_count();
        let refund = first_kernel + plan.kernels.len() as u32;
        Self { globals, first_slot, first_kernel, refund, costs }
    }

    /// Gives nothing unless the engine counts fuel.
    pub fn meter(&self, locals: &mut Scratch) -> Option<Meter<'a>> {
        Some(Meter { costs: self.costs?, refund: self.refund, due: locals.take(ValType::I32) })
    }

    /// `credit` is that of a loop on trial around this one.
    pub fn write(&mut self, caller: &Caller, credit: Option<Credit>, locals: &mut Scratch) -> Code {
        use Instruction::{GlobalGet, GlobalSet, I32And, I32Const, I32Eqz, LocalGet, LocalSet};

        let site = &caller.site;
        locals.release_all();
        let report = locals.take(ValType::I32);
        let mut glue = Glue::block(self.meter(locals));

        let conditions = site.trigger.conditions();
        let mut writer = Writer::new(site, conditions.clone(), locals);
        for condition in conditions {
            writer.write(condition, &mut glue);
            glue.extend([I32Eqz]);
            glue.leave_if();
        }
        let backoff = site.trigger.break_even.map(|it| Backoff::new(it, &mut self.globals));
        if let Some(backoff) = &backoff {
            backoff.wait(&mut glue);
        }

        let slots = slots(site);
        glue.repeat(|glue| {
            let mut globals = self.first_slot..;
            for &Slot { variable, ty, .. } in &slots {
                for (half, slot) in (0..slot_count(ty) as u8).zip(&mut globals) {
                    glue.extend([match variable {
                        Variable::Local(local) => LocalGet(local),
                        Variable::Global(global) => GlobalGet(global),
                    }]);
                    to_bits(ty, half, glue);
                    glue.extend([GlobalSet(slot)]);
                }
            }
            glue.call(self.first_kernel + caller.kernel as u32);
            glue.extend([LocalSet(report)]);
            let mut slot = self.first_slot;
            for &Slot { variable, ty, comes_back } in &slots {
                if let (Variable::Local(local), true) = (variable, comes_back) {
                    from_bits(ty, slot, glue);
                    glue.extend([LocalSet(local)]);
                }
                slot += slot_count(ty) as u32;
            }
            glue.extend([LocalGet(report), I32Const(1), I32And]);
        });

        let work = [LocalGet(report), I32Const(1), Instruction::I32ShrU];
        if let Some(backoff) = backoff {
            glue.extend(work.clone());
            backoff.learn(&mut glue);
        }
        if let Some(credit) = credit {
            glue.extend(work);
            credit.earn(&mut glue);
        }
        glue.end_block()
    }
}

/// What a slot holds during a call.
struct Slot {
    variable: Variable,
    ty: Type,
    /// Whether the stub sets the variable from it afterwards.
    comes_back: bool,
}

/// The kernel's variables, and then the locals that only wait.
fn slots(site: &Site) -> Vec<Slot> {
    let mut slots = Vec::new();
    for (variable, passed) in site.program.slots() {
        slots.push(Slot { variable, ty: passed.ty, comes_back: passed.after != passed.before });
    }
    for &(local, ty) in &site.live_through {
        let variable = Variable::Local(local);
        match slots.iter_mut().find(|slot| slot.variable == variable) {
            Some(slot) => slot.comes_back = true,
            None => slots.push(Slot { variable, ty, comes_back: true }),
        }
    }
    slots
}

/// Turns a number, or one half of a vector, into an `i64` with its bits. No such operator alters a NaN.
fn to_bits(ty: Type, half: u8, glue: &mut Glue) {
    use Instruction::{I32ReinterpretF32, I64ExtendI32U, I64ReinterpretF64};
    match ty {
        I32 => glue.extend([I64ExtendI32U]),
        F32 => glue.extend([I32ReinterpretF32, I64ExtendI32U]),
        F64 => glue.extend([I64ReinterpretF64]),
        V128 => glue.extend([Instruction::I64x2ExtractLane(half)]),
        _ => {}
    }
}

/// Reads a value from the global `slot`, and a vector's upper half from the next.
fn from_bits(ty: Type, slot: u32, glue: &mut Glue) {
    use Instruction::{F32ReinterpretI32, F64ReinterpretI64, I32WrapI64};
    use Instruction::{GlobalGet, I64x2ReplaceLane, I64x2Splat};
    glue.extend([GlobalGet(slot)]);
    match ty {
        I32 => glue.extend([I32WrapI64]),
        F32 => glue.extend([I32WrapI64, F32ReinterpretI32]),
        F64 => glue.extend([F64ReinterpretI64]),
        V128 => glue.extend([I64x2Splat, GlobalGet(slot + 1), I64x2ReplaceLane(1)]),
        _ => {}
    }
}

/// Judges a search by those before it, since counting its iterations would slow it down. Each call
/// in a row that ends too soon doubles the number of searches that are then run without one.
struct Backoff {
    /// The work from which a call has paid.
    break_even: u32,
    /// A global with a one bit for each such call.
    failures: u32,
    /// A global with the number of searches until the next call.
    pause: u32,
}

impl Backoff {
    fn new(break_even: u32, globals: &mut Added) -> Self {
        Self { break_even, failures: globals.add(ValType::I32), pause: globals.add(ValType::I32) }
    }

    /// Leaves the stub during a pause.
    fn wait(&self, glue: &mut Glue) {
        use Instruction::{GlobalGet, GlobalSet, I32Const, I32GeS, I32Sub};
        glue.extend([GlobalGet(self.pause), I32Const(1), I32Sub, GlobalSet(self.pause)]);
        glue.extend([GlobalGet(self.pause), I32Const(0), I32GeS]);
        glue.leave_if();
    }

    /// Takes the work of a call from the stack, and sets the next pause.
    fn learn(&self, glue: &mut Glue) {
        use Instruction::{GlobalGet, GlobalSet, I32Const};
        use Instruction::{I32And, I32LtU, I32Mul, I32Or, I32Shl, I32ShrU};
        let Self { break_even, failures, pause } = *self;
        // failures = work < break_even ? failures << 1 | 1 : 0
        glue.extend([I32Const(break_even.cast_signed()), I32LtU]);
        glue.extend([GlobalGet(failures), I32Const(1), I32Shl, I32Const(1), I32Or]);
        glue.extend([I32Mul, I32Const(2 * LONGEST_PAUSE + 1), I32And, GlobalSet(failures)]);
        glue.extend([GlobalGet(failures), I32Const(1), I32ShrU, GlobalSet(pause)]);
    }
}
