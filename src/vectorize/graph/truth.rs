//! Compares conditions by their truth tables.
//!
//! The condition of a block and that of a selection come from the same branches, but where paths
//! join, as after `p || q`, they are put together in different ways.

use super::{BOOL, Expr, Graph, Info, Kind};
use crate::ir::Op;

const MOST_PARTS: usize = 128;

/// The most comparisons and other conditions that are not made of simpler ones.
const MOST_ATOMS: usize = 12;

/// A table has 64 rows, in which the first atoms take all their values.
const COLUMNS: [u64; 6] = [
    0xaaaa_aaaa_aaaa_aaaa,
    0xcccc_cccc_cccc_cccc,
    0xf0f0_f0f0_f0f0_f0f0,
    0xff00_ff00_ff00_ff00,
    0xffff_0000_ffff_0000,
    0xffff_ffff_0000_0000,
];

/// A condition in terms of earlier ones, which go by their positions.
#[derive(Clone, Copy)]
enum Formula {
    Constant(bool),
    Atom(usize),
    Not(usize),
    And(usize, usize),
    Or(usize, usize),
}

impl Graph {
    /// Whether each of two conditions entails the other.
    pub fn are_equivalent(&self, a: Expr, b: Expr) -> bool {
        self.entails(a, b) && self.entails(b, a)
    }

    /// Like [`Graph::implies`], but slower and more thorough.
    pub fn entails(&self, a: Expr, b: Expr) -> bool {
        if self.implies(a, b) {
            return true;
        }
        let is_compound = |info: &Info| {
            matches!(info.kind, Kind::Unary(Op::Bnot, _) | Kind::Binary(Op::Band | Op::Bor, ..))
        };
        debug_assert_eq!([self.ty(a), self.ty(b)], [BOOL; 2]);
        let parts = self.reachable([a, b], is_compound);
        let Some((formulas, atoms)) = self.formulas(&parts) else { return false };
        let [a, b] = [a, b].map(|root| parts.partition_point(|&part| part < root));
        (0..1 << atoms.saturating_sub(COLUMNS.len())).all(|others| {
            let table = table(&formulas, others);
            table[a] & !table[b] == 0
        })
    }

    /// A formula for each of `parts`, and the number of atoms.
    fn formulas(&self, parts: &[Expr]) -> Option<(Vec<Formula>, usize)> {
        let position = |operand| parts.partition_point(|&part| part < operand);
        let mut atoms = 0;
        let formula = |(own, &part): (usize, &Expr)| match self.kind(part) {
            Kind::Const(bits) => Formula::Constant(bits != 0),
            Kind::Unary(Op::Bnot, a) => Formula::Not(position(a)),
            Kind::Binary(Op::Band, a, b) => Formula::And(position(a), position(b)),
            Kind::Binary(Op::Bor, a, b) => Formula::Or(position(a), position(b)),
            _ => match parts[..own].iter().position(|&other| self.are_opposite(part, other)) {
                Some(opposite) => Formula::Not(opposite),
                None => {
                    atoms += 1;
                    Formula::Atom(atoms - 1)
                }
            },
        };
        let parts = Some(parts).filter(|parts| parts.len() <= MOST_PARTS)?;
        let formulas = parts.iter().enumerate().map(formula).collect();
        (atoms <= MOST_ATOMS).then_some((formulas, atoms))
    }
}

/// The column of each formula. The atoms that have no pattern are the bits of `others`.
fn table(formulas: &[Formula], others: u32) -> Vec<u64> {
    let throughout = |holds: bool| if holds { u64::MAX } else { 0 };
    let mut table: Vec<u64> = Vec::with_capacity(formulas.len());
    for &formula in formulas {
        table.push(match formula {
            Formula::Constant(holds) => throughout(holds),
            Formula::Atom(atom) => match atom.checked_sub(COLUMNS.len()) {
                None => COLUMNS[atom],
                Some(bit) => throughout(others >> bit & 1 == 1),
            },
            Formula::Not(a) => !table[a],
            Formula::And(a, b) => table[a] & table[b],
            Formula::Or(a, b) => table[a] | table[b],
        });
    }
    table
}
