//! Rewrites a module so that its loops call their kernels.
//!
//! There is an import for each [`Width`] of kernel. They come after the module's own imports, which
//! moves the indices of the functions that it defines. All else that is added goes last in its
//! section and moves nothing: a type and a gateway for each import, the function that burns fuel,
//! the stubs' globals, and the exports.

mod added;
mod fuel;
mod gateway;
mod invariant;
mod patch;
mod stub;
mod version;

use super::Reason;
use super::kernel::{Width, Widths};
use super::scan::{Changed, Outline};
use core::convert::Infallible;
use patch::Patch;
use rustc_hash::FxHashSet;
use std::collections::BTreeSet;
use std::sync::atomic::{AtomicU64, Ordering};
use stub::Stubs;
use wasm_encoder::reencode::{Error, Reencode, utils};
use wasm_encoder::{
    CodeSection, ConstExpr, EntityType, ExportKind, ExportSection, Function, FunctionSection,
    GlobalSection, GlobalType, ImportSection, Instruction, Module, NameSection, SectionId,
    TypeSection, ValType,
};
use wasmparser::{self as parse, KnownCustom, Parser};
use wasmtime::{Engine, OperatorCost};

type Result<T = ()> = core::result::Result<T, Error>;

type Code = Vec<Instruction<'static>>;

fn write<'a>(function: &mut Function, code: impl IntoIterator<Item = &'a Instruction<'a>>) {
    code.into_iter().for_each(|instruction| _ = function.instruction(instruction));
}

/// The names that the rewrite adds.
pub(super) struct Names {
    /// The namespace of the imports.
    pub namespace: String,
}

impl Names {
    /// Names that neither this module has, nor another that was prepared for the same `Linker`.
    pub fn fresh(outline: &Outline) -> Self {
        const PREFIX: &str = "cranelift-scalable.";
        static NEXT: AtomicU64 = AtomicU64::new(0);
        let numbers =
            outline.used_names.iter().filter_map(|name| name.strip_prefix(PREFIX)?.split_once('.'));
        let taken: FxHashSet<_> = numbers.map(|(number, _)| number).collect();
        loop {
            let number = NEXT.fetch_add(1, Ordering::Relaxed).to_string();
            if !taken.contains(&*number) {
                return Self { namespace: format!("{PREFIX}{number}.kernels") };
            }
        }
    }

    /// The name of the import for kernels of this width.
    pub fn import(width: Width) -> String {
        format!("call{}", width.slots())
    }

    /// The name under which a memory is exported.
    pub fn memory(&self, index: u32) -> String {
        format!("{}.memory{index}", self.namespace)
    }
}

struct Rewriter<'a> {
    outline: &'a Outline<'a>,
    names: &'a Names,
    /// The memories that kernels use.
    memories: BTreeSet<u32>,
    /// The width of each import, in order.
    widths: &'a [Width],
    burner: Option<Function>,
    /// A patch for each body that is still to be written.
    patches: std::vec::IntoIter<Option<Patch>>,
    globals: Vec<ValType>,
    has_imports: bool,
    has_exports: bool,
}

/// Gives the new binary. The sites are in the order of the module, and that numbers their kernels.
pub(super) fn rewrite(
    outline: &Outline,
    changed: &[Changed],
    names: &Names,
    widths: &Widths,
    engine: &Engine,
    costs: &OperatorCost,
) -> core::result::Result<Vec<u8>, Reason> {
    let burner = || fuel::burner(costs).ok_or(Reason::FreeOperators);
    let burner = engine.get_consume_fuel().then(burner).transpose()?;
    let first_gateway = outline.function_count() + widths.all().len() as u32;

    // The callback for an epoch's deadline may call into the instance.
    let may_be_reentered = engine.get_epoch_interruption();
    let mut stubs = Stubs::new(outline.global_count(), widths, first_gateway, may_be_reentered);
    let mut patches: Vec<_> = outline.bodies.iter().map(|_| None).collect();
    for function in changed {
        patches[function.body] = Some(Patch::new(function, &mut stubs));
    }

    let mut rewriter = Rewriter {
        outline,
        names,
        memories: changed.iter().flat_map(Changed::sites).map(|site| site.memory).collect(),
        widths: widths.all(),
        burner,
        patches: patches.into_iter(),
        globals: stubs.globals.types,
        has_imports: false,
        has_exports: false,
    };
    let mut module = Module::new();
    let written = rewriter.parse_core_module(&mut module, Parser::new(0), outline.binary);
    written.map_err(Reason::failed)?;
    Ok(module.finish())
}

impl Rewriter<'_> {
    fn added_imports(&self) -> u32 {
        self.widths.len() as u32
    }

    fn add_imports(&mut self, imports: &mut ImportSection) {
        self.has_imports = true;
        for (ty, &width) in (self.outline.type_count()..).zip(self.widths) {
            imports.import(&self.names.namespace, &Names::import(width), EntityType::Function(ty));
        }
    }

    fn add_globals(&mut self, globals: &mut GlobalSection) {
        for val_type in self.globals.drain(..) {
            let zero = match val_type {
                ValType::I32 => ConstExpr::i32_const(0),
                ValType::I64 => ConstExpr::i64_const(0),
                ValType::F32 => ConstExpr::f32_const(0.0.into()),
                _ => ConstExpr::f64_const(0.0.into()),
            };
            globals.global(GlobalType { val_type, mutable: true, shared: false }, &zero);
        }
    }

    fn add_exports(&mut self, exports: &mut ExportSection) {
        self.has_exports = true;
        for &memory in &self.memories {
            exports.export(&self.names.memory(memory), ExportKind::Memory, memory);
        }
    }
}

impl Reencode for Rewriter<'_> {
    type Error = Infallible;

    fn function_index(&mut self, index: u32) -> Result<u32> {
        let is_defined = index >= self.outline.imported_functions();
        // A name section may hold any index.
        Ok(if is_defined { index.saturating_add(self.added_imports()) } else { index })
    }

    fn parse_type_section(
        &mut self,
        types: &mut TypeSection,
        section: parse::TypeSectionReader,
    ) -> Result {
        utils::parse_type_section(self, types, section)?;
        for [params, results] in self.widths.iter().copied().map(gateway::signature) {
            types.ty().function(params, results);
        }
        if self.burner.is_some() {
            types.ty().function([ValType::I32], []);
        }
        Ok(())
    }

    fn parse_import_section(
        &mut self,
        imports: &mut ImportSection,
        section: parse::ImportSectionReader,
    ) -> Result {
        utils::parse_import_section(self, imports, section)?;
        self.add_imports(imports);
        Ok(())
    }

    fn parse_function_section(
        &mut self,
        functions: &mut FunctionSection,
        section: parse::FunctionSectionReader,
    ) -> Result {
        utils::parse_function_section(self, functions, section)?;
        let added = self.added_imports() + u32::from(self.burner.is_some());
        for ty in 0..added {
            functions.function(self.outline.type_count() + ty);
        }
        Ok(())
    }

    fn parse_global_section(
        &mut self,
        globals: &mut GlobalSection,
        section: parse::GlobalSectionReader,
    ) -> Result {
        utils::parse_global_section(self, globals, section)?;
        self.add_globals(globals);
        Ok(())
    }

    fn parse_export_section(
        &mut self,
        exports: &mut ExportSection,
        section: parse::ExportSectionReader,
    ) -> Result {
        utils::parse_export_section(self, exports, section)?;
        self.add_exports(exports);
        Ok(())
    }

    /// Adds the sections that the module lacks. One with a loop has functions and code.
    fn intersperse_section_hook(
        &mut self,
        module: &mut Module,
        _: Option<SectionId>,
        before: Option<SectionId>,
    ) -> Result {
        use SectionId::{Code, DataCount, Element, Export, Start};
        if before == Some(SectionId::Function) && !self.has_imports {
            let mut imports = ImportSection::new();
            self.add_imports(&mut imports);
            module.section(&imports);
        }
        let is_past_exports = matches!(before, Some(Start | Element | DataCount | Code));
        if (is_past_exports || before == Some(Export)) && !self.globals.is_empty() {
            let mut globals = GlobalSection::new();
            self.add_globals(&mut globals);
            module.section(&globals);
        }
        if is_past_exports && !self.has_exports {
            let mut exports = ExportSection::new();
            self.add_exports(&mut exports);
            module.section(&exports);
        }
        Ok(())
    }

    fn parse_code_section(
        &mut self,
        code: &mut CodeSection,
        section: parse::CodeSectionReader,
    ) -> Result {
        utils::parse_code_section(self, code, section)?;
        let burn = self.outline.function_count() + 2 * self.added_imports();
        for (import, &width) in (self.outline.imported_functions()..).zip(self.widths) {
            code.function(&gateway::body(width, import, self.burner.is_some().then_some(burn)));
        }
        if let Some(burner) = &self.burner {
            code.function(burner);
        }
        Ok(())
    }

    fn parse_function_body(&mut self, code: &mut CodeSection, body: parse::FunctionBody) -> Result {
        let Some(patch) = self.patches.next().flatten() else {
            return utils::parse_function_body(self, code, body);
        };
        let mut locals = Vec::new();
        for run in body.get_locals_reader()? {
            let (count, ty) = run?;
            locals.push((count, self.val_type(ty)?));
        }
        locals.extend(patch.locals.types.iter().map(|&ty| (1, ty)));
        let mut original = Vec::with_capacity(body.as_bytes().len() / 2);
        let mut reader = body.get_operators_reader()?;
        while !reader.eof() {
            original.push(self.parse_instruction(&mut reader)?);
        }
        let mut function = Function::new(locals);
        patch.apply(&original, &mut function);
        code.function(&function);
        Ok(())
    }

    fn parse_custom_section(
        &mut self,
        module: &mut Module,
        section: parse::CustomSectionReader,
    ) -> Result {
        let name = section.name();
        if let KnownCustom::Name(subsections) = section.as_known() {
            // A custom section is never invalid: what is well formed is kept.
            let mut names = NameSection::new();
            for subsection in subsections.into_iter().map_while(parse::Result::ok) {
                _ = self.parse_custom_name_subsection(&mut names, subsection);
            }
            module.section(&names);
        } else if !name.starts_with(".debug_") && !name.starts_with("metadata.code.") {
            // Those two refer to offsets in the code, which has moved.
            module.section(&self.custom_section(section)?);
        }
        Ok(())
    }
}
