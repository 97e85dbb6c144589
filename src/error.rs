//! The one error type.

use core::fmt;
use cranelift_codegen::ir::Inst;

pub(crate) type Result<T, E = Error> = core::result::Result<T, E>;

/// Why a function could not be read, compiled or interpreted.
///
/// It displays as one message that names the function, the instruction and the cause.
/// The wording may change; [`Error::kind`] is for programs.
#[derive(Clone, Debug)]
pub struct Error(pub(crate) Box<Details>);

#[derive(Clone, Debug)]
pub(crate) struct Details {
    pub kind: ErrorKind,
    pub cause: String,
    pub function: Option<String>,
    pub inst: Option<Inst>,
    /// The instruction in the text form.
    pub inst_text: Option<String>,
    pub position: Option<Position>,
}

/// What kind of thing went wrong.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum ErrorKind {
    /// The text does not parse.
    Syntax,
    /// The function breaks a rule of the IR.
    Invalid,
    /// The function or the options ask for something that the target lacks.
    Unsupported,
    /// A fault in this crate, which is worth reporting.
    Internal,
}

/// A place in a text, counted from 1.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Position {
    /// The line.
    pub line: usize,
    /// The character in the line.
    pub column: usize,
}

impl Error {
    pub(crate) fn new(kind: ErrorKind, cause: impl fmt::Display) -> Self {
        Self(Box::new(Details {
            kind,
            cause: cause.to_string(),
            function: None,
            inst: None,
            inst_text: None,
            position: None,
        }))
    }

    pub(crate) fn invalid(cause: impl fmt::Display) -> Self {
        Self::new(ErrorKind::Invalid, cause)
    }

    pub(crate) fn unsupported(cause: impl fmt::Display) -> Self {
        Self::new(ErrorKind::Unsupported, cause)
    }

    pub(crate) fn internal(cause: impl fmt::Display) -> Self {
        Self::new(ErrorKind::Internal, cause)
    }

    /// Blames `inst`, unless another instruction is blamed already.
    pub(crate) fn at(mut self, inst: Inst) -> Self {
        self.0.inst.get_or_insert(inst);
        self
    }

    /// Calls the function by another name than its own.
    pub(crate) fn in_function_named(mut self, name: String) -> Self {
        self.0.function = Some(name);
        self
    }

    /// Blames one of our passes for what the verifier found in its output.
    pub(crate) fn after(mut self, pass: &str) -> Self {
        self.0.kind = ErrorKind::Internal;
        self.0.cause = format!("after {pass}: {}", self.0.cause);
        self
    }

    /// What kind of thing went wrong.
    pub fn kind(&self) -> ErrorKind {
        self.0.kind
    }

    /// The instruction at fault, if one is.
    pub fn inst(&self) -> Option<Inst> {
        self.0.inst
    }

    /// Where in the text the fault is, if it was found while reading.
    pub fn position(&self) -> Option<Position> {
        self.0.position
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        if let Some(Position { line, column }) = self.0.position {
            write!(f, "{line}:{column}: ")?;
        }
        if let Some(function) = &self.0.function {
            write!(f, "in function {function}: ")?;
        }
        if let Some(text) = &self.0.inst_text {
            write!(f, "`{text}`: ")?;
        }
        if self.0.kind == ErrorKind::Internal {
            f.write_str("internal error: ")?;
        }
        f.write_str(&self.0.cause)
    }
}

impl std::error::Error for Error {}
