//! Declarations of math functions, as `--known` and a header's `known=` write them.

use crate::Result;
use crate::pure::parse_name;
use cranelift_codegen::ir::UserFuncName;
use cranelift_scalable::KnownFunction;
use std::str::FromStr;

/// `NAME,FUNCTION`.
#[derive(Clone, Debug, PartialEq)]
pub struct Known {
    pub name: UserFuncName,
    function: String,
}

impl Known {
    /// The declaration, for a callee that goes by `name`.
    pub fn declare(&self, name: UserFuncName) -> KnownFunction {
        KnownFunction::new(name, &self.function).expect("the function is checked when it is read")
    }
}

impl FromStr for Known {
    type Err = String;

    fn from_str(text: &str) -> Result<Self> {
        let Some((name, function)) = text.split_once(',') else {
            return Err(format!("expected NAME,FUNCTION, found `{text}`"));
        };
        let name = parse_name(name)?;
        KnownFunction::new(name.clone(), function).map_err(|error| error.to_string())?;
        Ok(Self { name, function: function.into() })
    }
}
