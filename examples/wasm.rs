//! Embeds Wasmtime with native kernels, and compares a module's speed with and without them.
//!
//! `cargo run --release --example wasm`

use cranelift_scalable::wasm::{Options, Prepared};
use std::time::Instant;
use wasmtime::{Config, Engine, Linker, Module, Result, Store, ensure};

/// Brightens an image by as much as the host says, and gives the sum of its pixels.
const GUEST: &str = r#"
(module
  (import "host" "brightness" (func $brightness (result i32)))
  (memory (export "memory") 1)
  (func $brighten (export "brighten") (param $pixel i32) (param $end i32) (result i32)
    (local $by i32) (local $value i32) (local $sum i32)
    (local.set $by (i32.and (call $brightness) (i32.const 255)))
    (loop $next
      (local.set $value (i32.add (i32.load8_u (local.get $pixel)) (local.get $by)))
      (if (i32.gt_u (local.get $value) (i32.const 255))
        (then (local.set $value (i32.const 255))))
      (i32.store8 (local.get $pixel) (local.get $value))
      (local.set $sum (i32.add (local.get $sum) (local.get $value)))
      (local.set $pixel (i32.add (local.get $pixel) (i32.const 1)))
      (br_if $next (i32.lt_u (local.get $pixel) (local.get $end))))
    (local.get $sum)))"#;

const PIXELS: u32 = 60_000;
const ROUNDS: u32 = 100;

fn main() -> Result<()> {
    let engine = Engine::new(Config::new().consume_fuel(true))?;
    let mut linker = Linker::new(&engine);
    linker.func_wrap("host", "brightness", || 1)?;

    // This takes the place of `Module::new`.
    let prepared = Prepared::new(&engine, GUEST, &Options::default())?;
    for remark in prepared.remarks() {
        println!("{remark}");
    }
    // The kernels are part of the module, so another program could load this without the crate.
    let artifact = prepared.module().serialize()?;
    // SAFETY: this engine has just made the artifact.
    let with_kernels = unsafe { Module::deserialize(&engine, artifact)? };

    let stock = Module::new(&engine, wat::parse_str(GUEST)?)?;
    let expected = run("stock Wasmtime", &linker, &stock)?;
    let title = format!("with kernels for {}", prepared.target());
    ensure!(run(&title, &linker, &with_kernels)? == expected, "the sums or the fuel differ");
    Ok(())
}

/// Gives the last sum, and the fuel that was spent.
fn run(title: &str, linker: &Linker<()>, module: &Module) -> Result<(u32, u64)> {
    let mut store = Store::new(module.engine(), ());
    store.set_fuel(u64::MAX)?;
    let instance = linker.instantiate(&mut store, module)?;
    let memory = instance.get_memory(&mut store, "memory").expect("the guest exports it");
    let image: Vec<_> = (0..PIXELS).map(|position| position as u8).collect();
    memory.write(&mut store, 0, &image)?;
    let brighten = instance.get_typed_func::<(u32, u32), u32>(&mut store, "brighten")?;

    let (start, mut sum) = (Instant::now(), 0);
    for _ in 0..ROUNDS {
        sum = brighten.call(&mut store, (0, PIXELS))?;
    }
    let (time, fuel) = (start.elapsed(), u64::MAX - store.get_fuel()?);
    println!("{title}: sum {sum}, {fuel} fuel, {time:.1?}");
    Ok((sum, fuel))
}
