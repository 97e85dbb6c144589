//! Loops that keep their bounds, pointers and counters in memory.

use crate::common::random::Random;
use crate::limits::repeating;
use crate::pair::{self, PAGE, Pair};
use cranelift_scalable::wasm::Options;
use wasmtime::{Trap, UpdateDeadline};

/// Where a generated loop may keep variables: apart, in an array's way, or at the memory's end.
const FRAMES: [&str; 6] = [
    "(i32.const 200)",
    "(i32.const 200)",
    "(i32.const 65488)",
    "(i32.add (local.get $a) (i32.mul (local.get $m) (i32.const 51)))",
    "(i32.sub (local.get $a) (i32.mul (local.get $m) (i32.const 23)))",
    "(i32.add (local.get $c) (i32.mul (local.get $m) (i32.const 40)))",
];

/// Moves some locals of a generated loop into memory at `$frame`. Others get a copy there, from
/// which they are loaded again after some stores.
pub fn move_to_memory(random: &mut Random, mut code: String) -> String {
    let frame = random.pick(&FRAMES);
    let (mut before, mut after) = (format!("(local.set $frame {frame})"), String::new());
    let locals = ["$a", "$b", "$c", "$n", "$m", "$i", "$left", "$kept", "$sum_i32"];
    let locals = locals.map(|name| (name, "i32", 4)).into_iter().chain([("$wide", "i64", 8)]);
    let mut offset = 0;
    for (name, ty, size) in locals {
        let place = format!("offset={offset} (local.get $frame)");
        let (get, load) = (format!("(local.get {name})"), format!("({ty}.load {place})"));
        match random.below(6) {
            0 | 1 => {
                code = code.replace(&get, &load);
                code =
                    code.replace(&format!("(local.set {name} "), &format!("({ty}.store {place} "));
                after += &format!("(local.set {name} {load})");
            }
            2 if !code.contains(&format!("(local.set {name} ")) => {
                let again = format!("(local.set {name} {load})");
                code = code.replace("(else ", &format!("(else {again}"));
            }
            _ => continue,
        }
        before += &format!("({ty}.store {place} {get})");
        offset += size;
    }
    // A store may set a counter back, again and again.
    let turn = "(local.set $turns (i32.add (local.get $turns) (i32.const 1)))
        (if (i32.gt_u (local.get $turns) (i32.const 100000)) (then unreachable))";
    for head in ["(loop $next", "(loop $rows"] {
        code = code.replace(head, &format!("{head} {turn}"));
    }
    format!("{before} {code} {after}")
}

const COUNT: &str = "(i32.load (local.get $q))";

/// Appends `$i` to the list at `$p` whose length is at `$q`, if byte `$i` from 40,000 on is set.
fn filter() -> String {
    let slot = format!("(i32.add (local.get $p) (i32.shl {COUNT} (i32.const 2)))");
    let body = format!(
        "(if (i32.load8_u offset=40000 (local.get $i)) (then
            (i32.store {slot} (local.get $i))
            (i32.store (local.get $q) (i32.add {COUNT} (i32.const 1)))))"
    );
    repeating(1, &body)
}

#[test]
fn a_list_may_run_over_its_own_length() {
    let mut pair = Pair::new(&pair::config(), filter(), &Options::default());
    pair.write(40_000, &[1, 0, 1].repeat(1000));
    for length_at in [96, 97, 100, 103, 3000, 8096, 8100, 40_500] {
        pair.write(length_at, &[0; 4]);
        _ = pair.call("run", &[100, length_at, 3000]);
    }
    pair.write(96, &[0; 4]);
    pair.call_kernel("run", &[100, 96, 3000]).unwrap();
}

#[test]
fn a_field_outside_the_memory_traps_only_if_the_loop_gets_to_it() {
    let mut pair = Pair::new(&pair::config(), filter(), &Options::default());
    for length_at in [PAGE - 3, u32::MAX] {
        assert_eq!(pair.call("run", &[100, length_at, 3000]), Ok(vec![3000]));
    }
    pair.write(42_000, &[1]);
    assert_eq!(pair.call("run", &[100, PAGE - 3, 3000]), Err(Trap::MemoryOutOfBounds));
    assert_eq!(pair.call_kernel("run", &[100, PAGE - 4, 3000]), Ok(vec![3000]));
}

#[test]
fn an_epoch_callback_may_change_a_field() {
    let mut ours = Pair::new(&pair::config(), filter(), &Options::default()).ours;
    let memory = ours.memory();
    ours.bytes()[42_000] = 1;
    // The first checks are on entering the function, and then on the way to the kernel.
    let mut checks = 0;
    ours.store.set_epoch_deadline(0);
    ours.store.epoch_deadline_callback(move |mut store| {
        checks += 1;
        memory.data_mut(&mut store)[0] += u8::from(checks <= 2);
        Ok(UpdateDeadline::Continue(0))
    });
    ours.call("run", &[100, 0, 3000]).unwrap();
    assert_eq!(ours.bytes()[0], 3);
    assert_eq!(ours.bytes()[108..110], 2000u16.to_le_bytes());
}

#[test]
fn a_field_may_be_reached_through_a_copy_of_a_pointer() {
    // `$sum` starts as the pointer at `$q`, and is loaded again now and then.
    let length = "(i32.load (local.get $sum))";
    let body = format!(
        "(i32.store8 (i32.add (local.get $p) {length}) (local.get $i))
        (i32.store (local.get $sum) (i32.add {length} (i32.const 1)))
        (if (i32.and (local.get $i) (i32.const 4)) (then (local.set $sum {COUNT})))"
    );
    let mut pair = Pair::new(&pair::config(), repeating(1, &body), &pair::forced());
    pair.call("run", &[100, 8, 3000]).unwrap();
    assert_eq!(pair.ours.bytes()[..2], 3000u16.to_le_bytes());
}
