//! The virtual registers of a function.
//!
//! Lowering goes backward, so a value has a register before the rule that defines it has run.
//! That register then becomes an alias of the one that the rule gives.

use super::Reg;
use regalloc2::{RegClass, VReg};

pub(super) struct Virtuals {
    /// For each register, the one that stands for it.
    aliases: Vec<Option<Reg>>,
}

/// The registers that are no aliases, numbered from zero, since the allocator takes time over
/// each number, used or not.
pub(super) struct Numbering {
    numbers: Vec<u32>,
    pub count: usize,
}

impl Virtuals {
    pub fn new() -> Self {
        Self { aliases: vec![None; Reg::FIRST_VIRTUAL] }
    }

    pub fn add(&mut self, class: RegClass) -> Reg {
        self.aliases.push(None);
        Reg(VReg::new((self.aliases.len() - 1).min(VReg::MAX - 1), class))
    }

    /// Whether the allocator's numbers have run out, so that the latest registers are wrong.
    pub fn is_exhausted(&self) -> bool {
        self.aliases.len() >= VReg::MAX
    }

    pub fn alias(&mut self, reg: Reg, actual: Reg) {
        debug_assert_eq!(reg.0.class(), actual.0.class());
        debug_assert!(actual.0.vreg() >= Reg::FIRST_VIRTUAL);
        self.aliases[reg.0.vreg()] = Some(actual);
    }

    pub fn is_alias(&self, reg: Reg) -> bool {
        self.aliases[reg.0.vreg()].is_some()
    }

    pub fn number(mut self) -> Numbering {
        let mut numbers = vec![0; self.aliases.len()];
        let virtuals = Reg::FIRST_VIRTUAL..self.aliases.len();
        let mut count = 0;
        for index in virtuals.clone().filter(|&index| self.aliases[index].is_none()) {
            numbers[index] = count;
            count += 1;
        }
        for index in virtuals {
            numbers[index] = numbers[self.resolve(index)];
        }
        Numbering { numbers, count: count as usize }
    }

    /// Follows aliases to the register that is defined, and shortens the path.
    fn resolve(&mut self, mut index: usize) -> usize {
        while let Some(next) = self.aliases[index] {
            self.aliases[index] = self.aliases[next.0.vreg()].or(Some(next));
            index = next.0.vreg();
        }
        index
    }
}

impl Numbering {
    pub fn of(&self, vreg: VReg) -> VReg {
        VReg::new(self.numbers[vreg.vreg()] as usize, vreg.class())
    }
}
