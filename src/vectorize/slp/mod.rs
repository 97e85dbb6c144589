//! Straight-line vectorization, also known as superword-level parallelism.
//!
//! Like operations that lie side by side in the text become one operation on a fixed vector:
//!
//! ```text
//! v3 = fmul v1, v9                v5 = load.f64x2 v0
//! v4 = fmul v2, v9        =>      v6 = splat.f64x2 v9
//! store v3, v7                    v8 = fmul v5, v6
//! store v4, v7+8                  store v8, v7
//! ```
//!
//! Such a set of scalars, one for each lane, is a *pack*. Every lane does just what its scalar did,
//! so floats keep their order. Only the last step changes anything:
//!
//! 1. [`memory`] finds which accesses adjoin, and how far each may move;
//! 2. [`seeds`] finds the first packs: adjacent stores, a loop's carried values, a reduction's terms;
//! 3. [`packs`] grows them toward their operands;
//! 4. [`scalars`] finds which scalars are still needed, and [`cost`] keeps the packs that pay;
//! 5. [`emit`] rewrites a copy of the function.

mod code;
mod cost;
mod emit;
mod memory;
mod packs;
mod scalars;
mod seeds;

use super::{Remark, VectorizeOptions};
use crate::ir::Op;
use crate::ir::types::GRANULE_BITS;
use crate::target::Machine;
use code::Code;
use cost::Selection;
use cranelift_codegen::ir::{Block, Endianness, Function};
use cranelift_codegen::isa::TargetIsa;
use memory::Memory;
use packs::Packs;

/// The widest fixed vector that is one register on any target.
const WIDEST_BITS: u32 = 256;

/// What is to be packed.
pub(super) struct Request<'a> {
    pub func: &'a Function,
    pub isa: &'a dyn TargetIsa,
    pub machine: &'a Machine,
    pub options: &'a VectorizeOptions,
    /// Whether a block's instructions may be packed.
    pub is_open: &'a dyn Fn(Block) -> bool,
    /// Whether the function would otherwise go to stock Cranelift.
    pub is_plain: bool,
}

/// Whether some block has enough stores, or enough loads and terms, to be worth a closer look. This
/// reads nothing but opcodes, so the function need not be valid.
pub(super) fn may_pack(func: &Function) -> bool {
    func.layout.blocks().any(|block| {
        let (mut stores, mut loads, mut terms) = (0, 0, 1);
        for inst in func.layout.block_insts(block) {
            let opcode = func.dfg.insts[inst].opcode();
            stores += usize::from(opcode.can_store());
            loads += usize::from(opcode.can_load());
            terms += usize::from(Op::from_stock(opcode).and_then(seeds::reduction_of).is_some());
        }
        stores >= 2 || loads.min(terms) >= seeds::FEWEST_TERMS
    })
}

/// The function with its packs, and a remark for each block that has some.
pub(super) fn pack(request: &Request) -> Option<(Function, Vec<Remark>)> {
    if request.isa.endianness() != Endianness::Little {
        return None;
    }
    let code = Code::new(request);
    let memory = Memory::new(&code, request.options.strict_faults);

    // Wider packs may need shuffles where narrower ones do not, so each width is tried.
    let register = request.machine.vscale().unwrap_or(1) * GRANULE_BITS;
    let mut best: Option<(Packs, Selection)> = None;
    for bits in [WIDEST_BITS, GRANULE_BITS].into_iter().filter(|&bits| bits <= register) {
        let mut packs = Packs::new(&code, &memory, bits);
        seeds::plant(&mut packs, request.options);
        let was_widest = packs.all.values().any(|pack| pack.ty.bits() > GRANULE_BITS);
        if let Some(selection) = cost::select(&packs, request)
            && best.as_ref().is_none_or(|(_, best)| selection.gain > best.gain)
        {
            best = Some((packs, selection));
        }
        if !was_widest {
            break;
        }
    }
    let (packs, selection) = best?;
    Some((emit::emit(&packs, &selection), remarks(&packs, &selection)))
}

fn remarks(packs: &Packs, selection: &Selection) -> Vec<Remark> {
    let mut chosen: Vec<_> = selection.packs().map(|id| &packs.all[id]).collect();
    chosen.sort_by_key(|pack| pack.place.position);
    let remark = |own: &[&packs::Pack]| {
        let lanes = own.iter().map(|pack| pack.ty.lane_count()).max().unwrap_or(0);
        Remark::packed(packs.code.func, own[0].place.block, lanes)
    };
    chosen.chunk_by(|a, b| a.place.block == b.place.block).map(remark).collect()
}
