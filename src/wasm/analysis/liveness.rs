//! Which locals may still be read, at the start of each block.

use super::flow::{Block, Flow};
use cranelift_codegen::entity::EntityRef;
use wasmparser::Operator;

// Limits that keep time and memory in proportion to the function.
const MOST_WORDS_AN_OPERATOR: usize = 16;
const MOST_PASSES: usize = 32;

const WORD: usize = u64::BITS as usize;

/// A bit for each local in each block.
pub(super) struct Liveness {
    bits: Vec<u64>,
    words_a_block: usize,
}

impl Liveness {
    /// Gives nothing if the graph lacks edges, or if the answer would cost too much.
    pub fn of(flow: &Flow, locals: u32) -> Option<Self> {
        let words_a_block = (locals as usize).div_ceil(WORD);
        let places: usize = flow.blocks.values().map(|block| 1 + block.edges.len()).sum();
        if flow.has_handlers
            || places.saturating_mul(words_a_block) > MOST_WORDS_AN_OPERATOR * flow.operators.len()
        {
            return None;
        }
        let mut liveness = Self { bits: vec![0; flow.blocks.len() * words_a_block], words_a_block };
        let settles = (0..MOST_PASSES).any(|_| !liveness.pass(flow));
        settles.then_some(liveness)
    }

    /// Walks the function backward, and says whether that found anything new.
    fn pass(&mut self, flow: &Flow) -> bool {
        let (mut live, mut has_changed) = (vec![0; self.words_a_block], false);
        for (block, data) in flow.blocks.iter().rev() {
            live.fill(0);
            for edge in &data.edges {
                live.iter_mut().zip(self.at(edge.to)).for_each(|(ours, theirs)| *ours |= theirs);
            }
            for operator in flow.operators_of(block).iter().rev() {
                match *operator {
                    Operator::LocalGet { local_index } => {
                        let (word, bit) = place(local_index);
                        live[word] |= bit;
                    }
                    Operator::LocalSet { local_index } | Operator::LocalTee { local_index } => {
                        let (word, bit) = place(local_index);
                        live[word] &= !bit;
                    }
                    _ => {}
                }
            }
            has_changed |= live != self.at(block);
            self.bits[block.index() * live.len()..][..live.len()].copy_from_slice(&live);
        }
        has_changed
    }

    fn at(&self, block: Block) -> &[u64] {
        &self.bits[block.index() * self.words_a_block..][..self.words_a_block]
    }

    pub fn is_live(&self, local: u32, block: Block) -> bool {
        let (word, bit) = place(local);
        self.at(block)[word] & bit != 0
    }

    /// The locals that are live at the start of a block, in order.
    pub fn locals(&self, block: Block) -> impl Iterator<Item = u32> {
        let words = (0..).step_by(WORD).zip(self.at(block)).filter(|&(_, &word)| word != 0);
        let candidates = words.flat_map(|(first, _)| first..first + u64::BITS);
        candidates.filter(move |&local| self.is_live(local, block))
    }
}

fn place(local: u32) -> (usize, u64) {
    (local as usize / WORD, 1 << (local % u64::BITS))
}
