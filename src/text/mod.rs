//! The text form: CLIF, with our types and operations.

use crate::Error;
use cranelift_codegen::ir::Function;

impl Error {
    /// Names `func`, and shows the instruction of it that is blamed.
    pub(crate) fn in_function(mut self, func: &Function) -> Self {
        self.0.function.get_or_insert_with(|| func.name.to_string());
        self
    }
}
