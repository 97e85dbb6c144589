//! Spreading independent work over the processors.

use std::sync::atomic::{AtomicUsize, Ordering};
use std::thread;

/// As much stack as a main thread has.
const STACK_BYTES: usize = 8 << 20;

/// Applies `work` to each item, and gives the results in order.
pub fn map<T: Sync, R: Send>(items: &[T], work: impl Fn(&T) -> R + Sync) -> Vec<R> {
    let next = AtomicUsize::new(0);
    let drain = || {
        let claim = || Some(next.fetch_add(1, Ordering::Relaxed)).filter(|&i| i < items.len());
        std::iter::from_fn(claim).map(|index| (index, work(&items[index]))).collect::<Vec<_>>()
    };
    let threads = thread::available_parallelism().map_or(1, usize::from).min(items.len());
    let mut results = thread::scope(|scope| {
        let spawn = |_| thread::Builder::new().stack_size(STACK_BYTES).spawn_scoped(scope, drain);
        let others: Vec<_> = (1..threads).flat_map(spawn).collect();
        let mut results = drain();
        for other in others {
            results.extend(other.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)));
        }
        results
    });
    results.sort_by_key(|&(index, _)| index);
    results.into_iter().map(|(_, result)| result).collect()
}
