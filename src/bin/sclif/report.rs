//! What a command has to say.

use crate::source::symbol;
use cranelift_codegen::ir::UserFuncName;
use cranelift_scalable::Remark;
use std::io::{self, Write};

/// Output and messages. They are gathered, so that work in parallel shows in order.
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
