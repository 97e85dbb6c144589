//! Whole outputs that stand in comments below their functions:
//!
//! ```text
//! ; HEADING:
//! ;   LINE
//! ```
//!
//! Cranelift's own form is checked too, but never written.

use super::output::Output;
use crate::Result;
use crate::compile::Stage;
use crate::report::Report;
use crate::source::Source;
use std::ops::Range;

const INDENT: &str = ";   ";

/// What one comment should hold.
pub struct Expectation {
    pub function: usize,
    pub output: Output,
    pub heading: String,
    pub text: String,
}

impl Expectation {
    fn lines(&self) -> Vec<String> {
        let lines = self.text.lines().map(str::trim_end).filter(|line| !line.is_empty());
        // Indenting by what all lines share would waste columns.
        let indent = |line: &str| line.len() - line.trim_start().len();
        let shared = lines.clone().map(indent).min().unwrap_or(0);
        let body = lines.map(|line| format!("{INDENT}{}", &line[shared..]));
        [format!("; {}:", self.heading)].into_iter().chain(body).collect()
    }

    /// The lines of the file that hold the comment, or the empty range where it belongs.
    fn place(&self, source: &Source, lines: &[&str]) -> Range<usize> {
        let functions = source.functions();
        let first = functions[self.function].line - 1;
        let limit = functions.get(self.function + 1).map_or(lines.len(), |next| next.line - 1);
        let skip = |from: usize, belongs: fn(&str) -> bool| {
            (from..limit).find(|&index| !belongs(lines[index])).unwrap_or(limit)
        };
        let heading = format!("; {}:", self.heading);
        if let Some(start) = (first..limit).find(|&index| lines[index].trim_end() == heading) {
            return start..skip(start + 1, |line| line.starts_with(INDENT));
        }
        let is_code =
            |&index: &usize| !lines[index].split(';').next().unwrap_or("").trim().is_empty();
        let last = (first..limit).rfind(is_code).unwrap_or(first);
        let end = skip(last + 1, |line| line.starts_with(';'));
        end..end
    }
}

/// Checks an expectation against comments in Cranelift's form, and says whether there are such.
pub fn check_stock(source: &Source, expectation: &Expectation, report: &mut Report) -> bool {
    let parsed = &source.functions()[expectation.function];
    let comments = parsed.comments.iter().filter(|comment| !comment.text.starts_with(";;"));
    let comments: Vec<_> = comments.map(|comment| (comment.line, &comment.text[1..])).collect();
    let find = |wanted: fn(&str) -> bool| comments.iter().position(|&(_, text)| wanted(text));
    let written = match expectation.output {
        // The command has no disassembler for what follows the listing.
        Output::Compiled(Stage::Assembly) => find(|text| text.trim() == "VCode:").map(|heading| {
            let end = find(|text| text.trim() == "Disassembled:").filter(|&end| end > heading);
            &comments[heading + 1..end.unwrap_or(comments.len())]
        }),
        Output::Compiled(Stage::Optimized) => {
            // Our own form is indented further.
            let start = find(|text| unpadded(text).starts_with("function ") && text.ends_with('{'));
            let end = find(|text| unpadded(text) == "}");
            comments.get(start.unwrap_or(usize::MAX)..=end.unwrap_or(0))
        }
        _ => None,
    };
    let Some(written) = written else { return false };

    // Our listings leave out the notes for unwinding.
    let counts = |text: &str| !text.trim().is_empty() && !text.trim().starts_with("unwind ");
    let mut written = written.iter().filter(|(_, text)| counts(text));
    let mut actual = expectation.text.lines().filter(|text| counts(text));
    let difference = loop {
        match (written.next(), actual.next()) {
            (None, None) => return true,
            (Some((_, written)), Some(actual)) if written.trim() == actual.trim() => {}
            (written, _) => break written.map_or(parsed.line, |&(line, _)| line),
        }
    };
    let text = format!("the output for {} differs:\n{}", parsed.func.name, expectation.text);
    report.fail(source.at(difference, text));
    true
}

/// A comment's text without the space that may follow its `;`.
fn unpadded(text: &str) -> &str {
    text.strip_prefix(' ').unwrap_or(text)
}

pub fn check(source: &Source, expectations: &[Expectation], report: &mut Report) {
    let lines = source.lines();
    for expectation in expectations {
        let (place, actual) = (expectation.place(source, &lines), expectation.lines());
        let written = lines[place.clone()].iter().map(|line| line.trim_end());
        if written.clone().ne(&actual) {
            let same =
                written.zip(&actual).take_while(|(written, actual)| written == actual).count();
            let name = &source.functions()[expectation.function].func.name;
            let actual = actual.join("\n");
            let text = format!("the output for {name} differs; `--bless` would write:\n{actual}");
            report.fail(source.at(place.start + same + 1, text));
        }
    }
}

/// Rewrites the file so that its comments hold the outputs.
pub fn bless(source: &Source, expectations: &[Expectation]) -> Result<()> {
    let lines = source.lines();
    let mut edits: Vec<_> = expectations.iter().map(|e| (e.place(source, &lines), e)).collect();
    edits.sort_by_key(|(place, _)| (place.start, place.end));

    let (mut blessed, mut done) = (Vec::new(), 0);
    for (place, expectation) in edits {
        if place.start < done {
            let message = format!("two outputs are headed `{}`", expectation.heading);
            return Err(source.at(place.start + 1, message));
        }
        blessed.extend(lines[done..place.start].iter().map(|line| line.to_string()));
        blessed.extend(place.is_empty().then(String::new));
        blessed.extend(expectation.lines());
        done = place.end;
    }
    blessed.extend(lines[done..].iter().map(|line| line.to_string()));
    if blessed == lines {
        return Ok(());
    }
    source.rewrite(&blessed)
}
