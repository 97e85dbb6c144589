//! The targets, and what passes may know about the one in use.

use crate::Options;
use crate::error::{Error, Result};
use core::fmt;
use core::str::FromStr;
use cranelift_codegen::isa::TargetIsa;
use target_lexicon::{Aarch64Architecture, Architecture, HOST, OperatingSystem};

/// Which instructions vector code uses. It displays and parses as its name in lower case.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Target {
    /// The best target that this machine runs and the ISA's flags allow, short of `Avx512`.
    /// It is `Portable` when the ISA is for another machine.
    #[default]
    Native,
    /// Arm's Scalable Vector Extension. `vscale` is the hardware's, read at run time.
    Sve,
    /// SVE with the instructions of SVE2.
    Sve2,
    /// x86-64-v3, which the ISA's flags must allow. `vscale` is 2.
    Avx2,
    /// Whatever stock Cranelift makes of 128-bit vectors. `vscale` is 1.
    Portable,
    /// x86-64-v4, which the ISA's flags must allow. `vscale` is 4.
    Avx512,
}

/// The flags by which an ISA allows the instructions of [`Target::Avx2`].
const AVX2_FLAGS: [&str; 6] =
    ["has_avx2", "has_fma", "has_bmi1", "has_bmi2", "has_lzcnt", "has_popcnt"];

/// Those that [`Target::Avx512`] needs besides, which Cranelift's `x86-64-v4` preset sets.
const AVX512_FLAGS: [&str; 2] = ["has_avx512dq", "has_avx512vl"];

/// The value of one of the ISA's own flags, if its architecture has it.
pub(crate) fn isa_flag(isa: &dyn TargetIsa, name: &str) -> Option<bool> {
    isa.isa_flags().iter().find(|flag| flag.name == name)?.as_bool()
}

impl Target {
    const NAMES: [(Self, &str); 6] = [
        (Self::Native, "native"),
        (Self::Sve, "sve"),
        (Self::Sve2, "sve2"),
        (Self::Avx2, "avx2"),
        (Self::Avx512, "avx512"),
        (Self::Portable, "portable"),
    ];

    /// Whether this machine's processor has the target's instructions. It always has those of
    /// `Native` and `Portable`.
    pub fn runs_on_host(self) -> bool {
        match self {
            Self::Native | Self::Portable => true,
            #[cfg(target_arch = "aarch64")]
            Self::Sve => std::arch::is_aarch64_feature_detected!("sve"),
            #[cfg(target_arch = "aarch64")]
            Self::Sve2 => std::arch::is_aarch64_feature_detected!("sve2"),
            #[cfg(target_arch = "x86_64")]
            Self::Avx2 => {
                is_x86_feature_detected!("avx2")
                    && is_x86_feature_detected!("fma")
                    && is_x86_feature_detected!("f16c")
                    && is_x86_feature_detected!("bmi1")
                    && is_x86_feature_detected!("bmi2")
                    && is_x86_feature_detected!("lzcnt")
                    && is_x86_feature_detected!("popcnt")
            }
            #[cfg(target_arch = "x86_64")]
            Self::Avx512 => {
                Self::Avx2.runs_on_host()
                    && is_x86_feature_detected!("avx512f")
                    && is_x86_feature_detected!("avx512bw")
                    && is_x86_feature_detected!("avx512cd")
                    && is_x86_feature_detected!("avx512dq")
                    && is_x86_feature_detected!("avx512vl")
            }
            _ => false,
        }
    }

    /// Checks that code for this target can stand beside the code of `isa`.
    fn check(self, isa: &dyn TargetIsa) -> Result<()> {
        let architecture = match self {
            Self::Native | Self::Portable => return Ok(()),
            Self::Sve | Self::Sve2 => Architecture::Aarch64(Aarch64Architecture::Aarch64),
            Self::Avx2 | Self::Avx512 => Architecture::X86_64,
        };
        let triple = isa.triple();
        if triple.architecture != architecture {
            return Err(Error::unsupported(format!(
                "the {self} target needs an ISA for {architecture}, but this one is for {triple}"
            )));
        }
        let (more, preset) = match self {
            Self::Avx2 => (&[][..], "x86-64-v3"),
            Self::Avx512 => (&AVX512_FLAGS[..], "x86-64-v4"),
            _ => return Ok(()),
        };
        match AVX2_FLAGS.iter().chain(more).find(|name| isa_flag(isa, name) == Some(false)) {
            Some(missing) => Err(Error::unsupported(format!(
                "the {self} target needs the ISA flag `{missing}`: this processor lacks it, \
                 or the ISA was built without the `{preset}` preset"
            ))),
            None => Ok(()),
        }
    }

    /// What [`Target::Native`] stands for.
    fn detect(isa: &dyn TargetIsa) -> Self {
        // Cranelift's `x86-64-v3` preset leaves `has_avx` off, so a target that the user names
        // does not need the flag. One that we choose does.
        if isa_flag(isa, "has_avx") == Some(false) {
            return Self::Portable;
        }
        let usable = |target: &Self| target.runs_on_host() && target.check(isa).is_ok();
        let best = [Self::Sve2, Self::Sve, Self::Avx2].into_iter().find(usable);
        // Windows has its own conventions and unwind data, which only the x86 back ends know.
        let is_windows = isa.triple().operating_system == OperatingSystem::Windows;
        let is_known = |target: &Self| !is_windows || *target == Self::Avx2;
        best.filter(is_known).filter(|_| is_for_host(isa)).unwrap_or(Self::Portable)
    }
}

fn is_for_host(isa: &dyn TargetIsa) -> bool {
    let triple = isa.triple();
    triple.architecture == HOST.architecture && triple.operating_system == HOST.operating_system
}

impl fmt::Display for Target {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write_name(&Self::NAMES, self, f)
    }
}

impl FromStr for Target {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        by_name("target", &Self::NAMES, text)
    }
}

fn write_name<T: PartialEq>(names: &[(T, &str)], value: &T, f: &mut fmt::Formatter) -> fmt::Result {
    let (_, name) = names.iter().find(|(named, _)| named == value).ok_or(fmt::Error)?;
    f.pad(name)
}

fn by_name<T: Copy>(what: &str, names: &[(T, &str)], text: &str) -> Result<T> {
    let found = names.iter().find(|(_, name)| *name == text);
    found.map(|&(value, _)| value).ok_or_else(|| {
        let names: Vec<_> = names.iter().map(|&(_, name)| name).collect();
        Error::unsupported(format!("unknown {what} `{text}`: choose from {}", names.join(", ")))
    })
}

/// The family of processors whose costs guide the choice of instructions. It never changes
/// which processors can run the code. It displays and parses as its name in lower case.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Tuning {
    /// This machine's if the target is [`Target::Native`], and `Generic` otherwise.
    #[default]
    Auto,
    /// No family in particular.
    Generic,
    /// AMD Zen 1, which is as `Zen` but takes each 256-bit operation in two halves.
    Zen1,
    /// AMD Zen 2 to 4, whose AVX2 gathers and masked stores are slow.
    Zen,
    /// AMD Zen 5, whose gathers are slow, and whose masked stores are fast unless they are soon
    /// loaded again.
    Zen5,
}

impl Tuning {
    const NAMES: [(Self, &str); 5] = [
        (Self::Auto, "auto"),
        (Self::Generic, "generic"),
        (Self::Zen1, "zen1"),
        (Self::Zen, "zen"),
        (Self::Zen5, "zen5"),
    ];

    pub(crate) fn is_any_zen(self) -> bool {
        matches!(self, Self::Zen1 | Self::Zen | Self::Zen5)
    }

    pub(crate) fn has_slow_masked_stores(self) -> bool {
        matches!(self, Self::Zen1 | Self::Zen)
    }

    #[cfg(target_arch = "x86_64")]
    fn of_host() -> Self {
        use core::arch::x86_64::__cpuid;

        // A hypervisor takes microseconds to answer `cpuid`.
        static TUNING: std::sync::LazyLock<Tuning> = std::sync::LazyLock::new(|| {
            let vendor = __cpuid(0);
            let is_amd = matches!(&vendor.ebx.to_le_bytes(), b"Auth" | b"Hygo");
            let signature = __cpuid(1).eax;
            let family = (signature >> 8 & 0xf) + (signature >> 20 & 0xff);
            let model = (signature >> 12 & 0xf0) + (signature >> 4 & 0xf);
            match family {
                0x17..=0x18 if is_amd && model < 0x30 => Tuning::Zen1,
                0x17..=0x19 if is_amd => Tuning::Zen,
                0x1a.. if is_amd => Tuning::Zen5,
                _ => Tuning::Generic,
            }
        });
        *TUNING
    }

    #[cfg(not(target_arch = "x86_64"))]
    fn of_host() -> Self {
        Self::Generic
    }
}

impl fmt::Display for Tuning {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write_name(&Self::NAMES, self, f)
    }
}

impl FromStr for Tuning {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        by_name("tuning", &Self::NAMES, text)
    }
}

/// Which back end compiles vector code.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Backend {
    Sve,
    Avx2,
    Avx512,
    Portable,
}

/// The extensions of AVX-512 beyond x86-64-v4 that the code may use.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Avx512Extensions {
    pub has_vbmi: bool,
    /// BITALG and VPOPCNTDQ. Cranelift has a flag only for the first, which implies the second on
    /// every processor.
    pub has_vpopcnt: bool,
    pub has_vnni: bool,
}

impl Avx512Extensions {
    fn of(isa: &dyn TargetIsa) -> Self {
        let has = |name| isa_flag(isa, name) == Some(true);
        Self {
            has_vbmi: has("has_avx512vbmi"),
            has_vpopcnt: has("has_avx512bitalg"),
            has_vnni: has("has_avx512vnni"),
        }
    }
}

/// A target with nothing left to detect.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Machine {
    pub backend: Backend,
    pub architecture: Architecture,
    pub has_sve2: bool,
    /// Whether `fma` is one instruction.
    pub has_fma: bool,
    /// Whether one instruction looks bytes up in a register, as all but the oldest x86-64 can.
    pub has_byte_shuffle: bool,
    pub avx512: Avx512Extensions,
    /// Never `Auto`.
    pub tuning: Tuning,
    /// Whether x86 code may use `vpgather`.
    pub hardware_gathers: bool,
    /// The shortest SVE vector that the code will run with, if the user has said.
    pub min_vector_bits: Option<u32>,
}

impl Machine {
    /// Whether one of this crate's back ends compiles functions with vectors, and not Cranelift.
    pub fn has_own_back_end(&self) -> bool {
        self.backend != Backend::Portable
    }

    /// Settles what `options` leave to detection, and checks them against `isa`.
    pub fn new(isa: &dyn TargetIsa, options: &Options) -> Result<Self> {
        let is_native = options.target == Target::Native;
        let target = if is_native { Target::detect(isa) } else { options.target };
        target.check(isa)?;
        if let Some(bits) = options.min_vector_bits
            && !(bits.is_multiple_of(128) && (128..=2048).contains(&bits))
        {
            return Err(Error::unsupported(format!(
                "no SVE vector has {bits} bits: the lengths are the multiples of 128 up to 2048"
            )));
        }

        let backend = match target {
            Target::Sve | Target::Sve2 => Backend::Sve,
            Target::Avx2 => Backend::Avx2,
            Target::Avx512 => Backend::Avx512,
            Target::Native | Target::Portable => Backend::Portable,
        };
        let lacks = |name| isa_flag(isa, name) == Some(false);
        Ok(Self {
            backend,
            architecture: isa.triple().architecture,
            has_sve2: target == Target::Sve2,
            has_fma: !lacks("has_fma"),
            has_byte_shuffle: !lacks("has_ssse3"),
            avx512: if backend == Backend::Avx512 {
                Avx512Extensions::of(isa)
            } else {
                Default::default()
            },
            tuning: match options.tuning {
                Tuning::Auto if is_native && is_for_host(isa) => Tuning::of_host(),
                Tuning::Auto => Tuning::Generic,
                tuning => tuning,
            },
            hardware_gathers: options.hardware_gathers,
            min_vector_bits: options.min_vector_bits.filter(|_| backend == Backend::Sve),
        })
    }

    /// The target, which is never `Native`.
    pub fn target(&self) -> Target {
        match self.backend {
            Backend::Sve if self.has_sve2 => Target::Sve2,
            Backend::Sve => Target::Sve,
            Backend::Avx2 => Target::Avx2,
            Backend::Avx512 => Target::Avx512,
            Backend::Portable => Target::Portable,
        }
    }

    /// `vscale`, where it is known at compile time.
    pub fn vscale(&self) -> Option<u32> {
        match self.backend {
            Backend::Sve => None,
            Backend::Avx2 => Some(2),
            Backend::Avx512 => Some(4),
            Backend::Portable => Some(1),
        }
    }
}
