//! The parser. We read our own types and operations, and `cranelift-reader` reads the rest.

mod lexer;
mod limits;
mod operation;
mod rewrite;
mod stock;

use crate::error::{Position, Result};
use crate::ir::VectorType;
use cranelift_codegen::entity::SecondaryMap;
use cranelift_codegen::ir::{Function, Inst, types};
use cranelift_codegen::isa::CallConv;
use cranelift_reader::SourceMap;
use lexer::{Lexer, Token, syntax_error};
use limits::Budget;
use rewrite::Operation;

/// A parsed text.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct File {
    /// The `test`, `set`, `target` and `feature` lines before the first function, uninterpreted.
    pub header: Vec<Line>,
    /// The comments before the first function, but for those on the lines of the header.
    pub comments: Vec<Comment>,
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

/// A comment.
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
///
/// # Errors
///
/// As for [`parse`].
pub fn parse_functions(text: &str) -> Result<Vec<Function>> {
    Ok(parse(text)?.functions.into_iter().map(|parsed| parsed.func).collect())
}

/// Reads `text` with its header, comments and positions, as a test runner needs them.
///
/// # Errors
///
/// Fails at the first mistake in the syntax, and past the limits that `docs/ir.md` states. The
/// error has a [position](crate::Error::position).
pub fn parse(text: &str) -> Result<File> {
    let mut parser = Parser {
        file: File { header: Vec::new(), comments: Vec::new(), functions: Vec::new() },
        budget: Budget::for_text(text)?,
        convention: CallConv::Fast,
        tokens: Vec::new(),
        comments: Vec::new(),
    };
    let read = lexer::lines(text).zip(1..).try_for_each(|(line, number)| parser.line(line, number));
    match read.and_then(|()| parser.expect_no_function()) {
        Ok(()) => Ok(parser.file),
        Err(mut error) => {
            let name = parser.tokens.get(1).filter(|token| token.text.starts_with('%'));
            error.0.function = name.map(|token| token.text.to_string());
            Err(error)
        }
    }
}

/// Gathers the tokens of one function at a time.
struct Parser<'a> {
    file: File,
    budget: Budget,
    /// The convention of a signature that names none.
    convention: CallConv,
    /// The tokens of the function that has begun, if one has.
    tokens: Vec<Token<'a>>,
    /// Its comments, each with the number of tokens before it.
    comments: Vec<(usize, Comment)>,
}

impl<'a> Parser<'a> {
    fn line(&mut self, line: &'a str, number: usize) -> Result<()> {
        let is_at_top = self.file.functions.is_empty() && self.tokens.is_empty();
        if is_at_top && let Some(text) = header_line(line) {
            // As in Cranelift, functions that are to be run get the convention of their caller.
            if text.split(' ').take(2).eq(["test", "run"]) {
                self.convention = CallConv::SystemV;
            }
            self.file.header.push(Line { number, text });
            return Ok(());
        }

        let mut lexer = Lexer::new(line, number);
        while let Some(token) = lexer.token()? {
            self.token(token)?;
        }
        if let Some(text) = lexer.comment() {
            let comment = Comment { line: number, text: text.into(), inst: None };
            match self.file.functions.last_mut() {
                _ if !self.tokens.is_empty() => self.comments.push((self.tokens.len(), comment)),
                Some(ended) => ended.comments.push(comment),
                None => self.file.comments.push(comment),
            }
        }
        Ok(())
    }

    fn token(&mut self, token: Token<'a>) -> Result<()> {
        if token.text == "function" {
            self.expect_no_function()?;
        } else if self.tokens.is_empty() {
            return Err(token.error(format_args!("expected `function`, found `{}`", token.text)));
        }
        let is_last = token.text == "}";
        lexer::push(&mut self.tokens, token);
        limits::check_length(&self.tokens)?;
        if is_last {
            self.budget.charge(&self.tokens)?;
            let parsed = function(&self.tokens, self.comments.drain(..), self.convention)?;
            self.file.functions.push(parsed);
            self.tokens.clear();
        }
        Ok(())
    }

    fn expect_no_function(&self) -> Result<()> {
        match self.tokens.last() {
            Some(last) => Err(syntax_error(last.end(), "expected `}` at the end of the function")),
            None => Ok(()),
        }
    }
}

fn header_line(line: &str) -> Option<String> {
    let words = line.split(';').next()?.split_whitespace();
    let is_header = matches!(words.clone().next()?, "test" | "set" | "target" | "feature");
    is_header.then(|| words.collect::<Vec<_>>().join(" "))
}

/// Reads the tokens from `function` to `}`. Each comment comes with the number of tokens before it.
fn function(
    tokens: &[Token],
    comments: impl Iterator<Item = (usize, Comment)>,
    convention: CallConv,
) -> Result<ParsedFunction> {
    stock::check(tokens)?;
    let rewritten = rewrite::rewrite(tokens)?;
    let (mut func, map) = stock::read(tokens, &rewritten, convention)?;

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
    Ok(ParsedFunction { func, line: tokens[0].position.line, comments, positions })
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
