//! Whole outputs that stand in comments below their functions:
//!
//! ```text
//! ; HEADING:
//! ;   LINE
//! ```

use crate::Result;
use crate::source::{Report, Source};
use std::ops::Range;

const INDENT: &str = ";   ";

/// What one comment should hold.
pub struct Expectation {
    pub function: usize,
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

pub fn check(source: &Source, expectations: &[Expectation], report: &mut Report) {
    let lines: Vec<_> = source.text.lines().collect();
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
    let lines: Vec<_> = source.text.lines().collect();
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
    std::fs::write(&source.path, blessed.join("\n") + "\n")
        .map_err(|error| format!("cannot write {}: {error}", source.path.display()))
}
