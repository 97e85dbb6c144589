//! What the generators of the two instruction tables share.

use crate::Result;
use std::fs;

/// Gives each line of a table to `take`, and says in an error which line it was.
pub fn read(path: &str, mut take: impl FnMut(&str) -> Result<()>) -> Result<()> {
    for (index, line) in fs::read_to_string(path)?.lines().enumerate() {
        take(line).map_err(|error| format!("{path}:{}: {error}", index + 1))?;
    }
    Ok(())
}

/// Whether a line is blank or a comment.
pub fn is_remark(line: &str) -> bool {
    line.is_empty() || line.starts_with('#')
}

pub fn camel_case(name: &str) -> String {
    name.split('_').map(|word| word[..1].to_uppercase() + &word[1..]).collect()
}

/// The Rust half of a table: the `Form` enum, its `ROWS`, and a macro with the constructors.
pub fn rust(variants: &str, rows: &str, methods: &str) -> String {
    format!(
        "/// A row of the instruction table.
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub(crate) enum Form {{ {variants} }}

        impl Form {{
            pub(super) fn row(self) -> &'static Row {{ &ROWS[self as usize] }}
        }}

        pub(super) static ROWS: &[Row] = &[{rows}];

        /// The constructors of the instructions.
        macro_rules! instruction_methods {{ () => {{ {methods} }}; }}
        pub(super) use instruction_methods;"
    )
}
