//! `sclif` compiles, runs and tests CLIF with scalable vectors. `docs/sclif.md` is its manual.

mod compile;
mod files;
mod filetest;
mod header;
mod known;
mod object;
mod panics;

mod pure;
mod report;
mod run;
mod setup;
mod source;
mod wasm;

use clap::{Args, Parser, Subcommand};
use cranelift_scalable::{Target, Tuning};
use header::{Header, Purpose};
use known::Known;
use pure::Pure;
use report::Report;
use setup::Setting;
use source::Source;
use std::path::PathBuf;
use std::process::ExitCode;
use target_lexicon::Triple;

/// A failure here is only ever shown, so it is just its message.
type Result<T> = std::result::Result<T, String>;

/// Compiles, runs and tests CLIF with scalable vectors.
#[derive(Parser)]
#[command(name = "sclif", version)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Compiles a file to assembly, optimized CLIF or an object
    Compile {
        /// The CLIF file, or `-` for standard input
        file: PathBuf,
        /// What to write
        #[arg(long, value_enum, default_value = "asm")]
        emit: compile::Emit,
        /// Where to write it, instead of standard output
        #[arg(short, long, value_name = "OUT")]
        output: Option<PathBuf>,
        /// Says on standard error what became of each loop
        #[arg(long)]
        remarks: bool,
        #[command(flatten)]
        flags: Flags,
    },
    /// Checks the `; run:` lines of a file and shows its `; print:` lines
    Run {
        /// The CLIF file, or `-` for standard input
        file: PathBuf,
        /// The length of an SVE vector
        #[arg(long, value_name = "BITS", value_parser = setup::parse_length)]
        vl: Option<u32>,
        /// Says on standard error what became of each loop
        #[arg(long)]
        remarks: bool,
        #[command(flatten)]
        flags: Flags,
    },
    /// Runs filetests
    Test {
        /// Files, or folders to search for `.clif` files
        #[arg(required = true)]
        paths: Vec<PathBuf>,
        /// Runs SVE code at this length only
        #[arg(long, value_name = "BITS", value_parser = setup::parse_length)]
        vl: Option<u32>,
        /// Rewrites the expected text of `precise-output` tests
        #[arg(long)]
        bless: bool,
        #[command(flatten)]
        flags: Flags,
    },
    /// Runs a Wasm module in Wasmtime, with native kernels for its loops
    Wasm(wasm::Request),
}

/// The options of every command.
#[derive(Args)]
struct Flags {
    /// sve, sve2, avx2, avx512, portable or native
    #[arg(long)]
    target: Option<Target>,
    /// The machine to compile for, such as `s390x` or `aarch64-unknown-linux-gnu`
    #[arg(long, value_parser = setup::parse_triple)]
    triple: Option<Triple>,
    /// Sets a Cranelift flag, ISA flag or preset
    #[arg(long, value_name = "FLAG[=VALUE]")]
    set: Vec<Setting>,
    /// The shortest SVE vector that the code will run with
    #[arg(long, value_name = "BITS", value_parser = setup::parse_length)]
    min_vl: Option<u32>,
    /// Whose costs guide the choice of instructions: auto, generic, zen1, zen or zen5
    #[arg(long)]
    tune: Option<Tuning>,
    /// Vectorizes loops; at a fault, one vector's stores may be only partly done
    #[arg(long)]
    vectorize: bool,
    /// Vectorizes wherever that is legal, whatever it costs
    #[arg(long)]
    force_vectorize: bool,
    /// Vectorizes into one loop under a lane mask, with no unmasked main loop
    #[arg(long)]
    fold_tail: bool,
    /// Vectorizes, and lets float sums be added in another order
    #[arg(long)]
    reassociate: bool,
    /// Vectorizes, and lets a multiplication and an addition fuse
    #[arg(long)]
    contract: bool,
    /// Vectorizes, and leaves memory at a fault exactly as the scalar loop would (the default)
    #[arg(long)]
    strict_faults: bool,
    /// Vectorizes, and takes a fault to be fatal, so that memory at one does not matter
    #[arg(long, conflicts_with = "strict_faults")]
    no_strict_faults: bool,
    /// Vectorizes, even loops that call this function, which depends only on its arguments
    #[arg(long, value_name = "NAME[,VARIANT,LANES]")]
    pure: Vec<Pure>,
    /// Takes callees with libm's names, such as `expf`, for this crate's inline operations
    #[arg(long)]
    math: bool,
    /// Does the same for a callee that is one of libm's functions under another name
    #[arg(long, value_name = "NAME,FUNCTION")]
    known: Vec<Known>,
    /// Leaves out the folds and the hoisting of vector code
    #[arg(long)]
    no_optimize: bool,
    /// Sends even purely scalar functions through this crate's back end
    #[arg(long)]
    no_passthrough: bool,
}

impl Flags {
    fn settings(&self) -> Vec<Setting> {
        let settings = [
            self.triple.clone().map(Setting::Triple),
            self.min_vl.map(Setting::MinLength),
            self.tune.map(Setting::Tuning),
            self.vectorize.then_some(Setting::Vectorize),
            self.force_vectorize.then_some(Setting::ForceVectorize),
            self.fold_tail.then_some(Setting::FoldTail),
            self.reassociate.then_some(Setting::Reassociate),
            self.contract.then_some(Setting::Contract),
            self.math.then_some(Setting::Math),
            self.strict_faults.then_some(Setting::StrictFaults(true)),
            self.no_strict_faults.then_some(Setting::StrictFaults(false)),
            self.no_optimize.then_some(Setting::Optimize(false)),
            self.no_passthrough.then_some(Setting::Passthrough(false)),
        ];
        let pure = self.pure.iter().cloned().map(Setting::Pure);
        let known = self.known.iter().cloned().map(Setting::Known);
        settings
            .into_iter()
            .flatten()
            .chain(pure)
            .chain(known)
            .chain(self.set.iter().cloned())
            .collect()
    }
}

fn execute(command: Command, report: &mut Report) -> Result<ExitCode> {
    match command {
        Command::Compile { file, emit, output, remarks, flags } => {
            let source = Source::read(&file)?;
            let header = Header::parse(&source)?;
            let setup = header.setup(Purpose::Compile, flags.target, &flags.settings());
            compile::command(&source, &setup, emit, output.as_deref(), remarks, report)?;
        }
        Command::Run { file, vl, remarks, flags } => {
            let source = Source::read(&file)?;
            let setup =
                Header::parse(&source)?.setup(Purpose::Run, flags.target, &flags.settings());
            run::command(&source, &setup, vl, remarks, report)?;
        }
        Command::Test { paths, vl, bless, flags } => {
            let mut settings = flags.settings();
            settings.extend(vl.map(|bits| Setting::Lengths(vec![bits])));
            let request = filetest::Request { target: flags.target, settings, bless };
            filetest::command(&paths, &request, report)?;
        }
        Command::Wasm(request) => return wasm::command(&request, report),
    }
    Ok(ExitCode::SUCCESS)
}

fn main() -> ExitCode {
    env_logger::init();
    let mut report = Report::default();
    let command = Cli::parse().command;
    panics::silence();
    let status = panics::catch(|| execute(command, &mut report)).flatten();
    let status = status.unwrap_or_else(|message| {
        report.fail(message);
        ExitCode::FAILURE
    });
    report.show();
    if report.is_success() { status } else { ExitCode::FAILURE }
}
