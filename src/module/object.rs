//! What an object file needs beyond the bytes of our functions.

use super::ScalableModule;
use super::definitions::Definitions;
use crate::{Error, Record};
use cranelift_codegen::ir::Endianness;
use cranelift_codegen::isa::TargetIsa;
use cranelift_module::{FuncId, Module};
use cranelift_object::object::write::{self, StandardSection};
use cranelift_object::object::{
    BinaryFormat, RelocationEncoding, RelocationFlags, RelocationKind, SectionKind, SymbolFlags,
    elf,
};
use cranelift_object::{ObjectModule, ObjectProduct};
use gimli::write::{Address, EhFrame, EndianVec, FrameTable, RelocateWriter, RelocationTarget};
use gimli::{DW_EH_PE_pcrel, DW_EH_PE_sdata4, RunTimeEndian};

impl ScalableModule<ObjectModule> {
    /// Finishes the object. Use this instead of the inner module's `finish`. It needs the `object`
    /// feature.
    ///
    /// In an ELF object it describes every function in `.eh_frame`, unless the ISA's
    /// `unwind_info` flag is off. It also marks the functions that pass SVE registers, imports
    /// included, without which a dynamic linker may overwrite their arguments. In a COFF object
    /// for x86-64 it describes them in `.pdata` and `.xdata`.
    ///
    /// # Errors
    ///
    /// Fails if the unwind data cannot be encoded.
    pub fn finish(self) -> Result<ObjectProduct, Error> {
        let Definitions { module, functions } = self.definitions;
        let declarations = module.declarations().get_functions();
        let variant_pcs: Vec<_> = declarations
            .filter(|(_, declaration)| self.compiler.is_variant_pcs(&declaration.signature))
            .map(|(id, _)| id)
            .collect();

        let mut product = module.finish();
        if product.object.format() == BinaryFormat::Coff {
            let records = functions.iter().filter_map(|(id, it)| Some((id, &it.as_ref()?.record)));
            append_function_table(&mut product, records)?;
        }
        if product.object.format() != BinaryFormat::Elf {
            return Ok(product);
        }
        for id in variant_pcs {
            let symbol = product.function_symbol(id);
            if let SymbolFlags::Elf { st_other, .. } = product.object.symbol_flags_mut(symbol) {
                *st_other |= elf::STO_AARCH64_VARIANT_PCS;
            }
        }

        let isa = self.compiler.isa();
        if isa.flags().unwind_info() {
            // If asked to, the inner module has described the functions that it compiled.
            let section = product.object.section_id(StandardSection::EhFrame);
            let inner_is_described = !product.object.section(section).data().is_empty();
            let records = functions.iter().filter_map(|(id, definition)| {
                let definition = definition.as_ref()?;
                (!(definition.is_inner && inner_is_described)).then_some((id, &definition.record))
            });
            append_frames(&mut product, isa, records)?;
        }
        Ok(product)
    }
}

/// Describes the functions of `records` as Windows wants: each has its `UNWIND_INFO` in `.xdata`,
/// and in `.pdata` the addresses of its start, its end and that.
fn append_function_table<'a>(
    product: &mut ObjectProduct,
    records: impl Iterator<Item = (FuncId, &'a Record)>,
) -> Result<(), Error> {
    let mut sections = None;
    for (id, record) in records {
        let Some(info) = record.windows_unwind_info() else { continue };
        let function = product.function_symbol(id);
        let object = &mut product.object;
        let [pdata, xdata] = *sections.get_or_insert_with(|| {
            [".pdata", ".xdata"]
                .map(|name| object.add_section(Vec::new(), name.into(), SectionKind::ReadOnlyData))
        });
        let info = object.append_section_data(xdata, info, 4);
        let addresses = [
            (function, 0),
            (function, record.size.into()),
            (object.section_symbol(xdata), info as i64),
        ];
        for (symbol, addend) in addresses {
            let offset = object.append_section_data(pdata, &[0; 4], 4);
            let flags = RelocationFlags::Generic {
                kind: RelocationKind::ImageOffset,
                encoding: RelocationEncoding::Generic,
                size: 32,
            };
            let relocation = write::Relocation { offset, symbol, addend, flags };
            object.add_relocation(pdata, relocation).map_err(Error::internal)?;
        }
    }
    Ok(())
}

/// Describes the functions of `records` in `.eh_frame`.
fn append_frames<'a>(
    product: &mut ObjectProduct,
    isa: &dyn TargetIsa,
    records: impl Iterator<Item = (FuncId, &'a Record)>,
) -> Result<(), Error> {
    let Some(mut cie) = isa.create_systemv_cie() else { return Ok(()) };
    // Relative addresses need no relocation at load time.
    cie.fde_address_encoding = DW_EH_PE_pcrel | DW_EH_PE_sdata4;
    let mut table = FrameTable::default();
    let cie = table.add_cie(cie);
    for (id, record) in records {
        let address = Address::Symbol { symbol: id.as_u32() as usize, addend: 0 };
        if let Some(entry) = record.frame_description(address) {
            table.add_fde(cie, entry);
        }
    }

    let bytes = EndianVec::new(match isa.endianness() {
        Endianness::Little => RunTimeEndian::Little,
        Endianness::Big => RunTimeEndian::Big,
    });
    let mut frames = EhFrame(Section { bytes, relocations: Vec::new() });
    table.write_eh_frame(&mut frames).map_err(Error::internal)?;

    let section = product.object.section_id(StandardSection::EhFrame);
    let alignment = isa.pointer_bytes().into();
    let start = product.object.append_section_data(section, frames.0.bytes.slice(), alignment);
    for relocation in &frames.0.relocations {
        let RelocationTarget::Symbol(index) = relocation.target else { continue };
        // A function's own symbol may be preempted, which the place in its section cannot.
        let function = product.function_symbol(FuncId::from_u32(index as u32));
        let Some((symbol, offset)) = product.object.symbol_section_and_offset(function) else {
            continue;
        };
        let relocation = write::Relocation {
            offset: start + relocation.offset as u64,
            symbol,
            addend: offset as i64,
            flags: RelocationFlags::Generic {
                kind: RelocationKind::Relative,
                encoding: RelocationEncoding::Generic,
                size: 32,
            },
        };
        product.object.add_relocation(section, relocation).map_err(Error::internal)?;
    }
    Ok(())
}

/// The bytes of a section, and the places in them that name a function by its `FuncId`.
struct Section {
    bytes: EndianVec<RunTimeEndian>,
    relocations: Vec<gimli::write::Relocation>,
}

impl RelocateWriter for Section {
    type Writer = EndianVec<RunTimeEndian>;

    fn writer(&self) -> &Self::Writer {
        &self.bytes
    }

    fn writer_mut(&mut self) -> &mut Self::Writer {
        &mut self.bytes
    }

    fn relocate(&mut self, relocation: gimli::write::Relocation) {
        self.relocations.push(relocation);
    }
}
