//! Runs the `v128` operators that touch no memory on expressions.

use crate::wasm::expr::{Expr, Graph, Node, truncate};
use crate::wasm::operators::Op;
use crate::wasm::simd::{Choices, Meaning, Relaxed, SIGNED_HALVES, Simd, V128, scalar_layout};
use cranelift_codegen::ir::condcodes::{FloatCC, IntCC};
use cranelift_codegen::ir::types::{F32X4, I8X16, I16X8, I32, I32X4, I64};
use cranelift_codegen::ir::{Opcode, Type};

/// The result of an operator, whose operands `pop` gives from the last to the first.
pub(super) fn compute(
    graph: &mut Graph,
    meaning: Meaning,
    choices: Choices,
    mut pop: impl FnMut() -> Expr,
) -> Expr {
    match meaning {
        Meaning::Const(bits) => constant(graph, bits),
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
            bitselect(graph, bits, a, b)
        }
        Meaning::WideProduct(widen, ty) => {
            let (b, a) = (pop(), pop());
            wide_product(graph, widen, ty, [a, b])
        }
        Meaning::PairSums(halves, ty) => pair_sums(graph, halves, ty, pop()),
        Meaning::Dot => {
            let (b, a) = (pop(), pop());
            let [low, high] = SIGNED_HALVES.map(|widen| wide_product(graph, widen, I16X8, [a, b]));
            binary(graph, Simd::Binary(Opcode::IaddPairwise, I32X4), low, high)
        }
        Meaning::Relaxed(op) => relaxed(graph, op, choices, pop),
        Meaning::Load { .. } | Meaning::Store { .. } => unreachable!("an access is a statement"),
    }
}

/// What Wasmtime makes of a relaxed operator, in terms of exact ones.
fn relaxed(
    graph: &mut Graph,
    op: Relaxed,
    choices: Choices,
    mut pop: impl FnMut() -> Expr,
) -> Expr {
    let (last, is_x86) = (pop(), choices.is_x86);
    match op {
        Relaxed::MultiplyAdd { ty, is_negated } => {
            let (b, mut a) = (pop(), pop());
            if is_negated {
                a = graph.unary(Op::Simd(Simd::Unary(Opcode::Fneg, ty)), a);
            }
            if choices.fuses {
                return graph.make(V128, Node::Ternary(Simd::Fma(ty), a, b, last));
            }
            let product = binary(graph, Simd::Binary(Opcode::Fmul, ty), a, b);
            binary(graph, Simd::Binary(Opcode::Fadd, ty), product, last)
        }
        Relaxed::Extremum(_, cc, ty) if is_x86 => binary(graph, Simd::Prefer(cc, ty), pop(), last),
        Relaxed::Extremum(opcode, _, ty) => binary(graph, Simd::Binary(opcode, ty), pop(), last),
        Relaxed::Swizzle => {
            let mut indices = last;
            if is_x86 {
                // `pshufb` looks at the top bit and the low four.
                let seen = constant(graph, u128::from_le_bytes([0x8f; 16]));
                indices = binary(graph, Simd::Binary(Opcode::Band, I8X16), last, seen);
            }
            binary(graph, Simd::Binary(Opcode::Swizzle, I8X16), pop(), indices)
        }
        Relaxed::LaneSelect(ty) => {
            let (mut bits, b, a) = (last, pop(), pop());
            // `blendv` looks at the top bit of each lane, and has no form for 16 bits.
            if is_x86 && ty != I16X8 {
                let zero = graph.make(V128, Node::Const(0));
                bits = binary(graph, Simd::Icmp(IntCC::SignedLessThan, ty), last, zero);
            }
            bitselect(graph, bits, a, b)
        }
        Relaxed::Truncate => {
            let convert = Simd::Convert(Opcode::FcvtToSintSat, F32X4, I32X4);
            let saturated = graph.unary(Op::Simd(convert), last);
            if !is_x86 {
                return saturated;
            }
            // `cvttps2dq` gives the least integer for all that does not fit.
            let [limit, least] =
                [(-(i32::MIN as f32)).to_bits(), 1 << 31].map(|it| splat(graph, it));
            let fits = binary(graph, Simd::Fcmp(FloatCC::LessThan, F32X4), last, limit);
            bitselect(graph, fits, saturated, least)
        }
        Relaxed::FractionProduct => {
            let a = pop();
            let saturated = binary(graph, Simd::Binary(Opcode::SqmulRoundSat, I16X8), a, last);
            if !is_x86 {
                return saturated;
            }
            // `pmulhrsw` wraps on the square of the least number.
            let greater = binary(graph, Simd::Binary(Opcode::Smax, I16X8), a, last);
            let least = splat(graph, 0x8000_8000);
            let wraps = binary(graph, Simd::Icmp(IntCC::Equal, I16X8), greater, least);
            binary(graph, Simd::Binary(Opcode::Bxor, I16X8), saturated, wraps)
        }
        // The screen refuses these where x86 has an instruction that a kernel cannot match.
        Relaxed::Dot { accumulates: false } => {
            let factors = [pop(), last];
            let [low, high] = SIGNED_HALVES.map(|it| wide_product(graph, it, I8X16, factors));
            binary(graph, Simd::Binary(Opcode::IaddPairwise, I16X8), low, high)
        }
        Relaxed::Dot { accumulates: true } => {
            let factors = [pop(), pop()];
            let [low, high] = SIGNED_HALVES.map(|widen| {
                let products = wide_product(graph, widen, I8X16, factors);
                pair_sums(graph, SIGNED_HALVES, I16X8, products)
            });
            let sums = binary(graph, Simd::Binary(Opcode::IaddPairwise, I32X4), low, high);
            binary(graph, Simd::Binary(Opcode::Iadd, I32X4), sums, last)
        }
    }
}

/// One lane of a vector, with zeros above it.
pub(super) fn extract(graph: &mut Graph, vector: Expr, ty: Type, lane: u32) -> Expr {
    if let Node::Binary(Op::Simd(Simd::Const), low, high) = graph.node(vector) {
        let (layout, first) = (scalar_layout(ty), lane * ty.lane_bits());
        let half = graph.as_const(if first < 64 { low } else { high }).expect("both are constants");
        return graph.make(layout.ty, Node::Const(truncate(layout.stored, half >> (first % 64))));
    }
    graph.unary(Op::Simd(Simd::Extract(ty, lane as u8, Opcode::Uextend)), vector)
}

pub(super) fn constant(graph: &mut Graph, bits: u128) -> Expr {
    let [low, high] = [bits, bits >> 64].map(|half| graph.int(I64, half as u64));
    binary(graph, Simd::Const, low, high)
}

fn splat(graph: &mut Graph, bits: u32) -> Expr {
    let lane = graph.int(I32, bits.into());
    graph.unary(Op::Simd(Simd::Splat(I32X4)), lane)
}

fn bitselect(graph: &mut Graph, bits: Expr, a: Expr, b: Expr) -> Expr {
    graph.make(V128, Node::Ternary(Simd::Bitselect, bits, a, b))
}

fn pair_sums(graph: &mut Graph, halves: [Opcode; 2], ty: Type, a: Expr) -> Expr {
    let wide = Simd::Unary(halves[0], ty).natural_type();
    let [low, high] = halves.map(|widen| graph.unary(Op::Simd(Simd::Unary(widen, ty)), a));
    binary(graph, Simd::Binary(Opcode::IaddPairwise, wide), low, high)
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
