//! An input file, and messages that point into it.

use crate::Result;
use cranelift_codegen::ir::UserFuncName;
use cranelift_scalable::text::{self, File, ParsedFunction};
use cranelift_scalable::{Error, Position, Remark, Target};
use std::cell::RefCell;
use std::collections::HashMap;
use std::fmt::Display;
use std::io::{self, Write};
use std::panic::{self, AssertUnwindSafe};
use std::path::{Path, PathBuf};
use std::sync::Once;

/// A parsed file.
pub struct Source {
    pub path: PathBuf,
    pub text: String,
    pub file: File,
}

/// Why a function was refused.
#[derive(Clone)]
pub struct Refusal {
    /// Where the instruction to blame is, if there is one.
    pub position: Option<Position>,
    pub message: String,
}

impl Source {
    pub fn read(path: &Path) -> Result<Self> {
        let (path, text) = if path == "-" {
            (Path::new("<stdin>"), io::read_to_string(io::stdin()))
        } else {
            (path, std::fs::read_to_string(path))
        };
        let text = text.map_err(|error| format!("cannot read {}: {error}", path.display()))?;
        let file = text::parse(&text).map_err(|error| {
            let gap = if error.position().is_some() { "" } else { " " };
            format!("{}:{gap}{error}", path.display())
        })?;
        Ok(Self { path: path.into(), text, file })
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

/// Does some work on one function. Even a panic, of which Cranelift has many for input that it
/// does not expect, then concerns that function alone.
pub fn attempt<T>(
    parsed: &ParsedFunction,
    work: impl FnOnce() -> std::result::Result<T, Error>,
) -> std::result::Result<T, Refusal> {
    thread_local! {
        /// What a panic said, during an attempt. There is none outside one.
        static PANIC: RefCell<Option<String>> = const { RefCell::new(None) };
    }
    static HOOK: Once = Once::new();
    HOOK.call_once(|| {
        let usual = panic::take_hook();
        let wants_trace = std::env::var_os("RUST_BACKTRACE").is_some_and(|value| value == "full");
        panic::set_hook(Box::new(move |info| {
            let place = info.location().map(|place| format!(" (at {place})")).unwrap_or_default();
            let cause = format!("{}{place}", info.payload_as_str().unwrap_or("a panic"));
            let is_caught =
                PANIC.with_borrow_mut(|said| said.as_mut().map(|said| *said = cause)).is_some();
            if wants_trace || !is_caught {
                usual(info);
            }
        }));
    });

    PANIC.set(Some(String::new()));
    let result = panic::catch_unwind(AssertUnwindSafe(work));
    let cause = PANIC.take().unwrap_or_default();
    match result {
        Ok(result) => result.map_err(|error| Refusal::new(parsed, &error)),
        Err(_) => {
            let message = format!("in function {}: internal error: {cause}", parsed.func.name);
            Err(Refusal { position: None, message })
        }
    }
}

impl Refusal {
    pub fn new(parsed: &ParsedFunction, error: &Error) -> Self {
        let position = error.inst().and_then(|inst| parsed.position(inst));
        Self { position, message: error.to_string() }
    }
}

/// The name of a function as a symbol: `%name` is `name`, and `u0:1` is `u0_1`.
pub fn symbol(name: &UserFuncName) -> String {
    match name {
        UserFuncName::User(name) => format!("u{}_{}", name.namespace, name.index),
        UserFuncName::Testcase(name) => String::from_utf8_lossy(name.raw()).into_owned(),
    }
}

/// A comment that may be a directive.
pub struct Directive<'a> {
    pub line: usize,
    /// The comment without its `;` and its list of targets.
    pub text: &'a str,
    /// Whether it follows an instruction on that instruction's line.
    pub is_on_inst: bool,
    /// The targets that it is limited to, if any.
    pub targets: Vec<Target>,
}

impl Directive<'_> {
    pub fn applies_to(&self, target: Target) -> bool {
        self.targets.is_empty() || self.targets.contains(&target)
    }
}

/// The comments in and after a function.
pub fn directives(parsed: &ParsedFunction) -> impl Iterator<Item = Directive<'_>> {
    parsed.comments.iter().map(|comment| {
        let text = comment.text.trim_start_matches(';').trim();
        let limited = text.strip_prefix('[').and_then(|text| {
            let (names, rest) = text.split_once(']')?;
            let targets: Option<_> = names.split_whitespace().map(|t| t.parse().ok()).collect();
            Some((targets?, rest.trim_start()))
        });
        let (targets, text) = limited.unwrap_or((Vec::new(), text));
        let position = comment.inst.and_then(|inst| parsed.position(inst));
        let is_on_inst = position.is_some_and(|position| position.line == comment.line);
        Directive { line: comment.line, text, is_on_inst, targets }
    })
}

/// What a command has to say.
#[derive(Default)]
pub struct Report {
    output: Vec<u8>,
    notes: Vec<String>,
    failures: Vec<String>,
}

impl Report {
    /// Adds to standard output.
    pub fn write(&mut self, bytes: impl AsRef<[u8]>) {
        self.output.extend_from_slice(bytes.as_ref());
    }

    /// Adds a line to standard error.
    pub fn note(&mut self, message: String) {
        self.notes.push(message);
    }

    pub fn remarks(&mut self, function: &UserFuncName, remarks: &[Remark]) {
        self.notes.extend(remarks.iter().map(|remark| format!("{}: {remark}", symbol(function))));
    }

    pub fn fail(&mut self, message: String) {
        self.failures.push(message);
    }

    pub fn append(&mut self, other: Self) {
        self.output.extend(other.output);
        self.notes.extend(other.notes);
        self.failures.extend(other.failures);
    }

    pub fn is_success(&self) -> bool {
        self.failures.is_empty()
    }

    pub fn show(&mut self) {
        let mut stdout = io::stdout().lock();
        match stdout.write_all(&self.output).and_then(|()| stdout.flush()) {
            // A reader such as `head` has seen all it wants.
            Err(error) if error.kind() != io::ErrorKind::BrokenPipe => {
                self.fail(format!("cannot write the output: {error}"));
            }
            _ => {}
        }
        let notes = self.notes.iter().map(|note| format!("{note}\n"));
        let failures = self.failures.iter().map(|failure| format!("error: {failure}\n"));
        // If this fails there is nowhere left to say so.
        let _ = io::stderr().write_all(notes.chain(failures).collect::<String>().as_bytes());
    }
}
