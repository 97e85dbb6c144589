//! The parser's errors and positions. `filetests/parser` has what it accepts.

#![cfg(feature = "text")]

use cranelift_scalable::interpret::Interpreter;
use cranelift_scalable::{ErrorKind, Position, text};

const SAMPLE: &str = "\
; Before.
test run  ; why
target  sve

function %sum(i64, i1x4xN) -> i32 { ; head
    fn0 = %other(i32x4xN) -> i32x4xN

block0(v0: i64, v1: i1x4xN):
    v2 = masked_load.i32x4xN notrap sext.i8 v0, v1 ; load
    ; below
    v3 = call fn0(v2)
    v4, v5 = masked_load_group.i32x4xN v0, v1
    v6 = masked_gather.i32x4xN v0[signed scaled v4], v1, v3
    store v6, v0+16
    jump block1(v5)

block1(v7: i32x4xN): ; block
    v8 = reduce_add v7, v1
    return v8
}
; after
";

fn printed(source: &str) -> String {
    let functions = text::parse_functions(source).unwrap();
    functions.iter().map(|func| text::display(func).to_string()).collect()
}

#[test]
fn headers_comments_and_positions() {
    let file = text::parse(SAMPLE).unwrap();
    let header: Vec<_> = file.header.iter().map(|line| (line.number, &*line.text)).collect();
    assert_eq!(header, [(2, "test run"), (3, "target sve")]);

    assert_eq!(Vec::from_iter(file.comments.iter().map(|comment| &comment.text)), ["; Before."]);

    let [parsed] = &file.functions[..] else { panic!("expected one function") };
    assert_eq!(parsed.line, 5);
    let load = Some(Position { line: 9, column: 10 });
    let comments: Vec<_> = parsed
        .comments
        .iter()
        .map(|c| (c.line, &*c.text, c.inst.and_then(|inst| parsed.position(inst))))
        .collect();
    let expected = [
        (5, "; head", None),
        (9, "; load", load),
        (10, "; below", load),
        (17, "; block", None),
        (21, "; after", None),
    ];
    assert_eq!(comments, expected);
}

#[test]
fn editors_make_no_difference() {
    let variants = [
        SAMPLE.replace('\n', "\r\n"),
        SAMPLE.replace('\n', "\r"),
        format!("\u{feff}{SAMPLE}"),
        SAMPLE.replace(' ', "\t"),
        SAMPLE.replace(' ', "\u{a0}"),
        SAMPLE.replace(", ", ",").replace(" = ", "="),
        SAMPLE.replace('.', " . ").replace('+', " + "),
        SAMPLE.replace("below", "größer → 大"),
        SAMPLE.replace("function", "\u{feff}function"),
        SAMPLE.trim_end().to_owned(),
    ];
    for variant in variants {
        assert_eq!(printed(&variant), printed(SAMPLE), "{variant:?}");
    }
}

#[test]
fn errors_name_the_place_and_the_cause() {
    // `^` marks the place.
    let cases = [
        ("v2 = splat.^i7x4xN v0", "unknown type `i7x4xN`"),
        ("v2 = splat.^i32x3xN v0", "2, 4, 8 or 16 lanes"),
        ("v2 = splat.^i32x4xn v0", "unknown type"),
        ("v2 = splat.^i8x32 v0", "`i8x32` is reserved"),
        ("v2 = splat.^i8x32xN v0", "`i8x32xN` is reserved"),
        ("v2 = splat.^i128x2 v0", "unknown type"),
        ("v2 = mask_true.^i1", "unknown type `i1`"),
        ("v2 = mask_true.^mask", "expected a type"),
        ("v2 = ^step_vector", "needs a type"),
        ("v2 = ^masked_lod.i32x4xN v0", "masked_lod"),
        ("^reverse v1", "`reverse` has one result"),
        ("v2 = ^masked_load_group.i32x4xN v0, v1", "2 to 4 results"),
        ("v2 = masked_load.i32x4xN v0^", "the operand `mask` of `masked_load`"),
        ("v2 = masked_load.i32x4xN ^notrapp v0, v1", "found `notrapp`"),
        ("v2 = load.i32x4xN ^region0 v0", "region0 is not defined"),
        ("v2 = load.i32x4xN sext.^i8x4 v0", "scalar type"),
        ("v2 = load.i32x4xN v0^+0x100000000", "32 bits"),
        ("v2 = masked_gather.i32x4xN v0[^scaled v1], v1", "`signed` or `unsigned`"),
        ("v2 = reverse v1^, v1", "too many operands"),
        ("v2 = mask_icmp ^lt v1, v1", "an integer condition"),
        ("v2 = iadd v1, ^v9", "v9 is not defined"),
        ("v2 = ^reverse v9", "v9 is not defined"),
        ("v2 = ^reverse.i8x2 v1", "v1 is i32x4xN, not i8x2"),
        ("v2 = bitcast.i8x16xN ^big v1", "`little` or no flag"),
        ("v2 = ^swiden_low v1", "`swiden_low` does not work on i32x4xN"),
        ("^brif v1, block0, block0", "`brif` does not work on i32x4xN"),
        ("v2 = iconst.i64 ^v0", "expected immediate"),
        ("v2 = iadd v0, ^→", "unexpected character '→'"),
        ("^v4000000000 = iconst.i8 0", "too large"),
        ("jump ^block4000000000", "too large"),
        ("^v99999999999999999999 = iconst.i8 0", "must be below 2000000"),
        ("jump block0(^ret1073741824)", "too large"),
        ("v2 = load.i8 ^region4294967295 v0", "too large"),
        ("<^ss4294967295> nop", "too large"),
        ("v2 = splat.^dt0 v0", "expected a type"),
        ("v2 = iadd v0^", "expected ','"),
        ("v2 = iadd v0,^\nv3 = iadd v0, v0", "second operand"),
        ("iadd v0, v0^", "produces 1 result"),
        ("v2 = iconst.i64^", "expected immediate"),
        ("^iconts 1", "iconts"),
        ("^v2 -> v2", "alias of itself"),
        ("v2 = vconst.i8x2 ^0x010203", "longer than 2 bytes"),
    ];
    for (marked, cause) in cases {
        let line = marked.replace('^', "");
        let source = format!(
            "function %f(i64, i32x4xN) {{\nblock0(v0: i64, v1: i32x4xN):\n{line}\nreturn\n}}"
        );
        let error = text::parse(&source).expect_err(marked);
        let column = 1 + marked.find('^').unwrap();
        assert_eq!(error.position(), Some(Position { line: 3, column }), "{marked}: {error}");
        assert_eq!(error.kind(), ErrorKind::Syntax);
        assert!(error.to_string().contains(cause), "{marked}: {error}");
    }
}

/// Expects an error at the `^` in `marked`.
#[track_caller]
fn refused(marked: &str, cause: &str) {
    let error = text::parse(&marked.replace('^', "")).map(drop).expect_err(cause);
    let before = &marked[..marked.find('^').unwrap()];
    let line = 1 + before.matches('\n').count();
    let column = 1 + before.rsplit('\n').next().unwrap().chars().count();
    assert_eq!(error.position(), Some(Position { line, column }), "{error}");
    assert!(error.to_string().contains(cause), "{error}");
}

#[test]
fn a_function_must_end() {
    refused("function %f() {\nblock0:\n  return^\n", "in function %f: expected `}`");
    refused("function %f() {\nblock0:\n  return^\nfunction %g() {}", "expected `}`");
    refused("function %f() {}\n^}", "expected `function`");
}

#[test]
fn what_the_reader_asserts_against_is_refused() {
    let dynamic = "gv0 = dyn_scale_target_const.i16x8 dt0 = i16x8*gv0 block0(v0: i16):";
    for (body, cause) in [
        ("const0 = i8 ^0x0102", "longer than 1 bytes"),
        ("block0(v0: i32): v1 = ^extract_vector v0, 0", "does not work on i32"),
        ("gv0 = iadd_imm.i64 ^gv1, 8", "gv1 is not defined"),
        ("stack_limit = ^gv0", "gv0 is not defined"),
        ("dss0 = explicit_dynamic_slot ^dt0", "dt0 is not defined"),
        ("dt0 = ^i32*gv0", "expected a vector type"),
        ("dt0 = ^i64x8*gv0", "at most 256 bits"),
        ("gv0 = dyn_scale_target_const.^f32", "expected a vector type"),
        (&format!("{dynamic} v1 = splat.dt0 v0 v2 = ^swiden_low v1"), "no `dt` is declared"),
        (&format!("{dynamic} v1 = ^vconst.dt0 [0]"), "does not work on"),
        (&format!("{dynamic} v1 = splat.dt0 v0 v2 = ^reverse v1"), "dynamic types"),
    ] {
        refused(&format!("function %f() {{ {body} }}"), cause);
    }
}

#[test]
fn numbers_are_limited() {
    for prefix in ["ss", "dss", "gv", "sig", "fn", "const", "region", "userextname", "block"] {
        refused(&format!("function %f() {{ ^{prefix}4000000000 }}"), "must be below 100000");
    }
    let sparse = "function %f() { block99999(v1999999: i8): return }\n";
    assert!(text::parse(sparse).is_ok());
    let last = sparse.replace("v1", "^v1");
    refused(&(sparse.repeat(2) + &last), "skips too many numbers");
}

#[test]
fn sizes_and_chains_are_limited() {
    /// A function with `count` parts, and then one too many.
    fn repeated(start: &str, count: usize, part: impl Fn(usize) -> String) -> String {
        let parts: String = (1..=count).map(|n| part(n).replace('^', "")).collect();
        format!("function %f{start}{parts}{} }}", part(count + 1))
    }
    let alias = |n| format!("^v{n} -> v{}\n", n - 1);
    refused(&repeated("(i8) { block0(v0: i8):", 4096, alias), "at most 4096 links");
    let global = |n| format!("^gv{n} = iadd_imm.i64 gv{}, 1\n", n - 1);
    refused(&repeated("() { gv0 = vmctx ", 4096, global), "at most 4096 derived");
    refused(&repeated("(", 65_535, |_| "^i8,".into()), "at most 65535 parameters");
    let flags = |n| format!("user{} region{} ^v0\n", 1 + n % 200, n / 200);
    refused(&repeated("() { ", 32_768, flags), "at most 32768 sets of memory flags");
    refused(&("^".to_owned() + &" ".repeat((64 << 20) + 1)), "longer than 64 MiB");
}

#[test]
fn a_gap_among_constants_is_refused_only_where_it_clashes() {
    let source = |operand| {
        format!("function %f() {{ const1 = i8x2 [1 2] block0: v0 = vconst.i8x2 {operand} return }}")
    };
    assert!(text::parse(&source("const1")).is_ok());
    assert!(text::parse(&source("[3 4]")).unwrap_err().to_string().contains("no gaps"));
}

/// Reads, prints and verifies a text that may be wrong in any way.
fn survive(source: &str) {
    let functions = match text::parse_functions(source) {
        Ok(functions) => functions,
        Err(error) => {
            assert!(error.position().is_some());
            return assert!(!error.to_string().contains("reader cannot"), "{source}");
        }
    };
    for func in functions {
        let once = text::display(&func).to_string();
        if Interpreter::new(1).unwrap().add_function(&func).is_ok() {
            assert_eq!(printed(&once), once, "{source}");
        }
    }
}

#[test]
fn damaged_texts_never_panic() {
    for sample in [SAMPLE, include_str!("../filetests/parser/stock.clif")] {
        let code: Vec<_> = sample.lines().map(|line| line.split(';').next().unwrap()).collect();
        let code = code.join("\n");
        let words: Vec<_> = code.split_inclusive(|c: char| !c.is_alphanumeric()).collect();
        let words: Vec<_> = words.into_iter().filter(|word| *word != " ").collect();
        for i in 0..words.len() {
            survive(&words[..i].concat());
            let others = (1..12).map(|k| words[(i * 31 + k * k * 7) % words.len()]);
            for replacement in others.chain([""]) {
                survive(&[&words[..i], &[replacement], &words[i + 1..]].concat().concat());
            }
        }
    }
}
