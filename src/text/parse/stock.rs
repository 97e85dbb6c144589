//! Has `cranelift-reader` read a rewritten function, and puts its errors in their places.
//!
//! The reader asserts against some mistakes instead of reporting them. Those that need the types
//! of values are found while rewriting, and the others here.

use super::lexer::{Cursor, Token, syntax_error};
use super::rewrite::Rewritten;
use crate::error::{Error, Result};
use crate::ir;
use cranelift_codegen::ir::{Function, UserExternalName};
use cranelift_codegen::isa::CallConv;
use cranelift_reader::{ParseError, ParseOptions, ParseResult, SourceMap};

/// The namespace of the symbols that a text only numbers.
const UNNAMED_NAMESPACE: u32 = u32::from_be_bytes(*b"anon");

/// The most bits that the base of one of Cranelift's dynamic types may have.
const MOST_DYNAMIC_BITS: u32 = 256;

/// Reads what `tokens` were rewritten to. A signature that names no convention gets `convention`.
pub(super) fn read(
    tokens: &[Token],
    rewritten: &Rewritten,
    convention: CallConv,
) -> Result<(Function, SourceMap)> {
    // A later release of the reader may assert against more than `check` knows.
    let (mut func, map) = std::panic::catch_unwind(|| parse(&rewritten.text, convention))
        .map_err(|_| tokens[0].error("Cranelift's reader cannot take this function"))?
        .map_err(|error| place(&error, tokens, rewritten))?;
    check_references(&func, tokens)?;
    name_references(&mut func, tokens);
    Ok((func, map))
}

fn parse(text: &str, convention: CallConv) -> ParseResult<(Function, SourceMap)> {
    let options = ParseOptions { default_calling_convention: convention, ..Default::default() };
    let mut file = cranelift_reader::parse_test(text, options)?;
    let (func, details) = file.functions.pop().expect("the text starts with `function`");
    Ok((func, details.map))
}

/// The reader knows no line ends, so it finds what one line lacks at the start of the next. The
/// earlier line is to blame if the function could not have ended after it.
fn place(error: &ParseError, tokens: &[Token], rewritten: &Rewritten) -> Error {
    let blamed = rewritten.origin(error.location);
    let line = tokens[blamed].position.line;
    let line_start = tokens.partition_point(|token| token.position.line < line);
    // The results of the next instruction may have been taken for operands.
    let is_result = |token: &Token| token.value().is_some() || token.text == ",";
    if line_start > 0 && tokens[line_start..blamed].iter().all(is_result) {
        let kept = rewritten.origins.partition_point(|&origin| origin < line_start);
        let ended: String = rewritten.text.split_inclusive('\n').take(kept).chain(["}"]).collect();
        if let Err(earlier) = parse(&ended, CallConv::Fast)
            && earlier.location.line_number > kept
        {
            return syntax_error(tokens[line_start - 1].end(), ir::respell_types(&earlier.message));
        }
    }
    tokens[blamed].error(ir::respell_types(&error.message))
}

/// The reader lets one declaration refer to another that never comes, on which the verifier panics.
fn check_references(func: &Function, tokens: &[Token]) -> Result<()> {
    let tables = [("gv", func.global_values.len()), ("dt", func.dfg.dynamic_types.len())];
    let dangles = |token: &&Token| {
        tables.iter().any(|&(prefix, len)| token.entity(prefix).is_some_and(|n| n as usize >= len))
    };
    match tokens.iter().find(dangles) {
        Some(token) => Err(token.error(format_args!("{} is not defined", token.text))),
        None => Ok(()),
    }
}

/// Gives a name to each `userextnameN` that has none. Cranelift prints a symbol so, and its reader
/// leaves the reference dangling.
fn name_references(func: &mut Function, tokens: &[Token]) {
    let Some(last) = tokens.iter().filter_map(|token| token.entity("userextname")).max() else {
        return;
    };
    let mut index = func.params.user_named_funcs().len() as u32;
    while func.params.user_named_funcs().len() <= last as usize {
        func.declare_imported_user_function(UserExternalName::new(UNNAMED_NAMESPACE, index));
        index += 1;
    }
}

/// Reports the mistakes that the reader asserts against.
pub(super) fn check(tokens: &[Token]) -> Result<()> {
    for window in tokens.windows(4) {
        let [first, second, third, fourth] = window else { unreachable!("a window has four") };
        match (&*first.text, &*second.text) {
            ("dyn_scale_target_const", ".") => check_dynamic_base(third)?,
            (_, "=") if first.entity("dt").is_some() => check_dynamic_base(third)?,
            (_, "=") if first.entity("const").is_some() => check_literal(third, fourth)?,
            ("vconst", ".") => check_literal(third, fourth)?,
            (_, "->") if first.value().is_some() && first.text == third.text => {
                return Err(first.error(format_args!("{} is an alias of itself", first.text)));
            }
            _ => {}
        }
    }
    check_constant_numbers(tokens)
}

fn check_dynamic_base(base: &Token) -> Result<()> {
    if base.ty.is_some_and(|ty| ty.is_vector() && ty.bits() <= MOST_DYNAMIC_BITS) {
        return Ok(());
    }
    Err(base.error(format_args!("expected a vector type of at most {MOST_DYNAMIC_BITS} bits")))
}

/// Checks the length of a hexadecimal constant, as in `i8x2 0x0102`.
fn check_literal(ty: &Token, literal: &Token) -> Result<()> {
    let (Some(ty), Some(digits)) = (ty.ty, literal.text.strip_prefix("0x")) else { return Ok(()) };
    if digits.replace('_', "").len() > 2 * ty.bytes() as usize {
        return Err(literal.error(format_args!("the constant is longer than {} bytes", ty.bytes())));
    }
    Ok(())
}

/// The reader numbers the constants written in instructions from the count of those declared.
fn check_constant_numbers(tokens: &[Token]) -> Result<()> {
    let declarations = tokens.windows(2).filter(|pair| pair[1].text == "=");
    let declared: Vec<_> =
        declarations.filter_map(|pair| Some((pair[0].entity("const")?, &pair[0]))).collect();
    let is_inline = |&index: &usize| {
        let here = Cursor { tokens, index };
        let operand = here.text(if here.text(1) == "." { 3 } else { 1 });
        matches!(here.text(0), "vconst" | "f128const") && !operand.starts_with("const")
    };
    let taken = declared.len()..declared.len() + (0..tokens.len()).filter(is_inline).count();
    match declared.iter().find(|(number, _)| taken.contains(&(*number as usize))) {
        Some((_, token)) => Err(token.error("number the constants from `const0`, with no gaps")),
        None => Ok(()),
    }
}
