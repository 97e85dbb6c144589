//! Cuts a text into tokens that know their place.

use crate::error::{Error, ErrorKind, Position, Result};
use crate::ir::types::{I1, LANE_COUNTS, LANE_TYPES, MAX_VSCALE};
use cranelift_codegen::ir::{Type, Value, types};
use std::borrow::Cow;

/// Where files have been joined it also stands between functions, and counts as a space.
const BYTE_ORDER_MARK: char = '\u{feff}';

#[derive(Clone, Debug)]
pub(super) struct Token<'a> {
    pub text: Cow<'a, str>,
    pub position: Position,
    /// The type that the token spells, if it spells one.
    pub ty: Option<Type>,
}

impl Token<'_> {
    /// The `block` and the `3` of `block3`. As in Cranelift, a leading zero makes no number.
    pub fn split_number(&self) -> Option<(&str, &str)> {
        let prefix = self.text.trim_end_matches(|c: char| c.is_ascii_digit());
        let digits = &self.text[prefix.len()..];
        (digits == "0" || digits.starts_with(|c| c != '0')).then_some((prefix, digits))
    }

    /// The number in a name such as `block3`, given the `prefix` before it.
    pub fn entity(&self, prefix: &str) -> Option<u32> {
        self.split_number().filter(|split| split.0 == prefix)?.1.parse().ok()
    }

    pub fn value(&self) -> Option<Value> {
        Value::with_number(self.entity("v")?)
    }

    /// The place just after the token.
    pub fn end(&self) -> Position {
        Position { column: self.position.column + self.text.chars().count(), ..self.position }
    }

    pub fn error(&self, cause: impl core::fmt::Display) -> Error {
        syntax_error(self.position, cause)
    }
}

pub(super) fn syntax_error(position: Position, cause: impl core::fmt::Display) -> Error {
    let mut error = Error::new(ErrorKind::Syntax, cause);
    error.0.position = Some(position);
    error
}

/// The lines of `text`, whichever way they end.
pub(super) fn lines(text: &str) -> impl Iterator<Item = &str> {
    let text = text.strip_prefix(BYTE_ORDER_MARK).unwrap_or(text);
    text.lines().flat_map(|line| line.split('\r'))
}

/// What is left of a line.
pub(super) struct Lexer<'a> {
    rest: &'a str,
    position: Position,
}

impl<'a> Lexer<'a> {
    pub fn new(line: &'a str, number: usize) -> Self {
        Self { rest: line, position: Position { line: number, column: 1 } }
    }

    /// The next token, unless only a comment or nothing is left.
    pub fn token(&mut self) -> Result<Option<Token<'a>>> {
        let code =
            self.rest.trim_start_matches(|c: char| c.is_whitespace() || c == BYTE_ORDER_MARK);
        self.take(self.rest.len() - code.len());
        let Some(first) = code.chars().next().filter(|&first| first != ';') else {
            return Ok(None);
        };
        let position = self.position;
        let here = |cause| syntax_error(position, cause);
        let text = self.take(token_len(first, code).map_err(here)?);
        Ok(Some(Token { text: text.into(), position, ty: spelled_type(text).map_err(here)? }))
    }

    /// The comment that follows the last token.
    pub fn comment(self) -> Option<&'a str> {
        Some(self.rest.trim_end()).filter(|comment| !comment.is_empty())
    }

    fn take(&mut self, len: usize) -> &'a str {
        let (taken, rest) = self.rest.split_at(len);
        self.rest = rest;
        self.position.column += taken.chars().count();
        taken
    }
}

/// Appends a token, but joins a number to a sign that stands apart, as in `v0 + 8`.
pub(super) fn push<'a>(tokens: &mut Vec<Token<'a>>, token: Token<'a>) {
    match tokens.last_mut() {
        Some(sign) if matches!(&*sign.text, "+" | "-") && starts_number(&token.text) => {
            sign.text.to_mut().push_str(&token.text);
        }
        _ => tokens.push(token),
    }
}

fn starts_number(text: &str) -> bool {
    text.starts_with(|c: char| c.is_ascii_digit())
        || ["NaN", "sNaN", "Inf"].iter().any(|name| text.starts_with(name))
}

/// The length in bytes of the token that `rest` starts with.
fn token_len(first: char, rest: &str) -> core::result::Result<usize, String> {
    let is_word = |c: char| c.is_ascii_alphanumeric() || c == '_';
    let run = |from: usize, belongs: &dyn Fn(char) -> bool| {
        rest[from..].find(|c| !belongs(c)).map_or(rest.len(), |len| from + len)
    };
    Ok(match first {
        _ if starts_number(rest) => {
            let payload = ["NaN:", "sNaN:"].iter().find(|prefix| rest.starts_with(**prefix));
            run(payload.map_or(0, |prefix| prefix.len()), &|c| is_word(c) || c == '.' || c == '-')
        }
        'a'..='z' | 'A'..='Z' | '%' => run(1, &is_word),
        '@' | '#' => run(1, &|c| c.is_ascii_hexdigit()),
        '"' => 2 + rest[1..].find('"').ok_or("the string does not end on this line")?,
        '-' if rest.starts_with("->") => 2,
        _ if "(){}[]<>,.:=!*+-".contains(first) => 1,
        char::REPLACEMENT_CHARACTER => return Err("these bytes are not UTF-8".into()),
        _ => return Err(format!("unexpected character {first:?}")),
    })
}

/// The type that `word` spells. A word that only looks like a type is an error.
fn spelled_type(word: &str) -> core::result::Result<Option<Type>, String> {
    let mut parts = word.split('x');
    let lane_name = parts.next().unwrap_or(word);
    let Some(width) = lane_name.strip_prefix(['i', 'f']) else { return Ok(None) };
    if width.is_empty() || !width.bytes().all(|b| b.is_ascii_digit()) {
        return Ok(None);
    }

    let unknown = || format!("unknown type `{word}`");
    let mut scalars = LANE_TYPES.into_iter().chain([types::F128]);
    let scalar = scalars.find(|ty| ty.to_string() == lane_name);
    let Some(count) = parts.next() else { return scalar.map(Some).ok_or_else(unknown) };

    let lane = if lane_name == "i1" { Some(I1) } else { scalar.filter(|ty| ty.bits() <= 64) };
    let (lane, count) = lane.zip(count.parse::<u32>().ok()).ok_or_else(unknown)?;
    let scale = match (parts.next(), parts.next()) {
        (None, _) => 1,
        (Some("N"), None) => MAX_VSCALE,
        _ => return Err(unknown()),
    };
    match count {
        _ if LANE_COUNTS.contains(&count) => Ok(lane.by(count * scale)),
        32.. => Err(format!("type `{word}` is reserved: a vector has at most 16 lanes")),
        _ => Err(format!("{}: a vector has 2, 4, 8 or 16 lanes", unknown())),
    }
}

/// A place in a list of tokens that is not empty.
#[derive(Clone, Copy)]
pub(super) struct Cursor<'a> {
    pub tokens: &'a [Token<'a>],
    pub index: usize,
}

impl<'a> Cursor<'a> {
    pub fn peek(&self) -> Option<&'a Token<'a>> {
        self.tokens.get(self.index)
    }

    /// The text `distance` tokens ahead, which is empty past the end.
    pub fn text(&self, distance: usize) -> &'a str {
        self.tokens.get(self.index + distance).map_or("", |token| &token.text)
    }

    /// Takes the next token if `read` makes something of it.
    pub fn take<T>(&mut self, read: impl FnOnce(&Token) -> Option<T>) -> Option<T> {
        let meaning = read(self.peek()?)?;
        self.index += 1;
        Some(meaning)
    }

    pub fn eat(&mut self, text: &str) -> bool {
        self.take(|token| (token.text == text).then_some(())).is_some()
    }

    /// Like [`Self::take`], for a token that must be there. `what` describes it.
    pub fn expect<T>(&mut self, what: &str, read: impl FnOnce(&Token) -> Option<T>) -> Result<T> {
        self.take(read).ok_or_else(|| self.expected(what))
    }

    pub fn expect_text(&mut self, text: &str) -> Result<()> {
        if self.eat(text) { Ok(()) } else { Err(self.expected(&format!("`{text}`"))) }
    }

    /// Blames the next token, or the end of the line where that is on another.
    pub fn expected(&self, what: &str) -> Error {
        let previous = &self.tokens[self.index.saturating_sub(1)];
        match self.peek() {
            Some(next) if next.position.line == previous.position.line => {
                next.error(format_args!("expected {what}, found `{}`", next.text))
            }
            _ => {
                syntax_error(previous.end(), format_args!("expected {what} at the end of the line"))
            }
        }
    }
}
