//! From options, on the command line or in a file's header, to a compiler.

use crate::Result;
use crate::known::Known;
use crate::pure::Pure;
use cranelift_codegen::isa::{self, OwnedTargetIsa};
use cranelift_codegen::settings::{self, Configurable, SetError, SetResult};
use cranelift_scalable::{Compiler, Options, Target, Tuning};
use std::fmt;
use std::str::FromStr;
use target_lexicon::{Aarch64Architecture, Architecture, Triple};

pub const AARCH64: Architecture = Architecture::Aarch64(Aarch64Architecture::Aarch64);

/// The bits of an SVE vector when `vscale` is 1.
pub const GRANULE_BITS: u32 = 128;

/// Without these flags, Cranelift refuses `i128` parameters and many results.
const ANY_SIGNATURE: [&str; 2] = ["enable_llvm_abi_extensions", "enable_multi_ret_implicit_sret"];

/// That of the largest pages. Cranelift would pad each function by gigabytes if asked to.
const MOST_ALIGNMENT_LOG2: u8 = 16;

/// One choice.
#[derive(Clone, Debug, PartialEq)]
pub enum Setting {
    Triple(Triple),
    MinLength(u32),
    /// The SVE vector lengths to test at.
    Lengths(Vec<u32>),
    Tuning(Tuning),
    Vectorize,
    ForceVectorize,
    FoldTail,
    Reassociate,
    Contract,
    StrictFaults(bool),
    Pure(Pure),
    Math,
    Known(Known),
    Optimize(bool),
    Passthrough(bool),
    /// One of Cranelift's flags, which is turned on if it has no value.
    Flag(String, Option<String>),
}

impl FromStr for Setting {
    type Err = String;

    fn from_str(word: &str) -> Result<Self> {
        let (name, value) = word.split_once('=').map_or((word, None), |(n, v)| (n, Some(v)));
        Ok(match (name.replace('_', "-").as_str(), value) {
            ("triple", Some(triple)) => Self::Triple(parse_triple(triple)?),
            ("min-vl", Some(bits)) => Self::MinLength(parse_length(bits)?),
            ("vl", Some(list)) => {
                Self::Lengths(list.split(',').map(parse_length).collect::<Result<_>>()?)
            }
            ("tune", Some(name)) => Self::Tuning(name.parse().map_err(|e| format!("{e}"))?),
            ("vectorize", None) => Self::Vectorize,
            ("force-vectorize", None) => Self::ForceVectorize,
            ("fold-tail", None) => Self::FoldTail,
            ("reassociate", None) => Self::Reassociate,
            ("strict-faults", None) => Self::StrictFaults(true),
            ("no-strict-faults", None) => Self::StrictFaults(false),
            ("contract", None) => Self::Contract,
            ("math", None) => Self::Math,
            ("known", Some(declaration)) => Self::Known(declaration.parse()?),
            ("pure", Some(declaration)) => Self::Pure(declaration.parse()?),
            ("optimize", None) => Self::Optimize(true),
            ("no-optimize", None) => Self::Optimize(false),
            ("passthrough", None) => Self::Passthrough(true),
            ("no-passthrough", None) => Self::Passthrough(false),
            _ => Self::Flag(name.into(), value.map(String::from)),
        })
    }
}

impl Setting {
    fn flag(name: &str, value: &str) -> Self {
        Self::Flag(name.into(), Some(value.into()))
    }

    /// Refuses a flag that no machine takes. Whether the chosen one does is found later.
    pub fn check(self) -> Result<Self> {
        if let Self::Flag(name, value) = &self {
            let mut shared = settings::builder();
            let names = isa::ALL_ARCHITECTURES.iter().chain(&["pulley64"]);
            let mut machines: Vec<_> = names.flat_map(|name| isa::lookup_by_name(name)).collect();
            let machines = machines.iter_mut().map(|machine| machine as &mut dyn Configurable);
            set_flag([&mut shared as _].into_iter().chain(machines), name, value.as_deref())
                .map_err(|error| format!("cannot set `{name}`: {error}"))?;
        }
        Ok(self)
    }
}

/// Sets a flag in the first group that has it.
fn set_flag<'a>(
    groups: impl IntoIterator<Item = &'a mut dyn Configurable>,
    name: &str,
    value: Option<&str>,
) -> SetResult<()> {
    let mut results = groups.into_iter().map(|group| match value {
        Some(value) => group.set(name, value),
        None => group.enable(name),
    });
    let known = results.find(|result| !matches!(result, Err(SetError::BadName(_))));
    known.unwrap_or_else(|| Err(SetError::BadName(name.into())))
}

pub fn parse_length(text: &str) -> Result<u32> {
    let is_length = |bits: &u32| bits.is_multiple_of(GRANULE_BITS) && (1..=2048).contains(bits);
    let bits = text.parse().ok().filter(is_length);
    bits.ok_or_else(|| format!("`{text}` is no vector length: take a multiple of 128 up to 2048"))
}

/// Reads a triple. A bare architecture means Linux.
pub fn parse_triple(text: &str) -> Result<Triple> {
    match text.parse() {
        Ok(architecture) => Ok(linux(architecture)),
        Err(()) => text.parse().map_err(|error| format!("unknown triple `{text}`: {error}")),
    }
}

pub fn linux(architecture: Architecture) -> Triple {
    Triple {
        architecture,
        vendor: target_lexicon::Vendor::Unknown,
        operating_system: target_lexicon::OperatingSystem::Linux,
        environment: target_lexicon::Environment::Gnu,
        binary_format: target_lexicon::BinaryFormat::Elf,
    }
}

/// Everything that decides how a file is compiled.
#[derive(Clone)]
pub struct Setup {
    /// What messages and expected output call it.
    pub label: String,
    pub options: Options,
    /// Whether the file did not ask for this target. A plain function that our back end refuses
    /// then goes to Cranelift after all.
    pub is_lenient: bool,
    pub lengths: Option<Vec<u32>>,
    /// The pure functions of `options`, for a module to rename.
    pub pure: Vec<Pure>,
    /// Its known functions, likewise.
    pub known: Vec<Known>,
    triple: Option<Triple>,
    flags: Vec<(String, Option<String>)>,
}

impl Setup {
    /// The command's defaults for a target.
    pub fn new(target: Target) -> Self {
        Self::bare(target).with([&Setting::flag("opt_level", "speed")]).with_any_signature()
    }

    /// What Cranelift's filetests mean by `target TRIPLE`.
    pub fn stock(triple: &Triple) -> Self {
        let setup = Self { label: triple.architecture.to_string(), ..Self::bare(Target::Portable) };
        setup.with(&[Setting::Triple(triple.clone()), Setting::flag("unwind_info", "false")])
    }

    fn bare(target: Target) -> Self {
        let mut options = Options::default();
        options.target = target;
        Self {
            label: target.to_string(),
            options,
            is_lenient: false,
            lengths: None,
            pure: Vec::new(),
            known: Vec::new(),
            triple: None,
            flags: Vec::new(),
        }
    }

    /// Lets Cranelift take the signatures that it refuses by default.
    pub fn with_any_signature(self) -> Self {
        self.with(&ANY_SIGNATURE.map(|name| Setting::Flag(name.into(), None)))
    }

    pub fn with<'a>(mut self, settings: impl IntoIterator<Item = &'a Setting>) -> Self {
        settings.into_iter().for_each(|setting| self.apply(setting.clone()));
        self
    }

    pub fn apply(&mut self, setting: Setting) {
        let Options { vectorize, .. } = &mut self.options;
        match setting {
            Setting::Vectorize => _ = vectorize.get_or_insert_default(),
            Setting::ForceVectorize => vectorize.get_or_insert_default().force = true,
            Setting::FoldTail => vectorize.get_or_insert_default().fold_tail = true,
            Setting::Reassociate => vectorize.get_or_insert_default().reassociate = true,
            Setting::StrictFaults(on) => vectorize.get_or_insert_default().strict_faults = on,
            Setting::Contract => vectorize.get_or_insert_default().contract = true,
            Setting::Math => self.options.math.libm_names = true,
            Setting::Known(known) => {
                self.options.math.functions.push(known.declare(known.name.clone()));
                self.known.push(known);
            }
            Setting::Pure(pure) => {
                vectorize.get_or_insert_default().pure_functions.push(pure.clone().into());
                self.pure.push(pure);
            }
            Setting::Optimize(is_on) => self.options.optimize = is_on,
            Setting::MinLength(bits) => self.options.min_vector_bits = Some(bits),
            Setting::Tuning(tuning) => self.options.tuning = tuning,
            Setting::Passthrough(is_on) => self.options.passthrough = is_on,
            Setting::Triple(triple) => self.triple = Some(triple),
            Setting::Lengths(lengths) => self.lengths = Some(lengths),
            Setting::Flag(name, value) => self.flags.push((name, value)),
        }
    }

    /// The machine to compile for, unless it is this one with all its features.
    fn triple(&self) -> Option<Triple> {
        self.triple.clone().or(match self.options.target {
            Target::Sve | Target::Sve2 => Some(linux(AARCH64)),
            Target::Avx2 | Target::Avx512 => Some(linux(Architecture::X86_64)),
            _ => None,
        })
    }

    /// The presets and flags that an x86 target needs.
    fn x86_features(&self) -> &'static [&'static str] {
        match self.options.target {
            Target::Avx2 => &["haswell"],
            Target::Avx512 => &["haswell", "has_avx512f", "has_avx512dq", "has_avx512vl"],
            _ => &[],
        }
    }

    /// The ISA with the defaults of the machine, before any flag is set.
    fn isa_builder(&self) -> Result<isa::Builder> {
        let Some(triple) = self.triple() else { return Ok(cranelift_native::builder()?) };
        let mut builder = isa::lookup(triple.clone())
            .map_err(|error| format!("cannot compile for {triple}: {error}"))?;
        if triple.architecture == Architecture::X86_64 {
            for feature in self.x86_features() {
                builder.enable(feature).map_err(|error| error.to_string())?;
            }
        }
        Ok(builder)
    }

    pub fn isa(&self) -> Result<OwnedTargetIsa> {
        let (mut shared, mut builder) = (settings::builder(), self.isa_builder()?);
        for (name, value) in &self.flags {
            set_flag([&mut shared as &mut dyn Configurable, &mut builder], name, value.as_deref())
                .map_err(|error| {
                    format!("cannot set `{name}` for {}: {error}", builder.triple())
                })?;
        }
        let shared = settings::Flags::new(shared);
        if shared.log2_min_function_alignment() > MOST_ALIGNMENT_LOG2 {
            return Err(format!("`log2_min_function_alignment` is at most {MOST_ALIGNMENT_LOG2}"));
        }
        let isa = builder.finish(shared).map_err(|error| error.to_string())?;
        // The library cannot tell this from the `x86-64-v3` preset, which leaves the flag off.
        let lacks_avx =
            |flag: &settings::Value| flag.name == "has_avx" && flag.as_bool() == Some(false);
        if !self.x86_features().is_empty() && isa.isa_flags().iter().any(lacks_avx) {
            return Err(format!("the {} target needs the ISA flag `has_avx`", self.options.target));
        }
        Ok(isa)
    }

    pub fn compiler(&self) -> Result<Compiler> {
        Compiler::new(self.isa()?, self.options.clone()).map_err(|error| error.to_string())
    }
}

impl fmt::Display for Setup {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(&self.label)
    }
}
