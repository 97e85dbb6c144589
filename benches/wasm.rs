//! Times the benchmark loops as Wasm, in stock Wasmtime and with kernels.
//!
//! `cargo bench --bench wasm -- [-O2|-O3|-Os] [-msimd128] [fuel] [serial] [N...]`
//!
//! Given the path of a `.wasm` file instead, it times each export `time_*` of that module, which
//! takes a size and gives a checksum. `scripts/bench-wasm-programs` makes such modules.
//!
//! All the loops and both sides take turns and the shortest run counts, so a busy machine will do.

use cranelift_scalable::wasm::{Options, Prepared};
use std::process::Command;
use std::time::Instant;
use wasmtime::{Config, Engine, Instance, Linker, Module, Result, Store, TypedFunc, ensure};

/// The loops, in the order in which `driver.c` numbers them.
const LOOPS: &str = "saxpy add_uniform cond_uniform cond_store widen_i8_i64 cond_widen sum_u16 \
    dot_i8 gather_sext scatter cond_gather_sum filter_sum max_i32 count_byte hash_u32 add_sat_u8 \
    rgb_to_gray complex_mul stencil3 poly_f64 reverse matmul";

const TURNS: usize = 300;

fn new_store(engine: &Engine) -> Result<Store<()>> {
    let mut store = Store::new(engine, ());
    if engine.get_consume_fuel() {
        store.set_fuel(u64::MAX)?;
    }
    Ok(store)
}

struct Driver {
    store: Store<()>,
    run: TypedFunc<(u32, u32, u32), i64>,
}

impl Driver {
    fn new(module: &Module) -> Result<Self> {
        let mut store = new_store(module.engine())?;
        let run = Instance::new(&mut store, module, &[])?.get_typed_func(&mut store, "run")?;
        Ok(Self { store, run })
    }

    fn run(&mut self, kernel: usize, n: u32, repeats: u32) -> Result<i64> {
        self.run.call(&mut self.store, (kernel as u32, n, repeats))
    }
}

fn main() -> Result<()> {
    let arguments: Vec<_> = std::env::args().skip(1).collect();
    let has = |word: &str| arguments.iter().any(|argument| argument == word);
    let engine =
        Engine::new(Config::new().consume_fuel(has("fuel")).parallel_compilation(!has("serial")))?;
    let mut lengths: Vec<u32> = arguments.iter().filter_map(|text| text.parse().ok()).collect();
    if let Some(path) = arguments.iter().find(|argument| argument.ends_with(".wasm")) {
        let binary = std::fs::read(path)?;
        compare_program(&engine, &binary, &lengths)?;
        return time_preparing(&engine, &binary, 3);
    }
    if lengths.is_empty() {
        lengths = vec![1021, 64, 3];
    }

    let is_flag = |argument: &&String| argument.starts_with("-O") || argument.starts_with("-m");
    let binary = build(arguments.iter().filter(is_flag))?;
    let prepared = Prepared::new(&engine, &binary, &Options::default())?;
    let stock = Module::new(&engine, &binary)?;
    let mut drivers = [Driver::new(&stock)?, Driver::new(prepared.module())?];
    for n in lengths {
        compare(&mut drivers, n)?;
    }
    time_preparing(&engine, &binary, TURNS / 10)
}

fn build<'a>(flags: impl Iterator<Item = &'a String>) -> Result<Vec<u8>> {
    let mut clang = Command::new("clang-22");
    clang.current_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/benches"));
    clang.args(["--target=wasm32", "-O2", "-ffp-contract=off", "-nostdlib", "-fuse-ld=lld"]);
    clang.args(flags);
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

fn compare_program(engine: &Engine, binary: &[u8], sizes: &[u32]) -> Result<()> {
    let (stock, ours) =
        (Module::new(engine, binary)?, Prepared::new(engine, binary, &Options::default())?);
    let taken = ours.remarks().iter().filter(|remark| remark.outcome.is_ok()).count();
    println!("{taken} of {} loops are taken", ours.remarks().len());
    let mut store = new_store(engine)?;
    let mut linker = Linker::new(engine);
    linker.define_unknown_imports_as_default_values(&mut store, &stock)?;
    let mut instances = Vec::new();
    for module in [&stock, ours.module()] {
        let instance = linker.instantiate(&mut store, module)?;
        instance.get_typed_func::<(), ()>(&mut store, "_initialize")?.call(&mut store, ())?;
        instances.push(instance);
    }

    println!("{:24} {:>10} {:>10} {:>8}", "", "stock, us", "kernels", "speed-up");
    for &size in sizes {
        for name in stock.exports().map(|it| it.name()).filter(|name| name.starts_with("time_")) {
            let mut run = |side: usize| {
                let function = instances[side].get_typed_func::<u32, u32>(&mut store, name)?;
                function.call(&mut store, size)
            };
            ensure!(run(0)? == run(1)?, "the checksums of {name} differ");
            let times = fastest(TURNS / 10, 2, |side| run(side).map(drop))?;
            let (title, stock, ours) =
                (format!("{} {size}", &name[5..]), times[0] / 1e3, times[1] / 1e3);
            println!("{title:24} {stock:10.1} {ours:10.1} {:7.2}x", stock / ours);
        }
    }
    Ok(())
}

fn time_preparing(engine: &Engine, binary: &[u8], turns: usize) -> Result<()> {
    let prepare = || Prepared::new(engine, binary, &Options::default());
    let artifacts = [Module::new(engine, binary)?.serialize()?, prepare()?.module().serialize()?];
    let times = fastest(turns, 4, |variant| match variant {
        0 => Module::new(engine, binary).map(drop),
        1 => prepare().map(drop),
        // SAFETY: this engine has just made them.
        _ => unsafe { Module::deserialize(engine, &artifacts[variant - 2]) }.map(drop),
    })?;
    println!("{:16} {:>10} {:>10} {:>8}", "", "stock, ms", "kernels", "ratio");
    for (title, times) in ["compiling", "deserializing"].into_iter().zip(times.chunks(2)) {
        let (stock, ours) = (times[0] / 1e6, times[1] / 1e6);
        println!("{title:16} {stock:10.2} {ours:10.2} {:7.2}x", ours / stock);
    }
    Ok(())
}
