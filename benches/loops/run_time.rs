//! Run times on this machine.

use crate::table::{self, Column};
use crate::tools::{Workspace, functions, name_of, run, source, vectorizing};
use crate::{Result, chart};
use cranelift_scalable::{Options, Target};
use std::fs;
use std::path::PathBuf;
use std::process::Command;

/// The sides take turns this often, and each keeps its best time.
const ROUNDS: usize = 5;

/// Sixteen million elements, which take each loop past the caches.
const LARGE: usize = 1 << 24;

/// One value for each compiler.
struct Sides<T> {
    clang: T,
    stock: T,
    ours: T,
    portable: T,
}

impl<T> Sides<T> {
    fn try_map<U>(&self, mut f: impl FnMut(&T) -> Result<U>) -> Result<Sides<U>> {
        let [clang, stock, ours, portable] = self.each();
        Ok(Sides { clang: f(clang)?, stock: f(stock)?, ours: f(ours)?, portable: f(portable)? })
    }

    fn each(&self) -> [&T; 4] {
        [&self.clang, &self.stock, &self.ours, &self.portable]
    }
}

/// A set of loops, as each side compiles it and linked with a timer.
struct Suite {
    loops: Vec<String>,
    programs: Sides<PathBuf>,
}

/// What a timer prints for one loop.
struct Timing {
    checksum: String,
    nanoseconds: f64,
}

impl Suite {
    fn build(workspace: &Workspace, stem: &str, timer: &str, flags: &[&str]) -> Result<Self> {
        let name = |side: &str| format!("{}-{side}", stem.rsplit('/').next().unwrap_or(stem));
        let objects = Sides {
            clang: workspace.clang(stem, &["-march=native"], &name("clang"))?,
            stock: workspace.cranelift(stem, Options::default(), &name("stock"))?,
            ours: workspace.cranelift(stem, vectorizing(Target::Native), &name("ours"))?,
            portable: workspace.cranelift(
                stem,
                vectorizing(Target::Portable),
                &name("portable"),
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
        let loops = functions(&format!("{stem}.clif"))?.iter().map(name_of).collect();
        Ok(Self { loops, programs })
    }

    /// The nanoseconds that a call of each loop takes on `n` elements, once all sides agree.
    fn time(&self, n: usize, rounds: usize) -> Result<Sides<Vec<f64>>> {
        let round = |_| {
            self.programs.try_map(|program| parse(&run(Command::new(program).arg(n.to_string()))?))
        };
        let rounds = (0..rounds).map(round).collect::<Result<Vec<_>>>()?;
        for (index, name) in self.loops.iter().enumerate() {
            let mut sides = rounds.iter().flat_map(Sides::each);
            if !sides.all(|side| side[index].checksum == rounds[0].stock[index].checksum) {
                return Err(format!("the compilers disagree on `{name}` at n = {n}").into());
            }
        }
        let best = |side: fn(&Sides<Vec<Timing>>) -> &Vec<Timing>| {
            let least = |i: usize| {
                rounds.iter().map(|round| side(round)[i].nanoseconds).fold(f64::MAX, f64::min)
            };
            (0..self.loops.len()).map(least).collect()
        };
        Ok(Sides {
            clang: best(|round| &round.clang),
            stock: best(|round| &round.stock),
            ours: best(|round| &round.ours),
            portable: best(|round| &round.portable),
        })
    }
}

fn parse(output: &str) -> Result<Vec<Timing>> {
    let timing = |line: &str| {
        let (checksum, nanoseconds) = line.split_once(' ').ok_or("a timer printed no time")?;
        Ok(Timing { checksum: checksum.into(), nanoseconds: nanoseconds.parse()? })
    };
    output.lines().map(timing).collect()
}

fn speeds(times: &Sides<Vec<f64>>) -> Vec<Column> {
    vec![
        Column::ratio("Ours over clang", &times.clang, &times.ours),
        Column::ratio("Stock over clang", &times.clang, &times.stock),
        Column::ratio("Ours over stock", &times.stock, &times.ours),
        Column::ratio("Portable over stock", &times.stock, &times.portable),
    ]
}

pub fn kernels(workspace: &Workspace) -> Result<()> {
    let suite = Suite::build(workspace, "benches/kernels", "benches/loops/time_kernels.c", &[])?;
    let times = suite.time(1021, ROUNDS)?;
    table::print("Speed at n = 1021", &suite.loops, &speeds(&times));

    let bars = [
        Column::ratio("With this crate", &times.clang, &times.ours),
        Column::ratio("Stock Cranelift", &times.clang, &times.stock),
    ];
    let path = workspace.path("performance.svg");
    fs::write(&path, chart::svg("Speed over clang -O3 at n = 1021", &suite.loops, &bars))?;
    eprintln!("The chart is {}", path.display());

    let times = suite.time(7, ROUNDS)?;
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
    table::print(&format!("Speed at n = {LARGE}"), &suite.loops, &speeds(&suite.time(LARGE, 2)?));
    Ok(())
}

pub fn everyday(workspace: &Workspace) -> Result<()> {
    let suite = Suite::build(workspace, "tests/loops/everyday", "benches/loops/time_cases.c", &[])?;
    table::print(
        "Speed of everyday loops at n = 1021",
        &suite.loops,
        &speeds(&suite.time(1021, ROUNDS)?),
    );
    Ok(())
}
