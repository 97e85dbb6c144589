//! What is known about a memory access.

use cranelift_codegen::ir::{AliasRegion, MemFlagsData, TrapCode};

/// The promises of an access that still hold once it is widened or moved, and what the analysis
/// has proved about it.
///
/// This is not Cranelift's type, so that the latter cannot leak into the code: a load that may be
/// made at the top of its own loop is not thereby `can_move`, which means anywhere in the function.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Flags {
    trap_code: Option<TrapCode>,
    region: Option<AliasRegion>,
    is_readonly: bool,
    is_speculable: bool,
}

impl Flags {
    pub fn new(flags: MemFlagsData) -> Self {
        Self {
            trap_code: flags.trap_code(),
            region: flags.alias_region(),
            is_readonly: flags.readonly(),
            is_speculable: false,
        }
    }

    /// The flags for the instruction that makes the access.
    pub fn to_stock(self) -> MemFlagsData {
        let flags =
            MemFlagsData::new().with_trap_code(self.trap_code).with_alias_region(self.region);
        if self.is_readonly { flags.with_readonly() } else { flags }
    }

    pub fn trap_code(self) -> Option<TrapCode> {
        self.trap_code
    }

    pub fn may_trap(self) -> bool {
        self.trap_code.is_some()
    }

    pub fn is_readonly(self) -> bool {
        self.is_readonly
    }

    /// Whether its bytes exist in every iteration that the scalar loop begins, even where that
    /// skips the access. This says nothing about iterations that never begin.
    pub fn is_speculable(self) -> bool {
        self.is_speculable
    }

    pub fn speculable(self) -> Self {
        Self { trap_code: None, is_speculable: true, ..self }
    }

    pub fn not_speculable(self) -> Self {
        Self { is_speculable: false, ..self }
    }

    /// Whether two accesses, of which one is a store, are promised never to meet.
    pub fn is_independent_of(self, other: Self) -> bool {
        let regions = self.region.zip(other.region);
        self.is_readonly || other.is_readonly || regions.is_some_and(|(a, b)| a != b)
    }
}
