//! Encodes base64 by the method of Muła and Lemire (2018): each 128 bits turn 12 bytes into 16.

use crate::{each_byte, look_up, scaled, segment};
use cranelift_codegen::ir::condcodes::IntCC;
use cranelift_codegen::ir::types::{I16X8, I32, I64};
use cranelift_codegen::ir::{InstBuilder, MemFlagsData, Value};
use cranelift_frontend::FunctionBuilder;
use cranelift_scalable::VectorInstBuilder;
use cranelift_scalable::types::{I8X16XN, I16X8XN, I32X4XN};

const ALPHABET: &[u8; 64] = b"ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/";

/// Each three bytes become two big-endian pairs, which hold two digits each.
pub const PAIRS: [u8; 16] = [1, 0, 2, 1, 4, 3, 5, 4, 7, 6, 8, 7, 10, 9, 11, 10];

/// For two such pairs: the bits of a digit in each, and the factors that shift them into a byte.
pub const EARLY: [u32; 2] = [0x0fc0_fc00, 0x0400_0040];
pub const LATE: [u32; 2] = [0x003f_03f0, 0x0100_0010];

/// What turns a digit into its character, by range: capitals, small letters, then one for each.
pub fn offsets() -> [u8; 16] {
    std::array::from_fn(|range| {
        let digit = [0, 26].get(range).copied().unwrap_or(range + 50).min(63);
        ALPHABET[digit].wrapping_sub(digit as u8)
    })
}

/// Encodes as much as it can in whole vectors, and gives the number of bytes that it took.
pub fn build(b: &mut FunctionBuilder, [input, len, output]: [Value; 3]) -> Value {
    let (body, exit) = (b.create_block(), b.create_block());
    let (index, target) = (b.declare_var(I64), b.declare_var(I64));
    let flags = MemFlagsData::new().with_notrap();
    let (zero, taken, lanes) = (b.ins().iconst(I64, 0), scaled(b, 12), scaled(b, 16));
    b.def_var(index, zero);
    b.def_var(target, output);

    // Each segment starts three words after the one before it: lane `i` takes word `i - i / 4`.
    let (steps, two) = (b.ins().vector().step_vector(I32X4XN), b.ins().iconst(I32, 2));
    let segments = b.ins().ushr(steps, two);
    let spread = b.ins().isub(steps, segments);
    let last = b.ins().isub(len, lanes);
    let has_vector = b.ins().icmp(IntCC::SignedGreaterThanOrEqual, last, zero);
    b.ins().brif(has_vector, body, &[], exit, &[]);

    b.switch_to_block(body);
    let (i, to) = (b.use_var(index), b.use_var(target));
    let from = b.ins().iadd(input, i);
    let words = b.ins().vector().load(I32X4XN, flags, from, 0);
    let words = b.ins().vector().permute(words, spread);
    let bytes = b.ins().vector().bitcast(I8X16XN, words);
    let text = encode(b, bytes);
    b.ins().vector().store(flags, text, to, 0);
    let (i, to) = (b.ins().iadd(i, taken), b.ins().iadd(to, lanes));
    b.def_var(index, i);
    b.def_var(target, to);
    let more = b.ins().icmp(IntCC::SignedLessThanOrEqual, i, last);
    b.ins().brif(more, body, &[], exit, &[]);

    b.switch_to_block(exit);
    b.use_var(index)
}

/// The characters for the first 12 bytes of each segment.
fn encode(b: &mut FunctionBuilder, bytes: Value) -> Value {
    let pairs = b.ins().vector().shuffle_lanes(bytes, bytes, &PAIRS);
    let pairs = b.ins().vector().bitcast(I16X8XN, pairs);
    let [[early_bits, down], [late_bits, up]] = [EARLY, LATE].map(|constants| {
        constants.map(|word| {
            let segment = segment(b, I16X8, std::array::from_fn(|i| word.to_le_bytes()[i % 4]));
            b.ins().vector().repeat(I16X8XN, segment)
        })
    });
    let (early, late) = (b.ins().band(pairs, early_bits), b.ins().band(pairs, late_bits));
    let (early, late) = (b.ins().vector().umulhi(early, down), b.ins().imul(late, up));
    let digits = b.ins().bor(early, late);
    let digits = b.ins().vector().bitcast(I8X16XN, digits);

    let (last_capital, last_letter) = (each_byte(b, 25), each_byte(b, 51));
    let past_letters = b.ins().vector().usub_sat(digits, last_letter);
    let past_capitals = b.ins().icmp(IntCC::SignedGreaterThan, digits, last_capital);
    let range = b.ins().isub(past_letters, past_capitals);
    let offset = look_up(b, offsets(), range);
    b.ins().iadd(digits, offset)
}

/// Encodes any number of bytes, three at a time.
pub fn encode_plainly(bytes: &[u8], text: &mut [u8]) {
    for (three, four) in bytes.chunks(3).zip(text.chunks_mut(4)) {
        let bits = (0..3).fold(0, |bits, i| bits << 8 | usize::from(*three.get(i).unwrap_or(&0)));
        for (i, out) in four.iter_mut().enumerate() {
            *out = if i <= three.len() { ALPHABET[bits >> (18 - 6 * i) & 63] } else { b'=' };
        }
    }
}
