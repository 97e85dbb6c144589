//! A process that needs no toolchain and no library: one static ELF file, written here.
//!
//! Its data is a list of steps, each a routine and the address of its arguments. `runtime.clif`
//! takes them in turn, and a signal only cuts the current one short. The last steps write all
//! the data to standard output and exit.

use super::link::{Symbols, TEXT, Text};
use super::platform::{Platform, Syscall};
use crate::Result;
use crate::compile::compile;
use crate::setup::{Setting, Setup, linux};
use cranelift_codegen::ir::UserFuncName;
use cranelift_scalable::{CompiledFunction, Target, text};
use std::sync::OnceLock;
use target_lexicon::HOST;

const DATA: u64 = 0x2000_0000;
const STACK: u64 = 0x6000_0000;
const STACK_BYTES: u64 = 16 << 20;
const SIGNAL_STACK: u64 = 0x7000_0000;
const SIGNAL_STACK_BYTES: u64 = 256 << 10;

/// The largest page of either platform, to which segments are aligned.
const SEGMENT_ALIGNMENT: usize = 64 << 10;

/// At least the size of a page on this machine, whose pages an emulator uses too.
pub const PAGE: usize = match HOST.architecture {
    target_lexicon::Architecture::X86_64 => 4 << 10,
    _ => SEGMENT_ALIGNMENT,
};

const STEP_BYTES: u64 = 32;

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
        let mut symbols = Symbols::from([(UserFuncName::testcase("state"), DATA)]);
        text.link(&functions, &mut symbols)?;

        let step = symbols[&UserFuncName::testcase("step")];
        let start = platform.start_code((STACK + STACK_BYTES) as u32, step as u32);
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
    data: Vec<u8>,
    steps: Vec<[u64; 2]>,
}

#[derive(Clone, Copy)]
pub struct StepId(u64);

impl<'a> Script<'a> {
    /// Starts with the steps that catch signals.
    pub fn new(runtime: &'a Runtime) -> Self {
        /// `SA_SIGINFO | SA_RESTORER | SA_ONSTACK | SA_NODEFER`. The handler never returns.
        const FLAGS: u64 = 0x4c00_0004;

        let mut script = Self { runtime, data: Vec::new(), steps: Vec::new() };
        script.words(&[0, runtime.platform.context_pc_offset(), runtime.start]);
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
        let start = self.data.len().next_multiple_of(16);
        self.data.resize(start, 0);
        self.data.extend_from_slice(bytes);
        DATA + start as u64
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
        const READ_WRITE: u64 = 3;
        const PRIVATE_FIXED_ANONYMOUS: u64 = 0x32;
        let arguments = [address, length, READ_WRITE, PRIVATE_FIXED_ANONYMOUS, u64::MAX];
        self.syscall(Syscall::Mmap, &arguments);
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
    pub fn execute(mut self, text: &Text, target: Target, vscale: u32) -> Result<Memory> {
        self.set_timer(0);
        let write = self.syscall(Syscall::Write, &[1, DATA]);
        self.syscall(Syscall::Exit, &[0]);
        let steps = self.steps.iter().flat_map(|&[routine, argument]| [routine, argument, 0, 0]);
        let steps = self.words(&steps.collect::<Vec<_>>());
        let length = self.data.len() as u64;
        if length > STACK - DATA - STACK_BYTES {
            return Err("the calls of this file have too much data for one process".into());
        }
        for (address, word) in [(DATA, steps), (write + 3 * 8, length)] {
            self.data[(address - DATA) as usize..][..8].copy_from_slice(&word.to_le_bytes());
        }

        let platform = self.runtime.platform;
        let image = elf(platform, self.runtime.start, &text.bytes, &self.data);
        let data = platform.execute(&image, target, vscale)?;
        if data.len() != self.data.len() {
            return Err("the test process did not report all its results".into());
        }
        Ok(Memory { data, steps })
    }
}

/// The data of a process after its last step.
pub struct Memory {
    data: Vec<u8>,
    steps: u64,
}

impl Memory {
    pub fn bytes(&self, address: u64, length: usize) -> &[u8] {
        &self.data[(address - DATA) as usize..][..length]
    }

    /// The signal that ended a step, and the program counter at it.
    pub fn signal(&self, step: StepId) -> Option<(Signal, u64)> {
        let (words, _) = self.bytes(self.steps + step.0 * STEP_BYTES + 16, 16).as_chunks();
        let [number, pc] = [words[0], words[1]].map(u64::from_le_bytes);
        Some((Signal::ALL.into_iter().find(|&signal| signal as u64 == number)?, pc))
    }
}

fn to_bytes(words: &[u64]) -> Vec<u8> {
    words.iter().flat_map(|word| word.to_le_bytes()).collect()
}

/// A little-endian ELF64 executable with segments for the code, the data and the stack.
fn elf(platform: Platform, entry: u64, text: &[u8], data: &[u8]) -> Vec<u8> {
    const HEADER_BYTES: u64 = 64;
    const PROGRAM_HEADER_BYTES: u64 = 56;
    const EXECUTABLE: u64 = 2;
    const VERSION: u64 = 1;
    const LOAD: u64 = 1;
    const READ_EXECUTE: u64 = 5;
    const READ_WRITE: u64 = 6;

    let segments = [
        (TEXT, READ_EXECUTE, text, text.len() as u64),
        (DATA, READ_WRITE, data, data.len() as u64),
        // Old kernels want some of every segment to be in the file.
        (STACK, READ_WRITE, &[0][..], STACK_BYTES),
    ];
    let mut headers = vec![
        u64::from_le_bytes(*b"\x7fELF\x02\x01\x01\0"),
        0,
        EXECUTABLE | u64::from(platform.elf_machine()) << 16 | VERSION << 32,
        entry,
        HEADER_BYTES,
        0,
        HEADER_BYTES << 32 | PROGRAM_HEADER_BYTES << 48,
        segments.len() as u64,
    ];
    let mut image = vec![0; SEGMENT_ALIGNMENT];
    for (address, flags, bytes, size) in segments {
        image.resize(image.len().next_multiple_of(SEGMENT_ALIGNMENT), 0);
        let (offset, length) = (image.len() as u64, bytes.len() as u64);
        let alignment = SEGMENT_ALIGNMENT as u64;
        headers.extend([LOAD | flags << 32, offset, address, address, length, size, alignment]);
        image.extend_from_slice(bytes);
    }
    let headers = to_bytes(&headers);
    image[..headers.len()].copy_from_slice(&headers);
    image
}
