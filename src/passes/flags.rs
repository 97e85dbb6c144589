//! The promises that an access loses when it is rewritten.

use crate::ir::{Access, View};
use cranelift_codegen::ir::{Function, Inst, MemFlagsData};

/// The access, for one that is safe only below a branch: it must not be hoisted past that.
pub(super) fn guarded(access: Access) -> Access {
    with_promises(access, access.flags.aligned(), false)
}

/// Makes the access of `inst`, if it has one, [`guarded`].
pub(super) fn guard(func: &mut Function, inst: Inst) {
    let mut def = func.dfg.def(inst);
    if let Some(access) = def.node.access_mut().filter(|access| access.flags.can_move()) {
        *access = guarded(*access);
        def.build(func.replace(inst));
    }
}

/// The access, for a whole vector where only its elements were known to be aligned.
pub(super) fn unaligned(access: Access) -> Access {
    with_promises(access, false, access.flags.can_move())
}

/// Cranelift's flags can be set but not cleared, so this copies the rest.
fn with_promises(access: Access, aligned: bool, can_move: bool) -> Access {
    let old = access.flags;
    let mut flags =
        MemFlagsData::new().with_trap_code(old.trap_code()).with_alias_region(old.alias_region());
    if let Some(endianness) = old.explicit_endianness() {
        flags.set_endianness(endianness);
    }
    if old.readonly() {
        flags.set_readonly();
    }
    if aligned {
        flags.set_aligned();
    }
    if can_move {
        flags.set_can_move();
    }
    Access { flags, ..access }
}
