//! Objects from a wrapped `ObjectModule`, read back and linked with C.

use crate::{SCALAR_SUM, VECTOR_SUM, define, isa_for, options};
use cranelift_module::default_libcall_names;
use cranelift_object::object::{self, Object, ObjectSymbol, SymbolFlags, elf};
use cranelift_object::{ObjectBuilder, ObjectModule};
use cranelift_scalable::{ScalableModule, Target};
use std::path::Path;
use std::process::Command;

/// `%outer` is plain and calls `%inner`, which keeps a vector across a call to C.
const CALLS: &str = "
function %inner(i64) -> i64 system_v {
    fn0 = %callback() -> i64 system_v
block0(v0: i64):
    v1 = mask_true.i1x2xN
    v2 = masked_load.i64x2xN v0, v1
    v3 = call fn0()
    v4 = reduce_umax v2, v1
    v5 = iadd v3, v4
    return v5
}

function %outer(i64) -> i64 system_v {
    fn0 = %inner(i64) -> i64 system_v
block0(v0: i64):
    v1 = call fn0(v0)
    v2 = ineg v1
    return v2
}";

const MAIN: &str = r#"
#include <stdio.h>
#include <unwind.h>

long inner(long *), outer(long *);
int main(void), vector_sum(int *, long), scalar_sum(int *, long);

static _Unwind_Reason_Code visit(struct _Unwind_Context *frame, void *unused) {
    void *start = (void *)_Unwind_GetRegionStart(frame);
    printf("%s", start == inner ? "inner " : start == outer ? "outer " : start == main ? "main " : "");
    return _URC_NO_REASON;
}

long callback(void) {
    _Unwind_Backtrace(visit, 0);
    return 2;
}

int main(void) {
    long lanes[32] = {7, 40};
    int values[] = {1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11};
    long result = outer(lanes);
    printf("%ld %d %d", result, vector_sum(values, 11), scalar_sum(values, 11));
}
"#;

type Configure = fn(&mut ObjectBuilder);

fn emit(target: Target, source: &str, configure: Configure) -> Vec<u8> {
    let isa = isa_for(target, &["is_pic"]);
    let mut builder = ObjectBuilder::new(isa, "test", default_libcall_names()).unwrap();
    configure(&mut builder);
    let mut module = ScalableModule::new(ObjectModule::new(builder), options(target)).unwrap();
    define(&mut module, source).unwrap();
    module.finish().unwrap().emit().unwrap()
}

/// Runs a program in `folder`, expecting no complaint, and gives its output.
fn run(folder: &Path, command: &str) -> String {
    let mut words = command.split(' ');
    let output = Command::new(words.next().unwrap()).args(words).current_dir(folder).output();
    let output =
        output.unwrap_or_else(|error| panic!("{command}: {error}; see scripts/install-tools"));
    let errors = String::from_utf8_lossy(&output.stderr);
    assert!(output.status.success() && errors.is_empty(), "{command}: {}: {errors}", output.status);
    String::from_utf8(output.stdout).unwrap()
}

#[test]
fn c_links_with_objects_and_unwinds_through_them() {
    let source = [CALLS, VECTOR_SUM, SCALAR_SUM].concat();
    let qemu =
        "qemu-aarch64 -L /usr/aarch64-linux-gnu -cpu max,sve-default-vector-length=48 ./main";
    let configurations: [(Configure, &str); 3] = [
        (|_| {}, "text"),
        (|builder| _ = builder.per_function_section(true), "text"),
        // The inner module's own unwind data has absolute addresses in a read-only section.
        (|builder| _ = builder.unwind_info(true), "notext"),
    ];
    for (target, cc, main) in [
        (Target::Portable, "cc", "./main"),
        (Target::Avx2, "cc", "./main"),
        (Target::Sve, "aarch64-linux-gnu-gcc", qemu),
    ] {
        for (configure, relocations) in configurations {
            let folder = tempfile::tempdir().unwrap();
            let folder = folder.path();
            std::fs::write(folder.join("test.o"), emit(target, &source, configure)).unwrap();
            std::fs::write(folder.join("main.c"), MAIN).unwrap();
            let cc = format!("{cc} -Wl,-z,{relocations}");
            run(folder, &format!("{cc} main.c test.o -o main"));
            assert_eq!(run(folder, main), "inner outer main -42 66 66", "on {target}");

            // The code is position-independent, and each function is described once.
            run(folder, &format!("{cc} -shared test.o -o test.so"));
            let frames = run(folder, "readelf --debug-dump=frames test.o");
            assert_eq!(frames.matches(" FDE ").count(), 4, "{frames}");
        }
    }
}

#[test]
fn functions_that_pass_sve_registers_are_marked() {
    let source = "
        function %takes_vector(i32x4xN) -> i32x4 system_v {
            fn0 = %imported_mask(i32x4xN) -> i1x4xN system_v
            fn1 = %imported_plain() -> i32x4 system_v
        block0(v0: i32x4xN):
            v1 = call fn0(v0)
            v2 = call fn1()
            return v2
        }";
    let source = [source, VECTOR_SUM].concat();
    let marked = |target| {
        let bytes = emit(target, &source, |_| {});
        let file = object::File::parse(&*bytes).unwrap();
        let is_marked = |symbol: &object::Symbol| {
            matches!(symbol.flags(), SymbolFlags::Elf { st_other, .. }
                if st_other & elf::STO_AARCH64_VARIANT_PCS != 0)
        };
        let symbols = file.symbols().filter(is_marked);
        symbols.map(|symbol| symbol.name().unwrap().to_string()).collect::<Vec<_>>()
    };
    assert_eq!(marked(Target::Sve), ["takes_vector", "imported_mask"]);
    assert!(marked(Target::Portable).is_empty());
}
