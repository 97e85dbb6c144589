//! An input file, and messages that point into it.

mod directive;
mod refusal;

pub use directive::{Directive, directives};
pub use refusal::{Refusal, attempt};

use crate::{Result, files};
use cranelift_codegen::ir::UserFuncName;
use cranelift_scalable::Position;
use cranelift_scalable::text::{self, File, ParsedFunction};
use encoding_rs::UTF_8;
use std::collections::HashMap;
use std::fmt::Display;
use std::fs;
use std::io::{self, Read};
use std::path::{Path, PathBuf};

/// Where reading an endless stream stops. The parser refuses much less.
const MOST_BYTES: u64 = 256 << 20;

/// A parsed file.
pub struct Source {
    pub path: PathBuf,
    pub file: File,
    /// Its text, with `\n` at the ends of lines.
    text: String,
    line_starts: Vec<usize>,
    /// How its lines end, unless it cannot be written back as it was because it is not UTF-8.
    line_end: Option<&'static str>,
}

impl Source {
    /// Reads a file in UTF-8, or in UTF-16 with a byte-order mark. Comments may hold any bytes.
    pub fn read(path: &Path) -> Result<Self> {
        let mut bytes = Vec::new();
        let mut read = |input: &mut dyn Read| input.take(MOST_BYTES).read_to_end(&mut bytes);
        let (path, done) = if path == "-" {
            (Path::new("<stdin>"), read(&mut io::stdin()))
        } else {
            (path, fs::File::open(path).and_then(|mut file| read(&mut file)))
        };
        done.map_err(|error| format!("cannot read {}: {error}", path.display()))?;

        let (text, encoding, is_lossy) = UTF_8.decode(&bytes);
        let file = text::parse(&text).map_err(|error| format!("{}:{error}", path.display()))?;
        let line_end = if text.contains("\r\n") { "\r\n" } else { "\n" };
        let line_end = (encoding == UTF_8 && !is_lossy).then_some(line_end);
        let text = text.replace("\r\n", "\n").replace('\r', "\n");
        let later_starts = text.match_indices('\n').map(|(end, _)| end + 1);
        let line_starts = [0].into_iter().chain(later_starts).collect();
        Ok(Self { path: path.into(), file, text, line_starts, line_end })
    }

    pub fn lines(&self) -> Vec<&str> {
        self.text.lines().collect()
    }

    /// Gives the file other lines.
    pub fn rewrite(&self, lines: &[String]) -> Result<()> {
        let refusal = || format!("cannot rewrite {}: it is not UTF-8", self.path.display());
        let line_end = self.line_end.ok_or_else(refusal)?;
        files::replace(&self.path, (lines.join(line_end) + line_end).as_bytes())
    }

    pub fn functions(&self) -> &[ParsedFunction] {
        &self.file.functions
    }

    /// The index of each function, which must then be the only one of its name.
    pub fn index(&self) -> Result<HashMap<&UserFuncName, usize>> {
        let mut index = HashMap::new();
        for (number, parsed) in self.functions().iter().enumerate() {
            let name = &parsed.func.name;
            if index.insert(name, number).is_some() {
                return Err(self.at(parsed.line, format!("function {name} is defined twice")));
            }
        }
        Ok(index)
    }

    /// A message about a line.
    pub fn at(&self, line: usize, message: impl Display) -> String {
        format!("{}:{line}: {message}", self.path.display())
    }

    /// A message about the last place in a line where `part` stands.
    pub fn at_part(&self, line: usize, part: &str, message: impl Display) -> String {
        let text = self.text[self.line_starts[line - 1]..].lines().next().unwrap_or_default();
        let before = text.rfind(part.trim()).map_or("", |start| &text[..start]);
        format!("{}:{line}:{}: {message}", self.path.display(), before.chars().count() + 1)
    }

    /// A message about the whole file on one target.
    pub fn on(&self, target: impl Display, message: impl Display) -> String {
        format!("{}: on {target}: {message}", self.path.display())
    }

    /// The message for a refused function.
    pub fn describe(&self, parsed: &ParsedFunction, refusal: &Refusal) -> String {
        let Position { line, column } =
            refusal.position.unwrap_or(Position { line: parsed.line, column: 1 });
        format!("{}:{line}:{column}: {}", self.path.display(), refusal.message)
    }
}

/// The name of a function as a symbol: `%name` is `name`, and `u0:1` is `u0_1`.
pub fn symbol(name: &UserFuncName) -> String {
    match name {
        UserFuncName::User(name) => format!("u{}_{}", name.namespace, name.index),
        UserFuncName::Testcase(name) => String::from_utf8_lossy(name.raw()).into_owned(),
    }
}
