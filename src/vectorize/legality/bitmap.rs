//! Finds tests of bit `i` of a packed array, which become loads of a mask.
//!
//! The array may have words of any size: on a little-endian machine their bits lie alike. The
//! words of several arrays may be combined first, as those of two nullable columns are.

use super::Assumptions;
use super::access::split_base;
use super::body::Body;
use super::widen::Widened;
use crate::ir::{Op, Signedness};
use crate::vectorize::graph::{BOOL, Expr, Graph, Kind, Load};
use cranelift_codegen::ir::condcodes::IntCC;
use cranelift_codegen::ir::types::{I8, I32};

/// Gives the counters of the bits, which must not wrap.
pub(super) fn find_bit_tests(
    graph: &mut Graph,
    body: &mut Body,
    assumed: &mut Assumptions,
) -> Widened {
    let mut widened = Widened::default();
    let is_irregular =
        |&load: &Expr| matches!(graph.kind(load), Kind::Load(l) if !graph.is_affine(l.address));
    if !body.loads.iter().any(is_irregular) {
        return widened;
    }
    let mut replaced = Vec::new();
    body.rewrite(graph, |graph, expr, kind| {
        let (word, shifted) = match kind {
            // (word >> amount) & 1
            Kind::Binary(Op::Band, shifted, one) if graph.as_const(one) == Some(1) => {
                let shifted = without_resizing(graph, shifted);
                let Kind::Binary(Op::Ushr | Op::Sshr, word, _) = graph.kind(shifted) else {
                    return None;
                };
                (word, shifted)
            }
            // word & (1 << amount) != 0
            Kind::Icmp(IntCC::Equal | IntCC::NotEqual, both, zero)
                if graph.as_const(zero) == Some(0) =>
            {
                split_one_bit(graph, both)?
            }
            _ => return None,
        };
        let mut loads = Vec::new();
        let bit = bit_of_words(graph, word, 0, &mut |graph, word| {
            let bit = as_bit(graph, word, shifted, &mut widened)?;
            loads.push((word, bit));
            Some(bit)
        })?;
        replaced.append(&mut loads);
        Some(match kind {
            Kind::Icmp(IntCC::Equal, ..) => graph.not(bit),
            Kind::Icmp(..) => bit,
            _ => graph.flag(graph.ty(expr), bit),
        })
    });
    // Vectors read only the bytes that they need. Those fault as their word does if it is aligned.
    for &(word, _) in &replaced {
        if let Kind::Load(load) = graph.kind(word)
            && load.flags.may_trap()
        {
            let (base, _) = split_base(graph, load.address);
            let offset = graph.with_const(Op::Band, base, i64::from(graph.ty(word).bytes()) - 1);
            let is_aligned = graph.compare(IntCC::Equal, offset, 0);
            assumed.require(graph, is_aligned);
        }
    }
    for load in &mut body.loads {
        *load = replaced.iter().find(|(word, _)| word == load).map_or(*load, |&(_, bit)| bit);
    }
    widened
}

/// Splits `word & (1 << amount)`, where the word may be two that the bit stands between.
fn split_one_bit(graph: &mut Graph, both: Expr) -> Option<(Expr, Expr)> {
    let (a, b) = graph.as_binary(Op::Band, both)?;
    let split = |part| graph.as_binary(Op::Band, part).map_or(vec![part], |(x, y)| vec![x, y]);
    let mut parts = [split(a), split(b)].concat();
    let is_one_bit = |&part: &Expr| {
        let shift = graph.as_binary(Op::Ishl, without_resizing(graph, part));
        shift.is_some_and(|(one, _)| graph.as_const(one) == Some(1))
    };
    let bit = without_resizing(graph, parts.remove(parts.iter().position(is_one_bit)?));
    Some((parts.into_iter().reduce(|x, y| graph.binary(Op::Band, x, y))?, bit))
}

/// A bit of words that have been combined bitwise, given that bit of each word that is loaded.
fn bit_of_words(
    graph: &mut Graph,
    words: Expr,
    depth: u32,
    bit_of: &mut impl FnMut(&mut Graph, Expr) -> Option<Expr>,
) -> Option<Expr> {
    const DEEPEST: u32 = 4;
    let kind = graph.kind(words);
    let mut inner = |graph: &mut Graph, operand| {
        (depth < DEEPEST).then(|| bit_of_words(graph, operand, depth + 1, bit_of))?
    };
    match kind {
        Kind::Unary(Op::Uextend | Op::Sextend, word) => inner(graph, word),
        Kind::Unary(Op::Bnot, word) => inner(graph, word).map(|bit| graph.not(bit)),
        Kind::Binary(op @ (Op::Band | Op::Bor | Op::Bxor), a, b) => {
            let (a, b) = (inner(graph, a)?, inner(graph, b)?);
            Some(graph.binary(op, a, b))
        }
        _ => bit_of(graph, words),
    }
}

/// Looks through conversions, all of which keep the low byte.
fn without_resizing(graph: &Graph, mut expr: Expr) -> Expr {
    while let Kind::Unary(Op::Uextend | Op::Sextend | Op::Ireduce, inner) = graph.kind(expr) {
        expr = inner;
    }
    expr
}

/// The bit of `word` that `shift` picks, if both follow one counter.
fn as_bit(graph: &mut Graph, word: Expr, shift: Expr, widened: &mut Widened) -> Option<Expr> {
    let (Kind::Load(load), Kind::Binary(_, _, amount)) = (graph.kind(word), graph.kind(shift))
    else {
        return None;
    };
    let (bits, shift_bits) = (graph.ty(word).bits(), graph.ty(shift).bits());
    let amount = without_resizing(graph, amount);
    let position = match graph.constant_operand(Op::Band, amount) {
        Some((position, mask)) if mask == i64::from(bits - 1) && shift_bits >= bits => position,
        _ => Some(amount).filter(|_| shift_bits == bits)?,
    };

    graph.varies(load.address).then_some(())?;
    let (base, offset) = split_base(graph, load.address);
    let (index, size) = graph.split_factor(offset);
    let index =
        if let Kind::Unary(Op::Uextend, narrow) = graph.kind(index) { narrow } else { index };
    let (index, kept) = graph.constant_operand(Op::Band, index).unwrap_or((index, -1));
    let (counter, amount) = graph.constant_operand(Op::Ushr, index)?;
    let counter = match kept {
        -1 => counter,
        // Optimizers spell the shift of a 32-bit counter so.
        _ if kept == i64::from(u32::MAX) >> amount => graph.unary(Op::Ireduce, I32, counter),
        _ => return None,
    };
    let Kind::Affine { step, .. } = graph.kind(counter) else { return None };
    let [a, b] = [position, counter].map(|expr| graph.unary(Op::Ireduce, I8, expr));
    let is_bit = a == b
        && graph.as_const(step) == Some(1)
        && (amount, size) == (bits.ilog2().into(), (bits / 8).into());

    let counter = is_bit.then(|| widened.extend(graph, counter, Signedness::Unsigned))??;
    let byte = graph.with_const(Op::Ushr, counter, 3);
    let address = graph.add(byte, base);
    Some(graph.make(BOOL, Kind::Load(Load { address, ..load })))
}
