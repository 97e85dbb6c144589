//! Machine instructions on virtual registers.
//!
//! An instruction holds no registers. Its operands lie beside it in the order that the
//! instruction was given them, and the emitter gets their allocations in that same order.

use super::frame::Locals;
use super::wide::Clearing;
use super::{Place, Selector};
use core::ops::Range;
use cranelift_codegen::ir::{ExternalName, SourceLoc, TrapCode, Type};
use regalloc2::{Block, InstRange, Operand, PReg, PRegSet, RegClass, VReg};
use smallvec::SmallVec;

/// A virtual register, or a physical one that the allocator leaves alone.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Reg(pub(super) VReg);

/// The registers of a value or of an instruction's results. An `i128` takes two, low half first.
pub(crate) type Regs = SmallVec<[Reg; 4]>;

impl Reg {
    /// Virtual registers are numbered after the physical ones.
    pub(super) const FIRST_VIRTUAL: usize = PReg::NUM_INDEX;

    /// A register that is not allocatable, such as the stack pointer.
    pub const fn reserved(register: PReg) -> Self {
        Self(VReg::new(register.index(), register.class()))
    }

    pub fn vreg(self) -> VReg {
        self.0
    }

    /// Makes an operand with `constrain`, such as `Operand::reg_use`.
    pub fn operand(self, constrain: impl FnOnce(VReg) -> Operand) -> Operand {
        match self.0.vreg() {
            index @ ..Self::FIRST_VIRTUAL => Operand::fixed_nonallocatable(PReg::from_index(index)),
            _ => constrain(self.0),
        }
    }
}

/// A name whose address is settled by a relocation.
#[derive(Clone, Debug)]
pub(crate) struct Symbol {
    pub name: ExternalName,
    pub offset: i64,
    /// Whether it is near enough for a relative address.
    pub colocated: bool,
}

/// What a call calls.
#[derive(Clone, Debug)]
pub(crate) enum Callee {
    /// A colocated function.
    Near(ExternalName),
    /// One of this function's own outlined instructions.
    Helper(usize),
    /// The address in the first operand.
    Register,
}

/// An instruction. A place of `Place::Pointer` takes its base as a last operand.
pub(crate) enum Inst<S: Selector> {
    Machine(S::Inst),
    /// Defines the parameters that arrive in registers, and is no code.
    Parameters,
    /// Copies its second operand to its first.
    Copy,
    /// Loads its operand from a place.
    Load(Type, Place),
    /// Stores its operand to a place.
    Store(Type, Place),
    /// Defines its operand as the address of a place.
    Address(Place),
    /// Defines its operand as the address of a symbol.
    Symbol(Box<Symbol>),
    Call(Box<Call>),
    TrapIf(S::Condition, TrapCode),
    Trap(TrapCode),
    Return,
    Jump,
    /// Goes to the first successor if the condition holds, and otherwise to the second.
    Branch(S::Condition),
    /// Goes to the successor after the one that its operand counts, or else to the first.
    Table,
}

pub(crate) struct Call {
    pub callee: Callee,
    /// The registers that the callee may overwrite, its results included.
    pub clobbers: PRegSet,
    /// Whether some argument is a scalable vector or mask.
    pub passes_scalable: bool,
}

pub(super) struct InstData<S: Selector> {
    pub inst: Inst<S>,
    pub operands: Range<u32>,
    pub source: SourceLoc,
}

#[derive(Default)]
pub(super) struct BlockData {
    pub insts: Range<usize>,
    pub successors: SmallVec<[Block; 2]>,
    pub predecessors: SmallVec<[Block; 2]>,
    pub params: SmallVec<[VReg; 4]>,
    /// What a `Jump` passes. Every other edge leads to a block with no parameters.
    pub arguments: SmallVec<[VReg; 4]>,
    pub is_cold: bool,
    pub is_loop_head: bool,
    /// Whether the [upper parts](super::wide) of the vector registers may be in use.
    pub is_wide: bool,
    pub clearing: Option<Clearing>,
}

/// A lowered function, with its blocks in reverse postorder and no critical edge.
pub(super) struct VCode<S: Selector> {
    pub blocks: Vec<BlockData>,
    pub insts: Vec<InstData<S>>,
    pub operands: Vec<Operand>,
    pub vregs: usize,
    /// Whether any value is scalable.
    pub has_scalable: bool,
    pub locals: Locals,
}

impl<S: Selector> VCode<S> {
    pub fn operands_of(&self, inst: usize) -> &[Operand] {
        let Range { start, end } = self.insts[inst].operands;
        &self.operands[start as usize..end as usize]
    }
}

impl<S: Selector> regalloc2::Function for VCode<S> {
    fn num_insts(&self) -> usize {
        self.insts.len()
    }

    fn num_blocks(&self) -> usize {
        self.blocks.len()
    }

    fn entry_block(&self) -> Block {
        Block::new(0)
    }

    fn block_insns(&self, block: Block) -> InstRange {
        let Range { start, end } = self.blocks[block.index()].insts;
        InstRange::new(regalloc2::Inst::new(start), regalloc2::Inst::new(end))
    }

    fn block_succs(&self, block: Block) -> &[Block] {
        &self.blocks[block.index()].successors
    }

    fn block_preds(&self, block: Block) -> &[Block] {
        &self.blocks[block.index()].predecessors
    }

    fn block_params(&self, block: Block) -> &[VReg] {
        &self.blocks[block.index()].params
    }

    fn is_block_cold(&self, block: Block) -> bool {
        self.blocks[block.index()].is_cold
    }

    fn is_ret(&self, inst: regalloc2::Inst) -> bool {
        matches!(self.insts[inst.index()].inst, Inst::Return | Inst::Trap(_))
    }

    fn is_branch(&self, inst: regalloc2::Inst) -> bool {
        matches!(self.insts[inst.index()].inst, Inst::Jump | Inst::Branch(_) | Inst::Table)
    }

    fn branch_blockparams(&self, block: Block, _: regalloc2::Inst, _: usize) -> &[VReg] {
        &self.blocks[block.index()].arguments
    }

    fn inst_operands(&self, inst: regalloc2::Inst) -> &[Operand] {
        self.operands_of(inst.index())
    }

    fn inst_clobbers(&self, inst: regalloc2::Inst) -> PRegSet {
        let Inst::Call(call) = &self.insts[inst.index()].inst else {
            return PRegSet::empty();
        };
        // The allocator does not let one register be both defined and clobbered.
        let mut clobbers = call.clobbers;
        for operand in self.inst_operands(inst) {
            if let (regalloc2::OperandKind::Def, regalloc2::OperandConstraint::FixedReg(result)) =
                (operand.kind(), operand.constraint())
            {
                clobbers.remove(result);
            }
        }
        clobbers
    }

    fn num_vregs(&self) -> usize {
        self.vregs
    }

    /// Slots get their sizes after allocation, when they are sorted by class.
    fn spillslot_size(&self, _: RegClass) -> usize {
        1
    }
}

impl From<VReg> for Reg {
    fn from(vreg: VReg) -> Self {
        Self(vreg)
    }
}
