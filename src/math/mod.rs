//! `exp`, `log`, `sin` and their kin.
//!
//! Each has one definition for `f32` and one for `f64`: a [`recipe`] of exactly rounded operations
//! on one lane. Every target expands that recipe, for scalars and vectors alike, and the
//! interpreter follows it, so all give the same bits. `tests/math` holds them against MPFR.

#[rustfmt::skip]
mod coefficients;
mod expand;
mod exponential;
mod known;
mod logarithm;
mod recipe;
mod trigonometry;

pub(crate) use expand::{expand, has_math};
pub use known::{KnownFunction, MathOptions};
pub(crate) use recipe::{Action, Id, Kind, Step};

use crate::ir::Op;
use recipe::{Float, Writer};
use std::sync::OnceLock;

/// The definition of `op`, if it is a math function.
fn define(op: Op, writer: &Writer) -> Option<Float<'_>> {
    let (a, b) = (writer.input(0), writer.input(1));
    Some(match op {
        Op::Exp => exponential::exp(a),
        Op::Exp2 => exponential::exp2(a),
        Op::Expm1 => exponential::expm1(a),
        Op::Sinh => exponential::sinh(a),
        Op::Cosh => exponential::cosh(a),
        Op::Tanh => exponential::tanh(a),
        Op::Erf => exponential::erf(a),
        Op::Log => logarithm::log(a),
        Op::Log2 => logarithm::log2(a),
        Op::Log10 => logarithm::log10(a),
        Op::Log1p => logarithm::log1p(a),
        Op::Pow => logarithm::pow(a, b),
        Op::Cbrt => logarithm::cbrt(a),
        Op::Sin => trigonometry::sin(a),
        Op::Cos => trigonometry::cos(a),
        Op::Tan => trigonometry::tan(a),
        Op::Asin => trigonometry::asin(a),
        Op::Acos => trigonometry::acos(a),
        Op::Atan => trigonometry::atan(a),
        Op::Atan2 => trigonometry::atan2(a, b),
        _ => return None,
    })
}

/// The steps of all the functions of one float type.
pub(crate) struct Recipes {
    pub steps: Vec<Step>,
    /// For each function, the steps that every argument takes, in order. The last gives the result.
    usual: Vec<(Op, Vec<Id>)>,
}

impl Recipes {
    /// Those for floats of so many bits.
    pub fn of(bits: u32) -> &'static Self {
        static ALL: [OnceLock<Recipes>; 2] = [OnceLock::new(), OnceLock::new()];
        ALL[usize::from(bits == 64)].get_or_init(|| {
            let writer = Writer::new(bits);
            let result = |&op: &Op| Some((op, define(op, &writer)?.id));
            let results: Vec<_> = Op::ALL.iter().filter_map(result).collect();
            let steps = writer.finish();
            let usual = results.into_iter().map(|(op, id)| (op, usual_steps(&steps, id))).collect();
            Self { steps, usual }
        })
    }

    fn usual(&self, op: Op) -> &[Id] {
        let (_, steps) = self.usual.iter().find(|row| row.0 == op).expect("each has a definition");
        steps
    }

    /// The step that gives the result of `op`.
    pub fn result(&self, op: Op) -> Id {
        *self.usual(op).last().expect("a definition has a step")
    }

    /// What `op` costs in the usual case, given the cost of a division.
    pub fn cost(&self, op: Op, division: u32) -> u32 {
        let cost = |&id: &Id| match self.steps[id].action {
            Action::Input(_) | Action::Const(_) | Action::Apply(Op::Bitcast) => 0,
            Action::Apply(Op::Fdiv | Op::Sqrt) => division,
            _ => 1,
        };
        self.usual(op).iter().map(cost).sum()
    }
}

/// The steps that `result` needs where nothing rare happens.
fn usual_steps(steps: &[Step], result: Id) -> Vec<Id> {
    let mut is_needed = vec![false; result + 1];
    is_needed[result] = true;
    for id in (0..=result).rev() {
        let Step { action, ref operands, .. } = steps[id];
        for (position, &operand) in operands.iter().enumerate() {
            let is_rare = action == Action::Rarely && position == 1;
            is_needed[operand] |= is_needed[id] && !is_rare;
        }
    }
    (0..=result).filter(|&id| is_needed[id]).collect()
}
