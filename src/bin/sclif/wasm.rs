//! `sclif wasm` runs a module in Wasmtime, with kernels for its loops.

use crate::Result;
use crate::report::Report;
use clap::Args;
use cranelift_scalable::wasm::{Options, Prepared};
use cranelift_scalable::{Target, Tuning};
use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use wasmtime::error::Context;
use wasmtime::{
    Config, Engine, Func, Linker, Module, Store, Val, ValType, bail, ensure, format_err,
};
use wasmtime_wasi::p1::{self, WasiP1Ctx};
use wasmtime_wasi::{FsPerms, I32Exit, WasiCtxBuilder};

#[derive(Args)]
pub struct Request {
    /// The module, as `.wasm` or `.wat`
    file: PathBuf,
    /// Calls this export and prints its results, instead of running a WASI command
    #[arg(long, value_name = "NAME")]
    invoke: Option<String>,
    /// Runs the module as it is
    #[arg(long)]
    no_vectorize: bool,
    /// Calls a kernel wherever that is legal, whatever it costs
    #[arg(long, conflicts_with = "no_vectorize")]
    force_vectorize: bool,
    /// Says on standard error what became of each loop
    #[arg(long)]
    remarks: bool,
    /// sve, sve2, avx2, portable or native
    #[arg(long)]
    target: Option<Target>,
    /// Whose costs guide the choice of instructions: auto, generic, zen or zen5
    #[arg(long)]
    tune: Option<Tuning>,
    /// Lets the module use this folder, under the same name
    #[arg(long, value_name = "FOLDER")]
    dir: Vec<String>,
    /// Traps once the module has spent this much fuel
    #[arg(long, value_name = "UNITS")]
    fuel: Option<u64>,
    /// The arguments of the export or of the command
    #[arg(last = true, value_name = "ARG")]
    arguments: Vec<String>,
}

/// Gives the status with which the module exited.
pub fn command(request: &Request, report: &mut Report) -> Result<ExitCode> {
    run(request, report).map(|()| ExitCode::SUCCESS).or_else(|error| match error.downcast_ref() {
        Some(&I32Exit(status)) => Ok(ExitCode::from(status as u8)),
        None => Err(format!("{}: {error:#}", request.file.display())),
    })
}

fn run(request: &Request, report: &mut Report) -> wasmtime::Result<()> {
    let engine =
        Engine::new(Config::new().shared_memory(true).consume_fuel(request.fuel.is_some()))?;
    let mut linker = Linker::new(&engine);
    p1::add_to_linker_sync(&mut linker, |wasi| wasi)?;
    let module = load(request, &mut linker)?;

    let mut store = Store::new(&engine, wasi(request)?);
    request.fuel.map(|fuel| store.set_fuel(fuel)).transpose()?;
    let instance = linker.instantiate(&mut store, &module)?;
    let Some(name) = &request.invoke else {
        let start = instance.get_func(&mut store, "_start");
        let start = start.context("it exports no `_start`; name a function with --invoke")?;
        return start.call(&mut store, &[], &mut []);
    };
    let function = instance.get_func(&mut store, name);
    let function = function.with_context(|| format!("it exports no function `{name}`"))?;
    // This is how a WASI library is started.
    if let Some(initialize) =
        instance.get_func(&mut store, "_initialize").filter(|_| name != "_initialize")
    {
        initialize.call(&mut store, &[], &mut [])?;
    }
    for result in invoke(&mut store, function, &request.arguments)? {
        report.write(show(result) + "\n");
    }
    Ok(())
}

fn load(request: &Request, linker: &mut Linker<WasiP1Ctx>) -> wasmtime::Result<Module> {
    let bytes = read(&request.file)?;
    let binary = wat::Parser::new().parse_bytes(Some(&request.file), &bytes)?;
    if request.no_vectorize {
        return Module::from_binary(linker.engine(), &binary);
    }
    let mut options = Options::default();
    options.target = request.target.unwrap_or_default();
    options.tuning = request.tune.unwrap_or_default();
    options.force = request.force_vectorize;
    let prepared = Prepared::new(linker.engine(), binary, &options)?;
    if request.remarks {
        // The module may run for long, so these do not wait for the end.
        let mut early = Report::default();
        prepared.remarks().iter().for_each(|remark| early.note(remark.to_string()));
        early.show();
    }
    prepared.add_to_linker(linker)?;
    Ok(prepared.module().clone())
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
    if request.invoke.is_none() {
        wasi.args(&request.arguments);
    }
    for folder in &request.dir {
        let opened = wasi.preopened_dir(folder, folder, FsPerms::ReadWrite);
        opened.with_context(|| format!("cannot open the folder {folder}"))?;
    }
    Ok(wasi.build_p1())
}

fn invoke(
    store: &mut Store<WasiP1Ctx>,
    function: Func,
    arguments: &[String],
) -> wasmtime::Result<Vec<Val>> {
    let ty = function.ty(&store);
    let (wanted, given) = (ty.params().len(), arguments.len());
    ensure!(wanted == given, "the function takes {wanted} arguments after `--`, not {given}");
    let arguments = ty.params().zip(arguments).map(|(ty, text)| parse(&ty, text));
    let arguments = arguments.collect::<wasmtime::Result<Vec<_>>>()?;
    let mut results = vec![Val::I32(0); ty.results().len()];
    function.call(store, &arguments, &mut results)?;
    Ok(results)
}

fn parse(ty: &ValType, text: &str) -> wasmtime::Result<Val> {
    let value = match ty {
        ValType::I32 => integer(text, 32).map(|value| Val::I32(value as i32)),
        ValType::I64 => integer(text, 64).map(|value| Val::I64(value as i64)),
        ValType::F32 => text.parse::<f32>().ok().map(Val::from),
        ValType::F64 => text.parse::<f64>().ok().map(Val::from),
        _ => bail!("an argument of type {ty} cannot be given here"),
    };
    value.ok_or_else(|| format_err!("`{text}` is not an {ty}"))
}

/// A decimal or hexadecimal number that fits these bits, signed or not.
fn integer(text: &str, bits: u32) -> Option<i128> {
    let value =
        text.strip_prefix("0x").map_or_else(|| text.parse(), |hex| i128::from_str_radix(hex, 16));
    value.ok().filter(|value| (-(1 << (bits - 1))..1 << bits).contains(value))
}

fn show(value: Val) -> String {
    match value {
        Val::I32(value) => value.to_string(),
        Val::I64(value) => value.to_string(),
        Val::F32(bits) => f32::from_bits(bits).to_string(),
        Val::F64(bits) => f64::from_bits(bits).to_string(),
        Val::V128(value) => format!("{:#034x}", value.as_u128()),
        _ if value.ref_().is_some_and(|reference| reference.is_null()) => "null".into(),
        _ => "reference".into(),
    }
}
