//! SVE code, by the instructions that QEMU executes and by `llvm-mca`'s model of them.

use crate::Result;
use crate::table::{self, Column};
use crate::tools::{Workspace, clif, functions, name_of, run, source, vectorizing};
use cranelift_scalable::Target;
use std::collections::HashMap;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

const STEM: &str = "benches/kernels";
const AARCH64: &str = "--target=aarch64-linux-gnu";

/// Where the loops are linked, so that the emulator can log them alone.
const ADDRESS: u64 = 0x1000_0000;

/// A processor that `llvm-mca` models, with its vector length in bits.
const PROCESSORS: [(&str, Target, u32); 2] =
    [("neoverse-v1", Target::Sve, 256), ("neoverse-v2", Target::Sve2, 128)];

/// One run of every loop.
struct Trace {
    checksums: String,
    /// For each loop, the instructions that it executed.
    loops: Vec<Vec<String>>,
}

pub fn measure(workspace: &Workspace) -> Result<()> {
    let loops: Vec<_> = functions(STEM)?.iter().map(name_of).collect();
    let ours = |target| {
        link(&workspace.cranelift(&clif(STEM)?, vectorizing(target), &format!("ours-{target}"))?)
    };
    let clang = |name: &str, flag: &str| {
        link(&workspace.clang(STEM, &[AARCH64, flag], &format!("clang-{name}"))?)
    };
    let trace_both = |ours: &Path, theirs: &Path, bits| -> Result<[Trace; 2]> {
        let traces = [trace(ours, bits, &loops)?, trace(theirs, bits, &loops)?];
        if traces[0].checksums != traces[1].checksums {
            return Err(format!("the compilers disagree at {bits} bits").into());
        }
        Ok(traces)
    };

    let mut columns = Vec::new();
    let programs = (ours(Target::Sve)?, clang("sve", "-march=armv8-a+sve")?);
    for bits in [128, 256, 512] {
        let counts = trace_both(&programs.0, &programs.1, bits)?.map(|trace| {
            trace.loops.iter().map(|executed| executed.len() as f64).collect::<Vec<_>>()
        });
        columns.push(Column::ratio(format!("Instructions, {bits} bits"), &counts[0], &counts[1]));
    }
    for (cpu, target, bits) in PROCESSORS {
        let [ours, theirs] =
            trace_both(&ours(target)?, &clang(cpu, &format!("-mcpu={cpu}"))?, bits)?;
        let (ours, theirs) = (model(workspace, &ours, cpu)?, model(workspace, &theirs, cpu)?);
        columns.push(Column::ratio(format!("Modelled cycles, {cpu}"), &ours, &theirs));
    }
    table::print("SVE at n = 1021, ours over clang's: less is better", &loops, &columns);
    Ok(())
}

fn link(object: &Path) -> Result<PathBuf> {
    let program = object.with_extension("");
    run(Command::new("llvm-objcopy-22").arg("--rename-section=.text=.loops").arg(object))?;
    run(Command::new("aarch64-linux-gnu-gcc")
        .args(["-O1", "-static", "-DMAX=1024", &format!("-Wl,--section-start=.loops={ADDRESS:#x}")])
        .args([&source("benches/loops/trace_kernels.c"), object, Path::new("-o"), &program]))?;
    Ok(program)
}

/// The text of the instruction at each address.
fn disassemble(program: &Path) -> Result<HashMap<u64, String>> {
    let mut objdump = Command::new("llvm-objdump-22");
    let listing = run(objdump
        .args(["-d", "-j", ".loops", "--no-show-raw-insn", "--mattr=+all"])
        .arg(program))?;
    let instruction = |line: &str| {
        let (address, text) = line.split_once(':')?;
        let text = text.split("//").next()?.trim();
        // A trace is straight-line code, so it does not matter where a branch goes.
        let before_target = text.rfind("0x").filter(|_| text.ends_with('>'));
        let text = before_target.map_or(text.into(), |end| format!("{}anywhere", &text[..end]));
        Some((u64::from_str_radix(address.trim(), 16).ok()?, text))
    };
    Ok(listing.lines().filter_map(instruction).collect())
}

fn trace(program: &Path, bits: u32, names: &[String]) -> Result<Trace> {
    let log = program.with_extension("log");
    let checksums = run(Command::new("qemu-aarch64")
        .args(["-cpu", &format!("max,sve-default-vector-length={}", bits / 8)])
        .args(["-d", "nochain,exec", "-dfilter", &format!("{ADDRESS:#x}+0x100000"), "-D"])
        .args([&log, program])
        // The old and the new name of one option.
        .envs([("QEMU_SINGLESTEP", "1"), ("QEMU_ONE_INSN_PER_TB", "1")]))?;

    let code = disassemble(program)?;
    let mut loops = vec![Vec::new(); names.len()];
    // Such as `Trace 0: 0x7f00 [00000000/0000000010000040/00000001/00000201] saxpy`.
    for line in fs::read_to_string(&log)?.lines() {
        let address = line.split('/').nth(1).ok_or("QEMU's log has an unknown form")?;
        let text = code.get(&u64::from_str_radix(address, 16)?);
        let position = names.iter().position(|name| line.rsplit(' ').next() == Some(name));
        let (text, position) =
            text.zip(position).ok_or_else(|| format!("no loop holds `{line}`"))?;
        loops[position].push(text.clone());
    }
    Ok(Trace { checksums, loops })
}

/// The cycles of each loop's trace on `cpu`, with every branch predicted and every load a hit.
fn model(workspace: &Workspace, trace: &Trace, cpu: &str) -> Result<Vec<f64>> {
    let region = |executed: &Vec<String>| {
        format!("# LLVM-MCA-BEGIN\n{}\n# LLVM-MCA-END\n", executed.join("\n"))
    };
    let path = workspace.path("trace.s");
    fs::write(&path, trace.loops.iter().map(region).collect::<String>())?;
    let report = run(Command::new("llvm-mca-22")
        .args(["-mtriple=aarch64", &format!("-mcpu={cpu}"), "-iterations=1"])
        .args(["-instruction-info=false", "-resource-pressure=false"])
        .arg(path))?;
    let totals = report.lines().filter_map(|line| line.strip_prefix("Total Cycles:"));
    totals.map(|cycles| Ok(cycles.trim().parse()?)).collect()
}
