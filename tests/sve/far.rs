//! A conditional branch reaches 1 MiB, and must go by way of a veneer to get further.

use crate::run;
use std::fs;
use std::process::Command;

/// A jump table is the cheapest way to that much code.
const ENTRIES: usize = 1 << 18;

/// The trap and the exit lie past the table, and the head of the loop before it.
#[test]
fn branches_cross_a_megabyte_both_ways() {
    let table = "block2, ".repeat(ENTRIES);
    let source = format!(
        "test run
        target sve vl=128

        function %far(i32, i32) -> i32 {{
        block0(v0: i32, v1: i32):
            trapz v1, user1
            brif v0, block1(v0), block3(v1)
        block1(v2: i32):
            br_table v2, block4, [{table} block3(v2)]
        block2:
            v3 = iconst.i32 1
            v4 = isub v2, v3
            brif v4, block1(v4), block3(v4)
        block3(v5: i32):
            return v5
        block4:
            v6 = iconst.i32 -1
            return v6
        }}
        ; run: %far(0, 7) == 7
        ; run: %far(3, 7) == 0
        ; run: %far({ENTRIES}, 7) == {ENTRIES}
        ; run: %far(-5, 7) == -1
        ; run: %far(3, 0) traps user1"
    );
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("far.clif");
    fs::write(&path, source).unwrap();
    let said = run(Command::new(env!("CARGO_BIN_EXE_sclif")).arg("test").arg(path));
    assert_eq!(said, "1 passed, 0 failed\n");
}
