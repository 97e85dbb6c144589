//! Callees that are libm's, by their names in a module.

use cranelift_codegen::Context;
use cranelift_jit::{JITBuilder, JITModule};
use cranelift_module::{Linkage, Module, default_libcall_names};
use cranelift_scalable::{Options, ScalableModule, text};

const SOURCE: &str = "function %f(f32) -> f32 system_v {
    fn0 = %exp2f(f32) -> f32 system_v
block0(v0: f32):
    v1 = call fn0(v0)
    return v1
}";

extern "C" fn impostor(_: f32) -> f32 {
    -1.0
}

fn two_cubed(libm_names: bool) -> f32 {
    let mut options = Options::default();
    options.math.libm_names = libm_names;
    let mut builder = JITBuilder::new(default_libcall_names()).unwrap();
    builder.symbol("exp2f", impostor as *const u8);
    let mut module = ScalableModule::new(JITModule::new(builder), options).unwrap();
    let mut func = text::parse_functions(SOURCE).unwrap().remove(0);
    module.declare_names_in_func(&mut func).unwrap();
    let id = module.declare_function("f", Linkage::Local, &func.signature).unwrap();
    module.define_function(id, &mut Context::for_function(func)).unwrap();
    module.inner_mut().finalize_definitions().unwrap();
    let code = module.inner().get_finalized_function(id);
    // SAFETY: the function has this signature.
    unsafe { std::mem::transmute::<*const u8, extern "C" fn(f32) -> f32>(code)(3.0) }
}

#[test]
fn a_callee_is_replaced_only_on_request() {
    assert_eq!(two_cubed(false), -1.0);
    assert_eq!(two_cubed(true), 8.0);
}
