//! The globals and locals that the rewrite adds after those that exist.

use rustc_hash::FxHashMap;
use wasm_encoder::ValType;

pub(super) struct Added {
    first: u32,
    pub types: Vec<ValType>,
}

impl Added {
    pub fn after(existing: u32) -> Self {
        Self { first: existing, types: Vec::new() }
    }

    /// Gives the index of a new one.
    pub fn add(&mut self, ty: ValType) -> u32 {
        self.types.push(ty);
        self.first + self.types.len() as u32 - 1
    }
}

/// Locals that all the stubs of a function share. Cranelift takes memory for each local in each
/// block, so with locals of their own they would cost the square of their number.
pub(super) struct Scratch {
    pub added: Added,
    pools: FxHashMap<ValType, Pool>,
}

#[derive(Default)]
struct Pool {
    locals: Vec<u32>,
    taken: usize,
}

impl Scratch {
    pub fn after(existing: u32) -> Self {
        Self { added: Added::after(existing), pools: FxHashMap::default() }
    }

    /// Gives a local that is not in use. It may hold anything.
    pub fn take(&mut self, ty: ValType) -> u32 {
        let Pool { locals, taken } = self.pools.entry(ty).or_default();
        if *taken == locals.len() {
            locals.push(self.added.add(ty));
        }
        *taken += 1;
        locals[*taken - 1]
    }

    pub fn release_all(&mut self) {
        self.pools.values_mut().for_each(|pool| pool.taken = 0);
    }
}
