//! Modules that are made to exhaust the analysis. Each meets a limit, and still runs as it should.

use crate::limits::{increment, repeating};
use crate::pair::{self, Pair};
use cranelift_scalable::wasm::{Options, Prepared, Reason};

const STORE: &str = "(i32.store8 (local.get $i) (local.get $sum))";

fn run(source: &str) -> Pair {
    let mut pair = Pair::new(&pair::config(), source, &Options::default());
    pair.call("run", &[0, 0, 5000]).unwrap();
    pair
}

fn with_locals(source: &str, count: usize) -> String {
    source.replace("(local $sum i32)", &format!("(local $sum i32) (local{})", " i32".repeat(count)))
}

#[test]
fn a_loop_may_have_only_so_much_of_anything() {
    let branches = "(block (br_if 0 (local.get $p)))".repeat(200);
    let variables = String::from_iter((5..135).map(|local| format!("(drop (local.get {local}))")));
    for body in [branches, variables, STORE.repeat(300)] {
        let pair = run(&with_locals(&repeating(1, &format!("{body} {STORE}")), 130));
        assert_eq!(pair.prepared.remarks()[0].outcome.as_ref().err(), Some(&Reason::TooLarge));
    }
}

#[test]
fn a_function_too_large_for_liveness_still_gets_its_kernel() {
    run(&with_locals(&increment(1), 40_000)).call_kernel("run", &[0, 0, 5000]).unwrap();
}

#[test]
fn the_stubs_of_a_function_share_their_locals() {
    const LOOPS: usize = 40;
    let sum = "(loop (local.set $wide (i64.add (local.get $wide) (i64.load8_u (local.get $i))))
        (br_if 0 (i32.ne (local.tee $i (i32.add (local.get $i) (i32.const 1))) (local.get $n))))
        (local.set $i (i32.const 0))";
    let source = increment(1)
        .replace("(block $out", &format!("(local $wide i64) {} (block $out", sum.repeat(LOOPS)));
    // Wasmtime allows 50,000.
    assert_eq!(run(&with_locals(&source, 50_000 - LOOPS / 2)).taken(), LOOPS + 1);
}

#[test]
fn a_condition_may_use_its_parts_again_and_again() {
    let part = |other| format!("(i32.and (local.get $x) (i32.eqz (local.get {other})))");
    let twice = format!("(local.set $x (i32.or {} {}))", part("$p"), part("$q")).repeat(34);
    let repeat = |counter| {
        let next = format!("(local.tee {counter} (i32.add (local.get {counter}) (i32.const 1)))");
        format!("(br_if 0 (i32.ne {next} (local.get $n)))")
    };
    // The outermost loop gets no kernel, and so predicts the test of the two inside it.
    let body = format!(
        "(drop (memory.grow (i32.const 0))) (local.set $j (i32.const 0))
        (loop (local.set $x (i32.ge_u (local.get $n) (i32.const 9))) {twice}
            (if (local.get $x) (then (local.set $k (i32.const 0))
                (loop (i32.store8 (local.get $k) (local.get $j)) {})))
            {})",
        repeat("$k"),
        repeat("$j")
    );
    let locals = "(local $i i32) (local $j i32) (local $k i32) (local $x i32)";
    let source = repeating(1, &body).replace("(local $i i32)", locals);
    let mut pair = Pair::new(&pair::config(), source, &Options::default());
    pair.call("run", &[0, 0, 100]).unwrap();
    assert_eq!(pair.taken(), 2);
}

#[test]
fn the_tables_of_callees_count_toward_their_size() {
    let callee = format!("(func $table (block (br_table {} (i32.const 0))))", "0 ".repeat(1000));
    let source = repeating(1, &format!("{STORE} {}", "(call $table)".repeat(9)));
    let pair = run(&source.replace("(func $run", &format!("{callee} (func $run")));
    assert_eq!(pair.prepared.remarks()[0].outcome.as_ref().err(), Some(&Reason::Call));
}

#[test]
fn a_deep_nest_keeps_the_kernel_of_its_innermost_loop() {
    const DEPTH: usize = 300;
    let [open, close] = ["loop ", "local.get $p br_if 0 end "].map(|code| code.repeat(DEPTH));
    let source = increment(1)
        .replace("(block $out", &format!("{open} (local.set $i (i32.const 0)) (block $out"));
    let pair = run(&source
        .replace("(i32.add (local.get $i) (local.get $sum))", &format!("{close} local.get $i")));
    let outcomes = Vec::from_iter(pair.prepared.remarks().iter().map(|it| it.outcome.as_ref()));
    assert_eq!(outcomes.len(), DEPTH + 1);
    assert_eq!(outcomes[0].err(), Some(&Reason::TooLarge));
    assert!(outcomes[DEPTH].is_ok());
}

#[test]
fn long_chains_of_operators_need_little_stack() {
    let chain = |link: &str| format!("local.get $n {} local.set $sum", link.repeat(600));
    let links = [
        "i32.const 1 i32.add ",
        "i32.const 0 local.get $p select ",
        "i32.eqz ",
        "i64.extend_i32_u i64.const 1 i64.shr_u i32.wrap_i64 ",
        "local.get $i i32.mul ",
        "local.get $p i32.and ",
    ];
    let engine = wasmtime::Engine::new(pair::config().parallel_compilation(false)).unwrap();
    let prepare = move || {
        for link in links {
            // The chain leads to the loop's bound, to an address, and to a stored value.
            let bound = "(br_if $out (i32.ge_u (local.get $i) (local.get $sum)))";
            for rest in [bound, "(i32.store8 (local.get $sum) (local.get $i))", ""] {
                let source = repeating(1, &format!("{} {rest} {STORE}", chain(link)));
                let prepared = Prepared::new(&engine, source, &Options::default()).unwrap();
                assert_eq!(prepared.remarks().len(), 1);
            }
        }
    };
    std::thread::Builder::new().stack_size(1 << 20).spawn(prepare).unwrap().join().unwrap();
}
