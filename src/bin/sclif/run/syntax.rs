//! The syntax of `; run:` and `; print:` lines.

use super::call::{Buffer, Call, Expected, Side};
use super::literal::{Atom, Literal, Run};
use super::value::{self, Lane, Shape};
use crate::Result;
use crate::header::Header;
use crate::report::Report;
use crate::source::{Directive, Source, directives};
use cranelift_codegen::ir::{AbiParam, Type, UserFuncName, types};
use std::collections::HashMap;

/// The most lanes that a literal may have.
const MAX_LANES: usize = 1 << 22;

/// The most bytes that the buffers of a file's calls may have together.
const MAX_BUFFER_BYTES: usize = 128 << 20;

/// How deeply buffers of addresses of buffers may nest.
const MAX_NESTING: u32 = 16;

/// The greatest `vscale` of any machine.
const MAX_VSCALE: u32 = 16;

const ELEMENT_TYPES: [(&str, Type); 7] = [
    ("i8", types::I8),
    ("i16", types::I16),
    ("i32", types::I32),
    ("i64", types::I64),
    ("f16", types::F16),
    ("f32", types::F32),
    ("f64", types::F64),
];

/// Reads the calls of a file, and reports the lines that are wrong.
pub fn parse<'a>(source: &'a Source, report: &mut Report) -> Result<Vec<Call<'a>>> {
    let names = source.index()?;
    let ignores_names = Header::parse(source)?.is_stock_run_test();
    let no_names = HashMap::new();
    let mut calls = Vec::new();
    let mut buffer_bytes = 0;
    for (owner, parsed) in source.functions().iter().enumerate() {
        for directive in directives(parsed) {
            let (keyword, rest) = directive.text.split_once(':').unwrap_or((directive.text, ""));
            let keyword = keyword.trim_end();
            if !matches!(keyword, "run" | "print") {
                continue;
            }
            let line = directive.line;
            // Cranelift's lines may end in a comment.
            let rest = rest.split(';').next().unwrap_or_default();
            let read = |names| {
                let mut parser = Parser::new(source, names, rest);
                let call = parser.call(directive.clone(), owner, keyword == "print");
                call.map_err(|error| (parser.rest, error))
            };
            // Cranelift calls the function above, whatever the name. A line that does not fit
            // that function cannot be Cranelift's.
            let above = if ignores_names { read(&no_names).ok() } else { None };
            match above.map_or_else(|| read(&names), Ok) {
                Ok(call) => {
                    buffer_bytes += call.buffers.iter().map(Buffer::size).sum::<usize>();
                    calls.push(call);
                }
                Err((rest, error)) => {
                    let message = format!("bad `{keyword}` line: {error}");
                    report.fail(source.at_part(line, rest, message));
                }
            }
            if buffer_bytes > MAX_BUFFER_BYTES {
                let limit = MAX_BUFFER_BYTES >> 20;
                return Err(source.at(line, format!("a file's buffers hold at most {limit} MiB")));
            }
        }
    }
    Ok(calls)
}

struct Parser<'a, 'n> {
    source: &'a Source,
    names: &'n HashMap<&'a UserFuncName, usize>,
    rest: &'a str,
    buffers: Vec<Buffer<'a>>,
    /// The index of each buffer that has a name.
    buffer_names: HashMap<&'a str, usize>,
    /// How many buffers the text so far has opened and not closed.
    nesting: u32,
    /// Where the random values come from. It starts from the text of the line.
    seed: u64,
}

impl<'a, 'n> Parser<'a, 'n> {
    fn new(source: &'a Source, names: &'n HashMap<&'a UserFuncName, usize>, line: &'a str) -> Self {
        let seed = line.bytes().fold(0, |seed: u64, byte| seed.rotate_left(7) ^ u64::from(byte));
        let (buffers, buffer_names) = Default::default();
        Self { source, names, rest: line, buffers, buffer_names, nesting: 0, seed }
    }

    fn call(&mut self, directive: Directive<'a>, owner: usize, is_print: bool) -> Result<Call<'a>> {
        let is_bare = self.rest.trim().is_empty();
        let vscale = if self.eat("vscale=") { Some(self.vscale()?) } else { None };
        let start = self.rest;
        let function = if is_bare { owner } else { self.callee(owner)? };
        let func = &self.source.functions()[function].func;
        let (params, returns) = (&func.signature.params, &func.signature.returns);
        let arguments =
            if is_bare && params.is_empty() { Vec::new() } else { self.list("(", params, ")")? };
        let invocation = match start[..start.len() - self.rest.len()].trim() {
            "" => format!("{}()", func.name),
            text => text.into(),
        };

        let expected = match returns[..] {
            // Cranelift's bare `; run` asks for a true result.
            [result] if is_bare && !is_print => {
                let lane = Shape::of(result.value_type).lane;
                let zero = Literal { repeats: true, ..Literal::of(lane, [Atom::Bits(0)]) };
                Expected::Unequal(vec![zero])
            }
            _ => self.expected(returns)?,
        };
        let mut contents = Vec::new();
        while self.eat(",") {
            contents.push(self.contents()?);
        }
        if !self.rest.trim().is_empty() {
            return Err(self.unexpected("the end of the line"));
        }
        let buffers = std::mem::take(&mut self.buffers);
        Ok(Call {
            directive,
            invocation,
            is_print,
            vscale,
            function,
            arguments,
            buffers,
            expected,
            contents,
        })
    }

    fn vscale(&mut self) -> Result<u32> {
        match self.number("a vscale")? {
            vscale @ 1..=MAX_VSCALE => Ok(vscale),
            _ => Err(format!("`vscale` is from 1 to {MAX_VSCALE}")),
        }
    }

    /// As in Cranelift, a name that no function has stands for the function above the line.
    fn callee(&mut self, owner: usize) -> Result<usize> {
        self.expect("%")?;
        let name = UserFuncName::testcase(self.take_while(is_name));
        Ok(self.names.get(&name).copied().unwrap_or(owner))
    }

    fn expected(&mut self, returns: &[AbiParam]) -> Result<Expected> {
        Ok(if self.eat("==") {
            Expected::Equal(self.results(returns)?)
        } else if self.eat("!=") {
            Expected::Unequal(self.results(returns)?)
        } else if self.eat("may trap") {
            Expected::MayTrap
        } else if self.eat("traps") {
            Expected::Traps(match self.take_while(is_name) {
                "" => None,
                code => Some(code.parse().map_err(|()| format!("unknown trap code `{code}`"))?),
            })
        } else {
            Expected::Returns
        })
    }

    fn results(&mut self, returns: &[AbiParam]) -> Result<Vec<Literal>> {
        let buffers = self.buffers.len();
        let results = match returns {
            [result] => vec![self.value(result.value_type)?],
            _ => self.list("[", returns, "]")?,
        };
        self.refuse_buffers_after(buffers).map(|()| results)
    }

    /// `NAME == [LANE ...]`
    fn contents(&mut self) -> Result<(usize, Literal)> {
        let buffers = self.buffers.len();
        let index = self.buffer_name()?;
        self.expect("==")?;
        let contents = self.lanes(self.buffers[index].contents.lane)?;
        let length = self.buffers[index].contents.len();
        if contents.len() > length {
            return Err(format!("the buffer has only {length} elements"));
        }
        self.refuse_buffers_after(buffers).map(|()| (index, contents))
    }

    fn refuse_buffers_after(&self, count: usize) -> Result<()> {
        if self.buffers.len() > count {
            return Err("only an argument can make a buffer".into());
        }
        Ok(())
    }

    fn list(&mut self, open: &str, params: &[AbiParam], close: &str) -> Result<Vec<Literal>> {
        let counted = |error| format!("{error} (the signature has {} here)", params.len());
        self.expect(open)?;
        let mut values = Vec::new();
        for param in params {
            if !values.is_empty() {
                self.expect(",").map_err(counted)?;
            }
            values.push(self.value(param.value_type)?);
        }
        self.expect(close).map_err(counted)?;
        Ok(values)
    }

    fn value(&mut self, ty: Type) -> Result<Literal> {
        let shape @ Shape { lane, .. } = Shape::of(ty);
        if !shape.is_vector() {
            return Ok(Literal::of(lane, [self.atom(lane)?]));
        }
        if self.rest.trim_start().starts_with("0x") && lane != Lane::Flag && ty.bits() <= 128 {
            // Cranelift's spelling of a whole vector.
            let bits: u128 = self.number("a vector")?;
            let lanes = value::from_bytes(&bits.to_le_bytes()[..ty.bytes() as usize], ty);
            return Ok(Literal::of(lane, lanes.into_iter().map(Atom::Bits)));
        }
        let literal = self.lanes(lane)?;
        match literal.len() {
            0 => Err("a vector needs a lane".into()),
            count if !shape.is_scalable && count > shape.lanes(1) => {
                Err(format!("{count} lanes are too many for a vector of {}", shape.count))
            }
            _ => Ok(literal),
        }
    }

    /// `[LANE ...]`
    fn lanes(&mut self, lane: Lane) -> Result<Literal> {
        self.expect("[")?;
        let mut literal = Literal::of(lane, []);
        self.add_runs(&mut literal)?;
        self.expect("]").map(|()| literal)
    }

    /// Reads lanes up to a `]` or a `|`.
    fn add_runs(&mut self, literal: &mut Literal) -> Result<()> {
        let mut length = literal.len();
        loop {
            literal.repeats = self.eat("...");
            if literal.repeats || self.rest.trim_start().starts_with([']', '|']) {
                return Ok(());
            }
            let run = self.run(literal.lane)?;
            length = length.saturating_add(run.len());
            if length > MAX_LANES {
                return Err(format!("a literal has at most {MAX_LANES} lanes"));
            }
            literal.runs.push(run);
        }
    }

    /// `A..B`, `LANE` or `LANE*N`
    fn run(&mut self, lane: Lane) -> Result<Run> {
        if let Some(range) = self.range() {
            // Floats lie further apart the larger they are, so the ends show whether all fit.
            let mut ends = range.clone().take(2).chain(range.clone().rev().take(2));
            return match ends.find(|&number| lane.integer(number).is_none()) {
                Some(number) => Err(format!("a lane cannot hold {number}")),
                None => Ok(Run::Counting(range)),
            };
        }
        let atom = self.atom(lane)?;
        let count = if self.eat("*") { self.number("a count")? } else { 1 };
        Ok(Run::Same { atom, count })
    }

    /// `A..B`, if that comes next.
    fn range(&mut self) -> Option<std::ops::Range<i128>> {
        let start = self.rest;
        let bounds = self.take_while(is_number).split_once("..");
        let bound = |text| value::parse_integer(text).map(|bits| bits as i128);
        let range = bounds.and_then(|(low, high)| Some(bound(low)?..bound(high)?));
        if range.is_none() {
            self.rest = start;
        }
        range
    }

    fn atom(&mut self, lane: Lane) -> Result<Atom> {
        if self.eat("?") {
            let is_bounded = self.rest.starts_with(|c: char| c.is_ascii_digit());
            let below = is_bounded.then(|| self.number("a bound")).transpose()?;
            self.seed = value::mix(self.seed);
            return match below {
                Some(0) => Err("no value is below 0".into()),
                _ => Ok(Atom::Random { seed: self.seed, below }),
            };
        }
        let starts_name = self.rest.trim_start().starts_with(|c: char| c.is_ascii_alphabetic());
        if starts_name && lane == Lane::Scalar(types::I64) {
            return self.address();
        }
        let start = self.rest;
        match self.take_while(is_number) {
            "_" => Ok(Atom::Any),
            "NaN" if lane.is_float() => Ok(Atom::AnyNan),
            text => lane.parse(text).map(Atom::Bits).ok_or_else(|| {
                self.rest = start;
                self.unexpected(&match lane {
                    Lane::Flag => "0 or 1".into(),
                    Lane::Scalar(ty) => format!("a value of type {ty}"),
                })
            }),
        }
    }

    /// `[NAME=]TYPE[LANE ...]` or `NAME`, and then perhaps an offset.
    fn address(&mut self) -> Result<Atom> {
        let start = self.rest;
        let word = self.take_while(is_name);
        let buffer = if self.rest.starts_with('[') {
            self.buffer(None, word)?
        } else if self.eat("=") {
            let element = self.take_while(is_name);
            self.buffer(Some(word), element)?
        } else {
            self.rest = start;
            self.buffer_name()?
        };
        let has_offset = self.rest.starts_with(['+', '-']);
        let offset = if has_offset { self.number::<u128>("an offset")? as i64 } else { 0 };
        Ok(Atom::Address { buffer, offset })
    }

    fn buffer(&mut self, name: Option<&'a str>, element: &str) -> Result<usize> {
        let known = ELEMENT_TYPES.iter().find(|(spelling, _)| *spelling == element);
        let &(_, element) = known.ok_or_else(|| format!("no buffer has `{element}` elements"))?;
        if self.nesting == MAX_NESTING {
            return Err(format!("buffers nest at most {MAX_NESTING} deep"));
        }
        self.nesting += 1;
        self.expect("[")?;
        let mut contents = Literal::of(Lane::Scalar(element), []);
        let low = self.side(element, &mut contents)?;
        let high = if self.eat("|") { self.side(element, &mut contents)? } else { Side::default() };
        self.expect("]")?;
        self.nesting -= 1;

        let index = self.buffers.len();
        if let Some(name) = name
            && self.buffer_names.insert(name, index).is_some()
        {
            return Err(format!("two buffers are named `{name}`"));
        }
        self.buffers.push(Buffer::new(name, element, contents, [low, high]));
        Ok(index)
    }

    /// `[readonly] LANE ...`
    fn side(&mut self, element: Type, contents: &mut Literal) -> Result<Side> {
        let (is_read_only, before) = (self.eat("readonly "), contents.len());
        self.add_runs(contents)?;
        Ok(Side { size: (contents.len() - before) * element.bytes() as usize, is_read_only })
    }

    fn buffer_name(&mut self) -> Result<usize> {
        let name = self.take_while(is_name);
        let index = self.buffer_names.get(name).copied();
        index.ok_or_else(|| format!("no buffer is named `{name}`"))
    }

    fn number<T: TryFrom<u128>>(&mut self, what: &str) -> Result<T> {
        let start = self.rest;
        let number = value::parse_integer(self.take_while(is_number));
        number.and_then(|number| number.try_into().ok()).ok_or_else(|| {
            self.rest = start;
            self.unexpected(what)
        })
    }

    fn take_while(&mut self, belongs: fn(char) -> bool) -> &'a str {
        let text = self.rest.trim_start();
        let (taken, rest) = text.split_at(text.find(|c| !belongs(c)).unwrap_or(text.len()));
        self.rest = rest;
        taken
    }

    fn eat(&mut self, token: &str) -> bool {
        self.rest.trim_start().strip_prefix(token).map(|rest| self.rest = rest).is_some()
    }

    fn expect(&mut self, token: &str) -> Result<()> {
        if self.eat(token) { Ok(()) } else { Err(self.unexpected(&format!("`{token}`"))) }
    }

    fn unexpected(&self, what: &str) -> String {
        match self.rest.split_whitespace().next() {
            Some(found) => format!("expected {what}, found `{found}`"),
            None => format!("expected {what}, found the end of the line"),
        }
    }
}

fn is_name(c: char) -> bool {
    c.is_ascii_alphanumeric() || c == '_'
}

fn is_number(c: char) -> bool {
    is_name(c) || matches!(c, '+' | '-' | '.' | ':')
}
