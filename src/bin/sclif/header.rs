//! The `test`, `set` and `target` lines at the top of a file.

use crate::Result;
use crate::setup::{AARCH64, Setting, Setup, linux, parse_triple};
use crate::source::Source;
use cranelift_codegen::isa;
use cranelift_scalable::Target;
use std::str::FromStr;
use target_lexicon::{Architecture, HOST, Triple};

/// What a header says.
#[derive(Default)]
pub struct Header {
    /// Each `test` line's number and what follows its first word.
    pub tests: Vec<(usize, String)>,
    /// The settings of all `set` lines.
    settings: Vec<Setting>,
    targets: Vec<TargetLine>,
}

struct TargetLine {
    choice: Choice,
    /// The words after the first two, which tell lines for one target apart.
    suffix: String,
    /// The settings of earlier `set` lines.
    inherited: Vec<Setting>,
    own: Vec<Setting>,
}

enum Choice {
    All,
    One(Target),
    /// Cranelift's kind of line, which names a machine.
    Machine(Triple),
    /// A machine for which the command has no back end, such as `i686`.
    Absent,
}

/// A word, and what is wrong with it.
type Mistake<'w> = (&'w str, String);

/// What setups are wanted for.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Purpose {
    Compile,
    Run,
}

impl Header {
    pub fn parse(source: &Source) -> Result<Self> {
        let mut header = Self::default();
        for line in &source.file.header {
            let text = line.text.replace(" =", "=").replace("= ", "=");
            let words: Vec<_> = text.split(' ').collect();
            let added = header.add(line.number, &words);
            added.map_err(|(word, error)| source.at_part(line.number, word, error))?;
        }
        Ok(header)
    }

    fn add<'w>(&mut self, line: usize, words: &[&'w str]) -> std::result::Result<(), Mistake<'w>> {
        match *words {
            ["test", ref rest @ ..] => self.tests.push((line, rest.join(" "))),
            ["set", ref rest @ ..] => self.settings.extend(settings(rest)?),
            ["target", name, ref rest @ ..] => {
                let choice = name.parse().map_err(|error| (name, error))?;
                // Its flags are unknown too.
                let rest = if matches!(choice, Choice::Absent) { &[] } else { rest };
                let triple = rest.first().and_then(|word| parse_triple(word).ok());
                let own = settings(&rest[usize::from(triple.is_some())..])?;
                self.targets.push(TargetLine {
                    choice,
                    suffix: rest.iter().map(|word| format!(" {word}")).collect(),
                    inherited: self.settings.clone(),
                    own: triple.map(Setting::Triple).into_iter().chain(own).collect(),
                });
            }
            ["feature", ..] => {}
            _ => return Err((words[0], "expected `target NAME`".into())),
        }
        Ok(())
    }

    /// Cranelift's kind of `target` line, for each machine that the command has a back end for.
    fn machines(&self) -> impl Iterator<Item = (&Triple, &TargetLine)> + Clone {
        self.targets.iter().filter_map(|line| match &line.choice {
            Choice::Machine(triple) => Some((triple, line)),
            _ => None,
        })
    }

    /// Whether the file is written as Cranelift's own filetests are.
    pub fn is_stock(&self) -> bool {
        let is_stock =
            |line: &TargetLine| matches!(line.choice, Choice::Machine(_) | Choice::Absent);
        !self.targets.is_empty() && self.targets.iter().all(is_stock)
    }

    pub fn names_no_target(&self) -> bool {
        self.targets.is_empty()
    }

    /// Whether this is one of Cranelift's run tests, whose lines call the function above them.
    pub fn is_stock_run_test(&self) -> bool {
        self.is_stock() && self.tests.iter().any(|(_, test)| test == "run")
    }

    /// The setup for a command that takes one target: the `set` lines, and then `settings`.
    ///
    /// A stock file that is only for other machines gets the first of those, unless the command
    /// line chooses.
    pub fn setup(&self, purpose: Purpose, target: Option<Target>, settings: &[Setting]) -> Setup {
        let mut setup = Setup::new(target.unwrap_or_default()).with(&self.settings);
        let is_chosen =
            target.is_some() || settings.iter().any(|s| matches!(s, Setting::Triple(_)));
        let is_foreign = self.is_stock()
            && self.machines().all(|(triple, _)| triple.architecture != HOST.architecture);
        let is_usable = |triple: &Triple| purpose == Purpose::Compile || *triple == linux(AARCH64);
        if let Some((triple, line)) = self.machines().find(|(triple, _)| is_usable(triple))
            && is_foreign
            && !is_chosen
        {
            setup = setup.with([&Setting::Triple(triple.clone())]).with(&line.own);
        }
        setup.with(settings)
    }

    /// The setups that the file asks for. Where it names none, `fallback` or else all of them.
    pub fn setups(&self, purpose: Purpose, fallback: Option<Target>) -> Vec<Setup> {
        let implied = [TargetLine {
            choice: fallback.map_or(Choice::All, Choice::One),
            suffix: String::new(),
            inherited: self.settings.clone(),
            own: Vec::new(),
        }];
        let lines = if self.targets.is_empty() { &implied[..] } else { &self.targets };
        let mut setups: Vec<_> = lines.iter().flat_map(|line| line.setups(purpose)).collect();

        // Cranelift's files name a machine once for each set of features, which our own back
        // ends do not vary with. The first set is enough for what they leave to Cranelift.
        let mut added = Vec::new();
        for (triple, line) in self.machines().filter(|_| purpose == Purpose::Run) {
            for &target in targets_of(triple.architecture) {
                if !added.contains(&(target, &line.inherited)) {
                    added.push((target, &line.inherited));
                    let mut setup = base(target, purpose).with(&line.inherited).with(&line.own);
                    setup.is_lenient = true;
                    setups.push(setup);
                }
            }
        }
        setups
    }
}

impl TargetLine {
    fn setups(&self, purpose: Purpose) -> Vec<Setup> {
        let bases = match &self.choice {
            Choice::One(target) => vec![base(*target, purpose)],
            Choice::Machine(triple) if purpose == Purpose::Run => {
                vec![Setup::stock(triple).with_any_signature()]
            }
            Choice::Machine(triple) => vec![Setup::stock(triple)],
            Choice::Absent => Vec::new(),
            Choice::All => {
                let targets =
                    [Target::Portable, Target::Avx2, Target::Avx512, Target::Sve, Target::Sve2];
                let mut neon =
                    Setup::new(Target::Portable).with([&Setting::Triple(linux(AARCH64))]);
                neon.label = "portable aarch64".into();
                let neon = (HOST.architecture != AARCH64).then_some(neon);
                targets.map(|target| base(target, purpose)).into_iter().chain(neon).collect()
            }
        };
        let complete = |base: Setup| {
            let mut setup = base.with(&self.inherited).with(&self.own);
            setup.label += &self.suffix;
            setup
        };
        bases.into_iter().map(complete).collect()
    }
}

impl FromStr for Choice {
    type Err = String;

    fn from_str(name: &str) -> Result<Self> {
        match (name.parse(), parse_triple(name)) {
            _ if name == "all" => Ok(Self::All),
            (Ok(target), _) => Ok(Self::One(target)),
            (_, Ok(triple)) if isa::lookup(triple.clone()).is_ok() => Ok(Self::Machine(triple)),
            (_, Ok(_)) => Ok(Self::Absent),
            (Err(error), Err(_)) => Err(error.to_string()),
        }
    }
}

fn settings<'w>(words: &[&'w str]) -> std::result::Result<Vec<Setting>, Mistake<'w>> {
    let setting = |word: &'w str| word.parse().and_then(Setting::check).map_err(|e| (word, e));
    words.iter().copied().map(setting).collect()
}

fn base(target: Target, purpose: Purpose) -> Setup {
    let passthrough = purpose == Purpose::Compile || target == Target::Portable;
    Setup::new(target).with([&Setting::Passthrough(passthrough)])
}

/// Our own back ends for an architecture.
fn targets_of(architecture: Architecture) -> &'static [Target] {
    match architecture {
        Architecture::X86_64 => &[Target::Avx2, Target::Avx512],
        AARCH64 => &[Target::Sve, Target::Sve2],
        _ => &[],
    }
}
