//! Loops that call small functions.

use crate::limits::repeating;
use crate::pair::{self, Pair, count_checks};
use cranelift_scalable::wasm::{Options, Reason};

/// A loop that replaces each byte by what `$f`, with this body, makes of it.
pub fn mapping(body: &str) -> String {
    let byte = "(i32.add (local.get $p) (local.get $i))";
    let others = format!(
        "(global $calls (mut i32) (i32.const 0))
        (func $count (result i32)
            (global.set $calls (i32.add (global.get $calls) (i32.const 1))) (global.get $calls))
        (func $f (param $x i32) (result i32) (local $zero i32) {body})
        (func $run"
    );
    repeating(1, &format!("(i32.store8 {byte} (call $f (i32.load8_u {byte})))"))
        .replace("(func $run", &others)
}

pub const ADD_ONE: &str = "(local.set $zero (i32.add (local.get $zero) (i32.const 1)))
    (return (i32.add (local.get $x) (local.get $zero)))";

#[test]
fn a_kernel_runs_a_callee_until_that_does_what_no_kernel_can() {
    let source = mapping(&format!("(if (local.get $x) (then (return (call $count)))) {ADD_ONE}"));
    let mut pair = Pair::new(&pair::config(), source, &Options::default());
    let checks = count_checks(&mut pair.ours.store);
    pair.write(8990, &[5, 5]);
    pair.call("run", &[0, 0, 9000]).unwrap();
    assert!(checks() < 50);
    assert_eq!(pair.ours.bytes()[8989..8993], [1, 1, 2, 1]);
}

#[test]
fn other_callees_leave_the_loop_as_it_was() {
    let large = "(drop (local.get $x))".repeat(400) + ADD_ONE;
    for body in ["(call $count)", "(loop (br_if 0 (local.get $zero))) (local.get $x)", &large] {
        let pair = Pair::new(&pair::config(), mapping(body), &Options::default());
        let remark = pair.prepared.remarks().last().unwrap();
        assert_eq!(remark.outcome.as_ref().err(), Some(&Reason::Call), "{body}");
    }
}
