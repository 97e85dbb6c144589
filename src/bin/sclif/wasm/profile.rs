//! `--profile`, as `wasmtime run` has it.

use super::{Guest, Request};
use std::fs::File;
use std::io::{BufWriter, Write};
use std::path::PathBuf;
use std::str::FromStr;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::sync::{Arc, Mutex};
use std::thread;
use std::time::Duration;
use wasmtime::error::Context;
use wasmtime::{Config, GuestProfiler, ProfilingStrategy, Result, Store, UpdateDeadline};

#[derive(Clone)]
pub enum Profile {
    /// Tells a profiler of the system where the code is.
    Native(ProfilingStrategy),
    /// Samples the guest's stack, into a file for the Firefox profiler.
    Guest { path: PathBuf, interval: Duration },
}

impl FromStr for Profile {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        match Vec::from_iter(text.split(','))[..] {
            ["perfmap"] => Ok(Self::Native(ProfilingStrategy::PerfMap)),
            ["jitdump"] => Ok(Self::Native(ProfilingStrategy::JitDump)),
            ["vtune"] => Ok(Self::Native(ProfilingStrategy::VTune)),
            ["guest", ref rest @ ..] if rest.len() <= 2 => Ok(Self::Guest {
                path: rest.first().unwrap_or(&"wasmtime-guest-profile.json").into(),
                interval: parse_interval(rest.get(1).unwrap_or(&"10ms"))?,
            }),
            _ => Err("choose from perfmap, jitdump, vtune and guest[,PATH[,INTERVAL]]".into()),
        }
    }
}

fn parse_interval(text: &str) -> Result<Duration, String> {
    let (number, unit) =
        text.split_at(text.find(|it: char| !it.is_ascii_digit()).unwrap_or(text.len()));
    match (number.parse(), unit) {
        (Ok(number @ 1..), "" | "s") => Ok(Duration::from_secs(number)),
        (Ok(number @ 1..), "ms") => Ok(Duration::from_millis(number)),
        (Ok(number @ 1..), "us") => Ok(Duration::from_micros(number)),
        (Ok(number @ 1..), "ns") => Ok(Duration::from_nanos(number)),
        _ => Err(format!("`{text}` is no interval, such as `10ms`")),
    }
}

impl Profile {
    pub fn configure(&self, config: &mut Config) {
        match self {
            Self::Native(strategy) => config.profiler(*strategy),
            Self::Guest { .. } => config.epoch_interruption(true),
        };
    }
}

/// Calls `run`, and samples the guest meanwhile if that was asked for.
pub(super) fn around<T>(
    request: &Request,
    guest: &Guest,
    store: &mut Store<T>,
    run: impl FnOnce(&mut Store<T>) -> Result<()>,
) -> Result<()> {
    let Some(Profile::Guest { path, interval }) = &request.profile else { return run(store) };
    let unwritable = || format!("cannot write {}", path.display());
    let mut file = BufWriter::new(File::create(path).with_context(unwritable)?);
    let (engine, name) = (store.engine().clone(), request.file.to_string_lossy());
    let profiler = match guest {
        Guest::Module(module) => {
            GuestProfiler::new(&engine, &name, *interval, [(name.to_string(), module.clone())])
        }
        Guest::Component(component) => {
            GuestProfiler::new_component(&engine, &name, *interval, component.clone(), [])
        }
    };
    let profiler = Arc::new(Mutex::new(Some(profiler?)));
    let sampler = Arc::clone(&profiler);
    store.set_epoch_deadline(1);
    store.epoch_deadline_callback(move |store| {
        if let Some(profiler) = &mut *sampler.lock().expect("only this thread has it") {
            profiler.sample(store, Duration::ZERO);
        }
        Ok(UpdateDeadline::Continue(1))
    });

    let outcome = thread::scope(|scope| {
        // The clock stops when the sender is dropped.
        let (_running, stopped) = mpsc::channel::<()>();
        scope.spawn(move || {
            while stopped.recv_timeout(*interval) == Err(RecvTimeoutError::Timeout) {
                engine.increment_epoch();
            }
        });
        run(store)
    });
    let profiler = profiler.lock().expect("only this thread has it").take();
    profiler.expect("it is taken once").finish(&mut file).with_context(unwritable)?;
    file.flush().with_context(unwritable)?;
    outcome
}
