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
//! travel as `f32`s, in copies that share no register with an integer.

use super::Code;
use super::added::{Added, Scratch};
use super::invariant::Writer;
use super::version::Credit;
use crate::wasm::analysis::Site;
use crate::wasm::kernel::{Report, Widths};
use crate::wasm::operators::value_type;
use crate::wasm::program::{Home, Passed};
use core::iter::repeat_n;
use cranelift_codegen::ir::Type;
use cranelift_codegen::ir::types::{F32, F64, I32};
use rustc_hash::FxHashMap;
use wasm_encoder::{BlockType, Instruction, ValType};

/// The most times in a row that a search is entered without a call. It is one below a power of two.
const LONGEST_PAUSE: i32 = 1023;

/// Writes the stubs of one module.
pub(super) struct Stubs<'a> {
    pub globals: Added,
    widths: &'a Widths,
    /// The function index of the gateway for the first width. The others follow it.
    first_gateway: u32,
    /// The globals in which bystanders wait, by type and place. All stubs share them, so there are
    /// none if other code of the instance might run during a call.
    shelf: Option<FxHashMap<(Type, usize), u32>>,
    /// How many have been written, which is the number of the next kernel.
    written: i32,
}

impl<'a> Stubs<'a> {
    pub fn new(
        globals: u32,
        widths: &'a Widths,
        first_gateway: u32,
        may_be_reentered: bool,
    ) -> Self {
        let shelf = (!may_be_reentered).then(FxHashMap::default);
        Self { globals: Added::after(globals), widths, first_gateway, shelf, written: 0 }
    }

    /// The stub for the next kernel. `credit` is that of a loop on trial around it.
    pub fn write(&mut self, site: &Site, credit: Option<Credit>, locals: &mut Scratch) -> Code {
        use Instruction::{Block, BrIf, Call, Drop, End, F32Const, I32Const, I32Eqz};
        use Instruction::{GlobalGet, GlobalSet, LocalGet, LocalSet, LocalTee};

        let variables = &site.program.variables;
        let (gateway, width) = self.widths.find(&site.program);
        let spare_slots = width.slots() - site.program.slots();
        let shelved = self.shelve(&site.bystanders);
        let backoff = site.trigger.break_even.map(|it| Backoff::new(it, &mut self.globals));

        let conditions = site.trigger.conditions();
        let passed = variables.iter().flat_map(|it| repeat_n(it.before, it.slots()));
        let mut writer =
            Writer::new(site, passed.chain(conditions.iter().copied()).collect(), locals);
        writer.code.push(Block(BlockType::Empty));
        for condition in conditions {
            writer.write(condition);
            writer.code.extend([I32Eqz, BrIf(0)]);
        }
        writer.code.extend(backoff.iter().flat_map(Backoff::wait));
        writer
            .code
            .extend(shelved.iter().flat_map(|&(local, to)| [LocalGet(local), GlobalSet(to)]));
        variables.iter().for_each(|variable| pass(variable, &mut writer));
        let mut code = writer.code;
        code.extend(vec![F32Const(0.0.into()); spare_slots]);
        code.extend([I32Const(self.written), Call(self.first_gateway + gateway as u32)]);
        self.written += 1;

        code.extend(vec![Drop; Report::COUNT - 1 - Report::Fuel as usize]);
        code.extend(match (backoff, credit) {
            (None, None) => vec![Drop],
            (Some(backoff), None) => backoff.learn(),
            (None, Some(credit)) => credit.earn(),
            (Some(backoff), Some(credit)) => {
                let fuel = locals.take(ValType::I32);
                [vec![LocalTee(fuel), LocalGet(fuel)], backoff.learn(), credit.earn()].concat()
            }
        });
        code.extend(vec![Drop; spare_slots]);
        variables.iter().rev().for_each(|variable| take_back(variable, locals, &mut code));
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

/// Puts the bits of a variable into its slots. No such operator alters a NaN.
fn pass(passed: &Passed, writer: &mut Writer) {
    use Instruction::{F32ReinterpretI32, I32WrapI64, I64Const, I64ReinterpretF64, I64ShrU};
    let ty = passed.ty;
    for slot in 0..passed.slots() {
        writer.write(passed.before);
        writer.code.extend((ty == F64).then_some(I64ReinterpretF64));
        if slot > 0 {
            writer.code.extend([I64Const(32), I64ShrU]);
        }
        writer.code.extend((ty.bits() == 64).then_some(I32WrapI64));
        writer.code.extend((ty != F32).then_some(F32ReinterpretI32));
    }
}

/// Takes its slots from the stack.
fn take_back(passed: &Passed, locals: &mut Scratch, code: &mut Code) {
    use Instruction::{Drop, F64ReinterpretI64, I32ReinterpretF32, LocalGet, LocalSet};
    use Instruction::{I64Const, I64ExtendI32U, I64Or, I64Shl};
    let Home::Local(local) = passed.home else {
        return code.extend(vec![Drop; passed.slots()]);
    };
    match passed.ty {
        F32 => {}
        I32 => code.push(I32ReinterpretF32),
        _ => {
            let high = locals.take(ValType::I64);
            code.extend([I32ReinterpretF32, I64ExtendI32U, I64Const(32), I64Shl, LocalSet(high)]);
            code.extend([I32ReinterpretF32, I64ExtendI32U, LocalGet(high), I64Or]);
            code.extend((passed.ty == F64).then_some(F64ReinterpretI64));
        }
    }
    code.push(LocalSet(local));
}

/// Judges a search by those before it, since counting its iterations would slow it down. Each call
/// in a row that ends too soon doubles the number of searches that are then run without one.
struct Backoff {
    /// The fuel from which a call has paid.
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

    /// Takes the fuel of a call from the stack, and sets the next pause.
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
