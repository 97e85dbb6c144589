//! The calls that `; run:` and `; print:` lines describe.

use super::literal::Literal;
use super::value::{self, Lanes};
use crate::source::Directive;
use cranelift_codegen::ir::{TrapCode, Type};
use std::borrow::Cow;
use std::sync::OnceLock;

pub use super::syntax::parse;

/// One call of a function, and what should come of it.
pub struct Call<'a> {
    pub directive: Directive<'a>,
    /// The call as the line writes it.
    pub invocation: String,
    pub is_print: bool,
    /// The only `vscale` at which to make the call.
    pub vscale: Option<u32>,
    /// The index of the callee in its file.
    pub function: usize,
    pub arguments: Vec<Literal>,
    pub buffers: Vec<Buffer<'a>>,
    pub expected: Expected,
    /// The expected contents of some buffers, by index.
    pub contents: Vec<(usize, Literal)>,
}

pub struct Buffer<'a> {
    pub name: Option<&'a str>,
    pub element: Type,
    pub contents: Literal,
    /// The elements below a page boundary, and those from it on. A side that has none is unmapped.
    pub sides: [Side; 2],
    /// The contents, where they are the same in every process.
    bytes: OnceLock<Vec<u8>>,
}

/// The part of a buffer on one side of its page boundary.
#[derive(Clone, Copy, Default)]
pub struct Side {
    /// In bytes.
    pub size: usize,
    pub is_read_only: bool,
}

pub enum Expected {
    Returns,
    Equal(Vec<Literal>),
    Unequal(Vec<Literal>),
    Traps(Option<TrapCode>),
    MayTrap,
}

impl<'a> Buffer<'a> {
    pub fn new(name: Option<&'a str>, element: Type, contents: Literal, sides: [Side; 2]) -> Self {
        Self { name, element, contents, sides, bytes: OnceLock::new() }
    }

    pub fn size(&self) -> usize {
        self.contents.len() * self.element.bytes() as usize
    }

    /// The initial contents, given the addresses of the buffers before this one.
    pub fn bytes(&self, addresses: &[u64]) -> Cow<'_, [u8]> {
        let lay_out =
            || value::to_bytes(&self.contents.fill(self.contents.len(), addresses), self.element);
        if self.contents.has_addresses() {
            lay_out().into()
        } else {
            self.bytes.get_or_init(lay_out).into()
        }
    }

    /// The elements that `bytes` are in this buffer.
    pub fn elements(&self, bytes: &[u8]) -> Lanes {
        value::from_bytes(bytes, self.element)
    }
}

impl Call<'_> {
    pub fn applies_at(&self, vscale: u32) -> bool {
        self.vscale.is_none_or(|only| only == vscale)
    }

    /// Whether the line itself says what is right.
    pub fn has_expectation(&self) -> bool {
        !matches!(self.expected, Expected::Returns | Expected::MayTrap) || !self.contents.is_empty()
    }
}
