//! Runs the `v128` operators that touch no memory on expressions.

use crate::wasm::expr::{Expr, Graph, Node};
use crate::wasm::operators::Op;
use crate::wasm::simd::{Meaning, SIGNED_HALVES, Simd, V128};
use cranelift_codegen::ir::types::{I16X8, I32X4, I64};
use cranelift_codegen::ir::{Opcode, Type};

/// The result of an operator, whose operands `pop` gives from the last to the first.
pub(super) fn compute(graph: &mut Graph, meaning: Meaning, mut pop: impl FnMut() -> Expr) -> Expr {
    match meaning {
        Meaning::Const(bits) => {
            let [low, high] = [bits, bits >> 64].map(|half| graph.int(I64, half as u64));
            binary(graph, Simd::Const, low, high)
        }
        Meaning::Unary(op) => graph.unary(Op::Simd(op), pop()),
        Meaning::Binary(op) => {
            let (b, a) = (pop(), pop());
            binary(graph, op, a, b)
        }
        Meaning::AndNot => {
            let b = graph.unary(Op::Simd(Simd::Unary(Opcode::Bnot, V128)), pop());
            binary(graph, Simd::Binary(Opcode::Band, V128), pop(), b)
        }
        Meaning::Bitselect => {
            let (bits, b, a) = (pop(), pop(), pop());
            graph.make(V128, Node::Bitselect(bits, a, b))
        }
        Meaning::WideProduct(widen, ty) => {
            let (b, a) = (pop(), pop());
            wide_product(graph, widen, ty, [a, b])
        }
        Meaning::PairSums(halves, ty) => {
            let (a, wide) = (pop(), Simd::Unary(halves[0], ty).natural_type());
            let [low, high] = halves.map(|widen| graph.unary(Op::Simd(Simd::Unary(widen, ty)), a));
            binary(graph, Simd::Binary(Opcode::IaddPairwise, wide), low, high)
        }
        Meaning::Dot => {
            let (b, a) = (pop(), pop());
            let [low, high] = SIGNED_HALVES.map(|widen| wide_product(graph, widen, I16X8, [a, b]));
            binary(graph, Simd::Binary(Opcode::IaddPairwise, I32X4), low, high)
        }
        Meaning::Load { .. } | Meaning::Store { .. } => unreachable!("an access is a statement"),
    }
}

/// The vector that `op` makes of a loaded scalar, and of `others` if it sets one lane.
pub(super) fn fill(graph: &mut Graph, op: Simd, scalar: Expr, others: Option<Expr>) -> Expr {
    if let Simd::Splat(_) = op {
        return graph.unary(Op::Simd(op), scalar);
    }
    let others = others.unwrap_or_else(|| graph.make(V128, Node::Const(0)));
    binary(graph, op, others, scalar)
}

fn binary(graph: &mut Graph, op: Simd, a: Expr, b: Expr) -> Expr {
    graph.apply(Op::Simd(op), a, b)
}

fn wide_product(graph: &mut Graph, widen: Opcode, ty: Type, factors: [Expr; 2]) -> Expr {
    let widen = Simd::Unary(widen, ty);
    let [a, b] = factors.map(|factor| graph.unary(Op::Simd(widen), factor));
    binary(graph, Simd::Binary(Opcode::Imul, widen.natural_type()), a, b)
}
