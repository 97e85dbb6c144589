//! Puts the lanes across an outer loop.
//!
//! ```text
//! for j in 0..m {                        for j in (0..m).step_by(lanes) {
//!     s = 0                                  s = splat(0)
//!     for k in 0..n {                        for k in 0..n {
//!         s += a[k] * b[k * m + j]               s += splat(a[k]) * b[k * m + j..]
//!     }                                      }
//!     c[j] = s                               c[j..] = s
//! }                                      }
//! ```
//!
//! Each lane runs one iteration of the *lane loop*, inner loops and all, with its operations in
//! their own order. So a float sum that no vector could reorder gives the scalar bits. It is legal
//! if no two lanes meet in memory, which is checked once, before the nest.
//!
//! The steps are those of a single loop. [`lift`] restates the nest as a [`Nest`], [`borders`] cuts
//! it down, [`bounds`], [`dependence`] and [`faults`] find the checks, [`plan`] prices it and
//! [`emit`] writes it in front of the scalar nest, whose inner loops are still vectorized for when
//! a check fails.

mod borders;
mod bounds;
mod dependence;
mod emit;
mod faults;
mod form;
mod lift;
mod plan;
mod print;
mod promote;

pub(super) use emit::emit;

use super::graph::{Expr, Graph};
use super::legality::Direction;
use super::loops::Loops;
use super::{Reason, Refusal, VectorizeOptions};
use crate::target::Machine;
use cranelift_codegen::ir::condcodes::IntCC;
use cranelift_codegen::ir::{Block, Endianness};
use faults::Strips;
use form::{Nest, Statement};
use lift::Fields;
use plan::Tiling;

type Result<T> = core::result::Result<T, Refusal>;

/// The nest to analyze.
pub(super) struct Request<'a> {
    pub loops: &'a Loops<'a>,
    /// The header of its outermost loop, which has the lanes unless it is interchanged.
    pub header: Block,
    /// The header of the only loop within it, if the two are to be interchanged.
    pub interchanged: Option<Block>,
    pub endianness: Endianness,
    pub options: &'a VectorizeOptions,
    /// What an iteration of the loop with this header costs if it is vectorized on its own, in
    /// hundredths of an instruction.
    pub inner_cost: &'a dyn Fn(Block) -> Option<u32>,
}

/// A nest that is to be vectorized.
pub(super) struct Plan {
    graph: Graph,
    nest: Nest,
    /// What must hold before it starts.
    checks: Vec<Expr>,
    tiling: Tiling,
    /// How many iterations the scalar nest runs before the first lane, if it has borders.
    border: Option<Expr>,
    /// Where it must stop for the scalar nest to enter a page, if it may fault.
    strips: Option<Strips>,
    is_interchanged: bool,
}

impl Plan {
    pub fn new(request: &Request, machine: &Machine) -> Result<Self> {
        let mut fields = Fields::Unseen;
        let plan = Self::attempt(request, machine, &mut fields);
        if plan.is_err() && fields == Fields::Seen {
            return Self::attempt(request, machine, &mut Fields::Hoisted);
        }
        plan
    }

    fn attempt(request: &Request, machine: &Machine, fields: &mut Fields) -> Result<Self> {
        let (mut graph, mut nest, mut assumed) = lift::lift(request, fields)?;
        // The scalar nest runs interchanged loops in the other order, so it cannot run some lanes.
        let is_interchanged = request.interchanged.is_some();
        let border = if is_interchanged { None } else { borders::cut(&mut graph, &mut nest) };
        let footprints = dependence::check(&mut graph, &mut nest, &mut assumed)?;
        promote::promote(&mut graph, &mut nest);
        let mut strips = Ok(None);
        if request.options.strict_faults {
            strips = faults::strips(&mut graph, &nest, &footprints, &mut assumed);
        }
        if assumed.checks.iter().any(|&check| graph.is_false(check)) {
            return Err(Reason::NeverEntered.into());
        }
        let mut checks = assumed.checks;
        if is_interchanged {
            checks.push(stays_in_cache(&mut graph, &nest).ok_or(Reason::Unprofitable)?);
        }
        let mut tiling = Tiling::choose(&graph, &nest, checks.len(), request, machine)?;
        // Faults are blamed only for a nest that would otherwise be taken.
        let strips = strips?;
        if let Some(strips) = &strips {
            if is_interchanged {
                return Err(Reason::StrictFaults.into());
            }
            tiling.allow_for(&mut graph, strips, &mut checks, request.options)?;
        }
        Ok(Self { graph, nest, checks, tiling, border, strips, is_interchanged })
    }

    /// How many times faster the nest is expected to run, in hundredths.
    pub fn gain(&self) -> u64 {
        self.tiling.gain
    }
}

/// The condition under which an interchange pays. It must have taken a store out of the inner loop,
/// whose rows must be few: they are now read a tile at a time, and not from end to end.
fn stays_in_cache(graph: &mut Graph, nest: &Nest) -> Option<Expr> {
    const MOST_ROWS: i64 = 512;
    nest.body
        .iter()
        .filter_map(Statement::as_access)
        .find(|access| access.direction == Direction::Store)?;
    let rows = nest.loops.values().next()?.back_edges?;
    Some(graph.compare(IntCC::UnsignedLessThan, rows, MOST_ROWS))
}
