//! Validates UTF-8 by the method of Keiser and Lemire (2021).
//!
//! Nearly every error shows in two neighbouring bytes. Each kind has a bit, and three tables say
//! which kinds a nibble allows: both nibbles of the first byte, and the high one of the second.

use crate::{each_byte, look_up, scaled};
use cranelift_codegen::ir::condcodes::IntCC;
use cranelift_codegen::ir::types::I64;
use cranelift_codegen::ir::{InstBuilder, MemFlagsData, Value};
use cranelift_frontend::FunctionBuilder;
use cranelift_scalable::VectorInstBuilder;
use cranelift_scalable::types::{I1X16XN, I8X16XN};

/// Each kind of pair, as the sets of those three nibbles. Bit `n` of a set stands for nibble `n`.
const KINDS: [[u16; 3]; 8] = [
    [0xf000, 0xffff, 0xf0ff], // A lead byte, and no continuation.
    [0x00ff, 0xffff, 0x0f00], // ASCII, and a continuation.
    [0x1000, 0x0003, 0x0f00], // C0 or C1: two bytes where one would do.
    [0x4000, 0x0001, 0x0300], // E0 80 to E0 9F: three where two would do.
    [0x4000, 0x2000, 0x0c00], // ED A0 to ED BF: a surrogate.
    [0x8000, 0xffe1, 0x0100], // F0 8x: four where three would do. F5 8x and up: too large.
    [0x8000, 0xfff0, 0x0e00], // F4 90 and up: too large.
    [0x0f00, 0xffff, 0x0f00], // Two continuations, which only a longer character may have.
];

/// For each value of one of the three nibbles, the kinds that allow it.
pub fn table(nibble: usize) -> [u8; 16] {
    std::array::from_fn(|n| (0..8).map(|kind| ((KINDS[kind][nibble] >> n & 1) as u8) << kind).sum())
}

/// Gives 0 if the input is valid.
pub fn build(b: &mut FunctionBuilder, [input, len, _]: [Value; 3]) -> Value {
    let (header, body, tail) = (b.create_block(), b.create_block(), b.create_block());
    let (index, before, errors) =
        (b.declare_var(I64), b.declare_var(I8X16XN), b.declare_var(I8X16XN));
    let flags = MemFlagsData::new().with_notrap();
    let (zero, zeros, lanes) = (b.ins().iconst(I64, 0), each_byte(b, 0), scaled(b, 16));
    b.def_var(index, zero);
    b.def_var(before, zeros);
    b.def_var(errors, zeros);
    b.ins().jump(header, &[]);

    b.switch_to_block(header);
    let (i, previous, found) = (b.use_var(index), b.use_var(before), b.use_var(errors));
    let (address, next) = (b.ins().iadd(input, i), b.ins().iadd(i, lanes));
    let is_whole = b.ins().icmp(IntCC::UnsignedLessThanOrEqual, next, len);
    b.ins().brif(is_whole, body, &[], tail, &[]);

    b.switch_to_block(body);
    let bytes = b.ins().vector().load(I8X16XN, flags, address, 0);
    let new = check(b, previous, bytes);
    let all = b.ins().bor(found, new);
    b.def_var(index, next);
    b.def_var(before, bytes);
    b.def_var(errors, all);
    b.ins().jump(header, &[]);

    // At least one lane is off here and reads as zero, which shows a character that is cut short.
    b.switch_to_block(tail);
    let mask = b.ins().vector().lane_mask(I1X16XN, i, len);
    let bytes = b.ins().vector().masked_load(I8X16XN, flags, address, mask, None);
    let new = check(b, previous, bytes);
    let all = b.ins().bor(found, new);
    let is_invalid = b.ins().vany_true(all);
    b.ins().uextend(I64, is_invalid)
}

/// A vector that is not zero if an error ends in `bytes`, which follow `previous`.
fn check(b: &mut FunctionBuilder, previous: Value, bytes: Value) -> Value {
    let [one_back, two_back, three_back] =
        [-1, -2, -3].map(|offset| b.ins().vector().splice(previous, bytes, offset));
    let (four, low_bits) = (each_byte(b, 4), each_byte(b, 0x0f));
    let nibbles = [
        b.ins().vector().ushr(one_back, four),
        b.ins().band(one_back, low_bits),
        b.ins().vector().ushr(bytes, four),
    ];
    let [x, y, z] = [0, 1, 2].map(|nibble| look_up(b, table(nibble), nibbles[nibble]));
    let kinds = b.ins().band(x, y);
    let kinds = b.ins().band(kinds, z);

    // The top bit must be set just where a lead of three or four bytes is that far back.
    let [third, fourth] = [(two_back, 0xe0), (three_back, 0xf0)].map(|(earlier, lead)| {
        let distance = each_byte(b, lead - 0x80);
        b.ins().vector().usub_sat(earlier, distance)
    });
    let (is_late, top_bit) = (b.ins().bor(third, fourth), each_byte(b, 0x80));
    let is_late = b.ins().band(is_late, top_bit);
    b.ins().bxor(kinds, is_late)
}
