//! Laying compiled functions out at fixed addresses.

use crate::Result;
use cranelift_codegen::binemit::Reloc;
use cranelift_codegen::ir::{TrapCode, UserFuncName};
use cranelift_scalable::{CompiledFunction, Record, Symbol};
use std::collections::HashMap;

/// The address of the code.
pub const TEXT: u64 = 0x1000_0000;

/// Where symbols without a definition point, a word apart. Nothing is mapped there.
pub const MISSING: u64 = TEXT - 0x10_0000;

/// Addresses by name. A libcall goes by the name that the text form gives it.
pub type Symbols = HashMap<UserFuncName, u64>;

/// The code of a process.
#[derive(Default)]
pub struct Text {
    pub bytes: Vec<u8>,
    /// Every function and helper, by rising address.
    functions: Vec<(u64, UserFuncName, Record)>,
    missing: Symbols,
    /// The global offset table's entry for each address that has one.
    entries: HashMap<u64, u64>,
}

/// A function that has its address but not yet its relocations.
struct Placed<'a> {
    address: u64,
    compiled: &'a CompiledFunction,
    helpers: Vec<Placed<'a>>,
}

impl Text {
    /// Appends bytes, and gives their address.
    pub fn append(&mut self, bytes: &[u8], alignment: u32) -> u64 {
        let start = self.bytes.len().next_multiple_of(alignment.max(16) as usize);
        self.bytes.resize(start, 0);
        self.bytes.extend_from_slice(bytes);
        TEXT + start as u64
    }

    /// Appends functions that may refer to each other and to `symbols`, and adds them to those.
    pub fn link(
        &mut self,
        functions: &[(&UserFuncName, &CompiledFunction)],
        symbols: &mut Symbols,
    ) -> Result<()> {
        let mut placed = Vec::new();
        for &(name, compiled) in functions {
            let function = self.place(name, compiled);
            symbols.insert(name.clone(), function.address);
            placed.push(function);
        }
        placed.iter().try_for_each(|function| self.relocate(function, symbols))
    }

    fn place<'a>(&mut self, name: &UserFuncName, compiled: &'a CompiledFunction) -> Placed<'a> {
        let address = self.append(&compiled.bytes, compiled.alignment);
        self.functions.push((address, name.clone(), compiled.record.clone()));
        let helpers = compiled.helpers.iter().map(|helper| self.place(name, helper)).collect();
        Placed { address, compiled, helpers }
    }

    fn relocate(&mut self, function: &Placed, symbols: &Symbols) -> Result<()> {
        for relocation in &function.compiled.relocations {
            let mut named = |name: UserFuncName| {
                symbols.get(&name).copied().unwrap_or_else(|| self.missing_address(name))
            };
            let symbol = match &relocation.symbol {
                Symbol::Named(name) => named(name.clone()),
                Symbol::LibCall(libcall) => named(UserFuncName::testcase(libcall.to_string())),
                Symbol::Helper(index) if *index < function.helpers.len() => {
                    function.helpers[*index].address
                }
                Symbol::Offset(offset) => function.address + u64::from(*offset),
                other => named(UserFuncName::testcase(format!("{other:?}"))),
            };
            let place = function.address + u64::from(relocation.offset);
            self.patch(relocation.kind, place, symbol, relocation.addend)?;
        }
        function.helpers.iter().try_for_each(|helper| self.relocate(helper, symbols))
    }

    fn missing_address(&mut self, name: UserFuncName) -> u64 {
        let next = (MISSING + 8 * self.missing.len() as u64).min(TEXT - 8);
        *self.missing.entry(name).or_insert(next)
    }

    fn table_entry(&mut self, address: u64) -> u64 {
        if !self.entries.contains_key(&address) {
            let entry = self.append(&address.to_le_bytes(), 8);
            self.entries.insert(address, entry);
        }
        self.entries[&address]
    }

    fn patch(&mut self, kind: Reloc, place: u64, symbol: u64, addend: i64) -> Result<()> {
        let target = symbol.wrapping_add_signed(addend);
        let target = match kind {
            Reloc::X86GOTPCRel4 => self.table_entry(symbol).wrapping_add_signed(addend),
            Reloc::Aarch64AdrGotPage21 | Reloc::Aarch64Ld64GotLo12Nc => self.table_entry(target),
            _ => target,
        };
        let distance = target.wrapping_sub(place);
        let pages = (target >> 12).wrapping_sub(place >> 12);
        let (mask, bits) = match kind {
            Reloc::Abs8 => (u64::MAX, target),
            Reloc::X86PCRel4
            | Reloc::X86CallPCRel4
            | Reloc::X86CallPLTRel4
            | Reloc::X86GOTPCRel4 => (0xffff_ffff, distance),
            Reloc::Arm64Call => (0x03ff_ffff, distance >> 2),
            Reloc::Aarch64AdrPrelPgHi21 | Reloc::Aarch64AdrGotPage21 => {
                (0x60ff_ffe0, (pages & 3) << 29 | (pages >> 2 & 0x7_ffff) << 5)
            }
            Reloc::Aarch64AddAbsLo12Nc => (0x003f_fc00, target << 10),
            Reloc::Aarch64Ld64GotLo12Nc => (0x003f_fc00, (target & 0xff8) << 7),
            _ => return Err(format!("cannot run code that needs a {kind} relocation")),
        };
        let field = self.bytes[(place - TEXT) as usize..].iter_mut();
        for (byte, (mask, bits)) in
            field.zip(mask.to_le_bytes().into_iter().zip(bits.to_le_bytes()))
        {
            *byte = *byte & !mask | bits & mask;
        }
        Ok(())
    }

    /// The function that holds `pc`, its record, and the offset in it.
    fn locate(&self, pc: u64) -> Option<(&UserFuncName, &Record, u32)> {
        let index = self.functions.partition_point(|&(address, ..)| address <= pc);
        let (address, name, record) = &self.functions[index.checked_sub(1)?];
        let offset = u32::try_from(pc - address).ok().filter(|&offset| offset < record.size)?;
        Some((name, record, offset))
    }

    pub fn trap_at(&self, pc: u64) -> Option<TrapCode> {
        self.locate(pc).and_then(|(_, record, offset)| record.trap_at(offset))
    }

    /// Says where `pc` is.
    pub fn describe(&self, pc: u64) -> String {
        let missing = self.missing.iter().find_map(|(name, &at)| (at == pc).then_some(name));
        match (self.locate(pc), missing) {
            (Some((name, _, offset)), _) => format!("at {name}+{offset:#x}"),
            (None, Some(name)) => format!("calling {name}, which is undefined or did not compile"),
            (None, None) => format!("at address {pc:#x}"),
        }
    }
}
