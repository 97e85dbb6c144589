//! The loop vectorizer.
//!
//! Each innermost loop goes through three steps, of which only the last touches the function:
//!
//! 1. [`legality`] restates one iteration as an expression [`graph`], and finds the order and
//!    the checks under which iterations may run side by side;
//! 2. [`plan`] picks the width, the interleaving and the tail, or finds vectors slower;
//! 3. [`emit`] writes the vector loop in front of the scalar one.
//!
//! Then each outer loop is offered to [`nest`], which takes it if that beats its inner loops.
//! Of what is still scalar, [`unroll`] takes the small loops, and [`slp`] packs like operations
//! that lie side by side.

mod choose;
mod emit;
mod graph;
mod legality;
mod loops;
mod nest;
mod options;
mod plan;
mod remark;
mod slp;
mod unroll;
mod wide_sums;

pub use options::{PureFunction, VectorizeOptions};
pub use remark::{Reason, Refusal, Remark, Tail, Vectorization};

pub(crate) use emit::prefers_stock;

use crate::ir;
use crate::target::Machine;
use choose::{Choice, choose, find_loops, remark, take};
use core::cell::LazyCell;
use cranelift_codegen::entity::EntitySet;
use cranelift_codegen::ir::{Block, Function, Opcode, types};
use cranelift_codegen::isa::TargetIsa;
use emit::{Changes, Taken};
use loops::{Loops, Nesting};
use rustc_hash::FxHashSet;
use unroll::Unrolling;
use wide_sums::WideLoop;

/// Where vector loops go.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Placement {
    /// Into the function, unless it holds something that only stock Cranelift compiles well.
    Anywhere,
    /// Into helpers, which leaves the function itself plain CLIF.
    Helpers,
}

/// What the vectorizer did to a function.
#[derive(Default)]
pub(crate) struct Vectorized {
    /// The function with its vector loops, or `None` if nothing has changed.
    pub function: Option<Function>,
    /// Vector loops in functions of their own. Helper `i` is called as `backend::helper_name(i)`.
    pub helpers: Vec<Function>,
    pub remarks: Vec<Remark>,
}

/// Whether a function has anything to look at. This is one cheap scan, of any function.
pub(crate) fn has_candidates(func: &Function) -> bool {
    loops::branches_backward(func) || slp::may_pack(func)
}

pub(crate) fn vectorize(
    func: &Function,
    isa: &dyn TargetIsa,
    machine: &Machine,
    options: &VectorizeOptions,
    placement: Placement,
) -> Vectorized {
    let (mut vectorized, mut replaced) = (Vectorized::default(), EntitySet::new());
    if loops::branches_backward(func) {
        let split = split_wide_sums(func, isa, machine, options);
        let source = split.as_ref().unwrap_or(func);
        vectorized = vectorize_loops(source, isa, machine, options, placement, &mut replaced);
        vectorized.remarks.retain(|remark| func.dfg.block_is_valid(remark.header));
    }

    // Packs cannot move into helpers.
    if placement == Placement::Anywhere {
        let is_open = |block| func.dfg.block_is_valid(block) && !replaced.contains(block);
        let current = vectorized.function.as_ref().unwrap_or(func);
        let is_plain = vectorized.remarks.iter().all(|remark| remark.outcome.is_err());
        let request =
            slp::Request { func: current, isa, machine, options, is_open: &is_open, is_plain };
        if let Some((function, remarks)) = pack(request) {
            remarks.iter().for_each(|remark| log::debug!("{}: {remark}", func.name));
            vectorized.function = Some(function);
            vectorized.remarks.extend(remarks);
        }
    }
    vectorized
}

/// Packs straight-line code, unless that would take the function from the only back end that
/// compiles it well.
fn pack(request: slp::Request) -> Option<(Function, Vec<Remark>)> {
    let view = imported(request.func, request.machine);
    let func = view.as_ref().unwrap_or(request.func);
    let packed = slp::pack(&slp::Request { func, ..request })?;
    let stays_plain =
        request.machine.has_own_back_end() && emit::prefers_stock(func, request.machine);
    (!stays_plain).then_some(packed)
}

/// A copy of a plain function in which its 128-bit vectors have our operations, if it has any and
/// the machine has wider ones. What the two have in common has the same numbers.
fn imported(func: &Function, machine: &Machine) -> Option<Function> {
    let has_vectors = || func.dfg.values().any(|value| func.dfg.value_type(value).is_vector());
    if machine.vscale() == Some(1) || !has_vectors() || ir::needs_import(func) {
        return None;
    }
    let mut copy = func.clone();
    ir::import(&mut copy).ok()?;
    // An analysis would look through what this has become, to a value that `func` lacks.
    for inst in func.layout.blocks().flat_map(|block| func.layout.block_insts(block)) {
        if func.dfg.insts[inst].opcode() == Opcode::VhighBits {
            copy.dfg.insts[inst] = func.dfg.insts[inst];
        }
    }
    Some(copy)
}

/// The function with `i64` sums for `i128` ones in the loops that vectors then take, if any do.
fn split_wide_sums(
    func: &Function,
    isa: &dyn TargetIsa,
    machine: &Machine,
    options: &VectorizeOptions,
) -> Option<Function> {
    let mut params = func.layout.blocks().flat_map(|block| func.dfg.block_param_types(block));
    if !params.any(|ty| ty == types::I128) {
        return None;
    }
    let loops = Loops::find(func, &FxHashSet::default());
    let innermost = loops.all.iter().filter(|found| found.nesting == Nesting::Innermost);
    let mut wide: Vec<_> =
        innermost.filter_map(|inner| WideLoop::find(&loops, inner, isa.endianness())).collect();
    if wide.is_empty() {
        return None;
    }
    let split = wide_sums::split(func, &wide);
    let (after, tried) = (find_loops(&split, isa, machine, options), wide.len());
    wide.retain(|wide| {
        let inner = after.all.iter().find(|inner| inner.header == wide.inner.header);
        inner.is_some_and(|inner| take(&after, inner, isa, machine, options).is_ok())
    });
    match wide.len() {
        0 => None,
        taken if taken == tried => Some(split),
        _ => Some(wide_sums::split(func, &wide)),
    }
}

/// Adds to `replaced` the blocks of the scalar loops that now have a vector loop in front.
fn vectorize_loops(
    func: &Function,
    isa: &dyn TargetIsa,
    machine: &Machine,
    options: &VectorizeOptions,
    placement: Placement,
    replaced: &mut EntitySet<Block>,
) -> Vectorized {
    let view = imported(func, machine);
    let loops = find_loops(view.as_ref().unwrap_or(func), isa, machine, options);
    let stays_plain = || {
        machine.has_own_back_end()
            && (placement == Placement::Helpers || emit::prefers_stock(loops.func, machine))
    };
    let stays_plain = LazyCell::new(stays_plain);
    let choices = choose(&loops, isa, machine, options, &|| !*stays_plain);
    let outlined = choices.iter().any(Result::is_ok) && *stays_plain;

    let mut vectorized = Vectorized::default();
    let mut changes = Changes::default();
    for (found, choice) in loops.all.iter().zip(choices) {
        let mut remark = remark(loops.func, found, &choice, outlined);
        match choice {
            Ok(Choice::Loop(inner)) => {
                replaced.extend(found.blocks.iter().copied());
                changes.loops.push(inner);
            }
            Ok(Choice::Nest(plan)) => changes.nests.push((found, *plan)),
            // A Wasm kernel that stays scalar is not used.
            Err(_) if options.addresses_are_valid => {}
            Err(_) => {
                let unrolling = Unrolling::new(&loops, found);
                remark.is_unrolled = unrolling.is_some();
                changes.unrolled.extend(unrolling.map(|unrolling| (found, unrolling)));
            }
        }
        log::debug!("{}: {remark}", func.name);
        vectorized.remarks.push(remark);
    }
    if !changes.is_empty() {
        let (function, helpers) = emit::emit(func, &loops, changes, machine, outlined);
        (vectorized.function, vectorized.helpers) = (Some(function), helpers);
    }
    vectorized
}

/// What [`vectorize`] would say about each loop, were it to go into the function. If it would take
/// none, also what it would pack.
pub(crate) fn survey(
    func: &Function,
    isa: &dyn TargetIsa,
    machine: &Machine,
    options: &VectorizeOptions,
) -> Vec<Remark> {
    let split = split_wide_sums(func, isa, machine, options);
    let source = split.as_ref().unwrap_or(func);
    let view = imported(source, machine);
    let loops = find_loops(view.as_ref().unwrap_or(source), isa, machine, options);
    let choices = choose(&loops, isa, machine, options, &|| true);
    let own =
        loops.all.iter().zip(&choices).filter(|(found, _)| func.dfg.block_is_valid(found.header));
    let mut remarks: Vec<_> =
        own.map(|(found, choice)| remark(loops.func, found, choice, false)).collect();
    if remarks.iter().all(|remark| remark.outcome.is_err()) {
        let request =
            slp::Request { func, isa, machine, options, is_open: &|_| true, is_plain: true };
        remarks.extend(pack(request).into_iter().flat_map(|(_, remarks)| remarks));
    }
    remarks
}

/// The remark and the plans for each loop, as text.
pub(crate) fn describe(
    func: &Function,
    isa: &dyn TargetIsa,
    machine: &Machine,
    options: &VectorizeOptions,
) -> String {
    let split = split_wide_sums(func, isa, machine, options);
    let func = split.as_ref().unwrap_or(func);
    let view = imported(func, machine);
    let func = view.as_ref().unwrap_or(func);
    let loops = find_loops(func, isa, machine, options);
    let mut text = String::new();
    for (found, choice) in loops.all.iter().zip(choose(&loops, isa, machine, options, &|| true)) {
        text += &format!("{}\n", remark(func, found, &choice, false));
        match choice {
            Ok(Choice::Loop(Taken { versions, .. })) => {
                text.extend(versions.iter().map(|version| version.plan.describe(&version.graph)));
            }
            Ok(Choice::Nest(plan)) => text += &plan.describe(),
            Err(_) => {}
        }
    }
    text
}
