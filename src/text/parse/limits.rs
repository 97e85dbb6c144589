//! The limits on a text, which `docs/ir.md` states.
//!
//! `cranelift-reader` fills each table up to the highest number in it, follows chains link by
//! link, and asserts that counts fit its fields. So the limits are checked before it reads.

use super::lexer::{Token, syntax_error};
use crate::error::{Position, Result};
use cranelift_codegen::ir::{AliasRegion, MemFlagsData};
use rustc_hash::{FxHashMap, FxHashSet};

const MOST_BYTES: usize = 64 << 20;
const MOST_FUNCTIONS: usize = 250_000;

// These hold for one function.
const MOST_TOKENS: usize = 4_000_000;
const MOST_PARAMETERS: usize = 65_535;
const MOST_ALIAS_LINKS: usize = 4096;
const MOST_DERIVED_GLOBALS: usize = 4096;
const MOST_FLAG_SETS: usize = 32_768;

/// How many table entries a text may take beyond one for each of its bytes.
const SPARE_ENTRIES: usize = 8_000_000;

/// How the entities of one kind may be numbered.
struct Numbering {
    /// Numbers are below this.
    end: u32,
    /// How many entries, of the size of a value's, each number up to the highest takes.
    weight: usize,
}

impl Numbering {
    fn of(prefix: &str) -> Option<Self> {
        let (end, weight) = match prefix {
            "v" => (2_000_000, 1),
            "block" | "ss" | "dss" | "gv" | "sig" | "fn" | "userextname" => (100_000, 8),
            "const" | "region" | "ret" | "exn" => (100_000, 0),
            "dt" => (1000, 8),
            "tag" => (u32::MAX, 0),
            _ => return None,
        };
        Some(Self { end, weight })
    }
}

/// What the rest of a text may still take. It keeps memory in proportion to the text.
pub(super) struct Budget {
    functions: usize,
    entries: usize,
}

impl Budget {
    pub fn for_text(text: &str) -> Result<Self> {
        if text.len() > MOST_BYTES {
            let cause = format_args!("the text is longer than {} MiB", MOST_BYTES >> 20);
            return Err(syntax_error(Position { line: 1, column: 1 }, cause));
        }
        Ok(Self { functions: MOST_FUNCTIONS, entries: SPARE_ENTRIES + text.len() })
    }

    /// Checks one function, and pays for it.
    pub fn charge(&mut self, tokens: &[Token]) -> Result<()> {
        let too_many = || beyond(&tokens[0], "a text", MOST_FUNCTIONS, "functions");
        self.functions = self.functions.checked_sub(1).ok_or_else(too_many)?;
        self.charge_numbers(tokens)?;
        check_parameters(tokens)?;
        check_alias_chains(tokens)?;
        check_derived_globals(tokens)?;
        check_flag_sets(tokens)
    }

    fn charge_numbers(&mut self, tokens: &[Token]) -> Result<()> {
        let mut highest = FxHashMap::<&str, u32>::default();
        for token in tokens {
            let Some((prefix, digits)) = token.split_number() else { continue };
            let Some(Numbering { end, weight }) = Numbering::of(prefix) else { continue };
            let too_large = |why: &str| {
                token.error(format_args!("the number in `{}` is too large: {why}", token.text))
            };
            let number = digits.parse::<u32>().ok().filter(|&number| number < end);
            let number = number.ok_or_else(|| too_large(&format!("it must be below {end}")))?;

            let highest = highest.entry(prefix).or_default();
            let added = number.saturating_sub(*highest) as usize * weight;
            *highest = number.max(*highest);
            let entries = self.entries.checked_sub(added);
            self.entries = entries.ok_or_else(|| too_large("the text skips too many numbers"))?;
        }
        Ok(())
    }
}

fn beyond(token: &Token, whole: &str, most: usize, parts: &str) -> crate::Error {
    token.error(format_args!("{whole} has at most {most} {parts}"))
}

/// Checks the tokens of a function that is still being read.
pub(super) fn check_length(tokens: &[Token]) -> Result<()> {
    match tokens.get(MOST_TOKENS) {
        Some(token) => Err(beyond(token, "a function", MOST_TOKENS, "tokens")),
        None => Ok(()),
    }
}

/// Counts the types in each signature and block header.
fn check_parameters(tokens: &[Token]) -> Result<()> {
    let mut count = 0;
    for (before, token) in tokens.iter().zip(&tokens[1..]) {
        if matches!(&*token.text, "=" | "{") || token.entity("block").is_some() {
            count = 0;
        } else if token.ty.is_some() && before.text != "." {
            count += 1;
        }
        if count > MOST_PARAMETERS {
            return Err(beyond(token, "a signature or block", MOST_PARAMETERS, "parameters"));
        }
    }
    Ok(())
}

fn check_alias_chains(tokens: &[Token]) -> Result<()> {
    let mut lengths = FxHashMap::default();
    for alias in tokens.windows(3).filter(|alias| alias[1].text == "->") {
        let length = 1 + lengths.get(&alias[2].text).unwrap_or(&0);
        if length > MOST_ALIAS_LINKS {
            return Err(beyond(&alias[0], "a chain of aliases", MOST_ALIAS_LINKS, "links"));
        }
        lengths.insert(&alias[0].text, length);
    }
    Ok(())
}

/// Global values may be declared in any order, so their count bounds the length of a chain.
fn check_derived_globals(tokens: &[Token]) -> Result<()> {
    let mut derived = tokens.windows(3).filter(|start| {
        start[0].entity("gv").is_some() && matches!(&*start[2].text, "load" | "iadd_imm")
    });
    match derived.nth(MOST_DERIVED_GLOBALS) {
        Some(start) => {
            Err(beyond(&start[0], "a function", MOST_DERIVED_GLOBALS, "derived global values"))
        }
        None => Ok(()),
    }
}

fn check_flag_sets(tokens: &[Token]) -> Result<()> {
    let mut sets = FxHashSet::default();
    let mut flags = MemFlagsData::new();
    for token in tokens {
        if let Some(region) = token.entity("region") {
            flags = flags.with_alias_region(Some(AliasRegion::from_u32(region)));
        } else if flags.set_by_name(&token.text) != Ok(true) && flags != MemFlagsData::new() {
            sets.insert(core::mem::replace(&mut flags, MemFlagsData::new()));
        }
        if sets.len() > MOST_FLAG_SETS {
            return Err(beyond(token, "a function", MOST_FLAG_SETS, "sets of memory flags"));
        }
    }
    Ok(())
}
