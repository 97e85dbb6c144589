//! The calling conventions of System V and Windows.
//!
//! Signatures that stock Cranelift accepts travel as it passes them, and scalable vectors as C
//! passes `__m256` or `__m512`. A signature with a scalable result has more result registers than
//! C's. The masks of AVX-512 travel in k1 and on.

use super::operand::{R15, RAX, RBX, RCX, RDI, RDX, RSI, gpr, k, xmm};
use crate::backend::Request;
use crate::backend::native::{Convention, Location, Passing};
use crate::ir::VectorType;
use crate::target::{Backend, Machine};
use core::ops::Range;
use cranelift_codegen::ir::{AbiParam, Signature, Type, types};
use cranelift_codegen::isa::CallConv;
use regalloc2::{MachineEnv, PReg, PRegSet, RegClass};

const SYSTEM_V_ARGUMENTS: [PReg; 6] = [RDI, RSI, RDX, RCX, gpr(8), gpr(9)];
const WINDOWS_ARGUMENTS: [PReg; 4] = [RCX, RDX, gpr(8), gpr(9)];

/// The general registers that any callee may overwrite, and those that all must keep.
const VOLATILE: [PReg; 7] = [RAX, RCX, RDX, gpr(8), gpr(9), gpr(10), gpr(11)];
const KEPT: [PReg; 5] = [RBX, gpr(12), gpr(13), gpr(14), R15];

/// What a callee must keep on Windows alone. Of the vector registers it keeps the low 128 bits.
pub fn kept_on_windows() -> impl Iterator<Item = PReg> {
    [RSI, RDI].into_iter().chain((6..16).map(xmm))
}

pub fn class(machine: &Machine, ty: Type) -> RegClass {
    match ty {
        _ if ty.is_mask() && machine.backend == Backend::Avx512 => RegClass::Vector,
        _ if ty.is_int() => RegClass::Int,
        _ => RegClass::Float,
    }
}

pub fn vscale(machine: &Machine) -> u32 {
    machine.vscale().expect("x86 vectors have a known length")
}

/// How many bytes of its register a value of a legal type fills. A mask counts as its containers.
pub fn register_bytes(machine: &Machine, ty: Type) -> u32 {
    match ty {
        _ if ty.is_scalable() => 16 * vscale(machine),
        _ if ty.is_mask() => 16,
        _ if ty.is_vector() => ty.bytes().max(16),
        _ => ty.bytes(),
    }
}

/// The allocatable registers that a function must keep.
pub fn callee_saved(call_conv: CallConv, request: Request) -> impl Iterator<Item = PReg> + use<> {
    let pinned = request.isa.flags().enable_pinned_reg().then_some(R15);
    let more = kept_on_windows().filter(move |_| call_conv == CallConv::WindowsFastcall);
    KEPT.into_iter().filter(move |&register| Some(register) != pinned).chain(more)
}

pub fn registers(call_conv: CallConv, request: Request) -> MachineEnv {
    let is_avx512 = request.machine.backend == Backend::Avx512;
    let saved = PRegSet::from_iter(callee_saved(call_conv, request));
    // The first eight vector registers often make an instruction a byte shorter.
    let first = VOLATILE.into_iter().chain([RSI, RDI]).chain((0..8).map(xmm));
    // k0 means no mask.
    let first = first.chain((1..8).map(k).filter(|_| is_avx512));
    let rest = saved.into_iter().chain((8..if is_avx512 { 32 } else { 16 }).map(xmm));

    let by_class = |registers: &mut dyn Iterator<Item = PReg>| {
        let mut sets = [PRegSet::empty(); 3];
        registers.for_each(|register| sets[register.class() as usize].add(register));
        sets
    };
    MachineEnv {
        preferred_regs_by_class: by_class(&mut first.filter(|&it| !saved.contains(it))),
        non_preferred_regs_by_class: by_class(&mut { rest }),
        scratch_by_class: [None; 3],
        fixed_stack_slots: Vec::new(),
    }
}

pub fn convention(signature: &Signature, request: Request) -> Convention {
    let is_windows = signature.call_conv == CallConv::WindowsFastcall;
    let is_scalable = |value: &AbiParam| value.value_type.is_scalable();
    let returns_scalable = signature.returns.iter().any(is_scalable);
    let has_third = request.isa.flags().enable_llvm_abi_extensions() && !is_windows;
    let vectors = match (is_windows, returns_scalable) {
        (false, false) => 2,
        (false, true) => 8,
        (true, false) => 1,
        (true, true) => 6,
    };
    let integers = &[RAX, RDX, RCX][..2 + usize::from(has_third)];
    let mut returned = Assigner::new(request.machine, integers, vectors);
    let results = signature.returns.iter().map(|it| returned.assign(it.value_type)).collect();

    let arguments = if is_windows { &WINDOWS_ARGUMENTS[..] } else { &SYSTEM_V_ARGUMENTS };
    let return_area = (returned.bytes > 0).then_some((arguments[0], returned.bytes));
    let skipped = usize::from(return_area.is_some());
    let mut passed = Assigner::new(request.machine, &arguments[skipped..], 8);
    passed.position = skipped;
    let follows_stock = !signature.params.iter().any(is_scalable) && !returns_scalable;
    let params = (signature.params.iter())
        .map(|param| match param.value_type {
            ty if is_windows => passed.assign_by_position(ty),
            types::I128 if signature.call_conv == CallConv::SystemV => {
                passed.assign_whole_pair(follows_stock)
            }
            ty => passed.assign(ty),
        })
        .collect();
    if is_windows {
        // Even the arguments in registers have room on the stack: the shadow space.
        passed.bytes = 8 * passed.position.max(WINDOWS_ARGUMENTS.len()) as u32;
    }

    // The allocator cannot keep a value in part of a register, so no vector register counts as kept.
    let general = VOLATILE.into_iter().chain([RSI, RDI].into_iter().filter(|_| !is_windows));
    Convention {
        params,
        results,
        stack_bytes: passed.bytes.next_multiple_of(16),
        stack_alignment: passed.alignment,
        return_area,
        struct_return: Some(RAX),
        clobbers: general.chain((0..32).map(xmm)).chain((1..8).map(k)).collect(),
    }
}

/// Hands out registers while they last, and then memory.
struct Assigner<'a> {
    machine: &'a Machine,
    integers: core::slice::Iter<'a, PReg>,
    vectors: Range<usize>,
    masks: Range<usize>,
    /// On Windows, the number of the next argument.
    position: usize,
    bytes: u32,
    alignment: u32,
}

impl<'a> Assigner<'a> {
    fn new(machine: &'a Machine, integers: &'a [PReg], vectors: usize) -> Self {
        let (integers, vectors) = (integers.iter(), 0..vectors);
        Self { machine, integers, vectors, masks: 1..5, position: 0, bytes: 0, alignment: 16 }
    }

    /// On Windows an argument's position decides its place, and vectors go by reference.
    fn assign_by_position(&mut self, ty: Type) -> Passing {
        let (class, bytes) = (class(self.machine, ty), register_bytes(self.machine, ty));
        if ty == types::I128 {
            Passing::Pair(self.next_position(class), self.next_position(class))
        } else if class == RegClass::Float && bytes > 8 {
            self.alignment = self.alignment.max(bytes);
            Passing::Reference(self.next_position(RegClass::Int), bytes)
        } else {
            Passing::Direct(self.next_position(class))
        }
    }

    fn next_position(&mut self, class: RegClass) -> Location {
        let position = self.position;
        self.position += 1;
        match (WINDOWS_ARGUMENTS.get(position), class) {
            (None, _) => Location::Memory(8 * position as u32),
            (Some(&register), RegClass::Int) => Location::Register(register),
            (Some(_), RegClass::Float) => Location::Register(xmm(position)),
            (Some(_), RegClass::Vector) => Location::Register(k(1 + position)),
        }
    }

    /// Sends an `i128` to aligned memory unless both halves fit in registers. A register that is
    /// left over serves the next integer in System V, but not in stock Cranelift.
    fn assign_whole_pair(&mut self, follows_stock: bool) -> Passing {
        if self.integers.len() >= 2 {
            return self.assign(types::I128);
        }
        if follows_stock {
            self.integers = [].iter();
        }
        let offset = self.bytes.next_multiple_of(16);
        self.bytes = offset + 16;
        Passing::Pair(Location::Memory(offset), Location::Memory(offset + 8))
    }

    fn assign(&mut self, ty: Type) -> Passing {
        match ty {
            types::I128 => Passing::Pair(self.locate(types::I64), self.locate(types::I64)),
            _ => Passing::Direct(self.locate(ty)),
        }
    }

    fn locate(&mut self, ty: Type) -> Location {
        let register = match class(self.machine, ty) {
            RegClass::Int => self.integers.next().copied(),
            RegClass::Float => self.vectors.next().map(xmm),
            RegClass::Vector => self.masks.next().map(k),
        };
        register.map(Location::Register).unwrap_or_else(|| {
            let size = register_bytes(self.machine, ty).max(8);
            let offset = self.bytes.next_multiple_of(size);
            self.bytes = offset + size;
            self.alignment = self.alignment.max(size);
            Location::Memory(offset)
        })
    }
}
