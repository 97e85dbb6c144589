//! Checks the cost model: times random loops on several kinds of data, and lists those that were
//! vectorized and lose to stock Cranelift. `SCLIF_SEEDS=100..200` tries other loops.

use crate::Result;
use crate::random::{Random, seeds};
use crate::run_time::{Data, Suite};
use crate::table::Column;
use crate::tools::{Workspace, functions, isa_for, source, vectorizing};
use cranelift_scalable::{Compiler, Target};
use std::fs;

/// As many as one timer holds.
const BATCH: usize = 120;
const ROUNDS: usize = 3;
const KINDS: [Data; 4] = [Data::Random, Data::Zeros, Data::Large, Data::Rising];

pub fn check(workspace: &Workspace) -> Result<()> {
    let seeds: Vec<_> = seeds(BATCH as u64).collect();
    println!("\n### Random loops that are vectorized\n");
    println!(
        "| Seeds | Target | Loops | Over stock | Below 0.9 on some data |\n|---|---|--:|--:|--:|"
    );
    let mut losers = Vec::new();
    for batch in seeds.chunks(BATCH) {
        let cases: Vec<_> = batch.iter().map(|&seed| case(seed)).collect();
        let stem = workspace.path("random").display().to_string();
        let header = source("tests/loops/case.h");
        let text = format!("#include \"{}\"\n{}\n", header.display(), cases.join("\n"));
        fs::write(format!("{stem}.c"), text)?;
        let (suite, functions) = (Suite::of_cases(workspace, &stem)?, functions(&stem)?);
        let times = KINDS.iter().map(|&data| suite.time(1021, data, ROUNDS));
        let times = times.collect::<Result<Vec<_>>>()?;

        for target in [Target::Native, Target::Portable] {
            let compiler = Compiler::new(isa_for(target)?, vectorizing(target))?;
            let (mut all, known) = (Vec::new(), losers.len());
            for (index, func) in functions.iter().enumerate() {
                if compiler.survey(func)?.iter().all(|remark| remark.outcome.is_err()) {
                    continue;
                }
                let speeds = times.iter().map(|times| {
                    let ours = if target == Target::Native { &times.ours } else { &times.portable };
                    times.stock[index] / ours[index]
                });
                all.extend(speeds.clone());
                let worst = speeds.zip(KINDS).min_by(|a, b| a.0.total_cmp(&b.0));
                if let Some((speed, data)) = worst.filter(|&(speed, _)| speed < 0.9) {
                    losers.push(format!("{speed:.2} on {target} with {data:?}: {}", cases[index]));
                }
            }
            let (first, last, taken) = (batch[0], batch[batch.len() - 1], all.len() / KINDS.len());
            let mean = Column { title: String::new(), ratios: all }.geometric_mean();
            let losing = losers.len() - known;
            println!("| {first} to {last} | `{target}` | {taken} | {mean:.2} | {losing} |");
        }
    }
    losers.iter().for_each(|loser| println!("\n{loser}"));
    Ok(())
}

/// A loop in C whose behaviour is defined for any data.
fn case(seed: u64) -> String {
    let mut random = Random(seed);
    let is_float = random.one_in(3);
    let types = if is_float { "f32 f32 f64" } else { "u8 u16 u32 u32 u64" };
    let usual = random.word(types);
    let [a, b, c] = [(); 3].map(|()| if random.one_in(4) { random.word(types) } else { usual });
    let work = if usual == "u8" || usual == "u16" { "u32" } else { usual };
    let mut writer = Writer { random, is_float, work, usual };
    let count = writer.random.pick(&[1, 1, 1, 2]);
    let body: Vec<_> = (0..count).map(|_| writer.statement()).collect();
    format!(
        "CASE(loop{seed}, {a}, {b}, {c}, 4 * n + 300) {{ {work} s = 0, t = 0; usize k = 0; \
         FOR {{ {} }} a[4 * n] = s, a[4 * n + 1] = t; return k; }}",
        body.join(" ")
    )
}

struct Writer {
    random: Random,
    is_float: bool,
    /// The type that it computes in, and that of most arrays.
    work: &'static str,
    usual: &'static str,
}

impl Writer {
    fn statement(&mut self) -> String {
        let depth = self.random.pick(&[0, 1, 1, 2, 2, 3]);
        let value = self.value(depth);
        let statement = match self.random.below(14) {
            0..=4 => format!("a[i] = {value};"),
            5 => format!("a[i] += {value};"),
            6 => format!("a[{}] = {value};", self.random.word("2*i 3*i+1 n-i i+3 i+9")),
            7 => format!("a[((u8 *)c)[i]] = {value};"),
            8 | 9 => format!("s += {value};"),
            10 => format!("{{ {} x = {value}; t = x > t ? x : t; }}", self.work),
            11 => format!("a[n + i] = s += {value};"),
            12 => return format!("if ({}) a[2 * n + k++] = {value};", self.condition()),
            _ => return format!("if ({}) k = i;", self.condition()),
        };
        if self.random.one_in(3) {
            return format!("if ({}) {statement}", self.condition());
        }
        statement
    }

    fn condition(&mut self) -> String {
        let bound = match self.is_float {
            true => self.random.word("0 0.9f -0.9f").into(),
            false => format!("({})-1 / {}", self.usual, self.random.word("3 3 50")),
        };
        format!("{} {} {bound}", self.load(), self.random.word("< >"))
    }

    fn value(&mut self, depth: u32) -> String {
        if depth == 0 {
            return self.load();
        }
        let inner = self.random.below(depth);
        let (a, b) = (self.value(depth - 1), self.value(inner));
        let form = self.random.word(match self.is_float {
            true => "A+B A-B A*B A*0.75f A+B A*B A/(B*B+1) __builtin_sqrtf(A*A+1) A<B?A:B",
            false => {
                "A+B A-B A*B A*13 A^B A>>3 A<<(B&7) A/10 A%(B|1) A<B?A:B __builtin_popcountll(A)"
            }
        });
        match self.random.one_in(8) {
            true => format!("({} ? {a} : {b})", self.condition()),
            false => format!("({})({})", self.work, form.replace('A', &a).replace('B', &b)),
        }
    }

    fn load(&mut self) -> String {
        let place = self.random.word(
            "b[i] b[i] b[i] b[i] c[i] c[i] c[i] a[i] b[i+1] b[2*i] c[4*i+1] b[n-i] b[((u8*)c)[i]]",
        );
        format!("({}){place}", self.work)
    }
}
