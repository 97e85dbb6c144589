//! Makes a failing program small, by cutting its parts while it still fails.

use crate::batch;
use crate::writer::{Program, Recipe};
use std::collections::BTreeSet;
use std::path::Path;

/// How many cuts are tried in one run of the command.
const CUTS_AT_ONCE: usize = 12;

/// Gives the smallest program found that fails under `header`, and how it fails.
pub fn shrink(
    generate: impl Fn(&Recipe, &str) -> Program,
    mut recipe: Recipe,
    header: &str,
    path: &Path,
) -> Option<(String, String)> {
    let failures = |recipes: &[Recipe]| {
        let text = |(number, recipe)| generate(recipe, &format!("shrunk{number}")).text;
        batch::run(header, &recipes.iter().enumerate().map(text).collect::<Vec<_>>(), path)
    };
    let mut message = failures(&[recipe.clone()]).remove(&0)?;
    let mut needed = BTreeSet::new();
    loop {
        let Program { text, mut parts } = generate(&recipe, "shrunk");
        let mut seen = needed.clone();
        parts.retain(|&part| seen.insert(part));
        parts.truncate(CUTS_AT_ONCE);
        if parts.is_empty() {
            return Some((text, message));
        }
        let without = |parts: &[_]| {
            let mut smaller = recipe.clone();
            smaller.cuts.extend(parts);
            smaller
        };
        let alone = failures(&parts.chunks(1).map(without).collect::<Vec<_>>());
        needed.extend((0..parts.len()).filter(|i| !alone.contains_key(i)).map(|i| parts[i]));
        if alone.is_empty() {
            continue;
        }

        // Take as many of those cuts as work together. The first does.
        let spare: Vec<_> = alone.keys().map(|&index| parts[index]).collect();
        let together: Vec<_> = (1..=spare.len()).map(|count| without(&spare[..count])).collect();
        match failures(&together).pop_last() {
            Some((index, complaint)) => (recipe, message) = (together[index].clone(), complaint),
            None => needed.extend(spare),
        }
    }
}
