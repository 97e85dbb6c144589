//! `sclif compile --emit obj`.

use crate::Result;
use crate::compile::compile;
use crate::pure::{Pure, Variant};
use crate::report::Report;
use crate::setup::{Setting, Setup};
use crate::source::{Refusal, Source, attempt, symbol};
use cranelift_codegen::Context;
use cranelift_codegen::ir::{
    AbiParam, ExtFuncData, ExternalName, Function, GlobalValueData, Signature, UserFuncName,
};
use cranelift_module::{
    FuncId, FuncOrDataId, Linkage, Module, ModuleError, ModuleResult, default_libcall_names,
};
use cranelift_object::{ObjectBuilder, ObjectModule};
use cranelift_scalable::text::ParsedFunction;
use cranelift_scalable::{Compiler, ScalableModule, types};
use std::collections::HashMap;

/// How deep the calls go from each function, for those where that is not far. Only a function that
/// has been defined can be inlined, so the lowest go first.
fn call_heights(source: &Source) -> HashMap<String, u32> {
    const HIGHEST: u32 = 3;
    let mut heights = HashMap::new();
    for height in 0..=HIGHEST {
        for ParsedFunction { func, .. } in source.functions() {
            let is_lower = |callee: &ExtFuncData| match &callee.name {
                ExternalName::TestCase(name) => {
                    let name = symbol(&UserFuncName::Testcase(name.clone()));
                    heights.get(&name).is_some_and(|&other| other < height)
                }
                _ => false,
            };
            if func.dfg.ext_funcs.values().all(is_lower) {
                heights.entry(symbol(&func.name)).or_insert(height);
            }
        }
    }
    heights
}

/// The object of all the functions of `source`. It is empty if one of them fails.
pub fn write(
    source: &Source,
    setup: &Setup,
    remarks: bool,
    report: &mut Report,
) -> Result<Vec<u8>> {
    source.index()?;
    let setup = setup.clone().with([&Setting::Flag("is_pic".into(), None)]);
    let name = source.path.file_name().unwrap_or_default().as_encoded_bytes();
    let builder = ObjectBuilder::new(setup.isa()?, name, default_libcall_names());
    let inner = ObjectModule::new(builder.map_err(|error| error.to_string())?);
    let mut module =
        ScalableModule::new(inner, setup.options.clone()).map_err(|error| error.to_string())?;
    let compiler = setup.compiler()?;

    let declare = |parsed: &ParsedFunction| {
        let Function { name, stencil, .. } = &parsed.func;
        let id = module.declare_function(&symbol(name), Linkage::Export, &stencil.signature);
        id.map_err(|error| source.at(parsed.line, error))
    };
    let ids = source.functions().iter().map(declare).collect::<Result<Vec<_>>>()?;
    let mut order: Vec<_> = source.functions().iter().zip(ids).collect();
    let heights = call_heights(source);
    order.sort_by_cached_key(|(parsed, _)| {
        heights.get(&symbol(&parsed.func.name)).unwrap_or(&u32::MAX)
    });
    let mut outcomes = Vec::new();
    for (parsed, id) in order {
        let defined = attempt(parsed, || Ok(define(&mut module, id, &parsed.func, &setup)))
            .and_then(|done| done.map_err(|error| refusal(&compiler, parsed, &error)));
        outcomes.push((id, parsed, defined));
    }
    outcomes.sort_by_key(|&(id, ..)| id);
    for (id, parsed, defined) in outcomes {
        if let Err(refusal) = defined {
            report.fail(source.describe(parsed, &refusal));
        } else if let Some(record) = module.record(id).filter(|_| remarks) {
            report.remarks(&parsed.func.name, &record.remarks);
        }
    }
    if !report.is_success() {
        return Ok(Vec::new());
    }
    module.finish().map_err(|error| error.to_string())?.emit().map_err(|error| error.to_string())
}

fn define(
    module: &mut ScalableModule<ObjectModule>,
    id: FuncId,
    func: &Function,
    setup: &Setup,
) -> ModuleResult<()> {
    let mut context = Context::for_function(func.clone());
    spell_out_names(&mut context.func);
    module.declare_names_in_func(&mut context.func)?;

    let mut options = module.options().clone();
    if let Some(vectorize) = &mut options.vectorize {
        vectorize.pure_functions.clear();
        for pure in &setup.pure {
            vectorize.pure_functions.extend(as_declared(module, pure)?.map(Into::into));
        }
    }
    options.math.functions.clear();
    for known in &setup.known {
        if let Some(FuncOrDataId::Func(id)) = module.get_name(&symbol(&known.name)) {
            options.math.functions.push(known.declare(UserFuncName::user(0, id.as_u32())));
        }
    }
    module.set_options(options)?;
    module.define_function(id, &mut context)
}

/// `pure` under the names that the module gives, if it knows the function. A variant that it does
/// not know is imported.
fn as_declared(module: &mut impl Module, pure: &Pure) -> ModuleResult<Option<Pure>> {
    let name = |id: FuncId| UserFuncName::user(0, id.as_u32());
    let Some(FuncOrDataId::Func(scalar)) = module.get_name(&symbol(&pure.name)) else {
        return Ok(None);
    };
    let Some(Variant { name: variant, lanes }) = pure.variant.clone() else {
        return Ok(Some(Pure { name: name(scalar), variant: None }));
    };
    let vector = match module.get_name(&symbol(&variant)) {
        Some(FuncOrDataId::Func(id)) => id,
        _ => {
            let scalar = &module.declarations().get_function_decl(scalar).signature;
            let signature = on_vectors(scalar, lanes);
            module.declare_function(&symbol(&variant), Linkage::Import, &signature)?
        }
    };
    Ok(Some(Pure { name: name(scalar), variant: Some(Variant { name: name(vector), lanes }) }))
}

fn on_vectors(scalar: &Signature, lanes: u32) -> Signature {
    let vector =
        |param: &AbiParam| types::scalable(param.value_type, lanes).map_or(*param, AbiParam::new);
    Signature {
        params: scalar.params.iter().map(vector).collect(),
        returns: scalar.returns.iter().map(vector).collect(),
        call_conv: scalar.call_conv,
    }
}

fn refusal(compiler: &Compiler, parsed: &ParsedFunction, error: &ModuleError) -> Refusal {
    let precise = match error {
        ModuleError::Backend(error) => error.downcast_ref().map(|ours| Refusal::new(parsed, ours)),
        // Cranelift's own error has no place, but the one from compiling again does.
        ModuleError::Compilation(_) => compile(compiler, parsed).err(),
        _ => None,
    };
    precise.unwrap_or_else(|| Refusal::of_function(parsed, error))
}

/// Turns `u0:1` into `%u0_1`: in a module, such numbers would mean its own declarations.
fn spell_out_names(func: &mut Function) {
    let Function { stencil, params, .. } = func;
    let callees = stencil.dfg.ext_funcs.values_mut().map(|callee| &mut callee.name);
    let data = stencil.global_values.values_mut().filter_map(|value| match value {
        GlobalValueData::Symbol { name, .. } => Some(name),
        _ => None,
    });
    for name in callees.chain(data) {
        if let ExternalName::User(reference) = *name
            && let Some(user) = params.user_named_funcs().get(reference)
        {
            *name = ExternalName::testcase(symbol(&UserFuncName::User(user.clone())));
        }
    }
}
