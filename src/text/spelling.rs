//! What the printer and the parser must agree on.

use crate::ir::{Constraint, Extension, Op, Origin, Scale, Signedness};

/// The keyword before an access's type in memory, as in `sext.i8`.
pub(super) const EXTENSIONS: [(&str, Extension); 4] = [
    ("sext", Extension::Sign),
    ("uext", Extension::Zero),
    ("anyext", Extension::Any),
    ("trunc", Extension::None),
];

pub(super) const SIGNS: [(&str, Signedness); 2] =
    [("signed", Signedness::Signed), ("unsigned", Signedness::Unsigned)];

pub(super) const SCALES: [(&str, Scale); 2] =
    [("scaled", Scale::Elements), ("unscaled", Scale::Bytes)];

/// How one of the tables above spells `meaning`.
pub(super) fn keyword<T: PartialEq>(table: &[(&'static str, T)], meaning: T) -> &'static str {
    let row = table.iter().find(|row| row.1 == meaning);
    row.expect("each table lists every variant").0
}

/// The operand that has the controlling type, which then needs no suffix on the opcode.
pub(super) fn typing_operand(op: Op) -> Option<usize> {
    let info = op.info();
    match info.operands {
        // An instruction prints alike whether it is stock or ours, so this follows Cranelift.
        [_, _, _] if info.origin == Origin::Stock => Some(1),
        [(_, Constraint::Group), ..] => Some(0),
        _ => info.controlling_operand(),
    }
}
