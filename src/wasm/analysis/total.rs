//! Restates an operation that may trap as one that never does, and the condition for the trap.

use crate::wasm::expr::{Expr, Graph, Node};
use crate::wasm::operators::Op;
use cranelift_codegen::ir::condcodes::{FloatCC, IntCC};
use cranelift_codegen::ir::types::F32;
use cranelift_codegen::ir::{Opcode, Type};

/// The result of an operation, and whether Wasm traps instead.
pub(super) fn unary(graph: &mut Graph, op: Op, a: Expr) -> (Expr, Expr) {
    let (saturating, ty, least, beyond) = match op {
        Op::Convert(Opcode::FcvtToSint, ty) => {
            let half = 2f64.powi(ty.bits().cast_signed() - 1);
            (Opcode::FcvtToSintSat, ty, -half, half)
        }
        Op::Convert(Opcode::FcvtToUint, ty) => {
            (Opcode::FcvtToUintSat, ty, 0.0, 2f64.powi(ty.bits().cast_signed()))
        }
        _ => return (graph.unary(op, a), graph.bool(false)),
    };
    // Whatever truncates to `least` is in range. In most types no float lies just below that.
    let [below, least, beyond] = [least - 1.0, least, beyond].map(|x| float(graph, graph.ty(a), x));
    let cc = if below == least { FloatCC::GreaterThanOrEqual } else { FloatCC::GreaterThan };
    let is_above = graph.apply(Op::Fcmp(cc), a, below);
    let is_below = graph.apply(Op::Fcmp(FloatCC::LessThan), a, beyond);
    let fits = graph.and(is_above, is_below);
    (graph.unary(Op::Convert(saturating, ty), a), graph.not(fits))
}

fn float(graph: &mut Graph, ty: Type, value: f64) -> Expr {
    let bits = if ty == F32 { (value as f32).to_bits().into() } else { value.to_bits() };
    graph.make(ty, Node::Const(bits))
}

/// The result of an operation, and whether Wasm traps instead.
pub(super) fn binary(graph: &mut Graph, op: Op, a: Expr, b: Expr) -> (Expr, Expr) {
    let Op::Binary(opcode @ (Opcode::Sdiv | Opcode::Udiv | Opcode::Srem | Opcode::Urem)) = op
    else {
        return (graph.apply(op, a, b), graph.bool(false));
    };
    let ty = graph.ty(a);
    let mut traps = graph.not(b);
    if opcode == Opcode::Sdiv {
        let is_least = graph.compare_with(IntCC::Equal, a, 1 << (ty.bits() - 1));
        let negates = graph.compare_with(IntCC::Equal, b, u64::MAX);
        let overflows = graph.and(is_least, negates);
        traps = graph.or(traps, overflows);
    }
    let one = graph.int(ty, 1);
    let divisor = graph.select(traps, one, b);
    (graph.binary(opcode, a, divisor), traps)
}
