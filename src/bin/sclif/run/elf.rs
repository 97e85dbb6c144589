//! Writing a static, little-endian ELF64 executable.

use super::platform::Platform;

/// The largest page of either platform, to which segments are aligned.
pub const SEGMENT_ALIGNMENT: usize = 64 << 10;

const READ_EXECUTE: u64 = 5;
const READ_WRITE: u64 = 6;

/// A part of a process's memory.
pub struct Segment<'a> {
    pub address: u64,
    permissions: u64,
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
    const HEADER_BYTES: u64 = 64;
    const PROGRAM_HEADER_BYTES: u64 = 56;
    const EXECUTABLE: u64 = 2;
    const VERSION: u64 = 1;
    const LOAD: u64 = 1;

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
    for &Segment { address, permissions, bytes, size } in segments {
        image.resize(image.len().next_multiple_of(SEGMENT_ALIGNMENT), 0);
        let (offset, length) = (image.len() as u64, bytes.len() as u64);
        let (kind, alignment) = (LOAD | permissions << 32, SEGMENT_ALIGNMENT as u64);
        headers.extend([kind, offset, address, address, length, size, alignment]);
        image.extend_from_slice(bytes);
    }
    let headers = to_bytes(&headers);
    image[..headers.len()].copy_from_slice(&headers);
    image
}

pub fn to_bytes(words: &[u64]) -> Vec<u8> {
    words.iter().flat_map(|word| word.to_le_bytes()).collect()
}
