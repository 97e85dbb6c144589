//! Reads a valid module, and has each of its loops judged.

use super::analysis::{self, Function, Position, Site};
use super::kernel::Backend;
use super::{Options, Reason, Remark};
use rustc_hash::{FxHashMap, FxHashSet};
use std::sync::Arc;
use wasmparser::types::Types;
use wasmparser::{
    ExternalKind, FunctionBody, KnownCustom, Name, NameSectionReader, Operator, Parser, Payload,
    Result, Validator, WasmFeatures,
};

/// Each kernel that is called maps memory of its own, and a process may have only so many maps.
const MOST_KERNELS: usize = 4096;

/// What the rewrite needs to know about a module.
pub(super) struct Outline<'a> {
    pub binary: &'a [u8],
    types: Types,
    pub bodies: Vec<FunctionBody<'a>>,
    function_names: FxHashMap<u32, &'a str>,
    /// The namespaces of its imports and the names of its exports.
    pub used_names: FxHashSet<&'a str>,
}

/// A loop that gets a kernel, and where it is.
pub(super) struct Located {
    /// The index of its function among those that have a body.
    pub body: usize,
    pub position: Position,
    /// How many locals the function has, with its parameters.
    pub locals: u32,
    pub site: Site,
}

impl<'a> Outline<'a> {
    pub fn read(binary: &'a [u8]) -> Result<Self> {
        // The validator is here for its index spaces. It is given no function body.
        let mut validator = Validator::new_with_features(WasmFeatures::all());
        let (mut bodies, mut used_names) = (Vec::new(), FxHashSet::default());
        let mut function_names = FxHashMap::default();
        for payload in Parser::new(0).parse_all(binary) {
            let payload = payload?;
            if let wasmparser::ValidPayload::End(types) = validator.payload(&payload)? {
                return Ok(Self { binary, types, bodies, function_names, used_names });
            }
            match payload {
                Payload::ImportSection(imports) => {
                    used_names.extend(imports.into_imports().flatten().map(|import| import.module));
                }
                Payload::ExportSection(exports) => {
                    for export in exports.into_iter().flatten() {
                        used_names.insert(export.name);
                        if export.kind == ExternalKind::Func {
                            function_names.entry(export.index).or_insert(export.name);
                        }
                    }
                }
                Payload::CodeSectionEntry(body) => bodies.push(body),
                Payload::CustomSection(section) => {
                    if let KnownCustom::Name(names) = section.as_known() {
                        function_names.extend(named_functions(names));
                    }
                }
                _ => {}
            }
        }
        unreachable!("the parser ends with an error or with the end of the module")
    }

    pub fn type_count(&self) -> u32 {
        self.types.as_ref().core_type_count_in_module()
    }

    pub fn function_count(&self) -> u32 {
        self.types.as_ref().function_count()
    }

    pub fn global_count(&self) -> u32 {
        self.types.as_ref().global_count()
    }

    pub fn imported_functions(&self) -> u32 {
        self.function_count() - self.bodies.len() as u32
    }

    /// Gives the loops that get a kernel, and a remark on every loop.
    pub fn judge(
        &self,
        backend: &Backend,
        options: &Options,
    ) -> Result<(Vec<Located>, Vec<Remark>)> {
        let (mut sites, mut remarks) = (Vec::new(), Vec::new());
        let (mut operators, mut offsets) = (Vec::new(), Vec::new());
        let types = self.types.as_ref();
        for (body, (index, code)) in (self.imported_functions()..).zip(&self.bodies).enumerate() {
            operators.clear();
            offsets.clear();
            for operator in code.get_operators_reader()?.into_iter_with_offsets() {
                let (operator, offset) = operator?;
                if let Operator::Loop { .. } = operator {
                    offsets.push((operators.len(), offset));
                }
                operators.push(operator);
            }
            if offsets.is_empty() {
                continue;
            }

            let params = types[types.core_function_at(index)].unwrap_func().params();
            let mut runs: Vec<_> = params.iter().copied().zip(1..).collect();
            let mut locals = params.len() as u32;
            for run in code.get_locals_reader()? {
                let (count, ty) = run?;
                locals += count;
                runs.push((ty, locals));
            }
            let name = self.function_names.get(&index);
            let name: Arc<str> =
                name.map_or_else(|| format!("func[{index}]").into(), |&it| it.into());
            let function = Function { types, locals: &runs, operators: &operators };
            for (position, verdict) in analysis::judge_loops(&function, backend, options) {
                let offset = offsets[offsets.partition_point(|&(at, _)| at < position)].1;
                let outcome = verdict.and_then(|site| {
                    if sites.len() == MOST_KERNELS {
                        return Err(Reason::TooManyKernels);
                    }
                    let taken = site.taken.clone();
                    sites.push(Located { body, position, locals, site });
                    Ok(taken)
                });
                remarks.push(Remark { function: name.clone(), offset, outcome });
            }
        }
        Ok((sites, remarks))
    }
}

/// As in Wasmtime, a name section counts as far as it is well formed.
fn named_functions(section: NameSectionReader<'_>) -> impl Iterator<Item = (u32, &str)> {
    let maps =
        section.into_iter().map_while(Result::ok).filter_map(|subsection| match subsection {
            Name::Function(map) => Some(map),
            _ => None,
        });
    maps.flat_map(|map| map.into_iter().map_while(Result::ok)).map(|it| (it.index, it.name))
}
