//! Comments that tell the command what to check.

use cranelift_scalable::Target;
use cranelift_scalable::text::{Comment, ParsedFunction};

/// A comment that may be a directive.
#[derive(Clone)]
pub struct Directive<'a> {
    pub line: usize,
    /// The comment without its `;` and its list of targets.
    pub text: &'a str,
    /// Whether it follows an instruction on that instruction's line.
    pub is_on_inst: bool,
    /// The targets that it is limited to, if any.
    pub targets: Vec<Target>,
}

impl<'a> Directive<'a> {
    /// Reads a comment that follows no instruction.
    pub fn new(comment: &'a Comment) -> Self {
        let text = comment.text.trim_start_matches(';').trim();
        let limited = text.strip_prefix('[').and_then(|text| {
            let (names, rest) = text.split_once(']')?;
            let targets: Option<_> = names.split_whitespace().map(|t| t.parse().ok()).collect();
            Some((targets?, rest.trim_start()))
        });
        let (targets, text) = limited.unwrap_or((Vec::new(), text));
        Self { line: comment.line, text, is_on_inst: false, targets }
    }

    pub fn applies_to(&self, target: Target) -> bool {
        self.targets.is_empty() || self.targets.contains(&target)
    }
}

/// The comments in and after a function.
pub fn directives(parsed: &ParsedFunction) -> impl Iterator<Item = Directive<'_>> {
    parsed.comments.iter().map(|comment| {
        let position = comment.inst.and_then(|inst| parsed.position(inst));
        let is_on_inst = position.is_some_and(|position| position.line == comment.line);
        Directive { is_on_inst, ..Directive::new(comment) }
    })
}
