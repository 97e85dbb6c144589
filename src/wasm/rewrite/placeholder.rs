//! The functions that make room for native code in Wasmtime's image.
//!
//! As Wasm they change nothing, and a kernel's reports that no iteration was run. All they need is
//! to compile to enough bytes, and to do that quickly.

use target_lexicon::Architecture;
use wasm_encoder::{BlockType, Function, InstructionSink};

/// The entries of the type section for a kernel, `() -> i32`, and for the refund, `(i32) -> ()`.
pub(super) const TYPES: [[u8; 4]; 2] = [[0x60, 0, 1, 0x7f], [0x60, 1, 0x7f, 0]];

/// The fewest bytes in which x86-64 converts an unsigned integer to a float and back.
const ROUND_TRIP_BYTES: usize = 128;

/// The bytes of an entry in a jump table.
const TABLE_ENTRY_BYTES: usize = 4;

/// A body with at least `size` bytes of code. It reads the `i64` global `seed`.
pub(super) fn kernel(architecture: Architecture, size: usize, seed: u32) -> Vec<u8> {
    let mut function = Function::new([]);
    fill(&mut function.instructions(), architecture, size, seed);
    function.instructions().i32_const(0).end();
    function.into_raw_body()
}

/// The same without a result.
pub(super) fn refund(architecture: Architecture, size: usize, seed: u32) -> Vec<u8> {
    let mut function = Function::new([]);
    fill(&mut function.instructions(), architecture, size, seed);
    function.instructions().end();
    function.into_raw_body()
}

/// Code that traps unless `seed` is zero. Only native code changes that, which Cranelift cannot know.
fn fill(code: &mut InstructionSink, architecture: Architecture, size: usize, seed: u32) {
    code.block(BlockType::Empty).block(BlockType::Empty).global_get(seed);
    if architecture == Architecture::X86_64 {
        // These are long sequences there, and take a sixth of a table's time to compile.
        for _ in 0..size.div_ceil(ROUND_TRIP_BYTES) {
            code.f64_convert_i64_u().i64_trunc_sat_f64_u();
        }
        code.i64_eqz().br_if(1);
    } else {
        code.i32_wrap_i64().br_table(vec![1; size.div_ceil(TABLE_ENTRY_BYTES)], 0);
    }
    code.end().unreachable().end();
}
