//! Random programs give the interpreter's results on every target.
//!
//! `vectors` writes functions on all types and operations, and `loops` writes scalar loops for the
//! vectorizer. Each batch of programs runs on every target, with settings that change from batch
//! to batch. A run is the same each time, unless these variables change it:
//!
//! | Variable | Meaning |
//! |---|---|
//! | `SCLIF_SEEDS` | Which programs to run, as `FIRST..END`. |
//! | `SCLIF_TARGETS` | Some of `portable,portable-aarch64,avx2,sve,sve2`. |
//! | `SCLIF_SHRINK` | How many failures to shrink. The rest are left as they are. |
//!
//! Each failure is left in a filetest. Keep it in `filetests/regressions` once it is mended.

#![cfg(feature = "cli")]

#[path = "../operations/batch.rs"]
mod batch;
mod calls;
#[path = "../operations/cases.rs"]
mod cases;
mod loops;
#[path = "../../src/ir/opcode_info.rs"]
#[expect(dead_code, reason = "the reference text is of no use here")]
mod opcode_info;
#[path = "../../src/ir/opcodes.rs"]
mod opcodes;
mod scalars;
mod shrink;
mod table;
#[path = "../operations/types.rs"]
mod types;
#[path = "../operations/values.rs"]
mod values;
mod vectors;
mod writer;

use std::collections::BTreeMap;
use std::ops::Range;
use std::process::Command;
use std::{env, fs};
use writer::{Program, Recipe};

const BATCH: u64 = 10;

/// Each target's name here, and the ways to set it up.
const TARGETS: [(&str, &[&str]); 5] = [
    ("portable", &["portable", "portable", "portable x86_64 x86-64-v2"]),
    ("portable-aarch64", &["portable aarch64"]),
    ("avx2", &["avx2 tune=generic", "avx2 tune=zen"]),
    ("sve", &["sve", "sve", "sve min-vl=256"]),
    ("sve2", &["sve2", "sve2 min-vl=128", "sve2"]),
];

/// A kind of program, and the settings that it takes in turn.
struct Suite {
    name: &'static str,
    generate: fn(&Recipe, &str) -> Program,
    settings: &'static [&'static str],
    default_seeds: Range<u64>,
}

fn header(targets: &[String]) -> String {
    let lines: String = targets.iter().map(|target| format!("target {target}\n")).collect();
    format!("test run\nset regalloc_checker\n{lines}\n")
}

impl Suite {
    fn seeds(&self) -> Range<u64> {
        let Ok(range) = env::var("SCLIF_SEEDS") else { return self.default_seeds.clone() };
        let bounds = range.split_once("..");
        let parsed = bounds.and_then(|(first, end)| Some(first.parse().ok()?..end.parse().ok()?));
        parsed.expect("SCLIF_SEEDS is FIRST..END")
    }

    fn program(&self, seed: u64) -> String {
        (self.generate)(&Recipe { seed, ..Recipe::default() }, &format!("seed{seed}")).text
    }

    /// The `target` lines of a batch.
    fn targets(&self, batch: u64) -> Vec<String> {
        let random = &mut values::Random(batch);
        let lines = TARGETS.iter().zip(batch as usize..).map(|(&(name, setups), turn)| {
            let settings = self.settings[turn % self.settings.len()];
            let level = random.pick(&["none", "speed"]);
            (name, format!("{} opt_level={level} {settings}", random.pick(setups)))
        });
        let selected = lines.filter(|(name, _)| batch::is_selected("SCLIF_TARGETS", name));
        selected.map(|(_, line)| line.trim_end().into()).collect()
    }

    fn run(&self) {
        let (folder, seeds) = (batch::folder(&format!("differential/{}", self.name)), self.seeds());
        let scratch = folder.join("batch.clif");
        let to_shrink = env::var("SCLIF_SHRINK").map_or(2, |count| count.parse().unwrap());
        assert!(!seeds.is_empty() && !self.targets(0).is_empty(), "the variables select nothing");

        let mut failed = 0;
        for seeds in seeds.clone().collect::<Vec<_>>().chunk_by(|a, b| a / BATCH == b / BATCH) {
            let targets = self.targets(seeds[0] / BATCH);
            let programs: Vec<_> = seeds.iter().map(|&seed| self.program(seed)).collect();
            for (index, message) in batch::run(&header(&targets), &programs, &scratch) {
                let recipe = Recipe { seed: seeds[index], ..Recipe::default() };
                let mut headers = targets.chunks(1).map(header).filter(|_| failed < to_shrink);
                let shrunk = headers.find_map(|header| {
                    let shrunk = shrink::shrink(self.generate, recipe.clone(), &header, &scratch)?;
                    Some((header + &shrunk.0, shrunk.1))
                });
                let whole = || (header(&targets) + &programs[index], message);
                let (filetest, message) = shrunk.unwrap_or_else(whole);
                let path = folder.join(format!("seed{}.clif", recipe.seed));
                fs::write(&path, &filetest).unwrap();
                println!("FAIL {}: {}", path.display(), summary(&message));
                if failed < to_shrink {
                    println!("{filetest}");
                }
                failed += 1;
            }
        }
        println!("{}: {failed} of {} programs fail", self.name, seeds.count());
        assert_eq!(failed, 0, "some programs fail");
    }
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

const LOOPS: Suite = Suite {
    name: "loops",
    generate: |recipe, name| loops::generate(recipe, name, loops::Sums::Ordered),
    settings: &[
        "force-vectorize",
        "force-vectorize fold-tail",
        "force-vectorize strict-faults",
        "vectorize",
    ],
    default_seeds: 0..60,
};

#[test]
fn vector_functions() {
    let suite = Suite {
        name: "vectors",
        generate: vectors::generate,
        settings: &[
            "",
            "enable_nan_canonicalization",
            "",
            "enable_pinned_reg preserve_frame_pointers",
        ],
        default_seeds: 0..100,
    };
    suite.run();
}

#[test]
fn scalar_loops() {
    LOOPS.run();
}

#[test]
fn reassociated_sums() {
    let suite = Suite {
        name: "sums",
        generate: |recipe, name| loops::generate(recipe, name, loops::Sums::Exact),
        settings: &["force-vectorize reassociate", "force-vectorize fold-tail reassociate"],
        default_seeds: 0..10,
    };
    suite.run();
}

/// A loop that stays scalar tests nothing.
#[test]
fn most_loops_are_vectorized() {
    let path = batch::folder("differential/remarks").join("loops.clif");
    fs::write(&path, LOOPS.seeds().map(|seed| LOOPS.program(seed)).collect::<String>()).unwrap();
    let mut command = Command::new(env!("CARGO_BIN_EXE_sclif"));
    command.args(["compile", "--target=sve", "--emit=clif", "--force-vectorize", "--remarks"]);
    let remarks = String::from_utf8(command.arg(&path).output().unwrap().stderr).unwrap();

    let mut refusals: BTreeMap<&str, usize> = BTreeMap::new();
    for (_, reason) in remarks.lines().filter_map(|line| line.split_once(": not vectorized: ")) {
        *refusals.entry(reason.rsplit(": ").next().unwrap_or(reason)).or_default() += 1;
    }
    refusals.iter().for_each(|(reason, count)| println!("{count:5} {reason}"));
    let (vectorized, all) = (remarks.matches(": vectorized").count(), LOOPS.seeds().count());
    println!("{vectorized} of {all} programs are vectorized");
    assert!(2 * vectorized > all, "{remarks}");
}
