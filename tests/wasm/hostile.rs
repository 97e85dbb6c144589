//! Modules that are made to exhaust the analysis. Each meets a limit, and still runs as it should.

use crate::limits::{increment, repeating};
use crate::pair::{self, Pair};
use cranelift_scalable::wasm::{Options, Reason};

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
    let pair = run(&with_locals(&increment(1), 40_000));
    assert_eq!(pair.prepared.compiled_kernel_count(), 1);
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
