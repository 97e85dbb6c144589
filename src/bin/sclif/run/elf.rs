//! Writing a static, little-endian ELF64 executable.

use super::platform::Platform;
use ::object::write::elf::{FileHeader, ProgramHeader, Writer};
use ::object::{Endianness, elf};

/// The largest page of either platform, to which segments are aligned.
pub const SEGMENT_ALIGNMENT: usize = 64 << 10;

const READ_EXECUTE: u32 = elf::PF_R | elf::PF_X;
const READ_WRITE: u32 = elf::PF_R | elf::PF_W;

/// A part of a process's memory.
pub struct Segment<'a> {
    pub address: u64,
    permissions: u32,
    /// The first bytes. The rest are zero.
    pub bytes: &'a [u8],
    pub size: u64,
}

impl<'a> Segment<'a> {
    pub fn data(address: u64, bytes: &'a [u8]) -> Self {
        Self { address, permissions: READ_WRITE, bytes, size: bytes.len() as u64 }
    }

    pub fn code(address: u64, bytes: &'a [u8]) -> Self {
        Self { permissions: READ_EXECUTE, ..Self::data(address, bytes) }
    }

    pub fn is_writable(&self) -> bool {
        self.permissions == READ_WRITE
    }

    pub fn zeroed(address: u64, size: u64) -> Self {
        // Old kernels want some of every segment to be in the file.
        Self { size, ..Self::data(address, &[0]) }
    }
}

/// The file of a program that starts at `entry`. The segments come by rising address.
pub fn executable(platform: Platform, entry: u64, segments: &[Segment]) -> Vec<u8> {
    let mut image = Vec::new();
    let mut writer = Writer::new(Endianness::Little, true, &mut image);
    writer.reserve_file_header();
    writer.reserve_program_headers(segments.len() as u32);
    let offsets: Vec<_> =
        segments.iter().map(|it| writer.reserve(it.bytes.len(), SEGMENT_ALIGNMENT)).collect();

    let header = FileHeader {
        os_abi: elf::ELFOSABI_NONE,
        abi_version: 0,
        e_type: elf::ET_EXEC,
        e_machine: platform.elf_machine(),
        e_entry: entry,
        e_flags: 0,
    };
    writer.write_file_header(&header).expect("the header comes first");
    writer.write_align_program_headers();
    for (segment, &offset) in segments.iter().zip(&offsets) {
        writer.write_program_header(&ProgramHeader {
            p_type: elf::PT_LOAD,
            p_flags: segment.permissions,
            p_offset: offset as u64,
            p_vaddr: segment.address,
            p_paddr: segment.address,
            p_filesz: segment.bytes.len() as u64,
            p_memsz: segment.size,
            p_align: SEGMENT_ALIGNMENT as u64,
        });
    }
    for (segment, offset) in segments.iter().zip(offsets) {
        writer.pad_until(offset);
        writer.write(segment.bytes);
    }
    image
}

pub fn to_bytes(words: &[u64]) -> Vec<u8> {
    words.iter().flat_map(|word| word.to_le_bytes()).collect()
}
