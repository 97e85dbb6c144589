//! Loops that are too large are refused, and those just below the limits compile on a small stack.

use cranelift_codegen::Context;
use cranelift_codegen::settings::{self, Flags};
use cranelift_scalable::{Compiler, Options, Reason, Target, VectorizeOptions, text};

const STACK_BYTES: usize = 1 << 20;

/// A loop over `v5`, in steps of 4 bytes. `v0` and `v1` are pointers.
#[derive(Default)]
struct Loop {
    before: String,
    /// The header's further parameters, with their first and next values.
    carried: [String; 3],
    body: String,
    after: String,
}

impl Loop {
    fn refusal(self) -> Option<Reason> {
        let Self { before, carried: [params, first, next], body, after } = self;
        let source = format!(
            "function %f(i64, i64, i64) {{
            block0(v0: i64, v1: i64, v2: i64):
                v3 = iconst.i64 0
                v4 = iconst.i64 4
                {before}
                jump block1(v3{first})
            block1(v5: i64{params}):
                v8 = iadd v0, v5
                v9 = uload32 notrap v8
                {body}
                v6 = iadd v5, v4
                v7 = icmp ult v6, v2
                brif v7, block1(v6{next}), block2
            block2:
                {after}
                return
            }}"
        );
        let func = text::parse_functions(&source).unwrap().remove(0);
        let isa = cranelift_codegen::isa::lookup_by_name("aarch64").unwrap();
        let (mut options, mut vectorize) = (Options::default(), VectorizeOptions::default());
        vectorize.force = true;
        (options.target, options.vectorize) = (Target::Sve, Some(vectorize));
        let compiler = Compiler::new(isa.finish(Flags::new(settings::builder())).unwrap(), options);
        let compile = || compiler.unwrap().compile(&mut Context::for_function(func)).unwrap();
        let thread = std::thread::Builder::new().stack_size(STACK_BYTES).spawn(compile);
        let mut remarks = thread.unwrap().join().unwrap().record.remarks;
        remarks.remove(0).outcome.err().map(|refusal| refusal.reason)
    }
}

/// `count` copies of `text`, in which `@` starts the numbers of this copy's values and blocks, `^`
/// those of the copy before, and `#` is an offset of its own.
fn copies(count: usize, text: &str) -> String {
    let copy = |k: usize| {
        let text = text.replace('@', &(k + 101).to_string()).replace('^', &(k + 100).to_string());
        text.replace('#', &(16 * k).to_string())
    };
    (0..count).map(copy).collect()
}

/// Puts each element through so many copies of `link`.
fn chain(length: usize, link: &str) -> Option<Reason> {
    let body =
        format!("v1000 = bnot v9\n{}istore8 notrap v{}0, v8", copies(length, link), 100 + length);
    Loop { body, ..Loop::default() }.refusal()
}

#[test]
fn the_longest_chains_fit_the_stack() {
    assert_eq!(chain(122, "v@1 = imul v^0, v9\nv@0 = bxor v@1, v9\n"), None);
    assert_eq!(chain(120, "v@1 = icmp ult v^0, v9\nv@0 = select v@1, v5, v^0\n"), None);
    assert_eq!(chain(60, "v@1 = bor v^0, v4\nv@0 = udiv v9, v@1\n"), None);
    let diamond = "brif v^0, block@1, block@2(v9)\nblock@1:\nv@1 = imul v^0, v9\n\
                   jump block@2(v@1)\nblock@2(v@0: i64):\n";
    assert_eq!(chain(80, diamond), None);
}

#[test]
fn longer_chains_are_refused() {
    assert_eq!(chain(300, "v@0 = imul v^0, v9\n"), Some(Reason::TooLarge));
    assert_eq!(chain(5000, "v@0 = imul v^0, v9\n"), Some(Reason::TooLarge));
}

#[test]
fn many_traps_fit_the_stack() {
    let body = copies(1000, "v@1 = iconst.i64 #\nv@2 = bxor v9, v@1\ntrapz v@2, user1\n");
    assert_eq!(Loop { body, ..Loop::default() }.refusal(), None);
}

/// Copies `count` columns, from the elements at `index`.
fn columns(count: usize, index: &str) -> Option<Reason> {
    let before = copies(count, "v@0 = load.i64 notrap v0+#\nv@1 = load.i64 notrap v1+#\n");
    let copy = format!(
        "v@2 = iadd v@0, {index}\nv@3 = load.i32 notrap v@2\nv@4 = iadd v@1, v5\nstore notrap v@3, v@4\n"
    );
    Loop { before, body: copies(count, &copy), ..Loop::default() }.refusal()
}

#[test]
fn overlap_checks_are_capped() {
    assert_eq!(columns(5, "v5"), None);
    assert_eq!(columns(8, "v5"), Some(Reason::TooManyChecks));
    assert_eq!(columns(100, "v5"), Some(Reason::TooManyChecks));
    assert_eq!(columns(125, "v9"), Some(Reason::TooManyChecks));
}

fn sums(count: usize) -> Option<Reason> {
    let carried = [", v@0: i64", ", v3", ", v@1"].map(|text| copies(count, text));
    let body = copies(count, "v@1 = iadd v@0, v9\n");
    let after = copies(count, "store notrap v@1, v1+#\n");
    Loop { carried, body, after, ..Loop::default() }.refusal()
}

#[test]
fn a_loop_may_carry_128_values() {
    assert_eq!(sums(127), None);
    assert_eq!(sums(128), Some(Reason::TooLarge));
}
