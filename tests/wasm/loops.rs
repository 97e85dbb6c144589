//! Generated loops give the same results, traps and memory as in stock Wasmtime.

use crate::common::random::{Random, seeds};
use crate::limits::repeating;
use crate::pair::{self, PAGE, Pair};
use crate::{generate, nests};
use cranelift_scalable::Target;

const CALLS: u32 = 40;

/// Bytes that make wild indices and NaNs, or mostly small integers, or mostly plain floats.
pub fn contents(random: &mut Random) -> Vec<u8> {
    let (kind, rarity) = (random.below(3), random.pick(&[50, 2000]));
    let words = (0..1021).map(|_| match kind {
        1 if !random.one_in(rarity) => 1 + random.below(900),
        2 if !random.one_in(rarity) => (random.below(4000) as f32 / 8.0).to_bits(),
        _ => random.bits() as u32,
    });
    words.flat_map(u32::to_le_bytes).collect::<Vec<_>>().repeat(17)[..PAGE as usize].to_vec()
}

pub fn arguments(random: &mut Random, size: u32) -> [u32; 5] {
    let n = match random.below(20) {
        0 => random.pick(&[0, 1, 2, 3, 1200, 5000, u32::MAX, 1 << 31]),
        1..8 => 12 * random.below(30),
        _ => random.below(300),
    };
    let mut pointers = [0, 1, 2].map(|part| 10_000 + part * 16_000 + 8 * random.below(8));
    let (changed, other) = (random.below(3) as usize, random.below(3) as usize);
    let span =
        n.wrapping_add(random.below(5)).wrapping_sub(2).wrapping_mul(random.pick(&[1, 2, 4, 8]));
    pointers[changed] = match random.below(12) {
        0 | 1 => size.wrapping_sub(span),
        2 => span,
        3 => random.pick(&[0, 60, size - 1, size, u32::MAX - 100, 1 << 31]),
        4 => pointers[other],
        5 | 6 => pointers[other] + random.below(80) - 40,
        _ => pointers[changed],
    };
    [pointers[0], pointers[1], pointers[2], n, random.below(9)]
}

/// Gives whether a kernel ran, if the engine has the epochs that show it.
fn check(seed: u64, module: fn(&mut Random) -> String) -> Option<bool> {
    let random = &mut Random(seed);
    let mut source = module(random);
    let mut config = pair::config();
    let (has_fuel, has_epochs) = (random.one_in(2), random.one_in(2));
    config.consume_fuel(has_fuel).epoch_interruption(has_epochs);
    if has_fuel && random.one_in(3) {
        config.operator_cost(crate::fuel::uneven_costs());
    }
    // Only the command turns on Wasmtime's threads.
    if cfg!(feature = "cli") && random.one_in(8) {
        config.shared_memory(true);
        source = source.replace(r#""memory") 1 3"#, r#""memory") 1 3 shared"#);
    } else if random.one_in(3) {
        // The memory then moves as it grows.
        config.memory_reservation(0).memory_reservation_for_growth(0);
        if random.one_in(4) {
            config.memory_guard_size(u64::from(PAGE));
        }
    }
    let mut options = pair::forced();
    options.force = !random.one_in(3);
    options.target = if random.one_in(5) { Target::Portable } else { Target::Native };
    let mut pair = Pair::new(&config, &source, &options);

    assert!(pair.failures().is_empty(), "seed {seed}: {:#?}\n{source}", pair.failures());

    let mut has_run = false;
    for call in 0..CALLS * u32::from(pair.taken() > 0) {
        if has_fuel {
            pair.set_fuel(if call % 3 == 0 { random.below(8000u32).into() } else { u64::MAX });
        }
        if call % 15 == 13 {
            pair.call("grow", &[]).unwrap();
        }
        let (size, contents) = (pair.stock.bytes().len() as u32, contents(random));
        (0..size).step_by(PAGE as usize).for_each(|page| pair.write(page, &contents));
        let arguments = arguments(random, size);
        let compare = |pair: &mut Pair| {
            if let Err(difference) = pair.compare("run", &arguments) {
                panic!("seed {seed}: {difference}\n{source}\n{:#?}", pair.prepared.remarks());
            }
        };
        if has_epochs && !has_run && arguments[3] < 1000 {
            has_run = pair.runs_a_kernel(compare);
        } else {
            compare(&mut pair);
        }
    }
    has_epochs.then_some(has_run)
}

#[test]
fn generated_loops_agree() {
    check_all(120, generate::module);
}

#[test]
fn generated_nests_agree() {
    check_all(40, nests::module);
}

fn check_all(count: u64, module: fn(&mut Random) -> String) {
    let watched = Vec::from_iter(seeds(count).filter_map(|seed| check(seed, module)));
    let with_kernels = watched.iter().filter(|&&has_run| has_run).count();
    println!("{with_kernels} of {} ran a kernel", watched.len());
    assert!(3 * with_kernels >= watched.len(), "only {with_kernels} modules ran a kernel");
}

#[test]
fn a_narrow_variable_may_be_chosen_by_its_high_bits() {
    let (key, extended) =
        ("(i32.load8_u (local.get $i))", "(i32.and (local.get $sum) (i32.const 255))");
    let is_odd = "(i32.gt_u (local.get $sum) (i32.const 255))";
    let body = format!(
        "(i32.store8 (i32.add (local.get $p) (local.get $i)) (select {key} {extended} {is_odd}))
        (local.set $sum (select {key} {extended} {is_odd}))"
    );
    let source = repeating(1, &body).replace("(loop", "(local.set $sum (local.get $q)) (loop");
    let mut pair = Pair::new(&pair::config(), source, &pair::forced());
    pair.write(0, &[9]);
    for (initial, kept) in [(0x107, 9), (7, 7)] {
        pair.call("run", &[4000, initial, 3000]).unwrap();
        assert_eq!(pair.ours.bytes()[4000..7000], [kept; 3000]);
    }
}

#[test]
fn a_byte_in_memory_is_ordered_by_its_extension_and_the_comparison() {
    let cases = [("s", "s", 0x7f), ("s", "u", 0xff), ("u", "s", 0xff), ("u", "u", 0xff)];
    for (extension, order, greatest) in cases {
        let load = |address| format!("(i32.load8_{extension} (local.get {address}))");
        let (key, best) = (load("$i"), load("$p"));
        let always =
            format!("(if (i32.gt_{order} {key} {best}) (then (i32.store8 (local.get $p) {key})))");
        let sometimes = format!("(if (i32.ne (local.get $i) (i32.const 5)) (then {always}))");
        for body in [always, sometimes] {
            let mut pair = Pair::new(&pair::config(), repeating(1, &body), &pair::forced());
            pair.write(1000, &[0x7f, 0xff, 0x80]);
            pair.call_kernel("run", &[4000, 0, 3000]).unwrap();
            assert_eq!(pair.ours.bytes()[4000], greatest, "{body}");
        }
    }
}
