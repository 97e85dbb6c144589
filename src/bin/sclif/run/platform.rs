//! What differs between the architectures that run tests, and how to start a process on each.

use crate::Result;
use crate::setup::{AARCH64, GRANULE_BITS};
use cranelift_scalable::{Compiler, Target};
use std::fs::OpenOptions;
use std::io::{ErrorKind, Write};
use std::process::{Command, Stdio};
use std::sync::{Mutex, PoisonError};
use target_lexicon::{Architecture, HOST, OperatingSystem};

/// Linux on an architecture.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Platform {
    X86_64,
    Aarch64,
}

#[derive(Clone, Copy)]
pub enum Syscall {
    Write,
    Mmap,
    Mprotect,
    Sigaction,
    Sigaltstack,
    Setitimer,
    Exit,
}

impl Platform {
    /// The platform that runs the code of `compiler`, or why there is none.
    pub fn of(compiler: &Compiler) -> Result<Self> {
        let triple = compiler.isa().triple();
        let platform = match (triple.architecture, triple.operating_system) {
            (Architecture::X86_64, OperatingSystem::Linux) => Self::X86_64,
            (AARCH64, OperatingSystem::Linux) => Self::Aarch64,
            _ => return Err(format!("cannot run code for {triple}")),
        };
        if platform == Self::X86_64 && platform.is_host() && !needs_bochs(compiler)? {
            if compiler.target() == Target::Avx2 && !Target::Avx2.runs_on_host() {
                return Err("cannot run avx2 code: this processor lacks AVX2".into());
            }
            if let Some(flag) = flag_that_host_lacks(compiler)? {
                return Err(format!("cannot run code with `{flag}` on this processor"));
            }
        }
        Ok(platform)
    }

    pub fn architecture(self) -> Architecture {
        match self {
            Self::X86_64 => Architecture::X86_64,
            Self::Aarch64 => AARCH64,
        }
    }

    pub fn is_host(self) -> bool {
        self.architecture() == HOST.architecture
    }

    /// The ELF header's `e_machine`.
    pub fn elf_machine(self) -> u16 {
        match self {
            Self::X86_64 => 62,
            Self::Aarch64 => 183,
        }
    }

    /// Where the program counter is in a `ucontext_t`.
    pub fn context_pc_offset(self) -> u64 {
        match self {
            Self::X86_64 => 168,
            Self::Aarch64 => 440,
        }
    }

    pub fn number(self, syscall: Syscall) -> u64 {
        let (x86_64, aarch64) = match syscall {
            Syscall::Write => (1, 64),
            Syscall::Mmap => (9, 222),
            Syscall::Mprotect => (10, 226),
            Syscall::Sigaction => (13, 134),
            Syscall::Sigaltstack => (131, 132),
            Syscall::Setitimer => (38, 103),
            Syscall::Exit => (231, 94),
        };
        if self == Self::X86_64 { x86_64 } else { aarch64 }
    }

    /// A routine whose argument points to the number of a system call and its six arguments.
    pub fn syscall_code(self) -> Vec<u8> {
        match self {
            Self::X86_64 => vec![
                0x48, 0x8b, 0x07, // mov rax, [rdi]
                0x48, 0x8b, 0x77, 16, // mov rsi, [rdi + 16]
                0x48, 0x8b, 0x57, 24, // mov rdx, [rdi + 24]
                0x4c, 0x8b, 0x57, 32, // mov r10, [rdi + 32]
                0x4c, 0x8b, 0x47, 40, // mov r8, [rdi + 40]
                0x4c, 0x8b, 0x4f, 48, // mov r9, [rdi + 48]
                0x48, 0x8b, 0x7f, 8, // mov rdi, [rdi + 8]
                0x0f, 0x05, // syscall
                0xc3, // ret
            ],
            Self::Aarch64 => words(&[
                0xf940_0008, // ldr x8, [x0]
                0xa942_9404, // ldp x4, x5, [x0, #40]
                0xa941_8c02, // ldp x2, x3, [x0, #24]
                0xa940_8400, // ldp x0, x1, [x0, #8]
                0xd400_0001, // svc #0
                0xd65f_03c0, // ret
            ]),
        }
    }

    /// Code that points the stack at `stack` and calls `routine`.
    pub fn start_code(self, stack: u32, routine: u32) -> Vec<u8> {
        match self {
            Self::X86_64 => {
                let set_stack = [&[0xbc][..], &stack.to_le_bytes()].concat(); // mov esp, stack
                let set_callee = [&[0xb8][..], &routine.to_le_bytes()].concat(); // mov eax, routine
                [set_stack, set_callee, vec![0xff, 0xd0]].concat() // call rax
            }
            Self::Aarch64 => words(&[
                0x1800_0080, // ldr w0, stack
                0x9100_001f, // mov sp, x0
                0x1800_0060, // ldr w0, routine
                0xd63f_0000, // blr x0
                stack,
                routine,
            ]),
        }
    }

    /// Runs an executable whose code is for `target`, and gives its output.
    pub fn execute(self, image: &[u8], target: Target, vscale: u32) -> Result<Vec<u8>> {
        // A file cannot be executed while any process has it open for writing, which a child
        // that another thread is starting would.
        static STARTING: Mutex<()> = Mutex::new(());

        if HOST.operating_system != OperatingSystem::Linux {
            return Err("running code needs Linux".into());
        }
        let folder = tempfile::tempdir().map_err(|e| format!("cannot make a folder: {e}"))?;
        let path = folder.path().join("calls");
        let emulator = self.emulator(target, vscale);
        let mut command = match &emulator {
            None => Command::new(&path),
            Some((program, cpu)) => {
                let mut command = Command::new(program);
                command.args(["-cpu", cpu]).arg(&path);
                command
            }
        };

        let guard = STARTING.lock().unwrap_or_else(PoisonError::into_inner);
        let mut options = OpenOptions::new();
        #[cfg(unix)]
        std::os::unix::fs::OpenOptionsExt::mode(&mut options, 0o700);
        let file = options.write(true).create_new(true).open(&path);
        file.and_then(|mut file| file.write_all(image))
            .map_err(|error| format!("cannot write {}: {error}", path.display()))?;
        let child =
            command.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn();
        drop(guard);

        let output = child.and_then(|child| child.wait_with_output());
        let output = output.map_err(|error| match emulator {
            Some((program, _)) if error.kind() == ErrorKind::NotFound => {
                format!(
                    "running {target} code here needs `{program}`: install the `qemu-user` package"
                )
            }
            _ => format!("cannot start {}: {error}", command.get_program().display()),
        })?;
        if !output.status.success() {
            let said = String::from_utf8_lossy(&output.stderr);
            return Err(format!("the test process ended with {} {}", output.status, said.trim()));
        }
        Ok(output.stdout)
    }

    /// The emulator and its `-cpu`, unless this processor will do.
    fn emulator(self, target: Target, vscale: u32) -> Option<(&'static str, String)> {
        let is_sve = matches!(target, Target::Sve | Target::Sve2);
        if self.is_host() && target.runs_on_host() && (!is_sve || host_vscale() == Some(vscale)) {
            return None;
        }
        let bytes = vscale * GRANULE_BITS / 8;
        Some(match self {
            Self::X86_64 => ("qemu-x86_64", "max".into()),
            Self::Aarch64 if is_sve => {
                ("qemu-aarch64", format!("max,sve-default-vector-length={bytes}"))
            }
            Self::Aarch64 => ("qemu-aarch64", "max,sve=off".into()),
        })
    }
}

/// Whether the code has AVX-512 instructions that this processor lacks.
pub fn needs_bochs(compiler: &Compiler) -> Result<bool> {
    Ok(compiler.target() == Target::Avx512
        && (!Target::Avx512.runs_on_host() || flag_that_host_lacks(compiler)?.is_some()))
}

/// A feature of the compiler's ISA, which is for this architecture, that this processor lacks.
fn flag_that_host_lacks(compiler: &Compiler) -> Result<Option<&'static str>> {
    let host = crate::setup::Setup::new(Target::Portable).isa()?.isa_flags();
    let mut pairs = compiler.isa().isa_flags().into_iter().zip(host);
    Ok(pairs.find(|(wanted, had)| wanted.as_bool() > had.as_bool()).map(|(flag, _)| flag.name))
}

/// The `vscale` with which a new process starts, if this machine has SVE.
pub fn host_vscale() -> Option<u32> {
    let bytes = std::fs::read_to_string("/proc/sys/abi/sve_default_vector_length").ok()?;
    Some(bytes.trim().parse::<u32>().ok()? * 8 / GRANULE_BITS)
}

fn words(words: &[u32]) -> Vec<u8> {
    words.iter().flat_map(|word| word.to_le_bytes()).collect()
}
