//! The module wrapper and the compiler, as an embedder uses them.

#![cfg(feature = "cli")]

mod api;
mod depth;
mod flags;
mod host;
mod jit;
mod math;
mod object;

use cranelift_codegen::Context;
use cranelift_codegen::ir::Function;
use cranelift_codegen::isa::{self, OwnedTargetIsa};
use cranelift_codegen::settings::{self, Configurable};
use cranelift_module::{FuncId, Linkage, Module, ModuleError, ModuleResult};
use cranelift_scalable::{Error, Options, ScalableModule, Target, VectorizeOptions, text};

const X86_64: &str = "x86_64-unknown-linux-gnu";
const AARCH64: &str = "aarch64-unknown-linux-gnu";

/// Sums `len` 32-bit integers, with scalable vectors.
const VECTOR_SUM: &str = "
function %vector_sum(i64, i64) -> i32 system_v {
block0(v0: i64, v1: i64):
    v2 = iconst.i64 0
    v3 = iconst.i32 0
    jump block1(v2, v3)
block1(v4: i64, v5: i32):
    v6 = lane_mask.i1x4xN v4, v1
    v7 = iconst.i64 4
    v8 = imul v4, v7
    v9 = iadd v0, v8
@002a v10 = masked_load.i32x4xN user7 v9, v6
    v11 = reduce_add v10, v6
    v12 = iadd v5, v11
    v13 = vscale.i64
    v14 = imul v13, v7
    v15 = iadd v4, v14
    v16 = icmp ult v15, v1
    brif v16, block1(v15, v12), block2
block2:
    return v12
}";

/// Sums `len` 32-bit integers, at least one, in plain CLIF.
const SCALAR_SUM: &str = "
function %scalar_sum(i64, i64) -> i32 system_v {
block0(v0: i64, v1: i64):
    v2 = iconst.i64 0
    v3 = iconst.i32 0
    jump block1(v2, v3)
block1(v4: i64, v5: i32):
    v7 = iconst.i64 4
    v8 = imul v4, v7
    v9 = iadd v0, v8
@002a v10 = load.i32 user7 v9
    v12 = iadd v5, v10
    v13 = iconst.i64 1
    v15 = iadd v4, v13
    v16 = icmp ult v15, v1
    brif v16, block1(v15, v12), block2
block2:
    return v12
}";

/// An ISA with `opt_level=speed` and the named shared or ISA flags turned on, or set by `=`.
fn isa(triple: &str, flags: &[&str]) -> OwnedTargetIsa {
    let (mut shared, mut builder) = (settings::builder(), isa::lookup_by_name(triple).unwrap());
    shared.set("opt_level", "speed").unwrap();
    for flag in flags {
        match flag.split_once('=') {
            Some((name, value)) => shared.set(name, value).unwrap(),
            None => shared.enable(flag).or_else(|_| builder.enable(flag)).unwrap(),
        }
    }
    builder.finish(settings::Flags::new(shared)).unwrap()
}

/// An ISA that suits `target`.
fn isa_for(target: Target, flags: &[&str]) -> OwnedTargetIsa {
    match target {
        Target::Sve | Target::Sve2 => isa(AARCH64, flags),
        Target::Avx512 => isa(X86_64, &[&["haswell", "x86-64-v4"], flags].concat()),
        _ => isa(X86_64, &[&["haswell"], flags].concat()),
    }
}

fn options(target: Target) -> Options {
    let mut options = Options::default();
    options.target = target;
    options.listing = true;
    options
}

fn vectorizing(target: Target) -> Options {
    let mut vectorize = VectorizeOptions::default();
    vectorize.force = true;
    let mut options = options(target);
    options.vectorize = Some(vectorize);
    options
}

fn parse(source: &str) -> Function {
    text::parse_functions(source).unwrap().remove(0)
}

/// Declares and defines each function of `source`, and gives the last.
fn define<M: Module>(module: &mut ScalableModule<M>, source: &str) -> ModuleResult<FuncId> {
    let mut last = None;
    for mut func in text::parse_functions(source).unwrap() {
        let name = func.name.to_string();
        let id = module.declare_function(&name[1..], Linkage::Export, &func.signature)?;
        module.declare_names_in_func(&mut func)?;
        module.define_function(id, &mut Context::for_function(func))?;
        last = Some(id);
    }
    Ok(last.unwrap())
}

/// The error of this crate that a module passed on.
fn our_error(error: ModuleError) -> Error {
    match error {
        ModuleError::Backend(error) => error.downcast().unwrap(),
        other => panic!("not our error: {other}"),
    }
}
