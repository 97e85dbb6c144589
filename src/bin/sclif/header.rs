//! The `test`, `set` and `target` lines at the top of a file.

use crate::Result;
use crate::setup::{AARCH64, Setting, Setup, linux, parse_triple};
use crate::source::Source;
use cranelift_scalable::Target;
use target_lexicon::{Architecture, HOST, Triple};

/// What a header says.
#[derive(Default)]
pub struct Header<'a> {
    /// Each `test` line's number and its words after the first.
    pub tests: Vec<(usize, Vec<&'a str>)>,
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
}

/// What setups are wanted for.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Purpose {
    Compile,
    Run,
}

/// The setup for a command that takes one target, and reads only the `set` lines.
pub fn setup(source: &Source, target: Option<Target>, settings: &[Setting]) -> Result<Setup> {
    let header = Header::parse(source)?;
    Ok(Setup::new(target.unwrap_or_default()).with(&header.settings).with(settings))
}

impl<'a> Header<'a> {
    pub fn parse(source: &'a Source) -> Result<Self> {
        let mut header = Self::default();
        for line in &source.file.header {
            let text = line.text.split(';').next().unwrap_or_default();
            let words: Vec<_> = text.split_whitespace().collect();
            header.add(line.number, &words).map_err(|error| source.at(line.number, error))?;
        }
        Ok(header)
    }

    fn add(&mut self, line: usize, words: &[&'a str]) -> Result<()> {
        match *words {
            ["test", ref rest @ ..] => self.tests.push((line, rest.to_vec())),
            ["set", ref rest @ ..] => {
                for word in rest {
                    self.settings.push(word.parse()?);
                }
            }
            ["target", name, ref rest @ ..] => {
                let choice = match name.parse() {
                    Ok(target) => Choice::One(target),
                    Err(_) if name == "all" => Choice::All,
                    Err(error) => {
                        Choice::Machine(parse_triple(name).map_err(|_| error.to_string())?)
                    }
                };
                let setting = |(index, word): (usize, &&str)| match parse_triple(word) {
                    Ok(triple) if index == 0 => Ok(Setting::Triple(triple)),
                    _ => word.parse(),
                };
                self.targets.push(TargetLine {
                    choice,
                    suffix: rest.iter().map(|word| format!(" {word}")).collect(),
                    inherited: self.settings.clone(),
                    own: rest.iter().enumerate().map(setting).collect::<Result<_>>()?,
                });
            }
            ["feature", ..] => {}
            _ => return Err("expected `test KIND`, `set SETTING` or `target NAME`".into()),
        }
        Ok(())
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
        // ends do not vary with.
        let mut added = Vec::new();
        for line in lines.iter().filter(|_| purpose == Purpose::Run) {
            let Choice::Machine(triple) = &line.choice else { continue };
            for &target in targets_of(triple.architecture) {
                if !added.contains(&(target, &line.inherited)) {
                    added.push((target, &line.inherited));
                    let mut setup = base(target, purpose).with(&line.inherited);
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
        let portable = |triple: &Triple, label: String| {
            let mut setup = Setup::new(Target::Portable).with([&Setting::Triple(triple.clone())]);
            setup.label = label;
            setup
        };
        let bases = match &self.choice {
            Choice::One(target) => vec![base(*target, purpose)],
            Choice::Machine(triple) => vec![portable(triple, triple.architecture.to_string())],
            Choice::All => {
                let targets = [Target::Portable, Target::Avx2, Target::Sve, Target::Sve2];
                let neon = portable(&linux(AARCH64), "portable aarch64".into());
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

fn base(target: Target, purpose: Purpose) -> Setup {
    let passthrough = purpose == Purpose::Compile || target == Target::Portable;
    Setup::new(target).with([&Setting::Passthrough(passthrough)])
}

/// Our own back ends for an architecture.
fn targets_of(architecture: Architecture) -> &'static [Target] {
    match architecture {
        Architecture::X86_64 => &[Target::Avx2],
        AARCH64 => &[Target::Sve, Target::Sve2],
        _ => &[],
    }
}
