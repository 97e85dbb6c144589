//! What an embedder sees of a prepared module.

use crate::limits::{increment, repeating};
use crate::pair::{self, PAGE, Pair, Side, count_checks};
use cranelift_scalable::Target;
use cranelift_scalable::wasm::{FunctionId, Options, Prepared, Reason};
use wasmtime::{
    Config, Engine, Inlining, Instance, Linker, Memory, MemoryType, Module,
    PoolingAllocationConfig, Store, StoreLimits, StoreLimitsBuilder, Strategy, Trap, WasmBacktrace,
};

/// Sets the first `$n` bytes of a memory to their addresses.
fn fill(memory: &str) -> String {
    format!(
        "(loop $next
            (i32.store8 {memory} (local.tee $n (i32.sub (local.get $n) (i32.const 1))) (local.get $n))
            (br_if $next (local.get $n)))"
    )
}

fn prepare(engine: &Engine, source: impl AsRef<[u8]>) -> Prepared {
    Prepared::new(engine, source, &Options::default()).unwrap()
}

#[test]
fn imports_start_tables_and_names_survive() {
    let source = format!(
        r#"(module $guest
        (import "host" "length" (func $length (result i32)))
        (import "host" "memory" (memory $imported 1))
        (memory $own 1)
        (table funcref (elem $length $fail $fill))
        (func $fail (unreachable))
        (func $fill (param $n i32) {} (local.set $n (call $length)) {})
        (func $start (call_indirect (param i32) (call $length) (i32.const 2)))
        (func (export "peek") (result i32) (i32.load8_u $own (i32.const 777)))
        (func $caller (export "fail") (call_indirect (i32.const 1)))
        (start $start))"#,
        fill("$imported"),
        fill("$own"),
    );
    let engine = Engine::new(&pair::config()).unwrap();
    let prepared = prepare(&engine, source);
    assert_eq!((prepared.module().imports().len(), prepared.module().exports().len()), (2, 2));
    let mut store = Store::new(&engine, ());
    let checks = count_checks(&mut store);
    let memory = Memory::new(&mut store, MemoryType::new(1, None)).unwrap();
    let mut linker = Linker::new(&engine);
    linker
        .func_wrap("host", "length", || 5000)
        .unwrap()
        .define(&store, "host", "memory", memory)
        .unwrap();
    let instance = linker.instantiate(&mut store, prepared.module()).unwrap();

    assert!(checks() < 20);
    assert!(prepared.remarks()[0].to_string().starts_with("fill: vectorized the loop at 0x"));
    assert!(memory.data(&store)[..5000].iter().zip(0..).all(|(&byte, at)| byte == at as u8));
    let peek = instance.get_typed_func::<(), u32>(&mut store, "peek").unwrap();
    assert_eq!(peek.call(&mut store, ()).unwrap(), 777 % 256);

    let error =
        instance.get_func(&mut store, "fail").unwrap().call(&mut store, &[], &mut []).unwrap_err();
    let frames = error.downcast_ref::<WasmBacktrace>().unwrap().frames();
    assert_eq!(Vec::from_iter(frames.iter().filter_map(|it| it.func_name())), ["fail", "caller"]);
    assert_eq!(prepared.module().name(), Some("guest"));
}

/// Checks that `run` of [`increment`] works, and does so with its kernel.
#[track_caller]
fn check_kernel<T>(store: &mut Store<T>, instance: Instance) {
    let checks = count_checks(store);
    let run = instance.get_typed_func::<(u32, u32, u32), u32>(&mut *store, "run").unwrap();
    assert_eq!(run.call(store, (0, 0, 5000)).unwrap(), 5000);
    assert!(checks() < 10);
}

#[test]
fn a_linker_takes_a_module_whose_memory_stays_private() {
    let engine = Engine::new(&pair::config()).unwrap();
    let prepared = prepare(&engine, increment(1).replace(r#"(export "memory")"#, ""));
    assert_eq!(Vec::from_iter(prepared.module().exports().map(|it| it.name())), ["run"]);
    let (mut linker, mut store) = (Linker::new(&engine), Store::new(&engine, ()));
    linker.module(&mut store, "library", prepared.module()).unwrap();
    let user = r#"(module (func (export "run") (import "library" "run") (param i32 i32 i32) (result i32)))"#;
    let instance = linker.instantiate(&mut store, prepare(&engine, user).module()).unwrap();
    check_kernel(&mut store, instance);
}

#[test]
fn instances_may_come_from_a_pool() {
    let mut pool = PoolingAllocationConfig::new();
    pool.total_memories(2).total_tables(2).total_stacks(2).total_core_instances(2);
    let engine = Engine::new(pair::config().allocation_strategy(pool)).unwrap();
    let prepared = prepare(&engine, increment(1));
    for _ in 0..4 {
        let Side { mut store, instance, .. } = Side::new(prepared.module());
        check_kernel(&mut store, instance);
        let memory = instance.get_memory(&mut store, "memory").unwrap();
        assert_eq!(memory.data(&store)[4999..5001], [1, 0]);
    }
}

#[test]
fn a_call_hook_sees_no_kernel() {
    let engine = Engine::default();
    let prepared = prepare(&engine, increment(1));
    assert!(prepared.remarks()[0].outcome.is_ok());
    let mut store = Store::new(&engine, Vec::new());
    let instance = Instance::new(&mut store, prepared.module(), &[]).unwrap();
    store.call_hook(|mut store, event| {
        store.data_mut().push(format!("{event:?}"));
        Ok(())
    });
    let run = instance.get_typed_func::<(u32, u32, u32), u32>(&mut store, "run").unwrap();
    run.call(&mut store, (0, 0, 5000)).unwrap();
    assert_eq!(store.data(), &["CallingWasm", "ReturningFromWasm"]);
}

#[test]
fn a_kernel_has_just_the_memory_that_a_limiter_allows() {
    let engine = Engine::new(&pair::config()).unwrap();
    let grow = "(drop (memory.grow (i32.const 1))) (drop (memory.grow (i32.const 1))) (block $out";
    let prepared = prepare(&engine, increment(1).replace("(block $out", grow));
    let limits = StoreLimitsBuilder::new().memory_size(2 * PAGE as usize).instances(1).build();
    let mut store = Store::new(&engine, limits);
    store.limiter(|limits: &mut StoreLimits| limits);
    let instance = Instance::new(&mut store, prepared.module(), &[]).unwrap();
    let checks = count_checks(&mut store);
    let run = instance.get_typed_func::<(u32, u32, u32), u32>(&mut store, "run").unwrap();
    let error = run.call(&mut store, (0, 0, 3 * PAGE)).unwrap_err();
    assert_eq!(error.downcast_ref(), Some(&Trap::MemoryOutOfBounds));
    assert!(checks() < 10);
    let memory = instance.get_memory(&mut store, "memory").unwrap();
    assert_eq!(memory.data(&store), vec![1; 2 * PAGE as usize]);
}

#[test]
fn preparing_gives_the_same_artifact_each_time() {
    let binary = crate::programs::clang("-O2", &["tests/wasm/fields.c"]);
    let [parallel, serial] = [true, false].map(|is_parallel| {
        let engine = Engine::new(Config::new().parallel_compilation(is_parallel)).unwrap();
        Prepared::precompile(&engine, &binary, &Options::default()).unwrap()
    });
    assert!(parallel.remarks().iter().any(|remark| remark.outcome.is_ok()));
    assert!(parallel.artifact() == serial.artifact());
    assert!(
        prepare(&Engine::default(), &binary).module().serialize().unwrap() == serial.artifact()
    );
}

// Only the command turns on the code generators for other machines.
#[cfg(feature = "cli")]
#[test]
fn kernels_use_what_the_engines_machine_has() {
    let [x86, arm] = ["x86_64-unknown-linux-gnu", "aarch64-unknown-linux-gnu"];
    let precompile = |triple, flags: &[&str], target| {
        let (mut config, mut options) = (Config::new(), Options::default());
        config.target(triple).unwrap();
        for flag in flags {
            // SAFETY: the code is not run.
            unsafe { config.cranelift_flag_enable(flag) };
        }
        options.target = target;
        let prepared = Prepared::precompile(&Engine::new(&config)?, increment(1), &options)?;
        assert!(prepared.remarks()[0].outcome.is_ok(), "{:?}", prepared.remarks());
        assert!(Engine::detect_precompiled(prepared.artifact()).is_some());
        wasmtime::Result::<_>::Ok(prepared.target())
    };
    assert_eq!(precompile(x86, &["x86-64-v2"], Target::Native).unwrap(), Target::Portable);
    assert_eq!(precompile(x86, &["x86-64-v3", "has_avx"], Target::Native).unwrap(), Target::Avx2);
    assert_eq!(precompile(arm, &[], Target::Portable).unwrap(), Target::Portable);
    assert_eq!(precompile(arm, &[], Target::Sve2).unwrap(), Target::Sve2);
    let error = precompile(x86, &["x86-64-v2"], Target::Avx2).unwrap_err();
    assert!(error.to_string().contains("needs the ISA flag"), "{error}");
    assert!(precompile("aarch64-apple-darwin", &[], Target::Sve).is_err());
}

#[test]
fn other_engines_get_the_module_as_it_was() {
    let mut cases = vec![
        (Config::new().debug_info(true).clone(), Reason::Debugging),
        (Config::new().compiler_inlining(Inlining::Yes).clone(), Reason::Inlining),
        (Config::new().strategy(Strategy::Winch).clone(), Reason::Compiler),
    ];
    if cfg!(feature = "cli") {
        for triple in ["pulley64", "s390x-unknown-linux-gnu"] {
            cases.push((Config::new().target(triple).unwrap().clone(), Reason::Compiler));
        }
    }
    let binary = wat::parse_str(increment(1)).unwrap();
    for (config, reason) in cases {
        let engine = Engine::new(&config).unwrap();
        let prepared = Prepared::precompile(&engine, &binary, &Options::default()).unwrap();
        assert_eq!(prepared.remarks()[0].outcome.as_ref().err(), Some(&reason));
        assert_eq!(prepared.target(), Target::Portable);
        assert_eq!(prepared.artifact().len(), engine.precompile_module(&binary).unwrap().len());
    }
}

#[test]
fn functions_may_be_skipped() {
    let source = increment(1).replace("(func $run", "(func $inner");
    let source = source.replace("(module", r#"(module (import "host" "first" (func))"#);
    let name = |name: &str| FunctionId::Name(name.into());
    for (function, is_skipped) in [
        (name("inner"), true),
        (name("run"), true),
        (FunctionId::Index(1), true),
        (name("memory"), false),
        (FunctionId::Index(0), false),
    ] {
        let mut options = Options::default();
        options.skip.push(function);
        let prepared = Prepared::new(&Engine::default(), &source, &options).unwrap();
        let reason = prepared.remarks()[0].outcome.as_ref().err();
        assert_eq!(reason, is_skipped.then_some(&Reason::Skipped), "{:?}", options.skip);
    }
}

#[test]
fn loops_that_are_alike_share_a_kernel() {
    let source =
        format!("(module (memory 1) {})", format!("(func (param $n i32) {})", fill("")).repeat(3));
    let prepared = prepare(&Engine::default(), source);
    assert!(prepared.remarks().iter().all(|remark| remark.outcome.is_ok()));
    assert_eq!(prepared.module().functions().len(), 3 + 1);
}

#[test]
fn threads_share_a_module() {
    let engine = Engine::default();
    let guest = prepare(&engine, increment(1));
    std::thread::scope(|scope| {
        for rounds in 1..5 {
            let mut side = Side::new(guest.module());
            scope.spawn(move || {
                (0..rounds).for_each(|_| _ = side.call("run", &[0, 0, PAGE]).unwrap());
                assert!(side.bytes().iter().all(|&byte| byte == rounds));
            });
        }
    });
}

#[test]
fn an_invalid_module_gets_wasmtimes_error() {
    let engine = Engine::default();
    let valid = wat::parse_str(increment(1)).unwrap();
    // The rewrite would add the function, the local and the global that three of these lack.
    let edits = [
        "(drop (call 1))",
        "(drop (local.get 5))",
        "(drop (global.get 1))",
        "(i32.const 0) (i64.eqz) (drop)",
    ];
    let edited = edits.map(|code| {
        wat::parse_str(increment(1).replace("(block $out", &format!("{code} (block $out")))
    });
    for binary in edited.into_iter().map(Result::unwrap).chain([valid[..40].to_vec()]) {
        let expected = Module::new(&engine, &binary).unwrap_err();
        let actual = Prepared::new(&engine, &binary, &Options::default()).unwrap_err();
        assert_eq!(format!("{actual:#}"), format!("{expected:#}"));
    }
}

#[test]
fn a_malformed_name_section_does_no_harm() {
    let mut binary = wat::parse_str(increment(1)).unwrap();
    binary.extend(b"\x00\x0a\x04name\x01\x03\x05\x00\x7f");
    let mut pair = Pair::new(&pair::config(), binary, &Options::default());
    pair.call_kernel("run", &[0, 0, 5000]).unwrap();
}

#[test]
fn a_module_that_cannot_be_rewritten_still_loads() {
    // This has as many locals as Wasmtime allows.
    let locals = format!("(local $sum i32) (local{})", " i32".repeat(50_000 - 5));
    let source = increment(1).replace("(local $sum i32)", &locals);
    let mut pair = Pair::new(&pair::config(), source, &Options::default());
    assert!(matches!(pair.prepared.remarks()[0].outcome, Err(Reason::Failed { .. })));
    pair.call("run", &[0, 0, 5000]).unwrap();
}

/// Why the first loop of a module is refused.
fn refusal(engine: &Engine, source: &str) -> Option<Reason> {
    prepare(engine, source).remarks()[0].outcome.clone().err()
}

#[test]
fn what_is_not_modelled_is_left_with_a_remark() {
    let engine = Engine::default();
    let store = "(i32.store8 (local.get $i) (i32.const 1))";
    let inner = |test: &str| {
        format!(
            "(loop (i32.store8 (local.tee $p (i32.add (local.get $p) (i32.const 1))) (i32.const 1)) (br_if 0 {test}))"
        )
    };
    for (body, reason) in [
        (format!("{store} (drop (call $run (i32.const 0) (i32.const 0) (i32.const 0)))"), Reason::Call),
        (format!("{store} (i32.const 0) (block (param i32) (drop))"), Reason::MultiValue),
        (String::new(), Reason::NoAccess),
        (
            "(if (i32.load8_u (local.get $i)) (then (i64.store8 (local.get $i)
                (i64.rem_u (i64.const -1) (i64.load8_u (local.get $i))))))".into(),
            Reason::CostlyBranch,
        ),
        (store.repeat(2000), Reason::TooLarge),
        (inner("(i32.load8_u (i32.shl (local.get $p) (i32.const 1)))"), Reason::IrregularNest),
        (
            "(local.set $p (local.get $q))
            (loop (i32.store8 offset=1 (local.get $p) (i32.popcnt (i32.load8_u (local.get $p))))
                (br_if 0 (i32.ne (local.get $n) (local.tee $p (i32.add (local.get $p) (i32.const 1))))))".into(),
            Reason::InnerLoop,
        ),
        (inner("(i32.lt_u (local.get $p) (local.get $i))"), Reason::IrregularNest),
        (
            "(i32.store16 offset=1 (local.get $i) (i32.mul (i32.load8_u (local.get $i)) (local.get $p)))".into(),
            Reason::Vectorizer(cranelift_scalable::Reason::Dependence),
        ),
    ] {
        assert_eq!(refusal(&engine, &repeating(1, &body)), Some(reason));
    }

    for (body, expected) in [
        ("(memory.grow (i32.const 0))", "memory_grow"),
        ("(v128.any_true (v128.load (local.get $i)))", "v128_any_true"),
    ] {
        let reason = refusal(&engine, &repeating(1, &format!("{store} (drop {body})")));
        assert!(matches!(reason, Some(Reason::Operator { name, .. }) if name == expected));
    }

    let with =
        |memories: &str, body: &str| repeating(1, body).replace(r#"(export "memory") 1"#, memories);
    let wide = with("i64 1", "(i32.store8 (i64.extend_i32_u (local.get $i)) (i32.const 1))");
    assert_eq!(refusal(&engine, &wide), Some(Reason::Memory64));
    let two = with("1) (memory 1", "(i32.store8 1 (local.get $i) (i32.load8_u 0 (local.get $i)))");
    assert_eq!(refusal(&engine, &two), Some(Reason::SeveralMemories));
    let short = increment(1).replace(
        "(block $out",
        "(local.set $i (i32.const 0)) (local.set $n (i32.const 8)) (block $out",
    );
    assert_eq!(refusal(&engine, &short), Some(Reason::FewIterations));
    let vector = increment(1).replace("(local $sum i32)", "(local $sum i32) (local $v funcref)");
    assert_eq!(refusal(&engine, &vector), None);
    let vector = vector.replace("(loop $next", "(loop $next (drop (local.get $v))");
    assert_eq!(refusal(&engine, &vector), Some(Reason::VariableType));
}

// Only the command turns on the code generators for other machines.
#[cfg(feature = "cli")]
#[test]
fn no_kernel_has_a_hardware_gather() {
    let mut config = Config::new();
    // SAFETY: the code is not run.
    unsafe {
        config
            .target("x86_64-unknown-linux-gnu")
            .unwrap()
            .cranelift_flag_enable("x86-64-v3")
            .cranelift_flag_enable("has_avx")
    };
    let mut options = pair::forced();
    (options.target, options.tuning) = (Target::Avx2, cranelift_scalable::Tuning::Generic);
    let element = "(i32.load (i32.load (i32.shl (local.get $i) (i32.const 2))))";
    let source = repeating(1, &format!("(local.set $sum (i32.add (local.get $sum) {element}))"));
    let prepared = Prepared::precompile(&Engine::new(&config).unwrap(), source, &options).unwrap();
    assert!(prepared.remarks()[0].outcome.is_ok());

    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, prepared.artifact()).unwrap();
    let listing = crate::common::run(
        std::process::Command::new("llvm-objdump-22").arg("-d").arg(file.path()),
    );
    assert!(listing.contains("vpaddd") && !listing.contains("gather"), "{listing}");
}

#[cfg(all(target_arch = "aarch64", target_os = "linux"))]
#[test]
fn an_sve_kernel_runs_just_where_the_processor_has_its_instructions() {
    let engine = Engine::new(&pair::config()).unwrap();
    for target in [Target::Sve, Target::Sve2] {
        let mut options = Options::default();
        options.target = target;
        let prepared = Prepared::precompile(&engine, increment(1), &options).unwrap();
        // SAFETY: this engine has just made it.
        let mut side =
            Side::new(&unsafe { Module::deserialize(&engine, prepared.artifact()) }.unwrap());
        let checks = count_checks(&mut side.store);
        for round in 1..=2 {
            assert_eq!(side.call("run", &[0, 0, 5000]), Ok(vec![5000]));
            assert_eq!((checks() < 10, side.bytes()[4000]), (target.runs_on_host(), round));
        }
    }
}
