//! Turns panics into errors. Stock Cranelift has many for input that it does not expect.

use std::cell::Cell;
use std::panic::{self, AssertUnwindSafe, Location};

thread_local! {
    /// Who is to blame for this thread's last panic, and where that was.
    static ORIGIN: Cell<Option<String>> = const { Cell::new(None) };
}

/// Keeps panics from printing, unless `RUST_BACKTRACE` is `full`.
pub fn silence() {
    let usual = panic::take_hook();
    let wants_trace = std::env::var_os("RUST_BACKTRACE").is_some_and(|value| value == "full");
    panic::set_hook(Box::new(move |info| {
        ORIGIN.set(info.location().map(origin));
        if wants_trace {
            usual(info);
        }
    }));
}

/// Does `work`, or says why it panicked.
pub fn catch<T>(work: impl FnOnce() -> T) -> Result<T, String> {
    panic::catch_unwind(AssertUnwindSafe(work)).map_err(|payload| {
        let formatted = payload.downcast_ref::<String>().map(String::as_str);
        let cause = formatted.or(payload.downcast_ref().copied()).unwrap_or("a panic");
        format!("{}: {cause}", ORIGIN.take().as_deref().unwrap_or("internal error"))
    })
}

fn origin(place: &Location) -> String {
    let (file, line) = (place.file(), place.line());
    let starts = file.match_indices("cranelift-").map(|(start, _)| &file[start..]);
    match starts.last().filter(|path| !path.starts_with(env!("CARGO_PKG_NAME"))) {
        Some(path) => format!("stock Cranelift cannot take this ({path}:{line})"),
        None => format!("internal error ({file}:{line})"),
    }
}
