//! Runs the programs of one generator on every target, in batches that differ in their settings.

use crate::common::random::{self, Random};
use crate::writer::{Program, Recipe};
use crate::{batch, shrink};
use std::collections::BTreeMap;
use std::ops::Range;
use std::path::Path;
use std::{env, fs};

/// Each round of seeds is dealt out among so many batches. So a short run tries many settings,
/// and a long one seldom starts an emulator.
const SEEDS_PER_ROUND: u64 = 500;
const BATCHES_PER_ROUND: u64 = 4;

/// Each target's name here, and the ways to set it up.
const TARGETS: [(&str, &[&str]); 6] = [
    ("portable", &["portable", "portable", "portable x86_64 x86-64-v2"]),
    ("portable-aarch64", &["portable aarch64"]),
    ("avx2", &["avx2 tune=generic", "avx2 tune=zen"]),
    ("avx512", &["avx512", "avx512 icelake-client has_avx512vnni"]),
    ("sve", &["sve", "sve", "sve min-vl=256"]),
    ("sve2", &["sve2", "sve2 min-vl=128", "sve2"]),
];

/// Which passes run. The targets of a batch take these in turn, so each program meets them all.
const PASSES: [&str; 3] = ["opt_level=speed", "opt_level=none no-optimize", "opt_level=none"];

/// The vector lengths of SVE that targets take in turn, where a suite does not need them all.
const LENGTHS: [&str; 4] = ["vl=128,512", "vl=256,2048", "vl=384", "vl=128,256"];

/// A kind of program, and how to run it.
pub struct Suite {
    pub name: &'static str,
    pub generate: fn(&Recipe, &str) -> Program,
    /// What the usual targets take in turn.
    pub settings: &'static [&'static str],
    /// More targets, each with its name, which take no settings.
    pub other_targets: &'static [(&'static str, &'static str)],
    /// Whether to save time with fewer vector lengths, and fewer checks of the back ends.
    pub is_lean: bool,
    pub default_count: u64,
}

impl Suite {
    pub fn seeds(&self) -> Range<u64> {
        random::seeds(self.default_count)
    }

    pub fn program(&self, seed: u64) -> String {
        (self.generate)(&Recipe::whole(seed), &format!("seed{seed}")).text
    }

    pub fn run(&self) {
        let folder = batch::folder(&format!("differential/{}", self.name));
        let scratch = folder.join("batch.clif");
        let to_shrink = env::var("SCLIF_SHRINK")
            .map_or(2, |count| count.parse().expect("SCLIF_SHRINK is a number"));

        let mut failed = 0;
        for (number, seeds) in self.batches() {
            let targets = self.targets(number);
            let programs: Vec<_> = seeds.iter().map(|&seed| self.program(seed)).collect();
            for (index, message) in batch::run(&header(&targets), &programs, &scratch) {
                if rests_on_a_dropped_store(&programs[index], &targets, &scratch) {
                    continue;
                }
                let (seed, is_shown) = (seeds[index], failed < to_shrink);
                let shrunk = is_shown.then(|| self.shrink(seed, &targets, &scratch)).flatten();
                let (filetest, message) =
                    shrunk.unwrap_or_else(|| (header(&targets) + &programs[index], message));
                let path = folder.join(format!("seed{seed}.clif"));
                fs::write(&path, &filetest).unwrap();
                println!("FAIL {}: {}", path.display(), summary(&message));
                if is_shown {
                    println!("{filetest}");
                }
                failed += 1;
            }
        }
        println!("{}: {failed} of {} programs fail", self.name, self.seeds().count());
        assert_eq!(failed, 0, "some programs fail");
    }

    /// The seeds of each batch, by its number.
    fn batches(&self) -> BTreeMap<u64, Vec<u64>> {
        let mut batches: BTreeMap<_, Vec<_>> = BTreeMap::new();
        for seed in self.seeds() {
            let number = seed / SEEDS_PER_ROUND * BATCHES_PER_ROUND + seed % BATCHES_PER_ROUND;
            batches.entry(number).or_default().push(seed);
        }
        batches
    }

    /// The `target` lines of a batch.
    fn targets(&self, batch: u64) -> Vec<String> {
        let mut random = Random(batch);
        let usual = TARGETS.iter().zip(batch as usize..).map(|(&(name, setups), turn)| {
            let settings = self.settings[turn % self.settings.len()];
            let line =
                format!("{} {} {settings}", random.pick(setups), PASSES[turn % PASSES.len()]);
            let lengths = if name.starts_with("sve") { random.pick(&LENGTHS) } else { "" };
            match self.is_lean && !random.one_in(8) {
                true => (name, format!("{line} enable_verifier=false {lengths}")),
                false => (name, format!("{line} regalloc_checker")),
            }
        });
        let others = self.other_targets.iter().map(|&(name, line)| (name, line.to_owned()));
        let selected = usual.chain(others).filter(|it| batch::is_selected("SCLIF_TARGETS", it.0));
        let lines: Vec<_> = selected.map(|(_, line)| line.trim_end().to_owned()).collect();
        assert!(!lines.is_empty(), "SCLIF_TARGETS selects nothing");
        lines
    }

    /// A small filetest for the first of `targets` on which the program fails, and how it fails.
    fn shrink(&self, seed: u64, targets: &[String], scratch: &Path) -> Option<(String, String)> {
        targets.chunks(1).map(header).find_map(|header| {
            let (text, message) =
                shrink::shrink(self.generate, Recipe::whole(seed), &header, scratch)?;
            Some((header + &text, message))
        })
    }
}

/// Cranelift's optimizer drops a store of the value that memory already holds, and with it a fault
/// that the interpreter has. Says whether a program fails only for that: stock Cranelift fails it
/// too, and no target does once that optimizer is off.
fn rests_on_a_dropped_store(program: &str, targets: &[String], scratch: &Path) -> bool {
    let fails = |targets: &[String]| !batch::run(&header(targets), &[program], scratch).is_empty();
    let unoptimized = targets.iter().map(|line| line.replace("opt_level=speed", "opt_level=none"));
    program.contains("readonly")
        && fails(&["portable passthrough opt_level=speed".into()])
        && !fails(&unoptimized.collect::<Vec<_>>())
}

fn header(targets: &[String]) -> String {
    let lines: String = targets.iter().map(|target| format!("target {target}\n")).collect();
    format!("test run\n{lines}\n")
}

/// A complaint without the middle, which holds long lists of lanes.
fn summary(message: &str) -> String {
    let words: Vec<_> = message.split_whitespace().collect();
    let start = words.iter().position(|&word| word == "on").filter(|_| message.starts_with('%'));
    match &words[start.unwrap_or(0)..] {
        words if words.len() <= 50 => words.join(" "),
        words => format!("{} ... {}", words[..30].join(" "), words[words.len() - 20..].join(" ")),
    }
}
