//! The part of a loop that has to run lane by lane.

use super::{CarriedId, Expr, Graph, Kind};

/// The most values that a chain takes out of vectors.
pub(crate) const MOST_CHAIN_INPUTS: usize = 4;

/// Carried values that depend on themselves, with the operations that lead to their next values.
///
/// Its expressions are a template. [`Kind::Serial`] has the operands that stand for its inputs.
#[derive(Clone, Default)]
pub(crate) struct Chain {
    pub inputs: Vec<Expr>,
    /// What depends on the carried values, those among them, with operands first.
    pub parts: Vec<Expr>,
    /// Each carried value, and its next.
    pub nexts: Vec<(CarriedId, Expr)>,
}

impl Chain {
    /// The parts that are computed, if `id` is the carried value that is charged for them.
    pub fn operations(&self, graph: &Graph, id: CarriedId) -> impl Iterator<Item = Expr> {
        let is_first = self.nexts[0].0 == id;
        let parts = self.parts.iter().copied();
        parts.filter(move |&part| is_first && !matches!(graph.kind(part), Kind::Carried(_)))
    }
}
