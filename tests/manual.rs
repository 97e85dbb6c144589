//! Keeps the README and `docs/` true. Their Rust runs as doctests; this checks the rest.

#![cfg(feature = "text")]

use cranelift_scalable::interpret::Interpreter;
use cranelift_scalable::text;
use regex::Regex;
use std::fs;
use std::path::{Path, PathBuf};

struct Page {
    /// From the root of the project, where tests run.
    path: PathBuf,
    /// What is outside the fences.
    prose: String,
    /// The language and the text of each fenced block.
    snippets: Vec<(String, String)>,
}

impl Page {
    fn read(path: PathBuf) -> Self {
        let text = fs::read_to_string(&path).unwrap();
        let parts = || text.split("\n```");
        let snippet = |part: &str| {
            let (language, code) = part.split_once('\n').unwrap_or_default();
            (language.to_owned(), code.to_owned())
        };
        let snippets = parts().skip(1).step_by(2).map(snippet).collect();
        Self { path, prose: parts().step_by(2).collect(), snippets }
    }

    fn has_heading(&self, anchor: &str) -> bool {
        let mut headings = self.prose.lines().filter_map(|line| line.strip_prefix('#'));
        headings.any(|heading| {
            let mut words = heading.to_lowercase();
            words.retain(|c| c.is_alphanumeric() || " -_".contains(c));
            words.trim().replace(' ', "-") == anchor
        })
    }
}

fn pages() -> Vec<Page> {
    let docs = fs::read_dir("docs").unwrap().map(|entry| entry.unwrap().path());
    let docs = docs.filter(|path| path.extension().is_some_and(|extension| extension == "md"));
    docs.chain(["README.md".into()]).map(Page::read).collect()
}

#[test]
fn every_rust_snippet_is_a_doctest() {
    let root = fs::read_to_string("src/lib.rs").unwrap();
    for Page { path, snippets, .. } in pages() {
        let path = path.display();
        for (language, _) in snippets.iter().filter(|(language, _)| language.starts_with("rust")) {
            assert!(!language.contains("ignore"), "{path} has an ignored snippet");
            assert!(root.contains(&format!("\"../{path}\"")), "src/lib.rs does not test {path}");
        }
    }
}

#[test]
fn every_function_in_the_text_form_is_valid() {
    let mut count = 0;
    for Page { path, snippets, .. } in pages() {
        for (_, code) in snippets.iter().filter(|(_, code)| code.starts_with("function ")) {
            let checked = text::parse_functions(code).and_then(|functions| {
                functions.iter().try_for_each(|func| Interpreter::new(1)?.add_function(func))
            });
            checked.unwrap_or_else(|error| panic!("{}: {error}", path.display()));
            count += 1;
        }
    }
    assert!(count > 0);
}

#[test]
fn links_and_paths_lead_somewhere() {
    let link = Regex::new(r"\]\(([\w./-]*)(?:#([\w-]+))?\)").unwrap();
    let folders = "benches|build|docs|examples|filetests|isle|scripts|src|tests";
    let mention = Regex::new(&format!(r"`((?:{folders})/[\w./-]*)`")).unwrap();
    let mut broken = Vec::new();
    for Page { path, prose, .. } in pages() {
        for found in link.captures_iter(&prose) {
            let target = match &found[1] {
                "" => path.clone(),
                relative => path.parent().unwrap().join(relative),
            };
            let has =
                |anchor: regex::Match| Page::read(target.clone()).has_heading(anchor.as_str());
            if !(target.exists() && found.get(2).is_none_or(has)) {
                broken.push(format!("{}: {}", path.display(), &found[0]));
            }
        }
        let missing = mention.captures_iter(&prose).filter(|found| !Path::new(&found[1]).exists());
        broken.extend(missing.map(|found| format!("{}: {}", path.display(), &found[0])));
    }
    assert!(broken.is_empty(), "{broken:#?}");
}
