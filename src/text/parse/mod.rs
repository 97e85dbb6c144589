//! The parser. We read our own types and operations, and `cranelift-reader` reads the rest.

mod lexer;
mod limits;
mod operation;
mod rewrite;

use crate::error::{Position, Result};
use crate::ir::{self, VectorType};
use cranelift_codegen::entity::SecondaryMap;
use cranelift_codegen::ir::{Function, Inst, UserExternalName, types};
use cranelift_reader::{Location, ParseOptions, SourceMap};
use lexer::Token;
use limits::Budget;
use rewrite::{Operation, Rewritten};

/// The namespace of the symbols that a text only numbers.
const UNNAMED_NAMESPACE: u32 = u32::from_be_bytes(*b"anon");

/// A parsed text.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct File {
    /// The `test`, `set`, `target` and `feature` lines before the first function, uninterpreted.
    pub header: Vec<Line>,
    /// The functions, in order.
    pub functions: Vec<ParsedFunction>,
}

/// A line of a file's header.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Line {
    /// Its number, counted from 1.
    pub number: usize,
    /// Its words, with one space between them and no comment.
    pub text: String,
}

/// A function, and where its parts are in the text.
#[derive(Clone, Debug)]
pub struct ParsedFunction {
    /// The function. It has not been verified.
    pub func: Function,
    /// The line on which it starts.
    pub line: usize,
    /// The comments in and after the function, up to the next one.
    pub comments: Vec<Comment>,
    positions: SecondaryMap<Inst, Option<Position>>,
}

impl ParsedFunction {
    /// Where the opcode of `inst` is, if the instruction comes from the text.
    pub fn position(&self, inst: Inst) -> Option<Position> {
        self.positions[inst]
    }
}

/// A comment in or after a function.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Comment {
    /// Its line.
    pub line: usize,
    /// Its text, from the `;` on.
    pub text: String,
    /// The instruction that it follows, if that is in the same block.
    pub inst: Option<Inst>,
}

/// Reads the functions of `text`.
///
/// ```
/// use cranelift_scalable::text;
///
/// let source = "function %double(f32x4xN) -> f32x4xN fast {
/// block0(v0: f32x4xN):
///     v1 = fadd v0, v0
///     return v1
/// }
/// ";
/// let functions = text::parse_functions(source)?;
/// assert_eq!(text::display(&functions[0]).to_string(), source);
/// # Ok::<(), cranelift_scalable::Error>(())
/// ```
pub fn parse_functions(text: &str) -> Result<Vec<Function>> {
    Ok(parse(text)?.functions.into_iter().map(|parsed| parsed.func).collect())
}

/// Reads `text` with its header, comments and positions, as a test runner needs them.
pub fn parse(text: &str) -> Result<File> {
    let (mut header, mut tokens) = (Vec::new(), Vec::new());
    // Each comment, with the number of tokens before it.
    let mut comments = Vec::new();
    for (line, number) in lexer::lines(text).zip(1..) {
        if let Some(text) = tokens.is_empty().then(|| header_line(line)).flatten() {
            header.push(Line { number, text });
        } else if let Some(text) = lexer::tokenize(line, number, &mut tokens)?
            && !tokens.is_empty()
        {
            comments.push((tokens.len(), Comment { line: number, text: text.into(), inst: None }));
        }
    }

    let mut budget = Budget::for_text(text);
    let mut comments = comments.into_iter().peekable();
    let mut functions = Vec::new();
    let mut start = 0;
    for tokens in tokens.split_inclusive(|token| token.text == "}") {
        let end = start + tokens.len();
        let own = core::iter::from_fn(|| comments.next_if(|(before, _)| *before <= end));
        let own = own.map(|(before, comment)| (before - start, comment));
        let parsed = budget.charge(tokens).and_then(|()| function(tokens, own));
        functions.push(parsed.map_err(|mut error| {
            let name = tokens.get(1).filter(|token| token.text.starts_with('%'));
            error.0.function = name.map(|token| token.text.to_string());
            error
        })?);
        start = end;
    }
    Ok(File { header, functions })
}

fn header_line(line: &str) -> Option<String> {
    let words: Vec<_> = line.split(';').next()?.split_whitespace().collect();
    matches!(*words.first()?, "test" | "set" | "target" | "feature").then(|| words.join(" "))
}

/// Reads one function. Each comment comes with the number of tokens before it.
fn function(
    tokens: &[Token],
    comments: impl Iterator<Item = (usize, Comment)>,
) -> Result<ParsedFunction> {
    let first = &tokens[0];
    if first.text != "function" {
        return Err(first.error(format_args!("expected `function`, found `{}`", first.text)));
    }
    limits::check(tokens)?;
    // Cranelift asserts much about its input, and `limits` knows only the likely mistakes.
    let (rewritten, mut func, map) = std::panic::catch_unwind(|| read_stock(tokens))
        .map_err(|_| first.error("Cranelift's reader cannot take this function"))??;

    // For each token that starts a block, an instruction or the function's end: the instruction.
    let mut landmarks = vec![(tokens.len() - 1, None)];
    let mut positions = SecondaryMap::new();
    let origin = |location| rewritten.origin(Option::unwrap_or_default(location));
    for block in func.layout.blocks().collect::<Vec<_>>() {
        landmarks.push((origin(map.location(block.into())), None));
        let mut next = func.layout.first_inst(block);
        while let Some(inst) = next {
            let opcode = origin(map.location(inst.into()));
            if let Some(operation) = rewritten.operations.get(&opcode) {
                check_operands(&func, &map, operation, &tokens[operation.tokens.clone()])?;
                install(&mut func, inst, operation);
            }
            landmarks.push((opcode, Some(inst)));
            positions[inst] = Some(tokens[opcode].position);
            next = func.layout.next_inst(inst);
        }
    }

    landmarks.sort_unstable();
    let attach = |(before, comment)| {
        let passed = &landmarks[..landmarks.partition_point(|(token, _)| *token < before)];
        Comment { inst: passed.last().and_then(|(_, inst)| *inst), ..comment }
    };
    let comments = comments.map(attach).collect();
    Ok(ParsedFunction { func, line: first.position.line, comments, positions })
}

/// Reads the function with stand-ins for our operations.
fn read_stock(tokens: &[Token]) -> Result<(Rewritten, Function, SourceMap)> {
    let rewritten = rewrite::rewrite(tokens)?;
    let parsed = cranelift_reader::parse_test(&rewritten.text, ParseOptions::default());
    let mut file = parsed.map_err(|error| {
        tokens[rewritten.origin(error.location)].error(ir::respell_types(&error.message))
    })?;
    let (mut func, details) = file.functions.pop().expect("the tokens start with `function`");
    name_references(&mut func, tokens);
    let map = details.map;
    Ok((rewritten, func, map))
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

impl Rewritten {
    /// The index of the token at a place in the rewritten text.
    fn origin(&self, location: Location) -> usize {
        self.origins[location.line_number.clamp(1, self.origins.len()) - 1]
    }
}

/// Checks what could not be known until the whole function was read.
fn check_operands(
    func: &Function,
    map: &SourceMap,
    operation: &Operation,
    tokens: &[Token],
) -> Result<()> {
    let regions = func.dfg.alias_regions.len();
    for token in tokens {
        if token.value().is_some_and(|value| !map.contains_value(value))
            || token.entity("region").is_some_and(|region| region as usize >= regions)
        {
            return Err(token.error(format_args!("{} is not defined", token.text)));
        }
    }
    if let Some((value, written)) = operation.typed_operand
        && func.dfg.value_type(value) != written
    {
        let (actual, written) = (func.dfg.value_type(value).name(), written.name());
        return Err(tokens[0].error(format_args!("{value} is {actual}, not {written}")));
    }
    Ok(())
}

/// Puts an operation in the place of its stand-ins, the first of which is `inst`.
fn install(func: &mut Function, inst: Inst, operation: &Operation) {
    operation.def.build_vector(func.replace(inst));
    if let [_, others @ ..] = &operation.results[..]
        && !others.is_empty()
    {
        for &result in others {
            let stand_in = func.dfg.value_def(result).unwrap_inst();
            func.dfg.clear_results(stand_in);
            func.layout.remove_inst(stand_in);
        }
        let results = operation.results.iter().copied().map(Some);
        func.dfg.make_inst_results_reusing(inst, types::INVALID, results);
    }
}
