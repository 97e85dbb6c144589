//! Reads the operands of one of our operations, as its row of the opcode table lists them.

use super::lexer::{Cursor, Token};
use crate::error::Result;
use crate::ir::{Access, Addresses, Constraint, Node, Op, Passthru, Picks, Values};
use crate::text::spelling::{EXTENSIONS, SCALES, SIGNS};
use cranelift_codegen::ir::immediates::{Imm64, Offset32};
use cranelift_codegen::ir::{AliasRegion, Endianness, MemFlagsData, Type, Value};

/// Reads what follows the opcode and its type suffix. `ty` is the controlling type.
pub(super) fn read(cursor: &mut Cursor, op: Op, ty: Type, results: usize) -> Result<Node> {
    let mut reader = Reader { cursor, op, ty, taken: 0 };
    let node = reader.node(results)?;
    if reader.cursor.text(0) == "," {
        let extra = &reader.cursor.tokens[reader.cursor.index];
        return Err(extra.error(format_args!("too many operands for `{}`", op.info().name)));
    }
    Ok(node)
}

/// Whether `cursor` is at a type in memory, such as `sext.i8`.
pub(super) fn at_memory_type(cursor: &Cursor) -> bool {
    cursor.text(1) == "." && EXTENSIONS.iter().any(|row| row.0 == cursor.text(0))
}

fn lookup<T: Copy>(table: &[(&str, T)], token: &Token) -> Option<T> {
    table.iter().find(|row| row.0 == token.text).map(|row| row.1)
}

struct Reader<'r, 'a> {
    cursor: &'r mut Cursor<'a>,
    op: Op,
    ty: Type,
    /// How many of the row's operands have been read.
    taken: usize,
}

impl Reader<'_, '_> {
    /// Fields are read in the order in which they are written here.
    fn node(&mut self, results: usize) -> Result<Node> {
        Ok(match self.op {
            Op::MaskConst => Node::MaskConst { bits: self.integer("the mask's bits")? as u64 },
            Op::MaskIcmp => Node::IntCompare {
                cc: self.cursor.expect("an integer condition", |token| token.text.parse().ok())?,
                a: self.operand()?,
                b: self.operand()?,
            },
            Op::MaskFcmp => Node::FloatCompare {
                cc: self.cursor.expect("a float condition", |token| token.text.parse().ok())?,
                a: self.operand()?,
                b: self.operand()?,
            },
            Op::Splice => {
                let (a, b) = (self.operand()?, self.operand()?);
                self.cursor.expect_text(",")?;
                Node::Splice { a, b, offset: self.integer("an offset in lanes")? }
            }
            Op::ShuffleLanes => {
                Node::Shuffle { a: self.operand()?, b: self.operand()?, picks: self.picks()? }
            }
            Op::Lookup => Node::Lookup { indices: self.operand()?, tables: self.tables()? },
            Op::Bitcast => self.bitcast()?,
            Op::Load => Node::Load {
                access: self.access()?,
                address: self.operand()?,
                offset: self.offset()?,
            },
            Op::Store => Node::Store {
                access: self.access()?,
                value: self.operand()?,
                address: self.operand()?,
                offset: self.offset()?,
            },
            Op::MaskedLoad => Node::MaskedLoad {
                access: self.access()?,
                address: self.operand()?,
                mask: self.operand()?,
                passthru: self.passthru()?,
            },
            Op::MaskedStore => Node::MaskedStore {
                access: self.access()?,
                value: self.operand()?,
                address: self.operand()?,
                mask: self.operand()?,
            },
            Op::MaskedGather => Node::Gather {
                access: self.access()?,
                addresses: self.addresses()?,
                mask: self.operand()?,
                passthru: self.passthru()?,
            },
            Op::MaskedScatter => Node::Scatter {
                access: self.access()?,
                value: self.operand()?,
                addresses: self.addresses()?,
                mask: self.operand()?,
            },
            Op::MaskedLoadGroup => Node::LoadGroup {
                access: self.access()?,
                count: results as u32,
                address: self.operand()?,
                mask: self.operand()?,
            },
            Op::MaskedStoreGroup => self.store_group()?,
            op => {
                let operands = op.info().operands.iter().map(|_| self.operand());
                let operands = operands.collect::<Result<Vec<_>>>()?;
                Node::plain(op, &operands).expect("a plain operation has at most three operands")
            }
        })
    }

    /// The row's next operand, with the comma before it.
    fn operand(&mut self) -> Result<Value> {
        let info = self.op.info();
        let (name, _) = info.operands[self.taken];
        let is_separated = self.taken == 0 || self.cursor.eat(",");
        self.taken += 1;
        let value = if is_separated { self.value() } else { None };
        value.ok_or_else(|| {
            let comma = if is_separated { "" } else { "`,` and " };
            self.cursor.expected(&format!("{comma}the operand `{name}` of `{}`", info.name))
        })
    }

    /// A value, unless it is the result of the next instruction.
    fn value(&mut self) -> Option<Value> {
        if self.cursor.text(1) == "=" { None } else { self.cursor.take(|token| token.value()) }
    }

    fn passthru(&mut self) -> Result<Passthru> {
        debug_assert_eq!(self.op.info().operands[self.taken].1, Constraint::Passthru);
        let value = (self.cursor.text(0) == ",").then(|| self.operand());
        Ok(value.transpose()?.into())
    }

    fn integer(&mut self, what: &str) -> Result<i64> {
        self.cursor.expect(what, |token| token.text.parse::<Imm64>().ok().map(i64::from))
    }

    fn picks(&mut self) -> Result<Picks> {
        self.cursor.expect_text(",")?;
        self.cursor.expect_text("[")?;
        let mut sources = Vec::new();
        while !self.cursor.eat("]") {
            sources.push(self.cursor.expect("a lane or `]`", |token| token.text.parse().ok())?);
        }
        Ok(Picks::new(&sources))
    }

    fn tables(&mut self) -> Result<Values> {
        let mut tables = vec![self.operand()?];
        while tables.len() < Values::CAPACITY && self.cursor.eat(",") {
            tables.push(self.value().ok_or_else(|| self.cursor.expected("a table"))?);
        }
        Ok(Values::new(&tables).expect("no more are read than fit"))
    }

    fn offset(&mut self) -> Result<i32> {
        if !self.cursor.text(0).starts_with(['+', '-']) {
            return Ok(0);
        }
        let read = |token: &Token| token.text.parse::<Offset32>().ok().map(i32::from);
        self.cursor.expect("an offset that fits 32 bits", read)
    }

    fn flags(&mut self) -> Result<MemFlagsData> {
        let mut flags = MemFlagsData::new();
        while let Some(token) = self.cursor.peek() {
            if let Some(region) = token.entity("region") {
                if flags.alias_region().is_some() {
                    return Err(token.error("an access has at most one alias region"));
                }
                flags.set_alias_region(Some(AliasRegion::from_u32(region)));
            } else if !flags.set_by_name(&token.text).map_err(|cause| token.error(cause))? {
                break;
            }
            self.cursor.index += 1;
        }
        Ok(flags)
    }

    fn access(&mut self) -> Result<Access> {
        let mut access = Access::from(self.flags()?).of_vector(self.ty);
        if let Some(extension) = self.cursor.take(|token| lookup(&EXTENSIONS, token)) {
            self.cursor.expect_text(".")?;
            access.extension = extension;
            access.memory = self.cursor.expect("the scalar type of an element", |token| {
                token.ty.filter(|ty| ty.is_lane() && ty.bits() <= 64)
            })?;
        }
        Ok(access)
    }

    fn addresses(&mut self) -> Result<Addresses> {
        let base = self.operand()?;
        if !self.cursor.eat("[") {
            return Ok(base.into());
        }
        let sign = self.cursor.expect("`signed` or `unsigned`", |token| lookup(&SIGNS, token))?;
        let scale = self.cursor.expect("`scaled` or `unscaled`", |token| lookup(&SCALES, token))?;
        let index = self.cursor.expect("a vector of indices", |token| token.value())?;
        self.cursor.expect_text("]")?;
        Ok(Addresses::Indexed { base, index, sign, scale })
    }

    fn bitcast(&mut self) -> Result<Node> {
        let start = *self.cursor;
        let flags = self.flags()?;
        let little = MemFlagsData::new().with_endianness(Endianness::Little);
        if flags != MemFlagsData::new() && flags != little {
            return Err(start.expected("`little` or no flag"));
        }
        Ok(Node::Unary { op: Op::Bitcast, a: self.operand()? })
    }

    fn store_group(&mut self) -> Result<Node> {
        let access = self.access()?;
        let start = self.cursor.index;
        let mut operands = vec![self.operand()?];
        while self.cursor.eat(",") {
            operands.push(self.value().ok_or_else(|| self.cursor.expected("a value"))?);
        }
        if let [values @ .., address, mask] = &operands[..]
            && let Some(values) = Values::new(values).filter(|values| values.len() >= 2)
        {
            return Ok(Node::StoreGroup { access, values, address: *address, mask: *mask });
        }
        Err(self.cursor.tokens[start].error("expected 2 to 4 values, an address and a mask"))
    }
}
