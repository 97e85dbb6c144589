//! Times the benchmark loops as Wasm, in stock Wasmtime and with kernels.
//!
//! `cargo bench --bench wasm -- [-O2|-O3|-Os] [fuel] [N...]`
//!
//! The two sides take turns and the shortest of many runs counts, so a busy machine will do.

use cranelift_scalable::wasm::{Options, Prepared};
use std::process::Command;
use std::time::Instant;
use wasmtime::{Config, Engine, InstancePre, Linker, Module, Result, Store, TypedFunc, ensure};

/// The loops, in the order in which `driver.c` numbers them.
const LOOPS: &str = "saxpy add_uniform cond_uniform cond_store widen_i8_i64 cond_widen sum_u16 \
    dot_i8 gather_sext scatter cond_gather_sum filter_sum max_i32 count_byte hash_u32 add_sat_u8 \
    rgb_to_gray complex_mul stencil3 poly_f64 reverse matmul";

const TURNS: usize = 60;

struct Driver {
    store: Store<()>,
    run: TypedFunc<(u32, u32, u32), i64>,
}

impl Driver {
    fn new(guest: &InstancePre<()>) -> Result<Self> {
        let engine = guest.module().engine();
        let mut store = Store::new(engine, ());
        if engine.get_consume_fuel() {
            store.set_fuel(u64::MAX)?;
        }
        let run = guest.instantiate(&mut store)?.get_typed_func(&mut store, "run")?;
        Ok(Self { store, run })
    }

    fn run(&mut self, kernel: u32, n: u32, repeats: u32) -> Result<i64> {
        self.run.call(&mut self.store, (kernel, n, repeats))
    }
}

fn main() -> Result<()> {
    let arguments: Vec<_> = std::env::args().skip(1).collect();
    let level = arguments.iter().find(|argument| argument.starts_with("-O"));
    let binary = build(level.map_or("-O2", String::as_str))?;
    let mut lengths: Vec<u32> = arguments.iter().filter_map(|text| text.parse().ok()).collect();
    if lengths.is_empty() {
        lengths = vec![1021, 3];
    }

    let engine = Engine::new(Config::new().consume_fuel(arguments.iter().any(|it| it == "fuel")))?;
    let linker = Linker::new(&engine);
    let prepared = Prepared::new(&engine, &binary, &Options::default())?;
    let stock = linker.instantiate_pre(&Module::new(&engine, &binary)?)?;
    let mut drivers = [Driver::new(&stock)?, Driver::new(&prepared.instantiate_pre(&linker)?)?];
    for n in lengths {
        compare(&mut drivers, n)?;
    }
    time_preparing(&engine, &binary)
}

fn build(level: &str) -> Result<Vec<u8>> {
    let mut clang = Command::new("clang-22");
    clang.current_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/benches"));
    clang.args(["--target=wasm32", level, "-ffp-contract=off", "-nostdlib", "-fuse-ld=lld"]);
    let output =
        clang.args(["-Wl,--no-entry,--export=run", "kernels.c", "driver.c", "-o-"]).output()?;
    ensure!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    Ok(output.stdout)
}

/// The least nanoseconds that `work` takes for each of its variants.
fn fastest<const N: usize>(
    turns: usize,
    mut work: impl FnMut(usize) -> Result<()>,
) -> Result<[f64; N]> {
    let mut least = [f64::INFINITY; N];
    for variant in (0..N).cycle().take(N * turns) {
        let start = Instant::now();
        work(variant)?;
        least[variant] = least[variant].min(start.elapsed().as_nanos() as f64);
    }
    Ok(least)
}

fn compare(drivers: &mut [Driver; 2], n: u32) -> Result<()> {
    println!("{:16} {:>10} {:>10} {:>8}", format!("n = {n}"), "stock, ns", "kernels", "speed-up");
    let mut logarithms = Vec::new();
    for (kernel, name) in (0..).zip(LOOPS.split_whitespace()) {
        let repeats = 200_000 / (n + 10) / if name == "matmul" { n.isqrt().max(1) } else { 1 };
        let [expected, actual] = drivers.each_mut().map(|driver| driver.run(kernel, n, repeats));
        ensure!(expected? == actual?, "the checksums of {name} differ");

        // A run without repeats shows what the driver itself takes.
        let run = |variant: usize| {
            drivers[variant % 2].run(kernel, n, [repeats, 0][variant / 2]).map(drop)
        };
        let times: [f64; 4] = fastest(TURNS, run)?;
        let [stock, ours] = [0, 1].map(|side| (times[side] - times[side + 2]) / f64::from(repeats));
        println!("{name:16} {stock:10.1} {ours:10.1} {:7.2}x", stock / ours);
        logarithms.push((stock / ours).ln());
    }
    let mean = (logarithms.iter().sum::<f64>() / logarithms.len() as f64).exp();
    println!("{:38} {mean:7.2}x\n", "geometric mean");
    Ok(())
}

fn time_preparing(engine: &Engine, binary: &[u8]) -> Result<()> {
    let prepare = || Prepared::new(engine, binary, &Options::default());
    let times: [f64; 3] = fastest(TURNS / 2, |variant| match variant {
        0 => Module::new(engine, binary).map(drop),
        1 => prepare().map(drop),
        _ => prepare()?.compile_kernels(),
    })?;
    let titles = ["Module::new", "Prepared::new", "and compile_kernels"];
    for (title, time) in titles.into_iter().zip(times) {
        println!("{title:20} {:6.1} ms {:6.2}x", time / 1e6, time / times[0]);
    }
    Ok(())
}
