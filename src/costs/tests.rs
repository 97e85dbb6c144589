//! Holds the cost of each operation against the code that the back end really makes of it.

use super::{Cost, Operand};
use crate::ir::Op;
use crate::target::Machine;
use crate::{Compiler, Options, Target, text};
use cranelift_codegen::settings::{self, Configurable, Flags};
use cranelift_codegen::{Context, isa};

const BINARY: [Op; 19] = {
    use Op::*;
    [
        Iadd, Imul, Umulhi, Smulhi, Smin, Umax, UaddSat, SaddSat, UsubSat, SsubSat, AvgRound, Ishl,
        Ushr, Sshr, Rotl, Band, Fmin, Fmax, Fadd,
    ]
};
const UNARY: [Op; 7] = [Op::Iabs, Op::Popcnt, Op::Bitrev, Op::Clz, Op::Ctz, Op::Cls, Op::Ineg];

/// The instructions for `depth` operations in a chain, on one register of lanes of `bits`.
fn instructions(compiler: &Compiler, op: Op, bits: u32, depth: u32) -> u32 {
    let name = op.info().name;
    let ty = format!("{}{bits}x{}xN", if name.starts_with('f') { 'f' } else { 'i' }, 128 / bits);
    let mut source = format!("function %f({ty}, {ty}) -> {ty} {{\nblock0(v0: {ty}, v1: {ty}):\n");
    for link in 1..=depth {
        // An exclusive or keeps the folds from merging two links.
        let (a, b) = (2 * link - 1, 2 * link - 2);
        let operands = if UNARY.contains(&op) { format!("v{a}") } else { format!("v{a}, v{b}") };
        source += &format!("v{} = {name} {operands}\nv{} = bxor v{0}, v{b}\n", a + 1, a + 2);
    }
    source += &format!("return v{}\n}}", 2 * depth + 1);
    let func = text::parse_functions(&source).unwrap().remove(0);
    let listing = compiler.compile(&mut Context::for_function(func)).unwrap().record.listing;
    let is_work = |line: &&str| !line.contains("mov") && !line.trim().starts_with('.');
    listing.unwrap().lines().filter(is_work).count() as u32
}

#[test]
fn costs_are_near_the_instructions_of_each_expansion() {
    let mut wrong = Vec::new();
    for (target, triple) in [
        (Target::Sve, "aarch64"),
        (Target::Sve2, "aarch64"),
        (Target::Avx2, "x86_64"),
        (Target::Avx512, "x86_64"),
    ] {
        let mut builder = isa::lookup_by_name(triple).unwrap();
        if triple == "x86_64" {
            builder.enable("x86-64-v4").unwrap();
        }
        let isa = builder.finish(Flags::new(settings::builder())).unwrap();
        let options = Options { target, listing: true, ..Options::default() };
        let costs = Machine::new(&*isa, &options).unwrap().costs();
        let compiler = Compiler::new(isa, options).unwrap();
        for (op, bits) in
            BINARY.into_iter().chain(UNARY).flat_map(|op| [8, 16, 32, 64].map(|bits| (op, bits)))
        {
            if op.info().name.starts_with('f') && bits < 32 {
                continue;
            }
            // The first link also pays for the constants.
            let [one, three] = [1, 3].map(|depth| instructions(&compiler, op, bits, depth));
            let counted = (three - one) / 2 - 1;
            let Cost::Register(cost) = (costs.arithmetic)(op, bits, Operand::Varying) else {
                continue;
            };
            if 2 * cost + 1 < counted || 2 * counted + 1 < cost {
                wrong.push(format!("{target} {op:?} {bits}: costs {cost}, but takes {counted}"));
            }
        }
    }
    assert!(wrong.is_empty(), "{}", wrong.join("\n"));
}
