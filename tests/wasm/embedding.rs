//! What an embedder sees of a prepared module.

use crate::limits::{increment, repeating};
use crate::pair::{self, PAGE, Pair, Side};
use cranelift_scalable::wasm::{Options, Prepared, Reason};
use wasmtime::{Engine, Linker, Memory, MemoryType, Module, Store, Val, WasmBacktrace};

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
    let engine = Engine::default();
    let prepared = prepare(&engine, source);
    let mut store = Store::new(&engine, ());
    let memory = Memory::new(&mut store, MemoryType::new(1, None)).unwrap();
    let mut linker = Linker::new(&engine);
    linker
        .func_wrap("host", "length", || 5000)
        .unwrap()
        .define(&store, "host", "memory", memory)
        .unwrap();
    let instance = prepared.instantiate_pre(&linker).unwrap().instantiate(&mut store).unwrap();

    assert_eq!(prepared.compiled_kernel_count(), 2);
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

#[test]
fn a_module_without_imports_or_exports_gets_them() {
    let source = format!(
        "(module (memory 1) (start $start)
        (func $start (local $n i32) (local.set $n (i32.const 5000)) {}
            (if (i32.ne (i32.load8_u (i32.const 300)) (i32.const 44)) (then unreachable))))",
        fill("")
    );
    assert_eq!(
        Pair::new(&pair::config(), source, &Options::default()).prepared.compiled_kernel_count(),
        1
    );
}

#[test]
fn added_names_collide_with_nothing() {
    let engine = Engine::default();
    let first = prepare(&engine, increment(1));
    // Whichever namespaces come next, this module has them.
    let taken = (0..2000).map(|number| {
        format!(r#"(export "cranelift-scalable.{number}.kernels.memory0" (memory 0))"#)
    });
    let second = prepare(
        &engine,
        increment(1).replace("(func $run", &(String::from_iter(taken) + "(func $run")),
    );
    assert!(second.remarks()[0].outcome.is_ok());
    assert_eq!(second.module().exports().len(), 2003);

    let mut linker = Linker::new(&engine);
    for prepared in [first, second] {
        prepared.add_to_linker(&mut linker).unwrap();
        let mut side = Side::new(&linker.instantiate_pre(prepared.module()).unwrap());
        assert_eq!(side.call("run", &[0, 0, 5000]), Ok(vec![5000]));
    }
}

#[test]
fn only_its_own_module_may_call_a_kernel() {
    let engine = Engine::default();
    let prepared = prepare(&engine, increment(1));
    let (mut linker, mut store) = (Linker::new(&engine), Store::new(&engine, ()));
    prepared.add_to_linker(&mut linker).unwrap();
    let import = prepared.module().imports().next().unwrap();
    let kernel =
        linker.get(&mut store, import.module(), import.name()).unwrap().into_func().unwrap();
    let ty = kernel.ty(&store);
    let mut arguments: Vec<_> = ty.params().filter_map(|ty| ty.default_value()).collect();
    let mut results = vec![Val::I32(0); ty.results().len()];
    for (number, message) in [(0, "outside the module"), (1, "no kernel 1"), (-1, "no kernel")] {
        *arguments.last_mut().unwrap() = Val::I32(number);
        let error = kernel.call(&mut store, &arguments, &mut results).unwrap_err();
        assert!(format!("{error:#}").contains(message));
    }
}

#[test]
fn threads_share_a_module_that_is_then_dropped() {
    let engine = Engine::default();
    let guest = prepare(&engine, increment(1)).instantiate_pre(&Linker::new(&engine)).unwrap();
    std::thread::scope(|scope| {
        for rounds in 1..5 {
            let mut side = Side::new(&guest);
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
    // The rewrite would add the function and the local that two of these lack.
    let edits = ["(call 1)", "(drop (local.get 5))", "(i32.const 0) (i64.eqz) (drop)"];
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
    pair.call("run", &[0, 0, 5000]).unwrap();
    assert_eq!(pair.prepared.compiled_kernel_count(), 1);
}

#[test]
fn a_module_that_cannot_be_rewritten_still_loads() {
    let mut pair =
        Pair::new(pair::config().wasm_multi_value(false), increment(1), &Options::default());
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
        (store.repeat(2000), Reason::TooLarge),
        (inner("(i32.load8_u (i32.shl (local.get $p) (i32.const 1)))"), Reason::InnerLoop),
        (inner("(i32.lt_u (local.get $p) (local.get $i))"), Reason::IrregularNest),
        (
            "(i32.store8 offset=1 (local.get $i) (i32.mul (i32.load8_u (local.get $i)) (local.get $p)))".into(),
            Reason::Vectorizer(cranelift_scalable::Reason::Dependence),
        ),
    ] {
        assert_eq!(refusal(&engine, &repeating(1, &body)), Some(reason));
    }

    for (body, expected) in [
        ("(memory.grow (i32.const 0))", "memory_grow"),
        ("(v128.load (local.get $i))", "v128_load"),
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
    let vector = increment(1).replace("(local $sum i32)", "(local $sum i32) (local $v v128)");
    assert_eq!(refusal(&engine, &vector), None);
    let vector = vector.replace("(loop $next", "(loop $next (drop (local.get $v))");
    assert_eq!(refusal(&engine, &vector), Some(Reason::VariableType));
    #[cfg(feature = "cli")]
    assert_eq!(refusal(&engine, &with("1 1 shared", store)), Some(Reason::SharedMemory));
}
