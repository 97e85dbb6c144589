//! Declarations of pure functions, as `--pure` and a header's `pure=` write them.

use crate::Result;
use cranelift_codegen::ir::UserFuncName;
use cranelift_scalable::PureFunction;
use std::str::FromStr;

/// `NAME` or `NAME,VARIANT,LANES`.
#[derive(Clone, Debug, PartialEq)]
pub struct Pure {
    pub name: UserFuncName,
    pub variant: Option<Variant>,
}

/// The function that does the same to `lanes * vscale` lanes.
#[derive(Clone, Debug, PartialEq)]
pub struct Variant {
    pub name: UserFuncName,
    pub lanes: u32,
}

impl FromStr for Pure {
    type Err = String;

    fn from_str(text: &str) -> Result<Self> {
        match text.split(',').collect::<Vec<_>>()[..] {
            [name] => Ok(Self { name: parse_name(name)?, variant: None }),
            [name, variant, lanes] => {
                let variant = Variant { name: parse_name(variant)?, lanes: parse_lanes(lanes)? };
                Ok(Self { name: parse_name(name)?, variant: Some(variant) })
            }
            _ => Err(format!("expected NAME or NAME,VARIANT,LANES, found `{text}`")),
        }
    }
}

impl From<Pure> for PureFunction {
    fn from(pure: Pure) -> Self {
        match pure.variant {
            Some(Variant { name, lanes }) => Self::new(pure.name).with_variant(name, lanes),
            None => Self::new(pure.name),
        }
    }
}

/// Reads `u0:1`, or `%name` with or without its `%`.
pub fn parse_name(text: &str) -> Result<UserFuncName> {
    let numbered = || {
        let (namespace, index) = text.strip_prefix('u')?.split_once(':')?;
        Some(UserFuncName::user(namespace.parse().ok()?, index.parse().ok()?))
    };
    let word = text.strip_prefix('%').unwrap_or(text);
    let is_word = !word.is_empty() && word.chars().all(|c| c.is_ascii_alphanumeric() || c == '_');
    let name = if is_word { Some(UserFuncName::testcase(word)) } else { numbered() };
    name.ok_or_else(|| format!("`{text}` is no name of a function"))
}

fn parse_lanes(text: &str) -> Result<u32> {
    match text.parse() {
        Ok(lanes @ (2 | 4 | 8 | 16)) => Ok(lanes),
        _ => Err(format!("a variant has 2, 4, 8 or 16 lanes, not `{text}`")),
    }
}
