//! A process that needs no toolchain and no library: one static ELF file.
//!
//! Its data is a list of steps, each a routine and the address of its arguments. `runtime.clif`
//! takes them in turn, and a signal only cuts the current one short. The last steps write all
//! the data to standard output and exit.

use super::bochs;
use super::elf::{self, SEGMENT_ALIGNMENT, Segment, to_bytes};
use super::link::{MISSING, Symbols, TEXT, Text};
use super::platform::{Platform, Syscall};
use crate::Result;
use crate::compile::compile;
use crate::setup::{Setting, Setup, linux};
use cranelift_codegen::ir::UserFuncName;
use cranelift_scalable::{CompiledFunction, Target, text};
use std::ops::Range;
use std::sync::OnceLock;
use target_lexicon::HOST;

// The segments lie close together, because an emulator pays for each page between them.
const STATE: u64 = MISSING - SEGMENT_ALIGNMENT as u64;
const STACK_END: u64 = STATE - SEGMENT_ALIGNMENT as u64;
const STACK_BYTES: u64 = 16 << 20;
const SIGNAL_STACK: u64 = 0x7000_0000;
const SIGNAL_STACK_BYTES: u64 = 256 << 10;

/// At least the size of a page on this machine, whose pages an emulator uses too.
pub const PAGE: usize = match HOST.architecture {
    target_lexicon::Architecture::X86_64 => 4 << 10,
    _ => SEGMENT_ALIGNMENT,
};

const STEP_BYTES: u64 = 32;

/// What a page allows, as Linux numbers it.
#[derive(Clone, Copy)]
pub enum Access {
    Read = 1,
    ReadWrite = 3,
}

/// A signal that ends a step. The numbers are Linux's on both platforms.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Signal {
    Illegal = 4,
    Breakpoint = 5,
    Bus = 7,
    Arithmetic = 8,
    Segmentation = 11,
    Timer = 26,
}

impl Signal {
    const ALL: [Self; 6] = [
        Self::Illegal,
        Self::Breakpoint,
        Self::Bus,
        Self::Arithmetic,
        Self::Segmentation,
        Self::Timer,
    ];

    pub fn describe(self) -> &'static str {
        match self {
            Self::Illegal => "illegal instruction",
            Self::Breakpoint => "breakpoint",
            Self::Bus => "bus error",
            Self::Arithmetic => "arithmetic exception",
            Self::Segmentation => "segmentation fault",
            Self::Timer => "timed out",
        }
    }
}

type Routines = Vec<(UserFuncName, CompiledFunction)>;

/// The addresses of the routines that every process has.
pub struct Runtime {
    pub platform: Platform,
    /// The libcalls, among others.
    pub symbols: Symbols,
    start: u64,
    syscall: u64,
}

impl Runtime {
    pub fn link(platform: Platform, text: &mut Text) -> Result<Self> {
        static COMPILED: [OnceLock<Result<Routines>>; 2] = [OnceLock::new(), OnceLock::new()];
        let compiled = COMPILED[platform as usize].get_or_init(|| Self::compile(platform));
        let functions: Vec<_> = compiled.as_ref()?.iter().map(|(name, f)| (name, f)).collect();
        let mut symbols = Symbols::from([(UserFuncName::testcase("state"), STATE)]);
        text.link(&functions, &mut symbols)?;

        let step = symbols[&UserFuncName::testcase("step")];
        let start = platform.start_code(STACK_END as u32, step as u32);
        let (start, syscall) = (text.append(&start, 1), text.append(&platform.syscall_code(), 1));
        Ok(Self { platform, symbols, start, syscall })
    }

    fn compile(platform: Platform) -> Result<Routines> {
        let mut setup = Setup::new(Target::Portable);
        setup.apply(Setting::Triple(linux(platform.architecture())));
        let mut source = include_str!("runtime.clif").to_string();
        if platform == Platform::X86_64 {
            setup.apply(Setting::Flag("haswell".into(), None));
            source += include_str!("runtime_x86.clif");
        }
        let compiler = setup.compiler()?;
        let file = text::parse(&source).map_err(|error| error.to_string())?;
        let compiled = file.functions.iter().map(|parsed| {
            let compiled = compile(&compiler, parsed).map_err(|refusal| refusal.message)?;
            Ok((parsed.func.name.clone(), compiled))
        });
        compiled.collect()
    }

    fn routine(&self, name: &str) -> u64 {
        self.symbols[&UserFuncName::testcase(name)]
    }
}

/// The data and the steps of a process.
pub struct Script<'a> {
    runtime: &'a Runtime,
    text: &'a Text,
    /// The address of the data, which follows the code.
    start: u64,
    data: Vec<u8>,
    steps: Vec<[u64; 2]>,
    mappings: Vec<Range<u64>>,
}

#[derive(Clone, Copy)]
pub struct StepId(u64);

impl<'a> Script<'a> {
    /// Starts with the steps that catch signals.
    pub fn new(runtime: &'a Runtime, text: &'a Text) -> Self {
        /// `SA_SIGINFO | SA_RESTORER | SA_ONSTACK | SA_NODEFER`. The handler never returns.
        const FLAGS: u64 = 0x4c00_0004;

        let start = TEXT + text.bytes.len().next_multiple_of(SEGMENT_ALIGNMENT) as u64;
        let mut script = Self {
            runtime,
            text,
            start,
            data: Vec::new(),
            steps: Vec::new(),
            mappings: Vec::new(),
        };
        script.map(SIGNAL_STACK, SIGNAL_STACK_BYTES);
        let stack = script.words(&[SIGNAL_STACK, 0, SIGNAL_STACK_BYTES]);
        script.syscall(Syscall::Sigaltstack, &[stack]);
        let action = script.words(&[runtime.routine("on_signal"), FLAGS, runtime.start, 0]);
        for signal in Signal::ALL {
            script.syscall(Syscall::Sigaction, &[signal as u64, action, 0, 8]);
        }
        script
    }

    /// Adds data, and gives its address.
    pub fn bytes(&mut self, bytes: &[u8]) -> u64 {
        let offset = self.data.len().next_multiple_of(16);
        self.data.resize(offset, 0);
        self.data.extend_from_slice(bytes);
        self.start + offset as u64
    }

    fn words(&mut self, words: &[u64]) -> u64 {
        self.bytes(&to_bytes(words))
    }

    pub fn step(&mut self, routine: u64, argument: u64) -> StepId {
        self.steps.push([routine, argument]);
        StepId(self.steps.len() as u64 - 1)
    }

    fn syscall(&mut self, syscall: Syscall, arguments: &[u64]) -> u64 {
        let mut words = [self.runtime.platform.number(syscall), 0, 0, 0, 0, 0, 0];
        words[1..=arguments.len()].copy_from_slice(arguments);
        let words = self.words(&words);
        self.step(self.runtime.syscall, words);
        words
    }

    /// Maps zeroed pages.
    pub fn map(&mut self, address: u64, length: u64) {
        const PRIVATE_FIXED_ANONYMOUS: u64 = 0x32;
        self.mappings.push(address..address + length);
        let access = Access::ReadWrite as u64;
        self.syscall(Syscall::Mmap, &[address, length, access, PRIVATE_FIXED_ANONYMOUS, u64::MAX]);
    }

    pub fn protect(&mut self, pages: &Range<u64>, access: Access) {
        self.syscall(Syscall::Mprotect, &[pages.start, pages.end - pages.start, access as u64]);
    }

    pub fn copy(&mut self, destination: u64, source: u64, length: usize) -> StepId {
        let arguments = self.words(&[destination, source, length as u64]);
        self.step(self.runtime.routine("copy"), arguments)
    }

    /// Raises [`Signal::Timer`] after so much processor time from now, or with 0 never.
    pub fn set_timer(&mut self, seconds: u64) {
        const VIRTUAL: u64 = 1;
        let timer = self.words(&[0, 0, seconds, 0]);
        self.syscall(Syscall::Setitimer, &[VIRTUAL, timer]);
    }

    /// Runs the process.
    pub fn execute(mut self, target: Target, vscale: u32, in_bochs: bool) -> Result<Memory> {
        self.set_timer(0);
        let write = self.syscall(Syscall::Write, &[1, self.start]);
        self.syscall(Syscall::Exit, &[0]);
        let steps = self.steps.iter().flat_map(|&[routine, argument]| [routine, argument, 0, 0]);
        let steps = self.words(&steps.collect::<Vec<_>>());
        let length = self.data.len() as u64;
        if self.start + length > SIGNAL_STACK {
            return Err("the calls of this file have too much data for one process".into());
        }
        let count = (write - self.start) as usize + 3 * 8;
        self.data[count..][..8].copy_from_slice(&length.to_le_bytes());

        let Runtime { platform, start: entry, .. } = *self.runtime;
        let state = to_bytes(&[steps, platform.context_pc_offset(), entry]);
        let segments = [
            Segment::zeroed(STACK_END - STACK_BYTES, STACK_BYTES),
            Segment::data(STATE, &state),
            Segment::code(TEXT, &self.text.bytes),
            Segment::data(self.start, &self.data),
        ];
        let data = if in_bochs {
            bochs::execute(&bochs::Process {
                entry,
                on_signal: self.runtime.routine("on_signal"),
                segments: &segments,
                mappings: &self.mappings,
                output: self.start..self.start + length,
            })?
        } else {
            platform.execute(&elf::executable(platform, entry, &segments), target, vscale)?
        };
        if data.len() != self.data.len() {
            return Err("the test process did not report all its results".into());
        }
        Ok(Memory { start: self.start, data, steps })
    }
}

/// The data of a process after its last step.
pub struct Memory {
    start: u64,
    data: Vec<u8>,
    steps: u64,
}

impl Memory {
    pub fn bytes(&self, address: u64, length: usize) -> &[u8] {
        &self.data[(address - self.start) as usize..][..length]
    }

    /// The signal that ended a step, and the program counter at it.
    pub fn signal(&self, step: StepId) -> Option<(Signal, u64)> {
        let (words, _) = self.bytes(self.steps + step.0 * STEP_BYTES + 16, 16).as_chunks();
        let [number, pc] = [words[0], words[1]].map(u64::from_le_bytes);
        Some((Signal::ALL.into_iter().find(|&signal| signal as u64 == number)?, pc))
    }
}
