//! Modules that once gave a wrong result, killed the host or took long to prepare.

use crate::pair::{self, Pair};
use cranelift_scalable::Target;
use cranelift_scalable::wasm::{Options, Prepared};
use wasmtime::{Engine, Trap};

#[test]
fn a_branch_that_is_never_taken_costs_no_fuel() {
    let source = r#"(module (memory (export "memory") 1)
        (func (export "f") (param $n i32) (result i32) (local $p i32) (local $sum i32) (local $x i32)
            (loop $next
                (local.set $x (i32.load offset=1024 (i32.load (local.get $p))))
                (if (local.get $x) (then (local.set $sum (i32.add (local.get $sum)
                    (i32.xor (i32.mul (local.get $x) (local.get $x)) (i32.const 7))))))
                (local.set $p (i32.add (local.get $p) (i32.const 4)))
                (br_if $next (local.tee $n (i32.sub (local.get $n) (i32.const 1)))))
            (call $end) (local.get $sum))
        (func $end (loop)))"#;
    for target in [Target::Native, Target::Portable] {
        let mut options = pair::forced();
        options.target = target;
        let mut pair = Pair::new(pair::config().consume_fuel(true), source, &options);
        pair.set_fuel(200_000);
        assert_eq!(pair.call_kernel("f", &[10_000]), Ok(vec![0]));
        assert_eq!(pair.ours.fuel(), Some(200_000 - 150_004));
        assert_eq!(pair.call("f", &[10_000]), Err(Trap::OutOfFuel));
    }
}

#[test]
fn a_nan_that_no_operator_touches_keeps_its_bits() {
    let source = r#"(module (memory (export "memory") 1)
        (func (export "f") (param $bits i32) (param $n i32) (result i32)
            (local $sum f32) (local $p i32) (local $x f32)
            (local.set $sum (f32.reinterpret_i32 (local.get $bits)))
            (loop $next
                (local.set $x (f32.load (local.get $p)))
                (f32.store offset=32768 (local.get $p) (f32.sqrt (f32.add (local.get $x) (f32.const 3))))
                (if (f32.gt (local.get $x) (f32.const 0))
                    (then (local.set $sum (f32.add (local.get $sum) (local.get $x)))))
                (local.set $p (i32.add (local.get $p) (i32.const 4)))
                (br_if $next (local.tee $n (i32.sub (local.get $n) (i32.const 1)))))
            (i32.reinterpret_f32 (local.get $sum))))"#;
    for canonicalizes in [false, true] {
        let mut config = pair::config();
        config.cranelift_nan_canonicalization(canonicalizes);
        let mut pair = Pair::new(&config, source, &pair::forced());
        assert_eq!(pair.call_kernel("f", &[0x7fa0_1234, 4000]), Ok(vec![0x7fa0_1234]));
    }
}

/// A module whose `f(n)` has this many more locals, and repeats `body` for `$i` up to `n` by fours.
fn wide(locals: usize, body: &str) -> String {
    format!(
        r#"(module (memory (export "memory") 20)
        (func (export "f") (param $n i32) (local $i i32) (local $j i32) (local{})
            (loop {body}
                (br_if 0 (i32.lt_u (local.tee $i (i32.add (local.get $i) (i32.const 4))) (local.get $n))))))"#,
        " i32".repeat(locals)
    )
}

#[test]
fn loops_over_many_columns_need_little_stack_and_little_code() {
    let gather =
        |k: usize| format!("(local.set {} (i32.load offset={} (local.get $j)))", 3 + k, 1024 * k);
    let store = |k: usize| {
        let value =
            format!("(i32.add (i32.mul (local.get {}) (local.get $j)) (local.get $i))", 3 + k);
        format!("(i32.store offset={} (local.get $i) {value})", 1_000_000 + 1024 * k)
    };
    let takes = String::from_iter((0..64).map(gather).chain((0..64).map(store)));
    let takes = wide(64, &format!("(local.set $j (i32.load16_u (local.get $i))) {takes}"));
    let element = |local: usize| format!("(i32.add (local.get {local}) (local.get $i))");
    let copy =
        |k: usize| format!("(i32.store {} (i32.load {}))", element(3 + 2 * k), element(4 + 2 * k));
    let copies = wide(96, &String::from_iter((0..48).map(copy)));

    let check = move || {
        for source in [takes, copies] {
            let mut config = pair::config();
            let mut pair =
                Pair::new(config.parallel_compilation(false), source, &Options::default());
            assert!(pair.failures().is_empty(), "{:#?}", pair.failures());
            assert!(pair.prepared.module().text().len() < 1 << 16);
            pair.write(0, &Vec::from_iter((0..=u8::MAX).cycle().take(100_000)));
            pair.call("f", &[1024]).unwrap();
        }
    };
    std::thread::Builder::new().stack_size(1 << 20).spawn(check).unwrap().join().unwrap();
}

/// Each local that a stub writes becomes a parameter of all the blocks after it.
#[test]
fn the_stubs_in_a_large_switch_write_only_what_their_loops_do() {
    const ARMS: usize = 500;
    let fill = "i32.const 0 local.set $i (loop (i32.store (local.get $i) (local.get $a))
        (br_if 0 (i32.lt_u (local.tee $i (i32.add (local.get $i) (i32.const 4))) (local.get $n))))";
    let arm = |k| {
        format!(
            "end {} ",
            if k % 50 == 0 { fill } else { "(i32.store (local.get $a) (local.get $n))" }
        )
    };
    let source = format!(
        "(module (memory 1) (func (param $a i32) (param $n i32) (local $i i32) {} local.get $n br_table {} {}))",
        "block ".repeat(ARMS),
        String::from_iter((0..ARMS).map(|label| format!("{label} "))),
        String::from_iter((0..ARMS).map(arm))
    );
    let prepared = Prepared::inspect(&Engine::default(), source, &Options::default()).unwrap();
    assert_eq!(prepared.remarks().iter().filter(|it| it.outcome.is_ok()).count(), ARMS / 50);
    assert_eq!(prepared.inspection().kernels.len(), 1);
    for payload in wasmparser::Parser::new(0).parse_all(&prepared.inspection().rewritten) {
        let wasmparser::Payload::CodeSectionEntry(body) = payload.unwrap() else { continue };
        for operator in body.get_operators_reader().unwrap() {
            assert!(!matches!(
                operator.unwrap(),
                wasmparser::Operator::LocalSet { local_index: 0 | 1 }
            ));
        }
    }
}
