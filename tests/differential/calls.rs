//! The `; run:` lines of a program.

use crate::common::random::Random;
use crate::types::{Lane, Ty};
use crate::values::{Range, draw, literal, ones};
use crate::writer::list;

/// How many lanes of a scalable argument are written out. They repeat, out of step with any
/// vector length.
const SCALABLE_LANES: u32 = 19;

#[derive(Clone)]
pub enum Argument {
    Literal(String),
    /// An address, counted in bytes from the end of a buffer, where an unmapped page starts.
    Pointer {
        buffer: usize,
        offset: i64,
    },
}

impl Argument {
    pub fn number(lane: Lane, bits: u64) -> Self {
        Self::Literal(literal(lane, bits & ones(lane.bits())))
    }

    pub fn any(random: &mut Random, ty: Ty) -> Self {
        let mut lane = || literal(ty.lane, draw(random, ty.lane, Range::Any));
        if !ty.is_vector() {
            return Self::Literal(lane());
        }
        let count = if ty.scalable { SCALABLE_LANES } else { ty.lanes };
        Self::Literal(format!("[{}]", (0..count).map(|_| lane()).collect::<Vec<_>>().join(" ")))
    }
}

/// Memory with random elements.
#[derive(Clone, Copy)]
pub struct Buffer {
    pub element: Lane,
    /// The least size in bytes.
    pub size: i64,
}

#[derive(Clone, Default)]
pub struct Call {
    pub arguments: Vec<Argument>,
    pub buffers: Vec<Buffer>,
    pub may_trap: bool,
    /// Whether the call turned out to need more memory than a test can have.
    pub is_dropped: bool,
}

impl Call {
    fn text(&self, name: &str) -> String {
        let mut is_declared = vec![false; self.buffers.len()];
        let arguments = self.arguments.iter().map(|argument| match *argument {
            Argument::Literal(ref text) => text.clone(),
            Argument::Pointer { buffer, offset } => {
                let Buffer { element, size } = self.buffers[buffer];
                let count = 1.max((size + element.bytes() - 1) / element.bytes());
                let contents = match std::mem::replace(&mut is_declared[buffer], true) {
                    true => String::new(),
                    false => format!("={element}[?*{count}]"),
                };
                format!("m{buffer}{contents}{:+}", offset.wrapping_add(count * element.bytes()))
            }
        });
        let may_trap = if self.may_trap { " may trap" } else { "" };
        format!("; run: %{name}({}){may_trap}\n", list(arguments))
    }
}

pub struct Calls(pub Vec<Call>);

impl Calls {
    pub fn new(count: usize) -> Self {
        Self(vec![Call::default(); count])
    }

    pub fn len(&self) -> usize {
        self.0.len()
    }

    /// Gives each call one more argument.
    pub fn push(&mut self, arguments: Vec<Argument>) {
        for (call, argument) in self.0.iter_mut().zip(arguments) {
            call.arguments.push(argument);
        }
    }

    pub fn allow_traps(&mut self) {
        self.0.iter_mut().for_each(|call| call.may_trap = true);
    }

    pub fn text(&self, name: &str) -> String {
        self.0.iter().filter(|call| !call.is_dropped).map(|call| call.text(name)).collect()
    }
}
