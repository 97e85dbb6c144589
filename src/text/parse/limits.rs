//! Refuses what would make `cranelift-reader` panic or exhaust memory.

use super::lexer::{Cursor, Token};
use crate::error::Result;

/// The entities for which the reader fills a table up to the highest number that it sees.
const TABLES: [&str; 8] = ["v", "block", "ss", "dss", "dt", "gv", "sig", "fn"];

/// How many table entries the functions of a file may still take.
pub(super) struct Budget(usize);

impl Budget {
    /// Numbers may have gaps, but memory stays in proportion to the text.
    pub fn for_text(text: &str) -> Self {
        Self((1 << 22) + 16 * text.len())
    }

    /// Pays for the tables of one function.
    pub fn charge(&mut self, tokens: &[Token]) -> Result<()> {
        for prefix in TABLES {
            let numbered = tokens.iter().filter_map(|token| Some((token.entity(prefix)?, token)));
            if let Some((number, token)) = numbered.max_by_key(|(number, _)| *number) {
                self.0 = self.0.checked_sub(number as usize).ok_or_else(|| {
                    token.error(format_args!("the number in `{}` is too large", token.text))
                })?;
            }
        }
        Ok(())
    }
}

/// Reports the mistakes that the reader asserts against.
pub(super) fn check(tokens: &[Token]) -> Result<()> {
    for (index, token) in tokens.iter().enumerate() {
        let here = Cursor { tokens, index };
        let type_at = |distance: usize| tokens.get(index + distance).and_then(|token| token.ty);

        let declares_dynamic = token.text == "dyn_scale_target_const"
            || token.entity("dt").is_some() && here.text(1) == "=";
        if declares_dynamic && type_at(2).is_some_and(|ty| !ty.is_vector()) {
            return Err(tokens[index + 2].error("expected a vector type"));
        }
        if token.value().is_some() && here.text(1) == "->" && here.text(2) == token.text {
            return Err(token.error(format_args!("{} is an alias of itself", token.text)));
        }
        if token.entity("userextname").is_some() {
            return Err(token.error("expected a name, such as `%name` or `u0:1`"));
        }

        let is_constant = index >= 2 && matches!(&*tokens[index - 2].text, "vconst")
            || index >= 1 && tokens[index - 1].text == "=";
        let literal = match token.ty {
            Some(ty) if is_constant => Some((1, ty.bytes())),
            _ if token.text == "shuffle" => Some((if here.text(1) == "." { 7 } else { 5 }, 16)),
            _ => None,
        };
        if let Some((distance, bytes)) = literal
            && let Some(digits) = here.text(distance).strip_prefix("0x")
            && digits.replace('_', "").len() > 2 * bytes as usize
        {
            let cause = format_args!("the constant is longer than {bytes} bytes");
            return Err(tokens[index + distance].error(cause));
        }
    }
    Ok(())
}
