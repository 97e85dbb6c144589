//! What becomes of the scalars that are in packs.
//!
//! A use of one is *absorbed* if its user is in a pack that takes the scalar from a vector. Any
//! other use takes the scalar out of its lane, unless that use comes before the vector is made.
//! Then the scalar instruction stays, and so do its own uses of its operands.

use super::code::Use;
use super::packs::{Kind, Packs};
use crate::ir::VectorType;
use cranelift_codegen::ir::{Inst, Value};
use rustc_hash::{FxHashMap, FxHashSet};
use std::cmp::Reverse;

pub(super) struct Scalars {
    /// The instructions that stay, although they are in a pack.
    kept: FxHashSet<Inst>,
    /// How many operands of each instruction are this value, and come from a vector.
    absorbed: FxHashMap<(Inst, Value), usize>,
}

impl Scalars {
    pub fn of(packs: &Packs) -> Self {
        let mut scalars = Self { kept: FxHashSet::default(), absorbed: FxHashMap::default() };
        let operands = packs.all.values().flat_map(|pack| &pack.operands);
        for operand in operands.filter(|operand| operand.source.packs().next().is_some()) {
            for (&user, &value) in operand.users.iter().zip(&operand.lanes) {
                *scalars.absorbed.entry((user, value)).or_default() += 1;
            }
        }

        // Loads and parameters are packed before any use. Users are settled before their operands.
        let mut members = Vec::new();
        for pack in packs.all.values().filter(|pack| matches!(pack.kind, Kind::Operation { .. })) {
            members.extend(pack.insts.iter().zip(&pack.lanes).map(|(&inst, &it)| (inst, it, pack)));
        }
        members.sort_by_key(|&(inst, ..)| Reverse(packs.code.place(inst).position));
        for (inst, value, pack) in members {
            // The lane of a mask is not worth taking out.
            let keeps =
                |it: &Use| pack.ty.is_mask() || !pack.place.precedes(packs.code.place(it.inst));
            if scalars.remaining_uses(packs, value).iter().any(keeps) {
                scalars.kept.insert(inst);
            }
        }
        scalars
    }

    pub fn is_kept(&self, inst: Inst) -> bool {
        self.kept.contains(&inst)
    }

    /// The uses of `value` that are not absorbed.
    pub fn remaining_uses(&self, packs: &Packs, value: Value) -> Vec<Use> {
        let mut remaining = Vec::new();
        for uses in packs.code.uses(value).chunk_by(|a, b| a.inst == b.inst) {
            let inst = uses[0].inst;
            let absorbed = self.absorbed.get(&(inst, value)).filter(|_| !self.is_kept(inst));
            let mut uses = uses.to_vec();
            // A branch's absorbed arguments are most likely those that stay in the loop.
            uses.sort_by_key(|it| Reverse(packs.code.weight(it.block)));
            remaining.extend(uses.into_iter().skip(absorbed.copied().unwrap_or(0)));
        }
        remaining
    }
}
