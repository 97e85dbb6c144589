//! What depends on the processor, on this one and on an emulated one without vectors of ours.

use crate::{isa_for, options};
use cranelift_jit::{JITBuilder, JITModule};
use cranelift_module::default_libcall_names;
use cranelift_object::{ObjectBuilder, ObjectModule};
use cranelift_scalable::{ErrorKind, Options, ScalableModule, Target};
use std::env;
use std::process::Command;

/// The targets of this architecture, best first, and a processor that runs none of them.
const HOST: (&[Target], &str) = if cfg!(target_arch = "aarch64") {
    (&[Target::Sve2, Target::Sve], "cortex-a72")
} else {
    (&[Target::Avx2], "Nehalem")
};

#[test]
fn here_native_is_the_best_target() {
    let best = HOST.0.iter().copied().find(|target| target.runs_on_host());
    let jit = JITModule::new(JITBuilder::new(default_libcall_names()).unwrap());
    let module = ScalableModule::new(jit, Options::default()).unwrap();
    assert_eq!(module.target(), best.unwrap_or(Target::Portable));
    println!("native is {}", module.target());
}

#[test]
fn here_only_a_jit_needs_a_target_that_runs() {
    for &target in HOST.0 {
        let isa = isa_for(target, &[]);
        let mut jit = JITModule::new(JITBuilder::with_isa(isa.clone(), default_libcall_names()));
        let borrowed = ScalableModule::new(&mut jit, options(target)).err();
        let owned = ScalableModule::new(jit, options(target)).err();
        for error in [borrowed, owned] {
            let expected = (!target.runs_on_host()).then_some(ErrorKind::Unsupported);
            assert_eq!(error.map(|error| error.kind()), expected);
        }

        let object = ObjectBuilder::new(isa, "cross", default_libcall_names()).unwrap();
        ScalableModule::new(ObjectModule::new(object), options(target)).unwrap();
    }
}

#[test]
fn the_same_holds_on_an_old_processor() {
    let output = Command::new(format!("qemu-{}", env::consts::ARCH))
        .args(["-cpu", HOST.1])
        .arg(env::current_exe().unwrap())
        .args(["host::here_", "--show-output"])
        .output()
        .expect("QEMU, which scripts/install-tools installs");
    let report = String::from_utf8_lossy(&output.stdout);
    assert!(output.status.success(), "{report}{}", String::from_utf8_lossy(&output.stderr));
    assert!(report.contains("native is portable") && report.contains("2 passed"), "{report}");
}
