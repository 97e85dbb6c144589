//! Calls an export with arguments from the command line.

use wasmtime::{AsContextMut, Func, Val, ValType, bail, ensure, format_err};

pub fn invoke(
    store: impl AsContextMut,
    function: Func,
    arguments: &[String],
) -> wasmtime::Result<Vec<Val>> {
    let ty = function.ty(&store);
    let (wanted, given) = (ty.params().len(), arguments.len());
    ensure!(wanted == given, "the function takes {wanted} arguments after `--`, not {given}");
    let arguments = ty.params().zip(arguments).map(|(ty, text)| parse(&ty, text));
    let arguments = arguments.collect::<wasmtime::Result<Vec<_>>>()?;
    let mut results = vec![Val::I32(0); ty.results().len()];
    function.call(store, &arguments, &mut results)?;
    Ok(results)
}

fn parse(ty: &ValType, text: &str) -> wasmtime::Result<Val> {
    let value = match ty {
        ValType::I32 => integer(text, 32).map(|value| Val::I32(value as i32)),
        ValType::I64 => integer(text, 64).map(|value| Val::I64(value as i64)),
        ValType::F32 => text.parse::<f32>().ok().map(Val::from),
        ValType::F64 => text.parse::<f64>().ok().map(Val::from),
        _ => bail!("an argument of type {ty} cannot be given here"),
    };
    value.ok_or_else(|| format_err!("`{text}` is not an {ty}"))
}

/// A decimal or hexadecimal number that fits these bits, signed or not.
fn integer(text: &str, bits: u32) -> Option<i128> {
    let value =
        text.strip_prefix("0x").map_or_else(|| text.parse(), |hex| i128::from_str_radix(hex, 16));
    value.ok().filter(|value| (-(1 << (bits - 1))..1 << bits).contains(value))
}

pub fn show(value: Val) -> String {
    match value {
        Val::I32(value) => value.to_string(),
        Val::I64(value) => value.to_string(),
        Val::F32(bits) => f32::from_bits(bits).to_string(),
        Val::F64(bits) => f64::from_bits(bits).to_string(),
        Val::V128(value) => format!("{:#034x}", value.as_u128()),
        _ if value.ref_().is_some_and(|reference| reference.is_null()) => "null".into(),
        _ => "reference".into(),
    }
}
