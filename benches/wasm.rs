//! Times the benchmark loops as Wasm, in stock Wasmtime and with kernels.
//!
//! `cargo bench --bench wasm -- [-O2|-O3|-Os] [fuel] [serial] [N...]`
//!
//! All the loops and both sides take turns and the shortest run counts, so a busy machine will do.

use cranelift_scalable::wasm::{Options, Prepared};
use std::process::Command;
use std::time::Instant;
use wasmtime::{Config, Engine, InstancePre, Linker, Module, Result, Store, TypedFunc, ensure};

/// The loops, in the order in which `driver.c` numbers them.
const LOOPS: &str = "saxpy add_uniform cond_uniform cond_store widen_i8_i64 cond_widen sum_u16 \
    dot_i8 gather_sext scatter cond_gather_sum filter_sum max_i32 count_byte hash_u32 add_sat_u8 \
    rgb_to_gray complex_mul stencil3 poly_f64 reverse matmul";

const TURNS: usize = 300;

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

    fn run(&mut self, kernel: usize, n: u32, repeats: u32) -> Result<i64> {
        self.run.call(&mut self.store, (kernel as u32, n, repeats))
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

    let has = |word: &str| arguments.iter().any(|argument| argument == word);
    let engine =
        Engine::new(Config::new().consume_fuel(has("fuel")).parallel_compilation(!has("serial")))?;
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
fn fastest(
    turns: usize,
    variants: usize,
    mut work: impl FnMut(usize) -> Result<()>,
) -> Result<Vec<f64>> {
    let mut least = vec![f64::INFINITY; variants];
    for variant in (0..variants).cycle().take(variants * turns) {
        let start = Instant::now();
        work(variant)?;
        least[variant] = least[variant].min(start.elapsed().as_nanos() as f64);
    }
    Ok(least)
}

fn compare(drivers: &mut [Driver; 2], n: u32) -> Result<()> {
    let names = Vec::from_iter(LOOPS.split_whitespace());
    let repeats = |kernel: usize| {
        200_000 / (n + 10) / if names[kernel] == "matmul" { n.isqrt().max(1) } else { 1 }
    };
    for (kernel, name) in names.iter().enumerate() {
        let [expected, actual] = drivers.each_mut().map(|it| it.run(kernel, n, repeats(kernel)));
        ensure!(expected? == actual?, "the checksums of {name} differ");
    }
    // A run without repeats shows what the driver itself takes.
    let times = fastest(TURNS, 4 * names.len(), |variant| {
        let (kernel, side, is_idle) = (variant / 4, variant % 2, variant % 4 >= 2);
        drivers[side].run(kernel, n, if is_idle { 0 } else { repeats(kernel) }).map(drop)
    })?;

    println!("{:16} {:>10} {:>10} {:>8}", format!("n = {n}"), "stock, ns", "kernels", "speed-up");
    let (mut logarithms, mut most_lost) = (0.0, 0f64);
    for (kernel, (name, times)) in names.iter().zip(times.chunks(4)).enumerate() {
        let each = |side: usize| (times[side] - times[side + 2]) / f64::from(repeats(kernel));
        let (stock, ours) = (each(0), each(1));
        println!("{name:16} {stock:10.1} {ours:10.1} {:7.2}x", stock / ours);
        logarithms += (stock / ours).ln();
        most_lost = most_lost.max(ours - stock);
    }
    println!("{:38} {:7.2}x", "geometric mean", (logarithms / names.len() as f64).exp());
    println!("{:27} {most_lost:10.1}\n", "most lost, ns");
    Ok(())
}

fn time_preparing(engine: &Engine, binary: &[u8]) -> Result<()> {
    let prepare = || Prepared::new(engine, binary, &Options::default());
    let times = fastest(TURNS / 3, 3, |variant| match variant {
        0 => Module::new(engine, binary).map(drop),
        1 => prepare().map(drop),
        _ => prepare()?.compile_kernels(),
    })?;
    let titles = ["Module::new", "Prepared::new", "and compile_kernels"];
    for (title, time) in titles.into_iter().zip(&times) {
        println!("{title:20} {:6.1} ms {:6.2}x", time / 1e6, time / times[0]);
    }
    Ok(())
}
