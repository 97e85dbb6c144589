//! Reads a valid module, and has each of its loops judged.

use super::analysis::{self, Callees, Function, Judgement, Position, Site, Versioned};
use super::kernel::Backend;
use super::{Options, Reason, Remark};
use rayon::prelude::*;
use rustc_hash::{FxHashMap, FxHashSet};
use std::sync::Arc;
use wasmparser::types::Types;
use wasmparser::{
    ExternalKind, FunctionBody, KnownCustom, Name, NameSectionReader, Operator, Parser, Payload,
    Result, Validator, WasmFeatures,
};
use wasmtime::Engine;

/// Each kernel that is called maps memory of its own, and a process may have only so many maps.
const MOST_KERNELS: usize = 4096;

/// How many functions are judged before the loops beyond that limit are dropped.
const BATCH: usize = 1024;

/// What the rewrite needs to know about a module.
pub(super) struct Outline<'a> {
    pub binary: &'a [u8],
    types: Types,
    pub bodies: Vec<FunctionBody<'a>>,
    function_names: FxHashMap<u32, &'a str>,
    /// The namespaces of its imports and the names of its exports.
    pub used_names: FxHashSet<&'a str>,
}

/// A function with loops that get a kernel.
pub(super) struct Changed {
    /// Its index among the functions that have a body.
    pub body: usize,
    /// How many locals it has, with its parameters.
    pub locals: u32,
    /// Those loops in order, each with the position of its `loop`.
    pub sites: Vec<(Position, Site)>,
    pub versioned: Vec<Versioned>,
}

impl Changed {
    pub fn sites(&self) -> impl Iterator<Item = &Site> {
        self.sites.iter().map(|(_, site)| site)
    }
}

/// A function with loops.
struct Judged {
    locals: u32,
    judgement: Judgement,
    /// Where the loop of each verdict is in the binary.
    offsets: Vec<usize>,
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

    /// Gives the functions that get kernels, and a remark on every loop. The work is shared among
    /// threads just when Wasmtime's is.
    pub fn judge(
        &self,
        engine: &Engine,
        backend: &Backend,
        options: &Options,
    ) -> Result<(Vec<Changed>, Vec<Remark>)> {
        let (mut changed, mut remarks, mut kernels) = (Vec::new(), Vec::new(), 0);
        let callees = Callees::new(self.types.as_ref(), &self.bodies);
        let judge = |body| self.judge_function(body, &callees, backend, options);
        for first in (0..self.bodies.len()).step_by(BATCH) {
            let bodies = first..self.bodies.len().min(first + BATCH);
            let batch: Vec<_> = match engine.get_parallel_compilation() {
                true => bodies.clone().into_par_iter().map(judge).collect(),
                false => bodies.clone().map(judge).collect(),
            };
            for (body, judged) in bodies.zip(batch) {
                let Some(Judged { locals, judgement, offsets }) = judged? else { continue };
                let (Judgement { verdicts, versioned }, mut sites) = (judgement, Vec::new());
                let function = self.name(body);
                for ((position, verdict), offset) in verdicts.into_iter().zip(offsets) {
                    let outcome = verdict.and_then(|site| {
                        if kernels == MOST_KERNELS {
                            return Err(Reason::TooManyKernels);
                        }
                        kernels += 1;
                        Ok(sites.push_mut((position, site)).1.taken.clone())
                    });
                    remarks.push(Remark { function: function.clone(), offset, outcome });
                }
                if !sites.is_empty() {
                    changed.push(Changed { body, locals, sites, versioned });
                }
            }
        }
        Ok((changed, remarks))
    }

    fn judge_function(
        &self,
        body: usize,
        callees: &Callees,
        backend: &Backend,
        options: &Options,
    ) -> Result<Option<Judged>> {
        let code = &self.bodies[body];
        // An operator takes about two bytes.
        let mut operators = Vec::with_capacity(code.as_bytes().len() / 2);
        let mut loops = Vec::new();
        let mut reader = code.get_operators_reader()?;
        while !reader.eof() {
            let offset = reader.original_position();
            if let Operator::Loop { .. } = operators.push_mut(reader.read()?) {
                loops.push((operators.len() - 1, offset));
            }
        }
        if loops.is_empty() {
            return Ok(None);
        }

        let types = self.types.as_ref();
        let ty = types.core_function_at(self.imported_functions() + body as u32);
        let params = types[ty].unwrap_func().params();
        let mut runs: Vec<_> = params.iter().copied().zip(1..).collect();
        let mut locals = params.len() as u32;
        for run in code.get_locals_reader()? {
            let (count, ty) = run?;
            locals += count;
            runs.push((ty, locals));
        }
        let function = Function { types, locals: &runs, operators: &operators };
        let judgement = analysis::judge_loops(&function, callees, backend, options);
        let offset = |position| loops[loops.partition_point(|&(at, _)| at < position)].1;
        let offsets = judgement.verdicts.iter().map(|&(position, _)| offset(position)).collect();
        Ok(Some(Judged { locals, judgement, offsets }))
    }

    fn name(&self, body: usize) -> Arc<str> {
        let index = self.imported_functions() + body as u32;
        let name = self.function_names.get(&index);
        name.map_or_else(|| format!("func[{index}]").into(), |&name| name.into())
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
