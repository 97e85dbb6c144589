//! `sclif wasm` runs a module or a component in Wasmtime, with kernels for its loops.

mod invoke;
mod profile;

use crate::report::Report;
use crate::{Result, setup};
use clap::{Args, ValueEnum};
use cranelift_scalable::wasm::{FunctionId, Options, Prepared};
use cranelift_scalable::{Target, Tuning};
use profile::Profile;
use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use target_lexicon::{Architecture, Triple};
use wasmtime::component::{self, Component};
use wasmtime::error::Context;
use wasmtime::{Config, Engine, Linker, Module, Precompiled, Store, ensure};
use wasmtime_wasi::p1::{self, WasiP1Ctx};
use wasmtime_wasi::p2::{self, bindings::sync::Command};
use wasmtime_wasi::{FsPerms, I32Exit, WasiCtxBuilder};

#[derive(Args)]
pub struct Request {
    /// The module or component, as `.wasm` or `.wat`
    file: PathBuf,
    /// Calls this export of a module and prints its results, instead of running a WASI command
    #[arg(long, value_name = "NAME")]
    invoke: Option<String>,
    /// Writes an artifact that any Wasmtime with the same settings loads, and runs nothing
    #[arg(long, value_name = "OUT", group = "offline", conflicts_with = "invoke")]
    precompile: Option<PathBuf>,
    /// Prints an intermediate form, and runs nothing
    #[arg(long, value_enum, group = "offline", conflicts_with_all = ["invoke", "no_vectorize"])]
    emit: Option<Emit>,
    /// The machine to precompile or emit for, such as `aarch64`
    #[arg(long, value_parser = setup::parse_triple, requires = "offline")]
    triple: Option<Triple>,
    /// Lets FILE be an artifact, which is native code and must be trusted
    #[arg(long, conflicts_with = "offline")]
    allow_precompiled: bool,
    /// Compiles the code as it is
    #[arg(long)]
    no_vectorize: bool,
    /// Calls a kernel wherever that is legal, whatever it costs
    #[arg(long, conflicts_with = "no_vectorize")]
    force_vectorize: bool,
    /// Leaves the loops of this function as they are
    #[arg(long, value_name = "NAME|INDEX")]
    skip: Vec<String>,
    /// Says on standard error what became of each loop
    #[arg(long)]
    remarks: bool,
    /// sve, sve2, avx2, portable or native
    #[arg(long)]
    target: Option<Target>,
    /// Whose costs guide the choice of instructions: auto, generic, zen1, zen or zen5
    #[arg(long)]
    tune: Option<Tuning>,
    /// Lets the guest use a folder, under the same name or under GUEST
    #[arg(long, value_name = "HOST[::GUEST]")]
    dir: Vec<String>,
    /// Gives the guest an environment variable, with this value or with the host's
    #[arg(long, value_name = "NAME[=VALUE]")]
    env: Vec<String>,
    /// perfmap, jitdump, vtune or guest[,PATH[,INTERVAL]]
    #[arg(long, value_name = "STRATEGY")]
    profile: Option<Profile>,
    /// Traps once the guest has spent this much fuel
    #[arg(long, value_name = "UNITS")]
    fuel: Option<u64>,
    /// The arguments of the export or of the command
    #[arg(last = true, value_name = "ARG")]
    arguments: Vec<String>,
}

#[derive(Clone, Copy, ValueEnum)]
enum Emit {
    /// The scalar CLIF of each kernel, which `sclif compile --vectorize` takes
    Kernels,
    /// The rewritten Wasm, as text
    Wat,
}

enum Guest {
    Module(Module),
    Component(Component),
}

/// Gives the status with which the guest exited.
pub fn command(request: &Request, report: &mut Report) -> Result<ExitCode> {
    run(request, report).map(|()| ExitCode::SUCCESS).or_else(|error| match error.downcast_ref() {
        Some(&I32Exit(status)) => Ok(ExitCode::from(status as u8)),
        None => Err(format!("{}: {error:#}", request.file.display())),
    })
}

fn run(request: &Request, report: &mut Report) -> wasmtime::Result<()> {
    let (engine, bytes) = (engine(request)?, read(&request.file)?);
    let guest = match Engine::detect_precompiled(&bytes) {
        Some(kind) => load_precompiled(request, &engine, kind, &bytes)?,
        None => {
            let binary = wat::Parser::new().parse_bytes(Some(&request.file), &bytes)?;
            if let Some(form) = request.emit {
                return emit(request, &engine, &binary, form, report);
            }
            if let Some(path) = &request.precompile {
                let artifact = precompile(request, &engine, &binary)?;
                let written = std::fs::write(path, artifact);
                return written.with_context(|| format!("cannot write {}", path.display()));
            }
            compile(request, &engine, &binary)?
        }
    };

    let mut store = Store::new(&engine, wasi(request)?);
    if let Some(fuel) = request.fuel {
        store.set_fuel(fuel)?;
    }
    profile::around(request, &guest, &mut store, |store| match &guest {
        Guest::Module(module) => run_module(request, module, store, report),
        Guest::Component(component) => run_component(request, component, store),
    })
}

fn engine(request: &Request) -> wasmtime::Result<Engine> {
    let mut config = Config::new();
    config.shared_memory(true).consume_fuel(request.fuel.is_some());
    if let Some(profile) = &request.profile {
        profile.configure(&mut config);
    }
    if let Some(triple) = &request.triple {
        config.target(&triple.to_string())?;
        if request.target == Some(Target::Avx2) && triple.architecture == Architecture::X86_64 {
            // SAFETY: nothing is run, and whoever loads the artifact checks its flags.
            unsafe { config.cranelift_flag_enable("x86-64-v3").cranelift_flag_enable("has_avx") };
        }
    }
    Engine::new(&config)
}

fn options(request: &Request) -> Options {
    let mut options = Options::default();
    options.target = request.target.unwrap_or_default();
    options.tuning = request.tune.unwrap_or_default();
    options.force = request.force_vectorize;
    for function in &request.skip {
        let name = |_| FunctionId::Name(function.clone());
        options.skip.push(function.parse().map_or_else(name, FunctionId::Index));
    }
    options
}

/// The guest may run for long, so these do not wait for the end.
fn show_remarks<T>(request: &Request, prepared: Prepared<T>) -> Prepared<T> {
    if request.remarks {
        let mut early = Report::default();
        prepared.remarks().iter().for_each(|remark| early.note(remark.to_string()));
        early.show();
    }
    prepared
}

fn compile(request: &Request, engine: &Engine, binary: &[u8]) -> wasmtime::Result<Guest> {
    Ok(match (wasmparser::Parser::is_component(binary), request.no_vectorize) {
        (false, true) => Guest::Module(Module::from_binary(engine, binary)?),
        (true, true) => Guest::Component(Component::from_binary(engine, binary)?),
        (false, false) => {
            let prepared = Prepared::new(engine, binary, &options(request))?;
            Guest::Module(show_remarks(request, prepared).module().clone())
        }
        (true, false) => {
            let prepared = Prepared::new_component(engine, binary, &options(request))?;
            Guest::Component(show_remarks(request, prepared).component().clone())
        }
    })
}

fn precompile(request: &Request, engine: &Engine, binary: &[u8]) -> wasmtime::Result<Vec<u8>> {
    if !request.no_vectorize {
        let prepared = Prepared::precompile(engine, binary, &options(request))?;
        Ok(show_remarks(request, prepared).artifact().to_vec())
    } else if wasmparser::Parser::is_component(binary) {
        engine.precompile_component(binary)
    } else {
        engine.precompile_module(binary)
    }
}

fn emit(
    request: &Request,
    engine: &Engine,
    binary: &[u8],
    form: Emit,
    report: &mut Report,
) -> wasmtime::Result<()> {
    let prepared = show_remarks(request, Prepared::inspect(engine, binary, &options(request))?);
    let inspection = prepared.inspection();
    match form {
        Emit::Kernels => {
            let kernels = Vec::from_iter(inspection.kernels.iter().map(ToString::to_string));
            report.write(kernels.join("\n"));
        }
        Emit::Wat => {
            let text = wasmprinter::print_bytes(&inspection.rewritten);
            report.write(text.map_err(wasmtime::Error::msg)?);
        }
    }
    Ok(())
}

fn load_precompiled(
    request: &Request,
    engine: &Engine,
    kind: Precompiled,
    bytes: &[u8],
) -> wasmtime::Result<Guest> {
    ensure!(
        request.allow_precompiled,
        "it is precompiled, so it runs outside the sandbox; if you trust it, pass --allow-precompiled"
    );
    // SAFETY: the user has vouched for the file.
    Ok(match kind {
        Precompiled::Module => Guest::Module(unsafe { Module::deserialize(engine, bytes)? }),
        Precompiled::Component => {
            Guest::Component(unsafe { Component::deserialize(engine, bytes)? })
        }
    })
}

fn run_module(
    request: &Request,
    module: &Module,
    store: &mut Store<WasiP1Ctx>,
    report: &mut Report,
) -> wasmtime::Result<()> {
    let mut linker = Linker::new(store.engine());
    p1::add_to_linker_sync(&mut linker, |wasi| wasi)?;
    let instance = linker.instantiate(&mut *store, module)?;
    let Some(name) = &request.invoke else {
        let start = instance.get_func(&mut *store, "_start");
        let start = start.context("it exports no `_start`; name a function with --invoke")?;
        return start.call(store, &[], &mut []);
    };
    let function = instance.get_func(&mut *store, name);
    let function = function.with_context(|| format!("it exports no function `{name}`"))?;
    // This is how a WASI library is started.
    if name != "_initialize"
        && let Some(initialize) = instance.get_func(&mut *store, "_initialize")
    {
        initialize.call(&mut *store, &[], &mut [])?;
    }
    for result in invoke::invoke(store, function, &request.arguments)? {
        report.write(invoke::show(result) + "\n");
    }
    Ok(())
}

fn run_component(
    request: &Request,
    component: &Component,
    store: &mut Store<WasiP1Ctx>,
) -> wasmtime::Result<()> {
    ensure!(
        request.invoke.is_none(),
        "a component runs as a WASI command; --invoke is for modules"
    );
    let mut linker = component::Linker::new(store.engine());
    p2::add_to_linker_sync(&mut linker)?;
    let command = Command::instantiate(&mut *store, component, &linker)?;
    command.wasi_cli_run().call_run(store)?.map_err(|()| I32Exit(1).into())
}

fn read(path: &Path) -> wasmtime::Result<Vec<u8>> {
    /// The size that browsers allow a module.
    const LARGEST: u64 = 1 << 30;
    let mut bytes = Vec::new();
    let size = File::open(path).and_then(|file| file.take(LARGEST + 1).read_to_end(&mut bytes));
    ensure!(size.context("cannot read it")? as u64 <= LARGEST, "it is larger than 1 GiB");
    Ok(bytes)
}

fn wasi(request: &Request) -> wasmtime::Result<WasiP1Ctx> {
    let mut wasi = WasiCtxBuilder::new();
    wasi.inherit_stdio().allow_blocking_current_thread(true).arg(request.file.to_string_lossy());
    wasi.allow_tcp(false).allow_udp(false);
    if request.invoke.is_none() {
        wasi.args(&request.arguments);
    }
    for variable in &request.env {
        if let Some((name, value)) = variable.split_once('=') {
            wasi.env(name, value);
        } else if let Some(value) = std::env::var_os(variable) {
            let value = value.to_str().with_context(|| format!("`{variable}` is not UTF-8"))?;
            wasi.env(variable, value);
        }
    }
    for folder in &request.dir {
        let (host, guest) = folder.split_once("::").unwrap_or((folder, folder));
        let opened = wasi.preopened_dir(host, guest, FsPerms::ReadWrite);
        opened.with_context(|| format!("cannot open the folder {host}"))?;
    }
    Ok(wasi.build_p1())
}
