//! No pass recurses as deep as its input goes.

use super::{isa_for, parse, vectorizing};
use cranelift_codegen::Context;
use cranelift_scalable::{Compiler, Target};

const STACK_BYTES: usize = 1 << 20;

/// Compiles `count` copies of a piece, in which `$` is the copy's number and `@` the next one's.
/// A piece goes from `block$0`, which has the vector `v$00`, to `block@0`.
fn compile_chain(count: usize, piece: &str) {
    let copy = |k: usize| piece.replace('$', &k.to_string()).replace('@', &(k + 1).to_string());
    let (pieces, last): (String, _) = ((1..=count).map(copy).collect(), count + 1);
    let source = format!(
        "function %f(i64, i64x16xN, i1x16xN) -> i64x16xN system_v {{
            fn0 = colocated %g() system_v
        block0(v0: i64, v1: i64x16xN, v2: i1x16xN):
            jump block10(v1)
        {pieces}
        block{last}0(v3: i64x16xN):
            return v3
        }}"
    );
    for target in [Target::Sve, Target::Avx2, Target::Avx512, Target::Portable] {
        let compiler = Compiler::new(isa_for(target, &[]), vectorizing(target)).unwrap();
        let compile = || compiler.compile(&mut Context::for_function(parse(&source))).map(drop);
        std::thread::scope(|scope| {
            let thread = std::thread::Builder::new().stack_size(STACK_BYTES);
            thread.spawn_scoped(scope, compile).unwrap().join().unwrap().unwrap();
        });
    }
}

/// These are the operations whose rules look through their operands, or expand furthest.
#[test]
fn a_long_chain_of_operations() {
    compile_chain(
        4,
        "block$0(v$00: i64x16xN):
            v$01 = fcvt_from_uint.f32x16xN v$00
            v$02 = fcvt_to_uint.i8x16xN v$01
            v$03 = srem v$02, v$02
            v$04 = compress v$03, v2
            v$05 = masked_gather.i64x16xN sext.i8 v0[signed scaled v$04], v2, v$00
            v$06 = smulhi v$05, v$00
            jump block@0(v$06)\n",
    );
    compile_chain(
        100,
        "block$0(v$00: i64x16xN):
            v$01 = ireduce.i8x16xN v$00
            v$02 = reverse v$01
            v$03 = sextend.i64x16xN v$02
            jump block@0(v$03)\n",
    );
}

#[test]
fn a_long_chain_of_branches_loops_and_calls() {
    compile_chain(
        300,
        "block$0(v$00: i64x16xN):
            call fn0()
            brif v0, block$1(v0), block@0(v$00)
        block$1(v$01: i64):
            v$02 = load.i64 v$01
            brif v$02, block$1(v$02), block@0(v$00)\n",
    );
}
