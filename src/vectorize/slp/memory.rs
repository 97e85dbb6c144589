//! Which loads and stores adjoin, and which may change places.
//!
//! A pack of loads is made where its first member was, and a pack of stores where its last was. So
//! loads only rise and stores only sink, and neither leaves its *region*: a stretch of a block with
//! no effect but such accesses.
//!
//! Faults stay exact. A vector load faults if any of its scalars would, so loads with one trap code
//! may change places. A store that may fault passes no other access, and no access that may fault
//! passes a store. The stores of one pack do pass each other, which [`emit`](super::emit) makes
//! exact with a test that they share a page.

use super::code::{Code, is_lane_type};
use crate::ir::{Access, Effect, Node, Op, VectorType, View};
use core::ops::Range;
use cranelift_codegen::entity::{PrimaryMap, entity_impl};
use cranelift_codegen::ir::types::I64;
use cranelift_codegen::ir::{
    DataFlowGraph, Endianness, Inst, InstructionData, StackSlot, Type, Value,
};
use rustc_hash::FxHashMap;
use smallvec::{SmallVec, smallvec};

/// The most accesses in a region. Each that moves is checked against all the others.
const LARGEST_REGION: usize = 256;
/// How far the arithmetic of an address is followed, and how many terms it may come to.
const DEEPEST: u32 = 8;
const MOST_TERMS: usize = 6;

/// An address without its constant part.
#[derive(Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub(super) struct Base(u32);
entity_impl!(Base);

#[derive(Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord)]
enum Term {
    Slot(StackSlot),
    Value(Value),
    ZeroExtended(Value),
    SignExtended(Value),
}

/// Terms in order, each with its factor.
type Terms = SmallVec<[(Term, i64); 2]>;

/// An `i64` as a wrapping sum.
#[derive(Clone, Default)]
struct Sum {
    terms: Terms,
    constant: i64,
}

/// One scalar load or store.
pub(super) struct Site {
    pub inst: Inst,
    /// What is loaded or stored, and its type.
    pub value: Value,
    pub ty: Type,
    pub is_store: bool,
    pub access: Access,
    pub base: Base,
    pub offset: i64,
    /// The sites of its region.
    pub region: Range<usize>,
    /// Whether it lies within a stack slot, and so cannot fault wherever it is made.
    is_safe: bool,
}

impl Site {
    /// Its type in memory.
    pub fn element(&self) -> Type {
        self.ty.with_lane(self.access.memory)
    }

    pub fn size(&self) -> i64 {
        self.element().bytes().into()
    }

    pub fn may_trap(&self) -> bool {
        !self.access.flags.notrap() && !self.is_safe
    }

    /// Whether one vector access could make both, were they next to each other.
    pub fn is_like(&self, other: &Self) -> bool {
        let kind =
            |it: &Self| (it.is_store, it.ty, it.access, it.base, it.region.start, it.is_safe);
        kind(self) == kind(other)
    }

    pub fn is_followed_by(&self, next: &Self) -> bool {
        self.is_like(next) && self.offset.checked_add(self.size()) == Some(next.offset)
    }

    /// Whether they are known to share a byte.
    pub fn overlaps(&self, other: &Self) -> bool {
        let distance = other.offset.wrapping_sub(self.offset);
        self.base == other.base && -other.size() < distance && distance < self.size()
    }
}

/// The accesses of the open blocks, in order.
pub(super) struct Memory {
    pub sites: Vec<Site>,
    pub is_strict: bool,
    loads: FxHashMap<Value, usize>,
    /// The stack slot that each base is in, if that is known.
    slots: PrimaryMap<Base, Option<StackSlot>>,
}

impl Memory {
    pub fn new(code: &Code, is_strict: bool) -> Self {
        let (sites, loads, slots) = Default::default();
        let mut memory = Self { sites, is_strict, loads, slots };
        let dfg = &code.func.dfg;
        let mut addresses =
            Addresses { dfg, sums: FxHashMap::default(), bases: FxHashMap::default() };
        for block in code.open_blocks() {
            let mut start = memory.sites.len();
            for inst in code.func.layout.block_insts(block) {
                if dfg.effect(inst) == Effect::Pure {
                    continue;
                }
                let is_access = memory.add(code, &mut addresses, inst);
                let end = memory.sites.len();
                if !is_access || end - start == LARGEST_REGION {
                    memory.sites[start..].iter_mut().for_each(|site| site.region = start..end);
                    start = end;
                }
            }
        }
        memory
    }

    /// Adds `inst`, and says so, if it is an access that a vector could make.
    fn add(&mut self, code: &Code, addresses: &mut Addresses, inst: Inst) -> bool {
        let dfg = &code.func.dfg;
        let def = dfg.def(inst);
        let (access, value, address, offset) = match def.node {
            Node::Load { access, address, offset } => {
                (access, dfg.first_result(inst), address, offset)
            }
            Node::Store { access, value, address, offset } => (access, value, address, offset),
            _ => return false,
        };
        let is_big = access.flags.explicit_endianness() == Some(Endianness::Big);
        if !is_lane_type(def.ty) || code.ty(address) != I64 || is_big {
            return false;
        }

        let Sum { terms, constant } = addresses.sum(address, DEEPEST);
        let offset = constant.wrapping_add(offset.into());
        let slot = match terms[..] {
            [(Term::Slot(slot), 1)] => Some(slot),
            _ => None,
        };
        let room = slot.map_or(0, |slot| code.func.sized_stack_slots[slot].size);
        let is_safe = (0..=i64::from(room) - i64::from(def.ty.with_lane(access.memory).bytes()))
            .contains(&offset);
        let base = *addresses.bases.entry(terms).or_insert_with(|| self.slots.push(slot));
        let is_store = matches!(def.node, Node::Store { .. });
        if !is_store {
            self.loads.insert(value, self.sites.len());
        }
        let (ty, region) = (def.ty, 0..0);
        self.sites.push(Site { inst, value, ty, is_store, access, base, offset, region, is_safe });
        true
    }

    /// The number of the site that loads `value`.
    pub fn load_of(&self, value: Value) -> Option<usize> {
        self.loads.get(&value).copied()
    }

    /// Whether a store may fault and only puts back what was loaded. Cranelift's optimizer might
    /// drop a pack of those, and its fault, where it keeps the scalars.
    pub fn is_write_back(&self, store: &Site) -> bool {
        let source = self.load_of(store.value).map(|load| &self.sites[load]);
        self.is_strict && store.may_trap() && source.is_some_and(|load| load.overlaps(store))
    }

    fn may_alias(&self, a: &Site, b: &Site) -> bool {
        if a.base == b.base {
            return a.overlaps(b);
        }
        let (flags, other) = (a.access.flags, b.access.flags);
        let regions = flags.alias_region().zip(other.alias_region());
        let in_two_slots = a.is_safe && b.is_safe && self.slots[a.base] != self.slots[b.base];
        !(flags.readonly()
            || other.readonly()
            || regions.is_some_and(|(a, b)| a != b)
            || in_two_slots)
    }

    /// Whether `later` may be made before `earlier`.
    fn may_swap(&self, earlier: &Site, later: &Site) -> bool {
        // A fault of the first may be what keeps the second from an address that is not valid.
        if earlier.may_trap() && !later.may_trap() && !later.is_safe {
            return false;
        }
        if !earlier.is_store && !later.is_store {
            let codes = [earlier, later].map(|site| site.access.flags.trap_code());
            let may_both_trap = earlier.may_trap() && later.may_trap();
            return !(self.is_strict && may_both_trap && codes[0] != codes[1]);
        }
        let shows_order = self.is_strict && (earlier.may_trap() || later.may_trap());
        !shows_order && !self.may_alias(earlier, later)
    }
}

/// Where each access may come to be made, as the number of the site that is there now.
///
/// A pack may yet be dropped, so an access is taken to be anywhere from its old place to its new one.
pub(super) struct Motion(Vec<usize>);

impl Motion {
    pub fn new(memory: &Memory) -> Self {
        Self((0..memory.sites.len()).collect())
    }

    /// Moves like accesses to one place, which it gives, unless one may not go there.
    pub fn gather(&mut self, memory: &Memory, members: &[usize]) -> Option<usize> {
        let sites = &memory.sites;
        let ends = members.iter().copied();
        let to = if sites[members[0]].is_store { ends.max()? } else { ends.min()? };
        for other in sites[to].region.clone().filter(|other| !members.contains(other)) {
            let (earliest, latest) = (other.min(self.0[other]), other.max(self.0[other]));
            let stays_valid = |&member: &usize| {
                if other < member {
                    latest < member.min(to) || memory.may_swap(&sites[other], &sites[member])
                } else {
                    member.max(to) < earliest || memory.may_swap(&sites[member], &sites[other])
                }
            };
            if !members.iter().all(stays_valid) {
                return None;
            }
        }
        members.iter().for_each(|&member| self.0[member] = to);
        Some(to)
    }
}

/// Brings addresses into a form in which their distance can be read off.
struct Addresses<'a> {
    dfg: &'a DataFlowGraph,
    sums: FxHashMap<Value, Sum>,
    bases: FxHashMap<Terms, Base>,
}

impl Addresses<'_> {
    fn sum(&mut self, value: Value, depth: u32) -> Sum {
        if let Some(known) = self.sums.get(&value) {
            return known.clone();
        }
        let expanded = self.expand(value, depth).filter(|sum| sum.terms.len() <= MOST_TERMS);
        let sum = expanded.unwrap_or_else(|| Sum::of(Term::Value(value)));
        self.sums.insert(value, sum.clone());
        sum
    }

    fn expand(&mut self, value: Value, depth: u32) -> Option<Sum> {
        let depth = depth.checked_sub(1)?;
        let (op, a, b) = match self.dfg.value_def_of(value)?.node {
            Node::Const { bits } => return Some(Sum { constant: bits as i64, ..Sum::default() }),
            Node::Unary { op: Op::Uextend, a } => return Some(Sum::of(Term::ZeroExtended(a))),
            Node::Unary { op: Op::Sextend, a } => return Some(Sum::of(Term::SignExtended(a))),
            Node::Other { inst, .. } => {
                let InstructionData::StackAddr { stack_slot, offset, .. } = self.dfg.insts[inst]
                else {
                    return None;
                };
                return Some(Sum { constant: offset.into(), ..Sum::of(Term::Slot(stack_slot)) });
            }
            Node::Binary { op, a, b } => (op, a, b),
            _ => return None,
        };
        let constant = |value| self.dfg.constant(value).map(|bits| bits as i64);
        match (op, constant(a), constant(b)) {
            (Op::Iadd, ..) => Some(self.sum(a, depth).plus(&self.sum(b, depth), 1)),
            (Op::Isub, ..) => Some(self.sum(a, depth).plus(&self.sum(b, depth), -1)),
            (Op::Imul, _, Some(factor)) => Some(Sum::default().plus(&self.sum(a, depth), factor)),
            (Op::Imul, Some(factor), _) => Some(Sum::default().plus(&self.sum(b, depth), factor)),
            (Op::Ishl, _, Some(n)) => Some(Sum::default().plus(&self.sum(a, depth), 1 << (n & 63))),
            // Bits below every term's factor are those of the constant alone.
            (Op::Bor, _, Some(bits)) => {
                let mut sum = self.sum(a, depth);
                let free = sum.terms.iter().map(|(_, factor)| factor.trailing_zeros()).min()?;
                sum.constant |= bits;
                (bits as u64 >> free == 0).then_some(sum)
            }
            _ => None,
        }
    }
}

impl Sum {
    fn of(term: Term) -> Self {
        Self { terms: smallvec![(term, 1)], constant: 0 }
    }

    /// `self + other * factor`
    fn plus(mut self, other: &Self, factor: i64) -> Self {
        self.constant = self.constant.wrapping_add(other.constant.wrapping_mul(factor));
        for &(term, own) in &other.terms {
            let added = own.wrapping_mul(factor);
            match self.terms.binary_search_by_key(&term, |&(term, _)| term) {
                Ok(at) => self.terms[at].1 = self.terms[at].1.wrapping_add(added),
                Err(at) => self.terms.insert(at, (term, added)),
            }
        }
        self.terms.retain(|(_, factor)| *factor != 0);
        self
    }
}
