//! Code that a wrapped `JITModule` compiles and this process runs.

use crate::{SCALAR_SUM, VECTOR_SUM, define, isa_for, options, our_error, parse, vectorizing};
use cranelift_codegen::Context;
use cranelift_codegen::inline::{Inline, InlineCommand};
use cranelift_codegen::ir::types::{I32, I64};
use cranelift_codegen::ir::{
    AbiParam, ExternalName, FuncRef, Function, Inst, InstBuilder, MemFlagsData, Opcode, SourceLoc,
    TrapCode, Value,
};
use cranelift_frontend::{FunctionBuilder, FunctionBuilderContext};
use cranelift_jit::{JITBuilder, JITModule};
use cranelift_module::{FuncId, Linkage, Module, ModuleError, default_libcall_names};
use cranelift_scalable::types::{I1X4XN, I1X8XN, I32X4XN};
use cranelift_scalable::{
    Compiler, ErrorKind, Options, ScalableModule, Target, VectorInstBuilder, text,
};
use std::borrow::Cow;

const TARGETS: [Target; 2] = [Target::Portable, Target::Native];

type Jit = ScalableModule<JITModule>;

fn stock() -> JITModule {
    JITModule::new(
        JITBuilder::with_flags(&[("opt_level", "speed")], default_libcall_names()).unwrap(),
    )
}

fn jit(options: Options) -> Jit {
    ScalableModule::new(stock(), options).unwrap()
}

/// Calls a function that takes the address and the length of a slice, and gives an `i32`.
fn call(module: &mut Jit, id: FuncId, values: &[i32]) -> i32 {
    type Code = unsafe extern "C" fn(*const i32, usize) -> i32;
    module.inner_mut().finalize_definitions().unwrap();
    let code = module.inner().get_finalized_function(id);
    // SAFETY: each function that the tests pass has this signature, and reads only the slice.
    unsafe { std::mem::transmute::<*const u8, Code>(code)(values.as_ptr(), values.len()) }
}

fn assert_sums(module: &mut Jit, id: FuncId) {
    let values: Vec<i32> = (1..=150).collect();
    for len in 1..=150 {
        assert_eq!(call(module, id, &values[..len as usize]), len * (len + 1) / 2);
    }
}

/// Declares a function like those of [`call`], whose body `build` makes.
fn build(
    module: &mut Jit,
    build: impl FnOnce(&mut FunctionBuilder, Value, Value),
) -> (FuncId, Context) {
    let mut context = module.make_context();
    context.func.signature.params = vec![AbiParam::new(I64); 2];
    context.func.signature.returns = vec![AbiParam::new(I32)];
    let id = module.declare_function("built", Linkage::Local, &context.func.signature).unwrap();
    let mut scratch = FunctionBuilderContext::new();
    let mut builder = FunctionBuilder::new(&mut context.func, &mut scratch);
    let entry = builder.create_block();
    builder.switch_to_block(entry);
    let [address, len] = [(); 2].map(|()| builder.append_block_param(entry, I64));
    build(&mut builder, address, len);
    builder.seal_all_blocks();
    builder.finalize(module.target_config());
    (id, context)
}

#[test]
fn runs_scalable_code() {
    for target in TARGETS {
        let mut module = jit(options(target));
        let id = define(&mut module, VECTOR_SUM).unwrap();
        assert_sums(&mut module, id);
        // SAFETY: no code of the module is running, and none is called again.
        unsafe { module.into_inner().free_memory() };
    }
}

#[test]
fn unoptimized_code_keeps_what_the_folds_remove() {
    let source = VECTOR_SUM.replace(
        "v11 = reduce_add v10, v6",
        "v20 = iconst.i32 0
         v21 = splat.i32x4xN v20
         v22 = bxor v10, v21
         v11 = reduce_add v22, v6",
    );
    for (target, optimize) in TARGETS.into_iter().flat_map(|t| [(t, false), (t, true)]) {
        let mut options = options(target);
        options.optimize = optimize;
        let mut module = jit(options.clone());
        let id = define(&mut module, &source).unwrap();
        assert_sums(&mut module, id);

        options.target = Target::Sve;
        let compiler = Compiler::new(isa_for(Target::Sve, &[]), options).unwrap();
        let shown = compiler.optimize(&parse(&source)).unwrap().function;
        assert_eq!(text::display(&shown).to_string().contains("bxor"), !optimize);
    }
}

#[test]
fn plain_functions_pass_through_byte_for_byte() {
    let simd = "function %simd(i32x4) -> i32x4 system_v {
        block0(v0: i32x4):
            v1 = imul v0, v0
            return v1
        }";
    // With the vectorizer on, a loop that it refuses is untouched too.
    let chase = "function %chase(i64) -> i64 system_v {
        block0(v0: i64):
            jump block1(v0)
        block1(v1: i64):
            v2 = load.i64 v1
            brif v2, block1(v2), block2
        block2:
            return v1
        }";
    fn bytes(module: &mut impl Module, source: &str) -> Vec<u8> {
        let mut context = Context::for_function(parse(source));
        let id = module.declare_anonymous_function(&context.func.signature).unwrap();
        module.define_function(id, &mut context).unwrap();
        context.compiled_code().unwrap().code_buffer().to_vec()
    }
    for target in TARGETS {
        for source in [SCALAR_SUM, simd] {
            assert_eq!(bytes(&mut jit(options(target)), source), bytes(&mut stock(), source));
        }
        assert_eq!(bytes(&mut jit(vectorizing(target)), chase), bytes(&mut stock(), chase));
    }
}

#[test]
fn every_back_end_keeps_a_record() {
    for (target, source) in TARGETS.into_iter().flat_map(|t| [(t, SCALAR_SUM), (t, VECTOR_SUM)]) {
        let mut module = jit(options(target));
        let id = define(&mut module, source).unwrap();
        let record = module.record(id).unwrap();
        assert!(!record.traps.is_empty());
        for trap in &record.traps {
            assert_eq!(record.trap_at(trap.offset), TrapCode::user(7));
            assert_eq!(record.source_location_at(trap.offset), Some(SourceLoc::new(0x2a)));
        }
        assert_eq!(record.trap_at(record.size), None);
        assert!(record.listing.as_ref().unwrap().contains("ret"));
        let frame = record.frame_description(cranelift_codegen::gimli::write::Address::Constant(0));
        assert_eq!(frame.is_some(), !cfg!(windows));
    }
}

#[test]
fn options_differ_by_function() {
    for target in TARGETS {
        let mut module = jit(options(target));
        let scalar = define(&mut module, SCALAR_SUM).unwrap();
        module.set_options(vectorizing(target)).unwrap();
        let vector = define(&mut module, &SCALAR_SUM.replace("%scalar", "%vector")).unwrap();
        assert!(module.record(scalar).unwrap().remarks.is_empty());
        let remarks = &module.record(vector).unwrap().remarks;
        assert!(remarks[0].to_string().starts_with("vectorized"), "{}", remarks[0]);
        assert_sums(&mut module, scalar);
        assert_sums(&mut module, vector);
    }
}

#[test]
fn a_loop_beside_a_tail_call_is_vectorized() {
    let source = SCALAR_SUM
        .replace(
            "%scalar_sum(i64, i64) -> i32 system_v {",
            "%sum(i64, i64) -> i32 tail {\nfn0 = %identity(i32) -> i32 tail",
        )
        .replace("return v12", "return_call fn0(v12)");
    let source = format!(
        "function %identity(i32) -> i32 tail {{
        block0(v0: i32):
            return v0
        }}
        {source}
        function %entry(i64, i64) -> i32 system_v {{
            fn0 = %sum(i64, i64) -> i32 tail
        block0(v0: i64, v1: i64):
            v2 = call fn0(v0, v1)
            return v2
        }}"
    );
    for target in TARGETS {
        let flags = [("preserve_frame_pointers", "true")];
        let inner =
            JITModule::new(JITBuilder::with_flags(&flags, default_libcall_names()).unwrap());
        let mut module = ScalableModule::new(inner, vectorizing(target)).unwrap();
        let id = define(&mut module, &source).unwrap();
        assert_sums(&mut module, id);
        let (sum, record) =
            module.records().find(|(_, record)| !record.remarks.is_empty()).unwrap();
        assert!(record.remarks[0].to_string().starts_with("vectorized"), "{}", record.remarks[0]);
        let helpers = module.helpers(sum);
        assert!(!helpers.is_empty() || module.target() == Target::Portable);
        assert!(helpers.iter().all(|&helper| !module.record(helper).unwrap().traps.is_empty()));
    }
}

#[test]
fn outlined_instructions_become_helpers() {
    let source = VECTOR_SUM.replace(
        "return v12",
        "v17 = uextend.i128 v12
         v18 = imul v17, v17
         v19 = bitrev v18
         v20 = popcnt v19
         v21 = ireduce.i32 v20
         return v21",
    );
    for target in TARGETS {
        let inner = JITBuilder::new(default_libcall_names()).unwrap();
        let mut module = ScalableModule::new(JITModule::new(inner), options(target)).unwrap();
        let id = define(&mut module, &source).unwrap();
        let sum: u128 = 0x7654_3210;
        assert_eq!(call(&mut module, id, &[0x7654_0000, 0x3210]), (sum * sum).count_ones() as i32);
        assert_eq!(module.records().count(), 1 + module.helpers(id).len());
    }
}

#[test]
fn vectors_and_masks_live_in_variables() {
    for target in TARGETS {
        let mut module = jit(options(target));
        let (id, mut context) = build(&mut module, |b, address, len| {
            let (values, mask) = (b.declare_var(I32X4XN), b.declare_var(I1X4XN));
            let (load, done) = (b.create_block(), b.create_block());
            b.ins().brif(len, load, &[], done, &[]);

            b.switch_to_block(load);
            let zero = b.ins().iconst(I64, 0);
            let on = b.ins().vector().lane_mask(I1X4XN, zero, len);
            let flags = MemFlagsData::new();
            let loaded = b.ins().vector().masked_load(I32X4XN, flags, address, on, None);
            b.def_var(values, loaded);
            b.def_var(mask, on);
            b.ins().jump(done, &[]);

            // On the other path neither variable is set, and so both are zero.
            b.switch_to_block(done);
            let (values, mask) = (b.use_var(values), b.use_var(mask));
            let doubled = b.ins().iadd(values, values);
            let sum = b.ins().vector().reduce_add(doubled, mask);
            b.ins().return_(&[sum]);
        });
        module.define_function(id, &mut context).unwrap();
        assert_eq!(call(&mut module, id, &[1, 20, 300]), 642);
        assert_eq!(call(&mut module, id, &[]), 0);
    }
}

#[test]
fn cranelifts_inliner_carries_our_operations() {
    struct Callee(Function);
    impl Inline for Callee {
        fn inline(
            &mut self,
            caller: &Function,
            _: Inst,
            _: Opcode,
            callee: FuncRef,
            _: &[Value],
        ) -> InlineCommand<'_> {
            if caller.dfg.ext_funcs[callee].name != ExternalName::testcase("vector_sum") {
                return InlineCommand::KeepCall;
            }
            InlineCommand::Inline { callee: Cow::Borrowed(&self.0), visit_callee: true }
        }
    }
    let caller = "function %caller(i64, i64) -> i32 system_v {
            fn0 = %vector_sum(i64, i64) -> i32 system_v
        block0(v0: i64, v1: i64):
            v2 = load.i32 notrap readonly v0
            v3 = call fn0(v0, v1)
            v4 = imul v2, v3
            return v4
        }";
    for target in TARGETS {
        let mut context = Context::for_function(parse(caller));
        assert!(context.inline(Callee(parse(VECTOR_SUM))).unwrap());
        let mut module = jit(options(target));
        let id = module.declare_anonymous_function(&context.func.signature).unwrap();
        module.define_function(id, &mut context).unwrap();
        assert_sums(&mut module, id);
        assert_eq!(module.record(id).unwrap().traps[0].code, TrapCode::unwrap_user(7));
    }
}

#[test]
fn an_error_leaves_the_function_and_the_module_usable() {
    for target in TARGETS {
        let mut module = jit(options(target));
        let (id, mut context) = build(&mut module, |b, address, len| {
            let mask = b.ins().vector().lane_mask(I1X8XN, len, len);
            let flags = MemFlagsData::new();
            let values = b.ins().vector().masked_load(I32X4XN, flags, address, mask, None);
            let last = b.ins().vector().extract_last(values);
            b.ins().return_(&[last]);
        });
        let before = context.func.clone();
        let error = our_error(module.define_function(id, &mut context).unwrap_err());
        assert_eq!(error.kind(), ErrorKind::Invalid);
        for part in ["function built", "masked_load.i32x4xN", "i1x8xN"] {
            assert!(error.to_string().contains(part), "{error}");
        }
        assert_eq!(context.func, before);
        assert!(module.record(id).is_none());

        context.func = parse(VECTOR_SUM);
        module.define_function(id, &mut context).unwrap();
        assert_sums(&mut module, id);
    }
}

#[test]
fn the_inner_modules_errors_come_through() {
    for target in TARGETS {
        let mut module = jit(vectorizing(target));
        for source in [VECTOR_SUM, SCALAR_SUM] {
            let id = define(&mut module, source).unwrap();
            let again = define(&mut module, source);
            assert!(matches!(again, Err(ModuleError::DuplicateDefinition(_))), "{again:?}");
            assert_sums(&mut module, id);
        }
        let invalid =
            SCALAR_SUM.replace("%scalar", "%invalid").replace("iadd v5, v10", "iadd v5, v4");
        assert!(matches!(define(&mut module, &invalid), Err(ModuleError::Compilation(_))));
    }
}

#[test]
fn an_undeclared_name_is_an_error() {
    let source = VECTOR_SUM
        .replace("block0(", "fn0 = %nowhere() system_v\nblock0(")
        .replace("return v12", "call fn0()\nreturn v12");
    for target in TARGETS {
        let mut module = jit(options(target));
        let mut context = Context::for_function(parse(&source));
        let id = module.declare_anonymous_function(&context.func.signature).unwrap();
        let error = our_error(module.define_function(id, &mut context).unwrap_err());
        assert!(error.to_string().contains("%nowhere is not declared"), "{error}");
    }
}
