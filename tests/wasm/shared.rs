//! In a shared memory, a kernel stores only the bytes that the Wasm loop would.

use crate::limits::repeating;
use crate::pair::{self, Pair};
use cranelift_scalable::wasm::Reason;
use std::sync::atomic::{AtomicU8, Ordering};
use std::thread;

fn with_shared_memory(body: &str) -> Pair {
    let source = repeating(1, body).replace(r#""memory") 1"#, r#""memory") 1 1 shared"#);
    Pair::new(pair::config().shared_memory(true), source, &pair::forced())
}

const PLACE: &str = "(i32.add (local.get $p) (local.get $i))";

#[test]
fn bytes_that_a_loop_skips_are_left_to_other_threads() {
    const START: u32 = 8192;
    const LENGTH: u32 = 4096;
    let body =
        format!("(if (i32.load8_u (local.get $i)) (then (i32.store8 {PLACE} (i32.const 7))))");
    let mut pair = with_shared_memory(&body);
    pair.write(0, &[1, 0].repeat(LENGTH as usize / 2));
    pair.call_kernel("run", &[START, 0, LENGTH]).unwrap();

    let ours = &mut pair.ours;
    let memory = ours.instance.get_shared_memory(&mut ours.store, "memory").unwrap();
    thread::scope(|scope| {
        let other = scope.spawn(|| {
            let skipped =
                memory.data()[START as usize..][..LENGTH as usize].iter().skip(1).step_by(2);
            // SAFETY: the memory outlives the thread, and Wasm code may race with it.
            let bytes =
                Vec::from_iter(skipped.map(|cell| unsafe { AtomicU8::from_ptr(cell.get()) }));
            for round in 0..=u8::MAX {
                for byte in &bytes {
                    assert_eq!(byte.swap(round.wrapping_add(1), Ordering::Relaxed), round);
                }
            }
        });
        while !other.is_finished() {
            ours.call("run", &[START, 0, LENGTH]).unwrap();
        }
    });
}

#[test]
fn a_loop_that_might_undo_a_store_or_follow_a_changing_index_is_left() {
    let store = format!("(i32.store8 {PLACE} (i32.const 7))");
    let check = "(if (i32.eq (i32.load8_u (local.get $i)) (i32.const 9)) (then unreachable))";
    let gather = format!("(i32.store8 {PLACE} (i32.load8_u (i32.load8_u (local.get $i))))");
    for body in [format!("{store} {check}"), gather] {
        let pair = with_shared_memory(&body);
        assert!(matches!(pair.prepared.remarks()[0].outcome, Err(Reason::SharedMemory)), "{body}");
    }
    let mut pair = with_shared_memory(&format!("{check} {store}"));
    pair.write(2000, &[9]);
    pair.call_kernel("run", &[8192, 0, 3000]).unwrap_err();
}
