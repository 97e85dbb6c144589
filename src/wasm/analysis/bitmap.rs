//! Recognizes `words[i / BITS] >> (i % BITS)`, which reads bit `i` of a packed array.
//!
//! In an unrolled loop, compilers let several copies of the body share one word. Each gets a load
//! of its own again here, so that the copies are alike and the vectorizer can roll them into one.

use super::polynomial::Polynomial;
use crate::wasm::expr::{Expr, Graph, Node};
use crate::wasm::operators::{Layout, Op};
use crate::wasm::program::{Address, Bits, Loop, Route, Statement};
use cranelift_codegen::ir::Opcode;
use cranelift_codegen::ir::condcodes::IntCC;
use cranelift_codegen::ir::types::I32;
use std::collections::BTreeMap;

/// From an index below this, no call of a kernel gets to one that is negative.
const INDEX_LIMIT: u64 = 1 << 30;

/// A load of the word that holds a bit.
struct Word {
    value: Expr,
    /// How many bits it has.
    size: u32,
    bits: Bits,
    /// The loads that take its place, by their `distance`.
    copies: BTreeMap<u32, Expr>,
    premises: Vec<Expr>,
}

/// Gives a route of their own to the loads from bitmaps in a loop that holds no other. Gives the
/// premise on which that rests.
pub(super) fn route(graph: &mut Graph, it: &mut Loop<Route>) -> Expr {
    let words = it.body.iter().filter_map(|statement| match *statement {
        Statement::Load { value, layout, place: Route::Indexed(address) }
            if !layout.ty.is_vector() =>
        {
            Word::of(graph, value, layout, address)
        }
        _ => None,
    });
    let mut words: Vec<_> = words.collect();
    if words.is_empty() {
        return graph.bool(true);
    }
    it.rewrite(graph, |graph, expr| {
        words.iter_mut().find_map(|word| word.restate(graph, expr)).unwrap_or(expr)
    });

    for statement in core::mem::take(&mut it.body) {
        if let Statement::Load { value, layout, .. } = statement
            && let Some(word) = words.iter().find(|word| word.value == value)
        {
            it.body.extend(word.copies.iter().map(|(&distance, &value)| Statement::Load {
                value,
                layout,
                place: Route::Bits(Bits { distance, ..word.bits }),
            }));
        } else {
            it.body.push(statement);
        }
    }
    let premises = words.into_iter().flat_map(|word| word.premises);
    premises.fold(graph.bool(true), |all, premise| graph.and(all, premise))
}

impl Word {
    fn of(graph: &mut Graph, value: Expr, layout: Layout, address: Address) -> Option<Self> {
        let size = layout.stored.bits();
        let (array, scale, element) = Polynomial::of(graph, address.operand).split_term(graph)?;
        let index = bit_index(graph, element, scale, size)?;
        let (mut start, step) = Polynomial::of(graph, index).split(graph, 0)?;
        let step = u32::try_from(step.as_const()?).ok()?;
        if !step.is_power_of_two() || step > size || !start.is_invariant(graph) {
            return None;
        }

        // The copies of an unrolled body then have the same `first`.
        let constant = start.take_constant();
        let distance = constant as u32 % step;
        let first = start.to_expr(graph);
        let first = graph.with(Opcode::Iadd, first, constant - u64::from(distance));
        let mut premises = start.premises.into_vec();
        premises.push(graph.compare_with(IntCC::UnsignedLessThan, first, INDEX_LIMIT));

        let words_before = graph.with(Opcode::Ushr, first, size.ilog2().into());
        let bytes_before = graph.with(Opcode::Imul, words_before, layout.stored.bytes().into());
        let array = array.to_expr(graph);
        let anchor = graph.add(array, bytes_before);
        let bits = Bits { anchor, offset: address.offset, first, step, distance };
        Some(Self { value, size, bits, copies: BTreeMap::from([(distance, value)]), premises })
    }

    /// If `expr` is `word >> amount` or `word & (1 << amount)`, gives it in terms of one bit's load.
    fn restate(&mut self, graph: &mut Graph, expr: Expr) -> Option<Expr> {
        let Node::Binary(Op::Binary(opcode), a, b) = graph.node(expr) else { return None };
        match opcode {
            Opcode::Ushr | Opcode::Sshr if a == self.value => {
                let (word, amount) = self.bit(graph, b)?;
                Some(graph.binary(opcode, word, amount))
            }
            Opcode::Band if a == self.value || b == self.value => {
                let mask = if a == self.value { b } else { a };
                let (one, amount) = graph.as_binary(Opcode::Ishl, mask)?;
                let (word, amount) = self.bit(graph, amount)?;
                let mask = graph.binary(Opcode::Ishl, one, amount);
                Some(graph.and(word, mask))
            }
            _ => None,
        }
    }

    /// The load and the shift amount for the bit that `amount` picks.
    fn bit(&mut self, graph: &mut Graph, amount: Expr) -> Option<(Expr, Expr)> {
        let ty = graph.ty(amount);
        let distance = self.distance(graph, amount)?;
        let word = *self.copies.entry(distance).or_insert_with(|| graph.define(ty, 1));
        let position = Bits { distance, ..self.bits }.position(graph, self.size);
        let amount = graph.with(Opcode::Band, position, u64::from(self.size - 1));
        Some((word, graph.resize(ty, amount)))
    }

    /// The `distance` of that bit, if it is one of the same iteration.
    fn distance(&mut self, graph: &mut Graph, amount: Expr) -> Option<u32> {
        let (within_word, within_step) = (u64::from(self.size - 1), u64::from(self.bits.step - 1));
        // A shift looks at this much of its amount.
        let mut kept = u64::from(graph.ty(amount).bits() - 1);
        let (mut position, mut set) = (amount, 0);
        loop {
            position = match graph.node(position) {
                Node::Unary(Op::Convert(Opcode::Uextend, _), narrow) => narrow,
                _ if let Some((rest, bits)) = graph.constant_operand(Opcode::Band, position) => {
                    kept &= bits;
                    rest
                }
                _ if let Some((rest, bits)) = graph.constant_operand(Opcode::Bor, position) => {
                    set |= bits & kept;
                    rest
                }
                _ => break,
            };
        }
        if graph.ty(position) != I32 || kept | within_step != within_word {
            return None;
        }
        let (start, step) = Polynomial::of(graph, position).split(graph, 0)?;
        let ahead = start.minus(&Polynomial::of(graph, self.bits.first));
        let by = ahead.as_const().filter(|&by| by | set <= within_step)?;
        if step.as_const()? != u64::from(self.bits.step) {
            return None;
        }
        self.premises.extend(ahead.premises);
        if (kept, set, by) != (within_word, 0, self.bits.distance.into()) {
            // The bits of one iteration are then in one word.
            let excess = graph.with(Opcode::Band, self.bits.first, within_step);
            self.premises.push(graph.not(excess));
        }
        Some((by & kept | set) as u32)
    }
}

/// If `scale * element` is the offset of the word of this size that holds bit `index`, gives that.
fn bit_index(graph: &Graph, element: Expr, scale: u64, size: u32) -> Option<Expr> {
    let shifted_by = |expr, amount: u32| {
        let shifts = [Opcode::Ushr, Opcode::Sshr].into_iter();
        let (index, by) = shifts.filter_map(|it| graph.constant_operand(it, expr)).next()?;
        (by == u64::from(amount)).then_some(index)
    };
    let bytes = u64::from(size / u8::BITS);
    if scale == bytes
        && let Some(index) = shifted_by(element, size.ilog2())
    {
        return Some(index);
    }
    // Compilers merge the two shifts into one and a mask.
    let (byte, mask) = graph.constant_operand(Opcode::Band, element)?;
    let is_rounded = mask % (INDEX_LIMIT / 4) == INDEX_LIMIT / 4 - bytes;
    shifted_by(byte, u8::BITS.ilog2()).filter(|_| scale == 1 && is_rounded)
}
