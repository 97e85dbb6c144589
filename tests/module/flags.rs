//! Targets and ISA flags are honoured, or refused with a reason.

use crate::{AARCH64, SCALAR_SUM, VECTOR_SUM, X86_64, isa, isa_for, options, parse, vectorizing};
use cranelift_codegen::Context;
use cranelift_codegen::gimli::write::Address;
use cranelift_codegen::isa::OwnedTargetIsa;
use cranelift_module::default_libcall_names;
use cranelift_object::{ObjectBuilder, ObjectModule};
use cranelift_scalable::{Compiler, Error, ErrorKind, Options, Record, ScalableModule, Target};

const OUR_BACK_ENDS: [Target; 3] = [Target::Sve, Target::Avx2, Target::Avx512];

fn compile(isa: OwnedTargetIsa, options: Options, source: &str) -> Result<Record, Error> {
    let compiled =
        Compiler::new(isa, options)?.compile(&mut Context::for_function(parse(source)))?;
    Ok(compiled.record)
}

fn listing(target: Target, flags: &[&str], source: &str) -> String {
    compile(isa_for(target, flags), options(target), source).unwrap().listing.unwrap()
}

#[track_caller]
fn assert_refused<T>(result: Result<T, Error>, reason: &str) {
    let error = result.err().expect("an error");
    assert_eq!(error.kind(), ErrorKind::Unsupported, "{error}");
    assert!(error.to_string().contains(reason), "{error}");
}

#[test]
fn native_code_has_no_avx_unless_the_isa_has() {
    let compiler = Compiler::new(isa(X86_64, &["x86-64-v3"]), options(Target::Native)).unwrap();
    assert_eq!(compiler.target(), Target::Portable);
}

#[test]
fn a_target_must_fit_the_isa() {
    assert_refused(Compiler::new(isa(X86_64, &[]), options(Target::Sve)), "an ISA for aarch64");
    assert_refused(Compiler::new(isa(AARCH64, &[]), options(Target::Avx2)), "an ISA for x86_64");
    assert_refused(Compiler::new(isa(X86_64, &[]), options(Target::Avx2)), "has_avx2");
    assert!(Compiler::new(isa(X86_64, &["x86-64-v3"]), options(Target::Avx2)).is_ok());
    assert_refused(
        Compiler::new(isa(X86_64, &["haswell"]), options(Target::Avx512)),
        "has_avx512dq",
    );

    let mut odd = options(Target::Sve);
    odd.min_vector_bits = Some(200);
    assert_refused(Compiler::new(isa(AARCH64, &[]), odd), "200 bits");
}

#[test]
fn native_is_portable_for_other_machines() {
    let baseline = isa(X86_64, &[]);
    let windows = isa("x86_64-pc-windows-msvc", &["haswell"]);
    for isa in [baseline, windows, isa("s390x-unknown-linux-gnu", &[])] {
        let compiler = Compiler::new(isa, Options::default()).unwrap();
        assert_eq!((compiler.target(), compiler.vscale()), (Target::Portable, Some(1)));
    }
}

#[test]
fn a_modules_target_is_fixed() {
    let builder = ObjectBuilder::new(isa(AARCH64, &[]), "fixed", default_libcall_names()).unwrap();
    let mut module = ScalableModule::new(ObjectModule::new(builder), options(Target::Sve)).unwrap();
    assert_refused(module.set_options(options(Target::Portable)), "cannot change to portable");
    assert_eq!(module.options().target, Target::Sve);
}

#[test]
fn the_portable_target_compiles_for_every_machine() {
    let machines: [(&str, &[&str]); 8] = [
        (X86_64, &[]),
        (AARCH64, &[]),
        ("x86_64-pc-windows-msvc", &[]),
        ("aarch64-apple-darwin", &[]),
        ("s390x-unknown-linux-gnu", &[]),
        ("s390x-unknown-linux-gnu", &["arch15"]),
        ("riscv64gc-unknown-linux-gnu", &[]),
        ("riscv64gc-unknown-linux-gnu", &["has_v"]),
    ];
    for (triple, flags) in machines {
        for source in [VECTOR_SUM, SCALAR_SUM] {
            let record = compile(isa(triple, flags), vectorizing(Target::Portable), source);
            let record = record.unwrap_or_else(|error| panic!("{triple} {flags:?}: {error}"));
            assert!(!record.traps.is_empty());
        }
    }
}

#[test]
fn frame_pointers_are_preserved() {
    let flags = ["preserve_frame_pointers"];
    assert!(listing(Target::Sve, &flags, VECTOR_SUM).contains("x29, sp"));
    assert!(listing(Target::Avx2, &flags, VECTOR_SUM).contains("rbp"));
}

#[test]
fn unwind_data_follows_its_flag() {
    for (target, source) in
        OUR_BACK_ENDS.into_iter().flat_map(|t| [(t, SCALAR_SUM), (t, VECTOR_SUM)])
    {
        for is_on in [false, true] {
            let isa = isa_for(target, &[&format!("unwind_info={is_on}")]);
            let record = compile(isa, options(target), source).unwrap();
            assert_eq!(record.frame_description(Address::Constant(0)).is_some(), is_on);
        }
    }
}

#[test]
fn branch_protection_is_honoured() {
    assert!(listing(Target::Sve, &["use_bti"], VECTOR_SUM).contains("bti"));
    let flags = ["has_pauth", "sign_return_address", "sign_return_address_all"];
    let signed = listing(Target::Sve, &flags, VECTOR_SUM);
    assert!(signed.contains("paciasp"), "{signed}");
    assert!(signed.contains("autiasp") || signed.contains("retaa"), "{signed}");
}

#[test]
fn the_pinned_register_is_left_alone() {
    // More values are live across the call than there are registers.
    let loads = (10..50).map(|v| format!("v{v} = load.i64 v0+{}\n", v * 8));
    let stores = (10..50).map(|v| format!("store v{v}, v1+{}\n", v * 8));
    let source = format!(
        "function %crowded(i64, i64) -> i1x4xN system_v {{
            fn0 = %callee() system_v
        block0(v0: i64, v1: i64):
            {} call fn0()
            {} v2 = lane_mask.i1x4xN v0, v1
            return v2
        }}",
        loads.collect::<String>(),
        stores.collect::<String>()
    );
    for (target, pinned) in [(Target::Sve, "x21"), (Target::Avx2, "r15")] {
        assert!(listing(target, &[], &source).contains(pinned));
        assert!(!listing(target, &["enable_pinned_reg"], &source).contains(pinned));
    }
}

/// What our back ends lack is an error in vector code, but never because of the vectorizer.
#[test]
fn only_hand_written_vector_code_is_refused() {
    let limit = "i64 vmctx) -> i32 system_v {\ngv0 = vmctx\nstack_limit = gv0";
    let changes =
        [("i64) -> i32 system_v {", limit, "stack limit"), ("system_v", "winch", "winch")];
    for target in OUR_BACK_ENDS {
        for (old, new, reason) in changes {
            let isa = isa_for(target, &[]);
            assert_refused(
                compile(isa.clone(), options(target), &VECTOR_SUM.replace(old, new)),
                reason,
            );
            let record = compile(isa, vectorizing(target), &SCALAR_SUM.replace(old, new)).unwrap();
            assert_eq!(record.remarks.len(), 1);
        }
    }
}

#[test]
fn stock_vector_code_that_cranelift_lacks_still_compiles() {
    let source = "function %f(i64) {
        block0(v0: i64):
            v1 = load.i32x4 v0
            v2 = sadd_sat v1, v1
            v3 = umulhi v1, v2
            store v3, v0
            return
        }";
    for triple in [X86_64, AARCH64, "riscv64gc-unknown-linux-gnu"] {
        let record = compile(isa(triple, &[]), options(Target::Portable), source).unwrap();
        assert!(record.traps.len() >= 2);
    }
}
