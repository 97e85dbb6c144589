//! Making the calls that a file's `; run:` and `; print:` lines describe, and `sclif run`.
//!
//! The functions are compiled once and [`link`]ed with a [`trampoline`] for each signature. At
//! each vector length all the calls are then made by one [`process`], on this processor or under
//! an emulator, so that a crash harms neither the command nor the other calls.

mod bochs;
mod buffers;
pub mod call;
mod elf;
pub mod judge;
mod link;
mod literal;
pub mod platform;
mod process;
pub mod program;
pub mod reference;
mod syntax;
mod trampoline;
mod value;

use crate::Result;
use crate::compile::compile;
use crate::report::Report;
use crate::setup::{GRANULE_BITS, Setup};
use crate::source::Source;
use call::Call;
use cranelift_scalable::Compiler;
use judge::Observed;
use platform::Platform;
use program::Program;
use rayon::prelude::*;

pub fn command(
    source: &Source,
    setup: &Setup,
    length: Option<u32>,
    remarks: bool,
    report: &mut Report,
) -> Result<()> {
    let compiler = setup.compiler()?;
    let platform = Platform::of(&compiler)?;
    let vscale = vscale(&compiler, length)?;
    let calls = call::parse(source, report)?;
    if calls.is_empty() && report.is_success() {
        report.note(format!("{} has no `; run:` or `; print:` line", source.path.display()));
    }

    let results =
        source.functions().par_iter().map(|parsed| compile(&compiler, parsed)).collect::<Vec<_>>();
    let mut compiled = Vec::new();
    for (parsed, result) in source.functions().iter().zip(results) {
        match &result {
            Ok(function) if remarks => report.remarks(&parsed.func.name, &function.record.remarks),
            Ok(_) => {}
            Err(refusal) => report.fail(source.describe(parsed, refusal)),
        }
        compiled.push(result.ok());
    }

    let program = Program::link(source, &compiler, platform, &compiled, &calls)?;
    for (call, observed) in calls.iter().zip(program.run(&calls, vscale)?) {
        let Some(observed) = observed else { continue };
        let signature = &source.functions()[call.function].func.signature;
        let checked = observed.and_then(|observed| {
            if call.is_print {
                report.write(print(call, &observed, &observed.show(signature)));
            }
            observed.check(call, signature)
        });
        if let Err(error) = checked {
            report.fail(source.at(call.directive.line, format!("{}: {error}", call.invocation)));
        }
    }
    Ok(())
}

/// The `vscale` to run at, given the vector length that the user asks for.
fn vscale(compiler: &Compiler, length: Option<u32>) -> Result<u32> {
    let shortest = compiler.options().min_vector_bits.unwrap_or(GRANULE_BITS);
    match (compiler.vscale(), length) {
        (Some(vscale), Some(bits)) if bits != vscale * GRANULE_BITS => Err(format!(
            "cannot run at {bits} bits: the vectors of the {} target have {}",
            compiler.target(),
            vscale * GRANULE_BITS
        )),
        (Some(vscale), _) => Ok(vscale),
        (None, Some(bits)) if bits < shortest => {
            Err(format!("cannot run at {bits} bits: the code needs at least {shortest}"))
        }
        (None, Some(bits)) => Ok(bits / GRANULE_BITS),
        (None, None) => Ok(platform::host_vscale().unwrap_or(1).max(shortest / GRANULE_BITS)),
    }
}

/// The line that shows a call's results and its named buffers.
fn print(call: &Call, observed: &Observed, results: &str) -> String {
    let buffers = call.buffers.iter().zip(&observed.buffers).filter_map(|(buffer, bytes)| {
        let contents = judge::show_lanes(buffer.contents.lane, &buffer.elements(bytes), usize::MAX);
        Some(format!(", {} == {contents}", buffer.name?))
    });
    format!("{} -> {results}{}\n", call.invocation, buffers.collect::<String>())
}
