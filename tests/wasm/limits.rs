//! The edges of the memory and of the stack, and epochs.

use crate::pair::{self, PAGE, Pair, count_checks};
use cranelift_scalable::wasm::Options;
use wasmtime::{Trap, UpdateDeadline, Val};

/// A module whose `run(p, q, n)` repeats `body` for `$i` from 0 to `n`.
pub fn repeating(pages: u32, body: &str) -> String {
    format!(
        r#"(module (memory (export "memory") {pages})
        (func $run (export "run") (param $p i32) (param $q i32) (param $n i32) (result i32)
            (local $i i32) (local $sum i32)
            (block $out (loop $next
                {body}
                (br_if $next (i32.ne (local.tee $i (i32.add (local.get $i) (i32.const 1))) (local.get $n)))))
            (i32.add (local.get $i) (local.get $sum))))"#
    )
}

const P: &str = "(i32.add (local.get $p) (local.get $i))";
const Q_WORD: &str = "(i32.add (local.get $q) (i32.shl (local.get $i) (i32.const 2)))";

pub fn increment(pages: u32) -> String {
    repeating(pages, &format!("(i32.store8 {P} (i32.add (i32.load8_u {P}) (i32.const 1)))"))
}

/// A pair, and a count of what is left for the Wasm code of our side.
fn watched(source: &str) -> (Pair, impl Fn() -> u32 + use<>) {
    let mut pair = Pair::new(&pair::config(), source, &pair::forced());
    let checks = count_checks(&mut pair.ours.store);
    (pair, checks)
}

#[test]
fn a_kernel_runs_up_to_the_edge_and_the_loop_traps() {
    let (mut pair, checks) = watched(&increment(1));
    assert_eq!(pair.call("run", &[PAGE - 1000, 0, 1000]), Ok(vec![1000]));
    assert!(checks() < 10);
    assert_eq!(pair.call("run", &[PAGE - 1000, 0, 5000]), Err(Trap::MemoryOutOfBounds));
    assert!(checks() < 10);
    assert_eq!(pair.ours.bytes()[PAGE as usize - 1], 2);
}

#[test]
fn addresses_wrap_in_a_memory_of_four_gigabytes() {
    let mut ours = Pair::new(&pair::config(), increment(1 << 16), &pair::forced()).ours;
    assert_eq!(ours.call("run", &[300u32.wrapping_neg(), 0, 1000]), Ok(vec![1000]));
    let bytes = ours.bytes();
    assert_eq!(bytes[(1 << 32) - 301..], [&[0], &[1; 300][..]].concat());
    assert_eq!(bytes[..701], [&[1; 700][..], &[0]].concat());
}

#[test]
fn a_negative_counter_plus_a_static_address_is_taken() {
    let address = format!("(i32.add {P} (i32.const 4096))");
    let (mut pair, checks) =
        watched(&repeating(1, &format!("(i32.store8 {address} (local.get $i))")));
    pair.call("run", &[4096u32.wrapping_neg(), 0, 4096]).unwrap();
    assert!(checks() < 10);
}

#[test]
fn a_wild_index_traps_with_its_iteration_half_done() {
    let body = format!(
        "(i32.store8 {P} (i32.add (i32.load8_u {P}) (i32.const 1)))
        (local.set $sum (i32.add (local.get $sum) (i32.load (i32.load {Q_WORD}))))"
    );
    let (mut pair, checks) = watched(&repeating(1, &body));
    for (index, is_inside) in [(PAGE - 4, true), (PAGE - 3, false), (u32::MAX, false)] {
        pair.write(8000 + 4 * 700, &index.to_le_bytes());
        assert_eq!(pair.call("run", &[2000, 8000, 1000]).is_ok(), is_inside);
        assert!(checks() < 10);
    }
}

#[test]
fn a_selection_vector_may_fill_the_memory() {
    let slot = "(i32.add (local.get $q) (i32.shl (local.get $sum) (i32.const 2)))";
    let next = "(local.set $sum (i32.add (local.get $sum) (i32.const 1)))";
    let body = format!("(if (i32.load8_u {P}) (then (i32.store {slot} (local.get $i)) {next}))");
    let (mut pair, checks) = watched(&repeating(1, &body));
    pair.write(0, &[1, 0, 1].repeat(1000));
    assert_eq!(pair.call("run", &[0, PAGE - 8000, 3000]), Ok(vec![5000]));
    assert_eq!(pair.call("run", &[0, PAGE - 7000, 3000]), Err(Trap::MemoryOutOfBounds));
    assert!(checks() < 100);
}

#[test]
fn conversions_trap_exactly_outside_their_range() {
    for (int, sign, least, beyond) in [
        ("i32", "s", -2f64.powi(31), 2f64.powi(31)),
        ("i32", "u", 0.0, 2f64.powi(32)),
        ("i64", "s", -2f64.powi(63), 2f64.powi(63)),
        ("i64", "u", 0.0, 2f64.powi(64)),
    ] {
        let address = "(i32.shl (local.get $i) (i32.const 3))";
        for float in ["f32", "f64"] {
            let body = format!(
                "({int}.store offset=1024 {address} ({int}.trunc_{float}_{sign} ({float}.load {address})))"
            );
            let mut pair = Pair::new(&pair::config(), repeating(1, &body), &pair::forced());
            for edge in [least - 1.0, least, beyond, f64::NAN] {
                for nudge in [-1, 0, 1] {
                    let narrow = u64::from((edge as f32).to_bits().wrapping_add_signed(nudge));
                    let wide = edge.to_bits().wrapping_add_signed(nudge.into());
                    pair.write(8 * 40, &(if float == "f32" { narrow } else { wide }).to_le_bytes());
                    _ = pair.call_kernel("run", &[0, 0, 100]);
                }
            }
        }
    }
}

#[test]
fn searches_stop_calling_their_kernel_while_they_are_short() {
    let source = repeating(1, &format!("(br_if $out (i32.load8_u {P}))"));
    let mut pair = Pair::new(&pair::config(), source, &Options::default());
    let checks = count_checks(&mut pair.ours.store);
    pair.write(60_000, &[1]);
    // How many of these searches were left to the Wasm loop.
    let mut unaided = |length: u32, searches| {
        let search = |_: &u32| {
            assert_eq!(pair.call("run", &[60_000 - length, 0, u32::MAX]), Ok(vec![length.into()]));
            checks() >= length
        };
        (0..searches).filter(search).count()
    };
    assert_eq!(unaided(1000, 3), 0);
    assert!(unaided(8, 100) >= 90);
    assert!(unaided(1000, 100) < 50);
    assert_eq!(unaided(1000, 3), 0);
}

#[test]
fn an_epoch_callback_may_run_the_loop_that_it_interrupts() {
    // `$q` is no variable of the loop, and is needed after it.
    let source = increment(1).replace("(local.get $sum))))", "(local.get $q))))");
    let mut ours = Pair::new(&pair::config(), source, &Options::default()).ours;
    let run = ours.instance.get_typed_func::<(u32, u32, u32), u32>(&mut ours.store, "run").unwrap();
    ours.store.set_epoch_deadline(0);
    ours.store.epoch_deadline_callback(move |mut store| {
        store.set_epoch_deadline(1);
        assert_eq!(run.call(&mut store, (30_000, 9, 1000))?, 1009);
        Ok(UpdateDeadline::Continue(0))
    });
    assert_eq!(ours.call("run", &[0, 7, 5000]), Ok(vec![5007]));
    assert_eq!(ours.bytes()[..5001], [&[1; 5000][..], &[0]].concat());
}

#[test]
fn a_bitmap_may_end_with_the_memory() {
    let byte = "(i32.load8_u (i32.add (local.get $p) (i32.shr_u (local.get $i) (i32.const 3))))";
    let bit = format!("(i32.shr_u {byte} (i32.and (local.get $i) (i32.const 7)))");
    let body = format!("(local.set $sum (i32.add (local.get $sum) (i32.and {bit} (i32.const 1))))");
    let (mut pair, checks) = watched(&repeating(1, &body));
    pair.write(PAGE - 4000, &[0b1001_0001; 4000]);
    assert_eq!(pair.call("run", &[PAGE - 4000, 0, 32_000]), Ok(vec![44_000]));
    assert!(checks() < 2000);
    assert_eq!(pair.call("run", &[PAGE - 4000, 0, 32_001]), Err(Trap::MemoryOutOfBounds));
}

#[test]
fn a_nest_takes_one_call_for_all_but_its_last_row() {
    let row = "(loop $row
        (i32.store8 (i32.add (local.get $p) (local.get $sum)) (local.get $i))
        (br_if $row (i32.lt_u (local.tee $sum (i32.add (local.get $sum) (i32.const 1))) (local.get $q))))";
    let next =
        "(local.set $p (i32.add (local.get $p) (local.get $q))) (local.set $sum (i32.const 0))";
    let (mut pair, checks) =
        watched(&repeating(1, &format!("(local.set $sum (i32.const 0)) {row} {next}")));
    pair.call("run", &[0, 200, 300]).unwrap();
    assert!(checks() < 10);
    assert_eq!(pair.call("run", &[0, 200, 400]), Err(Trap::MemoryOutOfBounds));
    assert!(checks() < 10);
}

#[test]
fn a_nest_with_bounds_checks_takes_one_call_unless_one_will_fail() {
    let index = "(i32.add (i32.mul (local.get $i) (local.get $q)) (local.get $sum))";
    let row = format!(
        "(local.set $sum (i32.const 0)) (loop $row
        (if (i32.ge_u {index} (local.get $p)) (then unreachable))
        (i32.store8 {index} (local.get $i))
        (br_if $row (i32.ne (local.tee $sum (i32.add (local.get $sum) (i32.const 1))) (local.get $q))))"
    );
    let (mut pair, checks) = watched(&repeating(1, &row));
    assert_eq!(pair.call("run", &[50_000, 200, 300]), Err(Trap::UnreachableCodeReached));
    assert!(checks() > 250);
    pair.call("run", &[60_000, 200, 300]).unwrap();
    assert!(checks() < 10);
}

#[test]
fn a_call_does_bounded_work() {
    const LENGTH: u32 = 256 * PAGE;
    let mut pair = Pair::new(&pair::config(), increment(256), &Options::default());
    let checks = count_checks(&mut pair.ours.store);
    pair.call("run", &[0, 0, LENGTH]).unwrap();
    assert!((LENGTH / 200_000..LENGTH / 10_000).contains(&checks()));

    let mut checks = 0;
    pair.ours.store.epoch_deadline_callback(move |_| {
        checks += 1;
        Ok(if checks < 10 { UpdateDeadline::Continue(0) } else { UpdateDeadline::Interrupt })
    });
    assert_eq!(pair.ours.call("run", &[0, 0, LENGTH]), Err(Trap::Interrupt));
}

#[test]
fn a_kernel_sees_a_global_that_an_epoch_callback_has_set() {
    let byte = "(i32.load8_u (i32.and (local.get $i) (i32.const 1023)))";
    let body = format!(
        "(local.set $sum (i32.add (local.get $sum) (i32.mul {byte} (local.get $i))))
        (br_if $out (global.get $stop))"
    );
    let global = r#"(global $stop (export "stop") (mut i32) (i32.const 0)) (func $run"#;
    let source = repeating(1, &body).replace("(func $run", global);
    let mut ours = Pair::new(&pair::config(), source, &pair::forced()).ours;
    let stop = ours.instance.get_global(&mut ours.store, "stop").unwrap();
    let mut checks = 0;
    ours.store.set_epoch_deadline(0);
    ours.store.epoch_deadline_callback(move |store| {
        checks += 1;
        stop.set(store, Val::I32((checks >= 5).into()))?;
        Ok(if checks < 10 { UpdateDeadline::Continue(0) } else { UpdateDeadline::Interrupt })
    });
    let iterations = ours.call("run", &[0, 0, u32::MAX]).unwrap()[0];
    assert!((1000..1 << 21).contains(&iterations), "{iterations}");
}

#[test]
fn a_kernel_leaves_the_loop_to_wasm_where_its_frame_would_pass_the_stack_limit() {
    let descend = r#"(func $descend (export "descend") (param $depth i32) (result i32)
        (if (result i32) (local.get $depth)
            (then (call $descend (i32.sub (local.get $depth) (i32.const 1))))
            (else (call $run (i32.const 0) (i32.const 0) (i32.const 1000)))))
        (func $run"#;
    let source = increment(1).replace("(func $run", descend);
    let mut ours = Pair::new(pair::config().max_wasm_stack(1 << 13), source, &pair::forced()).ours;
    let checks = count_checks(&mut ours.store);
    // For each depth that fits, whether the kernel ran.
    let mut runs = Vec::new();
    for depth in 0.. {
        match ours.call("descend", &[depth]) {
            Ok(result) => assert_eq!(result, [1000]),
            Err(Trap::StackOverflow) => break,
            Err(trap) => panic!("{trap}"),
        }
        runs.push(checks() - depth < 1000);
    }
    assert_eq!(ours.bytes()[999], runs.len() as u8);
    runs.dedup();
    assert_eq!(runs, [true, false]);
}

#[test]
fn without_guards_a_kernel_keeps_as_far_from_the_end_as_a_processor_runs_ahead() {
    let mut config = pair::config();
    config.memory_reservation(0).memory_guard_size(0);
    let mut pair = Pair::new(&config, increment(4), &pair::forced());
    let checks = count_checks(&mut pair.ours.store);
    pair.call("run", &[0, 0, 2 * PAGE]).unwrap();
    assert!(checks() < 10);
    pair.call("run", &[0, 0, 4 * PAGE]).unwrap();
    assert!((4096..2 * PAGE).contains(&checks()));
}

#[test]
fn a_stride_that_could_leap_the_guards_is_left_to_wasm() {
    let address = "(i32.add (local.get $p) (i32.mul (local.get $i) (local.get $q)))";
    let body = format!("(local.set $sum (i32.add (local.get $sum) (i32.load8_u {address})))");
    let mut pair = Pair::new(&pair::config(), repeating(1024, &body), &pair::forced());
    let (top, far) = (1024 * PAGE - 1, 1u32 << 21);
    for (start, stride, is_safe) in [
        (0, 100, true),
        (top, 100u32.wrapping_neg(), true),
        (0, far, false),
        (top, far.wrapping_neg(), false),
    ] {
        let call = |pair: &mut Pair| _ = pair.call("run", &[start, stride, 30]).unwrap();
        assert_eq!(pair.runs_a_kernel(call), is_safe, "a stride of {stride}");
    }
}

#[test]
fn nans_are_canonical_if_the_engine_says_so() {
    let body = format!("(f32.store {Q_WORD} (f32.add (f32.load {Q_WORD}) (f32.const 1)))");
    let mut pair = Pair::new(&pair::config(), repeating(1, &body), &Options::default());
    pair.write(0, &0xffa1_2345u32.to_le_bytes().repeat(1000));
    pair.call_kernel("run", &[0, 0, 1000]).unwrap();
    assert_eq!(pair.ours.bytes()[..4000], 0x7fc0_0000u32.to_le_bytes().repeat(1000));
}
