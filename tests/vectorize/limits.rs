//! Loops that are too large are refused, and those just below the limits compile.

use cranelift_codegen::Context;
use cranelift_codegen::settings::{self, Flags};
use cranelift_scalable::{Compiler, Options, Reason, Target, VectorizeOptions, text};

/// Compiles a loop that puts each element through a chain of `length` operations.
fn chain(length: usize) -> Option<Reason> {
    let link = |i: usize| format!("v{} = {} v{i}, v3\n", i + 1, ["imul", "bxor"][i % 2]);
    let source = format!(
        "function %chain(i64, i64) {{
        block0(v0: i64, v1: i64):
            jump block1(v0)
        block1(v2: i64):
            v3 = uload8.i64 v2
            v10 = bnot v3
            {}
            istore8 v{}, v2
            v4 = iconst.i64 1
            v5 = iadd v2, v4
            v6 = icmp ult v5, v1
            brif v6, block1(v5), block2
        block2:
            return
        }}",
        String::from_iter((10..10 + length).map(link)),
        10 + length,
    );
    let isa = cranelift_codegen::isa::lookup_by_name("aarch64").unwrap();
    let mut options = Options::default();
    (options.target, options.vectorize) = (Target::Sve, Some(VectorizeOptions::default()));
    let compiler = Compiler::new(isa.finish(Flags::new(settings::builder())).unwrap(), options);
    let mut context = Context::for_function(text::parse_functions(&source).unwrap().remove(0));
    let mut remarks = compiler.unwrap().compile(&mut context).unwrap().record.remarks;
    remarks.remove(0).outcome.err().map(|refusal| refusal.reason)
}

#[test]
fn the_longest_chain_fits_the_stack() {
    assert_eq!(chain(245), None);
}

#[test]
fn longer_chains_are_refused() {
    assert_eq!(chain(300), Some(Reason::TooLarge));
    assert_eq!(chain(5000), Some(Reason::TooLarge));
}
