//! How each load and store moves through memory, and the vector operations that make them.

use super::Result;
use super::body::{Body, Combine, Keep, Promoted, Role};
use crate::ir::{Op, Scale, Signedness, Values};
use crate::vectorize::Reason;
use crate::vectorize::graph::{BOOL, Expr, Flags, Graph, Kind, Load};
use cranelift_codegen::ir::types::{I32, I64};
use cranelift_codegen::ir::{Inst, Type};
use smallvec::{SmallVec, smallvec};

/// A load or store of the scalar loop.
#[derive(Clone, Copy)]
pub(super) struct Access {
    pub direction: Direction,
    /// The load itself, or the value that is stored.
    pub value: Expr,
    pub ty: Type,
    pub address: Expr,
    pub pattern: Pattern,
    pub when: Expr,
    pub flags: Flags,
    /// How many stores come before it in the iteration.
    pub stores_before: i32,
    pub inst: Option<Inst>,
    /// Whether it is made outside the vector loop's steps, as a hoisted load or a promoted value is.
    pub is_apart: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Direction {
    Load,
    Store,
}

/// Where the lanes of an access lie.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Pattern {
    Uniform {
        address: Expr,
    },
    /// In records of one to four elements, which adjoin. The first iteration's is at `start`.
    Records {
        start: Expr,
        descending: bool,
    },
    Strided {
        start: Expr,
        stride: Expr,
    },
    Indexed(Index),
    /// The lanes that are kept, one after another from where the cursor is. It starts at `start`.
    Packed {
        start: Expr,
        keep: Keep,
    },
    /// In consecutive bits of the array at `base`, from the one numbered `first`.
    Bits {
        base: Expr,
        first: Expr,
    },
}

/// The addresses `base + index`, as a gather takes them.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct Index {
    pub base: Expr,
    pub index: Expr,
    pub sign: Signedness,
    pub scale: Scale,
}

/// One vector load or store.
#[derive(Clone)]
pub(crate) struct WideAccess {
    pub direction: Direction,
    pub pattern: Pattern,
    pub ty: Type,
    pub when: Expr,
    pub flags: Flags,
    /// The loads that it makes or the values that it stores: one, unless it accesses records.
    /// A field that is loaded and never used is `None`.
    pub fields: SmallVec<[Option<Expr>; 4]>,
    pub inst: Option<Inst>,
}

impl WideAccess {
    /// The loads that it makes, or the values that it stores.
    pub fn values(&self) -> impl Iterator<Item = Expr> {
        self.fields.iter().flatten().copied()
    }
}

impl Access {
    /// Its place in the order of the scalar iteration.
    pub fn order(&self) -> impl Ord + use<> {
        (self.stores_before, self.direction)
    }

    pub fn size(&self) -> i64 {
        if self.ty == BOOL { 1 } else { self.ty.bytes().into() }
    }
}

/// The accesses of a body, in the order of the scalar iteration.
pub(super) fn accesses(graph: &mut Graph, body: &Body) -> Result<Vec<Access>> {
    // Vectors count one step of a cursor in each lane, even if its loads are unused.
    for carried in body.carried.values() {
        if let Role::Reduction(Combine::Cursor, steps) = &carried.role
            && let [_, second, ..] = steps[..]
        {
            return Err(Reason::PartialResult.at(graph[second.when].origin));
        }
    }
    let always = graph.bool(true);
    let hoisted = body.loads.iter().copied().filter(|&load| !graph.varies(load));
    let mut loads = body.live(graph);
    loads.extend(hoisted);
    loads.sort_unstable();
    loads.dedup();

    let access = |graph: &mut Graph, direction, value, load: Load, inst, is_apart| {
        let Load { address, when, flags, stores_before } = load;
        let ty = graph.ty(value);
        graph.origin = inst;
        let pattern = pattern(graph, address, ty);
        Access {
            direction,
            value,
            ty,
            address,
            pattern,
            when,
            flags,
            stores_before,
            inst,
            is_apart,
        }
    };
    let before_loop = |address, flags| Load { address, when: always, flags, stores_before: 0 };
    let mut found = Vec::new();
    for value in loads {
        let load = match graph.kind(value) {
            Kind::Load(load) => load,
            Kind::Hoisted { address, flags } => before_loop(address, flags),
            _ => continue,
        };
        let (inst, is_apart) = (graph[value].origin, !graph.varies(value));
        let Kind::AtCursor(cursor, address) = graph.kind(load.address) else {
            found.push(access(graph, Direction::Load, value, load, inst, is_apart));
            continue;
        };
        let access = access(graph, Direction::Load, value, Load { address, ..load }, inst, false);
        let access = at_cursor(graph, body, access, Keep { cursor, when: load.when })?;
        // Its lanes must be just those that move the cursor, and none may lie past an exit.
        let Role::Reduction(Combine::Cursor, steps) = &body.carried[cursor].role else {
            return Err(Reason::PartialResult.at(inst));
        };
        let is_in_step = graph.are_equivalent(steps[0].when, load.when);
        if !is_in_step || body.hazards.iter().any(|&hazard| graph.varies(hazard)) {
            return Err(Reason::PartialResult.at(inst));
        }
        found.push(access);
    }
    for &Promoted { address, ty, flags, inst, carried, .. } in &body.promoted {
        let value = graph.unary(Op::Ireduce, ty, body.carried[carried].initial);
        found.push(access(
            graph,
            Direction::Store,
            value,
            before_loop(address, flags),
            Some(inst),
            true,
        ));
    }
    for store in &body.stores {
        let mut access = access(
            graph,
            Direction::Store,
            store.value,
            store.footprint(),
            Some(store.inst),
            false,
        );
        if let Some(keep) = store.keep {
            access = at_cursor(graph, body, access, keep)?;
        }
        found.push(access);
    }
    found.sort_by_key(Access::order);
    Ok(found)
}

/// An access that was described as if its cursor always moved on, with its true pattern.
fn at_cursor(graph: &Graph, body: &Body, access: Access, keep: Keep) -> Result<Access> {
    match (access.pattern, &body.carried[keep.cursor].role) {
        (Pattern::Strided { start, stride }, Role::Reduction(Combine::Cursor, _))
            if graph.as_const(stride) == Some(access.size()) =>
        {
            Ok(Access { pattern: Pattern::Packed { start, keep }, ..access })
        }
        _ => Err(Reason::PartialResult.at(access.inst)),
    }
}

fn pattern(graph: &mut Graph, address: Expr, ty: Type) -> Pattern {
    match graph.kind(address) {
        _ if ty == BOOL => {
            let (base, byte) = split_base(graph, address);
            let counter = graph.as_binary(Op::Ushr, byte).and_then(|(bit, _)| graph.as_affine(bit));
            Pattern::Bits { base, first: counter.expect("a bitmap is read at a counter").0 }
        }
        Kind::Affine { start, step } => Pattern::Strided { start, stride: step },
        _ if graph.varies(address) => Pattern::Indexed(index(graph, address, ty.bytes().into())),
        _ => Pattern::Uniform { address },
    }
}

/// An address as the narrowest index that reaches it.
fn index(graph: &mut Graph, address: Expr, size: i64) -> Index {
    let (base, offset) = split_base(graph, address);
    let (count, factor) = graph.split_factor(offset);
    let (index, scale) = match factor % size {
        0 => (graph.with_const(Op::Imul, count, factor / size), Scale::Elements),
        _ => (offset, Scale::Bytes),
    };
    let signs = [Signedness::Signed, Signedness::Unsigned];
    match signs.into_iter().find(|&sign| graph.bounds(index, Signedness::Signed).fits(32, sign)) {
        Some(sign) => Index { base, index: graph.unary(Op::Ireduce, I32, index), sign, scale },
        None => Index { base, index, sign: Signedness::Signed, scale },
    }
}

/// Splits a varying `i64` into an invariant and the rest.
pub(super) fn split_base(graph: &mut Graph, mut rest: Expr) -> (Expr, Expr) {
    let (mut base, mut factor) = (graph.int(I64, 0), 1i64);
    loop {
        match (graph.as_binary(Op::Iadd, rest), graph.split_factor(rest)) {
            (Some((varying, invariant)), _) if !graph.varies(invariant) => {
                let part = graph.with_const(Op::Imul, invariant, factor);
                (base, rest) = (graph.add(base, part), varying);
            }
            (_, (inner, by)) if inner != rest => (rest, factor) = (inner, factor.wrapping_mul(by)),
            _ => return (base, graph.with_const(Op::Imul, rest, factor)),
        }
    }
}

/// The positions of the accesses that one wide access makes.
pub(super) type Members = SmallVec<[usize; 4]>;

/// Which accesses to the fields of a record may be made as one.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Grouping {
    None,
    /// Unused fields may be read where they lie between fields that an iteration reads.
    WithinRecords,
    /// Also those after the last such field, since the next iteration is sure to read beyond them.
    Overrunning,
}

/// The wide accesses that make `accesses`, and the members of each. A group of loads
/// takes the place of its first member, and a group of stores that of its last.
pub(super) fn wide_accesses(
    graph: &mut Graph,
    accesses: &[Access],
    grouping: Grouping,
) -> (Vec<WideAccess>, Vec<Members>) {
    let mut is_free: Vec<_> = accesses.iter().map(|access| !access.is_apart).collect();
    let mut found = Vec::new();
    for (position, access) in accesses.iter().enumerate() {
        if !is_free[position] {
            continue;
        }
        let Access { direction, pattern, ty, when, flags, inst, value, .. } = *access;
        let fields = smallvec![Some(value)];
        let mut wide = WideAccess { direction, pattern, ty, when, flags, fields, inst };
        let mut members: Members = smallvec![position];
        if let Some(group) = records(graph, accesses, &is_free, position, grouping)
            && (grouping != Grouping::None || group.fields.len() == 1)
        {
            wide.pattern = group.pattern;
            wide.fields = group.fields.iter().map(|f| f.map(|at| accesses[at].value)).collect();
            members = group.fields.into_iter().flatten().collect();
            members.sort_unstable();
        }
        members.iter().for_each(|&member| is_free[member] = false);
        found.push((wide, members));
    }
    found.sort_by_key(|(wide, members)| match wide.direction {
        Direction::Load => members[0],
        Direction::Store => members[members.len() - 1],
    });
    found.into_iter().unzip()
}

struct Group {
    pattern: Pattern,
    /// The position of the access to each field.
    fields: SmallVec<[Option<usize>; 4]>,
}

/// The free accesses that share records with the one at `leader`, if they can be made together.
fn records(
    graph: &mut Graph,
    accesses: &[Access],
    is_free: &[bool],
    leader: usize,
    grouping: Grouping,
) -> Option<Group> {
    let first = &accesses[leader];
    let Pattern::Strided { start, stride } = first.pattern else { return None };
    let (bytes, size) = (graph.as_const(stride)?, first.size());
    let (width, descending) = ((bytes / size).checked_abs()?, bytes < 0);
    if bytes % size != 0 || width > Values::CAPACITY as i64 {
        return None;
    }

    // Each member's distance from the leader in elements, toward the next iteration's record.
    let mut members: SmallVec<[(i64, usize); 4]> = smallvec![(0, leader)];
    let kind = |access: &Access| (access.direction, access.ty, access.when, access.flags);
    for (position, other) in accesses.iter().enumerate().skip(leader + 1) {
        if members.len() as i64 == width || !is_free[position] || kind(other) != kind(first) {
            continue;
        }
        let distance = graph.sub(other.address, first.address);
        let Some(distance) = graph.as_const(distance).filter(|d| d % size == 0) else { continue };
        let field = (distance / size).wrapping_mul(bytes.signum());
        if members.iter().all(|&(known, _)| (1..width as u64).contains(&known.abs_diff(field))) {
            members.push((field, position));
        }
    }

    let least = members.iter().map(|&(field, _)| field).min()?;
    let mut fields: SmallVec<[_; 4]> = smallvec![None; width as usize];
    members.iter().for_each(|&(field, position)| fields[(field - least) as usize] = Some(position));
    let may_overrun = grouping == Grouping::Overrunning && graph.is_true(first.when);
    let may_skip =
        first.direction == Direction::Load && (may_overrun || fields.last() != Some(&None));
    if fields.contains(&None) && !may_skip {
        return None;
    }
    if descending {
        fields.reverse();
    }
    let lowest = if descending { -(least + width - 1) } else { least };
    let start = graph.with_const(Op::Iadd, start, lowest * size);
    Some(Group { pattern: Pattern::Records { start, descending }, fields })
}
