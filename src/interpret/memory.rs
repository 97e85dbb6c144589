//! Memory, as allocations with nothing between them.

use super::{Step, Stop};
use crate::error::Error;
use core::ops::Range;
use cranelift_codegen::ir::{Endianness, MemFlagsData, Type};

/// Each allocation has an area of `1 << AREA_BITS` addresses to itself, and lies in its middle,
/// so that no 32-bit index reaches from one to another. Area 0 has the stack slots that
/// 32-bit addresses must reach, from [`LOW_START`] on.
const AREA_BITS: u32 = 40;

const LOW_START: u64 = 1 << 28;

#[derive(Default)]
pub(super) struct Memory {
    allocations: Vec<Allocation>,
    /// The indices of those in area 0, by rising address.
    low: Vec<usize>,
}

struct Allocation {
    start: u64,
    bytes: Vec<u8>,
    /// The bytes at which a store faults.
    read_only: Vec<Range<usize>>,
}

/// The allocations that existed at some time.
#[derive(Clone, Copy)]
pub(super) struct Mark(usize);

pub(super) fn little_endian(bytes: &[u8]) -> u128 {
    bytes.iter().rfold(0, |bits, &byte| bits << 8 | u128::from(byte))
}

impl Memory {
    /// The host's memory that an allocation of `len` bytes takes.
    pub fn cost(len: u32) -> u64 {
        u64::from(len) + 2 * size_of::<Allocation>() as u64
    }

    fn middle_of_next_area(&self) -> u64 {
        (2 * self.allocations.len() as u64 + 3) << (AREA_BITS - 1)
    }

    /// Allocates `bytes` so that a page starts at the byte `boundary`.
    pub fn allocate_buffer(&mut self, bytes: Vec<u8>, boundary: usize) -> u64 {
        let start = self.middle_of_next_area() - boundary as u64;
        self.allocations.push(Allocation { start, bytes, read_only: Vec::new() });
        start
    }

    /// Allocates zeros at an address that has every alignment.
    pub fn allocate_slot(&mut self, len: usize) -> u64 {
        self.allocate_buffer(vec![0; len], 0)
    }

    /// Makes stores to these bytes fault, if one allocation holds them all.
    pub fn protect(&mut self, address: u64, len: usize) -> Option<()> {
        let (index, range) = self.locate(address, len)?;
        self.allocations[index].read_only.push(range);
        Some(())
    }

    /// Allocates zeros at an address of 32 bits, aligned to 16 and apart from the last such.
    pub fn allocate_low(&mut self, len: usize) -> u64 {
        let last = self.low.last().map(|&index| &self.allocations[index]);
        let end = last.map_or(LOW_START, |last| last.start + last.bytes.len() as u64);
        let start = (end + 16).next_multiple_of(16);
        self.low.push(self.allocations.len());
        self.allocations.push(Allocation { start, bytes: vec![0; len], read_only: Vec::new() });
        start
    }

    pub fn mark(&self) -> Mark {
        Mark(self.allocations.len())
    }

    /// Frees what has been allocated since `mark`.
    pub fn release(&mut self, mark: Mark) {
        self.allocations.truncate(mark.0);
        self.low.truncate(self.low.partition_point(|&index| index < mark.0));
    }

    /// The allocation that holds all these bytes, and their place in it.
    fn locate(&self, address: u64, len: usize) -> Option<(usize, Range<usize>)> {
        let starts_below = |&index: &usize| self.allocations[index].start <= address;
        let index = match (address >> AREA_BITS) as usize {
            0 => self.low[self.low.partition_point(starts_below).checked_sub(1)?],
            area => area - 1,
        };
        let allocation = self.allocations.get(index)?;
        let offset = address.checked_sub(allocation.start)? as usize;
        let end = offset.checked_add(len)?;
        (end <= allocation.bytes.len()).then_some((index, offset..end))
    }

    pub fn bytes(&self, address: u64, len: usize) -> Option<&[u8]> {
        let (index, range) = self.locate(address, len)?;
        Some(&self.allocations[index].bytes[range])
    }

    /// The bytes that a load with these flags reaches, or its fault.
    pub fn readable(&self, flags: MemFlagsData, address: u64, len: usize) -> Step<&[u8]> {
        self.bytes(address, len).ok_or_else(|| fault(flags, address, len, UNMAPPED))
    }

    /// The bytes that a store with these flags reaches, or its fault.
    pub fn writable(&mut self, flags: MemFlagsData, address: u64, len: usize) -> Step<&mut [u8]> {
        let Some((index, range)) = self.locate(address, len) else {
            return Err(fault(flags, address, len, UNMAPPED));
        };
        let Allocation { bytes, read_only, .. } = &mut self.allocations[index];
        if read_only.iter().any(|other| other.start.max(range.start) < other.end.min(range.end)) {
            return Err(fault(flags, address, len, "writes to read-only memory"));
        }
        Ok(&mut bytes[range])
    }

    /// Reads a scalar of type `ty`.
    pub fn read(&mut self, flags: MemFlagsData, ty: Type, address: u64) -> Step<u128> {
        let bits = little_endian(self.readable(flags, address, ty.bytes() as usize)?);
        Ok(in_byte_order(flags, ty, bits))
    }

    /// Writes the low bits of `bits` as a scalar of type `ty`.
    pub fn write(&mut self, flags: MemFlagsData, ty: Type, address: u64, bits: u128) -> Step<()> {
        let len = ty.bytes() as usize;
        let bytes = in_byte_order(flags, ty, bits).to_le_bytes();
        self.writable(flags, address, len)?.copy_from_slice(&bytes[..len]);
        Ok(())
    }
}

const UNMAPPED: &str = "is outside every allocation";

fn fault(flags: MemFlagsData, address: u64, len: usize, cause: &str) -> Stop {
    match flags.trap_code() {
        Some(code) => Stop::Trap(code),
        None => Stop::Error(Error::invalid(format_args!(
            "a `notrap` access of {len} bytes at {address:#x} {cause}"
        ))),
    }
}

fn in_byte_order(flags: MemFlagsData, ty: Type, bits: u128) -> u128 {
    match flags.endianness(Endianness::Little) {
        Endianness::Little => bits,
        Endianness::Big => bits.swap_bytes() >> (128 - ty.bits()),
    }
}
