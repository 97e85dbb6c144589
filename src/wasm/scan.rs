//! Validates a module or a component, and outlines each core module in it.

use super::FunctionId;
use super::plan::map_all;
use rustc_hash::{FxHashMap, FxHashSet};
use std::mem;
use std::sync::Arc;
use wasmparser::types::{Types, TypesRef};
use wasmparser::{
    Encoding, ExternalKind, FunctionBody, KnownCustom, Name, NameSectionReader, Operator, Parser,
    Payload, Result, ValType, ValidPayload, Validator,
};
use wasmtime::Engine;

/// What the analysis and the rewrite need to know about a valid core module.
pub(super) struct Outline<'a> {
    types: Types,
    pub bodies: Vec<FunctionBody<'a>>,
    names: Names<'a>,
}

/// The indices of functions, with their names.
#[derive(Default)]
struct Names<'a> {
    declared: FxHashMap<u32, &'a str>,
    exported: FxHashMap<u32, Vec<&'a str>>,
}

/// Gives the core modules in order. The whole binary is validated first, because what the rewrite
/// adds could make an invalid index valid.
pub(super) fn read<'a>(engine: &Engine, binary: &'a [u8]) -> Result<Vec<Outline<'a>>> {
    let mut validator = Validator::new_with_features(engine.get_wasm_features());
    let mut parser = Parser::new(0);
    parser.set_features(engine.get_wasm_features());

    let (mut outlines, mut unchecked, mut is_in_module) = (Vec::new(), Vec::new(), false);
    let (mut bodies, mut names) = (Vec::new(), Names::default());
    for payload in parser.parse_all(binary) {
        let payload = payload?;
        match validator.payload(&payload)? {
            ValidPayload::Func(function, body) => {
                bodies.push(body.clone());
                unchecked.push((function, body));
            }
            ValidPayload::End(types) if is_in_module => {
                let (bodies, names) = (mem::take(&mut bodies), mem::take(&mut names));
                outlines.push(Outline { types, bodies, names });
                is_in_module = false;
            }
            _ => {}
        }
        match payload {
            Payload::Version { encoding, .. } => is_in_module = encoding == Encoding::Module,
            Payload::ExportSection(exports) => {
                for export in exports.into_iter().flatten() {
                    if export.kind == ExternalKind::Func {
                        names.exported.entry(export.index).or_default().push(export.name);
                    }
                }
            }
            Payload::CustomSection(section) if is_in_module => {
                if let KnownCustom::Name(section) = section.as_known() {
                    names.declared.extend(named_functions(section));
                }
            }
            _ => {}
        }
    }
    let results = map_all(engine, unchecked, |(function, body)| {
        function.into_validator(Default::default()).validate(&body)
    });
    results.into_iter().collect::<Result<()>>()?;
    Ok(outlines)
}

/// The operators of a body, and the offset of each in the binary, followed by that of their end.
pub(super) fn operators<'a>(body: &FunctionBody<'a>) -> Result<(Vec<Operator<'a>>, Vec<usize>)> {
    // An operator takes about two bytes.
    let expected = body.as_bytes().len() / 2;
    let (mut operators, mut offsets) = (Vec::with_capacity(expected), Vec::with_capacity(expected));
    let mut reader = body.get_operators_reader()?;
    while !reader.eof() {
        offsets.push(reader.original_position());
        operators.push(reader.read()?);
    }
    offsets.push(reader.original_position());
    Ok((operators, offsets))
}

impl Outline<'_> {
    pub fn types(&self) -> TypesRef<'_> {
        self.types.as_ref()
    }

    /// The function index of a body.
    fn index(&self, body: usize) -> u32 {
        self.types().function_count() - (self.bodies.len() - body) as u32
    }

    /// Runs of locals, the parameters first, each as its type and the index after its last.
    pub fn locals(&self, body: usize) -> Result<Vec<(ValType, u32)>> {
        let types = self.types();
        let params = types[types.core_function_at(self.index(body))].unwrap_func().params();
        let mut runs = Vec::from_iter(params.iter().copied().zip(1..));
        let mut total = params.len() as u32;
        for run in self.bodies[body].get_locals_reader()? {
            let (count, ty) = run?;
            total += count;
            runs.push((ty, total));
        }
        Ok(runs)
    }

    /// The name in the name section, and then those of the exports.
    fn names(&self, index: u32) -> impl Iterator<Item = &str> {
        let exported = self.names.exported.get(&index).into_iter().flatten();
        self.names.declared.get(&index).into_iter().chain(exported).copied()
    }

    /// What remarks call a function.
    pub fn name(&self, body: usize) -> Arc<str> {
        let index = self.index(body);
        self.names(index).next().map_or_else(|| format!("func[{index}]").into(), Arc::from)
    }

    /// The bodies of these functions, where the module has them.
    pub fn find_bodies(&self, functions: &[FunctionId]) -> FxHashSet<usize> {
        let is_wanted = |&body: &usize| {
            let index = self.index(body);
            functions.iter().any(|function| match function {
                FunctionId::Name(wanted) => self.names(index).any(|name| name == wanted),
                FunctionId::Index(wanted) => *wanted == index,
            })
        };
        (0..self.bodies.len()).filter(is_wanted).collect()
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
