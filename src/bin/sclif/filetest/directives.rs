//! The directives that judge what the compiler makes of one function.

use crate::Result;
use crate::compile::Stage;
use crate::report::Report;
use crate::source::{Directive, Refusal, Source, directives};
use cranelift_scalable::text::ParsedFunction;
use cranelift_scalable::{Remark, Target};
use filecheck::{CheckerBuilder, NO_VARIABLES};
use regex::Regex;
use std::fmt::Display;

const FILECHECK: [&str; 6] = ["check:", "sameln:", "nextln:", "unordered:", "not:", "regex:"];

/// The directives that count lines, and the text that each counts in.
pub const COUNTS: [(&str, Stage); 2] =
    [("expect:", Stage::Assembly), ("expect-clif:", Stage::Optimized)];

pub fn has_counts(parsed: &ParsedFunction) -> bool {
    directives(parsed).any(|d| COUNTS.iter().any(|(keyword, _)| d.text.starts_with(keyword)))
}

pub fn has_remarks(parsed: &ParsedFunction) -> bool {
    directives(parsed).any(|directive| directive.text.starts_with("remark:"))
}

/// The directives of one function for one target.
pub struct Checks<'a> {
    source: &'a Source,
    parsed: &'a ParsedFunction,
    /// The setup, for messages.
    label: &'a str,
    directives: Vec<Directive<'a>>,
}

impl<'a> Checks<'a> {
    pub fn new(
        source: &'a Source,
        parsed: &'a ParsedFunction,
        target: Target,
        label: &'a str,
    ) -> Self {
        let directives = directives(parsed).filter(|d| d.applies_to(target)).collect();
        Self { source, parsed, label, directives }
    }

    /// The directives that start with `keyword`, and what follows it.
    fn named(&self, keyword: &'a str) -> impl Iterator<Item = (&Directive<'a>, &'a str)> {
        self.directives.iter().filter_map(move |d| Some((d, d.text.strip_prefix(keyword)?.trim())))
    }

    pub fn has(&self, keyword: &'a str) -> bool {
        self.named(keyword).next().is_some()
    }

    pub fn message(&self, line: usize, text: impl Display) -> String {
        self.source.at(line, format!("{} on {}: {text}", self.parsed.func.name, self.label))
    }

    /// Holds the outcome of compiling against the `error:` directive or the lack of one, and
    /// passes on a success.
    pub fn outcome<T>(
        &self,
        outcome: std::result::Result<T, Refusal>,
        report: &mut Report,
    ) -> Option<T> {
        // Cranelift's verifier tests list every error of a function, where we report the first.
        let is_reported = |&(_, text): &(_, &str)| {
            outcome.as_ref().is_err_and(|refusal| refusal.message.contains(text))
        };
        let expected = self.named("error:").find(is_reported).or(self.named("error:").next());
        match (outcome, expected) {
            (Ok(value), None) => return Some(value),
            (Ok(_), Some((directive, _))) => {
                report.fail(self.message(directive.line, "expected an error, but there is none"));
            }
            (Err(refusal), None) => {
                let message = self.source.describe(self.parsed, &refusal);
                report.fail(format!("{message} (on {})", self.label));
            }
            (Err(Refusal { position, message }), Some((directive, text))) => {
                let line = directive.line;
                if !message.contains(text) {
                    report
                        .fail(self.message(line, format!("expected `{text}`, but got: {message}")));
                } else if directive.is_on_inst && position.is_none_or(|at| at.line != line) {
                    report.fail(self.message(line, format!("the error is not here: {message}")));
                }
            }
        }
        None
    }

    pub fn filecheck(&self, output: &str) -> Result<()> {
        let is_pattern = |d: &&Directive| FILECHECK.iter().any(|start| d.text.starts_with(start));
        // Those above the first function hold for each.
        let shared: Vec<_> = self.source.file.comments.iter().map(Directive::new).collect();
        let mut patterns = shared.iter().chain(&self.directives).filter(is_pattern).peekable();
        let Some(first) = patterns.peek().map(|directive| directive.line) else { return Ok(()) };
        let mut builder = CheckerBuilder::new();
        for pattern in patterns {
            // A directive's text is trimmed, but filecheck wants a space even before no pattern.
            builder
                .directive(&format!("{} ", pattern.text))
                .map_err(|error| self.message(pattern.line, error))?;
        }
        match builder.finish().explain(output, NO_VARIABLES) {
            Ok((true, _)) => Ok(()),
            Ok((false, why)) => Err(self.message(first, format!("filecheck failed:\n{why}"))),
            Err(error) => Err(self.message(first, error)),
        }
    }

    /// Checks the `PATTERN=COUNT` words of the directives that start with `keyword`.
    pub fn counts(&self, keyword: &'a str, output: &str) -> Result<()> {
        // Labels, directives and a function's name are not its instructions.
        let is_inst = |line: &&str| {
            let is_other = [".", "}", "function "].iter().any(|start| line.starts_with(start));
            !(line.is_empty() || line.ends_with(':') || is_other)
        };
        let lines: Vec<_> = output.lines().map(str::trim).filter(is_inst).collect();
        for (directive, words) in self.named(keyword) {
            let fail = |text: String| self.message(directive.line, text);
            for word in words.split_whitespace() {
                let parsed = word.rsplit_once('=').and_then(|(p, n)| Some((p, n.parse().ok()?)));
                let (pattern, expected): (_, usize) = parsed
                    .ok_or_else(|| fail(format!("expected PATTERN=COUNT, found `{word}`")))?;
                let (count, holds) = if pattern == "most" {
                    (lines.len(), lines.len() <= expected)
                } else {
                    let pattern = Regex::new(pattern).map_err(|error| fail(error.to_string()))?;
                    let count = lines.iter().filter(|line| pattern.is_match(line)).count();
                    (count, count == expected)
                };
                if !holds {
                    return Err(fail(format!(
                        "expected {word}, but counted {count} in:\n{output}"
                    )));
                }
            }
        }
        Ok(())
    }

    pub fn remarks(&self, remarks: &[Remark]) -> Result<()> {
        let remarks: Vec<_> = remarks.iter().map(Remark::to_string).collect();
        let mut unmatched = remarks.iter();
        for (directive, pattern) in self.named("remark:") {
            let start = Regex::new(&format!("^(?:{pattern})"));
            let start = start.map_err(|error| self.message(directive.line, error))?;
            if !unmatched.any(|remark| start.is_match(remark)) {
                let text = format!("expected the remark `{pattern}`, but got {remarks:?}");
                return Err(self.message(directive.line, text));
            }
        }
        Ok(())
    }
}
