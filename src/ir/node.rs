//! The typed view of an instruction, which every pass reads and writes.
//!
//! One node stands for an operation on vectors and for the stock instruction that does the
//! same to a scalar, so that a rule or an analysis covers both.

use super::{Access, Addresses, Constraint, Effect, Op, Passthru, Picks, VectorType};
use core::ops::Deref;
use cranelift_codegen::entity::packed_option::ReservedValue;
use cranelift_codegen::ir::condcodes::{FloatCC, IntCC};
use cranelift_codegen::ir::{DataFlowGraph, Inst, Opcode, Type, Value, types};
use smallvec::SmallVec;

/// An operation and its type. Pure operations with equal `Def`s give equal values.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Def {
    /// The type of the results, or of the values that a store writes.
    pub ty: Type,
    pub node: Node,
}

/// An operation with its operands and immediates.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[rustfmt::skip]
pub(crate) enum Node {
    Nullary { op: Op },
    Unary { op: Op, a: Value },
    Binary { op: Op, a: Value, b: Value },
    Ternary { op: Op, a: Value, b: Value, c: Value },
    /// A scalar integer or float, as its zero-extended bits.
    Const { bits: u64 },
    MaskConst { bits: u64 },
    /// `mask_icmp`, or `icmp` on scalars.
    IntCompare { cc: IntCC, a: Value, b: Value },
    /// `mask_fcmp`, or `fcmp` on scalars.
    FloatCompare { cc: FloatCC, a: Value, b: Value },
    Splice { a: Value, b: Value, offset: i64 },
    Shuffle { a: Value, b: Value, picks: Picks },
    Lookup { indices: Value, tables: Values },
    /// On scalars, also `uload8` and its kin.
    Load { access: Access, address: Value, offset: i32 },
    /// On scalars, also `istore8` and its kin.
    Store { access: Access, value: Value, address: Value, offset: i32 },
    MaskedLoad { access: Access, address: Value, mask: Value, passthru: Passthru },
    MaskedStore { access: Access, value: Value, address: Value, mask: Value },
    Gather { access: Access, addresses: Addresses, mask: Value, passthru: Passthru },
    Scatter { access: Access, value: Value, addresses: Addresses, mask: Value },
    LoadGroup { access: Access, count: u32, address: Value, mask: Value },
    StoreGroup { access: Access, values: Values, address: Value, mask: Value },
    /// Any other stock instruction: control flow, calls, `i128`, stock opcodes on vectors.
    Other { opcode: Opcode, inst: Inst },
}

/// The operands of a node.
pub(crate) type Operands = SmallVec<[Value; 6]>;

impl Node {
    /// The node of an operation whose format is `Lanewise` or `Plain`.
    pub fn plain(op: Op, operands: &[Value]) -> Option<Node> {
        Self::plain_with(op, operands, |value| value)
    }

    /// Like [`Self::plain`], with each operand replaced.
    pub(super) fn plain_with(
        op: Op,
        operands: &[Value],
        replace: impl Fn(Value) -> Value,
    ) -> Option<Node> {
        Some(match *operands {
            [] => Node::Nullary { op },
            [a] => Node::Unary { op, a: replace(a) },
            [a, b] => Node::Binary { op, a: replace(a), b: replace(b) },
            [a, b, c] => Node::Ternary { op, a: replace(a), b: replace(b), c: replace(c) },
            _ => return None,
        })
    }

    /// The row of the opcode table, which scalar constants and `Other` lack.
    pub fn op(&self) -> Option<Op> {
        Some(match *self {
            Node::Nullary { op }
            | Node::Unary { op, .. }
            | Node::Binary { op, .. }
            | Node::Ternary { op, .. } => op,
            Node::MaskConst { .. } => Op::MaskConst,
            Node::IntCompare { .. } => Op::MaskIcmp,
            Node::FloatCompare { .. } => Op::MaskFcmp,
            Node::Splice { .. } => Op::Splice,
            Node::Shuffle { .. } => Op::ShuffleLanes,
            Node::Lookup { .. } => Op::Lookup,
            Node::Load { .. } => Op::Load,
            Node::Store { .. } => Op::Store,
            Node::MaskedLoad { .. } => Op::MaskedLoad,
            Node::MaskedStore { .. } => Op::MaskedStore,
            Node::Gather { .. } => Op::MaskedGather,
            Node::Scatter { .. } => Op::MaskedScatter,
            Node::LoadGroup { .. } => Op::MaskedLoadGroup,
            Node::StoreGroup { .. } => Op::MaskedStoreGroup,
            Node::Const { .. } | Node::Other { .. } => return None,
        })
    }

    pub fn access(mut self) -> Option<Access> {
        self.access_mut().copied()
    }

    pub fn access_mut(&mut self) -> Option<&mut Access> {
        match self {
            Node::Load { access, .. }
            | Node::Store { access, .. }
            | Node::MaskedLoad { access, .. }
            | Node::MaskedStore { access, .. }
            | Node::Gather { access, .. }
            | Node::Scatter { access, .. }
            | Node::LoadGroup { access, .. }
            | Node::StoreGroup { access, .. } => Some(access),
            _ => None,
        }
    }

    /// The strongest thing that the node may do. A call or a branch counts as a store.
    pub fn effect(&self) -> Effect {
        match (*self, self.op()) {
            (_, Some(op)) => op.info().effect,
            (Node::Other { opcode, .. }, _) => stock_effect(opcode),
            _ => Effect::Pure,
        }
    }

    /// Whether the node may be deleted once nothing uses its results.
    pub fn is_removable(&self) -> bool {
        match self.effect() {
            Effect::Pure => true,
            Effect::Loads => self.access().is_some_and(|access| access.flags.notrap()),
            Effect::Traps | Effect::Stores => false,
        }
    }

    /// The operands, in the order of the opcode table. Those of `Other` stay in its instruction.
    pub fn operands(&self) -> Operands {
        let mut operands = Operands::new();
        self.map_operands(|value| {
            operands.push(value);
            value
        });
        operands
    }

    /// The node with each operand replaced, in the order of the opcode table.
    pub fn map_operands(mut self, mut replace: impl FnMut(Value) -> Value) -> Node {
        self.visit_operands(|operand| *operand = replace(*operand));
        self
    }

    #[rustfmt::skip]
    fn visit_operands(&mut self, visit: impl FnMut(&mut Value)) {
        match self {
            Node::Nullary { .. } | Node::Const { .. } | Node::MaskConst { .. } => {}
            Node::Other { .. } => {}
            Node::Unary { a, .. } => each([a], visit),
            Node::Binary { a, b, .. } | Node::Splice { a, b, .. } => each([a, b], visit),
            Node::IntCompare { a, b, .. } | Node::FloatCompare { a, b, .. } => each([a, b], visit),
            Node::Shuffle { a, b, .. } => each([a, b], visit),
            Node::Lookup { indices, tables } => {
                each([indices].into_iter().chain(&mut tables.items[..usize::from(tables.len)]), visit);
            }
            Node::Ternary { a, b, c, .. } => each([a, b, c], visit),
            Node::Load { address, .. } => each([address], visit),
            Node::Store { value, address, .. } => each([value, address], visit),
            Node::MaskedStore { value, address, mask, .. } => each([value, address, mask], visit),
            Node::LoadGroup { address, mask, .. } => each([address, mask], visit),
            Node::MaskedLoad { address, mask, passthru, .. } => {
                each([address, mask].into_iter().chain(passthru_mut(passthru)), visit);
            }
            Node::Gather { addresses, mask, passthru, .. } => {
                each(addresses_mut(addresses).chain([mask]).chain(passthru_mut(passthru)), visit);
            }
            Node::Scatter { value, addresses, mask, .. } => {
                each([value].into_iter().chain(addresses_mut(addresses)).chain([mask]), visit);
            }
            Node::StoreGroup { values, address, mask, .. } => {
                each(values.items[..usize::from(values.len)].iter_mut().chain([address, mask]), visit);
            }
        }
    }
}

fn each<'a>(operands: impl IntoIterator<Item = &'a mut Value>, visit: impl FnMut(&mut Value)) {
    operands.into_iter().for_each(visit);
}

fn passthru_mut(passthru: &mut Passthru) -> Option<&mut Value> {
    match passthru {
        Passthru::Zero => None,
        Passthru::Lanes { value } => Some(value),
    }
}

fn addresses_mut(addresses: &mut Addresses) -> impl Iterator<Item = &mut Value> {
    let (base, vector) = match addresses {
        Addresses::Vector { pointers } => (None, pointers),
        Addresses::Indexed { base, index, .. } => (Some(base), index),
    };
    base.into_iter().chain([vector])
}

pub(super) fn stock_effect(opcode: Opcode) -> Effect {
    let is_barrier = opcode.is_call() || opcode.is_terminator() || opcode.other_side_effects();
    if is_barrier || opcode.can_store() {
        Effect::Stores
    } else if opcode.can_load() {
        Effect::Loads
    } else if opcode.can_trap() {
        Effect::Traps
    } else {
        Effect::Pure
    }
}

impl Def {
    pub fn new(ty: Type, node: Node) -> Self {
        Self { ty, node }
    }

    /// Types a node whose operands give its controlling type.
    ///
    /// Ill-typed operands give some type, and the verifier reports them.
    pub fn infer(dfg: &DataFlowGraph, node: Node) -> Self {
        let Some(info) = node.op().map(Op::info) else {
            return Self::new(types::INVALID, node);
        };
        let operand = node.operands().get(info.controlling_operand().unwrap_or(0)).copied();
        let controlling = operand.map_or(types::INVALID, |value| dfg.value_type(value));
        let ty = match info.result {
            Constraint::Lane => controlling.lane_type(),
            Constraint::Segment => controlling.segment(),
            Constraint::Mask if controlling.is_vector() => controlling.mask(),
            Constraint::Mask | Constraint::I8 => types::I8,
            Constraint::I64 => types::I64,
            _ => controlling,
        };
        Self::new(ty, node)
    }

    /// The type that the row of the opcode table constrains the operands by.
    pub fn controlling_type(&self, dfg: &DataFlowGraph) -> Type {
        let position = self.node.op().and_then(|op| op.info().controlling_operand());
        position.map_or(self.ty, |position| dfg.value_type(self.node.operands()[position]))
    }

    /// How many results the operation has, all of type `ty`. Not for `Other`.
    pub fn result_count(&self) -> usize {
        match self.node {
            Node::LoadGroup { count, .. } => count as usize,
            _ if self.node.effect() == Effect::Stores => 0,
            _ => 1,
        }
    }

    /// Whether this is one of our operations, rather than a stock instruction.
    pub fn is_vector(&self, dfg: &DataFlowGraph) -> bool {
        self.node.op().is_some_and(|op| {
            self.ty.is_vector()
                || match self.node {
                    Node::IntCompare { .. } | Node::FloatCompare { .. } => false,
                    Node::Unary { a, .. } if dfg.value_type(a).is_vector() => true,
                    _ => op.stock().is_none(),
                }
        })
    }
}

/// Up to four values: the fields of a group, or the results of an operation.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Values {
    len: u8,
    items: [Value; Values::CAPACITY],
}

impl Values {
    pub const CAPACITY: usize = 4;

    /// Gives `None` for more than [`Self::CAPACITY`] values.
    pub fn new(values: &[Value]) -> Option<Self> {
        let mut items = [Value::reserved_value(); Self::CAPACITY];
        items.get_mut(..values.len())?.copy_from_slice(values);
        Some(Self { len: values.len() as u8, items })
    }
}

impl<const N: usize> From<[Value; N]> for Values {
    fn from(values: [Value; N]) -> Self {
        const { assert!(N <= Self::CAPACITY) };
        Self::new(&values).expect("the length is checked at compile time")
    }
}

impl Deref for Values {
    type Target = [Value];

    fn deref(&self) -> &[Value] {
        &self.items[..usize::from(self.len)]
    }
}
