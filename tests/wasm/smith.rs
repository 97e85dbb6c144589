//! Modules from `wasm-smith` load and behave as in stock Wasmtime.
//!
//! Such a module hardly ever has a loop that is worth a kernel, and would not be rewritten. So
//! some of its functions are given one, which adds to every kind of module.

use crate::common::random::{Random, seeds};
use crate::pair::{self, Outcome, bits};
use crate::plant;
use arbitrary::Unstructured;
use cranelift_scalable::wasm::Prepared;
use std::hash::{DefaultHasher, Hash, Hasher};
use wasmtime::{Engine, Extern, Linker, Module, Store, StoreLimits, StoreLimitsBuilder, Trap, Val};

const FUEL: u64 = 100_000;

fn generate(seed: u64) -> Option<Vec<u8>> {
    let random = &mut Random(seed);
    let config = wasm_smith::Config {
        export_everything: true,
        generate_custom_sections: true,
        max_data_segments: 2,
        max_element_segments: 3,
        max_funcs: 8,
        max_imports: 4,
        max_memories: 2,
        max_memory32_bytes: 1 << 18,
        max_memory64_bytes: 1 << 18,
        max_table_elements: 100,
        max_types: 10,
        memory64_enabled: random.one_in(4),
        min_funcs: 4,
        min_memories: 1,
        min_types: 2,
        disallow_traps: random.one_in(2),
        gc_enabled: random.one_in(3),
        threads_enabled: random.one_in(4),
        ..Default::default()
    };
    let entropy: Vec<_> = (0..4000).map(|_| random.bits() as u8).collect();
    let binary = wasm_smith::Module::new(config, &mut Unstructured::new(&entropy)).ok()?.to_bytes();

    Some(plant::with_loops(&binary, |count| random.below(count)))
}

/// What could be seen of each export in turn: its name, and its results or a hash of its contents.
/// Also gives how often the code looked at the epoch.
fn observe(module: &Module) -> (Vec<(String, Outcome)>, u32) {
    let limits = StoreLimitsBuilder::new().memory_size(1 << 20).table_elements(1000).build();
    let mut store = Store::new(module.engine(), limits);
    store.limiter(|limits: &mut StoreLimits| limits);
    store.set_fuel(FUEL).unwrap();
    let mut linker = Linker::new(module.engine());
    let checks = pair::count_checks(&mut store);
    // Errors that are no traps, such as uncaught exceptions, count as one kind.
    let trap = |error: wasmtime::Error| error.downcast().unwrap_or(Trap::UnhandledTag);
    let defined = linker.define_unknown_imports_as_default_values(&mut store, module);
    let instance = match defined.and_then(|()| linker.instantiate(&mut store, module)) {
        Ok(instance) => instance,
        Err(error) => return (vec![("instantiation".into(), Err(trap(error)))], checks()),
    };

    let mut exports: Vec<_> = module.exports().collect();
    exports.sort_by_key(|export| export.ty().func().is_none());
    let look = |name: &str| match instance.get_export(&mut store, name).unwrap() {
        Extern::Func(function) => {
            store.set_fuel(FUEL).unwrap();
            let ty = function.ty(&store);
            let Some(arguments) =
                Option::<Vec<_>>::from_iter(ty.params().map(|ty| ty.default_value()))
            else {
                return Ok(Vec::new());
            };
            let mut results = vec![Val::I32(0); ty.results().len()];
            function.call(&mut store, &arguments, &mut results).map_err(trap)?;
            Ok(results.iter().map(bits).chain(store.get_fuel()).collect())
        }
        Extern::Global(global) => Ok(vec![bits(&global.get(&mut store))]),
        Extern::Memory(memory) => {
            let mut hasher = DefaultHasher::new();
            memory.data(&store).hash(&mut hasher);
            Ok(vec![hasher.finish()])
        }
        _ => Ok(Vec::new()),
    };
    let names = || exports.iter().map(|export| export.name());
    (names().map(String::from).zip(names().map(look)).collect(), checks())
}

#[test]
fn smith_modules_agree() {
    let mut config = pair::config();
    config.consume_fuel(true).shared_memory(true).relaxed_simd_deterministic(true);
    let engine =
        Engine::new(config.wasm_gc(true).wasm_function_references(true).wasm_exceptions(true))
            .unwrap();
    let (seeds, mut with_kernels) = (seeds(60), 0);
    for (seed, binary) in seeds.clone().filter_map(|seed| Some((seed, generate(seed)?))) {
        let stock = Module::new(&engine, &binary).unwrap();
        let prepared = Prepared::new(&engine, &binary, &pair::forced()).unwrap();
        for remark in prepared.remarks() {
            let failed =
                matches!(remark.outcome, Err(cranelift_scalable::wasm::Reason::Failed { .. }));
            assert!(!failed, "seed {seed}: {remark}");
        }
        // With kernels, the stack may run out at another point.
        let ran_out = |seen: &(_, Outcome)| matches!(seen.1, Err(Trap::StackOverflow));
        let [(expected, all_checks), (actual, checks)] = [&stock, prepared.module()].map(observe);
        assert_eq!(actual.len(), expected.len(), "seed {seed}");
        let both = expected.into_iter().zip(actual);
        for (expected, actual) in both.take_while(|(a, b)| !ran_out(a) && !ran_out(b)) {
            assert_eq!(actual, expected, "seed {seed}");
        }
        with_kernels += usize::from(checks < all_checks);
    }
    println!("{with_kernels} of {seeds:?} ran a kernel");
    assert!(5 * with_kernels >= seeds.count(), "only {with_kernels} modules ran a kernel");
}
