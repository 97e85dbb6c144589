//! A guest spends exactly the fuel that it would have, and runs out at the same place.
//!
//! [`Pair::call`] compares the fuel that is left, and the memory and the backtrace at a trap.

use crate::calls::{ADD_ONE, mapping};
use crate::limits::{increment, repeating};
use crate::pair::{self, PAGE, Pair, Side, count_checks};
use cranelift_scalable::Target;
use cranelift_scalable::wasm::Options;
use std::task::{Context, Waker};
use wasmtime::{Config, OperatorCost, Trap};

/// Costs under which no operator is taken for another, and those that are free by default are not.
pub fn uneven_costs() -> OperatorCost {
    OperatorCost {
        Block: 2,
        Br: 29,
        BrIf: 3,
        Call: 100,
        Drop: 5,
        Else: 7,
        End: 11,
        GlobalGet: 13,
        I32Const: 0,
        I32Store8: 200,
        If: 17,
        LocalGet: 0,
        LocalSet: 19,
        Loop: 23,
        Return: 50,
        ..OperatorCost::new()
    }
}

fn fueled() -> Config {
    let mut config = pair::config();
    config.consume_fuel(true);
    config
}

const BYTE: &str = "(i32.load8_u (local.get $i))";

/// Modules whose `run(p, q, n)` writes from `p` on, in iterations that differ in their cost.
fn modules() -> Vec<String> {
    let store =
        |value: &str| format!("(i32.store8 (i32.add (local.get $p) (local.get $i)) {value})");
    let branch = format!(
        "(if (i32.and {BYTE} (i32.const 1)) (then {}) (else (br_if 0 (local.get $q)) (nop) (drop {BYTE})))",
        store(&format!("(i32.mul {BYTE} (i32.const 3))"))
    );
    let search = format!("(br_if $out (i32.eq {BYTE} (i32.const 250))) {}", store(BYTE));
    let counter = "(local.tee $sum (i32.add (local.get $sum) (i32.const 1)))";
    let cell = "(i32.load8_u (local.get $sum))";
    let row = format!(
        "(if (i32.and {cell} (i32.const 2)) (then (i32.store8 (i32.add (local.get $p) (local.get $sum)) (local.get $i))))"
    );
    let bottom_tested = format!(
        "(local.set $sum (i32.const 0)) (loop {row} (br_if 0 (i32.ne {counter} (local.get $n))))"
    );
    let top_tested = format!(
        "(local.set $sum (i32.const 0))
        (block (loop (br_if 1 (i32.eq (local.get $sum) (local.get $n))) {row} (drop {counter}) (br 0)))"
    );
    let sometimes = format!("(if (i32.and (local.get $i) (i32.const 1)) (then {bottom_tested}))");
    let callee =
        format!("(if (i32.gt_u (local.get $x) (i32.const 9)) (then {ADD_ONE})) (local.get $x)");
    let bodies = [branch, search, bottom_tested, top_tested, sometimes];
    bodies.iter().map(|body| repeating(1, body)).chain([increment(1), mapping(&callee)]).collect()
}

#[test]
fn fuel_is_the_same_and_runs_out_at_the_same_place() {
    let settings = [
        (OperatorCost::new(), Target::Native, 1),
        (OperatorCost::new(), Target::Portable, 1),
        (uneven_costs(), Target::Native, 23),
    ];
    for (costs, target, scale) in settings {
        let mut options = pair::forced();
        options.target = target;
        for source in modules() {
            let mut pair = Pair::new(fueled().operator_cost(costs.clone()), &source, &options);
            assert_eq!(
                pair.taken(),
                pair.prepared.remarks().len(),
                "{:#?}",
                pair.prepared.remarks()
            );
            pair.write(0, &Vec::from_iter((0..=u8::MAX).cycle().take(2000)));
            pair.call_kernel("run", &[1000, 1, 300]).unwrap();
            for n in 1..20 {
                pair.call("run", &[1000, n % 2, n]).unwrap();
            }
            let mut traps = 0;
            for fuel in (0..100).chain(1500..1600) {
                pair.set_fuel(fuel * scale);
                traps += u32::from(pair.call("run", &[1000, 0, 40]) == Err(Trap::OutOfFuel));
            }
            assert!(traps >= 100, "{source}");
        }
    }
}

#[test]
fn a_stub_that_makes_no_call_is_free() {
    for costs in [OperatorCost::new(), uneven_costs()] {
        for source in modules() {
            let mut pair =
                Pair::new(fueled().operator_cost(costs.clone()), source, &Options::default());
            pair.write(0, &[1, 2, 3, 250]);
            for n in [1, 2, 3, 500, 500, 500, 500] {
                pair.call("run", &[1000, 0, n]).unwrap();
            }
        }
    }
}

#[test]
fn a_loop_longer_than_a_call_is_charged_in_full() {
    let mut pair = Pair::new(&fueled(), increment(16), &Options::default());
    let checks = count_checks(&mut pair.ours.store);
    pair.call("run", &[0, 0, 16 * PAGE]).unwrap();
    pair.set_fuel(10_000_000);
    assert_eq!(pair.call("run", &[0, 0, 16 * PAGE]), Err(Trap::OutOfFuel));
    assert!(checks() < 100);
}

#[test]
fn an_async_guest_yields_as_often_and_goes_back_to_its_kernel() {
    let Pair { stock, ours, .. } = Pair::new(&fueled(), increment(1), &Options::default());
    let [stock, ours] = [stock, ours].map(|Side { mut store, instance, .. }| {
        store.set_fuel(1 << 30).unwrap();
        store.fuel_async_yield_interval(Some(50_000)).unwrap();
        let checks = count_checks(&mut store);
        let run = instance.get_typed_func::<(u32, u32, u32), u32>(&mut store, "run").unwrap();
        let mut call = Box::pin(run.call_async(&mut store, (0, 0, PAGE)));
        let mut context = Context::from_waker(Waker::noop());
        let yields = (0..).take_while(|_| call.as_mut().poll(&mut context).is_pending()).count();
        drop(call);
        (yields, store.get_fuel().unwrap(), checks())
    });
    assert!(stock.0 > 10 && ours.2 < 100, "{stock:?} and {ours:?}");
    assert_eq!((ours.0, ours.1), (stock.0, stock.1));
}
