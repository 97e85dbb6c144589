//! Invariants that take turns, as the gains of the left and right channel do in stereo samples.

use super::Expr;
use core::ops::Deref;

/// Iteration `k` has the value in position `k`, modulo their number.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Cycle {
    /// Those past `length` repeat the first.
    values: [Expr; Self::LONGEST],
    length: u8,
}

impl Cycle {
    pub const LONGEST: usize = 4;

    /// The cycle through `values`, of which there are one to [`Self::LONGEST`].
    pub fn new(values: &[Expr]) -> Self {
        let mut all = [values[0]; Self::LONGEST];
        all[..values.len()].copy_from_slice(values);
        Self { values: all, length: values.len() as u8 }
    }

    pub fn map(mut self, mut f: impl FnMut(Expr) -> Expr) -> Self {
        let values = &mut self.values[..self.length.into()];
        values.iter_mut().for_each(|value| *value = f(*value));
        Self::new(values)
    }

    /// The cycle as it goes on after so many iterations.
    pub fn advanced(mut self, iterations: i64) -> Self {
        let values = &mut self.values[..self.length.into()];
        values.rotate_left(iterations.rem_euclid(self.length.into()) as usize);
        Self::new(values)
    }
}

impl Deref for Cycle {
    type Target = [Expr];

    fn deref(&self) -> &[Expr] {
        &self.values[..self.length.into()]
    }
}
