//! The reference interpreter: what a function means, one lane at a time.
//!
//! It shares no logic with legalization or lowering, so it can judge them.
//!
//! ```
//! # #[cfg(feature = "text")] {
//! use cranelift_scalable::interpret::{Datum, Interpreter, Outcome};
//! use cranelift_scalable::text;
//!
//! let functions = text::parse_functions(
//!     "function %steps() -> i64x2xN {
//!      block0:
//!          v0 = step_vector.i64x2xN
//!          return v0
//!      }",
//! )?;
//! let mut interpreter = Interpreter::new(3)?;
//! interpreter.add_function(&functions[0])?;
//! let outcome = interpreter.call(&functions[0].name, &[])?;
//! assert_eq!(outcome, Outcome::Return(vec![Datum::Lanes(vec![0, 1, 2, 3, 4, 5])]));
//! # }
//! # Ok::<(), cranelift_scalable::Error>(())
//! ```

mod control;
mod float;
mod integer;
mod libcall;
mod math;
mod memory;
mod stock;
mod vector;

use crate::error::{Error, Result};
use crate::ir::types::MAX_VSCALE;
use crate::ir::{self, Def, Stage, VectorType, View};
use core::fmt;
use cranelift_codegen::entity::SecondaryMap;
use cranelift_codegen::ir::{Function, Inst, Opcode, TrapCode, Type, UserFuncName};
use cranelift_codegen::isa::{self, OwnedTargetIsa};
use cranelift_codegen::settings::{self, Configurable, Flags};
use memory::Memory;
use rustc_hash::FxHashMap;
use std::sync::LazyLock;

/// What the verifier is told of the machine: 64-bit addresses, and no instruction ruled out.
static ISA: LazyLock<OwnedTargetIsa> = LazyLock::new(|| {
    let mut flags = settings::builder();
    for name in ["enable_pinned_reg", "preserve_frame_pointers"] {
        flags.enable(name).expect("Cranelift has this flag");
    }
    let builder = isa::lookup_by_name("aarch64").expect("the crate turns this back end on");
    builder.finish(Flags::new(flags)).expect("these flags do not conflict")
});

/// A value.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Datum {
    /// The bits of an integer or a float, zero-extended.
    Scalar(u128),
    /// The bits of each lane of a vector, zero-extended. A mask's lanes are 0 or 1.
    Lanes(Vec<u64>),
}

/// How a call ended.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Outcome {
    /// It returned these values.
    Return(Vec<Datum>),
    /// It trapped. An access outside every allocation traps with the code in its flags.
    Trap(TrapCode),
}

/// Runs functions on a machine with little-endian memory and a given `vscale`.
pub struct Interpreter {
    program: Program,
    state: State,
    fuel: u64,
}

impl Interpreter {
    /// Makes an interpreter with no functions and no memory.
    ///
    /// # Errors
    ///
    /// Fails unless `vscale` is from 1 to 16.
    pub fn new(vscale: u32) -> Result<Self> {
        if !(1..=MAX_VSCALE).contains(&vscale) {
            let cause = format_args!("vscale is {vscale}, but must be from 1 to {MAX_VSCALE}");
            return Err(Error::invalid(cause));
        }
        let state = State { vscale, memory: Memory::default(), pinned_register: 0, fuel: 0 };
        Ok(Self { program: Program::default(), state, fuel: 10_000_000 })
    }

    /// Sets how many instructions each call may execute. The default is ten million.
    ///
    /// An instruction that makes a frame or copies much counts once more for each KiB.
    pub fn set_fuel(&mut self, instructions: u64) {
        self.fuel = instructions;
    }

    /// Verifies `func` and makes it callable by its name, in place of any other of that name.
    ///
    /// # Errors
    ///
    /// Fails if the function is invalid. Addresses have 64 bits, unless it takes that of a stack
    /// slot as an `i32`.
    pub fn add_function(&mut self, func: &Function) -> Result<()> {
        let mut func = func.clone();
        let checked = ir::import(&mut func).and_then(|()| {
            let isa = if has_short_addresses(&func) { None } else { Some(&**ISA) };
            ir::verify(&func, Stage::Source, isa)
        });
        checked.map_err(|error| error.in_function(&func))?;

        self.program.by_name.insert(func.name.clone(), self.program.routines.len());
        self.program.routines.push(Routine::new(func, &self.state));
        Ok(())
    }

    /// Makes an allocation that holds `bytes`, and gives its address.
    ///
    /// It ends at a multiple of 4096, and is far from every other.
    pub fn allocate(&mut self, bytes: &[u8]) -> u64 {
        self.allocate_across(bytes, &[])
    }

    /// Makes an allocation that holds `low` and then `high`, and gives its address.
    ///
    /// `high` starts at a multiple of 4096.
    pub fn allocate_across(&mut self, low: &[u8], high: &[u8]) -> u64 {
        self.state.memory.allocate_buffer([low, high].concat(), low.len())
    }

    /// Makes the `len` bytes at `address` read-only, so that a store to any of them faults.
    ///
    /// # Errors
    ///
    /// Fails unless one allocation holds them all.
    pub fn protect(&mut self, address: u64, len: usize) -> Result<()> {
        self.state.memory.protect(address, len).ok_or_else(|| {
            Error::invalid(format_args!("no allocation holds {len} bytes at {address:#x}"))
        })
    }

    /// The `len` bytes at `address`, if one allocation holds them all.
    pub fn memory(&self, address: u64, len: usize) -> Option<&[u8]> {
        self.state.memory.bytes(address, len)
    }

    /// Calls a function. Bits of an argument beyond the width of its type are ignored.
    ///
    /// A call whose frames outgrow 256 MiB traps with a stack overflow.
    ///
    /// # Errors
    ///
    /// It is an error of kind `Invalid` if the arguments do not fit the signature, or a `notrap`
    /// access misses every allocation. It is one of kind `Unsupported` if the fuel runs out, or
    /// the function needs a real machine: symbols, frame addresses, `f128` arithmetic.
    pub fn call(&mut self, name: &UserFuncName, args: &[Datum]) -> Result<Outcome> {
        let Some(&index) = self.program.by_name.get(name) else {
            return Err(Error::invalid(format_args!("there is no function {name}")));
        };
        let routine = &self.program.routines[index];
        let args = self.arguments(&routine.func, args).map_err(|e| e.in_function(&routine.func))?;

        let allocations = self.state.memory.mark();
        self.state.fuel = self.fuel;
        let result = control::run(&self.program, &mut self.state, routine, args);
        self.state.memory.release(allocations);
        match result {
            Ok(results) => Ok(Outcome::Return(results)),
            Err(Stop::Trap(code)) => Ok(Outcome::Trap(code)),
            Err(Stop::Error(error)) => Err(error),
        }
    }

    fn arguments(&self, func: &Function, args: &[Datum]) -> Result<Vec<Datum>> {
        let params = &func.signature.params;
        if params.len() != args.len() {
            let (expected, given) = (params.len(), args.len());
            return Err(Error::invalid(format_args!("expected {expected} arguments, not {given}")));
        }
        let fit = |(position, (ty, arg)): (usize, (Type, &Datum))| {
            let count = self.state.lane_count(ty);
            match arg {
                Datum::Scalar(bits) if !ty.is_vector() => Ok(Datum::Scalar(bits & lane_ones(ty))),
                Datum::Lanes(lanes) if ty.is_vector() && lanes.len() == count => {
                    Ok(Datum::new(ty, lanes.iter().map(|&lane| lane.into())))
                }
                _ => {
                    let shape = if count > 1 { &format!("{count} lanes") } else { "a scalar" };
                    let ty = ty.name();
                    Err(Error::invalid(format_args!("argument {position} is {ty}: give {shape}")))
                }
            }
        };
        params.iter().map(|param| param.value_type).zip(args).enumerate().map(fit).collect()
    }
}

impl fmt::Debug for Interpreter {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let functions: Vec<_> = self.program.by_name.keys().collect();
        f.debug_struct("Interpreter")
            .field("vscale", &self.state.vscale)
            .field("fuel", &self.fuel)
            .field("functions", &functions)
            .finish_non_exhaustive()
    }
}

#[derive(Default)]
struct Program {
    routines: Vec<Routine>,
    by_name: FxHashMap<UserFuncName, usize>,
}

/// A verified function, with our operations decoded.
struct Routine {
    func: Function,
    operations: SecondaryMap<Inst, Option<Def>>,
    /// The most memory that the values and stack slots of one call take.
    frame_bytes: u64,
    has_short_addresses: bool,
}

/// Whether `func` is written for a machine with 32-bit addresses.
fn has_short_addresses(func: &Function) -> bool {
    let mut insts = func.layout.blocks().flat_map(|block| func.layout.block_insts(block));
    insts.any(|inst| {
        func.dfg.insts[inst].opcode() == Opcode::StackAddr
            && func.dfg.inst_results(inst).iter().all(|&it| func.dfg.value_type(it).bits() == 32)
    })
}

impl Routine {
    fn new(func: Function, state: &State) -> Self {
        let mut operations = SecondaryMap::new();
        for inst in func.layout.blocks().flat_map(|block| func.layout.block_insts(block)) {
            operations[inst] = func.dfg.vector_def(inst);
        }
        let vectors = func.dfg.values().map(|v| func.dfg.value_type(v)).filter(|ty| ty.is_vector());
        let lanes: usize = vectors.map(|ty| state.lane_count(ty)).sum();
        let values = func.dfg.num_values() * size_of::<Datum>() + lanes * size_of::<u64>();
        let slots = func.sized_stack_slots.values().map(|slot| Memory::cost(slot.size));
        let frame_bytes = values as u64 + slots.sum::<u64>();
        Self { has_short_addresses: has_short_addresses(&func), func, operations, frame_bytes }
    }
}

/// The part of the machine that outlives a call.
struct State {
    vscale: u32,
    memory: Memory,
    pinned_register: u128,
    /// What the current call has left.
    fuel: u64,
}

impl State {
    fn lane_count(&self, ty: Type) -> usize {
        ty.lanes_at(self.vscale) as usize
    }

    /// Pays for writing this many bytes, so that fuel bounds time whatever is executed.
    fn charge(&mut self, bytes: u64) {
        self.fuel = self.fuel.saturating_sub(bytes >> 10);
    }

    fn charge_for(&mut self, data: &[Datum]) {
        self.charge(data.iter().map(|datum| datum.size() as u64).sum());
    }
}

/// Why execution ends early.
enum Stop {
    Trap(TrapCode),
    Error(Error),
}

type Step<T> = core::result::Result<T, Stop>;

impl From<Error> for Stop {
    fn from(error: Error) -> Self {
        Self::Error(error)
    }
}

fn lacks(opcode: Opcode, ty: Type) -> Stop {
    let on = if ty.is_invalid() { String::new() } else { format!(" on {}", ty.name()) };
    Error::unsupported(format_args!("the interpreter lacks `{opcode}`{on}")).into()
}

/// An operand, with its type.
#[derive(Clone, Copy)]
struct Arg<'a> {
    ty: Type,
    datum: &'a Datum,
}

impl Arg<'_> {
    /// Lane `i` of a vector. A scalar is the same in every lane.
    fn lane(self, i: usize) -> u128 {
        match self.datum {
            Datum::Scalar(bits) => *bits,
            Datum::Lanes(lanes) => lanes[i].into(),
        }
    }

    fn scalar(self) -> u128 {
        self.lane(0)
    }

    fn signed(self, i: usize) -> i128 {
        integer::signed(self.lane(i), self.ty.lane_bits())
    }

    fn is_on(self, i: usize) -> bool {
        self.lane(i) != 0
    }

    fn len(self) -> usize {
        match self.datum {
            Datum::Scalar(_) => 1,
            Datum::Lanes(lanes) => lanes.len(),
        }
    }

    fn lanes(self) -> impl DoubleEndedIterator<Item = u128> {
        (0..self.len()).map(move |i| self.lane(i))
    }

    /// The value as it would lie in memory.
    fn bytes(self) -> Vec<u8> {
        let size = self.ty.lane_type().bytes() as usize;
        self.lanes().flat_map(|lane| lane.to_le_bytes().into_iter().take(size)).collect()
    }
}

impl Datum {
    /// A value of type `ty` from the low bits of each of its lanes. A scalar has one.
    fn new(ty: Type, lanes: impl IntoIterator<Item = u128>) -> Self {
        let ones = lane_ones(ty);
        let mut lanes = lanes.into_iter().map(|lane| lane & ones);
        match ty.is_vector() {
            true => Self::Lanes(lanes.map(|lane| lane as u64).collect()),
            false => Self::Scalar(lanes.next().unwrap_or(0)),
        }
    }

    /// The memory that it takes.
    fn size(&self) -> usize {
        match self {
            Self::Scalar(_) => size_of::<Self>(),
            Self::Lanes(lanes) => size_of::<Self>() + size_of_val(&lanes[..]),
        }
    }

    fn from_bytes(ty: Type, bytes: &[u8]) -> Self {
        Self::new(ty, bytes.chunks(ty.lane_type().bytes() as usize).map(memory::little_endian))
    }
}

/// A lane of `ty` with every bit set.
fn lane_ones(ty: Type) -> u128 {
    if ty.is_mask() { 1 } else { integer::ones(ty.lane_bits()) }
}
