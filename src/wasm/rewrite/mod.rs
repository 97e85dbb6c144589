//! Rewrites a module or a component so that its loops call their kernels.
//!
//! All that is added to a core module goes last in its section, so no index changes: two types, a
//! placeholder function for each kernel and one for refunds of fuel, and the globals. The bodies with
//! kernels gain stubs and locals. Every other byte is copied.

mod added;
mod glue;
mod invariant;
mod output;
mod patch;
mod placeholder;
mod stub;
mod version;

use super::image::{Placeholder, Settings};
use super::kernel::{ENTRY_SIZE, Kernel};
use super::plan::ModulePlan;
use core::ops::Range;
use output::{Origins, Output};
use patch::Patch;
use stub::Stubs;
use target_lexicon::Architecture;
use wasm_encoder::{ConstExpr, Encode, GlobalType, SectionId, ValType};
use wasmparser::{BinaryReader, Encoding, Parser, Payload};
use wasmtime::Result;

pub(super) struct Rewritten {
    pub binary: Vec<u8>,
    pub origins: Origins,
    /// For each core module, what it gained, if anything.
    pub additions: Vec<Option<Additions>>,
}

/// What a core module has gained.
pub(super) struct Additions {
    pub kernels: Vec<Placeholder>,
    /// There is one if the engine counts fuel.
    pub refund: Option<Placeholder>,
    /// The index of a global for the kernels' own use. The slots follow it.
    pub first_global: u32,
}

/// A section of the original binary.
struct Section {
    id: u8,
    /// Where its id is.
    start: usize,
    contents: Range<usize>,
}

/// `modules` has a plan for each core module, in order.
pub(super) fn rewrite(
    binary: &[u8],
    modules: &[ModulePlan],
    settings: &Settings,
) -> Result<Rewritten> {
    let (mut out, mut plans, mut additions) = (Output::new(binary), modules.iter(), Vec::new());
    let (mut module, mut enclosing, mut start) = (None, Vec::new(), 0);
    for payload in Parser::new(0).parse_all(binary) {
        match payload? {
            Payload::Version { encoding, range, .. } => {
                start = range.end;
                out.copy(range);
                if encoding == Encoding::Module {
                    let plan = plans.next().expect("each module has a plan");
                    module = (!plan.kernels.is_empty()).then(|| ModuleWriter::new(plan, settings));
                    additions.push(None);
                }
            }
            Payload::ModuleSection { .. } | Payload::ComponentSection { .. } => {
                out.copy(start..start + 1);
                enclosing.push(out.open_sized());
            }
            Payload::End(_) => {
                if let (Some(module), Some(last)) = (module.take(), additions.last_mut()) {
                    *last = Some(module.additions);
                }
                if let Some(size) = enclosing.pop() {
                    out.close_sized(size)?;
                }
            }
            payload => {
                let Some((id, contents)) = payload.as_section() else { continue };
                let section = Section { id, start, contents };
                start = section.contents.end;
                match &mut module {
                    Some(module) => module.section(&section, &mut out)?,
                    None => out.copy(section.start..section.contents.end),
                }
            }
        }
    }
    let (binary, origins) = out.finish();
    Ok(Rewritten { binary, origins, additions })
}

/// Rewrites a core module that has kernels, and so has types, functions and code.
struct ModuleWriter<'a> {
    plan: &'a ModulePlan<'a>,
    architecture: Architecture,
    counts_fuel: bool,
    /// One for each changed function.
    patches: Vec<Patch>,
    /// Those that are still to be written.
    globals: Vec<ValType>,
    additions: Additions,
}

impl<'a> ModuleWriter<'a> {
    fn new(plan: &'a ModulePlan, settings: &Settings) -> Self {
        let mut stubs = Stubs::new(plan, settings.costs.as_ref());
        let patches =
            plan.changed.iter().map(|function| Patch::new(function, &mut stubs)).collect();
        let first_global = plan.outline.types().global_count();
        Self {
            plan,
            architecture: settings.isa.triple().architecture,
            counts_fuel: settings.costs.is_some(),
            patches,
            globals: stubs.globals.types,
            additions: Additions { kernels: Vec::new(), refund: None, first_global },
        }
    }

    fn section(&mut self, section: &Section, out: &mut Output) -> Result<()> {
        use SectionId::{Code, DataCount, Element, Export, Function, Global, Start, Type};
        let is = |id: SectionId| section.id == id as u8;
        if [Export, Start, Element, DataCount, Code].into_iter().any(is) && !self.globals.is_empty()
        {
            out.insert(section.start, &[Global as u8]);
            let size = out.open_sized();
            out.encode(section.start, &self.globals.len());
            self.write_globals(section.start, out);
            out.close_sized(size)?;
        }

        let end = section.contents.end;
        let functions = self.plan.kernels.len() + usize::from(self.counts_fuel);
        let added = if is(Type) {
            placeholder::TYPES.len()
        } else if is(Function) || is(Code) {
            functions
        } else if is(Global) {
            self.globals.len()
        } else {
            out.copy(section.start..end);
            return Ok(());
        };
        let mut reader =
            BinaryReader::new(out.original(section.contents.clone()), section.contents.start);
        let count = reader.read_var_u32()? as usize;
        let entries = reader.original_position()..end;
        out.copy(section.start..section.start + 1);
        let size = out.open_sized();
        out.encode(section.contents.start, &(count + added));

        if is(Code) {
            self.write_bodies(entries, out)?;
            self.write_placeholders(end - 1, out)?;
        } else if is(Type) {
            out.copy(entries);
            out.insert(end, &placeholder::TYPES.concat());
        } else if is(Function) {
            out.copy(entries);
            let first_type = self.plan.outline.types().core_type_count_in_module();
            for function in 0..functions {
                let is_refund = function == self.plan.kernels.len();
                out.encode(end, &(first_type + u32::from(is_refund)));
            }
        } else {
            out.copy(entries);
            self.write_globals(end, out);
        }
        out.close_sized(size)
    }

    fn write_globals(&mut self, origin: usize, out: &mut Output) {
        let mut bytes = Vec::new();
        for val_type in self.globals.drain(..) {
            GlobalType { val_type, mutable: true, shared: false }.encode(&mut bytes);
            match val_type {
                ValType::I32 => ConstExpr::i32_const(0).encode(&mut bytes),
                _ => ConstExpr::i64_const(0).encode(&mut bytes),
            }
        }
        out.insert(origin, &bytes);
    }

    fn write_bodies(&self, entries: Range<usize>, out: &mut Output) -> Result<()> {
        let (bodies, mut next) = (&self.plan.outline.bodies, entries.start);
        for (function, patch) in self.plan.changed.iter().zip(&self.patches) {
            // The size of a body stands between it and the one before.
            let before = bodies[..function.body].last().map_or(entries.start, |it| it.range().end);
            out.copy(next..before);
            let size = out.open_sized();
            patch.apply(&bodies[function.body], out)?;
            out.close_sized(size)?;
            next = bodies[function.body].range().end;
        }
        out.copy(next..entries.end);
        Ok(())
    }

    fn write_placeholders(&mut self, origin: usize, out: &mut Output) -> Result<()> {
        let mut index = self.plan.outline.types().function_count();
        let mut write = |body: Vec<u8>| -> Result<Placeholder> {
            let size = out.open_sized();
            let placeholder = Placeholder { index, offset: out.len() };
            index += 1;
            out.insert(origin, &body);
            out.close_sized(size)?;
            Ok(placeholder)
        };
        let (architecture, seed) = (self.architecture, self.additions.first_global);
        for size in self.plan.kernels.iter().map(Kernel::size) {
            self.additions.kernels.push(write(placeholder::kernel(architecture, size, seed))?);
        }
        if self.counts_fuel {
            self.additions.refund =
                Some(write(placeholder::refund(architecture, ENTRY_SIZE, seed))?);
        }
        Ok(())
    }
}
