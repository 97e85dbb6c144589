//! The System V calling convention.
//!
//! Signatures that stock Cranelift accepts travel as it passes them, and scalable vectors as C
//! passes `__m256`. A signature with a scalable result has eight result registers, not two.

use super::operand::{R15, RAX, RBX, RCX, RDI, RDX, RSI, gpr, xmm};
use crate::backend::native::{Convention, Location, Passing};
use crate::ir::VectorType;
use cranelift_codegen::ir::{AbiParam, Signature, Type, types};
use cranelift_codegen::isa::CallConv;
use cranelift_codegen::settings::Flags;
use regalloc2::{MachineEnv, PReg, PRegSet, RegClass};

const ARGUMENTS: [PReg; 6] = [RDI, RSI, RDX, RCX, gpr(8), gpr(9)];
const CALLER_SAVED: [PReg; 9] = [RAX, RCX, RDX, RSI, RDI, gpr(8), gpr(9), gpr(10), gpr(11)];
const CALLEE_SAVED: [PReg; 5] = [RBX, gpr(12), gpr(13), gpr(14), R15];

pub fn class(ty: Type) -> RegClass {
    if ty.is_int() { RegClass::Int } else { RegClass::Float }
}

/// How many bytes of its register a value of a legal type fills.
pub fn register_bytes(ty: Type) -> u32 {
    if ty.is_vector() { 16 << u32::from(ty.is_scalable()) } else { ty.bytes() }
}

/// The allocatable registers that a function must keep.
pub fn callee_saved(flags: &Flags) -> impl Iterator<Item = PReg> + use<> {
    let pinned = flags.enable_pinned_reg().then_some(R15);
    CALLEE_SAVED.into_iter().filter(move |&register| Some(register) != pinned)
}

fn set(registers: impl IntoIterator<Item = PReg>) -> PRegSet {
    PRegSet::from_iter(registers)
}

pub fn registers(flags: &Flags) -> MachineEnv {
    let none = PRegSet::empty();
    MachineEnv {
        // The first eight vector registers often make an instruction a byte shorter.
        preferred_regs_by_class: [set(CALLER_SAVED), set((0..8).map(xmm)), none],
        non_preferred_regs_by_class: [set(callee_saved(flags)), set((8..16).map(xmm)), none],
        scratch_by_class: [None; 3],
        fixed_stack_slots: Vec::new(),
    }
}

pub fn convention(signature: &Signature, flags: &Flags) -> Convention {
    let integers = &[RAX, RDX, RCX][..2 + usize::from(flags.enable_llvm_abi_extensions())];
    let is_scalable = |value: &AbiParam| value.value_type.is_scalable();
    let is_ours = signature.returns.iter().any(is_scalable);
    let mut returned = Assigner::new(integers, if is_ours { 8 } else { 2 });
    let results = signature.returns.iter().map(|it| returned.assign(it.value_type)).collect();

    let return_area = (returned.bytes > 0).then_some((ARGUMENTS[0], returned.bytes));
    let mut passed = Assigner::new(&ARGUMENTS[usize::from(return_area.is_some())..], 8);
    let follows_stock = !signature.params.iter().any(is_scalable) && !is_ours;
    let params = (signature.params.iter())
        .map(|param| match param.value_type {
            types::I128 if signature.call_conv == CallConv::SystemV => {
                passed.assign_whole_pair(follows_stock)
            }
            ty => passed.assign(ty),
        })
        .collect();

    Convention {
        params,
        results,
        stack_bytes: passed.bytes.next_multiple_of(16),
        stack_alignment: passed.alignment,
        return_area,
        struct_return: Some(RAX),
        clobbers: set(CALLER_SAVED.into_iter().chain((0..16).map(xmm))),
    }
}

/// Hands out registers while they last, and then memory.
struct Assigner<'a> {
    integers: core::slice::Iter<'a, PReg>,
    vectors: core::ops::Range<usize>,
    bytes: u32,
    alignment: u32,
}

impl<'a> Assigner<'a> {
    fn new(integers: &'a [PReg], vectors: usize) -> Self {
        Self { integers: integers.iter(), vectors: 0..vectors, bytes: 0, alignment: 16 }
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
        let register = match class(ty) {
            RegClass::Int => self.integers.next().copied(),
            _ => self.vectors.next().map(xmm),
        };
        register.map(Location::Register).unwrap_or_else(|| {
            let size = register_bytes(ty).max(8);
            let offset = self.bytes.next_multiple_of(size);
            self.bytes = offset + size;
            self.alignment = self.alignment.max(size);
            Location::Memory(offset)
        })
    }
}
