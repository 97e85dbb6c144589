//! AAPCS64 and its SVE variant.
//!
//! Scalars and fixed vectors pass as stock Cranelift passes them. Scalable vectors share z0-z7
//! with floats and masks take p0-p3; those that find no register go by reference. Results take
//! the same registers, and then memory that x8 points to.

use crate::backend::native::{Convention, Location, Passing};
use crate::error::{Error, Result};
use crate::ir::VectorType;
use crate::ir::types::GRANULE_BITS;
use core::ops::Range;
use cranelift_codegen::ir::{AbiParam, ArgumentPurpose, Signature, Type, types};
use cranelift_codegen::settings::Flags;
use regalloc2::{MachineEnv, PReg, PRegSet, RegClass};

pub(super) const X: RegClass = RegClass::Int;
pub(super) const Z: RegClass = RegClass::Float;
pub(super) const P: RegClass = RegClass::Vector;

const RESULT_POINTER: PReg = PReg::new(8, X);
pub(super) const PINNED: PReg = PReg::new(21, X);
pub(super) const FRAME_POINTER: PReg = PReg::new(29, X);
/// Zero or the stack pointer, as the instruction has it.
pub(super) const REGISTER_31: PReg = PReg::new(31, X);

/// The size of a vector register on the longest machine.
pub(super) const MAX_VECTOR_BYTES: u32 = 256;

pub(super) fn set(class: RegClass, numbers: Range<usize>) -> PRegSet {
    numbers.map(|number| PReg::new(number, class)).collect()
}

pub(super) fn class(ty: Type) -> RegClass {
    match ty {
        _ if ty.is_mask() => P,
        _ if ty.is_int() => X,
        _ => Z,
    }
}

/// x16 and x17 are the emitter's, and x18 is the platform's.
pub(super) fn registers(flags: &Flags) -> MachineEnv {
    let mut saved_integers = set(X, 19..29);
    if flags.enable_pinned_reg() {
        saved_integers.remove(PINNED);
    }
    MachineEnv {
        preferred_regs_by_class: [set(X, 0..16), set(Z, 0..8) | set(Z, 24..32), set(P, 0..4)],
        non_preferred_regs_by_class: [saved_integers, set(Z, 8..24), set(P, 4..16)],
        scratch_by_class: [None; 3],
        fixed_stack_slots: Vec::new(),
    }
}

/// Whether a function of this signature follows the SVE variant of AAPCS64: whether a scalable
/// vector or a mask travels in a register. The signature need not be legal yet.
pub(crate) fn is_variant_pcs(signature: &Signature) -> bool {
    let has_one_in_register = |values: &[AbiParam]| {
        let mut vectors_taken = 0;
        for ty in values.iter().map(|value| value.value_type) {
            if ty.is_mask() || (ty.is_scalable() && vectors_taken < 8) {
                return true;
            }
            if class(ty) == Z {
                vectors_taken += ty.granule_bits().div_ceil(GRANULE_BITS);
            }
        }
        false
    };
    has_one_in_register(&signature.params) || has_one_in_register(&signature.returns)
}

/// Whether a signature has a type that stock Cranelift lacks, in a register or not.
pub(super) fn has_sizeless(signature: &Signature) -> bool {
    signature.params.iter().chain(&signature.returns).any(|param| is_sizeless(param.value_type))
}

/// Whether a value fills a whole Z or P register, however long that is.
pub(super) fn is_sizeless(ty: Type) -> bool {
    ty.is_scalable() || ty.is_mask()
}

pub(super) fn convention(signature: &Signature) -> Result<Convention> {
    let assigner = || Assigner { follows_stock: !has_sizeless(signature), ..Assigner::default() };
    let (mut arguments, mut results) = (assigner(), assigner());
    let mut convention = Convention { stack_alignment: 16, ..Convention::default() };
    for param in &signature.params {
        convention.params.push(arguments.parameter(param));
    }
    convention
        .results
        .extend(signature.returns.iter().map(|result| results.value(result.value_type)));
    convention.stack_bytes = arguments.bytes.next_multiple_of(16);

    if results.bytes > 0 {
        if signature.uses_struct_return_param() {
            return Err(Error::unsupported(
                "results that outnumber the registers cannot join an `sret` parameter",
            ));
        }
        convention.return_area = Some((RESULT_POINTER, results.bytes));
    }
    // A plain callee keeps only the low 64 bits of z8-z15, which is as good as nothing.
    convention.clobbers = set(X, 0..18)
        | match is_variant_pcs(signature) {
            true => set(Z, 0..8) | set(Z, 24..32) | set(P, 0..4),
            false => set(Z, 0..32) | set(P, 0..16),
        };
    Ok(convention)
}

/// Hands out the registers and memory of the parameters, or of the results.
#[derive(Default)]
struct Assigner {
    /// By class.
    taken: [usize; 3],
    bytes: u32,
    /// Once an `i128` has gone to memory, stock Cranelift still hands out x7. AAPCS64 does not.
    follows_stock: bool,
}

impl Assigner {
    fn parameter(&mut self, param: &AbiParam) -> Passing {
        let ty = param.value_type;
        match param.purpose {
            ArgumentPurpose::StructReturn => Passing::Direct(Location::Register(RESULT_POINTER)),
            _ if is_sizeless(ty) && self.is_exhausted(class(ty)) => {
                Passing::Reference(self.location(types::I64), bytes(ty))
            }
            _ => self.value(ty),
        }
    }

    fn value(&mut self, ty: Type) -> Passing {
        if ty != types::I128 {
            return Passing::Direct(self.location(ty));
        }
        // The halves take an even pair of registers, or 16 aligned bytes.
        let first = self.taken[X as usize].next_multiple_of(2);
        if first < 8 {
            self.taken[X as usize] = first;
            return Passing::Pair(self.location(types::I64), self.location(types::I64));
        }
        if !self.follows_stock {
            self.taken[X as usize] = first;
        }
        let offset = self.bytes.next_multiple_of(16);
        self.bytes = offset + 16;
        Passing::Pair(Location::Memory(offset), Location::Memory(offset + 8))
    }

    fn is_exhausted(&self, class: RegClass) -> bool {
        self.taken[class as usize] >= if class == P { 4 } else { 8 }
    }

    fn location(&mut self, ty: Type) -> Location {
        let class = class(ty);
        if self.is_exhausted(class) {
            let size = bytes(ty).max(8);
            let offset = self.bytes.next_multiple_of(size.min(16));
            self.bytes = offset + size;
            return Location::Memory(offset);
        }
        self.taken[class as usize] += 1;
        Location::Register(PReg::new(self.taken[class as usize] - 1, class))
    }
}

/// The room that a value takes in memory, on any machine.
fn bytes(ty: Type) -> u32 {
    match ty {
        _ if ty.is_mask() => MAX_VECTOR_BYTES / 8,
        _ if ty.is_scalable() => MAX_VECTOR_BYTES,
        _ if ty.is_vector() => 16,
        _ => ty.bytes(),
    }
}
