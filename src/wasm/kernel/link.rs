//! Joins the few functions of a kernel into one stretch of code.

use crate::{CompiledFunction, Relocation, Symbol};
use cranelift_codegen::binemit::Reloc;
use wasmtime::error::Context;
use wasmtime::{Result, bail, ensure};

pub(super) struct Piece<'a> {
    bytes: &'a [u8],
    alignment: usize,
    relocations: &'a [Relocation],
}

impl<'a> Piece<'a> {
    pub fn of(function: &'a CompiledFunction) -> Self {
        let CompiledFunction { bytes, alignment, relocations, .. } = function;
        Self { bytes, alignment: *alignment as usize, relocations }
    }

    /// Instructions that refer to nothing.
    pub fn raw(bytes: &'a [u8]) -> Self {
        Self { bytes, alignment: 4, relocations: &[] }
    }
}

/// The code for the address `start`, where the first piece begins. `find` says which piece a call
/// goes to.
pub(super) fn link(
    pieces: &[Piece],
    start: usize,
    find: impl Fn(&Symbol) -> Option<usize>,
) -> Result<Vec<u8>> {
    let (mut code, mut offsets) = (Vec::new(), Vec::new());
    for piece in pieces {
        code.resize((start + code.len()).next_multiple_of(piece.alignment) - start, 0);
        offsets.push(code.len());
        code.extend(piece.bytes);
    }
    ensure!(offsets[0] == 0, "a placeholder is not aligned");

    for (piece, offset) in pieces.iter().zip(&offsets) {
        for relocation in piece.relocations {
            let callee = find(&relocation.symbol).and_then(|index| offsets.get(index));
            let callee = *callee.context("a kernel calls outside itself")?;
            let at = offset + relocation.offset as usize;
            let distance = i32::try_from(callee as i64 - at as i64 + relocation.addend)?;
            let word = code[at..].first_chunk_mut().expect("a call has four bytes to fill in");
            let filled = match relocation.kind {
                Reloc::X86CallPCRel4 | Reloc::X86CallPLTRel4 => distance,
                // `bl` counts instructions, in its low 26 bits.
                Reloc::Arm64Call if distance.unsigned_abs() < 1 << 27 => {
                    i32::from_le_bytes(*word) | (distance >> 2) & ((1 << 26) - 1)
                }
                kind => bail!("a kernel needs the relocation {kind}"),
            };
            *word = filled.to_le_bytes();
        }
    }
    Ok(code)
}
