//! All that this crate knows of Wasmtime's internals: how to read an engine's settings, and how to
//! change the ELF image that it precompiles.
//!
//! The image is changed in two ways. The code of each placeholder function is overwritten, and the
//! offsets that backtraces show are set back to those of the original binary. That is sound because:
//!
//! - No code moves or grows, so every call, trap record and stack map of other functions stays right.
//! - A placeholder is not exported, is in no table, and is not inlined, so only the stubs call it.
//! - Its new code has the same signature and convention. It cannot trap and calls nothing outside
//!   itself, so Wasmtime never looks up a place in it, or walks the stack from there.
//! - Formats and offsets come from `wasmtime-environ`, whose exact version Wasmtime pins. What that
//!   crate does not state is checked here, and any surprise is an error, on which the caller compiles
//!   the original binary instead.

use super::Reason;
use super::simd::Choices;
use core::ops::Range;
use cranelift_codegen::ir::types;
use cranelift_codegen::isa::{self, OwnedTargetIsa};
use cranelift_codegen::settings::{self, Configurable};
use object::elf::{FileHeader64, SectionHeader64};
use object::read::elf::ElfFile64;
use object::{BinaryFormat, Endianness, LittleEndian as LE, Object, ObjectSection};
use target_lexicon::{Aarch64Architecture, Architecture};
use wasmtime::error::Context;
use wasmtime::{Engine, Result, ensure, format_err};
use wasmtime_environ::component::ComponentArtifacts;
use wasmtime_environ::{
    AddressMapSection, CompiledFunctionsTable, CompiledFunctionsTableBuilder, CompiledModuleInfo,
    FilePos, FlagValue, FuncIndex, FuncKey, GlobalIndex, IndexType, Inlining,
    InstructionAddressMap, MemoryIndex, OperatorCostStrategy, PtrSize, StaticModuleIndex, Tunables,
    VMOffsets, iterate_address_map, obj,
};

/// The bytes of a pointer on the architectures that take kernels.
const POINTER: u8 = 8;

/// How far one global lies from the next in an instance.
pub(super) fn global_size() -> usize {
    POINTER.vm_global_definition().size().into()
}

/// What an engine compiles for.
pub(super) struct Settings {
    /// One with the engine's processor features, which Wasmtime checks when it loads an artifact.
    pub isa: OwnedTargetIsa,
    /// What operators cost, if the engine counts fuel.
    pub costs: Option<OperatorCostStrategy>,
    pub guards: Guards,
    pub relaxed: Choices,
}

/// The address space around a memory in which nothing else lies, in bytes.
#[derive(Clone, Copy)]
pub(super) struct Guards {
    pub before: u64,
    /// The least that is set aside for the memory itself, however small that is.
    pub reservation: u64,
    /// What follows the memory or its reservation, whichever is longer.
    pub after: u64,
}

type Flags<'a> = Vec<(&'a str, FlagValue<'a>)>;

/// The triple, Cranelift's shared flags, those of the ISA, the tunables, and the Wasm features.
type EngineRecord<'a> = (&'a str, Flags<'a>, Flags<'a>, Tunables, u64);

impl Settings {
    /// An engine does not tell all its settings, but it writes them into every artifact.
    pub fn of(engine: &Engine) -> Result<Self, Reason> {
        if engine.is_pulley() {
            return Err(Reason::Compiler);
        }
        let empty = engine.precompile_module(b"\0asm\x01\0\0\0").map_err(Reason::failed)?;
        let (triple, shared_flags, isa_flags, tunables, _) =
            engine_record(engine, &empty).map_err(Reason::failed)?;
        let triple: target_lexicon::Triple = triple.parse().map_err(Reason::failed)?;
        let is_known = matches!(
            triple.architecture,
            Architecture::X86_64 | Architecture::Aarch64(Aarch64Architecture::Aarch64)
        );
        if tunables.winch_callable || !is_known {
            return Err(Reason::Compiler);
        }
        if tunables.debug_native || tunables.debug_guest || tunables.recording {
            return Err(Reason::Debugging);
        }
        if !matches!(tunables.inlining, Inlining::No | Inlining::Intrinsics | Inlining::InterModule)
        {
            return Err(Reason::Inlining);
        }

        // These only ever count as less, so that sums of them cannot overflow.
        let [reservation, after] =
            [tunables.memory_reservation, tunables.memory_guard_size].map(|it| it.min(1 << 40));
        let before = if tunables.guard_before_linear_memory { after } else { 0 };
        let isa = kernel_isa(triple, &shared_flags, &isa_flags).map_err(Reason::failed)?;
        let is_exact = tunables.relaxed_simd_deterministic;
        let relaxed = Choices {
            fuses: is_exact || isa.has_native_fma(),
            is_x86: !is_exact && isa.triple().architecture == Architecture::X86_64,
            has_all: isa.has_blendv_lowering(types::I8X16)
                && isa.has_x86_pshufb_lowering()
                && isa.has_x86_pmulhrsw_lowering(),
        };
        Ok(Self {
            isa,
            relaxed,
            costs: tunables.consume_fuel.then_some(tunables.operator_cost),
            guards: Guards { before, reservation, after },
        })
    }
}

fn engine_record<'a>(engine: &Engine, artifact: &'a [u8]) -> Result<EngineRecord<'a>> {
    const UNKNOWN: &str = "Wasmtime records its settings in an unknown format";
    // The format's number and the length of Wasmtime's version come first, and then that version.
    let section = &artifact[find_section(artifact, obj::ELF_WASM_ENGINE)?];
    let [0, length, rest @ ..] = section else { return Err(format_err!(UNKNOWN)) };
    let rest = rest.get(usize::from(*length)..).context(UNKNOWN)?;
    let (record, unread) = postcard::take_from_bytes::<EngineRecord>(rest).context(UNKNOWN)?;
    let (triple, _, _, tunables, features) = &record;
    let agrees = engine.get_target().as_deref() == Some(triple)
        && engine.get_consume_fuel() == tunables.consume_fuel
        && engine.get_wasm_features().bits() == *features;
    ensure!(unread.is_empty() && agrees, UNKNOWN);
    Ok(record)
}

fn kernel_isa(
    triple: target_lexicon::Triple,
    shared: &Flags,
    own: &Flags,
) -> Result<OwnedTargetIsa> {
    let mut flags = settings::builder();
    for (name, value) in shared.iter().filter(|(name, _)| *name == "enable_nan_canonicalization") {
        flags.set(name, &value.to_string())?;
    }
    flags.set("opt_level", "speed")?;
    flags.set("unwind_info", "false")?;
    flags.set("preserve_frame_pointers", "true")?;
    // Windows commits a stack one page at a time.
    flags.set("enable_probestack", "true")?;
    flags.set("probestack_strategy", "inline")?;
    flags.set("enable_verifier", &cfg!(debug_assertions).to_string())?;
    let mut isa = isa::lookup(triple)?;
    for (name, value) in own {
        isa.set(name, &value.to_string())?;
    }
    Ok(isa.finish(settings::Flags::new(flags))?)
}

/// Where a kernel finds what it needs at run time.
pub(super) struct Offsets {
    /// In the instance: a pointer to its store's context, one to the memory's definition, and a global.
    pub store: i32,
    pub memory: i32,
    pub global: i32,
    /// In the store's context. Fuel is an `i64` that counts up to zero.
    pub stack_limit: i32,
    pub fuel: i32,
    /// In the memory's definition.
    pub base: i32,
    pub length: i32,
}

/// A function that is only there for its code to be overwritten.
#[derive(Clone, Copy)]
pub(super) struct Placeholder {
    pub index: u32,
    /// Where its body is in the binary.
    pub offset: usize,
}

/// A precompiled module or component. Its core modules are numbered in the order of the binary.
pub(super) struct Image {
    bytes: Vec<u8>,
    text: Range<usize>,
    info: Info,
}

enum Info {
    /// The bytes are those of the module's types, which come last.
    Module(Box<CompiledModuleInfo>, CompiledFunctionsTable, Vec<u8>),
    Component(Box<ComponentArtifacts>),
}

pub(super) fn precompile(engine: &Engine, binary: &[u8]) -> Result<Vec<u8>> {
    if wasmparser::Parser::is_component(binary) {
        engine.precompile_component(binary)
    } else {
        engine.precompile_module(binary)
    }
}

impl Image {
    pub fn compile(engine: &Engine, binary: &[u8]) -> Result<Self> {
        let bytes = precompile(engine, binary)?;
        let section = &bytes[find_section(&bytes, obj::ELF_WASMTIME_INFO)?];
        let info = if wasmparser::Parser::is_component(binary) {
            Info::Component(postcard::from_bytes(section)?)
        } else {
            let ((module, table), types) = postcard::take_from_bytes(section)?;
            Info::Module(module, table, types.to_vec())
        };
        ensure!(info.encode()? == section, "Wasmtime describes its code in an unknown format");
        Ok(Self { text: find_section(&bytes, ".text")?, bytes, info })
    }

    /// The offsets for one of a module's memories and one of its own globals.
    pub fn offsets(&mut self, module: usize, memory: u32, global: u32) -> Result<Offsets> {
        let module = &self.info.module(module)?.module;
        let instance = VMOffsets::new(POINTER, module);
        let (memory, global) = (MemoryIndex::from_u32(memory), GlobalIndex::from_u32(global));
        let is_narrow = module.memories.get(memory).is_some_and(|it| it.idx_type == IndexType::I32);
        ensure!(is_narrow && module.globals.is_valid(global), "Wasmtime has renumbered a module");
        let memory = match module.defined_memory_index(memory) {
            Some(defined) => instance.vmctx_vmmemory_pointer(defined),
            None => instance.vmctx_vmmemory_import_from(memory),
        };
        let global = module.defined_global_index(global).context("a global is imported")?;
        Ok(Offsets {
            store: POINTER.vmctx_store_context().into(),
            memory: memory.try_into()?,
            global: instance.vmctx_vmglobal_definition(global).try_into()?,
            stack_limit: POINTER.vm_store_context().stack_limit().into(),
            fuel: POINTER.vm_store_context().fuel_consumed().into(),
            base: POINTER.vm_memory_definition().base().into(),
            length: POINTER.vm_memory_definition().current_length().into(),
        })
    }

    /// Overwrites a placeholder with what `link` gives for its offset in the page-aligned text.
    pub fn replace(
        &mut self,
        module: usize,
        placeholder: Placeholder,
        link: impl FnOnce(usize) -> Result<Vec<u8>>,
    ) -> Result<()> {
        const LOST: &str = "Wasmtime has not compiled a placeholder where it was expected";
        let function = FuncIndex::from_u32(placeholder.index);
        let function =
            self.info.module(module)?.module.defined_func_index(function).context(LOST)?;
        let key =
            FuncKey::DefinedWasmFunction(StaticModuleIndex::from_u32(module as u32), function);
        let table = self.info.table();
        let source = table.src_loc(key).and_then(FilePos::file_offset);
        ensure!(source.map(|offset| offset as usize) == Some(placeholder.offset), LOST);

        let place = table.func_loc(key).context(LOST)?;
        let (start, length) = (place.start as usize, place.length as usize);
        let room = self.bytes[self.text.clone()].get_mut(start..start + length).context(LOST)?;
        let code = link(start)?;
        log::trace!("{} bytes of code go into a placeholder of {length}", code.len());
        room.get_mut(..code.len()).context("a placeholder is too small")?.copy_from_slice(&code);
        Ok(())
    }

    /// Gives the artifact, with each offset in the binary replaced by its `origin`. The binary has
    /// `modules` core modules. Any more are Wasmtime's adapters, whose offsets are their own.
    pub fn finish(mut self, modules: usize, origin: impl Fn(usize) -> usize) -> Result<Vec<u8>> {
        let restore = |key: FuncKey, position: FilePos| match (key, position.file_offset()) {
            (FuncKey::DefinedWasmFunction(module, _), Some(offset))
                if (module.as_u32() as usize) < modules =>
            {
                FilePos::new(origin(offset as usize) as u32)
            }
            _ => position,
        };
        let table = self.info.table();
        let functions = list_functions(table, self.text.len() as u32);
        let unchanged = rebuild(table, &functions, |_, position| position);
        let is_whole = postcard::to_allocvec(&unchanged)? == postcard::to_allocvec(table)?;
        ensure!(is_whole, "Wasmtime lists its functions in an unknown way");

        if let Ok(section) = find_section(&self.bytes, obj::ELF_WASMTIME_ADDRMAP) {
            let entries = iterate_address_map(&self.bytes[section]).context("no address map")?;
            let (mut entries, mut map) = (entries.peekable(), AddressMapSection::default());
            for (key, code) in &functions {
                let mut instructions = Vec::new();
                while let Some((offset, position)) = entries.next_if(|it| it.0 < code.end) {
                    let code_offset = offset.checked_sub(code.start).context("a stray address")?;
                    let srcloc = restore(*key, position);
                    instructions.push(InstructionAddressMap { srcloc, code_offset });
                }
                map.push(code.start.into()..code.end.into(), &instructions);
            }
            ensure!(entries.next().is_none(), "the address map goes past the code");
            drop(entries);
            replace_section(&mut self.bytes, obj::ELF_WASMTIME_ADDRMAP, &encode_map(map)?)?;
        }

        *table = rebuild(table, &functions, restore);
        for module in 0..modules {
            // DWARF counts its addresses from here.
            let offset = &mut self.info.module(module)?.meta.code_section_offset;
            *offset = origin(*offset as usize) as u64;
        }
        replace_section(&mut self.bytes, obj::ELF_WASMTIME_INFO, &self.info.encode()?)?;
        Ok(self.bytes)
    }
}

impl Info {
    fn module(&mut self, index: usize) -> Result<&mut CompiledModuleInfo> {
        let found = match self {
            Self::Module(module, ..) => (index == 0).then_some(&mut **module),
            Self::Component(it) => {
                it.static_modules.get_mut(StaticModuleIndex::from_u32(index as u32))
            }
        };
        found.context("Wasmtime has left out a module")
    }

    fn table(&mut self) -> &mut CompiledFunctionsTable {
        match self {
            Self::Module(_, table, _) => table,
            Self::Component(component) => &mut component.table,
        }
    }

    fn encode(&self) -> Result<Vec<u8>> {
        Ok(match self {
            Self::Module(module, table, types) => {
                [postcard::to_allocvec(&(module, table))?.as_slice(), types].concat()
            }
            Self::Component(component) => postcard::to_allocvec(component)?,
        })
    }
}

/// The functions in the text, in order. The table can only be searched.
fn list_functions(table: &CompiledFunctionsTable, text_size: u32) -> Vec<(FuncKey, Range<u32>)> {
    let (mut functions, mut offset) = (Vec::new(), 0);
    while offset < text_size {
        match table.func_by_text_offset(offset).map(|key| (key, table.func_loc(key))) {
            Some((key, Some(place))) if place.start == offset => {
                offset += place.length;
                functions.push((key, place.start..offset));
            }
            _ => offset += 1,
        }
    }
    functions
}

/// The same table, with the source position that `position` gives each function.
fn rebuild(
    table: &CompiledFunctionsTable,
    functions: &[(FuncKey, Range<u32>)],
    position: impl Fn(FuncKey, FilePos) -> FilePos,
) -> CompiledFunctionsTable {
    let mut builder = CompiledFunctionsTableBuilder::new();
    for &(key, _) in functions {
        let place = *table.func_loc(key).expect("it was found in this table");
        builder.push_func(key, place, position(key, table.src_loc(key).unwrap_or_default()));
    }
    builder.finish()
}

/// The map gives up its bytes only to an object.
fn encode_map(map: AddressMapSection) -> Result<Vec<u8>> {
    let architecture = object::Architecture::X86_64;
    let mut object =
        object::write::Object::new(BinaryFormat::Elf, architecture, Endianness::Little);
    map.append_to(&mut object);
    let file = object.write()?;
    Ok(file[find_section(&file, obj::ELF_WASMTIME_ADDRMAP)?].to_vec())
}

fn find_section(file: &[u8], name: &str) -> Result<Range<usize>> {
    let range =
        ElfFile64::<Endianness>::parse(file)?.section_by_name(name).and_then(|it| it.file_range());
    let (start, size) = range.with_context(|| format!("the artifact has no section `{name}`"))?;
    ensure!(start + size <= file.len() as u64, "the section `{name}` is cut short");
    Ok(start as usize..(start + size) as usize)
}

/// Gives a section new contents. Those after it move, if they must, and keep their alignment.
fn replace_section(file: &mut Vec<u8>, name: &str, contents: &[u8]) -> Result<()> {
    let old = find_section(file, name)?;
    let elf = ElfFile64::<LE>::parse(&**file)?;
    let index = elf.section_by_name(name).expect("it was just found").index().0;
    let (count, mut headers_at) = (elf.elf_section_table().len(), elf.elf_header().e_shoff.get(LE));
    ensure!(headers_at >= old.end as u64, "the artifact's section headers come first");
    let mut alignment = align_of::<u64>();
    for section in elf.sections() {
        if section.file_range().is_some_and(|(start, _)| start >= old.end as u64) {
            // Unwinding tables refer to the code by its distance from them.
            let is_pinned = matches!(section.name()?, ".text" | ".eh_frame" | ".xdata" | ".pdata");
            ensure!(!is_pinned, "the artifact's code comes after `{name}`");
            alignment = alignment.max(section.align() as usize);
        }
    }

    let growth = contents.len().saturating_sub(old.len()).next_multiple_of(alignment);
    let mut padded = contents.to_vec();
    padded.resize(old.len() + growth, 0);
    file.splice(old.clone(), padded);
    headers_at += growth as u64;
    let malformed = |()| format_err!("the artifact's headers are malformed");
    let (header, _) = object::from_bytes_mut::<FileHeader64<LE>>(file).map_err(malformed)?;
    header.e_shoff.set(LE, headers_at);
    let headers = &mut file[headers_at as usize..];
    let (headers, _) =
        object::slice_from_bytes_mut::<SectionHeader64<LE>>(headers, count).map_err(malformed)?;
    for (at, header) in headers.iter_mut().enumerate() {
        let start = header.sh_offset.get(LE);
        if at == index {
            header.sh_size.set(LE, contents.len() as u64);
        } else if start >= old.end as u64 {
            header.sh_offset.set(LE, start + growth as u64);
        }
    }
    Ok(())
}
