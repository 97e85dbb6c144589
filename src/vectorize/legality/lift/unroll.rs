//! Lays a loop's blocks out as an acyclic graph, with copies of the short loops inside it.
//!
//! Each short loop gets as many copies as it may ever need. Lifting folds their exit tests, and
//! passes over the copies that are never reached.

use crate::vectorize::loops::{Loop, Loops, SHORT, edges};
use cranelift_codegen::ir::{Block, BlockCall};
use rustc_hash::FxHashMap;

/// Where an edge leads.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Target {
    /// To the block at this position. The back edges lead one past the last block.
    Within(usize),
    Exit,
    /// To another iteration of a short loop than there are copies for.
    Beyond,
}

pub(super) struct Layout<'a> {
    loops: &'a Loops<'a>,
    /// Each block, and the iteration of its short loop.
    pub blocks: Vec<(Block, usize)>,
    positions: FxHashMap<(Block, usize), usize>,
}

impl<'a> Layout<'a> {
    pub fn new(loops: &'a Loops<'a>, inner: &Loop) -> Self {
        let mut blocks = Vec::new();
        for &block in &inner.blocks {
            match loops.short_header(block) {
                None => blocks.push((block, 0)),
                Some(header) if header == block => {
                    let own =
                        inner.blocks.iter().filter(|&&b| loops.short_header(b) == Some(header));
                    blocks
                        .extend((0..=SHORT).flat_map(|copy| own.clone().map(move |&b| (b, copy))));
                }
                Some(_) => {}
            }
        }
        Self { loops, positions: blocks.iter().copied().zip(0..).collect(), blocks }
    }

    /// The edges out of the block at `position`.
    pub fn edges(&self, position: usize) -> impl Iterator<Item = (BlockCall, Target)> {
        let (func, (from, copy)) = (self.loops.func, self.blocks[position]);
        let calls = func.layout.last_inst(from).map_or(&[][..], |branch| edges(func, branch));
        calls.iter().map(move |call| {
            let to = call.block(&func.dfg.value_lists);
            let copy = match self.loops.short_header(from) {
                Some(header) if header == to => copy + 1,
                short if short == self.loops.short_header(to) => copy,
                _ => 0,
            };
            let target = match self.positions.get(&(to, copy)) {
                Some(0) => Target::Within(self.blocks.len()),
                Some(&position) => Target::Within(position),
                None if copy > SHORT => Target::Beyond,
                None => Target::Exit,
            };
            (*call, target)
        })
    }

    /// Whether an edge leaves a short loop for the rest of the body.
    pub fn ends_short_loop(&self, from: usize, to: usize) -> bool {
        let short = |position| self.loops.short_header(self.blocks.get::<usize>(position)?.0);
        short(from).is_some() && short(from) != short(to)
    }

    /// For each block, the first one that all paths from it reach. Gives `None` for a cycle with
    /// several ways in, which loop analysis does not report.
    pub fn joins(&self) -> Option<Vec<usize>> {
        let mut joins = vec![self.blocks.len(); self.blocks.len()];
        for position in (0..self.blocks.len()).rev() {
            let mut join = None;
            for (_, target) in self.edges(position) {
                let Target::Within(mut other) = target else { continue };
                (other > position).then_some(())?;
                let join = join.get_or_insert(other);
                while *join != other {
                    let earlier = if *join < other { &mut *join } else { &mut other };
                    *earlier = joins[*earlier];
                }
            }
            joins[position] = join.unwrap_or(self.blocks.len());
        }
        Some(joins)
    }
}
