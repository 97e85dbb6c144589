//! Loops that call functions which the user has declared pure.

use cranelift_codegen::Context;
use cranelift_codegen::ir::UserFuncName;
use cranelift_jit::{JITBuilder, JITModule};
use cranelift_module::{FuncId, Linkage, Module, default_libcall_names};
use cranelift_scalable::{
    Options, PureFunction, Reason, ScalableModule, Target, VectorizeOptions, text,
};

/// The variant differs from the scalar function, so that the results show which one ran.
const CALLEES: &str = "
function %scalar(i32, i32) -> i32 {
block0(v0: i32, v1: i32):
    v2 = imul v0, v1
    return v2
}

function %variant(i32x4xN, i32x4xN) -> i32x4xN {
block0(v0: i32x4xN, v1: i32x4xN):
    v2 = iadd v0, v1
    return v2
}
";

const CALLER: &str = "
function %caller(i64, i64, i32) system_v {
    fn0 = %scalar(i32, i32) -> i32

block0(v0: i64, v1: i64, v2: i32):
    ; before
    jump block1(v0)

block1(v3: i64):
    v4 = load.i32 v3
    v5 = call fn0(v4, v2)
    store v5, v3
    v6 = iconst.i64 4
    v7 = iadd v3, v6
    v8 = icmp ult v7, v1
    brif v8, block1(v7), block2

block2:
    return
}
";

fn define(module: &mut ScalableModule<JITModule>, source: &str) -> Vec<FuncId> {
    let define = |mut func: cranelift_codegen::ir::Function| {
        let name = func.name.to_string();
        let id = module.declare_function(&name[1..], Linkage::Local, &func.signature).unwrap();
        module.declare_names_in_func(&mut func).unwrap();
        module.define_function(id, &mut Context::for_function(func)).unwrap();
        id
    };
    text::parse_functions(source).unwrap().into_iter().map(define).collect()
}

/// Runs the caller on the numbers below 45, in place and in a helper, on each target that this
/// machine has. `declare` is given the names of the callees.
fn check(
    declare: fn([UserFuncName; 2]) -> Vec<PureFunction>,
    refusal: Option<Reason>,
    wanted: fn(i32) -> i32,
) {
    for (target, before) in
        [(Target::Portable, ""), (Target::Native, ""), (Target::Native, "fence")]
    {
        let mut options = Options::default();
        options.target = target;
        let jit = JITModule::new(JITBuilder::new(default_libcall_names()).unwrap());
        let mut module = ScalableModule::new(jit, options.clone()).unwrap();
        let callees = define(&mut module, CALLEES);

        let mut vectorize = VectorizeOptions::default();
        (vectorize.force, vectorize.fold_tail) = (true, true);
        vectorize.pure_functions =
            declare([0, 1].map(|i| UserFuncName::user(0, callees[i].as_u32())));
        options.vectorize = Some(vectorize);
        module.set_options(options).unwrap();
        let caller = define(&mut module, &CALLER.replace("; before", before))[0];
        let outcome = &module.record(caller).unwrap().remarks[0].outcome;
        assert_eq!(outcome.as_ref().err().map(|refusal| refusal.reason), refusal);

        module.inner_mut().finalize_definitions().unwrap();
        let code = module.inner().get_finalized_function(caller);
        let mut numbers: Vec<i32> = (0..45).collect();
        let range = numbers.as_mut_ptr_range();
        // SAFETY: the caller has this signature, and accesses only the range.
        unsafe {
            let caller: extern "C" fn(*mut i32, *mut i32, i32) = std::mem::transmute(code);
            caller(range.start, range.end, 3);
        }
        assert_eq!(numbers, Vec::from_iter((0..45).map(wanted)), "{target} {before}");
    }
}

#[test]
fn an_undeclared_callee_keeps_the_loop_scalar() {
    check(|_| Vec::new(), Some(Reason::Call), |x| x * 3);
}

#[test]
fn a_pure_callee_is_called_lane_by_lane() {
    check(|[scalar, _]| vec![PureFunction::new(scalar)], None, |x| x * 3);
}

#[test]
fn a_variant_is_called_on_whole_vectors() {
    check(
        |[scalar, variant]| vec![PureFunction::new(scalar).with_variant(variant, 4)],
        None,
        |x| x + 3,
    );
}
