//! Refuses what would make `cranelift-reader` panic or exhaust memory.

use super::lexer::{Cursor, Token};
use crate::error::Result;

/// The entities for which a table is filled up to the highest number in the text.
const TABLES: [&str; 9] = ["v", "block", "ss", "dss", "dt", "gv", "sig", "fn", "userextname"];

/// How many table entries the functions of a file may still take.
pub(super) struct Budget(usize);

impl Budget {
    /// Numbers may have gaps, but memory stays in proportion to the text.
    pub fn for_text(text: &str) -> Self {
        Self((1 << 21) + 16 * text.len())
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
    for index in 0..tokens.len() {
        check_declaration(Cursor { tokens, index })?;
        check_literal(Cursor { tokens, index })?;
    }
    check_constant_numbers(tokens)
}

fn check_declaration(here: Cursor) -> Result<()> {
    let token = &here.tokens[here.index];
    let declares_dynamic = token.text == "dyn_scale_target_const"
        || token.entity("dt").is_some() && here.text(1) == "=";
    match here.tokens.get(here.index + 2) {
        Some(base) if declares_dynamic && base.ty.is_some_and(|ty| !ty.is_vector()) => {
            Err(base.error("expected a vector type"))
        }
        _ if token.value().is_some() && here.text(1) == "->" && here.text(2) == token.text => {
            Err(token.error(format_args!("{} is an alias of itself", token.text)))
        }
        _ => Ok(()),
    }
}

/// Checks the length of a hexadecimal vector, as in `vconst.i8x2 0x0102` or a `shuffle`.
fn check_literal(here: Cursor) -> Result<()> {
    let (distance, bytes) = match (here.tokens[here.index].ty, here.text(0)) {
        (Some(ty), _) if ty.is_vector() => (1, ty.bytes() as usize),
        // The mask follows two operands and their commas.
        (_, "shuffle") => (5, 16),
        _ => return Ok(()),
    };
    match here.text(distance).strip_prefix("0x") {
        Some(digits) if digits.replace('_', "").len() > 2 * bytes => {
            let cause = format_args!("the constant is longer than {bytes} bytes");
            Err(here.tokens[here.index + distance].error(cause))
        }
        _ => Ok(()),
    }
}

/// The reader numbers the constants written in instructions from the count of those declared.
fn check_constant_numbers(tokens: &[Token]) -> Result<()> {
    let declarations = tokens.windows(2).filter(|pair| pair[1].text == "=");
    let declared: Vec<_> =
        declarations.filter_map(|pair| Some((pair[0].entity("const")?, &pair[0]))).collect();
    let users = tokens.iter().filter(|token| matches!(&*token.text, "vconst" | "f128const"));
    let mentions = tokens.iter().filter(|token| token.entity("const").is_some());
    let inline = users.count().saturating_sub(mentions.count() - declared.len());
    let taken = declared.len()..declared.len() + inline;
    match declared.iter().find(|(number, _)| taken.contains(&(*number as usize))) {
        Some((_, token)) => Err(token.error("number the constants from `const0`, with no gaps")),
        None => Ok(()),
    }
}
