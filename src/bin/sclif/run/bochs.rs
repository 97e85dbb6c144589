//! Running a process on a bare machine in Bochs, which has AVX-512 where QEMU does not.
//!
//! There is no operating system. The machine's memory is loaded with the process and with page
//! tables for all that it will ever map. A ROM of a few instructions enters long mode and starts
//! it. Exceptions go to its signal handler, and system calls do nothing, but for two. `mprotect`
//! changes the page tables, and the last `write` stops in Bochs' debugger, which saves the data.

use super::elf::{Segment, to_bytes};
use super::platform::{Platform, Syscall};
use super::process::Signal;
use crate::Result;
use std::fs;
use std::io::ErrorKind;
use std::ops::Range;
use std::process::{Command, Stdio};

const PAGE: u64 = 4096;

/// Where the image lies in physical memory, past the ranges that a PC reserves.
const IMAGE: u64 = 1 << 20;

/// The unit in which Bochs allocates memory.
const BLOCK_BYTES: usize = 128 << 10;

const ROM: u64 = 0xffff_0000;
const ROM_BYTES: usize = 1 << 16;

/// The descriptor tables, then a page of code, then a page of stack for exceptions.
const KERNEL: u64 = 0xfffe_0000;
const GDT: u64 = KERNEL;
const TSS: u64 = KERNEL + 0x100;
const IDT: u64 = KERNEL + 0x200;
const CODE: u64 = KERNEL + PAGE;
const KERNEL_END: u64 = KERNEL + 3 * PAGE;

/// The root of the page tables is its own entry number `OWN_ENTRY`, which puts the entries of all
/// pages in one array.
const OWN_ENTRY: u64 = 0x155;
const PAGE_ENTRIES: u64 = 0xffff << 48 | OWN_ENTRY << 39;

const PRESENT: u64 = 1;
const WRITABLE: u64 = 2;

/// The selectors of the GDT's entries.
const CODE_SEGMENT: u64 = 8;
const TASK_SEGMENT: u64 = 24;

/// Each exception's vector and signal, and whether it pushes an error code.
const EXCEPTIONS: [(u64, Signal, bool); 6] = [
    (0, Signal::Arithmetic, false),
    (3, Signal::Breakpoint, false),
    (6, Signal::Illegal, false),
    (12, Signal::Bus, true),
    (13, Signal::Segmentation, true),
    (14, Signal::Segmentation, true),
];

/// There is no timer, so the whole process gets about a minute's worth of instructions.
const MOST_INSTRUCTIONS: u64 = 2_000_000_000;

pub struct Process<'a> {
    pub entry: u64,
    pub on_signal: u64,
    pub segments: &'a [Segment<'a>],
    /// The zeroed pages that it asks for.
    pub mappings: &'a [Range<u64>],
    /// What it writes at its end.
    pub output: Range<u64>,
}

/// Physical memory, whose first page is the root of the page tables.
struct Image(Vec<u8>);

impl Image {
    fn new_page(&mut self) -> u64 {
        self.0.resize(self.0.len() + PAGE as usize, 0);
        IMAGE + self.0.len() as u64 - PAGE
    }

    /// The physical page of `address`. If it has none yet, it gets `wanted`, or else a new one.
    fn translate(&mut self, address: u64, is_writable: bool, wanted: Option<u64>) -> u64 {
        let mut page = IMAGE;
        for shift in [39, 30, 21, 12] {
            let at = (page - IMAGE + 8 * (address >> shift & 511)) as usize;
            let mut entry = u64::from_le_bytes(self.0[at..].as_chunks().0[0]);
            if entry == 0 {
                let is_last = shift == 12;
                let next = wanted.filter(|_| is_last).unwrap_or_else(|| self.new_page());
                entry = next | PRESENT | if is_writable || !is_last { WRITABLE } else { 0 };
                self.0[at..at + 8].copy_from_slice(&entry.to_le_bytes());
            }
            page = entry & !(PAGE - 1);
        }
        page
    }

    /// Maps the pages of `range`, which starts at one, with `bytes` first and zeros after them.
    fn map(&mut self, range: Range<u64>, bytes: &[u8], is_writable: bool) {
        let mut chunks = bytes.chunks(PAGE as usize);
        for address in range.step_by(PAGE as usize) {
            let at = (self.translate(address, is_writable, None) - IMAGE) as usize;
            let chunk = chunks.next().unwrap_or_default();
            self.0[at..at + chunk.len()].copy_from_slice(chunk);
        }
    }
}

/// `mov` of a constant to a 32-bit register, given the opcode's bytes.
fn mov(opcode: &[u8], value: u64) -> Vec<u8> {
    [opcode, &(value as u32).to_le_bytes()].concat()
}

/// The 16-bit code that runs from reset, and goes on at [`CODE`] in long mode.
fn rom() -> Vec<u8> {
    const TABLES: usize = 0x100;
    const RESET: usize = 0xfff0;

    let code = [
        vec![0x2e, 0x66, 0x0f, 0x01, 0x16, 0x00, 0x01], // lgdt cs:[TABLES]
        vec![0x2e, 0x66, 0x0f, 0x01, 0x1e, 0x06, 0x01], // lidt cs:[TABLES + 6]
        mov(&[0x66, 0xb8], 0x4_0620),                   // mov eax, OSXSAVE | SSE | PAE
        vec![0x0f, 0x22, 0xe0],                         // mov cr4, eax
        mov(&[0x66, 0xb8], IMAGE),                      // mov eax, IMAGE
        vec![0x0f, 0x22, 0xd8],                         // mov cr3, eax
        mov(&[0x66, 0xb9], 0xc000_0080),                // mov ecx, EFER
        mov(&[0x66, 0xb8], 0x101),                      // mov eax, LME | SCE
        vec![0x66, 0x31, 0xd2, 0x0f, 0x30],             // xor edx, edx; wrmsr
        mov(&[0x66, 0xb8], 0x8001_0023),                // mov eax, PG | WP | NE | MP | PE
        vec![0x0f, 0x22, 0xc0],                         // mov cr0, eax
        mov(&[0x66, 0xea], CODE),                       // jmp CODE_SEGMENT:CODE
        vec![CODE_SEGMENT as u8, 0],
    ];
    let tables = [mov(&[0xff, 0], GDT), mov(&[0xff, 0x01], IDT)];

    let mut rom = code.concat();
    rom.resize(TABLES, 0);
    rom.extend(tables.concat());
    rom.resize(RESET, 0);
    rom.extend([0xe9, 0x0d, 0x00]); // jmp 0, by wrapping around
    rom.resize(ROM_BYTES, 0);
    rom
}

/// The bytes from [`KERNEL`] on.
fn kernel(process: &Process) -> Vec<u8> {
    const ON_SYSCALL: u64 = CODE + 0x100;
    const ON_EXCEPTION: u64 = CODE + 0x200;

    let mut bytes = vec![0; 2 * PAGE as usize];
    let mut put = |address: u64, part: &[u8]| {
        bytes[(address - KERNEL) as usize..][..part.len()].copy_from_slice(part);
    };
    let task = 0x67 | (TSS & 0xff_ffff) << 16 | 0x89 << 40 | (TSS >> 24) << 56;
    put(GDT, &to_bytes(&[0, 0x00af_9b00_0000_ffff, 0x00cf_9300_0000_ffff, task, 0]));
    // The first stack of the interrupt stack table, which every gate names.
    put(TSS + 36, &to_bytes(&[KERNEL_END]));

    let start = [
        mov(&[0xb8], TASK_SEGMENT),                     // mov eax, TASK_SEGMENT
        vec![0x0f, 0x00, 0xd8],                         // ltr ax
        mov(&[0xb8], 0xe7),                             // mov eax, the state up to AVX-512
        vec![0x31, 0xc9, 0x31, 0xd2, 0x0f, 0x01, 0xd1], // xor ecx, ecx; xor edx, edx; xsetbv
        mov(&[0xb9], 0xc000_0082),                      // mov ecx, LSTAR
        mov(&[0xb8], ON_SYSCALL),                       // mov eax, ON_SYSCALL
        vec![0x0f, 0x30, 0xff, 0xc9, 0x31, 0xc0],       // wrmsr; dec ecx; xor eax, eax
        mov(&[0xba], CODE_SEGMENT),                     // mov edx, CODE_SEGMENT
        vec![0x0f, 0x30],                               // wrmsr, to STAR
        mov(&[0xb8], process.entry),                    // mov eax, entry
        vec![0xff, 0xe0],                               // jmp rax
    ];
    put(CODE, &start.concat());
    let number = |syscall| Platform::X86_64.number(syscall);
    // Each page's entry takes the bit for writing from the third argument, where it is bit 1 too.
    let protect = [
        vec![0x48, 0xc1, 0xef, 9],                                 // shr rdi, 9
        [&[0x48, 0xb8][..], &PAGE_ENTRIES.to_le_bytes()].concat(), // mov rax, PAGE_ENTRIES
        vec![0x48, 0x01, 0xc7, 0x83, 0xe2, 2],                     // add rdi, rax; and edx, 2
        mov(&[0x48, 0x81, 0xee], PAGE),                            // again: sub rsi, PAGE
        vec![0x72, 11, 0x80, 0x27, 0xfd, 0x08, 0x17], // jb done; and byte [rdi], ~2; or [rdi], dl
        vec![0x48, 0x83, 0xc7, 8, 0xeb, 0xec],        // add rdi, 8; jmp again
        vec![0x0f, 0x20, 0xd8, 0x0f, 0x22, 0xd8],     // done: mov rax, cr3; mov cr3, rax
    ]
    .concat();
    let on_syscall = [
        mov(&[0x3d], number(Syscall::Write)),    // cmp eax, WRITE
        vec![0x75, 3, 0x66, 0x87, 0xdb],         // jne +3; xchg bx, bx, which breaks
        mov(&[0x3d], number(Syscall::Mprotect)), // cmp eax, MPROTECT
        vec![0x75, protect.len() as u8],         // jne past it
        protect,
        vec![0xff, 0xe1], // jmp rcx
    ];
    put(ON_SYSCALL, &on_syscall.concat());

    for (vector, signal, has_code) in EXCEPTIONS {
        let handler = ON_EXCEPTION + 32 * vector;
        // The handler reads nothing of its context but the program counter.
        let context = (8 * u64::from(has_code)).wrapping_sub(Platform::X86_64.context_pc_offset());
        let code = [
            mov(&[0xbf], signal as u64),             // mov edi, signal
            mov(&[0x48, 0x8d, 0x94, 0x24], context), // lea rdx, [rsp + context]
            vec![0x48, 0x83, 0xe4, 0xf0],            // and rsp, -16
            mov(&[0xb8], process.on_signal),         // mov eax, on_signal
            vec![0xff, 0xd0],                        // call rax
        ];
        put(handler, &code.concat());
        let gate = handler & 0xffff | CODE_SEGMENT << 16 | 0x8e01 << 32 | (handler >> 16) << 48;
        put(IDT + 16 * vector, &to_bytes(&[gate, 0]));
    }
    bytes
}

/// Runs `process`, and gives its output.
pub fn execute(process: &Process) -> Result<Vec<u8>> {
    let mut image = Image(vec![0; PAGE as usize]);
    image.0[8 * OWN_ENTRY as usize..][..8]
        .copy_from_slice(&(IMAGE | PRESENT | WRITABLE).to_le_bytes());
    image.translate(ROM, false, Some(ROM));
    image.map(KERNEL..KERNEL_END, &kernel(process), true);
    for segment in process.segments {
        let range = segment.address..segment.address + segment.size;
        image.map(range, segment.bytes, segment.is_writable());
    }
    for range in process.mappings {
        image.map(range.clone(), &[], true);
    }

    let megabytes = (image.0.len() >> 20) + 4;
    let settings = format!(
        "memory: guest={megabytes}, host={megabytes}
        cpu: model=tigerlake, reset_on_triple_fault=0
        romimage: file=rom
        optramimage1: file=ram, address={IMAGE:#x}
        display_library: term
        magic_break: enabled=1
        plugin_ctrl: speaker=0, parallel=0, serial=0, gameport=0
        sound: driver=dummy
        boot: floppy
        log: log
        info: action=ignore
        error: action=ignore
        panic: action=fatal\n"
    );
    let (start, length) = (process.output.start, process.output.end - process.output.start);
    // Bochs 2.7 loads an image as if its blocks of memory lay in order, but lays them out as they
    // are first touched. So the debugger touches them in order.
    let blocks = (IMAGE..IMAGE + image.0.len() as u64).step_by(BLOCK_BYTES);
    let mut commands: String = blocks.map(|address| format!("xp /1 {address:#x}\n")).collect();
    commands += &format!("sb {MOST_INSTRUCTIONS}\nc\nwritemem \"output\" {start:#x} {length}\nq\n");

    let folder = tempfile::tempdir().map_err(|error| format!("cannot make a folder: {error}"))?;
    let path = |name: &str| folder.path().join(name);
    for (name, bytes) in [
        ("ram", image.0),
        ("rom", rom()),
        ("settings", settings.into()),
        ("commands", commands.into()),
    ] {
        fs::write(path(name), bytes).map_err(|error| format!("cannot write {name}: {error}"))?;
    }
    let mut bochs = Command::new("bochs");
    bochs.args(["-q", "-f", "settings", "-rc", "commands"]).current_dir(folder.path());
    let said =
        bochs.env("TERM", "dumb").stdin(Stdio::null()).output().map_err(|error| {
            match error.kind() {
                ErrorKind::NotFound => {
                    "running avx512 code here needs the `bochs` and `bochs-term` packages".into()
                }
                _ => format!("cannot start bochs: {error}"),
            }
        })?;

    let said = [said.stdout, said.stderr].concat();
    let said = String::from_utf8_lossy(&said);
    match fs::read(path("output")) {
        Ok(output) if said.contains("Magic breakpoint") => Ok(output),
        Ok(_) => Err(format!("the calls took over {MOST_INSTRUCTIONS} instructions in Bochs")),
        Err(_) => Err(format!("Bochs failed: {}", said.trim())),
    }
}
