//! The core modules of a component get kernels, and the component behaves as in stock Wasmtime.

use crate::common::random::{Random, seeds};
use crate::pair::{self, PAGE, count_checks};
use crate::{generate, loops};
use cranelift_scalable::wasm::{Options, Prepared};
use wasmtime::component::{Component, Linker};
use wasmtime::{Engine, Inlining, Store, Trap};

const PARAMS: &str = r#"(param "a" u32) (param "b" u32) (param "c" u32) (param "n" u32) (param "m" u32) (result u32)"#;

/// Puts a generated module into a nested component, where it imports its memory. That component's
/// `run` fills the memory, runs the loop, and sums the memory. A second component calls it through an
/// adapter, between loops of its own.
fn component(module: &str) -> String {
    let module = module
        .replacen("(module", "(core module $generated", 1)
        .replace(r#"(memory (export "memory") 1 3)"#, r#"(import "heap" "memory" (memory 1 3))"#);
    let (_, results) = module.split_once("(result i32 ").unwrap_or(("", ")"));
    let results = &results[..results.find(')').unwrap()];
    let drops = "drop ".repeat(results.split_whitespace().count());
    let each_word = |body: &str| {
        format!(
            "(local.set $at (i32.const 0)) (loop {body}
                (br_if 0 (i32.ne (local.tee $at (i32.add (local.get $at) (i32.const 4))) (i32.const {PAGE}))))"
        )
    };
    let fill = each_word(
        "(i32.store (local.get $at) (i32.and (i32.mul (local.get $at) (i32.const 77)) (i32.const 1020)))",
    );
    let sum = each_word(
        "(local.set 0 (i32.add (local.get 0) (i32.xor (i32.load (local.get $at)) (local.get $at))))",
    );
    let arguments = "(local.get 0) (local.get 1) (local.get 2) (local.get 3) (local.get 4)";
    let core_type = "(param i32 i32 i32 i32 i32)";
    format!(
        r#"(component
        (core module $unused (func (loop (br 0))))
        (component $inner
            (core module $heap (memory (export "memory") 1 3))
            {module}
            (core module $driver
                (import "heap" "memory" (memory 1 3))
                (import "generated" "run" (func $loop {core_type} (result i32 {results})))
                (func (export "run") {core_type} (result i32) (local $at i32)
                    {fill} (call $loop {arguments}) {drops} (local.set 0) {sum} (local.get 0)))
            (core instance $heap (instantiate $heap))
            (core instance $generated (instantiate $generated (with "heap" (instance $heap))))
            (core instance $driver (instantiate $driver
                (with "heap" (instance $heap)) (with "generated" (instance $generated))))
            (func (export "run") {PARAMS} (canon lift (core func $driver "run"))))
        (component $outer
            (import "inner" (func $inner {PARAMS}))
            (core func $inner (canon lower (func $inner)))
            (core module $main
                (import "inner" "run" (func $inner {core_type} (result i32)))
                (memory 1)
                (func (export "run") {core_type} (result i32) (local $at i32)
                    {fill} (local.set 0 (call $inner {arguments})) {sum} (local.get 0)))
            (core instance $main (instantiate $main (with "inner" (instance (export "run" (func $inner))))))
            (func (export "run") {PARAMS} (canon lift (core func $main "run"))))
        (instance $inner (instantiate $inner))
        (instance $outer (instantiate $outer (with "inner" (func $inner "run"))))
        (export "run" (func $outer "run")))"#
    )
}

/// The result with the fuel that is left, or the trap with its backtrace.
type Seen = Result<(u32, Option<u64>), (Trap, Vec<String>)>;

/// Also gives how often the code looked at the epoch, if it is `watched`.
fn run(component: &Component, arguments: [u32; 5], fuel: u64, is_watched: bool) -> (Seen, u32) {
    let mut store = Store::new(component.engine(), ());
    let checks = count_checks(&mut store);
    store.set_epoch_deadline((!is_watched).into());
    if component.engine().get_consume_fuel() {
        store.set_fuel(fuel).unwrap();
    }
    let instance = Linker::new(component.engine()).instantiate(&mut store, component).unwrap();
    let run =
        instance.get_typed_func::<(u32, u32, u32, u32, u32), (u32,)>(&mut store, "run").unwrap();
    let seen = match run.call(&mut store, arguments.into()) {
        Ok((result,)) => Ok((result, store.get_fuel().ok())),
        Err(error) => Err((*error.downcast_ref().unwrap(), pair::backtrace(&error))),
    };
    (seen, checks())
}

#[test]
fn generated_components_agree() {
    let (mut results, mut traps) = (0, 0);
    for seed in seeds(12) {
        let random = &mut Random(seed);
        let binary = wat::parse_str(component(&generate::module(random))).unwrap();
        let engine = Engine::new(pair::config().consume_fuel(seed % 2 == 0)).unwrap();
        let stock = Component::new(&engine, &binary).unwrap();
        let prepared = Prepared::new_component(&engine, &binary, &pair::forced()).unwrap();
        let remarks = prepared.remarks();
        assert!(remarks[remarks.len() - 4..].iter().all(|it| it.outcome.is_ok()), "{remarks:#?}");
        // SAFETY: this engine has just made it.
        let ours =
            unsafe { Component::deserialize(&engine, prepared.component().serialize().unwrap()) };
        let ours = ours.unwrap();

        // Each of the four loops around the generated one would look 16,384 times.
        assert!(run(&ours, [100, 9000, 20_000, 12, 1], 1 << 20, true).1 < 16_000, "seed {seed}");
        for _ in 0..20 {
            let arguments = loops::arguments(random, PAGE);
            let fuel = if random.one_in(3) { random.below(1u32 << 20).into() } else { u64::MAX };
            let [expected, actual] = [&stock, &ours].map(|it| run(it, arguments, fuel, false).0);
            assert_eq!(actual, expected, "seed {seed}, {arguments:?}");
            *if expected.is_ok() { &mut results } else { &mut traps } += 1;
        }
    }
    assert!(results > 0 && traps > 0, "{results} results and {traps} traps");
}

#[test]
fn kernels_are_called_from_functions_that_are_inlined_across_modules() {
    let engine =
        Engine::new(pair::config().consume_fuel(true).compiler_inlining(Inlining::InterModule))
            .unwrap();
    let module = r#"(module (memory (export "memory") 1 3)
        (func (export "run") (param i32 i32 i32 i32 i32) (result i32 i32) (local.get 0) (local.get 1)))"#;
    let binary = wat::parse_str(component(module)).unwrap();
    let ours = Prepared::new_component(&engine, &binary, &Options::default()).unwrap();
    let [(expected, _), (actual, checks)] =
        [&Component::new(&engine, &binary).unwrap(), ours.component()]
            .map(|it| run(it, [100, 9000, 20_000, 12, 1], u64::MAX, true));
    assert!(expected.is_ok() && checks < 16_000, "{expected:?} after {checks} checks");
    assert_eq!(actual, expected);
}

#[test]
fn the_wrong_kind_of_binary_gets_wasmtimes_error() {
    let (engine, options) = (Engine::default(), Options::default());
    let module = wat::parse_str(crate::limits::increment(1)).unwrap();
    let component = wat::parse_str(component(&generate::module(&mut Random(1)))).unwrap();
    let errors = [
        (
            Prepared::new(&engine, &component, &options).err(),
            wasmtime::Module::new(&engine, &component).err(),
        ),
        (
            Prepared::new_component(&engine, &module, &options).err(),
            Component::new(&engine, &module).err(),
        ),
    ];
    for (ours, stock) in errors {
        assert_eq!(format!("{:#}", ours.unwrap()), format!("{:#}", stock.unwrap()));
    }
}
