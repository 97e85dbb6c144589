//! Rewrites a module so that its loops call their kernels.
//!
//! The kernels are imported after the module's own functions, which moves the indices of those
//! that it defines. Types, exports and the function that burns fuel go last and move nothing.

mod fuel;
mod stub;

pub(super) use fuel::burner;

use super::operators::value_type;
use super::scan::{Located, Outline};
use core::convert::Infallible;
use std::collections::BTreeSet;
use std::sync::atomic::{AtomicU64, Ordering};
use stub::{Locals, Stub};
use wasm_encoder::reencode::{Error, Reencode, utils};
use wasm_encoder::{
    CodeSection, EntityType, ExportKind, ExportSection, Function, FunctionSection, ImportSection,
    Module, NameSection, SectionId, TypeSection, ValType,
};
use wasmparser::{self as parse, KnownCustom, Parser};

type Result<T = ()> = core::result::Result<T, Error>;

/// The names that the rewrite adds.
pub(super) struct Names {
    /// The namespace of the kernels, which are named by their numbers.
    pub namespace: String,
}

impl Names {
    /// Names that neither this module has, nor another that was prepared for the same `Linker`.
    pub fn fresh(outline: &Outline) -> Self {
        static NEXT: AtomicU64 = AtomicU64::new(0);
        loop {
            let namespace = format!("cranelift-scalable.{}.", NEXT.fetch_add(1, Ordering::Relaxed));
            if !outline.used_names.iter().any(|name| name.starts_with(&namespace)) {
                return Self { namespace: namespace + "kernels" };
            }
        }
    }

    /// The name under which a memory is exported.
    pub fn memory(&self, index: u32) -> String {
        format!("{}.memory{index}", self.namespace)
    }
}

struct Rewriter<'a> {
    outline: &'a Outline<'a>,
    sites: &'a [Located],
    names: &'a Names,
    burner: Option<&'a Function>,
    /// How many function bodies have been written.
    bodies: usize,
    has_imports: bool,
    has_exports: bool,
}

/// `sites` are in the order of the module, and `burner` is given if the engine counts fuel.
pub(super) fn rewrite(
    binary: &[u8],
    outline: &Outline,
    sites: &[Located],
    names: &Names,
    burner: Option<&Function>,
) -> Result<Vec<u8>> {
    let mut rewriter = Rewriter {
        outline,
        sites,
        names,
        burner,
        bodies: 0,
        has_imports: false,
        has_exports: false,
    };
    let mut module = Module::new();
    rewriter.parse_core_module(&mut module, Parser::new(0), binary)?;
    Ok(module.finish())
}

impl Rewriter<'_> {
    fn kernel_count(&self) -> u32 {
        self.sites.len() as u32
    }

    fn add_imports(&mut self, imports: &mut ImportSection) {
        self.has_imports = true;
        for kernel in 0..self.kernel_count() {
            let ty = EntityType::Function(self.outline.type_count() + kernel);
            imports.import(&self.names.namespace, &kernel.to_string(), ty);
        }
    }

    fn add_exports(&mut self, exports: &mut ExportSection) {
        self.has_exports = true;
        for memory in self.sites.iter().map(|it| it.site.memory).collect::<BTreeSet<_>>() {
            exports.export(&self.names.memory(memory), ExportKind::Memory, memory);
        }
    }
}

impl Reencode for Rewriter<'_> {
    type Error = Infallible;

    fn function_index(&mut self, index: u32) -> Result<u32> {
        let is_defined = index >= self.outline.imported_functions();
        // A name section may hold any index.
        Ok(if is_defined { index.saturating_add(self.kernel_count()) } else { index })
    }

    fn parse_type_section(
        &mut self,
        types: &mut TypeSection,
        section: parse::TypeSectionReader,
    ) -> Result {
        utils::parse_type_section(self, types, section)?;
        for kernel in self.sites.iter().map(|it| &it.site.kernel) {
            let [params, results] =
                [&kernel.params, &kernel.results].map(|all| all.iter().copied().map(value_type));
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
        if self.burner.is_some() {
            functions.function(self.outline.type_count() + self.kernel_count());
        }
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
        match before {
            Some(SectionId::Function) if !self.has_imports => {
                let mut imports = ImportSection::new();
                self.add_imports(&mut imports);
                module.section(&imports);
            }
            Some(
                SectionId::Start | SectionId::Element | SectionId::DataCount | SectionId::Code,
            ) if !self.has_exports => {
                let mut exports = ExportSection::new();
                self.add_exports(&mut exports);
                module.section(&exports);
            }
            _ => {}
        }
        Ok(())
    }

    fn parse_code_section(
        &mut self,
        code: &mut CodeSection,
        section: parse::CodeSectionReader,
    ) -> Result {
        utils::parse_code_section(self, code, section)?;
        if let Some(burner) = self.burner {
            code.function(burner);
        }
        Ok(())
    }

    fn parse_function_body(&mut self, code: &mut CodeSection, body: parse::FunctionBody) -> Result {
        let first = self.sites.partition_point(|it| it.body < self.bodies);
        self.bodies += 1;
        let sites = &self.sites[first..self.sites.partition_point(|it| it.body < self.bodies)];
        let Some(any) = sites.first() else { return utils::parse_function_body(self, code, body) };

        let burn = self.burner.map(|_| self.outline.function_count() + self.kernel_count());
        let mut added = Locals { first: any.locals, types: Vec::new() };
        let kernels = self.outline.imported_functions() + first as u32..;
        let stub = |(it, kernel): (&Located, _)| {
            (it.position, Stub::new(&it.site, kernel, burn, &mut added))
        };
        let stubs: Vec<_> = sites.iter().zip(kernels).map(stub).collect();

        let mut locals = Vec::new();
        for run in body.get_locals_reader()? {
            let (count, ty) = run?;
            locals.push((count, self.val_type(ty)?));
        }
        locals.extend(added.types.into_iter().map(|ty| (1, ty)));
        let mut function = Function::new(locals);
        let mut stubs = stubs.into_iter().peekable();
        for (position, operator) in body.get_operators_reader()?.into_iter().enumerate() {
            let (_, stub) = stubs.next_if(|&(at, _)| at == position).unwrap_or_default();
            let original = self.instruction(operator?)?;
            for instruction in stub.before.iter().chain([&original]).chain(&stub.after) {
                function.instruction(instruction);
            }
        }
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
