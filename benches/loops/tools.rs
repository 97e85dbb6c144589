//! The compilers and programs that the measurements use.

use crate::Result;
use cranelift_codegen::Context;
use cranelift_codegen::ir::Function;
use cranelift_codegen::isa::{self, OwnedTargetIsa};
use cranelift_codegen::settings::{self, Configurable};
use cranelift_module::{Linkage, Module, default_libcall_names};
use cranelift_object::{ObjectBuilder, ObjectModule};
use cranelift_scalable::{Options, ScalableModule, Target, VectorizeOptions, text};
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

/// Every compiler keeps floats strict, so that all give equal bits.
pub const CLANG_FLAGS: [&str; 3] = ["-O3", "-ffp-contract=off", "-fno-math-errno"];

pub fn source(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join(path)
}

/// The scalar CLIF for `STEM.c`.
pub fn clif(stem: &str) -> Result<String> {
    let file = source(&format!("{stem}.c"));
    run(Command::new(source("scripts/c2clif")).arg(file).arg("-fno-inline-functions"))
}

pub fn functions(stem: &str) -> Result<Vec<Function>> {
    Ok(text::parse_functions(&clif(stem)?)?)
}

pub fn name_of(func: &Function) -> String {
    func.name.to_string().replace('%', "")
}

/// Runs a command that must succeed, and gives its output.
pub fn run(command: &mut Command) -> Result<String> {
    let output = command.output().map_err(|error| format!("{command:?}: {error}"))?;
    if !output.status.success() {
        let errors = String::from_utf8_lossy(&output.stderr);
        return Err(format!("{command:?}: {}\n{errors}", output.status).into());
    }
    Ok(String::from_utf8(output.stdout)?)
}

/// The ISA of a JIT in production: optimizing, and with the verifier off.
pub fn isa_for(target: Target) -> Result<OwnedTargetIsa> {
    let mut flags = settings::builder();
    flags.set("opt_level", "speed")?;
    flags.set("enable_verifier", "false")?;
    flags.enable("is_pic")?;
    let builder = match target {
        Target::Sve | Target::Sve2 => isa::lookup_by_name("aarch64-unknown-linux-gnu")?,
        _ => cranelift_native::builder()?,
    };
    Ok(builder.finish(settings::Flags::new(flags))?)
}

pub fn vectorizing(target: Target) -> Options {
    let mut options = Options::default();
    options.target = target;
    options.vectorize = Some(VectorizeOptions::default());
    options
}

pub fn object_module(isa: OwnedTargetIsa) -> Result<ObjectModule> {
    Ok(ObjectModule::new(ObjectBuilder::new(isa, "loops", default_libcall_names())?))
}

/// Where the objects and programs go. They stay there, to be looked at.
pub struct Workspace(PathBuf);

impl Workspace {
    pub fn new() -> Result<Self> {
        let folder = Path::new(env!("CARGO_TARGET_TMPDIR")).join("loops");
        fs::create_dir_all(&folder)?;
        Ok(Self(folder))
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.0.join(name)
    }

    /// Compiles `clif` to the object `name`.
    pub fn cranelift(&self, clif: &str, options: Options, name: &str) -> Result<PathBuf> {
        let mut module = ScalableModule::new(object_module(isa_for(options.target)?)?, options)?;
        // Only a function that has been defined can be inlined.
        let mut functions = text::parse_functions(clif)?;
        functions.sort_by_key(|func| !func.dfg.ext_funcs.is_empty());
        for mut func in functions {
            let id = module.declare_function(&name_of(&func), Linkage::Export, &func.signature)?;
            module.declare_names_in_func(&mut func)?;
            module.define_function(id, &mut Context::for_function(func))?;
        }
        let object = self.path(&format!("{name}.o"));
        fs::write(&object, module.finish()?.emit()?)?;
        Ok(object)
    }

    /// Compiles `STEM.c` to the object `name`.
    pub fn clang(&self, stem: &str, flags: &[&str], name: &str) -> Result<PathBuf> {
        let object = self.path(&format!("{name}.o"));
        let mut clang = Command::new("clang-22");
        clang.args(CLANG_FLAGS).args(flags).arg("-c").arg(source(&format!("{stem}.c")));
        run(clang.arg("-o").arg(&object))?;
        Ok(object)
    }
}
