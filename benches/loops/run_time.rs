//! Run times on this machine.

use crate::table::{self, Column};
use crate::tools::{Workspace, clif, functions, name_of, run, source, vectorizing};
use crate::{Result, chart};
use cranelift_scalable::{Options, Target};
use std::fs;
use std::io::{BufRead, BufReader, Write};
use std::path::{Path, PathBuf};
use std::process::{Child, ChildStdin, ChildStdout, Command, Stdio};

/// The sides take turns this often at each loop, and each keeps its best time.
const ROUNDS: usize = 30;

/// Sixteen million elements, which take each loop past the caches.
const LARGE: usize = 1 << 24;

/// What the arrays hold. The timers know these by their numbers.
#[derive(Clone, Copy, Debug)]
pub enum Data {
    Random,
    /// Each condition then goes one way throughout, and with `Large` mostly the other.
    Zeros,
    Large,
    Rising,
}

/// One value for each compiler.
pub struct Sides<T> {
    clang: T,
    pub stock: T,
    pub ours: T,
    pub portable: T,
    /// Ours, where the accesses have Cranelift's default flags and not `notrap`.
    trapping: T,
}

impl<T> Sides<T> {
    fn try_map<U>(&self, mut f: impl FnMut(&T) -> Result<U>) -> Result<Sides<U>> {
        let [clang, stock, ours, portable, trapping] = self.each();
        Ok(Sides {
            clang: f(clang)?,
            stock: f(stock)?,
            ours: f(ours)?,
            portable: f(portable)?,
            trapping: f(trapping)?,
        })
    }

    fn each(&self) -> [&T; 5] {
        [&self.clang, &self.stock, &self.ours, &self.portable, &self.trapping]
    }

    fn each_mut(&mut self) -> [&mut T; 5] {
        [&mut self.clang, &mut self.stock, &mut self.ours, &mut self.portable, &mut self.trapping]
    }
}

/// A set of loops, as each side compiles it and linked with a timer.
pub struct Suite {
    pub loops: Vec<String>,
    programs: Sides<PathBuf>,
}

/// What a timer prints for one loop.
struct Timing {
    checksum: String,
    nanoseconds: f64,
}

/// A running program that times whichever loop it is asked for.
struct Timer {
    process: Child,
    requests: ChildStdin,
    replies: BufReader<ChildStdout>,
}

impl Timer {
    fn start(program: &Path, n: usize, data: Data) -> Result<Self> {
        let mut command = Command::new(program);
        command.args([n.to_string(), (data as u8).to_string()]);
        let mut process = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn()?;
        let pipes = process.stdin.take().zip(process.stdout.take());
        let (requests, replies) = pipes.ok_or("a timer has no pipes")?;
        Ok(Self { process, requests, replies: BufReader::new(replies) })
    }

    fn time(&mut self, index: usize) -> Result<Timing> {
        writeln!(self.requests, "{index}")?;
        let mut line = String::new();
        self.replies.read_line(&mut line)?;
        let (checksum, nanoseconds) = line.split_once(' ').ok_or("a timer printed no time")?;
        Ok(Timing { checksum: checksum.into(), nanoseconds: nanoseconds.trim().parse()? })
    }
}

impl Drop for Timer {
    fn drop(&mut self) {
        // It may have ended already, which the last request has reported.
        let _ = self.process.kill().and_then(|()| self.process.wait());
    }
}

impl Suite {
    /// The loops that `STEM.c` defines with `CASE`.
    pub fn of_cases(workspace: &Workspace, stem: &str) -> Result<Self> {
        let file = format!("-DCASES=\"{}.c\"", source(stem).display());
        Self::build(workspace, stem, "benches/loops/time_cases.c", &[&file])
    }

    fn build(workspace: &Workspace, stem: &str, timer: &str, flags: &[&str]) -> Result<Self> {
        let name = |side: &str| format!("{}-{side}", stem.rsplit('/').next().unwrap_or(stem));
        let clif = clif(stem)?;
        let compile = |clif: &str, options, side| workspace.cranelift(clif, options, &name(side));
        let objects = Sides {
            clang: workspace.clang(stem, &["-march=native"], &name("clang"))?,
            stock: compile(&clif, Options::default(), "stock")?,
            ours: compile(&clif, vectorizing(Target::Native), "ours")?,
            portable: compile(&clif, vectorizing(Target::Portable), "portable")?,
            trapping: compile(
                &clif.replace(" notrap", ""),
                vectorizing(Target::Native),
                "trapping",
            )?,
        };
        let driver = workspace.path("timer.o");
        run(Command::new("clang-22")
            .args(["-O1", "-c", "-o"])
            .args([&driver, &source(timer)])
            .args(flags))?;
        let programs = objects.try_map(|object| {
            let program = object.with_extension("");
            run(Command::new("clang-22")
                .args([&driver, object])
                .args(["-lm", "-o"])
                .arg(&program))?;
            Ok(program)
        })?;
        let is_helper = |name: &String| clif.contains(&format!("= %{name}("));
        let loops = functions(stem)?.iter().map(name_of).filter(|name| !is_helper(name)).collect();
        Ok(Self { loops, programs })
    }

    /// The nanoseconds that a call of each loop takes on `n` elements, once all sides agree.
    pub fn time(&self, n: usize, data: Data, rounds: usize) -> Result<Sides<Vec<f64>>> {
        let mut timers = self.programs.try_map(|program| Timer::start(program, n, data))?;
        let mut best = self.programs.try_map(|_| Ok(vec![f64::MAX; self.loops.len()]))?;
        // One loop's sides run back to back, so that whatever else the machine does slows all.
        for (index, name) in (0..rounds).flat_map(|_| self.loops.iter().enumerate()) {
            let mut checksum = None;
            for (timer, best) in timers.each_mut().into_iter().zip(best.each_mut()) {
                let timing = timer.time(index)?;
                best[index] = best[index].min(timing.nanoseconds);
                if *checksum.get_or_insert(timing.checksum.clone()) != timing.checksum {
                    return Err(format!("the compilers disagree on `{name}` at n = {n}").into());
                }
            }
        }
        Ok(best)
    }
}

fn speeds(times: &Sides<Vec<f64>>) -> Vec<Column> {
    vec![
        Column::ratio("Ours over clang", &times.clang, &times.ours),
        Column::ratio("Stock over clang", &times.clang, &times.stock),
        Column::ratio("Ours over stock", &times.stock, &times.ours),
        Column::ratio("Portable over stock", &times.stock, &times.portable),
        Column::ratio("Default flags over `notrap`", &times.ours, &times.trapping),
    ]
}

pub fn kernels(workspace: &Workspace) -> Result<()> {
    let suite = Suite::build(workspace, "benches/kernels", "benches/loops/time_kernels.c", &[])?;
    let times = suite.time(1021, Data::Random, ROUNDS)?;
    table::print("Speed at n = 1021", &suite.loops, &speeds(&times));

    let bars = [
        Column::ratio("With this crate", &times.clang, &times.ours),
        Column::ratio("Stock Cranelift", &times.clang, &times.stock),
    ];
    let path = workspace.path("performance.svg");
    fs::write(&path, chart::svg("Speed over clang -O3 at n = 1021", &suite.loops, &bars))?;
    eprintln!("The chart is {}", path.display());

    let times = suite.time(7, Data::Random, ROUNDS)?;
    table::print("Speed at n = 7", &suite.loops, &speeds(&times));
    let lags =
        times.ours.iter().zip(&times.stock).map(|(ours, stock)| ours - stock).zip(&suite.loops);
    if let Some((lag, name)) = lags.max_by(|a, b| a.0.total_cmp(&b.0)) {
        println!("\nThe most that a call takes beyond stock's is {lag:.1} ns, in `{name}`.");
    }
    Ok(())
}

pub fn large_kernels(workspace: &Workspace) -> Result<()> {
    let capacity = format!("-DMAX={LARGE}");
    let suite =
        Suite::build(workspace, "benches/kernels", "benches/loops/time_kernels.c", &[&capacity])?;
    table::print(
        &format!("Speed at n = {LARGE}"),
        &suite.loops,
        &speeds(&suite.time(LARGE, Data::Random, 2)?),
    );
    Ok(())
}

/// Times the loops of `tests/loops/NAME.c`, and lists those where vectorizing loses.
pub fn cases(workspace: &Workspace, name: &str) -> Result<()> {
    let stem = format!("tests/loops/{name}");
    let suite = Suite::of_cases(workspace, &stem)?;
    let times = suite.time(1021, Data::Random, ROUNDS)?;
    table::print(&format!("Speed of `{stem}.c` at n = 1021"), &suite.loops, &speeds(&times));
    for (side, ours) in [("native", &times.ours), ("portable", &times.portable)] {
        let loses = |&index: &usize| times.stock[index] < 0.9 * ours[index];
        let losers: Vec<_> =
            (0..ours.len()).filter(loses).map(|index| &suite.loops[index]).collect();
        println!("\nBelow 0.9 of stock on the {side} target: {losers:?}");
    }
    Ok(())
}
