//! Rewrites one function into stock CLIF, setting our operations aside.
//!
//! Each token gets a line of its own, so that the line numbers of `cranelift-reader` lead
//! back to a line and a column. An operation leaves a stock stand-in for each of its results:
//!
//! ```text
//! v2 = mask_icmp slt v0, v1     becomes     v2 = bnot.i128x64 v2
//! ```
//!
//! The stand-in needs the result's type, so the types of values are tracked on the way.

use super::lexer::{Cursor, Token};
use super::operation;
use crate::error::Result;
use crate::ir::{self, Constraint, Def, Op, Origin, Values, VectorType};
use crate::text::spelling::typing_operand;
use core::fmt::Write;
use core::ops::Range;
use cranelift_codegen::ir::instructions::InstructionFormat;
use cranelift_codegen::ir::{Opcode, Type, Value, types};
use cranelift_reader::Location;
use rustc_hash::FxHashMap;
use std::rc::Rc;
use std::sync::LazyLock;

/// No sensible instruction has more tokens than this before its first operand.
const MOST_MODIFIERS: usize = 16;

/// A function in stock CLIF.
#[derive(Default)]
pub(super) struct Rewritten {
    pub text: String,
    /// For each line of `text`, the index of the token that it stands for.
    pub origins: Vec<usize>,
    /// Our operations, by the index of their opcode's token.
    pub operations: FxHashMap<usize, Operation>,
}

impl Rewritten {
    /// The index of the token at a place in the rewritten text.
    pub fn origin(&self, location: Location) -> usize {
        self.origins[location.line_number.clamp(1, self.origins.len()) - 1]
    }
}

pub(super) struct Operation {
    pub def: Def,
    pub results: Vec<Value>,
    /// The operand that must have the controlling type, and that type.
    pub typed_operand: Option<(Value, Type)>,
    /// The tokens from the opcode on.
    pub tokens: Range<usize>,
}

/// Rewrites the tokens from `function` to `}`.
pub(super) fn rewrite(tokens: &[Token]) -> Result<Rewritten> {
    let mut rewriter = Rewriter {
        cursor: Cursor { tokens, index: 0 },
        out: Rewritten::default(),
        types: FxHashMap::default(),
        returns: FxHashMap::default(),
        dynamic_types: FxHashMap::default(),
    };
    rewriter.preamble();
    while rewriter.cursor.peek().is_some() {
        rewriter.step()?;
    }
    Ok(rewriter.out)
}

fn op_named(name: &str) -> Option<Op> {
    static OPS: LazyLock<FxHashMap<&str, Op>> =
        LazyLock::new(|| Op::ALL.iter().map(|&op| (op.info().name, op)).collect());
    OPS.get(name).copied()
}

struct Rewriter<'a> {
    cursor: Cursor<'a>,
    out: Rewritten,
    /// The types of the values defined so far.
    types: FxHashMap<Value, Type>,
    /// The result types of each `sig0` and `fn0`.
    returns: FxHashMap<&'a str, Rc<Vec<Type>>>,
    /// Cranelift's own dynamic types, by the number in `dt0`.
    dynamic_types: FxHashMap<u32, Type>,
}

/// The start of an instruction.
struct Head<'a> {
    results: Vec<Value>,
    /// The index of the opcode's token.
    opcode: usize,
    suffix: Option<Type>,
    /// What follows the suffix.
    rest: Cursor<'a>,
}

impl<'a> Rewriter<'a> {
    fn emit(&mut self, origin: usize, text: impl core::fmt::Display) {
        writeln!(self.out.text, "{text}").expect("writing to a string cannot fail");
        self.out.origins.push(origin);
    }

    /// Passes on the tokens before `end`.
    fn copy_to(&mut self, end: usize) {
        for index in self.cursor.index..end {
            match &self.cursor.tokens[index] {
                Token { ty: Some(carrier), .. } => self.emit(index, carrier),
                Token { text, .. } => self.emit(index, text),
            }
        }
        self.cursor.index = end;
    }

    /// Passes on all that precedes the first block, noting dynamic types and what callees return.
    fn preamble(&mut self) {
        let (mut declared, mut in_returns) = ("", false);
        while let Some(token) = self.cursor.peek().filter(|t| t.entity("block").is_none()) {
            if self.cursor.text(1) == "=" {
                (declared, in_returns) = (&token.text, false);
                if let Some(number) = token.entity("dt") {
                    let base = self.cursor.tokens.get(self.cursor.index + 2).and_then(|t| t.ty);
                    let ty = base.and_then(Type::vector_to_dynamic);
                    self.dynamic_types.extend(ty.map(|ty| (number, ty)));
                }
            } else if token.text == "->" {
                in_returns = true;
            } else if let Some(ty) = token.ty.filter(|_| in_returns) {
                Rc::make_mut(self.returns.entry(declared).or_default()).push(ty);
            } else if let Some(returns) = self.returns.get(&*token.text) {
                self.returns.insert(declared, Rc::clone(returns));
            }
            self.copy_to(self.cursor.index + 1);
        }
    }

    /// Reads one of our operations, or passes on at least one token.
    fn step(&mut self) -> Result<()> {
        let mut ahead = self.cursor;
        let mut results = Vec::new();
        while let Some(value) = ahead.take(|token| token.value()) {
            results.push(value);
            if !ahead.eat(",") {
                break;
            }
        }
        if let Some(&last) = results.last()
            && !ahead.eat("=")
        {
            // A block parameter, an alias, or the operands of a stock instruction.
            let next = ahead.tokens.get(ahead.index + 1);
            let ty = match ahead.text(0) {
                ":" => next.and_then(|token| token.ty),
                "->" => next.and_then(Token::value).and_then(|value| self.type_of(value)),
                _ => None,
            };
            self.types.extend(ty.map(|ty| (last, ty)));
            self.copy_to(ahead.index);
            return Ok(());
        }

        let (name, opcode) = (ahead.text(0), ahead.index);
        ahead.index = ahead.tokens.len().min(opcode + 1);
        let has_suffix = matches!(name.as_bytes(), [b'a'..=b'z', ..]) && ahead.eat(".");
        let suffix = has_suffix.then(|| self.suffix(&mut ahead)).transpose()?;
        let head = Head { results, opcode, suffix, rest: ahead };
        match op_named(name).filter(|&op| self.is_ours(op, &head)) {
            Some(op) => self.operation(op, head),
            None => {
                if let Ok(opcode) = name.parse() {
                    self.note_stock_results(opcode, &head)?;
                }
                self.copy_to(ahead.index);
                Ok(())
            }
        }
    }

    /// The type after an opcode and its dot.
    fn suffix(&self, ahead: &mut Cursor) -> Result<Type> {
        let dynamic = |token: &Token| self.dynamic_types.get(&token.entity("dt")?).copied();
        ahead.expect("a type", |token| token.ty.or_else(|| dynamic(token)))
    }

    fn type_of(&self, value: Value) -> Option<Type> {
        self.types.get(&value).copied()
    }

    /// The types of the first three operands, where they are known, and whether the words
    /// before them name a type in memory.
    fn glance(&self, head: &Head) -> ([Option<Type>; 3], bool) {
        let mut ahead = head.rest;
        let mut has_memory_type = false;
        for _ in 0..MOST_MODIFIERS {
            if ahead.peek().is_none_or(|token| token.value().is_some()) {
                break;
            }
            has_memory_type |= operation::at_memory_type(&ahead);
            ahead.index += 1;
        }
        let mut types = [None; 3];
        for ty in &mut types {
            *ty = ahead.take(|token| token.value()).and_then(|value| self.type_of(value));
            if !ahead.eat(",") {
                break;
            }
        }
        (types, has_memory_type)
    }

    fn controlling_type(&self, op: Op, head: &Head) -> Option<Type> {
        head.suffix.or_else(|| self.glance(head).0[typing_operand(op)?])
    }

    /// Whatever stock Cranelift can take stays a stock instruction.
    fn is_ours(&self, op: Op, head: &Head) -> bool {
        if op.info().origin != Origin::Stock {
            return true;
        }
        let (operands, has_memory_type) = self.glance(head);
        let controlling = self.controlling_type(op, head);
        if op == Op::Bitcast && [controlling, operands[0]].iter().flatten().any(|ty| ty.is_lane()) {
            return false;
        }
        has_memory_type
            || operands.iter().chain([&controlling]).flatten().any(|&ty| ir::is_only_ours(ty))
            || controlling.is_some_and(|ty| ir::exceeds_stock(op, ty, operands[1]))
    }

    fn note_stock_results(&mut self, opcode: Opcode, head: &Head) -> Result<()> {
        if let Some(returns) = self.returns.get(head.rest.text(0)).filter(|_| opcode.is_call()) {
            self.types.extend(head.results.iter().copied().zip(returns.iter().copied()));
            return Ok(());
        }

        let constraints = opcode.constraints();
        let typing = match opcode.format() {
            InstructionFormat::AtomicCas => 2,
            InstructionFormat::Ternary | InstructionFormat::AtomicRmw => 1,
            _ => 0,
        };
        let inferred = self.glance(head).0[typing].filter(|_| constraints.use_typevar_operand());
        let token = &self.cursor.tokens[head.opcode];
        // Its set of types is wider than Cranelift can derive a result from.
        let has_result = |ty: Type| opcode != Opcode::ExtractVector || ty.is_dynamic_vector();
        let controlling = match (constraints.ctrl_typeset(), head.suffix.or(inferred)) {
            (None, _) => types::INVALID,
            (Some(allowed), Some(ty)) if allowed.contains(ty) && has_result(ty) => ty,
            (_, Some(ty)) => {
                return Err(token.error(format_args!("`{opcode}` does not work on {}", ty.name())));
            }
            (_, None) => return Ok(()),
        };
        for index in 0..constraints.num_fixed_results() {
            let ty = constraints.result_type(index, controlling);
            if ty.is_dynamic_vector() && !self.dynamic_types.values().any(|&known| known == ty) {
                return Err(token.error(format_args!("no `dt` is declared for the result, {ty}")));
            }
            self.types.extend(head.results.get(index).map(|&result| (result, ty)));
        }
        Ok(())
    }

    fn operation(&mut self, op: Op, head: Head<'a>) -> Result<()> {
        let controlling = self.controlling_type(op, &head);
        let Head { results, opcode, mut rest, .. } = head;
        let (info, token) = (op.info(), &rest.tokens[opcode]);
        let (allowed, expected) = match info.result {
            Constraint::Nothing => (0..=0, "no result"),
            Constraint::Group => (2..=Values::CAPACITY, "2 to 4 results"),
            _ => (1..=1, "one result"),
        };
        if !allowed.contains(&results.len()) {
            return Err(token.error(format_args!("`{}` has {expected}", info.name)));
        }

        let node =
            operation::read(&mut rest, op, controlling.unwrap_or(types::INVALID), results.len())?;
        let operand = typing_operand(op).map(|i| node.operands()[i]);
        let Some(controlling) = controlling else {
            return Err(token.error(match operand {
                Some(value) => format!("{value} is not defined yet, so its type is unknown"),
                None => format!("`{0}` needs a type, as in `{0}.TYPE`", info.name),
            }));
        };
        if controlling.is_dynamic_vector() {
            let cause = format_args!("`{}` does not work on Cranelift's dynamic types", info.name);
            return Err(token.error(cause));
        }
        let ty = ir::result_type(op, controlling);
        let def = Def::new(ty, node);

        for &result in &results {
            self.types.insert(result, ty);
            self.emit(opcode, format_args!("{result} = bnot.{ty} {result}"));
        }
        if results.is_empty() {
            self.emit(opcode, "nop");
        }
        let typed_operand = operand.map(|value| (value, controlling));
        let operation = Operation { def, results, typed_operand, tokens: opcode..rest.index };
        self.out.operations.insert(opcode, operation);
        self.cursor = rest;
        Ok(())
    }
}
