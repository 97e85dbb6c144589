//! Restates operations that trap or overflow as ones that always give a value, and a condition.
//!
//! The value can then be computed in any lane, active or not, and at any time.

use crate::ir::{Def, Node, Op, Signedness};
use crate::vectorize::graph::{BOOL, Expr, Graph, Input, Interval, Kind};
use crate::vectorize::loops::Loops;
use cranelift_codegen::ir::condcodes::{FloatCC, IntCC};
use cranelift_codegen::ir::types::I8;
use cranelift_codegen::ir::{InstructionData, Opcode, Type};
use smallvec::{SmallVec, smallvec};

/// The value of an operation where it does not trap, and the condition under which it may.
type Partial = (Expr, Option<Expr>);

/// An instruction that touches no memory, given its `operands`.
pub(in crate::vectorize) fn translate(
    graph: &mut Graph,
    loops: &Loops,
    def: Def,
    operands: &[Expr],
) -> Option<Partial> {
    let ty = def.ty;
    let value = match (def.node, operands) {
        (Node::Unary { op, .. }, &[a]) => return Some(unary(graph, op, ty, a)),
        (Node::Binary { op, .. }, &[a, b]) => return Some(binary(graph, op, a, b)),
        (Node::Const { bits }, _) => graph.make(ty, Kind::Const(bits)),
        (Node::IntCompare { cc, .. }, &[a, b]) => {
            let holds = graph.icmp(cc, a, b);
            graph.flag(ty, holds)
        }
        (Node::FloatCompare { cc, .. }, &[a, b]) => {
            let holds = graph.make(BOOL, Kind::Fcmp(cc, a, b));
            graph.flag(ty, holds)
        }
        (Node::Ternary { op: Op::Select, .. }, &[condition, a, b]) => {
            let condition = graph.is_non_zero(condition);
            graph.select(condition, a, b)
        }
        (Node::Ternary { op, .. }, &[a, b, c]) => graph.make(ty, Kind::Ternary(op, a, b, c)),
        (Node::Other { inst, .. }, _) => match loops.func.dfg.insts[inst] {
            InstructionData::StackAddr { stack_slot: slot, offset, .. } => {
                let is_private = loops.is_private(slot);
                let start = graph.make(ty, Kind::Input(Input::Slot { slot, is_private }));
                graph.with_const(Op::Iadd, start, offset.into())
            }
            data if data.opcode() == Opcode::SymbolValue => {
                graph.make(ty, Kind::Input(Input::Nullary(data)))
            }
            _ => return None,
        },
        _ => return None,
    };
    Some((value, None))
}

/// The results of an instruction that is no row of the opcode table, no branch and no call, and the
/// condition under which it traps.
pub(in crate::vectorize) fn translate_other(
    graph: &mut Graph,
    data: InstructionData,
    ty: Type,
    args: &[Expr],
) -> Option<(SmallVec<[Expr; 2]>, Option<Expr>)> {
    Some(match (data.opcode(), args) {
        (Opcode::Nop, _) => (smallvec![], None),
        (Opcode::Trapz, &[value]) => (smallvec![], Some(graph.compare(IntCC::Equal, value, 0))),
        (Opcode::Trapnz, &[value]) => (smallvec![], Some(graph.compare(IntCC::NotEqual, value, 0))),
        (Opcode::UaddOverflowTrap, _) => {
            let (sum, overflows) = overflowing(graph, Opcode::UaddOverflow, args)?;
            (smallvec![sum], Some(overflows))
        }
        (Opcode::Bmask, &[value]) => {
            let is_set = graph.is_non_zero(value);
            let flag = graph.flag(ty, is_set);
            (smallvec![graph.unary(Op::Ineg, ty, flag)], None)
        }
        (Opcode::SymbolValue | Opcode::FuncAddr | Opcode::GetPinnedReg, _) => {
            (smallvec![graph.make(ty, Kind::Input(Input::Nullary(data)))], None)
        }
        (opcode, _) => {
            let (value, overflows) = overflowing(graph, opcode, args)?;
            (smallvec![value, graph.flag(I8, overflows)], None)
        }
    })
}

fn unary(graph: &mut Graph, op: Op, ty: Type, a: Expr) -> Partial {
    let (saturating, sign) = match op {
        Op::FcvtToSint => (Op::FcvtToSintSat, Signedness::Signed),
        Op::FcvtToUint => (Op::FcvtToUintSat, Signedness::Unsigned),
        _ => return (graph.unary(op, ty, a), None),
    };
    // Both limits are exact. The fractions just below the lower one convert without a trap, and
    // the scalar loop will find that out.
    let Interval { low, high } = Interval::of_width(ty.bits(), sign);
    let float = graph.ty(a);
    let mut compare = |cc, limit: i128| {
        let limit = graph.float(float, limit as f64);
        graph.make(BOOL, Kind::Fcmp(cc, a, limit))
    };
    let above = match sign {
        Signedness::Signed => compare(FloatCC::GreaterThanOrEqual, low),
        Signedness::Unsigned => compare(FloatCC::GreaterThan, -1),
    };
    let below = compare(FloatCC::LessThan, high + 1);
    let in_range = graph.and(above, below);
    (graph.unary(saturating, ty, a), Some(graph.not(in_range)))
}

fn binary(graph: &mut Graph, op: Op, a: Expr, b: Expr) -> Partial {
    if !matches!(op, Op::Sdiv | Op::Udiv | Op::Srem | Op::Urem) {
        return (graph.binary(op, a, b), None);
    }
    let ty = graph.ty(a);
    let mut traps = graph.compare(IntCC::Equal, b, 0);
    if op == Op::Sdiv {
        let is_least = graph.compare(IntCC::Equal, a, -1 << (ty.bits() - 1));
        let negates = graph.compare(IntCC::Equal, b, -1);
        let overflows = graph.and(is_least, negates);
        traps = graph.or(traps, overflows);
    }
    let one = graph.int(ty, 1);
    let divisor = graph.select(traps, one, b);
    (graph.binary(op, a, divisor), Some(traps))
}

/// The results of `sadd_overflow` and its kin.
fn overflowing(graph: &mut Graph, opcode: Opcode, args: &[Expr]) -> Option<(Expr, Expr)> {
    let &[a, b] = args else { return None };
    let op = match opcode {
        Opcode::UaddOverflow | Opcode::SaddOverflow => Op::Iadd,
        Opcode::UsubOverflow | Opcode::SsubOverflow => Op::Isub,
        Opcode::UmulOverflow | Opcode::SmulOverflow => Op::Imul,
        _ => return None,
    };
    let value = graph.binary(op, a, b);
    let overflows = match opcode {
        Opcode::UaddOverflow => graph.icmp(IntCC::UnsignedLessThan, value, a),
        Opcode::UsubOverflow => graph.icmp(IntCC::UnsignedLessThan, a, b),
        Opcode::UmulOverflow => {
            let high = graph.binary(Op::Umulhi, a, b);
            graph.is_non_zero(high)
        }
        Opcode::SmulOverflow => {
            let high = graph.binary(Op::Smulhi, a, b);
            let sign = graph.with_const(Op::Sshr, value, -1);
            graph.icmp(IntCC::NotEqual, high, sign)
        }
        _ => {
            // The result moved one way, and the sign of `b` says the other.
            let cc = if op == Op::Iadd { IntCC::SignedLessThan } else { IntCC::SignedGreaterThan };
            let moved = graph.icmp(cc, value, a);
            let is_negative = graph.compare(IntCC::SignedLessThan, b, 0);
            graph.binary(Op::Bxor, moved, is_negative)
        }
    };
    Some((value, overflows))
}
