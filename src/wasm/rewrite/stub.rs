//! The Wasm code that stands before a loop and calls its kernel.
//!
//! ```text
//! block
//!   CONDITION  i32.eqz  br_if 0      ;; for each condition of the trigger
//!   local.get  global.set            ;; for each bystander
//!   VARIABLES  i32.const KERNEL  call $gateway  local.set VARIABLES
//!   global.get  local.set            ;; for each bystander
//! end
//! ```
//!
//! It is shaped so that a loop which makes no call runs as fast as it did. Wasmtime's register
//! allocator does not know that the call is rare, and spills in the loops nearby for the sake of any
//! value that outlives it or must be in a certain register for it. So no local outlives the call:
//! the loop's variables go through it, and the others, its *bystanders*, wait in globals. Variables
//! travel as `f64`s, in copies that share no register with an integer.

use super::condition::{self, Added};
use crate::wasm::analysis::Site;
use crate::wasm::expr::Variable;
use crate::wasm::kernel::Report;
use crate::wasm::operators::value_type;
use cranelift_codegen::ir::Type;
use cranelift_codegen::ir::types::{F32, I32, I64};
use rustc_hash::FxHashMap;
use wasm_encoder::{BlockType, Instruction, ValType};

type Code = Vec<Instruction<'static>>;

/// The most times in a row that a search is entered without a call. It is one below a power of two.
const LONGEST_PAUSE: i32 = 1023;

/// Writes the stubs of one module.
pub(super) struct Stubs {
    pub globals: Added,
    /// The globals in which bystanders wait, by type and place. All stubs share them, so there are
    /// none if other code of the instance might run during a call.
    shelf: Option<FxHashMap<(Type, usize), u32>>,
}

impl Stubs {
    pub fn new(globals: u32, may_be_reentered: bool) -> Self {
        Self { globals: Added::after(globals), shelf: (!may_be_reentered).then(FxHashMap::default) }
    }

    /// The stub for the kernel with this number. `gateway` is a function index.
    pub fn write(&mut self, site: &Site, number: usize, gateway: u32, locals: &mut Added) -> Code {
        use Instruction::{Block, Call, Drop, End, F64Const, I32Const};
        use Instruction::{GlobalGet, GlobalSet, LocalGet, LocalSet};

        let variables = &site.kernel.variables;
        let spare_slots = site.kernel.width.slots() - variables.len();
        let shelved = self.shelve(&site.bystanders);
        let backoff = site.trigger.break_even.map(|it| Backoff::new(it, &mut self.globals));

        let mut code = vec![Block(BlockType::Empty)];
        code.extend(condition::require(&site.graph, &site.trigger.conditions, locals));
        code.extend(backoff.iter().flat_map(Backoff::wait));
        code.extend(shelved.iter().flat_map(|&(local, to)| [LocalGet(local), GlobalSet(to)]));
        for &(variable, ty) in variables {
            code.push(condition::read(variable));
            code.extend_from_slice(into_slot(ty));
        }
        code.extend(vec![F64Const(0.0.into()); spare_slots]);
        code.extend([I32Const(number as i32), Call(gateway)]);

        code.extend(vec![Drop; Report::COUNT - 1 - Report::Iterations as usize]);
        code.extend(backoff.map_or_else(|| vec![Drop], |it| it.learn()));
        code.extend(vec![Drop; spare_slots]);
        for &(variable, ty) in variables.iter().rev() {
            code.extend_from_slice(out_of_slot(ty));
            code.push(if let Variable::Local(local) = variable { LocalSet(local) } else { Drop });
        }
        code.extend(shelved.iter().flat_map(|&(local, from)| [GlobalGet(from), LocalSet(local)]));
        code.push(End);
        code
    }

    /// Pairs each local with the global in which it waits.
    fn shelve(&mut self, bystanders: &[(u32, Type)]) -> Vec<(u32, u32)> {
        let Some(shelf) = &mut self.shelf else { return Vec::new() };
        let pair = |(place, &(local, ty))| {
            (local, *shelf.entry((ty, place)).or_insert_with(|| self.globals.add(value_type(ty))))
        };
        bystanders.iter().enumerate().map(pair).collect()
    }
}

/// Puts a number's bits into the low end of an `f64`. No such operator alters a NaN.
fn into_slot(ty: Type) -> &'static [Instruction<'static>] {
    use Instruction::{F64ReinterpretI64, I32ReinterpretF32, I64ExtendI32U};
    match ty {
        F32 => &[I32ReinterpretF32, I64ExtendI32U, F64ReinterpretI64],
        I32 => &[I64ExtendI32U, F64ReinterpretI64],
        I64 => &[F64ReinterpretI64],
        _ => &[],
    }
}

fn out_of_slot(ty: Type) -> &'static [Instruction<'static>] {
    use Instruction::{F32ReinterpretI32, I32WrapI64, I64ReinterpretF64};
    match ty {
        F32 => &[I64ReinterpretF64, I32WrapI64, F32ReinterpretI32],
        I32 => &[I64ReinterpretF64, I32WrapI64],
        I64 => &[I64ReinterpretF64],
        _ => &[],
    }
}

/// Judges a search by those before it, since counting its iterations would slow it down. Each call
/// in a row that ends too soon doubles the number of searches that are then run without one.
struct Backoff {
    /// The iterations from which a call has paid.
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
    fn wait(&self) -> Code {
        use Instruction::{BrIf, GlobalGet, GlobalSet, I32Const, I32GeS, I32Sub};
        let count_down = [GlobalGet(self.pause), I32Const(1), I32Sub, GlobalSet(self.pause)];
        let leave = [GlobalGet(self.pause), I32Const(0), I32GeS, BrIf(0)];
        [count_down, leave].concat()
    }

    /// Takes the iterations of a call from the stack, and sets the next pause.
    fn learn(&self) -> Code {
        use Instruction::{GlobalGet, GlobalSet, I32Const};
        use Instruction::{I32And, I32LtU, I32Mul, I32Or, I32Shl, I32ShrU};
        let Self { break_even, failures, pause } = *self;
        let has_failed = [I32Const(break_even.cast_signed()), I32LtU];
        let one_more = [GlobalGet(failures), I32Const(1), I32Shl, I32Const(1), I32Or];
        let record = [I32Mul, I32Const(2 * LONGEST_PAUSE + 1), I32And, GlobalSet(failures)];
        let rest = [GlobalGet(failures), I32Const(1), I32ShrU, GlobalSet(pause)];
        [&has_failed[..], &one_more, &record, &rest].concat()
    }
}
